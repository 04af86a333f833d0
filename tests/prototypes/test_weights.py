from itertools import combinations

import numpy as np
import pytest
from prototype_reference import (
    enumerate_bits,
    find_ground_states,
    generate_case,
    load_dataset,
    solve_linear,
)
from sklearn.datasets import make_classification
from sklearn.metrics import balanced_accuracy_score

from qopt_vq import PPNNClassifier, SetCoverClassifier
from qopt_vq.model.program import as_model
from qopt_vq.problems import PPNN, SetCoverVQ
from qopt_vq.solvers import DimodOptimizer, PulpOptimizer

parametrize_classifiers = pytest.mark.parametrize(
    "make_classifier", [lambda **k: SetCoverClassifier(0.85, **k), PPNNClassifier]
)
X, y = load_dataset("iris")


def generate_weights(seed, size):
    rng = np.random.default_rng(seed)
    integer_weights = np.append(1, rng.integers(0, 4, size - 1))
    return [integer_weights, 0.05 + rng.random(size), rng.choice([1 / 3, 50 / 7], size)][
        seed // 2 % 3
    ]


def compute_feasible_minimum(program):
    model, bits = as_model(program), enumerate_bits(program.get_num_vars())
    return model.evaluate(bits[~model.find_violations(bits).any(axis=1)]).min()


@pytest.mark.parametrize("seed", range(18))
def test_ppnn_weighted_matches_enumeration(seed):
    p = 2 + seed // 6
    (distances, labels) = generate_case(seed, 7, 2)
    weights = generate_weights(seed, 7)

    def compute_correct_weight(selected):
        same_class = labels[:, None] == labels[selected]
        prototype_distances = distances[:, selected]
        return weights @ (
            np.where(same_class, prototype_distances, np.inf).min(1)
            < np.where(same_class, np.inf, prototype_distances).min(1)
        )

    choices = [list(c) for c in combinations(range(7), p) if np.ptp(labels[list(c)])]
    max_correct = pytest.approx(max(map(compute_correct_weight, choices)))
    problem = PPNN(distances, labels, p, sample_weight=weights)
    selection = problem.solve()
    assert selection.optimal
    assert (selection.objective, compute_correct_weight(selection.prototypes)) == (
        max_correct,
        max_correct,
    )
    assert solve_linear(problem.to_reduced_program())[0] == max_correct
    assert -find_ground_states(problem.to_qubo())[0] == max_correct
    if p == 2:
        assert -compute_feasible_minimum(problem.program_for(DimodOptimizer())) == max_correct


@pytest.mark.parametrize("seed", range(18))
def test_set_cover_vq_weighted_matches_enumeration(seed):
    (distances, labels), weights = generate_case(seed, 12, 2), generate_weights(seed, 12)
    ball_mask, same_class, bits = (distances <= 2) * 1, labels == 0, enumerate_bits(12)
    costs = weights[weights > 0].min() / 12 + weights[~same_class] @ ball_mask[~same_class]
    min_cost = pytest.approx(
        (bits @ costs + (bits @ ball_mask[same_class].T == 0) @ weights[same_class]).min()
    )
    problem = SetCoverVQ(distances, labels, 2, 0, sample_weight=weights)
    selection = problem.solve()
    assert (selection.objective, selection.optimal) == (min_cost, True)
    assert solve_linear(problem.to_quadratic_program())[0] == min_cost
    assert find_ground_states(problem.to_qubo())[0] == min_cost
    assert compute_feasible_minimum(problem.program_for(DimodOptimizer())) == min_cost


@parametrize_classifiers
def test_fit_external_solver_is_invariant_to_weight_scale(make_classifier):
    points, labels, weights = X[50::4], y[50::4], 0.1 + np.random.default_rng(0).random(25)
    builtin = make_classifier().fit(points, labels, weights)
    external = make_classifier(solver=PulpOptimizer()).fit(points, labels, weights / 1000)
    assert external.objective_ * 1000 == pytest.approx(builtin.objective_)
    assert builtin.optimal_ and external.optimal_


@parametrize_classifiers
def test_fit_excludes_zero_weight_points(make_classifier):
    kept_rows = np.flatnonzero((np.arange(150) % 3 > 0) & (y != 1))
    weighted = make_classifier().fit(X, y, np.isin(np.arange(150), kept_rows))
    subset_model = make_classifier().fit(X[kept_rows], y[kept_rows])
    assert (
        weighted.prototype_indices_.tolist() == kept_rows[subset_model.prototype_indices_].tolist()
    )
    assert (weighted.predict(X) == subset_model.predict(X)).all()


def test_ppnn_classifier_balanced_weights_improve_rare_class():
    points, labels = make_classification(3000, 6, weights=[0.98], flip_y=0, random_state=1)
    models = [
        PPNNClassifier(2, class_weight=class_weight, work_limit=10**8).fit(
            points[:1000], labels[:1000]
        )
        for class_weight in (None, "balanced")
    ]
    baseline, balanced = (
        balanced_accuracy_score(labels[1000:], model.predict(points[1000:])) for model in models
    )
    assert balanced > baseline + 0.05
    training_accuracy = balanced_accuracy_score(labels[:1000], models[1].predict(points[:1000]))
    assert models[1].objective_ == pytest.approx(1000 * training_accuracy)


@pytest.mark.parametrize(
    ("class_weight", "sample_weight", "message"),
    [
        ("even", None, "must be .balanced"),
        ({7: 1}, None, "key 7 is not among"),
        ({0: -1}, None, r"class_weight\[0\]=-1"),
        (None, np.ones(3), "one weight per point"),
        (None, np.full(150, np.nan), "finite"),
        ({0: 0, 1: 0, 2: 0}, None, "are zero"),
    ],
)
def test_fit_invalid_weights_raise(class_weight, sample_weight, message):
    with pytest.raises(ValueError, match=message):
        PPNNClassifier(class_weight=class_weight).fit(X, y, sample_weight)


def test_decision_function_is_relative_margin_and_matches_predict_in_tie():
    model = PPNNClassifier().fit([[0.0], [4.0]], ["b", "a"])
    np.testing.assert_allclose(model.decision_function([[0], [1], [3]]), [1, 0.5, -0.5])
    assert model.predict([[2]]) == "b"
    assert 0 < model.decision_function([[2]]) < 1e-300
    model = SetCoverClassifier(0.85).fit(X, y)
    assert (model.decision_function(X).argmax(axis=1) == model.predict(X)).all()


def test_widen_margins_trades_training_accuracy_for_rare_class_accuracy():
    gains = []
    for seed in range(3):
        labels = (np.arange(6000) % 50 == 0) * 1
        points = np.random.default_rng(seed).normal(size=(6000, 5))
        points[:, 0] += 2.7 * labels
        baseline, refined = (
            PPNNClassifier(10, class_weight="balanced", refine=refine, work_limit=10**8).fit(
                points[:1000], labels[:1000]
            )
            for refine in (False, True)
        )
        training_accuracy = balanced_accuracy_score(labels[:1000], refined.predict(points[:1000]))
        assert refined.objective_ == pytest.approx(1000 * training_accuracy)
        assert refined.objective_ <= baseline.objective_ <= baseline.bound_ == refined.bound_
        assert sorted(refined.prototype_labels_) == sorted(baseline.prototype_labels_)
        before, after = (
            balanced_accuracy_score(labels[1000:], model.predict(points[1000:]))
            for model in (baseline, refined)
        )
        gains.append(after - before)
    assert np.mean(gains) > 0.02


def test_widen_margins_respects_candidates_and_handles_degenerate_data():
    model = PPNNClassifier(4, candidates=range(0, 150, 7), refine=True).fit(X, y)
    assert len(set(model.prototype_indices_)) == 4
    assert not (model.prototype_indices_ % 7).any()
    assert PPNNClassifier(refine=True).fit(np.zeros((4, 2)), [0, 0, 1, 1]).objective_ == 0
    assert PPNNClassifier(2, refine=True).fit(X[:50], y[:50]).objective_ == 50
