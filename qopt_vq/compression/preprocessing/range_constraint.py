"""Constrains decoded values to their columns' ranges.

Clipping one value would add error in the low-variance directions. Instead, a row near a limit is
shifted inwards before encoding, together with the correlated columns.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray
from qopt_vq.compression.archive.part import PartDecoder
from qopt_vq.compression.arrays.protected_directions import MAX_ALL_PAIRS_COLUMNS
from qopt_vq.compression.arrays.scaler import Scaler
from qopt_vq.compression.metrics.accumulators import compute_column_extrema
from qopt_vq.compression.metrics.distortion import PreprocessedRows

from .preprocessor import RowPreprocessor

MARGIN_DEVIATIONS = 3  # standard deviations of the error, which one value in 700 exceeds
POINT_MASS_FRACTION = 0.1  # a value this frequent is a limit too: crossing it shifts a rank far
SHIFT_ITERATIONS = 3
# In very wide rows: the columns shifted together, and those on each side that follow them.
WINDOW_COLUMNS, TAPER_COLUMNS = 1024, 512
CORRELATION_SAMPLE_SIZE = 1024  # rows used to estimate the correlations


@dataclass(frozen=True)
class RangeConstraint:
    """Each column's minimum and maximum in a sample, which decoded values must not exceed."""

    low: Array
    high: Array
    point_masses: list[tuple[int, float]]  # (column, value) pairs of point masses
    margins: FloatArray  # in column units; 0 where a piecewise-linear transform keeps the range
    coded_columns: IntArray
    scale: FloatArray  # of the coded values
    sample: FloatArray  # standardized coded values
    correlation_threshold: float  # smaller correlations are treated as sampling noise

    @classmethod
    def fit(
        cls,
        preprocessor: RowPreprocessor,
        preprocessed: PreprocessedRows,
        part: PartDecoder,
        values: Array,
        loss: float,
    ) -> RangeConstraint:
        """Fit to a sample whose inlier rows are encoded as ``values``, with about ``loss`` each."""
        rows, frequent_values = preprocessed.rows, preprocessor.frequent_values
        high, negated_low = compute_column_extrema(
            rows
            if preprocessed.exact_mask is None
            else np.where(preprocessed.exact_mask, np.nan, rows)
        )
        point_mass_mask = (
            np.mean(rows[:, frequent_values.columns] == frequent_values.values, axis=0)
            >= POINT_MASS_FRACTION
        )
        point_masses = list(
            zip(
                frequent_values.columns[point_mass_mask].tolist(),
                frequent_values.values[point_mass_mask].tolist(),
                strict=True,
            )
        )
        sample = values[:: -(-len(values) // CORRELATION_SAMPLE_SIZE)]
        scaler, margins = Scaler.fit(sample), np.zeros(len(part.coded_mask))
        margins[part.coded_mask] = MARGIN_DEVIATIONS * np.sqrt(loss) * scaler.scale
        margins[[transform.column for transform in part.column_transforms]] = 0
        correlation_threshold = (
            0
            if preprocessor.metric.directions.bound is None
            else min(2 / np.sqrt(len(sample)), 0.5)
        )
        coded_columns = np.flatnonzero(part.coded_mask)
        limits = (-negated_low).astype(rows.dtype), high.astype(rows.dtype)
        return cls(
            *limits,
            point_masses,
            margins,
            coded_columns,
            scaler.scale,
            scaler(sample),
            correlation_threshold,
        )

    def find_violations(self, rows: Array, decoded: Array) -> BoolArray:
        """Return a mask of the cells that cross a limit and lie further out than the original."""
        violations = (decoded < self.low) | (decoded > self.high)
        if violations.any():
            indices = np.nonzero(violations)
            after, before = decoded[indices], rows[indices]
            violations[indices] = np.where(
                after < self.low[indices[1]], after < before, after > before
            )
        for column, value in self.point_masses:
            after, before = decoded[:, column], rows[:, column]
            violations[:, column] |= np.where(before > value, after <= value, after >= value)
        return violations

    def shift_inwards(self, preprocessed: PreprocessedRows, values: Array) -> Array:
        """Return ``values`` with the rows near a limit shifted inwards."""
        # A row far from the centre has a larger quantization error.
        radii = np.sqrt(
            np.einsum("ki,ki->k", preprocessed.whitened, preprocessed.whitened)
            / preprocessed.whitened.shape[1]
        )
        radii = np.clip(radii, 1, 4)
        with np.errstate(over="ignore", invalid="ignore"):
            max_margins = 4 * self.margins
            near_limit_mask = (preprocessed.imputed < self.low + max_margins) | (
                preprocessed.imputed > self.high - max_margins
            )
            row_indices = np.unique(np.nonzero(near_limit_mask)[0])
            row_indices = row_indices[preprocessed.inlier_mask[row_indices]]
            values_near_limit = preprocessed.imputed[row_indices].astype(float)
            margins = self.margins * radii[row_indices, None]
            upward_shifts = np.clip(self.low + margins - values_near_limit, 0, margins)
            downward_shifts = np.clip(values_near_limit + margins - self.high, 0, margins)
            required_shifts = np.nan_to_num(
                (upward_shifts - downward_shifts)[:, self.coded_columns] / self.scale
            )
        if preprocessed.exact_mask is not None:
            required_shifts[preprocessed.exact_mask[row_indices][:, self.coded_columns]] = 0
        row_indices = row_indices[required_shifts.any(axis=1)]
        required_shifts = required_shifts[required_shifts.any(axis=1)]
        if len(row_indices):
            values = values.astype(float)
            values[row_indices] += self._compute_shifts(required_shifts) * self.scale
        return values

    def _compute_shifts(self, required_shifts: FloatArray) -> FloatArray:
        """Return shifts along the correlations that are at least ``required_shifts``."""
        shifts, column_count = np.zeros(required_shifts.shape), len(self.coded_columns)
        standardized = self.sample.astype(np.float32) if self.correlation_threshold else self.sample
        window = column_count if column_count <= MAX_ALL_PAIRS_COLUMNS else WINDOW_COLUMNS
        for start in range(0, column_count, window):
            shifted_columns = start + np.flatnonzero(
                required_shifts[:, start : start + window].any(axis=0)
            )
            affected_columns = slice(
                max(start - TAPER_COLUMNS, 0), min(start + window + TAPER_COLUMNS, column_count)
            )
            correlations = (
                standardized[:, shifted_columns].T
                / len(standardized)
                @ standardized[:, affected_columns]
            )
            if self.correlation_threshold:
                correlations -= correlations.clip(
                    -self.correlation_threshold, self.correlation_threshold
                )
                columns = np.arange(column_count)[affected_columns]
                distances = np.maximum(start - columns, columns - start - window).clip(0)
                correlations *= (
                    (1 - distances / TAPER_COLUMNS) / (1 - self.correlation_threshold)
                ).astype(standardized.dtype)
            signs = np.sign(required_shifts[:, shifted_columns])
            # Correlated cells of a row divide the shift between them.
            total_correlations = sparse.csr_array(
                np.abs(signs).astype(standardized.dtype)
            ) @ np.abs(correlations.take(shifted_columns - affected_columns.start, axis=1))
            for _ in range(SHIFT_ITERATIONS):
                shortfalls = signs * np.maximum(
                    signs * (required_shifts[:, shifted_columns] - shifts[:, shifted_columns]), 0
                )
                increments = sparse.csr_array(
                    (shortfalls / np.maximum(total_correlations, 1)).astype(standardized.dtype)
                )
                shifts[:, affected_columns] += increments @ correlations
        return shifts
