"""The handler for .npz files, and for plain mappings, which are restored as .npz."""

import shutil
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from qopt_vq._utils.atomic_write import FilePath, atomic_path
from qopt_vq._utils.typing import Array
from qopt_vq.compression.archive.container import MAX_DEFLATE_RATIO
from qopt_vq.compression.archive.reader import ArrayReader

from .base import (
    BatchWrapper,
    FormatHandler,
    OpenedData,
    ReadOptions,
    StoredBundle,
    contains_member,
    get_suffix,
    select_dataset,
    translate_read_errors,
    warn_omitted,
)
from .contents import Contents
from .members import BUFFER_BYTES, Member, PickledArrayError, read_npy
from .npy import write_npy_batches


class NpzContents(Contents):
    """The arrays of an open .npz file. Pickles and other entries are copied without parsing."""

    is_file = True

    def __init__(self, file: zipfile.ZipFile, arrays: Mapping[str, Array]) -> None:
        super().__init__(arrays)
        self._file = file
        names = dict.fromkeys(file.namelist())
        opaque_names = [name for name in names if not (name.endswith(".npy") and name[:-4] in self)]
        self.metadata = {"others": opaque_names}

    @property
    def opaque_names(self) -> list[str]:
        return self.metadata["others"]

    def iterate_lossless_members(self, coded_names: Collection[str]) -> Iterator[Member]:
        yield from super().iterate_lossless_members(coded_names)
        yield from self.iterate_opaque_members()

    def iterate_opaque_members(self) -> Iterator[Member]:
        for index, name in enumerate(self.opaque_names):
            with self._file.open(name) as entry:
                yield f"other{index}", iter(partial(entry.read, BUFFER_BYTES), b"")


class NpzHandler(FormatHandler):
    """The metadata key "others" lists the opaque entries. A plain mapping has none."""

    kind = Contents.kind
    suffixes = (".npz",)
    has_datasets = True

    def open_file(self, path: FilePath, options: ReadOptions) -> OpenedData:
        def read_array(name: str) -> Array:
            with file.open(f"{name}.npy") as entry:
                return read_npy(entry, max_bytes=MAX_DEFLATE_RATIO * Path(path).stat().st_size)

        with translate_read_errors(path, ".npz"):
            file = zipfile.ZipFile(path)
        with file:
            names = [name[:-4] for name in file.namelist() if name.endswith(".npy")]
            is_mapping = options.dataset is None and len(names) > (0 if options.entire_file else 1)
            dataset = None if is_mapping else select_dataset(path, names, options.dataset)
            arrays = {}
            with translate_read_errors(path, ".npz"):
                for name in [] if dataset else names:
                    with suppress(PickledArrayError):
                        arrays[name] = read_array(name)
                data: Any = NpzContents(file, arrays) if arrays else read_array(dataset or names[0])
            yield data, dataset

    def restore(
        self,
        bundle: StoredBundle,
        path: FilePath,
        wrap_batches: BatchWrapper,
        *,
        is_known_suffix: bool,
    ) -> bool:
        if get_suffix(path) not in self.suffixes:
            return False
        self.write_bundle(bundle, path)
        return True

    def warn_not_restored(self, bundle: StoredBundle) -> None:
        if opaque_names := bundle.metadata.get("others"):
            warn_omitted(", ".join(opaque_names), ".npz")

    def write_array(self, archive: ArrayReader, path: FilePath, wrap_batches: BatchWrapper) -> None:
        with (
            atomic_path(path) as temporary_path,
            zipfile.ZipFile(temporary_path, "w") as file,
            _create_entry(file, archive.dataset or "data", ".npy") as entry,
        ):
            write_npy_batches(entry, archive, wrap_batches(archive.batches()), is_fortran=False)

    def write_bundle(self, bundle: StoredBundle, path: FilePath) -> None:
        with atomic_path(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as file:
            for name, array in bundle.decode().items():
                with _create_entry(file, name, ".npy") as entry:
                    npy.write_array(entry, _to_npy_dtype(name, array), allow_pickle=False)
            for index, name in enumerate(bundle.metadata.get("others", ())):
                with (
                    bundle.open_member(f"other{index}") as stored,
                    _create_entry(file, name) as entry,
                ):
                    shutil.copyfileobj(stored, entry)

    def can_replace_lossless(self, bundle: StoredBundle, contents: Contents) -> bool:
        return all(name in contents.opaque_names for name in bundle.metadata.get("others", ()))

    def find_differences(self, bundle: StoredBundle, contents: Contents) -> Iterator[str]:
        yield from super().find_differences(bundle, contents)
        if isinstance(contents, NpzContents):
            names = contents.opaque_names
            has_same_names = names == bundle.metadata.get("others")
            for name, member in zip(names, contents.iterate_opaque_members(), strict=True):
                if not (has_same_names and contains_member(bundle, member)):
                    yield name


def _create_entry(file: zipfile.ZipFile, name: str, suffix: str = "") -> IO[bytes]:
    """Open a new entry, whose sanitized name cannot point outside the extraction directory."""
    components = name.replace("\\", "/").split("/")
    safe_name = "/".join(component for component in components if component.strip(".")) or "data"
    return file.open(safe_name + suffix, "w", force_zip64=True)


def _to_npy_dtype(name: str, array: Array) -> Array:
    """Convert ``array`` to a dtype that .npy stores without pickling."""
    if array.dtype == object and all(isinstance(item, bytes) for item in array.flat):
        array = np.array(array.tolist(), bytes)
    if array.dtype.hasobject:
        raise ValueError(f"An .npz file cannot hold the ragged or empty {name!r}. Write .h5.")
    return array.view(npy.drop_metadata(array.dtype))
