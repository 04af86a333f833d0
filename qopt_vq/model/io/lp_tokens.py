"""The tokens of an LP file.

Each token has a type of one character, so that the grammar is a regular expression over the types.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray

from .lp_sections import LIST_TYPES, Section, SectionType, split_sections
from .words import LineError, Words, split_words

_NUMBER = r"(?:(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?+)"
_INFINITY = r"(?i:infinity|inf)"
_SUBSCRIPT = r"\[(?:[^\[\]]++|\[[^\[\]]*+\])*+\]"
_NAME_CHARACTER = r"[^-+*^<>=:\[\]]"
#: A sign is folded into the next token, whose type becomes X, N or {. $ ends a section.
_TOKEN_PATTERNS = {
    "L": rf"(?:[^<>=:\[]++|{_SUBSCRIPT})++:",  # a label
    "n": rf"{_NUMBER}|{_INFINITY}(?!{_NAME_CHARACTER}|\[)",
    "N": rf"[-+](?:{_NUMBER}|{_INFINITY}(?!{_NAME_CHARACTER}|\[))",
    "x": rf"(?![/,;×·‐‑—])(?:{_NAME_CHARACTER}++(?:{_SUBSCRIPT})*+)++",  # a name
    "C": r"[<>]=?|=[<>=]?",  # a comparison
    "+": r"[-+]",
    **{symbol: re.escape(symbol) for symbol in "[]*^/:"},
    "?": r".",
}
_TYPES = " " + "".join(_TOKEN_PATTERNS)
_TOKEN = re.compile("|".join(f"({pattern})" for pattern in _TOKEN_PATTERNS.values()))
#: The same without labels, which start a word.
_INNER_TOKEN = re.compile(_TOKEN.pattern.replace("(", "((?!)", 1))
_COMPOUND = ord(" ")
#: Most words of a large file differ only in their digits, which do not affect how they are split.
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
#: The value of a comparison is the sign of the right side minus the left side.
_OPERATOR_VALUES = {"-": -1, "=": 0, "==": 0, ">": -1, ">=": -1, "=>": -1}
_SIGNED_TYPES = np.full(128, ord("?"), np.uint8)
_SIGNED_TYPES[list(b"xnN[")] = list(b"XNN{")
#: A word that is several tokens in CPLEX's format, and that Gurobi and PuLP write as one name.
_IRREGULAR_NAME = re.compile(rf"(?![-/])(?:[^+<>=:\[\]]++(?:{_SUBSCRIPT})*+)++")
_GUROBI_OR_PULP_HEADER = re.compile(
    r"(?:\\.*\n){0,3}\\ LP format - for model browsing|\\\* .* \*\\\nM(?:in|ax)imize\n"
)
_TEXT_AFTER_COMMENT = re.compile(r"\\\*[^\\\n]*\*\\[^\S\n]*[^\s\\]")


@dataclass(frozen=True)
class Tokens:
    """The tokens of one section, followed by one of type $. Only names and labels need a text."""

    words: Words
    types: Array
    #: A number's value, a comparison's direction, and otherwise 1, times the preceding signs.
    values: FloatArray
    ends_line: BoolArray

    def has_type(self, types: str, offset: int = 0) -> BoolArray:
        """Return a mask of the tokens k for which token k + ``offset`` has one of ``types``."""
        mask = np.logical_or.reduce([self.types == ord(type_) for type_ in types])
        return np.roll(mask, -offset) if offset else mask

    def select(self, selection: Array) -> Tokens:
        arrays: list[Array] = [self.types, self.values, self.ends_line]
        return Tokens(self.words.select(selection), *(array[selection] for array in arrays))


class Lexer:
    """Splits a file into sections, and a section into tokens."""

    def __init__(self, text: str) -> None:
        self.is_machine_written = bool(_GUROBI_OR_PULP_HEADER.match(text))
        _check_comments(text)
        text = re.sub(r"\\.*", "", text)
        words = split_words(text.replace("*", " * ").replace("^", " ^ "))
        types = _classify_words(words.vocabulary)
        compounds = np.flatnonzero(types == _COMPOUND)
        pieces = _split_compound_words(words.vocabulary, compounds)
        self.vocabulary = pieces.vocabulary
        self._types = np.r_[types, _classify_words(self.vocabulary[len(types) :])]
        # Word w expands to _piece_codes[_piece_starts[w] :][: _piece_counts[w]].
        code_count = len(self.vocabulary)
        self._piece_codes = np.r_[:code_count, pieces.codes]
        self._piece_starts, self._piece_counts = np.arange(code_count), np.ones(code_count, int)
        counts = self._piece_counts[compounds] = np.bincount(pieces.lines)[1:]
        self._piece_starts[compounds] = code_count + counts.cumsum() - counts
        self._has_compounds = bool(len(compounds))

        embedded_names = set(self._get_texts(np.flatnonzero(np.bincount(pieces.codes))))
        self.sections = split_sections(words, text, embedded_names)
        if self._has_compounds:
            self._join_irregular_names()
        self._values = np.ones(code_count)
        codes = np.flatnonzero(np.isin(self._types, list(b"nN")))
        self._values[codes] = np.fromiter(map(float, self._get_texts(codes)), float)
        codes = np.flatnonzero(np.isin(self._types, list(b"C+")))
        self._values[codes] = [_OPERATOR_VALUES.get(text, 1) for text in self._get_texts(codes)]

    def _get_texts(self, codes: Array) -> Iterator[str]:
        return map(self.vocabulary.__getitem__, codes.tolist())

    def _expand_words(self, codes: Array) -> tuple[Array, Array]:
        """Return the codes of the words' tokens, and the number of tokens in each word."""
        counts = self._piece_counts[codes]
        offsets = (self._piece_starts[codes] - counts.cumsum() + counts).repeat(counts)
        return self._piece_codes[offsets + np.arange(len(offsets))], counts

    def _find_codes(self, *section_types: SectionType) -> BoolArray:
        """Return a mask over the vocabulary of the words in sections of these types."""
        is_used = np.zeros(len(self.vocabulary), dtype=bool)
        for section in self.sections:
            if section.type in section_types:
                is_used[section.words.codes] = True
        return is_used

    def _join_irregular_names(self) -> None:
        """Make a word such as ``San-Diego`` one name if the file shows that it is no difference.

        It does so by declaring the word as a variable, or with the header of Gurobi or PuLP, which
        put spaces around every operator.
        """
        is_used, is_listed = self._find_codes(*SectionType), self._find_codes(*LIST_TYPES)
        compounds = np.flatnonzero(is_used & (self._types == _COMPOUND))
        is_name = (is_listed | self._find_codes(SectionType.BOUNDS))[compounds]
        is_name |= self.is_machine_written and all(
            _IRREGULAR_NAME.fullmatch(word) and not word[0].isdigit()
            for word in self._get_texts(compounds[~is_name])
        )
        candidates = self._get_texts(compounds[is_name])
        is_name[is_name.copy()] = [bool(_IRREGULAR_NAME.fullmatch(word)) for word in candidates]
        names = compounds[is_name]
        is_used[self._expand_words(compounds[~is_name])[0]] = True

        # As an expression, an ambiguous word would end in a name, and have only known names.
        pieces, counts = self._expand_words(names)
        is_variable = self._types[pieces] == ord("x")
        has_new_name = np.isin(names, names.repeat(counts)[is_variable & ~is_used[pieces]])
        is_ambiguous = np.zeros(len(self.vocabulary), dtype=bool)
        is_ambiguous[names] = ~is_listed[names] & is_variable[counts.cumsum() - 1] & ~has_new_name
        self._types[names], self._piece_starts[names], self._piece_counts[names] = (
            ord("x"),
            names,
            1,
        )
        for section in self.sections:
            section.words.reject(
                is_ambiguous[section.words.codes],
                "{} may be one name or an expression. Put spaces between the terms of an "
                "expression, or rename the variable",
            )

    def tokenize(self, section: Section) -> Tokens:
        """Return the tokens of a section that is not empty, with signs and colons folded."""
        codes, lines = section.words.codes, section.words.lines
        if self._has_compounds:
            codes, counts = self._expand_words(codes)
            lines = lines.repeat(counts)
        codes, lines = np.append(codes, codes[-1]), np.append(lines, lines[-1])
        types = self._types.take(codes)
        types[-1] = ord("$")
        is_sign, ends_line = types == ord("+"), np.append(lines[1:] != lines[:-1], True)
        is_minus = is_sign & (self._values < 0).take(codes)
        kept = np.flatnonzero(~is_sign)
        parity = np.logical_xor.accumulate(is_minus)[kept]
        words = Words(self.vocabulary, codes[kept], lines[kept])
        types, values = types[kept], self._values.take(words.codes)
        values = np.where(np.diff(parity, prepend=False), -values, values)
        types = np.where(np.roll(is_sign, 1)[kept], _SIGNED_TYPES.take(types), types)
        tokens = Tokens(words, types, values, ends_line[kept])

        is_label = tokens.has_type("xn") & tokens.has_type(":", 1)
        types[is_label] = ord("L")
        is_times = tokens.has_type("*") & tokens.has_type("nN", -1) & tokens.has_type("x", 1)
        is_redundant = is_times | np.roll(is_label, 1)
        return tokens.select(~is_redundant) if is_redundant.any() else tokens


def _check_comments(text: str) -> None:
    """Raise for text after a comment that looks closed, since the format would discard it."""
    if match := _TEXT_AFTER_COMMENT.search(text):
        raise LineError(
            text.count("\n", 0, match.start()) + 1,
            "a comment extends to the end of its line. Move the text after '*\\' to a new line",
        )


def _classify_words(words: list[str]) -> Array:
    """Return each word's token type, or ``_COMPOUND`` if it consists of several tokens."""

    @cache
    def classify_word(word: str) -> int:
        match = _match_token(word)
        return ord(_TYPES[match.lastindex or 0]) if match.end() == len(word) else _COMPOUND

    shapes = " ".join(words).translate(_DIGITS_TO_ZERO).split()
    return np.frombuffer(bytes(map(classify_word, shapes)), np.uint8)


def _split_compound_words(vocabulary: list[str], codes: Array) -> Words:
    """Return the tokens of words such as ``2x+y``. Those of ``codes[k]`` are on line k + 1."""
    if not len(codes):
        return Words(vocabulary, codes, codes)

    @cache
    def mark_token_starts(word: str) -> bytearray:
        is_start = bytearray(len(word))
        for match in _INNER_TOKEN.finditer(word, _match_token(word).end()):
            is_start[match.start()] = True
        return is_start

    text = "\n".join(map(vocabulary.__getitem__, codes.tolist()))
    is_start = b"\0".join(map(mark_token_starts, text.translate(_DIGITS_TO_ZERO).split()))
    characters = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    spaced = np.insert(characters, np.flatnonzero(np.frombuffer(is_start, bool)), ord(" "))
    return split_words(spaced.tobytes().decode("utf-32-le", "surrogatepass"), vocabulary)


def _match_token(word: str) -> re.Match[str]:
    match = _TOKEN.match(word)
    assert match  # the last alternative matches any character
    return match
