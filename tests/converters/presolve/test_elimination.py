import itertools

import numpy as np
import pytest
from exact_programs import find_ground_states, solve_with_scipy
from qiskit_optimization import QuadraticProgram

from qopt_vq.converters import InfeasibleError, Presolve, ToQubo, read_decoder, write_qubo
from qopt_vq.converters.presolve.elimination import eliminate_variables
from qopt_vq.model.energies import indices_to_bits
from qopt_vq.model.program import as_model
from qopt_vq.solvers import DimodOptimizer, PulpOptimizer


def make_mixed_program(seed):
    """Return a program with two chained definitions, a slack and an epigraph variable."""
    rng, program = np.random.default_rng(seed), QuadraticProgram()
    program.integer_var_list(3, -1, 2)
    for name, lower, upper in ("a", -2.5, 3), ("b", -4, 4.2), ("s", 0, 1.3), ("t", -np.inf, np.inf):
        program.continuous_var(lower, upper, name)
    for columns, sense in ([3], "=="), ([3, 4], "=="), ([4, 5], "=="), ([3, 6], "<="):
        row = np.r_[rng.integers(-9, 10, 3) / 10, np.zeros(4)]
        row[columns] = rng.choice([-0.3, -1, 0.7, 2], len(columns))
        program.linear_constraint(row, sense, rng.integers(-9, 10) / 10)
    program.minimize(linear=np.r_[rng.integers(-9, 10, 5) / 10, 0, -np.sign(row[6])])
    return program


def test_eliminate_variables_continuous_optimum_matches_highs():
    feasible_count = 0
    for program in map(make_mixed_program, range(40)):
        model = as_model(program)
        expected = solve_with_scipy(model)
        try:
            conversion = ToQubo().prepare(program)
        except InfeasibleError:
            assert not expected.success
            continue
        points = np.pad(list(itertools.product(range(-1, 3), repeat=3)), ((0, 0), (0, 4)))
        x = conversion.interpret(conversion.encode(points))
        is_feasible = conversion.is_feasible(x)
        assert conversion.exact
        assert is_feasible.tolist() == (~model.find_violations(x, 1e-9).any(axis=1)).tolist()
        assert is_feasible.any() == expected.success
        if expected.success:
            feasible_count += 1
            assert model.evaluate(x[is_feasible]).min() == pytest.approx(expected.fun, abs=1e-5)
    assert feasible_count >= 10


@pytest.mark.parametrize("seed", range(12))
def test_eliminate_variables_integers_preserve_feasible_objective_values(seed):
    rng, program = np.random.default_rng(seed), QuadraticProgram()
    program.binary_var_list(6)
    program.integer_var(-3, 4, "defined")
    program.integer_var(0, 2, "slack")
    a, b = rng.integers(-3, 4, (2, 4))
    program.quadratic_constraint([*a, 0, 0, -1, 0], {(0, 1): seed % 2}, "==", 1)
    program.linear_constraint([*b, 2, -5, 2, 1], "==", 2)
    program.minimize(0, [*b, 0, 0, 3, 0], {(6, 6): 0 if seed % 2 else 2, (0, 1): -1})
    model = as_model(program)
    reduced, definitions = eliminate_variables(model)

    def enumerate_feasible(m):
        ranges = map(range, m.lower.astype(int), m.upper.astype(int) + 1, strict=True)
        x = np.array(list(itertools.product(*ranges)), float)
        return x[~m.find_violations(x).any(axis=1)]

    y = enumerate_feasible(reduced)
    x, expected = definitions.restore(y), enumerate_feasible(model)
    assert set(definitions.variables) == {4, 5, 6, 7}
    assert set(map(tuple, x)) <= set(map(tuple, expected))
    assert set(map(tuple, x[:, :4])) == set(map(tuple, expected[:, :4]))
    assert reduced.evaluate(y).tolist() == model.evaluate(x).tolist()


def test_to_qubo_squared_quadratic_definitions_make_every_sample_feasible():
    program = QuadraticProgram()
    program.binary_var_list(4)
    program.integer_var_list(2, -9, 9, name="c")
    program.quadratic_constraint({4: -1}, {(0, 1): 2, (1, 2): -3, (2, 3): 2}, "==", 1)
    program.quadratic_constraint({5: 1, 0: 1}, {(0, 2): 1, (1, 3): 1}, "==", 2)
    program.minimize(quadratic={(4, 4): 1, (5, 5): 1})
    conversion, bits = ToQubo().prepare(program), indices_to_bits(np.arange(16), 4)
    x = conversion.interpret(np.pad(bits, ((0, 0), (0, conversion.num_qubits - 4))))
    assert conversion.num_qubits == 9
    assert all(map(program.is_feasible, x))
    assert conversion.qubo.energies(conversion.encode(x)) == pytest.approx(conversion.evaluate(x))
    ground_points = conversion.interpret(find_ground_states(conversion.qubo))
    assert set(conversion.evaluate(ground_points)) == {conversion.evaluate(x).min()}


def make_budget_program():
    program = QuadraticProgram()
    program.integer_var_list(3, 0, 3)
    program.continuous_var(0, 0.3, "cash")
    program.linear_constraint([1.1, 2.3, 0.7, 1], "==", 6.1, "budget")
    program.maximize(linear=[3, 7, 2, 0])
    return program


def test_solve_continuous_slack_is_restored_by_every_path(tmp_path):
    program, stage = make_budget_program(), Presolve()
    expected = PulpOptimizer().solve(program).x
    assert DimodOptimizer().solve(program).x == pytest.approx(expected)
    assert DimodOptimizer(polish=True).solve(program).x == pytest.approx(expected)
    reduced_result = PulpOptimizer().solve(stage.convert(program))
    assert stage.interpret(reduced_result.x) == pytest.approx(expected)
    write_qubo(program, tmp_path / "budget.qubo")
    bits = ToQubo().prepare(program).encode(expected.round())
    (answer,) = read_decoder(tmp_path / "budget.qubo").decode(bits)
    assert answer.feasible
    assert answer.x == pytest.approx(expected)


def make_redundant_program(seed, derive_row):
    """Return a program whose last equality follows from the others up to rounding, and its points.

    Each of the points solves the other equalities for one assignment of the integers.
    """
    rng, program = np.random.default_rng(seed), QuadraticProgram()
    matrix = rng.normal(size=(2, 5)).round([1, 17][seed % 2]) + 5 * np.eye(2, 5, 3)
    feasible_point = np.r_[rng.integers(-1, 3, 3), rng.normal(size=2).round(1)]
    program.integer_var_list(3, -1, 2)
    for value in feasible_point[3:]:
        program.continuous_var(value, value + 2)
    rows = np.c_[matrix, matrix @ feasible_point]
    for *row, side in *rows, derive_row(rows):
        program.linear_constraint(row, "==", side)
    program.minimize(linear=rng.normal(size=5))
    integers = np.array(list(itertools.product(range(-1, 3), repeat=3)))
    values = np.linalg.solve(matrix[:, 3:], rows[:, 5:] - matrix[:, :3] @ integers.T)
    return program, np.c_[integers, values.T]


@pytest.mark.parametrize(
    "derive_row",
    [
        lambda rows: rows[0] * (1 + 2.0**-52),
        lambda rows: rows[0] / 3,
        lambda rows: rows[0] * np.sqrt(2),
        lambda rows: 0.1 * rows[0] - 0.7 * rows[1],
        lambda rows: [float(f"{value / 3:.12g}") for value in rows[0]],
    ],
    ids=["ulp", "third", "irrational", "combination", "twelve_digits"],
)
def test_eliminate_variables_equality_redundant_up_to_rounding_keeps_feasible_set(derive_row):
    for seed in range(6):
        program, points = make_redundant_program(seed, derive_row)
        model, conversion = as_model(program), ToQubo(tune=True).estimate(program)
        expected = (np.abs(points - points.clip(model.lower, model.upper)) < 1e-9).all(axis=1)
        x = conversion.restore(points * model.integer_mask)
        assert conversion.is_feasible(x).tolist() == expected.tolist()
        assert x[expected] == pytest.approx(points[expected], abs=1e-8)


def test_eliminate_variables_equality_that_differs_beyond_rounding_is_infeasible():
    for seed in range(4):
        program, _ = make_redundant_program(seed, lambda rows: rows[0] / 3 + 1e-7 * np.eye(6)[5])
        with pytest.raises(InfeasibleError):
            ToQubo().prepare(program)


def test_eliminate_variables_cancellation_residue_is_read_as_zero():
    program, residue = QuadraticProgram(), 0.1 + 0.2 - 0.3
    program.integer_var(0, 3)
    program.continuous_var_list(2, 0, 5)
    program.linear_constraint([-1, 1, 0], "==", 0)
    program.linear_constraint([-1, 1, residue], "==", -residue)
    program.maximize(linear=[-1, 0, 1])
    assert DimodOptimizer().solve(program).x == pytest.approx([0, 0, 5])


def test_eliminate_variables_many_dense_float_equalities_stay_accurate():
    rng, program = np.random.default_rng(0), QuadraticProgram()
    program.binary_var_list(2)
    program.continuous_var_list(20, -np.inf)
    matrix, expected = rng.normal(size=(20, 22)), np.r_[1, 0, rng.normal(size=20)]
    for row in *matrix, rng.normal(size=20) @ matrix:
        program.linear_constraint(row, "==", row @ expected)
    conversion = ToQubo().prepare(program)
    x = conversion.restore(np.pad([[1, 0], [0, 1], [0, 0], [1, 1]], ((0, 0), (0, 20))))
    assert conversion.is_feasible(x).all()
    assert x[0] == pytest.approx(expected, abs=1e-6)


def test_eliminate_variables_long_chain_of_balances_stays_sparse():
    period_count, program = 1000, QuadraticProgram()
    program.binary_var_list(period_count)
    program.integer_var_list(period_count, 0, 3, name="stock")
    for period in range(period_count):
        previous_stock = {period_count + period - 1: 1} if period else {}
        program.linear_constraint({period: 2, period_count + period: -1} | previous_stock, "==", 1)
    program.minimize(linear=np.ones(2 * period_count))
    model, definitions = eliminate_variables(as_model(program))
    assert len(definitions) >= 100
    assert model.constraint_matrix.nnz < 10 * period_count
    is_even = np.arange(period_count) % 2 == 0
    expected = np.r_[is_even, is_even].astype(float)
    assert np.array_equal(definitions.restore((expected * (model.upper > 0))[None])[0], expected)
