"""Validation of the number of prototypes, in total and per class."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qopt_vq._utils.typing import Array, IntArray
from qopt_vq._utils.validation import check_count
from qopt_vq.problems.dissimilarity import (
    find_class_index,
)

from .ranks import ClassQuota


def build_quota(
    classes: Array,
    candidate_classes: IntArray,
    n_prototypes: Any,
    class_counts: Mapping[Any, int] | None,
) -> ClassQuota:
    """Return the quota, or raise ValueError if the candidates cannot satisfy it."""
    class_sizes = np.bincount(candidate_classes, minlength=len(classes))
    if not class_sizes.all():
        raise ValueError(
            f"candidates has no point of class {classes.tolist()[class_sizes.argmin()]!r}, "
            "and each class needs a prototype. Add one."
        )
    if not isinstance(class_counts, Mapping | None):
        raise ValueError(f"class_counts={class_counts!r} must be a dict from label to count.")
    min_counts, max_counts = np.ones_like(class_sizes), class_sizes.copy()
    for label, count in (class_counts or {}).items():
        class_index = find_class_index(classes, label, "class_counts: the key")
        check_count(f"class_counts[{label!r}]", count)
        if count > class_sizes[class_index]:
            raise ValueError(
                f"class_counts[{label!r}]={count} is too many: "
                f"the class has {class_sizes[class_index]} candidates."
            )
        min_counts[class_index] = max_counts[class_index] = count

    min_total, max_total = int(min_counts.sum()), int(max_counts.sum())
    total = min_total if n_prototypes is None else n_prototypes
    check_count("n_prototypes", total)
    if total < min_total:
        reason = f"there are {len(classes)} classes and each needs a prototype"
        raise ValueError(
            f"n_prototypes={total} is too few: "
            f"{f'class_counts needs {min_total}' if class_counts else reason}. "
            f"Use n_prototypes >= {min_total}."
        )
    if total > max_total:
        reason = f"there are only {max_total} candidate points (n_samples={max_total})"
        raise ValueError(
            f"n_prototypes={total} is too many: "
            f"{f'class_counts allows {max_total}' if class_counts else reason}. "
            f"Use n_prototypes <= {max_total}."
        )
    return ClassQuota(
        total=int(total),
        starts=np.append(0, np.cumsum(class_sizes)),
        min_counts=min_counts,
        max_counts=max_counts,
    )
