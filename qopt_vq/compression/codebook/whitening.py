"""Whitening of standardized columns into the components that are encoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from qopt_vq._utils.typing import FloatArray, IntArray
from qopt_vq.compression.archive.predictor import SparsePredictor

# Relative to the rounding variance; a component with less is not encoded.
NEGLIGIBLE_VARIANCE = 1e-3
# In rounding steps; the numerical rank is used if no singular value lies between them.
MAX_NULL_SINGULAR_VALUE, MIN_SIGNAL_SINGULAR_VALUE = 4, 300


@dataclass(frozen=True)
class ComponentTransform:
    """The map between standardized rows and their components.

    The components are rows @ analysis_matrix, and the rows are steps × transform @ components.

    Attributes:
        analysis_matrix: a dense or sparse matrix, or None if the columns are encoded directly.
        resolution: for each column, the change that moves the components by a norm of 1.
    """

    analysis_matrix: Any = None
    transform: IntArray | SparsePredictor | None = None
    steps: FloatArray | float = 1.0
    resolution: FloatArray | float = 1.0

    def project(self, standardized: FloatArray) -> FloatArray:
        return standardized if self.analysis_matrix is None else standardized @ self.analysis_matrix


@dataclass(frozen=True)
class Refinement:
    """Asks for ``factors`` times less error variance along the columns of ``directions``."""

    directions: FloatArray
    factors: FloatArray


def compute_error_weights(
    covariance_factor: FloatArray, scale: FloatArray, refinements: Sequence[Refinement]
) -> FloatArray:
    """Return the matrix that weights the whitened errors so as to apply ``refinements`` in turn.

    The covariance of the standardized rows is FᵀF, for the ``covariance_factor`` F. The error
    covariance of a code is proportional to the inverse of the result. At an equal worst loss, the
    code needs ½ log₂ of the result's mean eigenvalue more bits per value.
    """
    weights, inverse = np.eye(len(covariance_factor)), np.eye(len(covariance_factor))
    for refinement in refinements:
        axes = np.nan_to_num(covariance_factor @ (refinement.directions * scale[:, None])).T
        axes /= np.maximum(np.abs(axes).max(axis=1, keepdims=True), 1e-300)
        limits = np.einsum("ki,ki->k", axes @ inverse, axes) / refinement.factors
        for axis, limit in zip(axes, limits, strict=True):
            product = inverse @ axis
            if (variance := axis @ product) > limit > 0:  # similar axes may have met it already
                weights += (1 / limit - 1 / variance) * np.outer(axis, axis)
                inverse -= (variance - limit) / variance**2 * np.outer(product, product)
    return weights


def fit_whitening(
    standardized: FloatArray,
    scale: FloatArray,
    rounding_steps: FloatArray,
    max_subvector_size: int,
    refinements: Sequence[Refinement] = (),
) -> ComponentTransform:
    """Return a whitening transform whose inverse is a quantized Cholesky factor.

    The directions of ``refinements`` are stretched, so that an isotropic error is smaller in them.
    """
    row_count, column_count = standardized.shape
    # Factoring the rows instead of their covariance resolves directions far below 1e-8. The
    # rounding steps regularize the factor, so that every direction has a positive variance.
    triangular_factor = np.linalg.qr(standardized, mode="r") / np.sqrt(row_count)
    weighted_factor = triangular_factor
    if refinements:
        weights, axes = np.linalg.eigh(compute_error_weights(triangular_factor, scale, refinements))
        weighted_factor = (axes * np.sqrt(weights.mean() / weights.clip(1))).T @ triangular_factor
    upper, pivots = linalg.qr(
        np.vstack([weighted_factor, np.diag(rounding_steps)]), mode="r", pivoting=True
    )
    factor = upper[:column_count].T * np.sign(upper.diagonal())

    # Halving the step costs column_count / 2 bits per column, once. It lowers the worst direction's
    # loss by a fraction proportional to step² √(row_count × column_count), which saves bits in
    # every row. This step balances the two.
    steps = factor.diagonal() * min(0.1, 1.5 * (column_count / row_count**3) ** 0.25)
    # In the columns' own units the steps are powers of two, which spares the decoder a product.
    mantissas = np.frexp(scale[pivots])[0]
    steps = np.exp2(np.rint(np.log2(steps * mantissas))) / mantissas
    # Each row is rounded with error feedback from the previous rows, so that the quantized factor
    # whitens nearly as well, however small the variance of the last directions is.
    integers, rounding_errors = (
        np.zeros((column_count, column_count)),
        np.zeros((column_count, column_count)),
    )
    for j in range(column_count):
        unrounded = factor[j, : j + 1] + factor[j, :j] @ rounding_errors[:j, : j + 1]
        integers[j, : j + 1] = np.rint(unrounded / steps[j])
        rounding_errors[j, : j + 1] = (integers[j, : j + 1] * steps[j] - unrounded) / factor[j, j]
    inverse_permutation = np.argsort(pivots)
    inverse = linalg.lapack.dtrtri(integers * steps[:, None], lower=True)[0].T[inverse_permutation]

    variances = np.mean((weighted_factor @ inverse) ** 2, axis=0) * len(triangular_factor)
    varying_indices = np.flatnonzero(variances >= min(NEGLIGIBLE_VARIANCE, variances.max()))
    if row_count < 3 * column_count:
        # Quantizing the factor gives each null direction of wide rows a small variance.
        singular_values = np.linalg.svd(triangular_factor / rounding_steps, compute_uv=False)
        if (
            0
            < (rank := np.sum(singular_values > MIN_SIGNAL_SINGULAR_VALUE))
            == np.sum(singular_values > MAX_NULL_SINGULAR_VALUE)
            < min(row_count - 1, column_count)
        ):
            varying_indices = np.arange(rank)
    # Adjacent components go to different subvectors, so that all subvectors have similar tails.
    subvector_count = -(-len(varying_indices) // max_subvector_size)
    varying_indices = varying_indices[
        np.argsort(np.arange(len(varying_indices)) % subvector_count, kind="stable")
    ]
    transform = integers[np.ix_(inverse_permutation, varying_indices)].astype(np.int64)
    resolution = 1 / np.linalg.norm(inverse, axis=1)
    return ComponentTransform(
        inverse[:, varying_indices],
        transform,
        steps=steps[inverse_permutation],
        resolution=resolution,
    )
