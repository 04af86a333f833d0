"""Selection of the columns to encode. The others are stored exactly."""

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray
from qopt_vq.compression.metrics.accumulators import compute_column_extrema

BITS_PER_CODED_VALUE = 6  # approximate size of a coded value
MIN_ULPS_PER_DEVIATION = 128  # a column with fewer ulps per standard deviation compresses poorly
MIN_VALUE_COUNT = 8


def select_coded_columns(
    sample: Array, exact_mask: BoolArray, allowed_mask: BoolArray, skip_unprofitable: bool
) -> BoolArray:
    """Return the columns of ``allowed_mask`` that vary outside ``exact_mask``.

    If ``skip_unprofitable``, also omit the columns that are no larger when stored exactly.
    """
    high, negated_low = compute_column_extrema(
        np.where(exact_mask, np.nan, sample) if exact_mask.any() else sample
    )
    coded_mask = allowed_mask & (high > -negated_low)
    if skip_unprofitable:
        value_counts = len(sample) - exact_mask.sum(axis=0)
        coded_mask &= value_counts * 8 * sample.itemsize > BITS_PER_CODED_VALUE * len(sample)
        coded_mask &= value_counts >= MIN_VALUE_COUNT
        # The range is about six standard deviations.
        ulp = float(np.finfo(sample.dtype).eps) * np.maximum(np.abs(high), np.abs(negated_low))
        coded_mask &= high / 6 + negated_low / 6 > MIN_ULPS_PER_DEVIATION * np.maximum(
            ulp, np.finfo(sample.dtype).tiny
        )
    return coded_mask
