"""Checks for the exercises on encodings, circuits, annealing, studies and applications."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations, product
from typing import Any

import networkx as nx
import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import Operator, Statevector
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris

from qopt_vq.study.statistics import compute_samples_to_solution

from .result import TOLERANCE, CheckResult, format_assignment


def check_places(place_values: Sequence[float], top: int, bits: int) -> CheckResult:
    """Check that ``bits`` bits with ``place_values`` encode exactly the integers 0 to ``top``."""
    if len(place_values) != bits:
        return CheckResult(False, f"there are {len(place_values)} place values for {bits} bits.")
    state_by_value = {np.dot(place_values, state): state for state in product((0, 1), repeat=bits)}
    for value, state in state_by_value.items():
        if value not in range(top + 1):
            return CheckResult(
                False, f"the bits {state} give {value:g}, which is not among 0 to {top}."
            )
    for value in range(top + 1):
        if value not in state_by_value:
            return CheckResult(False, f"no bits give {value}.")
    return CheckResult(True, f"the bits reach every number from 0 to {top}, and no other.")


def check_ising(
    qubo: Callable[[int, int], float], h0: float, h1: float, J: float, constant: float
) -> CheckResult:
    """Check that an Ising model of two spins z = 1 − 2x has a QUBO's energy in every state."""
    for x0, x1 in product((0, 1), repeat=2):
        z0, z1 = 1 - 2 * x0, 1 - 2 * x1
        energy = h0 * z0 + h1 * z1 + J * z0 * z1 + constant
        if not np.isclose(energy, qubo(x0, x1)):
            context = f"x0={x0}, x1={x1} is z0={z0}, z1={z1}"
            return CheckResult(
                False, f"{context}. The QUBO gives {qubo(x0, x1):g}, but you get {energy:g}."
            )
    return CheckResult(True, "the energies agree in all four states.")


def check_edge_gate(build_circuit: Callable[[float], QuantumCircuit]) -> CheckResult:
    """Check that ``build_circuit(gamma)`` is exp(−iγ Z₀Z₁) in CX and RZ gates, up to a phase."""
    for gamma in 0.3, -1.1:
        circuit = build_circuit(gamma)
        if not isinstance(circuit, QuantumCircuit):
            return CheckResult(False, "the function must return the circuit.")
        if circuit.num_qubits != 2 or not {*circuit.count_ops()} <= {"cx", "rz", "barrier"}:
            return CheckResult(False, "the circuit must have two qubits, and only cx and rz gates.")
        matrix = Operator(circuit).data
        for state, expected_phase in enumerate([0, 2 * gamma, 2 * gamma, 0]):
            context = f"at gamma={gamma}, |{state:02b}⟩"
            output_state = np.abs(matrix[:, state]).argmax()
            if output_state != state:
                return CheckResult(
                    False, f"{context} becomes |{output_state:02b}⟩, but only its phase may change."
                )
            phase = matrix[state, state] / matrix[0, 0]
            if not np.isclose(phase, np.exp(1j * expected_phase)):
                phase_text = f"gets the phase {np.angle(phase):.3g} relative to |00⟩"
                return CheckResult(
                    False, f"{context} {phase_text}, but should get {expected_phase:.3g}."
                )
    return CheckResult(True, "each state gets the phase of its energy.")


def check_ring_angles(gamma: float, beta: float, share: float) -> CheckResult:
    """Check that one QAOA layer cuts at least the fraction ``share`` of a 6-cycle's edges."""
    circuit, ring = QuantumCircuit(6), nx.cycle_graph(6)
    circuit.h(range(6))
    for edge in ring.edges:
        circuit.rzz(2 * gamma, *edge)
    circuit.rx(2 * beta, range(6))
    # All edges are equivalent by symmetry.
    cut_fraction = Statevector(circuit).probabilities([0, 1])[1:3].sum()
    return CheckResult(
        bool(cut_fraction >= share),
        f"the mean fraction of edges cut is {cut_fraction:.4f}, and the target is {share}.",
    )


def check_gap(gap: Callable[[float, float], float]) -> CheckResult:
    """Check a formula ``gap(s, h)`` for the gap of −(1 − s)X + s·h·Z."""

    def compute_expected(s: float, h: float) -> float:
        return float(np.ptp(np.linalg.eigvalsh([[s * h, s - 1], [s - 1, -s * h]])))

    return _compare_functions(gap, compute_expected, product([0, 1, 0.5, 0.8], [1, 0.25, -2]))


def check_embedding(
    chains: Mapping[Any, Sequence[int]], problem: nx.Graph, chip: nx.Graph
) -> CheckResult:
    """Check that ``chains`` is an embedding of the graph ``problem`` in the QPU's graph ``chip``.

    ``chains`` maps each node of ``problem`` to a list of qubits. The chains must be connected and
    disjoint, and a coupler must join the chains of every two adjacent nodes.
    """
    for name in problem:
        if not isinstance(chain_qubits := chains.get(name, ()), Iterable):
            return CheckResult(
                False, f"{name}'s chain must be a list of qubits, such as [{chain_qubits}]."
            )
        chain = set(chain_qubits)
        if not chain or not chain <= set(chip):
            return CheckResult(False, f"{name} needs a chain from among the qubits {sorted(chip)}.")
        if not nx.is_connected(chip.subgraph(chain)):
            return CheckResult(
                False, f"{name}'s chain {sorted(chain)} is not connected by couplers."
            )
    for first, second in combinations(problem, 2):
        if shared_qubits := {*chains[first]} & {*chains[second]}:
            return CheckResult(False, f"{first} and {second} both use qubit {min(shared_qubits)}.")
    for first, second in problem.edges:
        if not any(chip.has_edge(*pair) for pair in product(chains[first], chains[second])):
            return CheckResult(False, f"no coupler joins the chains of {first} and {second}.")
    return CheckResult(True, f"it takes {sum(len({*chains[name]}) for name in problem)} qubits.")


def check_chain_strength(strength: float, energy: Callable[..., float]) -> CheckResult:
    """Check that the chain is intact in every ground state at ``strength``, but not at 90% of it.

    ``energy`` is a function of spins, without the chain. Its first two spins are the chain.
    """
    names = [*inspect.signature(energy).parameters]

    def describe_broken_ground_state(strength: float) -> str:
        states = product((1, -1), repeat=len(names))
        energies = {z: energy(*z) - strength * z[0] * z[1] for z in states}
        ground_threshold = min(energies.values()) + TOLERANCE
        broken_states = [
            z for z, value in energies.items() if z[0] != z[1] and value <= ground_threshold
        ]
        return format_assignment(zip(names, broken_states[0], strict=True)) if broken_states else ""

    if not np.isfinite(strength):
        return CheckResult(False, "the strength must be a finite number.")
    if state := describe_broken_ground_state(strength):
        return CheckResult(False, f"{state} is a ground state, and its chain is broken.")
    if not describe_broken_ground_state(0.9 * strength):
        return CheckResult(
            False, f"the chain is intact, but also at the lower strength {0.9 * strength:g}."
        )
    return CheckResult(
        True, "the chain is intact in every ground state, but not at 90% of this strength."
    )


def check_samples_needed(samples: Callable[[float], float]) -> CheckResult:
    """Check that ``samples(p)`` trials of success probability p succeed 99% of the time."""
    for p in 0.5, 0.1, 0.001:
        count, expected_count = np.float64(samples(p)), compute_samples_to_solution(p)
        # The tolerance admits −4.6 for ln 0.01.
        if not np.isclose(count, [expected_count, np.ceil(expected_count)], rtol=2e-3).any():
            probability_text = f"contain an optimum with probability {1 - (1 - p) ** count:.5g}"
            return CheckResult(
                False, f"at p={p}, your {count:g} samples {probability_text}, instead of 0.99."
            )
    return CheckResult(True, "that many samples contain an optimum with 99% probability.")


def check_ratio(ratio: Callable[..., float]) -> CheckResult:
    """Check ``ratio(cuts, counts, best)``, the approximation ratio of a histogram of cuts."""
    cases = [([6, 8], [3, 1], 8), ([0, 5, 9], [1, 7, 2], 12)]
    return _compare_functions(
        ratio, lambda cuts, counts, best: np.repeat(cuts, counts).mean() / best, cases
    )


def check_typical_time(typical: Callable[..., float]) -> CheckResult:
    """Check ``typical(times)``, the median over instances of which some are unsolved."""
    times = [[1, 9, 2], [4, np.inf, 1, np.inf, 2], [np.inf, 3, np.inf]]
    return _compare_functions(typical, np.median, zip(times))


def check_iris_prototypes(prototypes: Sequence[int], correct: int) -> CheckResult:
    """Check that three iris ``prototypes`` classify at least ``correct`` of 150 rows correctly."""
    X, y = load_iris(return_X_y=True)
    if np.shape(prototypes) != (3,) or not {*prototypes} <= {*range(len(y))}:
        return CheckResult(False, "choose three flowers by their rows, from 0 to 149.")
    prototype_indices = np.array(prototypes, int)
    distances, same_class = cdist(X, X[prototype_indices]), y[:, None] == y[prototype_indices]
    nearest = [
        np.where(class_mask, distances, np.inf).min(axis=1)
        for class_mask in (same_class, ~same_class)
    ]
    misclassified = np.flatnonzero(nearest[0] >= nearest[1] - TOLERANCE)  # a tie is an error
    summary = f"{len(y) - len(misclassified)} flowers are correct."
    if len(y) - len(misclassified) >= correct:
        return CheckResult(True, summary)
    nearest_other_class = prototype_indices[
        np.where(same_class, np.inf, distances)[misclassified[0]].argmin()
    ]
    return CheckResult(
        False,
        f"only {summary} Flower {misclassified[0]} is nearest to prototype {nearest_other_class}, "
        "which has another class.",
    )


def check_code_qubo(matrix: Callable[..., Any]) -> CheckResult:
    """Check that a @ matrix(basis, x) @ a + x @ x is |x − basis @ a|² for all bits a."""
    basis, x = np.array([[1.0, 2, 0], [-1, 3, 2]]), np.array([2.0, -1])
    qubo_matrix = np.asarray(matrix(basis.copy(), x.copy()), float)
    context = f"for basis={basis.tolist()} and x={x.tolist()}"
    if qubo_matrix.shape != (3, 3):
        return CheckResult(
            False, f"{context} there are 3 bits, but the matrix has shape {qubo_matrix.shape}."
        )
    for bits in product((0, 1), repeat=3):
        energy, error = bits @ qubo_matrix @ bits + x @ x, np.sum((x - basis @ bits) ** 2)
        if not np.isclose(energy, error):
            return CheckResult(
                False, f"{context}, a={bits} has error {error:g}, but you get {energy:g}."
            )
    return CheckResult(True, "every code's energy is its squared error.")


def check_correction(corrected: Callable[..., float]) -> CheckResult:
    """Check ``corrected(decoded, kept, kept_decoded)``, a mean without its compression's bias."""

    def compute_expected(decoded: Any, kept: Any, kept_decoded: Any) -> float:
        return np.mean(decoded) + np.mean(kept - kept_decoded)

    cases = [([1, 2, 3, 6], [2, 5], [1, 2]), ([4, 0, 7, 1, 3], [3, 1, 5], [4, 0, 7])]
    return _compare_functions(corrected, compute_expected, cases)


def _compare_functions(
    submitted: Callable[..., Any], reference: Callable[..., Any], cases: Iterable[Any]
) -> CheckResult:
    """Compare ``submitted`` with ``reference`` on ``cases``. Lists are passed as new arrays."""
    names = inspect.signature(submitted).parameters
    for case in cases:
        actual, expected = (
            np.asarray(
                function(
                    *(np.array(argument) if np.ndim(argument) else argument for argument in case)
                ),
                float,
            )
            for function in (submitted, reference)
        )
        context = format_assignment(zip(names, case, strict=False))
        if np.isnan(actual).all():
            return CheckResult(
                False, f"for {context} you get None or nan, but the answer is {expected:g}."
            )
        if actual.ndim or not np.isclose(actual, expected):
            return CheckResult(
                False,
                f"for {context} you get {actual.round(4)}, but the answer is {expected.round(4)}.",
            )
    return CheckResult(True, "it agrees in every case tried.")
