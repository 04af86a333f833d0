import h5py
import numpy as np
import pytest
from samples import compute_q2, make_correlated_rows

from qopt_vq import compress, load
from qopt_vq.cli import main

X = make_correlated_rows(600, 5)
THETA, FLUX = make_correlated_rows(100, 3), make_correlated_rows(100, 6, seed=1)


@pytest.fixture
def compress_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def compress_file(arrays, *options):
        with h5py.File("x.h5", "w") as file:
            file.update(arrays)
        status = main(["compress", "x.h5", "a.qvq", "--force", *options])
        return None if status else list(load("a.qvq").coded)

    return compress_file


def test_select_array_groups_file_with_several_shapes_lists_candidates(compress_file, capsys):
    arrays = {"run1/theta": THETA, "run2/theta": THETA[::-1], "flux": FLUX}
    assert compress_file(arrays) is None
    message = capsys.readouterr().err
    assert "run1/theta, run2/theta of shape (100, 3) (--samples 'run*/theta')" in message
    assert "qopt-vq compress x.h5 a.qvq --samples flux" in message
    assert compress_file(arrays, "--samples", "run*/theta") == ["run1/theta", "run2/theta"]
    assert np.array_equal(load("a.qvq")["flux"].decode(), FLUX)
    assert compress_file({"theta": THETA[:30], "flux": FLUX}) is None


def test_select_array_groups_file_with_one_shape_is_encoded(compress_file):
    others = {"mass": [0.1, 0.2], "n": np.arange(100), "weights": np.exp(FLUX[:, 0])}
    assert compress_file({"a": THETA, "b": FLUX[:, :3], **others}) == ["a", "b"]


def test_select_array_groups_group_names_select_their_arrays(compress_file):
    arrays = {"fit/theta": THETA, "fit/weight": FLUX[:, 0], "data/flux": FLUX, "data/a/b": X}
    assert compress_file(arrays, "--samples", "/fit") == ["fit/theta"]
    assert compress_file(arrays, "--exact", "data") == ["fit/theta"]
    assert [load("a.qvq")[name].exact for name in ("fit/theta", "data/flux")] == [False, True]


def test_select_array_groups_mapping_encodes_every_float_array_unless_excluded():
    arrays = {"theta": THETA, "flux": FLUX, "lp": X[:, 0], "n": np.arange(100)}
    assert list(compress(arrays).coded) == ["theta", "flux", "lp"]
    assert list(compress(arrays, exact_columns=["fl*", "lp"]).coded) == ["theta"]
    assert list(compress(arrays, samples="lp").coded) == ["lp"]
    with pytest.raises(ValueError, match="no array 'thta'"):
        compress(arrays, samples=["thta"])
    with pytest.raises(ValueError, match="'n' cannot be coded"):
        compress(arrays, samples=["n"])


def test_select_array_groups_weights_and_coordinates_stay_lossless():
    t = np.linspace(0, 9, 100)
    others = {
        "curves": np.column_stack([np.sin(t), np.exp(-t)]),
        "sampleWeights": FLUX[:, 0],
        "chain/coords": FLUX,
        "few": X[:30],
        "empty": np.zeros((0, 3)),
    }
    bundle = compress({"draws": THETA, **others})
    np.testing.assert_equal({name: bundle[name].decode() for name in others}, others)
    assert list(bundle.coded) == ["draws"]
    with pytest.warns(UserWarning, match="Nothing is coded, because positions"):
        compress({"positions": THETA, "n": np.arange(100)})


def test_select_array_groups_chain_shape_warns_without_sample_axes():
    draws = {"mu": X[:, 0].reshape(4, 150), "theta": X[:, 1:].reshape(4, 150, 4)}
    with pytest.warns(UserWarning, match="sample_axes"):
        assert np.array_equal(compress(draws)["mu"].decode(), draws["mu"])
    bundle = compress(draws, sample_axes=2)
    assert list(bundle.coded) == list(draws)
    assert 0 < compute_q2(X[:, 1:], bundle["theta"].decode().reshape(600, 4)) < 2e-3
    plain = bundle.estimate(lambda a: a["mu"], start=50, correct=False)
    assert plain.value == pytest.approx(bundle["mu"].decode()[:, 50:].mean())
