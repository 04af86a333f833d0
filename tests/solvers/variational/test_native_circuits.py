"""Layouts and gate orders for models that fit a device, and for sparse ones that do not."""

from functools import cache

import dimod
import networkx as nx
import numpy as np
import pytest
from circuit_cases import compute_distribution, make_pass_manager, make_spin_glass
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeGuadalupeV2, FakeSherbrooke

from qopt_vq.solvers import QAOAOptimizer
from qopt_vq.solvers.variational.hardware.routing import build_swap_network
from qopt_vq.solvers.variational.hardware.scheduling import sort_edges_by_color

get_fez = cache(FakeFez)


def build_layer(problem, manager):
    return QAOAOptimizer(None, manager, reps=1, max_evaluations=0).build_circuit(problem)


def count_two_qubit_layers(circuit):
    return circuit.depth(lambda instruction: len(instruction.qubits) == 2)


def make_heavy_hex_cubic(backend, *, has_couplings=True):
    """Return ±1 terms on each edge, and on each path of three whose middle subdivides an edge."""
    graph, rng = nx.Graph(list(backend.coupling_map)), np.random.default_rng(0)
    middles = max(
        nx.bipartite.sets(graph), key=lambda side: -max(dict(graph.degree(side)).values())
    )
    supports = [(node, *graph[node]) for node in middles if graph.degree[node] == 2]
    supports += [(node,) for node in graph] + list(graph.edges) * has_couplings
    return dimod.BinaryPolynomial({s: rng.choice([-1, 1]) for s in supports}, "SPIN"), graph


@pytest.mark.parametrize(
    ("graph", "max_rounds"),
    [
        (nx.hexagonal_lattice_graph(4, 4), 3),
        (nx.grid_2d_graph(5, 6), 4),
        (nx.petersen_graph(), 4),
        (nx.complete_graph(9), 9),
    ],
)
def test_sort_edges_by_color_takes_at_most_degree_plus_one_rounds(graph, max_rounds):
    edges = list(nx.convert_node_labels_to_integers(graph).edges)
    ordered, depths = sort_edges_by_color(edges, len(graph)), np.zeros(len(graph))
    for edge in map(list, ordered):
        depths[edge] = depths[edge].max() + 1
    assert sorted(ordered) == sorted(edges)
    assert depths.max() <= max_rounds


@pytest.mark.parametrize(("first_qubit", "level"), [(0, 2), (120, 3)])
def test_build_circuit_native_model_stays_on_its_qubits_in_six_layers(first_qubit, level):
    model = make_spin_glass([edge for edge in get_fez().coupling_map if min(edge) >= first_qubit])
    circuit = build_layer(model, make_pass_manager(get_fez(), level))
    assert circuit.layout.final_index_layout() == list(model.variables)
    assert circuit.count_ops()["cz"] == 2 * model.num_interactions
    assert count_two_qubit_layers(circuit) == 6


def test_build_circuit_chain_gets_layout_from_pass_manager():
    model, layout = make_spin_glass(nx.path_graph(4).edges), [23, 22, 21, 20]
    default, given = (
        build_layer(model, make_pass_manager(get_fez(), **options)).layout.final_index_layout()
        for options in ({}, {"initial_layout": layout})
    )
    assert default != [0, 1, 2, 3]
    assert given == layout


def test_build_circuit_cubic_heavy_hex_model_needs_no_swap_and_six_layers():
    backend = FakeSherbrooke()
    polynomial, graph = make_heavy_hex_cubic(backend)
    circuit = build_layer(polynomial, make_pass_manager(backend))
    assert circuit.layout.final_index_layout() == list(range(127))
    assert circuit.count_ops()["ecr"] == 2 * graph.number_of_edges()
    assert count_two_qubit_layers(circuit) == 6


@pytest.mark.parametrize("has_couplings", [True, False])
def test_build_circuit_native_cubic_model_has_trained_energy(has_couplings):
    backend = FakeGuadalupeV2()
    polynomial = make_heavy_hex_cubic(backend, has_couplings=has_couplings)[0]
    options = {"reps": 1, "training": "belief_propagation", "max_evaluations": 0}
    solver = QAOAOptimizer(None, make_pass_manager(backend), **options)
    circuit, result = solver.build_circuit(polynomial), solver.train(polynomial)
    spins = 2 * (np.arange(2**16)[:, None] >> np.arange(16) & 1) - 1
    energies = polynomial.energies((spins, list(range(16))))
    assert count_two_qubit_layers(circuit) <= 6
    assert result.is_exact
    assert compute_distribution(circuit) @ energies == pytest.approx(result.expected_objective)


def test_build_swap_network_sparse_graph_takes_few_rounds():
    edges = {tuple(sorted(edge)) for edge in nx.random_regular_graph(3, 30, seed=0).edges}
    steps, depths = build_swap_network(30, edges)[1], np.zeros(30)
    for wires in (list(step.wires) for step in steps):
        depths[wires] = depths[wires].max() + 1
    assert edges <= {step.pair for step in steps}
    assert depths.max() <= 11  # of the full network's 30
