import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from qopt_vq.study import plot_scaling, scaling_points

SIZES = np.repeat([10, 20, 30], 3)


def build_runs(solver, times, **columns):
    keys = {"family": "f", "size": SIZES, "instance": [0, 1, 2] * 3, "solver": solver}
    return pd.DataFrame(keys | {"tts": times, "clock": "host"} | columns)


@pytest.mark.parametrize("model", ["exponential", "power"])
def test_plot_scaling_draws_points_intervals_and_unsolved_sizes(model):
    times = 2 ** (SIZES / 10) * np.tile([1, 2, 4], 3)
    table = pd.concat(
        [build_runs("steady", times), build_runs("fading", np.where(SIZES < 30, times, np.inf))]
    )
    ax = plot_scaling(table, ax=Figure().subplots(), model=model)
    points = scaling_points(table)[:3]
    assert ax.lines[0].get_ydata().tolist() == points.value.tolist() == [4, 8, 16]
    bars = np.array(ax.collections[0].get_segments())
    np.testing.assert_allclose(bars[:, :, 1], points[["low", "high"]])
    (unfilled_marker,) = (line for line in ax.lines if line.get_fillstyle() == "none")
    assert unfilled_marker.get_xdata() == pytest.approx([30], abs=1)
    assert ax.get_legend().get_texts()[-1].get_text() == "unsolved"


def test_plot_scaling_legend_names_time_source_tuning_and_exponent():
    table = build_runs("$a$", 2 ** (SIZES / 10), conversion="tuned", polished=True)
    (text,) = plot_scaling(table, ax=Figure().subplots()).get_legend().get_texts()
    assert text.get_text() == "\\$a\\$\n(host time, tuned, polished)\nexponent 0.10 [0.10, 0.10]"


def test_plot_scaling_nothing_solved_is_drawn():
    ax = plot_scaling(build_runs("s", np.inf), ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    assert len(ax.lines[-1].get_xdata()) == 3
