"""Recover the rational numbers that a program's floats represent, and scale them to integers.

Integers below 2⁵³ add and multiply in float64 without rounding, so every later stage is exact.
"""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.typing import Array, BoolArray
from qopt_vq.converters.errors import InfeasibleError, make_precision_error
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import get_entry_rows, reduce_rows, replace_data

from .coefficient_reduction import IntegerRow, reduce_coefficients

#: A float within this relative distance of a short decimal or fraction is read as that number.
_RELATIVE_TOLERANCE = 2.0**-50
_MAX_DIGITS = 12
#: Sums of integers below this remain exact in presolve.
MAX_EXACT_INTEGER = 2.0**50


def scale_to_integers(model: Model) -> Model:
    """Return an equivalent model whose bounds and rows, and if possible objective, are integers."""
    if not model.integer_mask.all():
        raise QiskitOptimizationError(
            f"Variable {model.names[~model.integer_mask][0]!r} is continuous, and a QUBO has only "
            "bits. Write it in bits with Discretize (--discretize), which is inexact, or use "
            "PulpOptimizer."
        )
    return scale_objective_to_integers(scale_rows_to_integers(round_bounds(model)))


def round_bounds(model: Model) -> Model:
    """Round integer variables' bounds inwards. Raise InfeasibleError for an empty range."""
    lower = np.where(model.integer_mask, np.ceil(model.lower), model.lower) + 0.0
    upper = np.where(model.integer_mask, np.floor(model.upper), model.upper) + 0.0
    empty = (lower > upper) | (lower == np.inf) | (upper == -np.inf)
    if empty.any():
        raise InfeasibleError.from_cause("the bounds of variable", model.names[empty][0])
    has_infeasible_side = (model.row_lower == np.inf) | (model.row_upper == -np.inf)
    if has_infeasible_side.any():
        raise InfeasibleError.from_cause("constraint", model.row_names[has_infeasible_side][0])
    return replace(model, lower=lower, upper=upper)


def recover_decimal(value: float) -> Fraction | None:
    """Return the integer, or the decimal of up to 12 digits, that ``value`` represents, or None."""
    if value.is_integer() and abs(value) <= 2**53:
        return Fraction(int(value))
    text = f"{value:.{_MAX_DIGITS}g}"
    return Fraction(text) if abs(float(text) - value) <= _RELATIVE_TOLERANCE * abs(value) else None


def recover_rational(value: float) -> Fraction | None:
    """Return the short decimal, or else the simple fraction such as 1/150, or else None."""
    if (decimal := recover_decimal(value)) is not None:
        return decimal
    # Larger denominators would fit any float by chance.
    max_denominator = min(10**6, int(3e5 / math.sqrt(abs(value))))
    fraction = Fraction(value).limit_denominator(max(max_denominator, 1))
    return fraction if abs(fraction - value) <= _RELATIVE_TOLERANCE * abs(value) else None


def scale_rows_to_integers(model: Model) -> Model:
    """Scale each row over integer terms to small integers without a common factor."""
    rows, row = model.constraint_matrix, get_entry_rows(model.constraint_matrix)
    if not rows.shape[0]:
        return model
    scale = _compute_decimal_scale(reduce_rows(np.maximum, rows, np.abs(rows.data), 1.0))
    scaled = rows.data * scale[row]
    is_decimal_row = reduce_rows(np.logical_and, rows, _is_near_integer(scaled), True)
    integer_data = np.where(is_decimal_row[row], np.rint(scaled), 1).astype(np.int64)
    divisor = reduce_rows(np.gcd, rows, np.abs(integer_data), 10 ** (_MAX_DIGITS - 1))
    data = (integer_data // divisor[row]).astype(float)
    sides = np.array([model.row_lower, model.row_upper]) * (scale / divisor)
    finite_sides = np.where(np.isinf(sides), 0, sides)
    is_decimal_row &= (np.abs(finite_sides) < 10**_MAX_DIGITS).all(axis=0)
    sides = np.where(_is_near_integer(finite_sides) & np.isfinite(sides), np.rint(sides), sides)
    low, high = np.ceil(sides[0]), np.floor(sides[1])

    lower, upper = model.compute_term_bounds()
    for k in np.flatnonzero(~is_decimal_row):
        entries = slice(rows.indptr[k], rows.indptr[k + 1])
        integer_row = _scale_row_exactly(
            rows.data[entries].tolist(), float(model.row_lower[k]), float(model.row_upper[k])
        )
        integer_row = integer_row.reduce_magnitude(
            lower[rows.indices[entries]], upper[rows.indices[entries]]
        )
        if integer_row.max_magnitude >= MAX_EXACT_INTEGER:
            raise make_precision_error("constraint", model.row_names[k])
        data[entries], low[k], high[k] = integer_row
    model = replace(
        model, constraint_matrix=replace_data(rows, data), row_lower=low, row_upper=high
    )
    return reduce_coefficients(model, is_decimal_row) or model


def _scale_row_exactly(values: list[float], low: float, high: float) -> IntegerRow:
    rationals = [recover_rational(value) for value in values]
    numbers = [s or Fraction(repr(v)) for s, v in zip(rationals, values, strict=True)]
    scale = math.lcm(*(number.denominator for number in numbers))
    sides = []
    for side in (-low, high):
        if math.isfinite(side):
            rational_side = recover_rational(side) or Fraction(repr(side))
            if not all(rationals):
                # Rounded coefficients cannot meet a side exactly: allow their sum's rounding error.
                rational_side += Fraction(
                    max(abs(side), *map(abs, values)) * len(values) * 2.0**-53
                )
            side = math.floor(rational_side * scale)
        sides.append(side)
    return IntegerRow(
        [int(number * scale) for number in numbers], -sides[0], sides[1]
    ).divide_by_gcd()


def scale_objective_to_integers(model: Model) -> Model:
    """Divide the objective by its step, if its coefficients are all multiples of one."""
    magnitudes = np.unique(np.abs(np.concatenate([model.linear, model.quadratic.data])))
    magnitudes = magnitudes[magnitudes > 0]
    step = _find_common_step(magnitudes) if len(magnitudes) else Fraction(1)
    if step is None:
        return model
    if len(magnitudes) and magnitudes[-1] / step >= 2**53:
        column = np.flatnonzero(np.abs(model.linear) == magnitudes[0])
        row = get_entry_rows(model.quadratic)[np.abs(model.quadratic.data) == magnitudes[0]]
        raise make_precision_error("the small objective term in", model.names[[*column, *row][0]])
    if len(magnitudes) and magnitudes[-1] / step < 2**45:
        multiples = np.rint(magnitudes / float(step))
    else:
        multiples = np.array(
            [float((recover_rational(v) or 0) / step) for v in magnitudes.tolist()]
        )
    sorted_magnitudes, multiples = np.append(0, magnitudes), np.append(0, multiples)

    def to_multiples(values: Array) -> Array:
        return np.sign(values) * multiples[np.searchsorted(sorted_magnitudes, np.abs(values))]

    return replace(
        model,
        constant=model.constant * step.denominator / step.numerator,
        linear=to_multiples(model.linear),
        quadratic=replace_data(model.quadratic, to_multiples(model.quadratic.data)),
        objective_scale=model.objective_scale * step,
        objective_step=1.0,
    )


def _find_common_step(magnitudes: Array) -> Fraction | None:
    """Return the greatest common divisor of sorted positive floats, or None if there is none."""
    if not 1e-100 < magnitudes[0] <= magnitudes[-1] < 1e100:
        return None
    scale = float(_compute_decimal_scale(magnitudes[-1]))
    if _is_near_integer(magnitudes * scale).all():
        divisor = np.gcd.reduce(np.rint(magnitudes * scale).astype(np.int64))
        return Fraction(int(divisor), 10 ** round(math.log10(scale)))
    # Costs such as k + 1/150 all have the denominator of the smallest.
    smallest = recover_rational(float(magnitudes[0]))
    if smallest and smallest.denominator <= 10**6:
        scaled = magnitudes * smallest.denominator
        if _is_near_integer(scaled).all() and scaled[-1] < 10**9:
            divisor = np.gcd.reduce(np.rint(scaled).astype(np.int64))
            return Fraction(int(divisor), smallest.denominator)
    numerator, denominator, all_decimal = 0, 1, True
    for magnitude in magnitudes.tolist():
        if (number := recover_rational(magnitude)) is None:
            return None
        numerator = math.gcd(numerator, number.numerator)
        denominator = math.lcm(denominator, number.denominator)
        all_decimal = all_decimal and recover_decimal(magnitude) is not None
        # Fractions such as 1/1 … 1/50 share a step, but one too small to be useful.
        if not all_decimal and denominator > 10**6:
            return None
    return Fraction(numerator, denominator)


def _compute_decimal_scale(largest: Array) -> Array:
    """Return the power of ten, at least 1, that puts 12 digits of a number before the point."""
    return 10.0 ** np.clip(_MAX_DIGITS - 1 - np.floor(np.log10(largest)), 0, 200)


def _is_near_integer(values: Array) -> BoolArray:
    magnitude = np.abs(values)
    return (np.abs(values - np.rint(values)) <= _RELATIVE_TOLERANCE * magnitude) & (
        magnitude < 10**_MAX_DIGITS
    )
