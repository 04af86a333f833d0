"""Device times, job IDs, size limits, interrupts and forked workers."""

import multiprocessing
import os
import signal
import sys
import tracemalloc
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
from circuit_cases import make_pass_manager, make_spin_glass
from qiskit.primitives import BaseSamplerV2, StatevectorSampler
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime import SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeManilaV2, FakeMiami, FakeTorino
from qiskit_optimization import QiskitOptimizationError
from sampler_cases import make_dense_program

from qopt_vq.converters import add_linear_constraints, binary_program, set_objective
from qopt_vq.solvers import QAOAOptimizer, SamplingVQEOptimizer

each_optimizer = pytest.mark.parametrize("optimizer", [QAOAOptimizer, SamplingVQEOptimizer])


class MockServiceSampler(BaseSamplerV2):
    """A local sampler whose backend's service keeps its jobs, as IBM's does."""

    def __init__(self):
        self.jobs, self.is_interrupted, self.backend = {}, False, AerSimulator()
        self.backend.service = SimpleNamespace(job=self.jobs.__getitem__)

    def run(self, pubs, *, shots=None):
        job_id = f"job-{len(self.jobs)}"
        result = StatevectorSampler(seed=len(self.jobs)).run(pubs, shots=shots).result()

        def wait_for_result():
            if self.is_interrupted:
                raise KeyboardInterrupt
            return result

        self.jobs[job_id] = SimpleNamespace(
            job_id=lambda: job_id, result=wait_for_result, errored=bool, cancelled=bool
        )
        return self.jobs[job_id]


def test_estimated_device_time_without_sampler_uses_backend_repetition_delay():
    solver = QAOAOptimizer(None, make_pass_manager(FakeMiami()), shots=1000)
    details = solver.solve(make_dense_program(4)).details
    assert details.estimated_device_time == pytest.approx(1000 * (4e-3 + details.duration))


def test_estimated_device_time_uses_sampler_repetition_delay():
    sampler = SamplerV2(FakeManilaV2(), {"execution": {"rep_delay": 1e-4}})
    solver = QAOAOptimizer(sampler, make_pass_manager(sampler.backend()), shots=10)
    details = solver.solve(make_dense_program(2)).details
    assert details.estimated_device_time == pytest.approx(10 * (1e-4 + details.duration))


@each_optimizer
def test_record_jobs_after_interrupt_collects_job_without_submitting(optimizer):
    sampler, job_ids, program = MockServiceSampler(), {}, make_dense_program(3)
    solver, sampler.is_interrupted = optimizer(sampler), True
    with pytest.raises(KeyboardInterrupt), solver.record_jobs(job_ids):
        solver.solve(program)
    assert list(job_ids.values()) == ["job-0"]
    solver, sampler.is_interrupted = optimizer(sampler), False
    with solver.record_jobs(job_ids):
        assert solver.solve(program).details.job_id == "job-0"
        assert (len(sampler.jobs), solver.submissions) == (1, 0)
        assert solver.solve(make_dense_program(3, seed=1)).details.job_id == "job-1"
        sampler.jobs["job-0"].errored = lambda: True
        assert solver.solve(program).details.job_ids == ("job-2",)
    assert solver.solve(program).details.job_id == "job-3"


@each_optimizer
def test_solve_dense_row_of_5000_variables_raises_before_allocating(optimizer):
    rng, program = np.random.default_rng(0), binary_program(f"x{k}" for k in range(5000))
    set_objective(program, -rng.integers(1, 100, 5000))
    add_linear_constraints(program, rng.integers(1, 100, (1, 5000)), "<=", 100_000)
    tracemalloc.start()
    try:
        with pytest.raises(QiskitOptimizationError, match="5000 qubits, and at most 28"):
            optimizer().solve(program)
        with pytest.raises(QiskitOptimizationError, match="couplers"):
            QAOAOptimizer().train(program)
        assert tracemalloc.get_traced_memory()[1] < 50e6  # the couplers alone take 150 MB
    finally:
        tracemalloc.stop()


@each_optimizer
def test_solve_on_sigint_stops_training(optimizer):
    counts = []

    def send_sigint(count, *_):
        counts.append(count)
        signal.raise_signal(signal.SIGINT)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            optimizer(callback=send_sigint).solve(make_dense_program(6))
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert counts == [1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_solve_in_forked_worker_after_parent_transpiled_gives_same_result():
    manager = make_pass_manager(FakeTorino())
    model = make_spin_glass(nx.random_regular_graph(3, 8, seed=0).edges)

    def solve_with_both():
        optimizers = QAOAOptimizer, SamplingVQEOptimizer
        return [optimizer(None, manager).solve(model).fval for optimizer in optimizers]

    expected = solve_with_both()
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(solve_with_both() != expected)
    )
    worker.start()
    worker.join(60)
    exit_code = worker.exitcode
    worker.kill()
    assert exit_code == 0
