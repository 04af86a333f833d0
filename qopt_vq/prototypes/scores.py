"""Class margins and probability estimates from the dissimilarities to the prototypes."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from qopt_vq._utils.typing import FloatArray, IntArray

#: The positive lower bound keeps the probabilities in the order of the margins.
_INVERSE_TEMPERATURE_BOUNDS = (0.1, 50.0)
#: The fraction of each target that is spread over all classes. Without it, a training set with
#: no errors would give probabilities of 0 and 1.
_LABEL_SMOOTHING = 0.01


def compute_margins(
    distances: FloatArray, prototype_classes: IntArray, class_count: int
) -> FloatArray:
    """Return the margins (d⁻ − d⁺)/(d⁻ + d⁺), of shape (point_count, class_count).

    ``distances`` has a column for each prototype, and the prototypes span at least two classes.
    A class without a prototype has the margin −1.
    """
    represented_classes = np.unique(prototype_classes)
    class_distances = np.column_stack(
        [distances[:, prototype_classes == index].min(axis=1) for index in represented_classes]
    ).astype(float, copy=False)
    smallest, second_smallest = np.partition(class_distances, 1, axis=1).T[:2, :, None]
    other_distances = np.where(class_distances == smallest, second_smallest, smallest)
    totals = other_distances + class_distances
    margins = np.full((len(distances), class_count), -1.0)
    margins[:, represented_classes] = (other_distances - class_distances) / np.where(
        totals > 0, totals, 1
    )
    # In a tie, the predicted class must still have the highest margin.
    predicted = np.arange(len(distances)), prototype_classes[distances.argmin(axis=1)]
    margins[predicted] = np.maximum(margins[predicted], np.finfo(float).tiny)
    return margins


def fit_inverse_temperature(
    margins: FloatArray, class_indices: IntArray, weights: FloatArray
) -> float:
    """Return the factor on ``margins`` whose softmax has the lowest weighted cross-entropy.

    This is the temperature scaling of Guo et al., "On Calibration of Modern Neural Networks".
    """
    target_margins = (1 - _LABEL_SMOOTHING) * margins[np.arange(len(margins)), class_indices]
    target_margins += _LABEL_SMOOTHING * margins.mean(axis=1)

    def compute_gradient(inverse_temperature: float) -> float:
        expected_margins = (softmax(inverse_temperature * margins, axis=1) * margins).sum(axis=1)
        return float(np.average(expected_margins - target_margins, weights=weights))

    lower, upper = _INVERSE_TEMPERATURE_BOUNDS  # the loss is convex, so its gradient increases
    if compute_gradient(lower) >= 0:
        return lower
    if compute_gradient(upper) <= 0:
        return upper
    return float(brentq(compute_gradient, lower, upper))


def compute_probabilities(margins: FloatArray, inverse_temperature: float) -> FloatArray:
    """Return the softmax of the scaled ``margins``, with the same argmax in every row."""
    probabilities: FloatArray = softmax(inverse_temperature * margins, axis=1)
    # Margins that differ only by a tie-break round to equal probabilities.
    predicted = np.arange(len(margins)), margins.argmax(axis=1)
    probabilities[predicted] = np.nextafter(probabilities.max(axis=1), 1)
    return probabilities
