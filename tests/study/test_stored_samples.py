from itertools import product

import dimod
import numpy as np
import pandas as pd
import pytest
from qiskit.primitives import BitArray, StatevectorSampler
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram

from qopt_vq.converters import ToQubo, to_ising
from qopt_vq.solvers import QAOAOptimizer, RandomOptimizer, to_bqm
from qopt_vq.study import compare, evaluate_samples, families, plot_comparison

#: The first variable is the last character: 6 optimal shots, 3 of value 2, and 1 infeasible.
COUNTS = {"101": 6, "010": 3, "111": 1}
ROWS = [[1, 0, 1]] * 6 + [[0, 1, 0]] * 3 + [[1, 1, 1]]


def build_knapsack():
    program = QuadraticProgram("knapsack")
    for name in "cab":
        program.binary_var(name)
    program.maximize(linear=[1, 2, 4])
    program.linear_constraint([2, 3, 3], "<=", 5)
    return program


@pytest.mark.parametrize(
    "samples",
    [
        COUNTS,
        pd.Series(COUNTS),
        {hex(int(key, 2)): count for key, count in COUNTS.items()},
        BitArray.from_counts(COUNTS),
        ROWS,
        [dict(zip("cab", row, strict=True)) for row in ROWS],
        dimod.SampleSet.from_samples((ROWS, "cab"), "BINARY", 0).aggregate(),
        dimod.SampleSet.from_samples((2 * np.array(ROWS) - 1, "cab"), "SPIN", 0),
    ],
)
def test_evaluate_samples_each_format_gives_metrics_by_formula(samples):
    table = evaluate_samples(build_knapsack(), samples, "qpu", converter=False, keep_samples=True)
    [row] = table.itertuples()
    assert (row.problem, row.solver, row.samples, row.objective) == ("knapsack", "qpu", 10, 5)
    assert (row.reference, row.worst, row.reference_proved) == (5, 0, True)
    assert [row.p_optimal, row.feasible_share] == pytest.approx([0.6, 0.9])
    assert row.approximation_ratio == pytest.approx(0.6 + 0.3 * 2 / 5)
    assert row.p_low < 0.6 < row.p_high
    assert np.isnan(row.tts)
    assert row.sample_arrays.x.tolist() == [[1, 0, 1], [0, 1, 0], [1, 1, 1]]


@pytest.mark.parametrize("family", [families.maxcut, families.heavy_hex_cubic, families.knapsack])
def test_evaluate_samples_built_circuit_matches_compare(family):
    [instance], solver = family([6]), QAOAOptimizer(shots=20_000)
    job = StatevectorSampler(seed=0).run([solver.build_circuit(instance.problem)], shots=20_000)
    stored, direct = evaluate_samples(instance, job.result()), compare(instance, solver)
    assert stored.dtypes.index.equals(direct.dtypes.index)
    for column in "problem", "size", "reference", "worst", "logical_qubits", "samples":
        assert stored[column][0] == direct[column][0]
    for column in "approximation_ratio", "p_optimal", "feasible_share":
        assert stored[column][0] == pytest.approx(direct[column][0], abs=0.03)
    plot_comparison(pd.concat([direct, stored]))


def test_evaluate_samples_exact_qubo_with_slack_is_decoded():
    [instance] = families.knapsack([5])
    sampleset = dimod.ExactSolver().sample(to_bqm(ToQubo().convert(instance.problem)))
    row = evaluate_samples(instance, sampleset.lowest()).iloc[0]
    assert row.p_optimal == 1
    assert row.logical_qubits == len(sampleset.variables) > row.variables


def test_evaluate_samples_prototype_problem_uses_its_objective():
    [instance] = families.set_cover([6])
    rows = np.array(list(product([0, 1], repeat=6)))
    row = evaluate_samples(instance, rows).iloc[0]
    assert row.objective == row.reference == instance.problem.solve().objective
    assert row.mean_objective == pytest.approx(instance.problem.objectives(rows > 0).mean())


def test_evaluate_samples_ambiguous_encoding_raises():
    program = QuadraticProgram()
    program.integer_var_list(2, 1, 2)
    program.minimize(linear=[-3, -3], quadratic={(0, 1): 2})
    with pytest.raises(ValueError, match="several encodings"):
        evaluate_samples(program, [[1, 1]])
    assert evaluate_samples(program, [[1, 1]], converter=False).objective[0] == -4
    for converter in ToQubo(presolve=False), RandomOptimizer(converter=ToQubo(presolve=False)):
        table = evaluate_samples(program, [[1, 1]], converter=converter, keep_samples=True)
        assert table.sample_arrays[0].x.tolist() == [[2, 2]]


def test_evaluate_samples_several_runs_give_a_row_each():
    bqm = dimod.BQM({"a": 1, "b": -1}, {}, 0, "BINARY")
    runs = [{"10": 4}, {"10": 1, "01": 3}]
    for samples in runs, BitArray.from_counts(runs):
        table = evaluate_samples({"pair": bqm}, samples, reference=(-1, 1), device_time=2.0)
        assert table[["repeat", "p_optimal"]].to_numpy().tolist() == [[0, 1], [1, 0.25]]
        assert (table.problem[0], table.clock[0], table.tts[0]) == ("pair", "device", 0.5)
    row = evaluate_samples(bqm, {"10": 0.25, "01": 0.75, "00": 0}, reference=-1).iloc[0]
    assert (row.p_optimal, row.worst) == (0.25, 1)
    assert pd.isna(row.samples)


def test_evaluate_samples_qpu_sampleset_reports_job_and_device_time():
    bqm = dimod.BQM({"a": 1}, {}, 0, "SPIN")
    info = {"problem_id": "abc", "timing": {"qpu_access_time": 8000}}
    sampleset = dimod.SampleSet.from_samples_bqm({"a": -1}, bqm, info=info, num_occurrences=[4])
    row = evaluate_samples(bqm, sampleset).iloc[0]
    assert (row.job_id, row.clock, row.tts) == ("abc", "device", 0.002)


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ({"0" * 20: 1}, {}, "does not fit the problem"),
        ([[0.5, 0, 0]], {}, "no bit"),
        ([], {}, "empty"),
        ({"101": -1}, {"converter": False}, ">= 0"),
        (COUNTS, {"device_time": 0}, "device_time=0"),
        (COUNTS, {"reference": (0, 5)}, "maximised"),
    ],
)
def test_evaluate_samples_invalid_argument_raises(samples, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate_samples(build_knapsack(), samples, **options)


def evaluate_objective(model, samples, **options):
    return evaluate_samples(model, samples, reference=(-999, 999), **options).objective.item()


@pytest.mark.parametrize("labels", [[2, 0, 1], [7, 3, 5]])
@pytest.mark.parametrize("samples", [{"001": 2}, BitArray.from_counts({"001": 2}, num_bits=3)])
def test_evaluate_samples_permuted_integer_labels_need_explicit_bit_order(labels, samples):
    model = dimod.BQM(dict(zip(labels, [1, 10, 100], strict=True)), {}, 0, "BINARY")
    for converter in None, False:
        with pytest.raises(ValueError, match=f"index 0 has the label {labels[0]}.*bit_labels"):
            evaluate_objective(model, samples, converter=converter)
    assert evaluate_objective(model, samples, converter=QAOAOptimizer()) == 1
    assert evaluate_objective(model, samples, bit_labels=model.variables) == 1
    assert evaluate_objective(model, samples, bit_labels=sorted(labels)) == 10


def test_evaluate_samples_build_circuit_and_to_ising_use_model_variable_order():
    model, solver = dimod.BQM({2: -1, 0: 10, 1: 100}, {}, 0, "BINARY"), QAOAOptimizer()
    result = StatevectorSampler(seed=0).run([solver.build_circuit(model)]).result()
    counts = result[0].data.meas.get_counts()
    assert max(counts, key=counts.get) == "001"
    assert evaluate_objective(model, result, converter=solver) == -1
    assert to_ising(model)[0].to_matrix().diagonal().real.argmin() == 0b001


def test_evaluate_samples_labels_with_gaps_are_not_confused_with_auxiliary_bits():
    model = dimod.BinaryPolynomial({(0,): 1, (1,): 10, (3,): 100, (0, 1, 3): -500}, "BINARY")
    assert evaluate_objective(model, {"100": 1}) == 100
    assert evaluate_objective(model, {"1000": 1}, bit_labels=range(4)) == 100
    with pytest.raises(ValueError, match="index 2 has the label 3"):
        evaluate_objective(model, {"1000": 1})
    with pytest.raises(ValueError, match="bit_labels has 5 labels"):
        evaluate_objective(model, {"1000": 1}, bit_labels=range(5))


@pytest.mark.parametrize("labels", [[2, 0, 1], [10, 8, 9]])
def test_evaluate_samples_sampleset_record_with_sorted_columns_raises(labels):
    model = dimod.BQM(dict(zip(labels, [1, 10, 100], strict=True)), {}, 0, "BINARY")
    sampleset = dimod.SampleSet.from_samples_bqm({v: int(v == labels[0]) for v in labels}, model)
    assert evaluate_objective(model, sampleset) == 1
    with pytest.raises(QiskitOptimizationError, match="sorts by label"):
        evaluate_objective(model, sampleset.record.sample)


def test_evaluate_samples_empty_counts_raises():
    with pytest.raises(ValueError, match="samples is empty"):
        evaluate_samples(build_knapsack(), {})
