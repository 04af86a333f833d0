"""Run OR-Tools' CP-SAT on one .npz program, and print its incumbents as JSON: [seconds, value].

Usage: python benchmarks/cp_sat.py FILE SECONDS WORKERS SEED

OR-Tools and highspy cannot share a process, so local_search.py starts this in its own.
"""

import json
import sys

import numpy as np
from ortools.sat.python import cp_model


def find_integer_scale(values):
    """Return the smallest power of ten, up to 10⁹, that scales ``values`` to integers."""
    scales = 10 ** np.arange(10)
    return next((s for s in scales if np.allclose(values * s, np.rint(values * s), 1e-12)), 10**9)


def build_model(arrays):
    model = cp_model.CpModel()
    x = [model.new_bool_var("") for _ in arrays["linear"]]

    def build_weighted_sum(variables, values):
        return cp_model.LinearExpr.weighted_sum(variables, np.rint(values).astype(int).tolist())

    exclusive = np.zeros((len(x), len(x)), bool)
    for row, sense, rhs in zip(arrays["rows"], arrays["senses"], arrays["rhs"], strict=True):
        indices, scale = np.flatnonzero(row), find_integer_scale(np.append(row, rhs))
        left, right = (
            build_weighted_sum([x[k] for k in indices], row[indices] * scale),
            round(rhs * scale),
        )
        model.add({"<=": left <= right, ">=": left >= right, "==": left == right}[sense])
        if sense != ">=" and rhs == 1 and (row[indices] == 1).all():
            exclusive[np.ix_(indices, indices)] = True

    quadratic = arrays["quadratic"]
    pairs = np.triu(quadratic + quadratic.T, 1) * ~exclusive
    terms, costs = list(x), [*(arrays["linear"] + quadratic.diagonal())]
    sign = -1 if arrays["maximize"] else 1
    for i, j in np.argwhere(pairs):
        # The objective is monotone in a product, so the clauses bound it from one side only.
        product = model.new_bool_var("")
        if sign * pairs[i, j] > 0:
            model.add_bool_or([~x[i], ~x[j], product])
        else:
            model.add_bool_and([x[i], x[j]]).only_enforce_if(product)
        terms.append(product)
        costs.append(pairs[i, j])
    model.minimize(
        build_weighted_sum(terms, sign * np.array(costs) * find_integer_scale(np.array(costs)))
    )
    return model, x


class IncumbentRecorder(cp_model.CpSolverSolutionCallback):
    def __init__(self, arrays, x):
        super().__init__()
        self.arrays, self.x, self.incumbents = arrays, x, []

    def on_solution_callback(self):
        seconds, arrays = self.wall_time, self.arrays
        x = np.array([self.value(variable) for variable in self.x], float)
        value = arrays["constant"] + arrays["linear"] @ x + x @ arrays["quadratic"] @ x
        self.incumbents.append([seconds, float(value)])
        if np.isclose(value, arrays["optimum"], 1e-9, 1e-9):
            self.stop_search()


if __name__ == "__main__":
    path, seconds, workers, seed = sys.argv[1:]
    arrays = dict(np.load(path))
    model, variables = build_model(arrays)
    solver, recorder = cp_model.CpSolver(), IncumbentRecorder(arrays, variables)
    solver.parameters.max_time_in_seconds = float(seconds)
    solver.parameters.num_workers = int(workers)
    solver.parameters.random_seed = int(seed)
    solver.solve(model, recorder)
    print(json.dumps(recorder.incumbents))
