import numpy as np
from exact_programs import ExactProgram

from qopt_vq.solvers import DecomposingOptimizer, TreeSearchOptimizer
from qopt_vq.solvers.hybrid.decomposition import perturbation


def test_solve_subset_sum_is_closer_with_perturbation(monkeypatch):
    weights = np.random.default_rng(0).integers(1000, 2000, 16)
    target = weights[::2].sum()
    qubo = np.outer(weights, weights) - 2.0 * target * np.diag(weights)

    def compute_residual():
        solver = DecomposingOptimizer(TreeSearchOptimizer(exact=True), 3, 60)
        return abs(solver.solve(qubo).x @ weights - target)

    monkeypatch.setattr(perturbation, "_MIN_STALLED_SUBPROBLEMS", 1000)
    unperturbed_residual = compute_residual()
    monkeypatch.undo()
    assert compute_residual() < unperturbed_residual


def test_solve_perturbed_optimum_is_restored_and_recorded(monkeypatch):
    costs, perturb_point = [], perturbation.Perturbation.perturb_point

    def record_cost(self, size):
        perturb_point(self, size)
        costs.append(self._point.cost)

    monkeypatch.setattr(perturbation.Perturbation, "perturb_point", record_cost)
    # The knapsack holds either item 0, which is optimal, or all twelve other items.
    profits = {(0,): 20} | {(k,): 1 for k in range(1, 13)}
    weights = {(0,): 12} | {(k,): 1 for k in range(1, 13)}
    knapsack = ExactProgram([(0, 1)] * 13, profits, [(weights, "<=", 12)], maximize=True)
    solver = DecomposingOptimizer(TreeSearchOptimizer(exact=True), 8, 14)
    result = solver.solve(knapsack.to_quadratic_program(), np.eye(13)[0])
    assert costs[0] == 0
    assert (result.fval, result.x.tolist()) == (20, np.eye(13)[0].tolist())
    assert {(r.objective, r.improvement) for r in result.details.subproblems} == {(20, 0)}
