"""Transpiling a circuit for a device, and running it repeatedly on a V2 sampler."""

import hashlib
import os
from collections.abc import Callable, MutableMapping, Sequence
from functools import cached_property
from itertools import islice
from math import pi, remainder
from typing import Any

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.exceptions import QiskitError
from qiskit.passmanager import BasePassManager
from qiskit.primitives import BaseSamplerV2
from qiskit.transpiler import Target
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.typing import BitArray, FloatArray

from .device import compute_circuit_cost, get_backend
from .routing import make_line_pass_manager

_BASIC_GATES = {"h", "x", "sx", "rx", "ry", "rz", "u", "rzz", "cx", "cz", "measure", "barrier"}
_KEY_DECIMALS = 6  # of the angles that identify a job

# A forked process has none of the threads of Qiskit's pool, and would wait for them for ever. With
# this variable, which Qiskit sets in its own workers, its passes run on the calling thread.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: os.environ.update(QISKIT_IN_PARALLEL="TRUE"))


class CompiledCircuit:
    """A parameterised circuit as a device will run it.

    Measurements are added before transpiling, so classical bit k is variable k under any layout.
    ``build_line_circuit`` takes a limit on two-qubit gates, and returns the equivalent measured
    swap network or None. That is tried if the pass manager had to route, and kept if its cost is
    lower.
    """

    def __init__(
        self,
        circuit: QuantumCircuit,
        build_line_circuit: Callable[[int], QuantumCircuit | None] | None,
        manager: BasePassManager | None,
        target: Target | None,
    ) -> None:
        self.target, self.swap_network, self._source = target, False, circuit
        measured = circuit.measure_all(inplace=False)
        self.circuit = _transpile_circuit(measured, manager)
        self._parameter_indices = {parameter: k for k, parameter in enumerate(circuit.parameters)}
        layout = self.circuit.layout
        if build_line_circuit and manager is not None and target and layout and layout.final_layout:
            routed_cost = compute_circuit_cost(self.circuit, target)
            # A network with more gates can be better by its depth, but not with twice as many.
            if line_circuit := build_line_circuit(2 * routed_cost.two_qubit_gates):
                line_circuit = _transpile_circuit(line_circuit, None)
                network_circuit = _transpile_circuit(
                    line_circuit, make_line_pass_manager(manager, target, line_circuit)
                )
                network_score, routed_score = (
                    (cost.loss, cost.two_qubit_gates * cost.depth)
                    for cost in (compute_circuit_cost(network_circuit, target), routed_cost)
                )
                if network_score < routed_score:
                    self.circuit, self.swap_network = network_circuit, True
        # IBM calibrates RZZ only for angles from 0 to π/2.
        self.needs_rzz_folding = "rzz" in self.circuit.count_ops() and bool(
            target and target.qargs and {"x", "rz"} <= set(target.operation_names)
        )

    @cached_property
    def fingerprint(self) -> bytes:
        """A digest of the circuit before transpiling, which is the same in every process."""
        source = self._source
        gates = [
            (gate.name, [source.find_bit(q).index for q in gate.qubits], [*map(str, gate.params)])
            for gate in source.data
        ]
        return hashlib.sha256(repr(gates).encode()).digest()

    def select_parameter_values(self, values: FloatArray) -> FloatArray:
        """Omit parameters that a pass removed, such as a Z rotation's before a measurement."""
        return values[
            ..., [self._parameter_indices[parameter] for parameter in self.circuit.parameters]
        ]

    def bind_parameters(self, values: FloatArray) -> QuantumCircuit:
        circuit = self.circuit.assign_parameters(self.select_parameter_values(values))
        return _fold_rzz_angles(circuit) if self.needs_rzz_folding else circuit


def _transpile_circuit(circuit: QuantumCircuit, manager: BasePassManager | None) -> QuantumCircuit:
    """Without a pass manager, only unroll the gates that a simulator may not know."""
    try:
        if manager is not None:
            return manager.run(circuit)
        if set(circuit.count_ops()) <= _BASIC_GATES:
            return circuit
        return transpile(
            circuit, basis_gates=list(_BASIC_GATES - {"barrier"}), optimization_level=0
        )
    except QiskitError as error:
        raise QiskitOptimizationError(
            f"The circuit of {circuit.num_qubits} qubits cannot be transpiled: {error.message}"
        ) from error


def _fold_rzz_angles(circuit: QuantumCircuit) -> QuantumCircuit:
    """Bring each RZZ angle into [0, π/2]: RZZ(π) is Z on both qubits, and X on one reverses it."""
    folded = circuit.copy_empty_like()
    for instruction in circuit.data:
        if instruction.name != "rzz":
            folded.append(instruction, copy=False)
            continue
        angle = float(instruction.params[0])
        reduced_angle = remainder(angle, pi)
        if round((angle - reduced_angle) / pi) % 2:
            folded.rz(pi, instruction.qubits)
        if reduced_angle < 0:
            folded.x(instruction.qubits[0])
        folded.rzz(abs(reduced_angle), *instruction.qubits)
        if reduced_angle < 0:
            folded.x(instruction.qubits[0])
    return folded


class CircuitRunner:
    """Send a compiled circuit to a sampler, and record its jobs and the time that it reports.

    ``job_store`` receives each job's ID as soon as it is submitted. A job that it already holds is
    collected from the backend's service instead.

    Attributes:
        job_ids: the IDs of the jobs so far, from a sampler whose jobs have one.
        collected_count: how many of those were not submitted again.
    """

    def __init__(
        self,
        compiled: CompiledCircuit,
        sampler: BaseSamplerV2,
        transpiled: bool,
        job_store: MutableMapping[str, str] | None = None,
    ) -> None:
        self.device_time: float | None = None
        self.job_ids: list[str] = []
        self.collected_count = 0
        self._job_store = {} if job_store is None else job_store
        self._compiled, self._sampler = compiled, sampler
        self._hint = "" if transpiled else " If it is a device's sampler, give a pass_manager."
        if backend := get_backend(sampler):
            _check_backend_support(compiled.circuit, backend)

    def run_job(
        self, requests: Sequence[tuple[CircuitRunner, FloatArray]], shots: int | None
    ) -> list[BitArray]:
        """Run each runner's circuit at each row of its parameter values, all in one job.

        This runner records the job's device time, and every runner its ID.

        Returns:
            For each request, bits of shape (rows of values, shots, variables).
        """
        pub_lists = [runner._build_pubs(values) for runner, values in requests]
        try:
            job = self._start_job(
                [pub for pubs in pub_lists for pub in pubs],
                shots,
                self._make_job_key(requests, shots),
            )
            if hasattr(job, "job_id"):
                for runner, _ in requests:
                    runner.job_ids.append(job.job_id())
            result = job.result()
        except QiskitError as error:
            qubit_count = max(runner._compiled.circuit.num_clbits for runner, _ in requests)
            raise QiskitOptimizationError(
                f"{type(self._sampler).__name__} failed on a circuit of "
                f"{qubit_count} qubits: {error.message}{self._hint}"
            ) from error
        if (seconds := _read_device_time(result.metadata)) is not None:
            self.device_time = (self.device_time or 0.0) + seconds
        pub_bits = (pub.data.meas.to_bool_array(order="little") for pub in result)
        arrays = [np.array(list(islice(pub_bits, len(pubs))), np.uint8) for pubs in pub_lists]
        return [
            bits.reshape(len(values), -1, bits.shape[-1])
            for bits, (_, values) in zip(arrays, requests, strict=True)
        ]

    def _build_pubs(self, values: FloatArray) -> list[Any]:
        compiled = self._compiled
        if compiled.needs_rzz_folding:
            return [compiled.bind_parameters(row) for row in values]
        return [(compiled.circuit, compiled.select_parameter_values(values))]

    def _make_job_key(
        self, requests: Sequence[tuple[CircuitRunner, FloatArray]], shots: int | None
    ) -> str:
        """Identify a job by its index and its content, whichever way it was transpiled."""
        digest = hashlib.sha256()
        for runner, values in requests:
            rounded_values = values.round(_KEY_DECIMALS) + 0.0  # the sum turns −0.0 into 0.0
            digest.update(runner._compiled.fingerprint + rounded_values.tobytes())
        return f"{len(self.job_ids)}-{shots}-{digest.hexdigest()[:16]}"

    def _start_job(self, pubs: list[Any], shots: int | None, key: str) -> Any:
        service = getattr(get_backend(self._sampler), "service", None)
        job = service.job(self._job_store[key]) if service and key in self._job_store else None
        if job is None or job.errored() or job.cancelled():
            job = self._sampler.run(pubs, shots=shots)
            if hasattr(job, "job_id"):
                self._job_store[key] = job.job_id()
        else:
            self.collected_count += 1
        return job


def _check_backend_support(circuit: QuantumCircuit, backend: Any) -> None:
    """Raise if the backend cannot run the circuit, which IBM's sampler does not check."""
    operations = {
        (s.name, tuple(circuit.find_bit(q).index for q in s.qubits)) for s in circuit.data
    }
    if circuit.num_qubits > backend.num_qubits:
        raise QiskitOptimizationError(
            f"The circuit has {circuit.num_qubits} qubits, and {backend.name} has "
            f"{backend.num_qubits}. Use a larger backend, and a pass_manager that was made for it."
        )
    for name, qubits in sorted(operations):
        if name != "barrier" and not backend.target.instruction_supported(name, qubits):
            raise QiskitOptimizationError(
                f"{backend.name} has no gate {name!r} on qubits {list(qubits)}, so no job was "
                "sent. Pass pass_manager=generate_preset_pass_manager(2, backend)."
            )


def _read_device_time(metadata: dict[str, Any]) -> float | None:
    """Return the seconds that an IBM device reports. A simulator reports none."""
    if chunks := getattr(metadata.get("executor"), "chunk_timing", None):
        return sum((chunk.stop - chunk.start).total_seconds() for chunk in chunks)
    spans = metadata.get("execution", {}).get("execution_spans")  # from the server-side sampler
    return spans.duration if spans else None
