"""Heuristic set cover: the greedy method, improved by ruin and repair."""

from typing import NamedTuple

import numpy as np

from qopt_vq._utils.typing import BoolArray, IntArray
from qopt_vq.kernels.jit import kernel

from .bitsets import to_csr_indices
from .instance import CoverInstance

_WORK_PER_ACCESS = 3  # the work of one scattered memory access


class _Incidence(NamedTuple):
    """The cover matrix in CSR and CSC form."""

    row_starts: IntArray
    columns: IntArray
    column_starts: IntArray
    rows: IntArray


class _SearchState(NamedTuple):
    """The arrays that ``_flip_column`` updates in place."""

    selected: BoolArray
    #: The weight that each column would newly cover, or alone covers if selected, minus its cost.
    profits: IntArray
    #: For each row, the number of selected columns that cover it, and the sum of their indices.
    cover_counts: IntArray
    column_sums: IntArray
    #: One element: the scattered memory accesses so far.
    access_count: IntArray


def search_cover(cover: CoverInstance, max_rounds: int, work_limit: int) -> BoolArray:
    """Return a mask of columns that is no worse than Bien and Tibshirani's greedy choice.

    The greedy choice is improved for ``max_rounds`` rounds, or until ``work_limit`` is reached.
    """
    num_rows, num_columns = cover.matrix.shape
    selected = np.zeros(num_columns, bool)
    if not cover.matrix.size:
        return selected
    incidence = _Incidence(
        *to_csr_indices(cover.matrix), *to_csr_indices(cover.matrix, transposed=True)
    )
    cover_counts, column_sums = np.zeros((2, num_rows), np.int64)
    state = _SearchState(
        selected=selected,
        profits=cover.compute_profits(),
        cover_counts=cover_counts,
        column_sums=column_sums,
        access_count=np.zeros(1, np.int64),
    )
    rng = np.random.default_rng(0)
    return _run_ruin_and_repair(
        incidence=incidence,
        costs=cover.costs,
        weights=cover.weights,
        state=state,
        rng=rng,
        max_rounds=max_rounds,
        max_accesses=work_limit // _WORK_PER_ACCESS,
    )


@kernel
def _flip_column(column: int, incidence: _Incidence, weights: IntArray, state: _SearchState) -> int:
    """Add or remove a column, and return the change in the objective."""
    row_starts, columns, column_starts, rows = incidence
    selected, profits, cover_counts, column_sums, access_count = state
    sign = -1 if selected[column] else 1
    column_profit = profits[column]
    for row in rows[column_starts[column] : column_starts[column + 1]]:
        other_cover_count = cover_counts[row] - selected[column]
        if other_cover_count == 0:
            for other_column in columns[row_starts[row] : row_starts[row + 1]]:
                profits[other_column] -= sign * weights[row]
            access_count[0] += (row_starts[row + 1] - row_starts[row]) // 2
        elif other_cover_count == 1:
            profits[column_sums[row] - selected[column] * column] -= sign * weights[row]
        cover_counts[row] += sign
        column_sums[row] += sign * column
    access_count[0] += 2 * (column_starts[column + 1] - column_starts[column])
    profits[column] = column_profit
    selected[column] = sign > 0
    return -sign * column_profit


@kernel
def _get_cyclic_entry(starts: IntArray, entries: IntArray, index: int, offset: int) -> int:
    """Return the entry at ``offset``, modulo the row length, of the compressed row ``index``."""
    entry_index = starts[index] + offset % (starts[index + 1] - starts[index])
    return np.int64(entries[entry_index])  # type: ignore[return-value]


@kernel
def _run_ruin_and_repair(
    incidence: _Incidence,
    costs: IntArray,
    weights: IntArray,
    state: _SearchState,
    rng: np.random.Generator,
    max_rounds: int,
    max_accesses: int,
) -> BoolArray:
    """Return the best mask of columns found. Every column must cover at least one row."""
    row_starts, columns, column_starts, rows = incidence
    selected, profits, cover_counts, _, access_count = state
    column_count = len(costs)
    while True:
        column, max_profit = -1, 0
        for other_column in range(column_count):
            if profits[other_column] > max_profit and not selected[other_column]:
                column, max_profit = other_column, profits[other_column]
        if column < 0:
            break
        _flip_column(column, incidence, weights, state)

    best, gap_to_best, min_cost = selected.copy(), 0, costs.min()
    flipped = np.empty(2 * column_count + 16, np.int64)
    max_accesses += access_count[0]
    for _ in range(max_rounds):
        if access_count[0] > max_accesses:
            break
        # Ruin: take a random walk over overlapping columns, and remove a selected one at each step.
        objective_delta = flip_count = 0
        seed_column = column = int(rng.random() * column_count)
        for _ in range(1 + int(rng.random() * 5)):
            row = _get_cyclic_entry(column_starts, rows, column, int(rng.random() * 2**30))
            entry_count = row_starts[row + 1] - row_starts[row]
            offset = int(rng.random() * entry_count)
            for k in range(entry_count if cover_counts[row] else 0):
                column = _get_cyclic_entry(row_starts, columns, row, offset + k)
                if selected[column]:
                    objective_delta += _flip_column(column, incidence, weights, state)
                    flipped[flip_count] = column
                    flip_count += 1
                    break
            access_count[0] += entry_count
        removed_count = flip_count
        if not selected[seed_column] and rng.random() < 0.5:
            objective_delta += _flip_column(seed_column, incidence, weights, state)
            flipped[flip_count] = seed_column
            flip_count += 1

        # Repair: cover each uncovered row with the column of best randomized profit-to-cost ratio.
        for removed_column in flipped[:removed_count]:
            entry_count = column_starts[removed_column + 1] - column_starts[removed_column]
            offset = int(rng.random() * entry_count)
            for k in range(entry_count):
                row = _get_cyclic_entry(column_starts, rows, removed_column, offset + k)
                if cover_counts[row]:
                    continue
                column, best_score = -1, 0.0
                for candidate in columns[row_starts[row] : row_starts[row + 1]]:
                    if profits[candidate] > 0:
                        score = profits[candidate] * (2 + rng.random()) / costs[candidate]
                        if score > best_score:
                            column, best_score = np.int64(candidate), score  # type: ignore[assignment]
                access_count[0] += row_starts[row + 1] - row_starts[row]
                if column >= 0:
                    objective_delta += _flip_column(column, incidence, weights, state)
                    flipped[flip_count] = column
                    flip_count += 1
        for column in range(column_count):
            if selected[column] & (profits[column] <= 0):
                objective_delta += _flip_column(column, incidence, weights, state)
                flipped[flip_count] = column
                flip_count += 1
        access_count[0] += 100 + column_count // 4

        # Occasionally accept a slightly worse cover, to escape a local minimum.
        if objective_delta <= 0 or (
            gap_to_best + objective_delta <= 2 * min_cost and rng.random() < 0.02
        ):
            gap_to_best += objective_delta
            if gap_to_best < 0:
                best, gap_to_best = selected.copy(), 0
        else:
            for k in range(flip_count - 1, -1, -1):
                _flip_column(flipped[k], incidence, weights, state)
    return best
