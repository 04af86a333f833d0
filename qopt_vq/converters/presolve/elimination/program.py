"""The part of a model that elimination changes, as dictionaries of rational numbers."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import BoolArray, FloatArray
from qopt_vq.converters.presolve.definitions import Definitions
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import (
    build_csr,
    fold_to_upper_triangle,
    get_entry_rows,
    replace_data,
)

from .numbers import Number, RoundedNumber, estimate_float_error, to_exact, to_rounded

type Terms = dict[int, Number]

CONSTANT = -1  # the column of the constant term
#: A row's tolerance grows with its variables' bounds only up to this value.
_MAX_ERROR_WEIGHT = 2.0**10
#: A rounded coefficient below this fraction of its row's largest one is read as 0.
_RESIDUE_RATIO = 2.0**-48


class Definition(NamedTuple):
    """``low <= terms @ x + pivot * x[variable] <= high``."""

    variable: int
    pivot: Number
    terms: Terms
    low: Number
    high: Number


class RationalProgram:
    """The rows and objective terms of ``model`` that contain one of the ``candidates``.

    A row with a continuous term is satisfied up to the rounding error of its numbers.

    Attributes:
        objective: symmetric, so the coefficient of tᵢ·tⱼ is at [i][j] and at [j][i].
        definitions: of the eliminated variables, in the order of their elimination.
        fill: the number of coefficients that substitution has written.
    """

    def __init__(self, model: Model, candidates: BoolArray) -> None:
        self.model, self._candidates, self.fill = model, candidates, 0
        self.term_lower, self.term_upper = model.compute_term_bounds()
        self.is_integer_term = model.compute_integer_term_mask()
        self.definitions: list[Definition] = []
        self.rows: dict[int, Terms] = {}
        self.sides: dict[int, tuple[Number, Number]] = {}
        self.rows_by_column: dict[int, set[int]] = defaultdict(set)
        self.objective: dict[int, Terms] = defaultdict(dict)
        if not candidates.any():
            return
        matrix, quadratic = model.constraint_matrix, model.quadratic.tocoo()
        is_candidate = np.r_[candidates, np.zeros(len(model.product_pairs), bool)]
        for row in np.unique(get_entry_rows(matrix)[is_candidate[matrix.indices]]).tolist():
            self._read_row(row)
        for j in np.flatnonzero(candidates).tolist():
            self._add_to_objective(j, CONSTANT, to_exact(float(model.linear[j])))
        is_moved = candidates[quadratic.row] | candidates[quadratic.col]
        moved = (a[is_moved].tolist() for a in (quadratic.row, quadratic.col, quadratic.data))
        for i, j, value in zip(*moved, strict=True):
            self._add_to_objective(i, j, to_exact(value))

    def _read_row(self, row: int) -> None:
        model, matrix = self.model, self.model.constraint_matrix
        entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
        columns, values = matrix.indices[entries], matrix.data[entries].tolist()
        low, high = float(model.row_lower[row]), float(model.row_upper[row])
        if self.is_integer_term[columns].all():
            numbers, self.sides[row] = [*map(to_exact, values)], (to_exact(low), to_exact(high))
        else:
            # A number such as 0.1 + 0.2 − 0.3 is all error, which only the rest of its row shows.
            residue_limit = _RESIDUE_RATIO * max(map(abs, values))
            numbers = [
                0 if isinstance(number, RoundedNumber) and abs(value) <= residue_limit else number
                for value, number in zip(values, map(to_rounded, values), strict=True)
            ]
            scale = min((abs(float(number)) for number in numbers if number), default=0.0)
            self.sides[row] = to_rounded(low, scale), to_rounded(high, scale)
        self.rows[row] = {j: a for j, a in zip(columns.tolist(), numbers, strict=True) if a}
        for column in self.rows[row]:
            self.rows_by_column[column].add(row)

    def get_bounds(self, column: int) -> tuple[Number, Number]:
        lower, upper = float(self.term_lower[column]), float(self.term_upper[column])
        return to_rounded(lower), to_rounded(upper)

    def substitute(self, variable: int, expression: Terms) -> None:
        """Replace ``variable`` by ``expression`` in the rows and the objective."""
        for row in self.rows_by_column.pop(variable):
            terms = self.rows[row]
            factor, (low, high) = terms.pop(variable), self.sides[row]
            for column, value in expression.items():
                _add_term(terms, column, factor * value)
                rows = self.rows_by_column[column]
                (rows.add if column in terms else rows.discard)(row)
            constant = terms.pop(CONSTANT, 0)
            self.sides[row] = low - constant, high - constant
            self.fill += len(expression)
        for partner, factor in self.objective.pop(variable).items():
            self.objective[partner].pop(variable, None)
            for j, b in expression.items() if partner == variable else [(partner, 1)]:
                self.fill += len(expression)
                for i, a in expression.items():
                    self._add_to_objective(i, j, factor * a * b)

    def _add_to_objective(self, first: int, second: int, value: Number) -> None:
        _add_term(self.objective[first], second, value)
        if first != second:
            _add_term(self.objective[second], first, value)

    def build_model(self) -> Model:
        """Return the model in which each defined variable is an integer fixed at 0."""
        model, matrix = self.model, self.model.constraint_matrix
        is_changed = np.isin(np.arange(matrix.shape[0]), list(self.rows))
        unchanged_rows = replace_data(matrix, matrix.data * ~is_changed[get_entry_rows(matrix)])
        sides = np.array([model.row_lower, model.row_upper])
        for row in self.sides:
            sides[:, row] = self._compute_float_sides(row)
        is_kept = ~np.isin(np.arange(model.num_variables), [d.variable for d in self.definitions])
        constant, linear, quadratic = self._build_objective()
        return replace(
            model,
            lower=np.where(is_kept, model.lower, 0),
            upper=np.where(is_kept, model.upper, 0),
            integer_mask=model.integer_mask | ~is_kept,
            constant=constant,
            linear=linear,
            quadratic=quadratic,
            constraint_matrix=unchanged_rows + _build_matrix(self.rows, matrix.shape),
            row_lower=sides[0],
            row_upper=sides[1],
        )

    def _compute_float_sides(self, row: int) -> tuple[float, float]:
        """Return the sides, widened by the row's rounding error if later stages allow none."""
        terms, (low, high) = self.rows[row], self.sides[row]
        if not self.is_integer_term[list(terms)].all():
            return float(low), float(high)
        tolerance = sum(
            error * min(max(-self.term_lower[j], self.term_upper[j]), _MAX_ERROR_WEIGHT)
            for j, value in terms.items()
            if (error := estimate_float_error(value))
        )
        return (
            float(low) - (tolerance + estimate_float_error(low)),
            float(high) + (tolerance + estimate_float_error(high)),
        )

    def _build_objective(self) -> tuple[float, FloatArray, sparse.csr_array]:
        """Return the constant, linear and quadratic terms, each summed before it is rounded."""
        model, is_fixed_term = self.model, ~self._candidates
        variable_count, old = model.num_variables, model.quadratic
        linear = model.linear * is_fixed_term
        is_unmoved = is_fixed_term[get_entry_rows(old)] & is_fixed_term[old.indices]
        unmoved = replace_data(old, old.data * is_unmoved)
        linear_terms = self.objective.pop(CONSTANT, {})
        constant = to_exact(float(model.constant)) + linear_terms.pop(CONSTANT, 0)
        pairs = {
            i: {j: value for j, value in terms.items() if j >= i}
            for i, terms in self.objective.items()
        }
        for column, value in linear_terms.items():
            if column < variable_count:
                linear[column] = float(to_exact(float(linear[column])) + value)
            else:
                i, j = sorted(model.product_pairs[column - variable_count].tolist())
                _add_term(pairs.setdefault(i, {}), j, value)
        is_replaced = _build_matrix(pairs, old.shape) != 0
        replaced = unmoved.multiply(is_replaced).tocoo()
        for i, j, value in zip(replaced.row, replaced.col, replaced.data.tolist(), strict=True):
            _add_term(pairs[i], j, to_exact(value))
        quadratic = unmoved - replaced + _build_matrix(pairs, old.shape)
        return float(constant), linear, fold_to_upper_triangle(quadratic)

    def build_definitions(self) -> Definitions:
        model, definitions = self.model, self.definitions
        variables = np.array([d.variable for d in definitions], np.int64)
        numbers = np.array([(d.pivot, d.low, d.high) for d in definitions], float)
        pivots, low, high = numbers.reshape(-1, 3).T
        shape = len(definitions), model.constraint_matrix.shape[1]
        matrix = _build_matrix({k: d.terms for k, d in enumerate(definitions)}, shape)
        rows = replace(model, constraint_matrix=matrix, row_lower=low, row_upper=high)
        return Definitions.from_rows(rows, variables, pivots)


def _add_term(terms: Terms, column: int, value: Number) -> None:
    terms[column] = terms.get(column, 0) + value
    if not terms[column]:
        del terms[column]


def _build_matrix(rows: dict[int, Terms], shape: tuple[int, int]) -> sparse.csr_array:
    values = np.array([value for terms in rows.values() for value in terms.values()], float)
    columns = np.array([column for terms in rows.values() for column in terms], np.int64)
    row_indices = np.array([*rows], np.int64).repeat([len(terms) for terms in rows.values()])
    return build_csr(values, row_indices, columns, shape)
