"""Set-cover reductions that preserve the optimal value."""

from dataclasses import dataclass, replace

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, IntArray
from qopt_vq.kernels.jit import kernel

from .bitsets import BIT_INDEX_TABLE, pack_columns, pack_rows
from .instance import CoverInstance, merge_equal_rows


@dataclass(frozen=True)
class Presolved:
    """The reduced instance ``core``, and the prototypes and objective constant fixed by presolve.

    An optimum of ``core`` together with ``fixed_prototypes`` is optimal for the original instance,
    whose objective is higher by ``constant``.
    """

    core: CoverInstance
    fixed_prototypes: IntArray
    constant: int


def presolve(cover: CoverInstance) -> Presolved:
    """Apply reductions that preserve the optimal value until a fixed point is reached."""
    fixed_prototypes = [cover.candidates[:0]]
    constant = 0
    previous_state = None
    while (state := (cover.matrix.shape, cover.weights.sum())) != previous_state:
        previous_state = state
        cover = merge_equal_rows(cover.drop_unprofitable_columns())
        cover, newly_fixed, added_constant = _eliminate_short_rows(cover)
        fixed_prototypes.append(newly_fixed)
        constant += added_constant
        if cover.matrix.size:
            cover = _drop_dominated_columns(_cap_weights(cover))
    return Presolved(
        core=cover, fixed_prototypes=np.sort(np.concatenate(fixed_prototypes)), constant=constant
    )


def _eliminate_short_rows(cover: CoverInstance) -> tuple[CoverInstance, IntArray, int]:
    """Remove the rows with at most one column, and fix the columns whose cost drops to 0.

    A row that only x covers adds w(1 − x): a constant, and a reduction of the cost of x.
    """
    short_mask = np.count_nonzero(cover.matrix, axis=1) <= 1
    costs = cover.costs - np.einsum("i,ij->j", cover.weights[short_mask], cover.matrix[short_mask])
    fixed_mask = costs <= 0
    constant = int(cover.weights[short_mask].sum() + costs[fixed_mask].sum())
    reduced = replace(cover, costs=costs)
    reduced = reduced.select_rows(
        ~short_mask & ~cover.matrix[:, fixed_mask].any(axis=1)
    ).select_columns(~fixed_mask)
    return reduced, cover.candidates[fixed_mask], constant


def _cap_weights(cover: CoverInstance) -> CoverInstance:
    """Cap the rows that every optimum covers, and drop the rows that are covered with them.

    A row that weighs more than its cheapest column is always covered, whatever the excess.
    """
    min_costs = np.minimum(cover.compute_min_costs(), cover.costs.max())
    capped_mask = cover.weights > min_costs
    weights = np.minimum(cover.weights, min_costs + 1)
    implied_mask = _find_supersets(pack_rows(cover.matrix), capped_mask)
    return replace(cover, weights=weights).select_rows(~implied_mask)


def _drop_dominated_columns(cover: CoverInstance) -> CoverInstance:
    columns = pack_columns(cover.matrix)
    return cover.select_columns(
        ~_find_dominated_columns(columns, cover.costs, cover.compute_profits(), cover.weights)
    )


@kernel
def _find_supersets(sets: Array, source_mask: BoolArray) -> BoolArray:
    """Return a mask of the sets that contain another, unmasked set of ``source_mask``."""
    redundant_mask = np.zeros(len(sets), np.bool_)
    for subset in range(len(sets)):
        if redundant_mask[subset] or not source_mask[subset]:
            continue
        nonzero_words = np.nonzero(sets[subset])[0]
        for superset in range(len(sets)):
            if superset == subset or redundant_mask[superset]:
                continue
            for word in nonzero_words:
                if sets[subset, word] & ~sets[superset, word]:
                    break
            else:
                redundant_mask[superset] = True
    return redundant_mask


@kernel
def _find_dominated_columns(
    columns: Array, costs: IntArray, profits: IntArray, weights: IntArray
) -> BoolArray:
    """Return a mask of the columns that an unmasked column dominates.

    A column dominates another if it is cheaper by at least the weight of the rows that only the
    other covers.
    """
    redundant_mask = np.zeros(len(columns), np.bool_)
    for column in range(len(columns) - 1, -1, -1):
        nonzero_words = np.nonzero(columns[column])[0]
        for other_column in range(len(columns)):
            saving = costs[column] - costs[other_column]
            if (
                other_column == column
                or redundant_mask[other_column]
                or saving < 0
                or profits[other_column] < profits[column]
            ):
                continue
            for word in nonzero_words:
                uncovered_bits = columns[column, word] & ~columns[other_column, word]
                while uncovered_bits and saving > 0:
                    remaining_bits = uncovered_bits & (uncovered_bits - np.uint64(1))
                    saving -= weights[
                        64 * word
                        + BIT_INDEX_TABLE[(uncovered_bits - remaining_bits) % np.uint64(67)]
                    ]
                    uncovered_bits = remaining_bits
                if uncovered_bits or saving < 0:
                    break
            else:
                redundant_mask[column] = True
                break
    return redundant_mask
