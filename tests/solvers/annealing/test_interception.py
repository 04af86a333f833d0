import dimod
from dwave.system import LazyFixedEmbeddingComposite
from dwave.system.testing import MockDWaveSampler
from sampler_cases import make_dense_program

from qopt_vq.solvers import DimodOptimizer
from qopt_vq.solvers.annealing.interception import intercept_jobs


def test_intercept_jobs_during_call_leaves_user_samplers_unchanged():
    qpu, jobs = MockDWaveSampler(), []
    inner = dimod.TrackingComposite(qpu)
    outer = dimod.TruncateComposite(inner, 1)

    def sample(bqm, **parameters):
        assert outer.child is inner and inner.child is qpu and "sample" not in vars(qpu)
        jobs.append(bqm)
        return qpu.sample(bqm, **parameters)

    with intercept_jobs([outer, inner, qpu], sample) as sampler:
        proxy = sampler.child.child
        assert isinstance(proxy, dimod.Structured)
        assert (proxy.structure, proxy.properties) == (qpu.structure, qpu.properties)
        sampler.sample_ising({0: 1}, {})
        proxy.sample_qubo({(0, 0): 1})
    assert (len(jobs), len(inner.inputs)) == (2, 1)
    assert outer.child is inner and inner.child is qpu


def test_intercept_jobs_with_lazy_composite_keeps_its_embedding():
    qpu = MockDWaveSampler(parameter_warnings=False)
    composite = LazyFixedEmbeddingComposite(qpu)
    solver = DimodOptimizer(composite, 2)
    solver.solve(make_dense_program(4))
    embedding = composite.embedding
    solver.solve(make_dense_program(4))
    assert len(embedding) == 4
    assert composite.embedding is embedding
    assert composite.child is qpu
