"""Reading an HDF5 file as input."""

import os
import posixpath
import warnings
from collections.abc import Collection, Iterator
from itertools import chain
from typing import Any

import h5py
import numpy as np
from h5py import h5z

from qopt_vq._utils.atomic_write import FilePath
from qopt_vq._utils.typing import Array
from qopt_vq.compression.formats.base import (
    OpenedData,
    ReadOptions,
    select_dataset,
    translate_read_errors,
)
from qopt_vq.compression.formats.contents import Contents
from qopt_vq.compression.formats.members import BUFFER_BYTES, Member

from .attributes import read_attributes
from .datasets import (
    CHUNK_CACHE_BYTES,
    check_declared_size,
    check_group_depth,
    find_datasets,
    is_emcee_group,
    is_mostly_unwritten,
    is_virtual_or_external,
    read_sample_axes,
    wrap_complex,
)
from .skeleton import iterate_skeleton_members

_LOSSLESS_FILTERS = {
    h5z.FILTER_DEFLATE,
    h5z.FILTER_SHUFFLE,
    h5z.FILTER_LZF,
    h5z.FILTER_SZIP,
    h5z.FILTER_FLETCHER32,
}


class Hdf5Contents(Contents):
    """The datasets of an open file."""

    kind, is_file = "hdf5", True

    def __init__(self, file: h5py.File) -> None:
        super().__init__(find_datasets(file))
        self.file, self.metadata = file, {"suffix": os.path.splitext(file.filename)[1].lower()}
        if file.mode != "r":
            file.flush()
        for name, dataset in self.items():
            self.coordinates |= _find_coordinates(dataset)
            if axes := read_sample_axes(dataset):
                self.sample_axes[name] = axes
            # emcee preallocates future steps.
            if axes and is_emcee_group(dataset.parent) and not is_mostly_unwritten(dataset):
                step_count = int(dataset.parent.attrs["iteration"])
                if step_count < dataset.shape[0] and _is_zero_padded(dataset, step_count):
                    self.used_lengths[name] = step_count
        self.coordinates |= _find_coordinates(file)
        if external_names := self._find_external_references():
            warnings.warn(
                f"{', '.join(external_names[:10])} in {file.filename} only point to other files. "
                "The archive holds the links and not that data, so keep those files.",
                stacklevel=2,
            )

    def can_encode(self, name: str) -> bool:
        dataset = self[name]
        if dataset.shape is None or is_virtual_or_external(dataset) or is_mostly_unwritten(dataset):
            return False
        properties = dataset.id.get_create_plist()
        filters = {properties.get_filter(k)[0] for k in range(properties.get_nfilters())}
        # HDF5 releases disagree on whether a chunk's offset includes the file's user block.
        has_offset = not self.file.userblock_size if dataset.chunks else dataset.id.get_offset()
        is_written = dataset.id.get_storage_size() > 0
        is_lossless = filters <= _LOSSLESS_FILTERS
        return bool(has_offset and is_written and is_lossless and not dataset.is_scale)

    def read_array(self, name: str) -> Array:
        check_declared_size(self[name])
        return super().read_array(name)

    def get_array_metadata(self, name: str) -> dict[str, Any]:
        return {"attributes": read_attributes(self[name])} if len(self) == 1 else {}

    def iterate_lossless_members(self, coded_names: Collection[str]) -> Iterator[Member]:
        return iterate_skeleton_members(self.file.filename, [self[name] for name in coded_names])

    def _find_external_references(self) -> list[str]:
        names = [
            name
            for name, dataset in self.items()
            if dataset.external
            or (
                dataset.is_virtual
                and any(source.file_name != "." for source in dataset.virtual_sources())
            )
        ]
        self.file.visititems_links(
            lambda name, link: names.append(name) if isinstance(link, h5py.ExternalLink) else None
        )
        return names


def open_input_file(path: FilePath, options: ReadOptions) -> OpenedData:
    """Yield the selected dataset and its name, or ``Hdf5Contents`` and None."""
    with translate_read_errors(path, "HDF5"):
        file = h5py.File(path, "r", rdcc_nbytes=CHUNK_CACHE_BYTES)
    with file:
        name = options.dataset and options.dataset.strip("/")
        check_group_depth(name or "")
        if not (name and isinstance(file.get(name), h5py.Dataset)):
            datasets = find_datasets(file)
            if name is None and datasets:
                first_dataset = next(iter(datasets.values()))
                # The skeleton of a file that only references its one dataset would hold no data.
                lacks_data = is_virtual_or_external(first_dataset) or is_mostly_unwritten(
                    first_dataset
                )
                if len(datasets) > 1 or (options.entire_file and not lacks_data):
                    yield Hdf5Contents(file), None
                    return
            name = select_dataset(path, list(datasets), name)
        dataset = file[name]
        if dataset.shape is None:
            raise ValueError(f"Dataset {name} is empty.")
        check_declared_size(dataset)
        yield wrap_complex(dataset), name


def _find_coordinates(node: Any) -> set[str]:
    """Return the datasets that NetCDF's convention names as a variable's coordinates or bounds."""
    group = node.name if isinstance(node, h5py.Group) else node.parent.name
    names = []
    for key in ("coordinates", "bounds"):
        if key in node.attrs and node.attrs.get_id(key).get_type().get_class() == h5py.h5t.STRING:
            value = node.attrs[key]
            text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
            names += text.split()
    return {posixpath.normpath(posixpath.join(group, name)).lstrip("/") for name in names}


def _is_zero_padded(dataset: Any, start: int) -> bool:
    """Return whether every byte of the fill value and of the rows from ``start`` on is zero."""
    batch_row_count = max(1, BUFFER_BYTES * dataset.shape[0] // max(dataset.nbytes, 1))
    batches = (
        dataset[row : row + batch_row_count]
        for row in range(start, dataset.shape[0], batch_row_count)
    )
    return not any(
        np.asarray(values).tobytes().strip(b"\0") for values in chain([dataset.fillvalue], batches)
    )
