from fractions import Fraction

import numpy as np
import pytest
from dwave.samplers import SimulatedAnnealingSampler
from exact_programs import (
    PROGRAM_KINDS,
    ExactProgram,
    evaluate_terms,
    find_ground_states,
    make_random_program,
)
from qiskit_optimization import QuadraticProgram

from qopt_vq.converters import (
    PrecisionError,
    ToQubo,
    add_linear_constraints,
    binary_program,
    set_objective,
)
from qopt_vq.converters.penalties.pilot_runs import ReadScores, compute_rank_scores
from qopt_vq.model.energies import indices_to_bits
from qopt_vq.solvers import DimodOptimizer, PulpOptimizer


def make_tuned_optimizer(sampler=None, **options):
    return DimodOptimizer(sampler, converter=ToQubo(tune=True, **options))


def make_knapsack(values, weights, capacity_fraction=0.5, sense="<="):
    weights = np.atleast_2d(weights)
    program = binary_program(f"x{k}" for k in range(len(values)))
    set_objective(program, values, maximize=sense == "<=")
    add_linear_constraints(program, weights, sense, capacity_fraction * weights.sum(axis=1))
    return program


def make_hard_knapsack(seed=0):
    rng = np.random.default_rng(seed)
    weights = rng.integers(1, 1000, (3, 30))
    return make_knapsack(np.rint(weights.mean(axis=0)) + rng.integers(500, size=30), weights, 0.25)


@pytest.mark.parametrize("kind", PROGRAM_KINDS)
def test_tune_penalties_small_programs_anneal_to_optimum(kind):
    for seed in range(12):
        exact = make_random_program(kind, seed)
        result, optima = (
            make_tuned_optimizer(presolve=seed % 2 == 0).solve(exact.to_quadratic_program()),
            exact.find_optima(),
        )
        arrays = result.sample_arrays
        assert arrays.feasible.tolist() == [
            exact.is_feasible(x) for x in arrays.x.astype(int).tolist()
        ]
        if optima:
            assert tuple(result.x.tolist()) in optima, seed
        else:
            assert result.outcome in ("infeasible", "unknown")


def test_tune_penalties_hard_knapsacks_beat_exact_penalties():
    sampler, gaps = SimulatedAnnealingSampler(), []
    for program in map(make_hard_knapsack, range(5)):
        result = make_tuned_optimizer(sampler).solve(program)
        exact = DimodOptimizer(sampler, converter=ToQubo()).solve(program)
        assert (result.conversion, result.outcome, result.num_qubits) == ("tuned", "feasible", 30)
        gaps.append(1 - np.array([result.fval, exact.fval]) / PulpOptimizer().solve(program).fval)
    with_tuning, without_tuning = np.median(gaps, axis=0)
    assert with_tuning < 0.005 < 0.02 < without_tuning


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize("sense", ["<=", ">="])
def test_tune_penalties_floats_of_any_scale_find_optimum(scale, sense):
    values, weights = np.random.default_rng(1).random((2, 19))
    program = make_knapsack(values / scale**0.5, weights * min(scale, 1e17), 0.4, sense)
    with pytest.raises(PrecisionError, match="tune=True"):
        ToQubo().convert(program)
    x = indices_to_bits(np.arange(2**19), 19)
    sign = 1 if sense == "<=" else -1
    is_feasible = sign * (x @ weights) <= sign * 0.4 * weights.sum()
    assert (
        make_tuned_optimizer().solve(program).x.tolist()
        == x[is_feasible][(x[is_feasible] @ values * sign).argmax()].tolist()
    )


def test_tune_penalties_mixed_float_and_integer_rows_find_optimum():
    rng, program = np.random.default_rng(0), QuadraticProgram()
    program.integer_var_list(6, lowerbound=0)
    values, weights = rng.uniform(1, 2, (2, 6))
    program.maximize(linear=values)
    program.linear_constraint(weights, "<=", 3 * np.pi)
    program.linear_constraint([1, 1, 1, 0, 0, 0], "==", 2)
    assert make_tuned_optimizer().solve(program).fval == pytest.approx(
        PulpOptimizer().solve(program).fval
    )


@pytest.mark.parametrize("sense", ["<=", ">=", "=="])
def test_explain_tuned_weight_and_slope_reproduce_energies(sense):
    weights, values = [31, 17, 23, 40, 11, 29, 37, 13], [9, 4, 8, 11, 2, 7, 12, 5]
    row = {(k,): weight for k, weight in enumerate(weights)}
    objective = {(k,): -v if sense == "<=" else v for k, v in enumerate(values)}
    exact, converter = ExactProgram([(0, 1)] * 8, objective, [(row, sense, 100)]), ToQubo(tune=True)
    conversion, x = (
        converter.prepare(exact.to_quadratic_program()),
        np.array(list(exact.enumerate_points())),
    )
    explanation = converter.explain(exact.to_quadratic_program())
    report = explanation.constraints["r0"]
    excess = (x @ weights - 100) * (-1 if sense == ">=" else 1)
    costs = [evaluate_terms(objective, point) for point in x]
    assert conversion.qubo.energies(x) == pytest.approx(
        costs + report.weight * excess**2 + report.slope * excess
    )
    assert report.reason == ("tuned" if sense == "==" else "slack-free")
    assert not explanation.exact
    assert "not exact" in str(explanation)


def test_tune_penalties_result_marked_exact_is_exact():
    exact_count = 0
    for seed in range(40):
        exact = make_random_program("tied", seed)
        if not (optima := exact.find_optima()):
            continue
        conversion = ToQubo(tune=True).prepare(exact.to_quadratic_program())
        if conversion.kind == "exact" and conversion.num_qubits:
            exact_count += 1
            x = conversion.interpret(find_ground_states(conversion.qubo))
            assert set(map(tuple, x.tolist())) <= optima
    assert exact_count


def test_tune_penalties_user_weight_keeps_exact_form():
    explanation = ToQubo({"c1": 0.25}, tune=True).explain(make_hard_knapsack())
    report = explanation.constraints["c1"]
    assert (report.weight, report.reason) == (pytest.approx(0.25), "given")
    assert report.slack_bits == ToQubo().explain(make_hard_knapsack()).constraints["c1"].slack_bits
    assert explanation.constraints["c0"].reason == "slack-free"


def test_tune_penalties_same_seed_is_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr("qopt_vq.converters.penalties.tuning._THREAD_WORK", 0)

    def tune_linear_terms(threads, seed):
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        return ToQubo(tune=True, seed=seed).prepare(make_hard_knapsack()).qubo.linear.tolist()

    assert tune_linear_terms("1", 0) == tune_linear_terms("2", 0) != tune_linear_terms("2", 1)


def test_solve_without_feasible_sample_reports_violated_constraints():
    # An odd cycle cannot alternate, and presolve does not see that.
    rows = [({(k,): 1, ((k + 1) % 5,): 1}, "==", 1) for k in range(5)]
    exact = ExactProgram([(0, 1)] * 5, {(0,): Fraction(1, 10)}, rows)
    result = make_tuned_optimizer().solve(exact.to_quadratic_program())
    arrays = result.sample_arrays
    violation_rates = {
        f"r{k}": arrays.probability @ (arrays.x[:, k] == arrays.x[:, (k + 1) % 5]) for k in range(5)
    }
    assert result.outcome == "unknown"
    assert result.broken == pytest.approx({name: p for name, p in violation_rates.items() if p})
    assert repr(max(result.broken, key=result.broken.get)) in str(result)


def make_dense_quadratic_program(sense, seed, size=16):
    """Return a program with a row of 120 products, all its points, and that row's sum at each."""
    rng = np.random.default_rng(seed)
    pairs, costs = np.triu(rng.integers(1, 50, (size, size))), rng.integers(10, 99, size)
    program = binary_program(f"x{k}" for k in range(size))
    set_objective(program, costs, maximize=sense == "<=")
    program.quadratic_constraint(None, pairs, sense, pairs.sum() // 4, "risk")
    x = indices_to_bits(np.arange(2**size), size).astype(float)
    excess = ((x @ pairs * x).sum(axis=1) - pairs.sum() // 4) * (1 if sense == "<=" else -1)
    return program, x, x @ costs * (-1 if sense == "<=" else 1), excess


@pytest.mark.parametrize("sense", ["<=", ">="])
@pytest.mark.parametrize("seed", range(2))
def test_find_dense_rows_many_products_need_no_auxiliary_bits(sense, seed):
    program, x, costs, excess = make_dense_quadratic_program(sense, seed)
    program.quadratic_constraint(None, {(0, 1): 1, (2, 3): 1}, "<=", 1)
    result = make_tuned_optimizer().solve(program)
    is_feasible = (excess <= 0) & ~x[:, :4].all(axis=1)
    assert (abs(result.fval), result.num_qubits) == (abs(costs[is_feasible].min()), 18)


@pytest.mark.parametrize("sense", ["<=", ">="])
def test_quadratic_residuals_penalty_is_slope_plus_squared_linear_part(sense):
    program, x, costs, excess = make_dense_quadratic_program(sense, 0)
    report = ToQubo(tune=True).explain(program).constraints["risk"]
    square = ToQubo(tune=True).prepare(program).qubo.energies(x) - costs - report.slope * excess
    line = np.c_[x, np.ones(len(x))] @ np.linalg.lstsq(np.c_[x, np.ones(len(x))], excess)[0]
    fit = np.polyfit(line, square, 2)
    assert (report.reason, fit[0]) == ("priced", pytest.approx(report.weight))
    assert np.abs(np.polyval(fit, line) - square).max() < 1e-9 * square.max()
    assert ToQubo({"risk": 1}, tune=True).explain(program).num_qubits > 16 + 120


def test_get_compatibility_msg_with_tuning_makes_no_pilot_run(monkeypatch):
    monkeypatch.delattr("qopt_vq.converters.penalties.pilot_runs.PilotAnnealer.run")
    program = make_hard_knapsack()
    assert make_tuned_optimizer().get_compatibility_msg(program) == ""
    program.continuous_var(0, 1, "level")
    program.quadratic_constraint({}, {("level", "level"): 1}, "<=", 0.5)
    assert "'level' is continuous" in make_tuned_optimizer().get_compatibility_msg(program)


def test_compute_rank_scores_small_violation_ranks_before_low_cost():
    def make_reads(cost, violation):
        return ReadScores(np.full(64, cost), np.full(64, violation))

    scores = compute_rank_scores(
        [make_reads(-9.0, 3.0), make_reads(5.0, 0.1), make_reads(8.0, 0.0), make_reads(7.0, 0.0)]
    )
    assert scores.argsort().tolist() == [3, 2, 1, 0]
