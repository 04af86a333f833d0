import itertools

import numpy as np
import pytest
from exact_programs import solve_with_scipy
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram

from qopt_vq.converters import InfeasibleError, Presolve, ToQubo, read_decoder, write_qubo
from qopt_vq.model.program import as_model
from qopt_vq.solvers import (
    DimodOptimizer,
    PulpOptimizer,
    QAOAOptimizer,
    RandomOptimizer,
    TreeSearchOptimizer,
)

#: The third job is worth its 0.5 hours of overtime.
OVERTIME_OPTIMUM = [1, 0, 1, 0.5]


def make_overtime_program():
    program = QuadraticProgram()
    program.binary_var_list(3)
    program.continuous_var(name="overtime")
    program.linear_constraint([3.5, 4, 5, -1], "<=", 8, "hours")
    program.maximize(linear=[6, 4, 7, -2])
    return program


def make_random_program(seed):
    """Return a program whose rows each bound a continuous variable or a difference of two."""
    rng, program = np.random.default_rng(seed), QuadraticProgram()
    unit = rng.choice([1, 0.5, 0.3, 1 / 3])
    program.integer_var_list(2, -1, 2)
    for lower in rng.integers(-4, 1, 3):
        program.continuous_var(lower * unit, (lower + rng.integers(1, 6)) * unit)
    for _ in range(rng.integers(1, 5)):
        row = np.r_[rng.integers(-3, 4, 2) * unit, np.zeros(3)]
        columns = 2 + rng.permutation(3)[: 1 + (rng.random() < 0.3)]
        row[columns] = rng.choice([1, -1, 2, -0.5]) * np.array([1, -1])[: len(columns)]
        program.linear_constraint(row, rng.choice(["<=", ">="]), rng.integers(-3, 4) * unit)
    program.minimize(linear=rng.integers(-3, 4, 5))
    return program


def test_to_qubo_continuous_variables_on_implied_grid_match_highs():
    feasible_count = 0
    for program in map(make_random_program, range(40)):
        model = as_model(program)
        expected = solve_with_scipy(model)
        try:
            conversion = ToQubo().prepare(program)
        except InfeasibleError:
            assert not expected.success
            continue
        bounds = conversion.presolved.lower.astype(int), conversion.presolved.upper.astype(int) + 1
        x = conversion.restore(
            np.array([*itertools.product(*map(range, *bounds, strict=True))], float)
        )
        is_feasible = conversion.is_feasible(x)
        assert conversion.exact
        assert not model.find_violations(x[is_feasible], 1e-9).any()
        assert is_feasible.any() == expected.success
        if expected.success:
            feasible_count += 1
            best = x[is_feasible][model.evaluate(x[is_feasible]).argmin()]
            energy = conversion.qubo.energies(conversion.encode(best[None]))[0]
            assert [model.evaluate(best[None])[0], energy] == pytest.approx(
                [expected.fun] * 2, abs=1e-5
            )
    assert feasible_count >= 25


@pytest.mark.parametrize(
    "solver",
    [
        DimodOptimizer(),
        RandomOptimizer(shots=8, polish=True),
        TreeSearchOptimizer(exact=True),
        QAOAOptimizer(reps=1, max_evaluations=0),
    ],
    ids=lambda solver: type(solver).__name__,
)
def test_solve_soft_constraint_gives_optimum_and_minimal_overtime_in_every_sample(solver):
    result = solver.solve(make_overtime_program())
    x = result.sample_arrays.x
    assert (result.x.tolist(), result.fval) == (OVERTIME_OPTIMUM, 12)
    assert x[:, 3].tolist() == np.maximum(0, x[:, :3] @ [3.5, 4, 5] - 8).tolist()
    assert result.sample_arrays.feasible.all()


def test_qaoa_optimizer_xy_mixer_with_polish_solves_soft_constraint():
    program = make_overtime_program()
    program.linear_constraint([1, 1, 1, 0], "<=", 2)
    result = QAOAOptimizer(mixer="xy", max_evaluations=0, polish=True).solve(program)
    assert result.x.tolist() == OVERTIME_OPTIMUM


def test_interpret_soft_constraint_is_restored_by_stage_and_decoder_file(tmp_path):
    program, stage, converter = make_overtime_program(), Presolve(), ToQubo()
    reduced_result = PulpOptimizer().solve(stage.convert(program))
    assert (stage.interpret(reduced_result.x).tolist(), reduced_result.fval) == (
        OVERTIME_OPTIMUM,
        12,
    )
    write_qubo(program, tmp_path / "overtime.qubo")
    converter.convert(program)
    bits = converter.encode([1, 0, 1, 0.7])
    (answer,) = read_decoder(tmp_path / "overtime.qubo").decode(bits)
    assert (answer.x.tolist(), answer.fval, answer.feasible) == (OVERTIME_OPTIMUM, 12, True)


def test_to_qubo_continuous_makespan_is_exact():
    program, durations = QuadraticProgram(), np.array([1.2, 0.7, 2.1, 1.6])
    program.binary_var_list(4)
    program.continuous_var(-np.inf, name="makespan")
    program.linear_constraint([*durations, -1], "<=", 0)
    program.linear_constraint([*-durations, -1], "<=", -durations.sum())
    program.minimize(linear={"makespan": 1})
    result = TreeSearchOptimizer(exact=True).solve(program)
    assert (result.fval, result.optimal) == (2.8, True)


def test_to_qubo_squared_continuous_variable_reaches_interior_minimum():
    program = QuadraticProgram()
    program.binary_var("open")
    program.continuous_var(0, 3, "level")
    program.minimize(linear=[1, -0.5], quadratic={("level", "level"): 1, ("level", "open"): -2})
    result = TreeSearchOptimizer(exact=True).solve(program)
    assert (result.x.tolist(), result.fval, result.optimal) == ([1, 1.25], 1 - 1.25**2, True)


@pytest.mark.parametrize(
    "rows", [[[1, 1, 2], [1, 2, 1]], [[np.pi, 1, 0], [np.e, 1, 0]]], ids=["coupled", "irrational"]
)
def test_to_qubo_continuous_variable_without_implied_grid_is_rejected(rows):
    program = QuadraticProgram()
    program.binary_var()
    program.continuous_var_list(2, 0, 9, name="level")
    for row in rows:
        program.linear_constraint(row, ">=", 4)
    program.minimize(linear=[1, 1, 1])
    with pytest.raises(QiskitOptimizationError, match=r"'level1' is continuous.*Discretize"):
        ToQubo().convert(program)


def test_explain_soft_constraint_names_step():
    stages = ToQubo().explain(make_overtime_program()).stages
    assert stages["Steps"].endswith("'overtime' counts steps of 0.5")
    assert "Elimination" not in stages
