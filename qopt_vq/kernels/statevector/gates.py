"""Layers of gates on ``rows`` of shape (vector_count, plane_count, row_count, row_length).

The vectors are the state and, if there are two, the costate. A kernel handles the rows or tiles
from ``start`` to ``stop``, and a rotation returns their contribution to each angle's derivative.
"""

from typing import Any

import numpy as np

from qopt_vq._utils.typing import Array, FloatArray
from qopt_vq.kernels.jit import kernel
from qopt_vq.kernels.simd import LANES, load_lanes, multiply_add, store_lanes


@kernel
def apply_layers_to_row(
    rows: Array, linear: FloatArray, upper: FloatArray, gammas: FloatArray, angles: FloatArray
) -> None:
    """Apply ``Statevector.apply_layers`` to a state of a single row."""
    cos, sin = np.empty(len(linear), rows.dtype), np.empty(len(linear), rows.dtype)
    start, stop = np.int64(0), np.int64(1)  # as literals, they would compile both kernels anew
    for k in range(len(gammas)):
        cos[:], sin[:] = np.cos(angles[k] / 2), np.sin(angles[k] / 2)
        apply_phase_to_rows(rows, gammas[k] * linear, gammas[k] * upper, len(linear), start, stop)
        rotate_within_rows(rows, cos, sin, start, stop)


@kernel
def rotate_within_rows(rows: Array, cos: Array, sin: Array, start: int, stop: int) -> FloatArray:
    """Rotate the qubits that act within a row.

    Each step rotates the lowest qubit and makes it the highest. So every step is the same long
    loop, which vectorises, and after the last one the qubits are back in order.
    """
    vector_count, plane_count, _, row_length = rows.shape
    half, gradients = row_length // 2, np.zeros(len(cos))
    scratch = np.empty((vector_count, row_length), rows.dtype)
    for plane in range(plane_count):
        for row in range(start, stop):
            for qubit in range(len(cos)):
                c, s, target = cos[qubit], sin[qubit], scratch[0]
                for vector in range(vector_count):
                    source, target = rows[vector, plane, row], scratch[vector]
                    if qubit % 2:
                        source, target = target, source
                    zero, one = target[:half], target[half:]
                    for i in range(half):
                        a, b = source[np.uint64(2 * i)], source[np.uint64(2 * i + 1)]
                        zero[i], one[i] = c * a - s * b, s * a + c * b
                if vector_count == 2:
                    state = rows[0, plane, row] if qubit % 2 else scratch[0]
                    gradients[qubit] += target[half:] @ state[:half] - target[:half] @ state[half:]
            for vector in range(vector_count * (len(cos) % 2)):
                for i in range(row_length):
                    rows[vector, plane, row, i] = scratch[vector, i]
    return gradients


@kernel
def rotate_between_rows(
    rows: Array, cos: Array, sin: Array, first_bit: int, start: int, stop: int
) -> FloatArray:
    """Rotate the qubits that are the bits of a row index from ``first_bit`` up, tile by tile.

    Two qubits act on four rows at once, which halves the cache accesses.
    """
    vector_count, plane_count, _, row_length = rows.shape
    sums = np.zeros((len(cos), 2, LANES), rows.dtype)
    for plane in range(plane_count):
        state, costate = rows[0, plane], rows[-1, plane]
        for tile in range(start, stop):
            first_row = (tile >> first_bit << (first_bit + len(cos))) + tile % (1 << first_bit)
            for k in range(0, len(cos), 2):
                near_stride, far_stride = (
                    row_length << (first_bit + k),
                    2 * row_length << (first_bit + k),
                )
                cos_sin = cos[k], sin[k], cos[k + 1], sin[k + 1]
                near_sums, far_sums = sums[k], sums[k + 1]
                for tile_row in range(1 << len(cos)):
                    if tile_row >> k & 3:
                        continue
                    offset = (first_row + (tile_row << first_bit)) * row_length
                    for i in range(offset, offset + row_length, LANES):
                        if vector_count == 2:
                            _accumulate_gradient(
                                near_sums, state, costate, i, near_stride, far_stride
                            )
                            _accumulate_gradient(
                                far_sums, state, costate, i, far_stride, near_stride
                            )
                            _rotate_two_qubits(costate, i, near_stride, far_stride, cos_sin)
                        _rotate_two_qubits(state, i, near_stride, far_stride, cos_sin)
    gradients = np.zeros(len(cos))
    for k in range(len(cos)):
        for lane in range(LANES):
            gradients[k] += sums[k, 0, lane] - sums[k, 1, lane]
    return gradients


@kernel
def _accumulate_gradient(
    sums: Array, state: Array, costate: Array, i: int, stride: int, other_stride: int
) -> None:
    """Accumulate both terms of Re⟨costate| −iY |state⟩, for the qubit with ``stride``."""
    positive_term, negative_term = load_lanes(sums, 0), load_lanes(sums, LANES)
    for j in i, i + other_stride:
        positive_term = multiply_add(
            load_lanes(costate, j + stride), load_lanes(state, j), positive_term
        )
        negative_term = multiply_add(
            load_lanes(costate, j), load_lanes(state, j + stride), negative_term
        )
    store_lanes(sums, 0, positive_term)
    store_lanes(sums, LANES, negative_term)


@kernel
def _rotate_two_qubits(
    plane: Array, i: int, near_stride: int, far_stride: int, cos_sin: tuple[float, ...]
) -> None:
    """Rotate the qubits with these two strides. ``cos_sin`` has a cosine and a sine for each."""
    a, b = _rotate_pair(
        load_lanes(plane, i), load_lanes(plane, i + near_stride), cos_sin[0], cos_sin[1]
    )
    c, d = _rotate_pair(
        load_lanes(plane, i + far_stride),
        load_lanes(plane, i + far_stride + near_stride),
        cos_sin[0],
        cos_sin[1],
    )
    a, c = _rotate_pair(a, c, cos_sin[2], cos_sin[3])
    b, d = _rotate_pair(b, d, cos_sin[2], cos_sin[3])
    store_lanes(plane, i, a)
    store_lanes(plane, i + near_stride, b)
    store_lanes(plane, i + far_stride, c)
    store_lanes(plane, i + far_stride + near_stride, d)


@kernel
def _rotate_pair(a: Any, b: Any, c: float, s: float) -> tuple[Any, Any]:
    """Return c·a − s·b and s·a + c·b. Adding −0 changes no number, so it compiles to nothing."""
    minus, plus = multiply_add(-s, b, -0.0), multiply_add(s, a, -0.0)
    return multiply_add(c, a, minus), multiply_add(c, b, plus)


@kernel
def apply_phase_to_rows(
    rows: Array, linear: FloatArray, upper: FloatArray, row_qubits: int, start: int, stop: int
) -> int:
    """Apply the phases of a QUBO as products, which cost far less than sines and cosines.

    A phase is that of the low qubits among themselves, which all rows share, times one that is
    linear in them. Both tables double with each qubit.
    """
    shared_phases = np.empty((2, rows.shape[3]), rows.dtype)
    row_phases, fields = np.empty_like(shared_phases), np.empty(row_qubits)
    shared_phases[0, 0], shared_phases[1, 0] = 1, 0
    for bit in range(row_qubits):
        for k in range(bit):
            fields[k] = upper[k, bit]
        count = 1 << bit
        _compute_linear_phases(linear[bit], fields[:bit], row_phases)
        _multiply_complex(
            row_phases[0, :count], row_phases[1, :count], shared_phases[0], shared_phases[1]
        )
        for i in range(count):
            shared_phases[0, count + i], shared_phases[1, count + i] = (
                row_phases[0, i],
                row_phases[1, i],
            )
    for row in range(start, stop):
        angle, fields[:] = 0.0, 0.0
        for j in range(row_qubits, len(linear)):
            if row >> (j - row_qubits) & 1:
                angle += linear[j]
                for k in range(row_qubits):
                    fields[k] += upper[k, j]
                for k in range(row_qubits, j):
                    angle += upper[k, j] * (row >> (k - row_qubits) & 1)
        _compute_linear_phases(angle, fields, row_phases)
        _multiply_complex(row_phases[0], row_phases[1], shared_phases[0], shared_phases[1])
        for vector in range(len(rows)):
            _multiply_complex(
                rows[vector, 0, row], rows[vector, 1, row], row_phases[0], row_phases[1]
            )
    return 0


@kernel
def _compute_linear_phases(angle: float, fields: FloatArray, out: Array) -> None:
    """Write exp(−i(angle + fields @ a)) for each bit string a."""
    real, imag, scalar_type = out[0], out[1], out.dtype.type
    real[0], imag[0] = np.cos(angle), -np.sin(angle)
    for bit in range(len(fields)):
        c, s = scalar_type(np.cos(fields[bit])), scalar_type(-np.sin(fields[bit]))
        new_real, new_imag = real[1 << bit :], imag[1 << bit :]
        for i in range(1 << bit):
            new_real[i], new_imag[i] = c * real[i] - s * imag[i], s * real[i] + c * imag[i]


@kernel
def _multiply_complex(real: Array, imag: Array, c: Array, s: Array) -> None:
    """Multiply real + i·imag by c + i·s, in place."""
    for i in range(len(real)):
        real[i], imag[i] = c[i] * real[i] - s[i] * imag[i], s[i] * real[i] + c[i] * imag[i]
