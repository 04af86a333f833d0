"""Variables that an equality defines, such as a slack or the product bit of a polynomial."""

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import FloatArray, IntArray
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import get_entry_rows


class DependentVariables:
    """A dependent variable must be free whenever another variable of its row is.

    It is a non-binary variable that occurs in no other row, or the only linear term of a row
    with products.

    Attributes:
        rows, variables: each defining row, and its dependent variable.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        matrix, size = model.constraint_matrix, model.num_variables
        row_count, is_linear = matrix.shape[0], matrix.indices < size
        rows, variables = get_entry_rows(matrix)[is_linear], matrix.indices[is_linear]
        linear_counts = np.bincount(rows, minlength=row_count)
        defines_product = (linear_counts == 1) & (np.diff(matrix.indptr) > 1)
        is_slack = (np.bincount(variables, minlength=size) == 1) & ~model.binary_mask
        is_slack &= ~model.compute_factor_mask()
        is_dependent = (model.row_lower == model.row_upper)[rows] & (
            defines_product[rows] | is_slack[variables]
        )
        self.rows, first = np.unique(rows[is_dependent], return_index=True)
        self.variables = variables[is_dependent][first]
        self._coefficients = matrix.data[is_linear][is_dependent][first]
        entries = matrix[self.rows]
        term_factors = np.r_[np.arange(size).repeat(2).reshape(-1, 2), model.product_pairs]
        factors = term_factors[entries.indices].ravel()
        dependents = self.variables[get_entry_rows(entries)].repeat(2)
        self._dependents_by_variable = sparse.csr_array(
            (np.ones(len(factors)), (factors, dependents)), (size, size)
        )

    def extend(self, variables: IntArray) -> IntArray:
        """Return ``variables``, followed by all that depend on them directly or indirectly."""
        added = variables
        while len(added) and len(self.rows):
            added = np.setdiff1d(self._dependents_by_variable[added].indices, variables)
            variables = np.r_[variables, added]
        return variables

    def complete(self, x: FloatArray) -> FloatArray:
        """Return ``x`` with each dependent variable as near to its defined value as it can be."""
        model, rows, variables, x = self._model, self.rows, self.variables, x.copy()
        activities = model.constraint_matrix[rows] @ model.compute_terms(x[None])[0]
        values = x[variables] + (model.row_lower[rows] - activities) / self._coefficients
        values = np.where(model.integer_mask[variables], np.rint(values), values)
        x[variables] = np.clip(values, model.lower[variables], model.upper[variables])
        return x
