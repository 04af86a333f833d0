from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sampler_cases import make_dense_program, make_dense_qubo

from qopt_vq.solvers import DimodOptimizer, QAOAOptimizer
from qopt_vq.study import compare, plot_comparison, plot_energy_cdf, plot_qubo, plot_rate_distortion


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


@pytest.fixture(scope="module")
def table():
    problems = {"small": make_dense_program(6), r"$\large$": make_dense_program(29)}
    qaoa = QAOAOptimizer(training="exact")  # which fails on 29 qubits
    return compare(problems, {"_sa": DimodOptimizer(num_reads=10), "qaoa": qaoa}, 3)


def get_legend_labels(ax):
    """Draw the figure, check its labels and its legend's place, and return the legend's texts."""
    ax.figure.draw_without_rendering()
    assert ax.get_xlabel()
    assert ax.get_ylabel()
    assert not ax.get_legend().get_window_extent().overlaps(ax.get_window_extent())
    return [text.get_text().strip() for text in ax.get_legend().get_texts()]


def test_plot_comparison_shows_medians_and_failures(table, ax):
    assert plot_comparison(table, ax=ax) is ax
    assert get_legend_labels(ax) == ["_sa", "qaoa", "uniform random bits"]
    medians = table.groupby(["solver", "problem"], sort=False).p_optimal.median().dropna()
    assert sorted(line.get_ydata()[0] for line in ax.lines) == sorted(medians)
    assert [text.get_text() for text in ax.texts] == ["failed"]


def test_plot_comparison_times_name_their_source(table, ax):
    assert get_legend_labels(plot_comparison(table, "tts", ax)) == [
        "_sa (host time)",
        "qaoa (host time)",
    ]


@pytest.mark.parametrize("metric", ["p_optimal", "gap", "depth"])
def test_plot_comparison_only_failures_draws_notes(table, metric, ax):
    assert get_legend_labels(plot_comparison(table[table.outcome == "failed"], metric, ax)) == [
        "qaoa"
    ]


@pytest.mark.parametrize(("problems", "solvers"), [(3, 13), (9, 2)])
def test_plot_comparison_long_names_do_not_overlap(table, problems, solvers):
    name = "a name that goes on " * 5
    rows = [
        table[:1].assign(problem=f"{name}{p}", solver=f"{name}{s}", reference_proved=p > 0)
        for p in range(problems)
        for s in range(solvers)
    ]
    ax = plot_comparison(pd.concat(rows), "tts")
    plt.close(ax.figure)
    assert len(set(get_legend_labels(ax))) == solvers
    styles = {(line.get_color()[-1], line.get_marker()) for line in ax.lines}
    assert len(styles) == solvers
    ticks = ax.get_xticklabels()
    assert ["best known" in tick.get_text() for tick in ticks[:2]] == [True, False]
    boxes = [part.get_window_extent() for part in [ax.get_legend(), *ticks]]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(ax.figure.bbox.count_contains(box.corners()) == 4 for box in boxes)


def test_plot_energy_cdf_steps_match_samples(ax):
    result = QAOAOptimizer().solve(make_dense_program(5))
    plot_energy_cdf({"raw": [3.0, 1.0, 2.0, 2.0], "qaoa": result}, result.fval, ax)
    assert get_legend_labels(ax) == ["raw", "qaoa", "optimum"]
    raw, qaoa, _ = ax.lines
    assert raw.get_xydata()[:5].tolist() == [[1, 0], [1, 0.25], [2, 0.5], [2, 0.75], [3, 1]]
    assert tuple(qaoa.get_xydata()[1]) == (result.fval, result.samples[0].probability)
    assert qaoa.get_ydata()[-1] == pytest.approx(1)


def test_plot_rate_distortion_uncorrelated_columns_give_shannon_limit(ax):
    data = np.array([[1, 5, 7], [-1, 5, 7], [1, -5, 7], [-1, -5, 7]])
    plot_rate_distortion(data, {"ours": {8: 0.01, 4: 0.1}}, ax)
    assert get_legend_labels(ax) == ["ours", "Gaussian limit"]
    assert ax.lines[0].get_xydata().tolist() == [[4, 0.1], [8, 0.01]]
    bits, limit = ax.lines[1].get_data()
    np.testing.assert_allclose(limit, 2 ** (-2 * bits / 2))


def test_plot_qubo_image_matches_matrix():
    ax = plot_qubo(make_dense_program(5))
    matrix, bits = ax.images[0].get_array().filled(0), np.array([1, 0, 1, 1, 0])
    assert bits @ matrix @ bits + 3 == pytest.approx(make_dense_qubo(5).energies([bits])[0])
    assert ax.images[0].colorbar is not None
    plt.close(ax.figure)


def test_result_plots_invalid_input_raises(table, ax):
    with pytest.raises(ValueError, match="at least one row"):
        plot_comparison(table[:0], ax=ax)
    with pytest.raises(ValueError, match="metric='solver'"):
        plot_comparison(table, "solver", ax)
    with pytest.raises(ValueError, match="finite"):
        plot_energy_cdf({"a": [np.nan]}, ax=ax)
    with pytest.raises(ValueError, match="varies"):
        plot_rate_distortion(np.ones((3, 2)), {"a": {1: 0.5}}, ax)
    with pytest.raises(ValueError, match="curves"):
        plot_rate_distortion(np.eye(3), {"a": [0.5]}, ax)
