import argparse
import shutil
import subprocess
import sys

import pytest
from dwave.system.testing import MockDWaveSampler
from qiskit_optimization import QiskitOptimizationError
from sampler_cases import enumerate_energies, make_dense_program, make_dense_qubo

from qopt_vq.cli.solvers import SOLVERS, add_solver_options, make_solver


def parse(*arguments, **defaults):
    parser = argparse.ArgumentParser()
    add_solver_options(parser)
    parser.set_defaults(**defaults)
    return parser.parse_args(arguments)


@pytest.fixture(autouse=True)
def block_cloud_access(monkeypatch):
    monkeypatch.setattr("dwave.system.DWaveSampler", MockDWaveSampler)


def test_make_solver_no_option_returns_none():
    assert make_solver(parse()) is None


@pytest.mark.parametrize("name", SOLVERS)
def test_make_solver_each_name_returns_working_solver(name):
    if name == "glpk" and not shutil.which("glpsol"):
        pytest.skip("GLPK is not installed")
    result = make_solver(parse("--solver", name)).solve(make_dense_program(4))
    assert result.fval == pytest.approx(enumerate_energies(make_dense_qubo(4)).min())
    assert result.optimal or name not in ("tree-exact", "highs", "glpk")


def test_make_solver_passes_seed_and_budget():
    solver = make_solver(parse("--solver", "dwave", "--max-submissions", "7", seed=3))
    assert (solver.seed, solver.max_submissions) == (3, 7)


def test_make_solver_missing_account_raises(monkeypatch):
    def unconfigured():
        raise ValueError("API token not defined")

    monkeypatch.setattr("dwave.system.DWaveSampler", unconfigured)
    with pytest.raises(QiskitOptimizationError, match=r"API token.*simulated-pegasus"):
        make_solver(parse("--solver", "dwave"))


def test_add_solver_options_imports_no_backend():
    code = "import sys, qopt_vq.cli.solvers; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
