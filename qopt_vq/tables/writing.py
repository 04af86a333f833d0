"""Writing text tables that read back the same."""

import re
from collections import deque
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import IO, Any

import numpy as np
import orjson
import pandas as pd

from qopt_vq._utils.typing import Array

from .cells import (
    CELL_STYLES,
    ESCAPED_STYLE,
    FORMULA_PATTERN,
    MISSING_VALUE_MARKERS,
    SUMMARY_PATTERN,
    ZERO_PADDED_PATTERN,
    is_number,
    is_prose,
)


def write_table(
    file: IO[str], frames: Iterable[pd.DataFrame], separator: str, table: Mapping[str, Any]
) -> None:
    """Write the concatenated frames. Numbers keep all their digits, and text stays text.

    ``table`` says whether there is a header, and has the comments, as ``read_table`` gives them.
    If it also has a file's "header_line" and the "styles" of its cells, those are restored.
    """
    pending_comments = deque(table.get("comments", ()) if allows_comments(table, separator) else ())
    row_count = 0

    def write_comments(max_count: int) -> None:
        for _ in range(max_count):
            if not pending_comments or pending_comments[0][0] > row_count:
                return
            for line in pending_comments.popleft()[1].splitlines() or [""]:
                if separator != " ":
                    line = re.sub(
                        r'([,;\t]"?)([^,;\t]*)', lambda m: m[1] + escape_formula(m[2]), line
                    )
                file.write(f"#{line}\n")

    write_comments(table.get("comments_above", len(pending_comments)))
    source_separator = table.get("separator")
    is_similar = separator == source_separator or " " not in (separator, source_separator)
    styles = table.get("styles", {}) if is_similar else {}
    quoted_columns = {key: needs_quoting(cells) for key, cells in table.get("text", {}).items()}
    for frame in frames:
        if table.get("header") and not row_count:
            if "header_line" in table and separator == source_separator:
                file.write(table["header_line"] + "\n")
            else:
                # A header in a comment must be the last line above the rows.
                is_last_comment = not pending_comments or pending_comments[0][0] > 0
                prefix = "# " if separator == " " and is_last_comment else ""
                file.write(prefix + _format_header(frame, separator) + "\n")
        columns = (
            _format_column(
                column,
                separator,
                styles.get(str(index), "")[row_count : row_count + len(frame)],
                quoted_columns.get(str(index)),
            )
            for index, (_, column) in enumerate(frame.items())
        )
        for row in zip(*columns, strict=True):
            if pending_comments:
                write_comments(len(pending_comments))
            file.write(separator.join(row) + "\n")
            row_count += 1
    write_comments(len(pending_comments))


def allows_comments(table: Mapping[str, Any], separator: str) -> bool:
    """Return False for a CSV or TSV of a whitespace table: spreadsheets read comments as cells."""
    return separator == " " or table.get("separator", " ") != " "


def quote_cell(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate ``text`` as a formula."""
    return "'" + text if FORMULA_PATTERN.match(text) and not is_number(text) else text


def escape_cell(text: str, separator: str, *, force_quotes: bool = False) -> str:
    """Escape ``text`` so that no reader evaluates, splits or skips it."""
    text = escape_formula(text)
    needs_quotes = (
        force_quotes or re.search(r'["#,;\t\r\n]|^\s|\s$', text) or _would_split(text, separator)
    )
    return quote_cell(text) if needs_quotes else text


def format_labels(labels: list[str], separator: str) -> Iterable[str]:
    """Return the cells of a text column that ``read_table`` reads back unchanged."""
    return _format_column(pd.Series(labels, dtype=object), separator, styles="", force_quotes=None)


def needs_quoting(cells: Iterable[str | None]) -> bool:
    """Return whether a text column could be read as numbers, unless all its cells have quotes."""
    values = set(filter(None, cells))
    if all(map(str.isdecimal, values)) and any(map(ZERO_PADDED_PATTERN.fullmatch, values)):
        return False
    return any(is_number(value) or value.strip() in MISSING_VALUE_MARKERS for value in values)


def _would_split(text: str, separator: str) -> bool:
    if separator == " ":
        return text.split() != [text] or text.startswith('"')
    return separator in text or "\n" in text or "\r" in text or text.startswith('"')


def _format_header(frame: pd.DataFrame, separator: str) -> str:
    names = list(map(str, frame.columns))
    is_ambiguous = any(map(is_number, names)) or is_prose(names)
    return separator.join(escape_cell(name, separator, force_quotes=is_ambiguous) for name in names)


def _format_column(
    column: pd.Series, separator: str, styles: str, force_quotes: bool | None
) -> Iterable[str]:
    """Return the cells as their ``styles`` spell them. Those without a style are escaped."""
    if column.dtype.kind in "fiub":
        values = column.to_numpy(float, na_value=np.nan) if column.hasnans else column.to_numpy()
        numbers = format_numbers(values)
        return (
            [f'"{n}"' if s == "q" else n for n, s in zip_longest(numbers, styles)]
            if styles
            else numbers
        )
    cells = ["" if pd.isna(cell) else cell for cell in column]
    force_quotes = needs_quoting(cells) if force_quotes is None else force_quotes

    def format_cell(text: str, style: str) -> str:
        if style == ESCAPED_STYLE:
            is_ambiguous = (force_quotes and text) or SUMMARY_PATTERN.match(text)
            return escape_cell(text, separator, force_quotes=bool(is_ambiguous))
        has_apostrophe, has_quotes = divmod(CELL_STYLES.index(style), 2)
        text = "'" * has_apostrophe + text
        return quote_cell(text) if has_quotes or _would_split(text, separator) else text

    return list(map(format_cell, cells, styles.ljust(len(cells), ESCAPED_STYLE), strict=True))


def format_numbers(values: Array) -> list[str]:
    """Return each number in the fewest digits that read back the same."""
    if values.dtype not in (np.float32, np.float64, np.int64) or not len(values):
        return list(map(str, values))
    # Python's own repr would take most of the time of writing a table.
    text = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)
    cells = text.decode()[1:-1].split(",")
    for index in np.flatnonzero(~np.isfinite(values)):
        cells[index] = str(values[index])
    return cells
