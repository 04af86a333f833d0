import dimod
import numpy as np
import pytest
from dwave.samplers import SimulatedAnnealingSampler, SteepestDescentSampler, TabuSampler
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from sampler_cases import (
    SpySampler,
    enumerate_energies,
    find_optimal_bits,
    make_code_batch,
    make_dense_program,
    make_dense_qubo,
)

from qopt_vq.solvers import DimodOptimizer


class ScriptedSampler(dimod.Sampler):
    """Gives fixed reads as spins, with its columns reversed."""

    parameters, properties = {}, {}

    def __init__(self, rows, counts):
        self.rows, self.counts = rows, counts

    def sample(self, bqm):
        spins = 2 * np.array(self.rows)[:, ::-1] - 1
        labels = list(bqm.variables)[::-1]
        return dimod.SampleSet.from_samples(
            (spins, labels), "SPIN", 0, num_occurrences=self.counts, sort_labels=False
        )


@pytest.mark.parametrize(
    ("sampler", "parameters"),
    [
        (None, {}),
        (SteepestDescentSampler(), {}),
        (TabuSampler(), {"timeout": 1, "num_reads": 5}),
        (dimod.ExactSolver(), {}),
    ],
)
def test_solve_finds_optimum_and_proves_it_only_with_exact_solver(sampler, parameters):
    result = DimodOptimizer(sampler, **parameters).solve(make_dense_program(9))
    assert result.fval == pytest.approx(enumerate_energies(make_dense_qubo(9)).min())
    assert result.optimal == isinstance(sampler, dimod.ExactSolver)
    assert result.details.device_time is None
    assert result.details.chain_break_share is None


def test_solve_forwards_all_sampler_parameters():
    spy = SpySampler(SimulatedAnnealingSampler())
    parameters = {"num_reads": 7, "num_sweeps": 12, "beta_range": (0.5, 2), "seed": 5}
    details = DimodOptimizer(spy, **parameters).solve(make_dense_program(4)).details
    assert [job[1] for job in spy.jobs] == [parameters]
    assert (details.reads, len(details.sampleset), details.submissions) == (7, 7, 1)
    assert "sampling_ns" in details.timing[0]


def test_dimod_optimizer_unknown_parameter_raises():
    with pytest.raises(ValueError, match=r"no parameter num_sweep\. It takes.*num_sweeps"):
        DimodOptimizer(num_sweep=10)


def test_solve_weights_samples_by_occurrence_count():
    program = QuadraticProgram()
    program.binary_var_list(3)
    program.minimize(linear=[1, 2, 4], quadratic={(0, 1): -5, (1, 2): -7, (0, 2): -3})
    sampler = ScriptedSampler([[1, 0, 0], [1, 1, 0], [1, 0, 0], [0, 0, 1]], [2, 1, 3, 4])
    samples = DimodOptimizer(sampler).solve(program).samples
    assert [(list(s.x), s.fval, s.probability) for s in samples] == [
        ([1, 1, 0], -2, 0.1),
        ([1, 0, 0], 1, 0.5),
        ([0, 0, 1], 4, 0.4),
    ]


def test_solve_identical_reads_have_probability_one():
    solver = DimodOptimizer(ScriptedSampler([[1, 0, 1]] * 200, 1))
    assert [s.probability for s in solver.solve(make_dense_program(3)).samples] == pytest.approx(
        [1]
    )


def test_solve_returns_best_feasible_sample():
    program = QuadraticProgram()
    program.binary_var_list(3)
    program.maximize(linear=[1, 2, 3])
    program.linear_constraint([1, 1, 1], "==", 1)
    result = DimodOptimizer(ScriptedSampler([[1, 1, 1], [1, 0, 0], [0, 1, 0]], [8, 1, 1])).solve(
        program
    )
    assert (list(result.x), result.fval) == ([0, 1, 0], 2)


def test_solve_batch_unpaid_matches_enumeration_without_budget():
    batch, solver = make_code_batch(6, 8), DimodOptimizer(num_reads=10, max_submissions=1)
    solver.check_budget(10**6, 8)
    np.testing.assert_array_equal(solver.solve_batch(batch), find_optimal_bits(batch))
    solver.solve_batch(batch)
    assert solver.submissions == 12


def test_solve_exact_solver_with_too_many_variables_raises():
    with pytest.raises(QiskitOptimizationError, match="40 variables"):
        DimodOptimizer(dimod.ExactSolver()).solve(make_dense_program(40))


def test_solve_empty_sampleset_raises():
    with pytest.raises(QiskitOptimizationError, match="no samples"):
        DimodOptimizer(dimod.NullSampler()).solve(make_dense_program(3))


@pytest.mark.parametrize(
    "option", [{"num_reads": 0}, {"broken_chains": "mend"}, {"chain_multiples": 1}, {"seed": 0.5}]
)
def test_dimod_optimizer_invalid_option_raises_with_its_name(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        DimodOptimizer(**option)


def test_dimod_optimizer_sampler_class_raises():
    with pytest.raises(TypeError, match="instance"):
        DimodOptimizer(SimulatedAnnealingSampler)


def test_solve_with_polish_keeps_raw_samples():
    energies = enumerate_energies(make_dense_qubo(6))
    worst = [energies.argmax() >> np.arange(6) & 1]
    result = DimodOptimizer(ScriptedSampler(worst, 1), polish=True).solve(make_dense_program(6))
    assert result.raw_sample_arrays.fval == pytest.approx([energies.max()])
    state = int(result.x @ 2 ** np.arange(6))
    assert energies[state] <= energies[state ^ 2 ** np.arange(6)].min()
