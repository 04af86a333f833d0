"""Plans a group's appended rows from its existing parts and their unused error budget."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray
from qopt_vq.compression.archive.decoder import Decoder
from qopt_vq.compression.archive.header import Header
from qopt_vq.compression.archive.part import PartDecoder
from qopt_vq.compression.codebook.encoder import Encoder, build_encoder
from qopt_vq.compression.codebook.encoder_factory import MAX_BITS_PER_VALUE, EncoderFactory
from qopt_vq.compression.codebook.training import OUTLIER_ERROR_RATIO, compute_winsorized_mean
from qopt_vq.compression.encoding.column_selection import select_coded_columns
from qopt_vq.compression.encoding.options import CompressionOptions
from qopt_vq.compression.encoding.part_encoder import (
    EncodedRows,
    PartEncoder,
    compute_encoder_input,
)
from qopt_vq.compression.encoding.planning_task import LAST_HALF_MARGIN, RANK_MARGIN, EncodingPlan
from qopt_vq.compression.encoding.rate_search import MAX_ESCAPE_FRACTION, SCORE_CHANGE_FACTOR
from qopt_vq.compression.metrics.accumulators import (
    ErrorAccumulator,
    compute_column_losses,
    compute_column_sums,
)
from qopt_vq.compression.metrics.directions import DirectionMetric, DirectionSums
from qopt_vq.compression.metrics.distortion import Losses, PreprocessedRows
from qopt_vq.compression.metrics.guarantee import SECONDARY_LOSS_FACTOR
from qopt_vq.compression.preprocessing.preprocessor import RowPreprocessor
from qopt_vq.compression.preprocessing.range_constraint import RangeConstraint
from qopt_vq.compression.preprocessing.row_group import RowGroup
from qopt_vq.compression.structure.row_structure import RowStructure

from .error_budget import (
    add_mean_shift,
    compute_budget_ratio,
    compute_initial_budget,
    compute_remaining_budget,
    convert_to_column_units,
)

DRIFT_BITS_REDUCTION = 1  # per value: the search for drifting rows starts this much shorter
SAFETY_FACTOR = 1.15  # on the predicted loss ratio, so that the next trial likely succeeds
AMORTIZATION_APPENDS = 3  # appends that are expected to share the cost of a new model
MIN_ROWS_PER_COLUMN = 8  # for new rows to determine their own narrow directions
RANK_CREDIT_THRESHOLD = 0.6  # of the limit: below it, stored rows offset a few new ones


@dataclass(frozen=True)
class AppendPlan:
    """A plan checked on all of a group's new rows. ``part_index`` is None for a new part."""

    plan: EncodingPlan
    part_index: int | None
    error_budget: list[FloatArray]

    def check_losses(self, losses: Losses) -> bool:
        return True


def find_append_plan(
    header: Header,
    new_group: RowGroup,
    old_mask: BoolArray,
    owned_parts: list[int],
    kept_mask: BoolArray,
    options: CompressionOptions,
) -> AppendPlan | None:
    """Return the cheapest continuation of ``owned_parts`` that meets the guarantee, or None.

    The parent of ``new_group`` also has the most recent stored rows, which ``old_mask`` selects in
    its sample.
    """
    combined_group, parts = new_group.parent, header.parts
    assert combined_group is not None and header.guarantee is not None
    # A column that starts to vary needs a new plan, or it would stay exact permanently.
    newly_varying_mask = select_coded_columns(
        new_group.sample, new_group.exact_mask, new_group.codable_mask, skip_unprofitable=True
    )
    newly_varying_mask &= np.all(
        combined_group.sample[old_mask] == combined_group.sample[:1], axis=0
    )
    newly_varying_mask[header.parameters["exact"]] = False
    usable_parts = [
        index
        for index in owned_parts
        if parts[index].decoder and combined_group.codable_mask[parts[index].coded_mask].all()
    ]
    if not usable_parts or newly_varying_mask.any():
        return None
    base_part = parts[
        max(
            usable_parts,
            key=lambda index: (parts[index].coded_mask.sum(), header.part_row_counts[index]),
        )
    ]
    preprocessor = RowPreprocessor.fit(
        combined_group.sample,
        base_part.coded_mask,
        combined_group.frequent_values,
        combined_group.score_tables,
        header.guarantee.protected_directions,
    )
    combined_rows, max_loss = preprocessor.transform(combined_group.sample), options.target.value
    if (
        budget_part_index := max(header.error_budget.keys() & owned_parts, default=None)
    ) is not None:
        error_budget = [
            convert_to_column_units(factor, parts[budget_part_index])
            for factor in header.error_budget[budget_part_index]
        ]
    else:
        error_budget = compute_initial_budget(
            preprocessor,
            combined_rows,
            old_mask,
            max_loss - header.error_statistics.worst_direction,
        )
    if old_mask.sum() == sum(header.part_row_counts[index] for index in owned_parts):
        error_budget = add_mean_shift(error_budget, preprocessor, combined_rows, old_mask, max_loss)
    rank_credit = (
        max(
            RANK_CREDIT_THRESHOLD - header.guarantee.rank_loss / (SECONDARY_LOSS_FACTOR * max_loss),
            0,
        )
        * old_mask.sum()
        / new_group.row_count
    )
    rank_limit = (RANK_MARGIN + min(rank_credit, 1)) * SECONDARY_LOSS_FACTOR * max_loss
    planner = AppendPlanner(
        preprocessor,
        combined_rows,
        preprocessor.transform(new_group.sample),
        kept_mask,
        error_budget,
        rank_limit,
        options,
        new_group.structure,
    )
    matching_parts = {
        index: parts[index]
        for index in usable_parts
        if np.array_equal(parts[index].coded_mask, base_part.coded_mask)
    }
    return planner.find_best_plan(base_part, matching_parts)


@dataclass(frozen=True)
class AppendPlanner:
    """Tries encoders on ``new_rows``. ``combined_rows`` also has the most recent stored rows."""

    preprocessor: RowPreprocessor
    combined_rows: PreprocessedRows
    new_rows: PreprocessedRows
    kept_mask: BoolArray
    error_budget: list[FloatArray]
    rank_limit: float
    options: CompressionOptions
    structure: RowStructure

    def find_best_plan(
        self, base_part: PartDecoder, parts: dict[int, PartDecoder]
    ) -> AppendPlan | None:
        """Try the existing ``parts`` and new models like ``base_part``, cheapest first."""
        assert base_part.decoder is not None
        preprocessor = self.preprocessor
        max_loss = self.options.target.value
        row_count = len(self.kept_mask)
        # Candidates: (bits per row with amortized model, part index, code length, factory).
        # A new model has a negative part index.
        candidates: list[tuple[float, int, int, EncoderFactory | None]] = []
        candidates += [
            (part.decoder.bits, index, part.decoder.bits, None)
            for index, part in parts.items()
            if part.decoder
        ]
        for index, (factory, bits_reduction, model_bytes) in enumerate(
            self._create_factories(base_part)
        ):
            code_length = factory.estimate_initial_bits(max_loss * 4**bits_reduction)
            candidates.append(
                (code_length + 8 * model_bytes / row_count, -1 - index, code_length, factory)
            )
        heapq.heapify(candidates)
        while (
            candidates
            and candidates[0][0] <= 8 * self.new_rows.rows.itemsize * base_part.coded_mask.sum()
        ):
            bits, part_index, code_length, encoder_factory = heapq.heappop(candidates)
            part = parts.get(part_index, base_part)
            assert part.decoder is not None
            values = compute_encoder_input(part, preprocessor, self.combined_rows)[
                self.combined_rows.inlier_mask
            ]
            settings = self.options.settings
            vector_encoder = (
                encoder_factory.fit_encoder(code_length)
                if encoder_factory
                else build_encoder(part.decoder, values, settings)
            )
            # A longer code gets smaller margins, or the inward shift alone would change ranks.
            extra_bits = max(code_length - base_part.decoder.bits, 0) / values.shape[1]
            range_constraint = RangeConstraint.fit(
                preprocessor, self.combined_rows, part, values, max_loss / 2 / 4**extra_bits
            )
            encoder, encoded_rows = self._encode_new_rows(
                replace(part, decoder=vector_encoder.decoder), vector_encoder, range_constraint
            )
            outlier_mask = encoder.find_outliers(encoded_rows)
            # A few exact rows cost less than a new model.
            model_size_in_rows = len(vector_encoder.decoder.pack()) / self.new_rows.rows[0].nbytes
            if outlier_mask.sum() > max(
                MAX_ESCAPE_FRACTION * row_count, min(model_size_in_rows, row_count / 4), 2
            ):
                continue  # a longer code would not fit these rows either
            loss_ratio, accumulator = self._compute_loss_ratio(
                encoded_rows.restore_exact_rows(outlier_mask | self.kept_mask)
            )
            if loss_ratio < 1:
                remaining_budget = [
                    compute_remaining_budget(*budget, max_loss, encoder.part)
                    for budget in self._get_budgets(accumulator)
                ]
                remaining_budget += [np.zeros((0, len(base_part.coded_mask)))] * (
                    len(remaining_budget) == 1
                )
                return AppendPlan(
                    EncodingPlan(code_length, encoder, encoded_rows.codes),
                    None if encoder_factory else part_index,
                    remaining_budget,
                )
            if encoder_factory and code_length < encoder_factory.max_bits:
                required_length = min(
                    int(
                        encoder_factory.extrapolate_bits(
                            code_length, min(loss_ratio * SAFETY_FACTOR, 16)
                        )
                    )
                    + 1,
                    encoder_factory.max_bits,
                )
                heapq.heappush(
                    candidates,
                    (
                        bits + required_length - code_length,
                        part_index,
                        required_length,
                        encoder_factory,
                    ),
                )
        return None

    def _create_factories(
        self, base_part: PartDecoder
    ) -> Iterator[tuple[EncoderFactory, float, float]]:
        """Yield (encoder factory, initial reduction in bits per value, amortized model bytes)."""
        model = base_part.decoder
        bound = self.preprocessor.metric.directions.bound
        options = self.options
        assert model is not None

        def create_factory(values: Array, like: Decoder | None) -> EncoderFactory:
            return EncoderFactory(
                values,
                True,
                bound,
                options.settings,
                row_count=len(values),
                max_bits=2 * MAX_BITS_PER_VALUE * values.shape[1],
                multiple_trials=True,
                seed=options.seed,
                coded_mask=base_part.coded_mask,
                reference_decoder=like,
            )

        values, new_values = (
            compute_encoder_input(base_part, self.preprocessor, rows)[rows.inlier_mask]
            for rows in (self.combined_rows, self.new_rows)
        )
        if np.all(values == values[:1], axis=0).any():
            return
        yield create_factory(values, None), 0, len(model.pack()) / AMORTIZATION_APPENDS
        if base_part.dense_transform is not None and bound is None:
            model_bytes = len(model.pack(include_transform=False))
            yield create_factory(values, model), 0, model_bytes / AMORTIZATION_APPENDS
            if (
                len(new_values) > MIN_ROWS_PER_COLUMN
                and np.any(new_values != new_values[:1], axis=0).all()
            ):
                # Drifting rows are cheaper around their own mean, but that model serves only them.
                recentred_model = replace(
                    model, mean=new_values.mean(axis=0).astype(new_values.dtype).astype(float)
                )
                yield create_factory(new_values, recentred_model), DRIFT_BITS_REDUCTION, model_bytes

    def _encode_new_rows(
        self, part: PartDecoder, vector_encoder: Encoder, range_constraint: RangeConstraint
    ) -> tuple[PartEncoder, EncodedRows]:
        encoder = PartEncoder(
            self.preprocessor, part, vector_encoder, range_constraint, structure=self.structure
        )
        encoded_rows = encoder.encode_rows(self.new_rows)
        rank_losses = self._compute_rank_losses(
            encoded_rows.restore_exact_rows(self.kept_mask | ~self.new_rows.inlier_mask)
        )
        if rank_checked_columns := np.flatnonzero(rank_losses > self.rank_limit).tolist():
            max_score_change = (
                SCORE_CHANGE_FACTOR * SECONDARY_LOSS_FACTOR * self.options.target.value
            )
            rank_checked_encoder = replace(
                encoder,
                rank_checked_columns=rank_checked_columns,
                max_score_change=max_score_change,
            )
            patched_rows = rank_checked_encoder.encode_rows(self.new_rows, encoded_rows.codes)
            patched_mask = np.any(
                (patched_rows.decoded != encoded_rows.decoded) & np.isfinite(self.new_rows.rows),
                axis=1,
            )
            if patched_mask.mean() <= 2 * MAX_ESCAPE_FRACTION:  # otherwise a longer code is cheaper
                encoder, encoded_rows = rank_checked_encoder, patched_rows
        finite_errors = encoded_rows.squared_errors[np.isfinite(encoded_rows.squared_errors)]
        escape_threshold = (
            OUTLIER_ERROR_RATIO * compute_winsorized_mean(finite_errors)
            if len(finite_errors)
            else 0
        )
        return replace(encoder, escape_threshold=escape_threshold), encoded_rows

    def _compute_rank_losses(self, decoded: Array) -> FloatArray:
        sums = [
            table.compute_losses(self.new_rows.rows, decoded, self.preprocessor.metric.coded_mask)
            for table in self.preprocessor.metric.score_tables
        ]
        return np.asarray(np.max(sums, axis=0) / len(decoded))

    def _compute_loss_ratio(self, decoded: Array) -> tuple[float, ErrorAccumulator]:
        """Return the new rows' maximum ratio of loss to limit, and their error sums."""
        preprocessor = self.preprocessor
        preprocessed = self.new_rows
        max_loss = self.options.target.value
        row_count = len(decoded)
        accumulator = preprocessor.metric.accumulate_errors(
            preprocessed, decoded, np.zeros(row_count, bool)
        )
        losses = preprocessor.metric.compute_losses(accumulator)
        loss_ratios = [float(losses.rank_losses.max() / self.rank_limit)]
        if preprocessor.metric.directions.whitening is None:
            return max(*loss_ratios, losses.direction / max_loss), accumulator
        # Rows with far less variance than the old ones may later form the entire last half.
        errors = preprocessor.metric.directions.compute_errors(preprocessed.rows, decoded)
        sums = compute_column_sums(
            preprocessed.standardized,
            np.where(preprocessor.metric.coded_mask, errors, 0),
            preprocessed.exact_mask,
        )
        column_losses = compute_column_losses(sums, centred=False)
        narrow_loss = (
            losses.direction
            if row_count >= MIN_ROWS_PER_COLUMN * len(column_losses)
            else float(column_losses.max()) * (row_count >= MIN_ROWS_PER_COLUMN)
        )
        exact_column_losses = (
            column_losses[preprocessor.frequent_values.columns]
            if preprocessed.exact_mask is None
            else column_losses[preprocessed.exact_mask.any(axis=0)]
        )
        loss_ratios += [
            narrow_loss / (LAST_HALF_MARGIN * SECONDARY_LOSS_FACTOR * max_loss),
            float(exact_column_losses.max(initial=0)) / max_loss,
        ]
        return max(
            loss_ratios
            + [compute_budget_ratio(*budget, max_loss) for budget in self._get_budgets(accumulator)]
        ), accumulator

    def _get_budgets(
        self, accumulator: ErrorAccumulator
    ) -> list[tuple[DirectionMetric, FloatArray, DirectionSums | None]]:
        """Return (metric, budget factor, the new rows' sums) for each metric with a budget."""
        components = (
            (self.preprocessor.metric.directions, self.preprocessor.metric.unimputed_directions),
            self.error_budget,
            (accumulator.first_half, accumulator.unimputed_first_half),
        )
        return [
            (directions, factor, sums)
            for directions, factor, sums in zip(*components, strict=True)
            if directions and directions.bound is None
        ]
