"""Restrict a wide linear program to its core: the variables with small reduced costs.

Good solutions differ from the relaxation's optimum almost only in those. See Puchinger, Raidl and
Pferschy, "The Core Concept for the Multidimensional Knapsack Problem".
"""

from dataclasses import replace

import numpy as np

from qopt_vq.converters.substitution import AffineMap
from qopt_vq.model.model import Model
from qopt_vq.model.relaxation import solve_relaxation

from .base import Reformulation

_MIN_CORE_SIZE, _CORE_VARIABLES_PER_ROW = 2000, 3.5
_MAX_CORE_FRACTION = 0.5  # of the free variables
#: Limits the simplex iterations times the non-zeros. A time limit would not be deterministic.
_MAX_SIMPLEX_WORK = 2 * 10**9


def restrict_to_core(model: Model) -> Reformulation | None:
    """Return the model with all other variables fixed, or None if that would fix too few."""
    is_free = model.lower < model.upper
    core_size = max(_MIN_CORE_SIZE, int(_CORE_VARIABLES_PER_ROW * len(model.row_lower)))
    max_core_size = _MAX_CORE_FRACTION * is_free.sum()
    if core_size > max_core_size or not len(model.row_lower) or not model.linear.any():
        return None
    relaxation = solve_relaxation(model, maxiter=_MAX_SIMPLEX_WORK // model.constraint_matrix.nnz)
    if relaxation is None:
        return None
    magnitudes = np.abs(relaxation.reduced_costs)
    # Ties stay free, since the order of the variables should not decide among them.
    threshold = np.partition(magnitudes[is_free], core_size)[core_size]
    is_fixed = is_free & (magnitudes > threshold + 1e-9 * np.abs(model.linear).max())
    if is_free.sum() - is_fixed.sum() > max_core_size:
        return None
    values = np.rint(relaxation.x)
    return Reformulation(
        model=replace(
            model,
            lower=np.where(is_fixed, values, model.lower),
            upper=np.where(is_fixed, values, model.upper),
        ),
        variable_map=AffineMap.identity(model.num_variables),
        encode_points=np.asarray,
        description="",
        classical_help=f"the linear relaxation fixed {is_fixed.sum():,} of {is_free.sum():,} "
        "variables, those with the largest reduced costs",
    )
