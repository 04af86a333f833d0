"""Detection of values that must be stored exactly, and imputation of their cells.

Those values are integers, non-finite values, and values that fill a large fraction of a column.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray
from qopt_vq.compression.arrays.scaler import Scaler

GUARANTEED_FRACTION = 0.01  # of a column. Samples are searched at half of it, to miss none
MIN_OCCURRENCES = 4  # of a frequent value
CHAIN_REPEAT_FRACTION = 0.1  # with more consecutive repeats, a column is treated as a Markov chain
LONG_RUN_FRACTION = 0.05  # of a column: a value this frequent counts even in a Markov chain
MAX_IMPUTED_CELLS = 16  # cells of one row imputed jointly, at cubic cost


def find_integer_columns(rows: Array) -> BoolArray:
    """Return a mask of the columns whose finite values are all integers.

    Every large float is an integer, so a tenth of the values must be small enough to have a
    fractional part.
    """
    with np.errstate(invalid="ignore"):
        integer_mask = ~np.any(np.abs(rows[:8] - np.rint(rows[:8])) > 0, axis=0)
        candidates = rows[:, integer_mask]
        small = np.abs(candidates) <= 2.0 ** (np.finfo(rows.dtype).nmant + 1)
        has_fraction = np.any(np.abs(candidates - np.rint(candidates)) > 0, axis=0)
    integer_mask[integer_mask] = ~has_fraction & (
        10 * small.sum(axis=0) >= np.isfinite(candidates).sum(axis=0)
    )
    return integer_mask


def find_varying_columns(rows: Array) -> BoolArray:
    """Return a mask of the non-constant columns, except those whose differences may overflow."""
    magnitudes = np.abs(rows).max(axis=0, where=np.isfinite(rows), initial=0).astype(float)
    return np.any(rows != rows[:1], axis=0) & (magnitudes < np.finfo(float).max / 4)


def find_changed_rows(rows: Array) -> BoolArray:
    """Return a mask of the rows that differ from the previous row."""
    return np.append(True, np.any(rows[1:] != rows[:-1], axis=1))


@dataclass(frozen=True)
class FrequentValues:
    """(column, value) pairs of values that are stored losslessly, sorted by column."""

    columns: IntArray
    values: FloatArray

    @classmethod
    def find(
        cls, rows: Array, column_mask: BoolArray, guaranteed_only: bool = False
    ) -> FrequentValues:
        """Find the frequent values of the columns in ``column_mask``.

        Unless ``guaranteed_only``, include values that the guarantee may cover with more rows.
        """
        columns = np.flatnonzero(column_mask)
        transposed = np.ascontiguousarray(rows.T[columns])
        sorted_columns, repeats = np.sort(transposed), transposed[:, 1:] == transposed[:, :-1]
        # A rejected Markov step repeats its values. A run counts once, unless it is long.
        chain_mask = repeats.sum(axis=1) > CHAIN_REPEAT_FRACTION * len(rows)
        transposed[:, 1:][repeats & chain_mask[:, None]] = np.nan
        deduplicated = np.sort(transposed) if chain_mask.any() else sorted_columns
        candidates = [
            _find_frequent_values(
                deduplicated, GUARANTEED_FRACTION / (1 if guaranteed_only else 2)
            ),
            _find_frequent_values(sorted_columns, LONG_RUN_FRACTION),
        ]
        if not guaranteed_only:  # zeros and repeated extrema do not occur by chance
            extrema = (
                reduction.reduce(deduplicated, axis=1, initial=np.nan)
                for reduction in (np.fmin, np.fmax)
            )
            for values, min_count in [
                (np.zeros(len(deduplicated)), 1),
                *((extremum, 2) for extremum in extrema),
            ]:
                indices = np.flatnonzero(
                    np.sum(deduplicated == values[:, None], axis=1) >= min_count
                )
                candidates.append((indices, values[indices]))
        indices, candidate_values = map(np.concatenate, zip(*candidates, strict=True))
        return cls._from_pairs(columns[indices], candidate_values)

    @classmethod
    def create_empty(cls) -> FrequentValues:
        return cls(np.zeros(0, int), np.zeros(0))

    @classmethod
    def from_mapping(cls, values_by_column: Mapping[int, Sequence[float]]) -> FrequentValues:
        pairs = [(key, value) for key, values in values_by_column.items() for value in values]
        columns, values = np.reshape(pairs, (-1, 2)).T
        return cls._from_pairs(columns, values)

    @classmethod
    def _from_pairs(cls, columns: IntArray, values: Array) -> FrequentValues:
        pairs = np.unique(np.column_stack([columns, values + 0.0])[np.isfinite(values)], axis=0)
        return cls(pairs[:, 0].astype(int), pairs[:, 1])

    def __or__(self, other: FrequentValues) -> FrequentValues:
        return self._from_pairs(
            np.append(self.columns, other.columns), np.append(self.values, other.values)
        )

    def select_columns(self, column_mask: BoolArray) -> FrequentValues:
        selected = column_mask[self.columns]
        return FrequentValues(self.columns[selected], self.values[selected])

    def compute_exact_mask(self, rows: Array) -> BoolArray:
        """Return a mask of the cells that hold a frequent value, NaN or infinity."""
        exact_mask = ~np.isfinite(rows)
        ordinals = np.arange(len(self.columns)) - np.searchsorted(self.columns, self.columns)
        for ordinal in range(ordinals.max(initial=-1) + 1):
            columns = self.columns[ordinals == ordinal]
            exact_mask[:, columns] |= rows[:, columns] == self.values[ordinals == ordinal]
        return exact_mask


def _find_frequent_values(sorted_columns: Array, min_fraction: float) -> tuple[IntArray, Array]:
    """Return the column indices and values that fill ``min_fraction`` of a sorted column."""
    shifted = sorted_columns[
        :, max(MIN_OCCURRENCES, int(np.ceil(min_fraction * sorted_columns.shape[1]))) - 1 :
    ]
    run_mask = shifted == sorted_columns[:, : shifted.shape[1]]
    run_mask[:, 1:] &= ~run_mask[:, :-1] | (shifted[:, 1:] != shifted[:, :-1])
    return np.nonzero(run_mask)[0], shifted[run_mask]


@dataclass(frozen=True)
class Imputer:
    """Replaces each masked cell with its prediction from the other cells of the row.

    The row then has no outlying component in a low-variance direction, and is cheap to encode.
    """

    centre: FloatArray
    regression_columns: IntArray | None = None
    scaler: Scaler | None = None
    precision: FloatArray | None = None
    limits: FloatArray | None = None

    @classmethod
    def from_medians(cls, rows: Array, exact_mask: BoolArray) -> Imputer:
        """Return an imputer that uses each column's median."""
        centre, counts = np.zeros(rows.shape[1]), len(rows) - exact_mask.sum(axis=0)
        columns = np.flatnonzero(counts)
        sorted_columns = np.sort(np.where(exact_mask, np.inf, rows).T[columns], axis=1)
        centre[columns] = sorted_columns[np.arange(len(columns)), counts[columns] // 2]
        return cls(centre)

    def fit_regression(
        self, rows: Array, exact_mask: BoolArray, regression_columns: IntArray
    ) -> Imputer:
        """Return an imputer that regresses on ``regression_columns``.

        Return ``self`` if too few rows are complete.
        """
        complete_rows = rows[~exact_mask.any(axis=1)][:, regression_columns]
        if len(complete_rows) < 2 * len(regression_columns) + 8:
            return self
        scaler, centre = Scaler.fit(complete_rows), self.centre.copy()
        standardized, centre[regression_columns] = scaler(complete_rows), scaler.mean
        precision = np.linalg.inv(
            standardized.T @ standardized / len(standardized)
            + 1e-12 * np.eye(len(regression_columns))
        )
        limits = np.array([complete_rows.min(axis=0), complete_rows.max(axis=0)], float)
        return Imputer(centre, regression_columns, scaler, precision, limits)

    def __call__(self, rows: Array, exact_mask: BoolArray) -> Array:
        imputed = np.where(exact_mask, self.centre.astype(rows.dtype), rows)
        if self.regression_columns is None or self.scaler is None or self.precision is None:
            return imputed
        assert self.limits is not None
        missing_mask = exact_mask[:, self.regression_columns]
        counts = missing_mask.sum(axis=1)
        for count in np.unique(counts[(counts > 0) & (counts <= MAX_IMPUTED_CELLS)]):
            row_indices = np.flatnonzero(counts == count)
            column_indices = np.nonzero(missing_mask[row_indices])[1].reshape(-1, count)
            standardized = self.scaler(imputed[row_indices][:, self.regression_columns]).clip(
                -1e50, 1e50
            )
            gradients = np.take_along_axis(
                np.nan_to_num(standardized) @ self.precision, column_indices, axis=1
            )
            blocks = self.precision[column_indices[:, :, None], column_indices[:, None, :]]
            corrections = np.linalg.solve(blocks, gradients[:, :, None])[:, :, 0]
            with np.errstate(over="ignore"):
                values = (
                    self.scaler.mean[column_indices]
                    - corrections * self.scaler.scale[column_indices]
                )
            imputed[row_indices[:, None], self.regression_columns[column_indices]] = values.clip(
                *self.limits[:, column_indices]
            )
        return imputed
