"""Brute-force reference implementations of prototype selection."""

from itertools import combinations

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.spatial.distance import cdist
from sklearn import datasets


def load_dataset(name):
    """Return a scikit-learn data set, standardized unless it is iris or digits."""
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return (X if name in ("iris", "digits") else (X - X.mean(0)) / X.std(0)), y


def generate_case(seed, point_count, class_count):
    """Return integer distances, with ties and duplicates, and labels. Odd seeds are asymmetric."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(
        np.append(np.arange(class_count), rng.integers(0, class_count, point_count - class_count))
    )
    if seed % 2:
        return rng.integers(0, 8, (point_count, point_count)).astype(float), labels
    points = rng.integers(0, 4, (point_count, 2)) + labels[:, None]
    return cdist(points, points, "cityblock"), labels


def enumerate_bits(bit_count):
    return (np.arange(2**bit_count)[:, None] >> np.arange(bit_count)) & 1


def compute_cover_costs(distances, labels, radius, label, bits):
    """Return the paper's objective for each row of ``bits``."""
    ball_mask, same_class = (distances <= radius).astype(int), labels == label
    return bits @ (1 / len(labels) + ball_mask[~same_class].sum(0)) + (
        bits @ ball_mask[same_class].T == 0
    ).sum(-1)


def compute_greedy_cost(distances, labels, radius):
    """Return the objective of Bien and Tibshirani's greedy method."""
    total = 0.0
    for label in np.unique(labels):
        ball_mask = distances[labels == label] <= radius
        costs = 1 / len(labels) + (distances[labels != label] <= radius).sum(0)
        while (gains := ball_mask.sum(0) - costs).max() > 0:
            total += costs[gains.argmax()]
            ball_mask = ball_mask[~ball_mask[:, gains.argmax()]]
        total += len(ball_mask)
    return total


def count_correct(distances, labels, prototypes):
    prototypes = list(prototypes)
    same_class = labels[:, None] == labels[prototypes]
    prototype_distances = distances[:, prototypes]
    return int(
        (
            np.where(same_class, prototype_distances, np.inf).min(1)
            < np.where(same_class, np.inf, prototype_distances).min(1)
        ).sum()
    )


def compute_max_correct(distances, labels, prototype_count, class_counts=None, candidates=None):
    return max(
        count_correct(distances, labels, selected)
        for selected in map(list, combinations(candidates or range(len(labels)), prototype_count))
        if set(labels[selected]) == set(labels)
        and all((labels[selected] == label).sum() == n for label, n in (class_counts or {}).items())
    )


def solve_linear(program):
    """Return the optimal value and solution of a binary linear program, using SciPy."""
    costs = program.objective.linear.to_array()
    if not program.get_num_vars():
        return program.objective.constant, np.zeros(0)
    rows = program.linear_constraints
    constraints = LinearConstraint(
        np.array([row.linear.to_array() for row in rows]),
        [-np.inf if row.sense.name == "LE" else row.rhs for row in rows],
        [np.inf if row.sense.name == "GE" else row.rhs for row in rows],
    )
    x = milp(
        program.objective.sense.value * costs,
        constraints=constraints,
        integrality=1,
        bounds=Bounds(0, 1),
        options={"mip_rel_gap": 0},
    ).x.round()
    return program.objective.constant + costs @ x, x


def find_ground_states(program):
    """Return the minimum of a QUBO and all states that attain it.

    Slack bits of different rows are not coupled, so each row's are enumerated by themselves.
    """
    assert not program.linear_constraints
    assert program.objective.sense.name == "MINIMIZE"
    names = [variable.name for variable in program.variables]
    if not names:
        return program.objective.constant, np.zeros((1, 0))
    matrix = program.objective.quadratic.to_array() + np.diag(program.objective.linear.to_array())
    rows = np.array([int(name[1:].split("@")[0]) if "@" in name else -1 for name in names])
    x = np.zeros((2 ** (rows < 0).sum(), len(names)))
    x[:, rows < 0] = enumerate_bits((rows < 0).sum())
    for row in np.unique(rows[rows >= 0]):
        slack_mask = rows == row
        assert not matrix[np.ix_(slack_mask, ~slack_mask & (rows >= 0))].any()
        slack_states = enumerate_bits(slack_mask.sum())
        slack_energies = (
            (slack_states @ matrix[np.ix_(slack_mask, slack_mask)]) * slack_states
        ).sum(1)
        x[:, slack_mask] = slack_states[
            (x @ matrix[:, slack_mask] @ slack_states.T + slack_energies).argmin(1)
        ]
    values = program.objective.constant + ((x @ matrix) * x).sum(1)
    return values.min(), x[values < values.min() + 1e-9]
