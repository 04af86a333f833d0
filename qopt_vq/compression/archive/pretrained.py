"""Bases for white components, trained beforehand by ``scripts/train_stock.py``.

Archives name these bases and do not hold them, so ``stock.bin`` and the constants never change.
"""

from functools import cache
from pathlib import Path

import numpy as np

from qopt_vq._utils.typing import IntArray

from .container import Damage
from .packing import Unpacker

LONGEST_RUN = 24  # components. There is one basis for each size up to this
MOST_RATE = 10  # vectors for each component, the longest first
UNIT_BITS = 15  # entries are multiples of 2⁻¹⁵ deviations


def stock_basis(size: int, count: int, shift: int = 0) -> IntArray:
    """Return the first ``count`` vectors for ``size`` components, rounded by ``shift`` bits."""
    if not (size <= LONGEST_RUN and count <= MOST_RATE * size and 0 <= shift <= UNIT_BITS):
        raise Damage("there is no such stock basis")
    return (_bases()[size - 1][:, :count] + (1 << shift >> 1)) >> shift


@cache
def _bases() -> list[IntArray]:
    ends = np.cumsum(MOST_RATE * np.arange(1, LONGEST_RUN + 1) ** 2)
    entries = Unpacker(Path(__file__).with_name("stock.bin").read_bytes()).integers(int(ends[-1]))
    return [part.reshape(-1, size).T for size, part in enumerate(np.split(entries, ends[:-1]), 1)]
