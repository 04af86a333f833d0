"""Resumable searches, which a portfolio runs in time slices."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.timer import timer
from qopt_vq._utils.typing import FloatArray
from qopt_vq.model.model import Model

from .methods.base import Method, Progress, RunLimits
from .problem import SearchProblem
from .restarts import generate_run_lengths
from .selection import select_methods

_RUN_GROWTH_FACTOR = 1.2
#: A method that follows the incumbent gains nothing from a restart, and loses what it has learned.
_MIN_WEIGHTING_WORK = 1_500_000_000
_WARM_START_PERIOD = 3  # an annealing method starts one run in this many from the incumbent


class Search:
    """One method, whose runs continue between calls. One thread at a time may run it.

    Attributes:
        name: of the method.
        base_weight: its share of the portfolio's time.
        is_finished: whether the method has tried every point that it can reach.
    """

    def __init__(self, problem: SearchProblem, method: Method, rng: np.random.Generator) -> None:
        self.name, self.base_weight, self.is_finished = method.name, method.base_weight, False
        self._problem, self._method = problem, method
        self._best_x: FloatArray | None = None
        self._best_cost = math.inf
        #: The best point of this search or any other, from which warm runs start.
        self._start: FloatArray | None = None
        self._start_cost, self._has_new_start = math.inf, False
        self._rng, self._slices = rng, self._iterate_slices(rng)

    def spawn(self) -> Search:
        """Return an independent search by the same method, for another thread."""
        return Search(self._problem, self._method, self._rng.spawn(1)[0])

    def run(
        self, deadline: float, incumbent: FloatArray | None, should_stop: Callable[[], bool]
    ) -> FloatArray | None:
        """Search until ``timer()`` reaches ``deadline``. Return its best feasible point so far.

        ``incumbent`` is the best feasible point of all searches, in the model's variables.
        """
        problem = self._problem
        if incumbent is not None:
            self._has_new_start |= self._offer_start(problem.clip(problem.from_source(incumbent)))
        best = Progress(0, self._best_cost, problem.origin)
        while not self.is_finished and timer() < deadline and not should_stop():
            if (progress := next(self._slices, None)) is None:
                self.is_finished = True
            elif progress.cost < best.cost:
                best = Progress(0, progress.cost, progress.x.copy())
                if best.cost < self._start_cost:
                    self._start, self._start_cost = best.x, best.cost
        if best.cost < self._best_cost and problem.is_feasible(best.x[None])[0]:
            self._best_x, self._best_cost = problem.to_source(best.x), best.cost
        return self._best_x

    def _offer_start(self, x: FloatArray) -> bool:
        """Keep ``x`` for warm runs if it is better beyond rounding, and return whether it is."""
        cost = self._problem.compute_cost(x)
        if is_better := cost + 1e-9 * abs(cost) < self._start_cost:
            self._start, self._start_cost = x, cost
        return is_better

    def _iterate_slices(self, rng: np.random.Generator) -> Iterator[Progress]:
        method = self._method
        lengths = generate_run_lengths(method.pass_work, _RUN_GROWTH_FACTOR)
        for index, length in enumerate(lengths, 1):
            is_warm = method.follows_incumbent or index % _WARM_START_PERIOD == 0
            self._has_new_start = False
            length += _MIN_WEIGHTING_WORK * method.follows_incumbent
            limits = RunLimits(
                length, is_expired=lambda: method.follows_incumbent and self._has_new_start
            )
            yield from method.iterate_run(self._start if is_warm else None, rng, limits)
            if length >= method.exhaustive_work:
                return


def build_searches(model: Model, seed: int | None, time_limit: float = 10.0) -> list[Search]:
    """Return the searches that apply to ``model``, the main one first.

    ``time_limit`` is that of the entire solve, and decides whether presolve is worth its time.
    """
    try:
        problem = SearchProblem(model, time_limit)
    except QiskitOptimizationError:
        return []
    methods = select_methods(problem)
    generators = np.random.default_rng(seed).spawn(len(methods))
    return [Search(problem, *arguments) for arguments in zip(methods, generators, strict=True)]
