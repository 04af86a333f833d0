"""Operations on individual HDF5 datasets."""

import os
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from qopt_vq._utils.typing import Array
from qopt_vq.compression.archive.container import MAX_DEFLATE_RATIO
from qopt_vq.compression.formats.base import translate_read_errors
from qopt_vq.compression.formats.contents import SampleAxes, parse_arviz_dimensions

from .attributes import read_attributes

MAX_UNWRITTEN_BYTES = 2**32  # of a preallocated dataset, which are read as its fill value
MAX_GROUP_DEPTH = 100  # HDF5 resolves each path from the root, so the time is quadratic in it
CHUNK_CACHE_BYTES = 2**26  # per dataset, so that a chunk is not decompressed for each row range
_COMPLEX_FIELD_NAMES = [("re", "im"), ("real", "imag"), ("real", "imaginary"), ("r", "i")]


class ComplexDataset:
    """A dataset of compounds such as {re, im}, read and written as complex numbers."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset = dataset
        self._real_field, self._imaginary_field = dataset.dtype.names
        self.dtype = np.promote_types(dataset.dtype[0], np.complex64)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)

    def __array__(self, *_: Any, **__: Any) -> Array:
        return self[...]

    def __getitem__(self, index: Any) -> Array:
        stored = self._dataset[index]
        values = np.array(stored[self._real_field], self.dtype)
        values.imag = stored[self._imaginary_field]
        return values

    def __setitem__(self, index: Any, values: Array) -> None:
        self._dataset[index] = np.rec.fromarrays([values.real, values.imag], self._dataset.dtype)


def wrap_complex(dataset: h5py.Dataset) -> Any:
    """Return a ``ComplexDataset`` if the compounds are complex numbers, and else ``dataset``."""
    dtype = dataset.dtype
    has_complex_fields = tuple(name.lower() for name in dtype.names or ()) in _COMPLEX_FIELD_NAMES
    if has_complex_fields and dtype[0] == dtype[1] and dtype[0].char in "fd":
        return ComplexDataset(dataset)
    return dataset


def open_stream(stream: IO[bytes], mode: str) -> h5py.File:
    """Open HDF5 through a Python file object, so that a full disk raises ``OSError``."""
    # The HDF5 1.8 format is the oldest that supports large attributes.
    libver = "v108" if mode == "w" else None
    return h5py.File(stream, mode, rdcc_nbytes=CHUNK_CACHE_BYTES, libver=libver)


def find_datasets(file: h5py.Group) -> dict[str, Any]:
    """Return every dataset once, by its path. Links are not followed."""
    datasets = {}

    def visit_node(name: Any, node: Any) -> None:
        check_group_depth(name)
        if isinstance(node, h5py.Dataset) and isinstance(name, str):
            with suppress(TypeError, ValueError):  # a type that numpy lacks stays in the skeleton
                datasets[name] = wrap_complex(node)

    file.visititems(visit_node)
    return datasets


def create_dataset(file: h5py.File, name: str, array: Array) -> None:
    is_text = array.dtype.kind == "U"
    values = array.astype(object) if is_text else array
    try:
        file.create_dataset(name, data=values, dtype=h5py.string_dtype() if is_text else None)
    except (TypeError, ValueError) as error:
        raise ValueError(f"HDF5 cannot hold {name!r} ({error}). Write .npz.") from error


def read_sample_axes(dataset: Any) -> SampleAxes | None:
    """Return the sample axes if ArviZ's or emcee's metadata declares them."""
    name = dataset.name
    if name and is_emcee_group(dataset.parent) and name.rpartition("/")[2] != "accepted":
        return SampleAxes(axis_count=2, time_axis=0)
    if "DIMENSION_LIST" not in dataset.attrs:
        return None
    names = [scales[0].name.rpartition("/")[2] for scales in dataset.dims if len(scales)]
    return parse_arviz_dimensions(names)


def prepare_dataset(
    dataset: Any, sample_axes: int | None
) -> tuple[Any, int | None, dict[str, Any]]:
    """Return the values, sample axis count and header metadata for archiving one dataset."""
    check_group_depth(dataset.name or "")
    check_declared_size(dataset)
    metadata: dict[str, Any] = {}
    if attributes := read_attributes(dataset):
        metadata["attributes"] = attributes
    if sample_axes is None and (axes := read_sample_axes(dataset)):
        sample_axes, metadata["time_axis"] = axes
    return wrap_complex(dataset), sample_axes, metadata


def is_emcee_group(group: h5py.Group) -> bool:
    return all(name in group.attrs for name in ("nwalkers", "ndim", "iteration"))


def is_virtual_or_external(dataset: Any) -> bool:
    return bool(dataset.is_virtual or dataset.external)


def is_mostly_unwritten(dataset: Any) -> bool:
    """Return whether the declared size exceeds the stored size by more than a preallocation."""
    return dataset.nbytes > MAX_DEFLATE_RATIO * dataset.id.get_storage_size() + MAX_UNWRITTEN_BYTES


def check_group_depth(name: str | bytes) -> None:
    """Raise ``ValueError`` if the path ``name`` has more than ``MAX_GROUP_DEPTH`` groups."""
    path = os.fsdecode(name).strip("/")
    if path.count("/") > MAX_GROUP_DEPTH:
        raise ValueError(
            f"The groups under {path.partition('/')[0]!r} are nested deeper than the limit of "
            f"{MAX_GROUP_DEPTH} levels. Copy the datasets to a file with fewer levels."
        )


def check_declared_size(dataset: Any) -> None:
    """Raise ``ValueError`` if a dataset is far larger than the data in its files."""
    if dataset.is_virtual:
        held_bytes = _count_virtual_source_bytes(dataset)
    elif dataset.external:
        paths = {Path(name) for name, _, _ in dataset.external}
        held_bytes = sum(path.stat().st_size for path in paths if path.exists())
    else:
        held_bytes = MAX_DEFLATE_RATIO * dataset.id.get_storage_size()
    if dataset.nbytes > held_bytes + MAX_UNWRITTEN_BYTES:
        raise ValueError(
            f"{dataset.file.filename} cannot hold the {dataset.nbytes:,} bytes that "
            f"{dataset.name} declares, and the limit for unwritten data is "
            f"{MAX_UNWRITTEN_BYTES:,}. Resize it to the used rows."
        )


def _count_virtual_source_bytes(dataset: h5py.Dataset) -> int:
    """Raise ``ValueError`` for a missing source, which HDF5 would read as the fill value."""
    path, byte_count = Path(dataset.file.filename), 0
    for file_name, name in {(s.file_name, s.dset_name) for s in dataset.virtual_sources()}:
        source_path = path if file_name == "." else path.parent / file_name
        source_path = source_path if source_path.is_file() else Path(file_name)
        with (
            translate_read_errors(f"{source_path}, a source of {path},", "HDF5"),
            nullcontext(dataset.file) if file_name == "." else h5py.File(source_path, "r") as file,
        ):
            if not isinstance(source := file.get(name), h5py.Dataset):
                raise ValueError(f"it has no dataset {name!r}")
            max_bytes = MAX_DEFLATE_RATIO * source.id.get_storage_size()
            byte_count += min((source.size or 0) * dataset.dtype.itemsize, max_bytes)
    return byte_count
