"""Annealing on a higher-order program's own integers, under its constraints.

A move also gives each affected auxiliary variable its new value, so the rows that define those
always hold, and the move's cost is the change in the original polynomial.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray
from qopt_vq.kernels.jit import inline_kernel, kernel
from qopt_vq.model.polynomial import DegreeReduction
from qopt_vq.solvers.local_search.evaluation import (
    SearchState,
    apply_step,
    compute_delta,
    compute_penalty_delta,
    compute_violation,
    make_search_state,
    mark_dirty,
    recompute_sums,
    record_best_point,
)
from qopt_vq.solvers.local_search.methods.base import AnnealingMethod, Stage
from qopt_vq.solvers.local_search.move_tables import MoveTables
from qopt_vq.solvers.local_search.problem import SearchProblem

#: After each sweep, the weights of violated rows grow by this factor. If there are none, all
#: weights shrink by it.
_WEIGHT_FACTOR = 1.03
_MAX_WEIGHT_RATIO = 1e12  # between a weight and its initial value, in either direction


class Products(NamedTuple):
    """A reduction's auxiliary variables, and the moves and rows of the original program."""

    factors: IntArray
    parity_mask: BoolArray
    #: For each original variable, the auxiliary ones that depend on it, in increasing order.
    dependent_starts: IntArray
    dependents: IntArray
    #: Indices into the moves and rows of ``MoveTables``.
    moves: IntArray
    rows: IntArray


class ProductAnnealing(AnnealingMethod):
    """Move one variable, or two of one constraint, and recompute their products."""

    name = "product annealing"
    uphill_fractions = 0.1, 0.002

    def __init__(self, problem: SearchProblem, reduction: DegreeReduction) -> None:
        self._tables, self._reduction = problem.tables, reduction
        tables, dependents = self._tables, _find_dependents(reduction)
        definition_names = set(problem.source.row_names[-len(reduction.factors) :])
        self._is_definition = np.array(
            [n in definition_names for n in problem.model.row_names], bool
        )
        self._products = Products(
            factors=reduction.factors,
            parity_mask=reduction.parity_mask,
            dependent_starts=dependents.indptr.astype(np.int64),
            dependents=dependents.indices.astype(np.int64),
            moves=np.flatnonzero(tables.move_variables < reduction.variable_count),
            rows=np.flatnonzero(~self._is_definition & (np.diff(tables.row_starts) > 0)),
        )
        self.pass_work, self.cost_scale = 2 * tables.pass_work, tables.cost_scale

    def make_state(self, x: FloatArray | None, rng: np.random.Generator) -> Any:
        start = self._reduction.append_auxiliaries(self._tables.origin if x is None else x)
        state = make_search_state(self._tables, start, 0.0)
        state.penalty_weights[self._is_definition] = 0
        return state, np.zeros(2 * len(start), np.uint32), np.zeros(2 * len(start))

    def run_stage(
        self, state: Any, rng: np.random.Generator, temperature: float, work: int
    ) -> Stage:
        move_count, uphill_count = _anneal_products(
            self._tables, self._products, *state, rng, temperature, work
        )
        search, cost = state[0], float(state[0].scalars["best_cost"])
        return Stage(move_count, uphill_count, cost, search.best_x if cost < np.inf else search.x)


def _find_dependents(reduction: DegreeReduction) -> sparse.csr_array:
    """Return a matrix with an entry for each original variable and each auxiliary one it is in."""
    count = reduction.variable_count
    supports = [{variable} for variable in range(count)]
    for i, j in reduction.factors.tolist():
        supports.append(supports[i] | supports[j])
    entries = np.array([(v, k) for k, support in enumerate(supports[count:]) for v in support])
    return sparse.csr_array((np.ones(len(entries)), entries.T), (count, len(reduction.factors)))


@kernel
def _anneal_products(
    tables: MoveTables,
    products: Products,
    state: SearchState,
    changed_variables: Array,
    changed_steps: FloatArray,
    rng: np.random.Generator,
    temperature: float,
    work_limit: int,
) -> tuple[int, int]:
    """Return the counts of moves and of accepted uphill moves."""
    scalars, move_count, uphill_count = state.scalars, 0, 0
    original_count = len(products.dependent_starts) - 1
    recompute_sums(tables, state)
    scalars["work"] = 0
    while True:
        if not scalars["violated_count"] and scalars["cost"] < scalars["best_cost"]:
            record_best_point(state)
        if scalars["work"] >= work_limit or not len(products.moves):
            return move_count, uphill_count
        move_count += 1
        scalars["move_index"] += 1
        if scalars["move_index"] >= len(products.moves):
            scalars["move_index"] = 0
            _adapt_weights(tables, products, state)

        is_pair = len(products.rows) > 0 and rng.random() < 0.5
        row = products.rows[int(rng.random() * len(products.rows))] if is_pair else 0
        cost_delta, penalty_delta, change_count = 0.0, 0.0, 0
        for _ in range(1 + is_pair):
            move = products.moves[int(rng.random() * len(products.moves))]
            variable, step = np.int64(tables.move_variables[move]), tables.move_steps[move]
            if is_pair:
                variable = _choose_row_variable(tables, products, row, rng.random(), rng.random())
                step = 1.0 if rng.random() < 0.5 else -1.0
            lower, upper = tables.lower[variable], tables.upper[variable]
            value = min(max(state.x[variable] + step, lower), upper)
            if not step or upper - lower == 1:
                value = lower + upper - state.x[variable]
            # The first pass moves the variable itself, and the others its dependents.
            start, end = (
                products.dependent_starts[variable],
                products.dependent_starts[variable + 1],
            )
            for entry in range(start - 1, end):
                target = np.uint32(variable)
                if entry >= start:
                    auxiliary = products.dependents[entry]
                    target = np.uint32(original_count + auxiliary)
                    value = _compute_auxiliary(products, state, auxiliary)
                step = value - state.x[target]
                scalars["work"] += 4
                if step:
                    cost_delta += compute_delta(tables, state, target, step)
                    penalty_delta += compute_penalty_delta(tables, state, target, step)
                    scalars["work"] += 2 * apply_step(tables, state, target, step)
                    changed_variables[change_count], changed_steps[change_count] = target, step
                    change_count += 1

        delta = cost_delta + penalty_delta
        if delta <= temperature * rng.standard_exponential():
            scalars["cost"] += cost_delta
            uphill_count += delta > 1e-6 * temperature
            for k in range(change_count):
                mark_dirty(state, changed_variables[k])
        else:
            for k in range(change_count - 1, -1, -1):
                apply_step(tables, state, changed_variables[k], -changed_steps[k])


@inline_kernel
def _compute_auxiliary(products: Products, state: SearchState, auxiliary: int) -> Any:
    first, second = state.x[products.factors[auxiliary, 0]], state.x[products.factors[auxiliary, 1]]
    return abs(first - second) if products.parity_mask[auxiliary] else first * second


@inline_kernel
def _choose_row_variable(
    tables: MoveTables, products: Products, row: int, entry_draw: float, factor_draw: float
) -> Any:
    """Return a variable of ``row``, or an original factor of it, from two uniform numbers."""
    start, end = np.int64(tables.row_starts[row]), np.int64(tables.row_starts[row + 1])
    variable = np.int64(tables.row_variables[start + int(entry_draw * (end - start))])
    original_count = len(products.dependent_starts) - 1
    while variable >= original_count:
        variable = products.factors[variable - original_count, int(2 * factor_draw)]
        factor_draw = 2 * factor_draw % 1
    return variable


@inline_kernel
def _adapt_weights(tables: MoveTables, products: Products, state: SearchState) -> None:
    for row in products.rows:
        weight, initial_weight = state.penalty_weights[row], tables.initial_weights[row]
        if not state.scalars["violated_count"]:
            weight = max(weight / _WEIGHT_FACTOR, initial_weight / _MAX_WEIGHT_RATIO)
        elif compute_violation(tables, state.activities[row], row) > 0:
            weight = min(weight * _WEIGHT_FACTOR, initial_weight * _MAX_WEIGHT_RATIO)
        state.penalty_weights[row] = weight
