"""Solve a linear model, and keep only the claims of the solver that can be verified."""

from dataclasses import replace
from time import perf_counter

import numpy as np

from qopt_vq._utils.typing import BoolArray, FloatArray
from qopt_vq.converters.errors import PrecisionError
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import sum_rows
from qopt_vq.solvers.result import Outcome

from .backends.base import MilpBackend, MilpResult
from .monitor import Monitor
from .scaling import scale_coefficients

_MAX_RUNS = 200
_MAX_HEURISTIC_SECONDS = 5.0
_NO_OPTIMUM_OUTCOMES = Outcome.INFEASIBLE, Outcome.UNBOUNDED
_RAY_TOLERANCE = 1e-9


def round_to_domain(model: Model, x: FloatArray) -> FloatArray:
    """Return the nearest point that satisfies the variables' bounds and integrality."""
    return np.clip(np.where(model.integer_mask, np.rint(x), x), model.lower, model.upper) + 0.0


def find_violated_rows(model: Model, x: FloatArray, *, is_truncated: bool = False) -> BoolArray:
    """Return a mask of the rows that ``x`` violates. Integer terms get only rounding tolerance.

    With ``is_truncated``, ``x`` was read from a file, which may hold only eight digits.
    """
    magnitudes = np.abs(model.compute_terms(x[None])[0])
    rows, integer_term_mask = model.constraint_matrix, model.compute_integer_term_mask()
    value_errors = np.minimum(1e-7 * magnitudes, np.inf if is_truncated else 1e-4)
    tolerance = abs(rows) @ (
        2.0**-49 * magnitudes + np.where(integer_term_mask, 0, 1e-6 + value_errors)
    )
    inexact_counts = sum_rows(
        rows, ~integer_term_mask[rows.indices] | (rows.data != np.rint(rows.data))
    )
    is_exact = (inexact_counts == 0) & (abs(rows) @ magnitudes < 2**53)
    # A row bound may still be a rounded sum, such as 0.1 * 30, but never by half a step.
    return model.find_violations(
        x[None], np.where(is_exact, np.minimum(tolerance, 0.5), tolerance)
    )[0]


def discard_proof(result: MilpResult) -> MilpResult:
    """Return the result without its bound, and without a claim of optimality or infeasibility."""
    unproved_outcomes = {Outcome.OPTIMAL: Outcome.FEASIBLE, Outcome.INFEASIBLE: Outcome.UNKNOWN}
    outcome = unproved_outcomes.get(result.outcome, result.outcome)
    return replace(result, outcome=outcome, bound=-np.inf)


class VerifyingSolver:
    """Runs a backend on one linear model as often as needed, within one time limit."""

    def __init__(self, backend: MilpBackend, deadline: float, monitor: Monitor) -> None:
        self.backend, self._deadline, self._monitor = backend, deadline, monitor
        self._run_count = 0

    def should_stop(self) -> bool:
        """Return whether the deadline has passed, or the monitor requests a stop."""
        return perf_counter() >= self._deadline or self._monitor.should_stop()

    def solve(self, model: Model, *, reports_bounds: bool = True) -> MilpResult:
        """Return a verified result, with the bound in the units of the model's objective."""
        self._run_count = 0
        if not model.num_variables:
            if find_violated_rows(model, np.zeros(0)).any():
                return MilpResult(Outcome.INFEASIBLE)
            return MilpResult(Outcome.OPTIMAL, np.zeros(0))
        best = self._solve_scaled(model, reports_bounds)
        exceeds_precision = best.x is not None and self._exceeds_integer_precision(model, best.x)
        return discard_proof(best) if exceeds_precision or self._loses_digits(model) else best

    def find_solution(self, model: Model) -> FloatArray | None:
        """Return a verified solution from a short run, and report it to the monitor."""
        start = perf_counter()
        time_limit = min(_MAX_HEURISTIC_SECONDS, (self._deadline - start) / 4)
        solver = VerifyingSolver(self.backend, start + time_limit, self._monitor)
        if (x := solver.solve(model, reports_bounds=False).x) is not None:
            self._monitor.report_solution(x)
        return x

    def _loses_digits(self, model: Model) -> bool:
        """Return whether the solver receives an integer of the model with digits rounded off."""
        if (digit_count := self.backend.significant_digits) is None:
            return False
        arrays = (
            model.linear,
            model.constraint_matrix.data,
            model.row_lower,
            model.row_upper,
            model.lower,
            model.upper,
        )
        values = np.concatenate(arrays)
        large_integers = values[(np.abs(values) > 10.0**digit_count) & (values == np.rint(values))]
        return any(float(f"{v:.{digit_count}g}") != v for v in np.unique(large_integers))

    def _solve_scaled(self, model: Model, reports_bounds: bool) -> MilpResult:
        model, scale = scale_coefficients(model)
        has_valid_bounds = reports_bounds and not self._has_costs_below_tolerance(model, None)
        best = self._solve_and_branch(model, bound_scale=scale if has_valid_bounds else None)
        improving_bounds = np.where(model.linear > 0, model.lower, model.upper)[model.linear != 0]
        if best.outcome in _NO_OPTIMUM_OUTCOMES:
            outcome = Outcome.INFEASIBLE
            if np.isinf(improving_bounds).any():
                # Solvers confuse the two, so solve the feasibility problem.
                feasibility = self._solve_and_branch(
                    replace(model, linear=np.zeros_like(model.linear))
                )
                outcome = (
                    feasibility.outcome if feasibility.x is None else self._prove_unbounded(model)
                )
            return MilpResult(outcome, problem=best.problem)
        if best.x is not None and best.outcome is Outcome.OPTIMAL:
            objective_offset = float(model.linear @ best.x)
            if (
                self.backend.has_relative_objective_tolerance
                and abs(objective_offset) > 1e6 * model.objective_step > 0
            ):
                # The tolerance may exceed the objective's step, so shift the objective to 0.
                shifted_result = self._solve_and_branch(model, objective_offset)
                best = replace(
                    _select_better(model, best, shifted_result), outcome=shifted_result.outcome
                )
                if shifted_result.outcome in _NO_OPTIMUM_OUTCOMES:
                    best = replace(best, outcome=Outcome.FEASIBLE)
        if self._has_costs_below_tolerance(
            model, best.x if best.outcome is Outcome.OPTIMAL else None
        ):
            return discard_proof(best)
        incumbent_cost = np.inf if best.x is None else float(model.linear @ best.x)
        return replace(best, bound=min(best.bound, incumbent_cost) / scale)

    def _prove_unbounded(self, model: Model) -> Outcome:
        """Prove a feasible model unbounded by an improving ray of its recession cone."""
        cone = replace(
            model,
            lower=-1.0 * np.isinf(model.lower),
            upper=1.0 * np.isinf(model.upper),
            integer_mask=np.zeros_like(model.integer_mask),
            row_lower=np.where(np.isinf(model.row_lower), model.row_lower, 0),
            row_upper=np.where(np.isinf(model.row_upper), model.row_upper, 0),
        )
        ray = self._run_backend(cone, 0.0)
        if ray.outcome is Outcome.TIME_LIMIT:
            return ray.outcome
        if ray.x is not None:
            clipped_ray = np.clip(ray.x, cone.lower, cone.upper)
            # Rounding leaves residues where there should be zeros. Try with and without them.
            for direction in (clipped_ray, clipped_ray * (np.abs(clipped_ray) > _RAY_TOLERANCE)):
                tolerance = _RAY_TOLERANCE * (abs(cone.constraint_matrix) @ np.abs(direction))
                is_improving = cone.linear @ direction < -_RAY_TOLERANCE * (
                    np.abs(cone.linear) @ np.abs(direction)
                )
                if is_improving and not cone.find_violations(direction[None], tolerance).any():
                    return Outcome.UNBOUNDED
        raise PrecisionError(
            f"{self.backend.name} finds no optimum, but no direction proves the program "
            "unbounded. Choose units that bring its coefficients and values closer to 1."
        )

    def _exceeds_integer_precision(self, model: Model, x: FloatArray) -> bool:
        """Return whether the integers of ``x`` are too large for a proof. Raise from 10¹⁵."""
        magnitudes = np.abs(x) * model.integer_mask
        activities = abs(model.constraint_matrix) @ magnitudes
        if (activities >= 1e15).any():  # GLPK prints 15 digits, and float64 holds not quite 16
            raise PrecisionError(
                f"The integer terms of constraint {model.row_names[activities.argmax()]!r} reach "
                f"{activities.max():.3g}, where {self.backend.name} cannot resolve integers. "
                "Use larger units, or make the variables continuous."
            )
        # Above this size, rounding exceeds the solvers' integrality tolerance of 1e-6.
        return bool((magnitudes[model.constraint_matrix.indices] > 1e-6 * 2**53).any())

    def _has_costs_below_tolerance(self, model: Model, x: FloatArray | None) -> bool:
        """Return whether negligible costs could improve on ``x``, or on any point if it is None."""
        costs = np.abs(model.linear)
        is_negligible = self.backend.find_negligible_costs(model) & (costs > 0)
        bounds = np.array([model.lower, model.upper])[:, is_negligible]
        best_bounds, worst_bounds = np.where(model.linear[is_negligible] > 0, bounds, bounds[::-1])
        gain = costs[is_negligible] @ np.abs(
            (worst_bounds if x is None else x[is_negligible]) - best_bounds
        )
        # Without an objective step, optimality holds only to a tolerance anyway.
        objective_magnitude = costs.max(initial=0) if x is None else costs @ np.abs(x)
        return bool(gain > (model.objective_step / 2 or 1e-7 * objective_magnitude))

    def _solve_and_branch(
        self, model: Model, objective_offset: float = 0.0, bound_scale: float | None = None
    ) -> MilpResult:
        """Run the backend, and branch where its solution is feasible only within tolerances.

        Under y <= 1e6·x a solver accepts x = 1e-6 as an integer. After rounding, that violates the
        row. The branches with x at, above and below the rounded value are then solved in turn.
        """
        unverified = self._run_backend(model, objective_offset, bound_scale)
        if unverified.x is None or unverified.outcome in _NO_OPTIMUM_OUTCOMES:
            return replace(unverified, x=None)
        x = round_to_domain(model, unverified.x)
        is_truncated = self.backend.significant_digits is not None
        violated_mask = find_violated_rows(model, x, is_truncated=is_truncated)
        if not violated_mask.any():
            return replace(unverified, x=x)
        if unverified.outcome is Outcome.TIME_LIMIT:
            return replace(unverified, x=None)
        is_free = model.lower < model.upper
        branch_scores = (
            abs(model.constraint_matrix[violated_mask]).max(axis=0).toarray().ravel() * is_free
        )
        if not branch_scores.any():
            return MilpResult(Outcome.INFEASIBLE, problem=unverified.problem)
        if self._run_count > _MAX_RUNS or not (branch_scores * model.integer_mask).any():
            raise PrecisionError(
                f"{self.backend.name} keeps returning solutions that violate constraint "
                f"{model.row_names[violated_mask][0]!r}. Bring its coefficients closer together in "
                "size, or use another solver."
            )
        branch_index, outcomes = int((branch_scores * model.integer_mask).argmax()), set()
        best = replace(unverified, x=None)
        for branch_lower, branch_upper in (
            (x[branch_index], x[branch_index]),
            (x[branch_index] + 1, model.upper[branch_index]),
            (model.lower[branch_index], x[branch_index] - 1),
        ):
            if branch_lower <= branch_upper:
                lower, upper = model.lower.copy(), model.upper.copy()
                lower[branch_index], upper[branch_index] = branch_lower, branch_upper
                branch_result = self._solve_and_branch(
                    replace(model, lower=lower, upper=upper), objective_offset
                )
                best = _select_better(model, best, branch_result)
                outcomes.add(branch_result.outcome)
        if Outcome.TIME_LIMIT in outcomes:
            outcome = Outcome.TIME_LIMIT
        elif outcomes <= {Outcome.OPTIMAL, *_NO_OPTIMUM_OUTCOMES}:
            outcome = Outcome.INFEASIBLE if best.x is None else Outcome.OPTIMAL
        else:
            outcome = Outcome.UNKNOWN if best.x is None else Outcome.FEASIBLE
        return replace(best, outcome=outcome, bound=unverified.bound)

    def _run_backend(
        self, model: Model, objective_offset: float, bound_scale: float | None = None
    ) -> MilpResult:
        self._run_count += 1
        time_limit = self._deadline - perf_counter()
        if time_limit <= 0 or self._monitor.should_stop():
            return MilpResult(Outcome.TIME_LIMIT)
        monitor = _RunMonitor(self._monitor, bound_scale)
        return self.backend.solve(
            model, time_limit if time_limit < np.inf else None, objective_offset, monitor
        )


class _RunMonitor(Monitor):
    """Unscales the bounds of one run, or drops them if ``bound_scale`` is None."""

    def __init__(self, parent: Monitor, bound_scale: float | None) -> None:
        self._parent, self._bound_scale = parent, bound_scale

    def should_stop(self) -> bool:
        return self._parent.should_stop()

    def wait_while_paused(self) -> None:
        self._parent.wait_while_paused()

    def report_solution(self, x: FloatArray) -> None:
        self._parent.report_solution(x)

    def report_bound(self, value: float) -> None:
        if self._bound_scale is not None:
            self._parent.report_bound(value / self._bound_scale)

    def get_incumbent(self) -> FloatArray | None:
        return self._parent.get_incumbent()


def _select_better(model: Model, first: MilpResult, second: MilpResult) -> MilpResult:
    return min(first, second, key=lambda r: np.inf if r.x is None else model.linear @ r.x)
