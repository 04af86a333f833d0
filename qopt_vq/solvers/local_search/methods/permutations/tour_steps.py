"""The compiled moves on a closed tour: 2-opt, and the exchange of two segments.

A tour of m stops is an array of m + 1 nodes that ends in its first one, which never moves.
"""

from typing import Any, NamedTuple

import numpy as np

from qopt_vq._utils.typing import FloatArray, IntArray
from qopt_vq.kernels.jit import inline_kernel, kernel
from qopt_vq.solvers.local_search.methods.propagation import (
    Dependencies,
    PropagationState,
    start_stage,
    try_flips,
)
from qopt_vq.solvers.local_search.move_tables import MoveTables

MOVE_WORK = 15
_MAX_SHORT_SEGMENT = 3  # stops that an or-opt move relocates


class Routing(NamedTuple):
    """The rows that a tour must also satisfy, and the variable of each arc, or -1."""

    tables: MoveTables
    dependencies: Dependencies
    state: PropagationState
    arc_variables: IntArray


class TourMove(NamedTuple):
    """Exchange ``tour[start:first_stop]`` with ``tour[second_start:stop]``.

    If ``first_stop`` equals ``stop``, reverse ``tour[start:stop]`` instead.
    """

    start: int
    first_stop: int
    second_start: int
    stop: int


@kernel
def anneal_tour(
    distances: FloatArray,
    is_symmetric: bool,
    tours: IntArray,
    lengths: FloatArray,
    routing: Routing | None,
    rng: np.random.Generator,
    temperature: float,
    work_limit: int,
) -> tuple[int, int]:
    """Return the counts of moves and of accepted uphill moves.

    ``tours`` holds the current tour, the shortest one and a buffer, and ``lengths`` the lengths of
    the first two. With ``routing``, the best feasible point is in its state.
    """
    tour, candidate, size = tours[0], tours[2], tours.shape[1]
    work, move_count, uphill_count, max_gain = 0, 0, 0, 0.0
    if routing is not None:
        start_stage(routing.tables, routing.dependencies, routing.state)
    while work < work_limit:
        work, move_count = work + MOVE_WORK, move_count + 1
        move = sample_move(size - 1, rng)
        delta = compute_length_delta(distances, is_symmetric, tour, move)
        threshold = temperature * rng.standard_exponential()
        if routing is not None:
            scalars = routing.state.scalars
            max_gain = scalars["cost"] + scalars["weight"] * scalars["violation"]
        if delta - max_gain > threshold:
            continue
        write_moved_tour(tour, move, candidate)
        work += size
        lengths_delta = delta
        if routing is not None:
            routing.state.search.scalars["work"] = 0
            flip_count = list_changed_arcs(routing, tour, candidate, move)
            delta = try_flips(
                routing.tables, routing.dependencies, routing.state, flip_count, threshold
            )
            work += routing.state.search.scalars["work"]
            if delta == np.inf:
                continue
        for k in range(move.start, move.stop):
            tour[k] = candidate[k]
        uphill_count += delta > 1e-6 * temperature
        lengths[0] += lengths_delta
        if lengths[0] < lengths[1]:
            lengths[1] = lengths[0]
            for k in range(size):
                tours[1, k] = tour[k]
    return move_count, uphill_count


@inline_kernel
def sample_move(stop_count: int, rng: np.random.Generator) -> TourMove:
    """Return a reversal, a relocation of a short segment, a swap, or any exchange of segments."""
    bits = int(rng.random() * 2.0**53)
    first = 1 + ((bits & 0xFFFFF) * (stop_count - 1) >> 20)
    second = 1 + ((bits >> 20 & 0xFFFFF) * (stop_count - 2) >> 20)
    second += second >= first
    start, stop, kind = min(first, second), max(first, second) + 1, bits >> 40 & 7
    length = min(1 + ((bits >> 43) * _MAX_SHORT_SEGMENT >> 10), stop - start - 1)
    if kind < 2:
        return TourMove(start, stop, stop, stop)
    if kind < 4:
        cut = start + length if kind == 2 else stop - length
        return TourMove(start, cut, cut, stop)
    if kind < 5:
        return TourMove(start, start + 1, stop - 1, stop)
    if kind < 7:
        other_length = min(1 + int(rng.random() * _MAX_SHORT_SEGMENT), stop - start - length)
        return TourMove(start, start + length, stop - other_length, stop)
    first = start + 1 + int(rng.random() * (stop - start - 1))
    second = start + 1 + int(rng.random() * (stop - start - 1))
    return TourMove(start, min(first, second), max(first, second), stop)


@inline_kernel
def compute_length_delta(
    distances: FloatArray, is_symmetric: bool, tour: IntArray, move: TourMove
) -> Any:
    """Return the change in the tour's length, without applying ``move``."""
    before, first, last, after = (
        tour[move.start - 1],
        tour[move.start],
        tour[move.stop - 1],
        tour[move.stop],
    )
    delta = -distances[before, first] - distances[last, after]
    if move.first_stop == move.stop:
        for k in range(move.start, move.start if is_symmetric else move.stop - 1):
            delta += distances[tour[k + 1], tour[k]] - distances[tour[k], tour[k + 1]]
        return delta + distances[before, last] + distances[first, after]
    first_end, second = tour[move.first_stop - 1], tour[move.second_start]
    delta += distances[before, second] + distances[first_end, after]
    if move.first_stop == move.second_start:
        return delta + distances[last, first] - distances[first_end, second]
    middle, middle_end = tour[move.first_stop], tour[move.second_start - 1]
    delta += distances[last, middle] + distances[middle_end, first]
    return delta - distances[first_end, middle] - distances[middle_end, second]


@inline_kernel
def write_moved_tour(tour: IntArray, move: TourMove, result: IntArray) -> None:
    """Write the moved stops, and the stop on either side of them, to ``result``."""
    result[move.start - 1], result[move.stop] = tour[move.start - 1], tour[move.stop]
    second_length = move.stop - move.second_start
    first_length = move.first_stop - move.start
    for k in range(move.start, move.stop):
        if move.first_stop == move.stop:
            result[move.start + move.stop - 1 - k] = tour[k]
        elif k < move.first_stop:
            result[k + move.stop - move.first_stop] = tour[k]
        elif k < move.second_start:
            result[k + second_length - first_length] = tour[k]
        else:
            result[k + move.start - move.second_start] = tour[k]


@inline_kernel
def list_changed_arcs(routing: Routing, tour: IntArray, candidate: IntArray, move: TourMove) -> int:
    """Write the variables of the arcs in only one of the two tours to ``flips``. Count them."""
    search, flips, count = routing.state.search, routing.state.flips, 0
    for k in range(move.start - 1, move.stop):
        variable = routing.arc_variables[candidate[k], candidate[k + 1]]
        if variable >= 0:
            search.in_chain[variable] = True
    for k in range(move.start - 1, move.stop):
        variable = routing.arc_variables[tour[k], tour[k + 1]]
        if variable >= 0 and not search.in_chain[variable]:
            flips[count], count = variable, count + 1
    for k in range(move.start - 1, move.stop):
        variable = routing.arc_variables[candidate[k], candidate[k + 1]]
        if variable >= 0:
            search.in_chain[variable] = False
            if not search.x[variable]:
                flips[count], count = variable, count + 1
    return count
