"""Search the narrow integers, and let a linear program choose the other variables.

Flows and other continuous variables under equalities can move only many at a time. With the
decisions fixed they form a linear program, which HiGHS solves again from its last basis.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import optimize

from qopt_vq._utils.typing import BoolArray, FloatArray
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import reduce_rows
from qopt_vq.solvers.local_search.move_tables import build_move_tables
from qopt_vq.solvers.local_search.problem import SearchProblem

from .base import Method, Progress, RunLimits
from .chains import iterate_chain_slices

_MIN_RELAXED_RANGE = 1000  # an integer with this range is nearly continuous
_MAX_COEFFICIENTS = 40_000
_ITERATIONS_PER_CALL = 200  # of the simplex method, between two checks of the time limit
_CALL_WORK, _ITERATION_WORK = 100_000, 10  # the latter for each row and column
#: Late acceptance (Burke and Bykov) compares a move with the cost this many moves ago, for each
#: move that the run is expected to make.
_HISTORY_FRACTION = 0.02
_REPAIR_PASSES = 200
_MAX_ROUNDING_NODES, _MAX_ROUNDING_SECONDS = 20, 0.5


class LinearProgramSearch(Method):
    """Step one decision, repair the rows that hold only decisions, and solve for the rest."""

    name = "search with linear programs"

    def __init__(self, problem: SearchProblem) -> None:
        model, rows = problem.model, problem.model.constraint_matrix
        self._problem, is_relaxed = problem, _find_relaxed_variables(model)
        self._decisions = np.flatnonzero(~is_relaxed & (model.lower < model.upper))
        decision_model = replace(
            model.select_rows(~reduce_rows(np.logical_or, rows, is_relaxed[rows.indices], False)),
            upper=np.where(is_relaxed, model.lower, model.upper),
            integer_mask=np.ones(model.num_variables, bool),
            linear=np.ones(model.num_variables),
        )
        self._decision_tables = build_move_tables(decision_model)
        self._iteration_work = _ITERATION_WORK * sum(rows.shape)
        self.pass_work = _CALL_WORK + self._iteration_work * 20
        if not len(self._decisions):
            self.exhaustive_work = 0

    @staticmethod
    def is_applicable(problem: SearchProblem) -> bool:
        model = problem.model
        is_relaxed, is_free = _find_relaxed_variables(model), model.lower < model.upper
        return bool(
            is_relaxed.any()
            and ((is_free & ~is_relaxed).any() or not model.integer_mask[is_free].any())
            and not (model.quadratic.nnz or len(model.product_pairs))
            and 0 < model.constraint_matrix.nnz <= _MAX_COEFFICIENTS
        )

    def iterate_run(
        self, x: FloatArray | None, rng: np.random.Generator, limits: RunLimits
    ) -> Iterator[Progress]:
        decisions, highs = self._decisions, _load_model(self._problem.model)
        best, best_bound, work = Progress(0, math.inf, self._problem.origin), math.inf, 0
        if x is None:
            self._solve(highs, limits)
            x = self._problem.clip(np.ceil(np.array(highs.getSolution().col_value) - 1e-6))
        values, cost = x[decisions], math.inf
        history = np.full(1 + int(_HISTORY_FRACTION * limits.work / self.pass_work), math.inf)
        costs: dict[bytes, float] = {}
        unrounded, move_count = None, 0
        while True:
            candidate, move_work = self._propose(values, rng, move_count > 0), _CALL_WORK
            if (key := (candidate + 0.0).tobytes()) not in costs:
                highs.changeColsBounds(len(decisions), decisions, candidate, candidate)
                costs[key], iteration_count = self._solve(highs, limits)
                move_work += iteration_count * self._iteration_work
                if costs[key] < best_bound:
                    best_bound, unrounded = costs[key], np.array(highs.getSolution().col_value)
            if costs[key] <= max(cost, history[move_count % len(history)]):
                values, cost = candidate, costs[key]
            history[move_count % len(history)] = cost
            move_count, work = move_count + 1, work + move_work
            is_last = work >= limits.work or not len(decisions) or limits.is_expired()
            # Rounding may take as long as many moves, so it waits for the next power of two.
            if unrounded is not None and (is_last or move_count.bit_count() == 1):
                best = min(best, self._round(unrounded), key=lambda progress: progress.cost)
                unrounded = None
            yield best._replace(work=move_work)
            if is_last or best.cost <= limits.target_cost:
                return

    def _propose(self, values: FloatArray, rng: np.random.Generator, steps: bool) -> FloatArray:
        """Return ``values``, after one step if ``steps``, and repaired with few other changes."""
        tables, decisions = self._decision_tables, self._decisions
        x, lower, upper = tables.origin.copy(), tables.lower.copy(), tables.upper.copy()
        x[decisions] = values
        for variable in rng.choice(decisions, 1 + (rng.random() < 0.3)) if steps else ():
            step = rng.choice([-1, 1])
            step *= (
                1 if tables.lower[variable] <= x[variable] + step <= tables.upper[variable] else -1
            )
            lower[variable] = upper[variable] = x[variable] = x[variable] + step
        if len(tables.row_lower):
            slopes = tables.slopes.copy()
            slopes[: len(x)] = np.where(x > tables.lower, -1, 1) * rng.uniform(0.5, 1.5, len(x))
            tables = tables._replace(lower=lower, upper=upper, slopes=slopes, cost_tolerance=1e-9)
            limits = RunLimits(_REPAIR_PASSES * tables.pass_work)
            x = list(iterate_chain_slices(tables, x, rng, 0.0, limits))[-1].x
        return x[decisions]

    @staticmethod
    def _solve(highs: Any, limits: RunLimits) -> tuple[float, int]:
        """Return the optimal cost, or infinity, and the number of simplex iterations."""
        iteration_count = 0
        while True:
            highs.run()
            status = highs.getModelStatus().name
            iteration_count += max(highs.getInfo().simplex_iteration_count, 0)
            if status != "kIterationLimit" or limits.is_expired() or iteration_count > 10**5:
                cost = highs.getObjectiveValue() if status == "kOptimal" else math.inf
                return cost, iteration_count

    def _round(self, relaxed: FloatArray) -> Progress:
        """Return a point with the same decisions whose wide integers are integer too."""
        problem, model = self._problem, self._problem.model
        x = problem.clip(relaxed)
        if not problem.is_feasible(x[None])[0]:
            lower, upper = np.floor(relaxed) - 8, np.ceil(relaxed) + 8
            lower = np.where(model.integer_mask, lower.clip(min=model.lower), model.lower)
            upper = np.where(model.integer_mask, upper.clip(max=model.upper), model.upper)
            lower[self._decisions] = upper[self._decisions] = x[self._decisions]
            result = optimize.milp(
                model.linear,
                integrality=model.integer_mask,
                bounds=(lower, upper),
                constraints=(model.constraint_matrix, model.row_lower, model.row_upper),
                options={"node_limit": _MAX_ROUNDING_NODES, "time_limit": _MAX_ROUNDING_SECONDS},
            )
            x = x if result.x is None else problem.clip(result.x)
        return Progress(
            0, problem.compute_cost(x) if problem.is_feasible(x[None])[0] else math.inf, x
        )


def _find_relaxed_variables(model: Model) -> BoolArray:
    ranges = model.upper - model.lower
    return np.where(model.integer_mask, ranges >= _MIN_RELAXED_RANGE, ranges > 0)


def _load_model(model: Model) -> Any:
    """Return HiGHS with the model's linear relaxation."""
    import highspy

    highs: Any = highspy.Highs()
    rows, count = model.constraint_matrix, model.num_variables
    highs.silent()
    highs.setOptionValue("presolve", "off")
    highs.setOptionValue("simplex_iteration_limit", _ITERATIONS_PER_CALL)
    highs.addVars(count, model.lower, model.upper)
    highs.changeColsCost(count, np.arange(count), model.linear)
    highs.addRows(
        rows.shape[0],
        model.row_lower,
        model.row_upper,
        rows.nnz,
        rows.indptr,
        rows.indices,
        rows.data,
    )
    return highs
