"""Inequalities with so many products that a tuned QUBO omits their auxiliary bits.

Such a row's activity is a linear part plus a quadratic residual, Σ q·(x − ½)(y − ½). Its square
would be quartic. So the penalty squares only the linear part, shifted by the mean residual in pilot
runs, and its slope acts as a Lagrange multiplier on the entire activity.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import count_row_entries

from .exact import Penalty, get_user_weights

#: Rows with at most this many products keep auxiliary bits, which also suit very nonlinear rows.
_MAX_LINEARIZED_PRODUCTS = 64


def find_dense_rows(model: Model, penalty: Penalty) -> BoolArray:
    """Return a mask of the rows of a binary model whose products get no auxiliary bits."""
    has_many_products = (
        count_row_entries(model.constraint_matrix[:, model.num_variables :])
        > _MAX_LINEARIZED_PRODUCTS
    )
    one_sided = np.isinf(model.row_lower) != np.isinf(model.row_upper)
    return has_many_products & one_sided & np.isnan(get_user_weights(model, penalty))


@dataclass(frozen=True)
class QuadraticResiduals:
    """The quadratic residuals of a model's last rows.

    ``coefficients`` has shape (row_count, product_count).
    """

    coefficients: sparse.csr_array
    products: IntArray

    @classmethod
    def linearize_rows(cls, dense_model: Model, model: Model) -> tuple[Model, QuadraticResiduals]:
        """Append the linear parts of ``dense_model`` to ``model``, which starts with its bits."""
        variable_count, product_count = dense_model.num_variables, len(dense_model.product_pairs)
        coefficients = dense_model.constraint_matrix[:, variable_count:]
        half_incidence = (
            np.full(2 * product_count, 0.5),
            dense_model.product_pairs.ravel(),
            2 * np.arange(product_count + 1),
        )
        linear_parts = dense_model.constraint_matrix[
            :, :variable_count
        ] + coefficients @ sparse.csr_array(half_incidence, (product_count, variable_count))
        linear_parts.resize(len(dense_model.row_lower), model.num_variables)
        sides = (
            np.array([dense_model.row_lower, dense_model.row_upper]) + coefficients.sum(axis=1) / 4
        )
        return model.add_rows(dense_model.row_names, linear_parts, *sides), cls(
            coefficients, dense_model.product_pairs
        )

    @property
    def rows(self) -> slice:
        return slice(-self.coefficients.shape[0], None)

    def __call__(self, spins: Array) -> FloatArray:
        """Return each row's residual in each read, for spins 2x − 1 of shape (reads, bits)."""
        first, second = self.products.T
        return self.coefficients @ (spins.T[first] * spins.T[second]) / 4

    def build_couplings(self, multipliers: FloatArray, variable_count: int) -> sparse.csr_array:
        """Return the coefficient of each (x − ½)(y − ½), given one multiplier per model row."""
        return sparse.csr_array(
            (multipliers[self.rows] @ self.coefficients, self.products.T),
            (variable_count, variable_count),
        )

    def add_to_objective(self, model: Model, multipliers: FloatArray) -> Model:
        """Return ``model`` with the residuals, weighted by ``multipliers``, in its objective."""
        couplings = self.build_couplings(multipliers, model.num_variables)
        return replace(
            model,
            constant=model.constant + couplings.sum() / 4,
            linear=model.linear - (couplings.sum(axis=0) + couplings.sum(axis=1)) / 2,
            quadratic=model.quadratic + couplings,
        )
