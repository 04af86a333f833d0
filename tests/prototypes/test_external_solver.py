import numpy as np
import pytest
from prototype_reference import compute_max_correct, generate_case, load_dataset
from qiskit_optimization import QiskitOptimizationError
from qiskit_optimization.algorithms import (
    MinimumEigenOptimizer,
    OptimizationAlgorithm,
    OptimizationResult,
    OptimizationResultStatus,
    ScipyMilpOptimizer,
    SolutionSample,
)
from qiskit_optimization.minimum_eigensolvers import NumPyMinimumEigensolver
from scipy.spatial.distance import cdist

from qopt_vq import PPNNClassifier, SetCoverClassifier
from qopt_vq.problems import PPNN, SetCoverVQ
from qopt_vq.solvers import (
    DecomposingOptimizer,
    DimodOptimizer,
    PulpOptimizer,
    RandomOptimizer,
    SimulatedQPU,
    TreeSearchOptimizer,
)

X, y = load_dataset("iris")
SUCCESS = OptimizationResultStatus.SUCCESS


class StubSolver(OptimizationAlgorithm):
    """Returns the samples ``generate_samples(variable_count)`` with status SUCCESS."""

    def __init__(self, generate_samples, constraints=False):
        self.generate_samples, self.constraints, self.programs = generate_samples, constraints, []

    def get_compatibility_msg(self, problem):
        return "no constraints" if problem.linear_constraints and not self.constraints else ""

    def solve(self, problem):
        self.programs.append(problem)
        rows = self.generate_samples(problem.get_num_vars())
        samples = [SolutionSample(x, 0.0, 1 / len(rows), SUCCESS) for x in rows]
        return OptimizationResult(rows[0], 0.0, problem.variables, SUCCESS, samples=samples)


@pytest.mark.parametrize(
    ("make_solver", "proves"),
    [
        (PulpOptimizer, True),
        (lambda: TreeSearchOptimizer(exact=True), True),
        (ScipyMilpOptimizer, False),
        (lambda: MinimumEigenOptimizer(NumPyMinimumEigensolver()), False),
        (lambda: DimodOptimizer(num_reads=100, seed=0), False),
    ],
)
def test_fit_external_solver_reaches_optimum_and_is_optimal_only_with_proof(make_solver, proves):
    cover = SetCoverClassifier(0.55, make_solver()).fit(X, y)
    assert cover.bound_ <= cover.objective_ == 773 / 150
    assert cover.optimal_ is proves
    distances, labels = generate_case(3, 10, 2)
    ppnn = PPNNClassifier(2, make_solver(), metric="precomputed").fit(distances, labels)
    assert ppnn.bound_ >= ppnn.objective_ == compute_max_correct(distances, labels, 2)
    assert ppnn.optimal_ is proves


@pytest.mark.parametrize("radius", [3.0, 3.5, 5.0])
def test_set_cover_classifier_annealing_reaches_optimum_and_random_sampling_does_not(radius):
    points, labels = load_dataset("breast_cancer")
    annealed, randomly_sampled, proved = (
        SetCoverClassifier(radius, solver).fit(points, labels)
        for solver in (DimodOptimizer(), RandomOptimizer(100), None)
    )
    assert annealed.n_candidates_ - annealed.n_presolved_ > 50
    assert annealed.objective_ == proved.bound_ < randomly_sampled.objective_


def test_ppnn_classifier_simulated_qpu_solves_iris_in_one_job():
    model = PPNNClassifier(3, DimodOptimizer(SimulatedQPU())).fit(X, y)
    assert model.solver_sizes_ == [150]  # random samples are infeasible
    assert model.objective_ == model.score(X, y) * 150 >= 135
    assert not model.optimal_


def test_ppnn_classifier_without_feasible_sample_names_decomposition():
    with pytest.raises(QiskitOptimizationError, match="DecomposingOptimizer"):
        PPNNClassifier(3, RandomOptimizer(100)).fit(X, y)


def test_ppnn_classifier_decomposition_accepts_by_true_objective():
    # Here the pairwise bound's optimum is not the true one.
    for seed in range(20):
        distances, labels = generate_case(seed, 12, 3)
        optimum = compute_max_correct(distances, labels, 3)
        model = PPNNClassifier(3, TreeSearchOptimizer(exact=True), metric="precomputed")
        if model.fit(distances, labels).objective_ < optimum:
            break
    assert model.objective_ < optimum
    model.set_params(solver=DecomposingOptimizer(RandomOptimizer(), 8, 25)).fit(distances, labels)
    assert (model.objective_, model.optimal_) == (optimum, False)


def test_ppnn_classifier_decomposition_with_extra_prototypes_reaches_optimum():
    # The classes alternate along a line, so each of the four intervals needs a prototype.
    indices = np.arange(16)
    samples, labels = (indices + 3.0 * (indices // 4))[:, None], indices // 4 % 2
    solver = DecomposingOptimizer(TreeSearchOptimizer(exact=True), 20, 25)
    model = PPNNClassifier(4, solver).fit(samples, labels)
    assert model.solver_sizes_ == [32]
    assert model.objective_ == 16 > compute_max_correct(cdist(samples, samples), labels, 3)


def test_set_cover_classifier_decomposition_reaches_optimum():
    solver = DecomposingOptimizer(TreeSearchOptimizer(exact=True), 6, 20)
    model = SetCoverClassifier(0.55, solver).fit(X, y)
    assert max(model.solver_sizes_) > 6
    assert model.objective_ == 773 / 150


def test_ppnn_classifier_pairwise_bound_ground_state_is_not_optimal():
    distances, labels = generate_case(1, 10, 3)
    model = PPNNClassifier(3, TreeSearchOptimizer(exact=True), metric="precomputed")
    model.fit(distances, labels)
    assert model.solver_sizes_ == [10]
    assert model.objective_ <= compute_max_correct(distances, labels, 3) <= model.bound_
    assert model.optimal_ is False


def test_set_cover_classifier_poor_sample_is_not_improved():
    solver = StubSolver(lambda n: [np.zeros(n)])
    model = SetCoverClassifier(0.55, solver).fit(X, y)
    assert model.solver_sizes_ == [program.get_num_vars() for program in solver.programs]
    assert not any(program.linear_constraints for program in solver.programs)
    assert len(model.prototype_indices_) == model.n_presolved_prototypes_
    expected_cost = sum(
        problem.objective(model.prototype_indices_[model.prototype_labels_ == problem.label])
        for problem in SetCoverVQ.for_each_class(cdist(X, X), y, 0.55)
    )
    assert model.objective_ == pytest.approx(expected_cost)
    assert model.objective_ > 773 / 150
    assert model.optimal_ is False


def test_set_cover_classifier_fully_presolved_skips_solver():
    solver = StubSolver(None)
    model = SetCoverClassifier(0.01, solver).fit(X, y)
    assert model.optimal_
    assert (model.n_solver_variables_, model.n_presolved_) == (0, 450)


@pytest.mark.parametrize("value", [0, 0.5, np.nan])
@pytest.mark.parametrize(
    ("model", "constraints"),
    [(PPNNClassifier(3), False), (PPNNClassifier(3), True), (SetCoverClassifier(0.55), True)],
)
def test_select_best_sample_only_infeasible_samples_raises(model, constraints, value):
    model.set_params(solver=StubSolver(lambda n: [np.full(n, value)], constraints))
    with pytest.raises(QiskitOptimizationError, match="no feasible selection"):
        model.fit(X, y)


def test_select_best_sample_skips_infeasible_first_sample():
    solver = StubSolver(lambda n: [np.ones(n), np.isin(np.arange(n), [0, 50, 100]) * 1.0])
    model = PPNNClassifier(3, solver).fit(X, y)
    assert model.prototype_indices_.tolist() == [0, 50, 100]
    assert model.objective_ == PPNN(cdist(X, X), y, 3).objective([0, 50, 100])


class StubPaidSolver(StubSolver):
    def __init__(self, budget):
        super().__init__(lambda n: [np.zeros(n)])
        self.budget = budget

    def check_budget(self, num_problems, num_variables):
        if num_problems > self.budget:
            raise QiskitOptimizationError(f"{num_problems} jobs are too many")


def test_check_budget_too_small_for_decomposition_submits_nothing():
    solver = StubPaidSolver(17)
    with pytest.raises(QiskitOptimizationError, match="18 jobs"):
        PPNNClassifier(3, DecomposingOptimizer(solver, 12, 18)).fit(X, y)
    assert not solver.programs


def test_check_budget_too_small_for_all_components_submits_nothing():
    call_count = len(SetCoverClassifier(0.55, StubPaidSolver(1000)).fit(X, y).solver_sizes_)
    SetCoverClassifier(0.55, StubPaidSolver(call_count)).fit(X, y)
    solver = StubPaidSolver(call_count - 1)
    with pytest.raises(QiskitOptimizationError, match=f"{call_count} jobs"):
        SetCoverClassifier(0.55, solver).fit(X, y)
    assert not solver.programs
