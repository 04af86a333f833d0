"""The linear programs and the QUBOs of p-PNN."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from qiskit_optimization import QuadraticProgram
from scipy import sparse

from qopt_vq._utils.typing import Array, FloatArray, IntArray
from qopt_vq.model.qiskit_adapter import add_linear_constraints, binary_program, set_objective
from qopt_vq.model.qubo import Qubo
from qopt_vq.model.sparse_rows import expand_counts
from qopt_vq.problems.penalized_qubo import MAX_NONZEROS, build_penalized_qubo, check_nonzero_count
from qopt_vq.problems.selection import (
    sum_column_weights,
)

from .ranks import ClassQuota

_SIZE_HINT = "Pass fewer candidates, or use the built-in search, which builds no program."


@dataclass(frozen=True, kw_only=True)
class ProgramBuilder:
    """Builds each form of one problem.

    ``iter_key_blocks`` yields slices of the points with their rank keys for all candidates, and
    ``compute_key_table`` returns all keys with one row per candidate. A point's weight in the
    objective is its integer in ``weights`` times ``weight_scale``.
    """

    candidates: IntArray
    candidate_classes: IntArray
    class_indices: IntArray
    quota: ClassQuota
    weights: Array
    weight_scale: float
    total_weight: float
    pairwise_name: str
    iter_key_blocks: Callable[[], Iterator[tuple[slice, Array]]]
    compute_key_table: Callable[[], Array]

    def build_point_rows(self, reduced: bool) -> sparse.csr_array:
        """Return the rows z_i + x_t − Σ x_s ≤ 1, over the s of i's class that are nearer than t."""
        num_candidates, point_count = len(self.candidates), len(self.class_indices)
        point_terms, nonzero_count = [], 0
        blocks = self.iter_key_blocks()
        for i, keys in enumerate(keys for _, block in blocks for keys in block):
            same_class_candidates = np.flatnonzero(keys % 2 == 0)
            other_class_candidates = np.flatnonzero(keys % 2)
            same_class_candidates = same_class_candidates[np.argsort(keys[same_class_candidates])]
            nearer_counts = np.searchsorted(
                keys[same_class_candidates], keys[other_class_candidates]
            )
            if reduced:
                # The row is redundant if fewer candidates lie beyond t than the class must select.
                required_mask = (
                    len(same_class_candidates) - nearer_counts
                    >= self.quota.min_counts[self.class_indices[i]]
                )
                other_class_candidates = other_class_candidates[required_mask]
                nearer_counts = nearer_counts[required_mask]
            point_terms.append((same_class_candidates, other_class_candidates, nearer_counts + 2))
            nonzero_count += int(nearer_counts.sum()) + 2 * len(nearer_counts)
            if nonzero_count > MAX_NONZEROS:
                check_nonzero_count(
                    nonzero_count * point_count // (i + 1), "The p-PNN program", _SIZE_HINT
                )

        columns, values = [], []
        for i, (same_class_candidates, other_class_candidates, row_lengths) in enumerate(
            point_terms
        ):
            index_in_row = expand_counts(row_lengths)[1]
            entries = np.concatenate([[0, num_candidates + i], same_class_candidates])[index_in_row]
            entries[index_in_row == 0] = other_class_candidates
            columns.append(entries)
            values.append(np.where(index_in_row < 2, 1.0, -1.0))
        row_starts = np.cumsum(
            np.concatenate([[0], *(row_lengths for _, _, row_lengths in point_terms)])
        )
        shape = len(row_starts) - 1, num_candidates + point_count
        return sparse.csr_array(
            (np.concatenate(values), np.concatenate(columns), row_starts), shape
        )

    def _build_quota_rows(self) -> sparse.csr_array:
        """Return the rows that count the prototypes in total, and then in each class."""
        index = np.arange(len(self.candidates))
        coordinates = np.append(0 * index, 1 + self.candidate_classes), np.tile(index, 2)
        shape = 1 + len(self.quota.min_counts), len(index) + len(self.class_indices)
        return sparse.csr_array((np.ones(2 * len(index)), coordinates), shape)

    def _list_variable_names(self) -> list[str]:
        return [
            *(f"x_{s}" for s in self.candidates),
            *(f"z_{i}" for i in range(len(self.class_indices))),
        ]

    def build_linear_program(self, name: str, point_rows: sparse.csr_array) -> QuadraticProgram:
        total, starts, min_counts, max_counts = self.quota
        program = binary_program(self._list_variable_names(), name)
        gains = np.append(np.zeros(len(self.candidates)), self.weights * self.weight_scale)
        set_objective(program, gains, maximize=True)
        senses = ["==", *np.where(max_counts < np.diff(starts), "==", ">=").tolist()]
        add_linear_constraints(
            program, self._build_quota_rows(), senses, np.append(total, min_counts)
        )
        add_linear_constraints(program, point_rows, "<=", 1)
        return program

    def build_slack_qubo(self) -> QuadraticProgram:
        total, _, min_counts, max_counts = self.quota
        rows = self.build_point_rows(reduced=True)
        program = self.build_linear_program("p-PNN QUBO", rows)
        # An explicit upper bound on the prototypes per class reduces the slack bits of long rows.
        max_class_count = np.minimum(max_counts, min_counts + total - min_counts.sum()).max()
        add_linear_constraints(
            program, rows[np.diff(rows.indptr) - 2 > max_class_count], ">=", -max_class_count
        )
        # An invalid z gains its point's weight, and a violated count at most the total weight.
        penalty_weights = np.full(program.get_num_linear_constraints(), self.weights.sum() + 1)
        row_points = rows.indices[rows.indices >= len(self.candidates)] - len(self.candidates)
        penalty_weights[1 + len(min_counts) :][: len(row_points)] = np.maximum(
            self.weights[row_points], 1
        )
        return build_penalized_qubo(program, penalty_weights * self.weight_scale, _SIZE_HINT)

    def _compute_pair_errors(self) -> FloatArray:
        """Return at (s, t) the weight of the points of s's class that are nearer to t than to s."""
        candidate_count, candidate_classes = len(self.candidates), self.candidate_classes
        check_nonzero_count(
            candidate_count * candidate_count // 2, "The pairwise p-PNN QUBO", _SIZE_HINT
        )
        keys = self.compute_key_table()
        errors = np.zeros((candidate_count, candidate_count))
        for class_index in range(len(self.quota.min_counts)):
            class_keys = keys.compress(self.class_indices == class_index, axis=1)
            other_class_keys = class_keys[candidate_classes != class_index]
            weights = self.weights[self.class_indices == class_index]
            for candidate in np.flatnonzero(candidate_classes == class_index):
                errors[candidate, candidate_classes != class_index] = sum_column_weights(
                    (other_class_keys < class_keys[candidate]).T, weights
                )
        return errors

    def build_pairwise_program(self) -> QuadraticProgram:
        candidate_count = len(self.candidates)
        program = binary_program(self._list_variable_names()[:candidate_count], self.pairwise_name)
        set_objective(
            program,
            np.zeros(candidate_count),
            self._compute_pair_errors() * self.weight_scale,
            -self.total_weight,
        )
        add_linear_constraints(program, self._build_quota_rows()[1:, :candidate_count], "==", 1)
        return program

    def build_pairwise_qubo(self) -> QuadraticProgram:
        errors, candidate_classes = self._compute_pair_errors(), self.candidate_classes
        groups = [
            np.flatnonzero(candidate_classes == class_index)
            for class_index in range(len(self.quota.min_counts))
        ]
        # Any penalty weight above one feasible objective is exact, and small ones anneal better.
        symmetric_errors = errors + errors.T
        selected = np.array(
            [group[symmetric_errors[group].sum(axis=1).argmin()] for group in groups]
        )
        for class_index, group in 3 * list(enumerate(groups)):
            selected[class_index] = group[
                symmetric_errors[np.ix_(group, selected)].sum(axis=1).argmin()
            ]
        penalty_weight = (
            errors[np.ix_(selected, selected)].sum() + self.weights.max()
        ) * self.weight_scale
        qubo = Qubo.from_matrix(
            errors * self.weight_scale
            + penalty_weight * (candidate_classes[:, None] == candidate_classes),
            np.full(len(candidate_classes), -2 * penalty_weight),
            penalty_weight * len(groups) - self.total_weight,
        )
        program = qubo.to_quadratic_program(self._list_variable_names()[: len(candidate_classes)])
        program.name = self.pairwise_name
        return program
