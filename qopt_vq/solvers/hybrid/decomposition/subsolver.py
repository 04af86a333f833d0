"""Calling any solver on subproblems: each is converted first, and solved only if it fits."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, cast

import numpy as np

from qopt_vq._utils.timer import timer
from qopt_vq._utils.typing import FloatArray
from qopt_vq.converters import Conversion, InfeasibleError, ToQubo
from qopt_vq.converters.errors import PrecisionError
from qopt_vq.model.deferred import DeferredProgram
from qopt_vq.model.model import Model
from qopt_vq.model.program import as_model
from qopt_vq.model.qiskit_adapter import build_program
from qopt_vq.solvers.annealing.details import BrokenChainsError
from qopt_vq.solvers.base import PreparedProgram, QuboOptimizer
from qopt_vq.solvers.result import Outcome
from qopt_vq.solvers.traits import get_traits

_DEVICE_TIME_COLUMNS = "device_time", "estimated_device_time"
_MAX_SLACK_FRACTION = 0.25  # of further qubits, up to which exact penalties replace tuned ones
_MAX_POINTS = 32  # of a subproblem's samples, the best that are tried on the full program


@dataclass(frozen=True)
class SubsolverOutput:
    """The result of an attempt on a subproblem.

    Attributes:
        qubit_count: its size. It is 0 if presolve solved it, and then the solver was not called.
        points: the best samples, best first. There are none if it was too large.
        outcome: what was established about the subproblem.
        seconds: the solver's own time, without the conversion.
    """

    qubit_count: int
    points: FloatArray
    outcome: Outcome = Outcome.UNKNOWN
    seconds: float = 0.0
    device_times: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class PendingCall:
    """A subproblem that fits, and that has not been sent to the solver yet.

    Attributes:
        problem: what a ``QuboOptimizer`` prepared, or the conversion for any other solver of QUBOs,
            or None for a solver that takes the model itself.
        cache_key: the key under which to store the output.
    """

    qubit_count: int
    model: Model
    problem: PreparedProgram | Conversion | None
    cache_key: bytes


class Subsolver:
    """The subsolver during one run. It repeats no call that a failed run has finished.

    Args:
        outputs: the cache, by the digest of each subproblem and all that preceded it in its run.
    """

    def __init__(self, solver: Any, max_qubits: int, outputs: dict[bytes, SubsolverOutput]) -> None:
        self._solver, self._max_qubits, self._outputs = solver, max_qubits, outputs
        self._traits = get_traits(solver)
        self._history = sha256(str(max_qubits).encode())

    def prepare_call(self, model: Model, *, is_entire: bool) -> PendingCall | SubsolverOutput:
        """Return the output at once if ``model`` is too large, solved by presolve or cached.

        If it ``is_entire`` and no subproblem, the solver's converter is used as it is.
        """
        arrays = [model.lower, model.upper, model.integer_mask, model.linear]
        arrays += [model.row_lower, model.row_upper, model.product_pairs]
        for matrix in model.quadratic, model.constraint_matrix:
            arrays += [matrix.data, matrix.indices, matrix.indptr]
        self._history.update(b"|".join(array.tobytes() for array in arrays))
        if (key := self._history.digest()) in self._outputs:
            return self._outputs[key]
        try:
            call = self._convert_model(model, key, is_entire=is_entire)
        except InfeasibleError:
            call = SubsolverOutput(0, np.empty((0, model.num_variables)), Outcome.INFEASIBLE)
        if call.qubit_count > self._max_qubits:
            call = SubsolverOutput(call.qubit_count, np.empty((0, model.num_variables)))
        if isinstance(call, SubsolverOutput):
            self._outputs[key] = call
        return call

    def run_calls(
        self, calls: Sequence[PendingCall | SubsolverOutput]
    ) -> Iterator[SubsolverOutput]:
        """Yield the output of each call. The pending ones are one batch."""
        pending_calls = [call for call in calls if isinstance(call, PendingCall)]
        if isinstance(self._solver, QuboOptimizer):
            outputs = _solve_prepared_programs(self._solver, pending_calls)
        else:
            outputs = (_solve_with_other_solver(self._solver, call) for call in pending_calls)
        for call in calls:
            if isinstance(call, PendingCall):
                self._outputs[call.cache_key] = next(outputs)
            yield self._outputs[call.cache_key] if isinstance(call, PendingCall) else call

    def _convert_model(
        self, model: Model, key: bytes, *, is_entire: bool
    ) -> PendingCall | SubsolverOutput:
        if not model.num_variables:
            return SubsolverOutput(0, np.empty((1, 0)), Outcome.OPTIMAL)
        solver, traits, qubit_count = self._solver, self._traits, len(model.original_names)
        if not model.reduction:
            model = as_model(build_program(model))  # the canonical form, for DeferredProgram
        converter = solver.converter if isinstance(solver, QuboOptimizer) else ToQubo()
        conversion = None
        if not (traits.takes_constraints or (model.reduction and traits.takes_polynomials)):
            if is_entire:
                conversion = converter.estimate(model)
            else:
                converter, conversion = _choose_conversion(converter, model)
            if not (qubit_count := conversion.num_qubits):
                x = model.append_auxiliaries(conversion.interpret(np.empty((1, 0))))
                outcome = Outcome.OPTIMAL if conversion.exact else Outcome.UNKNOWN
                return SubsolverOutput(0, x, outcome)
        if qubit_count > self._max_qubits or not isinstance(solver, QuboOptimizer):
            return PendingCall(qubit_count, model, conversion, key)
        prepared = solver.prepare_subproblem(DeferredProgram(model, "subproblem"), converter)
        return PendingCall(prepared.qubit_count, model, prepared, key)


def _solve_prepared_programs(
    solver: QuboOptimizer, calls: Sequence[PendingCall]
) -> Iterator[SubsolverOutput]:
    results = solver.solve_subproblems([cast(PreparedProgram, call.problem) for call in calls])
    for index, call in enumerate(calls):
        start = timer()
        try:
            result = next(results)
        except BrokenChainsError as error:  # no usable reads; a smaller subproblem may have some
            no_points = np.empty((0, call.model.num_variables))
            seconds, times = timer() - start, _read_device_times(error.details)
            yield SubsolverOutput(call.qubit_count, no_points, Outcome.UNKNOWN, seconds, times)
            yield from _solve_prepared_programs(solver, calls[index + 1 :])
            return
        yield SubsolverOutput(
            qubit_count=call.qubit_count,
            points=call.model.append_auxiliaries(_read_points(result)[:_MAX_POINTS]),
            outcome=result.outcome,
            seconds=result.sampling_time,
            device_times=_read_device_times(result.details),
        )


def _solve_with_other_solver(solver: Any, call: PendingCall) -> SubsolverOutput:
    model, conversion, qubit_count, start = call.model, call.problem, call.qubit_count, timer()
    if isinstance(conversion, Conversion):  # the solver's converter could need further qubits
        bits = _read_points(solver.solve(conversion.qubo.to_quadratic_program()), qubit_count)
        points, outcome = conversion.interpret((bits > 0.5).astype(np.uint8)), Outcome.UNKNOWN
        order = np.lexsort((conversion.compute_costs(points), ~conversion.is_feasible(points)))
        points = points[order[:_MAX_POINTS]]
    else:
        result = solver.solve(DeferredProgram(model, "subproblem"))
        points = _read_points(result, qubit_count)[:_MAX_POINTS]
        outcome = Outcome(result.outcome) if hasattr(result, "sample_arrays") else Outcome.UNKNOWN
    points = model.append_auxiliaries(points)
    points = np.where(model.integer_mask, np.rint(points), points).clip(model.lower, model.upper)
    return SubsolverOutput(qubit_count, points, outcome, timer() - start)


def _choose_conversion(converter: ToQubo, model: Model) -> tuple[ToQubo, Conversion]:
    """Return the converter to use, and a conversion with the fewest qubits that it can give.

    On a subproblem, tuning pays only by removing slack bits.
    """
    converter = converter.copy_with_brief_tuning()
    if isinstance(weights := converter.penalty, Mapping):  # it may name rows outside the subproblem
        converter.penalty = {name: weights[name] for name in model.row_names if name in weights}
    estimate = converter.estimate(model)
    if converter.tune and estimate.num_qubits and estimate.penalties:
        exact_converter = copy.copy(converter)
        exact_converter.tune = False
        with suppress(PrecisionError):
            exact = exact_converter.prepare(model)
            if exact.num_qubits <= estimate.num_qubits * (1 + _MAX_SLACK_FRACTION):
                return exact_converter, exact
    return converter, estimate


def _read_points(result: Any, variable_count: int = 0) -> FloatArray:
    """Return a result's samples without any that are not finite."""
    if hasattr(result, "sample_arrays"):
        return result.sample_arrays.x
    rows = [] if result.x is None else [result.x, *(sample.x for sample in result.samples)]
    points = np.array(rows, float).reshape(len(rows), variable_count)
    return points[np.isfinite(points).all(axis=1)]


def _read_device_times(details: Any) -> dict[str, float]:
    columns = details.columns() if hasattr(details, "columns") else {}
    return {name: columns[name] for name in _DEVICE_TIME_COLUMNS if columns.get(name)}
