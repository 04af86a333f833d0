"""Encodes the rows of one append as a temporary array, the *batch*."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from qopt_vq._utils.threads import single_threaded_blas
from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray
from qopt_vq.compression.archive.container import (
    ContainerReader,
    ContainerWriter,
    open_container_writer,
)
from qopt_vq.compression.archive.header import parse_fill_values
from qopt_vq.compression.archive.reader import ArrayReader
from qopt_vq.compression.arrays.row_source import ConcatenatedRows, RowSource
from qopt_vq.compression.bundle.write_audit import RowRange, audit_write
from qopt_vq.compression.encoding.job import SPOOL_BYTES, EncodingJob
from qopt_vq.compression.encoding.options import CompressionOptions, Target
from qopt_vq.compression.encoding.planner import EncodingPlanner
from qopt_vq.compression.encoding.writer import create_planning_task, write_array
from qopt_vq.compression.metrics.accumulators import ErrorSummary, fit_summary_scaler
from qopt_vq.compression.metrics.guarantee import CONDITIONAL_LOSS_FACTOR
from qopt_vq.compression.preprocessing.imputation import find_varying_columns
from qopt_vq.compression.preprocessing.partitioning import RowPartitioner, compute_sample_size
from qopt_vq.compression.preprocessing.row_group import RowGroup

from .planner import AppendPlan, find_append_plan

CONTEXT_VALUE_COUNT = 2**18  # the most recent stored values, which represent all stored rows
MIN_CONTEXT_ROWS = 256
MAX_TAIL_ROUNDS = 4  # each stores exactly the rows that lose the most in the columns' tails
MAX_EXACT_FRACTION = 0.05  # with more exact rows, encoding the batch alone may be smaller
REFINEMENT_FACTORS = 1, 8, 64  # on max_loss: each step adds 1.5 bits per value

type ErrorBudgets = dict[int, list[FloatArray]]


@dataclass(frozen=True)
class _AppendJob(EncodingJob):
    """A job that also stores the rows at ``exact_indices`` exactly."""

    exact_indices: Sequence[int] = ()

    def _find_forced_rows(self) -> BoolArray:
        assert self.checker is not None
        mask = super()._find_forced_rows()
        mask[list(self.exact_indices)] = True
        self.checker.repeats.add_repeats(mask)
        return mask


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Encoded rows, and the reference of their guarantee as in ``Write``.

    ``part_offset`` is the index in the archive of the batch's first part. A batch with a context
    lists the archive's parts before its own, so that its rows can use them.
    """

    reader: ArrayReader
    part_offset: int
    context_row_count: int
    q2: float


@dataclass(frozen=True, kw_only=True)
class BatchEncoder:
    """Encodes ``rows``, of sample shape ``slab_shape``, to follow those of ``archive``.

    ``read_labels`` returns the group labels of the rows from a stored index on, new rows included.
    """

    archive: ArrayReader
    rows: Any
    slab_shape: tuple[int, ...]
    kept_indices: IntArray
    read_labels: Callable[[int], Sequence[Any]]
    options: CompressionOptions
    temporary_directory: str | None

    def encode(self) -> Batch:
        """Encode the rows in their context if that meets the guarantee, and otherwise alone."""
        batch = self._encode_in_context() if self.options.target.enforces_guarantee else None
        if batch is None:
            return self.encode_alone()
        # Rows in a narrow tail are exact there, whereas alone they may get a part of their own.
        exact_count, target = batch.reader.error_statistics.outlier_row_count, self.options.target
        if exact_count <= MAX_EXACT_FRACTION * len(batch.reader):
            return batch
        # Alone they have only wide tails, so the archive's narrower ones may need a finer code.
        for factor in REFINEMENT_FACTORS:
            options = replace(self.options, target=Target(target.name, target.value / factor))
            alone = replace(self, options=options).encode_alone()
            if alone.reader.nbytes >= batch.reader.nbytes - self.archive.model_bytes:
                break
            if not len(self._find_tail_rows(alone.reader)):
                return alone
        return batch

    def encode_alone(self) -> Batch:
        """Encode the rows as ``compress`` does, with a guarantee relative to themselves."""
        archive = self.archive

        def write_batch(exact_columns: IntArray) -> ArrayReader:
            reals_per_value = 2 if archive.dtype.kind == "c" else 1
            return create_temporary_array(
                self.temporary_directory,
                lambda writer: write_array(
                    writer,
                    "",
                    self.rows,
                    self.options,
                    kept_indices=self.kept_indices,
                    exact_columns=np.unique(exact_columns // reals_per_value).tolist(),
                    group_labels=self.read_labels(len(archive)),
                    sample_shape=self.slab_shape,
                    metadata={"time_axis": archive.metadata.get("time_axis")},
                    fill_values=parse_fill_values(archive.header.parameters),
                    stored_rows=self._context_matrix,
                ),
            )

        reader = write_batch(self._exact_columns)
        if self._narrows_directions(reader):
            reader = write_batch(np.arange(archive.layout.column_count))
        return Batch(
            reader=reader, part_offset=len(archive.header.parts), context_row_count=0, q2=reader.q2
        )

    def _encode_in_context(self) -> Batch | None:
        """Encode the rows relative to the most recent stored ones, whose models they may share.

        Return None if the decoded rows fail any check of the guarantee.
        """
        with single_threaded_blas():
            job, part_indices, error_budgets = self._plan_in_context()
            for _ in range(MAX_TAIL_ROUNDS):
                write = partial(self._write_job, job, part_indices, error_budgets)
                reader = create_temporary_array(self.temporary_directory, write)
                if not len(tail_indices := self._find_tail_rows(reader)):
                    break
                job = replace(job, exact_indices=[*job.exact_indices, *tail_indices])
            q2 = self._compute_q2(reader)
        findings = audit_write(
            self._context,
            RowRange(reader, 0, len(reader)),
            self.rows,
            slab_shape=self.slab_shape,
            q2=q2,
            group_labels=self.read_labels(self._context.start),
        )
        if self._narrows_directions(reader) or not all(finding.holds for finding in findings):
            return None
        return Batch(reader=reader, part_offset=0, context_row_count=len(self._context_rows), q2=q2)

    @cached_property
    def _source(self) -> RowSource:
        return RowSource(self.rows, self.slab_shape, self.archive.metadata.get("time_axis"))

    @cached_property
    def _context(self) -> RowRange:
        row_count = max(CONTEXT_VALUE_COUNT // self.archive.layout.column_count, MIN_CONTEXT_ROWS)
        return RowRange(self.archive, max(len(self.archive) - row_count, 0), len(self.archive))

    @cached_property
    def _context_rows(self) -> Array:
        return self.archive.decode_range(self._context.start, self._context.stop).values

    @property
    def _context_matrix(self) -> Array:
        return self.archive.layout.flatten(self._context_rows)

    @cached_property
    def _context_parts(self) -> IntArray:
        layout, start = self.archive.layout, self._context.start
        chunks = range(layout.find_chunk_index(start), layout.chunk_count)
        part_indices = [self.archive.read_chunk(index).part_indices for index in chunks]
        return np.concatenate(part_indices)[start - layout.row_count :]

    @cached_property
    def _exact_columns(self) -> IntArray:
        """The requested exact columns, and the varying ones that no part codes, such as a grid."""
        archive = self.archive
        mask = ~archive.coded & find_varying_columns(self._context_matrix)
        mask &= archive.coded.any() and self.options.target.enforces_guarantee
        mask[archive.header.parameters["exact"]] = True
        return np.flatnonzero(mask)

    def _narrows_directions(self, batch: ArrayReader) -> bool:
        """Return whether the archive protects all directions, and ``batch`` only some."""
        old, new = self.archive.header.guarantee, batch.header.guarantee
        assert old is not None and new is not None
        return (
            self.options.target.enforces_guarantee
            and bool(self.archive.coded.any())
            and old.protected_directions is None
            and new.protected_directions is not None
        )

    def _compute_q2(self, batch: ArrayReader) -> float:
        """Return the Q² of the context and ``batch`` together."""
        context_rows = self._context_matrix
        scaler = fit_summary_scaler(context_rows)
        summary = ErrorSummary.from_rows(context_rows, context_rows, scaler)
        for index, decoded in enumerate(batch.batches()):
            rows = self._source.read_chunk(index)
            summary += ErrorSummary.from_rows(rows, batch.layout.flatten(decoded), scaler)
        return summary.compute_losses()[0]

    def _find_tail_rows(self, batch: ArrayReader) -> IntArray:
        """Return the rows of ``batch`` that lose too much in a tail of the most recent rows.

        The new rows get only their share of each tail's limit, so that many small appends stay
        within it too. A large batch has tails of its own.
        """
        column_count = batch.layout.column_count
        if len(batch) > (sample_size := compute_sample_size(column_count)) // 2:
            return np.zeros(0, int)
        context = self._context_matrix[len(batch) - sample_size :]
        rows = np.vstack([context, self._source.read_slice(slice(0, len(batch)))])
        decoded = np.vstack([context, batch.layout.flatten(batch.decode(slice(None)))])
        mask = np.zeros(len(rows), bool)
        metric = self._create_partitioner(RowSource(rows), split=False).tail_metric
        for loss in metric.compute_losses(decoded):
            count = np.count_nonzero(loss.row_indices >= len(context))
            # The second term bounds the top eigenvalue of a few rows' ordinary errors.
            loss_factor = CONDITIONAL_LOSS_FACTOR * (count + 2 * np.sqrt(count))
            loss_factor += 2 * (np.sqrt(count) + np.sqrt(column_count)) ** 2
            loss_factor = min(loss_factor / len(loss.row_indices), CONDITIONAL_LOSS_FACTOR)
            if loss.loss > (limit := loss_factor * self.options.target.value):
                order = np.argsort(loss.row_losses)
                mask[loss.row_indices[order[np.cumsum(loss.row_losses[order]) > limit / 2]]] = True
        return np.flatnonzero(mask[len(context) :])

    def _create_partitioner(
        self, source: RowSource, group_labels: Sequence[Any] = (), **options: Any
    ) -> RowPartitioner:
        return RowPartitioner(
            source,
            group_labels,
            self.options.seed,
            exact_columns=self._exact_columns,
            fill_values=parse_fill_values(self.archive.header.parameters),
            **options,
        )

    def _plan_in_context(self) -> tuple[_AppendJob, list[int], ErrorBudgets]:
        """Return the job, the part of each of its groups, and the error budgets after it."""
        header, source = self.archive.header, self._source
        partitioner = self._create_partitioner(
            source, split=False, stored_rows=self._context_matrix
        )
        error_budgets = dict(header.error_budget)
        groups: list[RowGroup] = []
        planners: list[EncodingPlanner | AppendPlan] = []
        part_indices: list[int] = []
        for combined_group in self._split_combined_rows():
            group, plan = self._plan_group(combined_group, partitioner, error_budgets)
            if group is None:
                continue
            # Rows that continue a part are checked with it, and have no last half of their own.
            for subgroup in (
                [replace(group, midpoint_time=source.layout.row_count)]
                if plan
                else partitioner.split_burn_in(group)
            ):
                task = create_planning_task(source, subgroup, self.kept_indices, self.options)
                groups.append(subgroup)
                planners.append(plan or EncodingPlanner(task, self._exact_columns))
                next_index = max([len(header.parts) - 1, *part_indices]) + 1
                part_indices.append(
                    plan.part_index if plan and plan.part_index is not None else next_index
                )
            if plan and plan.error_budget:
                error_budgets[part_indices[-1]] = plan.error_budget
        job = _AppendJob(
            source,
            groups,
            planners,
            self.kept_indices,
            self.options,
            fit_summary_scaler(partitioner.root.sample),
            self._context_matrix,
            partitioner.create_checker(),
        )
        return job, part_indices, error_budgets

    def _write_job(
        self,
        job: EncodingJob,
        part_indices: list[int],
        error_budgets: ErrorBudgets,
        writer: ContainerWriter,
    ) -> None:
        header, source, groups = self.archive.header, self._source, job.groups
        parts = dict(enumerate(header.parts))
        with job.encode(self.temporary_directory, part_indices) as (result, read_chunk):
            for index in range(source.layout.chunk_count):
                writer.write(f"rows/{index}", read_chunk(index))
        parts.update(zip(part_indices, result.parts, strict=True))
        row_counts = np.bincount(part_indices, [group.row_count for group in groups], len(parts))
        assert header.guarantee is not None
        directions = header.guarantee.protected_directions or result.guarantee.protected_directions
        replace(
            header,
            layout=source.layout,
            parts=list(parts.values()),
            part_row_counts=row_counts.astype(int).tolist(),
            error_statistics=result.quality,
            guarantee=replace(result.guarantee, protected_directions=directions),
            has_patches=result.has_patches,
            metadata={},
            retired_rows=(),
            error_budget=error_budgets,
        ).write(writer, "")

    def _split_combined_rows(self) -> list[RowGroup]:
        """Return the groups of the context followed by the new rows."""
        has_model = np.array([part.decoder is not None for part in self.archive.header.parts])
        partitioner = self._create_partitioner(
            RowSource(ConcatenatedRows(self._context_rows, self._source)),
            self.read_labels(self._context.start),
            part_indices=np.where(has_model[self._context_parts], self._context_parts, -1),
        )
        return list(partitioner.split_by_labels())

    def _plan_group(
        self,
        combined_group: RowGroup,
        partitioner: RowPartitioner,
        error_budgets: ErrorBudgets,
    ) -> tuple[RowGroup | None, AppendPlan | None]:
        """Return a combined group's new rows, and a plan that continues its parts if there is one.

        The budgets that the plan consumes are removed from ``error_budgets``.
        """
        row_parts, indices = self._context_parts, combined_group.row_indices
        indices = np.arange(combined_group.row_count) if indices is None else indices
        old_indices, new_indices = np.split(indices, [np.searchsorted(indices, len(row_parts))])
        if not len(new_indices):
            return None, None
        new_indices = new_indices - len(row_parts)
        group = replace(partitioner.create_group(new_indices, None), parent=combined_group)
        if len(group.sample) < group.row_count:
            return group, None
        # A part that also holds other groups' rows cannot be continued.
        owned_parts = np.setdiff1d(row_parts[old_indices], np.delete(row_parts, old_indices))
        plan = find_append_plan(
            self.archive.header,
            group,
            combined_group.sample_indices < len(row_parts),
            owned_parts.tolist(),
            np.isin(new_indices, self.kept_indices),
            self.options,
        )
        # Prediction restarts in each chunk, which the plan ignores.
        if plan is None or not (
            self._source.layout.chunk_count == 1
            or plan.plan.encoder.vector_encoder.decoder.is_row_independent
        ):
            return group, None
        for index in owned_parts.tolist():
            error_budgets.pop(index, None)
        return group, plan


def create_temporary_array(
    directory: str | None, write: Callable[[ContainerWriter], None], prefix: str = ""
) -> ArrayReader:
    """Return a reader of the array that ``write`` writes under ``prefix``."""
    with ExitStack() as stack:
        file = stack.enter_context(tempfile.SpooledTemporaryFile(SPOOL_BYTES, dir=directory))
        with open_container_writer(file) as writer:
            writer.temporary_directory = directory
            write(writer)
            if prefix:
                writer.write_header({})
        stack.pop_all()  # the reader closes the file from here on
    return ArrayReader(ContainerReader(file, "The appended rows"), prefix)
