import itertools

import dimod
import networkx as nx
import numpy as np
import pytest
import sklearn
from dwave.system.testing import MockDWaveSampler
from exact_programs import PROGRAM_KINDS, ExactProgram, make_random_program
from higher_order_programs import compute_energies, find_minimum, generate_polynomial
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from qiskit_optimization.algorithms import MinimumEigenOptimizer, ScipyMilpOptimizer
from qiskit_optimization.minimum_eigensolvers import NumPyMinimumEigensolver
from sampler_cases import (
    SpySampler,
    enumerate_bit_strings,
    enumerate_energies,
    find_optimal_bits,
    make_code_batch,
    make_dense_program,
    make_dense_qubo,
)
from scipy.optimize import linear_sum_assignment

from qopt_vq import BinaryCompressor, PPNNClassifier
from qopt_vq.converters import ToQubo
from qopt_vq.solvers import (
    DecomposingOptimizer,
    DimodOptimizer,
    PulpOptimizer,
    QAOAOptimizer,
    RandomOptimizer,
    SimulatedQPU,
    TreeSearchOptimizer,
)
from qopt_vq.solvers.annealing.details import BrokenChainsError
from qopt_vq.study import compare


class RecordingOptimizer(TreeSearchOptimizer):
    """An exact solver that records the size of each QUBO."""

    def __init__(self):
        super().__init__(exact=True)
        self.sizes = []

    def _sample(self, qubo):
        self.sizes.append(qubo.num_variables)
        return super()._sample(qubo)


def make_assignment(size):
    """Return a program whose zero point is infeasible, and its optimum."""
    costs = np.random.default_rng(0).integers(1, 50, (size, size))
    cells = np.arange(size * size).reshape(size, size).tolist()
    rows = [({(k,): 1 for k in line}, "==", 1) for line in [*cells, *zip(*cells, strict=True)]]
    objective = {(k,): int(cost) for k, cost in enumerate(costs.ravel())}
    program = ExactProgram([(0, 1)] * size**2, objective, rows).to_quadratic_program()
    return program, costs[linear_sum_assignment(costs)].sum()


def make_knapsack():
    rng = np.random.default_rng(1)
    profits, weights = ({(k,): int(v) for k, v in enumerate(rng.integers(5, 40, 14))} for _ in "pw")
    return ExactProgram([(0, 1)] * 14, profits, [(weights, "<=", 130)], maximize=True)


def make_paid_solver(fail_at=(), **options):
    return DimodOptimizer(
        SpySampler(MockDWaveSampler(parameter_warnings=False), fail_at), **options
    )


def test_solve_knapsack_counts_slack_qubits_and_reaches_optimum():
    knapsack, subsolver = make_knapsack(), RecordingOptimizer()
    result = DecomposingOptimizer(subsolver, 14, 40).solve(knapsack.to_quadratic_program())
    records = result.details.subproblems
    assert tuple(result.x) in knapsack.find_optima()
    assert (result.outcome, result.bound) == ("feasible", None)
    assert subsolver.sizes == [record.qubits for record in records if record.qubits]
    assert max(subsolver.sizes) == result.num_qubits <= 14
    assert len(subsolver.sizes) == result.details.call_count <= 40
    assert min(record.improvement for record in records) >= 0
    assert sum(record.improvement for record in records) == records[-1].objective == result.fval


@pytest.mark.parametrize("initial_solution", [None, np.ones(36)])
def test_solve_infeasible_start_reaches_optimum(initial_solution):
    program, optimum = make_assignment(6)
    result = DecomposingOptimizer(RecordingOptimizer(), 16, 40).solve(program, initial_solution)
    assert program.is_feasible(result.x)
    assert (result.fval, result.outcome) == (optimum, "feasible")


def test_solve_too_few_iterations_reports_violated_rows():
    program, _ = make_assignment(12)
    result = DecomposingOptimizer(RecordingOptimizer(), 4, 1).solve(program)
    assert (result.outcome, result.status.name) == ("unknown", "INFEASIBLE")
    assert set(result.broken) == {row.name for row in program.get_feasibility_info(result.x)[2]}


def test_solve_initial_solution_is_never_made_worse():
    knapsack = make_knapsack()
    optimum = min(knapsack.find_optima())
    solver = DecomposingOptimizer(RandomOptimizer(1), 12, 5)
    assert tuple(solver.solve(knapsack.to_quadratic_program(), optimum).x) in knapsack.find_optima()


@pytest.mark.parametrize("kind", PROGRAM_KINDS)
def test_solve_random_programs_makes_no_false_claim(kind):
    for seed, max_qubits in itertools.product(range(3), (6, 24)):
        exact = make_random_program(kind, seed)
        solver = DecomposingOptimizer(RecordingOptimizer(), max_qubits, 3)
        result, optima = solver.solve(exact.to_quadratic_program()), exact.find_optima()
        assert max(solver.subsolver.sizes, default=0) <= max_qubits
        if result.outcome == "infeasible":
            assert not optima
            continue
        x = tuple(map(int, result.x))
        assert exact.is_feasible(x) == (result.status.name == "SUCCESS")
        assert x in optima or not result.optimal


def test_solve_program_that_fits_takes_one_call_and_keeps_proof():
    subsolver = RecordingOptimizer()
    result = DecomposingOptimizer(subsolver, 10).solve(make_dense_program(10))
    assert (subsolver.sizes, result.optimal) == ([10], True)
    assert not DecomposingOptimizer(subsolver, 9, 5).solve(make_dense_program(10)).optimal
    assert not DecomposingOptimizer(RandomOptimizer(), 10).solve(make_dense_program(10)).optimal


@pytest.mark.parametrize(
    "make_subsolver",
    [
        PulpOptimizer,
        ScipyMilpOptimizer,
        lambda: MinimumEigenOptimizer(NumPyMinimumEigensolver()),
        lambda: QAOAOptimizer(reps=1, max_evaluations=0),
    ],
)
def test_solve_any_subsolver_reaches_optimum(make_subsolver):
    program, optimum = make_assignment(4)
    result = DecomposingOptimizer(make_subsolver(), 12, 12).solve(program)
    assert (result.fval, result.outcome) == (optimum, "feasible")
    assert result.details.call_count > 0


@pytest.mark.parametrize("vartype", ["BINARY", "SPIN"])
def test_solve_polynomial_reaches_minimum(vartype):
    polynomial = generate_polynomial(0, 3, vartype, variable_count=12, term_count=8)
    result = DecomposingOptimizer(RecordingOptimizer(), 10, 30).solve(polynomial)
    bits = [result.variables_dict[str(name)] for name in sorted(polynomial.variables)]
    assert result.fval == pytest.approx(compute_energies(polynomial, bits)[0])
    assert result.fval == pytest.approx(find_minimum(polynomial))
    assert not result.optimal


def test_solve_wide_integer_and_defined_continuous_variable_reaches_optimum():
    program = QuadraticProgram()
    program.integer_var(0, 100_000, "n")
    program.binary_var("b")
    program.continuous_var(0, 1e6, "y")
    program.linear_constraint({"n": 0.5, "b": 3, "y": -1}, "==", 0)
    program.minimize(linear={"y": -100, "b": 1}, quadratic={("n", "n"): 1})
    result = DecomposingOptimizer(RecordingOptimizer(), 9, 20).solve(program)
    assert result.variables_dict == {"n": 25, "b": 1, "y": 15.5}


def test_solve_simulated_qpu_outperforms_random_control():
    program = make_dense_program(40)
    device, control = (
        DecomposingOptimizer(subsolver, 24, 6).solve(program)
        for subsolver in (DimodOptimizer(SimulatedQPU(), 32), RandomOptimizer(32))
    )
    reference = DimodOptimizer().solve(program).fval
    assert device.fval - reference < (control.fval - reference) / 3
    assert device.details.device_times["estimated_device_time"] > 0


def test_solve_torus_frees_many_variables_per_qubit_and_nears_reference():
    graph, rng = nx.grid_2d_graph(20, 20, periodic=True), np.random.default_rng(0)
    weights = np.triu(nx.to_numpy_array(graph) * rng.choice([-1, 1], (400, 400)))
    qubo = 2 * weights - np.diag((weights + weights.T).sum(axis=0))
    result = DecomposingOptimizer(RecordingOptimizer(), 12, 10).solve(qubo)
    assert result.num_qubits <= 12
    assert np.median([record.variables for record in result.details.subproblems]) > 150
    assert result.fval < 0.9 * DimodOptimizer(num_reads=8).solve(qubo).fval


def test_solve_integer_without_value_is_infeasible():
    program = make_knapsack().to_quadratic_program()
    program.integer_var(0.2, 0.8, "n")
    result = DecomposingOptimizer(RecordingOptimizer(), 8).solve(program)
    assert result.outcome == "infeasible"
    assert "'n'" in str(result.details)


def test_solve_over_budget_submits_nothing():
    subsolver = make_paid_solver(max_submissions=4)
    with pytest.raises(QiskitOptimizationError, match=r"max_submissions=5.*max_iterations=5"):
        DecomposingOptimizer(subsolver, 4, 5).solve(make_dense_program(12))
    assert not subsolver.sampler.jobs


def test_solve_after_failed_job_resubmits_only_that_job():
    program, subsolver = make_dense_program(30), make_paid_solver(fail_at=[3], num_reads=2)
    solver = DecomposingOptimizer(subsolver, 16, 5)
    with pytest.raises(QiskitOptimizationError, match="connection lost"):
        solver.solve(program)
    assert len(subsolver.sampler.jobs) == 3
    call_count = solver.solve(program).details.call_count
    assert len(subsolver.sampler.jobs) == call_count + 1
    call_count += solver.solve(program).details.call_count  # a finished run leaves no cache
    assert len(subsolver.sampler.jobs) == call_count + 1


def test_solve_broken_chains_error_continues_with_next_subproblem():
    class FailingOptimizer(RecordingOptimizer):
        def _sample(self, qubo):
            samples = super()._sample(qubo)
            if len(self.sizes) == 1:
                raise BrokenChainsError("All reads had a broken chain.")
            return samples

    qubo = make_dense_qubo(12)
    result = DecomposingOptimizer(FailingOptimizer(), 9, 20).solve(qubo.to_quadratic_program())
    assert result.fval == pytest.approx(enumerate_energies(qubo).min())


def test_solve_expired_time_limit_starts_no_subproblem():
    subsolver = RecordingOptimizer()
    result = DecomposingOptimizer(subsolver, 5, time_limit=1e-9).solve(make_dense_program(12))
    assert (subsolver.sizes, result.x.tolist()) == ([], [0] * 12)


def test_solve_batch_larger_than_limit_reaches_optima():
    batch, subsolver = make_code_batch(20, 10), DimodOptimizer(SpySampler(dimod.ExactSolver()))
    bits = DecomposingOptimizer(subsolver, 7).solve_batch(batch)
    assert {len(bqm.variables) for bqm, _ in subsolver.sampler.jobs} == {7}
    assert (bits == find_optimal_bits(batch)).all(axis=1).mean() >= 0.7


def test_binary_compressor_decomposition_is_near_default_error():
    data = np.random.default_rng(0).normal(size=(200, 6))
    errors = []
    for solver in None, DecomposingOptimizer(TreeSearchOptimizer(exact=True), 8):
        compressor = BinaryCompressor(12, solver=solver).fit(data)
        errors.append(np.var(compressor.inverse_transform(compressor.transform(data)) - data))
    assert errors[1] < 1.5 * errors[0]


def test_sklearn_clone_keeps_settings_and_shares_sampler():
    solver = DecomposingOptimizer(make_paid_solver(), 12, 7, seed=3)
    clone = sklearn.clone(PPNNClassifier(3, solver)).solver
    assert (clone.max_qubits, clone.max_iterations, clone.seed) == (12, 7, 3)
    assert clone.subsolver is not solver.subsolver
    assert clone.subsolver.sampler is solver.subsolver.sampler


def test_compare_random_control_has_larger_gap():
    solvers = {
        "annealing": DecomposingOptimizer(DimodOptimizer(num_reads=10), 20, 4),
        "control": DecomposingOptimizer(RandomOptimizer(10, converter=ToQubo()), 20, 4),
    }
    table = compare({"dense": make_dense_program(24)}, solvers, 2)
    gaps = table.groupby("solver")["gap"].mean()
    assert gaps["annealing"] < gaps["control"] / 2


@pytest.mark.parametrize(
    "options", [{"max_qubits": 1}, {"max_iterations": 0}, {"time_limit": 0}, {"seed": -1}]
)
def test_decomposing_optimizer_invalid_option_raises(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        DecomposingOptimizer(RandomOptimizer(), **options)


def test_decomposing_optimizer_sampler_as_subsolver_raises():
    with pytest.raises(TypeError, match="DimodOptimizer"):
        DecomposingOptimizer(SimulatedQPU())


@pytest.mark.parametrize(
    ("solver", "size"),
    [
        (DimodOptimizer(SimulatedQPU("chimera")), 230),
        (QAOAOptimizer(), 40),
    ],
)
def test_solve_too_large_program_names_decomposition(solver, size):
    with pytest.raises(QiskitOptimizationError, match="DecomposingOptimizer"):
        solver.solve(make_dense_program(size))


def test_solve_decimal_equality_reaches_optimum():
    program = ExactProgram([(0, 1)] * 12, {}).to_quadratic_program()
    tenths, costs = np.arange(12) % 5 + 1, np.arange(12) * 7 % 11
    program.minimize(linear=costs)
    program.linear_constraint((tenths / 10).round(1), "==", 1.7, "sum")
    bits = enumerate_bit_strings(12)
    result = DecomposingOptimizer(RecordingOptimizer(), 8, 20).solve(program)
    assert (result.x @ tenths, result.fval) == (17, (bits[bits @ tenths == 17] @ costs).min())


def test_solve_violation_by_one_beside_large_coefficients_is_infeasible():
    row = {(k,): 10**12 + k for k in range(4)}, "<=", 2 * 10**12
    program = ExactProgram([(0, 1)] * 4, {}, [row]).to_quadratic_program()
    result = DecomposingOptimizer(RandomOptimizer(), 2, time_limit=1e-9).solve(
        program, [1, 1, 0, 0]
    )
    assert (result.outcome, list(result.broken)) == ("unknown", ["r0"])


def test_solve_penalty_by_name_applies_to_subproblems_with_that_row():
    program, optimum = make_assignment(4)
    subsolver = DimodOptimizer(dimod.ExactSolver(), converter=ToQubo({"r0": 1e4}))
    assert DecomposingOptimizer(subsolver, 12, 12).solve(program).fval == optimum
    assert subsolver.converter.penalty == {"r0": 1e4}
