"""Annealing and descent by chains of repairing moves, which apply to every program."""

from collections.abc import Iterator

import numpy as np

from qopt_vq._utils.typing import Array, FloatArray
from qopt_vq.solvers.local_search.evaluation import make_search_state
from qopt_vq.solvers.local_search.move_tables import MoveTables

from .base import SLICE_WORK, Method, Progress, RunLimits
from .chain_steps import advance_run

#: After a feasible sweep, weights decay at a multiple of their growth rate. Knapsacks need a large
#: multiple and covers a small one, so each run samples its own from this range.
_WEIGHT_DECAY_RANGE = 0.5, 5.0
#: A run ends in a descent of half its work, or at least this many passes. The descent from an
#: infeasible point may be longer, so that even a short search repairs one point.
_DESCENT_PASSES, _REPAIR_PASSES = 50, 1000
_WARM_START_TEMPERATURE_RATIO = 0.01  # relative to ``cost_scale``


class ChainAnnealing(Method):
    """Anneal by moves that repair the rows which they violate, and then descend."""

    name = "chain annealing"
    base_weight = 1.5

    def __init__(self, tables: MoveTables) -> None:
        self._tables, self.pass_work = tables, tables.pass_work

    def iterate_run(
        self, x: FloatArray | None, rng: np.random.Generator, limits: RunLimits
    ) -> Iterator[Progress]:
        tables = self._tables
        temperature = tables.cost_scale * (1.0 if x is None else _WARM_START_TEMPERATURE_RATIO)
        start = tables.origin if x is None else x
        for progress in iterate_chain_slices(tables, start, rng, temperature, limits):
            yield progress
            if limits.is_expired():
                break
        if progress.cost > limits.target_cost:
            passes = _DESCENT_PASSES if progress.cost < np.inf else _REPAIR_PASSES
            descent = RunLimits(max(passes * self.pass_work, limits.work // 2), limits.target_cost)
            for descent_progress in iterate_chain_slices(tables, progress.x, rng, 0.0, descent):
                yield descent_progress._replace(work=0)  # work limits count only the annealing


def iterate_chain_slices(
    tables: MoveTables, x: Array, rng: np.random.Generator, temperature: float, limits: RunLimits
) -> Iterator[Progress]:
    """Anneal from ``x``. At a ``temperature`` of 0, repair it and descend."""
    weight_decay = np.exp(rng.uniform(*np.log(_WEIGHT_DECAY_RANGE))) if temperature else 0.0
    state = make_search_state(tables, x, temperature)
    # Each slice recomputes the running sums, which must be a small fraction of its work.
    slice_work, work, finished = max(SLICE_WORK, 6 * tables.pass_work), 0, False
    while not finished:
        start_work = work
        finished = advance_run(
            tables, state, rng, weight_decay, limits.work, work + slice_work, limits.target_cost
        )
        work, cost = int(state.scalars["work"]), float(state.scalars["best_cost"])
        yield Progress(work - start_work, cost, state.best_x if cost < np.inf else state.x)
