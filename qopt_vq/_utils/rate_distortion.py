"""The rate-distortion limit of Gaussian data, by reverse water-filling."""

import numpy as np

from .typing import FloatArray


def compute_water_level(variances: FloatArray, bits: float) -> float:
    """Return the error variance of every component that is allocated any of the ``bits``."""
    log_variances = np.log2(np.sort(variances[variances > 0])[::-1])
    log_levels = (np.cumsum(log_variances) - 2 * bits) / np.arange(1, len(log_variances) + 1)
    return float(2 ** log_levels.max())


def count_active_components(variances: FloatArray, bits: float) -> int:
    """Return the number of components that are allocated any of the ``bits``."""
    return max(1, int(np.sum(variances > compute_water_level(variances, bits))))


def compute_gaussian_limit(eigenvalues: FloatArray, bits: float) -> float:
    """Return the minimum Q² for Gaussian rows, given their correlation matrix's eigenvalues."""
    variances = np.maximum(eigenvalues, 0)
    return float(np.minimum(variances, compute_water_level(variances, bits)).mean())
