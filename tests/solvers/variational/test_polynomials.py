"""QAOA and VQE on higher-order objectives, against a simulation from enumerated energies."""

from functools import reduce

import dimod
import numpy as np
import pytest
from circuit_cases import compute_distribution, make_pass_manager
from higher_order_programs import MapperProgram, compute_energies, generate_polynomial
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import CouplingMap
from qiskit_addon_opt_mapper import OptimizationProblem

from qopt_vq.model.energies import indices_to_bits
from qopt_vq.solvers import QAOAOptimizer, SamplingVQEOptimizer

each_polynomial = pytest.mark.parametrize(
    ("degree", "vartype"), [(d, vartype) for d in range(3, 7) for vartype in ("SPIN", "BINARY")]
)


def enumerate_polynomial(polynomial):
    size = len(polynomial.variables)
    return compute_energies(polynomial, indices_to_bits(np.arange(2**size), size))


def simulate_qaoa(energies, gammas, betas):
    state = np.full(len(energies), len(energies) ** -0.5, complex)
    for gamma, beta in zip(gammas, betas, strict=True):
        gate = np.cos(beta) * np.eye(2) + 1j * np.sin(beta) * np.eye(2)[::-1]
        mixer = reduce(np.kron, [gate] * (len(energies).bit_length() - 1))
        state = mixer @ (np.exp(-1j * gamma * energies) * state)
    return np.abs(state) ** 2


@each_polynomial
def test_qaoa_optimizer_polynomial_state_and_transpiled_circuit_match_enumeration(degree, vartype):
    polynomial = generate_polynomial(degree, degree, vartype, variable_count=7, term_count=12)
    energies = enumerate_polynomial(polynomial)
    backend = GenericBackendV2(7, coupling_map=CouplingMap.from_line(7), seed=0)
    solver = QAOAOptimizer(None, make_pass_manager(backend, 1), field_angles=False, shots=10**5)
    result = solver.solve(polynomial)
    details, samples = result.details, result.sample_arrays
    gammas, betas = details.angles.reshape(2, -1)
    expected = simulate_qaoa(energies, gammas / details.scale, betas)
    assert (result.num_qubits, result.fval) == (7, pytest.approx(energies.min()))
    np.testing.assert_allclose(compute_distribution(details.circuit), expected, atol=1e-9)
    indices = samples.x.astype(int) @ 2 ** np.arange(7)
    np.testing.assert_allclose(samples.probability, expected[indices], atol=0.006)
    assert details.history.min() == pytest.approx(expected @ energies, abs=1e-4)
    assert details.history.min() < details.history[0] < energies.mean()


@pytest.mark.parametrize("options", [{}, {"warm_start": True}, {"training": "belief_propagation"}])
def test_train_polynomial_exact_value_matches_circuit(options):
    polynomial = generate_polynomial(0, 4, "SPIN", variable_count=6, term_count=12)
    if "training" in options:  # a tree of factors
        terms = {(0, 1, 2): 1.5, (0, 1): -1, (2, 3, 4, 5): 0.7, (1,): 0.3, (): 2}
        polynomial = dimod.BinaryPolynomial(terms, "SPIN")
    solver = QAOAOptimizer(max_evaluations=5, **options)
    result = solver.train(polynomial)
    expected = compute_distribution(solver.build_circuit(polynomial)) @ enumerate_polynomial(
        polynomial
    )
    assert result.is_exact
    assert result.expected_objective == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("degree", "size"), [(3, 7), (6, 7), (4, 12)])
def test_sampling_vqe_optimizer_polynomial_history_matches_circuit(degree, size):
    polynomial = generate_polynomial(1, degree, "BINARY", variable_count=size, term_count=20)
    energies, result = enumerate_polynomial(polynomial), SamplingVQEOptimizer().solve(polynomial)
    assert (result.num_qubits, result.fval) == (size, pytest.approx(energies.min()))
    assert compute_distribution(result.details.circuit) @ energies == pytest.approx(
        result.details.history.min(), abs=1e-3
    )


def test_solve_polynomial_initial_solution_is_the_initial_state():
    polynomial = generate_polynomial(0, 4, "SPIN", variable_count=6, term_count=10)
    x = [1, 0, 0, 1, 1, 0]
    result = QAOAOptimizer(epsilon=0).solve(polynomial, initial_solution=x)
    assert result.sample_arrays.x.tolist() == [x]


def test_solve_higher_order_constraint_finds_optimum():
    case = MapperProgram(3, "bibs")
    assert QAOAOptimizer().solve(case.problem).fval == case.optimum


@pytest.mark.parametrize(("sense", "qubit_count"), [("==", 6), ("<=", 9)])
def test_solve_cubic_objective_with_xy_mixer_keeps_constraint(sense, qubit_count):
    problem = OptimizationProblem()
    problem.binary_var_list(6)
    cubic = {(0, 1, 2): 3, (1, 3, 4): 5, (2, 4, 5): -2, (0, 3, 5): 4}
    problem.maximize(linear=[1, -1, 0.5, 0, 1, -2], higher_order={3: cubic})
    problem.linear_constraint([1] * 6, sense, 3)
    solver = QAOAOptimizer(mixer="xy", shots=20_000)
    result = solver.solve(problem)
    samples = result.sample_arrays
    assert (result.num_qubits, result.fval) == (qubit_count, 5)
    assert samples.feasible.all()
    assert solver.train(problem).expected_objective == pytest.approx(
        samples.probability @ samples.fval, abs=0.05
    )
