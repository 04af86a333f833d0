"""Find tours in a program, and anneal them.

A tour is either a permutation matrix whose objective couples consecutive positions, or a set of
arc binaries that order a dependent variable of each node (Miller, Tucker and Zemlin).
"""

from typing import Any

import numpy as np
from scipy.sparse import csgraph

from qopt_vq._utils.typing import FloatArray, IntArray
from qopt_vq.converters.presolve.activity import OneSidedConstraints
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import reduce_rows
from qopt_vq.solvers.local_search.methods.base import AnnealingMethod, Stage
from qopt_vq.solvers.local_search.methods.propagation import Dependencies, make_propagation_state
from qopt_vq.solvers.local_search.problem import SearchProblem
from qopt_vq.solvers.local_search.structure import Assignment, differ_by_constant

from .tour_steps import MOVE_WORK, Routing, anneal_tour

_MIN_NODE_COUNT = 4


class _TourAnnealing(AnnealingMethod):
    def __init__(self, distances: FloatArray) -> None:
        self._distances = np.ascontiguousarray(distances)
        self._is_symmetric = bool((distances == distances.T).all())
        self.pass_work = 2 * MOVE_WORK * distances.size
        self.cost_scale = float(distances.std()) or 1.0

    def _compute_length(self, tour: IntArray) -> float:
        return float(self._distances[tour[:-1], tour[1:]].sum())

    def _make_tour_state(self, tour: IntArray, routing: Routing | None) -> Any:
        return np.tile(tour, (3, 1)), np.full(2, self._compute_length(tour)), routing

    def _anneal(self, state: Any, rng: np.random.Generator, temperature: float, work: int) -> Any:
        return anneal_tour(self._distances, self._is_symmetric, *state, rng, temperature, work)


class PermutationTourAnnealing(_TourAnnealing):
    """Anneal an assignment whose rows, in ``order``, are the positions of a cycle or of a path.

    A path is closed by an additional node, whose distances are the linear terms of the two ends.
    """

    name = "tour annealing"
    uphill_fractions = 0.02, 0.0001

    def __init__(self, problem: SearchProblem, assignment: Assignment, order: IntArray) -> None:
        self._assignment, self._order, self._lower = assignment, order, problem.model.lower
        distances = 2 * np.tensordot(
            assignment.flows[:, order[0], order[1]], assignment.distances, 1
        )
        self._is_path = not assignment.flows[0, order[-1], order[0]]
        if self._is_path:
            distances = np.pad(distances, (0, 1))
            endpoints = assignment.linear[order[[0, -1]]] - assignment.linear[order[1]]
            distances[-1, :-1], distances[:-1, -1] = endpoints
        super().__init__(distances)
        x = assignment.to_point(order, self._lower)
        self._cost_offset = problem.compute_cost(x) - self._compute_length(self._to_tour(order))

    @classmethod
    def detect(
        cls, problem: SearchProblem, assignment: Assignment
    ) -> PermutationTourAnnealing | None:
        """Return the method if the assignment or its transpose is a tour, and otherwise None."""
        for oriented_assignment in assignment, assignment.transpose():
            degrees = np.count_nonzero(oriented_assignment.flows[0], axis=1)
            if degrees.max() > 2:
                continue
            order = csgraph.depth_first_order(oriented_assignment.flows[0] != 0, degrees.argmin())[
                0
            ]
            if len(order) == len(degrees):
                method = cls(problem, oriented_assignment, order.astype(np.int64))
                if differ_by_constant(
                    oriented_assignment.compute_cost, method._compute_cost, len(order)
                ):
                    return method
        return None

    def _to_tour(self, permutation: IntArray) -> IntArray:
        stops = permutation[self._order]
        return np.r_[len(stops), stops, len(stops)] if self._is_path else np.r_[stops, stops[0]]

    def _compute_cost(self, permutation: IntArray) -> float:
        return self._compute_length(self._to_tour(permutation))

    def make_state(self, x: FloatArray | None, rng: np.random.Generator) -> Any:
        tour = self._to_tour(self._assignment.choose_permutation(x, rng))
        return self._make_tour_state(tour, None)

    def run_stage(
        self, state: Any, rng: np.random.Generator, temperature: float, work: int
    ) -> Stage:
        move_counts, best_tour = self._anneal(state, rng, temperature, work), state[0][1]
        permutation = np.empty_like(self._order)
        permutation[self._order] = best_tour[int(self._is_path) : -1]
        cost = self._compute_length(best_tour) + self._cost_offset
        return Stage(
            move_counts[0],
            move_counts[1],
            cost,
            self._assignment.to_point(permutation, self._lower),
        )


class RouteAnnealing(_TourAnnealing):
    """Anneal routes as one tour that visits the depot, the last node, once for each vehicle.

    Propagation evaluates every row, so loads, time windows and other constraints are penalised.
    """

    name = "route annealing"
    uphill_fractions = 0.05, 0.004

    def __init__(
        self, problem: SearchProblem, dependencies: Dependencies, arc_variables: IntArray
    ) -> None:
        self._tables, self._dependencies = problem.tables, dependencies
        self._arc_variables = arc_variables
        self._vehicle_count = _count_vehicles(problem.model, arc_variables)
        super().__init__(np.where(arc_variables >= 0, problem.model.linear[arc_variables], 0.0))
        self.pass_work *= 4

    def make_state(self, x: FloatArray | None, rng: np.random.Generator) -> Any:
        depot = len(self._arc_variables) - 1
        stops = None if x is None else self._read_routes(x)
        if stops is None:
            nodes = np.arange(depot + self._vehicle_count - 1).clip(max=depot)
            stops = rng.permutation(nodes).tolist()
        tour = np.r_[depot, stops, depot].astype(np.int64)
        initial_x, arcs = self._tables.lower.copy(), self._arc_variables[tour[:-1], tour[1:]]
        initial_x[arcs[arcs >= 0]] = 1
        state = make_propagation_state(self._tables, self._dependencies, initial_x)
        routing = Routing(self._tables, self._dependencies, state, self._arc_variables)
        return self._make_tour_state(tour, routing)

    def _read_routes(self, x: FloatArray) -> list[int] | None:
        """Return the routes of ``x``, separated by the depot, or None if they are not valid."""
        is_used = (self._arc_variables >= 0) & (x[self._arc_variables] == 1)
        depot, successors = len(is_used) - 1, is_used.argmax(axis=1)
        stops: list[int] = []
        for node in np.flatnonzero(is_used[depot]):
            while node != depot and len(stops) <= 2 * depot:
                stops.append(int(node))
                node = successors[node]
            stops.append(depot)
        stops += [depot] * (depot + self._vehicle_count - len(stops))
        is_valid = sorted(stops) == [*range(depot), *[depot] * self._vehicle_count]
        return stops[:-1] if is_valid else None

    def run_stage(
        self, state: Any, rng: np.random.Generator, temperature: float, work: int
    ) -> Stage:
        move_counts, search = self._anneal(state, rng, temperature, work), state[2].state.search
        return Stage(
            move_counts[0], move_counts[1], float(search.scalars["best_cost"]), search.best_x
        )


def find_arc_variables(model: Model, dependencies: Dependencies) -> IntArray | None:
    """Return the matrix of each arc's binary, or -1, if the binaries are the arcs of routes.

    A side with one tail and one head is an arc between them, which its most harmful binary enables.
    """
    if len(model.product_pairs):
        return None
    sides = OneSidedConstraints.from_model(model)
    binary_coefficients = np.where(model.binary_mask[sides.matrix.indices], sides.matrix.data, 0)
    is_arc_side = (dependencies.heads >= 0) & (np.diff(dependencies.tail_starts) == 1)
    side_minima = reduce_rows(np.minimum, sides.matrix, binary_coefficients, 0.0)
    is_arc = (
        is_arc_side[sides.side]
        & (binary_coefficients < 0)
        & (binary_coefficients == side_minima[sides.side])
    )
    side, variables = sides.side[is_arc], sides.matrix.indices[is_arc]
    nodes = np.unique(dependencies.heads[side])
    if (depot := len(nodes)) < _MIN_NODE_COUNT:
        return None
    node_indices = np.full(len(dependencies.variables), depot)
    node_indices[nodes] = np.arange(depot)
    endpoints = np.full((2, model.num_variables), -1)
    endpoints[0, variables] = node_indices[dependencies.tails[dependencies.tail_starts[side]]]
    endpoints[1, variables] = node_indices[dependencies.heads[side]]
    _add_depot_arcs(model, endpoints, depot)
    arcs = np.flatnonzero(endpoints[0] >= 0)
    arc_variables = np.full((depot + 1, depot + 1), -1)
    arc_variables[endpoints[0, arcs], endpoints[1, arcs]] = arcs
    has_depot = (arc_variables[depot] >= 0).any() and (arc_variables[:, depot] >= 0).any()
    is_complete = np.count_nonzero(arc_variables >= 0) >= model.binary_mask.sum() - depot - 1
    return arc_variables if has_depot and is_complete else None


def _add_depot_arcs(model: Model, endpoints: IntArray, depot: int) -> None:
    """Add to ``endpoints`` each binary that an equality sums with the other arcs of one node."""
    rows, known_endpoints = model.constraint_matrix, endpoints.copy()
    for row in np.flatnonzero(model.row_lower == model.row_upper):
        entries = slice(rows.indptr[row], rows.indptr[row + 1])
        for sign in 1, -1:
            summed_variables = rows.indices[entries][rows.data[entries] == sign]
            is_known = known_endpoints[0, summed_variables] >= 0
            unknown_variables = summed_variables[~is_known]
            if len(unknown_variables) != 1 or not model.binary_mask[unknown_variables[0]]:
                continue
            tails, heads = (
                np.unique(nodes) for nodes in known_endpoints[:, summed_variables[is_known]]
            )
            if len(tails) == 1 < len(heads):
                endpoints[:, unknown_variables[0]] = tails[0], depot
            elif len(heads) == 1 < len(tails):
                endpoints[:, unknown_variables[0]] = depot, heads[0]


def _count_vehicles(model: Model, arc_variables: IntArray) -> int:
    """Return the limit that a row puts on the depot's arcs, or else the number of customers."""
    rows, vehicle_count = model.constraint_matrix, len(arc_variables) - 1
    for arcs in arc_variables[-1], arc_variables[:, -1]:
        indicator = np.isin(np.arange(model.num_variables), arcs).astype(float)
        for sign, limits in (1, model.row_upper), (-1, -model.row_lower):
            is_depot_degree_row = reduce_rows(
                np.logical_and, rows, sign * rows.data == indicator[rows.indices], False
            )
            is_depot_degree_row &= np.diff(rows.indptr) == indicator.sum()
            vehicle_count = int(limits[is_depot_degree_row].min(initial=vehicle_count))
    return max(vehicle_count, 1)
