"""Searches for the shortest code that meets a target on a sample, and its escape threshold."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray
from qopt_vq.compression.archive.part import PartDecoder
from qopt_vq.compression.codebook.encoder_factory import MAX_BITS_PER_VALUE, EncoderFactory
from qopt_vq.compression.codebook.training import OUTLIER_ERROR_RATIO, compute_winsorized_mean
from qopt_vq.compression.metrics.distortion import PreprocessedRows
from qopt_vq.compression.metrics.guarantee import SECONDARY_LOSS_FACTOR
from qopt_vq.compression.preprocessing.preprocessor import RowPreprocessor
from qopt_vq.compression.preprocessing.range_constraint import RangeConstraint
from qopt_vq.compression.preprocessing.row_group import RowGroup

from .part_encoder import EncodedRows, PartEncoder, compute_encoder_input
from .planning_task import RANK_MARGIN, EncodingPlan, PlanningTask

MAX_ESCAPE_FRACTION = 0.05  # of the rows, which may be stored exactly to meet a target
SAMPLING_MARGIN = 0.97  # of the target, for a sample that represents more rows
APPEND_MARGIN = 0.98  # reserves error budget for appends, at 0.015 bits per value
MAX_EXCESS_BITS = 6  # per value above the Gaussian bound; beyond it a column is exact
MIN_TRIAL_SAVING_BITS = 256  # a smaller saving for a whole group does not justify a trial
LARGE_SAMPLE_SIZE = 2**20  # values, above which padding the size is cheaper than a failed trial
SCORE_CHANGE_FACTOR = 16  # times the rank loss limit: an exact value costs this many coded ones


class RateSearch:
    """Searches the code lengths for one transform.

    A returned plan whose loss exceeds ``loss_limit`` is the best that is attainable.
    """

    def __init__(
        self,
        task: PlanningTask,
        preprocessor: RowPreprocessor,
        preprocessed: PreprocessedRows,
        part: PartDecoder,
        values: Array,
        refinement_factor: float,
    ) -> None:
        self._task = task
        self._preprocessor = preprocessor
        self._preprocessed = preprocessed
        self._part = part
        target, group, settings = task.options.target, task.group, task.options.settings
        self._target, self._refinement_factor = target, refinement_factor
        margin = APPEND_MARGIN if task.enforces_guarantee else 1
        if len(group.sample) < group.row_count:
            # Whitening overfits its sample, the more so with few rows per column.
            columns_per_row = (
                part.coded_mask.sum()
                / len(group.sample)
                * (preprocessor.metric.directions.whitening is not None)
            )
            margin = SAMPLING_MARGIN / (
                1 + min(1.5 * columns_per_row, 0.25) * target.enforces_guarantee
            )
        self.loss_limit = target.value * margin
        # The guarantee may take more bits than ``bits`` allows, and still beat exact storage.
        max_bits_per_value = MAX_BITS_PER_VALUE
        if task.enforces_guarantee:
            max_bits_per_value = max(
                max_bits_per_value, int(MAX_EXCESS_BITS - np.log2(target.value) / 2)
            )
        self._encoder_factory = EncoderFactory(
            values,
            target.enforces_guarantee,
            preprocessor.metric.directions.bound,
            settings,
            row_count=group.row_count if len(group.sample) < group.row_count else len(values),
            max_bits=min(max_bits_per_value, 8 * preprocessed.rows.itemsize) * len(part.coded_mask),
            multiple_trials=target.name != "bits",
            seed=task.options.seed,
            coded_mask=part.coded_mask,
            reusable=task.reusable,
            refinements=[
                replace(refinement, directions=part.convert_directions(refinement.directions))
                for refinement in task.refinements
            ],
            on_epoch=task.on_epoch,
        )
        self._values, self._initial_length = values, 0
        if target.name != "bits":
            self._initial_length = self._encoder_factory.estimate_initial_bits(
                self.loss_limit / refinement_factor
            )
        self._input_cache: dict[int, tuple[RangeConstraint | None, Array]] = {}

    def find_plan(self, max_loss_ratio: float = np.inf) -> EncodingPlan:
        """Search, unless the first trial's loss exceeds ``max_loss_ratio`` times the limit."""
        if self._target.name == "bits":
            return self._evaluate_length(
                min(int(self._target.value), self._encoder_factory.max_bits)
            )
        return self._search_lengths(self._initial_length, 0, max_loss_ratio=max_loss_ratio)

    def retry(self, failed_plan: EncodingPlan, loss: float) -> EncodingPlan:
        """Search again, after a plan that met the limit on the sample gave ``loss`` on all rows."""
        if failed_plan.code_length == self._encoder_factory.max_bits:
            return replace(failed_plan, loss=loss)
        self.loss_limit = (
            SAMPLING_MARGIN * failed_plan.loss * self._target.value / loss or self.loss_limit
        )
        code_length = int(np.ceil(self._predict_length(failed_plan)))
        code_length = min(
            max(code_length, failed_plan.code_length + 1), self._encoder_factory.max_bits
        )
        # The sample was optimistic, so a shorter code would risk another pass over all rows.
        return self._search_lengths(code_length, failed_plan.code_length, minimize=False)

    def _search_lengths(
        self,
        code_length: int,
        failed_length: int,
        minimize: bool = True,
        max_loss_ratio: float = np.inf,
    ) -> EncodingPlan:
        best_plan, failure_count, max_length = None, 0, self._encoder_factory.max_bits
        while True:
            plan = self._evaluate_length(code_length)
            required_length = self._predict_length(plan)
            length_step = self._encoder_factory.get_bits_tolerance(code_length)
            length_step = max(
                length_step,
                min(MIN_TRIAL_SAVING_BITS // self._task.group.row_count, code_length // 8),
            )
            is_unattainable = plan.loss > max_loss_ratio * self.loss_limit
            if failure_count:
                is_unattainable = self._task.enforces_guarantee and required_length > max_length
            if plan.loss <= self.loss_limit:
                # Exact values outweigh the saving.
                if best_plan and best_plan.total_bits <= plan.total_bits:
                    return best_plan
                best_plan = plan
                # One step shorter would most likely fail.
                if not minimize or required_length > code_length - 0.7 * length_step:
                    return best_plan
                code_length = min(int(np.ceil(required_length)), code_length - length_step)
            elif code_length >= max_length or (not best_plan and is_unattainable):
                return plan
            else:  # each failure shows that the loss falls more slowly than predicted
                step = max(
                    int(np.ceil((required_length - code_length) * 1.5**failure_count)),
                    length_step * failure_count,
                )
                failed_length, code_length = code_length, code_length + step
                code_length += length_step // 2 * (self._values.size > LARGE_SAMPLE_SIZE)
                failure_count += 1
            if best_plan and best_plan.code_length - failed_length <= length_step:
                return best_plan
            if (
                best_plan
                and failed_length
                and not failed_length + length_step
                <= code_length
                <= best_plan.code_length - length_step
            ):
                # The prediction is unreliable: bisect.
                code_length = (failed_length + best_plan.code_length + 1) // 2
            code_length = int(
                np.clip(
                    code_length,
                    failed_length + 1,
                    best_plan.code_length - 1 if best_plan else max_length,
                )
            )

    def _prepare_input(self, code_length: int) -> tuple[RangeConstraint | None, Array]:
        """Return the range constraint and the encoder input. Longer codes get smaller margins."""
        task = self._task
        preprocessor = self._preprocessor
        preprocessed = self._preprocessed
        part = self._part
        extra_bits = (
            round(
                (code_length - self._initial_length)
                / self._encoder_factory.count_active_components(code_length)
            )
            if task.enforces_guarantee
            else 0
        )
        if extra_bits not in self._input_cache:
            # A column's loss is about half of the worst direction's.
            loss = self._target.value / 2 / self._refinement_factor / 4 ** max(extra_bits, 0)
            range_constraint = (
                RangeConstraint.fit(preprocessor, preprocessed, part, self._values, loss)
                if task.enforces_guarantee
                else None
            )
            self._input_cache = {
                extra_bits: (
                    range_constraint,
                    compute_encoder_input(part, preprocessor, preprocessed, range_constraint),
                )
            }
        return self._input_cache[extra_bits]

    def _predict_length(self, plan: EncodingPlan) -> float:
        """Predict the code length that meets the limit, at most 2 bits per direction shorter."""
        return self._encoder_factory.extrapolate_bits(
            plan.code_length, max(plan.loss / self.loss_limit, 1 / 16)
        )

    def _evaluate_length(self, code_length: int) -> EncodingPlan:
        task = self._task
        preprocessor = self._preprocessor
        escape = self._task.options.settings.escape
        vector_encoder = self._encoder_factory.fit_encoder(code_length)
        (range_constraint, encoder_input) = self._prepare_input(code_length)
        encoder = PartEncoder(
            preprocessor,
            replace(self._part, decoder=vector_encoder.decoder),
            vector_encoder,
            range_constraint,
            structure=task.structure,
            error_limits=task.error_limits,
            resolved_tails=task.resolved_tails,
        )
        if self._target.name == "bits" and not escape:
            return EncodingPlan(code_length, encoder)
        codes = encoder.find_codes(self._preprocessed, encoder_input)
        plan = self._measure_plan(code_length, encoder, codes)
        if task.enforces_guarantee and plan.losses:
            rank_checked_columns = np.flatnonzero(
                plan.losses.rank_losses > RANK_MARGIN * SECONDARY_LOSS_FACTOR * self.loss_limit
            )
            # Storing a few values with large rank changes exactly is cheaper than a longer code.
            if len(rank_checked_columns):
                max_score_change = SCORE_CHANGE_FACTOR * SECONDARY_LOSS_FACTOR * self._target.value
                encoder = replace(
                    encoder,
                    rank_checked_columns=rank_checked_columns.tolist(),
                    max_score_change=max_score_change,
                )
                patched_plan = self._measure_plan(code_length, encoder, plan.codes)
                return patched_plan if patched_plan.loss < plan.loss else plan
        return plan

    def _measure_plan(
        self, code_length: int, encoder: PartEncoder, codes: Array | None
    ) -> EncodingPlan:
        task = self._task
        preprocessor = self._preprocessor
        encoded_rows = encoder.encode_rows(self._preprocessed, codes)
        thresholds = (
            self._compute_thresholds(encoded_rows, code_length)
            if task.options.settings.escape
            else [np.inf]
        )
        if self._target.name == "bits":
            return EncodingPlan(
                code_length, replace(encoder, escape_threshold=thresholds[0]), codes
            )
        # Lower thresholds are tried only if the code cannot be longer.
        for escape_threshold in (
            thresholds if code_length == self._encoder_factory.max_bits else thresholds[:1]
        ):
            encoder = replace(encoder, escape_threshold=escape_threshold)
            exact_row_mask = encoder.find_outliers(encoded_rows) | task.kept_mask
            losses = preprocessor.metric.compute_losses(
                preprocessor.metric.accumulate_errors(
                    self._preprocessed,
                    encoded_rows.restore_exact_rows(exact_row_mask),
                    task.last_half_mask,
                )
            )
            if (loss := task.compute_loss(losses, encoder.part)) <= self.loss_limit:
                break
        return EncodingPlan(
            code_length=code_length,
            encoder=encoder,
            codes=codes,
            loss=loss,
            losses=losses,
            total_bits=self._estimate_total_bits(encoder.part, encoded_rows, exact_row_mask),
            escape_fraction=float(np.mean(exact_row_mask & ~task.kept_mask)),
        )

    def _estimate_total_bits(
        self, part: PartDecoder, encoded_rows: EncodedRows, exact_row_mask: BoolArray
    ) -> float:
        """Estimate the bit count of the entire group, with exact values at their full size."""
        assert part.decoder is not None
        group = self._task.group
        patch_mask = encoded_rows.patch_mask
        exact_mask = self._preprocessed.exact_mask
        exact_cell_counts = exact_row_mask * part.coded_mask.sum()
        if patch_mask is not None:
            exact_cell_counts += patch_mask.sum(axis=1)
        if exact_mask is not None:
            exact_cell_counts -= exact_mask.sum(axis=1)
        bits = part.decoder.bits + exact_cell_counts * 8 * group.sample.itemsize
        if encoded_rows.repeat_lags is not None:
            bits[encoded_rows.repeat_lags > 0] = 0
        row_bits = bits.mean()
        transform_bytes = (
            5 * sum(len(transform.levels) for transform in part.column_transforms)
            + 3 * part.linear_predictor.weights.size
        )
        data_bits = group.row_count * (row_bits + count_exact_bits(group, part.coded_mask))
        return float(data_bits + 8 * (len(part.decoder.pack()) + transform_bytes))

    def _compute_thresholds(self, encoded_rows: EncodedRows, code_length: int) -> list[float]:
        """Return the escape threshold that gives the smallest file, followed by lower ones.

        An exact row is worthwhile if its bits, spread over all codes, would remove less error.
        """
        row_bits = 8 * self._preprocessed.rows.itemsize * int(self._part.coded_mask.sum())
        active_count = self._encoder_factory.count_active_components(code_length)
        finite_mask = np.isfinite(encoded_rows.squared_errors)
        if not finite_mask.any():
            return [np.inf]
        # Below ten times the typical error, a row never escapes.
        escape_ratio = np.clip(2 * np.log(2) * row_bits / active_count, 10, OUTLIER_ERROR_RATIO)
        default_threshold = escape_ratio * compute_winsorized_mean(
            encoded_rows.squared_errors[finite_mask]
        )
        order = np.argsort(-encoded_rows.squared_errors, kind="stable")
        min_escape_count = int(np.sum(encoded_rows.squared_errors > default_threshold))
        max_escape_count = min(
            int(MAX_ESCAPE_FRACTION * len(order) + np.sum(~finite_mask)), len(order) - 1
        )
        escape_counts = [
            min_escape_count + (1 << exponent) // 2
            for exponent in range(max(max_escape_count - min_escape_count, 0).bit_length() + 1)
        ]
        thresholds = [default_threshold] + [
            float(encoded_rows.squared_errors[order[count]]) for count in escape_counts[1:]
        ]
        if (
            not self._task.enforces_guarantee
            or self._preprocessor.metric.directions.whitening is None
        ):
            return thresholds

        # A single row can determine the worst direction, so find the cheapest escape count.
        errors: FloatArray = encoded_rows.errors[order]
        scatter, costs = errors[min_escape_count:].T @ errors[min_escape_count:], []
        for start, count in pairwise([min_escape_count, *escape_counts]):
            scatter -= errors[start:count].T @ errors[start:count]
            worst_error = np.linalg.eigvalsh(scatter).max(initial=1e-300)
            costs.append(len(order) * active_count / 2 * np.log2(worst_error) + count * row_bits)
        return thresholds[int(np.argmin(costs)) :]


def count_exact_bits(group: RowGroup, coded_mask: BoolArray) -> int:
    """Return the bits per row of the continuous columns not coded. Integers cost little."""
    return int(np.sum(group.continuous_mask & ~coded_mask)) * 8 * group.sample.itemsize
