"""Choose set cover's radius by cross-validation."""

from dataclasses import replace

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray
from qopt_vq.kernels.jit import kernel
from qopt_vq.model.sparse_rows import expand_counts
from qopt_vq.problems.cover.application import build_class_cover
from qopt_vq.problems.cover.search import search_cover
from qopt_vq.problems.dissimilarity import Dissimilarity, iter_row_blocks
from qopt_vq.problems.selection import quantize_weights

_FOLD_COUNT = 5
_QUANTILE_COUNT = 12
_MAX_POINTS = 2000
_NEGLIGIBLE_CLASS_WEIGHT = (
    0.01  # a class below this fraction of the mean point weight needs no prototype
)
_WORK_PER_POINT = 1000  # per fold; three times as much chose no better radii


def choose_radius(
    distances: Dissimilarity, class_indices: IntArray, sample_weight: FloatArray
) -> tuple[float, dict[str, Array]]:
    """Return a radius, and the accuracy and the number of prototypes at each one tried.

    The most accurate radius often keeps nearly every point, so the result is the radius with the
    fewest prototypes among those within one standard error, or 1%, of the best accuracy. If that
    leaves a class without a prototype, a radius within twice the margin that represents more
    classes is preferred.
    """
    # Taking points round-robin in class order stratifies both the sample and the folds.
    order = np.random.RandomState(0).permutation(len(class_indices))
    order = order[np.argsort(class_indices[order], kind="stable")]
    sample_size = min(len(class_indices), _MAX_POINTS)
    sample = order[np.arange(sample_size) * len(class_indices) // sample_size]
    matrix, sample_classes = distances.compute_entries(sample, sample), class_indices[sample]
    weights = quantize_weights(sample_weight, len(class_indices))[0]
    sampled_weights, radii = weights[sample], _build_radius_grid(matrix)

    correct_weight, prototype_counts = np.zeros((2, len(radii)))
    fold_count = min(_FOLD_COUNT, sample_size) if sample_size > 1 else 0
    for fold in range(fold_count):
        test_mask = np.arange(sample_size) % fold_count == fold
        training = matrix[np.ix_(~test_mask, ~test_mask)]
        queries = matrix[np.ix_(test_mask, ~test_mask)]
        for radius_index, radius in enumerate(radii):
            prototypes, labels = _fit_heuristic_cover(
                distances.is_within_radius(training, radius),
                sample_classes[~test_mask],
                sampled_weights[~test_mask],
            )
            prototype_counts[radius_index] += len(prototypes) / fold_count
            if len(prototypes):
                predicted = labels[queries[:, prototypes].argmin(axis=1)]
                correct_weight[radius_index] += (
                    predicted == sample_classes[test_mask]
                ) @ sampled_weights[test_mask]

    accuracy = correct_weight / sampled_weights.sum()
    best_accuracy = accuracy.max()
    # Unequal weights leave Kish's effective number of points, (Σw)² / Σw².
    margin = max(
        np.sqrt(
            best_accuracy
            * (1 - best_accuracy)
            * np.sum((sampled_weights / sampled_weights.sum()) ** 2)
        ),
        0.01,
    )
    within_margin = accuracy >= best_accuracy - margin
    within_double_margin = accuracy >= best_accuracy - 2 * margin
    ranked = np.lexsort((-accuracy, prototype_counts, ~within_margin, ~within_double_margin))[
        : within_double_margin.sum()
    ]
    if sample_size == len(class_indices):  # all distances are already computed
        distances = replace(Dissimilarity.from_matrix(matrix), tolerance=distances.tolerance)
        class_indices, weights = sample_classes, sampled_weights
    choice = ranked[
        _find_radius_with_most_classes(distances, class_indices, weights, radii[ranked])
    ]
    return float(radii[choice]), {
        "radius": radii,
        "accuracy": accuracy,
        "n_prototypes": prototype_counts,
    }


def _find_radius_with_most_classes(
    distances: Dissimilarity, class_indices: IntArray, weights: IntArray, radii: FloatArray
) -> int:
    """Return the index of the first radius at which the most classes get a prototype.

    A class gets one exactly if it has the majority in some ball, since only such a ball is
    profitable. The folds cannot determine that, as each contains only some of the points.
    """
    _, class_indices, class_sizes = np.unique(
        class_indices, return_inverse=True, return_counts=True
    )
    rows = np.argsort(class_indices, kind="stable")
    # Interleave the classes, so that the first block of balls usually suffices.
    centres = rows[np.argsort(expand_counts(class_sizes)[1], kind="stable")]
    negligible_mask = (
        np.bincount(class_indices, weights) < _NEGLIGIBLE_CLASS_WEIGHT * weights.mean()
    )
    represented = np.tile(negligible_mask, (len(radii), 1))
    for centre_slice in iter_row_blocks(len(centres), len(rows)):
        block = distances.compute_entries(rows, centres[centre_slice])
        for radius, class_mask in zip(radii, represented, strict=True):
            if not class_mask.all():
                majority_classes, majority_weight, other_class_weight = _find_majority_classes(
                    distances.is_within_radius(block, radius), class_indices[rows], weights[rows]
                )
                class_mask[majority_classes[majority_weight > other_class_weight]] = True
            if class_mask.all():
                break
        if represented[0].all():
            break
    return int(represented.sum(axis=1).argmax())


def _build_radius_grid(matrix: FloatArray) -> FloatArray:
    """Return quantiles of the distances, from about one neighbour per ball to half the points."""
    positive = matrix[matrix > 0]
    if not positive.size:
        return np.zeros(1)
    quantile_levels = np.geomspace(min(1 / len(matrix), 0.05), 0.5, _QUANTILE_COUNT)
    # Where a point's nearest neighbours are often of another class, only tiny balls are pure.
    return np.unique([positive.min() / 2, *np.quantile(positive, quantile_levels, method="lower")])


def _fit_heuristic_cover(
    ball_mask: BoolArray, class_indices: IntArray, weights: IntArray
) -> tuple[IntArray, IntArray]:
    """Return prototypes and their classes, from one search for all classes.

    A ball is profitable only for its majority class, so it need cover no other.
    """
    majority_classes, majority_weight, other_class_weight = _find_majority_classes(
        ball_mask, class_indices, weights
    )
    ball_mask &= class_indices.astype(np.int32)[:, None] == majority_classes.astype(np.int32)
    cover = build_class_cover(ball_mask, np.arange(len(class_indices)), other_class_weight, weights)
    cover = cover.select_columns(len(class_indices) * majority_weight > cover.costs)
    selected = cover.candidates[
        search_cover(cover, 2 * len(cover.costs), _WORK_PER_POINT * len(class_indices))
    ]
    return selected, majority_classes[selected]


def _find_majority_classes(
    ball_mask: BoolArray, class_indices: IntArray, weights: IntArray
) -> tuple[IntArray, ...]:
    """Return each ball's heaviest class, its weight in the ball, and that of all others."""
    totals = np.zeros((class_indices.max() + 1, ball_mask.shape[1]), np.int64)
    _accumulate_class_weights(ball_mask, class_indices, weights, totals)
    majority_weight = totals.max(axis=0)
    return totals.argmax(axis=0), majority_weight, totals.sum(axis=0) - majority_weight


@kernel
def _accumulate_class_weights(
    ball_mask: BoolArray, class_indices: IntArray, weights: IntArray, totals: IntArray
) -> None:
    for i in range(len(ball_mask)):
        total, weight = totals[class_indices[i]], weights[i]
        for j in range(len(total)):
            total[j] += weight * ball_mask[i, j]
