"""QAOA with the XY mixer, simulated in the subspace that satisfies the cardinality constraints."""

from collections.abc import Sequence
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from qopt_vq._utils.typing import Array, BitArray, FloatArray, IntArray
from qopt_vq.kernels.statevector.interface import StatevectorBackend, SubspaceStatevector
from qopt_vq.kernels.statevector.reductions import map_reduce_chunks
from qopt_vq.model.qubo import Qubo

from .qaoa import QAOASimulator


class CardinalityGroup(NamedTuple):
    """Qubits of which exactly ``hamming_weight`` are 1."""

    qubits: IntArray
    hamming_weight: int

    @property
    def state_count(self) -> int:
        return comb(len(self.qubits), self.hamming_weight)

    @property
    def is_one_hot(self) -> bool:
        """Whether one bit differs from all others. The mixer then needs no gate for each pair."""
        return len(self.qubits) > 2 and self.hamming_weight in (1, len(self.qubits) - 1)

    @property
    def exchange_pairs(self) -> list[tuple[int, int]]:
        """The indices in ``qubits`` that the mixer's gates join: all pairs, in parallel rounds."""
        qubit_count = 0 if self.is_one_hot else len(self.qubits)
        return sorted(combinations(range(qubit_count), 2), key=lambda pair: sum(pair) % qubit_count)

    @property
    def strength(self) -> float:
        """The weight of each pair that gives the mixer a gap of 2, as X has."""
        return 2 / len(self.qubits)


class XYSimulator(QAOASimulator[SubspaceStatevector]):
    """The mixer exp(iβ(XX + YY)/m) on each pair within a group of m, and exp(iβX) elsewhere.

    The state holds only the strings that satisfy the groups, and starts as their uniform
    superposition. It is a tensor with an axis for each group and for each other qubit. Either gate
    mixes pairs of indices along one axis. A one-hot group applies all its pairs at once, which is
    a phase on the uniform superposition along its axis.
    """

    def __init__(
        self,
        qubo: Qubo,
        fields: FloatArray,
        angle_map: FloatArray,
        backend: StatevectorBackend,
        groups: Sequence[CardinalityGroup],
    ) -> None:
        self._axes: list[tuple[IntArray, BitArray]] = []  # the qubits, and their strings
        self._gates: list[tuple[int, int, float, Array]] = []  # length, stride, strength, pairs
        self._one_hot_axes: list[tuple[int, int]] = []  # length, stride
        stride = 1
        for group in groups:
            strings = _enumerate_bit_strings(len(group.qubits), group.hamming_weight)
            self._axes.append((group.qubits, strings))
            if group.is_one_hot:
                self._one_hot_axes.append((len(strings), stride))
            for i, j in group.exchange_pairs:
                # Moving a 1 from i to j keeps the order of strings, so the two lists correspond.
                a, b = strings[:, i], strings[:, j]
                pairs = np.array([np.flatnonzero(a > b), np.flatnonzero(a < b)], np.uint32)
                self._gates.append((len(strings), stride, group.strength, pairs))
            stride *= len(strings)
        grouped_qubits = np.concatenate([group.qubits for group in groups])
        for qubit in np.setdiff1d(np.arange(qubo.num_variables), grouped_qubits):
            self._axes.append((np.array([qubit]), np.array([[0], [1]], np.uint8)))
            self._gates.append((2, stride, 1.0, np.array([[0], [1]], np.uint32)))
            stride *= 2
        self._amplitude_count, self._dtype = stride, backend.dtype
        super().__init__(qubo, fields, angle_map, backend.make_subspace_statevector(stride))

    def decode_indices(self, indices: IntArray) -> BitArray:
        bits = np.empty((len(indices), self._qubo.num_variables), np.uint8)
        for qubits, strings in self._axes:
            indices, axis_indices = np.divmod(indices, len(strings))
            bits[:, qubits] = strings[axis_indices]
        return bits

    def _compute_diagonal(self, qubo: Qubo) -> Array:
        diagonal: Array = np.empty(self._amplitude_count, self._dtype)

        def fill_chunk(start: int, stop: int) -> int:
            diagonal[start:stop] = qubo.energies(self.decode_indices(np.arange(start, stop)))
            return 0

        map_reduce_chunks(fill_chunk, len(diagonal), qubo.num_variables)
        return diagonal

    def _prepare_initial_state(self) -> None:
        self._state.set_amplitudes(self._amplitude_count**-0.5)

    def _apply_mixer(self, beta: float, *, backward: bool) -> float:
        gradient, sign = 0.0, -1 if backward else 1
        for length, stride in self._one_hot_axes:
            gradient += 2 * self._state.apply_uniform_phase(
                length, stride, sign * 2 * beta, with_costate=backward
            )
        for length, stride, strength, pairs in self._gates[::sign]:
            gradient += strength * self._state.apply_exchange(
                length, stride, pairs, sign * strength * beta, with_costate=backward
            )
        return gradient


def _enumerate_bit_strings(qubit_count: int, hamming_weight: int) -> BitArray:
    """Return the bit strings with ``hamming_weight`` ones, in ascending numeric order."""
    rank = np.arange(comb(qubit_count, hamming_weight))
    remaining_ones = np.full(len(rank), hamming_weight)
    strings = np.empty((qubit_count, len(rank)), np.uint8)
    for bit in reversed(range(qubit_count)):
        # The strings that fit all their remaining ones below this bit come first.
        lower_counts = np.array([min(comb(bit, k), len(rank)) for k in range(hamming_weight + 1)])[
            remaining_ones
        ]
        strings[bit] = rank >= lower_counts
        rank -= lower_counts * strings[bit]
        remaining_ones -= strings[bit]
    return strings.T
