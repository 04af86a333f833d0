import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from checkpoint_study import run_studies
from study_cases import build_max_ones_program

from qopt_vq.solvers import RandomOptimizer
from qopt_vq.study import compare, comparison

FIXTURES = Path(__file__).parents[2] / "fixtures" / "checkpoint_version1"


class CountingSolver:
    """Counts the solves of all subclasses."""

    solve_count = 0

    def solve(self, program):
        CountingSolver.solve_count += 1
        return RandomOptimizer().solve(program)


def count_solves(solver, directory, **options):
    CountingSolver.solve_count = 0
    compare(build_max_ones_program(), {"solver": solver}, checkpoint=directory, **options)
    return CountingSolver.solve_count


def make_solver_class(constructor):
    return type("UserSolver", (CountingSolver,), {"__init__": constructor})


def test_checkpoint_version1_loads_without_repeating_a_run(tmp_path, monkeypatch):
    shutil.unpack_archive(FIXTURES / "runs.zip", tmp_path / "runs")
    monkeypatch.setattr(comparison, "_run_job", lambda key, job: pytest.fail(f"{job} was run"))
    table = run_studies(tmp_path)
    table["sample_objectives"] = [samples.fval.tolist() for samples in table.sample_arrays]
    table = table.drop(columns=["sample_arrays", "raw_sample_arrays"])
    actual = json.loads(table.to_json(orient="records", double_precision=15))
    expected = [json.loads(line) for line in (FIXTURES / "table.json").read_text().splitlines()]
    expected = pd.DataFrame(expected)
    pd.testing.assert_frame_equal(pd.DataFrame(actual)[expected.columns], expected)


def test_checkpoint_new_default_argument_repeats_no_run(tmp_path):
    def initialize(self, sweeps=10):
        self.sweeps = sweeps

    def initialize_with_device(self, sweeps=10, device="cpu"):
        self.sweeps, self.device = sweeps, device

    old_class, new_class = map(make_solver_class, [initialize, initialize_with_device])
    assert count_solves(old_class(sweeps=3), tmp_path) == 1
    assert count_solves(new_class(sweeps=3), tmp_path) == 0
    assert count_solves(new_class(sweeps=3, device="cuda"), tmp_path) == 1


def test_checkpoint_changed_default_value_repeats_the_run(tmp_path):
    for default, expected_count in [(10, 1), (10, 0), (20, 1)]:

        def initialize(self, sweeps=default):
            self.sweeps = sweeps

        assert count_solves(make_solver_class(initialize)(), tmp_path) == expected_count


def test_checkpoint_corrupt_samples_are_recomputed(tmp_path):
    assert count_solves(CountingSolver(), tmp_path) == 1
    [path] = tmp_path.glob("*.npz")
    content = path.read_bytes()
    for offset in 60, 70, 90:  # inside the first member's compressed stream
        path.write_bytes(content[:offset] + b"\xff" * 8 + content[offset + 8 :])
        assert count_solves(CountingSolver(), tmp_path, keep_samples=True) == 1
