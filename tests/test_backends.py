"""Each problem on each backend, and a complete compression on each type of solver."""

from itertools import combinations

import numpy as np
import pytest
from dwave.system.testing import MockDWaveSampler
from qiskit_aer.primitives import SamplerV2
from qiskit_optimization import QiskitOptimizationError
from sampler_cases import SpySampler, enumerate_bit_strings
from scipy.spatial.distance import cdist

import qopt_vq
from qopt_vq import solvers
from qopt_vq.problems import PPNN, CodeSearch, SetCoverVQ
from qopt_vq.solvers import DimodOptimizer, SimulatedQPU

BACKENDS = {
    "tree": lambda: solvers.TreeSearchOptimizer(),
    "pulp": lambda: solvers.PulpOptimizer(),
    "annealing": lambda: DimodOptimizer(num_reads=20),
    "mock qpu": lambda: DimodOptimizer(MockDWaveSampler(topology_type="pegasus")),
    "chimera": lambda: DimodOptimizer(SimulatedQPU("chimera", num_sweeps=200)),
    "pegasus": lambda: DimodOptimizer(SimulatedQPU("pegasus", num_sweeps=200)),
    "zephyr": lambda: DimodOptimizer(SimulatedQPU("zephyr", num_sweeps=200)),
    "qaoa": lambda: solvers.QAOAOptimizer(),
    "qaoa on aer": lambda: solvers.QAOAOptimizer(SamplerV2(seed=0)),
    "quantum annealing": lambda: solvers.QuantumAnnealingOptimizer(),
    "vqe": lambda: solvers.SamplingVQEOptimizer(),
}
parametrize_backends = pytest.mark.parametrize("name", BACKENDS)


def solve_and_check(name, program):
    """Solve, and check that the samples outperform random ones, which also solve small problems."""
    result = BACKENDS[name]().solve(program)
    if name != "pulp":
        bits, samples = enumerate_bit_strings(program.get_num_vars()), result.sample_arrays
        values = np.array([program.objective.evaluate(x) for x in bits])
        gain = values.mean() - samples.probability @ samples.fval
        assert gain > 0.5 * (values.mean() - values.min())
    return result


@parametrize_backends
def test_code_search_on_each_backend_finds_optimal_code(name):
    rng = np.random.default_rng(0)
    basis, vector = rng.normal(size=(8, 6)), rng.normal(size=8)
    problem = CodeSearch(basis, vector)
    code = problem.interpret(solve_and_check(name, problem.to_quadratic_program()))
    errors = ((vector - enumerate_bit_strings(6) @ basis.T) ** 2).sum(axis=1)
    np.testing.assert_array_equal(code, enumerate_bit_strings(6)[errors.argmin()])


@parametrize_backends
def test_set_cover_on_each_backend_finds_minimum_cover(name):
    # On a ring no ball dominates another, so presolve leaves the choice to the solver.
    steps = np.arange(5)
    ring = np.column_stack([np.cos(2 * np.pi * steps / 5), np.sin(2 * np.pi * steps / 5)])
    points = np.vstack([ring, [[9, 9]]])
    problem = SetCoverVQ(cdist(points, points), [0] * 5 + [1], 1.3, 0)
    program = problem.to_reduced_program() if name == "pulp" else problem.to_qubo()
    assert program.get_num_vars() >= 5
    selected = problem.interpret(solve_and_check(name, program))
    assert len(selected) == 2
    assert (cdist(ring, points[selected]).min(axis=1) <= 1.3).all()


@parametrize_backends
def test_ppnn_on_each_backend_finds_optimal_prototypes(name):
    points = np.array([[0.0], [1.1], [2.3], [5.2], [3.0], [4.5], [9.1], [13.0]])
    labels = np.repeat([0, 1], 4)
    distances = cdist(points, points)

    def count_correct(pair):
        return (labels[pair][distances[:, pair].argmin(axis=1)] == labels).sum()

    problem = PPNN(distances, labels, 2)
    program = problem.to_quadratic_program() if name == "pulp" else problem.to_qubo()
    selected = problem.interpret(solve_and_check(name, program))
    assert count_correct(selected) == max(
        count_correct(list(pair)) for pair in combinations(range(8), 2)
    )


@pytest.mark.parametrize("count", [17, 20, 22])
def test_set_cover_classifier_with_annealing_finds_minimum_ring_cover(count):
    angles = 2 * np.pi * np.arange(count) / count
    X, y = np.r_[np.c_[np.cos(angles), np.sin(angles)], [[9, 9]]], [0] * count + [1]
    radius = 2 * np.sin(np.pi * 1.5 / count)  # a ball holds three points, and none dominates
    spy = SpySampler(solvers.AnnealingSampler())
    fitted = qopt_vq.SetCoverClassifier(radius=radius, solver=DimodOptimizer(spy)).fit(X, y)
    assert max(bqm.num_variables for bqm, _ in spy.jobs) >= count
    assert fitted.objective_ == pytest.approx((np.ceil(count / 3) + 1) / len(X))


def make_correlated_rows(count=40):
    rng = np.random.default_rng(0)
    return rng.normal(size=(count, 2)) @ rng.normal(size=(2, 5)) + 0.05 * rng.normal(
        size=(count, 5)
    )


@pytest.mark.parametrize(
    "make_solver",
    [
        pytest.param(lambda: solvers.PulpOptimizer(), id="pulp"),
        # So few random samples among the 16 codes would lose about twice as much.
        pytest.param(lambda: DimodOptimizer(num_reads=8), id="annealing"),
        pytest.param(lambda: solvers.QAOAOptimizer(reps=3, shots=8), id="qaoa"),
    ],
)
def test_compress_with_each_solver_matches_exact_search(make_solver):
    X = make_correlated_rows()
    exact = qopt_vq.compress(X, bits=4, epochs=2, solver=solvers.TreeSearchOptimizer(exact=True))
    archive = qopt_vq.compress(X, bits=4, epochs=2, solver=make_solver())
    relative_errors = ((X - archive.decode()) ** 2).mean(axis=0) / X.var(axis=0)
    assert relative_errors.mean() == pytest.approx(exact.q2, rel=0.2)
    assert relative_errors.mean() < 0.3


def test_compress_over_budget_submits_nothing():
    solver = DimodOptimizer(MockDWaveSampler(), max_submissions=20)
    with pytest.raises(QiskitOptimizationError, match="max_submissions"):
        qopt_vq.compress(make_correlated_rows(), bits=4, epochs=2, solver=solver)
    assert solver.submissions == 0


def test_compress_retried_after_failure_resumes():
    def compress_and_decode(solver):
        return qopt_vq.compress(make_correlated_rows(), bits=4, epochs=2, solver=solver).decode()

    qpu = SimulatedQPU("chimera", num_sweeps=20)
    reliable_solver = DimodOptimizer(qpu, 5)
    expected = compress_and_decode(reliable_solver)
    failing_solver = DimodOptimizer(SpySampler(qpu, fail_at={reliable_solver.submissions - 3}), 5)
    with pytest.raises(QiskitOptimizationError, match="connection lost"):
        compress_and_decode(failing_solver)
    np.testing.assert_array_equal(compress_and_decode(failing_solver), expected)
    assert failing_solver.submissions == reliable_solver.submissions + 1
