"""Count false proofs on small mixed programs with large numbers, against exact enumeration.

Bounds and big-M values range from 10⁶ to 10¹². The peer is HiGHS itself, on the same linearized
program and with a gap of 0.

    python benchmarks/proofs.py [--count 1000] [--solvers highs glpk cbc peer]
"""

import argparse
import itertools
import time
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pulp
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram

from qopt_vq.solvers import PulpOptimizer, to_pulp

#: Maps a tuple of one or two variable indices to its coefficient.
type Terms = dict[tuple[int, ...], float]


@dataclass
class MixedProgram:
    """Minimise ``objective`` subject to ``terms <= rhs`` or ``terms == rhs`` for each row.

    The first ``integer_count`` variables are integers. A product's first factor is one of them.
    """

    big_m: float
    integer_count: int
    bounds: list[tuple[float, float]]
    objective: Terms
    rows: list[tuple[Terms, str, float]]

    def to_quadratic_program(self) -> QuadraticProgram:
        def split_terms(terms: Terms) -> tuple[dict, dict]:
            linear = {key[0]: value for key, value in terms.items() if len(key) == 1}
            return linear, {key: value for key, value in terms.items() if len(key) == 2}

        program = QuadraticProgram()
        for index, (lower, upper) in enumerate(self.bounds):
            is_integer = index < self.integer_count
            (program.integer_var if is_integer else program.continuous_var)(lower, upper)
        program.minimize(0, *split_terms(self.objective))
        for terms, sense, rhs in self.rows:
            linear, quadratic = split_terms(terms)
            if quadratic:
                program.quadratic_constraint(linear, quadratic, sense, rhs)
            else:
                program.linear_constraint(linear, sense, rhs)
        return program


def generate_program(seed: int) -> MixedProgram:
    """Return a program with indicator rows, fixed charges, products, or only large bounds."""
    rng = np.random.default_rng(seed)
    kind = ("indicator", "fixed_charge", "product", "bounds", "mixed")[seed % 5]
    big_m = 10.0 ** rng.integers(6, 13)
    integer_count, continuous_count = int(rng.integers(2, 6)), int(rng.integers(1, 4))
    size = integer_count + continuous_count
    bounds = [(0, 1)] * (integer_count - 1) + [(-1, 3) if rng.random() < 0.5 else (0, 1)]
    bounds += [(-big_m * rng.integers(2), big_m) for _ in range(continuous_count)]

    def draw_terms(density: float) -> Terms:
        indices = np.flatnonzero(rng.random(size) < density).tolist()
        terms = {(i,): float(rng.integers(1, 10) * rng.choice([-1, 1])) for i in indices}
        if kind in ("product", "mixed") and rng.random() < 0.5:
            pair = int(rng.integers(integer_count)), int(rng.integers(integer_count, size))
            terms[pair] = rng.integers(1, 32) * rng.choice([-1, 1]) / 16
        return terms

    rows = []
    for _ in range(rng.integers(2, 7)):
        terms, rhs = draw_terms(0.6), rng.integers(-16, 40) / 4
        bit, continuous = int(rng.integers(integer_count - 1)), rng.integers(integer_count, size)
        row_kind = rng.choice(["indicator", "fixed_charge", "plain"]) if kind == "mixed" else kind
        sense = "<="
        if row_kind == "indicator" and rng.random() < 0.85:
            is_active_at_one = rng.random() < 0.5
            terms[bit,] = terms.get((bit,), 0) + (big_m if is_active_at_one else -big_m)
            rhs += big_m * is_active_at_one
        elif row_kind == "fixed_charge" and rng.random() < 0.5:
            terms, rhs = {(int(continuous),): float(rng.choice([-1, 1])), (bit,): -big_m}, 0.0
        elif rng.random() < 0.15:
            sense = "=="
        rows.append((terms or {(int(continuous),): 1.0}, sense, float(rhs)))
    return MixedProgram(big_m, integer_count, bounds, draw_terms(0.85), rows)


def compute_exact_optimum(program: MixedProgram) -> Fraction | None:
    """Enumerate the integers, and minimise over the rest by Fourier-Motzkin elimination."""
    integer_count = program.integer_count
    continuous_count = len(program.bounds) - integer_count
    inequalities = [(terms, 1, rhs) for terms, _, rhs in program.rows]
    inequalities += [(terms, -1, rhs) for terms, sense, rhs in program.rows if sense == "=="]
    for index, (lower, upper) in list(enumerate(program.bounds))[integer_count:]:
        inequalities += [({(index,): 1}, 1, upper), ({(index,): 1}, -1, lower)]

    def build_row(values: tuple[int, ...], terms: Terms, sign: int, rhs: float) -> list[int]:
        """Return a of a·(y, cost, 1) <= 0. All data are multiples of 1/16."""
        row = [0] * (continuous_count + 1) + [-sign * int(16 * rhs)]
        for (*factors, index), coefficient in terms.items():
            value = sign * int(16 * coefficient) * (values[factors[0]] if factors else 1)
            if index < integer_count:
                row[-1] += value * values[index]
            else:
                row[index - integer_count] += value
        return row

    optima = []
    ranges = [range(int(lower), int(upper) + 1) for lower, upper in program.bounds[:integer_count]]
    for values in itertools.product(*ranges):
        rows = [build_row(values, program.objective, 1, 0)]
        rows[0][-2] = -16
        rows += [build_row(values, *inequality) for inequality in inequalities]
        for _ in range(continuous_count):
            positive, negative = [r for r in rows if r[0] > 0], [r for r in rows if r[0] < 0]
            rows = [row[1:] for row in rows if not row[0]] + [
                [b * p[0] - a * q[0] for a, b in zip(p[1:], q[1:], strict=True)]
                for p, q in itertools.product(positive, negative)
            ]
        if all(constant <= 0 for slope, constant in rows if not slope):
            optima.append(max(Fraction(constant, -slope) for slope, constant in rows if slope))
    return min(optima, default=None)


def classify_result(outcome: str, value: float | None, optimum: Fraction | None) -> str:
    """Return "proved", "false proof", or the outcome if it claims no proof."""
    if outcome == "infeasible":
        return "proved" if optimum is None else "false proof"
    if outcome == "optimal":
        is_right = optimum is not None and abs(value - optimum) <= 1e-4 + 1e-13 * abs(optimum)
        return "proved" if is_right else "false proof"
    return "false proof" if outcome == "unbounded" else outcome


def run_solver(name: str, program: QuadraticProgram) -> tuple[str, float | None]:
    """Return the outcome and the objective value."""
    if name == "peer":
        problem = to_pulp(program)
        status = problem.solve(pulp.HiGHS(msg=False, gapRel=0, gapAbs=0, timeLimit=10)).status
        return status.name.lower(), pulp.value(problem.objective)
    solver = pulp.COIN_CMD(msg=False) if name == "cbc" else name
    try:
        result = PulpOptimizer(solver, time_limit=10).solve(program)
    except QiskitOptimizationError:
        return "error", None
    return str(result.outcome), result.fval


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    solver_names = ["highs", "glpk", "cbc", "peer"]
    parser.add_argument("--solvers", nargs="+", choices=solver_names, default=solver_names)
    args = parser.parse_args()
    programs = [generate_program(seed) for seed in range(args.count)]
    optima = [compute_exact_optimum(program) for program in programs]
    print(f"{args.count} programs, of which {optima.count(None)} are infeasible")
    for name in args.solvers:
        start = time.perf_counter()
        counts = Counter({"proved": 0, "false proof": 0})
        counts.update(
            classify_result(*run_solver(name, program.to_quadratic_program()), optimum)
            for program, optimum in zip(programs, optima, strict=True)
        )
        print(f"{name:6} {dict(counts)} in {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
