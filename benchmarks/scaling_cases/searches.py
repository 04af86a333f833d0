"""Structured local search, initial solutions, the portfolio and decomposition."""

import time

import networkx as nx
import numpy as np
from dwave.samplers import SimulatedAnnealingSampler
from qaoa_training import make_couplings, make_ising_model
from scipy import sparse

from qopt_vq import as_program, solvers
from qopt_vq.converters import add_linear_constraints, binary_program, set_objective
from qopt_vq.model.qiskit_adapter import create_program
from qopt_vq.study import families

from .programs import make_covering
from .registry import register_case, run_command


def make_group_rows(group_count, group_size):
    return sparse.kron(sparse.eye_array(group_count), np.ones((1, group_size)))


def make_colouring(variable_count):
    """Return a program that gives each node one of 5 colours, with the fewest conflicts."""
    node_count = variable_count // 5
    adjacency = nx.to_scipy_sparse_array(nx.random_regular_graph(14, node_count, seed=0))
    program = binary_program(f"x{k}" for k in range(variable_count))
    set_objective(program, np.zeros(variable_count), sparse.kron(sparse.triu(adjacency), np.eye(5)))
    add_linear_constraints(program, make_group_rows(node_count, 5), "==", 1)
    return program


def make_tour(city_count):
    points = np.random.default_rng(0).random((city_count, 2))
    distances = np.rint(1000 * np.linalg.norm(points[:, None] - points, axis=2))
    successors = np.roll(np.eye(city_count), 1, axis=1)
    program = binary_program(f"x{k}" for k in range(city_count**2))
    set_objective(
        program,
        np.zeros(city_count**2),
        sparse.kron(distances, sparse.csr_array(successors), "csr"),
    )
    add_linear_constraints(program, make_group_rows(city_count, city_count), "==", 1)
    add_linear_constraints(
        program, sparse.hstack([sparse.eye_array(city_count)] * city_count), "==", 1
    )
    return program


def make_independent_set(node_count):
    incidence = nx.incidence_matrix(nx.random_regular_graph(6, node_count, seed=0))
    program = binary_program(f"x{k}" for k in range(node_count))
    set_objective(program, np.ones(node_count), maximize=True)
    add_linear_constraints(program, incidence.T, "<=", 1)
    return program


def make_mixed_covering(variable_count):
    """Return a covering in which every other variable is continuous."""
    _, costs, A = make_covering(variable_count)
    ones, indices = np.ones(variable_count), np.arange(variable_count)
    program = create_program(map("x{}".format, indices), 0 * ones, ones, indices % 2 == 0)
    set_objective(program, linear=costs)
    add_linear_constraints(program, A, ">=", 1.5)
    return program


def make_spin_glass(spin_count):
    return make_ising_model(make_couplings(nx.random_regular_graph(6, spin_count, seed=0)))


def make_max_3sat(variable_count):
    return families.max_3sat([variable_count])[0].problem


SIZES, COVERING_FLOOR = (100, 1000, 10_000), "the same on a covering"


@register_case(
    "LocalSearchOptimizer, cubic", (30, 300, 3000), COVERING_FLOOR, generate=make_max_3sat
)
@register_case(
    "LocalSearchOptimizer, continuous",
    (30, 500, 5000),
    COVERING_FLOOR,
    generate=make_mixed_covering,
)
@register_case(
    "LocalSearchOptimizer, set packing", SIZES, COVERING_FLOOR, generate=make_independent_set
)
@register_case(
    "LocalSearchOptimizer, tour (the terms grow tenfold)",
    (6, 30, 65),
    COVERING_FLOOR,
    generate=make_tour,
)
@register_case(
    "LocalSearchOptimizer, one-hot groups", SIZES, COVERING_FLOOR, generate=make_colouring
)
def _(size, directory, generate):
    program, solver = generate(size), solvers.LocalSearchOptimizer()
    covering = make_covering(as_program(program).get_num_vars())[0]
    return lambda: solver.solve(program), lambda: solver.solve(covering)


@register_case("PulpOptimizer, initial_solution", (30, 300, 3000), "the same without it")
def _(size, directory):
    program, solver = make_covering(size)[0], solvers.PulpOptimizer()
    initial_solution = {f"x{k}": 1 for k in range(size)}
    return lambda: solver.solve(program, initial_solution), lambda: solver.solve(program)


@register_case("LocalSearchOptimizer, initial_solution", (30, 500, 5000), "the same without it")
def _(size, directory):
    program, solver = make_covering(size)[0], solvers.LocalSearchOptimizer()
    initial_solution = solver.solve(program)
    return lambda: solver.solve(program, initial_solution), lambda: solver.solve(program)


@register_case(
    "CombinedOptimizer(1), spin glass",
    (100, 5000, 50_000),
    "its time limit",
    generate=make_spin_glass,
)
@register_case(
    "CombinedOptimizer(1), set packing",
    (100, 5000, 50_000),
    "its time limit",
    generate=make_independent_set,
)
def _(size, directory, generate):
    program = generate(size)
    return lambda: solvers.CombinedOptimizer(1).solve(program), lambda: time.sleep(1)


@register_case("DecomposingOptimizer, 20 subproblems, spins", SIZES, "Ocean's annealer")
def _(spin_count, directory):
    model = make_spin_glass(spin_count)
    solver = solvers.DecomposingOptimizer(solvers.DimodOptimizer(), max_iterations=20)
    return (
        lambda: solver.solve(model),
        lambda: SimulatedAnnealingSampler().sample(model, num_reads=100),
    )


@register_case("qopt-vq solve --max-qubits, 20 subproblems", (100, 2000, 20_000), "the same, whole")
def _(size, directory):
    solvers.to_pulp(make_independent_set(size)).writeLP(str(path := directory / "a.lp"))
    arguments = "solve", path, "--solver", "annealing"
    return (
        lambda: run_command(*arguments, "--max-qubits", 60, "--max-iterations", 20),
        lambda: run_command(*arguments),
    )
