"""Time to solution against size."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from qopt_vq._utils.validation import check_choice
from qopt_vq.study.scaling import GrowthModel, ScalingSeries, collect_series

from .layout import (
    MARKERS,
    add_legend,
    ensure_axes,
    format_axis_label,
    format_plain_text,
    format_solver_notes,
    format_with_settings,
)

_MAX_TICKS = 10
_JITTER_FRACTION = 0.04  # of the range of sizes, over which the series are set side by side
_UNSOLVED_ROW_HEIGHT = 0.045  # of the axes' height, for each series' marks of unsolved sizes


def plot_scaling(
    table: pd.DataFrame,
    metric: str = "tts",
    ax: Axes | None = None,
    *,
    quantile: float = 0.5,
    by: str | Sequence[str] = (),
    model: GrowthModel = "exponential",
) -> Axes:
    """Plot a cost against problem size, with fitted lines and 95% intervals, and return the axes.

    A size whose quantile is an unsolved instance has a hollow marker above the data. An interval
    that reaches the frame has no upper end.

    Args:
        table: the result of ``compare`` for instances of one or more families.
        metric: the column to plot, such as "tts" or "samples_to_solution".
        ax: the Matplotlib axes to draw on. None creates a new figure.
        quantile, by, model: as for ``fit_scaling``.
    """
    check_choice("model", model, GrowthModel)
    series_list = collect_series(table, metric, quantile, by)
    families = list(dict.fromkeys(series.keys["family"] for series in series_list))
    fits = [series.fit(model) for series in series_list]
    labels = [
        _format_legend_label(series, fit, len(families) > 1)
        for series, fit in zip(series_list, fits, strict=True)
    ]
    ax = ensure_axes(ax, labels, width=5)
    ax.set(yscale="log", xscale="log" if model == "power" else "linear")

    points = pd.concat([series.points for series in series_list])
    sizes, plotted_values = np.unique(points["size"]), points[["value", "low", "high"]].to_numpy()
    plotted_values = plotted_values[np.isfinite(plotted_values) & (plotted_values > 0)]
    data_min, data_max = (
        (plotted_values.min() / 1.5, plotted_values.max() * 1.5) if len(plotted_values) else (1, 10)
    )
    unsolved_indices = [
        k for k, series in enumerate(series_list) if np.isinf(series.points.value).any()
    ]
    band_height = _UNSOLVED_ROW_HEIGHT * (len(unsolved_indices) + 0.5) * bool(unsolved_indices)
    y_max = data_max * (data_max / data_min) ** (band_height / (1 - min(band_height, 0.5)))

    handles = []
    for k, (series, fit, label, marker) in enumerate(
        zip(series_list, fits, labels, cycle(MARKERS))
    ):
        series_points, colour = series.points, f"C{k}"
        shift = _JITTER_FRACTION * ((k + 0.5) / len(series_list) - 0.5)
        x = series_points["size"].to_numpy(float)
        if model == "power":
            x *= (sizes[-1] / sizes[0]) ** shift
        else:
            x += shift * np.ptp(sizes)
        solved = np.isfinite(series_points.value.to_numpy())
        has_error_bar = solved & (series_points.instances > 1)
        ax.vlines(
            x[has_error_bar],
            series_points.low[has_error_bar],
            series_points.high[has_error_bar].clip(upper=y_max),
            color=colour,
        )
        ax.plot(x[solved], series_points.value[solved], marker, color=colour)
        solved_sizes = series_points["size"].to_numpy(float)[solved]
        fitted_values = (
            fit["prefactor"]
            * (solved_sizes if model == "power" else 2**solved_sizes) ** fit["exponent"]
        )
        ax.plot(x[solved], fitted_values, color=colour, linewidth=1, alpha=0.6)
        if k in unsolved_indices:
            height = np.full(
                np.count_nonzero(~solved),
                1 - _UNSOLVED_ROW_HEIGHT * (unsolved_indices.index(k) + 0.75),
            )
            markers = ax.plot(x[~solved], height, marker, color=colour, fillstyle="none")
            markers[0].set_transform(ax.get_xaxis_transform())
        handles.append(Line2D([], [], color=colour, marker=marker, label=label))
    if unsolved_indices:
        ax.axhspan(data_max, y_max, color="0.94", zorder=0)
        unsolved_handle = Line2D([], [], color="gray", marker="o", fillstyle="none", linestyle="")
        unsolved_handle.set_label("unsolved")
        handles.append(unsolved_handle)

    if len(sizes) <= _MAX_TICKS:
        ax.set_xticks(sizes, map(str, sizes))
        ax.xaxis.set_minor_locator(NullLocator())
    quantile_text = "Median" if quantile == 0.5 else f"Quantile {quantile:g}"
    ax.set_title(f"{quantile_text} over instances, with 95% intervals", fontsize="medium")
    xlabel = f"Size of {format_plain_text(families[0])}" if len(families) == 1 else "Size"
    ax.set(xlabel=xlabel, ylabel=format_axis_label(metric), ylim=(data_min, y_max))
    return add_legend(ax, handles)


def _format_legend_label(series: ScalingSeries, fit: dict[str, float], include_family: bool) -> str:
    """Return a series' name, what helped it, and its exponent."""
    family, solver, *_ = series.keys.values()
    name = f"{solver} on {family}" if include_family else solver
    name = format_with_settings(name, dict(list(series.keys.items())[2:]))
    clock, conversion, polished = series.annotations.values()
    label = format_plain_text(
        name, format_solver_notes([clock], "tuned" in (conversion or ""), polished)
    )
    if np.isfinite(fit["exponent"]):
        text = "exponent {exponent:.2f} [{exponent_low:.2f}, {exponent_high:.2f}]".format(**fit)
        label += "\n" + text.replace("inf", "∞").replace("-", "−")
    return label
