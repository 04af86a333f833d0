"""A polynomial of bits as arrays: what solvers that need no degree reduction consume."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise

import numpy as np
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray

from .sparse_rows import expand_counts

#: Fills the rows of ``terms`` after their last variable.
PADDING = -1
#: A term of degree d has 2ᵈ terms in the other form. This limits their total.
MAX_EXPANDED_TERMS = 2**23
_BLOCK_SIZE = 2**17  # products that are evaluated at once, which stay in the L2 cache


@dataclass(frozen=True)
class Polynomial:
    """Minimise ``constant + Σₜ coefficients[t] · Π v[terms[t]]`` over the bits a in {0, 1}ⁿ.

    In the binary form v is a. In the spin form v is 1 − 2a, the eigenvalue of Pauli Z, so each term
    is a string of Z operators. Both forms take bits as input.

    ``terms`` has shape (term_count, degree). A row lists distinct variables in increasing order,
    followed by ``PADDING``. Rows are distinct and not empty, and no coefficient is 0.
    """

    num_variables: int
    terms: IntArray
    coefficients: FloatArray
    constant: float = 0.0
    is_spin: bool = False

    @classmethod
    def from_terms(
        cls,
        num_variables: int,
        terms: Array | Iterable[Sequence[int]],
        coefficients: Array | Sequence[float],
        constant: float = 0.0,
        *,
        is_spin: bool = False,
    ) -> Polynomial:
        """Build from index lists or a padded array, in any order and with any repetitions."""
        rows = terms if isinstance(terms, np.ndarray) else pad_terms(terms)
        ones = np.ones(num_variables, bool)
        rows, inverse = find_distinct_terms(remove_repeated_factors(rows, ones, ones & is_spin))
        sums = np.bincount(inverse, np.asarray(coefficients, float), len(rows)).astype(float)
        rows, sums = rows[sums != 0], sums[sums != 0]
        rows = rows[:, (rows != PADDING).any(axis=0)]
        is_constant = (rows == PADDING).all(axis=1)
        constant = float(constant + sums[is_constant].sum())
        return cls(num_variables, rows[~is_constant], sums[~is_constant], constant, is_spin)

    @property
    def degrees(self) -> IntArray:
        """The number of variables in each term."""
        return np.count_nonzero(self.terms != PADDING, axis=1)

    @property
    def degree(self) -> int:
        return self.terms.shape[1]

    def __neg__(self) -> Polynomial:
        return replace(self, coefficients=-self.coefficients, constant=-self.constant)

    def select_degree(self, degree: int) -> tuple[IntArray, FloatArray]:
        """Return the terms of one degree, of shape (term_count, degree), and their coefficients."""
        mask = self.degrees == degree
        return self.terms[mask, :degree].reshape(mask.sum(), degree), self.coefficients[mask]

    def to_spin(self) -> Polynomial:
        """Return the spin form, which has the same energies."""
        return self if self.is_spin else self._change_form(shift=0.5, slope=-0.5)

    def to_binary(self) -> Polynomial:
        """Return the binary form, which has the same energies."""
        return self._change_form(shift=1.0, slope=-2.0) if self.is_spin else self

    def _change_form(self, shift: float, slope: float) -> Polynomial:
        ones = np.ones(self.num_variables)
        terms, coefficients, _ = expand_terms(
            self.terms, self.coefficients, shift * ones, slope * ones
        )
        return Polynomial.from_terms(
            self.num_variables, terms, coefficients, self.constant, is_spin=not self.is_spin
        )

    def energies(self, bits: Array) -> FloatArray:
        """Return the energy of each row of ``bits``, which has shape (samples, n)."""
        # The last row of ones is the factor that PADDING indexes.
        values = np.ones((self.num_variables + 1, len(bits)), np.int8)
        values[:-1] = np.transpose(bits)
        if self.is_spin:
            values[:-1] = 1 - 2 * values[:-1]
        energies, block_size = np.zeros(len(bits)), _BLOCK_SIZE // max(len(bits), 1) + 1
        for start in range(0, len(self.terms), block_size):
            block = slice(start, start + block_size)
            products = values[self.terms[block].T].prod(axis=0, dtype=np.int8)
            energies += self.coefficients[block] @ products
        return energies + self.constant

    def compute_all_energies(self) -> FloatArray:
        """Return the energy of each of the 2ⁿ bit strings. Bit k of the index is variable k."""
        table = np.zeros(2**self.num_variables)
        table[(1 << self.terms + 1 >> 1).sum(axis=1)] = self.coefficients
        for bit in range(self.num_variables):  # a Walsh–Hadamard or a subset-sum transform
            low, high = table.reshape(-1, 2, 2**bit).swapaxes(0, 1)
            if self.is_spin:
                low[:], high[:] = low + high, low - high
            else:
                high += low
        table += self.constant
        return table


@dataclass(frozen=True)
class DegreeReduction:
    """The auxiliary variables with which a model represents a higher-order program.

    Attributes:
        variable_count: the number of the program's own variables, which come first.
        degree: the program's degree.
        factors: shape (auxiliary_count, 2). Each auxiliary variable is the product of two earlier
            variables, or their exclusive or where ``parity_mask`` is true.
        objective: the minimised objective, if the program has only bits and no constraints.
    """

    variable_count: int
    degree: int
    factors: IntArray
    parity_mask: BoolArray
    objective: Polynomial | None = None

    def append_auxiliaries(self, x: Array) -> FloatArray:
        """Return the program's own variables from each row of ``x``, then the auxiliary ones."""
        count = self.variable_count
        values = np.empty((count + len(self.factors), *x.shape[:-1]))
        values[:count] = x[..., :count].T
        for layer in self._layers:
            first, second = values[self.factors[layer].T]
            is_parity = self.parity_mask[layer]
            values[count + layer] = first * second + 0.0
            values[count + layer[is_parity]] = first[is_parity] != second[is_parity]
        return values.T

    @cached_property
    def _layers(self) -> list[IntArray]:
        """Groups of auxiliary variables, each of which depends only on earlier groups."""
        depths = [0] * self.variable_count
        for i, j in self.factors.tolist():
            depths.append(1 + max(depths[i], depths[j]))
        auxiliary_depths = np.array(depths[self.variable_count :])
        return [np.flatnonzero(auxiliary_depths == depth + 1) for depth in range(max(depths))]


def pad_terms(terms: Iterable[Sequence[int]]) -> IntArray:
    """Return lists of variable indices as the rows of one array, filled with ``PADDING``."""
    terms = list(terms)
    degrees = np.fromiter(map(len, terms), np.int64, len(terms))
    rows = np.full((len(terms), degrees.max(initial=0)), PADDING)
    rows[expand_counts(degrees)] = np.fromiter(chain.from_iterable(terms), np.int64)
    return rows


def sort_factors(terms: Array) -> IntArray:
    """Return a copy with each row in increasing order and ``PADDING`` last."""
    return np.sort(terms.astype(np.int64).view(np.uint64), axis=1).view(np.int64)


def remove_repeated_factors(terms: Array, binary_mask: BoolArray, spin_mask: BoolArray) -> IntArray:
    """Return sorted terms, simplified by a² = a for bits and s² = 1 for spins."""
    terms, binary_mask = sort_factors(terms), np.append(binary_mask, False)
    for left, right in pairwise(terms.T):
        repeated = np.flatnonzero((left == right) & binary_mask[left])
        right[repeated[spin_mask[left[repeated]]]] = left[repeated] = PADDING
    return sort_factors(terms)


def find_distinct_terms(terms: IntArray) -> tuple[IntArray, IntArray]:
    """Return the distinct rows and the inverse indices, faster than ``np.unique(axis=0)``."""
    order = np.lexsort((np.zeros(len(terms)), *terms.T[::-1]))
    terms, is_first = terms[order], np.ones(len(terms), bool)
    is_first[1:] = (terms[1:] != terms[:-1]).any(axis=1)
    inverse = np.empty_like(order)
    inverse[order] = is_first.cumsum() - 1
    return terms[is_first], inverse


def expand_terms(
    terms: IntArray, coefficients: FloatArray, shifts: FloatArray, slopes: FloatArray
) -> tuple[IntArray, FloatArray, IntArray]:
    """Replace each variable v by ``shifts[v] + slopes[v] · v``, and multiply the terms out.

    Returns the unmerged terms, their coefficients, and the row of ``terms`` that each comes from.
    """
    shifts, slopes = np.append(shifts, 0.0), np.append(slopes, 1.0)
    shifted_counts = np.count_nonzero(shifts[terms], axis=1)
    if (2.0 ** np.minimum(shifted_counts, 64)).sum() > MAX_EXPANDED_TERMS:
        raise QiskitOptimizationError(
            f"Converting {len(terms):,} terms of degree up to {shifted_counts.max()} between bits "
            f"and spins gives more than the limit of {MAX_EXPANDED_TERMS:,} terms. Use "
            "terms of a lower degree."
        )
    origins = np.arange(len(terms))
    for column in range(terms.shape[1]):
        factors = terms[:, column]
        shifted = np.flatnonzero(shifts[factors])
        lowered = terms[shifted]
        lowered[:, column] = PADDING
        coefficients = np.concatenate(
            [coefficients * slopes[factors], coefficients[shifted] * shifts[factors[shifted]]]
        )
        terms, origins = np.concatenate([terms, lowered]), np.append(origins, origins[shifted])
    return sort_factors(terms), coefficients, origins
