"""The result type of every solver in this package."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from qiskit_optimization import QuadraticProgram
from qiskit_optimization.algorithms import (
    OptimizationResult,
    OptimizationResultStatus,
    SolutionSample,
)
from qiskit_optimization.problems import Variable

from qopt_vq._utils.typing import BoolArray, FloatArray
from qopt_vq.converters.decoder import merge_duplicate_rows
from qopt_vq.converters.errors import InfeasibleError
from qopt_vq.model.deferred import get_reduced_model, get_variable_names
from qopt_vq.model.model import Model

#: What a backend can work on.
Form = Literal["polynomial", "QUBO", "quadratic", "linear"]


class Outcome(StrEnum):
    """What a run has established. Members compare equal to their string values.

    "optimal", "infeasible" and "unbounded" are proved. "feasible" means a feasible solution without
    a proof of optimality. "time limit" means that the solver stopped early, with its best solution
    if it had one. "unknown" means that no feasible solution was found, although one may exist.
    """

    OPTIMAL = "optimal"  # proved
    FEASIBLE = "feasible"  # a feasible solution, with no proof of optimality
    TIME_LIMIT = "time limit"  # stopped early, with the incumbent if there is one
    INFEASIBLE = "infeasible"  # proved
    UNBOUNDED = "unbounded"  # proved
    UNKNOWN = "unknown"  # no feasible solution was found, though one may exist


@dataclass(frozen=True)
class SampleArrays:
    """The distinct solutions of a run, with feasible ones first and then the best first.

    Attributes:
        x: the values of the program's variables, of shape (samples, variables).
        fval: the objective value of each solution, without penalties, of shape (samples,).
        probability: the fraction of the reads or shots that gave each solution.
        feasible: whether each solution satisfies all constraints.
    """

    x: FloatArray
    fval: FloatArray
    probability: FloatArray
    feasible: BoolArray


def drop_auxiliaries(model: Model, arrays: SampleArrays) -> SampleArrays:
    """Return the samples in a higher-order program's own variables.

    A sample with a wrong auxiliary value is evaluated again, since only the others matter.
    """
    if arrays.x.shape[-1] != model.num_variables:
        return arrays
    x = model.drop_auxiliaries(arrays.x)
    is_consistent = (model.append_auxiliaries(x) == arrays.x).all(axis=1)
    if is_consistent.all():
        return replace(arrays, x=x)
    # The solver's own verdict stands where it has one, since its tolerance may differ from ours.
    _, accepted_counts = merge_duplicate_rows(x, arrays.feasible & is_consistent)
    x, probability = merge_duplicate_rows(x, arrays.probability)
    tolerance = 2.0**-48 * (abs(model.constraint_matrix) @ np.abs(model.compute_terms(x)).T).T
    feasible = (accepted_counts > 0) | ~model.find_violations(x, tolerance).any(axis=1)
    order = np.lexsort((model.compute_costs(x), ~feasible))
    return SampleArrays(x[order], model.evaluate(x[order]), probability[order], feasible[order])


def compute_violation_fractions(
    model: Model, broken: BoolArray, probabilities: FloatArray
) -> dict[str, float]:
    """Map each violated constraint to the fraction of samples that violate it, largest first."""
    fractions = probabilities @ broken
    order = np.argsort(-fractions, kind="stable")[: np.count_nonzero(fractions)]
    return dict(zip(model.row_names[order], np.minimum(fractions[order], 1).tolist(), strict=True))


class SolverResult(OptimizationResult):
    """An ``OptimizationResult`` that also reports the outcome, a bound and timings.

    The solution is the first of ``sample_arrays``. Without one, ``x`` and ``fval`` are None.

    Attributes:
        outcome: what the run established, such as "optimal" or "feasible". See ``Outcome``.
        sample_arrays: every distinct solution with its objective value and probability, as
            ``SampleArrays``. It is faster than Qiskit's ``samples``, which has the same data.
        bound: a bound on the optimal objective, or None if none is known.
        raw_sample_arrays: the samples before any polishing, as the backend gave them.
        broken: the fraction of samples that violate each constraint, by name, largest first. If no
            sample is feasible, the printed result lists the most often violated constraints.
        details: the backend's own record, such as ``AnnealingDetails`` or ``CircuitDetails``. It is
            None for tree search, and if the QUBO was empty or constant so that nothing was sampled.
            ``raw_results`` is the same.
        num_qubits: the size of the QUBO that was sampled, or None if there was no QUBO.
        conversion: whether that QUBO was "exact", "tuned" or "inexact", or None.
        form: what the backend worked on: a "polynomial" with higher-order terms, a "QUBO", a
            "quadratic" program or a "linear" one. It is None if no single backend ran.
        classical_help: what a classical search or an initial solution gave the sampler, or "".
        conversion_time: seconds spent on turning the program into the backend's form, tuning
            included.
        sampling_time: seconds spent in the backend. All three times are measured on the host, and
            exclude compiling kernels.
        polish_time: seconds spent on polishing.
    """

    def __init__(
        self,
        program: QuadraticProgram,
        outcome: Outcome,
        sample_arrays: SampleArrays | None = None,
        *,
        bound: float | None = None,
        raw_sample_arrays: SampleArrays | None = None,
        broken: dict[str, float] | None = None,
        details: Any = None,
        num_qubits: int | None = None,
        conversion: str | None = None,
        classical_help: str = "",
        form: Form | None = None,
        conversion_time: float = 0.0,
        sampling_time: float = 0.0,
        polish_time: float = 0.0,
    ) -> None:
        names = get_variable_names(program)
        if sample_arrays and (model := get_reduced_model(program)):
            sample_arrays = drop_auxiliaries(model, sample_arrays)
            raw_sample_arrays = raw_sample_arrays and drop_auxiliaries(model, raw_sample_arrays)
            if outcome is Outcome.UNKNOWN and sample_arrays.feasible.any():
                outcome = Outcome.FEASIBLE
        if sample_arrays is None:
            empty = np.empty(0)
            sample_arrays = SampleArrays(
                np.empty((0, len(names))), empty, empty, empty.astype(bool)
            )
        if len(sample_arrays.x):
            x, fval = sample_arrays.x[0].copy(), float(sample_arrays.fval[0])
            status = _to_status(sample_arrays.feasible[0])
        else:
            x, fval, status = None, None, OptimizationResultStatus.FAILURE
            if outcome is Outcome.INFEASIBLE:
                status = OptimizationResultStatus.INFEASIBLE
        # The base class would access every Variable, which a file's program builds lazily.
        super().__init__(None, fval, [], status)
        self._program, self._variable_names, self._x = program, names, x
        self._variables_dict = None if x is None else dict(zip(names, x.tolist(), strict=True))
        self.outcome = outcome
        self.sample_arrays = sample_arrays
        self.bound = fval if outcome is Outcome.OPTIMAL else bound
        self.raw_sample_arrays = raw_sample_arrays or sample_arrays
        self.broken = broken or {}
        self._details = details
        self.conversion = conversion
        self.classical_help = classical_help
        self.form = form or ("QUBO" if conversion else None)
        self.polish_time = polish_time
        self.num_qubits = num_qubits
        self.conversion_time = conversion_time
        self.sampling_time = sampling_time

    @classmethod
    def from_infeasible_error(
        cls, program: QuadraticProgram, error: InfeasibleError, conversion_time: float
    ) -> SolverResult:
        """Return the result for a program that the conversion itself proved infeasible."""
        return cls(
            program, Outcome.INFEASIBLE, details=error.message, conversion_time=conversion_time
        )

    @cached_property
    def details(self) -> Any:
        """The backend-specific record. A ``partial`` is evaluated on first access."""
        return self._details() if isinstance(self._details, partial) else self._details

    @property
    def raw_results(self) -> Any:
        return self.details

    @property
    def variables(self) -> list[Variable]:
        return self._program.variables[: len(self._variable_names)]

    @property
    def optimal(self) -> bool:
        """Whether the solution is proved to be optimal."""
        return self.outcome is Outcome.OPTIMAL

    @cached_property
    def samples(self) -> list[SolutionSample]:
        """The samples as Qiskit's objects, which are built on first use."""
        arrays = self.sample_arrays
        columns = (
            arrays.x,
            arrays.fval.tolist(),
            arrays.probability.tolist(),
            map(_to_status, arrays.feasible),
        )
        return [SolutionSample(*fields) for fields in zip(*columns, strict=True)]

    def __str__(self) -> str:
        summary = f"no answer, status={self.status.name}" if self.x is None else super().__str__()
        notes = self._describe_help(", ") + self._describe_infeasibility(", ")
        return f"{summary}, outcome={self.outcome}{notes}"

    def prettyprint(self) -> str:
        summary = f"status: {self.status.name}" if self.x is None else super().prettyprint()
        notes = self._describe_help("\n") + self._describe_infeasibility("\n")
        return f"{summary}\noutcome: {self.outcome}{notes}"

    def _describe_help(self, separator: str) -> str:
        return self.classical_help and f"{separator}classical help: {self.classical_help}"

    def _describe_infeasibility(self, separator: str) -> str:
        if self.outcome is Outcome.INFEASIBLE and isinstance(self._details, str):
            return separator + self.details
        if self.sample_arrays.feasible.any() or not self.broken:
            return ""
        entries = [
            f"{name!r} in {fraction:.0%}" for name, fraction in list(self.broken.items())[:5]
        ]
        suffix = f" ({len(self.broken) - 5:,} more are in .broken)" * (len(self.broken) > 5)
        return f"{separator}no sample is feasible: they break {', '.join(entries)}{suffix}"


def _to_status(feasible: bool) -> OptimizationResultStatus:
    return OptimizationResultStatus.SUCCESS if feasible else OptimizationResultStatus.INFEASIBLE
