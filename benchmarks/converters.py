"""ToQubo beside Qiskit's QuadraticProgramToQubo and dimod's cqm_to_bqm.

Usage: python benchmarks/converters.py [--quick] [--cases DIRECTORY]

The full run needs about 4 GB of memory, which Qiskit's converter uses at 30,000 qubits.
"""

import argparse
import json
import logging
import tracemalloc
import warnings
from pathlib import Path

import dimod
import networkx as nx
import numpy as np
from common import format_verdict, geometric_mean, measure_best_time, print_table
from dwave.samplers import SimulatedAnnealingSampler
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from qiskit_optimization.applications import BinPacking, Knapsack, SetPacking, Tsp, VertexCover
from qiskit_optimization.converters import QuadraticProgramToQubo
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris

from qopt_vq.converters import (
    InfeasibleError,
    Qubo,
    ToQubo,
    add_linear_constraints,
    binary_program,
    set_objective,
)
from qopt_vq.model.io.bqm import qubo_to_bqm
from qopt_vq.model.program import as_model
from qopt_vq.problems import PPNN, SetCoverVQ
from qopt_vq.solvers import PulpOptimizer

READS, SWEEPS = 100, 1000


def load_iris_distances(point_count):
    """Return distances and labels of evenly spaced iris points."""
    data, labels = load_iris(return_X_y=True)
    rows = np.arange(point_count) * len(data) // point_count
    return cdist(data[rows], data[rows]), labels[rows]


def make_set_cover(point_count, radius, label):
    name = f"set cover, iris {point_count}, r={radius}, class {label}"
    return name, SetCoverVQ(*load_iris_distances(point_count), radius, label).to_quadratic_program()


def make_ppnn(point_count):
    return f"p-PNN, iris {point_count}", PPNN(
        *load_iris_distances(point_count), 3
    ).to_quadratic_program()


def make_application(kind, size):
    rng = np.random.default_rng(0)
    weights, values = rng.integers(1, 30, (2, size)).tolist()
    problem = {
        "Knapsack": lambda: Knapsack(values, weights, sum(weights) // 2),
        "BinPacking": lambda: BinPacking(weights, 40),
        "SetPacking": lambda: SetPacking(
            [rng.choice(size, 3, replace=False).tolist() for _ in range(size)]
        ),
        "VertexCover": lambda: VertexCover(nx.random_regular_graph(3, size, seed=0)),
        "Tsp": lambda: Tsp.create_random_instance(size, seed=0),
    }[kind]()
    return f"{kind} {size}", problem.to_quadratic_program()


def make_knapsack_ring(count):
    """Return knapsacks of five items, each sharing an item with the next: 10 Qiskit qubits each."""
    rng = np.random.default_rng(0)
    n = 4 * count
    program = binary_program(f"x{k}" for k in range(n))
    set_objective(program, rng.integers(1, 30, n), maximize=True)
    items = (4 * np.arange(count)[:, None] + np.arange(5)) % n
    weights = rng.integers(8, 25, items.size)
    rows = sparse.csr_array((weights, items.ravel(), 5 * np.arange(count + 1)), (count, n))
    add_linear_constraints(program, rows, "<=", 39)
    return f"ring of {count} knapsacks", program


def to_cqm(program):
    """Write a binary program with linear constraints as dimod's constrained model."""
    model, cqm = as_model(program), dimod.ConstrainedQuadraticModel()
    cqm.set_objective(qubo_to_bqm(Qubo.from_matrix(model.quadratic, model.linear, model.constant)))
    for constraint in program.linear_constraints:
        terms = [(int(k), value) for k, value in constraint.linear.to_dict().items()]
        if terms:
            cqm.add_constraint_from_iterable(terms, constraint.sense.label, constraint.rhs)
    return cqm


def measure_peak_megabytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def measure_conversion(converter, program):
    """Return a converter's qubits, and its best time of five runs, or of those begun within 1 s."""
    qubits, times = [], []
    while len(times) < 5 and sum(times) < 1:
        times.append(
            measure_best_time(lambda: qubits.append(converter().convert(program).get_num_vars()), 1)
        )
    return qubits[0], min(times)


def run_speed_and_memory(programs, max_traced_qubits):
    print("## Conversion, from a QuadraticProgram to a QuadraticProgram")
    print("\nMemory is the peak that tracemalloc sees. Tracing slows stock down severalfold, so")
    print(
        f"memory is measured up to {max_traced_qubits:,} stock qubits. "
        "dimod goes from its own model"
    )
    print("to its own, in C++, and building that model is not timed.")
    rows, speedups, memory_ratios = [], [], []
    for name, program in programs:
        our_qubits, our_time = measure_conversion(ToQubo, program)
        qiskit_qubits, qiskit_time = measure_conversion(QuadraticProgramToQubo, program)
        cqm = to_cqm(program)
        dimod_time = measure_best_time(lambda cqm=cqm: dimod.cqm_to_bqm(cqm), 1)
        memory = ["", "", ""]
        if qiskit_qubits <= max_traced_qubits:
            memory = [
                measure_peak_megabytes(lambda c=converter, p=program: c().convert(p).objective)
                for converter in (ToQubo, QuadraticProgramToQubo)
            ]
            memory.append(memory[0] / memory[1])
        if 500 <= qiskit_qubits <= 30_000:
            speedups.append(qiskit_time / our_time)
            memory_ratios += memory[2:] if qiskit_qubits <= max_traced_qubits else []
        times = our_time, qiskit_time, dimod_time, qiskit_time / our_time
        rows.append([name, our_qubits, qiskit_qubits, *times, *memory])
    header = "Program", "Qubits", "Qiskit qubits", "s", "Qiskit s", "dimod s", "Speed-up"
    print_table([*header, "MB", "Qiskit MB", "Memory ratio"], rows)
    print(f"Least speed-up {min(speedups):.1f} (goal 10): {format_verdict(min(speedups) >= 10)}")
    print(
        f"Largest memory ratio {max(memory_ratios):.3f} (goal 0.25): "
        f"{format_verdict(max(memory_ratios) <= 0.25)}"
    )
    ratios = {
        kind: geometric_mean(row[1] / row[2] for row in rows if row[0].startswith(kind))
        for kind in ("set cover", "p-PNN")
    }
    for kind, ratio in ratios.items():
        print(
            f"Qubits against stock, {kind}: {ratio:.3f} (goal 0.5): {format_verdict(ratio <= 0.5)}"
        )


def sample_bqm(bqm):
    sampler = SimulatedAnnealingSampler()
    return sampler.sample(bqm, num_reads=READS, num_sweeps=SWEEPS, seed=0)


def sample_with_converter(converter, program):
    qubo = Qubo.from_program(converter.convert(program))
    samples = sample_bqm(qubo_to_bqm(qubo))
    bits = samples.record.sample[:, np.argsort(list(samples.variables))]
    return qubo.num_variables, np.array([converter.interpret(row) for row in bits], dtype=float)


def sample_with_dimod(program):
    bqm, invert = dimod.cqm_to_bqm(to_cqm(program))
    points = [invert(sample) for sample in sample_bqm(bqm).samples()]
    x = [[point[k] for k in range(program.get_num_vars())] for point in points]
    return bqm.num_variables, np.array(x, dtype=float)


def run_annealing(programs):
    print(f"\n## Simulated annealing: {READS} reads of {SWEEPS} sweeps, default penalties")
    print("\nEach cell is qubits / feasible fraction / optimal fraction. HiGHS proves the optima.")
    rows, never_more_qubits = [], True
    for name, program in programs:
        model, best = as_model(program), PulpOptimizer().solve(program)
        assert best.optimal
        runs = [sample_with_converter(c(), program) for c in (ToQubo, QuadraticProgramToQubo)]
        cells = []
        for qubits, x in [*runs, sample_with_dimod(program)]:
            feasible = ~model.find_violations(x).any(axis=1)
            optimal = feasible & np.isclose(model.evaluate(x), best.fval, rtol=1e-9, atol=1e-9)
            cells.append(f"{qubits} / {feasible.mean():.0%} / {optimal.mean():.0%}")
        rows.append([name, *cells])
        never_more_qubits &= runs[0][0] <= runs[1][0]
    print_table(["Program", "ToQubo", "Qiskit", "dimod"], rows)
    print(f"Never more qubits than stock: {format_verdict(never_more_qubits)}")


def build_case_program(case):
    program = QuadraticProgram()
    for spec in case["variables"]:
        variable = program.integer_var(spec["lb"], spec["ub"], spec["name"])
        variable.vartype = variable.Type[spec["type"].upper()]

    def extract_terms(part):
        return part["linear"], {(i, j): value for i, j, value in part["quadratic"]}

    objective = case["objective"]
    (program.maximize if objective["sense"] == "max" else program.minimize)(
        objective["constant"], *extract_terms(objective)
    )
    for constraint in case["constraints"]:
        if constraint["quadratic"]:
            program.quadratic_constraint(
                *extract_terms(constraint), constraint["sense"], constraint["rhs"]
            )
        else:
            program.linear_constraint(constraint["linear"], constraint["sense"], constraint["rhs"])
    return program


def has_expected_optima(case, **options):
    converter, expected = ToQubo(**options), case["true_optimum"]
    try:
        qubo = Qubo.from_program(converter.convert(build_case_program(case)))
    except InfeasibleError:
        return not expected["feasible"]
    except QiskitOptimizationError:
        return False
    n = qubo.num_variables
    bits = (np.arange(2**n)[:, None] >> np.arange(n)) & 1
    energies = qubo.energies(bits)
    ground_states = converter.interpret(bits[energies == energies.min()]).tolist()
    return all(x in expected.get("x", []) for x in ground_states)


def check_cases(directory):
    cases = json.loads((directory / "converters.json").read_text())["cases"]
    failed_ids = [case["id"] for case in cases if not has_expected_optima(case)]
    qiskit_correct_count = sum(case["stock_verdict"] == "correct" for case in cases)
    print(
        f"\n## Cases\n\n{len(cases) - len(failed_ids)} of {len(cases)} right", *failed_ids, end=""
    )
    print(
        f" (stock, as the file records: {qiskit_correct_count}): {format_verdict(not failed_ids)}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small programs only")
    parser.add_argument("--cases", type=Path, help="a directory that holds converters.json")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    # cqm_to_bqm warns of every constraint that always holds.
    warnings.filterwarnings("ignore", category=UserWarning, module="dimod")
    large = [make_set_cover(150, 0.85, 1), make_ppnn(21), make_application("VertexCover", 500)]
    small = [make_set_cover(30, 0.85, 1), make_application("Knapsack", 12)]
    if not options.quick:
        large += [make_set_cover(150, r, label) for r, label in ((0.55, 0), (0.55, 2), (0.85, 0))]
        large += [make_ppnn(39), make_ppnn(60)]
        sizes = {"Knapsack": 500, "BinPacking": 22, "SetPacking": 500, "Tsp": 23}
        large += [make_application(kind, size) for kind, size in sizes.items()]
        large += [make_knapsack_ring(3000)]
        small += [
            make_set_cover(150, 0.55, 1),
            make_set_cover(150, 0.85, 2),
            make_ppnn(12),
            make_ppnn(21),
        ]
        sizes = {"BinPacking": 5, "SetPacking": 40, "VertexCover": 40, "Tsp": 5}
        small += [make_application(kind, size) for kind, size in sizes.items()]
    run_speed_and_memory(large, max_traced_qubits=5_000)
    run_annealing(small)
    if options.cases:
        check_cases(options.cases)


if __name__ == "__main__":
    main()
