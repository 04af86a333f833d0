"""The stored form of consecutive rows: their codes and their lossless values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qopt_vq._utils.typing import Array, BitArray, BoolArray, IntArray

from .container import CorruptArchiveError
from .lossless import (
    find_sequence_columns,
    pack_columns,
    pack_mask,
    pack_sequences,
    pack_values,
    unpack_columns,
    unpack_mask,
    unpack_sequences,
    unpack_values,
)
from .packing import Unpacker, deflate, pack_byte_planes, pack_integer_planes
from .part import PartDecoder

# The reasons to store a row losslessly. A row may have several flags.
KEPT_FLAG = 1  # for the bias correction
OUTLIER_FLAG = 2  # its encoding error is too large
NON_FINITE_FLAG = 4  # version 1 only, which had no lossless single values
RETIRED_FLAG = 8  # it was kept until an append redistributed the kept rows
# The optional sections of a chunk, from version 3 on.
_REPEAT_SECTION, _SEQUENCE_SECTION = 1, 2


@dataclass(frozen=True)
class Chunk:
    """Rows of one or more parts. ``coded_mask`` marks the columns that any of them encodes."""

    part_indices: IntArray  # one per row
    # By part index, for each part that has a decoder, in row order. Repeated rows have no code.
    codes: dict[int, Array]
    flags: BitArray
    coded_mask: BoolArray
    exact_rows: Array  # (distinct flagged rows, coded columns)
    exact_columns: Array  # (rows, other columns)
    patch_mask: BoolArray | None = None  # (coded columns, rows): lossless cells
    patch_values: Array | None = None  # in column-major order
    # For each row, the distance to an earlier row with the same coded columns, or else 0.
    repeat_lags: IntArray | None = None

    @classmethod
    def from_rows(
        cls,
        rows: Array,
        part_indices: IntArray,
        codes: dict[int, Array],
        flags: BitArray,
        coded_mask: BoolArray,
        patch_mask: BoolArray,
        repeat_lags: IntArray | None = None,
    ) -> Chunk:
        """Collect the lossless values from ``rows``. ``patch_mask`` has the shape of ``rows``."""
        chunk = cls(
            part_indices,
            codes,
            flags,
            coded_mask,
            rows[_find_exact_row_indices(flags, repeat_lags)][:, coded_mask],
            rows[:, ~coded_mask],
            repeat_lags=repeat_lags,
        )
        patch_mask = patch_mask & coded_mask
        patch_mask[flags & OUTLIER_FLAG > 0] = False
        if repeat_lags is not None:
            patch_mask[repeat_lags > 0] = False
        if not patch_mask.any():
            return chunk
        return replace(
            chunk, patch_mask=patch_mask.T[coded_mask], patch_values=rows.T[patch_mask.T]
        )

    @cached_property
    def flagged_indices(self) -> IntArray:
        return np.flatnonzero(self.flags > 0)

    @cached_property
    def lossy_row_mask(self) -> BoolArray:
        """The rows that have no lossless value in an encoded column."""
        mask = np.asarray(self.flags == 0)
        mask[self._patch_indices % len(mask)] = False
        return mask

    @cached_property
    def _patch_indices(self) -> IntArray:
        """The patches' flat indices, which numpy computes much faster than index pairs."""
        return np.flatnonzero(() if self.patch_mask is None else self.patch_mask)

    def select_rows(self, rows: IntArray) -> Chunk:
        """Return a chunk of only ``rows``. It requires one row-independent part, no repeats."""
        flags = self.flags[rows]
        exact_rows = self.exact_rows[np.searchsorted(self.flagged_indices, rows[flags > 0])]
        codes = {part_index: part_codes[rows] for part_index, part_codes in self.codes.items()}
        chunk = Chunk(
            self.part_indices[rows],
            codes,
            flags,
            self.coded_mask,
            exact_rows,
            self.exact_columns[rows],
        )
        if self.patch_mask is None or self.patch_values is None:
            return chunk
        patch_mask = self.patch_mask[:, rows]
        columns, row_indices = np.nonzero(patch_mask)
        patch_values = self.patch_values[
            np.searchsorted(self._patch_indices, columns * len(self.flags) + rows[row_indices])
        ]
        return replace(chunk, patch_mask=patch_mask, patch_values=patch_values)

    def decode(self, parts: Sequence[PartDecoder], out: Array) -> Array:
        """Write the rows to ``out``, and return the lossy form of the kept rows."""
        if not self.coded_mask.all():
            out[:, ~self.coded_mask] = self.exact_columns
        coded_columns = np.flatnonzero(self.coded_mask)
        columns, rows = np.divmod(self._patch_indices, len(out))
        cells, patch_values = (
            (rows, coded_columns[columns]),
            () if self.patch_values is None else self.patch_values,
        )
        # A part's linear predictor may read columns that are lossless only in that part.
        out[cells] = patch_values
        is_first = True if self.repeat_lags is None else self.repeat_lags == 0
        for part_index, codes in self.codes.items():
            if len(codes) == len(out):
                parts[part_index].decode(codes, out)
            else:
                part_rows = np.flatnonzero((self.part_indices == part_index) & is_first)
                out[part_rows] = parts[part_index].decode(codes, out[part_rows])
        out[cells] = patch_values
        for part_index in filter(lambda part_index: parts[part_index].has_constraints, self.codes):
            part_rows, patch_mask = (
                np.flatnonzero((self.part_indices == part_index) & is_first),
                np.zeros(out.shape, bool),
            )
            patch_mask[cells] = True
            part_values = out[part_rows]
            parts[part_index].restore_constraints(part_values, patch_mask[part_rows])
            out[part_rows] = part_values
        kept_indices = np.flatnonzero(self.flags & KEPT_FLAG)
        lossy_rows = out[kept_indices]
        if self.repeat_lags is not None:
            first_indices = resolve_repeat_lags(self.repeat_lags)
            lossy_rows[:, coded_columns] = out[np.ix_(first_indices[kept_indices], coded_columns)]
        exact_indices = _find_exact_row_indices(self.flags, self.repeat_lags)
        out[exact_indices if self.coded_mask.all() else np.ix_(exact_indices, coded_columns)] = (
            self.exact_rows
        )
        if self.repeat_lags is not None:
            np.copyto(out, out[first_indices], where=self.coded_mask)
        has_other_flags = self.flags[kept_indices] != KEPT_FLAG  # such a row has no lossy form
        lossy_rows[has_other_flags] = out[kept_indices[has_other_flags]]
        return lossy_rows

    def pack(self, parts: Mapping[int, PartDecoder]) -> bytes:
        """Return the chunk's bytes, with a section of sequences if that makes them fewer."""
        sequence_mask = find_sequence_columns(self.exact_columns)
        masks = [np.zeros_like(sequence_mask)] + [sequence_mask] * bool(sequence_mask.any())
        return min((self._pack(parts, mask) for mask in masks), key=len)

    def _pack(self, parts: Mapping[int, PartDecoder], sequence_mask: BoolArray) -> bytes:
        codes = []
        for part_index, part_codes in sorted(self.codes.items()):
            decoder = parts[part_index].decoder
            assert decoder is not None
            codes.append(decoder.pack_codes(part_codes))
        code_sizes = np.array([len(part_codes) for part_codes in codes], np.int64)
        pieces = [
            *pack_integer_planes(self.part_indices),
            *pack_integer_planes(code_sizes),
            self.flags.tobytes(),
        ]
        if self.repeat_lags is not None:
            pieces += pack_integer_planes(self.repeat_lags)
        pieces += pack_byte_planes(self.exact_rows.T)
        if sequence_mask.any():
            pieces.append(pack_mask(sequence_mask))
            pieces += pack_sequences(self.exact_columns[:, sequence_mask])
        pieces += pack_columns(self.exact_columns[:, ~sequence_mask])
        pieces.append(bytes([self.patch_mask is not None]))
        if self.patch_mask is not None and self.patch_values is not None:
            patched_column_mask = np.asarray(self.patch_mask.any(axis=1))
            pieces += [
                pack_mask(patched_column_mask),
                pack_mask(self.patch_mask[patched_column_mask]),
                *pack_values(self.patch_values),
            ]
        stream = deflate(_merge_short_pieces(pieces), 4)
        prefix = len(stream).to_bytes(4, "little")
        if sections := (
            _REPEAT_SECTION * (self.repeat_lags is not None)
            + _SEQUENCE_SECTION * bool(sequence_mask.any())
        ):
            prefix = bytes([0, 0, 0, 0, sections]) + prefix
        return b"".join([prefix, stream, *codes])

    @classmethod
    def unpack(
        cls, data: bytes, row_count: int, dtype: np.dtype, parts: Sequence[PartDecoder]
    ) -> Chunk:
        view, sections = memoryview(data), 0
        if data[:4] == bytes(4):  # no stream is empty, so this marks a byte of sections
            view, sections = view[5:], int.from_bytes(data[4:5])
        if sections & ~(_REPEAT_SECTION | _SEQUENCE_SECTION):
            raise CorruptArchiveError("a chunk has an unknown section")
        start = 4 + int.from_bytes(view[:4], "little")
        stream = Unpacker(view[4:start])
        part_indices = stream.read_integers(row_count)
        if part_indices.min() < 0 or part_indices.max() >= len(parts):
            raise CorruptArchiveError("a row's part index is out of range")
        part_row_counts = np.bincount(part_indices) if len(parts) > 1 else np.array([row_count])
        decoders = {
            index: decoder
            for index in np.flatnonzero(part_row_counts).tolist()
            if (decoder := parts[index].decoder)
        }
        coded_mask, codes = np.zeros_like(parts[0].coded_mask), {}
        code_sizes = stream.read_integers(len(decoders))
        flags, repeat_lags = stream.read_values(np.uint8, row_count), None
        if sections & _REPEAT_SECTION:
            repeat_lags = stream.read_integers(row_count)
            if np.any((repeat_lags < 0) | (repeat_lags > np.arange(row_count))):
                raise CorruptArchiveError("a repeated row refers to a row outside its chunk")
            part_row_counts = np.bincount(part_indices[repeat_lags == 0], minlength=len(parts))
        for (part_index, decoder), size in zip(decoders.items(), code_sizes, strict=True):
            codes[part_index] = decoder.unpack_codes(
                view[start : start + size], int(part_row_counts[part_index])
            )
            coded_mask |= parts[part_index].coded_mask
            start += size
        coded_column_count = int(coded_mask.sum())
        exact_row_count = len(_find_exact_row_indices(flags, repeat_lags))
        exact_rows = stream.read_values(dtype, coded_column_count, exact_row_count).T
        exact_columns = _unpack_exact_columns(
            stream,
            dtype,
            (row_count, len(coded_mask) - coded_column_count),
            has_sequences=bool(sections & _SEQUENCE_SECTION),
        )
        patch_mask = patch_values = None
        if stream.read_values(np.uint8, 1)[0]:
            patched_column_mask, patch_mask = (
                unpack_mask(stream, coded_column_count),
                np.zeros((coded_column_count, row_count), bool),
            )
            patch_mask[patched_column_mask] = unpack_mask(
                stream, int(patched_column_mask.sum()), row_count
            )
            patch_values = unpack_values(stream, dtype, int(np.count_nonzero(patch_mask)))
        return cls(
            part_indices,
            codes,
            flags,
            coded_mask,
            exact_rows,
            exact_columns,
            patch_mask,
            patch_values,
            repeat_lags,
        )

    @classmethod
    def unpack_version_1(
        cls, data: bytes, row_count: int, dtype: np.dtype, parts: Sequence[PartDecoder]
    ) -> Chunk:
        decoder, coded_mask = parts[0].decoder, parts[0].coded_mask
        stream = Unpacker(memoryview(data)[decoder.count_code_bytes(row_count) if decoder else 0 :])
        flags = stream.read_values(np.uint8, row_count)
        exact_rows = stream.read_values(
            dtype, int(coded_mask.sum()), int(np.count_nonzero(flags))
        ).T
        exact_columns = stream.read_values(dtype, int((~coded_mask).sum()), row_count).T
        codes = {0: decoder.unpack_codes(data, row_count)} if decoder else {}
        return cls(np.zeros(row_count, int), codes, flags, coded_mask, exact_rows, exact_columns)


def resolve_repeat_lags(repeat_lags: IntArray) -> IntArray:
    """Return the index of each row's first occurrence, by pointer jumping."""
    indices = np.arange(len(repeat_lags)) - repeat_lags
    while not np.array_equal(earlier_indices := indices[indices], indices):
        indices = earlier_indices
    return indices


def _find_exact_row_indices(flags: BitArray, repeat_lags: IntArray | None) -> IntArray:
    """Return the first occurrences of the flagged rows."""
    if repeat_lags is None:
        return np.flatnonzero(flags)
    return np.unique(resolve_repeat_lags(repeat_lags)[flags > 0])


def _unpack_exact_columns(
    stream: Unpacker, dtype: np.dtype, shape: tuple[int, int], *, has_sequences: bool
) -> Array:
    if not has_sequences:
        return unpack_columns(stream, dtype, *shape)
    columns, sequence_mask = np.empty(shape, dtype), unpack_mask(stream, shape[1])
    for mask, unpack in ((sequence_mask, unpack_sequences), (~sequence_mask, unpack_columns)):
        columns[:, mask] = unpack(stream, dtype, shape[0], int(mask.sum()))
    return columns


def _merge_short_pieces(pieces: list[bytes]) -> list[bytes]:
    """Merge adjacent pieces that are too short to justify separate Huffman codes."""
    merged = [b""]
    for piece in pieces:
        if len(piece) < 64 and len(merged[-1]) < 512:
            merged[-1] += piece
        else:
            merged.append(piece)
    return merged
