"""Rewrite big-M disjunctions between two integers as conflicts between their values.

Rows over the same two integers, and a binary that selects among them, only forbid pairs of values.
In the domain-wall encoding, that takes no slack, no selector and no big M. For a schedule,
the result is the time-indexed model.
"""

from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import BoolArray, IntArray
from qopt_vq.converters.encoding import encode, encode_points
from qopt_vq.converters.presolve.definitions import Definitions
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import count_row_entries, sum_rows

from .base import Reformulation

#: The limit on the pairs of values, summed over the pairs of integers.
_MAX_TABLE_ENTRIES = 4_000_000
_MAX_RANGE = 1000
_NO_SELECTOR = -1

#: The indices of rows, by their two integers and their selector.
type _RowGroups = dict[tuple[int, int, int], list[int]]


def expand_disjunctions(model: Model) -> Reformulation | None:
    """Return the model over bits, or None without a disjunction or with too large tables."""
    value_counts = model.upper - model.lower + 1
    if not 2 < value_counts.max(initial=0) <= _MAX_RANGE:
        return None
    groups = _group_rows(model, value_counts > 2)
    selectors = [selector for *_, selector in groups if selector != _NO_SELECTOR]
    table_size = sum(value_counts[first] * value_counts[second] for first, second, _ in groups)
    if not selectors or table_size > _MAX_TABLE_ENTRIES:
        return None
    upper, is_kept_row = model.upper.copy(), np.ones(len(model.row_lower), bool)
    upper[selectors] = 0
    is_kept_row[np.concatenate([*groups.values()])] = False
    remainder = replace(model, upper=upper).select_rows(is_kept_row)
    encoded_model, variable_map = encode(remainder, "domain-wall")
    blocks, sides, names = [], [], []
    for (first, second, selector), rows in groups.items():
        conflicts = _tabulate_conflicts(model, rows, first, second, selector)
        second_sets = np.unique(conflicts[conflicts.any(axis=1)], axis=0) * 1.0
        # Each set of the second integer's values, with all of the first's that conflict with it.
        first_sets = (second_sets @ ~conflicts.T == 0) * 1.0
        # Membership changes where the integer passes a value, which is what each bit records.
        terms = sparse.csr_array(np.hstack([np.diff(first_sets), np.diff(second_sets)]))
        bits = variable_map.matrix[[first, second]].indices
        shape = len(first_sets), encoded_model.num_variables
        blocks.append(sparse.csr_array((terms.data, bits[terms.indices], terms.indptr), shape))
        sides.append(1 - first_sets[:, 0] - second_sets[:, 0])
        names.append(model.row_names[rows[:1]].repeat(len(first_sets)))
    row_upper = np.concatenate(sides)
    return Reformulation(
        model=encoded_model.add_rows(
            np.concatenate(names), sparse.vstack(blocks), row_upper - 1, row_upper
        ),
        variable_map=variable_map,
        encode_points=partial(encode_points, remainder, "domain-wall"),
        encoding_row_names=frozenset(encoded_model.row_names[len(remainder.row_names) :]),
        description=f"{len(selectors):,} big-M disjunctions became domain-wall conflicts",
        definitions=(_define_selectors(model, groups),),
    )


def _group_rows(model: Model, is_integer: BoolArray) -> _RowGroups:
    """Group the rows that have two integers, and at most one binary that occurs nowhere else."""
    rows, groups = model.constraint_matrix, defaultdict(list)
    is_pair_row = (sum_rows(rows, is_integer[rows.indices]) == 2) & (count_row_entries(rows) <= 3)
    for row in np.flatnonzero(is_pair_row).tolist():
        columns = rows.indices[rows.indptr[row] : rows.indptr[row + 1]].tolist()
        first, second, *others = sorted(columns, key=lambda j: (not is_integer[j], j))
        groups[first, second, others[0] if others else _NO_SELECTOR].append(row)
    row_counts = np.bincount(rows.indices, minlength=model.num_variables)
    is_selector = model.binary_mask & (model.linear == 0)
    is_selector[np.concatenate(model.quadratic.nonzero())] = False
    return {
        key: group
        for key, group in groups.items()
        if key[2] == _NO_SELECTOR or (is_selector[key[2]] and row_counts[key[2]] == len(group))
    }


def _tabulate_conflicts(
    model: Model, rows: list[int], first: int, second: int, selector: int
) -> BoolArray:
    """Return a mask of the pairs of values that violate ``rows`` under both selector values."""
    terms = model.constraint_matrix[rows].toarray()
    values = np.ix_(*(np.arange(model.lower[j], model.upper[j] + 1) for j in (first, second)))
    activities = values[0][..., None] * terms[:, first] + values[1][..., None] * terms[:, second]
    selector_terms = terms[:, selector] * (selector != _NO_SELECTOR)
    low, high = model.row_lower[rows], model.row_upper[rows]
    is_violated = [
        ((activity < low) | (activity > high)).any(axis=2)
        for activity in (activities, activities + selector_terms)
    ]
    return np.logical_and(*is_violated)


def _define_selectors(model: Model, groups: _RowGroups) -> Definitions:
    pairs = [(key[2], k) for key, group in groups.items() if key[2] != _NO_SELECTOR for k in group]
    selectors: IntArray = np.array(pairs)[:, 0]
    rows = model.select_rows(np.array(pairs)[:, 1])
    pivots = rows.constraint_matrix[np.arange(len(pairs)), selectors]
    return Definitions.from_rows(rows, selectors, pivots)
