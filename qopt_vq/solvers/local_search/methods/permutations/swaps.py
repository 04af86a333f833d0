"""Annealing of a quadratic assignment by swaps, each evaluated in constant time."""

from typing import Any

import numpy as np

from qopt_vq._utils.typing import FloatArray, IntArray
from qopt_vq.kernels.jit import inline_kernel, kernel
from qopt_vq.solvers.local_search.evaluation import is_accepted
from qopt_vq.solvers.local_search.methods.base import AnnealingMethod, Stage
from qopt_vq.solvers.local_search.problem import SearchProblem
from qopt_vq.solvers.local_search.structure import Assignment

_MOVE_WORK = 3


class SwapAnnealing(AnnealingMethod):
    """Exchange two entries of a permutation."""

    name = "swap annealing"
    uphill_fractions = 0.04, 0.002

    def __init__(self, problem: SearchProblem, assignment: Assignment) -> None:
        self._assignment, self._lower = assignment, problem.model.lower
        identity = np.arange(len(assignment.variables))
        self._cost_offset = problem.compute_cost(
            assignment.to_point(identity, self._lower)
        ) - assignment.compute_cost(identity)
        self.pass_work = 4 * _MOVE_WORK * assignment.variables.size
        self.cost_scale = float(self._compute_slopes(identity).std()) or 1.0

    def _compute_slopes(self, permutation: IntArray) -> FloatArray:
        """Return the objective's derivative by each entry of the permutation matrix."""
        assignment = self._assignment
        distances = assignment.distances[:, :, permutation]
        return assignment.linear + 2 * np.einsum("tij,tkj->ik", assignment.flows, distances)

    def make_state(self, x: FloatArray | None, rng: np.random.Generator) -> Any:
        permutation = self._assignment.choose_permutation(x, rng)
        costs = np.full(2, self._assignment.compute_cost(permutation) + self._cost_offset)
        slopes = np.ascontiguousarray(self._compute_slopes(permutation))
        return permutation, permutation.copy(), slopes, costs

    def run_stage(
        self, state: Any, rng: np.random.Generator, temperature: float, work: int
    ) -> Stage:
        assignment, best_permutation = self._assignment, state[1]
        counts = anneal_swaps(
            assignment.flows, assignment.distances, *state, rng, temperature, work
        )
        cost = assignment.compute_cost(best_permutation) + self._cost_offset
        return Stage(counts[0], counts[1], cost, assignment.to_point(best_permutation, self._lower))


@kernel
def anneal_swaps(
    flows: FloatArray,
    distances: FloatArray,
    permutation: IntArray,
    best_permutation: IntArray,
    slopes: FloatArray,
    costs: FloatArray,
    rng: np.random.Generator,
    temperature: float,
    work_limit: int,
) -> tuple[int, int]:
    """Return the counts of moves and of accepted uphill moves. ``costs`` is (current, best)."""
    size, work, move_count, uphill_count = len(permutation), 0, 0, 0
    while work < work_limit:
        i = int(rng.random() * size)
        for j in range(size):
            first, second = permutation[i], permutation[j]
            delta = slopes[i, second] - slopes[i, first] + slopes[j, first] - slopes[j, second]
            delta += 4 * flows[0, i, j] * distances[0, first, second]
            if i != j and is_accepted(delta, temperature, rng):
                work += apply_swap(flows, distances, permutation, slopes, i, j)
                uphill_count += delta > 1e-6 * temperature
                costs[0] += delta
                if costs[0] < costs[1]:
                    costs[1] = costs[0]
                    for k in range(size):
                        best_permutation[k] = permutation[k]
        work, move_count = work + _MOVE_WORK * size, move_count + size
    return move_count, uphill_count


@inline_kernel
def apply_swap(
    flows: FloatArray,
    distances: FloatArray,
    permutation: IntArray,
    slopes: FloatArray,
    i: int,
    j: int,
) -> int:
    """Exchange entries ``i`` and ``j``, update ``slopes`` by a rank-one term, return the work."""
    size, first, second, work = len(permutation), permutation[i], permutation[j], 0
    for term in range(len(flows)):
        for row in range(size):
            factor = 2 * (flows[term, i, row] - flows[term, j, row])
            if factor:
                work += 4 + size // 6
                for k in range(size):
                    slopes[row, k] += factor * (
                        distances[term, second, k] - distances[term, first, k]
                    )
    permutation[i], permutation[j] = second, first
    return work
