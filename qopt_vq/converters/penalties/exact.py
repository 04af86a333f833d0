"""Turn rows into penalties, and check that float64 can represent the result."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from qopt_vq._utils.typing import Array, FloatArray
from qopt_vq.converters.errors import make_precision_error
from qopt_vq.model.model import Model
from qopt_vq.model.qubo import Qubo
from qopt_vq.model.sparse_rows import (
    extract_strict_upper_triangle,
    get_entry_rows,
    replace_data,
    sum_rows,
)

from .slack import SlackForm
from .weights import compute_sufficient_weights

Penalty = float | Mapping[str, float] | None

#: The rounding error of an energy, relative to the sum of its terms' magnitudes.
_RELATIVE_ERROR = 2.0**-51
#: An objective of arbitrary floats has no step. As fractions of its median coefficient, rounding
#: error below the first of these counts as exact, and above the second is rejected.
_EXACT_ERROR_FRACTION, _MAX_ERROR_FRACTION = 1e-6, 1e-4


@dataclass(frozen=True)
class Penalties:
    """A weight for each row of a ``SlackForm``, in the units of its model's objective."""

    form: SlackForm
    weights: FloatArray
    #: What each weight is multiplied by, to give the factor of its row's square.
    scales: FloatArray
    #: Each weight's source: "repair", "range", "given", "tuned", "slack-free" or "priced".
    reasons: Array
    #: Why a ground state may not be an optimum, or "" if each is proved to be one.
    caveat: str
    #: The part of the objective's constant that is omitted, since it would round away other terms.
    offset: float

    def build_qubo(self) -> Qubo:
        """Add weight · scale · (r − low)(r − high) to the objective, for each row's sum r."""
        model = self.form.with_slack
        rows, factor = model.constraint_matrix, self.weights * self.scales
        columns = rows.T.tocsr()
        square = columns @ replace_data(rows, rows.data * factor[get_entry_rows(rows)])
        linear = (
            square.diagonal()
            - columns @ (factor * (model.row_lower + model.row_upper))
            + model.linear
        )
        constant = (
            model.constant - self.offset + float(factor @ (model.row_lower * model.row_upper))
        )
        upper = extract_strict_upper_triangle(square)
        upper.sort_indices()
        upper.data *= 2
        if model.quadratic.nnz:
            upper = upper + model.quadratic
        sign = 1 if model.objective_scale > 0 else -1
        upper.data = model.to_original_objective(upper.data * sign)
        return Qubo(
            upper,
            model.to_original_objective(linear * sign),
            model.to_original_objective(constant * sign),
        )


def choose_penalties(form: SlackForm, penalty: Penalty, source: Model) -> Penalties:
    """Choose the weights. ``source`` is the model before presolve, and sets the resolution."""
    model = form.with_slack
    exact_threshold, rejection_threshold, margin = _compute_resolution(source)
    sufficient_weights, uses_repair_bound = compute_sufficient_weights(form, margin)
    user_weights = get_user_weights(model, penalty)
    weights = np.where(np.isnan(user_weights), sufficient_weights, user_weights)
    reasons = np.where(
        np.isnan(user_weights), np.where(uses_repair_bound, "repair", "range"), "given"
    )

    max_residuals = sum_rows(model.constraint_matrix, np.abs(model.constraint_matrix.data))
    max_residuals += np.maximum(np.abs(model.row_lower), np.abs(model.row_upper))
    row_magnitudes = weights * compute_unit_scales(model) * max_residuals**2
    magnitudes = np.abs(model.linear) + sum_rows(model.quadratic, np.abs(model.quadratic.data))
    error: float = model.objective_error + _RELATIVE_ERROR * (
        row_magnitudes.sum() + magnitudes.sum()
    )
    if not model.num_variables:
        error = 0.0
    is_insufficient = weights < sufficient_weights * (1 - 1e-12)
    caveat = ""
    if form.unbalanced:
        caveat = "unbalanced penalties also shift the energies of feasible states"
    elif is_insufficient.any():
        name = model.row_names[is_insufficient][0]
        caveat = f"the weight of {name!r} is below what is proved to suffice"
    elif not error < rejection_threshold and not (reasons == "given").any():
        if row_magnitudes.sum() > magnitudes.sum() + model.objective_error / _RELATIVE_ERROR:
            raise make_precision_error("constraint", model.row_names[row_magnitudes.argmax()])
        raise make_precision_error("the objective's terms in", model.names[magnitudes.argmax()])
    elif not error < exact_threshold:
        resolution = abs(model.to_original_objective(error))
        caveat = f"rounding may blur objective values up to {resolution:.1g} apart"
    constant_dominates = model.num_variables > 0 and _RELATIVE_ERROR * abs(model.constant) > max(
        exact_threshold - error, 0
    )
    constant_dominates = constant_dominates and _RELATIVE_ERROR * abs(model.constant) > error / 8
    return Penalties(
        form=form,
        weights=weights,
        scales=compute_unit_scales(model),
        reasons=reasons,
        caveat=caveat,
        offset=model.constant if constant_dominates else 0.0,
    )


def get_user_weights(model: Model, penalty: Penalty) -> FloatArray:
    """Return the user's weight for each row, in the units of the model's objective, or NaN."""
    if isinstance(penalty, Mapping):
        user_weights = np.array(
            [penalty.get(name, np.nan) for name in model.row_names], dtype=float
        )
    else:
        user_weights = np.full(len(model.row_names), penalty, dtype=float)
    return user_weights / float(abs(model.objective_scale))


def get_dominant_offset(model: Model) -> float:
    """Return the objective's constant if it exceeds 2³⁰ times the largest coefficient, else 0."""
    largest = np.abs(np.r_[model.linear, model.quadratic.data]).max(initial=0)
    return model.constant if abs(model.constant) > 2**30 * largest > 0 else 0.0


def compute_unit_scales(model: Model) -> FloatArray:
    """Return factors that make each penalty 1 at a violation of 1, or of an unbalanced width."""
    width = model.row_upper - model.row_lower
    return np.where(width > 0, 0.5 / np.maximum(width, 1) ** 2, 1.0)


def _compute_resolution(model: Model) -> tuple[float, float, float]:
    """Return the error thresholds for exactness and rejection, and the minimum weight margin."""
    if model.objective_step:
        return model.objective_step, model.objective_step, model.objective_step
    magnitudes = np.sort(np.abs(np.concatenate([model.linear, model.quadratic.data])))
    # Terms at the rounding level of the largest, such as cos(π/2), say nothing about the scale.
    magnitudes = magnitudes[magnitudes > magnitudes[-1] * 2.0**-45]
    gaps = np.diff(magnitudes, prepend=0)
    # Coefficients that lie far closer together than chance would put them must be resolved.
    gap_limit = gaps[gaps > magnitudes * 2.0**-45].min() * len(magnitudes) / 8
    median_magnitude = float(np.median(magnitudes))
    return (
        min(_EXACT_ERROR_FRACTION * median_magnitude, gap_limit),
        min(_MAX_ERROR_FRACTION * median_magnitude, gap_limit),
        median_magnitude / 64,
    )
