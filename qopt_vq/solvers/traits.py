"""The capabilities that a solver declares, so that no caller tests its class."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Traits:
    """A solver's ``traits``. The defaults are conservative.

    Attributes:
        takes_constraints: it handles constraints directly, without converting them to penalties.
        takes_polynomials: it samples higher-order terms directly, without auxiliary bits.
        takes_cost_function: its ``solve`` takes ``cost_function``, by which it accepts samples.
        takes_initial_solution: its ``solve`` can start from an ``initial_solution``.
        decomposes: it splits a program along its constraints, so it needs them stated.
        proves: given time, it proves its solution optimal.
        samples: it draws many low-energy states and returns the best. Unless it also proves, it
            gets a tuned QUBO by default.
        cheap: it solves small QUBOs in microseconds each, so a caller may send millions.
        threadsafe: several threads may call it at once.
        batches: its ``solve_subproblems`` sends several different problems as one job.
        paid: its jobs may cost money. It then has ``check_budget(num_problems, num_variables)``,
            which raises ``QiskitOptimizationError`` if so many dense QUBOs exceed its budget.
    """

    takes_constraints: bool = False
    takes_polynomials: bool = False
    takes_cost_function: bool = False
    takes_initial_solution: bool = False
    decomposes: bool = False
    proves: bool = False
    samples: bool = False
    cheap: bool = False
    threadsafe: bool = False
    batches: bool = False
    paid: bool = False


def get_traits(solver: Any) -> Traits:
    """Return a solver's declared ``traits``, or infer them for a third-party solver."""
    if isinstance(declared := getattr(solver, "traits", None), Traits):
        return declared
    return Traits(
        takes_constraints=hasattr(solver, "is_compatible") and _probe_constraint_support(solver),
        paid=hasattr(solver, "check_budget"),
    )


def _probe_constraint_support(solver: Any) -> bool:
    from qiskit_optimization import QuadraticProgram

    # Qiskit's penalty-based optimizers accept a constraint, but not together with a continuous
    # variable.
    probe = QuadraticProgram()
    probe.binary_var()
    probe.continuous_var(0, 1)
    probe.linear_constraint([1, 1], ">=", 1)
    return bool(solver.is_compatible(probe))
