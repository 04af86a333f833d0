"""``qopt-vq solve``."""

import argparse
import json
import math
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import Any

from qopt_vq._utils.atomic_write import atomic_path
from qopt_vq._utils.background import run_in_background

from .convert import add_program_options
from .options import check_output, escape_control_characters
from .solvers import SOLVERS, add_solver_options, make_solver

_DEFAULT_TIME_LIMIT = 30.0
_DEFAULT_ITERATIONS = 150
_OUTCOME_DESCRIPTIONS = {
    "optimal": "proved",
    "feasible": "not proved to be the best",
    "time limit": "the best that was found, not proved to be the best",
    "infeasible": "proved: no point satisfies the program",
    "unbounded": "proved: the objective improves without end",
    "unknown": "no feasible point was found, though one may exist",
}


def add_parser(commands: Any) -> None:
    summary = "solve an LP or MPS file, and say what is proved"
    parser = commands.add_parser(
        "solve",
        help=summary,
        description=f"{summary}. The built-in search runs HiGHS beside local search.",
    )
    add_program_options(parser)
    add_solver_options(parser)
    parser.add_argument(
        "--max-qubits",
        type=int,
        metavar="N",
        help="decompose the program, and give --solver subproblems of at most N qubits",
    )
    parser.add_argument(
        "--max-iterations",
        type=int,
        metavar="N",
        help=f"with --max-qubits, call the solver at most N times (default: {_DEFAULT_ITERATIONS})",
    )
    parser.add_argument(
        "--time-limit",
        type=float,
        metavar="SECONDS",
        help=f"for the search (default: {_DEFAULT_TIME_LIMIT:g}, or none with --solver)",
    )
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="save the answer as .json, .csv or .sol"
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    if args.time_limit is not None and not 0 < args.time_limit < math.inf:
        raise ValueError(
            f"--time-limit {args.time_limit:g} is invalid. Use a finite number of seconds above 0."
        )
    _check_decomposition_options(args)
    if args.output:
        check_output(args.output, force=args.force, source=args.input)
        if Path(args.output).suffix.lower() not in (".json", ".csv", ".sol"):
            raise ValueError(f"Cannot write {args.output}: it must end in .json, .csv or .sol.")
    from qopt_vq import read_program
    from qopt_vq.converters import Discretize
    from qopt_vq.model.deferred import get_variable_names

    source = program = read_program(args.input)
    discretizer = None
    if args.discretize is not None and source.get_num_continuous_vars():
        discretizer = Discretize(args.discretize)
        program = discretizer.convert(source)
    start_time = perf_counter()
    result = _solve_program(args, program)
    elapsed_seconds = perf_counter() - start_time

    outcome, bound, is_feasible = str(result.outcome), result.bound, result.status.name == "SUCCESS"
    if discretizer:  # a proof for the grid does not cover the points between grid points
        outcome = {"optimal": "feasible", "infeasible": "unknown"}.get(outcome, outcome)
        bound = None
    timed_out = outcome == "time limit" and not is_feasible
    lines = {"outcome": f"{outcome} ({_OUTCOME_DESCRIPTIONS['unknown' if timed_out else outcome]})"}
    values = {}
    if is_feasible:
        x = discretizer.interpret(result.x) if discretizer else result.x
        values = dict(
            zip(get_variable_names(source), map(_simplify_number, x.tolist()), strict=True)
        )
        lines["objective"] = f"{result.fval:.15g}"
    elif result.broken:
        most_violated = [
            f"{name!r} in {fraction:.0%}" for name, fraction in islice(result.broken.items(), 5)
        ]
        lines["broken"] = f"{', '.join(most_violated)} of the samples"
    elif outcome == "infeasible" and isinstance(result.details, str):
        lines["cause"] = escape_control_characters(result.details)
    if bound is not None and outcome != "optimal":
        lines["bound"] = f"{bound:.10g}, which no feasible point beats"
    lines["solver"] = f"{SOLVERS.get(args.solver, 'the portfolio')}, {elapsed_seconds:.1f} s"
    if args.solver is None and is_feasible:
        lines["found by"] = result.details.found_by
    if args.max_qubits and (subproblems := getattr(result.details, "subproblems", None)):
        call_count = result.details.call_count
        lines["decomposed"] = (
            f"{call_count:,} solver calls of at most {result.num_qubits:,} qubits, and "
            f"{len(subproblems) - call_count:,} subproblems that presolve solved"
        )
    elif result.num_qubits == 0:
        lines["QUBO"] = "none: presolve found the answer, and left the solver nothing"
    elif result.conversion:
        lines["QUBO"] = f"{result.conversion}, {result.num_qubits:,} qubits"
    if discretizer:
        lines["grid"] = escape_control_characters(discretizer.explain())
    print("\n".join(f"{name:<11}{value}" for name, value in lines.items()))

    if args.output and (is_feasible or args.output.lower().endswith(".json")):
        metadata = {
            "outcome": outcome,
            "objective": result.fval if is_feasible else None,
            "bound": bound,
        }
        _save_solution(args.output, metadata, values)
    elif is_feasible:
        nonzero_lines = [
            f"{escape_control_characters(name)} = {value}"
            for name, value in values.items()
            if value
        ]
        zero_note = [f"{'All other' if nonzero_lines else 'All'} variables are 0."] * (
            len(nonzero_lines) < len(values)
        )
        print("", *nonzero_lines, *zero_note, sep="\n")
    if outcome == "unknown" and args.max_qubits:
        raise ValueError("No answer. Raise --max-iterations, --max-qubits or --time-limit.")
    if timed_out or (outcome == "unknown" and args.solver == "local"):
        raise ValueError("No answer. Give a longer --time-limit, or another --solver.")
    if outcome == "unknown":
        alternative = "another --solver" if not discretizer else "other bits in --discretize"
        raise ValueError(f"No answer. Try {alternative}.")


def _check_decomposition_options(args: argparse.Namespace) -> None:
    if args.max_qubits is None:
        if args.max_iterations is not None:
            raise ValueError("--max-iterations counts subproblems. Add --max-qubits N.")
    elif args.solver is None:
        raise ValueError("--max-qubits limits the subproblems of a solver. Add --solver NAME.")
    elif args.max_qubits < 2:
        raise ValueError(f"--max-qubits {args.max_qubits} is invalid. Use at least 2.")
    elif args.max_iterations is not None and args.max_iterations < 1:
        raise ValueError(f"--max-iterations {args.max_iterations} is invalid. Use at least 1.")


def _solve_program(args: argparse.Namespace, program: Any) -> Any:
    from qopt_vq.solvers import CombinedOptimizer, DecomposingOptimizer

    solver: Any = make_solver(args) or CombinedOptimizer(_DEFAULT_TIME_LIMIT, seed=args.seed)
    if args.max_qubits:
        iteration_count = args.max_iterations or _DEFAULT_ITERATIONS
        solver = DecomposingOptimizer(solver, args.max_qubits, iteration_count, seed=args.seed)
    if args.time_limit is None:
        return solver.solve(program)
    if hasattr(solver, "time_limit"):
        solver.time_limit = args.time_limit
        return solver.solve(program)
    try:
        return run_in_background(lambda: solver.solve(program)).result(args.time_limit)
    except TimeoutError:
        raise ValueError(
            f"--solver {args.solver} did not finish in {args.time_limit:g} s, and gives no partial "
            "result. Give a longer --time-limit, or leave --solver out."
        ) from None


def _simplify_number(value: float) -> float:
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _save_solution(path: str, metadata: dict[str, Any], values: dict[str, float]) -> None:
    with (
        atomic_path(path) as temporary_path,
        open(temporary_path, "w", encoding="utf-8", newline="") as file,
    ):
        match temporary_path.suffix.lower():
            case ".json":
                json.dump({**metadata, "variables": values}, file, indent=1)
            case ".csv":
                from qopt_vq.tables.writing import format_labels

                rows = zip(format_labels(list(values), ","), values.values(), strict=True)
                file.writelines(f"{name},{x}\n" for name, x in [("variable", "value"), *rows])
            case _:
                file.write(f"# Objective value = {metadata['objective']}\n")
                file.writelines(f"{name} {x}\n" for name, x in values.items())
