"""Bound propagation: tighten each bound, given the maximum activity of a row's other terms."""

import heapq
import math

import numpy as np

from qopt_vq._utils.typing import FloatArray, IntArray
from qopt_vq.converters.errors import InfeasibleError
from qopt_vq.model.model import Model

from .activity import OneSidedConstraints

#: Chain propagation visits at most this many times the number of entries.
_MAX_PASSES = 24
_MAX_PRODUCT_ROUNDS = 32


def propagate_bounds(
    model: Model, sides: OneSidedConstraints, follow_chains: bool = False
) -> Model | None:
    """Apply all sides at once, and return the tightened model, or None if no bound changed.

    With ``follow_chains``, also propagate the consequences of the changed bounds.
    """
    variable_count, matrix = model.num_variables, sides.matrix
    required_values = sides.compute_required_values(sides.max_activity)
    implied_lower, implied_upper = sides.reduce_to_bounds(required_values, variable_count)
    lower, upper = np.maximum(model.lower, implied_lower), np.minimum(model.upper, implied_upper)
    if (lower > upper).any():
        variable = np.flatnonzero(lower > upper)[0]
        binding = (matrix.indices == variable) & np.where(
            matrix.data > 0, required_values > upper[variable], required_values < lower[variable]
        )
        raise InfeasibleError.from_cause(
            "constraint", model.row_names[sides.row[sides.side[binding][0]]]
        )
    if len(model.product_pairs):
        term_bounds = sides.reduce_to_bounds(required_values, matrix.shape[1])
        product_lower, product_upper = (bounds[variable_count:] for bounds in term_bounds)
        lower, upper = _propagate_products(model, lower, upper, product_lower, product_upper)
    tightened_model = model.replace_bounds(lower, upper)
    if tightened_model is None or not follow_chains:
        return tightened_model
    changed_variables = np.flatnonzero((lower > model.lower) | (upper < model.upper))
    lower, upper = _propagate_chains(
        tightened_model, sides, np.unique(sides.side[np.isin(matrix.indices, changed_variables)])
    )
    return model.replace_bounds(lower[:variable_count], upper[:variable_count])


def _propagate_products(
    model: Model,
    lower: FloatArray,
    upper: FloatArray,
    product_lower: FloatArray,
    product_upper: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Divide the bounds on each product of non-negative integers by those of the other factor."""
    pairs = model.product_pairs
    is_selected = ((lower >= 0) & (upper < 2**26) & model.integer_mask)[pairs].all(axis=1)
    is_selected &= (product_lower > 0) | (
        product_upper < np.minimum(upper, 2**26)[pairs].prod(axis=1)
    )
    factors, cofactors = pairs[is_selected].ravel(), pairs[is_selected, ::-1].ravel()
    low, high = product_lower[is_selected].repeat(2), product_upper[is_selected].repeat(2)
    for _ in range(_MAX_PRODUCT_ROUNDS):
        new_lower, new_upper = lower.copy(), upper.copy()
        np.maximum.at(new_lower, factors, np.ceil(low / np.maximum(upper[cofactors], 1)))
        quotients = np.floor(high / np.maximum(lower[cofactors], 1))
        np.minimum.at(new_upper, factors, np.where(lower[cofactors] > 0, quotients, np.inf))
        if (is_empty := new_lower > new_upper).any():
            raise InfeasibleError.from_cause("the products of variable", model.names[is_empty][0])
        if (new_lower == lower).all() and (new_upper == upper).all():
            break
        lower, upper = new_lower, new_upper
    return lower, upper


def _propagate_chains(
    model: Model, sides: OneSidedConstraints, initial_sides: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Revisit only sides with a changed bound: shortest first, then by largest change.

    A chain of k implications then costs k visits, and not k passes over the whole model.
    """
    lower, upper = model.compute_term_bounds()
    # Each literal's upper bound: x for 2j, and −x for 2j + 1.
    literal_upper_array = np.column_stack([upper, -lower]).ravel()
    literal_upper = [
        int(value) if abs(value) < 2**52 else math.inf for value in literal_upper_array.tolist()
    ]
    order = sides.literals.argsort(kind="stable")
    sides_by_literal = sides.side[order].tolist()
    literal_starts = sides.literals[order].searchsorted(np.arange(len(literal_upper) + 1)).tolist()
    literals, side_starts = sides.literals.tolist(), sides.matrix.indptr.tolist()
    magnitudes = np.abs(sides.matrix.data).astype(np.int64).tolist()
    bounds = sides.bound.astype(np.int64).tolist()

    # Ties are shuffled, since in the worst order each visit propagates along the entire chain.
    tie_breakers = np.random.default_rng(0).random(len(initial_sides)).tolist()
    pending_sides = set(initial_sides.tolist())
    queue = sorted(
        (side_starts[k + 1] - side_starts[k], tie_breaker, k)
        for k, tie_breaker in zip(pending_sides, tie_breakers, strict=True)
    )
    remaining_work = _MAX_PASSES * len(literals)
    while queue and remaining_work > 0:
        length, _, side = heapq.heappop(queue)
        if side not in pending_sides:
            continue
        pending_sides.remove(side)
        remaining_work -= length
        entries = range(side_starts[side], side_starts[side + 1])
        unbounded_entries = [k for k in entries if literal_upper[literals[k]] == math.inf]
        if len(unbounded_entries) > 1:
            continue
        slack = (
            sum(
                magnitudes[k] * literal_upper[literals[k]]
                for k in entries
                if k not in unbounded_entries
            )
            - bounds[side]
        )
        for k in unbounded_entries or entries:
            literal = literals[k]
            opposite = literal ^ 1
            limit = slack // magnitudes[k] - (0 if unbounded_entries else literal_upper[literal])
            if limit + literal_upper[literal] < 0:
                raise InfeasibleError.from_cause("constraint", model.row_names[sides.row[side]])
            if limit < literal_upper[opposite] and abs(limit) < 2**52:
                bound_change, literal_upper[opposite] = limit - literal_upper[opposite], limit
                remaining_work -= literal_starts[opposite + 1] - literal_starts[opposite]
                for affected_side in sides_by_literal[
                    literal_starts[opposite] : literal_starts[opposite + 1]
                ]:
                    pending_sides.add(affected_side)
                    heapq.heappush(
                        queue,
                        (
                            side_starts[affected_side + 1] - side_starts[affected_side],
                            bound_change,
                            affected_side,
                        ),
                    )
    literal_upper_array = np.minimum(literal_upper_array, np.array(literal_upper, dtype=float))
    return 0.0 - literal_upper_array[1::2], literal_upper_array[::2]
