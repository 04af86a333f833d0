"""A strict parser of the free and fixed MPS formats."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray
from qopt_vq.model.builder import decode_infinity

from .mps_records import Records, Section, join_fixed_fields, join_spaced_fields, split_sections
from .parsed_model import (
    NO_FACTOR,
    OBJECTIVE_ROW,
    ParsedModel,
    Terms,
    combine_bounds,
    concatenate_terms,
)
from .words import LineError, Words, concatenate_words, find_repeats, make_unsupported_error

_GLPK_HEADER = re.compile(
    r"\* Problem:.*\n\* Class:.*\n(?:\*.*\n){3}\* Format: +(?:Fixed|Free) MPS"
)
#: PuLP 4 writes 1.000000000000e0 where PuLP 3 writes 1.000000000000e+00.
_PULP4_NUMBER = re.compile(r"\.\d{12}e(?:\d|-\d\s)")
_BOUND_TYPES = ["UP", "UI", "LO", "LI", "FX", "SC", "SI", "FR", "MI", "PL", "BV"]
_SENSES = ["MIN", "MINIMIZE", "MINIMISE", "MAX", "MAXIMIZE", "MAXIMISE"]
#: The row index of each N row but the objective, and the index of an undeclared name.
_FREE_ROW, _UNDECLARED = -2, -3


def parse_mps(text: str) -> ParsedModel:
    """Return the model of an MPS file, or raise a ``ValueError`` that names the line.

    Fields are separated by white space. If that fails, names may contain spaces, so the fields
    are taken from the fixed format's columns, or else separated by two or more spaces.
    """
    errors: list[LineError] = []
    body = re.sub(r"\n\*.*", "\n", "\n" + text)[1:]
    transforms: list[Callable[[str], str]] = [str, join_fixed_fields, join_spaced_fields]
    for transform in transforms:
        fields = transform(body)
        if errors and fields == body:
            continue
        try:
            return _Parser(split_sections(fields)).parse(text)
        except LineError as error:
            errors.append(error)
    raise max(errors, key=lambda error: error.line)


@dataclass(frozen=True)
class _Entries:
    """The pairs of a name and a number in a section, with the index of each pair's record."""

    record_indices: Array
    names: Words
    values: FloatArray


class _Parser:
    def __init__(self, sections: list[Section]) -> None:
        self._sections = sections
        self._vocabulary = sections[0].heading.vocabulary
        self._row_indices, self._column_indices = np.full((2, len(self._vocabulary)), _UNDECLARED)

    def _get_records(self, *keywords: str) -> Records:
        parts = [section.words for section in self._sections if section.keyword in keywords]
        return Records.from_words(concatenate_words(self._vocabulary, parts))

    def _get_argument(self, keyword: str) -> Words | None:
        """Return the one word that follows ``keyword``, or None if there is no such section."""
        for section in self._sections:
            if section.keyword == keyword:
                words = [section.heading.select(slice(1, None)), section.words]
                if len(argument := concatenate_words(self._vocabulary, words)) != 1:
                    raise LineError(section.heading.lines[0], f"{keyword} needs exactly one value")
                return argument
        return None

    def parse(self, text: str) -> ParsedModel:
        rows, row_types = self._read_rows()
        columns, is_integer, linear_terms = self._read_columns(len(rows))
        row_bounds, constant = self._read_row_bounds(rows, row_types)
        bounds = self._read_bounds(is_integer)
        products = [
            self._read_products(section)
            for section in self._sections
            if section.keyword in ("QUADOBJ", "QMATRIX", "QSECTION", "QCMATRIX")
        ]
        if sense := self._get_argument("OBJSENSE"):
            maximize, is_negated = sense.look_up(_SENSES)[0] >= _SENSES.index("MAX"), False
        else:
            # Under this comment PuLP 4 negates the costs, and PuLP 3 does not.
            maximize = "*SENSE:Maximize" in text[: max(text.find("\nROWS"), 0)]
            is_negated = maximize and bool(_PULP4_NUMBER.search(text))
        if is_negated:
            linear_terms.values[linear_terms.rows == OBJECTIVE_ROW] *= -1
        return ParsedModel.from_terms(
            concatenate_terms([linear_terms, *products]),
            names=columns.read_names(),
            bounds=bounds,
            is_integer=is_integer,
            row_names=rows.read_names(),
            row_bounds=row_bounds,
            # GLPK alone writes the constant itself as the objective's right side.
            constant=constant if is_negated or _GLPK_HEADER.match(text) else -constant,
            maximize=bool(maximize),
        )

    def _read_rows(self) -> tuple[Words, Array]:
        """Return the names and types of the constraints."""
        records = self._get_records("ROWS", "LAZYCONS")
        records.check_field_counts([2], "a row type and a name")
        types, names = (
            np.array(list("NLGE"))[records.get_field(0).look_up("NLGE")],
            records.get_field(1),
        )
        names.reject(find_repeats(names.codes), "the row {} is declared twice")
        is_free = types == "N"
        self._row_indices[names.codes] = np.where(is_free, _FREE_ROW, np.cumsum(~is_free) - 1)
        objective = self._get_argument("OBJNAME") or names.select(np.flatnonzero(is_free)[:1])
        objective.reject(self._row_indices[objective.codes] != _FREE_ROW, "OBJNAME {} is no N row")
        self._row_indices[objective.codes] = OBJECTIVE_ROW
        return names.select(~is_free), types[~is_free]

    def _find_rows(self, names: Words) -> Array:
        indices = self._row_indices[names.codes]
        names.reject(indices == _UNDECLARED, "it names the unknown row {}")
        return indices

    def _find_columns(self, names: Words) -> Array:
        indices = self._column_indices[names.codes]
        names.reject(indices == _UNDECLARED, "it names the unknown column {}")
        return indices

    def _read_columns(self, row_count: int) -> tuple[Words, BoolArray, Terms]:
        """Return the names of the columns, their integrality and the linear terms."""
        records = self._get_records("COLUMNS")
        records.check_field_counts([3, 5], "a column, and one or two pairs of a row and a number")
        is_marker = records.get_field(1).equals("'MARKER'")
        markers = records.select(is_marker)
        markers.check_field_counts([3], "a name, 'MARKER', and 'INTORG' or 'INTEND'")
        marker_types = markers.get_field(2)
        if (is_sos := marker_types.equals("'SOSORG'")).any():
            raise make_unsupported_error(marker_types.lines[is_sos][0], "special ordered sets")
        marker_types.reject(
            marker_types.look_up(["'INTORG'", "'INTEND'"]) != np.arange(len(marker_types)) % 2,
            "the marker {} is out of order. 'INTORG' and 'INTEND' must alternate",
        )
        is_integer = np.logical_xor.accumulate(is_marker)[~is_marker]
        records = records.select(~is_marker)
        names = records.get_field(0)
        is_first = np.diff(names.codes, prepend=-1) != 0
        columns = names.select(is_first)
        columns.reject(find_repeats(columns.codes), "the lines of column {} are not consecutive")
        record_columns = is_first.cumsum() - 1
        names.reject(
            is_integer != is_integer[is_first][record_columns], "a marker splits the column {}"
        )
        if len(columns) and all(section.keyword != "RHS" for section in self._sections):
            last = columns.select(slice(-1, None))
            if last.get_text(0).upper().startswith("RHS"):
                raise LineError(last.lines[0], "the heading RHS is missing before this line")
        self._column_indices[columns.codes] = np.arange(len(columns))

        entries = _read_entries(records)
        rows, indices = self._find_rows(entries.names), record_columns[entries.record_indices]
        kept = np.flatnonzero((rows != _FREE_ROW) & (entries.values != 0))
        rows, indices, values = rows[kept], indices[kept], entries.values[kept]
        entries.names.select(kept).reject(
            find_repeats(indices * (row_count + 1) + rows),
            "the column has a duplicate entry for the row {}",
        )
        terms = Terms(rows, indices, np.full(len(rows), NO_FACTOR), values)
        return columns, is_integer[is_first], terms

    def _read_vector(self, keyword: str) -> tuple[Array, _Entries]:
        """Return the row indices and entries of the RHS or RANGES section."""
        records = self._get_records(keyword)
        records.check_field_counts([2, 3, 4, 5], "one or two pairs of a row and a number")
        entries = _read_entries(records, allow_infinity=True)
        rows = self._find_rows(entries.names)
        _check_vector_names(records.select(records.field_counts % 2 == 1).get_field(0), keyword)
        entries.names.reject(
            find_repeats(entries.names.codes), f"{keyword} has a duplicate entry for the row {{}}"
        )
        return rows, entries

    def _read_row_bounds(self, names: Words, types: Array) -> tuple[FloatArray, float]:
        """Return the rows' lower and upper bounds, and the objective's right side."""
        rows, entries = self._read_vector("RHS")
        constants = entries.values[rows == OBJECTIVE_ROW]
        rhs, values = np.zeros(len(names)), decode_infinity(entries.values)
        rhs[rows[rows >= 0]] = values[rows >= 0]
        bounds = np.where([types != "L", types != "G"], rhs, [[-np.inf], [np.inf]])
        is_unsatisfiable = np.r_[(bounds[0] == np.inf) | (bounds[1] == -np.inf), False, False]
        entries.names.reject(
            is_unsatisfiable[rows] | (rows == OBJECTIVE_ROW) & np.isinf(entries.values),
            "the right side of {} must be finite",
        )
        rows, entries = self._read_vector("RANGES")
        entries.names.reject(rows < 0, "the N row {} cannot have a range")
        entries.names.reject(np.isinf(rhs[rows]), "the row {} has a range and no finite right side")
        sets_upper = (types[rows] == "G") | (types[rows] == "E") & (entries.values > 0)
        widths = np.where(sets_upper, 1, -1) * np.abs(entries.values)
        bounds[sets_upper.astype(int), rows] = rhs[rows] + widths
        return bounds, float(constants.sum())

    def _read_bounds(self, is_integer: BoolArray) -> FloatArray:
        """Return the columns' lower and upper bounds, and update ``is_integer``."""
        records = self._get_records("BOUNDS")
        records.check_field_counts([2, 3, 4], "a bound type, a name, a column and a number")
        type_indices, counts = records.get_field(0).look_up(_BOUND_TYPES), records.field_counts

        def has_type(*types: str) -> BoolArray:
            return np.isin(_BOUND_TYPES, types)[type_indices]

        # The vector's name is optional, and so is the number of these types.
        needs_value = ~has_type("FR", "MI", "PL", "BV", "SC")
        last_fields = records.get_field(counts - 1)
        ends_in_column = self._column_indices[last_fields.codes] != _UNDECLARED
        has_value = needs_value | (counts == 4)
        is_optional = ~has_value & (counts == 3) & ~ends_in_column
        has_value[is_optional] = ~np.isnan(last_fields.select(is_optional).parse_numbers())
        values = np.full(len(counts), np.nan)
        values[has_value] = last_fields.select(has_value).read_numbers(allow_infinity=True)
        names = records.get_field(counts - 1 - has_value)
        columns = self._find_columns(names)
        _check_vector_names(records.select(counts - has_value == 3).get_field(1), "BOUNDS")
        if len(unsupported := names.select(has_type("SC", "SI"))):
            feature = f"the semi-continuous variable {unsupported.get_text(0)!r}"
            raise make_unsupported_error(unsupported.lines[0], feature)

        lower = np.select(
            [has_type("LO", "LI", "FX"), has_type("FR", "MI")], [values, -np.inf], np.nan
        )
        upper = np.select(
            [has_type("UP", "UI", "FX"), has_type("FR", "PL")], [values, np.inf], np.nan
        )
        for is_given in (~np.isnan(lower), ~np.isnan(upper)):
            names.select(is_given).reject(
                find_repeats(columns[is_given]), "the column {} has a duplicate bound"
            )
        is_binary = is_integer.copy()  # an integer between markers with no bound
        is_binary[columns] = False
        is_binary[columns[has_type("BV")]] = True
        is_integer[columns[has_type("BV", "LI", "UI")]] = True
        return combine_bounds(names, columns, np.array([lower, upper]), is_binary)

    def _read_products(self, section: Section) -> Terms:
        keyword, line, row = section.keyword, section.heading.lines[0], OBJECTIVE_ROW
        if keyword in ("QSECTION", "QCMATRIX"):
            if len(section.heading) != 2:
                raise LineError(line, f"{keyword} needs the name of a row")
            row = self._find_rows(section.heading.select(slice(1, 2)))[0]
            if row == _FREE_ROW or (row == OBJECTIVE_ROW) != (keyword == "QSECTION"):
                raise LineError(
                    line, "QSECTION is for the objective, and QCMATRIX for a constraint"
                )
        records = Records.from_words(section.words)
        records.check_field_counts([3, 5], "two columns and a number")
        entries = _read_entries(records)
        first = self._find_columns(records.get_field(0))[entries.record_indices]
        second, values = self._find_columns(entries.names), entries.values
        base = len(self._vocabulary)
        keys, transposed_keys = first * base + second, second * base + first
        if keyword == "QMATRIX":
            order, transposed_order = keys.argsort(), transposed_keys.argsort()
            entries.names.reject(find_repeats(keys), "QMATRIX has a duplicate entry for {}")
            message = "QMATRIX is not symmetric at {}. Give both triangles, or use QUADOBJ"
            entries.names.reject(~np.isin(keys, transposed_keys), message)
            entries.names.select(order).reject(values[order] != values[transposed_order], message)
            values = values / 2
        elif keyword != "QCMATRIX":
            entries.names.reject(
                find_repeats(np.minimum(keys, transposed_keys)),
                f"{keyword} has a duplicate entry for {{}}. Give one triangle, or use QMATRIX",
            )
            values = np.where(first == second, values / 2, values)
        return Terms(np.full(len(values), row), first, second, values)


def _read_entries(records: Records, *, allow_infinity: bool = False) -> _Entries:
    """Return the pairs of a name and a number at the end of each record."""
    record_indices = np.arange(len(records.starts)).repeat(records.field_counts // 2)
    indices = (records.starts + records.field_counts % 2)[record_indices]
    indices[1:] += 2 * (record_indices[1:] == record_indices[:-1])
    values = records.words.select(indices + 1).read_numbers(allow_infinity=allow_infinity)
    return _Entries(record_indices, records.words.select(indices), values)


def _check_vector_names(names: Words, keyword: str) -> None:
    """Raise if a section has several vectors. Solvers either merge them or keep only the first."""
    names.reject(
        names.codes != names.codes[:1],
        f"{keyword} has a second vector, {{}}. Use one name, or add the missing section heading",
    )
