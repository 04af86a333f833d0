import dimod
import numpy as np
import pytest
from dwave.samplers import SimulatedAnnealingSampler

from qopt_vq.kernels.annealing import ReadBlock
from qopt_vq.solvers import AnnealingSampler, SimulatedQPU

sample = AnnealingSampler().sample


def make_spin_glass(size=16, vartype="SPIN"):
    return dimod.generators.ran_r(3, size, seed=0).change_vartype(vartype, inplace=False)


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize("scale", [1e-150, 1, 1e150])
def test_sample_at_any_scale_returns_mostly_ground_states(vartype, scale):
    bqm = make_spin_glass(vartype=vartype).relabel_variables({0: "a", 1: (2, 3)}, inplace=False)
    lowest = dimod.ExactSolver().sample(bqm).first.energy
    reads = sample(bqm * scale, num_reads=100, num_sweeps=200, seed=0)
    assert reads.vartype is bqm.vartype
    assert reads.record.energy / scale == pytest.approx(bqm.energies(reads))
    assert np.mean(bqm.energies(reads) == lowest) > 0.5


def test_sample_same_seed_is_independent_of_thread_count(monkeypatch):
    def sample_reads(threads, seed):
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        return sample(make_spin_glass(100), num_reads=200, num_sweeps=50, seed=seed).record.sample

    first = sample_reads("2", 0)
    assert np.array_equal(first, sample_reads("1", 0))
    assert not np.array_equal(first, sample_reads("1", 1))


def test_sample_with_ocean_keywords_matches_ocean_energies():
    assert set(AnnealingSampler().parameters) == set(SimulatedAnnealingSampler().parameters)
    bqm = make_spin_glass()
    base_options = {"num_reads": 500, "seed": 0, "beta_range": (0.01, 0.06), "num_sweeps": 20}
    for options in (
        base_options | {"beta_schedule_type": "linear", "num_sweeps_per_beta": 5},
        base_options | {"randomize_order": True, "proposal_acceptance_criteria": "Gibbs"},
        {"num_reads": 500, "seed": 0, "beta_schedule_type": "custom", "beta_schedule": [0, 0.1]},
    ):
        energies = sample(bqm, **options).record.energy
        ocean_energies = SimulatedAnnealingSampler().sample(bqm, **options).record.energy
        assert abs(energies.mean() - ocean_energies.mean()) < 4 * ocean_energies.std() * np.sqrt(
            2 / 500
        )


def test_sample_initial_states_are_matched_by_label():
    bqm = dimod.BQM({"b": 1, "a": -1, "c": 1}, {}, 0, "BINARY")
    state = {"c": 1, "a": 0, "b": 0}
    options = {"initial_states": state, "initial_states_generator": "tile", "num_sweeps": 0}
    assert [dict(read) for read in sample(bqm, num_reads=70, **options)] == [state] * 70


def test_sample_interrupt_function_ends_run():
    interrupt_flags = iter([False, False, True])
    assert (
        len(
            sample(
                make_spin_glass(), num_reads=200, interrupt_function=lambda: next(interrupt_flags)
            )
        )
        == 3
    )


@pytest.mark.parametrize("linear", [{}, {"a": 0}, {"a": 2}])
def test_sample_without_couplings_returns_minimum_energy(linear):
    reads = sample(dimod.BQM(linear, {}, 1.5, "BINARY"), num_reads=3)
    assert reads.record.energy.tolist() == [1.5] * 3


@pytest.mark.parametrize(
    "options",
    [
        {"num_reads": 0},
        {"num_sweeps": -1},
        {"beta_range": (0, 1)},
        {"beta_schedule": [1]},
        {"num_sweeps_per_beta": 7},
        {"proposal_acceptance_criteria": "other"},
    ],
)
def test_sample_invalid_option_raises_with_its_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sample(make_spin_glass(), **options)


@pytest.mark.parametrize("sampler_type", [AnnealingSampler, SimulatedQPU])
def test_sample_with_injected_kernel_returns_its_spins(sampler_type):
    class AllUpKernel:
        def anneal_blocks(self, system, betas, num_reads, rng, **options):
            for _ in range(num_reads):
                yield ReadBlock(np.ones((1, len(system.h)), np.int8), np.ones((1, len(system.h))))

    reads = sampler_type(kernel=AllUpKernel()).sample_ising({30: 1}, {}, num_reads=3)
    assert (reads.record.sample == 1).all()
    assert reads.record.num_occurrences.sum() == 3
