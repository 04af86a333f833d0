"""``DecomposingOptimizer`` against its random control and against dwave-hybrid.

    python benchmarks/decomposition.py programs DIRECTORY
    python benchmarks/decomposition.py maxcut DIRECTORY      (needs dwave-hybrid)
    python benchmarks/decomposition.py prototypes
    python benchmarks/decomposition.py overhead

DIRECTORY has the instances of ``hard_instances.py``. The QPU is a classical simulation.
"""

import argparse
import itertools
import time
from functools import cached_property

import dimod
import numpy as np
from dwave.samplers import SteepestDescentSampler
from hard_instances import build_program, list_instances
from scipy import sparse
from sklearn import datasets

from qopt_vq import PPNNClassifier
from qopt_vq.solvers import (
    AnnealingSampler,
    DecomposingOptimizer,
    DimodOptimizer,
    QAOAOptimizer,
    RandomOptimizer,
    SimulatedQPU,
    to_bqm,
)

MAX_QUBITS = 60


def get_objective(result):
    return result.fval if result.status.name == "SUCCESS" else None


def format_result(instance, result):
    objective, calls = get_objective(result), result.details.call_count
    if objective is None:
        return f"{len(result.broken)} rows violated | {calls}"
    return f"{objective:.10g} ({instance.compute_gap(objective):.1f}%) | {calls}"


def run_programs(args):
    """Print the simulated QPU beside random bits, with equal reads and no polishing."""
    subsolvers = DimodOptimizer(SimulatedQPU(), args.reads), RandomOptimizer(args.reads)
    feasible_count = better_count = total_count = 0
    print("| Program | Best known | Simulated QPU (gap) | Calls | Control (gap) | Calls |")
    print("|---|---|---|---|---|---|")
    for instance in list_instances(args.directory, args.only):
        program = instance.load_program()
        device, control = (
            DecomposingOptimizer(subsolver, MAX_QUBITS, args.iterations).solve(program)
            for subsolver in subsolvers
        )
        value, control_value = get_objective(device), get_objective(control)
        sense = program.objective.sense.value
        total_count += 1
        feasible_count += value is not None
        better_count += value is not None and (
            control_value is None or sense * value < sense * control_value
        )
        cells = [format_result(instance, result) for result in (device, control)]
        print(f"| {instance.name} | {instance.best_known:.10g} | {' | '.join(cells)} |", flush=True)
    print(f"Of {total_count}: {feasible_count} feasible, {better_count} better than the control.")


class ReadOnlyBQM(dimod.BQM):
    """A BQM that dwave-hybrid reads, copies and compares quickly. Its results are the same."""

    adj = cached_property(lambda self: {v: dict(self.iter_neighborhood(v)) for v in self.variables})
    linear = cached_property(lambda self: dict(self.iter_linear()))
    quadratic = cached_property(lambda self: {(u, v): b for u, v, b in self.iter_quadratic()})

    def __deepcopy__(self, memo):
        return self

    def __ne__(self, other):
        return self is not other


def solve_with_dwave_hybrid(bqm, start, args, traversal, rolling_history):
    """Return the least energy of the decomposing workflow, which keeps what is no worse."""
    import hybrid

    class Subsampler(hybrid.traits.SubproblemSampler, hybrid.traits.SISO, hybrid.Runnable):
        def next(self, state, **options):
            seed = int(rng.integers(2**31))
            samples = sampler.sample(state.subproblem, num_reads=args.reads, seed=seed)
            return state.updated(
                subsamples=hybrid.SampleSet.from_samples_bqm(samples.first.sample, state.subproblem)
            )

    rng, sampler = np.random.default_rng(0), AnnealingSampler()
    decomposer = hybrid.EnergyImpactDecomposer(
        MAX_QUBITS, rolling_history=rolling_history, traversal=traversal
    )
    workflow = decomposer | Subsampler() | hybrid.SplatComposer()
    state = hybrid.State.from_sample(dict(zip(bqm.variables, start.tolist(), strict=True)), bqm)
    for _ in range(args.iterations):
        following = workflow.run(state, executor=hybrid.immediate_executor).result()
        if following.samples.record.energy.min() <= state.samples.record.energy.min():
            state = following
    return state.samples.record.energy.min()


def make_starts(bqm):
    """Return random bits, and the local minimum that steepest descent reaches from them."""
    labels = list(bqm.variables)
    bits = np.random.default_rng(0).integers(2, size=len(labels), dtype=np.int8)
    minimum = SteepestDescentSampler().sample(bqm, initial_states=(bits[None], labels)).first.sample
    return {"random": bits, "local minimum": np.array([minimum[label] for label in labels])}


def run_maxcut(args):
    """Print gaps at equal start, qubits and calls, with simulated annealing as the subsolver."""
    print("| Instance | Start (gap) | Solver | Calls | Median free variables | Gap |")
    print("|---" * 6 + "|")
    for instance in list_instances(args.directory, args.only):
        if instance.file_format != "gset":
            continue
        program = instance.load_program()
        bqm = ReadOnlyBQM(to_bqm(program).relabel_variables_as_integers()[0])
        for start_name, start in make_starts(bqm).items():
            start_gap = instance.compute_gap(-bqm.energy((start, list(bqm.variables))))
            prefix = f"| {instance.name} | {start_name} ({start_gap:.1f}%)"
            for name, call_count, size, cut in iter_maxcut_rows(program, bqm, start, args):
                gap = instance.compute_gap(cut)
                print(f"{prefix} | {name} | {call_count} | {size:g} | {gap:.1f}% |", flush=True)


def iter_maxcut_rows(program, bqm, start, args):
    """Yield each solver's name, call count, median count of free variables and cut."""
    subsolvers = {
        "ours": DimodOptimizer(AnnealingSampler(), args.reads),
        "ours, random control": RandomOptimizer(args.reads),
    }
    for name, subsolver in subsolvers.items() if "ours" in args.solvers else ():
        result = DecomposingOptimizer(subsolver, MAX_QUBITS, args.iterations).solve(program, start)
        size = np.median([record.variables for record in result.details.subproblems])
        yield name, result.details.call_count, size, result.fval
    # A history that the calls cannot fill never rewinds, and so equals a history of 1.
    max_history = args.iterations * MAX_QUBITS / len(bqm)
    histories = [1.0, *(history for history in args.histories if history < max_history)]
    for traversal, history in itertools.product(args.traversals, histories):
        if "dwave-hybrid" in args.solvers:
            energy = solve_with_dwave_hybrid(bqm, start, args, traversal, history)
            yield f"dwave-hybrid, {traversal}, {history:g}", args.iterations, MAX_QUBITS, -energy


def run_prototypes(args):
    """Print the correct training points of p-PNN, for each seed of the decomposition."""
    qpu, qaoa = DimodOptimizer(SimulatedQPU(), args.reads), QAOAOptimizer(shots=args.reads)
    cases = [("iris", 3, qaoa, 16), ("digits", 10, qpu, MAX_QUBITS)]
    print("| Data | Qubits | Iterations | Built-in search | Device | Control |")
    print("|---" * 6 + "|")
    for name, prototype_count, subsolver, max_qubits in cases:
        if args.only and name not in args.only:
            continue
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        iteration_count = args.iterations or 150
        cells = [
            name,
            max_qubits,
            iteration_count,
            PPNNClassifier(prototype_count).fit(X, y).objective_,
        ]
        for solver in subsolver, RandomOptimizer(args.reads):
            objectives = []
            for seed in range(args.seeds):
                decomposer = DecomposingOptimizer(solver, max_qubits, iteration_count, seed=seed)
                objectives.append(PPNNClassifier(prototype_count, decomposer).fit(X, y).objective_)
            cells.append(", ".join(map(str, objectives)))
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def make_torus_program(width, has_constraints):
    """Return a spin glass on a torus, or a weighted independent set on it."""
    rng, nodes = np.random.default_rng(0), np.arange(width**2).reshape(width, width)
    first = np.tile(nodes.ravel(), 2)
    second = np.r_[np.roll(nodes, 1, 0).ravel(), np.roll(nodes, 1, 1).ravel()]
    if has_constraints:
        entries = np.tile(np.arange(len(first)), 2), np.r_[first, second]
        rows = sparse.csr_array((np.ones(2 * len(first)), entries))
        return build_program(rng.integers(5, 9, width**2), None, [(rows, "<=", 1)], maximize=True)
    edges = sparse.csr_array((rng.choice([-1.0, 1.0], len(first)), (first, second)))
    return build_program(edges.sum(axis=0) + edges.sum(axis=1), -2 * edges, maximize=True)


def run_overhead(args):
    """Print our own median time per subproblem, conversion included, as the program grows."""
    print("| Program | Variables | Set-up (s) | Median variables per subproblem | Own time (ms) |")
    print("|---" * 5 + "|")
    for name, has_constraints in ("spin glass", False), ("independent set", True):
        for width in 40, 120, 360:
            program = make_torus_program(width, has_constraints)
            solver = DecomposingOptimizer(
                DimodOptimizer(num_reads=8), MAX_QUBITS, args.iterations or 20
            )
            start = time.perf_counter()
            records = solver.solve(program).details.subproblems
            setup = time.perf_counter() - start - sum(record.seconds for record in records)
            size = np.median([record.variables for record in records])
            overhead_seconds = np.median(
                [record.seconds - record.subsolver_seconds for record in records]
            )
            print(
                f"| {name} | {width**2} | {setup:.2f} | {size:g} | {1000 * overhead_seconds:.1f} |",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["programs", "maxcut", "prototypes", "overhead"])
    parser.add_argument("directory", nargs="?")
    parser.add_argument("--iterations", type=int)
    parser.add_argument("--reads", type=int, default=32)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--only", nargs="*", default=[])
    parser.add_argument("--solvers", nargs="+", default=["ours", "dwave-hybrid"])
    parser.add_argument("--traversals", nargs="+", default=["energy", "bfs", "pfs"])
    parser.add_argument("--histories", nargs="*", type=float, default=[], help="besides 1")
    args = parser.parse_args()
    if args.part in ("programs", "maxcut"):
        args.iterations = args.iterations or 150
    if args.part in ("programs", "maxcut") and not args.directory:
        parser.error(f"{args.part} needs the directory of the instances.")
    globals()[f"run_{args.part}"](args)


if __name__ == "__main__":
    main()
