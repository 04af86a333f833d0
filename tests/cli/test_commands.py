import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
from samples import compute_q2, make_correlated_rows

from qopt_vq import load
from qopt_vq.cli import main

X = make_correlated_rows(400, 6)


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)

    def run_cli(command, expected_status=0):
        assert (
            main((command + (" --epochs 2" if command.startswith("compress") else "")).split())
            == expected_status
        )
        out, err = capsys.readouterr()
        if expected_status:
            assert err.count("\n") == 1
        return err if expected_status else out

    return run_cli


def test_info_after_compress_reports_measured_q2_and_ratio(run_cli, tmp_path):
    run_cli("compress x.npy a.qvq --bits 20")
    info = run_cli("info a.qvq")
    run_cli("decompress a.qvq y.npy")
    assert f"{compute_q2(X, np.load('y.npy')):.3g}" in info
    assert f"{X.nbytes / (tmp_path / 'a.qvq').stat().st_size:.2f}" in info
    assert "(400, 6), float64" in info


def test_decompress_every_format_holds_same_values(run_cli):
    run_cli("compress x.npy a.qvq")
    for name in ("y.npy", "y.npz", "y.h5", "y.csv", "y.tsv", "y.txt"):
        run_cli(f"decompress a.qvq {name}")
    with h5py.File("y.h5") as file:
        arrays = [file["data"][:], np.load("y.npy"), np.load("y.npz")["data"], np.loadtxt("y.txt")]
    arrays += [np.loadtxt("y.csv", delimiter=","), np.loadtxt("y.tsv", delimiter="\t")]
    assert all(np.array_equal(item, load("a.qvq").decode()) for item in arrays)


def test_decompress_long_fortran_array_preserves_layout(run_cli):
    np.save(
        "f.npy", np.asfortranarray(make_correlated_rows(40_000, 6).reshape(-1, 3, 2).astype(">f4"))
    )
    run_cli("compress f.npy a.qvq --bits 20")
    run_cli("decompress a.qvq y.npy")
    restored = np.load("y.npy")
    assert (np.isfortran(restored), restored.dtype) == (True, ">f4")
    assert np.array_equal(restored, load("a.qvq").decode())
    assert np.abs(restored - np.load("f.npy")).max() < 1


def test_compress_dataset_option_selects_array_or_lists_choices(run_cli):
    with h5py.File("x.h5", "w") as file:
        file["spec/a"], file["spec/b"] = X, X.view(complex).astype("c8")
    np.savez("two.npz", a=X, b=X)
    np.savez_compressed("one.npz", only=X)
    assert "spec/a, spec/b" in run_cli("compress x.h5 a.qvq --dataset spec", 1)
    assert "--dataset: a, b" in run_cli("compress two.npz a.qvq --dataset c", 1)
    assert "'only'" in run_cli("compress one.npz o.qvq")
    run_cli("compress x.h5 a.qvq --dataset /spec/b")
    run_cli("decompress a.qvq y.h5")
    with h5py.File("y.h5") as file:
        assert np.abs(file["spec/b"][:] - X.view(complex)).max() < 0.2
    assert "complex" in run_cli("decompress a.qvq y.csv", 1)


def test_decompress_table_preserves_text_and_integers(run_cli):
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(cfg=range(400), tag=["p", "n"] * 200)
    frame.to_csv("t.csv", index=False, sep=";")
    run_cli("compress t.csv a.qvq")
    run_cli("decompress a.qvq y.csv")
    run_cli("decompress a.qvq y.npy")
    restored = pd.read_csv("y.csv")
    pd.testing.assert_frame_equal(restored[["cfg", "tag"]], frame[["cfg", "tag"]])
    assert np.array_equal(np.load("y.npy"), restored.drop(columns="tag"))


def test_compress_and_decompress_existing_output_requires_force(run_cli, tmp_path):
    run_cli("compress x.npy a.qvq --bits 8")
    (tmp_path / "link").symlink_to("x.npy")
    assert "--force" in run_cli("compress x.npy a.qvq", 1)
    assert "--force" in run_cli("decompress a.qvq x.npy", 1)
    assert "is the input" in run_cli("compress x.npy link --force", 1)
    assert np.array_equal(np.load("x.npy"), X)
    run_cli("compress x.npy a.qvq --bits 9 --force")
    assert load("a.qvq").bits == 9


def test_compress_archive_not_smaller_prints_reason(run_cli):
    np.save("few.npy", X[:9, :2])
    assert "no smaller than the input" in run_cli("compress few.npy a.qvq")


def test_compress_invalid_file_prints_one_line_error(run_cli, tmp_path):
    with open("absurd.npy", "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12, 8)}
        np.lib.format.write_array_header_1_0(file, header)
    with h5py.File("absurd.h5", "w") as file:
        file.create_dataset("x", (10**10, 8), "f8", chunks=(100, 8))
    np.save("ragged.npy", np.array([[1], [1, 2]], object))
    for name in ("junk.npy", "junk.npz", "junk.h5", "junk.qvq"):
        (tmp_path / name).write_text("junk")
        assert name in run_cli(f"compress {name} a.qvq" if "qvq" not in name else f"info {name}", 1)
    assert "cannot hold" in run_cli("compress absurd.npy a.qvq", 1)
    assert "cannot hold" in run_cli("compress absurd.h5 a.qvq", 1)
    assert "ragged" in run_cli("compress ragged.npy a.qvq", 1)
    assert "No such file" in run_cli("compress missing.npy a.qvq", 1)
    assert "directory" in run_cli("compress x.npy nowhere/a.qvq", 1)
    assert not list(tmp_path.glob("*a.qvq")) + list(tmp_path.glob(".partial*"))


def test_info_and_decompress_import_no_heavy_libraries(run_cli):
    run_cli("compress x.npy a.qvq")
    script = (
        "import sys; from qopt_vq.cli import main\n"
        "assert main(['info', 'a.qvq']) == main(['decompress', 'a.qvq', 'y.npy']) == 0\n"
        "assert not {'qiskit', 'dimod', 'numba', 'scipy', 'pandas', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_demo_prints_optimum_and_accuracy(run_cli):
    out = run_cli("demo")
    assert (
        out.count("value 17") == 4
    )  # the items worth 4, 5 and 8 weigh 1.2; no other choice gives more
    assert "training accuracy" in out


def test_decompress_hdf5_restores_attributes(run_cli):
    values = {"beta": 6.3, "mass": np.float32([1, 2]), "by": "é", "tags": ["a", "b"], "on": True}
    values["fixed"] = np.bytes_("ab")
    values["configurations"] = np.arange(20_000)
    with h5py.File("x.h5", "w", libver="latest") as file:
        file.create_dataset("run/c", data=X).attrs.update(values, link=file.ref)
        file.attrs["lattice"] = 48
    run_cli("compress x.h5 a.qvq")
    run_cli("decompress a.qvq y.h5")
    with h5py.File("y.h5") as file:
        restored = dict(file["run/c"].attrs)
        assert file[restored.pop("link")] == file["/"]
        np.testing.assert_equal(restored, values)
        assert (dict(file.attrs), dict(file["run"].attrs)) == ({"lattice": 48}, {})


def test_decompress_table_restores_comment_positions(run_cli, tmp_path):
    rows = [" ".join(map(str, row)) for row in X]
    lines = ["# a run", "# a b c d e f", *rows[:250], "# new proposal", *rows[250:], "#end"]
    (tmp_path / "x.txt").write_text("\n".join(lines))
    run_cli("compress x.txt a.qvq")
    run_cli("decompress a.qvq y.txt")
    restored = (tmp_path / "y.txt").read_text().splitlines()
    assert [line * ("#" in line) for line in restored] == [line * ("#" in line) for line in lines]


def test_compress_exact_column_is_lossless(run_cli):
    pd.DataFrame(X, columns=list("abcdef")).to_csv("x.csv", index=False)
    run_cli("compress x.npy a.qvq --exact-column 1")
    run_cli("compress x.csv b.qvq --exact-column b")
    for name in ("a.qvq", "b.qvq"):
        assert (load(name).decode() == X).all(axis=0).tolist() == [0, 1, 0, 0, 0, 0]


def test_compress_virtual_dataset_follows_links_and_reports_missing_source(run_cli, tmp_path):
    layout = h5py.VirtualLayout(X.shape, float)
    layout[:] = h5py.VirtualSource("part.h5", "x", X.shape)
    with h5py.File("v.h5", "w") as file:
        file.create_virtual_dataset("v", layout)
        file["link"] = h5py.SoftLink("/v")
    assert "part.h5" in run_cli("compress v.h5 a.qvq", expected_status=1)
    with h5py.File("part.h5", "w") as file:
        file["x"] = X
    run_cli("compress v.h5 a.qvq --dataset link")
    assert compute_q2(X, load("a.qvq").decode()) < 2e-3
