"""Small QUBOs with solutions by enumeration, and a dimod sampler that injects faults."""

import dimod
import numpy as np

from qopt_vq.converters import Qubo
from qopt_vq.solvers import QuboBatch


def make_dense_qubo(size, seed=0, scale=1.0):
    matrix = np.triu(np.random.default_rng(seed).normal(size=(size, size)))
    return Qubo.from_matrix(scale * matrix, np.zeros(size), 3 * scale)


def make_dense_program(size, seed=0, scale=1.0):
    return make_dense_qubo(size, seed, scale).to_quadratic_program()


def enumerate_bit_strings(size):
    return np.arange(2**size)[:, None] >> np.arange(size) & 1


def enumerate_energies(qubo):
    return qubo.energies(enumerate_bit_strings(qubo.num_variables))


def make_code_batch(row_count, size, seed=0):
    rng = np.random.default_rng(seed)
    basis = rng.normal(size=(2 * size, size))
    vectors = rng.random((row_count, size)) @ basis.T
    return QuboBatch(basis.T @ basis, -2 * vectors @ basis)


def find_optimal_bits(batch):
    bits = enumerate_bit_strings(batch.linear.shape[1])
    quadratic_energies = np.einsum("si,ij,sj->s", bits, batch.quadratic, bits)
    return bits[(quadratic_energies + batch.linear @ bits.T).argmin(axis=1)]


class SpySampler(dimod.ComposedSampler):
    """Records each job. It raises on the jobs in ``fail_at``, and may rewrite the reads."""

    children = parameters = properties = None

    def __init__(self, child, fail_at=(), rewrite=None, error=ConnectionError):
        self.children, self.parameters, self.properties = [child], child.parameters, {}
        self.jobs, self.fail_at, self.rewrite, self.error = [], fail_at, rewrite, error

    def sample(self, bqm, **parameters):
        self.jobs.append((bqm.copy(), parameters))
        if len(self.jobs) in self.fail_at:
            # A remote sampler returns at once, and raises when its result is read.
            return dimod.SampleSet.from_future(None, self._raise_error)
        sampleset = self.child.sample(bqm, **parameters)
        if self.rewrite:
            self.rewrite(sampleset)
        return sampleset

    def _raise_error(self, _):
        raise self.error("connection lost")
