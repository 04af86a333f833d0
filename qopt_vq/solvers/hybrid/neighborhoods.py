"""Choose the variables to free, for large-neighbourhood search and for decomposition.

A variable is *active* if it is not at its default: the value in its range that is nearest to 0.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import BoolArray, FloatArray, IntArray
from qopt_vq.model.sparse_rows import get_entry_rows

from .subproblem import SearchPoint

_MAX_ROWS_PER_VARIABLE = 16  # followed from one variable in one step
_TOURNAMENT_SIZE = 8
_COST_NOISE = 0.5  # the deviation of the logarithm of a factor on each reduced cost


class NeighborhoodSelector:
    """Each ``select`` method returns about ``size`` variables, the most important first.

    Attributes:
        reduced_costs, relaxed_x: from the linear relaxation, or None if it is not known.
    """

    def __init__(self, point: SearchPoint, rng: np.random.Generator) -> None:
        self._point, self._rng = point, rng
        model, variable_count = point.model, point.model.num_variables
        self._defaults = np.clip(0, model.lower, model.upper)
        # A row with a product contains both of its factors.
        factors = np.r_[np.arange(variable_count), model.product_pairs.ravel()]
        terms = np.r_[
            np.arange(variable_count), variable_count + np.arange(model.product_pairs.size) // 2
        ]
        term_factors = sparse.csr_array(
            (np.ones(len(terms)), (terms, factors)), (point.columns.shape[0], variable_count)
        )
        self._row_variables = sparse.csr_array(abs(model.constraint_matrix) @ term_factors)
        self._variable_rows = sparse.csr_array(self._row_variables.T)
        self._is_recent = np.zeros(variable_count, bool)
        self._selection_counts = np.zeros(variable_count)
        self._seeds = self._iter_least_recent_variables()
        self.reduced_costs: FloatArray | None = None
        self.relaxed_x: FloatArray | None = None

    def select_connected(self, size: int) -> IntArray:
        """Grow a set breadth-first, through couplings and rows."""
        size = min(size, len(self._defaults))
        selected: dict[int, None] = {}
        queue: deque[int] = deque()
        visited_rows: set[int] = set()
        while len(selected) < size:
            if queue:
                variable = queue.popleft()
                groups = [self._sample(_get_row(self._point.couplings, variable), 1 + size // 4)]
                for row in self._sample(_get_row(self._variable_rows, variable)).tolist():
                    if row not in visited_rows:
                        visited_rows.add(row)
                        groups.append(self._sample_row(row, 1 + size // 4))
                neighbors = np.concatenate(groups).tolist()
            else:
                neighbors = [self._choose_seed(selected)]
            for neighbor in neighbors:
                if neighbor not in selected:
                    selected[neighbor] = None
                    queue.append(neighbor)
        return self._mark_recent(np.array(list(selected)[:size]))

    def select_exchanges(self, size: int) -> IntArray:
        """Release related active variables, and add the inactive ones that they were blocking.

        On assignments, permutations and packings, such a set has feasible moves.
        """
        size = min(size, len(self._defaults))
        released: dict[int, None] = {}
        target_count, unblocked = 2, np.empty(0, int)
        while len(released) + len(unblocked) < size or 16 * len(released) < size**0.5:
            if not self._release_blockers(released, target_count):
                break
            unblocked = self._find_unblocked(np.array(list(released)))
            target_count = len(released) + 1 + len(released) // 3
        if not len(unblocked):
            return self.select_connected(size)
        ordered = unblocked[np.argsort(self._draw_priorities(unblocked))]
        return self._mark_recent(np.r_[list(released), ordered][:size].astype(int))

    def select_by_reduced_cost(self, size: int) -> IntArray:
        """Take all variables that differ from the relaxation, and ``size`` of least reduced cost.

        See Danna, Rothberg and Le Pape, "Exploring relaxation induced neighborhoods to improve MIP
        solutions".
        """
        assert self.relaxed_x is not None
        variables = np.arange(len(self._defaults))
        differs = np.abs(self._point.x - self.relaxed_x) > 1e-3
        return np.lexsort((self._draw_priorities(variables), ~differs))[: differs.sum() + size]

    def find_interacting(self, variables: IntArray) -> IntArray:
        """Return ``variables`` and all that share a coupling or a row with one of them."""
        rows = np.unique(self._variable_rows[variables].indices)
        coupled = self._point.couplings[variables].indices
        return np.unique(np.r_[variables, coupled, self._row_variables[rows].indices])

    def _release_blockers(self, released: dict[int, None], target_count: int) -> bool:
        """Add active variables that share a row with a promising inactive one. False if none is."""
        initial_count = len(released)
        for attempt in range(8 * (target_count - initial_count) + 8):
            if len(released) >= target_count:
                break
            variable = self._choose_seed({}) if attempt % 4 == 3 or not released else None
            if variable is None:
                origin = list(released)[self._rng.integers(len(released))]
                rows = self._sample(_get_row(self._variable_rows, origin), 1)
                members = _get_row(self._row_variables, rows[0]) if len(rows) else [origin]
                contenders = self._rng.choice(members, _TOURNAMENT_SIZE)
                variable = int(contenders[self._draw_priorities(contenders).argmin()])
            for row in self._sample(_get_row(self._variable_rows, variable)).tolist():
                members = _get_row(self._row_variables, row)
                blockers = self._sample(members[self._is_active(members)], 1)
                released.update(dict.fromkeys(blockers.tolist()))
        return len(released) > initial_count

    def _find_unblocked(self, released: IntArray) -> IntArray:
        """Return the inactive neighbours that can rise while the other active variables stay."""
        point, model = self._point, self._point.model
        released_rows = np.unique(self._variable_rows[released].indices)
        candidates = np.unique(self._row_variables[released_rows].indices)
        candidates = candidates[~self._is_active(candidates)]
        columns = point.columns[candidates]
        rows, local_row = np.unique(columns.indices, return_inverse=True)
        entries = model.constraint_matrix[rows]
        is_product = entries.indices >= model.num_variables
        variables = np.where(is_product, 0, entries.indices)
        is_free = np.isin(variables, released) | ~self._is_active(variables)
        is_free |= ~model.integer_mask[variables]
        bounds = np.array([model.lower[variables], model.upper[variables]])
        changes = entries.data * np.where(is_free, bounds - point.x[variables], 0)
        changes[:, is_product] = [[-np.inf], [np.inf]]
        min_activities, max_activities = (
            point.activities[rows] + np.bincount(get_entry_rows(entries), extreme, len(rows))
            for extreme in (changes.min(axis=0), changes.max(axis=0))
        )
        is_blocked = np.where(
            columns.data > 0,
            columns.data + (min_activities - model.row_upper[rows].clip(max=1e300))[local_row] > 0,
            columns.data + (max_activities - model.row_lower[rows].clip(min=-1e300))[local_row] < 0,
        )
        is_blocked &= model.integer_mask[candidates][get_entry_rows(columns)]
        return candidates[np.bincount(get_entry_rows(columns), is_blocked, len(candidates)) == 0]

    def _choose_seed(self, excluded: dict[int, None]) -> int:
        """Return a variable of a violated row, or else the variable least recently freed."""
        if violated_rows := self._point.violated_rows:
            row = list(violated_rows)[self._rng.integers(len(violated_rows))]
            for variable in self._sample_row(row, 2).tolist():
                if variable not in excluded:
                    return variable
        return next(variable for variable in self._seeds if variable not in excluded)

    def _iter_least_recent_variables(self) -> Iterator[int]:
        while True:
            self._is_recent[:] = False
            order = self._rng.permutation(len(self._defaults)).tolist()
            yield from (variable for variable in order if not self._is_recent[variable])

    def _mark_recent(self, variables: IntArray) -> IntArray:
        self._is_recent[variables] = True
        self._selection_counts[variables] += 1
        return variables

    def _is_active(self, variables: IntArray) -> BoolArray:
        return self._point.x[variables] != self._defaults[variables]

    def _draw_priorities(self, variables: IntArray) -> FloatArray:
        """Return random values, lower for a lower reduced cost, or else for fewer selections."""
        noise = np.exp(_COST_NOISE * self._rng.standard_normal(len(variables)))
        if self.reduced_costs is None:
            return noise + self._selection_counts[variables]
        return (np.abs(self.reduced_costs[variables]) + 1e-9) * noise

    def _sample_row(self, row: int, count: int) -> IntArray:
        """Return up to ``count`` active variables of a row, and as many inactive ones."""
        members = _get_row(self._row_variables, row)
        is_active = self._is_active(members)
        return np.r_[
            self._sample(members[is_active], count), self._sample(members[~is_active], count)
        ]

    def _sample(self, values: IntArray, count: int = _MAX_ROWS_PER_VARIABLE) -> IntArray:
        return values if len(values) <= count else self._rng.choice(values, count, replace=False)


def _get_row(matrix: sparse.csr_array, row: int) -> IntArray:
    return matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]
