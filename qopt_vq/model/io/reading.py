"""Programs from LP and MPS files.

The parsers are strict: each word of a file is part of the model or raises an error with its line.
Those of HiGHS and dimod skip or reinterpret words that they do not expect.
"""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from qiskit_optimization import QiskitOptimizationError, QuadraticProgram

from qopt_vq._utils.atomic_write import FilePath
from qopt_vq.model.deferred import DeferredProgram
from qopt_vq.model.qiskit_adapter import disable_gc

from .lp_parser import parse_lp
from .mps_parser import parse_mps

#: Qiskit's objects for so much text take over 30 GB.
MAX_BYTES = 2**30
#: The limit on decompressed size over compressed size, past ``MIN_BYTES_FOR_RATIO_LIMIT``.
MAX_COMPRESSION_RATIO = 500
MIN_BYTES_FOR_RATIO_LIMIT = 2**26
_CHUNK_SIZE = 2**22
_OPENERS: dict[str, Callable[..., IO[Any]]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
_PARSERS = {".lp": parse_lp, ".mps": parse_mps, ".qps": parse_mps}
#: Typographic operators, and characters of zero width.
_REPLACEMENTS = {"−": "-", "–": "-", "≤": "<=", "≥": ">="} | dict.fromkeys("\u200b\u2060\ufeff", "")
_REPLACED_CHARACTER = re.compile(f"[{''.join(_REPLACEMENTS)}]")


def detect_file_format(path: FilePath) -> tuple[str, Callable[..., IO[Any]]]:
    """Return the format suffix, ignoring a compression suffix, and the function that opens it."""
    name = Path(Path(path).name.lower())
    if name.suffix in _OPENERS:
        return Path(name.stem).suffix, _OPENERS[name.suffix]
    return name.suffix, open


def read_program(path: FilePath) -> QuadraticProgram:
    """Read an LP or MPS file, and return its program.

    The objective and the constraints may be quadratic. A range constraint becomes two constraints.

    Args:
        path: a file whose name ends in .lp (CPLEX's format), or in .mps or .qps (free or fixed
            format). If it is compressed, .gz, .xz or .bz2 follows that suffix.

    Raises:
        ValueError: if the file is malformed or ambiguous, or has an unsupported feature such as a
            special ordered set. The message gives the cause and the line number.
    """
    try:
        return _read_file(Path(path))
    except EOFError:
        cause = "its compressed data is cut short"
    except (OSError, lzma.LZMAError, zlib.error) as error:
        if getattr(error, "errno", None):
            raise
        cause = f"it is damaged, or no {Path(path).suffix} file ({error})"
    except (ValueError, QiskitOptimizationError) as error:
        cause = str(getattr(error, "message", error)).removesuffix(".")
    raise ValueError(f"Cannot read {path}: {cause}.")


@disable_gc()
def _read_file(path: Path) -> QuadraticProgram:
    suffix, opener = detect_file_format(path)
    if suffix not in _PARSERS:
        raise ValueError("its name must end in .lp or .mps, with .gz, .xz or .bz2 if compressed")
    # Comments may be in any encoding, so invalid bytes raise only if they occur in a name.
    with io.TextIOWrapper(_read_bytes(path, opener), "utf-8-sig", "surrogateescape") as file:
        text = file.read().removesuffix("\x1a")  # the end-of-file character of DOS
    if not text or text.isspace():
        raise ValueError("it is empty")
    if "\0" in text:
        raise ValueError("it is not UTF-8 text. It may be compressed, binary or in UTF-16")
    if not text.isascii():
        text = _REPLACED_CHARACTER.sub(lambda match: _REPLACEMENTS[match[0]], text)
    name = path.name[: path.name.lower().rindex(suffix)]
    return DeferredProgram(_PARSERS[suffix](text).to_model(), name)


def _read_bytes(path: Path, opener: Callable[..., IO[bytes]]) -> io.BytesIO:
    """Return the decompressed contents. Raise as soon as they exceed a limit."""
    contents, is_compressed = io.BytesIO(), opener is not open
    with path.open("rb") as raw_file, opener(raw_file) if is_compressed else raw_file as file:
        file_size = path.stat().st_size
        while chunk := file.read(_CHUNK_SIZE):
            contents.write(chunk)
            size = contents.tell()
            if max(size, file_size) > MAX_BYTES:
                raise ValueError(f"it is past the limit of {MAX_BYTES:,} bytes of text")
            if is_compressed and size > max(
                MIN_BYTES_FOR_RATIO_LIMIT, MAX_COMPRESSION_RATIO * raw_file.tell()
            ):
                raise ValueError(
                    f"it expands past the limit of {MAX_COMPRESSION_RATIO} times its compressed "
                    "size. If it is a valid model, decompress it first"
                )
    contents.seek(0)
    return contents
