"""Calls into native libraries that would otherwise delay or discard Ctrl-C."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable

_CHILD_SCRIPT = (
    "import pickle, sys; pickle.dump(pickle.load(sys.stdin.buffer)(), sys.stdout.buffer)"
)


def call_in_subprocess[T](function: Callable[[], T]) -> T:
    """Return ``function()`` from a new interpreter, which an exception in the caller kills.

    This suits native code that holds the GIL or replaces signal handlers. ``function`` must be
    picklable and print nothing.
    Unlike ``multiprocessing``, it works in a daemonic worker and does not import ``__main__``.
    """
    output = subprocess.check_output(
        [sys.executable, "-P", "-c", _CHILD_SCRIPT],
        input=pickle.dumps(function),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
    )
    result: T = pickle.loads(output)
    return result
