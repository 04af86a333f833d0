"""Checks of arguments that several public functions share."""

from numbers import Integral, Real
from typing import Any, get_args


def check_count(name: str, value: object, minimum: int = 1) -> None:
    """Raise ValueError unless ``value`` is an integer of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name}={value!r} must be an integer of at least {minimum}.")


def check_fraction(name: str, value: object, *, closed: bool = False) -> None:
    """Raise ValueError unless ``value`` is in (0, 1), or in [0, 1] if ``closed``."""
    if not isinstance(value, Real) or not (
        0 <= float(value) <= 1 if closed else 0 < float(value) < 1
    ):
        interval = "from 0 to 1" if closed else "above 0 and below 1"
        raise ValueError(f"{name}={value!r} must be a fraction: a number {interval}.")


def check_choice(argument: str, value: Any, choices: Any) -> Any:
    """Return ``value`` if the ``Literal`` type ``choices`` includes it, else raise ValueError."""
    if value not in get_args(choices):
        raise ValueError(f"{argument}={value!r} is unknown. Use one of {get_args(choices)}.")
    return value


def check_time_limit(time_limit: object) -> None:
    """Raise ValueError unless ``time_limit`` is None or a number of seconds above 0."""
    if time_limit is not None and not (isinstance(time_limit, Real) and float(time_limit) > 0):
        raise ValueError(f"time_limit={time_limit!r} is invalid. Use seconds above 0, or None.")
