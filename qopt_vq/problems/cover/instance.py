"""Weighted set cover in which an uncovered row incurs a penalty, and its program forms."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from qiskit_optimization import QuadraticProgram
from scipy import sparse

from qopt_vq._utils.typing import BoolArray, IntArray
from qopt_vq.converters.encoding import compute_bit_lengths
from qopt_vq.model.qiskit_adapter import add_linear_constraints, binary_program, set_objective
from qopt_vq.problems.penalized_qubo import build_penalized_qubo, check_nonzero_count
from qopt_vq.problems.selection import choose_program_form

from .bitsets import compute_union, pack_columns, pack_rows

_SIZE_HINT = (
    "Use a smaller radius or fewer points, or the built-in search, which builds no program."
)


@dataclass(frozen=True)
class CoverInstance:
    """Minimise the costs of the selected columns plus the weights of the uncovered rows.

    Costs and weights are positive integers. Column j is the ball around point ``candidates[j]``.
    """

    matrix: BoolArray
    costs: IntArray
    weights: IntArray
    candidates: IntArray

    @property
    def num_qubits(self) -> int:
        """The number of variables in ``to_qubo()``."""
        surplus_counts = np.count_nonzero(merge_equal_rows(self).matrix, axis=1) - 1
        return len(self.costs) + int(compute_bit_lengths(surplus_counts.clip(0) // 2).sum())

    def evaluate(self, selected: BoolArray) -> int:
        """Return the objective for a mask of columns."""
        uncovered = ~self.matrix[:, selected].any(axis=1)
        return int(self.costs[selected].sum() + self.weights[uncovered].sum())

    def select_rows(self, rows: BoolArray) -> CoverInstance:
        if rows.all():
            return self
        return replace(self, matrix=self.matrix[rows], weights=self.weights[rows])

    def select_columns(self, columns: BoolArray) -> CoverInstance:
        if columns.all():
            return self
        matrix = self.matrix.compress(columns, axis=1)
        return replace(
            self, matrix=matrix, costs=self.costs[columns], candidates=self.candidates[columns]
        )

    def compute_profits(self) -> IntArray:
        """Return the weight that each column covers minus its cost."""
        return np.einsum("i,ij->j", self.weights, self.matrix) - self.costs

    def drop_unprofitable_columns(self) -> CoverInstance:
        """Drop the columns that cost at least the weight that they cover."""
        return self.select_columns(self.compute_profits() > 0)

    def find_components(self) -> list[CoverInstance]:
        """Return the connected components, smallest first. No row or column may be empty."""
        # Breadth-first search on packed rows, since SciPy's graph would need 20 bytes per entry.
        packed_rows, packed_columns = pack_rows(self.matrix), pack_columns(self.matrix)
        components, unvisited = [], np.ones(len(self.costs), bool)
        while unvisited.any():
            rows, columns = np.zeros(len(self.weights), bool), np.zeros_like(unvisited)
            frontier = np.arange(len(unvisited)) == unvisited.argmax()
            while frontier.any():
                columns |= frontier
                reached = compute_union(packed_columns[frontier], len(rows)) & ~rows
                rows |= reached
                frontier = compute_union(packed_rows[reached], len(unvisited)) & ~columns
            components.append(self.select_rows(rows).select_columns(columns))
            unvisited &= ~columns
        return sorted(components, key=lambda cover: cover.matrix.size)

    def to_linear_program(
        self, constant: int = 0, scale: float = 1, names: list[str] | None = None
    ) -> QuadraticProgram:
        """Return the program in the columns and then the rows' z, which is 1 if uncovered.

        Its objective is this one plus ``constant``, divided by ``scale``.
        """
        row_count = len(self.weights)
        rows = sparse.hstack([self._to_sparse(), sparse.eye_array(row_count)])
        names = names or [*self._list_variable_names(), *(f"z_{j}" for j in range(row_count))]
        program = binary_program(names, "set cover")
        linear_costs = np.concatenate([self.costs, self.weights])
        set_objective(program, linear_costs / scale, constant=constant / scale)
        add_linear_constraints(program, rows, ">=", 1)
        return program

    def to_qubo(self, constant: int = 0, scale: float = 1) -> QuadraticProgram:
        """Return the QUBO over the columns and then slack bits, with the same minimum.

        It needs no z: a row's penalty for being uncovered is exactly its weight.
        """
        nonempty_mask = np.count_nonzero(self.matrix, axis=1) > 0
        constant += int(self.weights[~nonempty_mask].sum())
        cover = merge_equal_rows(self.select_rows(nonempty_mask))
        program = binary_program(self._list_variable_names(), "set cover QUBO")
        set_objective(program, self.costs / scale, constant=constant / scale)
        add_linear_constraints(program, cover._to_sparse(), ">=", 1)
        return build_penalized_qubo(program, cover.weights / scale, _SIZE_HINT)

    def to_tunable_program(self, constant: int = 0, scale: float = 1) -> QuadraticProgram:
        """Return the program with the same minimum whose tuned QUBO has the fewest bits.

        A row of two columns is the term w(1 − x)(1 − y). A row that weighs more than its cheapest
        column is covered by every optimum, and so needs no z.
        """
        rows = self._to_sparse()
        pair_mask = np.diff(rows.indptr) == 2
        optional_rows = np.flatnonzero(~pair_mask & (self.weights <= self.compute_min_costs()))
        rows = sparse.hstack(
            [rows, sparse.eye_array(len(pair_mask), format="csc")[:, optional_rows]], "csr"
        )
        pair_rows, weights = rows[pair_mask], self.weights[pair_mask] / scale
        program = binary_program(
            [*self._list_variable_names(), *(f"z_{j}" for j in optional_rows)], "set cover"
        )
        linear = (
            np.concatenate([self.costs, self.weights[optional_rows]]) / scale - weights @ pair_rows
        )
        products = sparse.triu(pair_rows.T @ sparse.diags_array(weights) @ pair_rows, 1)
        set_objective(program, linear, products, constant / scale + weights.sum())
        add_linear_constraints(program, rows[~pair_mask], ">=", 1)
        return program

    def build_program_for_solver(
        self, solver: Any, constant: int = 0, scale: float = 1
    ) -> QuadraticProgram:
        """Return the program form that suits ``solver``. Each form starts with the columns."""
        if (form := choose_program_form(solver)) == "linear":
            return self.to_linear_program(constant, scale)
        return (self.to_qubo if form == "qubo" else self.to_tunable_program)(constant, scale)

    def compute_min_costs(self) -> IntArray:
        """Return the minimum cost of the columns that cover each row, or 2**62 if none does."""
        costs = np.broadcast_to(self.costs, self.matrix.shape)
        return costs.min(axis=1, where=self.matrix, initial=2**62)

    def _to_sparse(self) -> sparse.csr_array:
        check_nonzero_count(int(np.count_nonzero(self.matrix)), "The set-cover program", _SIZE_HINT)
        return sparse.csr_array(self.matrix, dtype=float)

    def _list_variable_names(self) -> list[str]:
        return [f"p_{i}" for i in self.candidates]


def merge_equal_rows(cover: CoverInstance) -> CoverInstance:
    """Replace each set of identical rows by one row with their total weight."""
    first_row_by_content: dict[bytes, int] = {}
    representative_rows = [
        first_row_by_content.setdefault(row.tobytes(), i)
        for i, row in enumerate(pack_rows(cover.matrix))
    ]
    weights = np.bincount(
        np.array(representative_rows, int), cover.weights, len(representative_rows)
    ).astype(np.int64)
    return replace(cover, weights=weights).select_rows(weights > 0)
