"""Small random programs as dense arrays, built in each package with its own operators."""

import itertools

import numpy as np
import pytest


class DenseProgram:
    """A program of three integers. Coefficients are multiples of ½, so every sum is exact."""

    names = ("v0", "v1", "v2")

    def __init__(self, seed, degree=2, has_quadratic_constraints=True):
        rng = np.random.default_rng(seed)

        def draw_terms(is_quadratic):
            quadratic = (
                rng.integers(-6, 7, (3, 3))
                * (rng.random((3, 3)) < 0.5)
                * is_quadratic
                * (degree - 1)
            )
            return rng.choice([-2.5, -1, 0.5, 1, 3], 3), np.triu(quadratic) / 2

        self.bounds = [(0, 1), (-2, 1), (int(rng.integers(-4, 2)), int(rng.integers(2, 4)))]
        if seed % 3 == 0:
            self.bounds[2] = -3, -1
        self.points = np.array(list(itertools.product(*(range(a, b + 1) for a, b in self.bounds))))
        self.maximize, self.constant = bool(seed % 2), rng.integers(-9, 10) / 2
        self.linear, self.quadratic = draw_terms(True)
        self.constraints, point = [], rng.choice(self.points)
        for lower_slack, upper_slack in rng.permutation(
            [(0, 0), (np.inf, 2), (1.5, np.inf), (3, 4)]
        )[:2]:
            linear, quadratic = draw_terms(has_quadratic_constraints and rng.random() < 0.6)
            value = float(linear @ point + point @ quadratic @ point)
            self.constraints.append(
                (linear, quadratic, value - float(lower_slack), value + float(upper_slack))
            )

    def _evaluate_terms(self, x, linear, quadratic):
        total = sum(float(linear[i]) * x[i] for i in range(3))
        for i, j in zip(*quadratic.nonzero(), strict=True):
            total = total + float(quadratic[i, j]) * x[i] * x[j]
        return total

    def _evaluate_objective(self, x):
        return self._evaluate_terms(x, self.linear, self.quadratic) + float(self.constant)

    def _evaluate_constraints(self, x):
        for linear, quadratic, low, high in self.constraints:
            if low == high:
                yield self._evaluate_terms(x, linear, quadratic) == low
                continue
            if low > -np.inf:
                yield self._evaluate_terms(x, linear, quadratic) >= low
            if high < np.inf:
                yield self._evaluate_terms(x, linear, quadratic) <= high

    def assert_equivalent(self, program, names=names):
        """Compare the bounds, and the objective and feasibility at every point."""
        assert sorted(program.variables_index) == sorted(names)
        variables = [program.get_variable(name) for name in names]
        assert [(v.lowerbound, v.upperbound) for v in variables] == self.bounds
        assert program.get_num_continuous_vars() == 0
        assert (program.objective.sense.name == "MAXIMIZE") == self.maximize
        x = self.points[:, [list(names).index(v.name) for v in program.variables]]

        def evaluate_component(component):
            quadratic = (
                component.quadratic.to_array()
                if hasattr(component, "quadratic")
                else np.zeros((3, 3))
            )
            return x @ component.linear.to_array() + np.einsum("si,ij,sj->s", x, quadratic, x)

        objective = evaluate_component(program.objective) + program.objective.constant
        assert objective == pytest.approx(self._evaluate_objective(self.points.T))
        compare = {"<=": np.less_equal, ">=": np.greater_equal, "==": np.equal}
        constraints = [*program.linear_constraints, *program.quadratic_constraints]
        feasible = np.all(
            [compare[r.sense.label](evaluate_component(r), r.rhs) for r in constraints], axis=0
        )
        assert (
            feasible.tolist()
            == np.all(list(self._evaluate_constraints(self.points.T)), axis=0).tolist()
        )

    def to_docplex(self):
        from docplex.mp.model import Model

        model = Model()
        x = [model.integer_var(*b, name) for b, name in zip(self.bounds, self.names, strict=True)]
        model.set_objective("max" if self.maximize else "min", self._evaluate_objective(x))
        for constraint in self._evaluate_constraints(x):
            model.add(constraint)
        return model

    def to_cqm(self):
        import dimod

        model = dimod.ConstrainedQuadraticModel()
        x = [
            dimod.Integer(name, lower_bound=a, upper_bound=b)
            for name, (a, b) in zip(self.names, self.bounds, strict=True)
        ]
        model.set_objective(self._evaluate_objective(x))
        for k, constraint in enumerate(self._evaluate_constraints(x)):
            model.add_constraint(constraint, label=f"r{k}")
        return model

    def to_pulp(self):
        import pulp

        problem = pulp.LpProblem("plain", pulp.LpMaximize if self.maximize else pulp.LpMinimize)
        x = [
            problem.add_variable(name, *bounds, "Integer")
            for name, bounds in zip(self.names, self.bounds, strict=True)
        ]
        problem += self._evaluate_objective(x)
        for constraint in self._evaluate_constraints(x):
            problem += constraint
        return problem
