import itertools
import signal
import threading
import tracemalloc

import numpy as np
import pytest
from exact_programs import ExactProgram, make_random_program
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from scipy import sparse
from scipy.optimize import milp

from qopt_vq.converters import add_linear_constraints, binary_program, set_objective
from qopt_vq.converters.presolve.integer_scaling import scale_to_integers
from qopt_vq.model.program import as_model
from qopt_vq.solvers import LocalSearchOptimizer
from qopt_vq.solvers.local_search import optimizer, restarts
from qopt_vq.solvers.local_search.move_tables import build_move_tables
from qopt_vq.solvers.local_search.polish import polish

PROGRAM_KINDS = "tied", "logic", "quadratic", "offset", "decimal", "fraction", "huge"


def make_binary_program(n):
    return binary_program(f"x{k}" for k in range(n))


def make_assignment_program(n):
    """A quadratic assignment, and its optimum by enumeration."""
    flow, distance = np.random.default_rng(n).integers(0, 9, (2, n, n))
    program = make_binary_program(n * n)
    set_objective(program, np.zeros(n * n), np.kron(flow, distance))
    ones, eye = np.ones((1, n)), np.eye(n)
    add_linear_constraints(program, np.vstack([np.kron(eye, ones), np.kron(ones, eye)]), "==", 1)
    permutations = np.array(list(itertools.permutations(range(n))))
    return program, (flow * distance[permutations[:, :, None], permutations[:, None]]).sum(
        axis=(1, 2)
    ).min()


@pytest.mark.parametrize("kind", PROGRAM_KINDS)
def test_local_search_optimizer_small_programs_match_enumeration(kind):
    for seed in range(25):
        exact = make_random_program(kind, seed)
        result = LocalSearchOptimizer(work_limit=200_000, threads=1).solve(
            exact.to_quadratic_program()
        )
        arrays, optima = result.sample_arrays, exact.find_optima()
        assert [exact.is_feasible(list(map(int, x))) for x in arrays.x] == arrays.feasible.tolist()
        assert tuple(result.x) in optima if optima else result.outcome in ("infeasible", "unknown")
        # The best of many random samples would solve programs this small, but not most of them.
        assert not optima or arrays.probability @ [tuple(x) in optima for x in arrays.x] > 0.5


def test_local_search_optimizer_quadratic_assignment_finds_optimum():
    program, optimum = make_assignment_program(8)
    result = LocalSearchOptimizer(work_limit=10**7).solve(program)
    assert (result.fval, result.outcome) == (optimum, "feasible")
    assert result.details.columns()["samples"] == result.details.runs > 1


@pytest.mark.parametrize(("size", "upper", "sense"), [(40, 1, "<="), (15, 30, ">="), (12, 9, "<=")])
def test_local_search_optimizer_float_knapsacks_and_covers_match_highs(size, upper, sense):
    rng = np.random.default_rng(size)
    rows, program = rng.random((3, size)), QuadraticProgram()
    program.integer_var_list(size, 0, upper)
    set_objective(program, rows.sum(axis=0) + rng.random(size), maximize=sense == "<=")
    add_linear_constraints(program, rows, sense, rows.sum(axis=1) * upper / 3)
    model = as_model(program)
    limits, gap = (model.constraint_matrix, model.row_lower, model.row_upper), {"mip_rel_gap": 0}
    best = milp(model.linear, integrality=1, bounds=(0, upper), constraints=limits, options=gap)
    result = LocalSearchOptimizer(target=abs(best.fun)).solve(program)
    assert result.fval == pytest.approx(abs(best.fun), rel=1e-9)
    assert program.is_feasible(result.x)


def test_local_search_optimizer_wide_integers_with_quadratic_constraint_finds_optimum():
    disc = [({(0, 0): 1, (1, 1): 1}, "<=", 1000**2)]
    program = ExactProgram(
        [(-(10**6), 10**6)] * 2, {(0,): 3, (1,): 4}, disc, True
    ).to_quadratic_program()
    assert LocalSearchOptimizer(work_limit=10**7).solve(program).x.tolist() == [600, 800]


@pytest.mark.parametrize("options", [{}, {"target": 0}, {"target": 1000}])
def test_local_search_optimizer_any_thread_count_gives_same_result(options):
    program, optimum = make_assignment_program(7)
    options = {name: optimum + value for name, value in options.items()}
    first, second = (
        LocalSearchOptimizer(work_limit=4 * 10**6, threads=k, **options).solve(program)
        for k in (1, 3)
    )
    np.testing.assert_array_equal(first.sample_arrays.x, second.sample_arrays.x)
    assert first.details == second.details
    assert first.fval <= options.get("target", optimum)
    assert (first.details.work < 4 * 10**6) == bool(options)


def test_local_search_optimizer_default_limit_stops_when_runs_agree():
    program, optimum = make_assignment_program(7)
    first, second = (LocalSearchOptimizer(threads=k).solve(program) for k in (1, 3))
    assert first.details == second.details
    assert first.fval == optimum
    assert first.details.work < 10**8
    arrays = first.sample_arrays
    assert arrays.probability[arrays.fval == optimum].sum() * first.details.runs == pytest.approx(
        16
    )


def test_local_search_optimizer_few_feasible_runs_adds_rounds(monkeypatch):
    monkeypatch.setattr(restarts, "_ROUND_WORK", 10**6)
    ring = [({(k,): 1, ((k + 1) % 21,): 1}, "==", 1) for k in range(21)]
    infeasible_result = LocalSearchOptimizer().solve(
        ExactProgram([(0, 1)] * 21, {(0,): 1}, ring).to_quadratic_program()
    )
    assert infeasible_result.outcome == "unknown"
    assert infeasible_result.details.work == pytest.approx(8 * 1.3 * 10**6, rel=0.01)
    assert LocalSearchOptimizer().solve(make_assignment_program(7)[0]).details.work < 1.1 * 10**6


def test_local_search_optimizer_large_subset_sum_finds_solution():
    rng, program = np.random.default_rng(0), make_binary_program(20)
    sizes = rng.integers(10**5, 10**6, 20)
    total = sizes @ rng.integers(0, 2, 20)
    add_linear_constraints(program, sizes[None], "==", total)
    assert sizes @ LocalSearchOptimizer().solve(program).x == total


def test_local_search_optimizer_time_limit_stops_and_shows_progress_bar(monkeypatch, capsys):
    ticks = itertools.count().__next__
    monkeypatch.setattr(restarts, "timer", ticks)
    monkeypatch.setattr(optimizer, "timer", ticks)
    monkeypatch.setattr(restarts, "_PROGRESS_DELAY_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    result = LocalSearchOptimizer(200, threads=1).solve(make_assignment_program(5)[0])
    assert 1 < result.details.runs <= 20
    assert "Local search" in capsys.readouterr().err


def test_local_search_optimizer_infeasible_program_reports_violated_constraints():
    odd_cycle = [({(k,): 1, ((k + 1) % 3,): 1}, "==", 1) for k in range(3)]
    result = LocalSearchOptimizer().solve(
        ExactProgram([(0, 1)] * 3, {(0,): 1}, odd_cycle).to_quadratic_program()
    )
    assert result.outcome == "unknown"
    assert sum(result.broken.values()) >= 1 - 1e-9


def test_build_move_tables_sparse_program_uses_linear_memory():
    n = 20_000
    program = make_binary_program(n)
    set_objective(program, np.ones(n), -2 * sparse.eye_array(n, k=1), maximize=True)
    model = as_model(program)
    tracemalloc.start()
    build_move_tables(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * n
    # The optimum takes every other variable, and a random sample scores about 0.
    assert LocalSearchOptimizer(work_limit=2 * 10**7).solve(program).fval > 0.9 * n / 2


def test_local_search_optimizer_unbounded_integer_raises_unless_constrained():
    program = QuadraticProgram()
    program.integer_var(0, name="count")
    program.maximize(linear=[1])
    with pytest.raises(QiskitOptimizationError, match="'count' needs bounds"):
        LocalSearchOptimizer().solve(program)
    program.linear_constraint([3], "<=", 100)
    assert LocalSearchOptimizer().solve(program).fval == 33


@pytest.mark.parametrize(
    "option", [{"time_limit": 0}, {"work_limit": 0.5}, {"threads": 0}, {"target": np.nan}]
)
def test_local_search_optimizer_invalid_option_raises_with_name(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        LocalSearchOptimizer(**option)


@pytest.mark.parametrize("kind", ["tied", "quadratic", "decimal"])
def test_polish_feasible_point_returns_local_minimum_no_worse(kind):
    for seed in range(20):
        exact = make_random_program(kind, seed)
        points = np.array([x for x in exact.enumerate_points() if exact.is_feasible(x)], float)
        if not len(points):
            continue
        model = scale_to_integers(as_model(exact.to_quadratic_program()))
        polished = polish(model, points, 0)
        assert not model.find_violations(polished).any()
        assert (model.compute_costs(polished) <= model.compute_costs(points)).all()
        is_neighbour = np.abs(polished[:, None] - points).sum(axis=2) == 1
        assert not (
            is_neighbour & (model.compute_costs(points) < model.compute_costs(polished)[:, None])
        ).any()


def test_polish_random_bits_returns_permutations_on_any_thread_count(monkeypatch):
    program, optimum = make_assignment_program(6)
    model, x = as_model(program), np.random.default_rng(0).integers(0, 2, (200, 36))
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    polished = polish(model, x, 0)
    assert not model.find_violations(polished).any()
    assert (model.evaluate(polished) == optimum).mean() > 20 / 720
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    np.testing.assert_array_equal(polish(model, x, 0), polished)


@pytest.mark.parametrize("factors", [(101, 103), (211, 307)])
def test_local_search_optimizer_no_feasible_point_yet_reheats(factors):
    program = QuadraticProgram()
    program.integer_var_list(2, 2, 1000)
    program.quadratic_constraint(quadratic={(0, 1): 1}, sense="==", rhs=factors[0] * factors[1])
    for seed in range(3):
        assert tuple(sorted(LocalSearchOptimizer(seed=seed).solve(program).x)) == factors


@pytest.mark.parametrize("kind", PROGRAM_KINDS)
def test_local_search_optimizer_optimal_initial_solution_is_kept(kind):
    for seed in range(10):
        exact = make_random_program(kind, seed)
        for optimum in list(exact.find_optima())[:1]:
            solver = LocalSearchOptimizer(work_limit=1)
            result = solver.solve(exact.to_quadratic_program(), initial_solution=optimum)
            assert tuple(result.x) in exact.find_optima()


def test_local_search_optimizer_infeasible_initial_solution_is_repaired():
    program, optimum = make_assignment_program(6)
    result = LocalSearchOptimizer(work_limit=10**6).solve(program, initial_solution=np.ones(36))
    assert result.fval == optimum


def test_local_search_optimizer_continuous_slack_is_computed():
    program = QuadraticProgram()
    program.integer_var_list(2, 0, 9)
    program.continuous_var(0, 1.5)
    program.maximize(linear=[5, 4, 0], quadratic={(0, 1): 0.1})
    program.linear_constraint([3.3, 2.1, 1], "==", 25)
    optimum = max(
        5 * a + 4 * b + 0.1 * a * b
        for a, b in itertools.product(range(10), repeat=2)
        if 23.5 <= 3.3 * a + 2.1 * b <= 25
    )
    result = LocalSearchOptimizer(work_limit=10**6).solve(program)
    assert result.fval == pytest.approx(optimum)
    assert result.x @ [3.3, 2.1, 1] == pytest.approx(25)


def test_local_search_optimizer_unbounded_continuous_projects_onto_half_space():
    program = QuadraticProgram()
    program.continuous_var_list(3, -np.inf)
    centre, normal = np.array([1.0, 2.5, -3.0]), np.array([1.0, 2.0, -0.5])
    set_objective(program, -2 * centre, np.eye(3))
    program.linear_constraint(normal, "<=", 1)
    expected = centre - normal * (normal @ centre - 1) / (normal @ normal)
    result = LocalSearchOptimizer(work_limit=10**6).solve(program)
    np.testing.assert_allclose(result.x, expected, atol=1e-3)
    assert result.outcome == "feasible"


def test_local_search_optimizer_decimal_equality_beside_continuous_variable_is_feasible():
    program = make_binary_program(3)
    program.continuous_var(0, 5)
    program.minimize(linear=[1, 1, 5, -3], quadratic={(3, 3): 1})
    program.linear_constraint([0.1, 0.2, 0.3, 0], "==", 0.3)
    result = LocalSearchOptimizer(work_limit=10**6).solve(program)
    assert result.outcome == "feasible"
    np.testing.assert_allclose(result.x, [1, 1, 0, 1.5], atol=1e-3)


def test_local_search_optimizer_equalities_that_differ_by_rounding_are_feasible():
    program, value = QuadraticProgram(), 1.387683672009524
    program.continuous_var(0)
    program.minimize(linear=[1])
    program.linear_constraint([1], "==", value)
    program.linear_constraint([0.1], "==", 0.1 * value)
    result = LocalSearchOptimizer().solve(program)
    assert (result.outcome, result.fval) == ("optimal", pytest.approx(value))


def test_local_search_optimizer_sigint_stops_its_threads():
    program, thread_count = make_assignment_program(8)[0], threading.active_count()
    LocalSearchOptimizer(work_limit=1).solve(program)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    sender = threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    try:
        sender.start()
        with pytest.raises(KeyboardInterrupt):
            LocalSearchOptimizer(work_limit=10**14, threads=2).solve(program)
    finally:
        sender.join()
        signal.signal(signal.SIGINT, previous_handler)
    assert threading.active_count() <= thread_count + 1  # tqdm may keep a monitor thread


@pytest.mark.parametrize("add_variables", ["integer_var_list", "continuous_var_list"])
def test_local_search_optimizer_product_leaves_plateau_at_origin(add_variables):
    program = QuadraticProgram()
    getattr(program, add_variables)(2, 0, 7)
    program.maximize(quadratic={(0, 1): 1})
    program.linear_constraint([1, 1], "<=", 10)
    assert LocalSearchOptimizer().solve(program).fval == pytest.approx(25, rel=1e-4)
