import dimod
import numpy as np
from higher_order_programs import MapperProgram, find_minimum, generate_polynomial
from qiskit_optimization.algorithms import MinimumEigenOptimizer
from qiskit_optimization.minimum_eigensolvers import NumPyMinimumEigensolver

from qopt_vq.model.program import as_model
from qopt_vq.solvers import DimodOptimizer, TreeSearchOptimizer
from qopt_vq.study import compare, families, resources
from qopt_vq.study.checkpoint.keys import compute_problem_key


def test_compare_polynomial_reports_forms_and_original_variables(tmp_path):
    polynomial = generate_polynomial(0, 3, "SPIN")
    solvers = [
        DimodOptimizer(num_sweeps=50),
        TreeSearchOptimizer(exact=True),
        MinimumEigenOptimizer(NumPyMinimumEigensolver()),
    ]
    for _ in range(2):  # the second pass reads the checkpoint
        table = compare(polynomial, solvers, checkpoint=tmp_path, keep_samples=True)
        assert table.form[:2].tolist() == ["polynomial", "QUBO"]
        assert table.variables[:2].tolist() == [7, 7]
        assert (table.objective == find_minimum(polynomial)).all()
        assert table.reference_proved.all()
        assert {arrays.x.shape[1] for arrays in table.sample_arrays} == {7}
    negated = dimod.BinaryPolynomial({k: -v for k, v in polynomial.items()}, "SPIN")
    assert table.worst[0] == -find_minimum(negated)
    assert table.p_uniform[0] == 2**-7


def test_compare_higher_order_constraint_finds_reference_and_worst():
    case = MapperProgram(1)
    row = compare(case.problem, DimodOptimizer(num_sweeps=50)).iloc[0]
    assert (row.reference, row.worst) == (case.optimum, min(case.objectives.values()))
    assert row.objective == case.optimum


def test_compute_problem_key_distinguishes_polynomials_and_their_quadratic_programs():
    models = [
        as_model(dimod.BinaryPolynomial({term: value, "abcd": 1}, vartype))
        for term, value in [("abc", 1), ("abc", 2), ("abd", 1)]
        for vartype in ("SPIN", "BINARY")
    ]
    models += [as_model(MapperProgram(seed).problem) for seed in range(2)]
    models += [model.attach_reduction(None) for model in models]
    keys = [compute_problem_key(model).current for model in models]
    assert len(np.unique(keys)) == len(models)


def test_resources_polynomial_circuit_has_one_qubit_per_variable():
    needs = resources(families.heavy_hex_cubic([6])[0])
    assert needs.circuit_qubits == 6 < needs.qubits
    assert ": 6 qubits" in str(needs)
