"""Construction of a ``Model``: term by term with ``ModelBuilder``, or from arrays."""

import math
from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from typing import NamedTuple

import numpy as np
from qiskit_optimization import INFINITY, QiskitOptimizationError
from scipy import sparse

from qopt_vq._utils.typing import Array, FloatArray, IntArray

from .model import Model, find_unique_pairs, split_ranges, to_name_array
from .naming import deduplicate_names, fill_default_names
from .sparse_rows import build_csr, fold_to_upper_triangle, get_entry_rows, take_rows

type LinearTerms = list[tuple[int, float]]
type QuadraticTerms = list[tuple[int, int, float]]


class Expression(NamedTuple):
    """A constant, terms (i, coefficient) and products (i, j, coefficient), by variable index."""

    constant: float = 0.0
    linear: Iterable[tuple[int, float]] = ()
    quadratic: Iterable[tuple[int, int, float]] = ()


class Constraints(NamedTuple):
    """``lower <= matrix @ t <= upper``, where t is the variables, then their ``product_pairs``."""

    names: Array
    matrix: sparse.csr_array
    lower: FloatArray
    upper: FloatArray
    product_pairs: IntArray


class _Rows:
    """The names, bounds and terms of constraints, as parallel lists."""

    def __init__(self) -> None:
        self.names: list[str | None] = []
        self.bounds: list[tuple[float, float]] = []
        self.terms: list[LinearTerms] = []

    def append(self, name: str | None, terms: LinearTerms, lower: float, upper: float) -> None:
        self.names.append(name)
        self.bounds.append((lower, upper))
        self.terms.append(terms)


class ModelBuilder:
    """Collects variables and constraints one at a time. A name of None gets a default."""

    def __init__(self) -> None:
        self.names: list[str | None] = []
        self.lower: list[float] = []
        self.upper: list[float] = []
        self.is_integer: list[bool] = []
        self._spin_indices: set[int] = set()
        self._linear_rows, self._quadratic_rows = _Rows(), _Rows()
        self._row_products: list[QuadraticTerms] = []  # one list per quadratic row

    @property
    def linear_row_count(self) -> int:
        return len(self._linear_rows.names)

    def add_variable(self, name: str | None, lower: float, upper: float, is_integer: bool) -> int:
        """Add a variable, and return its index."""
        self.names.append(name)
        self.lower.append(lower)
        self.upper.append(upper)
        self.is_integer.append(is_integer)
        return len(self.names) - 1

    def add_spin(self, name: str) -> int:
        """Add a bit b, and return its index. In an ``Expression`` it denotes the spin 2b − 1."""
        index = self.add_variable(name, 0, 1, is_integer=True)
        self._spin_indices.add(index)
        return index

    def add_row(self, name: str | None, terms: LinearTerms, lower: float, upper: float) -> None:
        """Add the linear constraint ``lower <= terms <= upper``. Spins are not substituted."""
        self._linear_rows.append(name, terms, lower, upper)

    def add_constraint(self, name: str | None, lhs: Expression, sense: str, rhs: float) -> None:
        """Add ``lhs  sense  rhs``, where ``sense`` is "<=", ">=" or "=="."""
        constant, linear, quadratic = self._substitute_spins(lhs)
        bound = add_constants(rhs, -constant)
        lower = -np.inf if sense == "<=" else bound
        upper = np.inf if sense == ">=" else bound
        if quadratic:
            self._quadratic_rows.append(name, linear, lower, upper)
            self._row_products.append(quadratic)
        else:
            self.add_row(name, linear, lower, upper)

    def build(self, objective: Expression | None = None, *, maximize: bool = False) -> Model:
        """Return the model in the canonical form of ``build_model``."""
        n = len(self.names)
        constant, linear, quadratic = self._substitute_spins(objective or Expression())
        indices, values = _to_columns(linear, 2)
        return build_model(
            names=self.names,
            lower=np.array(self.lower, dtype=float),
            upper=np.array(self.upper, dtype=float),
            integer_mask=np.array(self.is_integer, dtype=bool),
            constant=constant,
            linear=np.bincount(indices.astype(np.int64), values, n),
            quadratic=_entries_to_matrix(quadratic, (n, n)),
            constraints=self.build_constraints(),
            maximize=maximize,
        )

    def build_constraints(self) -> Constraints:
        """Return the constraints alone, linear ones first, without validating them."""
        n, linear, quadratic = len(self.names), self._linear_rows, self._quadratic_rows
        names = fill_default_names(linear.names, "c") + fill_default_names(quadratic.names, "q")
        entries = _list_entries(linear.terms + quadratic.terms)
        pair_columns: dict[tuple[int, int], int] = {}
        for row, products in enumerate(self._row_products, self.linear_row_count):
            for i, j, value in products:
                column = pair_columns.setdefault((min(i, j), max(i, j)), n + len(pair_columns))
                entries.append((row, column, value))
        lower, upper = _to_columns(linear.bounds + quadratic.bounds, 2)
        return Constraints(
            names=to_name_array(names),
            matrix=_entries_to_matrix(entries, (len(names), n + len(pair_columns))),
            lower=lower,
            upper=upper,
            product_pairs=np.array(list(pair_columns), dtype=np.int64).reshape(-1, 2),
        )

    def _substitute_spins(
        self, expression: Expression
    ) -> tuple[float, LinearTerms, QuadraticTerms]:
        """Return the constant and terms of ``expression`` with 2b − 1 in place of each spin."""
        constant = expression.constant
        if not self._spin_indices:
            return constant, list(expression.linear), list(expression.quadratic)
        linear, quadratic = [], []
        for i, value in expression.linear:
            scale, offset = self._get_scale_and_offset(i)
            linear.append((i, scale * value))
            constant += offset * value
        for i, j, value in expression.quadratic:
            scale_i, offset_i = self._get_scale_and_offset(i)
            scale_j, offset_j = self._get_scale_and_offset(j)
            quadratic.append((i, j, scale_i * scale_j * value))
            linear += (i, scale_i * offset_j * value), (j, offset_i * scale_j * value)
            constant += offset_i * offset_j * value
        return constant, linear, quadratic

    def _get_scale_and_offset(self, index: int) -> tuple[int, int]:
        return (2, -1) if index in self._spin_indices else (1, 0)


def build_model(
    *,
    names: list[str] | list[str | None],
    lower: FloatArray,
    upper: FloatArray,
    integer_mask: Array,
    constant: float,
    linear: Array,
    quadratic: sparse.sparray,
    constraints: Constraints | None = None,
    maximize: bool = False,
) -> Model:
    """Validate the arrays of a program, and return its model in canonical form.

    That is the form in which a ``QuadraticProgram`` is read: names are unique, each row is an
    equality or has one finite bound, linear rows come first, and product pairs are sorted and used.
    """
    n, sign = len(names), -1 if maximize else 1
    variable_names = deduplicate_names(fill_default_names(names, "x"))
    check_bounds(variable_names, lower, upper)
    if constraints is None:
        empty, no_pairs = np.zeros(0), np.empty((0, 2), np.int64)
        constraints = Constraints(
            to_name_array([]), sparse.csr_array((0, n)), empty, empty, no_pairs
        )
    constraints = _canonicalize_constraints(constraints, n)
    model = Model(
        names=to_name_array(variable_names),
        lower=decode_infinity(lower),
        upper=decode_infinity(upper),
        integer_mask=integer_mask,
        constant=sign * (float(constant) + 0.0),
        linear=sign * np.asarray(linear, dtype=float) + 0.0,
        quadratic=_to_int64_indices(fold_to_upper_triangle(-quadratic if maximize else quadratic)),
        objective_scale=Fraction(sign),
        row_names=constraints.names,
        constraint_matrix=_to_int64_indices(constraints.matrix),
        row_lower=constraints.lower,
        row_upper=constraints.upper,
        product_pairs=constraints.product_pairs,
    )
    model.check_finite()
    return model


def _canonicalize_constraints(constraints: Constraints, variable_count: int) -> Constraints:
    n, matrix, pairs = variable_count, constraints.matrix, constraints.product_pairs
    row, senses, rhs = split_ranges(*map(decode_infinity, (constraints.lower, constraints.upper)))
    names = to_name_array(deduplicate_names(constraints.names[row].tolist()))
    if not np.array_equal(row, np.arange(matrix.shape[0])):
        matrix = take_rows(matrix, row)[0].to_csr()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if len(pairs):
        entry_row, columns = get_entry_rows(matrix), matrix.indices.astype(np.int64)
        is_product = columns >= n
        first, second = pairs[columns[is_product] - n].T
        pairs, pair_indices = find_unique_pairs(first, second, n)
        columns[is_product] = n + pair_indices
        is_quadratic = np.bincount(entry_row[is_product], minlength=len(row)) > 0
        order = is_quadratic.argsort(kind="stable")
        shape = len(row), n + len(pairs)
        matrix = build_csr(matrix.data, order.argsort()[entry_row], columns, shape)
        names, senses, rhs = names[order], senses[order], rhs[order]
    lower, upper = np.where(senses == "<=", -np.inf, rhs), np.where(senses == ">=", np.inf, rhs)
    return Constraints(names, matrix, lower, upper, pairs)


def check_bounds(names: list[str], lower: Array, upper: Array) -> None:
    """Raise if a lower bound exceeds its upper bound, which Qiskit's variables do not allow."""
    if (is_empty := lower > upper).any():
        index = int(is_empty.argmax())
        raise QiskitOptimizationError(
            f"Variable {names[index]!r} has the lower bound {lower[index]:g} and the upper bound "
            f"{upper[index]:g}, which no value meets. A lower bound is 0 unless one is given."
        )


def decode_infinity(values: Array | list[float]) -> FloatArray:
    """Return ``values`` as floats, with ±inf for magnitudes of Qiskit's ``INFINITY`` or more."""
    array = np.array(values, dtype=float)
    return np.where(np.abs(array) >= INFINITY, np.copysign(np.inf, array), array)


def round_cancellation_error(difference: float, magnitude: float) -> float:
    """Remove the rounding error of a difference such as 100.3 − 100.1.

    The result is rounded to 12 digits of ``magnitude``, the size of the operands, if that changes
    it by no more than their float64 error.
    """
    if not 0 < magnitude < math.inf:
        return difference
    rounded = round(float(difference), 11 - math.floor(math.log10(magnitude)))
    return rounded if abs(rounded - difference) <= 2.0**-50 * magnitude else difference


def add_constants(a: float, b: float) -> float:
    """Return a + b, such that 100.3 − 100.1 is 0.2. If one is 0, the other keeps every digit."""
    return round_cancellation_error(a + b, abs(a) + abs(b)) if a and b else a + b


def build_term_matrix(rows: list[LinearTerms], column_count: int) -> sparse.csr_array:
    """Return a matrix with one row per list of terms, and no stored zeros."""
    return _entries_to_matrix(_list_entries(rows), (len(rows), column_count))


def _list_entries(rows: list[LinearTerms]) -> list[tuple[int, int, float]]:
    return [(row, column, value) for row, terms in enumerate(rows) for column, value in terms]


def _entries_to_matrix(
    entries: list[tuple[int, int, float]], shape: tuple[int, int]
) -> sparse.csr_array:
    row, column, values = _to_columns(entries, 3)
    return build_csr(values, row.astype(np.int64), column.astype(np.int64), shape)


def _to_columns(records: Iterable[tuple[float, ...]], width: int) -> FloatArray:
    """Return one array per field of ``records``. ``np.array`` is slower on a list of tuples."""
    return np.fromiter(chain.from_iterable(records), float).reshape(-1, width).T


def _to_int64_indices(matrix: sparse.csr_array) -> sparse.csr_array:
    """Return ``matrix`` with the index type for which the kernels are compiled."""
    if matrix.indices.dtype == matrix.indptr.dtype == np.int64:
        return matrix
    indices, row_starts = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return sparse.csr_array((matrix.data, indices, row_starts), matrix.shape)
