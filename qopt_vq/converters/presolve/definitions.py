"""Postsolve: compute the variables that presolve eliminated from those that it kept."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import get_entry_rows, replace_data

#: A value within this fraction of a step from a grid point is rounded to it in either direction.
_STEP_TOLERANCE = 2.0**-7


@dataclass(frozen=True)
class Steps:
    """Continuous variables that count steps of ``numerators / denominators`` in the reduced model.

    ``lower`` and ``upper`` are their original bounds. ``round_up_mask`` marks those for which the
    objective prefers a larger value.
    """

    variables: IntArray
    numerators: FloatArray
    denominators: FloatArray
    lower: FloatArray
    upper: FloatArray
    round_up_mask: BoolArray

    def to_values(self, x: Array) -> FloatArray:
        """Return one point, or one per row, with each count of steps replaced by its value."""
        points = np.array(x, float)
        values = points[..., self.variables] * self.numerators / self.denominators
        points[..., self.variables] = values.clip(self.lower, self.upper)
        return points

    def to_counts(self, x: Array) -> FloatArray:
        """Invert ``to_values``. A value between two steps is rounded to the better one."""
        points, signs = np.array(x, float), np.where(self.round_up_mask, -1, 1)
        counts = points[..., self.variables] * self.denominators / self.numerators
        points[..., self.variables] = signs * np.floor(signs * counts + _STEP_TOLERANCE)
        return points


@dataclass(frozen=True)
class Definitions:
    """Rows that determine eliminated variables, in the order of their elimination.

    Row k requires ``row_lower[k] <= matrix[k] @ t + pivots[k] * x[variables[k]] <= row_upper[k]``,
    where the terms t are the model's variables followed by the products of ``product_pairs``.
    Consecutive rows may share a variable. ``pivots`` are positive. ``lower``, ``upper`` and
    ``integer_mask`` give the domain of each row's variable. The rows and these domains refer to
    the step counts of the variables in ``steps``, and not to their values.
    """

    variables: IntArray
    pivots: FloatArray
    matrix: sparse.csr_array
    row_lower: FloatArray
    row_upper: FloatArray
    lower: FloatArray
    upper: FloatArray
    integer_mask: Array
    product_pairs: IntArray
    steps: Steps | None = None

    @classmethod
    def from_rows(cls, rows: Model, variables: IntArray, pivots: FloatArray) -> Definitions:
        """Let each row of ``rows`` define a variable, whose coefficient in it is the pivot."""
        matrix, row = rows.constraint_matrix, get_entry_rows(rows.constraint_matrix)
        factors = np.sign(pivots)[row] * (matrix.indices != variables[row])
        return cls(
            variables=variables,
            pivots=np.abs(pivots),
            matrix=replace_data(matrix, matrix.data * factors),
            row_lower=np.where(pivots > 0, rows.row_lower, -rows.row_upper),
            row_upper=np.where(pivots > 0, rows.row_upper, -rows.row_lower),
            lower=rows.lower[variables],
            upper=rows.upper[variables],
            integer_mask=rows.integer_mask[variables],
            product_pairs=rows.product_pairs,
        )

    def __len__(self) -> int:
        return len(np.union1d(self.variables, self.steps.variables if self.steps else []))

    def to_steps(self, x: Array) -> Array:
        """Return points of the original model in the units of the reduced one."""
        return self.steps.to_counts(x) if self.steps else x

    def restore_domains(self, model: Model) -> Model:
        """Return the reduced ``model`` with the original domains of the eliminated variables."""
        lower, upper, is_integer = model.lower.copy(), model.upper.copy(), model.integer_mask.copy()
        lower[self.variables], upper[self.variables] = self.lower, self.upper
        is_integer[self.variables] = self.integer_mask
        return replace(model, lower=lower, upper=upper, integer_mask=is_integer)

    def restore(self, x: Array) -> FloatArray:
        """Return one point, or one per row, with the eliminated variables computed.

        Each gets the value nearest to 0 that satisfies its rows, clipped to its bounds.
        """
        x = self._apply_rows(x)
        return self.steps.to_values(x) if self.steps else x

    def _apply_rows(self, x: Array) -> FloatArray:
        if not len(self.variables):
            return np.asarray(x, float)
        points, matrix = np.atleast_2d(x).T, self.matrix
        first, second = self.product_pairs.T
        terms = np.vstack([points, points[first] * points[second]], dtype=float)
        terms[self.variables] = 0
        for k, variable in reversed(list(enumerate(self.variables))):
            entries = slice(matrix.indptr[k], matrix.indptr[k + 1])
            activity = matrix.data[entries] @ terms[matrix.indices[entries]]
            low = (self.row_lower[k] - activity) / self.pivots[k]
            high = (self.row_upper[k] - activity) / self.pivots[k]
            if self.integer_mask[k]:
                low, high = np.ceil(low), np.floor(high)
            terms[variable] = terms[variable].clip(low, high).clip(self.lower[k], self.upper[k])
        return terms[: len(points)].T.reshape(np.shape(x)) + 0.0


def describe_definitions(definitions: Sequence[Definitions], names: Array) -> dict[str, str]:
    """Return the lines of an explanation, by stage name, for variables that have these names."""
    stages, count = {}, sum(map(len, definitions))
    for steps in filter(None, (entry.steps for entry in definitions)):
        count -= len(steps.variables)
        stages["Steps"] = (
            f"{len(steps.variables)} continuous variables as integers: "
            f"{names[steps.variables[0]]!r} counts steps of "
            f"{steps.numerators[0] / steps.denominators[0]:g}"
        )
    return ({"Elimination": f"{count} slack or defined variables"} if count else {}) | stages
