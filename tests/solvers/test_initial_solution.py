import dimod
import numpy as np
import pytest
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from sampler_cases import make_dense_program

from qopt_vq.converters import Qubo, ToQubo
from qopt_vq.model.program import as_model, as_program
from qopt_vq.solvers import DimodOptimizer, SamplingVQEOptimizer, TreeSearchOptimizer
from qopt_vq.solvers.initial_solution import parse_initial_solution

#: The ground state is -1, -1, +1 in this variable order, which differs from the sorted one.
BQM = dimod.BinaryQuadraticModel({2: 1, 0: 10, 1: -100}, {(2, 0): 0.5}, 0, "SPIN")
MODEL = as_model(as_program(BQM))
SAMPLESET = dimod.SampleSet.from_samples_bqm([{2: 1, 0: 1, 1: 1}, {2: -1, 0: -1, 1: 1}], BQM)
GROUND_STATES = [SAMPLESET.first, SAMPLESET.first.sample, (-1, -1, 1), [0, 0, 1]]


@pytest.mark.parametrize("point", [SAMPLESET, *GROUND_STATES])
def test_parse_initial_solution_ocean_samples_give_bits_in_model_order(point):
    assert parse_initial_solution(point, MODEL).tolist() == [0, 0, 1]


def test_parse_initial_solution_sorted_record_row_raises():
    with pytest.raises(QiskitOptimizationError, match="sorts by label"):
        parse_initial_solution(SAMPLESET.record.sample[1], MODEL)


def test_parse_initial_solution_non_numeric_value_raises():
    with pytest.raises(TypeError, match="initial_solution is a list"):
        parse_initial_solution([{0: 1}], MODEL)


@pytest.mark.parametrize("point", GROUND_STATES)
def test_encode_accepts_same_points_as_initial_solution(point):
    converter = ToQubo()
    converter.convert(BQM)
    assert converter.encode(point).tolist() == [0, 0, 1]
    with pytest.raises(QiskitOptimizationError, match="sorts by label"):
        converter.encode(SAMPLESET.record.sample[1])


def make_planted_qubo():
    """Return an underdetermined least-squares problem, and the bits that solve it exactly."""
    rng = np.random.default_rng(0)
    basis, planted = rng.normal(size=(12, 32)), rng.integers(2, size=32)
    return Qubo.from_matrix(basis.T @ basis, -2 * basis @ planted @ basis), planted


def test_tree_search_optimizer_initial_solution_shortens_proof():
    qubo, planted = make_planted_qubo()
    solver = TreeSearchOptimizer(1, exact=True, max_nodes=1000)
    assert not solver.solve(qubo).optimal
    result = solver.solve(qubo, initial_solution=planted)
    assert (result.x.tolist(), result.optimal) == (planted.tolist(), True)


def test_tree_search_optimizer_beam_descends_from_initial_solution():
    qubo, planted = make_planted_qubo()
    solver, neighbor = TreeSearchOptimizer(1), planted ^ (np.arange(32) == 7)
    assert solver.solve(qubo).x.tolist() != planted.tolist()
    assert solver.solve(qubo, initial_solution=neighbor).x.tolist() == planted.tolist()


def test_sampling_vqe_optimizer_initial_state_is_biased_towards_initial_solution():
    bits = np.array([1, 0, 0, 1, 1, 0, 1, 0, 0, 0])
    solver = SamplingVQEOptimizer(max_evaluations=0, shots=4000)
    samples = solver.solve(make_dense_program(10), initial_solution=bits).sample_arrays
    assert samples.probability @ samples.x == pytest.approx(np.abs(bits - 0.1), abs=0.07)
    with pytest.raises(ValueError, match="initial_point"):
        SamplingVQEOptimizer(initial_point=np.zeros(20)).solve(make_dense_program(10), bits)


def test_dimod_optimizer_initial_solution_excluded_by_conversion_is_kept():
    program = QuadraticProgram()
    program.binary_var_list(3)
    program.minimize(linear=[0, 1, 2])
    program.linear_constraint([0, 1, 1], ">=", 1)
    samples = DimodOptimizer().solve(program, initial_solution=[1, 0, 1]).sample_arrays
    assert samples.x[samples.probability == 0].tolist() == [[1, 0, 1]]
