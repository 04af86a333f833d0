"""Synthetic data for the demo, the notebooks and the docs."""

import numpy as np

from qopt_vq._utils.typing import FloatArray


def make_correlators(
    rows: int = 2000, times: int = 16, *, mass: float = 0.4, seed: int = 0
) -> FloatArray:
    """Return synthetic two-point correlation functions of lattice QCD, of shape (rows, times).

    Their mean at time t is exp(-mass t) + 0.5 exp(-2.5 mass t). The noise is correlated between
    neighbouring times, grows relative to the signal, and has heavy tails.

    Args:
        rows: the number of independent samples.
        times: the number of time slices, which are t = 0, 1, 2 and so on.
        mass: the mass of the ground state, which is the decay rate at late times.
        seed: the random seed of the noise.
    """
    rng = np.random.default_rng(seed)
    time = np.arange(times)
    distances = np.abs(time[:, None] - time) / 5
    cholesky_factor = np.linalg.cholesky((1 + distances) * np.exp(-distances))
    noise = (
        rng.normal(size=(rows, times))
        @ cholesky_factor.T
        * np.exp(0.25 * rng.normal(size=(rows, 1)))
    )
    signal = np.exp(-mass * time) + 0.5 * np.exp(-2.5 * mass * time)
    return signal * (1 + 0.1 * np.exp(1.5 * time / times) * noise)
