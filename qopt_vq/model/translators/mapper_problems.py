"""Translation of the problems of qiskit-addon-opt-mapper, which is never imported here."""

from typing import Any

import numpy as np

from qopt_vq.model.builder import Expression, ModelBuilder, decode_infinity
from qopt_vq.model.model import Model
from qopt_vq.model.polynomial import pad_terms
from qopt_vq.model.quadratization.reduced_model import (
    OBJECTIVE_ROW,
    HigherOrderProgram,
    build_reduced_model,
)


def translate_mapper(problem: Any) -> tuple[Model, str]:
    """Return the model and name of an ``OptimizationProblem`` of any degree."""
    builder, objective = ModelBuilder(), problem.objective
    constraints = [
        *problem.linear_constraints,
        *problem.quadratic_constraints,
        *problem.higher_order_constraints,
    ]
    for variable in problem.variables:
        kind = variable.vartype.name
        if kind == "SPIN":
            builder.add_spin(variable.name)
        else:
            bounds = variable.lowerbound, variable.upperbound
            builder.add_variable(variable.name, *bounds, kind != "CONTINUOUS")
    if any(map(_read_higher_order_terms, [objective, *constraints])):
        return build_reduced_model(_read_program(problem, builder, constraints)), problem.name
    for constraint in constraints:
        left = _read_expression(constraint, 0.0)
        builder.add_constraint(constraint.name, left, constraint.sense.label, constraint.rhs)
    terms = _read_expression(objective, objective.constant)
    return builder.build(terms, maximize=objective.sense.name == "MAXIMIZE"), problem.name


def _read_expression(component: Any, constant: float) -> Expression:
    products = component.quadratic.to_dict() if hasattr(component, "quadratic") else {}
    return Expression(
        constant, component.linear.to_dict().items(), [(*k, v) for k, v in products.items()]
    )


def _read_higher_order_terms(component: Any) -> list[tuple[float, ...]]:
    """Return each term's variable indices, followed by its coefficient."""
    expressions = getattr(component, "higher_order", {}).values()
    return [(*key, value) for terms in expressions for key, value in terms.to_dict().items()]


def _read_program(
    problem: Any, variables: ModelBuilder, constraints: list[Any]
) -> HigherOrderProgram:
    entries: list[tuple[int, Any]] = [(OBJECTIVE_ROW, (problem.objective.constant,))]
    for row, component in (OBJECTIVE_ROW, problem.objective), *enumerate(constraints):
        _, linear, quadratic = _read_expression(component, 0.0)
        entries += [(row, t) for t in (*linear, *quadratic, *_read_higher_order_terms(component))]
    senses = np.array([constraint.sense.label for constraint in constraints], str)
    rhs = decode_infinity([constraint.rhs for constraint in constraints])
    return HigherOrderProgram(
        names=[variable.name for variable in problem.variables],
        lower=decode_infinity(variables.lower),
        upper=decode_infinity(variables.upper),
        integer_mask=np.array(variables.is_integer),
        spin_signs=np.array([v.vartype.name == "SPIN" for v in problem.variables], float),
        terms=pad_terms(term[:-1] for _, term in entries),
        coefficients=np.array([term[-1] for _, term in entries], float),
        term_rows=np.array([row for row, _ in entries]),
        row_names=[constraint.name for constraint in constraints],
        row_lower=np.where(senses == "<=", -np.inf, rhs),
        row_upper=np.where(senses == ">=", np.inf, rhs),
        maximize=problem.objective.sense.name == "MAXIMIZE",
    )
