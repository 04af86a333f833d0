"""Vector quantization as set cover.

Bien and Tibshirani, "Prototype selection for interpretable classification", in the form of
Engelsberger and Villmann, "Quantum-ready vector quantization".
"""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from qiskit_optimization import QuadraticProgram
from qiskit_optimization.algorithms import OptimizationResult
from qiskit_optimization.applications import OptimizationApplication

from qopt_vq._utils.typing import BoolArray, FloatArray, IntArray
from qopt_vq._utils.validation import check_count
from qopt_vq.problems.dissimilarity import Dissimilarity, encode_labels, find_class_index
from qopt_vq.problems.selection import (
    DEFAULT_WORK_LIMIT,
    Selection,
    check_indices,
    extract_bits,
    quantize_weights,
    sum_column_weights,
)

from .bounds import solve_cover
from .instance import CoverInstance
from .presolve import Presolved, presolve
from .search import search_cover


def build_class_cover(
    class_ball_mask: BoolArray,
    member_indices: IntArray,
    other_class_weight: IntArray,
    weights: IntArray,
) -> CoverInstance:
    """Return the paper's problem for the class of the points ``member_indices``, scaled by N.

    ``class_ball_mask[i, j]`` is True if ``member_indices[i]`` lies in ball j.
    ``other_class_weight`` is the weight of other classes in each ball, and ``weights`` has the
    weight of every point.
    """
    costs = weights[weights > 0].min() + len(weights) * other_class_weight
    return CoverInstance(
        matrix=class_ball_mask,
        costs=costs,
        weights=len(weights) * weights[member_indices],
        candidates=np.arange(class_ball_mask.shape[1]),
    )


class SetCoverVQ(OptimizationApplication):
    """Choose the balls that represent one class.

    A ball costs 1/N, plus 1 for each point of another class in it. A point of the class that no
    ball covers costs 1. Every point is a candidate, whatever its class. All forms of the
    program are minimised, and have the same optimal value.

    Args:
        distances: the dissimilarities of the N points, of shape (N, N). Entry (i, j) is from point
            i to prototype j, and the matrix need not be symmetric.
        labels: the class of each point, of shape (N,).
        radius: a candidate's ball contains the points within this dissimilarity of it. A point on
            the boundary is inside, regardless of rounding.
        label: the class to cover.
        sample_weight: the cost of each point in place of 1, of shape (N,). A ball then costs the
            smallest positive weight divided by N, so the number of balls still only breaks ties.
    """

    def __init__(
        self,
        distances: ArrayLike | Dissimilarity,
        labels: ArrayLike,
        radius: float,
        label: Any,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        dissimilarity = Dissimilarity.from_matrix(distances)
        self._classes, self._class_indices = encode_labels(labels, dissimilarity.point_count)
        is_number = isinstance(radius, int | float | np.number) and not isinstance(radius, bool)
        if not is_number or not 0 <= radius < np.inf:
            raise ValueError(f"radius={radius!r} must be a finite number >= 0.")
        self._target_class = find_class_index(self._classes, label, "label")
        self.radius = float(radius)
        self._ball_mask = dissimilarity.compute_ball_mask(self.radius)
        self._weights, weight_scale = quantize_weights(sample_weight, dissimilarity.point_count)
        self._ball_weights = sum_column_weights(self._ball_mask, self._weights)
        #: The factor on the paper's objective in ``presolved`` and ``components()``.
        self.scale = dissimilarity.point_count / weight_scale

    @classmethod
    def for_each_class(
        cls,
        distances: ArrayLike | Dissimilarity,
        labels: ArrayLike,
        radius: float,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> list[SetCoverVQ]:
        """Return the problem of every class, in sorted order. The balls are found only once."""
        dissimilarity = Dissimilarity.from_matrix(distances)
        classes, _ = encode_labels(labels, dissimilarity.point_count)
        template = cls(
            dissimilarity, labels, radius, classes.tolist()[0], sample_weight=sample_weight
        )
        problems = [copy.copy(template) for _ in classes]
        for class_index, problem in enumerate(problems):
            problem._target_class = class_index
        return problems

    def iter_defining_values(self) -> Iterator[Any]:
        """Yield the arrays and numbers that identify the problem."""
        yield from (self._class_indices, self._target_class, self._ball_mask)
        yield from (self._weights, self.scale)

    @property
    def label(self) -> Any:
        """The class to cover."""
        return self._classes[self._target_class]

    @property
    def _member_indices(self) -> IntArray:
        return np.flatnonzero((self._class_indices == self._target_class) & (self._weights > 0))

    def _build_cover(self, columns: IntArray | slice = slice(None)) -> CoverInstance:
        member_indices = self._member_indices
        class_ball_mask = self._ball_mask[:, columns][member_indices]
        other_class_weight = self._ball_weights[columns] - sum_column_weights(
            class_ball_mask, self._weights[member_indices]
        )
        return build_class_cover(class_ball_mask, member_indices, other_class_weight, self._weights)

    @cached_property
    def presolved(self) -> Presolved:
        """The prototypes that presolve fixed, and the remaining core, with integer costs."""
        return presolve(self._build_cover())

    def to_quadratic_program(self) -> QuadraticProgram:
        """Return the paper's program: ``x_i`` is 1 for a prototype, and ``z_j`` if uncovered."""
        point_count = len(self._class_indices)
        names = [*(f"x_{i}" for i in range(point_count)), *(f"z_{j}" for j in self._member_indices)]
        return self._build_cover().to_linear_program(0, self.scale, names)

    def to_reduced_program(self) -> QuadraticProgram:
        """Return the linear program left by presolve, which may have no variables at all."""
        return self.presolved.core.to_linear_program(self.presolved.constant, self.scale)

    def to_qubo(self) -> QuadraticProgram:
        """Return the QUBO left by presolve, which may have no variables at all."""
        return self.presolved.core.to_qubo(self.presolved.constant, self.scale)

    def program_for(self, solver: Any) -> QuadraticProgram:
        """Return the form of the reduced problem that suits ``solver``."""
        return self.presolved.core.build_program_for_solver(
            solver, self.presolved.constant, self.scale
        )

    @property
    def num_choices(self) -> int:
        """The number of leading variables in the reduced forms, which select the prototypes."""
        return len(self.presolved.core.costs)

    def objectives(self, bits: ArrayLike) -> FloatArray:
        """Return the paper's objective for each row of ``num_choices`` bits."""
        columns = np.concatenate([self.presolved.fixed_prototypes, self.presolved.core.candidates])
        cover, choices = self._build_cover(columns), np.asarray(bits, float)
        selected = np.hstack(
            [np.ones((len(choices), len(self.presolved.fixed_prototypes)), bool), choices]
        )
        uncovered = selected @ cover.matrix.T == 0
        return (selected @ cover.costs + uncovered @ cover.weights) / self.scale

    def components(self) -> list[CoverInstance]:
        """Return the independent parts of the reduced problem, each with its own program and QUBO.

        Their costs are ``scale`` times the paper's, and so are integers.
        """
        return list(self._components)

    @cached_property
    def _components(self) -> list[CoverInstance]:
        return self.presolved.core.find_components()

    def interpret(self, result: OptimizationResult | ArrayLike) -> IntArray:
        """Return the prototypes' indices, given a solution of any form.

        The form of a result is detected from its variable names, and that of an array from its
        length. An ambiguous length is read as the paper's form.
        """
        bits = extract_bits(result)
        point_count = len(self._class_indices)
        is_reduced_form = isinstance(result, OptimizationResult) and any(
            name.startswith("p_") for name in result.variable_names[:1]
        )
        if len(bits) == point_count + len(self._member_indices) and not is_reduced_form:
            return np.flatnonzero(bits[:point_count])
        core = self.presolved.core
        variable_counts = sum(core.matrix.shape), core.num_qubits
        if len(bits) not in variable_counts and not (
            is_reduced_form and self.num_choices <= len(bits) < variable_counts[0]
        ):
            raise ValueError(
                f"The solution has {len(bits)} values, but the paper's program has "
                f"{point_count + len(self._member_indices)}, the reduced one {variable_counts[0]} "
                f"and the QUBO {variable_counts[1]}."
            )
        return np.union1d(
            self.presolved.fixed_prototypes, core.candidates[bits[: len(core.candidates)]]
        )

    def objective(self, prototypes: ArrayLike) -> float:
        """Return the paper's objective for the prototypes with these indices."""
        selected = check_indices(prototypes, len(self._class_indices), "prototypes")
        return self._build_cover(selected).evaluate(np.ones(len(selected), bool)) / self.scale

    def solve(self, work_limit: int = DEFAULT_WORK_LIMIT) -> Selection:
        """Run the built-in search for at most ``work_limit`` steps, and try to prove the optimum.

        The result has ``prototypes``, ``objective``, a proved lower ``bound``, and ``optimal``. It
        is never worse than the result of Bien and Tibshirani's greedy method.
        """
        check_count("work_limit", work_limit, 0)
        total_work = int(work_limit)
        components = self.components()
        total_columns = sum(len(component.costs) for component in components)
        prototype_groups, bound = [self.presolved.fixed_prototypes], self.presolved.constant
        for component in components:
            selected, component_bound = solve_cover(
                component, min(total_work * len(component.costs) // total_columns, 2**62)
            )
            prototype_groups.append(component.candidates[selected])
            bound += component_bound
        prototypes = np.sort(np.concatenate(prototype_groups))
        best = Selection(prototypes, self.objective(prototypes), bound / self.scale)
        if best.optimal:
            return best
        full_cover = self._build_cover().drop_unprofitable_columns()
        prototypes = min(
            prototypes,
            full_cover.candidates[search_cover(full_cover, max_rounds=0, work_limit=0)],
            key=self.objective,
        )
        return Selection(prototypes, self.objective(prototypes), best.bound)
