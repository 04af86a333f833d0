import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris

from qopt_vq import PPNNClassifier, SetCoverClassifier
from qopt_vq.study import plot_prototypes

X, y = load_iris(return_X_y=True)


def draw_model(model, X, y, **options):
    figure = Figure(figsize=(8, 5), layout="constrained")
    ax = plot_prototypes(model.fit(X, y), X, y, figure.subplots(), **options)
    figure.draw_without_rendering()
    return ax


def test_plot_prototypes_artists_match_model():
    model = SetCoverClassifier(0.5)
    ax = draw_model(model, X[:, 2:], y)
    balls, points, rings, stars = ax.collections
    assert np.allclose(points.get_offsets(), X[:, 2:])
    assert np.allclose(stars.get_offsets(), model.prototypes_)
    assert np.allclose(rings.get_offsets(), X[model.predict(X[:, 2:]) != y, 2:])
    boxes = np.array([path.get_extents().bounds for path in balls.get_paths()])
    assert np.allclose(boxes, np.hstack([model.prototypes_ - 0.5, np.ones((len(boxes), 2))]))
    image, extent = ax.images[0].get_array(), np.reshape(ax.images[0].get_extent(), (2, 2))
    pixels = ((model.prototypes_ - extent[:, 0]) / np.ptp(extent, axis=1) * len(image)).astype(int)
    assert np.allclose(image[pixels[:, 1], pixels[:, 0]], stars.get_facecolors())
    assert not ax.get_legend().get_window_extent().overlaps(ax.get_window_extent())


def test_plot_prototypes_ball_boundary_follows_metric():
    model = SetCoverClassifier(0.5, metric="cityblock")
    edge = draw_model(model, X[:, 2:], y).collections[0].get_paths()[0].vertices
    solver_rows = model.prototypes_[model.prototype_labels_ == 0]
    assert cdist(edge, solver_rows, "cityblock").min(axis=1) == pytest.approx(0.5, abs=0.02)


def test_plot_prototypes_labels_are_not_parsed_as_math():
    labels = np.array(["$x^{$", "_hidden", "<b>"])[y]
    frame = pd.DataFrame(X, columns=["a", "b", r"$\bad{$", "d"])
    ax = draw_model(PPNNClassifier(), frame, labels, features=[r"$\bad{$", 3])
    assert (ax.get_xlabel(), ax.get_ylabel()) == (r"$\bad{$", "d")
    assert set(labels) < {text.get_text() for text in ax.get_legend().get_texts()}


@pytest.mark.parametrize(("columns", "name"), [(1, "feature 0"), (4, "92% of variance")])
def test_plot_prototypes_other_feature_counts_label_axes(columns, name):
    assert name in draw_model(PPNNClassifier(), X[:, :columns], y).get_xlabel()


def test_plot_prototypes_empty_model_is_drawn():
    with pytest.warns(UserWarning, match="no prototype"):
        assert "0 prototypes" in draw_model(SetCoverClassifier(99), X, y).get_title()


def test_plot_prototypes_invalid_input_raises():
    with pytest.raises(ValueError, match="no coordinates"):
        draw_model(PPNNClassifier(metric="precomputed"), cdist(X, X), y)
    with pytest.raises(ValueError, match="two different features"):
        draw_model(PPNNClassifier(), X, y, features=[0, "nonesuch"])
