"""Boolean matrices as rows of 64-bit words."""

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, IntArray
from qopt_vq.kernels.jit import kernel

# The 64 powers of two are distinct modulo 67, so this table maps a single set bit to its index.
BIT_INDEX_TABLE = np.zeros(67, np.int64)
BIT_INDEX_TABLE[[2**k % 67 for k in range(64)]] = np.arange(64)


def pack_rows(matrix: BoolArray) -> Array:
    """Return each row as 64-bit words, with entry j in bit j % 64 of word j // 64."""
    return _to_words(np.packbits(matrix, axis=1, bitorder="little"))


def pack_columns(matrix: BoolArray) -> Array:
    # Transposing is the slow step, so it comes after the packing.
    packed = np.zeros((-(-len(matrix) // 8), matrix.shape[1]), np.uint8)
    for bit in range(8):
        rows = matrix[bit::8]
        packed[: len(rows)] |= rows * np.uint8(1 << bit)
    return _to_words(packed.T)


def _to_words(packed_bytes: Array) -> Array:
    words = np.zeros((len(packed_bytes), -(-packed_bytes.shape[1] // 8)), np.uint64)
    words.view(np.uint8)[:, : packed_bytes.shape[1]] = packed_bytes
    return words


def compute_union(sets: Array, bit_count: int) -> BoolArray:
    packed_bytes = np.bitwise_or.reduce(sets, axis=0).view(np.uint8)
    return np.unpackbits(packed_bytes, count=bit_count, bitorder="little").view(bool)


def to_csr_indices(matrix: BoolArray, transposed: bool = False) -> tuple[IntArray, IntArray]:
    """Return the CSR row starts and uint16 column indices of ``matrix`` or its transpose."""
    sets = (pack_columns if transposed else pack_rows)(matrix)
    starts = np.zeros(len(sets) + 1, np.int64)
    columns = np.empty(np.count_nonzero(matrix), np.uint16)
    _list_members(sets, starts, columns)
    return starts, columns


@kernel
def _list_members(sets: Array, starts: IntArray, members: IntArray) -> None:
    member_count = 0
    for i in range(len(sets)):
        for word in range(sets.shape[1]):
            bits = sets[i, word]
            while bits:
                remaining_bits = bits & (bits - np.uint64(1))
                members[member_count] = (
                    64 * word + BIT_INDEX_TABLE[(bits - remaining_bits) % np.uint64(67)]
                )
                bits, member_count = remaining_bits, member_count + 1
        starts[i + 1] = member_count
