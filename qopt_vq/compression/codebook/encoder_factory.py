"""Encoders of any code length for one sample of rows, which the rate search chooses among."""

from bisect import bisect
from collections.abc import Callable, Sequence

import numpy as np

from qopt_vq._utils.rate_distortion import compute_gaussian_limit
from qopt_vq._utils.typing import Array, BoolArray
from qopt_vq.compression.archive.decoder import Decoder
from qopt_vq.compression.archive.pretrained import MAX_BITS_PER_COMPONENT, MAX_SUBVECTOR_SIZE
from qopt_vq.compression.arrays.protected_directions import (
    MAX_DENSE_COLUMNS,
    ProtectedDirections,
    make_sparse_directions,
    restrict_directions,
)
from qopt_vq.compression.arrays.scaler import Scaler
from qopt_vq.solvers.traits import get_traits

from .codebook import split_into_stages
from .encoder import Encoder, extract_coordinates
from .encoder_fitter import EncoderFitter
from .grouping import MAX_GROUP_BITS
from .prediction import fit_sparse_whitening
from .recipe import TrainingSettings
from .training import CodebookTrainer
from .whitening import Refinement, fit_whitening

MAX_BITS_PER_VALUE = 8
EXPECTED_TRIAL_COUNT = 4  # code lengths per rate search, for the budget of a paid solver
# Errors scale with their gains, so the worst loss exceeds that of uniform noise.
HETEROSCEDASTICITY_FACTOR = 1.5
WHITENED_LOSS_FACTOR, PRINCIPAL_LOSS_FACTOR = (
    1.8,
    1.25,
)  # typical ratios of the loss to the Gaussian limit


class EncoderFactory:
    """Fits encoders to a sample of finite inlier rows in which every column varies.

    A code length is in bits per row. If subvectors share a basis, a few bits may stay unused.

    Args:
        whitened: minimize the loss in the worst direction instead of Q².
        directions: the protected linear combinations of columns, or None for all.
        row_count: the number of rows that the sample represents.
        max_bits: the maximum code length.
        multiple_trials: whether several code lengths will be tried.
        coded_mask: which of the columns of ``directions`` are in ``values``, or None for all.
        reusable: whether the encoder will also encode future rows, so that its search budget cannot
            depend on ``row_count``.
        reference_decoder: a decoder whose dense transform is reused and not stored again.
        refinements: the directions of ``values`` in which a dense whitening lowers the error.
        on_epoch: called after each training epoch.
    """

    def __init__(
        self,
        values: Array,
        whitened: bool,
        directions: ProtectedDirections | None,
        settings: TrainingSettings,
        *,
        row_count: int,
        max_bits: int,
        multiple_trials: bool,
        seed: int,
        coded_mask: BoolArray | None = None,
        reusable: bool = False,
        reference_decoder: Decoder | None = None,
        refinements: Sequence[Refinement] = (),
        on_epoch: Callable[[], object] = lambda: None,
    ) -> None:
        self._settings, self._sample_row_count, self._row_count = settings, len(values), row_count
        self._trial_count, self._solve_count = EXPECTED_TRIAL_COUNT if multiple_trials else 1, 0
        scaler, column_count = Scaler.fit(values), values.shape[1]
        standardized, rounding_steps, transform = (
            scaler(values),
            scaler.estimate_rounding_steps(values.dtype),
            None,
        )
        # The ratio of the worst direction's loss to the mean loss (Marchenko and Pastur).
        self._worst_to_mean_ratio = (
            (1 + np.sqrt(min(1, column_count / len(standardized)))) ** 2 if whitened else 1.0
        )
        if directions and coded_mask is not None:
            directions = restrict_directions(directions, coded_mask)
        # The sample's principal components may not span the other rows, and then no code length
        # meets the target.
        may_not_span = multiple_trials and row_count > min(len(standardized), MAX_DENSE_COLUMNS)
        self._is_sparse = bool(whitened and directions) or (
            column_count > MAX_DENSE_COLUMNS and (whitened or may_not_span)
        )
        if self._is_sparse:
            transform, worst_to_mean_ratio = fit_sparse_whitening(
                standardized, rounding_steps, directions or make_sparse_directions(column_count)
            )
            self._worst_to_mean_ratio = (
                HETEROSCEDASTICITY_FACTOR * worst_to_mean_ratio if whitened else 1.0
            )
        elif reference_decoder:
            scaler, transform = extract_coordinates(reference_decoder, values)
            standardized = scaler(values)
        elif whitened:
            transform = fit_whitening(
                standardized, scaler.scale, rounding_steps, MAX_SUBVECTOR_SIZE, refinements
            )
        self._is_whitened, trainer = (
            transform is not None,
            CodebookTrainer(settings, on_epoch, extrapolate_tail=reusable),
        )
        self._fitter = EncoderFitter(
            scaler, standardized, transform, None if reusable else row_count, trainer, seed
        )
        self.max_bits = min(max_bits, 2 * MAX_BITS_PER_VALUE * len(self._fitter.variances))

    def get_bits_tolerance(self, bits: int) -> int:
        """Return the difference in code length that is too small to justify another trial."""
        # The maximum over many pairs and windows fluctuates by the effect of 1/24 of the bits.
        return max(self._fitter.subvector_count, bits // (24 if self._is_sparse else 64))

    def estimate_initial_bits(self, loss: float) -> int:
        """Return the code length expected to give ``loss``, and lower ``max_bits`` accordingly."""
        variances, target = self._fitter.variances, loss / self._worst_to_mean_ratio
        target /= WHITENED_LOSS_FACTOR if self._is_whitened else PRINCIPAL_LOSS_FACTOR
        candidate_bits = range(1, self.max_bits)
        estimate = 1 + bisect(
            candidate_bits,
            False,
            key=lambda bits: compute_gaussian_limit(variances, bits) <= target,
        )
        # A target that 3 more bits per value do not meet is not worth training for.
        if self._is_whitened:
            self.max_bits = min(
                self.max_bits,
                max(MAX_BITS_PER_COMPONENT * len(variances), estimate + 3 * len(variances)),
            )
        return estimate

    def extrapolate_bits(self, bits: int, ratio: float) -> float:
        """Predict the code length for a loss ``ratio`` times smaller.

        One more bit per active component divides the loss by 4.
        """
        return bits + float(np.log2(ratio)) * self.count_active_components(bits) / 2

    def count_active_components(self, bits: int) -> int:
        """Return the number of components that are allocated any bits."""
        return self._fitter.count_active_components(bits)

    def fit_encoder(self, bits: int) -> Encoder:
        self._check_budget(bits)
        return self._fitter.fit(bits)

    def _check_budget(self, bits: int) -> None:
        """Let a paid solver reject the job, if possible before its first submission."""
        solver, budget = self._settings.solver, self._fitter.choose_search_budget(bits)
        if not get_traits(solver).paid:
            return
        subvector_count, group_count = (
            self._fitter.subvector_count,
            1 if self._is_whitened else -(-bits // MAX_GROUP_BITS),
        )
        bits = -(-bits // subvector_count)
        stage_count = (
            len(split_into_stages(bits, budget.stage_bits)) + group_count - 1
        ) * subvector_count
        trial_solve_count = stage_count * (
            min(budget.training_row_count, self._sample_row_count) * budget.epochs
            + self._sample_row_count
        )
        self._solve_count += trial_solve_count
        final_solve_count = (
            stage_count * self._row_count if self._row_count > self._sample_row_count else 0
        )
        solver.check_budget(
            max(self._solve_count, self._trial_count * trial_solve_count) + final_solve_count,
            min(bits, budget.stage_bits or bits),
        )
