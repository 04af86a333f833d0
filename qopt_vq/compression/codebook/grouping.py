"""Grouping of components, and the allocation of a code's bits to the groups.

The cost of a search is quadratic in its bits, so a long code is split among groups of components:
principal components with one basis per group, or whitened components in subvectors that share a
basis.
"""

from dataclasses import dataclass

import numpy as np

from qopt_vq._utils.rate_distortion import compute_water_level
from qopt_vq._utils.typing import Array, FloatArray, IntArray
from qopt_vq.compression.arrays.protected_directions import MAX_DENSE_COLUMNS
from qopt_vq.compression.arrays.scaler import round_mantissa

from .training import MIN_NOISE_VARIANCE
from .whitening import ComponentTransform

MAX_GROUP_BITS = 128  # per search, whose cost per bit grows with its length
# The fraction by which quantizing the basis may increase the error.
MAX_ROUNDING_LOSS = 0.012


@dataclass(frozen=True)
class Grouping:
    """Consecutive groups: k has ``subvector_counts[k]`` subvectors of ``subvector_sizes[k]``."""

    component_transform: ComponentTransform
    subvector_sizes: list[int]
    subvector_counts: list[int]
    subvector_bits: list[int]

    @property
    def total_bits(self) -> int:
        return int(np.dot(self.subvector_bits, self.subvector_counts))


def group_whitened_components(
    whitening: ComponentTransform, component_count: int, subvector_count: int, bits: int
) -> Grouping:
    """Split the whitened components into subvectors of at most two sizes."""
    size, long_count = divmod(component_count, subvector_count)
    short_bits = max(1, bits * size // component_count)
    if not long_count:
        return Grouping(whitening, [size], [subvector_count], [short_bits])
    short_count = subvector_count - long_count
    # The remaining bits must not concentrate in a few subvectors.
    if long_count < short_count:
        long_bits = min(
            (bits - short_bits * short_count) // long_count,
            -(-bits * (size + 1) // component_count),
        )
    else:
        long_bits = bits * (size + 1) // component_count
        short_bits = min((bits - long_bits * long_count) // short_count, short_bits + 1)
    sizes = [size + 1, size]
    return Grouping(
        whitening,
        sizes,
        [long_count, short_count],
        [max(1, long_bits), max(1, short_bits)],
    )


def group_principal_components(variances: FloatArray, axes: FloatArray, bits: int) -> Grouping:
    """Distribute the principal components over groups, and allocate the bits to the groups."""
    water_variance = max(compute_water_level(variances, bits), MIN_NOISE_VARIANCE * variances[0])
    # A practical code also encodes below the water level.
    used_count = int(np.sum(variances > water_variance / 2))
    group_count = max(1, min(-(-bits // MAX_GROUP_BITS), int(np.sum(variances > water_variance))))
    if len(axes) <= MAX_DENSE_COLUMNS and (group_count == 1 or bits <= 1.5 * MAX_GROUP_BITS):
        return Grouping(
            ComponentTransform(),
            subvector_sizes=[len(variances)],
            subvector_counts=[1],
            subvector_bits=[bits],
        )

    rates = np.maximum(np.log2(variances[:used_count] / water_variance), 0)
    members: list[list[int]] = [[] for _ in range(group_count)]
    group_rates = np.zeros(group_count)
    for component, rate in enumerate(rates):
        group_index = int(group_rates.argmin()) if rate else component % group_count
        members[group_index].append(component)
        group_rates[group_index] += rate
    group_bits = allocate_proportionally(bits - group_count, group_rates) + 1

    # High-variance components need more precise axes, to limit leakage into the others.
    order = np.concatenate(members)
    steps = np.minimum(
        np.sqrt(12 * MAX_ROUNDING_LOSS * water_variance / variances[order] / len(axes)), 1e-2
    )
    step = float(round_mantissa(steps.min(), 3))
    multiples = np.exp2(np.floor(np.log2(steps / step)))
    transform = (np.rint(axes[:, order] / step / multiples) * multiples).astype(np.int64)
    analysis_matrix = np.linalg.solve(transform.T @ (transform * step), transform.T).T
    component_transform = ComponentTransform(analysis_matrix, transform, step)
    return Grouping(
        component_transform,
        [len(group_members) for group_members in members],
        [1] * group_count,
        group_bits.tolist(),
    )


def allocate_proportionally(total: int, weights: Array) -> IntArray:
    """Split ``total`` into integers in proportion to ``weights``."""
    return np.diff(np.rint(np.cumsum([0, *weights]) * total / weights.sum())).astype(int)
