"""Pilot runs: short anneals that estimate a sampler's performance under given penalties."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import Array, BoolArray, FloatArray
from qopt_vq.kernels.annealing import (
    CPU_KERNEL,
    AnnealingKernel,
    SpinSystem,
    anneal,
    build_geometric_schedule,
    estimate_final_temperature,
    fit_beta_schedule,
)
from qopt_vq.kernels.simd import LANES
from qopt_vq.model.sparse_rows import (
    count_row_entries,
    expand_counts,
    get_entry_rows,
    reduce_rows,
    replace_data,
    sum_rows,
)

from .quadratic_residuals import QuadraticResiduals
from .slack import SlackForm

#: Penalties are scored by the best of this many reads.
_BEST_OF_READ_COUNT = 64
#: An infeasible read ranks behind the worst feasible one by this fraction of all reads.
_INFEASIBLE_RANK_PENALTY = 0.25
#: If there are this many rows of at most this length, their squares are expanded into couplings,
#: which take less time and no memory per read.
_MIN_EXPANDED_ROWS, _MAX_EXPANDED_LENGTH = 2000, 3
_MEAN_WEIGHTS = np.full(LANES, 1 / LANES)


class ReadScores(NamedTuple):
    """Each read's objective, and its total constraint violation in units of bit flips."""

    costs: FloatArray
    violations: FloatArray

    @classmethod
    def concatenate(cls, parts: Sequence[ReadScores]) -> ReadScores:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def best_cost(self) -> float:
        """The minimum cost of a feasible read, or infinity."""
        return float(self.costs[self.violations == 0].min(initial=np.inf))


class PilotResult(NamedTuple):
    """The reads' scores, and each row's mean activity and fractions of reads beyond its sides."""

    reads: ReadScores
    mean_activity: FloatArray
    fraction_above: FloatArray
    fraction_below: FloatArray
    #: The part of each mean activity that is the row's quadratic residual.
    mean_residual: FloatArray
    #: The temperature at which these reads froze, where the next run can end.
    final_temperature: float


class _ExpandedRows:
    """Short rows, with the linear map from their weights to the couplings of their squares."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        lengths, spin_count = count_row_entries(matrix), matrix.shape[1]
        row, pair = expand_counts(lengths**2)
        first, second = (matrix.indptr[row] + k for k in np.divmod(pair, lengths[row]))
        row, first, second = (values[first != second] for values in (row, first, second))
        keys = matrix.indices[first].astype(np.int64) * spin_count + matrix.indices[second]
        keys, coupling_index = np.unique(keys, return_inverse=True)
        self.matrix = matrix
        self._pattern = sparse.csr_array(
            (np.ones(len(keys)), np.divmod(keys, spin_count)), (spin_count, spin_count)
        )
        self._weight_map = sparse.csr_array(
            (2 * matrix.data[first] * matrix.data[second], (coupling_index, row)),
            (len(keys), len(lengths)),
        )

    def build_couplings(self, weights: FloatArray) -> sparse.csr_array:
        return replace_data(self._pattern, self._weight_map @ weights)


class PilotAnnealer:
    """Anneals a model in which each row adds a quadratic penalty to the objective.

    Row k costs weightₖ · (linear part − centerₖ)² + multiplierₖ · (quadratic residual). Only the
    rows in the mask ``keeps_slack`` have slack bits.
    """

    def __init__(
        self,
        form: SlackForm,
        keeps_slack: BoolArray,
        residuals: QuadraticResiduals | None = None,
        kernel: AnnealingKernel = CPU_KERNEL,
    ) -> None:
        self._kernel = kernel
        without_slack = form.without_slack
        with_slack = form.with_slack
        variable_count = form.without_slack.num_variables
        column_mask = np.r_[np.ones(variable_count, bool), keeps_slack.repeat(form.bit_counts)]
        rows = (
            with_slack.constraint_matrix
            if column_mask.all()
            else with_slack.constraint_matrix[:, column_mask]
        )
        model = replace(
            without_slack.add_binary_variables(
                with_slack.names[column_mask][variable_count:], rows
            ),
            row_lower=with_slack.row_lower,
            row_upper=with_slack.row_upper,
        )
        self.form = replace(form, with_slack=model, bit_counts=form.bit_counts * keeps_slack)
        self.residuals = residuals
        self._row_scales = reduce_rows(np.maximum, rows, np.abs(rows.data), 1.0)
        # A bit is (1 + s) / 2.
        self._row_midpoints = sum_rows(rows, rows.data) / 2
        scaled_rows = replace_data(rows, rows.data / self._row_scales[get_entry_rows(rows)])
        is_short = count_row_entries(rows) <= _MAX_EXPANDED_LENGTH
        self._is_expanded = is_short & (is_short.sum() >= _MIN_EXPANDED_ROWS)
        self._expanded_rows = None
        if self._is_expanded.any():
            self._expanded_rows = _ExpandedRows(scaled_rows[self._is_expanded])
            scaled_rows = scaled_rows[~self._is_expanded]
        constraint_matrix = sparse.csr_array(scaled_rows.T)
        couplings = sparse.csr_array(model.quadratic + model.quadratic.T) / 4
        h = model.linear / 2 + couplings.sum(axis=1)
        self._system = SpinSystem(
            h, couplings, constraint_matrix, self._row_scales, self._row_scales
        )
        system = self._system
        if self._expanded_rows is not None:
            system = self._build_system(self._row_scales, self._row_scales)
        self.sweep_cost = system.sweep_cost + (2 * len(residuals.products) if residuals else 0)

    def _build_system(self, weights: FloatArray, centers: FloatArray) -> SpinSystem:
        weights = weights * self._row_scales**2 / 4
        targets = 2 * (centers - self._row_midpoints) / self._row_scales
        system, rows, is_expanded = self._system, self._expanded_rows, self._is_expanded
        if rows is None:
            return replace(system, penalty_weights=weights, penalty_targets=targets)
        couplings = rows.build_couplings(weights[is_expanded])
        return replace(
            system,
            h=system.h - (2 * weights * targets)[is_expanded] @ rows.matrix,
            couplings=system.couplings + couplings if system.couplings.nnz else couplings,
            penalty_weights=weights[~is_expanded],
            penalty_targets=targets[~is_expanded],
        )

    def sample_bits(
        self, weights: FloatArray, centers: FloatArray, sweeps: int, rng: np.random.Generator
    ) -> BoolArray:
        """Return 64 reads under the sampler's own schedule, slack bits included."""
        system = self._build_system(weights, centers)
        betas = fit_beta_schedule(self._kernel, system, sweeps, rng)
        return anneal(self._kernel, system, betas, LANES, rng) > 0

    def start_chain(
        self, weights: FloatArray, centers: FloatArray, temperature: float, rng: np.random.Generator
    ) -> Array:
        """Return the spins of 64 reads that were cooled quickly to ``temperature``."""
        system = self._build_system(weights, centers)
        temperatures = np.geomspace(system.estimate_initial_temperature(), temperature, 8)
        return anneal(self._kernel, system, 1 / temperatures, LANES, rng)

    def advance_chain(
        self,
        weights: FloatArray,
        centers: FloatArray,
        betas: FloatArray,
        spins: Array,
        rng: np.random.Generator,
    ) -> tuple[Array, FloatArray]:
        """Continue 64 reads from ``spins``. Return the new spins and each row's mean activity."""
        system, model = self._build_system(weights, centers), self.form.without_slack
        spins = anneal(self._kernel, system, betas, LANES, rng, initial_spins=spins)
        return spins, model.constraint_matrix @ (spins[:, : model.num_variables] > 0).mean(axis=0)

    def run(
        self,
        weights: FloatArray,
        centers: FloatArray,
        multipliers: FloatArray,
        sweeps: int,
        final_temperature: float,
        melting_temperature: float,
        rng: np.random.Generator,
    ) -> PilotResult:
        """Sample 64 reads, cooling to ``final_temperature`` or, if that is 0, to an estimate."""
        system = self._build_system(weights, centers)
        if self.residuals:
            couplings = self.residuals.build_couplings(multipliers / 4, len(system.h))
            system = replace(system, couplings=system.couplings + couplings + couplings.T)
        hot_temperature, model = system.estimate_initial_temperature(), self.form.without_slack
        betas = build_geometric_schedule(
            hot_temperature,
            min(final_temperature or hot_temperature / 256, hot_temperature / 8),
            sweeps,
            melting_temperature,
        )
        ((spins, depths),) = self._kernel.anneal_blocks(system, betas, LANES, rng)
        x = (spins[:, : model.num_variables] > 0).astype(float)
        sums, mean_residual = model.constraint_matrix @ x.T, np.zeros(len(weights))
        if self.residuals:
            residual_values = self.residuals(spins)
            sums[self.residuals.rows] += residual_values
            mean_residual[self.residuals.rows] = residual_values.mean(axis=1)
        mean_activity = sums @ _MEAN_WEIGHTS
        lower, upper = model.row_lower[:, None], model.row_upper[:, None]
        rows = np.flatnonzero(((sums < lower) | (sums > upper)).any(axis=1))
        excess = sums[rows] - sums[rows].clip(lower[rows], upper[rows])
        fraction_above, fraction_below = np.zeros((2, len(weights)))
        fraction_above[rows] = (excess > 0) @ _MEAN_WEIGHTS
        fraction_below[rows] = (excess < 0) @ _MEAN_WEIGHTS
        reads = ReadScores(model.compute_costs(x), 1 / self._row_scales[rows] @ np.abs(excess))
        return PilotResult(
            reads=reads,
            mean_activity=mean_activity,
            fraction_above=fraction_above,
            fraction_below=fraction_below,
            mean_residual=mean_residual,
            final_temperature=estimate_final_temperature(depths, hot_temperature),
        )


def compute_rank_scores(
    groups: Sequence[ReadScores], read_count: int = _BEST_OF_READ_COUNT
) -> FloatArray:
    """Return each group's expected best rank in ``read_count`` reads. Lower is better.

    A read's rank is the fraction of all reads from the second-best value up to its own. Feasible
    reads are ordered by cost. Infeasible ones follow after a gap, ordered by violation.
    """
    costs, violations = ReadScores.concatenate(groups)
    keys = np.where(violations > 0, costs.max() + (1 + abs(costs.max())) * (1 + violations), costs)
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - counts[0])[inverse] / len(keys) + _INFEASIBLE_RANK_PENALTY * (
        violations > 0
    )
    ranks = np.sort(ranks.reshape(len(groups), -1))
    survival_probability = np.linspace(1, 0, ranks.shape[1] + 1) ** read_count
    return ranks @ -np.diff(survival_probability)
