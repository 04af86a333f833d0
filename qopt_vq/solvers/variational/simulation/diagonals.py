"""A Hamiltonian as a diagonal operator on all 2ⁿ basis states."""

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import Array
from qopt_vq.kernels.statevector.reductions import fill_in_chunks
from qopt_vq.model.energies import indices_to_bits, tabulate_energies
from qopt_vq.model.polynomial import PADDING, Polynomial
from qopt_vq.model.qubo import Qubo

from .hamiltonian import get_higher_terms


def compute_energy_diagonal(qubo: Qubo, dtype: type = np.float32) -> Array:
    """Return the energy of each bit string."""
    low_factor, high_factor = compute_energy_factors(qubo, dtype)
    diagonal: Array = np.empty((len(high_factor), len(low_factor)), dtype)
    return fill_in_chunks(diagonal, lambda rows: high_factor[rows] @ low_factor.T).ravel()


def compute_energy_factors(qubo: Qubo, dtype: type = np.float32) -> tuple[Array, Array]:
    """Return a row per bit string of the low half of the qubits, and one per string of the rest.

    The dot product of two rows is the energy of the concatenated string.
    """
    size, upper, linear = qubo.num_variables, qubo.quadratic.toarray(), qubo.linear
    low, high = slice(size // 2), slice(size // 2, size)
    low_bits, high_bits = (
        indices_to_bits(np.arange(2**n), n) for n in (size // 2, size - size // 2)
    )
    low_energies, high_energies = (
        tabulate_energies(linear[half], upper[half, half]) for half in (low, high)
    )
    low_factor = np.c_[low_bits, np.ones(len(low_bits)), low_energies]
    cross_fields = high_bits @ upper[low, high].T
    high_factor = np.c_[cross_fields, high_energies + qubo.constant, np.ones(len(high_bits))]
    if higher := get_higher_terms(qubo):
        low_columns, high_columns = _factor_spin_terms(higher, size // 2)
        low_factor, high_factor = np.c_[low_factor, low_columns], np.c_[high_factor, high_columns]
    return low_factor.astype(dtype), high_factor.astype(dtype)


def _factor_spin_terms(polynomial: Polynomial, low_count: int) -> tuple[Array, Array]:
    """Return both factors, with a column for each distinct Z string on the low qubits."""
    terms = polynomial.terms
    masks = np.where(terms == PADDING, 0, 1 << terms.clip(0)).sum(axis=1)
    (low_masks, columns), (high_masks, rows) = (
        np.unique(part, return_inverse=True) for part in (masks % 2**low_count, masks >> low_count)
    )
    coefficients = sparse.csr_array((polynomial.coefficients, (rows, columns)))
    high_signs = _tabulate_signs(high_masks, polynomial.num_variables - low_count)
    return _tabulate_signs(low_masks, low_count), high_signs @ coefficients


def _tabulate_signs(masks: Array, qubit_count: int) -> Array:
    """Return the value of each Z string, a column each, on each bit string."""
    return 1.0 - 2.0 * (np.bitwise_count(np.arange(2**qubit_count)[:, None] & masks) & 1)
