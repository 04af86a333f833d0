"""The simulated QPU versus real annealers' measurements, and the dimod bridge's cost and quality.

    python benchmarks/annealers.py [SECTION ...] [--devices DIRECTORY] [--quick]

"fit" and "native" read pegasus_1.npz, pegasus_2.npz and so on from DIRECTORY: docs/annealers.md
gives their source and format. Only "bridge" measures a time. Everything run here is a simulation.
"""

import argparse
from pathlib import Path

import dimod
import numpy as np
from common import format_verdict, geometric_mean, measure_best_time, print_table
from dwave.samplers import SimulatedAnnealingSampler
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris

from qopt_vq.converters import Qubo, ToQubo, add_linear_constraints, binary_program, set_objective
from qopt_vq.problems import PPNN
from qopt_vq.solvers import DimodOptimizer, RandomOptimizer, SimulatedQPU, to_bqm
from qopt_vq.solvers.annealing.simulated_qpu import interpolate_sweep_count
from qopt_vq.study import Instance, compare

FIT_INSTANCE_COUNT = 2  # native instances that calibrate the sweeps; the rest are held out
ASSET_COUNTS = 8, 16, 32, 64
# The repository cfpgomes/embedding, scenario B1: by chain strength over the QUBO's largest entry,
# the fraction of reads that select half of the assets.
DEVICE_VALID_FRACTIONS = {
    0.25: (0.934, 0.622, 0.395, 0.243),
    0.5: (0.781, 0.485, 0.299, 0.186),
    1: (0.598, 0.366, 0.235, 0.151),
    1.5: (0.512, 0.310, 0.198, 0.138),
}


def load_native_instances(options):
    """Return each native instance's model, best energy and measured residuals by time."""
    files = sorted((options.devices or Path()).glob("pegasus_*.npz"))
    if len(files) <= FIT_INSTANCE_COUNT:
        raise SystemExit(
            f"--devices must hold more than {FIT_INSTANCE_COUNT} files named pegasus_N.npz"
        )
    native_instances = []
    for data in map(np.load, files):
        pairs = zip(data["u"].tolist(), data["v"].tolist(), strict=True)
        h = dict(zip(data["qubits"].tolist(), data["h"], strict=True))
        bqm = dimod.BQM.from_ising(h, dict(zip(pairs, data["J"], strict=True)))
        times = data["microseconds"].tolist()[: 1 if options.quick else None]
        residuals = 1 - data["mean_energy"] / data["best"]
        native_instances.append(
            (bqm, float(data["best"]), dict(zip(times, residuals, strict=False)))
        )
    return native_instances


def measure_residual_energy(qpu, bqm, best_energy, **parameters):
    reads = qpu.sample(bqm, num_reads=64, auto_scale=False, answer_mode="raw", **parameters)
    return float(1 - reads.record.energy.mean() / best_energy)


def run_sweep_fit(options):
    print(
        f"## The sweeps that give the device's residual energy "
        f"on the first {FIT_INSTANCE_COUNT} instances"
    )
    fitted = load_native_instances(options)[:FIT_INSTANCE_COUNT]
    sweeps = 150 * 2 ** np.arange(2 if options.quick else 7)
    qpus = [SimulatedQPU(num_sweeps=int(count), seed=int(count)) for count in sweeps]
    curve = [
        geometric_mean(measure_residual_energy(qpu, *case[:2]) for case in fitted) for qpu in qpus
    ]
    # A parabola on logarithmic axes smooths the noise of single jobs.
    inverse = np.polynomial.Polynomial.fit(np.log(curve), np.log(sweeps), min(2, len(curve) - 1))
    rows = []
    for time in fitted[0][2]:
        target = geometric_mean(measured[time] for *_, measured in fitted)
        rows.append([time, float(np.exp(inverse(np.log(target)))), interpolate_sweep_count(time)])
    print_table(["µs", "fitted sweeps", "in use"], rows)


def run_native_comparison(options):
    print("## Residual energy on native problems, in percent: simulated / Advantage")
    qpu, rows, factors = SimulatedQPU(), [], []
    for number, (bqm, best_energy, measured) in enumerate(load_native_instances(options), 1):
        pairs = [
            (measure_residual_energy(qpu, bqm, best_energy, annealing_time=t), r)
            for t, r in measured.items()
        ]
        factors.append(
            [
                max(simulated_value / measured_value, measured_value / simulated_value)
                for simulated_value, measured_value in pairs
            ]
        )
        cells = [
            f"{100 * simulated_value:.2f} / {100 * measured_value:.2f}"
            for simulated_value, measured_value in pairs
        ]
        rows.append(
            [f"{number}, {'fitted' if number <= FIT_INSTANCE_COUNT else 'held out'}", *cells]
        )
    print_table(["instance", *(f"{time:g} µs" for time in measured)], rows)
    rows = []
    for name, group in (
        ("fitted", factors[:FIT_INSTANCE_COUNT]),
        ("held out", factors[FIT_INSTANCE_COUNT:]),
    ):
        mean, worst = geometric_mean(np.ravel(group)), float(np.max(group))
        rows.append([name, mean, worst, format_verdict(mean <= 1.25 and worst <= 1.6)])
    print_table(["instances", "mean factor, either way", "worst", "at most 1.25 and 1.6"], rows)


def make_portfolio(size, seed):
    """Return (Σx − size/2)², less returns of up to 1, plus a tenth of a random covariance."""
    rng = np.random.default_rng(seed)
    risk = np.cov(rng.normal(size=(size, size)) + 0.5 * rng.normal(size=size))
    return Qubo.from_matrix(np.ones((size, size)) + np.triu(risk) / 10, -size - rng.random(size))


def run_embedded_comparison(options):
    sizes, seeds = (ASSET_COUNTS[:1], [0]) if options.quick else (ASSET_COUNTS, range(4))
    for graph in "pegasus", "chimera":
        print(f"## Reads that hold half of the assets: simulated {graph} / device")
        solver = DimodOptimizer(SimulatedQPU(graph), 256, converter=ToQubo())
        valid_fractions, chain_break_fractions = np.zeros(
            (2, len(DEVICE_VALID_FRACTIONS), len(sizes))
        )
        for (row, column, seed), _ in np.ndenumerate(
            np.empty((*valid_fractions.shape, len(seeds)))
        ):
            qubo, multiple = make_portfolio(sizes[column], seed), list(DEVICE_VALID_FRACTIONS)[row]
            largest_j = np.abs(qubo.quadratic.data).max() / 4
            solver.chain_multiples = [multiple * np.abs(qubo.linear).max() / largest_j]
            solver.seed = seed
            result = solver.solve(qubo.to_quadratic_program())
            valid = 2 * result.sample_arrays.x.sum(axis=1) == sizes[column]
            valid_fractions[row, column] += result.sample_arrays.probability[valid].sum() / len(
                seeds
            )
            chain_break_fractions[row, column] += result.details.chain_break_share / len(seeds)
        rows = [
            [
                multiple,
                *(
                    f"{a:.2f} / {b:.2f}"
                    for a, b in zip(simulated_fractions, measured_fractions, strict=False)
                ),
            ]
            for (multiple, measured_fractions), simulated_fractions in zip(
                DEVICE_VALID_FRACTIONS.items(), valid_fractions, strict=True
            )
        ]
        print_table(["multiple", *(f"N = {size}" for size in sizes)], rows)
        differences = np.abs(
            valid_fractions - np.array(list(DEVICE_VALID_FRACTIONS.values()))[:, : len(sizes)]
        )
        print_table(
            ["mean difference", "largest", "at most 0.1", "most broken chains, from 0.5 up"],
            [
                [
                    differences.mean(),
                    differences.max(),
                    format_verdict(differences.mean() <= 0.1),
                    chain_break_fractions[1:].max(),
                ]
            ],
        )


def make_code_search(size, seed):
    rng = np.random.default_rng(seed)
    basis = rng.normal(size=(16, size))
    vector = basis @ rng.random(size)
    return Qubo.from_matrix(basis.T @ basis, -2 * vector @ basis, vector @ vector)


def make_spin_glass(size, seed):
    couplings = np.triu(np.random.default_rng(seed).normal(size=(size, size)), 1)
    return Qubo.from_matrix(4 * couplings, -2 * (couplings + couplings.T).sum(axis=0))


def run_chain_strength_sweep(options):
    print("## The best of 1,000 reads on simulated Pegasus: its gap, in deviations of random bits")
    rows, qpu = [], SimulatedQPU()
    for family in make_portfolio, make_code_search, make_spin_glass:
        gaps = []
        for seed in range(1 if options.quick else 6):
            qubo = family(8 if options.quick else 40, seed)
            program = qubo.to_quadratic_program()
            solvers = [DimodOptimizer(qpu, 1000, chain_multiples=m) for m in (None, "auto")]
            default_energy, auto_energy, best_energy = (
                s.solve(program).fval for s in [*solvers, DimodOptimizer()]
            )
            bits = np.random.default_rng(0).integers(2, size=(1000, qubo.num_variables))
            gaps.append(
                (np.array([default_energy, auto_energy]) - best_energy) / qubo.energies(bits).std()
            )
        rows.append([family.__name__.removeprefix("make_"), *np.mean(gaps, axis=0)])
    print_table(["40 variables", "default", '"auto"'], rows)


def generate_constrained_programs(seed):
    rng = np.random.default_rng([1, seed])

    def build_program(costs, rows, sense, rhs):
        program = binary_program(f"x{k}" for k in range(len(costs)))
        set_objective(program, costs)
        add_linear_constraints(program, rows, sense, rhs)
        return program

    for size, capacity_fraction in (16, 0.5), (28, 0.25):
        values, weights = rng.integers(10, 100, (2, size))
        yield (
            f"Knapsack of {size}",
            build_program(-values, [weights], "<=", int(capacity_fraction * weights.sum())),
        )
    for n in 5, 7:
        rows = np.r_[np.kron(np.eye(n), np.ones(n)), np.kron(np.ones(n), np.eye(n))]
        yield f"Assignment of {n} × {n}", build_program(rng.integers(1, 50, n * n), rows, "==", 1)
    rows = 1.0 * (rng.random((30, 30)).argsort() < 4)
    yield "Cover of 30", build_program(rng.integers(5, 15, 30), rows, ">=", 1)
    X, y = load_iris(return_X_y=True)
    yield "p-PNN on iris, 150 bits", PPNN(cdist(X, X), y, 3)


def run_constrained_programs(options):
    print("## 100 samples on simulated Pegasus: feasible fraction / median gap of the best")
    problems = [
        Instance(name, 1, seed, program)
        for seed in range(1 if options.quick else 5)
        for name, program in list(generate_constrained_programs(seed))[
            : 1 if options.quick else None
        ]
    ]
    solvers = {
        "DimodOptimizer": DimodOptimizer(SimulatedQPU()),
        "random samples": RandomOptimizer(100),
    }
    runs = compare(problems, solvers).fillna({"relative_gap": np.inf})

    def format_cell(group_runs):
        gap, feasible_count = group_runs.relative_gap.median(), group_runs.objective.count()
        fraction = group_runs.feasible_share.mean()
        return f"{fraction:.0%} / {gap:.1%}, {feasible_count} of {len(group_runs)} feasible"

    rows = [
        [name, *(format_cell(group_runs[group_runs.solver == solver]) for solver in solvers)]
        for name, group_runs in runs.groupby("family", sort=False)
    ]
    print_table(["program", *solvers], rows)


def run_bridge_timing(options):
    reads = 20 if options.quick else 1000
    print(f"## The dimod bridge: {reads:,} reads of 32 dense variables")
    matrix = np.triu(np.random.default_rng(0).normal(size=(32, 32)))
    program = Qubo.from_matrix(matrix, np.zeros(32)).to_quadratic_program()
    bqm, sampler = to_bqm(program), SimulatedAnnealingSampler()
    sampler_seconds = measure_best_time(lambda: sampler.sample(bqm, num_reads=reads, seed=0))
    bridge_seconds = measure_best_time(
        lambda: DimodOptimizer(sampler, reads).solve(program).samples
    )
    print_table(
        ["bare sampler, s", "bridge with its samples, s", "ratio", "at most 1.2"],
        [
            [
                sampler_seconds,
                bridge_seconds,
                bridge_seconds / sampler_seconds,
                format_verdict(bridge_seconds <= 1.2 * sampler_seconds),
            ]
        ],
    )


if __name__ == "__main__":
    sections = {
        "fit": run_sweep_fit,
        "native": run_native_comparison,
        "embedded": run_embedded_comparison,
        "sweep": run_chain_strength_sweep,
        "constrained": run_constrained_programs,
        "bridge": run_bridge_timing,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; by default all")
    parser.add_argument("--devices", type=Path, help="the directory of the native instances")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check the script")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"there is no section {unknown.pop()}")
    for name in options.sections or list(sections)[0 if options.devices else 2 :]:
        sections[name](options)
