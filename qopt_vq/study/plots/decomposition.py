"""The progress of decompositions."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .layout import add_legend, ensure_axes, format_plain_text


def plot_decomposition(
    results: Mapping[str, Any], optimum: float | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the objective of decompositions against the subsolver's calls, and return the axes.

    Each curve starts at the first feasible point. A subproblem that presolve solved needs no call,
    so its improvement is a vertical step.

    Args:
        results: a mapping from legend labels to results of ``DecomposingOptimizer``.
        optimum: an objective value at which to draw a line, or None for no line.
        ax: the Matplotlib axes to draw on. None creates a new figure.
    """
    if not isinstance(results, Mapping) or not results:
        raise ValueError("results must be a dict from names to results, with at least one entry.")
    for name, result in results.items():
        if not hasattr(getattr(result, "details", None), "subproblems"):
            raise ValueError(f"results[{name!r}] is not a result of DecomposingOptimizer.")
    ax = ensure_axes(ax, [format_plain_text(name) for name in results])
    handles = []
    for (name, result), style in zip(results.items(), cycle(["-", "--", "-."])):
        records = result.details.subproblems
        call_counts = np.cumsum([record.qubits > 0 for record in records])
        objectives = np.array([record.objective for record in records])
        is_feasible = np.array([not record.violated_rows for record in records], bool)
        handles += ax.step(
            call_counts[is_feasible],
            objectives[is_feasible],
            where="post",
            linestyle=style,
            marker="o",
            markevery=[-1] * bool(is_feasible.any()),
            label=format_plain_text(name, "" if is_feasible.any() else "nothing feasible"),
        )
    if optimum is not None:
        handles.append(ax.axhline(optimum, color="gray", linestyle=":", label="optimum", zorder=1))
        ax.autoscale(axis="y")  # or the line would lie on the frame
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Calls of the subsolver", ylabel="Objective value")
    return add_legend(ax, handles)
