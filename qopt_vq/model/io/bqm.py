"""QUBOs as dimod's binary quadratic models."""

from collections.abc import Hashable, Sequence

import dimod
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram

from qopt_vq.model.deferred import get_variable_names
from qopt_vq.model.program import Program, as_program
from qopt_vq.model.qubo import Qubo


def qubo_to_bqm(qubo: Qubo, labels: Sequence[Hashable] | None = None) -> dimod.BQM:
    """Return the model of a QUBO. Its variables are 0 to n − 1 unless labels are given."""
    pairs = qubo.quadratic.tocoo()
    return dimod.BQM.from_numpy_vectors(
        qubo.linear,
        (pairs.row, pairs.col, pairs.data),
        qubo.constant,
        dimod.BINARY,
        variable_order=range(qubo.num_variables) if labels is None else labels,
    )


def to_bqm(program: Program) -> dimod.BQM:
    """Return the model of an unconstrained binary program, labelled with its variables' names.

    A model is always minimised, so the energy of a maximisation is minus its objective.
    """
    program = as_program(program)
    return qubo_to_bqm(Qubo.from_program(program), get_variable_names(program))


def from_bqm(bqm: dimod.BQM) -> QuadraticProgram:
    """Return ``bqm`` as a program, with one variable named ``str(label)`` per label, in order.

    A spin s becomes the bit (s + 1) / 2, with the same energy.
    """
    if not isinstance(bqm, dimod.BinaryQuadraticModel):
        raise QiskitOptimizationError(
            f"Expected a BinaryQuadraticModel, not {type(bqm).__name__}. Use as_program(), which "
            "takes dimod's constrained models too."
        )
    return as_program(bqm)
