"""The state of a search, and the incremental evaluation of moves that the kernels share."""

from typing import Any, NamedTuple

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray
from qopt_vq.kernels.jit import inline_kernel

from .move_tables import MoveTables

type Index = Any  # a signed or an unsigned integer

MAX_CHAIN_LENGTH = 4  # variables that one move changes
#: The most candidates evaluated to repair a row, among 16 times as many of its entries. Above
#: _LARGE_MOVE_COUNT moves, the number of sweeps matters more, so the limit falls, to an eighth.
_MAX_CANDIDATES, _LARGE_MOVE_COUNT = 64, 10_000
MAX_TRACKED_ROWS = 64  # rows violated by one chain that are considered for repair

_SCALARS_DTYPE = np.dtype(
    [
        ("cost", float),  # the objective at x, relative to the origin
        ("best_cost", float),  # the same at best_x, or infinity
        ("penalty", float),  # the weighted sum of the violations at x
        ("temperature", float),  # 0 in a descent
        ("work", np.int64),
        ("sweep_start_work", np.int64),
        ("move_index", np.int64),  # the next move of the sweep
        ("accepted_count", np.int64),  # in this sweep; annealing counts only uphill moves
        ("infeasible_sweep_count", np.int64),
        ("violated_count", np.int64),  # rows violated at x
        ("dirty_count", np.int64),  # the used length of dirty_variables
        ("max_candidates", np.int64),  # evaluated per repair
    ],
    align=True,
)


class SearchState(NamedTuple):
    """Everything that a run modifies."""

    #: A record of ``_SCALARS_DTYPE``.
    scalars: Any
    x: FloatArray
    best_x: FloatArray
    penalty_weights: FloatArray
    #: The values at ``x`` of the ``MoveTables`` fields with the same names.
    slopes: FloatArray
    activities: FloatArray
    #: The variables and steps of the current chain, and the rows whose violation it increased.
    chain_variables: Array
    chain_steps: FloatArray
    in_chain: BoolArray
    violated_rows: Array
    #: The variables changed since ``best_x`` was recorded. Only those are copied to it.
    dirty_variables: Array
    is_dirty: BoolArray


def make_search_state(tables: MoveTables, x: Array, temperature: float) -> SearchState:
    """Return the state of a new run from ``x``. ``recompute_sums`` fills in the derived fields."""
    move_count = len(tables.move_steps)
    scalars = np.zeros(1, _SCALARS_DTYPE)[0]
    scalars["best_cost"], scalars["temperature"] = np.inf, temperature
    # The run begins at the end of a sweep that made progress, so its first step starts a sweep.
    scalars["move_index"], scalars["accepted_count"] = move_count, 1
    candidates = _MAX_CANDIDATES * _LARGE_MOVE_COUNT // (move_count + 1)
    scalars["max_candidates"] = min(max(candidates, _MAX_CANDIDATES // 8), _MAX_CANDIDATES)
    return SearchState(
        scalars=scalars,
        x=np.array(x, float),
        best_x=np.array(x, float),
        penalty_weights=tables.initial_weights.copy(),
        slopes=np.empty(len(tables.slopes)),
        activities=np.empty(len(tables.activities)),
        chain_variables=np.zeros(MAX_CHAIN_LENGTH, np.uint32),
        chain_steps=np.zeros(MAX_CHAIN_LENGTH),
        in_chain=np.zeros(len(x), bool),
        violated_rows=np.zeros(MAX_TRACKED_ROWS, np.uint32),
        dirty_variables=np.zeros(len(x), np.uint32),
        is_dirty=np.zeros(len(x), bool),
    )


@inline_kernel
def compute_violation(tables: MoveTables, activity: float, row: Index) -> Any:
    """Return the distance from ``activity`` to the range of ``row``."""
    return max(tables.row_lower[row] - activity, activity - tables.row_upper[row], 0.0)


@inline_kernel
def compute_delta(tables: MoveTables, state: SearchState, slope_index: Index, step: float) -> Any:
    """Return the change in the objective, for a variable's index, or in an entry's row."""
    return step * (state.slopes[slope_index] + step * tables.curvatures[slope_index])


@inline_kernel
def compute_violation_delta(
    tables: MoveTables, state: SearchState, entry: Index, step: float
) -> Any:
    """Return the change in the violation of the row of ``entry`` if its variable moves."""
    row = tables.column_rows[entry]
    activity = state.activities[row]
    moved = activity + compute_delta(tables, state, np.uint32(len(state.x)) + entry, step)
    return compute_violation(tables, moved, row) - compute_violation(tables, activity, row)


@inline_kernel
def compute_penalty_delta(
    tables: MoveTables, state: SearchState, variable: Index, step: float
) -> float:
    """Return the change in the penalty if ``variable`` moves by ``step``."""
    penalty_delta = 0.0
    for entry in range(tables.column_starts[variable], tables.column_starts[variable + 1]):
        weight = state.penalty_weights[tables.column_rows[entry]]
        penalty_delta += weight * compute_violation_delta(tables, state, entry, step)
    return penalty_delta


@inline_kernel
def count_entries(starts: Array, variable: Index) -> Any:
    """Return the length of the segment of ``variable`` in a compressed sparse array."""
    return np.int64(starts[variable + 1] - starts[variable])


@inline_kernel
def apply_step(tables: MoveTables, state: SearchState, variable: Index, step: float) -> Any:
    """Move ``variable``, update activities, slopes and ``violated_count``, and return the work."""
    variable_count, violated_delta = np.uint32(len(state.x)), 0
    for entry in range(tables.column_starts[variable], tables.column_starts[variable + 1]):
        row = tables.column_rows[entry]
        violated_delta -= compute_violation(tables, state.activities[row], row) > 0
        state.activities[row] += compute_delta(tables, state, variable_count + entry, step)
        violated_delta += compute_violation(tables, state.activities[row], row) > 0
    if len(tables.dense_couplings):
        for other in range(variable_count):
            state.slopes[other] += step * tables.dense_couplings[variable, other]
    for k in range(tables.coupling_starts[variable], tables.coupling_starts[variable + 1]):
        state.slopes[tables.coupling_targets[k]] += step * tables.coupling_values[k]
    state.x[variable] += step
    state.scalars["violated_count"] += violated_delta
    return (
        2 * count_entries(tables.column_starts, variable)
        + count_entries(tables.coupling_starts, variable)
        + len(tables.dense_couplings) // 8
    )


@inline_kernel
def recompute_sums(tables: MoveTables, state: SearchState) -> None:
    """Recompute every running sum at ``x`` from the origin, which discards its rounding drift."""
    scalars = state.scalars
    for index in range(len(state.slopes)):
        state.slopes[index] = tables.slopes[index]
    for row in range(len(state.activities)):
        state.activities[row] = tables.activities[row]
    scalars["cost"], scalars["dirty_count"] = 0.0, len(state.x)
    for variable in range(np.uint32(len(state.x))):
        state.dirty_variables[variable], state.is_dirty[variable] = variable, True
        step = state.x[variable] - tables.origin[variable]
        state.x[variable] = tables.origin[variable]
        if step:
            scalars["cost"] += compute_delta(tables, state, variable, step)
            apply_step(tables, state, variable, step)
    scalars["violated_count"], scalars["penalty"] = 0, 0.0
    for row in range(len(state.activities)):
        violation = compute_violation(tables, state.activities[row], row)
        scalars["violated_count"] += violation > 0
        scalars["penalty"] += state.penalty_weights[row] * violation


@inline_kernel
def record_best_point(state: SearchState) -> None:
    """Copy ``x`` to ``best_x``, and ``cost`` to ``best_cost``."""
    scalars = state.scalars
    for k in range(scalars["dirty_count"]):
        variable = state.dirty_variables[k]
        state.best_x[variable], state.is_dirty[variable] = state.x[variable], False
    scalars["best_cost"], scalars["dirty_count"] = scalars["cost"], 0


@inline_kernel
def mark_dirty(state: SearchState, variable: Index) -> None:
    """Note that ``variable`` may differ from its value in ``best_x``."""
    if not state.is_dirty[variable]:
        state.dirty_variables[state.scalars["dirty_count"]] = variable
        state.is_dirty[variable] = True
        state.scalars["dirty_count"] += 1


@inline_kernel
def compute_shortfall(tables: MoveTables, state: SearchState, row: Index) -> Any:
    """Return the change in activity that brings ``row`` into its range, without the tolerance."""
    activity, tolerance = state.activities[row], tables.row_tolerances[row]
    lower, upper = tables.row_lower[row] + tolerance, tables.row_upper[row] - tolerance
    return min(max(activity, lower), upper) - activity


@inline_kernel
def compute_repair_step(
    tables: MoveTables, state: SearchState, variable: Index, slope: float, shortfall: float
) -> Any:
    """Return the shortest step of ``variable`` that covers ``shortfall``, clipped to its bounds."""
    bound = tables.upper[variable] if (slope > 0) == (shortfall > 0) else tables.lower[variable]
    step = bound - state.x[variable]
    if not step or not slope:
        return 0.0
    if tables.integer_mask[variable] and abs(step) == 1:
        return step
    length = abs(shortfall / slope)
    if tables.integer_mask[variable]:
        length = np.ceil(length - 1e-9)
    return step if abs(step) <= length else np.copysign(length, step)


@inline_kernel
def is_accepted(delta: float, temperature: float, rng: np.random.Generator) -> Any:
    """Apply the Metropolis criterion. A move with a probability below e⁻¹⁶ draws no number."""
    if not delta:  # if ties were always accepted, sweeps in a fixed order would cycle
        return rng.random() < 0.5
    return delta < 16 * temperature and delta < temperature * rng.standard_exponential()
