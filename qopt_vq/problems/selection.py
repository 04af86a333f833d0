"""The result type, work limit and input validation shared by the prototype selection problems."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from qiskit_optimization.algorithms import OptimizationResult

from qopt_vq._utils.typing import BoolArray, FloatArray, IntArray
from qopt_vq.solvers.traits import get_traits

#: One unit of work is about one array access. Counting work instead of time keeps results
#: reproducible.
DEFAULT_WORK_LIMIT = 4_000_000_000
#: Weights are quantized to integers up to this value, so that sums over all pairs of 30,000 points
#: fit in 64 bits.
_MAX_INTEGER_WEIGHT = 2**24


@dataclass(frozen=True)
class Selection:
    """Prototypes, the paper's objective for them, and a proved bound on the best objective."""

    prototypes: IntArray
    objective: float
    bound: float

    @property
    def optimal(self) -> bool:
        """Whether ``objective`` is proved optimal."""
        return self.objective == self.bound


def extract_bits(result: OptimizationResult | ArrayLike) -> BoolArray:
    """Return the binary values of a solver's result, or of an array."""
    if isinstance(result, OptimizationResult):
        if result.x is None or result.status.name == "INFEASIBLE":
            raise ValueError(
                f"The result has no feasible solution (status {result.status.name}). "
                "Give the solver more time or samples."
            )
        result = result.x
    x = np.asarray(result, dtype=float)
    if x.ndim != 1 or not (np.abs(x - (x > 0.5)) < 1e-4).all():
        raise ValueError(f"A solution must be one row of zeros and ones, not {x}.")
    return x > 0.5


def check_indices(values: ArrayLike, point_count: int, name: str) -> IntArray:
    """Return ``values`` sorted, or raise ValueError unless they are distinct point indices."""
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(
            f"{name} must be a list of point indices, not {array.dtype} of shape {array.shape}. "
            "Use np.flatnonzero on a mask."
        )
    indices = np.unique(array).astype(np.int64)
    if len(indices) < len(array) or ((indices < 0) | (indices >= point_count)).any():
        raise ValueError(f"{name}={array} must be distinct indices from 0 to {point_count - 1}.")
    return indices


def choose_program_form(solver: Any) -> str:
    """Return the program form that suits ``solver``: "linear", "tunable" or "qubo".

    A solver that tunes its penalties, or that decomposes, needs explicit constraints, which a QUBO
    does not have.
    """
    traits = get_traits(solver)
    if traits.takes_constraints:
        return "linear"
    tunes = getattr(getattr(solver, "converter", None), "tune", False)
    return "tunable" if tunes or traits.decomposes else "qubo"


def check_weights(sample_weight: ArrayLike | None, point_count: int) -> FloatArray:
    """Return a validated weight for each point. The default weight is 1."""
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, dtype=float)
    if weights.ndim and weights.shape != (point_count,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but there are {point_count} points. "
            "Give one weight per point."
        )
    if not (np.isfinite(weights).all() and (weights >= 0).all()):
        raise ValueError("sample_weight must contain finite numbers of at least 0.")
    if not weights.any():
        raise ValueError("All weights are zero. Give some point a weight above zero.")
    return np.full(point_count, weights)


def quantize_weights(sample_weight: ArrayLike | None, point_count: int) -> tuple[IntArray, float]:
    """Return the weights as integers, and the original weight that corresponds to 1.

    Ratios of small integers, such as balanced class weights, are kept exactly. Other weights are
    rounded to multiples of 2⁻²⁴ of the largest, but never to 0.
    """
    weights = check_weights(sample_weight, point_count)
    relative_weights, denominator = weights / weights.max(), 1
    for relative_weight in np.unique(relative_weights).tolist():
        ratio = Fraction(relative_weight).limit_denominator(_MAX_INTEGER_WEIGHT)
        denominator = math.lcm(denominator, ratio.denominator)
        if (
            denominator > _MAX_INTEGER_WEIGHT
            or abs(ratio - relative_weight) > 2.0**-50 * relative_weight
        ):
            denominator = _MAX_INTEGER_WEIGHT
            break
    integer_weights = np.maximum(np.rint(relative_weights * denominator), weights > 0).astype(
        np.int64
    )
    return integer_weights, float(weights.max()) / denominator


def sum_column_weights(mask: BoolArray, weights: IntArray) -> IntArray:
    """Return ``weights @ mask`` without converting ``mask`` to a wider dtype."""
    if (weights == 1).all():
        return np.count_nonzero(mask, axis=0)
    return np.einsum("i,ij->j", weights, mask)
