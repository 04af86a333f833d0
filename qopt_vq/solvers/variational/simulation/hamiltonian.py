"""The diagonal Hamiltonian of a variational solver: a QUBO, plus any Z strings of higher degree."""

from dataclasses import dataclass, replace
from math import hypot

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import Array, FloatArray
from qopt_vq.kernels.belief_propagation import SpinTerms
from qopt_vq.model.ising import compute_mean_fields, compute_rms_field, rescale_qubo
from qopt_vq.model.polynomial import PADDING, Polynomial
from qopt_vq.model.qubo import Qubo

_ROUNDING_TOLERANCE = 1e-14  # a relative coefficient this small is left over from a cancellation


@dataclass(frozen=True, kw_only=True)
class HigherOrderHamiltonian(Qubo):
    """The fields of ``Qubo`` hold the Z strings up to degree 2, and ``higher_terms`` the others.

    Those have a mean of 0 over all bit strings, and add nothing to Ising's h and J.
    """

    higher_terms: Polynomial

    @classmethod
    def from_polynomial(cls, polynomial: Polynomial) -> HigherOrderHamiltonian:
        spins, size = polynomial.to_spin(), polynomial.num_variables
        magnitudes = np.abs(spins.coefficients)
        is_significant = magnitudes > _ROUNDING_TOLERANCE * magnitudes.max()
        lower_terms, higher_terms = (
            Polynomial.from_terms(size, spins.terms[mask], spins.coefficients[mask], is_spin=True)
            for mask in (
                is_significant & (spins.degrees <= 2),
                is_significant & (spins.degrees > 2),
            )
        )
        bits = lower_terms.to_binary()
        (indices, linear), (pairs, quadratic) = bits.select_degree(1), bits.select_degree(2)
        return cls(
            sparse.csr_array((quadratic, pairs.T), shape=(size, size)),
            np.bincount(indices[:, 0], linear, size).astype(float),
            spins.constant + bits.constant,
            higher_terms=higher_terms,
        )

    def energies(self, bits: Array) -> FloatArray:
        return super().energies(bits) + self.higher_terms.energies(bits)


def get_higher_terms(hamiltonian: Qubo) -> Polynomial | None:
    """Return the Z strings of degree 3 and above, or None if there are none."""
    if isinstance(hamiltonian, HigherOrderHamiltonian) and len(hamiltonian.higher_terms.terms):
        return hamiltonian.higher_terms
    return None


def list_spin_terms(hamiltonian: Qubo) -> SpinTerms:
    """Return the Z strings of degree 2 and above."""
    pairs = (hamiltonian.quadratic / 4).tocoo()
    supports: list[tuple[int, ...]] = list(zip(pairs.row.tolist(), pairs.col.tolist(), strict=True))
    coefficients = pairs.data.tolist()
    if higher := get_higher_terms(hamiltonian):
        rows = zip(higher.terms.tolist(), higher.degrees, strict=True)
        supports += [tuple(row[:degree]) for row, degree in rows]
        coefficients += higher.coefficients.tolist()
    return dict(zip(supports, coefficients, strict=True))


def rescale_hamiltonian(hamiltonian: Qubo, scale: float) -> tuple[Qubo, float]:
    """Return (hamiltonian − mean) / scale, and that mean over all bit strings."""
    scaled, mean = rescale_qubo(hamiltonian, scale)
    if higher := get_higher_terms(hamiltonian):
        higher = replace(higher, coefficients=higher.coefficients / scale)
        scaled = HigherOrderHamiltonian(
            scaled.quadratic, scaled.linear, scaled.constant, higher_terms=higher
        )
    return scaled, mean


def compute_typical_field(hamiltonian: Qubo, bit_probability: float | FloatArray = 0.5) -> float:
    """Return ``compute_rms_field``, to which a higher term adds through each of its qubits."""
    field = compute_rms_field(hamiltonian, bit_probability)
    if higher := get_higher_terms(hamiltonian):
        weights = higher.coefficients * np.sqrt(higher.degrees / higher.num_variables)
        return hypot(field, *weights)
    return field


def compute_mean_field_energy(
    hamiltonian: Qubo, bit_probabilities: FloatArray
) -> tuple[float, FloatArray]:
    """Return the mean energy of independent bits, and its gradient in their probabilities."""
    energy = Qubo.energies(hamiltonian, bit_probabilities[None])[0]
    gradient = compute_mean_fields(hamiltonian, bit_probabilities)
    if higher := get_higher_terms(hamiltonian):
        spins = np.append(1 - 2 * bit_probabilities, 1.0)[higher.terms]  # PADDING indexes the 1
        energy += higher.coefficients @ spins.prod(axis=1)
        for column, qubits in enumerate(higher.terms.T):
            derivatives = -2 * higher.coefficients * np.delete(spins, column, axis=1).prod(axis=1)
            np.add.at(gradient, qubits[qubits != PADDING], derivatives[qubits != PADDING])
    return float(energy), gradient
