"""Models and reference simulations for the tests of gate-model solvers."""

import dimod
import numpy as np
from qiskit import QuantumCircuit, generate_preset_pass_manager
from qiskit.quantum_info import Statevector


def make_pass_manager(backend, level=2, **options):
    return generate_preset_pass_manager(level, backend, seed_transpiler=0, **options)


def compute_distribution(circuit):
    """Return the noiseless probability of each value of the classical bits."""
    used = sorted(
        {circuit.find_bit(q).index for s in circuit.data if s.name != "barrier" for q in s.qubits}
    )
    compact_circuit, qubit_by_clbit = QuantumCircuit(len(used)), {}
    for step in circuit.data:
        if step.name != "barrier":
            wires = [used.index(circuit.find_bit(qubit).index) for qubit in step.qubits]
            if step.name == "measure":
                qubit_by_clbit[circuit.find_bit(step.clbits[0]).index] = wires[0]
            else:
                compact_circuit.append(step.operation, wires)
    return Statevector(compact_circuit).probabilities(
        [qubit_by_clbit[k] for k in range(len(qubit_by_clbit))]
    )


def make_spin_glass(edges, *, is_weighted=True, field_scale=0.0):
    """Return an Ising model with sorted labels, and couplings of ±1 or else of 1."""
    rng, edges = np.random.default_rng(0), sorted({tuple(sorted(edge)) for edge in edges})
    fields = {node: field_scale * rng.normal() for node in sorted(set().union(*edges))}
    model = dimod.BinaryQuadraticModel(fields, {}, 0.0, "SPIN")
    model.add_quadratic_from({edge: rng.choice([-1, 1]) if is_weighted else 1 for edge in edges})
    return model
