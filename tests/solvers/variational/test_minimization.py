"""Where training starts, and how it follows a user's optimizer."""

import numpy as np
import pytest
from sampler_cases import enumerate_bit_strings, make_dense_program, make_dense_qubo

from qopt_vq.solvers import QAOAOptimizer
from qopt_vq.solvers.variational.minimization import compute_cvar


def test_qaoa_optimizer_longer_ramp_approaches_ground_state():
    qubo = make_dense_qubo(8, 1)
    energies, program = qubo.energies(enumerate_bit_strings(8)), qubo.to_quadratic_program()
    solvers = (QAOAOptimizer(reps=reps, max_evaluations=0) for reps in (30, 100, 400))
    excess_energies = [
        solver.solve(program).details.history[0] - energies.min() for solver in solvers
    ]
    assert excess_energies[0] > excess_energies[1] > excess_energies[2]
    assert excess_energies[2] < 0.005 * (energies.mean() - energies.min())


def test_qaoa_optimizer_ambiguous_initial_point_raises():
    with pytest.raises(ValueError, match="γ and β of 3 layers, or γ, δ and β of 2"):
        QAOAOptimizer(reps=3, initial_point=np.ones(6))


def test_run_minimizer_unevaluated_result_is_evaluated():
    program = make_dense_program(6, 0)
    trained = QAOAOptimizer().solve(program).details

    def return_trained_angles(fun, x0, jac, bounds):
        fun(list(x0))
        return trained.angles

    details = QAOAOptimizer(optimizer=return_trained_angles).solve(program).details
    assert details.angles == pytest.approx(trained.angles)
    assert details.history == pytest.approx([trained.history[0], trained.history.min()])


@pytest.mark.parametrize("method", ["BFGS", "SLSQP"])
def test_minimize_sampled_cost_gradient_method_reduces_cost(method):
    program = make_dense_program(6, 0)
    options = {"reps": 1, "initial_point": [0.1, 0.1, 0.1]}
    exact = QAOAOptimizer(**options).solve(program).details.history
    solver = QAOAOptimizer(optimizer=method, training="sampler", max_evaluations=60, **options)
    angles = solver.solve(program).details.angles
    reached = QAOAOptimizer(reps=1, initial_point=angles, max_evaluations=0).solve(program)
    assert exact[0] - reached.details.history[0] > 0.8 * (exact[0] - exact.min())


def test_make_minimizer_hessian_method_raises():
    with pytest.raises(ValueError, match="second derivatives"):
        QAOAOptimizer(optimizer="Newton-CG")


@pytest.mark.parametrize("training", ["exact", "sampler"])
def test_record_evaluation_callback_stop_iteration_ends_training(training):
    def stop_at_third_evaluation(count, *_):
        if count == 3:
            raise StopIteration

    result = QAOAOptimizer(callback=stop_at_third_evaluation, training=training).solve(
        make_dense_program(6, 0)
    )
    assert len(result.details.history) == 3


def test_compute_cvar_boundary_state_is_split():
    energies, probabilities = np.array([5.0, 1.0, 3.0]), np.array([0.5, 0.2, 0.3])
    value, weights = compute_cvar(energies, probabilities, np.argsort(energies), 0.4)
    assert value == pytest.approx((0.2 * 1 + 0.2 * 3) / 0.4)
    assert weights == pytest.approx([0, (1 - 3) / 0.4, 0])
