"""A correction of belief propagation's angles for the short cycles that it ignores.

Cycles matter where the signs of their couplings add up, as on an unweighted grid or under a
penalty. Their effect is measured on a connected submodel that is small enough to simulate: as the
factor between each angle's true optimum and that of belief propagation. A large dense model has
more triangles per qubit than its submodel, which the closed form at depth 1 accounts for.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from qopt_vq._utils.typing import FloatArray, IntArray
from qopt_vq.kernels.statevector.cpu import CPU_BACKEND
from qopt_vq.model.ising import compute_mean_fields
from qopt_vq.model.polynomial import PADDING, Polynomial
from qopt_vq.model.qubo import Qubo

from .hamiltonian import (
    HigherOrderHamiltonian,
    compute_mean_field_energy,
    compute_typical_field,
    get_higher_terms,
    list_spin_terms,
    rescale_hamiltonian,
)
from .interface import Estimator
from .propagation import PropagationEstimator
from .qaoa import WarmStartSimulator

SUBMODEL_QUBITS = 14
_MIN_RELATIVE_ERROR = 0.05  # a smaller error on the submodel is not representative of the model
_DEPTH_ONE_ANGLES = np.full((3, 1), 0.45)
_LOG_UNIT = 0.2  # L-BFGS's first step has length 1, and must stay in the same basin
_FACTOR_ROWS = [0, 0, 1]  # γ and δ share a factor, and β has its own


def correct_for_cycles(
    hamiltonian: Qubo, bit_probabilities: FloatArray, angles: FloatArray
) -> tuple[FloatArray, float]:
    """Return a factor for each of ``angles``, and one for belief propagation's energy at them.

    ``angles`` has the rows γ, δ and β. The factors are 1 where cycles have little effect.
    """
    qubits, reps = _select_connected_qubits(hamiltonian), angles.shape[1]
    submodel, probabilities = _extract_submodel(hamiltonian, qubits), bit_probabilities[qubits]
    estimator = _make_estimator(submodel, probabilities, reps)
    if estimator.is_exact:
        return np.ones(angles.shape), 1.0
    fields = compute_mean_field_energy(submodel, probabilities)[1]
    polar_angles = 2 * np.arcsin(np.sqrt(probabilities))
    simulator = WarmStartSimulator(submodel, fields, np.eye(3), CPU_BACKEND, polar_angles)
    estimate, truth = (e.compute_expectation(angles.ravel()) for e in (estimator, simulator))
    if estimate >= 0 or abs(truth / estimate - 1) < _MIN_RELATIVE_ERROR:
        return np.ones(angles.shape), 1.0
    model_shift, model_ratio = _compare_at_depth_one(hamiltonian, bit_probabilities)
    submodel_shift, submodel_ratio = _compare_at_depth_one(submodel, probabilities)
    shift, ratio = _compare_optima(estimator, simulator, angles, submodel_shift)
    factors = np.exp(shift + model_shift - submodel_shift)[_FACTOR_ROWS]
    return factors, ratio * model_ratio / submodel_ratio


def _make_estimator(
    hamiltonian: Qubo, probabilities: FloatArray, reps: int, *, closed_form: bool = True
) -> PropagationEstimator:
    fields = compute_mean_field_energy(hamiltonian, probabilities)[1]
    return PropagationEstimator(
        hamiltonian, fields, np.eye(3), probabilities, reps, allows_closed_form=closed_form
    )


def _compare_at_depth_one(hamiltonian: Qubo, probabilities: FloatArray) -> tuple[FloatArray, float]:
    """Return ``_compare_optima`` for one layer, or no change if there is no closed form."""
    no_shift = np.zeros((2, 1))
    if get_higher_terms(hamiltonian):
        return no_shift, 1.0
    estimator, exact_estimator = (
        _make_estimator(hamiltonian, probabilities, 1, closed_form=flag) for flag in (False, True)
    )
    return _compare_optima(estimator, exact_estimator, _DEPTH_ONE_ANGLES, no_shift)


def _compare_optima(
    estimator: Estimator, exact_estimator: Estimator, angles: FloatArray, initial_shift: FloatArray
) -> tuple[FloatArray, float]:
    """Return the logarithm of the exact optimum over the estimated one, and the energy ratio."""
    logs, energy = _minimize_over_factors(estimator, angles, np.zeros((2, angles.shape[1])))
    exact_logs, exact_energy = _minimize_over_factors(exact_estimator, angles, logs + initial_shift)
    return exact_logs - logs, exact_energy / energy if max(energy, exact_energy) < 0 else 1.0


def _minimize_over_factors(
    estimator: Estimator, angles: FloatArray, initial_logs: FloatArray
) -> tuple[FloatArray, float]:
    """Return the logarithms of the best factors on ``angles``, and the energy there."""

    def evaluate_cost(x: FloatArray) -> tuple[float, FloatArray]:
        point = (angles * np.exp(_LOG_UNIT * x.reshape(2, -1))[_FACTOR_ROWS]).ravel()
        energy = estimator.compute_expectation(point)
        gamma, delta, beta = (_LOG_UNIT * point * estimator.compute_gradient(point)).reshape(3, -1)
        return energy, np.r_[gamma + delta, beta]

    start = initial_logs.ravel() / _LOG_UNIT
    result = minimize(evaluate_cost, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-4})
    return _LOG_UNIT * result.x.reshape(2, -1), float(result.fun)


def _select_connected_qubits(hamiltonian: Qubo) -> IntArray:
    """Grow a set from the most strongly coupled qubit, each time by the best connected one."""
    terms, size = list_spin_terms(hamiltonian), hamiltonian.num_variables
    members = np.fromiter((qubit for support in terms for qubit in support), np.int64)
    term_indices = np.repeat(np.arange(len(terms)), [len(support) for support in terms])
    strengths = np.bincount(members, np.abs([*terms.values()])[term_indices], size)
    weights = np.zeros(size)  # earlier qubits weigh slightly more, which keeps the set compact
    weights[strengths.argmax()] = 1.0
    for step in range(1, min(SUBMODEL_QUBITS, size)):
        term_weights = np.bincount(term_indices, weights[members]) ** 2
        scores = np.bincount(members, term_weights[term_indices], size)
        weights[np.where(weights > 0, -1, scores).argmax()] = 1 - step / 1000
    return np.flatnonzero(weights)


def _extract_submodel(hamiltonian: Qubo, qubits: IntArray) -> Qubo:
    """Return the Z strings within ``qubits``, in the unit of their own typical field."""
    couplings = Qubo(hamiltonian.quadratic[qubits][:, qubits], np.zeros(len(qubits)))
    linear = compute_mean_fields(hamiltonian)[qubits] - compute_mean_fields(couplings)
    submodel = replace(couplings, linear=linear)
    if higher := get_higher_terms(hamiltonian):
        mask = np.isin(higher.terms, np.r_[qubits, PADDING]).all(axis=1)
        terms = higher.terms[mask]
        terms = np.where(terms == PADDING, PADDING, np.searchsorted(qubits, terms))
        higher = Polynomial.from_terms(len(qubits), terms, higher.coefficients[mask], is_spin=True)
        submodel = HigherOrderHamiltonian(submodel.quadratic, linear, higher_terms=higher)
    return rescale_hamiltonian(submodel, compute_typical_field(submodel) or 1.0)[0]
