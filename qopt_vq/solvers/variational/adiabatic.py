"""Quantum annealing in a closed system.

See Kadowaki and Nishimori, "Quantum annealing in the transverse Ising model".
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.threads import single_threaded_blas
from qopt_vq._utils.typing import BitArray, BoolArray, FloatArray
from qopt_vq._utils.validation import check_choice, check_count
from qopt_vq.converters import Conversion, Qubo, ToQubo
from qopt_vq.kernels.statevector.cpu import CPU_BACKEND
from qopt_vq.kernels.statevector.reductions import sample_indices
from qopt_vq.model.energies import compute_all_energies, indices_to_bits
from qopt_vq.model.ising import compute_max_coefficient, rescale_qubo
from qopt_vq.model.program import Program
from qopt_vq.solvers.base import QuboOptimizer, Samples
from qopt_vq.solvers.traits import Traits

from .simulation.evolution import Schedule, compute_lowest_levels, evolve_state
from .simulation.memory import check_state_size

type ScheduleLike = Callable[[float], float | tuple[float, float]] | ArrayLike | None

_BYTES_PER_AMPLITUDE = 48  # two complex states, the probabilities and the energies
_LANCZOS_BYTES_PER_AMPLITUDE = 200  # SciPy keeps twenty vectors
_MAX_SPECTRUM_QUBITS, _MAX_LEVELS = 20, 512
#: Without a bath, a deeper reversal or a pause mostly scrambles the initial state.
_DEFAULT_REVERSE_SCHEDULE = (0, 1), (1, 0.75), (2, 1)
_DEGENERACY_TOLERANCE = (
    1e-12  # the fraction of the energy range within which rounding may split a level
)


@dataclass(frozen=True)
class EvolutionDetails:
    """The ``details`` of a simulated quantum anneal.

    Attributes:
        annealing_time, shots: as given.
        probabilities: of each bit string of the QUBO, where variable k is bit k of the index.
        p_ground: the probability of the QUBO's ground states, free of shot noise.
        scale: by which the QUBO's energies were divided.
        steps: of the integrator.
    """

    annealing_time: float
    shots: int
    probabilities: FloatArray
    p_ground: float
    scale: float
    steps: int

    def columns(self) -> dict[str, Any]:
        """Return the values that a study records for this run."""
        return {"samples": self.shots, "annealing_time": self.annealing_time}


class QuantumAnnealingOptimizer(QuboOptimizer):
    """Simulate an ideal quantum anneal. The result's ``details`` is an ``EvolutionDetails``.

    The state starts as the ground state of H = −A ΣX + B (ΣhZ + ΣJZZ), and follows the Schrödinger
    equation with ħ = 1, to an error below 1e-4 in any probability.

    With an ``initial_solution``, the anneal is a reverse one: the state starts as that point's
    bits, and the schedule at A = 0. By default s then falls from 1 to 0.75 and returns.

    Args:
        annealing_time: the length of the anneal, in the inverse of H's unit of energy.
        schedule: by default A = 1 − s and B = s, where s rises linearly from 0 to 1. Give points
            (time, s) or (time, A, B), which are interpolated linearly and scaled to
            ``annealing_time``, or a function from the fraction of the time to s or (A, B).
        shots: the number of measurements of the final state.
        seed: seeds those measurements.
        auto_scale: whether to divide all h and J by the largest of their magnitudes.
        converter: the ``ToQubo`` that builds the QUBO. None means ``ToQubo(tune=True)``.
        polish: whether to repair and improve each sample by classical local search.
    """

    _initial_solution_hint = (
        "Only a reverse anneal has an initial state. Use a schedule that starts at s = 1, or None."
    )

    def __init__(
        self,
        annealing_time: float = 10.0,
        schedule: ScheduleLike = None,
        *,
        shots: int = 1024,
        seed: int | None = 0,
        auto_scale: bool = True,
        converter: ToQubo | None = None,
        polish: bool = False,
    ) -> None:
        super().__init__(converter, polish)
        if not 0 <= annealing_time < np.inf:
            raise ValueError(f"annealing_time={annealing_time!r} must be a number of at least 0.")
        _parse_schedule(schedule)
        check_count("shots", shots)
        if seed is not None:
            check_count("seed", seed, 0)
        self.annealing_time, self.schedule = annealing_time, schedule
        self.shots, self.seed = shots, seed
        self.auto_scale = check_choice("auto_scale", auto_scale, Literal[True, False])

    @property
    def traits(self) -> Traits:
        return Traits(
            samples=True, takes_initial_solution=self.schedule is None or self._has_reverse_schedule
        )

    @property
    def _has_reverse_schedule(self) -> bool:
        return not _parse_schedule(self.schedule).compute_weights(np.zeros(1))[0, 0]

    def _sample_from(self, conversion: Conversion, initial_bits: BitArray) -> Samples:
        return self._sample(conversion.qubo, initial_bits)

    def _sample(self, qubo: Qubo, initial_bits: BitArray | None = None) -> Samples:
        if initial_bits is None and self._has_reverse_schedule:
            raise ValueError(
                "schedule starts at A = 0, so it is a reverse anneal. Pass initial_solution to "
                "solve, or start with the transverse field on: A > 0, or s < 1."
            )
        is_default_reverse = self.schedule is None and initial_bits is not None
        schedule = _parse_schedule(
            _DEFAULT_REVERSE_SCHEDULE if is_default_reverse else self.schedule
        )
        driver_weight, problem_weight = schedule.compute_weights(np.zeros(1))[:, 0]
        qubit_count, needs_lanczos = qubo.num_variables, problem_weight and initial_bits is None
        check_state_size(
            qubit_count, _LANCZOS_BYTES_PER_AMPLITUDE if needs_lanczos else _BYTES_PER_AMPLITUDE
        )
        scaled_qubo, scale = _rescale_qubo(qubo, self.auto_scale)
        energies, time = compute_all_energies(scaled_qubo), float(self.annealing_time)
        with single_threaded_blas():
            initial_amplitudes: FloatArray | None = None
            if initial_bits is not None:
                initial_amplitudes = np.zeros(len(energies))
                initial_amplitudes[initial_bits @ 2 ** np.arange(qubit_count)] = 1
            elif needs_lanczos:
                _, states = compute_lowest_levels(energies, driver_weight, problem_weight, 1)
                initial_amplitudes = states[:, 0]
            probabilities, steps = evolve_state(
                scaled_qubo, schedule, time, CPU_BACKEND, initial_amplitudes
            )
        p_ground = float(probabilities[_find_ground_states(energies)].sum())
        indices = sample_indices(probabilities, self.shots, np.random.default_rng(self.seed))
        return Samples(
            indices_to_bits(indices, qubit_count),
            np.full(self.shots, 1 / self.shots),
            details=EvolutionDetails(
                annealing_time=time,
                shots=self.shots,
                probabilities=probabilities,
                p_ground=p_ground,
                scale=scale,
                steps=steps,
            ),
        )


@dataclass(frozen=True)
class Spectrum:
    """The lowest levels of an anneal.

    Attributes:
        s: fractions of the annealing time, of shape (points,). A schedule's own s may differ.
        energies: H's lowest eigenvalues at each, of shape (points, levels).
        gap: from the lowest level to the first that does not end among the ground states. That
            is the second level, unless the problem has several ground states.
    """

    s: FloatArray
    energies: FloatArray
    gap: FloatArray

    @property
    def min_gap(self) -> float:
        """The minimum gap among the points."""
        return float(self.gap.min())

    @property
    def at(self) -> float:
        """The fraction of the time at which the gap is smallest."""
        return float(self.s[self.gap.argmin()])


def anneal_spectrum(
    problem: Program,
    levels: int = 4,
    points: int = 101,
    *,
    schedule: ScheduleLike = None,
    auto_scale: bool = True,
    converter: ToQubo | None = None,
) -> Spectrum:
    """Return the lowest energy levels and the spectral gap during an ideal quantum anneal.

    Args:
        problem: any program that ``as_program`` accepts. Its QUBO must have 1 to 20 bits.
        levels: the number of energy levels to return, at most 512.
        points: the number of evenly spaced times at which the levels are computed.
        schedule, auto_scale, converter: as for ``QuantumAnnealingOptimizer``.

    Raises:
        QiskitOptimizationError: if a limit is exceeded, or if all states have the same energy.
    """
    check_count("levels", levels)
    check_count("points", points, 2)
    solver = QuantumAnnealingOptimizer(schedule=schedule, converter=converter)
    qubo = solver.converter.prepare(problem).qubo
    if not 0 < qubo.num_variables <= _MAX_SPECTRUM_QUBITS:
        raise QiskitOptimizationError(
            f"The QUBO has {qubo.num_variables} qubits, and a spectrum takes 1 to "
            f"{_MAX_SPECTRUM_QUBITS}. If presolve has left none, use ToQubo(presolve=False)."
        )
    energies = compute_all_energies(_rescale_qubo(qubo, auto_scale)[0])
    ground_count = np.count_nonzero(_find_ground_states(energies))
    if ground_count == len(energies):
        raise QiskitOptimizationError("All bit strings have the same energy, so there is no gap.")
    s, level_count = (
        np.linspace(0, 1, points),
        min(max(levels, int(ground_count) + 1), len(energies)),
    )
    if level_count > _MAX_LEVELS:
        raise QiskitOptimizationError(
            f"With levels={levels} and {ground_count} ground states, the spectrum needs "
            f"{level_count} levels, and at most {_MAX_LEVELS} are computed. "
            "Use fewer levels, or a smaller problem."
        )
    weights = _parse_schedule(schedule).compute_weights(s).T
    values = np.array([compute_lowest_levels(energies, a, b, level_count)[0] for a, b in weights])
    return Spectrum(s, values[:, :levels], values[:, ground_count] - values[:, 0])


def _find_ground_states(energies: FloatArray) -> BoolArray:
    return energies <= energies.min() + _DEGENERACY_TOLERANCE * np.ptp(energies)


def _rescale_qubo(qubo: Qubo, auto_scale: bool) -> tuple[Qubo, float]:
    """Return the QUBO whose energies are ΣhZ + ΣJZZ, and the scale by which it was divided."""
    scale = (compute_max_coefficient(qubo) or 1.0) if auto_scale else 1.0
    return rescale_qubo(qubo, scale)[0], scale


def _parse_weights(values: ArrayLike) -> FloatArray:
    """Return the rows A and B, from an s or an (A, B) for each time."""
    rows = np.atleast_2d(np.array(values, float).T)
    if len(rows) > 2 or not np.isfinite(rows).all():
        raise ValueError("schedule must give finite numbers at each time: s, or A and B.")
    if len(rows) == 2:
        return rows
    if (out_of_range := np.abs(rows - 0.5) > 0.5 + _DEGENERACY_TOLERANCE).any():
        raise ValueError(f"schedule has s={rows[out_of_range][0]:g}, but s must be from 0 to 1.")
    return np.r_[1 - rows, rows]


def _parse_schedule(specification: ScheduleLike) -> Schedule:
    if callable(specification):
        schedule = Schedule(
            lambda u: _parse_weights([specification(x) for x in u]), np.array([0, 1.0])
        )
    else:
        points = np.array([[0, 0], [1, 1]] if specification is None else specification, float)
        has_valid_shape = points.ndim == 2 and len(points) > 1 and points.shape[1] in (2, 3)
        if not (has_valid_shape and points[0, 0] == 0 and (np.diff(points[:, 0]) > 0).all()):
            raise ValueError(
                "schedule must be points (time, s) or (time, A, B) whose times rise from 0, "
                "such as [(0, 0), (1, 0.5), (3, 0.5), (4, 1)]."
            )
        knots, columns = points[:, 0] / points[-1, 0], _parse_weights(points[:, 1:])
        schedule = Schedule(lambda u: np.array([np.interp(u, knots, c) for c in columns]), knots)
    if not schedule.compute_weights(schedule.knots)[0, 0] >= 0:
        raise ValueError("schedule must start with A > 0, or with A = 0 for a reverse anneal.")
    return schedule
