"""Decoding an archive into a file, whose suffix selects the format."""

from qopt_vq._utils.atomic_write import FilePath
from qopt_vq.compression.archive.reader import ArrayReader

from .base import BatchWrapper, StoredBundle, get_suffix, warn_omitted
from .hdf5.handler import Hdf5Handler
from .registry import find_suffix_handler
from .table import SEPARATOR_BY_SUFFIX, warn_table_omissions


def write_file(
    path: FilePath,
    array: ArrayReader | None,
    bundle: StoredBundle | None,
    wrap_batches: BatchWrapper,
) -> None:
    """Restore the original file if the suffix allows it, and otherwise convert the arrays.

    An archive of a file with one dataset is given both as ``array`` and as ``bundle``.
    """
    handler = find_suffix_handler(path)
    if bundle and bundle.handler.restore(
        bundle, path, wrap_batches, is_known_suffix=handler is not None
    ):
        return
    if handler is None:
        suffixes = ", ".join([".npy", ".npz", ".h5", *SEPARATOR_BY_SUFFIX])
        raise ValueError(f"Cannot infer the format of {path}. Use one of the suffixes {suffixes}.")
    if array is not None:
        handler.write_array(array, path, wrap_batches)
        warn_table_omissions(array.table, get_suffix(path))
        if array.attributes and not isinstance(handler, Hdf5Handler) and not array.prefix:
            warn_omitted("the attributes", ".h5")
    elif bundle:
        handler.write_bundle(bundle, path)
    if bundle:
        bundle.handler.warn_not_restored(bundle)
