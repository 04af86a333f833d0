"""Reading rows, a chunk at a time, from an array in memory, on disk or on a Dask cluster."""

import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qopt_vq._utils.threads import thread_map
from qopt_vq._utils.typing import Array, IntArray

from .layout import Layout

DASK_BATCH_BYTES = 2**28  # approximate size of the results per dask.compute call
FANCY_INDEX_COST = 8  # HDF5 reads this many rows of a slice in the time of one fancy-indexed row


def looks_like_chains(shape: Sequence[int]) -> bool:
    """Return whether ``shape`` is more likely (chains, draws) than a few wide samples."""
    return len(shape) > 1 and shape[0] <= 64 and shape[1] >= max(100, 4 * shape[0])


def get_table_labels(metadata: dict[str, Any]) -> list[Sequence[Any]]:
    """Return the text columns of the array's source table, which may be group labels."""
    return list(metadata.get("table", {}).get("text", {}).values())


def flatten_sample_axes(data: Any, sample_axes: int) -> tuple[Any, tuple[int, ...] | None]:
    """Return ``data`` with its sample axes flattened, and their shape if there are several."""
    if sample_axes == 1:
        return data, None
    data = data if hasattr(data, "shape") and not hasattr(data, "dims") else np.asarray(data)
    if sample_axes > len(data.shape):
        raise ValueError(f"sample_axes={sample_axes} is too many for shape {data.shape}.")
    sample_shape = tuple(data.shape[:sample_axes])
    if hasattr(data, "reshape"):
        return data.reshape(math.prod(sample_shape), *data.shape[sample_axes:]), sample_shape
    return _FlattenedDataset(data, sample_axes), sample_shape


class _FlattenedDataset:
    """An HDF5 dataset whose sample axes are read as one."""

    lazy = True

    def __init__(self, data: Any, sample_axes: int) -> None:
        self._data, self._rows_per_outer_index = data, math.prod(data.shape[1:sample_axes])
        self.shape = (data.shape[0] * self._rows_per_outer_index, *data.shape[sample_axes:])
        self.dtype, self._rows_per_second_index = data.dtype, math.prod(data.shape[2:sample_axes])

    def __getitem__(self, rows: slice | IntArray) -> Array:
        row_indices = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        outer_indices, starts = np.unique(
            row_indices // self._rows_per_outer_index, return_index=True
        )
        parts = []
        for index, indices in zip(
            outer_indices,
            np.split(row_indices % self._rows_per_outer_index, starts[1:]),
            strict=True,
        ):
            first, last = indices[[0, -1]] // self._rows_per_second_index
            block = self._data[index, first : last + 1].reshape(-1, *self.shape[1:])
            parts.append(block[indices - first * self._rows_per_second_index])
        return np.concatenate(parts)


class RowSource:
    """Rows of anything with a shape, a dtype and slices, such as a memory map or HDF5 dataset."""

    def __init__(
        self, data: Any, sample_shape: Sequence[int] | None = None, time_axis: int | None = None
    ) -> None:
        if np.ma.is_masked(data):
            raise ValueError("X has masked values. Pass X.filled(np.nan): NaN is stored exactly.")
        self._is_dask = hasattr(data, "to_delayed") and hasattr(data, "rechunk")
        if self._is_dask and np.isnan(data.shape).any():
            raise ValueError("X has chunks of unknown size. Call X.compute_chunk_sizes() first.")
        if hasattr(data, "toarray"):
            raise ValueError("X is a sparse matrix. Pass X.toarray().")
        is_lazy = self._is_dask or hasattr(data, "read_direct") or getattr(data, "lazy", False)
        if not (is_lazy or isinstance(data, np.ndarray)):
            try:
                data = np.asarray(data)
            except ValueError as error:
                raise ValueError("X is ragged: every row must have the same shape.") from error
        self._data = data
        self.layout = replace(Layout.from_array(data, sample_shape), explicit_time_axis=time_axis)

    def read_chunk(self, chunk_index: int) -> Array:
        """Return one chunk as a real matrix."""
        return self.read_slice(self.layout.get_chunk_slice(chunk_index))

    def read_slice(self, row_slice: slice) -> Array:
        """Return consecutive rows as a real matrix."""
        return self._read(row_slice)

    def read_column(self, index: int) -> Array:
        """Return one real column of all the rows."""
        return np.concatenate(
            [
                self.read_chunk(chunk_index)[:, index].copy()
                for chunk_index in range(self.layout.chunk_count)
            ]
        )

    def read_rows(self, rows: IntArray) -> Array:
        """Return the rows at the ascending indices ``rows`` as a real matrix."""
        if self._is_dask:
            return self.layout.flatten(self._data[rows].compute())
        _, starts = np.unique(self.layout.find_chunk_index(rows), return_index=True)
        parts = [self._read_rows_in_chunk(indices) for indices in np.split(rows, starts[1:])]
        return np.concatenate(parts)

    def map_chunks[T](
        self, task: Callable[[int], Callable[[Array], T]], threads: int
    ) -> Iterator[T]:
        """Yield ``task(index)(chunk)`` for each chunk in order, on the cluster for a Dask array."""
        layout = self.layout
        if not self._is_dask:
            threads = min(threads, layout.chunk_count)
            yield from thread_map(
                lambda chunk_index: task(chunk_index)(self.read_chunk(chunk_index)),
                range(layout.chunk_count),
                threads,
            )
            return

        import dask

        chunk_rows = layout.get_chunk_slice(0).stop
        delayed_chunks = self._data.rechunk((chunk_rows, *layout.row_shape)).to_delayed().ravel()
        result_bytes = layout.column_count * (chunk_rows + 16 * min(layout.column_count, 1024))
        batch_size = max(8, DASK_BATCH_BYTES // result_bytes)
        for start in range(0, layout.chunk_count, batch_size):
            yield from dask.compute(
                *(
                    dask.delayed(task(chunk_index))(
                        dask.delayed(layout.flatten)(delayed_chunks[chunk_index])
                    )
                    for chunk_index in range(start, min(start + batch_size, layout.chunk_count))
                )
            )

    def _read_rows_in_chunk(self, rows: IntArray) -> Array:
        first, stop = int(rows[0]), int(rows[-1]) + 1
        if stop - first > FANCY_INDEX_COST * len(rows):
            return self._read(rows)
        block = self._read(slice(first, stop))
        return block if len(block) == len(rows) else block[rows - first]

    def _read(self, rows: slice | IntArray) -> Array:
        data = self._data
        if not (
            isinstance(data, np.memmap) and data.mode != "c" and hasattr(mmap, "MADV_DONTNEED")
        ):
            return self.layout.flatten(data[rows])
        # Without MADV_DONTNEED, mapped pages that were read stay in the process's resident memory.
        matrix = self.layout.flatten(np.array(data[rows], order="C"))
        while isinstance(data, np.ndarray):
            data = data.base
        if isinstance(data, mmap.mmap):
            data.madvise(mmap.MADV_DONTNEED)
        return matrix


class ConcatenatedRows:
    """Rows in memory, followed by those of a ``RowSource``."""

    lazy = True

    def __init__(self, first: Array, rest: RowSource) -> None:
        self._first, self._rest, self.dtype = first, rest, first.dtype
        self.shape = (len(first) + rest.layout.row_count, *first.shape[1:])

    def __getitem__(self, rows: slice | IntArray) -> Array:
        row_indices = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        source_indices = row_indices[row_indices >= len(self._first)] - len(self._first)
        parts = [self._first[row_indices[: len(row_indices) - len(source_indices)]]]
        if len(source_indices):
            parts.append(self._rest.layout.unflatten(self._rest.read_rows(source_indices)))
        return np.concatenate(parts)
