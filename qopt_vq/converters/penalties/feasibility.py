"""Train penalties for a tight system of constraints, for which tuning found no feasible read.

One chain of 64 reads is cooled slowly. After every few sweeps, each row's multiplier moves against
the row's mean violation, and its weight follows its violation rate. The chain is then melted and
cooled repeatedly, so that the penalties also suit an anneal that starts from random bits.
"""

from dataclasses import dataclass, replace

import numpy as np

from qopt_vq._utils.typing import Array, FloatArray
from qopt_vq.kernels.simd import LANES
from qopt_vq.model.sparse_rows import sum_rows

from .pilot_runs import ReadScores
from .trial import Trial

#: The cost of missing an equality by one flip, relative to the objective's change in a flip.
_RELATIVE_ENERGY_SCALE = 3.0
_INEQUALITY_WEIGHT_FACTOR = 0.25  # a stiff parabola would hold an inequality at its bound
#: A weight is divided by this power of its row's variance, so that long rows do not freeze first.
_VARIANCE_EXPONENT = 0.7
_GAIN_RANGE = 0.35, 4.0
_MAX_VIOLATION = 3  # in flips; limits the step of a multiplier
_INITIAL_TEMPERATURE = 4.0  # relative to the energy scale
#: The chain's mobility is the fraction of its variable bits that one step changes.
_MELTED_MOBILITY, _FROZEN_MOBILITY = 0.8, 0.1
_SEARCH_STEPS, _COOLING_STEPS, _CYCLE_COUNT = 15, 250, 14
_SWEEPS_PER_STEP, _SWEEPS_PER_CYCLE = 14, 400
#: The learning rates of equalities and of inequalities, during cooling and after each cycle.
_STEP_LEARNING_RATES, _CYCLE_LEARNING_RATES = (0.6, 0.12), (1.0, 1.0)
#: Each cycle starts this far above the melting temperature, so that the reads lose their order.
_REHEATING_RATIO = 1.5
_FINAL_COOLING_RATIO, _QUENCH_RATIO = 0.7, 1 / 8
#: Above this many terms per sweep, the sweeps are fewer, down to a third.
_MAX_FULL_SWEEP_COST = 130_000
_MAX_VIOLATED_ROWS = 20  # in the best read after cooling, beyond which training stops


@dataclass
class _Chain:
    """The reads, and the penalties as multipliers and gains in units of flips."""

    trial: Trial
    rng: np.random.Generator
    scale: float
    base_centers: FloatArray
    base_weights: FloatArray
    gains: FloatArray
    multipliers: FloatArray
    spins: Array
    violations: FloatArray

    @classmethod
    def from_trial(cls, trial: Trial, rng: np.random.Generator) -> _Chain:
        statistics, model = trial.statistics, trial.statistics.model
        inset = (statistics.rms_coefficient + statistics.is_integer_row) / 2
        centers = statistics.boundary - statistics.bound_direction * inset
        row_count = len(centers)
        chain = cls(
            trial=trial,
            rng=rng,
            scale=_RELATIVE_ENERGY_SCALE * float(np.median(statistics.flip_cost)),
            base_centers=np.where(trial.is_slack_free, centers, trial.centers),
            base_weights=np.ones(row_count),
            gains=np.ones(row_count),
            multipliers=np.zeros(row_count),
            spins=2 * rng.integers(2, size=(LANES, model.num_variables), dtype=np.int8) - 1,
            violations=np.zeros((row_count, 0)),
        )
        chain.set_variances(np.abs(chain.base_centers) / statistics.rms_coefficient)
        return chain

    def set_variances(self, variances: FloatArray) -> None:
        model = self.trial.statistics.model
        factors = np.where(model.row_lower == model.row_upper, 1, _INEQUALITY_WEIGHT_FACTOR)
        self.base_weights = factors / np.maximum(variances, 1) ** _VARIANCE_EXPONENT

    def build_trial(self) -> Trial:
        flip_size, weights = self.trial.statistics.rms_coefficient, self.gains * self.base_weights
        return replace(
            self.trial,
            weights=self.scale * weights / flip_size**2,
            centers=self.base_centers - flip_size * self.multipliers / (2 * weights),
        )

    def advance(self, temperatures: FloatArray) -> float:
        """Run these sweeps and a short quench, and return the mobility."""
        trial, previous_spins = self.build_trial(), self.spins
        model = trial.statistics.model
        temperatures = np.r_[temperatures, [_QUENCH_RATIO * temperatures[-1]] * 2] * self.scale
        self.spins, _ = trial.pilot.advance_chain(
            trial.weights, trial.centers, 1 / temperatures, self.spins, self.rng
        )
        activities = model.constraint_matrix @ (self.spins > 0).T.astype(float)
        activities -= activities.clip(model.row_lower[:, None], model.row_upper[:, None])
        self.violations = activities / trial.statistics.rms_coefficient[:, None]
        return float((self.spins != previous_spins).mean() / (2 * self.bit_variances.mean() or 1))

    @property
    def bit_variances(self) -> FloatArray:
        return (1 - self.spins.mean(axis=0) ** 2) / 4

    def update_penalties(
        self, learning_rates: tuple[float, float], *, adapts_gains: bool = True
    ) -> None:
        """Take one step of dual ascent. An inequality aims at the equalities' violation rate."""
        model = self.trial.statistics.model
        is_equality, rates = model.row_lower == model.row_upper, (self.violations != 0).mean(axis=1)
        learning_rate = np.where(is_equality, *learning_rates)
        target_rate = rates[is_equality].mean() if is_equality.any() else rates.mean() / 2
        gradient = self.violations.clip(-_MAX_VIOLATION, _MAX_VIOLATION).mean(axis=1)
        gradient -= np.sign(self.multipliers) * target_rate * ~is_equality
        self.multipliers += learning_rate * self.gains * self.base_weights * gradient
        if adapts_gains:
            self.gains *= np.exp(learning_rate * (rates - target_rate))
            self.gains = self.gains.clip(*_GAIN_RANGE)

    def score_reads(self) -> ReadScores:
        costs = self.trial.statistics.model.compute_costs((self.spins > 0).astype(float))
        return ReadScores(costs, np.abs(self.violations).sum(axis=0))


def train_for_feasibility(
    trial: Trial, rng: np.random.Generator
) -> tuple[Trial, ReadScores] | None:
    """Return trained penalties and their last reads, or None if no read comes near feasibility.

    ``trial`` must have no slack bits, quadratic rows or weights that the user has set.
    """
    effort = min(1, _MAX_FULL_SWEEP_COST / trial.pilot.sweep_cost)
    if effort < 1 / 3:
        return None
    chain = _Chain.from_trial(trial, rng)
    melting_temperature = _find_melting_temperature(chain)
    temperature = _cool_chain(chain, melting_temperature, round(effort * _SWEEPS_PER_STEP))
    if np.count_nonzero(chain.violations, axis=0).min() > _MAX_VIOLATED_ROWS:
        return None
    temperatures = np.geomspace(
        _REHEATING_RATIO * melting_temperature,
        _FINAL_COOLING_RATIO * temperature,
        round(effort * _SWEEPS_PER_CYCLE),
    )
    for _ in range(_CYCLE_COUNT):
        chain.update_penalties(_CYCLE_LEARNING_RATES)
        chain.advance(temperatures)
    return chain.build_trial(), chain.score_reads()


def _find_melting_temperature(chain: _Chain) -> float:
    """Cool the chain until it starts to lose mobility, and scale the weights by row variances."""
    statistics, temperature = chain.trial.statistics, _INITIAL_TEMPERATURE
    rows = statistics.model.constraint_matrix
    for _ in range(_SEARCH_STEPS):
        mobility = chain.advance(np.full(_SWEEPS_PER_STEP, temperature))
        chain.update_penalties(_STEP_LEARNING_RATES, adapts_gains=False)
        variances = sum_rows(rows, rows.data**2 * chain.bit_variances[rows.indices])
        chain.set_variances(variances / statistics.rms_coefficient**2)
        temperature *= np.clip(_MELTED_MOBILITY / max(mobility, 1e-3), 0.7, 1.02)
    return temperature


def _cool_chain(chain: _Chain, temperature: float, sweeps: int) -> float:
    """Control the temperature so that the mobility falls steadily. Return its final value."""
    for target in np.geomspace(_MELTED_MOBILITY, _FROZEN_MOBILITY, _COOLING_STEPS):
        mobility = chain.advance(np.full(sweeps, temperature))
        chain.update_penalties(_STEP_LEARNING_RATES)
        temperature *= np.clip((target / max(mobility, 1e-3)) ** 0.15, 0.95, 1.02)
    return temperature
