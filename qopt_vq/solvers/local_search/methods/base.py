"""The interface of a search method, and the schedule that the annealing methods share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qopt_vq._utils.typing import FloatArray
from qopt_vq.solvers.local_search.evaluation import SearchState

SLICE_WORK = 2_000_000  # between two returns to Python
#: A run has this many stages of constant temperature, with about _STAGE_WORK each.
_MIN_STAGE_COUNT, _MAX_STAGE_COUNT, _STAGE_WORK = 24, 400, 50_000
#: The exponent that turns the error in the acceptance rate into a factor for the temperature. It is
#: larger in the short first stages, which find the initial temperature.
_FEEDBACK_GAIN, _CALIBRATION_GAIN, _CALIBRATION_STAGE_COUNT = 0.12, 0.4, 8
#: A run from a given point skips this fraction of the schedule, so that it stays near that point.
_WARM_START_PROGRESS = 0.6
_MAX_SKIPPED_PROGRESS = 0.6  # by any run, at random


class Progress(NamedTuple):
    """The work of a run's last slice, and the run's best point so far."""

    work: int
    #: The cost of ``x`` relative to the problem's origin, or infinity if ``x`` is infeasible.
    cost: float
    #: The run may overwrite this array in its next slice.
    x: FloatArray


@dataclass(frozen=True)
class RunLimits:
    """A run ends after about ``work``, or at ``target_cost``."""

    work: int
    target_cost: float = -math.inf
    #: Once this returns True, the run yields what it has as soon as it can, and ends.
    is_expired: Callable[[], bool] = lambda: False


class Method(ABC):
    """A search method for one problem. It is immutable, so threads can share it."""

    name: str
    #: The work of trying every move once.
    pass_work: int
    #: A run with at least this much work tries every point that the method can reach.
    exhaustive_work: float = math.inf
    #: Whether every run should start from the best known point.
    follows_incumbent = False
    #: The method's share of a portfolio's time. One that exploits a structure gets the most.
    base_weight = 6.0

    @abstractmethod
    def iterate_run(
        self, x: FloatArray | None, rng: np.random.Generator, limits: RunLimits
    ) -> Iterator[Progress]:
        """Search from ``x``, or from a start of its own, and yield at least once."""


def iterate_kernel_slices(
    advance: Callable[[int], None], state: SearchState, pass_work: int, limits: RunLimits
) -> Iterator[Progress]:
    """Call ``advance`` with the work at which it must pause, until a limit is reached."""
    # Each slice recomputes the running sums, which must be a small fraction of its work.
    slice_work, work = max(SLICE_WORK, 8 * pass_work), 0
    while True:
        advance(min(work + slice_work, limits.work))
        start_work, work = work, int(state.scalars["work"])
        cost = float(state.scalars["best_cost"])
        yield Progress(work - start_work, cost, state.best_x if cost < math.inf else state.x)
        if work >= limits.work or cost <= limits.target_cost or limits.is_expired():
            return


class Stage(NamedTuple):
    """The result of annealing at one temperature. ``cost`` and ``x`` are the best of the run."""

    move_count: int
    uphill_count: int
    cost: float
    x: FloatArray


class AnnealingMethod(Method):
    """Simulated annealing whose temperature follows a target for the accepted uphill moves."""

    #: The target fraction of moves that are uphill and accepted, at the start and at the end.
    uphill_fractions: tuple[float, float]
    #: The size of a typical move's cost.
    cost_scale: float

    @abstractmethod
    def make_state(self, x: FloatArray | None, rng: np.random.Generator) -> Any:
        """Return the mutable state of a run from ``x``, or from a random point."""

    @abstractmethod
    def run_stage(
        self, state: Any, rng: np.random.Generator, temperature: float, work: int
    ) -> Stage:
        """Anneal at a constant ``temperature``."""

    def iterate_run(
        self, x: FloatArray | None, rng: np.random.Generator, limits: RunLimits
    ) -> Iterator[Progress]:
        state = self.make_state(x, rng)
        stage_count = min(max(limits.work // _STAGE_WORK, _MIN_STAGE_COUNT), _MAX_STAGE_COUNT)
        stage_count = max(stage_count, limits.work // SLICE_WORK)
        stage_work = -(-limits.work // stage_count)
        first, last = self.uphill_fractions
        start = 0.0 if x is None else _WARM_START_PROGRESS
        temperature = self.cost_scale * (1.0 if x is None else 0.01)
        # A lower start keeps more of the random point, which helps where annealing is misled.
        first *= (last / first) ** (_MAX_SKIPPED_PROGRESS * rng.random() ** 2)
        for index in range(-_CALIBRATION_STAGE_COUNT, stage_count):
            is_last = index == stage_count - 1 or limits.is_expired()
            work = stage_work if index >= 0 else min(stage_work, self.pass_work)
            stage = self.run_stage(state, rng, 0.0 if is_last else temperature, work)
            yield Progress(work if index >= 0 else 0, stage.cost, stage.x)
            if is_last or stage.cost <= limits.target_cost:
                return
            progress = start + (1 - start) * max(index, 0) / stage_count
            target_count = stage.move_count * first ** (1 - progress) * last**progress
            gain = _CALIBRATION_GAIN if index < 0 else _FEEDBACK_GAIN
            temperature *= ((target_count + 1) / (stage.uphill_count + 1)) ** gain
            temperature = min(max(temperature, 1e-30 * self.cost_scale), 1e30 * self.cost_scale)
