import io

import numpy as np
import pandas as pd
import pytest

from qopt_vq import append, compress
from qopt_vq.cli import main
from qopt_vq.compression import read_table, write_data
from qopt_vq.tables.writing import write_table


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, **options):
        (tmp_path / "t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_table(tmp_path / "t.csv", **options)

    return read_text


@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_write_table_special_text_round_trips(read_text, separator):
    texts = ["=1+1", "@x", "-a", "'=b", "#c", 'd "e", f;', "g\n# h", " i ", "", "j\tk", "é"]
    texts += ["l\u00a0m", "n\u3000o", "p\u2028q", "r\fs"]
    frame = pd.DataFrame({"=name": texts, "x y": np.arange(15) / 7, "z\u00a0/m": 0.5})
    write_table(file := io.StringIO(), [frame], separator, {"header": True})
    assert "\n=" not in "\n" + file.getvalue()
    assert read_text(file.getvalue()).to_dict("list") == frame.to_dict("list")


@pytest.mark.parametrize("separator", [",", " "])
def test_write_table_numeric_column_names_round_trip(read_text, separator):
    frame = pd.DataFrame({"0.1": [1.5, 2.5], "7": [0.5, 1.5]})
    write_table(file := io.StringIO(), [frame], separator, {"header": True})
    assert read_text(file.getvalue()).to_dict("list") == frame.to_dict("list")


def test_write_table_csv_comments_are_restored_and_escaped(read_text):
    text = "# id = 1\n# \nlp__,x.1\n# 0.5,-0.25\n-1.5,2.5\n# done,=1+1\n"
    frame = read_text(text)
    write_table(file := io.StringIO(), [frame], ",", frame.attrs)
    assert file.getvalue() == text.replace(",=", ",'=")


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i8", "u1"])
def test_write_table_any_number_round_trips(dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(80_000), dtype)
    if values.dtype.kind == "f":
        values = np.append(
            values[np.isfinite(values)], np.array([np.inf, -np.inf, np.nan, -0.0, 1], dtype)
        )
    write_table(file := io.StringIO(), [pd.DataFrame(values)], ",", {})
    np.testing.assert_array_equal(np.array(file.getvalue().split()).astype(dtype), values)


def round_trip_file(directory, name, text):
    (directory / name).write_text(text)
    write_data(compress(read_table(directory / name)), directory / f"restored_{name}")
    return (directory / f"restored_{name}").read_text()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.dat", "traj t P\n000124 0 0.5\n001000 1 1.5\n120000 2 2.5\n"),
        ("t.txt", "# run 1\n#  id   P_1\n007 0.5\n010 1.5\n"),
        ("t.txt", '"x" "y"\n"1" 1.5 2\n"2" 2.5 3\n'),
        ("t.txt", "run\tP\nlong run\t0.5\na,b\t1.5\n"),
        ("t.csv", "# a_1,b_1\n0.5,1.5\n2.5,3.5\n"),
        ("t.csv", 'lnL,"tag",-note\n0.5,"a",-x\n1.5,b,\'=y\n2.5,"c,d",=y\n3.5,NA,5"\n'),
        ("t.tsv", "tag\tx\na;b\t0.5\n+z\t1.5\nrun#1\t2.5\n"),
    ],
)
def test_write_data_table_file_restores_header_and_text_cells(tmp_path, name, text):
    assert round_trip_file(tmp_path, name, text) == text


def test_write_data_appended_table_keeps_spelling(tmp_path):
    (tmp_path / "a.dat").write_text("traj P\n000124 0.5\n000125 1.5\n")
    (tmp_path / "b.dat").write_text("traj P\n100000 2.5\n100001 3.5\n")
    (tmp_path / "c.dat").write_text("traj P\n100002 4.5\n100003 5.5\n")
    compress(read_table(tmp_path / "a.dat"), path=tmp_path / "a.qvq")
    assert main(["append", str(tmp_path / "a.qvq"), str(tmp_path / "b.dat")]) == 0
    write_data(append(tmp_path / "a.qvq", read_table(tmp_path / "c.dat")), tmp_path / "d.dat")
    expected = [124, 125, 100000, 100001, 100002, 100003]
    assert np.loadtxt(tmp_path / "d.dat", skiprows=1)[:, 0].tolist() == expected


@pytest.mark.parametrize("suffix", ["csv", "tsv", "txt"])
@pytest.mark.parametrize(
    "labels",
    [
        ["a", "b", "Total"],
        ["1,5", "2,5", "1,5"],
        ["NA", "NA", "NA"],
        ["1.5", "2.5", "x"],
        ["007", "12", "1"],
        ["nan", "", "1e3"],
        ["=x", "'=x", "Mean"],
    ],
)
def test_write_data_ambiguous_labels_read_back_unchanged(tmp_path, suffix, labels):
    frame = pd.DataFrame({"label_1": labels, "x": [0.5, 1.5, 2.5]})
    write_data(compress(frame), tmp_path / f"t.{suffix}")
    assert read_table(tmp_path / f"t.{suffix}").to_dict("list") == frame.to_dict("list")
