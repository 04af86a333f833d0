"""Plots of samples, of compression and of a QUBO."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import SymLogNorm
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from qiskit_optimization.algorithms import OptimizationResult
from scipy import sparse

from qopt_vq._utils.rate_distortion import compute_gaussian_limit
from qopt_vq.converters import ToQubo
from qopt_vq.study.cases import as_case, get_sample_arrays

from .layout import MARKERS, add_legend, ensure_axes, format_plain_text

_MAX_PLOTTED_VARIABLES = 4000


def plot_energy_cdf(
    results: Mapping[str, OptimizationResult | ArrayLike],
    optimum: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the fraction of samples at or below each objective value, and return the axes.

    Args:
        results: a mapping from legend labels to solver results, or to arrays with the value of each
            sample. The curve of a result ends at its fraction of feasible samples.
        optimum: an objective value at which to draw a line, or None for no line.
        ax: the Matplotlib axes to draw on. None creates a new figure.
    """
    if not isinstance(results, Mapping) or not results:
        raise ValueError("results must be a dict from names to results, with at least one entry.")
    curves = {}
    for name, result in results.items():
        if isinstance(result, OptimizationResult):
            samples = get_sample_arrays(result)
            observed = samples.feasible & (samples.probability > 0)
            values, probabilities = samples.fval[observed], samples.probability[observed]
        else:
            values = _as_finite_array(f"results[{name!r}]", result).ravel()
            probabilities = np.full(len(values), 1 / len(values))
        order = np.argsort(values)
        curves[name] = values[order], np.cumsum(probabilities[order])
    ax = ensure_axes(ax, [format_plain_text(name) for name in curves])
    max_value = np.concatenate([values for values, _ in curves.values()]).max(initial=-np.inf)
    handles = []
    for (name, (values, probabilities)), style in zip(curves.items(), cycle(["-", "--", "-."])):
        label = format_plain_text(name, "" if len(values) else "nothing feasible")
        if len(values):
            values, probabilities = (
                np.r_[values[0], values, max_value],
                np.r_[0, probabilities, probabilities[-1]],
            )
        handles += ax.step(values, probabilities, where="post", linestyle=style, label=label)
    if optimum is not None:
        handles.append(ax.axvline(optimum, color="gray", linestyle=":", label="optimum", zorder=1))
        ax.autoscale(axis="x")  # or the line would lie on the frame
    ax.set(xlabel="Objective value", ylabel="Fraction of samples at or below", ylim=(0, 1.03))
    return add_legend(ax, handles)


def plot_rate_distortion(
    data: ArrayLike, curves: Mapping[str, Mapping[float, float]], ax: Axes | None = None
) -> Axes:
    """Plot measured Q² against bits per row, with the Gaussian limit, and return the axes.

    Args:
        data: the rows that were compressed. The limit is the lowest possible Q² for Gaussian data
            with the same correlation matrix.
        curves: a mapping from legend labels to curves. A curve maps bits per row to the measured
            Q².
        ax: the Matplotlib axes to draw on. None creates a new figure.
    """
    rows = np.asarray(data)
    if rows.dtype.kind == "c":
        rows = np.stack([rows.real, rows.imag], axis=-1)
    rows = _as_finite_array("data", rows).reshape(len(rows), -1)
    varying = rows[:, np.ptp(rows, axis=0) > 0]
    if not varying.size:
        raise ValueError("data has no column that varies, so it has no Q². Pass several rows.")
    if not curves or not all(isinstance(curve, Mapping) and curve for curve in curves.values()):
        raise ValueError("curves must give each name its points, as in {'ours': {16: 0.03}}.")
    standardized = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    eigenvalues = np.zeros(standardized.shape[1])
    eigenvalues[: len(standardized)] = np.linalg.svd(standardized, compute_uv=False) ** 2 / len(
        standardized
    )

    ax = ensure_axes(ax, [format_plain_text(name) for name in curves])
    handles = []
    for (name, curve), marker in zip(curves.items(), cycle(MARKERS)):
        points = _as_finite_array(f"curves[{name!r}]", sorted(curve.items()))
        handles += ax.plot(*points.T, marker=marker, label=format_plain_text(name))
    bits = np.linspace(0, max(max(curve) for curve in curves.values()), 200)
    limit = [compute_gaussian_limit(eigenvalues, rate) for rate in bits]
    handles += ax.plot(bits, limit, "k--", label="Gaussian limit")
    ax.set(xlabel="Bits per row", ylabel="Q², the fraction of variance lost", yscale="log")
    return add_legend(ax, handles)


def plot_qubo(problem: Any, converter: ToQubo | None = None, ax: Axes | None = None) -> Axes:
    """Plot the matrix of a QUBO, with the linear terms on its diagonal, and return the axes.

    Penalties are much larger than the objective, so the colour scale is logarithmic. Zeros are
    white.

    Args:
        problem: a program or an application, as for ``compare``. Its QUBO must have 1 to 4,000
            bits.
        converter: the ``ToQubo`` that builds the QUBO. None means ``ToQubo(tune=True)``.
        ax: the Matplotlib axes to draw on. None creates a new figure.
    """
    qubo = (converter or ToQubo(tune=True)).prepare(as_case(problem).get_program()).qubo
    variable_count = qubo.num_variables
    if not 0 < variable_count <= _MAX_PLOTTED_VARIABLES:
        raise ValueError(
            f"The QUBO has {variable_count} variables, "
            f"and 1 to {_MAX_PLOTTED_VARIABLES} can be drawn."
        )
    matrix = (qubo.quadratic + sparse.diags_array(qubo.linear)).toarray()
    magnitudes = np.abs(matrix[matrix != 0]) if matrix.any() else np.ones(1)
    threshold = 10 ** np.floor(np.log10(max(magnitudes.min(), magnitudes.max() / 1000)))
    if ax is None:
        ax = plt.subplots(figsize=(5.4, 4.2), layout="constrained")[1]
    image = ax.imshow(
        np.ma.masked_equal(matrix, 0),
        cmap="coolwarm",
        norm=SymLogNorm(threshold, vmin=-magnitudes.max(), vmax=magnitudes.max()),
    )
    ax.figure.colorbar(image, ax=ax, label="Coefficient of bit i times bit j")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    ax.set(xlabel="Bit j", ylabel="Bit i")
    return ax


def _as_finite_array(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values, float)
    if not (array.size and array.ndim and np.isfinite(array).all()):
        raise ValueError(f"{name} must be an array of finite numbers, and not empty.")
    return array
