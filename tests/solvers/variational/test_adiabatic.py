import numpy as np
import pytest
from qiskit.quantum_info import SparsePauliOp
from qiskit_optimization import QiskitOptimizationError
from sampler_cases import enumerate_energies, make_dense_program, make_dense_qubo
from scipy.integrate import solve_ivp

from qopt_vq.converters import Qubo
from qopt_vq.solvers import QuantumAnnealingOptimizer, anneal_spectrum
from qopt_vq.solvers.variational.simulation import evolution

PAUSE = [(0, 0), (1, 0.4), (3, 0.4), (3.5, 1)]
SCHEDULES = {
    "linear": (None, lambda u: (1 - u, u)),
    "pause": (PAUSE, lambda u: (1 - (s := np.interp(3.5 * u, *np.transpose(PAUSE))), s)),
    "curved": (lambda u: (3 * (1 - u) ** 2, 0.2 + 2 * u**2),) * 2,
    "table": ([(0, 2, 0), (5, 0, 1)], lambda u: (2 - 2 * u, u)),
}


def build_operator_matrices(program, auto_scale=True):
    """Return ΣX and the Ising operator as matrices, from Qiskit."""
    ising, size = program.to_ising()[0], program.get_num_vars()
    driver = SparsePauliOp.from_sparse_list([("X", [k], 1) for k in range(size)], size)
    scale = np.abs(ising.coeffs).max() if auto_scale else 1
    return driver.to_matrix().real, ising.to_matrix().real / scale


def make_ring_program(size):
    """Max-cut on a ring, which has 2 ground states if it is even."""
    edges = np.roll(np.eye(size), 1, axis=1)
    return Qubo.from_matrix(2 * edges, np.full(size, -2)).to_quadratic_program()


@pytest.mark.parametrize(
    ("name", "size", "time", "auto_scale"),
    [
        ("linear", 1, 2, True),
        ("linear", 5, 0.3, True),
        ("linear", 6, 10, True),
        ("linear", 4, 150, True),
        ("linear", 4, 5, False),
        ("pause", 5, 12, True),
        ("curved", 5, 6, True),
        ("table", 3, 4, True),
    ],
)
def test_quantum_annealing_optimizer_any_schedule_matches_dense_integration(
    name, size, time, auto_scale
):
    program, (schedule, weights) = make_dense_program(size, scale=7.0), SCHEDULES[name]
    driver, problem = build_operator_matrices(program, auto_scale)

    def build_hamiltonian(t):
        a, b = weights(t / time)
        return b * problem - a * driver

    start = np.linalg.eigh(build_hamiltonian(0))[1][:, 0].astype(complex)
    solution = solve_ivp(
        lambda t, y: -1j * (build_hamiltonian(t) @ y),
        (0, time),
        start,
        "DOP853",
        rtol=1e-9,
        atol=1e-10,
    )
    expected = np.abs(solution.y[:, -1]) ** 2
    solver = QuantumAnnealingOptimizer(time, schedule, auto_scale=auto_scale)
    details = solver.solve(program).details
    assert np.abs(details.probabilities - expected).sum() < 1e-4
    assert details.p_ground == pytest.approx(expected[problem.diagonal().argmin()], abs=1e-4)


@pytest.mark.parametrize("rate", [3, 6, 20])
def test_quantum_annealing_optimizer_level_crossing_matches_landau_zener(rate):
    # H = −X + B·Z, where B rises at this rate. A diabatic transition has probability exp(−π/rate).
    max_field, program = 200, Qubo.from_matrix(np.zeros((1, 1)), [-2.0]).to_quadratic_program()
    solver = QuantumAnnealingOptimizer(
        2 * max_field / rate, [(0, 1, -max_field), (1, 1, max_field)]
    )
    excited_probability = 1 - solver.solve(program).details.p_ground
    assert excited_probability == pytest.approx(np.exp(-np.pi / rate), abs=1 / max_field)


def test_quantum_annealing_optimizer_longer_time_increases_p_ground():
    program, best = make_dense_program(9), enumerate_energies(make_dense_qubo(9)).min()
    results = [QuantumAnnealingOptimizer(time).solve(program) for time in (0, 5, 100)]
    ground_probabilities = [result.details.p_ground for result in results]
    assert ground_probabilities[0] == pytest.approx(2**-9)
    assert 10 * ground_probabilities[0] < ground_probabilities[1] < 0.7 < ground_probabilities[2]
    slow = results[-1]
    assert (slow.fval, slow.optimal) == (pytest.approx(best), False)
    assert slow.sample_arrays.probability[0] == pytest.approx(ground_probabilities[2], abs=0.05)
    assert slow.details.columns() == {"samples": 1024, "annealing_time": 100}


def test_evolve_state_multiple_rows_matches_single_row(monkeypatch):
    expected = QuantumAnnealingOptimizer(3).solve(make_dense_program(9)).details.probabilities
    monkeypatch.setattr("qopt_vq.kernels.statevector.cpu.ROW_QUBITS", 7)
    actual = QuantumAnnealingOptimizer(3).solve(make_dense_program(9)).details.probabilities
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_evolve_state_longest_float32_anneal_matches_float64(monkeypatch):
    solver, program = QuantumAnnealingOptimizer(200), make_dense_program(13)
    single = solver.solve(program).details
    monkeypatch.setattr(evolution, "_MAX_FLOAT32_STEPS", 0)
    double = solver.solve(program).details
    assert single.steps == double.steps > 350
    assert 1e-9 < np.abs(single.probabilities - double.probabilities).sum() < 4e-5


def test_quantum_annealing_optimizer_scaled_coefficients_give_same_probabilities():
    small, large = (
        QuantumAnnealingOptimizer().solve(make_dense_program(5, scale=scale)).details.probabilities
        for scale in (1e-9, 1e9)
    )
    np.testing.assert_allclose(small, large, atol=1e-9)


@pytest.mark.parametrize("dense_qubits", [9, 2])
@pytest.mark.parametrize(
    ("program", "ground_count"), [(make_dense_program(6), 1), (make_ring_program(6), 2)]
)
def test_anneal_spectrum_either_eigensolver_matches_dense_matrix(
    program, ground_count, dense_qubits, monkeypatch
):
    monkeypatch.setattr(evolution, "_MAX_DENSE_QUBITS", dense_qubits)
    driver, problem = build_operator_matrices(program)
    result = anneal_spectrum(program, levels=4, points=6)
    expected = np.array([np.linalg.eigvalsh(s * problem - (1 - s) * driver) for s in result.s])
    np.testing.assert_allclose(result.energies, expected[:, :4], atol=1e-6)
    gaps = expected[:, ground_count] - expected[:, 0]
    assert (result.min_gap, result.at) == pytest.approx((gaps.min(), result.s[gaps.argmin()]))


@pytest.mark.parametrize(
    "option",
    [
        {"annealing_time": -1},
        {"annealing_time": np.nan},
        {"shots": 0},
        {"auto_scale": "no"},
        {"schedule": [(0, 0), (0, 1)]},
        {"schedule": [0, 1]},
        {"schedule": [(0, -1, 0), (1, 0, 1)]},
        {"schedule": lambda u: (1, u, u)},
    ],
)
def test_quantum_annealing_optimizer_invalid_option_raises_with_name(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        QuantumAnnealingOptimizer(**option)


def test_quantum_annealing_optimizer_excessive_size_or_time_raises():
    with pytest.raises(QiskitOptimizationError, match="40 qubits"):
        QuantumAnnealingOptimizer().solve(make_dense_program(40))
    with pytest.raises(QiskitOptimizationError, match="annealing_time"):
        QuantumAnnealingOptimizer(1e9).solve(make_dense_program(3))
    with pytest.raises(QiskitOptimizationError, match="21 qubits"):
        anneal_spectrum(make_dense_program(21))
    with pytest.raises(QiskitOptimizationError, match="levels=600"):
        anneal_spectrum(make_dense_program(12), levels=600)


def test_parse_schedule_function_of_s_matches_explicit_weights():
    actual, expected = (
        QuantumAnnealingOptimizer(3, schedule).solve(make_ring_program(4)).details.probabilities
        for schedule in (lambda u: u**2, lambda u: (1 - u**2, u**2))
    )
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("schedule", [[(0, 0), (1, 100)], lambda u: 100 * u])
def test_parse_schedule_s_above_one_raises(schedule):
    with pytest.raises(ValueError, match="s=100, but s must be from 0 to 1"):
        QuantumAnnealingOptimizer(schedule=schedule)


def test_parse_schedule_function_returning_nan_raises():
    solver = QuantumAnnealingOptimizer(schedule=lambda u: np.nan if 0 < u < 1 else u)
    with pytest.raises(ValueError, match="schedule must give finite numbers"):
        solver.solve(make_ring_program(4))


@pytest.mark.parametrize(("schedule", "min_s"), [(None, 0.75), ([(0, 1), (3, 0.5), (6, 1)], 0.5)])
def test_quantum_annealing_optimizer_reverse_anneal_matches_dense_integration(schedule, min_s):
    program, time = make_dense_program(4), 6
    driver, problem = build_operator_matrices(program)

    def compute_derivative(t, state):
        s = np.interp(t, [0, time / 2, time], [1, min_s, 1])
        return -1j * ((s * problem - (1 - s) * driver) @ state)

    start = np.eye(16, dtype=complex)[0b1011]
    solution = solve_ivp(compute_derivative, (0, time), start, "DOP853", rtol=1e-9, atol=1e-10)
    result = QuantumAnnealingOptimizer(time, schedule).solve(program, initial_solution=[1, 1, 0, 1])
    assert np.abs(result.details.probabilities - np.abs(solution.y[:, -1]) ** 2).sum() < 1e-4


def test_quantum_annealing_optimizer_schedule_in_wrong_direction_raises():
    program = make_dense_program(2)
    with pytest.raises(ValueError, match="Pass initial_solution"):
        QuantumAnnealingOptimizer(schedule=[(0, 1), (1, 0.4), (2, 1)]).solve(program)
    with pytest.raises(ValueError, match="schedule that starts at s = 1"):
        QuantumAnnealingOptimizer(schedule=PAUSE).solve(program, initial_solution=[0, 1])
