"""The variational quantum eigensolver, for a diagonal Hamiltonian."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit
from qiskit.circuit.library import real_amplitudes
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.typing import BitArray, FloatArray
from qopt_vq._utils.validation import check_count
from qopt_vq.converters import Conversion, Qubo, ToQubo
from qopt_vq.kernels.statevector.interface import StatevectorBackend

from .ansatz import Ansatz
from .minimization import OptimizationHistory
from .optimizer import VariationalOptimizer
from .simulation.vqe import RealAmplitudesSimulator, should_cut_circuit

#: A warm start flips one bit per shot on average, but no bit with a higher probability than this.
_MAX_FLIP_PROBABILITY = 0.25


@dataclass(eq=False, repr=False)
class SamplingVQEOptimizer(VariationalOptimizer):
    """Solve a program with the sampling variational quantum eigensolver (SamplingVQE).

    It trains the parameters of a circuit, called the ansatz, to minimise the mean energy of its
    shots, and returns the best feasible shot. The result's ``details`` is a ``CircuitDetails``.

    Args:
        sampler: any Qiskit V2 sampler. None draws shots from a noise-free local simulation.
        pass_manager: a Qiskit pass manager that transpiles the circuit. A device needs one.
        seed: the random seed of the initial parameters and of the local simulation.
        reps: the number of entangling layers of the default ansatz, Qiskit's ``real_amplitudes``.
        ansatz: a circuit of your own, with one qubit for each variable of the QUBO. It is trained
            through the sampler, and is not modified. The default converter is then ``ToQubo()``.
        initial_point: a value for each of the ansatz's parameters, in Qiskit's order. None derives
            them from ``seed``.
        training: "exact" trains on the state vector, and "sampler" runs one job per evaluation.
            "auto" trains exactly unless there is a ``sampler`` and more than 24 qubits.
        shots, cvar, max_evaluations, optimizer, callback: as for ``QAOAOptimizer``.
        max_submissions, converter, polish: as for ``QAOAOptimizer``.
    """

    seed: int | None = 0
    _: KW_ONLY
    reps: int = 1
    ansatz: QuantumCircuit | None = None

    _initial_solution_hint = (
        "initial_point or an ansatz of your own already sets the initial state. Omit one."
    )

    def __post_init__(self, converter: ToQubo | None) -> None:
        if converter is None and self._has_custom_circuit:
            converter = ToQubo()  # tuning would change the number of qubits
        super().__post_init__(converter)
        if not isinstance(self.ansatz, QuantumCircuit | None):
            raise TypeError(
                f"ansatz must be a QuantumCircuit, not {type(self.ansatz).__name__}. "
                "Build one with a qubit for each variable, such as efficient_su2(n)."
            )
        if self.ansatz is not None and not self.ansatz.num_parameters:
            raise ValueError("ansatz has no parameters to train. Pass a parameterised circuit.")
        check_count("reps", self.reps, 0)
        if self.training == "belief_propagation":
            raise ValueError('training="belief_propagation" is for QAOA. Use training="auto".')

    @property
    def _has_custom_circuit(self) -> bool:
        return self.ansatz is not None

    @property
    def _has_own_initial_state(self) -> bool:
        return self.ansatz is not None or self.initial_point is not None

    def _build_warm_ansatz(self, qubo: Qubo, conversion: Conversion, bits: BitArray) -> Ansatz:
        flip_probability = min(1 / len(bits), _MAX_FLIP_PROBABILITY)
        return RealAmplitudesAnsatz(len(bits), self.reps, np.abs(bits - flip_probability))

    def _build_ansatz(self, qubo: Qubo) -> Ansatz:
        if self.ansatz is None:
            return RealAmplitudesAnsatz(qubo.num_variables, self.reps)
        if self.ansatz.num_qubits != qubo.num_variables:
            raise QiskitOptimizationError(
                f"ansatz has {self.ansatz.num_qubits} qubits, but the QUBO has "
                f"{qubo.num_variables} variables. Build it with as many qubits."
            )
        return _CustomAnsatz(self.ansatz)


class RealAmplitudesAnsatz(Ansatz):
    has_single_gate_angles = True

    def __init__(
        self, qubit_count: int, reps: int, bit_probabilities: FloatArray | float = 0.5
    ) -> None:
        self.qubit_count, self._reps = qubit_count, reps
        self._bit_probabilities = bit_probabilities

    def build_circuit(self) -> QuantumCircuit:
        entanglement = "reverse_linear" if self.qubit_count > 1 else []
        return real_amplitudes(self.qubit_count, entanglement=entanglement, reps=self._reps)

    def make_initial_angles(
        self, rng: np.random.Generator, given: ArrayLike | None = None
    ) -> FloatArray:
        """Start near a product state. The noise moves the angles off a saddle point."""
        angles = rng.normal(scale=0.05, size=(self._reps + 1, self.qubit_count))
        angles[-1] += np.arccos(1 - 2 * self._bit_probabilities)
        return _select_initial_angles(angles.ravel(), given)

    def estimate_bytes_per_amplitude(self, gradients: bool) -> float:
        """The energies, a costate and two states, and without a cut each layer's state."""
        return 16 if should_cut_circuit(self.qubit_count, self._reps) else 28 + 4 * self._reps

    def make_simulator(
        self, scaled_qubo: Qubo, backend: StatevectorBackend
    ) -> RealAmplitudesSimulator:
        return RealAmplitudesSimulator(scaled_qubo, self._reps, backend)

    def select_intermediate_angles(self, history: OptimizationHistory) -> list[FloatArray]:
        """Return the points at which the cost had made 0, 50 and 80% of its total decrease.

        The trained state is nearly one bit string, which may be a local minimum. The broader
        intermediate states often give a better one, as in training through a sampler.
        """
        decrease = history.costs[0] - np.array(history.costs)
        steps = {
            int(np.abs(decrease - fraction * decrease.max()).argmin()) for fraction in (0, 0.5, 0.8)
        }
        return [history.angles[step] for step in sorted(steps)]


class _CustomAnsatz(Ansatz):
    simulable = False

    def __init__(self, circuit: QuantumCircuit) -> None:
        self.qubit_count = circuit.num_qubits
        self._circuit = circuit.remove_final_measurements(inplace=False)

    def build_circuit(self) -> QuantumCircuit:
        return self._circuit

    def make_initial_angles(
        self, rng: np.random.Generator, given: ArrayLike | None = None
    ) -> FloatArray:
        return _select_initial_angles(
            rng.uniform(-np.pi, np.pi, self._circuit.num_parameters), given
        )


def _select_initial_angles(default: FloatArray, given: ArrayLike | None) -> FloatArray:
    angles = default if given is None else np.array(given).ravel()
    if angles.size != default.size:
        raise QiskitOptimizationError(
            f"initial_point has {angles.size} angles, but the ansatz has {default.size} parameters."
        )
    return angles
