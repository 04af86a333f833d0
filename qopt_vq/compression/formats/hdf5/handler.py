"""The handler for HDF5 and NetCDF-4 files."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from qopt_vq._utils.atomic_write import FilePath, atomic_path
from qopt_vq._utils.typing import Array
from qopt_vq.compression.archive.container import ContainerWriter
from qopt_vq.compression.archive.reader import ArrayReader
from qopt_vq.compression.formats.base import (
    BatchWrapper,
    FormatHandler,
    OpenedData,
    ReadOptions,
    StoredBundle,
    contains_member,
    get_suffix,
    warn_omitted,
)
from qopt_vq.compression.formats.contents import Contents
from qopt_vq.compression.formats.slabs import split_into_slabs

from .attributes import write_attributes


class Hdf5Handler(FormatHandler):
    """A bundle stores the file's *skeleton*: its bytes, except those of the coded datasets.

    Every other HDF5 feature is therefore restored without any code for it.
    """

    kind = "hdf5"
    suffixes = (".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4")
    has_datasets = True

    def can_open(self, path: FilePath, options: ReadOptions) -> bool:
        import h5py

        return super().can_open(path, options) or bool(h5py.is_hdf5(path))

    def open_file(self, path: FilePath, options: ReadOptions) -> OpenedData:
        from .contents import open_input_file

        return open_input_file(path, options)

    def open_lossless_array(self, bundle: StoredBundle, name: str) -> Any:
        from .skeleton import open_lossless_dataset

        return open_lossless_dataset(bundle, name)

    def restore(
        self,
        bundle: StoredBundle,
        path: FilePath,
        wrap_batches: BatchWrapper,
        *,
        is_known_suffix: bool,
    ) -> bool:
        if is_known_suffix and get_suffix(path) not in (*self.suffixes, bundle.metadata["suffix"]):
            return False
        from .skeleton import restore_file

        with atomic_path(path) as temporary_path, open(temporary_path, "wb+") as stream:
            restore_file(bundle, stream, wrap_batches)
        return True

    def warn_not_restored(self, bundle: StoredBundle) -> None:
        warn_omitted("the attributes and the rest of the HDF5 file", ".h5")

    def write_array(self, archive: ArrayReader, path: FilePath, wrap_batches: BatchWrapper) -> None:
        from .datasets import open_stream

        with (
            atomic_path(path) as temporary_path,
            open(temporary_path, "wb+") as stream,
            open_stream(stream, "w") as file,
        ):
            dataset = file.create_dataset(archive.dataset or "data", archive.shape, archive.dtype)
            write_attributes(dataset, archive.attributes)
            sample_shape = archive.shape[: archive.layout.sample_axes]
            for index, rows in split_into_slabs(wrap_batches(archive.batches()), sample_shape):
                dataset[index] = rows

    def write_bundle(self, bundle: StoredBundle, path: FilePath) -> None:
        from .datasets import create_dataset, open_stream

        with (
            atomic_path(path) as temporary_path,
            open(temporary_path, "wb+") as stream,
            open_stream(stream, "w") as file,
        ):
            for name, array in bundle.decode().items():
                create_dataset(file, name, array)

    def is_counter(self, bundle: StoredBundle, name: str) -> bool:
        from .appending import is_acceptance_counter

        return is_acceptance_counter(bundle, name)

    def can_replace_lossless(self, bundle: StoredBundle, contents: Any) -> bool:
        from .appending import describe_changes
        from .skeleton import open_skeleton

        if changes := describe_changes(open_skeleton(bundle), contents.file, bundle):
            warnings.warn(f"The archive now has the new file's values of: {changes}.", stacklevel=5)
        return all(map(contents.can_encode, bundle.coded))

    def append_lossless(
        self,
        writer: ContainerWriter,
        bundle: StoredBundle,
        contents: Contents,
        *,
        updated_arrays: Mapping[str, Array],
        coded_shapes: Mapping[str, tuple[int, ...]],
    ) -> dict[str, Any]:
        from .appending import write_extended_skeleton

        write_extended_skeleton(writer, bundle, contents, updated_arrays, coded_shapes)
        return bundle.metadata

    def find_differences(self, bundle: StoredBundle, contents: Any) -> Iterator[str]:
        if bundle.kind != self.kind:
            yield from super().find_differences(bundle, contents)
            return
        members = contents.iterate_lossless_members(bundle.coded)
        if all(contains_member(bundle, member) for member in members):
            return
        # The bytes differ, but the same objects may be stored at other offsets.
        from .diff import find_file_differences
        from .skeleton import open_skeleton

        yield from find_file_differences(contents.file, open_skeleton(bundle), bundle.coded)
        size = contents.file.userblock_size
        with open(contents.file.filename, "rb") as file, bundle.open_member("file") as stored:
            if file.read(size) != stored.read(size):
                yield "the user block"

    def find_unarchived(self, archive: ArrayReader, contents: Any, name: str) -> Iterator[str]:
        from .diff import find_unarchived_objects

        return find_unarchived_objects(contents.file, name, archive.attributes)
