"""The figures of a study's table, against samplers whose values are known."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from dwave.samplers import SteepestDescentComposite
from dwave.system import EmbeddingComposite, FixedEmbeddingComposite
from qiskit_optimization import QuadraticProgram
from sampler_cases import SpySampler
from study_cases import BernoulliSampler, build_max_ones_program

from qopt_vq.converters import ToQubo
from qopt_vq.solvers import (
    DimodOptimizer,
    PulpOptimizer,
    QAOAOptimizer,
    QuboOptimizer,
    RandomOptimizer,
    Samples,
    SimulatedQPU,
)
from qopt_vq.study import compare, families, sweep


class ReplayOptimizer(QuboOptimizer):
    """Returns the given values of the first bits, each equally often, and the given columns."""

    def __init__(self, bits, polish=False, **columns):
        super().__init__(ToQubo(presolve=False), polish)
        self.bits, self.columns = np.array(bits, np.uint8), columns | {"samples": len(bits)}

    def _sample(self, qubo):
        bits = np.pad(self.bits, [(0, 0), (0, qubo.num_variables - self.bits.shape[1])])
        details = SimpleNamespace(columns=lambda: self.columns)
        return Samples(bits, np.full(len(bits), 1 / len(bits)), details=details)


@pytest.mark.parametrize(("factor", "constant"), [(1, 0), (-1, 0), (0.01, -7), (-50, 1000)])
def test_compare_approximation_ratio_ignores_sense_scale_and_offset(factor, constant):
    program = QuadraticProgram()
    program.binary_var_list(3)
    (program.maximize if factor > 0 else program.minimize)(constant, factor * np.array([2, 3, 7]))
    program.linear_constraint([1, 1, 1], ">=", 1)
    program.linear_constraint([1, 1, 1], "<=", 2)
    # Feasible values run from 2 to 10. These are 10, 7, 2 and an infeasible 12.
    row = compare(program, ReplayOptimizer([[0, 1, 1], [0, 0, 1], [1, 0, 0], [1, 1, 1]])).iloc[0]
    assert row.approximation_ratio == pytest.approx((1 + 5 / 8 + 0 + 0) / 4)
    assert row.mean_objective == pytest.approx(constant + factor * 19 / 3)
    assert [row.reference, row.worst] == pytest.approx(constant + factor * np.array([10, 2]))
    assert (row.gap, row.p_optimal, row.feasible_share) == (0, 0.25, 0.75)


def test_compare_maxcut_ratio_is_mean_over_maximum_cut():
    table = compare(families.maxcut([10]), [RandomOptimizer(20_000), PulpOptimizer()])
    random_solver, exact = table.itertuples()
    assert random_solver.mean_objective == pytest.approx(15 / 2, rel=0.01)
    assert random_solver.approximation_ratio == pytest.approx(
        random_solver.mean_objective / random_solver.reference
    )
    assert (random_solver.gap, exact.approximation_ratio) == (0, 1)


def test_compare_constant_or_unbounded_objective_handles_ratio():
    flat, unbounded_fit = QuadraticProgram(), QuadraticProgram()
    flat.binary_var_list(2)
    flat.linear_constraint([1, 1], "==", 1)
    assert compare(flat, ReplayOptimizer([[0, 1], [1, 1]])).approximation_ratio[0] == 0.5
    unbounded_fit.continuous_var(1)
    unbounded_fit.minimize(linear=[1])
    row = compare(unbounded_fit, PulpOptimizer()).iloc[0]
    assert np.isnan(row.worst)
    assert row.approximation_ratio == 1


def test_run_uniform_control_ignores_slack_bits():
    program = families.knapsack([14])[0].problem
    row = compare(program, RandomOptimizer(converter=ToQubo(presolve=False))).iloc[0]
    points = np.array(list(product([0, 1], repeat=14)))
    (capacity,) = program.linear_constraints
    fits = points[points @ capacity.linear.to_array() <= capacity.rhs]
    values = fits @ program.objective.linear.to_array()
    assert row.logical_qubits >= 22
    assert (row.p_uniform, row.p_uniform_exact) == ((values == values.max()).sum() / 2**14, True)
    assert row.p_uniform_low == row.p_uniform == row.p_uniform_high


def test_run_uniform_control_many_bits_is_estimated():
    program = QuadraticProgram()
    program.binary_var_list(24)
    program.maximize(linear=np.arange(24) < 10)
    row = compare(program, RandomOptimizer()).iloc[0]
    assert not row.p_uniform_exact
    assert 0.85 * 2**-10 < row.p_uniform_low < 2**-10 < row.p_uniform_high < 1.15 * 2**-10


def test_run_uniform_control_uses_presolved_qubo():
    program = build_max_ones_program(6)
    program.linear_constraint([1, 1, 0, 0, 0, 0], "==", 1)
    program.linear_constraint([0, 0, 1, 1, 1, 0], ">=", 3)
    solvers = [RandomOptimizer(converter=ToQubo(presolve=on)) for on in (True, False)]
    assisted, plain = compare(program, solvers).itertuples()
    assert plain.p_uniform == 2 / 64
    assert assisted.p_uniform >= 1 / 2
    assert assisted.p_optimal == pytest.approx(assisted.p_uniform, abs=0.05)


def test_compare_estimated_device_time_has_own_columns():
    solver = ReplayOptimizer([[1, 1, 1], [0, 0, 0]], estimated_device_time=3000.0, total_samples=30)
    row = compare(build_max_ones_program(), solver).iloc[0]
    assert row.estimated_tts == pytest.approx(2800 + 100 * np.log(0.01) / np.log(0.5))
    assert row.estimated_tts_low < row.estimated_tts < row.estimated_tts_high
    assert row.clock == "host"
    assert row.tts == pytest.approx(row.sampling_time / 2 * row.samples_to_solution)
    assert np.isnan(row.device_time)


def test_compare_keep_samples_restores_samples_and_angles(tmp_path):
    spy = SpySampler(BernoulliSampler(0.5))
    solvers = {"coin": DimodOptimizer(spy), "qaoa": QAOAOptimizer()}
    assert "sample_arrays" not in compare(build_max_ones_program(), solvers, checkpoint=tmp_path)
    sampler, qaoa = compare(
        build_max_ones_program(), solvers, checkpoint=tmp_path, keep_samples=True
    ).itertuples()
    assert len(spy.jobs) == 1
    assert sampler.sample_arrays.x.tolist() == [[1, 1, 1], [0, 0, 0]]
    assert sampler.sample_arrays.probability[0] == sampler.p_optimal
    assert pd.isna(sampler.angles)
    repeated = QAOAOptimizer(seed=qaoa.seed).solve(build_max_ones_program())
    np.testing.assert_allclose(qaoa.angles, np.ravel(repeated.details.angles))
    np.testing.assert_array_equal(qaoa.raw_sample_arrays.x, repeated.sample_arrays.x)


def test_compare_polished_run_reports_raw_metrics_and_host_time():
    solvers = [
        DimodOptimizer(BernoulliSampler(0.25), 1000, polish=polish) for polish in (False, True)
    ]
    plain, polished = compare(build_max_ones_program(), solvers).itertuples()
    assert (plain.polished, polished.polished) == (False, True)
    assert (polished.p_optimal, polished.approximation_ratio) == pytest.approx((1, 1))
    assert polished.raw_p_optimal == plain.p_optimal == plain.raw_p_optimal < 0.3
    assert (polished.raw_tts, polished.raw_clock) == (plain.tts, "device")
    assert polished.clock == "host"
    assert polished.tts == pytest.approx((polished.sampling_time + polished.polish_time) / 1000)


def test_compare_polishing_leaves_estimated_tts_unchanged():
    solver = ReplayOptimizer([[0, 0, 0]], polish=True, estimated_device_time=1.0)
    row = compare(build_max_ones_program(), solver).iloc[0]
    assert (row.p_optimal, row.estimated_tts) == (1, np.inf)


def test_compare_tuning_is_reported_and_leaves_control_unchanged():
    converters = {"exact": ToQubo(), "tuned": ToQubo(tune=True)}
    solvers = {"anneal": sweep(DimodOptimizer, converter=converters), "guess": RandomOptimizer()}
    exact, tuned, random_solver = compare(families.knapsack([8]), solvers).itertuples()
    assert (exact.conversion, tuned.conversion, random_solver.conversion) == (
        "exact",
        "tuned",
        "exact",
    )
    assert tuned.logical_qubits < exact.logical_qubits
    assert tuned.p_uniform == exact.p_uniform == random_solver.p_uniform
    sampling = tuned.sampling_time / tuned.samples * tuned.samples_to_solution
    assert tuned.tts == pytest.approx(tuned.conversion_time + sampling)


def test_compare_no_optimum_gives_no_success_probability():
    ring = QuadraticProgram()  # covering a ring of five takes three nodes, which presolve misses
    ring.binary_var_list(5)
    ring.minimize(linear=[1, 2, 3, 4, 5])
    for node in range(5):
        ring.linear_constraint({node: 1, (node + 1) % 5: 1}, ">=", 1)
    ring.linear_constraint([1] * 5, "<=", 2)
    row = compare(ring, RandomOptimizer()).iloc[0]
    assert (row.outcome, row.feasible_share) == ("unknown", 0)
    assert "infeasible" in row.reason
    assert row[["p_optimal", "approximation_ratio", "tts"]].isna().all()


def test_compare_descent_composite_counts_as_polishing():
    real, simulated = (
        BernoulliSampler(0.1),
        EmbeddingComposite(SimulatedQPU("chimera", num_sweeps=5)),
    )
    samplers = [real, SteepestDescentComposite(real), SteepestDescentComposite(simulated)]
    table = compare(build_max_ones_program(4), [DimodOptimizer(sampler) for sampler in samplers])
    assert table.polished.tolist() == [False, True, True]
    assert table.clock.tolist() == ["device", "host", "host"]
    assert table.p_optimal[0] < 0.3
    assert table.p_optimal[1] == 1
    assert table.loc[1:, ["raw_p_optimal", "raw_tts", "estimated_tts"]].isna().all(axis=None)


def test_compare_embedded_run_reports_chains():
    chains = {0: [0, 4], 1: [1, 5], 2: [2, 6], 3: [3, 7]}
    qpu = SimulatedQPU("chimera", num_sweeps=5)
    solver_rows = DimodOptimizer(qpu, embedding=chains, chain_multiples=2)
    table = compare(
        families.spin_glass([4]),
        [solver_rows, DimodOptimizer(FixedEmbeddingComposite(qpu, chains))],
    )
    assert table.physical_qubits.tolist() == [8, 8]
    assert (table.longest_chain[0], table.chain_multiple[0]) == (2, 2)
