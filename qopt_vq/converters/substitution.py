"""Change a model's variables by an affine map."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import Array, BoolArray, FloatArray
from qopt_vq.model.io.samples import check_column_order, read_samples
from qopt_vq.model.model import Model, find_unique_pairs
from qopt_vq.model.qiskit_adapter import deduplicate_names, fold_to_upper_triangle
from qopt_vq.model.sparse_rows import (
    count_row_entries,
    expand_counts,
    get_entry_rows,
    replace_data,
    sum_rows,
)

from .errors import make_precision_error


@dataclass(frozen=True)
class AffineMap:
    """The old variables in terms of the new: x = ``shift + matrix @ y``."""

    matrix: sparse.csr_array
    shift: FloatArray

    @classmethod
    def identity(cls, variable_count: int) -> AffineMap:
        return cls(
            sparse.csr_array(
                (np.ones(variable_count), np.arange(variable_count), np.arange(variable_count + 1)),
                (variable_count, variable_count),
            ),
            np.zeros(variable_count),
        )

    def __call__(self, y: Array) -> FloatArray:
        """Map one point, or one per row. Variables that later stages appended are ignored."""
        return self.shift + (self.matrix @ y[..., : self.matrix.shape[1]].T).T

    def compose(self, inner: AffineMap) -> AffineMap:
        """Return the map y → ``self(inner(y))``, where ``inner`` belongs to a later stage."""
        intermediate_count = self.matrix.shape[1]
        return AffineMap(self.matrix @ inner.matrix[:intermediate_count], self(inner.shift))


def read_points(samples: Any, model: Model) -> FloatArray:
    """Parse samples of a converted ``model`` into a float array in its variable order."""
    names = deduplicate_names(model.names)
    check_column_order(samples, names)
    return read_samples(samples, names, model.lower, model.upper)[0].astype(float, copy=False)


def substitute(
    model: Model,
    variable_map: AffineMap,
    names: Array,
    lower: FloatArray,
    upper: FloatArray,
    integer: BoolArray,
) -> Model:
    """Return ``model`` in the new variables of ``variable_map``, using x² = x for binaries."""
    matrix, shift = variable_map.matrix, variable_map.shift
    binary = integer & (lower == 0) & (upper == 1)
    linear, noise = model.linear, model.objective_error
    quadratic = sparse.csr_array((len(names),) * 2)
    if model.quadratic.nnz:
        if shift.any():
            linear = compute_shifted_linear(model, shift)
            absolute_model = replace(
                model, linear=np.abs(model.linear), quadratic=abs(model.quadratic)
            )
            magnitudes = compute_shifted_linear(absolute_model, np.abs(shift))
            is_rounded = magnitudes >= (2**53 if model.objective_step else 0)
            noise += 2.0**-51 * float(magnitudes[is_rounded] @ abs(matrix).sum(axis=1)[is_rounded])
        quadratic = fold_to_upper_triangle(matrix.T @ model.quadratic @ matrix)
    mapped_linear = np.bincount(
        matrix.indices, matrix.data * linear[get_entry_rows(matrix)], len(names)
    )
    linear = mapped_linear + quadratic.diagonal() * binary
    is_binary_square = (get_entry_rows(quadratic) == quadratic.indices) & binary[quadratic.indices]

    term_map, products = _extend_to_products(model, variable_map, binary)
    max_term_magnitudes = np.abs(term_map.shift) + sum_rows(
        term_map.matrix, np.abs(term_map.matrix.data)
    )
    magnitudes = sum_rows(
        model.constraint_matrix,
        np.abs(model.constraint_matrix.data) * max_term_magnitudes[model.constraint_matrix.indices],
    )
    if (magnitudes >= 2**52).any():
        raise make_precision_error("constraint", model.row_names[magnitudes.argmax()])
    rows, row_offsets = (
        model.constraint_matrix @ term_map.matrix,
        model.constraint_matrix @ term_map.shift,
    )
    rows.sort_indices()
    return replace(
        model,
        names=names,
        lower=lower,
        upper=upper,
        integer_mask=integer,
        constant=model.constant + float(model.compute_costs(shift[None])[0]),
        linear=linear,
        quadratic=replace_data(quadratic, quadratic.data * ~is_binary_square),
        constraint_matrix=rows,
        row_lower=model.row_lower - row_offsets,
        row_upper=model.row_upper - row_offsets,
        product_pairs=products,
        objective_error=noise,
    )


def compute_shifted_linear(model: Model, shift: FloatArray) -> FloatArray:
    """Return the objective's linear coefficients with the origin moved to ``shift``."""
    return model.linear + model.quadratic @ shift + shift @ model.quadratic


def drop_fixed_variables(model: Model, center_integers: bool = False) -> tuple[Model, AffineMap]:
    """Remove the variables whose bounds are equal.

    With ``center_integers``, also shift each integer variable so that its range contains 0.
    """
    free = model.lower < model.upper
    # Far from 0, a solver's relative tolerance can exceed a unit step of the variable.
    shift = np.where(
        free & ~(center_integers & model.integer_mask), 0, np.clip(0, model.lower, model.upper)
    )
    variable_map = AffineMap(AffineMap.identity(len(free)).matrix[:, free], shift)
    bounds = (model.lower - shift)[free], (model.upper - shift)[free]
    return substitute(
        model, variable_map, model.names[free], *bounds, model.integer_mask[free]
    ), variable_map


def _extend_to_products(
    model: Model, variable_map: AffineMap, binary: Array
) -> tuple[AffineMap, Array]:
    """Extend ``variable_map`` to the products that rows use, and return the new products too."""
    if not len(model.product_pairs):
        return variable_map, model.product_pairs
    matrix, shift = variable_map.matrix, variable_map.shift
    old_count, new_count = matrix.shape
    i, j = model.product_pairs.T
    is_used = (
        np.bincount(model.constraint_matrix.indices, minlength=model.constraint_matrix.shape[1])[
            old_count:
        ]
        > 0
    )
    lengths = count_row_entries(matrix)
    product_index, pair_index = expand_counts(lengths[i] * lengths[j] * is_used)
    left_entry = matrix.indptr[i][product_index] + pair_index // lengths[j][product_index]
    right_entry = matrix.indptr[j][product_index] + pair_index % lengths[j][product_index]
    first, second = matrix.indices[left_entry], matrix.indices[right_entry]
    stays_product = (first != second) | ~binary[first]
    products, new_product_index = find_unique_pairs(
        first[stays_product], second[stays_product], new_count
    )
    column = first.astype(np.int64)
    column[stays_product] = new_count + new_product_index
    shape = len(i), new_count + len(products)
    product_rows = sparse.csr_array(
        (matrix.data[left_entry] * matrix.data[right_entry], (product_index, column)), shape
    )
    padded_matrix = sparse.csr_array(
        (matrix.data, matrix.indices, matrix.indptr), (old_count, shape[1])
    )
    product_rows += (
        sparse.diags_array(shift[j]) @ padded_matrix[i]
        + sparse.diags_array(shift[i]) @ padded_matrix[j]
    )
    term_matrix = sparse.csr_array(sparse.vstack([padded_matrix, product_rows], format="csr"))
    return AffineMap(term_matrix, np.r_[shift, shift[i] * shift[j]]), products
