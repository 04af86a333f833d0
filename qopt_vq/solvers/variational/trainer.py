"""One call of a variational solver: train a circuit, and sample it."""

from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import KW_ONLY, InitVar, dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from qiskit.passmanager import BasePassManager
from qiskit.primitives import BaseSamplerV2, StatevectorSampler

from qopt_vq._utils.threads import single_threaded_blas
from qopt_vq._utils.typing import BitArray, FloatArray
from qopt_vq.converters import Qubo, ToQubo
from qopt_vq.kernels.statevector.cpu import CPU_BACKEND, CpuBackend
from qopt_vq.kernels.statevector.interface import StatevectorBackend

from .ansatz import Ansatz
from .hardware.device import get_target
from .hardware.runner import CircuitRunner, CompiledCircuit
from .minimization import (
    OptimizationHistory,
    minimize_by_coordinate,
    minimize_estimated_cost,
    minimize_exact_cost,
    minimize_sampled_cost,
)
from .simulation.hamiltonian import rescale_hamiltonian
from .simulation.interface import Estimator, Simulator
from .simulation.memory import check_state_size

TrainingMethod = Literal["exact", "belief_propagation", "sampler"]
TrainingMode = Literal["auto", TrainingMethod]

_DEFAULT_SHOTS = 1024
# Bytes per amplitude in addition to the simulator's: the probabilities, and for CVaR the order of
# the energies, the probabilities in that order, their cumulative sum and the gradient.
_SAMPLING_BYTES, _CVAR_BYTES = 4, 24
_DOUBLE_PRECISION_BYTES = 40  # a state, two diagonals and the probabilities
_QISKIT_BYTES_PER_AMPLITUDE = 200  # StatevectorSampler makes a label for each bit string


@dataclass(eq=False, repr=False)
class VariationalOptions:
    """The arguments that QAOA and SamplingVQE share. ``QAOAOptimizer`` describes them."""

    sampler: BaseSamplerV2 | None = None
    pass_manager: BasePassManager | None = None
    _: KW_ONLY
    shots: int | None = None
    cvar: float = 1.0
    training: TrainingMode = "auto"
    max_evaluations: int | None = None
    initial_point: ArrayLike | None = None
    optimizer: Any = None
    callback: Callable[[int, FloatArray, float, dict[str, Any]], object] | None = None
    max_submissions: int = 1000
    converter: InitVar[ToQubo | None] = None
    polish: bool = False


class TrainingPlan(NamedTuple):
    """How one ansatz is trained, and the limit on evaluations."""

    method: TrainingMethod
    max_evaluations: int


class TrainedProblem:
    """One QUBO, scaled to its ansatz's unit of energy, and the results of its training."""

    history: OptimizationHistory
    angles: FloatArray
    estimated_energy: float | None = None  # after belief propagation with short cycles
    simulator: Simulator  # set only if it also replaces the sampler

    def __init__(self, qubo: Qubo, ansatz: Ansatz) -> None:
        self.scale = ansatz.compute_energy_scale(qubo)
        self.scaled_qubo, self.energy_offset = rescale_hamiltonian(qubo, self.scale)
        self.best_shots = [np.empty((0, qubo.num_variables), np.uint8)]
        self._ansatz = ansatz

    def compute_parameter_values(self, angles: FloatArray) -> FloatArray:
        return self._ansatz.compute_parameter_values(angles, self.scaled_qubo, self.scale)

    def record_shots(self, bits: BitArray) -> FloatArray:
        """Store the best of these shots, and return their energies."""
        energies = self.scaled_qubo.energies(bits)
        self.best_shots.append(bits[[energies.argmin()]])
        return energies


#: A problem, and the angles at which to sample its circuit.
type _CircuitPoint = tuple[TrainedProblem, FloatArray]


class Trainer:
    """One ansatz, one transpilation and one stream of random numbers.

    Call ``prepare_sampling`` before anything that takes shots.
    """

    def __init__(
        self,
        ansatz: Ansatz,
        options: VariationalOptions,
        plan: TrainingPlan,
        seed: int | None,
        backend: StatevectorBackend = CPU_BACKEND,
    ) -> None:
        self.total_shots = self.submissions = 0
        self.runner: CircuitRunner | None = None
        self._ansatz, self._options, self._plan = ansatz, options, plan
        self._rng, self._backend = np.random.default_rng(seed), backend
        self._samples_locally = False
        if plan.method == "exact":
            self._check_state_size()

    def prepare_sampling(self, job_store: MutableMapping[str, str] | None) -> None:
        """Raise unless the circuit can be sampled, so that no training is wasted."""
        ansatz, options = self._ansatz, self._options
        self._samples_locally = ansatz.simulable and options.sampler is None
        if self._samples_locally:
            self._check_state_size()
            if options.pass_manager is not None:
                self.compiled  # noqa: B018  This rejects a circuit that does not fit.
            return
        # Given an integer seed, Qiskit's sampler would draw the same numbers in every job.
        sampler = options.sampler or StatevectorSampler(seed=self._rng)
        if isinstance(sampler, StatevectorSampler):
            check_state_size(ansatz.qubit_count, _QISKIT_BYTES_PER_AMPLITUDE)
            check_state_size(self.compiled.circuit.num_qubits, _QISKIT_BYTES_PER_AMPLITUDE)
        is_transpiled = options.pass_manager is not None
        self.runner = CircuitRunner(self.compiled, sampler, is_transpiled, job_store)

    def _check_state_size(self) -> None:
        ansatz, plan = self._ansatz, self._plan
        needs_gradients = plan.method == "exact" and plan.max_evaluations > 1
        extra_bytes = _SAMPLING_BYTES + _CVAR_BYTES * (self._options.cvar < 1)
        bytes_per_amplitude = ansatz.estimate_bytes_per_amplitude(needs_gradients) + extra_bytes
        check_state_size(ansatz.qubit_count, bytes_per_amplitude, ansatz.amplitude_count)

    @cached_property
    def compiled(self) -> CompiledCircuit:
        manager = self._options.pass_manager
        return self._ansatz.compile_circuit(manager, get_target(self._options.sampler, manager))

    def train(self, qubo: Qubo) -> TrainedProblem:
        ansatz, options, plan = self._ansatz, self._options, self._plan
        trained, initial_angles = (
            TrainedProblem(qubo, ansatz),
            ansatz.make_initial_angles(self._rng, options.initial_point),
        )
        if self._samples_locally or plan.method == "exact":
            simulator = ansatz.make_simulator(trained.scaled_qubo, self._backend)
        if self._samples_locally:
            trained.simulator = simulator

        def measure_energies(angles: FloatArray) -> FloatArray:
            return trained.record_shots(_sample_circuits({self: [(trained, angles)]})[0][0])

        def notify_callback(count: int, angles: FloatArray, cost: float) -> None:
            if options.callback:
                options.callback(count, angles, trained.energy_offset + trained.scale * cost, {})

        trained.history = history = OptimizationHistory(plan.max_evaluations, notify_callback)
        cvar, optimizer = options.cvar, options.optimizer
        if plan.method == "exact":
            with single_threaded_blas():
                optimizer = optimizer if plan.max_evaluations else None
                minimize_exact_cost(history, simulator, initial_angles, cvar, optimizer)
        elif plan.max_evaluations and plan.method == "belief_propagation":
            with single_threaded_blas():
                estimator = ansatz.make_estimator(trained.scaled_qubo)
                minimize_estimated_cost(history, estimator, initial_angles, optimizer)
        elif plan.max_evaluations and ansatz.has_single_gate_angles and cvar == 1 and not optimizer:
            minimize_by_coordinate(history, measure_energies, initial_angles)
        elif plan.max_evaluations:
            minimize_sampled_cost(
                history, measure_energies, initial_angles, ansatz.initial_step_size, cvar, optimizer
            )
        trained.angles = history.best_angles if history.costs else initial_angles
        if (
            plan.method == "belief_propagation"
            and len(history.costs) > 1
            and not estimator.is_exact
        ):
            with single_threaded_blas():
                trained.angles, factor = ansatz.correct_for_cycles(
                    trained.scaled_qubo, trained.angles
                )
            trained.estimated_energy = factor * min(history.costs)
        return trained

    def compute_expected_energy(self, trained: TrainedProblem) -> tuple[float, bool]:
        """Return the trained circuit's mean energy in double precision, and whether it is exact."""
        ansatz = self._ansatz
        estimator: Estimator
        if ansatz.supports_propagation:
            estimator = propagation = ansatz.make_estimator(trained.scaled_qubo)
        is_exact = ansatz.supports_propagation and propagation.is_exact
        if not is_exact and self._plan.method == "exact":
            check_state_size(ansatz.qubit_count, _DOUBLE_PRECISION_BYTES, ansatz.amplitude_count)
            estimator = ansatz.make_simulator(trained.scaled_qubo, CpuBackend(np.float64))
            is_exact = True
        with single_threaded_blas():
            energy = trained.estimated_energy or estimator.compute_expectation(trained.angles)
        return trained.energy_offset + trained.scale * energy, is_exact

    def list_intermediate_points(self, problems: list[TrainedProblem]) -> list[_CircuitPoint]:
        """Return the angles from exact training that are sampled besides the final ones."""
        return [
            (trained, angles)
            for trained in problems
            if self._plan.method == "exact" and len(trained.history.costs) > 1
            for angles in self._ansatz.select_intermediate_angles(trained.history)
        ]

    def simulate_shots(self, points: list[_CircuitPoint]) -> BitArray:
        shots = self._options.shots or _DEFAULT_SHOTS
        with single_threaded_blas():
            return np.array(
                [
                    problem.simulator.sample_bits(angles, shots, self._rng)
                    for problem, angles in points
                ]
            )


def sample_final_circuits(
    problems_by_trainer: Mapping[Trainer, list[TrainedProblem]],
) -> list[tuple[BitArray, BitArray]]:
    """Sample in one job. Return each problem's final shots and its best other shots.

    The trainers must have the same options. The first one counts the job.
    """
    points_by_trainer = {
        trainer: [(trained, trained.angles) for trained in problems]
        + trainer.list_intermediate_points(problems)
        for trainer, problems in problems_by_trainer.items()
    }
    results = []
    for (trainer, points), shots in zip(
        points_by_trainer.items(), _sample_circuits(points_by_trainer), strict=True
    ):
        problems = problems_by_trainer[trainer]
        for (trained, _), bits in zip(points[len(problems) :], shots[len(problems) :], strict=True):
            trained.record_shots(bits)
        results += [
            (shots[k], np.concatenate(trained.best_shots)) for k, trained in enumerate(problems)
        ]
    return results


def _sample_circuits(points_by_trainer: Mapping[Trainer, list[_CircuitPoint]]) -> list[BitArray]:
    """Return each trainer's bits, of shape (points, shots, variables)."""
    first_trainer = next(iter(points_by_trainer))
    if first_trainer.runner:
        first_trainer.submissions += 1
        requests = [
            (trainer.runner, np.array([p.compute_parameter_values(angles) for p, angles in points]))
            for trainer, points in points_by_trainer.items()
            if trainer.runner
        ]
        arrays = first_trainer.runner.run_job(requests, first_trainer._options.shots)
    else:
        arrays = [trainer.simulate_shots(points) for trainer, points in points_by_trainer.items()]
    for trainer, bits in zip(points_by_trainer, arrays, strict=True):
        trainer.total_shots += bits.shape[0] * bits.shape[1]
    return arrays
