"""Dominance reductions: rows implied by other rows, and variables replaceable by others.

Both use literals. A literal is a variable's distance from the bound at which it contributes least
to a side. A side then requires a positive combination of literals to reach its deficit.
"""

from dataclasses import replace

import numpy as np

from qopt_vq._utils.typing import Array, FloatArray, IntArray
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import (
    CsrArrays,
    compute_group_prefix_sums,
    count_row_entries,
    get_entry_rows,
    sum_rows,
    take_rows,
)

from .activity import OneSidedConstraints

#: The search examines at most this many pairs or entries, cheapest first.
_MAX_WORK = 3_000_000
_SIGNATURE_WORDS = 8


def drop_dominated_rows(model: Model, sides: OneSidedConstraints) -> Model | None:
    """Drop each inequality that follows from one other side and the bounds."""
    if len(model.row_lower) < 2 or not sides.is_one_sided.any():
        return None
    deficit, is_inequality_entry = sides.deficit, sides.is_one_sided[sides.side]
    shape = len(deficit), 2 * sides.matrix.shape[1]
    literals = CsrArrays(np.abs(sides.matrix.data), sides.literals, sides.matrix.indptr, shape)
    lower, upper = model.compute_term_bounds()
    # Dropping one side of an equality would add slack, so only inequalities are targets.
    targets = CsrArrays.from_coordinates(
        literals.data[is_inequality_entry],
        sides.side[is_inequality_entry],
        sides.literals[is_inequality_entry],
        shape,
    )
    dominating, dominated = _find_implications(
        literals, targets, deficit, (upper - lower).repeat(2)
    )
    coefficient_sums = sum_rows(literals, literals.data)
    strict = (
        (deficit[dominating] > deficit[dominated])
        | (coefficient_sums[dominating] != coefficient_sums[dominated])
        | (dominating < dominated)
    )
    if not strict.any():
        return None
    keep = np.ones(len(model.row_lower), dtype=bool)
    keep[sides.row[dominated[strict]]] = False
    return model.select_rows(keep)


def fix_dominated_columns(model: Model, sides: OneSidedConstraints) -> Model | None:
    """Fix a literal to 0 if another of no greater cost alone satisfies every side it occurs in."""
    variable_count, literal = model.num_variables, sides.literals
    counts = np.bincount(literal, minlength=2 * sides.matrix.shape[1])
    is_linear_binary = (model.upper - model.lower == 1) & ~model.compute_factor_mask()
    is_linear_binary[model.quadratic.indices] = is_linear_binary[
        get_entry_rows(model.quadratic)
    ] = False
    is_pure_literal = np.zeros(len(counts), dtype=bool)
    is_pure_literal[: 2 * variable_count] = np.repeat(is_linear_binary, 2) & (
        counts[np.arange(2 * variable_count) ^ 1] == 0
    )
    satisfies_side = is_pure_literal[literal] & (
        np.abs(sides.matrix.data) >= sides.deficit[sides.side]
    )
    if not satisfies_side.any():
        return None
    order = literal.argsort(kind="stable")
    sides_by_literal, satisfied_sides = (
        CsrArrays.from_coordinates(
            np.ones(len(k)), literal[k], sides.side[k], (len(is_pure_literal), len(sides.row))
        )
        for k in (order[is_pure_literal[literal[order]]], order[satisfies_side[order]])
    )
    dominated, dominating = _find_implications(
        sides_by_literal, satisfied_sides, np.ones(len(is_pure_literal)), np.ones(len(sides.row))
    )
    cost = np.column_stack([model.linear, -model.linear]).ravel()
    rank = np.argsort(np.lexsort((-counts[: 2 * variable_count], cost)))
    literals_to_clear = dominated[(rank[dominating] < rank[dominated]) & (cost[dominated] >= 0)]
    if not len(literals_to_clear):
        return None
    lower, upper = model.lower.copy(), model.upper.copy()
    fix_at_lower = literals_to_clear[literals_to_clear % 2 == 0] // 2
    fix_at_upper = literals_to_clear[literals_to_clear % 2 == 1] // 2
    upper[fix_at_lower], lower[fix_at_upper] = model.lower[fix_at_lower], model.upper[fix_at_upper]
    return replace(model, lower=lower, upper=upper)


def _find_implications(
    premises: CsrArrays, target: CsrArrays, deficit: FloatArray, ranges: FloatArray
) -> tuple[IntArray, IntArray]:
    """Return the index pairs i ≠ k for which premise i implies target k.

    For literals l, ``premises[i] @ l >= deficit[i]`` implies ``target[k] @ l >= deficit[k]`` if the
    excess of premises[i] over target[k] can contribute at most deficit[i] − deficit[k].
    """
    # The targets' entries by column, and within a column by row.
    row_count, target_row = len(deficit), get_entry_rows(target)
    keys = target.indices * row_count + target_row
    order = keys.argsort(kind="stable")
    keys = keys[order]
    targets_by_literal = CsrArrays.from_coordinates(
        target.data[order], target.indices[order], target_row[order], target.shape[::-1]
    )
    premise_index, target_index = _find_candidate_pairs(
        premises, targets_by_literal, deficit, ranges
    )
    if not len(premise_index):
        return premise_index, target_index
    surplus = deficit[premise_index] - deficit[target_index]
    # Each literal that the target lacks reduces the surplus by at least 1; bit masks count them.
    for premise_mask, target_mask in zip(
        _compute_signatures(premises), _compute_signatures(target), strict=True
    ):
        surplus = surplus - np.bitwise_count(
            premise_mask[premise_index] & ~target_mask[target_index]
        )
        keep = surplus >= 0
        premise_index = premise_index[keep]
        target_index = target_index[keep]
        surplus = surplus[keep]
        if not len(premise_index):
            return premise_index, target_index
    premise_index, target_index = np.divmod(
        np.unique(premise_index * row_count + target_index), row_count
    )
    keep = _select_within_budget(count_row_entries(premises)[premise_index])
    premise_index, target_index = premise_index[keep], target_index[keep]
    pairs = take_rows(premises, premise_index)[0]
    query_keys = pairs.indices * row_count + target_index.repeat(count_row_entries(pairs))
    positions = np.minimum(keys.searchsorted(query_keys), len(keys) - 1)
    excess = pairs.data - targets_by_literal.data[positions] * (keys[positions] == query_keys)
    max_excess = sum_rows(pairs, excess * np.where(excess > 0, ranges[pairs.indices], 0))
    keep = max_excess <= deficit[premise_index] - deficit[target_index]
    return premise_index[keep], target_index[keep]


def _find_candidate_pairs(
    premises: CsrArrays, targets_by_literal: CsrArrays, deficit: FloatArray, ranges: FloatArray
) -> tuple[IntArray, IntArray]:
    """Pair each premise with the targets that contain one of its rarest literals.

    An implied target must contain a member of every set of literals that together can satisfy the
    premise.
    """
    counts, row = count_row_entries(targets_by_literal), get_entry_rows(premises)
    order = np.argsort(row * (len(deficit) + 1) + counts[premises.indices], kind="stable")
    column, entry_deficit = premises.indices[order], np.where(np.isfinite(deficit), deficit, 0)[row]
    max_contribution = np.minimum(premises.data[order] * ranges[column], entry_deficit)
    probe_entries = np.flatnonzero(compute_group_prefix_sums(row, max_contribution) < entry_deficit)
    probe_entries = probe_entries[_select_within_budget(counts[column[probe_entries]])]
    premise_index = row[probe_entries].repeat(counts[column[probe_entries]])
    target_index = take_rows(targets_by_literal, column[probe_entries])[0].indices
    keep = (premise_index != target_index) & (deficit[premise_index] >= deficit[target_index])
    return premise_index[keep], target_index[keep]


def _compute_signatures(matrix: CsrArrays) -> Array:
    """Return each row's columns as a bit mask, folded into a few words: shape (words, rows)."""
    word_count = min(_SIGNATURE_WORDS, matrix.shape[1] // 64 + 1)
    masks = np.zeros(word_count * matrix.shape[0], np.uint64)
    word, bit = matrix.indices >> 6, matrix.indices & 63
    word_indices = word % word_count * matrix.shape[0] + get_entry_rows(matrix)
    np.bitwise_or.at(masks, word_indices, np.uint64(1) << bit.astype(np.uint64))
    return masks.reshape(word_count, -1)


def _select_within_budget(costs: Array) -> Array | slice:
    if costs.sum() <= _MAX_WORK:
        return slice(None)
    order = np.argsort(costs, kind="stable")
    return order[np.cumsum(costs[order]) <= _MAX_WORK]
