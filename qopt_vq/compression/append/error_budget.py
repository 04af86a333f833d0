"""The error budget that stored rows have left unused, which appended rows may consume.

All rows meet the bound while K = max_loss × scatter − errors is positive semidefinite, and both
terms are additive over rows. A few new rows rarely meet it alone, but do with the K of the earlier
rows. An archive stores a factor F with FᵀF ≤ K, in the whitened components of a part, where it is
nearly diagonal and needs few digits.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from qopt_vq._utils.typing import BoolArray, FloatArray
from qopt_vq.compression.archive.part import PartDecoder
from qopt_vq.compression.metrics.directions import DirectionMetric, DirectionSums
from qopt_vq.compression.metrics.distortion import PreprocessedRows
from qopt_vq.compression.preprocessing.preprocessor import RowPreprocessor

BUDGET_MARGIN = 0.8  # of the budget computed from decoded rows, whose scatter is inexact
SHRINK_FRACTION = 0.04  # the factor shrinks by this fraction, so that FᵀF ≤ K after rounding


def convert_to_column_units(factor: FloatArray, part: PartDecoder) -> FloatArray:
    """Convert a ``factor`` that was stored for ``part`` to the columns' units."""
    transform, factor = part.dense_transform, factor.copy()
    is_square = transform is not None and transform.shape[0] == transform.shape[1]
    if part.decoder and is_square and not part.has_preprocessing:
        factor[:, part.coded_mask] = factor[:, part.coded_mask] @ part.decoder.component_map
    return factor


def compute_budget_ratio(
    directions: DirectionMetric, factor: FloatArray, sums: DirectionSums | None, max_loss: float
) -> float:
    """Return the errors in ``sums`` divided by the budget. ``factor`` is in column units."""
    if sums is None or not sums.errors.any():
        return 0.0
    budget = _compute_budget(directions, factor, sums, max_loss)
    budget += (1e-12 * np.trace(budget) + 1e-100) * np.eye(len(budget))
    return float(linalg.eigvalsh(sums.errors, budget)[-1])


def _compute_budget(
    directions: DirectionMetric, factor: FloatArray, sums: DirectionSums | None, max_loss: float
) -> FloatArray:
    whitened = directions.whiten(factor / directions.scaler.scale)
    return whitened.T @ whitened + (0 if sums is None else max_loss * sums.moments.scatter)


def compute_remaining_budget(
    directions: DirectionMetric,
    factor: FloatArray,
    sums: DirectionSums | None,
    max_loss: float,
    part: PartDecoder,
) -> FloatArray:
    """Return the factor to store for ``part``, after ``sums`` with a budget ratio below 1."""
    assert directions.whitening is not None
    whitening, scale = directions.whitening[:, : directions.numerical_rank], directions.scaler.scale
    budget = _compute_budget(directions, factor, sums, max_loss)
    eigenvalues, axes = np.linalg.eigh(budget - (0 if sums is None else sums.errors))
    if not eigenvalues.min(initial=1) > 0:
        return np.zeros((0, len(scale)))
    used_columns, whitened = np.flatnonzero(directions.used_mask), (axes * np.sqrt(eigenvalues)).T
    part_axes = convert_to_column_units(np.eye(len(scale)), part) / scale
    scale = 1 / np.abs(part_axes).max(axis=1)
    whitening = (part_axes * scale[:, None]) @ whitening
    unrounded = np.zeros((len(eigenvalues), len(scale)))
    unrounded[:, used_columns] = np.linalg.qr(
        whitened @ np.linalg.pinv(whitening[used_columns], rcond=1e-15), mode="r"
    )
    # A column needs precision only down to its conditional standard deviation.
    inverse_deviations = np.linalg.norm(
        whitening[used_columns] @ (axes / np.sqrt(eigenvalues)), axis=1
    )
    steps = np.ones(len(scale))
    steps[used_columns] = (
        SHRINK_FRACTION
        / np.maximum(inverse_deviations, 1e-3 * inverse_deviations.max(initial=0))
        / np.sqrt(len(used_columns))
    )
    steps = np.ldexp(0.5, np.frexp(steps * scale)[1])
    rounded = np.rint(unrounded * scale * (1 - SHRINK_FRACTION) / steps) * steps
    ratio = (
        linalg.norm((rounded / scale) @ whitening @ (axes / np.sqrt(eigenvalues)), 2)
        if len(eigenvalues)
        else 0
    )
    # Scaling by a power of 2 adds no digits. It is needed only after unusually large rounding.
    return rounded if ratio <= 1 else rounded / 2.0 ** np.ceil(np.log2(ratio))


def compute_initial_budget(
    preprocessor: RowPreprocessor,
    combined_rows: PreprocessedRows,
    old_mask: BoolArray,
    unused_loss: float,
) -> list[FloatArray]:
    """Return budget factors for ``unused_loss``, without and with the frequent values."""
    scale = np.sqrt(BUDGET_MARGIN * max(unused_loss, 0))
    return [
        scale * (rows - _compute_mean(rows))
        for rows in _select_measured_rows(preprocessor, combined_rows, old_mask)
    ]


def add_mean_shift(
    error_budget: list[FloatArray],
    preprocessor: RowPreprocessor,
    combined_rows: PreprocessedRows,
    old_mask: BoolArray,
    max_loss: float,
) -> list[FloatArray]:
    """Add the scatter between the means of the stored and the new rows to each factor."""
    factors = []
    for factor, old_rows, new_rows in zip(
        error_budget,
        _select_measured_rows(preprocessor, combined_rows, old_mask),
        _select_measured_rows(preprocessor, combined_rows, ~old_mask),
        strict=True,
    ):
        weight = (
            BUDGET_MARGIN
            * max_loss
            * len(old_rows)
            * len(new_rows)
            / max(len(old_rows) + len(new_rows), 1)
        )
        factors.append(
            np.vstack(
                [factor, np.sqrt(weight) * (_compute_mean(new_rows) - _compute_mean(old_rows))]
            )
        )
    return factors


def _select_measured_rows(
    preprocessor: RowPreprocessor, combined_rows: PreprocessedRows, row_mask: BoolArray
) -> Iterator[FloatArray]:
    """Yield the inliers in ``row_mask``: first those without exact cells, then all finite ones."""
    inlier_mask = row_mask & combined_rows.inlier_mask
    for mask in (
        inlier_mask
        if combined_rows.exact_mask is None
        else inlier_mask & ~combined_rows.exact_mask.any(axis=1),
        inlier_mask,
    ):
        values = np.where(
            preprocessor.metric.directions.used_mask, combined_rows.rows[mask], 0
        ).astype(float)
        yield values[np.isfinite(values).all(axis=1)]


def _compute_mean(rows: FloatArray) -> FloatArray:
    return np.asarray(rows.sum(axis=0) / max(len(rows), 1))
