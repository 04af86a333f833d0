"""The fraction of variance lost in the worst linear combination of columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from qopt_vq._utils.typing import Array, BoolArray, FloatArray
from qopt_vq.compression.arrays import protected_directions
from qopt_vq.compression.arrays.scaler import Scaler
from qopt_vq.compression.statistics.moments import Moments

ROUNDING_ULPS = 2  # a direction that varies by fewer ulps is rounding noise
MIN_ROUNDING_NOISE = 1e-11  # so is one that varies by less than this many standard deviations
SUM_TOLERANCE = 8  # times the rounding noise: a smaller error preserves a constant sum
MAX_STANDARDIZED_VALUE = 1e50  # standard deviations: larger squares overflow after whitening


@dataclass(frozen=True)
class DirectionSums:
    """The moments of the rows and the Gram matrix of their errors, in whitened coordinates.

    Errors are not centred, so a bound that holds for several sets of rows holds for their union.
    """

    moments: Moments
    errors: FloatArray

    def __add__(self, other: DirectionSums) -> DirectionSums:
        return DirectionSums(self.moments + other.moments, self.errors + other.errors)


@dataclass(frozen=True)
class DirectionMetric:
    """Measures errors in coordinates that whiten a sample, to resolve low-variance directions.

    Attributes:
        used_mask: the columns that take part.
        rounding_noise: each column's rounding error, in standard deviations.
        bound: the protected combinations if rows are too wide to whiten, or None for all.
        whitening: the matrix from standardized to whitened rows. None if there is a ``bound``.
        numerical_rank: the number of leading whitened components that exceed rounding noise.
    """

    scaler: Scaler
    used_mask: BoolArray
    rounding_noise: FloatArray
    bound: protected_directions.ProtectedDirections | None
    whitening: FloatArray | None = None
    numerical_rank: int = 0

    @classmethod
    def fit(
        cls,
        rows: Array,
        used_mask: BoolArray,
        bound: protected_directions.ProtectedDirections | None,
    ) -> DirectionMetric:
        scaler = Scaler.fit(np.where(used_mask, rows, 0))
        magnitudes = np.hypot(scaler.mean / scaler.scale, 1)
        rounding_noise = np.maximum(
            ROUNDING_ULPS * float(np.finfo(rows.dtype).eps) * magnitudes, MIN_ROUNDING_NOISE
        )
        if bound is not None:
            return cls(scaler, used_mask, rounding_noise, bound)
        # Factoring the rows, not their covariance, resolves directions far below 1e-8.
        _, deviations, axes = np.linalg.svd(np.linalg.qr(scaler(rows)[:, used_mask], mode="r"))
        deviations = np.append(
            deviations / np.sqrt(len(rows)), np.zeros(len(axes) - len(deviations))
        )
        noise_floors = np.linalg.norm(axes * rounding_noise[used_mask], axis=1)
        whitening = np.zeros((len(used_mask), len(axes)))
        whitening[used_mask] = (axes.T / np.maximum(deviations, noise_floors))[
            :, np.argsort(deviations <= noise_floors)
        ]
        return cls(
            scaler,
            used_mask,
            rounding_noise,
            None,
            whitening,
            int(np.sum(deviations > noise_floors)),
        )

    def standardize(self, rows: Array) -> FloatArray:
        standardized = self.scaler(rows)
        standardized[:, ~self.used_mask] = 0
        if (
            not np.abs([standardized.min(initial=0), standardized.max(initial=0)]).max()
            < MAX_STANDARDIZED_VALUE
        ):
            standardized = np.nan_to_num(standardized).clip(
                -MAX_STANDARDIZED_VALUE, MAX_STANDARDIZED_VALUE
            )
        return standardized

    def compute_errors(self, rows: Array, decoded: Array) -> FloatArray:
        """Return the errors in standard deviations. They are NaN where ``rows`` is not finite."""
        with np.errstate(over="ignore", invalid="ignore"):
            errors = np.subtract(decoded, rows, dtype=float)
            errors /= self.scaler.scale
        return errors

    def whiten(self, standardized: FloatArray) -> FloatArray:
        """Map standardized rows or errors to the coordinates in which they are summed."""
        return (
            standardized
            if self.whitening is None
            else standardized @ self.whitening[:, : self.numerical_rank]
        )

    def check_sum_constraints(self, rows: Array, decoded: Array) -> BoolArray:
        """Return a mask of the rows whose errors in the constant directions are rounding noise."""
        if self.whitening is None or self.numerical_rank == self.whitening.shape[1]:
            return np.ones(len(rows), bool)
        with np.errstate(over="ignore", invalid="ignore"):
            residuals = (
                np.nan_to_num(self.compute_errors(rows, decoded))
                @ self.whitening[:, self.numerical_rank :]
            )
        return np.asarray(np.all(np.abs(residuals) < SUM_TOLERANCE, axis=1))

    def compute_sums(self, whitened: FloatArray, errors: FloatArray) -> Any:
        """Return additive sums of the whitened rows and errors."""
        if self.bound is not None:
            return protected_directions.compute_banded_scatter(self.bound, whitened, errors)
        return DirectionSums(Moments.from_rows(whitened, centred=True), errors.T @ errors)

    def find_worst_direction(self, sums: Any) -> tuple[float, FloatArray | None]:
        """Return the maximum loss, and each column's weight in that direction if known."""
        if self.whitening is None:
            return float(sums.compute_worst_loss(self.rounding_noise)), None
        if not sums.errors.any():
            return 0.0, None
        scatter, whitening = sums.moments.scatter, self.whitening[:, : self.numerical_rank]
        # These rows may have a constant sum that the sample lacks. The sums are rounded too.
        rounding_noise = whitening * self.rounding_noise[:, None]
        noise_scatter = sums.moments.row_count * rounding_noise.T @ rounding_noise
        noise_scatter += (
            1e-13 * max(np.trace(scatter), sums.moments.row_count) * np.eye(self.numerical_rank)
        )
        signal_fractions, axes = linalg.eigh(scatter, scatter + noise_scatter)
        axes = axes[:, signal_fractions > 0.5] / np.sqrt(signal_fractions[signal_fractions > 0.5])
        if not axes.size:
            return 0.0, None
        losses, eigenvectors = np.linalg.eigh(axes.T @ sums.errors @ axes)
        return float(losses[-1]), np.abs(whitening @ (axes @ eigenvectors[:, -1]))


def select_mostly_finite_columns(sample: Array, column_mask: BoolArray) -> BoolArray:
    """Select from ``column_mask``, fewest missing values first, while half the rows have none."""
    columns = np.flatnonzero(column_mask)
    missing_mask = ~np.isfinite(sample[:, columns])
    order = np.argsort(missing_mask.sum(axis=0), kind="stable")
    incomplete_fractions = np.logical_or.accumulate(missing_mask[:, order], axis=1).mean(axis=0)
    return np.isin(np.arange(len(column_mask)), columns[order][incomplete_fractions <= 0.5])
