"""Conversion between programs and PuLP problems."""

import operator
import re
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import pulp
from qiskit_optimization import QuadraticProgram

from qopt_vq._utils.typing import FloatArray
from qopt_vq.converters.presolve.integer_scaling import round_bounds
from qopt_vq.model.model import Model, to_name_array
from qopt_vq.model.program import Program, as_model, as_program
from qopt_vq.model.qiskit_adapter import disable_gc

from .linearization import linearize

#: The LP file format reads these, and even their first letters alone, as keywords.
_KEYWORDS = (
    *("minimize", "minimum", "maximize", "maximum", "subject", "such", "st", "bounds", "free"),
    *("generals", "integers", "binaries", "binary", "semis", "sos", "infinity", "end", "obj"),
)
_COMPARISONS = {"==": operator.eq, "<=": operator.le, ">=": operator.ge}


class _PicklableProblem(pulp.LpProblem):
    """Pickles as a dict, since neither PuLP's core nor an attached HiGHS object can be pickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_problem, (self.toDict(),)


def _restore_problem(data: dict[str, Any]) -> pulp.LpProblem:
    return _PicklableProblem.fromDict(data)[1]


def to_pulp(program: Program) -> pulp.LpProblem:
    """Return a program as a PuLP problem with the same optima and values.

    Products become auxiliary variables. A name that some solver's file format cannot carry is
    replaced: the variable "é" at index 3 becomes "v3__", and the constraint "a b" "c0_a_b".
    """
    program = as_program(program)
    model = linearize(round_bounds(as_model(program))).model
    name = re.sub(r"\W", "_", program.name, flags=re.ASCII) or "program"
    return _build_problem(model, name)[0]


def from_pulp(problem: pulp.LpProblem) -> QuadraticProgram:
    """Return a PuLP problem as a program, with variables ordered as in ``problem.variables()``."""
    if not isinstance(problem, pulp.LpProblem):
        raise TypeError(f"Expected a pulp.LpProblem, not {type(problem).__name__}.")
    return as_program(problem)


@disable_gc()
def build_solver_problem(
    model: Model, objective_offset: float = 0.0
) -> tuple[pulp.LpProblem, list[Any]]:
    """Return the problem of minimising ``linear @ x − objective_offset``, and its variables.

    Variables are named x0, x1 … and constraints r0, r1 …, which every solver can read.
    """
    renamed = replace(
        model,
        names=to_name_array(f"x{k}" for k in range(model.num_variables)),
        row_names=to_name_array(f"r{k}" for k in range(len(model.row_lower))),
        objective_scale=Fraction(1),
        constant=0.0,
    )
    problem, variables = _build_problem(renamed)
    # GLPK needs a constraint, and is not given a constant. A fixed variable serves for both.
    fixed_variable = problem.add_variable("one", 1, 1)
    problem.addConstraint(fixed_variable >= 0, "anchor")
    assert problem.objective is not None
    problem.setObjective(problem.objective - objective_offset * fixed_variable)
    return problem, variables


def build_solved_problem(model: Model, x: FloatArray | None) -> pulp.LpProblem:
    """Return the problem of ``build_solver_problem``, with the values ``x`` assigned."""
    problem, _ = build_solver_problem(model)
    if x is not None:
        problem.assignVarsVals({"one": 1.0} | {f"x{k}": v for k, v in enumerate(x.tolist())})
    return problem


def _build_problem(model: Model, name: str = "program") -> tuple[pulp.LpProblem, list[Any]]:
    """Return a linear model as a PuLP problem, and its variables in the model's order."""
    problem = _PicklableProblem(
        name, pulp.LpMaximize if model.objective_scale < 0 else pulp.LpMinimize
    )
    float_bounds = np.column_stack([model.lower, model.upper])
    bounds = float_bounds.astype(object)
    bounds[np.isinf(float_bounds)] = None
    categories = np.where(model.integer_mask, pulp.LpInteger, pulp.LpContinuous).tolist()
    variables = [
        problem.add_variable(variable_name, lower, upper, category)
        for variable_name, (lower, upper), category in zip(
            _sanitize_names(model.names, "v"), bounds.tolist(), categories, strict=True
        )
    ]

    def build_expression(columns: Iterable[int], values: Iterable[float]) -> Any:
        expression = pulp.lpSum([])
        for column, value in zip(columns, values, strict=True):
            expression.addterm(variables[column], value)
        return expression

    # Every variable is in the objective, even with a zero, since PuLP exports no unused variable.
    objective = build_expression(
        range(len(variables)), model.to_original_objective(model.linear).tolist()
    )
    objective += float(model.to_original_objective(model.constant))
    problem.setObjective(objective)
    matrix = model.constraint_matrix
    columns, values, starts = matrix.indices.tolist(), matrix.data.tolist(), matrix.indptr.tolist()
    rows, senses, rhs_values = model.split_ranges()
    row_names = _sanitize_names(model.row_names[rows], "c")
    for row, sense, rhs, row_name in zip(
        rows.tolist(), senses, rhs_values.tolist(), row_names, strict=True
    ):
        entries = slice(starts[row], starts[row + 1])
        lhs = build_expression(columns[entries], values[entries])
        problem.addConstraint(_COMPARISONS[sense](lhs, rhs), row_name)
    return problem, variables


def _sanitize_names(names: Iterable[str], prefix: str) -> list[str]:
    """Keep each name that every solver can read, and generate unique names for the others."""
    reserved = {word[:k] for word in _KEYWORDS for k in range(1, len(word) + 1)}
    # A name such as e1 reads as an exponent, and one such as v3_ could equal a generated name.
    valid_name = re.compile(rf"(?![eE]\d|{prefix}\d+_)[A-Za-z]\w{{0,79}}", re.ASCII)
    result: dict[str, None] = {}
    for k, name in enumerate(names):
        if name in result or name.lower() in reserved or not valid_name.fullmatch(name):
            name = f"{prefix}{k}_" + re.sub(r"\W", "_", name[:60], flags=re.ASCII)
        result[name] = None
    return list(result)
