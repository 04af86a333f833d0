"""The layout of an array of any shape as a real matrix, split into chunks of rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from qopt_vq._utils.typing import Array, IntArray

MAX_COLUMNS = 2**16  # values per row, each of which may be complex
MAX_ROWS = 2**36
MAX_CHUNK_ROWS = 2**15
# Samples consist of blocks of consecutive rows, which preserve autocorrelation.
SAMPLE_BLOCK_ROWS = 64


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    dtype: np.dtype
    is_fortran_order: bool
    sample_axes: int
    segments: tuple[tuple[int, int], ...]  # (row count, rows per chunk) of each write
    explicit_time_axis: int | None = None

    def __post_init__(self) -> None:
        if self.dtype.kind in "biu":
            raise ValueError(
                f"The data is of type {self.dtype}, and lossy compression would not preserve its "
                "integers. If that is acceptable, convert it with astype(float)."
            )
        if self.dtype.char not in "efdFD":
            raise ValueError(
                f"The data is of type {self.dtype}. It must be numeric and not ragged: "
                "float16, float32, float64, complex64 or complex128."
            )
        if not self.shape or min(self.shape) < 1:
            raise ValueError(f"The data is empty: its shape is {self.shape}, and it needs rows.")
        if math.prod(self.row_shape) > MAX_COLUMNS:
            raise ValueError(
                f"Shape {self.shape} has {math.prod(self.row_shape):,} columns, and the limit is "
                f"{MAX_COLUMNS:,}. The first axes must count the samples; split wider rows."
            )
        if self.row_count > MAX_ROWS:
            raise ValueError(f"Shape {self.shape} is beyond the limit of {MAX_ROWS:,} rows.")
        if sum(row_count for row_count, _ in self.segments) != self.row_count or not all(
            row_count > 0 and 0 < chunk_size <= MAX_CHUNK_ROWS
            for row_count, chunk_size in self.segments
        ):
            raise ValueError(f"Shape {self.shape} does not match the segments {self.segments}.")

    @classmethod
    def from_array(cls, data: Any, sample_shape: Sequence[int] | None = None) -> Layout:
        """Return the layout of ``data``, whose first axis is the flattened ``sample_shape``."""
        shape = tuple(map(int, data.shape))
        row_count, column_count = max(math.prod(shape[:1]), 1), max(math.prod(shape[1:]), 1)
        # About 2¹⁹ values per chunk, but enough rows to amortize the per-column overhead.
        max_chunk_size = min(
            max(2**19 // column_count, min(2**23 // column_count, 2048), 256), MAX_CHUNK_ROWS
        )
        chunk_size = (
            -(-row_count // (-(-row_count // max_chunk_size) * SAMPLE_BLOCK_ROWS))
            * SAMPLE_BLOCK_ROWS
        )  # chunks of equal length
        sample_dimensions = shape[:1] if sample_shape is None else tuple(map(int, sample_shape))
        is_fortran_order = isinstance(data, np.ndarray) and bool(np.isfortran(data))
        return cls(
            sample_dimensions + shape[1:],
            np.dtype(data.dtype),
            is_fortran_order,
            len(sample_dimensions),
            ((row_count, chunk_size),),
        )

    @property
    def row_count(self) -> int:
        return math.prod(self.shape[: self.sample_axes])

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.shape[self.sample_axes :]

    @property
    def column_count(self) -> int:
        """The number of real values per row. A complex value counts as two."""
        return math.prod(self.row_shape) * (2 if self.dtype.kind == "c" else 1)

    @property
    def real_dtype(self) -> np.dtype:
        return np.dtype(self.dtype.char.lower())

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def chunk_count(self) -> int:
        return sum(-(-row_count // chunk_size) for row_count, chunk_size in self.segments)

    @cached_property
    def chunk_offsets(self) -> IntArray:
        """The index of each chunk's first row, followed by the row count."""
        starts, first_row = [], 0
        for row_count, chunk_size in self.segments:
            starts.append(np.arange(first_row, first_row + row_count, chunk_size))
            first_row += row_count
        return np.concatenate([*starts, [first_row]])

    def get_chunk_slice(self, chunk_index: int) -> slice:
        return slice(int(self.chunk_offsets[chunk_index]), int(self.chunk_offsets[chunk_index + 1]))

    def find_chunk_index(self, rows: Any) -> Any:
        return np.searchsorted(self.chunk_offsets, rows, side="right") - 1

    def get_time_indices(self, rows: IntArray) -> IntArray:
        """Return the indices of ``rows`` along the time axis."""
        return np.unravel_index(rows, self.shape[: self.sample_axes])[self.time_axis]

    @property
    def time_axis(self) -> int:
        """The sample axis of a Markov chain's steps: the explicit one, or else the longest."""
        longest_axis = int(np.argmax(self.shape[: self.sample_axes]))
        return longest_axis if self.explicit_time_axis is None else self.explicit_time_axis

    def get_real_column_indices(self, columns: Sequence[int]) -> IntArray:
        """Return the indices of the real columns that store ``columns`` of a flattened row."""
        real_indices = np.arange(self.column_count).reshape(math.prod(self.row_shape), -1)
        for column in columns:
            if not isinstance(column, Integral) or not -len(real_indices) <= column < len(
                real_indices
            ):
                raise ValueError(
                    f"exact_columns has {column!r}, but rows have {len(real_indices)} values."
                )
        return real_indices[np.asarray(columns, int)].ravel()

    def flatten(self, rows: Any) -> Array:
        """Return rows of the array as a matrix of native real numbers."""
        native = np.ascontiguousarray(rows, self.dtype.newbyteorder("="))
        return native.reshape(len(native), math.prod(self.row_shape)).view(self.real_dtype)

    def unflatten(self, matrix: Array) -> Array:
        """Invert ``flatten``."""
        native = matrix.view(self.dtype.newbyteorder("="))
        return native.reshape(len(matrix), *self.row_shape).astype(self.dtype, copy=False)
