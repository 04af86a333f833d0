"""The sections of an LP file. The format reserves no words, so a keyword may also be a name."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from .words import LineError, Words, make_unsupported_error, quote_word


class SectionType(Enum):
    MINIMIZE = auto()
    MAXIMIZE = auto()
    CONSTRAINTS = auto()
    LAZY_CONSTRAINTS = auto()
    BOUNDS = auto()
    GENERALS = auto()
    BINARIES = auto()
    END = auto()
    # The remaining types are unsupported unless the section is empty.
    SEMI_CONTINUOUS = "the semi-continuous variable {}"
    SOS = "special ordered sets"
    GENERAL_CONSTRAINTS = "general constraints"
    PIECEWISE_LINEAR = "piecewise-linear functions"
    USER_CUTS = "user cuts"
    OBJECTIVES = "several objectives"


OBJECTIVE_TYPES = SectionType.MINIMIZE, SectionType.MAXIMIZE
LIST_TYPES = SectionType.GENERALS, SectionType.BINARIES
KEYWORDS = {
    keyword: section_type
    for section_type, keywords in {
        SectionType.MINIMIZE: "min,minimize,minimise,minimum",
        SectionType.MAXIMIZE: "max,maximize,maximise,maximum",
        SectionType.CONSTRAINTS: "subject to,subject to:,such that,st,s.t.,st.,s.t",
        SectionType.LAZY_CONSTRAINTS: "lazy constraints",
        SectionType.BOUNDS: "bound,bounds",
        SectionType.GENERALS: "gen,general,generals,integer,integers",
        SectionType.BINARIES: "bin,binary,binaries",
        SectionType.END: "end",
        SectionType.SEMI_CONTINUOUS: "semi,semis,semi-continuous,semi continuous,semi integer",
        SectionType.SOS: "sos,sos1,sos2",
        SectionType.GENERAL_CONSTRAINTS: "general constraints,general constraint,gencons",
        SectionType.PIECEWISE_LINEAR: "pwl,pwlobj",
        SectionType.USER_CUTS: "user cuts,usercuts",
        SectionType.OBJECTIVES: "minimize multi-objectives,maximize multi-objectives",
    }.items()
    for keyword in keywords.split(",")
}
_FIRST_WORDS = {keyword.split()[0] for keyword in KEYWORDS}
#: Followed by valid bounds, these would be read as the label of a constraint.
_LABELLED_KEYWORDS = {"bound:", "bounds:"}


class Section(NamedTuple):
    type: SectionType
    words: Words


class _Heading(NamedTuple):
    type: SectionType
    start: int
    stop: int


def split_sections(words: Words, text: str, embedded_names: set[str]) -> list[Section]:
    """Return the sections before End, in the file's order.

    ``embedded_names`` are the names that occur inside a longer word, such as x in ``2x``.
    """
    if not len(words):
        raise ValueError("it has no variables")
    candidates, variable_names = _find_heading_candidates(words)
    if not candidates or candidates[0].start:
        raise LineError(
            words.lines[0],
            "it is not in CPLEX's LP format, which starts with Minimize or Maximize, not "
            + quote_word(words.get_text(0)),
        )
    if all(candidate.type is not SectionType.END for candidate in candidates):
        raise LineError(words.lines[-1], "it has no End, so it seems to be cut short")
    headings = _select_headings(candidates, words, text, variable_names | embedded_names)
    sections: list[Section] = []
    stops = [heading.start for heading in headings[1:]] + [len(words)]
    for heading, stop in zip(headings, stops, strict=True):
        section = Section(heading.type, words.select(slice(heading.stop, stop)))
        line = words.lines[heading.start]
        if heading.type is SectionType.END:
            if heading.stop < len(words):
                raise LineError(words.lines[heading.stop], "it goes on after End")
            return sections
        if isinstance(feature := heading.type.value, str):
            if len(section.words):
                name = quote_word(section.words.get_text(0))
                raise make_unsupported_error(line, feature.format(name))
            continue
        if heading.type in OBJECTIVE_TYPES and any(s.type in OBJECTIVE_TYPES for s in sections):
            raise make_unsupported_error(line, "several objectives")
        if heading.type is SectionType.CONSTRAINTS and heading.type in (s.type for s in sections):
            raise LineError(line, "it has a second Subject To section. Merge the two")
        sections.append(section)
    raise LineError(words.lines[-1], "it has no End, so it seems to be cut short")


def _find_heading_candidates(words: Words) -> tuple[list[_Heading], set[str]]:
    """Return the keywords that may start a section, and those that are used as a variable."""
    is_keyword = words.find_keyword_codes(_FIRST_WORDS | _LABELLED_KEYWORDS)
    candidates: list[_Heading] = []
    variable_names = set()
    for index in np.flatnonzero(is_keyword.take(words.codes)).tolist():
        word, line = words.get_text(index), words.lines[index]
        has_next = index + 1 < len(words) and words.lines[index + 1] == line
        next_word = words.get_text(index + 1).lower() if has_next else " "
        starts_line = not index or words.lines[index - 1] != line
        if word.lower() in _LABELLED_KEYWORDS:
            if starts_line and not has_next:
                raise LineError(
                    line,
                    f"{word!r} may be a section keyword or a constraint's label. Remove the "
                    "colon, or put the constraint on the same line",
                )
            continue
        has_rows = any(candidate.type is SectionType.CONSTRAINTS for candidate in candidates[:2])
        starts_rows = KEYWORDS.get(word.lower()) is SectionType.CONSTRAINTS and not has_rows
        is_operand = 0 < index < len(words) - 1 and (
            words.get_text(index - 1)[-1] in "+-*["
            or (next_word in ("+", "-", "free") and not starts_rows)
            or next_word[0] in "<>=*^:"
        )
        if starts_line and (section_type := KEYWORDS.get(f"{word.lower()} {next_word}")):
            # Gurobi may write the constraints' laziness level after the heading.
            has_level = (
                section_type is SectionType.LAZY_CONSTRAINTS
                and np.count_nonzero(words.lines[index : index + 4] == line) == 3
                and words.get_text(index + 2).isdecimal()
            )
            candidates.append(_Heading(section_type, index, index + 2 + bool(has_level)))
        elif starts_line and not is_operand and (section_type := KEYWORDS.get(word.lower())):
            candidates.append(_Heading(section_type, index, index + 1))
        elif not (candidates and index < candidates[-1].stop):
            variable_names.add(word)
    return candidates, variable_names


def _select_headings(
    candidates: list[_Heading], words: Words, text: str, variable_names: set[str]
) -> list[_Heading]:
    """Drop the candidates that are variables. Raise for one that could be either."""
    text_lines: list[str] = []

    def measure_indent(index: int) -> int:
        if not text_lines:
            text_lines.extend(text.split("\n"))
        line = text_lines[words.lines[index] - 1]
        return len(line) - len(line.lstrip())

    headings = candidates[:1]
    for candidate in candidates[1:]:
        word, current_type = words.get_text(candidate.start), headings[-1].type
        is_variable = word in variable_names
        # Only in these sections is a name valid with no operator next to it.
        allows_name = current_type in LIST_TYPES or (
            current_type in OBJECTIVE_TYPES and candidate.type is not SectionType.CONSTRAINTS
        )
        is_single_word = candidate.stop == candidate.start + 1
        is_last_word = candidate.stop == len(words)
        if (
            is_single_word
            and not is_last_word
            and (is_variable or (allows_name and word.islower()))
        ):
            is_indented = measure_indent(candidate.start) > max(map(measure_indent, (0, -1)))
            if is_variable and (is_indented or candidate.type is current_type):
                continue
            if allows_name and (is_variable or is_indented):
                raise LineError(
                    words.lines[candidate.start],
                    f"{word!r} may be a variable or a section keyword. Rename the variable, or "
                    "indent variables and not keywords",
                )
        headings.append(candidate)
    return headings
