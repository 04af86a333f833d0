import pickle
from enum import Enum

import numpy as np
import pytest
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from scipy import sparse

from qopt_vq.converters import Qubo, add_linear_constraints, binary_program, set_objective
from qopt_vq.model.program import as_model
from qopt_vq.model.qiskit_adapter import build_program


def test_set_objective_and_add_linear_constraints_match_qiskit():
    rng = np.random.default_rng(0)
    n = 150  # enough terms for several blocks
    linear, quadratic, rows = (rng.integers(-2, 3, shape) / 2 for shape in (n, (n, n), (3, n)))
    names, senses = ["a", "{}", "é b", *(f"x{k}" for k in range(3, n))], ["<=", ">=", "=="]
    actual, expected_program = binary_program(names), QuadraticProgram()
    set_objective(actual, linear, quadratic, 3, maximize=True)
    add_linear_constraints(actual, sparse.csr_array(rows), senses, [1, 2, 3])
    for name in names:
        expected_program.binary_var(name)
    expected_program.maximize(3, linear, quadratic)
    for k in range(3):
        expected_program.linear_constraint(rows[k], senses[k], k + 1)
    assert actual.prettyprint() == expected_program.prettyprint()


def test_qubo_to_quadratic_program_round_trip_keeps_energies():
    rng = np.random.default_rng(1)
    qubo = Qubo.from_matrix(rng.normal(size=(5, 5)), rng.normal(size=5), 2)
    program, bits = qubo.to_quadratic_program(), rng.integers(0, 2, (10, 5))
    expected = [program.objective.evaluate(row) for row in bits]
    assert qubo.energies(bits) == pytest.approx(expected)
    assert Qubo.from_program(program).energies(bits) == pytest.approx(expected)
    program.objective.sense = program.objective.Sense.MAXIMIZE
    assert -Qubo.from_program(program).energies(bits) == pytest.approx(expected)


def test_set_objective_and_qubo_from_program_invalid_input_raises():
    program = binary_program(["a", "b"])
    with pytest.raises(ValueError, match="2 variables"):
        add_linear_constraints(program, np.ones((1, 3)), "<=", 1)
    with pytest.raises(ValueError, match="2 variables"):
        set_objective(program, [1, 2, 3])
    program.linear_constraint([1, 1], "<=", 1, "rule")
    with pytest.raises(QiskitOptimizationError, match="'rule'"):
        Qubo.from_program(program)
    with pytest.raises(TypeError, match="QuadraticProgram"):
        Qubo.from_program("program")


def test_build_program_objects_equal_those_of_qiskit_constructors():
    expected_program = QuadraticProgram("p")
    expected_program.binary_var("b")
    expected_program.integer_var(-2, 3, "n")
    expected_program.continuous_var(name="y")
    expected_program.maximize(1, [1.0, 0, 2], {("n", "y"): 3})
    expected_program.linear_constraint([1, 0, 2.5], ">=", 1, "linear")
    expected_program.quadratic_constraint([0, 1.0, 0], {("n", "b"): 2}, "==", 4, "quadratic")
    actual = build_program(as_model(expected_program), "p")

    def get_state(value):
        if isinstance(value, list):
            return list(map(get_state, value))
        if type(value).__module__.startswith(("qiskit", "scipy")) and not isinstance(value, Enum):
            return type(value), {
                k: v is actual or v is expected_program or get_state(v)
                for k, v in vars(value).items()
            }
        return value

    assert get_state(actual) == get_state(expected_program)
    assert pickle.loads(pickle.dumps(actual)).prettyprint() == expected_program.prettyprint()
    actual.linear_constraints[0].linear["n"] = 7
    assert actual.linear_constraints[0].evaluate([1, 1, 2]) == 13
    with pytest.raises(QiskitOptimizationError, match="'linear' is used twice"):
        add_linear_constraints(actual, np.ones((1, 3)), "<=", 1, ["linear"])
