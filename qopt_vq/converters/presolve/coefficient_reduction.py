"""Replace a row that has huge coefficients by a small one with the same solutions.

A penalty squares its row, so coefficients near 1e8 would otherwise be beyond float64.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import reduce_rows, replace_data

_LARGE_COEFFICIENT = 2**12
_MAX_ENUMERATED_POINTS = 2**16


class IntegerRow(NamedTuple):
    """``low <= values @ x <= high`` in Python's integers. An absent side is infinite."""

    values: list[int]
    low: float
    high: float

    @property
    def max_magnitude(self) -> float:
        sides = [side for side in (self.low, self.high) if abs(side) != math.inf]
        return max(map(abs, [0, *self.values, *sides]))

    def divide_by_gcd(self) -> IntegerRow:
        """Divide by the greatest common divisor, and round the sides inwards."""
        divisor = math.gcd(*self.values) or 1
        low, high = (s if abs(s) == math.inf else s // divisor for s in (-self.low, self.high))
        return IntegerRow([value // divisor for value in self.values], -low, high)

    def shift_origin(self, origin: list[int], sign: int) -> IntegerRow:
        activity_shift = sign * sum(a * x for a, x in zip(self.values, origin, strict=True))
        low, high = (s if abs(s) == math.inf else s + activity_shift for s in (self.low, self.high))
        return IntegerRow(self.values, low, high)

    def reduce_magnitude(self, lower: Array, upper: Array) -> IntegerRow:
        """Return a row with the same integer solutions within the bounds, smaller if possible."""
        if not np.all(np.abs([lower, upper]) < 2**53):
            return self
        origin = [int(bound) for bound in lower]
        ranges = [int(bound) - start for bound, start in zip(upper, origin, strict=True)]
        row = self.shift_origin(origin, -1)
        row = row._replace(values=[a * (r > 0) for a, r in zip(row.values, ranges, strict=True)])
        while True:
            row = _clip_coefficients(row, ranges)
            if row.max_magnitude < _LARGE_COEFFICIENT or not (
                reduced_row := next(_generate_two_scale_rows(row, ranges), None)
            ):
                break
            row = reduced_row
        if row.max_magnitude >= _LARGE_COEFFICIENT:
            row = _round_coefficients(row, ranges)
        return row.shift_origin(origin, 1)


def reduce_coefficients(model: Model, row_mask: BoolArray | bool = True) -> Model | None:
    """Reduce the large coefficients of rows in ``row_mask``. Return None if none changed."""
    rows = model.constraint_matrix
    max_coefficient = reduce_rows(np.maximum, rows, np.abs(rows.data), 0.0)
    large_rows = np.flatnonzero((max_coefficient >= _LARGE_COEFFICIENT) & row_mask)
    if not len(large_rows):
        return None
    lower, upper = model.compute_term_bounds()
    data, low, high = rows.data.copy(), model.row_lower.copy(), model.row_upper.copy()
    for k in large_rows:
        entries = slice(rows.indptr[k], rows.indptr[k + 1])
        sides = [side if math.isinf(side) else int(side) for side in (low[k], high[k])]
        row = IntegerRow([int(value) for value in data[entries]], *sides)
        reduced_row = row.reduce_magnitude(
            lower[rows.indices[entries]], upper[rows.indices[entries]]
        )
        if (
            max(map(abs, reduced_row.values)) < max_coefficient[k]
            and reduced_row.max_magnitude < 2**50
        ):
            data[entries], low[k], high[k] = reduced_row
    if np.array_equal(data, rows.data):
        return None
    return replace(model, constraint_matrix=replace_data(rows, data), row_lower=low, row_upper=high)


def _compute_activity_bounds(values: list[int], ranges: list[int]) -> tuple[int, int]:
    ends = [a * r for a, r in zip(values, ranges, strict=True)]
    return sum(end for end in ends if end < 0), sum(end for end in ends if end > 0)


def _make_constant_row(length: int, is_satisfied: bool) -> IntegerRow:
    return IntegerRow([0] * length, -math.inf if is_satisfied else 1, math.inf)


def _clip_coefficients(row: IntegerRow, ranges: list[int]) -> IntegerRow:
    """Remove redundant sides, and clip coefficients that satisfy the row by themselves."""
    min_activity, max_activity = _compute_activity_bounds(row.values, ranges)
    if max(row.low, min_activity) > min(row.high, max_activity):
        return _make_constant_row(len(ranges), is_satisfied=False)
    if row.low <= min_activity and row.high >= max_activity:
        return _make_constant_row(len(ranges), is_satisfied=True)
    if row.low > min_activity and row.high < max_activity:
        return row.divide_by_gcd()
    deficit = int(row.low - min_activity if row.low > min_activity else max_activity - row.high)
    values = [max(-deficit, min(deficit, a)) for a in row.values]
    start, end = _compute_activity_bounds(values, ranges)
    if row.low > min_activity:
        return IntegerRow(values, start + deficit, math.inf).divide_by_gcd()
    return IntegerRow(values, -math.inf, end - deficit).divide_by_gcd()


def _generate_two_scale_rows(row: IntegerRow, ranges: list[int]) -> Iterator[IntegerRow]:
    """Yield smaller forms of a row whose coefficients are all near multiples of one number.

    With a = d·q + r, and r @ x spanning less than d, the row compares q @ x first and r @ x only
    in a tie. Any other d above that span does the same.
    """
    magnitudes = sorted({abs(a) for a in row.values if a})
    powers = [10**k for k in range(len(str(magnitudes[-1])), 0, -1)]
    for divisor in [*magnitudes[:-4:-1], *powers, magnitudes[0]]:
        remainder_ranges = (
            min(a % divisor, -a % divisor) * r for a, r in zip(row.values, ranges, strict=True)
        )
        if any(2 * span + 2 > divisor for span in accumulate(remainder_ranges)):
            continue
        quotients = [(2 * a + divisor) // (2 * divisor) for a in row.values]
        if not any(quotients):
            continue
        remainders = [a - divisor * q for a, q in zip(row.values, quotients, strict=True)]
        min_activity, max_activity = _compute_activity_bounds(remainders, ranges)
        base = max_activity - min_activity + 1
        sides = []
        for side in (row.low - 1, row.high):
            if abs(side) != math.inf:
                quotient, remainder = divmod(side - min_activity, divisor)
                side = quotient * base + min(remainder, base - 1) + min_activity
            sides.append(side)
        yield IntegerRow(
            [base * q + r for q, r in zip(quotients, remainders, strict=True)],
            sides[0] + 1,
            sides[1],
        )


def _round_coefficients(row: IntegerRow, ranges: list[int]) -> IntegerRow:
    """Round a short row at increasing precision, until enumeration shows the same solutions."""
    min_activity, max_activity = _compute_activity_bounds(row.values, ranges)
    nonzero_columns = [k for k, a in enumerate(row.values) if a]
    if math.prod(ranges[k] + 1 for k in nonzero_columns) > min(
        _MAX_ENUMERATED_POINTS, (max_activity - min_activity) // 16
    ):
        return row

    def enumerate_sums(values: list[int], dtype: type) -> Array:
        steps: list[Array] = [
            np.arange(ranges[k] + 1).astype(dtype) * values[k] for k in nonzero_columns
        ]
        return reduce(lambda total, step: np.add.outer(total, step).ravel(), steps)

    exact_sums = enumerate_sums(
        row.values, np.int64 if max_activity - min_activity < 2**62 else object
    )
    below, above = exact_sums < max(row.low, min_activity), exact_sums > min(row.high, max_activity)
    is_feasible = ~(below | above)
    if not is_feasible.any():
        return _make_constant_row(len(ranges), is_satisfied=False)
    max_coefficient, target_magnitude = max(map(abs, row.values)), 1
    while target_magnitude < min(max_coefficient // 2, 2**24):
        values = [
            (2 * a * target_magnitude + max_coefficient) // (2 * max_coefficient)
            for a in row.values
        ]
        rounded_sums = enumerate_sums(values, np.int64)
        start, end = int(rounded_sums[is_feasible].min()), int(rounded_sums[is_feasible].max())
        low, high = start if below.any() else -math.inf, end if above.any() else math.inf
        if np.array_equal((rounded_sums >= low) & (rounded_sums <= high), is_feasible):
            return IntegerRow(values, low, high).divide_by_gcd()
        target_magnitude += 1 + target_magnitude // 4
    return row
