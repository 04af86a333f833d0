"""p-PNN in terms of distance ranks, which are all that the searches need.

``keys[s, i]`` is twice the rank of candidate s by distance from point i, plus 1 if their classes
differ. Point i is misclassified exactly when its minimum key over the prototypes is odd.
"""

from typing import NamedTuple

import numpy as np

from qopt_vq._utils.typing import Array, FloatArray, IntArray
from qopt_vq.kernels.jit import kernel

NO_PROTOTYPE = 65535  # odd, and above every key
MAX_POINTS = 65535  # so that errors without weights are counted in 16 bits
LANES = 8  # keys that are compared in one step of work


class ClassQuota(NamedTuple):
    """The required number of prototypes, in total and per class.

    Class c has the candidates ``starts[c]:starts[c + 1]``, of which ``min_counts[c]`` to
    ``max_counts[c]`` must be selected.
    """

    total: int
    starts: IntArray
    min_counts: IntArray
    max_counts: IntArray

    @property
    def classes(self) -> IntArray:
        """The class of each candidate."""
        return np.repeat(np.arange(len(self.min_counts)), np.diff(self.starts))


class RankInstance(NamedTuple):
    """A p-PNN instance whose candidates and points are both sorted by class."""

    keys: Array
    labels: IntArray
    #: The kernels add in the type of the weights, and a narrow one fits more in a vector register.
    weights: Array
    quota: ClassQuota

    @property
    def point_starts(self) -> IntArray:
        """Class c has the points ``point_starts[c]:point_starts[c + 1]``."""
        return self.labels.searchsorted(np.arange(len(self.quota.starts)))

    def compute_point_errors(self, selected: IntArray) -> IntArray:
        """Return each point's weight if these candidates misclassify it, and otherwise 0."""
        return (self.keys[selected].min(axis=0) & 1) * self.weights.astype(np.int64)

    def count_errors(self, selected: IntArray) -> int:
        return int(self.compute_point_errors(selected).sum())

    def select_classes(self, group: IntArray) -> RankInstance:
        """Return the subinstance of the sorted classes ``group``, at their minimum counts."""
        point_mask, min_counts = np.isin(self.labels, group), self.quota.min_counts[group]
        starts = np.append(0, np.diff(self.quota.starts)[group].cumsum())
        keys = self.keys[np.isin(self.quota.classes, group)].compress(point_mask, axis=1)
        labels = group.searchsorted(self.labels[point_mask])
        quota = ClassQuota(
            total=int(min_counts.sum()), starts=starts, min_counts=min_counts, max_counts=min_counts
        )
        return RankInstance(keys=keys, labels=labels, weights=self.weights[point_mask], quota=quota)


def compute_rank_keys(distances: FloatArray, same_class: Array, tolerance: float) -> Array:
    """Return the keys for ``distances``, one row per point. In a tie, other classes rank first."""
    # Non-negative floats sort like their bit patterns. The low 16 bits are below the tolerance, so
    # they can carry the tie-break and the index, which replaces a slow argsort with a fast sort.
    biased_distances = np.abs(distances * (1 + tolerance * same_class))
    packed = biased_distances.view(np.uint64) & ~np.uint64(0xFFFF)
    index = np.arange(distances.shape[1], dtype=np.uint16)
    packed |= (same_class.astype(np.uint16) << 15) | index
    packed.sort(axis=1)
    low_bits = packed.astype(np.uint16)
    keys = np.empty(distances.shape, np.uint16)
    np.put_along_axis(keys, low_bits & 0x7FFF, 2 * index + (low_bits < 0x8000), axis=1)
    return keys


@kernel
def count_errors_with_candidate(nearest_keys: Array, candidate_keys: Array, weights: Array) -> int:
    """Return the weighted errors after adding a candidate to prototypes with ``nearest_keys``."""
    errors = weights.dtype.type(0)
    for i in range(len(nearest_keys)):
        errors = weights.dtype.type(
            errors + weights[i] * (min(nearest_keys[i], candidate_keys[i]) & np.uint16(1))
        )
    return np.int64(errors)  # type: ignore[return-value]


@kernel
def merge_nearest_keys(nearest_keys: Array, candidate_keys: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = min(nearest_keys[i], candidate_keys[i])
