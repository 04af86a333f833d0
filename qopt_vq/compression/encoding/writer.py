"""Writes an array: plans each group of rows on a sample, then encodes and checks all rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qopt_vq._utils.threads import single_threaded_blas
from qopt_vq._utils.typing import Array, BoolArray, IntArray
from qopt_vq.compression.archive.container import ContainerWriter
from qopt_vq.compression.archive.header import Header, parse_fill_values, serialize_fill_values
from qopt_vq.compression.arrays.row_source import RowSource
from qopt_vq.compression.codebook.encoder import Encoder
from qopt_vq.compression.metrics.accumulators import (
    fit_summary_scaler,
)
from qopt_vq.compression.preprocessing.partitioning import RowPartitioner
from qopt_vq.compression.preprocessing.row_group import RowGroup
from qopt_vq.solvers.task import open_task

from .group_planning import GroupPlanner
from .job import EncodingJob
from .options import CompressionOptions
from .planner import EncodingPlanner
from .planning_task import PlanningTask


def write_array(
    writer: ContainerWriter,
    prefix: str,
    X: Any,
    options: CompressionOptions,
    *,
    kept_indices: IntArray | None = None,
    exact_columns: Sequence[int] = (),
    group_labels: Sequence[Any] = (),
    sample_shape: Sequence[int] | None = None,
    metadata: dict[str, Any] | None = None,
    fill_values: Mapping[int, Sequence[float]] | None = None,
    stored_rows: Array | None = None,
) -> None:
    """Compress the rows of ``X`` into archive members under ``prefix``.

    Args:
        kept_indices: the sorted rows for the bias correction. By default ``options`` selects them.
        exact_columns: the indices in a flattened row of the values to store exactly.
        group_labels: sequences of one label per row, in addition to the integer columns of ``X``.
        sample_shape: the shape that the first axis of ``X`` was flattened from.
        metadata: JSON to record in the header.
        fill_values: the declared fill values of each real column, which are stored exactly.
        stored_rows: the most recent rows of the archive that ``X`` is appended to, as a matrix.
    """
    source, target = RowSource(X, sample_shape, (metadata or {}).get("time_axis")), options.target
    layout = source.layout
    target.check_bit_limit(layout.column_count)
    exact_column_indices = layout.get_real_column_indices(exact_columns)
    kept_indices = (
        options.select_kept_rows(layout.row_count) if kept_indices is None else kept_indices
    )
    with np.errstate(over="ignore"):
        fill_parameters = serialize_fill_values(
            {
                key: np.array(values, layout.real_dtype).tolist()
                for key, values in (fill_values or {}).items()
            }
        )
    with single_threaded_blas(), open_task(options.settings.solver):
        partitioner = RowPartitioner(
            source,
            group_labels,
            options.seed,
            options.settings.train_rows or 0,
            split=target.enforces_guarantee,
            exact_columns=exact_column_indices,
            fill_values=parse_fill_values(fill_parameters),
            stored_rows=stored_rows,
        )
        with options.create_progress_bar("Training", unit=" epochs") as progress_bar:
            create_task = partial(
                create_planning_task,
                source,
                kept_indices=kept_indices,
                options=options,
                on_epoch=progress_bar.update,
            )
            groups, planners = GroupPlanner(
                partitioner, create_task, exact_column_indices, kept_indices
            ).plan_groups()
        scaler = fit_summary_scaler(partitioner.root.sample)
        checker = partitioner.create_checker()
        job = EncodingJob(
            source, groups, planners, kept_indices, options, scaler, stored_rows, checker
        )
        with job.encode(writer.temporary_directory) as (result, read_chunk):
            for index in range(layout.chunk_count):
                writer.write(f"{prefix}rows/{index}", read_chunk(index))
        guarantee = result.guarantee
        if not target.enforces_guarantee:
            root, coded_mask = partitioner.root, result.parts[0].coded_mask
            inexact_mask = coded_mask & (
                root.integer_mask
                | np.isin(np.arange(len(coded_mask)), root.frequent_values.columns)
            )
            merged = bool(coded_mask.any() and partitioner.find_significant_label(root))
            guarantee = replace(
                guarantee, inexact_column_count=int(inexact_mask.sum()), groups_merged=merged
            )
    parameters = {"keep": options.keep, "keep_rule": options.keep_rule, "seed": options.seed}
    Header(
        layout,
        result.parts,
        [group.row_count for group in groups],
        result.quality,
        guarantee,
        parameters | {"exact": exact_column_indices.tolist()} | fill_parameters,
        result.has_patches,
        metadata or {},
    ).write(writer, prefix)


def fit_encoder(rows: Array, options: CompressionOptions) -> tuple[BoolArray, Encoder] | None:
    """Return a mask of the varying columns, and an encoder whose codes alone meet the target."""
    source, no_indices = RowSource(rows), np.zeros(0, int)
    options.target.check_bit_limit(source.layout.column_count)
    with single_threaded_blas(), open_task(options.settings.solver):
        group = RowPartitioner(
            source, (), options.seed, options.settings.train_rows or 0, split=False
        ).root
        planner = EncodingPlanner(
            replace(create_planning_task(source, group, no_indices, options), reusable=True),
            no_indices,
        )
        if options.target.name != "bits" and len(group.sample) < group.row_count:
            job = EncodingJob(
                source, [group], [planner], no_indices, options, fit_summary_scaler(group.sample)
            )
            with job.encode(None):
                pass  # the planner now has a plan that holds on all rows
    plan = planner.plan
    return (plan.encoder.part.coded_mask, plan.encoder.vector_encoder) if plan else None


def create_planning_task(
    source: RowSource,
    group: RowGroup,
    kept_indices: IntArray,
    options: CompressionOptions,
    on_epoch: Callable[[], object] = lambda: None,
) -> PlanningTask:
    last_half_mask = source.layout.get_time_indices(group.sample_indices) >= group.midpoint_time
    return PlanningTask(
        group,
        np.isin(group.sample_indices, kept_indices),
        last_half_mask,
        options,
        on_epoch=on_epoch,
    )
