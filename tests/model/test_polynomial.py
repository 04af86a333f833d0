import dimod
import numpy as np
import pytest
from qiskit.circuit import Parameter
from qiskit.quantum_info import SparsePauliOp
from qiskit_optimization import QiskitOptimizationError

from qopt_vq.model.energies import indices_to_bits
from qopt_vq.model.polynomial import Polynomial
from qopt_vq.model.translators.polynomials import read_binary_polynomial, read_pauli_operator

BITS = indices_to_bits(np.arange(2**6), 6)


@pytest.mark.parametrize("is_spin", [False, True])
@pytest.mark.parametrize("term_count", [0, 1, 30])
def test_polynomial_repeated_factors_and_terms_energies_match_definition(is_spin, term_count):
    rng = np.random.default_rng(term_count)
    terms = [rng.integers(6, size=rng.integers(8)).tolist() for _ in range(term_count)]
    coefficients = rng.normal(size=term_count)
    values = 1 - 2.0 * BITS if is_spin else BITS
    expected = 2 + sum(
        c * values[:, term].prod(axis=1) for term, c in zip(terms, coefficients, strict=True)
    )
    polynomial = Polynomial.from_terms(6, terms, coefficients, 2, is_spin=is_spin)
    for form in (polynomial.to_spin(), polynomial.to_binary()):
        assert form.energies(BITS) == pytest.approx(expected)
        assert form.compute_all_energies() == pytest.approx(expected)


def test_to_binary_degree_40_raises():
    with pytest.raises(QiskitOptimizationError, match="degree up to 40"):
        Polynomial.from_terms(40, [range(40)], [1], is_spin=True).to_binary()


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_read_binary_polynomial_either_vartype_matches_dimod(vartype):
    source = dimod.BinaryPolynomial({(10, 2, 1): 3.0, (5, 4, 3, 1): -2.0, (2,): 1, (): 7}, vartype)
    polynomial, names = read_binary_polynomial(source)
    assert names == ["1", "2", "3", "4", "5", "10"]
    values = 2 * BITS.astype(int) - 1 if vartype == "SPIN" else BITS
    assert polynomial.energies(BITS) == pytest.approx(source.energies((values, [*map(int, names)])))


def test_read_pauli_operator_diagonal_matches_matrix():
    operator = SparsePauliOp(["ZZZI", "IIIZ", "IIII", "ZIZZ", "ZZZI"], [1, -2, 3, 0.5, 4])
    energies = read_pauli_operator(operator)[0].compute_all_energies()
    assert energies == pytest.approx(operator.to_matrix().diagonal().real)


@pytest.mark.parametrize(
    ("label", "coefficient", "message"),
    [("XZ", 1, "not diagonal"), ("ZZ", 1j, "real"), ("ZZ", Parameter("a"), "unbound")],
)
def test_read_pauli_operator_invalid_term_raises(label, coefficient, message):
    with pytest.raises(QiskitOptimizationError, match=message):
        read_pauli_operator(SparsePauliOp([label], np.array([coefficient])))
