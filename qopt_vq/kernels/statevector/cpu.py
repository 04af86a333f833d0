"""State vectors in main memory. ``interface`` documents their methods.

The real and imaginary parts are separate planes, so a Y rotation is the same real arithmetic on
each. A plane is split into rows that fit the L1 cache. The low qubits act within a row and the
others between rows, so a layer makes a few passes over memory instead of one per qubit.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray
from qopt_vq.kernels.simd import LANES, allocate_aligned_zeros

from . import gates, subspace_gates
from .interface import StatevectorBackend
from .reductions import compute_dot_product, fill_in_chunks, map_reduce_chunks, sample_indices

MAX_QUBITS = 28
ROW_QUBITS = 12  # a row and its scratch copy take 32 kB
_TILE_QUBITS = 4  # sixteen rows stay in the L2 cache while four qubits act between them


class _ComplexState:
    """Implements ``QuantumState``."""

    #: Shape (2, 2, amplitude_count): state and costate, each as a real and an imaginary plane. The
    #: costate takes no physical memory until it is written.
    _vectors: Array

    def set_amplitudes(self, amplitudes: Array | float) -> None:
        real, imag = self._vectors[0]
        fill_in_chunks(real, np.broadcast_to(amplitudes, real.shape).__getitem__)
        fill_in_chunks(imag, lambda _: 0)

    def compute_probabilities(self) -> Array:
        state = self._vectors[0]
        return fill_in_chunks(
            np.empty_like(state[0]), lambda k: np.einsum("pi,pi->i", state[:, k], state[:, k])
        )

    def expectation(self, diagonal: Array) -> float:
        return compute_dot_product(diagonal, self.compute_probabilities())

    def sample(self, shots: int, rng: np.random.Generator) -> IntArray:
        return sample_indices(self.compute_probabilities(), shots, rng)

    def initialize_costate(self, diagonal: Array) -> None:
        (real, imag), costate = self._vectors
        fill_in_chunks(costate[0], lambda chunk: diagonal[chunk] * real[chunk])
        fill_in_chunks(costate[1], lambda chunk: diagonal[chunk] * imag[chunk])

    def apply_diagonal_phase(
        self, diagonals: Sequence[Array], angles: FloatArray, *, with_costate: bool = False
    ) -> None:
        factors = -angles.astype(self._vectors.dtype)

        def apply_to_chunk(start: int, stop: int) -> int:
            phases = factors[0] * diagonals[0][start:stop]
            for factor, diagonal in zip(factors[1:], diagonals[1:], strict=True):
                phases += factor * diagonal[start:stop]
            cos, sin = np.cos(phases), np.sin(phases)
            for real, imag in self._vectors[: 1 + with_costate, :, start:stop]:
                real[:], imag[:] = cos * real - sin * imag, sin * real + cos * imag
            return 0

        map_reduce_chunks(apply_to_chunk, self._vectors.shape[2])

    def compute_phase_gradients(self, diagonals: Sequence[Array]) -> FloatArray:
        def sum_chunk(start: int, stop: int) -> FloatArray:
            state, costate = self._vectors[:, :, start:stop]
            overlap = costate[0] * state[1]
            overlap -= costate[1] * state[0]
            return np.array([2 * overlap @ diagonal[start:stop] for diagonal in diagonals], float)

        return map_reduce_chunks(sum_chunk, self._vectors.shape[2])


class _QubitPlanes:
    """A state and a costate, each as ``plane_count`` real arrays of 2ⁿ values split into rows."""

    def __init__(self, qubit_count: int, plane_count: int, dtype: type) -> None:
        self._qubit_count = qubit_count
        # The qubits between rows are rotated two at a time, so their number must be even.
        self._row_qubits = min(qubit_count, ROW_QUBITS - (qubit_count - ROW_QUBITS) % 2)
        value_count = 2 * plane_count * 2**qubit_count
        buffer = allocate_aligned_zeros(value_count // LANES + 1, dtype)
        self._vectors = buffer[:value_count].reshape(2, plane_count, -1)
        self._rows = self._vectors.reshape(2, plane_count, -1, 2**self._row_qubits)

    def apply_ry(self, angles: FloatArray, *, with_costate: bool = False) -> FloatArray:
        rows, low = self._rows[: 1 + with_costate], slice(self._row_qubits)
        row_count, row_length = rows.shape[2:]
        cos, sin = np.cos(angles / 2, dtype=rows.dtype), np.sin(angles / 2, dtype=rows.dtype)
        gradients = np.empty(self._qubit_count)
        rotate = partial(gates.rotate_within_rows, rows, cos[low], sin[low])
        gradients[low] = map_reduce_chunks(rotate, row_count, row_length)
        for first_qubit in range(self._row_qubits, self._qubit_count, _TILE_QUBITS):
            qubits = slice(first_qubit, first_qubit + _TILE_QUBITS)
            first_bit, tile_rows = first_qubit - self._row_qubits, 2 ** len(cos[qubits])
            rotate = partial(gates.rotate_between_rows, rows, cos[qubits], sin[qubits], first_bit)
            tile_count = row_count // tile_rows
            gradients[qubits] = map_reduce_chunks(rotate, tile_count, row_length * tile_rows)
        return gradients


class CpuStatevector(_QubitPlanes, _ComplexState):
    """Implements ``Statevector``."""

    def __init__(self, qubit_count: int, dtype: type = np.float32) -> None:
        super().__init__(qubit_count, plane_count=2, dtype=dtype)

    def set_zero_state(self) -> None:
        self.set_amplitudes(0.0)
        self._vectors[0, 0, 0] = 1

    def apply_phase(
        self, linear: FloatArray, upper: FloatArray, *, with_costate: bool = False
    ) -> None:
        rows = self._rows[: 1 + with_costate]
        apply_to_rows = partial(gates.apply_phase_to_rows, rows, linear, upper, self._row_qubits)
        map_reduce_chunks(apply_to_rows, *rows.shape[2:])

    def apply_layers(
        self, linear: FloatArray, upper: FloatArray, gammas: FloatArray, angles: FloatArray
    ) -> None:
        if self._qubit_count == self._row_qubits:  # a Python call costs more than such a layer
            gates.apply_layers_to_row(self._rows[:1], linear, upper, gammas, angles)
            return
        for gamma, angle in zip(gammas, angles, strict=True):
            self.apply_phase(gamma * linear, gamma * upper)
            self.apply_ry(np.full(self._qubit_count, angle))

    def save_snapshot(self) -> None:
        self._vectors[1] = self._vectors[0]

    def compute_snapshot_distance(self) -> float:
        a, b = self._vectors
        dot = partial(np.einsum, "pi,pi", dtype=float)  # float32 would round the difference away
        overlap = np.hypot(dot(a, b), dot(a[:1], b[1:]) - dot(a[1:], b[:1]))
        return float(np.sqrt(max(0, dot(a, a) + dot(b, b) - 2 * overlap)))


class CpuSubspaceStatevector(_ComplexState):
    """Implements ``SubspaceStatevector``."""

    def __init__(self, amplitude_count: int, dtype: type = np.float32) -> None:
        self._vectors = np.empty((2, 2, amplitude_count), dtype)

    def apply_uniform_phase(
        self, length: int, stride: int, angle: float, *, with_costate: bool = False
    ) -> float:
        tensors = self._view_axis(length, stride, with_costate)
        return subspace_gates.apply_uniform_phase(tensors, angle)

    def apply_exchange(
        self, length: int, stride: int, pairs: Array, angle: float, *, with_costate: bool = False
    ) -> float:
        tensors = self._view_axis(length, stride, with_costate)
        return subspace_gates.apply_exchange(tensors, pairs, angle)

    def _view_axis(self, length: int, stride: int, with_costate: bool) -> Array:
        return self._vectors[: 1 + with_costate].reshape(1 + with_costate, 2, -1, length, stride)


class CpuRealStatevectorBatch(_QubitPlanes):
    """Implements ``RealStatevectorBatch``, with one plane per state."""

    def __init__(self, qubit_count: int, batch_size: int) -> None:
        super().__init__(qubit_count, plane_count=batch_size, dtype=np.float32)
        indices = np.arange(2**qubit_count, dtype=np.int32)
        self._cx_permutation = (indices ^ (indices << 1)) % len(indices)
        self._states, self._costates = self._vectors

    def set_zero_state(self) -> None:
        self._states[:], self._states[:, 0] = 0, 1

    def copy_amplitudes(self) -> Array:
        return self._states.copy()

    def set_amplitudes(self, amplitudes: Array) -> None:
        self._states[:] = amplitudes

    def set_costate(self, amplitudes: Array) -> None:
        self._costates[:] = amplitudes

    def apply_cx_chain(self, *, adjoint: bool = False) -> None:
        if adjoint:
            self._costates[:] = self._costates[:, self._cx_permutation]
        else:
            self._states[:, self._cx_permutation] = self._states.copy()

    def project_last_qubit(self, values: BoolArray, *, adjoint: bool = False) -> None:
        vectors, half = self._costates if adjoint else self._states, 2 ** (self._qubit_count - 1)
        vectors[values, :half] = vectors[~values, half:] = 0

    def flip_first_qubit(self, mask: BoolArray, *, adjoint: bool = False) -> None:
        pairs = (self._costates if adjoint else self._states).reshape(len(mask), -1, 2)
        pairs[mask] = pairs[mask, :, ::-1]


class CpuBackend:
    """Implements ``StatevectorBackend``."""

    def __init__(self, dtype: type = np.float32) -> None:
        self.dtype = dtype

    def make_statevector(self, qubit_count: int, dtype: type = np.float32) -> CpuStatevector:
        return CpuStatevector(qubit_count, dtype)

    def make_subspace_statevector(self, amplitude_count: int) -> CpuSubspaceStatevector:
        return CpuSubspaceStatevector(amplitude_count, self.dtype)

    def make_real_batch(self, qubit_count: int, batch_size: int) -> CpuRealStatevectorBatch:
        return CpuRealStatevectorBatch(qubit_count, batch_size)


CPU_BACKEND: StatevectorBackend = CpuBackend()
