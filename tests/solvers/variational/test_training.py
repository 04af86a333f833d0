"""Training without shots, at any width."""

import networkx as nx
import numpy as np
import pytest
from circuit_cases import compute_distribution, make_spin_glass
from qiskit import QuantumCircuit
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from qiskit_optimization.applications import Maxcut
from sampler_cases import make_dense_program

from qopt_vq.converters import ToQubo
from qopt_vq.model.energies import indices_to_bits
from qopt_vq.solvers import QAOAOptimizer, SamplingVQEOptimizer
from qopt_vq.solvers.variational.simulation.memory import StateSizeError


def make_maximization(graph):
    rng, program = np.random.default_rng(0), QuadraticProgram()
    program.binary_var_list(len(graph))
    program.maximize(7.5, rng.normal(size=len(graph)), {e: rng.normal() for e in graph.edges})
    return program


def simulate_expected_objective(solver, program):
    bits = indices_to_bits(np.arange(2 ** program.get_num_vars()), program.get_num_vars())
    objective = program.objective
    values = bits @ objective.linear.to_array() + (
        bits @ objective.quadratic.to_array() * bits
    ).sum(1)
    return objective.constant + compute_distribution(solver.build_circuit(program)) @ values


@pytest.mark.parametrize(
    "options", [{}, {"field_angles": False}, {"warm_start": np.linspace(0.1, 0.9, 8)}]
)
@pytest.mark.parametrize(
    ("graph", "reps", "training"),
    [
        (nx.complete_graph(8), 1, "belief_propagation"),
        (nx.cycle_graph(8), 3, "belief_propagation"),
        (nx.complete_graph(8), 2, "auto"),
    ],
)
def test_train_exact_value_matches_simulated_circuit(graph, reps, training, options):
    program = make_maximization(graph)
    solver = QAOAOptimizer(reps=reps, training=training, max_evaluations=4, **options)
    result = solver.train(program)
    assert result.is_exact
    assert result.expected_objective == pytest.approx(
        simulate_expected_objective(solver, program), abs=1e-9
    )


def test_train_xy_mixer_with_cvar_returns_mean_objective():
    program, solver = make_dense_program(6), QAOAOptimizer(mixer="xy", cvar=0.5)
    program.linear_constraint([1] * 6, "==", 2)
    assert solver.train(program).expected_objective == pytest.approx(
        simulate_expected_objective(solver, program), abs=1e-9
    )


@pytest.mark.parametrize("reps", [1, 2, 3])
def test_train_wide_ring_reaches_known_fraction_of_ground_energy(reps):
    result = QAOAOptimizer(reps=reps).train(
        make_spin_glass(nx.cycle_graph(40).edges, is_weighted=False)
    )
    assert (result.method, result.is_exact, result.num_qubits) == ("belief_propagation", True, 40)
    assert result.expected_objective / -40 == pytest.approx(reps / (reps + 1), abs=1e-5)


def test_train_cubic_graph_without_short_cycles_reaches_published_cut_fraction():
    graph = nx.LCF_graph(30, [-13, -9, 7, -7, 9, 13], 5)  # Tutte's cage, of girth 8
    result = QAOAOptimizer(reps=2).train(Maxcut(graph))
    assert result.is_exact
    assert result.expected_objective / 45 == pytest.approx(0.7559, abs=5e-5)


@pytest.mark.parametrize(
    ("graph", "min_fraction"), [(nx.grid_2d_graph(4, 4), 0.99), (nx.complete_graph(16), 0.9)]
)
def test_train_unweighted_short_cycles_is_inexact_and_near_exact_training(graph, min_fraction):
    model = make_spin_glass(nx.convert_node_labels_to_integers(graph).edges, is_weighted=False)
    result = QAOAOptimizer(training="belief_propagation").train(model)
    true_energy, best_energy = (
        QAOAOptimizer(**options).solve(model).details.history.min()
        for options in ({"initial_point": result.angles, "max_evaluations": 0}, {})
    )
    assert not result.is_exact
    assert true_energy < min_fraction * best_energy
    assert result.expected_objective == pytest.approx(true_energy, rel=0.15)


def test_solve_wide_problem_with_sampler_takes_one_job():
    model = make_spin_glass(nx.path_graph(40).edges)
    sampler = AerSampler(seed=0, options={"backend_options": {"method": "matrix_product_state"}})
    solver = QAOAOptimizer(sampler, shots=200)
    result = solver.solve(model)
    details, samples = result.details, result.sample_arrays
    assert (details.training, details.submissions) == ("belief_propagation", 1)
    assert details.job_id is not None
    assert samples.probability @ samples.fval == pytest.approx(details.history.min(), abs=1)
    assert solver.train(model).expected_objective == pytest.approx(details.history.min())
    assert solver.submissions == 1
    with pytest.raises(StateSizeError, match=r"40 qubits.*train"):
        QAOAOptimizer().solve(model)


def test_train_presolved_program_returns_its_objective():
    program = make_maximization(nx.path_graph(2))
    program.linear_constraint([1, 1], "==", 2)
    result = QAOAOptimizer().train(program)
    assert result.expected_objective == pytest.approx(program.objective.evaluate([1, 1]))
    with pytest.raises(QiskitOptimizationError, match="presolve=False"):
        QAOAOptimizer().build_circuit(program)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"training": "sampler"}, "Call solve"),
        ({"initial_state": QuantumCircuit(40)}, "Call solve"),
        ({"cvar": 0.5}, "cvar=1"),
        ({"reps": 12}, "fewer layers"),
        ({"reps": 12, "training": "belief_propagation"}, "reps=12"),
        ({"training": "exact"}, "40 qubits"),
    ],
)
def test_train_without_applicable_method_raises(options, message):
    with pytest.raises(QiskitOptimizationError, match=message):
        QAOAOptimizer(**options).train(make_spin_glass(nx.path_graph(40).edges))


def test_build_circuit_untrained_takes_any_depth():
    circuit = QAOAOptimizer(reps=12, max_evaluations=0).build_circuit(
        make_spin_glass(nx.path_graph(40).edges)
    )
    assert (circuit.num_parameters, circuit.count_ops()["rzz"]) == (0, 12 * 39)


def test_belief_propagation_with_unsupported_option_raises():
    for optimizer, options in (QAOAOptimizer, {"cvar": 0.5}), (SamplingVQEOptimizer, {}):
        with pytest.raises(ValueError, match="belief_propagation"):
            optimizer(training="belief_propagation", **options)


def test_solve_initial_solution_sets_all_bits_including_slack():
    program = make_maximization(nx.path_graph(4))
    program.linear_constraint([2, 3, 4, 5], "<=", 9)
    options = {"epsilon": 0, "max_evaluations": 0, "converter": ToQubo()}
    solver, x = QAOAOptimizer(**options), [1, 0, 1, 0]
    result = solver.solve(program, initial_solution=x)
    assert result.num_qubits > 4
    assert result.sample_arrays.x.tolist() == [x]
    assert result.details.history[0] == pytest.approx(-program.objective.evaluate(x), abs=1e-3)
    assert solver.warm_start is None
    with pytest.raises(ValueError, match="initial_solution"):
        QAOAOptimizer(mixer="xy").solve(program, initial_solution=result)
