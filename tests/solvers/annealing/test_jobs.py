"""The jobs that reach a device through Ocean's composites, and a solver's retained state."""

import pickle
import threading
from concurrent.futures import Future

import dimod
import numpy as np
import pytest
from dwave.cloud.solver import StructuredSolver
from dwave.cloud.testing import mocks
from dwave.preprocessing import ConnectedComponentsComposite, SpinReversalTransformComposite
from dwave.samplers import SteepestDescentComposite
from dwave.system import (
    DWaveSampler,
    EmbeddingComposite,
    ReverseAdvanceComposite,
    ReverseBatchStatesComposite,
)
from dwave.system.testing import MockDWaveSampler
from qiskit_optimization import QiskitOptimizationError
from sampler_cases import SpySampler, make_code_batch, make_dense_program
from sklearn.base import clone

from qopt_vq import SetCoverClassifier
from qopt_vq.converters import Qubo
from qopt_vq.solvers import BatchError, DimodOptimizer, SimulatedQPU


def make_mock_qpu(**options):
    return MockDWaveSampler(parameter_warnings=False, **options)


class HistogramSampler(dimod.Sampler):
    """Gives two local minima of ``make_double_well_program``: the better nine times in ten."""

    parameters, properties = {"num_reads": []}, {}

    def sample(self, bqm, num_reads):
        counts = [num_reads - num_reads // 10, num_reads // 10]
        rows = [{0: 1, 1: 0}, {0: 0, 1: 1}]
        return dimod.SampleSet.from_samples_bqm(rows, bqm, num_occurrences=counts)


def make_double_well_program():
    return Qubo.from_matrix(np.array([[-2.0, 9], [0, -1]]), np.zeros(2)).to_quadratic_program()


def test_job_submitter_with_composite_dropping_counts_keeps_all_reads():
    result = DimodOptimizer(SteepestDescentComposite(HistogramSampler()), 1000).solve(
        make_double_well_program()
    )
    assert result.details.columns()["samples"] == 1000
    assert result.sample_arrays.probability == pytest.approx([0.9, 0.1])


def test_job_submitter_with_steepest_descent_keeps_reads_and_device_time():
    bare, descended = (
        DimodOptimizer(wrap(SimulatedQPU("chimera", num_sweeps=100)), 1000).solve(
            make_dense_program(6)
        )
        for wrap in (SpySampler, SteepestDescentComposite)
    )
    assert descended.details.reads == 1000
    assert descended.sample_arrays.probability[0] >= bare.sample_arrays.probability[0] - 0.01
    assert descended.details.estimated_device_time == bare.details.estimated_device_time > 0


def test_job_submitter_with_truncation_counts_discarded_reads():
    details = (
        DimodOptimizer(dimod.TruncateComposite(HistogramSampler(), 1), 50)
        .solve(make_double_well_program())
        .details
    )
    assert (details.reads, details.discarded) == (50, 5)


def test_job_submitter_with_gauges_sums_times_and_leaves_sampler_unchanged():
    qpu = make_mock_qpu(properties={"chip_id": "Advantage"})
    solver = DimodOptimizer(SpinReversalTransformComposite(qpu), 5, num_spin_reversal_transforms=3)
    details = solver.solve(make_dense_program(3)).details
    assert (details.reads, len(details.timing)) == (15, 3)
    assert details.device_time == pytest.approx(3 * details.timing[0]["qpu_access_time"] * 1e-6)
    assert "sample" not in vars(qpu)


def test_job_submitter_with_nearby_seeds_gives_distinct_job_seeds():
    spy = SpySampler(SimulatedQPU("chimera", num_sweeps=1))
    for seed in range(4):
        solver = DimodOptimizer(spy, 1, seed=seed, chain_multiples=[1, 2])
        solver.solve_batch(make_code_batch(3, 2))
    assert len({parameters["seed"] for _, parameters in spy.jobs}) == 4 * 2 * 3


@pytest.mark.parametrize("qpu_model", [None, "advantage", "2000q"])
@pytest.mark.parametrize("schedules", [None, [[(0, 1), (1, 0.4), (t, 1)] for t in (5, 2000)]])
def test_compute_max_reads_for_reverse_anneals_respects_duration_limit(qpu_model, schedules):
    cloud_solver = StructuredSolver(client=None, data=mocks.qpu_clique_solver_data(4))
    timing = cloud_solver.properties["problem_timing_data"] = mocks.qpu_problem_timing_data(
        qpu_model or "2000q"
    )
    limits = {"problem_run_duration_range": [0, 1e5], "problem_timing_data": qpu_model and timing}
    spy = SpySampler(make_mock_qpu(properties=limits))
    solver = DimodOptimizer(ReverseAdvanceComposite(spy), 200, anneal_schedules=schedules)
    details = solver.solve(make_dense_program(2)).details
    assert details.reads == 200 * len(schedules or [None])
    assert details.annealing_time == (2000 if schedules else 10)
    assert max(cloud_solver.estimate_qpu_access_time(128, **job) for _, job in spy.jobs) <= 1e5


def test_estimate_jobs_per_call_counts_each_initial_state():
    spy = SpySampler(make_mock_qpu())
    solver = DimodOptimizer(
        ReverseBatchStatesComposite(spy), 6, max_submissions=5, initial_states=[[1, 0, 1]]
    )
    with pytest.raises(QiskitOptimizationError, match="max_submissions=6"):
        solver.solve(make_dense_program(3))
    assert not spy.jobs
    solver.max_submissions = 6
    details = solver.solve(make_dense_program(3)).details
    assert len(spy.jobs) == solver.submissions == details.submissions == details.reads == 6
    first = spy.jobs[0][1]["initial_state"]
    assert sum(first.values()) == sum(
        spin * len(chain)
        for spin, chain in zip([1, -1, 1], details.embedding.values(), strict=True)
    )


def test_job_submitter_with_unpredictable_job_count_stops_at_budget():
    spy = SpySampler(dimod.RandomSampler())  # inside the device
    qpu = make_mock_qpu(substitute_sampler=spy)
    solver = DimodOptimizer(ConnectedComponentsComposite(qpu), 2, max_submissions=3)
    uncoupled_program = Qubo.from_matrix(
        np.zeros((5, 5)), np.arange(5) - 2.5
    ).to_quadratic_program()
    with pytest.raises(QiskitOptimizationError, match="at least 4 submissions"):
        solver.solve(uncoupled_program)
    assert len(spy.jobs) == solver.submissions == 3
    solver.max_submissions = 5
    assert solver.solve(uncoupled_program).details.submissions == 5


def test_result_cache_after_success_is_empty():
    solver = DimodOptimizer(SpySampler(dimod.RandomSampler(), fail_at={45}), 1)

    def measure_pickled_size():
        return len(pickle.dumps(vars(solver) | {"sampler": None, "submissions": 0}))

    def run_task():
        with solver.task():
            for seed in range(5):
                solver.solve_batch(make_code_batch(10, 4, seed))

    initial_size = measure_pickled_size()
    with pytest.raises(BatchError):
        run_task()
    solver.solve_batch(make_code_batch(3, 5))  # another task's success leaves this one resumable
    assert measure_pickled_size() > initial_size
    run_task()
    assert (measure_pickled_size(), solver.submissions) == (initial_size, 50 + 1 + 3)


def test_solve_after_working_graph_change_finds_new_embedding():
    spy = SpySampler(make_mock_qpu())
    solver = DimodOptimizer(spy, 5)
    removed_qubits = solver.solve(make_dense_program(9)).details.embedding[0]
    spy.children = [make_mock_qpu(broken_nodes=removed_qubits)]
    assert not set(removed_qubits) & set().union(
        *solver.solve(make_dense_program(9)).details.embedding.values()
    )


@pytest.mark.parametrize("wrap", [lambda sampler: sampler, EmbeddingComposite])
def test_clone_shares_live_sampler(wrap):
    live = DWaveSampler.__new__(DWaveSampler)  # its constructor would connect
    live.client = threading.Lock()
    live.solver = StructuredSolver(client=None, data=mocks.qpu_chimera_solver_data(2))
    solver = DimodOptimizer(wrap(live), 7, label="mine")
    copied = clone(SetCoverClassifier(solver=solver)).solver
    assert copied.sampler is solver.sampler
    assert (copied.num_reads, copied.parameters) == (7, {"label": "mine"})
    assert copied.parameters is not solver.parameters


class RemoteSampler(SpySampler):
    """Like the cloud client, returns a sample set that references its connection."""

    def sample(self, bqm, **parameters):
        future = Future()
        future.set_result(self.child.sample(bqm, **parameters))
        sampleset = dimod.SampleSet.from_future(future)
        sampleset.wait_id = future.result
        return sampleset


@pytest.mark.parametrize(
    "make_solver",
    [
        DimodOptimizer,
        lambda: DimodOptimizer(RemoteSampler(dimod.RandomSampler())),
        lambda: DimodOptimizer(SimulatedQPU("chimera", num_sweeps=5)),
        lambda: DimodOptimizer(EmbeddingComposite(make_mock_qpu()), return_embedding=True),
    ],
)
def test_solve_result_is_picklable(make_solver):
    result = make_solver().solve(make_dense_program(4))
    copied = pickle.loads(pickle.dumps(result))
    assert (copied.fval, copied.details.sampleset) == (result.fval, result.details.sampleset)


def test_broken_chains_error_with_embedding_composite_names_chain_strength():
    solver = DimodOptimizer(
        EmbeddingComposite(SimulatedQPU("chimera", num_sweeps=20)),
        3,
        chain_strength=1e-6,
        broken_chains="discard",
    )
    with pytest.raises(QiskitOptimizationError, match="Raise chain_strength"):
        solver.solve(make_dense_program(12))
