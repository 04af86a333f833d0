"""Tune the penalties of a large model as an augmented Lagrangian with one common energy scale.

A large model allows too few pilot runs to learn each row's weight from its violations. But its
slopes can be learned cheaply: in a warm Markov chain, each center moves until its row's mean
activity is on target. The slopes then cancel the objective's pull on the rows, so the weights can
be far smaller, and a one-dimensional search finds the best scale for them.
"""

from dataclasses import dataclass, replace

import numpy as np

from qopt_vq._utils.threads import get_thread_count, thread_map
from qopt_vq._utils.typing import BoolArray, FloatArray

from .pilot_runs import PilotResult, ReadScores, compute_rank_scores
from .trial import Trial, compute_violation_scores

#: Temperatures relative to the energy scale, which is the cost of missing a row by one flip.
_MELTING_TEMPERATURE, _CALIBRATION_TEMPERATURE, _FINAL_TEMPERATURE = 1.0, 0.25, 0.05
_SWEEPS_PER_UPDATE, _LEARNING_RATE = 3, 0.5
_SWEEPS_PER_CALIBRATION_UPDATE = 8  # the number of updates is the pilot's sweeps divided by this
_SWEEP_RANGE, _TERMS_PER_RUN, _WORK_BUDGET = (40, 300), 4 * 10**7, 2 * 10**9
_SCALE_RATIO, _MAX_DESCENT_ROUNDS, _BISECTION_RANGE = 4.0, 4, (2, 3)
#: The scale stops descending where no read is feasible and violations grow by this factor.
_MAX_VIOLATION_RATIO = 1.5
_MIN_REFINEMENT_RUNS, _MAX_REFINEMENT_RUNS = 6, 20
_MAX_VIOLATIONS = 20  # in the best read, beyond which refinement cannot reach feasibility
#: The final penalties are scored by the best of so few reads that one lucky read cannot decide.
_BEST_OF_READ_COUNT = 16
_INITIAL_MARGIN, _MIN_MARGIN = 0.3, -0.5  # in flips, inside the bound of a slack-free inequality
_TOLERATED_VIOLATIONS = 1.0  # per read, which leaves about a third feasible
_MAX_VIOLATION_RATE, _MAX_MARGIN_RUNS = 0.4, 3
_WEIGHT_STEP = 1.3
#: A row's step doubles, up to a limit, after each run in which it is violated at this rate.
_PERSISTENT_RATE, _MAX_ACCELERATION = 0.03, 4


@dataclass(frozen=True)
class _Candidate:
    scale: float
    trial: Trial
    #: How far inside its bound each row's mean activity is held, in flips.
    margins: FloatArray
    activities: FloatArray
    reads: ReadScores

    @property
    def is_feasible(self) -> bool:
        return self.reads.best_cost < np.inf


def calibrate_trial(trial: Trial, rng: np.random.Generator) -> tuple[Trial, ReadScores]:
    """Return the best calibrated penalties within the work budget, and their reads."""
    sweep_cost = trial.pilot.sweep_cost
    sweeps = int(np.clip(_TERMS_PER_RUN // sweep_cost, *_SWEEP_RANGE))
    run_count = _WORK_BUDGET // (sweeps * sweep_cost)
    best = _search_energy_scale(trial, int(np.clip(run_count // 4, *_BISECTION_RANGE)), sweeps, rng)
    refinement_count = min(run_count // 2, _MAX_REFINEMENT_RUNS)
    if refinement_count < _MIN_REFINEMENT_RUNS or best.reads.violations.min() > _MAX_VIOLATIONS:
        return best.trial, best.reads
    return _refine_rows(best.trial, refinement_count, 2 * sweeps, rng)


def _search_energy_scale(
    initial_trial: Trial, bisection_count: int, sweeps: int, rng: np.random.Generator
) -> _Candidate:
    """Return the candidate of the energy scale whose pilot run did best."""
    statistics = initial_trial.statistics
    scale = float(np.median(statistics.flip_cost))
    margins = np.full(len(statistics.flip_cost), _INITIAL_MARGIN)
    centers = np.where(initial_trial.is_slack_free, statistics.boundary, initial_trial.centers)
    empty_reads = ReadScores(np.zeros(0), np.zeros(0))
    start = _Candidate(
        scale, replace(initial_trial, centers=centers), margins, centers, empty_reads
    )
    candidates: list[_Candidate] = []

    def evaluate_scales(origin: _Candidate, scales: list[float]) -> int:
        """Add a candidate for each scale, and return the index of the best so far."""
        jobs = zip(scales, rng.spawn(len(scales)), strict=True)
        candidates.extend(
            thread_map(lambda job: _evaluate_scale(origin, sweeps, *job), jobs, get_thread_count())
        )
        candidates.sort(key=lambda candidate: candidate.scale)
        return int(compute_rank_scores([candidate.reads for candidate in candidates]).argmin())

    for _ in range(_MAX_DESCENT_ROUNDS):
        best_index = evaluate_scales(start, [scale, scale / _SCALE_RATIO])
        start, scale = candidates[0], scale / _SCALE_RATIO**2
        violations = [candidate.reads.violations.mean() for candidate in candidates]
        if not start.is_feasible and violations[0] > _MAX_VIOLATION_RATIO * min(violations):
            break
    for _ in range(bisection_count):
        best_index = evaluate_scales(
            candidates[best_index], _propose_scales(candidates, best_index)
        )
    return candidates[best_index]


def _propose_scales(candidates: list[_Candidate], best_index: int) -> list[float]:
    """Return two scales near the best. The optimum is usually just above the infeasible ones."""
    scales = [candidate.scale for candidate in candidates]
    scales = [scales[0] / _SCALE_RATIO**2, *scales, scales[-1] * _SCALE_RATIO**2]
    lower, best, upper = scales[best_index : best_index + 3]
    if best_index and candidates[best_index].is_feasible > candidates[best_index - 1].is_feasible:
        return np.geomspace(lower, best, 4)[1:3].tolist()
    return [(lower * best) ** 0.5, (best * upper) ** 0.5]


def _evaluate_scale(
    origin: _Candidate, sweeps: int, scale: float, rng: np.random.Generator
) -> _Candidate:
    statistics, margins = origin.trial.statistics, origin.margins
    # The penalty of a row that does not bind rises by the scale only as it reaches its bound.
    widths = np.maximum(statistics.rms_coefficient, _measure_slack(origin.trial, origin.activities))
    trial = replace(
        _replace_weights(origin.trial, scale / widths**2, origin.activities),
        melting_temperature=_MELTING_TEMPERATURE * scale,
        final_temperature=_FINAL_TEMPERATURE * scale,
    )
    trial = _calibrate_centers(trial, margins, scale, sweeps // _SWEEPS_PER_CALIBRATION_UPDATE, rng)
    attempts = []
    for _ in range(_MAX_MARGIN_RUNS):
        run = trial.run(sweeps, rng)
        attempts.append(_Candidate(scale, trial, margins, run.mean_activity, run.reads))
        if not (steps := _compute_margin_steps(trial, run)).any():
            break
        margins = np.maximum(margins + steps, _MIN_MARGIN)
        trial = _shift_centers_inwards(trial, run, steps)
    return attempts[compute_rank_scores([attempt.reads for attempt in attempts]).argmin()]


def _compute_margin_steps(trial: Trial, run: PilotResult) -> FloatArray:
    """Return the flips to add to each slack-free row's margin, so that few reads violate it."""
    is_inequality = trial.is_slack_free & _find_shiftable_rows(trial)
    rates = (run.fraction_above + run.fraction_below) * is_inequality
    is_near_bound = _measure_slack(trial, run.mean_activity) < trial.statistics.rms_coefficient
    is_binding = is_inequality & (is_near_bound | (rates > 0))
    target_rate = min(_MAX_VIOLATION_RATE, _TOLERATED_VIOLATIONS / max(int(is_binding.sum()), 1))
    return (rates - target_rate) * is_binding / 2


def _shift_centers_inwards(trial: Trial, run: PilotResult, steps: FloatArray) -> Trial:
    """Move each center by ``steps`` flips, away from the row's binding or most violated side."""
    statistics = trial.statistics
    violated_sides = np.sign(run.fraction_above - run.fraction_below)
    directions = np.where(statistics.bound_direction, statistics.bound_direction, violated_sides)
    return replace(trial, centers=trial.centers - directions * steps * statistics.rms_coefficient)


def _find_shiftable_rows(trial: Trial) -> BoolArray:
    """Return a mask of the rows whose centers may move: equalities and slack-free rows."""
    model = trial.statistics.model
    is_tunable = np.isnan(trial.statistics.user_weights)
    return is_tunable & (trial.is_slack_free | (model.row_lower == model.row_upper))


def _measure_slack(trial: Trial, activities: FloatArray) -> FloatArray:
    """Return the distance of each slack-free row's activity from its nearer side, or 0."""
    model = trial.statistics.model
    distances = np.minimum(activities - model.row_lower, model.row_upper - activities)
    return np.maximum(distances, 0) * trial.is_slack_free


def _replace_weights(trial: Trial, weights: FloatArray, activities: FloatArray) -> Trial:
    """Return the trial with these weights, and the same slopes at the nearest feasible sums."""
    statistics = trial.statistics
    weights = np.where(np.isnan(statistics.user_weights), weights, trial.weights)
    anchors = activities.clip(statistics.model.row_lower, statistics.model.row_upper)
    centers = anchors + (trial.centers - anchors) * trial.weights / weights
    centers = np.where(_find_shiftable_rows(trial), centers, trial.centers)
    return replace(trial, weights=weights, centers=centers)


def _calibrate_centers(
    trial: Trial, margins: FloatArray, scale: float, update_count: int, rng: np.random.Generator
) -> Trial:
    """Move the centers until the mean activities of a warm chain reach their targets."""
    statistics, is_shiftable = trial.statistics, _find_shiftable_rows(trial)
    if not is_shiftable.any():
        return trial
    model = statistics.model
    # An integer row is violated only from half a step beyond its side.
    insets = margins * statistics.rms_coefficient - statistics.is_integer_row / 2
    insets = np.minimum(insets, (model.row_upper - model.row_lower) / 2) * trial.is_slack_free
    low, high = model.row_lower + insets, model.row_upper - insets
    cooling = np.geomspace(_MELTING_TEMPERATURE, _CALIBRATION_TEMPERATURE, update_count // 2)
    temperatures = scale * np.pad(cooling, (0, update_count - len(cooling)), "edge")
    centers = trial.centers
    spins = trial.pilot.start_chain(trial.weights, centers, temperatures[0], rng)
    for temperature in temperatures:
        betas = np.full(_SWEEPS_PER_UPDATE, 1 / temperature)
        spins, activities = trial.pilot.advance_chain(trial.weights, centers, betas, spins, rng)
        # A center approaches its activity, where the slope is 0, as far as both sides allow.
        limits = (centers + _LEARNING_RATE * (side - activities) for side in (low, high))
        centers = np.where(is_shiftable, activities.clip(low, high).clip(*limits), centers)
    return replace(trial, centers=centers)


def _refine_rows(
    trial: Trial, run_count: int, sweeps: int, rng: np.random.Generator
) -> tuple[Trial, ReadScores]:
    """Strengthen the rows that longer runs violate, and weaken the others while that is safe."""
    history: list[tuple[Trial, ReadScores]] = []
    has_exact_form, accelerations = ~trial.is_slack_free, np.ones(len(trial.weights))
    for _ in range(run_count):
        run = trial.run(sweeps, rng)
        history.append((trial, run.reads))
        rates = (run.fraction_above + run.fraction_below) * has_exact_form
        exponents = compute_violation_scores(rates) - (rates.sum() < _TOLERATED_VIOLATIONS) * 0.75
        weights = trial.weights * _WEIGHT_STEP ** (exponents * accelerations * has_exact_form)
        is_persistent = (exponents > 0) & (rates > _PERSISTENT_RATE)
        accelerations = np.where(is_persistent, np.minimum(2 * accelerations, _MAX_ACCELERATION), 1)
        imbalances = np.abs(run.fraction_above - run.fraction_below) * _find_shiftable_rows(trial)
        steps = np.where(has_exact_form, imbalances / 2, _compute_margin_steps(trial, run))
        trial = _replace_weights(trial, weights, run.mean_activity)
        trial = _shift_centers_inwards(trial, run, steps)
    return history[
        compute_rank_scores([reads for _, reads in history], _BEST_OF_READ_COUNT).argmin()
    ]
