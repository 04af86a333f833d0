import pytest
from docplex.mp.model import Model
from qiskit_optimization import QiskitOptimizationError

from qopt_vq.converters import ToQubo
from qopt_vq.solvers import DimodOptimizer


def test_encode_after_solve_without_convert_names_required_call():
    problem = Model()
    x = problem.binary_var_list(3)
    problem.maximize(2 * x[0] + 3 * x[1] + 4 * x[2])
    problem.add_constraint(problem.sum(x) == 2)
    converter = ToQubo()
    result = DimodOptimizer(converter=converter).solve(problem)
    with pytest.raises(QiskitOptimizationError, match=r"convert\(problem\) first.*does not change"):
        converter.encode(result)
    converter.convert(problem)
    assert converter.interpret(converter.encode(result)).tolist() == [0, 1, 1]
