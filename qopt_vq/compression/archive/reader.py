"""Decoding a compressed array."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from qopt_vq._utils.threads import get_thread_count, single_threaded_blas, thread_map
from qopt_vq._utils.typing import Array, IntArray

from .chunk import KEPT_FLAG, OUTLIER_FLAG, RETIRED_FLAG, Chunk
from .container import ContainerReader, report_corruption
from .decoder import Decoder
from .header import Header


class DecodedBlock(NamedTuple):
    """Decoded rows, the indices of the kept rows among them, and those rows' lossy form."""

    values: Array
    kept_indices: IntArray
    lossy_rows: Array


class ArrayReader:
    """Decodes the array that a container stores under ``prefix``."""

    def __init__(self, reader: ContainerReader, prefix: str = "") -> None:
        self._reader, self.prefix = reader, prefix
        self.header = header = Header.read(reader, prefix)
        self.layout, self.error_statistics, self.metadata = (
            header.layout,
            header.error_statistics,
            header.metadata,
        )
        self.shape, self.dtype = self.layout.shape, self.layout.dtype
        self.coded = np.logical_or.reduce([part.coded_mask for part in header.parts])
        bits = [part.decoder.bits if part.decoder else 0 for part in header.parts]
        self.bits = int(np.ceil(np.dot(bits, header.part_row_counts) / len(self)))
        member_sizes = (
            size for name, size in reader.member_sizes.items() if name.startswith(prefix)
        )
        self.nbytes = sum(member_sizes) if prefix else reader.file_size
        self.q2, self.worst_column = self.error_statistics.q2, self.error_statistics.worst_column
        self.worst_direction = self.error_statistics.worst_direction
        self.dataset: str | None = self.metadata.get("dataset")
        self.table: dict[str, Any] | None = self.metadata.get("table")
        self.attributes: list[dict[str, Any]] = self.metadata.get("attributes", [])
        self._cached_chunk: tuple[int, Chunk] | None = None
        self._cached_block: tuple[int, DecodedBlock] | None = None

    def __len__(self) -> int:
        return self.layout.row_count

    def __repr__(self) -> str:
        return (
            f"Archive(shape={self.shape}, dtype={self.dtype}, bits={self.bits}, "
            f"q2={self.q2:.3g}, ratio={self.ratio:.3g})"
        )

    @property
    def container(self) -> ContainerReader:
        return self._reader

    @property
    def ratio(self) -> float:
        """The original array's size divided by the file's size."""
        return self.layout.nbytes / self.nbytes

    @property
    def model_bytes(self) -> int:
        """The size of the member that stores the decoders."""
        return self._reader.member_sizes[f"{self.prefix}model"]

    @property
    def lossless(self) -> bool:
        """Whether every value is stored exactly."""
        return not self.coded.any() or self.error_statistics.exact_row_count == len(self)

    @property
    def _has_repeats(self) -> bool:
        return bool(self.header.guarantee and self.header.guarantee.repeated_row_count)

    @property
    def linear_decoder(self) -> Decoder | None:
        """The only decoder if every lossy row is linear in its code, or else None."""
        part, *other_parts = self.header.parts
        is_plain = not (
            other_parts or part.has_preprocessing or part.has_constraints or self._has_repeats
        )
        return part.decoder if is_plain and part.decoder and part.decoder.is_linear else None

    @cached_property
    def kept(self) -> IntArray:
        """The rows stored exactly for the bias correction."""
        return self._find_flagged_rows(KEPT_FLAG)

    @cached_property
    def outliers(self) -> IntArray:
        """The rows stored exactly because their error was too large (Yoon et al., Section 4)."""
        return self._find_flagged_rows(OUTLIER_FLAG)

    def verify(self) -> None:
        """Check every checksum, and raise ``ValueError`` if one is wrong."""
        self._reader.verify(self.prefix)

    def decode(self, rows: int | slice | Array | list[int] | None = None) -> Array:
        """Return the array, or the result of indexing its rows with ``rows``.

        For ``rows``, several sample axes are flattened to one in C order.
        """
        layout, parts = self.layout, self.header.parts
        if rows is None:
            out = np.empty((layout.row_count, layout.column_count), layout.real_dtype)

            def decode_into_output(index: int) -> None:
                self.read_chunk(index).decode(parts, out[layout.get_chunk_slice(index)])

            threads = min(get_thread_count(), layout.chunk_count)
            with single_threaded_blas() if threads > 1 else nullcontext():
                list(thread_map(decode_into_output, range(layout.chunk_count), threads))
            array = layout.unflatten(out).reshape(self.shape)
            return np.asarray(array, order="F" if layout.is_fortran_order else "C")

        row_indices = resolve_row_indices(rows, len(self))
        flat_indices = row_indices.ravel()
        out = np.empty((len(flat_indices), layout.column_count), layout.real_dtype)
        order = np.argsort(flat_indices, kind="stable")
        chunk_indices, starts = np.unique(
            layout.find_chunk_index(flat_indices[order]), return_index=True
        )
        decoder = parts[0].decoder
        is_row_independent = len(parts) == 1 and (not decoder or decoder.is_row_independent)
        for index, output_indices in zip(
            chunk_indices.tolist(), np.split(order, starts[1:]), strict=False
        ):
            local_indices = flat_indices[output_indices] - layout.chunk_offsets[index]
            if is_row_independent and self.read_chunk(index).repeat_lags is None:
                out[output_indices] = self.decode_chunk(
                    self.read_chunk(index).select_rows(local_indices)
                ).values
            else:
                out[output_indices] = self._get_decoded_chunk(index).values[local_indices]
        return layout.unflatten(out).reshape(row_indices.shape + layout.row_shape)[()]

    def batches(self) -> Iterator[Array]:
        """Yield the decoded rows, one chunk at a time."""
        for index in range(self.layout.chunk_count):
            yield self.layout.unflatten(self.decode_chunk(self.read_chunk(index)).values)

    def decode_range(self, start: int, stop: int) -> DecodedBlock:
        """Return the rows from ``start`` up to ``stop``. The range must not be empty."""
        layout, pieces = self.layout, []
        stop = min(stop, len(self))
        for index in range(layout.find_chunk_index(start), layout.find_chunk_index(stop - 1) + 1):
            block, first_row = self._get_decoded_chunk(index), layout.get_chunk_slice(index).start
            in_range = (start <= block.kept_indices + first_row) & (
                block.kept_indices + first_row < stop
            )
            values = block.values[max(start - first_row, 0) : stop - first_row]
            pieces.append(
                (
                    values,
                    block.kept_indices[in_range] + first_row - start,
                    block.lossy_rows[in_range],
                )
            )
        values, kept_indices, lossy_rows = map(np.concatenate, zip(*pieces, strict=True))
        return DecodedBlock(layout.unflatten(values), kept_indices, layout.unflatten(lossy_rows))

    def read_chunk(self, index: int) -> Chunk:
        """Return one stored chunk."""
        cached = self._cached_chunk
        if cached is None or cached[0] != index:
            span, header = self.layout.get_chunk_slice(index), self.header
            with report_corruption(self._reader.name):
                data = self._reader.read(f"{self.prefix}rows/{index}")
                row_count = span.stop - span.start
                cached = (
                    index,
                    header.unpack_chunk(data, row_count, self.layout.real_dtype, header.parts),
                )
                for row in header.retired_rows:
                    if (
                        span.start <= row < span.stop
                        and cached[1].flags[row - span.start] & KEPT_FLAG
                    ):
                        cached[1].flags[row - span.start] ^= KEPT_FLAG | RETIRED_FLAG
            self._cached_chunk = cached
        return cached[1]

    def decode_chunk(self, chunk: Chunk) -> DecodedBlock:
        """Return a chunk's rows as a real matrix."""
        out = np.empty((len(chunk.flags), self.layout.column_count), self.layout.real_dtype)
        lossy_rows = chunk.decode(self.header.parts, out)
        return DecodedBlock(out, np.flatnonzero(chunk.flags & KEPT_FLAG), lossy_rows)

    def _get_decoded_chunk(self, index: int) -> DecodedBlock:
        cached = self._cached_block
        if cached is None or cached[0] != index:
            self._cached_block = cached = index, self.decode_chunk(self.read_chunk(index))
        return cached[1]

    def _find_flagged_rows(self, flag: int) -> IntArray:
        return np.concatenate(
            [
                self.layout.get_chunk_slice(index).start
                + np.flatnonzero(self.read_chunk(index).flags & flag)
                for index in range(self.layout.chunk_count)
            ]
        )


def resolve_row_indices(rows: Any, row_count: int) -> IntArray:
    """Return the non-negative indices that a slice, a mask or an index array selects."""
    if isinstance(rows, slice):
        return np.arange(*rows.indices(row_count))
    row_indices = np.asarray(rows)
    if row_indices.dtype == bool and row_indices.shape == (row_count,):
        return np.flatnonzero(row_indices)
    if isinstance(rows, tuple) or (row_indices.size and row_indices.dtype.kind not in "iu"):
        raise IndexError(f"rows must be a slice, row indices or a mask of length {row_count}.")
    out_of_range = row_indices[(row_indices < -row_count) | (row_indices >= row_count)]
    if out_of_range.size:
        raise IndexError(f"Row {out_of_range[0]} is outside an archive of {row_count} rows.")
    return np.asarray(row_indices.astype(np.int64) % row_count)
