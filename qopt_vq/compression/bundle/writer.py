"""Writing a bundle: each array group as a coded matrix, and everything else losslessly."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from qopt_vq.compression.archive.container import ContainerWriter
from qopt_vq.compression.encoding.options import CompressionOptions
from qopt_vq.compression.encoding.writer import write_array
from qopt_vq.compression.formats.contents import Contents, map_fill_values
from qopt_vq.compression.formats.members import write_members
from qopt_vq.compression.formats.registry import to_contents
from qopt_vq.solvers.task import open_task

from .array_group import ArrayGroup
from .header import BundleHeader
from .sample_detection import select_array_groups

# The widest array whose error is still bounded in every direction inside a wide group.
MAX_BLOCK_COLUMNS = 512


def write_bundle(
    writer: ContainerWriter,
    arrays: Mapping[str, Any],
    options: CompressionOptions,
    *,
    sample_axes: int | None,
    exact_names: Collection[Any],
    sample_patterns: Collection[str] = (),
) -> None:
    """Implement ``compress`` for a mapping. With one array, ``exact_names`` may hold columns."""
    contents = to_contents(arrays)
    matching_array_names = {
        name: contents.match_names(str(name)) if isinstance(name, str) or len(contents) > 1 else []
        for name in exact_names
    }
    exact_columns = [column for column, names in matching_array_names.items() if not names]
    exact_names = {name for names in matching_array_names.values() for name in names}
    if exact_columns and len(contents) > 1:
        raise ValueError(
            f"exact_columns has {exact_columns[0]!r}, but with several arrays it takes names "
            f"of arrays or groups, or glob patterns, such as {next(iter(contents))!r}."
        )
    groups = select_array_groups(contents, sample_axes, exact_names, sample_patterns)
    with open_task(options.settings.solver):
        for index, group in enumerate(groups):
            rows = group.join_rows(contents)
            write_array(
                writer,
                f"arrays/{index}/",
                rows,
                _add_column_blocks(options, group, row_count=len(rows)),
                exact_columns=exact_columns,
                group_labels=group.read_labels(contents),
                sample_shape=group.sample_shape,
                metadata=_build_metadata(contents, group),
                fill_values=_collect_fill_values(contents, group),
            )
    coded_names = {spec.name for group in groups for spec in group.specs}
    write_members(writer, contents.iterate_lossless_members(coded_names))
    header = BundleHeader(
        kind=contents.kind,
        array_names=tuple(contents),
        metadata=contents.metadata,
        is_file=contents.is_file,
        groups=tuple(groups),
    )
    writer.write_header(header.to_json())


def _add_column_blocks(
    options: CompressionOptions, group: ArrayGroup, row_count: int
) -> CompressionOptions:
    """Give each array the error bound that it would have alone, if it has 3 rows per column."""
    max_width = min(MAX_BLOCK_COLUMNS, row_count // 3)
    blocks = tuple(
        (columns.start, columns.stop)
        for columns in group.column_slices.values()
        if 1 < columns.stop - columns.start <= max_width
    )
    return replace(options, settings=replace(options.settings, blocks=blocks))


def _collect_fill_values(contents: Contents, group: ArrayGroup) -> dict[int, list[float]]:
    fill_values: dict[int, list[float]] = {}
    for spec in group.specs:
        columns = group.column_slices[spec.name]
        fill_values |= map_fill_values(
            contents.get_fill_values(spec.name),
            range(columns.start, columns.stop),
            is_complex=np.dtype(spec.dtype).kind == "c",
        )
    return fill_values


def _build_metadata(contents: Contents, group: ArrayGroup) -> dict[str, Any]:
    metadata: dict[str, Any] = {"time_axis": group.time_axis}
    if len(group.specs) == 1:
        name = group.specs[0].name
        metadata |= {"dataset": name} | contents.get_array_metadata(name)
    return metadata
