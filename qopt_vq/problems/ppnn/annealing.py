"""Simulated annealing over prototype swaps."""

import numpy as np

from qopt_vq._utils.typing import Array, FloatArray, IntArray
from qopt_vq.kernels.jit import kernel

from .ranks import (
    LANES,
    NO_PROTOTYPE,
    ClassQuota,
    RankInstance,
    count_errors_with_candidate,
    merge_nearest_keys,
)

_MAX_PROPOSALS = 32  # candidates proposed for one slot before moving to the next
_VECTOR_BLOCK_SIZE = 64  # points that the widest vector loop takes at once
#: Run lengths in sweeps. Runs longer than the last have not been observed to do better.
_SHORT_RUN_SWEEPS = 10
_SWEEP_SCHEDULE = (160, 640, 2560)


def run_short_anneal(instance: RankInstance, work_limit: int) -> tuple[IntArray, int]:
    """Return the best candidates of one short run, and the unused part of ``work_limit``."""
    run_work = min(_SHORT_RUN_SWEEPS * _estimate_sweep_work(instance), work_limit)
    return _run_annealing(instance, run_work, 0), work_limit - run_work


def anneal_until_stable(
    instance: RankInstance, best: IntArray, work_limit: int
) -> tuple[IntArray, int]:
    """Run increasingly long anneals until two agree. Return the best candidates and work used."""
    used_work = 0
    for sweep_count in _SWEEP_SCHEDULE:
        run_work = sweep_count * _estimate_sweep_work(instance)
        # Use all remaining work if no much longer run could follow.
        if used_work + 3 * run_work > work_limit and sweep_count < _SWEEP_SCHEDULE[-1]:
            run_work = work_limit
        run_work = min(run_work, work_limit - used_work)
        run_best, used_work = _run_annealing(instance, run_work, sweep_count), used_work + run_work
        # Error counts are often equal by chance, so compare the misclassified points.
        converged = sweep_count > _SWEEP_SCHEDULE[0] and np.array_equal(
            instance.compute_point_errors(run_best), instance.compute_point_errors(best)
        )
        best = min(best, run_best, key=instance.count_errors)
        if converged or used_work == work_limit or not instance.count_errors(best):
            break
    return best, used_work


def _estimate_sweep_work(instance: RankInstance) -> int:
    """Return the work of proposing each swap within a class about once."""
    return (
        len(instance.keys)
        * instance.quota.total
        // len(instance.quota.min_counts)
        * _estimate_proposal_work(instance)
    )


def _estimate_proposal_work(instance: RankInstance) -> int:
    return 40 + len(instance.labels) // LANES


def _run_annealing(instance: RankInstance, work_limit: int, seed: int) -> IntArray:
    keys, labels, weights, quota = instance
    classes = quota.classes
    # Start with each class's minimum count, and assign the other prototypes round-robin.
    index_in_class = np.arange(len(keys)) - quota.starts[classes]
    priority = np.where(index_in_class < quota.max_counts[classes], index_in_class, len(keys))
    priority[index_in_class < quota.min_counts[classes]] = -1
    selected = np.argsort(priority, kind="stable")[: quota.total].copy()

    proposal_count = min(_MAX_PROPOSALS, len(keys) // len(quota.min_counts) + 1)
    # Removing a prototype costs about as much as four proposals.
    step_count = work_limit // ((proposal_count + 4) * _estimate_proposal_work(instance))
    # A swap changes the errors by about the square root of the points per prototype.
    temperature_scale = max(0.5, 0.25 * np.sqrt(len(labels) / quota.total))
    positive_weights = weights[weights > 0].astype(float)
    temperatures = temperature_scale * np.linspace(
        np.sqrt(np.mean(positive_weights**2)), np.median(positive_weights) / 6, step_count
    )
    point_ranges = (
        np.column_stack(
            [
                instance.point_starts[:-1] // _VECTOR_BLOCK_SIZE,
                -(-instance.point_starts[1:] // _VECTOR_BLOCK_SIZE),
            ]
        )
        * _VECTOR_BLOCK_SIZE
    )
    rng = np.random.default_rng(seed)
    return _anneal(
        keys=keys,
        weights=weights,
        point_ranges=point_ranges,
        classes=classes,
        quota=quota,
        selected=selected,
        temperatures=temperatures,
        proposal_count=proposal_count,
        rng=rng,
    )


@kernel
def _anneal(
    keys: Array,
    weights: Array,
    point_ranges: IntArray,
    classes: IntArray,
    quota: ClassQuota,
    selected: IntArray,
    temperatures: FloatArray,
    proposal_count: int,
    rng: np.random.Generator,
) -> IntArray:
    """At each temperature, propose replacements for the prototype in the next slot.

    A candidate corrects only points of its own class c, which lie within ``point_ranges[c]``. Those
    points suffice to reject most proposals.
    """
    selected_mask = np.zeros(len(keys), np.bool_)
    class_counts = np.zeros(len(quota.min_counts), np.int64)
    for candidate in selected:
        selected_mask[candidate] = True
        class_counts[classes[candidate]] += 1
    best, best_errors = selected.copy(), 2**62
    # The minimum keys of the prototypes before the current slot, and of those after each slot.
    prefix_keys = np.empty(keys.shape[1], np.uint16)
    suffix_keys = np.full((len(selected), keys.shape[1]), NO_PROTOTYPE, np.uint16)
    nearest_keys, errors_outside_class = np.empty_like(prefix_keys), np.empty_like(class_counts)
    for step in range(len(temperatures)):
        slot = step % len(selected)
        if not slot:
            prefix_keys[:] = NO_PROTOTYPE
            for k in range(len(selected) - 1, 0, -1):
                merge_nearest_keys(suffix_keys[k], keys[selected[k]], suffix_keys[k - 1])
        merge_nearest_keys(prefix_keys, suffix_keys[slot], nearest_keys)
        errors = count_errors_with_candidate(nearest_keys, keys[selected[slot]], weights)
        errors_without_slot = count_errors_with_candidate(nearest_keys, nearest_keys, weights)
        errors_outside_class[:] = -1
        for _ in range(proposal_count):
            current = selected[slot]
            current_class = proposed_class = classes[current]
            if class_counts[current_class] > quota.min_counts[current_class] and rng.random() < 0.5:
                # Uniform over classes, so that a rare class is proposed equally often.
                proposed_class = int(rng.random() * len(class_counts))
            proposed = quota.starts[proposed_class] + int(
                rng.random() * (quota.starts[proposed_class + 1] - quota.starts[proposed_class])
            )
            if selected_mask[proposed] or (
                proposed_class != current_class
                and class_counts[proposed_class] == quota.max_counts[proposed_class]
            ):
                continue
            acceptance_threshold = errors + temperatures[step] * rng.standard_exponential()
            start, stop = point_ranges[proposed_class, 0], point_ranges[proposed_class, 1]
            class_keys, class_weights = nearest_keys[start:stop], weights[start:stop]
            if errors_outside_class[proposed_class] < 0:
                errors_outside_class[proposed_class] = (
                    errors_without_slot
                    - count_errors_with_candidate(class_keys, class_keys, class_weights)
                )
            if (
                errors_outside_class[proposed_class]
                + count_errors_with_candidate(class_keys, keys[proposed, start:stop], class_weights)
                > acceptance_threshold
            ):
                continue
            proposed_errors = count_errors_with_candidate(nearest_keys, keys[proposed], weights)
            if proposed_errors > acceptance_threshold:
                continue
            selected[slot], selected_mask[current], selected_mask[proposed], errors = (
                proposed,
                False,
                True,
                proposed_errors,
            )
            class_counts[current_class] -= 1
            class_counts[proposed_class] += 1
            if errors < best_errors:
                best, best_errors = selected.copy(), errors
                if not errors:
                    return best
        merge_nearest_keys(prefix_keys, keys[selected[slot]], prefix_keys)
    return best
