"""Activity bounds: the range of each row's sum within the variable bounds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qopt_vq._utils.typing import BoolArray, FloatArray, IntArray
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import (
    CsrArrays,
    count_row_entries,
    get_entry_rows,
    sum_rows,
    take_rows,
)


def compute_entry_bounds(model: Model) -> tuple[FloatArray, FloatArray]:
    """Return the minimum and maximum contribution of each stored entry to its row.

    A value too large to be summed exactly is given as infinite, which only weakens conclusions.
    """
    rows = model.constraint_matrix
    lower, upper = model.compute_term_bounds()
    at_lower, at_upper = rows.data * lower[rows.indices], rows.data * upper[rows.indices]
    min_activity, max_activity = np.minimum(at_lower, at_upper), np.maximum(at_lower, at_upper)
    lengths = count_row_entries(rows)
    max_exact_magnitude = 2.0**51 / lengths.repeat(lengths)
    min_activity[np.abs(min_activity) > max_exact_magnitude] = -np.inf
    max_activity[np.abs(max_activity) > max_exact_magnitude] = np.inf
    return min_activity, max_activity


@dataclass(frozen=True)
class OneSidedConstraints:
    """Every finite side of every row, written as ``matrix @ t >= bound``.

    ``row``, ``sign``, ``bound`` and ``is_one_sided`` have one value per side. ``side``, ``entry``,
    ``min_activity`` and ``max_activity`` have one per stored entry of ``matrix``.
    """

    matrix: CsrArrays
    bound: FloatArray
    row: IntArray
    sign: FloatArray
    #: Whether the row's other side is infinite.
    is_one_sided: BoolArray
    side: IntArray
    #: Each entry's index in ``model.rows.data``.
    entry: IntArray
    min_activity: FloatArray
    max_activity: FloatArray

    @classmethod
    def from_model(cls, model: Model) -> OneSidedConstraints:
        finite = np.isfinite([model.row_lower, model.row_upper])
        row, is_upper = finite.T.nonzero()
        matrix, entry = take_rows(model.constraint_matrix, row)
        sign, side = 1.0 - 2 * is_upper, get_entry_rows(matrix)
        entry_signs = sign[side]
        matrix = matrix._replace(data=matrix.data * entry_signs)
        at_lower, at_upper = (
            extremes[entry] * entry_signs for extremes in compute_entry_bounds(model)
        )
        bound = np.where(is_upper, -model.row_upper[row], model.row_lower[row])
        is_one_sided = (finite[0] != finite[1])[row]
        min_activity, max_activity = np.minimum(at_lower, at_upper), np.maximum(at_lower, at_upper)
        return cls(
            matrix=matrix,
            bound=bound,
            row=row,
            sign=sign,
            is_one_sided=is_one_sided,
            side=side,
            entry=entry,
            min_activity=min_activity,
            max_activity=max_activity,
        )

    @cached_property
    def deficit(self) -> FloatArray:
        """Each side's bound minus its minimum activity."""
        return self.bound - sum_rows(self.matrix, self.min_activity)

    @cached_property
    def literals(self) -> IntArray:
        """For each entry, 2j if term j has a positive coefficient, and 2j + 1 if a negative one."""
        return 2 * self.matrix.indices.astype(np.int64) + (self.matrix.data < 0)

    def reduce_to_bounds(
        self, values: FloatArray, variable_count: int
    ) -> tuple[FloatArray, FloatArray]:
        """Reduce per-entry ``values`` to a lower and an upper bound for each variable.

        These are the maximum over its positive entries, and the minimum over its negative ones.
        """
        literal_limits = np.full(2 * self.matrix.shape[1], -np.inf)
        np.maximum.at(literal_limits, self.literals, values * np.sign(self.matrix.data))
        return literal_limits[: 2 * variable_count : 2], -literal_limits[1 : 2 * variable_count : 2]

    def compute_required_values(
        self, other_activities: FloatArray, round_to_integer: bool = True
    ) -> FloatArray:
        """Return, for each entry, the threshold of its term at which its side is satisfied.

        ``other_activities`` is ``min_activity`` or ``max_activity``: the assumed contribution of
        the side's other entries. With ``round_to_integer``, the threshold is rounded to the nearest
        integer that satisfies the side.
        """
        is_infinite = np.isinf(other_activities)
        finite = np.where(is_infinite, 0, other_activities)
        other_sums = sum_rows(self.matrix, finite)[self.side] - finite
        magnitudes = np.abs(self.matrix.data)
        value = (self.bound[self.side] - other_sums) / magnitudes
        if round_to_integer:  # below 2⁵³, a non-integer quotient never rounds to an integer
            value = np.ceil(value)
        if is_infinite.any():
            value[sum_rows(self.matrix, is_infinite)[self.side] > is_infinite] = -other_activities[
                is_infinite
            ][0]
        return value * np.sign(self.matrix.data) + 0.0
