import signal
import subprocess
import sys
from pathlib import Path

import dimod
import joblib
import numpy as np
import pandas as pd
import pulp
import pytest
from dwave.system.testing import MockDWaveSampler
from qiskit import generate_preset_pass_manager
from qiskit.circuit.library import real_amplitudes
from qiskit.primitives import BackendSamplerV2, StatevectorSampler
from qiskit.quantum_info import SparsePauliOp
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from qiskit_optimization.algorithms import (
    MinimumEigenOptimizer,
    RecursiveMinimumEigenOptimizer,
    ScipyMilpOptimizer,
)
from qiskit_optimization.minimum_eigensolvers import NumPyMinimumEigensolver, SamplingVQE
from qiskit_optimization.optimizers import COBYLA
from sampler_cases import SpySampler, enumerate_energies, make_dense_program, make_dense_qubo
from scipy.spatial.distance import cdist
from scipy.stats import binom
from sklearn.datasets import load_iris
from study_cases import BernoulliSampler, build_max_ones_program

from qopt_vq import SetCoverClassifier
from qopt_vq.converters import ToQubo
from qopt_vq.problems import PPNN, SetCoverVQ
from qopt_vq.solvers import (
    DimodOptimizer,
    PulpOptimizer,
    QAOAOptimizer,
    QuantumAnnealingOptimizer,
    RandomOptimizer,
    SamplingVQEOptimizer,
    SimulatedQPU,
    TreeSearchOptimizer,
)
from qopt_vq.study import cases, compare, families, plot_comparison
from qopt_vq.study.checkpoint.keys import compute_settings_key


def drop_time_columns(table):
    return table.drop(columns=[c for c in table if c.endswith("_time") or "tts" in c])


def test_compare_known_probability_gives_formula_tts():
    table = compare(
        build_max_ones_program(), DimodOptimizer(BernoulliSampler(0.2), 400), repeats=200
    )
    expected = 1e-3 * np.log(0.01) / np.log(0.8)
    assert table.p_optimal.mean() == pytest.approx(0.2, abs=0.005)
    assert table.tts.median() == pytest.approx(expected, rel=0.03)
    assert 0.92 <= ((table.tts_low <= expected) & (expected <= table.tts_high)).mean() < 0.995
    assert set(table.clock) == {"device"}
    row = table.iloc[0]
    hits = round(400 * row.p_optimal)
    assert binom.sf(hits - 1, 400, row.p_low) == pytest.approx(0.025)
    assert binom.cdf(hits, 400, row.p_high) == pytest.approx(0.025)
    assert (1 - row.p_optimal) ** row.samples_to_solution == pytest.approx(0.01)
    assert (row.p_uniform, row.p_uniform_exact, row.samples) == (1 / 8, True, 400)


def test_compare_probability_zero_or_one_gives_limiting_tts():
    solvers = {
        "always": DimodOptimizer(BernoulliSampler(1)),
        "never": DimodOptimizer(BernoulliSampler(0)),
    }
    always, never = compare(build_max_ones_program(), solvers).itertuples()
    assert (always.tts, always.gap, always.objective) == (pytest.approx(1e-3), 0, 4)
    assert (never.tts, never.tts_high, never.p_optimal) == (np.inf, np.inf, 0)
    assert 0.1 < never.tts_low < 0.2
    assert (never.objective, never.reference, never.reference_proved) == (1, 4, True)
    assert (never.gap, never.relative_gap) == (3, 0.75)


def test_compare_discarded_reads_count_as_failures():
    def break_all_but_one(sampleset):
        sampleset.record.sample[1:] = [1 if q % 8 < 4 else -1 for q in sampleset.variables]

    qpu = SpySampler(MockDWaveSampler(parameter_warnings=False), rewrite=break_all_but_one)
    solver = DimodOptimizer(qpu, 10, broken_chains="discard", answer_mode="raw")
    row = compare(make_dense_program(3), solver).iloc[0]
    assert (row.p_optimal, row.samples) == (pytest.approx(0.1), 10)


def test_compare_unproved_reference_is_best_known(monkeypatch):
    monkeypatch.setattr(cases.ProgramCase, "find_reference", lambda self: (np.nan, "unknown"))
    table = compare(
        build_max_ones_program(30),
        [DimodOptimizer(BernoulliSampler(0)), DimodOptimizer(BernoulliSampler(0.5))],
    )
    assert list(table.gap) == [30, 0]
    assert not table.reference_proved.any()
    assert (table.p_uniform[0], table.p_uniform_exact[0]) == (2.0**-30, False)


def test_find_reference_too_large_for_exact_solver_uses_local_search(monkeypatch):
    monkeypatch.setattr("qopt_vq.solvers.tree_search.optimizer.MAX_VARIABLES", 4)
    row = compare(build_max_ones_program(8), DimodOptimizer(BernoulliSampler(0))).iloc[0]
    assert (row.reference, row.worst, row.reference_proved) == (9, 1, False)


def test_compare_all_solver_types_records_oversized_runs_as_failed():
    solvers = {
        "pulp": PulpOptimizer(),
        "tree": TreeSearchOptimizer(),
        "qpu": DimodOptimizer(SimulatedQPU("chimera", num_sweeps=100)),
        "qaoa": QAOAOptimizer(),
        "listing": DimodOptimizer(dimod.ExactSolver()),
    }
    table = compare({"small": make_dense_program(9), "large": build_max_ones_program(30)}, solvers)
    small, large = (rows.set_index("solver") for _, rows in table.groupby("problem", sort=False))
    np.testing.assert_allclose(small.objective, enumerate_energies(make_dense_qubo(9)).min())
    assert table.device_time.isna().all()
    assert set(small.clock) == {"host"}
    assert list(small.samples) == [1, 1, 100, 1024, 1]
    assert list(small.p_low[["pulp", "listing"]]) == [1, 1]
    assert list(small.physical_qubits[["qpu", "qaoa"]]) == [36, 9]
    assert small.two_qubit_gates["qaoa"] == 72
    assert small.tts["qaoa"] > small.training_time["qaoa"] > 0
    assert small.embedding_time["qpu"] > 0
    assert list(large.outcome[["qaoa", "listing"]]) == ["expected", "failed"]
    assert "30 qubits" in large.reason["qaoa"]
    assert large.objective["tree"] == 31


def test_compare_third_party_solver_gets_a_row():
    row = compare(build_max_ones_program(), MinimumEigenOptimizer(NumPyMinimumEigensolver())).iloc[
        0
    ]
    assert (row.solver, row.objective, row.gap) == ("MinimumEigenOptimizer", 4, 0)
    assert (row.p_optimal, row.samples) == (pytest.approx(1), 1)


def test_compare_unknown_sample_count_gives_no_interval():
    vqe = SamplingVQE(StatevectorSampler(seed=0), real_amplitudes(3, reps=1), COBYLA(maxiter=8))
    vqe.initial_point = np.ones(6)
    row = compare(build_max_ones_program(), MinimumEigenOptimizer(vqe)).iloc[0]
    assert 0 < row.p_optimal < 1
    assert row[["samples", "p_low", "tts"]].isna().all()


def test_compare_constrained_programs_report_feasible_share():
    program, infeasible_program = build_max_ones_program(4), build_max_ones_program(4)
    program.linear_constraint(np.ones(4), "==", 2)
    infeasible_program.linear_constraint(np.ones(4), ">=", 5)
    random_solver = DimodOptimizer(dimod.RandomSampler(), 4000)
    row, none = compare([program, infeasible_program], random_solver).itertuples()
    assert row.p_uniform == 6 / 16
    assert row.p_optimal == row.feasible_share == pytest.approx(6 / 16, abs=0.04)
    assert (none.outcome, none.feasible_share) == ("infeasible", 0)
    assert np.isnan(none.reference)


def test_compare_prototype_problems_use_paper_objective():
    angles = 2 * np.pi * np.arange(5) / 5
    ring = np.vstack([np.column_stack([np.cos(angles), np.sin(angles)]), [[9, 9]]])
    line = np.array([[0.0], [1.1], [2.3], [5.2], [3.0], [4.5], [9.1], [13.0]])
    problems = {
        "cover": SetCoverVQ(cdist(ring, ring), [0] * 5 + [1], 1.3, 0),
        "ppnn": PPNN(cdist(line, line), np.repeat([0, 1], 4), 2),
    }
    solvers = {"pulp": PulpOptimizer(), "guess": DimodOptimizer(dimod.RandomSampler(), 3000)}
    table = compare(problems, solvers).set_index(["problem", "solver"])
    np.testing.assert_allclose(table.objective, [2 / 6, 2 / 6, 7, 7])
    assert table.reference_proved.all()
    random_solver = table.xs("guess", level="solver")
    assert random_solver.p_uniform["cover"] == 5 / 32
    assert random_solver.feasible_share["ppnn"] == pytest.approx(16 / 256, abs=0.02)
    np.testing.assert_allclose(random_solver.p_optimal, random_solver.p_uniform, atol=0.02)


def test_compare_recursive_optimizer_gets_classifier_program():
    sent = []

    class Recording(RecursiveMinimumEigenOptimizer):
        def solve(self, problem):
            sent.append((problem.get_num_vars(), problem.get_num_linear_constraints()))
            return super().solve(problem)

    solver = Recording(MinimumEigenOptimizer(NumPyMinimumEigensolver()), min_num_vars=20)
    X, y = load_iris(return_X_y=True)
    SetCoverClassifier(0.55, solver=solver).fit(X, y)
    by_classifier = np.sum(sent, axis=0).tolist()
    sent.clear()
    table = compare(SetCoverVQ.for_each_class(cdist(X, X), y, 0.55), solver)
    assert np.sum(sent, axis=0).tolist() == by_classifier == [table.variables.sum(), 0]
    assert (table.variables[0], table.gap.max()) == (10, 0)


def test_compare_wrapper_matches_wrapped_solver():
    class Wrapper:
        def __init__(self, inner):
            self.solve, self.traits, self.converter = inner.solve, inner.traits, inner.converter

    def study(solver):
        return drop_time_columns(compare(make_dense_program(8), {"s": solver}))

    solver = TreeSearchOptimizer(exact=True)
    pd.testing.assert_frame_equal(study(Wrapper(solver)), study(solver))


def test_is_proof_bounding_qubo_returns_false():
    points = np.arange(6.0)[:, None] ** 2
    case = cases.as_case(PPNN(cdist(points, points), [0, 1, 2] * 2, 3))
    solver = TreeSearchOptimizer(exact=True)
    result = solver.solve(case.get_program(solver))
    assert result.optimal
    assert not case.is_proof(result)


STUDY = """
import os, signal, sys
import numpy as np
from sampler_cases import make_dense_program
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris
from qopt_vq.problems import SetCoverVQ
from qopt_vq.solvers import DimodOptimizer
from qopt_vq.study import compare

class KilledOptimizer(DimodOptimizer):
    runs, max_runs = [], None

    def solve(self, problem):
        if len(self.runs) == self.max_runs:
            os.kill(os.getpid(), signal.SIGKILL)
        self.runs.append(self.seed)
        return super().solve(problem)

def study(checkpoint):
    X, y = load_iris(return_X_y=True)
    problems = [make_dense_program(12), SetCoverVQ(cdist(X, X), y, 0.55, 0)]
    return compare(problems, KilledOptimizer(num_sweeps=3), 4, seed=5, checkpoint=checkpoint)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_checkpoint_killed_study_resumes_to_same_table(tmp_path):
    script = f"{STUDY}\nKilledOptimizer.max_runs = 5\nstudy(sys.argv[1])"
    killed = subprocess.run([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parents[1])
    assert killed.returncode == -signal.SIGKILL
    scope = {}
    exec(STUDY, scope)
    resumed = scope["study"](tmp_path)
    assert scope["KilledOptimizer"].runs == list(resumed.seed[5:])
    pd.testing.assert_frame_equal(
        drop_time_columns(resumed), drop_time_columns(scope["study"](None))
    )
    assert resumed.p_optimal.nunique() > 2
    pd.testing.assert_frame_equal(resumed, scope["study"](tmp_path))


def test_checkpoint_changed_run_is_recomputed(tmp_path):
    spy = SpySampler(dimod.RandomSampler(), fail_at={2})

    def count_new_jobs(program, solver, repeats=2):
        before = len(spy.jobs)
        compare({"p": program}, {"s": solver}, repeats, checkpoint=tmp_path)
        return len(spy.jobs) - before

    assert count_new_jobs(build_max_ones_program(), DimodOptimizer(spy)) == 2
    assert count_new_jobs(build_max_ones_program(), DimodOptimizer(spy)) == 1  # the one that failed
    assert (
        count_new_jobs(build_max_ones_program(), DimodOptimizer(spy, max_submissions=5), repeats=3)
        == 1
    )
    assert count_new_jobs(build_max_ones_program(), DimodOptimizer(spy, num_reads=7)) == 2
    assert count_new_jobs(build_max_ones_program(4), DimodOptimizer(spy)) == 2
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:10])
    assert count_new_jobs(build_max_ones_program(), DimodOptimizer(spy)) == 2


@pytest.mark.parametrize("make", [QAOAOptimizer, SamplingVQEOptimizer])
def test_checkpoint_key_includes_converter_and_ignores_budget(make, tmp_path):
    knapsack = families.knapsack([6])

    def run(**options):
        return compare(knapsack, make(**options), checkpoint=tmp_path)

    first = run()
    pd.testing.assert_frame_equal(run(max_submissions=5, callback=print), first)
    assert [first.conversion[0], run(converter=ToQubo()).conversion[0]] == ["tuned", "exact"]


def test_compute_settings_key_different_options_give_different_keys():
    runtime = pytest.importorskip("qiskit_ibm_runtime")
    aer = pytest.importorskip("qiskit_aer.primitives")
    from qiskit_ibm_runtime.fake_provider import FakeLimaV2, FakeManilaV2

    def build_qpu_solver(name):
        sampler = BernoulliSampler(0.5)
        sampler.properties = {"chip_id": name}
        return DimodOptimizer(sampler)

    def describe_solvers():
        solvers = [
            *(SamplingVQEOptimizer(ansatz=real_amplitudes(3, reps=reps)) for reps in (1, 2)),
            *(QAOAOptimizer(runtime.SamplerV2(fake())) for fake in (FakeLimaV2, FakeManilaV2)),
            *(QAOAOptimizer(aer.SamplerV2.from_backend(f())) for f in (FakeLimaV2, FakeManilaV2)),
            *(QAOAOptimizer(BackendSamplerV2(backend=f())) for f in (FakeLimaV2, FakeManilaV2)),
            *(DimodOptimizer(converter=ToQubo(tune=tune)) for tune in (False, True)),
            QAOAOptimizer(runtime.SamplerV2(FakeLimaV2(), {"default_shots": 7})),
            *(
                QAOAOptimizer(StatevectorSampler(), generate_preset_pass_manager(level))
                for level in (0, 2)
            ),
            *(QAOAOptimizer(optimizer=COBYLA(maxiter=max_iterations)) for max_iterations in (5, 6)),
            *(QAOAOptimizer(mixer=SparsePauliOp(term)) for term in ("XX", "YY")),
            *(QuantumAnnealingOptimizer(schedule=lambda s, k=k: (1 - s, s**k)) for k in (1, 2)),
            QuantumAnnealingOptimizer(schedule=lambda s, k=1: (1 - s, s * k)),
            *map(build_qpu_solver, ["Advantage", "Advantage2"]),
            *(PulpOptimizer(pulp.HiGHS(mip_max_nodes=max_iterations)) for max_iterations in (1, 2)),
            *(DimodOptimizer(beta_schedule=range(1, stop)) for stop in (3, 4)),
            *(DimodOptimizer(dimod.TruncateComposite(dimod.ExactSolver(), n)) for n in (1, 2)),
            *(QAOAOptimizer(field_angles=flag) for flag in np.array([False, True])),
        ]
        return [repr(compute_settings_key(solver).current) for solver in solvers]

    first = describe_solvers()
    assert len(set(first)) == len(first)
    assert describe_solvers() == first


def test_compare_dask_backend_gives_same_table():
    distributed = pytest.importorskip("distributed")
    solvers = [DimodOptimizer(SimulatedQPU("chimera", num_sweeps=10), 20), QAOAOptimizer()]
    expected = drop_time_columns(compare(make_dense_program(5), solvers, 2))
    assert [solver.seed for solver in solvers] == [0, 0]
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with distributed.Client(n_workers=2, **local), joblib.parallel_config("dask"):
        pd.testing.assert_frame_equal(
            drop_time_columns(compare(make_dense_program(5), solvers, 2)), expected
        )


def test_compare_over_budget_submits_no_job():
    spy = SpySampler(MockDWaveSampler())
    with pytest.raises(QiskitOptimizationError, match="max_submissions=6"):
        compare(
            [build_max_ones_program(), build_max_ones_program(2)],
            DimodOptimizer(spy, max_submissions=5),
            3,
        )
    assert not spy.jobs


def test_compare_invalid_arguments_raise():
    with pytest.raises(ValueError, match="repeats"):
        compare(build_max_ones_program(), PulpOptimizer(), repeats=0)
    with pytest.raises(ValueError, match="solvers is empty"):
        compare(build_max_ones_program(), {})
    with pytest.raises(TypeError, match="DimodOptimizer"):
        compare(build_max_ones_program(), dimod.ExactSolver())
    with pytest.raises(TypeError, match="QuadraticProgram"):
        compare("knapsack", PulpOptimizer())


def test_compare_all_chains_broken_is_stored_as_miss(tmp_path):
    def split_cells(sampleset):
        sampleset.record.sample[:] = [1 if q % 8 < 4 else -1 for q in sampleset.variables]

    spy = SpySampler(MockDWaveSampler(), rewrite=split_cells)
    solver = DimodOptimizer(spy, 20, broken_chains="discard")
    for _ in range(2):
        row = compare(make_dense_program(9), solver, checkpoint=tmp_path).iloc[0]
    assert (row.outcome, row.p_optimal, row.samples, row.chain_break_share) == ("unknown", 0, 20, 1)
    assert (row.p_high, row.tts) == (pytest.approx(1 - 0.025 ** (1 / 20)), np.inf)
    assert len(spy.jobs) == 1


def test_compare_infeasible_outcome_requires_proof():
    program = QuadraticProgram()
    program.binary_var_list(3)
    program.minimize(linear=[1, 1, 1])
    program.linear_constraint([2, 2, 2], "==", 3)
    table = compare(program, [PulpOptimizer(), MinimumEigenOptimizer(NumPyMinimumEigensolver())])
    assert list(table.outcome) == ["infeasible", "unknown"]
    assert np.isnan(table.p_optimal[0])
    assert [text.get_text() for text in plot_comparison(table[:1]).texts] == ["infeasible"]


def test_compare_fully_reduced_problem_runs_qiskit_solvers():
    problem = SetCoverVQ(1 - np.eye(4), np.array([0, 0, 1, 1]), 0.5, 0)
    assert not problem.to_qubo().get_num_vars()
    solvers = [ScipyMilpOptimizer(), MinimumEigenOptimizer(NumPyMinimumEigensolver())]
    table = compare(problem, solvers)
    assert list(table.objective) == [pytest.approx(problem.solve().objective)] * 2


def test_checkpoint_added_solver_or_problem_repeats_no_run(tmp_path):
    spy = SpySampler(dimod.RandomSampler())
    problems, solvers = [build_max_ones_program(3)], [DimodOptimizer(spy), RandomOptimizer()]
    first = compare(problems, solvers, checkpoint=tmp_path)
    more = compare(
        [*problems, build_max_ones_program(4)],
        [*solvers, RandomOptimizer(polish=True)],
        checkpoint=tmp_path,
    )
    assert len(spy.jobs) == 2
    assert more.solver[:3].tolist() == ["DimodOptimizer", "RandomOptimizer", "RandomOptimizer (2)"]
    pd.testing.assert_frame_equal(more[:2], first)


def test_compute_settings_key_different_noise_models_give_different_keys():
    aer = pytest.importorskip("qiskit_aer")
    from qiskit_aer.noise import NoiseModel, depolarizing_error
    from qiskit_aer.primitives import SamplerV2

    def solvers(error):
        noise = NoiseModel(["h", "rx", "rz", "rzz"])
        noise.add_all_qubit_quantum_error(depolarizing_error(error, 2), "rzz")
        samplers = [
            SamplerV2(options={"backend_options": {"noise_model": noise}}),
            SamplerV2.from_backend(aer.AerSimulator(noise_model=noise)),
            BackendSamplerV2(backend=aer.AerSimulator(noise_model=noise)),
        ]
        return [QAOAOptimizer(sampler, reps=1, shots=10) for sampler in samplers]

    for used, same, other in zip(solvers(0.01), solvers(0.01), solvers(0.02), strict=True):
        used.solve(make_dense_program(3))
        assert (
            compute_settings_key(used) == compute_settings_key(same) != compute_settings_key(other)
        )


def test_find_reference_portfolio_is_proved_without_milp(monkeypatch):
    monkeypatch.setattr(PulpOptimizer, "solve", lambda *_: pytest.fail("HiGHS was called"))
    program = families.portfolio([10])[0].problem
    points = [x for x in np.arange(2**10)[:, None] >> np.arange(10) & 1 if x.sum() == 5]
    values = [program.objective.evaluate(x) for x in points]
    row = compare(program, RandomOptimizer()).iloc[0]
    assert (row.reference, row.worst, row.reference_proved) == (min(values), max(values), True)
