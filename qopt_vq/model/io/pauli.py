"""QUBOs as Qiskit's Ising operators."""

import numpy as np
from qiskit.quantum_info import PauliList, SparsePauliOp

from qopt_vq.model.ising import compute_ising_fields
from qopt_vq.model.program import Program
from qopt_vq.model.qubo import Qubo


def to_ising(qubo: Program | Qubo) -> tuple[SparsePauliOp, float]:
    """Return the Ising Hamiltonian of ``qubo``, as Qiskit's ``QuadraticProgram.to_ising`` does.

    The result is ``(operator, offset)``. A state's energy is the operator's value plus the offset.
    Qubit k is variable k, and its state 1 is the value 1. The energy of a maximisation is its
    negated objective. A program with constraints or non-binary variables raises
    ``QiskitOptimizationError``, so convert it with ``ToQubo`` first.
    """
    qubo = qubo if isinstance(qubo, Qubo) else Qubo.from_program(qubo)
    fields, pairs = compute_ising_fields(qubo), qubo.quadratic.tocoo()
    used = np.flatnonzero(fields)
    coefficients = np.r_[fields[used], pairs.data / 4]
    terms = np.arange(len(coefficients))
    # An operator needs a term and a qubit, so a flat QUBO gets 0·I.
    z = np.zeros((max(len(terms), 1), max(qubo.num_variables, 1)), dtype=bool)
    z[terms, np.r_[used, pairs.row]] = z[terms[len(used) :], pairs.col] = True
    paulis = PauliList.from_symplectic(z, np.zeros(z.shape, dtype=bool))
    operator = SparsePauliOp(paulis, coefficients if len(terms) else [0.0], copy=False)
    return operator, float(qubo.constant + qubo.linear.sum() / 2 + pairs.data.sum() / 4)
