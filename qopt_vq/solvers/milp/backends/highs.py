"""The backends for HiGHS: direct, and through a ``pulp.HiGHS`` object."""

import math
from collections.abc import Mapping
from concurrent.futures import wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import highspy
import numpy as np
import pulp
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.background import call_interruptibly, run_in_background, wait_until_done
from qopt_vq._utils.typing import FloatArray
from qopt_vq.converters.errors import PrecisionError
from qopt_vq.model.model import Model
from qopt_vq.solvers.milp.monitor import Monitor
from qopt_vq.solvers.milp.problem import build_solved_problem
from qopt_vq.solvers.result import Outcome

from .base import MilpBackend, MilpResult, is_gap_closed
from .generic import PulpBackend, PulpRun

#: Seconds to wait for a cancelled run, which then ends in the background.
_MAX_GRACE_PERIOD = 0.1
_OUTCOME_BY_STATUS = {
    "kOptimal": Outcome.OPTIMAL,
    "kTimeLimit": Outcome.TIME_LIMIT,
    "kInterrupt": Outcome.TIME_LIMIT,
    "kInfeasible": Outcome.INFEASIBLE,
    "kUnbounded": Outcome.UNBOUNDED,
    "kUnboundedOrInfeasible": Outcome.UNBOUNDED,
}


class HighsBackend(MilpBackend):
    """Passes arrays to HiGHS. Through PuLP's objects, an easy program takes three times as long."""

    name = "HiGHS"
    max_big_m_ratio = 2e7

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self._options = options or {}

    def solve(
        self, model: Model, time_limit: float | None, objective_offset: float, monitor: Monitor
    ) -> MilpResult:
        # With both gaps at 0, objective_offset has no effect on the solution or the bound.
        highs: Any = highspy.Highs()
        highs.silent()
        highs.setOptionValue("mip_rel_gap", 0.0)
        highs.setOptionValue("mip_abs_gap", 0.0)
        highs.setOptionValue("time_limit", float(time_limit or math.inf))
        for name, value in self._options.items():
            highs.setOptionValue(name, value)
        sizes = model.num_variables, len(model.row_lower), model.constraint_matrix.nnz
        layout = int(highspy.MatrixFormat.kRowwise), int(highspy.ObjSense.kMinimize)
        vectors = model.linear, model.lower, model.upper, model.row_lower, model.row_upper
        matrix = (
            model.constraint_matrix.indptr,
            model.constraint_matrix.indices,
            model.constraint_matrix.data,
        )
        integrality = model.integer_mask.astype(np.int32)
        status = highs.passModel(*sizes, *layout, 0.0, *vectors, *matrix, integrality)
        if status == highspy.HighsStatus.kError:
            raise PrecisionError("HiGHS rejects the program's numbers. Scale them closer to 1.")
        result = _HighsRun(highs, model, monitor).solve(time_limit or math.inf)
        return replace(result, problem=partial(build_solved_problem, model, result.x))


class _HighsRun:
    """Runs HiGHS in a new thread, while the calling thread serves the monitor and signals."""

    def __init__(self, highs: Any, model: Model, monitor: Monitor) -> None:
        self._highs, self._model, self._monitor = highs, model, monitor
        self._x: FloatArray | None = None
        self._reported_x: FloatArray | None = None
        self._bound = self._reported_bound = -math.inf
        self._external_x = self._injected_x = monitor.get_incumbent()
        self._is_cancelled = False

    def solve(self, time_limit: float) -> MilpResult:
        """Return the result, or the last incumbent and bound if HiGHS does not stop in time."""
        grace_period = min(_MAX_GRACE_PERIOD, 0.02 * time_limit)
        deadline = perf_counter() + time_limit
        future = run_in_background(self._run)
        try:
            wait_until_done(future, lambda: self._poll_monitor() or perf_counter() > deadline)
        finally:
            if not future.done():
                self._is_cancelled = True
                _expire_time_limit(self._highs)
        if wait([future], grace_period).done:
            return future.result()
        return MilpResult(Outcome.TIME_LIMIT, self._x, self._bound)

    def _run(self) -> MilpResult:
        highs = self._highs
        if self._injected_x is not None and self._model.integer_mask.any():
            solution = highspy.HighsSolution()
            solution.col_value = self._injected_x.tolist()
            highs.setSolution(solution)
        highs.cbMipInterrupt.subscribe(self._handle_interrupt)
        highs.cbMipImprovingSolution.subscribe(self._store_solution)
        highs.cbMipUserSolution.subscribe(self._inject_solution)
        try:
            _run_highs(highs)
        finally:
            highs.clearCallbacks()
        outcome, has_solution, bound = _read_status(highs, self._model)
        x = np.array(highs.getSolution().col_value) if has_solution else None
        return MilpResult(outcome, x, bound)

    def _poll_monitor(self) -> bool:
        """Exchange solutions and bounds with the monitor, and return whether it requests a stop."""
        if (x := self._x) is not None and x is not self._reported_x:
            self._reported_x = x
            self._monitor.report_solution(x)
        if (bound := self._bound) > self._reported_bound:
            self._reported_bound = bound
            self._monitor.report_bound(bound)
        self._external_x = self._monitor.get_incumbent()
        return self._monitor.should_stop()

    def _handle_interrupt(self, event: Any) -> None:
        if (bound := event.data_out.mip_dual_bound) < math.inf:
            self._bound = bound
        self._monitor.wait_while_paused()
        event.interrupt(self._is_cancelled)

    def _store_solution(self, event: Any) -> None:
        self._x = np.array(event.data_out.mip_solution)

    def _inject_solution(self, event: Any) -> None:
        if (x := self._external_x) is not None and x is not self._injected_x:
            self._injected_x = x
            event.data_in.setSolution(x)


class PulpHighsBackend(PulpBackend):
    """Runs a ``pulp.HiGHS`` with its options, and reads the outcome and bound from HiGHS itself."""

    max_big_m_ratio = HighsBackend.max_big_m_ratio

    def _open_working_directory(self) -> AbstractContextManager[str]:
        # HiGHS writes no files, and a process that exits mid-run could not remove a directory.
        return nullcontext(".")

    def _configure(self, solver: pulp.LpSolver, directory: Path) -> None:
        assert isinstance(solver, pulp.HiGHS)
        solver.gapRel, solver.gapAbs = solver.gapRel or 0.0, solver.gapAbs or 0.0
        vars(solver)["callSolver"] = _call_solver_interruptibly

    def _refine_result(self, result: MilpResult, run: PulpRun) -> MilpResult:
        outcome, has_solution, bound = _read_status(run.problem.solverModel, run.model)
        return replace(result, outcome=outcome, x=run.values if has_solution else None, bound=bound)


def _call_solver_interruptibly(problem: pulp.LpProblem, **_: Any) -> None:
    try:
        call_interruptibly(partial(_run_highs, problem.solverModel))
    except BaseException:
        _expire_time_limit(problem.solverModel)
        raise


def _run_highs(highs: Any) -> None:
    """Run HiGHS. Call this in a new thread.

    HiGHS keeps a pool of workers for each calling thread. After a fork that pool has no workers and
    deadlocks, whereas a new thread gets a new pool.
    """
    try:
        highs.run()
    finally:
        highspy.Highs.resetGlobalScheduler(False)  # as highspy does, or Windows deadlocks


def _expire_time_limit(highs: Any) -> None:
    """Stop a run in another thread. Presolve calls no callback, but it does read this option."""
    highs.setOptionValue("time_limit", 0.0)


def _read_status(highs: Any, model: Model) -> tuple[Outcome, bool, float]:
    """Return the outcome, whether there is a solution, and the dual bound of a finished run."""
    info, status = highs.getInfo(), highs.getModelStatus().name
    if status == "kNotset" or status.endswith("Error"):
        raise QiskitOptimizationError(
            f"HiGHS failed with the status {status[1:]!r}. Its log, with msg=True, names the cause."
        )
    has_solution = info.primal_solution_status == 2  # kSolutionStatusFeasible
    outcome = _OUTCOME_BY_STATUS.get(status, Outcome.FEASIBLE if has_solution else Outcome.UNKNOWN)
    if not model.integer_mask.any() or not info.valid or status == "kUnknown":
        return outcome, has_solution, -np.inf
    is_closed = is_gap_closed(model, info.objective_function_value, info.mip_dual_bound)
    if outcome is Outcome.OPTIMAL and not is_closed:
        outcome = Outcome.FEASIBLE
    return outcome, has_solution, info.mip_dual_bound
