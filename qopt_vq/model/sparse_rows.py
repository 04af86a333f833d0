"""Operations on the stored entries of CSR matrices, without scipy's validation overhead."""

import copy
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import Array, FloatArray, IntArray


class CsrArrays(NamedTuple):
    """The arrays of a CSR matrix, without its checks."""

    data: FloatArray
    indices: IntArray
    indptr: IntArray
    shape: tuple[int, int]

    @classmethod
    def from_coordinates(
        cls, data: Array, row: Array, column: Array, shape: tuple[int, int]
    ) -> CsrArrays:
        """Build from entries that are sorted by row."""
        return cls(data, column, row.searchsorted(np.arange(shape[0] + 1)), shape)

    def to_csr(self) -> sparse.csr_array:
        return sparse.csr_array(self[:3], self.shape)


type Matrix = sparse.csr_array | CsrArrays


def count_row_entries(matrix: Matrix) -> IntArray:
    return np.subtract(matrix.indptr[1:], matrix.indptr[:-1], dtype=np.int64)


def get_entry_rows(matrix: Matrix) -> IntArray:
    """Return the row of each stored entry."""
    return np.arange(matrix.shape[0]).repeat(count_row_entries(matrix))


def take_rows(matrix: Matrix, selection: Array) -> tuple[CsrArrays, IntArray]:
    """Return the rows selected by a mask or indices, and their entries' indices in ``matrix``."""
    lengths = count_row_entries(matrix)[selection]
    row_starts = np.concatenate([[0], lengths.cumsum()])
    offsets = matrix.indptr[:-1][selection] - row_starts[:-1]
    entry_indices = np.arange(row_starts[-1]) + offsets.repeat(lengths)
    shape = len(lengths), matrix.shape[1]
    rows = CsrArrays(matrix.data[entry_indices], matrix.indices[entry_indices], row_starts, shape)
    return rows, entry_indices


def replace_data(matrix: sparse.csr_array, data: Array) -> sparse.csr_array:
    """Return a copy of ``matrix`` with the stored values ``data``, and no stored zeros."""
    result = copy.copy(matrix)
    result.data = data.astype(float)
    result.indices, result.indptr = matrix.indices.copy(), matrix.indptr.copy()
    if not result.data.all():
        result.eliminate_zeros()
    return result


def extract_strict_upper_triangle(matrix: sparse.csr_array) -> sparse.csr_array:
    """Return a copy of the strict upper triangle. scipy's ``triu`` converts to COO first."""
    row = np.arange(matrix.shape[0], dtype=matrix.indices.dtype).repeat(count_row_entries(matrix))
    kept_entries = np.flatnonzero(row < matrix.indices)
    row_starts = kept_entries.searchsorted(matrix.indptr).astype(matrix.indptr.dtype)
    return sparse.csr_array(
        (matrix.data[kept_entries], matrix.indices[kept_entries], row_starts), matrix.shape
    )


def sum_rows(matrix: Matrix, values: Array) -> FloatArray:
    """Return the sum over each row of values given for the stored entries."""
    return reduce_rows(np.add, matrix, values.astype(float, copy=False), 0.0)


def reduce_rows(function: np.ufunc, matrix: Matrix, values: Array, empty: float) -> Array:
    """Reduce over each row the values given for the stored entries."""
    row_starts = matrix.indptr[:-1]
    nonempty_rows = row_starts < matrix.indptr[1:]
    reduced = function.reduceat(values, row_starts[nonempty_rows])
    if len(reduced) == len(row_starts):
        return reduced
    result = np.full(len(row_starts), empty, dtype=values.dtype)
    result[nonempty_rows] = reduced
    return result


def compute_group_prefix_sums(groups: Array, values: Array) -> Array:
    """Return the exclusive prefix sum of ``values`` within each of the sorted ``groups``."""
    # A total over all groups may wrap around in int64, but differences of it stay exact.
    integers = values.astype(np.int64)
    prefix_sums = integers.cumsum() - integers
    return prefix_sums - prefix_sums[groups.searchsorted(groups)]


def expand_counts(counts: Array) -> tuple[IntArray, IntArray]:
    """Return (k, 0), (k, 1) … (k, counts[k] − 1) for every k, as two arrays."""
    group_indices = np.arange(len(counts)).repeat(counts)
    return group_indices, np.arange(len(group_indices)) - (counts.cumsum() - counts)[group_indices]


def fold_to_upper_triangle(matrix: Array | sparse.sparray) -> sparse.csr_array:
    """Return the upper triangular matrix with the same quadratic form, without stored zeros."""
    is_float_csr = isinstance(matrix, sparse.csr_array) and matrix.dtype == float
    csr: sparse.csr_array = matrix if is_float_csr else sparse.csr_array(matrix, dtype=float)
    nonempty_rows = np.flatnonzero(np.diff(csr.indptr))
    is_canonical = csr.has_canonical_format and csr.data.all()
    if is_canonical and (csr.indices[csr.indptr[nonempty_rows]] >= nonempty_rows).all():
        return csr
    terms = csr.tocoo()
    pairs = np.minimum(terms.row, terms.col), np.maximum(terms.row, terms.col)
    upper = sparse.csr_array((terms.data, pairs), shape=terms.shape)
    upper.eliminate_zeros()
    return upper


def build_csr(values: Array, row: Array, column: Array, shape: tuple[int, int]) -> sparse.csr_array:
    """Return a canonical CSR matrix from coordinates: duplicates summed, zeros removed."""
    order = row.argsort(kind="stable")
    matrix = CsrArrays.from_coordinates(values[order], row[order], column[order], shape).to_csr()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix
