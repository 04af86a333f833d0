"""The writes that built an array: the initial compression, and one for each append.

Rows are stored in the order of the writes. Each write extends one sample axis, so that is the
array's C order only while every write extends the first axis.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qopt_vq._utils.typing import IntArray
from qopt_vq.compression.archive.container import CorruptArchiveError, wrap_field_errors
from qopt_vq.compression.archive.header import Header

WRITES_KEY = "writes"  # in the array's metadata, after its first append
# Version 2 recorded only a weighted mean of its appends' Q².
LEGACY_Q2_TOLERANCE = 2


@dataclass(frozen=True, kw_only=True)
class Write:
    """One write, and the reference of its guarantee.

    Attributes:
        sample_shape: the shape of the array's sample axes after the write.
        context_row_count: the number of preceding stored rows that its guarantee is relative to,
            in addition to its own.
        q2: the Q² of the context and the write together, which identifies the original rows.
    """

    sample_shape: tuple[int, ...]
    context_row_count: int
    q2: float


@dataclass(frozen=True)
class WriteLog:
    """Maps between the stored order of an array's rows and their C order."""

    writes: tuple[Write, ...]

    @classmethod
    def from_header(cls, header: Header) -> WriteLog:
        layout = header.layout
        sample_shape = layout.shape[: layout.sample_axes]
        if WRITES_KEY not in header.metadata:
            q2 = header.error_statistics.q2
            q2 *= LEGACY_Q2_TOLERANCE if len(layout.segments) > 1 else 1
            return cls((Write(sample_shape=sample_shape, context_row_count=0, q2=q2),))
        with wrap_field_errors():
            log = cls(tuple(map(_parse_write, header.metadata[WRITES_KEY])))
            growth = np.diff(log._shapes, axis=0)
            is_valid = (
                log.writes[-1].sample_shape == sample_shape
                and log._shapes.min() > 0
                and (growth >= 0).all()
                and (np.count_nonzero(growth, axis=1) == 1).all()
                and all(
                    0 <= write.context_row_count <= start
                    for write, start in zip(log.writes, log.row_offsets, strict=False)
                )
            )
        if not is_valid:
            raise CorruptArchiveError(f"its writes do not add up to shape {layout.shape}")
        return log

    def to_json(self) -> list[list[Any]]:
        return [[write.sample_shape, write.context_row_count, write.q2] for write in self.writes]

    @cached_property
    def is_reordered(self) -> bool:
        """Whether the stored order differs from C order."""
        return bool(self.origins[:, 1:].any())

    @cached_property
    def row_offsets(self) -> list[int]:
        """The stored index of each write's first row, followed by the row count."""
        return [0, *(math.prod(write.sample_shape) for write in self.writes)]

    @cached_property
    def origins(self) -> IntArray:
        """The index of each write's first row along each sample axis."""
        previous = np.vstack([np.zeros_like(self._shapes[0]), self._shapes[:-1]])
        return np.where(previous < self._shapes, previous, 0)

    @cached_property
    def slab_shapes(self) -> IntArray:
        """The shape of each write's rows."""
        return self._shapes - self.origins

    def to_array_indices(self, stored_indices: IntArray, sample_shape: Any = None) -> IntArray:
        """Return the C-order indices of stored rows, in ``sample_shape`` or the array's own."""
        writes = np.searchsorted(self.row_offsets, stored_indices, side="right") - 1
        remainder, coordinates = stored_indices - np.take(self.row_offsets, writes), []
        for lengths, origins in zip(self.slab_shapes.T[::-1], self.origins.T[::-1], strict=True):
            remainder, offset = np.divmod(remainder, lengths[writes])
            coordinates.append(origins[writes] + offset)
        shape = sample_shape or self.writes[-1].sample_shape
        return np.asarray(np.ravel_multi_index(tuple(coordinates[::-1]), shape))

    def to_stored_indices(self, array_indices: IntArray) -> IntArray:
        """Invert ``to_array_indices``."""
        coordinates = np.unravel_index(array_indices, self.writes[-1].sample_shape)
        writes = np.max(
            [
                np.searchsorted(lengths, values, side="right")
                for lengths, values in zip(self._shapes.T, coordinates, strict=True)
            ],
            axis=0,
        )
        offsets = np.zeros_like(array_indices)
        for values, lengths, origins in zip(
            coordinates, self.slab_shapes.T, self.origins.T, strict=True
        ):
            offsets = offsets * lengths[writes] + values - origins[writes]
        return np.asarray(offsets + np.take(self.row_offsets, writes))

    @cached_property
    def _shapes(self) -> IntArray:
        return np.array([write.sample_shape for write in self.writes], np.int64)


def _parse_write(stored: list[Any]) -> Write:
    sample_shape, context_row_count, q2 = stored
    return Write(
        sample_shape=tuple(map(int, sample_shape)),
        context_row_count=int(context_row_count),
        q2=float(q2),
    )
