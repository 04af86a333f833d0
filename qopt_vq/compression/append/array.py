"""Appends rows to an array. Existing codes are copied, so stored rows keep their values."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, IntArray
from qopt_vq.compression.archive.chunk import Chunk
from qopt_vq.compression.archive.container import ContainerWriter
from qopt_vq.compression.archive.error_statistics import ErrorStatistics, Guarantee
from qopt_vq.compression.archive.header import Header
from qopt_vq.compression.archive.part import PartDecoder
from qopt_vq.compression.archive.reader import ArrayReader
from qopt_vq.compression.arrays.layout import MAX_CHUNK_ROWS
from qopt_vq.compression.bundle.write_log import WRITES_KEY, Write, WriteLog
from qopt_vq.compression.encoding.options import MIN_KEPT_ROWS, CompressionOptions
from qopt_vq.compression.formats.slabs import select_slab
from qopt_vq.compression.metrics.guarantee import check_guarantee

from .batch import Batch, BatchEncoder, create_temporary_array
from .extension import Extension

SMALL_CHUNK_BYTES = 2**14  # smaller chunks are merged, to save 150 bytes of overhead


def append_array(
    writer: ContainerWriter,
    archive: ArrayReader,
    rows: Any,
    extension: Extension,
    *,
    group_labels: Sequence[Any],
    metadata: dict[str, Any],
) -> None:
    """Write ``archive`` extended by the new data ``rows``, with one write for each axis that grows.

    ``rows`` has one sample axis. ``group_labels`` cover all rows of the extended array.
    """
    if archive.header.guarantee is None:
        raise ValueError(
            "The archive has format version 1, whose rows were not checked for the current "
            "guarantee. Compress the new rows into an archive of their own."
        )
    reader = ArrayReader(archive.container, archive.prefix)  # reads the rows in stored order
    label_arrays = [np.asarray(labels, object) for labels in group_labels]
    append_slab = partial(
        _append_slab, rows=rows, extension=extension, label_arrays=label_arrays, metadata=metadata
    )
    first_axis, *other_axes = np.flatnonzero(
        np.less(extension.old_shape, extension.new_shape)
    ).tolist()
    for axis in reversed(other_axes):
        write = partial(append_slab, archive=reader, axis=axis)
        reader = create_temporary_array(writer.temporary_directory, write, archive.prefix)
    append_slab(writer, archive=reader, axis=first_axis)


def _append_slab(
    writer: ContainerWriter,
    *,
    archive: ArrayReader,
    axis: int,
    rows: Any,
    extension: Extension,
    label_arrays: Sequence[Array],
    metadata: dict[str, Any],
) -> None:
    """Write ``archive`` with one ``axis`` extended to its new length."""
    old_writes = WriteLog.from_header(archive.header).writes
    shape = list(old_writes[-1].sample_shape)
    shape[axis] = extension.new_shape[axis]
    write = Write(sample_shape=tuple(shape), context_row_count=0, q2=0.0)
    log, options = WriteLog((*old_writes, write)), _restore_options(archive.header)
    slab_shape, row_count = tuple(log.slab_shapes[-1].tolist()), log.row_offsets[-1]
    kept_indices, retired_indices = _select_kept_rows(archive, row_count - len(archive), options)

    def read_labels(start: int) -> list[Array]:
        return [
            labels[log.to_array_indices(np.arange(start, row_count), extension.new_shape)]
            for labels in label_arrays
        ]

    origin = log.origins[-1] - extension.origin
    encoder = BatchEncoder(
        archive=archive,
        rows=select_slab(rows, extension.data_shape, origin, slab_shape),
        slab_shape=slab_shape,
        kept_indices=kept_indices,
        read_labels=read_labels,
        options=options,
        temporary_directory=writer.temporary_directory,
    )
    batch = encoder.encode()
    if batch.context_row_count and _adds_violations(archive.header, batch):
        batch = encoder.encode_alone()
    write = replace(write, context_row_count=batch.context_row_count, q2=batch.q2)
    header = _merge_headers(archive.header, batch, write.sample_shape, retired_indices)
    header = _write_chunks(writer, archive, batch, header)
    metadata = metadata | {WRITES_KEY: WriteLog((*old_writes, write)).to_json()}
    replace(header, metadata=metadata).write(writer, archive.prefix)


def _restore_options(header: Header) -> CompressionOptions:
    """Return the options that the archive was made with."""
    assert header.guarantee is not None
    arguments = {name: header.parameters[name] for name in ("keep", "keep_rule", "seed")}
    arguments[header.guarantee.target_type] = header.guarantee.target_value
    options = CompressionOptions.from_arguments(**arguments)
    blocks = tuple(map(tuple, (header.guarantee.protected_directions or {}).get("blocks", ())))
    return replace(options, settings=replace(options.settings, blocks=blocks))


def _adds_violations(header: Header, batch: Batch) -> bool:
    """Return whether the archive would record a violation of the guarantee after ``batch``."""
    assert header.guarantee is not None
    old, new = (
        {finding.name for finding in check_guarantee(guarantee, 0.0) if not finding.holds}
        for guarantee in (header.guarantee, _merge_guarantees(header, batch.reader.header))
    )
    return bool(new - old)


def _merge_headers(
    old: Header, batch: Batch, sample_shape: tuple[int, ...], retired_indices: list[int]
) -> Header:
    new, offset = batch.reader.header, batch.part_offset
    row_counts = np.array([0] * offset + list(new.part_row_counts))
    row_counts[: len(old.parts)] += old.part_row_counts
    return replace(
        old,
        layout=replace(
            old.layout,
            shape=(*sample_shape, *old.layout.row_shape),
            segments=old.layout.segments + new.layout.segments,
        ),
        parts=[*old.parts[:offset], *new.parts],
        part_row_counts=row_counts.tolist(),
        error_statistics=_merge_statistics(old, new, len(retired_indices)),
        guarantee=_merge_guarantees(old, new),
        has_patches=old.has_patches or new.has_patches,
        retired_rows=[*old.retired_rows, *retired_indices],
        error_budget=old.error_budget if offset else new.error_budget,
    )


def _merge_statistics(
    old_header: Header, new_header: Header, retired_count: int
) -> ErrorStatistics:
    """Return the statistics of all rows: means for Q² and the worst column, else bounds."""
    old, new, guarantee = (
        old_header.error_statistics,
        new_header.error_statistics,
        old_header.guarantee,
    )
    assert guarantee is not None
    # The losses of a few rows, relative to themselves, say nothing about those of all rows.
    max_loss = guarantee.target_value if guarantee.target_type == "max_loss" else np.inf
    weights = old_header.layout.row_count, new_header.layout.row_count
    return ErrorStatistics(
        q2=float(np.average([old.q2, min(new.q2, max_loss)], weights=weights)),
        worst_column=float(
            np.average([old.worst_column, min(new.worst_column, max_loss)], weights=weights)
        ),
        worst_column_index=(old if weights[0] >= weights[1] else new).worst_column_index,
        worst_direction=min(max(old.worst_direction, new.worst_direction), max_loss),
        kept_row_count=old.kept_row_count + new.kept_row_count - retired_count,
        outlier_row_count=old.outlier_row_count + new.outlier_row_count,
        non_finite_row_count=old.non_finite_row_count + new.non_finite_row_count,
        exact_row_count=old.exact_row_count + new.exact_row_count,
    )


def _merge_guarantees(old_header: Header, new_header: Header) -> Guarantee:
    """Return the worst of each measurement, but the sum of row counts and the mean rank loss."""
    old, new = old_header.guarantee, new_header.guarantee
    assert old is not None and new is not None
    weights = old_header.layout.row_count, new_header.layout.row_count
    merged: dict[str, Any] = {
        field.name: max(value, getattr(new, field.name) or 0)
        for field in fields(old)
        if isinstance(value := getattr(old, field.name), int | float)
    }
    for name in ("constraint_violation_count", "repeated_row_count", "equality_violation_count"):
        merged[name] = getattr(old, name) + getattr(new, name)
    merged["rank_loss"] = float(np.average([old.rank_loss, new.rank_loss], weights=weights))
    merged["protected_directions"] = old.protected_directions or new.protected_directions
    return replace(old, **merged)


def _write_chunks(
    writer: ContainerWriter, archive: ArrayReader, batch: Batch, header: Header
) -> Header:
    """Write the old and new chunks, merging small ones. Return the header of that layout."""
    layout, parts = header.layout, dict(enumerate(header.parts))
    names = [f"{archive.prefix}rows/{index}" for index in range(layout.chunk_count)]
    last_index = archive.layout.chunk_count - 1

    def read_new_chunk(index: int) -> Chunk:
        chunk, offset = batch.reader.read_chunk(index), batch.part_offset
        codes = {part_index + offset: codes for part_index, codes in chunk.codes.items()}
        return replace(chunk, part_indices=chunk.part_indices + offset, codes=codes)

    *earlier_segments, (previous_row_count, chunk_rows), (new_row_count, _) = layout.segments
    if (
        earlier_segments
        and archive.container.member_sizes[names[last_index]] < SMALL_CHUNK_BYTES
        and previous_row_count <= chunk_rows
        and batch.reader.layout.chunk_count == 1
    ):
        # read_chunk would change the flags of retired rows.
        data = archive.container.read(names[last_index])
        last_chunk = Chunk.unpack(data, previous_row_count, layout.real_dtype, header.parts)
        if merged_chunk := _merge_chunks(header, last_chunk, read_new_chunk(0)):
            writer.copy_members(archive.container, names[:last_index])
            writer.write(names[last_index], merged_chunk)
            segments = (*earlier_segments, (previous_row_count + new_row_count,) * 2)
            return replace(header, layout=replace(layout, segments=segments))
    writer.copy_members(archive.container, names[: last_index + 1])
    for index, name in enumerate(names[last_index + 1 :]):
        writer.write(name, read_new_chunk(index).pack(parts))
    return header


def _merge_chunks(header: Header, *chunks: Chunk) -> bytes | None:
    """Return one chunk that decodes like the two ``chunks``, or None if there is none."""
    parts, (first, second) = header.parts, chunks
    models = [parts[part_index].decoder for part_index in first.codes.keys() & second.codes.keys()]
    part_indices = np.append(first.part_indices, second.part_indices)
    flags = np.append(first.flags, second.flags)
    if len(flags) > MAX_CHUNK_ROWS or not all(
        model and model.is_row_independent for model in models
    ):
        return None
    has_repeats = any(chunk.repeat_lags is not None for chunk in chunks)
    if has_repeats or not np.array_equal(first.coded_mask, second.coded_mask):
        return None
    rows, exact_mask = map(
        np.concatenate,
        zip(*(_decode_with_exact_mask(chunk, parts) for chunk in chunks), strict=True),
    )
    codes = {
        part_index: np.concatenate(
            [chunk.codes[part_index] for chunk in chunks if part_index in chunk.codes]
        )
        for part_index in first.codes | second.codes
    }
    return Chunk.from_rows(rows, part_indices, codes, flags, first.coded_mask, exact_mask).pack(
        dict(enumerate(parts))
    )


def _decode_with_exact_mask(chunk: Chunk, parts: Sequence[PartDecoder]) -> tuple[Array, BoolArray]:
    """Return a chunk's decoded rows and a mask of its uncoded or patched cells."""
    rows = np.empty((len(chunk.flags), len(chunk.coded_mask)), chunk.exact_rows.dtype)
    chunk.decode(parts, rows)
    exact_mask = ~np.array([part.coded_mask for part in parts])[chunk.part_indices]
    if chunk.patch_mask is not None:
        exact_mask[:, chunk.coded_mask] |= chunk.patch_mask.T
    return rows, exact_mask


def _select_kept_rows(
    archive: ArrayReader, row_count: int, options: CompressionOptions
) -> tuple[IntArray, list[int]]:
    """Return the new rows to keep and old ones to retire, for equal inclusion probabilities."""
    old_row_count, rng = len(archive), np.random.default_rng([options.seed, 2, len(archive)])
    total_kept_count = options.count_kept_rows(old_row_count + row_count)
    if options.keep_rule == "first":
        return np.arange(
            min(row_count, total_kept_count)
            if archive.error_statistics.kept_row_count == old_row_count
            else 0
        ), []
    count = min(
        row_count, int(total_kept_count * row_count / (old_row_count + row_count) + rng.random())
    )
    surplus = archive.error_statistics.kept_row_count + count - total_kept_count
    retired = []
    if surplus > 0 and options.keep * old_row_count < MIN_KEPT_ROWS:  # more than ``keep`` was kept
        indices = (
            (np.arange(surplus) + rng.random()) * archive.error_statistics.kept_row_count / surplus
        )
        retired = archive.kept[indices.astype(int)].tolist()
    return options.select_kept_rows(row_count, count, old_row_count), retired
