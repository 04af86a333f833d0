"""A task is a group of solver calls that succeeds or fails as one, such as a compression."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any


def open_task(solver: Any) -> AbstractContextManager[None]:
    """Return ``solver.task()``, or a no-op context if the solver has no such method."""
    return getattr(solver, "task", nullcontext)()
