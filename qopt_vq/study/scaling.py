"""How the time to solution grows with size.

The method is that of Rønnow et al., "Defining and detecting quantum speedup": a quantile over
instances, at the best setting for each size, with intervals from a bootstrap over instances.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from qopt_vq._utils.typing import FloatArray
from qopt_vq._utils.validation import check_choice, check_fraction

from .columns import CLOCK_COLUMNS, is_after_polish
from .statistics import compute_samples_to_solution

GrowthModel = Literal["exponential", "power"]

_BOOTSTRAP_RESAMPLE_COUNT = 2000  # leaves 50 beyond each end of a 95% interval
# The columns that measure quality. Their minimum is not their best value, or they may be 0.
_QUALITY_COLUMNS = {
    *("objective", "mean_objective", "gap", "relative_gap", "approximation_ratio"),
    *("feasible_share", "p_optimal", "p_low", "p_high", "p_uniform"),
}
# The costs that any solver would have had, if it had not failed.
_COMMON_COST_COLUMNS = {"tts", "raw_tts", "samples_to_solution", "raw_samples_to_solution"}


@dataclass(frozen=True)
class ScalingSeries:
    """One solver on one family.

    Attributes:
        keys: the columns that identify the series.
        annotations: its time source, and whether tuning or polishing helped.
        points: a row for each size.
        resampled: the points' values in each bootstrap resample, of shape (sizes, resamples).
    """

    keys: dict[str, Any]
    annotations: dict[str, Any]
    points: pd.DataFrame
    resampled: FloatArray

    def fit(self, model: GrowthModel) -> dict[str, Any]:
        """Fit a line to the logarithms of the points that are finite."""
        solved = np.isfinite(self.points.value.to_numpy())
        sizes = self.points["size"].to_numpy(float)[solved]
        fit = dict.fromkeys(["exponent", "exponent_low", "exponent_high", "prefactor"], np.nan)
        if len(sizes) > 1:
            x = np.log2(sizes) if model == "power" else sizes
            y = np.log2(self.points.value.to_numpy()[solved])
            weights = (x - x.mean()) / np.sum((x - x.mean()) ** 2)  # those of least squares
            fit["exponent"] = weights @ y
            fit["prefactor"] = 2 ** (y.mean() - fit["exponent"] * x.mean())
            # An unsolved point makes a slope infinite. One on each side makes it undefined.
            with np.errstate(invalid="ignore"):
                terms = weights[:, None] * np.log2(self.resampled[solved])
                slopes = terms[weights != 0].sum(axis=0)
            fit["exponent_low"], fit["exponent_high"] = _compute_bootstrap_interval(slopes)
        return fit | {
            "smallest": sizes.min() if len(sizes) else np.nan,
            "largest": sizes.max() if len(sizes) else np.nan,
            "instances": self.points.instances.sum(),
            "unsolved": self.points.unsolved.sum(),
            "at_edge": self.points.at_edge.any(),
        }


def fit_scaling(
    table: pd.DataFrame,
    metric: str = "tts",
    *,
    quantile: float = 0.5,
    by: str | Sequence[str] = (),
    model: GrowthModel = "exponential",
) -> pd.DataFrame:
    """Fit time to solution against size, and return a row for each family and solver.

    An instance that a solver missed or failed on counts as infinitely slow. If that makes a size's
    quantile infinite, the fit covers only the other sizes, and a warning says so.

    Args:
        table: the result of ``compare`` for instances of one or more families.
        metric: the column to fit. It is any positive cost, such as a time, a count of qubits or
            gates, or a column that you have added.
        quantile: the quantile over the instances of each size. The default is the median.
        by: further columns whose values get separate rows. For a swept numeric setting that is not
            named here, the best value is used at each size, with a warning if that is the smallest
            or largest value tried.
        model: "exponential" is prefactor · 2^(exponent · size), and "power" is
            prefactor · size^exponent.

    Returns:
        A DataFrame with ``prefactor`` and ``exponent``; the 95% bootstrap interval from
        ``exponent_low`` to ``exponent_high``; the ``smallest`` and ``largest`` fitted size; the
        counts of ``instances`` and of ``unsolved`` ones; and ``at_edge``, which is true after the
        warning about a swept setting.
    """
    check_choice("model", model, GrowthModel)
    fits = []
    for series in collect_series(table, metric, quantile, by):
        fits.append(series.keys | series.annotations | series.fit(model))
        if len(series.points) == 1:
            warnings.warn(
                f"{_format_series_name(series.keys)} has one size, and a fit needs two.",
                stacklevel=2,
            )
        if unsolved_sizes := series.points["size"][np.isinf(series.points.value)].tolist():
            warnings.warn(
                f"{_format_series_name(series.keys)} left too many instances unsolved at sizes "
                f"{unsolved_sizes}, so its fit holds only for the other sizes. "
                "More samples or a lower quantile may help.",
                stacklevel=2,
            )
    return pd.DataFrame(fits)


def scaling_points(
    table: pd.DataFrame,
    metric: str = "tts",
    *,
    quantile: float = 0.5,
    by: str | Sequence[str] = (),
) -> pd.DataFrame:
    """Return the points that ``fit_scaling`` fits, with one row per family, solver and size.

    ``table``, ``metric``, ``quantile`` and ``by`` are as for ``fit_scaling``. Each row has the
    quantile of the metric as ``value``, its 95% interval from ``low`` to ``high``, the counts of
    ``instances`` and of ``unsolved`` ones, and the best value of each swept setting.
    """
    series_list = collect_series(table, metric, quantile, by)
    rows = [
        s.keys | s.annotations | point for s in series_list for point in s.points.to_dict("records")
    ]
    return pd.DataFrame(rows)


def collect_series(
    table: pd.DataFrame, metric: str, quantile: float, by: str | Sequence[str]
) -> list[ScalingSeries]:
    """Return every series that has values of the metric, and warn of sweeps that are too narrow."""
    check_fraction("quantile", quantile)
    by = [by] if isinstance(by, str) else list(by)
    required_columns = ["family", "size", "instance", "solver", metric, *by]
    if missing_columns := [
        name for name in required_columns if name not in getattr(table, "columns", ())
    ]:
        raise ValueError(f"table has no column {missing_columns[0]!r}. Pass what compare returns.")
    if metric.removeprefix("raw_") in _QUALITY_COLUMNS or metric not in table.select_dtypes(
        "number"
    ):
        raise ValueError(
            f"metric={metric!r} is not a cost, of which less is better. Use one such as 'tts' or "
            "'samples_to_solution', or draw this column with plot_comparison."
        )
    if table[["family", "size"]].isna().any(axis=None):
        raise ValueError("table has problems of no family. Use families, or wrap them in Instance.")
    optional_columns = {"problem": ""} | dict.fromkeys(["swept", "outcome", "reason", "samples"])
    table = table.assign(**{name: v for name, v in optional_columns.items() if name not in table})

    series_list = []
    for keys, runs, optimized_settings in _group_runs(table, by):
        runs = _drop_presolved_runs(runs, metric)
        failed = runs.outcome == "failed"
        if failed.any():
            reason = runs.reason[failed].iloc[0]
            warnings.warn(
                f"{_format_series_name(keys)} failed in {failed.sum()} of {len(runs)} runs, "
                f"which count as unsolved. The first reason: {reason}",
                stacklevel=3,
            )
        if runs[metric].isna().all() and not (failed.all() and metric in _COMMON_COST_COLUMNS):
            continue  # this solver does not report this metric
        if (is_unsampled := (runs.outcome == "expected") & runs[metric].isna()).any():
            warnings.warn(
                f"{_format_series_name(keys)} was too wide to sample in {is_unsampled.sum()} of "
                f"{len(runs)} runs, which have no {metric} and are left out.",
                stacklevel=3,
            )
        runs = runs.assign(value=runs[metric].astype(float).mask(failed, np.inf))
        if (runs.value <= 0).any():
            raise ValueError(
                f"{metric} is not always positive for {_format_series_name(keys)}: it has no log."
            )
        runs_by_size = runs[runs.value.notna()].groupby("size")
        points, resampled = zip(
            *(
                _compute_size_point(size, group, optimized_settings, quantile)
                for size, group in runs_by_size
            ),
            strict=True,
        )
        series_list.append(
            ScalingSeries(
                keys,
                _collect_annotations(runs, metric, keys),
                pd.DataFrame(points),
                np.array(resampled),
            )
        )
        if edge_sizes := [point["size"] for point in points if point["at_edge"]]:
            warnings.warn(
                f"The best {' or '.join(optimized_settings)} for {_format_series_name(keys)} "
                f"lies at the edge of the sweep at sizes {edge_sizes}. "
                "A better one may lie outside, which would change the slope.",
                stacklevel=3,
            )
    if not series_list:
        raise ValueError(f"No run in the table has a value of {metric}.")
    return series_list


def _group_runs(
    table: pd.DataFrame, by: list[str]
) -> Iterator[tuple[dict[str, Any], pd.DataFrame, list[str]]]:
    """Yield each series' keys, its runs, and the swept settings of which to take the best."""
    for _, runs in table.groupby(["family", "solver"], sort=False):
        swept = list(dict.fromkeys(" ".join(runs.swept.dropna()).split()))
        dtypes = {name: pd.api.types.infer_dtype(runs[name].dropna()) for name in swept}
        numeric_dtypes = "integer", "floating", "mixed-integer-float"
        optimized_settings = [
            name for name in swept if dtypes[name] in numeric_dtypes and name not in by
        ]
        grouping_columns = [
            n
            for n in dict.fromkeys(["family", "solver", *by, *swept])
            if n not in optimized_settings
        ]
        for values, group in runs.groupby(grouping_columns, sort=False, dropna=False):
            yield dict(zip(grouping_columns, values, strict=True)), group, optimized_settings


def _drop_presolved_runs(runs: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Drop a device's instances that presolve solved, since no job timed them."""
    clock = runs.get(CLOCK_COLUMNS.get(metric))
    if clock is None or not (clock == "device").any():
        return runs
    return runs[(clock == "device") | (runs.outcome != "optimal")]


def _collect_annotations(runs: pd.DataFrame, metric: str, keys: dict[str, Any]) -> dict[str, Any]:
    def get_distinct_values(column: str | None) -> list[Any]:
        return sorted(runs[column].dropna().unique()) if column in runs else []

    clocks = (
        ["estimated"]
        if metric.startswith("estimated_")
        else get_distinct_values(CLOCK_COLUMNS.get(metric))
    )
    if len(clocks) > 1:
        raise ValueError(
            f"{_format_series_name(keys)} has times on two clocks. Give each solver its own name."
        )
    return {
        "clock": clocks[0] if clocks else None,
        "conversion": ", ".join(get_distinct_values("conversion")) or None,
        "polished": is_after_polish(metric) and any(get_distinct_values("polished")),
    }


def _compute_size_point(
    size: int, runs: pd.DataFrame, optimized_settings: list[str], quantile: float
) -> tuple[dict[str, Any], FloatArray]:
    """Return one size's row, and its value in each bootstrap resample."""
    instance = runs.groupby(["instance", "problem"], dropna=False).ngroup().to_numpy()
    setting_groups = list(
        runs.assign(instance=instance).groupby(optimized_settings or ["size"], dropna=False)
    )
    values = np.full((len(setting_groups), instance.max() + 1), np.inf)
    for row, (_, group) in zip(values, setting_groups, strict=True):
        for instance_index, repeats in group.groupby("instance"):
            row[instance_index] = _pool_repeats(repeats)

    instance_count = values.shape[1]
    quantile_by_setting = _compute_log_quantile(values, quantile)
    best_index = int(quantile_by_setting.argmin())
    # The best setting is chosen again in each resample, since choosing it is part of the estimate.
    resample_indices = np.random.default_rng([0, int(size)]).integers(
        instance_count, size=(_BOOTSTRAP_RESAMPLE_COUNT, instance_count)
    )
    resampled: FloatArray = np.array(
        [_compute_log_quantile(row[resample_indices], quantile) for row in values]
    ).min(axis=0)
    if instance_count == 1:  # one instance says nothing of the spread
        resampled[:] = np.nan
    low, high = _compute_bootstrap_interval(resampled)
    best_settings = (
        dict(zip(optimized_settings, setting_groups[best_index][0], strict=False))
        if quantile_by_setting[best_index] < np.inf
        else {}
    )
    setting_ranges = {name: (runs[name].min(), runs[name].max()) for name in best_settings}
    point = {
        "size": int(size),
        "value": quantile_by_setting[best_index],
        "low": max(low, 0),
        "high": high,
    }
    point |= {"instances": instance_count, "unsolved": int(np.isinf(values[best_index]).sum())}
    point["at_edge"] = any(
        best_settings[name] in extremes
        for name, extremes in setting_ranges.items()
        if np.ptp(extremes)
    )
    return point | best_settings, resampled


def _pool_repeats(repeats: pd.DataFrame) -> float:
    """Return one instance's value. Single-sample runs are pooled into one probability."""
    values = repeats.value.to_numpy()
    solved = np.isfinite(values)
    if solved.any() and (repeats.samples.dropna() == 1).all() and repeats.samples.notna().any():
        return values[solved].mean() * compute_samples_to_solution(solved.mean())
    return float(_compute_log_quantile(values, 0.5))


def _compute_log_quantile(values: FloatArray, quantile: float) -> FloatArray:
    """Return the quantile along the last axis, interpolating logarithms, which may be infinite."""
    position = quantile * (values.shape[-1] - 1)
    sorted_values, fraction = np.sort(values), position % 1
    return (
        sorted_values[..., int(position)] ** (1 - fraction)
        * sorted_values[..., int(np.ceil(position))] ** fraction
    )


def _compute_bootstrap_interval(resamples: FloatArray) -> tuple[float, float]:
    """Return the central 95% of a bootstrap. An undefined resample counts at both ends."""
    tail_count = len(resamples) // 40
    low, high = (
        np.sort(np.where(np.isnan(resamples), end, resamples)) for end in (-np.inf, np.inf)
    )
    return low[tail_count], high[-1 - tail_count]


def _format_series_name(keys: dict[str, Any]) -> str:
    settings = "".join(f", {k}={v}" for k, v in list(keys.items())[2:] if not pd.isna(v))
    return f"{keys['solver']!r}{settings} on {keys['family']}"
