"""Seeded programs of many kinds, with optima proved by HiGHS or by enumeration."""

import numpy as np
from qiskit_optimization import QuadraticProgram

from qopt_vq.converters import add_linear_constraints, set_objective
from qopt_vq.model.energies import indices_to_bits, tabulate_energies
from qopt_vq.solvers import PulpOptimizer


def build_program(costs, *blocks, upper=1):
    """Minimise the costs over integers from 0, under blocks of (rows, sense, rhs)."""
    program = QuadraticProgram()
    for upper_bound in np.broadcast_to(upper, np.size(costs)).tolist():
        program.binary_var() if upper_bound == 1 else program.integer_var(0, upper_bound)
    set_objective(program, np.ravel(costs))
    for rows, sense, rhs in blocks:
        add_linear_constraints(program, np.atleast_2d(rows), sense, rhs)
    return program


def build_and_solve(costs, *blocks, upper=1):
    program = build_program(costs, *blocks, upper=upper)
    result = PulpOptimizer().solve(program)
    assert result.optimal
    return program, result.fval


def make_item_sum_rows(item_count, slot_count):
    """Return the rows that sum each item's slots; variables are ordered by item, then by slot."""
    return np.kron(np.eye(item_count), np.ones(slot_count))


def make_slot_load_rows(sizes):
    """Return the rows that sum the sizes of the items assigned to each slot."""
    return np.hstack([np.diag(item) for item in sizes])


def make_assignment(rng):
    sizes = rng.integers(5, 26, (20, 5))
    limits = make_slot_load_rows(sizes), "<=", np.floor(0.8 * sizes.sum(axis=0) / 5)
    return build_and_solve(
        rng.integers(10, 51, (20, 5)), (make_item_sum_rows(20, 5), "==", 1), limits
    )


def make_partitioning(rng):
    planted = [np.eye(8)[rng.permutation(30) % 8] for _ in range(6)]
    sets = np.hstack([*planted, rng.random((30, 100)) < 0.1])
    return build_and_solve(
        np.rint(sets.sum(axis=0) * rng.uniform(20, 60, 148)) + 10, (sets, "==", 1)
    )


def make_multi_knapsack(rng):
    weights = rng.integers(1, 1000, (5, 30))
    values = np.rint(weights.mean(axis=0)) + rng.integers(500, size=30)
    return build_and_solve(-values, (weights, "<=", weights.sum(axis=1) // 2))


def make_colouring(rng):
    """Graph colouring that minimises the sum of colour indices."""
    edges = np.argwhere(np.triu(rng.random((16, 16)) < 0.3, 1))
    conflict_rows = np.kron(np.eye(16)[edges].sum(axis=1), np.eye(5))
    return build_and_solve(
        np.tile(np.arange(1, 6), 16), (make_item_sum_rows(16, 5), "==", 1), (conflict_rows, "<=", 1)
    )


def make_scheduling(rng):
    """Jobs on one machine, with the least weighted tardiness."""
    lengths = rng.integers(1, 5, 8)
    times = np.arange(lengths.sum() + 2)
    tardiness = np.maximum(times + (lengths - rng.integers(2, 12, 8))[:, None], 0)
    elapsed = times[:, None] - times
    busy = np.hstack([(elapsed >= 0) & (elapsed < length) for length in lengths])
    costs = tardiness * rng.integers(1, 6, (8, 1))
    return build_and_solve(costs, (make_item_sum_rows(8, len(times)), "==", 1), (busy, "<=", 1))


def make_facilities(rng, demands=None):
    """A site serves only if it is open, enforced by a big-M constraint."""
    clients, sites = rng.random((15, 1, 2)), rng.random((6, 2))
    distances = np.rint(100 * np.linalg.norm(clients - sites, axis=2))
    capacity = 1000 if demands is None else demands.sum() // 3
    sizes = np.ones((15, 6)) * (1 if demands is None else demands)
    return build_and_solve(
        np.r_[distances.ravel(), rng.integers(50, 150, 6)],
        (np.c_[make_item_sum_rows(15, 6), np.zeros((15, 6))], "==", 1),
        (np.c_[make_slot_load_rows(sizes), -capacity * np.eye(6)], "<=", 0),
    )


def make_capacitated_facilities(rng):
    return make_facilities(rng, rng.integers(5, 36, (15, 1)))


def make_integers(rng):
    resource_usage = rng.integers(1, 30, (4, 12))
    values = resource_usage.sum(axis=0) + rng.integers(30, size=12)
    return build_and_solve(
        -values,
        (resource_usage, "<=", 4 * resource_usage.sum(axis=1)),
        upper=rng.integers(5, 20, 12),
    )


def make_transport(rng):
    flows = rng.integers(0, 5, (4, 5))
    supplies = make_item_sum_rows(4, 5), "<=", flows.sum(axis=1) + 2
    demands = make_slot_load_rows(np.ones((4, 5))), "==", flows.sum(axis=0)
    return build_and_solve(rng.integers(1, 30, (4, 5)), supplies, demands, upper=15)


def make_options(rng):
    """At most one option of each group, to meet several demands."""
    sizes = rng.integers(50, 500, 60)
    contributions = sizes * (rng.random((6, 60)) < 0.4)
    costs = np.rint(sizes * rng.uniform(0.3, 1, 60))
    return build_and_solve(
        costs,
        (make_item_sum_rows(15, 4), "<=", 1),
        (contributions, ">=", contributions.sum(axis=1) // 5),
    )


def make_badly_scaled(rng):
    rows = np.rint(10 ** rng.uniform(0, 3, (6, 40))) * 10.0 ** rng.integers(-3, 3, (6, 1))
    rhs = rows.sum(axis=1)
    blocks = (rows[:4], "<=", rhs[:4] * 0.4), (rows[4:], ">=", rhs[4:] * 0.4)
    return build_and_solve(-np.rint(10 ** rng.uniform(1, 3, 40)), *blocks)


def make_float_equality(rng):
    weights, costs = rng.random((2, 12))
    rhs = weights @ (rng.random(12) < 0.5)
    x = indices_to_bits(np.arange(2**12), 12)
    return build_program(costs, (weights, "==", rhs)), (x @ costs)[
        abs(x @ weights - rhs) < 1e-12
    ].min()


def build_quadratic_constraint_program(costs, pairs, sense, rhs, count=None):
    n, ones = len(costs), np.ones(len(costs))
    program = build_program(costs, *[(ones, "==", count)] if count else [])
    program.quadratic_constraint(None, pairs, sense, rhs)
    sums = tabulate_energies(np.diag(pairs), pairs + pairs.T)
    feasible = sums <= rhs if sense == "<=" else sums >= rhs
    if count:
        feasible &= tabulate_energies(ones, np.zeros((n, n))) == count
    return program, tabulate_energies(1.0 * costs, np.zeros((n, n)))[feasible].min()


def make_risk_limit(rng):
    factors = rng.normal(0.05, 0.1, (22, 4))
    risk = factors @ factors.T + np.diag(rng.uniform(0.01, 0.05, 22))
    return build_quadratic_constraint_program(
        -rng.uniform(0, 0.2, 22), risk, "<=", 0.6 * risk.sum() / 9, 7
    )


def make_quadratic_budget(rng):
    pairs = np.triu(rng.integers(1, 50, (22, 22)) * (rng.random((22, 22)) < 0.6))
    return build_quadratic_constraint_program(
        -rng.integers(10, 99, 22), pairs, "<=", pairs.sum() // 5
    )


def make_quadratic_demand(rng):
    pairs = np.triu(rng.integers(1, 50, (22, 22)), 1)
    return build_quadratic_constraint_program(
        rng.integers(10, 99, 22), pairs, ">=", pairs.sum() // 4
    )


GENERATORS = (
    *(
        make_assignment,
        make_partitioning,
        make_multi_knapsack,
        make_colouring,
        make_scheduling,
        make_facilities,
    ),
    *(
        make_capacitated_facilities,
        make_integers,
        make_transport,
        make_options,
        make_badly_scaled,
        make_float_equality,
    ),
    *(make_risk_limit, make_quadratic_budget, make_quadratic_demand),
)


def generate_programs(seed):
    """Return a program of each kind with its optimum, by name."""
    programs = {}
    for index, generator in enumerate(GENERATORS):
        name = generator.__name__.removeprefix("make_").replace("_", " ")
        programs[name] = generator(np.random.default_rng([seed, index]))
    return programs
