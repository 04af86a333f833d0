import numpy as np
import pytest
from qiskit_optimization import QuadraticProgram

from qopt_vq.model.program import as_model
from qopt_vq.solvers import PulpOptimizer
from qopt_vq.solvers.milp.monitor import Monitor
from qopt_vq.solvers.milp.preparation import prepare_model


def build_market_split():
    """Return a program whose only good solution is planted, and that solution."""
    rng = np.random.default_rng(0)
    matrix, planted = rng.integers(100, size=(6, 50)), rng.integers(2, size=50)
    program = QuadraticProgram()
    program.binary_var_list(50)
    program.continuous_var_list(12, name="slack")
    for row in np.c_[matrix, np.eye(6), -np.eye(6)]:
        program.linear_constraint(row, "==", row[:50] @ planted)
    program.maximize(constant=7, linear=np.r_[np.zeros(50), -np.ones(12)])
    return program, np.r_[planted, np.zeros(12)]


class RecordingMonitor(Monitor):
    def __init__(self, external_x=None):
        self.solutions, self.bounds, self.external_x = [], [], external_x

    def should_stop(self):
        return self.external_x is None and bool(self.solutions and self.bounds)

    def report_solution(self, x):
        self.solutions.append(x)

    def report_bound(self, value):
        self.bounds.append(value)

    def get_incumbent(self):
        return self.external_x if self.bounds else None


def test_solve_monitor_requests_stop_returns_incumbent_and_bound():
    program, _ = build_market_split()
    monitor = RecordingMonitor()
    result = PulpOptimizer().solve(program, monitor=monitor)
    assert result.outcome == "time limit"
    assert result.bound == pytest.approx(7) == monitor.bounds[-1]
    assert result.fval == pytest.approx(program.objective.evaluate(monitor.solutions[-1]))
    assert result.fval < 7


def test_solve_monitor_supplies_optimum_proves_it():
    program, planted = build_market_split()
    result = PulpOptimizer(time_limit=60).solve(program, monitor=RecordingMonitor(planted))
    assert (result.outcome, result.fval) == ("optimal", pytest.approx(7))


def test_solve_optimal_initial_solution_proves_it():
    program, planted = build_market_split()
    result = PulpOptimizer(time_limit=60).solve(program, initial_solution=planted)
    assert (result.outcome, result.fval) == ("optimal", pytest.approx(7))


def test_solve_no_time_returns_initial_solution_only_if_feasible():
    program, planted = build_market_split()
    solver = PulpOptimizer(time_limit=1e-9)
    result = solver.solve(program, initial_solution=planted)
    assert (result.outcome, result.fval) == ("time limit", 7)
    assert solver.solve(program, initial_solution=np.zeros(62)).x is None


def test_from_source_products_and_shifts_preserves_feasibility_and_objective():
    program = QuadraticProgram()
    program.integer_var(3, 13, "a")
    program.integer_var(-20, 9, "b")
    program.continuous_var(0, 1e-5, "c")
    program.integer_var(2, 2, "d")
    program.minimize(quadratic={("a", "b"): 2, ("b", "b"): 1, ("a", "c"): 1e5, ("a", "d"): 3})
    program.quadratic_constraint({}, {("a", "b"): 1, ("a", "c"): 1}, "<=", 200)
    prepared = prepare_model(as_model(program))
    for a in range(3, 14):
        x = np.array([a, 5 - a, 3e-6, 2])
        point = prepared.from_source(x)[None]
        assert not prepared.model.find_violations(point, 1e-9).any()
        assert prepared.model.evaluate(point)[0] == pytest.approx(program.objective.evaluate(x))
        assert prepared.to_source(point[0]) == pytest.approx(x)
