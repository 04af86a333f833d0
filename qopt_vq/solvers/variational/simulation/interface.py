"""What training needs from the simulator of a circuit."""

from typing import Protocol

import numpy as np

from qopt_vq._utils.typing import Array, BitArray, FloatArray, IntArray


class Estimator(Protocol):
    """The expected energy of a parameterised circuit."""

    def compute_expectation(self, angles: FloatArray) -> float:
        """Run the circuit, and return the expected energy."""

    def compute_gradient(self, angles: FloatArray) -> FloatArray:
        """Return its gradient. The previous call must be ``compute_expectation(angles)``."""


class Simulator(Protocol):
    """The exact state of a parameterised circuit, over a list of basis states."""

    @property
    def energies(self) -> Array:
        """The energy of each basis state."""

    def decode_indices(self, indices: IntArray) -> BitArray:
        """Return the bit strings of the basis states at ``indices``."""

    def compute_probabilities(self, angles: FloatArray) -> Array:
        """Run the circuit, and return the probability of each basis state."""

    def compute_expectation(self, angles: FloatArray) -> float:
        """Run the circuit, and return the expected energy."""

    def compute_gradient(self, angles: FloatArray, weights: Array | None = None) -> FloatArray:
        """Return the gradient of the expected energy, or of ``weights @ probabilities``.

        The previous call must be ``compute_expectation`` or, with ``weights``,
        ``compute_probabilities``, at the same ``angles``.
        """

    def sample_bits(self, angles: FloatArray, shots: int, rng: np.random.Generator) -> BitArray:
        """Run the circuit, and return the bit string that each shot measures."""
