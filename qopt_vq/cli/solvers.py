"""The ``--solver`` option. Nothing heavy is imported until a solver is made."""

import argparse
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qiskit_optimization.algorithms import OptimizationAlgorithm

SOLVERS = {
    "tree": "beam search",
    "tree-exact": "exact tree search",
    "local": "local search on the program itself",
    "highs": "HiGHS",
    "glpk": "GLPK through PuLP",
    "annealing": "simulated annealing",
    "simulated-chimera": "a simulation of the D-Wave 2000Q",
    "simulated-pegasus": "a simulation of the D-Wave Advantage",
    "simulated-zephyr": "a simulation of the D-Wave Advantage2",
    "dwave": "a real D-Wave QPU, charged to your Leap account",
    "quantum-annealing": "an ideal quantum anneal on a local simulator",
    "qaoa": "QAOA on a local simulator",
    "vqe": "SamplingVQE on a local simulator",
    "random": "random samples, as a control",
}


def add_solver_options(parser: argparse.ArgumentParser) -> None:
    """Add ``--solver`` and ``--max-submissions``."""
    parser.add_argument(
        "--solver",
        choices=list(SOLVERS),
        metavar="NAME",
        help="use this in place of the built-in search: "
        + ", ".join(f"{name} ({description})" for name, description in SOLVERS.items()),
    )
    parser.add_argument(
        "--max-submissions",
        type=int,
        default=1000,
        metavar="N",
        help="with --solver dwave, reject a task of more than N jobs (default: %(default)s)",
    )


def make_solver(args: argparse.Namespace) -> OptimizationAlgorithm | None:
    """Return the solver that the options name, or None for the command's own default."""
    from qopt_vq import solvers

    seed = getattr(args, "seed", 0)
    match args.solver:
        case None:
            return None
        case "tree":
            return solvers.TreeSearchOptimizer()
        case "tree-exact":
            return solvers.TreeSearchOptimizer(exact=True)
        case "local":
            return solvers.LocalSearchOptimizer(seed=seed)
        case "highs" | "glpk":
            return solvers.PulpOptimizer(args.solver)
        case "annealing":
            return solvers.DimodOptimizer(seed=seed)
        case "quantum-annealing":
            return solvers.QuantumAnnealingOptimizer(seed=seed)
        case "qaoa":
            return solvers.QAOAOptimizer(seed=seed)
        case "vqe":
            return solvers.SamplingVQEOptimizer(seed=seed)
        case "random":
            return solvers.RandomOptimizer(seed=seed)
        case "dwave":
            limit = args.max_submissions
            return solvers.DimodOptimizer(_connect_to_qpu(), seed=seed, max_submissions=limit)
        case _:
            topology = args.solver.removeprefix("simulated-")
            return solvers.DimodOptimizer(solvers.SimulatedQPU(topology), seed=seed)


def _connect_to_qpu() -> Any:
    from dwave.system import DWaveSampler
    from qiskit_optimization import QiskitOptimizationError

    try:
        return DWaveSampler()
    except Exception as error:
        raise QiskitOptimizationError(
            f"No D-Wave QPU could be reached: {error}. Set up your account with `dwave setup`, "
            "or use --solver simulated-pegasus."
        ) from error
