"""The Schrödinger equation of an anneal, with H(t) = −A(t) ΣX + B(t) E and ħ = 1."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import numpy as np
from qiskit_optimization import QiskitOptimizationError
from scipy.linalg import eigh
from scipy.sparse.linalg import LinearOperator, eigsh

from qopt_vq._utils.typing import Array, FloatArray
from qopt_vq.kernels.statevector.interface import Statevector, StatevectorBackend
from qopt_vq.model.ising import compute_ising_fields
from qopt_vq.model.qubo import Qubo

from .qaoa import prepare_x_mixer_state

# The fourth-order splitting S₆ of Blanes and Moan, "Practical symplectic partitioned Runge–Kutta
# and Runge–Kutta–Nyström methods": the fractions of a step for which the problem and the driver
# act alternately. Time advances in the problem's stages.
_PROBLEM_COEFFICIENTS = np.array([0.0792036964311957, 0.353172906049774, -0.0420650803577195])
_STAGE_TIMES = np.cumsum(
    [*_PROBLEM_COEFFICIENTS, 1 - 2 * _PROBLEM_COEFFICIENTS.sum(), *_PROBLEM_COEFFICIENTS[:0:-1]]
)
_DRIVER_COEFFICIENTS = np.array([0.209515106613362, -0.143851773179818])
_DRIVER_FRACTIONS = np.array(
    [*_DRIVER_COEFFICIENTS, *[0.5 - _DRIVER_COEFFICIENTS.sum()] * 2, *_DRIVER_COEFFICIENTS[::-1]]
)

# Halving the step cuts the error to a sixteenth. So if that moves the state by less than this, the
# finer state has an error of 2e-5, and no probability by more than twice as much.
_CONVERGENCE_TOLERANCE = 3e-4
_MAX_STEPS = 10**6
# float32 rounding moves the state by about 6e-7 times the square root of the step count. It is used
# if the initial count, even doubled twice, keeps that within another 2e-5.
_MAX_FLOAT32_STEPS = 256
_MAX_SMALL_QUBITS = 12  # such a state fits the L1 cache, so float32 would gain little
_MAX_DENSE_QUBITS = 9  # up to which a dense eigensolver is faster than Lanczos


@dataclass(frozen=True)
class Schedule:
    """``compute_weights`` gives A and B at fractions of the time, smooth between ``knots``."""

    compute_weights: Callable[[FloatArray], FloatArray]
    knots: FloatArray


def evolve_state(
    qubo: Qubo,
    schedule: Schedule,
    time: float,
    backend: StatevectorBackend,
    initial_amplitudes: Array | None = None,
) -> tuple[FloatArray, int]:
    """Return the final probabilities and the step count. The default initial state is |+⟩ⁿ."""
    # In an initial step, the phase between two neighbouring states changes by 2 radians. Most
    # problems then converge after one halving.
    driver_weight, problem_weight = np.abs(
        schedule.compute_weights(np.r_[np.linspace(0, 1, 65), schedule.knots])
    )
    couplings = qubo.quadratic / 4
    squared_fields = compute_ising_fields(qubo) ** 2 + ((couplings + couplings.T) ** 2).sum(axis=0)
    max_frequency = (
        2 * np.hypot(driver_weight, problem_weight * np.sqrt(squared_fields.max())).max()
    )
    step_counts = np.ceil(np.diff(schedule.knots) * (time * max_frequency / 2 + 2))
    qubit_count = qubo.num_variables
    use_float32 = qubit_count > _MAX_SMALL_QUBITS and step_counts.sum() <= _MAX_FLOAT32_STEPS
    state = backend.make_statevector(qubit_count, np.float32 if use_float32 else np.float64)
    has_snapshot = False  # of the result with steps twice as long
    while 2 * step_counts.sum() <= _MAX_STEPS or (has_snapshot and step_counts.sum() <= _MAX_STEPS):
        spans = zip(pairwise(schedule.knots), step_counts.astype(int), strict=True)
        edges = np.concatenate([*(np.linspace(*s, n, endpoint=False) for s, n in spans), [1]])
        prepare_x_mixer_state(
            state,
            qubit_count,
            2 ** (-qubit_count / 2) if initial_amplitudes is None else initial_amplitudes,
        )
        _integrate_steps(state, qubo, schedule, time, edges)
        if has_snapshot and state.compute_snapshot_distance() < _CONVERGENCE_TOLERANCE:
            probabilities = state.compute_probabilities().astype(float, copy=False)
            return np.divide(probabilities, probabilities.sum(), out=probabilities), len(edges) - 1
        state.save_snapshot()
        has_snapshot, step_counts = True, 2 * step_counts
    raise QiskitOptimizationError(
        f"annealing_time={time:g} takes over {_MAX_STEPS:,} steps at these energies. "
        "Use a shorter time, or smaller coefficients."
    )


def _integrate_steps(
    state: Statevector, qubo: Qubo, schedule: Schedule, time: float, edges: FloatArray
) -> None:
    widths = np.diff(edges)[:, None]
    times = (edges[:-1, None] + widths * _STAGE_TIMES).ravel()
    betas = time * (widths * _DRIVER_FRACTIONS).ravel() * schedule.compute_weights(times)[0]
    # A problem stage integrates B, by Gauss–Legendre quadrature on either side of each step's edge.
    bounds = np.c_[edges[:-1], times.reshape(len(widths), -1), edges[1:]]
    midpoints, lengths = (bounds[:, 1:] + bounds[:, :-1]).ravel() / 2, np.diff(bounds).ravel()
    weight_sums = sum(
        schedule.compute_weights(midpoints + side * lengths / np.sqrt(12))[1] for side in (-1, 1)
    )
    gammas = (time * lengths * weight_sums / 2).reshape(len(widths), -1)
    gammas[1:, 0] += gammas[:-1, -1]
    merged_gammas = np.append(gammas[:, :-1], gammas[-1, -1])
    state.apply_layers(
        qubo.linear, qubo.quadratic.toarray(), merged_gammas, np.append(-2 * betas, 0)
    )


def compute_lowest_levels(
    energies: FloatArray, driver_weight: float, problem_weight: float, level_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the lowest eigenvalues of −A ΣX + B E, and their eigenvectors as columns."""
    qubit_count = len(energies).bit_length() - 1

    def apply_hamiltonian(vectors: FloatArray) -> FloatArray:
        tensor = vectors.reshape(*[2] * qubit_count, -1)
        flipped = reduce(np.add, (np.flip(tensor, axis) for axis in range(qubit_count)))
        flat = vectors.reshape(len(energies), -1)
        return problem_weight * energies[:, None] * flat - driver_weight * flipped.reshape(
            flat.shape
        )

    if qubit_count <= _MAX_DENSE_QUBITS:
        return eigh(apply_hamiltonian(np.eye(len(energies))), subset_by_index=[0, level_count - 1])
    # One Lanczos run finds a degenerate level only once. So each run finds the lowest remaining
    # level, with those already found shifted above all others.
    deflation_shift = 2 * (
        abs(driver_weight) * qubit_count + abs(problem_weight) * np.abs(energies).max()
    )
    rng, eigenvalues, eigenvectors = np.random.default_rng(0), [], np.empty((len(energies), 0))

    def apply_deflated(vector: FloatArray) -> FloatArray:
        return apply_hamiltonian(vector).ravel() + deflation_shift * (
            eigenvectors @ (eigenvectors.T @ vector) - vector
        )

    for _ in range(level_count):
        operator = LinearOperator((len(energies),) * 2, apply_deflated, dtype=float)
        value, vector = eigsh(
            operator, 1, which="SA", v0=rng.normal(size=len(eigenvectors)), tol=1e-9
        )
        eigenvalues.append(value[0] + deflation_shift)
        eigenvectors = np.c_[eigenvectors, vector]
    return np.array(eigenvalues), eigenvectors
