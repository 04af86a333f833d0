"""A problem under study: the program that each solver gets, and how its solutions are evaluated.

A cost is the objective, negated where that is maximised. An infeasible solution's cost is NaN.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from qiskit_optimization.algorithms import (
    OptimizationAlgorithm,
    OptimizationResult,
    OptimizationResultStatus,
)

from qopt_vq import solvers
from qopt_vq._utils.typing import BoolArray, FloatArray
from qopt_vq.converters import ToQubo
from qopt_vq.model.deferred import DeferredProgram
from qopt_vq.model.model import Model
from qopt_vq.model.program import as_model, as_program
from qopt_vq.problems import PPNN, SetCoverVQ
from qopt_vq.solvers.result import Outcome, SampleArrays, drop_auxiliaries

from .families import Instance

_PROOF_TIME_LIMIT = 30
_MAX_ENUMERATED_BITS = 24  # of a polynomial, whose table of energies then takes 128 MiB
_MAX_QUICK_PROOF_BITS = 24  # of a QUBO that tree search solves within a second
_QUICK_WORK_LIMIT = 5 * 10**7  # steps of local search: a fraction of a second
NO_OPTIMUM = Outcome.INFEASIBLE, Outcome.UNBOUNDED


def get_sample_arrays(result: OptimizationResult) -> SampleArrays:
    """Return the samples of our own result or of any other."""
    if hasattr(result, "sample_arrays"):
        return result.sample_arrays
    samples = [] if result.x is None else result.samples
    return SampleArrays(
        np.array([sample.x for sample in samples], float),
        np.array([sample.fval for sample in samples], float),
        np.array([sample.probability for sample in samples], float),
        np.array([sample.status is OptimizationResultStatus.SUCCESS for sample in samples], bool),
    )


def as_case(problem: Any) -> Case:
    """Wrap a program, a docplex model, an application or a family's instance."""
    if isinstance(problem, Instance):
        problem = problem.problem
    if isinstance(problem, SetCoverVQ | PPNN):
        return SelectionCase(problem)
    return ProgramCase(problem)


class ProgramCase:
    """Every solver gets the same program.

    Attributes:
        definition: the program as arrays, which identify it in a checkpoint.
        sign: the factor between the objective and the cost.
        decision_variable_count: how many leading variables determine a solution's cost.
        has_penalties: whether the energy of a sample can differ from its objective.
    """

    def __init__(self, program: Any) -> None:
        self._program = as_program(program)
        self.definition = model = as_model(self._program)
        self.sign = float(model.objective_scale)
        self._polynomial = model.reduction and model.reduction.objective
        self.decision_variable_count = len(model.original_names)
        self.has_penalties = not (self._polynomial or _is_qubo(model))
        max_coefficient = np.abs(np.concatenate([model.linear, model.quadratic.data])).max(
            initial=0
        )
        # Continuous variables are only as exact as a solver's own tolerance.
        self._tolerance = (1e-11 if model.integer_mask.all() else 1e-6) * max_coefficient

    def get_program(self, solver: OptimizationAlgorithm | None = None) -> QuadraticProgram:
        if self._polynomial and solver and not hasattr(solver, "traits"):
            # Qiskit's converter rejects the quadratic rows that define auxiliary variables.
            return ToQubo(presolve=False).convert(self._program)
        return self._program

    def read_samples(self, result: OptimizationResult) -> SampleArrays:
        """Return a result's samples in the program's own variables."""
        samples, model = get_sample_arrays(result), self.definition
        if not model.reduction or hasattr(result, "sample_arrays") or not len(samples.x):
            return samples
        if not self._polynomial:
            return drop_auxiliaries(model, samples)
        x = model.drop_auxiliaries(samples.x)  # the QUBO starts with the program's bits
        return SampleArrays(x, model.evaluate(x), samples.probability, np.ones(len(x), bool))

    def compute_costs(self, samples: SampleArrays) -> FloatArray:
        return np.where(samples.feasible, self.sign * samples.fval, np.nan)

    def is_proof(self, result: OptimizationResult) -> bool:
        return getattr(result, "optimal", False) is True

    def matches_best(self, costs: FloatArray, best: float) -> BoolArray:
        """Return which costs equal the best, within rounding."""
        return costs <= best + self._tolerance + 1e-13 * abs(best)

    def find_reference(self) -> tuple[float, Outcome]:
        """Return the minimum cost that can be found, or NaN, and what is proved."""
        objective, outcome = self._find_optimum(self._program)
        return self.sign * objective, outcome

    def find_worst_cost(self, is_quick: bool = False) -> float:
        """Return the maximum cost of a feasible solution that can be found, or NaN.

        With ``is_quick``, only a small program is solved exactly, and the search is short.
        """
        model = self.definition
        negated = replace(
            model,
            constant=-model.constant,
            linear=-model.linear,
            quadratic=-model.quadratic,
            objective_scale=-model.objective_scale,
        )
        if model.reduction:
            objective = model.reduction.objective and -model.reduction.objective
            negated = negated.attach_reduction(replace(model.reduction, objective=objective))
        worst, outcome = self._find_optimum(DeferredProgram(negated, ""), is_quick)
        if outcome != Outcome.UNKNOWN:
            return self.sign * worst
        # The worst cut or knapsack is the empty one, which a short search can miss.
        corners = model.drop_auxiliaries(np.array([model.lower, model.upper]))
        corners = corners[np.isfinite(corners).all(axis=1)]
        corners = corners[model.compute_domain_mask(corners).all(axis=1)]
        corners = corners[~model.find_violations(corners).any(axis=1)]
        return float(np.fmax.reduce(self.sign * np.r_[worst, model.evaluate(corners)]))

    def _find_optimum(
        self, program: QuadraticProgram, is_quick: bool = False
    ) -> tuple[float, Outcome]:
        model, feasible_objectives = as_model(program), []
        sense = 1 if model.objective_scale > 0 else -1
        polynomial = model.reduction and model.reduction.objective
        if polynomial and polynomial.num_variables <= _MAX_ENUMERATED_BITS:
            return sense * float(polynomial.compute_all_energies().min()), Outcome.OPTIMAL
        is_qubo = _is_qubo(model)
        # Equalities need no slack, and linearising a quadratic objective leaves HiGHS a weak bound.
        is_equality_quadratic = (
            model.binary_mask.all()
            and not model.reduction
            and model.quadratic.nnz
            and (model.row_lower == model.row_upper).all()
        )
        exact_solvers: list[Any] = (
            [solvers.TreeSearchOptimizer(exact=True)] if is_qubo or is_equality_quadratic else []
        )
        exact_solvers += [] if is_qubo else [solvers.PulpOptimizer(time_limit=_PROOF_TIME_LIMIT)]
        if is_quick and not (is_qubo and model.num_variables <= _MAX_QUICK_PROOF_BITS):
            exact_solvers = []
        work_limit = _QUICK_WORK_LIMIT if is_quick else None
        local_search = solvers.LocalSearchOptimizer(work_limit=work_limit, progress=False)
        for solver in [*exact_solvers, local_search]:
            with suppress(QiskitOptimizationError):
                result: Any = solver.solve(program)
                if result.outcome in (Outcome.OPTIMAL, *NO_OPTIMUM):
                    return result.fval if result.optimal else np.nan, result.outcome
                feasible_objectives += result.sample_arrays.fval[
                    result.sample_arrays.feasible
                ].tolist()
        return min(
            feasible_objectives, key=lambda value: sense * value, default=np.nan
        ), Outcome.UNKNOWN


def _is_qubo(model: Model) -> bool:
    return bool(model.binary_mask.all()) and not len(model.row_names)


class SelectionCase:
    """A choice of prototypes. A solver gets the form that the classifiers would give it.

    Every solution is evaluated by the paper's objective for its prototypes, in any form.
    """

    has_penalties = True

    def __init__(self, problem: SetCoverVQ | PPNN) -> None:
        self.definition = problem
        self.decision_variable_count = problem.num_choices
        self.sign = -1.0 if isinstance(problem, PPNN) else 1.0
        self._has_exact_qubo = getattr(problem, "qubo_is_exact", True)

    def get_program(self, solver: OptimizationAlgorithm | None = None) -> QuadraticProgram:
        return self.definition.to_qubo() if solver is None else self.definition.program_for(solver)

    def read_samples(self, result: OptimizationResult) -> SampleArrays:
        return get_sample_arrays(result)

    def compute_costs(self, samples: SampleArrays) -> FloatArray:
        if not len(samples.x):
            return np.empty(0)
        return self.sign * self.definition.objectives(
            samples.x[:, : self.decision_variable_count] > 0.5
        )

    def is_proof(self, result: OptimizationResult) -> bool:
        # A QUBO that only bounds the objective proves nothing, and has only decision variables.
        is_exact_form = self._has_exact_qubo or len(result.variables) > self.decision_variable_count
        return is_exact_form and getattr(result, "optimal", False) is True

    def matches_best(self, costs: FloatArray, best: float) -> BoolArray:
        return costs <= best + 1e-11 * abs(best)  # the rounding of a sum of weights

    def find_reference(self) -> tuple[float, Outcome]:
        selection = self.definition.solve()
        outcome = Outcome.OPTIMAL if selection.optimal else Outcome.UNKNOWN
        return self.sign * selection.objective, outcome

    def find_worst_cost(self, is_quick: bool = False) -> float:
        """Return the cost of having no prototypes: no point is covered, and none is correct."""
        return 0.0 if self.sign < 0 else self.definition.objective([])


Case = ProgramCase | SelectionCase
