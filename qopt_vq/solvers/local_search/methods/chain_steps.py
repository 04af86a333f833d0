"""The compiled steps that anneal or descend on a program's own variables, with no slack.

The energy is the objective plus a penalty: each row's violation times a weight that grows while
the row is violated. A move is a chain: it changes one variable and then up to three more, each the
cheapest that repairs a row just violated. That one rule yields swaps, permutation moves and
exchanges of covering sets.

The temperature is controlled by the number of accepted uphill moves, so it needs no scale. The
rates below were tuned together on knapsacks, covers, assignments and general binary programs. Each
lies in a wide range of values that perform about equally.
"""

from typing import Any, NamedTuple

import numpy as np

from qopt_vq.kernels.jit import inline_kernel, kernel
from qopt_vq.solvers.local_search.evaluation import (
    MAX_CHAIN_LENGTH,
    MAX_TRACKED_ROWS,
    Index,
    SearchState,
    apply_step,
    compute_delta,
    compute_penalty_delta,
    compute_repair_step,
    compute_shortfall,
    compute_violation,
    compute_violation_delta,
    count_entries,
    mark_dirty,
    recompute_sums,
    record_best_point,
)
from qopt_vq.solvers.local_search.move_tables import MoveTables

#: The target for accepted uphill moves: a fraction in the first sweep, and a count in the last.
_INITIAL_UPHILL_FRACTION, _FINAL_UPHILL_COUNT = 0.1, 0.15
#: The change per sweep in the logarithms of the temperature and of a violated row's weight. A run
#: of few sweeps uses higher rates, which sum to _TOTAL_LOG_CHANGE, but at most a factor of two.
_TEMPERATURE_RATE, _WEIGHT_GROWTH_RATE, _TOTAL_LOG_CHANGE, _MAX_RATE = 0.1, 0.25, 20.0, 0.7
_MIN_WEIGHT_RATIO, _MAX_WEIGHT_RATIO = 0.01, 1e30  # relative to a row's initial weight
_MAX_TEMPERATURE_RATIO = 1e30  # relative to ``cost_scale``, in either direction
_MAX_REPAIR_SWEEPS = 40  # after which the weights have grown by 2⁴⁰
#: After this many sweeps with no feasible point, a low temperature rises as fast as the weights.
_REHEAT_SWEEPS = 10


class Move(NamedTuple):
    """A step of one variable, with the changes that it causes in the objective and the penalty."""

    variable: Index
    step: float
    cost_delta: float
    penalty_delta: float


@kernel
def advance_run(
    tables: MoveTables,
    state: SearchState,
    rng: np.random.Generator,
    weight_decay: float,
    work_limit: int,
    pause_work: int,
    target_cost: float,
) -> bool:
    """Search until the work reaches ``pause_work``, and return whether the run has finished."""
    scalars = state.scalars
    recompute_sums(tables, state)
    while True:
        if not scalars["violated_count"] and scalars["cost"] < scalars["best_cost"]:
            record_best_point(state)
        finished = is_finished(state, len(tables.move_steps), work_limit, target_cost)
        if finished or scalars["work"] >= pause_work:
            return finished
        if scalars["move_index"] == len(tables.move_steps):
            start_sweep(tables, state, weight_decay, work_limit)
        try_next_move(tables, state, rng)


# Sweeps


@inline_kernel
def is_finished(state: SearchState, move_count: int, work_limit: int, target_cost: float) -> Any:
    """Return whether a limit is reached, or a descent has converged or failed to repair."""
    scalars = state.scalars
    if scalars["work"] >= work_limit or scalars["best_cost"] <= target_cost or not move_count:
        return True
    if scalars["move_index"] != move_count or scalars["temperature"]:
        return False
    if scalars["violated_count"]:
        return scalars["infeasible_sweep_count"] > _MAX_REPAIR_SWEEPS
    return not scalars["accepted_count"]


@inline_kernel
def start_sweep(
    tables: MoveTables, state: SearchState, weight_decay: float, work_limit: int
) -> None:
    """Adapt the temperature and the penalty weights to the last sweep, and reset its counters."""
    scalars = state.scalars
    work = scalars["work"]
    min_rate = min(_TOTAL_LOG_CHANGE * (work - scalars["sweep_start_work"]) / work_limit, _MAX_RATE)
    growth_rate = max(_WEIGHT_GROWTH_RATE, min_rate) if scalars["temperature"] else _MAX_RATE
    if scalars["temperature"] and work:
        rate = max(_TEMPERATURE_RATE, min_rate)
        update_temperature(tables, state, work / work_limit, rate, growth_rate)
    update_penalty_weights(tables, state, np.exp(growth_rate), np.exp(-growth_rate * weight_decay))
    scalars["move_index"], scalars["accepted_count"], scalars["sweep_start_work"] = 0, 0, work
    scalars["infeasible_sweep_count"] += scalars["violated_count"] > 0
    scalars["work"] += 20 + len(state.activities)


@inline_kernel
def update_temperature(
    tables: MoveTables, state: SearchState, progress: float, rate: float, reheat_rate: float
) -> None:
    """Adjust the temperature towards the target count of uphill moves at ``progress`` in [0, 1]."""
    scalars = state.scalars
    initial_count = _INITIAL_UPHILL_FRACTION * len(tables.move_steps)
    target_count = initial_count ** (1 - progress) * _FINAL_UPHILL_COUNT**progress
    # Counts below two are mostly noise, so they have less effect.
    error = max((target_count - scalars["accepted_count"]) / max(target_count, 2.0), -2.0)
    temperature = scalars["temperature"] * np.exp(rate * error)
    stalled = scalars["best_cost"] == np.inf and scalars["infeasible_sweep_count"] > _REHEAT_SWEEPS
    if stalled and error > 0:
        temperature *= np.exp(reheat_rate)  # otherwise the growing weights reject every move
    temperature = max(temperature, tables.cost_scale / _MAX_TEMPERATURE_RATIO)
    scalars["temperature"] = min(temperature, tables.cost_scale * _MAX_TEMPERATURE_RATIO)


@inline_kernel
def update_penalty_weights(
    tables: MoveTables, state: SearchState, growth_factor: float, decay_factor: float
) -> None:
    """Increase the weights of the violated rows. If there are none, decay all weights."""
    weights, penalty = state.penalty_weights, 0.0
    feasible, annealing = not state.scalars["violated_count"], state.scalars["temperature"] != 0
    for row in range(len(weights)):
        violation = compute_violation(tables, state.activities[row], row)
        initial = tables.initial_weights[row]
        if violation > 0:
            weights[row] = min(weights[row] * growth_factor, _MAX_WEIGHT_RATIO * initial)
            penalty += weights[row] * violation
        elif feasible and annealing:
            weights[row] = max(weights[row] * decay_factor, _MIN_WEIGHT_RATIO * initial)
        elif feasible:
            # A descent ranks repairs by violation first, and by cost second.
            weights[row] = 2.0**20 * initial
    state.scalars["penalty"] = penalty


# Moves


@inline_kernel
def try_next_move(tables: MoveTables, state: SearchState, rng: np.random.Generator) -> None:
    """Evaluate the sweep's next move, and start a chain from it if that could be accepted."""
    scalars = state.scalars
    variable = tables.move_variables[scalars["move_index"]]
    step = tables.move_steps[scalars["move_index"]]
    scalars["move_index"] += 1
    scalars["work"] += 4 + count_entries(tables.column_starts, variable)
    min_step = tables.lower[variable] - state.x[variable]
    max_step = tables.upper[variable] - state.x[variable]
    step = min(max(step, min_step), max_step) if step else min_step + max_step
    # The Metropolis criterion: a move is accepted if its energy delta is below this threshold.
    temperature = scalars["temperature"]
    threshold = temperature * rng.standard_exponential() if temperature else -tables.cost_tolerance
    cost_delta = compute_delta(tables, state, variable, step)
    penalty_delta = compute_penalty_delta(tables, state, variable, step)
    nothing_to_repair = penalty_delta <= 0 and not scalars["violated_count"]
    if step and not (cost_delta + penalty_delta >= threshold and nothing_to_repair):
        try_chain(tables, state, rng, Move(variable, step, cost_delta, penalty_delta), threshold)


@inline_kernel
def try_chain(
    tables: MoveTables, state: SearchState, rng: np.random.Generator, move: Move, threshold: float
) -> None:
    """Apply ``move`` and then repairs until the energy delta is below ``threshold``, or revert."""
    scalars = state.scalars
    # A descent never leaves the feasible set.
    must_stay_feasible = not scalars["temperature"] and not scalars["violated_count"]
    cost_delta, penalty_delta = move.cost_delta, move.penalty_delta
    length, row_count = np.int64(0), np.int64(0)  # as literals, they would compile the steps twice
    while move.step:
        row_count = collect_violated_rows(tables, state, move, row_count)
        below_threshold = cost_delta + penalty_delta < threshold
        if not row_count and not below_threshold:
            break
        scalars["work"] += 10 + apply_step(tables, state, move.variable, move.step)
        state.chain_variables[length], state.chain_steps[length] = move.variable, move.step
        state.in_chain[move.variable] = True
        length += 1
        if must_stay_feasible:
            below_threshold = not scalars["violated_count"] and cost_delta < threshold
        if below_threshold:
            commit_chain(state, length, cost_delta, penalty_delta)
            return
        if length == MAX_CHAIN_LENGTH:
            break
        row, row_penalty = find_most_penalized_row(tables, state, row_count)
        if not row_penalty:
            break
        must_reach_threshold = length == MAX_CHAIN_LENGTH - 1 and not must_stay_feasible
        max_delta = threshold - cost_delta - penalty_delta if must_reach_threshold else np.inf
        move = find_repair_move(
            tables, state, rng, row, max_delta, scalars["penalty"] + penalty_delta
        )
        cost_delta, penalty_delta = cost_delta + move.cost_delta, penalty_delta + move.penalty_delta
    revert_chain(tables, state, length)


@inline_kernel
def collect_violated_rows(
    tables: MoveTables, state: SearchState, move: Move, row_count: int
) -> int:
    """Append the rows whose violation ``move`` increases to ``violated_rows``. Return its count."""
    for entry in range(
        tables.column_starts[move.variable], tables.column_starts[move.variable + 1]
    ):
        if (
            row_count < MAX_TRACKED_ROWS
            and compute_violation_delta(tables, state, entry, move.step) > 0
        ):
            state.violated_rows[row_count] = tables.column_rows[entry]
            row_count += 1
    return row_count


@inline_kernel
def find_most_penalized_row(
    tables: MoveTables, state: SearchState, row_count: int
) -> tuple[Index, float]:
    """Return the row of ``violated_rows[:row_count]`` with the largest penalty, and its penalty."""
    worst_row, max_penalty = state.violated_rows[0], 0.0
    for k in range(row_count):
        row = state.violated_rows[k]
        penalty = state.penalty_weights[row] * compute_violation(tables, state.activities[row], row)
        if penalty > max_penalty:
            worst_row, max_penalty = row, penalty
    return worst_row, max_penalty


@inline_kernel
def find_repair_move(
    tables: MoveTables,
    state: SearchState,
    rng: np.random.Generator,
    row: Index,
    max_delta: float,
    total_penalty: float,
) -> Move:
    """Return the move towards the range of ``row`` with the lowest energy delta.

    Its step is 0 if no delta is below ``max_delta``. No move reduces the penalty by more than
    ``total_penalty``, which excludes most candidates before their penalty is computed.
    """
    max_candidates = state.scalars["max_candidates"]
    shortfall = compute_shortfall(tables, state, row)
    start, stop = np.int64(tables.row_starts[row]), np.int64(tables.row_starts[row + 1])
    index = start + int(rng.random() * (stop - start))
    best_move, candidate_count, work = Move(np.uint32(0), 0.0, 0.0, 0.0), 0, 0
    for _ in range(min(stop - start, 16 * max_candidates)):
        index = index + 1 if index + 1 < stop else start
        variable = tables.row_variables[np.uint32(index)]
        slope = state.slopes[tables.row_slope_indices[np.uint32(index)]]
        step = compute_repair_step(tables, state, variable, slope, shortfall)
        work += 1
        if not step or state.in_chain[variable]:
            continue
        cost_delta = compute_delta(tables, state, variable, step)
        if cost_delta - total_penalty < max_delta:
            penalty_delta = compute_penalty_delta(tables, state, variable, step)
            work += 2 * count_entries(tables.column_starts, variable)
            if cost_delta + penalty_delta < max_delta:
                max_delta = cost_delta + penalty_delta
                best_move = Move(variable, step, cost_delta, penalty_delta)
        candidate_count += 1
        if candidate_count == max_candidates:
            break
    state.scalars["work"] += work + 2 * candidate_count
    return best_move


@inline_kernel
def commit_chain(state: SearchState, length: int, cost_delta: float, penalty_delta: float) -> None:
    """Accept the applied chain: update the totals, and mark its variables as dirty."""
    scalars = state.scalars
    scalars["cost"] += cost_delta
    scalars["penalty"] = scalars["penalty"] + penalty_delta if scalars["violated_count"] else 0.0
    # A move that leaves the energy unchanged gives no information about the temperature.
    temperature = scalars["temperature"]
    scalars["accepted_count"] += cost_delta + penalty_delta > 1e-6 * temperature or not temperature
    for k in range(length):
        variable = state.chain_variables[k]
        state.in_chain[variable] = False
        mark_dirty(state, variable)


@inline_kernel
def revert_chain(tables: MoveTables, state: SearchState, length: int) -> None:
    """Undo the applied chain, last step first."""
    for k in range(length - 1, -1, -1):
        variable = state.chain_variables[k]
        state.in_chain[variable] = False
        state.scalars["work"] += apply_step(tables, state, variable, -state.chain_steps[k])
