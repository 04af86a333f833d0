"""The properties of a gate-model device that need no job, and the cost of a circuit on it."""

import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from math import exp, log1p
from statistics import median_high
from typing import Any

from qiskit import QuantumCircuit
from qiskit.passmanager import BasePassManager
from qiskit.primitives import BackendSamplerV2, BaseSamplerV2, StatevectorSampler
from qiskit.providers import BackendV2
from qiskit.transpiler import Target

# Default durations in seconds: those of IBM's Torino, with every pair of qubits coupled.
_DEFAULT_GATE_DURATIONS = {1: 32e-9, 2: 68e-9}
_DEFAULT_INSTRUCTION_DURATIONS = {"rz": 0.0, "measure": 1.56e-6}
_DEFAULT_REPETITION_DELAY = 250e-6  # between shots, while the qubits are reset
# A device lists a faulty gate with an error of 1. A fully depolarising one has at most this.
_MAX_GATE_ERROR = 0.75
_LOCAL_MODULE_PREFIXES = "qiskit_aer.", "qiskit.providers.basic_provider."


def get_backend(sampler: BaseSamplerV2 | None) -> BackendV2 | None:
    """Return the sampler's backend, which IBM's gives by a method and Qiskit's by a property."""
    backend: Any = getattr(sampler, "backend", None)
    backend = backend() if callable(backend) else backend
    return backend if isinstance(backend, BackendV2) else None


def is_paid(sampler: BaseSamplerV2 | None) -> bool:
    """Return whether jobs may cost money, which holds for all but the known simulators."""
    executor = sampler.backend if isinstance(sampler, BackendSamplerV2) else sampler
    is_local = any(
        base_class.__module__.startswith(_LOCAL_MODULE_PREFIXES)
        for base_class in type(executor).__mro__
    )
    return not (is_local or isinstance(sampler, StatevectorSampler | None))


def iterate_passes(manager: BasePassManager) -> Iterable[Any]:
    """Yield the passes of a pass manager, those under conditions and in loops included."""
    tasks = [manager.to_flow_controller()]
    for task in tasks:
        tasks += getattr(task, "tasks", ())
        yield task


def get_target(sampler: BaseSamplerV2 | None, manager: BasePassManager | None) -> Target | None:
    """Return the device that the passes are made for, or else the sampler's."""
    for task in () if manager is None else iterate_passes(manager):
        if isinstance(target := getattr(task, "target", None), Target) and target.qargs:
            return target
    return backend.target if (backend := get_backend(sampler)) else None


def list_coupled_qubits(target: Target) -> set[tuple[int, ...]]:
    """Return the pairs of qubits that have a two-qubit gate, each in ascending order."""
    return {tuple(sorted(qubits)) for qubits in target.qargs or () if qubits and len(qubits) == 2}


def get_repetition_delay(sampler: BaseSamplerV2 | None, target: Target | None) -> float:
    """Return the seconds between shots: the sampler's option, or else the device's default."""
    execution_options = getattr(getattr(sampler, "options", None), "execution", None)
    if isinstance(delay := getattr(execution_options, "rep_delay", None), int | float):
        return delay
    return (
        getattr(get_backend(sampler), "default_rep_delay", None)
        or (target and _find_ibm_repetition_delay(target))
        or _DEFAULT_REPETITION_DELAY
    )


def _find_ibm_repetition_delay(target: Target) -> float | None:
    """Look the delay up in IBM's snapshots, since a pass manager keeps only a backend's target.

    Among the snapshots with the target's couplers, one with its calibration decides, and otherwise
    their median does.
    """
    if "qiskit_ibm_runtime" not in sys.modules or not (edges := list_coupled_qubits(target)):
        return None
    delays = {
        backend: configuration.default_rep_delay
        for backend in _load_ibm_snapshots()
        if (configuration := backend.configuration()).n_qubits == target.num_qubits
        and hasattr(configuration, "default_rep_delay")
        and edges <= {tuple(sorted(pair)) for pair in configuration.coupling_map or ()}
    }
    if not delays:
        return None
    median_delay = median_high(delays.values())
    for backend, delay in delays.items():
        if delay != median_delay and _list_t1_times(backend.target) == _list_t1_times(target):
            return delay
    return median_delay


@cache
def _load_ibm_snapshots() -> list[Any]:
    from qiskit_ibm_runtime.fake_provider import FakeProviderForBackendV2

    with warnings.catch_warnings(action="ignore"):  # one warns that its errors are not typical
        return FakeProviderForBackendV2().backends()


def _list_t1_times(target: Target) -> list[float | None]:
    return [getattr(properties, "t1", None) for properties in target.qubit_properties or ()]


def compute_gate_loss(properties: Any) -> float:
    """Return −log of an instruction's fidelity."""
    return -log1p(-min(getattr(properties, "error", None) or 0.0, _MAX_GATE_ERROR))


def compute_idle_loss_rate(target: Target, qubit: int) -> float:
    """Return −log of the fidelity of ``qubit`` per second of idling, from T₁ and T₂."""
    properties = target.qubit_properties and target.qubit_properties[qubit]
    t1, t2 = (getattr(properties, name, None) or float("inf") for name in ("t1", "t2"))
    # The mean fidelity after a time t is 1/2 + exp(−t/T₁)/6 + exp(−t/T₂)/3.
    return 1 / (6 * t1) + 1 / (3 * t2)


@dataclass(frozen=True)
class CircuitCost:
    """The resources of one shot of a circuit.

    ``duration`` is in seconds, with each gate as early as it can be. ``loss`` is −log of the
    product of the fidelities of all gates, readouts and waits, or 0 if the device lists none.
    """

    depth: int
    two_qubit_gates: int
    physical_qubits: int
    duration: float
    loss: float

    @property
    def fidelity(self) -> float | None:
        return exp(-self.loss) if self.loss else None


def compute_circuit_cost(circuit: QuantumCircuit, target: Target | None) -> CircuitCost:
    """Return the cost of a circuit on the device that it was transpiled for, if there is one."""
    qubit_indices = {qubit: k for k, qubit in enumerate(circuit.qubits)}
    instructions = dict(target.items()) if target else {}
    end_times = [0.0] * circuit.num_qubits  # when each qubit's last gate ends
    idle_times: dict[int, float] = {}  # from each qubit's first gate on
    two_qubit_gates, loss = 0, 0.0
    for instruction in circuit.data:
        name, qubits = instruction.name, tuple(qubit_indices[qubit] for qubit in instruction.qubits)
        if name in ("barrier", "delay") or not qubits:
            continue
        properties = instructions[name].get(qubits) if name in instructions else None
        seconds = getattr(properties, "duration", None)
        if seconds is None:
            seconds = _DEFAULT_INSTRUCTION_DURATIONS.get(
                name, _DEFAULT_GATE_DURATIONS[min(len(qubits), 2)]
            )
        start = max(end_times[qubit] for qubit in qubits)
        for qubit in qubits:
            idle_times[qubit] = (
                idle_times[qubit] + start - end_times[qubit] if qubit in idle_times else 0.0
            )
            end_times[qubit] = start + seconds
        two_qubit_gates += len(qubits) == 2
        loss += compute_gate_loss(properties)
    duration = max(end_times, default=0.0)
    if target and loss:
        # The qubits are read together, so one that finishes early idles until then.
        loss += sum(
            (t + duration - end_times[q]) * compute_idle_loss_rate(target, q)
            for q, t in idle_times.items()
        )
    return CircuitCost(
        depth=circuit.depth(),
        two_qubit_gates=two_qubit_gates,
        physical_qubits=len(idle_times),
        duration=duration,
        loss=loss,
    )
