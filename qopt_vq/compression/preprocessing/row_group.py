"""A group of rows that is protected separately, and the properties of its sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, IntArray
from qopt_vq.compression.metrics.normal_scores import NormalScoreTable
from qopt_vq.compression.structure.row_structure import RowStructure

from .imputation import (
    FrequentValues,
    find_integer_columns,
    find_varying_columns,
)


@dataclass(frozen=True, eq=False)
class RowGroup:
    """A subset of an array's rows, with a sample of them.

    Attributes:
        row_indices: the sorted indices of the rows, or None for the entire array.
        sample_indices: the indices in the array of the rows of ``sample``.
        midpoint_time: the time index at which the last half of the rows begins.
        parent: the group that was split to form this one.
        load_structure: returns the structure of the entire array. Only that of the root is used.
        is_stratum: whether the group was cut at a tail, so that it needs no ranks of its own.
    """

    row_indices: IntArray | None
    row_count: int
    sample_indices: IntArray
    sample: Array
    midpoint_time: int
    load_structure: Callable[[], RowStructure]
    parent: RowGroup | None = None
    is_stratum: bool = False

    @property
    def structure(self) -> RowStructure:
        return self.lineage[-1].load_structure()

    @cached_property
    def codable_mask(self) -> BoolArray:
        """Mask of the continuous columns that the guarantee does not require to be exact."""
        return self.continuous_mask & self.structure.compared_mask

    @cached_property
    def fill_values(self) -> FrequentValues:
        return FrequentValues.from_mapping(self.structure.fill_values)

    @property
    def lineage(self) -> list[RowGroup]:
        """This group, followed by its ancestors."""
        return [self, *self.parent.lineage] if self.parent else [self]

    @cached_property
    def integer_mask(self) -> BoolArray:
        return find_integer_columns(self.sample)

    @cached_property
    def continuous_mask(self) -> BoolArray:
        """Mask of the columns that are neither constant nor integer."""
        return ~self.integer_mask & find_varying_columns(self.sample)

    @cached_property
    def frequent_values(self) -> FrequentValues:
        frequent = FrequentValues.find(self.sample, self.continuous_mask)
        return frequent | (self.parent.frequent_values if self.parent else self.fill_values)

    @cached_property
    def exact_mask(self) -> BoolArray:
        return self.frequent_values.select_columns(self.continuous_mask).compute_exact_mask(
            self.sample
        )

    @cached_property
    def score_tables(self) -> list[NormalScoreTable]:
        """The table of this group, followed by those of its ancestors."""
        if self.parent and self.is_stratum:
            return self.parent.score_tables
        table = NormalScoreTable.from_rows(self.sample, self.exact_mask, self.continuous_mask)
        return [table, *self.parent.score_tables] if self.parent else [table]


def assign_group_indices(groups: Sequence[RowGroup], row_count: int) -> IntArray | None:
    """Return each row's group index, or None if there is only one group."""
    if len(groups) == 1:
        return None
    group_indices = np.zeros(row_count, np.min_scalar_type(len(groups)))
    for index, group in enumerate(groups):
        group_indices[group.row_indices] = index
    return group_indices
