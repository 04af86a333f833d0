"""A shallow order of the gates that apply commuting Z strings, by edge colouring."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

import rustworkx

type Support = tuple[int, ...]  # the qubits of a Z string, in ascending order
type Edge = tuple[int, int]

_MAX_COLORED_EDGES = 20_000  # Misra–Gries takes a time of edges × qubits


class CostGate(NamedTuple):
    """A gate of a cost layer. The angle of a rotation is proportional to that of ``term``."""

    name: Literal["cx", "rz", "rzz"]
    wires: tuple[int, ...]
    term: Support = ()


def sort_edges_by_color(edges: Collection[Edge], qubit_count: int) -> list[Edge]:
    """Order edges in rounds that share no qubit.

    With a maximum degree of d, a bipartite graph takes d rounds, and another at most d + 1.
    """
    edges = list(edges)
    colorings = [[sum(edge) % qubit_count for edge in edges]]  # the best for a complete graph
    if len(edges) <= _MAX_COLORED_EDGES:
        graph = rustworkx.PyGraph[None, None]()
        graph.extend_from_edge_list(edges)
        colors = None
        with suppress(rustworkx.GraphNotBipartite):
            colors = rustworkx.graph_bipartite_edge_color(graph)
        colors = colors or rustworkx.graph_misra_gries_edge_color(graph)
        colorings.append([colors[index] for index in range(len(edges))])
    best_colors = min(colorings, key=lambda coloring: len(set(coloring)))
    return [edge for _, edge in sorted(zip(best_colors, edges, strict=True))]


def count_neighbors(qubit: int, support: Support, edges: Container[Support]) -> int:
    """Return how many other qubits of ``support`` share one of ``edges`` with ``qubit``."""
    return sum((min(qubit, other), max(qubit, other)) in edges for other in support)


def schedule_terms(
    supports: Collection[Support], qubit_count: int, native_edges: Container[Support]
) -> list[CostGate]:
    """Return gates that apply each Z string once. They use ``native_edges`` where they can.

    A string of degree 3 or more is collected on one of its qubits by CX gates from the others, and
    the same gates then restore that qubit. Every string whose parity passes by is applied without
    a further gate, so on a heavy-hex graph all quadratic and cubic terms take six rounds of CX.
    See Pelofske, Bärtschi and Eidenbenz, "Quantum Annealing vs. QAOA: 127 Qubit Higher-Order Ising
    Problems on NISQ Computers".
    """
    pending, gates = dict.fromkeys(supports), list[CostGate]()
    rounds = _pack_into_rounds(supports, native_edges)
    for targets in rounds:
        edges = [
            (control, target)
            for target, support in targets.items()
            if support in pending
            for control in support
            if control != target
        ]
        if targets is rounds[-1]:
            edges += _select_parallel_couplings(pending, edges)
        parities = {target: {target} for _, target in edges}
        for control, target in 2 * sort_edges_by_color(edges, qubit_count):
            gates.append(CostGate("cx", (control, target)))
            parities[target] ^= {control}
            if (term := tuple(sorted(parities[target]))) in pending:
                gates.append(CostGate("rz", (target,), term))
                del pending[term]
    couplings = sort_edges_by_color([(a, b) for a, b in pending], qubit_count)
    return gates + [CostGate("rzz", pair, pair) for pair in couplings]


def _pack_into_rounds(
    supports: Collection[Support], native_edges: Container[Support]
) -> list[dict[int, Support]]:
    """Return rounds of higher strings by target. No other string of a round touches a target."""
    rounds: list[dict[int, Support]] = []
    # For each qubit, bit k is set if it is so used in round k.
    used_rounds, target_rounds = defaultdict[int, int](int), defaultdict[int, int](int)
    for support in sorted((s for s in supports if len(s) > 2), key=len, reverse=True):
        blocked, choices = 0, []
        for qubit in support:
            blocked |= target_rounds[qubit]
        for position, qubit in enumerate(support):
            mask = blocked | used_rounds[qubit]
            first_free_round = (~mask & (mask + 1)).bit_length() - 1
            neighbor_count = count_neighbors(qubit, support, native_edges)
            off_center = abs(position - len(support) // 2)
            choices.append((-neighbor_count, first_free_round, off_center, qubit))
        _, index, _, target = min(choices)
        if index == len(rounds):
            rounds.append({})
        rounds[index][target] = support
        target_rounds[target] |= 1 << index
        for qubit in support:
            used_rounds[qubit] |= 1 << index
    return rounds


def _select_parallel_couplings(pending: Collection[Support], edges: list[Edge]) -> Iterator[Edge]:
    """Yield (control, target) for the couplings that fit into the round of CX gates ``edges``."""
    targets = {target for _, target in edges}
    used_qubits = {qubit for edge in edges for qubit in edge}
    for support in pending:
        if len(support) == 2 and targets.isdisjoint(support) and len(used_qubits & {*support}) == 1:
            control, target = sorted(support, key=lambda qubit: qubit not in used_qubits)
            targets.add(target)
            yield control, target
