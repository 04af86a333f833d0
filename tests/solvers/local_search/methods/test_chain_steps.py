"""The steps of the chain kernel, each interpreted on its own."""

import numpy as np
import pytest

from qopt_vq.converters import add_linear_constraints, binary_program, set_objective
from qopt_vq.model.program import as_model
from qopt_vq.solvers.local_search import evaluation
from qopt_vq.solvers.local_search.methods import chain_steps
from qopt_vq.solvers.local_search.move_tables import build_move_tables


def make_one_hot_search(x, temperature=0.0):
    """Return the tables and the state for minimising 5a + 2b + 3c + 4ab with a + b + c = 1."""
    program = binary_program("abc")
    set_objective(program, np.array([5, 2, 3]), 4 * np.diag([1, 0], k=1))
    add_linear_constraints(program, np.ones((1, 3)), "==", 1)
    tables = build_move_tables(as_model(program))
    state = evaluation.make_search_state(tables, np.array(x), temperature)
    evaluation.recompute_sums(tables, state)
    return tables, state


def test_recompute_sums_infeasible_point_gives_cost_and_penalty():
    tables, state = make_one_hot_search([1, 1, 1])
    assert (state.scalars["cost"], state.scalars["violated_count"]) == (14, 1)
    assert state.scalars["penalty"] == 2 * tables.initial_weights[0]


def test_apply_step_coupled_variable_updates_slopes_and_violated_count():
    tables, state = make_one_hot_search([0, 0, 0])
    assert evaluation.compute_penalty_delta(tables, state, 0, 1.0) == -tables.initial_weights[0]
    evaluation.apply_step(tables, state, 0, 1.0)
    assert state.scalars["violated_count"] == 0
    assert evaluation.compute_delta(tables, state, 1, 1.0) == 2 + 4


@pytest.mark.parametrize(("max_delta", "expected_step"), [(np.inf, 1), (-100.0, 0)])
def test_find_repair_move_returns_cheapest_move_below_max_delta(max_delta, expected_step):
    tables, state = make_one_hot_search([0, 0, 0])
    rng, penalty = np.random.default_rng(0), state.scalars["penalty"]
    move = chain_steps.find_repair_move(tables, state, rng, 0, max_delta, penalty)
    assert (move.step, move.variable) == (expected_step, expected_step)


@pytest.mark.parametrize("x", [[1, 0, 0], [0, 1, 0]])
def test_try_next_move_in_descent_commits_only_an_improving_swap(x):
    tables, state = make_one_hot_search(x)
    state.scalars["move_index"] = x.index(1)
    chain_steps.try_next_move(tables, state, np.random.default_rng(0))
    assert (state.x.tolist(), state.scalars["cost"]) == ([0, 1, 0], 2)
    assert not state.in_chain.any()


@pytest.mark.parametrize(("x", "expected_ratio"), [([0, 0, 0], 2), ([1, 0, 0], 0.5)])
def test_update_penalty_weights_grow_if_violated_and_otherwise_decay(x, expected_ratio):
    tables, state = make_one_hot_search(x, temperature=1.0)
    chain_steps.update_penalty_weights(tables, state, growth_factor=2.0, decay_factor=0.5)
    assert state.penalty_weights[0] == expected_ratio * tables.initial_weights[0]


@pytest.mark.parametrize(("accepted_count", "expected_sign"), [(0, 1), (3, -1)])
def test_update_temperature_moves_towards_target_count(accepted_count, expected_sign):
    tables, state = make_one_hot_search([1, 0, 0], temperature=1.0)
    state.scalars["accepted_count"] = accepted_count
    chain_steps.update_temperature(tables, state, progress=0.5, rate=0.1, reheat_rate=0.25)
    assert np.sign(state.scalars["temperature"] - 1) == expected_sign
