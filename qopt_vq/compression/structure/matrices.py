"""Positive definite matrices that are flattened into evenly spaced columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from math import isqrt

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray

PROBE_ROWS = 32  # candidates are tested on this many rows first
SYMMETRY_TOLERANCE = 1e-5  # relative to the diagonal, for values that were written as text
MIN_DEFINITE_FRACTION = 0.99  # of the rows. Rounding may leave a few others singular
PIVOT_MARGIN_ULPS = 64  # a decoded matrix must be definite in any reader's arithmetic
MIN_TRIANGLE_ROWS = 16  # with fewer rows, triangles are definite by chance
MAX_TRIANGLE_COLUMNS = 1024  # wider rows are searched only for consecutive full matrices
MAX_ENTRY_STRIDE = 32  # CmdStan interleaves the entries of an array of matrices
MAX_CORRELATION_COLUMNS, MAX_CORRELATION_SIZE = 256, 10  # for matrices without their diagonal
CORRELATION_PROBE_ROWS = 128
MIN_SHUFFLED_VIOLATIONS = 3  # of those rows
UNIT_INDEX = -1  # of the column of ones that stands for an omitted diagonal


@dataclass(frozen=True)
class DefiniteMatrices:
    """Positive definite matrices in a row.

    Attributes:
        indices: for each size k, the columns of the entries, in shape (matrix_count, k, k).
            An omitted unit diagonal has ``UNIT_INDEX``.
        is_complex: whether an index counts pairs of real columns.
    """

    indices: list[IntArray]
    is_complex: bool

    @classmethod
    def find(cls, rows: Array, is_complex: bool) -> DefiniteMatrices:
        """Find the symmetric or Hermitian matrices, stored in full or as one packed triangle."""
        values = _extend_values(rows, is_complex)
        probe = values[np.argsort(np.sum(~np.isfinite(values), axis=1), kind="stable")[:PROBE_ROWS]]
        free_mask, matrices = np.ones(values.shape[1], bool), []
        with np.errstate(all="ignore"):
            for candidate in chain(
                _propose_matrices(probe[:, :-1], free_mask[:-1]),
                () if is_complex else _propose_correlation_matrices(values),
            ):
                if free_mask[candidate].all() and all(
                    _is_definite(tested_rows, candidate) for tested_rows in (probe, values)
                ):
                    matrices.append(candidate)
                    # A triangle may be definite by chance, so it must not hide another one.
                    free_mask[candidate] = candidate[0, 1] == candidate[1, 0]
        sizes = sorted(set(map(len, matrices)))
        return cls(
            [np.array([matrix for matrix in matrices if len(matrix) == size]) for size in sizes],
            is_complex,
        )

    def __len__(self) -> int:
        return sum(map(len, self.indices))

    def find_violations(self, rows: Array, decoded: Array) -> BoolArray:
        """Return a mask of the rows in which a definite matrix has become singular or worse."""
        violations = np.zeros(len(rows), bool)
        if not self.indices:
            return violations
        margin = PIVOT_MARGIN_ULPS * float(np.finfo(rows.dtype).eps)
        before, after = (_extend_values(array, self.is_complex) for array in (rows, decoded))
        for indices in self.indices:
            pivots = _compute_min_pivots(after, indices)
            suspects = np.flatnonzero(~np.all(pivots > margin, axis=0))
            old_pivots = _compute_min_pivots(before[suspects], indices)
            is_worse = (old_pivots > 0) & ~(pivots[:, suspects] >= np.minimum(old_pivots, margin))
            violations[suspects] |= is_worse.any(axis=0)
        return violations


def _extend_values(rows: Array, is_complex: bool) -> Array:
    """Return the real or complex values of ``rows``, followed by a column of ones."""
    values = np.ascontiguousarray(rows).view(f"c{2 * rows.itemsize}") if is_complex else rows
    return np.column_stack([values, np.ones(len(values), values.dtype)])


def _propose_matrices(probe: Array, free_mask: BoolArray) -> Iterator[IntArray]:
    """Yield the index matrices of candidates: full ones, the largest first, and then triangles.

    The caller clears ``free_mask`` in the columns of the full matrices that it accepts.
    """
    column_count = probe.shape[1]
    positive_mask = ~np.any(probe.real <= 0, axis=0) & np.isfinite(probe).any(axis=0)
    max_stride = MAX_ENTRY_STRIDE if column_count <= MAX_TRIANGLE_COLUMNS else 1
    for size in range(isqrt(column_count), 1, -1):
        for stride in range(1, min(max_stride, column_count // size**2) + 1):
            offsets: IntArray = stride * np.arange(size * size).reshape(size, size)
            starts = np.flatnonzero(positive_mask[: column_count - offsets[-1, -1]])
            for start in _select_symmetric_starts(probe, starts, offsets).tolist():
                if free_mask[start] and positive_mask[start + offsets.diagonal()].all():
                    yield start + offsets
    if len(probe) < MIN_TRIANGLE_ROWS or column_count > MAX_TRIANGLE_COLUMNS:
        return
    # Reversed, the rows of an upper triangle are those of a lower one.
    for direction in (1, -1):
        starts, size = np.flatnonzero(positive_mask & free_mask), 1
        while len(starts):
            offsets = direction * _build_triangle_indices(size + 1)
            ends = starts + offsets[-1, -1]
            can_grow = (ends >= 0) & (ends < column_count)
            pivots = _compute_min_pivots(probe, starts[can_grow, None, None] + offsets)
            can_grow[can_grow] = np.all(pivots > 0, axis=1)
            for start in starts[~can_grow] if size > 1 else ():
                yield start + offsets[:-1, :-1]
            starts, size = starts[can_grow], size + 1


def _select_symmetric_starts(probe: Array, starts: IntArray, offsets: IntArray) -> IntArray:
    """Return the ``starts`` whose matrix has a symmetric first and last off-diagonal entry."""
    for row, column in ((0, 1), (-2, -1)):
        for rows in (probe[:1], probe):
            if not len(starts):
                return starts
            scales = np.sqrt(np.abs(rows[:, starts + offsets[row, row]]))
            scales *= np.sqrt(np.abs(rows[:, starts + offsets[column, column]]))
            upper, lower = starts + offsets[row, column], starts + offsets[column, row]
            asymmetry = np.abs(rows[:, upper] - rows[:, lower].conj())
            starts = starts[~np.any(asymmetry > SYMMETRY_TOLERANCE * scales, axis=0)]
    return starts


def _propose_correlation_matrices(values: Array) -> Iterator[IntArray]:
    """Yield the index matrices of candidate triangles whose unit diagonal is not stored.

    Any small values form a definite matrix of this kind. A candidate must therefore become
    indefinite in some rows when its columns are shuffled independently.
    """
    column_count = values.shape[1] - 1
    if len(values) < MIN_TRIANGLE_ROWS or column_count > MAX_CORRELATION_COLUMNS:
        return
    probe = values[:: -(-len(values) // CORRELATION_PROBE_ROWS)]
    shuffled = np.random.default_rng(0).permuted(probe, axis=0)
    for direction in (1, -1):
        starts = np.flatnonzero(~np.any(np.abs(probe) > 1, axis=0))
        for size in range(3, MAX_CORRELATION_SIZE + 1):
            entries = np.tril_indices(size, -1)
            columns = starts[:, None] + direction * np.arange(len(entries[0]))
            columns = columns[np.all((columns >= 0) & (columns < column_count), axis=1)]
            indices = np.full((len(columns), size, size), UNIT_INDEX)
            indices[:, *entries] = indices[:, *entries[::-1]] = columns
            indices = indices[~np.any(_compute_min_pivots(probe, indices) <= 0, axis=1)]
            if not len(indices):
                break
            starts = indices[:, 1, 0]
            violation_counts = np.sum(_compute_min_pivots(shuffled, indices) <= 0, axis=1)
            yield from indices[violation_counts >= MIN_SHUFFLED_VIOLATIONS]


def _build_triangle_indices(size: int) -> IntArray:
    """Return the offset of each entry of a symmetric matrix in its packed lower triangle."""
    indices = np.zeros((size, size), int)
    indices[np.tril_indices(size)] = np.arange(size * (size + 1) // 2)
    return np.maximum(indices, indices.T)


def _is_definite(values: Array, indices: IntArray) -> bool:
    finite_rows = values[:, np.unique(indices)]
    finite_rows = finite_rows[np.isfinite(finite_rows).all(axis=1)]
    local_indices = np.searchsorted(np.unique(indices), indices)
    pivots = _compute_min_pivots(finite_rows, local_indices[None])
    return int(np.count_nonzero(pivots > 0)) >= max(int(MIN_DEFINITE_FRACTION * pivots.size), 1)


def _compute_min_pivots(values: Array, indices: IntArray) -> FloatArray:
    """Return the smallest Cholesky pivot over its diagonal entry, in shape (matrices, rows).

    It is positive exactly if the matrix is positive definite. Only the lower triangle is read.
    """
    matrices = values.T[indices.transpose(1, 2, 0)].astype(np.result_type(values, float))
    size, smallest = len(matrices), np.ones(matrices.shape[2:])
    diagonal = np.abs(matrices[np.arange(size), np.arange(size)])
    with np.errstate(all="ignore"):
        for step in range(size):
            pivots, column = matrices[step, step].real, matrices[step + 1 :, step]
            smallest = np.minimum(smallest, pivots / diagonal[step])
            matrices[step + 1 :, step + 1 :] -= column[:, None] * (column.conj() / pivots)
    return smallest
