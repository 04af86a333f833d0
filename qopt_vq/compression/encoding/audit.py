"""Measures the entire guarantee on an archive's decoded rows and their originals."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qopt_vq._utils.threads import single_threaded_blas
from qopt_vq._utils.typing import Array, BoolArray
from qopt_vq.compression.archive.chunk import OUTLIER_FLAG
from qopt_vq.compression.archive.error_statistics import DEFAULT_MAX_LOSS, Guarantee
from qopt_vq.compression.archive.header import parse_fill_values
from qopt_vq.compression.archive.reader import ArrayReader
from qopt_vq.compression.arrays.protected_directions import ProtectedDirections
from qopt_vq.compression.arrays.row_source import RowSource
from qopt_vq.compression.metrics.accumulators import ErrorSummary, add_optional, fit_summary_scaler
from qopt_vq.compression.metrics.guarantee import Finding, check_guarantee
from qopt_vq.compression.preprocessing.imputation import FrequentValues
from qopt_vq.compression.preprocessing.partitioning import RowPartitioner
from qopt_vq.compression.preprocessing.preprocessor import RowPreprocessor
from qopt_vq.compression.preprocessing.row_group import RowGroup, assign_group_indices

ROUNDING_TOLERANCE = 1 + 1e-6  # two sums of the same losses differ by rounding


def audit_archive(
    archive: ArrayReader, X: Any, *, group_labels: Sequence[Any] = ()
) -> list[Finding]:
    """Check each part of the guarantee against the original rows ``X`` and their group labels.

    The first finding reports whether ``X`` is the array that the archive's statistics describe.
    """
    layout, header = archive.layout, archive.header
    source = RowSource(X)
    if (source.layout.row_count, source.layout.row_shape) != (layout.row_count, layout.row_shape):
        return [
            Finding("original", False, f"its shape is {source.layout.shape}, not {layout.shape}")
        ]
    if source.layout.dtype.char != layout.dtype.char:
        return [
            Finding("original", False, f"its type is {source.layout.dtype}, not {layout.dtype}")
        ]
    source = RowSource(X, layout.shape[: layout.sample_axes], archive.metadata.get("time_axis"))
    guarantee = header.guarantee or Guarantee("max_loss", DEFAULT_MAX_LOSS)
    with single_threaded_blas():
        partitioner = RowPartitioner(
            source,
            group_labels,
            header.parameters.get("seed", 0),
            exact_columns=header.parameters.get("exact", ()),
            fill_values=parse_fill_values(header.parameters),
        )
        checker, chunk_checks = partitioner.create_checker(), []
        coded_masks = np.array([part.coded_mask for part in header.parts])
        part_indices = np.zeros(layout.row_count, np.min_scalar_type(len(coded_masks)))
        for index in range(layout.chunk_count if len(coded_masks) > 1 else 0):
            part_indices[layout.get_chunk_slice(index)] = archive.read_chunk(index).part_indices
        auditors = []
        for group in partitioner.split_by_labels():
            used_part_indices = np.unique(
                part_indices if group.row_indices is None else part_indices[group.row_indices]
            )
            auditors.append(
                _GroupAuditor(group, coded_masks[used_part_indices].any(axis=0), guarantee)
            )
        group_indices = assign_group_indices(
            [auditor.group for auditor in auditors], layout.row_count
        )
        scaler, summary, mismatch_count = fit_summary_scaler(partitioner.root.sample), None, 0
        for index in range(layout.chunk_count):
            chunk_slice = layout.get_chunk_slice(index)
            rows, flags = source.read_slice(chunk_slice), archive.read_chunk(index).flags
            decoded = layout.flatten(
                archive.decode_range(chunk_slice.start, chunk_slice.stop).values
            )
            changed_mask = _find_changed_cells(rows, decoded)
            chunk_checks.append(checker.create_chunk_task(chunk_slice)(rows, decoded))
            mismatch_count += int(
                np.sum(
                    changed_mask & ((flags > 0)[:, None] | ~coded_masks[part_indices[chunk_slice]])
                )
            )
            with np.errstate(invalid="ignore"):  # a one-sided NaN would hide every loss
                mismatch_count += int(np.sum(np.isfinite(rows) != np.isfinite(decoded)))
            decoded = np.where(np.isfinite(decoded), decoded, rows)
            summary = add_optional(summary, ErrorSummary.from_rows(rows, decoded, scaler))
            time_indices = source.layout.get_time_indices(
                np.arange(chunk_slice.start, chunk_slice.stop)
            )
            for group_index in (
                [0] if group_indices is None else np.unique(group_indices[chunk_slice]).tolist()
            ):
                selection: Any = (
                    slice(None)
                    if group_indices is None
                    else group_indices[chunk_slice] == group_index
                )
                auditors[group_index].add(
                    rows[selection],
                    decoded[selection],
                    flags[selection] & OUTLIER_FLAG > 0,
                    time_indices[selection],
                )
        losses = [
            auditor.preprocessor.metric.compute_losses(auditor.accumulator)
            for auditor in auditors
            if auditor.preprocessor
        ]
        # Older archives are checked too: the check decides whether the original can be deleted.
        guarantee = checker.update_guarantee(guarantee, checker.create_report(chunk_checks))

    assert summary is not None
    q2, worst_column_loss, _ = summary.compute_losses()
    rank_loss = max((float(group_losses.rank_losses.max()) for group_losses in losses), default=0.0)
    last_half_loss = max((group_losses.last_half for group_losses in losses), default=0.0)
    measured_guarantee = replace(
        guarantee,
        out_of_range_column_count=int(
            np.any([auditor.find_out_of_range_columns() for auditor in auditors], axis=0).sum()
        ),
        rank_loss=rank_loss / ROUNDING_TOLERANCE,
        inexact_column_count=int(
            np.any([auditor.inexact_mask for auditor in auditors], axis=0).sum()
        ),
        group_count=len(auditors),
        groups_merged=False,
        conditional_loss=(guarantee.conditional_loss or 0.0) / ROUNDING_TOLERANCE,
        last_half_loss=last_half_loss / ROUNDING_TOLERANCE,
    )
    # After an append the recorded Q² is a weighted mean. Version 1 omitted non-finite rows.
    q2_tolerance = ROUNDING_TOLERANCE if header.guarantee and len(layout.segments) == 1 else 2
    is_original = not mismatch_count and q2 <= archive.q2 * q2_tolerance + 1e-15
    description = (
        f"Q² is {q2:.3g} and was recorded as {archive.q2:.3g}; "
        f"{mismatch_count:,} exact values differ"
    )
    direction_loss = (
        max([worst_column_loss, *(group_losses.direction for group_losses in losses)])
        / ROUNDING_TOLERANCE
    )
    return [
        Finding("original", is_original, description),
        *check_guarantee(measured_guarantee, direction_loss),
    ]


def fit_group_preprocessor(
    group: RowGroup, coded_mask: BoolArray, protected_directions: ProtectedDirections | None
) -> RowPreprocessor | None:
    """Return what measures ``group`` as a whole, or None if it has no lossy column."""
    measured_mask = ~group.exact_mask.all(axis=0) & group.continuous_mask & coded_mask
    if not measured_mask.any():
        return None
    return RowPreprocessor.fit(
        group.sample, measured_mask, group.frequent_values, group.score_tables, protected_directions
    )


class _GroupAuditor:
    """Accumulates the errors of one group of rows."""

    def __init__(self, group: RowGroup, coded_mask: BoolArray, guarantee: Guarantee) -> None:
        self.group, self._summary = group, None
        self.accumulator: Any = None
        self._scaler = fit_summary_scaler(group.sample)
        self._guaranteed_values = FrequentValues.find(
            group.sample, group.continuous_mask, guaranteed_only=True
        )
        self.inexact_mask = np.zeros(len(group.continuous_mask), bool)
        self.preprocessor = fit_group_preprocessor(
            group, coded_mask, guarantee.protected_directions
        )

    def add(
        self, rows: Array, decoded: Array, outlier_mask: BoolArray, time_indices: Array
    ) -> None:
        exact_mask = self._guaranteed_values.compute_exact_mask(rows) | ~self.group.continuous_mask
        self.inexact_mask |= np.any(_find_changed_cells(rows, decoded) & exact_mask, axis=0)
        self._summary = add_optional(
            self._summary, ErrorSummary.from_rows(rows, decoded, self._scaler)
        )
        if self.preprocessor:
            preprocessed = self.preprocessor.transform(rows)
            preprocessed = replace(
                preprocessed, inlier_mask=preprocessed.inlier_mask | ~outlier_mask
            )
            self.accumulator = add_optional(
                self.accumulator,
                self.preprocessor.metric.accumulate_errors(
                    preprocessed, decoded, time_indices >= self.group.midpoint_time
                ),
            )

    def find_out_of_range_columns(self) -> BoolArray:
        assert self._summary is not None
        return self._summary.out_of_range_mask


def _find_changed_cells(rows: Array, decoded: Array) -> BoolArray:
    return (rows != decoded) & ~(np.isnan(rows) & np.isnan(decoded))
