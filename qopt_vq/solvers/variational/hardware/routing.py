"""Swap networks, which make every pair of variables adjacent on a line of a device's qubits.

See Kivlichan et al., "Quantum Simulation of Electronic Structure with Linear Depth and
Connectivity", and Weidenfeller et al., "Scaling of the quantum approximate optimization algorithm
on superconducting qubit based hardware".
"""

from collections import defaultdict
from collections.abc import Collection
from heapq import nsmallest
from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.passmanager import BasePassManager
from qiskit.transpiler import Target
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from qopt_vq._utils.typing import IntArray

from .device import compute_circuit_cost, compute_gate_loss, compute_idle_loss_rate
from .layout import accepts_layout, make_fixed_layout_manager
from .scheduling import Support

_BEAM_WIDTH = 1000  # partial lines kept; several per qubit of current devices
_IDLE_FRACTION = 0.25  # the approximate fraction of a swap network's duration that a qubit idles
_MAX_ORDERED_DENSITY = 0.5  # a denser graph needs nearly all rounds of swaps, in any order
_MAX_ORDERED_QUBITS = 200  # a step of the search for an order takes a time of qubits³
_ORDER_STEPS_PER_QUBIT = 40
_WEIGHT_DECAY, _MIN_GAIN = 0.95, 1e-4


class SwapNetworkStep(NamedTuple):
    """Two neighbouring wires, the pair of variables on them, and whether these then swap."""

    wires: tuple[int, int]
    pair: tuple[int, int]
    swap: bool


def build_swap_network(
    qubit_count: int, coupled_pairs: Collection[Support]
) -> tuple[list[int], list[SwapNetworkStep]]:
    """Return the variable that starts on each wire, and steps that join each coupled pair once.

    Rounds of swaps on the even and the odd neighbours in turn reverse the line, and make each pair
    adjacent once. Reversed, the steps do the same and restore the order. A swap is omitted
    if no coupling comes before it, or none after it.
    """
    first_line = _order_variables(qubit_count, coupled_pairs)
    line, steps = first_line.copy(), []
    for round_index in range(qubit_count):
        for k in range(round_index % 2, qubit_count - 1, 2):
            # With the even wire always first, the one-qubit gates between two rounds cancel.
            wires = (k + 1, k) if k % 2 else (k, k + 1)
            steps.append(SwapNetworkStep(wires, (min(line[k : k + 2]), max(line[k : k + 2])), True))
            line[k], line[k + 1] = line[k + 1], line[k]
    line = first_line
    for forward in True, False:
        kept_steps, used_wires = [], set[int]()
        for step in steps:
            if used_wires.isdisjoint(step.wires):
                if forward:  # the two variables start out swapped instead
                    i, j = step.wires
                    line[i], line[j] = line[j], line[i]
                if step.pair not in coupled_pairs:
                    continue
                step = step._replace(swap=False)
            used_wires.update(step.wires)
            kept_steps.append(step)
        steps = kept_steps[::-1]
    return line, steps


def _order_variables(qubit_count: int, coupled_pairs: Collection[Support]) -> list[int]:
    """Return a first order of the line after which few rounds of swaps join all coupled pairs.

    A local search exchanges two variables per step, to join every pair one round earlier than the
    best order so far does. At a local minimum it raises the weights of the pairs that are late.
    Compare Matsuo, Yamashita and Egger, "A SAT approach to the initial mapping problem in SWAP
    gate insertion for commuting gates".
    """
    max_pair_count = _MAX_ORDERED_DENSITY * qubit_count * (qubit_count - 1) / 2
    if not 0 < len(coupled_pairs) <= max_pair_count or qubit_count > _MAX_ORDERED_QUBITS:
        return list(range(qubit_count))
    adjacency = np.zeros((qubit_count, qubit_count), np.float32)
    adjacency[tuple(np.transpose(list(coupled_pairs)))] = 1
    adjacency += adjacency.T
    order = reverse_cuthill_mckee(sparse.csr_array(adjacency), symmetric_mode=True).copy()
    meeting_rounds, weights = _compute_meeting_rounds(qubit_count), adjacency.copy()
    best_order, best_round = order.tolist(), qubit_count
    for _ in range(_ORDER_STEPS_PER_QUBIT * qubit_count):
        wire_weights = weights[order][:, order]
        if (last_round := int(meeting_rounds[wire_weights > 0].max())) < best_round:
            best_order, best_round = order.tolist(), last_round
            is_late = (meeting_rounds >= best_round).astype(np.float32)
        if best_round <= 1:  # the pairs are neighbours on the line
            break
        costs = wire_weights @ is_late  # of the variable on each wire, if it were on each wire
        gains = costs.diagonal()[:, None] - costs - wire_weights * is_late
        gains = gains + gains.T
        i, j = divmod(int(gains.argmax()), qubit_count)
        if gains[i, j] > _MIN_GAIN:
            order[[i, j]] = order[[j, i]]
        else:
            weights[np.ix_(order, order)] += (wire_weights > 0) * is_late
            weights = adjacency + _WEIGHT_DECAY * (weights - adjacency)
    return best_order


def _compute_meeting_rounds(qubit_count: int) -> IntArray:
    """Return the round in which the variables that start on two wires are swapped."""
    line, rounds = np.arange(qubit_count), np.zeros((qubit_count, qubit_count), np.int16)
    for round_index in range(qubit_count):
        left = np.arange(round_index % 2, qubit_count - 1, 2)
        rounds[line[left], line[left + 1]] = round_index
        line[left], line[left + 1] = line[left + 1], line[left]
    return rounds + rounds.T


def find_best_line(
    target: Target, qubit_count: int, gates_per_edge: float, idle_seconds: float
) -> list[int] | None:
    """Return the line of qubits with the lowest loss that a beam search finds, or None.

    Each coupler runs ``gates_per_edge`` two-qubit gates, and each qubit idles for ``idle_seconds``.
    """
    edge_losses: dict[int, dict[int, float]] = defaultdict(dict)
    qubit_losses = [
        idle_seconds * compute_idle_loss_rate(target, qubit) for qubit in range(target.num_qubits)
    ]
    for name, instructions in target.items():
        for qubits, properties in instructions.items():
            loss = compute_gate_loss(properties)
            if qubits and len(qubits) == 2:
                for i, j in qubits, qubits[::-1]:
                    edge_losses[i][j] = min(
                        edge_losses[i].get(j, float("inf")), gates_per_edge * loss
                    )
            elif qubits and name in ("sx", "measure"):
                qubit_losses[qubits[0]] += loss * (gates_per_edge if name == "sx" else 1)
    beam = [(qubit_losses[qubit], [qubit]) for qubit in edge_losses]
    for _ in range(qubit_count - 1):
        extended_lines = (
            (loss + edge_loss + qubit_losses[qubit], [*line, qubit])
            for loss, line in beam
            for qubit, edge_loss in edge_losses[line[-1]].items()
            if qubit not in line
        )
        beam = nsmallest(_BEAM_WIDTH, extended_lines)
    return beam[0][1] if beam else None


def make_line_pass_manager(
    manager: BasePassManager, target: Target, circuit: QuantumCircuit
) -> BasePassManager:
    """Return a copy of a preset pass manager that lays this swap network on the best line.

    A pass manager that is not a preset, or that has an initial layout, is returned unchanged.
    """
    if not accepts_layout(manager):
        return manager
    qubit_count, cost = circuit.num_qubits, compute_circuit_cost(circuit, None)
    line = find_best_line(
        target,
        qubit_count,
        cost.two_qubit_gates / (qubit_count - 1),
        _IDLE_FRACTION * cost.duration,
    )
    if line is None:
        return manager
    pairs = (instruction.qubits for instruction in circuit.data if len(instruction.qubits) == 2)
    needs_routing = any(
        abs(circuit.find_bit(a).index - circuit.find_bit(b).index) != 1 for a, b in pairs
    )
    return make_fixed_layout_manager(manager, target, line, needs_routing=needs_routing)
