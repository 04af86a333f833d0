"""Presolve on long chains takes a few passes over the model, and not one for each link."""

import numpy as np
import pytest
from qiskit_optimization import INFINITY, QuadraticProgram
from scipy import sparse

from qopt_vq.converters import InfeasibleError, ToQubo, add_linear_constraints, set_objective
from qopt_vq.converters.presolve.activity import OneSidedConstraints

VARIABLE_COUNT = 1200


def make_chain_program(upper, first_coefficient, second_coefficient, rhs):
    """first·x[k] + second·x[k + 1] >= rhs, with the rows in random order."""
    program = QuadraticProgram()
    program.integer_var_list(VARIABLE_COUNT, 0, upper)
    rows = first_coefficient * sparse.eye_array(
        VARIABLE_COUNT - 1, VARIABLE_COUNT
    ) + second_coefficient * sparse.eye_array(VARIABLE_COUNT - 1, VARIABLE_COUNT, k=1)
    add_linear_constraints(
        program, rows.tocsr()[np.random.default_rng(0).permutation(VARIABLE_COUNT - 1)], ">=", rhs
    )
    return program


@pytest.fixture(autouse=True)
def assert_few_passes(monkeypatch):
    passes, original_constructor = [], OneSidedConstraints.from_model
    monkeypatch.setattr(
        OneSidedConstraints,
        "from_model",
        lambda model: passes.append(1) or original_constructor(model),
    )
    yield
    assert 0 < len(passes) < 30


def test_presolve_unbounded_integer_chain_propagates_bound():
    program = make_chain_program(INFINITY, 1, -1, 1)
    program.variables[0].upperbound = VARIABLE_COUNT - 1
    set_objective(program, -np.ones(VARIABLE_COUNT))
    conversion = ToQubo().prepare(program)
    assert conversion.interpret([]).tolist() == list(range(VARIABLE_COUNT))[::-1]


def test_presolve_contradiction_at_chain_end_raises_infeasible_error():
    program = make_chain_program(1, 1, -1, 0)
    program.variables[0].upperbound, program.variables[-1].lowerbound = 0, 1
    with pytest.raises(InfeasibleError):
        ToQubo().prepare(program)


def test_presolve_long_path_stops_after_few_rounds():
    program = make_chain_program(1, 1, 1, 1)
    set_objective(program, np.ones(VARIABLE_COUNT))
    assert ToQubo().prepare(program).exact
