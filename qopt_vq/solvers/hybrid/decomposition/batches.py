"""Block coordinate descent on a batch of dense QUBOs, with one subsolver batch per step."""

import math

import numpy as np
from qiskit_optimization.algorithms import OptimizationAlgorithm

from qopt_vq._utils.typing import BitArray
from qopt_vq.solvers.batch import QuboBatch, solve_batch

_PASS_COUNT = 3  # over all variables


def count_steps(variable_count: int, block_size: int) -> int:
    """Return the number of blocks that make up the passes."""
    return _PASS_COUNT * math.ceil(variable_count / block_size)


def solve_in_blocks(
    solver: OptimizationAlgorithm, batch: QuboBatch, block_size: int, step_count: int, seed: int
) -> BitArray:
    """Start at zero bits, and keep each block's solution where it is no worse."""
    rng, bits = np.random.default_rng(seed), np.zeros(batch.linear.shape, np.uint8)
    pending = np.empty(0, int)
    for _ in range(step_count):
        if len(pending) < block_size:
            others = np.setdiff1d(np.arange(bits.shape[1]), pending)
            pending = np.r_[pending, rng.permutation(others)]
        block, pending = np.split(pending, [block_size])
        quadratic = batch.quadratic[np.ix_(block, block)]
        fields = bits @ batch.quadratic[:, block] - bits[:, block] @ quadratic
        blocks = QuboBatch(quadratic, batch.linear[:, block] + 2 * fields)
        solved = solve_batch(solver, blocks)
        is_kept = blocks.compute_energies(solved) <= blocks.compute_energies(bits[:, block])
        bits[np.ix_(is_kept, block)] = solved[is_kept]
    return bits
