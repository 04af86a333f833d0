"""The registry of scaling cases, and their shared helper functions."""

import contextlib
import io
from functools import partial

from dwave.samplers import SimulatedAnnealingSampler

from qopt_vq import solvers
from qopt_vq.cli import main

CASES = {}


def register_case(name, sizes, peer, **options):
    def register(make_calls):
        CASES[name] = partial(make_calls, **options), sizes, peer
        return make_calls

    return register


def run_command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        assert main([*map(str, arguments)]) == 0


def make_annealing_call(qubo):
    bqm = solvers.to_bqm(qubo)
    return lambda: SimulatedAnnealingSampler().sample(bqm, num_reads=100)
