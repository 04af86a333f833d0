"""Run each notebook exercise with answers that a student might give."""

import json
import re
from pathlib import Path

import pytest

NOTEBOOK_DIRECTORY = Path(__file__).parents[3] / "notebooks"

# Notebook number, exercise number, answer, and a pattern for the check's message.
ANSWERS = [
    (1, 1, "10 * (lens - camera) ** 2", "camera=1, lens=0 is allowed, but its penalty is 10"),
    (1, 1, "lens - camera", "camera=1, lens=0 is allowed, but its penalty is -1"),
    (1, 1, "camera * (1 - lens)", "camera=0, lens=1 is not allowed"),
    (1, 1, "lens * (1 - camera) + 1", "is allowed, but its penalty is 1"),
    (1, 1, "-lens * (1 - camera)", "its penalty is -1. It must be positive"),
    (1, 1, "None", "finite number"),
    (1, 1, "0.001 * (lens - lens * camera)", "Right"),
    (1, 2, "10 * (a + b + c - 1) ** 2", "a=0, b=1, c=1 is allowed"),
    (1, 2, "(a + b + c - 1 - s0) ** 2", "a=1, b=1, c=1 is allowed"),
    (1, 2, "(a + b + c - 1 + s0 + s1) ** 2", "a=0, b=0, c=0 is not allowed"),
    (1, 2, "(1 - a) * (1 - b) * (1 - c)", r"a term in a\*b\*c"),
    (1, 2, "abs(a + b + c - 1 - s0 - s1)", "a term in"),
    (1, 2, "(a + b + c - 1 - s0 - 2 * s1) ** 2 / 10", "Right"),
    (1, 3, "a + b + c - 1 - s", "Right"),
    (1, 3, "a + b + c - 2 * s", "a=0, b=0, c=0 is not allowed"),
    (1, 3, "a + b + c - 1", "a=1, b=1, c=1 is allowed"),
    (1, 4, "[0, 0, 5]", "no bits give 1"),
    (1, 4, "[1, 1, 2]", "no bits give 5"),
    (1, 4, "[1, 2, 3]", r"\(1, 1, 1\) give 6"),
    (1, 4, "[1, 1.5, 2.5]", "give 2.5"),
    (1, 4, "[1, 1, 1, 1, 1]", "5 place values for 3 bits"),
    (1, 4, "[3, 1, 1]", "Right"),
    (2, 1, "2.5, 0, 1, 1.5", "x0=0, x1=0.* gives 0, but you get 5"),  # z = 2x − 1
    (2, 1, "-1.5, 1, 1, -0.5", "x0=0, x1=1"),  # the product's part of the fields is missing
    (2, 1, "-2.5, 0, 1, 0", "you get -1.5"),
    (2, 2, "circuit.rz(2 * gamma, [0, 1])", r"\|11⟩ gets the phase 1.2"),
    (
        2,
        2,
        "circuit.cx(0, 1); circuit.rz(gamma, 1); circuit.cx(0, 1)",
        "phase 0.3 .* should get 0.6",
    ),
    (
        2,
        2,
        "circuit.cx(0, 1); circuit.rz(2 * gamma, 0); circuit.cx(0, 1)",
        r"\|10⟩ gets the phase 0",
    ),
    (2, 2, "circuit.cx(0, 1); circuit.rz(2 * gamma, 1)", r"\|01⟩ becomes \|11⟩"),
    (2, 2, "circuit.cx(0, 1); circuit.rz(0.6, 1); circuit.cx(0, 1)", "gamma=-1.1"),
    (2, 2, "circuit.rzz(2 * gamma, 0, 1)", "only cx and rz"),
    (2, 2, "circuit.cx(1, 0); circuit.rz(2 * gamma, 0); circuit.cx(1, 0)", "Right"),
    (2, 3, "0.39, 0.39", "edges cut is 0.25"),
    (2, 3, "0.31, 1.18", "edges cut is 0.73"),  # the best angles for the lesson's graph
    (2, 3, "1.18, 0.39", "Right"),
    (3, 1, "((1 - s) ** 2 + (s * h) ** 2) ** 0.5", "s=0, h=1 you get 1.0, but the answer is 2.0"),
    (3, 1, "2 * (1 - s + s * abs(h))", "s=0.5"),
    (3, 1, "2 * ((1 - s) ** 2 + s**2) ** 0.5", "h=0.25"),
    (3, 2, "[0, 1], [4, 5], [2], [6]", r"a's chain \[0, 1\] is not connected"),
    (3, 2, "[0, 4], [1, 4], [2, 5], [3, 6]", "a and b both use qubit 4"),
    (3, 2, "[0], [1], [2, 5], [3, 6]", "no coupler joins the chains of a and b"),
    (3, 2, "[0], [4], [1, 5], [8]", "d needs a chain"),
    (3, 2, "[0, 4], [1, 5], [2, 6], [3, 7]", "Right: it takes 8"),
    (3, 3, "2", "a1=1, a2=-1, b=-1, c=1 is a ground state"),
    (3, 3, "4", "lower strength 3.6"),
    (3, 3, "-2.1", "chain is broken"),
    (4, 1, "1 / p", "at p=0.5, your 2 samples .* 0.75"),
    (4, 1, "np.log(0.99) / np.log(1 - p)", "probability 0.01,"),
    (4, 1, "-4.6 / np.log(1 - p)", "Right"),
    (4, 3, "None", "None or nan"),
    (3, 2, "0, 4, [1, 5], [2, 6]", r"a list of qubits, such as \[0\]"),
    (2, 2, "return", "must return the circuit"),
    (5, 1, "[[5.0, 3.4, 1.5, 0.2]] * 3", "by their rows"),
    (4, 1, "4.6 / p", "at p=0.5"),
    (4, 1, "np.log(0.01) / np.log(p)", "at p=0.1"),
    (4, 1, "np.ceil(np.log(0.01) / np.log(1 - p))", "Right"),
    (4, 2, "cuts.mean() / best", "you get 0.875, but the answer is 0.8125"),
    (4, 2, "cuts @ counts / counts.sum() / cuts.max()", "best=12"),
    (4, 2, "cuts * counts / best", r"you get \["),
    (4, 3, "np.median(times[np.isfinite(times)])", "you get 2.0, but the answer is 4.0"),
    (4, 3, "np.mean(times)", "you get 4.0, but the answer is 2.0"),
    (4, 3, "np.sort(times)[len(times) // 2]", "Right"),
    (5, 1, "[0, 1, 2]", "only 50 flowers are correct. Flower 50 is nearest to"),
    (5, 1, "[7, 96, 116, 126]", "three flowers"),
    (5, 1, "[7, 96, 150]", "from 0 to 149"),
    (5, 2, "a + b + c + d - 2", "its penalty is -2"),
    (5, 2, "(a + b + c + d - 2) * (a + b + c + d - 1)", "d=1 is not allowed"),
    (5, 2, "abs(a + b + c + d - 2)", "a term in"),
    (6, 1, "basis.T @ basis", r"a=\(0, 0, 1\) has error 13, but you get 9"),
    (6, 1, "basis.T @ basis - np.diag(x @ basis)", "you get 11"),
    (6, 1, "basis @ basis.T", r"shape \(2, 2\)"),
    (6, 1, "np.triu(basis.T @ basis) - 2 * np.diag(x @ basis)", r"a=\(0, 1, 1\)"),
    (6, 2, "np.mean(decoded) - np.mean(kept - kept_decoded)", "you get 1.0, but the answer is 5.0"),
    (6, 2, "np.mean(kept)", "you get 3.5"),
    (6, 2, "np.mean(decoded) + np.mean(abs(kept - kept_decoded))", r"decoded=\[4"),
    (7, 1, "(a + b + c) * (a + b + c - 1)", "Right"),
    (7, 2, "9 * ((x.sum(1) - 1) ** 2).sum()", 'violates "algebra and biology are on different'),
    (7, 3, "((x.sum(1) - 1) ** 2).sum()", 'violates "each step has one customer"'),
    (7, 3, "((x.sum(0) - 1) ** 2 + (x.sum(1) - 1) ** 2).sum()", "duration 13 and energy 0"),
    (8, 3, "z * (4 - a - b - c - d)", "d=1 the polynomial is -1, but your minimum .* is 0"),
    (8, 3, "-a * b * c * d", r"a term in a\*b\*c\*d"),
    (8, 4, "(1 - a) * (1 - b) * (1 - c)", "violated clause count"),
    (9, 1, "abs((2 * x - 1) @ [3, 5, 6, 8, 11, 14])", r"a term in x\[\d\]\*"),
    (9, 1, "(x @ [3, 5, 6, 8, 11, 14] - 23.5) ** 2 / 7", "Right"),
    (9, 1, "(x @ [3, 5, 6, 8, 11, 14] - 23) ** 2", "Right"),
    (9, 1, "(x @ [3, 5, 6, 8, 11, 14] - 22) ** 2", "is a ground state, but is not optimal"),
    (9, 1, "((x - [1, 0, 1, 0, 0, 1]) ** 2).sum()", "its energy must not be higher"),
    (9, 2, "x * [4, 3, 6, 2, 5]", "one finite number"),
    (9, 2, "None", "one finite number"),
    (9, 2, "((x - [1, 1, 0, 1, 0]) ** 2).sum()", "cost 9 and energy 0. Its energy must be 9"),
    (9, 4, "-(x @ [5, 7, 4, 12, 2])", 'violates "the total cost is at most 7"'),
]


@pytest.mark.parametrize(("notebook", "exercise", "answer", "expected_message"), ANSWERS)
def test_exercise_checks_submitted_answer_returns_expected_message(
    notebook, exercise, answer, expected_message
):
    (path,) = NOTEBOOK_DIRECTORY.glob(f"{notebook}_*.ipynb")
    cells = [
        cell for cell in json.loads(path.read_text("utf-8"))["cells"] if cell["cell_type"] == "code"
    ]
    sources = ["".join(cell["source"]) for cell in cells]
    exercise_indices = [index for index, source in enumerate(sources) if "# your turn" in source]
    answer_pattern = re.compile(r"^( *(?:return |[\w, ]+ = )?).*# your turn$", re.MULTILINE)
    body, check = answer_pattern.sub(
        lambda match: match[1] + answer, sources[exercise_indices[exercise - 1]]
    ).rsplit("\n", 1)
    namespace = {}
    exec(f"{sources[exercise_indices[0] - 1]}\n{body}", namespace)
    result = eval(check, namespace)
    assert re.search(expected_message, repr(result))
    assert bool(result) is expected_message.startswith("Right")
