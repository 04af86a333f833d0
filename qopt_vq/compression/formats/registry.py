"""The registry of file format handlers."""

from collections.abc import Mapping
from typing import Any

from qopt_vq._utils.atomic_write import FilePath

from .base import FormatHandler, ReadOptions, get_suffix
from .contents import Contents
from .gvar.handler import GvarHandler
from .hdf5.handler import Hdf5Handler
from .npy import NpyHandler
from .npz import NpzHandler
from .table import TableHandler

# In the order in which they are tried on an input file. The last accepts any file.
HANDLERS = (NpyHandler(), NpzHandler(), Hdf5Handler(), GvarHandler(), TableHandler())


def get_handler(kind: str) -> FormatHandler:
    """Return the handler for the ``kind`` of a bundle or ``Contents``.

    Plain mappings share the kind "arrays" with .npz files. An unknown kind gets the defaults.
    """
    return next((handler for handler in HANDLERS if handler.kind == kind), FormatHandler())


def find_input_handler(path: FilePath, options: ReadOptions) -> FormatHandler:
    return next(handler for handler in HANDLERS if handler.can_open(path, options))


def find_suffix_handler(path: FilePath) -> FormatHandler | None:
    """Return the handler that the suffix of ``path`` selects, or None."""
    return next((handler for handler in HANDLERS if get_suffix(path) in handler.suffixes), None)


def to_contents(arrays: Mapping[str, Any]) -> Contents:
    """Convert a mapping of arrays or an open ``h5py.File`` to ``Contents``."""
    if isinstance(arrays, Contents):
        return arrays
    if hasattr(arrays, "userblock_size"):  # detects h5py.File without importing h5py
        from .hdf5.contents import Hdf5Contents

        return Hdf5Contents(arrays)
    if not arrays:
        raise ValueError("The mapping is empty: it needs at least one array.")
    return Contents.from_mapping(arrays)
