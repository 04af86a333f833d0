"""Errors of the converters."""

from collections.abc import Callable

from qiskit_optimization import QiskitOptimizationError


class InfeasibleError(QiskitOptimizationError):
    """The program was proved to have no feasible point."""

    @classmethod
    def from_cause(cls, kind: str, name: str) -> InfeasibleError:
        return cls(f"The program is infeasible: {kind} {name!r} cannot be satisfied.")


class PrecisionError(QiskitOptimizationError):
    """The program's coefficients span more digits than a float64 QUBO can represent."""


def get_incompatibility_message(convert: Callable[[], object]) -> str:
    """Call ``convert`` and return its error message, or "" if it succeeds.

    An ``InfeasibleError`` also gives "", because a proof of infeasibility is a valid result.
    """
    try:
        convert()
    except QiskitOptimizationError as error:
        return "" if isinstance(error, InfeasibleError) else str(error.message)
    return ""


def make_not_converted_error() -> QiskitOptimizationError:
    return QiskitOptimizationError(
        "No program has been converted. Call converter.convert(problem) first. A solver does not "
        "change the converter that it is given, so solve() does not replace that call."
    )


def make_precision_error(kind: str, name: str) -> PrecisionError:
    """Return the error for the variable or constraint ``name``, which float64 cannot resolve."""
    advice = "Narrow its bounds"
    if kind != "variable":
        advice = "Use ToQubo(tune=True) for a sampler, round the coefficients to fewer digits"
    return PrecisionError(
        f"float64 cannot separate the states of a QUBO for this program, because of {kind} "
        f"{name!r}. {advice}, or use PulpOptimizer."
    )
