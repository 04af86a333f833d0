"""The cardinality constraints that an XY mixer preserves, and the QUBO without their penalties."""

import copy
from dataclasses import replace
from functools import cached_property
from math import ceil, comb, floor, log2
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import BoolArray, FloatArray, IntArray
from qopt_vq.converters import Conversion, Qubo, ToQubo
from qopt_vq.converters.polynomial_form import remove_product_bits
from qopt_vq.model.ising import compute_mean_fields
from qopt_vq.model.model import Model, to_name_array

from .simulation.hamiltonian import HigherOrderHamiltonian
from .simulation.xy import CardinalityGroup

_RELATIVE_TOLERANCE = 1e-12  # bounds the rounding error of a coefficient


class _CardinalityConstraint(NamedTuple):
    """Rows on the same binaries, which together bound the number of ones among them."""

    rows: list[int]
    variables: IntArray
    min_ones: int
    max_ones: int

    @property
    def slack_count(self) -> int:
        """The number of unary slack bits that make the constraint an equality."""
        return self.max_ones - self.min_ones


def _find_cardinality_constraints(model: Model) -> list[_CardinalityConstraint]:
    """Return disjoint cardinality constraints, the most restrictive per bit first."""
    rows, merged = model.constraint_matrix, dict[frozenset[int], _CardinalityConstraint]()
    binary = np.r_[model.binary_mask, np.zeros(len(model.product_pairs), bool)]
    for row in range(rows.shape[0]):
        span = slice(rows.indptr[row], rows.indptr[row + 1])
        variables, weights, size = rows.indices[span], rows.data[span], span.stop - span.start
        if size < 2 or not binary[variables].all() or np.ptp(weights):
            continue
        low, high = np.sort(np.array([model.row_lower[row], model.row_upper[row]]) / weights[0])
        low, high = np.clip([low, high], -1, size + 1)
        min_ones = max(ceil(low * (1 - _RELATIVE_TOLERANCE)), 0)
        max_ones = min(floor(high * (1 + _RELATIVE_TOLERANCE)), size)
        key = frozenset(variables.tolist())
        previous = merged.get(key, _CardinalityConstraint([], variables, min_ones, max_ones))
        merged[key] = _CardinalityConstraint(
            [*previous.rows, row],
            variables,
            max(min_ones, previous.min_ones),
            min(max_ones, previous.max_ones),
        )
    # A wider range would take more qubits and states than its penalty does.
    candidates = [
        constraint
        for constraint in merged.values()
        if 0 <= constraint.slack_count <= len(constraint.variables) / 2
    ]

    def compute_sort_key(constraint: _CardinalityConstraint) -> tuple[bool, float]:
        size = len(constraint.variables)
        state_count = comb(size + constraint.slack_count, constraint.max_ones)
        return constraint.slack_count > 0, log2(state_count) / size

    chosen, used_variables = [], set[int]()
    for constraint in sorted(candidates, key=compute_sort_key):
        if used_variables.isdisjoint(constraint.variables):
            used_variables.update(constraint.variables)
            chosen.append(constraint)
    return chosen


class GroupedConversion:
    """A conversion whose QUBO is valid only on the bit strings that satisfy its ``groups``.

    The whole program is converted, so presolve and the weights see every constraint. The groups'
    penalties, which are constant on those strings, are then removed.

    Attributes:
        kept_constraints: the names of the constraints that the groups enforce.
    """

    def __init__(self, model: Model, converter: ToQubo) -> None:
        self.source = self.presolved = model
        self._constraints = constraints = _find_cardinality_constraints(model)
        self._rows = [row for constraint in constraints for row in constraint.rows]
        self.kept_constraints = tuple(model.row_names[self._rows])
        if len(self.kept_constraints) == len(model.row_names):
            converter = copy.copy(converter)
            converter.tune = False  # no penalty is left to tune
        extended_model, members = _add_slack_bits(model, constraints)
        self._inner = converter.prepare(extended_model)
        if model.reduction:
            self._inner = remove_product_bits(self._inner)
        if not model.integer_mask.all():  # polishing needs integers
            self.presolved = self._inner.presolved
        offset, bit_weights = _compute_bit_encoding(self._inner)
        self.groups = []
        for constraint, variables in zip(constraints, members, strict=True):
            # Presolve may have fixed some of the variables.
            qubits = np.flatnonzero(bit_weights[:, variables].any(axis=1))
            if len(qubits):
                self.groups.append(
                    CardinalityGroup(qubits, constraint.max_ones - round(offset[variables].sum()))
                )

    @cached_property
    def qubo(self) -> Qubo:
        """The energy that QAOA samples. For a polynomial it is a ``HigherOrderHamiltonian``."""
        if (polynomial := self._inner.polynomial) is None:
            return _remove_group_penalties(self._inner.qubo, self.groups)
        hamiltonian = HigherOrderHamiltonian.from_polynomial(polynomial)
        return replace(hamiltonian, **vars(_remove_group_penalties(hamiltonian, self.groups)))

    def to_presolved(self, x: FloatArray) -> FloatArray:
        if self.presolved is self.source:
            return self.source.append_auxiliaries(x)
        return self._inner.to_presolved(self._append_slack_values(x))

    def restore(self, x: FloatArray) -> FloatArray:
        return self._inner.restore(x)[:, : self.source.num_variables]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def interpret(self, bits: FloatArray) -> FloatArray:
        return self._inner.interpret(bits)[:, : len(self.source.original_names)]

    def evaluate(self, x: FloatArray) -> FloatArray:
        return self.source.evaluate(x)

    def compute_costs(self, x: FloatArray) -> FloatArray:
        return self._inner.compute_costs(self._append_slack_values(x))

    def find_violations(self, x: FloatArray) -> BoolArray:
        broken = self._inner.find_violations(self._append_slack_values(x))
        broken[:, self._rows] &= self.source.find_violations(x)[
            :, self._rows
        ]  # which end of a range
        return broken

    def is_feasible(self, x: FloatArray) -> BoolArray:
        return self._inner.is_feasible(self._append_slack_values(x))

    def _append_slack_values(self, x: FloatArray) -> FloatArray:
        x = self.source.append_auxiliaries(x)
        deficits = (
            c.max_ones - x[:, c.variables].sum(axis=1, keepdims=True) for c in self._constraints
        )
        slack_bits = (
            np.arange(c.slack_count) < deficit
            for c, deficit in zip(self._constraints, deficits, strict=True)
        )
        return np.hstack([x, *slack_bits])


def _add_slack_bits(
    model: Model, constraints: list[_CardinalityConstraint]
) -> tuple[Model, list[IntArray]]:
    """Return the model with the slack bits, and the variables that each equality then sums."""
    size, names, members = model.num_variables, list[str](), []
    slack_columns = sparse.csr_array(
        (len(model.row_lower), sum(constraint.slack_count for constraint in constraints))
    )
    rows = sparse.lil_array(
        sparse.hstack(
            [model.constraint_matrix[:, :size], slack_columns, model.constraint_matrix[:, size:]]
        )
    )
    low, high = model.row_lower.copy(), model.row_upper.copy()
    for constraint in constraints:
        members.append(
            np.r_[constraint.variables, size + len(names) + np.arange(constraint.slack_count)]
        )
        names += [
            f"{model.row_names[constraint.rows[0]]}@spare@{k}"
            for k in range(constraint.slack_count)
        ]
        rows[np.ix_(constraint.rows, members[-1])] = 1
        low[constraint.rows] = high[constraint.rows] = constraint.max_ones
    extended_model = model.add_binary_variables(to_name_array(names), rows.tocsr())
    return replace(
        extended_model, row_lower=low, row_upper=high, product_pairs=model.product_pairs
    ), members


def _remove_group_penalties(qubo: Qubo, groups: list[CardinalityGroup]) -> Qubo:
    """Remove from each group the coefficient common to its pairs, and that common to its bits."""
    upper, linear, constant = qubo.quadratic.toarray(), qubo.linear.copy(), qubo.constant
    bit_probabilities = np.full(len(linear), 0.5)
    for qubits, hamming_weight in groups:
        bit_probabilities[qubits] = hamming_weight / len(qubits)
        pairs = tuple(qubits[side] for side in np.triu_indices(len(qubits), 1))
        if hamming_weight < 2:
            upper[pairs] = 0  # no two are ever 1 together
            continue
        common = np.median(upper[pairs])
        residuals = upper[pairs] - common
        upper[pairs] = residuals * (np.abs(residuals) > _RELATIVE_TOLERANCE * abs(common))
        constant += common * comb(hamming_weight, 2)
    quadratic = sparse.csr_array(upper)
    fields = compute_mean_fields(Qubo(quadratic, linear), bit_probabilities)
    for qubits, hamming_weight in groups:
        linear[qubits] -= fields[qubits].mean()
        constant += hamming_weight * float(fields[qubits].mean())
    return Qubo(quadratic, linear, float(constant))


def _compute_bit_encoding(conversion: Conversion) -> tuple[FloatArray, FloatArray]:
    """Return the program's point when all bits are 0, and a row for what each bit adds to it."""
    size = conversion.num_qubits
    points = conversion.interpret(np.eye(size + 1, size))
    return points[-1], points[:-1] - points[-1]
