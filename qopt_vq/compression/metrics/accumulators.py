"""Error sums that are accumulated chunk by chunk over the decoded rows."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray
from qopt_vq.compression.arrays.scaler import Scaler


def add_optional(left: Any, right: Any) -> Any:
    """Return ``left + right``, where None stands for a sum over no rows."""
    return right if left is None else left if right is None else left + right


def compute_column_sums(
    standardized: FloatArray, errors: FloatArray, excluded_mask: BoolArray | None
) -> FloatArray:
    """Return the count, Σx, Σe, Σx² and Σe² of each column, in shape (5, column_count).

    Cells in ``excluded_mask`` are not counted.
    """
    counts = np.full(standardized.shape[1], len(standardized))
    if excluded_mask is not None:
        standardized = np.where(excluded_mask, 0, standardized)
        errors = np.where(excluded_mask, 0, errors)
        counts -= excluded_mask.sum(axis=0)
    ones = np.ones(len(standardized))
    with np.errstate(over="ignore", invalid="ignore"):
        squares = [np.einsum("ki,ki->i", array, array) for array in (standardized, errors)]
        return np.array([counts, ones @ standardized, ones @ errors, *squares])


def compute_column_losses(sums: FloatArray, *, centred: bool) -> FloatArray:
    """Return each column's error variance divided by its variance.

    ``sums`` comes from ``compute_column_sums``. Unless ``centred``, the mean error counts as error
    too. The loss is 0 where the variance is zero or overflows.
    """
    counts, value_sums, error_sums, value_squares, error_squares = sums
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        scatter = value_squares - value_sums**2 / counts
        losses = np.maximum(error_squares - centred * error_sums**2 / counts, 0) / scatter
    return np.where(np.isfinite(scatter) & (scatter > 0), losses, 0)


@dataclass(frozen=True)
class ErrorAccumulator:
    """Additive error sums over one part's rows, from ``DistortionMetric.accumulate_errors``.

    Attributes:
        first_half, last_half: direction sums over the rows without an exact cell, or None if there
            are no such rows.
        unimputed_first_half, unimputed_last_half: the same, with frequent values counted as
            ordinary values.
        last_half_row_count: the number of inlier rows in the last half without an exact cell.
        column_sums: ``compute_column_sums`` of the cells that are not exact.
        rank_loss_sums: squared changes of normal score, in shape (table_count, column_count).
        ranked_counts: the number of cells of each column in ``rank_loss_sums``.
    """

    first_half: Any
    last_half: Any
    unimputed_first_half: Any
    unimputed_last_half: Any
    last_half_row_count: int
    column_sums: FloatArray
    rank_loss_sums: FloatArray
    ranked_counts: IntArray

    def __add__(self, other: ErrorAccumulator) -> ErrorAccumulator:
        return ErrorAccumulator(
            *(
                add_optional(getattr(self, field.name), getattr(other, field.name))
                for field in fields(self)
            )
        )


@dataclass(frozen=True)
class ErrorSummary:
    """Additive sums over entire rows of any parts, for the statistics in an archive's header."""

    column_sums: FloatArray
    extrema: FloatArray  # max and -min of the finite values: original, then decoded
    non_finite_row_count: int

    @classmethod
    def from_rows(cls, rows: Array, decoded: Array, scaler: Scaler) -> ErrorSummary:
        excluded_mask = ~np.isfinite(rows)
        non_finite_row_count = int(excluded_mask.any(axis=1).sum()) if excluded_mask.any() else 0
        if non_finite_row_count:
            rows = np.where(excluded_mask, np.nan, rows)
            decoded = np.where(excluded_mask, np.nan, decoded)
        with np.errstate(over="ignore", invalid="ignore"):
            errors = np.subtract(decoded, rows, dtype=float)
            errors /= scaler.scale
        sums = compute_column_sums(
            scaler(rows), errors, excluded_mask if non_finite_row_count else None
        )
        return cls(
            sums,
            np.array([*compute_column_extrema(rows), *compute_column_extrema(decoded)]),
            non_finite_row_count,
        )

    def __add__(self, other: ErrorSummary) -> ErrorSummary:
        with np.errstate(over="ignore", invalid="ignore"):
            sums = self.column_sums + other.column_sums
        return ErrorSummary(
            sums,
            np.fmax(self.extrema, other.extrema),
            self.non_finite_row_count + other.non_finite_row_count,
        )

    def select_ranges(self) -> ErrorSummary:
        """Return a summary with the same extrema and no rows."""
        return ErrorSummary(np.zeros_like(self.column_sums), self.extrema, 0)

    @property
    def out_of_range_mask(self) -> BoolArray:
        """Mask of the columns with a decoded value outside the original's range."""
        return np.any(self.extrema[2:] > self.extrema[:2], axis=0)

    def compute_losses(self) -> tuple[float, float, int]:
        """Return Q², the maximum column loss and the index of that column."""
        column_losses = compute_column_losses(self.column_sums, centred=True)
        varying_count = max(int(np.sum(self.extrema[0] > -self.extrema[1])), 1)
        return (
            float(column_losses.sum() / varying_count),
            float(column_losses.max()),
            int(column_losses.argmax()),
        )


def fit_summary_scaler(sample: Array) -> Scaler:
    """Return a scaler for ``ErrorSummary.from_rows`` that ignores non-finite values."""
    finite = np.isfinite(sample)
    first_finite_values = np.nan_to_num(sample[finite.argmax(axis=0), np.arange(sample.shape[1])])
    return Scaler.fit(np.where(finite, sample, first_finite_values))


def compute_column_extrema(rows: Array) -> FloatArray:
    """Return each column's maximum and negated minimum, ignoring NaN."""
    column_count = rows.shape[1]
    fold_factor = max(1, 512 // column_count)  # numpy reduces long rows many times faster
    folded_row_count = len(rows) // fold_factor * fold_factor
    folded = rows[:folded_row_count].reshape(-1, fold_factor * column_count)

    def reduce_columns(reduction: np.ufunc) -> Array:
        partial_extrema = reduction.reduce(folded, initial=np.nan).reshape(
            fold_factor, column_count
        )
        return reduction.reduce(np.vstack([partial_extrema, rows[folded_row_count:]]))

    return np.array([reduce_columns(np.fmax), -reduce_columns(np.fmin)], float)
