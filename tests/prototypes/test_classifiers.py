import enum
import pickle

import numpy as np
import pandas as pd
import pytest
from prototype_reference import (
    compute_greedy_cost,
    compute_max_correct,
    count_correct,
    generate_case,
    load_dataset,
)
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from qopt_vq import PPNNClassifier, SetCoverClassifier

parametrize_classifiers = pytest.mark.parametrize(
    "model", [SetCoverClassifier(0.85), PPNNClassifier(3)], ids=str
)
X, y = load_dataset("iris")


@pytest.mark.filterwarnings("ignore:At radius")
@parametrize_with_checks(
    [
        SetCoverClassifier(),
        PPNNClassifier(),
        SetCoverClassifier(metric="precomputed"),
        PPNNClassifier(metric="precomputed"),
    ]
)
def test_classifiers_pass_scikit_learn_checks(estimator, check):
    if estimator.metric == "precomputed" and "check_class_weight_classifiers" in repr(check):
        pytest.skip("This check passes similarities, where dissimilarities are required.")
    if estimator.metric == "precomputed" and "check_decision_proba_consistency" in repr(check):
        pytest.skip("This check passes features, where a square matrix is required.")
    check(estimator)


@pytest.mark.parametrize(
    ("name", "radius", "scaled_objective", "prototype_count"),
    [
        ("iris", 0.55, 773, 23),
        ("iris", 0.85, 1061, 11),
        ("wine", 2.5, 50, 50),
        ("breast_cancer", 3.5, 16054, 122),
    ],
)
def test_set_cover_classifier_proves_known_optima(name, radius, scaled_objective, prototype_count):
    X, y = load_dataset(name)
    model = SetCoverClassifier(radius).fit(X, y)
    assert model.optimal_ is True
    assert model.objective_ == model.bound_ == scaled_objective / len(y)
    assert len(model.prototype_indices_) == len(model.prototype_labels_) == prototype_count
    assert model.n_presolved_prototypes_ < prototype_count
    assert 0 < model.n_candidates_ - model.n_presolved_ < model.n_solver_variables_


@pytest.mark.parametrize(
    ("name", "p", "max_correct"),
    [
        ("iris", 3, 148),
        ("iris", 4, 149),
        ("iris", 6, 149),
        ("wine", 3, 176),
        ("wine", 6, 178),
        ("breast_cancer", 2, 557),
    ],
)
def test_ppnn_classifier_proves_known_optima(name, p, max_correct):
    X, y = load_dataset(name)
    model = PPNNClassifier(p).fit(X, y)
    assert model.optimal_ is True
    assert (
        model.objective_ == count_correct(cdist(X, X), y, model.prototype_indices_) == max_correct
    )
    assert len(model.prototype_indices_) == p


@pytest.mark.parametrize("work_limit", [0, 10**6])
def test_fit_small_work_limit_is_deterministic_and_gives_bound(work_limit):
    X, y = load_dataset("breast_cancer")
    cover = SetCoverClassifier(3.5, work_limit=work_limit).fit(X, y)
    assert (
        cover.bound_
        <= 16054 / len(y)
        <= cover.objective_
        <= compute_greedy_cost(cdist(X, X), y, 3.5)
    )
    assert cover.optimal_ == (cover.bound_ == cover.objective_)
    ppnn = PPNNClassifier(2, work_limit=work_limit).fit(X, y)
    assert ppnn.objective_ <= 557 < ppnn.bound_
    assert ppnn.optimal_ is False
    for model in cover, ppnn:
        assert (clone(model).fit(X, y).prototype_indices_ == model.prototype_indices_).all()


@pytest.mark.filterwarnings("ignore:At radius")
def test_set_cover_classifier_zero_work_limit_is_no_worse_than_greedy():
    for seed in range(20):
        distances, labels = generate_case(2 * seed + 1, 60, 1 + seed % 2)
        model = SetCoverClassifier(0, metric="precomputed", work_limit=0).fit(distances, labels)
        assert model.objective_ <= compute_greedy_cost(distances, labels, 0) + 1e-9


def test_choose_radius_is_accurate_with_few_prototypes():
    train, test, y_train, y_test = train_test_split(*load_dataset("wine"), random_state=0)
    model = SetCoverClassifier().fit(train, y_train)
    assert model.score(test, y_test) >= 0.9
    assert len(model.prototype_indices_) < len(train) / 4
    assert model.radius_ in model.cv_results_["radius"]
    assert SetCoverClassifier().fit(1024 * train, y_train).radius_ == 1024 * model.radius_


def test_classifiers_work_in_grid_search_pipeline():
    for model, grid in [
        (SetCoverClassifier(), {"setcoverclassifier__radius": [0.5, 1.0]}),
        (PPNNClassifier(), {"ppnnclassifier__n_prototypes": [3, 4]}),
    ]:
        search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=3).fit(X, y)
        assert search.best_score_ > 0.85
        assert search.best_estimator_[-1].optimal_ and search.score(X, y) > 0.95


@parametrize_classifiers
@pytest.mark.parametrize("metric", ["cityblock", "chebyshev", "seuclidean", "mahalanobis"])
def test_fit_named_metric_matches_precomputed_matrix(model, metric):
    options = {
        "seuclidean": {"V": X.var(0, ddof=1)},
        "mahalanobis": {"VI": np.linalg.inv(np.cov(X.T))},
    }.get(metric, {})
    named_metric_model = clone(model).set_params(metric=metric).fit(X, y)
    precomputed_model = (
        clone(model).set_params(metric="precomputed").fit(cdist(X, X, metric, **options), y)
    )
    assert (named_metric_model.prototype_indices_ == precomputed_model.prototype_indices_).all()
    queries = X[::7] + np.random.default_rng(0).normal(0, 0.3, X[::7].shape)
    assert (
        named_metric_model.predict(queries)
        == precomputed_model.predict(cdist(queries, X, metric, **options))
    ).all()


@parametrize_classifiers
def test_fit_asymmetric_metric_receives_point_first(model):
    def compute_asymmetric_distance(point, prototype):
        return np.maximum(point - prototype, 0.2 * (prototype - point)).sum()

    points, labels = X[::4], y[::4]
    matrix = np.array([[compute_asymmetric_distance(a, b) for b in points] for a in points])
    callable_metric_model = (
        clone(model).set_params(metric=compute_asymmetric_distance).fit(points, labels)
    )
    precomputed_model = clone(model).set_params(metric="precomputed").fit(matrix, labels)
    assert (callable_metric_model.prototype_indices_ == precomputed_model.prototype_indices_).all()
    assert (
        callable_metric_model.dissimilarities(points)
        == matrix[:, precomputed_model.prototype_indices_]
    ).all()
    assert cross_val_score(precomputed_model, matrix, labels, cv=3).mean() > 0.7


Kind = enum.Enum("Kind", "A B C")


@parametrize_classifiers
@pytest.mark.parametrize(
    "names",
    [
        pd.Series(["z", "é", "a"]),
        pd.Series(["z", "b", "a"], dtype="category"),
        pd.Series([7, -1, 3], dtype="Int64"),
        pd.Series([1, "1", 2.5]),
        pd.Series([(0, 1), (1, 0), (0, 0)]),
        pd.Series(list(Kind)),
        pd.Series(pd.date_range("2020-01-01", periods=3)),
    ],
    ids=lambda names: f"{names.dtype}-{names[0]}",
)
def test_fit_accepts_data_frames_and_any_label_type(model, names):
    frame, labels = pd.DataFrame(X, columns=list("abcd")), names.iloc[y]
    fitted = pickle.loads(pickle.dumps(clone(model).fit(frame, labels)))
    assert fitted.objective_ == clone(model).fit(X, y).objective_
    assert set(pd.Series(fitted.predict(frame))) == set(names)
    assert fitted.score(frame, labels) > 0.9


def test_ppnn_classifier_respects_class_counts_and_candidates():
    names = np.array(["setosa", "versicolor", "virginica"])[y]
    model = PPNNClassifier(class_counts={"setosa": 3}, candidates=range(0, 150, 5)).fit(X, names)
    assert model.prototype_labels_.tolist() == 3 * ["setosa"] + ["versicolor", "virginica"]
    assert not (model.prototype_indices_ % 5).any()


def test_fit_duplicates_with_conflicting_labels_reaches_optimum():
    points = np.array([[0.0], [0], [0], [0], [5], [5], [9]])
    labels = np.array([0, 0, 0, 1, 1, 1, 0])
    ppnn = PPNNClassifier(3).fit(points, labels)
    assert ppnn.optimal_
    assert ppnn.objective_ == compute_max_correct(cdist(points, points), labels, 3) == 6
    cover = SetCoverClassifier(1).fit(points, labels)
    assert cover.objective_ == pytest.approx(2 + 3 / 7)
    assert cover.predict([[0], [5], [9]]).tolist() == [0, 1, 0]
    assert PPNNClassifier().fit(np.zeros((4, 2)), [0, 1, 0, 1]).objective_ == 0


def test_set_cover_classifier_without_prototypes_warns():
    with pytest.warns(UserWarning, match="no prototype"):
        model = SetCoverClassifier(100).fit(X[10:130], y[10:130])
    assert model.objective_ == 120
    assert (model.predict(X) == 1).all()


@parametrize_classifiers
def test_fit_invalid_input_raises_and_resets_model(model):
    points_with_nan = X.copy()
    points_with_nan[3, 1] = np.nan
    for settings, points, labels, message in [
        ({}, points_with_nan, y, "NaN"),
        ({}, X, [None, *y[1:].astype(str)], "missing"),
        ({}, X, pd.Series([pd.NA, *y[1:].astype(str)], dtype="string"), "missing"),
        ({"metric": "precomputed"}, X, y, "square"),
        ({"metric": "precomputed"}, -cdist(X, X), y, "Negative"),
        ({"metric": lambda a, b: -1.0}, X, y, "negative"),
        ({"metric": "nonesuch"}, X, y, "metric"),
        ({"solver": "highs"}, X, y, "solver='highs'"),
        ({"work_limit": -1}, X, y, "work_limit=-1"),
        ({}, np.zeros((40_000, 1)), np.zeros(40_000), "40,000 points"),
    ]:
        invalid_model = clone(model).fit(X, y).set_params(**settings)
        with pytest.raises(ValueError, match=message):
            invalid_model.fit(points, labels)
        with pytest.raises(NotFittedError):
            invalid_model.predict(X)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("max_points", [2000, 200])
def test_choose_radius_gives_every_class_a_prototype(monkeypatch, max_points):
    monkeypatch.setattr("qopt_vq.prototypes.radius._MAX_POINTS", max_points)
    monkeypatch.setattr("qopt_vq.problems.dissimilarity._BLOCK_ENTRIES", 4000)
    overlapping_blobs = make_blobs(400, 3, centers=40, random_state=4)
    for points, labels in overlapping_blobs, (X[:101], y[:101]):
        model = SetCoverClassifier().fit(points, labels)
        assert set(model.prototype_labels_) == set(labels)
        assert len(model.prototype_indices_) < len(labels) / 2


@parametrize_classifiers
@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_fit_scaled_metric_ignores_units_and_constant_features(model, metric):
    baseline = clone(model).set_params(metric=metric).fit(X, y)
    rescaled_points = np.c_[X * [1e-9, 1, 1e9, 1], np.full(len(X), 0.1)]
    fitted = clone(baseline).fit(rescaled_points, y)
    assert fitted.objective_ == baseline.objective_
    rescaled_points[:, -1] = 7
    assert fitted.dissimilarities(rescaled_points) == pytest.approx(baseline.dissimilarities(X))


@parametrize_classifiers
def test_fit_label_list_preserves_label_types(model):
    labels = [[1, "1", "b"][k] for k in y]
    fitted = clone(model).fit(X, labels)
    assert set(fitted.predict(X)) == {1, "1", "b"}
    assert fitted.score(X, labels) == clone(model).fit(X, y).score(X, y)
    with pytest.raises(ValueError, match="missing"):
        fitted.fit(X, [np.nan, *map(str, y[1:])])
