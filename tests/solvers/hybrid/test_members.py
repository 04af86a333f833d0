import itertools
import math

import numpy as np
from scipy import optimize, sparse

from qopt_vq.converters import add_linear_constraints, binary_program, set_objective
from qopt_vq.kernels.annealing import SpinSystem
from qopt_vq.model.program import as_model
from qopt_vq.solvers.hybrid.incumbent import Incumbent
from qopt_vq.solvers.hybrid.members.annealing import AnnealingMember, recombine_reads
from qopt_vq.solvers.hybrid.members.large_neighborhood import LargeNeighborhoodMember
from qopt_vq.study import families


def stop_after(step_count):
    steps = itertools.count()
    return lambda: next(steps) >= step_count


def test_recombine_reads_independent_pairs_gives_ground_state():
    signs = np.random.default_rng(0).choice([-1.0, 1.0], 100)
    pairs = sparse.csr_array((signs, (np.arange(0, 200, 2), np.arange(1, 200, 2))), (200, 200))
    reads = np.random.default_rng(1).choice([-1, 1], (32, 200))
    best = recombine_reads(SpinSystem.from_ising(np.zeros(200), pairs), reads)
    assert best @ pairs @ best == -100


def test_annealing_member_planted_model_finds_ground_state():
    rng = np.random.default_rng(0)
    planted = rng.integers(2, size=60)
    factors = rng.integers(-1, 2, (90, 60))
    program = binary_program(f"x{k}" for k in range(60))  # minimise |F (x − planted)|²
    set_objective(program, -2 * factors.T @ factors @ planted, factors.T @ factors)
    member = AnnealingMember(as_model(program), 0, lambda: 1e6)
    assert (member.run(math.inf, None, stop_after(2)) == planted).all()


def test_large_neighborhood_member_infeasible_start_reaches_optimal_assignment():
    costs = np.random.default_rng(0).integers(100, size=(12, 12))
    program = binary_program(f"x{k}" for k in range(144))
    set_objective(program, costs.ravel())
    rows = np.r_[np.kron(np.eye(12), np.ones(12)), np.kron(np.ones(12), np.eye(12))]
    add_linear_constraints(program, rows, "==", 1)
    member = LargeNeighborhoodMember(as_model(program), 0, None, 60, 0)
    steps = []
    run_strategy = member._run_strategy
    member._run_strategy = lambda *args: steps.append(None) or run_strategy(*args)
    x = member.run(math.inf, None, lambda: len(steps) > 40)
    assert costs.ravel() @ x == costs[optimize.linear_sum_assignment(costs)].sum()


def test_incumbent_offer_decoded_polynomial_solution_gains_auxiliary_variables():
    model = as_model(families.max_3sat([10], instances=1)[0].problem)
    incumbent = Incumbent(model, lambda: 0.0)
    incumbent.offer("annealing", np.ones(10))
    assert len(incumbent.x) == model.num_variables > 10
    assert (incumbent.x == 1).all()  # every auxiliary variable is a product of ones
