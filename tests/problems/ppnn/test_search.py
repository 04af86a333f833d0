from itertools import combinations

import numpy as np
import pytest
from prototype_reference import (
    compute_max_correct,
    count_correct,
    generate_case,
    load_dataset,
    solve_linear,
)
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

from qopt_vq.problems import PPNN
from qopt_vq.problems.ppnn import annealing, bounds, branch_and_bound, search, ties


@pytest.mark.parametrize("anneal", [True, False])
@pytest.mark.parametrize("seed", range(48))
def test_ppnn_solve_matches_enumeration(seed, anneal, monkeypatch):
    if not anneal:  # branch and bound then has to find the optimum itself
        run_annealing = annealing._run_annealing
        monkeypatch.setattr(
            annealing, "_run_annealing", lambda instance, *_: run_annealing(instance, 0, 0)
        )
    class_count = 2 + seed % 3
    distances, labels = generate_case(seed, 12, class_count)
    first_indices = np.unique(labels, return_index=True)[1].tolist()
    candidates = sorted({*first_indices, *range(9)}) if seed % 5 == 0 else None
    class_counts = {labels[0]: 1} if seed % 4 == 1 and class_count > 2 else None
    p = class_count + seed // 3 % (2 if class_counts else 6)
    problem = PPNN(distances, labels, p, class_counts=class_counts, candidates=candidates)
    max_correct = compute_max_correct(distances, labels, p, class_counts, candidates)
    selection = problem.solve()
    assert selection.optimal
    assert (
        selection.objective == count_correct(distances, labels, selection.prototypes) == max_correct
    )
    assert solve_linear(problem.to_reduced_program())[0] == max_correct
    for work_limit in 0, 3000, 100_000:
        selection = problem.solve(work_limit)
        assert len(set(selection.prototypes)) == p
        assert (
            count_correct(distances, labels, selection.prototypes)
            == selection.objective
            <= max_correct
            <= selection.bound
        )


def test_ppnn_solve_default_limit_proves_three_prototypes_on_breast_cancer():
    X, y = load_dataset("breast_cancer")
    selection = PPNN(cdist(X, X), y, 3).solve()
    assert selection.bound == count_correct(cdist(X, X), y, selection.prototypes) == 560


def test_compute_group_bound_is_valid_and_nontrivial():
    results = []
    for seed in range(24):
        point_count, class_count, surplus_count = 14, 4 + seed % 3, seed // 3 % 2
        distances, labels = generate_case(seed, point_count, class_count)
        weights = np.random.default_rng(seed).integers(1, 2 + seed % 4, point_count)
        instance = PPNN(
            distances, labels, class_count + surplus_count, sample_weight=weights
        )._build_rank_instance()[1]
        selections = [
            np.array(selected)
            for selected in combinations(range(point_count), class_count + surplus_count)
            if len(set(instance.labels[list(selected)])) == class_count
        ]
        bound = bounds.compute_group_bound(instance, selections[0], 10**8)
        results.append([surplus_count, bound, min(map(instance.count_errors, selections))])
    surplus_count, bound, min_errors = np.transpose(results)
    assert (bound <= min_errors).all()
    assert bound[surplus_count == 0].sum() > min_errors[surplus_count == 0].sum() / 2
    assert bound[surplus_count == 1].any()


def test_run_branch_and_bound_intractable_instance_stops_early_with_bound(monkeypatch):
    used_work = []

    def record_work(instance, best, cutoff, work_limit):
        finished, remaining_work = branch_and_bound.run_branch_and_bound(
            instance, best, cutoff, work_limit
        )
        used_work.append(work_limit - remaining_work)
        return finished, remaining_work

    monkeypatch.setattr(search, "run_branch_and_bound", record_work)
    X, y = make_blobs(100, 8, centers=40, cluster_std=4, random_state=0)
    selection = PPNN(cdist(X, X), y, 40).solve(4 * 10**9)
    assert 85 <= selection.objective <= selection.bound < 95
    assert sum(used_work) < 10**8


def test_break_ties_keeps_objective_and_improves_test_accuracy():
    gain = 0
    for seed in range(4):
        X, y = make_blobs(2000, 8, centers=20, cluster_std=3, random_state=seed)
        sorted_candidates, instance = PPNN(
            cdist(X[:200], X[:200]), y[:200], 20
        )._build_rank_instance()
        before = annealing.anneal_until_stable(
            instance, annealing.run_short_anneal(instance, 0)[0], 10**7
        )[0]
        after = ties.break_ties(instance, before, 10**8)
        assert instance.count_errors(after) <= instance.count_errors(before)
        for sign, selected in (-1, sorted_candidates[before]), (1, sorted_candidates[after]):
            gain += (
                sign * np.mean(y[selected][cdist(X[200:], X[selected]).argmin(1)] == y[200:]) / 4
            )
    assert gain > 0.005


def test_anneal_until_stable_finds_optimum_of_breast_cancer():
    X, y = load_dataset("breast_cancer")
    instance = PPNN(cdist(X, X), y, 3)._build_rank_instance()[1]
    best, used_work = annealing.anneal_until_stable(
        instance, annealing.run_short_anneal(instance, 0)[0], 10**10
    )
    assert instance.count_errors(best) == len(y) - 560
    assert used_work < 10**9


def test_ppnn_solve_four_prototypes_on_breast_cancer_has_nontrivial_bound():
    X, y = load_dataset("breast_cancer")
    selection = PPNN(cdist(X, X), y, 4).solve()
    assert selection.objective <= 561 <= selection.bound < len(y)  # a longer search proves 561
