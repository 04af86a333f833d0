"""Sums and sampling over arrays as large as a state vector."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qopt_vq._utils.threads import get_thread_count, thread_map
from qopt_vq._utils.typing import Array, IntArray

CHUNK_SIZE = 2**18  # amplitudes per task; a smaller task does not repay the cost of a thread
_SAMPLING_BLOCK_SIZE = 2**14  # the square root of the largest state's size


def map_reduce_chunks(
    function: Callable[[int, int], Any], item_count: int, item_size: int = 1
) -> Any:
    """Sum ``function(start, stop)`` over chunks of items of ``item_size`` amplitudes, on threads.

    The chunks and their order do not depend on the number of threads, so neither does the sum.
    """
    step = max(1, CHUNK_SIZE // item_size)
    if item_count <= step:
        return function(0, item_count)
    starts = range(0, item_count, step)
    return sum(
        thread_map(lambda k: function(k, min(k + step, item_count)), starts, get_thread_count())
    )


def fill_in_chunks(output: Array, compute_chunk: Callable[[slice], Any]) -> Array:
    """Set ``output[chunk] = compute_chunk(chunk)`` along the first axis, and return ``output``.

    One numpy call on a large state would delay a signal by seconds.
    """

    def fill_chunk(start: int, stop: int) -> int:
        output[start:stop] = compute_chunk(slice(start, stop))
        return 0

    map_reduce_chunks(fill_chunk, len(output), output[0].size)
    return output


def compute_dot_product(a: Array, b: Array) -> float:
    """Return ``a @ b``, in chunks because one float32 sum loses precision on a large state."""
    return map_reduce_chunks(lambda start, stop: float(a[start:stop] @ b[start:stop]), len(a))


def sample_indices(probabilities: Array, shots: int, rng: np.random.Generator) -> IntArray:
    """Return ``shots`` random indices, by sampling a block and then an index within it."""
    starts = range(0, len(probabilities), _SAMPLING_BLOCK_SIZE)
    blocks = [probabilities[start : start + _SAMPLING_BLOCK_SIZE] for start in starts]
    totals = np.array([block.sum() for block in blocks], float)
    counts, indices = rng.multinomial(shots, totals / totals.sum()), []
    for start, block, count in zip(starts, blocks, counts, strict=True):
        if count:
            cumulative = np.cumsum(block, dtype=float)
            offsets = np.searchsorted(cumulative, rng.random(count) * cumulative[-1], "right")
            indices.append(start + offsets)
    return np.concatenate(indices)
