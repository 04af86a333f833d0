"""Classifying lines as header, comment or data. An ambiguous line raises ``ValueError``."""

import re
import warnings

from .cells import (
    MISSING_VALUE_MARKERS,
    SUMMARY_PATTERN,
    is_number,
    is_prose,
    split_cells,
    unquote_cell,
)

type LinesByNumber = dict[int, str]  # keyed by 1-based line number


def detect_header(
    first_rows: dict[int, list[str]],
    separator: str,
    header_option: bool | None,
    has_comment_header: bool,
) -> bool:
    """Return whether the first row names the columns.

    Args:
        first_rows: the cells of the first rows, by line number.
        header_option: the ``header`` argument of ``read_table``.
        has_comment_header: whether the comment above the first row has one word per column.
    """
    (line_number, raw_cells), *other_rows = first_rows.items()
    first_cells = [unquote_cell(cell) for cell in raw_cells]
    if header_option:
        return not (has_comment_header and any(map(_is_non_integer, first_cells)))
    if not other_rows:
        return not any(map(is_number, first_cells))
    if (
        any(first_cells)
        and all('"' in c for c in raw_cells)
        and not all('"' in c for c in other_rows[0][1])
    ):
        return True
    columns = zip(*([unquote_cell(cell) for cell in cells] for _, cells in other_rows), strict=True)
    numeric_columns = [
        (cell, any(map(_is_non_integer, cells)))
        for cell, cells in zip(first_cells, columns, strict=True)
        if 2 * sum(map(is_number, cells))
        >= max(1, sum(cell not in MISSING_VALUE_MARKERS for cell in cells))
    ]
    non_numeric = [
        cell
        for cell, _ in numeric_columns
        if not is_number(cell) and cell not in MISSING_VALUE_MARKERS
    ]
    number_cells = [
        (cell, has_fractions) for cell, has_fractions in numeric_columns if is_number(cell)
    ]
    default_names = [str(k) for k in range(len(first_cells))]
    # pandas writes this header for an index and unnamed columns.
    has_index_column = len(first_cells) > 1 and first_cells == ["", *default_names[:-1]]
    if not numeric_columns or (has_index_column and not _is_non_integer(other_rows[0][1][0])):
        return True
    is_single_cell = (
        len(first_cells) > 1 and not any(first_cells[1:]) and not is_number(first_cells[0])
    )
    if is_single_cell or (non_numeric and separator == " " and is_prose(first_cells)):
        alternative = "a title"
    elif non_numeric:
        has_letters = any(cell[0].isalpha() or cell[-1] in ")]" for cell in non_numeric)
        if has_letters and all(
            cell.isdecimal() and has_fractions for cell, has_fractions in number_cells
        ):
            return True
        alternative = "a row with a mistyped number"
    else:
        integers = [int(cell) for cell, _ in number_cells if cell.isdecimal()]
        is_increasing = len(integers) == len(number_cells) > 1 and integers == sorted(set(integers))
        are_time_slices = is_increasing and any(has_fractions for _, has_fractions in number_cells)
        if not (are_time_slices or has_index_column or first_cells == default_names):
            return False
        alternative = "a row"
    raise ValueError(
        f"line {line_number}, {separator.join(raw_cells)[:60]!r}, could be the header or "
        f"{alternative}. Give --header or --no-header (header=True or False), or begin the line "
        "with # to skip it."
    )


def _is_non_integer(cell: str) -> bool:
    return is_number(cell) and not cell.lstrip("+-").isdecimal()


def is_header_comment(cells: list[str], separator: str) -> bool:
    """Return whether a comment with a word for each column is the header, as numpy writes it."""
    if any(map(is_number, cells)) or (separator == " " and is_prose(cells)):
        return False
    if (separator == " " or len(cells) == 1) and all(c.isalpha() and len(c) > 2 for c in cells):
        warnings.warn(
            f"The comment {' '.join(cells)[:60]!r} is read as the column names. If it is only "
            "a comment, pass --no-header (header=False).",
            stacklevel=4,
        )
    return True


def check_ambiguous_rows(
    rows: LinesByNumber,
    last_line: int,
    comments: LinesByNumber,
    separator: str,
    *,
    has_header: bool,
) -> None:
    """Reject a summary row, a row that would be read as a comment, and split decimal commas."""
    cells = split_cells(rows[last_line], separator)
    first_cell = next(cell for cell in cells if cell)
    if (
        SUMMARY_PATTERN.match(first_cell)
        and first_cell[0] != '"'
        and sum(first_cell in row for row in rows.values()) == 1
    ):
        raise ValueError(
            f"line {last_line} begins with {first_cell!r}, so it could be a row or a summary of "
            "the rows. Begin the line with # to skip it, or quote that word to keep it."
        )
    for line_number, text in comments.items() if not is_number(unquote_cell(cells[0])) else ():
        comment_cells = split_cells(f"#{text}", separator)
        number_count = sum(map(is_number, comment_cells))
        resembles_row = len(comment_cells) == len(cells) and number_count >= max(1, len(cells) // 2)
        if resembles_row and not text.startswith(" ") and not SUMMARY_PATTERN.match(text):
            raise ValueError(
                f"line {line_number} could be a comment or a row. Put a space after the #, or "
                f"quotes around {comment_cells[0]!r}."
            )
    if (
        separator == ","
        and not has_header
        and all(re.fullmatch(r"-?\d+,\d+", r) for r in rows.values())
    ):
        for line_number, row in rows.items():
            if re.match(r"-0,|.*,0\d", row):
                raise ValueError(
                    f"line {line_number} has {row!r}, which could be one number or two. Give "
                    "--separator ';' for one, or --no-header for two."
                )
