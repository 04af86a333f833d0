import numpy as np
import pytest
from scipy import sparse
from scipy.special import comb
from scipy.stats import chisquare

from qopt_vq.kernels.annealing import (
    CPU_KERNEL,
    SpinSystem,
    anneal,
    choose_sweep_count,
    fit_beta_schedule,
)

SIZE = 6
STATES = 2 * (np.arange(2**SIZE)[:, None] >> np.arange(SIZE) & 1) - 1


def make_system_and_energies(penalty_count):
    rng = np.random.default_rng(0)
    h, pairs = rng.normal(size=SIZE), np.triu(rng.normal(size=(SIZE, SIZE)), 1)
    constraint_matrix = rng.normal(size=(SIZE, penalty_count)) * (
        rng.random((SIZE, penalty_count)) < 0.7
    )
    penalty_weights, penalty_targets = rng.random(penalty_count), rng.normal(size=penalty_count)
    couplings = sparse.csr_array(pairs + pairs.T)
    energies = STATES @ h + np.einsum("si,ij,sj->s", STATES, pairs, STATES)
    energies += (STATES @ constraint_matrix - penalty_targets) ** 2 @ penalty_weights
    return SpinSystem(
        h, couplings, sparse.csr_array(constraint_matrix), penalty_weights, penalty_targets
    ), energies


def to_state_indices(spins):
    return (spins > 0) @ (1 << np.arange(SIZE))


@pytest.mark.parametrize("penalty_count", [0, 2])
@pytest.mark.parametrize("options", [{}, {"gibbs": True}, {"shuffle": True}])
def test_anneal_blocks_at_fixed_temperature_samples_boltzmann_distribution(penalty_count, options):
    system, energies = make_system_and_energies(penalty_count)
    beta, reads = 0.25, 64_000
    blocks = CPU_KERNEL.anneal_blocks(
        system, np.full(80, beta), reads, np.random.default_rng(1), **options
    )
    counts = np.bincount(
        to_state_indices(np.concatenate([spins for spins, _ in blocks])), None, 2**SIZE
    )
    weights = np.exp(-beta * energies)
    assert chisquare(counts, reads * weights / weights.sum()).pvalue > 1e-3


def test_anneal_blocks_at_zero_temperature_returns_local_minima_and_delta_energies():
    system, energies = make_system_and_energies(2)
    ((spins, delta_energies),) = CPU_KERNEL.anneal_blocks(
        system, np.full(20, np.inf), 64, np.random.default_rng(0)
    )
    state_indices = to_state_indices(spins)[:, None]
    expected_deltas = energies[state_indices ^ (1 << np.arange(SIZE))] - energies[state_indices]
    assert (expected_deltas > 0).all()
    assert delta_energies == pytest.approx(expected_deltas, abs=1e-4)


def test_anneal_field_below_float32_precision_determines_spin():
    # The two ground states of the coupling differ by 1e-9 of it, through the third spin.
    pairs = sparse.csr_array(np.array([[0, 0, 1.0], [0, 0, -1.0], [0, 0, 0]]))
    h, initial = np.array([-5, -5, 1e-9]), np.ones((64, 3))
    system, rng = SpinSystem.from_ising(h, pairs), np.random.default_rng(0)
    spins = anneal(CPU_KERNEL, system, np.full(4, 1e11), 64, rng, initial_spins=initial)
    assert (spins == [1, 1, -1]).all()


@pytest.mark.parametrize("beta", [3.0, 3.5])
def test_anneal_blocks_with_stored_fields_samples_boltzmann_distribution(beta):
    # At most one of 80 spins prefers to be up, so few flip and the kernel stores its fields.
    size, rng = 80, np.random.default_rng(0)
    system = SpinSystem.from_ising(
        np.full(size, 1.0 + (size - 1) / 4),
        sparse.csr_array(np.triu(np.full((size, size), 0.25), 1)),
    )
    spins = anneal(CPU_KERNEL, system, np.full(300, beta), 1280, rng)
    counts = np.arange(5)
    weights = comb(size, counts) * np.exp(-beta * (2 * counts + counts * (counts - 1) / 2))
    assert (spins > 0).sum(axis=1).mean() == pytest.approx(
        counts @ weights / weights.sum(), abs=0.03
    )


def test_anneal_blocks_dense_system_returns_exact_delta_energies():
    rng = np.random.default_rng(0)
    h, pairs = rng.normal(size=40), np.triu(rng.normal(size=(40, 40)), 1)
    system = SpinSystem.from_ising(h, sparse.csr_array(pairs))
    betas = np.r_[np.geomspace(0.1, 10, 300), [np.inf] * 20]
    ((spins, delta_energies),) = CPU_KERNEL.anneal_blocks(system, betas, 64, rng)
    assert delta_energies == pytest.approx(-2 * spins * (h + spins @ (pairs + pairs.T)), abs=1e-3)
    assert (delta_energies > 0).all()


def test_choose_sweep_count_grows_until_the_work_limit():
    sweep_counts = [
        choose_sweep_count(SpinSystem.from_ising(np.ones(n), sparse.csr_array((n, n))))
        for n in (100, 20_000, 200_000)
    ]
    assert sweep_counts[0] == sweep_counts[2] == 1000 < sweep_counts[1]


def test_fit_beta_schedule_large_system_concentrates_sweeps_where_spins_freeze():
    # Pairs with a coupling of 1 freeze near a temperature of 1, far below the one strong field.
    pairs = sparse.kron(sparse.eye_array(4000), np.array([[0, 1.0], [0, 0]]))
    system = SpinSystem.from_ising(np.r_[1e4, np.zeros(7999)], sparse.csr_array(pairs))
    betas = fit_beta_schedule(CPU_KERNEL, system, 1000, np.random.default_rng(0))
    assert len(betas) == 1000
    assert (betas[1:] >= betas[:-1]).all()
    assert betas[0] < 1e-3
    assert np.mean((betas > 0.3) & (betas < 10)) > 0.7
