"""DataFrames as an array of numbers and a description of everything else."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from qopt_vq._utils.typing import Array

MAX_EXACT_INTEGER = 2**53  # float64 holds every integer up to this


def split_frame(
    frame: pd.DataFrame, exact_columns: Sequence[Any] = (), text_columns: Sequence[int] = ()
) -> tuple[Array, dict[str, Any], list[int]]:
    """Return the numeric columns, the table's description, and the columns to store exactly.

    ``exact_columns`` holds names, or positions among the numeric columns. The columns at the
    indices ``text_columns`` are text, whatever their type.
    """
    if not isinstance(frame.index, pd.RangeIndex) or frame.index.name is not None:
        frame = frame.reset_index(allow_duplicates=True)
    numeric_indices, text, types = [], {}, []
    for index, (_, column) in enumerate(frame.items()):
        kind = "O" if index in text_columns else column.dtype.kind
        if kind == "c":
            raise ValueError("A DataFrame cannot have complex columns. Pass frame.to_numpy().")
        if kind in "fb" or (
            kind in "iu" and column.between(-MAX_EXACT_INTEGER, MAX_EXACT_INTEGER).all()
        ):
            numeric_indices.append(index)
            types.append(str(column.dtype))
        else:
            text[str(index)] = [None if pd.isna(cell) else str(cell) for cell in column]
    if not numeric_indices:
        raise ValueError(
            "The table has no column of plain, real numbers to compress. Its first row is "
            f"{[cells[0][:30] for cells in list(text.values())[:4] if cells and cells[0]]}."
        )

    dtype = np.float32 if set(types) == {"float32"} else np.float64
    values = np.ascontiguousarray(frame.iloc[:, numeric_indices].to_numpy(dtype, na_value=np.nan))
    names = [name if type(name) is int else str(name) for name in frame.columns.tolist()]
    numeric_names = [names[index] for index in numeric_indices]
    for name in exact_columns:
        if isinstance(name, str) and name not in names:
            raise ValueError(f"exact_columns has {name!r}, but the columns are {names}.")
    exact_indices = [
        k for k, name in enumerate(numeric_names) if isinstance(name, str) and name in exact_columns
    ]
    exact_indices += [index for index in exact_columns if not isinstance(index, str)]
    integer_mask = (values == np.rint(values)) & (np.abs(values) <= MAX_EXACT_INTEGER) | np.isnan(
        values
    )
    exact_indices += np.flatnonzero(integer_mask.all(axis=0)).tolist()
    has_header = frame.attrs.get("header", not isinstance(frame.columns, pd.RangeIndex))
    table = {"names": names, "header": has_header, "types": types, "text": text}
    table["comments"] = frame.attrs.get("comments", [])
    table |= {
        key: frame.attrs[key]
        for key in ("separator", "comments_above", "suffix")
        if key in frame.attrs
    }
    # pandas copies attrs to derived frames, which the file's spelling may no longer describe.
    spelling = dict(frame.attrs.get("spelling", {}))
    if (spelling.pop("names", None), spelling.pop("row_count", None)) == (names, len(frame)):
        table |= spelling
    if (frame.index.start, frame.index.step) != (0, 1):
        table["index"] = [frame.index.start, frame.index.step]
    return values, table, exact_indices


def build_frame(values: Array, table: dict[str, Any] | None, start: int = 0) -> pd.DataFrame:
    """Invert ``split_frame``. ``start`` is the index of the first row of ``values``."""
    frame = pd.DataFrame(values.reshape(len(values), -1).astype(values.dtype.newbyteorder("=")))
    if table is None:
        return frame
    frame = frame.astype(dict(enumerate(table["types"])))
    for index, cells in table["text"].items():
        frame.insert(int(index), f"text {index}", cells[start : start + len(values)])
    first, step = table.get("index", (0, 1))
    frame.columns, frame.index = table["names"], first + step * (start + frame.index)
    return frame
