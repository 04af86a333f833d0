"""Merging bins until they are independent."""

import warnings

import numpy as np

from qopt_vq._utils.typing import Array, FloatArray

MIN_BIN_COUNT = 10  # the error's own relative uncertainty is then 1/√(2 × 9), about 25%
# The fraction by which autocorrelation between bins may reduce the variance.
MAX_VARIANCE_BIAS = 0.05
# Maximum probability that independent bins of one length test as correlated.
FALSE_POSITIVE_RATE = 0.02


def compute_min_bin_count(component_count: int) -> int:
    """Return the minimum number of bins for a fit of ``component_count`` values.

    This limits ``compute_hartlap_factor`` to 1.5.
    """
    return 3 * component_count + 4


def compute_hartlap_factor(bin_count: int, component_count: int) -> float:
    """Return the factor by which the inverse of a sample covariance, and so χ², is too large.

    See Hartlap et al., "Why your model parameter confidences might be too optimistic".
    """
    return (bin_count - 1) / (bin_count - component_count - 2)


def merge_bins(deviations: Array, uncorrected: Array) -> Array:
    """Return the deviations of bins that are long enough to be independent.

    A lag-1 autocorrelation r reduces the estimated variance by a fraction of about 2r, which is
    inversely proportional to the bin length. Every length at which r is significant gives a lower
    bound on the length. The correction's noise can mask the autocorrelation, so ``uncorrected`` is
    tested too.
    """
    input_bin_count, corrected_series = len(deviations), extract_real_series(deviations)
    series = np.hstack([corrected_series, extract_real_series(uncorrected)])
    # The probability that any of p normal variates exceeds z is below p·exp(−z²/2).
    significance = np.sqrt(2 * np.log(max(series.shape[1], 1) / FALSE_POSITIVE_RATE))
    required_length, significant_length, bin_length = 1.0, 1.0, 1
    while len(series) >= MIN_BIN_COUNT and series.size:
        max_autocorrelation = float(_compute_lag1_autocorrelation(series).max())
        if (excess := max_autocorrelation - significance / np.sqrt(len(series))) > 0:
            required_length = max(
                required_length, bin_length * 2 * max_autocorrelation / MAX_VARIANCE_BIAS
            )
            significant_length = max(
                significant_length, bin_length * 2 * excess / MAX_VARIANCE_BIAS
            )
        series, bin_length = series[:-1:2] + series[1::2], 2 * bin_length
    if required_length > input_bin_count:
        warnings.warn(
            "The rows are correlated over much of the archive's length, so the error is likely "
            "too small. A longer run, or dropping its burn-in with start, would help.",
            stacklevel=4,
        )
    bin_count = independent_bin_count = min(
        input_bin_count, max(MIN_BIN_COUNT, int(input_bin_count / required_length))
    )
    # Keep enough bins for a fit, unless their bias significantly exceeds twice the maximum.
    fit_bin_count = compute_min_bin_count(corrected_series.shape[1])
    if bin_count < fit_bin_count <= 2 * input_bin_count / significant_length:
        bin_count = min(input_bin_count, fit_bin_count)
    merged = np.add.reduceat(deviations, np.arange(bin_count) * input_bin_count // bin_count)
    # Restore the underestimated variance; independent bins would give r = −1/bin_count.
    if bin_count > independent_bin_count:
        autocorrelation = float(
            _compute_lag1_autocorrelation(extract_real_series(merged)).mean() + 1 / bin_count
        )
        merged *= np.sqrt(1 + 2 * max(autocorrelation, 0))
    return merged * _compute_student_factor(merged)


def _compute_lag1_autocorrelation(series: FloatArray) -> FloatArray:
    series = series - series.mean(axis=0)
    sum_of_squares = np.maximum((series * series).sum(axis=0), np.finfo(float).tiny)
    return (series[1:] * series[:-1]).sum(axis=0) / sum_of_squares


def _compute_student_factor(deviations: Array) -> float:
    """Return the factor that widens ±1σ to 68% coverage, when few bins dominate the variance.

    All components share one factor, which preserves the correlations that their differences depend
    on.
    """
    bin_count, squares = len(deviations), extract_real_series(deviations) ** 2
    if not squares.size:
        return 1.0
    # Satterthwaite's degrees of freedom ν: a variance's own relative variance is 2/ν.
    concentration = np.median(np.sum(squares**2, axis=0) / np.sum(squares, axis=0) ** 2)
    inverse_degrees_of_freedom = max((concentration - 1 / bin_count) / 2, 1 / (bin_count - 1))
    # The series of Student's quantile in 1/ν, at the normal quantile 1.
    return float(1 + inverse_degrees_of_freedom / 2 + inverse_degrees_of_freedom**2 / 4)


def extract_real_series(deviations: Array) -> FloatArray:
    """Return the real components that are finite and vary, scaled to at most 1."""
    series = np.ascontiguousarray(deviations).reshape(len(deviations), -1).view(float)
    magnitudes = np.abs(series).max(axis=0)
    usable_mask = np.isfinite(magnitudes) & (magnitudes > 0)
    return series[:, usable_mask] / magnitudes[usable_mask]
