"""A sparse triangular transform that predicts each column from a few earlier columns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qopt_vq._utils.typing import FloatArray, IntArray

from .container import CorruptArchiveError
from .packing import Unpacker, pack_byte_planes, pack_integer_planes

MAX_TERMS_PER_COLUMN = 1024
MAX_DIFFERENCE_LAG = 4  # the period of a row that consists of pairs of complex numbers


@dataclass(frozen=True)
class SparsePredictor:
    """Column j is residual_scales[j] × its component + Σ weight × 2^−shifts[j] × column (j − lag).

    Column j has ``term_counts[j]`` lags and weights. It has no component if its scale is 0.
    """

    residual_scales: FloatArray  # exact in float32
    term_counts: IntArray
    shifts: IntArray
    lags: IntArray
    weights: IntArray

    @classmethod
    def from_differences(cls, rows: IntArray) -> tuple[SparsePredictor, IntArray]:
        """Return a delta-encoding transform, and the small components that it maps to ``rows``."""
        column_count = rows.shape[1]
        padded = np.pad(rows, ((0, 0), (MAX_DIFFERENCE_LAG, 0)))
        lagged = [
            padded[:, MAX_DIFFERENCE_LAG - lag :][:, :column_count]
            for lag in range(1, MAX_DIFFERENCE_LAG + 1)
        ]
        candidates = np.array([rows, *(rows - shifted for shifted in lagged)])
        lags = np.abs(candidates).sum(axis=1).argmin(axis=0)
        has_lag, ones = lags > 0, np.ones(column_count, np.int64)
        predictor = cls(1.0 * ones, 1 * has_lag, 0 * ones, lags[has_lag], ones[has_lag])
        return predictor, candidates[lags, :, np.arange(column_count)].T

    @property
    def is_delta_encoding(self) -> bool:
        """Whether each column is its component, plus at most one earlier column."""
        is_unscaled = np.all(
            (self.residual_scales == 1) & (self.shifts == 0) & (self.term_counts <= 1)
        )
        return bool(is_unscaled and np.all(self.weights == 1))

    @cached_property
    def terms(self) -> tuple[IntArray, IntArray, FloatArray]:
        """Each term's target column, source column and coefficient."""
        targets = np.repeat(np.arange(len(self.term_counts)), self.term_counts)
        return targets, targets - self.lags, np.ldexp(1.0 * self.weights, -self.shifts[targets])

    def apply(self, components: FloatArray) -> FloatArray:
        """Map rows of components to rows of columns."""
        columns = np.zeros((len(self.residual_scales), len(components)))
        columns[self.residual_scales > 0] = components.T
        columns *= self.residual_scales[:, None]
        _, sources, coefficients = self.terms
        negated, start = -coefficients[:, None], 0
        for column, stop in zip(columns, np.cumsum(self.term_counts).tolist(), strict=True):
            if stop > start:
                products = columns.take(sources[start:stop], axis=0)
                products *= negated[start:stop]
                np.subtract(column, products[0], out=products[0])
                # numpy may reorder a sum, which changes its rounding, but not a subtraction.
                np.subtract.reduce(products, out=column)
            start = stop
        return columns.T

    def pack(self) -> list[bytes]:
        """Return the byte strings of the stream that ``unpack`` reads."""
        lag_deltas = np.diff(self.lags, prepend=0)  # all ones for consecutive lags
        first_terms = (np.cumsum(self.term_counts) - self.term_counts)[self.term_counts > 0]
        lag_deltas[first_terms] = self.lags[first_terms]
        arrays = self.term_counts, self.shifts, lag_deltas, self.weights
        residual_scales = pack_byte_planes(self.residual_scales.astype(np.float32))
        return residual_scales + [plane for array in arrays for plane in pack_integer_planes(array)]

    @classmethod
    def unpack(cls, stream: Unpacker, column_count: int) -> SparsePredictor:
        residual_scales = stream.read_values(np.float32, column_count).astype(float)
        term_counts, shifts = stream.read_integers(column_count), stream.read_integers(column_count)
        if not np.all(
            (term_counts >= 0) & (term_counts <= MAX_TERMS_PER_COLUMN) & (np.abs(shifts) < 64)
        ):
            raise CorruptArchiveError("a predictor's term count or shift is out of range")
        cumulative_lags = np.append(0, stream.read_integers(int(term_counts.sum())).cumsum())
        lags = cumulative_lags[1:] - np.repeat(
            cumulative_lags[np.cumsum(term_counts) - term_counts], term_counts
        )
        predictor = cls(residual_scales, term_counts, shifts, lags, stream.read_integers(len(lags)))
        if np.any((lags < 1) | (predictor.terms[1] < 0)):
            raise CorruptArchiveError(
                "a column is predicted from a column that does not precede it"
            )
        return predictor
