import numpy as np
import pytest

from qopt_vq.kernels.annealing import anneal, fit_beta_schedule
from qopt_vq.kernels.polynomial_annealing import CPU_POLYNOMIAL_KERNEL, PolynomialSystem
from qopt_vq.model.polynomial import Polynomial


def build_system(polynomial):
    arrays = polynomial.num_variables, polynomial.terms, polynomial.coefficients
    return PolynomialSystem.from_terms(*arrays, is_spin=polynomial.is_spin)


def generate_polynomial(variable_count, term_count, is_spin, coefficients):
    rng = np.random.default_rng(0)
    degrees = rng.integers(1, min(variable_count, 9) + 1, term_count)
    terms = [rng.choice(variable_count, degree, replace=False) for degree in degrees]
    values = rng.choice(coefficients, term_count)
    return Polynomial.from_terms(variable_count, terms, values, is_spin=is_spin)


@pytest.mark.parametrize("is_spin", [False, True])
def test_polynomial_kernel_fixed_temperature_samples_boltzmann_distribution(is_spin):
    polynomial = generate_polynomial(5, 14, is_spin, [-0.7, -0.2, 0.4, 0.9])
    rng, read_count = np.random.default_rng(1), 2**14
    spins = anneal(
        CPU_POLYNOMIAL_KERNEL, build_system(polynomial), np.full(40, 0.5), read_count, rng
    )
    frequencies = np.bincount((spins > 0) @ 2 ** np.arange(5), minlength=32) / read_count
    weights = np.exp(-0.5 * polynomial.compute_all_energies())
    assert frequencies == pytest.approx(weights / weights.sum(), abs=0.01)


@pytest.mark.parametrize("is_spin", [False, True])
def test_polynomial_kernel_large_groups_report_true_energy_changes(is_spin):
    polynomial = generate_polynomial(16, 8000, is_spin, [-1.0, -1.0, -1.0, 2.0])
    system, betas = build_system(polynomial), np.full(30, np.inf)
    (block,) = CPU_POLYNOMIAL_KERNEL.anneal_blocks(system, betas, 8, np.random.default_rng(0))
    for bits, deltas in zip(block.spins > 0, block.delta_energies, strict=True):
        expected = polynomial.energies(bits ^ np.eye(16, dtype=bool)) - polynomial.energies([bits])
        assert deltas == pytest.approx(expected, abs=0.1)
        assert expected.min() >= 0


def test_fit_beta_schedule_neutral_flips_do_not_lower_final_temperature():
    terms = np.random.default_rng(0).integers(40, size=(80, 3))
    polynomial = Polynomial.from_terms(40, terms, np.resize([0.1, 0.2, 0.3], 80), is_spin=True)
    rng = np.random.default_rng(0)
    betas = fit_beta_schedule(CPU_POLYNOMIAL_KERNEL, build_system(polynomial), 100, rng)
    assert 5 < betas[np.isfinite(betas)].max() < 100


@pytest.mark.parametrize("seed", range(4))
def test_fit_beta_schedule_rounding_error_of_dense_polynomial_is_no_barrier(seed):
    rng = np.random.default_rng(seed)
    terms, values = rng.integers(40, size=(800, 3)), rng.choice([0.1, 0.2, 0.3, -0.1, -0.7], 800)
    system = build_system(Polynomial.from_terms(40, terms, values, is_spin=False))
    betas = fit_beta_schedule(CPU_POLYNOMIAL_KERNEL, system, 100, rng)
    assert 1 < betas[np.isfinite(betas)].max() < 100  # every barrier is at least 0.1
