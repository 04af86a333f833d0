"""Encode integer variables as bits, and products of bits as auxiliary bits."""

from typing import Literal

import numpy as np
from qiskit_optimization import QiskitOptimizationError
from scipy import sparse

from qopt_vq._utils.typing import Array, FloatArray, IntArray
from qopt_vq.model.model import Model, to_name_array
from qopt_vq.model.sparse_rows import (
    CsrArrays,
    count_row_entries,
    expand_counts,
    get_entry_rows,
    replace_data,
)

from .errors import make_precision_error
from .substitution import AffineMap, substitute

Encoding = Literal["binary", "unary", "one-hot", "domain-wall"]

MAX_QUBITS = 1_000_000
MAX_COUPLERS = 20_000_000


def compute_bit_lengths(ranges: Array) -> IntArray:
    """Return the number of bits needed to represent 0 … r, for each integer r in ``ranges``."""
    return np.frexp(ranges)[1]


def compute_binary_weights(ranges: Array) -> tuple[IntArray, IntArray, FloatArray]:
    """Return each bit's index in ``ranges``, position and weight, so that sums cover 0 … range.

    The weights are 1, 2, 4 …, and the last is reduced so that they add up to the range.
    """
    owner_index, bit_position = expand_counts(compute_bit_lengths(ranges))
    power = 2.0**bit_position
    return owner_index, bit_position, np.minimum(power, ranges[owner_index] - (power - 1))


def encode(model: Model, encoding: Encoding = "binary") -> tuple[Model, AffineMap]:
    """Return the model over binaries only. A fixed variable gets no bit, and a range of 1 one."""
    variable_count = model.num_variables
    if (
        model.binary_mask.all()
        and not len(model.product_pairs)
        and not model.quadratic.diagonal().any()
    ):
        return model, AffineMap.identity(variable_count)
    _check_bounds(model)
    ranges = model.upper - model.lower
    needs_several_bits = ranges > 1
    bit_counts = _count_bits(ranges, encoding)
    _check_size(model, bit_counts.astype(float), encoding)
    owner_index, bit_position = expand_counts(bit_counts.astype(np.int64))
    if encoding == "binary":
        weights = compute_binary_weights(ranges)[2]
    else:
        weights = np.where(
            needs_several_bits[owner_index] & (encoding == "one-hot"), bit_position, 1.0
        )
    bit_indices = np.arange(len(owner_index))
    matrix = replace_data(
        CsrArrays.from_coordinates(
            weights, owner_index, bit_indices, (variable_count, len(bit_indices))
        ).to_csr(),
        weights,
    )
    names = model.names[owner_index]
    needs_suffix = ~model.binary_mask[owner_index]
    names[needs_suffix] += to_name_array(f"@{k}" for k in bit_position[needs_suffix].tolist())
    variable_map = AffineMap(matrix, model.lower)
    ones = np.ones(len(bit_indices))
    encoded_model = substitute(model, variable_map, names, 0 * ones, ones, ones > 0)

    column_count = encoded_model.constraint_matrix.shape[1]
    constrained_bits = bit_indices[needs_several_bits[owner_index]]
    if encoding == "one-hot":
        coordinates = (
            (np.cumsum(needs_several_bits) - 1)[owner_index[constrained_bits]],
            constrained_bits,
        )
        ones = np.ones(needs_several_bits.sum())
        rows = sparse.csr_array(
            (np.ones(len(constrained_bits)), coordinates), shape=(len(ones), column_count)
        )
        encoded_model = encoded_model.add_rows(
            model.names[needs_several_bits] + " is one-hot", rows, ones, ones
        )
    elif encoding == "domain-wall":
        later_bits = constrained_bits[bit_position[constrained_bits] > 0]
        rows = _build_pattern_rows(
            np.column_stack([later_bits - 1, later_bits]), [1, -1], column_count
        )
        names = model.names[owner_index[later_bits]] + " has one wall"
        zeros = np.zeros(len(later_bits))
        encoded_model = encoded_model.add_rows(names, rows, zeros, zeros + np.inf)
    return encoded_model, variable_map


def encode_points(model: Model, encoding: Encoding, x: Array) -> FloatArray:
    """Return the bits of ``encode(model, encoding)`` for each row of ``x``, clipped to bounds."""
    ranges = model.upper - model.lower
    values = np.clip(x, model.lower, model.upper) - model.lower
    if encoding == "binary":
        owner_index, _, weights = compute_binary_weights(ranges)
        return decompose_values(values, owner_index, weights)
    owner_index, bit_position = expand_counts(_count_bits(ranges, encoding).astype(np.int64))
    is_one_hot = (ranges[owner_index] > 1) & (encoding == "one-hot")
    values = values[:, owner_index]
    return np.where(is_one_hot, values == bit_position, values > bit_position).astype(float)


def decompose_values(values: Array, owner_index: IntArray, weights: FloatArray) -> FloatArray:
    """Return bits whose weighted sums approach ``values`` from below, largest weight first.

    ``values`` has shape (point_count, owner_count), and bit k adds to column ``owner_index[k]``.
    """
    order = np.lexsort((-weights, owner_index))
    ranks = expand_counts(np.bincount(owner_index))[1]
    remainders, bits = values.astype(float), np.zeros((len(values), len(weights)))
    for rank in range(ranks.max(initial=-1) + 1):
        indices = order[ranks == rank]
        bits[:, indices] = remainders[:, owner_index[indices]] >= weights[indices]
        remainders[:, owner_index[indices]] -= bits[:, indices] * weights[indices]
    return bits


def find_used_pairs(model: Model) -> IntArray:
    """Return the factors of each auxiliary bit of ``linearize(model)``."""
    products, product_bits, _ = _assign_product_bits(model)
    return model.product_pairs[products[product_bits >= model.num_variables]]


def append_product_bits(model: Model, bits: Array) -> FloatArray:
    """Return each row of ``bits``, followed by the auxiliary bits of ``linearize(model)``."""
    first, second = find_used_pairs(model).T
    return np.hstack([bits, bits[:, first] * bits[:, second]])


def linearize(model: Model) -> Model:
    """Replace each product of two bits in the rows by a bit z, with 0 <= x + y − 2z <= 1.

    That row's penalty, xy − 2xz − 2yz + 3z, is the usual one for a product. If the model has a row
    z = x·y, the new row replaces it. Otherwise z is a new bit.
    """
    variable_count = model.num_variables
    products, product_bits, defining_rows = _assign_product_bits(model)
    first, second = model.product_pairs[products].T
    is_new = product_bits >= variable_count
    names = model.names[first] + "*" + model.names[second]
    row_names = names + " is a product"
    row_names[~is_new] = model.row_names[defining_rows]
    if len(defining_rows):
        model = model.select_rows(np.delete(np.arange(len(model.row_names)), defining_rows))
    columns = np.arange(model.constraint_matrix.shape[1])
    columns[variable_count + products] = product_bits
    matrix, bit_count = model.constraint_matrix, variable_count + int(is_new.sum())
    arrays = matrix.data, columns[matrix.indices], matrix.indptr
    matrix = sparse.csr_array(arrays, (matrix.shape[0], bit_count), copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    model = model.add_binary_variables(names[is_new], matrix)
    rows = _build_pattern_rows(np.c_[first, second, product_bits], [1, 1, -2], bit_count)
    rows.sort_indices()
    zeros = np.zeros(len(products))
    return model.add_rows(row_names, rows, zeros, zeros + 1)


def _assign_product_bits(model: Model) -> tuple[IntArray, IntArray, IntArray]:
    """Return the products in use, the bit of each, and the row that defines each existing bit."""
    n, matrix = model.num_variables, model.constraint_matrix
    products = np.unique(matrix.indices[matrix.indices >= n]) - n
    rows = np.flatnonzero(
        (count_row_entries(matrix) == 2) & (model.row_lower == 0) & (model.row_upper == 0)
    )
    if not len(rows):
        return products, n + np.arange(len(products)), rows
    entries = matrix.indptr[rows, None] + np.arange(2)
    bit, column = np.sort(matrix.indices[entries]).T
    candidates = np.flatnonzero((bit < n) & (column >= n) & (matrix.data[entries].sum(axis=1) == 0))
    factors = model.product_pairs[column[candidates] - n]
    candidates = candidates[(factors != bit[candidates, None]).all(axis=1)]
    defined_products, first_indices = np.unique(column[candidates] - n, return_index=True)
    is_new = ~np.isin(products, defined_products)
    product_bits = n - 1 + is_new.cumsum()
    product_bits[~is_new] = bit[candidates[first_indices]]
    return products, product_bits, rows[candidates[first_indices]]


def _count_bits(ranges: FloatArray, encoding: Encoding) -> Array:
    if encoding == "binary":
        return compute_bit_lengths(ranges)
    return ranges + (ranges > 1) * (encoding == "one-hot")


def _build_pattern_rows(columns: Array, values: list[int], column_count: int) -> sparse.csr_array:
    row_starts = np.arange(len(columns) + 1) * len(values)
    data = np.tile(np.array(values, dtype=float), len(columns))
    return sparse.csr_array((data, columns.ravel(), row_starts), shape=(len(columns), column_count))


def _check_bounds(model: Model) -> None:
    for bounds, bound_name in ((model.lower, "lower"), (model.upper, "upper")):
        if np.isinf(bounds).any():
            raise QiskitOptimizationError(
                f"Variable {model.names[np.isinf(bounds)][0]!r} has no {bound_name} bound, "
                "and none was found from the constraints. Give it one, or use PulpOptimizer."
            )
        if (np.abs(bounds) >= 2**52).any():
            raise make_precision_error("variable", model.names[np.abs(bounds).argmax()])


def _check_size(model: Model, bit_counts: FloatArray, encoding: Encoding) -> None:
    """Raise if the encoding exceeds the size limits, before any array of that size is allocated."""
    first, second = model.product_pairs.T
    product_bit_counts = bit_counts[first] * bit_counts[second]
    term_count = np.append(bit_counts, product_bit_counts)[model.constraint_matrix.indices].sum()
    term_count += bit_counts[get_entry_rows(model.quadratic)] @ bit_counts[model.quadratic.indices]
    qubit_count = bit_counts.sum() + product_bit_counts.sum()
    if qubit_count > MAX_QUBITS or term_count > 2 * MAX_COUPLERS:
        raise QiskitOptimizationError(
            f"The {encoding} encoding needs up to {qubit_count:,.0f} qubits and "
            f"{term_count:,.0f} terms, "
            f"past the limit of {MAX_QUBITS:,} and {2 * MAX_COUPLERS:,}. Variable "
            f"{model.names[bit_counts.argmax()]!r} alone needs {bit_counts.max():,.0f} bits. "
            "Narrow the bounds, use encoding='binary', or use PulpOptimizer."
        )
