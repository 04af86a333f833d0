"""Measures the guarantee of each write of an array, and the directions of all its rows."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np

from qopt_vq._utils.threads import single_threaded_blas
from qopt_vq._utils.typing import Array
from qopt_vq.compression.archive.error_statistics import DEFAULT_MAX_LOSS, Guarantee
from qopt_vq.compression.archive.reader import ArrayReader
from qopt_vq.compression.arrays.row_source import ConcatenatedRows, RowSource
from qopt_vq.compression.encoding.audit import ROUNDING_TOLERANCE, audit_archive
from qopt_vq.compression.formats.slabs import select_slab
from qopt_vq.compression.metrics.accumulators import add_optional
from qopt_vq.compression.metrics.guarantee import Finding, check_guarantee
from qopt_vq.compression.preprocessing.imputation import FrequentValues
from qopt_vq.compression.preprocessing.partitioning import RowPartitioner
from qopt_vq.compression.preprocessing.preprocessor import RowPreprocessor

from .array_archive import Archive


class RowRange(NamedTuple):
    """Consecutive stored rows of an array."""

    reader: ArrayReader
    start: int
    stop: int


def audit_array(archive: Archive, rows: Any, group_labels: Sequence[Any] = ()) -> list[Finding]:
    """Check an array against its original ``rows``, which have one sample axis.

    After an append, each finding is that of the first write that fails it, or else of the last.
    """
    log = archive.write_log
    if len(log.writes) == 1:
        return _select_guaranteed(archive, audit_archive(archive, rows, group_labels=group_labels))
    reader, findings = ArrayReader(archive.container, archive.prefix), dict[str, Finding]()
    label_arrays = [np.asarray(labels, object) for labels in group_labels]
    for index, write in enumerate(log.writes):
        start, stop = log.row_offsets[index : index + 2]
        context = RowRange(reader, start - write.context_row_count, start)
        slab_shape = tuple(log.slab_shapes[index].tolist())
        indices = log.to_array_indices(np.arange(context.start, stop)) if label_arrays else ()
        results = audit_write(
            context,
            RowRange(reader, start, stop),
            select_slab(rows, log.writes[-1].sample_shape, log.origins[index], slab_shape),
            slab_shape=slab_shape,
            q2=write.q2,
            group_labels=[labels[indices] for labels in label_arrays],
        )
        for finding in results if index else _select_guaranteed(archive, results):
            if finding.name not in findings or findings[finding.name].holds:
                text = f"{finding.text} (write {index + 1} of {len(log.writes)})"
                findings[finding.name] = replace(finding, text=text)
    return [*findings.values(), _check_directions(archive, rows)]


def _select_guaranteed(archive: Archive, findings: list[Finding]) -> list[Finding]:
    """Drop the first write's findings that its format version did not guarantee, with a warning."""
    guarantee = archive.header.guarantee or Guarantee("max_loss", DEFAULT_MAX_LOSS)
    names = {"original", *(finding.name for finding in check_guarantee(guarantee, 0.0))}
    for finding in findings:
        if finding.name not in names and not finding.holds and findings[0].holds:
            warnings.warn(
                f"The archive was written before the guarantee covered {finding.name}, which "
                f"fails: {finding.text}. Compress the original again to protect that.",
                stacklevel=2,
            )
    return [finding for finding in findings if finding.name in names]


def audit_write(
    context: RowRange,
    written: RowRange,
    rows: Any,
    *,
    slab_shape: tuple[int, ...],
    q2: float,
    group_labels: Sequence[Any],
) -> list[Finding]:
    """Check the ``written`` rows against their originals ``rows``, relative to ``context``.

    The context counts as it decodes, since an append has no other form of it. So ``append`` and
    ``verify`` measure the same numbers. ``group_labels`` cover both ranges.
    """
    if context.start == context.stop:
        source = RowSource(rows, slab_shape)
    else:
        context_rows = context.reader.decode_range(context.start, context.stop).values
        rows = ConcatenatedRows(context_rows, RowSource(rows))
        source = RowSource(rows)
    view = _ArrayView([context, written], source, q2)
    return audit_archive(cast(ArrayReader, view), rows, group_labels=group_labels)


class _ArrayView:
    """Presents row ranges as one array with the layout of ``source``, for ``audit_archive``."""

    def __init__(self, ranges: Sequence[RowRange], source: RowSource, q2: float) -> None:
        self._ranges, self.layout, self.q2 = ranges, source.layout, q2
        self.header = ranges[-1].reader.header
        has_several_axes = self.layout.sample_axes > 1
        self.metadata = self.header.metadata | ({} if has_several_axes else {"time_axis": None})

    def read_chunk(self, index: int) -> SimpleNamespace:
        span, flags, part_indices = self.layout.get_chunk_slice(index), [], []
        for reader, start, stop in self._select_ranges(span.start, span.stop):
            first, last = reader.layout.find_chunk_index([start, stop - 1]).tolist()
            for chunk_index in range(first, last + 1):
                offset = reader.layout.get_chunk_slice(chunk_index).start
                chunk = reader.read_chunk(chunk_index)
                selection = slice(max(start - offset, 0), stop - offset)
                flags.append(chunk.flags[selection])
                part_indices.append(chunk.part_indices[selection])
        return SimpleNamespace(
            flags=np.concatenate(flags), part_indices=np.concatenate(part_indices)
        )

    def decode_range(self, start: int, stop: int) -> SimpleNamespace:
        blocks: list[Array] = [
            selected.reader.decode_range(selected.start, selected.stop).values
            for selected in self._select_ranges(start, stop)
        ]
        return SimpleNamespace(values=np.concatenate(blocks))

    def _select_ranges(self, start: int, stop: int) -> list[RowRange]:
        selected, offset = [], 0
        for reader, first, end in self._ranges:
            low, high = max(first + start - offset, first), min(first + stop - offset, end)
            selected += [RowRange(reader, low, high)] * (low < high)
            offset += end - first
        return selected


def _check_directions(archive: Archive, rows: Any) -> Finding:
    """Measure the worst direction of all rows together, whatever their labels and writes."""
    guarantee, source, loss = archive.header.guarantee, RowSource(rows), 0.0
    assert guarantee is not None
    with single_threaded_blas():
        root = RowPartitioner(source, (), 0, split=False).root
        if (coded_mask := archive.coded & root.continuous_mask).any():
            preprocessor = RowPreprocessor.fit(
                root.sample,
                coded_mask,
                FrequentValues.create_empty(),
                (),
                guarantee.protected_directions,
                exclude_outliers=False,
            )
            total: Any = None
            for index in range(source.layout.chunk_count):
                span = source.layout.get_chunk_slice(index)
                decoded = source.layout.flatten(archive.decode_range(span.start, span.stop).values)
                errors = preprocessor.metric.accumulate_errors(
                    preprocessor.transform(source.read_slice(span)),
                    decoded,
                    np.zeros(len(decoded), bool),
                )
                total = add_optional(total, errors)
            loss = preprocessor.metric.compute_losses(total).direction / ROUNDING_TOLERANCE
    text = f"{loss:.3g} of {guarantee.max_loss:g} allowed, in the worst direction of all rows"
    return Finding("all writes", loss <= guarantee.max_loss, text)
