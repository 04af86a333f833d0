"""The input of prototype selection: dissimilarities, read in blocks, and class labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray

Metric = str | Callable[[Array, Array], float]

MAX_PAIRS = 30_000**2  # of points and candidates; each pair takes 1 to 4 bytes
_BLOCK_ENTRIES = 2_000_000
#: With fewer features, points or prototypes, ``cdist`` is as fast as a matrix product.
_MIN_PRODUCT_DIMENSION = 32


@dataclass(frozen=True)
class Dissimilarity:
    """An N × N matrix that need not be in memory. Entry (i, j) is from point i to prototype j.

    Two entries whose relative difference is below ``tolerance`` count as equal, so that neither
    a ball's edge nor a tie depends on rounding.
    """

    point_count: int
    compute_entries: Callable[[IntArray, IntArray], FloatArray]
    tolerance: float

    @classmethod
    def from_matrix(cls, distances: ArrayLike | Dissimilarity) -> Dissimilarity:
        """Check and wrap a square matrix, without copying it."""
        if isinstance(distances, Dissimilarity):
            return distances
        matrix = np.asarray(distances)
        if matrix.dtype.kind not in "biuf":
            raise ValueError(f"distances must contain real numbers, but has dtype {matrix.dtype}.")
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
            raise ValueError(
                f"distances must be a square matrix, but has shape {matrix.shape}. "
                "Give the dissimilarity of every point to every point."
            )
        check_entries(matrix, "distances")
        return cls(
            len(matrix), partial(get_submatrix, matrix), _compute_tolerance(matrix.dtype, 1.0)
        )

    @classmethod
    def from_points(cls, points: FloatArray, metric: Metric) -> Dissimilarity:
        """Compute the dissimilarities between the rows of ``points`` on demand."""
        max_range = float(np.ptp(points, axis=0).max())
        # Coordinates far from the origin lose precision before any distance is computed.
        relative_offset = float(np.abs(points).max()) / max_range if max_range else 1.0
        compute_entries = partial(_compute_row_distances, fit_metric(metric, points), points)
        return cls(len(points), compute_entries, _compute_tolerance(points.dtype, relative_offset))

    def iter_blocks(self, rows: IntArray, columns: IntArray) -> Iterator[tuple[slice, FloatArray]]:
        """Yield consecutive slices of ``rows``, each with its entries."""
        for row_slice in iter_row_blocks(len(rows), len(columns)):
            yield row_slice, self.compute_entries(rows[row_slice], columns)

    def is_within_radius(self, entries: FloatArray, radius: float) -> BoolArray:
        """Return which ``compute_entries`` are at most ``radius``, within ``tolerance``."""
        return entries <= radius * (1 + self.tolerance)

    def check_ball_table_size(self) -> None:
        """Raise ValueError if the result of ``compute_ball_mask`` would be too large."""
        check_pair_count(
            self.point_count, self.point_count, "Select prototypes from a sample of the points."
        )

    def compute_ball_mask(self, radius: float) -> BoolArray:
        """Return whether point i lies in the closed ball around point j."""
        self.check_ball_table_size()
        all_points = np.arange(self.point_count)
        ball_mask = np.empty((self.point_count, self.point_count), bool)
        for row_slice, block in self.iter_blocks(all_points, all_points):
            ball_mask[row_slice] = self.is_within_radius(block, radius)
        return ball_mask


def fit_metric(metric: Metric, points: Array) -> Callable[[Array, Array], FloatArray]:
    """Return a function of (points, prototypes), with any scale fixed by the training points."""
    if metric not in ("seuclidean", "mahalanobis"):
        return partial(_compute_distances, metric, {})
    centred, degrees_of_freedom = points - points.mean(axis=0, dtype=float), max(len(points) - 1, 1)
    # An infinite variance excludes a constant feature, which distinguishes no points.
    variances = np.where(
        np.ptp(points, axis=0) > 0, (centred**2).sum(axis=0) / degrees_of_freedom, np.inf
    )
    if metric == "seuclidean":
        return partial(_compute_distances, metric, {"V": variances})
    # Invert the correlation matrix: in the covariance, a feature of small scale would fall below
    # the cutoff of pinv.
    std_products = np.sqrt(np.outer(variances, variances))
    inverse = np.linalg.pinv(
        centred.T @ centred / degrees_of_freedom / std_products, 1e-12, hermitian=True
    )
    return partial(_compute_distances, metric, {"VI": inverse / std_products})


def _compute_distances(
    metric: Metric, options: dict[str, Any], points: Array, prototypes: Array
) -> FloatArray:
    points, prototypes = np.asarray(points, float), np.asarray(prototypes, float)
    # scikit-learn's Euclidean distance loses half the digits, and it assumes that a callable metric
    # is symmetric.
    if callable(metric):
        block = cdist(points, prototypes, metric)
    elif metric in ("euclidean", "l2"):
        block = _compute_euclidean_distances(points, prototypes)
    else:
        from sklearn.metrics import pairwise_distances

        block = pairwise_distances(points, prototypes, metric=metric, **options)
    if metric in ("cosine", "correlation"):
        block[np.abs(block) < 1e-14] = 0  # rounding error of 1 - cos(0)
    check_entries(block, f"The dissimilarity of metric={metric!r}")
    return block


def _compute_euclidean_distances(points: FloatArray, prototypes: FloatArray) -> FloatArray:
    """Return ``cdist``'s result, from a matrix product where that has no rounding error."""
    if min(*points.shape, len(prototypes)) < _MIN_PRODUCT_DIMENSION or not (
        _has_exact_products(points) and _has_exact_products(prototypes)
    ):
        return cdist(points, prototypes)
    squares = (-2 * points) @ prototypes.T
    squares += np.einsum("ij,ij->i", points, points)[:, None]
    squares += np.einsum("ij,ij->i", prototypes, prototypes)
    return np.sqrt(squares, out=squares)


def _has_exact_products(points: FloatArray) -> bool:
    """Return whether the features are integers, with squared distances below 2⁵³."""
    max_magnitude = 2**25 / points.shape[1] ** 0.5
    return np.array_equal(points, np.rint(points)) and bool(np.abs(points).max() <= max_magnitude)


def get_submatrix(matrix: Array, rows: IntArray, columns: IntArray) -> FloatArray:
    """Return the entries of ``matrix`` in these rows and columns."""
    return matrix[np.ix_(rows, columns)].astype(float, copy=False)


def _compute_row_distances(
    distance_function: Callable[[Array, Array], FloatArray],
    points: Array,
    rows: IntArray,
    columns: IntArray,
) -> FloatArray:
    return distance_function(points[rows], points[columns])


def _compute_tolerance(dtype: np.dtype[Any], relative_offset: float) -> float:
    epsilon = float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0
    return float(np.clip(64 * epsilon * relative_offset, 1e-9, 1e-4))


def iter_row_blocks(num_rows: int, num_columns: int) -> Iterator[slice]:
    """Split the rows of a matrix into slices of a few megabytes."""
    rows_per_block = max(1, _BLOCK_ENTRIES // max(num_columns, 1))
    return (slice(start, start + rows_per_block) for start in range(0, num_rows, rows_per_block))


def check_entries(matrix: Array, name: str) -> None:
    """Raise ValueError unless all entries of ``matrix`` are finite and non-negative."""
    minimum, maximum = matrix.min(), matrix.max()
    if np.isnan(minimum):
        raise ValueError(f"{name} contains NaN. Remove those points, or fill in the values.")
    if minimum < 0:
        raise ValueError(f"{name} has negative entries, down to {minimum:g}. Each must be >= 0.")
    if np.isinf(maximum):
        raise ValueError(f"{name} contains infinity. Use a large finite value instead.")


def check_pair_count(num_points: int, num_candidates: int, hint: str) -> None:
    """Raise ValueError if there are more than ``MAX_PAIRS`` (point, candidate) pairs."""
    if num_points * num_candidates > MAX_PAIRS:
        raise ValueError(
            f"{num_points:,} points and {num_candidates:,} candidates are too many: the limit is "
            f"{MAX_PAIRS:,} pairs. {hint}"
        )


def to_label_array(labels: ArrayLike) -> Array:
    """Return ``labels`` as an array, without numpy's conversion of mixed types to strings."""
    array = np.asarray(labels)
    if array.dtype.kind in "US" and not isinstance(labels, np.ndarray):
        object_array = np.asarray(labels, dtype=object)
        if (object_array != array).any():
            return object_array
    return array


def encode_labels(labels: ArrayLike, point_count: int) -> tuple[Array, IntArray]:
    """Return the distinct labels, sorted if comparable, and each point's index among them."""
    import pandas as pd

    array = to_label_array(labels)
    if array.shape != (point_count,):
        raise ValueError(
            f"labels has shape {array.shape}, but there are {point_count} points. "
            "Give one label per point."
        )
    try:
        class_indices, classes = pd.factorize(array, sort=True)
    except TypeError:
        class_indices, classes = pd.factorize(array)
    if (class_indices < 0).any():
        raise ValueError(
            f"The label of point {class_indices.argmin()} is missing (NaN or None). "
            "Label that point, or remove it."
        )
    return np.asarray(classes, dtype=array.dtype), class_indices


def find_class_index(classes: Array, label: Any, name: str) -> int:
    """Return the index of ``label`` in ``classes``. ``name`` identifies it in the error."""
    class_list = classes.tolist()
    if label not in class_list:
        raise ValueError(f"{name} {label!r} is not among the labels. Use one of {class_list[:20]}.")
    return class_list.index(label)
