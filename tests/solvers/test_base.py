import numpy as np
import pytest
from exact_programs import ExactProgram

from qopt_vq.solvers import QuboBatch, QuboOptimizer, Samples, Traits, solve_batch

VALUES, WEIGHTS = [9, 4, 8, 11, 2, 7], [31, 17, 23, 40, 11, 29]
KNAPSACK = ExactProgram(
    [(0, 1)] * 6,
    {(k,): value for k, value in enumerate(VALUES)},
    [({(k,): weight for k, weight in enumerate(WEIGHTS)}, "<=", 80)],
    maximize=True,
)


class AllOnesOptimizer(QuboOptimizer):
    def _sample(self, qubo):
        return Samples(np.ones((1, qubo.num_variables), np.uint8), np.ones(1))

    def solve_batch(self, batch):
        return np.ones(batch.linear.shape, np.uint8)


@pytest.mark.parametrize(
    ("declared", "conversion"),
    [({}, "exact"), ({"samples": True}, "tuned"), ({"samples": True, "proves": True}, "exact")],
)
def test_converter_by_default_follows_traits(declared, conversion):
    class DeclaringOptimizer(AllOnesOptimizer):
        traits = Traits(**declared)

    assert DeclaringOptimizer().solve(KNAPSACK.to_quadratic_program()).conversion == conversion


def test_solve_with_polish_repairs_and_keeps_raw_samples():
    unpolished = AllOnesOptimizer().solve(KNAPSACK.to_quadratic_program())
    assert (unpolished.outcome, unpolished.broken, unpolished.polish_time) == (
        "unknown",
        {"r0": 1},
        0,
    )

    result = AllOnesOptimizer(polish=True).solve(KNAPSACK.to_quadratic_program())
    assert result.raw_sample_arrays.x.tolist() == [[1] * 6]
    assert not result.raw_sample_arrays.feasible.any()
    remaining_capacity = 80 - result.x @ WEIGHTS
    assert 0 <= remaining_capacity < min(np.array(WEIGHTS)[result.x == 0])
    assert (result.outcome, result.broken) == ("feasible", {})


def test_solve_batch_with_polish_returns_local_minima():
    rng = np.random.default_rng(0)
    basis = rng.normal(size=(6, 6))
    batch = QuboBatch(basis.T @ basis, rng.normal(size=(10, 6)) * 4)
    bits = solve_batch(AllOnesOptimizer(polish=True), batch)
    for flip in np.eye(6, dtype=np.uint8):
        assert (batch.compute_energies(bits ^ flip) >= batch.compute_energies(bits)).all()
