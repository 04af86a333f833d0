import itertools

import numpy as np
import pytest
from docplex.mp.model import Model

from qopt_vq.converters import ToQubo
from qopt_vq.converters.reformulations.conflicts import expand_disjunctions
from qopt_vq.model.program import as_model
from qopt_vq.solvers import DimodOptimizer

#: Fisher and Thompson's 6 × 6 job shop, as (machine, duration) pairs. The optimal makespan is 55.
FT06 = [
    [(2, 1), (0, 3), (1, 6), (3, 7), (5, 3), (4, 6)],
    [(1, 8), (2, 5), (4, 10), (5, 10), (0, 10), (3, 4)],
    [(2, 5), (3, 4), (5, 8), (0, 9), (1, 1), (4, 7)],
    [(1, 5), (0, 5), (2, 5), (3, 3), (4, 8), (5, 9)],
    [(2, 9), (1, 3), (4, 5), (5, 4), (0, 3), (3, 1)],
    [(1, 3), (3, 3), (5, 9), (0, 10), (4, 4), (2, 1)],
]


def build_job_shop(jobs, horizon):
    model = Model()
    operations = {(j, k): step for j, job in enumerate(jobs) for k, step in enumerate(job)}
    start = {key: model.integer_var(0, horizon) for key in operations}
    makespan = model.integer_var(0, horizon, "makespan")
    for (j, k), (_, duration) in operations.items():
        model.add(start[j, k] + duration <= start.get((j, k + 1), makespan))
    for a, b in itertools.combinations(operations, 2):
        (machine_a, duration_a), (machine_b, duration_b) = operations[a], operations[b]
        if machine_a == machine_b:
            a_first = model.binary_var()
            model.add(start[a] + duration_a <= start[b] + (horizon + duration_a) * (1 - a_first))
            model.add(start[b] + duration_b <= start[a] + (horizon + duration_b) * a_first)
    model.minimize(makespan)
    return model


def test_solve_job_shop_is_near_optimum_and_reports_classical_help():
    program = build_job_shop(FT06, 100)
    result = DimodOptimizer().solve(program)
    assert not as_model(program).find_violations(result.x[None]).any()
    assert 55 <= result.fval <= 60
    assert (result.conversion, result.outcome) == ("tuned", "feasible")
    assert "'makespan'" in result.classical_help
    assert "classical help" in str(result)


def test_expand_disjunctions_keeps_exactly_the_feasible_schedules():
    model = as_model(build_job_shop([[(0, 2), (1, 1)], [(0, 1)]], 4))
    x = np.array(list(itertools.product(*(range(int(n) + 1) for n in model.upper))), float)
    expected = {tuple(point[:4]) for point in x[~model.find_violations(x).any(axis=1)]}
    reformulation = expand_disjunctions(model)
    bits = reformulation.encode_points(x)
    bits = bits[~reformulation.model.find_violations(bits).any(axis=1)]
    decoded = reformulation.definitions[0].restore(reformulation.variable_map(bits))
    assert {tuple(point[:4]) for point in decoded} == expected
    assert not model.find_violations(decoded).any()


def test_tuned_flow_with_wide_integers_reaches_optimum():
    model, arcs, upper_bound = Model(), ["sa", "sb", "ab", "at", "bt", "st"], 1_000_000
    peak = model.integer_var(0, upper_bound, "peak")
    flow = model.integer_var_dict(arcs, 0, upper_bound, "flow")
    is_open = model.binary_var_dict(arcs, name="open")
    for arc in arcs:
        model.add(flow[arc] <= upper_bound * is_open[arc])
        model.add(flow[arc] <= peak)
    for node, net in ("s", 70_000), ("a", 0), ("b", 0):
        model.add(
            model.sum(flow[a] * (1 if a[0] == node else -1) for a in arcs if node in a) == net
        )
    model.add(model.sum(is_open.values()) <= 4)
    model.minimize(peak)
    converter = ToQubo(tune=True)
    result = DimodOptimizer(converter=ToQubo()).solve(converter.convert(model))
    answer = converter.decode(result.sample_arrays.x)[0]
    assert answer.feasible
    assert answer.fval == pytest.approx(35_000)
    assert converter.interpret(converter.encode(answer.x)).tolist() == answer.x.tolist()
    assert "multiples of" in converter.explain().stages["Reformulation"]
    assert not converter.explain().exact
