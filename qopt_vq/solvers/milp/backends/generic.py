"""The backend for any PuLP solver object."""

import copy
import re
import subprocess
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pulp
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.typing import FloatArray
from qopt_vq.converters.errors import PrecisionError
from qopt_vq.model.model import Model
from qopt_vq.solvers.milp.monitor import Monitor
from qopt_vq.solvers.milp.problem import build_solver_problem
from qopt_vq.solvers.result import Outcome

from .base import MilpBackend, MilpResult, is_gap_closed

_OUTCOME_BY_STATUS = {
    pulp.LpSolveStatus.Optimal: Outcome.OPTIMAL,
    pulp.LpSolveStatus.Infeasible: Outcome.INFEASIBLE,
    pulp.LpSolveStatus.Unbounded: Outcome.UNBOUNDED,
    pulp.LpSolveStatus.TimeLimit: Outcome.TIME_LIMIT,
}
_GAP_OPTION = re.compile(r"gap|\bratio|\ballow|(rel|abs)stop", re.IGNORECASE)
#: PuLP does not pass on a ``gapRel`` of 0 to these solvers.
_IGNORES_ZERO_GAP = "COPT", "CUOPT"
#: These solvers report no exact bound, but do receive a ``gapRel`` of 0 or have it by default.
_APPLIES_ZERO_GAP = (
    *("COIN_CMD", "CPLEX_CMD", "FSCIP_CMD", "GUROBI_CMD", "HiGHS_CMD", "PYGLPK", "SCIP_CMD"),
)
#: Each reads the dual bound from the solver's own model, since PuLP does not.
_BOUND_READERS: dict[str, Callable[[Any], float]] = {
    "COPT": lambda model: model.BestBnd,
    "CPLEX_PY": lambda model: model.solution.MIP.get_best_objective(),
    "GUROBI": lambda model: model.ObjBound,
    "SCIP_PY": lambda model: model.getDualbound(),
    "XPRESS_PY": lambda model: model.attributes.bestbound,
}


class PulpRun(NamedTuple):
    """The inputs and raw outputs of one finished run."""

    solver: pulp.LpSolver
    model: Model
    problem: pulp.LpProblem
    #: The variables' values, which need not be a solution.
    values: FloatArray
    elapsed_seconds: float
    #: The working directory, which is deleted after ``_refine_result``.
    directory: Path


class PulpBackend(MilpBackend):
    """Runs a copy of ``solver`` through PuLP, so the caller's object is not modified.

    A subclass for a particular solver overrides ``_configure`` and ``_refine_result``.
    """

    installation_hint = "Install it"

    def __init__(self, solver: pulp.LpSolver) -> None:
        if not solver.mip:
            raise ValueError("solver has mip=False, so it would ignore integers. Use mip=True.")
        if not solver.available():
            raise QiskitOptimizationError(
                f"{solver.name} was not found. {self.installation_hint}, or use 'highs'."
            )
        self._solver = solver
        self._has_user_gap = _sets_gap(solver)
        self.name = solver.name
        self.time_limit = solver.timeLimit
        if isinstance(solver, pulp.LpSolver_CMD):
            self.significant_digits = 12  # in the files that PuLP writes

    def solve(
        self, model: Model, time_limit: float | None, objective_offset: float, monitor: Monitor
    ) -> MilpResult:
        problem, variables = build_solver_problem(model, objective_offset)
        with self._open_working_directory() as directory_name:
            directory = Path(directory_name)
            solver = copy.copy(self._solver)
            solver.optionsDict = dict(solver.optionsDict)
            if isinstance(solver, pulp.LpSolver_CMD):
                solver.tmpDir = str(directory)  # GLPK would leave files behind
            if time_limit is not None:
                solver.timeLimit = time_limit
            self._configure(solver, directory)
            start = perf_counter()
            stats = self._run_solver(solver, problem)
            elapsed = perf_counter() - start
            default_outcome = Outcome.FEASIBLE if stats.has_solution else Outcome.UNKNOWN
            x = np.array([variable.varValue or 0.0 for variable in variables])
            result = MilpResult(
                outcome=_OUTCOME_BY_STATUS.get(stats.status, default_outcome),
                x=x if stats.has_solution else None,
                bound=-np.inf if stats.best_bound is None else stats.best_bound,
                problem=problem,
            )
            run = PulpRun(
                solver, model, problem, values=x, elapsed_seconds=elapsed, directory=directory
            )
            result = self._refine_result(result, run)
        return replace(result, bound=result.bound + objective_offset)

    def _open_working_directory(self) -> AbstractContextManager[str]:
        return TemporaryDirectory()

    def _configure(self, solver: pulp.LpSolver, directory: Path) -> None:
        """Set the options of the copy ``solver`` for one run."""
        # Most solvers stop within a small gap by default, which proves nothing.
        if not self._has_user_gap:
            solver.optionsDict["gapRel"] = 1e-12 if solver.name in _IGNORES_ZERO_GAP else 0.0

    def _refine_result(self, result: MilpResult, run: PulpRun) -> MilpResult:
        """Correct the result that PuLP reports, using what else is known about the run."""
        time_limit = run.solver.timeLimit or np.inf
        is_mip = bool(run.model.integer_mask.any())
        if reports_bound := is_mip and result.x is not None and self.name in _BOUND_READERS:
            result = replace(result, bound=_BOUND_READERS[self.name](run.problem.solverModel))
        # CBC stops slightly before its time limit, and may not report why.
        is_stopped = result.outcome in (Outcome.FEASIBLE, Outcome.UNKNOWN)
        if run.elapsed_seconds >= (0.9 if is_stopped else 1) * time_limit:
            return replace(result, outcome=Outcome.TIME_LIMIT)
        if not is_mip or result.outcome not in (Outcome.OPTIMAL, Outcome.FEASIBLE):
            return result
        if self.name in _APPLIES_ZERO_GAP and not self._has_user_gap:
            return result
        assert run.problem.objective is not None
        is_proved = (reports_bound or result.outcome is Outcome.OPTIMAL) and is_gap_closed(
            run.model, run.problem.objective.value() or 0.0, result.bound
        )
        return replace(result, outcome=Outcome.OPTIMAL if is_proved else Outcome.FEASIBLE)

    def _run_solver(self, solver: pulp.LpSolver, problem: pulp.LpProblem) -> pulp.LpSolveStats:
        try:
            return problem.solve(solver)
        except (KeyboardInterrupt, SystemExit) as error:
            _kill_child_processes(error)
            raise
        except pulp.PulpSolverError as error:
            raise QiskitOptimizationError(f"{self.name} failed: {error}") from error
        except (ValueError, AssertionError) as error:
            raise PrecisionError(
                f"PuLP cannot read {self.name}'s solution ({error}), as happens with integers of "
                "over 15 digits. Narrow the bounds, or use larger units."
            ) from error


def _sets_gap(solver: pulp.LpSolver) -> bool:
    """Return whether the user gave the solver an optimality gap, under any option's name."""
    options = solver.optionsDict | getattr(solver, "solver_params", {})
    options |= getattr(solver, "solverParams", {})
    names = [name for name, value in options.items() if value] + list(map(str, solver.options))
    return any(_GAP_OPTION.search(name) for name in names)


def _kill_child_processes(error: BaseException) -> None:
    """Kill the solver that PuLP was waiting for. Only PuLP's stack frames refer to its process."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        for value in frame.f_locals.values():
            if isinstance(value, subprocess.Popen):
                value.kill()
                value.wait()
