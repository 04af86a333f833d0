import itertools

import networkx as nx
import numpy as np
import pytest
from dwave.embedding import verify_embedding
from exact_programs import ExactProgram
from qiskit_optimization import QuadraticProgram
from sampler_cases import enumerate_bit_strings

from qopt_vq.model.program import as_model
from qopt_vq.solvers import SimulatedQPU
from qopt_vq.solvers.annealing.device import Device
from qopt_vq.solvers.annealing.embedding import (
    adapt_clique_embedding,
    count_physical_qubits,
    find_embedding,
)
from qopt_vq.solvers.hybrid.decomposition.ejection_chains import EjectionChainSelector
from qopt_vq.solvers.hybrid.decomposition.qubo_reduction import attach_trees, reduce_qubo
from qopt_vq.solvers.hybrid.subproblem import SearchPoint


def test_reduce_qubo_restored_optimum_matches_enumeration():
    kept_counts = set()
    for seed in range(60):
        rng = np.random.default_rng(seed)
        matrix = np.triu(rng.integers(-4, 5, (10, 10)) * (rng.random((10, 10)) < 0.6), 1)
        fields = rng.integers(-1, 2, 10) - (matrix + matrix.T).sum(axis=0) / 2
        model = as_model(matrix + np.diag(fields))
        reduction = reduce_qubo(model)
        bits = (
            enumerate_bit_strings(len(reduction.kept)) if len(reduction.kept) else np.empty((1, 0))
        )
        costs = model.compute_costs(reduction.restore(bits, rng))
        assert np.ptp(costs - reduction.model.compute_costs(bits)) == pytest.approx(0)
        assert costs.min() == model.compute_costs(enumerate_bit_strings(10)).min()
        kept_counts.add(len(reduction.kept))
    assert {6, 8, 10} <= kept_counts


def test_attach_trees_on_torus_adds_only_removable_variables():
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(12, 12, periodic=True))
    adjacency = nx.to_numpy_array(graph)
    model = as_model(adjacency - np.diag(adjacency.sum(axis=0)))
    point, core = SearchPoint(model, np.zeros(144)), np.arange(48)
    excluded, rng = np.arange(72, 84), np.random.default_rng(0)
    variables = attach_trees(point.couplings, core, 75, excluded, rng)
    assert len(set(variables)) == len(variables) == 75
    assert not np.isin(variables, excluded).any()
    assert set(nx.k_core(graph.subgraph(variables), 2)) == set(core)
    reduction = reduce_qubo(point.build_monotone_subproblem(variables, keeps_objective=True))
    assert set(variables[reduction.kept]) <= set(core)


def test_select_chains_on_permutation_returns_swap():
    cells = np.arange(49).reshape(7, 7)
    rows = [({(int(k),): 1 for k in line}, "==", 1) for line in [*cells, *cells.T]]
    model = as_model(ExactProgram([(0, 1)] * 49, {}, rows).to_quadratic_program())
    point = SearchPoint(model, np.eye(7).ravel())
    selector = EjectionChainSelector(point, np.random.default_rng(0))
    for _ in range(10):
        variables, x = selector.select_chains(1), point.x.copy()
        x[variables] = 1 - x[variables]
        assert len(variables) == 4
        assert not model.find_violations(x[None]).any()


def test_adapt_clique_embedding_sparse_graph_is_valid_and_smaller():
    qpu, graph = SimulatedQPU(), nx.random_regular_graph(3, 20, seed=0)
    graph.add_node(20)
    clique = find_embedding(24, None, qpu, 0)
    embedding = adapt_clique_embedding(clique, 21, list(graph.edges), Device(qpu), 0)
    assert verify_embedding(embedding, graph, nx.Graph(qpu.edgelist))
    assert count_physical_qubits(embedding) < 0.6 * count_physical_qubits(clique)


def test_select_improving_chains_colouring_frees_a_colour_with_its_vertices():
    program, edges = QuadraticProgram(), [(v, (v + 1) % 6) for v in range(6)]
    program.binary_var_list(6 * 3 + 3)
    for v in range(6):
        program.linear_constraint({3 * v + c: 1 for c in range(3)}, "==", 1)
    for c in range(3):
        for u, v in edges:
            program.linear_constraint({3 * u + c: 1, 3 * v + c: 1, 18 + c: -1}, "<=", 0)
    program.minimize(linear={18: 1, 19: 1, 20: 1})
    x = np.r_[np.eye(3)[[0, 1, 0, 1, 0, 2]].ravel(), np.ones(3)]
    point = SearchPoint(as_model(program), x)
    variables = EjectionChainSelector(point, np.random.default_rng(0)).select_improving_chains(12)
    candidates = np.array(list(itertools.product([0.0, 1.0], repeat=len(variables))))
    assert len(variables) <= 12
    assert point.accept_best(variables, candidates)
    assert (point.cost, point.violated_rows) == (2, set())
