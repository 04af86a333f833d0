"""Replace continuous variables by integer counts of a step, where that keeps an optimum.

For fixed integers, the continuous variables form a linear program. If each row bounds one of them
or the difference of two, its matrix is totally unimodular, so every vertex is a multiple of the
greatest common divisor of the rows' other numbers. A variable that shares no row with another
continuous one may also be squared in the objective, since the divisor can include its minimum.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import reduce

import numpy as np

from qopt_vq.converters.presolve.definitions import Definitions, Steps
from qopt_vq.model.model import Model

from .numbers import Number, RoundedNumber, divide, to_rounded
from .program import CONSTANT, Definition, RationalProgram, Terms

#: With more steps than this in the smallest number, the data has no useful common divisor.
_MAX_STEPS_PER_NUMBER = 2**26


def find_steps(program: RationalProgram, variables: list[int]) -> dict[int, Fraction]:
    """Return a step for each continuous one of ``variables`` that has an optimum on its grid."""
    candidates = {j for j in variables if not program.is_integer_term[j]}
    steps: dict[int, Fraction] = {}
    for component in _list_components(program, candidates):
        if not (candidates.issuperset(component) and _has_grid_optimum(program, component)):
            continue
        numbers = [number for j in component for number in _list_breakpoint_terms(program, j)]
        if step := _compute_common_divisor(numbers):
            steps |= dict.fromkeys(component, step)
    return steps


def rescale_to_steps(
    program: RationalProgram, steps: dict[int, Fraction]
) -> tuple[Model, Definitions]:
    """Return the model in which these variables count their steps, and the map back."""
    source, variables = program.model, np.array(list(steps))
    lower, upper = program.term_lower.copy(), program.term_upper.copy()
    for variable, step in steps.items():
        low, high = (divide(bound, step) for bound in program.get_bounds(variable))
        lower[variable], upper[variable] = -_round_down(-low), _round_down(high)
        program.substitute(variable, {variable: step})
    for definition in program.definitions:
        for column in definition.terms.keys() & steps.keys():
            definition.terms[column] *= steps[column]
    directions = {variable: _get_direction(program, variable) for variable in steps}
    # Variables that share a row must be rounded in the same direction, to keep their differences.
    round_up_mask = [directions[j] > 0 and _is_isolated(program, j) for j in steps]
    program.term_lower, program.term_upper = lower, upper
    program.is_integer_term[variables] = True
    count = source.num_variables
    program.model = replace(
        source,
        lower=lower[:count],
        upper=upper[:count],
        integer_mask=program.is_integer_term[:count],
    )
    model = program.build_model()
    program.definitions += _define_best_values(program, directions)
    return model, replace(
        program.build_definitions(),
        steps=Steps(
            variables=variables,
            numerators=np.array([step.numerator for step in steps.values()], float),
            denominators=np.array([step.denominator for step in steps.values()], float),
            lower=source.lower[variables],
            upper=source.upper[variables],
            round_up_mask=np.array(round_up_mask),
        ),
    )


def _list_components(program: RationalProgram, candidates: set[int]) -> Iterator[list[int]]:
    """Yield the sets of continuous terms that are connected to a candidate through rows."""
    visited_columns, visited_rows = set[int](), set[int]()
    for start in sorted(candidates):
        if start in visited_columns:
            continue
        component = [start]
        visited_columns.add(start)
        for column in component:
            for row in program.rows_by_column[column] - visited_rows:
                visited_rows.add(row)
                added = _get_continuous_terms(program, row).keys() - visited_columns
                visited_columns |= added
                component += sorted(added)
        yield component


def _get_continuous_terms(program: RationalProgram, row: int) -> Terms:
    return {j: a for j, a in program.rows[row].items() if not program.is_integer_term[j]}


def _is_isolated(program: RationalProgram, variable: int) -> bool:
    rows = program.rows_by_column[variable]
    return all(len(_get_continuous_terms(program, row)) == 1 for row in rows)


def _has_grid_optimum(program: RationalProgram, component: list[int]) -> bool:
    """Return whether the rows and the objective have the form of the module's docstring."""
    for row in set().union(*(program.rows_by_column[j] for j in component)):
        first, *others = _get_continuous_terms(program, row).values()
        if others and others != [-first]:
            return False
    return all(
        partner == CONSTANT or program.is_integer_term[partner] or component == [partner]
        for variable in component
        for partner in program.objective[variable]
    )


def _get_direction(program: RationalProgram, variable: int) -> int:
    """Return 1 or −1 if the objective always prefers a larger or a smaller value, and else 0."""
    costs = program.objective[variable]
    if costs.keys() != {CONSTANT}:
        return 0
    return -1 if costs[CONSTANT] > 0 else 1


def _list_limits(program: RationalProgram, variable: int, direction: int) -> Iterator[Definition]:
    """Yield the bounds and the rows that can stop ``variable`` in ``direction``, with pivot 1.

    The direction 0 stands for both. A side that limits the other direction is made infinite.
    """
    limits = [Definition(variable, 1, {}, *program.get_bounds(variable))]
    for row in sorted(program.rows_by_column[variable]):
        terms, pivot = program.rows[row], program.rows[row][variable]
        sides = [divide(side, pivot) for side in program.sides[row]]
        others = {j: divide(value, pivot) for j, value in terms.items() if j != variable}
        limits.append(Definition(variable, 1, others, *(sides if pivot > 0 else sides[::-1])))
    for limit in limits:
        low, high = -math.inf if direction > 0 else limit.low, limit.high
        high = math.inf if direction < 0 else high
        if not (math.isinf(low) and math.isinf(high)):
            yield limit._replace(low=low, high=high)


def _list_breakpoint_terms(program: RationalProgram, variable: int) -> Iterator[Number]:
    """Yield numbers whose integer combinations include an optimal value of ``variable``."""
    direction = _get_direction(program, variable) if _is_isolated(program, variable) else 0
    for limit in _list_limits(program, variable, direction):
        yield from (side for side in (limit.low, limit.high) if not math.isinf(side))
        yield from (value for j, value in limit.terms.items() if program.is_integer_term[j])
    costs = program.objective[variable]
    if (curvature := costs.get(variable, 0)) > 0:
        yield from (divide(value, 2 * curvature) for j, value in costs.items() if j != variable)


def _compute_common_divisor(numbers: list[Number]) -> Fraction | None:
    """Return the greatest common divisor, or None if it would be too small to be useful."""
    values = [to_rounded(float(n)) if isinstance(n, RoundedNumber) else n for n in numbers if n]
    if any(isinstance(value, RoundedNumber) for value in values):
        return None
    if not (magnitudes := set(map(abs, values))):
        return Fraction(1)
    step = reduce(
        lambda a, b: Fraction(
            math.gcd(a.numerator, b.numerator), math.lcm(a.denominator, b.denominator)
        ),
        map(Fraction, magnitudes),
    )
    return step if min(magnitudes) <= _MAX_STEPS_PER_NUMBER * step else None


def _round_down(number: Number) -> float:
    if isinstance(number, RoundedNumber):
        return math.floor(float(number) + number.error)
    return number if math.isinf(number) else math.floor(number)


def _define_best_values(program: RationalProgram, directions: dict[int, int]) -> list[Definition]:
    """Return rows that move variables in their direction as far as the other variables allow.

    No two of these variables share a row. Each one's last row, which postsolve applies first,
    moves it to its bound, and the others move it back.
    """
    definitions, used_rows = list[Definition](), set[int]()
    for variable, direction in directions.items():
        if not direction or not used_rows.isdisjoint(program.rows_by_column[variable]):
            continue
        used_rows |= program.rows_by_column[variable]
        for limit in _list_limits(program, variable, direction):
            # The numbers are integers up to rounding, so that postsolve computes with no error.
            terms = {j: round(float(value)) for j, value in limit.terms.items()}
            low, high = -_round_down(-limit.low), _round_down(limit.high)
            definitions.append(Definition(variable, 1, terms, low, high))
        bound = program.get_bounds(variable)[direction > 0]
        definitions.append(Definition(variable, 1, {}, bound, bound))
    return definitions
