"""Gates along one axis of ``tensors`` of shape (vector_count, 2, outer_count, length, stride).

The vectors are the state and, if there are two, the costate, as real and imaginary planes.
"""

import numpy as np

from qopt_vq._utils.typing import Array
from qopt_vq.kernels.jit import kernel


@kernel
def apply_uniform_phase(tensors: Array, angle: float) -> float:
    """Multiply the mean along the axis by exp(i·angle). With a costate, return the derivative."""
    factor, length, gradient = np.exp(1j * angle) - 1, tensors.shape[3], 0.0
    for outer in range(tensors.shape[2]):
        for i in range(tensors.shape[4]):
            mean = 0j
            for vector in range(len(tensors)):
                total = 0j
                for j in range(length):
                    total += complex(
                        tensors[vector, 0, outer, j, i], tensors[vector, 1, outer, j, i]
                    )
                gradient += (total * mean.conjugate()).imag  # 0 for the state
                mean = total / length
                increment = factor * mean
                for j in range(length):
                    tensors[vector, 0, outer, j, i] += increment.real
                    tensors[vector, 1, outer, j, i] += increment.imag
    return 2 * gradient


@kernel
def apply_exchange(tensors: Array, pairs: Array, angle: float) -> float:
    """Apply exp(i·angle·X) to each pair of indices. With a costate, return the derivative."""
    scalar_type = tensors.dtype.type
    c, s, gradient = scalar_type(np.cos(angle)), scalar_type(np.sin(angle)), 0.0
    for outer in range(tensors.shape[2]):
        for pair in range(pairs.shape[1]):
            j, k = pairs[0, pair], pairs[1, pair]
            for i in range(tensors.shape[4]):
                a_real = a_imag = b_real = b_imag = scalar_type(0)
                for vector in range(len(tensors)):
                    p, q = tensors[vector, 0, outer, j, i], tensors[vector, 1, outer, j, i]
                    x, y = tensors[vector, 0, outer, k, i], tensors[vector, 1, outer, k, i]
                    gradient += q * b_real - p * b_imag + y * a_real - x * a_imag  # 0 for the state
                    a_real, a_imag, b_real, b_imag = p, q, x, y
                    tensors[vector, 0, outer, j, i] = c * p - s * y
                    tensors[vector, 1, outer, j, i] = c * q + s * x
                    tensors[vector, 0, outer, k, i] = c * x - s * q
                    tensors[vector, 1, outer, k, i] = c * y + s * p
    return 2 * gradient
