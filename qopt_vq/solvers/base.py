"""The base class of every solver that works on a QUBO."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from qiskit_optimization.algorithms import OptimizationAlgorithm

from qopt_vq._utils.timer import timer
from qopt_vq._utils.typing import BitArray, FloatArray
from qopt_vq._utils.validation import check_choice
from qopt_vq.converters import Conversion, InfeasibleError, Qubo, ToQubo
from qopt_vq.converters.decoder import rank_points
from qopt_vq.converters.polynomial_form import prepare_polynomial
from qopt_vq.model.deferred import get_reduced_model
from qopt_vq.model.model import Model
from qopt_vq.model.polynomial import Polynomial
from qopt_vq.model.program import Program, as_model, as_program

from .initial_solution import InitialSolution, parse_initial_solution
from .result import Outcome, SampleArrays, SolverResult, compute_violation_fractions
from .traits import Traits


@dataclass(frozen=True)
class Samples:
    """The samples that a ``QuboOptimizer`` subclass returns from ``_sample``.

    Attributes:
        bits: the sampled states, of shape (samples, n). Rows may repeat.
        probabilities: the probability of each row, of shape (samples,).
        optimal: whether one of the rows is proved to be a ground state.
        details: any record of the backend, which becomes the result's ``details``.
    """

    bits: BitArray
    probabilities: FloatArray
    optimal: bool = False
    details: Any = None


@dataclass(frozen=True)
class PreparedProgram:
    """A program with its final conversion, for which no job has been submitted yet."""

    program: QuadraticProgram
    conversion: Conversion
    qubit_count: int
    conversion_time: float


def is_constant_qubo(qubo: Qubo) -> bool:
    """Return whether all bit strings have the same energy, in which case no job is needed."""
    return not (qubo.linear.any() or qubo.quadratic.data.any())


class QuboOptimizer(OptimizationAlgorithm):
    """Convert a program, sample its QUBO and interpret the samples.

    A subclass implements only ``_sample``, and may declare its ``traits``.

    Args:
        converter: the ``ToQubo`` that builds the QUBO. None means a tuned conversion if the solver
            has the trait ``samples`` without ``proves``, and otherwise an exact one.
        polish: whether to repair and improve each sample by classical local search on the program.
    """

    _is_solving_subproblems = False
    #: Whether an initial solution joins the samples, so that the result is at least as good.
    _keeps_initial_solution = False
    _initial_solution_hint = "Omit it, or use a solver that has traits.takes_initial_solution."

    def __init__(self, converter: ToQubo | None = None, polish: bool = False) -> None:
        if not isinstance(converter, ToQubo | None):
            raise TypeError(
                f"converter must be a ToQubo or None, not {type(converter).__name__}. "
                "Apply any other converter yourself, and solve the program that it returns."
            )
        self._converter = converter
        self.polish = check_choice("polish", polish, Literal[True, False])

    @property
    def traits(self) -> Traits:
        return Traits()

    @property
    def converter(self) -> ToQubo:
        if self._converter is None:
            self._converter = ToQubo(tune=self.traits.samples and not self.traits.proves)
        return self._converter

    @converter.setter
    def converter(self, converter: ToQubo) -> None:
        self._converter = converter

    @abstractmethod
    def _sample(self, qubo: Qubo) -> Samples:
        """Return low-energy states of a QUBO whose energy is not constant."""

    def _sample_polynomial(self, polynomial: Polynomial) -> Samples:
        """Return low-energy states of a polynomial. Only ``traits.takes_polynomials`` needs it."""
        raise NotImplementedError(
            f"{type(self).__name__} declares takes_polynomials, but has no _sample_polynomial."
        )

    def _sample_from(self, conversion: Conversion, initial_bits: BitArray) -> Samples:
        """Sample from a given start. Only ``traits.takes_initial_solution`` needs it."""
        raise NotImplementedError(
            f"{type(self).__name__} declares takes_initial_solution, but has no _sample_from."
        )

    def _prepare_conversion(self, model: Model) -> Conversion:
        if model.reduction and self.traits.takes_polynomials:
            return prepare_polynomial(self.converter, model)
        return self.converter.prepare(model)

    def _sample_conversion(self, conversion: Conversion) -> Samples:
        if conversion.polynomial is not None:
            return self._sample_polynomial(conversion.polynomial)
        qubo = conversion.qubo
        if is_constant_qubo(qubo):
            return Samples(np.zeros((1, qubo.num_variables), np.uint8), np.ones(1), optimal=True)
        return self._sample(qubo)

    def _sample_conversions(self, conversions: Sequence[Conversion]) -> Iterator[Samples]:
        """Yield the samples of each conversion. A solver with ``traits.batches`` overrides this."""
        return map(self._sample_conversion, conversions)

    def get_compatibility_msg(self, problem: Program) -> str:
        """Return why the program cannot be converted, or "" if it can."""
        if self.traits.takes_polynomials:
            with suppress(QiskitOptimizationError):
                problem = as_program(problem)
                if (
                    (model := get_reduced_model(problem))
                    and model.reduction
                    and model.reduction.objective
                ):
                    return ""  # it needs no QUBO
        return self.converter.get_compatibility_msg(problem)

    def solve(self, problem: Program, initial_solution: InitialSolution = None) -> SolverResult:
        """Solve a program, and return its best feasible sample.

        Every sample is evaluated on the program itself. A program that cannot be converted to a
        QUBO raises ``QiskitOptimizationError``.

        Args:
            problem: a ``QuadraticProgram``, or any model that ``as_program`` accepts.
            initial_solution: an array, a mapping by variable name or an earlier result to start
                from. Without ``traits.takes_initial_solution``, it raises ``ValueError``.
        """
        start, program, initial_x = timer(), as_program(problem), None
        if initial_solution is not None:
            if not self.traits.takes_initial_solution:
                raise ValueError(
                    f"{type(self).__name__} cannot start from initial_solution. "
                    + self._initial_solution_hint
                )
            initial_x = parse_initial_solution(initial_solution, as_model(program))
        try:
            prepared = self._prepare_program(program, start)
        except InfeasibleError as error:
            return SolverResult.from_infeasible_error(program, error, timer() - start)
        conversion, sampling_start = prepared.conversion, timer()
        if initial_x is None or (
            conversion.polynomial is None and is_constant_qubo(conversion.qubo)
        ):
            samples = self._sample_conversion(conversion)
        else:
            samples = self._sample_from(conversion, conversion.encode(initial_x))
        return self._build_result(prepared, samples, timer() - sampling_start, initial_x)

    def prepare_subproblem(self, program: QuadraticProgram, converter: ToQubo) -> PreparedProgram:
        """Convert one of many different subproblems with ``converter``, without any job.

        Raises:
            InfeasibleError: if presolve proves the subproblem infeasible.
        """
        original_converter, self._converter = self._converter, converter
        try:
            return self._prepare_program(program, timer())
        finally:
            self._converter = original_converter

    def solve_subproblems(self, subproblems: Sequence[PreparedProgram]) -> Iterator[SolverResult]:
        """Yield each result once its job ends. The first result of a job has all of its time."""
        remaining_samples = self._sample_conversions([entry.conversion for entry in subproblems])
        for prepared in subproblems:
            start, self._is_solving_subproblems = timer(), True
            try:
                samples = next(remaining_samples)
            finally:
                del self._is_solving_subproblems
            yield self._build_result(prepared, samples, timer() - start)

    def _prepare_program(self, program: QuadraticProgram, start: float) -> PreparedProgram:
        conversion = self._prepare_conversion(as_model(program))
        qubit_count = (conversion.polynomial or conversion.qubo).num_variables
        return PreparedProgram(program, conversion, qubit_count, timer() - start)

    def _build_result(
        self,
        prepared: PreparedProgram,
        samples: Samples,
        sampling_time: float,
        initial_x: FloatArray | None = None,
    ) -> SolverResult:
        conversion, probabilities = prepared.conversion, samples.probabilities
        x, help_texts = conversion.interpret(samples.bits), [conversion.classical_help]
        if initial_x is not None and self._keeps_initial_solution:
            # Its bits would not do, since presolve or a reformulation may have excluded it.
            point = conversion.restore(conversion.to_presolved(initial_x[None]))
            x = np.vstack([x, conversion.source.drop_auxiliaries(point)])
            probabilities = np.r_[probabilities, 0]
        if initial_x is not None and self.traits.samples:
            help_texts.append("sampling started from initial_solution")
        arrays = raw_arrays = _rank_samples(conversion, x, probabilities)
        polish_time = 0.0
        if self.polish:
            polish_start = timer()
            arrays = _polish_samples(conversion, raw_arrays, getattr(self, "seed", 0))
            polish_time = timer() - polish_start
        is_proved = samples.optimal and conversion.exact
        if arrays.feasible.any():
            outcome = Outcome.OPTIMAL if is_proved else Outcome.FEASIBLE
        else:
            # The ground state of an exact QUBO is feasible if any point is.
            outcome = Outcome.INFEASIBLE if is_proved else Outcome.UNKNOWN
        return SolverResult(
            prepared.program,
            outcome,
            None if outcome is Outcome.INFEASIBLE else arrays,
            raw_sample_arrays=raw_arrays if self.polish else None,
            broken=compute_violation_fractions(
                conversion.source, conversion.find_violations(arrays.x), arrays.probability
            ),
            details=samples.details,
            num_qubits=prepared.qubit_count,
            conversion=conversion.kind,
            classical_help="; ".join(filter(None, help_texts)),
            form="polynomial" if conversion.polynomial else "QUBO",
            conversion_time=prepared.conversion_time,
            sampling_time=sampling_time,
            polish_time=polish_time,
        )


def _polish_samples(
    conversion: Conversion, raw_arrays: SampleArrays, seed: int | None
) -> SampleArrays:
    from .local_search.methods.higher_order.unconstrained import descend_polynomial
    from .local_search.polish import polish

    source = conversion.source
    if polynomial := source.reduction and source.reduction.objective:
        x = descend_polynomial(polynomial, raw_arrays.x, np.random.default_rng(seed))
    else:
        x = polish(conversion.presolved, conversion.to_presolved(raw_arrays.x), seed)
        x = source.drop_auxiliaries(conversion.restore(x))
    # Presolve may have excluded a feasible sample, and repairing it must not make it worse.
    is_worse = ~conversion.is_feasible(x) | (
        conversion.compute_costs(x) > conversion.compute_costs(raw_arrays.x)
    )
    return _rank_samples(
        conversion,
        np.where((raw_arrays.feasible & is_worse)[:, None], raw_arrays.x, x),
        raw_arrays.probability,
    )


def _rank_samples(conversion: Conversion, x: FloatArray, probabilities: FloatArray) -> SampleArrays:
    """Merge the samples that decode to the same solution, and sort them best first."""
    x, probability, feasible = rank_points(conversion, x, probabilities)
    return SampleArrays(x, conversion.evaluate(x), np.minimum(probability, 1), feasible)
