"""The axes, names and legends that the plots share."""

import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes

MARKERS = "osD^vP<>X*d"  # 11 is coprime to the 10 colours, so pairs do not repeat
_LINE_WIDTH = 24  # characters of a name on one line
_AXIS_LABELS = {
    "p_optimal": "Probability of the optimum",
    "tts": "Time to solution at 99% (s)",
    "estimated_tts": "Estimated device time to solution at 99% (s)",
    "samples_to_solution": "Samples to solution at 99%",
    "gap": "Gap to the reference",
    "relative_gap": "Relative gap to the reference",
    "feasible_share": "Fraction of feasible samples",
}


def format_axis_label(column: str) -> str:
    """Return the axis label for a column of a study."""
    name = column.removeprefix("raw_")
    label = _AXIS_LABELS.get(name, name.replace("_", " ").capitalize())
    return label if name == column else f"{label}, unpolished"


def format_with_settings(name: Any, settings: Mapping[str, Any]) -> str:
    """Return a name, followed by those of the settings that apply."""
    applicable = {key: value for key, value in settings.items() if not pd.isna(value)}
    texts = (f"{k}={v:g}" if isinstance(v, float) else f"{k}={v}" for k, v in applicable.items())
    return ", ".join([str(name), *texts])


def format_solver_notes(clocks: Iterable[str | None], tuned: bool, polished: bool) -> str:
    """Return a solver's legend note: its time source, and whether it was tuned or polished."""
    times = [f"{clock} time" for clock in clocks if clock]
    return ", ".join(times + ["tuned"] * tuned + ["polished"] * polished)


def ensure_axes(
    ax: Axes | None, labels: list[str], width: float = 0, bottom_margin: float = 0
) -> Axes:
    """Return ``ax``, or if it is None new axes with space for a legend of ``labels``.

    New axes are at least ``width`` inches wide, with ``bottom_margin`` inches for tick labels.
    """
    if ax is not None:
        return ax
    line_count = sum(label.count("\n") + 1.5 for label in labels)
    figure_size = max(7.5, 3.3 + width), max(4.2, 1.6 + 0.18 * line_count) + bottom_margin
    return plt.subplots(figsize=figure_size, layout="constrained")[1]


def format_plain_text(name: Any, note: str = "") -> str:
    """Fit a name into a few short lines, with a note in brackets.

    Matplotlib would read it as a formula between dollars, and hide it for a leading underscore.
    """
    text = " ".join(str(name).split())
    if len(text) > 2.5 * _LINE_WIDTH:  # names that start alike differ at the end
        text = f"{text[: _LINE_WIDTH + 10]}…{text[-_LINE_WIDTH:]}"
    text = textwrap.fill(text, _LINE_WIDTH).replace("$", r"\$")
    if note:
        text += (" " if len(text + note) < _LINE_WIDTH else "\n") + f"({note})"
    return f" {text}" if text.startswith("_") else text


def add_legend(ax: Axes, handles: list[Any]) -> Axes:
    """Put the legend beside the axes, where it can cover no data."""
    ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    return ax
