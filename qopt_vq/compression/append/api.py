"""``append``: appending rows to an archive on disk."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qopt_vq._utils.atomic_write import FilePath
from qopt_vq._utils.validation import check_count
from qopt_vq.compression.api import create_archive
from qopt_vq.compression.archive.container import ContainerWriter
from qopt_vq.compression.arrays.row_source import flatten_sample_axes, get_table_labels
from qopt_vq.compression.bundle.array_archive import Archive
from qopt_vq.compression.bundle.header import BUNDLE_KEY
from qopt_vq.compression.bundle.reader import load
from qopt_vq.compression.formats.table import (
    check_table_prefix,
    concatenate_tables,
    has_only_float_columns,
    is_dataframe,
)

from .array import append_array
from .bundle import append_bundle
from .extension import Extension, starts_with_archive
from .lock import lock_archive


def append(path: FilePath, X: Any, *, axis: int | None = None) -> Any:
    """Add the rows of ``X`` to the archive at ``path``, and return the longer archive.

    Earlier rows keep their decoded values. The new rows get the archive's target, relative to the
    rows present at this write. If ``X`` begins with the archive's own rows, only the others are
    added. The file is replaced atomically, and concurrent appends wait for each other.

    Args:
        path: the archive file, which must have format version 2 or later.
        X: the new rows, as an array with the same row shape, a DataFrame with the same columns, or
            a mapping or HDF5 file with the same arrays.
        axis: the sample axis to extend, such as 1 for more draws of (chain, draw) samples. By
            default it is the one whose length differs from the archive's, or else the first.
    """
    if axis is not None:
        check_count("axis", axis, minimum=0)
    with lock_archive(path):
        archive = load(path)
        if BUNDLE_KEY in archive.container.header:
            return create_archive(
                path, lambda writer: append_bundle(writer, archive.container, X, axis)
            )
        return create_archive(path, lambda writer: _append_rows(writer, archive, X, axis))


def _append_rows(writer: ContainerWriter, archive: Archive, X: Any, axis: int | None) -> None:
    if isinstance(X, Mapping):
        raise ValueError("The archive holds one array. Choose one of the new ones with --dataset.")
    layout, metadata, table = archive.layout, dict(archive.metadata), None
    if is_dataframe(X):
        from qopt_vq.tables.dataframes import split_frame

        text_keys = archive.table["text"] if archive.table else ()
        X, table, _ = split_frame(X, text_columns=list(map(int, text_keys)))
        if archive.table:
            metadata["table"] = concatenate_tables(archive.table, table, len(archive))
        elif table["text"]:
            raise ValueError("The new rows have text, and the archive holds only numbers.")
        elif layout.row_shape == () and X.shape[1] == 1:
            X = X[:, 0]
    elif archive.table and not has_only_float_columns(archive.table):
        raise ValueError(
            f"The archive holds a table. Pass a table with the columns {archive.table['names']}."
        )
    elif hasattr(X, "read_direct"):
        from qopt_vq.compression.formats.hdf5.datasets import prepare_dataset

        X = prepare_dataset(X, layout.sample_axes)[0]
    X = _convert_rows(X, archive)
    old_shape, data_shape = archive.shape[: layout.sample_axes], X.shape[: layout.sample_axes]
    rows = flatten_sample_axes(X, layout.sample_axes)[0]
    if not hasattr(X, "dask") and starts_with_archive(archive, rows, data_shape):
        extension = Extension(old_shape, data_shape)
        if archive.table and table:
            check_table_prefix(archive.table, table, len(archive))
            metadata["table"] = table
        if not extension.adds_rows:
            raise ValueError("The new data has no rows that the archive lacks.")
    else:
        extension = Extension.from_new_rows(old_shape, data_shape, axis)
    append_array(
        writer, archive, rows, extension, group_labels=get_table_labels(metadata), metadata=metadata
    )


def _convert_rows(X: Any, archive: Archive) -> Any:
    """Check the shape of ``X``, and convert it to the archive's type if that loses nothing."""
    if not hasattr(X, "shape") or hasattr(X, "dims") or hasattr(X, "iloc"):
        X = np.asarray(X)
    sample_axes, shape = archive.layout.sample_axes, tuple(X.shape)
    if len(shape) != len(archive.shape) or shape[sample_axes:] != archive.layout.row_shape:
        raise ValueError(
            f"The new rows have shape {shape}, and do not continue an array of shape "
            f"{archive.shape}."
        )
    if 0 in shape:
        raise ValueError(f"The new data is empty: its shape is {shape}, and it needs rows.")
    if X.dtype.char == archive.dtype.char:
        return X
    X = np.asanyarray(X)
    if X.dtype.kind in "biuf" or X.dtype.kind == archive.dtype.kind:
        with np.errstate(over="ignore", invalid="ignore"):
            converted = X.astype(archive.dtype)
            restored = converted if X.dtype.kind == "c" else converted.real
            if np.array_equal(restored.astype(X.dtype), X, equal_nan=True):
                return converted
    raise ValueError(
        f"The new rows are of type {X.dtype}, and the archive's type {archive.dtype} cannot hold "
        "their values exactly. If that is acceptable, convert them with astype."
    )
