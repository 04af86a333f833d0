"""The equalities and constraints of an array, detected on a sample of its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, IntArray
from qopt_vq.compression.arrays.layout import Layout

from .columns import (
    find_copied_columns,
    find_grid_columns,
    find_identical_columns,
    find_monotonic_columns,
    find_slow_columns,
)
from .constraints import RowConstraints
from .repeats import find_distinct_rows, get_bit_patterns

MIN_REJECTED_FRACTION = 0.1  # of the steps, for a column that changes in them to be a diagnostic
MAX_DIAGNOSTIC_FRACTION = 1 / 3  # of the continuous columns


@dataclass(frozen=True)
class RowStructure:
    """What the decoded rows must share exactly with the original.

    Attributes:
        exact_mask: the monotonic, grid and copied columns, and a chain's diagnostic or slow ones.
        compared_mask: the columns that may be encoded. Rows that are equal in them are repeats.
        fill_values: the declared fill values of each column.
        is_chain: whether some rows repeat the previous time step.
    """

    exact_mask: BoolArray
    compared_mask: BoolArray
    constraints: RowConstraints
    fill_values: Mapping[int, Sequence[float]]
    is_chain: bool

    @classmethod
    def find(
        cls,
        sample: Array,
        sample_indices: IntArray,
        layout: Layout,
        *,
        varying_mask: BoolArray,
        excluded_mask: BoolArray,
        fill_values: Mapping[int, Sequence[float]],
    ) -> RowStructure:
        """Analyse the rows at ``sample_indices``. Columns in ``excluded_mask`` are exact anyway."""
        columns, exact_mask = np.ascontiguousarray(sample.T), np.zeros_like(varying_mask)
        identical_columns = find_identical_columns(columns, varying_mask)
        unique_mask = varying_mask.copy()
        for _, *copies in identical_columns:
            unique_mask[copies] = False
        tested_mask = unique_mask & ~excluded_mask
        columns = columns[tested_mask]
        for column, index in zip(columns, np.flatnonzero(tested_mask).tolist(), strict=True):
            for value in fill_values.get(index, ()):
                column[column == value] = np.nan

        order, step_mask = _order_by_chain(sample_indices, layout)
        chains = columns if isinstance(order, slice) else columns[:, order]
        found_mask = find_monotonic_columns(chains, step_mask)
        if layout.sample_axes > 1:
            found_mask |= find_monotonic_columns(columns, np.ones_like(step_mask))
        found_mask |= find_grid_columns(columns)
        is_chain, diagnostic_mask = _analyse_rejections(chains[~found_mask], step_mask)
        found_mask[~found_mask] = diagnostic_mask
        found_mask[~found_mask] = find_slow_columns(chains[~found_mask], step_mask)
        exact_mask[tested_mask] = found_mask

        distinct_mask = find_distinct_rows(sample, ~excluded_mask & ~exact_mask)
        if not distinct_mask.all():
            sample, columns = sample[distinct_mask], columns[:, distinct_mask]
        exact_mask[tested_mask] |= find_copied_columns(
            columns, len(sample_indices) / layout.row_count
        )
        for source, *copies in identical_columns:
            exact_mask[copies] = exact_mask[source]
        return cls(
            exact_mask=exact_mask,
            compared_mask=~excluded_mask & ~exact_mask,
            constraints=RowConstraints.find(
                sample, unique_mask, identical_columns, is_complex=layout.dtype.kind == "c"
            ),
            fill_values=fill_values,
            is_chain=is_chain,
        )

    def extend(self, other: RowStructure) -> RowStructure:
        """Add what ``other`` found on more rows: a few rows reveal no bound, grid or repeat."""
        pair_bounds = self.constraints.pair_bounds + other.constraints.pair_bounds
        return replace(
            self,
            exact_mask=self.exact_mask | other.exact_mask,
            compared_mask=self.compared_mask & ~other.exact_mask,
            constraints=replace(self.constraints, pair_bounds=pair_bounds),
            is_chain=self.is_chain or other.is_chain,
        )

    def find_changed_rows(self, rows: Array, decoded: Array) -> BoolArray:
        """Return a mask of the rows in which an exact column or a fill value has changed."""
        before, after = (get_bit_patterns(array[:, self.exact_mask]) for array in (rows, decoded))
        changed_mask = np.asarray(np.any(before != after, axis=1))
        for column, values in self.fill_values.items():
            for value in values:
                changed_mask |= (rows[:, column] == value) != (decoded[:, column] == value)
        return changed_mask


def get_time_stride(layout: Layout) -> int:
    """Return the distance in rows between consecutive time steps of one chain."""
    return prod(layout.shape[layout.time_axis + 1 : layout.sample_axes])


def _order_by_chain(row_indices: IntArray, layout: Layout) -> tuple[IntArray | slice, BoolArray]:
    """Return the order that lists each chain by time, and a mask of the steps within a chain."""
    stride = get_time_stride(layout)
    chain_starts = row_indices - stride * layout.get_time_indices(row_indices)
    order = slice(None) if stride == 1 else np.argsort(chain_starts, kind="stable")
    return order, np.diff(chain_starts[order]) == 0


def _analyse_rejections(chains: Array, step_mask: BoolArray) -> tuple[bool, BoolArray]:
    """Return whether steps were rejected, and a mask of the few columns that change even then.

    Such a column, an acceptance probability for example, is stored exactly, so that the other
    columns repeat. Zeros do not count, since sparse rows share them by chance.
    """
    repeat_mask = chains[:, 1:] == chains[:, :-1]
    no_columns = np.zeros(len(chains), bool)
    if not repeat_mask.any():
        return False, no_columns
    counts = np.count_nonzero(repeat_mask & (chains[:, 1:] != 0), axis=0)
    rejected_mask = step_mask & (counts >= (1 - MAX_DIAGNOSTIC_FRACTION) * len(chains))
    if rejected_mask.mean() >= MIN_REJECTED_FRACTION:
        repeat_fractions = repeat_mask[:, rejected_mask].mean(axis=1)
        diagnostic_mask = repeat_fractions < 0.5
        if np.all(diagnostic_mask | (repeat_fractions == 1)):
            return True, diagnostic_mask
    unchanged_mask = repeat_mask | (np.isnan(chains[:, 1:]) & np.isnan(chains[:, :-1]))
    return bool(np.any(step_mask & unchanged_mask.all(axis=0) & (counts > 0))), no_columns
