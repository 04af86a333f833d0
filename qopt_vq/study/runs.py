"""The jobs of a study. Each returns a record of plain numbers.

A record's string keys are stored in checkpoints, so they must not change.
"""

import copy
from collections.abc import Iterator, MutableMapping
from contextlib import nullcontext
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from qiskit_optimization.algorithms import OptimizationAlgorithm, OptimizationResult

from qopt_vq._utils.timer import timer
from qopt_vq._utils.typing import BitArray, FloatArray, IntArray
from qopt_vq.converters import Conversion
from qopt_vq.converters.polynomial_form import prepare_polynomial
from qopt_vq.model.deferred import get_variable_names
from qopt_vq.model.energies import compute_all_energies, indices_to_bits
from qopt_vq.model.program import as_model
from qopt_vq.solvers.result import Outcome, SampleArrays, SolverResult
from qopt_vq.solvers.traits import Traits, get_traits
from qopt_vq.solvers.tree_search.optimizer import TreeSearchOptimizer
from qopt_vq.solvers.variational.simulation.memory import StateSizeError

from .cases import Case, ProgramCase

type Record = dict[str, Any]

#: The stored names of the fields of ``SampleArrays``, in order.
SAMPLE_ARRAY_KEYS = ("x", "fval", "probability", "feasible")

_MAX_ENUMERATED_BITS = 20  # above this, 2**20 random strings replace enumeration
_MAX_SAMPLED_BITS = 2**26  # total over all random strings: about one second
_BLOCK_BIT_COUNT = 2**18  # bits that are interpreted at once
_MAX_PROBED_QUBITS = 2048  # finding the decision bits needs quadratic memory


class PublishedReference(NamedTuple):
    """The user's best objective value for a problem, and its worst one if that is known too."""

    best: float
    worst: float | None = None

    @classmethod
    def from_argument(cls, argument_name: str, value: Any, case: Case) -> PublishedReference:
        """Validate a number, or a pair of the best and the worst value."""
        value = value.tolist() if hasattr(value, "tolist") else value  # an array or a Series
        values = list(value) if isinstance(value, tuple | list) else [value]
        if len(values) not in (1, 2) or not all(
            isinstance(number, Real) and np.isfinite(float(number)) for number in values
        ):
            raise ValueError(
                f"{argument_name}={value!r} must be a finite number, or a pair (best, worst)."
            )
        if case.sign * values[0] > case.sign * values[-1]:
            sense = "minimised" if case.sign > 0 else "maximised"
            raise ValueError(
                f"{argument_name}={value!r} has a best value that is worse than its worst, as the "
                f"objective is {sense}. Pass (best, worst) in the program's own sense."
            )
        return cls(*map(float, values))

    def build_record(self, case: Case, worst_record: Record | None) -> Record:
        """Return the reference record. Without a given worst value, ``worst_record`` has one."""
        worst_cost = worst_record["worst"] if worst_record else case.sign * (self.worst or 0.0)
        costs = [case.sign * self.best]
        return {"costs": costs, "proved": False, "is_published": True, "worst": worst_cost}


def run_solver(
    case: Case,
    solver: Any,
    seed: int,
    job_ids: MutableMapping[str, str] | None = None,
) -> Record:
    """Return what a run measured. If it fails, the record has only a ``reason``.

    ``job_ids`` receives the IDs of the run's jobs. Those that it holds already are collected.
    """
    if hasattr(solver, "seed"):
        solver = copy.copy(solver)
        solver.seed = seed
    try:
        program = case.get_program(solver)
        start_time = timer()
        try:
            with nullcontext() if job_ids is None else solver.record_jobs(job_ids):
                result = _solve(solver, program)
        except StateSizeError:
            if not hasattr(solver, "train") or get_traits(solver).paid:
                raise
            return _compute_expectation(solver, program)
        elapsed = timer() - start_time
        samples_by_prefix = {"": case.read_samples(result)}
        if getattr(solver, "polish", False) is True and hasattr(result, "raw_sample_arrays"):
            samples_by_prefix["raw_"] = result.raw_sample_arrays
        costs = {
            prefix: case.compute_costs(samples) for prefix, samples in samples_by_prefix.items()
        }
    except Exception as error:  # a solver's failure is recorded, and the study continues
        return {"reason": f"{type(error).__name__}: {getattr(error, 'message', error)}"}

    record: Record = {
        "outcome": str(Outcome.UNKNOWN if np.isnan(costs[""]).all() else Outcome.FEASIBLE),
        "proved": case.is_proof(result),
        "polished": "raw_" in samples_by_prefix,
        "variables": len(get_variable_names(program)),
        "sampling_time": elapsed,
        # Other packages' samplers do not say how many samples they drew.
        "samples": 1 if len(costs[""]) <= 1 else None,
        "arrays": {},
    }
    if hasattr(result, "sample_arrays"):
        record |= _collect_measurements(result, get_traits(solver))
    kept_fraction = record.pop("kept_share", 1.0)
    for prefix, samples in samples_by_prefix.items():
        probabilities = kept_fraction * samples.probability
        if getattr(result, "optimal", False):  # one solution, even if all states are enumerated
            probabilities, record["samples"] = np.arange(len(probabilities)) == 0, 1
        record[f"{prefix}costs"], record[f"{prefix}shares"] = compute_histogram(
            costs[prefix], probabilities
        )
        record["arrays"] |= {prefix + name: getattr(samples, name) for name in SAMPLE_ARRAY_KEYS}
    return record


def compute_reference(case: Case) -> Record:
    """Return the best and worst costs, against which runs are evaluated."""
    cost, outcome = case.find_reference()
    return {
        "costs": [] if np.isnan(cost) else [cost],
        "proved": outcome == Outcome.OPTIMAL,
        "verdict": str(outcome),
        "worst": np.nan if outcome == Outcome.INFEASIBLE else case.find_worst_cost(),
    }


def estimate_worst_cost(case: Case) -> Record:
    """Return the worst cost that a short search finds, to complete a published reference."""
    return {"worst": case.find_worst_cost(is_quick=True)}


def run_uniform_control(case: Case, solver: Any, is_polynomial: bool = False) -> Record:
    """Return the best cost among random bits of a solver's QUBO, and how many strings have it."""
    try:
        model, converter = as_model(case.get_program(solver)), solver.converter
        conversion = (
            prepare_polynomial(converter, model) if is_polynomial else converter.prepare(model)
        )
    except QiskitOptimizationError as error:  # the solver converted it in a way of its own
        return {"reason": error.message}
    decision_bits = _find_decision_bits(conversion, case.decision_variable_count)
    is_enumerated = len(decision_bits) <= _MAX_ENUMERATED_BITS
    if is_enumerated and isinstance(case, ProgramCase) and conversion.penalties is None:
        # The program is its own QUBO or polynomial.
        if conversion.polynomial:
            costs = conversion.polynomial.compute_all_energies()
        else:
            costs = compute_all_energies(conversion.qubo) + conversion.offset
    else:
        blocks = _generate_bit_strings(conversion.num_qubits, decision_bits, is_enumerated)
        costs = np.concatenate(
            [case.compute_costs(_interpret_bits(conversion, bits)) for bits in blocks]
        )
    min_cost = np.fmin.reduce(costs)
    hit_count = int(case.matches_best(costs, min_cost).sum())
    return {
        "least": min_cost,
        "hits": hit_count,
        "draws": len(costs),
        "listed": is_enumerated,
        "bits": len(decision_bits),
    }


def _generate_bit_strings(
    bit_count: int, decision_bits: IntArray, is_enumerated: bool
) -> Iterator[BitArray]:
    """Yield blocks of bit strings, in which the decision bits take all values or random ones."""
    draw_count = (
        2 ** len(decision_bits)
        if is_enumerated
        else min(2**_MAX_ENUMERATED_BITS, 1 + _MAX_SAMPLED_BITS // bit_count)
    )
    rng, block_size = np.random.default_rng(0), 1 + _BLOCK_BIT_COUNT // (bit_count + 1)
    for start in range(0, draw_count, block_size):
        string_indices = np.arange(start, min(start + block_size, draw_count))
        bits = np.zeros((len(string_indices), bit_count), np.uint8)
        shape = len(string_indices), len(decision_bits)
        bits[:, decision_bits] = (
            indices_to_bits(string_indices, len(decision_bits))
            if is_enumerated
            else rng.random(shape) < 0.5
        )
        yield bits


def _interpret_bits(conversion: Conversion, bits: BitArray) -> SampleArrays:
    x = conversion.interpret(bits)
    return SampleArrays(x, conversion.evaluate(x), np.ones(len(x)), conversion.is_feasible(x))


def _find_decision_bits(conversion: Conversion, decision_variable_count: int) -> IntArray:
    """Return the bits on which the solution depends, which excludes slack and auxiliary bits."""
    bit_count = conversion.num_qubits
    if not 0 < bit_count <= _MAX_PROBED_QUBITS:
        return np.arange(bit_count)
    # The variables are linear in the bits. Flipping from zeros and from ones avoids clipping.
    single_flips = np.eye(bit_count + 1, bit_count, -1)
    x = np.hstack(
        [
            conversion.interpret(bits)[:, :decision_variable_count]
            for bits in (single_flips, 1 - single_flips)
        ]
    )
    return np.flatnonzero((x[1:] != x[0]).any(axis=1))


def compute_histogram(
    costs: FloatArray, probabilities: FloatArray
) -> tuple[list[float], list[float]]:
    """Return the distinct costs of the feasible samples, and the probability of each."""
    feasible = ~np.isnan(costs)
    distinct_costs, inverse = np.unique(costs[feasible], return_inverse=True)
    return distinct_costs.tolist(), np.bincount(
        inverse, probabilities[feasible], len(distinct_costs)
    ).tolist()


def _solve(solver: OptimizationAlgorithm, program: QuadraticProgram) -> OptimizationResult:
    if not program.get_num_vars():  # a reduction has left nothing, which Qiskit's solvers reject
        solver = TreeSearchOptimizer()
    start_time = timer()
    try:
        return solver.solve(program)
    except Exception as error:
        details = getattr(error, "details", None)
        if not hasattr(details, "columns"):
            raise
        # These samples were taken and all discarded. Omitting them would bias the success rate.
        elapsed = timer() - start_time
        return SolverResult(program, Outcome.UNKNOWN, details=details, sampling_time=elapsed)


def _compute_expectation(solver: Any, program: QuadraticProgram) -> Record:
    """Return the record of noiseless QAOA that is trained but too wide to sample."""
    training, conversion = solver.train(program), solver.convert(as_model(program))
    return {
        "outcome": "expected",
        "proved": False,
        "expected_objective": training.expected_objective,
        "expectation": "exact" if training.is_exact else "estimated",
        "variables": len(get_variable_names(program)),
        "logical_qubits": training.num_qubits,
        "form": "polynomial" if conversion.polynomial else "QUBO",
        "conversion": conversion.kind,
        "angles": training.angles.tolist(),
        "training_time": training.training_time,
    }


def _collect_measurements(result: Any, traits: Traits) -> Record:
    """Return the sizes and times. The five host times do not overlap."""
    record: Record = {
        "outcome": str(result.outcome),
        "samples": 1,
        "logical_qubits": result.num_qubits,
        "form": result.form,
        "conversion": result.conversion,
        "conversion_time": result.conversion_time,
        "sampling_time": result.sampling_time,
        "polish_time": result.polish_time,
    }
    # An exact solver's details have no columns, and may take longer to build than its solve.
    if not (traits.proves and traits.takes_constraints) and hasattr(result.details, "columns"):
        record |= result.details.columns()
    if traits.paid:
        record["job_id"] = getattr(result.details, "job_id", None)
    record["sampling_time"] -= record.get("embedding_time", 0.0) + record.get("training_time", 0.0)
    return record
