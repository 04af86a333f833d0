from itertools import product

import numpy as np
import pytest
from qiskit_optimization.applications import Knapsack
from scipy import sparse

from qopt_vq import as_program
from qopt_vq.converters import Qubo, ToQubo, check_qubo
from qopt_vq.solvers import PulpOptimizer, TreeSearchOptimizer
from qopt_vq.study import compare

MATRIX = np.array([[-3, 4, 0], [1, -2, -5], [2, 0, 1]])
QUBO_DICT = {(i, j): MATRIX[i, j] for i, j in product([2, 0, 1], repeat=2)}
FORMS = [MATRIX, MATRIX.tolist(), sparse.csr_matrix(MATRIX), QUBO_DICT]


@pytest.mark.parametrize("problem", [*FORMS, Qubo.from_matrix(MATRIX, np.zeros(3))])
def test_as_program_qubo_coefficients_keep_every_energy(problem):
    program, qubo = as_program(problem), ToQubo().convert(problem)
    for x in map(np.array, product([0, 1], repeat=3)):
        assert program.objective.evaluate(x) == x @ MATRIX @ x
    assert check_qubo(problem, qubo)
    result = TreeSearchOptimizer(exact=True).solve(problem)
    assert (result.fval, result.x.tolist()) == (-6, [0, 1, 1])


def test_as_program_qubo_dict_keeps_order_of_string_labels():
    assert list(as_program({("b", "a"): 1, ("c", "c"): 2}).variables_index) == ["b", "a", "c"]


@pytest.mark.parametrize("solver", [PulpOptimizer(), TreeSearchOptimizer(exact=True)])
def test_solve_application_returns_its_optimum(solver):
    knapsack = Knapsack([10, 7, 4], [5, 4, 2], 9)
    assert knapsack.interpret(solver.solve(knapsack)) == [0, 1]


def test_compare_qubo_dict_is_one_problem():
    assert len(compare(QUBO_DICT, TreeSearchOptimizer(exact=True))) == 1


@pytest.mark.parametrize(
    ("problem", "message"),
    [({"a": 1}, r"key \(u, u\)"), (np.ones((2, 3)), "square"), (1j * MATRIX, "real numbers")],
)
def test_as_program_invalid_coefficients_raise(problem, message):
    with pytest.raises((TypeError, ValueError), match=message):
        as_program(problem)
