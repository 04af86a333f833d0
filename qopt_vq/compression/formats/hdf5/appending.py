"""Extending the datasets of a skeleton, and updating the state of an emcee backend."""

import re
import tempfile
import warnings
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from uuid import uuid4

import h5py
import numpy as np

from qopt_vq._utils.typing import Array
from qopt_vq.compression.archive.container import ContainerWriter
from qopt_vq.compression.formats.base import StoredBundle
from qopt_vq.compression.formats.contents import Contents
from qopt_vq.compression.formats.members import write_members

from .contents import Hdf5Contents
from .datasets import is_emcee_group, is_virtual_or_external, open_stream, wrap_complex
from .diff import find_file_differences, find_links
from .skeleton import open_skeleton, write_skeleton_file


def write_extended_skeleton(
    writer: ContainerWriter,
    bundle: StoredBundle,
    contents: Contents,
    updated_arrays: Mapping[str, Array],
    coded_shapes: Mapping[str, tuple[int, ...]],
) -> None:
    """Write the skeleton with resized datasets. See ``FormatHandler.append_lossless``."""
    new_file = contents.file if isinstance(contents, Hdf5Contents) else None
    with tempfile.TemporaryDirectory() as temporary_directory:
        with open(path := Path(temporary_directory) / "skeleton", "wb+") as stream:
            write_skeleton_file(bundle, stream)
            with open_stream(stream, "r+") as file:
                discarded = "" if new_file is None else describe_changes(new_file, file, bundle)
                for name, shape in coded_shapes.items():
                    _resize_dataset(file, name, shape)
                    if is_emcee_group(group := file[name].parent):
                        attributes = {} if new_file is None else new_file[group.name].attrs
                        group.attrs.update(
                            {key: attributes[key] for key in attributes if "random_state" in key}
                        )
                        group.attrs["iteration"] = shape[0]
                for name, values in updated_arrays.items():
                    _replace_values(file, name, values)
        with h5py.File(path, "r") as file:
            write_members(writer, Hdf5Contents(file).iterate_lossless_members(bundle.coded))
    if discarded:
        warnings.warn(f"The archive keeps the first file's values of: {discarded}.", stacklevel=5)


def is_acceptance_counter(bundle: StoredBundle, name: str) -> bool:
    """Return whether an array is emcee's count of accepted moves per walker."""
    return name.endswith("/accepted") and is_emcee_group(open_skeleton(bundle)[name].parent)


def describe_changes(first: h5py.File, second: h5py.File, bundle: StoredBundle) -> str:
    """List up to 10 differences, ignoring array values and emcee's progress attributes."""
    groups = [name.rpartition("/")[0] for name in bundle if is_acceptance_counter(bundle, name)]
    progress_pattern = re.compile(
        rf"attribute (iteration|random_state_\d) of ({'|'.join(map(re.escape, groups))})"
    )
    # NetCDF writes the length of a dimension without coordinates into its NAME attribute.
    length_changes = {f"attribute NAME of {name}" for name in _find_dimension_scales(first)}
    changes = [
        change
        for change in find_file_differences(first, second, skipped_names=bundle)
        if change not in length_changes and not progress_pattern.fullmatch(change)
    ]
    return ", ".join(changes[:10])


def _find_dimension_scales(file: h5py.File) -> list[str]:
    names: list[str] = []
    file.visit(names.append)
    return [name for name in names if getattr(file[name], "is_scale", False)]


def _replace_values(file: h5py.File, name: str, values: Array) -> None:
    if is_virtual_or_external(file[name]) or values.dtype.itemsize > file[name].dtype.itemsize:
        raise ValueError(f"The new rows of {name!r} do not fit its type in the file.")
    _resize_dataset(file, name, values.shape)
    wrap_complex(file[name])[...] = values


def _resize_dataset(file: h5py.File, name: str, shape: tuple[int, ...]) -> None:
    """Set the shape of a dataset, and discard its values."""
    old = file[name]
    limits = zip(old.maxshape, shape, strict=True)
    if old.chunks and all(limit is None or limit >= length for limit, length in limits):
        old.resize(0, axis=0)
        old.resize(shape)
        return
    # The size is fixed, so a new dataset takes over the links, attributes and dimension scales.
    link_names = [name]
    if h5py.h5o.get_info(old.id).rc > 1:
        hard_links = (link for link, target in find_links(file).items() if target is None)
        link_names = [link for link in hard_links if file[link] == old]
    max_shape = [limit and max(limit, n) for limit, n in zip(old.maxshape, shape, strict=True)]
    new = file.create_dataset_like(None, old, shape=shape, maxshape=old.chunks and tuple(max_shape))
    file[temporary_name := f"/{uuid4()}"] = new  # only a linked object has a reference
    for key in old.attrs:
        _copy_attribute(old, new, key)
    for reference in [entry[0] for entry in old.attrs.get("REFERENCE_LIST", ())]:
        scale_lists = (user := file[reference]).attrs["DIMENSION_LIST"]
        for references in scale_lists:
            _replace_references(references, old, new)
        user.attrs.get_id("DIMENSION_LIST").write(scale_lists)
    for reference in chain.from_iterable(old.attrs.get("DIMENSION_LIST", ())):
        users = (scale := file[reference]).attrs["REFERENCE_LIST"]
        _replace_references(users[users.dtype.names[0]], old, new)
        scale.attrs.get_id("REFERENCE_LIST").write(users)
    for link_name in link_names:
        del file[link_name]
        file[link_name] = new
    del file[temporary_name]


def _copy_attribute(source: h5py.Dataset, destination: h5py.Dataset, key: str) -> None:
    """Copy an attribute with its exact HDF5 type, which ``attrs.create`` would change."""
    old = source.attrs.get_id(key)
    new = h5py.h5a.create(destination.id, old.name, old.get_type().copy(), old.get_space())
    if old.shape is not None:
        memory_type = None if old.dtype.hasobject else old.get_type()
        old.read(values := np.zeros(old.shape, old.dtype), memory_type)
        new.write(values, memory_type)


def _replace_references(references: Array, old: h5py.Dataset, new: h5py.Dataset) -> None:
    references[[old.file[reference] == old for reference in references]] = new.ref
