"""Where new data lies in the extended array."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qopt_vq.compression.bundle.array_archive import Archive
from qopt_vq.compression.bundle.write_audit import audit_array
from qopt_vq.compression.formats.slabs import select_slab

PROBE_ROW_COUNT = 20  # kept rows compared to rule out a repeated prefix without a full pass

type Shape = tuple[int, ...]


@dataclass(frozen=True)
class Extension:
    """The sample shapes of an archive and of new data.

    ``axis`` is the sample axis along which the data follows the archive's rows, or None if the data
    begins with those rows.
    """

    old_shape: Shape
    data_shape: Shape
    axis: int | None = None

    @classmethod
    def from_new_rows(cls, old_shape: Shape, data_shape: Shape, axis: int | None) -> Extension:
        """Extend ``axis``, or else the sample axis whose length differs, or else the first."""
        pairs = enumerate(zip(old_shape, data_shape, strict=True))
        differing_axes = [index for index, (old, new) in pairs if old != new]
        axis = [*differing_axes, 0][0] if axis is None else axis
        if axis >= len(old_shape):
            raise ValueError(f"axis={axis} is not one of the {len(old_shape)} sample axes.")
        if set(differing_axes) - {axis}:
            raise ValueError(
                f"The new samples have shape {data_shape}, and the archive's {old_shape}. They "
                f"may differ only along the axis that is extended, which is {axis}."
            )
        return cls(old_shape, data_shape, axis)

    @property
    def origin(self) -> Shape:
        """The index of the data's first row along each sample axis."""
        return tuple(length * (index == self.axis) for index, length in enumerate(self.old_shape))

    @property
    def new_shape(self) -> Shape:
        return tuple(np.add(self.origin, self.data_shape).tolist())

    @property
    def adds_rows(self) -> bool:
        return self.new_shape != self.old_shape


def starts_with_archive(archive: Archive, rows: Any, data_shape: Shape) -> bool | None:
    """Return whether ``rows``, of sample shape ``data_shape``, include the archive's rows.

    Those may be original or decoded. The result is None if all probe rows are identical.
    """
    old_shape = archive.shape[: archive.layout.sample_axes]
    if np.less(data_shape, old_shape).any():
        return False
    rows = select_slab(rows, data_shape, [0] * len(old_shape), old_shape)
    indices = archive.kept if len(archive.kept) else np.arange(len(archive))
    indices = indices[:: max(1, len(indices) // PROBE_ROW_COUNT)]
    probe_rows = archive.decode(indices)
    if len({row.tobytes() for row in probe_rows}) == 1:
        return None
    matching_rows = [
        row
        for row, index in zip(probe_rows, indices.tolist(), strict=True)
        if np.array_equal(row, rows[index : index + 1][0], equal_nan=True)
    ]
    if len(archive.kept) and not matching_rows:
        return False
    if audit_array(archive, rows)[0].holds:
        return True
    if len({row.tobytes() for row in matching_rows}) > PROBE_ROW_COUNT / 2:
        raise ValueError(
            "The new data begins with the archive's rows, but some have changed. Pass only the "
            "new rows."
        )
    return False
