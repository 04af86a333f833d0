import copy

import networkx as nx
import numpy as np
import pytest
from docplex.mp.model import Model
from exact_programs import ExactProgram, find_ground_states
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from qiskit_optimization.algorithms import MinimumEigenOptimizer
from qiskit_optimization.applications import BinPacking, Knapsack, SetPacking, Tsp, VertexCover
from qiskit_optimization.converters import QuadraticProgramToQubo
from qiskit_optimization.minimum_eigensolvers import NumPyMinimumEigensolver

from qopt_vq.converters import (
    AddSlack,
    EncodeIntegers,
    InfeasibleError,
    Penalize,
    PrecisionError,
    Presolve,
    Qubo,
    ToQubo,
    add_linear_constraints,
    binary_program,
    set_objective,
)

APPLICATIONS = {
    "knapsack": Knapsack([3, 4, 5, 6, 7], [2, 3, 4, 5, 6], 10),
    "bin packing": BinPacking([2, 3, 4], 5, 2),
    "set packing": SetPacking([[1, 2], [2, 3], [3, 4], [4, 5], [5, 1], [1, 3]]),
    "vertex cover": VertexCover(nx.petersen_graph()),
    "tsp": Tsp.create_random_instance(4, seed=1),
}


def make_binary_program(costs, *rows):
    program = binary_program(f"x{k}" for k in range(len(costs)))
    set_objective(program, costs)
    for row in rows:
        program.linear_constraint(*row)
    return program


def find_ground_solutions(program, converter=None):
    conversion = (converter or ToQubo()).prepare(program)
    return conversion.interpret(find_ground_states(conversion.qubo)).tolist()


def enumerate_optima(program):
    n = program.get_num_vars()
    x = (np.arange(2**n)[:, None] >> np.arange(n)) & 1
    for constraint in program.linear_constraints:
        residual = x @ constraint.linear.to_array() - constraint.rhs
        x = x[
            {"<=": residual <= 0, ">=": residual >= 0, "==": residual == 0}[constraint.sense.label]
        ]
    costs = np.array([program.objective.evaluate(p) for p in x]) * program.objective.sense.value
    return x[np.isclose(costs, costs.min())].tolist()


@pytest.mark.parametrize("name", APPLICATIONS)
def test_to_qubo_qiskit_applications_are_exact_and_no_larger_than_qiskit(name):
    program = APPLICATIONS[name].to_quadratic_program()
    qiskit_qubo = QuadraticProgramToQubo().convert(program)
    assert ToQubo().convert(program).get_num_vars() <= qiskit_qubo.get_num_vars()
    optima = enumerate_optima(program)
    assert all(x in optima for x in find_ground_solutions(program))


@pytest.mark.parametrize(
    "converters", [ToQubo(), [Presolve(), EncodeIntegers("unary"), AddSlack(), Penalize()]]
)
@pytest.mark.parametrize(
    "exact_program",
    [
        ExactProgram([(0, 3), (0, 2)], {(0,): 3, (1,): 5}, [({(0,): 2, (1,): 3}, "<=", 7)], True),
        ExactProgram([(0, 2.5)], {(0,): 1}, maximize=True),  # nothing is left after presolve
    ],
)
def test_to_qubo_inside_minimum_eigen_optimizer_finds_optimum(converters, exact_program):
    optimizer = MinimumEigenOptimizer(NumPyMinimumEigensolver(), converters=converters)
    assert (
        tuple(optimizer.solve(exact_program.to_quadratic_program()).x)
        in exact_program.find_optima()
    )


def test_to_qubo_unconstrained_binary_program_is_unchanged():
    rng = np.random.default_rng(0)
    qubo = Qubo.from_matrix(
        rng.normal(size=(6, 6)) * 10.0 ** rng.integers(-30, 30, (6, 6)), [0] * 6
    )
    result = ToQubo().prepare(qubo.to_quadratic_program()).qubo
    assert np.array_equal(result.quadratic.toarray(), qubo.quadratic.toarray())
    assert np.array_equal(result.linear, qubo.linear)


@pytest.mark.parametrize("costs", ["random", "reciprocal", "sixths"])
def test_to_qubo_float_costs_convert_exactly(costs):
    rng = np.random.default_rng(0)
    values = {
        "random": rng.random(60),
        "reciprocal": 1 / np.arange(1, 61),
        "sixths": 1 / 150 + rng.integers(0, 9, 60),
    }[costs]
    rows = [(rng.integers(1, 100, 60) / 10, "<=", 80.5) for _ in range(3)]
    assert ToQubo().prepare(make_binary_program(-values, *rows)).exact


def test_to_qubo_fixed_binary_keeps_its_bounds():
    program = make_binary_program([-2, -1])
    program.variables[0].upperbound = 0
    assert find_ground_solutions(program) == [[0, 1]]


@pytest.mark.parametrize("upper", [1e20, 1e18])
def test_to_qubo_unbounded_integer_gets_implied_bounds(upper):
    program = QuadraticProgram()
    program.integer_var_list(3, 0, upper)
    program.minimize(linear=[-1, 2, 3])
    program.linear_constraint([2, 0, 0], "<=", 7)
    program.linear_constraint([-1, 2, 5], ">=", 3)
    program.linear_constraint([0, 1, -1], "<=", 0)
    assert find_ground_solutions(program) == [[2, 0, 1]]


def test_to_qubo_unsupported_program_error_names_cause():
    program = QuadraticProgram()
    program.integer_var(name="count")
    program.maximize(linear=[1])
    with pytest.raises(QiskitOptimizationError, match="'count' has no upper bound"):
        ToQubo().convert(program)
    program.continuous_var(0, 1, "flow")
    program.quadratic_constraint({}, {("flow", "flow"): 1}, "<=", 0.5)
    assert "'flow' is continuous" in ToQubo().get_compatibility_msg(program)

    rng = np.random.default_rng(0)
    for weights in (rng.random(40), rng.integers(10**8, 10**9, 40)):
        program = make_binary_program(-np.arange(1, 41), (weights, "<=", weights.sum() / 2, "load"))
        with pytest.raises(PrecisionError, match="'load'"):
            ToQubo().convert(program)
    with pytest.raises(PrecisionError, match="'x1'"):
        ToQubo().convert(make_binary_program([1e9, 1e-9], ([1, 1], "==", 1)))
    with pytest.raises(QiskitOptimizationError, match="'odd' is not a finite"):
        ToQubo().convert(make_binary_program([1, 1], ([1, np.nan], "==", 1, "odd")))


@pytest.mark.parametrize("row", [([1, 1], ">=", 3), ([2, 2], "==", 1), ([0, 0], "<=", -1)])
@pytest.mark.parametrize("presolve", [True, False])
def test_to_qubo_infeasible_program_raises_infeasible_error(row, presolve):
    with pytest.raises(InfeasibleError, match="'rule'"):
        ToQubo(presolve=presolve).convert(make_binary_program([1, 1], (*row, "rule")))


def test_to_qubo_oversized_program_is_explained_but_rejected():
    program = make_binary_program(-np.ones(7000))
    add_linear_constraints(program, np.ones((1, 7000)), "==", 3, ["three"])
    explanation = ToQubo().explain(program)
    assert (explanation.num_qubits, explanation.max_couplers) == (7000, 7000 * 6999 // 2)
    assert "too large to build" in str(explanation)
    with pytest.raises(QiskitOptimizationError, match=r"past the limit.*'three'"):
        ToQubo().convert(program)
    with pytest.raises(QiskitOptimizationError, match="'v0' alone needs 1,000,000,000 bits"):
        ToQubo(encoding="unary", presolve=False).convert(
            ExactProgram([(0, 10**9)], {}).to_quadratic_program()
        )


@pytest.mark.parametrize(
    ("row", "tight", "textbook"),
    [
        (([1, 1, 1, 1, 1], "<=", 1), 0, 1),
        (([1, 1, 1, 1, 1], ">=", 4), 0, 1),
        (([1, -1, 0, 0, 0], "<=", 0), 0, 1),
        (([4, 5, 6, 7, 7], "<=", 8), 0, 4),
        (([1, 1, 1, 1, -4], "<=", 0), 0, 3),
        (([1, 1, 1, 1, 1], ">=", 1), 2, 3),
        (([1, 2, 3, 4, 5], "<=", 8), 3, 4),
    ],
)
def test_add_slack_each_style_uses_expected_bit_count(row, tight, textbook):
    for slack, bits in (("tight", tight), ("textbook", textbook)):
        conversion = ToQubo(slack=slack, presolve=False).prepare(make_binary_program([0] * 5, row))
        assert conversion.num_qubits == 5 + bits
        solutions = np.unique(
            conversion.interpret(find_ground_states(conversion.qubo)), axis=0
        ).tolist()
        assert solutions == sorted(enumerate_optima(make_binary_program([0] * 5, row)))


def test_add_slack_cardinality_constraint_narrows_other_slack():
    program = make_binary_program(
        [0] * 12, ([1] * 12, "==", 2), ([1] * 10 + [0, 0], ">=", 1, "cover")
    )
    assert ToQubo(presolve=False).explain(program).constraints["cover"].slack_bits == 0


def test_add_slack_textbook_style_gives_equalities():
    program = AddSlack("textbook").convert(make_binary_program([1] * 4, ([1] * 4, ">=", 1)))
    (constraint,) = program.linear_constraints
    assert (constraint.linear.to_array().tolist(), constraint.sense.label) == (
        [1, 1, 1, 1, -1, -2],
        "==",
    )


@pytest.mark.parametrize(
    ("encoding", "bits"), [("binary", 3), ("unary", 5), ("one-hot", 6), ("domain-wall", 5)]
)
def test_encode_each_encoding_covers_exactly_the_range(encoding, bits):
    conversion = ToQubo(encoding=encoding, presolve=False).prepare(
        ExactProgram([(-2, 3)], {}).to_quadratic_program()
    )
    states = find_ground_states(conversion.qubo)
    assert conversion.num_qubits == bits
    assert set(conversion.interpret(states).ravel()) == set(range(-2, 4))
    assert len(states) == {"binary": 8, "unary": 32}.get(encoding, 6)


def test_presolve_duplicate_and_dominated_rows_and_columns_are_dropped():
    rows = [[1, 1, 0, 1], [0, 1, 1, 0], [1, 0, 1, 0], [2, 2, 0, 2], [1, 1, 1, 0]]
    program = make_binary_program([1, 1, 1, 2], *[(row, ">=", 0.5) for row in rows])
    reduced_program = Presolve().convert(program)
    assert [v.name for v in reduced_program.variables] == ["x0", "x1", "x2"]
    assert [c.name for c in reduced_program.linear_constraints] == ["c0", "c1", "c2"]


@pytest.mark.parametrize("scale", [1e-12, 1, 1e6])
def test_compute_sufficient_weights_scaled_objective_gives_local_scaled_weights(scale):
    rows = ([1, 1, 0, 0], ">=", 1, "cheap"), ([0, 0, 1, 1], "==", 1, "expensive")
    program = make_binary_program(np.array([1, 2, 30, 50]) * scale, *rows)
    reports = ToQubo(presolve=False).explain(program).constraints
    assert reports["cheap"].weight / scale == pytest.approx(2)
    assert reports["expensive"].weight / scale == pytest.approx(31)


def test_explain_user_weights_and_unbalanced_penalties_are_labelled():
    program = make_binary_program(
        [-3, -4, -5, -6], ([2, 3, 4, 5], "<=", 8, "load"), ([1, 1, 0, 0], "<=", 1)
    )
    low, high = (ToQubo({"load": weight}).explain(program) for weight in (0.5, 100))
    assert (low.constraints["load"].weight, low.exact, high.exact) == (0.5, False, True)
    assert low.constraints["c1"] == ToQubo().explain(program).constraints["c1"]
    assert {r.weight for r in ToQubo(7).explain(program).constraints.values()} == {7}

    converter = ToQubo({"load": 25}, slack="unbalanced")
    explanation = converter.explain(program)
    assert (explanation.num_qubits, explanation.exact) == (4, False)
    assert "Inexact" in str(explanation)
    # With 3 to spare in units of 5, u(u − 1)/2 is −0.12.
    assert converter.prepare(program).qubo.energies([[0, 0, 0, 1]]) == pytest.approx(-6 - 25 * 0.12)


def test_to_qubo_invalid_options_raise():
    for options in ({"penalty": 0}, {"penalty": {"a": np.nan}}, {"encoding": "gray"}, {"slack": 1}):
        with pytest.raises(ValueError, match=next(iter(options))):
            ToQubo(**options)
    converter = ToQubo({"typo": 1})
    with pytest.raises(QiskitOptimizationError, match="'typo'"):
        converter.convert(make_binary_program([1]))
    with pytest.raises(QiskitOptimizationError, match="convert"):
        converter.interpret([0])
    converter.penalty = None
    converter.convert(make_binary_program([1]))
    with pytest.raises(QiskitOptimizationError, match="has 1 variables"):
        converter.interpret([0, 1])


def test_explain_converted_program_reports_size_and_violations():
    rows = ([2, 3, 4, 5], "<=", 8, "<b>load"), ([1, 1, 1, 1], "<=", 9, "idle")
    converter = ToQubo()
    qubo = converter.convert(make_binary_program([-3, -4, -5, -6], *rows))
    explanation = converter.explain()
    couplers = qubo.objective.quadratic.to_dict()
    magnitudes = np.abs([*couplers.values(), *qubo.objective.linear.to_dict().values()])
    assert (explanation.num_qubits, explanation.num_couplers) == (7, len(couplers))
    assert explanation.coefficient_range == (magnitudes.min(), magnitudes.max())
    assert explanation.constraints["idle"].reason == "removed"
    assert explanation.broken("0011000") == ["<b>load"]
    assert explanation.broken([1, 1, 0, 0, 1, 1, 1]) == []
    assert "redundant constraints dropped: 1" in str(explanation)
    assert "&lt;b&gt;load" in explanation._repr_html_()


def test_to_qubo_docplex_name_clash_converts_and_input_is_unchanged():
    model = Model()
    x, y = model.integer_var(0, 3, "x"), model.binary_var("x@0")
    model.minimize((x - 2) ** 2 - x * y)
    model.add(x + 2 * y <= 4)
    converter = ToQubo(presolve=False)
    qubo = converter.convert(model)
    assert converter.interpret(find_ground_states(Qubo.from_program(qubo))).tolist() == [[2, 1]]

    program = APPLICATIONS["knapsack"].to_quadratic_program()
    before = copy.deepcopy(program).prettyprint()
    for converter in (ToQubo(), Presolve(), AddSlack(), EncodeIntegers()):
        converter.convert(program)
    assert program.prettyprint() == before


@pytest.mark.parametrize("converter", [ToQubo(presolve=False), EncodeIntegers()])
@pytest.mark.parametrize("bits", [[1, -1], [2, 0], [np.nan, 0], {"v0@0": 1, "v0@1": -1}, "1x"])
def test_interpret_invalid_bit_string_raises(converter, bits):
    converter.convert(ExactProgram([(0, 3)], {(0,): 1}).to_quadratic_program())
    with pytest.raises(QiskitOptimizationError, match=r"outside the bounds|no array"):
        converter.interpret(bits)


def test_explanation_broken_dummy_bit_returns_no_violations():
    converter = ToQubo()
    assert (
        converter.convert(ExactProgram([(0, 3)], {(0,): 1}).to_quadratic_program()).get_num_vars()
        == 1
    )
    assert converter.explain().broken("0") == []


def test_to_qubo_deferred_program_has_same_energies_after_materialization():
    program = QuadraticProgram("picnic")
    program.integer_var_list(3, 0, 5)
    program.maximize(2.5, [1.5, 2, 0.1], {(0, 1): -0.3})
    program.linear_constraint([3, 4, 5], "<=", 17)
    qubo = ToQubo().convert(program)
    deferred_qubo = Qubo.from_program(qubo)
    assert type(qubo) is not QuadraticProgram
    bits = np.random.default_rng(0).integers(2, size=(20, deferred_qubo.num_variables))
    assert deferred_qubo.energies(bits) == pytest.approx(
        [qubo.objective.evaluate(row) for row in bits]
    )
    assert (type(qubo), qubo.name) == (QuadraticProgram, "picnic")
    assert Qubo.from_program(qubo).energies(bits).tolist() == deferred_qubo.energies(bits).tolist()
