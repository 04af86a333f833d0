"""Translation of dimod's ``BinaryPolynomial`` and of Qiskit's diagonal operators."""

from contextlib import suppress
from typing import Any

import numpy as np
from qiskit_optimization import QiskitOptimizationError

from qopt_vq.model.model import Model
from qopt_vq.model.polynomial import PADDING, Polynomial, pad_terms
from qopt_vq.model.quadratization.reduced_model import HigherOrderProgram, build_reduced_model
from qopt_vq.model.sparse_rows import expand_counts

#: An imaginary part below this fraction of the largest coefficient is rounding error.
_IMAGINARY_TOLERANCE = 1e-12


def translate_binary_polynomial(polynomial: Any) -> tuple[Model, str]:
    """Return the model of a ``BinaryPolynomial``, and an empty program name."""
    program = HigherOrderProgram.from_polynomial(*read_binary_polynomial(polynomial))
    return build_reduced_model(program), ""


def translate_pauli_operator(operator: Any) -> tuple[Model, str]:
    """Return the model of a diagonal ``SparsePauliOp``, and an empty program name."""
    program = HigherOrderProgram.from_polynomial(*read_pauli_operator(operator))
    return build_reduced_model(program), ""


def read_binary_polynomial(polynomial: Any) -> tuple[Polynomial, list[str]]:
    """Return the arrays and variable names of a ``BinaryPolynomial``. A spin s is 2a − 1.

    dimod keeps the variables in a set, so they are sorted here.
    """
    labels = sorted(polynomial.variables, key=repr)
    with suppress(TypeError):  # labels of several types
        labels = sorted(labels)
    indices = {label: index for index, label in enumerate(labels)}
    terms = pad_terms([indices[label] for label in term] for term in polynomial)
    coefficients = np.fromiter(polynomial.values(), float, len(terms))
    if is_spin := polynomial.vartype.name == "SPIN":
        coefficients *= (-1.0) ** np.count_nonzero(terms != PADDING, axis=1)
    arrays = Polynomial.from_terms(len(labels), terms, coefficients, is_spin=is_spin)
    return arrays, list(map(str, labels))


def read_pauli_operator(operator: Any) -> tuple[Polynomial, list[str]]:
    """Return the arrays and variable names of a ``SparsePauliOp``. Qubit k is the bit xk."""
    try:
        coefficients = operator.coeffs.astype(complex) * (-1j) ** operator.paulis.phase
    except TypeError, RuntimeError:
        raise QiskitOptimizationError(
            "The operator has unbound parameters. Call assign_parameters() first."
        ) from None
    if len(invalid := np.flatnonzero(operator.paulis.x.any(axis=1) & (coefficients != 0))):
        raise QiskitOptimizationError(
            f"The operator is not diagonal: it has the term {operator.paulis[invalid[0]]}. "
            "An objective can have only I and Z."
        )
    tolerance = _IMAGINARY_TOLERANCE * np.abs(coefficients).max(initial=0)
    if len(invalid := np.flatnonzero(np.abs(coefficients.imag) > tolerance)):
        raise QiskitOptimizationError(
            f"The operator's term {operator.paulis[invalid[0]]} has the coefficient "
            f"{coefficients[invalid[0]]}. An objective needs real coefficients."
        )
    degrees = np.count_nonzero(operator.paulis.z, axis=1)
    terms = np.full((len(degrees), degrees.max(initial=0)), PADDING)
    terms[expand_counts(degrees)] = operator.paulis.z.nonzero()[1]
    arrays = Polynomial.from_terms(operator.num_qubits, terms, coefficients.real, is_spin=True)
    return arrays, [f"x{qubit}" for qubit in range(operator.num_qubits)]
