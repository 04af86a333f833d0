"""Programs and samplers whose figures are known."""

import dimod
import numpy as np
from qiskit_optimization import QuadraticProgram


class BernoulliSampler(dimod.Sampler):
    """A QPU whose reads take 1 ms, and are all ones with probability p, or else all zeros."""

    parameters = {"num_reads": [], "seed": []}  # noqa: RUF012
    properties = {"category": "qpu"}  # noqa: RUF012

    def __init__(self, p):
        self.p = p

    def get_success_probability(self, size):
        return self.p

    def sample(self, bqm, num_reads, seed):
        hits = np.random.default_rng(seed).random(num_reads) < self.get_success_probability(
            len(bqm.variables)
        )
        bits = np.outer(hits, np.ones(len(bqm.variables), int))
        info = {"timing": {"qpu_access_time": 1000 * num_reads}}
        return dimod.SampleSet.from_samples_bqm((bits, bqm.variables), bqm, info=info)


def build_max_ones_program(size=3):
    program = QuadraticProgram("ones")
    program.binary_var_list(size)
    program.maximize(constant=1, linear=np.ones(size))
    return program
