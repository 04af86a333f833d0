"""Annealing of a set packing, such as an independent set, through feasible points only."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import FloatArray
from qopt_vq.kernels.jit import inline_kernel, kernel
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import count_row_entries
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

from .base import AnnealingMethod, Stage

_MAX_CONFLICTS = 5_000_000


class PackingAnnealing(AnnealingMethod):
    """Set one binary to 1, and those that share a row with it to 0.

    Each conflict is a coupling of the other binary's profit, so a slope is the cost of a move.
    """

    name = "packing annealing"

    def __init__(self, model: Model) -> None:
        rows = model.constraint_matrix
        conflicts = sparse.csr_array(sparse.triu(rows.T @ rows, 1, "csr"))
        objective = replace(model.select_rows(np.zeros(0, np.int64)), quadratic=conflicts)
        tables = build_move_tables(objective, allows_dense=False)
        self._profits = np.where(model.binary_mask, -model.linear, 0).clip(0)
        self._tables = tables._replace(
            coupling_values=self._profits.repeat(np.diff(tables.coupling_starts))
        )
        self.pass_work = 4 * model.num_variables + conflicts.nnz // 4
        profits = self._profits[self._profits > 0]
        self.cost_scale = float(np.median(profits)) / 4
        # With equal profits, swaps cost nothing and do most of the search.
        has_equal_profits = profits.min() == profits.max()
        self.uphill_fractions = (0.002, 0.0001) if has_equal_profits else (0.1, 0.003)

    @staticmethod
    def is_applicable(model: Model) -> bool:
        """Return whether the objective is linear and each row allows at most one binary."""
        rows = model.constraint_matrix
        return bool(
            rows.nnz
            and not (model.quadratic.nnz or len(model.product_pairs))
            and (model.binary_mask == (model.lower < model.upper)).all()
            and model.binary_mask[rows.indices].all()
            and (model.linear[model.binary_mask] < 0).any()
            and (rows.data == 1).all()
            and (model.row_upper == 1).all()
            and (model.row_lower <= 0).all()
            and (count_row_entries(rows) ** 2).sum() <= _MAX_CONFLICTS
        )

    def make_state(self, x: FloatArray | None, rng: np.random.Generator) -> Any:
        origin = self._tables.origin
        start = origin if x is None else np.where(self._profits > 0, x, origin)
        return make_search_state(self._tables, start, 0.0)

    def run_stage(
        self, state: Any, rng: np.random.Generator, temperature: float, work: int
    ) -> Stage:
        counts = anneal_packing(self._tables, self._profits, state, rng, temperature, work)
        return Stage(counts[0], counts[1], float(state.scalars["best_cost"]), state.best_x)


@kernel
def anneal_packing(
    tables: MoveTables,
    profits: FloatArray,
    state: SearchState,
    rng: np.random.Generator,
    temperature: float,
    work_limit: int,
) -> tuple[int, int]:
    """Return the counts of moves and of accepted uphill moves."""
    scalars, work, move_count, uphill_count = state.scalars, 0, 0, 0
    recompute_sums(tables, state)
    scalars["cost"] = 0.0
    for variable in range(len(profits)):
        scalars["cost"] -= profits[variable] * state.x[variable]
    for variable in range(len(profits) if scalars["best_cost"] == np.inf else 0):
        if state.x[variable]:  # the start may be infeasible
            remove_conflicts(tables, profits, state, variable)
    while True:
        if scalars["cost"] < scalars["best_cost"]:
            record_best_point(state)
        if move_count and work >= work_limit:
            return move_count, uphill_count
        for variable in range(len(profits)):
            delta = state.slopes[variable]
            if delta > 16 * temperature or state.x[variable] or not profits[variable]:
                continue
            work += 4
            if is_accepted(delta, temperature, rng):
                if delta > 0 and scalars["cost"] < scalars["best_cost"]:
                    record_best_point(state)
                work += remove_conflicts(tables, profits, state, variable)
                work += apply_step(tables, state, variable, 1.0)
                mark_dirty(state, variable)
                scalars["cost"] -= profits[variable]
                uphill_count += delta > 1e-6 * temperature
        work, move_count = work + len(profits), move_count + len(profits)


@inline_kernel
def remove_conflicts(
    tables: MoveTables, profits: FloatArray, state: SearchState, variable: int
) -> Any:
    """Set the binaries that conflict with ``variable`` to 0, and return the work."""
    work = count_entries(tables.coupling_starts, variable)
    for k in range(tables.coupling_starts[variable], tables.coupling_starts[variable + 1]):
        other = tables.coupling_targets[k]
        if state.x[other]:
            work += apply_step(tables, state, other, -1.0)
            mark_dirty(state, other)
            state.scalars["cost"] += profits[other]
    return work
