import itertools

import dimod
import pytest
from dense_programs import DenseProgram
from docplex.mp.model import Model
from qiskit_optimization import INFINITY, QiskitOptimizationError
from qiskit_optimization.translators import from_docplex_mp

from qopt_vq import as_program
from qopt_vq.converters import Presolve, ToQubo, check_qubo
from qopt_vq.solvers import PulpOptimizer, TreeSearchOptimizer, to_bqm

SEEDS = range(20)


def make_mapper_problem(dense_program):
    translators = pytest.importorskip("qiskit_addon_opt_mapper.translators")
    return translators.from_docplex_mp(dense_program.to_docplex())


@pytest.mark.parametrize(
    "build",
    [DenseProgram.to_docplex, DenseProgram.to_cqm, DenseProgram.to_pulp, make_mapper_problem],
)
def test_as_program_each_package_keeps_objective_and_feasibility(build):
    for seed in SEEDS:
        dense_program = DenseProgram(seed, degree=1 if build is DenseProgram.to_pulp else 2)
        dense_program.maximize &= build is not DenseProgram.to_cqm
        dense_program.assert_equivalent(as_program(build(dense_program)))


@pytest.mark.parametrize("build", [DenseProgram.to_cqm, DenseProgram.to_pulp, make_mapper_problem])
def test_as_program_foreign_model_is_accepted_by_converters_and_solvers(build):
    dense_program = DenseProgram(2, degree=1)
    model, best = build(dense_program), PulpOptimizer().solve(dense_program.to_docplex()).fval
    converter = ToQubo()
    assert check_qubo(model, to_bqm(converter.convert(model)), converter.interpret)
    assert TreeSearchOptimizer(exact=True).solve(model).fval == best
    assert PulpOptimizer().solve(Presolve().convert(model)).fval == best


def test_translate_cqm_spins_and_discrete_variables_keep_energies():
    s, t, n = dimod.Spin(("s", 0)), dimod.Spin(7), dimod.Integer(frozenset(), upper_bound=2)
    cqm = dimod.ConstrainedQuadraticModel()
    cqm.set_objective(3 * s * t - 2 * s * n + t + n * n + 0.5)
    cqm.add_constraint(s * t + n - s + 1 >= 1, label=("rule", 1))
    cqm.add_discrete("ab", label="pick")
    program, labels = as_program(cqm), list(cqm.variables)
    assert list(program.variables_index) == list(map(str, labels))
    for x in itertools.product(*(range(v.upperbound + 1) for v in program.variables)):
        sample = {k: 2 * v - 1 if k in (7, ("s", 0)) else v for k, v in zip(labels, x, strict=True)}
        assert program.objective.evaluate(list(x)) == cqm.objective.energy(sample)
        assert program.is_feasible(list(x)) == cqm.check_feasible(sample)


def test_translate_cqm_default_bounds_are_infinite_and_soft_constraints_raise():
    n, y = dimod.Integer("n"), dimod.Real("y")
    assert [v.upperbound for v in as_program(n + y).variables] == [INFINITY, INFINITY]
    cqm = dimod.ConstrainedQuadraticModel()
    cqm.add_constraint(n <= 3, label="wish", weight=2)
    with pytest.raises(QiskitOptimizationError, match="'wish' is soft"):
        as_program(cqm)


def test_translate_mapper_substitutes_spins():
    problem = pytest.importorskip("qiskit_addon_opt_mapper").OptimizationProblem()
    problem.spin_var("s")
    problem.spin_var("t")
    problem.binary_var("b")
    problem.maximize(1, {"s": 2}, {("s", "t"): 3, ("t", "b"): -5})
    program = as_program(problem)
    for s, t, b in itertools.product([0, 1], repeat=3):
        expected = problem.objective.evaluate([2 * s - 1, 2 * t - 1, b])
        assert program.objective.evaluate([s, t, b]) == expected


def test_add_constants_both_sides_cancel_without_rounding_error():
    docplex_model, cqm = Model(), dimod.ConstrainedQuadraticModel()
    x, y = docplex_model.integer_var(0, 3), dimod.Integer("", upper_bound=3)
    docplex_model.minimize(x)
    docplex_model.add(0.1 * x + 1000 >= 1000.1)
    cqm.set_objective(y)
    cqm.add_constraint(0.1 * y + 1000 >= 1000.1)
    for model in docplex_model, cqm:
        assert TreeSearchOptimizer(exact=True).solve(model).fval == 1


def test_translate_bqm_empty_label_gets_default_name():
    program = as_program(dimod.BQM({"": 1, "x0": 2}, {}, 0, "BINARY"))
    assert program.objective.linear.to_dict(use_name=True) == {"x1": 1, "x0": 2}


def make_docplex_model():
    model = Model("m")
    return model, model.integer_var(-1, 3, "x"), model.binary_var("a"), model.binary_var("b")


def test_translate_docplex_names_and_indicators_match_qiskit():
    model, x, a, b = make_docplex_model()
    model.maximize(x + model.continuous_var(0, 2) + a * b)
    model.add(model.logical_or(a, b) >= 1)
    model.add(x * x <= 4 + a)
    for on in (0, 1):
        model.add_indicator(a, x + b == 2, on)
        model.add_indicator(b, 2 * x <= 1, on)
    assert as_program(model).prettyprint() == from_docplex_mp(model).prettyprint()


def test_translate_docplex_binary_bounds_and_unnamed_indicators_are_kept():
    model, x, a, b = make_docplex_model()
    unnamed, b.ub = model.binary_var(), 0
    model.maximize(x + 9 * model.logical_and(a, unnamed) + 20 * b)
    model.add_indicator(unnamed, x <= 1)
    model.add_range(-1, x + a, 1)
    assert PulpOptimizer().solve(model).fval == 9


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m, x, a: m.minimize(m.max(x, a)), r"function max\("),
        (lambda m, x, a: m.add(m.min(x, a) >= 1), r"function min\("),
        (lambda m, x, a: m.minimize(m.abs(x) + a), r"function abs\("),
        (lambda m, x, a: m.add(x != 1), "constraint x != 1"),
        (lambda m, x, a: m.add_sos1([x, a]), "special ordered sets"),
        (lambda m, x, a: m.semicontinuous_var(1, 2, "y"), "semi-continuous variable y"),
        (lambda m, x, a: m.set_multi_objective("max", [x, a]), "several objectives"),
        (lambda m, x, a: m.add_indicator(a, m.continuous_var() <= 2), "without bounds"),
    ],
)
def test_translate_docplex_unsupported_feature_raises(change, cause):
    model, x, a, _ = make_docplex_model()
    change(model, x, a)
    with pytest.raises(QiskitOptimizationError, match=cause):
        as_program(model)
