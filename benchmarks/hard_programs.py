"""The default solver and the default annealer on hard public programs, beside peers.

Usage: python benchmarks/hard_programs.py DIRECTORY [NAME ...] [--solvers SOLVER ...] [--seconds S]

Each cell is the primal gap in percent, and the seconds taken. "ocean" is Ocean's annealer, with its
default 1,000 sweeps, on the QUBO that "annealing" gets. The peers' column comes from the index.
"""

import argparse
import statistics
import time

from common import print_table
from dwave.samplers import SimulatedAnnealingSampler
from hard_instances import list_instances
from qiskit_optimization import QiskitOptimizationError

from qopt_vq.solvers import CombinedOptimizer, DimodOptimizer


def get_objective(result):
    return result.fval if result.status.name == "SUCCESS" else None


def run_combined(program, seconds):
    result = CombinedOptimizer(seconds, progress=False).solve(program)
    return get_objective(result), result.details.found_by


def run_annealing(program, seconds):
    return get_objective(DimodOptimizer().solve(program)), None


def run_ocean(program, seconds):
    return get_objective(DimodOptimizer(SimulatedAnnealingSampler()).solve(program)), None


RUNNERS = {"combined": run_combined, "annealing": run_annealing, "ocean": run_ocean}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--solvers", nargs="+", choices=RUNNERS, default=["combined", "annealing"])
    parser.add_argument("--seconds", type=float, default=10)
    args = parser.parse_args()
    gaps = {solver: [] for solver in args.solvers}
    feasible_counts = dict.fromkeys(args.solvers, 0)

    def measure(solver, instance, program):
        start = time.perf_counter()
        try:
            objective, member = RUNNERS[solver](program, args.seconds)
        except QiskitOptimizationError:
            objective, member = None, "rejected"
        gaps[solver].append(instance.compute_gap(objective))
        feasible_counts[solver] += objective is not None
        gap = "none" if objective is None else f"{gaps[solver][-1]:.2f}"
        return f"{gap} ({time.perf_counter() - start:.1f} s{f', {member}' if member else ''})"

    instances = list_instances(args.directory, args.names)
    peer_gaps = [instance.compute_gap(instance.best_peer) for instance in instances]

    def iter_rows():
        for instance, peer_gap in zip(instances, peer_gaps, strict=True):
            program = instance.load_program()
            cells = [measure(solver, instance, program) for solver in args.solvers]
            yield [
                instance.name,
                f"{program.get_num_vars():,}",
                *cells,
                "none" if instance.best_peer is None else f"{peer_gap:.2f}",
            ]
        peer_feasible_count = sum(instance.best_peer is not None for instance in instances)
        yield ["Feasible", "", *feasible_counts.values(), peer_feasible_count]
        yield ["Median gap", "", *map(statistics.median, [*gaps.values(), peer_gaps])]
        yield ["Mean gap", "", *map(statistics.fmean, [*gaps.values(), peer_gaps])]

    print_table(["Instance", "Variables", *args.solvers, "best peer"], iter_rows())


if __name__ == "__main__":
    main()
