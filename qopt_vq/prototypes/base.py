"""The classifiers' base class: input validation and nearest-prototype prediction."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from qiskit_optimization.algorithms import OptimizationAlgorithm
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from qopt_vq._utils.typing import Array, FloatArray, IntArray
from qopt_vq._utils.validation import check_count
from qopt_vq.problems.dissimilarity import (
    Dissimilarity,
    Metric,
    encode_labels,
    find_class_index,
    fit_metric,
    iter_row_blocks,
    to_label_array,
)
from qopt_vq.problems.selection import check_weights

from .scores import compute_margins, compute_probabilities, fit_inverse_temperature

# Float32 is preserved, since its precision sets the tie tolerance.
_FLOAT_DTYPES = [np.float64, np.float32]
_MAX_DENSIFIED_ENTRIES = 250_000_000  # 2 GB of float64

ClassWeight = Mapping[Any, float] | str | None


class TrainingSet(NamedTuple):
    """The training points of positive weight. ``rows`` are their indices in the input."""

    input_row_count: int
    rows: IntArray
    points: Array
    precomputed: bool
    distances: Dissimilarity
    class_indices: IntArray
    weights: FloatArray

    def merge_duplicates(self) -> tuple[Dissimilarity, IntArray, FloatArray]:
        """Return the dissimilarities, classes and total weights of the distinct labelled points.

        They are sorted, so neither the order of the rows nor their repetition changes a fold.
        """
        if self.precomputed:
            return self.distances, self.class_indices, self.weights
        labelled_points = np.column_stack([self.points, self.class_indices])
        _, first_rows, inverse = np.unique(
            labelled_points, axis=0, return_index=True, return_inverse=True
        )
        compute_entries = self.distances.compute_entries
        distances = replace(
            self.distances,
            point_count=len(first_rows),
            compute_entries=lambda i, j: compute_entries(first_rows[i], first_rows[j]),
        )
        return (
            distances,
            self.class_indices[first_rows],
            np.bincount(inverse.ravel(), self.weights).astype(float),
        )


class PrototypeClassifier(ClassifierMixin, BaseEstimator):
    """Give each point the class of its nearest prototype. A subclass selects the prototypes."""

    metric: Metric
    solver: OptimizationAlgorithm | None
    work_limit: int
    class_weight: ClassWeight

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.sparse = bool(self._get_sparse_format())
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "prototype_indices_")

    def _get_sparse_format(self) -> str | bool:
        """Return ``accept_sparse``. An absent precomputed entry could mean 0 or infinity."""
        return False if self.metric == "precomputed" else "csr"

    def _validate_training_set(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> TrainingSet:
        """Validate the parameters and the training set, and drop the points of weight 0."""
        self.__dict__.pop("prototype_indices_", None)  # a fit that fails leaves no stale model
        check_count("work_limit", self.work_limit, 0)
        if not isinstance(self.solver, OptimizationAlgorithm | None):
            raise ValueError(
                f"solver={self.solver!r} must be an OptimizationAlgorithm, such as "
                "PulpOptimizer(), or None for the built-in search."
            )
        label_values = to_label_array(y)
        if label_values.dtype == object and label_values.ndim:  # scikit-learn fails on pandas' NA
            encode_labels(label_values.ravel(), label_values.size)
        points, labels = validate_data(
            self,
            X,
            label_values if label_values.ndim else y,
            accept_sparse=self._get_sparse_format(),
            dtype=_FLOAT_DTYPES,
        )
        points = _densify(points)
        if labels.dtype.kind == "f":
            check_classification_targets(labels)
        precomputed, input_row_count = self.metric == "precomputed", len(points)
        if precomputed:
            check_non_negative(points, "fit as a precomputed dissimilarity")
            distances = Dissimilarity.from_matrix(points)
        self.classes_, class_indices = encode_labels(labels, input_row_count)
        weights = check_weights(sample_weight, input_row_count)
        weights = check_weights(
            weights * self._compute_class_weights(class_indices, weights)[class_indices],
            input_row_count,
        )
        rows = np.flatnonzero(weights)
        if len(rows) < input_row_count:
            points = points[np.ix_(rows, rows)] if precomputed else points[rows]
        if not precomputed:
            distances = Dissimilarity.from_points(points, self.metric)
        elif len(rows) < input_row_count:
            distances = Dissimilarity.from_matrix(points)
        return TrainingSet(
            input_row_count=input_row_count,
            rows=rows,
            points=points,
            precomputed=precomputed,
            distances=distances,
            class_indices=class_indices[rows],
            weights=weights[rows],
        )

    def _compute_class_weights(self, class_indices: IntArray, weights: FloatArray) -> FloatArray:
        """Return each class's weight factor. scikit-learn's function requires sortable labels."""
        factors, class_totals = np.ones(len(self.classes_)), np.bincount(class_indices, weights)
        if isinstance(self.class_weight, Mapping):
            class_list = self.classes_.tolist()
            # A cross-validation fold may lack a class, so extra keys alone are not an error.
            covers_all_classes = all(label in self.class_weight for label in class_list)
            for label, factor in self.class_weight.items():
                if not (isinstance(factor, Real) and 0 <= float(factor) < np.inf):
                    raise ValueError(f"class_weight[{label!r}]={factor!r} must be a number >= 0.")
                if label in class_list or not covers_all_classes:
                    factors[find_class_index(self.classes_, label, "class_weight: the key")] = (
                        factor
                    )
        elif isinstance(self.class_weight, str) and self.class_weight == "balanced":
            factors[class_totals > 0] = (
                class_totals[class_totals > 0].mean() / class_totals[class_totals > 0]
            )
        elif self.class_weight is not None:
            raise ValueError(
                f'class_weight={self.class_weight!r} must be "balanced", a dict from label to '
                "weight, or None."
            )
        return factors

    def _store_prototypes(
        self, training_set: TrainingSet, indices: IntArray, classes: IntArray
    ) -> None:
        """Store the points ``indices`` as prototypes with the class indices ``classes``."""
        self.prototype_indices_, self._prototype_classes = training_set.rows[indices], classes
        self.prototype_labels_ = self.classes_[classes]
        self._majority_class = int(
            np.bincount(training_set.class_indices, training_set.weights).argmax()
        )
        if self.metric == "precomputed":
            self.prototypes_, self._distance_function = None, None
        else:
            self.prototypes_ = training_set.points[indices]
            self._distance_function = fit_metric(self.metric, training_set.points)
        point_indices = np.arange(len(training_set.rows))
        blocks = (block for _, block in training_set.distances.iter_blocks(point_indices, indices))
        self.inverse_temperature_ = fit_inverse_temperature(
            self._compute_margins(blocks, len(point_indices)),
            training_set.class_indices,
            training_set.weights,
        )

    @property
    def n_solver_variables_(self) -> int:
        """The total number of variables passed to the solver, over all calls."""
        return sum(self.solver_sizes_)

    def dissimilarities(self, X: ArrayLike) -> FloatArray:
        """Return the dissimilarity of each row of X to each prototype: (points, prototypes)."""
        return np.concatenate([*self._iter_distance_blocks(self._validate_queries(X))])

    def predict(self, X: ArrayLike) -> Array:
        """Return the class of each point's nearest prototype. A tie goes to the first prototype.

        X has shape (points, features), or (points, training points) if the metric is precomputed.
        """
        points = self._validate_queries(X)
        if not len(self.prototype_indices_):
            return self.classes_[np.full(points.shape[0], self._majority_class)]
        nearest = [block.argmin(axis=1) for block in self._iter_distance_blocks(points)]
        return self.prototype_labels_[np.concatenate(nearest)]

    def decision_function(self, X: ArrayLike) -> FloatArray:
        """Return each class's margin (d⁻ − d⁺)/(d⁻ + d⁺), which lies between −1 and 1.

        Here d⁺ is the dissimilarity to the class's nearest prototype, and d⁻ to that of any other.
        The shape is (points, classes), or for two classes (points,), with the second's margin.
        """
        points = self._validate_queries(X)
        margins = self._compute_margins(self._iter_distance_blocks(points), points.shape[0])
        return margins[:, 1] if len(self.classes_) == 2 else margins

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Return estimated class probabilities, of shape (points, classes).

        They are the softmax of the margins times ``inverse_temperature_``, so the most probable
        class is that of ``predict``. That factor is fitted on the points that also selected the
        prototypes, so the estimates tend to be overconfident. ``CalibratedClassifierCV``
        calibrates them on held-out points.
        """
        points = self._validate_queries(X)
        margins = self._compute_margins(self._iter_distance_blocks(points), points.shape[0])
        return compute_probabilities(margins, self.inverse_temperature_)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None) -> float:
        """Return the accuracy. Unlike scikit-learn's own, it takes labels of any type."""
        predicted, labels = self.predict(X), column_or_1d(to_label_array(y))
        check_consistent_length(predicted, labels, sample_weight)
        return float(np.average(predicted == labels, weights=sample_weight))

    def _validate_queries(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        points = validate_data(
            self, X, accept_sparse=self._get_sparse_format(), dtype=_FLOAT_DTYPES, reset=False
        )
        if self._distance_function is None:
            check_non_negative(points, "predict as a precomputed dissimilarity")
        return points

    def _iter_distance_blocks(self, points: Array) -> Iterator[FloatArray]:
        """Yield the dissimilarities to the prototypes, for consecutive blocks of ``points``."""
        row_count, column_count = points.shape
        for row_slice in iter_row_blocks(
            row_count, max(column_count, len(self.prototype_indices_))
        ):
            block = _densify(points[row_slice])
            if (
                self._distance_function is None
                or self.prototypes_ is None
                or not len(self.prototypes_)
            ):
                yield block[:, self.prototype_indices_]
            else:
                yield self._distance_function(block, self.prototypes_)

    def _compute_margins(self, blocks: Iterable[FloatArray], point_count: int) -> FloatArray:
        """Return every class's margin. ``blocks`` is not read if the prediction is constant."""
        classes, class_count = self._prototype_classes, len(self.classes_)
        if len(np.unique(classes)) > 1:
            return np.concatenate(
                [compute_margins(block, classes, class_count) for block in blocks]
            )
        margins = np.full((point_count, class_count), -1.0)
        margins[:, classes[0] if len(classes) else self._majority_class] = 1
        return margins


def _densify(points: Any) -> Array:
    """Return ``points`` as a dense array, which every metric accepts."""
    if not sparse.issparse(points):
        return np.asarray(points)
    if points.shape[0] * points.shape[1] > _MAX_DENSIFIED_ENTRIES:
        raise ValueError(
            f"The sparse X has shape {points.shape}, and its dense copy would exceed "
            f"{_MAX_DENSIFIED_ENTRIES:,} entries. Reduce the columns, for example with "
            'OneHotEncoder(max_categories=...) or TruncatedSVD, or use metric="precomputed".'
        )
    return np.asarray(points.toarray())
