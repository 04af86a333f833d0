"""Exact linearization of a model's products.

The product of a bit b and a bounded y is a new variable z. McCormick's inequalities force it to 0
where b is 0, and to y where b is 1. A wider integer factor is first expanded in bits.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from qiskit_optimization import QiskitOptimizationError
from scipy import sparse

from qopt_vq._utils.threads import raise_if_cancelled
from qopt_vq._utils.typing import FloatArray
from qopt_vq.converters.encoding import compute_binary_weights
from qopt_vq.model.builder import LinearTerms, ModelBuilder, build_term_matrix
from qopt_vq.model.model import Model, find_unique_pairs
from qopt_vq.model.qiskit_adapter import disable_gc
from qopt_vq.model.sparse_rows import get_entry_rows

_MAX_CHORDS = 200  # one row each; a wider square is expanded in bits like any other product


class Linearization(NamedTuple):
    """A model without products, and the function that appends a point's auxiliary values."""

    model: Model
    extend_point: Callable[[FloatArray], FloatArray]


@disable_gc()
def linearize(model: Model) -> Linearization:
    """Return an equivalent model without products. Its first variables are those of ``model``."""
    if not model.quadratic.nnz and not len(model.product_pairs):
        return Linearization(model, np.copy)
    n, quadratic = model.num_variables, model.quadratic
    first = np.r_[model.product_pairs[:, 0], get_entry_rows(quadratic)]
    pairs, pair_indices = find_unique_pairs(
        first, np.r_[model.product_pairs[:, 1], quadratic.indices], n
    )
    constraint_pairs, objective_pairs = np.split(pair_indices, [len(model.product_pairs)])
    pair_costs = np.bincount(objective_pairs, quadratic.data, len(pairs))
    # A product that is only in the objective needs only the inequalities that oppose its cost.
    cost_signs = np.sign(pair_costs)
    cost_signs[constraint_pairs] = 0

    linearizer = _ProductLinearizer(model)
    product_terms = [
        linearizer.linearize_product(i, j, cost_sign)
        for (i, j), cost_sign in zip(pairs.tolist(), cost_signs, strict=True)
    ]
    builder = linearizer.builder
    width = len(builder.names)
    products = build_term_matrix(product_terms, width)
    terms = sparse.vstack([sparse.eye_array(n, width), products[constraint_pairs]], format="csr")
    substituted = replace(
        model,
        names=np.array(builder.names, dtype=object),
        lower=np.array(builder.lower),
        upper=np.array(builder.upper),
        integer_mask=np.array(builder.is_integer),
        linear=np.r_[model.linear, np.zeros(width - n)] + pair_costs @ products,
        quadratic=sparse.csr_array((width, width)),
        constraint_matrix=model.constraint_matrix @ terms,
        product_pairs=model.product_pairs[:0],
    )
    links = builder.build_constraints()
    linear_model = substituted.add_rows(links.names, links.matrix, links.lower, links.upper)
    return Linearization(linear_model, linearizer.extend_point)


class _ProductLinearizer:
    """Adds auxiliary variables and their rows to a builder that starts with a model's variables."""

    def __init__(self, model: Model) -> None:
        self.builder = ModelBuilder()
        columns = model.names, model.lower, model.upper, model.integer_mask
        for variable in zip(*(column.tolist() for column in columns), strict=True):
            self.builder.add_variable(*variable)
        self._lower, self._upper = self.builder.lower, self.builder.upper
        self._original_count = model.num_variables
        self._bit_expansions: dict[int, LinearTerms] = {}
        #: The indices (z, i, j) of each auxiliary variable z = x_i·x_j.
        self._products: list[tuple[int, int, int]] = []

    def extend_point(self, x: FloatArray) -> FloatArray:
        """Return the model's point ``x``, followed by the values of the auxiliary variables."""
        extended = np.r_[x, np.zeros(len(self._lower) - len(x))]
        for i, bits in self._bit_expansions.items():
            remainder = x[i] - self._lower[i]
            for bit, weight in sorted(bits, key=lambda term: -term[1]):
                extended[bit] = remainder >= weight
                remainder -= weight * extended[bit]
        products, first, second = np.array(self._products, int).reshape(-1, 3).T
        extended[products] = extended[first] * extended[second]
        return extended

    def linearize_product(self, i: int, j: int, cost_sign: float) -> LinearTerms:
        """Return x_i·x_j as linear terms. With ``cost_sign`` 0, it is bounded on both sides."""
        raise_if_cancelled()
        if self._get_integer_range(j) < self._get_integer_range(i):
            i, j = j, i
        lower, upper = self._lower[i], self._upper[i]
        if self._get_integer_range(i) == 0:
            return [(j, lower)]
        if self._get_integer_range(i) == np.inf or self._upper[j] - self._lower[j] == np.inf:
            names = self.builder.names
            raise QiskitOptimizationError(
                f"The product of {names[i]!r} and {names[j]!r} has no exact linear form. That "
                "requires finite bounds on both, and one that is an integer. Discretize "
                "(--discretize) writes continuous variables in bits, which is inexact."
            )
        if i == j and (lower, upper) == (0, 1):
            return [(i, 1.0)]
        if i == j and cost_sign > 0 and max(-lower, upper) <= _MAX_CHORDS / 2:
            return [(self._add_square_epigraph(i), 1.0)]
        bit_products = [
            (self._add_bit_product(bit, j, cost_sign), weight)
            for bit, weight in self._expand_in_bits(i)
        ]
        return [(j, lower), *bit_products]

    def _get_integer_range(self, i: int) -> float:
        """Return upper − lower for an integer or fixed variable, and infinity for any other."""
        width = self._upper[i] - self._lower[i]
        return width if self.builder.is_integer[i] or width == 0 else np.inf

    def _add_variable(self, lower: float, upper: float, *, is_integer: bool) -> int:
        name = f"aux{len(self._lower) - self._original_count}"
        return self.builder.add_variable(name, lower, upper, is_integer)

    def _add_row(self, terms: LinearTerms, lower: float, upper: float = np.inf) -> None:
        self.builder.add_row(f"link{self.builder.linear_row_count}", terms, lower, upper)

    def _expand_in_bits(self, i: int) -> LinearTerms:
        """Return the bits and weights whose sum is x_i minus its lower bound."""
        if (self._lower[i], self._upper[i]) == (0, 1):
            return [(i, 1.0)]
        if i not in self._bit_expansions:
            weights = compute_binary_weights(np.array([self._get_integer_range(i)]))[2].tolist()
            bits = [(self._add_variable(0, 1, is_integer=True), weight) for weight in weights]
            self._add_row([(i, -1.0), *bits], lower=-self._lower[i], upper=-self._lower[i])
            self._bit_expansions[i] = bits
        return self._bit_expansions[i]

    def _add_square_epigraph(self, i: int) -> int:
        """Add z >= x_i², as the chords between consecutive integers, which are its convex hull."""
        lower, upper = int(self._lower[i]), int(self._upper[i])
        z = self._add_variable(0, max(lower**2, upper**2), is_integer=False)
        self._products.append((z, i, i))
        for k in range(lower, upper):
            self._add_row([(z, 1.0), (i, -(2.0 * k + 1))], lower=-k * (k + 1.0))
        return z

    def _add_bit_product(self, bit: int, y: int, cost_sign: float) -> int:
        """Add z = bit·y with McCormick's inequalities, and return the index of z."""
        lower, upper = self._lower[y], self._upper[y]
        z = self._add_variable(min(lower, 0), max(upper, 0), is_integer=False)
        self._products.append((z, bit, y))
        for sign, same_bound, opposite_bound in ((1, lower, upper), (-1, upper, lower)):
            if sign * cost_sign < 0:
                continue
            # With sign = 1 these are z >= y − upper·(1 − bit) and z >= lower·bit.
            big_m = -sign * opposite_bound
            self._add_row([(z, sign), (y, -sign), (bit, big_m)], lower=big_m)
            if same_bound:
                self._add_row([(z, sign), (bit, -sign * same_bound)], lower=0)
        return z
