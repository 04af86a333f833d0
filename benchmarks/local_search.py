"""LocalSearchOptimizer beside HiGHS, OR-Tools' CP-SAT and Ocean's tabu search.

Usage: python benchmarks/local_search.py DIRECTORY [SECTION ...] [--ortools PYTHON]
           [--hard DIRECTORY] [--only NAME ...]

DIRECTORY holds programs as public_programs.py reads them, of which those with constraints are used.
Our time includes reading the program, and the peers' times leave out building their models.
"""

import argparse
import json
import resource
import subprocess
import time
from pathlib import Path
from statistics import median

import highspy
import numpy as np
from common import format_verdict, measure_best_time, print_table
from dwave.samplers import TabuSampler
from hard_instances import build_program, list_instances, parse_dimacs_col
from public_programs import load_programs
from scipy import sparse

from qopt_vq._utils.threads import get_thread_count
from qopt_vq.converters import ToQubo, add_linear_constraints, binary_program, set_objective
from qopt_vq.model.program import as_model
from qopt_vq.solvers import LocalSearchOptimizer, PulpOptimizer, to_bqm
from qopt_vq.solvers.local_search.searches import build_searches

# Each solver returns its incumbents as (seconds, value), and stops at the optimum.


def is_optimal(value, optimum):
    return np.isclose(value, optimum, 1e-9, 1e-9)


def solve_with_local_search(name, program, optimum, seconds, options, seed=0):
    start = time.perf_counter()
    result = LocalSearchOptimizer(seconds, target=optimum, seed=seed).solve(program)
    return [(time.perf_counter() - start, result.fval)] if result.status.name == "SUCCESS" else []


def solve_with_highs(name, program, optimum, seconds, options):
    """Each product is a continuous variable, bounded on one side, by the sign of its cost."""
    model = as_model(program)
    n, pairs = model.num_variables, sparse.triu(model.quadratic, 1).tocoo()
    solver = highspy.Highs()
    solver.silent()
    solver.setOptionValue("time_limit", float(seconds))
    solver.setOptionValue("mip_rel_gap", 0.0)
    costs = np.r_[model.linear + model.quadratic.diagonal(), pairs.data]
    column_indices = np.arange(len(costs))
    solver.addVars(len(costs), 0.0 * column_indices, np.ones(len(costs)))
    solver.changeColsCost(len(costs), column_indices, costs / np.median(np.abs(costs[costs != 0])))
    solver.changeColsIntegrality(n, column_indices[:n], np.ones(n, np.uint8))
    rows = model.constraint_matrix
    solver.addRows(
        len(model.row_lower),
        model.row_lower,
        model.row_upper,
        rows.nnz,
        rows.indptr,
        rows.indices,
        rows.data,
    )
    for k, i, j, cost in zip(column_indices[n:], pairs.row, pairs.col, pairs.data, strict=True):
        if cost > 0:
            solver.addRow(-np.inf, 1, 3, [i, j, k], [1, 1, -1])
        else:
            solver.addRow(0, np.inf, 2, [i, k], [1, -1])
            solver.addRow(0, np.inf, 2, [j, k], [1, -1])
    incumbents = []

    def record_incumbent(event):
        x = np.rint(np.array(event.data_out.mip_solution)[None, :n])
        incumbents.append((time.perf_counter() - start, model.evaluate(x)[0]))

    def interrupt_at_optimum(event):
        if incumbents and is_optimal(incumbents[-1][1], optimum):
            event.interrupt()

    solver.cbMipImprovingSolution.subscribe(record_incumbent)
    solver.cbMipInterrupt.subscribe(interrupt_at_optimum)
    start = time.perf_counter()
    solver.run()
    x = np.rint(np.array(solver.getSolution().col_value)[None, :n])
    if not incumbents and solver.getModelStatus() == highspy.HighsModelStatus.kOptimal:
        incumbents.append((time.perf_counter() - start, model.evaluate(x)[0]))  # solved by presolve
    return incumbents


def solve_with_cp_sat(name, program, optimum, seconds, options):
    """Run with one worker per core and with the 8 that CP-SAT needs; the better run counts."""
    script, path = Path(__file__).with_name("cp_sat.py"), options.directory / f"{name}.npz"
    incumbents = []
    for workers in sorted({get_thread_count(), 8}):
        command = [options.ortools, script, path, seconds, workers, 0]
        incumbents += json.loads(subprocess.check_output(list(map(str, command))))
    return incumbents


def solve_with_tabu(name, program, optimum, seconds, options):
    """Tabu search takes only QUBOs. It gets our tuned one, and the tuning time is excluded."""
    conversion = ToQubo(tune=True).prepare(program)
    bqm, incumbents, elapsed = to_bqm(conversion.qubo.to_quadratic_program()), [], 0.0
    for seed in range(10**6):
        start = time.perf_counter()
        reads = TabuSampler().sample(bqm, num_restarts=0, timeout=None, seed=seed)
        elapsed += time.perf_counter() - start
        if elapsed > seconds:
            break
        x = conversion.interpret([[reads.first.sample[f"x{k}"] for k in range(len(bqm))]])
        if conversion.is_feasible(x)[0]:
            incumbents.append((elapsed, conversion.evaluate(x)[0]))
            if is_optimal(incumbents[-1][1], optimum):
                break
    return incumbents


SOLVER_LABELS = {
    solve_with_local_search: "ours",
    solve_with_highs: "highs",
    solve_with_cp_sat: "cp_sat",
    solve_with_tabu: "tabu",
}


def get_peer_solvers(options):
    return [solve_with_highs, *([solve_with_cp_sat] if options.ortools else []), solve_with_tabu]


def load_constrained_programs(options):
    programs = load_programs(options.directory)
    LocalSearchOptimizer(work_limit=1).solve(next(iter(programs.values()))[0])
    return {
        name: (program, optimum)
        for name, (program, optimum) in programs.items()
        if program.get_num_linear_constraints() and name in (options.only or programs)
    }


def get_time_to_optimum(incumbents, optimum):
    return min(
        (seconds for seconds, value in incumbents if is_optimal(value, optimum)), default=np.inf
    )


def run_equal_time(options):
    seconds, solvers, rows = (
        options.seconds or 1.0,
        [solve_with_local_search, *get_peer_solvers(options)],
        [],
    )
    hits = np.zeros(len(solvers), int)
    for name, (program, optimum) in load_constrained_programs(options).items():
        rows.append([name])
        for k, solver in enumerate(solvers):
            incumbents = solver(name, program, optimum, seconds, options)
            gap = min((abs(v - optimum) / (abs(optimum) or 1) for _, v in incumbents), default=None)
            seconds_to_optimum = get_time_to_optimum(incumbents, optimum)
            hits[k] += seconds_to_optimum < np.inf
            rows[-1].append(
                seconds_to_optimum
                if seconds_to_optimum < np.inf
                else "none"
                if gap is None
                else f"+{gap:.2%}"
            )
    print(
        f"## Seconds to the optimum, or the gap after {seconds:g} s, "
        f"on {get_thread_count()} threads"
    )
    print_table(["program", *(SOLVER_LABELS[s] for s in solvers)], [*rows, ["optima", *hits]])
    print(f"All but one of the optima: {format_verdict(hits[0] >= len(rows) - 1)}\n")


def run_quadratic(options):
    seconds, rows = options.seconds or 2.0, []
    for name, (program, optimum) in load_constrained_programs(options).items():
        if program.objective.quadratic.coefficients.nnz:
            runs = (
                solve_with_local_search(name, program, optimum, seconds, options, seed)
                for seed in range(9)
            )
            our_seconds = median(get_time_to_optimum(incumbents, optimum) for incumbents in runs)
            times = [
                get_time_to_optimum(peer(name, program, optimum, seconds, options), optimum)
                for peer in get_peer_solvers(options)
            ]
            ratios = [
                t / our_seconds if t < np.inf else f"> {seconds / our_seconds:.0f}" for t in times
            ]
            rows.append(
                [
                    name,
                    our_seconds,
                    *ratios,
                    format_verdict(min(*times, seconds) >= 10 * our_seconds),
                ]
            )
    print(
        "## Quadratic objectives: our median seconds to the optimum, and the peers' times over it"
    )
    print_table(
        [
            "program",
            "ours (s)",
            *(SOLVER_LABELS[peer] for peer in get_peer_solvers(options)),
            "10x",
        ],
        rows,
    )


def run_scale(options):
    """Cover random sets of 5 elements, with a sparse quadratic cost, at the default work."""
    rows = []
    for n in 1000, 10_000, 100_000:
        rng, m = np.random.default_rng(0), n // 2
        coordinates = np.arange(m).repeat(5), rng.integers(0, n, 5 * m)
        sets = sparse.csr_array((np.ones(5 * m), coordinates), shape=(m, n)).sign()
        pairs = sparse.csr_array(
            (rng.integers(1, 5, 2 * n), rng.integers(0, n, (2, 2 * n))), (n, n)
        )
        program = binary_program(f"x{k}" for k in range(n))
        set_objective(program, rng.integers(1, 20, n), pairs)
        add_linear_constraints(program, sets, ">=", 1)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        result = LocalSearchOptimizer(options.seconds).solve(program)
        added_megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / 1e6
        times = result.conversion_time, result.sampling_time
        rows.append(
            [n, sets.nnz + pairs.nnz, result.outcome, result.fval / n, *times, added_megabytes]
        )
    print("## Sparse quadratic covers. The first row's memory includes loading numba")
    header = ["variables", "non-zeros", "outcome", "cost a variable", "presolve (s)", "search (s)"]
    print_table([*header, "growth of the peak (MB)"], rows)


def generate_programs(rng):
    """Yield a name, and the costs, rows, senses and right sides of a binary program to minimise."""

    def make_one_hot_rows(groups, size):
        return np.kron(np.eye(groups), np.ones(size))

    def stack_constraints(*blocks):
        senses = [sense for rows, sense, _ in blocks for _ in rows]
        rhs_values = [np.broadcast_to(rhs, len(rows)) for rows, _, rhs in blocks]
        return np.vstack([rows for rows, _, _ in blocks]), senses, np.concatenate(rhs_values)

    def make_edge_rows(nodes, count):
        return np.array([rng.permutation(nodes) < 2 for _ in range(count)], float)

    loads = rng.integers(5, 26, (30, 5))
    agents = np.tile(np.eye(5), 30) * loads.ravel(), "<=", 0.8 * loads.sum(axis=0) // 5
    yield (
        "assignment",
        rng.integers(10, 51, 150),
        *stack_constraints((make_one_hot_rows(30, 5), "==", 1), agents),
    )
    yield (
        "independent set",
        -rng.integers(1, 20, 120),
        *stack_constraints((make_edge_rows(120, 360), "<=", 1)),
    )
    conflicts = np.kron(make_edge_rows(25, 55), np.eye(5)), "<=", 1
    yield (
        "sum colouring",
        np.tile(np.arange(5), 25),
        *stack_constraints((make_one_hot_rows(25, 5), "==", 1), conflicts),
    )
    planted = rng.integers(0, 8, (30, 1)) == np.arange(8)
    sets = np.hstack([planted, rng.random((30, 300)) < 0.1])
    yield (
        "partition",
        sets.sum(axis=0) * rng.integers(10, 30, 308),
        *stack_constraints((sets, "==", 1)),
    )
    bids = rng.random((40, 200)) < 0.08
    yield (
        "auction",
        -bids.sum(axis=0) * rng.integers(10, 30, 200),
        *stack_constraints((bids, "<=", 1)),
    )
    r, c = np.divmod(np.arange(144), 12)
    lines, diagonals = (
        np.arange(23)[:, None] == np.array(k)[:, None] for k in ([r, c], [r + c, r - c + 11])
    )
    queens = (np.vstack(lines[:, :12]), "==", 1), (np.vstack(diagonals), "<=", 1)
    yield "queens", rng.integers(1, 100, 144), *stack_constraints(*queens)
    served = np.hstack([make_one_hot_rows(25, 10), np.zeros((25, 10))]), "==", 1
    opened = np.hstack([np.eye(250), -np.tile(np.eye(10), (25, 1))]), "<=", 0
    costs = np.r_[rng.integers(1, 100, 250), rng.integers(100, 200, 10)]
    yield "facilities", costs, *stack_constraints(served, opened)
    coefficients = rng.integers(0, 100, (2, 24))
    split = coefficients, "==", coefficients @ rng.integers(0, 2, 24)
    yield "market split", rng.integers(1, 20, 24), *stack_constraints(split)


def run_held_out(options):
    """The default search on kinds of program that its rates were not chosen on, three of each."""
    runs_by_kind = {}
    for seed in range(3):
        for name, costs, rows, senses, rhs_values in generate_programs(np.random.default_rng(seed)):
            program = binary_program(f"x{k}" for k in range(len(costs)))
            set_objective(program, costs)
            add_linear_constraints(program, rows, senses, rhs_values)
            reference, result = (
                PulpOptimizer().solve(program),
                LocalSearchOptimizer().solve(program),
            )
            assert reference.optimal
            gap = f"{(result.fval - reference.fval) / abs(reference.fval):.1%}"
            gap = gap if result.status.name == "SUCCESS" else "none"
            runs_by_kind.setdefault(name, []).append((gap, f"{result.details.work / 1e6:.0f}"))
    print("## Generated programs, at the default work")
    rows = [[name, *map(", ".join, zip(*runs, strict=True))] for name, runs in runs_by_kind.items()]
    print_table(["kind", "gaps to the proved optimum", "millions of steps"], rows)


def run_hard(options):
    """Search each instance of ``--hard`` for a fixed time, beside the index's best peer."""
    seconds, rows = options.seconds or 5.0, []
    for instance in list_instances(options.hard, options.only or ()) if options.hard else ():
        program = instance.load_program()
        methods = [search.name for search in build_searches(as_model(program), 0, seconds)]
        result = LocalSearchOptimizer(seconds, target=instance.best_known).solve(program)
        value = result.fval if result.status.name == "SUCCESS" else None
        gaps = instance.compute_gap(value), instance.compute_gap(instance.best_peer)
        elapsed = result.conversion_time + result.sampling_time
        rows.append([instance.name, *gaps, elapsed, ", ".join(methods)])
    print(f"## Primal gaps in percent after {seconds:g} s, beside the best peer after 10 s")
    print_table(["instance", "ours", "best peer", "seconds", "methods"], rows)


def run_time_limit(options):
    """Time the entire call on large programs, after a first call has compiled their methods."""
    seconds, rng, rows = options.seconds or 5.0, np.random.default_rng(0), []
    edges = rng.permutation(np.transpose(np.triu_indices(450, 1)))[:16_680] + 1
    graph = "p edge 450 16680\n" + "".join(f"e {u} {v}\n" for u, v in edges)
    sets = sparse.random_array((5000, 50_000), density=0.001, rng=rng, format="csr").sign()
    programs = {
        "colouring, 450 nodes": parse_dimacs_col(graph, 26),
        "cover, 50,000 sets": build_program(rng.integers(1, 100, 50_000), None, [(sets, ">=", 1)]),
    }
    for name, program in programs.items():
        solver = LocalSearchOptimizer(seconds)
        solver.solve(program)
        elapsed = measure_best_time(lambda: solver.solve(program), repeats=1)  # noqa: B023
        rows.append([name, elapsed, format_verdict(elapsed <= 1.1 * seconds)])
    print(f"## Seconds under time_limit={seconds:g}")
    print_table(["program", "seconds", "within 10%"], rows)


if __name__ == "__main__":
    sections = {
        "scale": run_scale,
        "equal_time": run_equal_time,
        "quadratic": run_quadratic,
        "held_out": run_held_out,
        "hard": run_hard,
        "time_limit": run_time_limit,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; by default all")
    parser.add_argument("--ortools", help="a Python that has ortools; without it, no CP-SAT")
    parser.add_argument("--hard", type=Path, help="a directory as hard_instances.py reads it")
    parser.add_argument("--only", nargs="+", help="the names of some programs")
    parser.add_argument("--seconds", type=float, help="each solver's limit")
    arguments = parser.parse_args()
    for section in arguments.sections or sections:
        sections[section](arguments)
