"""Structural comparison of HDF5 files, independent of their byte layout."""

import json
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any, cast

import h5py
import numpy as np

from qopt_vq.compression.formats.members import BUFFER_BYTES

from .attributes import read_attributes, read_opaque_attribute
from .datasets import is_virtual_or_external


def find_file_differences(
    original: h5py.File, copy: h5py.File, skipped_names: Iterable[str]
) -> Iterator[str]:
    """Yield each object or attribute that differs, ignoring the values of ``skipped_names``."""
    original_links, copy_links = find_links(original), find_links(copy)
    skipped_datasets = {original[name] for name in skipped_names}  # covers their other hard links
    yield from (name for name in copy_links if name not in original_links)
    for name, target in original_links.items():
        if copy_links.get(name, ()) != target:
            yield name
        elif target is None:
            a, b = original[name], copy[name]
            for key in dict.fromkeys([*a.attrs, *b.attrs]):
                if _read_attribute(a, key) != _read_attribute(b, key):
                    yield f"attribute {key} of {name}"
            compares_values = isinstance(a, h5py.Dataset) and a not in skipped_datasets
            if type(a) is not type(b) or (compares_values and not _are_datasets_equal(a, b)):
                yield name


def find_unarchived_objects(
    file: h5py.File, name: str, archived_attributes: list[dict[str, Any]]
) -> Iterator[str]:
    """Yield everything in ``file`` that an archive of only its dataset ``name`` omits."""
    parents = ("/" if str(parent) == "." else str(parent) for parent in PurePosixPath(name).parents)
    paths = [name, *parents]
    yield from (link for link in find_links(file) if link not in paths)
    file_attributes = json.loads(json.dumps(read_attributes(file[name])))
    for level, path in enumerate(paths):
        expected, actual = (
            levels[level] if level < len(levels) else {}
            for levels in (file_attributes, archived_attributes)
        )
        for key in file[path].attrs:
            if key not in expected or expected[key] != actual.get(key):
                yield f"attribute {key} of {path}"
    if file.userblock_size:
        yield "the user block"


def find_links(file: h5py.File) -> dict[str, Any]:
    """Return each link's target by its path, or None for a hard link."""
    targets: dict[str, Any] = {"/": None}

    def visit_link(name: str, link: Any) -> None:
        is_hard_link = isinstance(link, h5py.HardLink)
        targets[name] = None if is_hard_link else (getattr(link, "filename", None), link.path)

    file.visititems_links(visit_link)
    return targets


def _are_datasets_equal(a: h5py.Dataset, b: h5py.Dataset) -> bool:
    if (a.shape, a.id.get_type(), a.external) != (b.shape, b.id.get_type(), b.external):
        return False
    if is_virtual_or_external(a) or is_virtual_or_external(b):
        return _get_virtual_sources(a) == _get_virtual_sources(b)
    if not a.size or a.id.get_storage_size() == b.id.get_storage_size() == 0:
        return bool(_to_comparable(a.fillvalue, a) == _to_comparable(b.fillvalue, b))
    step = max(1, BUFFER_BYTES * len(a) // a.nbytes) if a.ndim else 0
    batch_indices = (
        [slice(start, start + step) for start in range(0, len(a), step)] if step else [()]
    )
    return all(
        _to_comparable(a[index], a) == _to_comparable(b[index], b) for index in batch_indices
    )


def _get_virtual_sources(dataset: h5py.Dataset) -> list[Any]:
    sources = dataset.virtual_sources() if dataset.is_virtual else []
    return [(s.file_name, s.dset_name, s.vspace.get_select_bounds()) for s in sources]


def _read_attribute(node: Any, key: str) -> Any:
    if key not in node.attrs:
        return None
    stored = node.attrs.get_id(key)
    opaque = read_opaque_attribute(node.attrs, key)
    return opaque or (stored.shape, stored.get_type(), _to_comparable(node.attrs[key], node))


def _to_comparable(value: Any, node: Any) -> Any:
    """Return a value in a form that == compares bit by bit, with references as their targets."""
    if isinstance(value, h5py.Reference):
        return value and node.file[value].name
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if value.dtype.names:
        return [_to_comparable(cast(Any, value)[field], node) for field in value.dtype.names]
    return (
        [_to_comparable(item, node) for item in value.flat]
        if value.dtype.hasobject
        else value.tobytes()
    )
