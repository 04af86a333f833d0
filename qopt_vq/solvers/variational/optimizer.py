"""The base class of QAOA and SamplingVQE: option validation, job estimates and details."""

import copy
from abc import abstractmethod
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.passmanager import BasePassManager
from qiskit.primitives import BaseSamplerV2, StatevectorSampler
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.timer import timer
from qopt_vq._utils.typing import BitArray, FloatArray
from qopt_vq._utils.validation import check_choice, check_count
from qopt_vq.converters import Conversion, Qubo, ToQubo
from qopt_vq.model.model import Model
from qopt_vq.solvers.base import Samples, is_constant_qubo
from qopt_vq.solvers.batch import QuboBatch
from qopt_vq.solvers.submission import SubmittingOptimizer, collect_solutions
from qopt_vq.solvers.traits import Traits

from .ansatz import Ansatz
from .hardware.device import compute_circuit_cost, get_repetition_delay, get_target, is_paid
from .minimization import compute_shot_cvar, make_minimizer
from .simulation.hamiltonian import HigherOrderHamiltonian
from .simulation.memory import check_state_size
from .trainer import (
    TrainedProblem,
    Trainer,
    TrainingMethod,
    TrainingMode,
    TrainingPlan,
    VariationalOptions,
    sample_final_circuits,
)

_MAX_SHOTS_PER_JOB = 2**18  # for a batch's final circuits; far below IBM's limit
_IBM_DEFAULT_SHOTS = 4096  # the largest default among the samplers
MAX_AUTO_EXACT_AMPLITUDES = 2**24  # up to which exact training takes seconds and under 1 GB
_MAX_UNCHECKED_VARIABLES = 256  # a smaller program is converted quickly enough before any check
_DEFAULT_MAX_EVALUATIONS = 100
_UNPAID_MAX_EVALUATIONS = 100_000  # for a user's optimizer, which has its own stopping criterion


@dataclass(frozen=True)
class CircuitDetails:
    """The ``details`` of a gate-model result.

    Attributes:
        training: "exact" on the state vector, "belief_propagation", "sampler" on shots, or "none".
        history: the cost at each evaluation, as an energy of the QUBO: the mean, or the CVaR.
            Without training, it holds the cost of the one circuit.
        angles: the trained angles, in the form that ``initial_point`` takes.
        scale: the energy of the QUBO that QAOA's angles take as their unit.
        circuit: the final circuit, transpiled and with its angles bound.
        depth, two_qubit_gates, physical_qubits: of that circuit.
        swap_network: whether a swap network was kept in place of the pass manager's routing.
        duration: seconds of one shot, from the device's gate times or from assumed ones.
        estimated_fidelity: the product of the fidelities of its gates, readouts and waits, or None
            if no device lists any.
        shots: shots of the final circuit, from which the probabilities come.
        total_shots: those and the shots taken for training.
        submissions: the jobs that a sampler was sent.
        training_time: seconds before the final job, which are part of ``sampling_time``.
        device_time: seconds that a real device reports, or None for a simulator.
        estimated_device_time: ``total_shots`` times the duration and the delay between shots.
        kept_constraints: the names of those that an XY mixer keeps by construction.
        job_ids: the IDs of the sampler's jobs, in order. ``job_id`` is that of the final one.
    """

    training: str
    history: FloatArray
    angles: FloatArray
    scale: float
    circuit: QuantumCircuit
    depth: int
    two_qubit_gates: int
    physical_qubits: int
    swap_network: bool
    duration: float
    estimated_fidelity: float | None
    shots: int
    total_shots: int
    submissions: int
    training_time: float
    device_time: float | None
    estimated_device_time: float
    kept_constraints: tuple[str, ...] = ()
    job_ids: tuple[str, ...] = ()

    @property
    def job_id(self) -> str | None:
        return self.job_ids[-1] if self.job_ids else None

    def columns(self) -> dict[str, Any]:
        """Return this run's columns of a study table."""
        sizes = "physical_qubits", "depth", "two_qubit_gates"
        times = "training_time", "device_time", "estimated_device_time"
        return {name: getattr(self, name) for name in sizes + times} | {
            "samples": self.shots,
            "total_samples": self.total_shots,
            "angles": self.angles.tolist(),
        }


class _TrainingRun(NamedTuple):
    plan: TrainingPlan
    trainer: Trainer
    trained: TrainedProblem
    circuit: QuantumCircuit
    seconds: float


class VariationalOptimizer(SubmittingOptimizer, VariationalOptions):
    """A subclass is a dataclass that adds its own options, and supplies the ansatz."""

    seed: int | None  # each subclass gives it its position among the arguments
    _shared_attributes = ("sampler", "pass_manager", "callback", "_job_store")
    _job_store: MutableMapping[str, str] | None = None

    def __post_init__(self, converter: ToQubo | None) -> None:
        super().__init__(converter, self.polish)
        if not isinstance(self.sampler, BaseSamplerV2 | None):
            raise TypeError(
                f"sampler must be a Qiskit V2 sampler, not {type(self.sampler).__name__}. "
                "Wrap a backend in BackendSamplerV2, and give a dimod sampler to DimodOptimizer."
            )
        if not isinstance(manager := self.pass_manager, BasePassManager | None):
            # A backend also has a run method, which would send the circuit as a job.
            raise TypeError(
                f"pass_manager must be a Qiskit pass manager, not {type(manager).__name__}. "
                "Make one with generate_preset_pass_manager(2, backend)."
            )
        if not 0 < (cvar := self.cvar) <= 1:
            raise ValueError(f"cvar={cvar!r} is out of range. Use 0 < cvar <= 1; 1 is the mean.")
        if not (self.callback is None or callable(self.callback)):
            raise TypeError(f"callback={self.callback!r} must be a function, or None.")
        if (
            check_choice("training", self.training, TrainingMode) == "exact"
            and self._has_custom_circuit
        ):
            raise ValueError(
                'training="exact" cannot simulate a circuit of your own. Use training="sampler".'
            )
        for name, minimum in ("seed", 0), ("shots", 1), ("max_evaluations", 0):
            if (count := getattr(self, name)) is not None:
                check_count(name, count, minimum)
        check_count("max_submissions", self.max_submissions, 0)
        make_minimizer(self.optimizer)
        if (initial_point := self.initial_point) is not None:
            self.initial_point = np.array(initial_point, float)
            if not np.isfinite(self.initial_point).all():
                raise ValueError(f"initial_point={initial_point!r} must hold finite angles.")
        self._reset_job_state()

    @property
    @abstractmethod
    def _has_custom_circuit(self) -> bool:
        """Whether the user supplied a part of the circuit, which only a sampler can then run."""

    @property
    @abstractmethod
    def _has_own_initial_state(self) -> bool:
        """Whether an option sets the initial state, so that ``initial_solution`` cannot."""

    @property
    def traits(self) -> Traits:
        return Traits(
            samples=True,
            takes_polynomials=True,
            takes_initial_solution=not self._has_own_initial_state,
            batches=self.sampler is not None,
            paid=is_paid(self.sampler),
        )

    @contextmanager
    def record_jobs(self, job_ids: MutableMapping[str, str]) -> Iterator[None]:
        """Return a context in which each job's ID is stored in ``job_ids`` once it is submitted.

        To resume an interrupted solve, repeat it with the same mapping. Its jobs are then collected
        from the backend's service, and only failed or cancelled ones are submitted again.
        """
        previous_store, self._job_store = self._job_store, job_ids
        try:
            yield
        finally:
            self._job_store = previous_store

    def check_budget(self, num_problems: int, num_variables: int) -> None:
        """Raise if so many QUBOs could take more than ``max_submissions`` paid jobs."""
        self._check_job_estimate(
            self._make_training_plan(2**num_variables, self._can_propagate_dense(num_variables)),
            problem_count=num_problems,
            final_job_count=num_problems,
            is_task_total=True,
        )

    def _can_propagate_dense(self, qubit_count: int) -> bool:
        """Return whether belief propagation can train the ansatz of a dense QUBO of this size."""
        return False

    def _prepare_conversion(self, model: Model) -> Conversion:
        if preliminary_conversion := self._convert_without_pilots(model):
            self._check_conversion(preliminary_conversion, is_preliminary=True)
        conversion = self._convert_unchecked(model)
        self._check_conversion(conversion, is_preliminary=False)
        return conversion

    def _convert_without_pilots(self, model: Model) -> Conversion | None:
        """Convert a large program without pilot anneals, so that it can be rejected at once."""
        if model.num_variables <= _MAX_UNCHECKED_VARIABLES or not len(model.row_names):
            return None
        solver = copy.copy(self)
        solver.converter = copy.copy(self.converter)
        solver.converter.seed = None  # type: ignore[assignment]
        return solver._convert_unchecked(model)

    def _convert_unchecked(self, model: Model) -> Conversion:
        return super()._prepare_conversion(model)

    def _check_conversion(self, conversion: Conversion, *, is_preliminary: bool) -> None:
        """Raise if the qubits are too many. If preliminary, count those that tuning must keep."""
        qubit_count = conversion.num_qubits
        if is_preliminary and conversion.polynomial is None and conversion.penalties:
            free_count = np.count_nonzero(conversion.presolved.upper > conversion.presolved.lower)
            qubit_count = min(
                int(free_count), conversion.penalties.form.without_slack.num_variables
            )
        elif not conversion.penalties and conversion.polynomial is None:
            return  # the program is its own QUBO, which may be constant
        self._check_width(qubit_count, conversion)

    def _check_width(self, qubit_count: int, conversion: Conversion) -> None:
        if isinstance(self.sampler, StatevectorSampler | None):
            check_state_size(qubit_count, 0)
        self._check_device_width(qubit_count)

    def _check_device_width(self, qubit_count: int) -> None:
        target = get_target(self.sampler, self.pass_manager)
        if target and target.num_qubits and qubit_count > target.num_qubits:
            raise QiskitOptimizationError(
                f"The problem needs {qubit_count} qubits, and the backend has {target.num_qubits}. "
                "Use a larger backend, or wrap the solver in DecomposingOptimizer."
            )

    @abstractmethod
    def _build_ansatz(self, qubo: Qubo) -> Ansatz:
        """Return the circuit for this QUBO and all others with its quadratic term."""

    @abstractmethod
    def _build_warm_ansatz(self, qubo: Qubo, conversion: Conversion, bits: BitArray) -> Ansatz:
        """Return the circuit whose initial state is biased towards ``bits``."""

    def _plan_training(self, ansatz: Ansatz) -> TrainingPlan:
        return self._make_training_plan(ansatz.amplitude_count, ansatz.supports_propagation)

    def _make_training_plan(self, amplitude_count: int, can_propagate: bool) -> TrainingPlan:
        method: TrainingMethod = "sampler"
        if self.training != "auto":
            method = self.training
        elif amplitude_count > MAX_AUTO_EXACT_AMPLITUDES and self.sampler is not None:
            method = "belief_propagation" if can_propagate and self.cvar == 1 else "sampler"
        elif not self._has_custom_circuit:
            method = "exact"
        evaluations = self.max_evaluations
        if evaluations is None:
            is_free = method != "sampler" or not self.traits.paid
            is_unlimited = self.optimizer is not None and is_free
            evaluations = _UNPAID_MAX_EVALUATIONS if is_unlimited else _DEFAULT_MAX_EVALUATIONS
        return TrainingPlan(method, evaluations)

    def _check_job_estimate(
        self,
        plan: TrainingPlan,
        *,
        problem_count: int,
        final_job_count: int,
        is_task_total: bool = False,
    ) -> None:
        training_job_count = problem_count * plan.max_evaluations if plan.method == "sampler" else 0
        self._check_submissions(
            final_job_count + training_job_count,
            is_task_total=is_task_total,
            hint="To submit fewer, lower max_evaluations." if training_job_count else "",
        )

    @contextmanager
    def _open_trainer(self, ansatz: Ansatz, plan: TrainingPlan) -> Iterator[Trainer]:
        """Yield a trainer, and record its jobs in the budget even if one fails."""
        trainer = Trainer(ansatz, self, plan, self.seed)
        trainer.prepare_sampling(self._job_store)
        try:
            yield trainer
        finally:
            collected_count = trainer.runner.collected_count if trainer.runner else 0
            self._record_submissions(trainer.submissions - collected_count)

    def _count_problems_per_job(self) -> int:
        shots = self.shots or _IBM_DEFAULT_SHOTS
        return max(1, _MAX_SHOTS_PER_JOB // shots) if self.sampler else 1

    def _build_circuit_problem(self, conversion: Conversion) -> tuple[Qubo, Ansatz] | None:
        """Return the Hamiltonian and its ansatz, or None if no circuit is needed."""
        hamiltonian = _build_hamiltonian(conversion)
        if conversion.polynomial is None and is_constant_qubo(hamiltonian):
            return None
        return hamiltonian, self._build_ansatz(hamiltonian)

    def _sample_from(self, conversion: Conversion, initial_bits: BitArray) -> Samples:
        hamiltonian = _build_hamiltonian(conversion)
        ansatz = self._build_warm_ansatz(hamiltonian, conversion, initial_bits)
        return self._train_and_sample([(hamiltonian, ansatz)])[0]

    def _sample(self, qubo: Qubo) -> Samples:
        return self._train_and_sample([(qubo, self._build_ansatz(qubo))])[0]

    def _sample_conversion(self, conversion: Conversion) -> Samples:
        return next(self._sample_conversions([conversion]))

    def _sample_conversions(self, conversions: Sequence[Conversion]) -> Iterator[Samples]:
        problems = list(map(self._build_circuit_problem, conversions))
        circuit_problems = list(filter(None, problems))
        plans = [self._plan_training(ansatz) for _, ansatz in circuit_problems]
        # A failure of a shared job would discard every problem's training jobs.
        trains_on_shots = any(plan.method == "sampler" and plan.max_evaluations for plan in plans)
        job_size = 1 if trains_on_shots else self._count_problems_per_job()
        remaining_samples = (
            samples
            for job_problems in batched(circuit_problems, job_size, strict=False)
            for samples in self._train_and_sample(job_problems)
        )
        for conversion, problem in zip(conversions, problems, strict=True):
            if problem is None:
                yield super()._sample_conversion(conversion)
                continue
            samples, names = next(remaining_samples), getattr(conversion, "kept_constraints", ())
            yield replace(samples, details=replace(samples.details, kept_constraints=names))

    def _train_and_sample(self, problems: Sequence[tuple[Qubo, Ansatz]]) -> list[Samples]:
        """Train each problem's circuit, and sample all the trained circuits in one job."""
        runs = []
        with self.task(), ExitStack() as open_trainers:
            for qubo, ansatz in problems:
                start, plan = timer(), self._plan_training(ansatz)
                self._check_job_estimate(plan, problem_count=1, final_job_count=1)
                trainer = open_trainers.enter_context(self._open_trainer(ansatz, plan))
                trained = trainer.train(qubo)
                values = trained.compute_parameter_values(trained.angles)
                circuit = trainer.compiled.bind_parameters(values)
                runs.append(_TrainingRun(plan, trainer, trained, circuit, timer() - start))
            shots = sample_final_circuits({run.trainer: [run.trained] for run in runs})
        return [self._build_samples(run, *bits) for run, bits in zip(runs, shots, strict=True)]

    def _build_samples(
        self, run: _TrainingRun, final_bits: BitArray, training_bits: BitArray
    ) -> Samples:
        plan, trainer, trained, circuit, training_time = run
        cost = compute_circuit_cost(circuit, trainer.compiled.target)
        costs = trained.history.costs or [
            compute_shot_cvar(trained.scaled_qubo.energies(final_bits), self.cvar)
        ]
        details = CircuitDetails(
            training=plan.method if plan.max_evaluations else "none",
            history=trained.energy_offset + trained.scale * np.array(costs),
            angles=trained.angles,
            scale=trained.scale,
            circuit=circuit,
            depth=cost.depth,
            two_qubit_gates=cost.two_qubit_gates,
            physical_qubits=cost.physical_qubits,
            swap_network=trainer.compiled.swap_network,
            duration=cost.duration,
            estimated_fidelity=cost.fidelity,
            shots=len(final_bits),
            total_shots=trainer.total_shots,
            submissions=trainer.submissions,
            training_time=training_time,
            device_time=trainer.runner.device_time if trainer.runner else None,
            estimated_device_time=trainer.total_shots
            * (cost.duration + get_repetition_delay(self.sampler, trainer.compiled.target)),
            job_ids=tuple(trainer.runner.job_ids) if trainer.runner else (),
        )
        # Bits sampled only in training may be the solution, but have probability 0 at the end.
        probabilities = np.r_[
            np.full(len(final_bits), 1 / len(final_bits)), np.zeros(len(training_bits))
        ]
        return Samples(np.concatenate([final_bits, training_bits]), probabilities, details=details)

    def solve_batch(self, batch: QuboBatch) -> BitArray:
        """Return the best bits found for each problem. The circuit is transpiled once.

        If a job fails, a ``BatchError`` holds the solved rows. Repeat the call, or the entire
        compression, on this same object: no solved row is resubmitted.
        """
        if not batch.linear.size:
            return np.zeros(batch.linear.shape, np.uint8)
        first_qubo, diagonal = batch.build_qubo(0), np.diag(batch.quadratic)
        ansatz = self._build_ansatz(first_qubo)
        plan = self._plan_training(ansatz)
        rows_per_job = self._count_problems_per_job()

        def solve_rows(trainer: Trainer, job_starts: range) -> Iterator[BitArray]:
            for start in job_starts:
                rows = batch.linear[start : start + rows_per_job]
                trained = [
                    trainer.train(Qubo(first_qubo.quadratic, row + diagonal)) for row in rows
                ]
                for problem, shots in zip(
                    trained, sample_final_circuits({trainer: trained}), strict=True
                ):
                    bits = np.concatenate(shots)
                    yield bits[problem.scaled_qubo.energies(bits).argmin()].copy()

        with self.task():
            solutions = self._result_cache.get_solutions(batch) if self.sampler else []
            job_starts = range(len(solutions), len(batch), rows_per_job)
            self._check_job_estimate(
                plan, problem_count=len(batch) - len(solutions), final_job_count=len(job_starts)
            )
            with self._open_trainer(ansatz, plan) as trainer:
                remaining = solve_rows(trainer, job_starts)
                if not self.sampler:  # a local simulation has no job to fail or to resume
                    return np.array(list(remaining))
                return collect_solutions(batch, solutions, remaining)


def _build_hamiltonian(conversion: Conversion) -> Qubo:
    if conversion.polynomial is None:
        return conversion.qubo
    return HigherOrderHamiltonian.from_polynomial(conversion.polynomial)
