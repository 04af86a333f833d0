"""Each method is selected by the structure of a program, and reaches an independent optimum."""

import itertools

import numpy as np
import pytest
from qiskit_optimization import QuadraticProgram
from scipy import optimize, sparse

from qopt_vq._utils.timer import timer
from qopt_vq.converters import add_linear_constraints, binary_program, set_objective
from qopt_vq.model.program import as_model
from qopt_vq.solvers import LocalSearchOptimizer, PulpOptimizer
from qopt_vq.solvers.local_search.methods.base import RunLimits
from qopt_vq.solvers.local_search.problem import SearchProblem
from qopt_vq.solvers.local_search.searches import build_searches
from qopt_vq.solvers.local_search.selection import select_methods


def run_method(program, name, work=3_000_000):
    """Return the best objective of three runs, and check its point, cost and warm start."""
    model = as_model(program)
    problem = SearchProblem(model)
    method = {method.name: method for method in select_methods(problem)}[name]
    rng = np.random.default_rng(0)
    runs = [list(method.iterate_run(None, rng, RunLimits(work)))[-1] for _ in range(3)]
    result = min(runs, key=lambda run: run.cost)
    assert result.cost == pytest.approx(problem.compute_cost(result.x))
    *_, warm_result = method.iterate_run(result.x.copy(), rng, RunLimits(work // 100))
    assert warm_result.cost <= result.cost + 1e-6 or name == "meet in the middle"
    x = problem.to_source(result.x)[None]
    assert model.compute_domain_mask(x).all()
    assert not model.find_violations(x, 1e-6).any()
    return model.evaluate(x)[0]


def compute_milp_optimum(program):
    model = as_model(program)
    result = optimize.milp(
        model.linear,
        integrality=model.integer_mask,
        bounds=(model.lower, model.upper),
        constraints=(model.constraint_matrix, model.row_lower, model.row_upper),
        options={"mip_rel_gap": 0},
    )
    return model.evaluate(result.x[None])[0]


def make_binary_program(count):
    return binary_program(f"x{k}" for k in range(count))


def make_permutation_program(linear, quadratic):
    """Return the program with shuffled variables and rows, and its optimum by enumeration."""
    size = int(np.sqrt(len(linear)))
    rng, identity, ones = np.random.default_rng(0), np.eye(size), np.ones((1, size))
    order, program = rng.permutation(size * size), make_binary_program(size * size)
    set_objective(program, linear[order], quadratic[order][:, order])
    rows = rng.permutation(np.vstack([np.kron(identity, ones), np.kron(ones, identity)]))
    add_linear_constraints(program, rows[:, order], "==", 1)
    x = identity[list(itertools.permutations(range(size)))].reshape(-1, size * size)
    return program, (x @ linear + ((x @ quadratic) * x).sum(axis=1)).min()


@pytest.mark.parametrize("is_symmetric", [True, False])
def test_swap_annealing_quadratic_assignment_finds_optimum(is_symmetric):
    rng = np.random.default_rng(1)
    flows, distances = rng.integers(0, 30, (2, 7, 7))
    quadratic = np.kron(flows + is_symmetric * flows.T, distances)
    program, optimum = make_permutation_program(rng.integers(0, 300, 49), quadratic)
    assert run_method(program, "swap annealing") == optimum


@pytest.mark.parametrize("is_symmetric", [True, False])
@pytest.mark.parametrize("is_path", [True, False])
def test_tour_annealing_cycle_or_path_finds_optimum(is_symmetric, is_path):
    rng = np.random.default_rng(2)
    distances, linear = rng.integers(1, 99, (8, 8)), np.zeros((8, 8))
    successors = np.eye(8, k=1) if is_path else np.roll(np.eye(8), 1, axis=1)
    linear[[0, -1]] = is_path * rng.integers(1, 99, (2, 8))
    quadratic = np.kron(successors, distances + is_symmetric * distances.T)
    program, optimum = make_permutation_program(linear.ravel(), quadratic)
    assert run_method(program, "tour annealing") == optimum


def test_select_methods_permutation_without_factors_falls_back_to_chains():
    quadratic = np.random.default_rng(3).integers(0, 30, (36, 36))
    program, optimum = make_permutation_program(np.zeros(36), quadratic)
    assert select_methods(SearchProblem(as_model(program)))[0].name == "chain annealing"
    assert LocalSearchOptimizer(work_limit=2 * 10**6).solve(program).fval == optimum


def test_route_annealing_two_full_vehicles_finds_optimum():
    demands, capacity = [0, 3, 4, 5, 2, 6, 4], 12
    distances, program = np.random.default_rng(4).integers(1, 99, (7, 7)), QuadraticProgram()
    arcs = {(i, j): program.binary_var().name for i, j in itertools.permutations(range(7), 2)}
    loads = [program.continuous_var(demand, capacity).name for demand in demands]
    program.minimize(linear={name: distances[arc] for arc, name in arcs.items()})
    for node, end in itertools.product(range(7), range(2)):
        row = {name: 1 for arc, name in arcs.items() if arc[end] == node}
        program.linear_constraint(row, *(("==", 1) if node else ("<=", 2)))
    for i, j in itertools.permutations(range(1, 7), 2):
        row = {loads[i]: 1, loads[j]: -1, arcs[i, j]: capacity}
        program.linear_constraint(row, "<=", capacity - demands[j])
    optimum = min(
        sum(distances[arc] for arc in itertools.pairwise([0, *order[:cut], 0, *order[cut:], 0]))
        for order in itertools.permutations(range(1, 7))
        for cut in range(1, 6)
        if sum(demands[node] for node in order[:cut]) == capacity
    )
    assert run_method(program, "route annealing") == optimum


@pytest.mark.parametrize("name", ["group annealing", "term weighting"])
def test_group_methods_quadratic_objective_find_optimum(name):
    rng, program = np.random.default_rng(5), make_binary_program(64)
    quadratic = rng.integers(1, 9, (64, 64)) * (rng.random((64, 64)) < 0.06)
    linear = rng.integers(0, 5, 64)
    set_objective(program, linear, quadratic)
    add_linear_constraints(program, np.kron(np.eye(8), np.ones((1, 8))), "==", 1)
    # Enumerate each half of the groups, and join the halves by their couplings.
    half = np.eye(8)[list(itertools.product(range(8), repeat=4))].reshape(-1, 32)
    first, second = (
        half @ linear[part] + (half @ quadratic[part, part] * half).sum(axis=1)
        for part in (slice(32), slice(32, 64))
    )
    couplings = half @ (quadratic[:32, 32:] + quadratic[32:, :32].T)
    optimum = min(
        cost + (half @ row + second).min() for cost, row in zip(first, couplings, strict=True)
    )
    assert run_method(program, name) == optimum


def test_packing_annealing_weighted_set_packing_matches_highs():
    rng, program = np.random.default_rng(6), make_binary_program(60)
    set_objective(program, rng.integers(1, 20, 60), maximize=True)
    rows = rng.random((70, 60)).argsort(axis=1) < 3
    add_linear_constraints(program, rows.astype(float), "<=", 1)
    assert run_method(program, "packing annealing") == compute_milp_optimum(program)


def test_flip_annealing_autocorrelations_defined_by_equalities_finds_optimum():
    size, program = 16, QuadraticProgram()
    program.binary_var_list(size)
    for shift in range(1, size):
        index = program.get_num_vars()
        program.integer_var(-size, size)
        pairs = [(i, i + shift) for i in range(size - shift)]
        linear = np.r_[2 * np.bincount(np.ravel(pairs), minlength=index), 1]
        program.quadratic_constraint(linear, dict.fromkeys(pairs, -4), "==", len(pairs))
    program.minimize(quadratic={(k, k): 1 for k in range(size, 2 * size - 1)})
    spins = np.array(list(itertools.product([-1, 1], repeat=size)))
    energies = sum((spins[:, k:] * spins[:, :-k]).sum(axis=1) ** 2 for k in range(1, size))
    assert run_method(program, "propagation annealing", 10**7) == energies.min()


def test_subset_sum_search_market_split_finds_planted_solution():
    rng, program = np.random.default_rng(7), make_binary_program(32)
    rows = rng.integers(0, 100, (5, 32))
    add_linear_constraints(program, rows, "==", rows @ rng.integers(0, 2, 32))
    assert run_method(program, "meet in the middle") == 0  # run_method checks the equalities


def test_constraint_weighting_planted_colouring_uses_its_colour_count():
    node_count, colour_count, rng = 60, 9, np.random.default_rng(8)
    # Nodes of different residues modulo 4 may be adjacent, and the first four form a clique.
    edges = [
        (u, v)
        for u, v in itertools.combinations(range(node_count), 2)
        if (u - v) % 4 and (v < 4 or rng.random() < 0.3)
    ]
    incidence, identity = np.eye(node_count)[edges].sum(axis=1), sparse.eye_array(colour_count)
    program = make_binary_program((node_count + 1) * colour_count)
    set_objective(program, np.r_[np.zeros(node_count * colour_count), np.ones(colour_count)])
    groups = sparse.kron(
        sparse.eye_array(node_count, node_count + 1), np.ones((1, colour_count)), "csr"
    )
    add_linear_constraints(program, groups, "==", 1)
    conflicts = sparse.kron(np.c_[incidence, -np.ones(len(edges))], identity, "csr")
    add_linear_constraints(program, conflicts, "<=", 0)
    assert run_method(program, "constraint weighting", 10**7) == 4


@pytest.mark.parametrize("is_integer", [True, False])
def test_linear_program_search_fixed_charge_transport_matches_highs(is_integer):
    rng, program = np.random.default_rng(9), QuadraticProgram()
    program.binary_var_list(6)
    (program.integer_var_list if is_integer else program.continuous_var_list)(30, 0)
    set_objective(program, np.r_[rng.integers(9000, 30000, 6), rng.integers(1, 9, 30)])
    demands = np.c_[np.zeros((5, 6)), np.kron(np.ones((1, 6)), np.eye(5))]
    add_linear_constraints(program, demands, "==", rng.integers(2000, 4000, 5))
    capacities = np.c_[-7000 * np.eye(6), np.kron(np.eye(6), np.ones((1, 5)))]
    add_linear_constraints(program, capacities, "<=", 0)
    add_linear_constraints(program, np.r_[np.ones(6), np.zeros(30)][None], "<=", 3)
    value = run_method(program, "search with linear programs", 3 * 10**7)
    assert value == pytest.approx(compute_milp_optimum(program))


def test_search_run_short_slices_resume_until_optimum():
    flows, distances = np.random.default_rng(10).integers(0, 30, (2, 7, 7))
    program, optimum = make_permutation_program(np.zeros(49), np.kron(flows, distances))
    model, x = as_model(program), None
    (search,) = build_searches(model, seed=0)
    assert search.run(timer() - 1, None, lambda: False) is None
    for _ in range(300):
        x = search.run(np.inf, x, iter([False, True]).__next__)
    assert model.evaluate(x[None])[0] == optimum
    assert program.is_feasible(x)


def test_build_searches_unbounded_integer_returns_no_search():
    program = QuadraticProgram()
    program.integer_var(0)
    program.maximize(linear=[1])
    assert build_searches(as_model(program), seed=0) == []


@pytest.mark.parametrize("seed", range(3))
def test_packing_annealing_unequal_profits_finds_optimum(seed):
    rng = np.random.default_rng(seed)
    rows, profits = (rng.random((30, 150)) < 0.1) * 1.0, rng.integers(10, 100, 150)
    program = binary_program(f"x{k}" for k in range(150))
    set_objective(program, -profits * rows.sum(axis=0) ** 0.5 // 1)
    add_linear_constraints(program, rows, "<=", np.ones(30))
    result = LocalSearchOptimizer(work_limit=10**8).solve(program)
    assert result.fval == PulpOptimizer().solve(program).fval
