"""The behaviour that all solvers of this package share.

Most programs here are so small that random samples solve them, and test the interface alone.
"""

import numpy as np
import pytest
from docplex.mp.model import Model
from exact_programs import ExactProgram
from qiskit_optimization import INFINITY, QiskitOptimizationError, QuadraticProgram
from qiskit_optimization.algorithms import (
    OptimizationAlgorithm,
    OptimizationResult,
    OptimizationResultStatus,
    SolutionSample,
)
from sampler_cases import enumerate_energies, make_dense_qubo
from solver_markers import needs_glpk

from qopt_vq import solvers
from qopt_vq.converters import ToQubo
from qopt_vq.solvers.base import QuboOptimizer, Samples

SOLVERS = [
    pytest.param(lambda: solvers.PulpOptimizer(), id="highs"),
    pytest.param(lambda: solvers.PulpOptimizer("glpk"), id="glpk", marks=needs_glpk),
    pytest.param(lambda: solvers.TreeSearchOptimizer(), id="beam"),
    pytest.param(lambda: solvers.TreeSearchOptimizer(exact=True), id="exact tree"),
    pytest.param(lambda: solvers.LocalSearchOptimizer(), id="local"),
    pytest.param(lambda: solvers.DimodOptimizer(), id="dimod"),
    pytest.param(lambda: solvers.QAOAOptimizer(), id="qaoa"),
    pytest.param(lambda: solvers.SamplingVQEOptimizer(), id="vqe"),
    pytest.param(lambda: solvers.QuantumAnnealingOptimizer(), id="quantum annealing"),
    pytest.param(lambda: solvers.QAOAOptimizer(mixer="xy"), id="qaoa with xy"),
    pytest.param(lambda: solvers.RandomOptimizer(), id="random"),
    pytest.param(
        lambda: solvers.DecomposingOptimizer(solvers.TreeSearchOptimizer(exact=True), 5, 30),
        id="decomposition",
    ),
]
BIT = (0, 1)
KNAPSACK = ExactProgram(
    [BIT] * 3, {(): 1, (0,): 3, (1,): 4, (2,): 5}, [({(0,): 1, (1,): 1, (2,): 1}, "<=", 2)], True
)


@pytest.fixture(params=SOLVERS)
def solver(request):
    return request.param()


def test_solve_dense_qubo_outperforms_random_sampling(solver):
    qubo = make_dense_qubo(12)
    energies, samples = (
        enumerate_energies(qubo),
        solver.solve(qubo.to_quadratic_program()).sample_arrays,
    )
    score = (energies.mean() - samples.probability @ samples.fval) / (
        energies.mean() - energies.min()
    )
    if isinstance(solver, solvers.RandomOptimizer):
        assert abs(score) < 0.05
    else:
        assert score > 0.6
        assert samples.fval[0] == pytest.approx(energies.min())


def test_solve_empty_program_returns_constant(solver):
    program = QuadraticProgram()
    program.minimize(constant=2.5)
    result = solver.solve(program)
    assert isinstance(solver, OptimizationAlgorithm)
    assert isinstance(result, OptimizationResult)
    assert (result.x.tolist(), result.fval, result.optimal) == ([], 2.5, True)


def test_solve_without_objective_succeeds(solver):
    result = solver.solve(ExactProgram([BIT] * 2, {}).to_quadratic_program())
    assert (result.fval, result.status) == (0, OptimizationResultStatus.SUCCESS)


def test_solve_maximization_returns_consistent_samples(solver):
    program = KNAPSACK.to_quadratic_program()
    result = solver.solve(program)
    assert (result.x.tolist(), result.fval) == ([0, 1, 1], 10)
    assert sum(sample.probability for sample in result.samples) == pytest.approx(1)
    for sample in result.samples:
        assert isinstance(sample, SolutionSample)
        assert sample.fval == program.objective.evaluate(sample.x)
        assert (sample.status.name == "SUCCESS") == program.is_feasible(sample.x)


def test_solve_fractional_integer_bounds_finds_optimum(solver):
    exact = ExactProgram([(-2.5, 1.5), (1, 2.5)], {(0, 0): 1, (0, 1): 1, (0,): 0.5, (1,): 0.25})
    assert tuple(solver.solve(exact.to_quadratic_program()).x) in exact.find_optima()


def test_solve_decimal_and_quadratic_constraints_finds_optimum(solver):
    program = ExactProgram(
        [BIT] * 3, {(0,): 2, (1,): 2, (2,): 3}, maximize=True
    ).to_quadratic_program()
    program.linear_constraint([0.1, 0.2, 0.3], "<=", 0.3)
    program.quadratic_constraint(quadratic={(0, 2): 1}, sense="<=", rhs=0)
    result = solver.solve(program)
    assert solver.is_compatible(program)
    assert (result.x.tolist(), result.status.name) == ([1, 1, 0], "SUCCESS")


def test_solve_unusual_names_preserves_them(solver):
    names = ["1x", "é", "b", "a b", "a_b", "x[0]"]
    program = QuadraticProgram("odd / name")
    for name in names:
        program.binary_var(name)
    program.minimize(linear=[3, 2, 1, 4, 5, 6])
    program.linear_constraint([1] * 6, "==", 1, "end: <=")
    assert solver.solve(program).variables_dict == {name: name == "b" for name in names}


def test_solve_docplex_model_finds_optimum(solver):
    model = Model()
    x, y = model.binary_var_list(2)
    model.maximize(2 * x + 3 * y - 4 * x * y)
    assert solver.solve(model).x.tolist() == [0, 1]


def test_solve_trivially_infeasible_program_proves_infeasibility(solver):
    result = solver.solve(
        ExactProgram([BIT] * 2, {}, [({(0,): 1, (1,): 1}, ">=", 3)]).to_quadratic_program()
    )
    assert (result.status.name, result.outcome, result.x) == ("INFEASIBLE", "infeasible", None)
    assert "INFEASIBLE" in str(result)
    assert "INFEASIBLE" in result.prettyprint()


def test_solve_infeasibility_missed_by_presolve_reports_infeasible(solver):
    odd_cycle = [({(k,): 1, ((k + 1) % 3,): 1}, "==", 1) for k in range(3)]
    result = solver.solve(ExactProgram([BIT] * 3, {(0,): 1}, odd_cycle).to_quadratic_program())
    assert (result.status.name, result.optimal) == ("INFEASIBLE", False)


def test_solve_incompatible_program_raises(solver):
    program = QuadraticProgram()
    program.integer_var(0, INFINITY, "flow")
    program.maximize(quadratic=[[1]])
    assert "flow" in solver.get_compatibility_msg(program)
    with pytest.raises(QiskitOptimizationError, match="flow"):
        solver.solve(program)


def test_solve_leaves_program_unchanged(solver):
    program = KNAPSACK.to_quadratic_program()
    solver.solve(program)
    assert program.prettyprint() == KNAPSACK.to_quadratic_program().prettyprint()


class ReplayOptimizer(QuboOptimizer):
    """Returns the given values of the first bits, each equally often."""

    def __init__(self, bits, optimal=False, penalty=None):
        super().__init__(ToQubo(penalty, presolve=False))  # presolve would solve these programs
        self.bits, self.optimal = np.array(bits, np.uint8), optimal

    def _sample(self, qubo):
        bits = np.pad(self.bits, [(0, 0), (0, qubo.num_variables - self.bits.shape[1])])
        return Samples(bits, np.full(len(bits), 1 / len(bits)), self.optimal, "record")


def test_qubo_optimizer_merges_samples_and_ranks_feasible_first():
    result = ReplayOptimizer([[1, 1, 1], [1, 0, 0], [1, 1, 0], [1, 0, 0]]).solve(
        KNAPSACK.to_quadratic_program()
    )
    assert [(s.fval, s.probability) for s in result.samples] == [(8, 0.25), (4, 0.5), (13, 0.25)]
    assert (result.fval, result.outcome, result.details) == (8, "feasible", "record")


def test_qubo_optimizer_ground_state_is_optimal_only_if_conversion_is_exact():
    for penalty, optimal in ((None, True), (0.1, False)):
        result = ReplayOptimizer([[0, 1, 1]], True, penalty).solve(KNAPSACK.to_quadratic_program())
        assert result.optimal is optimal


def test_qubo_optimizer_with_large_constant_ranks_samples_exactly():
    program = ExactProgram(
        [(10**9, 10**9 + 3)], {(0,): -2 * (10**9 + 2), (0, 0): 1}
    ).to_quadratic_program()
    assert ReplayOptimizer([[1, 0], [0, 1], [1, 1]]).solve(program).x.tolist() == [10**9 + 2]


def test_solve_initial_solution_is_used_or_rejected_as_traits_declare(solver):
    program, optimum = KNAPSACK.to_quadratic_program(), [0, 1, 1]
    if not solver.traits.takes_initial_solution:
        with pytest.raises(ValueError, match="cannot start from initial_solution"):
            solver.solve(program, initial_solution=optimum)
        return
    result = solver.solve(program, initial_solution=optimum)
    assert result.x.tolist() == optimum
    assert ("initial_solution" in result.classical_help) == solver.traits.samples
    with pytest.raises(ValueError, match="initial_solution has shape"):
        solver.solve(program, initial_solution=[0, 1])
