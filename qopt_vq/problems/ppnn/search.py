"""The built-in p-PNN search: simulated annealing, then branch and bound or a lower bound."""

from qopt_vq._utils.typing import IntArray

from .annealing import anneal_until_stable, run_short_anneal
from .bounds import compute_group_bound
from .branch_and_bound import run_branch_and_bound
from .ranks import RankInstance

# If the group bound is below the error count divided by this, try to prove that value instead.
_BOUND_TARGET_DIVISOR = 8


def solve_ppnn(instance: RankInstance, work_limit: int) -> tuple[IntArray, int]:
    """Return the best candidates found within ``work_limit``, and a lower bound on the errors.

    Each error counts as its point's weight. Every stage stops once more work is unlikely to help.
    """
    selected, _ = run_short_anneal(instance, work_limit // 32)
    if run_branch_and_bound(instance, selected, instance.count_errors(selected), work_limit // 64)[
        0
    ]:
        return selected, instance.count_errors(selected)
    selected, annealing_work = anneal_until_stable(instance, selected, work_limit * 9 // 16)
    finished, remaining_work = run_branch_and_bound(
        instance, selected, instance.count_errors(selected), work_limit // 3
    )
    if finished:
        return selected, instance.count_errors(selected)
    # The bound does not improve the selection, so it gets no more work than the annealing used.
    bound = compute_group_bound(instance, selected, min(annealing_work, work_limit // 18))
    cutoff = -(-instance.count_errors(selected) // _BOUND_TARGET_DIVISOR)
    if bound < cutoff and run_branch_and_bound(instance, selected, cutoff, remaining_work)[0]:
        bound = min(cutoff, instance.count_errors(selected))
    return selected, bound
