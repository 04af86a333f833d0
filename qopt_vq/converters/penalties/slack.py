"""Give inequalities the fewest slack bits that make them penalties.

A row whose sides are at most 1 apart needs no slack: with r its distance from the lower side,
r(r − 1)/2 is 0 where it holds and at least 1 elsewhere. That covers x <= y, x + y >= 1,
"at most one" and "all but one". It also lets every other inequality do without its slack bit of
weight 1, so that the slack counts in twos.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import BoolArray, FloatArray, IntArray
from qopt_vq.converters.encoding import (
    compute_binary_weights,
    compute_bit_lengths,
    decompose_values,
)
from qopt_vq.converters.errors import InfeasibleError
from qopt_vq.converters.presolve.activity import OneSidedConstraints
from qopt_vq.converters.presolve.reductions import merge_parallel_rows, normalize_rows
from qopt_vq.model.model import Model, to_name_array
from qopt_vq.model.sparse_rows import (
    CsrArrays,
    compute_group_prefix_sums,
    count_row_entries,
    get_entry_rows,
    reduce_rows,
    sum_rows,
)

Slack = Literal["tight", "textbook", "unbalanced"]


@dataclass(frozen=True)
class SlackForm:
    """A model over bits, before and after its slack bits were added. The rows correspond."""

    without_slack: Model
    with_slack: Model
    #: The number of slack bits of each row.
    bit_counts: IntArray
    #: Rows that were assumed to be satisfied when the slack of others was sized.
    assumed_satisfied: BoolArray
    #: Whether some inequality lacks the slack bits that an exact penalty needs.
    unbalanced: bool

    def append_slack_bits(self, bits: FloatArray) -> FloatArray:
        """Return each row of ``bits``, followed by the slack bits that minimise the penalties."""
        model, variable_count = self.with_slack, self.without_slack.num_variables
        columns = model.constraint_matrix[:, variable_count:].tocsc()
        signs = np.zeros(len(self.bit_counts))
        signs[columns.indices] = np.sign(columns.data)
        activities = (model.constraint_matrix[:, :variable_count] @ bits.T).T
        # Rounding down leaves a remainder of at most 1, which the width of the row absorbs.
        values = np.where(signs > 0, model.row_upper - activities, activities - model.row_lower)
        return np.hstack([bits, decompose_values(values, columns.indices, np.abs(columns.data))])


def add_slack(model: Model, style: Slack = "tight") -> SlackForm:
    """Add slack bits to a linear model over bits."""
    if style != "textbook":
        model = normalize_rows(model)
        if merged_model := merge_parallel_rows(model):
            model = normalize_rows(merged_model)
        model = _rewrite_slack_free_patterns(model)
    rows = model.constraint_matrix
    low = np.maximum(model.row_lower, sum_rows(rows, np.minimum(rows.data, 0)))
    high = np.minimum(model.row_upper, sum_rows(rows, np.maximum(rows.data, 0)))
    assumed_satisfied = np.zeros(len(low), dtype=bool)
    if style == "tight":
        low, high, assumed_satisfied = _narrow_slack_ranges(model, low, high)
    if (low > high).any():
        raise InfeasibleError.from_cause("constraint", model.row_names[low > high][0])

    ranges, omit_unit_bit = high - low, style != "textbook"
    width = np.minimum(ranges, omit_unit_bit)
    # An unbalanced penalty is the same parabola in units of the largest coefficient, without slack.
    is_unbalanced = (
        (style == "unbalanced")
        & (np.isinf(model.row_lower) | np.isinf(model.row_upper))
        & (ranges > 1)
    )
    width[is_unbalanced] = reduce_rows(np.maximum, rows, np.abs(rows.data), 1.0)[is_unbalanced]
    ranges[is_unbalanced] = 0
    slack_row, bit_position, weights = compute_binary_weights(ranges)
    kept = bit_position >= omit_unit_bit
    slack_row = slack_row[kept]
    bit_position = bit_position[kept] - omit_unit_bit
    weights = weights[kept]
    has_no_lower_side = np.isinf(model.row_lower)
    row = np.concatenate([get_entry_rows(rows), slack_row])
    order, variable_count = row.argsort(kind="stable"), rows.shape[1]
    data = np.concatenate([rows.data, np.where(has_no_lower_side[slack_row], weights, -weights)])[
        order
    ]
    column = np.concatenate([rows.indices, variable_count + np.arange(len(slack_row))])[order]
    extended_rows = CsrArrays.from_coordinates(
        data, row[order], column, (len(low), variable_count + len(slack_row))
    ).to_csr()
    names = model.row_names[slack_row] + to_name_array(f"@slack@{k}" for k in bit_position.tolist())
    with_slack = model.add_binary_variables(names, extended_rows)
    low = np.where(has_no_lower_side, high - width, low)
    with_slack = replace(with_slack, row_lower=low, row_upper=low + width)
    bit_counts = np.bincount(slack_row, minlength=len(low))
    return SlackForm(
        without_slack=model,
        with_slack=with_slack,
        bit_counts=bit_counts,
        assumed_satisfied=assumed_satisfied,
        unbalanced=bool(is_unbalanced.any()),
    )


def _rewrite_slack_free_patterns(model: Model) -> Model:
    """Rewrite inequalities equivalent to "at most one", or to an indicator such as Σx <= M·y."""
    sides = OneSidedConstraints.from_model(model)
    matrix, side, magnitudes = sides.matrix, sides.side, np.abs(sides.matrix.data)
    magnitude_sums, deficit = sum_rows(matrix, magnitudes), sides.deficit
    max_slack = magnitude_sums - deficit
    needs_slack = sides.is_one_sided & (max_slack > 1) & (count_row_entries(matrix) > 1)
    if not needs_slack.any():
        return model
    largest = reduce_rows(np.maximum, matrix, magnitudes, 0.0)
    smallest = reduce_rows(np.minimum, matrix, magnitudes, 0.0)
    is_smallest = magnitudes == smallest[side]
    second_smallest = reduce_rows(
        np.minimum, matrix, np.where(is_smallest, np.inf, magnitudes), 0.0
    )
    second_smallest = np.where(sum_rows(matrix, is_smallest) > 1, smallest, second_smallest)
    # Any one literal may be off, but no two.
    is_at_most_one = needs_slack & (largest <= max_slack) & (smallest + second_smallest > max_slack)
    # Either the largest literal is on, or all of the others are.
    is_indicator = needs_slack & ~is_at_most_one & (largest >= deficit) & (largest == max_slack)
    if not (is_at_most_one | is_indicator).any():
        return model

    signs = matrix._replace(data=np.sign(matrix.data)).to_csr()
    indicator_entries = np.flatnonzero(magnitudes == largest[side])
    indicator_entries = indicator_entries[np.unique(side[indicator_entries], return_index=True)[1]]
    other_entries = np.setdiff1d(np.flatnonzero(is_indicator[side]), indicator_entries)
    entries = np.column_stack([indicator_entries[side[other_entries]], other_entries]).ravel()
    pairs = sparse.csr_array(
        (signs.data[entries], signs.indices[entries], np.arange(0, len(entries) + 1, 2)),
        shape=(len(other_entries), matrix.shape[1]),
    )
    rows = sparse.csr_array(
        sparse.vstack([signs[is_at_most_one], pairs], format="csr")
    ).sorted_indices()
    names = model.row_names[sides.row[np.r_[np.flatnonzero(is_at_most_one), side[other_entries]]]]
    low = sum_rows(rows, rows.data > 0) - 1
    keep = np.ones(len(model.row_lower), dtype=bool)
    keep[sides.row[is_at_most_one | is_indicator]] = False
    return model.select_rows(keep).add_rows(names, rows, low, low + np.inf)


def _narrow_slack_ranges(
    model: Model, low: FloatArray, high: FloatArray
) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Narrow slack ranges using cardinality rows ("at most p of these"), where that saves bits."""
    rows, row = model.constraint_matrix, get_entry_rows(model.constraint_matrix)
    assumed_satisfied = np.zeros(len(low), dtype=bool)
    if not (high - low > 1).any():
        return low, high, assumed_satisfied
    lengths = count_row_entries(rows)
    cardinality_limit = np.where(
        sum_rows(rows, rows.data == -1) == lengths, -model.row_lower, np.inf
    )
    cardinality_limit = np.where(
        sum_rows(rows, rows.data == 1) == lengths, model.row_upper, cardinality_limit
    )
    cardinality_rows = np.flatnonzero(cardinality_limit < lengths)
    if not len(cardinality_rows):
        return low, high, assumed_satisfied
    # Each bit is counted in one group only: that of the row which rules out most.
    group = np.full(model.num_variables, -1)
    for k in cardinality_rows[
        np.argsort((lengths - cardinality_limit)[cardinality_rows], kind="stable")
    ]:
        group[rows.indices[rows.indptr[k] : rows.indptr[k + 1]]] = k
    is_group = np.isin(np.arange(len(low)), group)
    entry = np.flatnonzero((group[rows.indices] >= 0) & ~is_group[row] & (high - low > 1)[row])
    values = rows.data[entry]
    keys = (row[entry] * len(low) + group[rows.indices[entry]]) * 2 + (values < 0)
    order = np.lexsort((-np.abs(values), keys))
    entry, keys = entry[order], keys[order]
    excess_entries = entry[
        compute_group_prefix_sums(keys, np.ones(len(keys)))
        >= cardinality_limit[group[rows.indices[entry]]]
    ]
    reachable_data = rows.data.copy()
    reachable_data[excess_entries] = 0
    min_activity = np.maximum(low, sum_rows(rows, np.minimum(reachable_data, 0)))
    max_activity = np.minimum(high, sum_rows(rows, np.maximum(reachable_data, 0)))
    saves_bits = (min_activity > max_activity) | (
        compute_bit_lengths(np.maximum(max_activity - min_activity, 1))
        < compute_bit_lengths(high - low)
    )
    assumed_satisfied[group[rows.indices[excess_entries[saves_bits[row[excess_entries]]]]]] = True
    return (
        np.where(saves_bits, min_activity, low),
        np.where(saves_bits, max_activity, high),
        assumed_satisfied,
    )
