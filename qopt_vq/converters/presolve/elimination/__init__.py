"""Remove variables in rational arithmetic, and make the remaining continuous ones integers."""

from .rules import eliminate_variables

__all__ = ["eliminate_variables"]
