"""QAOA: Farhi, Goldstone and Gutmann, "A Quantum Approximate Optimization Algorithm"."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp
from qiskit_optimization import QiskitOptimizationError
from qiskit_optimization.algorithms import OptimizationResult

from qopt_vq._utils.timer import timer
from qopt_vq._utils.typing import Array, BitArray, FloatArray
from qopt_vq._utils.validation import check_choice, check_count
from qopt_vq.converters import Conversion, Qubo, ToQubo
from qopt_vq.kernels.statevector.cpu import MAX_QUBITS
from qopt_vq.model.model import Model
from qopt_vq.model.program import Program, as_model, as_program
from qopt_vq.solvers.base import is_constant_qubo
from qopt_vq.solvers.batch import QuboBatch

from .ansatz import Ansatz
from .constraint_groups import GroupedConversion
from .hardware.device import CircuitCost, compute_circuit_cost, get_target
from .mixers import CustomMixer, Mixer, WarmStartMixer, XYMixer
from .optimizer import MAX_AUTO_EXACT_AMPLITUDES, VariationalOptimizer
from .qaoa_ansatz import QAOAAnsatz, interpolate_angles
from .simulation.hamiltonian import HigherOrderHamiltonian
from .simulation.propagation import MESSAGE_LIMIT_TEXT, is_within_message_limit
from .trainer import Trainer, TrainingPlan
from .warm_start import encode_warm_start, solve_relaxation

_MAX_COUPLERS = 2**21  # of one layer: those of 2,048 dense qubits, and far beyond any device


@dataclass(frozen=True)
class TrainingResult:
    """What ``QAOAOptimizer.train`` returns.

    Attributes:
        angles: the trained angles, in the form that ``initial_point`` takes.
        expected_objective: the mean objective of noiseless shots, in the program's sense and units.
            It includes the penalties of the constraints that a shot violates.
        is_exact: whether that value is exact, and not an estimate that ignores short cycles.
        method: "exact", "belief_propagation", or "none" with ``max_evaluations=0``.
        num_qubits: the width of the circuit.
        scale: the energy that the angles take as their unit.
        training_time: in seconds.
    """

    angles: FloatArray
    expected_objective: float
    is_exact: bool
    method: str
    num_qubits: int
    scale: float
    training_time: float


@dataclass(eq=False, repr=False)
class QAOAOptimizer(VariationalOptimizer):
    """Solve a program with QAOA. The result's ``details`` is a ``CircuitDetails``.

    A layer is exp(−iγ ΣJZZ − iδ ΣhZ) exp(iβ ΣX), read from the left, with h and J divided by
    ``details.scale``. So angles carry over between problems of any scale. A polynomial's terms of
    higher degree take γ as well, and no auxiliary qubits.

    Args:
        sampler: any Qiskit V2 sampler. By default, shots are drawn from an exact local simulation.
        pass_manager: a Qiskit pass manager that transpiles the circuit, once per call. A device
            needs one. With a pass manager and no sampler, ``details`` reports the circuit's cost on
            that device, and the shots remain noise-free.
        reps: the number of layers.
        seed: seeds the local simulation. A sampler that you pass keeps its own seed.
        shots: shots per circuit. By default the sampler's own number, or 1024.
        cvar: train on the mean of this lowest fraction of the energies. 1 is the plain mean.
        training: "exact" trains on the state vector, "belief_propagation" at any width without
            one, and "sampler" runs a job for each evaluation. "auto" is exact while the state is
            small, and then belief propagation. It takes the sampler only if neither applies.
        max_evaluations: the limit on cost evaluations in training; 0 disables training. By
            default 100, but an ``optimizer`` stops by its own rule unless its jobs cost money.
        initial_point: all γ, then all δ, then all β; without δ, it equals γ. Given as two or
            three rows, it may have any number of layers, and is interpolated to ``reps``. By
            default a linear ramp.
        optimizer: a Qiskit optimizer, the name of a SciPy method, or a function like
            ``scipy.optimize.minimize``. By default L-BFGS, and COBYLA on shots.
        callback: a function that is called after each evaluation with the evaluation count, the
            angles, the cost and an empty dict. It may raise ``StopIteration`` to end the training.
        field_angles: whether to train δ separately from γ, which lowers the energy and adds no
            gate. False gives textbook QAOA, with two angles per layer.
        mixer: "x"; "xy", which preserves cardinality constraints; or your own, as an operator
            M for one Trotter step of exp(iβM), or as a circuit whose one parameter gets −β, as
            Qiskit's mixers expect.
        initial_state: your own circuit. With it or your own mixer, the default converter is
            ``ToQubo(presolve=False)``, so that the program's binaries are the first qubits.
        warm_start: a value for each of the program's variables, as a list, a dict or a result,
            which biases the initial state. True takes a local minimum of the relaxed QUBO.
        epsilon: the minimum distance of a warm start's values from 0 and 1, so that its bits can
            still change.
        max_submissions: the maximum number of jobs that one solve, batch, compression or study may
            send to a sampler other than Qiskit's and Aer's simulators. A task that could need more
            is rejected.
        converter: the ``ToQubo`` that builds the QUBO. None means ``ToQubo(tune=True)``, unless you
            pass a circuit or a mixer of your own.
        polish: whether to repair and improve each sample by classical local search. The result's
            ``raw_sample_arrays`` keeps the unmodified samples.
    """

    reps: int = 2
    seed: int | None = 0
    _: KW_ONLY
    field_angles: bool = True
    mixer: Literal["x", "xy"] | QuantumCircuit | SparsePauliOp = "x"
    initial_state: QuantumCircuit | None = None
    warm_start: ArrayLike | Mapping[str, float] | OptimizationResult | bool | None = None
    epsilon: float = 0.25

    _initial_solution_hint = (
        'mixer="xy" or a circuit of your own already sets the initial state. Use only one of them.'
    )

    def __post_init__(self, converter: ToQubo | None) -> None:
        _check_circuits(self.mixer, self.initial_state)
        if converter is None and self._has_custom_circuit:
            converter = ToQubo(presolve=False)
        super().__post_init__(converter)
        check_count("reps", self.reps)
        check_choice("field_angles", self.field_angles, Literal[True, False])
        if not 0 <= self.epsilon <= 0.5:
            raise ValueError(f"epsilon={self.epsilon!r} must be a number from 0 to 0.5.")
        self.warm_start = _parse_warm_start(self.warm_start)
        if self._uses_xy_mixer + self._has_custom_circuit + (self.warm_start is not None) > 1:
            raise ValueError(
                'Each of mixer="xy", warm_start and a mixer or initial_state of your own sets the '
                "initial state. Use only one of them."
            )
        if self.training == "belief_propagation" and (
            self._uses_xy_mixer or self._has_custom_circuit or self.cvar < 1
        ):
            raise ValueError(
                'training="belief_propagation" needs mixer="x", cvar=1 and no initial_state. '
                'Use training="auto".'
            )
        if self.initial_point is not None:
            interpolate_angles(self.initial_point, self.reps, self.field_angles)

    @property
    def _has_custom_circuit(self) -> bool:
        return not isinstance(self.mixer, str) or self.initial_state is not None

    @property
    def _uses_xy_mixer(self) -> bool:
        return isinstance(self.mixer, str) and self.mixer == "xy"

    @property
    def _has_own_initial_state(self) -> bool:
        return self._uses_xy_mixer or self._has_custom_circuit

    def train(self, problem: Program) -> TrainingResult:
        """Train the angles without any shot or job, at any width."""
        start, conversion = timer(), self._convert_any_width(problem)
        hamiltonian = _get_hamiltonian(conversion)
        if conversion.num_qubits:
            ansatz = self._build_ansatz(hamiltonian, conversion)
            plan = self._plan_training_without_shots(ansatz)
            trainer = Trainer(ansatz, self, plan, self.seed)
            trained = trainer.train(hamiltonian)
            energy, is_exact = trainer.compute_expected_energy(trained)
            angles, scale = trained.angles, trained.scale
        else:  # presolve has fixed every variable
            plan, angles = TrainingPlan("exact", 0), np.zeros((2 + self.field_angles) * self.reps)
            energy, is_exact, scale = hamiltonian.constant, True, 1.0
        sense = -1 if conversion.source.objective_scale < 0 else 1
        return TrainingResult(
            angles=angles,
            expected_objective=float(sense * (energy + conversion.offset)),
            is_exact=is_exact,
            method=plan.method if plan.max_evaluations else "none",
            num_qubits=conversion.num_qubits,
            scale=scale,
            training_time=timer() - start,
        )

    def build_circuit(self, problem: Program) -> QuantumCircuit:
        """Return the trained, bound, measured and transpiled circuit, without sending any job.

        Under any layout, classical bit k is variable k of ``converter.convert(problem)``, or of a
        polynomial without constraints.
        """
        conversion = self._convert_any_width(problem)
        if not conversion.num_qubits:
            raise QiskitOptimizationError(
                "Presolve has fixed every variable, so there is no circuit. Call solve for the "
                "solution, or pass converter=ToQubo(presolve=False)."
            )
        self._check_device_width(conversion.num_qubits)
        return self._bind_circuit(conversion, trains=self.max_evaluations != 0)[0]

    def convert(self, model: Model) -> Conversion:
        """Return the conversion whose QUBO or polynomial ``solve`` would sample."""
        return self._convert_unchecked(model)

    def estimate_circuit_cost(self, conversion: Conversion) -> tuple[CircuitCost, bool]:
        """Return the cost of the untrained circuit, and whether it is a swap network."""
        circuit, is_swap_network = self._bind_circuit(conversion, trains=False)
        target = get_target(self.sampler, self.pass_manager)
        return compute_circuit_cost(circuit, target), is_swap_network

    def _convert_any_width(self, problem: Program) -> Conversion:
        model = as_model(as_program(problem))
        if preliminary_conversion := self._convert_without_pilots(model):
            _check_coupler_count(preliminary_conversion)
        return self._convert_unchecked(model)

    def _bind_circuit(self, conversion: Conversion, *, trains: bool) -> tuple[QuantumCircuit, bool]:
        hamiltonian = _get_hamiltonian(conversion)
        ansatz = self._build_ansatz(hamiltonian, conversion)
        plan = self._plan_training_without_shots(ansatz) if trains else TrainingPlan("sampler", 0)
        trainer = Trainer(ansatz, self, plan, self.seed)
        compiled, trained = trainer.compiled, trainer.train(hamiltonian)
        values = trained.compute_parameter_values(trained.angles)
        return compiled.bind_parameters(values), compiled.swap_network

    def _plan_training(self, ansatz: Ansatz) -> TrainingPlan:
        plan = super()._plan_training(ansatz)
        if self.training == "belief_propagation" and not ansatz.supports_propagation:
            raise QiskitOptimizationError(
                f"reps={self.reps} on {ansatz.qubit_count} qubits is beyond belief propagation. "
                + MESSAGE_LIMIT_TEXT
            )
        can_choose = self.training == "auto" and ansatz.supports_propagation and self.cvar == 1
        if can_choose and ansatz.amplitude_count > 2**MAX_QUBITS:
            return plan._replace(method="belief_propagation")
        is_slow = plan.method == "exact" and ansatz.amplitude_count > MAX_AUTO_EXACT_AMPLITUDES
        if can_choose and is_slow and cast(QAOAAnsatz, ansatz).has_exact_estimator():
            return plan._replace(method="belief_propagation")
        return plan

    def _plan_training_without_shots(self, ansatz: QAOAAnsatz) -> TrainingPlan:
        plan = self._plan_training(ansatz)
        if self.training == "sampler" or not ansatz.simulable:
            raise QiskitOptimizationError(
                'With training="sampler", or a mixer or initial_state of your own, training takes '
                "shots. Call solve, whose details hold the angles and the circuit."
            )
        if plan.method == "belief_propagation":
            return plan
        if ansatz.amplitude_count > 2**MAX_QUBITS and self.training == "auto":
            raise QiskitOptimizationError(
                f"The problem needs {ansatz.qubit_count} qubits, and at most {MAX_QUBITS} can be "
                f'simulated. Belief propagation needs mixer="x" and cvar=1. {MESSAGE_LIMIT_TEXT}'
            )
        return plan._replace(method="exact")

    def _can_propagate_dense(self, qubit_count: int) -> bool:
        return not self._has_custom_circuit and is_within_message_limit(
            self.reps, qubit_count**2, is_higher_order=False
        )

    def _convert_unchecked(self, model: Model) -> Conversion:
        is_unconstrained = not len(model.row_names) or (
            model.reduction and model.reduction.objective
        )
        if self._uses_xy_mixer and not is_unconstrained:
            return cast(Conversion, GroupedConversion(model, self.converter))
        return super()._convert_unchecked(model)

    def _check_width(self, qubit_count: int, conversion: Conversion) -> None:
        if getattr(conversion, "groups", None):  # the state is far smaller than 2ⁿ
            self._check_device_width(qubit_count)
        else:
            super()._check_width(qubit_count, conversion)
        _check_coupler_count(conversion)

    def _build_circuit_problem(self, conversion: Conversion) -> tuple[Qubo, Ansatz] | None:
        hamiltonian = _get_hamiltonian(conversion)
        # Even a constant QUBO is sampled if only the circuit enforces the constraints.
        is_constant = conversion.polynomial is None and is_constant_qubo(hamiltonian)
        if is_constant and not getattr(conversion, "groups", None):
            return None
        return hamiltonian, self._build_ansatz(hamiltonian, conversion)

    def _build_ansatz(self, qubo: Qubo, conversion: Conversion | None = None) -> QAOAAnsatz:
        qubit_count = qubo.num_variables
        mixer = Mixer(qubit_count)
        if self._has_custom_circuit:
            custom_mixer = None if isinstance(self.mixer, str) else self.mixer
            for name, part in ("mixer", custom_mixer), ("initial_state", self.initial_state):
                if part is not None and part.num_qubits != qubit_count:
                    raise QiskitOptimizationError(
                        f"{name} has {part.num_qubits} qubits, but the QUBO has {qubit_count} "
                        "variables. Build it for the variables of "
                        "solver.converter.convert(program)."
                    )
            mixer = CustomMixer(qubit_count, custom_mixer, self.initial_state)
        elif groups := getattr(conversion, "groups", None):
            mixer = XYMixer(qubit_count, groups)
        elif self.warm_start is not None:
            if self.warm_start is True:
                bits = solve_relaxation(qubo, self.seed)
            else:
                conversion = conversion or self.converter.prepare(qubo.to_quadratic_program())
                bits = encode_warm_start(self.warm_start, conversion)
            return self._build_warm_ansatz(qubo, conversion, bits)
        return QAOAAnsatz(
            qubo, self.reps, self.field_angles, mixer, conversion.names if conversion else None
        )

    def _build_warm_ansatz(
        self, qubo: Qubo, conversion: Conversion | None, bits: Array
    ) -> QAOAAnsatz:
        mixer = WarmStartMixer(np.clip(bits.astype(float), self.epsilon, 1 - self.epsilon))
        return QAOAAnsatz(
            qubo, self.reps, self.field_angles, mixer, conversion.names if conversion else None
        )

    def solve_batch(self, batch: QuboBatch) -> BitArray:
        """Return the best bits found for each problem.

        They share one circuit, except that with ``warm_start=True`` each has its own.
        """
        if self.warm_start is not True or len(batch) < 2:
            return super().solve_batch(batch)
        self.check_budget(*batch.linear.shape)
        single_batches = (replace(batch, linear=row[None]) for row in batch.linear)
        with self.task():
            return np.concatenate(list(map(self.solve_batch, single_batches)))


def _get_hamiltonian(conversion: Conversion) -> Qubo:
    if conversion.polynomial is not None and not isinstance(conversion, GroupedConversion):
        return HigherOrderHamiltonian.from_polynomial(conversion.polynomial)
    _check_coupler_count(conversion)
    return conversion.qubo


def _check_coupler_count(conversion: Conversion) -> None:
    if conversion.polynomial is None and conversion.max_couplers > _MAX_COUPLERS:
        raise QiskitOptimizationError(
            f"The problem needs {conversion.num_qubits} qubits and up to "
            f"{conversion.max_couplers:,} couplers, and QAOA takes at most {_MAX_COUPLERS:,} "
            "couplers. Make it smaller, or use DimodOptimizer."
        )


def _parse_warm_start(warm_start: Any) -> Any:
    if isinstance(warm_start, OptimizationResult):
        if warm_start.x is None:
            raise ValueError("warm_start is a result without a solution. Pass one that has x.")
        return warm_start.x.copy()
    if warm_start is None or isinstance(warm_start, bool):
        return warm_start or None
    return dict(warm_start) if isinstance(warm_start, Mapping) else np.array(warm_start, float)


def _check_circuits(mixer: Any, initial_state: Any) -> None:
    if isinstance(mixer, QuantumCircuit):
        if mixer.num_parameters != 1 or mixer.num_clbits:
            raise ValueError("A mixer circuit needs exactly one parameter, and no measurements.")
    elif not (
        isinstance(mixer, SparsePauliOp) or (isinstance(mixer, str) and mixer in ("x", "xy"))
    ):
        raise ValueError(
            f'mixer={mixer!r} is unknown. Use "x", "xy", a circuit or a SparsePauliOp.'
        )
    if initial_state is not None and (
        not isinstance(initial_state, QuantumCircuit)
        or initial_state.num_parameters
        or initial_state.num_clbits
    ):
        raise ValueError("initial_state must be a circuit without parameters or measurements.")
