"""The linear relaxation of a model."""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from qopt_vq._utils.typing import FloatArray

from .model import Model


class Relaxation(NamedTuple):
    """The optimum without integrality, and the reduced cost of each variable there."""

    x: FloatArray
    reduced_costs: FloatArray


def solve_relaxation(model: Model, **options: float) -> Relaxation | None:
    """Return None unless the model is linear and solved within ``linprog``'s ``options``."""
    if model.quadratic.nnz or len(model.product_pairs):
        return None
    matrix, lower, upper = model.constraint_matrix, model.row_lower, model.row_upper
    is_equality = lower == upper
    has_upper, has_lower = (upper < math.inf) & ~is_equality, (lower > -math.inf) & ~is_equality
    result = optimize.linprog(
        model.linear,
        A_ub=sparse.vstack([matrix[has_upper], -matrix[has_lower]]),
        b_ub=np.r_[upper[has_upper], -lower[has_lower]],
        A_eq=matrix[is_equality],
        b_eq=lower[is_equality],
        bounds=np.column_stack([model.lower, model.upper]),
        options=options,
    )
    if not result.success:
        return None
    return Relaxation(result.x, result.lower.marginals + result.upper.marginals)
