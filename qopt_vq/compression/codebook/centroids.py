"""Centroids for clustered rows, which one basis around one mean encodes poorly.

Some bits of a code then index the nearest centroid, and the others encode the residual.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from qopt_vq._utils.rate_distortion import compute_water_level
from qopt_vq._utils.typing import Array, FloatArray, IntArray
from qopt_vq.compression.arrays.scaler import Scaler

FOLD_COUNT = 5
MIN_ROWS, MAX_ROWS = 200, 4096  # more rows are subsampled
MAX_COLUMNS = 256  # each trial diagonalizes a covariance matrix
# With more, the nearest-centroid search would cost more than the code search.
MAX_CENTROID_BITS = 10
# Relative to the loss without centroids; the margin exceeds the estimate's noise.
MAX_LOSS_RATIO = 0.8
OUTLIER_FOLD_RATIO = 4  # times the median fold's mean squared residual in a column
MIN_FOLD_VARIANCE = 0.01  # relative to the column's variance
# Noise added to the residuals, in standard deviations, so that no column is constant.
JITTER = 1e-3


@dataclass(frozen=True)
class Centroids:
    scaler: Scaler
    points: FloatArray  # standardized; the count is a power of two

    @property
    def bits(self) -> int:
        return len(self.points).bit_length() - 1

    @property
    def rows(self) -> FloatArray:
        return self.points * self.scaler.scale + self.scaler.mean

    def find_nearest(self, rows: Array) -> IntArray:
        return _find_nearest(self.scaler(rows).clip(-1e100, 1e100), self.points)


def fit_centroids(rows: Array, bits: int, seed: int) -> tuple[Centroids, FloatArray] | None:
    """Return centroids and a sample of residuals, or None if they do not justify their bits.

    The loss is cross-validated on contiguous folds. Centroids that only memorize the rows of a
    Markov chain are therefore rejected, unless the rows are shuffled.
    """
    if len(rows) < MIN_ROWS or rows.shape[1] > MAX_COLUMNS:
        return None
    rng = np.random.default_rng(seed)
    rows = rows[np.sort(rng.permutation(len(rows))[:MAX_ROWS])]
    scaler = Scaler.fit(rows)
    standardized = scaler(rows)
    if not (varying_mask := standardized.any(axis=0)).any():
        return None
    folds = np.array_split(np.arange(len(standardized)), FOLD_COUNT)
    max_bits = min(
        MAX_CENTROID_BITS, bits // 3, (len(standardized) - len(folds[0])).bit_length() - 1
    )
    fold_levels = [
        _build_centroid_levels(np.delete(standardized, fold, axis=0), max_bits, rng)
        for fold in folds
    ]
    # Errors are weighted by the variance within folds, which a burn-in does not inflate.
    weights = np.mean(
        [1 / np.maximum(standardized[fold].var(axis=0), MIN_FOLD_VARIANCE) for fold in folds],
        axis=0,
    )
    trials = []
    for centroid_bits, points in enumerate(_build_centroid_levels(standardized, max_bits, rng)):
        fold_residuals = [
            _compute_residuals(standardized[fold], levels[centroid_bits])
            for fold, levels in zip(folds, fold_levels, strict=True)
        ]
        mean_squares = (
            np.array([np.mean(residual**2, axis=0) for residual in fold_residuals]) + JITTER**2
        )
        for fold_index in np.flatnonzero(
            np.any(mean_squares > OUTLIER_FOLD_RATIO * np.median(mean_squares, axis=0), axis=1)
        ):
            # An outlier fold needs its own centroids.
            fold_residuals[fold_index] = _compute_residuals(standardized[folds[fold_index]], points)
        residuals = (
            np.vstack(fold_residuals) + rng.normal(0, JITTER, standardized.shape) * varying_mask
        )
        trials.append(
            (
                _estimate_column_errors(residuals[:, varying_mask], bits - centroid_bits)
                @ weights[varying_mask],
                points,
                residuals,
            )
        )
    loss, points, residuals = min(trials, key=lambda trial: trial[0])
    return (
        (Centroids(scaler, points), residuals * scaler.scale)
        if loss < MAX_LOSS_RATIO * trials[0][0]
        else None
    )


def _compute_residuals(standardized: FloatArray, points: FloatArray) -> FloatArray:
    return standardized - points[_find_nearest(standardized, points)]


def _find_nearest(standardized: FloatArray, points: FloatArray) -> IntArray:
    return np.asarray(pairwise_distances_argmin(standardized, points))


def _build_centroid_levels(
    standardized: FloatArray, bits: int, rng: np.random.Generator
) -> list[FloatArray]:
    """Return 1, 2, 4, … centroids: the means of the rows nearest to each k-means++ seed."""
    squared_norms, levels = np.einsum("ki,ki->k", standardized, standardized), []
    distances, assignments, seed_index = (
        np.full(len(standardized), np.inf),
        np.zeros(len(standardized), int),
        rng.integers(len(standardized)),
    )
    for index in range(1 << bits):
        new_distances = np.maximum(
            squared_norms
            - 2 * (standardized @ standardized[seed_index])
            + squared_norms[seed_index],
            0,
        )
        assignments[new_distances < distances] = index
        np.minimum(distances, new_distances, out=distances)
        if not index & index + 1:
            sums = np.zeros((index + 1, standardized.shape[1]))
            np.add.at(sums, assignments, standardized)
            levels.append(sums / np.bincount(assignments, minlength=index + 1).clip(1)[:, None])
        cumulative_distances = distances.cumsum()
        seed_index = np.searchsorted(cumulative_distances, rng.random() * cumulative_distances[-1])
    return levels


def _estimate_column_errors(residuals: FloatArray, bits: int) -> FloatArray:
    """Return each column's error variance at the Gaussian rate-distortion limit."""
    scatter = residuals.T @ residuals / len(residuals)
    deviations = np.sqrt(scatter.diagonal())
    variances, eigenvectors = np.linalg.eigh(scatter / np.outer(deviations, deviations))
    return np.asarray(
        eigenvectors**2
        @ np.minimum(variances, compute_water_level(variances, bits))
        * deviations**2
    )
