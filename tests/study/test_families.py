from itertools import product

import networkx as nx
import numpy as np
import pytest
from higher_order_programs import compute_energies, find_minimum
from qiskit import generate_preset_pass_manager
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeGuadalupeV2

from qopt_vq.converters import ToQubo
from qopt_vq.solvers import DimodOptimizer, QAOAOptimizer, RandomOptimizer, SimulatedQPU
from qopt_vq.study import compare, families, resources
from qopt_vq.study.cases import as_case

FAMILY_NAMES = "maxcut", "spin_glass", "knapsack", "portfolio", "code_search", "set_cover", "ppnn"
FAMILY_NAMES += "heavy_hex_cubic", "max_3sat", "native_spin_glass"
parametrize_families = pytest.mark.parametrize(
    "family", [getattr(families, name) for name in FAMILY_NAMES]
)


def enumerate_objective(program):
    points = np.array(list(product([0, 1], repeat=program.get_num_vars())))
    return points, np.array([program.objective.evaluate(x) for x in points])


@parametrize_families
def test_families_instance_depends_only_on_seed_size_and_index(family):
    def format_programs(*arguments):
        return [as_case(instance).get_program().prettyprint() for instance in family(*arguments)]

    programs = format_programs([10, 12], 3)
    assert len(set(programs)) == 6
    assert format_programs(np.array([12]), 2) == programs[3:5]
    assert not set(format_programs([12], 2, 1)) & set(programs)


@parametrize_families
def test_compare_family_instances_reports_columns_and_nontrivial_problems(family):
    instances = family([8, 10], 2)
    table = compare(instances, RandomOptimizer(converter=ToQubo()))
    assert table[["size", "instance"]].to_numpy().tolist() == [[8, 0], [8, 1], [10, 0], [10, 1]]
    assert set(table.family) == {instances[0].family}
    assert table.reference_proved.all()
    assert table.p_uniform.median() < 0.05
    assert (table.approximation_ratio.between(0, 1, "neither")).all()


def test_maxcut_objective_counts_cut_edges_of_regular_graph():
    program = families.maxcut([7], degree=4)[0].problem
    edges = list(program.objective.quadratic.to_dict())
    assert np.bincount(np.ravel(edges)).tolist() == [4] * 7
    points, cuts = enumerate_objective(program)
    assert cuts.tolist() == [sum(x[i] != x[j] for i, j in edges) for x in points]
    assert program.objective.sense.name == "MAXIMIZE"


def test_spin_glass_has_unit_couplings_and_no_fields():
    points, energies = enumerate_objective(families.spin_glass([5])[0].problem)
    spins = 1 - 2 * points
    couplings = np.einsum("k,ki,kj->ij", energies, spins, spins) / len(points)
    np.testing.assert_array_equal(abs(couplings), 1 - np.eye(5))
    assert not (energies @ spins).any()


def test_heavy_hex_cubic_terms_follow_heavy_hex_lattice():
    polynomial = families.heavy_hex_cubic([127])[0].problem
    graph = nx.Graph(tuple(term) for term in polynomial if len(term) == 2)
    assert (len(graph), nx.girth(graph), max(dict(graph.degree).values())) == (127, 12, 3)
    assert nx.is_connected(graph)
    assert set(polynomial.values()) == {-1, 1}
    cubic_terms = [term for term in polynomial if len(term) == 3]
    assert 55 < len(cubic_terms) < 76
    assert all(any({node, *graph[node]} == term for node in term) for term in cubic_terms)


def test_labs_energy_is_sum_of_squared_autocorrelations():
    polynomial = families.labs([13])[0].problem
    bits = np.random.default_rng(0).integers(2, size=(9, 13))
    expected = [(np.correlate(s, s, "full")[:12] ** 2).sum() for s in 2 * bits - 1]
    assert compute_energies(polynomial, bits).tolist() == expected
    assert find_minimum(polynomial) == 6  # the Barker sequence


def test_max_3sat_energy_counts_violated_clauses():
    polynomial = families.max_3sat([8], clause_ratio=5)[0].problem
    energies = compute_energies(polynomial, list(product([0, 1], repeat=8)))
    assert energies.mean() == 40 / 8  # each clause excludes one assignment in eight
    assert set(energies) <= set(range(41))


def test_resources_accepts_instance():
    assert resources(families.spin_glass([4])[0]).couplers == 6


def test_families_invalid_sizes_raise():
    with pytest.raises(ValueError, match="even sizes"):
        families.maxcut([7])
    with pytest.raises(ValueError, match="size=2"):
        families.maxcut([2])
    with pytest.raises(TypeError, match="list of sizes"):
        families.knapsack(8)


@pytest.mark.parametrize("topology", ["pegasus", "zephyr", "chimera"])
def test_native_spin_glass_runs_on_its_own_qubits(topology):
    qpu = SimulatedQPU(topology, num_sweeps=10)
    bqm = families.native_spin_glass([100], topology=topology)[0].problem
    graph = nx.Graph(qpu.edgelist).subgraph(bqm.variables)
    assert {*map(frozenset, bqm.quadratic)} == {*map(frozenset, graph.edges)}
    assert nx.is_connected(graph)
    assert graph.size() > 2 * len(graph) == 200
    assert set(bqm.quadratic.values()) == {-1, 1}
    embedding = DimodOptimizer(qpu, 1).solve(bqm).details.embedding
    assert list(embedding.values()) == [[qubit] for qubit in bqm.variables]


def test_native_spin_glass_heavy_hex_follows_lattice_or_backend():
    bqm = families.native_spin_glass([156], topology="heavy_hex")[0].problem
    graph = nx.Graph(list(bqm.quadratic))
    assert (len(graph), nx.girth(graph), max(degree for _, degree in graph.degree)) == (156, 12, 3)
    backend = FakeGuadalupeV2()
    bqm = families.native_spin_glass([16], topology=backend)[0].problem
    assert {*map(frozenset, bqm.quadratic)} == {*map(frozenset, backend.coupling_map.get_edges())}
    with pytest.raises(ValueError, match=r"size=17 is too large.*16 connected"):
        families.native_spin_glass([17], topology=backend)
    with pytest.raises(ValueError, match="topology='grid' is not valid"):
        families.native_spin_glass([8], topology="grid")


def test_heavy_hex_cubic_with_backend_builds_circuit_without_swaps():
    backend = FakeFez()
    [instance] = families.heavy_hex_cubic([156], topology=backend)
    graph = nx.Graph(list(backend.coupling_map))
    cubic_terms = [term for term in instance.problem if len(term) == 3]
    assert len(cubic_terms) > 70
    assert all(nx.is_connected(graph.subgraph(term)) for term in instance.problem)
    manager = generate_preset_pass_manager(1, backend, seed_transpiler=0)
    solver = QAOAOptimizer(reps=1, pass_manager=manager, max_evaluations=0)
    assert solver.build_circuit(instance.problem).depth(lambda gate: len(gate.qubits) == 2) == 6


def test_heavy_hex_cubic_other_topology_raises():
    with pytest.raises(ValueError, match="'chimera' is no heavy-hex graph"):
        families.heavy_hex_cubic([8], topology="chimera")
