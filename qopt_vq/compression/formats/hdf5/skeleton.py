"""The skeleton of an HDF5 file: its bytes, with zeros instead of the coded datasets' values."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any
from weakref import WeakKeyDictionary, finalize

import h5py
import numpy as np

from qopt_vq._utils.typing import Array, IntArray
from qopt_vq.compression.archive.container import report_corruption
from qopt_vq.compression.formats.base import BatchWrapper, StoredBundle
from qopt_vq.compression.formats.members import BUFFER_BYTES, Member, make_npy_member
from qopt_vq.compression.formats.slabs import SlabIndex

from .datasets import is_virtual_or_external, open_stream, wrap_complex

_open_skeletons: WeakKeyDictionary[StoredBundle, h5py.File] = WeakKeyDictionary()


def iterate_skeleton_members(path: str, coded_datasets: Iterable[Any]) -> Iterator[Member]:
    """Yield the lengths of the alternately stored and omitted byte ranges, then the stored ones."""
    extents = sorted(extent for dataset in coded_datasets for extent in _get_extents(dataset))
    omitted_ranges = np.cumsum(np.array(extents, "<i8").reshape(-1, 2), axis=1)
    boundaries = np.concatenate([[0], omitted_ranges.ravel(), [os.path.getsize(path)]])
    yield make_npy_member("spans.npy", np.diff(boundaries))
    yield "file", _read_byte_ranges(path, boundaries.reshape(-1, 2))


def write_skeleton_file(bundle: StoredBundle, stream: IO[bytes]) -> None:
    """Write the skeleton to ``stream``. This is the inverse of ``iterate_skeleton_members``."""
    with bundle.open_member("file") as stored, report_corruption(bundle.container.name):
        for index, length in enumerate(bundle.read_npy_member("spans.npy").tolist()):
            if index % 2:
                stream.seek(length, os.SEEK_CUR)
            else:
                for offset in range(0, length, BUFFER_BYTES):
                    stream.write(stored.read(min(BUFFER_BYTES, length - offset)))
        stream.truncate()


def open_skeleton(bundle: StoredBundle) -> h5py.File:
    """Return the skeleton as a read-only temporary file, cached for the lifetime of ``bundle``."""
    if bundle not in _open_skeletons:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        # h5py never closes a stream, and a dataset may use it after ``bundle`` is collected.
        stream = open(file.fileno(), "r+b", closefd=False)  # noqa: SIM115
        finalize(stream, file.close)
        write_skeleton_file(bundle, stream)
        _open_skeletons[bundle] = h5py.File(stream, "r")
    return _open_skeletons[bundle]


def open_lossless_dataset(bundle: StoredBundle, name: str) -> Any:
    dataset = open_skeleton(bundle)[name]
    if is_virtual_or_external(dataset):
        raise ValueError(f"{name!r} points to other datasets. Decompress the file to read it.")
    return wrap_complex(dataset)


def restore_file(bundle: StoredBundle, stream: IO[bytes], wrap_batches: BatchWrapper) -> None:
    """Write the skeleton to ``stream``, and then the decoded values of the coded datasets."""
    write_skeleton_file(bundle, stream)
    with open_stream(stream, "r+") as file:
        datasets = {name: _reset_dataset(file, name) for name in bundle.coded}
        for name, index, values in bundle.decode_slabs(wrap_batches):
            _write_slab(datasets[name], index, values)


def _get_extents(dataset: Any) -> list[tuple[int, int]]:
    """Return the file offset and size of each contiguous range of the dataset's bytes."""
    if not dataset.chunks:
        offset = dataset.id.get_offset()
        return [] if offset is None else [(offset, dataset.id.get_storage_size())]
    extents: list[tuple[int, int]] = []
    dataset.id.chunk_iter(lambda chunk: extents.append((chunk.byte_offset, chunk.size)))
    return extents


def _read_byte_ranges(path: str, ranges: IntArray) -> Iterator[bytes]:
    with open(path, "rb") as file:
        for start, stop in ranges.tolist():
            file.seek(start)
            for offset in range(start, stop, BUFFER_BYTES):
                yield file.read(min(BUFFER_BYTES, stop - offset))


def _reset_dataset(file: h5py.File, name: str) -> Any:
    """Return a coded dataset of a skeleton, prepared for writing."""
    dataset = file[name]
    if is_virtual_or_external(dataset):
        raise ValueError(f"The archive is damaged: dataset {name!r} is stored in another file.")
    if dataset.chunks:  # discards the zeroed chunks, which no filter could decompress
        row_count = len(dataset)
        dataset.resize(0, axis=0)
        dataset.resize(row_count, axis=0)
    return wrap_complex(dataset)


def _write_slab(dataset: Any, index: SlabIndex, values: Array) -> None:
    """Write ``values``, but allocate no chunks for trailing rows that equal the fill value."""
    is_filled = dataset.id.get_create_plist().get_fill_time() != h5py.h5d.FILL_TIME_NEVER
    if dataset.chunks and is_filled and values.dtype == dataset.id.dtype:
        fill_row = np.full(values.shape[1:], dataset.fillvalue, values.dtype)
        row_bytes = np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8)
        used_mask = (row_bytes != fill_row.reshape(-1).view(np.uint8)).any(axis=1)
        row_count = np.flatnonzero(used_mask).max(initial=-1) + 1
        index = (slice(index[0].start, index[0].start + row_count), *index[1:])
        values = values[:row_count]
    dataset[index] = values
