"""Serialization of arrays as deflated bytes. ``docs/format.md`` is the specification."""

import math
import sys
import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from qopt_vq._utils.typing import Array, IntArray

from .container import CorruptArchiveError

MAX_SHORT_STREAM_BYTES = 2**15  # a second deflate strategy takes about a millisecond at this size


def deflate(parts: Sequence[bytes], level: int = 6) -> bytes:
    """Join ``parts`` into one zlib stream, with a separate Huffman code for each."""

    def compress_parts(strategy: int) -> bytes:
        stream = zlib.compressobj(level, strategy=strategy)
        blocks = [stream.compress(part) + stream.flush(zlib.Z_BLOCK) for part in parts]
        return b"".join(blocks) + stream.flush()

    # In measured data most LZ77 matches are coincidental, and cost more than the literals.
    is_short = sum(map(len, parts)) <= MAX_SHORT_STREAM_BYTES
    return min(map(compress_parts, [zlib.Z_DEFAULT_STRATEGY] + [zlib.Z_RLE] * is_short), key=len)


def pack_byte_planes(values: Array) -> list[bytes]:
    """Return the lowest byte of all values, then the next, and so on, which deflates better."""
    little_endian = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    return [plane.tobytes() for plane in little_endian.reshape(-1, 1).view(np.uint8).T]


def pack_integer_planes(values: IntArray) -> list[bytes]:
    """Return the number of byte planes, then those planes of the zigzag-encoded integers."""
    zigzag = np.abs(2 * values.astype(np.int64) + (values < 0))
    plane_count = (int(zigzag.max(initial=0)).bit_length() + 7) // 8
    return [bytes([plane_count]), *pack_byte_planes(zigzag)[:plane_count]]


class Unpacker:
    """Reads the arrays of one zlib stream in order, inflating only the requested bytes."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._stream = zlib.decompressobj()
        self._remaining_data = data

    def read_values(self, dtype: DTypeLike, *shape: int, plane_count: int | None = None) -> Array:
        little_endian = np.dtype(dtype).newbyteorder("<")
        value_count = math.prod(shape)
        plane_count = little_endian.itemsize if plane_count is None else plane_count
        stored = np.frombuffer(self._read(plane_count * value_count), np.uint8).reshape(
            plane_count, value_count
        )
        value_bytes = np.zeros((value_count, little_endian.itemsize), np.uint8)
        for byte_index, plane in enumerate(stored if value_count else ()):
            value_bytes[:, byte_index] = plane
        return value_bytes.view(little_endian).reshape(shape).astype(dtype, copy=False)

    def read_integers(self, *shape: int) -> IntArray:
        plane_count = self._read(1)[0]
        if plane_count > 8:
            raise CorruptArchiveError("an integer is wider than 8 bytes")
        if not plane_count:  # all zero, such as the part indices of an array with one part
            return np.zeros(shape, np.int64)
        zigzag = self.read_values(np.int64, *shape, plane_count=plane_count)
        return (zigzag >> 1) ^ -(zigzag & 1)

    def _read(self, size: int) -> bytes:
        if not size:
            return b""
        if not 0 < size <= sys.maxsize:
            raise CorruptArchiveError("a stored array has an invalid size")
        data = self._stream.decompress(self._remaining_data, size)
        self._remaining_data = self._stream.unconsumed_tail
        if len(data) != size:
            raise CorruptArchiveError("a stored array is too short")
        return data
