"""``verify``: comparing an archive with its original, before the original is deleted."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from os import PathLike
from typing import Any

import numpy as np

from qopt_vq._utils.atomic_write import FilePath
from qopt_vq.compression.arrays.row_source import get_table_labels
from qopt_vq.compression.formats.contents import Contents
from qopt_vq.compression.formats.registry import get_handler, to_contents
from qopt_vq.compression.formats.table import find_table_differences, is_dataframe
from qopt_vq.compression.metrics.guarantee import Finding

from .array_archive import Archive
from .array_group import ArrayGroup, ArraySpec
from .function_check import check_function
from .reader import Bundle, find_bundle, load
from .write_audit import audit_array


def verify(
    archive: Archive | Bundle | FilePath,
    original: Any,
    *,
    function: Callable[[Any], Any] | None = None,
    max_shift: float = 1.0,
) -> list[Finding]:
    """Return one finding per check. The archive matches ``original`` if all of them hold.

    Args:
        archive: an ``Archive``, a ``Bundle``, or the path of one.
        original: the data itself and not a path, in any form that ``compress`` accepts. After
            appends, it must have the rows of all writes.
        function: an analysis to run on both the original and the decoded data, which it receives as
            an array, a DataFrame or a mapping of arrays. It returns a tuple (value, error), or only
            numbers, whose error then comes from a block jackknife. If it returns one result per
            sample, the results are averaged. None runs no analysis.
        max_shift: the largest accepted change of that result, in units of its error.

    Returns:
        The findings. Each has a ``name``, a boolean ``holds``, and a description in ``text``.
    """
    if function is not None and not callable(function):
        raise TypeError(f"function={function!r} must be callable.")
    if not max_shift > 0:
        raise ValueError(f"max_shift={max_shift!r} must be a positive number of errors.")
    if isinstance(original, str | PathLike):
        raise TypeError(
            f"original={original!r} is a path. Pass the data that open_data(path) yields, "
            "or run qopt-vq verify."
        )
    if not isinstance(archive, Archive | Bundle):
        return verify(load(archive), original, function=function, max_shift=max_shift)
    archive.container.verify()
    original = to_contents(original) if isinstance(original, Mapping) else original
    findings = _check_contents(archive, original)
    is_comparable = not any(
        finding.name in ("arrays", "shape", "shapes") and not finding.holds for finding in findings
    )
    if function is not None and is_comparable:
        findings.append(check_function(archive, original, function, max_shift))
    return findings


def _check_contents(archive: Archive | Bundle, original: Any) -> list[Finding]:
    bundle = find_bundle(archive)
    if not isinstance(original, Mapping):
        if isinstance(archive, Bundle):
            return [_make_finding("arrays", "only in the archive", archive)]
        return list(_check_array(archive, original))
    contents = to_contents(original)
    if bundle is not None:
        return list(_check_bundle(bundle, contents))
    assert isinstance(archive, Archive)
    name = next((name for name in contents if name == archive.dataset), next(iter(contents)))
    unarchived = get_handler(contents.kind).find_unarchived(archive, contents, name)
    return [
        *_check_array(archive, contents[name]),
        _make_finding("the rest", "not held", unarchived),
    ]


def _make_finding(name: str, problem: str, mismatches: Iterable[str]) -> Finding:
    """Return a finding that holds if ``mismatches`` is empty, and otherwise lists the first 10."""
    items = list(mismatches)
    summary = ", ".join(items[:10]) + (f" and {len(items) - 10} more" if len(items) > 10 else "")
    return Finding(name, not items, f"{problem}: {summary}" if items else "the same")


def _check_array(archive: Archive, original: Any) -> Iterator[Finding]:
    labels: Any = ()
    if is_dataframe(original):
        from qopt_vq.tables.dataframes import split_frame

        original, table, _ = split_frame(original)
        changed_keys = find_table_differences(archive.table or {}, table)
        yield _make_finding("table", "not as in the archive", changed_keys)
        labels = get_table_labels({"table": table})
    original = original if hasattr(original, "dtype") else np.asarray(original)
    spec = ArraySpec(
        name="array",
        shape=archive.shape,
        dtype=archive.dtype.str,
        sample_axis_count=archive.layout.sample_axes,
    )
    if mismatch := _describe_layout_mismatch(spec, original):
        yield Finding("shape", False, mismatch)
    else:
        yield from audit_array(
            archive, ArrayGroup((spec,)).join_rows({spec.name: original}), group_labels=labels
        )


def _describe_layout_mismatch(
    spec: ArraySpec, array: Any, used_length: int | None = None
) -> str | None:
    """Return a message if the shape or dtype of ``array`` differs from ``spec``, or else None."""
    shape = array.shape if used_length is None else (used_length, *array.shape[1:])
    if (shape, array.dtype.char) == (spec.shape, np.dtype(spec.dtype).char):
        return None
    return f"{spec.name} is {shape}, {array.dtype}, and not {spec.shape}, {np.dtype(spec.dtype)}"


def _check_bundle(bundle: Bundle, contents: Contents) -> Iterator[Finding]:
    if unmatched_names := sorted(set(bundle) ^ set(contents)):
        yield _make_finding("arrays", "in only one of the two", unmatched_names)
        return
    mismatches = [
        _describe_layout_mismatch(array.spec, contents[name], contents.used_lengths.get(name))
        for name, array in bundle.coded.items()
    ]
    if any(mismatches):
        yield _make_finding("shapes", "they differ", filter(None, mismatches))
        return
    for group, archive in bundle.groups:
        for finding in audit_array(
            archive, group.join_rows(contents), group_labels=group.read_labels(contents)
        ):
            yield Finding(f"{group.display_name}: {finding.name}", finding.holds, finding.text)
    differences = get_handler(contents.kind).find_differences(bundle, contents)
    yield _make_finding("the rest", "not as in the archive", differences)
