import numpy as np
import pytest
from exact_programs import ExactProgram
from sampler_cases import enumerate_energies, make_dense_program, make_dense_qubo
from scipy.stats import chisquare

from qopt_vq.solvers import PulpOptimizer, RandomOptimizer


def test_random_optimizer_samples_uniformly():
    result = RandomOptimizer(8000).solve(make_dense_program(5))
    samples = result.sample_arrays
    assert len(samples.x) == 32
    assert chisquare(8000 * samples.probability).pvalue > 0.001
    assert result.fval == pytest.approx(enumerate_energies(make_dense_qubo(5)).min())
    assert (result.outcome, result.details.columns()) == ("feasible", {"samples": 8000})


def test_random_optimizer_keeps_infeasible_samples():
    three_of_six = ExactProgram([(0, 1)] * 6, {(0,): 1}, [({(k,): 1 for k in range(6)}, "==", 3)])
    samples = RandomOptimizer(8000).solve(three_of_six.to_quadratic_program()).sample_arrays
    assert samples.probability[samples.feasible].sum() == pytest.approx(20 / 64, abs=0.02)


def test_random_optimizer_same_seed_repeats_samples():
    first, repeated, other = (
        RandomOptimizer(5, seed).solve(make_dense_program(20)) for seed in (1, 1, 2)
    )
    assert np.array_equal(first.sample_arrays.x, repeated.sample_arrays.x)
    assert not np.array_equal(first.sample_arrays.x, other.sample_arrays.x)


def test_random_optimizer_zero_shots_raises():
    with pytest.raises(ValueError, match="shots=0"):
        RandomOptimizer(0)


def test_random_optimizer_without_exact_qubo_finds_optimum():
    rng = np.random.default_rng(0)
    program = ExactProgram(
        [(0, 1)] * 6, {(k,): rng.random() for k in range(6)}, maximize=True
    ).to_quadratic_program()
    program.linear_constraint(rng.random(6), "<=", 1.5)
    assert RandomOptimizer().solve(program).fval == pytest.approx(
        PulpOptimizer().solve(program).fval
    )


def test_random_optimizer_with_polish_improves_raw_samples():
    program = ExactProgram(
        [(0, 1)] * 30, {(k,): 1 for k in range(30)}, maximize=True
    ).to_quadratic_program()
    result = RandomOptimizer(10, polish=True).solve(program)
    assert result.raw_sample_arrays.fval.max() < result.fval == 30
