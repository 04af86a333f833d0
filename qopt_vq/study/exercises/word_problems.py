"""The problems that the notebooks' exercises state in words."""

from collections.abc import Iterable

import numpy as np

from qopt_vq._utils.typing import IntArray

from .formulation import WordProblem


def _build_labels(
    template: str, rows: Iterable[object], columns: Iterable[object]
) -> list[list[str]]:
    return [[template.format(row, column) for column in columns] for row in rows]


def _compute_tour_length(x: IntArray) -> float:
    distances = np.array([[0, 2, 9, 4], [3, 0, 6, 3], [7, 5, 0, 8], [6, 4, 1, 0]])
    inner_length = (distances[1:, 1:] * (x[:, :-1] @ x[:, 1:].T)).sum()
    return float(distances[0, 1:] @ x[:, 0] + inner_length + distances[1:, 0] @ x[:, -1])


def _count_violated_clauses(x: IntArray) -> int:
    a, b, c, d = x
    clauses = a or b or c, not (b and c and d), not a or c or d, not (a and d), b or not c
    return sum(not clause for clause in clauses)


_EXAM_NAMES = ["algebra", "biology", "chemistry", "drama"]

EXAMS = WordProblem(
    labels=_build_labels("{} on day {}", _EXAM_NAMES, range(3)),
    objective_name="cost",
    objective=lambda x: x[:, 2].sum(),
    constraints={
        "each exam is on exactly one day": lambda x: (x.sum(axis=1) == 1).all(),
        **{
            f"{_EXAM_NAMES[i]} and {_EXAM_NAMES[j]} are on different days": (
                lambda x, i=i, j=j: x[i] @ x[j] == 0  # type: ignore[misc]
            )
            for i, j in [(0, 1), (0, 2), (1, 2), (2, 3)]
        },
    },
    requires_penalty_form=True,
)

COURIER = WordProblem(
    labels=_build_labels("{} at step {}", "ABC", range(3)),
    objective_name="duration",
    objective=_compute_tour_length,
    constraints={
        "each customer is visited once": lambda x: (x.sum(axis=1) == 1).all(),
        "each step has one customer": lambda x: (x.sum(axis=0) == 1).all(),
    },
    requires_penalty_form=True,
)

CLAUSES = WordProblem(
    labels=[*"abcd"],
    objective_name="violated clause count",
    objective=_count_violated_clauses,
    auxiliary_bits=2,
    requires_penalty_form=True,
)

PARCELS = WordProblem(
    labels=[f"{mass} kg" for mass in (3, 5, 6, 8, 11, 14)],
    objective_name="imbalance",
    objective=lambda x: abs((2 * x - 1) @ [3, 5, 6, 8, 11, 14]),
)

CAMERAS = WordProblem(
    labels=[f"camera at {junction}" for junction in range(5)],
    objective_name="cost",
    objective=lambda x: x @ [4, 3, 6, 2, 5],
    constraints={
        f"street {i}-{j} has a camera": lambda x, i=i, j=j: x[i] or x[j]  # type: ignore[misc]
        for i, j in [(0, 1), (0, 2), (1, 2), (2, 3), (3, 4), (1, 4)]
    },
    requires_penalty_form=True,
)

MACHINES = WordProblem(
    labels=_build_labels("job {} on machine {}", range(3), range(4)),
    objective_name="cost",
    objective=lambda x: (x * [[2, 7, 5, 9], [1, 6, 8, 7], [3, 9, 4, 8]]).sum(),
    constraints={
        "each job has exactly one machine": lambda x: (x.sum(axis=1) == 1).all(),
        "each machine has at most one job": lambda x: (x.sum(axis=0) <= 1).all(),
    },
    requires_penalty_form=True,
)

PROJECTS = WordProblem(
    labels=["library", "pool", "park", "stadium", "tram"],
    objective_name="benefit",
    objective=lambda x: x @ [5, 7, 4, 12, 2] + 3 * x[0] * x[1] * x[2],
    constraints={
        "the total cost is at most 7": lambda x: x @ [2, 3, 1, 4, 2] <= 7,
        "the stadium requires the tram": lambda x: x[3] <= x[4],
        "the park and the stadium exclude each other": lambda x: x[2] + x[3] <= 1,
    },
    maximize=True,
    auxiliary_bits=4,
    requires_penalty_form=True,
)
