"""Compute a program's non-binary variables from its binaries, and anneal the binaries alone.

A *dependent* variable starts at its cheaper bound and moves only as far as the rows force it. If
each side of a row can force at most one such variable, its *head*, then propagation finds their
best values, as a longest-path algorithm does. That covers variables which an equality defines,
slack, start times, vehicle loads and the maximum of a min-max objective.
"""

from typing import Any, NamedTuple

import numpy as np

from qopt_vq._utils.typing import Array, FloatArray, IntArray
from qopt_vq.converters.presolve.activity import OneSidedConstraints
from qopt_vq.kernels.jit import inline_kernel, kernel
from qopt_vq.model.sparse_rows import get_entry_rows, reduce_rows
from qopt_vq.solvers.local_search.evaluation import (
    SearchState,
    apply_step,
    compute_delta,
    make_search_state,
    recompute_sums,
)
from qopt_vq.solvers.local_search.move_tables import MoveTables
from qopt_vq.solvers.local_search.problem import SearchProblem

from .base import AnnealingMethod, Stage

_MAX_SIDES = 20_000  # every move reads all sides
#: After a stage, the penalty weight changes by this factor: down if at least this fraction of the
#: accepted moves were feasible, and otherwise up.
_WEIGHT_FACTOR, _FEASIBLE_FRACTION = 1.1, 0.02

_SCALARS_DTYPE = np.dtype(
    [
        ("cost", float),  # of the dependents, at the current point
        ("violation", float),  # at the current point
        ("weight", float),  # the penalty per unit of violation
        ("accepted_count", np.int64),  # in this stage
        ("feasible_count", np.int64),
    ],
    align=True,
)


class Dependencies(NamedTuple):
    """The sides ``sign * activity + head term - tail terms >= bound`` of a model's rows.

    A term is a positive coefficient times a dependent's *offset* from its starting bound.
    """

    #: For each dependent: its variable, starting value, direction (±1) and largest offset.
    variables: Array
    starts: FloatArray
    directions: FloatArray
    ranges: FloatArray
    rows: Array
    signs: FloatArray
    bounds: FloatArray
    #: A side holds for all offsets if ``sign * activity`` is at least this.
    safe_bounds: FloatArray
    #: The factor that turns a side's violation into the units of the offsets.
    scales: FloatArray
    #: The index of each side's head among the dependents, or -1.
    heads: IntArray
    head_coefficients: FloatArray
    tail_starts: Array
    tails: Array
    tail_coefficients: FloatArray


class PropagationState(NamedTuple):
    """A search state whose dependents stay at their starting values, and their offsets."""

    search: SearchState
    #: A record of ``_SCALARS_DTYPE``.
    scalars: Any
    offsets: FloatArray
    active_sides: Array
    #: The binaries that the next move flips.
    flips: Array


def find_dependencies(problem: SearchProblem) -> Dependencies | None:
    """Return the dependencies, or None unless every free non-binary variable is a dependent."""
    model = problem.model
    is_dependent = (model.lower < model.upper) & ~model.binary_mask
    if not is_dependent.any() or not model.binary_mask.any() or len(model.row_lower) > _MAX_SIDES:
        return None
    first, second = get_entry_rows(model.quadratic), model.quadratic.indices
    is_coupled = (is_dependent[first] | is_dependent[second]) & (first != second)
    if is_coupled.any() or (model.compute_factor_mask() & is_dependent).any():
        return None
    sides, variables = OneSidedConstraints.from_model(model), np.flatnonzero(is_dependent)
    directions = np.where(model.linear[variables] < 0, -1.0, 1.0)
    ranges, side_count = (model.upper - model.lower)[variables], len(sides.row)
    indices = np.full(sides.matrix.shape[1], -1)
    indices[variables] = np.arange(len(variables))
    is_term = indices[sides.matrix.indices] >= 0
    side, dependent = sides.side[is_term], indices[sides.matrix.indices[is_term]]
    coefficients = sides.matrix.data[is_term] * directions[dependent]
    is_head, is_tail = coefficients > 0, coefficients < 0
    if not is_head.any() or np.bincount(side[is_head]).max() > 1:
        return None
    heads, head_coefficients = np.full(side_count, -1), np.zeros(side_count)
    heads[side[is_head]] = dependent[is_head]
    head_coefficients[side[is_head]] = coefficients[is_head]
    # In a side without dependents, one coefficient counts as a quarter of a typical range.
    units = (
        reduce_rows(np.maximum, sides.matrix, np.abs(sides.matrix.data), 1.0) * 4 / ranges.mean()
    )
    units[side] = np.abs(coefficients)
    tail_maxima = -coefficients[is_tail] * ranges[dependent[is_tail]]
    return Dependencies(
        variables=variables.astype(np.uint32),
        starts=np.where(directions > 0, model.lower[variables], model.upper[variables]),
        directions=directions,
        ranges=ranges,
        rows=sides.row.astype(np.uint32),
        signs=sides.sign,
        bounds=sides.bound,
        safe_bounds=sides.bound + np.bincount(side[is_tail], tail_maxima, side_count),
        scales=1 / units,
        heads=heads,
        head_coefficients=head_coefficients,
        tail_starts=side[is_tail].searchsorted(np.arange(side_count + 1)).astype(np.uint32),
        tails=dependent[is_tail].astype(np.uint32),
        tail_coefficients=-coefficients[is_tail],
    )


def make_propagation_state(
    tables: MoveTables, dependencies: Dependencies, x: FloatArray
) -> PropagationState:
    """Return the state of a run from the binaries of ``x``."""
    search = make_search_state(tables, x, 0.0)
    search.x[dependencies.variables] = dependencies.starts
    scalars = np.zeros(1, _SCALARS_DTYPE)[0]
    scalars["weight"] = 10 * tables.cost_scale / dependencies.ranges.mean()
    scalars["feasible_count"] = 1
    return PropagationState(
        search=search,
        scalars=scalars,
        offsets=np.zeros(len(dependencies.variables)),
        active_sides=np.zeros(len(dependencies.rows), np.uint32),
        flips=np.zeros(2 * len(x), np.uint32),
    )


class FlipAnnealing(AnnealingMethod):
    """Flip one binary, and propagate."""

    name = "propagation annealing"
    base_weight = 2.0
    uphill_fractions = 0.05, 0.005

    def __init__(self, tables: MoveTables, dependencies: Dependencies) -> None:
        self._tables, self._dependencies = tables, dependencies
        is_free = tables.lower < tables.upper
        is_free[dependencies.variables] = False
        self._binaries = np.flatnonzero(is_free)
        self.pass_work = tables.pass_work + len(self._binaries) * len(dependencies.rows)
        self.cost_scale = tables.cost_scale

    def make_state(self, x: FloatArray | None, rng: np.random.Generator) -> Any:
        start = self._tables.origin if x is None else x
        return make_propagation_state(self._tables, self._dependencies, start)

    def run_stage(
        self, state: Any, rng: np.random.Generator, temperature: float, work: int
    ) -> Stage:
        counts = anneal_flips(
            self._tables, self._dependencies, self._binaries, state, rng, temperature, work
        )
        return Stage(
            counts[0], counts[1], float(state.search.scalars["best_cost"]), state.search.best_x
        )


@kernel
def anneal_flips(
    tables: MoveTables,
    dependencies: Dependencies,
    binaries: IntArray,
    state: PropagationState,
    rng: np.random.Generator,
    temperature: float,
    work_limit: int,
) -> tuple[int, int]:
    """Return the counts of moves and of accepted uphill moves."""
    move_count, uphill_count = 0, 0
    start_stage(tables, dependencies, state)
    while state.search.scalars["work"] < work_limit:
        state.flips[0] = binaries[int(rng.random() * len(binaries))]
        threshold = temperature * rng.standard_exponential()
        delta = try_flips(tables, dependencies, state, np.int64(1), threshold)
        uphill_count += 1e-6 * temperature < delta < np.inf
        move_count += 1
    return move_count, uphill_count


@inline_kernel
def start_stage(tables: MoveTables, dependencies: Dependencies, state: PropagationState) -> None:
    """Adapt the penalty weight to the last stage, and evaluate the current point afresh."""
    scalars = state.scalars
    if scalars["feasible_count"] > _FEASIBLE_FRACTION * scalars["accepted_count"]:
        scalars["weight"] = max(scalars["weight"] / _WEIGHT_FACTOR, 1e-30 * tables.cost_scale)
    else:
        scalars["weight"] = min(scalars["weight"] * _WEIGHT_FACTOR, 1e30 * tables.cost_scale)
    scalars["accepted_count"], scalars["feasible_count"], state.search.scalars["work"] = 0, 0, 0
    recompute_sums(tables, state.search)
    try_flips(tables, dependencies, state, np.int64(0), np.inf)


@inline_kernel
def try_flips(
    tables: MoveTables,
    dependencies: Dependencies,
    state: PropagationState,
    flip_count: int,
    threshold: float,
) -> float:
    """Apply ``flips[:flip_count]`` if the energy delta is at most ``threshold``, and return it.

    Otherwise leave the point unchanged and return infinity.
    """
    search, scalars = state.search, state.scalars
    cost_delta = apply_flips(tables, state, flip_count)
    cost, violation = propagate(tables, dependencies, state)
    total_cost = search.scalars["cost"] + cost_delta + cost
    if not violation and total_cost < search.scalars["best_cost"]:
        search.scalars["best_cost"] = total_cost
        for variable in range(len(search.x)):
            search.best_x[variable] = search.x[variable]
        for k in range(len(state.offsets)):
            search.best_x[dependencies.variables[k]] += (
                dependencies.directions[k] * state.offsets[k]
            )
    delta = cost_delta + cost - scalars["cost"]
    delta += scalars["weight"] * (violation - scalars["violation"])
    if delta > threshold:
        apply_flips(tables, state, flip_count)
        return np.inf
    search.scalars["cost"] += cost_delta
    scalars["cost"], scalars["violation"] = cost, violation
    scalars["accepted_count"] += 1
    scalars["feasible_count"] += not violation
    return delta


@inline_kernel
def apply_flips(tables: MoveTables, state: PropagationState, flip_count: int) -> float:
    """Flip the binaries ``flips[:flip_count]``, and return the change in their cost."""
    search, cost_delta = state.search, 0.0
    for k in range(flip_count):
        variable = state.flips[k]
        step = 1 - 2 * search.x[variable]
        cost_delta += compute_delta(tables, search, variable, step)
        search.scalars["work"] += 4 + apply_step(tables, search, variable, step)
    return cost_delta


@inline_kernel
def propagate(
    tables: MoveTables, dependencies: Dependencies, state: PropagationState
) -> tuple[float, float]:
    """Compute the least offsets, and return their cost and the violation that remains."""
    search, offsets, active_count = state.search, state.offsets, 0
    for side in range(len(dependencies.rows)):
        activity = dependencies.signs[side] * search.activities[dependencies.rows[side]]
        state.active_sides[active_count] = side
        active_count += activity < dependencies.safe_bounds[side]
    for k in range(len(offsets)):
        offsets[k] = 0.0
    work, violation, cost = len(dependencies.rows) // 2, 0.0, 0.0
    # Without a cycle, the offsets are final after one pass for each dependent. The last pass
    # changes none of them, and so measures the violation.
    for remaining_passes in range(len(offsets), -1, -1):
        violation, has_changed = 0.0, False
        for k in range(active_count):
            side = state.active_sides[k]
            deficit, head = compute_deficit(dependencies, state, side), dependencies.heads[side]
            tolerance = tables.row_tolerances[dependencies.rows[side]]
            if deficit > tolerance and head >= 0 and remaining_passes:
                step = deficit / dependencies.head_coefficients[side]
                if tables.integer_mask[dependencies.variables[head]]:
                    step = np.ceil(step - 1e-9)
                step = min(step, dependencies.ranges[head] - offsets[head])
                offsets[head] += step
                has_changed |= step > 0
            if deficit > tolerance:
                violation += deficit * dependencies.scales[side]
        work += 3 * active_count
        if not has_changed:
            break
    for k in range(len(offsets)):
        step = dependencies.directions[k] * offsets[k]
        cost += compute_delta(tables, search, dependencies.variables[k], step)
    search.scalars["work"] += work + len(offsets)
    return cost, violation


@inline_kernel
def compute_deficit(dependencies: Dependencies, state: PropagationState, side: Any) -> Any:
    """Return the amount by which ``side`` falls short of its bound at the current offsets."""
    activity = dependencies.signs[side] * state.search.activities[dependencies.rows[side]]
    deficit = dependencies.bounds[side] - activity
    for k in range(dependencies.tail_starts[side], dependencies.tail_starts[side + 1]):
        deficit += dependencies.tail_coefficients[k] * state.offsets[dependencies.tails[k]]
    head = dependencies.heads[side]
    if head >= 0:
        deficit -= dependencies.head_coefficients[side] * state.offsets[head]
    return deficit
