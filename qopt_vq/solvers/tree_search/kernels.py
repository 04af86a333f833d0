"""Searches for spins s in {-1, 1}ⁿ that minimise |R s - t|², with R lower triangular.

Row i of R involves only spins 0 to i, so the first i terms bound every completion from below.
"""

from functools import cache

import numpy as np

from qopt_vq._utils.threads import raise_if_cancelled
from qopt_vq._utils.typing import Array, BitArray, FloatArray, IntArray
from qopt_vq.kernels.jit import kernel

LANES = 128  # problems searched side by side, so that the inner loops become vector instructions
_TERMS_PER_CALL = 5 * 10**7  # about 0.1 s, after which a search can be cancelled


@kernel
def compute_reliability_order(covariance: FloatArray) -> IntArray:
    """Order the spins greedily by least variance, conditional on the preceding spins."""
    variable_count = len(covariance)
    conditional_covariance = covariance.copy()
    order = np.empty(variable_count, np.int64)
    ordered_mask = np.zeros(variable_count, np.bool_)
    for level in range(variable_count):
        best = -1
        for i in range(variable_count):
            if not ordered_mask[i] and (
                best < 0 or conditional_covariance[i, i] < conditional_covariance[best, best]
            ):
                best = i
        order[level] = best
        ordered_mask[best] = True
        for i in range(variable_count):
            if not ordered_mask[i]:
                factor = conditional_covariance[i, best] / conditional_covariance[best, best]
                for j in range(variable_count):
                    conditional_covariance[i, j] -= factor * conditional_covariance[best, j]
    return order


@cache
def build_sorting_network(size: int) -> IntArray:
    """Return the comparators of Batcher's odd-even merge sort, for a power of two."""
    comparators = []
    for run_length in (1 << k for k in range(size.bit_length() - 1)):
        for gap in (run_length >> k for k in range(run_length.bit_length())):
            for start in range(gap % run_length, size - gap, 2 * gap):
                comparators += [
                    (i, i + gap)
                    for i in range(start, start + gap)
                    if i // (2 * run_length) == (i + gap) // (2 * run_length)
                ]
    return np.array(comparators, np.uint32).reshape(-1, 2)


@kernel
def _add_path_sums(sums: FloatArray, paths: Array, weights: FloatArray, tables: FloatArray) -> None:
    """Add Σ weights[j] over the set bits j of each 32-bit path, by one table for each byte."""
    for byte in range(4):
        table = tables[byte]
        table[0] = 0
        for bit in range(min(8, len(weights) - 8 * byte)):
            weight = weights[8 * byte + bit]
            lower, upper = table[: 1 << bit], table[1 << bit :]
            for k in range(1 << bit):
                upper[k] = lower[k] + weight
    path_bytes = paths.view(np.uint8)
    table0, table1, table2, table3 = tables[0], tables[1], tables[2], tables[3]
    for k in range(len(sums)):
        sums[k] += (table0[path_bytes[4 * k]] + table1[path_bytes[4 * k + 1]]) + (
            table2[path_bytes[4 * k + 2]] + table3[path_bytes[4 * k + 3]]
        )


@kernel
def _sort_columns(keys: Array, network: IntArray) -> None:
    """Sort every column of ``keys``."""
    for comparator in range(len(network)):
        low, high = keys[network[comparator, 0]], keys[network[comparator, 1]]
        for lane in range(len(low)):
            a, b = low[lane], high[lane]
            low[lane] = min(a, b)
            high[lane] = max(a, b)


@kernel
def run_beam_search(R: FloatArray, targets: FloatArray, width: int, network: IntArray) -> BitArray:
    """Keep the ``width`` best partial paths at each level, and return each problem's best bits.

    ``R`` and ``targets`` (variables, problems) are float32. A node's key is its cost reinterpreted
    as an integer, with its parent index and its new bit stored in the lowest bits.
    """
    variable_count, problem_count = targets.shape
    lane_count = min(LANES, problem_count)
    tag_mask = np.int32(2 * width - 1)
    bits = np.empty((problem_count, variable_count), np.uint8)
    paths = np.empty(((variable_count + 31) // 32, width * lane_count), np.uint32)
    next_paths = np.empty_like(paths)
    costs = np.empty((width, lane_count), np.float32)
    sums = np.empty((width, lane_count), np.float32)
    # Each node's better children, then its worse children.
    keys = np.empty((width, 2 * lane_count), np.int32)
    parents = np.empty(width * lane_count, np.uint32)
    new_bits = np.empty(width * lane_count, np.uint32)
    tables = np.empty((4, 256), np.float32)
    for block in range(0, problem_count, lane_count):
        start = min(block, problem_count - lane_count)
        paths[:] = 0
        next_paths[:] = 0
        costs[:] = 1e30
        costs[0] = 0
        for level in range(variable_count):
            # With bits a = (s + 1) / 2, half the residual is R @ a - (ΣR + t) / 2.
            row_sum = np.float32(0)
            for j in range(level + 1):
                row_sum += R[level, j]
            target = targets[level, start : start + lane_count]
            for node in range(width):
                for lane in range(lane_count):
                    sums[node, lane] = np.float32(-0.5) * (row_sum + target[lane])
            for word in range((level + 31) // 32):
                weights = R[level, 32 * word : level]
                _add_path_sums(sums.reshape(-1), paths[word], weights, tables)

            diagonal_entry = R[level, level]
            for node in range(width):
                better_keys, worse_keys = keys[node, :lane_count], keys[node, lane_count:]
                node_tag = np.int32(2 * node)
                for lane in range(lane_count):
                    residual_zero, cost = sums[node, lane], costs[node, lane]
                    residual_one = residual_zero + diagonal_entry
                    key_zero = np.int32(
                        np.float32(cost + residual_zero * residual_zero).view(np.int32) & ~tag_mask
                        | node_tag
                    )
                    key_one = np.int32(
                        np.float32(cost + residual_one * residual_one).view(np.int32) & ~tag_mask
                        | node_tag
                        | 1
                    )
                    better_keys[lane] = min(key_zero, key_one)
                    worse_keys[lane] = max(key_zero, key_one)
            _sort_columns(keys, network)

            # Pairing two sorted lists in opposite directions leaves the best half of both.
            for node in range(width):
                better_keys = keys[node, :lane_count]
                worse_keys = keys[width - 1 - node, lane_count:]
                parent, new_bit = parents[node * lane_count :], new_bits[node * lane_count :]
                for lane in range(lane_count):
                    key = np.int32(min(better_keys[lane], worse_keys[lane]))
                    costs[node, lane] = np.int32(key & ~tag_mask).view(np.float32)
                    parent[lane] = ((key & tag_mask) >> 1) * lane_count + lane
                    new_bit[lane] = (key & 1) << (level & 31)
            for word in range(level // 32 + 1):
                source, destination = paths[word], next_paths[word]
                for k in range(len(parents)):
                    destination[k] = source[parents[k]]
            last_word = next_paths[level // 32]
            for k in range(len(last_word)):
                last_word[k] |= new_bits[k]
            paths, next_paths = next_paths, paths
        for lane in range(lane_count):
            for level in range(variable_count):
                bits[start + lane, level] = paths[level >> 5, lane] >> (level & 31) & 1
    return bits


def run_depth_first_search(
    R: FloatArray,
    target: FloatArray,
    quadratic: FloatArray,
    linear: FloatArray,
    best_bits: BitArray,
    max_nodes: int,
) -> bool:
    """Improve ``best_bits`` in place, and return whether the whole tree was searched.

    ``R`` is used only for pruning, with a margin for rounding error. Leaves are compared by their
    energy in the QUBO itself, ``a @ quadratic @ a + linear @ a``.
    """
    path = np.zeros((3, len(target) + 1))
    branches_tried = np.zeros(len(target) + 1, np.uint8)
    level, best_energy, squared_radius = 0, np.inf, np.inf
    nodes_per_call = _TERMS_PER_CALL // len(target)
    for first_node in range(0, max_nodes, nodes_per_call):
        raise_if_cancelled()
        node_count = min(nodes_per_call, max_nodes - first_node)
        level, best_energy, squared_radius = _visit_nodes(
            R,
            target,
            quadratic,
            linear,
            best_bits,
            node_count,
            path,
            branches_tried,
            level,
            best_energy,
            squared_radius,
        )
        if level < 0:
            return True
    return False


@kernel
def _visit_nodes(
    R: FloatArray,
    target: FloatArray,
    quadratic: FloatArray,
    linear: FloatArray,
    best_bits: BitArray,
    node_count: int,
    path: FloatArray,
    branches_tried: Array,
    level: int,
    best_energy: float,
    squared_radius: float,
) -> tuple[int, float, float]:
    """Continue the depth-first search, and return the last three arguments for the next call.

    ``path`` holds each level's spin, partial cost and residual. The level is −1 at the end.
    """
    variable_count = len(target)
    spins, costs, residuals = path[0], path[1], path[2]
    rounding_margin = 0.0
    for i in range(variable_count):
        max_residual = abs(target[i])
        for j in range(i + 1):
            max_residual += abs(R[i, j])
        rounding_margin += 1e-14 * variable_count * max_residual * max_residual
    for _ in range(node_count):
        if level == variable_count:
            energy = 0.0
            for i in range(variable_count):
                if spins[i] > 0:
                    energy += linear[i]
                    for j in range(variable_count):
                        energy += quadratic[i, j] * (spins[j] > 0)
            if energy < best_energy:
                best_energy, squared_radius = energy, costs[variable_count] + rounding_margin
                for i in range(variable_count):
                    best_bits[i] = spins[i] > 0
            level -= 1
        while level >= 0 and branches_tried[level] == 2:
            level -= 1
        if level < 0:
            break
        if branches_tried[level] == 0:
            residual = -target[level]
            for j in range(level):
                residual += R[level, j] * spins[j]
            residuals[level] = residual
            # The first descent follows the initial ``best_bits``, which sets the radius.
            is_positive = best_bits[level] > 0 if best_energy == np.inf else residual < 0
            spins[level] = 1.0 if is_positive else -1.0
        else:
            spins[level] = -spins[level]
        branches_tried[level] += 1
        costs[level + 1] = costs[level] + (residuals[level] + R[level, level] * spins[level]) ** 2
        if costs[level + 1] <= squared_radius:
            level += 1
            branches_tried[level] = 0
    return level, best_energy, squared_radius


@kernel
def align_vectors(couplings: FloatArray, vectors: FloatArray, max_sweeps: int) -> FloatArray:
    """Set each unit vector opposite to its local field, and return the norms of the fields."""
    variable_count, rank = vectors.shape
    lengths = np.zeros(variable_count)
    field = np.empty(rank)
    for _ in range(max_sweeps):
        converged = True
        for i in range(variable_count):
            field[:] = 0
            for j in range(variable_count):
                for k in range(rank):
                    field[k] += couplings[i, j] * vectors[j, k]
            squared_norm = 0.0
            for k in range(rank):
                squared_norm += field[k] * field[k]
            length = np.sqrt(squared_norm)
            converged &= abs(length - lengths[i]) <= 1e-6 * length
            lengths[i] = length
            if length > 0:
                for k in range(rank):
                    vectors[i, k] = -field[k] / length
        if converged:
            break
    return lengths
