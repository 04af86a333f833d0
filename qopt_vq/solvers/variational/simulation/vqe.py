"""The exact state of Qiskit's ``real_amplitudes``: layers of RY, with chains of CX between them.

Only one CX of each chain joins the low half of the qubits to the high half, and it is the sum of
two products: control 0 and no flip, or control 1 and a flip. So the state is a sum over 2^reps
paths, each a product of two small states. Only that sum costs O(2ⁿ), and the expected energy
avoids it, since the energy is also a short sum of such products.
"""

from functools import cached_property

import numpy as np

from qopt_vq._utils.typing import Array, BitArray, BoolArray, FloatArray, IntArray
from qopt_vq.kernels.statevector.interface import StatevectorBackend
from qopt_vq.kernels.statevector.reductions import (
    compute_dot_product,
    fill_in_chunks,
    sample_indices,
)
from qopt_vq.model.energies import indices_to_bits
from qopt_vq.model.qubo import Qubo

from .diagonals import compute_energy_diagonal, compute_energy_factors

_MIN_CUT_QUBITS = 12  # a smaller circuit is faster to simulate uncut


def should_cut_circuit(qubit_count: int, reps: int) -> bool:
    """Return whether the states of all paths together are much smaller than the full state."""
    return qubit_count >= _MIN_CUT_QUBITS and reps <= qubit_count // 2 - 2


class RealAmplitudesSimulator:
    """Implements ``Simulator``."""

    def __init__(self, qubo: Qubo, reps: int, backend: StatevectorBackend) -> None:
        self._qubo, self._qubit_count = qubo, qubo.num_variables
        cut_index = self._qubit_count // 2 if should_cut_circuit(self._qubit_count, reps) else 0
        self._is_cut = cut_index > 0
        path_masks = indices_to_bits(np.arange(2**reps if self._is_cut else 1), reps).T.astype(bool)
        self._subcircuits = [
            _Subcircuit(qubits, path_masks, backend, has_control=qubits.stop < self._qubit_count)
            for qubits in (range(cut_index), range(cut_index, self._qubit_count))
            if qubits
        ]
        # The factored expectation takes a half state per pair of paths, so it needs few paths.
        self._energy_factors = compute_energy_factors(qubo) if 2 * reps < cut_index else None

    @cached_property
    def energies(self) -> Array:
        return compute_energy_diagonal(self._qubo)

    def decode_indices(self, indices: IntArray) -> BitArray:
        return indices_to_bits(indices, self._qubit_count)

    def compute_probabilities(self, angles: FloatArray) -> Array:
        subcircuit_states = self._run_subcircuits(angles)
        self._amplitudes = subcircuit_states[0]
        if self._is_cut:
            low, high = subcircuit_states
            self._amplitudes = np.empty((high.shape[1], low.shape[1]), low.dtype)
            fill_in_chunks(self._amplitudes, lambda rows: high.T[rows] @ low)
        amplitudes = self._amplitudes.ravel()
        return fill_in_chunks(np.empty_like(amplitudes), lambda k: np.square(amplitudes[k]))

    def compute_expectation(self, angles: FloatArray) -> float:
        if not self._energy_factors:
            return compute_dot_product(self.energies, self.compute_probabilities(angles))
        low, high = zip(self._run_subcircuits(angles), self._energy_factors, strict=True)
        self._costates = [_compute_costate(*low, *high), _compute_costate(*high, *low)]
        return float(np.vdot(low[0], self._costates[0]))

    def sample_bits(self, angles: FloatArray, shots: int, rng: np.random.Generator) -> BitArray:
        return self.decode_indices(sample_indices(self.compute_probabilities(angles), shots, rng))

    def compute_gradient(self, angles: FloatArray, weights: Array | None = None) -> FloatArray:
        if weights is not None or not self._energy_factors:
            diagonal = self.energies if weights is None else weights
            costate = diagonal.reshape(self._amplitudes.shape) * self._amplitudes
            self._costates = [costate]
            if self._is_cut:
                low, high = (subcircuit.layer_states[-1] for subcircuit in self._subcircuits)
                self._costates = [high @ costate, low @ costate.T]
        layer_angles = angles.reshape(-1, self._qubit_count)
        subcircuit_costates = zip(self._subcircuits, self._costates, strict=True)
        gradients = [
            subcircuit.run_backward(layer_angles, costate)
            for subcircuit, costate in subcircuit_costates
        ]
        return np.hstack(gradients).ravel()

    def _run_subcircuits(self, angles: FloatArray) -> list[Array]:
        layer_angles = angles.reshape(-1, self._qubit_count)
        return [subcircuit.run_forward(layer_angles) for subcircuit in self._subcircuits]


def _compute_costate(
    states: Array, factor: Array, other_states: Array, other_factor: Array
) -> Array:
    """Return half the expected energy's derivative in ``states``, summed over the other half."""
    energies = (other_states[:, None] * other_states) @ other_factor @ factor.T  # per pair of paths
    return (energies * states).sum(axis=1)


class _Subcircuit:
    """The qubits on one side of the cut, with a real state for each path.

    ``path_masks[k]`` marks the paths on which the control of the cut CX after layer k is 1. That
    control is the last of ``qubits`` if ``has_control``; otherwise its target is the first.
    """

    def __init__(
        self,
        qubits: range,
        path_masks: BoolArray,
        backend: StatevectorBackend,
        *,
        has_control: bool,
    ) -> None:
        self._batch = backend.make_real_batch(len(qubits), batch_size=path_masks.shape[1])
        self._qubits, self._path_masks, self._has_control = qubits, path_masks, has_control
        self.layer_states: list[Array] = []  # stored because a projection cannot be inverted

    def run_forward(self, layer_angles: FloatArray) -> Array:
        """Return the final state of each path. ``layer_angles`` has a row of angles per layer."""
        batch, self.layer_states = self._batch, []
        batch.set_zero_state()
        for k, angles in enumerate(layer_angles[:, self._qubits]):
            if k and self._has_control:
                batch.project_last_qubit(self._path_masks[k - 1])
                batch.apply_cx_chain()
            elif k:
                batch.apply_cx_chain()
                batch.flip_first_qubit(self._path_masks[k - 1])
            batch.apply_ry(angles)
            self.layer_states.append(batch.copy_amplitudes())
        return self.layer_states[-1]

    def run_backward(self, layer_angles: FloatArray, final_costate: Array) -> FloatArray:
        """Return the derivative with respect to each angle on ``qubits``, with a row per layer."""
        batch, layer_angles = self._batch, layer_angles[:, self._qubits]
        batch.set_costate(final_costate)
        gradients = np.empty(layer_angles.shape)
        for k in reversed(range(len(layer_angles))):
            batch.set_amplitudes(self.layer_states[k])
            gradients[k] = batch.apply_ry(-layer_angles[k], with_costate=True)
            if k and self._has_control:
                batch.apply_cx_chain(adjoint=True)
                batch.project_last_qubit(self._path_masks[k - 1], adjoint=True)
            elif k:
                batch.flip_first_qubit(self._path_masks[k - 1], adjoint=True)
                batch.apply_cx_chain(adjoint=True)
        return gradients
