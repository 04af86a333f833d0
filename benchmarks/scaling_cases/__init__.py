"""The cases of scaling.py. Each returns our call and its peer's, for one size."""

from . import archives, classifiers, devices, programs, searches
from .registry import CASES

__all__ = ["CASES", "archives", "classifiers", "devices", "programs", "searches"]
