"""The smallest penalty weights that can be proved to suffice.

A violated row adds at least its weight to the energy. Each row gets the smaller of two bounds.

Range: let L bound the objective from below, and let U be its value at some feasible point.
With a weight above U − L, a state that violates the row is worse than that point.

Repair: suppose that whenever the row is violated, some flip reduces its violation, worsens no other
row, and costs at most Δ. With a weight above Δ that flip lowers the energy, so the state is not
a ground state.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from qopt_vq._utils.typing import BoolArray, FloatArray
from qopt_vq.converters.presolve.activity import OneSidedConstraints
from qopt_vq.converters.presolve.reductions import compute_objective_deltas
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import compute_group_prefix_sums, get_entry_rows, sum_rows

from .slack import SlackForm

#: The search for a feasible point runs in Python, so larger models skip it.
_MAX_SEARCH_NONZEROS = 100_000


def compute_sufficient_weights(form: SlackForm, min_margin: float) -> tuple[FloatArray, BoolArray]:
    """Return each row's weight, and whether it comes from the repair bound."""
    model = form.without_slack
    if not len(model.row_lower):
        return np.zeros(0), np.zeros(0, dtype=bool)
    # Slack that was sized by assuming a row is valid only where that row is satisfied. The range
    # bound ensures that in every ground state, regardless of the other penalties.
    repair_bounds = np.where(form.assumed_satisfied, np.inf, _compute_repair_bounds(model))
    range_bounds = _compute_range_bounds(model, search_feasible=bool(np.isinf(repair_bounds).any()))
    bound = np.minimum(repair_bounds, range_bounds)
    # A margin that is a power of two keeps the weights short, and so their products exact.
    margin = 2.0 ** np.floor(np.log2(np.maximum(bound / 64, min_margin)))
    return (np.ceil(bound / margin) + 1) * margin, repair_bounds <= range_bounds


def _compute_repair_bounds(model: Model) -> FloatArray:
    """Return the maximum cost of a repairing flip, or infinity if there may be none."""
    sides = OneSidedConstraints.from_model(model)
    literal, side, magnitudes = sides.literals, sides.side, np.abs(sides.matrix.data)
    # A flip worsens the sides that contain its opposite literal, among them this row's other side.
    opposing_side_counts = np.bincount(literal, minlength=2 * model.num_variables)[literal ^ 1]
    overshoots = magnitudes > (model.row_upper - model.row_lower)[sides.row[side]] + 1
    safe_entries = np.flatnonzero((opposing_side_counts == ~sides.is_one_sided[side]) & ~overshoots)
    min_delta, max_delta = compute_objective_deltas(model)
    cost = np.column_stack([max_delta, -min_delta]).ravel()[literal]
    safe_entries = safe_entries[np.lexsort((cost[safe_entries], side[safe_entries]))]
    # If the cheapest safe literals satisfy a side together, one is off whenever it is violated.
    deficit = sides.deficit
    required_entries = safe_entries[
        compute_group_prefix_sums(side[safe_entries], magnitudes[safe_entries])
        < deficit[side[safe_entries]]
    ]
    bounds = np.zeros(len(model.row_lower))
    np.maximum.at(bounds, sides.row[side[required_entries]], cost[required_entries])
    bounds[
        sides.row[np.bincount(side[safe_entries], magnitudes[safe_entries], len(deficit)) < deficit]
    ] = np.inf
    return bounds


def _compute_range_bounds(model: Model, search_feasible: bool) -> FloatArray:
    """Return U − L for each row, over the connected component that contains the row."""
    variable_count, rows, quadratic = model.num_variables, model.constraint_matrix, model.quadratic
    row_count, quadratic_row = rows.shape[0], get_entry_rows(quadratic)
    neighbors = np.concatenate([quadratic.indices, rows.indices])
    starts = np.concatenate([quadratic.indptr[:-1], rows.indptr + quadratic.nnz])
    graph = sparse.csr_array(
        (np.ones(len(neighbors)), neighbors, starts),
        shape=(variable_count + row_count, variable_count + row_count),
    )
    component_count, components = connected_components(graph, directed=False)
    variable_component, row_component = components[:variable_count], components[variable_count:]

    min_contribution = np.minimum(
        model.linear + sum_rows(quadratic, np.minimum(quadratic.data, 0)), 0
    )
    max_contribution = np.maximum(
        model.linear + sum_rows(quadratic, np.maximum(quadratic.data, 0)), 0
    )
    objective_upper = np.bincount(variable_component, max_contribution, component_count)
    if search_feasible and rows.nnz <= _MAX_SEARCH_NONZEROS:
        for x in _find_greedy_points(model):
            quadratic_values = sum_rows(
                quadratic, quadratic.data * x[quadratic_row] * x[quadratic.indices]
            )
            value = np.bincount(
                variable_component, model.linear * x + quadratic_values, component_count
            )
            feasible = (
                np.bincount(row_component, model.find_violations(x[None])[0], component_count) == 0
            )
            objective_upper = np.where(
                feasible, np.minimum(objective_upper, value), objective_upper
            )
    return np.maximum(
        objective_upper - np.bincount(variable_component, min_contribution, component_count), 0
    )[row_component]


def _find_greedy_points(model: Model) -> list[FloatArray]:
    """Set the bits one by one, each as preferred unless that violates a row. This may fail."""
    rows, columns = model.constraint_matrix, model.constraint_matrix.tocsc()
    row_count = rows.shape[0]
    # Each row has slack to its upper and to its lower side. Each assignment consumes one of them.
    initial_slack = np.r_[
        model.row_upper - sum_rows(rows, np.minimum(rows.data, 0)),
        sum_rows(rows, np.maximum(rows.data, 0)) - model.row_lower,
    ]
    slack_index = [
        (columns.indices + row_count * is_decrease).tolist()
        for is_decrease in (columns.data > 0, columns.data < 0)
    ]
    magnitudes, column_starts = np.abs(columns.data).tolist(), columns.indptr.tolist()
    points = []
    for preferred in (model.linear < 0, np.ones(model.num_variables, dtype=bool)):
        slack, x = initial_slack.tolist(), preferred.tolist()
        for j in range(len(x)):
            entries = range(column_starts[j], column_starts[j + 1])
            for entry in entries:
                if slack[slack_index[x[j]][entry]] < magnitudes[entry]:
                    x[j] = not x[j]
                    break
            for entry in entries:
                slack[slack_index[x[j]][entry]] -= magnitudes[entry]
        points.append(np.array(x, dtype=float))
    return points
