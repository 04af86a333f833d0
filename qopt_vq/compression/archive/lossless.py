"""Lossless storage, which is compact for repeated values and for integer sequences."""

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray

from .container import CorruptArchiveError
from .packing import Unpacker, pack_byte_planes, pack_integer_planes

MIN_REPEAT_COUNT = 4  # with fewer repeats, a table entry saves space only if most values have one
MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this


def pack_mask(mask: BoolArray) -> bytes:
    return np.packbits(mask).tobytes()


def unpack_mask(stream: Unpacker, *shape: int) -> BoolArray:
    value_count = int(np.prod(shape))
    packed_bits = stream.read_values(np.uint8, (value_count + 7) // 8)
    return np.unpackbits(packed_bits, count=value_count).view(bool).reshape(shape)


def pack_values(values: Array) -> list[bytes]:
    """Return a table of repeated values, each value's 1-based index in it or 0, and the rest."""
    if not values.size:
        return []
    bit_patterns = np.ascontiguousarray(values).ravel().view(f"u{values.itemsize}")
    sorted_patterns = np.sort(bit_patterns)
    repeat_count = np.count_nonzero(sorted_patterns[1:] == sorted_patterns[:-1])
    has_many_pairs = repeat_count * values.itemsize > values.size
    shifted = sorted_patterns[1 if has_many_pairs else MIN_REPEAT_COUNT - 1 :]
    table = np.unique(shifted[shifted == sorted_patterns[: len(shifted)]])
    table_indices = np.zeros(len(bit_patterns), np.int64)
    if len(table):
        nearest = np.searchsorted(table, bit_patterns).clip(max=len(table) - 1)
        table_indices = np.where(table[nearest] == bit_patterns, nearest + 1, 0)
    stored = np.concatenate([table, bit_patterns[table_indices == 0]])
    return [
        len(table).to_bytes(4, "little"),
        *pack_integer_planes(table_indices),
        *pack_byte_planes(stored),
    ]


def unpack_values(stream: Unpacker, dtype: np.dtype, value_count: int) -> Array:
    if not value_count:
        return np.zeros(0, dtype)
    table_size = min(int(stream.read_values(np.uint32, 1)[0]), value_count)
    table_indices = stream.read_integers(value_count)
    if table_indices.min() < 0 or table_indices.max() > table_size:
        raise CorruptArchiveError("a value is not in its table")
    is_literal = table_indices == 0
    stored = stream.read_values(dtype, table_size + int(is_literal.sum()))
    if not table_size:
        return stored
    values = stored[table_indices - 1]
    values[is_literal] = stored[table_size:]
    return values


def find_sequence_columns(columns: Array) -> BoolArray:
    """Return a mask of the non-integer columns that mostly increase or mostly decrease."""
    with np.errstate(invalid="ignore"):
        step_counts = [
            np.count_nonzero(compare(columns[1:], columns[:-1]), axis=0)
            for compare in (np.greater, np.less)
        ]
        has_fraction = np.any(np.abs(columns - np.rint(columns)) > 0, axis=0)
    return np.asarray(has_fraction & (np.abs(np.subtract(*step_counts)) > 0.9 * len(columns)))


def pack_sequences(columns: Array) -> list[bytes]:
    """Return the differences between consecutive bit patterns, modulo their range."""
    bit_patterns = np.ascontiguousarray(columns.T).view(f"u{columns.itemsize}")
    return pack_byte_planes(np.diff(bit_patterns, prepend=np.zeros_like(bit_patterns[:, :1])))


def unpack_sequences(stream: Unpacker, dtype: np.dtype, row_count: int, column_count: int) -> Array:
    differences = stream.read_values(f"u{dtype.itemsize}", column_count, row_count)
    return np.asarray(differences.cumsum(axis=1, dtype=differences.dtype).view(dtype).T)


def pack_columns(columns: Array) -> list[bytes]:
    """Delta-encode integer columns with small differences, and pack the others as values."""
    if not columns.size:
        return []
    with np.errstate(invalid="ignore", over="ignore"):
        integers = np.where(np.abs(columns) <= np.float64(MAX_EXACT_INTEGER), columns, 0).astype(
            np.int64
        )
    unsigned_dtype = f"u{columns.itemsize}"
    delta_mask = (
        integers.astype(columns.dtype).view(unsigned_dtype) == columns.view(unsigned_dtype)
    ).all(axis=0)
    deltas = np.diff(integers, axis=0, prepend=0)
    # For independent samples of a few values, the deltas cost more than the values.
    mean_deviation = np.abs(integers - integers.mean(axis=0)).mean(axis=0)
    delta_mask &= (np.abs(deltas[1:]).sum(axis=0) <= mean_deviation * len(deltas)) | (
        mean_deviation > 64
    )
    return [
        pack_mask(delta_mask),
        *pack_integer_planes(deltas[0, delta_mask]),
        *pack_integer_planes(deltas[1:, delta_mask].T),
        *pack_values(columns[:, ~delta_mask].T),
    ]


def unpack_columns(stream: Unpacker, dtype: np.dtype, row_count: int, column_count: int) -> Array:
    columns = np.empty((column_count, row_count), dtype)
    if column_count:
        delta_mask = unpack_mask(stream, column_count)
        delta_column_count = int(delta_mask.sum())
        deltas = np.hstack(
            [
                stream.read_integers(delta_column_count, 1),
                stream.read_integers(delta_column_count, row_count - 1),
            ]
        )
        columns[delta_mask] = deltas.cumsum(axis=1)
        columns[~delta_mask] = unpack_values(
            stream, dtype, (column_count - delta_column_count) * row_count
        ).reshape(-1, row_count)
    return columns.T
