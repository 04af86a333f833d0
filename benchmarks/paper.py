"""The experiments of Yoon et al., "Lossy compression of statistical data using quantum annealer".

    python benchmarks/paper.py DIRECTORY [--figures DIRECTORY] [--only PART ...] [--quick]

DIRECTORY holds callat_proton_2pt.npy. The script prints the Markdown tables of docs/papers.md. It
measures quality and no time, and every annealer in it is simulated.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np
from baselines import compute_entropy_coded_pca_q2, standardise
from common import print_table
from dwave.samplers import SimulatedAnnealingSampler
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from paper_values import (
    AUTOENCODER_Q2,
    BINARY_CODE_Q2,
    CHAIN_MULTIPLES,
    CHAIN_STATISTICS,
    HARDWARE_Q2,
    IDEAL_ERROR,
    PCA_Q2,
)

from qopt_vq import BinaryCompressor
from qopt_vq._utils.rate_distortion import compute_gaussian_limit
from qopt_vq.converters import ToQubo
from qopt_vq.solvers import (
    DimodOptimizer,
    QuboBatch,
    SimulatedQPU,
    TreeSearchOptimizer,
    solve_batch,
)
from qopt_vq.study import plot_energy_cdf, plot_rate_distortion

QUBO_UNIT = 4  # CHAIN_MULTIPLES refer to the largest QUBO coupling, four times the Ising one
CHAIN_STRENGTHS = np.linspace(2, 3, 20)  # Section 3.3 gives no unit, and these are in the Ising one
READS = 10, 30, 150


def map_parallel(function, cases, *shared):
    """Return ``function(case, *shared)`` by case, using every core."""
    results = Parallel(-1)(delayed(function)(case, *shared) for case in cases)
    return dict(zip(cases, results, strict=True))


def format_pair(values, unit=""):
    return " / ".join(np.format_float_positional(value, trim="-") + unit for value in values)


def compute_q2(errors):
    """Eq. 8, for errors in units of the training rows' deviations."""
    return float(errors.var(axis=0).mean())


def format_mean_with_error(errors):
    """Return the rows' mean squared error and its standard error."""
    losses = np.mean(errors**2, axis=1)
    return f"{losses.mean():.3g} ± {losses.std(ddof=1) / np.sqrt(len(losses)):.1g}"


def select_evenly_spaced(rows, count):
    return rows[np.linspace(0, len(rows) - 1, count).astype(int)]


def make_paper_annealer(reads):
    """Return Ocean's simulated annealing, which the paper used."""
    return DimodOptimizer(SimulatedAnnealingSampler(), reads)


def fit_recipe(train, stages, options, bound=None):
    """Train as the paper does. Tree search finds the codes, unless --anneal-training is given."""
    return BinaryCompressor(
        sum(stages),
        recipe="paper",
        solver=make_paper_annealer(150) if options.anneal_training else None,
        stage_bits=stages[0],
        bound=bound,
        train_rows=len(train),
        clip=True,
        epochs=3 if options.quick else None,
    ).fit(train)


def compute_reconstruction_errors(model, rows):
    return rows - model.inverse_transform(model.transform(rows))


def compute_residuals(solver, basis, vectors):
    """Return each vector's residual under the solver's code for it."""
    codes = solve_batch(solver, QuboBatch(basis.T @ basis, -2 * vectors @ basis))
    return vectors - codes @ basis.T


def reencode_rows(model, rows, solver, stages=1):
    """Return the rows' errors when another solver searches the model's basis, stage by stage."""
    errors = np.array([problem.vector for problem in model.code_searches(rows)])
    for basis in np.hsplit(model.bases_[0], stages):
        errors = compute_residuals(solver, basis, errors)
    return errors


def evaluate_binary_codes(stages, train, test, options):
    recipe = fit_recipe(train, stages, options)
    our_model = BinaryCompressor(sum(stages), stage_bits=stages[0], clip=True).fit(train)
    searched = reencode_rows(recipe, train, TreeSearchOptimizer(width=128), len(stages))
    row_subset = select_evenly_spaced(train, options.rows)
    annealed = reencode_rows(recipe, row_subset, make_paper_annealer(150), len(stages))
    return {
        "recipe": compute_q2(searched),
        "annealed": format_mean_with_error(annealed),
        "ratio": float(
            np.mean(annealed**2) / np.mean(select_evenly_spaced(searched, options.rows) ** 2)
        ),
        "ours": compute_q2(compute_reconstruction_errors(our_model, train)),
        "unseen": compute_q2(compute_reconstruction_errors(our_model, test)),
    }


def train_autoencoder(latent_size, train, test, epochs):
    """Return the Q² of training and unseen rows, at the epoch with the least training error.

    Section 3.2's network, with ReLU on all but the code and the output, and full-batch Adam.
    """
    rng = np.random.default_rng(0)
    sizes = [train.shape[1], 128, 64, 32, latent_size, 32, 64, 128, train.shape[1]]
    weights = [
        (rng.uniform(-1, 1, (inputs + 1, outputs)) / np.sqrt(inputs)).astype("f4")
        for inputs, outputs in pairwise(sizes)
    ]
    linear_layers = 3, 7
    moments = [np.zeros((2, *layer.shape), "f4") for layer in weights]

    def forward(rows):
        values = [rows]
        for k, layer in enumerate(weights):
            value = values[-1] @ layer[:-1] + layer[-1]
            values.append(value if k in linear_layers else np.maximum(value, 0, out=value))
        return values

    train, test, best = train.astype("f4"), test.astype("f4"), (np.inf, np.inf)
    for epoch in range(1, epochs + 1):
        values = forward(train)
        output_gradient = values[-1] - train
        if (loss := compute_q2(output_gradient)) < best[0]:
            best = loss, compute_q2(forward(test)[-1] - test)
        output_gradient *= 2 / output_gradient.size
        for k in reversed(range(len(weights))):
            if k not in linear_layers:
                output_gradient *= values[k + 1] > 0
            gradient = np.vstack([values[k].T @ output_gradient, output_gradient.sum(axis=0)])
            output_gradient = output_gradient @ weights[k][:-1].T
            first_moment, second_moment = moments[k]
            # The tiny terms keep the moments of dead units out of slow subnormal numbers.
            first_moment += 0.1 * (gradient - first_moment) + 1e-30
            second_moment += 0.001 * (gradient**2 - second_moment) + 1e-30
            scale = np.sqrt(second_moment / (1 - 0.999**epoch)) + 1e-8
            weights[k] -= 0.01 / (1 - 0.9**epoch) * first_moment / scale
    return best


def run_table1(train, test, options):
    """Table 1, and Figures 1 and 2."""
    codes = list(BINARY_CODE_Q2)[:3] if options.quick else list(BINARY_CODE_Q2)
    results = map_parallel(evaluate_binary_codes, codes, train, test, options)
    networks = map_parallel(
        train_autoencoder, list(PCA_Q2), train, test, 50 if options.quick else 5000
    )
    correlation = np.corrcoef(train.T)
    variances, axes = np.linalg.eigh(correlation)
    pca = {
        n: [compute_q2(rows @ axes[:, :-n] @ axes[:, :-n].T) for rows in (train, test)]
        for n in PCA_Q2
    }

    header = ["Bits", "Paper", "Paper's recipe", f"Annealed, {options.rows} rows"]
    header += ["Annealed ÷ tree search", "Ours", "Ours, unseen rows"]
    header += ["Entropy-coded PCA", "Gaussian limit"]
    print_table(
        header,
        [
            [
                "+".join(map(str, stages)),
                format_pair(BINARY_CODE_Q2[stages]),
                *row.values(),
                compute_entropy_coded_pca_q2(train, sum(stages)),
                compute_gaussian_limit(variances, sum(stages)),
            ]
            for stages, row in results.items()
        ],
    )

    curves = {"ours": {}, "paper's recipe": {}}
    for stages, row in results.items():
        if len(stages) == 1:
            curves["ours"][sum(stages)] = row["ours"]
        if len(stages) == (2 if sum(stages) >= 48 else 1):  # boosted as in the paper's Figure 2
            curves["paper's recipe"][sum(stages)] = row["recipe"]

    def format_bit_saving(codes, curve):
        """Return how many times fewer bits give the autoencoder's Q²."""
        bits, losses = np.array(sorted(curve.items(), reverse=True)).T
        target = np.log(networks[codes][0])
        ratio = 32 * codes / np.interp(target, np.log(losses), bits)
        prefix = (
            "under " if target < np.log(losses[0]) else "over " * int(target > np.log(losses[-1]))
        )
        return f"{prefix}{ratio:.1f}"

    header = ["Floats", "Paper's PCA", "PCA", "PCA, unseen rows", "Paper's autoencoder"]
    header += ["Autoencoder", "Autoencoder, unseen rows", "Saving, ours", "Saving, recipe"]
    print_table(
        header,
        [
            [n, format_pair(PCA_Q2[n]), *pca[n], format_pair(AUTOENCODER_Q2[n]), *networks[n]]
            + [format_bit_saving(n, curve) for curve in curves.values()]
            for n in PCA_Q2
        ],
    )

    correlation_figure = Figure((4.8, 4), layout="constrained")
    ax = correlation_figure.subplots()
    edges = np.arange(len(correlation) + 1) + 0.5
    correlation_figure.colorbar(
        ax.pcolormesh(edges, edges, correlation, cmap="Reds", vmin=0), label="Correlation"
    )
    ax.set(xlabel="Time slice", ylabel="Time slice", aspect="equal")
    ax.locator_params(integer=True)
    curves["PCA"] = {32 * n: pca[n][0] for n in PCA_Q2}
    curves["autoencoder"] = {32 * n: networks[n][0] for n in PCA_Q2}
    rate_figure = Figure((7.5, 4), layout="constrained")
    ax = plot_rate_distortion(train, curves, rate_figure.subplots())
    ax.set_ylim(bottom=min(min(curve.values()) for curve in curves.values()) / 5, top=1.5)
    return {"figure1": correlation_figure, "figure2": rate_figure}


def evaluate_fixed_basis(case, train, options):
    """Return the mean squared error of each row under each solver."""
    bits, bound = case
    model = fit_recipe(train, (bits,), options, bound)
    reads = 8 if options.quick else options.reads // len(CHAIN_STRENGTHS)
    solvers = {
        "tree": TreeSearchOptimizer(width=128),
        "ours": DimodOptimizer(num_reads=150),
        "ocean": make_paper_annealer(150),
        "qpu": DimodOptimizer(SimulatedQPU("chimera"), reads, chain_multiples=CHAIN_STRENGTHS),
    }
    if bits in (16, 32) and bound is None:
        strong = QUBO_UNIT * CHAIN_STRENGTHS
        solvers["strong"] = DimodOptimizer(SimulatedQPU("chimera"), reads, chain_multiples=strong)
    row_subset = select_evenly_spaced(train, max(2, options.rows // (2 if bits <= 32 else 4)))
    return {name: reencode_rows(model, row_subset, solver) for name, solver in solvers.items()}


def run_table2(train, test, options):
    """Table 2: one basis, free or bounded, searched by a QPU and by simulated annealing."""
    results = map_parallel(
        evaluate_fixed_basis, list(HARDWARE_Q2)[: 4 if options.quick else None], train, options
    )

    def compute_error_ratio(errors, name, other="ocean"):
        return float(np.mean(errors[name] ** 2) / np.mean(errors[other] ** 2))

    header = ["Bits", "Bound", "Rows", "Simulated 2000Q", "Annealing", "Ratio", "Paper's ratio"]
    print_table(
        [*header, "Our annealer", "Tree search"],
        [
            [
                *(bits, bound or "free", len(errors["qpu"])),
                *(
                    format_mean_with_error(errors["qpu"]),
                    format_mean_with_error(errors["ocean"]),
                    compute_error_ratio(errors, "qpu"),
                ),
                format_pair(np.divide(*HARDWARE_Q2[bits, bound]).round(2)),
                *(format_mean_with_error(errors["ours"]), format_mean_with_error(errors["tree"])),
            ]
            for (bits, bound), errors in results.items()
        ],
    )
    rows = [
        [case[0], compute_error_ratio(row, "strong")]
        for case, row in results.items()
        if "strong" in row
    ]
    print_table(["Bits, free φ", "Ratio with chains four times as strong"], rows)
    return {}


def sample_unbroken_reads(case, problems, reads):
    """Return the physical qubits, and the mean squared error of every read with intact chains."""
    bits, graph, multiple = case
    solver = DimodOptimizer(
        SimulatedQPU(graph), reads, chain_multiples=multiple, converter=ToQubo(presolve=False)
    )
    errors = []
    for seed, problem in enumerate(problems[bits]):
        solver.seed = seed
        details = solver.solve(problem.to_quadratic_program()).details
        record = details.sampleset.record
        unbroken = record[record.chain_break_fraction == 0]
        errors.extend(np.repeat(unbroken.energy / len(problem.vector), unbroken.num_occurrences))
    return details.physical_qubits, np.array(errors)


def run_graphs(train, test, options):
    """Figures 3 and 4: all reads with intact chains, on Chimera and on Pegasus."""
    row_subset, reads = (
        select_evenly_spaced(train, max(2, options.rows // 2)),
        10 if options.quick else 1500,
    )
    sizes = [32] if options.quick else [32, 60]
    problems = {
        bits: fit_recipe(train, (bits,), options).code_searches(row_subset) for bits in sizes
    }
    cases = [
        (*case, QUBO_UNIT * CHAIN_MULTIPLES[case[1]])
        for case in CHAIN_STATISTICS
        if case[0] in sizes
    ]
    # Chimera at the strength of Pegasus tells the graph's part from the chain strength's.
    cases += [(bits, "chimera", QUBO_UNIT * CHAIN_MULTIPLES["pegasus"]) for bits in sizes]
    results = dict(sorted(map_parallel(sample_unbroken_reads, cases, problems, reads).items()))
    header = ["Bits", "Graph", "Chain multiple", "Paper's qubits", "Qubits"]
    rows = []
    for (bits, graph, multiple), (qubits, errors) in results.items():
        paper_qubits, paper_percentages = CHAIN_STATISTICS[bits, graph]
        rows.append(
            [
                *(bits, graph.title(), multiple / QUBO_UNIT, format_pair(paper_qubits), qubits),
                format_pair(paper_percentages, "%")
                if multiple == QUBO_UNIT * CHAIN_MULTIPLES[graph]
                else "",
                f"{len(errors) / (len(row_subset) * reads):.0%}",
                *(np.quantile(errors, [0.01, 0.5]) if len(errors) else ["", ""]),
            ]
        )
    print_table([*header, "Paper's intact reads", "Intact reads", "Error, best 1%", "Median"], rows)

    figure = Figure((7.5, 2.8 * len(sizes)), layout="constrained")
    panels = figure.subplots(len(sizes), squeeze=False, sharex=True).flat
    for bits, ax in zip(sizes, panels, strict=True):
        curves = {
            f"{graph.title()}, multiple {multiple / QUBO_UNIT:g}": errors
            for (size, graph, multiple), (_, errors) in results.items()
            if size == bits and len(errors)
        }
        plot_energy_cdf(curves, ax=ax).set(xscale="log", title=f"{bits} bits, simulated")
        ax.set(xlabel="Mean squared error of a read, in variances", ylabel="Fraction at or below")
    return {"figures3_4": figure}


def evaluate_digit_search(case, numbers):
    """Return the mean of Eq. 17 for the best code, and for annealing with each number of reads."""
    r, bits = case
    basis = (r - 1) * r ** -np.arange(1.0, bits + 1)  # the sum R is 1 / (r - 1)
    # Every code is a sum of two halves, so one sorted half gives the exact optimum.
    high, low = (
        np.sort((np.arange(2 ** len(half))[:, None] >> np.arange(len(half)) & 1) @ half)
        for half in np.array_split(basis, 2)
    )
    remainders = numbers[:, None] - high
    above = np.searchsorted(low, remainders).clip(1, len(low) - 1)
    best = np.minimum(np.abs(remainders - low[above]), np.abs(remainders - low[above - 1])).min(
        axis=1
    )
    annealed = [
        compute_residuals(make_paper_annealer(n), basis[None], numbers[:, None]) for n in READS
    ]
    return [float(np.abs(errors).mean()) for errors in [best, *annealed]]


def run_appendix(train, test, options):
    """Appendix A and Figure 5: annealing for the digits of a number in base r."""
    sizes = [8, 12] if options.quick else [8, 12, 16, 20, 24]
    numbers = np.random.default_rng(0).random(2 * options.rows)
    results = map_parallel(
        evaluate_digit_search, [(r, bits) for r in IDEAL_ERROR for bits in sizes], numbers
    )
    names = ["Exact", *(f"{reads} reads" for reads in READS)]
    rows = [[str(r), bits, IDEAL_ERROR[r](bits), *row] for (r, bits), row in results.items()]
    print_table(["r", "Bits", "Paper's ideal", *names], rows)

    figure = Figure((7.5, 3.4), layout="constrained")
    for r, ax in zip(IDEAL_ERROR, figure.subplots(1, 2, sharey=True), strict=True):
        curves = np.transpose([results[r, bits] for bits in sizes])
        for name, curve, marker in zip(names, curves, "os^v", strict=True):
            ax.semilogy(sizes, curve, marker=marker, label=name)
        ax.plot(sizes, [IDEAL_ERROR[r](bits) for bits in sizes], "k--", label="Paper's ideal")
        ax.set(xlabel="Bits", ylabel="Mean error E", title=f"r = {r}", xticks=sizes)
        ax.legend(frameon=False, loc="lower left")
    return {"figure5": figure}


def main():
    sections = {
        part.__name__.removeprefix("run_"): part
        for part in (run_table1, run_table2, run_graphs, run_appendix)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path, help="holds callat_proton_2pt.npy")
    parser.add_argument("--figures", type=Path, help="a directory to save the figures in")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    parser.add_argument(
        "--rows", type=int, help="rows to anneal (24); a QPU gets a half or a quarter"
    )
    parser.add_argument(
        "--reads", type=int, default=10_240, help="a QPU's reads per row in Table 2"
    )
    parser.add_argument(
        "--anneal-training", action="store_true", help="train by annealing too, which takes hours"
    )
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    options = parser.parse_args()
    if options.rows is None:
        options.rows = 4 if options.quick else 24
    if options.rows < 2:
        parser.error("--rows must be at least 2")
    file = options.directory / "callat_proton_2pt.npy"
    if not file.is_file():
        parser.error(f"{file} does not exist")

    data = np.load(file)
    unseen = np.arange(len(data)) % 5 == 4
    train = standardise(data[~unseen])
    test = (data[unseen] - data[~unseen].mean(axis=0)) / data[~unseen].std(axis=0)
    for name in options.only:
        print(sections[name].__doc__)
        for title, figure in sections[name](train, test, options).items():
            if options.figures:
                options.figures.mkdir(parents=True, exist_ok=True)
                figure.savefig(options.figures / f"paper_{title}.png", dpi=90)


if __name__ == "__main__":
    main()
