"""A mean with its bins, from which errors and covariances follow."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from qopt_vq._utils.typing import Array, FloatArray

from .bins import compute_hartlap_factor, compute_min_bin_count, extract_real_series


@dataclass(frozen=True)
class Estimate:
    """The mean of a function over the rows.

    Attributes:
        value: the mean, in the shape that ``f`` returns for one row.
        bins: shape (bins, ...). They are nearly independent and average to ``value``, so use them
            as the samples of any further analysis (Yoon et al., Eq. 6).
        corrected: whether the kept rows were used to correct the compression's bias.
        automatic: whether ``estimate`` chose the number of bins.
    """

    value: Any
    bins: Array
    corrected: bool
    automatic: bool = False

    @property
    def error(self) -> Any:
        """One standard error. For a complex value, the real and imaginary parts have one each."""
        if np.iscomplexobj(self.bins):
            return _compute_standard_error(self.bins.real) + 1j * _compute_standard_error(
                self.bins.imag
            )
        return _compute_standard_error(self.bins)

    @property
    def covariance(self) -> Array:
        """The covariance matrix of the flattened ``value``, for a fit.

        With automatic bins it is scaled so that its inverse, and so χ², is unbiased. It raises
        ``ValueError`` where the bins are too few to invert it.
        """
        rows = self.bins.reshape(len(self.bins), -1)
        varying_count = extract_real_series(rows - rows[0]).shape[1]
        min_bin_count = (
            compute_min_bin_count(varying_count) if self.automatic else varying_count + 1
        )
        if len(rows) < min_bin_count and varying_count > 1:
            raise ValueError(
                f"{len(rows)} bins are too few for the covariance of {varying_count} numbers: "
                f"a fit needs {min_bin_count}, or its χ² and errors are biased. Let f return only "
                "the numbers that you fit, or fit with error alone inside jackknife(g). If the "
                "rows are less correlated than they seem, "
                f"choose the bins yourself with bins={min_bin_count} or more."
            )
        covariance = np.atleast_2d(np.cov(rows, rowvar=False)) / len(rows)
        if self.automatic and varying_count > 1:
            covariance *= compute_hartlap_factor(len(rows), min(varying_count, len(covariance)))
        return covariance

    def jackknife(self, g: Callable[[Any], Any]) -> tuple[Any, Any]:
        """Return ``g(value)`` and its jackknife error, for a real function of the mean."""
        bin_count = len(self.bins)
        leave_one_out = np.array(
            [g(self.value + (self.value - bin_mean) / (bin_count - 1)) for bin_mean in self.bins]
        )
        return g(self.value), _compute_standard_error(leave_one_out) * (bin_count - 1)

    def __repr__(self) -> str:
        note = "" if self.corrected else ", not corrected for bias"
        return f"Estimate({self.value} ± {self.error}, {len(self.bins)} bins{note})"


def _compute_standard_error(samples: FloatArray) -> Any:
    with np.errstate(invalid="ignore"):
        deviations = samples - samples.mean(axis=0)
        # hypot neither overflows nor underflows where the squares would
        return np.hypot.reduce(deviations, axis=0) / np.sqrt(len(samples) * (len(samples) - 1))
