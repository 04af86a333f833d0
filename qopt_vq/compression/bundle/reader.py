"""Reading a bundle: its arrays by name, and estimates across them."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

import numpy as np

from qopt_vq._utils.atomic_write import FilePath
from qopt_vq._utils.typing import Array, IntArray
from qopt_vq.compression.archive.container import (
    ContainerReader,
    report_corruption,
    report_parse_errors,
)
from qopt_vq.compression.formats.base import BatchWrapper
from qopt_vq.compression.formats.members import LOSSLESS_PREFIX, read_npy
from qopt_vq.compression.formats.registry import get_handler
from qopt_vq.compression.formats.slabs import SlabIndex, read_rows, split_into_slabs
from qopt_vq.compression.statistics.bias import SampleSeries, estimate_mean
from qopt_vq.compression.statistics.estimate import Estimate

from .array_archive import Archive, ArchiveFileMixin, open_container
from .array_group import ArrayGroup, ArraySpec
from .header import BUNDLE_KEY, BundleHeader
from .lossless import LosslessArray


class Bundle(ArchiveFileMixin, Mapping[str, Any]):
    """Several compressed arrays, or an entire file. Get one from ``compress`` or ``load``.

    It is a mapping from each array's name to an object with ``shape``, ``dtype``, ``decode``,
    ``batches`` and ``estimate``, as on an ``Archive``. That object's ``exact`` is true if the array
    is stored without loss.

    Attributes:
        groups: each set of arrays that are encoded together, with the archive of their matrix.
        coded: the lossily encoded arrays, by name.
        nbytes: the size of the bundle's file, in bytes.
    """

    def __init__(self, container: ContainerReader) -> None:
        self._reader, self.nbytes = container, container.file_size
        self.verified_members: set[str] = set()
        with report_parse_errors(container.name):
            self.header = header = BundleHeader.from_json(container.header)
            self._indices = {name: index for index, name in enumerate(header.array_names)}
        self.kind, self.metadata = header.kind, header.metadata
        self.handler = get_handler(header.kind)
        self.groups = [
            (group, Archive(container, f"arrays/{index}/"))
            for index, group in enumerate(header.groups)
        ]
        self.coded = {
            spec.name: GroupedArray(group, spec, archive)
            for group, archive in self.groups
            for spec in group.specs
        }

    def __getitem__(self, name: str) -> Any:
        name = name if name in self._indices else str(name).strip("/")
        if name not in self._indices:
            raise KeyError(f"The archive has no array {name!r}. It has {list(self)[:40]}.")
        if array := self.coded.get(name):
            return array.group_archive if len(array.group.specs) == 1 else array
        return LosslessArray(self.handler.open_lossless_array(self, name), self)

    def __contains__(self, name: object) -> bool:
        return name in self._indices

    def __iter__(self) -> Iterator[str]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)

    def __repr__(self) -> str:
        return (
            f"Bundle({len(self)} arrays, {len(self.coded)} of them coded, ratio={self.ratio:.3g})"
        )

    __eq__, __hash__ = object.__eq__, object.__hash__  # a Mapping's would compare all arrays

    @property
    def container(self) -> ContainerReader:
        return self._reader

    def verify(self) -> None:
        """Check every checksum, and raise ``ValueError`` if one is wrong."""
        self._reader.verify()

    @property
    def raw_bytes(self) -> int:
        """The bytes of the coded arrays and of everything else, before compression."""
        lossless_bytes = sum(
            size
            for name, size in self.container.member_sizes.items()
            if name.startswith(LOSSLESS_PREFIX)
        )
        return lossless_bytes + sum(archive.layout.nbytes for _, archive in self.groups)

    @property
    def ratio(self) -> float:
        """``raw_bytes`` divided by ``nbytes``."""
        return self.raw_bytes / self.nbytes

    def decode(self) -> dict[str, Array]:
        """Return every array by its name."""
        decoded: dict[str, Array] = {}
        for group, archive in self.groups:
            rows = archive.decode()
            decoded |= {spec.name: group.extract_array(spec, rows) for spec in group.specs}
        return {name: decoded[name] if name in decoded else self[name].decode() for name in self}

    def estimate(
        self,
        f: Callable[[Mapping[str, Array]], Any],
        *,
        start: int = 0,
        bins: int | None = None,
        correct: bool = True,
    ) -> Estimate:
        """Estimate the mean of a function of several arrays, as ``Archive.estimate`` does of one.

        ``f`` gets a mapping from names to the same batch of rows of each array. The arrays that
        it reads must have the same sample shape.
        """
        return estimate_mean(self._build_series(f), f, start, bins, correct)

    def decode_slabs(self, wrap_batches: BatchWrapper) -> Iterator[tuple[str, SlabIndex, Array]]:
        """Yield the name, index and values of each hyperslab of the coded arrays."""
        for group, archive in self.groups:
            for index, rows in split_into_slabs(
                wrap_batches(archive.batches()), group.sample_shape
            ):
                for spec in group.specs:
                    yield spec.name, index, group.extract_rows(spec, rows)

    def get_index(self, name: str) -> int:
        """Return the position of an array among all arrays of the bundle."""
        return self._indices[name]

    def open_member(self, member: str) -> IO[bytes]:
        """Open one of the lossless members, which hold everything except the coded arrays."""
        with report_corruption(self.container.name):
            return self.container.open(LOSSLESS_PREFIX + member)

    def read_npy_member(self, member: str) -> Array:
        with self.open_member(member) as file, report_parse_errors(self.container.name):
            return read_npy(file, max_bytes=self.container.member_sizes[LOSSLESS_PREFIX + member])

    def _build_series(self, f: Callable[[Mapping[str, Array]], Any]) -> SampleSeries:
        """Call ``f`` on two rows to find the arrays that it reads, and iterate those together."""
        recorder = _AccessRecorder(self)
        with np.errstate(all="ignore"):
            f(recorder)
        coded = {name: self.coded[name] for name in recorder.accessed if name in self.coded}
        lossless = {name: self[name].values for name in recorder.accessed if name not in coded}
        shapes = {name: array.group.sample_shape for name, array in coded.items()}
        shapes |= {name: recorder.infer_sample_shape(name) for name in lossless}
        if len(set(shapes.values())) != 1 or () in shapes.values():
            raise ValueError(
                f"f must read arrays over the same samples, but their sample shapes are {shapes}. "
                "Decode any other array before calling estimate."
            )
        [sample_shape] = set(shapes.values())
        archives = {id(array.group_archive): array.group_archive for array in coded.values()}

        def read_block(start: int, stop: int) -> tuple[Any, IntArray, Any]:
            blocks = {key: archive.decode_range(start, stop) for key, archive in archives.items()}
            kept = next(iter(blocks.values())).kept_indices if blocks else np.zeros(0, int)
            values = {
                name: read_rows(array, sample_shape, start, stop)
                for name, array in lossless.items()
            }
            lossy = {name: rows[kept] for name, rows in values.items()}
            for name, array in coded.items():
                block = blocks[id(array.group_archive)]
                assert np.array_equal(block.kept_indices, kept)
                values[name] = array.extract_rows(block.values)
                lossy[name] = array.extract_rows(block.lossy_rows)
            return values, kept, lossy

        if not coded:
            return SampleSeries(sample_shape, [slice(0, math.prod(sample_shape))], read_block, None)
        group_series: list[SampleSeries] = [archive.build_series() for archive in archives.values()]
        loss = max(
            (series.loss for series in group_series if series.loss is not None), default=None
        )
        chunk_slices = max((series.row_slices for series in group_series), key=len)
        return SampleSeries(sample_shape, chunk_slices, read_block, loss, group_series[0].time_axis)


class _AccessRecorder(Mapping[str, Array]):
    """A mapping to the first two rows of each array, which records the names that are accessed."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self.accessed: dict[str, Array] = {}

    def infer_sample_shape(self, name: str) -> tuple[int, ...]:
        """Return the longest group sample shape that a lossless array begins with, or one axis."""
        shape = self._bundle[name].shape
        candidates = (group.sample_shape for group, _ in self._bundle.groups)
        return max((s for s in candidates if shape[: len(s)] == s), key=len, default=shape[:1])

    def __getitem__(self, name: str) -> Array:
        array = self._bundle[name]
        if name not in self._bundle.coded:
            sample_shape = self.infer_sample_shape(name)
            stop = min(2, math.prod(sample_shape))
            self.accessed[name] = (
                read_rows(array.values, sample_shape, 0, stop) if sample_shape else array.decode()
            )
        elif name not in self.accessed:
            self.accessed[name] = array.decode(slice(2))
        return self.accessed[name].copy()

    def __iter__(self) -> Iterator[str]:
        return iter(self._bundle)

    def __len__(self) -> int:
        return len(self._bundle)


class GroupedArray:
    """An array that is coded in one matrix with other arrays.

    ``kept``, ``outliers``, ``bits``, ``quality`` and the losses describe the entire group.
    """

    exact = False
    _DELEGATED_ATTRIBUTES = (
        "kept",
        "outliers",
        "bits",
        "quality",
        "q2",
        "worst_column",
        "worst_direction",
        "error_increase",
    )

    def __init__(self, group: ArrayGroup, spec: ArraySpec, group_archive: Archive) -> None:
        self.group, self.spec, self.group_archive = group, spec, group_archive
        self.shape, self.dtype = spec.shape, np.dtype(spec.dtype)

    def __getattr__(self, name: str) -> Any:
        if name not in self._DELEGATED_ATTRIBUTES:
            raise AttributeError(f"An array of a bundle has no {name!r}.")
        return getattr(self.group_archive, name)

    def __len__(self) -> int:
        return len(self.group_archive)

    def __repr__(self) -> str:
        return f"GroupedArray({self.spec.name!r}, shape={self.shape}, dtype={self.dtype})"

    def extract_rows(self, rows: Array) -> Array:
        """Return this array's values from rows of the group's matrix."""
        return self.group.extract_rows(self.spec, rows)

    def decode(self, rows: Any = None) -> Array:
        """Return the array, or the given rows, as ``Archive.decode`` does."""
        if rows is not None:
            return self.extract_rows(self.group_archive.decode(rows))[()]
        array = np.concatenate(list(self.batches()), dtype=self.dtype).reshape(self.shape)
        return np.asarray(array, order="F" if self.spec.is_fortran else "C")

    def batches(self) -> Iterator[Array]:
        """Yield the decoded array a few thousand rows at a time."""
        return map(self.extract_rows, self.group_archive.batches())

    def estimate(self, f: Callable[[Array], Any], **options: Any) -> Estimate:
        """Estimate the mean of ``f`` over this array's rows, as ``Archive.estimate`` does."""
        return self.group_archive.estimate(lambda rows: f(self.extract_rows(rows)), **options)

    def mean(self) -> Array:
        """Return the mean of the decoded rows."""
        total = sum(rows.sum(axis=0, dtype=np.result_type(rows, float)) for rows in self.batches())
        return np.asarray(total / len(self))[()]


def load(path: FilePath) -> Any:
    """Open the archive file at ``path``.

    Returns:
        An ``Archive`` if the file holds one array, and otherwise a ``Bundle``.

    Raises:
        ValueError: if the file is corrupt, or has the format of a newer release. A file of over 64
            MiB is validated one chunk at a time as it is read, or entirely by ``verify()``.
    """
    return read_container(open_container(path))


def read_container(container: ContainerReader) -> Archive | Bundle:
    """Return the archive in ``container``. A file with one coded dataset gives an ``Archive``."""
    if BUNDLE_KEY not in container.header:
        return Archive(container)
    bundle = Bundle(container)
    if not (bundle.header.is_file and len(bundle) == len(bundle.groups) == 1):
        return bundle
    [(_, archive)] = bundle.groups
    archive.nbytes = container.file_size
    return archive


def find_bundle(archive: Archive | Bundle) -> Bundle | None:
    """Return ``archive`` if it is a bundle, or the bundle whose only array it is, or None."""
    if isinstance(archive, Bundle):
        return archive
    if BUNDLE_KEY not in archive.container.header:
        return None
    bundle = Bundle(archive.container)
    return bundle if len(bundle) == 1 else None
