"""The conditional error: the loss in the other columns of the rows in one column's tail.

The neck of a funnel, the heaviest importance weights and the end of a nested-sampling run are all
tails whose rows are far narrower than the entire sample.
"""

from dataclasses import dataclass

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray
from qopt_vq.compression.arrays.scaler import Scaler

from .directions import DirectionMetric, select_mostly_finite_columns

TAIL_DENOMINATORS = (4, 16, 64)  # a tail is this fraction of the rows
MIN_TAIL_ROWS_PER_COLUMN = 5
MIN_FINITE_ROWS_PER_COLUMN = 3  # of a tail with missing values
# Multiplications for the tails that are measured in every direction: all up to 32 columns.
MEASUREMENT_BUDGET, MIN_MEASURED_TAILS = 2**30, 24
SCREENING_ROWS = 4096
# A short tail has too few rows to be measured in all directions.
MIN_SHORT_TAIL_ROWS, MEASURED_SHORT_TAILS = 15, 8
MAX_SHORT_TAIL_VARIANCE = 0.004  # relative to all rows. Wider differences are not measured
SHORT_TAIL_BUDGET = 2**28  # rows times squared columns
MIN_GRAM_EIGENVALUE = 1e-9  # of a correlation matrix. Narrower directions need a QR factorization
MIN_RELATIVE_DEVIATION = 1e3  # times the rounding step: such a direction is not rounding noise


@dataclass(frozen=True)
class Tail:
    """The rows whose value in ``column`` times ``sign`` is at least ``threshold``."""

    column: int
    sign: int
    threshold: float
    row_indices: IntArray


@dataclass(frozen=True)
class TailLoss:
    """A tail's loss in its worst direction, and the term of each of ``row_indices`` in it.

    The columns of ``directions`` are the combinations that lose the most, in ascending order of
    their ``direction_losses``.
    """

    tail: Tail
    loss: float
    row_indices: IntArray
    row_losses: FloatArray
    directions: FloatArray
    direction_losses: FloatArray


@dataclass(frozen=True)
class ErrorLimit:
    """A limit on the squared error along ``direction``, for each row in a tail of ``column``."""

    column: int
    sign: int
    threshold: float
    direction: FloatArray
    max_squared_error: float

    def find_violations(self, rows: Array, decoded: Array) -> BoolArray:
        violations = self.sign * rows[:, self.column].astype(float) >= self.threshold
        with np.errstate(over="ignore", invalid="ignore"):
            errors = np.nan_to_num(np.subtract(decoded[violations], rows[violations], dtype=float))
            violations[violations] = (errors @ self.direction) ** 2 > self.max_squared_error
        return violations


class TailMetric:
    """Measures the tails of the columns of ``rows`` that are in ``column_mask``."""

    def __init__(self, rows: Array, column_mask: BoolArray) -> None:
        self._rows, self._column_mask = rows, column_mask
        self._last_result: tuple[Array, list[TailLoss]] | None = None
        column_count = max(int(column_mask.sum()), 1)
        min_row_count = MIN_TAIL_ROWS_PER_COLUMN * column_count
        self._tails: list[Tail] = []
        self._short_tails: list[Tail] = []
        is_affordable = len(rows) * column_count**2 <= SHORT_TAIL_BUDGET
        min_size = min(MIN_SHORT_TAIL_ROWS, min_row_count) if is_affordable else min_row_count
        if column_count > 1 and len(rows) >= min(TAIL_DENOMINATORS) * (min_size - 1):
            for column in np.flatnonzero(column_mask).tolist():
                tails = _find_tails(column, rows[:, column], min_row_count)
                self._tails += tails
                if min_size < min_row_count:
                    all_tails = _find_tails(column, rows[:, column], min_size)
                    keys = {(tail.sign, tail.threshold) for tail in tails}
                    self._short_tails += [
                        tail for tail in all_tails if (tail.sign, tail.threshold) not in keys
                    ]
        tail_cost = column_count**2 * (len(rows) // 8 + 30 * column_count)
        self._max_tail_count = max(MEASUREMENT_BUDGET // tail_cost, MIN_MEASURED_TAILS)

    @property
    def has_tails(self) -> bool:
        """Whether any tail has enough rows to be measured."""
        return bool(self._tails or self._short_tails)

    def compute_losses(self, decoded: Array) -> list[TailLoss]:
        """Return the tails' losses, the largest first."""
        if not self.has_tails:
            return []
        if self._last_result and np.array_equal(self._last_result[0], decoded, equal_nan=True):
            return self._last_result[1]
        with np.errstate(over="ignore", invalid="ignore"):
            errors = np.subtract(decoded, self._rows, dtype=float)
        errors[~np.isfinite(errors)] = 0
        tails = self._tails if len(self._tails) <= self._max_tail_count else self._screen(errors)
        losses = [loss for tail in tails if (loss := self._measure(tail, errors))]
        losses += self._measure_short_tails(errors)
        self._last_result = decoded.copy(), sorted(losses, key=lambda loss: -loss.loss)
        return self._last_result[1]

    def _measure(self, tail: Tail, errors: FloatArray) -> TailLoss | None:
        row_indices, column_mask = tail.row_indices, self._column_mask.copy()
        column_mask[tail.column] = False
        rows = self._rows.take(row_indices, axis=0)
        if not np.isfinite(rows).all():
            column_mask = select_mostly_finite_columns(rows, column_mask)
            finite_mask = np.isfinite(rows[:, column_mask]).all(axis=1)
            rows, row_indices = rows[finite_mask], row_indices[finite_mask]
        errors = errors.take(row_indices, axis=0).compress(column_mask, axis=1)
        if len(rows) < MIN_FINITE_ROWS_PER_COLUMN * column_mask.sum() or not errors.any():
            return None
        whitening = _fit_whitening(rows.compress(column_mask, axis=1))
        if not whitening.size:
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            whitened = np.nan_to_num(errors @ whitening, copy=False).clip(-1e50, 1e50)
            losses, axes = np.linalg.eigh(whitened.T @ whitened)
            directions = np.zeros((len(column_mask), len(losses)))
            directions[column_mask] = whitening @ axes
        row_losses = (whitened @ axes[:, -1]) ** 2
        return TailLoss(tail, float(losses[-1]), row_indices, row_losses, directions, losses)

    def _measure_short_tails(self, errors: FloatArray) -> list[TailLoss]:
        """Return the worst short tails' losses in the differences of adjacent columns.

        The effects of a hierarchical model are adjacent, and nearly equal where its scale is small.
        """
        if not self._short_tails:
            return []
        columns = np.flatnonzero(self._column_mask & np.isfinite(self._rows).all(axis=0))
        if len(columns) < 3:
            return []
        rows = self._rows[:, columns].astype(float).clip(-1e100, 1e100)
        values, errors = np.diff(rows), np.diff(errors[:, columns].clip(-1e100, 1e100))
        values -= np.median(values, axis=0)
        rounding_variances = (MIN_RELATIVE_DEVIATION * np.finfo(self._rows.dtype).eps) ** 2 * (
            np.median(np.abs(rows[:, 1:]), axis=0) ** 2
        )
        membership = np.zeros((len(self._short_tails), len(rows)))
        for weights, tail in zip(membership, self._short_tails, strict=True):
            weights[tail.row_indices] = 1
        counts = membership.sum(axis=1, keepdims=True)
        sums, squares, error_squares = (
            membership @ array for array in (values, values**2, errors**2)
        )
        scatters = np.maximum(squares - sums**2 / counts, 1e-12 * squares)
        scatters = np.maximum(scatters, counts * rounding_variances + 1e-100)
        is_narrow = scatters / counts < MAX_SHORT_TAIL_VARIANCE * values.var(axis=0)
        losses = np.where(is_narrow, error_squares / scatters, 0)
        tail_columns = np.array([[tail.column] for tail in self._short_tails])
        losses[(tail_columns == columns[1:]) | (tail_columns == columns[:-1])] = 0
        differences, tail_losses = np.diff(np.eye(len(self._column_mask))[:, columns]), []
        for index in np.argsort(-losses.max(axis=1), kind="stable")[:MEASURED_SHORT_TAILS]:
            tail, order = self._short_tails[index], np.argsort(losses[index], kind="stable")
            worst = order[-1]
            tail_losses.append(
                TailLoss(
                    tail,
                    loss=float(losses[index, worst]),
                    row_indices=tail.row_indices,
                    row_losses=errors[tail.row_indices, worst] ** 2 / scatters[index, worst],
                    directions=(differences / np.sqrt(scatters[index]))[:, order],
                    direction_losses=losses[index, order],
                )
            )
        return tail_losses

    def _screen(self, errors: FloatArray) -> list[Tail]:
        """Return the tails with the largest loss in a column, or in its regression residual."""
        step, columns = -(-len(errors) // SCREENING_ROWS), np.flatnonzero(self._column_mask)
        rows = self._rows[::step, columns]
        rows = np.where(np.isfinite(rows), rows, 0)
        scaler = Scaler.fit(rows)
        values, errors = scaler(rows), errors[::step, columns] / scaler.scale
        correlations = values.T @ values / len(values) + MIN_GRAM_EIGENVALUE * np.eye(len(columns))
        to_residuals = np.linalg.inv(np.linalg.cholesky(correlations)).T
        values, errors = (np.hstack([array, array @ to_residuals]) for array in (values, errors))
        membership = np.zeros((len(self._tails), len(values)), np.float32)
        for weights, tail in zip(membership, self._tails, strict=True):
            row_indices = tail.row_indices[tail.row_indices % step == 0] // step
            weights[row_indices] = 1 / max(len(row_indices), 1)
        means, squares, error_squares = (
            membership @ array.clip(-1e30, 1e30).astype(np.float32)
            for array in (values, values**2, errors**2)
        )
        losses = error_squares / np.maximum(squares - means**2, 1e-7 * squares + 1e-20)
        losses = losses.reshape(len(self._tails), 2, len(columns))
        tail_columns = np.searchsorted(columns, [tail.column for tail in self._tails])
        losses[np.arange(len(losses)), :, tail_columns] = 0
        order = np.argsort(-losses.max(axis=(1, 2)), kind="stable")
        return [self._tails[index] for index in order[: self._max_tail_count]]


def _find_tails(column: int, values: Array, min_row_count: int) -> list[Tail]:
    """Return the distinct tails of a column. A tail includes all ties of its last value."""
    values = np.ascontiguousarray(values, float)
    sorted_values, tails = np.sort(values[~np.isnan(values)]), []
    sizes = [-(-len(sorted_values) // denominator) for denominator in TAIL_DENOMINATORS]
    for sign, ordered in ((-1, -sorted_values), (1, sorted_values[::-1])):
        for threshold in sorted({ordered[size - 1] for size in sizes if size >= min_row_count}):
            row_indices = np.flatnonzero(sign * values >= threshold)
            if len(row_indices) < len(values):
                tails.append(Tail(column, sign, float(threshold), row_indices))
    return tails


def _fit_whitening(rows: Array) -> FloatArray:
    """Return the map to coordinates in which the scatter of ``rows`` is the identity matrix."""
    with np.errstate(all="ignore"):
        mean = np.ones(len(rows)) @ rows / len(rows)
        deviations = rows - mean
        scatter = deviations.T @ deviations
        norms = np.sqrt(scatter.diagonal())
        rounding_steps = np.finfo(rows.dtype).eps * np.hypot(mean * np.sqrt(len(rows)) / norms, 1)
        if np.all((norms > 1e-100) & (norms < 1e100)):
            variances, axes = np.linalg.eigh(scatter / np.outer(norms, norms))
            noise_variance = (MIN_RELATIVE_DEVIATION * rounding_steps.max()) ** 2
            if variances[0] > max(MIN_GRAM_EIGENVALUE, noise_variance):
                return np.asarray(axes / np.sqrt(variances) / norms[:, None])
    varying_mask = np.any(rows != rows[:1], axis=0)
    if not varying_mask.any():
        return np.zeros((0, 0))
    directions = DirectionMetric.fit(rows, varying_mask, None)
    with np.errstate(over="ignore"):
        inverse_scales = np.diag(1 / directions.scaler.scale / np.sqrt(len(rows)))
        return directions.whiten(np.nan_to_num(inverse_scales))
