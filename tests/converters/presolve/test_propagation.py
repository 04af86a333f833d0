import itertools

import numpy as np
import pytest
from qiskit_optimization import QuadraticProgram

from qopt_vq.converters import InfeasibleError
from qopt_vq.converters.presolve.activity import OneSidedConstraints
from qopt_vq.converters.presolve.propagation import propagate_bounds
from qopt_vq.model.program import as_model
from qopt_vq.solvers import DimodOptimizer, SimulatedQPU


def make_product_program(lower, upper, sense, side, pair=(0, 1)):
    program = QuadraticProgram()
    program.integer_var_list(2, lower, upper)
    program.quadratic_constraint(None, {pair: 1}, sense, side)
    return program


@pytest.mark.parametrize("sense", ["<=", "==", ">="])
@pytest.mark.parametrize("pair", [(0, 1), (0, 0)])
def test_propagate_bounds_products_keep_every_feasible_point(sense, pair):
    for lower, side in itertools.product([-2, 0, 1, 3], range(-1, 40, 2)):
        model = as_model(make_product_program(lower, 7, sense, side, pair))
        x = np.array(list(itertools.product(range(lower, 8), repeat=2)), float)
        x = x[~model.find_violations(x).any(axis=1)]
        try:
            tightened = propagate_bounds(model, OneSidedConstraints.from_model(model)) or model
        except InfeasibleError:
            assert not len(x)
        else:
            assert tightened.compute_domain_mask(x).all()


@pytest.mark.parametrize("upper", [31, 186])
def test_solve_factoring_on_simulated_pegasus_finds_factors(upper):
    result = DimodOptimizer(SimulatedQPU("pegasus")).solve(
        make_product_program(2, upper, "==", 187)
    )
    assert sorted(result.x) == [11, 17]
