"""Eliminate slack variables, and variables that an equality defines.

A slack variable occurs in one row and not in the objective, so it only widens that row. A defined
variable is replaced everywhere by the rest of its equality, which then enforces its bounds. The
arithmetic is rational, so decimal coefficients stay decimal.
"""

import math

import numpy as np

from qopt_vq._utils.typing import BoolArray
from qopt_vq.converters.presolve.definitions import Definitions
from qopt_vq.converters.presolve.integer_scaling import round_bounds
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import get_entry_rows, reduce_rows

from .implied_integers import find_steps, rescale_to_steps
from .numbers import Number, divide, is_integer
from .program import CONSTANT, Definition, RationalProgram

#: Substitution runs in Python, and stops after writing this many coefficients.
_MAX_FILL = 2_000_000
#: An integer is not substituted from a row that substitution has lengthened by more terms. In a
#: chain of balances, each row would otherwise receive the terms of all earlier rows.
_MAX_ROW_GROWTH = 100


def eliminate_variables(
    model: Model, candidate_mask: BoolArray | None = None, *, rescale: bool = False
) -> tuple[Model, Definitions]:
    """Return an equivalent model without slack and defined variables, and the map back.

    Variables and rows keep their indices: an eliminated variable becomes an integer fixed at 0 that
    occurs nowhere. ``Definitions.restore`` maps a point of the result to one of ``model`` with the
    same objective and feasibility. Only variables in ``candidate_mask`` are considered.

    With ``rescale``, a remaining continuous variable whose optimal value is a multiple of a known
    step becomes the integer count of such steps. ``restore`` may then improve a point, and
    ``Definitions.to_steps`` must be applied to points of ``model`` before the result takes them.
    """
    candidates = np.ones(model.num_variables, bool) if candidate_mask is None else candidate_mask
    if candidates.any():
        candidates = candidates & _find_candidates(model)
    eliminator = _Eliminator(round_bounds(model) if candidates.any() else model, candidates)
    # Continuous variables come first, since no integer can be eliminated from a row that has one.
    remaining = sorted(np.flatnonzero(candidates).tolist(), key=model.integer_mask.__getitem__)
    while len(kept := [j for j in remaining if not eliminator.eliminate(j)]) < len(remaining):
        remaining = kept
    if rescale and (steps := find_steps(eliminator, remaining)):
        return rescale_to_steps(eliminator, steps)
    reduced_model = eliminator.build_model() if eliminator.definitions else model
    return reduced_model, eliminator.build_definitions()


def _find_candidates(model: Model) -> BoolArray:
    """Return a mask of the variables that might be eliminated, without visiting them in Python."""
    rows, variable_count = model.constraint_matrix, model.num_variables
    row, column_count = get_entry_rows(rows), rows.shape[1]
    is_two_sided = np.isfinite(model.row_upper - model.row_lower)
    # Binaries stay in cardinality rows, which have cheap penalties and which mixers can enforce.
    is_weighted = reduce_rows(np.logical_or, rows, np.abs(rows.data) != 1, False)
    two_sided_counts, weighted_counts, row_counts = (
        np.bincount(rows.indices, weights, column_count)[:variable_count]
        for weights in (is_two_sided[row], is_weighted[row], None)
    )
    is_slack = (row_counts == 1) & (weighted_counts == 1) & (model.linear == 0)
    is_slack[model.quadratic.indices] = is_slack[get_entry_rows(model.quadratic)] = False
    is_integer_candidate = (two_sided_counts > 0) & (is_slack | (model.upper - model.lower > 1))
    return (is_integer_candidate | ~model.integer_mask) & ~model.compute_factor_mask()


class _Eliminator(RationalProgram):
    def eliminate(self, variable: int) -> bool:
        """Eliminate ``variable`` if a rule applies, and return whether one did."""
        rows, costs = self.rows_by_column[variable], self.objective[variable]
        lower, upper = self.get_bounds(variable)
        is_linear, cost = costs.keys() <= {CONSTANT}, costs.get(CONSTANT, 0)
        if lower == upper:
            self.definitions.append(Definition(variable, 1, {}, lower, upper))
            self.substitute(variable, {CONSTANT: lower})
            return True
        for row in sorted(rows, key=lambda k: (len(self.rows[k]), k)):
            pivot, (low, high) = self.rows[row][variable], self.sides[row]
            is_slack = len(rows) == 1 and not costs
            if self.is_integer_term[variable]:
                if not self._keeps_integrality(variable, row, is_slack):
                    continue
            elif len(rows) == 1 and is_linear and cost:
                # The objective moves the variable to one side, unless a bound stops it earlier.
                side = low if cost * pivot > 0 else high
                if (
                    not math.isinf(side)
                    and self._find_implied_bounds(variable, row, side)[cost < 0]
                ):
                    low = high = side
            if is_slack or (low == high and self._can_substitute(variable, row)):
                self._pivot(variable, row, low, high)
                return True
        return False

    def _keeps_integrality(self, variable: int, row: int, is_slack: bool) -> bool:
        """Return whether an integer value exists wherever the widened row is satisfied."""
        terms, (low, high) = self.rows[row], self.sides[row]
        return (
            abs(terms[variable]) <= (high - low if is_slack else 0) + 1
            and all(math.isinf(side) or is_integer(side) for side in (low, high))
            and all(self.is_integer_term[j] and is_integer(a) for j, a in terms.items())
        )

    def _can_substitute(self, variable: int, row: int) -> bool:
        terms, costs = self.rows[row], self.objective[variable]
        row_count, variable_count = len(self.rows_by_column[variable]), self.model.num_variables
        fill = len(terms) * (row_count + len(costs) + len(terms) * (variable in costs))
        has_products = max(terms) >= variable_count
        if self.fill + fill > _MAX_FILL or (has_products and costs.keys() - {CONSTANT}):
            return False
        if row_count == 1 or not self.is_integer_term[variable]:
            return True
        row_starts = self.model.constraint_matrix.indptr
        if len(terms) > row_starts[row + 1] - row_starts[row] + _MAX_ROW_GROWTH:
            return False
        # Among several wide integers, as in a flow, substitution would only turn bounds into rows.
        wide_count = sum(self.term_upper[j] - self.term_lower[j] > 1 for j in terms)
        return wide_count == 1 or all(self._find_implied_bounds(variable, row, self.sides[row][0]))

    def _find_implied_bounds(self, variable: int, row: int, side: Number) -> tuple[bool, bool]:
        """Return whether ``row == side`` implies the variable's lower and its upper bound."""
        terms, (lower, upper) = self.rows[row], self.get_bounds(variable)
        low = high = divide(side, terms[variable])
        for column, value in terms.items():
            if column != variable:
                ends = [divide(-value, terms[variable]) * end for end in self.get_bounds(column)]
                low, high = low + min(ends), high + max(ends)
        return low >= lower, high <= upper

    def _pivot(self, variable: int, row: int, low: Number, high: Number) -> None:
        """Remove ``variable`` from ``row``, whose sides then enforce its bounds."""
        terms = self.rows[row]
        pivot = terms.pop(variable)
        self.rows_by_column[variable].remove(row)
        self.definitions.append(Definition(variable, pivot, dict(terms), low, high))
        ends = [pivot * end for end in self.get_bounds(variable)]
        self.sides[row] = low - max(ends), high - min(ends)
        if low == high:
            expression = {column: divide(-value, pivot) for column, value in terms.items()}
            self.substitute(variable, expression | {CONSTANT: divide(low, pivot)})
