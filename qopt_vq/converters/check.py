"""Verify a user's QUBO against its program by exhaustive enumeration."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from qiskit_optimization import QiskitOptimizationError
from scipy import sparse

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray
from qopt_vq.model.energies import indices_to_bits, tabulate_energies
from qopt_vq.model.model import Model
from qopt_vq.model.program import Program, as_model
from qopt_vq.model.qubo import Qubo

from .errors import InfeasibleError
from .presolve.activity import OneSidedConstraints
from .presolve.integer_scaling import scale_to_integers
from .presolve.propagation import propagate_bounds
from .presolve.reductions import normalize_rows
from .substitution import compute_shifted_linear

_MAX_BITS = 22
_BLOCK_SIZE = 2**14
_MAX_PROPAGATION_ROUNDS = 24  # enough to propagate a bound along a chain of 22 variables


@dataclass(frozen=True, repr=False)
class Verdict:
    """The result of ``check_qubo``: true if the QUBO is correct, and printed as its message.

    Attributes:
        bits: a ground state that is not an optimum, keyed by QUBO variable name, or None.
        x: the program's variables for that state, or None.
    """

    message: str
    bits: dict[str, int] | None = None
    x: dict[str, float] | None = None

    def __bool__(self) -> bool:
        return self.bits is None

    def __repr__(self) -> str:
        return self.message


def check_qubo(
    program: Program,
    qubo: Program | Qubo | ArrayLike,
    interpret: Callable[[FloatArray], ArrayLike] | None = None,
) -> Verdict:
    """Check that every ground state of ``qubo`` is an optimum, or return a counterexample.

    Args:
        program: a program of bounded integers and binaries, with up to 2²² points.
        qubo: up to 22 bits, as a program or docplex model without constraints, as a ``Qubo``, or
            as a square matrix Q with the energy ``a @ Q @ a``.
        interpret: maps one bit string to the program's variables. By default they are the bits
            of the same names, or the first bits of a matrix, and all other bits are slack.
    """
    if interpret is not None and not callable(interpret):
        raise TypeError(
            f"interpret must be a function such as converter.interpret, not a "
            f"{type(interpret).__name__}."
        )
    source = as_model(program)
    integer_model = scale_to_integers(source)
    qubo_arrays, bit_names = _read_qubo(qubo)
    if interpret is None:
        bit_indices = _find_bit_indices(source, bit_names, by_name=isinstance(qubo, Program))
    variable_count = len(source.original_names)
    optimum, is_optimal = _find_optimum(_tighten_for_enumeration(integer_model, source), source)
    states = _find_ground_states(qubo_arrays)
    for start in range(0, len(states), _BLOCK_SIZE):
        bits = indices_to_bits(states[start : start + _BLOCK_SIZE], len(bit_names)).astype(float)
        if interpret is None:
            x = bits[:, bit_indices]
        else:
            x = _to_float_array(
                [np.ravel(interpret(row.copy())) for row in bits], "interpret's answer"
            )
            if x.shape[1] != variable_count:
                raise ValueError(
                    f"interpret gave {x.shape[1]} values. Give one for each of the program's "
                    f"{variable_count} variables."
                )
        x = source.append_auxiliaries(x)
        in_domain = integer_model.compute_domain_mask(x)
        violated = integer_model.find_violations(x)
        is_correct = in_domain.all(axis=1) & ~violated.any(axis=1) & is_optimal(x)
        if is_correct.all():
            continue
        index = is_correct.argmin()
        if not in_domain[index].all():
            name = source.names[in_domain[index].argmin()]
            failure_reason = f"puts {name!r} at a value that it cannot take"
        elif violated[index].any():
            failure_reason = "violates " + ", ".join(map(repr, source.row_names[violated[index]]))
        else:
            objective = source.evaluate(x[[index]])[0]
            failure_reason = f"is feasible, but its objective is only {objective:.15g}"
        state = dict(zip(bit_names, map(int, bits[index]), strict=True))
        point = dict(zip(source.original_names, x[index].tolist(), strict=False))
        best_point = dict(zip(source.original_names, optimum, strict=False))
        interpretation = "" if interpret is None else f", which means {_format_assignment(point)}"
        return Verdict(
            f"Wrong: one ground state is {_format_assignment(state)}{interpretation}.\n"
            f"It has energy {qubo_arrays.energies(bits[[index]])[0]:.15g}, and {failure_reason}.\n"
            f"An optimum is {_format_assignment(best_point)}, "
            f"with objective {source.evaluate(optimum[None])[0]:.15g}.",
            state,
            point,
        )
    return Verdict(
        f"Right: every ground state is an optimum "
        f"({len(states):,} of {2 ** len(bit_names):,} states)."
    )


def _read_qubo(qubo: Program | Qubo | ArrayLike) -> tuple[Qubo, list[str]]:
    names = None
    if isinstance(qubo, Program):
        qubo_arrays, names = Qubo.from_program(qubo), list(as_model(qubo).names)
    elif isinstance(qubo, Qubo):
        qubo_arrays = qubo
    else:
        matrix = _to_float_array(qubo, "qubo")
        if matrix.ndim != 2 or len(matrix) != matrix.shape[1]:
            raise ValueError(f"qubo has shape {matrix.shape}. Give a square matrix or a program.")
        qubo_arrays = Qubo.from_matrix(matrix, np.zeros(len(matrix)))
    if not np.isfinite(np.append(qubo_arrays.linear, qubo_arrays.quadratic.data)).all():
        raise ValueError("qubo has a coefficient that is not a finite number.")
    if qubo_arrays.num_variables > _MAX_BITS:
        raise QiskitOptimizationError(
            f"The QUBO has {qubo_arrays.num_variables} bits, and check_qubo can enumerate states "
            f"of up to {_MAX_BITS}. Check a smaller instance."
        )
    return qubo_arrays, names or [f"a{k}" for k in range(qubo_arrays.num_variables)]


def _to_float_array(values: Any, name: str) -> FloatArray:
    array = np.asarray(values.toarray() if sparse.issparse(values) else values)
    with suppress(TypeError, ValueError):
        if array.dtype.kind != "c":
            return array.astype(float)
    raise ValueError(
        f"{name} holds {type(array.flat[0]).__name__}, not real numbers. Give an array in the "
        "order of the variables."
    )


def _find_bit_indices(source: Model, bit_names: list[str], by_name: bool) -> list[int]:
    """Return the index in ``bit_names`` of each of the program's variables."""
    for k, name in enumerate(source.original_names):
        if source.lower[k] < 0 or source.upper[k] > 1:
            reason = "is an integer"
        elif name not in bit_names if by_name else k >= len(bit_names):
            reason = "is not among the QUBO's bits"
        else:
            continue
        raise QiskitOptimizationError(
            f"Variable {name!r} {reason}. Pass interpret=, a function from a bit string to the "
            "program's variables, such as a converter's interpret."
        )
    return [bit_names.index(name) if by_name else k for k, name in enumerate(source.original_names)]


def _tighten_for_enumeration(integer_model: Model, source: Model) -> Model:
    """Return the model with bounds propagated until it has at most 2²² points."""
    for _ in range(_MAX_PROPAGATION_ROUNDS):
        value_counts = source.drop_auxiliaries(integer_model.upper - integer_model.lower + 1)
        if np.log2(value_counts).sum() <= _MAX_BITS:
            return integer_model
        integer_model = normalize_rows(integer_model)
        integer_model = (
            propagate_bounds(integer_model, OneSidedConstraints.from_model(integer_model))
            or integer_model
        )
    raise QiskitOptimizationError(
        f"The program has over {2**_MAX_BITS:,} points, too many to enumerate. Narrow the bounds "
        f"of {integer_model.names[value_counts.argmax()]!r}, or check a smaller instance."
    )


def _find_optimum(
    integer_model: Model, source: Model
) -> tuple[FloatArray, Callable[[Array], BoolArray]]:
    """Return an optimum found by enumeration, and a predicate for points of equal cost."""
    value_counts = integer_model.upper - integer_model.lower + 1
    # Shifting the origin to the lower bounds avoids rounding error from a large constant.
    shifted_model = replace(
        integer_model, linear=compute_shifted_linear(integer_model, integer_model.lower)
    )
    radices = source.drop_auxiliaries(value_counts)
    strides, point_count = np.cumprod(radices) / radices, int(radices.prod())
    best_point, best_cost = None, np.inf
    for start in range(0, point_count, _BLOCK_SIZE):
        indices = np.arange(start, min(start + _BLOCK_SIZE, point_count))[:, None]
        x = indices // strides % radices + source.drop_auxiliaries(integer_model.lower)
        x = source.append_auxiliaries(x)
        offsets = x - integer_model.lower
        is_excluded = ~integer_model.compute_domain_mask(x).all(axis=1)
        is_excluded |= integer_model.find_violations(x).any(axis=1)
        costs = np.where(is_excluded, np.inf, shifted_model.compute_costs(offsets))
        if costs.min() < best_cost:
            best_point, best_cost = offsets[costs.argmin()] + integer_model.lower, costs.min()
    if best_point is None:
        raise InfeasibleError("The program is infeasible, so no QUBO can be right for it.")
    objective_magnitude = (
        np.abs(shifted_model.linear) @ value_counts
        + value_counts @ abs(shifted_model.quadratic) @ value_counts
    )
    tolerance = 0.0 if integer_model.objective_step else 2.0**-49 * objective_magnitude
    return (
        best_point,
        lambda x: shifted_model.compute_costs(x - integer_model.lower) <= best_cost + tolerance,
    )


def _find_ground_states(qubo: Qubo) -> IntArray:
    """Return the ground states as integers. Energies within rounding error count as equal."""
    matrix = qubo.quadratic.toarray()
    energies = tabulate_energies(qubo.linear, matrix)
    # Only the terms that are active in a state contribute to its rounding error.
    tolerance = 2.0**-52 * tabulate_energies(np.abs(qubo.linear), np.abs(matrix))
    return np.flatnonzero(energies - tolerance <= (energies + tolerance).min())


def _format_assignment(values: dict[str, int] | dict[str, float]) -> str:
    return ", ".join(f"{name}={value:.15g}" for name, value in values.items())
