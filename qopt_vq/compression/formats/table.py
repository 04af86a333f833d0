"""The handler for text tables, and the operations on a table's description.

A table is archived as a single array, not as a bundle. Its column names, text cells and comments
form the *description*, which ``qopt_vq.tables.dataframes.split_frame`` builds and the array's
header stores.
"""

import json
from typing import Any

from qopt_vq._utils.atomic_write import FilePath, atomic_path
from qopt_vq.compression.archive.reader import ArrayReader

from .base import BatchWrapper, FormatHandler, OpenedData, ReadOptions, get_suffix, warn_omitted

SEPARATOR_BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".txt": " ", ".dat": " "}

type TableDescription = dict[str, Any]


class TableHandler(FormatHandler):
    """CSV, TSV and whitespace-separated tables."""

    suffixes = tuple(SEPARATOR_BY_SUFFIX)

    def can_open(self, path: FilePath, options: ReadOptions) -> bool:
        return True

    def open_file(self, path: FilePath, options: ReadOptions) -> OpenedData:
        from qopt_vq.tables.reading import read_table

        yield (
            read_table(
                path,
                header=options.header,
                separator=options.separator,
                text_columns=options.text_columns,
            ),
            None,
        )

    def write_array(self, archive: ArrayReader, path: FilePath, wrap_batches: BatchWrapper) -> None:
        if archive.dtype.kind == "c":
            raise ValueError("A table cannot hold complex values. Write .npy, .npz or .h5.")
        from qopt_vq.tables.dataframes import build_frame
        from qopt_vq.tables.writing import write_table

        table, chunk_starts = archive.table, archive.layout.chunk_offsets
        frames = (
            build_frame(batch, table, start=int(chunk_starts[index]))
            for index, batch in enumerate(wrap_batches(archive.batches()))
        )
        with (
            atomic_path(path) as temporary_path,
            open(temporary_path, "w", encoding="utf-8", newline="") as file,
        ):
            write_table(file, frames, _choose_separator(table, get_suffix(path)), table or {})


def _choose_separator(table: TableDescription | None, suffix: str) -> str:
    """Return the original's separator if it had this suffix, and the suffix does not name one."""
    if table and SEPARATOR_BY_SUFFIX[suffix] == " " and table.get("suffix") == suffix:
        return table["separator"]
    return SEPARATOR_BY_SUFFIX[suffix]


def is_dataframe(data: Any) -> bool:
    """Detect a DataFrame without importing pandas."""
    return hasattr(data, "columns") and hasattr(data, "iloc")


def warn_table_omissions(table: TableDescription | None, suffix: str) -> None:
    """Warn about the comments and text columns that a file with ``suffix`` does not hold."""
    if not table:
        return
    separator, has_comments = (
        suffix in SEPARATOR_BY_SUFFIX and _choose_separator(table, suffix),
        False,
    )
    if separator:
        from qopt_vq.tables.writing import allows_comments

        has_comments = allows_comments(table, separator)
    if table["comments"] and not has_comments:
        warn_omitted("the table's comments", ".txt")
    if table["text"] and not separator:
        names = ", ".join(repr(table["names"][int(index)]) for index in table["text"])
        warn_omitted(f"the text in column {names}", ".csv")


def find_table_differences(archived: TableDescription, original: TableDescription) -> list[str]:
    """Return the keys of the description whose values differ."""
    original = json.loads(json.dumps(original))  # tuples become lists, as in the header
    keys = ["text", "comments", *(["names"] if original["header"] else [])]
    return [key for key in keys if (original[key] or None) != (archived.get(key) or None)]


def has_only_float_columns(table: TableDescription) -> bool:
    return not table["text"] and all(name.lower().startswith("float") for name in table["types"])


def check_table_prefix(old: TableDescription, new: TableDescription, old_row_count: int) -> None:
    """Raise ``ValueError`` unless ``new`` begins with the text of ``old`` and has its comments."""
    begins_with_old_text = all(
        new["text"][key][:old_row_count] == cells for key, cells in old["text"].items()
    )
    new_comments = {text for _, text in new["comments"]}
    if not (begins_with_old_text and all(text in new_comments for _, text in old["comments"])):
        raise ValueError(
            "The new table begins with the archive's numbers, but not with its text and "
            "comments. Pass only the new rows."
        )


def concatenate_tables(
    old: TableDescription, new: TableDescription, old_row_count: int
) -> TableDescription:
    """Return the description of the rows of ``old`` followed by those of ``new``."""
    from qopt_vq.tables.cells import ESCAPED_STYLE

    both_have_headers = old["header"] and new["header"]
    if (
        len(old["names"]) != len(new["names"])
        or (both_have_headers and old["names"] != new["names"])
        or old["text"].keys() != new["text"].keys()
    ):
        raise ValueError(
            f"The new rows have the columns {new['names']}, {len(new['text'])} of them text, and "
            f"the archive has {old['names']}, {len(old['text'])} of them text."
        )
    # An integer column becomes float64 if its new rows have fractions or missing values.
    types = [
        old_type if old_type == new_type else "float64"
        for old_type, new_type in zip(old["types"], new["types"], strict=True)
    ]
    text = {key: cells + new["text"][key] for key, cells in old["text"].items()}
    new_comments = [[old_row_count + rows_above, line] for rows_above, line in new["comments"]]
    merged = old | {"types": types, "text": text, "comments": [*old["comments"], *new_comments]}
    if "styles" in old:
        new_styles = new.get("styles", {}) if old["separator"] == new.get("separator") else {}
        merged["styles"] = {
            key: styles.ljust(old_row_count, ESCAPED_STYLE) + new_styles.get(key, "")
            for key, styles in old["styles"].items()
        }
    return merged
