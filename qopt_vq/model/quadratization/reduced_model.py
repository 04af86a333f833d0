"""Build the quadratic ``Model`` of a higher-order program.

Its variables are the program's own, followed by auxiliary ones. A quadratic equality defines each
of those, so a solver that knows nothing of polynomials still solves the right program.
"""

from dataclasses import dataclass, replace

import numpy as np
from qiskit_optimization import QiskitOptimizationError
from scipy import sparse

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray
from qopt_vq.model.builder import Constraints, add_constants, build_model, round_cancellation_error
from qopt_vq.model.model import Model, find_unique_pairs, to_name_array
from qopt_vq.model.polynomial import (
    PADDING,
    DegreeReduction,
    Polynomial,
    expand_terms,
    find_distinct_terms,
    remove_repeated_factors,
)
from qopt_vq.model.sparse_rows import build_csr

from .pairing import replace_pairs

#: The row index of the objective's terms.
OBJECTIVE_ROW = -1
#: A product of d spins has 2ᵈ terms in bits, so parity variables first shorten it to this degree.
_PARITY_DEGREE = 4
#: Up to this degree, the expansion without parity variables is tried too.
_MAX_EXPANDED_DEGREE = 6


@dataclass(frozen=True)
class HigherOrderProgram:
    """A program whose objective and constraints are sums of products of any degree.

    Term t is ``coefficients[t] · Π v[terms[t]]``, and belongs to row ``term_rows[t]``. ``terms`` is
    padded as in ``Polynomial``, but may repeat factors and rows. v is the variable x itself where
    ``spin_signs`` is 0, and otherwise the spin ``spin_signs · (2x − 1)``.
    """

    names: list[str]
    lower: FloatArray
    upper: FloatArray
    integer_mask: BoolArray
    spin_signs: FloatArray
    terms: IntArray
    coefficients: FloatArray
    term_rows: IntArray
    row_names: list[str]
    row_lower: FloatArray
    row_upper: FloatArray
    maximize: bool = False

    @classmethod
    def from_polynomial(cls, polynomial: Polynomial, names: list[str]) -> HigherOrderProgram:
        ones = np.ones(len(names))
        return cls(
            names=names,
            lower=0 * ones,
            upper=ones,
            integer_mask=ones > 0,
            spin_signs=-ones * polynomial.is_spin,
            terms=np.vstack([polynomial.terms, np.full((1, polynomial.degree), PADDING)]),
            coefficients=np.append(polynomial.coefficients, polynomial.constant),
            term_rows=np.full(len(polynomial.terms) + 1, OBJECTIVE_ROW),
            row_names=[],
            row_lower=np.zeros(0),
            row_upper=np.zeros(0),
        )

    @property
    def binary_mask(self) -> BoolArray:
        return self.integer_mask & (self.lower == 0) & (self.upper == 1)


def build_reduced_model(program: HigherOrderProgram) -> Model:
    """Return the equivalent quadratic model. It has a ``reduction`` if it has new variables."""
    _check_terms(program)
    is_spin = program.spin_signs != 0
    terms = remove_repeated_factors(program.terms, program.binary_mask, is_spin)
    program = _merge_terms(replace(program, terms=terms))
    degree = program.terms.shape[1]
    _check_continuous_factors(program)
    parity_degrees = [degree] if degree <= _MAX_EXPANDED_DEGREE else []
    if degree > _PARITY_DEGREE and is_spin.all():
        parity_degrees.append(_PARITY_DEGREE)
    reduced, reduction = min(
        (_reduce_degree(program, limit) for limit in parity_degrees or [degree]),
        # In a QUBO, a parity needs a second bit for its product.
        key=lambda candidate: (1 + candidate[1].parity_mask).sum(),
    )
    model = _build_quadratic_model(reduced, reduction)
    if not len(reduction.factors):
        return model
    return model.attach_reduction(replace(reduction, objective=_extract_polynomial(program)))


def _check_terms(program: HigherOrderProgram) -> None:
    if len(invalid := np.flatnonzero(~np.isfinite(program.coefficients))):
        raise QiskitOptimizationError(
            f"The coefficient of {_describe_term(program, invalid[0])} is not a finite number."
        )


def _check_continuous_factors(program: HigherOrderProgram) -> None:
    counts = np.append(~program.integer_mask, False)[program.terms].sum(axis=1)
    is_higher_order = (program.terms[:, 2:] != PADDING).any(axis=1)
    if len(invalid := np.flatnonzero((counts > 1) & is_higher_order)):
        raise QiskitOptimizationError(
            f"There are {counts[invalid[0]]} continuous factors in "
            f"{_describe_term(program, invalid[0])}, and a term of degree 3 or more can have one. "
            "Make the others integer variables."
        )


def _describe_term(program: HigherOrderProgram, index: int) -> str:
    product = "*".join(program.names[k] for k in program.terms[index] if k != PADDING)
    row = program.term_rows[index]
    location = "the objective" if row == OBJECTIVE_ROW else f"constraint {program.row_names[row]!r}"
    return f"the term {product or '1'!r} of {location}"


def _merge_terms(program: HigherOrderProgram) -> HigherOrderProgram:
    """Sum equal terms of each row, without the rounding error of cancellation."""
    keys, inverse = find_distinct_terms(np.c_[program.term_rows, program.terms])
    sums = np.bincount(inverse, program.coefficients, len(keys)).astype(float)
    magnitudes = np.bincount(inverse, np.abs(program.coefficients), len(keys))
    for k in np.flatnonzero((sums != np.rint(sums)) & (magnitudes > np.abs(sums))):
        sums[k] = round_cancellation_error(sums[k], magnitudes[k])
    rows, terms = keys[sums != 0, 0], keys[sums != 0, 1:]
    terms = terms[:, (terms != PADDING).any(axis=0)]
    return replace(program, terms=terms, coefficients=sums[sums != 0], term_rows=rows)


def _convert_spins_to_bits(program: HigherOrderProgram) -> HigherOrderProgram:
    signs = program.spin_signs
    if not signs.any():
        return program
    terms, coefficients, origins = expand_terms(
        program.terms, program.coefficients, -signs, np.where(signs, 2 * signs, 1)
    )
    return _merge_terms(
        replace(
            program,
            spin_signs=0 * signs,
            terms=terms,
            coefficients=coefficients,
            term_rows=program.term_rows[origins],
        )
    )


def _extract_polynomial(program: HigherOrderProgram) -> Polynomial | None:
    """Return the minimised objective, if the program has only bits and no constraints."""
    if program.row_names or not program.binary_mask.all():
        return None
    if not (is_spin := bool(program.spin_signs.all())):
        program = _convert_spins_to_bits(program)
    signs = np.append(np.where(program.spin_signs > 0, -1, 1), 1)[program.terms].prod(axis=1)
    coefficients = program.coefficients * signs * (-1 if program.maximize else 1)
    return Polynomial.from_terms(len(program.names), program.terms, coefficients, is_spin=is_spin)


def _reduce_degree(
    program: HigherOrderProgram, parity_degree: int
) -> tuple[HigherOrderProgram, DegreeReduction]:
    """Return the program in terms of degree 2, and the definitions of its new variables."""
    variable_count, degree = len(program.names), program.terms.shape[1]
    parities: IntArray = np.empty((0, 2), np.int64)
    if degree > parity_degree:
        terms, parities = replace_pairs(program.terms, program.integer_mask, parity_degree)
        program = _append_variables(replace(program, terms=terms), parities, is_parity=True)
    program = _convert_spins_to_bits(program)
    terms, products = replace_pairs(program.terms, program.integer_mask, 2)
    program = _append_variables(replace(program, terms=terms), products, is_parity=False)
    factors = np.vstack([parities, products])
    reduction = DegreeReduction(
        variable_count, degree, factors, parity_mask=np.arange(len(factors)) < len(parities)
    )
    return _move_pairs_to_products(program, products), reduction


def _append_variables(
    program: HigherOrderProgram, pairs: IntArray, *, is_parity: bool
) -> HigherOrderProgram:
    """Append a variable for each pair: its product, or the exclusive or of two spins' bits."""
    names = list(program.names)
    lower, upper, signs = (a.tolist() for a in (program.lower, program.upper, program.spin_signs))
    for i, j in pairs.tolist():
        corners = [
            a * b if a and b else 0.0 for a in (lower[i], upper[i]) for b in (lower[j], upper[j])
        ]
        names.append(f"{names[i]}{'^' if is_parity else '*'}{names[j]}")
        lower.append(max(min(corners), 0.0) if i == j else min(corners))
        upper.append(max(corners))
        signs.append(-signs[i] * signs[j] * is_parity)
    return replace(
        program,
        names=names,
        lower=np.array(lower),
        upper=np.array(upper),
        integer_mask=np.append(program.integer_mask, np.ones(len(pairs), bool)),
        spin_signs=np.array(signs),
    )


def _move_pairs_to_products(program: HigherOrderProgram, products: IntArray) -> HigherOrderProgram:
    """Write x·y as its product variable z in each constraint, and where that helps, the objective.

    The penalty weight of z must exceed the largest change in the objective from flipping it.
    """
    n, terms, values = len(program.names), program.terms.copy(), program.coefficients
    first_product = n - len(products)
    is_objective, is_pair = program.term_rows == OBJECTIVE_ROW, terms[:, 1] != PADDING
    lookup = sparse.csr_array((np.arange(first_product, n), products.T), (n, n))
    matches = np.flatnonzero(is_pair)
    if not len(products) or not len(matches):
        return program
    variables = lookup[terms[matches, 0], terms[matches, 1]]
    matches, variables = matches[variables > 0], variables[variables > 0]
    # Moving the coefficient c shifts the range of that change by c, which should centre it.
    range_sums = np.bincount(
        terms[is_objective & is_pair].ravel(), values[is_objective & is_pair].repeat(2), n
    )[variables]
    is_moved = np.abs(range_sums + 2 * values[matches]) < np.abs(range_sums)
    is_moved |= ~is_objective[matches]
    terms[matches[is_moved], 0], terms[matches[is_moved], 1] = variables[is_moved], PADDING
    return replace(program, terms=terms)


def _build_quadratic_model(program: HigherOrderProgram, reduction: DegreeReduction) -> Model:
    n, (first, second) = len(program.names), program.terms.T
    is_objective, values = program.term_rows == OBJECTIVE_ROW, program.coefficients
    is_pair = is_objective & (second != PADDING)
    # Index 0 collects the constant.
    linear = np.bincount(first[is_objective & ~is_pair] + 1, values[is_objective & ~is_pair], n + 1)
    return build_model(
        names=program.names,
        lower=program.lower,
        upper=program.upper,
        integer_mask=program.integer_mask,
        constant=linear[0],
        linear=linear[1:],
        quadratic=build_csr(values[is_pair], first[is_pair], second[is_pair], (n, n)),
        constraints=_build_constraints(_append_definitions(program, reduction)),
        maximize=program.maximize,
    )


def _append_definitions(
    program: HigherOrderProgram, reduction: DegreeReduction
) -> HigherOrderProgram:
    """Append the row z − x·y = 0 for each product, and z − x − y + 2·x·y = 0 for each parity."""
    is_parity, count = reduction.parity_mask, len(reduction.factors)
    single_factors = np.r_[
        reduction.variable_count + np.arange(count), reduction.factors[is_parity].ravel()
    ]
    single_terms = np.c_[single_factors, np.full(len(single_factors), PADDING)]
    rows = len(program.row_names) + np.arange(count)
    coefficients = np.where(is_parity, 2.0, -1.0), np.ones(count), -np.ones(2 * is_parity.sum())
    names = to_name_array(program.names[reduction.variable_count :])
    suffixes: Array = np.where(is_parity, " is a parity", " is a product").astype(object)
    return replace(
        program,
        terms=np.vstack([program.terms, reduction.factors, single_terms]),
        coefficients=np.concatenate([program.coefficients, *coefficients]),
        term_rows=np.r_[program.term_rows, rows, rows, rows[is_parity].repeat(2)],
        row_names=[*program.row_names, *(names + suffixes)],
        row_lower=np.append(program.row_lower, np.zeros(count)),
        row_upper=np.append(program.row_upper, np.zeros(count)),
    )


def _build_constraints(program: HigherOrderProgram) -> Constraints:
    n, in_row = len(program.names), program.term_rows != OBJECTIVE_ROW
    rows, values = program.term_rows[in_row], program.coefficients[in_row]
    columns, second = program.terms[in_row].T
    is_pair, is_constant = second != PADDING, columns == PADDING
    pairs, pair_indices = find_unique_pairs(columns[is_pair], second[is_pair], n)
    columns[is_pair] = n + pair_indices
    bounds = np.array([program.row_lower, program.row_upper])
    for row, constant in zip(rows[is_constant], values[is_constant], strict=True):
        bounds[:, row] = [add_constants(bound, -constant) for bound in bounds[:, row]]
    entries = values[~is_constant], rows[~is_constant], columns[~is_constant]
    matrix = build_csr(*entries, (len(program.row_names), n + len(pairs)))
    return Constraints(to_name_array(program.row_names), matrix, bounds[0], bounds[1], pairs)
