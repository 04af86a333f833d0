"""Small programs in exact fractions, and their optima by enumeration."""

import itertools
import math
import operator
import random
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
from qiskit_optimization import QuadraticProgram
from scipy.optimize import Bounds, LinearConstraint, milp

SENSES = {"<=": operator.le, ">=": operator.ge, "==": operator.eq}


def solve_with_scipy(model):
    """Return SciPy's result for a linear ``Model``, which may have continuous variables."""
    return milp(
        model.linear,
        constraints=LinearConstraint(model.constraint_matrix, model.row_lower, model.row_upper),
        bounds=Bounds(model.lower, model.upper),
        integrality=model.integer_mask,
    )


def evaluate_terms(terms, x):
    """Evaluate ``terms``, which map tuples of up to two variable indices to coefficients."""
    return sum(c * math.prod(x[i] for i in key) for key, c in terms.items())


def split_terms(terms):
    linear = {key[0]: float(c) for key, c in terms.items() if len(key) == 1}
    return linear, {key: float(c) for key, c in terms.items() if len(key) == 2}


@dataclass
class ExactProgram:
    bounds: list
    objective: dict
    constraints: list = field(default_factory=list)
    maximize: bool = False

    def to_quadratic_program(self):
        program = QuadraticProgram()
        for k, (lower, upper) in enumerate(self.bounds):
            if (lower, upper) == (0, 1):
                program.binary_var(f"v{k}")
            else:
                program.integer_var(float(lower), float(upper), f"v{k}")
        set_objective = program.maximize if self.maximize else program.minimize
        set_objective(float(self.objective.get((), 0)), *split_terms(self.objective))
        for k, (terms, sense, rhs) in enumerate(self.constraints):
            linear, quadratic = split_terms(terms)
            if quadratic:
                program.quadratic_constraint(linear, quadratic, sense, float(rhs), f"r{k}")
            else:
                program.linear_constraint(linear, sense, float(rhs), f"r{k}")
        return program

    def enumerate_points(self):
        return itertools.product(*(range(math.ceil(a), math.floor(b) + 1) for a, b in self.bounds))

    def is_feasible(self, x):
        return all(
            SENSES[sense](evaluate_terms(terms, x), rhs) for terms, sense, rhs in self.constraints
        )

    def find_optima(self):
        values = {
            x: evaluate_terms(self.objective, x)
            for x in self.enumerate_points()
            if self.is_feasible(x)
        }
        best = (max if self.maximize else min)(values.values(), default=None)
        return {x for x, v in values.items() if v == best}


def find_ground_states(qubo, tolerance=0.0):
    """Return every lowest bit string of a ``Qubo``, by enumeration in extended precision."""
    variable_count, matrix = qubo.num_variables, qubo.quadratic.toarray().astype(np.longdouble)
    energies = np.zeros(1, np.longdouble)
    for k in range(variable_count):
        energy_delta = np.full(1, qubo.linear[k], np.longdouble)
        for j in range(k):
            energy_delta = np.concatenate([energy_delta, energy_delta + matrix[j, k]])
        energies = np.concatenate([energies, energies + energy_delta])
    ground_indices = np.flatnonzero(energies <= energies.min() + tolerance)
    return (ground_indices[:, None] >> np.arange(variable_count)) & 1


PROGRAM_KINDS = [
    "small",
    "decimal",
    "fraction",
    "huge",
    "float",
    "quadratic",
    "logic",
    "offset",
    "tied",
]


def make_coupled_program(rng):
    """Return a binary program whose objective opposes its covering, packing and indicator rows."""
    variable_count = rng.randint(4, 9)
    objective_sign = rng.choice([1, -1])
    objective = {(i,): objective_sign * rng.randint(-1, 9) for i in range(variable_count)}
    for _ in range(rng.choice([0, 0, 3])):
        objective[tuple(sorted(rng.sample(range(variable_count), 2)))] = rng.randint(-5, 5)
    constraints = []
    for _ in range(rng.randint(1, 5)):
        first, *rest = indices = rng.sample(
            range(variable_count), rng.choice([variable_count, rng.randint(2, variable_count)])
        )
        ones = {(i,): 1 for i in indices}
        weights = {(i,): rng.randint(1, 6) for i in indices}
        binding_sense = ">=" if objective_sign > 0 else "<="
        options = [
            (ones, binding_sense, rng.randint(1, 2)),
            (ones, rng.choice(["==", "<=", "<="]), rng.randint(1, 3)),
            (weights, binding_sense, rng.randint(3, sum(weights.values()) + 2)),
            ({**ones, (first,): -len(rest)}, "<=", 0),
            ({**{(i,): -1 for i in rest[1:]}, (first,): 1, (rest[0],): 1}, "<=", 1),
        ]
        constraints.append(rng.choice(options))
    return ExactProgram([(0, 1)] * variable_count, objective, constraints)


def make_random_program(kind, seed):
    rng = random.Random(f"{kind}{seed}")
    if kind == "tied":
        return make_coupled_program(rng)
    variable_count = (
        rng.randint(3, 8) if kind == "logic" else rng.randint(1, 3 if kind == "quadratic" else 5)
    )

    def draw_bounds():
        if kind == "logic" or rng.random() < 0.5:
            return 0, 1
        lower = rng.randint(-3, 2) + (rng.choice([0, 10**4, -(10**6)]) if kind == "offset" else 0)
        bound_padding = [Fraction(rng.choice([0, 0, 3, 5]), 10) for _ in range(2)]
        return lower - bound_padding[0], lower + rng.randint(0, 4) + bound_padding[1]

    def draw_coefficient(style):
        integer = rng.randint(-6, 6)
        if style == "decimal":
            return Fraction(rng.randint(-30, 30), rng.choice([10, 10, 4, 100]))
        if style == "fraction":
            return Fraction(integer, rng.choice([1, 3, 6, 7, 150]))
        if style == "huge":
            return rng.choice([-2, -1, 0, 1, 1, 3]) * 10**8 + integer
        if style == "float":
            return Fraction(rng.uniform(-1, 1))
        return integer

    def draw_terms(style, product_count):
        result = {
            (i,): draw_coefficient(style) for i in range(variable_count) if rng.random() < 0.8
        }
        for _ in range(product_count):
            result[tuple(sorted(rng.choices(range(variable_count), k=2)))] = draw_coefficient(style)
        return result

    bounds = [draw_bounds() for _ in range(variable_count)]
    scale = Fraction(10) ** rng.choice([0, 0, rng.randint(-12, 6)])
    style = rng.choice([kind, kind, "small", "float"])
    objective = {(): draw_coefficient(style), **draw_terms(style, rng.choice([0, 0, 1, 4]))}
    exact_program = ExactProgram(
        bounds, {key: c * scale for key, c in objective.items()}, [], rng.random() < 0.5
    )
    # Most constraints pass through or near one point, so that most programs are feasible.
    point = rng.choice(list(exact_program.enumerate_points()))
    for _ in range(rng.randint(1, 6) if kind == "logic" else rng.randint(0, 3)):
        sense, style = rng.choice(["<=", ">=", "<=", ">=", "=="]), kind
        if kind == "logic":
            coefficient_pool = rng.choice([[1], [1], [1, -1], [1, 1, 2, 3], [1, 1, 1, -4]])
            row = {
                (i,): rng.choice(coefficient_pool)
                for i in rng.sample(range(variable_count), rng.randint(2, variable_count))
            }
            gap = rng.choice([0, 0, 1])
        else:
            style = "decimal" if kind == "float" else kind
            row = draw_terms(style, rng.randint(0, 2) if kind == "quadratic" else 0)
            gap = rng.choice([0, abs(draw_coefficient(style)), abs(draw_coefficient("small"))])
        direction = (
            {"<=": 1, ">=": -1, "==": 0}[sense] if rng.random() < 0.93 else rng.choice([-1, 1])
        )
        exact_program.constraints.append((row, sense, evaluate_terms(row, point) + direction * gap))
    return exact_program
