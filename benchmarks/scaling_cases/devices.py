"""Solvers of dense QUBOs, and studies of them."""

from itertools import product

import dimod
import networkx as nx
import numpy as np
from circuits import anneal_with_scipy, solve_with_aer
from dwave.samplers import SimulatedAnnealingSampler
from dwave.system import FixedEmbeddingComposite, qpu_graph
from minorminer import busclique
from qaoa_training import make_aer_energy_function, make_couplings, make_ising_model, make_operator
from qiskit import generate_preset_pass_manager
from qiskit.circuit.library import qaoa_ansatz
from qiskit_ibm_runtime.fake_provider import FakeFez

from qopt_vq import solvers
from qopt_vq.problems import CodeSearch
from qopt_vq.solvers.annealing.simulated_qpu import TOPOLOGY_SHAPES, interpolate_sweep_count
from qopt_vq.study import compare, evaluate_samples, families, fit_scaling, resources
from qopt_vq.study.exercises import WordProblem, check_formulation

from .registry import make_annealing_call, register_case

COPY_FLOOR = "copying the polynomial"


def make_code_search(bits):
    rng = np.random.default_rng(0)
    basis, vector = rng.normal(size=(bits // 2, bits)), rng.normal(size=bits // 2)
    return CodeSearch(basis, vector).to_quadratic_program()


@register_case("SamplingVQEOptimizer, qubits", (4, 16, 19), "exact training on Aer", kind="VQE")
@register_case("QAOAOptimizer, qubits", (4, 16, 19), "exact training on Aer", kind="QAOA")
def _(bits, directory, kind):
    program = make_code_search(bits)
    optimizer_class = solvers.QAOAOptimizer if kind == "QAOA" else solvers.SamplingVQEOptimizer
    return lambda: optimizer_class().solve(program), lambda: solve_with_aer(kind, program)


@register_case("QAOAOptimizer.train, qubits of a chain", (30, 300, 1000), "one energy on Aer")
def _(qubit_count, directory):
    couplings = make_couplings(nx.path_graph(qubit_count))
    model = make_ising_model(couplings)
    return (
        lambda: solvers.QAOAOptimizer().train(model),
        make_aer_energy_function(couplings, [0.3, 0.6], [0.6, 0.3], bond_dimension=4),
    )


@register_case("QAOAOptimizer.train, cubic heavy-hex", (30, 156, 1560), "the same, quadratic")
def _(qubit_count, directory):
    cubic = families.heavy_hex_cubic([qubit_count])[0].problem
    quadratic = families.native_spin_glass([qubit_count], topology="heavy_hex")[0].problem
    solver = solvers.QAOAOptimizer()
    return lambda: solver.train(cubic), lambda: solver.train(quadratic)


@register_case("QAOAOptimizer.build_circuit, native qubits", (16, 60, 156), "qaoa_ansatz")
def _(qubit_count, directory):
    backend = FakeFez()
    manager = generate_preset_pass_manager(2, backend, seed_transpiler=0)
    graph = nx.Graph(list(backend.coupling_map)).subgraph(range(qubit_count))
    operator = make_operator(make_couplings(graph))
    solver = solvers.QAOAOptimizer(None, manager, max_evaluations=0)
    return (
        lambda: solver.build_circuit(operator),
        lambda: manager.run(qaoa_ansatz(operator, reps=2).measure_all(inplace=False)),
    )


@register_case("QuantumAnnealingOptimizer, qubits", (4, 14, 17), "scipy's DOP853")
def _(bits, directory):
    program = make_code_search(bits)
    return lambda: solvers.QuantumAnnealingOptimizer().solve(program), lambda: anneal_with_scipy(
        program
    )


@register_case("TreeSearchOptimizer, bits", (8, 64, 202), "Ocean's annealer")
def _(bits, directory):
    program = make_code_search(bits)
    return lambda: solvers.TreeSearchOptimizer().solve(program), make_annealing_call(program)


@register_case("SimulatedQPU with embedding, bits", (8, 32, 101), "Ocean's annealer, embedded")
def _(bits, directory):
    program = make_code_search(bits)
    bqm, graph = solvers.to_bqm(program), qpu_graph("pegasus", [16], None, None)
    structured_sampler = dimod.StructureComposite(
        SimulatedAnnealingSampler(), list(graph), list(graph.edges)
    )

    def run_peer():
        chains = busclique.find_clique_embedding(list(bqm.variables), graph, use_cache=False)
        sweeps = round(interpolate_sweep_count(20))
        FixedEmbeddingComposite(structured_sampler, chains).sample(
            bqm, num_reads=100, num_sweeps=sweeps
        )

    return lambda: solvers.DimodOptimizer(solvers.SimulatedQPU("pegasus")).solve(program), run_peer


@register_case("SimulatedQPU, reverse anneal, native qubits", (50, 500, 5000), "a forward anneal")
def _(qubit_count, directory):
    bqm = families.native_spin_glass([qubit_count])[0].problem
    solver = solvers.DimodOptimizer(solvers.SimulatedQPU("pegasus"))
    return lambda: solver.solve(bqm, np.zeros(qubit_count)), lambda: solver.solve(bqm)


@register_case("resources, bits", (8, 32, 101), "busclique and Qiskit's counts")
def _(bits, directory):
    program = make_code_search(bits)
    graphs = [qpu_graph(kind, shape, None, None) for kind, shape in TOPOLOGY_SHAPES.items()]

    def run_peer():
        for graph in graphs:  # busclique exhausts the memory on cliques below 9
            busclique.find_clique_embedding(max(9, bits), graph, use_cache=False)
        circuit = qaoa_ansatz(program.to_ising()[0], reps=2)
        return circuit.count_ops(), circuit.depth()

    return lambda: resources(program), run_peer


@register_case("compare, runs", (1, 10, 100), "the solves alone")
def _(repeats, directory):
    program, solver = make_code_search(16), solvers.DimodOptimizer()
    return (
        lambda: compare({"code": program}, {"annealing": solver}, repeats=repeats),
        lambda: [solver.solve(program) for _ in range(repeats)],
    )


@register_case("evaluate_samples, shots", (100, 10_000, 100_000), "dimod's energies")
def _(shot_count, directory):
    bqm = families.native_spin_glass([156], topology="heavy_hex")[0].problem
    spins = np.random.default_rng(0).choice(np.int8([-1, 1]), (shot_count, 156)), range(156)
    sampleset, bound = dimod.SampleSet.from_samples_bqm(spins, bqm), bqm.num_interactions
    return (
        lambda: evaluate_samples(bqm, sampleset, reference=(-bound, bound)),
        lambda: dimod.SampleSet.from_samples_bqm(spins, bqm).aggregate(),
    )


@register_case("native_spin_glass, qubits", (50, 500, 5000), "dimod's ran_r on the whole graph")
def _(qubit_count, directory):
    return (
        lambda: families.native_spin_glass([qubit_count]),
        lambda: dimod.generators.ran_r(1, qpu_graph("pegasus", [16], None, None)),
    )


@register_case(
    "heavy_hex_cubic, qubits", (30, 156, 1560), COPY_FLOOR, family=families.heavy_hex_cubic
)
@register_case(
    "labs, spins (the terms grow tenfold)", (10, 40, 86), COPY_FLOOR, family=families.labs
)
@register_case("max_3sat, variables", (30, 1000, 10_000), COPY_FLOOR, family=families.max_3sat)
def _(size, directory, family):
    polynomial = family([size])[0].problem
    return lambda: family([size]), polynomial.copy


@register_case("check_formulation, bits (the states grow eightfold)", (4, 9, 12), "every energy")
def _(bit_count, directory):
    costs = np.arange(bit_count)
    constraints = {"two items": lambda x: x.sum() == 2}
    problem = WordProblem([*map(str, costs)], "cost", lambda x: x @ costs, constraints)
    states = np.array(list(product((0, 1), repeat=bit_count)))

    def compute_energy(x):
        return x @ costs + 100 * (x.sum() - 2) ** 2

    return lambda: check_formulation(compute_energy, problem), lambda: [
        *map(compute_energy, states)
    ]


@register_case("fit_scaling, instances of 5 sizes", (3, 30, 300), "the study itself")
def _(instances, directory):
    programs = families.maxcut(sizes=[6, 8, 10, 12, 14], instances=instances)
    solver = {"annealing": solvers.DimodOptimizer(num_sweeps=10)}
    study = compare(programs, solver)
    return lambda: fit_scaling(study), lambda: compare(programs, solver)
