"""A lower bound on the errors, from groups of classes small enough to solve exactly."""

from collections.abc import Iterator

import numpy as np

from qopt_vq._utils.typing import FloatArray, IntArray

from .annealing import run_short_anneal
from .branch_and_bound import run_branch_and_bound
from .ranks import RankInstance


def compute_group_bound(instance: RankInstance, selected: IntArray, remaining_work: int) -> int:
    """Return the sum of the minimum errors within disjoint groups of classes.

    A point that its group's prototypes misclassify is also misclassified by all prototypes. A
    prototype beyond the class minimums could join any group, so each one excludes the group with
    the most errors from the sum. The groups contain the classes that ``selected`` confuses most,
    and grow until ``remaining_work`` is exhausted.
    """
    quota, num_classes = instance.quota, len(instance.quota.min_counts)
    surplus_count = quota.total - int(quota.min_counts.sum())
    if num_classes**3 > remaining_work:  # the work of forming the groups
        return 0
    confusion = np.zeros((num_classes, num_classes))
    predicted = quota.classes[selected][instance.keys[selected].argmin(axis=0)]
    np.add.at(confusion, (instance.labels, predicted), instance.compute_point_errors(selected))
    bound, group_size = 0, 2
    while max(group_size, group_size * surplus_count + 1) < num_classes and bound < confusion.sum():
        group_errors = []
        for group in _iter_confused_groups(confusion + confusion.T, group_size):
            subinstance = instance.select_classes(group)
            best, remaining_work = run_short_anneal(subinstance, remaining_work)
            finished, remaining_work = run_branch_and_bound(
                subinstance, best, subinstance.count_errors(best), remaining_work
            )
            if not finished:
                return bound
            group_errors.append(subinstance.count_errors(best))
        bound = max(bound, sum(sorted(group_errors, reverse=True)[surplus_count:]))
        group_size += group_size // 2
    return bound


def _iter_confused_groups(confusion: FloatArray, group_size: int) -> Iterator[IntArray]:
    """Yield disjoint groups of classes, each grown greedily from the most confused class."""
    ungrouped = np.ones(len(confusion), bool)
    while (confusion_totals := ungrouped * (confusion @ ungrouped)).any():
        group = [confusion_totals.argmax()]
        ungrouped[group] = False
        while len(group) < group_size and ungrouped.any():
            group.append(np.where(ungrouped, confusion[group].sum(axis=0), -1).argmax())
            ungrouped[group] = False
        yield np.sort(group)
