"""Samples of any package as an array, with the variables in a given order."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from qiskit.primitives import BitArray
from qiskit.result import Counts
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.typing import Array, FloatArray
from qopt_vq.model.model import Model

_BOUND_TOLERANCE = 1e-4  # by which a numerical solver may miss a bound
_DOMAIN_TOLERANCE = 1e-6  # by which a user's point may miss a bound or an integer
#: What a table of Ocean's samples has beside the variables.
_OCEAN_COLUMNS = "energy", "num_occurrences", "chain_break_fraction"


def read_samples(
    samples: Any, names: Sequence[str], lower: float | Array = 0.0, upper: float | Array = 1.0
) -> tuple[Array, Array | None]:
    """Return one sample or one per row, and the occurrence counts if ``samples`` has them.

    See ``ToQubo.interpret`` for the accepted types and their variable orders. int8 and uint8 arrays
    keep their dtype, and all others become float64.
    """
    try:
        values, counts = _extract_values(samples, names)
        is_byte_array = isinstance(values, np.ndarray) and values.dtype in (np.int8, np.uint8)
        array = np.array(values, dtype=None if is_byte_array else float)
    except (TypeError, ValueError) as error:
        raise QiskitOptimizationError(
            f"Got a {type(samples).__name__} that is no array of numbers. Give a mapping from "
            "names to values, a SampleSet, counts, a BitArray, or values in the order of the "
            "converted program's variables."
        ) from error
    if array.ndim not in (1, 2) or array.shape[-1] != len(names):
        raise QiskitOptimizationError(
            f"Got values of shape {array.shape}, but the converted program has {len(names)} "
            "variables."
        )
    rows = np.atleast_2d(array)
    extrema = np.array([rows.min(axis=0), rows.max(axis=0)]) if len(rows) else rows
    if not (
        in_bounds := (extrema >= lower - _BOUND_TOLERANCE) & (extrema <= upper + _BOUND_TOLERANCE)
    ).all():
        raise QiskitOptimizationError(
            f"Got the value {extrema[~in_bounds][0]:g}, which is outside the bounds of its "
            "variable in the converted program. Turn spins into bits, 0 and 1, first."
        )
    return array, counts


def round_to_bits(values: Array) -> Array:
    """Round a numerical solver's ``values`` to bits. Raise for a fractional value."""
    bits = values.round()
    if (bits != values).any() and (is_fractional := np.abs(values - bits) > _BOUND_TOLERANCE).any():
        raise QiskitOptimizationError(
            f"Got the value {values[is_fractional][0]:g}, which is no bit."
        )
    return bits


def validate_points(argument_name: str, points: FloatArray, model: Model) -> FloatArray:
    """Return the points without rounding error, and with the model's auxiliary variables appended.

    Spins of a binary model become bits. Any other value outside its domain raises ``ValueError``.
    """
    if model.binary_mask[: points.shape[-1]].all() and (np.abs(points) == 1).all():
        points = (points + 1) / 2
    points = model.append_auxiliaries(points)
    rounded = np.where(model.integer_mask, np.rint(points), points)
    nearest = rounded.clip(model.lower, model.upper)
    is_valid = model.compute_domain_mask(nearest) & (np.abs(nearest - points) <= _DOMAIN_TOLERANCE)
    if not is_valid.all():
        index = np.nonzero(~is_valid)[-1][0]
        raise ValueError(
            f"{argument_name} gives {model.names[index]!r} the value {points[~is_valid][0]:g}. Use "
            f"{'an integer' if model.integer_mask[index] else 'a number'} from "
            f"{model.lower[index]:g} to {model.upper[index]:g}."
        )
    return nearest


def is_indexed_by_qubit(samples: Any, names: Sequence[str]) -> bool:
    """Return whether ``samples`` is in one of Qiskit's forms, which have no variable labels."""
    if isinstance(samples, BitArray | Counts) or hasattr(samples, "binary_probabilities"):
        return True
    keys = list(samples.keys()) if hasattr(samples, "keys") else []
    return (_are_bit_strings(keys) or _are_hexadecimal(keys)) and set(keys) != set(names)


def check_column_order(samples: Any, names: Sequence[str]) -> None:
    """Raise if ``samples`` is a view of a ``SampleSet`` record, and ``names`` is unsorted."""
    fields = None
    while isinstance(samples, np.ndarray) and not fields:
        fields, samples = samples.dtype.names, samples.base
    if fields and {"sample", "energy"} <= set(fields) and not _are_sorted(names):
        raise QiskitOptimizationError(
            "These values are from a SampleSet's record, whose columns Ocean sorts by label. "
            "Give the SampleSet itself, or one sample such as sampleset.first.sample."
        )


def _are_sorted(names: Sequence[str]) -> bool:
    """Return whether the names are sorted as strings, and as numbers if they may be integers."""
    numbers = [int(name) for name in names if name.removeprefix("-").isdecimal()]
    return list(names) == sorted(names) and numbers == sorted(numbers)


def _extract_values(samples: Any, names: Sequence[str]) -> tuple[Any, Array | None]:
    if isinstance(samples, str):
        return list(samples), None
    if isinstance(samples, BitArray):
        bits = samples.to_bool_array(order="little")
        return bits.reshape(-1, samples.num_bits), None
    if hasattr(samples, "record"):  # dimod's SampleSet
        values = samples.record.sample.take(
            _find_label_indices(list(samples.variables), names), axis=1
        )
        spins = samples.vartype.name == "SPIN"
        return values > 0 if spins else values, samples.record.num_occurrences
    if hasattr(samples, "binary_probabilities"):  # Qiskit's distributions over whole numbers
        return _read_counts(samples.binary_probabilities(len(names)), len(names))
    if _is_ocean_row(samples):
        return _extract_values(samples.sample, names)[0], np.array([_get_occurrence_count(samples)])
    if hasattr(samples, "keys"):
        if is_indexed_by_qubit(samples, names):
            return _read_counts(samples, len(names))
        keys = list(samples.keys())
        extra = {key: samples[key] for key in _OCEAN_COLUMNS if key in keys and key not in names}
        keys, counts = [key for key in keys if key not in extra], extra.get("num_occurrences")
        values = np.array(
            [samples[keys[k]] for k in _find_label_indices(keys, names)], dtype=float
        ).T
        return values, None if counts is None else np.array(counts, float, ndmin=1)
    if isinstance(samples, Iterable) and not hasattr(samples, "__array__"):
        samples = list(samples)
        if samples and (isinstance(samples[0], Mapping) or _is_ocean_row(samples[0])):
            counts = np.array([_get_occurrence_count(sample) for sample in samples])
            return [_extract_values(sample, names)[0] for sample in samples], counts
        if samples and _are_bit_strings(samples) and len(samples[0]) > 1:
            raise QiskitOptimizationError(
                "A list of bit strings does not say at which end the first variable is. For "
                "Qiskit's, give the BitArray or its counts. For others, give rows of numbers."
            )
    return samples, None


def _is_ocean_row(sample: Any) -> bool:
    """Return whether this is a named tuple such as ``sampleset.first``."""
    return isinstance(sample, tuple) and hasattr(sample, "sample")


def _get_occurrence_count(sample: Any) -> float:
    return getattr(sample, "num_occurrences", 1)


def _are_bit_strings(keys: list[Any]) -> bool:
    if not all(isinstance(key, str) and not key.strip("01 ") for key in keys):
        return False
    return len({len(key) for key in keys}) == 1


def _are_hexadecimal(keys: list[Any]) -> bool:
    return bool(keys) and all(isinstance(key, str) and key.startswith("0x") for key in keys)


def _read_counts(counts: Mapping[str, float], n: int) -> tuple[Array, Array]:
    """Qiskit writes the first qubit last, and a space between registers."""
    count_by_key = dict(counts)  # a pandas Series iterates over its values
    keys = [key.replace(" ", "") for key in count_by_key]
    if _are_hexadecimal(keys):  # as in a saved Result
        keys = [f"{int(key, 16):0{n}b}" for key in keys]
    if isinstance(counts, Counts) and counts.int_raw and not counts.memory_slots:
        keys = [key.zfill(n) for key in keys]  # made from numbers, without leading zeros
    text = np.array(keys, dtype=bytes)[:, None].view(np.uint8)
    return text[:, ::-1] - ord("0"), np.array(list(count_by_key.values()))


def _find_label_indices(labels: list[Any], names: Sequence[str]) -> list[int]:
    """Return the index of each name in ``labels``, which may also be the numbers 0 to n − 1."""
    index = {str(label): k for k, label in enumerate(labels)}
    if index.keys() != set(names):
        numbers = [str(k) for k in range(len(names))]
        names = numbers if index.keys() == set(numbers) else names
    missing = [name for name in names if name not in index]
    if missing or len(labels) > len(names):
        extra = sorted(index.keys() - set(names)) or ["one of them twice"]
        mismatch = f"lack the variable {missing[0]!r}" if missing else f"also have {extra[0]!r}"
        has_integer_labels = labels and all(isinstance(label, Integral) for label in labels)
        hint = " If these are counts by number, give qiskit.result.Counts(counts)."
        raise QiskitOptimizationError(
            f"The samples {mismatch}. They must have the converted program's {len(names)} "
            f"variables, which begin with {list(names[:3])}.{hint if has_integer_labels else ''}"
        )
    return [index[name] for name in names]
