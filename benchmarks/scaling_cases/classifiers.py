"""Prototype selection."""

import numpy as np
import pandas as pd
from prototypes import compute_greedy_objective, select_medoids
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_classification
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import OneHotEncoder

from qopt_vq import PPNNClassifier, SetCoverClassifier
from qopt_vq.problems import SetCoverVQ

from .registry import register_case, run_command

POINTS = (100, 1000, 10_000)
QUERY_COUNTS = (1, 30_000, 300_000)
PREDICTION_PEER = "scikit-learn's 1-NN"


def make_clusters(point_count, classes):
    return make_blobs(point_count, 8, centers=classes, cluster_std=4, random_state=0)


@register_case("PPNNClassifier.fit, 40 classes", POINTS, "k-medoids by class", classes=40)
@register_case("PPNNClassifier.fit, 3 classes", POINTS, "k-medoids by class")
def _(point_count, directory, classes=3):
    X, y = make_clusters(point_count, classes)
    return lambda: PPNNClassifier().fit(X, y), lambda: select_medoids(X, y, 1)


@register_case("SetCoverClassifier.fit, 40 classes", POINTS, "the greedy method", classes=40)
@register_case("SetCoverClassifier.fit, 3 classes", POINTS, "the greedy method")
def _(point_count, directory, classes=3):
    X, y = make_clusters(point_count, classes)
    return lambda: SetCoverClassifier(10).fit(X, y), lambda: compute_greedy_objective(
        cdist(X, X), y, 10
    )


@register_case("SetCoverClassifier.fit, choosing the radius", POINTS, "one fit at that radius")
def _(point_count, directory):
    X, y = make_clusters(point_count, 3)
    model = SetCoverClassifier()
    return lambda: model.fit(X, y), lambda: SetCoverClassifier(model.radius_).fit(X, y)


@register_case("SetCoverClassifier.predict", QUERY_COUNTS, PREDICTION_PEER)
def _(point_count, directory):
    model, X = (
        SetCoverClassifier(10).fit(*make_clusters(500, 3)),
        make_clusters(point_count + 3, 3)[0][:point_count],
    )
    peer = KNeighborsClassifier(1).fit(model.prototypes_, model.prototype_labels_)
    return lambda: model.predict(X), lambda: peer.predict(X)


@register_case(
    "SetCoverClassifier.predict_proba", QUERY_COUNTS, PREDICTION_PEER, model=SetCoverClassifier(10)
)
@register_case(
    "PPNNClassifier.predict_proba", QUERY_COUNTS, PREDICTION_PEER, model=PPNNClassifier(6)
)
def _(point_count, directory, model):
    model.fit(*make_clusters(500, 3))
    X = make_clusters(point_count + 3, 3)[0][:point_count]
    peer = KNeighborsClassifier(1).fit(model.prototypes_, model.prototype_labels_)
    return lambda: model.predict_proba(X), lambda: peer.predict_proba(X)


def make_one_hot_clusters(point_count):
    """Return sparse rows with 8 of 400 features set, and their labels."""
    X, y = make_clusters(point_count, 3)
    categories = np.clip(X + 25, 0, 49).astype(int)
    return OneHotEncoder(categories=[range(50)] * 8).fit_transform(categories), y


@register_case("PPNNClassifier.fit, sparse features", (100, 500, 5000), "the same, dense")
def _(point_count, directory):
    X, y = make_one_hot_clusters(point_count)
    dense = X.toarray()
    return lambda: PPNNClassifier().fit(X, y), lambda: PPNNClassifier().fit(dense, y)


@register_case("PPNNClassifier.predict, sparse features", QUERY_COUNTS, PREDICTION_PEER)
def _(point_count, directory):
    model = PPNNClassifier(6).fit(*make_one_hot_clusters(200))
    X = make_one_hot_clusters(point_count + 3)[0][:point_count]
    peer = KNeighborsClassifier(1).fit(model.prototypes_, model.prototype_labels_)
    return lambda: model.predict(X), lambda: peer.predict(X)


@register_case("SetCoverClassifier.fit, imbalanced classes", (300, 900, 3000), "the greedy method")
def _(point_count, directory):
    X, y = make_classification(point_count, 8, n_informative=5, weights=[0.95], random_state=0)
    model = SetCoverClassifier()
    return lambda: model.fit(X, y), lambda: compute_greedy_objective(cdist(X, X), y, model.radius_)


@register_case("SetCoverVQ.to_quadratic_program", (100, 1000, 3162), "cdist")
def _(point_count, directory):
    X, y = make_clusters(point_count, 3)
    distances = cdist(X, X)
    return lambda: SetCoverVQ(distances, y, 10, 0).to_quadratic_program(), lambda: cdist(X, X)


@register_case("qopt-vq select", POINTS, "the classifier alone")
def _(point_count, directory):
    X, y = make_clusters(point_count, 3)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(directory / "a.csv", index=False)
    arguments = "select", directory / "a.csv", "--label", "y", "--radius", 10
    return lambda: run_command(*arguments), lambda: SetCoverClassifier(10).fit(X, y)
