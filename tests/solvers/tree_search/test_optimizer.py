import itertools

import numpy as np
import pytest
from qiskit_optimization import QiskitOptimizationError

from qopt_vq.converters import Qubo
from qopt_vq.problems import CodeSearch
from qopt_vq.solvers import QuboBatch, TreeSearchOptimizer, solve_batch


def enumerate_bits(n):
    return np.array(list(itertools.product([0, 1], repeat=n)), float)


def compute_min_energies(batch):
    a = enumerate_bits(len(batch.quadratic))
    return (np.einsum("si,ij,sj->s", a, batch.quadratic, a) + batch.linear @ a.T).min(axis=1)


@pytest.mark.parametrize("seed", range(40))
def test_search_batch_exact_matches_enumeration(seed):
    rng = np.random.default_rng(seed)
    n, scale = rng.integers(1, 12), 10.0 ** rng.integers(-12, 9)
    matrix = [
        rng.normal(size=(n, n)),
        np.outer(*[rng.normal(size=n)] * 2),
        rng.integers(-1, 2, (n, n)).astype(float),
        np.zeros((n, n)),
        rng.normal(size=(n, n)) * 10.0 ** rng.integers(-6, 6, (n, n)),
    ][seed % 5]
    batch = QuboBatch(scale * (matrix + matrix.T), scale * rng.normal(size=(7, n)))
    bits, proved = TreeSearchOptimizer(1, exact=True).search_batch(batch)
    assert proved.all()
    assert batch.compute_energies(bits) == pytest.approx(
        compute_min_energies(batch), rel=1e-12, abs=0
    )


def test_code_search_objective_equals_squared_error():
    rng = np.random.default_rng(0)
    basis, vector = rng.normal(size=(5, 9)), rng.normal(size=5)
    problem = CodeSearch(basis, vector)
    program = problem.to_quadratic_program()
    errors = np.sum((vector - enumerate_bits(9) @ basis.T) ** 2, axis=1)
    assert [program.objective.evaluate(a) for a in enumerate_bits(9)[::17]] == pytest.approx(
        errors[::17]
    )
    result = TreeSearchOptimizer(exact=True).solve(program)
    assert result.optimal
    assert np.array_equal(problem.interpret(result), enumerate_bits(9)[errors.argmin()])
    assert not TreeSearchOptimizer().solve(program).optimal


def test_tree_search_optimizer_exact_proves_planted_48_bit_code():
    rng = np.random.default_rng(1)
    basis, code = rng.normal(size=(40, 48)), rng.integers(0, 2, 48)
    problem = CodeSearch(basis, basis @ code + 0.05 * rng.normal(size=40))
    result = TreeSearchOptimizer(exact=True).solve(problem.to_quadratic_program())
    assert result.optimal
    assert np.array_equal(result.x, code)


@pytest.mark.parametrize("ridge", [None, 0.01])
def test_solve_batch_beam_only_finds_planted_codes(ridge):
    rng = np.random.default_rng(2)
    basis, codes = rng.normal(size=(36, 48)), rng.integers(0, 2, (50, 48))
    vectors = codes @ basis.T + 0.05 * rng.normal(size=(50, 36))
    for scale in 1, 3, 1:  # the last finds the first's factor in the cache
        batch = QuboBatch(scale * basis.T @ basis, -2 * scale * vectors @ basis, ridge)
        assert (TreeSearchOptimizer().solve_batch(batch) == codes).all(axis=1).mean() > 0.9


def test_tree_search_optimizer_beam_only_finds_planted_code():
    rng = np.random.default_rng(1)
    basis, code = rng.normal(size=(48, 64)), rng.integers(0, 2, 64)
    program = CodeSearch(basis, basis @ code).to_quadratic_program()
    assert np.array_equal(TreeSearchOptimizer().solve(program).x, code)


def test_tree_search_optimizer_at_node_limit_is_not_optimal():
    rng = np.random.default_rng(0)
    program = Qubo.from_matrix(rng.normal(size=(40, 40)), np.zeros(40)).to_quadratic_program()
    result = TreeSearchOptimizer(exact=True, max_nodes=100).solve(program)
    assert not result.optimal
    assert result.fval <= TreeSearchOptimizer().solve(program).fval


def test_solve_batch_without_batch_method_solves_one_program_per_row():
    class SingleProgramSolver:
        solve = TreeSearchOptimizer(exact=True).solve

    rng = np.random.default_rng(0)
    basis = rng.normal(size=(4, 6))
    batch = QuboBatch(basis.T @ basis, rng.normal(size=(5, 6)))
    assert batch.compute_energies(solve_batch(SingleProgramSolver(), batch)) == pytest.approx(
        compute_min_energies(batch)
    )


def test_tree_search_optimizer_and_code_search_invalid_input_raises():
    with pytest.raises(ValueError, match="power of two"):
        TreeSearchOptimizer(12)
    with pytest.raises(ValueError, match="shape"):
        QuboBatch(np.eye(3), np.ones((2, 4)))
    with pytest.raises(ValueError, match="NaN"):
        TreeSearchOptimizer().solve_batch(QuboBatch(np.eye(2), np.full((1, 2), np.nan)))
    with pytest.raises(ValueError, match="shape"):
        CodeSearch(np.ones((3, 2)), np.ones(2))
    with pytest.raises(ValueError, match="finite"):
        CodeSearch(np.ones((1, 2)), [np.inf])
    large_program = Qubo.from_matrix(np.eye(2100, k=1), -np.ones(2100)).to_quadratic_program()
    with pytest.raises(QiskitOptimizationError, match="2100 variables"):
        TreeSearchOptimizer().solve(large_program)
