"""The code path for a D-Wave QPU, run on Ocean's mock and on the simulated QPU."""

import pickle

import dimod
import numpy as np
import pytest
from dwave.cloud.solver import StructuredSolver
from dwave.cloud.testing import mocks
from dwave.embedding import is_valid_embedding
from dwave.preprocessing import SpinReversalTransformComposite
from dwave.samplers import SimulatedAnnealingSampler
from dwave.system import EmbeddingComposite, ReverseAdvanceComposite
from dwave.system.testing import MockDWaveSampler
from qiskit_optimization import QiskitOptimizationError
from sampler_cases import (
    SpySampler,
    enumerate_energies,
    find_optimal_bits,
    make_code_batch,
    make_dense_program,
    make_dense_qubo,
)

from qopt_vq.converters import Qubo
from qopt_vq.solvers import BatchError, DimodOptimizer, QuboBatch, SimulatedQPU
from qopt_vq.solvers.annealing import embedding
from qopt_vq.solvers.annealing.embedding import count_physical_qubits, find_embedding


def make_mock_qpu(**options):
    return MockDWaveSampler(
        parameter_warnings=False,
        substitute_sampler=SeededSampler(),
        **options,
    )


class SeededSampler(SimulatedAnnealingSampler):
    def sample(self, bqm, num_reads, **ignored):
        return super().sample(bqm, num_reads=num_reads, num_sweeps=100, seed=0)


@pytest.fixture(params=["mock", "simulated"])
def qpu(request):
    return make_mock_qpu() if request.param == "mock" else SimulatedQPU("chimera", num_sweeps=100)


def break_chains(rows):
    """Give the two sides of each Chimera cell opposite spins, in the given reads."""

    def rewrite(sampleset):
        sampleset.record.sample[rows] = [1 if q % 8 < 4 else -1 for q in sampleset.variables]

    return rewrite


def test_solve_on_structured_sampler_embeds_problem(qpu):
    result = DimodOptimizer(qpu).solve(make_dense_program(9))
    details = result.details
    assert result.fval == pytest.approx(enumerate_energies(make_dense_qubo(9)).min())
    assert is_valid_embedding(
        details.embedding, [(i, j) for i in range(9) for j in range(i)], qpu.edgelist
    )
    assert (details.physical_qubits, details.longest_chain) == (36, 4)
    assert 0 <= details.chain_break_share < 0.2
    assert details.device_time is None
    assert details.sampleset.first.energy == pytest.approx(result.fval)


@pytest.mark.parametrize("topology", ["chimera", "pegasus", "zephyr"])
@pytest.mark.parametrize("size", [1, 2, 4, 8, 9])
def test_find_embedding_small_clique_succeeds_on_every_topology(topology, size):
    # Some of these sizes make busclique exhaust the memory.
    batch = make_code_batch(2, size)
    bits = DimodOptimizer(SimulatedQPU(topology, num_sweeps=200)).solve_batch(batch)
    np.testing.assert_array_equal(bits, find_optimal_bits(batch))


@pytest.mark.parametrize(
    ("topology", "max_qubits"), [("chimera", 288), ("pegasus", 154), ("zephyr", 128)]
)
def test_find_embedding_clique_is_compact_and_uses_no_disk_cache(topology, max_qubits, monkeypatch):
    monkeypatch.delattr("minorminer.busclique.busgraph_cache")
    qpu = SimulatedQPU(topology)
    assert count_physical_qubits(find_embedding(32, None, qpu, 0)) <= max_qubits


def test_find_embedding_sparse_problem_with_isolated_variables_is_compact():
    matrix = np.diag(np.r_[np.ones(25), np.zeros(4)], 1)
    qubo = Qubo.from_matrix(matrix, np.full(30, -0.25))
    result = DimodOptimizer(make_mock_qpu()).solve(qubo.to_quadratic_program())
    assert result.fval == pytest.approx(-0.25 * (13 + 4))
    assert result.details.physical_qubits < 40


def test_find_embedding_with_broken_qubits_or_unknown_topology_succeeds():
    damaged = make_mock_qpu(broken_nodes=[0, 5, 40])
    plain = dimod.StructureComposite(
        SimulatedAnnealingSampler(), damaged.nodelist, damaged.edgelist
    )
    for sampler in damaged, plain:
        result = DimodOptimizer(sampler).solve(make_dense_program(9))
        assert result.fval == pytest.approx(enumerate_energies(make_dense_qubo(9)).min())
        assert not {0, 5, 40} & set().union(*result.details.embedding.values())


def test_find_embedding_oversized_problem_raises_before_any_job(qpu):
    solver = DimodOptimizer(qpu)
    with pytest.raises(QiskitOptimizationError, match="No embedding found for 70 variables"):
        solver.solve(make_dense_program(70))
    with pytest.raises(QiskitOptimizationError, match="stage_bits"):
        solver.solve_batch(make_code_batch(2, 70))
    assert solver.submissions == 0


def test_find_embedding_failed_search_raises():
    path = dimod.StructureComposite(dimod.ExactSolver(), range(5), [(k, k + 1) for k in range(4)])
    with pytest.raises(QiskitOptimizationError, match="No embedding found"):
        DimodOptimizer(path).solve(make_dense_program(3))


def test_solve_batch_same_size_reuses_embedding(qpu, monkeypatch):
    sizes = []
    monkeypatch.setattr(
        embedding, "find_embedding", lambda n, *rest: sizes.append(n) or find_embedding(n, *rest)
    )
    solver = DimodOptimizer(qpu)
    for batch in make_code_batch(3, 9), make_code_batch(3, 9, seed=1), make_code_batch(2, 5):
        np.testing.assert_array_equal(solver.solve_batch(batch), find_optimal_bits(batch))
    assert sizes == [9, 5]


def test_chain_multiples_list_scales_jobs_within_device_ranges(qpu):
    spy, multiples = SpySampler(qpu), [0.8, 1.6, 3.0]
    solver = DimodOptimizer(spy, 10, chain_multiples=multiples, auto_scale=False)
    qubo = make_dense_qubo(9, scale=1e4)
    details = solver.solve(qubo.to_quadratic_program()).details
    assert (details.reads, details.submissions, solver.count_submissions()) == (30, 3, 3)
    largest = np.abs(qubo.quadratic.data).max() / 4
    np.testing.assert_allclose(
        np.unique(details.sampleset.record.chain_strength) / largest, multiples
    )
    variable_by_qubit = {qubit: v for v, chain in details.embedding.items() for qubit in chain}
    for (bqm, _), multiple in zip(spy.jobs, multiples, strict=True):
        logical = np.zeros((9, 9))
        for (p, q), bias in bqm.quadratic.items():
            logical[tuple(sorted([variable_by_qubit[p], variable_by_qubit[q]]))] += bias
        chain = next(
            bias
            for (p, q), bias in bqm.quadratic.items()
            if variable_by_qubit[p] == variable_by_qubit[q]
        )
        assert -chain / np.abs(np.triu(logical, 1)).max() == pytest.approx(multiple)
        assert max(map(abs, bqm.quadratic.values())) <= 1


def test_broken_chains_discard_all_broken_raises(qpu):
    spy = SpySampler(qpu, rewrite=break_chains(slice(None)))
    assert DimodOptimizer(spy, 10).solve(make_dense_program(9)).details.chain_break_share == 1
    discarding = DimodOptimizer(spy, 10, broken_chains="discard")
    with pytest.raises(QiskitOptimizationError, match="All 10 reads had a broken chain"):
        discarding.solve(make_dense_program(9))
    with pytest.raises(BatchError, match="broken chain"):
        discarding.solve_batch(make_code_batch(2, 9))


def test_broken_chains_discard_drops_and_counts_reads(qpu):
    spy = SpySampler(qpu, rewrite=break_chains(0))
    result = DimodOptimizer(spy, 40, broken_chains="discard").solve(make_dense_program(9))
    record = result.details.sampleset.record
    unbroken_reads = record[record.chain_break_fraction == 0]
    assert 0 < result.details.discarded == 40 - unbroken_reads.num_occurrences.sum()
    mean = sum(sample.fval * sample.probability for sample in result.samples)
    assert mean == pytest.approx(
        np.average(unbroken_reads.energy, weights=unbroken_reads.num_occurrences)
    )


def test_broken_chains_majority_resolves_chain(qpu):
    solver = DimodOptimizer(SpySampler(qpu), 5)
    embedding = solver.solve(make_dense_program(9)).details.embedding
    expected = [1, 0, 0, 1, 1, 0, 1, 0, 0]

    def rewrite(sampleset):
        for bit, chain in zip(expected, embedding.values(), strict=True):
            columns = [sampleset.variables.index(qubit) for qubit in chain]
            sampleset.record.sample[:, columns] = (2 * bit - 1) * np.array([-1, 1, 1, 1])

    solver.sampler.rewrite = rewrite
    assert list(solver.solve(make_dense_program(9)).x) == expected


def test_read_plan_over_read_limit_splits_jobs(qpu):
    qpu.properties["num_reads_range"] = [1, 40]
    spy = SpySampler(qpu)
    solver = DimodOptimizer(spy, 100)
    assert solver.count_submissions(7) == 21
    assert solver.solve(make_dense_program(9)).details.reads == 100
    assert [parameters["num_reads"] for _, parameters in spy.jobs] == [40, 40, 20]
    seeds = [parameters["seed"] for _, parameters in spy.jobs if "seed" in parameters]
    assert len(set(seeds)) == len(seeds)


@pytest.mark.parametrize(
    "slow", [{"annealing_time": 2000.0}, {"anneal_schedule": [(0, 0), (2000.0, 1)]}]
)
@pytest.mark.parametrize("timing_model", [False, True])
def test_read_plan_over_duration_limit_splits_jobs(slow, timing_model):
    spy = SpySampler(make_mock_qpu(properties={"problem_run_duration_range": [0, 1e6]}))
    cloud_solver = StructuredSolver(client=None, data=mocks.qpu_clique_solver_data(4))
    cloud_solver.properties["problem_timing_data"] = mocks.qpu_problem_timing_data("advantage")
    if timing_model:
        spy.child.solver = cloud_solver
        spy.child.properties["problem_timing_data"] = cloud_solver.properties["problem_timing_data"]
    DimodOptimizer(spy, 1000, **slow).solve(make_dense_program(3))
    reads = [parameters["num_reads"] for _, parameters in spy.jobs]
    assert (len(reads), sum(reads)) == (3, 1000)
    assert cloud_solver.estimate_qpu_access_time(128, max(reads), **slow) <= 1e6


@pytest.mark.parametrize("wrap", [lambda sampler: sampler, SpySampler, EmbeddingComposite])
def test_solve_batch_over_budget_raises_before_any_job(wrap):
    solver = DimodOptimizer(wrap(make_mock_qpu()), 5, max_submissions=3)
    solver.check_budget(3, 4)
    with pytest.raises(QiskitOptimizationError, match="max_submissions=4"):
        solver.solve_batch(make_code_batch(4, 4))
    assert solver.submissions == 0
    solver.max_submissions = 4
    solver.solve_batch(make_code_batch(4, 4))
    assert solver.submissions == 4


def test_solve_batch_on_simulated_qpu_ignores_budget():
    solver = DimodOptimizer(SimulatedQPU("chimera"), 5, max_submissions=0)
    assert solver.solve_batch(make_code_batch(2, 3)).shape == (2, 3)


def test_solve_with_embedding_composite_does_not_embed():
    solver = DimodOptimizer(EmbeddingComposite(make_mock_qpu()), chain_strength=5.0)
    details = solver.solve(make_dense_program(5)).details
    assert details.embedding is None
    assert details.chain_break_share is not None


def test_device_time_on_real_qpu_sums_jobs():
    solver = DimodOptimizer(
        make_mock_qpu(properties={"chip_id": "Advantage"}), 5, chain_multiples=[1, 2]
    )
    assert solver.solve(make_dense_program(3)).details.device_time == pytest.approx(2 * 8550.28e-6)


def test_solve_batch_after_sampler_failure_keeps_solved_rows(qpu):
    spy = SpySampler(qpu, fail_at={5, 7})
    solver = DimodOptimizer(spy)
    earlier, batch = make_code_batch(2, 9, seed=1), make_code_batch(5, 9)
    for solved_count in 2, 3:
        failure = pytest.raises(BatchError, match=f"{solved_count} of 5.*connection lost")
        with failure as caught, solver.task():
            np.testing.assert_array_equal(solver.solve_batch(earlier), find_optimal_bits(earlier))
            solver.solve_batch(batch)
        np.testing.assert_array_equal(caught.value.bits, find_optimal_bits(batch)[:solved_count])
    np.testing.assert_array_equal(solver.solve_batch(batch), find_optimal_bits(batch))
    assert len(spy.jobs) == 2 + 5 + 2


def test_solve_batch_after_interrupt_keeps_solved_rows(qpu):
    spy, batch = SpySampler(qpu, fail_at={3}, error=KeyboardInterrupt), make_code_batch(4, 9)
    solver = DimodOptimizer(spy)
    with pytest.raises(KeyboardInterrupt):
        solver.solve_batch(batch)
    np.testing.assert_array_equal(solver.solve_batch(batch), find_optimal_bits(batch))
    assert len(spy.jobs) == 5


def test_solve_failed_job_raises_optimization_error(qpu):
    with pytest.raises(QiskitOptimizationError, match="ConnectionError: connection lost"):
        DimodOptimizer(SpySampler(qpu, fail_at={1})).solve(make_dense_program(9))


def test_dimod_optimizer_after_embedding_is_picklable():
    solver = DimodOptimizer(SimulatedQPU("chimera", num_sweeps=20), 5)
    expected = solver.solve(make_dense_program(9)).details.sampleset
    assert (
        pickle.loads(pickle.dumps(solver)).solve(make_dense_program(9)).details.sampleset
        == expected
    )


def test_solve_without_couplings_uses_one_qubit_per_variable(qpu):
    linear = np.array([1.0, -2, 3, -1])
    program = Qubo.from_matrix(np.zeros((4, 4)), linear).to_quadratic_program()
    result = DimodOptimizer(qpu, 10).solve(program)
    assert (list(result.x), result.details.physical_qubits) == ([0, 1, 0, 1], 4)


def test_solve_constant_qubo_submits_no_job(qpu):
    solver = DimodOptimizer(qpu, 10)
    batch = QuboBatch(np.zeros((2, 2)), np.array([[0.0, 0], [1, -1]]))
    assert solver.solve(batch.build_qubo(0).to_quadratic_program()).optimal
    assert solver.solve_batch(batch).tolist() == [[0, 0], [0, 1]]
    assert solver.submissions == 1


def test_chain_embedder_default_strength_is_scale_invariant():
    def get_submitted_bqm(scale):
        spy = SpySampler(make_mock_qpu())
        DimodOptimizer(spy, 1).solve(make_dense_program(9, scale=scale))
        return spy.jobs[0][0]

    for scale in 1e-170, 1e170:
        dimod.testing.assert_bqm_almost_equal(get_submitted_bqm(scale), get_submitted_bqm(1))


def test_chain_embedder_respects_per_qubit_coupling_range():
    spy = SpySampler(make_mock_qpu(topology_type="pegasus", topology_shape=[4]))
    ferromagnet = Qubo.from_matrix(-np.triu(np.ones((20, 20))), np.zeros(20))
    solver = DimodOptimizer(spy, 1, chain_multiples=[0.1, 1, 9], auto_scale=False)
    solver.solve(ferromagnet.to_quadratic_program())
    low, high = spy.child.properties["per_qubit_coupling_range"]
    totals = [sum(bqm.adj[qubit].values()) for bqm, _ in spy.jobs for qubit in bqm.variables]
    assert low <= min(totals) <= max(totals) <= high


@pytest.mark.parametrize(
    ("wrap", "options"),
    [
        (SpinReversalTransformComposite, {"num_spin_reversal_transforms": 3}),
        (ReverseAdvanceComposite, {"anneal_schedules": [[(0, 1), (1, 0.4), (2, 1)]] * 3}),
    ],
)
def test_max_submissions_counts_jobs_of_composite(wrap, options):
    spy = SpySampler(make_mock_qpu())
    solver = DimodOptimizer(wrap(spy), 5, max_submissions=2, **options)
    with pytest.raises(QiskitOptimizationError, match="max_submissions=3"):
        solver.solve(make_dense_program(3))
    solver.max_submissions = 3
    details = solver.solve(make_dense_program(3)).details
    assert len(spy.jobs) == solver.submissions == details.submissions == 3


def test_solve_with_structured_composite_embeds_on_its_graph():
    class RelabelingComposite(SpySampler, dimod.Structured):
        nodelist = property(lambda self: [f"q{q}" for q in self.child.nodelist])
        edgelist = property(lambda self: [(f"q{p}", f"q{q}") for p, q in self.child.edgelist])

        def sample(self, bqm, **parameters):
            return SeededSampler().sample(bqm, **parameters)

    result = DimodOptimizer(RelabelingComposite(make_mock_qpu())).solve(make_dense_program(9))
    assert result.fval == pytest.approx(enumerate_energies(make_dense_qubo(9)).min())


def test_solve_after_failover_finds_new_embedding():
    spy = SpySampler(make_mock_qpu())
    solver = DimodOptimizer(spy, 5)
    removed_qubits = solver.solve(make_dense_program(9)).details.embedding[0]
    spy.children = [make_mock_qpu(broken_nodes=removed_qubits, properties={"chip_id": "another"})]
    embedding = solver.solve(make_dense_program(9)).details.embedding
    assert not set(removed_qubits) & set().union(*embedding.values())


def test_device_time_on_hybrid_solver_is_run_time():
    sampler = SeededSampler()
    sampler.properties["category"] = "hybrid"
    spy = SpySampler(
        sampler, rewrite=lambda s: setattr(s, "_info", {"run_time": 3e6, "qpu_access_time": 9})
    )
    assert DimodOptimizer(spy, 1).solve(make_dense_program(3)).details.device_time == pytest.approx(
        3
    )
