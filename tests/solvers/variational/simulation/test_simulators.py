import numpy as np
import pytest
from qiskit.circuit.library import qaoa_ansatz
from qiskit.quantum_info import Statevector
from sampler_cases import enumerate_energies, make_dense_qubo

from qopt_vq.converters import Qubo
from qopt_vq.kernels.statevector import cpu, reductions
from qopt_vq.kernels.statevector.cpu import CPU_BACKEND
from qopt_vq.model.ising import compute_rms_field, rescale_qubo
from qopt_vq.solvers.variational.minimization import compute_cvar
from qopt_vq.solvers.variational.mixers import WarmStartMixer, XYMixer
from qopt_vq.solvers.variational.qaoa_ansatz import QAOAAnsatz
from qopt_vq.solvers.variational.simulation.xy import CardinalityGroup
from qopt_vq.solvers.variational.vqe import RealAmplitudesAnsatz


def make_xy_ansatz(qubo):
    """Two groups with their qubits interleaved, and a free qubit."""
    size = qubo.num_variables
    even, odd = np.arange(0, size - 1, 2), np.arange(1, size - 1, 2)
    groups = (
        [CardinalityGroup(even, len(even) // 2 + 1), CardinalityGroup(odd, 1)]
        if size > 2
        else [CardinalityGroup(np.arange(size), 1)]
    )
    return QAOAAnsatz(qubo, 2, mixer=XYMixer(size, groups) if size > 1 else None)


ANSATZES = {
    "qaoa": lambda qubo: QAOAAnsatz(qubo, 3),
    "textbook": lambda qubo: QAOAAnsatz(qubo, 2, field_angles=False),
    "warm": lambda qubo: QAOAAnsatz(
        qubo, 2, mixer=WarmStartMixer(np.linspace(0.1, 0.8, qubo.num_variables))
    ),
    "xy": make_xy_ansatz,
    "vqe": lambda qubo: RealAmplitudesAnsatz(qubo.num_variables, 2),
    "deep vqe": lambda qubo: RealAmplitudesAnsatz(qubo.num_variables, 6),
}
each_ansatz = pytest.mark.parametrize("name", ANSATZES)


def make_case(name, size):
    qubo = make_dense_qubo(size, scale=40.0)
    ansatz, rng = ANSATZES[name](qubo), np.random.default_rng(size)
    scale = ansatz.compute_energy_scale(qubo)
    angles = 0.5 * rng.normal(size=len(ansatz.make_initial_angles(rng)))
    return rescale_qubo(qubo, scale)[0], scale, ansatz, angles


def assert_same_as_qiskit(name, size):
    scaled_qubo, scale, ansatz, angles = make_case(name, size)
    circuit = ansatz.build_circuit().assign_parameters(
        ansatz.compute_parameter_values(angles, scaled_qubo, scale)
    )
    simulator = ansatz.make_simulator(scaled_qubo, CPU_BACKEND)
    actual, bits = np.zeros(2**size), simulator.decode_indices(np.arange(ansatz.amplitude_count))
    actual[bits @ 2 ** np.arange(size)] = simulator.compute_probabilities(angles)
    assert np.abs(actual - Statevector(circuit).probabilities()).sum() < 1e-5
    np.testing.assert_allclose(simulator.energies, scaled_qubo.energies(bits), atol=1e-4)


@pytest.mark.parametrize("qubo", [make_dense_qubo(5, scale=1e-200), make_dense_qubo(1)])
def test_rescaled_extreme_scale_preserves_energies(qubo):
    scale = compute_rms_field(qubo)
    scaled_qubo, mean = rescale_qubo(qubo, scale)
    np.testing.assert_allclose(
        mean + scale * enumerate_energies(scaled_qubo), enumerate_energies(qubo)
    )
    assert enumerate_energies(scaled_qubo).mean() == pytest.approx(0, abs=1e-12)
    assert compute_rms_field(scaled_qubo) == pytest.approx(1)


@pytest.mark.parametrize("size", [1, 2, 7, 14])
@each_ansatz
def test_compute_probabilities_each_ansatz_matches_qiskit(name, size):
    assert_same_as_qiskit(name, size)


@each_ansatz
def test_simulator_small_rows_and_any_thread_count_gives_same_result(name, monkeypatch):
    monkeypatch.setattr(cpu, "ROW_QUBITS", 7)
    monkeypatch.setattr(reductions, "CHUNK_SIZE", 64)
    assert_same_as_qiskit(name, 12)
    scaled_qubo, _, ansatz, angles = make_case(name, 12)
    results = []
    for threads in 1, 3:
        monkeypatch.setattr(reductions, "get_thread_count", lambda threads=threads: threads)
        simulator = ansatz.make_simulator(scaled_qubo, CPU_BACKEND)
        results.append(
            np.r_[
                simulator.compute_probabilities(angles),
                simulator.compute_gradient(angles, simulator.energies),
            ]
        )
    np.testing.assert_array_equal(*results)


def test_qaoa_ansatz_without_field_angles_matches_qiskit():
    scaled_qubo, _, ansatz, angles = make_case("textbook", 5)
    operator, _ = scaled_qubo.to_quadratic_program().to_ising()
    gammas, betas = angles.reshape(2, -1)
    state = Statevector(qaoa_ansatz(operator, reps=2).assign_parameters([*-betas, *gammas]))
    actual = ansatz.make_simulator(scaled_qubo, CPU_BACKEND).compute_probabilities(angles)
    np.testing.assert_allclose(actual, state.probabilities(), atol=1e-6)


@pytest.mark.parametrize(("size", "fraction"), [(7, 1.0), (7, 0.8), (14, 1.0)])
@each_ansatz
def test_compute_gradient_each_ansatz_matches_finite_differences(name, size, fraction):
    scaled_qubo, _, ansatz, angles = make_case(name, size)
    simulator = ansatz.make_simulator(scaled_qubo, CPU_BACKEND)
    energies, order = simulator.energies, simulator.energies.argsort()

    def evaluate_cvar(point):
        return compute_cvar(energies, simulator.compute_probabilities(point), order, fraction)

    weights = evaluate_cvar(angles)[1]
    gradient = simulator.compute_gradient(angles, weights)
    steps = 2e-3 * np.eye(len(angles))
    # The weights are held fixed, since CVaR is not differentiable wherever its threshold moves.
    forward_costs, backward_costs = (
        np.array(
            [weights.astype(float) @ simulator.compute_probabilities(point) for point in points]
        )
        for points in (angles + steps, angles - steps)
    )
    assert np.abs(gradient).max() > 0.05
    np.testing.assert_allclose(
        gradient, (forward_costs - backward_costs) / 4e-3, atol=5e-3, rtol=2e-3
    )


@pytest.mark.parametrize("size", [7, 12, 15])
@each_ansatz
def test_compute_expectation_and_gradient_match_full_state(name, size):
    scaled_qubo, _, ansatz, angles = make_case(name, size)
    simulator = ansatz.make_simulator(scaled_qubo, CPU_BACKEND)
    actual = np.r_[simulator.compute_expectation(angles), simulator.compute_gradient(angles)]
    mean = simulator.compute_probabilities(angles).astype(float) @ simulator.energies
    expected = np.r_[mean, simulator.compute_gradient(angles, simulator.energies)]
    np.testing.assert_allclose(actual, expected, atol=2e-5)


def test_real_amplitudes_simulator_32_qubits_avoids_full_state():
    scaled_qubo, _, ansatz, angles = make_case("vqe", 32)
    simulator, product_angles = (
        ansatz.make_simulator(scaled_qubo, CPU_BACKEND),
        np.zeros_like(angles),
    )
    product_angles[-32:] = angles[-32:]  # only the last layer rotates, so the bits are independent
    bit_probabilities = np.sin(product_angles[-32:] / 2) ** 2
    assert simulator.compute_expectation(product_angles) == pytest.approx(
        scaled_qubo.energies([bit_probabilities])[0], abs=1e-3
    )


def test_qaoa_ansatz_dense_layer_has_linear_depth():
    qubo = Qubo.from_matrix(np.ones((12, 12)), np.zeros(12))
    assert QAOAAnsatz(qubo, 1).build_circuit().depth() <= 12 + 3
