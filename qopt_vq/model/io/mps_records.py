"""The sections of an MPS file, and their lines as records of fields."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qopt_vq._utils.typing import Array

from .words import LineError, Words, make_unsupported_error, split_words

_UNSUPPORTED_SECTIONS = {
    "SOS": "special ordered sets",
    "SETS": "special ordered sets",
    "INDICATORS": "indicator constraints",
    "GENCONS": "general constraints",
    "PWLOBJ": "piecewise-linear functions",
    "CSECTION": "cones",
    "USERCUTS": "user cuts",
}
#: The field counts that each heading may have. NAME, on the first line, may have any.
_HEADING_FIELD_COUNTS = {
    **dict.fromkeys(["ROWS", "COLUMNS", "RHS", "RANGES", "BOUNDS", "ENDATA"], (1,)),
    **dict.fromkeys(["QUADOBJ", "QMATRIX", *_UNSUPPORTED_SECTIONS], (1,)),
    **dict.fromkeys(["OBJSENSE", "OBJNAME", "LAZYCONS", "QSECTION", "QCMATRIX"], (1, 2)),
    "CSECTION": (4,),
    "NAME": (),
}
#: Stands for a space inside a name until the fields are split. It is in a private use area.
_ESCAPED_SPACE = "\ue000"
_FIXED_RECORD = re.compile(r" (..) (.{8})  (.{8})  (.{12})   (.{8})  (.{12}) *")
_FIXED_RECORD_LENGTH = 61


class Section(NamedTuple):
    keyword: str
    heading: Words
    words: Words


@dataclass(frozen=True)
class Records:
    """Record k is the ``field_counts[k]`` words from index ``starts[k]``, which share a line."""

    words: Words
    starts: Array
    field_counts: Array

    @classmethod
    def from_words(cls, words: Words) -> Records:
        starts = np.flatnonzero(np.diff(words.lines, prepend=np.int32(0)) != 0)
        return cls(words, starts, np.diff(starts, append=len(words)))

    def select(self, selection: Array) -> Records:
        return Records(self.words, self.starts[selection], self.field_counts[selection])

    def get_field(self, index: int | Array) -> Words:
        return self.words.select(self.starts + index)

    def check_field_counts(self, counts: Sequence[int], expected: str) -> None:
        if (is_invalid := ~np.isin(self.field_counts, counts)).any():
            self.get_field(0).reject(
                is_invalid, f"expected {expected} in the line that starts {{}}"
            )


def split_sections(text: str) -> list[Section]:
    """Return the sections up to ENDATA, given a file without its comment lines.

    A heading is recognised by its keyword and its field count, so a name may be a keyword.
    """
    words = split_words(text)
    if _ESCAPED_SPACE in text:
        words.vocabulary[:] = [word.replace(_ESCAPED_SPACE, " ") for word in words.vocabulary]
    records = Records.from_words(_remove_dollar_comments(words) if "$" in text else words)
    words, first_fields = records.words, records.get_field(0)
    is_keyword = words.find_keyword_codes(_HEADING_FIELD_COUNTS)
    headings: list[tuple[str, int, int]] = []
    for record in np.flatnonzero(is_keyword[first_fields.codes]).tolist():
        keyword, count = first_fields.get_text(record).upper(), records.field_counts[record]
        # PuLP writes OBJSENSE before NAME.
        is_name = keyword == "NAME" and all(other.startswith("OBJ") for other, *_ in headings)
        if is_name or count in _HEADING_FIELD_COUNTS[keyword]:
            headings.append((keyword, records.starts[record], records.starts[record] + count))
    keywords = [keyword for keyword, *_ in headings]
    last_line = words.lines[-1] if len(words) else 1
    if "ROWS" not in keywords:
        raise LineError(last_line, "it has no ROWS section, so it is no MPS file or is cut short")
    if "ENDATA" not in keywords:
        raise LineError(last_line, "it has no ENDATA, so it seems to be cut short")
    stops = [start for _, start, _ in headings[1:]] + [len(words)]
    sections = [
        Section(keyword, words.select(slice(start, end)), words.select(slice(end, stop)))
        for (keyword, start, end), stop in zip(headings, stops, strict=True)
    ]
    _check_sections(sections, words.select(slice(headings[0][1])))
    trailer = words.select(slice(headings[keywords.index("ENDATA")][2], None))
    # Some MIPLIB files list branching priorities there.
    if len(trailer) and (trailer.get_text(0) != "IMPORTANCES" or keywords[-1] != "ENDATA"):
        raise LineError(
            trailer.lines[0], "it goes on after ENDATA. Move the model's lines before it"
        )
    return sections


def _check_sections(sections: list[Section], preamble: Words) -> None:
    seen = set()
    for words in (preamble, *(section.words for section in sections if section.keyword == "NAME")):
        words.reject(np.ones(len(words), bool), "expected a section heading, found {}")
    for keyword, heading, words in sections:
        if keyword == "ENDATA":
            return
        if keyword in _UNSUPPORTED_SECTIONS and len(words):
            raise make_unsupported_error(heading.lines[0], _UNSUPPORTED_SECTIONS[keyword])
        key = "QUADOBJ" if keyword in ("QMATRIX", "QSECTION") else keyword
        if keyword in ("QCMATRIX", "LAZYCONS"):  # one per row, and one per laziness level
            key += heading.get_text(-1)
        if key in seen:
            raise LineError(heading.lines[0], f"{keyword} repeats an earlier section")
        seen.add(key)


def _remove_dollar_comments(words: Words) -> Words:
    """Remove each word that starts with $ and is not a name, and the rest of its line."""
    records = Records.from_words(words)
    starts_comment = np.array([word[0] == "$" for word in words.vocabulary])
    # Rows and columns are declared in the first two fields.
    starts_comment[records.get_field(0).codes] = False
    starts_comment[records.get_field(np.minimum(records.field_counts - 1, 1)).codes] = False
    is_start = starts_comment[words.codes] | words.equals("$")
    return words.select(np.maximum.accumulate(words.lines * is_start) != words.lines)


def join_fixed_fields(text: str) -> str:
    """Escape the spaces inside the fields of the fixed format, if every record is in it."""
    lines = text.split("\n")
    for index, line in enumerate(lines):
        if line.startswith(" "):
            if not (match := _FIXED_RECORD.fullmatch(line.ljust(_FIXED_RECORD_LENGTH))):
                return text
            fields = [field.strip() for field in match.groups()]
            if any(" " in field for field in fields):
                lines[index] = " ".join(field.replace(" ", _ESCAPED_SPACE) for field in fields)
        elif line.startswith(("QCMATRIX ", "QSECTION ")):
            lines[index] = line[:9] + line[9:].strip().replace(" ", _ESCAPED_SPACE)
    return "\n".join(lines)


def join_spaced_fields(text: str) -> str:
    """Escape single spaces, since CPLEX separates fields by two or more, except after a type."""
    return re.sub(r" (?=\S)(?<=\S )(?<!\n [A-Z][A-Z] )", _ESCAPED_SPACE, text)
