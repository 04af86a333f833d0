"""``qopt-vq demo``: a tour on generated data."""

import argparse
from typing import Any

from .info import format_report


def add_parser(commands: Any) -> None:
    summary = "take a short tour, on generated data"
    commands.add_parser("demo", help=summary, description=summary).set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    for section in (_show_compression, _show_conversion, _show_tuning, _show_prototypes):
        print(f"\n=== {section.__doc__} ===\n", flush=True)
        section()


def _show_compression() -> None:
    """Compress 2,000 synthetic correlators"""
    import numpy as np

    from qopt_vq import compress
    from qopt_vq.compression import make_correlators

    X = make_correlators()
    archive = compress(X, progress=True)
    print(format_report(archive))

    def compute_effective_mass(correlator: Any) -> Any:
        return np.log(correlator[10] / correlator[11])

    value, error = archive.estimate(lambda rows: rows).jackknife(compute_effective_mass)
    print(f"\nEffective mass at t = 10, from the archive:  {value:.4f} ± {error:.4f}")
    print(
        f"The same from the original:                  {compute_effective_mass(X.mean(axis=0)):.4f}"
    )


def _show_conversion() -> None:
    """Turn a knapsack with decimal weights into a QUBO, and solve it four ways"""
    from qiskit_optimization import QuadraticProgram

    from qopt_vq import solvers
    from qopt_vq.converters import ToQubo

    program = QuadraticProgram("knapsack")
    program.binary_var_list(5, name="item")
    program.maximize(linear=[3, 4, 5, 8, 10])
    program.linear_constraint([0.2, 0.3, 0.4, 0.5, 0.9], "<=", 1.2, name="weight")
    print(ToQubo().explain(program), end="\n\n")
    solvers_by_name: dict[str, Any] = {
        "HiGHS": solvers.PulpOptimizer(),
        "exact tree search": solvers.TreeSearchOptimizer(exact=True),
        "annealer (simulated Pegasus)": solvers.DimodOptimizer(
            solvers.SimulatedQPU("pegasus"), seed=0
        ),
        "QAOA (simulated)": solvers.QAOAOptimizer(seed=0),
    }
    for name, solver in solvers_by_name.items():
        result = solver.solve(program)
        print(f"{name:<30}value {result.fval:g}, {'proved' if result.optimal else 'no proof'}")


def _show_tuning() -> None:
    """Anneal a hard knapsack of 60 items and 3 limits, through an exact and a tuned QUBO"""
    import numpy as np

    from qopt_vq import solvers
    from qopt_vq.converters import ToQubo, add_linear_constraints, binary_program, set_objective

    rng = np.random.default_rng(0)
    weights = rng.integers(1, 1000, (3, 60))
    program = binary_program(f"item{k}" for k in range(60))
    set_objective(program, weights.sum(axis=0) // 3 + rng.integers(500, size=60), maximize=True)
    add_linear_constraints(program, weights, "<=", weights.sum(axis=1) // 4)

    reference: Any = solvers.PulpOptimizer().solve(program)
    print(f"{'HiGHS':<30}value {reference.fval:g}, {'proved' if reference.optimal else 'no proof'}")
    for converter in ToQubo(), ToQubo(tune=True):
        result: Any = solvers.DimodOptimizer(converter=converter).solve(program)
        print(
            f"{f'annealing, {result.conversion} QUBO':<30}value {result.fval:g}, "
            f"{1 - result.fval / reference.fval:.1%} short, on {result.num_qubits} qubits"
        )


def _show_prototypes() -> None:
    """Select prototypes among 150 points in three clusters"""
    from sklearn.datasets import make_blobs

    from qopt_vq import PPNNClassifier, SetCoverClassifier

    X, y = make_blobs(150, centers=3, cluster_std=1.0, random_state=0)
    for model in (PPNNClassifier(n_prototypes=3), SetCoverClassifier(radius=1.5)):
        model.fit(X, y)
        print(
            f"{model!r:<34}{len(model.prototype_indices_)} prototypes, training accuracy "
            f"{model.score(X, y):.3f}, {'proved optimal' if model.optimal_ else 'no proof'}"
        )
