"""Large-neighbourhood search, with HiGHS on each subproblem."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.timer import timer
from qopt_vq._utils.typing import FloatArray, IntArray
from qopt_vq.model.model import Model
from qopt_vq.solvers.hybrid.neighborhoods import NeighborhoodSelector
from qopt_vq.solvers.hybrid.subproblem import SearchPoint, Subproblem
from qopt_vq.solvers.milp.backends.highs import HighsBackend
from qopt_vq.solvers.milp.linearization import linearize
from qopt_vq.solvers.milp.monitor import Monitor
from qopt_vq.solvers.result import Outcome

_MIN_SIZE = 8
_INITIAL_SIZE = 50
_MAX_PRODUCTS = 2000  # in one subproblem; linearising more takes longer than solving it
#: HiGHS's own neighbourhood searches and restarts cost more than they gain on a subproblem.
_SUBPROBLEM_OPTIONS = {
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_allow_restart": False,
    "mip_detect_symmetry": False,
    "mip_allow_cut_separation_at_nodes": False,
    "mip_pscost_minreliable": 1,
}


@dataclass
class _Strategy:
    """One way to select a neighbourhood, with its adaptive size and its record."""

    select: Callable[[int], IntArray]
    size: float
    seconds: float = 0.0
    improvement_count: float = 0.0


class _SubproblemMonitor(Monitor):
    def __init__(self, start: FloatArray, should_stop: Callable[[], bool]) -> None:
        self._start, self._should_stop = start, should_stop

    def should_stop(self) -> bool:
        return self._should_stop()

    def get_incumbent(self) -> FloatArray | None:
        return self._start


class LargeNeighborhoodMember:
    """Repairs and improves the rounded relaxation, and then improves the incumbent.

    Each strategy's size adapts, so that HiGHS solves about half of its subproblems in time.

    Args:
        relaxation: the relaxed optimum and its reduced costs, if they are known.
        max_stall_seconds: it adopts a better incumbent after so long without an improvement.
    """

    name = "lns"
    base_weight = 1.0
    is_finished = False

    def __init__(
        self,
        model: Model,
        seed: int,
        relaxation: tuple[FloatArray, FloatArray] | None,
        subproblem_seconds: float,
        max_stall_seconds: float,
    ) -> None:
        self._model, self._subproblem_seconds = model, subproblem_seconds
        x = np.clip(0, model.lower, model.upper) if relaxation is None else relaxation[0]
        self._point = SearchPoint(model, self._round(x, np.arange(model.num_variables)))
        selector = NeighborhoodSelector(self._point, np.random.default_rng(seed))
        self._strategies = [
            _Strategy(selector.select_exchanges, _INITIAL_SIZE),
            _Strategy(selector.select_connected, _INITIAL_SIZE),
        ]
        if relaxation is not None:
            selector.relaxed_x, selector.reduced_costs = relaxation
            size = max(int(np.sum(np.abs(x - self._point.x) > 1e-6)), _INITIAL_SIZE // 2)
            self._strategies.insert(0, _Strategy(selector.select_by_reduced_cost, size))
        self._continuous_variables = np.flatnonzero(~model.integer_mask)
        self._max_stall_seconds, self._stall_seconds = max_stall_seconds, 0.0

    def run(
        self, deadline: float, incumbent: FloatArray | None, should_stop: Callable[[], bool]
    ) -> FloatArray | None:
        point = self._point
        if incumbent is not None and self._stall_seconds >= self._max_stall_seconds:
            self._max_stall_seconds = 0.0
            if point.violated_rows or self._model.compute_costs(incumbent[None])[0] < point.cost:
                point.move_to(incumbent)
        has_improved = False
        while timer() < deadline and not (should_stop() or self.is_finished):
            strategy = min(self._strategies, key=lambda s: s.seconds / (1 + s.improvement_count))
            has_improved |= self._run_strategy(strategy, should_stop)
        return point.x if has_improved and not point.violated_rows else None

    def _run_strategy(self, strategy: _Strategy, should_stop: Callable[[], bool]) -> bool:
        """Solve one subproblem, and return whether the point has improved."""
        point, start_time = self._point, timer()
        score = len(point.violated_rows), point.cost - 1e-9 * abs(point.cost)
        # With the continuous variables fixed, an equality would seldom allow any move.
        variables = np.union1d(strategy.select(int(strategy.size)), self._continuous_variables)
        values, is_solved = self._solve(point.build_subproblem(variables), should_stop)
        if values is not None:
            point.accept_best(variables, self._round(values[None, : len(variables)], variables))
        seconds = timer() - start_time
        has_improved = (len(point.violated_rows), point.cost) < score
        self._stall_seconds = 0.0 if has_improved else self._stall_seconds + seconds
        strategy.seconds += seconds
        strategy.improvement_count = 0.9 * strategy.improvement_count + 2 * has_improved
        growth = 1.15 if seconds > self._subproblem_seconds / 8 else 1.6
        factor = (1.0 if has_improved else growth) if is_solved else 0.8
        strategy.size = min(max(factor * strategy.size, _MIN_SIZE), self._model.num_variables)
        return has_improved

    def _solve(
        self, subproblem: Subproblem, should_stop: Callable[[], bool]
    ) -> tuple[FloatArray | None, bool]:
        """Return the best point found in time, and whether HiGHS finished."""
        model = subproblem.model
        if model.quadratic.nnz + len(model.product_pairs) > _MAX_PRODUCTS:
            return None, False
        try:
            linear_model, extend_point = linearize(model)
            monitor = _SubproblemMonitor(extend_point(subproblem.start), should_stop)
            backend = HighsBackend(_SUBPROBLEM_OPTIONS)
            result = backend.solve(linear_model, self._subproblem_seconds, 0.0, monitor)
        except QiskitOptimizationError:  # HiGHS does not take these products or numbers
            self.is_finished = True
            return None, False
        return result.x, result.outcome is Outcome.OPTIMAL

    def _round(self, values: FloatArray, variables: IntArray) -> FloatArray:
        model = self._model
        rounded = np.where(model.integer_mask[variables], np.rint(values), values)
        return np.clip(rounded, model.lower[variables], model.upper[variables]) + 0.0
