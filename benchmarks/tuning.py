"""Sample quality on tuned QUBOs, versus exact ones, Qiskit's and dimod's.

    python benchmarks/tuning.py DIRECTORY [SECTION ...]

The sections are programs, generated, peers, qaoa, floats, products and growth.
DIRECTORY holds the programs that ``public_programs.py`` describes.
"""

import sys
import warnings
from functools import partial

import dimod
import numpy as np
from common import format_verdict, geometric_mean, measure_best_time, print_table
from dwave.samplers import SimulatedAnnealingSampler
from generated_programs import build_program, generate_programs
from public_programs import load_programs
from qiskit_optimization import QiskitOptimizationError
from qiskit_optimization.converters import QuadraticProgramToQubo
from scipy import sparse

from qopt_vq.converters import ToQubo, add_linear_constraints, binary_program, set_objective
from qopt_vq.model.energies import indices_to_bits
from qopt_vq.model.program import as_model
from qopt_vq.solvers import (
    DimodOptimizer,
    LocalSearchOptimizer,
    PulpOptimizer,
    QAOAOptimizer,
    to_bqm,
)

SAMPLING_OPTIONS = {"num_reads": 100, "seed": 0}


def load_constrained_programs(directory):
    return {
        name: pair for name, pair in load_programs(directory).items() if pair[0].linear_constraints
    }


def compute_gap_percent(values, optimum):
    """Return the best value's gap. Where the optimum is 0, the gap is absolute."""
    gap = np.abs(np.asarray(values) - optimum).min(initial=np.inf) / (abs(optimum) or 1)
    return round(100 * float(gap), 6)


def measure_our_gap(program, optimum, **options):
    try:
        arrays = DimodOptimizer(**options, **SAMPLING_OPTIONS).solve(program).sample_arrays
    except QiskitOptimizationError:
        return np.inf
    return compute_gap_percent(arrays.fval[arrays.feasible], optimum)


def compute_feasible_gap(program, optimum, points):
    model, x = as_model(program), np.array(points, float)
    return compute_gap_percent(
        model.evaluate(x[~model.find_violations(x, 1e-9).any(axis=1)]), optimum
    )


def sample_bqm(bqm, labels):
    reads = SimulatedAnnealingSampler().sample(bqm, **SAMPLING_OPTIONS)
    return reads.record.sample[:, [reads.variables.index(label) for label in labels]]


def measure_qiskit_gap(program, optimum):
    try:
        qubo = QuadraticProgramToQubo().convert(program)
    except QiskitOptimizationError:
        return np.inf
    return compute_feasible_gap(
        program, optimum, sample_bqm(to_bqm(qubo), [v.name for v in program.variables])
    )


def measure_dimod_gap(program, optimum):
    """Return the best gap under dimod's own multiplier, and under a tenth and a hundredth of it."""
    model, cqm = as_model(program), dimod.CQM()
    objective = dimod.BQM(model.linear, model.quadratic.toarray(), 0, "BINARY")
    cqm.set_objective(objective)
    for row, sense, rhs in zip(*model.split_ranges(), strict=True):
        terms = model.constraint_matrix[[row]]
        cqm.add_constraint(zip(terms.indices.tolist(), terms.data, strict=True), str(sense), rhs)
    largest = np.abs(np.r_[model.linear, model.quadratic.data]).max()
    try:
        bqms = [dimod.cqm_to_bqm(cqm, factor * largest)[0] for factor in (10, 1, 0.1)]
    except ValueError:
        return np.inf
    return min(
        compute_feasible_gap(program, optimum, sample_bqm(b, range(model.num_variables)))
        for b in bqms
    )


def print_gap_table(programs, columns):
    gaps = np.array([[column(*pair) for column in columns.values()] for pair in programs.values()])
    rows = [[name, *row] for name, row in zip(programs, gaps.tolist(), strict=True)]
    rows.append(["median", *np.median(gaps, axis=0).tolist()])
    rows.append(["feasible", *np.isfinite(gaps).sum(axis=0)])
    rows.append(["optimal", *(gaps == 0).sum(axis=0)])
    print("Gap of the best of 100 reads, in percent. inf: refused, or nothing feasible.")
    print_table(["Program", *columns], rows)
    return gaps


def compare_samplers(programs):
    with_ocean = partial(measure_our_gap, sampler=SimulatedAnnealingSampler())
    columns = {
        "tuned, Ocean's annealer": with_ocean,
        "exact, Ocean's annealer": partial(with_ocean, converter=ToQubo()),
        "tuned, ours": measure_our_gap,
        "tuned, ours, polished": partial(measure_our_gap, polish=True),
    }
    return print_gap_table(programs, columns)


def run_programs(directory):
    tuned = compare_samplers(load_constrained_programs(directory))[:, 0]
    print("Median at most 0.5%:", format_verdict(np.median(tuned) <= 0.5))
    print("At most one infeasible:", format_verdict(np.isinf(tuned).sum() <= 1))


def run_generated(_):
    compare_samplers(generate_programs(2))  # the tuner was developed on seeds 0 and 1


def run_peers(directory):
    warnings.filterwarnings("ignore", module="dimod")  # of constraints that always hold
    print_gap_table(
        load_constrained_programs(directory),
        {
            "Qiskit's converter": measure_qiskit_gap,
            "cqm_to_bqm, best of three weights": measure_dimod_gap,
        },
    )


def build_binary_program(costs, rows, senses, rhs, quadratic=None, maximize=False):
    program = binary_program(f"x{k}" for k in range(len(costs)))
    set_objective(program, costs, quadratic, maximize=maximize)
    add_linear_constraints(program, rows, senses, rhs)
    return program


def run_qaoa(_):
    rows = []
    for size, seed in np.ndindex(5, 4):
        rng, size = np.random.default_rng([size, seed]), size + 8
        values, weights = rng.integers(1, 50, (2, size))
        program = build_binary_program(values, [weights], "<=", weights.sum() // 2, maximize=True)
        x = indices_to_bits(np.arange(2**size), size)
        objective_values = np.where(x @ weights <= weights.sum() // 2, x @ values, -1)
        arrays = QAOAOptimizer(shots=100_000).solve(program).sample_arrays
        optimum_probability = arrays.probability[
            arrays.feasible & (arrays.fval == objective_values.max())
        ].sum()
        rows.append(
            (
                size,
                float(optimum_probability),
                float(optimum_probability / np.mean(objective_values == objective_values.max())),
            )
        )
    print("Simulated QAOA at depth 2, on four knapsacks of each size (geometric means)")
    means = np.exp(np.log(np.array(rows).reshape(5, 4, 3)).mean(axis=1))
    print_table(["Items", "Fraction of optimal shots", "Times random bits"], means.tolist())
    gains = [row[2] for row in rows]
    mean = geometric_mean(gains)
    print(
        f"{mean:.1f} times random bits, and at least {min(gains):.1f}:", format_verdict(mean >= 10)
    )


def run_floats(_):
    rows = []
    for size in 20, 50, 100:
        rng = np.random.default_rng(size)
        factors, prices = rng.normal(size=(size, 4)) * 0.1, rng.integers(1000, 50_000, size) / 100
        risk = factors @ factors.T + np.diag(rng.uniform(0.01, 0.05, size))
        rhs = size // 4, round(prices.mean() * size / 5, 2)
        portfolio = build_binary_program(
            -rng.uniform(0, 0.2, size), [np.ones(size), prices], ["==", "<="], rhs, risk / 2
        )
        values, weights = rng.random((2, size))
        knapsack = build_binary_program(values, [weights], "<=", weights.sum() / 3, maximize=True)
        for name, program, peer in (
            ("portfolio", portfolio, LocalSearchOptimizer(time_limit=1)),
            ("knapsack", knapsack, PulpOptimizer()),
        ):
            best = peer.solve(program)
            rows.append(
                (name, size, measure_our_gap(program, best.fval), "yes" if best.optimal else "no")
            )
    print_table(["Program", "Size", "Gap under defaults, %", "Reference proved"], rows)


def run_products(_):
    rows = []
    for size in 30, 60, 100:
        rng = np.random.default_rng(size)
        factors = rng.normal(0.05, 0.1, (size, 4))
        risk = factors @ factors.T + np.diag(rng.uniform(0.01, 0.05, size))
        program = build_program(-rng.uniform(0, 0.2, size), (np.ones(size), "==", size // 3))
        program.quadratic_constraint(None, risk, "<=", 0.6 * risk.sum() / 9)
        result, best = (
            DimodOptimizer(**SAMPLING_OPTIONS).solve(program),
            LocalSearchOptimizer().solve(program),
        )
        arrays = result.sample_arrays
        rows.append(
            (size, result.num_qubits, compute_gap_percent(arrays.fval[arrays.feasible], best.fval))
        )
    print("Portfolios with a dense limit on their risk")
    print_table(["Assets", "Qubits", "Distance from local search's answer, %"], rows)


def run_growth(directory):
    def time_tuning(program):
        return measure_best_time(lambda: ToQubo(tune=True).prepare(program), 2)

    times = {
        name: time_tuning(program)
        for name, (program, _) in load_constrained_programs(directory).items()
    }
    worst = max(times, key=times.get)
    print(f"Tuning takes a median {np.median([*times.values()]):.2f} s.", end=" ")
    print(f"The longest is {times[worst]:.2f} s, for {worst}:", format_verdict(times[worst] <= 2))
    rows = []
    for size in 30, 300, 3000, 30_000:
        rng = np.random.default_rng(0)
        coordinates = np.arange(size).repeat(6), rng.integers(size, size=6 * size)
        matrix = sparse.csr_array((rng.integers(1, 20, 6 * size), coordinates), shape=(size, size))
        program = build_binary_program(rng.integers(1, 99, size), matrix, "<=", 30, maximize=True)
        rows.append((size, matrix.nnz, time_tuning(program)))
    print_table(["Variables", "Non-zeros", "Seconds"], rows)


if __name__ == "__main__":
    for section in (
        run_programs,
        run_generated,
        run_peers,
        run_qaoa,
        run_floats,
        run_products,
        run_growth,
    ):
        if section.__name__.removeprefix("run_") in sys.argv[2:] or not sys.argv[2:]:
            section(sys.argv[1])
