"""Selection of the arrays that are samples. Where a file does not say, the user must."""

import math
import os
import re
import shlex
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from qopt_vq.compression.arrays.layout import MAX_COLUMNS
from qopt_vq.compression.arrays.row_source import looks_like_chains
from qopt_vq.compression.formats.contents import MIN_SAMPLE_COUNT, Contents

from .array_group import ArrayGroup, ArraySpec

MAX_GROUP_COLUMNS = 4096  # reading one array of a group decodes all of the group's columns
PROBE_ROW_COUNT = 256  # rows read to recognize a grid
MIN_GRID_LENGTH = 8  # fewer random values are often monotonic by chance
MAX_LISTED_NAMES = 10  # in a message
_WEIGHT_OR_COORDINATE_PATTERN = re.compile(
    r"(?<![a-z])((re|log)?(weight|wt)|logw|rwf|coord|coordinate|position|location|site|xyz"
    r"|lat|latitude|lon|longitude|grid|mesh|time|timestamp)s?(?![a-z])|^(w|pos)$"
)


class AmbiguousSamplesError(ValueError):
    """A file's arrays differ in shape. ``example`` has the options that select those of one."""

    def __init__(self, message: str, example: str = "") -> None:
        super().__init__(message)
        self.example = example


def select_array_groups(
    contents: Contents,
    sample_axes: int | None,
    exact_names: Collection[str],
    sample_patterns: Collection[str],
) -> list[ArrayGroup]:
    """Return the arrays to encode, grouped by sample shape."""
    specs = [
        spec
        for name in contents
        if name not in exact_names and (spec := _make_spec(contents, name, sample_axes))
    ]
    if sample_patterns:
        specs = _select_by_patterns(contents, specs, sample_patterns)
    else:
        specs = _select_by_default(contents, specs, has_explicit_axes=sample_axes is not None)
    specs_by_key: dict[Any, list[ArraySpec]] = defaultdict(list)
    for spec in specs:
        # ArviZ's groups are encoded separately, so that a wide likelihood does not dominate.
        has_chains = spec.sample_axis_count > 1 and spec.name in contents.sample_axes
        specs_by_key[
            spec.sample_shape, spec.real_dtype, has_chains and spec.name.rpartition("/")[0]
        ].append(spec)
    groups = []
    for (shape, *_), specs in specs_by_key.items():
        axes = contents.sample_axes.get(specs[0].name)
        label_names = (
            ()
            if axes
            else tuple(name for name in contents if _is_label_array(contents[name], shape))
        )
        groups += [
            ArrayGroup(part, axes.time_axis if axes else None, label_names)
            for part in _split_by_width(specs)
        ]
    return groups


def _make_spec(contents: Contents, name: str, sample_axes: int | None) -> ArraySpec | None:
    """Return the spec of an array, or None if it cannot be encoded."""
    array = contents[name]
    if array.dtype.char not in "efdFD" or not contents.can_encode(name):
        return None
    shape = contents.get_used_shape(name)
    axis_count = (
        contents.sample_axes[name].axis_count if name in contents.sample_axes else sample_axes or 1
    )
    if (
        len(shape) < axis_count
        or not math.prod(shape)
        or math.prod(shape[axis_count:]) > MAX_COLUMNS
    ):
        return None
    is_fortran = isinstance(array, np.ndarray) and bool(np.isfortran(array))
    return ArraySpec(
        name=name,
        shape=shape,
        dtype=array.dtype.str,
        sample_axis_count=axis_count,
        is_fortran=is_fortran,
    )


def _select_by_patterns(
    contents: Contents, specs: list[ArraySpec], patterns: Collection[str]
) -> list[ArraySpec]:
    """Return the named arrays. A glob pattern or a group skips weights and coordinates."""
    specs_by_name = {spec.name: spec for spec in specs}
    selected: dict[ArraySpec, None] = {}
    for pattern in patterns:
        if not (names := contents.match_names(pattern)):
            raise ValueError(
                f"There is no array {pattern!r}. The arrays are {list(contents)[:40]}."
            )
        matches = [
            spec
            for name in names
            if (spec := specs_by_name.get(name))
            and (name == pattern.strip("/") or not _is_weight_or_coordinate(contents, spec))
        ]
        if not matches:
            raise ValueError(
                f"{pattern!r} cannot be coded as samples. That requires an array of real or "
                f"complex numbers, with at most {MAX_COLUMNS:,} per row, that is stored in this "
                "file losslessly and is not a dimension scale. A pattern skips weights and "
                "coordinates."
            )
        selected |= dict.fromkeys(matches)
    return list(selected)


def _select_by_default(
    contents: Contents, specs: list[ArraySpec], *, has_explicit_axes: bool
) -> list[ArraySpec]:
    """Return the marked arrays, or else all but weights, coordinates and a few parameters."""
    if contents.sample_axes:
        specs = [spec for spec in specs if spec.name in contents.sample_axes]
    if len(contents) > 1:
        specs = [spec for spec in specs if math.prod(spec.shape) >= MIN_SAMPLE_COUNT]
        skipped = {spec.name for spec in specs if _is_weight_or_coordinate(contents, spec)}
        specs = [spec for spec in specs if spec.name not in skipped]
        if skipped and not specs:
            warnings.warn(
                f"Nothing is coded, because {', '.join(sorted(skipped)[:MAX_LISTED_NAMES])} look "
                "like weights or coordinates. Name samples with --samples NAME (samples=[name]).",
                stacklevel=7,
            )
    if not contents.sample_axes:
        if contents.is_file and len({spec.shape for spec in specs}) > 1:
            raise _make_ambiguity_error(specs)
        for spec in () if has_explicit_axes else specs:
            if looks_like_chains(spec.shape):
                warnings.warn(
                    f"{spec.name!r} has shape {spec.shape}, which looks like chains of draws. Give "
                    "sample_axes=2 (--sample-axes 2) if it is, or 1 if its first axis alone counts "
                    "the samples.",
                    stacklevel=7,
                )
    min_sample_count = MIN_SAMPLE_COUNT if len(contents) > 1 else 1
    return [spec for spec in specs if math.prod(spec.sample_shape) >= min_sample_count]


def _make_ambiguity_error(specs: list[ArraySpec]) -> AmbiguousSamplesError:
    names_by_shape = defaultdict(list)
    for spec in specs:
        names_by_shape[spec.shape].append(spec.name)
    all_names = [spec.name for spec in specs]
    options = {
        shape: " ".join(f"--samples {shlex.quote(p)}" for p in _find_patterns(names, all_names))
        for shape, names in list(names_by_shape.items())[:MAX_LISTED_NAMES]
    }
    candidates = [
        f"{', '.join(names[:3])}{f' and {len(names) - 3} more' * (len(names) > 3)} of shape "
        f"{shape} ({options[shape]})"
        for shape, names in names_by_shape.items()
        if shape in options
    ]
    if omitted_count := len(names_by_shape) - len(options):
        candidates.append(f"arrays of {omitted_count} more shapes")
    return AmbiguousSamplesError(
        "The file's floating-point arrays differ in shape, and it does not say which are samples. "
        f"The candidates are {'; '.join(candidates)}. Name the samples with --samples "
        "(samples=[...]), which takes names, groups and glob patterns such as '*' for all. "
        "The other arrays are stored exactly.",
        example=next(iter(options.values())),
    )


def _find_patterns(names: list[str], all_names: list[str]) -> list[str]:
    """Return one glob pattern that matches only ``names``, or else the first of the names."""
    prefix = os.path.commonprefix(names)  # noqa: RUF071 (by character, not by path component)
    suffix = os.path.commonprefix([name[len(prefix) :][::-1] for name in names])[::-1]  # noqa: RUF071
    pattern = f"{prefix}*{suffix}"
    if len(names) > 1 and names == [name for name in all_names if fnmatchcase(name, pattern)]:
        return [pattern]
    return names[:MAX_LISTED_NAMES]


def _is_weight_or_coordinate(contents: Contents, spec: ArraySpec) -> bool:
    """Return whether metadata, the name or the values show an array that must stay exact."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", spec.name.rpartition("/")[2]).lower()
    has_such_name = bool(_WEIGHT_OR_COORDINATE_PATTERN.search(words))
    return (
        spec.name in contents.coordinates
        or (has_such_name and spec.name not in contents.sample_axes)
        or _is_grid(contents[spec.name], spec)
    )


def _is_grid(array: Any, spec: ArraySpec) -> bool:
    """Return whether every column is monotonic or smooth in the first steps of one chain."""
    time_axis = int(np.argmax(spec.sample_shape))
    if spec.shape[time_axis] < MIN_GRID_LENGTH:
        return False
    span = slice(min(spec.shape[time_axis], PROBE_ROW_COUNT))
    rows = np.asarray(
        array[tuple(span if axis == time_axis else 0 for axis in range(spec.sample_axis_count))]
    )
    rows = np.stack([rows.real, rows.imag], axis=-1, dtype=float).reshape(len(rows), -1)
    with np.errstate(all="ignore"):
        steps = np.nan_to_num(np.diff(rows, axis=0))
        monotonic = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
        # The steps of a random series differ from each other by more than their own size.
        smooth = 2 * np.abs(np.diff(steps, axis=0)).sum(axis=0) < np.abs(steps).sum(axis=0)
    return bool(steps.any() and (monotonic | smooth).all())


def _is_label_array(array: Any, sample_shape: tuple[int, ...]) -> bool:
    """Return whether an array has one integer or string per sample."""
    is_text = (array.dtype.metadata or {}).get("vlen") in (str, bytes)  # as h5py marks it
    return array.shape == sample_shape and (array.dtype.kind in "biuSU" or is_text)


def _split_by_width(specs: list[ArraySpec]) -> Iterator[tuple[ArraySpec, ...]]:
    """Split a wide group in file order, since adjacent arrays are most likely to be compared."""
    start = width = 0
    for stop, spec in enumerate(specs):
        if width and width + spec.column_count > MAX_GROUP_COLUMNS:
            yield tuple(specs[start:stop])
            start, width = stop, 0
        width += spec.column_count
    yield tuple(specs[start:])
