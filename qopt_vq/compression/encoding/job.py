"""Encodes all rows of an array with their groups' plans, and checks the result."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, IntArray
from qopt_vq.compression.archive.chunk import KEPT_FLAG, OUTLIER_FLAG
from qopt_vq.compression.archive.error_statistics import ErrorStatistics, Guarantee
from qopt_vq.compression.archive.part import PartDecoder
from qopt_vq.compression.arrays.row_source import RowSource
from qopt_vq.compression.arrays.scaler import Scaler
from qopt_vq.compression.codebook.recipe import get_solver_thread_count
from qopt_vq.compression.metrics.accumulators import (
    ErrorAccumulator,
    ErrorSummary,
    add_optional,
)
from qopt_vq.compression.metrics.distortion import Losses
from qopt_vq.compression.metrics.guarantee import CONDITIONAL_LOSS_FACTOR
from qopt_vq.compression.preprocessing.row_group import (
    RowGroup,
    assign_group_indices,
)
from qopt_vq.compression.structure.checker import StructureChecker, StructureReport

from .chunk_encoder import ChunkGroup, EncodedChunk, encode_chunk
from .options import CompressionOptions
from .planning_task import EncodingPlan

SPOOL_BYTES = 2**26  # chunks are buffered in memory up to this size until the check passes
MAX_RANKED_ROWS = 2**15  # rows per group whose rank loss is measured, but at least one in 64


@dataclass(frozen=True)
class EncodingResult:
    """The parts and statistics of the encoded rows, for the header."""

    parts: list[PartDecoder]
    quality: ErrorStatistics
    guarantee: Guarantee
    has_patches: bool


@dataclass(frozen=True)
class EncodingJob:
    """Encodes rows into chunks. Each group has a planner, with ``plan`` and ``check_losses``."""

    source: RowSource
    groups: Sequence[RowGroup]
    planners: Sequence[Any]
    kept_indices: IntArray
    options: CompressionOptions
    scaler: Scaler  # any scaler that brings the values near 1
    stored_rows: Array | None = None  # rows already stored, which extend the columns' ranges
    checker: StructureChecker | None = None  # of the tails, constraints and equalities

    @contextmanager
    def encode(
        self, temporary_directory: str | None, part_indices: Sequence[int] | None = None
    ) -> Iterator[tuple[EncodingResult, Callable[[int], bytes]]]:
        """Encode until the target is met on all rows. Yield the result and a chunk reader.

        ``part_indices`` has each group's part. Spool files go in ``temporary_directory``.
        """
        part_indices = part_indices or range(len(self.groups))
        with tempfile.SpooledTemporaryFile(SPOOL_BYTES, dir=temporary_directory) as spool:
            accepted, report, checker = [False], None, self.checker
            forced_mask = self._find_forced_rows()
            while not all(accepted):
                spool.seek(0)
                plans: list[EncodingPlan | None] = [planner.plan for planner in self.planners]
                chunk_sizes, total = self._encode(plans, part_indices, forced_mask, spool.write)
                losses = {
                    group_index: self._get_planned_losses(group_index, plan)
                    or plan.encoder.preprocessor.metric.compute_losses(
                        total.accumulators[part_indices[group_index]]
                    )
                    for group_index, plan in enumerate(plans)
                    if plan
                }
                accepted = [
                    self.planners[group_index].check_losses(group_losses)
                    for group_index, group_losses in losses.items()
                ]
                if checker and all(accepted):
                    report = checker.create_report(total.checks)
                    accepted.append(not self._force_failed_rows(checker, report, forced_mask))
            result = self._build_result(plans, list(losses.values()), total)
            if checker and report:
                guarantee = checker.update_guarantee(result.guarantee, report)
                result = replace(result, guarantee=guarantee)
            chunk_offsets = [0, *accumulate(chunk_sizes)]

            def read_chunk(index: int) -> bytes:
                spool.seek(chunk_offsets[index])
                return spool.read(chunk_sizes[index])

            yield result, read_chunk

    def _find_forced_rows(self) -> BoolArray:
        """Return a mask of the rows that must be exact, as no single code covers their repeats."""
        layout, checker = self.source.layout, self.checker
        if not (checker and self.options.target.enforces_guarantee):
            return np.zeros(layout.row_count, bool)
        forced_mask, repeats = checker.find_write_boundary(self.stored_rows), checker.repeats
        if not len(repeats.row_indices):
            return forced_mask
        if (group_indices := assign_group_indices(self.groups, layout.row_count)) is not None:
            forced_mask[repeats.find_split_sets(group_indices)] = True
        # Equal rows in different chunks get equal codes, unless a code depends on earlier rows.
        split_indices = repeats.find_split_sets(
            layout.find_chunk_index(np.arange(layout.row_count))
        )
        plans = [planner.plan for planner in self.planners if planner.plan]
        if all(plan.encoder.vector_encoder.decoder.is_row_independent for plan in plans):
            kept_mask = np.zeros(layout.row_count, bool)
            kept_mask[self.kept_indices] = True
            split_indices = np.intersect1d(split_indices, repeats.find_split_sets(kept_mask))
        forced_mask[split_indices] = True
        repeats.add_repeats(forced_mask)
        return forced_mask

    def _force_failed_rows(
        self, checker: StructureChecker, report: StructureReport, forced_mask: BoolArray
    ) -> bool:
        """Add the rows that fail a check to ``forced_mask``, and return whether any is new."""
        if not self.options.target.enforces_guarantee:
            return False
        previous_count = np.count_nonzero(forced_mask)
        forced_mask[report.constraint_violations] = forced_mask[report.equality_violations] = True
        limit = CONDITIONAL_LOSS_FACTOR * self.options.target.value
        for loss in report.tail_losses:
            if loss.loss > limit:
                order = np.argsort(loss.row_losses)
                offsets = loss.row_indices[order[np.cumsum(loss.row_losses[order]) > limit / 2]]
                forced_mask[checker.sample_indices[offsets]] = True
        checker.repeats.add_repeats(forced_mask)
        return bool(np.count_nonzero(forced_mask) > previous_count)

    def _encode(
        self,
        plans: list[EncodingPlan | None],
        part_indices: Sequence[int],
        forced_mask: BoolArray,
        write: Callable[[bytes], int],
    ) -> tuple[list[int], EncodedChunk]:
        layout = self.source.layout
        group_indices = assign_group_indices(self.groups, layout.row_count)

        def create_chunk_task(index: int) -> Callable[[Array], EncodedChunk]:
            span = layout.get_chunk_slice(index)
            times, chunk_groups = layout.get_time_indices(np.arange(span.start, span.stop)), []
            for group_index in (
                [0] if group_indices is None else np.unique(group_indices[span]).tolist()
            ):
                selection: Any = (
                    slice(None)
                    if group_indices is None
                    else np.flatnonzero(group_indices[span] == group_index)
                )
                chunk_groups.append(
                    self._create_chunk_group(
                        part_indices[group_index],
                        group_index,
                        plans[group_index],
                        span,
                        selection,
                        times,
                    )
                )
            start, stop = np.searchsorted(self.kept_indices, [span.start, span.stop])
            flags = np.uint8(OUTLIER_FLAG) * forced_mask[span]
            flags[self.kept_indices[start:stop] - span.start] |= KEPT_FLAG
            check = self.checker.create_chunk_task(span) if self.checker else None
            return partial(encode_chunk, chunk_groups, flags, self.scaler, check)

        solvers = [plan.encoder.vector_encoder.solver for plan in plans if plan]
        threads = min(map(get_solver_thread_count, solvers), default=1)
        chunk_sizes, summary, counts, checks = [], None, np.zeros(3, int), []
        accumulators: dict[int, ErrorAccumulator] = {}
        with self.options.create_progress_bar(
            "Encoding", unit=" chunks", total=layout.chunk_count
        ) as progress_bar:
            for encoded_chunk in self.source.map_chunks(create_chunk_task, threads):
                chunk_sizes.append(write(encoded_chunk.data))
                summary = add_optional(summary, encoded_chunk.summary)
                counts = counts + encoded_chunk.counts
                checks += encoded_chunk.checks
                for part_index, accumulator in encoded_chunk.accumulators.items():
                    accumulators[part_index] = add_optional(
                        accumulators.get(part_index), accumulator
                    )
                progress_bar.update()
        assert summary is not None
        return chunk_sizes, EncodedChunk(b"", accumulators, summary, counts, checks)

    def _get_planned_losses(self, group_index: int, plan: EncodingPlan | None) -> Losses | None:
        """Return a group's losses, if planning computed the final codes of all its rows."""
        if (
            plan is None
            or plan.codes is None
            or len(plan.codes) < self.groups[group_index].row_count
        ):
            return None
        codes_are_final = (
            plan.encoder.vector_encoder.decoder.is_row_independent
            or self.source.layout.chunk_count == 1
        )
        return plan.losses if codes_are_final else None

    def _create_chunk_group(
        self,
        part_index: int,
        group_index: int,
        plan: EncodingPlan | None,
        span: slice,
        selection: Any,
        times: IntArray,
    ) -> ChunkGroup:
        group = self.groups[group_index]
        last_half_mask, codes = times[selection] >= group.midpoint_time, None
        if plan and plan.codes is not None and len(plan.codes) == group.row_count:
            start = int(np.searchsorted(group.sample_indices, span.start))
            # Prediction restarts in each chunk.
            if plan.encoder.vector_encoder.decoder.is_row_independent or not start:
                codes = plan.codes[start : start + len(last_half_mask)]
        rank_stride = (
            0
            if self._get_planned_losses(group_index, plan)
            else -(-group.row_count // MAX_RANKED_ROWS)
        )
        return ChunkGroup(
            part_index=part_index,
            row_selection=selection,
            last_half_mask=last_half_mask,
            encoder=plan.encoder if plan else None,
            codes=codes,
            rank_stride=min(rank_stride, 64),
        )

    def _build_result(
        self, plans: list[EncodingPlan | None], losses: list[Losses], total: EncodedChunk
    ) -> EncodingResult:
        uncoded_part = PartDecoder(np.zeros(self.source.layout.column_count, bool))
        parts = [plan.encoder.part if plan else uncoded_part for plan in plans]
        outlier_count, exact_count, patched_chunk_count = total.counts.tolist()
        summary, target = total.summary, self.options.target
        if self.stored_rows is not None:
            summary += ErrorSummary.from_rows(
                self.stored_rows, self.stored_rows, self.scaler
            ).select_ranges()
        q2, worst_column_loss, worst_column_index = summary.compute_losses()
        direction_loss = max(
            [worst_column_loss, *(group_losses.direction for group_losses in losses)]
        )
        quality = ErrorStatistics(
            q2=q2,
            worst_column=worst_column_loss,
            worst_column_index=worst_column_index,
            worst_direction=direction_loss,
            kept_row_count=len(self.kept_indices),
            outlier_row_count=outlier_count,
            non_finite_row_count=summary.non_finite_row_count,
            exact_row_count=exact_count,
        )
        bounds = [plan.encoder.preprocessor.metric.directions.bound for plan in plans if plan]
        guarantee = Guarantee(
            target.name,
            target.value,
            protected_directions=next(filter(None, bounds), None),
            out_of_range_column_count=int(summary.out_of_range_mask.sum()),
            rank_loss=max(
                (float(group_losses.rank_losses.max()) for group_losses in losses), default=0.0
            ),
            group_count=len(plans),
            last_half_loss=max((group_losses.last_half for group_losses in losses), default=0.0),
        )
        return EncodingResult(parts, quality, guarantee, has_patches=bool(patched_chunk_count))
