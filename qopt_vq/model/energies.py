"""The energy of every bit string of a small QUBO. Bit k of a string's index is variable k."""

import numpy as np

from qopt_vq._utils.typing import Array, BitArray, FloatArray

from .qubo import Qubo


def tabulate_energies(linear: Array, upper: Array) -> Array:
    """Return the sum of the active terms for every bit string. Each bit doubles the table."""
    table, fields = np.zeros(1, linear.dtype), linear[:, None]
    for bit in range(len(linear)):
        table = np.concatenate([table, table + fields[0]])
        fields = np.concatenate([fields[1:], fields[1:] + upper[bit, bit + 1 :, None]], 1)
    return table


def compute_all_energies(qubo: Qubo) -> FloatArray:
    """Return the energy of each of the 2ⁿ bit strings."""
    return tabulate_energies(qubo.linear, qubo.quadratic.toarray()) + qubo.constant


def indices_to_bits(indices: Array, bit_count: int) -> BitArray:
    """Return the bit string of each index, one per row, least significant bit first."""
    return (indices[:, None] >> np.arange(bit_count) & 1).astype(np.uint8)
