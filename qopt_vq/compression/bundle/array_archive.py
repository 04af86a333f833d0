"""The public ``Archive``: an array reader with statistics, saving and pickling."""

import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from qopt_vq._utils.atomic_write import FilePath, atomic_path
from qopt_vq._utils.typing import Array, IntArray
from qopt_vq.compression.archive.container import ContainerReader, report_corruption
from qopt_vq.compression.archive.reader import ArrayReader, DecodedBlock, resolve_row_indices
from qopt_vq.compression.metrics.guarantee import Finding, check_guarantee
from qopt_vq.compression.statistics import moments
from qopt_vq.compression.statistics.bias import SampleSeries, estimate_mean
from qopt_vq.compression.statistics.estimate import Estimate

from .write_log import WriteLog

if TYPE_CHECKING:
    import pandas as pd

EAGER_BYTES = 2**26  # a smaller file is read and verified at once, a larger one per chunk


class ArchiveFileMixin:
    """Saving and pickling of the container, shared by ``Archive`` and ``Bundle``."""

    prefix = ""

    @property
    def container(self) -> ContainerReader:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        self.container.copy_to(data := io.BytesIO())
        prefix = [self.prefix] if self.prefix else []
        return _unpickle, (type(self), data.getvalue(), self.container.name, *prefix)

    def save(self, path: FilePath) -> None:
        """Write the archive. An existing file at ``path`` is replaced atomically."""
        self.container.verify()
        with atomic_path(path) as temporary_path, open(temporary_path, "wb") as file:
            self.container.copy_to(file)


class Archive(ArrayReader, ArchiveFileMixin):
    """A compressed array. Get one from ``compress`` or ``load``, and not from this constructor.

    ``decode`` returns the data, ``estimate`` computes bias-corrected means, and ``save`` writes the
    archive to a file. The *loss* of a quantity is the variance of its decoding error divided by its
    own variance. Reading a corrupt part of a file raises ``ValueError``.

    Attributes:
        shape, dtype: the shape and data type of the original array.
        bits: the mean length of one row's code, including the bits of its gain. It is 0 if all rows
            are stored exactly.
        q2: Q², the mean loss of the columns that are not constant (Yoon et al., Eq. 8).
        worst_column: the largest loss of any column.
        worst_direction: the largest loss of any linear combination of columns.
        error_statistics: those losses, and the counts of the rows that are stored exactly.
        coded: for each column, whether it is encoded lossily.
        nbytes: the size of the archive's file, in bytes.
        dataset: the array's name in the HDF5 or .npz file that it came from, or None.
        table: the names, text and comments of the table that it came from, or None.
        attributes: the array's HDF5 attributes, in their stored form.
    """

    __iter__ = None
    exact = False  # tells a bundle's coded arrays from its lossless ones

    def __init__(self, reader: ContainerReader, prefix: str = "") -> None:
        super().__init__(reader, prefix)
        with report_corruption(reader.name):
            self.write_log = WriteLog.from_header(self.header)

    def __getitem__(self, name: str) -> Archive:
        """Return this archive under its dataset's name, as a bundle would."""
        if str(name).strip("/") != self.dataset:
            raise KeyError(f"The archive holds one array, and no {name!r}. Call decode(rows).")
        return self

    def decode(self, rows: int | slice | Array | list[int] | None = None) -> Array:
        """Return the decoded array, with the original shape and data type.

        Args:
            rows: an integer, a slice, an index array or a mask that selects rows. Several sample
                axes are then flattened to one, in C order. None returns the entire array.
        """
        if not self.write_log.is_reordered:
            return super().decode(rows)
        indices = resolve_row_indices(slice(None) if rows is None else rows, len(self))
        values = super().decode(self.write_log.to_stored_indices(indices))
        if rows is not None:
            return values
        return np.asarray(
            values.reshape(self.shape), order="F" if self.layout.is_fortran_order else "C"
        )

    def batches(self) -> Iterator[Array]:
        """Yield the decoded rows, a few thousand at a time."""
        if not self.write_log.is_reordered:
            return super().batches()
        spans = pairwise(self.layout.chunk_offsets.tolist())
        return (self.decode_range(start, stop).values for start, stop in spans)

    def decode_range(self, start: int, stop: int) -> DecodedBlock:
        """Return the rows from ``start`` up to ``stop``. The range must not be empty."""
        if not self.write_log.is_reordered:
            return super().decode_range(start, stop)
        stored = self.write_log.to_stored_indices(np.arange(start, min(stop, len(self))))
        order = np.argsort(stored, kind="stable")
        values = np.empty((len(order), *self.layout.row_shape), self.dtype)
        kept_indices, lossy_rows = [], []
        # The rows of each write are consecutive in the file.
        for indices in np.split(order, np.flatnonzero(np.diff(stored[order]) > 1) + 1):
            block = super().decode_range(int(stored[indices[0]]), int(stored[indices[-1]]) + 1)
            values[indices] = block.values
            kept_indices.append(indices[block.kept_indices])
            lossy_rows.append(block.lossy_rows)
        kept = np.concatenate(kept_indices)
        return DecodedBlock(values, np.sort(kept), np.concatenate(lossy_rows)[np.argsort(kept)])

    def to_frame(self) -> pd.DataFrame:
        """Return the decoded rows as a DataFrame, with the original column names and text."""
        from qopt_vq.tables.dataframes import build_frame

        return build_frame(self.decode().reshape(len(self), -1), self.table)

    def findings(self) -> list[Finding]:
        """Return the measured result of each check of the guarantee. Version 1 stores none."""
        guarantee = self.header.guarantee
        results = check_guarantee(guarantee, self.worst_direction) if guarantee else []
        if len(self.layout.segments) == 1:
            return results
        return [
            replace(finding, text=f"{finding.text}, as of each write")
            if finding.name != "directions"
            else finding
            for finding in results
        ]

    def estimate(
        self,
        f: Callable[[Array], Any],
        *,
        start: int = 0,
        bins: int | None = None,
        correct: bool = True,
    ) -> Estimate:
        """Estimate the mean of ``f`` over the original rows, with its error (Yoon et al., Eq. 5).

        The mean over the decoded rows is biased. The rows that were kept exactly measure that bias.

        Args:
            f: maps a batch of rows to one value, or one array of values, per row. The result for
                one row must not depend on the other rows.
            start: the number of initial rows to skip as a burn-in. With several sample axes, it is
                the number of steps to skip in each chain.
            bins: the number of bins from which the error is computed. None makes the bins as short
                as the autocorrelation of ``f`` allows, and damps a correction that is mostly noise.
            correct: whether to correct the bias. False gives the plain mean of the decoded rows.

        Raises:
            ValueError: if ``correct`` is true and a lossy archive was written with ``keep=0``.
        """
        return estimate_mean(self.build_series(), f, start, bins, correct)

    def build_series(self) -> SampleSeries:
        """Return the chunked view of the rows that ``estimate`` iterates."""
        chunk_slices = [
            self.layout.get_chunk_slice(index) for index in range(self.layout.chunk_count)
        ]
        shape = self.shape[: self.layout.sample_axes]
        loss = max(self.worst_column, self.worst_direction)
        time_axis = self.metadata.get("time_axis")
        return SampleSeries(
            shape, chunk_slices, self.decode_range, None if self.lossless else loss, time_axis
        )

    def error_increase(self, loss: float | None = None) -> float:
        """Return the maximum relative increase of an error bar (Yoon et al., Eq. 11 and 12).

        ``loss`` is the fraction of variance lost: ``q2`` by default, or e.g. ``worst_direction``.
        """
        loss = self.q2 if loss is None else loss
        if not loss:
            return 0.0
        if not self.error_statistics.kept_row_count:
            return np.inf
        return float(np.sqrt(1 + loss * len(self) / self.error_statistics.kept_row_count) - 1)

    def mean(self) -> Array:
        """Return the mean of the decoded rows, from the codes (Yoon et al., Eq. 15)."""
        return self._reshape_to_row(self._moments.mean)

    def sum(self) -> Array:
        """Return the sum of the decoded rows, from the codes (Yoon et al., Eq. 15)."""
        return self._reshape_to_row(self._moments.mean * len(self))

    def squared_norm(self) -> float:
        """Return the sum of the decoded rows' squared lengths, from the codes (Eq. 16)."""
        mean, scatter = self._moments.mean, self._moments.scatter
        return float(np.trace(scatter) + len(self) * mean @ mean)

    def covariance(self, ddof: int = 1) -> Array:
        """Return ``numpy.cov`` of the decoded, flattened rows, from the codes."""
        real_covariance = self._moments.scatter / (len(self) - ddof)
        if self.dtype.kind != "c":
            return real_covariance
        return (
            real_covariance[::2, ::2]
            + real_covariance[1::2, 1::2]
            + 1j * (real_covariance[1::2, ::2] - real_covariance[::2, 1::2])
        )

    @cached_property
    def _moments(self) -> moments.Moments:
        return moments.compute_archive_moments(self)

    def _find_flagged_rows(self, flag: int) -> IntArray:
        return np.sort(self.write_log.to_array_indices(super()._find_flagged_rows(flag)))

    def _reshape_to_row(self, values: Array) -> Array:
        row = values.view(complex) if self.dtype.kind == "c" else values
        return row.reshape(self.layout.row_shape).copy()[()]


def open_container(path: FilePath) -> ContainerReader:
    if Path(path).stat().st_size > EAGER_BYTES:
        return ContainerReader(Path(path).open("rb"), path)
    container = ContainerReader(io.BytesIO(Path(path).read_bytes()), path)
    container.verify()
    return container


def _unpickle(archive_class: type, data: bytes, name: object, *prefix: str) -> Any:
    return archive_class(ContainerReader(io.BytesIO(data), name), *prefix)
