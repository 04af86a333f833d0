"""Tie-breaking among selections with equal errors."""

import numpy as np

from qopt_vq._utils.typing import Array, IntArray
from qopt_vq.kernels.jit import kernel

from .ranks import LANES, NO_PROTOTYPE, RankInstance, count_errors_with_candidate

_MAX_TIES = 64  # tied candidates compared for one prototype


def break_ties(instance: RankInstance, selected: IntArray, remaining_work: int) -> IntArray:
    """Swap each prototype for the one of its class with the widest margins and no more errors.

    A point's margin is narrow if its nearest prototypes of the same class and of another class have
    similar ranks. Prototypes are processed in order until ``remaining_work`` is exhausted.
    """
    keys, _, weights, quota = instance
    selected, classes = selected.copy(), quota.classes
    for slot, current in enumerate(selected):
        alternatives = np.append(
            current, np.setdiff1d(np.flatnonzero(classes == classes[current]), selected)
        )
        work_per_point = len(alternatives) // LANES + 2 * len(selected) + 4 * _MAX_TIES
        remaining_work -= work_per_point * len(weights)
        if remaining_work < 0:
            break
        other_keys = keys[np.delete(selected, slot)]
        same_class_keys, other_class_keys = (
            other_keys.min(axis=0, where=other_keys % 2 == parity, initial=NO_PROTOTYPE)
            for parity in (0, 1)
        )
        errors = _count_errors_per_alternative(
            keys, alternatives, np.minimum(same_class_keys, other_class_keys), weights
        )
        alternatives = alternatives[errors == errors.min()][:_MAX_TIES]
        alternative_keys = keys[alternatives]
        same_class_rank = (
            np.minimum(
                same_class_keys, np.where(alternative_keys % 2, NO_PROTOTYPE, alternative_keys)
            )
            + 1.0
        )
        other_class_rank = (
            np.minimum(
                other_class_keys, np.where(alternative_keys % 2, alternative_keys, NO_PROTOTYPE)
            )
            + 1.0
        )
        relative_rank = same_class_rank / (same_class_rank + other_class_rank)
        selected[slot] = alternatives[(relative_rank**2 * weights).sum(axis=1).argmin()]
    return selected


@kernel
def _count_errors_per_alternative(
    keys: Array, alternatives: IntArray, nearest_keys: Array, weights: Array
) -> IntArray:
    errors = np.empty_like(alternatives)
    for index in range(len(alternatives)):
        errors[index] = count_errors_with_candidate(
            nearest_keys, keys[alternatives[index]], weights
        )
    return errors
