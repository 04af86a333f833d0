import numpy as np
import pytest
from exact_programs import ExactProgram, find_ground_states, make_random_program
from qiskit_optimization import QiskitOptimizationError
from scipy import sparse

from qopt_vq.converters import InfeasibleError, Qubo, ToQubo, binary_program, check_qubo

BINARY_BOUNDS = (0, 1)
AT_MOST_ONE_PROGRAM = ExactProgram(
    [BINARY_BOUNDS] * 2, {(0,): 2, (1,): 3}, [({(0,): 1, (1,): 1}, "<=", 1)], True
).to_quadratic_program()


@pytest.mark.parametrize("kind", ["small", "decimal", "quadratic", "tied"])
def test_check_qubo_random_programs_agree_with_enumeration(kind):
    verdicts = set()
    for seed in range(30):
        exact_program = make_random_program(kind, seed)
        if not (optima := exact_program.find_optima()):
            continue
        converter = ToQubo([None, 0.25][seed % 2], presolve=False)
        qubo = converter.convert(exact_program.to_quadratic_program())
        if qubo.get_num_vars() > 12:
            continue
        x = converter.interpret(find_ground_states(Qubo.from_program(qubo), 1e-14 * (seed % 2)))
        verdict = check_qubo(exact_program.to_quadratic_program(), qubo, converter.interpret)
        assert bool(verdict) == (set(map(tuple, x.tolist())) <= optima)
        assert verdict or tuple(verdict.x.values()) not in optima
        verdicts.add(bool(verdict))
    assert verdicts == {True, False}


def test_check_qubo_incorrect_qubo_describes_counterexample():
    assert check_qubo(AT_MOST_ONE_PROGRAM, [[-2, 2.5], [0, -3]])
    tied = check_qubo(AT_MOST_ONE_PROGRAM, [[-2, 2], [0, -3]])
    assert (bool(tied), tied.x) == (False, {"v0": 1, "v1": 1})
    assert "violates 'r0'" in str(tied)
    assert "only 2.\nAn optimum is v0=0, v1=1, with objective 3" in str(
        check_qubo(AT_MOST_ONE_PROGRAM, [[-3, 9], [0, -2]])
    )
    assert not check_qubo(
        AT_MOST_ONE_PROGRAM, [[-0.3, 0.1 + 0.2], [0, -0.4]]
    )  # a tie but for rounding
    integer_program = ExactProgram([(0, 2)], {(0,): 1}, maximize=True).to_quadratic_program()
    assert "'v0' at a value" in str(
        check_qubo(integer_program, np.diag([-1, -2]), lambda a: a @ [1, 2])
    )


def test_check_qubo_named_bits_are_matched_and_others_are_slack():
    qubo = binary_program(["s", "v1", "v0"])
    qubo.maximize(0, {"v0": 2, "v1": 3}, {("v0", "v1"): -4})
    assert str(check_qubo(AT_MOST_ONE_PROGRAM, qubo)).endswith("(2 of 8 states).")


def test_check_qubo_invalid_input_raises():
    wide_range_program = ExactProgram([(0, 10**8)], {}).to_quadratic_program()
    for program, qubo, interpret, message in [
        (AT_MOST_ONE_PROGRAM, binary_program(["v0"]), None, "'v1' is not among"),
        (AT_MOST_ONE_PROGRAM, AT_MOST_ONE_PROGRAM, None, "not a QUBO"),
        (AT_MOST_ONE_PROGRAM, np.eye(23), None, "23 bits"),
        (wide_range_program, np.eye(2), None, "'v0' is an integer"),
        (wide_range_program, np.eye(2), sum, "bounds of 'v0'"),
    ]:
        with pytest.raises(QiskitOptimizationError, match=message):
            check_qubo(program, qubo, interpret)
    for qubo, interpret in [([1, 2], None), (np.diag([1, np.nan]), None), (np.eye(2), sum)]:
        with pytest.raises(ValueError, match=r"qubo has|interpret gave"):
            check_qubo(AT_MOST_ONE_PROGRAM, qubo, interpret)
    with pytest.raises(InfeasibleError):
        check_qubo(
            ExactProgram([BINARY_BOUNDS], {}, [({(0,): 1}, ">=", 2)]).to_quadratic_program(), [[1]]
        )


def test_check_qubo_huge_weight_does_not_tie_unaffected_states():
    assert check_qubo(AT_MOST_ONE_PROGRAM, sparse.csr_array([[-2, 1e18], [0, -3]]))
    assert not check_qubo(AT_MOST_ONE_PROGRAM, [[-3, 1e18], [0, -2]])


def test_check_qubo_unbounded_integers_use_implied_bounds():
    rows = [({(0,): 1, (1,): -1}, "<=", 0), ({(1,): 2}, "<=", 7)]
    program = ExactProgram([(0, 10**20)] * 2, {(0,): 1}, rows, True).to_quadratic_program()
    assert check_qubo(program, -np.eye(3), lambda a: [a.sum(), 3])
    assert "v0=3, v1=3, with objective 3" in str(check_qubo(program, [[-1]], lambda a: [2, 3]))


def test_check_qubo_wrong_argument_type_is_named():
    for qubo, interpret in [([[{}]], None), (1j * np.eye(2), None), (np.eye(2), lambda a: {})]:
        with pytest.raises(ValueError, match="not real numbers"):
            check_qubo(AT_MOST_ONE_PROGRAM, qubo, interpret)
    with pytest.raises(TypeError, match=r"converter\.interpret"):
        check_qubo(AT_MOST_ONE_PROGRAM, np.eye(2), ToQubo())
