"""The loop of a decomposition: choose a neighbourhood, size it, solve it and accept."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.timer import timer
from qopt_vq._utils.typing import FloatArray, IntArray
from qopt_vq.model.model import Model
from qopt_vq.solvers.hybrid.neighborhoods import NeighborhoodSelector
from qopt_vq.solvers.hybrid.subproblem import SearchPoint
from qopt_vq.solvers.result import Outcome

from .dependents import DependentVariables
from .details import DecompositionDetails, SubproblemRecord
from .ejection_chains import EjectionChainSelector
from .perturbation import Perturbation
from .qubo_reduction import QuboReduction, attach_trees, reduce_qubo
from .subsolver import PendingCall, Subsolver, SubsolverOutput

#: Maps rows of feasible points to costs, lowest best, with NaN for one that is not acceptable.
type CostFunction = Callable[[FloatArray], FloatArray]

_MAX_VARIABLES_PER_QUBIT = 20
_MAX_SIZE_GROWTH = 1.5
_MAX_SIZING_ATTEMPTS = 30
#: Factors on a strategy's target qubit count, after the subsolver did worse than the current point,
#: and after it did not. They balance where about a quarter of the calls fail.
_FAILURE_FACTOR, _SUCCESS_FACTOR = 0.75, 1.1
_MIN_TARGET_QUBITS = 8
_MIN_STRATEGY_WEIGHT = 0.1
#: If at most this fraction of the variables have a cost, some neighbourhoods start from those.
_MAX_COST_FRACTION = 0.25
#: A batch ends once it interacts with this fraction of the program or of the next neighbourhood.
_MAX_EXCLUDED_FRACTION = 0.5


@dataclass
class _Strategy:
    """One way to select a neighbourhood, with its adaptive sizes and its recent success rate."""

    select: Callable[[int], IntArray]
    size: float
    target_qubits: float
    success_rate: float = 1.0


@dataclass(frozen=True)
class _PreparedSubproblem:
    """A subproblem that fits. With a ``reduction``, ``call`` concerns only the kept variables."""

    strategy: _Strategy
    variables: IntArray
    model: Model
    reduction: QuboReduction | None
    call: PendingCall | SubsolverOutput
    seconds: float


class DecompositionSearch:
    """The state of one run. Its course depends only on ``seed`` and on the subsolver's outputs.

    Args:
        x: the initial point, or None for each variable's value nearest to 0.
        max_batch_size: the maximum number of independent subproblems to solve together.

    Attributes:
        point: the current point. After a perturbation it may be worse than an earlier one.
        perturbation: has the best point so far.
        outcome: a proof about the entire program, or else None.
    """

    def __init__(
        self,
        model: Model,
        x: FloatArray | None,
        subsolver: Subsolver,
        *,
        max_qubits: int,
        max_batch_size: int,
        seed: int,
        cost_function: CostFunction | None,
    ) -> None:
        self._model, self._subsolver, self._max_qubits = model, subsolver, max_qubits
        # A cost function need not be a sum over independent subproblems.
        self._max_batch_size, self._batch_index = 1 if cost_function else max_batch_size, 0
        self._cost_function, self._rng = cost_function, np.random.default_rng(seed)
        self._dependents = DependentVariables(model)
        if x is None:
            x = self._dependents.complete(np.clip(0, model.lower, model.upper))
        self.point = SearchPoint(model, x)
        self._selector = NeighborhoodSelector(self.point, self._rng)
        self.perturbation = Perturbation(self.point, self._selector, self._dependents, self._rng)
        self._recorded_cost = self.point.cost
        selects = [self._selector.select_connected]
        self._has_constraints = len(model.row_lower) > len(self._dependents.rows)
        if self._has_constraints:
            chain_selector = EjectionChainSelector(self.point, self._rng)
            selects += [self._selector.select_exchanges, chain_selector.select_chains]
            if 0 < np.count_nonzero(model.linear) <= _MAX_COST_FRACTION * model.num_variables:
                selects.append(chain_selector.select_improving_chains)
        self._strategies = [_Strategy(select, max_qubits, max_qubits) for select in selects]
        self._keeps_objective = True
        self._is_qubo = not len(model.row_lower) and bool(model.binary_mask.all())
        self.details = DecompositionDetails([], {})
        self.outcome: Outcome | None = None
        self.is_finished = False

    def solve_entire_program(self) -> SubsolverOutput | None:
        """Call the subsolver on the program itself, or return None if that does not fit."""
        start, point = timer(), self.point
        (output,) = self._subsolver.run_calls(
            [self._subsolver.prepare_call(self._model, is_entire=True)]
        )
        if output.qubit_count > self._max_qubits:
            return None
        variables = np.arange(self._model.num_variables)
        self._accept_best(variables, output.points, keeps_objective=True)
        is_feasible = not point.violated_rows
        if output.outcome is Outcome.OPTIMAL:
            # The point is no worse than the optimum, unless our tolerance rejected that.
            is_accepted = is_feasible and not point.find_violating(variables, output.points[:1])[0]
            self.outcome = output.outcome if is_accepted and not self._cost_function else None
        elif output.outcome is Outcome.UNBOUNDED or (
            output.outcome is Outcome.INFEASIBLE and not is_feasible
        ):
            self.outcome = output.outcome
        has_solution = output.outcome in (Outcome.FEASIBLE, Outcome.OPTIMAL) or (
            not point.find_violating(variables, output.points).all()
        )
        self.is_finished = self.outcome is not None or (is_feasible and has_solution)
        self._record(len(variables), output, timer() - start)
        self._batch_index += 1
        return output

    def solve_next_batch(self, max_count: int) -> int:
        """Solve up to ``max_count`` independent subproblems, and return how many needed qubits."""
        # The best point is kept by its objective, which a cost function would overrule.
        if self.perturbation.is_stalled and not self._cost_function:
            self.perturbation.perturb_point(self._max_qubits)
        batch: list[_PreparedSubproblem] = []
        excluded = np.empty(0, int)
        while subproblem := self._prepare_subproblem(excluded):
            batch.append(subproblem)
            if len(batch) == min(max_count, self._max_batch_size) or not batch[0].call.qubit_count:
                break
            excluded = np.union1d(excluded, self._selector.find_interacting(subproblem.variables))
            if len(excluded) > _MAX_EXCLUDED_FRACTION * self._model.num_variables:
                break
        outputs = self._subsolver.run_calls([subproblem.call for subproblem in batch])
        keeps_objective = self._keeps_objective  # as when these subproblems were built
        for subproblem in batch:
            start = timer()
            output = next(outputs)
            self._apply_output(subproblem, output, keeps_objective=keeps_objective)
            seconds = subproblem.seconds + timer() - start
            self._record(len(subproblem.variables), output, seconds)
        self._batch_index += 1
        return sum(subproblem.call.qubit_count > 0 for subproblem in batch)

    def _apply_output(
        self, subproblem: _PreparedSubproblem, output: SubsolverOutput, *, keeps_objective: bool
    ) -> None:
        """Move to the best sample unless that is worse, and adapt the strategy."""
        point, strategy, variables = self.point, subproblem.strategy, subproblem.variables
        was_feasible, previous_cost, points = not point.violated_rows, point.cost, output.points
        if reduction := subproblem.reduction:
            # The removed variables reach their optimum even if no sample matches the kept ones.
            points = np.vstack([points, point.x[variables[reduction.kept]]])
            points = reduction.restore(points, self._rng)
        if output.qubit_count and self._has_constraints:
            self._adapt_target(strategy, subproblem.model, point.x[variables], points)
        previous_values = point.x[variables]
        previous_violation = point.sum_violations()
        self._accept_best(variables, points, keeps_objective=keeps_objective)
        if not was_feasible:
            has_improved = point.sum_violations() < previous_violation - 1e-9
            # After a failed repair, the next subproblem ignores the objective.
            self._keeps_objective = has_improved or not point.violated_rows
        elif self._cost_function:
            has_improved = bool((point.x[variables] != previous_values).any())
        else:
            has_improved = point.cost < previous_cost
        strategy.success_rate += 0.3 * (has_improved - strategy.success_rate)
        self.perturbation.record_subproblem(len(variables), has_improved=has_improved)

    def _prepare_subproblem(self, excluded: IntArray) -> _PreparedSubproblem | None:
        """Shrink a neighbourhood until it fits, and adapt the size for the next one.

        Return None if the neighbourhood needs ``excluded`` variables.
        """
        start = timer()
        weights = np.array([_MIN_STRATEGY_WEIGHT + s.success_rate for s in self._strategies])
        strategy = self._strategies[self._rng.choice(len(weights), p=weights / weights.sum())]
        selected = strategy.select(round(strategy.size))
        if not len(selected):
            selected = self._selector.select_connected(round(strategy.size))
        is_excluded = np.isin(selected, excluded)
        if is_excluded.mean() > _MAX_EXCLUDED_FRACTION:
            return None
        selected, max_size = selected[~is_excluded], _MAX_VARIABLES_PER_QUBIT * self._max_qubits
        for _ in range(_MAX_SIZING_ATTEMPTS):
            variables = self._dependents.extend(selected)
            if np.isin(variables, excluded).any():
                return None
            if self._is_qubo and not self._cost_function:
                # The second limit leaves variables for the other subproblems of a batch.
                limit = min(max_size, self._model.num_variables // self._max_batch_size)
                variables = attach_trees(
                    self.point.couplings, variables, limit, excluded, self._rng
                )
            model = self._build_subproblem(variables)
            reduction, call = self._reduce_and_convert(model)
            if call.qubit_count <= self._max_qubits:
                growth = (strategy.target_qubits / max(call.qubit_count, 1)) ** 0.7
                size = min(strategy.size, 2 * len(selected)) * min(growth, _MAX_SIZE_GROWTH)
                strategy.size = min(max(size, 2), max_size)
                seconds = timer() - start
                return _PreparedSubproblem(strategy, variables, model, reduction, call, seconds)
            # Qubits may grow faster than variables, so both corrections are damped.
            factor = min((self._max_qubits / call.qubit_count) ** 0.7, 0.95)
            strategy.size = max(int(factor * len(selected)), 1)
            is_minimal = len(selected) == 1
            selected = strategy.select(1)[:1] if is_minimal else selected[: int(strategy.size)]
            if not len(selected):
                selected = self._selector.select_connected(1)
        raise QiskitOptimizationError(
            f"No subproblem fits in max_qubits={self._max_qubits}: the last one tried has "
            f"{len(variables)} variables and needs {call.qubit_count} qubits. Raise max_qubits."
        )

    def _build_subproblem(self, variables: IntArray) -> Model:
        """Restrict the program, and limit each wide integer to a window around its value."""
        model = self.point.build_monotone_subproblem(
            variables, keeps_objective=self._keeps_objective
        )
        width = 2.0 ** min(max(self._max_qubits // 3, 2), 20) - 1
        is_wide = model.integer_mask & (model.upper - model.lower > width)
        is_wide &= ~np.isin(variables, self._dependents.variables)
        if not is_wide.any():
            return model
        lower = self.point.x[variables] - width // 2 - self._rng.integers(2, size=len(variables))
        lower = np.where(is_wide, np.maximum(lower, model.lower), model.lower)
        upper = np.where(is_wide, np.minimum(lower + width, model.upper), model.upper)
        return replace(model, lower=lower, upper=upper)

    def _reduce_and_convert(
        self, subproblem: Model
    ) -> tuple[QuboReduction | None, PendingCall | SubsolverOutput]:
        # With a cost function, a dominated value may be the better one.
        if len(subproblem.row_lower) or not subproblem.binary_mask.all() or self._cost_function:
            return None, self._subsolver.prepare_call(subproblem, is_entire=False)
        reduction = reduce_qubo(subproblem)
        if (qubit_count := len(reduction.kept)) > self._max_qubits:
            return reduction, SubsolverOutput(qubit_count, np.empty((0, qubit_count)))
        return reduction, self._subsolver.prepare_call(reduction.model, is_entire=False)

    def _adapt_target(
        self, strategy: _Strategy, subproblem: Model, start: FloatArray, points: FloatArray
    ) -> None:
        """Use fewer qubits while the subsolver cannot even match the point that it was given."""
        costs = subproblem.compute_costs(np.vstack([start, points]))
        is_match = costs[1:] <= costs[0] + 1e-9 * abs(costs[0])
        is_match &= ~subproblem.find_violations(points, 1e-6).any(axis=1)
        target = strategy.target_qubits * (_SUCCESS_FACTOR if is_match.any() else _FAILURE_FACTOR)
        strategy.target_qubits = min(max(target, _MIN_TARGET_QUBITS), self._max_qubits)

    def _accept_best(
        self, variables: IntArray, candidates: FloatArray, *, keeps_objective: bool
    ) -> None:
        point = self.point
        costs: FloatArray | None = None
        if point.violated_rows and not keeps_objective:
            costs = np.zeros(1 + len(candidates))  # so that the repair can cross plateaus
        elif self._cost_function and not point.violated_rows:
            candidates = candidates[~point.find_violating(variables, candidates)]
            points = np.tile(point.x, (1 + len(candidates), 1))
            points[1:, variables] = candidates
            costs = self._cost_function(points)
        point.accept_best(variables, candidates, costs)

    def _record(self, variable_count: int, output: SubsolverOutput, seconds: float) -> None:
        model, device_times = self._model, self.details.device_times
        best = self.perturbation.compute_best_score()
        previous_cost, self._recorded_cost = self._recorded_cost, best.cost
        for name, device_seconds in output.device_times.items():
            device_times[name] = device_times.get(name, 0.0) + device_seconds
        record = SubproblemRecord(
            variables=variable_count,
            qubits=output.qubit_count,
            seconds=seconds,
            subsolver_seconds=output.seconds,
            improvement=(previous_cost - best.cost) * abs(float(model.objective_scale)),
            objective=float(model.to_original_objective(model.constant + best.cost)),
            violated_rows=best.violated_row_count,
            batch_index=self._batch_index,
        )
        self.details.subproblems.append(record)
