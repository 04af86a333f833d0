"""Large bounds and big-M values give no false proof, and moderate ones still give a proof."""

import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
from qiskit_optimization import QuadraticProgram
from solver_markers import needs_glpk

from qopt_vq import read_program
from qopt_vq.solvers import PulpOptimizer

BENCHMARK = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "proofs.py"))


@pytest.fixture(params=["highs", pytest.param("glpk", marks=needs_glpk)])
def solver_name(request):
    return request.param


@pytest.fixture
def disable_exact_search(monkeypatch):
    monkeypatch.setattr("qopt_vq.solvers.milp.proof.solve_exactly", lambda *arguments: None)


@pytest.mark.parametrize(
    ("name", "optimum"),
    [
        ("false_optimal_big_m", -2),
        ("false_optimal_product", 34.889),
        ("false_infeasible_glpk", 7.491),
    ],
)
def test_solve_with_proof_large_continuous_bound_proves_optimum(solver_name, name, optimum):
    program = read_program(Path(__file__).parent / "data" / f"{name}.lp")
    result = PulpOptimizer(solver_name).solve(program)
    assert (result.outcome, result.fval) == ("optimal", pytest.approx(optimum, abs=1e-3))


def test_solve_with_proof_random_programs_match_exact_enumeration(solver_name):
    for seed in range(60):
        program = BENCHMARK["generate_program"](seed)
        result = BENCHMARK["run_solver"](solver_name, program.to_quadratic_program())
        optimum = BENCHMARK["compute_exact_optimum"](program)
        assert BENCHMARK["classify_result"](*result, optimum) == "proved", seed


def build_schedule(big_m):
    """Return a single-machine schedule with unbounded start times, and its optimum."""
    durations, weights = np.array([3, 5, 2, 7]), np.array([2, 6, 1, 3])
    program = QuadraticProgram()
    program.continuous_var_list(4)
    for i, j in itertools.combinations(range(4), 2):
        order = program.binary_var().name
        program.linear_constraint({i: 1, j: -1, order: big_m}, "<=", big_m - durations[i])
        program.linear_constraint({j: 1, i: -1, order: -big_m}, "<=", -durations[j])
    program.minimize(linear=dict(enumerate(weights)))
    orders = map(list, itertools.permutations(range(4)))
    return program, min(weights[p] @ (durations[p].cumsum() - durations[p]) for p in orders)


@pytest.mark.usefixtures("disable_exact_search")
@pytest.mark.parametrize("big_m", [1e6, 1e9])
def test_solve_with_proof_cost_bounds_big_m_proves_optimum(big_m):
    program, optimum = build_schedule(big_m)
    result = PulpOptimizer().solve(program)
    assert (result.outcome, result.fval) == ("optimal", pytest.approx(optimum))


@pytest.mark.usefixtures("disable_exact_search")
def test_solve_with_proof_irreducible_big_m_gives_no_proof():
    program = read_program(Path(__file__).parent / "data" / "false_optimal_big_m.lp")
    result = PulpOptimizer().solve(program)
    assert (result.outcome, result.bound) == ("feasible", None)


@pytest.mark.usefixtures("disable_exact_search")
@pytest.mark.parametrize(("demand", "capacity"), [(5, 1e12), (5e8, 4e8)])
def test_solve_with_proof_fixed_charge_proves_optimum(demand, capacity):
    program = QuadraticProgram()
    program.continuous_var_list(3)
    program.binary_var_list(3)
    program.minimize(linear=[0, 0, 0, 4, 2, 3])
    program.linear_constraint([1, 1, 1, 0, 0, 0], "==", demand)
    for k in range(3):
        program.linear_constraint({k: 1, k + 3: -capacity}, "<=", 0)
    result = PulpOptimizer().solve(program)
    assert (result.outcome, result.fval) == ("optimal", 2 if capacity > demand else 5)


def test_solve_exactly_rounded_data_stays_feasible():
    program = QuadraticProgram()
    program.continuous_var(0, 0.1)
    program.continuous_var(0, 0.2)
    program.continuous_var(0, 1e9)
    program.minimize(linear=[0, 0, 1])
    program.linear_constraint([1, 1, 0], ">=", 0.1 + 0.2)
    program.linear_constraint([1, 0, -1], "<=", 0)
    result = PulpOptimizer().solve(program)
    assert (result.outcome, result.fval) == ("optimal", pytest.approx(0.1))


@pytest.mark.parametrize("big_m", [1e8, 1e12])
def test_solve_big_m_on_unbounded_variables_proves_optimum(
    solver_name, big_m, disable_exact_search
):
    durations, weights = np.array([7, 2, 5, 3]), np.array([4, 3, 8, 1])
    program = QuadraticProgram()
    for job, duration in enumerate(durations):
        program.continuous_var(duration, name=f"end{job}")
    for i, j in itertools.combinations(range(4), 2):
        order, first, second = program.binary_var().name, f"end{i}", f"end{j}"
        program.linear_constraint({second: 1, first: -1, order: -big_m}, ">=", durations[j] - big_m)
        program.linear_constraint({first: 1, second: -1, order: big_m}, ">=", durations[i])
    program.minimize(linear=dict(enumerate(weights)))
    sequence = np.argsort(durations / weights)  # Smith's rule
    result = PulpOptimizer(solver_name).solve(program)
    assert result.optimal
    assert result.fval == pytest.approx(weights[sequence] @ durations[sequence].cumsum())


def test_solve_big_m_with_optimum_beyond_restricted_values_finds_it(
    solver_name, disable_exact_search
):
    program = QuadraticProgram()
    program.binary_var("open")
    program.continuous_var(0, 10**6, "output")
    program.maximize(linear={"open": -5000, "output": 1})
    program.linear_constraint({"output": 1, "open": -1e9}, "<=", 1)
    assert PulpOptimizer(solver_name).solve(program).fval == pytest.approx(995_000)
