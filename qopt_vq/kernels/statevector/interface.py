"""What a simulator needs from a state vector. An implementation owns its amplitudes.

A *diagonal* is an operator that is diagonal in the computational basis, given as a real array
with one value per amplitude. For gradients by the adjoint method, each state has a *costate* of
the same shape. With ``with_costate=True`` a gate acts on both, and otherwise on the state alone.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray


class QuantumState(Protocol):
    """The initialisation, measurement and adjoint operations of any complex state."""

    def set_amplitudes(self, amplitudes: Array | float) -> None:
        """Set the state to these real amplitudes. A scalar sets all of them."""

    def compute_probabilities(self) -> Array:
        """Return a new array with the probability of each basis state."""

    def expectation(self, diagonal: Array) -> float:
        """Return ⟨state| diagonal |state⟩."""

    def sample(self, shots: int, rng: np.random.Generator) -> IntArray:
        """Return the index of the basis state that each shot measures."""

    def initialize_costate(self, diagonal: Array) -> None:
        """Set the costate to diagonal·state, which starts the backward pass of ``expectation``."""

    def apply_diagonal_phase(
        self, diagonals: Sequence[Array], angles: FloatArray, *, with_costate: bool = False
    ) -> None:
        """Apply exp(−i Σ angles[k]·diagonals[k])."""

    def compute_phase_gradients(self, diagonals: Sequence[Array]) -> FloatArray:
        """Return the derivative with respect to t of a gate exp(−it·diagonal), for each one."""


class Statevector(QuantumState, Protocol):
    """All 2ⁿ amplitudes of n qubits. Qubit k is bit k of an amplitude's index."""

    def set_zero_state(self) -> None:
        """Set the state to |0…0⟩."""

    def apply_phase(
        self, linear: FloatArray, upper: FloatArray, *, with_costate: bool = False
    ) -> None:
        """Multiply the amplitude of each bit string a by exp(−i(linear @ a + a @ upper @ a))."""

    def apply_ry(self, angles: FloatArray, *, with_costate: bool = False) -> FloatArray:
        """Apply RY(angles[k]) to each qubit k.

        With ``with_costate``, return Re⟨costate| −iY |state⟩ for each qubit, which is the
        derivative with respect to its angle.
        """

    def apply_layers(
        self, linear: FloatArray, upper: FloatArray, gammas: FloatArray, angles: FloatArray
    ) -> None:
        """For each k, apply ``gammas[k]`` times the phase and then RY(angles[k]) on every qubit."""

    def save_snapshot(self) -> None:
        """Store a copy of the state. This may overwrite the costate."""

    def compute_snapshot_distance(self) -> float:
        """Return the Euclidean distance from the snapshot, minimised over a global phase."""


class SubspaceStatevector(QuantumState, Protocol):
    """A state over a product of lists of basis states, stored as a flattened tensor.

    ``length`` and ``stride`` select an axis. With ``with_costate``, a gate that has an ``angle``
    returns the derivative with respect to it.
    """

    def apply_uniform_phase(
        self, length: int, stride: int, angle: float, *, with_costate: bool = False
    ) -> float:
        """Multiply the uniform superposition along an axis by exp(i·angle)."""

    def apply_exchange(
        self, length: int, stride: int, pairs: Array, angle: float, *, with_costate: bool = False
    ) -> float:
        """Apply exp(i·angle·X) to each column of ``pairs``: two uint32 indices along an axis."""


class RealStatevectorBatch(Protocol):
    """Several states with real amplitudes. Arrays have shape (batch_size, 2ⁿ).

    With ``adjoint=True``, a gate's transpose acts on the costates and the states are unchanged.
    """

    def set_zero_state(self) -> None:
        """Set each state to |0…0⟩."""

    def copy_amplitudes(self) -> Array:
        """Return a copy of the states."""

    def set_amplitudes(self, amplitudes: Array) -> None:
        """Set the states."""

    def set_costate(self, amplitudes: Array) -> None:
        """Set the costates."""

    def apply_ry(self, angles: FloatArray, *, with_costate: bool = False) -> FloatArray:
        """Apply ``Statevector.apply_ry`` to each state, and sum the derivatives."""

    def apply_cx_chain(self, *, adjoint: bool = False) -> None:
        """Apply CX from qubit k to qubit k + 1, for k in descending order."""

    def project_last_qubit(self, values: BoolArray, *, adjoint: bool = False) -> None:
        """Project the last qubit of state k onto ``values[k]``, without normalising."""

    def flip_first_qubit(self, mask: BoolArray, *, adjoint: bool = False) -> None:
        """Apply X to qubit 0 of the states that ``mask`` selects."""


class StatevectorBackend(Protocol):
    """Allocates states on one kind of processor. Their initial amplitudes are unspecified."""

    #: The precision of QAOA's states and diagonals.
    dtype: type

    def make_statevector(self, qubit_count: int, dtype: type = np.float32) -> Statevector:
        """Return a state whose real and imaginary parts have ``dtype``."""

    def make_subspace_statevector(self, amplitude_count: int) -> SubspaceStatevector:
        """Return a state of ``amplitude_count`` amplitudes, in the backend's precision."""

    def make_real_batch(self, qubit_count: int, batch_size: int) -> RealStatevectorBatch:
        """Return ``batch_size`` single-precision real states."""
