"""Chooses a group's exact columns and transforms until some code meets the target.

Under ``max_loss`` no input is rejected. What no code can protect is stored exactly: single values
first, then rows, then columns, and at worst the entire group.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from qopt_vq._utils.typing import Array, FloatArray, IntArray
from qopt_vq.compression.archive.part import LinearPredictor, PartDecoder
from qopt_vq.compression.arrays.protected_directions import (
    MAX_DENSE_COLUMNS,
    WINDOW_SIZE,
    choose_protected_directions,
)
from qopt_vq.compression.arrays.scaler import Scaler
from qopt_vq.compression.metrics.distortion import DistortionMetric, Losses, PreprocessedRows
from qopt_vq.compression.metrics.guarantee import SECONDARY_LOSS_FACTOR
from qopt_vq.compression.preprocessing.imputation import find_varying_columns
from qopt_vq.compression.preprocessing.preprocessor import RowPreprocessor
from qopt_vq.compression.preprocessing.transforms import (
    estimate_rank_loss_ratios,
    fit_linear_predictor,
    fit_piecewise_linear_transform,
    fit_sum_constraints,
)
from qopt_vq.compression.structure.repeats import find_distinct_rows

from .column_selection import MIN_VALUE_COUNT, select_coded_columns
from .part_encoder import compute_encoder_input
from .planning_task import RANK_MARGIN, EncodingPlan, PlanningTask
from .rate_search import RateSearch, count_exact_bits

MAX_PLAIN_RANK_LOSS_RATIO = 1.3  # of the limit: 0.2 more bits per value, cheaper than a transform
MAX_RANK_LOSS_RATIO = 256  # of the limit: 4 more bits per value, so a transform is mandatory
MAX_INITIAL_LOSS_RATIO = 8  # 1.5 more bits per value
MIN_WIDE_ROW_COUNT = WINDOW_SIZE + 8  # with fewer, a run's narrowest direction cannot be encoded
MIN_GRID_VALUES = 16  # a column half filled by this many frequent values is rounded
MIN_ROWS_PER_DIRECTION = 4  # from which low-rank wide rows justify a full whitening
MAX_CHAIN_ESCAPE_FRACTION = 0.01  # with more exact rows, a code without prediction is tried too


class EncodingPlanner:
    """Chooses a group's exact columns, transforms and code. ``plan`` is None if all is exact."""

    def __init__(self, task: PlanningTask, exact_columns: IntArray) -> None:
        self._task, self._target, group = task, task.options.target, task.group
        self._allowed_mask = (
            group.codable_mask.copy()
            if task.enforces_guarantee
            else find_varying_columns(group.sample)
        )
        self._allowed_mask[exact_columns] = False
        # Grid values are cheap to store exactly, and any of them may become frequent.
        if task.enforces_guarantee:
            many_values_mask = (
                np.bincount(group.frequent_values.columns, minlength=len(group.continuous_mask))
                >= MIN_GRID_VALUES
            )
            self._allowed_mask[many_values_mask] &= (
                group.exact_mask[:, many_values_mask].mean(axis=0) < 0.5
            )
        self._failure_count = 0
        self.plan = self._create_plan()

    def check_losses(self, losses: Losses) -> bool:
        """Return whether the ``losses`` of all rows meet the target. If not, replace ``plan``."""
        assert self.plan is not None
        if (loss := self._task.compute_loss(losses, self.plan.encoder.part)) <= self._target.value:
            return True
        self.plan = self._search.retry(replace(self.plan, losses=losses), loss)
        if self.plan.loss > self._search.loss_limit:
            self._exclude_worst_columns(self.plan)
            self.plan = self._create_plan()
        return False

    def _create_plan(self) -> EncodingPlan | None:
        task, target = self._task, self._target
        group, settings, sample = task.group, task.options.settings, task.group.sample
        may_store_exactly = target.name != "bits" and not task.reusable
        if may_store_exactly and np.sum(~task.kept_mask) < min(
            MIN_VALUE_COUNT, len(sample) / 2 + 1
        ):
            return None
        frequent_values, exact_mask = group.frequent_values, group.exact_mask
        if not task.enforces_guarantee:
            frequent_values = group.fill_values
            exact_mask = frequent_values.compute_exact_mask(sample)
        while (
            coded_mask := select_coded_columns(
                sample, exact_mask, self._allowed_mask, task.enforces_guarantee
            )
        ).any():
            # A stratum protects the same directions as the group that it was cut from.
            entire_group = next(ancestor for ancestor in group.lineage if not ancestor.is_stratum)
            bound = choose_protected_directions(entire_group.sample, settings)
            is_wide = bound is not None
            if (
                is_wide
                and len(coded_mask) <= MAX_DENSE_COLUMNS
                and _has_low_rank(sample[:, coded_mask])
            ):
                bound = None
            if bound and may_store_exactly and group.row_count < MIN_WIDE_ROW_COUNT:
                return None
            preprocessor = RowPreprocessor.fit(
                sample,
                coded_mask,
                frequent_values,
                group.score_tables,
                bound,
                protect_directions=target.enforces_guarantee,
                exclude_outliers=settings.escape,
            )
            plan = self._find_best_plan(preprocessor, preprocessor.transform(sample), is_wide)
            if plan is None:
                continue
            if plan.loss > self._search.loss_limit:
                self._exclude_worst_columns(plan)
            elif may_store_exactly and plan.total_bits > 8 * sample[0].nbytes * group.row_count:
                return None  # the model is larger than the original rows
            else:
                return plan
        return None

    def _find_best_plan(
        self, preprocessor: RowPreprocessor, preprocessed: PreprocessedRows, is_wide: bool
    ) -> EncodingPlan | None:
        """Search with and without piecewise-linear transforms, while either may be smaller.

        Return None if columns were excluded, so that the preprocessor must be refitted.
        """
        task, target, metric = self._task, self._target, preprocessor.metric
        rank_loss_ratios: FloatArray = np.zeros(len(metric.coded_mask))
        if task.enforces_guarantee:
            rank_loss_ratios = estimate_rank_loss_ratios(metric, preprocessed, target.value)
        resolved_columns = [resolved.tail.column for resolved in task.resolved_tails]
        rank_loss_ratios[resolved_columns] = np.maximum(
            rank_loss_ratios[resolved_columns], 2 * MAX_RANK_LOSS_RATIO
        )
        rank_loss_ratios[~metric.coded_mask] = 0
        worst_ratio = float(rank_loss_ratios.max())
        candidates: list[tuple[float, EncodingPlan, RateSearch]] = []
        empty_mask = np.zeros_like(metric.coded_mask)
        transform_masks = [rank_loss_ratios > 1] * (
            worst_ratio > MAX_PLAIN_RANK_LOSS_RATIO and task.allows_transforms
        )
        # Transforms rarely preserve the narrow directions of wide rows, so there they come last.
        is_wide = is_wide and worst_ratio <= MAX_RANK_LOSS_RATIO
        # So do transforms that raise the direction loss far more than they lower the rank loss.
        max_loss_ratio = (
            MAX_INITIAL_LOSS_RATIO * worst_ratio
            if transform_masks and worst_ratio <= MAX_RANK_LOSS_RATIO and not is_wide
            else np.inf
        )
        transform_masks = (
            [empty_mask, *transform_masks] if is_wide else [*transform_masks, empty_mask]
        )
        for transformed_mask in transform_masks:
            refinement_factor = 1.0 if transformed_mask.any() else max(worst_ratio, 1.0)
            if candidates and (min_bits := min(candidate[0] for candidate in candidates)) < np.inf:
                is_sufficient = (
                    is_wide or transformed_mask.any() or worst_ratio > MAX_RANK_LOSS_RATIO
                )
                if is_sufficient or min_bits <= self._estimate_min_bits(metric, refinement_factor):
                    break
            elif candidates and worst_ratio > MAX_RANK_LOSS_RATIO**2:
                break
            transforms = [
                fit_piecewise_linear_transform(
                    int(column), metric, preprocessed, task.resolved_tails
                )
                for column in np.flatnonzero(transformed_mask)
            ]
            part = PartDecoder(
                metric.coded_mask,
                None,
                transforms,
                fit_linear_predictor(metric, preprocessed, transformed_mask)
                if task.enforces_guarantee
                else LinearPredictor(),
            )
            # An untransformed code preserves constant sums by itself.
            if task.enforces_guarantee and (transforms or metric.unimputed_directions):
                part = replace(part, sum_constraints=fit_sum_constraints(metric, preprocessed))
            training_mask = preprocessed.inlier_mask
            if structure := task.structure:
                part = structure.constraints.add_to_decoder(part)
                training_mask = training_mask & find_distinct_rows(
                    preprocessed.rows, structure.compared_mask
                )
            values = compute_encoder_input(part, preprocessor, preprocessed)
            values = values if training_mask.all() else values[training_mask]
            if (constant_mask := np.all(values == values[:1], axis=0)).any():
                self._allowed_mask[np.flatnonzero(metric.coded_mask)[constant_mask]] = False
                return None
            create_search = partial(
                RateSearch,
                task,
                preprocessor,
                preprocessed,
                part,
                refinement_factor=refinement_factor,
            )
            search = create_search(values)
            plan = search.find_plan(max_loss_ratio)
            if self._prediction_forces_exact_rows(plan):
                # Shuffled rows have no autocorrelation, so their code does not predict.
                other_search = create_search(np.random.default_rng(0).permutation(values))
                other_plan = other_search.find_plan(max_loss_ratio)
                if other_plan.loss <= other_search.loss_limit:
                    candidates.append((other_plan.total_bits, other_plan, other_search))
            if plan.loss > max_loss_ratio * search.loss_limit:
                transform_masks.append(transformed_mask)
            max_loss_ratio = np.inf
            candidates.append(
                (plan.total_bits if plan.loss <= search.loss_limit else np.inf, plan, search)
            )
        _, plan, self._search = min(candidates, key=lambda candidate: candidate[0])
        return plan

    def _prediction_forces_exact_rows(self, plan: EncodingPlan) -> bool:
        """Return whether rows may be exact because a predicted code cannot be searched again."""
        structure = self._task.structure
        return bool(
            structure
            and (structure.constraints or self._task.error_limits)
            and not plan.encoder.vector_encoder.decoder.is_row_independent
            and plan.escape_fraction > MAX_CHAIN_ESCAPE_FRACTION
        )

    def _estimate_min_bits(self, metric: DistortionMetric, refinement_factor: float) -> float:
        """Estimate the minimum bit count without transforms, at ``refinement_factor`` less loss."""
        group, kept_fraction = self._task.group, self._task.kept_mask.mean()
        # Codes need about 0.8 bits per value above the Gaussian rate-distortion bound.
        bits_per_value = (
            np.log2(refinement_factor / self._target.value) / 2
            + 0.8
            + kept_fraction * 8 * group.sample.itemsize
        )
        return float(
            group.row_count
            * (
                bits_per_value * metric.coded_mask.sum()
                + count_exact_bits(group, metric.coded_mask)
            )
        )

    def _exclude_worst_columns(self, plan: EncodingPlan) -> None:
        """Exclude the columns that contribute most to the loss, twice as many on each call."""
        target, losses, part = self._target, plan.losses, plan.encoder.part
        assert losses is not None and part.decoder is not None
        if not self._task.enforces_guarantee:
            raise ValueError(
                f"{target.name}={target.value:g} cannot be met: at the limit of "
                f"{part.decoder.bits} bits per row the loss is {plan.loss:.3g}. "
                f"Raise {target.name}, or give bits."
            )
        columns_to_exclude = losses.rank_losses > RANK_MARGIN * SECONDARY_LOSS_FACTOR * target.value
        if not columns_to_exclude.any():
            columns_to_exclude = part.coded_mask.copy()
            if losses.column_contributions is not None:
                # Errors of transformed or patched columns are uncorrelated with the other columns'.
                contributions = np.where(part.coded_mask, losses.column_contributions + 1e-300, 0)
                contributions[[transform.column for transform in part.column_transforms]] *= 4
                contributions[plan.encoder.preprocessor.frequent_values.columns] *= 4
                columns_to_exclude[np.argsort(-contributions)[2**self._failure_count :]] = False
        self._allowed_mask &= ~columns_to_exclude
        self._failure_count += 1


def _has_low_rank(sample: Array) -> bool:
    """Return whether the rows have low rank up to rounding, using a random projection."""
    rows = sample[np.isfinite(sample).all(axis=1)]
    if len(rows) < 2 * MIN_ROWS_PER_DIRECTION:
        return False
    # Below the run length, no sparse predictor preserves the constant sums.
    max_rank = max(len(rows) // MIN_ROWS_PER_DIRECTION, min(WINDOW_SIZE, len(rows) // 2))
    scaler, projection_size = Scaler.fit(rows), min(max_rank, rows.shape[1] // 2) + 1
    projection = scaler(rows) @ np.random.default_rng(0).normal(
        size=(rows.shape[1], projection_size)
    )
    noise = np.linalg.norm(scaler.estimate_rounding_steps(rows.dtype)) * np.sqrt(len(rows))
    return bool(
        np.isfinite(projection).all() and np.linalg.svd(projection, compute_uv=False)[-1] < noise
    )
