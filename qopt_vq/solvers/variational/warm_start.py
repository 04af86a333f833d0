"""The bit probabilities from which a warm-started QAOA circuit begins."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from qiskit_optimization import QiskitOptimizationError
from scipy.optimize import minimize

from qopt_vq._utils.typing import FloatArray
from qopt_vq.converters import Conversion, Qubo
from qopt_vq.model.ising import compute_max_coefficient
from qopt_vq.solvers.initial_solution import parse_initial_solution

from .simulation.hamiltonian import (
    compute_mean_field_energy,
    compute_typical_field,
    rescale_hamiltonian,
)

# By which a relaxation's solver may exceed a bound. First-order solvers stop at 1e-3.
_BOUND_TOLERANCE = 1e-2


def encode_warm_start(point: Any, conversion: Conversion) -> FloatArray:
    """Return the mean bits of a point, relaxed or not, when it is rounded at a random threshold."""
    names = conversion.source.original_names
    if isinstance(point, Mapping):
        if mismatched_names := sorted(set(point) ^ set(names), key=str):
            raise QiskitOptimizationError(
                f"warm_start and the program do not both have the variable {mismatched_names[0]!r}."
            )
        point = [point[name] for name in names]
    values = np.asarray(point, float)
    if values.shape != names.shape:
        raise QiskitOptimizationError(
            f"warm_start must hold a value for each of the program's {len(names)} "
            f"variables, and it has the shape {values.shape}."
        )
    lower, upper = conversion.source.lower[: len(names)], conversion.source.upper[: len(names)]
    in_bounds = np.isfinite(values) & (abs(values - values.clip(lower, upper)) <= _BOUND_TOLERANCE)
    if not in_bounds.all():
        k = in_bounds.argmin()
        raise QiskitOptimizationError(
            f"warm_start gives {names[k]} the value {values[k]:g}, but it needs a finite one from "
            f"{lower[k]:g} to {upper[k]:g}."
        )
    values = values.clip(lower, upper)
    fractions = np.where(conversion.source.integer_mask[: len(values)], values % 1, 0)
    thresholds = np.unique(np.r_[0, fractions])
    points = values - fractions + (fractions > thresholds[:, None])
    points = np.array([parse_initial_solution(x, conversion.source) for x in points])
    return np.diff(thresholds, append=1) @ conversion.encode(points)


def solve_relaxation(qubo: Qubo, seed: int | None) -> FloatArray:
    """Return a local minimum of the QUBO over [0, 1]ⁿ, found from near the middle."""
    scale = compute_max_coefficient(qubo) or compute_typical_field(qubo) or 1.0
    scaled_qubo, bit_count = rescale_hamiltonian(qubo, scale)[0], qubo.num_variables
    start = np.random.default_rng(seed).uniform(0.45, 0.55, bit_count)  # the middle may be a saddle
    return minimize(
        lambda a: compute_mean_field_energy(scaled_qubo, a),
        start,
        jac=True,
        bounds=[(0, 1)] * bit_count,
    ).x
