"""Reading program files, and exporting a QUBO.

Usage: python benchmarks/exchange.py [read] [ising] [files] [--size N] [--data DIRECTORY]

"files" solves each LP and MPS file in DIRECTORY as ``qopt-vq solve`` does.
"""

import argparse
import re
import tempfile
from pathlib import Path

import dimod
import highspy
import numpy as np
from common import format_verdict, measure_best_time, print_table
from scipy import sparse

from qopt_vq import read_program
from qopt_vq.converters import Qubo, to_ising, write_qubo
from qopt_vq.solvers import CombinedOptimizer


def parse_with_highs(path):
    highs = highspy.Highs()
    highs.silent()
    assert highs.readModel(str(path)) == highspy.HighsStatus.kOk
    return highs


def make_lp_text(variable_count, row_count, terms_per_row, products_per_row=0):
    """Return the LP text of a random integer program with the given dimensions."""
    rng = np.random.default_rng(0)
    lines = [
        "Maximize",
        *(f" + {v} x{k}" for k, v in enumerate(rng.integers(1, 99, variable_count))),
        "st",
    ]
    for k, first in enumerate(rng.integers(variable_count - 37 * terms_per_row, size=row_count)):
        row = [f"x{first + 37 * j}" for j in range(terms_per_row)]
        terms = " + ".join(
            map("{} {}".format, rng.integers(1, 99, terms_per_row), row, strict=False)
        )
        if products_per_row:
            terms += (
                f" + [ {' + '.join(f'3 {row[0]} * {x}' for x in row[1 : products_per_row + 1])} ]"
            )
        lines.append(f" c{k}: {terms} <= 100")
    bounds = (f" 0 <= x{k} <= {v}" for k, v in enumerate(rng.integers(1, 4, variable_count)))
    return "\n".join(
        [*lines, "Bounds", *bounds, "Generals", *(f" x{k}" for k in range(variable_count)), "End"]
    )


def make_random_qubo(variable_count, coupler_count):
    rng = np.random.default_rng(0)
    pairs = sparse.coo_array(
        (rng.integers(1, 9, coupler_count), rng.integers(variable_count, size=(2, coupler_count))),
        (variable_count, variable_count),
    )
    return Qubo.from_matrix(pairs, rng.integers(-9, 9, variable_count))


def run_reading(args):
    variable_count, rows = args.size, []
    with tempfile.TemporaryDirectory() as directory:

        def measure_file(label, path, parser=parse_with_highs, name="HiGHS"):
            peer_seconds, our_seconds = (
                measure_best_time(lambda: parser(path), 2),
                measure_best_time(lambda: read_program(path), 2),
            )
            materialized_ratio = (
                measure_best_time(lambda: read_program(path).variables, 1) / peer_seconds
            )
            size, ratio = path.stat().st_size / 1e6, our_seconds / peer_seconds
            rows.append(
                [
                    label,
                    size,
                    name,
                    peer_seconds,
                    our_seconds,
                    ratio,
                    format_verdict(ratio <= 3),
                    materialized_ratio,
                ]
            )

        lp, mps = Path(directory, "a.lp"), Path(directory, "a.mps")
        for row_count, terms_per_row in (
            (variable_count // 100, 200 if variable_count > 8000 else 5),
            (variable_count // 2, 8),
            (2 * variable_count, 2),
        ):
            lp.write_text(make_lp_text(variable_count, row_count, terms_per_row))
            parse_with_highs(lp).writeModel(str(mps))
            for path in (lp, mps):
                measure_file(f"{path.suffix}, {row_count:,} rows of {terms_per_row}", path)
        rng, text = np.random.default_rng(0), make_lp_text(variable_count, variable_count // 2, 8)
        lp.write_text(re.sub(r"(?<=\+ )\d+", lambda _: repr(rng.random()), text))
        measure_file(".lp, distinct 17-digit coefficients", lp)
        write_qubo(make_random_qubo(variable_count, 3 * variable_count).to_quadratic_program(), lp)
        measure_file(f".lp, a QUBO with {3 * variable_count:,} couplers", lp)
        lp.write_text(make_lp_text(variable_count, variable_count // 5, 4, products_per_row=3))
        measure_file(
            f".lp, {variable_count // 5:,} quadratic rows",
            lp,
            lambda p: dimod.lp.load(str(p)),
            "dimod",
        )
    print(f"{variable_count:,} variables. The goal is at most 3 times the parser's time.")
    header = ["File", "MB", "Parser", "Its s", "read_program s", "Ratio", "Goal"]
    print_table([*header, "Ratio with Qiskit's objects built"], rows)


def run_ising(args):
    rows = []
    for variable_count, coupler_count in ((32, 2000), (100, 5000), (1000, 5000)):
        program = make_random_qubo(variable_count, coupler_count).to_quadratic_program()
        our_seconds, peer_seconds = (
            measure_best_time(lambda p=program: to_ising(p)),
            measure_best_time(program.to_ising, 1),
        )
        rows.append(
            [
                variable_count,
                len(to_ising(program)[0]),
                1e3 * our_seconds,
                1e3 * peer_seconds,
                peer_seconds / our_seconds,
            ]
        )
    print_table(["Qubits", "Terms", "to_ising ms", "Qiskit's ms", "Ratio"], rows)


def run_files(args):
    rows = []
    for path in sorted(args.data.iterdir()) if args.data else []:
        program = read_program(path)
        result = CombinedOptimizer(args.seconds).solve(program)
        result_cells = result.outcome, f"{result.fval}", f"{result.bound}", result.sampling_time
        rows.append([path.name, program.get_num_vars(), *result_cells])
    print_table(["File", "Variables", "Outcome", "Objective", "Bound", "Seconds"], rows)


if __name__ == "__main__":
    sections = {"read": run_reading, "ising": run_ising, "files": run_files}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(sections))
    parser.add_argument("--size", type=int, default=100_000, help="variables in the files read")
    parser.add_argument("--data", type=Path, help="a directory of LP and MPS files")
    parser.add_argument("--seconds", type=float, default=6, help="for each of them")
    arguments = parser.parse_args()
    for section in arguments.sections or sections:
        sections[section](arguments)
