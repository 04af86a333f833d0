"""Grid search for a codebook's gains, for which least squares converges too slowly."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qopt_vq._utils.typing import FloatArray, IntArray
from qopt_vq.compression.archive.pretrained import (
    BASIS_FRACTION_BITS,
    MAX_BITS_PER_COMPONENT,
    load_pretrained_basis,
)

from .codebook import Codebook, CodeSearcher
from .recipe import MAX_GAIN_BITS, SearchBudget

GAIN_GRID_SIZE = 48  # candidate gains of a pretrained basis, a few percent apart
# Gains are stored as integer multiples of 1/64, so decoding needs no rounding.
GAIN_DENOMINATOR = 64
# Between adjacent candidate gains of a trained basis; the loss changes little over it.
GRID_RATIO = 1.12
# A row is searched with this many gains on either side of its radius.
GRID_STEPS_BELOW, GRID_STEPS_ABOVE = 2, 6
# The largest rows are all searched, and the others are sampled.
LARGEST_ROW_COUNT, SAMPLED_ROW_COUNT = 256, 1024
EXTRAPOLATION_STEPS = 6, 12, 18  # grid steps by which unseen rows may be larger: 2, 4 and 8 times
EXTENSION_BITS = 3  # per component: the period with which a pretrained basis is continued


def compute_winsorized_mean(values: FloatArray) -> float:
    """Return the mean, with each value capped at ten times the 90th percentile."""
    percentile_90 = float(np.quantile(values, 0.9))
    return float(np.minimum(values, 10 * percentile_90).mean() if percentile_90 else values.mean())


def normalize_gains(gains: FloatArray) -> FloatArray:
    """Return ``gains`` sorted, positive and rounded to the file's float32."""
    # Rows are divided by a gain, and searched in float32.
    min_gain = max(float(gains.max()), 1e-3) / 1024
    return np.sort(np.maximum(gains, min_gain)).astype(np.float32).astype(float)


def extend_pretrained_basis(subvector_size: int, vector_count: int) -> FloatArray:
    """Return a pretrained basis in standard deviations, continued to any number of vectors.

    The norms fall geometrically, so a rotated and scaled copy of the last vectors continues it.
    """
    stored_count = min(vector_count, MAX_BITS_PER_COMPONENT * subvector_size)
    basis = np.ldexp(load_pretrained_basis(subvector_size, stored_count), -BASIS_FRACTION_BITS)
    rng = np.random.default_rng(0)
    while basis.shape[1] < vector_count:
        rotation = np.linalg.qr(rng.normal(size=(subvector_size, subvector_size)))[0]
        last_vectors = basis[:, -EXTENSION_BITS * subvector_size :]
        norms = np.linalg.norm(basis[:, -2 * EXTENSION_BITS * subvector_size :], axis=0)
        ratio = np.exp(np.diff(np.log(norms).reshape(2, -1).mean(axis=1)))
        basis = np.hstack([basis, ratio * rotation @ last_vectors])
    return basis[:, :vector_count]


def make_pretrained_codebook(basis: FloatArray, gains: FloatArray) -> Codebook:
    """Return the codebook of a pretrained basis, in standard deviations."""
    subvector_size, vector_count = basis.shape
    # A row too large for its gain loses far more than one too small, so the threshold is low.
    codebook = Codebook(
        basis=basis,
        offset=np.zeros(subvector_size),
        gains=gains,
        noise_variance=2 * 4 ** (-vector_count / subvector_size),
        mean_spins=np.zeros(vector_count),
    )
    unit_radius = np.linalg.norm(
        CodeSearcher(codebook, stage_bits=None, look_ahead=False).compute_radii(
            np.eye(subvector_size)
        )
    )
    best_radius = 1 + 0.35 / subvector_size  # as measured on the pretrained bases
    return replace(
        codebook, gain_per_radius=1 / (unit_radius * best_radius), gain_threshold_fraction=1 / 3
    )


def _estimate_tail_counts(radii: FloatArray) -> FloatArray:
    """Return the expected unseen rows per each of the 8 largest, at ``EXTRAPOLATION_STEPS``."""
    # Hill's estimator of the tail index, on the top 2%.
    tail = np.log(np.sort(radii)[-1 - max(8, len(radii) // 50) :] + 1e-30)
    tail_index = 1 / max(np.mean(tail[1:] - tail[0]), 1e-3)
    return GRID_RATIO ** (-tail_index * np.array(EXTRAPOLATION_STEPS)) / 2


def fit_pretrained_codebook(rows: FloatArray, bits: int, extrapolate_tail: bool) -> Codebook:
    """Return a pretrained codebook with the best gains for ``rows``, without a code search.

    A row of radius r loses r² (2 x^k + k / x²) / (k + 2) with the gain r / x, where x is the radius
    ratio. The second term is the granular error, and the first is the overload error. The steepness
    k is fitted to the pretrained bases. Dynamic programming finds the best gains on a grid.
    """
    subvector_size = rows.shape[1]
    codebook = make_pretrained_codebook(
        extend_pretrained_basis(subvector_size, max(1, bits - 2)),
        np.ones(1),
    )
    radii = (
        CodeSearcher(codebook, stage_bits=None, look_ahead=False).compute_radii(rows)
        * codebook.gain_per_radius
    )
    rms_radius, counts = np.sqrt(compute_winsorized_mean(radii**2)), np.ones(len(radii))
    if extrapolate_tail:
        largest = np.sort(radii)[-8:]
        counts = np.append(counts, _estimate_tail_counts(radii).repeat(len(largest)))
        radii = np.append(radii, np.outer(GRID_RATIO ** np.array(EXTRAPOLATION_STEPS), largest))
    max_radius = max(float(radii.max()), 1e-3)
    grid = np.geomspace(max(rms_radius / 4, max_radius / 1024), max_radius, GAIN_GRID_SIZE)
    grid_indices = np.searchsorted(np.sqrt(grid[1:] * grid[:-1]), radii)
    weights = np.bincount(grid_indices, counts, GAIN_GRID_SIZE) * grid**2
    steepness, radius_ratios = max(4, 0.42 * (bits / subvector_size) ** 2), grid / grid[:, None]
    # At most the entire row is lost.
    overload_costs = np.minimum(
        2 * radius_ratios**steepness, steepness * 4 ** (bits / subvector_size)
    )
    costs = weights * (overload_costs + steepness / radius_ratios**2)  # by gain and radius
    lower_costs, upper_costs = np.tril(costs).sum(axis=1), np.triu(costs, 1).sum(axis=1)
    interval_costs = np.triu(costs, 1)[:, None], np.tril(costs)[None]
    transition_costs = np.minimum(*interval_costs).sum(axis=2) + np.tril(
        np.full_like(costs, np.inf)
    )

    paths, candidates = np.arange(GAIN_GRID_SIZE)[:, None], []
    for gain_bits in range(min(MAX_GAIN_BITS, bits // 3) + 1):
        while paths.shape[1] < 1 << gain_bits:
            totals = lower_costs[:, None] + transition_costs
            paths = np.column_stack([paths[totals.argmin(axis=0)], np.arange(GAIN_GRID_SIZE)])
            lower_costs = totals.min(axis=0)
        best = (lower_costs + upper_costs).argmin()
        candidates.append(
            (
                (lower_costs + upper_costs)[best] * 4 ** (gain_bits / subvector_size),
                gain_bits,
                paths[best],
            )
        )
    _, gain_bits, path = min(candidates)
    basis = extend_pretrained_basis(subvector_size, bits - gain_bits)
    return make_pretrained_codebook(basis, normalize_gains(grid[path]))


def refit_gains(
    codebook: Codebook,
    rows: FloatArray,
    budget: SearchBudget,
    compute_outlier_threshold: Callable[[FloatArray], float],
    extrapolate_tail: bool,
) -> Codebook:
    """Search rows with many candidate gains, and keep the set with the minimum loss.

    With ``extrapolate_tail``, rows larger than any of ``rows`` count too, weighted by the estimated
    tail distribution.
    """
    radii = (
        CodeSearcher(codebook, stage_bits=None, look_ahead=False).compute_radii(rows)
        * codebook.gain_per_radius
        + 1e-30
    )
    order, stride = np.argsort(-radii), -(-len(rows) // SAMPLED_ROW_COUNT)
    row_indices = np.concatenate([order[:LARGEST_ROW_COUNT], order[LARGEST_ROW_COUNT::stride]])
    min_gain = codebook.gains[0] / GRID_RATIO**GRID_STEPS_BELOW
    grid_indices = (
        np.rint(np.log(radii[row_indices] / min_gain) / np.log(GRID_RATIO))
        .astype(int)
        .clip(GRID_STEPS_BELOW, 60)
    )
    grid = min_gain * GRID_RATIO ** np.arange(
        grid_indices.max() + GRID_STEPS_ABOVE + 1 + EXTRAPOLATION_STEPS[-1] * extrapolate_tail
    )
    searcher, sample = (
        CodeSearcher(replace(codebook, gains=grid), budget.stage_bits, look_ahead=True),
        rows[row_indices],
    )
    offsets = range(-GRID_STEPS_BELOW, GRID_STEPS_ABOVE + 1)
    searched_errors = np.array(
        [
            searcher.compute_squared_errors(sample, grid_indices + offset, budget.training_solver)
            for offset in offsets
        ]
    )
    row_norms = np.linalg.norm(sample - codebook.offset, axis=1)

    def estimate_losses(grid_indices: IntArray) -> FloatArray:
        """Return the first rows' losses by gain and row, for radii at ``grid_indices``."""
        offsets = np.arange(len(grid))[:, None] - grid_indices
        searched_offsets = offsets.clip(-GRID_STEPS_BELOW, GRID_STEPS_ABOVE)
        errors, extra_steps = (
            np.take_along_axis(
                searched_errors[:, : len(grid_indices)], searched_offsets + GRID_STEPS_BELOW, 0
            ),
            offsets - searched_offsets,
        )
        # A larger gain scales the error up, and a smaller one adds overload error.
        overload = row_norms[: len(grid_indices)] * (1 - GRID_RATIO ** np.minimum(extra_steps, 0))
        return (np.sqrt(errors) * GRID_RATIO ** np.maximum(extra_steps, 0) + overload) ** 2

    costs = np.minimum(
        estimate_losses(grid_indices), compute_outlier_threshold(searched_errors.min(axis=0))
    )
    costs[:, LARGEST_ROW_COUNT:] *= stride
    if extrapolate_tail:
        for step_count, expected_count in zip(
            EXTRAPOLATION_STEPS, _estimate_tail_counts(radii), strict=True
        ):
            costs = np.hstack(
                [
                    costs,
                    estimate_losses(grid_indices[:8] + step_count)
                    * GRID_RATIO ** (2 * step_count)
                    * expected_count,
                ]
            )
    gain_indices = np.abs(np.log(grid[:, None] / codebook.gains)).argmin(axis=0)
    for index in [*range(len(gain_indices))[::-1]] * 3:  # coordinate descent over the gains
        gain_indices[index] = (
            np.minimum(costs, costs[np.delete(gain_indices, index)].min(axis=0))
            .sum(axis=1)
            .argmin()
        )
    return replace(codebook, gains=normalize_gains(grid[gain_indices]))
