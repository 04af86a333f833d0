"""Independent runs of growing length, distributed over methods and threads."""

import math
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple

import numpy as np

from qopt_vq._utils.progress import ProgressBar
from qopt_vq._utils.timer import timer
from qopt_vq._utils.typing import FloatArray

from .methods.base import Method, Progress, RunLimits
from .move_tables import compute_cost_tolerance, list_moves
from .problem import SearchProblem

#: A pass is the work of moving every variable once. The best run length is unknown, so from
#: _BASE_RUN_PASSES on each run is slightly longer than the last. A large program reaches that
#: length by doubling from _MIN_RUN_PASSES or _SHORT_RUN_WORK, so that it has a solution early.
_BASE_RUN_PASSES, _RUN_GROWTH_FACTOR, _MIN_RUN_PASSES, _SHORT_RUN_WORK = 150, 1.15, 8, 2_000_000
#: By default the main method takes _ROUND_WORK in a round, or for a large program
#: _MIN_ROUND_PASSES. More rounds follow while fewer than _MIN_FEASIBLE_RUNS runs have found a
#: feasible point, up to _MAX_ROUNDS times _ROUND_WORK.
_ROUND_WORK, _MIN_ROUND_PASSES, _MIN_FEASIBLE_RUNS, _MAX_ROUNDS = 300_000_000, 500, 4, 8
#: The other methods together get this fraction of the main one's work, in runs that double in
#: length. Beyond _ROUND_WORK, each gets as much as the main one.
_SECONDARY_FRACTION = 0.3
#: The default search ends once this many runs reach the lowest cost. In 93 searches of many
#: kinds, stopping at 8 would have lost two better solutions, and at 12 none.
_CONVERGED_RUN_COUNT = 16
_TIE_TOLERANCE_FACTOR = 1024  # two costs within this multiple of ``cost_tolerance`` are equal
_MAX_OVERRUN = 0.03  # the fraction of the time limit that runs may add for their final descent
_PROGRESS_DELAY_SECONDS = 2.0  # before a progress bar appears


class ScheduledRun(NamedTuple):
    method: Method
    work: int


def generate_run_lengths(pass_work: int, growth_factor: float) -> Iterator[int]:
    """Yield the work of each run of one method, indefinitely."""
    base_length = _BASE_RUN_PASSES * pass_work
    length: float = min(base_length, max(_SHORT_RUN_WORK, _MIN_RUN_PASSES * pass_work))
    while True:
        yield int(length)
        length *= 2 if length < base_length else growth_factor


def schedule_runs(methods: Sequence[Method], work: float) -> Iterator[ScheduledRun]:
    """Yield runs whose work sums to ``work``, which may be infinite."""
    main, *others = methods
    lengths = {other: max(_SHORT_RUN_WORK, _MIN_RUN_PASSES * other.pass_work) for other in others}
    credits, main_work = dict.fromkeys(others, 0.0), 0
    for length in generate_run_lengths(main.pass_work, _RUN_GROWTH_FACTOR):
        if work < 2 * length or length >= main.exhaustive_work:
            yield ScheduledRun(main, int(min(work, 2 * length)))
            return
        yield ScheduledRun(main, length)
        work, main_work = work - length, main_work + length
        for method, other_length in list(lengths.items()):
            fraction = _SECONDARY_FRACTION / len(others) if main_work < _ROUND_WORK else 1
            credits[method] += fraction * length
            if other_length <= min(credits[method], work - length):
                yield ScheduledRun(method, other_length)
                work, credits[method] = work - other_length, credits[method] - other_length
                lengths[method] *= 2
                if other_length >= method.exhaustive_work:
                    del lengths[method]


def compute_default_work(problem: SearchProblem, methods: Sequence[Method]) -> tuple[int, int]:
    """Return the work of a round, and the maximum number of rounds."""
    model, pass_work = problem.model, methods[0].pass_work
    move_count = len(list_moves(model.upper - model.lower, model.integer_mask)[0])
    # A tiny program needs no more than eight passes for each of its points.
    max_work = min(8 * 2 ** min(move_count, 64) * pass_work, _MAX_ROUNDS * _ROUND_WORK)
    work = max(min(max_work, _ROUND_WORK), _MIN_ROUND_PASSES * pass_work)
    return int(work * (1 + _SECONDARY_FRACTION * (len(methods) > 1))), max(max_work // work, 1)


def _should_stop(costs: list[float], cost_tolerance: float, runs_per_round: int) -> bool:
    """Return whether the default search ends after runs with these costs."""
    feasible = [cost for cost in costs if cost < math.inf]
    max_cost = min(costs) + _TIE_TOLERANCE_FACTOR * cost_tolerance
    return sum(cost <= max_cost for cost in feasible) >= _CONVERGED_RUN_COUNT or (
        len(feasible) >= _MIN_FEASIBLE_RUNS and len(costs) % runs_per_round == 0
    )


def run_restarts(
    problem: SearchProblem,
    methods: Sequence[Method],
    *,
    initial_point: FloatArray | None,
    work_limit: float | None,
    start_time: float,
    time_limit: float,
    target_cost: float,
    seed: int | None,
    threads: int,
    progress: bool,
) -> list[Progress]:
    """Return the total work and the best point of each run, up to the first at ``target_cost``.

    If ``work_limit`` is None, the finished runs decide whether to continue. A run depends only on
    ``seed`` and its index, and runs are evaluated in order, so ``threads`` affects the result only
    if ``time_limit`` is reached. Every other run starts from ``initial_point``.
    """
    adaptive = work_limit is None
    budget, rounds = (
        compute_default_work(problem, methods) if work_limit is None else (work_limit, 1)
    )
    scheduled_runs = enumerate(
        chain.from_iterable(schedule_runs(methods, budget) for _ in range(rounds))
    )
    runs_per_round = len(list(schedule_runs(methods, budget))) if adaptive else 0
    entropy, cost_tolerance = (
        np.random.SeedSequence(seed).entropy,
        compute_cost_tolerance(problem.model),
    )
    results: dict[int, Progress] = {}
    costs: list[float] = []  # of the runs before the first that has not ended
    lock, last_run_index, total_work = threading.Lock(), math.inf, 0

    def get_elapsed_fraction() -> float:
        return (timer() - start_time) / time_limit

    def execute_run(run_index: int, run: ScheduledRun) -> None:
        nonlocal last_run_index, total_work
        rng = np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=[run_index]))
        start = initial_point if run.method.follows_incumbent or run_index % 2 == 0 else None
        limits = RunLimits(
            run.work, target_cost, lambda: get_elapsed_fraction() >= 1 or run_index > last_run_index
        )
        run_work = 0
        for result in run.method.iterate_run(start, rng, limits):
            run_work, elapsed_fraction = run_work + result.work, get_elapsed_fraction()
            with lock:
                total_work += result.work
                fraction = min(max(total_work / budget, elapsed_fraction), 1)
                progress_bar.update(fraction - progress_bar.n)
            if elapsed_fraction >= 1 + _MAX_OVERRUN or run_index > last_run_index:
                break
        with lock:
            results[run_index] = result._replace(work=run_work)
            if result.cost <= target_cost:
                last_run_index = min(last_run_index, run_index)
            while adaptive and len(costs) in results and len(costs) <= last_run_index:
                costs.append(results[len(costs)].cost)
                if _should_stop(costs, cost_tolerance, runs_per_round):
                    last_run_index = len(costs) - 1

    def run_worker(_: int) -> None:
        while True:
            with lock:
                run_index, run = next(scheduled_runs, (0, None))
            is_late = run_index and get_elapsed_fraction() >= 1
            if run is None or run_index > last_run_index or is_late:
                return
            execute_run(run_index, run)

    progress_bar = ProgressBar(
        desc="Local search",
        total=1,
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
        delay=_PROGRESS_DELAY_SECONDS,
        leave=False,
        disable=None if progress else True,
    )
    # An empty run compiles the main kernel on this thread, where Ctrl-C interrupts that.
    next(
        methods[0].iterate_run(
            None, np.random.default_rng(0), RunLimits(0, is_expired=lambda: True)
        )
    )
    with progress_bar, ThreadPoolExecutor(threads) as pool:
        try:
            # A short run may reach the target before a thread has started.
            if _BASE_RUN_PASSES * methods[0].pass_work <= _SHORT_RUN_WORK:
                execute_run(*next(scheduled_runs))
            list(pool.map(run_worker, range(threads if last_run_index else 0)))
        except BaseException:
            last_run_index = -1  # so that Ctrl-C does not wait for the runs
            raise
    return [results[k] for k in sorted(results) if k <= last_run_index]
