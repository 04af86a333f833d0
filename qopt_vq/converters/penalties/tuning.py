"""Choose each constraint's penalty form and weights by the results of seeded pilot anneals.

A small population of trials adapts in parallel, and mutations of the best trials replace the worst.
The best penalties seen are then compared with the exact ones in longer runs. Budgets count work,
not time, so the result is deterministic.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse

from qopt_vq._utils.threads import get_thread_count, thread_map
from qopt_vq._utils.typing import BoolArray
from qopt_vq.converters.errors import PrecisionError
from qopt_vq.converters.presolve.integer_scaling import MAX_EXACT_INTEGER
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import reduce_rows

from .calibration import calibrate_trial
from .exact import (
    Penalties,
    Penalty,
    choose_penalties,
    compute_unit_scales,
    get_dominant_offset,
    get_user_weights,
)
from .feasibility import train_for_feasibility
from .pilot_runs import PilotAnnealer, ReadScores, compute_rank_scores
from .quadratic_residuals import QuadraticResiduals
from .slack import Slack, SlackForm, add_slack
from .trial import RowStatistics, Trial, TrialSettings

#: The settings of the initial trials. Large models have the budget for only the first few.
_INITIAL_SETTINGS = tuple(
    TrialSettings(depth=depth, target_feasible_fraction=fraction, max_weight_ratio=ratio)
    for depth, fraction, ratio in [
        (2, 0.2, 100),
        (1.5, 0.7, 1e4),
        (0.5, 0.08, 20),
        (4, 0.3, 100),
        (1, 0.3, 20),
        (8, 0.3, 20),
    ]
)
_SLACK_TRIAL_SETTINGS = TrialSettings(depth=1.5, target_feasible_fraction=0.3, max_weight_ratio=100)
_SMALL_SLACK_BITS = 2  # one trial keeps the slack of rows that need no more than this
#: The sweeps of a pilot run. With fewer, rows are violated only because reads have not converged.
_MIN_SWEEPS, _MAX_SWEEPS, _TERMS_PER_RUN = 32, 48, 5 * 10**6
_HALVING_SWEEP_FACTOR = 4  # multiplies the sweeps at the start of successive halving
_LONG_SWEEP_RANGE = 96, 1000  # for the final runs, up to the samplers' default
_INITIAL_ROUNDS, _ROUNDS_PER_GENERATION = 10, 4  # before the first ranking, and between rankings
_BRIEF_ROUNDS = 16
_MAX_GENERATIONS = 16
#: Bounds on the maximum number of runs of the best trial, after each of which its weights increase.
_WEIGHT_INCREASE_RUN_RANGE = 6, 12
_WORK_BUDGET = 5 * 10**8  # terms that the search may sum: about half a second
_THREAD_WORK = 5000  # terms per sweep, below which threads would only contend for the GIL
_FINALIST_COUNT = 16
#: The search ends when the number of generations without improvement, times the fraction of runs
#: that find the best read, reaches this. If all runs agree, that takes two generations.
_STAGNATION_THRESHOLD = 1.5
#: Models of at least this many bits also get calibrated penalties.
_MIN_CALIBRATED_BITS = 400
#: Above this many terms per sweep they get only those, as the population would need too many runs.
_MAX_POPULATION_SWEEP_COST = 200_000
_TERMS_PER_ROW = 12  # the cost of evaluating a row after a run, spread over its sweeps
#: The sweeps and terms of the runs that compare penalties of different origin.
_COMPARISON_SWEEP_RANGE, _TERMS_PER_COMPARISON = (96, 1000), 10**8


def tune_penalties(
    model: Model,
    dense_model: Model | None,
    style: Slack,
    penalty: Penalty,
    source: Model,
    seed: int | None,
    is_brief: bool = False,
) -> Penalties:
    """Return penalties for a linear binary ``model`` and the quadratic rows of ``dense_model``.

    Coefficients need not be integers. With ``seed=None`` there is no pilot run, and the result is
    the initial estimate, which has the fewest qubits. With ``is_brief``, only that estimate adapts.
    """
    form, is_integer_row, residuals = _add_slack_to_integer_rows(model, dense_model, style)
    exact_penalties = None
    if is_integer_row.all():
        with suppress(PrecisionError):
            exact_penalties = choose_penalties(form, penalty, source)
    user_weights = get_user_weights(form.with_slack, penalty) * np.where(
        is_integer_row, compute_unit_scales(form.with_slack), 1
    )
    if exact_penalties and not np.isnan(user_weights).any():
        return exact_penalties
    statistics = RowStatistics.from_model(
        form.without_slack, is_integer_row, ~is_integer_row | (form.bit_counts > 0), user_weights
    )
    trials = _create_initial_trials(form, statistics, residuals)
    if seed is None or not len(is_integer_row):
        return _build_penalties(trials[0])

    rng = np.random.default_rng(seed)
    if is_brief:
        _, history = trials[0].adapt(_BRIEF_ROUNDS, _MAX_SWEEPS, rng)
        trial = history[compute_rank_scores([reads for _, reads in history]).argmin()][0]
        return _build_penalties(trial.increase_violated_weights(4, _LONG_SWEEP_RANGE[0], rng))
    long_sweeps = _choose_sweep_count(trials, *_LONG_SWEEP_RANGE)
    finalists, exact_trial = [], None
    population_cost = trials[0].pilot.sweep_cost + _TERMS_PER_ROW * len(is_integer_row)
    is_population_affordable = population_cost <= _MAX_POPULATION_SWEEP_COST
    # The population does as well where most rows are slack-free, as their weights set their slopes.
    is_large = model.num_variables >= _MIN_CALIBRATED_BITS and not residuals
    has_only_tunable_rows = np.isnan(user_weights).all()
    is_calibrated = is_large and (
        not is_population_affordable or statistics.needs_slack.mean() <= 0.5
    )
    if is_population_affordable or not is_calibrated:
        finalists.append(_evolve_trials(trials, long_sweeps, rng))
    if is_calibrated:
        calibrated_trial, reads = calibrate_trial(trials[0], rng)
        if not finalists and reads.best_cost < np.inf:
            return _build_penalties(calibrated_trial)
        finalists.append(calibrated_trial)
        long_sweeps = _choose_comparison_sweeps(calibrated_trial.pilot)
    if exact_penalties:
        initial_trial = Trial.create_initial(
            statistics, PilotAnnealer(form, form.bit_counts > 0), _INITIAL_SETTINGS[0]
        )
        exact_trial = replace(
            initial_trial, weights=exact_penalties.weights * exact_penalties.scales
        )
        finalists.insert(0, exact_trial)
    best_trial = _run_successive_halving(finalists, long_sweeps, long_sweeps, rng)
    if is_large and has_only_tunable_rows:
        reads = best_trial.run(long_sweeps, rng).reads
        if reads.best_cost == np.inf and (trained := train_for_feasibility(trials[0], rng)):
            best_trial = [best_trial, trained[0]][compute_rank_scores([reads, trained[1]]).argmin()]
    if exact_penalties and best_trial is exact_trial:
        return exact_penalties
    return _build_penalties(best_trial)


def sample_penalties(penalties: Penalties, seed: int) -> BoolArray:
    """Return 64 pilot reads of the QUBO of ``penalties``, whose rows must all be linear."""
    model = penalties.form.with_slack
    pilot = PilotAnnealer(penalties.form, penalties.form.bit_counts > 0)
    return pilot.sample_bits(
        penalties.weights * penalties.scales,
        (model.row_lower + model.row_upper) / 2,
        _choose_comparison_sweeps(pilot),
        np.random.default_rng(seed),
    )


def _choose_comparison_sweeps(pilot: PilotAnnealer) -> int:
    return int(np.clip(_TERMS_PER_COMPARISON // max(pilot.sweep_cost, 1), *_COMPARISON_SWEEP_RANGE))


def _evolve_trials(trials: list[Trial], long_sweeps: int, rng: np.random.Generator) -> Trial:
    """Return the best trial that the population search finds."""
    sweeps = _choose_sweep_count(trials, _MIN_SWEEPS, _MAX_SWEEPS)
    best_trial = _run_successive_halving(
        _search_trials(trials, sweeps, rng),
        min(_HALVING_SWEEP_FACTOR * sweeps, long_sweeps),
        long_sweeps,
        rng,
    )
    max_runs = int(
        np.clip(
            _WORK_BUDGET // (long_sweeps * best_trial.pilot.sweep_cost), *_WEIGHT_INCREASE_RUN_RANGE
        )
    )
    return best_trial.increase_violated_weights(max_runs, long_sweeps, rng)


def _add_slack_to_integer_rows(
    model: Model, dense_model: Model | None, style: Slack
) -> tuple[SlackForm, BoolArray, QuadraticResiduals | None]:
    """Add slack to the integer rows. Return the form, a mask of those rows, and any residuals."""
    data = model.constraint_matrix.data
    is_integer_entry = (data == np.rint(data)) & (np.abs(data) < MAX_EXACT_INTEGER)
    is_integer_row = reduce_rows(np.logical_and, model.constraint_matrix, is_integer_entry, True)
    integer_model, float_model = (
        model.select_rows(is_integer_row),
        model.select_rows(~is_integer_row),
    )
    form = add_slack(
        replace(
            integer_model,
            row_lower=np.ceil(integer_model.row_lower),
            row_upper=np.floor(integer_model.row_upper),
        ),
        style,
    )
    float_model = float_model.select_rows(
        np.isfinite(float_model.row_lower) | np.isfinite(float_model.row_upper)
    )
    residuals = None
    if dense_model:
        float_model, residuals = QuadraticResiduals.linearize_rows(dense_model, float_model)
    integer_row_count, float_row_count = len(form.bit_counts), len(float_model.row_lower)
    if float_row_count:
        shape = float_row_count, form.with_slack.num_variables
        extended_rows = sparse.csr_array(
            (
                float_model.constraint_matrix.data,
                float_model.constraint_matrix.indices,
                float_model.constraint_matrix.indptr,
            ),
            shape,
        )
        form = replace(
            form,
            without_slack=form.without_slack.add_rows(
                float_model.row_names,
                float_model.constraint_matrix,
                float_model.row_lower,
                float_model.row_upper,
            ),
            with_slack=form.with_slack.add_rows(
                float_model.row_names, extended_rows, *np.zeros((2, float_row_count))
            ),
            bit_counts=np.r_[form.bit_counts, np.zeros(float_row_count, int)],
        )
    return form, np.arange(integer_row_count + float_row_count) < integer_row_count, residuals


def _create_initial_trials(
    form: SlackForm, statistics: RowStatistics, residuals: QuadraticResiduals | None
) -> list[Trial]:
    """Return slack-free trials at several depths, then trials with progressively more slack."""
    has_user_weight = ~np.isnan(statistics.user_weights)
    slack_free_pilot = PilotAnnealer(form, has_user_weight, residuals)
    depth_matters = (statistics.needs_slack & (statistics.bound_direction != 0)).any()
    trials = [
        Trial.create_initial(statistics, slack_free_pilot, settings)
        for settings in _INITIAL_SETTINGS[: None if depth_matters else 3]
    ]
    slack_row_count = 0
    for max_bits in _SMALL_SLACK_BITS, 2 * _SMALL_SLACK_BITS:
        keeps_slack = (form.bit_counts > 0) & (form.bit_counts <= max_bits) & ~has_user_weight
        if keeps_slack.sum() > slack_row_count:
            slack_row_count = int(keeps_slack.sum())
            trials.append(
                Trial.create_initial(
                    statistics,
                    PilotAnnealer(form, keeps_slack | has_user_weight, residuals),
                    _SLACK_TRIAL_SETTINGS,
                )
            )
    return trials


def _choose_thread_count(trials: list[Trial]) -> int:
    return get_thread_count() if trials[0].pilot.sweep_cost > _THREAD_WORK else 1


def _choose_sweep_count(trials: list[Trial], minimum: int, maximum: int) -> int:
    return int(np.clip(_TERMS_PER_RUN // trials[0].pilot.sweep_cost, minimum, maximum))


def _search_trials(trials: list[Trial], sweeps: int, rng: np.random.Generator) -> list[Trial]:
    """Adapt and mutate the trials, and return the penalties whose single runs did best."""
    run_cost = sweeps * trials[0].pilot.sweep_cost
    trials = trials[: max(1, _WORK_BUDGET // (2 * _INITIAL_ROUNDS * run_cost))]
    generation_cost = sweeps * sum(trial.pilot.sweep_cost for trial in trials)
    bit_count = trials[0].statistics.model.num_variables
    # Small models need few generations, and large ones are limited by the work budget.
    affordable_generations = (
        _WORK_BUDGET // generation_cost - _INITIAL_ROUNDS
    ) // _ROUNDS_PER_GENERATION
    generations = max(1, min(_MAX_GENERATIONS, bit_count // 3, affordable_generations))
    candidates: list[tuple[Trial, ReadScores]] = []
    best_cost, stalled_generations = np.inf, 0
    for rounds in [_INITIAL_ROUNDS] + [_ROUNDS_PER_GENERATION] * generations:
        jobs = zip(trials, [rounds] * len(trials), rng.spawn(len(trials)), strict=True)
        results = list(
            thread_map(
                lambda job: job[0].adapt(job[1], sweeps, job[2]), jobs, _choose_thread_count(trials)
            )
        )
        recent_reads = [
            [reads for _, reads in history[-_ROUNDS_PER_GENERATION:]] for _, history in results
        ]
        order = np.argsort(
            compute_rank_scores([*map(ReadScores.concatenate, recent_reads)]), kind="stable"
        )
        ranked_trials, replaced_count = [results[k][0] for k in order], len(results) // 3
        trials = ranked_trials[: len(ranked_trials) - replaced_count] + [
            trial.mutate(rng) for trial in ranked_trials[:replaced_count]
        ]
        candidates += [step for _, history in results for step in history]
        order = np.argsort(compute_rank_scores([reads for _, reads in candidates]), kind="stable")
        # Always keep the best of the trials with the fewest qubits.
        min_qubits_index = min(
            order, key=lambda k: candidates[k][0].pilot.form.with_slack.num_variables
        )
        candidates = [
            candidates[k] for k in dict.fromkeys([*order[: _FINALIST_COUNT - 1], min_qubits_index])
        ]

        best_costs = np.array([reads.best_cost for runs in recent_reads for reads in runs])
        stalled_generations = stalled_generations + 1 if best_costs.min() >= best_cost else 0
        best_cost = min(best_cost, best_costs.min())
        if (
            best_cost < np.inf
            and stalled_generations * np.mean(best_costs == best_cost) >= _STAGNATION_THRESHOLD
        ):
            break
    return [
        trial
        for trial, _ in candidates[: max(2, _WORK_BUDGET // (8 * _HALVING_SWEEP_FACTOR * run_cost))]
    ]


def _run_successive_halving(
    trials: list[Trial], sweeps: int, max_sweeps: int, rng: np.random.Generator
) -> Trial:
    """Discard the worse half of ``trials`` after increasingly long runs, until one remains."""
    reads: list[list[ReadScores]] = [[] for _ in trials]
    remaining = list(range(len(trials)))
    while len(remaining) > 1:
        jobs = zip(
            [trials[k] for k in remaining],
            [sweeps] * len(remaining),
            rng.spawn(len(remaining)),
            strict=True,
        )
        runs = thread_map(lambda job: Trial.run(*job), jobs, _choose_thread_count(trials))
        for k, run in zip(remaining, runs, strict=True):
            reads[k].append(run.reads)
        scores = compute_rank_scores([ReadScores.concatenate(reads[k]) for k in remaining])
        qubit_counts = np.array([trials[k].pilot.form.with_slack.num_variables for k in remaining])
        # Where several nearly always find the best read, the fewest qubits decide.
        order = np.lexsort((scores, qubit_counts, np.maximum(scores, 1e-3)))
        remaining = [remaining[k] for k in order[: (len(remaining) + 1) // 2]]
        sweeps = min(sweeps * 3 // 2, max_sweeps)
    return trials[remaining[0]]


def _build_penalties(trial: Trial) -> Penalties:
    """Return the trial's penalties, each given by its two zeros, one of them the row's bound."""
    form, residuals, is_slack_free = trial.pilot.form, trial.pilot.residuals, trial.is_slack_free
    without_slack, with_slack = form.without_slack, form.with_slack
    reasons = np.where(
        np.isnan(trial.statistics.user_weights),
        np.where(is_slack_free, "slack-free", "tuned"),
        "given",
    )
    if residuals:
        with_slack = residuals.add_to_objective(with_slack, trial.multipliers)
        reasons[residuals.rows] = "priced"
    bound = np.where(
        np.isinf(without_slack.row_upper), without_slack.row_lower, without_slack.row_upper
    )
    low = np.where(is_slack_free, bound, with_slack.row_lower)
    shifted_model = replace(
        with_slack,
        row_lower=low - trial.mean_residual,
        row_upper=2 * trial.centers - low - trial.mean_residual,
    )
    scales = np.where(is_slack_free, 1, compute_unit_scales(with_slack))
    caveat = "tuned for samplers and not exact: a ground state may not be an optimum"
    offset = get_dominant_offset(with_slack)
    return Penalties(
        form=replace(form, with_slack=shifted_model),
        weights=trial.weights / scales,
        scales=scales,
        reasons=reasons,
        caveat=caveat,
        offset=offset,
    )
