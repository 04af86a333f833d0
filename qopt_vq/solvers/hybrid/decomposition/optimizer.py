"""The solver that sends subproblems to another solver."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from qiskit_optimization.algorithms import OptimizationAlgorithm

from qopt_vq._utils.progress import ProgressBar
from qopt_vq._utils.timer import timer
from qopt_vq._utils.typing import BitArray, FloatArray
from qopt_vq._utils.validation import check_count, check_time_limit
from qopt_vq.converters import InfeasibleError, ToQubo
from qopt_vq.converters.presolve.elimination import eliminate_variables
from qopt_vq.converters.presolve.integer_scaling import round_bounds
from qopt_vq.model.model import Model
from qopt_vq.model.program import Program, as_model, as_program
from qopt_vq.solvers.batch import QuboBatch, solve_batch
from qopt_vq.solvers.initial_solution import InitialSolution, parse_initial_solution
from qopt_vq.solvers.result import Outcome, SampleArrays, SolverResult, compute_violation_fractions
from qopt_vq.solvers.task import open_task
from qopt_vq.solvers.traits import Traits, get_traits

from .batches import count_steps, solve_in_blocks
from .search import CostFunction, DecompositionSearch
from .subsolver import Subsolver, SubsolverOutput

#: A subproblem that presolve solves is no call. An iteration ends after so many of them in a row.
_MAX_PRESOLVED_PER_ITERATION = 4
_MAX_BATCH_SIZE = 8  # independent subproblems in one job, for a subsolver with traits.batches


class DecomposingOptimizer(OptimizationAlgorithm):
    """Fix most variables, solve the rest with ``subsolver``, keep what is no worse, and repeat.

    A program that fits is sent as it is. The result's ``details`` is a ``DecompositionDetails``.

    Args:
        subsolver: any ``OptimizationAlgorithm``.
        max_qubits: the largest subproblem, in qubits after the subsolver's conversion. For a
            subsolver that takes constraints, it counts variables.
        max_iterations: the maximum number of subproblems that the subsolver solves.
        time_limit: seconds after which no further subproblem starts, or None.
        seed: of the choice of subproblems.
        progress: show a progress bar in a long run, if stderr is a terminal.
    """

    def __init__(
        self,
        subsolver: OptimizationAlgorithm,
        max_qubits: int = 60,
        max_iterations: int = 150,
        *,
        time_limit: float | None = None,
        seed: int = 0,
        progress: bool = True,
    ) -> None:
        if isinstance(subsolver, type) or not hasattr(subsolver, "solve"):
            raise TypeError(
                f"subsolver={subsolver!r} is not an OptimizationAlgorithm. Pass an instance, and "
                "wrap a sampler in DimodOptimizer or QAOAOptimizer."
            )
        check_count("max_qubits", max_qubits, 2)
        check_count("max_iterations", max_iterations)
        check_count("seed", seed, 0)
        check_time_limit(time_limit)
        self.subsolver, self.max_qubits, self.max_iterations = subsolver, max_qubits, max_iterations
        self.time_limit, self.seed, self.progress = time_limit, seed, progress
        #: The outputs of a task that has not yet succeeded, by the digest of each subproblem and
        #: all that preceded it in its run. A retry replays them.
        self._outputs: dict[bytes, SubsolverOutput] = {}
        self._is_task_open = False

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as a study or ``sklearn.clone`` makes, starts without cached outputs."""
        return self.__dict__ | {"_outputs": {}, "_is_task_open": False}

    @property
    def traits(self) -> Traits:
        paid = get_traits(self.subsolver).paid
        return Traits(
            takes_cost_function=True, takes_initial_solution=True, decomposes=True, paid=paid
        )

    def get_compatibility_msg(self, problem: Program) -> str:
        """Return why the subsolver cannot take this program's variables, or "" if it can."""
        model = as_model(problem)
        if get_traits(self.subsolver).takes_constraints:
            return ""
        if not model.integer_mask.all():
            model, _ = eliminate_variables(model, ~model.integer_mask)
        ranges = model.upper - model.lower
        is_discrete = (model.integer_mask & (ranges < math.inf)) | (ranges == 0)
        return "" if is_discrete.all() else ToQubo().get_compatibility_msg(problem)

    @contextmanager
    def task(self) -> Iterator[None]:
        """Return a context in which all calls share the subsolver's budget, and resume as one."""
        was_open, self._is_task_open = self._is_task_open, True
        try:
            with open_task(self.subsolver):
                yield
            if not was_open:
                self._outputs.clear()
        finally:
            self._is_task_open = was_open

    def check_budget(self, num_problems: int, num_variables: int) -> None:
        """Raise if so many problems could exceed the subsolver's budget."""
        calls_per_problem = self.max_iterations if num_variables > self.max_qubits else 1
        self._check_calls(num_problems * calls_per_problem, num_variables)

    def solve_batch(self, batch: QuboBatch) -> BitArray:
        """Solve all problems together: each step sends the subsolver one batch over one block."""
        variable_count = batch.linear.shape[1]
        if variable_count <= self.max_qubits:
            return solve_batch(self.subsolver, batch)
        step_count = min(count_steps(variable_count, self.max_qubits), self.max_iterations)
        self._check_calls(len(batch) * step_count, variable_count)
        with self.task():
            return solve_in_blocks(self.subsolver, batch, self.max_qubits, step_count, self.seed)

    def solve(
        self,
        problem: Program,
        initial_solution: InitialSolution = None,
        *,
        cost_function: CostFunction | None = None,
    ) -> SolverResult:
        """Solve a program. After a failed job, the same call on this object resumes.

        Args:
            problem: the program.
            initial_solution: an array, a mapping by variable name or an earlier result. It may
                violate constraints. By default each variable starts at its value nearest to 0.
            cost_function: where the objective only approximates what matters, a function from rows
                of feasible points to their true costs, by which samples are then accepted.
        """
        start = timer()
        program = as_program(problem)
        if message := self.get_compatibility_msg(program):
            raise QiskitOptimizationError(message)
        source = as_model(program)
        x = parse_initial_solution(initial_solution, source)
        self._check_calls(self.max_iterations, source.num_variables)
        try:
            # With its neighbours fixed, a continuous variable in an equality could never move.
            model, definitions = eliminate_variables(source, ~source.integer_mask)
            model = round_bounds(model).attach_reduction(model.reduction)
        except InfeasibleError as error:
            return SolverResult.from_infeasible_error(program, error, timer() - start)

        def restore(points: FloatArray) -> FloatArray:
            return definitions.restore(points) if len(definitions) else points

        search = DecompositionSearch(
            model,
            None if x is None else np.clip(x, model.lower, model.upper),
            Subsolver(self.subsolver, self.max_qubits, self._outputs),
            max_qubits=self.max_qubits,
            max_batch_size=_MAX_BATCH_SIZE if get_traits(self.subsolver).batches else 1,
            seed=self.seed,
            cost_function=cost_function
            and (lambda points: cost_function(source.drop_auxiliaries(restore(points)))),
        )
        with self.task():
            self._run_search(search, model, start + (self.time_limit or math.inf))
        search.perturbation.restore_best_point()
        return _build_result(program, source, restore(search.point.x[None]), search, start)

    def _run_search(self, search: DecompositionSearch, model: Model, deadline: float) -> None:
        iteration_count = self.max_iterations
        is_bounded = np.isfinite(model.upper - model.lower).all()
        if len(model.original_names) <= self.max_qubits and (
            is_bounded or get_traits(self.subsolver).takes_constraints
        ):
            iteration_count -= search.solve_entire_program() is not None
        remaining_count = iteration_count if model.num_variables else 0
        with ProgressBar(
            total=remaining_count,
            desc="Subproblems",
            delay=1,
            leave=False,
            disable=None if self.progress else True,
        ) as progress_bar:
            while remaining_count:
                for _ in range(_MAX_PRESOLVED_PER_ITERATION):
                    if search.is_finished or timer() > deadline:
                        return
                    if call_count := search.solve_next_batch(remaining_count):
                        break
                remaining_count -= max(call_count, 1)
                progress_bar.update(max(call_count, 1))

    def _check_calls(self, call_count: int, variable_count: int) -> None:
        if not self.traits.paid:
            return
        subsolver: Any = self.subsolver
        try:
            subsolver.check_budget(call_count, min(variable_count, self.max_qubits))
        except QiskitOptimizationError as error:
            raise QiskitOptimizationError(
                f"{error.message} Or lower max_iterations={self.max_iterations}."
            ) from error


def _build_result(
    program: QuadraticProgram,
    model: Model,
    x: FloatArray,
    search: DecompositionSearch,
    start: float,
) -> SolverResult:
    violations = np.isin(np.arange(len(model.row_lower)), list(search.point.violated_rows))
    is_feasible = not violations.any()
    outcome = search.outcome or (Outcome.FEASIBLE if is_feasible else Outcome.UNKNOWN)
    arrays = SampleArrays(x, model.evaluate(x), np.ones(1), np.array([is_feasible]))
    has_point = outcome not in (Outcome.INFEASIBLE, Outcome.UNBOUNDED)
    return SolverResult(
        program,
        outcome,
        arrays if has_point else None,
        broken=compute_violation_fractions(model, violations[None] & has_point, np.ones(1)),
        details=search.details,
        num_qubits=max((record.qubits for record in search.details.subproblems), default=0),
        sampling_time=timer() - start,
    )
