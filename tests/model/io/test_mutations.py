"""A mutated file gives the model that its text states, or an error that names a line."""

import random
import re
from typing import NamedTuple

import pytest

from qopt_vq import read_program
from qopt_vq.model.program import as_model

KEYWORDS = [
    "gen",
    "bin",
    "end",
    "st",
    "free",
    "max",
    "min",
    "bound",
    "bounds",
    "general",
    "Generals",
    "binary",
    "integer",
    "semi",
    "sos",
    "inf",
    "subject",
    "to",
    "name",
    "NAME",
    "RHS",
    "ROWS",
    "RANGES",
    "BOUNDS",
    "ENDATA",
    "OBJSENSE",
    "MARKER",
    "UP",
    "N",
    "e1",
]
SPACES = ["\t", "   ", "\xa0", "\u202f", "\u2009", "\u3000", " \f"]
CASE_COUNT = 100


class Token(NamedTuple):
    text: str
    #: How the model changes if the file is still valid without this token.
    changes_if_dropped: tuple = ()


def make_line(indent, *tokens):
    return [Token(indent), *(t if isinstance(t, Token) else Token(str(t)) for t in tokens)]


def make_model(rng, names):
    """Return a random model as a dict. The variables are two integers and a free one."""
    model = {"constant": 0}
    for name in names:
        model["cost", name] = rng.choice([-1, 1]) * rng.randint(2, 9)
        model["integer", name] = name != names[-1]
        model["bounds", name] = (-rng.randint(1, 3), rng.randint(2, 9))
        for row in range(2):
            model["term", row, name] = rng.choice([-1, 1]) * rng.randint(2, 9)
            model["rhs", row] = rng.randint(1, 30)
    return model | {("bounds", names[-1]): (-float("inf"), float("inf"))}


def describe_program(program):
    arrays = as_model(program)
    model = {"constant": arrays.to_original_objective(arrays.constant)}
    assert arrays.objective_scale == -1
    for k, name in enumerate(arrays.names):
        model["cost", name] = -arrays.linear[k]
        model["integer", name] = arrays.integer_mask[k]
        model["bounds", name] = arrays.lower[k], arrays.upper[k]
        for row, rhs in enumerate(arrays.row_upper):
            model["term", row, name] = arrays.constraint_matrix[row, k]
            model["rhs", row] = rhs
    return model


def make_lp_sections(model, names, indent):
    def make_terms(*key):
        for name in names:
            value = model[*key, name]
            sign = 1 if value > 0 else -1
            yield Token("+" if sign > 0 else "-", (((*key, name), abs(value)),))
            yield Token(str(abs(value)), (((*key, name), sign),))
            yield Token(name, (((*key, name), 0), ("constant", value)))

    rows = [
        make_line(indent, f"r{row}:", *make_terms("term", row), "<=", model["rhs", row])
        for row in range(2)
    ]
    bounds = [
        make_line(indent, model["bounds", name][0], "<=", name, "<=", model["bounds", name][1])
        for name in names[:-1]
    ]
    integers = [make_line(indent, Token(v, ((("integer", v), False),))) for v in names[:-1]]
    return [
        [make_line("", "Maximize"), make_line(indent, "obj:", *make_terms("cost"))],
        [make_line("", "Subject", "To"), *rows],
        [make_line("", "Bounds"), *bounds, make_line(indent, names[-1], "free")],
        [make_line("", "Generals"), *integers],
        [make_line("", "End")],
    ]


def make_mps_sections(model, names, indent):
    columns, bounds = [make_line(indent, "M", "'MARKER'", "'INTORG'")], []
    for name in names:
        if name == names[-1]:
            columns.append(make_line(indent, "M", "'MARKER'", "'INTEND'"))
            bounds.append(make_line(indent, "FR", "BND", name))
        else:
            limits = zip(["LO", "UP"], model["bounds", name], strict=True)
            bounds += [make_line(indent, side, "BND", name, value) for side, value in limits]
        costs = "obj", model["cost", name], "r0", model["term", 0, name]
        columns.append(make_line(indent, name, *costs))
        columns.append(make_line(indent, name, "r1", model["term", 1, name]))
    rows = [make_line(indent, *row) for row in (("N", "obj"), ("L", "r0"), ("L", "r1"))]
    rhs = make_line(indent, "RHS", "r0", model["rhs", 0], "r1", model["rhs", 1])
    return [
        [make_line("", "NAME", "plan")],
        [make_line("", "OBJSENSE"), make_line(indent, "MAX")],
        [make_line("", "ROWS"), *rows],
        [make_line("", "COLUMNS"), *columns],
        [make_line("", "RHS"), rhs],
        [make_line("", "BOUNDS"), *bounds],
        [make_line("", "ENDATA")],
    ]


def make_mutated_file(rng, make_sections, mutation):
    """Return a file's text, and the model that it states if it is valid."""
    names = ["x", "y", "z"]
    if mutation == "keyword":
        names[rng.randrange(3)] = rng.choice(KEYWORDS)
    model = make_model(rng, names)
    sections = make_sections(model, names, rng.choice(["", " ", " "]))
    if mutation == "order":
        sections.insert(rng.randrange(len(sections)), sections.pop(rng.randrange(len(sections))))
    lines = [line for section in sections for line in section]
    if mutation == "drop":
        line, index = rng.choice([(line, k) for line in lines for k in range(1, len(line))])
        model |= dict(line.pop(index).changes_if_dropped)
    separators = SPACES if mutation == "space" else [" "]
    text_lines = [
        indent.text + "".join(token.text + rng.choice(separators) for token in tokens)
        for indent, *tokens in lines
    ]
    return rng.choice(["\n", "\r\n", "\r"]).join(text_lines), model


@pytest.mark.parametrize(
    ("mutation", "min_accepted"), [("keyword", 80), ("space", 100), ("order", 40), ("drop", 5)]
)
@pytest.mark.parametrize(
    ("suffix", "make_sections"), [(".lp", make_lp_sections), (".mps", make_mps_sections)]
)
def test_read_program_mutated_file_gives_stated_model_or_line_number(
    tmp_path, suffix, make_sections, mutation, min_accepted
):
    path, messages = tmp_path / f"plan{suffix}", []
    for seed in range(CASE_COUNT):
        text, expected = make_mutated_file(random.Random(seed), make_sections, mutation)
        path.write_bytes(text.encode())
        try:
            program = read_program(path)
        except ValueError as error:
            messages.append(str(error))
        else:
            assert describe_program(program) == expected, text
    assert [message for message in messages if not re.search(r": Line \d+: ", message)] == []
    assert CASE_COUNT - len(messages) >= min_accepted
