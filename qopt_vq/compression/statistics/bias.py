"""Bias-corrected means with binned errors (Yoon et al., Sections 2.2 and 2.3)."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from qopt_vq._utils.typing import Array, FloatArray, IntArray
from qopt_vq._utils.validation import check_count

from .bins import merge_bins
from .estimate import Estimate

MAX_INITIAL_BINS = 4096  # this many bins determine the error to 1%; they are merged afterwards
MIN_CORRECTION_WEIGHT = 0.02  # a smaller weight adds noise and removes almost no bias
# In standard errors; a larger measured bias overrides the expected bias.
SIGNIFICANCE_THRESHOLD = 3


@dataclass(frozen=True)
class SampleSeries:
    """The rows that an estimate averages over.

    Attributes:
        shape: the shape of the sample axes, such as (chains, draws). Rows are in C order.
        row_slices: ranges of rows that are efficient to read at once.
        decode_range: maps a range's start and stop to its decoded rows, the indices of the kept
            rows among them, and those rows' lossy form. Rows are an array, or a dict of arrays.
        loss: the maximum fraction of variance lost in any direction, or None if lossless.
        time_axis: the sample axis that ``start`` indexes. By default it is the longest.
    """

    shape: tuple[int, ...]
    row_slices: Sequence[slice]
    decode_range: Callable[[int, int], tuple[Any, IntArray, Any]]
    loss: float | None
    time_axis: int | None = None


def estimate_mean(
    series: SampleSeries, f: Callable[[Any], Any], start: int, bins: int | None, correct: bool
) -> Estimate:
    """Return the bias-corrected mean of ``f``. This implements ``Archive.estimate``.

    Each kept row adds its term of the correction to its own bin. That equals Eq. 6 if ``bins``
    divides the rows and the kept rows evenly, and is also valid otherwise.
    """
    check_count("start", start, minimum=0)
    shape = series.shape
    axis = int(np.argmax(shape)) if series.time_axis is None else series.time_axis
    step_count, time_stride = shape[axis], math.prod(shape[axis + 1 :])
    row_count = math.prod(shape) // step_count * (step_count - start)
    if row_count < 2:
        raise ValueError(f"An error needs two rows from start={start} on, of {step_count} in all.")
    if bins is not None:
        check_count("bins", bins, minimum=2)
        if bins > row_count:
            raise ValueError(f"bins={bins} is more than the {row_count} rows.")
    needs_correction = correct and series.loss is not None
    bin_edges = (
        np.arange(bins + 1) * row_count // bins
        if bins
        else np.append(np.arange(0, row_count, -(-row_count // MAX_INITIAL_BINS)), row_count)
    )

    accumulator, processed_count = None, 0
    for row_slice in series.row_slices:
        used_mask = np.arange(row_slice.start, row_slice.stop) // time_stride % step_count >= start
        if not used_mask.any():
            continue
        decoded, kept_indices, lossy = series.decode_range(row_slice.start, row_slice.stop)
        if not used_mask.all():
            decoded, lossy = (
                _select_rows(decoded, used_mask),
                _select_rows(lossy, used_mask[kept_indices]),
            )
            kept_indices = np.cumsum(used_mask)[kept_indices[used_mask[kept_indices]]] - 1
        bin_indices = (
            np.searchsorted(bin_edges, processed_count + np.arange(used_mask.sum()), side="right")
            - 1
        )
        values, processed_count = (
            _evaluate_function(f, decoded, len(bin_indices)),
            processed_count + len(bin_indices),
        )
        accumulator = accumulator or _BinAccumulator(bin_edges, values[0])
        accumulator.add(bin_indices, values)
        if needs_correction and len(kept_indices):
            forms = (lossy, _compute_midpoint(_select_rows(decoded, kept_indices), lossy))
            accumulator.add_kept(
                bin_indices[kept_indices],
                values[kept_indices],
                *(_evaluate_function(f, form, len(kept_indices)) for form in forms),
            )
    assert accumulator is not None
    if needs_correction and accumulator.kept_counts.sum() < 2:
        raise ValueError(
            f"The archive keeps no rows exactly from row {start} on, or only one, so its bias "
            "cannot be corrected. Raise keep, or pass correct=False for the plain, biased mean."
        )

    with np.errstate(invalid="ignore"):
        mean = accumulator.value_sums.sum(axis=0) / row_count
        deviations = uncorrected = accumulator.value_sums - np.multiply.outer(
            np.diff(bin_edges), mean
        )
        if needs_correction:
            deviation = np.hypot.reduce(np.abs(uncorrected), axis=0) / math.sqrt(row_count)
            weight = accumulator.compute_weight(
                series.loss or 0.0, deviation, full_correction=bins is not None
            )
            bias, noise = accumulator.compute_correction(row_count, weight)
            mean, deviations = mean + bias, uncorrected + noise
        if bins is None:
            deviations = merge_bins(deviations, uncorrected)
        value = accumulator.origin + mean
        binned = value + deviations * (len(deviations) / row_count)
    return Estimate(value[()], binned, correct, automatic=bins is None)


class _BinAccumulator:
    """For each bin, the sum of f, and that of f(exact) − f(lossy) over its kept rows."""

    def __init__(self, bin_edges: IntArray, first_value: Array) -> None:
        # Subtracted to avoid cancellation.
        self.origin = np.where(np.isfinite(first_value), first_value, 0)
        self.value_sums = np.zeros((len(bin_edges) - 1, *first_value.shape), first_value.dtype)
        self.difference_sums, self.kept_counts = (
            np.zeros_like(self.value_sums),
            np.zeros(len(self.value_sums)),
        )
        self.changed_counts = self.difference_norm = self.curvature = np.zeros(first_value.shape)

    def add(self, bin_indices: IntArray, values: Array) -> None:
        starts = np.flatnonzero(np.diff(bin_indices, prepend=-1))
        with np.errstate(invalid="ignore"):
            self.value_sums[bin_indices[starts]] += np.add.reduceat(values - self.origin, starts)

    def add_kept(self, bin_indices: IntArray, exact: Array, lossy: Array, midpoint: Array) -> None:
        with np.errstate(invalid="ignore"):
            differences = exact - lossy
            np.add.at(self.difference_sums, bin_indices, differences)
            self.curvature = self.curvature + 4 * (exact - midpoint + lossy - midpoint).sum(axis=0)
        np.add.at(self.kept_counts, bin_indices, 1)
        self.changed_counts = self.changed_counts + np.count_nonzero(differences, axis=0)
        self.difference_norm = np.hypot(
            self.difference_norm, np.hypot.reduce(np.abs(differences), axis=0)
        )

    def compute_correction(self, row_count: int, weight: FloatArray) -> tuple[Array, Array]:
        """Return the correction of the mean, and of each bin's deviation, for the lossy rows."""
        kept_count, total = self.kept_counts.sum(), self.difference_sums.sum(axis=0)
        noise = (
            self.difference_sums - np.multiply.outer(self.kept_counts, total / kept_count)
        ) * np.sqrt(weight)
        return weight * total * (1 / kept_count - 1 / row_count), noise * (
            row_count / kept_count - 1
        )

    def compute_weight(
        self, loss: float, deviation: FloatArray, *, full_correction: bool
    ) -> FloatArray:
        """Return the fraction of the measured bias to remove.

        With B the expected squared bias divided by the correction's variance, the weight is min(B,
        1). That fraction of the variance stays in the error, which covers both noise and remaining
        bias. B is the maximum of three estimates:

        1. The bias that encoding can cause in any f. At z standard deviations from the mean, the m
        rows that cross a step function's threshold in one direction outnumber those in the other by
        0.63·z·√loss·m, so near z = 2, B is 2·loss·m. Any other f counts all its rows, and uses its
        own loss relative to ``deviation`` if that is greater.

        2. The bias from f's curvature. An error δ biases f by ½·f″δ², which is twice the second
        difference over a row's lossy form, its exact form and their midpoint. Shrinkage towards the
        mean adds about the same amount.

        3. The measured bias, to the extent that it is significant for this number of components.

        Components that are not step functions share one weight, which preserves their small
        differences. ``full_correction`` sets that weight to 1.
        """
        total, noise = (
            self.difference_sums.sum(axis=0),
            np.where(self.difference_norm > 0, self.difference_norm, 1),
        )
        measured_ratio = (
            np.abs(total / noise) ** 2 - SIGNIFICANCE_THRESHOLD**2 - 2 * np.log(max(total.size, 1))
        )
        bias_ratio = np.maximum(2 * loss * self.changed_counts, measured_ratio)
        relative_loss = 2 * (noise / np.maximum(deviation, noise)) ** 2
        smooth_mask = 2 * self.changed_counts >= self.kept_counts.sum()
        shared_ratio = np.max(
            [bias_ratio, relative_loss, np.abs(self.curvature / noise) ** 2],
            initial=0,
            where=smooth_mask,
        )
        bias_ratio = np.where(smooth_mask, 1 if full_correction else shared_ratio, bias_ratio)
        return np.where(bias_ratio < MIN_CORRECTION_WEIGHT, 0.0, np.fmin(bias_ratio, 1))


def _compute_midpoint(exact: Any, lossy: Any) -> Any:
    if isinstance(exact, dict):
        return {name: _compute_midpoint(exact[name], lossy[name]) for name in exact}
    if exact.dtype.kind not in "fc":
        return exact
    with np.errstate(invalid="ignore"):
        return np.where(exact == lossy, exact, exact / 2 + lossy / 2).astype(exact.dtype)


def _select_rows(rows: Any, mask: Array) -> Any:
    return {name: rows[name][mask] for name in rows} if isinstance(rows, dict) else rows[mask]


def _evaluate_function(f: Callable[[Any], Any], rows: Any, row_count: int) -> Array:
    values = np.asarray(f(deepcopy(rows)))  # f may work in place, and the rows are used again
    if values.shape[:1] != (row_count,) or values.dtype.kind not in "biufc":
        raise ValueError(
            f"f must return numbers for each row, but for {row_count} rows it returned "
            f"{values.dtype} of shape {values.shape}. Keep the first axis, "
            "as in x[:, 0] or x.sum(axis=1)."
        )
    return values.astype(complex if values.dtype.kind == "c" else float)
