"""Compares a user's result on an archive with that on its original, in units of its error."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from qopt_vq._utils.typing import FloatArray
from qopt_vq.compression.formats.registry import to_contents
from qopt_vq.compression.formats.table import is_dataframe
from qopt_vq.compression.metrics.guarantee import Finding

from .array_archive import Archive
from .reader import Bundle, find_bundle

JACKKNIFE_BLOCK_COUNT = 20  # determines an error to 16%
ROUNDING_TOLERANCE = 1e-12  # a relative change that does not count, even if the error is 0

type SampleLayout = tuple[tuple[int, ...], int]  # the sample shape and its time axis


def check_function(
    archive: Archive | Bundle, original: Any, function: Callable[[Any], Any], max_shift: float
) -> Finding:
    """Return whether no component of the result moves by more than ``max_shift`` errors."""
    layouts = _get_sample_layouts(archive)
    original, decoded = _read_data(archive, original)
    value, error = _split_result(function(_select_samples(original, layouts)))
    if not np.isfinite(value).any():
        raise ValueError(
            "function returns no finite number for the original, so there is nothing to compare. "
            "If the data has missing values, make function omit them."
        )
    error_source = "returned"
    sample_axis_count = 0 if error is not None else _count_sample_axes(value.shape, layouts)

    def evaluate(data: Any, omitted_block: int | None = None) -> FloatArray:
        result, _ = _split_result(function(_select_samples(data, layouts, omitted_block)))
        return np.asarray(result.mean(axis=tuple(range(sample_axis_count))))

    value = np.asarray(value.mean(axis=tuple(range(sample_axis_count))))
    with np.errstate(divide="ignore", invalid="ignore"):
        if error is None:
            time_axis_lengths = (shape[axis] for shape, axis in layouts)
            blocks = range(JACKKNIFE_BLOCK_COUNT if min(time_axis_lengths, default=0) > 1 else 1)
            jackknife_replicas = np.array([evaluate(original, block) for block in blocks])
            error, error_source = (
                jackknife_replicas.std(axis=0) * math.sqrt(len(blocks) - 1),
                "jackknife",
            )
        if (decoded_value := evaluate(decoded)).shape != value.shape:
            return Finding(
                "function", False, f"its shape is {decoded_value.shape}, not {value.shape}"
            )
        is_equal = np.isclose(decoded_value, value, ROUNDING_TOLERANCE, 0, equal_nan=True)
        normalized_shifts = np.where(
            is_equal, 0, np.nan_to_num(abs(decoded_value - value) / error, nan=np.inf)
        )
    worst_index = tuple(
        map(int, np.unravel_index(normalized_shifts.argmax(), normalized_shifts.shape))
    )
    subject = f"component {list(worst_index)}" if worst_index else "the result"
    return Finding(
        "function",
        bool(normalized_shifts[worst_index] <= max_shift),
        f"{subject} moves by {normalized_shifts[worst_index]:.2g} of "
        f"its {error_source} error ({max_shift:g} allowed), from {value[worst_index]:.6g} to "
        f"{decoded_value[worst_index]:.6g}",
    )


def _split_result(result: Any) -> tuple[FloatArray, FloatArray | None]:
    """Return the value and any error. Complex numbers get a last axis for their two parts."""
    has_error = isinstance(result, tuple) and len(result) == 2
    value = np.asarray(result[0] if has_error else result)
    if value.dtype.kind not in "biufc" or not value.size:
        raise ValueError(
            f"function must return numbers, or a tuple (value, error), but it returned "
            f"{type(result).__name__} of type {value.dtype} and shape {value.shape}."
        )
    error = np.broadcast_to(result[1], value.shape) if has_error else None
    if value.dtype.kind == "c":
        value = np.stack([value.real, value.imag], axis=-1)
        if error is not None:
            error = np.stack([error.real, error.imag if error.dtype.kind == "c" else error], -1)
    return value.astype(float), None if error is None else abs(error).astype(float)


def _count_sample_axes(shape: tuple[int, ...], layouts: list[SampleLayout]) -> int:
    """Return how many leading axes of a result index the samples, and are to be averaged."""
    for sample_shape, _ in layouts:
        for prefix in (sample_shape, (math.prod(sample_shape),)):
            if shape[: len(prefix)] == prefix:
                return len(prefix)
    return 0


def _get_sample_layouts(archive: Archive | Bundle) -> list[SampleLayout]:
    arrays = [archive] if isinstance(archive, Archive) else [array for _, array in archive.groups]
    layouts = []
    for array in arrays:
        time_axis = array.metadata.get("time_axis")
        time_axis = array.layout.time_axis if time_axis is None else time_axis
        layouts.append((array.shape[: array.layout.sample_axes], time_axis))
    return layouts


def _read_data(archive: Archive | Bundle, original: Any) -> tuple[Any, Any]:
    """Return the original and the decoded data in one form: arrays, DataFrames or mappings."""
    if isinstance(original, Mapping):
        contents, bundle = to_contents(original), find_bundle(archive)

        def read_original(name: str) -> Any:
            array = contents.read_array(name)
            return array[: contents.used_lengths[name]] if name in contents.used_lengths else array

        def read_decoded(name: str) -> Any:
            if bundle is not None:
                return bundle[name].decode() if name in bundle.coded else arrays[name]
            assert isinstance(archive, Archive)
            return archive.decode() if name == archive.dataset or len(arrays) == 1 else arrays[name]

        arrays = _LazyMapping(contents, read_original)
        return arrays, _LazyMapping(contents, read_decoded)
    assert isinstance(archive, Archive)
    if is_dataframe(original):
        decoded = archive.to_frame().iloc[:, -original.shape[1] :]  # without an index's columns
        return original, decoded.set_axis(original.index).set_axis(original.columns, axis=1)
    return np.asarray(original), archive.decode()


def _select_samples(
    data: Any, layouts: list[SampleLayout], omitted_block: int | None = None
) -> Any:
    """Return a copy of ``data``, which the function may change, without one jackknife block."""
    if isinstance(data, Mapping):
        return _LazyMapping(data, lambda name: _select_samples(data[name], layouts, omitted_block))
    for shape, axis in layouts if omitted_block is not None else ():
        if data.shape[: len(shape)] == shape:
            blocks = np.arange(shape[axis]) * JACKKNIFE_BLOCK_COUNT // shape[axis]
            return data.take(np.flatnonzero(blocks != omitted_block), axis=axis)
    return data.copy()


class _LazyMapping(Mapping[str, Any]):
    """Has the keys of ``names``, and reads each value on its first access."""

    def __init__(self, names: Mapping[str, Any], read: Callable[[str], Any]) -> None:
        self._names, self._read = names, cache(read)

    def __getitem__(self, name: str) -> Any:
        return self._read(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
