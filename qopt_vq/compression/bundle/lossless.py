"""The arrays of a bundle that are stored losslessly."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from qopt_vq._utils.typing import Array, IntArray
from qopt_vq.compression.archive.reader import resolve_row_indices
from qopt_vq.compression.formats.members import BUFFER_BYTES
from qopt_vq.compression.statistics.bias import SampleSeries, estimate_mean
from qopt_vq.compression.statistics.estimate import Estimate


class LosslessArray:
    """A losslessly stored array. Its rows are along its first axis."""

    exact = True
    q2 = worst_column = worst_direction = 0.0

    def __init__(self, values: Any, owner: object) -> None:
        self.values, self._owner = values, owner  # keeps the file of values open
        self.shape, self.dtype = values.shape, values.dtype

    def __repr__(self) -> str:
        return f"Exact(shape={self.shape}, dtype={self.dtype})"

    def __reduce__(self) -> tuple[Any, ...]:
        return LosslessArray, (self.decode(), None)

    def decode(self, rows: Any = None) -> Array:
        """Return the array, or the given rows, as ``Archive.decode`` does."""
        if rows is None:
            return np.asarray(self.values[...])
        row_indices = resolve_row_indices(rows, self.shape[0])
        flat_indices, order = row_indices.ravel(), np.argsort(row_indices, axis=None, kind="stable")
        result = np.empty((len(flat_indices), *self.shape[1:]), self.dtype)
        for positions in np.split(
            order, np.flatnonzero(np.diff(flat_indices[order] // self._rows_per_batch)) + 1
        ):
            if len(batch_indices := flat_indices[positions]):
                result[positions] = self.values[batch_indices[0] : batch_indices[-1] + 1][
                    batch_indices - batch_indices[0]
                ]
        return result.reshape(row_indices.shape + self.shape[1:])[()]

    def batches(self) -> Iterator[Array]:
        """Yield the array a few megabytes at a time."""
        return map(self.decode, self._get_batch_slices() if self.shape else [None])

    def estimate(
        self,
        f: Callable[[Array], Any],
        *,
        start: int = 0,
        bins: int | None = None,
        correct: bool = True,
    ) -> Estimate:
        """Estimate the mean of ``f`` over the rows, which need no correction."""

        def read_block(start: int, stop: int) -> tuple[Array, IntArray, Array]:
            values = self.values[start:stop]
            return values, np.zeros(0, int), values[:0]

        return estimate_mean(
            SampleSeries(self.shape[:1], self._get_batch_slices(), read_block, None),
            f,
            start,
            bins,
            correct,
        )

    def mean(self) -> Array:
        return np.asarray(self.decode().mean(axis=0))[()]

    @property
    def _rows_per_batch(self) -> int:
        return max(1, BUFFER_BYTES // max(1, math.prod(self.shape[1:]) * self.dtype.itemsize))

    def _get_batch_slices(self) -> list[slice]:
        row_count = self.shape[0]
        return [
            slice(start, min(start + self._rows_per_batch, row_count))
            for start in range(0, row_count, self._rows_per_batch)
        ]
