"""QAOA's mixers. Each has its initial state, its gates and, if it can, its exact simulator.

The initial state is the ground state of −M, or close to it, and a layer applies exp(iβM).
"""

from collections.abc import Sequence
from itertools import cycle
from math import prod

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import PauliEvolutionGate, XXPlusYYGate
from qiskit.quantum_info import SparsePauliOp

from qopt_vq._utils.typing import FloatArray
from qopt_vq.converters import Qubo
from qopt_vq.kernels.statevector.interface import StatevectorBackend

from .simulation.hamiltonian import compute_typical_field
from .simulation.interface import Simulator
from .simulation.qaoa import TransverseSimulator, WarmStartSimulator
from .simulation.xy import CardinalityGroup, XYSimulator


class Mixer:
    """The transverse-field mixer, M = ΣX, from |+⟩ⁿ. Variable k is on ``wires[k]``."""

    simulable = True
    is_separable = True  # each qubit is rotated about its own initial state

    def __init__(self, qubit_count: int) -> None:
        self.qubit_count, self.amplitude_count = qubit_count, 2**qubit_count
        self.bit_probabilities = np.full(qubit_count, 0.5)  # of a 1, in the initial state

    def append_initial_state(self, circuit: QuantumCircuit, wires: Sequence[int]) -> None:
        circuit.h(wires)

    def append_layer(self, circuit: QuantumCircuit, wires: Sequence[int], beta: Parameter) -> None:
        circuit.rx(-2 * beta, wires)

    def compute_energy_scale(self, qubo: Qubo) -> float:
        """Return half the typical change of energy in one of the mixer's moves."""
        return compute_typical_field(qubo, self.bit_probabilities)

    def estimate_bytes_per_amplitude(self, gradients: bool) -> float:
        """The state and the energies, and for gradients the costate and two more diagonals."""
        return 28 if gradients else 12

    def make_simulator(
        self, qubo: Qubo, fields: FloatArray, angle_map: FloatArray, backend: StatevectorBackend
    ) -> Simulator:
        return TransverseSimulator(qubo, fields, angle_map, backend)


class WarmStartMixer(Mixer):
    """Each qubit starts as 1 with a given probability, and the mixer rotates it about that state.

    See Egger, Mareček and Woerner, "Warm-starting quantum optimization".
    """

    def __init__(self, bit_probabilities: FloatArray) -> None:
        super().__init__(len(bit_probabilities))
        self.bit_probabilities, self._polar_angles = (
            bit_probabilities,
            2 * np.arcsin(np.sqrt(bit_probabilities)),
        )

    def append_initial_state(self, circuit: QuantumCircuit, wires: Sequence[int]) -> None:
        for wire, polar_angle in zip(wires, self._polar_angles, strict=True):
            circuit.ry(polar_angle, wire)

    def append_layer(self, circuit: QuantumCircuit, wires: Sequence[int], beta: Parameter) -> None:
        for wire, polar_angle in zip(wires, self._polar_angles, strict=True):
            circuit.ry(-polar_angle, wire)
        circuit.rz(-2 * beta, wires)
        self.append_initial_state(circuit, wires)

    def make_simulator(
        self, qubo: Qubo, fields: FloatArray, angle_map: FloatArray, backend: StatevectorBackend
    ) -> Simulator:
        return WarmStartSimulator(qubo, fields, angle_map, backend, self._polar_angles)


class XYMixer(Mixer):
    """Each group starts uniform over its feasible strings, and its gates exchange 01 and 10.

    They join all pairs of a group, since only then is that the mixer's ground state. See Wang
    et al., "XY-mixers: analytical and numerical results for QAOA". On a one-hot group the sum over
    all pairs only shifts the phase of that state, which takes 2(m − 1) gates and no Trotter step.
    See Bärtschi and Eidenbenz, "Grover Mixers for QAOA".
    """

    is_separable = False

    def __init__(self, qubit_count: int, groups: Sequence[CardinalityGroup]) -> None:
        super().__init__(qubit_count)
        self._groups = groups
        self._free_qubits = sorted(
            set(range(qubit_count)).difference(*(group.qubits for group in groups))
        )
        self.amplitude_count = prod(group.state_count for group in groups) << len(self._free_qubits)
        for group in groups:
            self.bit_probabilities[group.qubits] = group.hamming_weight / len(group.qubits)

    def append_initial_state(self, circuit: QuantumCircuit, wires: Sequence[int]) -> None:
        for group in self._groups:
            group_wires = [wires[qubit] for qubit in group.qubits]
            if group.is_one_hot:
                circuit.x(group_wires[0])
                circuit.compose(_build_w_state_circuit(group), group_wires, inplace=True)
            else:
                _append_dicke_state(circuit, group_wires, group.hamming_weight)
        for qubit in self._free_qubits:
            circuit.h(wires[qubit])

    def append_layer(self, circuit: QuantumCircuit, wires: Sequence[int], beta: Parameter) -> None:
        for group in self._groups:
            group_wires = [wires[qubit] for qubit in group.qubits]
            if group.is_one_hot:
                w_circuit = _build_w_state_circuit(group)
                circuit.compose(w_circuit.inverse(), group_wires, inplace=True)
                circuit.rz(2 * beta, group_wires[0])
                circuit.compose(w_circuit, group_wires, inplace=True)
            for i, j in group.exchange_pairs:
                circuit.append(
                    XXPlusYYGate(-2 * group.strength * beta), [group_wires[i], group_wires[j]]
                )
        for qubit in self._free_qubits:
            circuit.rx(-2 * beta, wires[qubit])

    def compute_energy_scale(self, qubo: Qubo) -> float:
        """An exchange flips two bits, so it involves two fields instead of one."""
        return super().compute_energy_scale(qubo) * float(
            np.sqrt(2 - len(self._free_qubits) / self.qubit_count)
        )

    def estimate_bytes_per_amplitude(self, gradients: bool) -> float:
        """The vectors and diagonals, plus each group's list of strings and its gates' pairs."""
        # A string is in one pair for each of its ones and each of its zeros, at 4 bytes an entry.
        sizes = [
            (g.state_count, len(g.qubits), 0 if g.is_one_hot else g.hamming_weight)
            for g in self._groups
        ]
        list_bytes = sum(
            state_count * (qubit_count + 4 * hamming_weight * (qubit_count - hamming_weight))
            for state_count, qubit_count, hamming_weight in sizes
        )
        return (24 if gradients else 16) + list_bytes / self.amplitude_count

    def make_simulator(
        self, qubo: Qubo, fields: FloatArray, angle_map: FloatArray, backend: StatevectorBackend
    ) -> Simulator:
        return XYSimulator(qubo, fields, angle_map, backend, self._groups)


class CustomMixer(Mixer):
    """A user's mixer, initial state or both. A missing one is that of ``Mixer``."""

    simulable = is_separable = False

    def __init__(
        self,
        qubit_count: int,
        mixer: QuantumCircuit | SparsePauliOp | None,
        initial_state: QuantumCircuit | None,
    ) -> None:
        super().__init__(qubit_count)
        self._mixer, self._initial_state = mixer, initial_state

    def append_initial_state(self, circuit: QuantumCircuit, wires: Sequence[int]) -> None:
        if self._initial_state is None:
            super().append_initial_state(circuit, wires)
        else:
            circuit.compose(self._initial_state, wires, inplace=True)

    def append_layer(self, circuit: QuantumCircuit, wires: Sequence[int], beta: Parameter) -> None:
        # Qiskit's mixers are exp(−iβM), so they take the negative of our angle.
        if self._mixer is None:
            super().append_layer(circuit, wires, beta)
        elif isinstance(self._mixer, SparsePauliOp):
            circuit.append(PauliEvolutionGate(_sort_terms_by_support(self._mixer), -beta), wires)
        else:
            circuit.compose(self._mixer.assign_parameters([-beta]), wires, inplace=True)


def _sort_terms_by_support(operator: SparsePauliOp) -> SparsePauliOp:
    """Move each term up to the first one on the same qubits.

    Qiskit applies the terms one by one, and XX keeps the number of ones only if its YY follows.
    """
    supports = operator.paulis.x | operator.paulis.z
    _, first_terms, support_indices = np.unique(
        supports, axis=0, return_index=True, return_inverse=True
    )
    return operator[np.argsort(first_terms[support_indices.ravel()], kind="stable")]


def _build_w_state_circuit(group: CardinalityGroup) -> QuantumCircuit:
    """Return a tree of gates that takes a 1 on the first qubit to a one-hot group's W state."""
    circuit = QuantumCircuit(len(group.qubits))
    spans = [range(circuit.num_qubits)]
    for span in spans:
        if half := len(span) // 2:
            angle = 2 * np.arccos(np.sqrt(half / len(span)))
            circuit.append(XXPlusYYGate(angle, np.pi / 2), [span[0], span[half]])  # a real rotation
            spans += span[:half], span[half:]
    if group.hamming_weight > 1:
        circuit.x(circuit.qubits)
    return circuit


def _append_dicke_state(circuit: QuantumCircuit, wires: list[int], hamming_weight: int) -> None:
    """Prepare the Dicke state of ``hamming_weight``, in O(hamming_weight · wires) gates.

    See Bärtschi and Eidenbenz, "Deterministic Preparation of Dicke States". If j ones are left for
    the first m wires, they lie at the end of them, and the last stays with probability j/m.
    """
    minority_count = min(hamming_weight, len(wires) - hamming_weight)
    for wire in wires[len(wires) - minority_count :]:
        circuit.x(wire)
    for m in range(len(wires), 1, -1):
        last_wire = wires[m - 1]
        for j in range(1, min(minority_count, m - 1) + 1):
            target, controls = wires[m - 1 - j], sorted({last_wire, wires[m - j]})
            rotation_count = 2 * len(controls)
            circuit.cx(target, last_wire)
            # These rotations add up to one RY if all controls are 1, and otherwise cancel.
            for rotation, control in zip(range(rotation_count), cycle(controls)):
                circuit.ry(
                    (-1) ** rotation * 2 * np.arccos(np.sqrt(j / m)) / rotation_count, target
                )
                circuit.cx(control, target)
            circuit.cx(target, last_wire)
    if minority_count < hamming_weight:
        circuit.x(wires)
