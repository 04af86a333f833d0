from functools import reduce
from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from scipy.stats import unitary_group

from qopt_vq.kernels import depth_one
from qopt_vq.kernels.belief_propagation import FactorGraph, LayeredCircuit

TREE = [(0, 1), (0, 2), (0, 3), (1, 4), (4, 5), (4, 6), (6, 7)]  # qubit 8 is isolated
TRIPLE_CHAIN = [(0, 1, 2), (0, 1), (1, 2), (2, 3, 4), (2, 3), (2, 4), (3, 4), (4, 5, 6), (2, 7)]
MIXED_DEGREES = [(0, 1, 2, 3), (3, 4, 5), (3, 6), (0, 7, 8), (0, 8)]


def make_ring(size):
    return [tuple(sorted((k, (k + 1) % size))) for k in range(size)]


def make_case(supports, depth, qubit_count=9):
    rng = np.random.default_rng(depth)
    gates = unitary_group.rvs(2, (depth + 1) * qubit_count, rng).reshape(depth + 1, -1, 2, 2)
    circuit = LayeredCircuit(gates[0, :, 0], rng.normal(size=depth), gates[1:])
    terms = dict(zip(supports, rng.normal(size=len(supports)), strict=True))
    return terms, rng.normal(size=qubit_count), circuit


def simulate_energy(terms, fields, circuit):
    spins = 1 - 2 * np.indices((2,) * len(fields))
    diagonal = sum(value * spins[list(qubits)].prod(axis=0) for qubits, value in terms.items())
    state = reduce(np.multiply.outer, circuit.initial_states)
    for gamma, gates in zip(circuit.gammas, circuit.gates, strict=True):
        state = state * np.exp(-1j * gamma * diagonal)
        for gate in gates:
            state = np.tensordot(state, gate, (0, 1))
    return (np.abs(state) ** 2 * (diagonal + np.tensordot(fields, spins, 1))).sum()


@pytest.mark.parametrize("depth", [1, 2, 4])
@pytest.mark.parametrize("supports", [[], TREE, TRIPLE_CHAIN, MIXED_DEGREES])
def test_compute_energy_acyclic_graph_matches_state_vector(supports, depth):
    terms, fields, circuit = make_case(supports, depth)
    graph = FactorGraph(9, terms)
    assert graph.has_tree_light_cones(depth)
    assert graph.compute_energy(fields, circuit) == pytest.approx(
        simulate_energy(terms, fields, circuit), abs=1e-10
    )


@pytest.mark.parametrize("offset", [0, 1e-12, 1e-8, 1e-4, 1e-2])
@pytest.mark.parametrize("gamma", [0, np.pi / 4, np.pi / 2])
def test_compute_energy_degenerate_angles_match_state_vector(gamma, offset):
    terms, (_, fields, circuit) = dict.fromkeys(TRIPLE_CHAIN, 1.0), make_case([], 3)
    circuit = circuit._replace(gammas=np.full(3, gamma + offset))
    assert FactorGraph(9, terms).compute_energy(fields, circuit) == pytest.approx(
        simulate_energy(terms, fields, circuit), abs=1e-9
    )


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("supports", [*map(make_ring, range(3, 10)), [(0, 1, 2), (1, 2, 3)]])
def test_has_tree_light_cones_cycle_is_true_only_if_energy_is_exact(supports, depth):
    terms, fields, circuit = make_case(supports, depth)
    graph = FactorGraph(9, terms)
    error = graph.compute_energy(fields, circuit) - simulate_energy(terms, fields, circuit)
    assert graph.has_tree_light_cones(depth) == (len(supports) >= 2 * depth + 2)
    assert graph.has_tree_light_cones(depth) == (abs(error) < 1e-10)


@pytest.mark.parametrize("stride", [1, 2, 5, 40])
def test_compute_depth_one_energy_any_graph_matches_state_vector(stride, monkeypatch):
    monkeypatch.setattr(depth_one, "_MAX_STEPS_PER_CALL", 100)
    terms, fields, circuit = make_case(list(combinations(range(9), 2))[::stride], 1)
    upper = sparse.csr_array((list(terms.values()), np.transpose(list(terms))), shape=(9, 9))
    actual = depth_one.compute_depth_one_energy(fields, (upper + upper.T).tocsr(), circuit)
    assert actual == pytest.approx(simulate_energy(terms, fields, circuit), abs=1e-10)
