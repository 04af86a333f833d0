"""Measuring and reducing the large coefficients and bounds of a linear model."""

from dataclasses import replace

import numpy as np

from qopt_vq._utils.typing import FloatArray
from qopt_vq.converters.presolve.activity import OneSidedConstraints
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import get_entry_rows, reduce_rows, replace_data, sum_rows

from .scaling import compute_implied_bounds

_MAX_PROPAGATION_ROUNDS = 20


def compute_dynamic_range(model: Model) -> float:
    """Return the largest ratio of a finite term or side of a row to its smallest coefficient."""
    matrix = model.constraint_matrix
    bounds = _compute_finite_magnitudes(model.lower, model.upper)
    terms = np.abs(matrix.data) * np.maximum(bounds, 1)[matrix.indices]
    sides = _compute_finite_magnitudes(model.row_lower, model.row_upper)
    largest = np.maximum(reduce_rows(np.maximum, matrix, terms, 0.0), sides)
    return float((largest / _compute_resolutions(model, 1.0)).max(initial=1))


def compute_big_m_ratio(model: Model) -> float:
    """Return the largest ratio of an integer variable's coefficient to the resolution of its row.

    An integrality tolerance of ε lets a row move by this ratio times ε of its resolution.
    """
    matrix = model.constraint_matrix
    sizes = np.abs(matrix.data) * model.integer_mask[matrix.indices]
    resolutions = _compute_resolutions(model, _estimate_continuous_unit(model))
    return float((reduce_rows(np.maximum, matrix, sizes, 0.0) / resolutions).max(initial=1))


def compute_value_ratio(model: Model, x: FloatArray) -> float:
    """Return the largest continuous value that ``x`` has in any row, in the model's unit."""
    magnitudes = (np.abs(x) * ~model.integer_mask)[model.constraint_matrix.indices]
    return float(magnitudes.max(initial=0)) / _estimate_continuous_unit(model)


def reduce_big_m(model: Model, max_cost: float = np.inf) -> Model:
    """Return a model with smaller bounds and coefficients, and the same points up to ``max_cost``.

    The new numbers are rounded outward by a wide margin, so that they are never nearly active.
    """
    bounded = model
    if max_cost < np.inf:
        cost_row = type(model.constraint_matrix)(model.linear[None])
        bounded = model.add_rows(np.array(["cost"]), cost_row, np.r_[-np.inf], np.r_[max_cost])
    for _ in range(_MAX_PROPAGATION_ROUNDS):
        lower, upper = compute_implied_bounds(bounded)
        lower, upper = -_round_outward(-lower), _round_outward(upper)
        # A bound is replaced only if it shrinks in magnitude by a factor of two or more.
        lower = np.where((lower > bounded.lower / 2) & (bounded.lower < 0), lower, bounded.lower)
        upper = np.where((upper < bounded.upper / 2) & (bounded.upper > 0), upper, bounded.upper)
        if (lower > upper).any() or not (tightened := bounded.replace_bounds(lower, upper)):
            break
        bounded = tightened
    return _reduce_coefficients(replace(model, lower=bounded.lower, upper=bounded.upper))


def restrict_continuous_values(model: Model, max_ratio: float) -> Model:
    """Return a model with continuous values within ``max_ratio`` units of their smallest magnitude.

    Its big-M values are small. Its solutions satisfy ``model``, but it may lose the optimum.
    """
    centers = np.clip(0, model.lower, model.upper)
    radii = np.where(model.integer_mask, np.inf, max_ratio * _estimate_continuous_unit(model))
    lower, upper = np.clip([centers - radii, centers + radii], model.lower, model.upper)
    return reduce_big_m(replace(model, lower=lower, upper=upper))


def _reduce_coefficients(model: Model) -> Model:
    """Cap the integer coefficients of each one-sided row at a size that alone satisfies it.

    See Savelsbergh, "Preprocessing and probing techniques for mixed integer programming problems".
    """
    sides = OneSidedConstraints.from_model(model)
    magnitudes = np.abs(sides.bound) + sum_rows(sides.matrix, np.abs(sides.min_activity))
    caps = _round_outward(np.maximum(sides.deficit, 0) + 1e-12 * magnitudes)[sides.side]
    columns, data = sides.matrix.indices, sides.matrix.data
    is_reduced = model.integer_mask[columns] & sides.is_one_sided[sides.side]
    is_reduced &= np.abs(data) > 10 * caps
    # The row keeps its meaning where the variable is at the bound that minimises its term.
    worst_values = np.where(data > 0, model.lower[columns], model.upper[columns])
    worst_values = np.where(is_reduced, worst_values, 0)
    reduced_data = np.where(is_reduced, np.copysign(caps, data), data)
    bounds = sides.bound - sum_rows(sides.matrix, data * worst_values)
    bounds += sum_rows(sides.matrix, reduced_data * worst_values)
    matrix_data = model.constraint_matrix.data.copy()
    matrix_data[sides.entry] = reduced_data * sides.sign[sides.side]
    row_lower, row_upper, is_lower = model.row_lower.copy(), model.row_upper.copy(), sides.sign > 0
    row_lower[sides.row[is_lower]] = bounds[is_lower]
    row_upper[sides.row[~is_lower]] = -bounds[~is_lower]
    matrix = replace_data(model.constraint_matrix, matrix_data)
    return replace(model, constraint_matrix=matrix, row_lower=row_lower, row_upper=row_upper)


def _round_outward(upper_bounds: FloatArray) -> FloatArray:
    finite = np.where(np.isinf(upper_bounds), 0, upper_bounds)
    return np.ceil(upper_bounds + 0.01 * np.abs(finite)) + 1


def _compute_finite_magnitudes(lower: FloatArray, upper: FloatArray) -> FloatArray:
    return np.nan_to_num(np.abs([lower, upper]), posinf=0).max(axis=0)


def _compute_resolutions(model: Model, continuous_unit: float) -> FloatArray:
    """Return the smallest change of each row when one of its variables changes by a unit."""
    matrix = model.constraint_matrix
    units = np.where(model.integer_mask, 1, continuous_unit)
    return reduce_rows(np.minimum, matrix, np.abs(matrix.data) * units[matrix.indices], np.inf)


def _estimate_continuous_unit(model: Model) -> float:
    """Return the smallest value that the data give any continuous variable, and at least 1.

    It is large if all quantities are, as with amounts of money, and then they are no big-M values.
    """
    matrix, is_continuous = model.constraint_matrix, ~model.integer_mask
    sizes, entry_rows = np.abs(matrix.data), get_entry_rows(matrix)
    scales = reduce_rows(np.maximum, matrix, sizes * is_continuous[matrix.indices], 0.0)
    is_mixed = (scales[entry_rows] > 0) & ~is_continuous[matrix.indices]
    rows, integer_sizes = entry_rows[is_mixed], sizes[is_mixed]
    values = [model.lower[is_continuous], model.upper[is_continuous], integer_sizes / scales[rows]]
    for side in np.abs([model.row_lower, model.row_upper]):
        # A big-M row hides its constant in the side, as in y − z + M·x <= M − 5.
        values += [
            side[scales > 0] / scales[scales > 0],
            (side[rows] - integer_sizes) / scales[rows],
        ]
    magnitudes = np.abs(np.concatenate(values))
    return max(1.0, float(magnitudes[magnitudes > 0].min(initial=1e30)))
