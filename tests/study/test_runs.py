from types import SimpleNamespace

import numpy as np
import pytest
from qiskit.primitives import BaseSamplerV2, StatevectorSampler
from qiskit_aer import AerSimulator
from qiskit_optimization import QuadraticProgram

from qopt_vq.solvers import QAOAOptimizer, RandomOptimizer, TreeSearchOptimizer
from qopt_vq.study import cases, compare, families, fit_scaling, plot_comparison


def build_ring_cut(size):
    program = QuadraticProgram("ring")
    program.binary_var_list(size)
    program.maximize(linear=[2] * size, quadratic={(k, (k + 1) % size): -2 for k in range(size)})
    return program


def test_compare_published_reference_runs_no_exact_solver(monkeypatch, tmp_path):
    monkeypatch.delattr(cases.ProgramCase, "find_reference")
    monkeypatch.setattr(TreeSearchOptimizer, "solve", None)
    problem, solver = build_ring_cut(100), RandomOptimizer(100)
    row = compare(problem, solver, references={"ring": 100}, checkpoint=tmp_path).iloc[0]
    assert (row.reference, row.worst, row.reference_proved) == (100, 0, False)
    assert row.gap == 100 - row.objective > 0
    assert row.approximation_ratio == pytest.approx(row.mean_objective / 100)

    monkeypatch.delattr(cases.ProgramCase, "find_worst_cost")
    monkeypatch.setattr(RandomOptimizer, "_sample", None)
    other = compare(problem, solver, references={"ring": (90, 10)}, checkpoint=tmp_path).iloc[0]
    assert other.approximation_ratio == pytest.approx((row.mean_objective - 10) / 80)


def test_compare_contradicted_reference_warns():
    problem, solver = build_ring_cut(6), TreeSearchOptimizer(exact=True)
    assert compare(problem, solver, references={"ring": 6}).reference_proved[0]
    with pytest.warns(UserWarning, match="found 6, which replaces it"):
        assert compare(problem, solver, references={"ring": 4}).reference[0] == 6
    with pytest.warns(UserWarning, match="proved that the optimum is 6"):
        assert not compare(problem, solver, references={"ring": 7}).reference_proved[0]


@pytest.mark.parametrize(
    ("references", "message"),
    [
        ({"G55": 1}, "names 'G55'"),
        ({"ring": np.nan}, "finite number"),
        ({"ring": (0, 4)}, "worse than its worst"),
        (4, "must map"),
    ],
)
def test_compare_invalid_references_raise(references, message):
    with pytest.raises((ValueError, TypeError), match=message):
        compare(build_ring_cut(4), RandomOptimizer(), references=references)


def test_compare_wide_qaoa_reports_expectation(monkeypatch, tmp_path):
    for _ in range(2):  # the second pass reads the checkpoint
        table = compare(
            build_ring_cut(60),
            QAOAOptimizer(reps=1),
            references={"ring": (60, 0)},
            checkpoint=tmp_path,
            keep_samples=True,
        )
        row = table.iloc[0]
        assert (row.outcome, row.expectation, row.logical_qubits) == ("expected", "exact", 60)
        # Farhi, Goldstone and Gutmann: one layer cuts three quarters of a ring's edges.
        assert row.approximation_ratio == pytest.approx(0.75, abs=1e-4)
        assert row.mean_objective == row.expected_objective == pytest.approx(45, abs=0.01)
        assert table[["objective", "p_optimal", "tts", "samples"]].isna().all(axis=None)
        monkeypatch.setattr(QAOAOptimizer, "train", None)
    legend = plot_comparison(table, "approximation_ratio").get_legend()
    assert "expectation" in legend.get_texts()[0].get_text()
    assert [text.get_text() for text in plot_comparison(table).texts] == ["not sampled"]


def test_compare_wide_qaoa_with_constraints_has_no_ratio():
    row = compare(families.knapsack([40]), QAOAOptimizer(reps=1)).iloc[0]
    assert np.isfinite(row.expected_objective)
    assert np.isnan([row.approximation_ratio, row.mean_objective]).all()
    assert "penalties" in row.reason


def test_fit_scaling_unsampled_runs_warns():
    problems = [families.Instance("ring", n, 0, build_ring_cut(n)) for n in (4, 6, 8, 40)]
    references = {problem.name: (problem.size, 0) for problem in problems}
    table = compare(problems, QAOAOptimizer(reps=1), references=references)
    with pytest.warns(UserWarning, match="too wide to sample in 1 of 4 runs"):
        assert fit_scaling(table, "samples_to_solution").largest[0] == 8


class QueuedSampler(BaseSamplerV2):
    """A local sampler whose backend's service keeps its jobs, as IBM's does."""

    def __init__(self):
        self.jobs, self.error, self.backend = {}, None, AerSimulator()
        self.backend.service = SimpleNamespace(job=self.jobs.__getitem__)

    def run(self, pubs, *, shots=None):
        job_id, result = f"job-{len(self.jobs)}", StatevectorSampler().run(pubs, shots=shots)

        def wait_for_result():
            if self.error:
                raise self.error
            return result.result()

        self.jobs[job_id] = SimpleNamespace(
            job_id=lambda: job_id, result=wait_for_result, errored=bool, cancelled=bool
        )
        return self.jobs[job_id]


def test_compare_interrupted_study_collects_submitted_job(tmp_path):
    sampler = QueuedSampler()

    def run_study(error, repeats=1):
        sampler.error = error
        return compare(build_ring_cut(4), QAOAOptimizer(sampler), repeats, checkpoint=tmp_path)

    with pytest.raises(KeyboardInterrupt):
        run_study(KeyboardInterrupt)
    assert run_study(ConnectionError).outcome[0] == "failed"
    assert list(sampler.jobs) == ["job-0"]
    table = run_study(None, repeats=2)
    assert list(table.job_id) == list(sampler.jobs) == ["job-0", "job-1"]
    assert table.approximation_ratio.min() > 0.9
