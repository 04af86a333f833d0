"""The conversion for a solver that takes higher-order terms, which has no auxiliary bits."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from qiskit_optimization import QiskitOptimizationError
from scipy import sparse

from qopt_vq._utils.typing import Array, BitArray, BoolArray, FloatArray, IntArray
from qopt_vq.model.model import Model
from qopt_vq.model.polynomial import Polynomial, pad_terms
from qopt_vq.model.qubo import Qubo
from qopt_vq.model.sparse_rows import count_row_entries

from .conversion import Conversion
from .decoder import Decoder
from .to_qubo import ToQubo

#: Maps a bit to the two earlier bits whose product it is, in increasing order of that bit.
type _Products = dict[int, tuple[int, int]]


def prepare_polynomial(converter: ToQubo, model: Model) -> Conversion:
    """Return a conversion that keeps the higher-order terms, or the usual one if there are none.

    A program with constraints or integers is converted to a QUBO first, and each product bit is
    then replaced by its factors. That keeps every feasible state and its energy, so weights that
    suffice for the QUBO suffice for the polynomial.
    """
    if not model.reduction:
        return converter.prepare(model)
    if objective := model.reduction.objective:
        return _PassThroughConversion(model, objective)
    return remove_product_bits(converter.prepare(model))


def remove_product_bits(qubo_conversion: Conversion) -> Conversion:
    """Replace each product bit by its factors, unless that gives no higher-order term."""
    assert qubo_conversion.penalties is not None
    products = _find_products(qubo_conversion.penalties.form.without_slack)
    polynomial = _substitute_products(qubo_conversion.qubo, products)
    if polynomial.degree <= 2:
        return qubo_conversion
    return PolynomialConversion(qubo_conversion, polynomial, products)


class PolynomialConversion(Conversion):
    """A conversion whose bits are those of ``polynomial``: a QUBO's, without its product bits."""

    def __init__(self, conversion: Conversion, polynomial: Polynomial, products: _Products) -> None:
        vars(self).update(vars(conversion))
        vars(self).pop("decoder", None)
        self.polynomial, self._products = polynomial, products
        self._kept_bits = np.delete(np.arange(conversion.num_qubits), list(products))

    @property
    def num_qubits(self) -> int:
        return len(self._kept_bits)

    @property
    def names(self) -> list[str]:
        names = super().names
        return [names[bit] for bit in self._kept_bits]

    @property
    def qubo(self) -> Qubo:  # type: ignore[override]
        raise QiskitOptimizationError(
            "This conversion keeps higher-order terms, so it has no QUBO. Use its polynomial."
        )

    @cached_property
    def decoder(self) -> Decoder:
        decoder = super().decoder
        return _ProductDecoder(**vars(decoder), kept_bits=self._kept_bits, products=self._products)

    def encode(self, x: Array) -> BitArray:
        return super().encode(x)[..., self._kept_bits]


class _PassThroughConversion(PolynomialConversion):
    """For a program that is a polynomial of bits. Its points are evaluated without auxiliaries."""

    polynomial: Polynomial

    def __init__(self, model: Model, polynomial: Polynomial) -> None:
        n = polynomial.num_variables
        bit_model = Qubo(sparse.csr_array((n, n)), np.zeros(n)).to_model([*model.original_names])
        super().__init__(ToQubo().prepare(bit_model), polynomial, {})
        self.source = self.presolved = self._scaled_model = model
        self.stages = {"Input": "a polynomial, so it is passed through"}

    def evaluate(self, x: Array) -> FloatArray:
        return self.source.to_original_objective(self.compute_costs(x) + self.polynomial.constant)

    def compute_costs(self, x: Array) -> FloatArray:
        return replace(self.polynomial, constant=0.0).energies(self.source.drop_auxiliaries(x))

    def find_violations(self, x: Array) -> BoolArray:
        return np.zeros((len(x), len(self.source.row_names)), bool)

    def is_feasible(self, x: Array) -> BoolArray:
        return ((x == 0) | (x == 1)).all(axis=1)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class _ProductDecoder(Decoder):
    """Computes the QUBO's product bits before it decodes."""

    kept_bits: IntArray
    products: _Products

    def _map_bits(self, bits: Array) -> FloatArray:
        qubo_bits = np.empty((len(self.kept_bits) + len(self.products), *bits.shape[:-1]))
        qubo_bits[self.kept_bits] = bits.T
        for bit, (first, second) in self.products.items():
            qubo_bits[bit] = qubo_bits[first] * qubo_bits[second]
        return super()._map_bits(np.ascontiguousarray(qubo_bits.T))


def _find_products(model: Model) -> _Products:
    """Return the bits z that a row 0 <= x + y − 2z <= 1 of a linear binary model defines."""
    matrix = model.constraint_matrix.sorted_indices()
    rows = np.flatnonzero(
        (count_row_entries(matrix) == 3) & (model.row_lower == 0) & (model.row_upper == 1)
    )
    entries = matrix.indptr[rows, None] + np.arange(3)
    entries = entries[(matrix.data[entries] == [1, 1, -2]).all(axis=1)]
    return dict(sorted((z, (x, y)) for x, y, z in matrix.indices[entries].tolist()))


def _substitute_products(qubo: Qubo, products: _Products) -> Polynomial:
    """Return the QUBO's energy where each product bit has its value, over the other bits."""
    monomials: list[list[int]] = []
    kept_count = 0
    for bit in range(qubo.num_variables):
        factors = products.get(bit)
        monomials.append(
            list({b for k in factors for b in monomials[k]}) if factors else [kept_count]
        )
        kept_count += not factors
    # The last row is the empty second factor of a linear term.
    table = pad_terms([*monomials, []])
    pairs, bits = qubo.quadratic.tocoo(), np.arange(qubo.num_variables)
    terms = np.hstack([table[np.r_[bits, pairs.row]], table[np.r_[0 * bits - 1, pairs.col]]])
    coefficients = np.r_[qubo.linear, pairs.data]
    return Polynomial.from_terms(kept_count, terms, coefficients, qubo.constant)
