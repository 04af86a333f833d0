"""The whitespace-separated words of a model file as arrays, and errors that name a line."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray

_CHUNK_SIZE = 2**16
_MAX_QUOTED_LENGTH = 60


class LineError(ValueError):
    """A syntax error or an unsupported feature at a line of a model file."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"Line {line}: {message}")
        self.line = line


def make_unsupported_error(line: int, feature: str) -> LineError:
    return LineError(line, f"it has {feature}, which a QuadraticProgram cannot hold")


def quote_word(word: str) -> str:
    """Return the ``repr`` of ``word``, truncated for an error message."""
    return repr(word[:_MAX_QUOTED_LENGTH]) + "…" * (len(word) > _MAX_QUOTED_LENGTH)


@dataclass(frozen=True)
class Words:
    """Word k is ``vocabulary[codes[k]]``, on line ``lines[k]``. Line numbers start at 1.

    The parsers run Python code once per distinct word, and only numpy once per occurrence.
    """

    vocabulary: list[str]
    codes: Array
    lines: Array

    def __len__(self) -> int:
        return len(self.codes)

    def get_text(self, index: int) -> str:
        return self.vocabulary[self.codes[index]]

    def get_texts(self) -> list[str]:
        return list(map(self.vocabulary.__getitem__, self.codes.tolist()))

    def select(self, selection: Array | slice) -> Words:
        return Words(self.vocabulary, self.codes[selection], self.lines[selection])

    def _map_distinct(self, function: Callable[[str], Any], dtype: type) -> Array:
        """Return ``function`` of each word, with one call per distinct word."""
        is_used = np.zeros(len(self.vocabulary), dtype=bool)
        is_used[self.codes] = True
        results: Array = np.zeros(len(self.vocabulary), dtype)
        results[is_used] = [function(self.vocabulary[k]) for k in np.flatnonzero(is_used).tolist()]
        return results[self.codes]

    def equals(self, text: str) -> BoolArray:
        """Return a mask of the words that equal ``text``."""
        return self.codes == (self.vocabulary.index(text) if text in self.vocabulary else -1)

    def find_keyword_codes(self, keywords: Iterable[str]) -> BoolArray:
        """Return a mask over the vocabulary of the words in ``keywords``, ignoring case."""
        is_keyword = {keyword.lower() for keyword in keywords}.__contains__
        return np.frombuffer(bytes(map(is_keyword, map(str.lower, self.vocabulary))), bool)

    def look_up(self, keywords: Sequence[str]) -> Array:
        """Return each word's index in ``keywords``, ignoring case. Raise for any other word."""
        keyword_indices = {keyword: index for index, keyword in enumerate(keywords)}
        indices = self._map_distinct(lambda word: keyword_indices.get(word.upper(), -1), int)
        self.reject(indices < 0, f"expected one of {', '.join(keywords)}, found {{}}")
        return indices

    def parse_numbers(self) -> FloatArray:
        """Return the value of each word, or NaN if it is not a number."""
        return self._map_distinct(_parse_number, float)

    def read_numbers(self, *, allow_infinity: bool) -> FloatArray:
        """Return the value of each word. Raise for one that is not a number."""
        values = self.parse_numbers()
        self.reject(np.isnan(values), "expected a number, found {}")
        self.reject(np.isinf(values) & (not allow_infinity), "the coefficient {} is not finite")
        return values

    def reject(self, is_invalid: BoolArray, message: str) -> None:
        """Raise at the first word in the mask ``is_invalid``. It replaces {} in ``message``."""
        if is_invalid.any():
            index = int(is_invalid.argmax())
            word = quote_word(self.get_text(index))
            raise LineError(self.lines[index], message.replace("{}", word))

    def read_names(self) -> list[str]:
        """Return the texts. Raise for a control character, or for bytes that are not UTF-8."""
        names = self.get_texts()
        if not "".join(names).isprintable():
            self.reject(
                ~np.array([name.isprintable() for name in names]),
                "the name {} is not in UTF-8, or has a control character. Save the file as UTF-8",
            )
        return names


def _parse_number(word: str) -> float:
    try:
        return np.nan if "_" in word else float(word)
    except ValueError:  # Fortran writes the exponent with a D
        return _parse_number(word.upper().replace("D", "E")) if "D" in word.upper() else np.nan


def split_words(text: str, vocabulary: Sequence[str] = ()) -> Words:
    """Split ``text``, which has no NUL character, at any Unicode white space.

    The words of ``vocabulary`` keep their codes.
    """
    next_code = count().__next__
    word_codes = defaultdict(next_code, {word: next_code() for word in ("\0", *vocabulary)})
    newline_code, chunks, start = word_codes["\0"], [np.empty(0, np.int32)], 0
    while start < len(text):  # in chunks, since a str object per word takes 60 bytes
        stop = text.find("\n", start + _CHUNK_SIZE) + 1 or len(text)
        words = text[start:stop].replace("\n", " \0 ").split()
        chunks.append(np.fromiter(map(word_codes.__getitem__, words), np.int32, len(words)))
        start = stop
    codes = np.concatenate(chunks)
    indices = np.flatnonzero(codes != newline_code)
    lines = indices - np.arange(-1, len(indices) - 1)  # 1 + the number of preceding newlines
    return Words(list(word_codes)[1:], codes[indices] - 1, lines.astype(np.int32))


def concatenate_words(vocabulary: list[str], parts: list[Words]) -> Words:
    empty = np.empty(0, np.int32)
    codes = np.concatenate([empty, *(part.codes for part in parts)])
    return Words(vocabulary, codes, np.concatenate([empty, *(part.lines for part in parts)]))


def find_repeats(keys: Array) -> BoolArray:
    """Return a mask of the keys that equal an earlier key."""
    is_repeat = np.zeros(len(keys), dtype=bool)
    if not np.diff(np.sort(keys)).all():
        is_repeat[:] = True
        is_repeat[np.unique(keys, return_index=True)[1]] = False
    return is_repeat
