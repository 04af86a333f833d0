"""Detection of the columns that must be exact: monotonic ones, grids, copies and slow ones."""

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, IntArray

from .repeats import get_bit_patterns, hash_rows

MIN_STEPS_PER_RESTART = 16  # of a monotonic column that concatenates several runs
MIN_GRID_STEP_FRACTION = 0.75  # of a grid's non-zero steps are equal; the others are restarts
GRID_STEP_TOLERANCE = 0.02  # relative to the step, for values that were rounded to a few digits
MIN_GRID_STEPS = 8
MAX_SUCCESSORS_PER_VALUE = 1.1  # in a tiled grid, each value determines the next one
MIN_SLOW_FRACTION = 0.85  # of the steps keep a value; then an exact column costs about 10 bits
MIN_COPIED_FRACTION = 0.25  # of a column's distinct values, if chance cannot explain them
FULLY_COPIED_FRACTION = 0.98  # from which a column is a copy even on a coarse grid
MIN_COPIED_VALUES = 8
MAX_MATCHED_VALUES = 2**17  # larger samples are thinned by value, which preserves the matches


def find_monotonic_columns(columns: Array, step_mask: BoolArray) -> BoolArray:
    """Return a mask of the ``columns`` that never rise, or never fall, in the given steps.

    ``columns`` has shape (column_count, row_count), as in all functions of this module.
    """
    rises, falls = (
        np.count_nonzero(compare(columns[:, 1:], columns[:, :-1]) & step_mask, axis=1)
        for compare in (np.greater, np.less)
    )
    step_counts = rises + falls
    # With many missing values, a few steps may have one sign by chance.
    is_conclusive = (step_counts >= 2 * MIN_GRID_STEPS) | np.isfinite(columns).all(axis=1)
    restart_counts = np.minimum(rises, falls)
    return np.asarray(
        is_conclusive & (step_counts > 0) & (MIN_STEPS_PER_RESTART * restart_counts <= step_counts)
    )


def find_slow_columns(columns: Array, step_mask: BoolArray) -> BoolArray:
    """Return a mask of the ``columns`` that keep a non-zero value in most steps that change a row.

    A sampler that updates its parameters in blocks gives such columns. Their few distinct values
    make every tail narrow, and a code would lose their repeats.
    """
    repeat_mask = columns[:, 1:] == columns[:, :-1]
    if not repeat_mask.any():
        return np.zeros(len(columns), bool)
    step_mask = step_mask & ~np.all(repeat_mask | np.isnan(columns[:, 1:]), axis=0)
    counts = np.count_nonzero(repeat_mask & (columns[:, 1:] != 0) & step_mask, axis=1)
    return np.asarray(counts > MIN_SLOW_FRACTION * np.count_nonzero(step_mask))


def find_grid_columns(columns: Array) -> BoolArray:
    """Return a mask of the ``columns`` with equal steps, equal spacings or a repeated sequence."""
    sorted_columns = np.sort(columns)
    grid_mask = _has_equal_steps(columns, MIN_GRID_STEP_FRACTION)
    grid_mask |= _has_equal_steps(sorted_columns, 1)
    distinct_counts = 1 + np.count_nonzero(sorted_columns[:, 1:] > sorted_columns[:, :-1], axis=1)
    run_counts = 1 + np.count_nonzero(columns[:, 1:] != columns[:, :-1], axis=1)
    for index in np.flatnonzero(~grid_mask & (2 * distinct_counts <= run_counts)):
        values = columns[index, np.isfinite(columns[index])]
        counts = np.unique(values, return_counts=True)[1]
        values = values[np.diff(values, prepend=np.nan) != 0]
        if len(counts) >= MIN_GRID_STEPS and 2 * len(counts) <= len(values):
            pair_count = len(np.unique(hash_rows(np.column_stack([values[:-1], values[1:]]))))
            grid_mask[index] = (
                counts.min() == counts.max() or pair_count <= MAX_SUCCESSORS_PER_VALUE * len(counts)
            )
    return grid_mask


def _has_equal_steps(columns: Array, min_fraction: float) -> BoolArray:
    """Return whether ``min_fraction`` of each column's non-zero steps equal their median."""
    with np.errstate(over="ignore", invalid="ignore"):
        steps = np.diff(columns)
        steps[steps == 0] = np.nan
        counts = np.count_nonzero(~np.isnan(steps), axis=1)
        if not counts.any():
            return np.zeros(len(columns), bool)
        medians = np.take_along_axis(np.sort(steps), counts[:, None] // 2, axis=1)
        equal_mask = np.abs(steps - medians) <= GRID_STEP_TOLERANCE * np.abs(medians)
    equal_counts = np.count_nonzero(equal_mask, axis=1)
    return np.asarray((counts >= MIN_GRID_STEPS) & (equal_counts >= min_fraction * counts))


def find_identical_columns(columns: Array, column_mask: BoolArray) -> list[list[int]]:
    """Return the sets of columns in ``column_mask`` that are equal in every row."""
    sets: dict[int, list[int]] = {}
    hashes = hash_rows(columns).tolist()
    for index in np.flatnonzero(column_mask).tolist():
        sets.setdefault(hashes[index], []).append(index)
    return [indices for indices in sets.values() if len(indices) > 1]


def find_copied_columns(columns: Array, sampled_fraction: float) -> BoolArray:
    """Return a mask of the ``columns`` that take their values from another, and of those others.

    The sample holds ``sampled_fraction`` of the rows, and so that fraction of a copy's sources.
    """
    selected_mask = np.isfinite(columns)
    selected_mask[:, 1:] &= columns[:, 1:] != columns[:, :-1]
    if shift := (columns.size // MAX_MATCHED_VALUES).bit_length():
        hashes = get_bit_patterns(columns) * np.uint64(0x9E3779B97F4A7C15)
        selected_mask &= hashes >> (64 - min(shift, max(columns.shape[1].bit_length() - 8, 1))) == 0
    values, copied_mask = columns[selected_mask], np.zeros(len(columns), bool)
    if np.count_nonzero(np.diff(get_bit_patterns(np.sort(values))) == 0) < MIN_COPIED_VALUES:
        return copied_mask
    order = np.argsort(values, kind="stable")
    values, owners = values[order], np.nonzero(selected_mask)[0][order]
    is_duplicate = np.append(False, (values[1:] == values[:-1]) & (owners[1:] == owners[:-1]))
    # Values that recur within a column show how often two columns would share one by chance.
    recurring_mask = is_duplicate[1:] & ~is_duplicate[:-1]
    chance_counts = np.bincount(owners[1:][recurring_mask], minlength=len(columns))
    values, owners = values[~is_duplicate], owners[~is_duplicate]
    distinct_counts = np.bincount(owners, minlength=len(columns))
    first, second, match_counts = _count_shared_values(values, owners, len(columns))
    fractions = match_counts / np.minimum(distinct_counts[first], distinct_counts[second])
    is_significant = match_counts > 4 * (chance_counts[first] + chance_counts[second])
    is_copy = is_significant & (fractions >= MIN_COPIED_FRACTION * sampled_fraction)
    is_copy |= (fractions >= FULLY_COPIED_FRACTION) & (match_counts >= MIN_COPIED_VALUES**2)
    is_copy &= match_counts >= MIN_COPIED_VALUES
    copied_mask[first[is_copy]] = copied_mask[second[is_copy]] = True
    return copied_mask


def _count_shared_values(
    sorted_values: Array, owners: IntArray, column_count: int
) -> tuple[IntArray, IntArray, IntArray]:
    """Return pairs of columns, and how often they are adjacent among the owners of a value."""
    indices = np.flatnonzero(sorted_values[1:] == sorted_values[:-1])
    keys, counts = np.unique(
        owners[indices] * column_count + owners[indices + 1], return_counts=True
    )
    return keys // column_count, keys % column_count, counts
