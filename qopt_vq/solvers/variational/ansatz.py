"""The base class of the parameterised circuits that a variational solver trains."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit
from qiskit.passmanager import BasePassManager
from qiskit.transpiler import Target

from qopt_vq._utils.typing import FloatArray
from qopt_vq.converters import Qubo
from qopt_vq.kernels.statevector.interface import StatevectorBackend

from .hardware.runner import CompiledCircuit
from .minimization import OptimizationHistory
from .simulation.hamiltonian import compute_typical_field
from .simulation.interface import Simulator
from .simulation.propagation import PropagationEstimator


class Ansatz(ABC):
    """A trainable circuit for the Hamiltonians that differ only in their linear term.

    A ``qubo`` argument may be a ``HigherOrderHamiltonian``.
    """

    qubit_count: int
    initial_step_size = 1.0  # a suitable first change of an angle
    simulable = True
    supports_propagation = False
    has_single_gate_angles = False  # each angle parameterises one gate

    @abstractmethod
    def build_circuit(self) -> QuantumCircuit:
        """Return the parameterised circuit, without measurements."""

    def compile_circuit(
        self, manager: BasePassManager | None, target: Target | None
    ) -> CompiledCircuit:
        """Return the measured circuit as the device will run it."""
        return CompiledCircuit(self.build_circuit(), None, manager, target)

    @abstractmethod
    def make_initial_angles(
        self, rng: np.random.Generator, given: ArrayLike | None = None
    ) -> FloatArray:
        """Return the angles from which training starts: the ``given`` ones, or a default."""

    def compute_energy_scale(self, qubo: Qubo) -> float:
        """Return the unit of energy to which the angles refer."""
        return compute_typical_field(qubo) or 1.0

    @property
    def amplitude_count(self) -> int:
        """The number of amplitudes that the simulator holds."""
        return 2**self.qubit_count

    def estimate_bytes_per_amplitude(self, gradients: bool) -> float:
        """Return the simulator's memory in bytes per amplitude."""
        raise NotImplementedError

    def make_simulator(self, scaled_qubo: Qubo, backend: StatevectorBackend) -> Simulator:
        """Return the circuit's exact simulator for ``scaled_qubo``, if ``simulable``."""
        raise NotImplementedError

    def make_estimator(self, scaled_qubo: Qubo) -> PropagationEstimator:
        """Return an estimator that needs no state vector, if ``supports_propagation``."""
        raise NotImplementedError

    def correct_for_cycles(self, scaled_qubo: Qubo, angles: FloatArray) -> tuple[FloatArray, float]:
        """Return better angles than an inexact estimator's best, and a factor on its energy."""
        return angles, 1.0

    def compute_parameter_values(
        self, angles: FloatArray, scaled_qubo: Qubo, scale: float
    ) -> FloatArray:
        """Return the values of the circuit's parameters at the given angles."""
        return angles

    def select_intermediate_angles(self, history: OptimizationHistory) -> list[FloatArray]:
        """Return angles from exact training that are sampled in addition to the final ones."""
        return []
