"""QAOA's exact state, with gradients by the adjoint method.

A layer is exp(−iγ·couplings − iδ·fields), and then the mixer at the angle β. A subclass defines
the basis states and the mixer.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import Array, BitArray, FloatArray, IntArray
from qopt_vq.kernels.statevector.interface import QuantumState, Statevector, StatevectorBackend
from qopt_vq.model.energies import indices_to_bits
from qopt_vq.model.qubo import Qubo

from .diagonals import compute_energy_diagonal
from .hamiltonian import get_higher_terms


def prepare_x_mixer_state(state: Statevector, qubit_count: int, amplitudes: Array | float) -> None:
    """Set real ``amplitudes``, and apply S to every qubit.

    S commutes with a diagonal and changes no probability. In that basis exp(iβX) is the real
    rotation RY(−2β).
    """
    state.set_amplitudes(amplitudes)
    state.apply_phase(np.full(qubit_count, -np.pi / 2), np.zeros((qubit_count, qubit_count)))


class QAOASimulator[State: QuantumState](ABC):
    """Implements ``Simulator``.

    ``fields`` is the part of the QUBO's linear term that δ multiplies, and γ multiplies the rest.
    The matrix ``angle_map`` maps the rows of trained angles to the rows γ, δ and β.
    """

    def __init__(self, qubo: Qubo, fields: FloatArray, angle_map: FloatArray, state: State) -> None:
        self._qubo, self._fields, self._angle_map, self._state = qubo, fields, angle_map, state
        self._cached_angles: bytes | None = None  # the angles that produced the current state

    @abstractmethod
    def decode_indices(self, indices: IntArray) -> BitArray:
        """Return the bit strings of the basis states at ``indices``."""

    @abstractmethod
    def _compute_diagonal(self, qubo: Qubo) -> Array:
        """Return the energy of each basis state."""

    @abstractmethod
    def _prepare_initial_state(self) -> None:
        """Set the initial state."""

    @abstractmethod
    def _apply_mixer(self, beta: float, *, backward: bool) -> float:
        """Apply the mixer. With ``backward``, invert it on both and return the derivative in β."""

    @cached_property
    def energies(self) -> Array:
        return self._compute_diagonal(self._qubo)

    @cached_property
    def _field_energies(self) -> Array:
        return self._compute_linear_diagonal(self._fields)

    def compute_probabilities(self, angles: FloatArray) -> Array:
        return self._run_circuit(angles).compute_probabilities()

    def compute_expectation(self, angles: FloatArray) -> float:
        return self._run_circuit(angles).expectation(self.energies)

    def sample_bits(self, angles: FloatArray, shots: int, rng: np.random.Generator) -> BitArray:
        return self.decode_indices(self._run_circuit(angles).sample(shots, rng))

    def compute_gradient(self, angles: FloatArray, weights: Array | None = None) -> FloatArray:
        self._cached_angles, layers = None, self._split_layers(angles)
        gradients = np.empty(layers.shape)
        self._state.initialize_costate(self.energies if weights is None else weights)
        diagonals = self.energies, self._field_energies
        for k in reversed(range(len(layers))):
            gamma, delta, beta = layers[k]
            beta_gradient = self._apply_mixer(beta, backward=True)
            total_gradient, delta_gradient = self._state.compute_phase_gradients(diagonals)
            gradients[k] = total_gradient - delta_gradient, delta_gradient, beta_gradient
            if k:
                self._apply_phase(gamma, delta, backward=True)
        return (gradients @ self._angle_map).T.ravel()

    def _apply_phase(self, gamma: float, delta: float, *, backward: bool) -> None:
        """Apply the cost layer or, with ``backward``, its inverse to the state and the costate."""
        angles = np.array([gamma, delta - gamma]) * (-1 if backward else 1)
        diagonals = self.energies, self._field_energies
        self._state.apply_diagonal_phase(diagonals, angles, with_costate=backward)

    def _run_circuit(self, angles: FloatArray) -> State:
        if self._cached_angles != angles.tobytes():
            self._prepare_initial_state()
            for gamma, delta, beta in self._split_layers(angles):
                self._apply_phase(gamma, delta, backward=False)
                self._apply_mixer(beta, backward=False)
            self._cached_angles = angles.tobytes()
        return self._state

    def _split_layers(self, angles: FloatArray) -> FloatArray:
        """Return a row (γ, δ, β) per layer."""
        return (self._angle_map @ angles.reshape(self._angle_map.shape[1], -1)).T

    def _compute_linear_diagonal(self, linear: FloatArray) -> Array:
        return self._compute_diagonal(Qubo(sparse.csr_array((len(linear),) * 2), linear))


class TransverseSimulator(QAOASimulator[Statevector]):
    """The mixer exp(iβ ΣX), from |+⟩ⁿ."""

    def __init__(
        self, qubo: Qubo, fields: FloatArray, angle_map: FloatArray, backend: StatevectorBackend
    ) -> None:
        super().__init__(
            qubo, fields, angle_map, backend.make_statevector(qubo.num_variables, backend.dtype)
        )
        self._qubit_count, self._upper = qubo.num_variables, qubo.quadratic.toarray()
        self._dtype = backend.dtype

    def decode_indices(self, indices: IntArray) -> BitArray:
        return indices_to_bits(indices, self._qubit_count)

    def _compute_diagonal(self, qubo: Qubo) -> Array:
        return compute_energy_diagonal(qubo, self._dtype)

    def _prepare_initial_state(self) -> None:
        prepare_x_mixer_state(self._state, self._qubit_count, 2 ** (-self._qubit_count / 2))

    def _apply_phase(self, gamma: float, delta: float, *, backward: bool) -> None:
        if get_higher_terms(self._qubo):
            super()._apply_phase(gamma, delta, backward=backward)
            return
        linear = gamma * self._qubo.linear + (delta - gamma) * self._fields
        sign = -1 if backward else 1
        self._state.apply_phase(sign * linear, sign * gamma * self._upper, with_costate=backward)

    def _apply_mixer(self, beta: float, *, backward: bool) -> float:
        angles = np.full(self._qubit_count, 2 * beta if backward else -2 * beta)
        return -2 * float(self._state.apply_ry(angles, with_costate=backward).sum())


class WarmStartSimulator(TransverseSimulator):
    """Qubit k starts as RY(polar_angles[k])|0⟩, and the mixer is exp(iβZ) in that rotated basis."""

    def __init__(
        self,
        qubo: Qubo,
        fields: FloatArray,
        angle_map: FloatArray,
        backend: StatevectorBackend,
        polar_angles: FloatArray,
    ) -> None:
        super().__init__(qubo, fields, angle_map, backend)
        self._polar_angles = polar_angles

    @cached_property
    def _mixer_diagonal(self) -> Array:
        """−ΣZ, up to a constant."""
        return self._compute_linear_diagonal(np.full(self._qubit_count, 2.0))

    def _prepare_initial_state(self) -> None:
        self._state.set_zero_state()
        self._state.apply_ry(self._polar_angles)

    def _apply_mixer(self, beta: float, *, backward: bool) -> float:
        state = self._state
        state.apply_ry(-self._polar_angles, with_costate=backward)
        gradient = state.compute_phase_gradients([self._mixer_diagonal])[0] if backward else 0.0
        angles = np.full(self._qubit_count, -2 * beta if backward else 2 * beta)
        state.apply_phase(angles, 0 * self._upper, with_costate=backward)
        state.apply_ry(self._polar_angles, with_costate=backward)
        return gradient
