"""Statistical tests of whether labelled rows, or the leading rows of a chain, differ."""

import numpy as np
from scipy import special

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray
from qopt_vq.compression.arrays.layout import SAMPLE_BLOCK_ROWS
from qopt_vq.compression.metrics.directions import DirectionMetric

from .imputation import Imputer

# Smaller differences in mean or variance barely change a group's losses.
MIN_MEAN_SHIFT, MIN_VARIANCE_RATIO = 0.15, 1.18


def compare_groups(scores: FloatArray, label_indices: IntArray) -> tuple[float, float]:
    """Test whether the labelled groups have equal means and variances.

    Return the Bonferroni-corrected p-value and the maximum absolute log variance ratio.
    """
    order = np.argsort(label_indices, kind="stable")
    starts = np.flatnonzero(np.diff(label_indices[order], prepend=-1))
    present_mask, values = ~np.isnan(scores[:, order]), np.nan_to_num(scores[:, order])
    counts, sums, squares = (
        np.add.reduceat(array, starts, axis=1, dtype=float)
        for array in (present_mask, values, values**2)
    )
    counts, sums, squares = counts[counts > 1], sums[counts > 1], squares[counts > 1]
    means, degrees_of_freedom = sums / counts, counts - 1
    scatter = np.maximum(squares - sums * means, 1e-6)  # rounding may make values equal
    log_variance_ratios = np.abs(np.log(scatter / degrees_of_freedom))
    mean_p_values = special.ndtr(-np.abs(means) * np.sqrt(counts))[np.abs(means) > MIN_MEAN_SHIFT]
    variance_p_values = np.minimum(
        special.chdtr(degrees_of_freedom, scatter), special.chdtrc(degrees_of_freedom, scatter)
    )
    p_values = np.append(
        mean_p_values,
        variance_p_values[(log_variance_ratios > np.log(MIN_VARIANCE_RATIO)) & (counts > 2)],
    )
    corrected_p_value = float(p_values.min(initial=1) * 4 * max(len(counts), 1))
    return corrected_p_value, float(log_variance_ratios.max(initial=0))


def find_burn_in_end(
    values: Array, exact_mask: BoolArray, times: IntArray, converged_time: float
) -> int | None:
    """Return the time index at which the burn-in ends, or None if there is none.

    The rows from ``converged_time`` on are the reference distribution.
    """
    converged_mask = times >= converged_time
    if (
        not values.size
        or min(converged_mask.sum(), np.sum(~converged_mask)) < SAMPLE_BLOCK_ROWS // 2
    ):
        return None
    values = Imputer.from_medians(values[converged_mask], exact_mask[converged_mask])(
        values, exact_mask
    )
    used_mask = np.any(values[converged_mask] != values[converged_mask][:1], axis=0)
    can_whiten = 0 < 8 * used_mask.sum() <= converged_mask.sum()  # enough rows to whiten
    directions = DirectionMetric.fit(values[converged_mask], used_mask, None if can_whiten else {})
    standardized = directions.standardize(values)
    radii = np.abs(
        np.hstack([standardized, directions.whiten(standardized)]) if can_whiten else standardized
    ).max(axis=1)
    order = np.argsort(times, kind="stable")[: np.sum(~converged_mask)]
    distant_mask = radii[order] > 2 * np.quantile(radii[converged_mask], 0.98)
    # The burn-in ends where under a tenth of the rows are distant. A few are cheaper as outliers.
    excess = np.cumsum(distant_mask - 0.1)
    if excess.max() < 8:
        return None
    # The transition between distant and converged rows belongs to the burn-in.
    return int(times[order[min(int(1.1 * excess.argmax()), len(order) - 1)]]) + 1
