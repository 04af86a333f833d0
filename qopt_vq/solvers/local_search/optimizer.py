"""Local search on the program itself, as a Qiskit optimization algorithm."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np
from qiskit_optimization.algorithms import OptimizationAlgorithm

from qopt_vq._utils.threads import get_thread_count
from qopt_vq._utils.timer import timer
from qopt_vq._utils.typing import BoolArray, FloatArray
from qopt_vq._utils.validation import check_count
from qopt_vq.converters.decoder import rank_points
from qopt_vq.converters.errors import InfeasibleError, get_incompatibility_message
from qopt_vq.model.program import Program, as_model, as_program
from qopt_vq.solvers.initial_solution import InitialSolution, parse_initial_solution
from qopt_vq.solvers.result import Outcome, SampleArrays, SolverResult, compute_violation_fractions
from qopt_vq.solvers.traits import Traits

from .methods.base import Progress
from .move_tables import compute_cost_tolerance
from .problem import SearchProblem
from .restarts import run_restarts
from .selection import select_methods


@dataclass(frozen=True)
class LocalSearchDetails:
    """The independent ``runs``, each of which gave one sample, and the steps that they took."""

    runs: int
    work: int

    def columns(self) -> dict[str, float]:
        """Return what a study records."""
        return {"samples": self.runs, "work": self.work}


class LocalSearchOptimizer(OptimizationAlgorithm):
    """Search the program itself, with moves chosen from the structure of its constraints.

    It takes binaries, bounded integers and continuous variables, with quadratic terms in the
    objective and in the constraints. It builds no QUBO, and proves no more than presolve does.

    Args:
        time_limit: the limit in seconds. With None the search is deterministic: a seed gives the
            same result on any machine load and any number of threads.
        work_limit: the number of steps to search for. A step is about one read of a coefficient. If
            both limits are None, the search ends when 16 runs have reached the best value, or after
            about 300 million steps. That budget is extended if feasible points are rare.
        target: the search stops at a feasible point whose objective is at least this good. None
            sets no target.
        seed: the random seed of the runs, or None for different runs on each call.
        threads: the number of concurrent runs. None means one per core, up to 8.
        progress: whether to show a progress bar on a terminal, after the first two seconds.
    """

    def __init__(
        self,
        time_limit: float | None = None,
        *,
        work_limit: int | None = None,
        target: float | None = None,
        seed: int | None = 0,
        threads: int | None = None,
        progress: bool = True,
    ) -> None:
        self.time_limit = time_limit
        self.work_limit = work_limit
        self.target = target
        self.seed = seed
        self.threads = threads
        self.progress = progress
        self._validate_options()

    def _validate_options(self) -> None:
        for name, minimum in ("work_limit", 1), ("seed", 0), ("threads", 1):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), minimum)
        for name, lower_bound, kind in (
            ("time_limit", 0, "positive"),
            ("target", -math.inf, "finite"),
        ):
            value = getattr(self, name)
            if value is not None and not (
                isinstance(value, Real) and lower_bound < float(value) < math.inf
            ):
                raise ValueError(f"{name}={value!r} must be a {kind} number, or None.")

    @property
    def traits(self) -> Traits:
        return Traits(takes_constraints=True, takes_initial_solution=True, threadsafe=True)

    def get_compatibility_msg(self, problem: Program) -> str:
        """Return why the program cannot be searched, or "" if it can."""
        return get_incompatibility_message(lambda: SearchProblem(as_model(problem), time_limit=0))

    def solve(self, problem: Program, initial_solution: InitialSolution = None) -> SolverResult:
        """Solve a program or docplex model. The samples are the best points of the runs.

        Args:
            problem: the program.
            initial_solution: an array, a mapping by name or an earlier result, from which every
                other run starts. If it is feasible, the result is no worse.
        """
        self._validate_options()
        start_time, time_limit = timer(), self.time_limit or math.inf
        program = as_program(problem)
        source = as_model(program)
        initial_point = parse_initial_solution(initial_solution, source)
        try:
            search_problem = SearchProblem(source, time_limit)
        except InfeasibleError as error:
            return SolverResult.from_infeasible_error(program, error, timer() - start_time)
        model, methods = search_problem.model, select_methods(search_problem)
        if initial_point is not None:
            initial_point = search_problem.from_source(initial_point)
        search_start = timer()
        # With no free variable or a constant objective, any feasible point is optimal.
        is_trivial = (
            not (model.linear.any() or model.quadratic.nnz) or (model.lower == model.upper).all()
        )
        runs = run_restarts(
            search_problem,
            methods,
            initial_point=None if initial_point is None else search_problem.clip(initial_point),
            work_limit=self.work_limit or (math.inf if self.time_limit else None),
            start_time=start_time,
            time_limit=time_limit,
            target_cost=0.0 if is_trivial else self._compute_target_cost(search_problem),
            seed=self.seed,
            threads=self.threads or get_thread_count(),
            progress=self.progress,
        )
        search_end = timer()

        points, probabilities, feasible = _rank_runs(search_problem, runs, initial_point)
        x = search_problem.to_source(points)
        outcome = Outcome.OPTIMAL if is_trivial else Outcome.FEASIBLE
        violations = search_problem.find_violations(points[~feasible])
        is_quadratic = source.quadratic.nnz or len(source.product_pairs)
        return SolverResult(
            program,
            outcome if feasible[0] else Outcome.UNKNOWN,
            SampleArrays(x, source.evaluate(x), probabilities, feasible),
            broken=compute_violation_fractions(source, violations, probabilities[~feasible]),
            details=LocalSearchDetails(len(runs), sum(run.work for run in runs)),
            form="polynomial"
            if search_problem.reduction
            else "quadratic"
            if is_quadratic
            else "linear",
            conversion_time=search_start - start_time,
            sampling_time=search_end - search_start,
        )

    def _compute_target_cost(self, problem: SearchProblem) -> float:
        """Return ``target`` as a cost relative to the origin, plus a rounding tolerance."""
        if self.target is None:
            return -math.inf
        model = problem.model
        cost = self.target / float(model.objective_scale)
        origin_cost = model.constant + model.compute_costs(problem.origin[None])[0]
        return float(cost - origin_cost + compute_cost_tolerance(model) + 1e-12 * abs(cost))


def _rank_runs(
    problem: SearchProblem, runs: list[Progress], initial_point: FloatArray | None
) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Return the distinct points of the runs, best first, their probabilities and feasibility."""
    points = np.array([run.x for run in runs])
    if initial_point is not None:
        # Presolve may have excluded the initial point, and the first run must be no worse.
        pair = np.array([points[0], initial_point])
        points[0] = rank_points(problem, pair, np.ones(2))[0][0]
    points, counts, feasible = rank_points(problem, points, np.ones(len(points)))
    return points, counts / len(runs), feasible
