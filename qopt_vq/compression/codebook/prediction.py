"""Sparse whitening by column prediction, for rows too wide or too few for a dense matrix.

Each column's prediction residual is encoded, and its error propagates through the same predictions
as the data. The errors therefore have the model's covariance structure, which is close to the
data's for the columns that the predictions connect.
"""

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import FloatArray, IntArray
from qopt_vq.compression.archive.predictor import SparsePredictor
from qopt_vq.compression.arrays.protected_directions import (
    MIN_RESOLVED_DEVIATION,
    WINDOW_SIZE,
    ProtectedDirections,
    compute_banded_scatter,
)
from qopt_vq.compression.arrays.scaler import round_mantissa
from qopt_vq.kernels.jit import kernel

from .whitening import NEGLIGIBLE_VARIANCE, ComponentTransform

MIN_TILE_COLUMNS = 1024  # minimum number of columns per Gram matrix
MAX_SELECTED_TERMS = 48  # per column, in addition to those of its block
# A term must reduce the variance by this multiple of 1/row_count. Noise gives 1 for a single
# candidate, and about 2 ln(candidate count) for the best of thousands.
NEAR_TERM_THRESHOLD, FAR_TERM_THRESHOLD = 3, 24
# With more, a significant term may be too small to justify its decoding time.
MAX_EFFECTIVE_ROWS = 1000
FAR_TERM_LIMITS = 4, 1, 0  # the per-column limits that are tried
# Rounding a weight increases the residual variance by the fraction WEIGHT_STEP²/12.
WEIGHT_STEP = 0.25


def fit_sparse_whitening(
    standardized: FloatArray, rounding_steps: FloatArray, directions: ProtectedDirections
) -> tuple[ComponentTransform, float]:
    """Return a whitening transform, and the ratio of its worst protected loss to its mean loss.

    Near terms alone whiten the windows, but not distant pairs. Far terms whiten those, but may
    amplify errors from column to column. So a few models are tested on simulated noise, and the
    best is returned.
    """
    row_count, column_count = standardized.shape
    deviation_floors = np.maximum(rounding_steps, MIN_RESOLVED_DEVIATION) / 2
    max_block_size = max([WINDOW_SIZE, *(stop - start for start, stop in directions["blocks"])])
    # From the sampling noise of the data and of the errors.
    baseline_ratio = (1 + np.sqrt(max_block_size / row_count)) ** 4
    candidates = []
    for max_far_terms in FAR_TERM_LIMITS:
        predictor = _fit_predictor(standardized, deviation_floors, directions, max_far_terms)
        noise = np.random.default_rng(0).normal(
            size=(row_count, np.count_nonzero(predictor.residual_scales))
        )
        with np.errstate(over="ignore", invalid="ignore"):
            errors = np.nan_to_num(predictor.apply(noise)).clip(-1e50, 1e50)
        candidates.append(
            (
                compute_banded_scatter(directions, standardized, errors).compute_worst_loss(
                    2 * deviation_floors
                ),
                max_far_terms,
                predictor,
            )
        )
        if candidates[-1][0] < baseline_ratio * (1 if column_count <= MIN_TILE_COLUMNS else 2):
            break
    worst_to_mean_ratio, _, predictor = min(candidates)
    squared_sensitivity = (
        build_residual_matrix(predictor).power(2)
        @ np.maximum(predictor.residual_scales, deviation_floors) ** -2
    )
    return ComponentTransform(
        build_analysis_matrix(predictor), predictor, 1.0, squared_sensitivity**-0.5
    ), worst_to_mean_ratio


def _fit_predictor(
    standardized: FloatArray,
    deviation_floors: FloatArray,
    directions: ProtectedDirections,
    max_far_terms: int,
) -> SparsePredictor:
    column_count = standardized.shape[1]
    max_distance = directions["pairs_within"]
    blocks = np.arange(column_count)[:, None] + np.array([0, 1])
    for start, stop in directions["blocks"]:
        blocks[start:stop] = start, stop

    tile_terms, first_column, noise_level = [], 0, 1 / min(len(standardized), MAX_EFFECTIVE_ROWS)
    while first_column < column_count:
        low, high = (
            max(0, first_column - max_distance),
            blocks[min(first_column + max(max_distance, MIN_TILE_COLUMNS), column_count) - 1, 1],
        )
        gram = standardized[:, low:high].T @ standardized[:, low:high]
        gram /= len(standardized)
        gram[np.diag_indices_from(gram)] += deviation_floors[low:high] ** 2
        tile_blocks = blocks[low:high] - low
        tile_terms.append(
            _select_terms(
                gram, tile_blocks, first_column - low, max_distance, noise_level, max_far_terms
            )
        )
        first_column = high
    term_counts, shifts, lags, weights = map(np.concatenate, zip(*tile_terms, strict=True))
    targets = np.repeat(np.arange(column_count), term_counts)
    order = np.lexsort((lags, targets))
    order = order[weights[order] != 0]
    terms = np.bincount(targets[order], minlength=column_count), shifts, lags[order], weights[order]
    residual_scales = np.sqrt(
        np.mean(
            (standardized @ build_residual_matrix(SparsePredictor(deviation_floors, *terms))) ** 2,
            axis=0,
        )
    )
    varying = residual_scales**2 >= NEGLIGIBLE_VARIANCE * deviation_floors**2
    return SparsePredictor(round_mantissa(residual_scales, 5) * varying, *terms)


def build_residual_matrix(predictor: SparsePredictor) -> sparse.csc_array:
    """Return the matrix that maps rows to each column's prediction residual."""
    targets, sources, coefficients = predictor.terms
    column_count = len(predictor.residual_scales)
    predictions = sparse.csc_array(
        (coefficients, (sources, targets)), shape=(column_count, column_count)
    )
    return sparse.eye_array(column_count, format="csc") - predictions


def build_analysis_matrix(predictor: SparsePredictor) -> sparse.csc_array:
    """Return the matrix that inverts ``predictor.apply``."""
    varying = np.flatnonzero(predictor.residual_scales)
    return build_residual_matrix(predictor)[:, varying] @ sparse.diags_array(
        1 / predictor.residual_scales[varying]
    )


@kernel
def _select_terms(
    gram: FloatArray,
    blocks: IntArray,
    first_column: int,
    max_distance: int,
    noise_level: float,
    max_far_terms: int,
) -> tuple[IntArray, IntArray, IntArray, IntArray]:
    """Regress each column from ``first_column`` on by forward selection, and round the weights.

    A column uses all previous columns of its block, and then the near column that explains most of
    the residual, or else a far one. Row k of ``factor_rows`` has every column's projection on the
    k-th term, as in a Cholesky factorization. The columns of one block share those rows.
    """
    column_count = len(gram)
    max_terms = MAX_SELECTED_TERMS
    for j in range(column_count):
        max_terms = max(max_terms, MAX_SELECTED_TERMS + j - blocks[j, 0])
    term_counts, shifts = (
        np.zeros(column_count - first_column, np.int64),
        np.zeros(column_count - first_column, np.int64),
    )
    lags, weights = (
        np.empty(max_terms * column_count, np.int64),
        np.empty(max_terms * column_count, np.int64),
    )
    factor_rows, selected = np.empty((max_terms, column_count)), np.empty(max_terms, np.int64)
    norms, overlaps = np.empty(column_count), np.empty(column_count)  # of each column's residual
    term_offset = 0
    for j in range(first_column, column_count):
        start, high = blocks[j, 0], blocks[j, 1]
        low = max(0, start - max_distance)
        for i in range(low, high):
            norms[i], overlaps[i] = gram[i, i], gram[j, i]
        term_count = far_count = 0
        while term_count < j - start + MAX_SELECTED_TERMS:
            best = start + term_count
            if term_count >= j - start:
                best, near_start = -1, max(low, j - WINDOW_SIZE + 1)
                for begin, threshold in (
                    (near_start, NEAR_TERM_THRESHOLD),
                    (low, FAR_TERM_THRESHOLD),
                ):
                    if best >= 0 or (begin < near_start and far_count == max_far_terms):
                        break
                    score = threshold * noise_level * norms[j]
                    for i in range(begin, start):
                        if overlaps[i] ** 2 > score * norms[i] and norms[i] > 1e-14 * gram[i, i]:
                            best, score = i, overlaps[i] ** 2 / norms[i]
                if best < 0:
                    break
                far_count += best < near_start
            row = factor_rows[term_count, low:high]
            if term_count >= j - start - 1:
                source = gram[best, low:high]
                for i in range(len(row)):
                    row[i] = source[i]
                for k in range(term_count):
                    earlier_row, projection = factor_rows[k, low:high], factor_rows[k, best]
                    for i in range(len(row)):
                        row[i] -= projection * earlier_row[i]
                inverse = 1 / np.sqrt(max(row[best - low], 1e-15))
                for i in range(len(row)):
                    row[i] *= inverse
            target_projection, active_norms, active_overlaps = (
                factor_rows[term_count, j],
                norms[low:high],
                overlaps[low:high],
            )
            for i in range(len(row)):
                active_norms[i] -= row[i] * row[i]
                active_overlaps[i] -= row[i] * target_projection
            selected[term_count] = best
            term_count += 1

        # Each weight is rounded with error feedback from the later ones, so its own error counts
        # only along the part of its column that is orthogonal to the earlier terms.
        total_variance = 0.0
        for k in range(term_count):
            total_variance += factor_rows[k, selected[k]] ** 2
        ratio = total_variance / max(norms[j], 1e-15) / WEIGHT_STEP**2
        shift = max(0, int(np.ceil(np.log2(max(ratio, 1.0)) / 2)))
        for k in range(term_count - 1, -1, -1):
            unrounded = factor_rows[k, j] * 2.0**shift
            for later in range(k + 1, term_count):
                unrounded -= factor_rows[k, selected[later]] * weights[term_offset + later]
            lags[term_offset + k], weights[term_offset + k] = (
                j - selected[k],
                np.rint(unrounded / factor_rows[k, selected[k]]),
            )
        term_counts[j - first_column], shifts[j - first_column] = term_count, shift
        term_offset += term_count
    return term_counts, shifts, lags[:term_offset], weights[:term_offset]
