import argparse
import subprocess
import sys

import pandas as pd
import pytest
from sklearn.datasets import load_iris

from qopt_vq.cli.select import add_parser


def run_select(*arguments):
    parser = argparse.ArgumentParser()
    add_parser(parser.add_subparsers())
    args = parser.parse_args(["select", *map(str, arguments)])
    args.run(args)


@pytest.fixture
def iris():
    data = load_iris()
    return pd.DataFrame(data.data, columns=list("abcd")).assign(kind=data.target_names[data.target])


@pytest.fixture
def table_path(iris, tmp_path):
    iris.to_csv(tmp_path / "iris.csv", index=False)
    return tmp_path / "iris.csv"


def test_select_ppnn_prints_table_rows_and_accuracy(iris, table_path, capsys):
    run_select(table_path, "--label", "kind", "--prototypes", 3)
    stdout = capsys.readouterr().out
    assert "98.7% on this table (148 of 150)" in stdout
    assert "148, proved optimal" in stdout
    for line in stdout.splitlines()[1:4]:
        row, kind, *values = line.split()
        assert iris.iloc[int(row)].tolist() == [*map(float, values), kind]


@pytest.mark.parametrize("solver", [[], ["--solver", "highs"], ["--solver", "annealing"]])
def test_select_set_cover_reports_optimal_only_for_exact_solvers(table_path, capsys, solver):
    run_select(table_path, "--label", "kind", "--radius", 0.55, *solver)
    stdout = capsys.readouterr().out
    assert "23 of 150 rows" in stdout
    assert f"{773 / 150:.8g}" in stdout
    assert ("proved optimal" in stdout) == ("annealing" not in solver)


def test_select_default_chooses_radius_and_overwrites_plot_only_with_force(table_path, capsys):
    plot = table_path.with_suffix(".png")
    plot.write_text("existing")
    with pytest.raises((ValueError, FileExistsError), match="force"):
        run_select(table_path, "--label", "kind", "--plot", plot)
    assert plot.read_text() == "existing"
    run_select(table_path, "--label", "kind", "--plot", plot, "--force")
    assert "cross-validation" in capsys.readouterr().out
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_select_large_radius_prints_warning(table_path, capsys):
    run_select(table_path, "--label", "kind", "--radius", 50)
    assert capsys.readouterr().err.startswith("Warning: At radius 50")


def test_select_headerless_table_ignores_column_by_index(iris, table_path, capsys):
    iris.assign(kind=load_iris().target, id=range(150)).to_csv(
        table_path, index=False, header=False
    )
    run_select(table_path, "--label", 4, "--ignore", 5, "--prototypes", 3)
    assert "148 of 150" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("columns", "arguments", "message"),
    [
        ({}, ["--label", "species"], "'species' is not a column"),
        ({}, ["--label", "a", "--ignore", "kind"], "fractions"),
        ({}, ["--prototypes", 2], "too few"),
        ({}, ["--radius", -1], "radius=-1"),
        ({}, ["--plot", "picture.txt"], "must end in"),
        ({"note": "text"}, [], "'note' is not numeric"),
        ({"b": [1.0, None] * 75}, [], "'b' is NaN.* row 1"),
        ({"kind": ["x", "y", None] * 50}, [], "Row 2 .* no label"),
        ({"kind": ["x", "y", "NA"] * 50}, [], "Row 2 .* no label, only 'NA'"),
        ({"kind ": "x"}, [], "Several columns"),
    ],
)
def test_select_invalid_input_raises(iris, table_path, columns, arguments, message):
    iris.assign(**columns).to_csv(table_path, index=False)
    with pytest.raises(ValueError, match=message):
        run_select(table_path, "--label", "kind", *arguments)


def test_select_import_does_not_load_numpy():
    code = "import sys, qopt_vq.cli.select; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "Id", "sample_id"])
def test_select_identifier_column_is_excluded(iris, table_path, capsys, name):
    iris.to_csv(table_path, index_label=name or None)
    run_select(table_path, "--label", "kind", "--prototypes", 3)
    stdout, stderr = capsys.readouterr()
    assert "(148 of 150)" in stdout
    assert f"{name!r} is excluded" in stderr


def test_select_ambiguous_columns_and_labels_are_kept_with_warning(iris, table_path, capsys):
    iris.loc[0, "kind"] = "Setosa"
    iris.assign(day=range(150), index=iris.a / 7).to_csv(table_path, index=False)
    run_select(table_path, "--label", "kind", "--radius", 1)
    stdout, stderr = capsys.readouterr()
    assert stdout.split()[6:8] == ["day", "index"]
    assert "'day' counts the rows" in stderr
    assert "['Setosa', 'setosa']" in stderr


def test_select_normalizes_labels_and_escapes_control_characters(iris, table_path, capsys):
    kinds = ["\u00e9", "e\u0301 "] * 25 + ["\x1b[31m"] * 50 + ["None"] * 50
    iris.assign(kind=kinds, seen=True).rename(columns={"kind": "KIND "}).to_csv(
        table_path, index=False
    )
    run_select(table_path, "--label", "kind", "--prototypes", 3)
    stdout = capsys.readouterr().out
    assert "(148 of 150)" in stdout
    assert "\x1b" not in stdout
