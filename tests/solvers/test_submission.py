"""The submission budget and the result cache, with the same expectations for both solver types."""

import copy

import numpy as np
import pytest
from dwave.system.testing import MockDWaveSampler
from qiskit.primitives import BaseSamplerV2, StatevectorSampler
from qiskit_optimization import QiskitOptimizationError
from sampler_cases import SpySampler, make_code_batch, make_dense_program

from qopt_vq.solvers import BatchError, DimodOptimizer, QAOAOptimizer
from qopt_vq.solvers.variational import optimizer as variational_optimizer


class SpyCircuitSampler(BaseSamplerV2):
    """A paid circuit sampler that records each job, and raises on the jobs in ``fail_at``."""

    def __init__(self, fail_at, error):
        self.jobs, self.fail_at, self.error = [], fail_at, error

    def run(self, pubs, *, shots=None):
        self.jobs.append(pubs)
        if len(self.jobs) in self.fail_at:
            raise self.error("connection lost")
        return StatevectorSampler().run(pubs, shots=shots)


@pytest.fixture(params=["annealer", "circuit"])
def make_solver(request, monkeypatch):
    """Return a factory of paid solvers that submit one job per problem."""
    monkeypatch.setattr(variational_optimizer, "_MAX_SHOTS_PER_JOB", 1)

    def make(fail_at=(), error=ConnectionError, **options):
        if request.param == "circuit":
            return QAOAOptimizer(SpyCircuitSampler(fail_at, error), shots=2, **options)
        qpu = MockDWaveSampler(parameter_warnings=False)
        return DimodOptimizer(SpySampler(qpu, fail_at, error=error), 2, **options)

    return make


def test_solve_batch_over_budget_submits_nothing(make_solver):
    solver = make_solver(max_submissions=2)
    with pytest.raises(QiskitOptimizationError, match="max_submissions=3"):
        solver.solve_batch(make_code_batch(3, 3))
    assert solver.submissions == len(solver.sampler.jobs) == 0
    solver.max_submissions = 3
    solver.solve_batch(make_code_batch(3, 3))
    assert solver.submissions == len(solver.sampler.jobs) == 3


def test_task_with_several_calls_shares_one_budget(make_solver):
    solver = make_solver(max_submissions=3)
    with solver.task():
        solver.solve_batch(make_code_batch(2, 3))
        solver.check_budget(3, 3)  # its argument is the task's total
        with pytest.raises(QiskitOptimizationError, match="max_submissions=4"):
            solver.solve_batch(make_code_batch(2, 3, seed=1))
        solver.solve(make_dense_program(3))
        with pytest.raises(QiskitOptimizationError, match="max_submissions=4"):
            solver.solve(make_dense_program(3))
    assert solver.submissions == len(solver.sampler.jobs) == 3
    solver.solve_batch(make_code_batch(3, 3))
    assert solver.submissions == 6


def test_task_with_failed_job_charges_it_to_budget(make_solver):
    solver = make_solver(fail_at={2}, max_submissions=2)
    with solver.task():
        with pytest.raises(BatchError):
            solver.solve_batch(make_code_batch(2, 3))
        with pytest.raises(QiskitOptimizationError, match="max_submissions=3"):
            solver.solve_batch(make_code_batch(2, 3))
    assert solver.submissions == 2


def test_task_retried_after_failure_resubmits_no_solved_row(make_solver):
    solver, first_batch, second_batch = (
        make_solver({5}),
        make_code_batch(2, 4),
        make_code_batch(4, 4, 1),
    )
    with pytest.raises(BatchError, match=r"2 of 4.*connection lost") as caught, solver.task():
        first_bits = solver.solve_batch(first_batch)
        solver.solve_batch(second_batch)
    with solver.task():
        np.testing.assert_array_equal(solver.solve_batch(first_batch), first_bits)
        np.testing.assert_array_equal(solver.solve_batch(second_batch)[:2], caught.value.bits)
    assert solver.submissions == len(solver.sampler.jobs) == 2 + 4 + 1
    solver.solve_batch(first_batch)  # success has evicted it
    assert solver.submissions == 9


def test_solve_batch_interrupted_keeps_solved_rows(make_solver):
    solver = make_solver({3}, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        solver.solve_batch(make_code_batch(4, 3))
    assert solver.solve_batch(make_code_batch(4, 3)).shape == (4, 3)
    assert solver.submissions == len(solver.sampler.jobs) == 5


def test_deepcopy_inside_task_shares_sampler_but_no_job_state(make_solver):
    solver, batch = make_solver(max_submissions=2), make_code_batch(2, 3)
    with solver.task():
        solver.solve_batch(batch)
        clone = copy.deepcopy(solver)
    assert clone.sampler is solver.sampler
    for _ in range(2):
        clone.solve_batch(batch)
    assert (solver.submissions, clone.submissions) == (2, 4)


def test_task_with_shallow_copy_shares_one_budget(make_solver):
    solver = make_solver(max_submissions=1)
    shallow_copy = copy.copy(solver)  # as a study makes for each seed
    with solver.task():
        shallow_copy.solve(make_dense_program(3))
        with pytest.raises(QiskitOptimizationError, match="max_submissions=2"):
            shallow_copy.solve(make_dense_program(3))
