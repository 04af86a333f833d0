"""Scaling of a linear model's variables, rows and objective, since tolerances are absolute."""

import math
from dataclasses import replace

import numpy as np

from qopt_vq._utils.typing import FloatArray
from qopt_vq.converters.errors import PrecisionError
from qopt_vq.converters.presolve.activity import OneSidedConstraints
from qopt_vq.converters.substitution import AffineMap
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import get_entry_rows, reduce_rows, replace_data, sum_rows

#: A variable that stays below this has fewer than four digits above the tolerance of 1e-7.
_MIN_VARIABLE_MAGNITUDE = 1e-3
#: HiGHS drops a coefficient below this range, and an entire row with one above it.
_MIN_COEFFICIENT, _MAX_COEFFICIENT = 1e-9, 1e15


def scale_continuous_variables(model: Model) -> tuple[Model, AffineMap]:
    """Return a model with no tiny continuous variable, and the map to the old variables."""
    identity = AffineMap.identity(model.num_variables)
    if model.integer_mask.all():
        return model, identity
    magnitudes = _compute_max_magnitudes(model)
    is_tiny = ~model.integer_mask & (magnitudes > 0) & (magnitudes < _MIN_VARIABLE_MAGNITUDE)
    if not is_tiny.any():
        return model, identity
    scales = np.ones(len(magnitudes))
    scales[is_tiny] = 10.0 ** np.ceil(np.log10(magnitudes[is_tiny]))
    max_scaled_value = np.where(
        is_tiny, 2, np.inf
    )  # never active, but it bounds the variable's contribution
    scaled = replace(
        model,
        lower=np.maximum(model.lower / scales, -max_scaled_value),
        upper=np.minimum(model.upper / scales, max_scaled_value),
        linear=model.linear * scales,
        constraint_matrix=replace_data(
            model.constraint_matrix,
            model.constraint_matrix.data * scales[model.constraint_matrix.indices],
        ),
    )
    return scaled, AffineMap(replace_data(identity.matrix, scales), identity.shift)


def compute_implied_bounds(model: Model) -> tuple[FloatArray, FloatArray]:
    """Return the variables' bounds after one pass of bound propagation."""
    sides = OneSidedConstraints.from_model(model)
    # Relax each constraint by a margin far above the rounding error of its activity.
    term_sizes = np.where(np.isinf(sides.max_activity), 0, np.abs(sides.max_activity))
    margins = 1e-12 * (np.abs(sides.bound) + sum_rows(sides.matrix, term_sizes))
    relaxed = replace(sides, bound=sides.bound - margins)
    implied_values = relaxed.compute_required_values(relaxed.max_activity, round_to_integer=False)
    implied_lower, implied_upper = relaxed.reduce_to_bounds(implied_values, model.num_variables)
    return np.maximum(model.lower, implied_lower), np.minimum(model.upper, implied_upper)


def _compute_max_magnitudes(model: Model) -> FloatArray:
    """Return a bound on the absolute value of each variable."""
    lower, upper = compute_implied_bounds(model)
    # Bounds that cross prove the model infeasible, which is left for the solver to report.
    return np.where(lower <= upper, np.maximum(np.abs(lower), np.abs(upper)), np.inf)


def scale_coefficients(model: Model) -> tuple[Model, float]:
    """Return the model with rows and objective scaled towards 1, and the objective's factor.

    The factors are powers of ten, so that short decimals stay short in the solvers' files.
    """
    rows, coefficient_sizes = model.constraint_matrix, np.abs(model.constraint_matrix.data)
    extrema = [
        reduce_rows(extreme, rows, coefficient_sizes, 1.0) for extreme in (np.minimum, np.maximum)
    ]
    exponent = np.trunc(np.log10(extrema).mean(axis=0) / 3) * 3
    # The smallest is kept a hundred times above what a solver drops, if the largest allows it.
    max_exponent = np.floor(np.log10(extrema[0] / _MIN_COEFFICIENT)) - 2
    factor = 10.0 ** -np.where(
        extrema[1] < 1e17 * extrema[0], np.minimum(exponent, max_exponent), exponent
    )
    data = rows.data * factor[get_entry_rows(rows)]
    magnitudes = np.maximum(-model.lower, model.upper)[rows.indices]
    is_dropped = (np.abs(data) <= _MIN_COEFFICIENT) & (np.abs(data) * magnitudes > _MIN_COEFFICIENT)
    if (is_dropped := is_dropped | (np.abs(data) >= _MAX_COEFFICIENT)).any():
        raise PrecisionError(
            "The coefficients of constraint "
            f"{model.row_names[get_entry_rows(rows)[is_dropped][0]]!r} "
            f"differ so much in size that a solver would lose that of "
            f"{model.names[rows.indices[is_dropped][0]]!r}. Choose units that bring them closer."
        )
    largest, scale = np.abs(model.linear).max(initial=0), 1.0
    if largest and not model.objective_step:
        scale = 10.0 ** min(4 - math.floor(math.log10(largest)), 300)
    scaled = replace(
        model,
        linear=model.linear * scale,
        constraint_matrix=replace_data(rows, data),
        row_lower=model.row_lower * factor,
        row_upper=model.row_upper * factor,
    )
    return scaled, scale
