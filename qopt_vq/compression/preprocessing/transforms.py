"""Fits the transforms that let a linear code preserve the quantiles of non-Gaussian columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from qopt_vq._utils.typing import BoolArray, FloatArray
from qopt_vq.compression.archive.part import LinearPredictor, PiecewiseLinearTransform
from qopt_vq.compression.metrics.distortion import DistortionMetric, PreprocessedRows
from qopt_vq.compression.metrics.guarantee import SECONDARY_LOSS_FACTOR
from qopt_vq.compression.metrics.normal_scores import NormalScoreTable
from qopt_vq.compression.metrics.tails import Tail

TYPICAL_COLUMN_LOSS = 0.7  # a column's loss as a fraction of the worst direction's
RANK_LOSS_FACTOR = 0.75 * SECONDARY_LOSS_FACTOR  # times max_loss; allows for noise
PREDICTOR_THRESHOLD = 0.6  # above this squared canonical correlation, a predictor is fitted
MAX_MISSING_FRACTION = 0.1  # of an exact source column: such rows must be stored exactly
BLEND_WEIGHTS = 2.0 ** np.arange(-3, 2.5, 0.5)  # weights of the score relative to the value
KNOT_TOLERANCE = 0.06  # maximum interpolation error, in standard deviations of the levels
LEVELS_PER_DEVIATION = 64
SIMULATION_ROWS = 4096


@dataclass(frozen=True)
class ResolvedTail:
    """Asks that in ``tail``, its column's error be that of a column with this ``deviation``.

    If columns have a constant sum, the other columns of a tail reveal its own column. A cell
    whose error still exceeds ``max_error`` is stored exactly.
    """

    tail: Tail
    deviation: float
    max_error: float


def estimate_rank_loss_ratios(
    metric: DistortionMetric, preprocessed: PreprocessedRows, max_loss: float
) -> FloatArray:
    """Return each column's rank loss without a transform, divided by its limit.

    The quantization error is simulated with Gaussian noise.
    """
    row_indices = np.flatnonzero(preprocessed.inlier_mask)[
        :: -(-len(preprocessed.inlier_mask) // SIMULATION_ROWS)
    ]
    rows = preprocessed.imputed[row_indices]
    standardized = preprocessed.standardized[row_indices]
    scale = metric.directions.scaler.scale
    predictor = fit_linear_predictor(metric, preprocessed, np.zeros_like(metric.coded_mask))
    deviations = scale.copy()
    standardized = (
        standardized[:, predictor.targets]
        - predictor.predict(rows.astype(float)) / scale[predictor.targets]
    )
    deviations[predictor.targets] *= standardized.std(axis=0)
    noise = np.random.default_rng(0).standard_normal(rows.shape, np.float32)
    counts = np.full(len(scale), len(rows))
    if preprocessed.exact_mask is not None:
        noise[preprocessed.exact_mask[row_indices]] = 0
        counts -= preprocessed.exact_mask[row_indices].sum(axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        noisy = rows + noise * (np.sqrt(TYPICAL_COLUMN_LOSS * max_loss) * deviations)
    losses = np.max(
        [table.compute_losses(rows, noisy, metric.coded_mask) for table in metric.score_tables],
        axis=0,
    )
    return losses / np.maximum(counts, 1) / (RANK_LOSS_FACTOR * max_loss)


def fit_piecewise_linear_transform(
    column: int,
    metric: DistortionMetric,
    preprocessed: PreprocessedRows,
    resolved_tails: Sequence[ResolvedTail] = (),
) -> PiecewiseLinearTransform:
    """Fit a transform that blends a column's values with their normal scores.

    The levels rise by √((dx/σ)² + (blend × dscore)²). A constant error in the levels is then small
    in the value where values are sparse, and small in the score where they are dense.
    """
    present_mask = (
        preprocessed.inlier_mask
        if preprocessed.exact_mask is None
        else preprocessed.inlier_mask & ~preprocessed.exact_mask[:, column]
    )
    column_values = preprocessed.imputed[
        present_mask if present_mask.any() else preprocessed.inlier_mask, column
    ]
    x = _build_score_grid(
        column, metric.score_tables, float(column_values.min()), float(column_values.max())
    )
    resolved_tails = [resolved for resolved in resolved_tails if resolved.tail.column == column]
    thresholds = [resolved.tail.sign * resolved.tail.threshold for resolved in resolved_tails]
    x = np.union1d(x, np.clip(thresholds, x[0], x[-1]))
    scores = np.array([table.compute_scores(column, x) for table in metric.score_tables])
    weights = np.diff(special.ndtr(scores[0])) + 1e-12
    weights /= weights.sum()
    dx = np.diff(x / metric.directions.scaler.scale[column])
    for resolved in resolved_tails:
        tail_mask = resolved.tail.sign * (x[1:] / 2 + x[:-1] / 2) >= resolved.tail.threshold
        dx = np.maximum(dx, tail_mask * np.diff(x) / resolved.deviation)
    ds = np.diff(scores).max(axis=0)
    steps = np.hypot(dx, BLEND_WEIGHTS[:, None] * ds) + 1e-300
    midpoints = steps.cumsum(axis=1) - steps / 2
    variances = midpoints**2 @ weights - (midpoints @ weights) ** 2 + steps**2 @ weights / 12
    losses = np.maximum((dx / steps) ** 2 @ weights, (ds / steps) ** 2 @ weights / RANK_LOSS_FACTOR)
    best_index = np.argmin(variances * losses)
    y = np.append(0, steps[best_index].cumsum()) / np.sqrt(variances[best_index])

    knots = np.union1d([0, len(x) - 1], np.flatnonzero(np.isin(x, thresholds)))
    while (deviations := np.abs(np.interp(x, x[knots], y[knots]) - y)).max() > KNOT_TOLERANCE:
        if len(knots) == len(extended_knots := np.union1d(knots, [deviations.argmax()])):
            break
        knots = extended_knots
    levels, first_indices = np.unique(
        np.rint(y[knots] * LEVELS_PER_DEVIATION).astype(np.int64), return_index=True
    )
    values = np.append(x[knots[first_indices[:-1]]], x[-1])
    # Interior knots are rounded to few digits, which take less space in the file.
    spacings = np.diff(values)
    resolution = np.ldexp(1 / 32, np.frexp(np.minimum(spacings[1:], spacings[:-1]))[1]) + 5e-324
    values[1:-1] = np.rint(values[1:-1] / resolution) * resolution
    return PiecewiseLinearTransform(column, values, levels)


def _build_score_grid(
    column: int, tables: Sequence[NormalScoreTable], low: float, high: float
) -> FloatArray:
    """Return values from ``low`` to ``high``, evenly spaced in the scores of every table."""
    points = [np.array([low, high])]
    for table in tables:
        if column in table.by_column:
            values, scores = table.by_column[column]
            # A finer grid would overfit the random spacing of a few values.
            score_grid = np.arange(-5, 5, max(1 / 32, 16 / len(values)))
            indices = np.searchsorted(scores, score_grid).clip(max=len(values) - 1)
            gap_indices = np.argsort(np.diff(values))[-8:]  # cluster boundaries
            points.append(values[np.concatenate([indices, gap_indices, gap_indices + 1])])
    return np.unique(np.concatenate(points).clip(low, high))


def fit_linear_predictor(
    metric: DistortionMetric, preprocessed: PreprocessedRows, transformed_mask: BoolArray
) -> LinearPredictor:
    """Regress the untransformed coded columns on the transformed and the exact columns.

    The predictor is empty unless the sources nearly determine some direction. An example is a time
    column beside a step index: their difference has too little variance to encode.
    """
    directions = metric.directions
    exact_column_mask = directions.used_mask & ~metric.coded_mask
    if preprocessed.exact_mask is not None:
        exact_column_mask &= preprocessed.exact_mask.mean(axis=0) <= MAX_MISSING_FRACTION
    sources = np.flatnonzero(transformed_mask | exact_column_mask)
    targets = np.flatnonzero(metric.coded_mask & ~transformed_mask)
    standardized = preprocessed.standardized[preprocessed.inlier_mask]
    if directions.whitening is None or not len(sources) or not len(targets):
        return LinearPredictor()
    if len(standardized) < 4 * directions.used_mask.sum():  # a regression would overfit
        return LinearPredictor()
    source_values, target_values = standardized[:, sources], standardized[:, targets]
    rounding = float(directions.rounding_noise[directions.used_mask].max())
    bases = [linalg.orth(array, rcond=rounding) for array in (source_values, target_values)]
    if not bases[0].size or np.linalg.norm(bases[0].T @ bases[1], 2) ** 2 <= PREDICTOR_THRESHOLD:
        return LinearPredictor()
    weights = np.linalg.lstsq(source_values, target_values, rcond=rounding)[0]
    # Weights need precision only down to each target's conditional standard deviation.
    conditional_deviations = 1 / np.linalg.norm(directions.whitening[targets], axis=1)
    scale = directions.scaler.scale
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        scale_ratios = scale[targets] / scale[sources, None]
        resolution = np.ldexp(
            1 / 16, np.frexp(scale_ratios * conditional_deviations / np.sqrt(len(sources)))[1]
        )
        weights = np.rint(weights * scale_ratios / resolution) * resolution
    if not np.isfinite(weights).all():
        return LinearPredictor()
    source_mask, target_mask = weights.any(axis=1), weights.any(axis=0)
    centres = directions.scaler.mean[sources[source_mask]]
    return LinearPredictor(
        sources[source_mask],
        targets[target_mask],
        centres,
        weights[source_mask][:, target_mask] + 0.0,
    )


def fit_sum_constraints(metric: DistortionMetric, preprocessed: PreprocessedRows) -> FloatArray:
    """Return one row for each constant linear combination: its weights, then the constant."""
    directions = metric.unimputed_directions or metric.directions
    scaler, no_constraints = directions.scaler, np.zeros((0, len(metric.coded_mask) + 1))
    if (
        directions.whitening is None
        or preprocessed.inlier_mask.sum() < 4 * directions.used_mask.sum()
    ):
        return no_constraints  # with so few rows, combinations are constant by chance
    axes = directions.whitening[:, directions.numerical_rank :].T
    if not len(axes):
        return no_constraints
    # After solving for one pivot column each, unrelated constraints share no columns.
    axes = axes / np.linalg.norm(axes, axis=1, keepdims=True)
    weights: FloatArray = np.linalg.solve(
        axes[:, linalg.qr(axes, pivoting=True)[2][: len(axes)]], axes
    )
    weights[np.abs(weights) < directions.rounding_noise[directions.used_mask].max()] = 0
    with np.errstate(over="ignore", invalid="ignore"):
        weights = weights[weights[:, metric.coded_mask].any(axis=1)] / scaler.scale
        constraints = np.column_stack([weights, weights @ scaler.mean])
    return constraints[np.isfinite(constraints).all(axis=1)]
