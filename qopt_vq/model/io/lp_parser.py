"""A strict parser of CPLEX's LP format. The token types are those of ``lp_tokens``."""

import re
from difflib import get_close_matches

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray
from qopt_vq.model.builder import decode_infinity

from .lp_sections import KEYWORDS, LIST_TYPES, OBJECTIVE_TYPES, SectionType
from .lp_tokens import Lexer, Tokens
from .parsed_model import (
    NO_FACTOR,
    OBJECTIVE_ROW,
    ParsedModel,
    Terms,
    combine_bounds,
    concatenate_terms,
)
from .words import LineError, Words, concatenate_words, make_unsupported_error, quote_word

_PRODUCTS = r"(?:(?:[nN]x|[xX])(?:\*x|\^n)(?:(?:Nx|X)(?:\*x|\^n))*+)?+"
_BRACKET = rf"{_PRODUCTS}\](?:/n)?+"
_EXPRESSION = rf"(?:(?:[nN]x?+|[xX]|[\[{{]{_BRACKET})(?:Nx|[XN]|\{{{_BRACKET})*+)?+"
_OBJECTIVE = rf"L?+{_EXPRESSION}"
#: Type r is a right-hand side: a number that follows a comparison and ends its line.
_LEFT_SIDE = rf"L?+(?:[nN]C(?!r))?+{_EXPRESSION}"
#: Type f is the keyword ``free``.
_BOUND = r"[nN]Cx(?:C[nN])?+|xC[nN]|xf"
_UNCLOSED_BRACKET = rf"[\[{{]{_PRODUCTS}(?!\])"
_GLPK_CONSTANT = re.compile(r"\n\\\* constant term = ([-+]?[0-9.]+(?:e[-+]?[0-9]+)?) \*\\")
_MIN_KEYWORD_SIMILARITY = 0.8
#: The operators that are valid in a name, and parentheses around all of it or its numerator.
_OPERATOR = re.compile(r"^\(|\)?[,;/×·²³]|\)$")


def parse_lp(text: str) -> ParsedModel:
    """Return the model of an LP file, or raise a ``ValueError`` that names the line."""
    lexer = Lexer(text)
    parser = _Parser(lexer.vocabulary)
    for section in lexer.sections:
        parser.maximize |= section.type is SectionType.MAXIMIZE
        if not len(section.words):
            continue
        tokens = lexer.tokenize(section)
        if section.type in OBJECTIVE_TYPES:
            parser.read_objective(tokens)
        elif section.type in LIST_TYPES:
            parser.read_list(tokens, is_binary=section.type is SectionType.BINARIES)
        elif section.type is SectionType.BOUNDS:
            parser.read_bounds(tokens)
        else:
            parser.read_constraints(tokens)
    if match := _GLPK_CONSTANT.search(text):
        parser.constant += float(match[1])
    return parser.build(is_machine_written=lexer.is_machine_written)


class _Parser:
    """Collects the sections of a file. Until ``build``, a variable is its name's word code."""

    def __init__(self, vocabulary: list[str]) -> None:
        self.maximize, self.constant = False, 0.0
        self._vocabulary = vocabulary
        self._terms: list[Terms] = []
        # Variables are ordered by first occurrence, with the factors of constraints last.
        self._occurrences: list[Words] = []
        self._factors: list[Words] = []
        self._is_integer, self._is_binary = np.zeros((2, len(vocabulary)), dtype=bool)
        self._bounded_variables: list[Words] = []
        self._bounds = [np.empty((2, 0))]
        self._row_names: list[str] = []
        self._row_bounds: list[FloatArray] = [np.empty((2, 0))]
        # The second comparison of each range becomes a row after all others.
        self._range_rows = [np.empty(0, int)]
        self._range_bounds: list[FloatArray] = [np.empty((2, 0))]

    def read_objective(self, tokens: Tokens) -> None:
        end = _match_types(tokens, _OBJECTIVE)
        if end < len(tokens.types) - 1:
            index = _match_types(tokens, f"(?:{_UNCLOSED_BRACKET})?", end)
            raise _make_syntax_error(tokens, index, _describe_expected_term(tokens, index))
        rows = np.full(len(tokens.types), OBJECTIVE_ROW)
        self._read_terms(tokens, rows)
        self._occurrences.append(tokens.words.select(tokens.has_type("xX")))
        is_constant = _find_constants(tokens)
        tokens.words.reject(is_constant & np.isinf(tokens.values), "the constant {} is not finite")
        self.constant += sum(tokens.values[is_constant].tolist())

    def read_constraints(self, tokens: Tokens) -> None:
        is_last = tokens.ends_line | tokens.has_type("L$", 1)
        is_rhs = tokens.has_type("nN") & tokens.has_type("C", -1) & is_last
        tokens.types[is_rhs] = ord("r")
        _check_constraint_syntax(tokens)
        rhs, first_row = np.flatnonzero(is_rhs), len(self._row_names)
        starts = np.r_[0, rhs[:-1] + 1]
        rows = np.arange(first_row, first_row + len(rhs)).repeat(rhs + 1 - starts)
        has_label = tokens.types[starts] == ord("L")
        labels = tokens.words.select(starts[has_label])
        names = np.full(len(rhs), "", dtype=object)
        names[has_label] = [label.removesuffix(":") for label in labels.read_names()]
        self._row_names += names.tolist()

        is_factor = self._read_terms(tokens, rows)
        self._occurrences.append(tokens.words.select(tokens.has_type("xX") & ~is_factor))
        self._factors.append(tokens.words.select(is_factor))
        starts += has_label
        is_constant = _find_constants(tokens)
        is_range = is_constant[starts] & tokens.has_type("C", 1)[starts] & (starts + 2 < rhs)
        left = starts[is_range]
        is_constant[left] = False
        tokens.words.reject(
            is_constant & (tokens.values != 0),
            "a constant on the left side, {}, is read differently by different solvers. Move it "
            "to the right side",
        )
        directions = tokens.values[rhs - 1]
        _check_range_directions(tokens, left + 1, rhs[is_range] - 1)
        bounds = _convert_row_bounds(tokens, rhs, directions)
        self._range_rows.append(rows[left])
        self._range_bounds.append(bounds[:, is_range])
        bounds[:, is_range] = _convert_row_bounds(tokens, left, -directions[is_range])
        self._row_bounds.append(bounds)

    def _read_terms(self, tokens: Tokens, rows: Array) -> BoolArray:
        """Add the terms, given each token's row. Return a mask of the factors of products."""
        types, values, codes = tokens.types, tokens.values, tokens.words.codes
        tokens.words.reject(
            tokens.has_type("^/", -1) & (values != 2),
            "an exponent or a divisor must be 2, not {}",
        )
        is_second_factor = tokens.has_type("*", -1)
        first = np.flatnonzero(tokens.has_type("xX") & ~is_second_factor)
        has_coefficient = (tokens.has_type("nN", -1) & tokens.has_type("x"))[first]
        value_indices = first - has_coefficient
        coefficients = values[value_indices]
        if np.isinf(coefficients).any():
            words = tokens.words.select(value_indices)
            words.reject(np.isinf(coefficients), "the coefficient {} is not finite")
        is_first_factor = tokens.has_type("*^", 1)
        second, is_product = np.full(len(first), NO_FACTOR), is_first_factor[first]
        products = first[is_product]
        second[is_product] = codes[
            np.where(types[products + 1] == ord("^"), products, products + 2)
        ]
        opening, closing = map(np.flatnonzero, (tokens.has_type("[{"), tokens.has_type("]")))
        scales = values[opening] * np.where(types[closing + 1] == ord("/"), 0.5, 1)
        coefficients[is_product] *= scales[opening.searchsorted(products) - 1]
        self._terms.append(Terms(rows[first], codes[first], second, coefficients))
        return is_first_factor | is_second_factor

    def read_bounds(self, tokens: Tokens) -> None:
        words = tokens.words
        follows_name = tokens.has_type("x", -1) & ~np.roll(tokens.ends_line, 1)
        candidates = np.flatnonzero(tokens.has_type("x") & follows_name)
        free = candidates[[text.lower() == "free" for text in words.select(candidates).get_texts()]]
        tokens.types[free] = ord("f")
        end = _match_types(tokens, f"(?:{_BOUND})*+")
        is_comparison = tokens.has_type("C")
        is_invalid = is_comparison & tokens.ends_line
        is_invalid[end] |= end < len(is_invalid) - 1
        words.reject(
            is_invalid, "expected a bound such as '0 <= x <= 1', 'x >= 2' or 'x free', at {}"
        )
        is_name = tokens.has_type("x")
        self._occurrences.append(words.select(is_name))
        two_sided = np.flatnonzero(is_name & tokens.has_type("C", -1) & tokens.has_type("C", 1))
        _check_range_directions(tokens, two_sided - 1, two_sided + 1)
        # python-mip writes "x <= 3" and then "x free", so the keyword sets only the lower bound.
        operators = np.flatnonzero(tokens.has_type("Cf"))
        is_free = ~is_comparison[operators]
        sides = np.where(is_name[operators - 1], 1, -1)
        directions = np.where(is_free, -1, sides * tokens.values[operators])
        values = np.where(is_free, -np.inf, tokens.values[operators + sides])
        self._bounded_variables.append(words.select(operators - sides))
        self._bounds.append(np.where([directions <= 0, directions >= 0], values, np.nan))

    def read_list(self, tokens: Tokens, *, is_binary: bool) -> None:
        tokens.words.reject(~tokens.has_type("x$"), "expected a variable's name, found {}")
        names = tokens.words.select(slice(-1))
        self._occurrences.append(names)
        self._is_integer[names.codes] = True
        self._is_binary[names.codes] |= is_binary

    def build(self, *, is_machine_written: bool) -> ParsedModel:
        occurrences = concatenate_words(self._vocabulary, self._occurrences + self._factors)
        first_indices = np.full(len(self._vocabulary), len(occurrences))
        np.minimum.at(first_indices, occurrences.codes, np.arange(len(occurrences)))
        variables = occurrences.select(np.sort(first_indices[first_indices < len(occurrences)]))
        indices = np.full(len(self._vocabulary) + 1, NO_FACTOR)  # the last maps NO_FACTOR
        indices[variables.codes] = np.arange(len(variables))

        terms, range_rows = concatenate_terms(self._terms), np.concatenate(self._range_rows)
        if len(range_rows):
            copies = Terms(*(array[np.isin(terms.rows, range_rows)] for array in terms))
            rows = len(self._row_names) + range_rows.searchsorted(copies.rows)
            terms = concatenate_terms([terms, copies._replace(rows=rows)])
        terms = terms._replace(first=indices[terms.first], second=indices[terms.second])
        is_used = np.zeros(len(variables) + 1, dtype=bool)
        is_used[terms.first] = is_used[terms.second] = True
        names = variables.read_names()
        bounded = concatenate_words(self._vocabulary, self._bounded_variables)
        is_declared = self._is_integer | is_machine_written
        is_declared[bounded.codes] = True
        _check_names(variables, names, is_used[:-1], is_declared[variables.codes])
        bounds = combine_bounds(
            bounded,
            indices[bounded.codes],
            np.hstack(self._bounds),
            self._is_binary[variables.codes],
        )
        return ParsedModel.from_terms(
            terms,
            names=names,
            bounds=bounds,
            is_integer=self._is_integer[variables.codes],
            row_names=self._row_names + [self._row_names[row] for row in range_rows],
            row_bounds=np.hstack(self._row_bounds + self._range_bounds),
            constant=self.constant,
            maximize=self.maximize,
        )


def _match_types(tokens: Tokens, pattern: str, start: int = 0) -> int:
    """Return the index of the first token after the match of ``pattern`` at ``start``."""
    match = re.compile(pattern.encode()).match(tokens.types.tobytes(), start)
    return match.end() if match else start


def _check_constraint_syntax(tokens: Tokens) -> None:
    start = _match_types(tokens, f"(?:{_LEFT_SIDE}Cr)*+")
    if start == len(tokens.types) - 1:
        return
    end = _match_types(tokens, _LEFT_SIDE, start)
    # The arrow of an indicator is a minus sign before a comparison, which gives type ?.
    arrow_end = _match_types(tokens, r"C[nN]C?\?", end)
    if arrow_end > end and tokens.words.get_text(arrow_end - 1) == ">":
        raise make_unsupported_error(tokens.words.lines[end], "indicator constraints")
    index = _match_types(tokens, f"C[nN]?|{_UNCLOSED_BRACKET}", end)
    expected = _describe_expected_term(tokens, index)
    if ord("C") in tokens.types[start:index]:
        expected = "a number to end the line (variables stand left of a comparison)"
    raise _make_syntax_error(tokens, index, expected)


def _describe_expected_term(tokens: Tokens, index: int) -> str:
    types = tokens.types[:index].tobytes()
    if max(types.rfind(b"["), types.rfind(b"{")) > types.rfind(b"]"):
        return "']' or a product of two variables, such as '+ 2 x * y' or '+ x ^ 2'"
    if tokens.types[index] in b"*^":
        return "a linear term (products belong in square brackets)"
    return "a term with its sign, or a comparison in a constraint"


def _make_syntax_error(tokens: Tokens, index: int, expected: str) -> LineError:
    words = tokens.words
    if words.get_text(index).startswith("("):
        return LineError(words.lines[index], "it has a sum in parentheses. Multiply it out")
    at_end = index == len(tokens.types) - 1
    actual = "the end of the section" if at_end else quote_word(words.get_text(index))
    if not index:
        return LineError(words.lines[0], f"expected {expected}, found {actual}")
    previous = quote_word(words.get_text(index - 1))
    # A label starts the next statement, so the incomplete statement is the previous one.
    line = words.lines[index - (tokens.types[index] == ord("L"))]
    return LineError(line, f"expected {expected}, found {actual} after {previous}")


def _find_constants(tokens: Tokens) -> BoolArray:
    return tokens.has_type("nN") & ~tokens.has_type("x", 1) & ~tokens.has_type("^/", -1)


def _check_range_directions(tokens: Tokens, first: Array, second: Array) -> None:
    tokens.words.select(second).reject(
        tokens.values[first] * tokens.values[second] != 1,
        "the two comparisons of a range must both be <= or both be >=, at {}",
    )


def _convert_row_bounds(tokens: Tokens, indices: Array, directions: FloatArray) -> FloatArray:
    """Return the lower and upper bounds that the numbers at ``indices`` give to their rows."""
    values = decode_infinity(tokens.values[indices])
    tokens.words.select(indices).reject(
        np.isinf(values) & (np.sign(values) != directions), "no finite value meets the bound {}"
    )
    return np.where([directions <= 0, directions >= 0], values, [[-np.inf], [np.inf]])


def _check_names(
    variables: Words, names: list[str], is_used: BoolArray, is_declared: BoolArray
) -> None:
    """Raise for a likely typing error, given masks of the variables in terms and declarations."""
    joined_names = f" {' '.join(names)} "
    if " (" in joined_names:
        variables.reject(
            np.array([name[0] == "(" and name.count("(") > name.count(")") for name in names]),
            "it has a sum in parentheses, at {}. Multiply it out",
        )
    if ", " in joined_names or "; " in joined_names:
        variables.reject(
            np.array([name[-1] in ",;" for name in names]),
            "the name {} ends in a separator. The LP format separates with white space only",
        )
    if not joined_names.isascii() or any(symbol in joined_names for symbol in (" (", *",;/")):
        undeclared, known_names = variables.select(~is_declared), set(names)
        undeclared.reject(
            np.array([_is_expression(name, known_names) for name in undeclared.get_texts()], bool),
            "{} is one name in the LP format, but resembles an expression of other variables. "
            "Write a term as '0.5 x' or '[ x * y ]', or declare the name under Bounds",
        )
    if is_used.all():
        return
    # Writers declare variables that are in no term, so those are valid in general.
    used_names = {name.lower() for name in variables.select(is_used).get_texts()}
    unused = variables.select(~is_used)
    unused.reject(
        np.array([_is_misspelled(name.lower(), used_names) for name in unused.get_texts()]),
        "{} is in no term, and resembles another variable, a section keyword or a comment. "
        "Correct it, or add it to the objective with the coefficient 0",
    )


def _is_misspelled(name: str, used_names: set[str]) -> bool:
    if name in KEYWORDS or name[0] in "#%" or used_names.issuperset(re.split("[,;]", name)):
        return True
    return (
        name.isalpha()
        and len(name) >= len("bound")
        and bool(get_close_matches(name, KEYWORDS, 1, _MIN_KEYWORD_SIMILARITY))
    )


def _is_expression(name: str, known_names: set[str]) -> bool:
    """Return whether ``name`` is such as ``x/2``, ``(x)``, ``x²`` or ``x,y``, for known x and y."""
    operands = _OPERATOR.split(name)
    factors = [operand for operand in operands if operand.strip("0123456789.")]
    if len(operands) == 1 or not factors or not known_names.issuperset(factors):
        return False
    # "x,1" is an indexed name.
    return len(factors) == len(operands) or not ("," in name or ";" in name)
