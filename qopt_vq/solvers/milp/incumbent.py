"""The best verified solution of a solve, in the program's own variables."""

import math
from dataclasses import replace

import numpy as np
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.typing import FloatArray
from qopt_vq.model.model import Model
from qopt_vq.solvers.result import Outcome

from .backends.base import MilpResult
from .monitor import Monitor
from .preparation import PreparedModel
from .verification import discard_proof, find_violated_rows, round_to_domain


class IncumbentTracker(Monitor):
    """Monitors a run on the prepared model, and translates it for the caller's monitor.

    Attributes:
        prepared: the model that the solver runs on. It is assigned before the run.
        best_x: the best feasible point of the source model, from the solver or the caller.
    """

    prepared: PreparedModel

    def __init__(self, source: Model, initial_x: FloatArray | None, parent: Monitor) -> None:
        self._source, self._parent = source, parent
        self.best_x: FloatArray | None = None
        self._best_cost = math.inf
        self._parent_x: FloatArray | None = None
        #: The caller's point that is not yet translated, and the last translation.
        self._pending_x = initial_x
        self._prepared_x: FloatArray | None = None
        if initial_x is not None:
            self._update_best(initial_x)

    def should_stop(self) -> bool:
        return self._parent.should_stop()

    def wait_while_paused(self) -> None:
        self._parent.wait_while_paused()

    def report_solution(self, x: FloatArray) -> None:
        if self._update_best(source_x := self._to_source(x)):
            self._parent.report_solution(source_x)

    def report_bound(self, value: float) -> None:
        self._parent.report_bound(self.to_source_objective(value))

    def get_incumbent(self) -> FloatArray | None:
        if (x := self._parent.get_incumbent()) is not None and x is not self._parent_x:
            self._parent_x = x
            if self._update_best(round_to_domain(self._source, x)):
                self._pending_x = self.best_x
        if self._pending_x is not None:
            self._prepared_x, self._pending_x = self.prepared.from_source(self._pending_x), None
        return self._prepared_x

    def merge_result(self, result: MilpResult) -> MilpResult:
        """Return the result with the best source point, and without claims that it contradicts."""
        x = None if result.x is None else self._to_source(result.x)
        if x is not None:
            if (violated_mask := find_violated_rows(self._source, x, is_truncated=True)).any():
                raise QiskitOptimizationError(
                    "The solver's solution violates constraint "
                    f"{self._source.row_names[violated_mask][0]!r}. "
                    "Bring its coefficients and bounds closer to 1, or use another solver."
                )
            if self._source.compute_costs(x[None])[0] <= self._best_cost:
                self._parent.report_solution(x)
                return replace(result, x=x)
        if self.best_x is None or result.is_exact or result.outcome is Outcome.UNBOUNDED:
            return replace(result, x=x)
        if self._is_refuted(result):
            result = discard_proof(result)
        elif result.outcome is Outcome.OPTIMAL:  # best_x is better only by a tolerance
            return replace(result, x=x)
        outcome = Outcome.FEASIBLE if result.outcome is Outcome.UNKNOWN else result.outcome
        return replace(result, outcome=outcome, x=self.best_x)

    def to_source_objective(self, cost: float) -> float:
        """Return the program's objective for a value of the prepared model's ``linear @ x``."""
        model = self.prepared.model
        return float(model.to_original_objective(model.constant + cost))

    def _is_refuted(self, result: MilpResult) -> bool:
        """Return whether ``best_x`` contradicts the result's proof or bound."""
        if result.outcome is Outcome.INFEASIBLE:
            return True
        if result.outcome is not Outcome.OPTIMAL and result.bound == -math.inf:
            return False
        assert self.best_x is not None
        model, x = self.prepared.model, self.prepared.from_source(self.best_x)
        bound = result.bound
        if result.x is not None and result.outcome is Outcome.OPTIMAL:
            bound = float(model.linear @ result.x)
        tolerance = model.objective_step / 2 or 1e-6 * np.abs(model.linear) @ (np.abs(x) + 1)
        return bool(model.linear @ x < bound - tolerance)

    def _to_source(self, x: FloatArray) -> FloatArray:
        return round_to_domain(self._source, self.prepared.to_source(x))

    def _update_best(self, x: FloatArray) -> bool:
        """Store ``x`` if it is feasible and improves on ``best_x``, and return whether it does."""
        cost = float(self._source.compute_costs(x[None])[0])
        if cost >= self._best_cost or find_violated_rows(self._source, x).any():
            return False
        self.best_x, self._best_cost = x, cost
        return True
