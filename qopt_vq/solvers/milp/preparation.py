"""Conversion of a program's model to the linear model that a solver receives."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from qopt_vq._utils.typing import FloatArray
from qopt_vq.converters.errors import PrecisionError
from qopt_vq.converters.presolve.activity import OneSidedConstraints
from qopt_vq.converters.presolve.coefficient_reduction import reduce_coefficients
from qopt_vq.converters.presolve.integer_scaling import (
    round_bounds,
    scale_objective_to_integers,
    scale_rows_to_integers,
    scale_to_integers,
)
from qopt_vq.converters.presolve.propagation import propagate_bounds
from qopt_vq.converters.presolve.reductions import normalize_rows, presolve
from qopt_vq.converters.substitution import AffineMap, drop_fixed_variables
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import get_entry_rows

from .linearization import Linearization, linearize
from .scaling import scale_continuous_variables


@dataclass(frozen=True)
class PreparedModel:
    """A linear model, with the maps between its points and those of the source model."""

    model: Model
    #: Restores the variables that were fixed or shifted before linearization.
    shift: AffineMap
    linearization: Linearization
    #: Restores the units of the linearization's variables.
    units: AffineMap

    def to_source(self, x: FloatArray) -> FloatArray:
        """Return the source model's point for a point of ``model``."""
        return self.shift(self.units(x))

    def from_source(self, x: FloatArray) -> FloatArray:
        """Return the point of ``model`` that is nearest to a point of the source model."""
        reduced = self.shift.matrix.T @ (x - self.shift.shift)
        linear_model, count = self.linearization.model, len(reduced)
        reduced = np.clip(reduced, linear_model.lower[:count], linear_model.upper[:count])
        return self.linearization.extend_point(reduced) / self.units.matrix.diagonal()


def prepare_model(source: Model) -> PreparedModel:
    """Return the linear model to solve. Raise ``InfeasibleError`` if presolve proves it so."""
    model, to_source = round_bounds(source), AffineMap.identity(source.num_variables)
    # Exact arithmetic removes the big-M and tiny coefficients that defeat solver tolerances.
    # Numbers with too many digits for it are passed to the solver unchanged.
    with suppress(PrecisionError):
        if model.integer_mask.all():
            presolved, shift = drop_fixed_variables(
                presolve(scale_to_integers(model))[0], center_integers=True
            )
            if len(presolved.product_pairs) and shift.shift.any():
                # Products of the shifted variables are smaller, and so can their rows be.
                presolved = normalize_rows(reduce_coefficients(presolved) or presolved)
            return _linearize_and_scale(presolved, shift)
    with suppress(PrecisionError):
        integer_row_mask = abs(model.constraint_matrix) @ ~model.compute_integer_term_mask() == 0
        integer_part = normalize_rows(scale_rows_to_integers(model.select_rows(integer_row_mask)))
        if bounded := propagate_bounds(integer_part, OneSidedConstraints.from_model(integer_part)):
            model = replace(model, lower=bounded.lower, upper=bounded.upper)
        model = model.select_rows(~integer_row_mask).add_rows(
            integer_part.row_names,
            integer_part.constraint_matrix,
            integer_part.row_lower,
            integer_part.row_upper,
        )
    with suppress(PrecisionError):
        quadratic, continuous = model.quadratic, ~model.integer_mask
        objective_variables = np.r_[
            np.flatnonzero(model.linear), get_entry_rows(quadratic), quadratic.indices
        ]
        if not continuous[objective_variables].any():
            model = scale_objective_to_integers(model)
    smallest_terms = model.compute_terms(np.abs(np.clip(0, model.lower, model.upper))[None] + 1)[0]
    exceeds_precision = (
        abs(model.constraint_matrix) @ (smallest_terms * model.compute_integer_term_mask()) >= 2**52
    )
    if exceeds_precision.any():
        raise PrecisionError(
            f"The terms of constraint {model.row_names[exceeds_precision][0]!r} pass 2^52, where "
            "float64 cannot resolve integers. Shift its variables to bring their bounds nearer 0."
        )
    with suppress(PrecisionError):
        model, to_source = drop_fixed_variables(model, center_integers=True)
    return _linearize_and_scale(model, to_source)


def _linearize_and_scale(model: Model, shift: AffineMap) -> PreparedModel:
    linearization = linearize(model)
    scaled, units = scale_continuous_variables(linearization.model)
    return PreparedModel(scaled, shift, linearization, units)
