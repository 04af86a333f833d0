"""Exact p-PNN search by branching on misclassified points."""

import numpy as np

from qopt_vq._utils.typing import Array, IntArray
from qopt_vq.kernels.jit import kernel

from .ranks import (
    LANES,
    NO_PROTOTYPE,
    ClassQuota,
    RankInstance,
    count_errors_with_candidate,
    merge_nearest_keys,
)

#: After _WARMUP_WORK_FRACTION of its work limit, a search stops if its projected total work exceeds
#: _MAX_PROJECTED_WORK_RATIO times the limit. Searches that finish mostly need less than twice their
#: projection.
_WARMUP_WORK_FRACTION = 1 / 128
_MAX_PROJECTED_WORK_RATIO = 8.0
_MIN_KEY_PASSES = 3  # passes over all keys that the first levels of a search need


def run_branch_and_bound(
    instance: RankInstance, best: IntArray, cutoff: int, remaining_work: int
) -> tuple[bool, int]:
    """Write the best selection with fewer errors than ``cutoff`` to ``best``, if there is one.

    Return whether the search finished, and the remaining work.
    """
    keys, labels, weights, quota = instance
    if not cutoff or _MIN_KEY_PASSES * keys.size > remaining_work:
        return not cutoff, remaining_work
    return _branch_and_bound(
        keys=keys,
        keys_by_point=np.ascontiguousarray(keys.T),
        labels=labels,
        point_starts=instance.point_starts,
        weights=weights,
        classes=quota.classes,
        quota=quota,
        best=best,
        cutoff=cutoff,
        root_point=int(instance.compute_point_errors(best).argmax()),
        remaining_work=remaining_work,
    )


@kernel
def _branch_and_bound(
    keys: Array,
    keys_by_point: Array,
    labels: IntArray,
    point_starts: IntArray,
    weights: Array,
    classes: IntArray,
    quota: ClassQuota,
    best: IntArray,
    cutoff: int,
    root_point: int,
    remaining_work: int,
) -> tuple[bool, int]:
    """Write each selection that lowers ``cutoff`` to ``best``.

    Return whether the tree was exhausted, and the remaining work.

    A node branches on a misclassified point and a candidate that would repair it. One child selects
    the candidate, and the other excludes it. A point with no remaining repair stays misclassified.
    Class c has the points ``point_starts[c]:point_starts[c + 1]``. The root branches on
    ``root_point``.
    """
    num_candidates, num_points = keys.shape
    num_classes = len(quota.min_counts)
    nearest_keys = np.full((quota.total + 1, num_points), NO_PROTOTYPE, np.uint16)
    path = np.zeros(quota.total, np.int64)
    class_counts = np.zeros(num_classes, np.int64)
    # The depth at which each candidate was selected or excluded, or ``undecided``.
    undecided = quota.total
    decision_depth = np.full(num_candidates, undecided, np.int32)
    gains = np.zeros(num_candidates, weights.dtype)
    usable = np.zeros(num_candidates, np.uint16)
    repairable_weight = np.zeros(num_classes, np.int64)
    # The unexplored fraction of the tree below each node of the path, assuming equal siblings.
    subtree_fractions, explored_fraction, work_limit = np.ones(quota.total), 0.0, remaining_work
    sibling_counts = np.zeros(quota.total, np.int64)
    depth, resume_point = 0, -1
    while remaining_work > 0 and work_limit - remaining_work <= work_limit * max(
        _WARMUP_WORK_FRACTION, _MAX_PROJECTED_WORK_RATIO * explored_fraction
    ):
        surplus_count = quota.total - depth
        for class_index in range(num_classes):
            surplus_count -= max(quota.min_counts[class_index] - class_counts[class_index], 0)
        for candidate in range(num_candidates):
            class_index = classes[candidate]
            has_capacity = class_counts[class_index] < (
                quota.max_counts[class_index] if surplus_count else quota.min_counts[class_index]
            )
            usable[candidate] = has_capacity and decision_depth[candidate] == undecided
            gains[candidate] = 0

        # Count each misclassified point's repairs, and the weight that each candidate would repair.
        node_keys = nearest_keys[depth]
        # The second-to-last level computes these once for all repairs of a point.
        node_errors = 0
        branch_point = resume_point if depth == quota.total - 2 else -1
        min_repair_count = num_candidates + 1
        reuse_gains = branch_point >= 0
        repairable_weight[:] = 0
        for i in range(0 if reuse_gains else num_points):
            if node_keys[i] & 1 and weights[i]:
                start, stop = quota.starts[labels[i]], quota.starts[labels[i] + 1]
                repair_count = _accumulate_gains(
                    keys_by_point[i, start:stop],
                    node_keys[i],
                    weights[i],
                    usable[start:stop],
                    gains[start:stop],
                )
                remaining_work -= 20 + (stop - start) // LANES
                node_errors += weights[i]
                repairable_weight[labels[i]] += weights[i] * (repair_count > 0)
                if repair_count and (repair_count < min_repair_count if depth else i == root_point):
                    branch_point, min_repair_count = i, repair_count
        if not reuse_gains:
            sibling_counts[depth] = min_repair_count
        remaining_work -= 50 + (0 if reuse_gains else num_points) + 3 * num_candidates

        # No later prototype can repair more weight than its class's best candidate does now.
        required_gain = surplus_gain = 0
        for class_index in range(num_classes):
            max_gain, usable_count = 0, 0
            for candidate in range(quota.starts[class_index], quota.starts[class_index + 1]):
                max_gain = max(max_gain, gains[candidate])
                usable_count += usable[candidate]
            missing_count = max(quota.min_counts[class_index] - class_counts[class_index], 0)
            if usable_count < missing_count:
                node_errors += int(repairable_weight.sum()) + cutoff
            class_gain = min(repairable_weight[class_index], missing_count * max_gain)
            required_gain += class_gain
            surplus_gain = max(
                surplus_gain, min(max_gain, repairable_weight[class_index] - class_gain)
            )
        bound = node_errors - min(
            int(repairable_weight.sum()), required_gain + surplus_count * surplus_gain
        )

        branch_candidate = -1
        if bound < cutoff and depth == quota.total - 1:
            for candidate in range(num_candidates):
                if usable[candidate] and node_errors - gains[candidate] < cutoff:
                    remaining_work -= 20 + num_points // LANES
                    errors = count_errors_with_candidate(node_keys, keys[candidate], weights)
                    if errors < cutoff:
                        cutoff, path[depth] = errors, candidate
                        for k in range(quota.total):
                            best[k] = path[k]
        elif bound < cutoff:
            # If no point is repairable, any candidate is accepted: exactly p are required.
            for candidate in range(num_candidates):
                repairs_point = branch_point < 0 or (
                    classes[candidate] == labels[branch_point]
                    and keys_by_point[branch_point, candidate] < node_keys[branch_point]
                )
                if (
                    usable[candidate]
                    and repairs_point
                    and (branch_candidate < 0 or gains[candidate] > gains[branch_candidate])
                ):
                    if depth == quota.total - 2:
                        remaining_work -= 20 * num_classes + num_points // LANES
                        if (
                            _count_unrepairable_errors(
                                node_keys, keys[candidate], weights, point_starts
                            )
                            >= cutoff
                        ):
                            decision_depth[candidate], reuse_gains = depth, True
                            continue
                    branch_candidate = candidate

        if depth == quota.total - 2:
            resume_point = branch_point if branch_candidate >= 0 else -1
        if branch_candidate >= 0:
            merge_nearest_keys(node_keys, keys[branch_candidate], nearest_keys[depth + 1])
            path[depth], decision_depth[branch_candidate] = branch_candidate, depth
            class_counts[classes[branch_candidate]] += 1
            subtree_fractions[depth + 1] = subtree_fractions[depth] / (sibling_counts[depth] + 1)
            subtree_fractions[depth] -= subtree_fractions[depth + 1]
            sibling_counts[depth] = max(sibling_counts[depth] - 1, 1)
            depth += 1
        elif reuse_gains:
            continue
        elif depth == 0:
            return True, max(remaining_work, 0)
        else:
            for candidate in range(num_candidates):
                if decision_depth[candidate] == depth:
                    decision_depth[candidate] = undecided
            explored_fraction += subtree_fractions[depth]
            depth -= 1
            class_counts[classes[path[depth]]] -= 1
    return False, max(remaining_work, 0)


@kernel
def _accumulate_gains(
    keys: Array, nearest_key: int, weight: int, usable: Array, gains: Array
) -> int:
    """Add ``weight`` to the gain of usable candidates below ``nearest_key``. Return their count."""
    repair_count = np.uint16(0)
    for candidate in range(len(keys)):
        is_repair = np.uint16(usable[candidate] & (keys[candidate] < nearest_key))
        gains[candidate] += weight * is_repair
        repair_count = np.uint16(repair_count + is_repair)
    return np.int64(repair_count)  # type: ignore[return-value]


@kernel
def _count_unrepairable_errors(
    nearest_keys: Array, candidate_keys: Array, weights: Array, point_starts: IntArray
) -> int:
    """Return a lower bound on the errors after one more prototype, which repairs one class."""
    total = max_class_errors = 0
    for class_index in range(len(point_starts) - 1):
        start, stop = point_starts[class_index], point_starts[class_index + 1]
        errors = count_errors_with_candidate(
            nearest_keys[start:stop], candidate_keys[start:stop], weights[start:stop]
        )
        total, max_class_errors = total + errors, max(max_class_errors, errors)
    return total - max_class_errors
