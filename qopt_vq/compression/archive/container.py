"""The archive container: a ZIP file with a JSON header, and members that store arrays."""

import io
import json
import os
import shutil
import threading
import weakref
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import IO, Any

FORMAT = "qopt-vq"
VERSION = 3
HEADER_NAME = "header.json"
MAX_DEFLATE_RATIO = 1100  # deflate's maximum compression ratio
# The header stores a table's text cells, about 50 million at this limit.
MAX_HEADER_BYTES = 2**29


class CorruptArchiveError(ValueError):
    """The bytes of an archive violate the file format."""


_CORRUPTION_ERRORS = (CorruptArchiveError, zipfile.BadZipFile, zlib.error, EOFError)
# The exceptions that zipfile, json and numpy raise for malformed input.
_PARSE_ERRORS = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


@contextmanager
def report_corruption(name: object, *extra_errors: type[Exception]) -> Iterator[None]:
    """Convert corruption errors and ``extra_errors`` to a ``ValueError`` that names the file."""
    error_types = _CORRUPTION_ERRORS + extra_errors
    try:
        yield
    except error_types as error:
        raise ValueError(
            f"{name} is damaged, cut short or not a qopt-vq archive: {error}"
        ) from error


def report_parse_errors(name: object) -> AbstractContextManager[None]:
    """Like ``report_corruption``, for code that only parses untrusted structures."""
    return report_corruption(name, *_PARSE_ERRORS)


@contextmanager
def wrap_field_errors() -> Iterator[None]:
    """Raise ``CorruptArchiveError`` for a header field that is missing or has the wrong type.

    Do not unpack arrays in this context, or a bug in unpacking is reported as corruption.
    """
    try:
        yield
    except _PARSE_ERRORS as error:
        raise CorruptArchiveError(error) from error


class _PositionalReader(io.RawIOBase):
    """Reads a file at a private offset, because forked processes share the descriptor's offset."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, os.fstat(self._file.fileno()).st_size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        if self._position < 0:
            raise CorruptArchiveError("a file offset is negative")
        if size < 0:
            return self.readall()
        data = os.pread(self._file.fileno(), size, self._position)
        self._position += len(data)
        return data


class ContainerReader:
    """An open archive file. Every member's CRC-32 is checked as it is read."""

    def __init__(self, file: IO[bytes], name: object) -> None:
        weakref.finalize(self, file.close)
        self.name, self._lock = name, threading.Lock()
        uses_pread = isinstance(file, io.BufferedReader) and hasattr(os, "pread")
        self._file: Any = _PositionalReader(file) if uses_pread else file
        self.file_size = self._file.seek(0, os.SEEK_END)
        with report_parse_errors(name):
            self._zip = zipfile.ZipFile(self._file)
        self.member_sizes = {member.filename: member.file_size for member in self._zip.infolist()}
        self.header = self.read_header()

    def read_header(self, prefix: str = "") -> dict[str, Any]:
        """Return the header under ``prefix``, or raise ``ValueError`` for a newer version."""
        with report_parse_errors(self.name):
            if self.member_sizes.get(prefix + HEADER_NAME, 0) > MAX_HEADER_BYTES:
                raise CorruptArchiveError(
                    f"its header is beyond the limit of {MAX_HEADER_BYTES:,} bytes"
                )
            header = json.loads(self.read(prefix + HEADER_NAME))
            if header["format"] != FORMAT or header["version"] < 1:
                raise CorruptArchiveError("its header names another format")
        if header["version"] > VERSION:
            raise ValueError(
                f"{self.name} has format version {header['version']}, and this release reads up "
                f"to version {VERSION}. Upgrade qopt-vq."
            )
        return header

    def open(self, name: str) -> IO[bytes]:
        """Return a member as a stream. Read it inside ``report_corruption``."""
        with wrap_field_errors():
            member = self._zip.getinfo(name)
            if (
                member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                or member.compress_size > self.file_size
                or member.file_size > MAX_DEFLATE_RATIO * member.compress_size
            ):
                raise CorruptArchiveError(f"{name} has an invalid size or compression method")
            return self._zip.open(member)

    def read(self, name: str) -> bytes:
        with self._lock, self.open(name) as stream:
            return stream.read(self.member_sizes[name] + 1)

    def verify(self, prefix: str = "") -> None:
        """Check the checksums of the members under ``prefix``."""
        with report_corruption(self.name):
            for name in filter(lambda name: name.startswith(prefix), self.member_sizes):
                with self._lock, self.open(name) as stream:
                    while stream.read(2**22):
                        pass

    def is_deflated(self, name: str) -> bool:
        return self._zip.getinfo(name).compress_type == zipfile.ZIP_DEFLATED

    def copy_to(self, destination: IO[bytes]) -> None:
        with self._lock:
            self._file.seek(0)
            shutil.copyfileobj(self._file, destination)


class ContainerWriter:
    """Writes members with fixed timestamps, so that equal archives are identical files.

    ``temporary_directory`` is for large spool files. It is the archive's directory, or None if the
    archive is in memory.
    """

    def __init__(self, file: zipfile.ZipFile, temporary_directory: str | None) -> None:
        self._file, self.temporary_directory = file, temporary_directory

    def write(self, name: str, data: bytes, method: int = zipfile.ZIP_STORED) -> None:
        self._file.writestr(_make_member_info(name, method), data)

    def open(
        self, name: str, method: int = zipfile.ZIP_STORED, force_zip64: bool = True
    ) -> IO[bytes]:
        """Return a new member as a stream. It may exceed 2 GiB only with ``force_zip64``."""
        return self._file.open(_make_member_info(name, method), "w", force_zip64=force_zip64)

    def write_header(self, header: dict[str, Any], prefix: str = "") -> None:
        text = json.dumps({**header, "format": FORMAT, "version": VERSION}, separators=(",", ":"))
        if len(text) > MAX_HEADER_BYTES:
            raise ValueError(
                f"The text and attributes take {len(text):,} bytes, and the limit is "
                f"{MAX_HEADER_BYTES:,}. Split the data, or replace its labels with integers."
            )
        self.write(prefix + HEADER_NAME, text.encode(), zipfile.ZIP_DEFLATED)

    def copy_members(
        self, reader: ContainerReader, names: Iterable[str], new_names: Sequence[str] = ()
    ) -> None:
        """Copy members from another archive, and verify their checksums while reading."""
        for index, name in enumerate(names):
            new_name = new_names[index] if new_names else name
            with report_corruption(reader.name), reader.open(name) as source:
                method = zipfile.ZIP_DEFLATED if reader.is_deflated(name) else zipfile.ZIP_STORED
                with self.open(
                    new_name, method, force_zip64=reader.member_sizes[name] > 2**30
                ) as destination:
                    shutil.copyfileobj(source, destination, 2**22)


@contextmanager
def open_container_writer(file: IO[bytes]) -> Iterator[ContainerWriter]:
    """Truncate ``file`` and yield a writer of an archive in it."""
    file.seek(0)
    file.truncate()
    path = getattr(file, "name", None)
    directory = (
        os.path.dirname(os.path.abspath(path)) if isinstance(path, str | os.PathLike) else None
    )
    with zipfile.ZipFile(file, "w") as zip_file:
        yield ContainerWriter(zip_file, directory)


def _make_member_info(name: str, method: int) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.create_system, member.compress_type = 0, method
    return member
