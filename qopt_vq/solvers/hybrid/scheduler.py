"""Share threads among the portfolio's members, in proportion to their recent progress."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.timer import timer
from qopt_vq._utils.typing import FloatArray

from .incumbent import Incumbent

_IMPROVEMENT_CREDIT = 6.0  # added to a member's base weight
_MAX_CREDIT = 12.0
_CREDIT_DECAY = 0.8  # for each of the member's own slices that brings no improvement
_RIVAL_CREDIT_DECAY = 0.9  # for each improvement by another member


class Member(Protocol):
    """A search that keeps its state between time slices."""

    @property
    def name(self) -> str: ...

    @property
    def base_weight(self) -> float:
        """Its relative amount of time while it brings no improvement."""

    @property
    def is_finished(self) -> bool:
        """Whether it has nothing more to try."""

    def run(
        self, deadline: float, incumbent: FloatArray | None, should_stop: Callable[[], bool]
    ) -> FloatArray | None:
        """Search until about ``deadline`` on ``timer``, and return the best solution so far."""


type MemberFactory = Callable[[], Sequence[Member]]


@dataclass(eq=False)
class _Account:
    member: Member
    #: The seconds used, each divided by the weight that the member had at the time.
    virtual_time: float
    credit: float = 0.0


class Scheduler:
    """Stride scheduling: a free thread takes the idle member with the least virtual time.

    A member's weight is its ``base_weight`` plus its credit for improvements.

    Attributes:
        seconds_by_member: the time that each member has had.
    """

    def __init__(
        self,
        factories: Iterable[MemberFactory],
        incumbent: Incumbent,
        slice_seconds: float,
        should_stop: Callable[[], bool],
    ) -> None:
        self._factories, self._incumbent = deque(factories), incumbent
        self._slice_seconds, self._should_stop = slice_seconds, should_stop
        self._idle: list[_Account] = []
        self._condition, self._running_count = threading.Condition(), 0
        self.seconds_by_member: dict[str, float] = defaultdict(float)

    def run_worker(self) -> None:
        """Run time slices on this thread until told to stop, or until no member is left."""
        while task := self._wait_for_task():
            try:
                task()
            finally:
                with self._condition:
                    self._running_count -= 1
                    self._condition.notify_all()

    def _wait_for_task(self) -> Callable[[], None] | None:
        with self._condition:
            self._condition.wait_for(
                lambda: self._idle or self._factories or not self._running_count
            )
            if self._should_stop() or not (self._idle or self._factories):
                return None
            self._running_count += 1
            account = min(self._idle, key=lambda idle: idle.virtual_time, default=None)
            # Every member gets its first slice before another is built, which may take long.
            if account and (account.virtual_time == 0 or not self._factories):
                self._idle.remove(account)
                return partial(self._run_slice, account)
            return partial(self._add_members, self._factories.popleft())

    def _add_members(self, factory: MemberFactory) -> None:
        with suppress(QiskitOptimizationError):  # the members do not take this program
            accounts = [_Account(member, 0.0) for member in factory()]
            with self._condition:
                self._idle += accounts

    def _run_slice(self, account: _Account) -> None:
        member, incumbent = account.member, self._incumbent
        start, history_length = timer(), len(incumbent.history)
        solution = member.run(start + self._slice_seconds, incumbent.x, self._should_stop)
        incumbent.offer(member.name, solution)
        seconds = timer() - start
        with self._condition:
            self.seconds_by_member[member.name] += seconds
            if any(entry.member == member.name for entry in incumbent.history[history_length:]):
                account.credit = min(account.credit + _IMPROVEMENT_CREDIT, _MAX_CREDIT)
                for rival in self._idle:
                    rival.credit *= _RIVAL_CREDIT_DECAY
            else:
                account.credit *= _CREDIT_DECAY
            weight = member.base_weight + account.credit
            account.virtual_time += max(seconds, self._slice_seconds / 10) / weight
            if not member.is_finished:
                self._idle.append(account)
