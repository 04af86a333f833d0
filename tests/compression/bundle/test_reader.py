import pickle

import numpy as np
import pytest
from samples import compute_q2, compute_worst_direction_loss, make_correlated_rows

from qopt_vq import compress, load

X = make_correlated_rows(600, 5)
Y = X * 1.01 + 0.02 * make_correlated_rows(600, 5, seed=1)


@pytest.fixture(scope="module")
def bundle():
    complex_ = np.asfortranarray(
        make_correlated_rows(600, 8, seed=2).view(complex).reshape(-1, 2, 2)
    )
    others = {"weights": np.random.default_rng(0).random(600), "t": np.arange(5.0), "by": "me"}
    return compress({"x": X, "run": {"y": Y, "z": complex_.astype(">c16")}, **others})


def test_bundle_decode_after_save_or_pickle_preserves_shapes_and_dtypes(bundle, tmp_path):
    bundle.save(tmp_path / "a.qvq")
    for copy in (load(tmp_path / "a.qvq"), pickle.loads(pickle.dumps(bundle))):
        assert list(copy) == ["x", "run/y", "run/z", "weights", "t", "by"]
        assert [copy[name].exact for name in copy] == [False] * 3 + [True] * 3
        z = copy["run/z"].decode()
        assert (z.shape, z.dtype, np.isfortran(z)) == ((600, 2, 2), ">c16", True)
        assert (
            compute_q2(
                make_correlated_rows(600, 8, seed=2),
                z.reshape(600, 4).astype(complex, "C").view(float),
            )
            < 2e-3
        )
        assert np.array_equal(copy["run/z"].decode([7, 3]), z[[7, 3]])
        assert np.array_equal(copy.decode()["run/z"], z)
        assert np.array_equal(copy["weights"].decode(), np.random.default_rng(0).random(600))
        assert pickle.loads(pickle.dumps(copy["by"])).decode() == "me"
    with pytest.raises(KeyError, match="run/y"):
        bundle["y"]


def test_bundle_estimate_correlated_arrays_preserves_difference(bundle):
    decoded = np.hstack([bundle["x"].decode(), bundle["run/y"].decode()])
    assert 0 < compute_worst_direction_loss(np.hstack([X, Y]), decoded) <= 2e-3
    e = bundle.estimate(lambda a: a["run/y"] - a["x"])
    error = (Y - X).std(axis=0) / np.sqrt(600)
    assert e.error == pytest.approx(error, rel=0.1)
    assert np.all(np.abs(e.value - (Y - X).mean(axis=0)) < error)


def test_bundle_estimate_accepts_lossless_arrays_and_separate_groups():
    weights = np.arange(600) % 3
    mixed = compress({"x": X, "y": Y.astype("f4"), "w": weights, "t": np.arange(5)})
    e = mixed.estimate(lambda a: a["w"] * a["x"][:, 0] * a["y"][:, 1], start=100)
    assert abs(e.value - np.mean((weights * X[:, 0] * Y[:, 1])[100:])) < 0.3 * e.error
    assert mixed.estimate(lambda a: a["w"]).value == mixed["w"].estimate(lambda w: w).value == 1
    with pytest.raises(ValueError, match="same samples"):
        mixed.estimate(lambda a: a["x"][:, 0] * a["t"][0])


@pytest.mark.parametrize("arrays", [{}, {1: X}, {"a": [[1], [1, 2]]}, {"a/b": X, "a": {"b": X}}])
def test_compress_invalid_mapping_raises(arrays):
    with pytest.raises(ValueError, match=r"empty|string|ragged|Two arrays"):
        compress(arrays)
