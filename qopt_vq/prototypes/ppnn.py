"""The p-PNN classifier, whose p prototypes maximise the training accuracy."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from qiskit_optimization.algorithms import OptimizationAlgorithm

from qopt_vq.problems.dissimilarity import Metric
from qopt_vq.problems.ppnn.application import PPNN
from qopt_vq.problems.ppnn.margins import widen_margins
from qopt_vq.problems.selection import DEFAULT_WORK_LIMIT, Selection, check_indices

from .base import ClassWeight, PrototypeClassifier
from .external_solver import select_best_sample


class PPNNClassifier(PrototypeClassifier):
    """A nearest-prototype classifier with a fixed number of prototypes (p-PNN).

    ``fit`` selects p training points as prototypes, at least one per class, so that as many
    training points as possible have a nearest prototype of their own class. ``predict`` returns the
    class of the nearest prototype. ``qopt_vq.problems.PPNN`` is the binary program that is solved.

    Args:
        n_prototypes: p, the total number of prototypes. None means the counts in ``class_counts``,
            plus one prototype for each class that it does not list.
        solver: any ``OptimizationAlgorithm``, which receives the program that ``PPNN.program_for``
            returns. None runs the built-in classical search, which also tries to prove optimality.
        metric: the dissimilarity: the name of a scikit-learn metric, a function of (point,
            prototype), or "precomputed" if X is a matrix of dissimilarities.
        class_counts: the exact number of prototypes for some or all classes, by label. None lets
            the solver distribute the prototypes among the classes.
        candidates: the indices of the training rows that may become prototypes. None allows all
            rows.
        class_weight: a mapping from each label to a factor on the weights of its points, or
            "balanced" to give every class the same total weight. None applies no factor.
        refine: whether to swap prototypes after solving, by a classical search for wider margins.
            This usually lowers ``objective_``, but tends to predict better if a class has few
            points.
        work_limit: the maximum number of steps of the built-in search and its proof. It counts
            steps and not seconds, so the result does not depend on the machine's speed.

    Attributes:
        classes_: the class labels, in the order of the columns of ``predict_proba``.
        prototype_indices_: the row indices of the prototypes in the training set, of shape (p,).
        prototype_labels_: the class of each prototype, of shape (p,).
        prototypes_: their features, of shape (p, features), or None if the metric is precomputed.
        objective_: the number, or total weight, of the correctly classified training points. A tie
            between classes counts as a misclassification.
        bound_: a proved upper bound on the objective of any selection.
        optimal_: whether ``objective_`` is proved to be the maximum.
        inverse_temperature_: the factor on the margins in ``predict_proba``.
        n_candidates_: the number of binary decisions, which is one per candidate.
        n_presolved_, n_presolved_prototypes_: always 0, because p-PNN's presolve only removes
            constraints.
        solver_sizes_: the variable count of each program that the solver or the built-in search
            received, before any conversion to a QUBO. ``n_solver_variables_`` is their sum.
    """

    def __init__(
        self,
        n_prototypes: int | None = None,
        solver: OptimizationAlgorithm | None = None,
        *,
        metric: Metric = "euclidean",
        class_counts: Mapping[Any, int] | None = None,
        candidates: ArrayLike | None = None,
        class_weight: ClassWeight = None,
        refine: bool = False,
        work_limit: int = DEFAULT_WORK_LIMIT,
    ) -> None:
        self.n_prototypes = n_prototypes
        self.solver = solver
        self.metric = metric
        self.class_counts = class_counts
        self.candidates = candidates
        self.class_weight = class_weight
        self.refine = refine
        self.work_limit = work_limit

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Select the prototypes, and return the fitted classifier.

        Args:
            X: the N training points, dense or sparse, of shape (N, features). If the metric is
                precomputed, it has shape (N, N), and entry (i, j) is from point i to prototype j.
            y: the class labels, of shape (N,).
            sample_weight: the weight of each point in the objective, of shape (N,). None gives
                every point the weight 1. A point with weight 0 is ignored, and cannot be a
                prototype.

        Raises:
            ValueError: if the data or an option is invalid, as when p is below the number of
                classes, or if there are more than 65,535 points.
            QiskitOptimizationError: if ``solver`` returns no feasible selection.
        """
        training_set = self._validate_training_set(X, y, sample_weight)
        candidates = np.arange(len(training_set.rows))
        if self.candidates is not None:
            allowed = check_indices(self.candidates, training_set.input_row_count, "candidates")
            candidates = np.flatnonzero(np.isin(training_set.rows, allowed))
        problem = PPNN(
            training_set.distances,
            self.classes_[training_set.class_indices],
            self.n_prototypes,
            class_counts=self.class_counts,
            candidates=candidates,
            sample_weight=training_set.weights,
        )
        self.n_candidates_ = len(candidates)
        self.n_presolved_ = self.n_presolved_prototypes_ = 0
        if self.solver is None:
            self.solver_sizes_ = [self.n_candidates_]
            selection = problem.solve(self.work_limit)
        else:
            selection = self._solve_with_optimizer(problem, self.solver)
        if self.refine:
            refined_prototypes = widen_margins(
                training_set.distances,
                training_set.class_indices,
                training_set.weights,
                candidates,
                selection.prototypes,
            )
            selection = Selection(
                refined_prototypes, problem.objective(refined_prototypes), selection.bound
            )
        self.objective_ = selection.objective
        self.bound_ = selection.bound
        self.optimal_ = selection.optimal
        self._store_prototypes(
            training_set, selection.prototypes, training_set.class_indices[selection.prototypes]
        )
        return self

    def _solve_with_optimizer(self, problem: PPNN, solver: OptimizationAlgorithm) -> Selection:
        program = problem.program_for(solver)
        self.solver_sizes_ = [program.get_num_vars()]
        is_exact = problem.qubo_is_exact or program.get_num_vars() > problem.num_choices
        bits, proved = select_best_sample(
            solver,
            program,
            problem.num_choices,
            lambda x: -problem.objectives(x),
            is_objective_exact=is_exact,
        )
        prototypes = problem.interpret(bits)
        correct = problem.objective(prototypes)
        bound = correct if proved and is_exact else problem.total_weight
        return Selection(prototypes, correct, bound)
