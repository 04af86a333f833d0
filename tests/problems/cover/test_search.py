import numpy as np
import pytest
from prototype_reference import (
    enumerate_bits,
    find_ground_states,
    solve_linear,
)

from qopt_vq.problems.cover.bounds import solve_cover
from qopt_vq.problems.cover.instance import CoverInstance
from qopt_vq.problems.cover.presolve import presolve
from qopt_vq.problems.cover.search import search_cover


def generate_cover(seed, row_count, column_count, density):
    rng = np.random.default_rng(seed)
    costs = 1 + 9 * (rng.random(column_count) < 0.3) + rng.integers(0, 1 + seed % 3, column_count)
    weights = rng.choice([1, 2, 9, 18], row_count)
    return CoverInstance(
        rng.random((row_count, column_count)) < density, costs, weights, np.arange(column_count)
    )


@pytest.mark.parametrize("seed", range(60))
def test_presolve_and_to_qubo_preserve_weighted_optimum(seed):
    cover = generate_cover(seed, 16, 10, 0.3)
    bits = enumerate_bits(10)
    min_cost = (bits @ cover.costs + (bits @ cover.matrix.T == 0) @ cover.weights).min()
    assert find_ground_states(cover.to_qubo())[0] == min_cost
    assert cover.to_qubo().get_num_vars() == cover.num_qubits
    reduced = presolve(cover)
    total, selected = reduced.constant, [*reduced.fixed_prototypes]
    for component in reduced.core.find_components():
        value, states = find_ground_states(component.to_qubo())
        total += value
        selected += [*component.candidates[states[-1, : len(component.costs)] > 0]]
    assert total == cover.evaluate(np.isin(np.arange(10), selected)) == min_cost


@pytest.mark.parametrize("seed", range(12))
def test_solve_cover_bound_and_optimum_match_highs(seed, monkeypatch):
    cover = presolve(generate_cover(seed, 90, 70, 0.12)).core
    min_cost, _ = solve_linear(cover.to_linear_program())
    for work_limit in 0, 10**6:
        selected, bound = solve_cover(cover, work_limit)
        assert 0 < bound <= min_cost <= cover.evaluate(selected)
    # The greedy incumbent may be suboptimal, and lets reduced-cost fixing drop columns.
    monkeypatch.setattr(
        "qopt_vq.problems.cover.bounds.search_cover", lambda cover, *_: search_cover(cover, 0, 0)
    )
    selected, bound = solve_cover(cover, 10**10)
    assert bound == cover.evaluate(selected) == min_cost
    # Without a heuristic cover, HiGHS has to find the optimum itself.
    monkeypatch.setattr(
        "qopt_vq.problems.cover.bounds.search_cover",
        lambda cover, *_: np.zeros(len(cover.costs), bool),
    )
    selected, bound = solve_cover(cover, 10**10)
    assert bound == cover.evaluate(selected) == min_cost


def test_search_cover_finds_optima_that_greedy_misses():
    optimum_counts = np.zeros(2, int)
    for seed in range(6):
        cover = presolve(generate_cover(seed, 90, 70, 0.12)).core
        min_cost, _ = solve_linear(cover.to_linear_program())
        optimum_counts += [
            cover.evaluate(search_cover(cover, rounds, 10**9)) == min_cost for rounds in (0, 20_000)
        ]
    assert optimum_counts[0] <= 1 and optimum_counts[1] == 6
