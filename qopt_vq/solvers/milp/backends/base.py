"""The interface of a MILP solver, with outcomes that mean the same for every solver."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pulp

from qopt_vq._utils.typing import BoolArray, FloatArray
from qopt_vq.model.model import Model
from qopt_vq.solvers.milp.monitor import Monitor
from qopt_vq.solvers.result import Outcome


@dataclass(frozen=True)
class MilpResult:
    """The result of a solver run. Until verified, it may confuse infeasible and unbounded."""

    outcome: Outcome
    x: FloatArray | None = None
    #: A lower bound on ``linear @ x``.
    bound: float = -np.inf
    #: The PuLP problem, or a ``functools.partial`` that ``SolverResult`` calls on first use.
    problem: pulp.LpProblem | Callable[[], pulp.LpProblem] | None = None
    #: Whether the outcome was proved in exact arithmetic.
    is_exact: bool = False


def is_gap_closed(model: Model, cost: float, bound: float) -> bool:
    """Return whether a solver's dual ``bound`` leaves no better value than ``cost``."""
    return cost - bound <= max(
        1e-5 + 1e-9 * abs(cost) * (not model.objective_step), 0.99 * model.objective_step
    )


class MilpBackend(ABC):
    """Runs one solver, and states the numerical limits that verification must allow for."""

    #: The solver's name in error messages.
    name: str
    #: The time limit in seconds that the solver was configured with.
    time_limit: float | None = None
    #: The number of significant digits that reach the solver, or None for all of float64.
    significant_digits: int | None = None
    #: Whether the solver ignores improvements that are small relative to the objective's value.
    has_relative_objective_tolerance = False
    #: The largest ``compute_big_m_ratio`` of a model on which the solver's proof is accepted.
    max_big_m_ratio = 2e6

    @abstractmethod
    def solve(
        self, model: Model, time_limit: float | None, objective_offset: float, monitor: Monitor
    ) -> MilpResult:
        """Minimise ``linear @ x − objective_offset`` for a linear model.

        The result's ``bound``, like those that ``monitor`` receives, is on ``linear @ x``.
        """

    def find_negligible_costs(self, model: Model) -> BoolArray:
        """Return a mask of the variables whose cost the solver may treat as zero."""
        return np.abs(model.linear) < 1e-6  # ten times the usual tolerance, which is absolute
