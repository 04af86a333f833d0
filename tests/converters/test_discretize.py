import itertools
from fractions import Fraction

import numpy as np
import pytest
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram

from qopt_vq.converters import Discretize, ToQubo
from qopt_vq.solvers import TreeSearchOptimizer


def test_discretize_random_programs_give_best_grid_point():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        low, span = rng.integers(-30, 30, 2), rng.integers(1, 40, 2)
        costs, row = rng.integers(-9, 10, 3), rng.integers(1, 10, 3)
        axes = [
            [
                Fraction(int(a), 10) + Fraction(int(s) * k, 10 * last_step)
                for k in range(last_step + 1)
            ]
            for a, s, last_step in zip(low, span, (3, 7), strict=True)
        ]
        points = list(itertools.product(*axes, range(-1, 2)))
        rhs = Fraction(int(10 * row @ points[rng.integers(len(points))] // 1) + 1, 10)
        program = QuadraticProgram()
        for name, axis in zip("xy", axes, strict=True):
            program.continuous_var(float(axis[0]), float(axis[-1]), name)
        program.integer_var(-1, 1, "n")
        program.maximize(2, costs, {("x", "y"): -1.5, ("x", "x"): 1, ("y", "n"): 2})
        program.linear_constraint(row, "<=", float(rhs))
        best = max(program.objective.evaluate([*map(float, p)]) for p in points if row @ p <= rhs)

        discretizer = Discretize({"x": 2, "y": 3})
        result = TreeSearchOptimizer(exact=True).solve(discretizer.convert(program))
        x = discretizer.interpret(result.x)
        assert result.fval == pytest.approx(best) == program.objective.evaluate(x)
        assert row @ x <= rhs + 1e-12


def test_discretize_fixed_variable_and_rounded_rhs_keep_exact_values():
    program, discretizer = QuadraticProgram(), Discretize(2)
    program.continuous_var(100.1, 100.4, "x")
    program.continuous_var(0.7, 0.7, "fixed")
    program.linear_constraint([1, 0], "==", 100.3)
    discretized_program = discretizer.convert(program)
    assert list(discretized_program.variables_index) == ["x@0", "x@1", "fixed@0"]
    assert discretizer.interpret([[0, 0, 0], [1, 1, 0]]).tolist() == [[100.1, 0.7], [100.4, 0.7]]
    answer = TreeSearchOptimizer().solve(discretized_program).variables_dict
    assert discretizer.interpret(answer) == pytest.approx([100.3, 0.7])
    assert not discretizer.exact and discretizer.explain().startswith("Inexact")


def test_discretize_missing_bounds_are_implied_by_constraints():
    program, discretizer = QuadraticProgram(), Discretize(2)
    program.continuous_var(name="x")
    program.continuous_var(-np.inf, name="y")
    program.integer_var(0, 2, "n")
    program.linear_constraint({"x": 2, "n": -1}, "<=", 1)
    program.linear_constraint({"y": 1, "x": -3}, "<=", 0)
    program.linear_constraint({"y": 1, "x": 1}, ">=", 0)
    discretizer.convert(program)
    assert discretizer.interpret([[0] * 5, [1] * 5]).tolist() == [[0, -1.5, 0], [1.5, 4.5, 1]]


def test_discretize_invalid_input_error_names_variable_and_remedy():
    program = QuadraticProgram()
    program.continuous_var(name="flow")
    program.continuous_var(0, 1)
    program.minimize(quadratic=[[1, 1], [0, 1]])
    with pytest.raises(QiskitOptimizationError, match=r"'flow' is continuous.*Discretize"):
        ToQubo().convert(program)
    with pytest.raises(QiskitOptimizationError, match="'flow' needs two finite bounds"):
        Discretize(4).convert(program)
    program.get_variable("flow").upperbound = 1
    with pytest.raises(QiskitOptimizationError, match="'flaw'"):
        Discretize({"flaw": 4}).convert(program)
    for bits in (0, 2.5, 64):
        with pytest.raises(ValueError, match="bits="):
            Discretize(bits)
