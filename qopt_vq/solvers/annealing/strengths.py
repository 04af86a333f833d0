"""Chain strengths and penalty weights for a device, whose temperature and noise are fixed.

The constants were chosen on the simulated QPU: see "benchmarks/annealers.py constrained".
"""

import copy
from dataclasses import replace

import numpy as np

from qopt_vq.converters import Conversion, Qubo
from qopt_vq.model.sparse_rows import reduce_rows, sum_rows

_TORQUE_PREFACTOR = 1.414  # Ocean's prefactor in uniform torque compensation
_COHERENT_PREFACTOR = 1.2  # the minimum at which knapsack chains stayed unbroken
_MIN_DIFFERING_NEIGHBORS = 1.5  # a chain must hold if one or two neighbours differ from the rest
_MIN_PENALTY_SIGN_RATIO = 0.8  # of sum(J) / sum(|J|), above which the couplings act coherently


def estimate_bit_density(qubo: Qubo) -> float:
    """Estimate the fraction of ones in low-energy states from the sums of the coefficients.

    With positive couplings, such as a penalty's, it is the density that minimises the mean energy
    of independent bits. With mixed signs it is 0.5, which Ocean assumes.
    """
    if not _is_penalty_like(qubo):
        return 0.5
    min_density = min(
        0.5, _MIN_DIFFERING_NEIGHBORS / (1 + 2 * qubo.quadratic.nnz / qubo.num_variables)
    )
    return float(
        np.clip(-qubo.linear.sum() / (2 * qubo.quadratic.sum()), min_density, 1 - min_density)
    )


def estimate_chain_multiple(qubo: Qubo) -> float:
    """Return the default chain strength, divided by the largest coupling.

    This is Ocean's uniform torque compensation at the estimated bit density: the standard deviation
    of a sum of random fields. If the couplings have one sign, it also covers their coherent sum.
    """
    if not qubo.quadratic.nnz:
        return 1.0
    J, bit_density = qubo.quadratic / abs(qubo.quadratic).max(), estimate_bit_density(qubo)
    variance = bit_density * (1 - bit_density)
    random_torque = _TORQUE_PREFACTOR * np.sqrt(
        4 * variance * 2 * (J.data @ J.data) / qubo.num_variables
    )
    coherent_torque = _COHERENT_PREFACTOR * variance * (J.sum(axis=0) + J.sum(axis=1)).max()
    return float(max(random_torque, coherent_torque) if _is_penalty_like(qubo) else random_torque)


def _is_penalty_like(qubo: Qubo) -> bool:
    return bool(
        qubo.quadratic.data.sum() > _MIN_PENALTY_SIGN_RATIO * np.abs(qubo.quadratic.data).sum()
    )


def raise_equality_weights(conversion: Conversion) -> Conversion:
    """Raise tuned equality weights that a device cannot resolve beside the largest coupling.

    The tuner's pilot runs reach as low a temperature as each weight needs, and a device does not. A
    row that random bits satisfy on average is unchanged. The weight of one with a large mean
    violation is raised up to that coupling.
    """
    penalties = conversion.penalties
    if conversion.kind != "tuned" or penalties is None:
        return conversion
    before, after = penalties.form.without_slack, penalties.form.with_slack
    rows, terms = after.constraint_matrix, after.constraint_matrix.data
    mean_violation = np.abs(2 * after.row_lower - sum_rows(rows, terms)) / np.maximum(
        sum_rows(rows, abs(terms)), 1
    )
    max_coupling = np.abs(conversion.qubo.quadratic.data).max(initial=0) / float(
        abs(after.objective_scale)
    )
    min_weights = (
        mean_violation
        * max_coupling
        / (2 * penalties.scales * reduce_rows(np.maximum, rows, terms**2, 1.0))
    )
    tuned_equality_mask = (penalties.reasons == "tuned") & (before.row_lower == before.row_upper)
    weights = np.where(
        tuned_equality_mask, np.maximum(penalties.weights, min_weights), penalties.weights
    )
    # The added term is a pure square, so the tuned slope at the target is unchanged.
    high = after.row_upper + (after.row_lower - after.row_upper) * (1 - penalties.weights / weights)
    adjusted = copy.copy(conversion)
    form = replace(penalties.form, with_slack=replace(after, row_upper=high))
    adjusted.penalties = replace(penalties, form=form, weights=weights)
    adjusted.qubo = adjusted.penalties.build_qubo()
    return adjusted
