"""Reported optima, bounds and unboundedness must be correct despite solver tolerances."""

import pickle
from types import SimpleNamespace

import numpy as np
import pulp
import pytest
from exact_programs import ExactProgram
from qiskit_optimization import QuadraticProgram
from solver_markers import needs_cbc, needs_glpk

from qopt_vq.converters import PrecisionError, add_linear_constraints, binary_program, set_objective
from qopt_vq.solvers import PulpOptimizer, from_pulp


@pytest.fixture(params=["highs", pytest.param("glpk", marks=needs_glpk)])
def solver_name(request):
    return request.param


@pytest.fixture(autouse=True)
def disable_exact_search(monkeypatch):
    """Treat these small programs as those that are too large for exact arithmetic."""
    monkeypatch.setattr("qopt_vq.solvers.milp.proof.solve_exactly", lambda *arguments: None)


def assert_claims_hold(program, result, optimum, max_error):
    """Require a feasible solution within ``max_error`` of ``optimum``, and no false proof."""
    assert program.is_feasible(result.x)
    assert result.fval == pytest.approx(optimum, abs=max_error)
    if result.optimal:
        assert (result.fval, result.bound) == pytest.approx((optimum, optimum), abs=1e-6)
    else:
        assert (result.outcome, result.bound) == ("feasible", None)


def make_small_program():
    return ExactProgram(
        [(0, 9)] * 2, {(0,): 3, (1,): 4}, [({(0,): 5, (1,): 7}, ">=", 24)]
    ).to_quadratic_program()


def make_knapsack():
    rng = np.random.default_rng(0)
    weights = rng.integers(1, 1000, (10, 60))
    program = binary_program(f"x{k}" for k in range(60))
    set_objective(program, weights.mean(axis=0).round() + rng.integers(0, 200, 60), maximize=True)
    add_linear_constraints(program, weights, "<=", weights.sum(axis=1) // 2)
    return program


def test_verifying_solver_small_cost_claims_no_false_proof(solver_name):
    program = QuadraticProgram()
    for label, bounds in zip(
        "abcdef", [(0, 1), (0, 3), (0, 1), (1, 3), (0, 1), (-3, -2)], strict=True
    ):
        program.integer_var(*bounds, label)
    costs = [-820, 310000, 69000, -0.0076, -460000, 3800]
    program.minimize(0, costs, {("a", "e"): -530, ("e", "e"): -9})
    products = {("a", "c"): 740, ("c", "f"): 1200000, ("d", "f"): 13000}
    program.quadratic_constraint([0, 900, 0, 4900000, -0.52, -1000000], products, ">=", 7863699.48)
    result = PulpOptimizer(solver_name).solve(program)
    assert result.optimal or solver_name == "glpk"
    assert_claims_hold(program, result, optimum=-472759.0228, max_error=0.01)


def test_verifying_solver_small_cost_on_wide_range_claims_no_false_proof(solver_name):
    program = QuadraticProgram()
    program.continuous_var(0, 1)
    program.continuous_var()
    program.maximize(0, [1, 1e-13])
    program.linear_constraint([1, 1], "<=", 1e14)
    result = PulpOptimizer(solver_name).solve(program)
    # GLPK ignores the second cost, and stops at 1.
    assert_claims_hold(
        program, result, optimum=11, max_error=10.001 if solver_name == "glpk" else 1e-6
    )


def test_verifying_solver_small_cost_after_column_scaling_claims_no_false_proof(solver_name):
    program = QuadraticProgram()
    program.continuous_var()
    program.continuous_var(0, 0.64)
    program.maximize(0, [0.00076, 200])
    program.linear_constraint([3.5, 8.5e-10], "<=", 18)
    result = PulpOptimizer(solver_name).solve(program)
    assert result.optimal or solver_name == "glpk"
    assert_claims_hold(program, result, optimum=128 + 0.00076 * 18 / 3.5, max_error=0.004)


def test_pulp_highs_backend_changed_thread_count_solves():
    for threads in (2, 1):
        solver = PulpOptimizer(pulp.HiGHS(msg=False, threads=threads))
        assert solver.solve(make_small_program()).fval == 14


@needs_cbc
def test_pulp_backend_cbc_node_limit_is_not_time_limit():
    solver = PulpOptimizer(pulp.COIN_CMD(msg=False, maxNodes=1), time_limit=600)
    assert solver.solve(make_knapsack()).outcome == "feasible"


class MockGapSolver(pulp.LpSolver):
    """Reports "optimal" within a gap and no bound, as Gurobi and COPT do through PuLP."""

    def __init__(self, name, **solver_params):
        super().__init__(msg=False)
        self.name, self.solver_params, self.gaps = name, solver_params, []

    def available(self):
        return True

    def actualSolve(self, lp, **options):
        self.gaps.append(self.optionsDict.get("gapRel") or self.solver_params.get("MIPGap", 0.5))
        stats = pulp.HiGHS(msg=False, gapRel=self.gaps[-1]).actualSolve(lp)
        bound = lp.solverModel.getInfo().mip_dual_bound
        lp.solverModel = SimpleNamespace(ObjBound=bound, BestBnd=bound)
        stats.status, stats.best_bound = pulp.LpSolveStatus.Optimal, None
        return stats


def test_pulp_backend_user_gap_is_kept_and_gives_no_proof():
    solver = MockGapSolver("GUROBI", MIPGap=0.05)
    result = PulpOptimizer(solver).solve(make_knapsack())
    assert (result.outcome, solver.gaps) == ("feasible", [0.05])
    assert result.fval < result.bound < 1.06 * result.fval


@pytest.mark.parametrize(("name", "outcome"), [("COPT", "optimal"), ("MOSEK", "feasible")])
def test_pulp_backend_zero_gap_is_ignored_claims_only_reported_proof(name, outcome):
    assert PulpOptimizer(MockGapSolver(name)).solve(make_small_program()).outcome == outcome


def test_pulp_highs_backend_node_limit_returns_solution_and_bound():
    result = PulpOptimizer(pulp.HiGHS(msg=False, mip_max_nodes=1)).solve(make_knapsack())
    assert result.outcome == "feasible"
    assert 0.9 * result.bound < result.fval < result.bound


def make_tiny_coefficient_program(coefficient):
    program = QuadraticProgram()
    program.continuous_var_list(2)
    program.maximize(0, [1, 1])
    program.linear_constraint([coefficient, 1], "<=", 1)
    return program


@pytest.mark.parametrize("coefficient", [1e-9, 1e-12, 1e-15])
def test_scale_coefficients_tiny_coefficient_bounds_variable(solver_name, coefficient):
    result = PulpOptimizer(solver_name).solve(make_tiny_coefficient_program(coefficient))
    assert result.fval == pytest.approx(1 / coefficient)


@pytest.mark.parametrize("coefficient", [1e-18, 1e-30])
def test_scale_coefficients_range_too_wide_raises(solver_name, coefficient):
    with pytest.raises(PrecisionError, match="'c0' differ so much in size"):
        PulpOptimizer(solver_name).solve(make_tiny_coefficient_program(coefficient))


@pytest.mark.parametrize("unit", [1, 1e-6, 1e-9, 1e-12])
def test_scale_continuous_variables_tiny_variables_reach_optimum(solver_name, unit):
    program = QuadraticProgram()
    program.continuous_var(0, 3 * unit)
    program.continuous_var()
    program.binary_var()
    program.maximize(0, [3 / unit, 2 / unit, -1])
    program.linear_constraint([1, 1, -2 * unit], "<=", 2 * unit)
    result = PulpOptimizer(solver_name).solve(program)
    assert result.x / [unit, unit, 1] == pytest.approx([3, 1, 1])
    assert result.optimal


def test_scale_continuous_variables_rounding_residue_keeps_optimum(solver_name):
    program = QuadraticProgram()
    program.continuous_var(0.1, 1)
    program.continuous_var(0.2, 1)
    program.continuous_var_list(2)
    program.maximize(0, [0, 0, 5, 1])
    add_linear_constraints(program, [[1, 1, 1, 0], [0, 0, 1, 1]], "<=", [0.3, 7])
    result = PulpOptimizer(solver_name).solve(program)
    assert (result.fval, result.outcome) == (pytest.approx(7), "optimal")


def test_verifying_solver_large_optimum_is_not_reported_unbounded(solver_name):
    program = QuadraticProgram()
    program.continuous_var_list(4)
    program.maximize(0, [1, 0, 0, 0])
    add_linear_constraints(program, np.eye(4) - 1e8 * np.eye(4, k=1), "<=", [0, 0, 0, 1])
    if solver_name == "glpk":  # which reports the program as unbounded
        with pytest.raises(PrecisionError, match="no direction proves"):
            PulpOptimizer(solver_name).solve(program)
    else:
        assert PulpOptimizer(solver_name).solve(program).fval == pytest.approx(1e24)


def make_large_knapsack(capacity):
    constraint = {(0,): 6, (1,): 7}, "<=", capacity
    return ExactProgram(
        [(0, capacity)] * 2, {(0,): 9, (1,): 11}, [constraint], True
    ).to_quadratic_program()


@pytest.mark.parametrize("exponent", [9, 13, 14])
def test_verifying_solver_large_integers_claims_no_false_proof(solver_name, exponent):
    capacity = 10**exponent
    optimum = max(9 * k + 11 * ((capacity - 6 * k) // 7) for k in range(7))
    result = PulpOptimizer(solver_name, time_limit=300).solve(make_large_knapsack(capacity))
    assert 6 * int(result.x[0]) + 7 * int(result.x[1]) <= capacity
    assert optimum - 11 < result.fval <= optimum
    expected = ("optimal", optimum) if exponent == 9 else ("feasible", None)
    assert (result.outcome, result.bound) == expected


@pytest.mark.parametrize("exponent", [15, 18])
def test_verifying_solver_integers_at_float64_limit_raises(solver_name, exponent):
    capacity = 10**exponent
    optimizer, program = PulpOptimizer(solver_name, time_limit=300), make_large_knapsack(capacity)
    if (solver_name, exponent) == ("highs", 15):  # its solution's activity is just below 10¹⁵
        result = optimizer.solve(program)
        assert 6 * int(result.x[0]) + 7 * int(result.x[1]) <= capacity
        assert (result.outcome, result.bound) == ("feasible", None)
    else:
        with pytest.raises(PrecisionError):
            optimizer.solve(program)


def test_pulp_optimizer_result_pickles_with_problem(solver_name):
    result = PulpOptimizer(solver_name).solve(make_small_program())
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(result))))
    assert (copy.fval, copy.outcome, copy.variables_dict) == (14, "optimal", {"v0": 2, "v1": 2})
    assert from_pulp(copy.details).prettyprint() == from_pulp(result.details).prettyprint()
    assert pulp.value(copy.details.objective) == pulp.value(result.details.objective)


def test_highs_backend_details_equal_those_of_pulp_highs_backend():
    direct, through_pulp = (
        PulpOptimizer(solver).solve(make_small_program())
        for solver in ("highs", pulp.HiGHS(msg=False))
    )
    assert direct.raw_results is direct.details
    assert direct.outcome == through_pulp.outcome == "optimal"
    assert str(direct.details) == str(through_pulp.details)
    assert pulp.value(direct.details.objective) == pulp.value(through_pulp.details.objective) != 0
