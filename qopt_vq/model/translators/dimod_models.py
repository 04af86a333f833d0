"""Translation of dimod's models."""

from math import copysign, inf
from typing import Any

import numpy as np
from qiskit_optimization import QiskitOptimizationError
from scipy import sparse

from qopt_vq.model.builder import Expression, ModelBuilder, build_model
from qopt_vq.model.model import Model

#: The bound that dimod assigns to an unbounded integer.
_UNBOUNDED_INTEGER_LIMIT = 2**53 - 1


def translate_bqm(bqm: Any) -> tuple[Model, str]:
    """Return the model of a binary quadratic model, and an empty program name."""
    variables = list(bqm.variables)
    n, binary = len(variables), bqm.change_vartype("BINARY", inplace=False)
    linear, (rows, columns, biases), offset, *_ = binary.to_numpy_vectors(variables)
    model = build_model(
        names=list(map(str, variables)),
        lower=np.zeros(n),
        upper=np.ones(n),
        integer_mask=np.ones(n, dtype=bool),
        constant=offset,
        linear=linear,
        quadratic=sparse.coo_array((biases.astype(float), (rows, columns)), shape=(n, n)),
    )
    return model, ""


def translate_cqm(model: Any) -> tuple[Model, str]:
    """Return the model of a constrained or plain quadratic model, and an empty program name."""
    builder, variable_indices = (
        ModelBuilder(),
        {label: k for k, label in enumerate(model.variables)},
    )
    for label in variable_indices:
        kind = model.vartype(label).name
        if kind == "SPIN":
            builder.add_spin(str(label))
            continue
        lower, upper = (
            copysign(inf, bound) if abs(bound) == _UNBOUNDED_INTEGER_LIMIT else bound
            for bound in (model.lower_bound(label), model.upper_bound(label))
        )
        builder.add_variable(str(label), lower, upper, kind != "REAL")

    def read_expression(expression: Any) -> Expression:
        return Expression(
            float(expression.offset),
            ((variable_indices[v], value) for v, value in expression.iter_linear()),
            (
                (variable_indices[u], variable_indices[v], value)
                for u, v, value in expression.iter_quadratic()
            ),
        )

    for label, constraint in getattr(model, "constraints", {}).items():
        if constraint.lhs.is_soft():
            raise QiskitOptimizationError(
                f"Constraint {label!r} is soft, and a QuadraticProgram has only hard constraints. "
                "Give it weight=None, or add its penalty to the objective."
            )
        builder.add_constraint(
            str(label), read_expression(constraint.lhs), constraint.sense.value, constraint.rhs
        )
    return builder.build(read_expression(getattr(model, "objective", model))), ""
