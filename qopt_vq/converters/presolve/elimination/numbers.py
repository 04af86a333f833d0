"""Rational numbers, some of which stand for a float that has a rounding error."""

import math
from fractions import Fraction
from functools import lru_cache, total_ordering
from typing import Any

from qopt_vq.converters.presolve.integer_scaling import recover_rational

#: An int, a Fraction, a ``RoundedNumber`` or an infinite float.
type Number = Any

#: Relative errors, with a margin, of a computed float and of one that a file has cut to 12 digits.
_FLOAT_TOLERANCE, _DECIMAL_TOLERANCE = 2.0**-42, 2.0**-33
#: A decimal with more significant digits and a larger denominator is taken to be rounded.
_MAX_EXACT_DIGITS, _MAX_EXACT_DENOMINATOR = 9, 10**6


@total_ordering
class RoundedNumber:
    """A ``value`` with an estimated absolute ``error``. It equals every number within that error.

    A sum keeps the larger error, so a term that cancels up to rounding is 0. A product of two
    rounded numbers restarts from the relative ``tolerance``, since worst-case bounds would grow
    exponentially with the number of substitutions.
    """

    __slots__ = "error", "tolerance", "value"

    def __init__(self, value: Fraction, tolerance: float, error: float | None = None) -> None:
        self.value, self.tolerance = value, tolerance
        self.error = tolerance * abs(value) if error is None else error

    def __add__(self, other: Number) -> Number:
        if isinstance(other, float):
            return other
        if not isinstance(other, RoundedNumber):
            return RoundedNumber(self.value + other, self.tolerance, self.error)
        tolerance, error = max(self.tolerance, other.tolerance), max(self.error, other.error)
        return RoundedNumber(self.value + other.value, tolerance, error)

    def __mul__(self, other: Number) -> Number:
        if isinstance(other, float):
            return other if self.value > 0 else -other
        if not isinstance(other, RoundedNumber):
            return RoundedNumber(self.value * other, self.tolerance, self.error * abs(other))
        product = RoundedNumber(self.value * other.value, max(self.tolerance, other.tolerance))
        if not (self and other):  # a relative error says nothing about a cancelled factor
            product.error = self.error * abs(other.value) + other.error * abs(self.value)
        return product

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Number:
        return RoundedNumber(-self.value, self.tolerance, self.error)

    def __sub__(self, other: Number) -> Number:
        return self + -other

    def __rsub__(self, other: Number) -> Number:
        return -self + other

    def __abs__(self) -> Number:
        return RoundedNumber(abs(self.value), self.tolerance, self.error)

    def __bool__(self) -> bool:
        return abs(float(self.value)) > self.error

    def __eq__(self, other: object) -> bool:
        return not self - other

    def __lt__(self, other: Number) -> bool:
        return bool(difference := self - other) and float(difference) < 0

    def __float__(self) -> float:
        return float(self.value)


@lru_cache(2**12)
def to_exact(value: float) -> Number:
    """Return the short decimal or simple fraction that ``value`` represents, or else its value."""
    if math.isinf(value):
        return value
    return int(value) if value.is_integer() else recover_rational(value) or Fraction(value)


@lru_cache(2**12)
def to_rounded(value: float, scale: float = 0.0) -> Number:
    """Return ``to_exact(value)``, as a ``RoundedNumber`` unless it is a short decimal or fraction.

    The error is relative to the larger of ``value`` and ``scale``.
    """
    if math.isinf(value) or value.is_integer():
        return to_exact(value)
    if (number := recover_rational(value)) is None:
        number, tolerance = Fraction(value), _FLOAT_TOLERANCE
    elif number.denominator <= _MAX_EXACT_DENOMINATOR or number == Fraction(
        f"{value:.{_MAX_EXACT_DIGITS}g}"
    ):
        return number
    else:
        tolerance = _DECIMAL_TOLERANCE
    return RoundedNumber(number, tolerance, tolerance * max(abs(value), scale))


def divide(numerator: Number, divisor: Number) -> Number:
    if isinstance(divisor, RoundedNumber):
        return numerator * RoundedNumber(1 / divisor.value, divisor.tolerance)
    return numerator * (divisor if abs(divisor) == 1 else 1 / Fraction(divisor))


def is_integer(number: Number) -> bool:
    return isinstance(number, int | Fraction) and number.denominator == 1


def estimate_float_error(number: Number) -> float:
    """Return how far later stages may be from ``number`` if they read it from a float."""
    if isinstance(number, RoundedNumber):
        return number.error + 2.0**-50 * abs(float(number))
    is_recovered = not isinstance(number, Fraction) or to_exact(float(number)) == number
    return 0.0 if is_recovered else 2.0**-50 * abs(float(number))
