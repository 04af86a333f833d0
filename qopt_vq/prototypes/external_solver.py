"""Solve a program with the user's solver, and validate its samples."""

from collections.abc import Callable
from typing import Any

import numpy as np
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from qiskit_optimization.algorithms import OptimizationAlgorithm

from qopt_vq._utils.typing import BoolArray, FloatArray
from qopt_vq.problems.selection import choose_program_form
from qopt_vq.solvers.traits import get_traits


def check_budget(solver: Any, call_count: int, num_variables: int) -> None:
    """Check a paid solver's budget before the first call, since partial results are useless."""
    if call_count and get_traits(solver).paid:
        solver.check_budget(call_count, num_variables)


def select_best_sample(
    solver: OptimizationAlgorithm,
    program: QuadraticProgram,
    num_choices: int,
    compute_losses: Callable[[BoolArray], FloatArray],
    *,
    is_objective_exact: bool = True,
) -> tuple[BoolArray, bool]:
    """Return the first ``num_choices`` bits of the best sample, and whether it is optimal.

    ``compute_losses`` evaluates rows of such bits, and returns NaN for an infeasible selection. The
    other variables are checked only for a solver that takes constraints, since for a sampler they
    are auxiliary. Unless ``is_objective_exact``, a solver that takes a cost function gets this one.
    """
    options = {}
    if not is_objective_exact and get_traits(solver).takes_cost_function:
        options["cost_function"] = lambda x: compute_losses(x[:, :num_choices] > 0.5)
    result = solver.solve(program, **options)
    rows = [] if result.x is None else [result.x, *(sample.x for sample in result.samples)]
    x = np.array(rows, float).reshape(len(rows), program.get_num_vars())
    bits = x > 0.5
    losses = np.where(
        (np.abs(x - bits) < 1e-4).all(axis=1), compute_losses(bits[:, :num_choices]), np.nan
    )
    check_constraints = choose_program_form(solver) == "linear"
    for index in np.argsort(losses, kind="stable")[: np.count_nonzero(~np.isnan(losses))]:
        if not check_constraints or program.is_feasible(bits[index].astype(float)):
            proved = getattr(result, "optimal", False) is True and not np.isnan(losses[0])
            return bits[index, :num_choices], proved
    raise QiskitOptimizationError(
        f"{type(solver).__name__} returned no feasible selection of prototypes for a program of "
        f"{program.get_num_vars()} variables (status {result.status.name}). Give it more samples "
        "or time, wrap it in DecomposingOptimizer, or use solver=None."
    )
