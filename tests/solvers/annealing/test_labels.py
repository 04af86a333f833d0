"""A model's own labels and graph, and its initial solution, reach the sampler."""

import dimod
import networkx as nx
import numpy as np
import pytest
from dwave.samplers import SteepestDescentSolver
from dwave.system import FixedEmbeddingComposite
from qiskit_optimization import QuadraticProgram

from qopt_vq.solvers import DimodOptimizer, SimulatedQPU


def build_native_model(qpu, size):
    graph = nx.Graph(qpu.edgelist)
    qubits = [3000, *(qubit for _, qubit in nx.bfs_edges(graph, 3000))][:size]
    return dimod.generators.ran_r(1, graph.subgraph(qubits), seed=0)


def build_permuted_model(labels=(2, 0, 1)):
    bqm = dimod.BQM(dict.fromkeys(labels, -1), {}, 0, "BINARY")
    bqm.add_quadratic_from({(labels[0], labels[1]): 2, (labels[1], labels[2]): 3})
    return bqm


@pytest.mark.parametrize("size", [150, 5640])
def test_solve_model_on_qpu_graph_uses_its_own_qubits(size):
    qpu = SimulatedQPU("pegasus", num_sweeps=100)
    bqm = build_native_model(qpu, size)
    result = DimodOptimizer(qpu, num_reads=10).solve(bqm)
    assert (result.details.physical_qubits, result.details.longest_chain) == (size, 1)
    assert {chain[0] for chain in result.details.embedding.values()} == set(bqm.variables)
    assert result.fval < -0.3 * bqm.num_interactions  # random spins give about 0


def test_solve_relabeled_subgraph_has_no_chains():
    qpu = SimulatedQPU("pegasus", num_sweeps=100)
    bqm = build_native_model(qpu, 40)
    bqm.relabel_variables({qubit: f"s{k}" for k, qubit in enumerate(bqm.variables)})
    assert DimodOptimizer(qpu, num_reads=10).solve(bqm).details.physical_qubits == 40


@pytest.mark.parametrize("labels", [(2, 0, 1), ((0, 1), "a", 7)])
@pytest.mark.parametrize("uses_composite", [False, True])
def test_solve_embedding_keyed_by_label_reaches_optimum(labels, uses_composite):
    qpu = dimod.StructureComposite(dimod.ExactSolver(), [5, 6, 7], [(5, 6), (6, 7)])
    embedding = {label: [qubit] for label, qubit in zip(labels, (5, 6, 7), strict=True)}
    if uses_composite:
        solver = DimodOptimizer(FixedEmbeddingComposite(qpu, embedding))
    else:
        solver = DimodOptimizer(qpu, embedding=embedding)
    assert solver.solve(build_permuted_model(labels)).x.tolist() == [1, 0, 1]


@pytest.mark.parametrize("wrap", [dict, lambda state: [state], dimod.as_samples])
def test_solve_initial_states_keyed_by_label_sets_those_variables(wrap):
    solver = DimodOptimizer(num_reads=1, num_sweeps=0, initial_states=wrap({0: 0, 1: 1, 2: 0}))
    assert solver.solve(build_permuted_model()).variables_dict == {"0": 0, "1": 1, "2": 0}


def test_solve_initial_states_missing_label_raises():
    with pytest.raises(ValueError, match="initial_states has no value for variable 'c'"):
        DimodOptimizer(initial_states={"a": 0, "b": 1}).solve(build_permuted_model("abc"))


def test_solve_initial_solution_with_slack_starts_every_read():
    program = QuadraticProgram()
    program.integer_var_list(3, 0, 6)
    program.maximize(linear=[3, 4, 5])
    program.linear_constraint([2, 3, 4], "<=", 17)
    result = DimodOptimizer(num_sweeps=0).solve(program, initial_solution=[1, 2, 1])
    assert result.sample_arrays.x.tolist() == [[1, 2, 1]]


@pytest.mark.parametrize("sampler", [None, SteepestDescentSolver()])
def test_solve_good_initial_solution_improves_on_cold_start(sampler):
    bqm = dimod.generators.ran_r(1, nx.grid_2d_graph(20, 20), seed=0)
    initial = DimodOptimizer().solve(bqm)
    solver = DimodOptimizer(sampler, **({} if sampler else {"num_sweeps": 10}))
    cold, warm = solver.solve(bqm), solver.solve(bqm, initial_solution=initial)
    assert warm.fval <= initial.fval
    assert np.average(warm.sample_arrays.fval, weights=warm.sample_arrays.probability) < cold.fval


def test_solve_initial_solution_of_polynomial_starts_every_read():
    polynomial = dimod.BinaryPolynomial({"abc": -1, "ab": 2, "c": 1}, "BINARY")
    initial = {"a": 1, "b": 0, "c": 1}
    assert DimodOptimizer(num_sweeps=0).solve(polynomial, initial).variables_dict == initial


def test_solve_initial_solution_unsupported_by_sampler_raises():
    with pytest.raises(ValueError, match="Use a sampler that takes initial_states"):
        DimodOptimizer(dimod.RandomSampler()).solve(build_permuted_model(), [0, 0, 1])
