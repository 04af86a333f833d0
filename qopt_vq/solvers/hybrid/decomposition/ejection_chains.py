"""Neighbourhoods that are unions of feasible compound moves.

A chain changes one variable, and then further ones to repair each row that this made worse. On a
permutation it is a swap, and on a packing an insertion with its removals. See Glover, "Ejection
chains, reference structures and alternating path methods for traveling salesman problems".
"""

from collections.abc import Iterator

import numpy as np

from qopt_vq._utils.typing import FloatArray, IntArray
from qopt_vq.model.sparse_rows import expand_counts
from qopt_vq.solvers.hybrid.subproblem import SearchPoint

_MAX_CHAIN_LENGTH = 30
_STEPS_PER_VARIABLE = 6  # the work limit of one selection
_MAX_IMPROVING_STEPS, _MAX_ALTERNATIVE_CHAINS = 300, 8
_MAX_CANDIDATES = 256  # variables of one row that are compared in one step
_CHAINS_PER_ROW = 3  # alternative repairs of a violated row, among which the subsolver chooses

#: A variable and the change of its value.
type _Move = tuple[int, float]


class EjectionChainSelector:
    """Selects variables by their linear terms in the rows."""

    def __init__(self, point: SearchPoint, rng: np.random.Generator) -> None:
        self._point, self._rng = point, rng
        self._activity_changes = np.zeros(len(point.activities))
        self._seeds = self._iter_variables(np.arange(point.model.num_variables))
        self._cost_seeds = self._iter_variables(np.flatnonzero(point.model.linear))
        self._remaining_steps = 0

    def select_improving_chains(self, size: int) -> IntArray:
        """Return alternative chains that all begin with one move that lowers the linear cost.

        If few variables have a cost, as in a count of colours, other chains rarely reach one.
        """
        point, model = self._point, self._point.model
        self._remaining_steps = _STEPS_PER_VARIABLE * size + _MAX_IMPROVING_STEPS
        while self._remaining_steps > 0:
            self._remaining_steps -= 1
            variable = next(self._cost_seeds)
            move = variable, -float(np.sign(model.linear[variable]))
            if not model.lower[variable] <= point.x[variable] + move[1] <= model.upper[variable]:
                continue
            if selected := dict.fromkeys(self._follow_chain(move)):
                for _ in range(_MAX_ALTERNATIVE_CHAINS):
                    if len(selected) < size:
                        selected.update(dict.fromkeys(self._follow_chain(move)))
                return np.array(list(selected), int)
        return np.empty(0, int)

    def select_chains(self, size: int) -> IntArray:
        """Return the variables of complete chains, about ``size`` of them or fewer."""
        selected: dict[int, None] = {}
        self._remaining_steps = _STEPS_PER_VARIABLE * size + _MAX_CHAIN_LENGTH
        for move in self._iter_first_moves(selected):
            self._remaining_steps -= 1
            if move is not None:
                selected.update(dict.fromkeys(self._follow_chain(move)))
            if len(selected) >= size or self._remaining_steps <= 0:
                break
        return np.array(list(selected), int)

    def _iter_first_moves(self, selected: dict[int, None]) -> Iterator[_Move | None]:
        point, model = self._point, self._point.model
        if violated_rows := list(point.violated_rows):
            while True:
                row = violated_rows[self._rng.integers(len(violated_rows))]
                for _ in range(_CHAINS_PER_ROW):
                    yield self._find_repair_move(row, list(selected))
        for variable in self._seeds:
            value = point.x[variable]
            bounds = model.lower[variable], model.upper[variable]
            steps = [step for step in (-1.0, 1.0) if bounds[0] <= value + step <= bounds[1]]
            yield (variable, steps[self._rng.integers(len(steps))]) if steps else None

    def _iter_variables(self, variables: IntArray) -> Iterator[int]:
        while True:
            yield from self._rng.permutation(variables).tolist()

    def _follow_chain(self, move: _Move | None) -> list[int]:
        """Return the variables of a chain that leaves no row worse, or none if it finds no end."""
        point, columns, changes = self._point, self._point.columns, self._activity_changes
        chain: list[int] = []
        touched_rows = []
        worse_rows = np.empty(0, int)
        while move is not None and len(chain) < _MAX_CHAIN_LENGTH:
            variable, step = move
            chain.append(variable)
            entries = slice(*columns.indptr[variable : variable + 2])
            touched_rows.append(columns.indices[entries])
            changes[touched_rows[-1]] += step * columns.data[entries]
            # Repairing the oldest row first keeps chains short.
            rows = np.r_[
                worse_rows, self._rng.permutation(np.setdiff1d(touched_rows[-1], worse_rows))
            ]
            before = point.activities[rows]
            is_worse = self._measure(rows, before + changes[rows]) > self._measure(rows, before)
            worse_rows = rows[is_worse]
            if not len(worse_rows):
                break
            move = self._find_repair_move(worse_rows[0], chain)
        for rows in touched_rows:
            changes[rows] = 0
        self._remaining_steps -= len(chain)
        return [] if len(worse_rows) else chain

    def _find_repair_move(self, row: int, excluded: list[int]) -> _Move | None:
        """Return a move toward the row's bounds that leaves the least violation in all rows."""
        point, model, changes = self._point, self._point.model, self._activity_changes
        matrix, columns = model.constraint_matrix, point.columns
        entries = slice(*matrix.indptr[row : row + 2])
        is_linear = matrix.indices[entries] < model.num_variables
        variables = matrix.indices[entries][is_linear]
        activity = point.activities[row] + changes[row]
        excess = activity - min(max(activity, model.row_lower[row]), model.row_upper[row])
        steps, values = -excess / matrix.data[entries][is_linear], point.x[variables]
        steps = np.where(model.integer_mask[variables], np.sign(steps) * np.ceil(abs(steps)), steps)
        steps = np.clip(values + steps, model.lower[variables], model.upper[variables]) - values
        candidates = np.flatnonzero((steps != 0) & ~np.isin(variables, excluded))
        if not len(candidates):
            return None
        candidates = self._rng.permutation(candidates)[:_MAX_CANDIDATES]
        variables, steps = variables[candidates], steps[candidates]
        starts = columns.indptr[variables]
        owners, offsets = expand_counts(columns.indptr[variables + 1] - starts)
        rows = columns.indices[starts[owners] + offsets]
        before = point.activities[rows] + changes[rows]
        after = before + steps[owners] * columns.data[starts[owners] + offsets]
        increases = self._measure(rows, after) - self._measure(rows, before)
        best = np.bincount(owners, increases, len(variables)).argmin()
        return int(variables[best]), float(steps[best])

    def _measure(self, rows: IntArray, activities: FloatArray) -> FloatArray:
        point = self._point
        return np.abs(point.compute_violations(rows, activities)) / point.row_scales[rows]
