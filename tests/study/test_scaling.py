import io
import re
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from study_cases import BernoulliSampler, build_max_ones_program

from qopt_vq.solvers import DimodOptimizer, RandomOptimizer
from qopt_vq.study import Instance, compare, fit_scaling, scaling_points, sweep

SIZES = np.array([10, 20, 30, 40])
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def build_table(times, sizes=SIZES, **columns):
    """Return a table from times of shape (sizes, instances)."""
    size, instance = np.indices(np.shape(times)).reshape(2, -1)
    rows = {"family": "f", "size": sizes[size], "instance": instance, "solver": "s"}
    return pd.DataFrame(rows | {"tts": np.ravel(times)} | columns)


def build_exact_times(instances):
    return 3 * 2 ** (0.25 * SIZES[:, None]) * np.ones(instances)


class DecayingSampler(BernoulliSampler):
    def get_success_probability(self, size):
        return 2 ** (-self.p * size)


def test_fit_scaling_known_samplers_recovers_exponents():
    sizes = np.array([6, 8, 10])
    problems = [Instance("ones", n, k, build_max_ones_program(n)) for n in sizes for k in range(5)]
    solvers = {"coin": DimodOptimizer(DecayingSampler(0.5), 5000), "guess": RandomOptimizer(30_000)}
    table = compare(problems, solvers)
    sampler, _ = fit_scaling(table).itertuples()
    times = 1e-3 * np.log(0.01) / np.log1p(-(2 ** (-0.5 * sizes)))
    slope, intercept = np.polyfit(sizes, np.log2(times), 1)
    assert (sampler.family, sampler.solver, sampler.clock) == ("ones", "coin", "device")
    assert sampler.exponent == pytest.approx(slope, abs=0.04)
    assert sampler.exponent_low < slope < sampler.exponent_high
    assert sampler.prefactor == pytest.approx(2**intercept, rel=0.2)
    _, random_solver = fit_scaling(table, "samples_to_solution").itertuples()
    assert random_solver.exponent == pytest.approx(1, abs=0.08)
    saved = pd.read_csv(io.StringIO(table.to_csv()))
    np.testing.assert_allclose(fit_scaling(saved).exponent, fit_scaling(table).exponent)


def test_fit_scaling_power_model_recovers_exponent():
    fit = fit_scaling(build_table(5.0 * SIZES[:, None] ** [3, 3]), model="power").iloc[0]
    assert [fit.exponent_low, fit.exponent, fit.prefactor] == pytest.approx([3, 3, 5])


def test_fit_scaling_interval_covers_true_exponent():
    rng = np.random.default_rng(0)
    tables = [
        build_table(build_exact_times(9) * rng.lognormal(size=(4, 9)), solver=k) for k in range(100)
    ]
    fits = fit_scaling(pd.concat(tables))
    assert ((fits.exponent_low < 0.25) & (fits.exponent_high > 0.25)).mean() >= 0.92
    assert (fits.exponent_high - fits.exponent_low).median() < 6 * fits.exponent.std()


@pytest.mark.parametrize("missed", [{"tts": np.inf}, {"tts": np.nan, "outcome": "failed"}])
def test_scaling_points_unsolved_instances_raise_median(missed):
    warnings.filterwarnings("ignore", ".*failed in")  # pytest restores the filters
    table = build_table(build_exact_times(5) * [1, 2, 4, 8, 16], outcome="feasible")
    assert fit_scaling(table).exponent[0] == pytest.approx(0.25)
    table.loc[[15, 16], list(missed)] = list(missed.values())  # the two easiest of size 40
    last = scaling_points(table).iloc[-1]
    assert (last.value, last.high, last.instances, last.unsolved) == (3 * 2**10 * 16, np.inf, 5, 2)
    fit = fit_scaling(table).iloc[0]
    assert fit.exponent == pytest.approx(0.25 + 2 * 15 / 500)
    assert (fit.exponent_high, fit.unsolved) == (np.inf, 2)


def test_fit_scaling_mostly_unsolved_size_warns():
    times = build_exact_times(3)
    times[3, 1:] = np.inf
    with pytest.warns(UserWarning, match=r"unsolved at sizes \[40\]"):
        fit = fit_scaling(build_table(times)).iloc[0]
    assert (fit.exponent, fit.largest, fit.unsolved) == (pytest.approx(0.25), 30, 2)
    with pytest.warns(UserWarning, match="unsolved"):
        assert np.isnan(fit_scaling(build_table(np.inf * times)).exponent[0])


def test_fit_scaling_one_instance_gives_no_interval():
    fit = fit_scaling(build_table(build_exact_times(1))).iloc[0]
    assert (fit.exponent_low, fit.exponent_high) == (-np.inf, np.inf)


def test_scaling_points_quantile_interpolates_logarithms():
    times = np.random.default_rng(0).lognormal(size=(4, 6))
    points = scaling_points(build_table(times), quantile=0.75)
    np.testing.assert_allclose(points.value, np.exp(np.quantile(np.log(times), 0.75, axis=1)))


def test_scaling_points_single_sample_repeats_are_pooled():
    runs = [build_table(np.full((4, 1), time), samples=1) for time in (2, 2, 2, np.inf)]
    np.testing.assert_allclose(
        scaling_points(pd.concat(runs)).value, 2 * np.log(0.01) / np.log(0.25)
    )


def build_anneal_table(durations):
    """The best duration is a tenth of the size, where the time is the exact one."""
    factors = {t: 1 + (SIZES[:, None] / 10 - t) ** 2 for t in durations}
    return pd.concat(
        build_table(build_exact_times(3) * factor, duration=t, swept="duration")
        for t, factor in factors.items()
    )


def test_scaling_points_sweep_takes_best_setting_per_size():
    table = build_anneal_table([0.5, 1, 2, 3, 4, 5])
    assert scaling_points(table).duration.tolist() == [1, 2, 3, 4]
    (fit,) = fit_scaling(table).itertuples()
    assert (fit.exponent, fit.at_edge) == (pytest.approx(0.25), False)
    assert fit_scaling(table, by="duration").duration.tolist() == [0.5, 1, 2, 3, 4, 5]


def test_fit_scaling_best_setting_at_edge_warns():
    with pytest.warns(UserWarning, match=r"duration.*edge.*\[10, 20\]"):
        fit = fit_scaling(build_anneal_table([2, 3, 4, 5])).iloc[0]
    assert fit.at_edge
    assert fit.exponent < 0.23  # the false speed-up that the warning is about


def test_sweep_settings_become_columns_and_numeric_ones_are_optimised():
    def make(p, reads):
        return DimodOptimizer(BernoulliSampler(p), reads)

    problems = [Instance("ones", n, 0, build_max_ones_program(n)) for n in (2, 3)]
    samplers_by_name = sweep(make, p=np.array([0, 1]), reads={"few": 5, "many": 50})
    table = compare(problems, {"coin": samplers_by_name, "guess": RandomOptimizer()})
    rows = table[:4][["solver", "p", "reads", "p_optimal", "samples"]].to_numpy().tolist()
    assert rows == [
        ["coin", p, name, p, n] for p in (0, 1) for name, n in [("few", 5), ("many", 50)]
    ]
    with pytest.warns(UserWarning, match="edge"):
        assert fit_scaling(table).reads.fillna("").tolist() == ["few", "many", ""]


def test_fit_scaling_host_and_device_times_are_not_mixed():
    with pytest.raises(ValueError, match="two clocks"):
        fit_scaling(build_table(build_exact_times(2), clock=["host", "device"] * 4))
    simulated = build_table(build_exact_times(2), estimated_tts=7.0, clock="host")
    table = pd.concat(
        [simulated, build_table(build_exact_times(2), solver="classical", clock="host")]
    )
    (fit,) = fit_scaling(table, "estimated_tts").itertuples()
    assert (fit.solver, fit.clock, fit.prefactor) == ("s", "estimated", pytest.approx(7))


def test_fit_scaling_invalid_arguments_raise():
    with pytest.raises(ValueError, match="no family"):
        fit_scaling(compare(build_max_ones_program(), RandomOptimizer()))
    with pytest.raises(ValueError, match="no column 'gap'"):
        fit_scaling(build_table(build_exact_times(2)), "gap")
    with pytest.raises(ValueError, match="no column 'reps'"):
        fit_scaling(build_table(build_exact_times(2)), by="reps")
    with pytest.raises(TypeError, match="list of values"):
        sweep(RandomOptimizer, shots=5)
    with pytest.raises(TypeError, match="dict from name"):
        sweep(DimodOptimizer, sampler=[BernoulliSampler(1)])
    with pytest.raises(ValueError, match="sweeps seed"):
        compare(build_max_ones_program(), sweep(RandomOptimizer, seed=[1, 2]))


@pytest.mark.filterwarnings("default::UserWarning")
def test_docs_scaling_script_is_short_and_resumes(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "studies.md").read_text("utf-8")
    script = re.search(r"```py\n(.*?)```", manual, re.DOTALL)[1]
    assert len(script.splitlines()) < 25
    small, changes = re.subn(r"sizes=.*instances=\d+", "sizes=[4, 6], instances=2", script)
    assert changes == 1
    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    first, second = {}, {}
    exec(small, first)
    exec(small.split("print")[0], second)
    plt.close(first["figure"])
    pd.testing.assert_frame_equal(first["table"], second["table"])  # times too, so nothing ran
    assert np.isfinite(fit_scaling(first["table"]).exponent_high).tolist() == [True] * 5


def test_fit_scaling_accepts_costs_and_rejects_quality_metrics():
    table = build_table(build_exact_times(2), p_optimal=0.5, zero=0.0)
    table["gates"] = table["size"] ** 2
    assert fit_scaling(table, "gates", model="power").exponent[0] == pytest.approx(2)
    with pytest.raises(ValueError, match="not a cost"):
        fit_scaling(table, "p_optimal")
    with pytest.raises(ValueError, match="not always positive"):
        fit_scaling(table, "zero")


def test_scaling_points_presolved_instances_get_no_device_time():
    presolved = build_max_ones_program(4)
    presolved.linear_constraint([1] * 4, "==", 4)
    problems = [Instance("ones", n, 0, build_max_ones_program(n)) for n in (4, 6)]
    table = compare(
        [*problems, Instance("ones", 4, 1, presolved)], DimodOptimizer(BernoulliSampler(0.5))
    )
    assert table.clock.tolist() == ["device", "device", "host"]
    points = scaling_points(table)
    assert points.value.tolist() == pytest.approx(table.tts[:2].tolist())
    assert points.clock.tolist() == ["device", "device"]


def test_fit_scaling_failed_runs_or_one_size_warns():
    table = build_table(build_exact_times(3), outcome="feasible", reason=None)
    table.loc[0, ["outcome", "reason", "tts"]] = "failed", "No embedding.", np.nan
    with pytest.warns(UserWarning, match="failed in 1 of 12 runs.*No embedding"):
        assert fit_scaling(table).unsolved[0] == 1
    with pytest.warns(UserWarning, match="one size"):
        fit_scaling(table[table["size"] == 20])
