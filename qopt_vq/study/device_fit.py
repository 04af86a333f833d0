"""The qubits and gates that a problem needs on each kind of device, without running a job."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from qiskit import generate_preset_pass_manager
from qiskit.providers import BackendV2

from qopt_vq._utils.validation import check_count
from qopt_vq.converters import Conversion, ToQubo
from qopt_vq.kernels.statevector.cpu import MAX_QUBITS
from qopt_vq.model.ising import compute_ising_fields
from qopt_vq.model.program import as_model
from qopt_vq.solvers.annealing.embedding import (
    EmbeddingError,
    compute_max_chain_length,
    count_physical_qubits,
    find_embedding,
    list_qubo_edges,
)
from qopt_vq.solvers.annealing.simulated_qpu import SimulatedQPU, Topology
from qopt_vq.solvers.variational.hardware.device import CircuitCost
from qopt_vq.solvers.variational.qaoa import QAOAOptimizer

from .cases import as_case

_MAX_CIRCUIT_QUBITS = 2000  # larger than any device, so no circuit is built


@dataclass(frozen=True)
class Resources:
    """What ``resources`` found. Print it for a summary.

    Attributes:
        conversion: how the QUBO was made: "exact", "tuned" or "inexact".
        qubits, couplers: of the QUBO.
        coefficient_range: the minimum and maximum non-zero magnitude of the Ising model's h and J.
        physical_qubits, longest_chain: by D-Wave graph, or None where no embedding was found.
        backend: the name of the gate-model backend, or None for one with every pair coupled.
        reps: QAOA's layers.
        circuit_qubits: of QAOA's circuit, which needs no auxiliary bits for higher-order terms.
        two_qubit_gates, depth: of QAOA's circuit, or None if the backend has too few qubits.
        duration: seconds of one shot. Without a backend, the gate times are assumed.
        estimated_fidelity: the product of the fidelities of all gates, readouts and waits, or None
            if no backend lists any.
        swap_network: whether a swap network was kept in place of Qiskit's routing.
    """

    conversion: str
    qubits: int
    couplers: int
    coefficient_range: tuple[float, float]
    physical_qubits: dict[str, int | None]
    longest_chain: dict[str, int | None]
    backend: str | None
    reps: int
    circuit_qubits: int
    two_qubit_gates: int | None
    depth: int | None
    duration: float | None
    estimated_fidelity: float | None
    swap_network: bool

    @property
    def simulable(self) -> bool:
        """Whether QAOA and SamplingVQE can run on the local simulator, given the memory."""
        return self.circuit_qubits <= MAX_QUBITS

    def __str__(self) -> str:
        min_coefficient, max_coefficient = self.coefficient_range
        ratio = f" (a ratio of {max_coefficient / min_coefficient:.3g})" if min_coefficient else ""
        lines = [
            f"QUBO: {self.qubits} qubits, {self.couplers} couplers ({self.conversion} conversion)",
            f"Ising coefficients: {min_coefficient:.3g} to {max_coefficient:.3g}{ratio}",
        ]
        for topology, qubit_count in self.physical_qubits.items():
            embedding_text = (
                f"{qubit_count} physical qubits, longest chain {self.longest_chain[topology]}"
            )
            summary = "no embedding found" if qubit_count is None else embedding_text
            lines.append(f"{topology.title()}: {summary}")
        cost_text = f"{self.two_qubit_gates} two-qubit gates, depth {self.depth}"
        if self.circuit_qubits != self.qubits:
            cost_text = f"{self.circuit_qubits} qubits, {cost_text}"
        if self.duration:
            cost_text += f", {self.duration * 1e6:.3g} µs per shot"
        if self.estimated_fidelity is not None:
            cost_text += f", estimated fidelity {self.estimated_fidelity:.2g}"
        if self.swap_network:
            cost_text += ", as a swap network"
        lines += [
            f"QAOA with reps={self.reps} on {self.backend or 'all-to-all RZZ gates'}: "
            + ("too many qubits" if self.depth is None else cost_text),
            f"Local simulator: {'fits' if self.simulable else f'over {MAX_QUBITS} qubits'}",
        ]
        return "\n".join(lines)


def resources(
    problem: Any,
    backend: BackendV2 | None = None,
    *,
    reps: int = 2,
    mixer: Literal["x", "xy"] = "x",
    converter: ToQubo | None = None,
    time_limit: float = 10,
    seed: int = 0,
) -> Resources:
    """Return what a program, docplex model or application needs of annealers and of QAOA.

    The D-Wave graphs have full yield. A real QPU lacks a few qubits, and may need longer chains.

    Args:
        problem: a program or an application, as for ``compare``.
        backend: the Qiskit backend to transpile for, at optimization level 2. None assumes an RZZ
            gate between every pair of qubits.
        reps, mixer: the layer count and the mixer of the QAOA circuit. The other figures are for
            the QUBO with all its penalties, whichever mixer is used.
        converter: the ``ToQubo`` to use. By default it is tuned, as for any solver that samples.
        time_limit: seconds of search for a sparse problem's embedding, on each graph.
        seed: seeds the embedding and the transpiler.
    """
    check_count("seed", seed, 0)
    if not time_limit > 0:
        raise ValueError(f"time_limit={time_limit!r} must be a positive number of seconds.")
    if not isinstance(backend, BackendV2 | None):
        raise TypeError(f"backend must be a Qiskit backend or None, not {type(backend).__name__}.")
    pass_manager = backend and generate_preset_pass_manager(2, backend, seed_transpiler=seed)
    solver = QAOAOptimizer(None, pass_manager, reps, seed, mixer=mixer, converter=converter)
    model = as_model(as_case(problem).get_program())
    conversion = solver.converter.prepare(model)
    qubo = conversion.qubo
    qubit_count, edges = qubo.num_variables, list_qubo_edges(qubo)

    magnitudes = np.abs(np.concatenate([compute_ising_fields(qubo), qubo.quadratic.data / 4]))
    magnitudes = magnitudes[
        magnitudes > 1e-12 * magnitudes.max(initial=0)
    ]  # a field that cancels leaves rounding

    physical_qubits: dict[str, int | None] = dict.fromkeys(get_args(Topology))
    chain_lengths = physical_qubits.copy()
    for topology in get_args(Topology):
        with suppress(EmbeddingError):
            embedding = find_embedding(qubit_count, edges, SimulatedQPU(topology), seed, time_limit)
            physical_qubits[topology], chain_lengths[topology] = (
                count_physical_qubits(embedding),
                compute_max_chain_length(embedding),
            )

    max_qubits = _MAX_CIRCUIT_QUBITS if backend is None else backend.num_qubits
    circuit_conversion = solver.convert(model) if mixer == "xy" or model.reduction else conversion
    cost, uses_swap_network = _estimate_circuit_cost(solver, circuit_conversion, max_qubits)
    return Resources(
        conversion=conversion.kind,
        qubits=qubit_count,
        couplers=int(qubo.quadratic.nnz),
        coefficient_range=(float(magnitudes.min()), float(magnitudes.max()))
        if len(magnitudes)
        else (0.0, 0.0),
        physical_qubits=physical_qubits,
        longest_chain=chain_lengths,
        backend=None if backend is None else backend.name,
        reps=reps,
        circuit_qubits=circuit_conversion.num_qubits,
        two_qubit_gates=cost.two_qubit_gates if cost else None,
        depth=cost.depth if cost else None,
        duration=cost.duration if cost else None,
        estimated_fidelity=cost.fidelity if cost else None,
        swap_network=uses_swap_network,
    )


def _estimate_circuit_cost(
    solver: QAOAOptimizer, conversion: Conversion, max_qubits: int
) -> tuple[CircuitCost | None, bool]:
    if not conversion.num_qubits:
        return CircuitCost(0, 0, 0, 0.0, 0.0), False
    return (
        solver.estimate_circuit_cost(conversion)
        if conversion.num_qubits <= max_qubits
        else (None, False)
    )
