"""The mean and scatter of an archive's rows, without decoding them (Yoon et al., Eq. 15, 16).

An encoded row is linear in its code, so it is enough to sum the codes and their products.
"""

from dataclasses import dataclass

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray
from qopt_vq.compression.archive.chunk import Chunk
from qopt_vq.compression.archive.decoder import Decoder
from qopt_vq.compression.archive.reader import ArrayReader


@dataclass(frozen=True)
class Moments:
    """A count of rows, their mean, and the sums of products of their deviations from it.

    ``scatter`` is a matrix, or only its diagonal. Adding two gives the moments of all the rows.
    """

    row_count: int
    mean: FloatArray
    scatter: FloatArray

    @classmethod
    def from_rows(cls, rows: Array, *, diagonal: bool = False, centred: bool = False) -> Moments:
        """Return the moments of ``rows``. ``centred`` assumes a mean near zero, to save a pass."""
        rows = rows.astype(float, copy=False)
        mean = np.ones(len(rows)) @ rows / max(len(rows), 1)
        if not centred:
            rows = rows - mean
        scatter = np.einsum("ki,ki->i", rows, rows) if diagonal else rows.T @ rows
        if centred:
            scatter -= len(rows) * (mean * mean if diagonal else np.outer(mean, mean))
        return cls(len(rows), mean, scatter)

    def __add__(self, other: Moments) -> Moments:
        if not (self.row_count and other.row_count):
            return self if self.row_count else other
        row_count = self.row_count + other.row_count
        mean_difference = other.mean - self.mean
        between_scatter = (
            mean_difference * mean_difference
            if self.scatter.ndim == 1
            else np.outer(mean_difference, mean_difference)
        )
        mean = (self.mean * self.row_count + other.mean * other.row_count) / row_count
        scatter = (
            self.scatter
            + other.scatter
            + between_scatter * (self.row_count * other.row_count / row_count)
        )
        return Moments(row_count, mean, scatter)

    def apply_affine_map(self, matrix: FloatArray, offset: FloatArray) -> Moments:
        """Return the moments of ``rows @ matrix + offset``."""
        return Moments(
            self.row_count, self.mean @ matrix + offset, matrix.T @ self.scatter @ matrix
        )


EMPTY_MOMENTS = Moments(0, np.zeros(0), np.zeros(0))


def compute_archive_moments(archive: ArrayReader) -> Moments:
    """Return the moments of all rows of ``archive``, flattened to real columns."""
    decoder, coded_mask, total = archive.linear_decoder, archive.coded, EMPTY_MOMENTS
    with np.errstate(invalid="ignore", over="ignore"):
        if decoder is None:  # a nonlinear archive must be decoded
            return sum(
                (Moments.from_rows(archive.layout.flatten(batch)) for batch in archive.batches()),
                total,
            )
        can_count_bits = (
            decoder.transform is None and coded_mask.all() and decoder.bits <= 4 * len(coded_mask)
        )
        accumulator = (
            _BitPairAccumulator(decoder)
            if can_count_bits
            else _ComponentAccumulator(decoder, coded_mask)
        )
        for chunk in map(archive.read_chunk, range(archive.layout.chunk_count)):
            exact_indices = np.flatnonzero(~chunk.lossy_row_mask)
            if chunk.patch_mask is None:
                rows = np.empty((len(exact_indices), len(coded_mask)))
                rows[:, coded_mask], rows[:, ~coded_mask] = (
                    chunk.exact_rows,
                    chunk.exact_columns[exact_indices],
                )
            else:
                rows = archive.decode_chunk(chunk.select_rows(exact_indices)).values
            total += Moments.from_rows(rows)
            accumulator.add(chunk)
        return accumulator.compute_moments() + total if total.row_count < len(archive) else total


class _BitPairAccumulator:
    """For each gain, counts the lossy rows in which each pair of bits is set."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, gain_count, padded_bit_count = (
            decoder,
            len(decoder.groups[0].gains),
            -(-decoder.bits // 8) * 8,
        )
        self._row_counts, self._pair_counts = (
            np.zeros(gain_count),
            np.zeros((gain_count, padded_bit_count, padded_bit_count)),
        )

    def add(self, chunk: Chunk) -> None:
        gain_indices = self._decoder.table_decoders[0].read_gain_indices(chunk.codes[0])
        lossy_mask, codes = chunk.lossy_row_mask, np.column_stack(list(chunk.codes[0].T))
        for gain_index, pair_counts in enumerate(self._pair_counts):
            rows = codes.compress(lossy_mask & (gain_indices == gain_index), axis=0)
            bits = np.unpackbits(rows).reshape(-1, len(pair_counts)).astype(np.float32)
            pair_counts += bits.T @ bits  # exact, as a chunk has far fewer than 2²⁴ rows
            self._row_counts[gain_index] += len(rows)

    def compute_moments(self) -> Moments:
        decoder, total = self._decoder, EMPTY_MOMENTS
        basis, gains = decoder.groups[0].basis, decoder.groups[0].gains.astype(float)
        vector_count = basis.shape[1]
        for gain, row_count, pair_counts in zip(
            gains, self._row_counts, self._pair_counts[:, :vector_count, :vector_count], strict=True
        ):
            mean = pair_counts.diagonal() / max(row_count, 1)
            scatter = 4 * gain**2 * (pair_counts - row_count * np.outer(mean, mean))
            total += Moments(int(row_count), gain * (2 * mean - 1), scatter)
        return total.apply_affine_map(basis.T * decoder.scale, decoder.mean)


class _ComponentAccumulator:
    """Accumulates the moments of the lossy rows' components and lossless columns."""

    def __init__(self, decoder: Decoder, coded_mask: BoolArray) -> None:
        self._decoder, self._coded_mask, self._total = decoder, coded_mask, EMPTY_MOMENTS

    def add(self, chunk: Chunk) -> None:
        if not (row_count := int(np.count_nonzero(chunk.lossy_row_mask))):
            return
        # Components have a mean near zero. Lossless columns are centred too, to avoid cancellation.
        exact_columns = chunk.exact_columns.astype(float)
        centre = (
            exact_columns.mean(axis=0, where=chunk.lossy_row_mask[:, None])
            if exact_columns.size
            else np.zeros(0)
        )
        component_count = sum(field.component_count for field in self._decoder.table_decoders)
        origin = np.append(np.zeros(component_count), centre)
        sums, products = np.zeros(len(origin)), np.zeros((len(origin), len(origin)))
        for block, values in self._decoder.iter_components(chunk.codes[0]):
            if exact_columns.size:
                values = np.hstack([values, exact_columns[block] - centre])
            values[np.flatnonzero(~chunk.lossy_row_mask[block])] = 0
            sums += np.ones(len(values)) @ values
            products += values.T @ values
        products -= np.outer(sums, sums / row_count)
        self._total += Moments(row_count, origin + sums / row_count, products)

    def compute_moments(self) -> Moments:
        coded_mask, total, weights = self._coded_mask, self._total, self._decoder.component_map
        # Blockwise, so that NaN in a lossless column does not propagate to other columns.
        component_count = len(weights)
        coded_moments = Moments(
            total.row_count,
            total.mean[:component_count],
            total.scatter[:component_count, :component_count],
        )
        coded_moments = coded_moments.apply_affine_map(weights, self._decoder.mean)
        cross_scatter = weights.T @ total.scatter[:component_count, component_count:]
        scatter = np.block(
            [
                [coded_moments.scatter, cross_scatter],
                [cross_scatter.T, total.scatter[component_count:, component_count:]],
            ]
        )
        order = np.argsort(np.argsort(~coded_mask, kind="stable"))
        mean = np.concatenate([coded_moments.mean, total.mean[component_count:]])
        return Moments(total.row_count, mean[order], scatter[np.ix_(order, order)])
