import numpy as np
from docplex.mp.model import Model

from qopt_vq.converters.reformulations.core import restrict_to_core
from qopt_vq.model.program import as_model


def build_knapsack(values, weights):
    model = Model()
    x = model.binary_var_list(len(values))
    model.add(model.dot(x, weights.tolist()) <= int(weights.sum() // 2))
    model.maximize(model.dot(x, values.tolist()))
    return as_model(model)


def test_restrict_to_core_knapsack_fixes_items_far_from_the_critical_ratio():
    values, weights = np.random.default_rng(0).integers(1, 1000, (2, 4500))
    order = np.argsort(-values / weights)
    critical = order[np.searchsorted(weights[order].cumsum(), weights.sum() // 2)]
    gains = values - weights * values[critical] / weights[critical]
    reformulation = restrict_to_core(build_knapsack(values, weights))
    lower, upper = reformulation.model.lower, reformulation.model.upper
    is_fixed = lower == upper
    assert np.abs(gains[is_fixed]).min() > np.abs(gains[~is_fixed]).max()
    assert lower[is_fixed].tolist() == (gains[is_fixed] > 0).tolist()
    assert f"fixed {is_fixed.sum():,} of 4,500" in reformulation.classical_help


def test_restrict_to_core_tied_reduced_costs_returns_none():
    weights = np.random.default_rng(0).integers(1, 1000, 4500)
    assert restrict_to_core(build_knapsack(weights, weights)) is None
