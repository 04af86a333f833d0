"""Branch and bound in exact arithmetic, for small models that defeat floating-point tolerances.

The linear programs are solved by the dual simplex method, with Bland's rule and the integer pivots
of Edmonds, "Systems of distinct representatives and linear algebra".
"""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction

import numpy as np

from qopt_vq._utils.typing import Array, FloatArray
from qopt_vq.model.model import Model
from qopt_vq.solvers.result import Outcome

from .backends.base import MilpResult

#: Replaces an infinite bound. Floating-point solvers treat everything from 10²⁰ as infinite.
_INFINITY = 10**40
_MIN_PIVOT_WORK = 300  # the fixed cost of a pivot, in tableau entries
_WORK_PER_NUMBER = 100  # the cost of converting a number to a fraction


class _WorkLimitError(Exception):
    pass


def solve_exactly(
    model: Model, start_x: FloatArray | None, max_work: int, should_stop: Callable[[], bool]
) -> MilpResult | None:
    """Return a linear model's optimum or its infeasibility, or None if neither was established.

    Args:
        model: the model. A number with a decimal form of at most 15 digits is read as that decimal.
        start_x: a point whose integer values are tried first.
        max_work: the limit on tableau entries updated, each counted by the length of its integers.
        should_stop: polled at every pivot.
    """
    row_count, column_count = model.constraint_matrix.shape
    setup_work = _WORK_PER_NUMBER * (model.constraint_matrix.nnz + row_count + column_count)
    if setup_work + row_count * column_count * min(row_count, column_count) > max_work:
        return None
    tableau = _Tableau(model, max_work, should_stop)
    integers, unit = np.flatnonzero(model.integer_mask), tableau.unit
    nodes = [(tableau.lower, tableau.upper)]
    if start_x is not None:
        lower, upper = tableau.lower.copy(), tableau.upper.copy()
        lower[integers] = upper[integers] = [int(value) * unit for value in start_x[integers]]
        nodes.append((lower, upper))
    best_x, best_cost = None, None
    while nodes:
        lower, upper = nodes.pop()
        try:
            solution = tableau.minimize(lower, upper, best_cost)
        except _WorkLimitError:
            return None
        if solution is None:
            continue
        x, cost = solution
        if not (fractional := [j for j in integers if x[j].denominator != 1]):
            best_x, best_cost = x, cost
            continue
        index = min(fractional, key=lambda j: upper[j] - lower[j])
        raised_lower, reduced_upper = lower.copy(), upper.copy()
        reduced_upper[index] = math.floor(x[index]) * unit
        raised_lower[index] = reduced_upper[index] + unit
        nodes += [(lower, reduced_upper), (raised_lower, upper)]
    if best_x is None:
        return MilpResult(Outcome.INFEASIBLE, is_exact=True)
    point = np.array(best_x, float)
    if (np.abs(point) > np.where(model.integer_mask, 2.0**53, 1e30)).any():
        return None  # the model is unbounded, or float64 cannot hold its optimum
    return MilpResult(Outcome.OPTIMAL, point, float(model.linear @ point), is_exact=True)


class _Tableau:
    """Holds ``basic = entries @ nonbasic / denominator``, with the objective as the last row.

    The variables are the model's, followed by the activity of each row. All have finite bounds, so
    any basis is dual feasible, and each node starts from the basis of the previous one.

    Attributes:
        unit: the common denominator of all bounds.
        lower, upper: the numerators of the bounds.
    """

    def __init__(self, model: Model, max_work: int, should_stop: Callable[[], bool]) -> None:
        self._remaining_work, self._should_stop = max_work, should_stop
        n, matrix = model.num_variables, model.constraint_matrix
        self._entries = np.zeros((matrix.shape[0] + 1, n), object)
        self._entries[-1] = _clear_denominators(model.linear)[0]
        bounds = [
            _to_rational_bounds(lower, upper, _INFINITY)
            for lower, upper in zip(model.lower, model.upper, strict=True)
        ]
        for row, (start, end) in enumerate(zip(matrix.indptr, matrix.indptr[1:], strict=False)):
            columns, data = matrix.indices[start:end], matrix.data[start:end]
            self._entries[row, columns], scale = _clear_denominators(data)
            sides = model.row_lower[row], model.row_upper[row]
            max_activity = _INFINITY * (1 + math.ceil(np.abs(data).sum()))
            lower, upper = _to_rational_bounds(*sides, max_activity)
            numbers = np.r_[data, sides, data * model.lower[columns], data * model.upper[columns]]
            margin = _compute_rounding_margin(numbers, np.abs(data).min(initial=1e30))
            bounds.append(((lower - margin) * scale, (upper + margin) * scale))
        self.unit = math.lcm(*(bound.denominator for pair in bounds for bound in pair))
        self.lower, self.upper = np.array(
            [[int(bound * self.unit) for bound in pair] for pair in bounds], object
        ).T
        self._denominator = 1
        self._nonbasic, self._basic = np.arange(n), np.arange(n, len(bounds))
        self._nonbasic_values = np.zeros(n, object)

    def minimize(
        self, lower: Array, upper: Array, cutoff: Fraction | None
    ) -> tuple[list[Fraction], Fraction] | None:
        """Return the optimal point and its scaled cost, or None if no cost is below ``cutoff``."""
        while True:
            self._charge_pivot()
            costs, denominator = self._entries[-1], self._denominator
            column_lower, column_upper = lower[self._nonbasic], upper[self._nonbasic]
            values = np.clip(self._nonbasic_values, column_lower, column_upper)
            values = np.where(costs > 0, column_lower, np.where(costs < 0, column_upper, values))
            self._nonbasic_values = values
            numerators = self._entries @ values
            basic_values, cost = numerators[:-1], Fraction(numerators[-1], denominator)
            if cutoff is not None and cost >= cutoff:
                return None
            is_below = basic_values < lower[self._basic] * denominator
            is_above = basic_values > upper[self._basic] * denominator
            if not len(violated := np.flatnonzero(is_below | is_above)):
                is_needlessly_infinite = (costs == 0) & (np.abs(values) >= _INFINITY * self.unit)
                if is_needlessly_infinite.any():
                    values[is_needlessly_infinite] = 0
                    continue
                point = np.zeros(len(lower), object)
                point[self._nonbasic], point[self._basic] = values * denominator, basic_values
                return [Fraction(v, denominator * self.unit) for v in point[: len(values)]], cost
            row = violated[self._basic[violated].argmin()]
            slopes = self._entries[row] if is_below[row] else -self._entries[row]
            can_enter = np.where(slopes > 0, values < column_upper, values > column_lower)
            if not len(columns := np.flatnonzero(can_enter & (slopes != 0))):
                return None
            column = min(
                columns, key=lambda j: (Fraction(abs(costs[j]), abs(slopes[j])), self._nonbasic[j])
            )
            values[column] = (lower if is_below[row] else upper)[self._basic[row]]
            self._pivot(int(row), int(column))

    def _charge_pivot(self) -> None:
        length_factor = 1 + (self._denominator.bit_length() / 200) ** 2
        self._remaining_work -= _MIN_PIVOT_WORK + int(self._entries.size * length_factor)
        if self._remaining_work < 0 or self._should_stop():
            raise _WorkLimitError

    def _pivot(self, row: int, column: int) -> None:
        old, pivot = self._entries, self._entries[row, column]
        entries = (old * pivot - np.outer(old[:, column], old[row])) // self._denominator
        entries[:, column], entries[row] = old[:, column], -old[row]
        entries[row, column] = self._denominator
        self._entries, self._denominator = entries if pivot > 0 else -entries, abs(pivot)
        self._basic[row], self._nonbasic[column] = self._nonbasic[column], self._basic[row]


def _is_short_decimal(value: float) -> bool:
    return float(f"{value:.15g}") == value


def _to_rational(value: float) -> Fraction:
    return Fraction(f"{value:.15g}") if _is_short_decimal(value) else Fraction(value)


def _to_rational_bounds(lower: float, upper: float, infinity: int) -> tuple[Fraction, Fraction]:
    return (
        _to_rational(lower) if lower > -math.inf else Fraction(-infinity),
        _to_rational(upper) if upper < math.inf else Fraction(infinity),
    )


def _clear_denominators(values: Iterable[float]) -> tuple[list[int], int]:
    """Return the values times their common denominator, and that denominator."""
    fractions = [_to_rational(value) for value in values]
    scale = math.lcm(*(fraction.denominator for fraction in fractions))
    return [int(fraction * scale) for fraction in fractions], scale


def _compute_rounding_margin(numbers: FloatArray, min_coefficient: float) -> Fraction:
    """Return by how much to relax a row whose ``numbers`` may be rounded, as 0.1 + 0.2 is."""
    rounded = [abs(v) for v in numbers.tolist() if not (v.is_integer() or _is_short_decimal(v))]
    if not rounded:
        return Fraction(0)
    margin = min(2.0**-48 * sum(rounded), 1e-7 * min_coefficient)
    return Fraction(2) ** math.frexp(margin)[1]
