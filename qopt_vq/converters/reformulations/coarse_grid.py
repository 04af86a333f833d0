"""Restrict wide integers to the multiples of a step that their equalities allow.

Each bit of an integer quadruples the range of its penalties' coefficients, and a sampler
that resolves the last bit has long frozen the first.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from qopt_vq._utils.typing import BoolArray, FloatArray
from qopt_vq.converters.substitution import AffineMap, substitute
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import sum_rows

from .base import Reformulation

_MIN_WIDE_RANGE = 1024
_MIN_STEP_COUNT = 16  # within the narrowest wide range
_MAX_PRIME_FACTOR = 1000


def restrict_to_grid(model: Model) -> Reformulation | None:
    """Return the model in units of the step, or None if there is no wide integer or no step."""
    is_wide = model.upper - model.lower >= _MIN_WIDE_RANGE
    if not is_wide.any():
        return None
    rows = model.constraint_matrix
    has_wide_term = sum_rows(rows, is_wide[rows.indices]) > 0
    equalities = model.select_rows(has_wide_term & (model.row_lower == model.row_upper))
    limits = _compute_balance_limits(equalities, is_wide)
    model = replace(
        model,
        lower=np.clip(-limits, model.lower, model.upper),
        upper=np.clip(limits, model.lower, model.upper),
    )
    terms = equalities.constraint_matrix
    constants = np.r_[equalities.row_lower, terms.data[~is_wide[terms.indices]]]
    max_step = max(1, int((model.upper - model.lower)[is_wide].min()) // _MIN_STEP_COUNT)
    step = _find_divisor(math.gcd(*map(int, constants)), max_step)
    if step == 1:
        return None
    steps = np.where(is_wide, float(step), 1.0)
    variable_map = AffineMap(sparse.csr_array(sparse.diags_array(steps)), np.zeros(len(steps)))
    bounds = np.ceil(model.lower / steps), np.floor(model.upper / steps)
    return Reformulation(
        model=substitute(model, variable_map, model.names, *bounds, model.integer_mask),
        variable_map=variable_map,
        encode_points=partial(_round_to_steps, steps),
        description=f"{is_wide.sum():,} wide integers take only multiples of {step:,}",
    )


def _compute_balance_limits(equalities: Model, is_wide: BoolArray) -> FloatArray:
    """Return the total supply of each variable's network of equalities, or infinity if it has none.

    A network has only wide variables, with coefficients of ±1. No flow without a cycle exceeds it.
    """
    rows, variable_count = equalities.constraint_matrix, equalities.num_variables
    graph = sparse.block_array([[None, rows.T], [rows, None]])
    components = connected_components(graph, directed=False)[1]
    is_general = sum_rows(rows, (np.abs(rows.data) != 1) | ~is_wide[rows.indices]) > 0
    supplies = np.where(is_general, np.inf, np.abs(equalities.row_lower))
    totals = np.bincount(components[variable_count:], supplies, len(components))
    return np.where(totals > 0, totals, np.inf)[components[:variable_count]]


def _find_divisor(number: int, limit: int) -> int:
    """Remove the smallest prime factors of ``number`` until it is at most ``limit``."""
    if number == 0:
        return 1 << (limit.bit_length() - 1)
    for factor in range(2, _MAX_PRIME_FACTOR):
        while number > limit and number % factor == 0:
            number //= factor
    return number if number <= limit else 1


def _round_to_steps(steps: FloatArray, x: FloatArray) -> FloatArray:
    return np.rint(x / steps)
