"""The decoder file: an .npz of plain arrays, and a JSON ``header`` that refers to them.

The strings in this module are the stored keys. They are part of the format, and must not change
when an attribute is renamed. An array's member name is its path in the header, such as
``decoder.model.low``.
"""

import json
import zipfile
import zlib
from collections.abc import Mapping
from fractions import Fraction
from typing import IO, Any

import numpy as np
from scipy import sparse

from qopt_vq._utils.atomic_write import FilePath
from qopt_vq._utils.typing import Array
from qopt_vq.converters.decoder import Decoder
from qopt_vq.converters.discretize import Grid
from qopt_vq.converters.presolve.definitions import Definitions, Steps
from qopt_vq.converters.substitution import AffineMap
from qopt_vq.model.model import Model, to_name_array
from qopt_vq.model.polynomial import DegreeReduction

_FORMAT = "qopt-vq decoder 1"
#: For eliminated or auxiliary variables, which a reader of the first format would get wrong.
_DEFINITIONS_FORMAT = "qopt-vq decoder 2"
#: For continuous variables that the QUBO holds as counts of a step.
_STEPS_FORMAT = "qopt-vq decoder 3"
_STEP_KEYS = {
    "variables": "variables",
    "numerators": "numerators",
    "denominators": "denominators",
    "lower": "lower",
    "upper": "upper",
    "round_up_mask": "round_up",
}
_DEFINITION_KEYS = {
    "variables": "variables",
    "pivots": "pivots",
    "matrix": "rows",
    "row_lower": "low",
    "row_upper": "high",
    "lower": "lower",
    "upper": "upper",
    "integer_mask": "integer",
    "product_pairs": "products",
}
_REDUCTION_KEYS = {
    "variable_count": "variables",
    "degree": "degree",
    "factors": "factors",
    "parity_mask": "parities",
}
_CSR_KEYS = "data", "indices", "indptr"

type _Record = dict[str, Any]


def write_decoder_file(decoder: Decoder, file: IO[bytes]) -> None:
    """Write ``decoder`` to an open binary file, without pickle."""
    arrays: dict[str, Array] = {}
    record = _extract_arrays(_serialize_decoder(decoder), "decoder", arrays)
    format_name = _DEFINITIONS_FORMAT if decoder.definitions or decoder.model.reduction else _FORMAT
    if any(definitions.steps for definitions in decoder.definitions):
        format_name = _STEPS_FORMAT
    header = json.dumps({"format": format_name, **record})
    arrays["header"] = np.frombuffer(header.encode(), np.uint8)
    # np.savez_compressed has no compression level, and its default is several times slower.
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def read_decoder_file(path: FilePath) -> Decoder:
    """Read a file written by ``write_decoder_file``. Raise ValueError if it is corrupt."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            record = json.loads(
                arrays["header"].tobytes(), object_hook=lambda entry: _resolve_array(entry, arrays)
            )
        if record["format"] not in (_FORMAT, _DEFINITIONS_FORMAT, _STEPS_FORMAT):
            raise ValueError(f"its format is {record['format']!r}, expected {_FORMAT!r}")
        return _deserialize_decoder(record)
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged, or is not a QUBO decoder file: {error}.") from error


def _serialize_decoder(decoder: Decoder) -> _Record:
    definition_records = {
        str(index): _serialize_definitions(definitions)
        for index, definitions in enumerate(decoder.definitions)
    }
    return {
        "bit_names": decoder.bit_names,
        "kind": decoder.kind,
        "model": _serialize_model(decoder.model),
        "change": _serialize_affine_map(decoder.variable_map) if decoder.variable_map else None,
        "lower": decoder.lower,
        "upper": decoder.upper,
        "grid": _serialize_grid(decoder.grid) if decoder.grid else None,
    } | ({"definitions": definition_records} if definition_records else {})


def _deserialize_decoder(record: _Record) -> Decoder:
    return Decoder(
        bit_names=record["bit_names"],
        kind=record["kind"],
        model=_deserialize_model(record["model"]),
        variable_map=_deserialize_affine_map(record["change"]) if record["change"] else None,
        lower=record["lower"],
        upper=record["upper"],
        grid=_deserialize_grid(record["grid"]) if record["grid"] else None,
        definitions=tuple(map(_deserialize_definitions, record.get("definitions", {}).values())),
    )


def _serialize_definitions(definitions: Definitions) -> _Record:
    record = {key: getattr(definitions, name) for name, key in _DEFINITION_KEYS.items()}
    if steps := definitions.steps:
        record["steps"] = {key: getattr(steps, name) for name, key in _STEP_KEYS.items()}
    return record


def _deserialize_definitions(record: _Record) -> Definitions:
    steps = None
    if entry := record.get("steps"):
        steps = Steps(**{name: entry[key] for name, key in _STEP_KEYS.items()})
    return Definitions(**{name: record[key] for name, key in _DEFINITION_KEYS.items()}, steps=steps)


def _serialize_model(model: Model) -> _Record:
    record = {
        "names": model.names.tolist(),
        "lower": model.lower,
        "upper": model.upper,
        "integer": model.integer_mask,
        "constant": model.constant,
        "linear": model.linear,
        "quadratic": model.quadratic,
        "unit": str(model.objective_scale),
        "row_names": model.row_names.tolist(),
        "rows": model.constraint_matrix,
        "low": model.row_lower,
        "high": model.row_upper,
        "products": model.product_pairs,
        "step": model.objective_step,
        "noise": model.objective_error,
    }
    if reduction := model.reduction:
        record["reduction"] = {
            key: getattr(reduction, name) for name, key in _REDUCTION_KEYS.items()
        }
    return record


def _deserialize_model(record: _Record) -> Model:
    reduction = None
    if entry := record.get("reduction"):
        reduction = DegreeReduction(**{name: entry[key] for name, key in _REDUCTION_KEYS.items()})
    return Model(
        names=to_name_array(record["names"]),
        lower=record["lower"],
        upper=record["upper"],
        integer_mask=record["integer"],
        constant=record["constant"],
        linear=record["linear"],
        quadratic=record["quadratic"],
        objective_scale=Fraction(record["unit"]),
        row_names=to_name_array(record["row_names"]),
        constraint_matrix=record["rows"],
        row_lower=record["low"],
        row_upper=record["high"],
        product_pairs=record["products"],
        objective_step=record["step"],
        objective_error=record["noise"],
    ).attach_reduction(reduction)


def _serialize_affine_map(affine_map: AffineMap) -> _Record:
    return {"matrix": affine_map.matrix, "shift": affine_map.shift}


def _deserialize_affine_map(record: _Record) -> AffineMap:
    return AffineMap(matrix=record["matrix"], shift=record["shift"])


def _serialize_grid(grid: Grid) -> _Record:
    return {
        "names": grid.names.tolist(),
        "lower": grid.lower,
        "upper": grid.upper,
        "bits": grid.bit_counts,
    }


def _deserialize_grid(record: _Record) -> Grid:
    return Grid(
        names=to_name_array(record["names"]),
        lower=record["lower"],
        upper=record["upper"],
        bit_counts=record["bits"],
    )


def _extract_arrays(value: Any, key: str, arrays: dict[str, Array]) -> Any:
    """Return ``value`` with each array replaced by a reference, and add the array to ``arrays``."""
    if isinstance(value, dict):
        return {name: _extract_arrays(v, f"{key}.{name}", arrays) for name, v in value.items()}
    if sparse.issparse(value):
        for name, array in zip(_CSR_KEYS, (value.data, value.indices, value.indptr), strict=True):
            arrays[f"{key}.{name}"] = array
        return {"csr": key, "shape": list(map(int, value.shape))}
    if isinstance(value, np.ndarray):
        arrays[key] = value
        return {"array": key}
    return value


def _resolve_array(entry: _Record, arrays: Mapping[str, Array]) -> Any:
    """Return the array that a header entry refers to, or the entry if it is not a reference."""
    if "array" in entry:
        return arrays[entry["array"]]
    if "csr" in entry:
        components = tuple(arrays[f"{entry['csr']}.{name}"] for name in _CSR_KEYS)
        matrix = sparse.csr_array(components, tuple(entry["shape"]))
        matrix.check_format()  # scipy's loops do not check the indices
        return matrix
    return entry
