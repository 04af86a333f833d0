"""Splitting rows into cells, and parsing a column as numbers or text."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from qopt_vq._utils.typing import Array

from .dataframes import MAX_EXACT_INTEGER

# Missing values as spreadsheets, R, Weka and the C libraries of Linux and Windows write them.
MISSING_VALUE_MARKERS = {
    "",
    "?",
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "NULL",
    "null",
    "None",
    "nan",
    "NaN",
    "-nan",
}
MISSING_VALUE_MARKERS |= {"nan(ind)", "-nan(ind)", "1.#QNAN", "-1.#QNAN", "1.#IND", "-1.#IND"}
_NUMBER_PATTERN = re.compile(
    r"[-+]?((\d+\.?|\d*[.,]\d+)([ed][-+]?\d+)?|nan|inf|infinity)", re.I | re.A
)
_THOUSANDS_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})")
_MALFORMED_NUMBER_PATTERN = re.compile(r"[-+(]?\d[\d.,' \u00a0\u202f]*[.,]\d+\)?|.*\d\.\d+\(\d+\)")
ZERO_PADDED_PATTERN = re.compile(r"0\d+")
FORMULA_PATTERN = re.compile(r"'*[=+\-@\t\r]")
_PROSE_WORD_PATTERN = re.compile(
    r"by|of|on|at|in|to|for|from|with|using|and|the|this|my|is|was|=|\w+[:,]", re.I
)
SUMMARY_PATTERN = re.compile(r"\W*(grand |sub)?(totals?|sum|mean|average|avg|median|std)\b", re.I)
# A cell's *style* is one character that says how its file spelled it. The characters are stored in
# archives. The index is 1 for quotes, plus 2 for an apostrophe before a formula.
CELL_STYLES = "bqaA"
ESCAPED_STYLE = "e"  # of a cell that came from no file
_TO_PYTHON_FLOAT = str.maketrans(",dD−", ".ee-")


def is_number(cell: str) -> bool:
    return bool(_NUMBER_PATTERN.fullmatch(cell.strip().replace("−", "-")))


def is_prose(non_numeric: Sequence[str]) -> bool:
    return any(map(_PROSE_WORD_PATTERN.fullmatch, non_numeric))


def split_cells(row: str, separator: str) -> list[str]:
    """Return a row's cells including their quotes, which pandas discards."""
    if '"' not in row:
        return row.split() if separator == " " else row.split(separator)
    if separator == " ":
        return re.findall(r'(?:"[^"]*")+\S*|\S+', row)
    escaped_separator = re.escape(separator)
    return re.findall(
        rf' *((?:"[^"]*")*[^{escaped_separator}]*){escaped_separator}', row + separator
    )


def count_cells(row: str, separator: str) -> int:
    is_simple = separator != " " and '"' not in row
    return row.count(separator) + 1 if is_simple else len(split_cells(row, separator))


def unquote_cell(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].replace('""', '"') if cell[:1] == cell[-1:] == '"' else cell


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that ``writing.escape_formula`` adds."""
    return cell[1:] if cell.startswith("'") and FORMULA_PATTERN.match(cell) else cell


def parse_column(
    cells: Sequence[str],
    line_numbers: Sequence[int],
    name: str,
    is_quoted: bool,
    has_unquoted_numbers: bool,
) -> Array:
    """Return a column as int64, float64 or text. Stray text in a numeric column is an error.

    A quoted column such as "1.1", "1.10" is text if other numbers are unquoted, or if two
    different strings in it would parse to the same number.
    """
    joined, values = "".join(cells), None
    if not (is_quoted and has_unquoted_numbers and not joined.isdecimal()):
        if (
            "_" not in joined and joined.isascii()
        ):  # Python's float also accepts 1_0 and non-ASCII digits
            with suppress(ValueError):
                values = np.array(cells, dtype=float)
        if values is None and (normalized := _normalize_numbers(cells, line_numbers, name)):
            values, joined = np.array(normalized, dtype=float), "".join(normalized)
    if values is not None and not (
        is_quoted
        and len(set(cells) - MISSING_VALUE_MARKERS) > len(np.unique(values[~np.isnan(values)]))
    ):
        if re.search(r"[.eE]", joined):
            return values
        # An identifier such as 007, or one too long for a float, would not round-trip.
        finite_mask = np.isfinite(values)
        if np.all(abs(values[finite_mask]) < MAX_EXACT_INTEGER) and not any(
            map(ZERO_PADDED_PATTERN.fullmatch, cells)
        ):
            return values.astype(np.int64) if finite_mask.all() else values
    return parse_text(cells)


def parse_text(cells: Sequence[str]) -> Array:
    return np.array([unescape_formula(cell) for cell in cells], dtype=object)


def _normalize_numbers(
    cells: Sequence[str], line_numbers: Sequence[int], name: str
) -> list[str] | None:
    """Return the cells in Python's float syntax, or None if the column is text."""
    present_cells = [
        (n, c.strip())
        for n, c in zip(line_numbers, cells, strict=True)
        if c.strip() not in MISSING_VALUE_MARKERS
    ]
    if non_numeric := [(line, cell) for line, cell in present_cells if not is_number(cell)]:
        malformed_count = sum(
            bool(_MALFORMED_NUMBER_PATTERN.fullmatch(c)) and c.count(".") < 2
            for _, c in non_numeric
        )
        # Labels such as the chromosomes 1 … 22, X, Y mix integers with letters.
        are_labels = len(non_numeric) > 1 and all(
            cell.isdecimal() or cell.isalpha() for _, cell in present_cells
        )
        if are_labels or len(non_numeric) - malformed_count >= len(present_cells) / 2:
            return None
        raise ValueError(
            f"line {non_numeric[0][0]} has {non_numeric[0][1]!r} in the numeric column {name!r}. "
            "Write a plain number, without units or thousands separators, or nan. To skip the "
            "line, begin it with #."
        )
    comma_cells = [(line, cell) for line, cell in present_cells if "," in cell]
    has_decimal_points = any("." in cell for _, cell in present_cells)
    if comma_cells and (
        has_decimal_points or all(_THOUSANDS_PATTERN.fullmatch(cell) for _, cell in comma_cells)
    ):
        raise ValueError(
            f"line {comma_cells[0][0]} has {comma_cells[0][1]!r} in column {name!r}, where the "
            "comma could mark decimals or thousands. Save numbers with a decimal point and no "
            "grouping."
        )
    return [
        "nan" if cell.strip() in MISSING_VALUE_MARKERS else cell.translate(_TO_PYTHON_FLOAT)
        for cell in cells
    ]
