"""The classifier whose prototypes' balls cover the classes."""

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from qiskit_optimization.algorithms import OptimizationAlgorithm

from qopt_vq._utils.typing import IntArray
from qopt_vq.problems.cover.application import SetCoverVQ
from qopt_vq.problems.cover.instance import CoverInstance
from qopt_vq.problems.dissimilarity import Metric
from qopt_vq.problems.selection import DEFAULT_WORK_LIMIT, Selection
from qopt_vq.solvers.task import open_task

from .base import ClassWeight, PrototypeClassifier
from .external_solver import check_budget, select_best_sample
from .radius import choose_radius


class SetCoverClassifier(PrototypeClassifier):
    """A nearest-prototype classifier that covers each class with balls of one radius.

    A ball contains the points within ``radius`` of a training point. For each class, ``fit``
    selects balls so as to minimise a cost of 1/N per ball, 1 per uncovered point of the class, and
    1 per point of another class in a ball, where N is the number of training points. The centres of
    the selected balls are the prototypes, and ``predict`` returns the class of the nearest one.
    ``qopt_vq.problems.SetCoverVQ`` is the binary program of one class.

    Args:
        radius: the radius of the balls. "auto" cross-validates quantiles of the distances, and
            takes the radius with the fewest prototypes among those that are nearly the most
            accurate.
        solver: any ``OptimizationAlgorithm``, which is called once for each independent component
            that remains after presolve. None runs the built-in classical search, which also tries
            to prove optimality.
        metric: the dissimilarity: the name of a scikit-learn metric, a function of (point,
            prototype), or "precomputed" if X is a matrix of dissimilarities.
        class_weight: a mapping from each label to a factor on the weights of its points, or
            "balanced" to give every class the same total weight. None applies no factor.
        work_limit: the maximum number of steps of the built-in search and its proof. It counts
            steps and not seconds, so the result does not depend on the machine's speed.

    Attributes:
        classes_: the class labels, in the order of the columns of ``predict_proba``.
        prototype_indices_: the row indices of the prototypes in the training set, grouped by class.
        prototype_labels_: the class that each prototype represents, which may differ from its own.
        prototypes_: their features, of shape (prototypes, features), or None if the metric is
            precomputed.
        objective_: the cost described above, summed over the classes. Lower is better.
        bound_: a proved lower bound on the objective of any selection.
        optimal_: whether ``objective_`` is proved to be the minimum.
        radius_: the radius that was used.
        cv_results_: with ``radius="auto"``, a dict of the arrays "radius", "accuracy" and
            "n_prototypes", with one entry per tested radius. Otherwise None.
        inverse_temperature_: the factor on the margins in ``predict_proba``.
        n_candidates_: the number of binary decisions, which is one per point and class.
        n_presolved_: the number of those decisions that presolve made.
        n_presolved_prototypes_: the number of prototypes that presolve selected.
        solver_sizes_: the variable count of each program that the solver or the built-in search
            received, before any conversion to a QUBO. ``n_solver_variables_`` is their sum.
    """

    def __init__(
        self,
        radius: float | str = "auto",
        solver: OptimizationAlgorithm | None = None,
        *,
        metric: Metric = "euclidean",
        class_weight: ClassWeight = None,
        work_limit: int = DEFAULT_WORK_LIMIT,
    ) -> None:
        self.radius = radius
        self.solver = solver
        self.metric = metric
        self.class_weight = class_weight
        self.work_limit = work_limit

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Select the prototypes, and return the fitted classifier. Warn if a class gets none.

        Args:
            X: the N training points, dense or sparse, of shape (N, features). If the metric is
                precomputed, it has shape (N, N), and entry (i, j) is from point i to prototype j.
            y: the class labels, of shape (N,).
            sample_weight: the weight of each point in the objective, of shape (N,). None gives
                every point the weight 1. A point with weight 0 is ignored, and cannot be a
                prototype.

        Raises:
            ValueError: if the data or an option is invalid, or if there are over 30,000 points.
            QiskitOptimizationError: if ``solver`` returns no feasible selection.
        """
        training_set = self._validate_training_set(X, y, sample_weight)
        distances = training_set.distances
        class_indices = training_set.class_indices
        point_count = len(training_set.class_indices)
        radius, self.cv_results_ = self.radius, None
        if isinstance(radius, str):
            if radius != "auto":
                raise ValueError(f'radius={radius!r} must be a number >= 0, or "auto".')
            distances.check_ball_table_size()
            radius, self.cv_results_ = choose_radius(*training_set.merge_duplicates())
        problems = SetCoverVQ.for_each_class(
            distances, class_indices, radius, sample_weight=training_set.weights
        )
        self.radius_, scale = problems[0].radius, problems[0].scale

        self.solver_sizes_: list[int] = []
        if self.solver is None:
            selections = self._solve_with_builtin_search(problems)
        else:
            component_sizes = [
                len(component.costs) for problem in problems for component in problem.components()
            ]
            check_budget(self.solver, len(component_sizes), max(component_sizes, default=0))
            with open_task(self.solver):
                selections = [
                    self._solve_with_optimizer(problem, self.solver) for problem in problems
                ]
        self.objective_ = (
            sum(round(selection.objective * scale) for selection in selections) / scale
        )
        self.bound_ = sum(round(selection.bound * scale) for selection in selections) / scale
        self.optimal_ = all(selection.optimal for selection in selections)
        self.n_candidates_ = point_count * len(problems)
        self.n_presolved_ = sum(
            point_count - len(problem.presolved.core.costs) for problem in problems
        )
        self.n_presolved_prototypes_ = sum(
            len(problem.presolved.fixed_prototypes) for problem in problems
        )

        prototype_counts = np.array([len(selection.prototypes) for selection in selections])
        indices = np.concatenate([selection.prototypes for selection in selections])
        classes = np.unique(class_indices)
        self._store_prototypes(training_set, indices, np.repeat(classes, prototype_counts))
        if not prototype_counts.all():
            unrepresented_labels = self.classes_[classes[prototype_counts == 0]].tolist()
            effect = "they are never" if prototype_counts.any() else "the commonest class is always"
            warnings.warn(
                f"At radius {self.radius_:g} the classes {unrepresented_labels} got "
                f"no prototype, so {effect} predicted. Try a smaller radius, or p-PNN, which "
                "gives every class one.",
                stacklevel=2,
            )
        return self

    def _solve_with_builtin_search(self, problems: list[SetCoverVQ]) -> list[Selection]:
        """Solve each class, dividing ``work_limit`` in proportion to the presolved sizes."""
        core_sizes = [len(problem.presolved.core.costs) for problem in problems]
        selections = []
        for problem, core_size in zip(problems, core_sizes, strict=True):
            self.solver_sizes_ += [
                sum(component.matrix.shape) for component in problem.components()
            ]
            selections.append(
                problem.solve(int(self.work_limit) * core_size // max(sum(core_sizes), 1))
            )
        return selections

    def _solve_with_optimizer(
        self, problem: SetCoverVQ, solver: OptimizationAlgorithm
    ) -> Selection:
        prototype_groups, bound = [problem.presolved.fixed_prototypes], problem.presolved.constant
        for component in problem.components():
            selected, component_bound = self._solve_component(component, solver)
            prototype_groups.append(selected)
            bound += component_bound
        prototypes = np.sort(np.concatenate(prototype_groups))
        return Selection(prototypes, problem.objective(prototypes), bound / problem.scale)

    def _solve_component(
        self, component: CoverInstance, solver: OptimizationAlgorithm
    ) -> tuple[IntArray, int]:
        """Return the solver's prototypes, and their cost if it is proved optimal, or else 0."""
        program = component.build_program_for_solver(solver)
        self.solver_sizes_.append(program.get_num_vars())
        bits, proved = select_best_sample(
            solver,
            program,
            len(component.costs),
            lambda rows: np.array([*map(component.evaluate, rows)], float),
        )
        return component.candidates[bits], component.evaluate(bits) if proved else 0
