"""AnnealingSampler's time to solution, beside Ocean's and OpenJij's annealers, on one thread.

    python benchmarks/annealing_sampler.py

Time to solution is a call's time per read, multiplied by the reads needed to reach the lowest
known energy with probability 0.99. Every sampler uses its best sweep count. The peers also use
the better of their default temperature range and ours.
"""

import os
import time
from functools import partial

os.environ["NUMBA_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import dimod
import networkx as nx
import numpy as np
import openjij
from common import format_verdict, geometric_mean, print_table
from dwave.graphs import chimera_graph
from dwave.samplers import SimulatedAnnealingSampler

from qopt_vq.solvers import AnnealingSampler

SWEEPS = 30, 100, 300, 1000
SECONDS_PER_SETTING = 0.25  # sampling time for each sweep count
MIN_HITS = 3  # with fewer hits, the success probability is unreliable


def make_spin_glass(graph, gaussian):
    rng, graph = np.random.default_rng(0), nx.convert_node_labels_to_integers(graph)
    count = graph.number_of_edges()
    couplings = rng.normal(size=count) if gaussian else rng.choice([-1.0, 1.0], count)
    return dimod.BQM(
        dict.fromkeys(graph, 0.0), dict(zip(graph.edges, couplings, strict=True)), "SPIN"
    )


def generate_problems():
    yield (
        "sparse",
        "14 × 14 torus, ±1",
        make_spin_glass(nx.grid_graph([14, 14], periodic=True), False),
    )
    yield (
        "sparse",
        "5 × 5 × 5 torus, Gaussian",
        make_spin_glass(nx.grid_graph([5] * 3, periodic=True), True),
    )
    yield "sparse", "Chimera of 200, ±1", make_spin_glass(chimera_graph(5), False)
    yield (
        "sparse",
        "6-regular of 150, ±1",
        make_spin_glass(nx.random_regular_graph(6, 150, seed=0), False),
    )
    yield "dense", "complete on 60, Gaussian", make_spin_glass(nx.complete_graph(60), True)
    yield "dense", "complete on 120, ±1", make_spin_glass(nx.complete_graph(120), False)
    yield "dense", "complete on 200, Gaussian", make_spin_glass(nx.complete_graph(200), True)


def time_sampling(sample, **options):
    start = time.perf_counter()
    energies = sample(**options).record.energy
    return time.perf_counter() - start, energies


def measure_time_to_solution(sample, lowest_energy, min_reads):
    best = np.inf
    for sweeps in SWEEPS:
        trial_seconds = time_sampling(sample, num_sweeps=sweeps, num_reads=min_reads)[0]
        reads = min_reads * max(1, int(SECONDS_PER_SETTING / trial_seconds))
        seconds, energies = time_sampling(sample, num_sweeps=sweeps, num_reads=reads)
        hits = np.sum(energies <= lowest_energy + 1e-6)
        if hits >= MIN_HITS:
            required_reads = np.log(0.01) / np.log1p(-min(hits / reads, 0.99))
            best = min(best, float(seconds / reads * required_reads))
    return best


def main():
    rows, speedups = [], {"sparse": [], "dense": []}
    for kind, name, bqm in generate_problems():
        our_sampler = partial(AnnealingSampler().sample, bqm, seed=1)
        reference = AnnealingSampler().sample(bqm, num_reads=128, num_sweeps=10_000, seed=0)
        lowest_energy, (beta_min, beta_max) = reference.first.energy, reference.info["beta_range"]
        ocean_sampler = partial(SimulatedAnnealingSampler().sample, bqm, seed=1)
        # With a seed, OpenJij repeats one read.
        openjij_sampler = partial(openjij.SASampler().sample, bqm, sparse=kind == "sparse")
        peers = [
            [ocean_sampler, partial(ocean_sampler, beta_range=(beta_min, beta_max))],
            [openjij_sampler, partial(openjij_sampler, beta_min=beta_min, beta_max=beta_max)],
        ]
        our_seconds = measure_time_to_solution(our_sampler, lowest_energy, 64)
        peer_seconds = [
            min(measure_time_to_solution(variant, lowest_energy, 16) for variant in peer)
            for peer in peers
        ]
        speedups[kind].append(min(peer_seconds) / our_seconds)
        rows.append(
            [
                name,
                *(1000 * seconds for seconds in (our_seconds, *peer_seconds)),
                speedups[kind][-1],
            ]
        )
    print_table(["Spin glass", "Ours, ms", "Ocean, ms", "OpenJij, ms", "Lead"], rows)
    for kind, goal in ("sparse", 10), ("dense", 4):
        speedup = geometric_mean(speedups[kind])
        print(
            f"{kind}: {speedup:.1f} times, against a goal of {goal}: "
            f"{format_verdict(speedup >= goal)}"
        )


if __name__ == "__main__":
    main()
