import itertools

import numpy as np
import pytest
from docplex.mp.model import Model

from qopt_vq.converters import ToQubo
from qopt_vq.converters.reformulations.flow_paths import split_flows_into_paths
from qopt_vq.model.program import as_model
from qopt_vq.solvers import DimodOptimizer

ARCS = ["sa", "sb", "ab", "ba", "at", "bt"]


def build_network(demands, sign=1):
    """Minimise the peak flow from s. ``sign`` is the orientation of the row of b."""
    model = Model()
    peak, flow = model.integer_var(0, 9999, "peak"), model.integer_var_dict(ARCS, 0, 9999, "f")
    for node, demand in demands.items():
        inflow = model.sum(flow[a] * (1 if a[1] == node else -1) for a in ARCS if node in a)
        factor = sign if node == "b" else 1
        model.add(factor * inflow == factor * demand)
    model.add_constraints(flow[arc] <= peak for arc in ARCS)
    model.minimize(peak)
    return model


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("source_row", [{}, {"s": -1718}])
def test_split_flows_into_paths_feasible_bits_decode_to_feasible_flows(source_row, sign):
    model = as_model(build_network({"a": 701, "b": 0, "t": 1017} | source_row, sign))
    reformulation = split_flows_into_paths(model)
    points = np.array([(9999, *bits) for bits in itertools.product([0, 1], repeat=12)], float)
    points = points[~reformulation.model.find_violations(points).any(axis=1)]
    x = reformulation.definitions[0].restore(reformulation.variable_map(points))
    assert not model.find_violations(x).any()
    assert x[:, 0].tolist() == x[:, 1:].max(axis=1).tolist()
    assert x[:, 0].min() == 1017
    squares = reformulation.model.compute_costs(points) + reformulation.model.constant
    assert squares == pytest.approx((x[:, 1:] ** 2).sum(axis=1))
    best = x[[squares.argmin()]]
    assert reformulation.variable_map(reformulation.encode_points(best)).tolist() == best.tolist()


def test_split_flows_into_paths_several_sources_returns_none():
    model = as_model(build_network({"s": -900, "a": -100, "b": 500, "t": 500}))
    assert split_flows_into_paths(model) is None


def test_solve_network_design_with_coprime_demands_is_feasible():
    rng, model, nodes = np.random.default_rng(0), Model(), range(3)
    arcs = list(itertools.permutations(nodes, 2))
    is_open, peak = model.binary_var_dict(arcs), model.integer_var(0, 10**5)
    flow = model.integer_var_matrix(nodes, arcs, 0, 10**5)
    for source, node in arcs:
        inflow = model.sum(flow[source, a] * (1 if a[1] == node else -1) for a in arcs if node in a)
        model.add(inflow == int(rng.integers(1000, 9000)))
    for arc in arcs:
        model.add_constraints(flow[source, arc] <= 10**5 * is_open[arc] for source in nodes)
        model.add(model.sum(flow[source, arc] for source in nodes) <= peak)
    model.add_constraints(model.sum(is_open[a] for a in arcs if a[0] == k) == 1 for k in nodes)
    model.minimize(peak)
    converter = ToQubo(tune=True)
    result = DimodOptimizer(converter=ToQubo()).solve(converter.convert(model))
    answer = converter.decode(result.sample_arrays.x)[0]
    assert not as_model(model).find_violations(answer.x[None]).any()
    assert "one path" in converter.explain().stages["Reformulation"]
    assert converter.decode(converter.encode(answer.x))[0].feasible


def test_convert_transit_node_without_bounds_gets_paths_and_names_them_in_encode_error():
    model = Model()
    flow = model.integer_var_dict(ARCS, 0, None, "f")
    for node, demand in {"a": 701, "b": 0, "t": 1018}.items():
        inflow = model.sum(flow[a] * (1 if a[1] == node else -1) for a in ARCS if node in a)
        model.add(inflow == demand)
    model.add_constraints(flow[arc] <= 5000 for arc in ARCS)
    model.minimize(model.dot(list(flow.values()), [9, 1, 5, 2, 4, 7]))
    converter = ToQubo(tune=True)
    result = DimodOptimizer(converter=ToQubo()).solve(converter.convert(model))
    assert converter.decode(result.sample_arrays.x)[0].fval == 701 * 3 + 1018 * 7
    with pytest.raises(ValueError, match="the tuned formulation cannot represent"):
        converter.encode([401, 1318, 0, 300, 0, 1018])
