"""The named arrays of a mapping or a file, with the metadata that a bundle must preserve."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from qopt_vq._utils.typing import Array

from .members import Member, make_npy_member

MIN_SAMPLE_COUNT = 40  # 20 rows are kept exactly, so a shorter array cannot be halved


class SampleAxes(NamedTuple):
    """The number of leading axes that index samples, and which of them is time."""

    axis_count: int
    time_axis: int


class Contents(Mapping[str, Any]):
    """Arrays by name. Each has ``shape`` and ``dtype`` and can be sliced.

    Attributes:
        kind: the key of the format's handler in the registry, as stored in the bundle header.
        is_file: whether the arrays come from a file.
        sample_axes: for each array that metadata marks as samples. If any array is marked, the
            others are not samples.
        used_lengths: for each array that is padded with zeros, the length without the padding.
        coordinates: the arrays that metadata marks as coordinates, which are not samples.
        metadata: JSON that the bundle header stores about the source.
    """

    kind, is_file = "arrays", False

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self._arrays = dict(arrays)
        self.sample_axes: dict[str, SampleAxes] = {}
        self.used_lengths: dict[str, int] = {}
        self.coordinates: set[str] = set()
        self._fill_values: dict[str, list[complex]] = {}
        self.metadata: dict[str, Any] = {}

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, Any]) -> Contents:
        """Validate and flatten ``mapping``. Nested mappings give names such as "posterior/mu"."""
        arrays, sample_axes, coordinates, fill_values = {}, {}, set(), {}
        for name, value, is_coordinate in _iterate_leaves(mapping, prefix=""):
            if name in arrays:
                raise ValueError(f"Two arrays are named {name!r}. Rename one.")
            if hasattr(value, "columns") or np.ma.is_masked(value):
                raise ValueError(f"{name!r} is a table or a masked array. Pass a plain array.")
            if is_coordinate:
                coordinates.add(name)
            elif axes := parse_arviz_dimensions(getattr(value, "dims", ())):
                sample_axes[name] = axes
            fill_values[name] = read_fill_values(value)
            is_lazy = isinstance(value, np.memmap) or hasattr(value, "read_direct")
            arrays[name] = value if is_lazy and value.dtype.kind in "fc" else _to_array(name, value)
        contents = cls(arrays)
        contents.sample_axes, contents.coordinates = sample_axes, coordinates
        contents._fill_values = fill_values
        return contents

    def __getitem__(self, name: str) -> Any:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    @property
    def opaque_names(self) -> list[str]:
        """The names of the file's entries that are not arrays, and are copied without parsing."""
        return []

    def get_used_shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of an array without its zero padding."""
        shape = tuple(map(int, self[name].shape))
        return (self.used_lengths[name], *shape[1:]) if name in self.used_lengths else shape

    def match_names(self, pattern: str) -> list[str]:
        """Return the array at a path such as "/run/x", or those in a group or matching a glob."""
        path = pattern if pattern in self else pattern.strip("/")
        if path in self:
            return [path]
        return [
            name
            for name in self
            if pattern == "/"
            or name.startswith(f"{path}/")
            or fnmatchcase(name, path)
            or fnmatchcase(name, f"{path}/*")
        ]

    def read_array(self, name: str) -> Array:
        """Return an entire array in memory."""
        return np.asarray(self[name][...])

    def get_fill_values(self, name: str) -> list[complex]:
        """Return the values that metadata declares to mark an array's missing data."""
        return (
            self._fill_values[name] if name in self._fill_values else read_fill_values(self[name])
        )

    def can_encode(self, name: str) -> bool:
        """Return whether decoded values can replace the array when the file is restored."""
        return True

    def get_array_metadata(self, name: str) -> dict[str, Any]:
        """Return extra JSON for the array header of ``name`` when it is encoded by itself."""
        return {}

    def iterate_lossless_members(self, coded_names: Collection[str]) -> Iterator[Member]:
        """Yield the members that hold everything except the arrays in ``coded_names``."""
        for index, name in enumerate(self):
            if name not in coded_names:
                yield make_npy_member(f"{index}.npy", self[name])


def parse_arviz_dimensions(dims: Any) -> SampleAxes | None:
    """Return the sample axes if the first two dimensions are ArviZ's "chain" and "draw"."""
    names = tuple(dims[:2]) if isinstance(dims, Sequence) else ()
    if set(names) != {"chain", "draw"}:
        return None
    return SampleAxes(axis_count=2, time_axis=names.index("draw"))


def read_fill_values(array: Any) -> list[complex]:
    """Return the fill values that an HDF5 dataset or an xarray variable declares."""
    attributes = getattr(array, "attrs", {})
    declared = [attributes[key] for key in ("_FillValue", "missing_value") if key in attributes]
    # h5py reports 0 if there is no fill value, and 2 is H5D_FILL_VALUE_USER_DEFINED.
    if hasattr(array, "read_direct") and array.id.get_create_plist().fill_value_defined() == 2:
        declared.append(array.fillvalue)
    arrays = [np.ravel(value) for value in declared]
    return list({complex(x) for values in arrays if values.dtype.kind in "iufc" for x in values})


def map_fill_values(
    values: list[complex], columns: range, is_complex: bool
) -> dict[int, list[float]]:
    """Return the fill values of each real column of one array."""
    parts = [[value.real for value in values], [value.imag for value in values]]
    return {
        column: parts[offset % 2 if is_complex else 0]
        for offset, column in enumerate(columns if values else ())
    }


def _iterate_leaves(mapping: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any, bool]]:
    """Yield the path and value of each array, and whether it is a coordinate."""
    coordinates = getattr(mapping, "coords", {})  # xarray omits them from a Dataset's items
    for name, value in {**mapping, **coordinates}.items():
        if not isinstance(name, str) or not name:
            raise ValueError(f"An array name must be a non-empty string, not {name!r}.")
        if isinstance(value, Mapping):
            yield from _iterate_leaves(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value, name in coordinates


def _to_array(name: str, value: Any) -> Array:
    try:
        array = np.asarray(value)
        if array.dtype == object and all(isinstance(item, str | bytes) for item in array.flat):
            array = np.array(array.tolist())
        if array.dtype.hasobject:
            raise ValueError
    except ValueError as error:
        raise ValueError(f"{name!r} is ragged or holds Python objects. Pass an array.") from error
    return array
