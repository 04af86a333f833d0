"""Standardization of columns."""

from dataclasses import dataclass

import numpy as np

from qopt_vq._utils.typing import Array, FloatArray

# In standard deviations; smaller variation is rounding error of float64 sums.
MIN_ROUNDING_STEP = 1e-11
MAX_ROUNDING_STEP = 1e-3  # keeps coarsely rounded columns from being ignored


def round_mantissa(values: Array, bits: int) -> FloatArray:
    """Truncate ``values`` to ``bits`` significant bits. The trailing zeros compress well."""
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.trunc(mantissa * 2**bits), exponent - bits)


@dataclass(frozen=True)
class Scaler:
    """Each column's mean and standard deviation."""

    mean: FloatArray
    scale: FloatArray

    @classmethod
    def fit(cls, rows: Array) -> Scaler:
        exponent = np.frexp(np.abs(rows).max(axis=0))[1]  # squares of 1e-200 would underflow
        normalized = np.ldexp(rows.astype(float), -exponent)
        shifted = normalized - normalized[0]
        deviation = np.ldexp(shifted.std(axis=0), exponent)
        mean = np.ldexp(normalized[0] + shifted.mean(axis=0), exponent)
        return cls(mean, round_mantissa(np.where(deviation > 0, deviation, 1), 8))

    def __call__(self, rows: Array) -> FloatArray:
        with np.errstate(over="ignore", invalid="ignore"):
            standardized = np.subtract(rows, self.mean, dtype=float)
            standardized /= self.scale
        return standardized

    def estimate_rounding_steps(self, dtype: np.dtype) -> FloatArray:
        """Return each column's approximate rounding step in ``dtype``, in standard deviations."""
        step = float(np.finfo(dtype).eps) / 2 * np.hypot(self.mean / self.scale, 1)
        return np.clip(step, MIN_ROUNDING_STEP, MAX_ROUNDING_STEP)
