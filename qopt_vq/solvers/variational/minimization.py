"""Minimising the cost of a variational circuit, on its exact state or on shots."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import call
from typing import Any

import numpy as np
from scipy.optimize import minimize, show_options

from qopt_vq._utils.background import call_interruptibly
from qopt_vq._utils.threads import raise_if_cancelled
from qopt_vq._utils.typing import Array, FloatArray
from qopt_vq.kernels.statevector.reductions import compute_dot_product

from .simulation.interface import Estimator, Simulator

type ShotEnergyFunction = Callable[[FloatArray], FloatArray]  # maps angles to the shots' energies
type Objective = Callable[[FloatArray], float]

_MAX_BLOCKING_AMPLITUDES = 2**22
_HESSIAN_METHODS = "newton-cg", "dogleg", "trust-ncg", "trust-exact", "trust-krylov"


class OptimizationHistory:
    """The angles and the cost at each evaluation. It stops the optimizer at the limit."""

    class StopOptimization(Exception):
        """``max_evaluations`` is reached, or the callback raised ``StopIteration``."""

    def __init__(
        self, max_evaluations: int, callback: Callable[[int, FloatArray, float], None]
    ) -> None:
        self.angles: list[FloatArray] = []
        self.costs: list[float] = []
        self.max_evaluations, self._callback = max_evaluations, callback

    def record_evaluation(self, angles: FloatArray, cost: float) -> None:
        raise_if_cancelled()
        self.angles.append(np.array(angles, float))
        self.costs.append(cost)
        try:
            self._callback(len(self.costs), np.array(angles), cost)
        except StopIteration:
            raise OptimizationHistory.StopOptimization from None
        if len(self.costs) >= self.max_evaluations:
            raise OptimizationHistory.StopOptimization

    def run_optimizer(self, optimize: Callable[[], object]) -> None:
        """Run an optimizer whose objective calls ``record_evaluation``, until either stops it."""
        with suppress(OptimizationHistory.StopOptimization):
            optimize()

    def run_minimizer(
        self,
        minimizer: Callable[..., object],
        evaluate_cost: Objective,
        initial_angles: FloatArray,
        jac: Any,
    ) -> None:
        """Run ``minimizer``, and evaluate its result if it has not done so itself."""

        def optimize() -> None:
            result = minimizer(fun=evaluate_cost, x0=initial_angles.copy(), jac=jac, bounds=None)
            final_angles: Any = getattr(result, "x", result)
            if np.shape(final_angles) == initial_angles.shape and not any(
                np.array_equal(final_angles, angles) for angles in self.angles
            ):
                evaluate_cost(np.asarray(final_angles, float))

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Method .* does not use gradient")
            self.run_optimizer(optimize)

    @property
    def best_angles(self) -> FloatArray:
        return self.angles[self.costs.index(min(self.costs))]


def compute_cvar(
    energies: Array, probabilities: Array, order: Array, fraction: float
) -> tuple[float, Array]:
    """Return the mean of a distribution's lowest ``fraction``, and its gradient in probabilities.

    ``order`` sorts ``energies``. See Barkoutsos et al., "Improving Variational Quantum
    Optimization using CVaR".
    """
    cumulative = probabilities[order].astype(float)
    threshold_index = np.searchsorted(np.cumsum(cumulative, out=cumulative), fraction)
    del cumulative
    threshold = energies[order[min(int(threshold_index), len(order) - 1)]]
    weights = np.minimum(energies - threshold, 0) / float(fraction)
    return float(threshold) + compute_dot_product(weights, probabilities), weights


def compute_shot_cvar(energies: FloatArray, fraction: float) -> float:
    """Return the mean of the lowest ``fraction`` of the shots."""
    return compute_cvar(
        energies, np.full(len(energies), 1 / len(energies)), energies.argsort(), fraction
    )[0]


def make_minimizer(optimizer: Any) -> Callable[..., object] | None:
    """Return a Qiskit optimizer, a SciPy method's name or a function as a ``minimize`` function."""
    if isinstance(optimizer, str):
        try:
            show_options("minimize", optimizer, disp=False)
        except ValueError:
            raise ValueError(
                f"optimizer={optimizer!r} is not a method of scipy.optimize.minimize. Use one "
                'such as "COBYLA", or pass an optimizer from qiskit_optimization.optimizers.'
            ) from None
        if optimizer.lower() in _HESSIAN_METHODS:
            raise ValueError(
                f'optimizer={optimizer!r} needs second derivatives. Use one such as "BFGS".'
            )
        return partial(minimize, method=optimizer)
    minimizer = getattr(optimizer, "minimize", optimizer)
    if isinstance(optimizer, type) or not (optimizer is None or callable(minimizer)):
        raise TypeError(
            f"optimizer={optimizer!r} must be a Qiskit optimizer such as COBYLA(), the name of a "
            "SciPy method, or a function of fun, x0, jac and bounds."
        )
    return minimizer


def minimize_exact_cost(
    history: OptimizationHistory,
    simulator: Simulator,
    initial_angles: FloatArray,
    fraction: float,
    optimizer: Any = None,
) -> None:
    """Minimise the exact cost, by default with L-BFGS. ``optimizer`` gets the exact gradient."""
    # Sorting a large state, or reading it in that order, would delay a signal by seconds.
    is_slow = fraction < 1 and len(simulator.energies) > _MAX_BLOCKING_AMPLITUDES
    run: Any = call_interruptibly if is_slow else call
    order = run(simulator.energies.argsort) if fraction < 1 else None
    # CVaR's gradient in the probabilities, keyed by the angles of the simulator's current state.
    cached_weights: dict[bytes, Array | None] = {}

    def evaluate_cost(angles: FloatArray) -> float:
        angles = np.asarray(angles, float)
        if order is None:
            cost, weights = simulator.compute_expectation(angles), None
        else:
            probabilities = simulator.compute_probabilities(angles)
            cost, weights = run(
                partial(compute_cvar, simulator.energies, probabilities, order, fraction)
            )
        cached_weights.clear()
        cached_weights[angles.tobytes()] = weights
        history.record_evaluation(angles, cost)
        return cost

    def compute_gradient(angles: FloatArray) -> FloatArray:
        if np.asarray(angles, float).tobytes() not in cached_weights:
            evaluate_cost(angles)
        return simulator.compute_gradient(angles, cached_weights.popitem()[1])

    # An improvement below ftol is not measurable with any affordable number of shots.
    default_minimizer = partial(minimize, method="L-BFGS-B", options={"ftol": 1e-4})
    history.run_minimizer(
        make_minimizer(optimizer) or default_minimizer,
        evaluate_cost,
        initial_angles,
        compute_gradient,
    )


def minimize_estimated_cost(
    history: OptimizationHistory, estimator: Estimator, initial_angles: FloatArray, optimizer: Any
) -> None:
    """Minimise an estimator's energy, by default with L-BFGS."""

    def evaluate_cost(angles: FloatArray) -> float:
        cost = estimator.compute_expectation(np.asarray(angles, float))
        history.record_evaluation(angles, cost)
        return cost

    def compute_gradient(angles: FloatArray) -> FloatArray:
        if not history.angles or not np.array_equal(angles, history.angles[-1]):
            evaluate_cost(angles)
        return estimator.compute_gradient(np.asarray(angles, float))

    default_minimizer = partial(minimize, method="L-BFGS-B", options={"ftol": 1e-6})
    minimizer = make_minimizer(optimizer) or default_minimizer
    history.run_minimizer(minimizer, evaluate_cost, initial_angles, compute_gradient)


def minimize_sampled_cost(
    history: OptimizationHistory,
    measure_energies: ShotEnergyFunction,
    initial_angles: FloatArray,
    step_size: float,
    fraction: float,
    optimizer: Any,
) -> None:
    """Minimise the measured cost, by default with COBYLA."""

    def evaluate_cost(angles: FloatArray) -> float:
        cost = compute_shot_cvar(measure_energies(np.asarray(angles, float)), fraction)
        history.record_evaluation(angles, cost)
        return cost

    def compute_gradient(angles: FloatArray) -> FloatArray:
        """SciPy's own differences, over 1e-8, would measure nothing but shot noise."""
        shifts = step_size / 2 * np.eye(len(angles))
        return (
            np.array([evaluate_cost(angles + s) - evaluate_cost(angles - s) for s in shifts])
            / step_size
        )

    # Steps below tol are within shot noise, and each costs a job. The history enforces the limit.
    options = {
        "rhobeg": step_size,
        "tol": 0.02,
        "maxiter": history.max_evaluations + len(initial_angles) + 2,
    }
    minimizer = make_minimizer(optimizer) or partial(minimize, method="COBYLA", options=options)
    history.run_minimizer(
        minimizer,
        evaluate_cost,
        initial_angles,
        compute_gradient if isinstance(optimizer, str) else None,
    )


def minimize_by_coordinate(
    history: OptimizationHistory, measure_energies: ShotEnergyFunction, initial_angles: FloatArray
) -> None:
    """Minimise the mean energy one angle at a time, where each angle parameterises one gate.

    The mean is then a sinusoid of each angle, so three values give its minimum. See Nakanishi,
    Fujii and Todo, "Sequential minimal optimization for quantum-classical hybrid algorithms".
    """

    def evaluate_cost(angles: FloatArray) -> float:
        cost = float(measure_energies(angles).mean())
        history.record_evaluation(angles, cost)
        return cost

    def run_sweeps() -> None:
        angles, previous_cost = initial_angles.copy(), np.inf
        while (current_cost := evaluate_cost(angles)) < previous_cost:
            previous_cost = current_cost
            for k in reversed(range(len(angles))):  # the last layer sets the bits most directly
                if len(history.costs) + 3 > history.max_evaluations:
                    break  # reserve an evaluation for the final point
                shift = np.pi / 2 * (np.arange(len(angles)) == k)
                forward_cost, backward_cost = (
                    evaluate_cost(angles + shift),
                    evaluate_cost(angles - shift),
                )
                offset, sine = (
                    (forward_cost + backward_cost) / 2,
                    (forward_cost - backward_cost) / 2,
                )
                angles[k] += np.arctan2(-sine, offset - current_cost)
                current_cost = offset - np.hypot(sine, current_cost - offset)

    history.run_optimizer(run_sweeps)
