"""An array's header and model members, with one parser for each version of the format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qopt_vq._utils.typing import FloatArray
from qopt_vq.compression.arrays.layout import Layout

from .chunk import Chunk
from .container import (
    MAX_DEFLATE_RATIO,
    ContainerReader,
    ContainerWriter,
    CorruptArchiveError,
    report_corruption,
    wrap_field_errors,
)
from .decoder import unpack_decoder
from .error_statistics import ErrorStatistics, Guarantee
from .packing import Unpacker, deflate, pack_integer_planes
from .part import PartDecoder, pack_parts, unpack_parts

# Versions 2 and 3 omit these defaults, as the header is much of a small file. They never change.
_DEFAULTS: dict[str, Any] = {"fortran": False, "sample_axes": 1, "patched": False}
_DEFAULTS |= {"choices": {}, "retired": [], "slack": [], "about": {}}
_DEFAULT_PARAMETERS = {"keep": 0.02, "keep_rule": "separated", "seed": 0, "exact": []}
_DEFAULT_ERROR_STATISTICS = dict.fromkeys(("kept", "outliers", "not_finite", "exact"), 0)
_DEFAULT_GUARANTEE: dict[str, Any] = {"bound": None, "groups": 1, "merged": False}
_DEFAULT_GUARANTEE |= dict.fromkeys(("out_of_range", "rank_loss", "inexact", "last_half"), 0)
_DEFAULT_GUARANTEE |= dict.fromkeys(("constraints", "violations", "repeats", "unequal"), 0)
_DEFAULT_GUARANTEE |= {"conditional": None}


@dataclass(frozen=True)
class Header:
    """Everything stored for an array except its chunks.

    Attributes:
        guarantee: None in version 1, which guaranteed only its target.
        parameters: the values of "keep", "keep_rule", "seed", "exact" and optionally "fill", which
            an append reuses.
        has_patches: whether any chunk stores single values losslessly.
        metadata: the caller's JSON data.
        retired_rows: the indices of rows that are flagged as kept but no longer count as kept.
        error_budget: by part index, matrices that bound the additional error of appended rows.
    """

    layout: Layout
    parts: Sequence[PartDecoder]
    part_row_counts: Sequence[int]
    error_statistics: ErrorStatistics
    guarantee: Guarantee | None
    parameters: dict[str, Any] = field(default_factory=dict)
    has_patches: bool = False
    metadata: dict[str, Any] = field(default_factory=dict)
    retired_rows: Sequence[int] = ()
    error_budget: dict[int, list[FloatArray]] = field(default_factory=dict)
    unpack_chunk: Callable[..., Chunk] = Chunk.unpack

    def write(self, writer: ContainerWriter, prefix: str) -> None:
        """Write the header and the model, in the latest version."""
        assert self.guarantee is not None
        layout = self.layout
        descriptions, model_bytes = pack_parts(self.parts)
        writer.write(f"{prefix}model", model_bytes)
        if self.error_budget:
            factors = [
                factor for part_factors in self.error_budget.values() for factor in part_factors
            ]
            writer.write(f"{prefix}slack", _pack_factors(np.vstack(factors)))
        header = {
            "shape": layout.shape,
            "dtype": layout.dtype.str,
            "fortran": layout.is_fortran_order,
            "sample_axes": layout.sample_axes,
            "segments": layout.segments,
            "parts": descriptions,
            "part_rows": self.part_row_counts,
            "patched": self.has_patches,
            "choices": _omit_defaults(self.parameters, _DEFAULT_PARAMETERS),
            "retired": list(self.retired_rows),
            "slack": [
                [int(part_index), *map(len, part_factors)]
                for part_index, part_factors in self.error_budget.items()
            ],
            "quality": _omit_defaults(
                _serialize_error_statistics(self.error_statistics), _DEFAULT_ERROR_STATISTICS
            ),
            "promise": _omit_defaults(_serialize_guarantee(self.guarantee), _DEFAULT_GUARANTEE),
            "about": self.metadata,
        }
        writer.write_header(_omit_defaults(header, _DEFAULTS), prefix)

    @classmethod
    def read(cls, reader: ContainerReader, prefix: str) -> Header:
        stored = reader.read_header(prefix) if prefix else reader.header
        with report_corruption(reader.name):
            with wrap_field_errors():
                parse = _PARSERS[stored["version"]]
            header = parse(stored, reader.read(f"{prefix}model"))
            layout, chunk_prefix = header.layout, f"{prefix}rows/"
            chunk_sizes = [
                size for name, size in reader.member_sizes.items() if name.startswith(chunk_prefix)
            ]
            # Every row has a byte of flags.
            if len(chunk_sizes) != layout.chunk_count or layout.row_count > MAX_DEFLATE_RATIO * sum(
                chunk_sizes
            ):
                raise CorruptArchiveError(
                    f"its header claims shape {layout.shape}, which the file cannot hold"
                )
            if header.guarantee and stored.get("slack"):
                lengths = [
                    length for _, *part_lengths in stored["slack"] for length in part_lengths
                ]
                rows = _unpack_factors(
                    reader.read(f"{prefix}slack"), sum(lengths), layout.column_count
                )
                factors = iter(np.split(rows, np.cumsum(lengths)[:-1]))
                header.error_budget.update(
                    {
                        part_index: [next(factors) for _ in counts]
                        for part_index, *counts in stored["slack"]
                    }
                )
        return header


def serialize_fill_values(fill_values: Mapping[int, Sequence[float]]) -> dict[str, Any]:
    """Return the entry of ``Header.parameters`` for the fill values of each real column."""
    columns_by_value: dict[float, list[int]] = {}
    for column, values in fill_values.items():
        for value in filter(np.isfinite, values):
            columns_by_value.setdefault(float(value), []).append(int(column))
    return {"fill": list(map(list, columns_by_value.items()))} if columns_by_value else {}


def parse_fill_values(parameters: Mapping[str, Any]) -> dict[int, list[float]]:
    """Invert ``serialize_fill_values``."""
    fill_values: dict[int, list[float]] = {}
    for value, columns in parameters.get("fill", []):
        for column in columns:
            fill_values.setdefault(column, []).append(float(value))
    return fill_values


# The string keys below belong to the file format and never change. Field names may.
def _serialize_error_statistics(statistics: ErrorStatistics) -> dict[str, Any]:
    return {
        "q2": statistics.q2,
        "worst_column": statistics.worst_column,
        "worst_column_index": statistics.worst_column_index,
        "worst_direction": statistics.worst_direction,
        "kept": statistics.kept_row_count,
        "outliers": statistics.outlier_row_count,
        "not_finite": statistics.non_finite_row_count,
        "exact": statistics.exact_row_count,
    }


def _parse_error_statistics(stored: dict[str, Any]) -> ErrorStatistics:
    return ErrorStatistics(
        q2=stored["q2"],
        worst_column=stored["worst_column"],
        worst_column_index=stored["worst_column_index"],
        worst_direction=stored["worst_direction"],
        kept_row_count=stored["kept"],
        outlier_row_count=stored["outliers"],
        non_finite_row_count=stored["not_finite"],
        exact_row_count=stored["exact"],
    )


def _serialize_guarantee(guarantee: Guarantee) -> dict[str, Any]:
    return {
        "goal": guarantee.target_type,
        "value": guarantee.target_value,
        "bound": guarantee.protected_directions,
        "out_of_range": guarantee.out_of_range_column_count,
        "rank_loss": _round_loss(guarantee.rank_loss),
        "inexact": guarantee.inexact_column_count,
        "groups": guarantee.group_count,
        "merged": guarantee.groups_merged,
        "last_half": _round_loss(guarantee.last_half_loss),
        "conditional": guarantee.conditional_loss and _round_loss(guarantee.conditional_loss),
        "constraints": guarantee.constraint_count,
        "violations": guarantee.constraint_violation_count,
        "repeats": guarantee.repeated_row_count,
        "unequal": guarantee.equality_violation_count,
    }


def _round_loss(loss: float) -> float:
    """Keep 4 significant digits. The others would be a percent of a small file."""
    return float(f"{loss:.4g}")


def _parse_guarantee(stored: dict[str, Any]) -> Guarantee:
    return Guarantee(
        target_type=stored["goal"],
        target_value=stored["value"],
        protected_directions=stored["bound"],
        out_of_range_column_count=stored["out_of_range"],
        rank_loss=stored["rank_loss"],
        inexact_column_count=stored["inexact"],
        group_count=stored["groups"],
        groups_merged=stored["merged"],
        last_half_loss=stored["last_half"],
        conditional_loss=stored["conditional"],
        constraint_count=stored["constraints"],
        constraint_violation_count=stored["violations"],
        repeated_row_count=stored["repeats"],
        equality_violation_count=stored["unequal"],
    )


def _pack_factors(rows: FloatArray) -> bytes:
    """Store low-precision floats as integers and one binary exponent per column."""
    mantissas, exponents = np.frexp(rows.T)
    integer_mantissas = np.ldexp(mantissas, 53).astype(np.int64)
    trailing_zeros = np.frexp(integer_mantissas & -integer_mantissas)[1] - 1
    # One exponent covers an entire column, unless the integers would exceed 62 bits.
    column_exponents = np.where(integer_mantissas != 0, exponents - 53 + trailing_zeros, 2000).min(
        axis=1, initial=2000
    )
    column_exponents = np.maximum(
        column_exponents,
        np.where(integer_mantissas != 0, exponents, -2000).max(axis=1, initial=-2000) - 61,
    )
    integers = np.ldexp(rows.T, -column_exponents[:, None]).astype(np.int64)
    return deflate([*pack_integer_planes(column_exponents), *pack_integer_planes(integers)])


def _unpack_factors(data: bytes, row_count: int, column_count: int) -> FloatArray:
    if row_count * column_count > MAX_DEFLATE_RATIO * 8 * len(data) + column_count**2:
        raise CorruptArchiveError("its error budget is too short")
    stream = Unpacker(data)
    column_exponents = stream.read_integers(column_count, 1)
    return np.ldexp(stream.read_integers(column_count, row_count), column_exponents).T


def _parse_version_1(stored: dict[str, Any], model_bytes: bytes) -> Header:
    with wrap_field_errors():
        layout = _parse_layout(stored, 1, [(stored["shape"][0], stored["chunk_rows"])])
        coded_mask = np.ones(layout.column_count, bool)
        coded_mask[stored["exact_columns"]] = False
        statistics = _parse_error_statistics(stored)
        if coded_mask.any():
            _check_decoder(stored["model"])
    decoder = (
        unpack_decoder(model_bytes, int(coded_mask.sum()), stored["model"])
        if coded_mask.any()
        else None
    )
    metadata = {name: stored[name] for name in stored if name in ("dataset", "table", "attributes")}
    parts, unpack = [PartDecoder(coded_mask, decoder)], Chunk.unpack_version_1
    return Header(
        layout,
        parts,
        part_row_counts=[layout.row_count],
        error_statistics=statistics,
        guarantee=None,
        metadata=metadata,
        unpack_chunk=unpack,
    )


def _parse_version_2(stored: dict[str, Any], model_bytes: bytes) -> Header:
    stored = _DEFAULTS | stored
    with wrap_field_errors():
        layout, part_row_counts = (
            _parse_layout(stored, stored["sample_axes"], stored["segments"]),
            stored["part_rows"],
        )
        if len(part_row_counts) != len(stored["parts"]) or sum(part_row_counts) != layout.row_count:
            raise CorruptArchiveError("its parts' row counts do not sum to its row count")
        for (
            size,
            transform_count,
            source_count,
            target_count,
            constraint_count,
            description,
        ) in filter(None, stored["parts"]):
            _check_counts([size, transform_count, source_count, target_count, constraint_count])
            _check_decoder(description)
        for part_index, *lengths in stored["slack"]:
            _check_counts(
                [part_index, len(part_row_counts) - 1 - part_index, len(lengths) - 1, *lengths]
            )
        statistics = _parse_error_statistics(_DEFAULT_ERROR_STATISTICS | stored["quality"])
        guarantee = _parse_guarantee(_DEFAULT_GUARANTEE | stored["promise"])
        _check_keys(stored["quality"], _serialize_error_statistics(statistics))
        _check_keys(stored["promise"], _serialize_guarantee(guarantee))
        parameters, metadata = _DEFAULT_PARAMETERS | stored["choices"], dict(stored["about"])
        for column in parse_fill_values(parameters):
            _check_counts([column, layout.column_count - 1 - column])
        retired_rows = [int(row) for row in stored["retired"]]
    parts = unpack_parts(stored["parts"], model_bytes, layout.column_count)
    return Header(
        layout,
        parts,
        part_row_counts=part_row_counts,
        error_statistics=statistics,
        guarantee=guarantee,
        parameters=parameters,
        has_patches=stored["patched"],
        metadata=metadata,
        retired_rows=retired_rows,
    )


def _check_keys(stored: dict[str, Any], known: dict[str, Any]) -> None:
    if unknown := stored.keys() - known.keys():
        raise CorruptArchiveError(f"its header has the unknown keys {sorted(unknown)}")


def _check_counts(counts: Sequence[Any]) -> None:
    if not all(type(count) is int and 0 <= count < 2**40 for count in counts):
        raise CorruptArchiveError("its header has a count that is not a non-negative integer")


def _check_decoder(description: dict[str, Any]) -> None:
    if not description["groups"] or description["transform"] not in (False, True, "sparse"):
        raise CorruptArchiveError("the decoder's shapes are invalid")
    for size, vector_count, gain_bits, subvector_count in description["groups"]:
        _check_counts([size, vector_count, gain_bits, subvector_count])
    _check_counts([description.get(name, 0) for name in ("stock", "memory", "like")])


def _omit_defaults(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in values.items()
        if name not in defaults or defaults[name] != value
    }


def _parse_layout(stored: dict[str, Any], sample_axes: int, segments: Sequence[Any]) -> Layout:
    shape, segments = tuple(stored["shape"]), tuple(map(tuple, segments))
    if not all(
        type(value) is int for values in (shape, [sample_axes], *segments) for value in values
    ):
        raise CorruptArchiveError("its shape contains a non-integer")
    return Layout(shape, np.dtype(stored["dtype"]), stored["fortran"], sample_axes, segments)


# Version 3 only adds keys and chunk sections that may be absent.
_PARSERS = {1: _parse_version_1, 2: _parse_version_2, 3: _parse_version_2}
