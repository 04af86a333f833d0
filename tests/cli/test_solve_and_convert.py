"""``qopt-vq solve`` and ``qopt-vq convert``."""

import json
import subprocess
import sys
from pathlib import Path

import dimod
import pytest

from qopt_vq import read_program
from qopt_vq.cli import main
from qopt_vq.converters import read_decoder
from qopt_vq.solvers import to_bqm

PACKING_LP = """Maximize
 value: 10 tent + 7 stove + 4 @rope + 1.5
Subject To
 weight: 5 tent + 4 stove + 2 @rope <= 9
Bounds
 @rope <= 2
Binaries
 tent stove
Generals
 @rope
End
"""
OPTIMAL_SOLUTION = {"tent": 1, "stove": 0, "@rope": 2}


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_cli(command, text=PACKING_LP):
        Path("a.lp").write_text(text)
        status = main(command.split())
        output, error = capsys.readouterr()
        assert error.count("\n") == status
        return " ".join((output + error).split())

    return run_cli


@pytest.mark.parametrize(
    ("options", "outcome"),
    [
        ("", "optimal (proved)"),
        ("--solver highs --time-limit 50", "optimal (proved)"),
        ("--solver tree-exact --time-limit 500", "optimal (proved)"),
        ("--solver local --time-limit 0.2", "not proved"),
        ("--solver annealing", "feasible (not proved"),
    ],
)
def test_solve_each_solver_prints_solution_and_outcome(run_cli, options, outcome):
    output = run_cli(f"solve a.lp {options}")
    assert outcome in output and "objective 19.5 " in output
    assert output.endswith("tent = 1 @rope = 2 All other variables are 0.")


def test_solve_output_option_saves_without_overwriting(run_cli):
    for name in ("x.json", "x.csv", "x.sol"):
        assert "tent" not in run_cli(f"solve a.lp -o {name}")
    expected = {
        "outcome": "optimal",
        "objective": 19.5,
        "bound": 19.5,
        "variables": OPTIMAL_SOLUTION,
    }
    assert json.loads(Path("x.json").read_text()) == expected
    assert Path("x.csv").read_text() == "variable,value\ntent,1\nstove,0\n'@rope,2\n"
    assert Path("x.sol").read_text() == "# Objective value = 19.5\ntent 1\nstove 0\n@rope 2\n"
    assert "x.sol exists" in run_cli("solve a.lp -o x.sol")
    assert "is the input" in run_cli("convert a.lp a.lp --force")


def test_solve_infeasible_program_prints_no_objective(run_cli):
    infeasible_lp = PACKING_LP.replace("Bounds", " odd: 3 tent + 5 stove + 7 @rope = 11\nBounds")
    assert run_cli("solve a.lp", infeasible_lp).startswith("outcome infeasible (proved")
    for solver in ("random", "tree"):
        assert "objective" not in run_cli(f"solve a.lp --solver {solver}", infeasible_lp)


def test_solve_discretized_program_claims_no_proof(run_cli):
    mixed_integer_lp = PACKING_LP.replace("Generals\n @rope\n", "")
    assert "(proved" in run_cli("solve a.lp --solver tree-exact", mixed_integer_lp)
    output = run_cli("solve a.lp --solver tree-exact --discretize 2", mixed_integer_lp)
    assert output.startswith("outcome feasible") and "@rope = 2" in output and "bound" not in output
    assert "Inexact 1 continuous" in run_cli("convert a.lp q.lp --discretize 2", mixed_integer_lp)


def test_solve_solver_without_time_limit_option_times_out(tmp_path):
    (tmp_path / "a.lp").write_text(PACKING_LP)
    script = (
        "import sys, time, qopt_vq.cli, qopt_vq.solvers as s;"
        "s.TreeSearchOptimizer.solve = lambda *_: time.sleep(600); sys.exit(qopt_vq.cli.main())"
    )
    options = ["solve", tmp_path / "a.lp", "--solver", "tree-exact", "--time-limit", "0.1"]
    process = subprocess.run(
        [sys.executable, "-c", script, *options], capture_output=True, timeout=100
    )
    assert (process.returncode, process.stderr.count(b"\n")) == (1, 1)
    assert b"did not finish in 0.1 s" in process.stderr


@pytest.mark.parametrize(("options", "label"), [("", "Exact every"), ("--tune", "Inexact tuned")])
def test_convert_valid_program_prints_explanation_and_writes_files(run_cli, options, label):
    assert label in run_cli(f"convert a.lp q.mps {options}")
    samples = dimod.ExactSolver().sample(to_bqm(read_program("q.mps")))
    assert read_decoder("q.mps").decode(samples.truncate(4))[0].variables_dict == OPTIMAL_SOLUTION


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("solve none.lp", "none.lp: No such file"),
        ("solve a.lp --time-limit nan", "--time-limit nan is invalid"),
        ("solve a.lp -o x.xls", "must end in .json"),
        ("convert a.lp q.txt", "must end in .lp"),
        ("convert a.lp q.lp --discretize 0", "bits=0"),
    ],
)
def test_main_invalid_input_prints_one_line_and_writes_no_file(run_cli, command, cause):
    assert cause in run_cli(command)
    assert [path.name for path in Path().iterdir()] == ["a.lp"]


BINARY_LP_TEMPLATE = "Minimize\n a\nSubject To\n{}Binaries\n a b c\nEnd\n"


def test_solve_without_solution_names_violated_constraint(run_cli):
    odd_cycle_lp = BINARY_LP_TEMPLATE.format(" ab: a + b = 1\n bc: b + c = 1\n ca: c + a = 1\n")
    output = run_cli("solve a.lp --solver random", odd_cycle_lp)
    assert "broken" in output and "'ab' in " in output and "--time-limit" not in output
    output = run_cli(
        "solve a.lp --solver tree", BINARY_LP_TEMPLATE.format(" much: a + b + c >= 4\n")
    )
    assert "'much' cannot be satisfied" in output


def test_solve_program_solved_by_presolve_credits_presolve(run_cli):
    output = run_cli(
        "solve a.lp --solver annealing", BINARY_LP_TEMPLATE.format(" all: a + b + c >= 3\n")
    )
    assert "objective 1 " in output and "presolve found the answer" in output


def test_solve_csv_output_names_read_back_unchanged(run_cli):
    from qopt_vq.compression import read_table

    names = ["=x", "'=x", "Total"]
    columns = "".join(f" {name} cost 1\n" for name in names)
    Path("b.mps").write_text(f"NAME b\nROWS\n N cost\nCOLUMNS\n{columns}RHS\nENDATA\n")
    run_cli("solve b.mps -o x.csv")
    assert read_table("x.csv")["variable"].tolist() == names
