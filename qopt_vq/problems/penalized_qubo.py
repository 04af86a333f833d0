"""QUBOs with given penalty weights for violated constraints, and the program size limit."""

from qiskit_optimization import QiskitOptimizationError, QuadraticProgram

from qopt_vq._utils.typing import Array
from qopt_vq.converters import ToQubo

MAX_NONZEROS = 10_000_000  # about a gigabyte of Qiskit's objects


class TooLargeError(QiskitOptimizationError, ValueError):
    """A program would be too large to build."""

    def __str__(self) -> str:
        return str(self.message)


def check_nonzero_count(nonzero_count: int, description: str, hint: str) -> None:
    """Raise TooLargeError if ``nonzero_count`` exceeds ``MAX_NONZEROS``, quoting ``hint``."""
    if nonzero_count > MAX_NONZEROS:
        raise TooLargeError(
            f"{description} is too large to build: it would have about {nonzero_count:,} non-zero "
            f"coefficients, and the limit is {MAX_NONZEROS:,}. {hint}"
        )


def build_penalized_qubo(
    program: QuadraticProgram, penalty_weights: Array, hint: str
) -> QuadraticProgram:
    """Return the QUBO in which violating constraint k by 1 costs ``penalty_weights[k]``.

    Larger violations cost more. A ground state may violate a constraint, unlike with the default
    weights of ``ToQubo``. The program's variables come first and in order. Constraints on the same
    linear expression are merged, and keep the first one's weight.
    """
    names = [constraint.name for constraint in program.linear_constraints]
    converter = ToQubo(dict(zip(names, penalty_weights.tolist(), strict=True)), presolve=False)
    conversion = converter.prepare(program)
    check_nonzero_count(conversion.max_couplers, f"The {program.name}", hint)
    qubo = conversion.qubo.to_quadratic_program(conversion.names)
    qubo.name = program.name
    return qubo
