"""Groups of components that share a basis, and the lookup tables that decode their bits."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qopt_vq._utils.typing import Array, BitArray, FloatArray, IntArray

# A sum and a term of two bytes per value fill half of a 1 MB cache.
VALUES_PER_BLOCK = 2**17
_BYTE_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)


@dataclass(frozen=True)
class ComponentGroup:
    """``subvector_count`` subvectors of components, each encoded as gain × basis @ spins.

    A subvector's code is one bit per basis vector, then the gain index, highest bit first.
    """

    basis: IntArray  # (components, basis vectors)
    gains: FloatArray  # float32; the length is a power of two
    subvector_count: int = 1
    # The number of bits rounded off a pretrained basis, or None for a trained one.
    pretrained_shift: int | None = None

    @property
    def gain_bits(self) -> int:
        return len(self.gains).bit_length() - 1

    @property
    def bits(self) -> int:
        return self.subvector_count * (self.basis.shape[1] + self.gain_bits)


class LookupTableDecoder:
    """Decodes the subvectors of a group whose bits begin at ``start_bit`` of a row's code.

    One table per byte stores the contribution of each of its 256 values, which is twice as fast as
    a matrix product. The tables of a single subvector match its bit offset. Several subvectors are
    first realigned to byte boundaries.
    """

    def __init__(self, group: ComponentGroup, start_bit: int, scale: FloatArray | float) -> None:
        subvector_size, vector_count = group.basis.shape
        self._group, self._start_bit, self.component_count = (
            group,
            start_bit,
            subvector_size * group.subvector_count,
        )
        bit_offset = start_bit % 8 if group.subvector_count == 1 else 0
        byte_count = (bit_offset + vector_count + group.gain_bits + 7) // 8
        # numpy copies 32 bytes faster than slightly fewer, so pad to 16 components.
        weights = np.zeros(
            (8 * byte_count, 16 if 8 < subvector_size < 16 else subvector_size), np.int64
        )
        weights[bit_offset : bit_offset + vector_count, :subvector_size] = group.basis.T
        dtype = np.min_scalar_type(-1 - max(int(np.abs(weights).sum(axis=0).max()), 128))
        self._sum_tables = ((2 * _BYTE_BITS - 1.0) @ weights.reshape(byte_count, 8, -1)).astype(
            dtype
        )
        bit_values = np.zeros(len(weights), np.uint8)
        bit_values[bit_offset + vector_count :][: group.gain_bits] = (
            1 << np.arange(group.gain_bits)[::-1]
        )
        tables = enumerate(bit_values.reshape(-1, 8) @ _BYTE_BITS.T)
        self._gain_index_tables = [(byte, table) for byte, table in tables if table.any()]
        self._scaled_gains = group.gains.astype(float)[:, None] * (np.ones(subvector_size) * scale)

    def read_gain_indices(self, code_bytes: BitArray) -> BitArray:
        """Return the gain index in each row of one subvector's bytes."""
        gain_indices = np.zeros(len(code_bytes), np.uint8)
        for byte, table in self._gain_index_tables:
            gain_indices += table.take(code_bytes[:, byte])
        return gain_indices

    def read_sums(self, codes: BitArray) -> tuple[Array, BitArray]:
        """Return basis @ spins and the gain indices, both indexed by row and subvector."""
        subvector_count, subvector_size = self._group.subvector_count, len(self._group.basis)
        sums = np.empty(
            (len(codes), subvector_count, self._sum_tables.shape[2]), self._sum_tables.dtype
        )
        gain_indices = np.empty((len(codes), subvector_count), np.uint8)
        for rows in self._iter_row_blocks(len(codes)):
            code_bytes, total = (
                self._extract_bytes(codes[rows]),
                sums[rows].reshape(-1, sums.shape[2]),
            )
            term = np.empty_like(total)
            # Every byte is a valid index, and mode="clip" avoids the default mode's copy of
            # ``out``.
            self._sum_tables[0].take(code_bytes[:, 0], axis=0, out=total, mode="clip")
            for byte, table in enumerate(self._sum_tables[1:], 1):
                total += table.take(code_bytes[:, byte], axis=0, out=term, mode="clip")
            gain_indices[rows] = self.read_gain_indices(code_bytes).reshape(-1, subvector_count)
        return sums[:, :, :subvector_size], gain_indices

    def write_components(self, out: FloatArray, sums: Array, gain_indices: BitArray) -> None:
        """Write (gain × scale) × sums to ``out``, which has ``component_count`` columns."""
        out = out.reshape(sums.shape)
        for rows in self._iter_row_blocks(len(out)):
            np.multiply(
                self._scaled_gains.take(gain_indices[rows], axis=0), sums[rows], out=out[rows]
            )

    def _extract_bytes(self, codes: BitArray) -> BitArray:
        group = self._group
        if group.subvector_count == 1:
            return codes[:, self._start_bit // 8 :]
        bits = np.unpackbits(codes, axis=1)[:, self._start_bit : self._start_bit + group.bits]
        return np.packbits(bits.reshape(-1, group.bits // group.subvector_count), axis=1)

    def _iter_row_blocks(self, row_count: int) -> Iterator[slice]:
        block_size = -(-VALUES_PER_BLOCK // self.component_count)
        return (slice(start, start + block_size) for start in range(0, row_count, block_size))
