"""Translation of PuLP problems."""

from math import inf
from typing import Any

from qiskit_optimization import QiskitOptimizationError

from qopt_vq.model.builder import Expression, ModelBuilder
from qopt_vq.model.model import Model


def translate_pulp(problem: Any) -> tuple[Model, str]:
    """Return the model and its name, with variables ordered as in ``problem.variables()``."""
    import pulp

    if problem.has_sos():
        raise QiskitOptimizationError(
            f"Problem {problem.name!r} has special ordered sets, which a QuadraticProgram cannot "
            "hold. Write them with binary variables."
        )
    builder, variable_indices = ModelBuilder(), dict[str, int]()
    for variable in problem.variables():
        name, lower, upper = variable.name, variable.lowBound, variable.upBound
        if name in variable_indices:
            raise QiskitOptimizationError(f"Two variables are named {name!r}. Rename one of them.")
        # PuLP inserts a placeholder variable into an empty objective or constraint.
        if name != "__dummy":
            variable_indices[name] = len(variable_indices)
            bounds = -inf if lower is None else lower, inf if upper is None else upper
            builder.add_variable(name, *bounds, variable.cat != pulp.LpContinuous)

    def read_expression(expression: Any) -> Expression:
        terms = [
            (variable_indices[v.name], value)
            for v, value in expression.items()
            if v.name != "__dummy"
        ]
        return Expression(expression.constant, terms)

    senses = {pulp.LpConstraintLE: "<=", pulp.LpConstraintGE: ">=", pulp.LpConstraintEQ: "=="}
    for k, constraint in enumerate(problem.constraints(), 1):
        builder.add_constraint(
            constraint.name or f"_C{k}", read_expression(constraint), senses[constraint.sense], 0
        )
    objective = Expression() if problem.objective is None else read_expression(problem.objective)
    return builder.build(objective, maximize=problem.sense == pulp.LpMaximize), problem.name
