"""Conversion between flat row ranges and hyperslabs of arrays with several sample axes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from qopt_vq._utils.typing import Array, IntArray

MAX_SKIPPED_ROWS = 256  # a longer gap between selected rows starts a new read

type SlabIndex = tuple[slice, ...]


def read_rows(array: Any, sample_shape: tuple[int, ...], start: int, stop: int) -> Array:
    """Return rows ``start`` to ``stop`` of ``array``, counted over its sample axes in C order."""
    row_shape = array.shape[len(sample_shape) :]
    parts = [
        np.reshape(array[index], (-1, *row_shape))
        for index, _ in iterate_slabs(sample_shape, start, stop)
    ]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, dtype=parts[0].dtype)


def iterate_slabs(
    sample_shape: tuple[int, ...], start: int, stop: int
) -> Iterator[tuple[SlabIndex, tuple[int, ...]]]:
    """Yield the index and shape of each hyperslab that rows ``start`` to ``stop`` consist of."""
    while start < stop:
        origin = [int(k) for k in np.unravel_index(start, sample_shape)]
        # The first axis whose stride divides start and fits in the range gives the largest slab.
        for axis in range(len(sample_shape)):
            stride = math.prod(sample_shape[axis + 1 :])
            if start % stride == 0 and stride <= stop - start:
                break
        count = min((stop - start) // stride, sample_shape[axis] - origin[axis])
        slab_shape = (*[1] * axis, count, *sample_shape[axis + 1 :])
        yield tuple(slice(k, k + n) for k, n in zip(origin, slab_shape, strict=True)), slab_shape
        start += count * stride


def split_into_slabs(
    batches: Iterable[Array], sample_shape: tuple[int, ...]
) -> Iterator[tuple[SlabIndex, Array]]:
    """Yield the rows of consecutive ``batches`` as hyperslabs, each after its index."""
    start = 0
    for batch in batches:
        for index, slab_shape in iterate_slabs(sample_shape, start, start + len(batch)):
            rows, batch = np.split(batch, [math.prod(slab_shape)])
            start += len(rows)
            yield index, rows.reshape(slab_shape + rows.shape[1:])


def select_slab(
    rows: Any, sample_shape: Sequence[int], origin: Any, slab_shape: tuple[int, ...]
) -> Any:
    """Return the rows of one hyperslab of ``rows``, whose first axis is ``sample_shape``."""
    if slab_shape == tuple(sample_shape):
        return rows
    if isinstance(rows, np.ndarray) and slab_shape[1:] == tuple(sample_shape[1:]):
        start = int(origin[0]) * math.prod(slab_shape[1:])
        return rows[start : start + math.prod(slab_shape)]
    return _LazySlab(rows, sample_shape, origin, slab_shape)


class _LazySlab:
    """A hyperslab whose rows are read on demand, by slice or by ascending indices."""

    lazy = True

    def __init__(
        self, rows: Any, sample_shape: Sequence[int], origin: Any, slab_shape: tuple[int, ...]
    ) -> None:
        self._rows, self._sample_shape, self._slab_shape = rows, sample_shape, slab_shape
        self._origin = np.array(origin)[:, None]
        self.shape, self.dtype = (math.prod(slab_shape), *rows.shape[1:]), rows.dtype

    def __getitem__(self, rows: slice | IntArray) -> Array:
        indices = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        coordinates = self._origin + np.unravel_index(indices, self._slab_shape)
        indices = np.asarray(np.ravel_multi_index(tuple(coordinates), self._sample_shape))
        runs = np.split(indices, np.flatnonzero(np.diff(indices) > MAX_SKIPPED_ROWS) + 1)
        return np.concatenate(
            [np.asarray(self._rows[run[0] : run[-1] + 1])[run - run[0]] for run in runs]
        )
