"""Opening an input file: .npy, .npz, HDF5, NetCDF-4 or text."""

from collections.abc import Collection
from contextlib import contextmanager

from qopt_vq._utils.atomic_write import FilePath

from .base import OpenedData, ReadOptions, get_suffix
from .registry import find_input_handler

UNSUPPORTED_SUFFIXES = (".qvq", ".xlsx", ".xls", ".ods", ".gz", ".zip", ".parquet", ".mat")


@contextmanager
def open_data(
    path: FilePath,
    dataset: str | None = None,
    *,
    entire_file: bool = False,
    kind: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    text_columns: Collection[int] = (),
) -> OpenedData:
    """Yield the input for ``compress``, and its dataset name or None.

    The input is the named ``dataset``, the file's only array, or a mapping that represents the
    entire file. HDF5 is detected by content. A file with an unknown suffix is read as text.

    Args:
        path: an HDF5, NetCDF-4, .npz or .npy file, or a text table.
        dataset: the name of one array in an HDF5 or .npz file. None selects the entire file.
        entire_file: yield a mapping even if an HDF5 or .npz file has one array, or if gvar's lines
            would also form a table.
        kind: the ``kind`` of the bundle that the file belongs to. If that came from gvar's format,
            tagged lines are read as such however few they are.
        header, separator, text_columns: as for ``read_table``.

    Use it as ``with open_data(path) as (data, name):``, because the data may need the open file.
    """
    with open(path, "rb") as file:  # an unreadable file raises the operating system's error
        if file.read(4) in (b"CDF\1", b"CDF\2", b"CDF\5"):
            raise ValueError(f"{path} is classic NetCDF. Convert it with nccopy -k netCDF-4.")
    options = ReadOptions(
        dataset=dataset,
        entire_file=entire_file,
        kind=kind,
        header=header,
        separator=separator,
        text_columns=text_columns,
    )
    handler = find_input_handler(path, options)
    if not handler.has_datasets:
        if dataset is not None:
            raise ValueError(f"{path} has no datasets to choose from: only HDF5 and .npz files do.")
        if (suffix := get_suffix(path)) in UNSUPPORTED_SUFFIXES:
            raise ValueError(f"Cannot read {suffix} files: use .npy, .npz, HDF5 or a text table.")
    yield from handler.open_file(path, options)
