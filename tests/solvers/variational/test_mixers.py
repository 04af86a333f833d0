"""The XY mixer, warm starts and a user's own circuits."""

from itertools import combinations
from math import comb

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import qaoa_ansatz
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from sampler_cases import (
    enumerate_bit_strings,
    enumerate_energies,
    find_optimal_bits,
    make_code_batch,
    make_dense_program,
    make_dense_qubo,
)
from scipy.linalg import expm
from scipy.optimize import minimize

from qopt_vq.converters import ToQubo
from qopt_vq.kernels.statevector.cpu import CPU_BACKEND
from qopt_vq.model.program import as_model
from qopt_vq.solvers import QAOAOptimizer, TreeSearchOptimizer
from qopt_vq.solvers.variational.mixers import XYMixer
from qopt_vq.solvers.variational.simulation.xy import CardinalityGroup


def make_constrained_program(size, *rows, seed=0):
    """Return a dense program with rows (variables or weights, sense, right side)."""
    program = make_dense_program(size, seed)
    for k, (terms, sense, rhs) in enumerate(rows):
        weights = terms if isinstance(terms, dict) else dict.fromkeys(terms, 1)
        program.linear_constraint(weights, sense, rhs, f"row{k}")
    return program


def enumerate_program(program):
    """Return the objective of each bit string, and which strings are feasible."""
    bits = enumerate_bit_strings(program.get_num_vars())
    values = np.array([program.objective.evaluate(x) for x in bits])
    return values, np.array([program.is_feasible(x) for x in bits])


def compute_circuit_probabilities(details):
    return Statevector(details.circuit.remove_final_measurements(inplace=False)).probabilities()


def compute_probability_of(result, value):
    samples = result.sample_arrays
    return samples.probability[samples.feasible & np.isclose(samples.fval, value)].sum()


CARDINALITY_CONSTRAINTS = {
    "cardinality": [(range(9), "==", 4)],
    "nearly all": [(range(9), "==", 7)],
    "one-hot and a free bit": [([0, 2, 4, 6], "==", 1), ([1, 3, 5, 7], "==", 1)],
    "scaled": [(dict.fromkeys(range(9), -0.25), "==", -0.75)],
    "at most": [(range(5), "<=", 2), (range(5, 9), "<=", 1)],
    "at least": [(range(9), ">=", 7)],
    "one is fixed": [(range(9), "==", 3), ([2], "==", 1)],
}


@pytest.mark.parametrize("sampler", [None, AerSampler(seed=0)], ids=["local", "aer"])
@pytest.mark.parametrize("name", CARDINALITY_CONSTRAINTS)
def test_xy_mixer_cardinality_constraints_gives_feasible_shots_favouring_optimum(name, sampler):
    program = make_constrained_program(9, *CARDINALITY_CONSTRAINTS[name])
    values, feasible = enumerate_program(program)
    result = QAOAOptimizer(sampler, reps=3, mixer="xy").solve(program)
    samples = result.sample_arrays
    assert samples.feasible.all()
    assert all(map(program.is_feasible, samples.x))
    assert result.details.kept_constraints[0].startswith("row")
    assert compute_probability_of(result, values[feasible].min()) > 3 / feasible.sum()
    # The history comes from the simulator, and with Aer the shots come from the circuit.
    mean = samples.probability @ samples.fval
    assert result.details.history.min() == pytest.approx(mean, abs=0.2)


@pytest.mark.parametrize("converter", [None, ToQubo()], ids=["tuned", "exact"])
def test_xy_mixer_overlapping_constraints_penalises_only_the_rest(converter):
    rows = [(range(3 * k, 3 * k + 3), "==", 1) for k in range(3)]
    columns = [(range(k, 9, 3), "==", 1) for k in range(3)]
    program = make_constrained_program(9, *rows, *columns)
    program.quadratic_constraint(quadratic={(0, 4): 1}, sense="==", rhs=0)
    values, feasible = enumerate_program(program)
    result = QAOAOptimizer(reps=4, mixer="xy", converter=converter).solve(program)
    samples = result.sample_arrays
    assert result.details.kept_constraints == ("row0", "row1", "row2")
    assert (samples.x.reshape(-1, 3, 3).sum(axis=2) == 1).all()
    assert samples.feasible.tolist() == list(map(program.is_feasible, samples.x))
    assert result.fval == pytest.approx(values[feasible].min())
    assert samples.probability[samples.feasible].sum() > 2 * feasible.sum() / 27


def test_xy_mixer_with_polish_excludes_slack_bits():
    program = make_constrained_program(9, *CARDINALITY_CONSTRAINTS["at most"])
    values, feasible = enumerate_program(program)
    result = QAOAOptimizer(mixer="xy", polish=True, max_evaluations=0).solve(program)
    assert result.sample_arrays.feasible.all()
    raw, best = result.raw_sample_arrays, values[feasible].min()
    assert compute_probability_of(result, best) > raw.probability[0] > 2 / feasible.sum()


def test_xy_mixer_forty_qubits_simulates_feasible_subspace():
    program = make_constrained_program(40, (range(40), "==", 2))
    energies = make_dense_qubo(40).energies(
        [np.eye(40)[[i, j]].sum(0) for i in range(40) for j in range(i)]
    )
    result = QAOAOptimizer(mixer="xy", shots=2000).solve(program)
    assert result.num_qubits == 40
    assert result.sample_arrays.feasible.all()
    assert compute_probability_of(result, energies.min()) > 5 / len(energies)


def test_xy_mixer_constant_objective_samples_all_feasible_strings():
    program = QuadraticProgram()
    program.binary_var_list(4)
    program.linear_constraint([1] * 4, "==", 2)
    solver = QAOAOptimizer(mixer="xy", converter=ToQubo(presolve=False), max_evaluations=0)
    samples = solver.solve(program).sample_arrays
    assert samples.feasible.tolist() == [True] * 6


def test_xy_mixer_no_cardinality_constraint_matches_x_mixer():
    program = make_constrained_program(6, (dict(enumerate([1, 2, 3, 4, 5, 6])), "<=", 9))
    xy_details, x_details = (
        QAOAOptimizer(mixer=mixer).solve(program).details for mixer in ("xy", "x")
    )
    assert (xy_details.kept_constraints, list(xy_details.history)) == ((), list(x_details.history))


def make_ring_mixer(size):
    terms = [(pair, [k, (k + 1) % size], 0.5) for k in range(size) for pair in ("XX", "YY")]
    return SparsePauliOp.from_sparse_list(terms, size)


@pytest.mark.parametrize("seed", range(3))
def test_xy_mixer_trained_beats_qiskit_ring_mixer(seed):
    program = make_constrained_program(7, (range(7), "==", 3), seed=seed)
    values, feasible = enumerate_program(program)
    best = np.where(feasible, values, np.inf).argmin()
    ising = make_dense_program(7, seed).to_ising()[0]
    circuit = qaoa_ansatz(ising, 2, QuantumCircuit(7), make_ring_mixer(7))

    def compute_qiskit_probabilities(angles):
        dicke = Statevector(feasible / np.sqrt(feasible.sum()))
        return dicke.evolve(circuit.assign_parameters(angles)).probabilities()

    trained = minimize(
        lambda angles: compute_qiskit_probabilities(angles) @ values,
        [-0.5, -0.25, 0.2, 0.4],
        method="COBYLA",
        options={"rhobeg": 0.2, "maxiter": 40},
    )
    actual = compute_probability_of(
        QAOAOptimizer(mixer="xy", shots=5000).solve(program), values[best]
    )
    assert actual > compute_qiskit_probabilities(trained.x)[best]


def test_warm_start_mixer_near_optimum_beats_cold_start():
    program, energies = make_dense_program(12), enumerate_energies(make_dense_qubo(12))
    point = enumerate_bit_strings(12)[energies.argmin()].astype(float)
    point[:2] = 1 - point[0], 0.4
    untrained_solver = QAOAOptimizer(
        warm_start=point, initial_point=[0, 0, 1, 2], max_evaluations=0
    )
    bit_probabilities = compute_circuit_probabilities(
        untrained_solver.solve(program).details
    ) @ enumerate_bit_strings(12)
    np.testing.assert_allclose(bit_probabilities, np.clip(point, 0.25, 0.75), atol=1e-9)
    warm, cold = (QAOAOptimizer(warm_start=start).solve(program) for start in (point, None))
    assert (
        compute_probability_of(warm, energies.min())
        > 3 * compute_probability_of(cold, energies.min())
        > 10 / 2**12
    )


def test_encode_warm_start_program_variables_round_trip():
    program = QuadraticProgram()
    program.binary_var("fixed")
    program.integer_var(-2, 8, "count")
    program.binary_var_list(2)
    program.minimize(linear=[9, -6, 1, 1], quadratic={(1, 1): 1, (2, 3): -3, (1, 2): 0.1})
    program.linear_constraint({"fixed": 1}, "==", 1)
    options = {"epsilon": 0, "max_evaluations": 0}
    for count in range(-2, 9):
        point = dict(zip(program.variables_index, [1, count, 1, 1], strict=True))
        result = QAOAOptimizer(warm_start=point, **options).solve(program)
        assert result.sample_arrays.x.tolist() == [[1, count, 1, 1]]
    earlier = TreeSearchOptimizer(exact=True).solve(program)
    assert QAOAOptimizer(warm_start=earlier, **options).solve(program).fval == earlier.fval
    for invalid_point in [1, 2], {"fixed": 1}:
        with pytest.raises(QiskitOptimizationError, match="warm_start"):
            QAOAOptimizer(warm_start=invalid_point).solve(program)


def test_solve_batch_warm_start_relaxes_each_problem():
    batch = make_code_batch(4, 10)
    bits = QAOAOptimizer(warm_start=True, shots=100).solve_batch(batch)
    np.testing.assert_array_equal(bits, find_optimal_bits(batch))


def test_custom_mixer_transverse_field_matches_default_circuit():
    circuit = QuantumCircuit(4)
    circuit.rx(2 * Parameter("β"), range(4))
    operator = SparsePauliOp.from_sparse_list([("X", [k], 1) for k in range(4)], 4)
    default_probabilities, *custom_probabilities = (
        compute_circuit_probabilities(
            QAOAOptimizer(mixer=mixer, max_evaluations=0).solve(make_dense_program(4)).details
        )
        for mixer in ("x", circuit, operator)
    )
    np.testing.assert_allclose(
        custom_probabilities, [default_probabilities, default_probabilities], atol=1e-9
    )
    assert circuit.num_parameters == 1


@pytest.mark.parametrize("sampler", [None, AerSampler(seed=0)], ids=["local", "aer"])
def test_custom_mixer_with_initial_state_trains_on_sampler(sampler):
    start = QuantumCircuit(6)
    start.x([0, 3])
    solver = QAOAOptimizer(
        sampler, mixer=make_ring_mixer(6), initial_state=start, max_evaluations=8
    )
    result = solver.solve(make_constrained_program(6, (range(6), "==", 2)))
    assert (result.details.training, result.details.submissions) == ("sampler", 9)
    assert result.sample_arrays.feasible.all()
    assert len(result.sample_arrays.x) > 5
    with pytest.raises(QiskitOptimizationError, match="mixer has 6 qubits, but the QUBO has 5"):
        solver.solve(make_dense_program(5))


@pytest.mark.parametrize(
    "options",
    [
        {"mixer": "ring"},
        {"mixer": QuantumCircuit(2)},
        {"initial_state": "01"},
        {"warm_start": True, "mixer": "xy"},
        {"epsilon": 0.7},
        {"training": "exact", "initial_state": QuantumCircuit(2)},
    ],
)
def test_qaoa_optimizer_invalid_mixer_option_raises_with_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        QAOAOptimizer(**options)


@pytest.mark.parametrize(("size", "ones"), [(3, 1), (4, 3), (5, 1), (6, 1)])
def test_xy_mixer_one_hot_group_matches_exact_evolution_with_linear_gate_count(size, ones):
    program = make_constrained_program(size, (range(size), "==", ones))
    solver = QAOAOptimizer(mixer="xy", field_angles=False, converter=ToQubo(presolve=False))
    details = solver.solve(program).details
    values, feasible = enumerate_program(program)
    terms = [(p, pair, 1 / size) for pair in combinations(range(size), 2) for p in ("XX", "YY")]
    mixer = SparsePauliOp.from_sparse_list(terms, size).to_matrix()

    def compute_expected_probabilities(angles):
        state = feasible / np.sqrt(size)
        for gamma, beta in angles.reshape(2, -1).T:
            state = expm(1j * beta * mixer) @ (np.exp(-1j * gamma * values / details.scale) * state)
        return abs(state) ** 2

    expected = compute_expected_probabilities(details.angles)
    assert compute_circuit_probabilities(details) == pytest.approx(expected, abs=1e-9)
    assert details.history.min() == pytest.approx(expected @ values, abs=1e-5)
    # One tree prepares the state, and each of two layers has two. A tree has size − 1 exchanges.
    couplings = 2 * comb(size, 2) if ones > 1 else 0
    assert details.two_qubit_gates == 5 * 2 * (size - 1) + couplings


def test_xy_simulator_one_hot_gradient_matches_finite_differences():
    qubo = make_dense_qubo(9, 0)
    groups = [CardinalityGroup(np.arange(3), 1), CardinalityGroup(np.arange(3, 7), 3)]
    simulator = XYMixer(9, groups).make_simulator(qubo, qubo.linear, np.eye(3), CPU_BACKEND)
    angles = np.linspace(0.1, 0.6, 6)

    def compute_energy(x):
        return float(simulator.compute_probabilities(x) @ simulator.energies)

    expected = [
        (compute_energy(angles + s) - compute_energy(angles - s)) / 4e-3 for s in 2e-3 * np.eye(6)
    ]
    compute_energy(angles)
    assert simulator.compute_gradient(angles, simulator.energies) == pytest.approx(
        expected, abs=5e-3
    )


@pytest.mark.parametrize("presolve", [True, False])
@pytest.mark.parametrize(("min_count", "max_count"), [(2, 2), (2, 3), (4, 5)])
def test_grouped_conversion_range_constraint_keeps_both_bounds(min_count, max_count, presolve):
    program = make_constrained_program(
        6, (range(6), "<=", max_count), (dict.fromkeys(range(6), -2), "<=", -2 * min_count)
    )
    solver = QAOAOptimizer(mixer="xy", converter=ToQubo(presolve=presolve))
    result = solver.solve(program)
    values, feasible = enumerate_program(program)
    samples = result.sample_arrays
    assert result.details.kept_constraints == ("row0", "row1")
    assert result.num_qubits == 6 + max_count - min_count
    assert set(samples.x.sum(axis=1)) == {min_count, max_count}
    assert result.fval == pytest.approx(values[feasible].min())
    assert result.details.history.min() == pytest.approx(
        samples.probability @ samples.fval, abs=0.2
    )
    broken = solver.convert(as_model(program)).find_violations(np.array([[1.0] * 6, [0.0] * 6]))
    assert broken.tolist() == [[True, False], [False, True]]


def test_custom_mixer_xx_terms_before_yy_preserves_hamming_weight():
    terms = [(pauli, [k, k + 1], 0.5) for pauli in ("XX", "YY") for k in range(4)]
    start = QuantumCircuit(5)
    start.x([0, 2])
    mixer = SparsePauliOp.from_sparse_list(terms, 5)
    solver = QAOAOptimizer(mixer=mixer, initial_state=start, max_evaluations=0)
    assert set(solver.solve(make_dense_program(5, 0)).sample_arrays.x.sum(axis=1)) == {2}


@pytest.mark.parametrize("value", [-1, 2, np.nan])
def test_encode_warm_start_out_of_bounds_raises(value):
    with pytest.raises(QiskitOptimizationError, match=f"the value {value}, .* from 0 to 1"):
        QAOAOptimizer(warm_start=[1, value, 1 + 1e-6]).solve(make_dense_program(3, 0))
