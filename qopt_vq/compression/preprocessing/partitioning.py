"""Partitioning of rows into separately protected groups, by label, burn-in or tail."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from qopt_vq._utils.typing import Array, FloatArray, IntArray
from qopt_vq.compression.arrays.layout import SAMPLE_BLOCK_ROWS, Layout
from qopt_vq.compression.arrays.row_source import RowSource
from qopt_vq.compression.metrics.tails import Tail, TailMetric
from qopt_vq.compression.structure.checker import StructureChecker
from qopt_vq.compression.structure.row_structure import RowStructure

from .group_differences import compare_groups, find_burn_in_end
from .imputation import (
    FrequentValues,
    find_changed_rows,
    find_integer_columns,
    find_varying_columns,
)
from .row_group import RowGroup

MAX_LABEL_COUNT = 4096  # a column with more distinct values is a counter, not a label
SMALL_LABEL_COUNT = 64  # with more, a column needs MIN_ROWS_PER_LABEL rows per value
MIN_ROWS_PER_LABEL = 16
MAX_RARE_LABELS = 256  # per column added to a sample, of which they then form a third
SIGNIFICANCE_LEVEL = 1e-4  # the probability of splitting identically distributed rows
SMALL_ARRAY_ROWS = 400  # below this, rank tests are weak and a needless split is cheap
MAX_TESTED_COLUMNS = 256
MIN_SAMPLE_SIZE = 2048  # rows per group


class RowPartitioner:
    """Splits an array's rows into groups with different distributions.

    Args:
        group_labels: sequences of one label per row. Integer columns are candidate labels too.
        split: if False, skip the pass over all rows that searches for rare labels.
        part_indices: the part of each leading row that is already stored, or -1 if it is exact.
        exact_columns: the real columns that the user wants stored exactly.
        fill_values: the declared fill values of each real column.
        stored_rows: the most recent rows of the archive that the rows are appended to.

    Attributes:
        reference_indices, reference_sample: the rows on which the structure is detected and the
            tails are measured. They depend only on ``seed``, so that ``verify`` uses the same.
    """

    def __init__(
        self,
        source: RowSource,
        group_labels: Sequence[Any],
        seed: int,
        train_rows: int = 0,
        split: bool = True,
        part_indices: IntArray | None = None,
        *,
        exact_columns: Sequence[int] | IntArray = (),
        fill_values: Mapping[int, Sequence[float]] | None = None,
        stored_rows: Array | None = None,
    ) -> None:
        self._source, self._seed, layout = source, seed, source.layout
        self.layout = layout
        self._group_labels = [
            _factorize_labels(label_column, layout.row_count) for label_column in group_labels
        ]
        self._read_column = cache(source.read_column)
        self._max_sample_size = max(compute_sample_size(layout.column_count), train_rows)
        self._part_indices, self._stored_rows = part_indices, stored_rows
        self._exact_columns, self._fill_values = np.array(exact_columns, int), fill_values or {}
        self._rare_indices = np.zeros(0, int)
        self._significant_keys: set[int] = set()  # keys of the labels already found significant
        self.root = self.create_group(None, None)
        self.reference_indices = select_sample_indices(
            layout.row_count, compute_sample_size(layout.column_count), seed
        )
        self.reference_sample = (
            self.root.sample
            if np.array_equal(self.reference_indices, self.root.sample_indices)
            else source.read_rows(self.reference_indices)
        )
        if split and len(self.root.sample) < layout.row_count:
            self._rare_indices = self._find_rare_label_rows()
            if len(self._rare_indices):
                self.root = self.create_group(None, None)

    @cached_property
    def structure(self) -> RowStructure:
        sample, layout = self.reference_sample, self._source.layout
        structure = self._find_structure(sample, self.reference_indices, layout)
        if self._stored_rows is None:
            return structure
        rows = np.vstack([self._stored_rows[-len(sample) - MIN_SAMPLE_SIZE :], sample])
        combined_layout = Layout.from_array(layout.unflatten(rows))
        return structure.extend(self._find_structure(rows, np.arange(len(rows)), combined_layout))

    @cached_property
    def tail_metric(self) -> TailMetric:
        rows = self.reference_sample
        if self._fill_values:
            fill_mask = FrequentValues.from_mapping(self._fill_values).compute_exact_mask(rows)
            rows = np.where(fill_mask & np.isfinite(rows), np.nan, rows)
        return TailMetric(rows, find_varying_columns(rows))

    def create_checker(self) -> StructureChecker:
        return StructureChecker(
            self._source, self.structure, self.tail_metric, self.reference_indices
        )

    def _find_structure(self, rows: Array, row_indices: IntArray, layout: Layout) -> RowStructure:
        varying_mask = find_varying_columns(rows)
        excluded_mask = find_integer_columns(rows) & varying_mask
        excluded_mask[self._exact_columns] = True
        return RowStructure.find(
            rows,
            row_indices,
            layout,
            varying_mask=varying_mask,
            excluded_mask=excluded_mask,
            fill_values=self._fill_values,
        )

    def split_by_tails(self, group: RowGroup, tails: Sequence[Tail]) -> list[RowGroup]:
        """Split ``group`` into strata at the thresholds of ``tails``, which share a column."""
        values = self._read_column(tails[0].column)[self._get_row_indices(group)]
        keys = sum(tail.sign * values >= tail.threshold for tail in tails)
        return self._split(group, keys, midpoint_time=group.midpoint_time, is_stratum=True)

    def _split(self, group: RowGroup, keys: Any, **attributes: Any) -> list[RowGroup]:
        """Return one subgroup for each distinct value of ``keys``, which has one per row."""
        key_indices = np.unique(keys, return_inverse=True)[1]
        if not 0 < key_indices.max(initial=0) < MAX_LABEL_COUNT:
            return [group]
        row_indices = self._get_row_indices(group)[np.argsort(key_indices, kind="stable")]
        return [
            replace(self.create_group(subset, group), **attributes)
            for subset in np.split(row_indices, np.bincount(key_indices).cumsum()[:-1])
        ]

    def create_group(self, row_indices: IntArray | None, parent: RowGroup | None) -> RowGroup:
        layout = self._source.layout
        row_count = layout.row_count if row_indices is None else len(row_indices)
        sample_size = max(
            self._max_sample_size * row_count // layout.row_count,
            min(MIN_SAMPLE_SIZE, self._max_sample_size),
        )
        local_indices = select_sample_indices(
            row_count,
            self._max_sample_size if layout.row_count <= self._max_sample_size else sample_size,
            self._seed,
        )
        sample_indices = local_indices if row_indices is None else row_indices[local_indices]
        if len(self._rare_indices):
            sample_indices = np.union1d(
                sample_indices,
                self._rare_indices
                if row_indices is None
                else np.intersect1d(self._rare_indices, row_indices),
            )
        if parent and len(parent.sample_indices) == parent.row_count:
            sample = parent.sample[np.searchsorted(parent.sample_indices, sample_indices)]
        else:
            sample = self._source.read_rows(sample_indices)
        if row_indices is None:
            midpoint_time = layout.shape[layout.time_axis] // 2
        else:
            midpoint_time = int(np.sort(layout.get_time_indices(row_indices))[row_count // 2])
        return RowGroup(
            row_indices,
            row_count,
            sample_indices,
            sample,
            midpoint_time,
            lambda: self.structure,
            parent,
        )

    def split_by_labels(self, group: RowGroup | None = None) -> Iterator[RowGroup]:
        """Yield subgroups within which no label is significant."""
        group = group or self.root
        load_labels = self.find_significant_label(group)
        keys = load_labels()[self._get_row_indices(group)] if load_labels else ()
        for subgroup in self._split(group, keys):
            yield from [group] if subgroup is group else self.split_by_labels(subgroup)

    def find_significant_label(self, group: RowGroup) -> Callable[[], Array] | None:
        """Return a loader of the label column whose groups differ most significantly, or None.

        A label's key is its column index, or ``-1 - index`` for an entry of ``group_labels``.
        """
        candidates: list[tuple[int, Array, Any]] = [
            (
                -1 - index,
                label_column[group.sample_indices],
                lambda label_column=label_column: label_column,
            )
            for index, label_column in enumerate(self._group_labels)
        ]
        for index in np.flatnonzero(
            group.integer_mask & np.any(group.sample != group.sample[:1], axis=0)
        ):
            candidates.append(
                (int(index), group.sample[:, index], lambda index=index: self._read_column(index))
            )
        significant, scores = [], None
        for key, labels, load_labels in candidates:
            label_indices = np.unique(labels, return_inverse=True)[1]
            label_count = int(label_indices.max()) + 1
            min_rows_per_label = (
                2 if key < 0 else 4 if label_count <= SMALL_LABEL_COUNT else MIN_ROWS_PER_LABEL
            )
            if (
                1
                < label_count
                <= min(group.row_count / min_rows_per_label, len(labels) / 2, MAX_LABEL_COUNT)
            ):
                scores = _compute_normal_scores(group) if scores is None else scores
                p_value, effect_size = compare_groups(scores, label_indices)
                if self._are_stored_separately(group, label_indices):
                    p_value = -1.0
                # The level reaches 1 at SMALL_ARRAY_ROWS / 10, where no test has the power.
                row_count = (
                    group.row_count if key in self._significant_keys else self.root.row_count
                )
                if (
                    p_value * len(candidates)
                    < SIGNIFICANCE_LEVEL * max(SMALL_ARRAY_ROWS / row_count, 1) ** 4
                ):
                    self._significant_keys.add(key)
                    significant.append((p_value, -effect_size, key, load_labels))
        return min(significant)[3] if significant else None

    def _are_stored_separately(self, group: RowGroup, label_indices: IntArray) -> bool:
        """Return whether each stored part holds one label only.

        Such labels stay separate, because their rows may differ later.
        """
        if self._part_indices is None:
            return False
        part_indices = self._part_indices[
            group.sample_indices[group.sample_indices < len(self._part_indices)]
        ]
        pairs = np.unique(
            np.column_stack([part_indices, label_indices[: len(part_indices)]])[part_indices >= 0],
            axis=0,
        )
        return 0 < len(pairs) == len(np.unique(pairs[:, 0]))

    def split_burn_in(self, group: RowGroup) -> list[RowGroup]:
        """Split off the leading rows if they lie far from the trailing ones."""
        times = self._source.layout.get_time_indices(group.sample_indices)
        # A burn-in may extend into the last half, which later appends move past it.
        columns = _select_tested_columns(group)
        find_end = partial(
            find_burn_in_end, group.sample[:, columns], group.exact_mask[:, columns], times
        )
        end = find_end(group.midpoint_time) or find_end(np.quantile(times, 0.8))
        if end is None:
            return [group]
        times = self._source.layout.get_time_indices(self._get_row_indices(group))
        return self._split(group, times >= end, midpoint_time=group.midpoint_time)

    def _find_rare_label_rows(self) -> IntArray:
        """Scan all rows, and return a few indices for each label that is rare in the sample."""
        root, layout = self.root, self._source.layout
        sampled_labels = {
            column: root.sample[:, column] for column in np.flatnonzero(root.integer_mask).tolist()
        }
        sampled_labels |= {
            -1 - column: label_column[root.sample_indices]
            for column, label_column in enumerate(self._group_labels)
        }
        frequent_labels = {}
        for key, labels in sampled_labels.items():
            values, counts = np.unique(labels, return_counts=True)
            if len(values) <= MAX_LABEL_COUNT and not np.isnan(values).all():
                frequent_labels[key] = values[counts >= MIN_ROWS_PER_LABEL]
        rows_by_label: dict[int, dict[float, list[int]]] = {key: {} for key in frequent_labels}
        for index in range(layout.chunk_count):
            span = layout.get_chunk_slice(index)
            rows = self._source.read_chunk(index) if max(rows_by_label, default=-1) >= 0 else None
            for key in list(rows_by_label):
                labels = (
                    self._group_labels[-1 - key][span] if key < 0 or rows is None else rows[:, key]
                )
                offsets = np.flatnonzero(~np.isin(labels, frequent_labels[key]) & ~np.isnan(labels))
                for offset, label in zip(offsets.tolist(), labels[offsets].tolist(), strict=True):
                    if (
                        len(row_indices := rows_by_label[key].setdefault(label, []))
                        < 2 * MIN_ROWS_PER_LABEL
                    ):
                        row_indices.append(span.start + offset)
                if len(rows_by_label[key]) > MAX_RARE_LABELS:
                    del rows_by_label[key]
        rare_indices = [
            row
            for column_rows in rows_by_label.values()
            for row_indices in column_rows.values()
            for row in row_indices
        ]
        return np.unique(np.array(rare_indices, int))

    def _get_row_indices(self, group: RowGroup) -> IntArray:
        return np.arange(group.row_count) if group.row_indices is None else group.row_indices


def compute_sample_size(column_count: int) -> int:
    """Return a row count that suffices for whitening and takes at most 256 MB."""
    return 2**14 if column_count <= 128 else min(2**13, max(2**25 // column_count, 512))


def select_sample_indices(row_count: int, size: int, seed: int) -> IntArray:
    """Return all row indices, or those of one random block from each of equal strata."""
    if row_count <= size + SAMPLE_BLOCK_ROWS:
        return np.arange(row_count)
    stratum_count = -(-size // SAMPLE_BLOCK_ROWS)
    boundaries = np.arange(stratum_count + 1) * (row_count // SAMPLE_BLOCK_ROWS) // stratum_count
    starts = np.random.default_rng(seed).integers(boundaries[:-1], boundaries[1:])
    return (starts[:, None] * SAMPLE_BLOCK_ROWS + np.arange(SAMPLE_BLOCK_ROWS)).ravel()


def _factorize_labels(label_column: Any, row_count: int) -> IntArray:
    if len(label_column) != row_count:
        raise ValueError(
            f"A group label sequence has {len(label_column):,} labels for {row_count:,} rows."
        )
    label_indices: dict[Any, int] = {}
    labels = label_column.tolist() if isinstance(label_column, np.ndarray) else label_column
    return np.array([label_indices.setdefault(label, len(label_indices)) for label in labels])


def _select_tested_columns(group: RowGroup) -> IntArray:
    columns = np.flatnonzero(group.codable_mask)
    return columns[:: -(-len(columns) // MAX_TESTED_COLUMNS) or 1]


def _compute_normal_scores(group: RowGroup) -> FloatArray:
    """Return normal scores in shape (column_count, row_count).

    Exact cells and repeated rows are NaN.
    """
    columns = _select_tested_columns(group)
    scores = np.array(
        [
            group.score_tables[0].compute_scores(column, group.sample[:, column])
            for column in columns.tolist()
        ]
    )
    scores = scores.reshape(len(columns), len(group.sample))
    scores[group.exact_mask[:, columns].T | ~find_changed_rows(group.sample[:, columns])] = np.nan
    return scores
