"""Fast conversion between arrays and Qiskit's ``QuadraticProgram``.

Qiskit's and scipy's constructors check every variable and row, which takes many times as long as
parsing them from a file. So the objects' private fields are set directly here, and a test
compares them with those of the constructors.
"""

import gc
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from qiskit_optimization import INFINITY, QiskitOptimizationError, QuadraticProgram
from qiskit_optimization.problems import (
    Constraint,
    LinearConstraint,
    LinearExpression,
    QuadraticConstraint,
    QuadraticExpression,
    Variable,
)
from scipy import sparse

from qopt_vq._utils.typing import Array, FloatArray, IntArray

from .builder import check_bounds, decode_infinity
from .model import Model, find_unique_pairs, to_name_array
from .naming import deduplicate_names, fill_default_names
from .sparse_rows import build_csr, fold_to_upper_triangle

_BLOCK_SIZE = 2048


@contextmanager
def disable_gc() -> Iterator[None]:
    """Pause the garbage collector, which would traverse the new objects repeatedly."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@disable_gc()
def create_program(
    names: Iterable[str], lower: Array, upper: Array, integer: Array, name: str = ""
) -> QuadraticProgram:
    """Return a program that has only these variables. Duplicate names get a numeric suffix."""
    variable_names = deduplicate_names(names)
    check_bounds(variable_names, lower, upper)
    float_bounds = np.clip(np.array([lower, upper], dtype=float), -INFINITY, INFINITY)
    integral_mask = (
        integer & (np.abs(float_bounds) < 2**53) & (float_bounds == np.rint(float_bounds))
    )
    bounds = float_bounds.astype(object)
    bounds[integral_mask] = float_bounds[integral_mask].astype(np.int64)
    types = np.array([Variable.Type.CONTINUOUS, Variable.Type.INTEGER, Variable.Type.BINARY])
    variable_types = types[integer * (1 + ((lower == 0) & (upper == 1)))]
    program = QuadraticProgram(name)
    append_variable, allocate = program.variables.append, Variable.__new__
    for variable_name, lower_bound, upper_bound, variable_type in zip(
        variable_names, *bounds.tolist(), variable_types.tolist(), strict=True
    ):
        variable = allocate(Variable)
        variable._quadratic_program = program
        variable._name = variable_name
        variable._lowerbound = lower_bound
        variable._upperbound = upper_bound
        variable._vartype = variable_type
        append_variable(variable)
    program.variables_index.update(zip(variable_names, range(len(variable_names)), strict=True))
    return program


def binary_program(names: Iterable[str], name: str = "") -> QuadraticProgram:
    """Return a program called ``name``, with one binary variable for each of ``names``.

    Complete it with ``set_objective`` and ``add_linear_constraints``. For a large program, these
    functions are much faster than Qiskit's methods.
    """
    variable_names = list(names)
    _check_new_names(variable_names, "Variable")
    ones = np.ones(len(variable_names))
    return create_program(variable_names, 0 * ones, ones, ones > 0, name)


@disable_gc()
def set_objective(
    program: QuadraticProgram,
    linear: ArrayLike,
    quadratic: Array | sparse.sparray | None = None,
    constant: float = 0.0,
    *,
    maximize: bool = False,
) -> None:
    """Set the objective of ``program`` to ``constant + linear @ x + x @ quadratic @ x``, in place.

    Args:
        program: a program with n variables.
        linear: the linear coefficients, of shape (n,).
        quadratic: a dense or sparse matrix of shape (n, n), or None for a linear objective.
        constant: the constant term.
        maximize: whether the objective is maximised instead of minimised.
    """
    n = program.get_num_vars()
    vector = np.asarray(linear, dtype=float)
    if vector.shape != (n,):
        raise ValueError(f"linear has shape {vector.shape}, but the program has {n} variables.")
    (program.maximize if maximize else program.minimize)(float(constant))
    nonzero_indices = np.flatnonzero(vector)
    keys = ((0, column) for column in nonzero_indices.tolist())
    _update_dok(program.objective.linear.coefficients, keys, vector[nonzero_indices].tolist())
    if quadratic is None:
        return
    upper = fold_to_upper_triangle(quadratic)
    if upper.shape != (n, n):
        raise ValueError(f"quadratic has shape {upper.shape}, but the program has {n} variables.")
    # Qiskit keeps Python objects for each term. Sharing equal numbers halves their memory, and
    # working in blocks keeps temporary arrays small.
    index, dok = np.arange(n).astype(object), program.objective.quadratic.coefficients
    row_starts = upper.indptr.astype(np.int64)
    for start in range(0, upper.nnz, _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        first, last = row_starts.searchsorted([start, min(block.stop, upper.nnz - 1)], "right")
        counts = np.diff(row_starts[first - 1 : last + 1].clip(start, block.stop))
        rows = index[first - 1 : last].repeat(counts)
        pairs = zip(rows.tolist(), index[upper.indices[block]].tolist(), strict=True)
        unique_values = np.unique(upper.data[block])
        shared_values = unique_values.astype(object)[unique_values.searchsorted(upper.data[block])]
        _update_dok(dok, pairs, shared_values.tolist())


def add_linear_constraints(
    program: QuadraticProgram,
    matrix: Array | sparse.sparray,
    sense: str | Sequence[str],
    rhs: ArrayLike,
    names: Sequence[str] | None = None,
) -> None:
    """Add one constraint ``matrix[k] @ x  sense  rhs`` for each row k to ``program``, in place.

    Args:
        program: a program with n variables.
        matrix: the coefficients, dense or sparse, of shape (constraints, n).
        sense: "<=", ">=" or "==", either once for all rows or once per row.
        rhs: the right-hand side, either one number for all rows or one per row.
        names: a new name for each constraint. None generates names such as "c0".
    """
    rows = sparse.csr_array(matrix, dtype=float, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    m, n = rows.shape
    senses = [sense] * m if isinstance(sense, str) else sense
    existing_names = program.linear_constraints_index
    row_names = (
        fill_default_names([None] * m, "c", existing_names) if names is None else list(names)
    )
    if (n, len(senses), len(row_names)) != (program.get_num_vars(), m, m):
        raise ValueError(
            f"matrix has shape {rows.shape}, which does not fit {len(senses)} senses, "
            f"{len(row_names)} names and {program.get_num_vars()} variables."
        )
    _check_new_names(row_names, "Constraint", existing_names)
    rhs_values = np.broadcast_to(np.asarray(rhs, dtype=float), m)
    _add_constraints(program, row_names, senses, rhs_values, rows)


def build_program(model: Model, name: str = "") -> QuadraticProgram:
    """Return ``model`` as a program. A row with two different bounds becomes two constraints."""
    program = create_program(model.names, model.lower, model.upper, model.integer_mask, name)
    objective = map(model.to_original_objective, (model.linear, model.quadratic, model.constant))
    set_objective(program, *objective, maximize=model.objective_scale < 0)
    _add_model_rows(program, model)
    return program


@disable_gc()
def _add_model_rows(program: QuadraticProgram, model: Model) -> None:
    row, senses, rhs = model.split_ranges()
    names, n = to_name_array(deduplicate_names(model.row_names[row])), model.num_variables
    matrix = model.constraint_matrix[row]
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    linear_part, product_part = matrix[:, :n], matrix[:, n:]
    is_quadratic = np.diff(product_part.indptr) > 0

    def add_selected(mask: Array, products: list[QuadraticExpression] | None = None) -> None:
        selected = names[mask].tolist(), senses[mask].tolist(), rhs[mask], linear_part[mask]
        _add_constraints(program, *selected, products)

    add_selected(~is_quadratic)
    if is_quadratic.any():
        keys = _to_key_array(map(tuple, model.product_pairs.tolist()))
        rows = product_part[is_quadratic]
        products = _create_expressions(QuadraticExpression, program, rows, keys, (n, n))
        add_selected(is_quadratic, products)


def _read_terms(expressions: Sequence[Any]) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the expression index, DOK key and value of each non-zero term."""
    if not expressions:
        return np.empty(0, np.int64), np.empty((0, 2), np.int64), np.empty(0)
    doks = [expression.coefficients for expression in expressions]
    counts = np.array([len(dok) for dok in doks], dtype=np.int64)
    total = int(counts.sum())
    keys = chain.from_iterable(chain.from_iterable(dok.keys() for dok in doks))
    pairs = np.fromiter(keys, np.int64, 2 * total).reshape(total, 2)
    values = np.fromiter(chain.from_iterable(dok.values() for dok in doks), float, total)
    nonzero_mask = values != 0
    return (
        np.repeat(np.arange(len(doks)), counts)[nonzero_mask],
        pairs[nonzero_mask],
        values[nonzero_mask],
    )


def _update_dok(dok: sparse.dok_matrix, keys: Iterable[Any], values: Iterable[float]) -> None:
    # This is the only public update of a DOK matrix that runs no Python code per entry.
    dok |= zip(keys, values, strict=True)


def _check_new_names(names: list[str], kind: str, existing_names: Collection[str] = ()) -> None:
    if not all(isinstance(name, str) and name for name in names):
        raise TypeError(f"{kind} names must be non-empty strings.")
    for name, label in zip(names, deduplicate_names(names), strict=True):
        if name != label or name in existing_names:
            raise QiskitOptimizationError(f"{kind} name {name!r} is used twice. Rename one.")


def _to_key_array(pairs: Iterable[tuple[int, ...]]) -> Array:
    return np.fromiter(pairs, dtype=object)


@disable_gc()
def _create_expressions(
    expression_type: Any,
    program: QuadraticProgram,
    rows: sparse.csr_array,
    keys: Array,
    shape: tuple[int, int],
) -> list[Any]:
    """Return one expression per row. ``keys`` maps each column to its key in the DOK matrix."""
    entries = zip(keys[rows.indices].tolist(), rows.data.tolist(), strict=True)
    dok_type, empty_state, result = sparse.dok_matrix, vars(sparse.dok_matrix(shape)), []
    for length in np.diff(rows.indptr).tolist():
        dok, expression = dok_type.__new__(dok_type), expression_type.__new__(expression_type)
        dok.__dict__ = empty_state.copy()
        dok._dict = dict(islice(entries, length))
        expression._quadratic_program = program
        expression._coefficients = dok
        result.append(expression)
    return result


@disable_gc()
def _add_constraints(
    program: QuadraticProgram,
    names: list[str],
    senses: Sequence[str],
    rhs_values: Array,
    rows: sparse.csr_array,
    quadratic_expressions: list[QuadraticExpression] | None = None,
) -> None:
    if not names:
        return
    constraint_type: Any = LinearConstraint
    constraints: list[Any] = program.linear_constraints
    index, n = program.linear_constraints_index, program.get_num_vars()
    if quadratic_expressions:
        constraint_type, constraints = QuadraticConstraint, program.quadratic_constraints
        index = program.quadratic_constraints_index
    sense_by_label = {sense: Constraint.Sense.convert(sense) for sense in set(senses)}
    keys = _to_key_array(zip([0] * n, range(n), strict=True))
    linear_expressions = _create_expressions(LinearExpression, program, rows, keys, (1, n))
    start = len(constraints)
    for name, sense, rhs, linear in zip(
        names, senses, rhs_values.tolist(), linear_expressions, strict=True
    ):
        constraint = constraint_type.__new__(constraint_type)
        constraint._quadratic_program = program
        constraint._name = name
        constraint._sense = sense_by_label[sense]
        constraint._rhs = rhs
        constraint._linear = linear
        constraints.append(constraint)
    for position, quadratic_expression in enumerate(quadratic_expressions or (), start):
        constraints[position]._quadratic = quadratic_expression
    index.update(zip(names, range(start, len(constraints)), strict=True))


def read_model(program: QuadraticProgram) -> Model:
    """Return the arrays of ``program``. Raise if a coefficient is not finite."""
    variables, objective = program.variables, program.objective
    n, sign = len(variables), float(objective.sense.value)
    binary = np.array([v.vartype is Variable.Type.BINARY for v in variables], dtype=bool)
    lower = decode_infinity([v.lowerbound for v in variables])
    upper = decode_infinity([v.upperbound for v in variables])
    _, columns, values = _read_terms([objective.linear])
    linear = np.zeros(n)
    linear[columns[:, 1]] = sign * values
    _, pairs, values = _read_terms([objective.quadratic])
    pairs.sort(axis=1)
    quadratic = build_csr(sign * values, pairs[:, 0], pairs[:, 1], (n, n))

    constraints: list[Any] = [*program.linear_constraints, *program.quadratic_constraints]
    row, columns, values = _read_terms([c.linear for c in constraints])
    product_rows, pairs, factors = _read_terms([c.quadratic for c in program.quadratic_constraints])
    products, pair_indices = find_unique_pairs(pairs[:, 0], pairs[:, 1], n)
    coordinates = (
        np.concatenate([row, product_rows + program.get_num_linear_constraints()]),
        np.concatenate([columns[:, 1], n + pair_indices]),
    )
    shape = len(constraints), n + len(products)
    rhs = decode_infinity([c.rhs for c in constraints])
    senses = np.array([c.sense.label for c in constraints], dtype=str)
    model = Model(
        names=to_name_array(v.name for v in variables),
        lower=np.where(binary, np.maximum(lower, 0), lower),
        upper=np.where(binary, np.minimum(upper, 1), upper),
        integer_mask=np.array([v.vartype is not Variable.Type.CONTINUOUS for v in variables], bool),
        constant=sign * float(objective.constant),
        linear=linear,
        quadratic=quadratic,
        objective_scale=Fraction(sign),
        row_names=to_name_array(c.name for c in constraints),
        constraint_matrix=build_csr(np.concatenate([values, factors]), *coordinates, shape),
        row_lower=np.where(senses == "<=", -np.inf, rhs),
        row_upper=np.where(senses == ">=", np.inf, rhs),
        product_pairs=products,
    )
    model.check_finite()
    return model
