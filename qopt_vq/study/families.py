"""Seeded random problems by size, for studies of scaling.

Each function returns ``instances`` problems of each of the ``sizes``, as a list for ``compare``.
A problem depends on ``seed``, its size and its index, and not on the other sizes requested.
"""

import heapq
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, cast

import dimod
import networkx as nx
import numpy as np
from qiskit_optimization import QuadraticProgram
from scipy import sparse
from scipy.spatial.distance import cdist

from qopt_vq._utils.typing import Array
from qopt_vq._utils.validation import check_count
from qopt_vq.model.qiskit_adapter import add_linear_constraints, binary_program, set_objective
from qopt_vq.problems import PPNN, CodeSearch, SetCoverVQ
from qopt_vq.solvers.annealing.simulated_qpu import TOPOLOGY_SHAPES, SimulatedQPU, Topology


@dataclass(frozen=True)
class Instance:
    """One problem of a family. Create instances directly to define your own family.

    Attributes:
        family: the family's name. ``compare`` reports it as a column, like the next two fields.
        size: the problem size, against which ``fit_scaling`` fits.
        instance: the index of the problem among those of its size.
        problem: a program or an application, as for ``compare``.
    """

    family: str
    size: int
    instance: int
    problem: Any

    @property
    def name(self) -> str:
        return f"{self.family} {self.size} #{self.instance}"


def maxcut(
    sizes: Iterable[int], instances: int = 1, seed: int = 0, *, degree: int = 3
) -> list[Instance]:
    """Cut the most edges of a random regular graph of ``size`` nodes."""
    check_count("degree", degree)

    def generate_problem(size: int, rng: np.random.Generator) -> QuadraticProgram:
        return _build_program(
            np.full(size, degree), -_generate_regular_graph(size, degree, rng), maximize=True
        )

    family = "maxcut" if degree == 3 else f"maxcut of degree {degree}"
    return _generate_family(family, generate_problem, sizes, instances, seed, min_size=degree + 1)


def spin_glass(sizes: Iterable[int], instances: int = 1, seed: int = 0) -> list[Instance]:
    """Minimise Σ Jᵢⱼsᵢsⱼ over ``size`` spins s = 1 − 2x, with J = ±1 for every pair.

    This is the model of Sherrington and Kirkpatrick.
    """

    def generate_problem(size: int, rng: np.random.Generator) -> QuadraticProgram:
        couplings = np.triu(rng.choice([-1, 1], (size, size)), 1)
        return _build_program(
            -2 * (couplings + couplings.T).sum(0), 4 * couplings, float(couplings.sum())
        )

    return _generate_family("spin glass", generate_problem, sizes, instances, seed)


def native_spin_glass(
    sizes: Iterable[int], instances: int = 1, seed: int = 0, *, topology: Any = "pegasus"
) -> list[Instance]:
    """Minimise Σ Jᵢⱼsᵢsⱼ with J = ±1 on every coupler among ``size`` adjacent qubits of a device.

    Each spin is labelled with its qubit, so an annealer runs the problem without chains.

    Args:
        topology: "pegasus", "zephyr" or "chimera" for the graph of ``SimulatedQPU``; "heavy_hex"
            for IBM's lattice; or a structured sampler or a Qiskit backend, for its working graph.
    """
    name, device_graph = _read_topology(topology)

    def generate_problem(size: int, rng: np.random.Generator) -> dimod.BQM:
        graph = _select_subgraph(device_graph, size, name)
        couplers = sorted(tuple(sorted(edge)) for edge in graph.edges)
        bqm = dimod.BQM(dict.fromkeys(sorted(graph), 0.0), {}, 0.0, "SPIN")
        signs = rng.choice([-1.0, 1.0], len(couplers)).tolist()
        bqm.add_quadratic_from(dict(zip(couplers, signs, strict=True)))
        return bqm

    return _generate_family(f"{name} spin glass", generate_problem, sizes, instances, seed)


def knapsack(sizes: Iterable[int], instances: int = 1, seed: int = 0) -> list[Instance]:
    """Pack the most value from ``size`` items into half their total weight.

    Weights are from 10 to 100, and a value is within 9 of its weight, so that no item is an
    obvious choice: the weakly correlated kind of Pisinger, "Where are the hard knapsack problems?".
    """

    def generate_problem(size: int, rng: np.random.Generator) -> QuadraticProgram:
        weights = rng.integers(10, 101, size)
        program = _build_program(weights + rng.integers(-9, 10, size), maximize=True)
        add_linear_constraints(program, weights[None], "<=", weights.sum() // 2, ["capacity"])
        return program

    return _generate_family("knapsack", generate_problem, sizes, instances, seed)


def portfolio(sizes: Iterable[int], instances: int = 1, seed: int = 0) -> list[Instance]:
    """Choose half of ``size`` assets, for the least variance less expected return (Markowitz).

    Returns follow three common factors and each asset's own noise. Coefficients are integers,
    so that the exact conversion takes them too.
    """

    def generate_problem(size: int, rng: np.random.Generator) -> QuadraticProgram:
        exposures = rng.integers(-4, 5, (size, 3))
        covariance = exposures @ exposures.T + np.diag(rng.integers(5, 30, size))
        program = _build_program(-rng.integers(20, 80, size), covariance)
        add_linear_constraints(program, np.ones((1, size)), "==", size // 2, ["budget"])
        return program

    return _generate_family("portfolio", generate_problem, sizes, instances, seed)


def code_search(sizes: Iterable[int], instances: int = 1, seed: int = 0) -> list[Instance]:
    """Find the code of ``size`` bits for a Gaussian vector of half as many values.

    The basis is Gaussian too, and the vector has the mean and covariance of its decoded codes.
    """

    def generate_problem(size: int, rng: np.random.Generator) -> CodeSearch:
        basis = rng.normal(size=(size // 2, size))
        return CodeSearch(basis, basis @ rng.normal(0.5, 0.5, size))

    return _generate_family("code search", generate_problem, sizes, instances, seed)


def set_cover(sizes: Iterable[int], instances: int = 1, seed: int = 0) -> list[Instance]:
    """Cover a class of ``size`` points with the fewest balls, each of which holds four of them.

    The neighbours form a random 3-regular graph, since presolve leaves little of points in a plane.
    """

    def generate_problem(size: int, rng: np.random.Generator) -> SetCoverVQ:
        distances = 2 - 2 * np.eye(size + 1)  # the last point is the other class
        distances[:size, :size] -= _generate_regular_graph(size, 3, rng).toarray()
        return SetCoverVQ(distances, np.arange(size + 1) // size, radius=1.5, label=0)

    return _generate_family("set cover", generate_problem, sizes, instances, seed, min_size=4)


def ppnn(sizes: Iterable[int], instances: int = 1, seed: int = 0) -> list[Instance]:
    """Choose one prototype for each of two overlapping Gaussian classes, from ``size`` candidates.

    There are ten points for each candidate, in four dimensions.
    """

    def generate_problem(size: int, rng: np.random.Generator) -> PPNN:
        labels = np.arange(10 * size) % 2
        points = rng.normal(size=(len(labels), 4)) + labels[:, None]
        return PPNN(cdist(points, points), labels, 2, candidates=np.arange(size))

    return _generate_family("p-PNN", generate_problem, sizes, instances, seed)


def heavy_hex_cubic(
    sizes: Iterable[int], instances: int = 1, seed: int = 0, *, topology: Any = "heavy_hex"
) -> list[Instance]:
    """Minimise a cubic spin glass on ``size`` qubits of the heavy-hex lattice.

    Each qubit and each coupler has a term of ±1. So has each qubit in the middle of a hexagon's
    side, together with its two neighbours. See Pelofske, Bärtschi and Eidenbenz, "Quantum annealing
    vs. QAOA: 127 qubit higher-order Ising problems on NISQ computers".

    Args:
        topology: "heavy_hex" for a round patch of the unbounded lattice, which need not fit a
            device of the same size; or a heavy-hex backend, whose qubits then label the spins.
    """
    name, device_graph = _read_topology(topology)
    if device_graph is not None:
        _mark_midpoints(device_graph, name)

    def generate_problem(size: int, rng: np.random.Generator) -> dimod.BinaryPolynomial:
        graph = _select_subgraph(device_graph, size, name)
        terms = [*((node,) for node in sorted(graph)), *graph.edges]
        terms += [
            (node, *graph[node])
            for node, is_midpoint in graph.nodes(data="is_midpoint")
            if is_midpoint and graph.degree(node) == 2
        ]
        coefficients = rng.choice([-1.0, 1.0], len(terms)).tolist()
        return dimod.BinaryPolynomial(dict(zip(terms, coefficients, strict=True)), "SPIN")

    return _generate_family(f"{name} cubic", generate_problem, sizes, instances, seed, min_size=3)


def labs(sizes: Iterable[int], instances: int = 1, seed: int = 0) -> list[Instance]:
    """Find the sequence of ``size`` spins with the least autocorrelation, Σₖ (Σᵢ sᵢsᵢ₊ₖ)².

    There is one such quartic problem of each size, so all its instances are equal. See Packebusch
    and Mertens, "Low autocorrelation binary sequences".
    """

    def generate_problem(size: int, rng: np.random.Generator) -> dimod.BinaryPolynomial:
        terms = Counter(
            frozenset({i, i + lag} ^ {j, j + lag})
            for lag in range(1, size)
            for i, j in product(range(size - lag), repeat=2)
        )
        return dimod.BinaryPolynomial({k: float(v) for k, v in terms.items()}, "SPIN")

    return _generate_family("LABS", generate_problem, sizes, instances, seed, min_size=4)


def max_3sat(
    sizes: Iterable[int], instances: int = 1, seed: int = 0, *, clause_ratio: float = 4.27
) -> list[Instance]:
    """Violate the fewest random clauses of three literals, on ``size`` variables.

    There are ``clause_ratio`` clauses per variable. The default is the satisfiability threshold.
    """
    if not 0 < clause_ratio < np.inf:
        raise ValueError(f"clause_ratio={clause_ratio!r} must be a positive number.")

    def generate_problem(size: int, rng: np.random.Generator) -> dimod.BinaryPolynomial:
        terms: Counter[frozenset[int]] = Counter(
            dict.fromkeys((frozenset({i}) for i in range(size)), 0)
        )
        for _ in range(max(round(clause_ratio * size), 1)):
            variables, is_negated = rng.choice(size, 3, replace=False), rng.random(3) < 0.5
            # The clause is violated where Π x over negated literals, times Π (1 − x) over the
            # others, is 1.
            negated, plain = variables[is_negated].tolist(), variables[~is_negated].tolist()
            for count in range(len(plain) + 1):
                for subset in combinations(plain, count):
                    terms[frozenset([*negated, *subset])] += (-1) ** count
        return dimod.BinaryPolynomial({k: float(v) for k, v in terms.items()}, "BINARY")

    family = "max 3-SAT" + f" at ratio {clause_ratio:g}" * (clause_ratio != 4.27)
    return _generate_family(family, generate_problem, sizes, instances, seed, min_size=3)


def _generate_family(
    family: str,
    generate_problem: Callable[[int, np.random.Generator], Any],
    sizes: Iterable[int],
    instances: int,
    seed: int,
    min_size: int = 2,
) -> list[Instance]:
    check_count("instances", instances)
    check_count("seed", seed, 0)
    if not isinstance(sizes, Iterable):
        raise TypeError(f"sizes={sizes!r} must be a list of sizes, such as [8, 12, 16].")
    generated = []
    for size in dict.fromkeys(sizes):
        check_count("size", size, min_size)
        for index in range(instances):
            rng = np.random.default_rng([seed, zlib.crc32(family.encode()), size, index])
            generated.append(
                Instance(
                    family=family,
                    size=int(size),
                    instance=index,
                    problem=generate_problem(int(size), rng),
                )
            )
    return generated


def _generate_regular_graph(size: int, degree: int, rng: np.random.Generator) -> sparse.csr_array:
    """Return the adjacency matrix of a random ``degree``-regular graph with ``size`` nodes."""
    if size * degree % 2:
        raise ValueError(f"No graph has {size} nodes of degree {degree}. Use even sizes.")
    graph = nx.random_regular_graph(degree, size, int(rng.integers(2**31)))
    return nx.to_scipy_sparse_array(graph, range(size))


def _read_topology(topology: Any) -> tuple[str, nx.Graph | None]:
    """Return a topology's name and largest component, or None for the heavy-hex lattice."""
    if isinstance(topology, str) and topology in ("heavy_hex", "heavy-hex"):
        return "heavy-hex", None
    if isinstance(topology, str) and topology in TOPOLOGY_SHAPES:
        name, couplers = topology, SimulatedQPU(cast("Topology", topology)).edgelist
    elif hasattr(topology, "edgelist"):
        name, couplers = topology.properties.get("chip_id", "native"), topology.edgelist
    elif getattr(topology, "coupling_map", None):
        name, couplers = topology.name, topology.coupling_map.get_edges()
    else:
        raise ValueError(
            f'topology={topology!r} is not valid. Use "pegasus", "zephyr", "chimera", "heavy_hex", '
            "a structured sampler, or a backend with a coupling map."
        )
    graph = nx.Graph(sorted(map(tuple, couplers)))
    graph.remove_nodes_from(set(graph) - max(nx.connected_components(graph), key=len))
    return name, graph


def _select_subgraph(device_graph: nx.Graph | None, size: int, topology_name: str) -> nx.Graph:
    """Return ``size`` adjacent qubits of the device, or of the heavy-hex lattice without one."""
    if device_graph is None:
        return _generate_heavy_hex_graph(size)
    return device_graph.subgraph(_select_adjacent_qubits(device_graph, size, topology_name))


def _mark_midpoints(graph: nx.Graph, topology_name: str) -> None:
    """Set ``is_midpoint`` on the side of a heavy-hex graph's bipartition without degree 3."""
    if nx.is_bipartite(graph) and max(degree for _, degree in graph.degree) <= 3:
        for qubits in nx.bipartite.sets(graph):
            if all(graph.degree(qubit) <= 2 for qubit in qubits):
                nx.set_node_attributes(graph, dict.fromkeys(qubits, True), "is_midpoint")
                return
    raise ValueError(
        f'topology {topology_name!r} is no heavy-hex graph. Use "heavy_hex" or a heavy-hex backend.'
    )


def _select_adjacent_qubits(graph: nx.Graph, size: int, topology_name: str) -> set[Any]:
    """Grow a patch from the graph's middle, always by the qubit with the most couplers into it."""
    if size > len(graph):
        raise ValueError(
            f"size={size} is too large: {topology_name} has {len(graph)} connected qubits."
        )
    # The middle of a longest shortest path, which two breadth-first searches approximate.
    path = [min(graph)]
    for _ in range(2):
        path = max(nx.single_source_shortest_path(graph, path[-1]).values(), key=len)
    center = path[len(path) // 2]
    distances = nx.single_source_shortest_path_length(graph, center)
    qubits, coupler_counts, queue = set[Any](), Counter[Any](), [(0, 0, center)]
    while len(qubits) < size:
        if (qubit := heapq.heappop(queue)[-1]) not in qubits:
            qubits.add(qubit)
            for neighbor in graph[qubit].keys() - qubits:
                coupler_counts[neighbor] += 1
                heapq.heappush(queue, (-coupler_counts[neighbor], distances[neighbor], neighbor))
    return qubits


def _generate_heavy_hex_graph(size: int) -> nx.Graph:
    """Return a connected patch of the lattice, grown around one hexagon and numbered in that order.

    Rows of qubits lie at even y. Between them, a qubit at every fourth x joins two rows.
    """
    graph, indices, queue = nx.Graph(), dict[tuple[int, int], int](), [(0, 0, 0)]
    while len(indices) < size:
        _, x, y = heapq.heappop(queue)
        if (x, y) in indices:
            continue
        index = indices[x, y] = len(indices)
        graph.add_node(index, is_midpoint=bool(x % 2 or y % 2))
        for u, v in (x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1):
            if (u, v) in indices:
                graph.add_edge(indices[u, v], index)
            elif v % 2 == 0 or (u - v + 1) % 4 == 0:
                heapq.heappush(queue, ((u - 2) ** 2 + 3 * (v - 1) ** 2, u, v))
    return graph


def _build_program(
    linear: Array,
    quadratic: Array | sparse.sparray | None = None,
    constant: float = 0.0,
    maximize: bool = False,
) -> QuadraticProgram:
    program = binary_program(f"x{k}" for k in range(len(linear)))
    set_objective(program, linear, quadratic, constant, maximize=maximize)
    return program
