"""The arrays that the LP and MPS parsers produce, and the rules that both formats share."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import Array, BoolArray, FloatArray
from qopt_vq.model.builder import (
    Constraints,
    build_model,
    decode_infinity,
    round_cancellation_error,
)
from qopt_vq.model.model import Model, find_unique_pairs, to_name_array
from qopt_vq.model.naming import fill_default_names

from .words import Words

#: Prefixes of the variables with which CPLEX, Gurobi and GLPK write a range.
_RANGE_PREFIXES = "Rg", "MPS_Rg", "~r_"
#: The row index of the objective's terms.
OBJECTIVE_ROW = -1
#: The second factor of a linear term.
NO_FACTOR = -1


class Terms(NamedTuple):
    """Term k of row ``rows[k]`` is ``values[k] * x[first[k]] * x[second[k]]``."""

    rows: Array
    first: Array
    second: Array
    values: Array


def concatenate_terms(parts: list[Terms]) -> Terms:
    empty = np.empty(0, np.int32)
    return Terms(*map(np.concatenate, zip((empty, empty, empty, np.empty(0)), *parts, strict=True)))


def combine_bounds(
    variables: Words, indices: Array, bounds: FloatArray, is_binary: BoolArray
) -> FloatArray:
    """Return the lower and upper bound of each variable, with shape (2, len(is_binary)).

    Statement k gives ``bounds[:, k]`` to variable ``indices[k]``, with NaN for a side that it
    omits. A binary's bounds are intersected with [0, 1], as in Gurobi, CPLEX and SCIP.
    """
    bounds, result = decode_infinity(bounds), np.full((2, len(is_binary)), np.nan)
    for side, tighten in enumerate([np.fmax, np.fmin]):
        given = np.flatnonzero(~np.isnan(bounds[side]))
        last = np.zeros(len(is_binary), np.int64)
        np.maximum.at(last, indices[given], given)
        tighten.at(result[side], indices[given], bounds[side, given])
        # Solvers keep either the last bound or the tightest, so the two must be equal.
        variables.select(given).reject(
            (last[indices[given]] == given) & (bounds[side, given] != result[side, indices[given]]),
            "this bound of {} contradicts an earlier one. Delete one of them",
        )
    lower, upper = np.where(np.isnan(result), [[0.0], [np.inf]], result)
    lower[is_binary & (lower < 0)], upper[is_binary & (upper > 1)] = 0, 1
    is_empty = ((lower > upper) | (lower == np.inf) | (upper == -np.inf))[indices]
    if is_empty.any():
        index = indices[is_empty.argmax()]
        variables.reject(
            is_empty,
            f"the variable {{}} has the lower bound {lower[index]:g} and the upper bound "
            f"{upper[index]:g}, which no value meets. A lower bound is 0 unless one is given",
        )
    return np.array([lower, upper])


def _is_range_variable(name: str, row_name: str) -> bool:
    """Return whether a writer would give ``name`` to the variable of a range in this row."""
    return name in ("Rg" + row_name, "MPS_Rg" + row_name) or name.removeprefix("~r_").isdecimal()


@dataclass
class ParsedModel:
    """A file's model. The columns of ``rows`` are the variables, then ``products``."""

    names: list[str]
    #: The lower bounds, upper bounds, integrality flags and costs, with shape (4, len(names)).
    columns: FloatArray
    quadratic: sparse.csr_array
    constant: float
    maximize: bool
    #: An unnamed row has the name "".
    row_names: list[str]
    row_bounds: FloatArray
    rows: sparse.csr_array
    products: Array

    @classmethod
    def from_terms(
        cls,
        terms: Terms,
        *,
        names: list[str],
        bounds: FloatArray,
        is_integer: BoolArray,
        row_names: list[str],
        row_bounds: FloatArray,
        constant: float,
        maximize: bool,
    ) -> ParsedModel:
        """Sum the terms of the objective and of each row."""
        n, (rows, first, second, values) = len(names), terms
        if not n:
            raise ValueError("it has no variables")
        in_objective, is_product = rows == OBJECTIVE_ROW, second != NO_FACTOR
        mask = in_objective & ~is_product
        costs = np.bincount(first[mask], values[mask], n)
        mask = in_objective & is_product
        pairs = np.minimum(first[mask], second[mask]), np.maximum(first[mask], second[mask])
        quadratic = sparse.csr_array((values[mask], pairs), (n, n))
        mask, term_columns = ~in_objective & is_product, first.astype(np.int64)
        products, pair_indices = find_unique_pairs(first[mask], second[mask], n)
        term_columns[mask] = n + pair_indices
        mask, shape = ~in_objective, (len(row_names), n + len(products))
        matrix = sparse.csr_array((values[mask], (rows[mask], term_columns[mask])), shape)
        matrix.eliminate_zeros()
        return cls(
            names=names,
            columns=np.array([*bounds, is_integer, costs], dtype=float),
            quadratic=quadratic,
            constant=constant,
            maximize=maximize,
            row_names=row_names,
            row_bounds=decode_infinity(row_bounds),
            rows=matrix,
            products=products,
        )

    def _restore_ranges(self) -> None:
        """Turn each equality with a writer's range variable back into a range without it."""
        lower, upper, variable_types, costs = self.columns
        prefixes, keep = _RANGE_PREFIXES, np.ones(self.rows.shape[1], dtype=bool)
        if named := [k for k, name in enumerate(self.names) if name.startswith(prefixes)]:
            columns, is_used = (
                self.rows.tocsc(),
                (variable_types != 0) | (costs != 0) | (lower > upper),
            )
            is_used[np.r_[*self.quadratic.nonzero(), self.products.ravel()]] = True
            is_singleton = np.diff(columns.indptr) == 1
            for k in (k for k in named if is_singleton[k] and not is_used[k]):
                row, value = columns.indices[columns.indptr[k]], columns.data[columns.indptr[k]]
                equality = self.row_bounds[0, row] == self.row_bounds[1, row] and abs(value) == 1
                if equality and _is_range_variable(self.names[k], self.row_names[row]):
                    self.row_bounds[:, row] -= sorted(value * self.columns[:2, k], reverse=True)
                    keep[k] = False
        if not keep.all():
            kept = keep[: len(self.names)]
            self.names, self.columns = (
                to_name_array(self.names)[kept].tolist(),
                self.columns[:, kept],
            )
            self.rows, self.quadratic = self.rows[:, keep], self.quadratic[kept][:, kept]
            self.products = (kept.cumsum() - 1)[self.products]

    def _round_range_bounds(self) -> None:
        """Remove the rounding error from a range bound computed as the other bound minus the width.

        Beyond a ratio of 10⁶ the smaller bound is more likely the given one, so it is not rounded.
        """
        sizes = np.abs(self.row_bounds)
        small = (sizes < sizes[::-1]) & (sizes * 1e6 > sizes[::-1])
        self.row_bounds[small] = [
            *map(
                round_cancellation_error,
                self.row_bounds[small],
                2 * sizes[::-1][small],
                strict=False,
            )
        ]

    def to_model(self) -> Model:
        """Return the validated model in canonical form."""
        self._restore_ranges()
        self._round_range_bounds()
        lower, upper, variable_types, costs = self.columns
        # Gurobi, Pyomo and PuLP write constants as fixed variables, which must not prevent a QUBO.
        integer_mask = variable_types == 1
        integer_mask |= (integer_mask | ((lower == upper) & (lower == np.rint(lower)))).all()
        given_names = [None if name.startswith("HiGHS_R") else name for name in self.row_names]
        model = build_model(
            names=self.names,
            lower=lower,
            upper=upper,
            integer_mask=integer_mask,
            constant=self.constant,
            linear=costs,
            quadratic=self.quadratic,
            constraints=Constraints(
                names=to_name_array(fill_default_names(given_names, "c")),
                matrix=self.rows,
                lower=self.row_bounds[0],
                upper=self.row_bounds[1],
                product_pairs=self.products,
            ),
            maximize=self.maximize,
        )
        return replace(model, constant=model.constant + 0.0)  # no negative zero
