"""Decoding of codes to rows, which needs only numpy.

Every sum either has integer terms below 2⁵³ or a fixed order, so a row decodes to the same bytes on
any machine.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import iadd
from typing import Any

import numpy as np

from qopt_vq._utils.typing import Array, BitArray, FloatArray, IntArray

from .container import CorruptArchiveError
from .lookup_table import ComponentGroup, LookupTableDecoder
from .packing import Unpacker, deflate, pack_byte_planes, pack_integer_planes
from .predictor import SparsePredictor
from .pretrained import load_pretrained_basis

VALUES_PER_BLOCK = 2**15  # components, rows and means then fit in a 1 MB cache
MIN_BLOCK_ROWS = 512  # amortizes a predictor's calls, or the reading of a dense transform
AUTOREGRESSIVE_BLOCK_FACTOR = 8  # larger blocks amortize the calls for each row of a period
# The number of rows summed independently, and the denominator of the AR(1) coefficient.
AUTOREGRESSIVE_PERIOD = 64
MAX_SCALE_EXPONENT = 900  # keeps the products of a scale and integers within float64
# Up to this count each subvector has its own tables, so that its bits need no realignment.
MAX_UNALIGNED_SUBVECTORS = 8


@dataclass(frozen=True)
class Decoder:
    """A row is mean + scale × transform @ round(components).

    Without a transform, there is one group, whose components are the columns. A row also adds
    ``autoregressive_coefficient`` / 64 times the previous row's deviation from the mean.
    """

    mean: FloatArray
    scale: FloatArray
    groups: Sequence[ComponentGroup]
    transform: IntArray | SparsePredictor | None = None  # (columns, components)
    autoregressive_coefficient: int = 0

    @property
    def is_row_independent(self) -> bool:
        """Whether a row can be decoded without the previous rows."""
        return not self.autoregressive_coefficient

    @property
    def is_linear(self) -> bool:
        """Whether ``iter_components`` and ``component_map`` determine the rows."""
        return self.is_row_independent and not isinstance(self.transform, SparsePredictor)

    @property
    def bits(self) -> int:
        return sum(group.bits for group in self.groups)

    def decode(self, codes: BitArray, out: Array | None = None) -> Array:
        """Map packed codes of shape (rows, bytes) to rows, in ``out`` if that is given."""
        if out is None:
            out = np.empty((len(codes), len(self.mean)))
        previous_row: FloatArray = np.zeros(len(self.mean))
        means = self.mean[None]
        if MIN_BLOCK_ROWS * len(self.mean) <= VALUES_PER_BLOCK:  # broadcasting short rows is slow
            means = means.repeat(min(self._rows_per_block, len(codes)), axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            for rows, values in self.iter_components(codes):
                if self._scaled_transform is not None:
                    destination = out[rows] if out.dtype == float else None
                    values = np.matmul(values, self._scaled_transform, out=destination)
                elif self.transform is not None:
                    values = self.apply_transform(values)
                    values *= self.scale
                if self.autoregressive_coefficient:
                    previous_row = self._apply_autoregression(values, previous_row).copy()
                np.add(values, means[: len(values)], out=out[rows])
        return out

    def _apply_autoregression(self, values: FloatArray, previous_row: FloatArray) -> FloatArray:
        """Apply the AR(1) recursion to ``values`` in place, and return the last row.

        All periods are summed in parallel. Then each adds the decaying contribution of the previous
        period's last row.
        """
        coefficient = self.autoregressive_coefficient / AUTOREGRESSIVE_PERIOD
        for offset in range(1, min(AUTOREGRESSIVE_PERIOD, len(values))):
            rows = values[offset::AUTOREGRESSIVE_PERIOD]
            rows += coefficient * values[offset - 1 :: AUTOREGRESSIVE_PERIOD][: len(rows)]
        decay = np.full((AUTOREGRESSIVE_PERIOD, 1), coefficient).cumprod(axis=0)
        for start in range(0, len(values), AUTOREGRESSIVE_PERIOD):
            rows = values[start : start + AUTOREGRESSIVE_PERIOD]
            rows += decay[: len(rows)] * previous_row
            previous_row = rows[-1]
        return previous_row

    def iter_components(self, codes: BitArray) -> Iterator[tuple[slice, FloatArray]]:
        """Yield blocks of rows, each with the C for which they are mean + C @ component_map.

        The next block overwrites C.
        """
        block_size, table_sums = (
            self._rows_per_block,
            [table_decoder.read_sums(codes) for table_decoder in self.table_decoders],
        )
        offsets = np.cumsum(
            [0, *(table_decoder.component_count for table_decoder in self.table_decoders)]
        ).tolist()
        needs_no_rounding = self.transform is None or self._has_integer_gains
        buffer = np.empty((min(block_size, len(codes)), offsets[-1]))
        for start in range(0, len(codes), block_size):
            rows, values = slice(start, start + block_size), buffer[: len(codes) - start]
            for table_decoder, offset, (sums, gain_indices) in zip(
                self.table_decoders, offsets, table_sums, strict=False
            ):
                table_decoder.write_components(
                    values[:, offset : offset + table_decoder.component_count],
                    sums[rows],
                    gain_indices[rows],
                )
            yield rows, values if needs_no_rounding else np.rint(values, out=values)

    def apply_transform(self, components: FloatArray) -> FloatArray:
        """Apply the transform to rows of components."""
        if isinstance(self.transform, SparsePredictor):
            return self.transform.apply(components)
        if self.transform is None:
            return components
        return reduce(iadd, (components @ digit for digit in self._transform_digits))

    @property
    def component_map(self) -> FloatArray:
        assert not isinstance(self.transform, SparsePredictor)
        return np.eye(len(self.mean)) if self.transform is None else self.transform.T * self.scale

    @cached_property
    def table_decoders(self) -> list[LookupTableDecoder]:
        """One decoder per subvector, or one for all subvectors of a group that has many."""
        scale, table_decoders, start_bit = self.scale if self.transform is None else 1.0, [], 0
        for group in self.groups:
            unit = (
                replace(group, subvector_count=1)
                if group.subvector_count <= MAX_UNALIGNED_SUBVECTORS
                else group
            )
            table_decoders += [
                LookupTableDecoder(unit, bit, scale)
                for bit in range(start_bit, start_bit + group.bits, unit.bits)
            ]
            start_bit += group.bits
        return table_decoders

    @cached_property
    def _has_integer_gains(self) -> bool:
        return not any(np.any(group.gains % 1) for group in self.groups)

    @cached_property
    def _scaled_transform(self) -> FloatArray | None:
        """transform × scale, if the scales are powers of two so that products remain exact."""
        mantissas, exponents = np.frexp(self.scale)
        is_exact = np.all((mantissas == 0.5) & (np.abs(exponents) < MAX_SCALE_EXPONENT))
        if is_exact and isinstance(self.transform, np.ndarray) and len(self._transform_digits) == 1:
            return self._transform_digits[0] * self.scale
        return None

    @cached_property
    def _rows_per_block(self) -> int:
        values = VALUES_PER_BLOCK * (
            AUTOREGRESSIVE_BLOCK_FACTOR if self.autoregressive_coefficient else 1
        )
        return (
            max(values // len(self.mean), MIN_BLOCK_ROWS)
            // AUTOREGRESSIVE_PERIOD
            * AUTOREGRESSIVE_PERIOD
        )

    @property
    def _magnitude_bound(self) -> float:
        """An upper bound on the components' L1 norm, with 32 per subvector for rounding."""
        return sum(
            group.subvector_count
            * (float(group.gains.max()) * float(np.abs(group.basis).sum()) + 32)
            for group in self.groups
        )

    @cached_property
    def _transform_digits(self) -> list[FloatArray]:
        """The transform split into digits that are narrow enough for exact products."""
        assert isinstance(self.transform, np.ndarray)
        digit_bits = max(1, 52 - int(self._magnitude_bound).bit_length())
        sign, magnitude = np.sign(self.transform.T), np.abs(self.transform.T)
        return [
            np.ldexp((sign * (magnitude >> shift & (1 << digit_bits) - 1)).astype(float), shift)
            for shift in range(0, max(1, int(magnitude.max()).bit_length()), digit_bits)
        ]

    def count_code_bytes(self, row_count: int) -> int:
        """Return the stored size of ``row_count`` codes."""
        return row_count * (self.bits // 8) + (row_count + 7) // 8 * (self.bits % 8)

    def pack_codes(self, codes: BitArray) -> bytes:
        """Return the byte planes of all codes, then the bit planes of their remaining bits."""
        byte_count, remaining_bit_count = divmod(self.bits, 8)
        bit_planes = [
            np.packbits(codes[:, -1] & 128 >> bit).tobytes() for bit in range(remaining_bit_count)
        ]
        return b"".join([codes[:, :byte_count].T.tobytes(), *bit_planes])

    def unpack_codes(self, data: bytes | memoryview, row_count: int) -> BitArray:
        """Invert ``pack_codes``. Trailing bytes are ignored."""
        byte_count, remaining_bit_count = divmod(self.bits, 8)
        if len(data) < (size := self.count_code_bytes(row_count)):
            raise CorruptArchiveError("its codes are too short")
        data_bytes = np.frombuffer(data, np.uint8, size)
        codes = data_bytes[: row_count * byte_count].reshape(byte_count, row_count)
        if remaining_bit_count:
            planes = data_bytes[row_count * byte_count :].reshape(
                remaining_bit_count, (row_count + 7) // 8
            )
            bit_planes = np.unpackbits(planes, axis=1, count=row_count)
            bit_planes *= 128 >> np.arange(remaining_bit_count, dtype=np.uint8)[:, None]
            codes = np.vstack([codes, bit_planes.sum(axis=0, dtype=np.uint8)])
        return codes.T

    def to_description(self) -> dict[str, Any]:
        """Return the shapes that ``unpack_decoder`` needs, for the archive's header."""
        description: dict[str, Any] = {
            "groups": [
                [*group.basis.shape, group.gain_bits, group.subvector_count]
                for group in self.groups
            ],
            "transform": self.transform is not None,
        }
        if isinstance(self._compact_form.transform, SparsePredictor):
            description["transform"] = "sparse"
        if self.groups[0].pretrained_shift is not None:
            description["stock"] = self.groups[0].pretrained_shift
        if self.autoregressive_coefficient:
            description["memory"] = self.autoregressive_coefficient
        return description

    def pack(self, include_transform: bool = True) -> bytes:
        """Serialize this decoder. Omit a dense transform if another decoder stores it."""
        return self._compact_form._serialize(include_transform)

    @cached_property
    def _compact_form(self) -> Decoder:
        """This decoder, or an equivalent with a delta-encoded basis if that is smaller."""
        if self.transform is not None or not self._can_delta_encode:
            return self
        predictor, deltas = SparsePredictor.from_differences(self.groups[0].basis.T)
        delta_decoder = replace(
            self, groups=[replace(self.groups[0], basis=deltas.T)], transform=predictor
        )
        return min(self, delta_decoder, key=lambda decoder: len(decoder._serialize()))

    def _expand_deltas(self) -> Decoder:
        """Invert ``_compact_form``."""
        if not (
            isinstance(self.transform, SparsePredictor)
            and self.transform.is_delta_encoding
            and self._can_delta_encode
        ):
            return self
        basis = self.transform.apply(1.0 * self.groups[0].basis.T).T.astype(np.int64)
        return replace(self, groups=[replace(self.groups[0], basis=basis)], transform=None)

    @property
    def _can_delta_encode(self) -> bool:
        """Whether there is one trained subvector, and only its product with the scale can round."""
        group, (mantissas, exponents) = self.groups[0], np.frexp(self.scale)
        is_single_trained = (
            len(self.groups) == group.subvector_count == 1 and group.pretrained_shift is None
        )
        has_float32_scale = np.all(
            (mantissas == mantissas.astype(np.float32)) & (exponents < MAX_SCALE_EXPONENT)
        )
        return bool(
            is_single_trained
            and has_float32_scale
            and self._has_integer_gains
            and self._magnitude_bound < 2**50
        )

    def _serialize(self, include_transform: bool = True) -> bytes:
        float_planes = pack_byte_planes(np.array([self.mean, self.scale]))
        gains = pack_byte_planes(np.concatenate([group.gains for group in self.groups]))
        # A separate Huffman code saves space only for long planes.
        parts = (
            [b"".join(float_planes + gains)]
            if len(self.mean) < 128
            else [*float_planes, b"".join(gains)]
        )
        if self.groups[0].pretrained_shift is None:
            parts += pack_integer_planes(
                np.concatenate([group.basis.T.ravel() for group in self.groups])
            )
        if isinstance(self.transform, SparsePredictor):
            parts += self.transform.pack()
        elif self.transform is not None and include_transform:
            parts += pack_integer_planes(self.transform.T)
        return deflate(parts)


def unpack_decoder(
    data: bytes,
    column_count: int,
    description: dict[str, Any],
    shared_transform: IntArray | None = None,
) -> Decoder:
    """Invert ``Decoder.pack``. ``shared_transform`` is the transform, if that was omitted."""
    shapes, transform_type = description["groups"], description["transform"]
    pretrained_shift, coefficient = description.get("stock"), description.get("memory", 0)
    component_count = sum(
        subvector_size * subvector_count for subvector_size, _, _, subvector_count in shapes
    )
    bits = sum(
        (vector_count + gain_bits) * subvector_count
        for _, vector_count, gain_bits, subvector_count in shapes
    )
    has_identity_shape = component_count == shapes[0][0] == column_count
    if not (
        all(
            min(subvector_size, vector_count, subvector_count) > 0 and 0 <= gain_bits <= 8
            for subvector_size, vector_count, gain_bits, subvector_count in shapes
        )
        and 0 < bits <= 16 * column_count
        and (component_count <= 2 * column_count if transform_type else has_identity_shape)
        and coefficient in range(AUTOREGRESSIVE_PERIOD)
    ):
        raise CorruptArchiveError("the decoder's shapes are invalid")
    stream = Unpacker(data)
    mean, scale = stream.read_values(float, 2, column_count)
    gain_ends = np.cumsum([1 << gain_bits for _, _, gain_bits, _ in shapes])
    gains = np.split(stream.read_values(np.float32, int(gain_ends[-1])), gain_ends[:-1])
    if pretrained_shift is None:
        ends = np.cumsum(
            [subvector_size * vector_count for subvector_size, vector_count, _, _ in shapes]
        )
        flat_bases = np.split(stream.read_integers(int(ends[-1])), ends[:-1])
        bases = [
            flat_basis.reshape(-1, shape[0]).T
            for flat_basis, shape in zip(flat_bases, shapes, strict=True)
        ]
    else:
        bases = [
            load_pretrained_basis(subvector_size, vector_count, pretrained_shift)
            for subvector_size, vector_count, _, _ in shapes
        ]
    groups = [
        ComponentGroup(basis, gain, shape[3], pretrained_shift)
        for basis, gain, shape in zip(bases, gains, shapes, strict=True)
    ]
    transform: IntArray | SparsePredictor | None = None
    if transform_type == "sparse":
        transform = SparsePredictor.unpack(stream, column_count)
        if np.sum(transform.residual_scales > 0) != component_count:
            raise CorruptArchiveError("the decoder's shapes are invalid")
    elif shared_transform is not None:
        if not transform_type or shared_transform.shape != (column_count, component_count):
            raise CorruptArchiveError("the decoder's shapes are invalid")
        transform = shared_transform
    elif transform_type:
        transform = stream.read_integers(component_count, column_count).T
    return Decoder(mean, scale, groups, transform, coefficient)._expand_deltas()
