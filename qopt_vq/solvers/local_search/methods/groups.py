"""Searches for a program whose only constraints are disjoint exactly-one groups."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import FloatArray, IntArray
from qopt_vq.kernels.jit import inline_kernel, kernel
from qopt_vq.solvers.local_search.evaluation import (
    SearchState,
    apply_step,
    count_entries,
    is_accepted,
    make_search_state,
    mark_dirty,
    recompute_sums,
    record_best_point,
)
from qopt_vq.solvers.local_search.move_tables import MoveTables, build_move_tables
from qopt_vq.solvers.local_search.problem import SearchProblem
from qopt_vq.solvers.local_search.structure import choose_members, get_group_members, index_groups

from .base import AnnealingMethod, Method, Progress, RunLimits, Stage, iterate_kernel_slices

_SIDEWAYS_PROBABILITY = 0.3  # of taking a move that leaves the weighted cost unchanged


class GroupTables(NamedTuple):
    """The objective without the rows, and the variables of each group."""

    tables: MoveTables
    starts: IntArray
    members: IntArray


def find_groups(problem: SearchProblem) -> GroupTables | None:
    """Return the groups if they are the only rows and cover every free variable."""
    model = problem.model
    if np.count_nonzero(model.lower < model.upper) != model.constraint_matrix.nnz or not (
        0 < len(problem.group_rows) == len(model.row_lower)
    ):
        return None
    starts, members = get_group_members(model, problem.group_rows)
    groups = index_groups(starts, members, model.num_variables)
    # Within a group, a product is 0 and a square is linear. Without those terms, the cost of a
    # move is the difference of two slopes.
    terms = model.quadratic.tocoo()
    is_kept = (groups[terms.row] != groups[terms.col]) | (groups[terms.row] < 0)
    objective = replace(
        model.select_rows(np.zeros(0, np.int64)),
        linear=model.linear + model.quadratic.diagonal() * (groups >= 0),
        quadratic=sparse.csr_array(
            (terms.data[is_kept], (terms.row[is_kept], terms.col[is_kept])), terms.shape
        ),
    )
    return GroupTables(build_move_tables(objective), starts, members)


def make_group_state(
    groups: GroupTables, x: FloatArray | None, rng: np.random.Generator
) -> tuple[SearchState, IntArray]:
    """Return the state of a run from ``x`` or a random point, and the choice of each group."""
    start = groups.tables.lower.copy()
    choices = choose_members(
        groups.starts, groups.members, rng.random(len(start)) if x is None else x
    )
    start[choices] = 1
    return make_search_state(groups.tables, start, 0.0), choices


class GroupAnnealing(AnnealingMethod):
    """Treat each group as one categorical variable, so that every point is feasible."""

    name = "group annealing"
    uphill_fractions = 0.1, 0.0005

    def __init__(self, groups: GroupTables) -> None:
        self._groups = groups
        self.pass_work, self.cost_scale = groups.tables.pass_work, groups.tables.cost_scale

    def make_state(self, x: FloatArray | None, rng: np.random.Generator) -> Any:
        return make_group_state(self._groups, x, rng)

    def run_stage(
        self, state: Any, rng: np.random.Generator, temperature: float, work: int
    ) -> Stage:
        move_count, uphill_count = anneal_groups(self._groups, *state, rng, temperature, work)
        return Stage(
            move_count, uphill_count, float(state[0].scalars["best_cost"]), state[0].best_x
        )


@kernel
def anneal_groups(
    groups: GroupTables,
    state: SearchState,
    choices: IntArray,
    rng: np.random.Generator,
    temperature: float,
    work_limit: int,
) -> tuple[int, int]:
    """Return the counts of moves and of accepted uphill moves."""
    scalars, work, move_count, uphill_count = state.scalars, 0, 0, 0
    recompute_sums(groups.tables, state)
    while True:
        if scalars["cost"] < scalars["best_cost"]:
            record_best_point(state)
        if work >= work_limit:
            return move_count, uphill_count
        group = scalars["move_index"] = (scalars["move_index"] + 1) % len(choices)
        for k in range(groups.starts[group], groups.starts[group + 1]):
            old, new = choices[group], groups.members[k]
            delta = state.slopes[new] - state.slopes[old]
            if new != old and is_accepted(delta, temperature, rng):
                work += change_choice(groups.tables, state, old, new)
                choices[group] = new
                uphill_count += delta > 1e-6 * temperature
        size = groups.starts[group + 1] - groups.starts[group]
        work, move_count = work + 4 + 2 * size, move_count + size


@inline_kernel
def change_choice(tables: MoveTables, state: SearchState, old: int, new: int) -> Any:
    """Set ``old`` to 0 and ``new`` to 1, update the cost, and return the work."""
    state.scalars["cost"] += state.slopes[new] - state.slopes[old]
    mark_dirty(state, old)
    mark_dirty(state, new)
    return 10 + apply_step(tables, state, old, -1.0) + apply_step(tables, state, new, 1.0)


class TermWeighting(Method):
    """Descend, and at each local minimum raise the weights of the positive products that are 1.

    The weights are a run's own copy of ``coupling_values``, with a second state for their slopes.
    """

    name = "term weighting"

    def __init__(self, groups: GroupTables) -> None:
        self._groups, self.pass_work = groups, groups.tables.pass_work

    def iterate_run(
        self, x: FloatArray | None, rng: np.random.Generator, limits: RunLimits
    ) -> Iterator[Progress]:
        groups, tables = self._groups, self._groups.tables
        state, choices = make_group_state(groups, x, rng)
        weighted_tables = tables._replace(coupling_values=tables.coupling_values.copy())
        weighted = make_search_state(tables, state.x, 0.0)
        return iterate_kernel_slices(
            lambda pause_work: advance_term_weighting(
                groups, state, choices, weighted_tables, weighted, rng, pause_work
            ),
            state,
            self.pass_work,
            limits,
        )


@kernel
def advance_term_weighting(
    groups: GroupTables,
    state: SearchState,
    choices: IntArray,
    weighted_tables: MoveTables,
    weighted: SearchState,
    rng: np.random.Generator,
    pause_work: int,
) -> None:
    """Search until the work reaches ``pause_work``. ``state`` has the true costs."""
    tables, scalars = groups.tables, state.scalars
    recompute_sums(tables, state)
    recompute_sums(weighted_tables, weighted)
    while True:
        if scalars["cost"] < scalars["best_cost"]:
            record_best_point(state)
        if scalars["work"] >= pause_work:
            return
        has_improved = False
        for group in range(len(choices)):
            for k in range(groups.starts[group], groups.starts[group + 1]):
                old, new = choices[group], groups.members[k]
                delta = weighted.slopes[new] - weighted.slopes[old]
                is_downhill = delta < -tables.cost_tolerance
                if is_downhill or (
                    delta <= 0 and new != old and rng.random() < _SIDEWAYS_PROBABILITY
                ):
                    has_improved |= is_downhill
                    change_choice(weighted_tables, weighted, old, new)
                    scalars["work"] += 2 * change_choice(tables, state, old, new)
                    choices[group] = new
        scalars["work"] += len(groups.members)
        for group in range(0 if has_improved else len(choices)):
            if weighted.slopes[choices[group]] != tables.slopes[choices[group]]:
                scalars["work"] += increase_conflict_weights(
                    tables.coupling_values, weighted_tables, weighted, choices[group]
                )


@inline_kernel
def increase_conflict_weights(
    increments: FloatArray, tables: MoveTables, state: SearchState, variable: int
) -> int:
    """Raise the weights from ``variable`` to the other binaries that are 1. Return the work."""
    for k in range(tables.coupling_starts[variable], tables.coupling_starts[variable + 1]):
        other = tables.coupling_targets[k]
        if state.x[other] and increments[k] > 0:
            tables.coupling_values[k] += increments[k]
            state.slopes[other] += increments[k]
    return count_entries(tables.coupling_starts, variable)
