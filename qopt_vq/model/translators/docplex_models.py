"""Translation of docplex models.

Qiskit's own translator drops the bounds of binaries and multiple objectives, and misreads an
indicator that has no name or no finite range.
"""

from typing import Any

from docplex.mp.constr import (
    IndicatorConstraint,
    LinearConstraint,
    NotEqualConstraint,
    QuadraticConstraint,
    RangeConstraint,
)
from qiskit_optimization import INFINITY, QiskitOptimizationError

from qopt_vq.model.builder import Expression, ModelBuilder, add_constants
from qopt_vq.model.model import Model

_SENSES = {"LE": "<=", "GE": ">=", "EQ": "=="}


def translate_docplex(model: Any) -> tuple[Model, str]:
    """Return the model and its name. A range becomes two rows, and an indicator a big-M row."""
    if model.has_multi_objective():
        raise _make_unsupported_error("several objectives")
    # Reading an expression such as logical_and(a, b) adds its variable and constraints.
    objective = _read_expression(model.objective_expr)
    builder, variables = ModelBuilder(), list(model.iter_variables())
    for variable in variables:
        if variable.is_generated() and not variable.is_binary():
            origin = variable.origin
            raise _make_unsupported_error(
                f"the function {origin[0] if isinstance(origin, tuple) else origin}"
            )
        if not (variable.is_binary() or variable.is_integer() or variable.is_continuous()):
            raise _make_unsupported_error(f"the {variable.vartype.short_name} variable {variable}")
        builder.add_variable(variable.name, variable.lb, variable.ub, variable.is_discrete())
    for count, feature in (
        (model.number_of_sos, "special ordered sets"),
        (model.number_of_lazy_constraints, "lazy constraints"),
        (model.number_of_user_cut_constraints, "user cuts"),
    ):
        if count:
            raise _make_unsupported_error(feature)
    for constraint in model.iter_constraints():
        if isinstance(constraint, RangeConstraint):
            builder.add_constraint(
                constraint.name, _read_expression(constraint.expr), ">=", constraint.lb
            )
            builder.add_constraint(
                constraint.name, _read_expression(constraint.expr), "<=", constraint.ub
            )
        elif not isinstance(constraint, IndicatorConstraint):
            builder.add_constraint(
                constraint.name, _subtract_sides(constraint), _SENSES[constraint.sense.name], 0
            )
    for k, constraint in enumerate(model.iter_indicator_constraints()):
        _add_indicator(builder, constraint, constraint.name or f"ind{k}", variables)
    return builder.build(objective, maximize=model.is_maximized()), model.name


def _read_expression(expression: Any, sign: float = 1) -> Expression:
    products = []
    if expression.is_quad_expr():
        products = [(x.index, y.index, sign * v) for x, y, v in expression.iter_quad_triplets()]
        expression = expression.get_linear_part()
    terms = [(x.index, sign * value) for x, value in expression.iter_terms()]
    return Expression(sign * expression.get_constant(), terms, products)


def _subtract_sides(constraint: Any) -> Expression:
    """Return a constraint's left side minus its right."""
    is_comparison = isinstance(constraint, LinearConstraint | QuadraticConstraint)
    if not is_comparison or isinstance(constraint, NotEqualConstraint):
        raise _make_unsupported_error(f"the constraint {constraint}")
    left, right = (
        _read_expression(constraint.get_left_expr()),
        _read_expression(constraint.get_right_expr(), -1),
    )
    return Expression(
        add_constants(left.constant, right.constant),
        [*left.linear, *right.linear],
        [*left.quadratic, *right.quadratic],
    )


def _add_indicator(builder: ModelBuilder, constraint: Any, name: str, variables: list[Any]) -> None:
    """Add big-M rows that are slack for every point at which the indicator is inactive."""
    constant, terms, _ = _subtract_sides(constraint.linear_constraint)
    sense, active_value = _SENSES[constraint.linear_constraint.sense.name], constraint.active_value
    for row_sense, suffix, extreme in (("<=", "_LE", max), (">=", "_GE", min)):
        if sense in (row_sense, "=="):
            term_extremes = [
                (v, extreme(variables[i].lb * v, variables[i].ub * v)) for i, v in terms if v
            ]
            if any(
                abs(term_extreme) >= INFINITY * abs(value) for value, term_extreme in term_extremes
            ):
                raise _make_unsupported_error(
                    f"the indicator {constraint} on a variable without bounds"
                )
            big_m = extreme(0, constant + sum(term_extreme for _, term_extreme in term_extremes))
            left = Expression(
                constant, [*terms, (constraint.binary_var.index, big_m if active_value else -big_m)]
            )
            builder.add_constraint(
                name + suffix * (sense == "=="), left, row_sense, big_m * active_value
            )


def _make_unsupported_error(feature: str) -> QiskitOptimizationError:
    return QiskitOptimizationError(
        f"The docplex model has {feature}, which a QuadraticProgram cannot hold. Write it with one "
        "objective, bounded binary, integer and continuous variables, and <=, >= and ==."
    )
