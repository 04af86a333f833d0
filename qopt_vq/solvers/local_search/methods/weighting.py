"""Constraint weighting: a search for a feasible point that is better than the best so far.

The objective becomes the constraint "cost < best cost". Each iteration takes a violated constraint
and applies the best move that repairs it and is not tabu. When that move does not lower the
weighted violation, the weights of the violated rows grow (Morris, "The breakout method for
escaping from local minima"). This lowers objectives that single moves leave unchanged.
"""

from collections.abc import Iterator

import numpy as np

from qopt_vq._utils.typing import FloatArray
from qopt_vq.model.sparse_rows import get_entry_rows, reduce_rows
from qopt_vq.solvers.local_search.evaluation import make_search_state
from qopt_vq.solvers.local_search.problem import SearchProblem
from qopt_vq.solvers.local_search.structure import choose_members, get_group_members, index_groups

from .base import Method, Progress, RunLimits, iterate_kernel_slices
from .weighting_steps import SCALARS_DTYPE, WeightingState, WeightingTables, advance_weighting


class ConstraintWeighting(Method):
    """Repair violated rows under dynamic weights. An exactly-one group moves as one variable."""

    name = "constraint weighting"
    follows_incumbent = True
    base_weight = 3.0

    def __init__(self, problem: SearchProblem) -> None:
        model, tables = problem.model, problem.tables
        self._tables, self.pass_work = tables, tables.pass_work
        starts, members = get_group_members(model, problem.group_rows)
        groups = index_groups(starts, members, model.num_variables)
        increments = tables.initial_weights / tables.cost_scale
        increments[problem.group_rows] = 0  # moves never violate these rows
        has_cost = model.linear != 0
        has_cost[get_entry_rows(model.quadratic)] = has_cost[model.quadratic.indices] = True
        has_cost[members] = np.isin(groups[members], groups[has_cost])
        rows = model.constraint_matrix
        self._is_cached = model.binary_mask & ~model.compute_factor_mask()
        self._weighting = WeightingTables(
            coefficients=tables.slopes[tables.row_slope_indices],
            max_coefficients=reduce_rows(np.maximum, rows, np.abs(rows.data), 0.0),
            increments=increments,
            objective_variables=np.flatnonzero(has_cost & (model.lower < model.upper)),
            min_improvement=max(
                model.objective_step, 1024 * tables.cost_tolerance, 1e-6 * tables.cost_scale
            ),
            groups=groups,
            group_starts=starts,
            group_members=members,
        )

    def iterate_run(
        self, x: FloatArray | None, rng: np.random.Generator, limits: RunLimits
    ) -> Iterator[Progress]:
        state = self._make_state(x, rng)
        return iterate_kernel_slices(
            lambda pause_work: advance_weighting(
                self._tables, self._weighting, state, rng, pause_work, limits.target_cost
            ),
            state.search,
            self.pass_work,
            limits,
        )

    def _make_state(self, x: FloatArray | None, rng: np.random.Generator) -> WeightingState:
        weighting = self._weighting
        search = make_search_state(self._tables, self._tables.origin if x is None else x, 0.0)
        variable_count, row_count = len(search.x), len(search.activities)
        priorities = search.x + rng.random(variable_count) / 2
        choices = choose_members(weighting.group_starts, weighting.group_members, priorities)
        search.x[weighting.group_members] = 0
        search.x[choices] = 1
        search.penalty_weights[:] = weighting.increments
        return WeightingState(
            search=search,
            scalars=np.zeros(1, SCALARS_DTYPE)[0],
            flip_steps=(1 - 2 * search.x) * self._is_cached,
            flip_penalties=np.zeros(variable_count),
            violated_rows=np.zeros(row_count, np.uint32),
            violated_indices=np.zeros(row_count, np.uint32),
            tabu_ends=np.zeros(variable_count, np.int64),
            last_steps=np.zeros(variable_count),
            choices=choices,
        )
