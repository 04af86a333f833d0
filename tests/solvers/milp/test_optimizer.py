import itertools

import numpy as np
import pulp
import pytest
from exact_programs import PROGRAM_KINDS, ExactProgram, make_random_program
from qiskit_optimization import INFINITY, QiskitOptimizationError, QuadraticProgram
from solver_markers import needs_cbc, needs_glpk

from qopt_vq.converters import add_linear_constraints, binary_program, set_objective
from qopt_vq.problems import CodeSearch
from qopt_vq.solvers import PulpOptimizer, from_pulp, to_pulp


@pytest.fixture(params=["highs", pytest.param("glpk", marks=needs_glpk)])
def solver_name(request):
    return request.param


def make_market_split():
    """Cornuéjols and Dawande's family: a solution is easy to find, and its proof takes hours."""
    matrix = np.random.default_rng(0).integers(0, 100, (6, 50))
    program = binary_program(f"x{k}" for k in range(50))
    program.continuous_var_list(12, name="deviation")
    set_objective(program, [0] * 50 + [1] * 12)
    add_linear_constraints(program, np.c_[matrix, np.eye(6), -np.eye(6)], "==", matrix.sum(1) // 2)
    return program


@pytest.mark.parametrize("kind", PROGRAM_KINDS)
def test_pulp_optimizer_random_programs_match_enumeration(solver_name, kind):
    for seed in range(14):
        exact = make_random_program(kind, seed)
        program, optima = exact.to_quadratic_program(), exact.find_optima()
        if seed % 2:
            program.continuous_var(0, 1, "unused")  # keeps presolve from doing the solver's work
        result = PulpOptimizer(solver_name).solve(program)
        proved = "optimal" if optima else "infeasible"
        assert result.outcome in (
            proved,
            "feasible" if (solver_name, kind) == ("glpk", "huge") else "",
        )
        assert not optima or tuple(result.x[: len(exact.bounds)]) in optima


def test_pulp_optimizer_large_objective_resolves_small_differences(solver_name):
    for seed in (98, 168):
        exact = make_random_program("huge", seed)
        program = exact.to_quadratic_program()
        program.continuous_var(0, 1, "unused")
        assert tuple(PulpOptimizer(solver_name).solve(program).x[:-1]) in exact.find_optima()


def test_pulp_optimizer_code_search_finds_best_code(solver_name):
    rng = np.random.default_rng(0)
    basis, vector = rng.normal(size=(5, 8)), rng.normal(size=5)
    codes = np.array(list(itertools.product([0, 1], repeat=8)))
    errors = ((codes @ basis.T - vector) ** 2).sum(axis=1)
    result = PulpOptimizer(solver_name).solve(CodeSearch(basis, vector).to_quadratic_program())
    assert result.x.tolist() == codes[errors.argmin()].tolist()
    assert (result.optimal, result.bound) == (True, pytest.approx(errors.min()))


def test_linearize_integer_times_continuous_keeps_optimum(solver_name):
    program = QuadraticProgram()
    program.integer_var(-1, 4, "n")
    program.continuous_var(-2, 2.5, "y")
    program.maximize(linear={"n": 1, "y": 3})
    program.quadratic_constraint(quadratic={("n", "y"): 1}, sense="<=", rhs=4.5)
    assert PulpOptimizer(solver_name).solve(program).x == pytest.approx([2, 2.25])


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_pulp_optimizer_objective_scale_keeps_optimum(solver_name, scale):
    program = QuadraticProgram()
    program.continuous_var_list(2, 0, 3)
    program.maximize(linear=[2 * scale, 3 * scale])
    program.linear_constraint([1, 1], "<=", 4.5)
    assert PulpOptimizer(solver_name).solve(program).x == pytest.approx([1.5, 3])


@pytest.mark.parametrize("big_m", [1e6, 1e9])
def test_pulp_optimizer_big_m_row_holds_exactly(solver_name, big_m):
    program = QuadraticProgram()
    program.binary_var("x")
    program.continuous_var(name="y")
    program.minimize(linear=[10, 1])
    program.linear_constraint([-big_m, 1], "<=", 0)
    program.linear_constraint([0, 1], ">=", 1)
    result = PulpOptimizer(solver_name).solve(program)
    assert (result.x.tolist(), result.optimal) == ([1, pytest.approx(1)], True)


@pytest.mark.parametrize("kind", ["integer_var", "continuous_var"])
def test_pulp_optimizer_distinguishes_unbounded_from_infeasible(solver_name, kind):
    program = QuadraticProgram()
    program.integer_var(name="x")
    getattr(program, kind)(-INFINITY, 2.5, "y")
    program.continuous_var_list(2, 0, 1)
    program.maximize(linear={"x": 2, "y": 1})
    program.linear_constraint({"x": 1, "y": 1}, "<=", 4)
    result = PulpOptimizer(solver_name).solve(program)
    assert (result.outcome, result.status.name, result.x) == ("unbounded", "FAILURE", None)
    program.linear_constraint({2: 1, 3: 1}, ">=", 2.5)
    assert PulpOptimizer(solver_name).solve(program).outcome == "infeasible"


def test_pulp_optimizer_unconstrained_program_leaves_no_files(solver_name, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    program = QuadraticProgram()
    program.continuous_var(2, 2, "unused")
    program.continuous_var(0, 1.5)
    program.integer_var(0, 2.5)
    program.maximize(linear=[0, 1, 1])
    assert PulpOptimizer(solver_name, time_limit=30.5).solve(program).x.tolist() == [2, 1.5, 2]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "optimizer",
    [
        pytest.param(lambda: PulpOptimizer("highs", time_limit=1), id="highs"),
        pytest.param(lambda: PulpOptimizer(pulp.HiGHS(msg=False, timeLimit=1)), id="object"),
        pytest.param(lambda: PulpOptimizer("glpk", time_limit=0.5), id="glpk", marks=needs_glpk),
        pytest.param(
            lambda: PulpOptimizer(pulp.GLPK_CMD(msg=False, options=["--tmlim", "1"])),
            id="glpk option",
            marks=needs_glpk,
        ),
        pytest.param(
            lambda: PulpOptimizer(pulp.COIN_CMD(msg=False), time_limit=1), id="cbc", marks=needs_cbc
        ),
    ],
)
def test_pulp_optimizer_time_limit_is_not_optimal(optimizer):
    result = optimizer().solve(make_market_split())
    assert (result.outcome, result.optimal) == ("time limit", False)
    assert result.x is None or result.status.name == "SUCCESS"
    assert result.bound is None or result.x is None or result.bound < result.fval


def test_pulp_optimizer_gap_limit_is_feasible_and_solver_is_unmodified():
    solver = pulp.HiGHS(msg=False, gapAbs=1e9)
    result = PulpOptimizer(solver, time_limit=60).solve(make_market_split())
    assert (result.outcome, solver.timeLimit, solver.gapRel) == ("feasible", None, None)


def test_pulp_optimizer_infeasible_solution_raises():
    class CorruptingHighs(pulp.HiGHS):
        def actualSolve(self, lp, **options):
            report = super().actualSolve(lp, **options)
            lp.assignVarsVals({"x0": 0.0})
            return report

    program = QuadraticProgram()
    program.continuous_var(0, 5)
    program.linear_constraint([1], ">=", 1, "enough")
    with pytest.raises(QiskitOptimizationError, match="'enough'"):
        PulpOptimizer(CorruptingHighs(msg=False)).solve(program)


def test_pulp_optimizer_invalid_arguments_raise(monkeypatch, tmp_path):
    for options in ({"solver": "cplex"}, {"solver": pulp.HiGHS(mip=False)}, {"time_limit": 0}):
        with pytest.raises(ValueError, match=next(iter(options))):
            PulpOptimizer(**options)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(QiskitOptimizationError, match="apt install glpk-utils"):
        PulpOptimizer("glpk")


def test_to_pulp_problem_solves_to_same_optimum(solver_name):
    program = QuadraticProgram("a b")
    for label, bounds in zip(
        ["load", "é", "b", "e1"], [(0, 1), (-1, 2.5), (0, 1), (0, 1)], strict=True
    ):
        program.integer_var(*bounds, label)
    program.maximize(5, {1: -1, 2: 1}, {(0, 1): 3})
    program.linear_constraint([1, 1, 1, 0], "<=", 3, "at most")
    problem = to_pulp(program)
    problem.solve({"highs": pulp.HiGHS, "glpk": pulp.GLPK_CMD}[solver_name](msg=False))
    values = {variable.name: variable.varValue for variable in problem.variables()}
    assert (values["load"], values["v1__"], values["v2_b"]) == pytest.approx((1, 2, 0))
    assert pulp.value(problem.objective) == pytest.approx(9)
    assert PulpOptimizer(solver_name).solve(from_pulp(problem)).fval == pytest.approx(9)


def test_from_pulp_equals_expected_program():
    problem = pulp.LpProblem("plan", pulp.LpMaximize)
    a = problem.add_variable("a", cat="Binary")
    b = problem.add_variable("b", -1, None, "Integer")
    c = problem.add_variable("c", None, 2.5)
    problem += 2 * a + b - c + 7
    problem += a + 0.5 * b <= 4, "room"
    problem += b - c == 1, "tie"
    expected = QuadraticProgram("plan")
    expected.binary_var("a")
    expected.integer_var(-1, INFINITY, "b")
    expected.continuous_var(-INFINITY, 2.5, "c")
    expected.maximize(7, [2, 1, -1])
    expected.linear_constraint([1, 0.5, 0], "<=", 4, "room")
    expected.linear_constraint([0, 1, -1], "==", 1, "tie")
    assert from_pulp(problem).prettyprint() == expected.prettyprint()


@pytest.mark.parametrize("mixed", [False, True])
def test_linearize_integers_with_large_offset_keeps_optimum(solver_name, mixed):
    offset = 10**8
    constraint = {(0,): 5242880, (2,): 32768, (0, 1): 6144, (2, 2): -128}, "==", 5249024 * offset
    exact = ExactProgram(
        [(offset, offset + 5), (0, 1), (0, 1)], {(0,): 1, (1,): 3, (2,): -2}, [constraint]
    )
    program = exact.to_quadratic_program()
    if mixed:
        program.continuous_var(0, 1, "unused")
    assert tuple(PulpOptimizer(solver_name).solve(program).x[:3]) in exact.find_optima()


def test_linearize_factor_bounded_by_constraint_keeps_optimum(solver_name):
    program = QuadraticProgram()
    program.integer_var(name="n")
    program.continuous_var(0, 1.5, "y")
    program.maximize(quadratic={("n", "y"): 1})
    program.linear_constraint({"n": 2}, "<=", 7)
    assert PulpOptimizer(solver_name).solve(program).x.tolist() == [3, 1.5]


@needs_glpk
def test_glpk_backend_negligible_cost_gives_no_proof():
    program = ExactProgram(
        [(0, 3)] * 2, {(0,): 1, (1,): 10**12}, [({(0,): 2, (1,): 3}, ">=", 7)]
    ).to_quadratic_program()
    program.continuous_var(0, 1, "unused")
    assert PulpOptimizer("glpk").solve(program).outcome == "feasible"


def test_pulp_optimizer_activity_beyond_float64_raises():
    offset = 10**8
    constraint = {(0,): 43883166, (1,): -86649897, (0, 1): 36529241}, ">=", 8041240452525289
    program = ExactProgram(
        [(offset - 2, offset + 3), (0, 1)], {(1,): 1}, [constraint]
    ).to_quadratic_program()
    program.continuous_var(0, 1, "unused")
    with pytest.raises(QiskitOptimizationError, match=r"'r0' pass 2\^52"):
        PulpOptimizer().solve(program)


def test_pulp_optimizer_digits_lost_in_file_give_no_false_proof(solver_name):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        values = {(k,): 10**14 + int(rng.integers(30)) for k in range(8)}
        weights = {(k,): int(rng.integers(5, 20)) for k in range(8)}
        exact = ExactProgram([(0, 1)] * 8, values, [(weights, "<=", 48)], True)
        result = PulpOptimizer(solver_name).solve(exact.to_quadratic_program())
        assert result.optimal == (solver_name == "highs")
        assert tuple(result.x) in exact.find_optima() or result.bound is None


@needs_cbc
def test_pulp_backend_cbc_proves_optimum():
    program = ExactProgram(
        [(0, 9)] * 2, {(0,): 3, (1,): 4}, [({(0,): 5, (1,): 7}, ">=", 24)]
    ).to_quadratic_program()
    result = PulpOptimizer(pulp.COIN_CMD(msg=False)).solve(program)
    assert (result.outcome, result.x.tolist(), result.fval) == ("optimal", [2, 2], 14)
