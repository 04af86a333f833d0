"""The compiled steps of the constraint-weighting search."""

from typing import Any, NamedTuple

import numpy as np

from qopt_vq._utils.typing import Array, FloatArray, IntArray
from qopt_vq.kernels.jit import inline_kernel, kernel
from qopt_vq.solvers.local_search.evaluation import (
    Index,
    SearchState,
    apply_step,
    compute_delta,
    compute_penalty_delta,
    compute_repair_step,
    compute_shortfall,
    compute_violation,
    count_entries,
    mark_dirty,
    recompute_sums,
    record_best_point,
)
from qopt_vq.solvers.local_search.move_tables import MoveTables

_MAX_CANDIDATES = 4096  # variables evaluated in one iteration
_MIN_TENURE, _TENURE_RANGE = 2, 3  # iterations for which a reversal is tabu

SCALARS_DTYPE = np.dtype(
    [
        ("iteration", np.int64),
        ("violated_count", np.int64),  # the used length of violated_rows
        ("objective_weight", float),  # the penalty for exceeding the cost bound by ``cost_scale``
    ],
    align=True,
)


class WeightingTables(NamedTuple):
    """The read-only data of the search, in addition to its ``MoveTables``."""

    #: The coefficient of each entry of ``row_variables``, and the largest magnitude in each row.
    coefficients: FloatArray
    max_coefficients: FloatArray
    #: The initial weight of each row, by which its weight also grows.
    increments: FloatArray
    objective_variables: IntArray
    min_improvement: float
    #: The exactly-one group of each variable, or -1, and the variables of each group.
    groups: IntArray
    group_starts: IntArray
    group_members: IntArray


class WeightingState(NamedTuple):
    """Everything that a run modifies."""

    search: SearchState
    #: A record of ``SCALARS_DTYPE``.
    scalars: Any
    #: The step that flips each binary, and the cached penalty delta of that flip. The step is 0
    #: for other variables and for factors of products, whose deltas are computed on demand.
    flip_steps: FloatArray
    flip_penalties: FloatArray
    #: The violated rows, and each violated row's index among them.
    violated_rows: Array
    violated_indices: Array
    #: A variable may not reverse its last step before this iteration.
    tabu_ends: IntArray
    last_steps: FloatArray
    #: The variable of each group that is 1.
    choices: IntArray


class Candidate(NamedTuple):
    """A step of one variable. In a group it is 1, and the group's current choice becomes 0."""

    variable: int
    step: float
    score: float  # lower is better


@kernel
def advance_weighting(
    tables: MoveTables,
    weighting: WeightingTables,
    state: WeightingState,
    rng: np.random.Generator,
    pause_work: int,
    target_cost: float,
) -> None:
    """Search until the work reaches ``pause_work``, or the best cost reaches ``target_cost``."""
    scalars = state.search.scalars
    recompute_penalties(tables, weighting, state)
    while True:
        if not state.scalars["violated_count"] and scalars["cost"] < scalars["best_cost"]:
            record_best_point(state.search)
        if scalars["work"] >= pause_work or scalars["best_cost"] <= target_cost:
            return
        state.scalars["iteration"] += 1
        scalars["work"] += 20
        move, excess = Candidate(-1, 0.0, np.inf), compute_excess(weighting, state, 0.0)
        if excess:
            move = find_objective_move(tables, weighting, state, rng, excess)
        if not move.step and state.scalars["violated_count"]:
            row = state.violated_rows[int(rng.random() * state.scalars["violated_count"])]
            move = find_row_move(tables, weighting, state, rng, row)
            if move.score >= 0:
                increase_weights(tables, weighting, state)
        if move.step:
            apply_move(tables, weighting, state, rng, move)
            if not excess and compute_excess(weighting, state, 0.0):
                state.scalars["objective_weight"] += 1


# Cached penalties


@inline_kernel
def recompute_penalties(
    tables: MoveTables, weighting: WeightingTables, state: WeightingState
) -> None:
    """Recompute the running sums, the violated rows and the cached deltas, without their drift."""
    search = state.search
    recompute_sums(tables, search)
    for variable in range(len(search.x)):
        step = state.flip_steps[variable]
        state.flip_penalties[variable] = compute_penalty_delta(tables, search, variable, step)
    state.scalars["violated_count"] = 0
    for row in range(len(search.activities)):
        if compute_violation(tables, search.activities[row], row) > 0:
            add_violated_row(state, row)


@inline_kernel
def add_violated_row(state: WeightingState, row: Index) -> None:
    count = state.scalars["violated_count"]
    state.violated_rows[count], state.violated_indices[row] = row, count
    state.scalars["violated_count"] = count + 1


@inline_kernel
def remove_violated_row(state: WeightingState, row: Index) -> None:
    state.scalars["violated_count"] -= 1
    last_row, index = (
        state.violated_rows[state.scalars["violated_count"]],
        state.violated_indices[row],
    )
    state.violated_rows[index], state.violated_indices[last_row] = last_row, index


@inline_kernel
def add_row_penalties(
    tables: MoveTables,
    weighting: WeightingTables,
    state: WeightingState,
    row: Index,
    activity: float,
    weight: float,
) -> None:
    """Add the term of ``row``, at this ``activity`` and ``weight``, to the cached deltas."""
    margin = min(activity - tables.row_lower[row], tables.row_upper[row] - activity)
    if margin >= weighting.max_coefficients[row] or not weight:
        return
    violation = max(-margin, 0.0)
    for k in range(tables.row_starts[row], tables.row_starts[row + 1]):
        variable = tables.row_variables[k]
        moved = activity + weighting.coefficients[k] * state.flip_steps[variable]
        state.flip_penalties[variable] += weight * (
            compute_violation(tables, moved, row) - violation
        )
    state.search.scalars["work"] += count_entries(tables.row_starts, row)


@inline_kernel
def increase_weights(tables: MoveTables, weighting: WeightingTables, state: WeightingState) -> None:
    """Add its increment to the weight of each violated row."""
    for k in range(state.scalars["violated_count"]):
        row = state.violated_rows[k]
        increment = weighting.increments[row]
        state.search.penalty_weights[row] += increment
        add_row_penalties(tables, weighting, state, row, state.search.activities[row], increment)


@inline_kernel
def apply_move(
    tables: MoveTables,
    weighting: WeightingTables,
    state: WeightingState,
    rng: np.random.Generator,
    move: Candidate,
) -> None:
    """Apply ``move``, and make its reversal tabu."""
    variable, step, group = move.variable, move.step, weighting.groups[move.variable]
    tabu_end = state.scalars["iteration"] + int(_MIN_TENURE + rng.random() * _TENURE_RANGE)
    for _ in range(1 + (group >= 0)):
        move_variable(tables, weighting, state, variable, step)
        state.tabu_ends[variable], state.last_steps[variable] = tabu_end, step
        if group >= 0:
            variable, step = state.choices[group], -1.0
            state.choices[group] = move.variable


@inline_kernel
def move_variable(
    tables: MoveTables,
    weighting: WeightingTables,
    state: WeightingState,
    variable: int,
    step: float,
) -> None:
    """Move one variable, and update the violated rows and the cached deltas."""
    search, flip_penalty = state.search, state.flip_penalties[variable]
    for entry in range(tables.column_starts[variable], tables.column_starts[variable + 1]):
        row = tables.column_rows[entry]
        activity, weight = search.activities[row], search.penalty_weights[row]
        moved = activity + compute_delta(tables, search, np.uint32(len(search.x)) + entry, step)
        add_row_penalties(tables, weighting, state, row, activity, -weight)
        add_row_penalties(tables, weighting, state, row, moved, weight)
        is_violated = compute_violation(tables, moved, row) > 0
        if is_violated != (compute_violation(tables, activity, row) > 0):
            if is_violated:
                add_violated_row(state, row)
            else:
                remove_violated_row(state, row)
    search.scalars["cost"] += compute_delta(tables, search, variable, step)
    work = apply_step(tables, search, variable, step)
    search.scalars["work"] += 2 * work
    mark_dirty(search, variable)
    state.flip_steps[variable] *= -1
    state.flip_penalties[variable] = -flip_penalty


# Move selection


@inline_kernel
def compute_excess(weighting: WeightingTables, state: WeightingState, cost_delta: float) -> Any:
    """Return by how much the cost, after ``cost_delta``, misses an improvement on the best cost."""
    scalars = state.search.scalars
    excess = scalars["cost"] + cost_delta - scalars["best_cost"] + weighting.min_improvement
    return excess if excess > weighting.min_improvement / 2 else 0.0


@inline_kernel
def is_tabu(state: WeightingState, variable: Index, step: float) -> Any:
    return (
        state.tabu_ends[variable] > state.scalars["iteration"]
        and step * state.last_steps[variable] < 0
    )


@inline_kernel
def evaluate_step(
    tables: MoveTables, state: WeightingState, variable: Index, step: float
) -> tuple[Any, Any]:
    """Return the changes in the cost and in the penalty."""
    cost_delta = compute_delta(tables, state.search, variable, step)
    if state.flip_steps[variable]:
        return cost_delta, state.flip_penalties[variable]
    state.search.scalars["work"] += 2 * count_entries(tables.column_starts, variable)
    return cost_delta, compute_penalty_delta(tables, state.search, variable, step)


@inline_kernel
def evaluate_move(
    tables: MoveTables,
    weighting: WeightingTables,
    state: WeightingState,
    variable: int,
    step: float,
) -> tuple[float, float]:
    """Like ``evaluate_step``. In a group, it neglects the interaction of the two flips."""
    cost_delta, penalty_delta = evaluate_step(tables, state, variable, step)
    group = weighting.groups[variable]
    if group >= 0:
        other_cost, other_penalty = evaluate_step(tables, state, state.choices[group], -1.0)
        return cost_delta + other_cost, penalty_delta + other_penalty
    return cost_delta, penalty_delta


@inline_kernel
def select_better(
    state: WeightingState, best: Candidate, variable: int, step: float, score: float
) -> Candidate:
    """Return the move with the lower score, or in a tie the one that moved less recently."""
    if score < best.score or (
        score == best.score and state.tabu_ends[variable] < state.tabu_ends[best.variable]
    ):
        return Candidate(variable, step, score)
    return best


@inline_kernel
def find_objective_move(
    tables: MoveTables,
    weighting: WeightingTables,
    state: WeightingState,
    rng: np.random.Generator,
    excess: float,
) -> Candidate:
    """Return the move with the lowest penalty per unit of cost that it saves."""
    search, best = state.search, Candidate(-1, 0.0, np.inf)
    count = len(weighting.objective_variables)
    index, candidate_count = int(rng.random() * count), min(count, _MAX_CANDIDATES)
    for _ in range(candidate_count):
        index = index + 1 if index + 1 < count else 0
        variable = weighting.objective_variables[index]
        step = state.flip_steps[variable]
        if weighting.groups[variable] >= 0:
            step = 1 - search.x[variable]
        elif not step:
            slope = search.slopes[variable] or tables.curvatures[variable]
            step = compute_repair_step(tables, search, variable, slope, -excess)
        if step and not is_tabu(state, variable, step):
            cost_delta, penalty_delta = evaluate_move(tables, weighting, state, variable, step)
            if cost_delta < 0 and penalty_delta <= best.score * -cost_delta:
                best = select_better(state, best, variable, step, penalty_delta / -cost_delta)
    search.scalars["work"] += 2 * candidate_count
    return best


@inline_kernel
def find_row_move(
    tables: MoveTables,
    weighting: WeightingTables,
    state: WeightingState,
    rng: np.random.Generator,
    row: Index,
) -> Candidate:
    """Return the move towards the range of ``row`` with the lowest penalty delta."""
    search, best = state.search, Candidate(-1, 0.0, np.inf)
    shortfall = compute_shortfall(tables, search, row)
    start, stop = np.int64(tables.row_starts[row]), np.int64(tables.row_starts[row + 1])
    index = start + int(rng.random() * (stop - start))
    objective_weight = state.scalars["objective_weight"] / tables.cost_scale
    for _ in range(min(int(stop - start), _MAX_CANDIDATES)):
        index = index + 1 if index + 1 < stop else start
        variable = np.int64(tables.row_variables[index])
        slope = search.slopes[tables.row_slope_indices[index]]
        step = compute_repair_step(tables, search, variable, slope, shortfall)
        # A group's current choice becomes 0 by choosing any other member.
        group, first, last = weighting.groups[variable], 0, 1
        is_leaving = group >= 0 and step < 0
        if is_leaving:
            first, last = weighting.group_starts[group], weighting.group_starts[group + 1]
        search.scalars["work"] += 3 * (last - first)
        for k in range(first, last if step else first):
            if is_leaving:
                variable = weighting.group_members[k]
                step = 1 - search.x[variable]
            if step and not is_tabu(state, variable, step):
                cost_delta, score = evaluate_move(tables, weighting, state, variable, step)
                score += objective_weight * compute_excess(weighting, state, cost_delta)
                best = select_better(state, best, variable, step, score)
    return best
