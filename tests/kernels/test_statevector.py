"""The conformance tests of a ``StatevectorBackend``, which use only its protocols."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector

from qopt_vq.kernels.statevector import reductions
from qopt_vq.kernels.statevector.cpu import CPU_BACKEND


@pytest.fixture(params=[CPU_BACKEND], ids=["cpu"])
def backend(request):
    return request.param


def make_product_state(backend, angles):
    state = backend.make_statevector(len(angles))
    state.set_zero_state()
    state.apply_ry(np.array(angles))
    return state


@pytest.mark.parametrize("qubit_count", [1, 5, 14])
def test_statevector_phase_and_ry_layers_match_qiskit(backend, qubit_count):
    rng = np.random.default_rng(qubit_count)
    first_angles, linear, last_angles = rng.normal(size=(3, qubit_count))
    upper = np.triu(rng.normal(size=(qubit_count, qubit_count)), 1)
    state, circuit = make_product_state(backend, first_angles), QuantumCircuit(qubit_count)
    state.apply_phase(linear, upper)
    state.apply_ry(last_angles)
    for k in range(qubit_count):
        circuit.ry(first_angles[k], k)
        circuit.p(-linear[k], k)
    for i, j in np.argwhere(upper):
        circuit.cp(-upper[i, j], i, j)
    for k in range(qubit_count):
        circuit.ry(last_angles[k], k)
    expected = Statevector(circuit).probabilities()
    assert np.abs(state.compute_probabilities() - expected).sum() < 1e-5


def test_expectation_and_sample_product_state_match_bit_probabilities(backend):
    angles = np.array([0.4, 2.0, np.pi])
    state, expected = make_product_state(backend, angles), np.sin(angles / 2) ** 2
    indices = state.sample(40_000, np.random.default_rng(0))
    for k in range(3):
        assert state.expectation(np.float32(np.arange(8) >> k & 1)) == pytest.approx(
            expected[k], abs=1e-6
        )
        assert (indices >> k & 1).mean() == pytest.approx(expected[k], abs=0.01)


def test_apply_ry_with_costate_returns_gradient_of_expectation(backend):
    angles = np.array([0.4, 2.0, -1.0])
    state = make_product_state(backend, angles)
    state.initialize_costate(np.float32(np.bitwise_count(np.arange(8))))
    gradient = state.apply_ry(-angles, with_costate=True)
    np.testing.assert_allclose(gradient, np.sin(angles) / 2, atol=1e-6)


def test_compute_snapshot_distance_global_phase_is_ignored(backend):
    state = make_product_state(backend, [np.pi])
    state.save_snapshot()
    state.apply_phase(np.ones(1), np.zeros((1, 1)))
    assert state.compute_snapshot_distance() < 1e-3
    state.set_zero_state()
    assert state.compute_snapshot_distance() == pytest.approx(np.sqrt(2))


def test_apply_exchange_selected_pair_transfers_probability(backend):
    state = backend.make_subspace_statevector(3)
    state.set_amplitudes(np.array([1.0, 0.0, 0.0]))
    state.apply_exchange(length=3, stride=1, pairs=np.uint32([[0], [2]]), angle=np.pi / 3)
    np.testing.assert_allclose(state.compute_probabilities(), [0.25, 0, 0.75], atol=1e-6)


def test_real_batch_gates_act_on_selected_states(backend):
    batch = backend.make_real_batch(qubit_count=2, batch_size=2)
    batch.set_zero_state()
    batch.flip_first_qubit(np.array([False, True]))
    batch.apply_cx_chain()
    np.testing.assert_array_equal(batch.copy_amplitudes(), [[1, 0, 0, 0], [0, 0, 0, 1]])
    batch.project_last_qubit(np.array([True, True]))
    np.testing.assert_array_equal(batch.copy_amplitudes(), [[0, 0, 0, 0], [0, 0, 0, 1]])


@pytest.mark.parametrize("block_size", [1, 4, 100])
def test_sample_indices_any_block_size_follows_probabilities(block_size, monkeypatch):
    monkeypatch.setattr(reductions, "_SAMPLING_BLOCK_SIZE", block_size)
    probabilities = np.float32([0, 0.1, 0, 0.6, 0.3, 0])
    counts = np.bincount(
        reductions.sample_indices(probabilities, 40_000, np.random.default_rng(0)), minlength=6
    )
    np.testing.assert_allclose(counts / 40_000, probabilities, rtol=0.05)
