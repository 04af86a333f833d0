"""Seeded higher-order programs, with their objective at every point by enumeration."""

import itertools
import math
import operator

import dimod
import numpy as np
import pytest

_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq}


def generate_polynomial(seed, degree, vartype, variable_count=7, term_count=6):
    """Return a polynomial of this degree in all of its variables. Odd seeds have decimals."""
    rng = np.random.default_rng(seed)
    degrees = [degree, *rng.integers(2, degree + 1, term_count - 1)]
    keys = [tuple(rng.choice(variable_count, d, replace=False).tolist()) for d in degrees]
    keys += [(), *((k,) for k in range(variable_count))]
    values = rng.choice([-1, 1], len(keys)) * rng.integers(1, 10, len(keys)) / (1 + seed % 2 * 9)
    terms = {frozenset(key): value for key, value in zip(keys, values.tolist(), strict=True)}
    return dimod.BinaryPolynomial(terms, vartype)


def compute_energies(polynomial, bits):
    """Return dimod's own energies of rows of bits, whose columns are the sorted variables."""
    bits = np.atleast_2d(bits).astype(np.int8)
    values = 2 * bits - 1 if polynomial.vartype is dimod.SPIN else bits
    return polynomial.energies((values.astype(float), sorted(polynomial.variables)))


def find_minimum(polynomial):
    points = list(itertools.product([0, 1], repeat=len(polynomial.variables)))
    return compute_energies(polynomial, points).min()


class MapperProgram:
    """An opt-mapper problem with a higher-order objective and constraint.

    ``kinds`` has a letter per variable: b for a binary, s for a spin, i for an integer in −1 … 2.
    ``objectives`` maps each feasible point, with spins as bits, to its objective.
    """

    def __init__(self, seed, kinds="bbbssb", degree=3):
        rng = np.random.default_rng(seed)
        self.problem = problem = pytest.importorskip(
            "qiskit_addon_opt_mapper"
        ).OptimizationProblem()
        for kind in kinds:
            if kind == "i":
                problem.integer_var(-1, 2)
            else:
                (problem.spin_var if kind == "s" else problem.binary_var)()

        def generate_terms(term_degree, count):
            keys = [sorted(rng.integers(len(kinds), size=term_degree)) for _ in range(count)]
            return {tuple(map(int, key)): int(rng.choice([-3, -2, -1, 1, 2, 3])) for key in keys}

        def evaluate(terms, point):
            values = [2 * v - 1 if kind == "s" else v for v, kind in zip(point, kinds, strict=True)]
            return sum(c * math.prod(values[k] for k in key) for key, c in terms.items())

        linear = dict(enumerate(rng.integers(-3, 4, len(kinds)).tolist()))
        pairs, products, row = generate_terms(2, 2), generate_terms(degree, 3), generate_terms(3, 2)
        (problem.maximize if seed % 2 else problem.minimize)(5, linear, pairs, {degree: products})
        points = list(itertools.product(*(range(-1, 3) if k == "i" else (0, 1) for k in kinds)))
        sense, left = ["<=", ">=", "=="][seed % 3], row | {(0,): 1}
        rhs = evaluate(left, points[rng.integers(len(points))])
        problem.higher_order_constraint(
            {0: 1}, higher_order={3: row}, sense=sense, rhs=rhs, name="h"
        )
        terms = {(): 5} | {(k,): c for k, c in linear.items()} | pairs | products
        self.objectives = {
            point: evaluate(terms, point)
            for point in points
            if _COMPARISONS[sense](evaluate(left, point), rhs)
        }
        self.optimum = (max if seed % 2 else min)(self.objectives.values())
