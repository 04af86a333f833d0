"""HiGHS on the whole program, for bounds and proofs, paused between its time slices."""

import math
import time
from collections.abc import Callable

from qiskit_optimization import QuadraticProgram

from qopt_vq._utils.background import run_in_background, wait_until_done
from qopt_vq._utils.timer import timer
from qopt_vq._utils.typing import FloatArray
from qopt_vq.solvers.hybrid.incumbent import Incumbent
from qopt_vq.solvers.milp.monitor import Monitor
from qopt_vq.solvers.milp.optimizer import PulpOptimizer

_PAUSE_POLL_SECONDS = 0.005
#: The weight while a proof is in reach, which is enough for a core of its own.
_PROVING_WEIGHT = 6.0
_TRIAL_SLICE_COUNT = 4  # before its progress is evaluated
#: A proof counts as in reach if the gap, shrinking at its recent rate, closes in this many times
#: the remaining time.
_MAX_PROJECTED_TIME_RATIO = 4.0


class HighsMember(Monitor):
    """Starts HiGHS at once. It sees every incumbent, and reports its own.

    Attributes:
        future: HiGHS's result.
        bound: the latest bound on the objective, which is not yet verified, or None.
    """

    name = "highs"
    is_finished = False

    def __init__(
        self,
        program: QuadraticProgram,
        incumbent: Incumbent,
        should_stop: Callable[[], bool],
        get_remaining_seconds: Callable[[], float],
    ) -> None:
        self._incumbent = incumbent
        self._should_stop, self._get_remaining_seconds = should_stop, get_remaining_seconds
        self._slice_deadline = math.inf
        self._gaps: list[tuple[float, float]] = []  # (seconds run, gap) after each slice
        self.bound: float | None = None
        self.base_weight = _PROVING_WEIGHT
        self.future = run_in_background(lambda: PulpOptimizer().solve(program, monitor=self))

    def run(
        self, deadline: float, incumbent: FloatArray | None, should_stop: Callable[[], bool]
    ) -> FloatArray | None:
        start, self._slice_deadline = timer(), deadline
        # In presolve and in its first relaxation, HiGHS runs on past the deadline.
        self.is_finished = wait_until_done(
            self.future, lambda: timer() >= deadline or should_stop()
        )
        self._update_weight(timer() - start)
        return None

    def _update_weight(self, slice_seconds: float) -> None:
        seconds = slice_seconds + (self._gaps[-1][0] if self._gaps else 0.0)
        gap = math.inf
        if self.bound is not None and self._incumbent.history:
            gap = abs(self._incumbent.history[-1].objective - self.bound)
        self._gaps.append((seconds, gap))
        earlier_seconds, earlier_gap = self._gaps[(len(self._gaps) - 1) // 2]
        closable_gap = (
            (earlier_gap - gap)
            / max(seconds - earlier_seconds, 1e-9)
            * _MAX_PROJECTED_TIME_RATIO
            * self._get_remaining_seconds()
        )
        is_in_reach = len(self._gaps) <= _TRIAL_SLICE_COUNT or closable_gap >= gap
        self.base_weight = _PROVING_WEIGHT if is_in_reach else 1.5

    def wait_while_paused(self) -> None:
        # While numba compiles, the timer and the other members stand still, so HiGHS may run.
        while timer() >= self._slice_deadline and not (timer.is_paused or self._should_stop()):
            time.sleep(_PAUSE_POLL_SECONDS)

    def should_stop(self) -> bool:
        return self._should_stop()

    def report_solution(self, x: FloatArray) -> None:
        self._incumbent.offer(self.name, x)

    def report_bound(self, value: float) -> None:
        self.bound = value

    def get_incumbent(self) -> FloatArray | None:
        return self._incumbent.x
