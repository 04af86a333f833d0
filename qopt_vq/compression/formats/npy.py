"""The handler for .npy files."""

from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from qopt_vq._utils.atomic_write import FilePath, atomic_path
from qopt_vq._utils.typing import Array
from qopt_vq.compression.archive.reader import ArrayReader

from .base import BatchWrapper, FormatHandler, OpenedData, ReadOptions, translate_read_errors
from .members import read_npy_header


class NpyHandler(FormatHandler):
    """A single array, which is memory-mapped on input."""

    suffixes = (".npy",)

    def open_file(self, path: FilePath, options: ReadOptions) -> OpenedData:
        with translate_read_errors(path, ".npy"), open(path, "rb") as file:
            read_npy_header(file, max_bytes=Path(path).stat().st_size)
            array = np.load(path, mmap_mode="r")
        yield array, None

    def write_array(self, archive: ArrayReader, path: FilePath, wrap_batches: BatchWrapper) -> None:
        is_fortran = archive.layout.is_fortran_order and archive.layout.sample_axes == 1
        with atomic_path(path) as temporary_path, open(temporary_path, "wb") as file:
            write_npy_batches(file, archive, wrap_batches(archive.batches()), is_fortran=is_fortran)


def write_npy_batches(
    file: IO[bytes], archive: ArrayReader, batches: Iterable[Array], *, is_fortran: bool
) -> None:
    """Write the decoded ``batches`` as a .npy file. Fortran order needs a seekable ``file``."""
    dtype, shape = archive.dtype, archive.shape
    header = {"descr": dtype.str, "fortran_order": is_fortran, "shape": shape}
    npy.write_array_header_1_0(file, header)
    offset = file.tell() if is_fortran else 0
    for batch in batches:
        if not is_fortran:
            file.write(batch.reshape(-1).view(np.uint8).data)
            continue
        for index, column in enumerate(batch.T.reshape(-1, len(batch))):
            file.seek(offset + index * shape[0] * dtype.itemsize)
            file.write(column.tobytes())
        offset += len(batch) * dtype.itemsize
