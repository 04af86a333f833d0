"""Meet-in-the-middle search (Horowitz and Sahni) for equalities with large coefficients.

Such rows give single moves no gradient to follow. Enumerating two halves of k binaries, and
matching their sums, covers 2ᵏ points at the cost of 2 · 2^(k/2).
"""

import math
from collections.abc import Iterator

import numpy as np

from qopt_vq._utils.typing import Array, FloatArray, IntArray
from qopt_vq.model.sparse_rows import count_row_entries
from qopt_vq.solvers.local_search.problem import SearchProblem

from .base import Method, Progress, RunLimits

_MAX_HALF_SIZE = 21  # variables in each half, which then has 16 MB of sums
_MAX_VARIABLES = 128
_MIN_COEFFICIENT = 8  # moves solve equalities whose coefficients are all smaller
_MAX_MATCHES = 256  # evaluated in one trial
_SUM_WORK = 8  # of computing, sorting and matching one sum


class SubsetSumSearch(Method):
    """Enumerate some binaries, with the other variables at their cheaper bound or a random one."""

    name = "meet in the middle"

    def __init__(self, problem: SearchProblem) -> None:
        model = problem.model
        self._problem, self._equalities = (
            problem,
            model.select_rows(model.row_lower == model.row_upper),
        )
        self._binaries = np.flatnonzero(model.binary_mask)
        self.pass_work = problem.tables.pass_work
        if len(self._binaries) <= 2 * _MAX_HALF_SIZE:
            self.exhaustive_work = _compute_trial_work(len(self._binaries))

    @staticmethod
    def is_applicable(problem: SearchProblem) -> bool:
        model = problem.model
        if not 8 <= model.binary_mask.sum() <= _MAX_VARIABLES or len(model.product_pairs):
            return False
        rows = model.constraint_matrix[model.row_lower == model.row_upper]
        magnitudes = np.abs(rows.data)
        return bool(
            model.integer_mask.all()
            and _MIN_COEFFICIENT <= magnitudes.max(initial=0) < 2**53
            and (magnitudes == np.rint(magnitudes)).all()
            and 2 * count_row_entries(rows).max() >= model.binary_mask.sum()
        )

    def iterate_run(
        self, x: FloatArray | None, rng: np.random.Generator, limits: RunLimits
    ) -> Iterator[Progress]:
        size = min(len(self._binaries), 2 * _MAX_HALF_SIZE)
        while size > 2 and _compute_trial_work(size) > limits.work:
            size -= 1
        best = Progress(_compute_trial_work(size), math.inf, self._problem.origin)
        for _ in range(1 if size == len(self._binaries) else max(limits.work // best.work, 1)):
            points = self._find_matches(size, rng)
            for point in points[~self._problem.model.find_violations(points).any(axis=1)]:
                if (cost := self._problem.compute_cost(point)) < best.cost:
                    best = best._replace(cost=cost, x=point)
            yield best
            if best.cost <= limits.target_cost or limits.is_expired():
                return

    def _find_matches(self, size: int, rng: np.random.Generator) -> FloatArray:
        """Return points whose hashed equalities hold, from enumerating ``size`` binaries."""
        model = self._equalities
        costs = model.linear + model.quadratic.diagonal()
        is_upper = np.where(costs == 0, rng.random(len(costs)) < 0.5, costs < 0)
        x = np.where(is_upper, model.upper, model.lower)
        order = np.lexsort((rng.random(len(self._binaries)), np.abs(costs[self._binaries])))
        halves = np.array_split(self._binaries[order[:size]], 2)
        x[np.concatenate(halves)] = 0
        # A random combination of the rows, modulo 2⁶⁴, replaces them all.
        multipliers = rng.integers(2**63, size=len(model.row_lower)) | 1
        hashes = multipliers @ model.constraint_matrix.astype(np.int64)
        target = multipliers @ (model.row_lower - model.constraint_matrix @ x).astype(np.int64)
        sums = _enumerate_sums(0, hashes[halves[0]]), _enumerate_sums(target, -hashes[halves[1]])
        # The lowest bit marks the half, so one sort puts matching sums next to each other.
        keys = np.concatenate([sums[0] << 1, sums[1] << 1 | 1])
        keys.sort()
        matches = keys[:-1][keys[:-1] ^ keys[1:] == 1]
        matches = rng.permutation(matches)[:_MAX_MATCHES]
        points = np.tile(x, (len(matches), 1))
        for half, half_sums in zip(halves, sums, strict=True) if len(matches) else ():
            candidates = rng.permutation(np.flatnonzero(np.isin(half_sums << 1, matches)))
            values, first = np.unique(half_sums[candidates] << 1, return_index=True)
            subsets = candidates[first[values.searchsorted(matches)]]
            points[:, half] = subsets[:, None] >> np.arange(len(half)) & 1
        return points


def _compute_trial_work(size: int) -> int:
    return _SUM_WORK * (2 ** (size // 2) + 2 ** (size - size // 2)) + 100_000


def _enumerate_sums(offset: int, values: IntArray) -> Array:
    """Return ``offset`` plus the sum of each subset of ``values``, indexed by its bit mask."""
    sums = np.full(2 ** len(values), offset, np.int64)
    for bit, value in enumerate(values):
        np.add(sums[: 2**bit], value, out=sums[2**bit : 2 ** (bit + 1)])
    return sums
