"""Keep a solver's proof only where its tolerances support it, and replace it where possible."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.typing import FloatArray
from qopt_vq.model.model import Model
from qopt_vq.solvers.result import Outcome

from .backends.base import MilpResult
from .big_m import (
    compute_big_m_ratio,
    compute_dynamic_range,
    compute_value_ratio,
    reduce_big_m,
    restrict_continuous_values,
)
from .exact import solve_exactly
from .problem import build_solved_problem
from .verification import VerifyingSolver, discard_proof, find_violated_rows

#: Below this range, tolerances of about 10⁻⁶ resolve every row, and the solver's result stands.
_MAX_SAFE_DYNAMIC_RANGE = 1e5
#: Above this, float64 rounds a value by more than the feasibility tolerance of 10⁻⁷.
_MAX_VALUE_RATIO = 1e9
#: From this fraction of a backend's largest big-M ratio, a restricted model is solved first.
_MIN_RESTRICTED_FRACTION = 0.01
_RESTRICTED_VALUE_RATIOS = 1e3, 1e5
#: The exact search's work limits: about 0.03 s to check a proof, and 3 s to supply a missing one.
_MAX_CHECK_WORK, _MAX_PROOF_WORK = 2 * 10**5, 2 * 10**7


def solve_with_proof(solver: VerifyingSolver, model: Model) -> MilpResult:
    """Solve a linear model. If it has large numbers, check or discard the solver's proof."""
    if not model.num_variables or compute_dynamic_range(model) < _MAX_SAFE_DYNAMIC_RANGE:
        return solver.solve(model)
    try:
        result, is_reliable = _solve_reduced(solver, model)
    except QiskitOptimizationError:
        if exact_result := _solve_exactly(solver, model, None, _MAX_PROOF_WORK):
            return exact_result
        raise
    if result.outcome is Outcome.UNBOUNDED:  # verified by a feasible point and a ray
        return result
    if exact_result := _solve_exactly(solver, model, result.x, _MAX_CHECK_WORK):
        return exact_result
    if is_reliable:
        return result
    if result.outcome is Outcome.OPTIMAL and result.x is not None:
        bounded = _reduce_by_cost(model, result.x)
        if _is_reliable(solver, bounded, result.x):
            with suppress(QiskitOptimizationError):
                second_result = solver.solve(bounded)
                if second_result.outcome is Outcome.OPTIMAL:
                    return second_result
    return _solve_exactly(solver, model, result.x, _MAX_PROOF_WORK) or discard_proof(result)


def _solve_reduced(solver: VerifyingSolver, model: Model) -> tuple[MilpResult, bool]:
    """Return the solver's result with reduced big-M values, and whether its proof is reliable."""
    reduced = reduce_big_m(model)
    if (start_x := _find_small_solution(solver, reduced)) is not None:
        reduced = _reduce_by_cost(model, start_x)
    result = solver.solve(reduced, reports_bounds=_is_reliable(solver, reduced, None))
    if start_x is not None and result.outcome is Outcome.INFEASIBLE:
        return MilpResult(Outcome.FEASIBLE, start_x, problem=result.problem), False
    return result, _is_reliable(solver, reduced, result.x)


def _find_small_solution(solver: VerifyingSolver, model: Model) -> FloatArray | None:
    """Return a solution with small continuous values, if the model has big-M values that it avoids.

    With such values a solver returns points that are feasible only within its integrality
    tolerance, and branching on those takes exponential time.
    """
    big_m_ratio = compute_big_m_ratio(model)
    if big_m_ratio < _MIN_RESTRICTED_FRACTION * solver.backend.max_big_m_ratio:
        return None
    for max_ratio in _RESTRICTED_VALUE_RATIOS:
        with suppress(QiskitOptimizationError):
            restricted = restrict_continuous_values(model, max_ratio)
            if compute_big_m_ratio(restricted) > big_m_ratio / 10:
                break
            if (x := solver.find_solution(restricted)) is not None:
                return x
    return None


def _reduce_by_cost(model: Model, x: FloatArray) -> Model:
    """Return the model with the bounds and big-M values that a cost no worse than x's implies."""
    return reduce_big_m(model, float(model.linear @ x + 1e-6 * np.abs(model.linear) @ np.abs(x)))


def _is_reliable(solver: VerifyingSolver, model: Model, x: FloatArray | None) -> bool:
    point = np.clip(0, model.lower, model.upper) if x is None else x
    return (
        compute_big_m_ratio(model) <= solver.backend.max_big_m_ratio
        and compute_value_ratio(model, point) <= _MAX_VALUE_RATIO
    )


def _solve_exactly(
    solver: VerifyingSolver, model: Model, solver_x: FloatArray | None, max_work: int
) -> MilpResult | None:
    """Return the exact result, or None if the work limit or rounding prevents one."""
    result = solve_exactly(model, solver_x, max_work, solver.should_stop)
    if result is None:
        return None
    if result.x is not None and find_violated_rows(model, result.x).any():
        return None
    if result.x is None and solver_x is not None:
        # Data such as three thirds of 0.333333333 are meant to be feasible within a tolerance.
        tolerance = abs(model.constraint_matrix) @ np.where(model.integer_mask, 0, 1e-9)
        if not model.find_violations(solver_x[None], np.minimum(tolerance, 1e-6)).any():
            return None
    return replace(result, problem=partial(build_solved_problem, model, result.x))
