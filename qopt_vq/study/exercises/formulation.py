"""Check penalties, degree reductions and complete QUBOs by enumerating their states."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, product
from math import isclose
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qopt_vq._utils.typing import FloatArray, IntArray

from .result import TOLERANCE, CheckResult, format_assignment

_MAX_BITS = 12  # every check evaluates all 2**bits states
#: Relative to the largest energy. A huge penalty weight must not hide the objective's differences.
_ENERGY_TOLERANCE = 1e-13
#: Relative to the largest expected value. It caps the tolerance where an energy is prescribed.
_MAX_VALUE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class WordProblem:
    """A problem over an array x of bits, against which ``check_formulation`` checks a QUBO.

    Attributes:
        labels: what each bit means if it is 1. x has the shape of this array.
        objective_name: the name of the objective in counterexamples, such as "cost".
        objective: a function of x.
        constraints: for each constraint in words, a function that returns whether x satisfies it.
        maximize: whether a higher objective is better.
        auxiliary_bits: the number of slack and product bits that a QUBO may add.
        requires_penalty_form: whether the energy must be the objective (negated if ``maximize``)
            plus a penalty that is 0 for feasible x and positive otherwise. This detects a missing
            term that does not change the optimum. ``objective`` must then accept infeasible x.
    """

    labels: ArrayLike
    objective_name: str
    objective: Callable[[IntArray], Any]
    constraints: Mapping[str, Callable[[IntArray], Any]] = field(default_factory=dict)
    maximize: bool = False
    auxiliary_bits: int = 0
    requires_penalty_form: bool = False


def check_formulation(energy: Callable[..., float], problem: WordProblem) -> CheckResult:
    """Check that ``energy`` is a QUBO of ``problem``, or return a counterexample.

    It must be quadratic, have only optimal ground states, and never give a feasible solution a
    higher energy than a worse one. The last rule rejects a QUBO built from a known optimum.
    ``problem.requires_penalty_form`` also prescribes the energies of the feasible solutions.

    Args:
        energy: a function of x, and optionally of an array of ``problem.auxiliary_bits`` bits.
            The energy of x is the minimum over those bits.
        problem: the bits, objective and constraints.
    """
    labels = np.asarray(problem.labels, str)
    parameters = inspect.signature(energy).parameters.values()
    array_names = [
        parameter.name
        for index, parameter in enumerate(parameters)
        if index == 0 or parameter.default is parameter.empty
    ]
    if not 1 <= len(array_names) <= 1 + bool(problem.auxiliary_bits):
        expected = "x and an array of auxiliary bits" if problem.auxiliary_bits else "only x"
        return CheckResult(False, f"the function takes {array_names}, but must take {expected}.")
    shapes = [labels.shape, (problem.auxiliary_bits,)][: len(array_names)]
    names = [
        f"{name}{list(index)}"
        for name, shape in zip(array_names, shapes, strict=True)
        for index in np.ndindex(shape)
    ]

    def compute_energy(*bits: int) -> float:
        x, auxiliary = np.array(bits[: labels.size]), np.array(bits[labels.size :])
        return energy(*(x.reshape(labels.shape), auxiliary)[: len(array_names)])

    values = _tabulate(compute_energy, len(names))
    if not np.isfinite(values).all():
        return CheckResult(False, "the function must return one finite number for every state.")
    energies = values.reshape(2**labels.size, -1).min(axis=1) + 0
    if counterexample := _find_counterexample(
        problem, energies, _ENERGY_TOLERANCE * np.abs(values).max()
    ):
        return CheckResult(False, counterexample)
    return _check_degree(
        values,
        names,
        "it is quadratic, has only optimal ground states, and ranks feasible solutions correctly.",
    )


def _find_counterexample(problem: WordProblem, energies: FloatArray, tolerance: float) -> str:
    """Describe the states that violate a requirement of ``check_formulation``, or return ""."""
    labels = np.asarray(problem.labels, str)
    states = np.array([*product((0, 1), repeat=labels.size)]).reshape(-1, *labels.shape)
    violations = [
        next((text for text, holds in problem.constraints.items() if not holds(x)), None)
        for x in states
    ]
    objectives = {k: problem.objective(x) for k, x in enumerate(states) if violations[k] is None}
    if not objectives:
        raise ValueError("problem.constraints have no feasible solution. Relax one of them.")
    sign = -1 if problem.maximize else 1

    def describe_state(index: int) -> str:
        bits = "{" + ", ".join(labels[states[index] == 1]) + "}"
        if index in objectives:
            objective = f"{problem.objective_name} {objectives[index]:g}"
            return f"{bits} has {objective} and energy {energies[index]:.12g}"
        return f'{bits} violates "{violations[index]}" and has energy {energies[index]:.12g}'

    infeasible = [k for k in np.argsort(energies, kind="stable").tolist() if k not in objectives]
    min_energy = energies[list(objectives)].min()
    if infeasible and energies[infeasible[0]] <= min_energy + tolerance:
        return (
            f"{describe_state(infeasible[0])}. Its energy must be above {min_energy:.12g}, the "
            "lowest energy of a feasible solution. A tie is wrong too, because a solver could "
            "return either state."
        )
    ranked = sorted(objectives, key=lambda k: sign * objectives[k])
    if problem.requires_penalty_form:
        value_tolerance = _cap_tolerance(tolerance, list(objectives.values()))
        for index in ranked:
            if abs(energies[index] - (expected := sign * objectives[index] + 0)) > value_tolerance:
                return f"{describe_state(index)}. Its energy must be {expected:.12g}."
        for index in infeasible:
            if energies[index] <= (bound := sign * problem.objective(states[index])) + tolerance:
                return (
                    f"{describe_state(index)}. Its {problem.objective_name} alone gives "
                    f"{bound + 0:.12g}, so a positive penalty is missing."
                )
        return ""

    levels = [[ranked[0]]]  # the feasible states, grouped by equal objectives, best first
    for previous, index in pairwise(ranked):
        if not isclose(objectives[previous], objectives[index], rel_tol=TOLERANCE):
            levels.append([])
        levels[-1].append(index)
    for better_level, worse_level in pairwise(levels):
        better = max(better_level, key=energies.__getitem__)
        worse = min(worse_level, key=energies.__getitem__)
        if energies[worse] <= min_energy + tolerance:
            return (
                f"{describe_state(better)}, and {describe_state(worse)}. "
                "The second is a ground state, but is not optimal."
            )
        if energies[better] > energies[worse] + tolerance:
            return (
                f"{describe_state(better)}, and {describe_state(worse)}. "
                "The first is better, so its energy must not be higher."
            )
    return ""


def check_penalty(
    penalty: Callable[..., float], allowed: Callable[..., bool], slack_bits: int = 0
) -> CheckResult:
    """Check that a penalty is quadratic, 0 on every allowed state, and positive on all others.

    Args:
        penalty: a function of the bits of ``allowed``, and then of at most ``slack_bits`` more.
            A state's penalty is the least over those slack bits.
        allowed: the constraint, as a function of bits that returns whether they satisfy it.
        slack_bits: the maximum number of slack bits that ``penalty`` may use.
    """
    names = [*inspect.signature(penalty).parameters]
    decision_bit_count = len(inspect.signature(allowed).parameters)
    if not decision_bit_count <= len(names) <= decision_bit_count + slack_bits:
        return CheckResult(
            False,
            f"it takes {len(names)} bits, for {decision_bit_count} "
            f"and at most {slack_bits} of slack.",
        )
    values = _tabulate(penalty, len(names))
    if not np.isfinite(values).all():
        return CheckResult(False, "the penalty must return a finite number for every state.")
    tolerance = TOLERANCE * np.abs(values).max()
    for state in product((0, 1), repeat=decision_bit_count):
        min_penalty = values[state].min()
        context = format_assignment(zip(names, state, strict=False))
        slack_note = " with the best slack" if len(names) > decision_bit_count else ""
        penalty_text = f"its penalty{slack_note} is {min_penalty + 0:g}"
        if allowed(*state) and abs(min_penalty) > tolerance:
            return CheckResult(False, f"{context} is allowed, but {penalty_text}. It must be 0.")
        if not allowed(*state) and min_penalty <= tolerance:
            return CheckResult(
                False, f"{context} is not allowed, but {penalty_text}. It must be positive."
            )
    return _check_degree(
        values, names, "it is quadratic, 0 on every allowed state and positive on all others."
    )


def check_reduction(qubo: Callable[..., float], polynomial: Callable[..., float]) -> CheckResult:
    """Check that ``qubo`` is quadratic, and equals ``polynomial`` at the best auxiliary bits.

    ``qubo`` takes the bits of ``polynomial``, and then the auxiliary bits.
    """
    names = [*inspect.signature(qubo).parameters]
    bit_count = len(inspect.signature(polynomial).parameters)
    if len(names) < bit_count:
        return CheckResult(False, f"it takes {len(names)} bits, but needs at least {bit_count}.")
    values = _tabulate(qubo, len(names))
    if not np.isfinite(values).all():
        return CheckResult(False, "the function must return one finite number for every state.")
    expected_values = _tabulate(polynomial, bit_count)
    tolerance = _cap_tolerance(_ENERGY_TOLERANCE * np.abs(values).max(), expected_values)
    for state in product((0, 1), repeat=bit_count):
        actual, expected = values[state].min() + 0, expected_values[state] + 0
        if abs(actual - expected) > tolerance:
            return CheckResult(
                False,
                f"at {format_assignment(zip(names, state, strict=False))} the polynomial is "
                f"{expected:g}, but your minimum over the auxiliary bits is {actual:g}.",
            )
    return _check_degree(
        values, names, "it is quadratic, and its minimum over the auxiliary bits is the polynomial."
    )


def _cap_tolerance(tolerance: float, expected_values: ArrayLike) -> float:
    """Limit ``tolerance``, so that a huge weight cannot hide an error in ``expected_values``."""
    return min(tolerance, _MAX_VALUE_TOLERANCE * float(np.abs(expected_values).max() or 1))


def _tabulate(function: Callable[..., float], bit_count: int) -> FloatArray:
    """Return the value in every state, with one axis per bit. A non-scalar value gives NaN."""
    if bit_count > _MAX_BITS:
        raise ValueError(
            f"The function has {bit_count} bits, and at most {_MAX_BITS} can be checked."
        )
    values = (function(*state) for state in product((0, 1), repeat=bit_count))
    table = np.array([np.nan if np.ndim(value) else value for value in values], float)
    return table.reshape((2,) * bit_count)


def _check_degree(values: FloatArray, names: Sequence[str], success_message: str) -> CheckResult:
    """Check that the polynomial with the table ``values`` has degree 2 at most."""
    tolerance = TOLERANCE * np.abs(values).max()
    for axis in range(len(names)):  # differences along every bit leave the polynomial's terms
        values = np.diff(values, axis=axis, prepend=0)
    for state in product((0, 1), repeat=len(names)):
        if sum(state) > 2 and abs(values[state]) > tolerance:
            term = "*".join(name for name, bit in zip(names, state, strict=True) if bit)
            return CheckResult(
                False, f"it has a term in {term}, but a QUBO multiplies only two bits."
            )
    return CheckResult(True, success_message)
