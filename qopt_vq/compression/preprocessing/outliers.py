"""Detection of outlier rows, which are stored exactly."""

from dataclasses import dataclass

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray

OUTLIER_FACTOR = 15  # times the 90th percentile of the absolute deviations: 25σ for a Gaussian
SEPARATION_FACTOR = 3  # minimum ratio of an outlier's score to an inlier's, for heavy tails


@dataclass(frozen=True)
class OutlierBounds:
    """An interval around each column's median. A row outside any interval is an outlier."""

    low: FloatArray
    high: FloatArray

    @classmethod
    def fit(
        cls, rows: Array, max_fraction: float, column_mask: BoolArray, min_radius: float = 0
    ) -> OutlierBounds:
        """Fit bounds on ``column_mask`` that exclude at most ``max_fraction`` of ``rows``.

        A small sample may have up to 8 outliers. Any more belong to the distribution itself.
        """
        row_count, columns = len(rows), np.ascontiguousarray(rows.T, float)
        median = np.sort(columns)[:, (row_count - 1) // 2].copy()
        with np.errstate(over="ignore", invalid="ignore"):
            deviations = np.abs(columns - median[:, None])
            spread = np.sort(deviations)[:, int(0.9 * (row_count - 1))].copy()
            spread[(spread == 0) | ~column_mask] = np.inf  # a nearly constant column has no scale
            scores = np.fmax.reduce(deviations / spread[:, None], axis=0, initial=0)
            max_outliers = max(
                int(max_fraction * row_count), min(8, row_count // 12), min(2, row_count - 1)
            )
            max_score = max(OUTLIER_FACTOR, SEPARATION_FACTOR * np.sort(scores)[-1 - max_outliers])
            radius = np.maximum(spread * max_score, min_radius)
            return cls(
                low=np.where(column_mask, median - radius, -np.inf),
                high=np.where(column_mask, median + radius, np.inf),
            )

    def find_outliers(self, rows: Array) -> BoolArray:
        """Return a mask of the rows with a value outside the bounds."""
        outside = (rows < self.low) | (rows > self.high)
        return np.asarray(outside.any(axis=1)) if outside.any() else np.zeros(len(rows), bool)
