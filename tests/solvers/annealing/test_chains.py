"""User-supplied embeddings, and the choice of a chain strength."""

import numpy as np
import pytest
from dwave.embedding.chain_strength import uniform_torque_compensation
from dwave.system.testing import MockDWaveSampler
from qiskit_optimization import QiskitOptimizationError
from qiskit_optimization.applications import Knapsack
from sampler_cases import (
    SpySampler,
    enumerate_energies,
    find_optimal_bits,
    make_code_batch,
    make_dense_program,
    make_dense_qubo,
)

from qopt_vq.converters import Qubo, ToQubo, add_linear_constraints, binary_program, set_objective
from qopt_vq.model.energies import indices_to_bits
from qopt_vq.solvers import DimodOptimizer, PulpOptimizer, RandomOptimizer, SimulatedQPU, to_bqm
from qopt_vq.solvers.annealing.strengths import raise_equality_weights

CELL_EMBEDDING = {k: [8 + k, 12 + k] for k in range(4)}  # a clique of four in Chimera's second cell


def make_qpu():
    return SimulatedQPU("chimera", num_sweeps=200)


def test_embedding_with_extra_chains_uses_only_needed_ones():
    spy = SpySampler(make_qpu())
    solver = DimodOptimizer(spy, embedding=CELL_EMBEDDING)
    result = solver.solve(make_dense_program(4))
    assert result.details.embedding == CELL_EMBEDDING
    assert result.fval == pytest.approx(enumerate_energies(make_dense_qubo(4)).min())
    batch = make_code_batch(2, 3)
    np.testing.assert_array_equal(solver.solve_batch(batch), find_optimal_bits(batch))
    assert set(spy.jobs[-1][0].variables) == {8, 9, 10, 12, 13, 14}


def test_embedding_by_name_matches_presolved_variables():
    program = Qubo.from_matrix(np.ones((4, 4)), np.full(4, -5.0)).to_quadratic_program()
    program.linear_constraint({"x0": 1}, "==", 1)
    named = {f"x{k}": chain for k, chain in CELL_EMBEDDING.items()}
    result = DimodOptimizer(make_qpu(), embedding=named).solve(program)
    assert list(result.details.embedding.values()) == [
        CELL_EMBEDDING[1],
        CELL_EMBEDDING[2],
        CELL_EMBEDDING[3],
    ]
    assert (result.x[0], result.fval) == (1, -6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({3: [11, 12]}, "overlap"),
        ({3: [11, 100]}, "not connected"),
        ({3: [100]}, "not represented"),
        ({3: [9999]}, "9999"),
        ({3: []}, "empty"),
    ],
)
def test_validate_embedding_invalid_chain_raises_before_any_job(change, message):
    solver = DimodOptimizer(make_qpu(), embedding=CELL_EMBEDDING | change)
    with pytest.raises(QiskitOptimizationError, match=f"does not fit.*{message}"):
        solver.solve(make_dense_program(4))
    assert solver.submissions == 0


def test_embedding_incomplete_malformed_or_unneeded_raises():
    with pytest.raises(QiskitOptimizationError, match="no chain for variable 4"):
        DimodOptimizer(make_qpu(), embedding=CELL_EMBEDDING).solve(make_dense_program(5))
    with pytest.raises(ValueError, match="list of qubits"):
        DimodOptimizer(make_qpu(), embedding={0: 4})
    with pytest.raises(ValueError, match="embedding needs a structured sampler"):
        DimodOptimizer(embedding=CELL_EMBEDDING)


@pytest.mark.parametrize("broken_chains", ["majority", "discard"])
def test_chain_multiples_auto_improves_penalty_satisfaction(broken_chains):
    cardinality_qubo = Qubo.from_matrix(np.ones((32, 32)), np.full(32, -32.0), 256)  # (Σx − 16)²

    def measure_feasible_fraction(chain_multiples):
        solver = DimodOptimizer(SimulatedQPU(num_sweeps=300), 256, chain_multiples=chain_multiples)
        solver.broken_chains = broken_chains if chain_multiples else "majority"
        samples = solver.solve(cardinality_qubo.to_quadratic_program()).sample_arrays
        return samples.probability[samples.fval == 0].sum()

    assert measure_feasible_fraction("auto") > 1.5 * measure_feasible_fraction(None)


def test_chain_multiples_auto_respects_budget():
    spy = SpySampler(MockDWaveSampler(parameter_warnings=False))
    solver = DimodOptimizer(spy, 103, chain_multiples="auto", max_submissions=5)
    with pytest.raises(QiskitOptimizationError, match="max_submissions=6"):
        solver.solve(make_dense_program(5))
    solver.max_submissions = 6
    details = solver.solve(make_dense_program(5)).details
    assert [job["num_reads"] for _, job in spy.jobs] == [10] * 5 + [53]
    record = details.sampleset.record
    selected_strength = details.chain_multiple * np.abs(make_dense_qubo(5).quadratic.data).max() / 4
    assert record.num_occurrences[np.isclose(record.chain_strength, selected_strength)].sum() == 63
    with pytest.raises(ValueError, match="at least 10"):
        DimodOptimizer(spy, 9, chain_multiples="auto")


def make_one_hot_program(groups, size):
    """Choose one bit of each group, where all but the first group's choices are costly pairs."""
    rng, group = np.random.default_rng(0), np.arange(groups * size) // size
    costs = rng.integers(0, 40, (len(group),) * 2) * (group[:, None] < group) * (group[:, None] > 0)
    program = binary_program(f"x{k}" for k in range(len(group)))
    set_objective(program, rng.integers(1, 3, len(group)), costs)
    add_linear_constraints(program, 1.0 * (np.arange(groups)[:, None] == group), "==", 1)
    return program


def test_raise_equality_weights_with_large_couplings_gives_feasible_samples():
    program = make_one_hot_program(3, 12)  # random bits are feasible once in 40 million times
    result = DimodOptimizer(SimulatedQPU()).solve(program)
    samples = result.sample_arrays
    assert samples.probability[samples.feasible].sum() > 0.2
    assert result.fval <= PulpOptimizer().solve(program).fval + 1
    assert result.conversion == "tuned"


def test_raise_equality_weights_raises_only_infeasible_energies():
    program = make_one_hot_program(3, 4)
    tuned = ToQubo(tune=True).prepare(program)
    before = enumerate_energies(tuned.qubo)
    change = enumerate_energies(raise_equality_weights(tuned).qubo) - before
    bits = indices_to_bits(np.arange(2**12), 12)
    feasible = (bits.reshape(-1, 3, 4).sum(axis=2) == 1).all(axis=1)
    np.testing.assert_allclose(change[feasible], 0, atol=1e-9)
    assert change.min() > -1e-9
    assert change.max() > 1
    np.testing.assert_array_equal(enumerate_energies(tuned.qubo), before)
    fixed_penalty = ToQubo(0.01, tune=True).prepare(program)
    np.testing.assert_array_equal(
        enumerate_energies(raise_equality_weights(fixed_penalty).qubo),
        enumerate_energies(fixed_penalty.qubo),
    )


def test_chain_embedder_unbroken_chains_have_qubo_energies():
    cardinality_qubo = Qubo.from_matrix(np.ones((20, 20)), -4 + np.linspace(0, 1, 20))
    spy = SpySampler(make_qpu())
    details = DimodOptimizer(spy, 1).solve(cardinality_qubo.to_quadratic_program()).details
    job, bits = spy.jobs[0][0], np.random.default_rng(0).integers(2, size=(30, 20))
    assert np.ptp([job.linear[qubit] for qubit in details.embedding[0]]) > 0
    states = [
        {qubit: 2 * row[v] - 1 for v, chain in details.embedding.items() for qubit in chain}
        for row in bits
    ]
    assert np.corrcoef(job.energies(states), cardinality_qubo.energies(bits))[
        0, 1
    ] == pytest.approx(1, 1e-12)


@pytest.mark.parametrize("fraction", [0.2, 0.5])
def test_estimate_chain_multiple_for_knapsack_keeps_chains_unbroken(fraction):
    values, weights = np.random.default_rng(0).integers(10, 100, (2, 24)).tolist()
    program = Knapsack(values, weights, int(fraction * sum(weights))).to_quadratic_program()
    result = DimodOptimizer(SimulatedQPU()).solve(program)
    assert result.details.chain_break_share < 0.04
    assert result.fval > 1.1 * RandomOptimizer(100).solve(program).fval


def test_estimate_chain_multiple_for_mixed_couplings_matches_ocean():
    program = make_dense_program(9)
    spins = to_bqm(program).spin
    ocean_multiple = uniform_torque_compensation(spins) / max(map(abs, spins.quadratic.values()))
    assert DimodOptimizer(make_qpu(), 1).solve(program).details.chain_multiple == pytest.approx(
        ocean_multiple
    )
