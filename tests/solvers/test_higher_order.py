import dimod
import numpy as np
import pytest
from higher_order_programs import MapperProgram, compute_energies, find_minimum, generate_polynomial

from qopt_vq.converters import ToQubo
from qopt_vq.model.energies import indices_to_bits
from qopt_vq.model.program import as_model, as_program
from qopt_vq.solvers import (
    CombinedOptimizer,
    DimodOptimizer,
    LocalSearchOptimizer,
    PulpOptimizer,
    RandomOptimizer,
    SimulatedQPU,
    TreeSearchOptimizer,
)
from qopt_vq.solvers.initial_solution import parse_initial_solution
from qopt_vq.solvers.result import Outcome, SampleArrays, SolverResult
from qopt_vq.study import families

SOLVERS = {
    "annealer": lambda: DimodOptimizer(num_sweeps=100),
    "polished annealer": lambda: DimodOptimizer(num_sweeps=1, polish=True),
    "qpu": lambda: DimodOptimizer(SimulatedQPU("chimera", num_sweeps=200), polish=True),
    "tree search": lambda: TreeSearchOptimizer(exact=True),
    "local search": lambda: LocalSearchOptimizer(progress=False),
    "highs": PulpOptimizer,
    "combined": lambda: CombinedOptimizer(time_limit=5),
}


@pytest.mark.parametrize("name", SOLVERS)
def test_solve_polynomial_finds_minimum_in_its_own_variables(name):
    polynomial = generate_polynomial(1, 4, "SPIN", variable_count=10, term_count=7)
    result = SOLVERS[name]().solve(polynomial)
    assert result.fval == pytest.approx(find_minimum(polynomial))
    assert [v.name for v in result.variables] == list(result.variables_dict) == [*"0123456789"]
    arrays = result.sample_arrays
    assert arrays.feasible.all()
    assert arrays.fval == pytest.approx(compute_energies(polynomial, arrays.x))


@pytest.mark.parametrize("name", [name for name in SOLVERS if name != "qpu"])
@pytest.mark.parametrize(("seed", "kinds"), [(1, "bsbbsb"), (3, "bibs")])
def test_solve_higher_order_constraint_finds_optimum(name, seed, kinds):
    case = MapperProgram(seed, kinds)
    result = SOLVERS[name]().solve(case.problem)
    assert result.fval == case.objectives[tuple(result.x)] == case.optimum


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_dimod_optimizer_default_sampler_flips_original_variables(vartype):
    polynomial = generate_polynomial(0, 6, vartype, variable_count=14, term_count=40)
    result = DimodOptimizer(num_reads=64).solve(polynomial)
    assert (result.form, result.num_qubits) == ("polynomial", 14)
    assert result.fval == find_minimum(polynomial) == result.details.sampleset.first.energy


def test_pulp_optimizer_continuous_factor_is_exact():
    problem = MapperProgram(0, "bb").problem
    problem.remove_higher_order_constraint("h")
    problem.continuous_var(-1.5, 2.5, "c")
    problem.minimize(linear={0: 1, 1: 1, "c": 0.5}, higher_order={3: {(0, 1, 2): -3}})
    result = PulpOptimizer().solve(problem)
    assert (result.x.tolist(), result.fval) == ([1, 1, 2.5], -4.25)


def test_parse_initial_solution_polynomial_appends_auxiliary_variables():
    model = as_model(dimod.BinaryPolynomial({"abc": 1}, "BINARY"))
    assert parse_initial_solution({"c": 0, "a": 1, "b": 1}, model).tolist() == [1, 1, 0, 1]
    with pytest.raises(ValueError, match="has 3 variables"):
        parse_initial_solution([1, 1], model)


def test_solver_result_wrong_auxiliary_value_is_evaluated_again():
    program = as_program(dimod.BinaryPolynomial({"abc": -4, "c": 1}, "BINARY"))
    x = np.array([[0, 1, 1, 1], [1, 1, 1, 0], [0, 1, 1, 0]], float)
    arrays = SampleArrays(x, np.array([-3, 1, 1.0]), np.full(3, 1 / 3), np.arange(3) == 2)
    samples = SolverResult(program, Outcome.FEASIBLE, arrays).samples
    assert [(s.x.tolist(), s.fval, s.status.name) for s in samples] == [
        ([1, 1, 1], -3, "SUCCESS"),
        ([0, 1, 1], 1, "SUCCESS"),
    ]


def test_polish_polynomial_gives_local_minima():
    polynomial = generate_polynomial(0, 5, "SPIN", variable_count=14, term_count=60)
    arrays = RandomOptimizer(shots=70, polish=True).solve(polynomial).sample_arrays
    for x, fval in zip(arrays.x, arrays.fval, strict=True):
        assert compute_energies(polynomial, np.abs(x - np.eye(14))).min() >= fval


def test_dimod_optimizer_polynomial_initial_solution_is_kept():
    polynomial = generate_polynomial(0, 5, "SPIN", variable_count=14, term_count=60)
    best = DimodOptimizer().solve(polynomial)
    result = DimodOptimizer(num_reads=1, num_sweeps=1).solve(polynomial, initial_solution=best)
    assert result.fval == find_minimum(polynomial)


def test_is_compatible_polynomial_without_exact_qubo_depends_on_trait():
    polynomial = dimod.BinaryPolynomial({"abc": 1e18, "bcd": -1e18, "a": 1e-3}, "BINARY")
    assert DimodOptimizer(converter=ToQubo()).is_compatible(polynomial)
    assert not TreeSearchOptimizer().is_compatible(polynomial)


def test_local_search_labs_reaches_known_optimum():
    solver = LocalSearchOptimizer(work_limit=10**8, target=36, progress=False)
    result = solver.solve(families.labs([24])[0].problem)
    assert (result.fval, result.form) == (36, "polynomial")  # Packebusch and Mertens


def test_local_search_constrained_labs_matches_enumeration():
    polynomial = families.labs([16])[0].problem
    problem = pytest.importorskip("qiskit_addon_opt_mapper").OptimizationProblem()
    problem.spin_var_list(16)
    terms = {d: {tuple(t): c for t, c in polynomial.items() if len(t) == d} for d in (2, 4)}
    problem.minimize(polynomial[()], quadratic=terms[2], higher_order={4: terms[4]})
    problem.linear_constraint(np.ones(16), "==", 6)
    bits = indices_to_bits(np.arange(2**16), 16)
    expected = compute_energies(polynomial, bits[bits.sum(axis=1) == 11]).min()
    result = LocalSearchOptimizer(work_limit=4 * 10**7, progress=False).solve(problem)
    assert (result.fval, result.x.sum(), result.form) == (expected, 11, "polynomial")


def test_solve_initial_solution_in_spins_starts_from_their_bits():
    polynomial = dimod.BinaryPolynomial({("a", "b", "c"): 1, ("a",): 1}, "SPIN")
    solver = DimodOptimizer(dimod.IdentitySampler(), num_reads=1)
    result = solver.solve(polynomial, initial_solution={"a": 1, "b": -1, "c": 1})
    assert (result.x.tolist(), result.fval) == ([1, 0, 1], 0)
