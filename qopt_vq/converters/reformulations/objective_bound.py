"""Replace a min-max objective by a bound, which also tightens every big M, or by squares."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from qopt_vq.converters.presolve.definitions import Definitions
from qopt_vq.converters.presolve.reductions import presolve
from qopt_vq.converters.substitution import AffineMap
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import fold_to_upper_triangle

from .base import Reformulation
from .conflicts import expand_disjunctions


def find_objective_variable(model: Model) -> int | None:
    """Return the objective's only variable, if a worse value of it violates no row."""
    if model.quadratic.nnz or np.count_nonzero(model.linear) != 1:
        return None
    variable = int(np.flatnonzero(model.linear)[0])
    column = model.constraint_matrix[:, [variable]].toarray()[:, 0] * model.linear[variable]
    opposing_sides = np.r_[model.row_upper[column > 0], model.row_lower[column < 0]]
    return variable if np.isinf(opposing_sides).all() else None


def get_value_range(model: Model, variable: int) -> tuple[float, float]:
    """Return the bound of ``variable`` that is best for the objective, and the other one."""
    lower, upper = float(model.lower[variable]), float(model.upper[variable])
    return (lower, upper) if model.linear[variable] > 0 else (upper, lower)


def bound_objective(model: Model, variable: int, bound: float) -> Reformulation:
    """Return the feasibility problem in which ``variable`` is no worse than ``bound``.

    The decoder gives the variable the best value that its rows allow. Raises ``InfeasibleError``
    if presolve refutes the bound.
    """
    lower, upper = model.lower.copy(), model.upper.copy()
    lower[variable] = upper[variable] = bound
    bounded_model = presolve(replace(model, lower=lower, upper=upper))[0]
    identity = AffineMap.identity(model.num_variables)
    reformulation = expand_disjunctions(bounded_model) or Reformulation(
        model=bounded_model, variable_map=identity, encode_points=np.asarray, description=""
    )
    return replace(
        reformulation,
        definitions=(*reformulation.definitions, _define_best_value(model, variable)),
        classical_help=f"pilot anneals chose the bound {bound:g} on {model.names[variable]!r}, and "
        "the QUBO only asks for a feasible point within it",
    )


def minimize_squares(model: Model, variable: int) -> tuple[Model, tuple[Definitions, ...]]:
    """Replace a maximum by the sum of the squares of its terms, and define it for the decoder.

    ``variable`` is fixed at its worst value. Unlike the maximum, the sum rewards each decrease.
    """
    column = model.constraint_matrix[:, [variable]].toarray()[:, 0]
    rows, pivots = model.select_rows(column != 0), column[column != 0]
    best_value, worst_value = get_value_range(model, variable)
    is_bounded = np.isfinite(worst_value)
    fixed_value = worst_value if is_bounded else best_value
    # Each term is the value that one row requires of the variable, relative to its best value.
    is_other = np.arange(model.num_variables) != variable
    terms = sparse.csr_array(rows.constraint_matrix * is_other / pivots[:, None])
    terms.eliminate_zeros()
    offsets = (
        np.where(np.isinf(rows.row_lower), rows.row_upper, rows.row_lower) / pivots - best_value
    )
    surrogate = replace(
        model.select_rows(is_bounded | (column == 0)),
        lower=np.where(is_other, model.lower, fixed_value),
        upper=np.where(is_other, model.upper, fixed_value),
        constant=float(offsets @ offsets),
        linear=-2 * offsets @ terms,
        quadratic=fold_to_upper_triangle(terms.T @ terms),
        objective_step=0.0,
    )
    return surrogate, (_define_best_value(model, variable),)


def _define_best_value(model: Model, variable: int) -> Definitions:
    """Return the variable's rows, and one that is applied first and sets its best bound."""
    column = model.constraint_matrix[:, [variable]].toarray()[:, 0]
    best_value = np.array(get_value_range(model, variable)[:1])
    rows = model.select_rows(column != 0).add_rows(
        model.names[[variable]], sparse.csr_array((1, model.num_variables)), best_value, best_value
    )
    pivots = np.append(column[column != 0], 1)
    return Definitions.from_rows(rows, np.full(len(pivots), variable), pivots)
