"""The code path for an IBM device, run on IBM's fake backends."""

from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import combinations, pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from circuit_cases import compute_distribution, make_pass_manager
from qiskit import generate_preset_pass_manager
from qiskit.primitives import BackendSamplerV2, StatevectorSampler
from qiskit.primitives.containers.sampler_pub import SamplerPub
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_ibm_runtime import SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeFractionalBackend, FakeManilaV2, FakeTorino
from qiskit_ibm_runtime.results.quantum_program import ChunkSpan
from qiskit_ibm_runtime.utils.utils import is_valid_rzz_pub
from qiskit_optimization import QiskitOptimizationError
from sampler_cases import make_code_batch, make_dense_program, make_dense_qubo
from sklearn.base import clone

from qopt_vq import SetCoverClassifier
from qopt_vq.converters import Qubo
from qopt_vq.model.ising import rescale_qubo
from qopt_vq.solvers import QAOAOptimizer, SamplingVQEOptimizer
from qopt_vq.solvers.variational.hardware.routing import build_swap_network, find_best_line
from qopt_vq.solvers.variational.qaoa_ansatz import QAOAAnsatz

parametrize_optimizers = pytest.mark.parametrize("optimizer", [QAOAOptimizer, SamplingVQEOptimizer])
get_torino = cache(FakeTorino)


class SpySamplerV2(SamplerV2):
    """IBM's sampler on a fake backend. It keeps each job's pubs, and can add the timing."""

    def __init__(self, backend, chunks=()):
        super().__init__(backend, {"simulator": {"seed_simulator": 1}})
        self.jobs, self.chunks = [], chunks

    def run(self, pubs, *, shots=None):
        self.jobs.append([SamplerPub.coerce(pub) for pub in pubs])
        result = super().run(pubs, shots=shots).result()
        result.metadata["executor"].chunk_timing += self.chunks
        return SimpleNamespace(result=lambda: result)


def solve_untrained(program, manager=None, **options):
    return QAOAOptimizer(None, manager, max_evaluations=0, **options).solve(program).details


def make_sparse_qubo(size, density, seed=0):
    keep = np.random.default_rng(seed).random((size, size)) < density
    qubo = make_dense_qubo(size, seed)
    return Qubo.from_matrix(qubo.quadratic.toarray() * keep, qubo.linear)


@pytest.mark.parametrize("density", [1, 0.5, 0.15])
@pytest.mark.parametrize(("size", "reps"), [(2, 1), (3, 2), (6, 1), (7, 2), (8, 3)])
def test_build_line_circuit_is_equivalent_with_adjacent_gates_only(size, reps, density):
    qubo = make_sparse_qubo(size, density, seed=size)
    ansatz = QAOAAnsatz(qubo, reps)
    values = ansatz.compute_parameter_values(
        np.linspace(0.3, 1, 3 * reps), rescale_qubo(qubo, 1)[0], 1
    )
    line = ansatz.build_line_circuit(10**6)
    assert (line is None) == (not qubo.quadratic.nnz)
    if line is not None:
        plain = Statevector(ansatz.build_circuit().assign_parameters(values)).probabilities()
        np.testing.assert_allclose(
            compute_distribution(line.assign_parameters(values)), plain, atol=1e-12
        )
        pairs = [step.qubits for step in line.data if len(step.qubits) == 2]
        assert {abs(line.find_bit(a).index - line.find_bit(b).index) for a, b in pairs} == {1}


def test_build_swap_network_first_and_last_rounds_have_no_swaps():
    steps = build_swap_network(24, set(combinations(range(24), 2)))[1]
    assert (len(steps), sum(not step.swap for step in steps)) == (276, 12 + 11)


def test_estimate_circuit_cost_24_dense_variables_on_torino_is_shallow():
    solver = QAOAOptimizer(None, make_pass_manager(get_torino()))
    cost, network = solver.estimate_circuit_cost(solver.converter.prepare(make_dense_program(24)))
    assert network
    assert cost.depth <= 450
    assert (cost.two_qubit_gates, cost.physical_qubits) == (1610, 24)


@pytest.mark.parametrize("options", [{"reps": 1}, {"reps": 2, "warm_start": True}])
def test_compiled_circuit_with_swap_network_preserves_distribution(options):
    routed, plain = (
        solve_untrained(make_dense_program(9), m, **options)
        for m in (make_pass_manager(get_torino()), None)
    )
    assert routed.swap_network
    np.testing.assert_allclose(
        compute_distribution(routed.circuit), compute_distribution(plain.circuit), atol=1e-9
    )


def test_compiled_circuit_with_xy_mixer_preserves_distribution():
    program = make_dense_program(8)
    for group in range(0, 8, 2):
        program.linear_constraint({group: 1, group + 1: 1}, "==", 1)
    routed, plain = (
        solve_untrained(program, m, mixer="xy") for m in (make_pass_manager(get_torino()), None)
    )
    np.testing.assert_allclose(
        compute_distribution(routed.circuit), compute_distribution(plain.circuit), atol=1e-9
    )


def test_compiled_circuit_sparse_problem_keeps_transpiler_routing():
    star = np.zeros((12, 12))
    star[0, 1:5] = star[range(4, 11), range(5, 12)] = 1
    program = Qubo.from_matrix(star, np.ones(12)).to_quadratic_program()
    details = solve_untrained(program, make_pass_manager(get_torino()))
    assert not details.swap_network
    assert details.two_qubit_gates < 70


def test_compiled_circuit_keeps_initial_layout_and_pass_manager():
    manager = make_pass_manager(get_torino(), initial_layout=list(range(8)))
    assert solve_untrained(make_dense_program(8), manager).circuit.layout.initial_index_layout()[
        :8
    ] == [*range(8)]
    manager = make_pass_manager(get_torino())
    before = solve_untrained(make_dense_program(3), manager).circuit
    assert solve_untrained(make_dense_program(8), manager).swap_network
    assert solve_untrained(make_dense_program(3), manager).circuit == before


def test_find_best_line_maximizes_fidelity_and_avoids_broken_couplers():
    target = get_torino().target
    errors = {pair: properties.error for pair, properties in target["cz"].items()}
    lines = [list(pair) for pair in errors]
    for _ in range(4):
        lines = [[*line, j] for line in lines for i, j in errors if i == line[-1] and j not in line]

    def compute_fidelity(line):
        gates = [errors[pair] for pair in pairwise(line)]
        gates += [target["sx"][qubit,].error for qubit in line]
        reads = [1 - target["measure"][qubit,].error for qubit in line]
        return np.prod(1 - np.array(gates)) ** 20 * np.prod(reads)

    assert compute_fidelity(find_best_line(target, 6, 20, 0)) == pytest.approx(
        max(map(compute_fidelity, lines))
    )
    assert compute_fidelity(find_best_line(target, 60, 20, 0)) > 0
    assert find_best_line(FakeManilaV2().target, 6, 20, 0) is None


def test_circuit_details_with_backend_use_its_durations_and_errors():
    backend = FakeManilaV2()
    details = solve_untrained(make_dense_program(4), make_pass_manager(backend), shots=100)
    circuit, target = details.circuit, backend.target
    assert details.duration == pytest.approx(circuit.estimate_duration(target))
    assert details.estimated_device_time == pytest.approx(100 * (details.duration + 250e-6))
    steps = [step for step in circuit.data if step.name != "barrier"]
    qubit_indices = [
        tuple(circuit.find_bit(qubit).index for qubit in step.qubits) for step in steps
    ]
    gates = np.prod(
        [1 - target[s.name][p].error for s, p in zip(steps, qubit_indices, strict=True)]
    )
    assert 0.7 * gates < details.estimated_fidelity < gates


def test_circuit_details_without_backend_use_default_durations():
    details = solve_untrained(make_dense_program(2), reps=1, shots=10)
    assert details.duration == pytest.approx((32 + 68 + 32 + 1560) * 1e-9)
    assert details.estimated_fidelity is details.device_time is None
    assert details.columns()["estimated_device_time"] == pytest.approx(10 * 251.692e-6)


def test_device_time_comes_from_executor_metadata():
    backend, now = FakeManilaV2(), datetime.now(UTC)
    chunks = [
        ChunkSpan(now + timedelta(seconds=k), now + timedelta(seconds=k + 0.25), []) for k in (0, 9)
    ]
    options = {"training": "sampler", "max_evaluations": 1, "shots": 10}
    times = [
        QAOAOptimizer(sampler, make_pass_manager(backend), **options)
        .solve(make_dense_program(2))
        .details.device_time
        for sampler in (SpySamplerV2(backend, chunks), SpySamplerV2(backend))
    ]
    assert times == [1.0, None]


@parametrize_optimizers
def test_circuit_runner_unsupported_circuit_raises_before_any_job(optimizer):
    sampler = SpySamplerV2(FakeManilaV2())
    unrouted = generate_preset_pass_manager(1, basis_gates=["rz", "sx", "cz"])
    for manager in None, unrouted:
        with pytest.raises(QiskitOptimizationError, match=r"no job was sent.*pass_manager"):
            optimizer(sampler, manager).solve(make_dense_program(4))
    with pytest.raises(QiskitOptimizationError, match="6 qubits, and fake_manila has 5"):
        optimizer(sampler).solve(make_dense_program(6))
    assert not sampler.jobs


def test_bind_parameters_with_fractional_gates_folds_rzz_angles():
    backend, program = FakeFractionalBackend(), make_dense_program(4, seed=1)
    sampler, angles = SpySamplerV2(backend), [-4.0, 7.5, 0.6, 0.3]
    options = {"initial_point": angles, "max_evaluations": 0, "shots": 10}
    details = QAOAOptimizer(sampler, make_pass_manager(backend), **options).solve(program).details
    rzz_angles = [step.params[0] for step in details.circuit.data if step.name == "rzz"]
    assert 0 <= min(rzz_angles) < max(rzz_angles) <= np.pi / 2
    assert sampler.jobs[0][0].circuit == details.circuit
    assert is_valid_rzz_pub(sampler.jobs[0][0]) == ""
    plain = solve_untrained(program, initial_point=angles).circuit
    np.testing.assert_allclose(
        compute_distribution(details.circuit), compute_distribution(plain), atol=1e-9
    )
    solver = QAOAOptimizer(sampler, make_pass_manager(backend), shots=10)
    assert solver.solve_batch(make_code_batch(3, 3)).shape == (3, 3)
    assert [is_valid_rzz_pub(pub) for pub in sampler.jobs[1]] == [""] * 3


@parametrize_optimizers
def test_solve_over_budget_raises_before_any_job(optimizer):
    sampler = SpySamplerV2(FakeManilaV2())
    options = {"training": "sampler", "max_evaluations": 1, "shots": 10, "max_submissions": 1}
    solver = optimizer(sampler, make_pass_manager(sampler.backend()), **options)
    assert solver.traits.paid
    with pytest.raises(QiskitOptimizationError, match="max_submissions=2"):
        solver.solve(make_dense_program(2))
    with pytest.raises(QiskitOptimizationError, match="max_submissions=3"):
        solver.solve_batch(make_code_batch(2, 2))
    assert not sampler.jobs
    solver.max_submissions = 3
    solver.solve_batch(make_code_batch(2, 2))
    assert len(sampler.jobs) == 3


def test_task_shares_budget_and_resumes_after_failure():
    sampler, batches = (
        SpySamplerV2(FakeManilaV2()),
        [make_code_batch(2, 2, seed) for seed in range(2)],
    )
    solver = QAOAOptimizer(
        sampler, make_pass_manager(sampler.backend()), shots=10, max_submissions=1
    )
    with pytest.raises(QiskitOptimizationError, match="max_submissions=2"), solver.task():
        first = solver.solve_batch(batches[0])
        solver.solve_batch(batches[1])
    with solver.task():
        np.testing.assert_array_equal(solver.solve_batch(batches[0]), first)
        solver.solve_batch(batches[1])
    assert len(sampler.jobs) == 2
    solver.solve_batch(batches[0])
    assert len(sampler.jobs) == 3


def test_check_budget_above_exact_training_limit_counts_training_jobs():
    sampler = SpySamplerV2(FakeManilaV2())
    QAOAOptimizer(sampler).check_budget(1000, 156)  # belief propagation takes no job
    for solver in SamplingVQEOptimizer(sampler), QAOAOptimizer(sampler, cvar=0.5):
        solver.check_budget(1000, 24)
        with pytest.raises(QiskitOptimizationError, match="max_submissions=1010"):
            solver.check_budget(10, 25)


@pytest.mark.parametrize(
    "sampler", [None, StatevectorSampler(), AerSampler(), BackendSamplerV2(backend=AerSimulator())]
)
def test_solve_on_simulator_ignores_budget(sampler):
    solver = QAOAOptimizer(sampler, max_submissions=0, shots=10)
    assert not solver.traits.paid
    assert solver.solve(make_dense_program(3)).details.shots == 10


def test_clone_shares_sampler():
    solver = QAOAOptimizer(SpySamplerV2(FakeManilaV2()))
    cloned_solver = clone(SetCoverClassifier(solver=solver)).solver
    assert cloned_solver is not solver
    assert cloned_solver.sampler is solver.sampler


@pytest.mark.parametrize("manager", [None, generate_preset_pass_manager(1, FakeManilaV2())])
def test_circuit_details_depth_matches_qiskit(manager):
    details = QAOAOptimizer(None, manager).solve(make_dense_program(5)).details
    assert details.depth == details.circuit.depth()
