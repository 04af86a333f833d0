"""Widen the margins of a selection, at the cost of some training accuracy.

The loss is exponential in the relative margin of Sato and Yamada, "Generalized learning vector
quantization". Unlike an error count, it keeps decreasing as a correct point's margin grows, so it
does not reward prototypes that classify the few points of a rare class by a narrow margin.
"""

import numpy as np

from qopt_vq._utils.typing import FloatArray, IntArray
from qopt_vq.problems.dissimilarity import Dissimilarity

#: A point twice as far from another class as from its own has a fifth of the loss of a point on the
#: decision boundary.
_STEEPNESS = 5.0
_NEIGHBOUR_COUNT = 300  # the nearest candidates that may replace a prototype in one swap
_MAX_SWEEPS = 3


def compute_margin_loss(
    same_class_distance: FloatArray, other_class_distance: FloatArray
) -> FloatArray:
    """Return each point's loss, given its distances to the nearest prototypes of both kinds."""
    return np.exp(
        _STEEPNESS
        * (same_class_distance - other_class_distance)
        / np.maximum(same_class_distance + other_class_distance, np.finfo(float).tiny)
    )


def widen_margins(
    distances: Dissimilarity,
    class_indices: IntArray,
    weights: FloatArray,
    candidates: IntArray,
    prototypes: IntArray,
) -> IntArray:
    """Swap prototypes for candidates of their own class, while the weighted loss falls."""
    selected = prototypes.copy()
    points = np.arange(len(class_indices))
    weights = weights / weights.max()
    if len(np.unique(class_indices[selected])) < 2:
        return selected
    prototype_distances = np.array(distances.compute_entries(points, selected), float)
    same_class = class_indices[:, None] == class_indices[selected]
    for _ in range(_MAX_SWEEPS):
        previous = selected.copy()
        for slot, current in enumerate(previous):
            unselected = np.setdiff1d(
                candidates[class_indices[candidates] == class_indices[current]], selected
            )
            if not len(unselected):
                continue
            distance_order = np.argsort(
                distances.compute_entries(previous[[slot]], unselected)[0], kind="stable"
            )
            alternatives = np.append(current, unselected[distance_order[:_NEIGHBOUR_COUNT]])
            prototype_distances[:, slot] = np.inf
            same_class_distance, other_class_distance = (
                prototype_distances.min(axis=1, where=mask, initial=np.inf)
                for mask in (same_class, ~same_class)
            )
            losses = np.zeros(len(alternatives))
            for row_slice, block in distances.iter_blocks(points, alternatives):
                in_slot_class = same_class[row_slice, slot, None]
                losses += weights[row_slice] @ compute_margin_loss(
                    np.minimum(
                        same_class_distance[row_slice, None], np.where(in_slot_class, block, np.inf)
                    ),
                    np.minimum(
                        other_class_distance[row_slice, None],
                        np.where(in_slot_class, np.inf, block),
                    ),
                )
            selected[slot] = alternatives[losses.argmin()]
            prototype_distances[:, slot] = distances.compute_entries(points, selected[[slot]])[:, 0]
        if np.array_equal(previous, selected):
            break
    return np.sort(selected)
