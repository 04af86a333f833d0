"""Vector quantization as the choice of the p prototypes that classify the most points correctly.

Carrizosa et al., "On the selection of the globally optimal prototype subset for nearest-neighbor
classification", in the form of Engelsberger and Villmann, "Quantum-ready vector quantization".
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from qiskit_optimization import QuadraticProgram
from qiskit_optimization.algorithms import OptimizationResult
from qiskit_optimization.applications import OptimizationApplication

from qopt_vq._utils.typing import Array, FloatArray, IntArray
from qopt_vq._utils.validation import check_count
from qopt_vq.problems.dissimilarity import (
    Dissimilarity,
    check_pair_count,
    encode_labels,
)
from qopt_vq.problems.selection import (
    DEFAULT_WORK_LIMIT,
    Selection,
    check_indices,
    choose_program_form,
    extract_bits,
    quantize_weights,
)

from .programs import ProgramBuilder
from .quota import build_quota
from .ranks import MAX_POINTS, RankInstance, compute_rank_keys
from .search import solve_ppnn
from .ties import break_ties


class PPNN(OptimizationApplication):
    """Choose exactly p prototypes, at least one per class, to maximise the correct points.

    A point is correct when a prototype of its own class is strictly nearer than any other, so a tie
    counts as an error regardless of rounding. Every form of the program starts with one variable
    ``x_s`` for each candidate, in order of index.

    Args:
        distances: the dissimilarities of the N points, of shape (N, N). Entry (i, j) is from point
            i to prototype j, and the matrix need not be symmetric.
        labels: the class of each point, of shape (N,).
        n_prototypes: p. None means the counts in ``class_counts``, plus one prototype for each
            class that it does not list.
        class_counts: the exact number of prototypes for some or all of the classes, by label.
        candidates: the indices of the points that may be prototypes. By default, all.
        sample_weight: what each point adds to the objective if it is correct, of shape (N,). None
            gives every point the weight 1.
    """

    def __init__(
        self,
        distances: ArrayLike | Dissimilarity,
        labels: ArrayLike,
        n_prototypes: int | None,
        *,
        class_counts: Mapping[Any, int] | None = None,
        candidates: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        self._distances = Dissimilarity.from_matrix(distances)
        point_count = self._distances.point_count
        self._classes, self._class_indices = encode_labels(labels, point_count)
        self.candidates = check_indices(
            np.arange(point_count) if candidates is None else candidates, point_count, "candidates"
        )
        if point_count > MAX_POINTS:
            raise ValueError(
                f"{point_count:,} points are too many. Use a sample of {MAX_POINTS:,}."
            )
        check_pair_count(point_count, len(self.candidates), "Pass fewer candidates.")
        self._candidate_classes = self._class_indices[self.candidates]
        self._quota = build_quota(
            self._classes, self._candidate_classes, n_prototypes, class_counts
        )
        self.n_prototypes = self._quota.total
        self._weights, weight_scale = quantize_weights(sample_weight, point_count)
        # With unit weights, the objective stays an int.
        self._weight_scale = 1 if weight_scale == 1 else weight_scale

    def iter_defining_values(self) -> Iterator[Any]:
        """Yield the arrays and numbers that identify the problem."""
        yield from (self._class_indices, self.candidates, self._weights, self._weight_scale)
        yield from (*self._quota, self._distances.tolerance)
        points = np.arange(self._distances.point_count)
        yield from (block for _, block in self._distances.iter_blocks(points, self.candidates))

    @property
    def total_weight(self) -> float:
        """The objective if every point is correct."""
        return int(self._weights.sum()) * self._weight_scale

    @property
    def qubo_is_exact(self) -> bool:
        """Whether the minimum of ``to_qubo()`` is minus the optimum, rather than a bound."""
        return len(self._classes) <= 2 or self.n_prototypes > len(self._classes)

    def to_quadratic_program(self) -> QuadraticProgram:
        """Return the paper's program: ``x_s`` is 1 for a prototype, and ``z_i`` if correct."""
        builder = self._make_program_builder()
        return builder.build_linear_program("p-PNN", builder.build_point_rows(reduced=False))

    def to_reduced_program(self) -> QuadraticProgram:
        """Return the paper's program without the rows that the class counts imply."""
        builder = self._make_program_builder()
        return builder.build_linear_program("p-PNN reduced", builder.build_point_rows(reduced=True))

    def to_qubo(self, *, exact: bool = False) -> QuadraticProgram:
        """Return the smallest QUBO. It is minimised, so its value is minus a count of points.

        With one prototype per class, that is the pairwise form, with one qubit per candidate. It
        counts an error for each prototype of another class that is nearer to a point than its own,
        so with three or more classes it is only a lower bound on the correct points, and is named
        "p-PNN pairwise bound". Otherwise, or with ``exact=True`` in that case, it is the reduced
        program with slack bits.
        """
        if self.n_prototypes == len(self._classes) and (self.qubo_is_exact or not exact):
            return self._make_program_builder().build_pairwise_qubo()
        return self._make_program_builder().build_slack_qubo()

    def program_for(self, solver: Any) -> QuadraticProgram:
        """Return the program form that suits ``solver``.

        With one prototype per class, a solver that tunes its penalties gets the pairwise objective
        with one-hot constraints, whose optimum is exact only if ``qubo_is_exact``.
        """
        if (form := choose_program_form(solver)) == "qubo":
            return self.to_qubo()
        if form == "tunable" and self.n_prototypes == len(self._classes):
            return self._make_program_builder().build_pairwise_program()
        return self.to_reduced_program()

    @property
    def num_choices(self) -> int:
        """The number of leading variables in every form, which select the prototypes."""
        return len(self.candidates)

    def objectives(self, bits: ArrayLike) -> FloatArray:
        """Return the objective for each row of ``num_choices`` bits, or NaN if it is infeasible."""
        total, _, min_counts, max_counts = self._quota
        selected = np.asarray(bits) > 0.5
        selected_counts = selected.astype(float) @ (
            self._candidate_classes[:, None] == np.arange(len(min_counts))
        )
        feasible_mask = (selected_counts.sum(axis=1) == total) & (
            (selected_counts >= min_counts) & (selected_counts <= max_counts)
        ).all(axis=1)
        values = np.full(len(selected), np.nan)
        if feasible_mask.any():
            used_mask = selected[feasible_mask].any(axis=0)
            keys = self._compute_key_table(self.candidates[used_mask])
            rows = selected[feasible_mask][:, used_mask]
            values[feasible_mask] = [
                (keys[row].min(axis=0) % 2 == 0) @ self._weights for row in rows
            ]
        return values * self._weight_scale

    def interpret(self, result: OptimizationResult | ArrayLike) -> IntArray:
        """Return the prototypes' indices, given a solution of any form.

        Raises:
            ValueError: if the total number of prototypes, or that of a class, is infeasible.
        """
        bits = extract_bits(result)
        if len(bits) < len(self.candidates):
            raise ValueError(
                f"The solution has {len(bits)} values, but there are {len(self.candidates)} "
                "candidates, and each has a variable."
            )
        return self._check_feasible(self.candidates[bits[: len(self.candidates)]])

    def objective(self, prototypes: ArrayLike) -> float:
        """Return the number, or total weight, of the points that ``prototypes`` get correct."""
        selected = self._check_feasible(
            check_indices(prototypes, len(self._class_indices), "prototypes")
        )
        correct_mask = self._compute_key_table(selected).min(axis=0) % 2 == 0
        return int(correct_mask @ self._weights) * self._weight_scale

    def solve(self, work_limit: int = DEFAULT_WORK_LIMIT) -> Selection:
        """Run the built-in search for at most ``work_limit`` steps, and try to prove the optimum.

        The result has ``prototypes``, ``objective``, a proved upper ``bound``, and ``optimal``.
        """
        check_count("work_limit", work_limit, 0)
        sorted_candidates, instance = self._build_rank_instance()
        clamped_work_limit = min(int(work_limit), 2**62)
        selected, min_errors = solve_ppnn(instance, clamped_work_limit)
        prototypes = np.sort(
            sorted_candidates[break_ties(instance, selected, clamped_work_limit // 8)]
        )
        bound = (int(self._weights.sum()) - min_errors) * self._weight_scale
        return Selection(prototypes, self.objective(prototypes), bound)

    def _check_feasible(self, prototypes: IntArray) -> IntArray:
        total, _, min_counts, max_counts = self._quota
        selected_counts = np.bincount(self._class_indices[prototypes], minlength=len(min_counts))
        if (
            len(prototypes) != total
            or (selected_counts < min_counts).any()
            or (selected_counts > max_counts).any()
        ):
            raise ValueError(
                f"The selection is infeasible: it has {selected_counts} prototypes by class, "
                f"but needs {total} in total, "
                f"with at least {min_counts} and at most {max_counts}."
            )
        if not np.isin(prototypes, self.candidates).all():
            raise ValueError(f"prototypes={prototypes} are not all among the candidates.")
        return prototypes

    def _build_rank_instance(self) -> tuple[IntArray, RankInstance]:
        """Return the candidates sorted by class, and the instance that the searches take."""
        sorted_candidates = self.candidates[np.argsort(self._candidate_classes, kind="stable")]
        points = np.argsort(self._class_indices, kind="stable")
        weight_dtype = np.uint16 if self._weights.sum() <= MAX_POINTS else np.int64
        keys = self._compute_key_table(sorted_candidates, points)
        weights = self._weights[points].astype(weight_dtype)
        return sorted_candidates, RankInstance(
            keys=keys, labels=self._class_indices[points], weights=weights, quota=self._quota
        )

    def _iter_key_blocks(
        self, columns: IntArray, points: IntArray
    ) -> Iterator[tuple[slice, Array]]:
        """Yield slices of ``points`` with their rank keys for the candidates ``columns``."""
        for row_slice, block in self._distances.iter_blocks(points, columns):
            same_class = (
                self._class_indices[points[row_slice], None] == self._class_indices[columns]
            )
            yield row_slice, compute_rank_keys(block, same_class, self._distances.tolerance)

    def _compute_key_table(self, columns: IntArray, points: IntArray | None = None) -> Array:
        points = np.arange(len(self._class_indices)) if points is None else points
        table = np.empty((len(columns), len(points)), np.uint16)
        for row_slice, keys in self._iter_key_blocks(columns, points):
            table[:, row_slice] = keys.T
        return table

    def _make_program_builder(self) -> ProgramBuilder:
        points = np.arange(len(self._class_indices))
        return ProgramBuilder(
            candidates=self.candidates,
            candidate_classes=self._candidate_classes,
            class_indices=self._class_indices,
            quota=self._quota,
            weights=self._weights,
            weight_scale=self._weight_scale,
            total_weight=self.total_weight,
            pairwise_name="p-PNN pairwise" if self.qubo_is_exact else "p-PNN pairwise bound",
            iter_key_blocks=partial(self._iter_key_blocks, self.candidates, points),
            compute_key_table=partial(self._compute_key_table, self.candidates),
        )
