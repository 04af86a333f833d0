"""Leaving a local minimum, as in Lourenço, Martin and Stützle, "Iterated local search"."""

import math
from typing import NamedTuple

import numpy as np

from qopt_vq._utils.typing import FloatArray
from qopt_vq.solvers.hybrid.neighborhoods import NeighborhoodSelector
from qopt_vq.solvers.hybrid.subproblem import SearchPoint

from .dependents import DependentVariables

_MIN_STALLED_SUBPROBLEMS = 10
#: A feasible point is a local minimum only after its variables were freed so often on average.
_MIN_STALLED_PASSES = 2
_RESET_FRACTION = 0.25  # of a neighbourhood's active variables
_MAX_DEFINITION_DEPTH = 4  # of dependent variables that depend on others


class PointScore(NamedTuple):
    """The quality of a point. A lesser tuple is a better point."""

    total_violation: float
    cost: float
    violated_row_count: int


class Perturbation:
    """Resets some variables of a stalled point to their defaults, and keeps the best point."""

    def __init__(
        self,
        point: SearchPoint,
        selector: NeighborhoodSelector,
        dependents: DependentVariables,
        rng: np.random.Generator,
    ) -> None:
        self._point, self._selector, self._dependents, self._rng = point, selector, dependents, rng
        self._saved_score = PointScore(math.inf, math.inf, 0)
        self._saved_x: FloatArray | None = None
        self._stalled_subproblem_count = self._stalled_variable_count = 0

    @property
    def is_stalled(self) -> bool:
        point = self._point
        min_variable_count = 0 if point.violated_rows else _MIN_STALLED_PASSES * len(point.x)
        return (
            self._stalled_subproblem_count >= _MIN_STALLED_SUBPROBLEMS
            and self._stalled_variable_count >= min_variable_count
        )

    def record_subproblem(self, variable_count: int, *, has_improved: bool) -> None:
        if has_improved:
            self._stalled_subproblem_count = self._stalled_variable_count = 0
        else:
            self._stalled_subproblem_count += 1
            self._stalled_variable_count += variable_count

    def compute_best_score(self) -> PointScore:
        """Return the score of the better one of the current point and the saved point."""
        return min(self._saved_score, self._compute_current_score())

    def restore_best_point(self) -> None:
        if self._saved_x is not None and self._saved_score < self._compute_current_score():
            self._point.move_to(self._saved_x)

    def perturb_point(self, neighborhood_size: int) -> None:
        """Perturb the best feasible point, or the current point if none is known."""
        point, model = self._point, self._point.model
        if (score := self._compute_current_score()) <= self._saved_score:
            self._saved_score, self._saved_x = score, point.x.copy()
        elif not self._saved_score.violated_row_count:
            self.restore_best_point()
        variables = self._selector.select_connected(neighborhood_size)
        variables = np.setdiff1d(variables, self._dependents.variables)
        x, defaults = point.x.copy(), np.clip(0, model.lower, model.upper)
        active = self._rng.permutation(variables[x[variables] != defaults[variables]])
        reset = active[: max(2, math.ceil(_RESET_FRACTION * len(active)))]
        x[reset] = defaults[reset]
        for _ in range(_MAX_DEFINITION_DEPTH):
            x = self._dependents.complete(x)
        point.move_to(x)
        self._stalled_subproblem_count = self._stalled_variable_count = 0

    def _compute_current_score(self) -> PointScore:
        point = self._point
        return PointScore(point.sum_violations(), point.cost, len(point.violated_rows))
