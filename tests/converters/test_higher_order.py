import dimod
import numpy as np
import pytest
from higher_order_programs import MapperProgram, compute_energies, find_minimum, generate_polynomial
from qiskit.quantum_info import SparsePauliOp
from qiskit_optimization import QuadraticProgram

from qopt_vq.converters import (
    Discretize,
    LinearizeConstraints,
    ToQubo,
    check_qubo,
    read_decoder,
    write_qubo,
)
from qopt_vq.converters.polynomial_form import prepare_polynomial
from qopt_vq.model.energies import compute_all_energies, indices_to_bits
from qopt_vq.model.program import as_model


def find_ground_states(energies):
    indices = np.flatnonzero(energies < energies.min() + 1e-9)
    return indices_to_bits(indices, len(energies).bit_length() - 1)


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize("degree", [3, 4, 5, 6])
def test_to_qubo_polynomial_ground_states_are_minima(degree, vartype):
    for seed in range(8):
        polynomial = generate_polynomial(seed, degree, vartype, 6, term_count=4)
        conversion = ToQubo(presolve=seed < 4).prepare(polynomial)
        energies, minimum = compute_all_energies(conversion.qubo), find_minimum(polynomial)
        assert conversion.exact
        assert energies.min() == pytest.approx(minimum)
        x = conversion.interpret(find_ground_states(energies))
        assert compute_energies(polynomial, x) == pytest.approx(minimum)


@pytest.mark.parametrize("prepare", [ToQubo.prepare, prepare_polynomial])
@pytest.mark.parametrize(("kinds", "degree"), [("bbbsb", 3), ("bbbbb", 5), ("ssss", 4), ("bib", 3)])
def test_prepare_higher_order_constraint_ground_states_are_optima(kinds, degree, prepare):
    checked_count = 0
    for seed in range(12):
        case = MapperProgram(seed, kinds, degree)
        conversion = prepare(ToQubo(presolve=seed < 6), as_model(case.problem))
        if conversion.num_qubits <= 18:
            checked_count += 1
            polynomial = conversion.polynomial
            energies = (
                polynomial.compute_all_energies()
                if polynomial
                else compute_all_energies(conversion.qubo)
            )
            x = conversion.interpret(find_ground_states(energies))
            assert {case.objectives[tuple(point)] for point in x} == {case.optimum}
            assert (conversion.interpret(conversion.encode(x)) == x).all()
    assert checked_count >= 4


def test_prepare_polynomial_equality_constraint_has_one_bit_per_variable():
    problem = MapperProgram(2, "bbbbbb").problem
    problem.minimize(higher_order={4: {(0, 1, 2, 3): -3, (2, 3, 4, 5): 2}})
    conversion = prepare_polynomial(ToQubo(presolve=False), as_model(problem))
    assert conversion.names == [variable.name for variable in problem.variables]


def test_to_qubo_explicit_product_constraint_adds_no_bit():
    program = QuadraticProgram()
    program.binary_var_list(3)
    program.minimize(linear=[1, 1, -3])
    program.quadratic_constraint({"x2": 2}, {("x0", "x1"): -2}, "==", 0, "and")
    converter = ToQubo(presolve=False)
    qubo = converter.convert(program)
    assert qubo.get_num_vars() == 3
    assert check_qubo(program, qubo)
    assert list(converter.explain().constraints) == ["and"]


def test_explain_polynomial_shows_degree_and_weights():
    explanation = ToQubo(presolve=False).explain(dimod.BinaryPolynomial({"abc": -5}, "BINARY"))
    assert "variables: 3, constraints: 0" in repr(explanation)
    assert "3 to 2, with 1 auxiliary" in repr(explanation)
    assert explanation.constraints["a*b is a product"].weight > 0


def test_to_qubo_tuned_polynomial_decodes_every_state_as_feasible():
    polynomial, converter = generate_polynomial(0, 4, "SPIN"), ToQubo(tune=True)
    bits = np.random.default_rng(0).integers(
        2, size=(50, converter.convert(polynomial).get_num_vars())
    )
    answers = converter.decode(bits)
    assert all(answer.feasible for answer in answers)
    expected = compute_energies(polynomial, [answer.x for answer in answers])
    assert [answer.fval for answer in answers] == pytest.approx(expected)


def test_check_qubo_polynomial_reports_only_its_variables():
    polynomial = dimod.BinaryPolynomial({"abc": 4, "a": -1, "b": -1, "c": -2}, "BINARY")
    converter = ToQubo(presolve=False)
    assert check_qubo(polynomial, converter.convert(polynomial), converter.interpret)
    assert check_qubo(polynomial, dimod.make_quadratic(polynomial, 5, "BINARY"))
    verdict = check_qubo(polynomial, dimod.make_quadratic(polynomial, 0.5, "BINARY"))
    assert verdict.x == {"a": 1, "b": 1, "c": 1}


@pytest.mark.parametrize("discretize", [None, 3])
def test_read_decoder_polynomial_returns_only_its_variables(tmp_path, discretize):
    operator = SparsePauliOp(["ZZZZZZZ", "IZZZIII", "IIIIIIZ"], [2, -1, 0.5])
    write_qubo(operator, tmp_path / "a.qubo", ToQubo(presolve=False), discretize=discretize)
    decoder = read_decoder(tmp_path / "a.qubo")
    assert decoder.names == [f"x{k}" for k in range(7)]
    diagonal = operator.to_matrix().diagonal().real
    for answer in decoder.decode(
        np.random.default_rng(0).integers(2, size=(9, len(decoder.bit_names)))
    ):
        assert answer.fval == diagonal[int(answer.x @ 2 ** np.arange(7))]


@pytest.mark.parametrize("stage", [LinearizeConstraints(), Discretize()])
def test_stage_interpret_polynomial_returns_only_its_variables(stage):
    program = stage.convert(generate_polynomial(0, 3, "SPIN"))
    assert stage.interpret(np.ones(program.get_num_vars())).tolist() == [1] * 7
