"""The interface of a file format handler, and the view of a bundle that handlers receive."""

import warnings
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, ClassVar, Protocol

import numpy as np

from qopt_vq._utils.atomic_write import FilePath
from qopt_vq._utils.typing import Array
from qopt_vq.compression.archive.container import ContainerReader, ContainerWriter
from qopt_vq.compression.archive.reader import ArrayReader

from .contents import Contents
from .members import LOSSLESS_PREFIX, Member, NpyMemberReader, make_npy_member, write_members
from .slabs import SlabIndex

type BatchWrapper = Callable[[Iterator[Array]], Iterable[Array]]  # such as a progress bar
type OpenedData = Iterator[tuple[Any, str | None]]  # yields (data, dataset name) once


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The arguments of ``open_data``."""

    dataset: str | None
    entire_file: bool
    kind: str | None
    header: bool | None
    separator: str | None
    text_columns: Collection[int] = ()


class StoredBundle(Protocol):
    """The part of ``Bundle`` that handlers use."""

    kind: str
    metadata: dict[str, Any]
    verified_members: set[str]

    @property
    def container(self) -> ContainerReader: ...
    @property
    def handler(self) -> FormatHandler: ...
    @property
    def coded(self) -> Collection[str]: ...
    def __iter__(self) -> Iterator[str]: ...
    def __len__(self) -> int: ...
    def __contains__(self, name: object) -> bool: ...
    def __getitem__(self, name: str) -> Any: ...
    def get_index(self, name: str) -> int: ...
    def decode(self) -> dict[str, Array]: ...
    def decode_slabs(
        self, wrap_batches: BatchWrapper
    ) -> Iterator[tuple[str, SlabIndex, Array]]: ...
    def open_member(self, member: str) -> IO[bytes]: ...
    def read_npy_member(self, member: str) -> Array: ...


class FormatHandler:
    """Reads, restores, appends to and compares one file format. Instances have no state.

    The defaults handle a plain mapping, whose lossless arrays are one .npy member each. A format
    that always holds a single array needs only ``open_file`` and ``write_array``. Subclasses import
    h5py and pandas inside their methods, so that reading an archive does not load them.

    Attributes:
        kind: the value of ``kind`` in the header of this format's bundles, or None.
        suffixes: the file name suffixes that select this format.
        has_datasets: whether the ``dataset`` option can select one array of a file.
        allows_ragged_append: whether lossless arrays may grow by any number of rows.
        restore_hint: appended to the error for an output format that cannot hold the bundle.
    """

    kind: ClassVar[str | None] = None
    suffixes: ClassVar[Collection[str]] = ()
    has_datasets: ClassVar[bool] = False
    allows_ragged_append: ClassVar[bool] = False
    restore_hint: ClassVar[str] = ""

    # Read

    def can_open(self, path: FilePath, options: ReadOptions) -> bool:
        return get_suffix(path) in self.suffixes

    def open_file(self, path: FilePath, options: ReadOptions) -> OpenedData:
        """Yield an array, a DataFrame or ``Contents``, and keep the file open meanwhile."""
        raise NotImplementedError

    def open_lossless_array(self, bundle: StoredBundle, name: str) -> Any:
        """Return a sliceable reader for an array of ``bundle`` that is not coded."""
        member = f"{LOSSLESS_PREFIX}{bundle.get_index(name)}.npy"
        return NpyMemberReader(bundle.container, member, bundle.verified_members)

    # Restore

    def restore(
        self,
        bundle: StoredBundle,
        path: FilePath,
        wrap_batches: BatchWrapper,
        *,
        is_known_suffix: bool,
    ) -> bool:
        """Rebuild the original file if the suffix of ``path`` allows it. Return whether it did."""
        return False

    def warn_not_restored(self, bundle: StoredBundle) -> None:
        """Warn about what is omitted when ``bundle`` is written in another format."""

    def write_array(self, archive: ArrayReader, path: FilePath, wrap_batches: BatchWrapper) -> None:
        """Decode a single array of any origin into a file of this format, chunk by chunk."""
        raise NotImplementedError

    def write_bundle(self, bundle: StoredBundle, path: FilePath) -> None:
        """Decode the arrays of a bundle of any origin into a file of this format."""
        raise ValueError(
            f"A {get_suffix(path)} file cannot hold this archive's {len(bundle)} arrays. Write .h5 "
            f"or .npz{bundle.handler.restore_hint}."
        )

    # Append

    def is_counter(self, bundle: StoredBundle, name: str) -> bool:
        """Return whether appending sums this lossless array instead of concatenating it."""
        return False

    def can_replace_lossless(self, bundle: StoredBundle, contents: Contents) -> bool:
        """Return whether an extended file of the same kind can replace the lossless members."""
        return True

    def append_lossless(
        self,
        writer: ContainerWriter,
        bundle: StoredBundle,
        contents: Contents,
        *,
        updated_arrays: Mapping[str, Array],
        coded_shapes: Mapping[str, tuple[int, ...]],
    ) -> dict[str, Any]:
        """Write the lossless members of ``bundle`` after an append, and return its new metadata.

        Args:
            contents: the appended data, which holds only new rows.
            updated_arrays: the complete new values of the lossless arrays that change.
            coded_shapes: the new shape of each coded array.
        """
        rewrite_members(writer, bundle, updated_arrays, extra_members={})
        return bundle.metadata

    # Compare. These are called on the handler of ``contents``.

    def find_differences(self, bundle: StoredBundle, contents: Contents) -> Iterator[str]:
        """Yield a description of each lossless item that differs between the two."""
        if contents.kind not in (bundle.kind, Contents.kind):
            yield "the file's attributes or comments"
        for name in bundle:
            if name not in bundle.coded:
                a, b = np.asarray(contents[name][...]), bundle[name].decode()
                if (a.shape, a.dtype, a.tobytes()) != (b.shape, b.dtype, b.tobytes()):
                    yield name

    def find_unarchived(self, archive: ArrayReader, contents: Contents, name: str) -> Iterator[str]:
        """Yield each item of ``contents`` that an archive of its array ``name`` does not hold."""
        return (other for other in [*contents, *contents.opaque_names] if other != name)


def rewrite_members(
    writer: ContainerWriter,
    bundle: StoredBundle,
    updated_arrays: Mapping[str, Array],
    extra_members: Mapping[str, Array],
) -> None:
    """Write the given arrays as .npy members, and copy the other lossless members of ``bundle``."""
    arrays = {
        f"{index}.npy": updated_arrays[name]
        for index, name in enumerate(bundle)
        if name in updated_arrays
    } | dict(extra_members)
    write_members(writer, (make_npy_member(name, array) for name, array in arrays.items()))
    unchanged = [
        name
        for name in bundle.container.member_sizes
        if name.startswith(LOSSLESS_PREFIX) and name.removeprefix(LOSSLESS_PREFIX) not in arrays
    ]
    writer.copy_members(bundle.container, unchanged)


def contains_member(bundle: StoredBundle, member: Member) -> bool:
    """Return whether ``bundle`` has a lossless member with the same name and bytes."""
    name, buffers = member
    if LOSSLESS_PREFIX + name not in bundle.container.member_sizes:
        return False
    with bundle.open_member(name) as stored:
        return all(stored.read(len(buffer)) == buffer for buffer in buffers) and not stored.read(1)


def get_suffix(path: FilePath) -> str:
    return Path(path).suffix.lower()


def select_dataset(path: FilePath, names: list[str], requested: str | None) -> str:
    """Return ``requested`` if it is in ``names``, or the only name if it is None."""
    if requested in names or (requested is None and len(names) == 1):
        return requested or names[0]
    if not names:
        raise ValueError(f"{path} holds no dataset.")
    choices = ", ".join(names[:40]) + (", …" if len(names) > 40 else "")
    raise ValueError(f"{path} has no dataset {requested!r}. Choose one with --dataset: {choices}")


def warn_omitted(description: str, suffix: str) -> None:
    warnings.warn(f"Left out {description}. Write {suffix} to include that.", stacklevel=3)


@contextmanager
def translate_read_errors(path: FilePath, format_name: str) -> Iterator[None]:
    """Re-raise the errors of parsing a corrupt file as a ``ValueError`` that names ``path``."""
    try:
        yield
    except (ValueError, OSError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a readable {format_name} file: {error}") from error
