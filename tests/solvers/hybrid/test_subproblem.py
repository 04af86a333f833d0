import itertools

import numpy as np
import pytest
from qiskit_optimization import QuadraticProgram

from qopt_vq.converters import add_linear_constraints, binary_program
from qopt_vq.model.program import as_model
from qopt_vq.solvers.hybrid.neighborhoods import NeighborhoodSelector
from qopt_vq.solvers.hybrid.subproblem import SearchPoint


def make_random_model(rng):
    program = QuadraticProgram()
    program.integer_var_list(6, -1, 2)
    program.maximize(3, rng.integers(-5, 6, 6), rng.integers(-2, 3, (6, 6)))
    for sense in "<=", ">=", "==":
        program.linear_constraint(rng.integers(-2, 3, 6), sense, rng.integers(-2, 3))
    program.quadratic_constraint(rng.integers(-2, 3, 6), rng.integers(-1, 2, (6, 6)), "<=", 2)
    return as_model(program)


def compute_violations(model, x):
    activities = model.constraint_matrix @ model.compute_terms(x[None])[0]
    return np.abs(activities - activities.clip(model.row_lower, model.row_upper))


@pytest.mark.parametrize("seed", range(10))
def test_build_subproblem_matches_full_model_at_every_point(seed):
    rng = np.random.default_rng(seed)
    model = make_random_model(rng)
    x, variables = rng.integers(-1, 3, 6).astype(float), rng.permutation(6)[:3]
    subproblem = SearchPoint(model, x).build_subproblem(variables)
    assert not subproblem.model.find_violations(subproblem.start[None]).any()
    points = np.tile(x, (64, 1))
    points[:, variables] = list(itertools.product(range(-1, 3), repeat=3))
    padded = np.pad(points[:, variables], [(0, 0), (0, len(subproblem.start) - 3)])
    assert np.ptp(model.compute_costs(points) - subproblem.model.compute_costs(padded)) == 0
    expected = model.find_violations(points)[:, subproblem.rows]
    assert (subproblem.model.find_violations(padded) == expected).all()


@pytest.mark.parametrize("seed", range(5))
def test_accept_best_keeps_state_equal_to_recomputation(seed):
    rng = np.random.default_rng(seed)
    model = make_random_model(rng)
    point = SearchPoint(model, rng.integers(-1, 3, 6))
    scales = abs(model.constraint_matrix).max(axis=1).toarray()
    for _ in range(30):
        variables, values = rng.permutation(6)[:2], rng.integers(-1, 3, 2).astype(float)
        before, after = point.x.copy(), point.x.copy()
        after[variables] = values
        old_score, new_score = (
            (compute_violations(model, x) @ (1 / scales), model.compute_costs(x[None])[0])
            for x in (before, after)
        )
        assert point.accept_best(variables, values[None]) == (new_score <= old_score)
        assert point.cost == min(old_score, new_score)[1]
        assert point.violated_rows == set(np.flatnonzero(compute_violations(model, point.x)))


def test_select_exchanges_permutation_gives_a_closed_submatrix():
    program = binary_program(f"x{k}" for k in range(400))
    rows = np.r_[np.kron(np.eye(20), np.ones(20)), np.kron(np.ones(20), np.eye(20))]
    add_linear_constraints(program, rows, "==", 1)
    point = SearchPoint(as_model(program), np.eye(20).ravel())
    cells = NeighborhoodSelector(point, np.random.default_rng(0)).select_exchanges(25)
    row, column = np.divmod(cells, 20)
    assert len(set(cells)) == 25
    assert set(row) == set(column) == set(row[row == column])
