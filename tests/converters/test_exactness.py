"""Every ground state interprets to an optimum, against enumeration in exact fractions."""

from collections import Counter
from fractions import Fraction as F

import numpy as np
import pytest
from exact_programs import (
    PROGRAM_KINDS,
    ExactProgram,
    evaluate_terms,
    find_ground_states,
    make_random_program,
)

from qopt_vq.converters import (
    AddSlack,
    EncodeIntegers,
    InfeasibleError,
    LinearizeConstraints,
    Penalize,
    PrecisionError,
    Presolve,
    Qubo,
    ToQubo,
)

BINARY_BOUNDS = (0, 1)
ENCODINGS = ["binary", "unary", "one-hot", "domain-wall"]


def check_exactness(exact_program, converters):
    """Assert that a chain of converters is exact, and return the outcome of the check."""
    program, optima = exact_program.to_quadratic_program(), exact_program.find_optima()
    try:
        for converter in converters:
            program = converter.convert(program)
    except InfeasibleError:
        assert not optima
        return "infeasible"
    except PrecisionError:
        return "rejected"
    if program.get_num_vars() > 16 or not optima:
        return "unchecked"
    x = find_ground_states(Qubo.from_program(program))
    for converter in reversed(converters):
        x = converter.interpret(x)
    assert set(map(tuple, x.tolist())) <= optima, exact_program
    return "correct"


@pytest.mark.parametrize("kind", PROGRAM_KINDS)
def test_to_qubo_default_settings_are_exact(kind):
    outcome_counts = Counter(
        check_exactness(make_random_program(kind, seed), [ToQubo()]) for seed in range(60)
    )
    assert outcome_counts["correct"] >= 40
    assert outcome_counts["rejected"] == 0


@pytest.mark.parametrize("kind", PROGRAM_KINDS)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_to_qubo_every_encoding_and_presolve_setting_is_exact(kind, encoding):
    first_seed, outcome_counts = 100 * ENCODINGS.index(encoding), Counter()
    for seed in range(first_seed, first_seed + 20):
        slack = "tight" if seed % 3 else "textbook"
        converter = ToQubo(encoding=encoding, slack=slack, presolve=seed % 4 == 0)
        outcome_counts[check_exactness(make_random_program(kind, seed), [converter])] += 1
    assert outcome_counts["correct"] >= 8


@pytest.mark.parametrize("kind", PROGRAM_KINDS)
def test_convert_chained_stages_are_exact(kind):
    outcome_counts = Counter()
    for seed in range(16):
        slack = "tight" if seed % 2 else "textbook"
        chain = [Presolve()] * (seed % 3 == 0) + [EncodeIntegers(ENCODINGS[seed // 4])]
        chain += [LinearizeConstraints(), AddSlack(slack), Penalize()]
        outcome_counts[check_exactness(make_random_program(kind, seed), chain)] += 1
    assert outcome_counts["correct"] >= 6


@pytest.mark.parametrize("kind", ["small", "decimal", "fraction", "quadratic", "tied"])
def test_conversion_ground_energy_equals_objective_and_feasibility_is_exact(kind):
    for seed in range(25):
        exact_program = make_random_program(kind, seed)
        if not (optima := exact_program.find_optima()):
            continue
        conversion = ToQubo(presolve=False).prepare(exact_program.to_quadratic_program())
        points = list(exact_program.enumerate_points())
        feasible = conversion.is_feasible(np.array(points, dtype=float))
        assert feasible.tolist() == [exact_program.is_feasible(x) for x in points]
        assert conversion.qubo.quadratic.nnz <= conversion.max_couplers
        if conversion.num_qubits <= 14:
            energy = (
                conversion.qubo.energies(find_ground_states(conversion.qubo))[0] + conversion.offset
            )
            best = float(evaluate_terms(exact_program.objective, optima.pop()))
            assert energy == pytest.approx(
                -best if exact_program.maximize else best, rel=1e-7, abs=1e-7
            )


SUM_TERMS = {(0,): 1, (1,): 1}
QISKIT_FAILURE_CASES = {
    "fractional bound": ExactProgram([(0, F("2.5"))], {(0,): 1}, maximize=True),
    "fractional side beside a large objective": ExactProgram(
        [BINARY_BOUNDS] * 2,
        {(0,): -500000, (1,): -400000},
        [(SUM_TERMS, "<=", 1), ({(0,): 1}, "<=", F("1.5"))],
    ),
    "tenths": ExactProgram(
        [BINARY_BOUNDS] * 2, SUM_TERMS, [({(0,): F("0.1"), (1,): F("0.2")}, "<=", F("0.3"))], True
    ),
    "thirds": ExactProgram(
        [(0, 3)] * 2, {(0,): 2, (1,): 3}, [({(0,): F(1, 3), (1,): F(2, 3)}, ">=", 1)]
    ),
    "product": ExactProgram(
        [BINARY_BOUNDS] * 2, {(0,): 3, (1,): 4}, [({(0, 1): 1}, "<=", 0)], True
    ),
    "billions": ExactProgram(
        [BINARY_BOUNDS] * 2, {(0,): 3, (1,): 2}, [({(0,): 10**9, (1,): 10**9}, "==", 10**9)]
    ),
    "beyond twelve digits": ExactProgram(
        [BINARY_BOUNDS] * 2,
        {(0,): 2, (1,): 1},
        [({(0,): 10**15 + 1, (1,): 10**15}, ">=", 10**15 + 1)],
    ),
    "far bounds": ExactProgram([(10**9, 10**9 + 5)], {(0,): -2 * (10**9 + 3), (0, 0): 1}),
    "tiny objective": ExactProgram(
        [BINARY_BOUNDS] * 2, {(0,): F(3, 10**17), (1,): F(2, 10**17)}, [(SUM_TERMS, "==", 1)]
    ),
}


@pytest.mark.parametrize("name", QISKIT_FAILURE_CASES)
@pytest.mark.parametrize("presolve", [True, False])
def test_to_qubo_qiskit_failure_cases_are_exact(name, presolve):
    assert check_exactness(QISKIT_FAILURE_CASES[name], [ToQubo(presolve=presolve)]) == "correct"


def test_to_qubo_short_float_row_is_exact():
    rng = np.random.default_rng(0)
    for _ in range(20):
        weights, values = ({(i,): F(v) for i, v in enumerate(row)} for row in rng.random((2, 6)))
        exact_program = ExactProgram(
            [BINARY_BOUNDS] * 6, values, [(weights, "<=", F(1.3))], maximize=True
        )
        assert check_exactness(exact_program, [ToQubo()]) == "correct"
