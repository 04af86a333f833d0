from itertools import product

import numpy as np
import pytest
from prototype_reference import (
    compute_max_correct,
    count_correct,
    enumerate_bits,
    find_ground_states,
    generate_case,
    load_dataset,
    solve_linear,
)
from scipy.spatial.distance import cdist

from qopt_vq.problems import PPNN


def test_ppnn_to_quadratic_program_matches_paper():
    distances, labels = generate_case(1, 7, 3)
    program = PPNN(distances, labels, 4).to_quadratic_program()
    expected = [({f"x_{s}": 1 for s in range(7)}, "EQ", 4)]
    expected += [({f"x_{s}": 1 for s in np.flatnonzero(labels == c)}, "GE", 1) for c in range(3)]
    for i, t in product(range(7), repeat=2):
        if labels[t] != labels[i]:
            nearer = np.flatnonzero((labels == labels[i]) & (distances[i] < distances[i, t]))
            expected.append(({f"z_{i}": 1, f"x_{t}": 1} | {f"x_{s}": -1 for s in nearer}, "LE", 1))
    rows = program.linear_constraints
    assert [
        (row.linear.to_dict(use_name=True), row.sense.name, row.rhs) for row in rows
    ] == expected
    assert program.objective.sense.name == "MAXIMIZE"
    assert program.objective.linear.to_dict(use_name=True) == {f"z_{i}": 1 for i in range(7)}


@pytest.mark.parametrize("seed", range(36))
def test_ppnn_all_forms_match_enumeration(seed):
    class_count = 1 + (seed + 1) % 3
    distances, labels = generate_case(seed, 6, class_count)
    p = class_count + seed // 6 % 3
    class_counts = (
        {0: min(2, (labels == 0).sum())} if seed >= 18 and p == class_count + 1 > 2 else None
    )
    problem = PPNN(distances, labels, p, class_counts=class_counts)
    max_correct = compute_max_correct(distances, labels, p, class_counts)
    for program in problem.to_quadratic_program(), problem.to_reduced_program():
        value, x = solve_linear(program)
        assert value == count_correct(distances, labels, problem.interpret(x)) == max_correct
    value, states = find_ground_states(problem.to_qubo(exact=True))
    assert value == -max_correct
    assert {count_correct(distances, labels, problem.interpret(x)) for x in states} == {max_correct}


@pytest.mark.parametrize("seed", range(12))
def test_ppnn_pairwise_qubo_is_exact_or_named_as_bound(seed):
    class_count = 2 + seed % 3
    distances, labels = generate_case(seed, 11, class_count)
    problem = PPNN(distances, labels, class_count)
    qubo = problem.to_qubo()
    assert qubo.get_num_vars() == 11
    assert problem.qubo_is_exact == ("bound" not in qubo.name) == (class_count == 2)
    value, states = find_ground_states(qubo)
    assert all(-value <= count_correct(distances, labels, problem.interpret(x)) for x in states)
    if class_count == 2:
        assert -value == compute_max_correct(distances, labels, 2)


def test_ppnn_objective_counts_tie_as_error_despite_rounding():
    line = np.array([[0.1], [0.2], [0.3]])
    distances = cdist(line, line)
    assert distances[1, 2] < distances[1, 0]
    for labels in "aab", "abb":
        assert PPNN(distances, list(labels), 2).objective([0, 2]) == 2


def test_ppnn_to_reduced_program_on_iris_drops_most_rows():
    X, y = load_dataset("iris")
    assert PPNN(cdist(X, X), y, 3).to_reduced_program().get_num_linear_constraints() < 15_000 / 3


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"n_prototypes": 1}, "n_prototypes=1 is too few.*2 classes"),
        ({"n_prototypes": 5}, "n_prototypes=5 is too many"),
        ({"n_prototypes": 2.5}, "whole number|integer"),
        ({"class_counts": {"c": 1}}, "'c' is not among"),
        ({"class_counts": {"a": 3}}, "has 2 candidates"),
        ({"class_counts": {"a": 0}}, "at least 1"),
        ({"class_counts": {"a": 2}}, "class_counts needs 3"),
        ({"class_counts": [1, 1]}, "must be a dict"),
        ({"candidates": [0, 1]}, "no point of class 'b'"),
        ({"candidates": [0, 4]}, "from 0 to 3"),
        ({"candidates": [True, False, True, True]}, "flatnonzero"),
    ],
)
def test_ppnn_invalid_input_raises(overrides, message):
    valid_arguments = {"distances": 1 - np.eye(4), "labels": list("aabb"), "n_prototypes": 2}
    with pytest.raises(ValueError, match=message):
        PPNN(**valid_arguments | overrides)


@pytest.mark.parametrize("bits", [[1, 1, 0, 0], [1, 1, 1, 0], [0, 0, 0, 0]])
def test_ppnn_interpret_infeasible_solution_raises(bits):
    with pytest.raises(ValueError, match="infeasible"):
        PPNN(1 - np.eye(4), list("aabb"), 2).interpret(np.array(bits))


def test_ppnn_oversized_program_raises():
    X, y = load_dataset("breast_cancer")
    with pytest.raises(ValueError, match=r"about \d\d,\d{3},\d{3} non-zero.*fewer candidates"):
        PPNN(cdist(X, X), y, 2).to_quadratic_program()


def test_ppnn_objectives_evaluates_all_rows():
    distances, labels = generate_case(2, 7, 2)
    bits = enumerate_bits(7)
    expected = [
        count_correct(distances, labels, selected)
        if len(selected) == 3 and np.ptp(labels[selected])
        else np.nan
        for selected in map(np.flatnonzero, bits)
    ]
    np.testing.assert_array_equal(PPNN(distances, labels, 3).objectives(bits), expected)
