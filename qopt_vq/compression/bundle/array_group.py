"""Arrays over the same samples, which are encoded together as one matrix.

If two correlated arrays were encoded separately, the relative error of their difference would be
far larger than that of either array.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from qopt_vq._utils.typing import Array, IntArray
from qopt_vq.compression.formats.slabs import read_rows


@dataclass(frozen=True, kw_only=True)
class ArraySpec:
    """The name and layout of an array, whose first ``sample_axis_count`` axes index samples."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    sample_axis_count: int
    is_fortran: bool = False

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.shape[: self.sample_axis_count]

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.shape[self.sample_axis_count :]

    @property
    def real_dtype(self) -> np.dtype:
        return np.dtype(np.dtype(self.dtype).char.lower())

    @property
    def column_count(self) -> int:
        """The number of real values per row. A complex value counts as two."""
        return math.prod(self.row_shape) * np.dtype(self.dtype).itemsize // self.real_dtype.itemsize


@dataclass(frozen=True)
class ArrayGroup:
    """Arrays of one sample shape and precision, and the lossless arrays that label their rows."""

    specs: tuple[ArraySpec, ...]
    time_axis: int | None = None
    label_names: tuple[str, ...] = ()

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.specs[0].sample_shape

    @property
    def display_name(self) -> str:
        names = [spec.name for spec in self.specs]
        return ", ".join(names) if len(names) < 4 else f"{names[0]} and {len(names) - 1} more"

    @cached_property
    def column_slices(self) -> dict[str, slice]:
        """The matrix columns of each array, by name."""
        stops = np.cumsum([spec.column_count for spec in self.specs]).tolist()
        return {
            spec.name: slice(stop - spec.column_count, stop)
            for spec, stop in zip(self.specs, stops, strict=True)
        }

    def with_sample_shape(self, sample_shape: tuple[int, ...]) -> ArrayGroup:
        specs = (replace(spec, shape=(*sample_shape, *spec.row_shape)) for spec in self.specs)
        return replace(self, specs=tuple(specs))

    def join_rows(self, arrays: Mapping[str, Any]) -> Any:
        """Return the matrix to encode. The only array of a group keeps its row shape and dtype."""
        spec = self.specs[0]
        array = arrays[spec.name]
        if len(self.specs) == spec.sample_axis_count == 1 and isinstance(array, np.ndarray):
            return array[: self.sample_shape[0]]
        return _LazyJoinedRows(self, arrays)

    def read_labels(self, arrays: Mapping[str, Any]) -> list[Array]:
        return [np.asarray(arrays[name]).ravel() for name in self.label_names]

    def extract_rows(self, spec: ArraySpec, rows: Array) -> Array:
        """Return one array's values from decoded matrix rows, which may have any leading axes."""
        if len(self.specs) == 1:
            return rows
        values = np.ascontiguousarray(rows[..., self.column_slices[spec.name]])
        native = values.view(np.dtype(spec.dtype).newbyteorder("="))
        return native.reshape(rows.shape[:-1] + spec.row_shape).astype(spec.dtype, copy=False)

    def extract_array(self, spec: ArraySpec, matrix: Array) -> Array:
        """Return one array in its original shape and memory order, from the decoded matrix."""
        array = self.extract_rows(spec, matrix).reshape(spec.shape)
        return np.asarray(array, order="F" if spec.is_fortran else "C")


class _LazyJoinedRows:
    """The matrix of a group, whose rows are read on demand."""

    lazy = True

    def __init__(self, group: ArrayGroup, arrays: Mapping[str, Any]) -> None:
        first, *others = self._specs = group.specs
        self._arrays, self._sample_shape = arrays, group.sample_shape
        row_shape = (sum(spec.column_count for spec in group.specs),) if others else first.row_shape
        self.shape = (math.prod(group.sample_shape), *row_shape)
        self.dtype = first.real_dtype if others else np.dtype(first.dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | IntArray) -> Array:
        if not isinstance(rows, slice):
            return self[int(rows[0]) : int(rows[-1]) + 1][rows - rows[0]]
        start, stop, _ = rows.indices(len(self))
        parts = [
            read_rows(self._arrays[spec.name], self._sample_shape, start, stop)
            for spec in self._specs
        ]
        if len(parts) == 1:
            return parts[0]
        native = (np.ascontiguousarray(part, part.dtype.newbyteorder("=")) for part in parts)
        return np.hstack([part.reshape(stop - start, -1).view(self.dtype) for part in native])
