import numpy as np
import pytest
from prototype_reference import (
    load_dataset,
)
from scipy.spatial.distance import cdist
from sklearn.metrics import euclidean_distances

from qopt_vq.problems.dissimilarity import Dissimilarity


@pytest.mark.parametrize(
    "build_dissimilarity",
    [
        lambda X: Dissimilarity.from_matrix(cdist(X, X)),
        lambda X: Dissimilarity.from_matrix(euclidean_distances(X)),
        lambda X: Dissimilarity.from_matrix(cdist(X, X).astype(np.float32)),
        lambda X: Dissimilarity.from_points(X.astype(np.float32), "euclidean"),
        lambda X: Dissimilarity.from_points(X + 1e8, "euclidean"),
    ],
)
def test_compute_ball_mask_includes_boundary_points(build_dissimilarity):
    X, _ = load_dataset("iris")
    tenths = np.rint(10 * X)
    expected = cdist(tenths, tenths, "sqeuclidean") <= 25
    assert ((cdist(X, X) <= 0.5) != expected).any()
    assert (build_dissimilarity(X).compute_ball_mask(0.5) == expected).all()


@pytest.mark.parametrize("offset", [0, 0.1, 5_000_000, 2**40])
def test_from_points_many_integer_features_equals_cdist(offset):
    X = np.random.default_rng(0).integers(-1, 2, (50, 40)) + float(offset)
    indices = np.arange(len(X))
    entries = Dissimilarity.from_points(X, "euclidean").compute_entries(indices, indices)
    assert np.array_equal(entries, cdist(X, X))
