"""Finding chains of physical qubits for a QUBO's variables."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import combinations
from math import isqrt
from types import SimpleNamespace
from typing import Any

import dimod
import minorminer
import networkx as nx
from dwave.embedding import diagnose_embedding
from dwave.system import qpu_graph
from minorminer.busclique import find_clique_embedding
from minorminer.subgraph import find_subgraph
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.interrupts import call_in_subprocess
from qopt_vq.converters import Qubo

from .device import Device
from .labels import match_labels

Embedding = dict[int, list[Hashable]]

# For a clique that fits in one unit cell of Chimera or Zephyr, busclique without its disk cache
# allocates memory until the process is killed (minorminer 0.2.22).
_LARGEST_UNSAFE_CLIQUE = 8
# The search time grows with the target graph. On a subgraph of this many times n² qubits, it finds
# embeddings of n variables as small as on the full graph.
_SUBGRAPH_SIZE_FACTOR = 8
_MAX_IN_PROCESS_SIZE = 8  # a subgraph search on so few variables takes milliseconds
_LARGEST_NATIVE_CLIQUE = 4  # on Pegasus and Zephyr
#: Above this mean degree, a short search does not improve on a clique's chains.
_MAX_SPARSE_DEGREE = 7
_SHORT_SEARCH = {"tries": 1, "chainlength_patience": 0, "max_no_improvement": 3}


class EmbeddingError(QiskitOptimizationError):
    """The problem does not fit on the sampler's graph."""


def list_qubo_edges(qubo: Qubo) -> list[tuple[int, int]] | None:
    """Return the pairs of coupled variables, or None if every pair is coupled."""
    size, pairs = qubo.num_variables, qubo.quadratic.tocoo()
    if 2 * pairs.nnz == size * (size - 1):
        return None
    return list(zip(pairs.row.tolist(), pairs.col.tolist(), strict=True))


def find_embedding(
    size: int,
    edges: list[tuple[int, int]] | None,
    sampler: dimod.Sampler,
    seed: int | None,
    time_limit: float = 30,
) -> Embedding:
    """Embed a graph on variables 0 to ``size`` − 1. Without ``edges`` it is the complete graph.

    A subgraph of the device needs no chains, if a short search finds it.
    A dense graph takes the regular clique embedding of a known topology. A sparse one takes
    the heuristic search's, unless the clique's is smaller. The search stops after about
    ``time_limit`` seconds.
    """
    device = Device(sampler)
    nodes, couplers = device.get_graph()
    topology = device.get_topology(couplers)
    pair_count = size * (size - 1) // 2
    edge_count = pair_count if edges is None else len(edges)
    source = _list_edges(size, edges) if edge_count <= len(couplers) else []
    may_be_subgraph = source and (edges or size <= _LARGEST_NATIVE_CLIQUE)
    if may_be_subgraph and (subgraphs := _search_subgraph(size, source, device, seed)):
        return subgraphs[0]
    candidates = []
    should_search = size <= len(nodes) and edge_count <= len(couplers)
    if should_search and topology and size > _LARGEST_UNSAFE_CLIQUE:
        # A networkx graph costs ten times the clique search, which reads only these attributes.
        lattice = _get_lattice_attributes(topology["type"], *topology["shape"])
        graph = SimpleNamespace(graph=lattice, nodes=lambda: nodes, edges=lambda: couplers)
        clique = find_clique_embedding(size, graph, seed=seed, use_cache=False)
        candidates += [clique] if clique else []
        # The search does not improve on the clique for a large dense graph, and fails slowly.
        should_search = edge_count < (0.5 if clique and size > 20 else 0.9) * pair_count
    if should_search:
        options = {"timeout": time_limit, "chainlength_patience": 2}
        local_couplers = (
            _select_local_couplers(device, _SUBGRAPH_SIZE_FACTOR * size**2) if topology else None
        )
        local_candidates = (
            _search_embedding(size, source, nodes, local_couplers, seed, options)
            if local_couplers
            else []
        )
        candidates += local_candidates or _search_embedding(
            size, source, nodes, couplers, seed, options
        )
    if not candidates:
        raise EmbeddingError(
            f"No embedding found for {size} variables and {edge_count} couplings on a graph of "
            f"{len(nodes)} qubits. Wrap the solver in DecomposingOptimizer with a smaller "
            "max_qubits (on the command line, --max-qubits), make the problem smaller (in a "
            "compression, lower stage_bits), or use a larger graph."
        )
    best = min(candidates, key=count_physical_qubits)
    return {variable: list(best[variable]) for variable in range(size)}


def adapt_clique_embedding(
    clique: Embedding,
    size: int,
    edges: list[tuple[int, int]] | None,
    device: Device,
    seed: int | None,
) -> Embedding:
    """Embed a graph in the first ``size`` chains of a clique, or in fewer qubits if it is sparse.

    The search for fewer is short, because it has one try and only the qubits around the clique.
    """
    candidates = [{variable: clique[variable] for variable in range(size)}]
    if edges is not None and 2 * len(edges) <= _MAX_SPARSE_DEGREE * size:
        adjacency = device.structured.adjacency
        region = {q: None for chain in clique.values() for p in chain for q in (p, *adjacency[p])}
        couplers = list_couplers(device, region)
        candidates += _search_embedding(size, edges, list(region), couplers, seed, _SHORT_SEARCH)
    return min(candidates, key=count_physical_qubits)


def list_couplers(device: Device, qubits: Collection[Any]) -> list[tuple[Any, Any]]:
    """Return each coupler among ``qubits`` once, without visiting the rest of the graph."""
    adjacency, indices = device.structured.adjacency, {q: k for k, q in enumerate(qubits)}
    return [(p, q) for p, k in indices.items() for q in adjacency[p] if indices.get(q, -1) > k]


def find_native_embedding(
    names: Sequence[str], edges: list[tuple[int, int]] | None, device: Device
) -> Embedding | None:
    """Place each variable on the qubit of its name, or return None if the graph disallows it."""
    adjacency = device.structured.adjacency
    qubit_by_name = {str(qubit): qubit for qubit in adjacency}
    if not all(name in qubit_by_name for name in names):
        return None
    qubits = [qubit_by_name[name] for name in names]
    pairs = combinations(range(len(names)), 2) if edges is None else edges
    if not all(qubits[j] in adjacency[qubits[i]] for i, j in pairs):
        return None
    return {variable: [qubit] for variable, qubit in enumerate(qubits)}


def validate_embedding(
    user_embedding: Mapping[Any, Iterable[Hashable]],
    names: Sequence[str] | None,
    size: int,
    edges: list[tuple[int, int]] | None,
    sampler: dimod.Sampler,
) -> Embedding:
    """Validate and return a user's chains, keyed by label or index. Extra chains are ignored."""
    keys = match_labels(user_embedding, names, size)
    if missing := [key for key in keys if key not in user_embedding]:
        raise EmbeddingError(
            f"embedding has no chain for variable {missing[0]!r}. The QUBO has {size} variables, "
            "slack included: embed the program that the solver's converter returns."
        )
    embedding = {variable: list(user_embedding[key]) for variable, key in enumerate(keys)}
    source = nx.complete_graph(size) if edges is None else nx.empty_graph(size)
    source.add_edges_from(edges or [])
    nodes, couplers = Device(sampler).get_graph()
    target = nx.empty_graph(nodes)
    target.add_edges_from(couplers)
    source = nx.relabel_nodes(source, dict(enumerate(keys)))
    chains = dict(zip(keys, embedding.values(), strict=True))
    for error, *arguments in diagnose_embedding(chains, source, target):
        raise EmbeddingError(
            f"embedding does not fit this problem on this graph: {error(*arguments)}. "
            "Pass another embedding, or embedding=None to search for one."
        )
    return embedding


def count_physical_qubits(embedding: Embedding) -> int:
    return sum(map(len, embedding.values()))


def compute_max_chain_length(embedding: Embedding) -> int:
    return max(map(len, embedding.values()), default=0)


@cache
def _get_lattice_attributes(topology_type: str, *shape: int) -> dict[str, Any]:
    """Return the attributes by which Ocean identifies a topology's graph."""
    return qpu_graph(topology_type, shape, [], []).graph


def _select_local_couplers(device: Device, qubit_count: int) -> list[Any] | None:
    """Return the couplers among ``qubit_count`` adjacent qubits, or None above half the graph."""
    nodes, couplers = device.get_graph()
    if 2 * qubit_count > len(nodes):
        return None
    adjacency = device.structured.adjacency
    start_candidates = nodes[:: isqrt(len(nodes))]
    # The candidate of highest degree is not on the boundary of the graph.
    selected_qubits = {max(start_candidates, key=lambda qubit: len(adjacency[qubit]))}
    while len(selected_qubits) < qubit_count and (
        frontier := {q for p in selected_qubits for q in adjacency[p]} - selected_qubits
    ):
        selected_qubits |= frontier
    return [(p, q) for p, q in couplers if p in selected_qubits and q in selected_qubits]


def _list_edges(size: int, edges: list[tuple[int, int]] | None) -> list[tuple[int, int]]:
    return list(combinations(range(size), 2)) if edges is None else edges


def _search_subgraph(
    size: int, edges: list[tuple[int, int]], device: Device, seed: int | None
) -> list[Embedding]:
    """Return an embedding without chains in a list, which is empty if none was found in time."""
    nodes, couplers = device.get_graph()
    degrees, qubit_degrees = (
        sorted(Counter(node for pair in pairs for node in pair).values(), reverse=True)
        for pairs in (edges, couplers)
    )
    if size > len(nodes) or any(a > b for a, b in zip(degrees, qubit_degrees, strict=False)):
        return []
    target = _select_local_couplers(device, _SUBGRAPH_SIZE_FACTOR * max(size, 25)) or couplers
    # The timeout is in whole seconds, and may expire up to one second early.
    search = partial(find_subgraph, edges, target, timeout=min(2 + size // 100, 5), seed=seed)
    # The search installs signal handlers of its own, which discard SIGINT and SIGTERM.
    qubits = search() if size <= _MAX_IN_PROCESS_SIZE else call_in_subprocess(search)
    chains = {variable: [qubit] for variable, qubit in qubits.items()}
    return _embed_isolated_variables(size, chains, nodes) if chains else []


def _search_embedding(
    size: int,
    edges: list[tuple[int, int]],
    nodes: list[Any],
    couplers: list[Any],
    seed: int | None,
    options: Mapping[str, float],
) -> list[Embedding]:
    """Return the heuristic's embedding in a list, which is empty if it found none."""
    chains = {}
    if edges:
        chains = minorminer.find_embedding(edges, couplers, random_seed=seed, **options)
        if not chains:
            return []
    return _embed_isolated_variables(size, chains, nodes)


def _embed_isolated_variables(size: int, chains: Embedding, nodes: list[Any]) -> list[Embedding]:
    """Give a qubit to each variable that is in no edge. The list is empty if qubits run out."""
    used_qubits = {qubit for chain in chains.values() for qubit in chain}
    isolated_variables = [variable for variable in range(size) if variable not in chains]
    free_chains = ([qubit] for qubit in nodes if qubit not in used_qubits)
    chains.update(zip(isolated_variables, free_chains, strict=False))
    return [dict(sorted(chains.items()))] if len(chains) == size else []
