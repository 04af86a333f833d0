"""The classical reference: mixed-integer solvers through PuLP."""

import math
from concurrent.futures import CancelledError
from time import perf_counter

import numpy as np
import pulp
from qiskit_optimization.algorithms import OptimizationAlgorithm

from qopt_vq._utils.background import call_interruptibly
from qopt_vq._utils.validation import check_time_limit
from qopt_vq.converters.errors import InfeasibleError, get_incompatibility_message
from qopt_vq.model.program import Program, as_model, as_program
from qopt_vq.solvers.initial_solution import InitialSolution, parse_initial_solution
from qopt_vq.solvers.result import Outcome, SampleArrays, SolverResult
from qopt_vq.solvers.traits import Traits

from .backends.base import MilpBackend, MilpResult
from .backends.generic import PulpBackend
from .backends.glpk import GlpkBackend
from .backends.highs import HighsBackend, PulpHighsBackend
from .incumbent import IncumbentTracker
from .monitor import Monitor
from .preparation import prepare_model
from .proof import solve_with_proof
from .verification import VerifyingSolver


class PulpOptimizer(OptimizationAlgorithm):
    """Solve a program with a mixed-integer linear solver, and report what was proved.

    Products are linearised exactly if both factors are bounded and one is a binary or an integer.
    Every solution is checked against the program. The result's ``outcome`` is "optimal",
    "infeasible" or "unbounded" if that was proved, and otherwise "time limit", "feasible" or
    "unknown". Its ``bound`` is the solver's bound on the objective, if there is one.

    Args:
        solver: "highs", which is installed with this package; "glpk", which needs the program
            ``glpsol``; or any PuLP solver object, which is not modified.
        time_limit: the limit in seconds, including the conversion. GLPK rounds it up to an integer.
            None applies only the solver object's own limit, if it has one.
    """

    traits = Traits(takes_constraints=True, takes_initial_solution=True, proves=True)

    def __init__(
        self, solver: str | pulp.LpSolver = "highs", time_limit: float | None = None
    ) -> None:
        check_time_limit(time_limit)
        self.solver = solver
        self.time_limit = time_limit
        _create_backend(solver)

    def get_compatibility_msg(self, problem: Program) -> str:
        """Return why the program cannot be made linear, or "" if it can."""
        return get_incompatibility_message(lambda: prepare_model(as_model(problem)))

    def solve(
        self,
        problem: Program,
        initial_solution: InitialSolution = None,
        *,
        monitor: Monitor | None = None,
    ) -> SolverResult:
        """Solve a program. ``result.details`` is the model that was solved, as a PuLP problem.

        Args:
            problem: the program.
            initial_solution: an array, a mapping by variable name or an earlier result. If it is
                feasible, the result is no worse.
            monitor: for internal use. It exchanges solutions and bounds with the "highs" solver.

        Raises:
            QiskitOptimizationError: if the program cannot be linearised, or if the solver fails.
            PrecisionError: if the coefficients span more digits than the solver can resolve.
        """
        start = perf_counter()
        backend = _create_backend(self.solver)
        deadline = start + min(self.time_limit or math.inf, backend.time_limit or math.inf)
        program = as_program(problem)
        source = as_model(program)
        initial_x = parse_initial_solution(initial_solution, source)
        tracker = IncumbentTracker(source, initial_x, monitor or Monitor())
        solver = VerifyingSolver(backend, deadline, tracker)
        try:
            tracker.prepared = call_interruptibly(lambda: prepare_model(source), solver.should_stop)
        except InfeasibleError as error:
            return SolverResult.from_infeasible_error(program, error, perf_counter() - start)
        except CancelledError:
            conversion_end, best = perf_counter(), MilpResult(Outcome.TIME_LIMIT, tracker.best_x)
        else:
            conversion_end = perf_counter()
            best = tracker.merge_result(solve_with_proof(solver, tracker.prepared.model))
        arrays = None
        if best.x is not None:
            x = best.x[None]
            arrays = SampleArrays(x, source.evaluate(x), np.ones(1), np.ones(1, dtype=bool))
        bound = tracker.to_source_objective(best.bound) if math.isfinite(best.bound) else None
        return SolverResult(
            program,
            best.outcome,
            arrays,
            bound=bound,
            details=best.problem,
            form="linear",
            conversion_time=conversion_end - start,
            sampling_time=perf_counter() - conversion_end,
        )


def _create_backend(solver: str | pulp.LpSolver) -> MilpBackend:
    """Return the backend for ``solver``. Raise if it is unknown or not installed."""
    match solver:
        case str() if solver.lower() == "highs":
            return HighsBackend()
        case str() if solver.lower() == "glpk":
            return GlpkBackend(pulp.GLPK_CMD(msg=False))
        case pulp.HiGHS():
            return PulpHighsBackend(solver)
        case pulp.GLPK_CMD():
            return GlpkBackend(solver)
        case pulp.LpSolver():
            return PulpBackend(solver)
    raise ValueError(f"solver={solver!r} is unknown. Use 'highs', 'glpk', or a PuLP solver object.")
