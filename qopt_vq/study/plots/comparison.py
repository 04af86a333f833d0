"""One column of a study, by problem and solver."""

from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from qopt_vq.study.columns import CLOCK_COLUMNS, RESULT_COLUMNS, is_after_polish

from .layout import (
    MARKERS,
    add_legend,
    ensure_axes,
    format_axis_label,
    format_plain_text,
    format_solver_notes,
    format_with_settings,
)

# The columns that are drawn on a logarithmic scale, and those of their intervals.
_INTERVAL_COLUMNS = {
    "p_optimal": ["p_low", "p_high"],
    "tts": ["tts_low", "tts_high"],
    "estimated_tts": ["estimated_tts_low", "estimated_tts_high"],
    "samples_to_solution": [],
}
_INTERVAL_COLUMNS |= {
    f"raw_{name}": [f"raw_{end}" for end in ends] for name, ends in _INTERVAL_COLUMNS.items()
}


def plot_comparison(table: pd.DataFrame, metric: str = "p_optimal", ax: Axes | None = None) -> Axes:
    """Plot one column of a study by problem and solver, and return the axes.

    A marker is the median of the repeats, and a bar spans their values and 95% intervals. If there
    is no marker, a note gives the reason: "too rare" means that the median run never sampled the
    optimum. A problem whose reference is not proved is marked "best known".

    Args:
        table: the result of ``compare``.
        metric: the name of any numeric column.
        ax: the Matplotlib axes to draw on. None creates a new figure.
    """
    if not isinstance(table, pd.DataFrame) or table.empty or not {"problem", "solver"} <= {*table}:
        raise ValueError("table must be what compare returns, with at least one row.")
    if metric not in table.select_dtypes("number"):
        raise ValueError(f"metric={metric!r} is not a numeric column. Use one such as 'gap'.")
    is_logarithmic, interval_columns = (
        metric in _INTERVAL_COLUMNS,
        _INTERVAL_COLUMNS.get(metric, []),
    )
    table = table.reindex(
        columns=list(dict.fromkeys([*table, *RESULT_COLUMNS]))
    )  # it may be a selection
    table = table.assign(solver=[_format_solver_variant(row) for row in table.to_dict("records")])
    problems, solvers = list(table.problem.unique()), list(table.solver.unique())
    legend_labels = [
        _format_legend_label(solver, table[table.solver == solver], metric) for solver in solvers
    ]
    # A control that no random string reached is only a bound, and is not drawn.
    is_measured = table.p_uniform_exact | (table.p_uniform_low < table.p_uniform)
    table = table.assign(
        p_uniform=table.p_uniform.where(is_measured & metric.endswith("p_optimal"))
    )
    unproved_problems = set(table.problem[~table.reference_proved & table.reference.notna()])
    tick_labels = [
        format_plain_text(problem) + "\n(best known)" * (problem in unproved_problems)
        for problem in problems
    ]
    label_lines = [name.split("\n") for name in tick_labels]
    problem_width = max(
        0.17 * len(solvers), 0.2 * max(map(len, label_lines)), 4 / len(tick_labels)
    )  # inches a problem
    max_label_width = 0.085 * max(len(line) for name in label_lines for line in name)
    should_rotate_labels = max_label_width > problem_width
    ax = ensure_axes(
        ax,
        legend_labels,
        problem_width * len(tick_labels),
        max_label_width if should_rotate_labels else 0,
    )
    solver_width = 0.8 / len(solvers)
    handles = []
    for k, (solver, marker) in enumerate(zip(solvers, cycle(MARKERS), strict=False)):
        solver_runs, colour = table[table.solver == solver], f"C{k}"
        handles.append(
            Line2D([], [], color=colour, marker=marker, linestyle="", label=legend_labels[k])
        )
        for problem, runs in solver_runs.groupby("problem", sort=False):
            x = problems.index(problem) + (k - (len(solvers) - 1) / 2) * solver_width
            values = runs[metric].astype(float)
            median = values.median()
            if np.isfinite(median) and (median > 0 or not is_logarithmic):
                bar_values = runs[[metric, *interval_columns]].to_numpy(float, na_value=np.nan)
                bar_values = bar_values[
                    np.isfinite(bar_values) & ((bar_values > 0) | (not is_logarithmic))
                ]
                ax.vlines(x, bar_values.min(), bar_values.max(), color=colour)
                ax.plot(x, median, marker, color=colour)
            else:
                note = "no value" if np.isnan(median) else "too rare"
                for outcome in "failed", "infeasible", "unbounded":
                    note = outcome if (runs.outcome == outcome).all() else note
                note = "not sampled" if (runs.outcome == "expected").all() else note
                text = ax.text(x, 0.02, note, color=colour, rotation=90, fontsize="small")
                text.set(transform=ax.get_xaxis_transform(), ha="center", va="bottom")
            if runs.p_uniform.notna().any():
                ax.hlines(
                    runs.p_uniform.max(), x - solver_width / 2, x + solver_width / 2, "gray", ":"
                )
    if table.p_uniform.notna().any():
        handles.append(Line2D([], [], color="gray", linestyle=":", label="uniform random bits"))
    if is_logarithmic and ax.has_data():
        ax.set_yscale("log")
    if ax.texts:  # reserve a band below the data for the notes
        y_limits = ax.yaxis.get_transform().transform(ax.get_ylim())
        y_limits[0] -= 0.28 * (y_limits[1] - y_limits[0])
        ax.set_ylim(*ax.yaxis.get_transform().inverted().transform(y_limits))
    ax.set_xticks(range(len(tick_labels)), tick_labels)
    if should_rotate_labels:
        plt.setp(ax.get_xticklabels(), rotation=90, multialignment="right", fontsize="small")
    ax.set_xticks(np.arange(1, len(tick_labels)) - 0.5, minor=True)
    ax.grid(axis="x", which="minor", color="0.9")
    ax.set(xlim=(-0.5, len(tick_labels) - 0.5), xlabel="Problem", ylabel=format_axis_label(metric))
    return add_legend(ax, handles)


def _format_solver_variant(row: dict[Any, Any]) -> str:
    """Return a run's solver, with the settings that a sweep gave it."""
    swept_names = [] if pd.isna(row["swept"]) else row["swept"].split()
    return format_with_settings(row["solver"], {name: row[name] for name in swept_names})


def _format_legend_label(solver: Any, runs: pd.DataFrame, metric: str) -> str:
    clocks = runs[CLOCK_COLUMNS[metric]].dropna().unique() if metric in CLOCK_COLUMNS else []
    polished = bool(runs.polished.any()) and is_after_polish(metric)
    notes = [format_solver_notes(clocks, "tuned" in {*runs.conversion}, polished)]
    if expectations := {*runs.expectation[runs[metric].notna()].dropna()}:
        notes.append("estimated expectation" if "estimated" in expectations else "expectation")
    return format_plain_text(solver, ", ".join(filter(None, notes)))
