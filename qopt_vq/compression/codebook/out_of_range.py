"""Rows outside the region of the training rows: their detection, and escape codes for them."""

from dataclasses import dataclass

import numpy as np

from qopt_vq._utils.typing import Array, BitArray, BoolArray, FloatArray, IntArray
from qopt_vq.compression.arrays.scaler import Scaler

MIN_MARKER_BITS = 12  # only one ordinary code in thousands has this many set by chance
# A term's value in standard deviations, indexed by its byte: 0.44 apart near zero, then 11% apart
# up to 3e6.
LEVELS = 4 * np.sinh(np.arange(-128, 128) / 9)
RANGE_BITS = 5
RANGES = 2 ** (1 + np.arange(2**RANGE_BITS) / 3)  # of a uniform code, from 2 to 2,600 deviations
MAX_WHITENED_COLUMNS = 512
MIN_VARIANCE = 1e-6  # of a principal component of the standardized rows


@dataclass(frozen=True)
class TrainingRegion:
    """The box and the ellipsoid that hold all training rows."""

    scaler: Scaler
    minimum: Array
    maximum: Array
    whitening: FloatArray | None
    max_radius: float  # in whitened coordinates
    max_deviation: float  # in standardized coordinates

    @classmethod
    def fit(cls, rows: Array) -> TrainingRegion:
        scaler, whitening = Scaler.fit(rows), None
        whitened = standardized = scaler(rows)
        if rows.shape[1] <= MAX_WHITENED_COLUMNS:
            variances, axes = np.linalg.eigh(standardized.T @ standardized / len(rows))
            whitening = axes / np.sqrt(np.maximum(variances, MIN_VARIANCE))
            whitened = standardized @ whitening
        return cls(
            scaler,
            minimum=rows.min(axis=0),
            maximum=rows.max(axis=0),
            whitening=whitening,
            max_radius=float(_compute_norms(whitened).max()) * (1 + 1e-4),  # allows for rounding
            max_deviation=float(_compute_norms(standardized).max()),
        )

    def find_outside_rows(self, rows: Array) -> IntArray:
        with np.errstate(over="ignore", invalid="ignore"):
            standardized = self.scaler(rows)
            whitened = standardized if self.whitening is None else standardized @ self.whitening
        in_range = ((rows >= self.minimum) & (rows <= self.maximum)).all(axis=1)
        return np.flatnonzero(~(in_range & (_compute_norms(whitened) <= self.max_radius)))

    def compute_distances(self, rows: Array, other_rows: Array) -> FloatArray:
        """Return the Euclidean distances, in the columns' standard deviations."""
        with np.errstate(over="ignore"):
            return _compute_norms((rows - other_rows) / self.scaler.scale)


@dataclass(frozen=True)
class OutOfRangeCoder:
    """Encodes a row without the trained basis, in one of two ways.

    A *sparse* code is the mean plus a few terms, each a column index and a level. A *uniform* code
    is a range, and one scalar quantizer over that range for each varying column. The bit before
    ``marker_start`` is set for a uniform code. All bits from there up to ``bits`` are set, which
    identifies an escape code.
    """

    region: TrainingRegion
    marker_start: int
    bits: int

    @classmethod
    def fit(cls, region: TrainingRegion, marker_start: int, bits: int) -> OutOfRangeCoder | None:
        """Return a coder, or None if no term fits before the marker."""
        coder = cls(region, marker_start, bits)
        return coder if coder._term_count > 0 else None

    def has_marker(self, codes: BitArray) -> BoolArray:
        mask = np.packbits(np.arange(self.bits) >= self.marker_start)[self.marker_start // 8 :]
        return np.asarray((codes[:, self.marker_start // 8 :] & mask == mask).all(axis=1))

    def encode(self, rows: Array) -> BitArray:
        """Return the more accurate of each row's two codes."""
        codes = self._pack(self._encode_sparse(self.region.scaler(rows)), is_uniform=False)
        if self._column_bits.min() < 1:
            return codes
        uniform_codes = self._pack(self._encode_uniform(self.region.scaler(rows)), is_uniform=True)
        sparse_errors, uniform_errors = (
            self.region.compute_distances(rows, self.decode(candidates))
            for candidates in (codes, uniform_codes)
        )
        return np.where((uniform_errors < sparse_errors)[:, None], uniform_codes, codes)

    def decode(self, codes: BitArray) -> FloatArray:
        bits, scaler = np.unpackbits(codes, axis=1), self.region.scaler
        standardized = self._decode_sparse(bits)
        if self._column_bits.min() > 0:
            uniform_mask = bits[:, self.marker_start - 1] > 0
            standardized[uniform_mask] = self._decode_uniform(bits[uniform_mask])
        return standardized * scaler.scale + scaler.mean

    def _pack(self, payload: IntArray, *, is_uniform: bool) -> BitArray:
        bits = np.ones((len(payload), self.bits), np.uint8)
        bits[:, : payload.shape[1]], bits[:, self.marker_start - 1] = payload, is_uniform
        return np.packbits(bits, axis=1)

    def _encode_sparse(self, residual: FloatArray) -> IntArray:
        """Assign each term greedily to the largest remaining deviation."""
        row_indices, terms = np.arange(len(residual)), []
        for _ in range(self._term_count):
            columns = np.abs(residual).argmax(axis=1)
            levels = np.searchsorted((LEVELS[1:] + LEVELS[:-1]) / 2, residual[row_indices, columns])
            residual[row_indices, columns] -= LEVELS[levels]
            terms.append(columns << 8 | levels)
        return _to_bits(np.column_stack(terms), np.full(self._term_count, self._term_bits))

    def _decode_sparse(self, bits: BitArray) -> FloatArray:
        terms = _from_bits(bits, np.full(self._term_count, self._term_bits))
        standardized = np.zeros((len(bits), len(self.region.minimum)))
        columns = (terms >> 8) % standardized.shape[1]
        np.add.at(standardized, (np.arange(len(bits))[:, None], columns), LEVELS[terms & 255])
        return standardized

    def _encode_uniform(self, standardized: FloatArray) -> IntArray:
        values, level_counts = standardized[:, self._varying_mask], 2**self._column_bits
        range_indices = np.searchsorted(RANGES[:-1], np.abs(values).max(axis=1))[:, None]
        levels = np.clip(
            (values / RANGES[range_indices] + 1) / 2 * level_counts, 0, level_counts - 1
        )
        fields = np.hstack([range_indices, levels.astype(np.int64)])
        return _to_bits(fields, np.append(RANGE_BITS, self._column_bits))

    def _decode_uniform(self, bits: BitArray) -> FloatArray:
        fields = _from_bits(bits, np.append(RANGE_BITS, self._column_bits))
        standardized = np.zeros((len(bits), len(self.region.minimum)))
        fractions = (2 * fields[:, 1:] + 1) / 2**self._column_bits - 1
        standardized[:, self._varying_mask] = RANGES[fields[:, :1]] * fractions
        return standardized

    @property
    def _varying_mask(self) -> BoolArray:
        return self.region.minimum < self.region.maximum

    @property
    def _column_bits(self) -> IntArray:
        """The bits of each varying column in a uniform code."""
        column_count = int(self._varying_mask.sum())
        return (self.marker_start - 1 - RANGE_BITS + np.arange(column_count)) // column_count

    @property
    def _term_bits(self) -> int:
        return (len(self.region.minimum) - 1).bit_length() + 8

    @property
    def _term_count(self) -> int:
        return (self.marker_start - 1) // self._term_bits


def _compute_norms(rows: Array) -> FloatArray:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows)))


def _get_bit_positions(widths: IntArray) -> IntArray:
    """Return each bit's position in its field, for consecutive fields of these ``widths``."""
    return np.arange(widths.sum()) - (widths.cumsum() - widths).repeat(widths)


def _to_bits(fields: IntArray, widths: IntArray) -> IntArray:
    return fields.repeat(widths, axis=1) >> _get_bit_positions(widths) & 1


def _from_bits(bits: BitArray, widths: IntArray) -> IntArray:
    values = bits[:, : widths.sum()].astype(np.int64) << _get_bit_positions(widths)
    return np.add.reduceat(values, widths.cumsum() - widths, axis=1)
