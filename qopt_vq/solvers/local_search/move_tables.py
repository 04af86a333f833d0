"""A program, stored so that a move costs only the entries that it touches."""

from typing import NamedTuple

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray
from qopt_vq.converters.encoding import compute_bit_lengths
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import (
    count_row_entries,
    expand_counts,
    get_entry_rows,
    reduce_rows,
    sum_rows,
)

#: Adding a dense row takes about as long as adding a sparse one with this fraction of its entries.
_MIN_DENSE_FRACTION = 1 / 8
#: Running sums of floats drift by about 2⁻⁵³ √(steps) of their size, which stays below this.
_RELATIVE_DRIFT = 2.0**-43
_CONTINUOUS_TOLERANCE = 1e-9  # relative to the largest coefficient
#: A continuous variable steps by its range times each of these factors, in both directions.
_CONTINUOUS_STEP_RATIO, _CONTINUOUS_STEP_COUNT = 0.25, 12


class MoveTables(NamedTuple):
    """The read-only data of a run. Indices are unsigned, so numba omits its wraparound check.

    An *entry* is a variable in a row. Moving variable j by δ changes the objective by
    δ·slopes[j] + δ²·curvatures[j], and the row of its entry e by the same with n + e in place of j.
    The move also changes other slopes, by δ times j's dense and sparse couplings.
    """

    lower: FloatArray
    upper: FloatArray
    integer_mask: BoolArray
    #: The point at which ``slopes`` and ``activities`` hold. Costs are relative to it.
    origin: FloatArray
    slopes: FloatArray
    curvatures: FloatArray
    activities: FloatArray
    #: The range of each row, widened on both sides by its tolerance.
    row_lower: FloatArray
    row_upper: FloatArray
    row_tolerances: FloatArray
    #: The initial penalty per unit of violation in each row.
    initial_weights: FloatArray
    #: A sweep tries each of these variables with its step. A step of 0 flips between the bounds.
    move_variables: Array
    move_steps: FloatArray
    column_starts: Array
    column_rows: Array
    row_starts: Array
    row_variables: Array
    row_slope_indices: Array
    dense_couplings: FloatArray
    coupling_starts: Array
    coupling_targets: Array
    coupling_values: FloatArray
    #: The size of a typical move's cost, and the smallest improvement that is not rounding error.
    cost_scale: float
    cost_tolerance: float

    @property
    def pass_work(self) -> int:
        """The work of moving every variable once."""
        parts = self.move_steps, self.column_rows, self.coupling_targets
        return sum(map(len, parts)) + int(self.dense_couplings.size * _MIN_DENSE_FRACTION) + 1


def build_move_tables(model: Model, allows_dense: bool = True) -> MoveTables:
    """Return the tables of a model with finite bounds, which are integers for integer variables."""
    variable_count, row_count, rows = (
        model.num_variables,
        len(model.row_lower),
        model.constraint_matrix,
    )
    origin, ranges = np.clip(0.0, model.lower, model.upper), model.upper - model.lower

    # A term a·x is one entry, and a product a·x·y is two, each with the other as its partner.
    row, column = get_entry_rows(rows), rows.indices
    is_linear, (first, second) = (
        column < variable_count,
        model.product_pairs[column[column >= variable_count] - variable_count].T,
    )
    keys = np.concatenate([column[is_linear], first, second]).astype(np.int64) * row_count
    keys += np.concatenate([row[is_linear], row[~is_linear], row[~is_linear]])
    keys, entry = np.unique(keys, return_inverse=True)
    variable, entry_row = np.divmod(keys, max(row_count, 1))
    slope_count, linear_count = variable_count + len(keys), np.count_nonzero(is_linear)
    entry_slopes = np.bincount(entry[:linear_count], rows.data[is_linear], len(keys))
    slopes = np.concatenate([model.linear, entry_slopes], dtype=float)

    left, right = get_entry_rows(model.quadratic), model.quadratic.indices
    sources = np.concatenate([left, right, second, first])
    targets = np.concatenate([right, left, variable_count + entry[linear_count:]])
    values = np.concatenate(2 * [model.quadratic.data] + 2 * [rows.data[~is_linear]])
    is_square = sources == np.concatenate([right, left, first, second])
    curvatures = np.bincount(targets[is_square], values[is_square] / 2, slope_count).astype(float)
    slopes += np.bincount(targets, values * origin[sources], slope_count)
    cost_scale = _estimate_cost_scale(
        slopes[:variable_count], sources[: 2 * len(left)], values[: 2 * len(left)], ranges
    )
    dense_couplings = np.zeros((0, variable_count))
    if allows_dense and 2 * len(left) >= _MIN_DENSE_FRACTION * variable_count * variable_count:
        dense_couplings = model.quadratic.toarray()
        dense_couplings = dense_couplings + dense_couplings.T
        sources, targets, values = (part[2 * len(left) :] for part in (sources, targets, values))
    coupling_order = sources.argsort(kind="stable")

    magnitudes = np.abs(rows.data)
    row_tolerance = compute_row_tolerances(model)
    row_order = np.flatnonzero(ranges[variable] > 0)
    row_order = row_order[entry_row[row_order].argsort(kind="stable")]
    move_variables, move_steps = list_moves(ranges, model.integer_mask)
    return MoveTables(
        lower=model.lower + 0.0,
        upper=model.upper + 0.0,
        integer_mask=model.integer_mask.copy(),
        origin=origin,
        slopes=slopes,
        curvatures=curvatures,
        activities=rows @ model.compute_terms(origin[None])[0],
        row_lower=model.row_lower - row_tolerance,
        row_upper=model.row_upper + row_tolerance,
        row_tolerances=row_tolerance,
        initial_weights=cost_scale
        * count_row_entries(rows).clip(1)
        / sum_rows(rows, magnitudes).clip(1e-100),
        move_variables=move_variables.astype(np.uint32),
        move_steps=move_steps,
        column_starts=variable.searchsorted(np.arange(variable_count + 1)).astype(np.uint32),
        column_rows=entry_row.astype(np.uint32),
        row_starts=entry_row[row_order].searchsorted(np.arange(row_count + 1)).astype(np.uint32),
        row_variables=variable[row_order].astype(np.uint32),
        row_slope_indices=(variable_count + row_order).astype(np.uint32),
        dense_couplings=dense_couplings,
        coupling_starts=sources[coupling_order]
        .searchsorted(np.arange(variable_count + 1))
        .astype(np.uint32),
        coupling_targets=targets[coupling_order].astype(np.uint32),
        coupling_values=values[coupling_order],
        cost_scale=cost_scale,
        cost_tolerance=compute_cost_tolerance(model),
    )


def compute_cost_tolerance(model: Model) -> float:
    """Return the smallest improvement of the objective that is not rounding error."""
    costs = np.abs(np.concatenate([model.linear, model.quadratic.data]))
    if not model.integer_mask.all():
        return float(_CONTINUOUS_TOLERANCE * costs.max())
    return 0.0 if (costs == np.rint(costs)).all() else float(_RELATIVE_DRIFT * costs.max())


def compute_row_tolerances(model: Model) -> FloatArray:
    """Return the violation allowed in each row, which is 0 if its sums are integers."""
    rows = model.constraint_matrix
    sides = np.abs([model.row_lower, model.row_upper])
    magnitudes = np.maximum(
        reduce_rows(np.maximum, rows, np.abs(rows.data), 0.0),
        sides.max(axis=0, where=sides < np.inf, initial=0),
    )
    has_fraction = reduce_rows(np.logical_or, rows, rows.data != np.rint(rows.data), False)
    if model.integer_mask.all():
        return _RELATIVE_DRIFT * magnitudes * has_fraction
    is_continuous = ~model.compute_integer_term_mask()[rows.indices]
    has_fraction |= reduce_rows(np.logical_or, rows, is_continuous, False)
    has_fraction |= (sides != np.rint(sides)).any(axis=0)
    # The tolerance stays below the 1e-6 of MILP solvers, unless rounding errors exceed that.
    tolerances = np.minimum(_CONTINUOUS_TOLERANCE * magnitudes, 1e-7)
    return np.maximum(tolerances, _RELATIVE_DRIFT * magnitudes) * has_fraction


def list_moves(ranges: FloatArray, integer_mask: BoolArray) -> tuple[Array, FloatArray]:
    """Return the variable and the step of each move. Integers step by powers of two."""
    integer_ranges = np.where(integer_mask, ranges, 0)
    counts = np.where(integer_ranges > 1, 2 * compute_bit_lengths(integer_ranges), integer_ranges)
    counts = np.where(integer_mask, counts, 2 * _CONTINUOUS_STEP_COUNT * (ranges > 0))
    variables, step_index = expand_counts(counts.astype(np.int64))
    sizes = np.where(
        integer_mask[variables],
        2.0 ** (step_index // 2) * (ranges[variables] > 1),
        ranges[variables] * _CONTINUOUS_STEP_RATIO ** (step_index // 2),
    )
    # The variables take turns. On a plateau, a step followed at once by its opposite would cancel.
    order = step_index.argsort(kind="stable")
    return variables[order], ((-1.0) ** step_index * sizes)[order]


def _estimate_cost_scale(
    slopes: FloatArray, term_variables: Array, terms: FloatArray, ranges: FloatArray
) -> float:
    """Return the median size of a slope, if the signs of its quadratic terms are random."""
    # Dividing by the largest keeps the squares in range.
    largest = np.abs(np.concatenate([slopes, terms])).max(initial=0) or 1.0
    squares = (slopes / largest) ** 2 + np.bincount(
        term_variables, (terms / largest) ** 2, len(slopes)
    )
    squares = squares[(squares > 0) & (ranges > 0)]
    return float(largest * np.sqrt(np.median(squares))) if len(squares) else 1.0
