"""The lossless members of a bundle, and the .npy serialization that most of them use."""

import io
import math
import threading
import zipfile
from collections.abc import Iterable
from functools import cached_property
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from qopt_vq._utils.typing import Array
from qopt_vq.compression.archive.container import (
    ContainerReader,
    ContainerWriter,
    report_parse_errors,
)

LOSSLESS_PREFIX = "exact/"  # of the names of these members in the container
BUFFER_BYTES = 2**22  # bytes copied at a time

type Member = tuple[str, Iterable[bytes]]  # the name without LOSSLESS_PREFIX, and the content


class PickledArrayError(ValueError):
    """A .npy file holds Python objects, which are never unpickled."""


def write_members(writer: ContainerWriter, members: Iterable[Member]) -> None:
    for name, buffers in members:
        with writer.open(LOSSLESS_PREFIX + name, zipfile.ZIP_DEFLATED) as file:
            file.writelines(buffers)


def make_npy_member(name: str, array: Any) -> Member:
    npy.write_array(file := io.BytesIO(), np.asarray(array), allow_pickle=False)
    return name, [file.getvalue()]


def read_npy_header(file: IO[bytes], max_bytes: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, Fortran flag and dtype. Reject pickles and sizes over ``max_bytes``."""
    version = npy.read_magic(file)
    read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise PickledArrayError("it holds Python objects, as a ragged array does, and not numbers")
    if (byte_count := math.prod(shape) * dtype.itemsize) > max_bytes:
        raise ValueError(f"it is truncated or damaged: it cannot hold {byte_count:,} bytes of data")
    return shape, is_fortran, dtype


def read_npy(file: IO[bytes], max_bytes: int) -> Array:
    read_npy_header(file, max_bytes)
    file.seek(0)
    return npy.read_array(file)


class NpyMemberReader:
    """A .npy member from which a row range is read without loading the other rows.

    One checksum covers the entire member. It is verified before the first partial read, unless the
    name is already in ``verified_members``, to which it is then added.
    """

    def __init__(self, container: ContainerReader, member: str, verified_members: set[str]) -> None:
        self._container, self._member = container, member
        self._verified_members = verified_members
        with report_parse_errors(container.name):
            self._file, self._size = container.open(member), container.member_sizes[member]
            self.shape, self._is_fortran, self.dtype = read_npy_header(self._file, self._size)
        self._data_offset, self._lock = self._file.tell(), threading.Lock()

    def __getitem__(self, index: Any) -> Array:
        if index is ...:
            with (
                report_parse_errors(self._container.name),
                self._container.open(self._member) as file,
            ):
                return read_npy(file, self._size)
        if self._is_fortran:  # a row is not contiguous in the member
            return self._loaded_array[index]
        if self._member not in self._verified_members:
            self._container.verify(self._member)
            self._verified_members.add(self._member)
        rows, *trailing_indices = index if isinstance(index, tuple) else [index]
        start, stop, _ = rows.indices(self.shape[0])
        values = np.empty((stop - start, *self.shape[1:]), self.dtype)
        with self._lock, report_parse_errors(self._container.name):
            self._file.seek(self._data_offset + start * values[:1].nbytes)
            values.reshape(-1).view(np.uint8).data[:] = self._file.read(values.nbytes)
        return values[:, *trailing_indices]

    @cached_property
    def _loaded_array(self) -> Array:
        return self[...]
