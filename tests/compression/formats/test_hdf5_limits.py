import h5py
import pytest
from samples import compute_q2, make_correlated_rows

from qopt_vq import compress, load
from qopt_vq.cli import main

X = make_correlated_rows(100, 4)


def write_virtual_file(path, row_count):
    with h5py.File(path.with_name("source.h5"), "w") as file:
        file["x"] = X
    layout = h5py.VirtualLayout((row_count, 4), "f8")
    layout[:100] = h5py.VirtualSource("source.h5", "x", X.shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)


def test_compress_huge_virtual_dataset_is_rejected(tmp_path, capsys):
    write_virtual_file(path := tmp_path / "x.h5", 2**35)
    assert main(["compress", str(path), str(tmp_path / "a.qvq")]) == 1
    assert "limit for unwritten data is 4,294,967,296" in capsys.readouterr().err
    with h5py.File(path) as file, pytest.raises(ValueError, match="limit for unwritten data"):
        compress(file["x"])


def test_compress_virtual_dataset_within_limit_is_read(tmp_path):
    write_virtual_file(path := tmp_path / "x.h5", 100)
    assert main(["compress", str(path), str(tmp_path / "a.qvq")]) == 0
    assert compute_q2(X, load(tmp_path / "a.qvq").decode()) < 2e-3


@pytest.mark.parametrize(("depth", "expected_status"), [(100, 0), (101, 1), (1500, 1)])
@pytest.mark.parametrize("names_dataset", [False, True])
def test_compress_nested_groups_have_depth_limit(
    tmp_path, capsys, depth, expected_status, names_dataset
):
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file[name := "g/" * depth + "x"] = X
    options = ["--dataset", name] * names_dataset
    assert main(["compress", str(path), str(tmp_path / "a.qvq"), *options]) == expected_status
    assert ("limit of 100 levels" in capsys.readouterr().err) == bool(expected_status)
