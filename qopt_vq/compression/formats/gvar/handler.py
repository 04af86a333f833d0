"""The handler for gvar's text format."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from qopt_vq._utils.atomic_write import FilePath, atomic_path
from qopt_vq._utils.typing import Array
from qopt_vq.compression.archive.container import ContainerWriter
from qopt_vq.compression.formats.base import (
    BatchWrapper,
    FormatHandler,
    OpenedData,
    ReadOptions,
    StoredBundle,
    get_suffix,
    rewrite_members,
    warn_omitted,
)
from qopt_vq.compression.formats.contents import Contents
from qopt_vq.compression.formats.table import SEPARATOR_BY_SUFFIX


class GvarHandler(FormatHandler):
    """The member "order.npy" holds each line's tag index, and the metadata holds the comments."""

    kind = "tagged"
    allows_ragged_append = True
    restore_hint = ", or .txt for the lines with their tags"

    def can_open(self, path: FilePath, options: ReadOptions) -> bool:
        return not options.header and options.separator in (None, " ")

    def open_file(self, path: FilePath, options: ReadOptions) -> OpenedData:
        """Only the lines distinguish this format from a table, so this falls back to a table."""
        from qopt_vq.tables.reading import open_lines, parse_rows

        from .text import parse_tagged_lines

        with open_lines(path) as (rows, comments):
            data = parse_tagged_lines(
                rows,
                comments,
                detect_pairs=options.entire_file and options.separator is None,
                force=options.kind == self.kind,
            )
            if data is None:
                data = parse_rows(
                    rows, comments, options.header, options.separator, options.text_columns
                )
                data.attrs["suffix"] = get_suffix(path)
        del rows  # frees the text while the caller works
        yield data, None

    def restore(
        self,
        bundle: StoredBundle,
        path: FilePath,
        wrap_batches: BatchWrapper,
        *,
        is_known_suffix: bool,
    ) -> bool:
        suffix = get_suffix(path)
        if is_known_suffix and suffix not in SEPARATOR_BY_SUFFIX:
            return False
        from .text import write_tagged_lines

        separator, comments = SEPARATOR_BY_SUFFIX.get(suffix, " "), bundle.metadata["comments"]
        if comments and separator != " ":  # a spreadsheet would read them as cells
            comments = []
            warn_omitted("the comments", ".txt")
        line_order = bundle.read_npy_member("order.npy")
        with (
            atomic_path(path) as temporary_path,
            open(temporary_path, "w", encoding="utf-8") as file,
        ):
            write_tagged_lines(file, bundle.decode(), line_order, comments, separator)
        return True

    def warn_not_restored(self, bundle: StoredBundle) -> None:
        warn_omitted("the comments and the order of the lines", ".txt")

    def can_replace_lossless(self, bundle: StoredBundle, contents: Contents) -> bool:
        return all(pair in contents.metadata["comments"] for pair in bundle.metadata["comments"])

    def append_lossless(
        self,
        writer: ContainerWriter,
        bundle: StoredBundle,
        contents: Contents,
        *,
        updated_arrays: Mapping[str, Array],
        coded_shapes: Mapping[str, tuple[int, ...]],
    ) -> dict[str, Any]:
        old_order = bundle.read_npy_member("order.npy")
        tag_indices = np.array([bundle.get_index(tag) for tag in contents])
        # A mapping has no line order, so its rows are appended tag by tag.
        default_order = np.repeat(np.arange(len(contents)), [len(a) for a in contents.values()])
        new_order = tag_indices[getattr(contents, "line_order", default_order)]
        line_order = np.concatenate([old_order, new_order], dtype="<i4")
        rewrite_members(writer, bundle, updated_arrays, extra_members={"order.npy": line_order})
        new_comments = [
            [len(old_order) + rows_above, text]
            for rows_above, text in contents.metadata.get("comments", ())
        ]
        return {"comments": bundle.metadata["comments"] + new_comments}

    def find_differences(self, bundle: StoredBundle, contents: Contents) -> Iterator[str]:
        from .text import GvarContents

        assert isinstance(contents, GvarContents)
        if bundle.kind == self.kind and not (
            np.array_equal(contents.line_order, bundle.read_npy_member("order.npy"))
            and list(contents) == list(bundle)
            and contents.metadata == bundle.metadata
        ):
            yield "the comments or the order of the lines"
        yield from super().find_differences(bundle, contents)
