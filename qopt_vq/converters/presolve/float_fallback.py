"""Fallback presolve, for tuned penalties, of a model that cannot be scaled to integers."""

from dataclasses import replace

import numpy as np

from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import count_row_entries, get_entry_rows, reduce_rows, replace_data

from .activity import OneSidedConstraints
from .integer_scaling import round_bounds
from .propagation import propagate_bounds

_MAX_EXPONENT = 30  # of a coefficient, so that the sums in encoding stay below 2⁵²
_MAX_PROPAGATION_ROUNDS = 8


def presolve_in_floats(source: Model, tighten_bounds: bool = True) -> tuple[Model, Model]:
    """Replace ``scale_to_integers`` and ``presolve`` where they raise ``PrecisionError``.

    Return the model whose rows decide feasibility, and a copy with the bounds that they imply.
    """
    model = bounded_model = _relax_by_rounding_error(source)
    for _ in range(_MAX_PROPAGATION_ROUNDS if tighten_bounds else 0):
        if not (
            tightened_model := propagate_bounds(
                bounded_model, OneSidedConstraints.from_model(bounded_model)
            )
        ):
            break
        bounded_model = tightened_model
    return model, bounded_model


def _relax_by_rounding_error(model: Model) -> Model:
    """Return the model with each side relaxed by the rounding error of its row's sum."""
    rows = model.constraint_matrix
    max_coefficient = reduce_rows(np.maximum, rows, np.abs(rows.data), 0.0)
    is_integer_row = reduce_rows(np.logical_and, rows, rows.data == np.rint(rows.data), True)
    sides = np.array([model.row_lower, model.row_upper])
    magnitudes = np.maximum(max_coefficient, np.where(np.isinf(sides), 0, np.abs(sides)))
    tolerance = np.where(
        is_integer_row & (magnitudes < 2**53), 0, magnitudes * count_row_entries(rows) * 2.0**-53
    )
    # Scaling by a power of two is exact.
    exponent = np.frexp(max_coefficient)[1]
    factor = np.ldexp(1.0, np.clip(exponent, 0, _MAX_EXPONENT) - exponent)
    return replace(
        round_bounds(model),
        constraint_matrix=replace_data(rows, rows.data * factor[get_entry_rows(rows)]),
        row_lower=(model.row_lower - tolerance[0]) * factor,
        row_upper=(model.row_upper + tolerance[1]) * factor,
    )
