"""CSV, TSV and whitespace tables, as people and spreadsheets save them. pandas reads the cells."""

import io
import re
from bisect import bisect
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from statistics import mode

import pandas as pd

from qopt_vq._utils.atomic_write import FilePath

from .cells import (
    CELL_STYLES,
    MISSING_VALUE_MARKERS,
    count_cells,
    is_number,
    parse_column,
    parse_text,
    split_cells,
    unescape_formula,
    unquote_cell,
)
from .header_detection import LinesByNumber, check_ambiguous_rows, detect_header, is_header_comment

MAX_FILE_BYTES = 2**30
PROBE_ROW_COUNT = 50  # rows used to detect the separator, the header and the float columns
SEPARATOR_NAMES = {"\t": "tabs", ";": "semicolons", ",": "commas", " ": "spaces"}
_COMMENT_PATTERN = re.compile(r"\s*#(?!N/A|NUM!|DIV/0!|VALUE!|REF!)")
_BRACKETED_PATTERN = re.compile(
    r"\s*([^\s#,;]+)\s+\[(\s*[-+.\d][-+.,\w\s]*)\]\s*"
)  # gvar's tag [1, 2]


def read_table(
    path: FilePath,
    *,
    header: bool | None = None,
    separator: str | None = None,
    text_columns: Collection[int] = (),
) -> pd.DataFrame:
    """Read a UTF-8 table. Columns are named by its header, or else "0", "1" and so on.

    Numbers are read exactly, and any ambiguity raises an error that names the line.
    ``attrs["comments"]`` has each comment with the number of rows above it.

    Args:
        path: a text file with one row per line.
        header: whether the file names its columns, in its first row or in a comment above it. None
            detects this from the content.
        separator: one character, or " " for any run of whitespace. None detects a comma, a
            semicolon, a tab or whitespace.
        text_columns: the indices of columns that are text even if they look like numbers.
    """
    with open_lines(path) as (rows, comments):
        frame = parse_rows(rows, comments, header, separator, text_columns)
    frame.attrs["suffix"] = Path(path).suffix.lower()
    return frame


@contextmanager
def open_lines(path: FilePath) -> Iterator[tuple[LinesByNumber, LinesByNumber]]:
    """Yield a file's rows and its comments. Errors in the block are prefixed with ``path``."""
    if Path(path).stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is over the limit of 1 GiB for text. Save it as .npy or HDF5.")
    rows, comments = {}, {}
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            lines = enumerate(file, 1)
            for line_number, line in lines:
                if "\0" in line:
                    raise UnicodeError
                if _COMMENT_PATTERN.match(line):
                    comments[line_number] = line.partition("#")[2].rstrip("\r\n")
                    continue
                if '"' not in line and (
                    inline_comment := "#" in line and re.search(r"\s#(\s.*)", line)
                ):
                    line, comments[line_number] = (
                        line[: inline_comment.start()],
                        inline_comment[1].rstrip(),
                    )
                while '"' in line and line.count('"') % 2 and re.search(r'(^|[\s,;])"', line):
                    if not (next_line := next(lines, (0, ""))[1]) or len(line) > 2**17:
                        raise ValueError(f"line {line_number} has a stray or unclosed quote.")
                    line += next_line
                if match := "[" in line and _BRACKETED_PATTERN.fullmatch(line):
                    line = f"{match[1]} {match[2].replace(',', ' ')}"
                if line.lstrip(" \r\n") and not (line_number == 1 and line.startswith("sep=")):
                    rows[line_number] = line.rstrip("\r\n")
        yield rows, comments
    except UnicodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it with that encoding.") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def parse_rows(
    rows: LinesByNumber,
    comments: LinesByNumber,
    header: bool | None,
    separator: str | None,
    text_columns: Collection[int] = (),
) -> pd.DataFrame:
    """Implement ``read_table`` for lines that are already read. This mutates ``rows``."""
    if separator is not None and (len(separator) != 1 or not separator.isascii()):
        raise ValueError(f"the separator {separator!r} must be one ASCII character.")
    separator = separator or _detect_separator([row for row in rows.values() if row.strip()])
    nonblank_lines = [
        line_number for line_number, row in rows.items() if row.strip(f"{separator} \t").strip()
    ]
    header_text = rows[nonblank_lines[0]] if nonblank_lines else ""
    width = _normalize_widths(rows, nonblank_lines, separator)
    first_rows = {
        line_number: split_cells(rows[line_number], separator)
        for line_number in nonblank_lines[:PROBE_ROW_COUNT]
    }
    first_line = min(first_rows)
    header_line = max(
        (line_number for line_number in comments if line_number < first_line), default=0
    )
    header_cells = None
    if header is not False:
        comment_cells = (
            split_cells(comments[header_line].strip("# \t"), separator) if header_line else []
        )
        if detect_header(first_rows, separator, header, len(comment_cells) == width):
            header_cells, header_line = first_rows.pop(first_line), first_line
            rows = {
                line_number: row for line_number, row in rows.items() if line_number > first_line
            }
        elif len(comment_cells) == width and (
            header or is_header_comment(comment_cells, separator)
        ):
            header_text = f"#{comments[header_line]}"
            header_cells, comments = (
                comment_cells,
                {n: text for n, text in comments.items() if n != header_line},
            )
    if not first_rows:
        raise ValueError("it is empty: there are no rows below the header.")
    check_ambiguous_rows(
        rows,
        nonblank_lines[-1],
        comments,
        separator,
        has_header=header_cells is not None or header is False,
    )

    column_names = [
        unescape_formula(unquote_cell(name)) for name in header_cells or map(str, range(width))
    ]
    probe_columns, line_numbers = list(zip(*first_rows.values(), strict=True)), list(rows)
    float_columns = [
        k
        for k, cells in enumerate(probe_columns)
        if k not in text_columns and any("." in c and is_number(c) for c in cells)
    ]
    while len(float_columns) < width and line_numbers[-1] > nonblank_lines[-1]:
        del rows[line_numbers.pop()]  # a spreadsheet's blank rows; NaN if all columns are float
    columns, styled_columns = {}, {}
    has_unquoted_fractions = any(
        is_number(cell) and re.search("[.eE]", cell) for cells in probe_columns for cell in cells
    )
    for k, column in _read_cells(rows, separator, width, float_columns).items():
        if column.dtype.kind == "f":
            columns[k] = column
        elif (
            any(cells := column.tolist()) or k in text_columns or (header_cells and column_names[k])
        ):
            is_quoted = {cell[0] for cell in probe_columns[k] if cell} == {'"'}
            columns[k] = values = (
                parse_text(cells)
                if k in text_columns
                else parse_column(
                    cells, line_numbers, column_names[k], is_quoted, has_unquoted_fractions
                )
            )
            if values.dtype.kind == "O" or (is_quoted and values.dtype.kind == "i"):
                styled_columns[str(len(columns) - 1)] = k, cells
    frame = pd.DataFrame(columns, copy=False)
    frame.columns = (
        [column_names[k] for k in columns] if header_cells else column_names[: len(columns)]
    )
    frame.attrs = {
        "header": header_cells is not None,
        "separator": separator,
        "comments": [
            (bisect(line_numbers, line_number), text) for line_number, text in comments.items()
        ],
        "comments_above": sum(line_number < header_line for line_number in comments),
        "spelling": {
            "names": frame.columns.tolist(),
            "row_count": len(frame),
            "styles": _find_styles(rows, separator, styled_columns),
        },
    }
    if header_cells and len(columns) == width:
        frame.attrs["spelling"]["header_line"] = header_text
    return frame


def _find_styles(
    rows: LinesByNumber, separator: str, columns: dict[str, tuple[int, list[str]]]
) -> dict[str, str]:
    """Return the ``CELL_STYLES`` of each of the ``columns``: its index in a row, and its cells."""
    styles = {
        key: [2 * (cell != unescape_formula(cell)) for cell in cells]
        for key, (_, cells) in columns.items()
    }
    for row_index, row in enumerate(rows.values() if columns else ()):
        if '"' in row:
            cells = split_cells(row, separator)
            for key, (index, _) in columns.items():
                styles[key][row_index] += cells[index].startswith('"')
    return {key: "".join(CELL_STYLES[style] for style in column) for key, column in styles.items()}


def _read_cells(
    rows: LinesByNumber, separator: str, width: int, float_columns: list[int]
) -> pd.DataFrame:
    """Return the cells as text, except for ``float_columns`` if pandas can parse all of those."""
    options = {
        "sep": r"\s+" if separator == " " else separator,
        "names": range(width),
        "index_col": False,
        "skip_blank_lines": False,
        "keep_default_na": False,
        "skipinitialspace": True,
    }
    types = dict.fromkeys(range(width), object) | dict.fromkeys(float_columns, float)
    with suppress(ValueError):
        missing_markers = dict.fromkeys(float_columns, MISSING_VALUE_MARKERS)
        return pd.read_csv(_RowStream(rows), dtype=types, na_values=missing_markers, **options)
    return pd.read_csv(_RowStream(rows), dtype=object, na_filter=False, **options)


class _RowStream(io.TextIOBase):
    """A file-like view of the rows for pandas, which avoids a second copy of the text."""

    def __init__(self, rows: LinesByNumber) -> None:
        self._rows = iter(rows.values())

    def read(self, size: int | None = -1) -> str:
        return "\n".join([*islice(self._rows, None if size in (-1, None) else PROBE_ROW_COUNT), ""])


def _detect_separator(rows: list[str]) -> str:
    """Return the separator that maximizes the fraction of numeric cells in the first rows."""

    def cells(separator: str) -> list[str]:
        return [
            unquote_cell(cell)
            for row in rows[:PROBE_ROW_COUNT][-10:]
            for cell in split_cells(row, separator)
        ]

    def score_separator(separator: str) -> float:
        probe_cells = cells(separator)
        has_several_columns = (
            len(probe_cells) >= 1.5 * len(rows[:10]) > 0
        )  # most rows have two cells or more
        return sum(map(is_number, probe_cells)) / len(probe_cells) if has_several_columns else 0

    best = max(",;\t ", key=score_separator)
    if best not in "\t " or not score_separator("\t"):
        return best
    # Tabs that merely pad columns leave several numbers in one cell, or rows of uneven length.
    has_merged_numbers = any(
        len(c.split()) > 1 and all(map(is_number, c.split())) for c in cells("\t")
    )
    has_uneven_tabs = len({row.count("\t") for row in rows}) > 1
    return (
        " "
        if (has_merged_numbers or has_uneven_tabs)
        and len({len(split_cells(r, " ")) for r in rows}) == 1
        else "\t"
    )


def _normalize_widths(rows: LinesByNumber, nonblank_lines: list[int], separator: str) -> int:
    """Give all rows the modal width, and return it. pandas would silently pad a short row."""
    if not nonblank_lines:
        raise ValueError("it is empty: there are no rows.")
    widths = {line_number: count_cells(row, separator) for line_number, row in rows.items()}
    width = mode(widths[line_number] for line_number in reversed(nonblank_lines))
    for line_number in [line_number for line_number in rows if widths[line_number] != width]:
        cells = split_cells(rows[line_number], separator)
        if not any(cells):
            del rows[line_number]
        elif len(cells) > width and not any(cells[width:]):
            rows[line_number] = separator.join(cells[:width])
        elif (
            line_number == nonblank_lines[0]
            and rows[line_number].count('"') == 2 * len(cells) == 2 * width - 2
        ):
            rows[line_number] = f'""{separator}{rows[line_number]}'  # R gives the row names no name
        else:
            raise ValueError(
                f"line {line_number} has {len(cells)} fields, but most have {width}, separated by "
                f"{SEPARATOR_NAMES.get(separator, separator)}. Fix the line, begin it with # "
                "to skip it, or give --separator."
            )
    return width
