"""Lower bounds for set cover, from Lagrangian relaxation and from HiGHS with a node limit."""

import math
from dataclasses import replace

import highspy
import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import BoolArray, FloatArray, IntArray
from qopt_vq.kernels.jit import kernel

from .bitsets import to_csr_indices
from .instance import CoverInstance
from .presolve import presolve
from .search import search_cover

#: The work of a node is one pass over the dense matrix per simplex pivot. The root, with its cuts,
#: counts as many nodes.
_PIVOTS_PER_NODE = 64
_ROOT_COST_IN_NODES = 100
#: Without strong branching, a node is at least this many times cheaper than estimated above.
_NODE_LIMIT_FACTOR = 10
#: The node limit does not bound HiGHS's sub-MIP heuristics, presolve, strong branching or cut pool,
#: which take most of the time on a dense cover. The built-in search supplies the incumbent.
_HIGHS_OPTIONS: dict[str, bool | int | float | str] = {
    "output_flag": False,
    "mip_rel_gap": 0.0,
    "presolve": "off",
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_pscost_minreliable": 0,
    "mip_pool_soft_limit": 1,
    "mip_allow_cut_separation_at_nodes": False,
}


def solve_cover(cover: CoverInstance, work_limit: int) -> tuple[BoolArray, int]:
    """Return the best mask of columns found within ``work_limit``, and a lower bound."""
    num_columns = len(cover.costs)
    selected = search_cover(cover, 5 * num_columns, work_limit // 16)
    relaxed_bound, reduced_costs = _solve_lagrangian_dual(cover, work_limit // 8)
    bound = _round_bound_up(relaxed_bound)
    node_limit = work_limit // (_PIVOTS_PER_NODE * cover.matrix.size) - _ROOT_COST_IN_NODES
    if bound < cover.evaluate(selected) and node_limit > 0:
        # Reduced-cost fixing: selecting a column raises the bound by its reduced cost, so a column
        # that raises it above the incumbent's objective is in no optimum.
        kept_mask = relaxed_bound + reduced_costs <= cover.evaluate(selected) * (1 + 1e-9)
        milp_selection, milp_bound = _solve_restricted(
            cover, kept_mask, min(_NODE_LIMIT_FACTOR * node_limit, 2**30), work_limit // 16
        )
        selected, bound = min(selected, milp_selection, key=cover.evaluate), max(bound, milp_bound)
    if bound < cover.evaluate(selected):
        selected = min(
            selected, search_cover(cover, 2000 * num_columns, work_limit // 3), key=cover.evaluate
        )
    return selected, min(bound, cover.evaluate(selected))


def _solve_restricted(
    cover: CoverInstance, kept_mask: BoolArray, node_limit: int, search_work_limit: int
) -> tuple[BoolArray, int]:
    """Return the best mask of columns within ``kept_mask``, and a lower bound for such masks."""
    indexed = replace(cover, candidates=np.arange(len(cover.costs)))
    presolved = presolve(indexed.select_columns(kept_mask))
    selected = np.zeros(len(cover.costs), bool)
    selected[presolved.fixed_prototypes] = True
    if not presolved.core.matrix.size:
        return selected, cover.evaluate(selected)
    incumbent = search_cover(presolved.core, 50 * len(presolved.core.costs), search_work_limit)
    core_selection, core_bound = _solve_with_highs(presolved.core, incumbent, node_limit)
    selected[presolved.core.candidates[core_selection]] = True
    return selected, presolved.constant + core_bound


def _solve_with_highs(
    cover: CoverInstance, incumbent: BoolArray, node_limit: int
) -> tuple[BoolArray, int]:
    """Return HiGHS's best columns and its bound, for min c·x + w·z with Ax + z ≥ 1."""
    num_rows, num_columns = cover.matrix.shape
    rows = sparse.hstack(
        [sparse.csr_array(cover.matrix, dtype=float), sparse.eye_array(num_rows)], format="csr"
    )
    min_cost, variable_count = cover.costs.min(), num_columns + num_rows
    indices = np.arange(variable_count, dtype=np.int32)
    highs = highspy.Highs()
    for name, value in (_HIGHS_OPTIONS | {"mip_max_nodes": node_limit}).items():
        highs.setOptionValue(name, value)
    highs.addVars(variable_count, np.zeros(variable_count), np.ones(variable_count))
    highs.changeColsCost(variable_count, indices, np.r_[cover.costs, cover.weights] / min_cost)
    highs.changeColsIntegrality(variable_count, indices, np.ones(variable_count, np.uint8))
    lower, upper = np.ones(num_rows), np.full(num_rows, np.inf)
    highs.addRows(num_rows, lower, upper, rows.nnz, rows.indptr[:-1], rows.indices, rows.data)
    uncovered = ~cover.matrix[:, incumbent].any(axis=1)
    highs.setSolution(variable_count, indices, np.r_[incumbent, uncovered].astype(float))
    highs.run()
    solution, info = highs.getSolution(), highs.getInfo()
    if not (solution.value_valid and math.isfinite(info.mip_dual_bound)):
        return incumbent, 0
    milp_selection = np.array(solution.col_value[:num_columns]) > 0.5
    objective = cover.evaluate(milp_selection)
    # If the weights span many orders of magnitude, a column's cost can be within HiGHS's
    # tolerances.
    is_optimal = highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    if is_optimal and objective / min_cost <= info.objective_function_value + 1e-3:
        return milp_selection, objective
    return milp_selection, _round_bound_up(info.mip_dual_bound * min_cost)


def _round_bound_up(bound: float) -> int:
    return math.ceil(bound - 1e-6 - 1e-12 * abs(bound))


def _solve_lagrangian_dual(cover: CoverInstance, work_limit: int) -> tuple[float, FloatArray]:
    """Return the best Lagrangian bound found, and the columns' reduced costs at that bound.

    The bound is valid for multipliers between 0 and the row weights.
    Subgradient steps apply to the logarithm of the multipliers, whose magnitudes vary.
    """
    row_starts, columns = to_csr_indices(cover.matrix)
    cost_per_row = np.broadcast_to(cover.costs / cover.matrix.sum(axis=0), cover.matrix.shape)
    multipliers = cost_per_row.min(axis=1, where=cover.matrix, initial=np.inf)
    best_bound, best_reduced_costs = 0.0, cover.costs.astype(float)
    for step_size in np.geomspace(0.3, 0.003, min(10 + work_limit // (2 * len(columns)), 500)):
        multipliers = np.minimum(multipliers, cover.weights)
        reduced_costs, cover_counts = _compute_reduced_costs(
            row_starts, columns, cover.costs.astype(float), multipliers
        )
        bound = multipliers.sum() + reduced_costs[reduced_costs < 0].sum()
        if bound > best_bound:
            best_bound, best_reduced_costs = bound, reduced_costs
        multipliers *= np.exp(step_size * np.maximum(1 - cover_counts, -4))
    return best_bound, best_reduced_costs


@kernel
def _compute_reduced_costs(
    row_starts: IntArray, columns: IntArray, costs: FloatArray, multipliers: FloatArray
) -> tuple[FloatArray, IntArray]:
    """Subtract ``multipliers`` from ``costs`` in place. Also count each row's negative columns."""
    for row in range(len(multipliers)):
        for column in columns[row_starts[row] : row_starts[row + 1]]:
            costs[column] -= multipliers[row]
    cover_counts = np.zeros(len(multipliers), np.int64)
    for row in range(len(multipliers)):
        for column in columns[row_starts[row] : row_starts[row + 1]]:
            cover_counts[row] += costs[column] < 0
    return costs, cover_counts
