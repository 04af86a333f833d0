"""Parsing and writing gvar's text format, in which a line is a tag and one sample."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import IO, Any

import numpy as np

from qopt_vq._utils.typing import Array, IntArray
from qopt_vq.compression.formats.contents import MIN_SAMPLE_COUNT, Contents, SampleAxes
from qopt_vq.compression.formats.members import Member, make_npy_member
from qopt_vq.tables.cells import is_number
from qopt_vq.tables.header_detection import LinesByNumber
from qopt_vq.tables.reading import parse_rows
from qopt_vq.tables.writing import escape_cell, format_numbers


class GvarContents(Contents):
    """One array per tag, and the comments. ``line_order`` holds the tag index of each line."""

    kind, is_file = "tagged", True

    def __init__(self, rows_by_tag: Mapping[str, LinesByNumber], comments: LinesByNumber) -> None:
        super().__init__({tag: _parse_samples(tag, rows) for tag, rows in rows_by_tag.items()})
        self.sample_axes = dict.fromkeys(self, SampleAxes(axis_count=1, time_axis=0))
        tag_indices = {line: k for k, rows in enumerate(rows_by_tag.values()) for line in rows}
        line_numbers = sorted(tag_indices)
        self.line_order = np.array([tag_indices[line] for line in line_numbers], "<i4")
        rows_above = np.searchsorted(line_numbers, list(comments)).tolist()
        pairs = zip(rows_above, comments.values(), strict=True)
        self.metadata = {"comments": [list(pair) for pair in pairs]}

    def iterate_lossless_members(self, coded_names: Collection[str]) -> Iterator[Member]:
        yield from super().iterate_lossless_members(coded_names)
        yield make_npy_member("order.npy", self.line_order)


def parse_tagged_lines(
    rows: LinesByNumber, comments: LinesByNumber, *, detect_pairs: bool, force: bool
) -> GvarContents | None:
    """Return one array per tag, or None if the lines should be read as a table.

    Recurring tags whose rows differ in width are never a table.

    Args:
        detect_pairs: also accept two tags with equal sample counts. A table would not bound the
            error of their difference.
        force: accept any tagged lines.
    """
    rows_by_tag: dict[str, LinesByNumber] = {}
    for line_number, row in rows.items():
        tag, *cells = row.split(None, 2) or [""]
        if tag not in rows_by_tag and (is_number(tag) or not cells or not is_number(cells[0])):
            return None
        rows_by_tag.setdefault(tag, {})[line_number] = row
    widths = {len(next(iter(lines.values())).split()) for lines in rows_by_tag.values()}
    tab_counts = {row.count("\t") for row in rows.values()}
    if len(widths) > 1 and len(tab_counts) == 1 and min(tab_counts) > 1:
        return None  # a TSV with empty cells, whose other cells must keep their columns
    if force or (len(widths) > 1 and 2 * len(rows_by_tag) <= len(rows)):
        return GvarContents(rows_by_tag, comments)
    counts = [len(lines) for lines in rows_by_tag.values() if len(lines) >= MIN_SAMPLE_COUNT]
    has_quotes = any('"' in tag for tag in rows_by_tag)
    if detect_pairs and len(set(counts)) < len(counts) and not has_quotes:
        with suppress(ValueError):  # a table may have more text columns, and empty cells
            return GvarContents(rows_by_tag, comments)
    return None


def _parse_samples(tag: str, rows: LinesByNumber) -> Array:
    values = parse_rows(rows, comments={}, header=False, separator=" ").iloc[:, 1:]
    if any(dtype.kind == "O" for dtype in values.dtypes):
        raise ValueError(f"the lines of tag {tag!r}, from line {min(rows)} on, hold text.")
    array = np.ascontiguousarray(values.to_numpy())
    return array[:, 0] if array.shape[1] == 1 else array


def write_tagged_lines(
    file: IO[str],
    arrays: Mapping[str, Array],
    line_order: IntArray,
    comments: list[Any],
    separator: str,
) -> None:
    """Write the rows in ``line_order``. ``comments`` are pairs (count of rows above, text)."""
    lines_by_tag = [_format_lines(tag, array, separator) for tag, array in arrays.items()]
    comments_by_row: dict[int, str] = {}
    for row_index, text in comments:
        comment = "".join(f"#{line}\n" for line in text.splitlines() or [""])
        comments_by_row[row_index] = comments_by_row.get(row_index, "") + comment
    for row_index, tag_index in enumerate(line_order):
        file.write(f"{comments_by_row.get(row_index, '')}{next(lines_by_tag[tag_index])}\n")
    file.write(comments_by_row.get(len(line_order), ""))


def _format_lines(tag: str, array: Array, separator: str) -> Iterator[str]:
    tag = tag if separator == " " else escape_cell(tag, separator)
    for row in array.reshape(len(array), -1):
        yield separator.join([tag, *(cell.removesuffix(".0") for cell in format_numbers(row))])
