"""Timing and printing shared by the benchmark scripts."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from statistics import geometric_mean

__all__ = [
    "format_verdict",
    "geometric_mean",
    "measure_best_time",
    "measure_process",
    "print_table",
]


def measure_best_time(function: Callable[[], object], repeats: int = 3) -> float:
    """Return the shortest wall time of several calls, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


# A child inherits its parent's peak memory, so a small intermediate process starts the command.
_MEASUREMENT_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_process(command: Sequence[object], env: dict | None = None) -> tuple[float, float]:
    """Run a command, and return its seconds and its peak memory in MB (on Linux)."""
    wrapper_command = [sys.executable, "-c", _MEASUREMENT_SCRIPT, *map(str, command)]
    seconds, kibibytes = map(float, subprocess.check_output(wrapper_command, env=env).split())
    return seconds, kibibytes * 1024 / 1e6


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, with floats to three digits."""

    def format_cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
        return str(value)

    print()
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(format_cell, row)) + " |", flush=True)
    print()


def format_verdict(goal_met: bool) -> str:
    return "met" if goal_met else "MISSED"
