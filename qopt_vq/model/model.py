"""A program as arrays, the representation on which every stage works."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np
from qiskit_optimization import QiskitOptimizationError
from scipy import sparse

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray

from .polynomial import DegreeReduction
from .sparse_rows import get_entry_rows, replace_data, take_rows


@dataclass(frozen=True)
class Model:
    """Minimise ``constant + linear @ x + x @ quadratic @ x`` subject to bounds and constraints.

    The constraints are ``row_lower <= constraint_matrix @ t <= row_upper``. The terms t are the n
    variables, followed by the products of ``product_pairs``. The program's original objective is
    ``objective_scale`` times this one, so the scale is negative if the program maximises.
    ``quadratic`` is upper triangular, and a missing bound is infinite.

    The model of a higher-order program ends in auxiliary variables, which its rows define and its
    ``reduction`` describes. The methods that evaluate points also take them without those.
    """

    names: Array
    lower: FloatArray
    upper: FloatArray
    integer_mask: BoolArray
    constant: float
    linear: FloatArray
    quadratic: sparse.csr_array
    objective_scale: Fraction
    row_names: Array
    constraint_matrix: sparse.csr_array
    row_lower: FloatArray
    row_upper: FloatArray
    product_pairs: IntArray
    #: Objective values differ by multiples of this step. It is 0 if no step is known.
    objective_step: float = 0.0
    #: A bound on the rounding error in the difference of two objective values.
    objective_error: float = 0.0
    #: ``replace`` resets this, so it never describes a model that has changed.
    reduction: DegreeReduction | None = field(default=None, init=False)

    def attach_reduction(self, reduction: DegreeReduction | None) -> Model:
        """Return the model with this ``reduction``."""
        if reduction is self.reduction:
            return self
        model = copy.copy(self)
        object.__setattr__(model, "reduction", reduction)
        return model

    @property
    def original_names(self) -> Array:
        """The names of the program's own variables, without the auxiliary ones."""
        return self.names[: self.reduction.variable_count] if self.reduction else self.names

    def append_auxiliaries(self, x: Array) -> Array:
        """Return the points with their auxiliary variables appended, if they lack them."""
        if self.reduction and x.shape[-1] == self.reduction.variable_count:
            return self.reduction.append_auxiliaries(x)
        return x

    def drop_auxiliaries(self, x: Array) -> Array:
        """Return only the program's own variables of each point."""
        return x[..., : self.reduction.variable_count] if self.reduction else x

    def check_finite(self) -> None:
        """Raise ``QiskitOptimizationError`` for a non-finite coefficient or a NaN bound."""
        row, quadratic_row = get_entry_rows(self.constraint_matrix), get_entry_rows(self.quadratic)
        for location, names in [
            ("The objective's term in", self.names[~np.isfinite(self.linear)]),
            (
                "The objective's term in",
                self.names[quadratic_row[~np.isfinite(self.quadratic.data)]],
            ),
            ("The objective's", [] if np.isfinite(self.constant) else ["constant"]),
            ("A bound of variable", self.names[np.isnan(self.lower) | np.isnan(self.upper)]),
            (
                "A term of constraint",
                self.row_names[row[~np.isfinite(self.constraint_matrix.data)]],
            ),
            (
                "The right side of",
                self.row_names[np.isnan(self.row_lower) | np.isnan(self.row_upper)],
            ),
        ]:
            if len(names):
                raise QiskitOptimizationError(f"{location} {names[0]!r} is not a finite number.")

    def split_ranges(self) -> tuple[IntArray, Array, FloatArray]:
        """Return the row index, sense and right-hand side of each one-sided constraint."""
        return split_ranges(self.row_lower, self.row_upper)

    @property
    def num_variables(self) -> int:
        return len(self.names)

    @property
    def binary_mask(self) -> BoolArray:
        return self.integer_mask & (self.lower == 0) & (self.upper == 1)

    def to_original_objective(self, values: Any) -> Any:
        """Convert values or coefficients of the minimised objective to the original one."""
        # Dividing last gives 3 / 10 = 0.3, where 3 * 0.1 would not.
        if sparse.issparse(values):
            return replace_data(values, self.to_original_objective(values.data))
        return (
            values * float(self.objective_scale.numerator) / float(self.objective_scale.denominator)
            + 0.0
        )

    def compute_costs(self, x: Array) -> FloatArray:
        """Return the minimised objective, without its constant, for each row of ``x``."""
        x = self.append_auxiliaries(x)
        values = x @ self.linear
        if self.quadratic.nnz:
            values += np.einsum("is,si->s", self.quadratic @ x.T, x)
        return values

    def evaluate(self, x: Array) -> FloatArray:
        """Return the program's original objective for each row of ``x``."""
        return self.to_original_objective(self.constant + self.compute_costs(x))

    def compute_terms(self, x: Array) -> FloatArray:
        """Return each row of ``x``, followed by its products."""
        x = self.append_auxiliaries(x)
        return np.hstack([x, x[:, self.product_pairs[:, 0]] * x[:, self.product_pairs[:, 1]]])

    def compute_domain_mask(self, x: Array) -> BoolArray:
        """Return a mask of the values that satisfy their variable's bounds and integrality."""
        x = self.append_auxiliaries(x)
        return (x >= self.lower) & (x <= self.upper) & ((x == np.rint(x)) | ~self.integer_mask)

    def find_violations(self, x: Array, tolerance: float | Array = 0.0) -> BoolArray:
        """Return a mask of violated constraints, of shape (sample_count, constraint_count)."""
        if not len(self.row_lower):
            return np.zeros((len(x), 0), dtype=bool)
        activities = (self.constraint_matrix @ self.compute_terms(x).T).T
        return (activities < self.row_lower - tolerance) | (activities > self.row_upper + tolerance)

    def compute_term_bounds(self) -> tuple[FloatArray, FloatArray]:
        """Return bounds on the variables, followed by bounds on their products."""
        if not len(self.product_pairs):
            return self.lower, self.upper
        i, j = self.product_pairs.T
        bounds = np.array([self.lower, self.upper])
        with np.errstate(invalid="ignore"):
            corners = (bounds[:, None, i] * bounds[None, :, j]).reshape(4, -1)
        corners[np.isnan(corners)] = 0  # zero times infinity
        product_lower = corners.min(axis=0)
        product_lower = np.where(i == j, np.maximum(product_lower, 0), product_lower)
        return np.r_[self.lower, product_lower], np.r_[self.upper, corners.max(axis=0)]

    def compute_integer_term_mask(self) -> BoolArray:
        """Return a mask of the terms that take only integer values."""
        return np.r_[self.integer_mask, self.integer_mask[self.product_pairs].all(axis=1)]

    def compute_factor_mask(self) -> BoolArray:
        """Return a mask of the variables that are a factor of a product in some constraint."""
        n, columns = self.num_variables, self.constraint_matrix.indices
        used = np.zeros(n, dtype=bool)
        if len(self.product_pairs):
            used[self.product_pairs[columns[columns >= n] - n]] = True
        return used

    def replace_bounds(self, lower: FloatArray, upper: FloatArray) -> Model | None:
        """Return the model with these bounds, or None if it has them already."""
        if (lower == self.lower).all() and (upper == self.upper).all():
            return None
        return replace(self, lower=lower, upper=upper)

    def select_rows(self, selection: Array) -> Model:
        """Return the model with only these rows, given as a mask or as indices."""
        return replace(
            self,
            row_names=self.row_names[selection],
            constraint_matrix=take_rows(self.constraint_matrix, selection)[0].to_csr(),
            row_lower=self.row_lower[selection],
            row_upper=self.row_upper[selection],
        )

    def add_rows(
        self, names: Array, constraint_matrix: sparse.sparray, row_lower: Array, row_upper: Array
    ) -> Model:
        """Return the model with these constraints appended."""
        return replace(
            self,
            row_names=np.concatenate([self.row_names, names]),
            constraint_matrix=sparse.csr_array(
                sparse.vstack([self.constraint_matrix, constraint_matrix], format="csr")
            ),
            row_lower=np.concatenate([self.row_lower, row_lower]),
            row_upper=np.concatenate([self.row_upper, row_upper]),
        )

    def add_binary_variables(self, names: Array, rows: sparse.csr_array) -> Model:
        """Return the model with free binaries appended, and ``rows`` over all its variables."""
        added_count = len(names)
        quadratic, shape = self.quadratic, (self.num_variables + added_count,) * 2
        row_starts = np.concatenate([quadratic.indptr, quadratic.indptr[-1:].repeat(added_count)])
        return replace(
            self,
            names=np.concatenate([self.names, names]),
            lower=np.concatenate([self.lower, np.zeros(added_count)]),
            upper=np.concatenate([self.upper, np.ones(added_count)]),
            integer_mask=np.concatenate([self.integer_mask, np.ones(added_count, dtype=bool)]),
            linear=np.concatenate([self.linear, np.zeros(added_count)]),
            quadratic=sparse.csr_array((quadratic.data, quadratic.indices, row_starts), shape),
            constraint_matrix=rows,
            product_pairs=self.product_pairs[:0],
        )


def to_name_array(names: Iterable[str]) -> Array:
    """Return ``names`` as an object array, which supports masks and index arrays."""
    return np.fromiter(names, dtype=object)


def find_unique_pairs(first: Array, second: Array, n: int) -> tuple[IntArray, IntArray]:
    """Return the unique unordered pairs of indices below ``n``, and the inverse indices."""
    if not len(first):
        return np.empty((0, 2), np.int64), np.empty(0, np.int64)
    keys = np.minimum(first, second).astype(np.int64) * n + np.maximum(first, second)
    unique_keys, pair_indices = np.unique(keys, return_inverse=True)
    return np.column_stack(np.divmod(unique_keys, max(n, 1))), pair_indices


def split_ranges(row_lower: Array, row_upper: Array) -> tuple[IntArray, Array, FloatArray]:
    """Return the row index, sense and right-hand side of each one-sided constraint.

    An equality gives one constraint, and any other row gives one per finite bound.
    """
    is_equality = row_lower == row_upper
    row, is_upper = np.nonzero(np.c_[row_lower != -np.inf, (row_upper != np.inf) & ~is_equality])
    senses = np.array(["==", ">=", "<="], dtype=object)[~is_equality[row] * (1 + is_upper)]
    return row, senses, np.where(is_upper, row_upper[row], row_lower[row]) + 0.0
