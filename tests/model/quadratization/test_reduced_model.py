import itertools
import pickle

import dimod
import numpy as np
import pytest
from higher_order_programs import MapperProgram, compute_energies, generate_polynomial
from qiskit.quantum_info import SparsePauliOp
from qiskit_optimization import QiskitOptimizationError

from qopt_vq.model.energies import indices_to_bits
from qopt_vq.model.program import as_model, as_program


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize("degree", [2, 3, 4, 5, 6, 7])
def test_as_model_polynomial_has_dimod_energies_at_feasible_points(degree, vartype):
    bits = indices_to_bits(np.arange(2**7), 7).astype(float)
    for seed in range(4):
        polynomial = generate_polynomial(seed, degree, vartype, term_count=6 + 10 * seed)
        model, expected = as_model(polynomial), compute_energies(polynomial, bits)
        assert model.evaluate(bits) == pytest.approx(expected)
        assert not model.find_violations(bits).any()
        assert (model.reduction is None) == (degree == 2)
        if model.reduction:
            assert model.reduction.objective.energies(bits) == pytest.approx(expected)
            x = model.append_auxiliaries(bits[:1])
            flipped = np.abs(x - np.eye(model.num_variables)[7:])
            assert model.find_violations(flipped).any(axis=1).all()


@pytest.mark.parametrize(("kinds", "degree"), [("bbbssb", 3), ("sssss", 6), ("ibsi", 3), ("ii", 5)])
def test_as_model_mapper_problem_matches_enumeration(kinds, degree):
    for seed in range(6):
        case = MapperProgram(seed, kinds, degree)
        model = as_model(case.problem)
        domains = (range(-1, 3) if kind == "i" else (0, 1) for kind in kinds)
        x = np.array(list(itertools.product(*domains)), float)
        assert model.compute_domain_mask(x).all()
        x = x[~model.find_violations(x).any(axis=1)]
        assert dict(zip(map(tuple, x), model.evaluate(x), strict=True)) == case.objectives


def test_as_model_common_pair_shares_one_auxiliary_variable():
    model = as_model(dimod.BinaryPolynomial({"ab" + c: 1 for c in "cdefg"}, "BINARY"))
    assert model.names[7:].tolist() == ["a*b"]


def test_as_model_pauli_string_of_degree_60_has_linear_size():
    model = as_model(SparsePauliOp("Z" * 60))
    assert model.num_variables < 120
    bits = np.random.default_rng(0).integers(2, size=(20, 60))
    assert model.evaluate(bits).tolist() == ((-1) ** bits.sum(axis=1)).tolist()


@pytest.mark.parametrize("terms", [{}, {(): 3.0}, {("a",): 2.0}, {("a", "b", "c"): 0.0}])
def test_as_model_polynomial_without_higher_order_terms_is_plain(terms):
    model = as_model(dimod.BinaryPolynomial(terms, "SPIN"))
    assert model.reduction is None
    assert model.evaluate(np.ones((1, model.num_variables))) == sum(terms.values())


def test_as_model_built_program_keeps_reduction_until_edited():
    program = as_program(generate_polynomial(1, 5, "SPIN"))
    assert program.get_num_vars() > 7
    assert as_model(pickle.loads(pickle.dumps(program))).reduction.degree == 5
    program.linear_constraint({"0": 1, "1": 1}, "<=", 1, "added")
    assert as_model(program).reduction is None
    assert "added" in as_model(program).row_names


def test_as_model_invalid_term_raises():
    with pytest.raises(QiskitOptimizationError, match=r"'a\*b\*c' of the objective is not a fin"):
        as_model(dimod.BinaryPolynomial({"abc": np.nan}, "SPIN"))
    problem = MapperProgram(0).problem
    problem.continuous_var(0, 1, "c")
    problem.minimize(higher_order={3: {("c", "c", "c"): 1}})
    with pytest.raises(QiskitOptimizationError, match="3 continuous factors"):
        as_model(problem)
