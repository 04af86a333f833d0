"""Reduce a model with integer coefficients while preserving at least one optimum.

No variable is removed here: one that is fixed just has equal bounds. Every point that satisfies
the reduced model satisfies the original.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qopt_vq._utils.typing import FloatArray
from qopt_vq.converters.errors import InfeasibleError, make_precision_error
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import CsrArrays, get_entry_rows, reduce_rows, replace_data, sum_rows

from .activity import OneSidedConstraints, compute_entry_bounds
from .coefficient_reduction import reduce_coefficients
from .dominance import drop_dominated_rows, fix_dominated_columns
from .propagation import propagate_bounds

#: Bounds can tighten indefinitely, as under x < y and y < x, and a step can reduce a long path by
#: one variable per round. Stopping early is always safe, so a step is disabled after this many
#: rounds that each leave at least this fraction of the non-zeros.
_MAX_STALLED_ROUNDS, _STALLED_SIZE_RATIO = 6, 31 / 32
#: Rounds that make an infinite bound finite continue until this many entries have been visited.
_MAX_ENTRY_VISITS = 2_000_000


def presolve(model: Model) -> tuple[Model, Counter[str]]:
    """Return the reduced model, and the number of reductions of each kind."""
    stalled_rounds: Counter[int] = Counter()
    steps: list[tuple[str, Callable[[Model, OneSidedConstraints], Model | None]]] = [
        (
            "variables fixed by constraints",
            lambda m, sides: propagate_bounds(m, sides, stalled_rounds[0] in (2, 5)),
        ),
        ("variables fixed by the objective", _tighten_bounds_by_objective),
        ("", _clip_coefficients),
        ("duplicate constraints merged", lambda model, _: merge_parallel_rows(model)),
        ("dominated constraints dropped", drop_dominated_rows),
        ("dominated variables fixed", fix_dominated_columns),
        ("", lambda model, _: reduce_coefficients(model)),
    ]
    initial_model, model = model, normalize_rows(model)
    reduction_counts = Counter({"variables fixed by their bounds": _count_fixed_variables(model)})
    reduction_counts["redundant constraints dropped"] = len(initial_model.row_lower) - len(
        model.row_lower
    )
    active_steps = list(range(len(steps)))
    for _ in range(max(50, _MAX_ENTRY_VISITS // (model.constraint_matrix.nnz + 4000))):
        sides = OneSidedConstraints.from_model(model)
        for step_index in active_steps:
            if reduced_model := steps[step_index][1](model, sides):
                break
        else:
            break
        previous_model, model = model, normalize_rows(reduced_model)
        newly_fixed_count = _count_fixed_variables(model) - _count_fixed_variables(previous_model)
        reduction_counts[steps[step_index][0]] += (
            newly_fixed_count + len(previous_model.row_lower) - len(reduced_model.row_lower)
        )
        reduction_counts["redundant constraints dropped"] += len(reduced_model.row_lower) - len(
            model.row_lower
        )
        if (
            model.constraint_matrix.nnz
            >= _STALLED_SIZE_RATIO * previous_model.constraint_matrix.nnz
        ):
            stalled_rounds[step_index] += 1
            if stalled_rounds[step_index] >= _MAX_STALLED_ROUNDS and _count_infinite_bounds(
                model
            ) == _count_infinite_bounds(previous_model):
                active_steps.remove(step_index)
    is_tightened = (model.lower > initial_model.lower) | (model.upper < initial_model.upper)
    reduction_counts["ranges tightened"] = int(np.sum(is_tightened & (model.lower < model.upper)))
    return model, +reduction_counts


def normalize_rows(model: Model) -> Model:
    """Substitute fixed terms, divide each row by its gcd, and drop redundant rows and sides."""
    rows, row = model.constraint_matrix, get_entry_rows(model.constraint_matrix)
    min_activity, max_activity = compute_entry_bounds(model)
    is_fixed = min_activity == max_activity
    fixed_sums = sum_rows(rows, np.where(is_fixed, min_activity, 0))
    min_activity, max_activity = sum_rows(rows, min_activity), sum_rows(rows, max_activity)
    data = np.where(is_fixed, 0, rows.data)
    divisor = np.maximum(reduce_rows(np.gcd, rows, np.abs(data).astype(np.int64), 1), 1)
    low, high = np.full(len(min_activity), -np.inf), np.full(len(min_activity), np.inf)
    is_binding = model.row_lower > min_activity
    low[is_binding] = -((fixed_sums - model.row_lower)[is_binding] // divisor[is_binding])
    is_binding = model.row_upper < max_activity
    high[is_binding] = (model.row_upper - fixed_sums)[is_binding] // divisor[is_binding]
    is_infeasible = (
        (model.row_lower > max_activity) | (model.row_upper < min_activity) | (low > high)
    )
    if is_infeasible.any():
        raise InfeasibleError.from_cause("constraint", model.row_names[is_infeasible][0])
    magnitudes = np.abs([low, high])
    is_too_large = (magnitudes > 2**52) & (magnitudes < np.inf)
    if is_too_large.any():
        raise make_precision_error("constraint", model.row_names[is_too_large.any(axis=0)][0])
    keep = np.isfinite(low) | np.isfinite(high)
    if not keep.all() or is_fixed.any() or (divisor > 1).any():
        keep_entry = keep[row] & (data != 0)
        shape = int(np.count_nonzero(keep)), rows.shape[1]
        new_row_index = (keep.cumsum() - 1)[row[keep_entry]]
        rows = CsrArrays.from_coordinates(
            (data / divisor[row])[keep_entry], new_row_index, rows.indices[keep_entry], shape
        ).to_csr()
    return replace(
        model,
        row_names=model.row_names[keep],
        constraint_matrix=rows,
        row_lower=low[keep],
        row_upper=high[keep],
    )


def merge_parallel_rows(model: Model) -> Model | None:
    """Merge rows that are equal up to their sign into the first of them."""
    rows = model.constraint_matrix
    if rows.shape[0] < 2 or not rows.nnz:
        return None
    if not rows.has_sorted_indices:
        rows = rows.sorted_indices()
    sign = np.sign(rows.data[np.minimum(rows.indptr[:-1], rows.nnz - 1)])
    pairs = np.column_stack([rows.indices, rows.data * sign[get_entry_rows(rows)]])
    row_bytes = pairs.tobytes()
    byte_offsets = (rows.indptr.astype(np.int64) * 2 * pairs.itemsize).tolist()
    first_row_by_key: dict[bytes, int] = {}
    first_row = np.array(
        [
            first_row_by_key.setdefault(row_bytes[byte_offsets[k] : byte_offsets[k + 1]], k)
            for k in range(len(sign))
        ]
    )
    if len(first_row_by_key) == len(first_row):
        return None
    same_sign = sign == sign[first_row]
    low, high = model.row_lower.copy(), model.row_upper.copy()
    np.maximum.at(low, first_row, np.where(same_sign, model.row_lower, -model.row_upper))
    np.minimum.at(high, first_row, np.where(same_sign, model.row_upper, -model.row_lower))
    return replace(model, row_lower=low, row_upper=high).select_rows(
        first_row == np.arange(len(first_row))
    )


def compute_objective_deltas(model: Model) -> tuple[FloatArray, FloatArray]:
    """Return the minimum and maximum objective change when each variable increases by one."""
    if not model.quadratic.nnz:
        return model.linear, model.linear
    variable_count, quadratic = model.num_variables, model.quadratic
    pair = [get_entry_rows(quadratic), quadratic.indices]
    row, column = np.concatenate(pair), np.concatenate(pair[::-1])
    values = np.concatenate([quadratic.data] * 2)
    # The step from x - 1 to x changes x² by twice x - 1/2.
    half_step = (row == column) / 2
    at_lower = values * (model.lower[column] + half_step)
    at_upper = values * (model.upper[column] - half_step)
    delta_bounds = []
    for sign, contributions in (
        (-1, np.minimum(at_lower, at_upper)),
        (1, np.maximum(at_lower, at_upper)),
    ):
        magnitudes = np.abs(model.linear) + np.bincount(row, np.abs(contributions), variable_count)
        total = model.linear + np.bincount(row, contributions, variable_count)
        delta_bounds.append(
            np.where(magnitudes < 2**52, total, sign * np.inf) if model.objective_step else total
        )
    return delta_bounds[0], delta_bounds[1]


def _count_fixed_variables(model: Model) -> int:
    return int(np.count_nonzero(model.lower == model.upper))


def _count_infinite_bounds(model: Model) -> int:
    return int(np.count_nonzero(np.isinf([model.lower, model.upper])))


def _tighten_bounds_by_objective(model: Model, sides: OneSidedConstraints) -> Model | None:
    """Exclude values from which a variable can always move without worsening the objective."""
    variable_count = model.num_variables
    safe_upper, safe_lower = sides.reduce_to_bounds(
        sides.compute_required_values(sides.min_activity), variable_count
    )
    min_delta, max_delta = compute_objective_deltas(model)
    not_in_product = ~model.compute_factor_mask()
    # An unbounded variable without any effect has no improving direction, so it is fixed near 0.
    is_unused = (
        (min_delta == 0) & (max_delta == 0) & np.isinf(model.lower) & (safe_upper == -np.inf)
    )
    safe_upper = np.where(is_unused, np.minimum(safe_lower, 0), safe_upper)
    upper = np.where(
        not_in_product & (min_delta >= 0), safe_upper.clip(model.lower, model.upper), model.upper
    )
    upper = np.where(upper == -np.inf, model.upper, upper)
    can_increase = not_in_product & (max_delta <= 0) & (upper == model.upper)
    lower = np.where(can_increase, safe_lower.clip(model.lower, model.upper), model.lower)
    return model.replace_bounds(np.where(lower == np.inf, model.lower, lower), upper)


def _clip_coefficients(model: Model, sides: OneSidedConstraints) -> Model | None:
    """Clip each coefficient that exceeds its inequality's deficit, such as a big M."""
    deficit, data = sides.deficit[sides.side], sides.matrix.data
    clipped_entries = np.flatnonzero(sides.is_one_sided[sides.side] & (np.abs(data) > deficit))
    if not len(clipped_entries):
        return None
    side = sides.side[clipped_entries]
    clipped_values = np.copysign(deficit[clipped_entries], data[clipped_entries])
    activity_change = (
        sides.min_activity[clipped_entries]
        / data[clipped_entries]
        * (clipped_values - data[clipped_entries])
        * sides.sign[side]
    )
    shift = np.bincount(sides.row[side], activity_change, len(model.row_lower))
    values = model.constraint_matrix.data.copy()
    values[sides.entry[clipped_entries]] = clipped_values * sides.sign[side]
    rows = replace_data(model.constraint_matrix, values)
    return replace(
        model,
        constraint_matrix=rows,
        row_lower=model.row_lower + shift,
        row_upper=model.row_upper + shift,
    )
