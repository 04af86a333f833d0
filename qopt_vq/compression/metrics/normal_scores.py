"""Normal scores: Φ⁻¹ of a value's rank in its column. Their change is the rank loss."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from qopt_vq._utils.typing import Array, BoolArray, FloatArray

COLUMN_BLOCK_SIZE = 64  # columns transposed at a time, so that they stay in the cache


@dataclass(frozen=True)
class NormalScoreTable:
    """Maps a column index to its sorted distinct values and their normal scores.

    Equal values share their mean rank.
    """

    by_column: dict[int, tuple[FloatArray, FloatArray]]

    @classmethod
    def from_rows(
        cls, rows: Array, exact_mask: BoolArray, column_mask: BoolArray
    ) -> NormalScoreTable:
        """Rank the cells of the columns in ``column_mask`` that are not in ``exact_mask``."""
        sorted_columns = np.sort(np.where(exact_mask, np.nan, rows).T[column_mask], axis=1).astype(
            float
        )
        distinct_mask = np.all(sorted_columns[:, 1:] > sorted_columns[:, :-1], axis=1) & ~np.isnan(
            sorted_columns[:, 0]
        )
        distinct_scores, tables = special.ndtri((np.arange(len(rows)) + 0.5) / len(rows)), {}
        for column, values, is_distinct in zip(
            np.flatnonzero(column_mask), sorted_columns, distinct_mask, strict=True
        ):
            scores = distinct_scores
            if not is_distinct:
                values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
                scores = special.ndtri((counts.cumsum() - counts / 2) / max(int(counts.sum()), 1))
            if len(values):
                tables[int(column)] = values, scores
        return cls(tables)

    def compute_scores(self, column: int, values: Array) -> FloatArray:
        """Interpolate the normal scores of ``values``. They are 0 if ``column`` has no table."""
        if column not in self.by_column:
            return np.zeros(values.shape)
        return np.interp(values, *self.by_column[column])

    def compute_squared_changes(
        self, rows: Array, decoded: Array, column_mask: BoolArray
    ) -> FloatArray:
        """Return the squared score changes, in shape (selected_column_count, row_count).

        The order along the last axis is unspecified.
        """
        column_indices = np.flatnonzero(column_mask)
        squares = np.empty((len(column_indices), len(rows)))
        for start in range(0, len(column_indices), COLUMN_BLOCK_SIZE):
            block_indices = column_indices[start : start + COLUMN_BLOCK_SIZE]
            blocks = (
                np.ascontiguousarray(array[:, block_indices].T, float) for array in (rows, decoded)
            )
            for output, column, before, after in zip(
                squares[start:], block_indices.tolist(), *blocks, strict=False
            ):
                order = before.argsort()  # np.interp is several times faster on sorted input
                np.subtract(
                    self.compute_scores(column, before[order]),
                    self.compute_scores(column, after[order]),
                    output,
                )
        return np.fmax(np.square(squares, out=squares), 0, out=squares)

    def compute_losses(self, rows: Array, decoded: Array, column_mask: BoolArray) -> FloatArray:
        """Return each column's sum of squared score changes. Unchanged cells add 0."""
        sums = np.zeros(rows.shape[1])
        sums[column_mask] = self.compute_squared_changes(rows, decoded, column_mask).sum(axis=1)
        return sums
