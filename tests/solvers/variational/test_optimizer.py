from functools import partial
from inspect import signature
from types import SimpleNamespace

import numpy as np
import pytest
from qiskit import QuantumCircuit, generate_preset_pass_manager
from qiskit.circuit import Parameter
from qiskit.circuit.library import efficient_su2
from qiskit.primitives import BaseSamplerV2, StatevectorSampler
from qiskit.quantum_info import Statevector
from qiskit.transpiler import PassManager
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_ibm_runtime import SamplerV2 as RuntimeSampler
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_optimization import QiskitOptimizationError
from qiskit_optimization.optimizers import COBYLA, SPSA
from qiskit_optimization.utils import algorithm_globals
from sampler_cases import (
    enumerate_energies,
    find_optimal_bits,
    make_code_batch,
    make_dense_program,
    make_dense_qubo,
)
from scipy.optimize import minimize

from qopt_vq.converters import Qubo
from qopt_vq.solvers import QAOAOptimizer, QuboBatch, SamplingVQEOptimizer

each_optimizer = pytest.mark.parametrize("optimizer", [QAOAOptimizer, SamplingVQEOptimizer])


class RecordingSampler(BaseSamplerV2):
    def __init__(self, sampler, metadata=None):
        self.sampler, self.results, self.metadata = sampler, [], metadata or {}

    def run(self, pubs, *, shots=None):
        result = self.sampler.run(pubs, shots=shots).result()
        result.metadata.update(self.metadata)
        self.results.append(result[0].data.meas)
        return SimpleNamespace(result=lambda: result)


class CountingPassManager(PassManager):
    def __init__(self):
        super().__init__()
        self.run_count = 0

    def run(self, circuit):
        self.run_count += 1
        return generate_preset_pass_manager(1, basis_gates=["rz", "sx", "cx"]).run(circuit)


def compute_mean_energy(result):
    return sum(sample.fval * sample.probability for sample in result.samples)


def compute_approximation_ratio(result, energies):
    return (energies.mean() - compute_mean_energy(result)) / (energies.mean() - energies.min())


def make_permuting_pass_manager():
    return generate_preset_pass_manager(
        1, FakeManilaV2(), initial_layout=[3, 0, 4, 1], seed_transpiler=0
    )


def test_qaoa_optimizer_any_scale_gives_same_score():
    scores = np.empty((3, 3))
    for seed in range(3):
        energies = enumerate_energies(make_dense_qubo(16, seed))
        for k, scale in enumerate([1e-3, 1.0, 1e3]):
            result = QAOAOptimizer().solve(make_dense_program(16, seed, scale))
            scores[seed, k] = compute_approximation_ratio(result, scale * energies)
    assert scores.min() >= 0.7
    assert np.ptp(scores, axis=1).max() < 0.01


@each_optimizer
@pytest.mark.parametrize("training", ["exact", "sampler"])
@pytest.mark.parametrize("sampler", [None, StatevectorSampler(seed=1), AerSampler(seed=1)])
def test_variational_optimizer_small_program_returns_optimum_and_details(
    optimizer, training, sampler
):
    energies = enumerate_energies(make_dense_qubo(5))
    solver = optimizer(sampler, training=training, shots=200, max_evaluations=30)
    result = solver.solve(make_dense_program(5))
    details = result.details
    assert result.fval == pytest.approx(energies.min())
    assert not result.optimal
    assert compute_approximation_ratio(result, energies) > 0.6
    assert sum(sample.probability for sample in result.samples) == pytest.approx(1)
    assert (details.training, details.shots, details.device_time) == (training, 200, None)
    assert 1 < len(details.history) <= 30
    state = Statevector(details.circuit.remove_final_measurements(inplace=False))
    tolerance = 1e-4 if training == "exact" else 0.4
    assert state.probabilities() @ energies == pytest.approx(details.history.min(), abs=tolerance)


@each_optimizer
def test_variational_optimizer_permuted_layout_history_matches_measured_bits(optimizer):
    qubo = make_dense_qubo(4)
    sampler = RecordingSampler(
        RuntimeSampler(FakeManilaV2(), options={"simulator": {"seed_simulator": 1}})
    )
    solver = optimizer(
        sampler, make_permuting_pass_manager(), training="sampler", max_evaluations=4, shots=300
    )
    details = solver.solve(qubo.to_quadratic_program()).details
    assert details.circuit.layout.final_index_layout() != [0, 1, 2, 3]
    assert details.total_shots == 5 * 300
    for reported, shots in zip(details.history, sampler.results[:-1], strict=True):
        bits = [[int(bit) for bit in text[::-1]] for text in shots.get_bitstrings()]
        assert reported == pytest.approx(qubo.energies(bits).mean())


@each_optimizer
def test_variational_optimizer_permuted_layout_measures_correct_variables(optimizer):
    solver = optimizer(AerSampler(seed=0), make_permuting_pass_manager(), shots=20_000)
    result = solver.solve(make_dense_program(4))
    assert compute_mean_energy(result) == pytest.approx(result.details.history.min(), abs=0.03)
    assert result.details.two_qubit_gates == result.details.circuit.count_ops()["cx"]


def test_qaoa_optimizer_exact_training_samples_only_final_circuit():
    sampler = RecordingSampler(StatevectorSampler(default_shots=77, seed=0))
    details = QAOAOptimizer(sampler).solve(make_dense_program(6)).details
    assert [shots.shape for shots in sampler.results] == [(1,)]
    assert (details.shots, details.total_shots, details.two_qubit_gates) == (77, 77, 30)


@each_optimizer
def test_variational_optimizer_sampler_training_keeps_best_shot(optimizer):
    qubo, sampler = (
        make_dense_qubo(7),
        RecordingSampler(StatevectorSampler(seed=np.random.default_rng(0))),
    )
    solver = optimizer(sampler, training="sampler", shots=1, max_evaluations=25)
    result = solver.solve(qubo.to_quadratic_program())
    sampled_energies = [
        enumerate_energies(qubo)[int(shots.get_bitstrings()[0], 2)] for shots in sampler.results
    ]
    assert result.fval == pytest.approx(min(sampled_energies))
    assert compute_mean_energy(result) == pytest.approx(sampled_energies[-1])


def test_variational_optimizer_same_seed_repeats_run_with_distinct_jobs():
    constant_ansatz = QuantumCircuit(6)  # its one angle changes no probability
    constant_ansatz.h(range(6))
    constant_ansatz.rz(Parameter("a"), 0)
    first, repeated, other = (
        SamplingVQEOptimizer(seed=seed, ansatz=constant_ansatz, shots=50, max_evaluations=3)
        .solve(make_dense_program(6))
        .details.history
        for seed in (1, 1, 2)
    )
    assert list(first) == list(repeated) != list(other)
    assert len(set(first)) == 3


def test_qaoa_optimizer_cvar_minimises_lowest_fraction():
    energies = enumerate_energies(make_dense_qubo(8))
    details = QAOAOptimizer(cvar=0.7).solve(make_dense_program(8)).details
    state = Statevector(details.circuit.remove_final_measurements(inplace=False))
    order = np.argsort(energies)
    weights = np.diff(np.minimum(np.cumsum(state.probabilities()[order]), 0.7), prepend=0)
    assert details.history.min() == pytest.approx(weights @ energies[order] / 0.7, abs=1e-4)
    assert details.history.min() < details.history[0]


def test_sampling_vqe_optimizer_custom_ansatz_is_used_unmodified():
    ansatz = efficient_su2(3, reps=1)
    before = ansatz.copy()
    result = SamplingVQEOptimizer(ansatz=ansatz, max_evaluations=20).solve(make_dense_program(3))
    assert ansatz == before
    assert result.details.training == "sampler"
    assert result.details.circuit.count_ops()["rz"] == 6
    with pytest.raises(QiskitOptimizationError, match=r"3 qubits.* 4 variables"):
        SamplingVQEOptimizer(ansatz=ansatz).solve(make_dense_program(4))


@each_optimizer
@pytest.mark.parametrize("training", ["exact", "sampler"])
def test_solve_batch_any_training_transpiles_once(optimizer, training):
    batch, manager, sampler = (
        make_code_batch(5, 4),
        CountingPassManager(),
        RecordingSampler(AerSampler(seed=0)),
    )
    solver = optimizer(sampler, manager, training=training, max_evaluations=8, shots=256)
    assert solver.solve_batch(batch).shape == (5, 4)
    assert manager.run_count == 1
    assert len(sampler.results) == (1 if training == "exact" else 5 * 8 + 1)


@each_optimizer
@pytest.mark.parametrize("sampler", [None, AerSampler(seed=0)], ids=["local", "aer"])
def test_solve_batch_small_problems_finds_most_optima(optimizer, sampler):
    batch = make_code_batch(10, 7)
    solutions = optimizer(sampler, shots=16).solve_batch(batch)
    assert (solutions == find_optimal_bits(batch)).all(
        axis=1
    ).sum() >= 7  # random samples solve one to four
    uncoupled = QuboBatch(np.eye(2), np.array([[-3.0, 1.0], [0.0, -2.0]]))
    np.testing.assert_array_equal(optimizer().solve_batch(uncoupled), [[1, 0], [0, 1]])
    assert optimizer().solve_batch(QuboBatch(np.eye(2), np.empty((0, 2)))).shape == (0, 2)


@each_optimizer
@pytest.mark.parametrize("sampler", [None, StatevectorSampler(), AerSampler()])
def test_variational_optimizer_too_many_qubits_raises_with_count(optimizer, sampler):
    with pytest.raises(QiskitOptimizationError, match="60 qubits"):
        optimizer(sampler).solve(make_dense_program(60))


def test_qaoa_optimizer_device_too_small_raises():
    solver = QAOAOptimizer(AerSampler(), generate_preset_pass_manager(1, FakeManilaV2()))
    with pytest.raises(QiskitOptimizationError, match="6 qubits"):
        solver.solve(make_dense_program(6))


def test_qaoa_optimizer_execution_spans_sum_to_device_time():
    metadata = {"execution": {"execution_spans": SimpleNamespace(duration=0.5)}}
    sampler = RecordingSampler(StatevectorSampler(), metadata)
    solver = QAOAOptimizer(sampler, training="sampler", max_evaluations=3, shots=10)
    assert solver.solve(make_dense_program(3)).details.device_time == 2.0


def make_max_cut_program(edges):
    """Return the QUBO whose energy is minus the number of cut edges."""
    matrix = np.zeros((np.max(edges) + 1,) * 2)
    matrix[tuple(np.transpose(edges))] = 1
    return Qubo.from_matrix(2 * matrix, -(matrix + matrix.T).sum(axis=0)).to_quadratic_program()


@pytest.mark.parametrize(
    ("half", "skip"), [(4, 1), (5, 2), (8, 3)], ids=["cube", "Petersen", "Möbius–Kantor"]
)
def test_qaoa_optimizer_depth_one_cubic_graph_matches_published_cut_fraction(half, skip):
    outer = [(k, (k + 1) % half) for k in range(half)]
    inner = [(half + k, half + (k + skip) % half) for k in range(half)]
    edges = outer + inner + [(k, half + k) for k in range(half)]
    result = QAOAOptimizer(reps=1, shots=20_000).solve(make_max_cut_program(edges))
    # Farhi, Goldstone and Gutmann give 0.6924, which is 1/2 + 1/(3√3).
    assert -result.details.history.min() / len(edges) == pytest.approx(0.5 + 27**-0.5, abs=5e-5)
    assert -compute_mean_energy(result) / len(edges) == pytest.approx(0.6924, abs=0.003)


def test_qaoa_optimizer_untrained_ramp_improves_with_depth():
    energies = enumerate_energies(make_dense_qubo(10))
    results = [
        QAOAOptimizer(reps=reps, max_evaluations=0).solve(make_dense_program(10))
        for reps in (1, 4, 60)
    ]
    scores = [compute_approximation_ratio(result, energies) for result in results]
    assert 0.4 < scores[0] < scores[1] < 0.95 < scores[2]
    assert (results[0].details.training, len(results[0].details.history)) == ("none", 1)


@each_optimizer
@pytest.mark.parametrize("training", ["exact", "sampler"])
def test_variational_optimizer_trained_initial_point_reproduces_circuit(optimizer, training):
    first = optimizer().solve(make_dense_program(6)).details
    sampler = RecordingSampler(AerSampler(seed=0))
    repeated = optimizer(sampler, initial_point=first.angles, max_evaluations=0, training=training)
    details = repeated.solve(make_dense_program(6)).details
    assert details.columns()["angles"] == list(first.angles)
    assert (len(sampler.results), details.total_shots) == (1, 1024)
    assert details.history == pytest.approx([first.history.min()], abs=0.15)


def test_qaoa_optimizer_initial_point_transfers_across_size_scale_and_depth():
    angles = QAOAOptimizer(reps=3).solve(make_dense_program(8)).details.angles.reshape(3, -1)
    energies, program = (
        enumerate_energies(make_dense_qubo(14, 1, 500.0)),
        make_dense_program(14, 1, 500.0),
    )
    same, deeper = (
        QAOAOptimizer(reps=reps, initial_point=angles, max_evaluations=0).solve(program)
        for reps in (3, 5)
    )
    np.testing.assert_allclose(deeper.details.angles.reshape(3, -1)[:, ::2], angles)
    assert (
        min(
            compute_approximation_ratio(same, energies),
            compute_approximation_ratio(deeper, energies),
        )
        > 0.75
    )


def run_gradient_descent(fun, x0, jac, bounds):
    """Ask only for gradients, and change the point in place."""
    for _ in range(20):
        x0 -= 0.03 * jac(x0)


@pytest.mark.parametrize(
    ("optimizer", "training"),
    [
        ("BFGS", "exact"),
        ("Nelder-Mead", "exact"),
        (run_gradient_descent, "exact"),
        (partial(minimize, method="COBYLA"), "exact"),
        (COBYLA(maxiter=60, rhobeg=0.3), "sampler"),
        (SPSA(maxiter=60, learning_rate=0.02, perturbation=0.1), "sampler"),
    ],
)
def test_qaoa_optimizer_custom_optimizer_trains_and_calls_callback(optimizer, training):
    algorithm_globals.random_seed, calls = 0, []
    solver = QAOAOptimizer(
        reps=1,
        initial_point=[0.1, 0.1],
        optimizer=optimizer,
        training=training,
        callback=lambda *arguments: calls.append(arguments),
    )
    result = solver.solve(make_dense_program(6))
    counts, angles, costs, _ = zip(*calls, strict=True)
    assert counts == tuple(range(1, len(calls) + 1))
    assert list(angles[0]) == pytest.approx([0.1] * 3, abs=0.11)
    assert list(costs) == list(result.details.history)
    assert compute_approximation_ratio(result, enumerate_energies(make_dense_qubo(6))) > 0.5
    solver.max_evaluations = 4
    assert len(solver.solve(make_dense_program(6)).details.history) == 4


@each_optimizer
def test_variational_optimizer_polish_keeps_raw_samples(optimizer):
    result = optimizer(max_evaluations=0, polish=True).solve(make_dense_program(8))
    raw = result.raw_sample_arrays
    assert raw.probability @ raw.fval == pytest.approx(result.details.history[0], abs=0.3)
    assert compute_mean_energy(result) < raw.probability @ raw.fval - 0.3


@pytest.mark.parametrize(
    "option",
    [
        {"reps": 0},
        {"initial_point": [1, 2, 3]},
        {"initial_point": [np.nan] * 4},
        {"optimizer": "best"},
        {"max_evaluations": -1},
        {"max_submissions": None},
        {"shots": 1.5},
        {"cvar": 0},
        {"cvar": np.nan},
        {"training": "x"},
        {"seed": -1},
        {"field_angles": "no"},
    ],
)
def test_qaoa_optimizer_invalid_option_raises_with_name(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        QAOAOptimizer(**option)


@pytest.mark.parametrize(
    ("optimizer", "extra_options"),
    [(QAOAOptimizer, ["reps", "seed"]), (SamplingVQEOptimizer, ["seed"])],
)
def test_variational_optimizer_signature_lists_options_in_order(optimizer, extra_options):
    options = signature(optimizer).parameters
    positional = [name for name, p in options.items() if p.kind is not p.KEYWORD_ONLY]
    assert positional == ["sampler", "pass_manager", *extra_options]
    assert (options["converter"].default, options["shots"].annotation) == (None, int | None)
    assert optimizer().converter.tune


def test_qaoa_optimizer_backend_as_sampler_raises():
    with pytest.raises(TypeError, match="V2 sampler"):
        QAOAOptimizer(FakeManilaV2())


def test_variational_optimizer_wrong_pass_manager_or_ansatz_type_raises():
    with pytest.raises(TypeError, match="generate_preset_pass_manager"):
        QAOAOptimizer(pass_manager=FakeManilaV2())
    with pytest.raises(TypeError, match="ansatz must be a QuantumCircuit"):
        SamplingVQEOptimizer(ansatz=len)
