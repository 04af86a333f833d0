"""One solver at several settings."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Sweep:
    """What ``sweep`` returns: each choice of settings, with the solver that has them."""

    name: str
    variants: list[tuple[dict[str, Any], Any]]


def sweep(make: Callable[..., Any], **settings: Iterable[Any]) -> Sweep:
    """Make a solver for every combination of settings, for ``compare`` to run under one name.

    Each setting becomes a column, as ``reps`` does for ``sweep(QAOAOptimizer, reps=[1, 2, 4])``.

    Args:
        make: a solver's class, or any function that takes the settings and returns a solver.
        **settings: for each argument of ``make``, the values to try. Give objects as a dict from
            names to objects, and the column then holds the names.
    """
    if not callable(make) or not settings:
        raise TypeError("Pass a class and its settings, as in sweep(QAOAOptimizer, reps=[1, 2]).")
    labelled_values = [_label_values(name, values) for name, values in settings.items()]
    variants = []
    for combination in product(*labelled_values):
        labels, values = (
            dict(zip(settings, part, strict=True)) for part in zip(*combination, strict=True)
        )
        variants.append((labels, make(**values)))
    return Sweep(type(variants[0][1]).__name__, variants)


def _label_values(name: str, values: Iterable[Any]) -> list[tuple[Any, Any]]:
    """Return each value with the label that the table shows for it."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(
            f"{name}={values!r} must be a list of values. Fix a setting with functools.partial."
        )
    if not isinstance(values, Mapping):
        scalars = [value.item() if isinstance(value, np.generic) else value for value in values]
        if not all(isinstance(value, int | float | str | None) for value in scalars):
            raise TypeError(f"{name} has values that need names. Give a dict from name to value.")
        values = {"None" if value is None else value: value for value in scalars}
    if not values:
        raise ValueError(f"{name} is empty. Pass at least one value.")
    return list(values.items())
