import io
import itertools
import threading

import numpy as np
import pytest
from qiskit_optimization import QuadraticProgram

from qopt_vq.converters import add_linear_constraints, binary_program, set_objective
from qopt_vq.solvers import CombinedOptimizer, LocalSearchOptimizer, PulpOptimizer
from qopt_vq.solvers.result import Outcome, SampleArrays, SolverResult


@pytest.fixture(scope="module")
def assignment():
    """A quadratic assignment of six, maximised, and its optimum by enumeration."""
    flow, distance = np.random.default_rng(0).integers(0, 9, (2, 6, 6))
    program = binary_program(f"x{k}" for k in range(36))
    set_objective(program, np.zeros(36), np.kron(flow, distance), maximize=True)
    rows = np.r_[np.kron(np.eye(6), np.ones(6)), np.kron(np.ones(6), np.eye(6))]
    add_linear_constraints(program, rows, "==", 1)
    LocalSearchOptimizer(work_limit=1000).solve(program)  # compiles outside the time limits
    orders = itertools.permutations(range(6))
    return program, max((flow * distance[np.ix_(p, p)]).sum() for p in orders)


@pytest.mark.parametrize(
    ("bound_offset", "outcome"), [(10, "time limit"), (0, "optimal"), (-10, "feasible")]
)
def test_combined_optimizer_uses_local_search_solution_and_highs_bound(
    assignment, monkeypatch, bound_offset, outcome
):
    program, optimum = assignment
    poor_solution = np.eye(6).reshape(1, 36)
    arrays = SampleArrays(poor_solution, np.zeros(1), np.ones(1), np.ones(1, bool))
    stopped = SolverResult(program, Outcome.TIME_LIMIT, arrays, bound=optimum + bound_offset)
    monkeypatch.setattr(PulpOptimizer, "solve", lambda *_, **__: stopped)
    result = CombinedOptimizer(1).solve(program)
    assert (result.fval, result.outcome) == (optimum, outcome)
    assert result.bound == (optimum + bound_offset if bound_offset >= 0 else None)
    assert program.is_feasible(result.x)


def test_combined_optimizer_highs_overrun_returns_local_solution(assignment, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(PulpOptimizer, "solve", lambda *_, **__: release.wait(100))
    result = CombinedOptimizer(1).solve(assignment[0])
    release.set()
    assert (result.fval, result.outcome, result.bound) == (assignment[1], "time limit", None)


def test_combined_optimizer_too_many_products_skips_highs(assignment, monkeypatch):
    monkeypatch.setattr("qopt_vq.solvers.hybrid.portfolio._MAX_PRODUCTS_PER_SECOND", 1)
    result = CombinedOptimizer(1).solve(assignment[0])
    assert result.fval == result.details[result.details.found_by].fval == assignment[1]
    assert "local" in result.details
    assert "highs" not in result.details


def test_combined_optimizer_stops_at_proof_and_raises_for_invalid_input():
    program = QuadraticProgram()
    program.continuous_var_list(2, 0, 3)
    program.maximize(linear=[2, 3])
    program.linear_constraint([1, 1], "<=", 4.5)
    result = CombinedOptimizer(1000).solve(program)
    assert (result.fval, result.outcome, result.details["highs"].fval) == (12, "optimal", 12)
    program.maximize(quadratic={(0, 1): 1})  # which HiGHS rejects
    result = CombinedOptimizer(1).solve(program)
    assert (result.fval, result.optimal) == (pytest.approx(2.25**2, rel=1e-2), False)
    for limit in (None, 0, np.inf):
        with pytest.raises(ValueError, match="time_limit"):
            CombinedOptimizer(limit)


def test_combined_optimizer_initial_solution_is_first_incumbent(assignment):
    program, optimum = assignment
    result = CombinedOptimizer(1).solve(program, initial_solution=np.eye(6).ravel())
    history = result.details.history
    assert history[0][1:] == ("initial", program.objective.evaluate(np.eye(6).ravel()))
    assert [entry.objective for entry in history] == sorted({entry.objective for entry in history})
    assert history[-1][1:] == (result.details.found_by, optimum)


def test_combined_optimizer_infeasible_initial_solution_is_not_returned(assignment):
    result = CombinedOptimizer(1).solve(assignment[0], initial_solution=np.ones(36))
    assert result.fval == assignment[1]


def test_combined_optimizer_terminal_shows_incumbent(assignment, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setattr("qopt_vq.solvers.hybrid.portfolio._PROGRESS_DELAY_SECONDS", 0)
    monkeypatch.setattr("qopt_vq.solvers.hybrid.portfolio._MAX_PRODUCTS_PER_SECOND", 1)
    CombinedOptimizer(1).solve(assignment[0])
    assert f"best {assignment[1]} (" in terminal.getvalue()
