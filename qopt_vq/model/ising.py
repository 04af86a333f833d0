"""A QUBO as the Ising model Σ hᵢZᵢ + Σ JᵢⱼZᵢZⱼ, where Z = 1 − 2a and J is a quarter of Q."""

import numpy as np

from qopt_vq._utils.typing import FloatArray

from .qubo import Qubo


def compute_mean_fields(qubo: Qubo, bit_probability: float | FloatArray = 0.5) -> FloatArray:
    """Return the mean cost of setting each bit, if other bits are 1 with ``bit_probability``."""
    probabilities = np.broadcast_to(bit_probability, qubo.num_variables)
    return qubo.linear + qubo.quadratic @ probabilities + probabilities @ qubo.quadratic


def compute_ising_fields(qubo: Qubo) -> FloatArray:
    """Return the local fields h."""
    return -compute_mean_fields(qubo) / 2


def compute_max_coefficient(qubo: Qubo) -> float:
    """Return the largest absolute value of any h or J."""
    return float(np.abs(np.r_[compute_ising_fields(qubo), qubo.quadratic.data / 4]).max(initial=0))


def rescale_qubo(qubo: Qubo, scale: float) -> tuple[Qubo, float]:
    """Return (qubo − mean) / scale, and that mean over all bit strings."""
    shift = float(qubo.linear.sum() / 2 + qubo.quadratic.data.sum() / 4)
    return Qubo(qubo.quadratic / scale, qubo.linear / scale, -shift / scale), qubo.constant + shift


def compute_rms_field(qubo: Qubo, bit_probability: float | FloatArray = 0.5) -> float:
    """Return the root mean square of the local field on a spin, couplings included.

    Each bit is 1 with ``bit_probability``. In this unit, good circuit angles differ little between
    problems.
    """
    standard_deviation = np.broadcast_to(
        np.sqrt(bit_probability * (1 - bit_probability)), qubo.num_variables
    )
    pairs = qubo.quadratic.tocoo()
    terms = (
        compute_mean_fields(qubo, bit_probability),
        *(pairs.data * standard_deviation[k] for k in pairs.coords),
    )
    return float(
        np.hypot.reduce(np.abs(np.concatenate(terms))) / np.sqrt(4 * len(standard_deviation))
    )
