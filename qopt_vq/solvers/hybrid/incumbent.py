"""The best feasible solution that any member of the portfolio has found."""

import math
import threading
from collections.abc import Callable
from typing import NamedTuple

from qopt_vq._utils.typing import FloatArray
from qopt_vq.model.model import Model
from qopt_vq.solvers.milp.verification import find_violated_rows


class Improvement(NamedTuple):
    """A new incumbent: when it was found, by which member, and its objective."""

    seconds: float
    member: str
    objective: float


class Incumbent:
    """Checks the members' solutions, and keeps the best. Several threads may offer at once.

    Attributes:
        x, cost: the best solution and its minimised objective, or None and infinity.
        best_by_member: each member's own best cost and solution.
    """

    def __init__(self, model: Model, get_elapsed_seconds: Callable[[], float]) -> None:
        self._model, self._get_elapsed_seconds = model, get_elapsed_seconds
        self._lock = threading.Lock()
        self.x: FloatArray | None = None
        self.cost = math.inf
        self.history: list[Improvement] = []
        self.best_by_member: dict[str, tuple[float, FloatArray]] = {}

    def take_snapshot(self) -> tuple[FloatArray | None, list[Improvement], dict[str, FloatArray]]:
        """Return the best solution, the history and each member's best, as of one moment."""
        with self._lock:
            solutions = {member: x for member, (_, x) in self.best_by_member.items()}
            return self.x, self.history.copy(), solutions

    def offer(self, member: str, x: FloatArray | None) -> None:
        """Record ``x`` if it is feasible and improves on this member's earlier solutions."""
        if x is None:
            return
        model = self._model
        # A decoded solution of a higher-order program lacks the auxiliary variables.
        x = model.append_auxiliaries(x[None])[0].copy()
        cost = float(model.compute_costs(x[None])[0])
        if not cost < self.best_by_member.get(member, (math.inf,))[0]:
            return
        if not model.compute_domain_mask(x).all() or find_violated_rows(model, x).any():
            return
        with self._lock:
            if cost < self.best_by_member.get(member, (math.inf,))[0]:
                self.best_by_member[member] = cost, x
            if cost < self.cost:
                self.x, self.cost = x, cost
                objective = float(model.to_original_objective(model.constant + cost))
                self.history.append(Improvement(self._get_elapsed_seconds(), member, objective))
