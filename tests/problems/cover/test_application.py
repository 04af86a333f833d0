import numpy as np
import pytest
from prototype_reference import (
    compute_cover_costs,
    enumerate_bits,
    find_ground_states,
    generate_case,
    load_dataset,
    solve_linear,
)
from qiskit_optimization import QiskitOptimizationError
from qiskit_optimization.algorithms import OptimizationResult, OptimizationResultStatus
from scipy.spatial.distance import cdist

from qopt_vq.problems import SetCoverVQ


def build_result(program, x):
    return OptimizationResult(x, 0.0, program.variables, OptimizationResultStatus.SUCCESS)


def test_set_cover_vq_to_quadratic_program_matches_paper():
    line = np.array([[0.0], [1], [2], [5]])
    program = SetCoverVQ(cdist(line, line), list("aaba"), 1, "a").to_quadratic_program()
    assert " ".join(v.name for v in program.variables) == "x_0 x_1 x_2 x_3 z_0 z_1 z_3"
    assert program.objective.linear.to_array().tolist() == [0.25, 1.25, 1.25, 0.25, 1, 1, 1]
    assert [
        (c.linear.to_array().tolist(), c.sense.name, c.rhs) for c in program.linear_constraints
    ] == [
        ([1, 1, 0, 0, 1, 0, 0], "GE", 1),
        ([1, 1, 1, 0, 0, 1, 0], "GE", 1),
        ([0, 0, 0, 1, 0, 0, 1], "GE", 1),
    ]


@pytest.mark.parametrize("seed", range(40))
def test_set_cover_vq_all_forms_match_enumeration(seed):
    distances, labels = generate_case(seed, 12, 1 + seed % 3)
    radius = 1 + seed // 2 % 2
    problem = SetCoverVQ(distances, labels, radius, 0)
    min_cost = pytest.approx(
        compute_cover_costs(distances, labels, radius, 0, enumerate_bits(12)).min()
    )

    def compute_cost(prototypes):
        return compute_cover_costs(
            distances, labels, radius, 0, np.isin(np.arange(12), prototypes) * 1
        )

    for program in problem.to_quadratic_program(), problem.to_reduced_program():
        value, x = solve_linear(program)
        assert value == min_cost
        assert compute_cost(problem.interpret(build_result(program, x))) == min_cost
    value, states = find_ground_states(problem.to_qubo())
    assert value == min_cost
    assert all(
        compute_cost(problem.interpret(build_result(problem.to_qubo(), x))) == min_cost
        for x in states
    )
    assert problem.objectives(enumerate_bits(problem.num_choices)).min() == min_cost
    selection = problem.solve()
    assert selection.optimal
    assert selection.objective == min_cost
    assert compute_cost(selection.prototypes) == min_cost
    assert problem.objective([1, 5]) == pytest.approx(compute_cost([1, 5]))


def test_set_cover_vq_to_qubo_on_iris_has_at_most_24_qubits():
    X, y = load_dataset("iris")
    for radius in np.linspace(0.3, 1.5, 20):
        for problem in SetCoverVQ.for_each_class(cdist(X, X), y, radius):
            assert problem.to_qubo().get_num_vars() <= 24


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"distances": np.ones((3, 2))}, "square"),
        ({"distances": np.full((3, 3), np.nan)}, "NaN"),
        ({"distances": np.full((3, 3), np.inf)}, "infinity"),
        ({"distances": -np.eye(3)}, "negative"),
        ({"distances": np.full((3, 3), "a")}, "real numbers"),
        ({"labels": [0, 1]}, "one label per point"),
        ({"labels": [0, np.nan, 1]}, "point 1 is missing"),
        ({"radius": -1}, "radius=-1"),
        ({"radius": np.nan}, "radius=nan"),
        ({"label": 7}, "label 7"),
    ],
)
def test_set_cover_vq_invalid_input_raises(overrides, message):
    valid_arguments = {"distances": 1 - np.eye(3), "labels": [0, 1, 1], "radius": 1, "label": 0}
    with pytest.raises(ValueError, match=message):
        SetCoverVQ(**valid_arguments | overrides)


def test_set_cover_vq_interpret_invalid_solution_raises():
    problem = SetCoverVQ(1 - np.eye(3), [0, 1, 1], 0.5, 0)
    with pytest.raises(ValueError, match="has 7 values"):
        problem.interpret(np.zeros(7))
    with pytest.raises(ValueError, match="zeros and ones"):
        problem.interpret(np.full(4, 0.5))


def test_set_cover_vq_oversized_program_raises():
    problem = SetCoverVQ(np.zeros((3500, 3500), np.uint8), np.zeros(3500), 1, 0)
    with pytest.raises(QiskitOptimizationError, match=r"12,250,000 non-zero.*built-in search"):
        problem.to_quadratic_program()
    assert len(problem.solve().prototypes) == 1
