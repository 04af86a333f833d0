"""The result of an exercise's check."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

TOLERANCE = 1e-9


@dataclass(frozen=True, repr=False)
class CheckResult:
    """The result of a check. It is truthy if the answer is correct, and prints as its message."""

    is_correct: bool
    reason: str

    def __bool__(self) -> bool:
        return self.is_correct

    def __repr__(self) -> str:
        return f"{'Right' if self.is_correct else 'Wrong'}: {self.reason}"


def format_assignment(pairs: Iterable[tuple[str, Any]]) -> str:
    """Return the (name, value) pairs as text, such as "a=0, b=1"."""
    return ", ".join(f"{name}={value}" for name, value in pairs)
