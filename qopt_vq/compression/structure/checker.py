"""Checks the tails, constraints and equalities of decoded rows, for the writer and ``verify``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, IntArray
from qopt_vq.compression.archive.error_statistics import Guarantee
from qopt_vq.compression.arrays.row_source import RowSource
from qopt_vq.compression.metrics.tails import TailLoss, TailMetric

from .repeats import RepeatSets, hash_rows
from .row_structure import RowStructure, get_time_stride


@dataclass(frozen=True)
class ChunkCheck:
    """What the check of all rows needs from one decoded chunk."""

    constraint_violations: IntArray  # row indices in the array
    equality_violations: IntArray
    decoded_sample: Array  # the rows on which the tails are measured
    decoded_hashes: Array | None  # if the array has repeats


@dataclass(frozen=True)
class StructureReport:
    """The indices of the rows that violate a constraint or an equality, and the tails' losses."""

    constraint_violations: IntArray
    equality_violations: IntArray
    tail_losses: list[TailLoss]


class StructureChecker:
    """Compares decoded chunks with the rows of ``source``, which it scans once for repeats.

    ``tail_metric`` measures the rows at ``sample_indices``. Without it, no tail is measured.
    """

    def __init__(
        self,
        source: RowSource,
        structure: RowStructure,
        tail_metric: TailMetric | None = None,
        sample_indices: IntArray | None = None,
    ) -> None:
        self._layout, self.structure, self.tail_metric = source.layout, structure, tail_metric
        self.sample_indices = np.zeros(0, int) if sample_indices is None else sample_indices
        hash_chunk = partial(hash_rows, column_mask=structure.compared_mask)
        self._hashes = np.arange(source.layout.row_count, dtype=np.uint64)
        if structure.compared_mask.any():
            for index, hashes in enumerate(source.map_chunks(lambda _: hash_chunk, 1)):
                self._hashes[source.layout.get_chunk_slice(index)] = hashes
        self.repeats = RepeatSets.from_hashes(self._hashes)

    def find_write_boundary(self, stored_rows: Array | None) -> BoolArray:
        """Return a mask of the rows that must be exact for repeats to hold across writes.

        An append has no originals of the stored rows. So a chain's last time step is exact, and so
        is each row that equals one of ``stored_rows``.
        """
        layout = self._layout
        mask = np.zeros(layout.shape[: layout.sample_axes], bool)
        np.moveaxis(mask, layout.time_axis, 0)[-1] = self.structure.is_chain
        if stored_rows is None:
            return mask.ravel()
        stored_hashes = hash_rows(stored_rows, self.structure.compared_mask)
        return mask.ravel() | np.isin(self._hashes, stored_hashes)

    def create_chunk_task(self, span: slice) -> Callable[[Array, Array], ChunkCheck]:
        """Return a picklable function of the original and the decoded rows in ``span``."""
        start, stop = np.searchsorted(self.sample_indices, [span.start, span.stop])
        return partial(
            _check_chunk,
            self.structure,
            span.start,
            self.sample_indices[start:stop] - span.start,
            bool(len(self.repeats.row_indices)),
        )

    def create_report(self, checks: Sequence[ChunkCheck]) -> StructureReport:
        """Combine the checks of all chunks, in order."""
        equality_violations = [check.equality_violations for check in checks]
        if len(self.repeats.row_indices):
            hashes = np.concatenate([check.decoded_hashes for check in checks])
            equality_violations += [
                self.repeats.find_split_sets(hashes),
                self._find_false_repeats(hashes),
            ]
        decoded_sample = np.concatenate([check.decoded_sample for check in checks])
        return StructureReport(
            np.concatenate([check.constraint_violations for check in checks]),
            np.unique(np.concatenate(equality_violations)),
            self.tail_metric.compute_losses(decoded_sample) if self.tail_metric else [],
        )

    def update_guarantee(self, guarantee: Guarantee, report: StructureReport) -> Guarantee:
        """Return ``guarantee`` with the measurements of ``report``."""
        return replace(
            guarantee,
            conditional_loss=report.tail_losses[0].loss if report.tail_losses else 0.0,
            constraint_count=len(self.structure.constraints),
            constraint_violation_count=len(report.constraint_violations),
            repeated_row_count=self.repeats.repeated_row_count,
            equality_violation_count=len(report.equality_violations),
        )

    def _find_false_repeats(self, decoded_hashes: Array) -> IntArray:
        """Return the rows on both sides of each accepted step that decodes as a rejected one."""
        if not self.structure.is_chain:
            return np.zeros(0, int)
        stride = get_time_stride(self._layout)
        merged_mask = decoded_hashes[stride:] == decoded_hashes[:-stride]
        earlier = np.flatnonzero(merged_mask & (self._hashes[stride:] != self._hashes[:-stride]))
        return np.append(earlier, earlier + stride)


def _check_chunk(
    structure: RowStructure,
    first_index: int,
    sample_offsets: IntArray,
    has_repeats: bool,
    rows: Array,
    decoded: Array,
) -> ChunkCheck:
    return ChunkCheck(
        first_index + np.flatnonzero(structure.constraints.find_violations(rows, decoded)),
        first_index + np.flatnonzero(structure.find_changed_rows(rows, decoded)),
        decoded[sample_offsets],
        hash_rows(decoded, structure.compared_mask) if has_repeats else None,
    )
