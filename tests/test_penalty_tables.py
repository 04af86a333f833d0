"""Check every row of the tables in docs/penalties.md by enumeration."""

import re
from itertools import combinations, product
from math import prod
from pathlib import Path

import numpy as np
import pytest

PAGE = (Path(__file__).parents[1] / "docs" / "penalties.md").read_text("utf-8")
PENALTY_TEXT, REDUCTION_TEXT = PAGE.split("## Terms of degree 3 or more")


def parametrize_rows(text):
    """Parametrize by each table row's two expressions and the maximum of s, which defaults to 1."""
    table_text = re.sub(r"^.*\n\|---.*\n", "", text, flags=re.MULTILINE)
    rows = [line for line in table_text.splitlines() if line.startswith("|")]
    assert rows
    return pytest.mark.parametrize(
        ("reference", "quadratic", "max_slack"),
        [[*re.findall(r"`(.+?)`", row), "1"][:3] for row in rows],
        ids=[row.split("|")[1].strip() for row in rows],
    )


def iter_cases(reference, quadratic, max_slack):
    """Yield each state's reference value and minimum over s, and assert that the degree is 2."""
    if "X" in reference:
        parameter_sets = [(n * n, {"n": n}) for n in (2, 3)]
    elif re.search(r"\bx\b", reference):
        parameter_sets = [
            (n + 1, {"n": n, "k": k, "w": np.array([2, 1, 3, 0, 2][:n])})
            for n in range(1, 6)
            for k in (range(n + 1) if "k" in reference else [0])
        ]
    else:
        parameter_sets = [(3, {"n": 0})]
    reference_code, quadratic_code = (
        compile(text, "row", "eval") for text in (reference, quadratic)
    )
    for bit_count, parameters in parameter_sets:
        n, slack_values = parameters["n"], range(eval(max_slack, dict(parameters)) + 1)
        table = np.empty((2,) * bit_count + (len(slack_values),))
        for state in product((0, 1), repeat=bit_count):
            names = parameters | dict(zip("abc", state, strict=False))
            names |= {"x": np.array(state[:n]), "y": state[-1], "prod": prod}
            names["X"] = np.resize(state, (n, n))
            table[state] = [eval(quadratic_code, names | {"s": s}) for s in slack_values]
            yield eval(reference_code, names), table[state].min()
        for axes in combinations([*range(bit_count), *[bit_count] * 3], 3):
            third_difference = np.diff(
                np.diff(np.diff(table, axis=axes[0]), axis=axes[1]), axis=axes[2]
            )
            assert not third_difference.any()


@parametrize_rows(PENALTY_TEXT)
def test_penalty_table_row_is_zero_exactly_on_feasible_states(reference, quadratic, max_slack):
    cases = list(iter_cases(reference, quadratic, max_slack))
    assert {penalty for is_feasible, penalty in cases if is_feasible} == {0}
    assert min(penalty for is_feasible, penalty in cases if not is_feasible) >= 1


@parametrize_rows(REDUCTION_TEXT)
def test_reduction_table_row_minimum_equals_term(reference, quadratic, max_slack):
    expected, actual = zip(*iter_cases(reference, quadratic, max_slack), strict=True)
    assert actual == expected
