import numpy as np
import pytest
from exact_programs import ExactProgram
from qiskit.primitives import BaseSamplerV2, StatevectorSampler
from sampler_cases import make_dense_program

from qopt_vq.converters import ToQubo
from qopt_vq.solvers import DecomposingOptimizer, QAOAOptimizer, SamplingVQEOptimizer
from qopt_vq.solvers.hybrid.subproblem import SearchPoint
from qopt_vq.solvers.variational import optimizer as variational_optimizer


class RecordingSampler(BaseSamplerV2):
    """A paid sampler that records each job's circuit count, and raises on job ``failing_job``."""

    def __init__(self, failing_job=None):
        self.circuit_counts, self.failing_job = [], failing_job

    def run(self, pubs, *, shots=None):
        self.circuit_counts.append(len(pubs))
        if len(self.circuit_counts) == self.failing_job:
            raise ConnectionError("connection lost")
        return StatevectorSampler(seed=0).run(pubs, shots=shots)


def make_block_program(block_count):
    """Return a program that selects one variable of each block of four, and its optimum."""
    costs = np.random.default_rng(0).permutation(4 * block_count).reshape(-1, 4) + 1
    rows = [({(4 * block + k,): 1 for k in range(4)}, "==", 1) for block in range(block_count)]
    objective = {(k,): int(cost) for k, cost in enumerate(costs.ravel())}
    program = ExactProgram([(0, 1)] * costs.size, objective, rows).to_quadratic_program()
    return program, costs.min(axis=1).sum()


def make_qaoa(sampler, max_evaluations=0, **options):
    return QAOAOptimizer(
        sampler, reps=1, shots=128, converter=ToQubo(), max_evaluations=max_evaluations, **options
    )


@pytest.mark.parametrize("optimizer", [QAOAOptimizer, SamplingVQEOptimizer])
def test_solve_subproblems_different_sizes_share_one_job_and_match_solve(optimizer):
    programs = [make_dense_program(size, seed=size) for size in (3, 5, 4)]
    solver = optimizer(RecordingSampler(), shots=256)
    prepared = [solver.prepare_subproblem(program, ToQubo()) for program in programs]
    results = list(solver.solve_subproblems(prepared))
    assert (solver.sampler.circuit_counts, solver.submissions) == ([3], 1)
    assert [result.details.submissions for result in results] == [1, 0, 0]
    for program, result in zip(programs, results, strict=True):
        expected = solver.solve(program)
        assert result.details.total_shots == expected.details.total_shots
        assert np.array_equal(result.sample_arrays.x, expected.sample_arrays.x)


def test_solve_subproblems_training_on_shots_shares_no_job():
    solver = make_qaoa(RecordingSampler(), training="sampler", max_evaluations=2)
    prepared = [solver.prepare_subproblem(make_dense_program(3), ToQubo()) for _ in range(2)]
    assert len(list(solver.solve_subproblems(prepared))) == 2
    assert set(solver.sampler.circuit_counts) == {1}


def test_solve_independent_blocks_needs_fewer_jobs_than_subproblems():
    (program, optimum), sampler = make_block_program(8), RecordingSampler()
    result = DecomposingOptimizer(make_qaoa(sampler), 4, 40).solve(program)
    details = result.details
    assert (result.fval, result.outcome) == (optimum, "feasible")
    assert sum(sampler.circuit_counts) == details.call_count <= 40
    assert len(sampler.circuit_counts) == details.batch_count <= details.call_count / 2


@pytest.mark.parametrize("has_constraints", [False, True])
def test_solve_batch_members_share_no_coupling_or_row(monkeypatch, has_constraints):
    size, rng = 120, np.random.default_rng(0)
    edges = [(k, (k + step) % size) for k in range(size) for step in (1, 2, 3)]
    objective = {(k,): -int(rng.integers(1, 4)) for k in range(size)}
    rows = [({(i,): 1, (j,): 1}, "<=", 1) for i, j in edges] if has_constraints else []
    if not has_constraints:
        objective |= {edge: int(rng.integers(1, 3)) for edge in edges}
    program = ExactProgram([(0, 1)] * size, objective, rows).to_quadratic_program()
    variable_sets, accept_best = [], SearchPoint.accept_best

    def record_variables(point, variables, *arguments):
        variable_sets.append(variables)
        return accept_best(point, variables, *arguments)

    monkeypatch.setattr(SearchPoint, "accept_best", record_variables)
    details = DecomposingOptimizer(make_qaoa(RecordingSampler()), 7, 16).solve(program).details
    assert details.batch_count < details.call_count
    owners_by_batch = {}
    for index, record in enumerate(details.subproblems):
        owners = owners_by_batch.setdefault(record.batch_index, {})
        assert not owners.keys() & set(variable_sets[index])
        owners |= dict.fromkeys(variable_sets[index], index)
        assert all(owners[i] == owners[j] for i, j in edges if i in owners and j in owners)


def test_solve_dense_program_sends_one_subproblem_per_job():
    sampler = RecordingSampler()
    DecomposingOptimizer(make_qaoa(sampler), 5, 3).solve(make_dense_program(20))
    assert set(sampler.circuit_counts) == {1}


@pytest.mark.parametrize("max_shots_per_job", [256, 2**18])
def test_solve_after_failed_batch_resubmits_only_that_job(monkeypatch, max_shots_per_job):
    monkeypatch.setattr(variational_optimizer, "_MAX_SHOTS_PER_JOB", max_shots_per_job)
    (program, _), sampler = make_block_program(12), RecordingSampler(failing_job=2)
    solver = DecomposingOptimizer(make_qaoa(sampler), 4, 12)
    with pytest.raises(ConnectionError):
        solver.solve(program)
    details = solver.solve(program).details
    assert sampler.circuit_counts[1] == sampler.circuit_counts[2]
    assert sum(sampler.circuit_counts) == details.call_count + sampler.circuit_counts[1]
