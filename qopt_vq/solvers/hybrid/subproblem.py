"""A current point of a model, and the subproblems that remain when most variables are fixed."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray
from qopt_vq.model.model import Model, to_name_array
from qopt_vq.model.sparse_rows import get_entry_rows, reduce_rows

#: A row's violation counts as 0 below this fraction of its largest coefficient.
_FEASIBILITY_TOLERANCE = 1e-9
#: The same for a row of integer variables, where it never reaches a unit.
_INTEGER_ROW_TOLERANCE, _MAX_INTEGER_ROW_TOLERANCE = 1e-11, 0.25
#: The cost of a violation by one coefficient, as a multiple of a subproblem's largest cost.
_VIOLATION_COST_FACTOR = 20


@dataclass(frozen=True)
class Subproblem:
    """The model that remains when all variables but ``variables`` are fixed.

    Attributes:
        model: its variables are ``variables``, followed by one that measures the violation of each
            row that the current point violates. Its objective omits the constant.
        variables: indices in the full model.
        rows: the full model's rows that contain these variables.
        start: the current point in the subproblem's variables, which is feasible there.
    """

    model: Model
    variables: IntArray
    rows: IntArray
    start: FloatArray


class SearchPoint:
    """A point with its row activities. Each operation costs only the entries that it touches.

    Attributes:
        x: the point, which ``move_to`` and ``accept_best`` change in place.
        cost: the minimised objective at ``x``, without its constant.
        violated_rows: the rows that ``x`` violates.
        row_scales: each row's largest coefficient, the unit of its violation.
        columns: the constraint matrix, transposed.
        couplings: the objective's quadratic coefficients as a symmetric matrix.
    """

    def __init__(self, model: Model, x: FloatArray) -> None:
        self.model = model
        rows, pairs = model.constraint_matrix, model.product_pairs
        self.columns = sparse.csr_array(rows.T)
        self.couplings = sparse.csr_array(model.quadratic + model.quadratic.T)
        self._products_by_variable = sparse.csr_array(
            (np.ones(pairs.size), (pairs.ravel(), np.arange(len(pairs)).repeat(2))),
            (model.num_variables, len(pairs)),
        )
        self.row_scales = reduce_rows(np.maximum, rows, np.abs(rows.data), 1.0)
        is_integer_term = model.compute_integer_term_mask()[rows.indices]
        self._tolerances = np.where(
            reduce_rows(np.logical_and, rows, is_integer_term, True),
            np.minimum(_INTEGER_ROW_TOLERANCE * self.row_scales, _MAX_INTEGER_ROW_TOLERANCE),
            _FEASIBILITY_TOLERANCE * self.row_scales,
        )
        self._local_index = np.full(model.num_variables, -1)
        self.move_to(x)

    def move_to(self, x: FloatArray) -> None:
        """Replace the point."""
        self.x = np.array(x, float)
        self.cost = float(self.model.compute_costs(self.x[None])[0])
        self.activities = self.model.constraint_matrix @ self.model.compute_terms(self.x[None])[0]
        rows = np.arange(len(self.activities))
        self.violated_rows = set(rows[self.compute_violations(rows, self.activities) != 0].tolist())

    def build_subproblem(self, variables: IntArray) -> Subproblem:
        """Return the subproblem over these distinct variables."""
        restricted, rows, offsets = self._restrict(variables)
        start = self.x[variables]
        violations = self.compute_violations(rows, self.activities[rows])
        # A violation within the tolerance must not make the current point infeasible.
        is_satisfied, activities = violations == 0, self.activities[rows] - offsets
        lower, upper = restricted.row_lower, restricted.row_upper
        restricted = replace(
            restricted,
            row_lower=np.where(is_satisfied, np.minimum(lower, activities), lower),
            row_upper=np.where(is_satisfied, np.maximum(upper, activities), upper),
        )
        if violations.any():
            restricted = _add_violation_variables(restricted, violations, self.row_scales[rows])
            start = np.r_[start, np.abs(violations[violations != 0])]
        return Subproblem(restricted, variables, rows, start)

    def build_monotone_subproblem(self, variables: IntArray, *, keeps_objective: bool) -> Model:
        """Return a subproblem that needs no further variables, for a device with few qubits.

        No row's violation may grow, and the objective rewards moves toward the violated bounds.
        """
        restricted, rows, offsets = self._restrict(variables)
        activities = self.activities[rows] - offsets
        tolerances = self._tolerances[rows]
        restricted = replace(
            restricted,
            row_lower=_round_bounds(np.minimum(restricted.row_lower, activities), tolerances),
            row_upper=_round_bounds(np.maximum(restricted.row_upper, activities), tolerances),
        )
        if not keeps_objective:
            empty = sparse.csr_array(restricted.quadratic.shape)
            restricted = replace(restricted, linear=np.zeros(len(variables)), quadratic=empty)
        violations = self.compute_violations(rows, self.activities[rows])
        if not violations.any():
            return restricted
        return _add_repair_rewards(restricted, violations, self.row_scales[rows])

    def accept_best(
        self, variables: IntArray, candidates: FloatArray, true_costs: FloatArray | None = None
    ) -> bool:
        """Move to the best candidate, by violation and then cost, unless it is worse than ``x``.

        Args:
            candidates: rows of values for ``variables``.
            true_costs: of the current point and then of each candidate, to rank by instead.
        """
        restricted, rows, offsets = self._restrict(variables)
        points = np.vstack([self.x[variables], candidates])
        activities = _compute_activities(restricted, points) + offsets
        violations = self.compute_violations(rows, activities)
        totals = (np.abs(violations) / self.row_scales[rows]).sum(axis=1)
        costs = restricted.compute_costs(points)
        is_current = np.arange(len(points)) == 0
        best = np.lexsort((is_current, costs if true_costs is None else true_costs, totals))[0]
        self.x[variables], self.activities[rows] = points[best], activities[best]
        self.cost += float(costs[best] - costs[0])
        self.violated_rows -= set(rows.tolist())
        self.violated_rows |= set(rows[violations[best] != 0].tolist())
        return bool(best)

    def find_violating(self, variables: IntArray, candidates: FloatArray) -> BoolArray:
        """Return whether each candidate violates a row that contains one of ``variables``."""
        restricted, rows, offsets = self._restrict(variables)
        activities = _compute_activities(restricted, candidates) + offsets
        return (self.compute_violations(rows, activities) != 0).any(axis=1)

    def sum_violations(self) -> float:
        """Return the total violation, in units of each row's largest coefficient."""
        rows = np.array(sorted(self.violated_rows), int)
        violations = self.compute_violations(rows, self.activities[rows])
        return float(np.abs(violations) @ (1 / self.row_scales[rows]))

    def compute_violations(self, rows: IntArray, activities: FloatArray) -> FloatArray:
        """Return each activity minus the nearest value within its row's bounds."""
        model = self.model
        excess = activities - np.clip(activities, model.row_lower[rows], model.row_upper[rows])
        return excess * (np.abs(excess) > self._tolerances[rows])

    def _restrict(self, variables: IntArray) -> tuple[Model, IntArray, FloatArray]:
        """Return the model over ``variables``, its rows, and the fixed part of their activities."""
        model, local_index = self.model, self._local_index
        local_index[variables] = np.arange(len(variables))
        linear, quadratic = self._restrict_objective(variables)
        matrix, rows, product_pairs = self._restrict_rows(variables)
        local_index[variables] = -1
        values = self.x[variables]
        offsets = self.activities[rows] - matrix @ np.r_[values, values[product_pairs].prod(axis=1)]
        restricted = Model(
            names=model.names[variables],
            lower=model.lower[variables],
            upper=model.upper[variables],
            integer_mask=model.integer_mask[variables],
            constant=0.0,
            linear=linear,
            quadratic=quadratic,
            objective_scale=abs(model.objective_scale),
            row_names=model.row_names[rows],
            constraint_matrix=matrix,
            row_lower=model.row_lower[rows] - offsets,
            row_upper=model.row_upper[rows] - offsets,
            product_pairs=product_pairs,
        )
        return restricted, rows, offsets

    def _restrict_objective(self, variables: IntArray) -> tuple[FloatArray, sparse.csr_array]:
        size, couplings = len(variables), self.couplings[variables]
        row, column = get_entry_rows(couplings), self._local_index[couplings.indices]
        fixed_terms = couplings.data * self.x[couplings.indices] * (column < 0)
        is_upper = column >= row
        values = (couplings.data / (1 + (column == row)))[is_upper]
        quadratic = sparse.csr_array((values, (row[is_upper], column[is_upper])), (size, size))
        return self.model.linear[variables] + np.bincount(row, fixed_terms, size), quadratic

    def _restrict_rows(self, variables: IntArray) -> tuple[sparse.csr_array, IntArray, IntArray]:
        size = len(variables)
        products = np.unique(self._products_by_variable[variables].indices)
        pairs = self.model.product_pairs[products]
        local_pairs = self._local_index[pairs]
        # A product with one fixed factor becomes a multiple of the other factor.
        is_product = (local_pairs >= 0).all(axis=1)
        product_columns = np.where(
            is_product, size + is_product.cumsum() - 1, local_pairs.max(axis=1, initial=-1)
        )
        fixed_factors = np.where(local_pairs < 0, self.x[pairs], 1).prod(axis=1)
        entries = self.columns[np.r_[variables, self.model.num_variables + products]]
        term = get_entry_rows(entries)
        rows, local_row = np.unique(entries.indices, return_inverse=True)
        values = entries.data * np.r_[np.ones(size), fixed_factors][term]
        column = np.r_[np.arange(size), product_columns][term]
        matrix = sparse.csr_array(
            (values, (local_row, column)), (len(rows), size + is_product.sum())
        )
        matrix.eliminate_zeros()
        return matrix, rows, np.sort(local_pairs[is_product])


def _compute_activities(model: Model, points: FloatArray) -> FloatArray:
    return (model.constraint_matrix @ model.compute_terms(points).T).T


def _round_bounds(bounds: FloatArray, tolerances: FloatArray) -> FloatArray:
    """Remove the error of a difference such as 0.3 − 0.1, which an exact conversion would keep."""
    rounded = bounds.copy()
    for row in np.flatnonzero(bounds != np.rint(bounds)):
        rounded[row] = round(float(bounds[row]), -math.floor(math.log10(tolerances[row])))
    return rounded


def _add_repair_rewards(model: Model, violations: FloatArray, row_scales: Array) -> Model:
    """Add each violated row to the objective, with a weight above any one variable's cost."""
    size, magnitudes = model.num_variables, abs(model.quadratic)
    max_cost = (np.abs(model.linear) + magnitudes.sum(axis=0) + magnitudes.sum(axis=1)).max()
    weights = np.ceil((2 * max_cost or row_scales.max()) / row_scales)
    term_costs = (np.sign(violations) * weights) @ model.constraint_matrix
    products = sparse.csr_array((term_costs[size:], tuple(model.product_pairs.T)), (size, size))
    return replace(
        model, linear=model.linear + term_costs[:size], quadratic=model.quadratic + products
    )


def _add_violation_variables(model: Model, violations: FloatArray, row_scales: Array) -> Model:
    """Add a penalised variable to each violated row, which absorbs at most today's violation."""
    rows = np.flatnonzero(violations)
    count, size, amounts = len(rows), model.num_variables, np.abs(violations[rows])
    matrix = model.constraint_matrix
    absorbers = sparse.csr_array(
        (-np.sign(violations[rows]), (rows, np.arange(count))), (len(violations), count)
    )
    extended = model.add_binary_variables(
        to_name_array(f"{name}@violation" for name in model.row_names[rows]),
        sparse.csr_array(sparse.hstack([matrix[:, :size], absorbers, matrix[:, size:]], "csr")),
    )
    has_fractions = (matrix.data % 1 != 0) | ~model.compute_integer_term_mask()[matrix.indices]
    is_integer = ~np.isin(rows, get_entry_rows(matrix)[has_fractions]) & (amounts % 1 == 0)
    max_cost = np.abs(np.r_[model.linear, model.quadratic.data]).max(initial=0) or 1.0
    return replace(
        extended,
        upper=np.r_[model.upper, amounts],
        integer_mask=np.r_[model.integer_mask, is_integer],
        linear=np.r_[model.linear, np.ceil(_VIOLATION_COST_FACTOR * max_cost / row_scales[rows])],
        product_pairs=model.product_pairs,
    )
