"""QAOA's parameterised circuit, its angles and its simulators."""

from collections.abc import Container, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.passmanager import BasePassManager
from qiskit.transpiler import Target

from qopt_vq._utils.typing import FloatArray
from qopt_vq.converters import Qubo
from qopt_vq.kernels.belief_propagation import SpinTerms
from qopt_vq.kernels.statevector.interface import StatevectorBackend
from qopt_vq.model.ising import compute_ising_fields

from .ansatz import Ansatz
from .hardware.layout import accepts_layout, find_native_layout, make_fixed_layout_manager
from .hardware.routing import build_swap_network
from .hardware.runner import CompiledCircuit
from .hardware.scheduling import CostGate, Support, schedule_terms
from .mixers import Mixer
from .simulation.hamiltonian import compute_mean_field_energy, get_higher_terms, list_spin_terms
from .simulation.interface import Simulator
from .simulation.loop_correction import correct_for_cycles
from .simulation.propagation import PropagationEstimator, is_within_message_limit

# The ends of the ramp. In the unit of the typical field, depth 1 is best near half of each.
_LAST_GAMMA, _FIRST_BETA = 0.95, 1.0
# A long ramp at that height follows the ground state of one layer's unitary, whose phases wrap
# around, and so ends in an excited state. See Kremenetski et al., "Quantum Alternating Operator
# Ansatz (QAOA) beyond low depth with gradually changing unitaries". Past this depth it is lowered
# by the fourth root, so that the steps shrink while the whole anneal still grows longer.
_MAX_UNSCALED_REPS = 30


def interpolate_angles(angles: ArrayLike, reps: int, field_angles: bool) -> FloatArray:
    """Return given angles as a row for each trained kind, and a column for each layer."""
    given = np.asarray(angles)
    if field_angles and given.shape == (2 * reps,) and not reps % 3:
        raise ValueError(
            f"initial_point's {given.size} angles could be γ and β of {reps} layers, or γ, δ and β "
            f"of {given.size // 3}. Give it as rows, with reshape(2, -1) or reshape(3, -1)."
        )
    rows = given.reshape(-1, reps) if given.ndim == 1 and not given.size % reps else given
    if rows.ndim != 2 or not rows.size or len(rows) not in (2, 2 + field_angles):
        counts = f"{2 * reps} or {3 * reps}" if field_angles else f"{2 * reps}"
        raise ValueError(
            f"initial_point has the shape {given.shape}, but reps={reps} takes {counts} angles. "
            "To interpolate angles of another depth, give them as one row for each kind of angle."
        )
    # See Zhou et al., "Quantum Approximate Optimization Algorithm: Performance, Mechanism, and
    # Implementation on Near-Term Devices": good angles lie on smooth curves.
    positions, given_positions = np.linspace(0, rows.shape[1] - 1, reps), np.arange(rows.shape[1])
    rows = np.array([np.interp(positions, given_positions, row) for row in rows])
    return rows[[0, -2, -1]] if field_angles else rows


class QAOAAnsatz(Ansatz):
    """The angles are each layer's γ, then its δ if the fields have their own, and then its β.

    The fields are the mean ones in the mixer's initial state, which for |+⟩ⁿ are Ising's h.
    ``names`` are those of the variables, which may be the numbers of a device's qubits.
    """

    initial_step_size = 0.2

    def __init__(
        self,
        qubo: Qubo,
        reps: int,
        field_angles: bool = True,
        mixer: Mixer | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        self.qubit_count, self._reps, self._field_angles = qubo.num_variables, reps, field_angles
        self._qubo, self._names = qubo, names or [""] * self.qubit_count
        self._mixer = mixer or Mixer(self.qubit_count)
        self.simulable = self._mixer.simulable
        message_count, coefficients = (
            self.qubit_count + 2 * qubo.quadratic.nnz,
            qubo.quadratic.data / 4,
        )
        if higher := get_higher_terms(qubo):
            message_count += int(higher.degrees.sum())
            coefficients = np.r_[coefficients, higher.coefficients]
        self.supports_propagation = self._mixer.is_separable and is_within_message_limit(
            reps, message_count, is_higher_order=bool(higher)
        )
        # The circuit holds coefficients of size 1, so that its angles keep their precision.
        self._coupling_unit = np.abs(coefficients).max(initial=0) or 1.0
        self._has_terms = len(coefficients) > 0
        # This matrix maps the rows of trained angles to the rows γ, δ and β.
        self._angle_map = np.eye(3) if field_angles else np.eye(2)[[0, 0, 1]]

    @cached_property
    def _terms(self) -> SpinTerms:
        return list_spin_terms(self._qubo)

    @cached_property
    def _parameters(self) -> ParameterVector:
        """Each field has its own parameter, so that one circuit serves a whole batch."""
        return ParameterVector("θ", self._reps * (self.qubit_count + 1 + self._has_terms))

    def compile_circuit(
        self, manager: BasePassManager | None, target: Target | None
    ) -> CompiledCircuit:
        native_edges = None
        if manager is not None and target and self._mixer.is_separable:
            layout = find_native_layout(self._terms, self._names, target)
            native_edges = layout.edges if layout else None
            if layout and accepts_layout(manager):
                manager = make_fixed_layout_manager(manager, target, layout.qubits)
        circuit = self.build_circuit(native_edges)
        return CompiledCircuit(circuit, self.build_line_circuit, manager, target)

    def build_circuit(self, native_edges: Container[Support] | None = None) -> QuantumCircuit:
        gates = schedule_terms(self._terms, self.qubit_count, native_edges or self._terms)
        wires = list(range(self.qubit_count))
        return self._build_layers(gates, wires, wires)[0]

    def build_line_circuit(self, max_gates: int) -> QuantumCircuit | None:
        if any(len(support) > 2 for support in self._terms):
            return None
        line, steps = build_swap_network(self.qubit_count, self._terms)
        if not 0 < self._reps * sum(2 + step.swap for step in steps) <= max_gates:
            return None
        first_wires, gates = np.argsort(line).tolist(), list[CostGate]()
        for (a, b), pair, swap in steps:
            if not swap:
                gates.append(CostGate("rzz", (a, b), pair))
                continue
            # RZZ's second CX cancels the swap's first.
            rotation = [CostGate("rz", (b,), pair)] if pair in self._terms else []
            gates += (
                CostGate("cx", (a, b)),
                *rotation,
                CostGate("cx", (b, a)),
                CostGate("cx", (a, b)),
            )
            line[a], line[b] = line[b], line[a]
        circuit, wires = self._build_layers(gates, first_wires, np.argsort(line).tolist())
        circuit.add_register(ClassicalRegister(self.qubit_count, "meas"))
        circuit.barrier()
        circuit.measure(wires, range(self.qubit_count))
        return circuit

    def _build_layers(
        self, gates: list[CostGate], wires: list[int], next_wires: list[int]
    ) -> tuple[QuantumCircuit, list[int]]:
        """Return the circuit, and the final wire of each variable.

        ``gates`` move variable k from ``wires[k]`` to ``next_wires[k]``, and in reverse back again.
        """
        circuit, parameters = QuantumCircuit(self.qubit_count), iter(self._parameters)
        self._mixer.append_initial_state(circuit, wires)
        for _ in range(self._reps):
            gamma = next(parameters) if gates else 0.0
            for name, gate_wires, term in gates:
                angles = [self._terms[term] / self._coupling_unit * gamma] if term else []
                getattr(circuit, name)(*angles, *gate_wires)
            if wires != next_wires:
                gates, wires, next_wires = gates[::-1], next_wires, wires
            for wire in wires:
                circuit.rz(next(parameters), wire)
            self._mixer.append_layer(circuit, wires, next(parameters))
        return circuit, wires

    def compute_parameter_values(
        self, angles: FloatArray, scaled_qubo: Qubo, scale: float
    ) -> FloatArray:
        gamma, delta, beta = self._angle_map @ angles.reshape(-1, self._reps)
        fields = self._compute_delta_fields(scaled_qubo)
        field_rotations = 2 * np.outer(gamma, compute_ising_fields(scaled_qubo)) - np.outer(
            delta - gamma, fields
        )
        couplings = [2 * gamma * self._coupling_unit / scale] if self._has_terms else []
        return np.column_stack([*couplings, field_rotations, beta]).ravel()

    def make_initial_angles(
        self, rng: np.random.Generator, given: ArrayLike | None = None
    ) -> FloatArray:
        """The default is a linear ramp, a discretised anneal: γ increases as β decreases."""
        time = np.arange(1, self._reps + 1) / (self._reps + 1)
        ramp = np.array([_LAST_GAMMA * time, _FIRST_BETA * (1 - time)])
        ramp *= min(1, _MAX_UNSCALED_REPS / self._reps) ** 0.25
        return interpolate_angles(
            ramp if given is None else given, self._reps, self._field_angles
        ).ravel()

    def compute_energy_scale(self, qubo: Qubo) -> float:
        return self._mixer.compute_energy_scale(qubo) or 1.0

    @property
    def amplitude_count(self) -> int:
        return self._mixer.amplitude_count

    def estimate_bytes_per_amplitude(self, gradients: bool) -> float:
        # Higher terms are applied as diagonals, which takes that of the fields in any case.
        field_bytes = 4 if get_higher_terms(self._qubo) and not gradients else 0
        return self._mixer.estimate_bytes_per_amplitude(gradients) + field_bytes

    def make_simulator(self, scaled_qubo: Qubo, backend: StatevectorBackend) -> Simulator:
        fields = self._compute_delta_fields(scaled_qubo)
        return self._mixer.make_simulator(scaled_qubo, fields, self._angle_map, backend)

    def make_estimator(self, scaled_qubo: Qubo) -> PropagationEstimator:
        fields, probabilities = (
            self._compute_delta_fields(scaled_qubo),
            self._mixer.bit_probabilities,
        )
        return PropagationEstimator(scaled_qubo, fields, self._angle_map, probabilities, self._reps)

    def correct_for_cycles(self, scaled_qubo: Qubo, angles: FloatArray) -> tuple[FloatArray, float]:
        rows = angles.reshape(-1, self._reps)
        factors, energy_factor = correct_for_cycles(
            scaled_qubo, self._mixer.bit_probabilities, self._angle_map @ rows
        )
        return (rows * factors[-len(rows) :]).ravel(), energy_factor

    def has_exact_estimator(self) -> bool:
        """Return whether ``make_estimator`` gives exact energies."""
        return self.make_estimator(self._qubo).is_exact

    def _compute_delta_fields(self, scaled_qubo: Qubo) -> FloatArray:
        return compute_mean_field_energy(scaled_qubo, self._mixer.bit_probabilities)[1]
