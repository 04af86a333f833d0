"""One candidate set of penalties, and its adaptation to the results of pilot runs.

Every penalty is a parabola in its row's activity: weight · (activity − center)². An exact form has
its center between the allowed values. A slack-free inequality has its center inside its bound. With
a distant center and a small weight, the parabola acts as a Lagrange multiplier. With a near center
and a large weight, it holds the activity at the bound.

Updates depend only on row activities. They never bias the QUBO towards a particular read.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qopt_vq._utils.typing import BoolArray, FloatArray
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import count_row_entries, get_entry_rows, sum_rows

from .pilot_runs import PilotAnnealer, PilotResult, ReadScores, compute_rank_scores

#: The step size of a log-weight grows while its direction persists, and decays when it reverses.
_STEP_SIZE_RANGE, _STEP_GROWTH, _STEP_DECAY = (0.1, 1.0), 1.2, 0.7
#: A weight stays within this factor of its first value, so that float32 resolves the objective.
_MAX_WEIGHT_RATIO = 1e4
#: The final weight increases stop at this feasible fraction, at which 100 reads almost surely
#: include a feasible one.
_MIN_FEASIBLE_FRACTION = 0.05
_INITIAL_WEIGHT_INCREASE = 0.1  # per violated row in an average read


class TrialSettings(NamedTuple):
    """The hyperparameters with which a ``Trial`` starts. See its fields."""

    depth: float
    target_feasible_fraction: float
    max_weight_ratio: float


@dataclass(frozen=True)
class RowStatistics:
    """Per-row quantities that are known before any pilot run."""

    model: Model
    is_integer_row: BoolArray
    #: The root mean square of the row's coefficients, by which one flip moves its sum.
    rms_coefficient: FloatArray
    #: The typical objective change from flipping one of the row's bits.
    flip_cost: FloatArray
    #: +1 if only the upper side binds, −1 if only the lower one does, and else 0.
    bound_direction: FloatArray
    #: The binding side, or the midpoint. For an integer inequality, half a step beyond that side.
    boundary: FloatArray
    #: Whether every exact form of the row needs slack bits.
    needs_slack: BoolArray
    #: Weights that the user has set, and NaN elsewhere.
    user_weights: FloatArray

    @classmethod
    def from_model(
        cls,
        model: Model,
        is_integer_row: BoolArray,
        needs_slack: BoolArray,
        user_weights: FloatArray,
    ) -> RowStatistics:
        rows, quadratic, variable_count = (
            model.constraint_matrix,
            model.quadratic,
            model.num_variables,
        )
        lengths = np.maximum(count_row_entries(rows), 1)
        squares = np.bincount(
            np.r_[get_entry_rows(quadratic), quadratic.indices],
            np.tile(quadratic.data**2, 2),
            variable_count,
        )
        flip_costs = np.abs(model.linear) + np.sqrt(squares)
        flip_cost = np.sqrt(sum_rows(rows, flip_costs[rows.indices] ** 2) / lengths)
        rms_coefficient = np.sqrt(sum_rows(rows, rows.data**2) / lengths)
        bound_direction = 1.0 * np.isinf(model.row_lower) - np.isinf(model.row_upper)
        low = np.where(bound_direction > 0, model.row_upper, model.row_lower)
        boundary = (
            low
            + np.where(bound_direction < 0, low, model.row_upper)
            + bound_direction * is_integer_row
        ) / 2
        flip_cost[flip_cost == 0] = flip_costs.max(initial=0) or 1.0
        return cls(
            model=model,
            is_integer_row=is_integer_row,
            rms_coefficient=np.where(rms_coefficient > 0, rms_coefficient, 1),
            flip_cost=flip_cost,
            bound_direction=bound_direction,
            boundary=boundary,
            needs_slack=needs_slack,
            user_weights=user_weights,
        )


@dataclass(frozen=True)
class Trial:
    """Penalty weights and centers, with the state of their adaptation."""

    statistics: RowStatistics
    pilot: PilotAnnealer
    weights: FloatArray
    centers: FloatArray
    #: The minimum distance of each center inside its bound, in flips.
    depths: FloatArray
    #: A higher feasible fraction would need energy barriers that hinder the search.
    target_feasible_fraction: float
    #: The limit on a weight relative to its reference value. Some rows are violated at any weight.
    max_weight_ratio: float
    step_sizes: FloatArray
    last_direction: FloatArray
    ever_violated: BoolArray
    mean_residual: FloatArray
    final_temperature: float = 0.0
    #: The temperature above which runs cool quickly, or 0 if they cool at one rate.
    melting_temperature: float = 0.0

    @classmethod
    def create_initial(
        cls, statistics: RowStatistics, pilot: PilotAnnealer, settings: TrialSettings
    ) -> Trial:
        """Return a trial in which a flip past a bound costs less than it gains."""
        model, zeros = pilot.form.with_slack, np.zeros(len(statistics.rms_coefficient))
        is_slack_free = statistics.needs_slack & (pilot.form.bit_counts == 0)
        centers = (
            statistics.boundary
            - statistics.bound_direction * settings.depth * statistics.rms_coefficient
        )
        centers[~is_slack_free] = (
            model.row_lower[~is_slack_free] + model.row_upper[~is_slack_free]
        ) / 2
        weights = (
            statistics.flip_cost
            / statistics.rms_coefficient**2
            / np.where(is_slack_free, 2 * settings.depth + 1, 1)
            / 4
        )
        weights = np.where(np.isnan(statistics.user_weights), weights, statistics.user_weights)
        return cls(
            statistics=statistics,
            pilot=pilot,
            weights=weights,
            centers=centers,
            depths=zeros + settings.depth,
            target_feasible_fraction=settings.target_feasible_fraction,
            max_weight_ratio=settings.max_weight_ratio,
            step_sizes=zeros + 0.7,
            last_direction=zeros,
            ever_violated=zeros > 0,
            mean_residual=zeros,
        )

    @property
    def is_slack_free(self) -> BoolArray:
        """A mask of the rows that omit the slack bits of their exact form."""
        return self.statistics.needs_slack & (self.pilot.form.bit_counts == 0)

    @property
    def multipliers(self) -> FloatArray:
        """The slope of each parabola at its row's boundary."""
        return 2 * self.weights * (self.statistics.boundary - self.centers)

    def run(self, sweeps: int, rng: np.random.Generator) -> PilotResult:
        centers = self.centers - self.mean_residual
        return self.pilot.run(
            weights=self.weights,
            centers=centers,
            multipliers=self.multipliers,
            sweeps=sweeps,
            final_temperature=self.final_temperature,
            melting_temperature=self.melting_temperature,
            rng=rng,
        )

    def adapt(
        self, rounds: int, sweeps: int, rng: np.random.Generator
    ) -> tuple[Trial, list[tuple[Trial, ReadScores]]]:
        """Return the trial after ``rounds`` updates, and each earlier trial with its reads."""
        trial, history = self, []
        for _ in range(rounds):
            run = trial.run(sweeps, rng)
            history.append((replace(trial, final_temperature=run.final_temperature), run.reads))
            trial = trial._update_weights(run)
        return trial, history

    def increase_violated_weights(
        self, max_runs: int, sweeps: int, rng: np.random.Generator
    ) -> Trial:
        """Increase the weights of violated rows by growing factors, if that improves long runs.

        A long run may find an infeasible low-energy state that short ones miss. Also, if each of
        thousands of rows is tuned close to violation, some are violated in every read.
        """
        trial, history = self, []
        for attempt in range(max_runs):
            run = trial.run(sweeps, rng)
            history.append((trial, run.reads))
            if np.mean(run.reads.violations == 0) >= _MIN_FEASIBLE_FRACTION:
                break
            violation_rates = (run.fraction_above + run.fraction_below) * np.isnan(
                self.statistics.user_weights
            )
            factor = min(2, 1 + _INITIAL_WEIGHT_INCREASE * 2**attempt * violation_rates.sum())
            trial = replace(
                trial,
                weights=trial.weights * factor ** compute_violation_scores(violation_rates),
                final_temperature=run.final_temperature,
            )
        return history[compute_rank_scores([reads for _, reads in history]).argmin()][0]

    def mutate(self, rng: np.random.Generator) -> Trial:
        """Return a trial with perturbed depths and settings, and about the same multipliers."""
        statistics, row_count = self.statistics, len(self.depths)
        log_factors = rng.normal(0, 0.3) + rng.normal(0, 0.5, row_count) * (
            rng.random(row_count) < 6 / row_count
        )
        factors = np.exp(log_factors * (self.is_slack_free & (statistics.bound_direction != 0)))
        return replace(
            self,
            weights=self.weights / factors,
            centers=statistics.boundary + (self.centers - statistics.boundary) * factors,
            depths=self.depths * factors,
            target_feasible_fraction=float(
                np.clip(self.target_feasible_fraction * np.exp(rng.normal(0, 0.4)), 0.03, 0.9)
            ),
            max_weight_ratio=min(
                self.max_weight_ratio * np.exp(rng.normal(0, 0.7)), _MAX_WEIGHT_RATIO
            ),
        )

    def _update_weights(self, run: PilotResult) -> Trial:
        statistics, is_slack_free = self.statistics, self.is_slack_free
        violation_rates = run.fraction_above + run.fraction_below
        ever_violated = self.ever_violated | (violation_rates > 0)
        violation_scores = compute_violation_scores(violation_rates)
        if np.mean(run.reads.violations == 0) < self.target_feasible_fraction:
            direction = violation_scores - 0.15 * min(1, 1 / violation_rates.sum())
        else:
            direction = 0.35 * violation_scores - 0.5
        direction[~ever_violated] = -1  # the weight of a row that never binds decays
        agreement = direction * self.last_direction
        step_sizes = self.step_sizes * np.where(
            agreement > 0, _STEP_GROWTH, np.where(agreement, _STEP_DECAY, 1)
        )
        step_sizes = step_sizes.clip(*_STEP_SIZE_RANGE)
        reference_weights = statistics.flip_cost / statistics.rms_coefficient**2
        weights = (self.weights * np.exp(step_sizes * direction)).clip(
            reference_weights / _MAX_WEIGHT_RATIO, reference_weights * self.max_weight_ratio
        )

        # A two-sided row's center moves away from the violated side. This preserves the order of an
        # equality's feasible states, since they all have the same activity.
        is_shiftable = (statistics.bound_direction == 0) & (
            is_slack_free | (statistics.model.row_lower == statistics.model.row_upper)
        )
        centers = (
            self.centers
            + is_shiftable
            * (run.fraction_below - run.fraction_above)
            * statistics.rms_coefficient
            / 4
        )
        # A parabola also penalizes slack, so the center follows a mean activity that lies deeper.
        interior_distance = np.maximum(
            self.depths * statistics.rms_coefficient,
            statistics.bound_direction * (statistics.boundary - run.mean_activity),
        )
        target_centers = statistics.boundary - statistics.bound_direction * interior_distance
        centers = np.where(
            is_slack_free & (statistics.bound_direction != 0),
            (centers + target_centers) / 2,
            centers,
        )
        is_tunable = np.isnan(statistics.user_weights)
        return replace(
            self,
            weights=np.where(is_tunable, weights, self.weights),
            centers=np.where(is_tunable, centers, self.centers),
            step_sizes=step_sizes,
            last_direction=direction,
            ever_violated=ever_violated,
            mean_residual=(self.mean_residual + run.mean_residual) / 2,
            final_temperature=run.final_temperature,
        )


def compute_violation_scores(violation_rates: FloatArray) -> FloatArray:
    """Return each row's relative weight increase, from the fraction of reads that violate it."""
    return np.sqrt(violation_rates / max(float(violation_rates.max()), 1e-9))
