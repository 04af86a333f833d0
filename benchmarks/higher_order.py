"""Higher-order objectives: the size of the exact QUBO, proofs, and the time to solution.

    python benchmarks/higher_order.py DIRECTORY [SECTION ...] [--seconds S]

DIRECTORY holds ibm_sherbrooke_N.json, the 127-qubit instances of Pelofske, Bärtschi and Eidenbenz,
each with "terms" as [spin indices, coefficient] and the "minimum" that the authors proved.

The time to solution is the CPU time, over all threads, that reaches the minimum with 99%
probability. It comes from one long call, whose setup is included but shared by many reads. Each
peer gets the best of a grid of settings, temperatures included. Ours gets only its sweep count.
"""

import argparse
import json
import math
import time
from itertools import product
from pathlib import Path

import dimod
import numpy as np
import openjij
from common import format_verdict, print_table
from dwave.samplers import SimulatedAnnealingSampler

from qopt_vq.converters import ToQubo
from qopt_vq.solvers import DimodOptimizer, PulpOptimizer
from qopt_vq.study import families

MAX_QUBO_VARIABLES = 200
MIN_SPEEDUP = 5
LABS_30_MINIMUM = 59
#: By family: sweep counts, ranges of inverse temperature (None is the peer's default), and the
#: penalty strengths of Ocean's reduction, which works on the binary form as that needs fewer bits.
HEAVY_HEX_GRID = (30, 100, 300, 1000), (None, (0.7, 3), (1, 2.5)), (5, 8, 12)
LABS_GRID = (10, 30, 100), (None, (0.04, 0.15), (0.06, 0.1)), (300, 3000)
MAX_READS = 200_000


def load_instances(directory):
    paths = sorted(directory.glob("ibm_sherbrooke_*.json"))
    if not paths:
        raise SystemExit(f"{directory} has no file named ibm_sherbrooke_N.json")
    instances = {}
    for path in paths:
        data = json.loads(path.read_text())
        terms = {tuple(indices): float(value) for indices, value in data["terms"]}
        instances[path.stem] = dimod.BinaryPolynomial(terms, "SPIN"), data["minimum"]
    return instances


def report_exactness(instances, options):
    rows, goal_met = [], True
    for name, (polynomial, minimum) in instances.items():
        explanation = ToQubo().explain(polynomial)
        peer_sizes = [
            dimod.make_quadratic(form, 1, form.vartype).num_variables
            for form in (polynomial.to_binary(), polynomial)
        ]
        annealed = DimodOptimizer().solve(polynomial)
        start = time.perf_counter()
        proof = PulpOptimizer(time_limit=60).solve(polynomial)
        seconds = time.perf_counter() - start
        goal_met &= explanation.exact and proof.optimal and annealed.fval == proof.fval == minimum
        goal_met &= explanation.num_qubits <= min(MAX_QUBO_VARIABLES, *peer_sizes)
        results = minimum, annealed.fval, proof.fval, proof.outcome, seconds
        rows.append([name, explanation.num_qubits, *peer_sizes, *results])
    header = ["Instance", "Exact QUBO", "dimod, bits", "dimod, spins", "Minimum", "Annealer"]
    print_table([*header, "HiGHS", "Outcome", "Seconds"], rows)
    print(f"Size, minima and proofs: {format_verdict(goal_met)}")


def sample_ours(polynomial, read_count, seed, **settings):
    result = DimodOptimizer(num_reads=read_count, seed=seed, **settings).solve(polynomial)
    return result.sample_arrays.fval, np.rint(result.sample_arrays.probability * read_count)


def sample_openjij(polynomial, read_count, seed, beta_range, **settings):
    terms = {tuple(term): value for term, value in polynomial.items()}
    beta_min, beta_max = beta_range or (None, None)
    settings |= {"beta_min": beta_min, "beta_max": beta_max, "num_reads": read_count}
    record = openjij.SASampler().sample_hubo(terms, "SPIN", seed=seed, **settings).record
    return record.energy, record.num_occurrences


def sample_ocean(polynomial, read_count, seed, **settings):
    sampler = dimod.HigherOrderComposite(SimulatedAnnealingSampler())
    sampleset = sampler.sample_poly(
        polynomial.to_binary(), num_reads=read_count, seed=seed, **settings
    )
    return sampleset.record.energy, sampleset.record.num_occurrences


def measure_tts(sample, instance, settings, seconds, seed):
    """Return the time to solution, the hit count, and the CPU time of a call with one read.

    Without a hit, the time is the lower bound that three hits would give (95% confidence).
    """
    polynomial, minimum = instance

    def run_reads(read_count):
        start = time.process_time()
        energies, counts = sample(polynomial, read_count, seed, **settings)
        return time.process_time() - start, int(counts[energies < minimum + 1e-6].sum())

    setup_time = run_reads(1)[0]
    read_count, target_time = 64, seconds + 2 * setup_time
    while True:
        elapsed, hit_count = run_reads(read_count)
        if elapsed > 0.7 * target_time or read_count == MAX_READS:
            break
        growth = (target_time - setup_time) / max(elapsed - setup_time, 1e-3)
        read_count = min(int(read_count * min(growth, 30)), MAX_READS)
    probability = min((hit_count or 3) / read_count, 0.99)
    return elapsed / read_count * math.log(0.01) / math.log1p(-probability), hit_count, setup_time


def list_settings(grid):
    """Return each sampler's candidate settings."""
    sweep_counts, beta_ranges, strengths = grid
    updaters = "METROPOLIS", "HEAT_BATH"
    return {
        sample_ours: [{"num_sweeps": count} for count in sweep_counts],
        sample_openjij: [
            {"num_sweeps": count, "beta_range": beta_range, "updater": updater}
            for count, beta_range, updater in product(sweep_counts, beta_ranges, updaters)
        ],
        # The auxiliary bits slow the dynamics, so Ocean also gets longer anneals.
        sample_ocean: [
            {"num_sweeps": count, "beta_range": beta_range, "penalty_strength": strength}
            for count, beta_range, strength in product(
                (sweep_counts[-1], 10 * sweep_counts[-1]), beta_ranges[:2], strengths
            )
        ],
    }


def choose_settings(instance, grid, seconds):
    """Return each sampler's best settings on one instance, in runs that are not reported."""
    chosen = {}
    for sample, candidates in list_settings(grid).items():
        trials = [measure_tts(sample, instance, c, seconds, seed=1) for c in candidates]
        scores = [(not hit_count, tts) for tts, hit_count, _ in trials]
        chosen[sample] = candidates[scores.index(min(scores))]
        print(f"{sample.__name__}: {chosen[sample]}", flush=True)
    return chosen


def report_speed(instances, options):
    labs = {"LABS 30": (families.labs([30])[0].problem, LABS_30_MINIMUM)}
    sample_ours(labs["LABS 30"][0], 1, 0)  # loads the kernel
    rows, speedups = [], []
    for group, grid, seconds in [
        (instances, HEAVY_HEX_GRID, options.seconds),
        (labs, LABS_GRID, 6 * options.seconds),
    ]:
        chosen = choose_settings(next(iter(group.values())), grid, seconds / 4)
        for name, instance in group.items():
            runs = [measure_tts(s, instance, chosen[s], seconds, seed=2) for s in chosen]
            times = [f"{'' if hits else '> '}{1e3 * tts:,.1f} ({hits})" for tts, hits, _ in runs]
            ratios = [tts / runs[0][0] if runs[0][1] else 0.0 for tts, *_ in runs[1:]]
            setup_times = " / ".join(f"{1e3 * setup_time:.0f}" for *_, setup_time in runs)
            rows.append([name, *times, *ratios, setup_times])
            speedups += ratios
    header = ["Instance", "Ours, ms (hits)", "OpenJij", "Ocean", "× OpenJij", "× Ocean"]
    print_table([*header, "One read with setup, ms"], rows)
    print(f"Lowest speedup {min(speedups):.1f}: {format_verdict(min(speedups) >= MIN_SPEEDUP)}")


SECTIONS = {"exactness": report_exactness, "speed": report_speed}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    parser.add_argument("--seconds", type=float, default=1.0, help="CPU time of a reported run")
    arguments = parser.parse_args()
    for section in arguments.sections or SECTIONS:
        SECTIONS[section](load_instances(arguments.directory), arguments)
