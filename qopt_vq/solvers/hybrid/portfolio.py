"""A portfolio of searches that share one incumbent, beside HiGHS for bounds and proofs."""

import math
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from typing import Any

import numpy as np
from qiskit_optimization import QuadraticProgram
from qiskit_optimization.algorithms import OptimizationAlgorithm

from qopt_vq._utils.background import run_in_background, wait_until_done
from qopt_vq._utils.progress import ProgressBar
from qopt_vq._utils.threads import get_thread_count
from qopt_vq._utils.timer import deadline_timer
from qopt_vq._utils.typing import FloatArray
from qopt_vq._utils.validation import check_count, check_time_limit
from qopt_vq.model.model import Model
from qopt_vq.model.program import Program, as_model, as_program
from qopt_vq.solvers.initial_solution import InitialSolution, parse_initial_solution
from qopt_vq.solvers.milp.optimizer import PulpOptimizer
from qopt_vq.solvers.result import Outcome, SampleArrays, SolverResult
from qopt_vq.solvers.traits import Traits

from .incumbent import Improvement, Incumbent
from .members.highs import HighsMember
from .scheduler import Member, MemberFactory, Scheduler

_PROVED_OUTCOMES = Outcome.OPTIMAL, Outcome.INFEASIBLE, Outcome.UNBOUNDED
#: Passing a product to HiGHS takes about 50 µs, so this many use a tenth of the time limit.
_MAX_PRODUCTS_PER_SECOND = 2_000
#: Tuning cannot be interrupted. This many terms take about a quarter of the time limit.
_MAX_TUNED_TERMS_PER_SECOND = 5_000
_HEAD_START_SECONDS = 0.2  # in which HiGHS proves an easy program before numba is imported
_MAX_GRACE_SECONDS = 0.5  # for the members to hand in their last solutions
_PROGRESS_DELAY_SECONDS = 1.0


class PortfolioDetails(dict[str, SolverResult]):
    """Each member's best result by name, and the best of the local searches as "local".

    Attributes:
        found_by: the member that first found the solution, or None if there is no solution.
        history: each new incumbent, as (seconds, member, objective).
        seconds: the time that each member had.
    """

    found_by: str | None
    history: list[Improvement]
    seconds: dict[str, float]


class CombinedOptimizer(OptimizationAlgorithm):
    """Run a portfolio of classical methods on one program, until a proof or the time limit.

    The members are HiGHS, local searches, large-neighbourhood search and simulated annealing. They
    share the best solution so far, and each gets time in proportion to its recent progress. The
    result's ``details`` is a ``PortfolioDetails``, which tells which member found the solution.

    Args:
        time_limit: the finite limit in seconds. It excludes compiling a kernel on its first use.
        seed: the random seed of the searches. A solution without a proof also depends on timing, so
            it may differ between runs with the same seed.
        progress: whether to show the best objective and the bound, if standard error is a terminal.
    """

    traits = Traits(takes_constraints=True, takes_initial_solution=True, proves=True)

    def __init__(self, time_limit: float = 30.0, *, seed: int = 0, progress: bool = True) -> None:
        check_time_limit(time_limit)
        if time_limit is None or time_limit == math.inf:
            raise ValueError(
                f"time_limit={time_limit!r} is not finite. Use PulpOptimizer for no limit."
            )
        check_count("seed", seed, 0)
        self.time_limit = time_limit
        self.seed = seed
        self.progress = progress

    def get_compatibility_msg(self, problem: Program) -> str:
        """Return why no member takes the program, or "" if one does."""
        from qopt_vq.solvers.local_search.optimizer import LocalSearchOptimizer

        message = PulpOptimizer().get_compatibility_msg(problem)
        return message if message and not LocalSearchOptimizer().is_compatible(problem) else ""

    def solve(self, problem: Program, initial_solution: InitialSolution = None) -> SolverResult:
        """Return the best solution that was found, and what was proved.

        Args:
            problem: the program.
            initial_solution: an array, a mapping by variable name or an earlier result. If it is
                feasible, it is the first incumbent.
        """
        start = deadline_timer()
        program = as_program(problem)
        run = _PortfolioRun(program, start, self.time_limit, self.seed)
        run.incumbent.offer("initial", parse_initial_solution(initial_solution, run.model))
        return run.solve(self.progress)


class _PortfolioRun:
    def __init__(self, program: QuadraticProgram, start: float, limit: float, seed: int) -> None:
        self._program, self._start, self._limit, self._seed = program, start, limit, seed
        self.model = as_model(program)
        self.incumbent = Incumbent(self.model, lambda: deadline_timer() - start)
        self._stop_event = threading.Event()
        self._highs: HighsMember | None = None
        self._local_search_names: set[str] = set()
        self._thread_count = max(2, get_thread_count())  # HiGHS cannot always be paused
        self._slice_seconds = min(max(limit / 50, 0.05), 1.0)

    def solve(self, progress: bool) -> SolverResult:
        model = self.model
        scheduler = Scheduler(
            self._iter_factories(), self.incumbent, self._slice_seconds, self._should_stop
        )
        product_count = model.quadratic.nnz + len(model.product_pairs)
        workers: list[Future[Any]] = []
        try:
            if (
                product_count <= _MAX_PRODUCTS_PER_SECOND * max(self._limit, 5)
                or not model.integer_mask.all()
            ):
                self._start_highs()
            if not self._should_stop():
                workers = [
                    run_in_background(scheduler.run_worker) for _ in range(self._thread_count)
                ]
                self._supervise(workers, progress)
            if not self._highs and not self._should_stop():  # no search takes the program
                self._start_highs()
                self._supervise([], progress)
        finally:
            self._stop_event.set()
        if not self._is_proved():
            wait(workers + self._list_highs_futures(), min(0.03 * self._limit, _MAX_GRACE_SECONDS))
        for worker in workers:
            if worker.done():
                worker.result()  # raises a member's unexpected error
        return self._build_result(dict(scheduler.seconds_by_member))

    def _start_highs(self) -> None:
        self._highs = HighsMember(
            self._program, self.incumbent, self._stop_event.is_set, self._get_remaining_seconds
        )
        head_start_end = deadline_timer() + min(_HEAD_START_SECONDS, self._limit / 10)
        wait_until_done(self._highs.future, lambda: deadline_timer() > head_start_end)

    def _iter_factories(self) -> Iterator[MemberFactory]:
        yield lambda: [self._highs] if self._highs else []
        factories = [self._build_local_searches, self._build_lns, self._build_annealers]
        yield from factories if len(self.model.row_lower) else reversed(factories)

    def _build_local_searches(self) -> Sequence[Member]:
        from qopt_vq.solvers.local_search.searches import build_searches

        searches = build_searches(self.model, self._seed, self._limit)
        self._local_search_names = {search.name for search in searches}
        if len(searches) == 1 and len(self.model.row_lower):
            # A method that fits the program's structure so well that it is alone gets every thread.
            searches += [searches[0].spawn() for _ in range(1, self._thread_count)]
        return searches

    def _build_annealers(self) -> Sequence[Member]:
        from .members.annealing import AnnealingMember

        model = self.model
        term_count = model.constraint_matrix.nnz + model.quadratic.nnz / 8
        is_quick_to_tune = term_count <= _MAX_TUNED_TERMS_PER_SECOND * self._limit
        # On a linear program, the members that use its relaxation do better with tuning's time.
        if not model.quadratic.nnz or (len(model.row_lower) and not is_quick_to_tune):
            return []
        return [AnnealingMember(model, self._seed, self._get_remaining_seconds)]

    def _build_lns(self) -> Sequence[Member]:
        from qopt_vq.model.relaxation import solve_relaxation

        from .members.large_neighborhood import LargeNeighborhoodMember

        if not (self._highs and len(self.model.row_lower)):
            return []
        relaxation = solve_relaxation(self.model, time_limit=min(self._limit / 3, 30))
        # The first starts from the relaxation, which often leads further than a poor incumbent.
        seconds = 2 * self._slice_seconds
        return [
            LargeNeighborhoodMember(
                self.model,
                self._seed + k,
                relaxation,
                seconds,
                2 * seconds if relaxation and not k else 0.0,
            )
            for k in range(self._thread_count)
        ]

    def _get_remaining_seconds(self) -> float:
        return self._start + self._limit - deadline_timer()

    def _should_stop(self) -> bool:
        return self._stop_event.is_set() or self._get_remaining_seconds() <= 0 or self._is_proved()

    def _is_proved(self) -> bool:
        result = self._get_highs_result()
        return result is not None and result.outcome in _PROVED_OUTCOMES

    def _list_highs_futures(self) -> list[Future[Any]]:
        return [self._highs.future] if self._highs else []

    def _get_highs_result(self) -> SolverResult | None:
        future = self._highs and self._highs.future
        return future.result() if future and future.done() and not future.exception() else None

    def _supervise(self, workers: list[Future[Any]], progress: bool) -> None:
        """Wait until the run should stop or has nothing left to do, and show its progress."""
        with ProgressBar(
            total=self._limit,
            bar_format="{desc}: {percentage:3.0f}%|{bar}|",
            delay=_PROGRESS_DELAY_SECONDS,
            mininterval=0.2,
            miniters=0,
            leave=False,
            disable=None if progress else True,
        ) as progress_bar:

            def update_and_check_stop() -> bool:
                if not progress_bar.disable:
                    progress_bar.set_description_str(self._describe_progress(), refresh=False)
                    elapsed_seconds = self._limit - max(self._get_remaining_seconds(), 0)
                    progress_bar.update(elapsed_seconds - progress_bar.n)
                return self._should_stop()

            for future in workers + self._list_highs_futures():
                wait_until_done(future, update_and_check_stop)

    def _describe_progress(self) -> str:
        history, bound = self.incumbent.history, self._highs and self._highs.bound
        text = (
            f"best {history[-1].objective:.10g} ({history[-1].member})"
            if history
            else "no solution"
        )
        return text if bound is None else f"{text}, bound {bound:.10g}"

    def _build_result(self, seconds_by_member: dict[str, float]) -> SolverResult:
        incumbent, highs = self.incumbent, self._get_highs_result()
        if highs and highs.x is not None:
            incumbent.offer("highs", highs.sample_arrays.x[0])
        x, history, solutions = incumbent.take_snapshot()
        has_searched = seconds_by_member.keys() - {"highs", "lns"}
        if x is None and not has_searched and self._highs and self._highs.future.done():
            self._highs.future.result()  # raises HiGHS's reason for rejecting the program
        details = PortfolioDetails(
            (name, SolverResult(self._program, Outcome.FEASIBLE, self._to_arrays(solution)))
            for name, solution in solutions.items()
        )
        if local_names := self._local_search_names & solutions.keys():
            details["local"] = details[
                min(local_names, key=lambda name: incumbent.best_by_member[name][0])
            ]
        details |= {"highs": highs} if highs else {}
        details.found_by = history[-1].member if history else None
        details.history, details.seconds = history, seconds_by_member
        outcome, bound = _combine_claims(self.model, x, highs)
        has_solution = x is not None and outcome is not Outcome.UNBOUNDED
        return SolverResult(
            self._program,
            outcome,
            self._to_arrays(x) if x is not None and has_solution else None,
            bound=bound,
            details=details,
            sampling_time=deadline_timer() - self._start,
        )

    def _to_arrays(self, x: FloatArray) -> SampleArrays:
        return SampleArrays(x[None], self.model.evaluate(x[None]), np.ones(1), np.ones(1, bool))


def _combine_claims(
    model: Model, x: FloatArray | None, highs: SolverResult | None
) -> tuple[Outcome, float | None]:
    """Return the outcome and bound that HiGHS's result and the best solution support together."""
    outcome, bound = (highs.outcome, highs.bound) if highs else (Outcome.TIME_LIMIT, None)
    if x is None or outcome is Outcome.UNBOUNDED:
        return outcome, bound
    objective = float(model.evaluate(x[None])[0])
    gap = math.inf if bound is None else (objective - bound) * float(model.objective_scale)
    if abs(gap) <= 2.0**-45 * abs(objective):  # equal but for rounding
        return Outcome.OPTIMAL, bound
    # Continuous variables are optimal only to the tolerance to which rows are checked.
    is_within_tolerance = not model.integer_mask.all() and abs(gap) <= 1e-6 * max(abs(objective), 1)
    if outcome is Outcome.OPTIMAL and is_within_tolerance:
        return outcome, bound
    if gap < 0 or outcome is not Outcome.TIME_LIMIT:
        # A solution beyond a bound shows that the bound held only to HiGHS's tolerances.
        return Outcome.FEASIBLE, bound if gap > 0 else None
    return outcome, bound
