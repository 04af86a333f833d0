"""An unknown sampler is not assumed to be free, to be unembedded, or to list its keywords."""

import dimod
import pytest
from dwave.preprocessing import SpinReversalTransformComposite
from dwave.samplers import PathIntegralAnnealingSampler, TabuSampler
from dwave.system import EmbeddingComposite
from qiskit_optimization import QiskitOptimizationError

from qopt_vq.solvers import DimodOptimizer, SimulatedQPU

BQM = dimod.generators.ran_r(1, 14, seed=0)


class UnlistedSampler(dimod.Sampler):
    """Lists none of its keywords, as OpenJij's samplers nearly do."""

    parameters = properties = property(lambda self: {})

    def sample(self, bqm, num_reads=1, seed=None, num_sweeps=None):
        self.arguments = num_reads, seed, num_sweeps
        return dimod.RandomSampler().sample(bqm, num_reads=num_reads)


class WorkflowSampler(UnlistedSampler):
    """Sends several jobs to a sampler in its arguments, as dwave-hybrid's Kerberos does."""

    def sample(self, bqm, **options):
        return dimod.concatenate([options["qpu_sampler"].sample(bqm) for _ in range(5)])


class CliqueSampler(UnlistedSampler):
    """Has a structured ``child`` and does not list ``chain_strength``, as DWaveCliqueSampler."""

    def __init__(self):
        self.child = SimulatedQPU(num_sweeps=10)

    def sample(self, bqm, chain_strength=None, **options):
        self.variable_count = bqm.num_variables
        return EmbeddingComposite(self.child).sample(bqm)


def test_solve_unknown_sampler_without_budget_raises():
    with pytest.raises(QiskitOptimizationError, match="max_submissions is 0"):
        DimodOptimizer(UnlistedSampler(), max_submissions=0).solve(BQM)


@pytest.mark.parametrize("sampler", [None, TabuSampler(), dimod.ExactSolver(), SimulatedQPU()])
def test_traits_local_sampler_is_not_paid(sampler):
    assert not DimodOptimizer(sampler).traits.paid


def test_solve_sampler_in_parameters_counts_and_limits_its_jobs():
    qpu = dimod.TrackingComposite(UnlistedSampler())
    solver = DimodOptimizer(WorkflowSampler(), qpu_sampler=qpu, max_submissions=5)
    assert solver.solve(BQM).details.submissions == solver.submissions == len(qpu.outputs) == 5
    solver.max_submissions = 3
    with pytest.raises(QiskitOptimizationError, match="at least 4 submissions"):
        solver.solve(BQM)
    assert len(qpu.outputs) == 5 + 3


def test_solve_composite_over_clique_sampler_embeds_once():
    sampler = CliqueSampler()
    details = DimodOptimizer(SpinReversalTransformComposite(sampler)).solve(BQM).details
    assert sampler.variable_count == 14
    assert 14 < details.physical_qubits < 60


def test_solve_keywords_only_in_signature_reach_sampler():
    sampler = UnlistedSampler()
    result = DimodOptimizer(sampler, num_reads=7, seed=3, num_sweeps=20).solve(BQM)
    assert (sampler.arguments, result.details.reads) == ((7, 3, 20), 7)
    solver = DimodOptimizer(PathIntegralAnnealingSampler(), num_reads=2, Gamma=2, num_sweeps=10)
    assert solver.solve(BQM).details.reads == 2
    with pytest.raises(ValueError, match="no parameter num_sweps"):
        DimodOptimizer(sampler, num_sweps=20)
