import itertools

import networkx as nx
import numpy as np
from docplex.mp.model import Model
from scipy import sparse
from scipy.optimize import linprog

from qopt_vq.converters import add_linear_constraints, binary_program, set_objective
from qopt_vq.solvers import DimodOptimizer


def test_calibrate_trial_colouring_leaves_colours_unused():
    graph, model = nx.gnp_random_graph(100, 0.2, seed=1), Model()
    assigned, is_used = model.binary_var_matrix(100, 12, "x"), model.binary_var_list(12, name="y")
    model.add(model.sum(assigned[node, c] for c in range(12)) == 1 for node in graph)
    model.add(
        assigned[u, c] + assigned[v, c] <= is_used[c]
        for (u, v), c in itertools.product(graph.edges, range(12))
    )
    model.minimize(model.sum(is_used))
    result = DimodOptimizer().solve(model)
    colours = result.x[:1200].reshape(100, 12).argmax(axis=1)
    assert all(colours[u] != colours[v] for u, v in graph.edges)
    assert len(set(colours)) <= result.fval <= 9


def test_calibrate_trial_generalised_assignment_is_near_linear_bound():
    rng = np.random.default_rng(0)
    weights = rng.integers(1, 101, (5, 100))
    costs = (111 - weights + rng.integers(-10, 11, weights.shape)).ravel()
    job_rows = sparse.kron(np.ones((1, 5)), sparse.eye_array(100), "csr")
    agent_rows = sparse.block_diag([sparse.csr_array(row) for row in weights[:, None]], "csr")
    capacities = np.floor(0.16 * weights.sum(axis=1))
    program = binary_program(f"x{k}" for k in range(500))
    set_objective(program, costs)
    add_linear_constraints(program, job_rows, "==", 1)
    add_linear_constraints(program, agent_rows, "<=", capacities)
    bound = linprog(costs, agent_rows, capacities, job_rows, np.ones(100)).fun
    result = DimodOptimizer().solve(program)
    assert result.outcome == "feasible"
    assert result.fval <= 1.02 * bound
