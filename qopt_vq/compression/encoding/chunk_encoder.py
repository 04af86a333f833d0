"""Encodes one chunk of rows with the encoders of its groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from qopt_vq._utils.threads import single_threaded_blas
from qopt_vq._utils.typing import Array, BoolArray, IntArray
from qopt_vq.compression.archive.chunk import OUTLIER_FLAG, Chunk
from qopt_vq.compression.arrays.scaler import Scaler
from qopt_vq.compression.metrics.accumulators import ErrorAccumulator, ErrorSummary
from qopt_vq.compression.structure.checker import ChunkCheck

from .part_encoder import PartEncoder


@dataclass(frozen=True)
class ChunkGroup:
    """One group's rows in a chunk, with the index of their part and their encoder."""

    part_index: int
    row_selection: IntArray | slice
    last_half_mask: BoolArray
    encoder: PartEncoder | None
    codes: Array | None  # if planning computed them
    rank_stride: int  # of the ranked rows, or 0 if planning measured the errors


@dataclass(frozen=True)
class EncodedChunk:
    """A chunk's bytes and error statistics."""

    data: bytes
    accumulators: dict[int, ErrorAccumulator]
    summary: ErrorSummary
    counts: IntArray  # of outlier rows, exact rows, and chunks with patches
    checks: list[ChunkCheck]  # one per chunk, if the structure is checked


def encode_chunk(
    chunk_groups: Sequence[ChunkGroup],
    initial_flags: Array,
    scaler: Scaler,
    check: Callable[[Array, Array], ChunkCheck] | None,
    rows: Array,
) -> EncodedChunk:
    """Encode one chunk, and measure the errors of what a reader will decode.

    ``initial_flags`` marks the rows that are exact whatever their error.
    """
    part_indices, flags = np.zeros(len(rows), int), initial_flags.copy()
    repeat_lags = np.zeros(len(rows), int)
    exact_row_mask, patch_mask = flags > 0, np.zeros(rows.shape, bool)
    decoded, coded_mask = rows.copy(), np.zeros(rows.shape[1], bool)
    parts, codes, accumulators = {}, {}, {}
    with single_threaded_blas():
        for chunk_group in chunk_groups:
            selection = chunk_group.row_selection
            part_index = chunk_group.part_index
            encoder = chunk_group.encoder
            part_indices[selection] = part_index
            if encoder is None:
                patch_mask[selection] = exact_row_mask[selection] = True
                continue
            encoded_rows = encoder.encode_rows(
                encoder.preprocessor.transform(rows[selection]), chunk_group.codes
            )
            flags[selection] |= np.uint8(OUTLIER_FLAG) * encoder.find_outliers(encoded_rows)
            exact_row_mask[selection] = flags[selection] > 0
            decoded[selection] = restored = encoded_rows.restore_exact_rows(
                exact_row_mask[selection]
            )
            if chunk_group.rank_stride:
                accumulators[part_index] = encoder.preprocessor.metric.accumulate_errors(
                    encoded_rows.preprocessed,
                    restored,
                    chunk_group.last_half_mask,
                    chunk_group.rank_stride,
                )
            parts[part_index] = encoder.part
            codes[part_index] = encoded_rows.codes
            if (lags := encoded_rows.repeat_lags) is not None:
                indices = np.arange(len(rows))[selection]
                repeat_lags[selection] = indices - indices[np.arange(len(lags)) - lags]
                codes[part_index] = encoded_rows.codes[lags == 0]
            part = encoder.part
            coded_mask |= part.coded_mask
            patch_mask[selection] = (
                ~part.coded_mask
                if encoded_rows.patch_mask is None
                else encoded_rows.patch_mask | ~part.coded_mask
            )
        summary = ErrorSummary.from_rows(rows, decoded, scaler)
        checks = [check(rows, decoded)] if check else []
    chunk = Chunk.from_rows(
        rows,
        part_indices,
        codes,
        flags,
        coded_mask,
        patch_mask,
        repeat_lags if repeat_lags.any() else None,
    )
    counts = np.array(
        [np.count_nonzero(flags & OUTLIER_FLAG), exact_row_mask.sum(), chunk.patch_mask is not None]
    )
    return EncodedChunk(chunk.pack(parts), accumulators, summary, counts, checks)
