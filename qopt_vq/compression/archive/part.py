"""Decoding of one part of an array's rows: a decoder, then the inverse of the preprocessing.

The inverse uses single additions and multiplications in a fixed order, so that it gives the same
bytes on any machine.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray

from .container import CorruptArchiveError, wrap_field_errors
from .decoder import Decoder, unpack_decoder
from .lossless import pack_mask, unpack_mask
from .packing import Unpacker, deflate, pack_byte_planes, pack_integer_planes


@dataclass(frozen=True)
class PiecewiseLinearTransform:
    """An increasing piecewise-linear map from a column's values to the encoded levels."""

    column: int
    values: FloatArray
    levels: IntArray

    def apply(self, values: Array) -> FloatArray:
        return np.interp(values, self.values, self.levels)

    def invert(self, levels: FloatArray) -> FloatArray:
        segment = np.searchsorted(self.levels[1:-1], levels, side="right")
        slopes = np.diff(self.values) / np.diff(self.levels)
        values = (levels - self.levels[segment]) * slopes[segment] + self.values[segment]
        return np.clip(values, self.values[0], self.values[-1])


@dataclass(frozen=True)
class LinearPredictor:
    """Predicts ``targets`` as (sources − centres) @ weights. Only the residual is encoded.

    This preserves a low-variance direction that involves a transformed or a lossless column.
    """

    sources: IntArray = field(default_factory=lambda: np.zeros(0, int))
    targets: IntArray = field(default_factory=lambda: np.zeros(0, int))
    centres: FloatArray = field(default_factory=lambda: np.zeros(0))
    weights: FloatArray = field(default_factory=lambda: np.zeros((0, 0)))

    def predict(self, rows: FloatArray) -> FloatArray:
        total = np.zeros((len(rows), len(self.targets)))
        for source, centre, weights in zip(self.sources, self.centres, self.weights, strict=True):
            total += (rows[:, source, None] - centre) * weights
        return total


@dataclass(frozen=True)
class PartDecoder:
    """The columns that are encoded in one part of the rows, and their decoder (None if none)."""

    coded_mask: BoolArray
    decoder: Decoder | None = None
    column_transforms: Sequence[PiecewiseLinearTransform] = ()
    linear_predictor: LinearPredictor = LinearPredictor()
    # Each row has the columns' weights, then their weighted sum.
    sum_constraints: FloatArray = field(default_factory=lambda: np.zeros((0, 0)))
    unit_vectors: Sequence[Sequence[int]] = ()  # the columns of each vector of norm 1
    identical_columns: Sequence[Sequence[int]] = ()  # sets; the first column is the source

    @property
    def has_constraints(self) -> bool:
        return bool(len(self.sum_constraints) or self.unit_vectors or self.identical_columns)

    @property
    def has_preprocessing(self) -> bool:
        return bool(len(self.column_transforms) or len(self.linear_predictor.targets))

    @property
    def dense_transform(self) -> IntArray | None:
        """The decoder's transform, or None if it is not a dense matrix."""
        transform = self.decoder and self.decoder.transform
        return transform if isinstance(transform, np.ndarray) else None

    def preprocess(self, rows: Array) -> Array:
        """Return the values to encode for ``rows``, which must be finite."""
        if self.has_preprocessing:
            rows = rows.astype(float)
            rows[:, self.linear_predictor.targets] -= self.linear_predictor.predict(rows)
            for column_transform in self.column_transforms:
                rows[:, column_transform.column] = column_transform.apply(
                    rows[:, column_transform.column]
                )
        return rows if self.coded_mask.all() else rows.compress(self.coded_mask, axis=1)

    def convert_directions(self, directions: FloatArray) -> FloatArray:
        """Return weights on the encoded values that give the same errors as those on the columns.

        Each column of ``directions`` is one combination. A transform counts with its median slope.
        """
        directions, predictor = directions.copy(), self.linear_predictor
        directions[predictor.sources] += predictor.weights @ directions[predictor.targets]
        for transform in self.column_transforms:
            slopes = np.diff(transform.values) / np.diff(transform.levels)
            directions[transform.column] *= np.median(slopes)
        return directions[self.coded_mask]

    def decode(self, codes: Array, out: Array) -> Array:
        """Write the encoded columns of ``out``, which already contains the other columns."""
        assert self.decoder is not None
        if self.coded_mask.all() and not self.has_preprocessing:
            return self.decoder.decode(codes, out)
        with np.errstate(over="ignore", invalid="ignore"):
            rows = out.astype(float) if self.has_preprocessing else out
            rows[:, self.coded_mask] = self.decoder.decode(codes)
            if self.has_preprocessing:
                for column_transform in self.column_transforms:
                    rows[:, column_transform.column] = column_transform.invert(
                        rows[:, column_transform.column]
                    )
                rows[:, self.linear_predictor.targets] += self.linear_predictor.predict(rows)
                np.copyto(out, rows, "same_kind", where=self.coded_mask)
        return out

    def restore_constraints(self, rows: Array, patch_mask: BoolArray | None) -> None:
        """Restore constant sums, unit norms and identical columns, by changing lossy cells only."""
        self._restore_sums(rows, patch_mask)
        lossy_mask = np.broadcast_to(
            self.coded_mask if patch_mask is None else self.coded_mask & ~patch_mask, rows.shape
        )
        for columns in self.unit_vectors:
            rows[:, columns] = _normalize_vectors(rows[:, columns], lossy_mask[:, columns])
        for source, *targets in self.identical_columns:
            rows[:, targets] = np.where(
                lossy_mask[:, targets], rows[:, source, None], rows[:, targets]
            )

    def _restore_sums(self, rows: Array, patch_mask: BoolArray | None) -> None:
        """Restore each constant sum of columns by adjusting its largest lossy term."""
        for *weights, total in self.sum_constraints:
            columns = np.flatnonzero(weights)
            factors = np.take(weights, columns)
            adjustable_mask = self.coded_mask[columns] & (
                True if patch_mask is None else ~patch_mask[:, columns]
            )
            with np.errstate(over="ignore", invalid="ignore"):
                terms, residual = rows[:, columns] * factors, np.full(len(rows), total)
                for term in terms.T:
                    residual -= term
                magnitudes = np.where(adjustable_mask, np.abs(terms), -1)
                row_indices = np.flatnonzero(np.isfinite(residual) & (magnitudes.max(axis=1) >= 0))
                largest = magnitudes[row_indices].argmax(axis=1)
                cells = row_indices, columns[largest]
                rows[cells] = rows[cells] + residual[row_indices] / factors[largest]


def _normalize_vectors(vectors: Array, lossy_mask: BoolArray) -> Array:
    """Scale the components in ``lossy_mask`` so that each vector has norm 1, where possible."""
    values = vectors.astype(float)
    remainder, lossy_sum = np.ones(len(values)), np.zeros(len(values))
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        for squares, is_lossy in zip((values * values).T, lossy_mask.T, strict=True):
            remainder = remainder - np.where(is_lossy, 0, squares)
            lossy_sum = lossy_sum + np.where(is_lossy, squares, 0)
        factors = np.sqrt(remainder / lossy_sum)[:, None]
        scaled = (values * factors).astype(vectors.dtype)
    return np.where(lossy_mask & np.isfinite(factors), scaled, vectors)


def _describe_column_sets(part: PartDecoder) -> dict[str, Any]:
    column_sets = {"norms": part.unit_vectors, "same": part.identical_columns}
    return {key: list(map(list, sets)) for key, sets in column_sets.items() if sets}


def _parse_column_sets(description: dict[str, Any], key: str, column_count: int) -> list[list[int]]:
    with wrap_field_errors():
        column_sets = [list(columns) for columns in description.get(key, [])]
    for columns in column_sets:
        if not columns or not all(type(k) is int and 0 <= k < column_count for k in columns):
            raise CorruptArchiveError(f"a part's {key!r} has an invalid column index")
    return column_sets


def pack_parts(parts: Sequence[PartDecoder]) -> tuple[list[Any], bytes]:
    """Return the parts' descriptions for the header, and the bytes of the model member."""
    owner_by_transform: dict[tuple[Any, ...], int] = {}  # the first part with each dense transform
    packed_decoders, references = [], []
    for part_index, part in enumerate(parts):
        owner_index = part_index
        if (transform := part.dense_transform) is not None:
            owner_index = owner_by_transform.setdefault(
                (transform.shape, transform.tobytes()), part_index
            )
        packed_decoders.append(
            part.decoder.pack(owner_index == part_index) if part.decoder else b""
        )
        references.append({} if owner_index == part_index else {"like": owner_index})
    descriptions = [
        part.decoder
        and [
            len(data),
            len(part.column_transforms),
            *part.linear_predictor.weights.shape,
            len(part.sum_constraints),
            part.decoder.to_description() | reference | _describe_column_sets(part),
        ]
        for part, data, reference in zip(parts, packed_decoders, references, strict=True)
    ]
    floats: list[Array] = [np.zeros(0)]
    masks, integers = [], [np.zeros(0, int)]
    for part in filter(lambda part: part.decoder, parts):
        masks.append(pack_mask(part.coded_mask))
        for column_transform in part.column_transforms:
            integers += [
                np.array([column_transform.column, len(column_transform.levels)]),
                np.diff(column_transform.levels, prepend=0),
            ]
            floats.append(column_transform.values)
        integers += [part.linear_predictor.sources, part.linear_predictor.targets]
        floats += [
            part.linear_predictor.centres,
            part.linear_predictor.weights.ravel(),
            part.sum_constraints.ravel(),
        ]
    all_integers, all_floats = np.concatenate(integers), np.concatenate(floats)
    prefix = b"".join(
        [*pack_byte_planes(np.array([len(all_integers), len(all_floats)], np.uint32)), *masks]
    )
    blocks = (
        [prefix, *pack_integer_planes(all_integers), *pack_byte_planes(all_floats)]
        if len(all_floats)
        else [prefix + b"\0"]
    )
    return descriptions, b"".join(packed_decoders) + deflate(blocks)


def unpack_parts(descriptions: list[Any], data: bytes, column_count: int) -> list[PartDecoder]:
    """Invert ``pack_parts``."""
    stream = Unpacker(
        memoryview(data)[
            sum(part_description[0] for part_description in descriptions if part_description) :
        ]
    )
    counts = stream.read_values(np.uint32, 2).tolist()
    masks = [
        unpack_mask(stream, column_count) if part_description else np.zeros(column_count, bool)
        for part_description in descriptions
    ]
    if counts[0] > 4 * counts[1]:
        raise CorruptArchiveError("the preprocessing's array sizes are invalid")
    integers, floats = (
        _SequenceReader(stream.read_integers(counts[0])),
        _SequenceReader(stream.read_values(float, counts[1])),
    )
    decoder_bytes = _SequenceReader(data)
    parts: list[PartDecoder] = []
    for part_description, coded_mask in zip(descriptions, masks, strict=True):
        if not part_description:
            parts.append(PartDecoder(coded_mask))
            continue
        decoder_size, transform_count, source_count, target_count, constraint_count, description = (
            part_description
        )
        column_transforms = []
        for _ in range(transform_count):
            column, knot_count = integers.take(2)
            level_deltas = integers.take(knot_count)
            if (
                knot_count < 2
                or level_deltas[1:].min() < 1
                or column not in np.flatnonzero(coded_mask)
            ):
                raise CorruptArchiveError("a piecewise-linear transform is not increasing")
            column_transforms.append(
                PiecewiseLinearTransform(
                    int(column), floats.take(knot_count), level_deltas.cumsum()
                )
            )
        predictor_columns = [integers.take(count) for count in (source_count, target_count)]
        if any(np.any((indices < 0) | (indices >= column_count)) for indices in predictor_columns):
            raise CorruptArchiveError("a linear predictor's column index is out of range")
        centres, weights = floats.take(source_count), floats.take(source_count * target_count)
        linear_predictor = LinearPredictor(
            predictor_columns[0],
            predictor_columns[1],
            centres,
            weights.reshape(source_count, target_count),
        )
        owner_index = description.get("like")
        shared_transform = (
            parts[owner_index].dense_transform if owner_index in range(len(parts)) else None
        )
        if owner_index is not None and shared_transform is None:
            raise CorruptArchiveError("a part references a transform that does not exist")
        decoder = unpack_decoder(
            decoder_bytes.take(decoder_size), int(coded_mask.sum()), description, shared_transform
        )
        sum_constraints = floats.take(constraint_count * (column_count + 1)).reshape(
            constraint_count, column_count + 1
        )
        if not sum_constraints[:, :-1].any(axis=1).all():
            raise CorruptArchiveError("a constant sum has no terms")
        parts.append(
            PartDecoder(
                coded_mask,
                decoder,
                column_transforms,
                linear_predictor,
                sum_constraints,
                unit_vectors=_parse_column_sets(description, "norms", column_count),
                identical_columns=_parse_column_sets(description, "same", column_count),
            )
        )
    return parts


class _SequenceReader:
    """Reads the items of a sequence in order."""

    def __init__(self, items: Any) -> None:
        self._items, self._start = items, 0

    def take(self, count: int) -> Any:
        if not 0 <= count <= len(self._items) - self._start:
            raise CorruptArchiveError("the model is too short")
        self._start += count
        return self._items[self._start - count : self._start]
