"""Appending rows to every array of a bundle."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from qopt_vq._utils.typing import Array
from qopt_vq.compression.archive.container import ContainerReader, ContainerWriter
from qopt_vq.compression.bundle.array_group import ArrayGroup
from qopt_vq.compression.bundle.reader import Bundle
from qopt_vq.compression.formats.contents import Contents
from qopt_vq.compression.formats.members import write_members
from qopt_vq.compression.formats.registry import to_contents

from .array import append_array
from .extension import Extension, Shape, starts_with_archive


def append_bundle(
    writer: ContainerWriter, container: ContainerReader, data: Any, axis: int | None
) -> None:
    """Write the bundle in ``container`` followed by the rows of ``data``, which has its arrays.

    If ``data`` begins with the bundle's rows, it is the extended original, and only the remaining
    rows are appended. A lossless array is extended if it has one row per sample, and must otherwise
    be unchanged.
    """
    bundle = Bundle(container)
    if len(bundle) == 1 and not isinstance(data, Mapping):
        data = dict.fromkeys(bundle, data)
    contents = to_contents(data) if isinstance(data, Mapping) else Contents({})
    _check_no_names(sorted(set(contents) ^ set(bundle)))
    extensions = _find_extensions(bundle, contents, axis)
    if extensions and not any(extension.adds_rows for extension in extensions):
        raise ValueError("The new data has no rows that the archive lacks.")
    if has_prefix := bool(extensions) and all(extension.axis is None for extension in extensions):
        updated_arrays = _read_extended_arrays(bundle, contents)
    else:
        _check_no_names(contents.opaque_names)
        updated_arrays = _concatenate_lossless_arrays(bundle, contents, extensions)

    groups = []
    for (group, archive), extension in zip(bundle.groups, extensions, strict=True):
        if extension.adds_rows:
            append_array(
                writer,
                archive,
                group.with_sample_shape(extension.data_shape).join_rows(contents),
                extension,
                group_labels=group.read_labels(updated_arrays),
                metadata=archive.metadata,
            )
        else:
            writer.copy_members(
                container,
                (name for name in container.member_sizes if name.startswith(archive.prefix)),
            )
        groups.append(group.with_sample_shape(extension.new_shape))
    header = replace(bundle.header, groups=tuple(groups))

    if not has_prefix:
        coded_shapes = {spec.name: spec.shape for group in groups for spec in group.specs}
        metadata = bundle.handler.append_lossless(
            writer, bundle, contents, updated_arrays=updated_arrays, coded_shapes=coded_shapes
        )
        header = replace(header, metadata=metadata)
    elif contents.kind == bundle.kind and bundle.handler.can_replace_lossless(bundle, contents):
        write_members(writer, contents.iterate_lossless_members(bundle.coded))
        header = replace(header, array_names=tuple(contents), metadata=contents.metadata)
    else:
        raise ValueError(
            "The new data begins with the archive's rows, but lacks some of the archive's other "
            "content, or has another file format. Pass only the new rows."
        )
    writer.write_header(header.to_json())


def _check_no_names(unmatched_names: list[str]) -> None:
    if unmatched_names:
        raise ValueError(
            f"The new data must have the archive's arrays. Only one has {unmatched_names[0]!r}."
        )


def _find_extensions(bundle: Bundle, contents: Contents, axis: int | None) -> list[Extension]:
    """Return how ``contents`` extends each array group."""
    groups = [group for group, _ in bundle.groups]
    shapes = [_get_data_shape(group, contents) for group in groups]
    matches = [
        starts_with_archive(archive, group.with_sample_shape(shape).join_rows(contents), shape)
        for (group, archive), shape in zip(bundle.groups, shapes, strict=True)
    ]
    has_prefix, extensions = True in matches and False not in matches, []
    for group, shape, match in zip(groups, shapes, matches, strict=True):
        # Every file of one ArviZ run may repeat its prior samples.
        if has_prefix or (match and shape == group.sample_shape and _has_chains(group, contents)):
            extensions.append(Extension(group.sample_shape, shape))
        elif match:
            raise ValueError(
                "Some of the new arrays begin with the archive's rows, and others do not. Pass "
                "only new rows, or the entire file with its old rows unchanged."
            )
        else:
            continues_draws = axis is None and _continues_draws(bundle, contents, group)
            group_axis = group.time_axis if continues_draws else axis
            extensions.append(Extension.from_new_rows(group.sample_shape, shape, group_axis))
    return extensions


def _get_data_shape(group: ArrayGroup, contents: Contents) -> Shape:
    """Check the new arrays' shapes and dtypes, and return their sample shape."""
    first = group.specs[0]
    sample_shape = contents.get_used_shape(first.name)[: first.sample_axis_count]
    sample_shape += group.sample_shape[len(sample_shape) :]
    for spec in group.with_sample_shape(sample_shape).specs:
        shape, dtype = contents.get_used_shape(spec.name), contents[spec.name].dtype
        if (shape, dtype.char) != (spec.shape, np.dtype(spec.dtype).char):
            raise ValueError(
                f"The new {spec.name!r} must have shape {spec.shape} and type "
                f"{np.dtype(spec.dtype)}, but it has {shape} and {dtype}."
            )
    return sample_shape


def _get_sibling_name(name: str, basename: str) -> str:
    parent, separator, _ = name.rpartition("/")
    return parent + separator + basename


def _has_chains(group: ArrayGroup, contents: Contents) -> bool:
    """Return whether a group has ArviZ's dimensions and coordinates."""
    name = group.specs[0].name
    return group.time_axis is not None and _get_sibling_name(name, "draw") in contents


def _continues_draws(bundle: Bundle, contents: Contents, group: ArrayGroup) -> bool:
    """Return whether ArviZ's new draws are all numbered after the archive's."""
    if not _has_chains(group, contents):
        return False
    name = _get_sibling_name(group.specs[0].name, "draw")
    return bool(contents.read_array(name).min() > bundle[name].decode().max())


def _read_extended_arrays(bundle: Bundle, contents: Contents) -> dict[str, Array]:
    """Return the lossless arrays of an extended original. Each must begin with its old values."""
    arrays = {}
    for name in (name for name in bundle if name not in bundle.coded):
        new, old = contents.read_array(name), bundle[name].decode()
        if name in contents.used_lengths:
            old = old[: contents.used_lengths[name]]
        prefix = new[tuple(map(slice, old.shape))] if old.ndim == new.ndim > 0 else new
        # A sampler such as emcee later fills the all-zero rows that it preallocated.
        may_be_padded = name in contents.sample_axes and old.ndim > 1
        used_mask = old.reshape(len(old), -1).view(np.uint8).any(axis=1) if may_be_padded else ...
        is_unchanged = old.shape == prefix.shape and _are_identical(
            old[used_mask], prefix[used_mask]
        )
        if not (is_unchanged or bundle.handler.is_counter(bundle, name)):
            raise ValueError(
                f"{name!r} has changed, so the archive would lose its old values. Compress the "
                "new data into a separate archive."
            )
        arrays[name] = new
    return arrays


def _concatenate_lossless_arrays(
    bundle: Bundle, contents: Contents, extensions: list[Extension]
) -> dict[str, Array]:
    """Return the complete new values of the lossless arrays that the append changes."""
    arrays, label_names = {}, {name for group, _ in bundle.groups for name in group.label_names}
    coordinate_axes = _find_chain_axes(bundle, contents, extensions)
    for name in (name for name in bundle if name not in bundle.coded):
        new, old = contents.read_array(name), bundle[name].decode()
        is_unchanged = _are_identical(old, new)
        if coordinate_axes:
            axis = coordinate_axes.get(name)
        elif bundle.handler.allows_ragged_append or not (extensions or is_unchanged):
            axis = 0
        else:
            axis = _find_sample_axis(old.shape, new.shape, extensions)
        is_compatible = (
            axis is not None
            and old.ndim == new.ndim > axis
            and np.array_equal(np.delete(old.shape, axis), np.delete(new.shape, axis))
            and old.dtype.kind == new.dtype.kind
        )
        if bundle.handler.is_counter(bundle, name):
            arrays[name] = old + new
        elif is_compatible:
            is_index = name in coordinate_axes and old.ndim == 1 and old.dtype.kind in "iu"
            if is_index and np.isin(new, old).any():  # a resumed sampler counts from 0 again
                new = new - new.min() + old.max() + 1
            arrays[name] = np.concatenate([old, new], axis=axis)
        elif name in label_names or not is_unchanged:
            raise ValueError(
                f"{name!r} has changed, or lacks a row for each new sample, so the archive would "
                "lose some of it. Compress the new data into a separate archive."
            )
    return arrays


def _find_sample_axis(
    old_shape: Shape, new_shape: Shape, extensions: list[Extension]
) -> int | None:
    """Return the axis along which a lossless array has one entry per sample, or None."""
    for extension in extensions:
        if extension.axis is not None and old_shape and len(old_shape) == len(new_shape):
            axis = min(extension.axis, len(old_shape) - 1)
            lengths = extension.old_shape[extension.axis], extension.data_shape[extension.axis]
            if (old_shape[axis], new_shape[axis]) == lengths:
                return axis
    return None


def _find_chain_axes(
    bundle: Bundle, contents: Contents, extensions: list[Extension]
) -> dict[str, int]:
    """Return the axis to extend of each array and coordinate that has ArviZ's dimensions."""
    pairs = [
        (group, extension)
        for (group, _), extension in zip(bundle.groups, extensions, strict=True)
        if _has_chains(group, contents)
    ]
    repeated_coordinates = {
        _get_sibling_name(group.specs[0].name, "draw")
        for group, extension in pairs
        if extension.axis is None
    }
    axes_by_shape = {
        (extension.old_shape, extension.data_shape): extension.axis
        for _, extension in pairs
        if extension.axis is not None
    }
    axes = {}
    for name, sample_axes in contents.sample_axes.items():
        axis = axes_by_shape.get((bundle[name].shape[:2], contents[name].shape[:2]))
        if axis is not None and _get_sibling_name(name, "draw") not in repeated_coordinates:
            axes[name] = axis
            axes[_get_sibling_name(name, "draw" if axis == sample_axes.time_axis else "chain")] = 0
    return axes


def _are_identical(a: Array, b: Array) -> bool:
    if a.dtype.hasobject or a.dtype != b.dtype:
        return a.shape == b.shape and all(map(np.array_equal, a.flat, b.flat, strict=False))
    return a.shape == b.shape and a.tobytes() == b.tobytes()
