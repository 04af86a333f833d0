"""Keeping a model on the device's qubits for which it was written."""

import copy
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from qiskit.passmanager import BasePassManager
from qiskit.transpiler import PassManager, StagedPassManager, Target
from qiskit.transpiler.passes import SetLayout, VF2PostLayout
from qiskit.transpiler.preset_passmanagers import generate_embed_passmanager

from .device import iterate_passes, list_coupled_qubits
from .scheduling import Support, count_neighbors

_REQUIRED_STAGES = {"init", "layout", "routing", "optimization"}


class NativeLayout(NamedTuple):
    """The physical qubit of each variable, and the pairs of variables that are then coupled."""

    qubits: list[int]
    edges: set[Support]


def find_native_layout(
    supports: Collection[Support], names: Sequence[str], target: Target
) -> NativeLayout | None:
    """Return the layout that the variables' numbers or indices give, if no term needs a swap.

    A variable's number is the end of its name, as in "17" or "x17".
    """
    matches = [re.search(r"(\d+)[\])]?$", name) for name in names]
    numbers = [int(match[1]) for match in matches if match]
    device_edges = list_coupled_qubits(target)
    for qubits in numbers, list(range(len(names))):
        if len(set(qubits)) < len(names) or max(qubits) >= target.num_qubits:
            continue
        indices = {qubit: index for index, qubit in enumerate(qubits)}
        edges: set[Support] = {
            tuple(sorted((indices[a], indices[b])))
            for a, b in device_edges
            if a in indices and b in indices
        }
        if all(
            any(count_neighbors(qubit, support, edges) == len(support) - 1 for qubit in support)
            for support in supports
        ):
            return None if _is_counted_chain(supports, qubits) else NativeLayout(qubits, edges)
    return None


def _is_counted_chain(supports: Collection[Support], qubits: list[int]) -> bool:
    """Return whether the model is a chain numbered from 0 or 1, which names no device's qubits."""
    numbers = ([qubits[index] for index in support] for support in supports)
    return max(qubits) <= len(qubits) and all(max(row) - min(row) < len(row) for row in numbers)


def accepts_layout(manager: BasePassManager) -> bool:
    """Return whether ``manager`` is a preset pass manager without an initial layout."""
    layouts = [task.layout for task in iterate_passes(manager) if isinstance(task, SetLayout)]
    is_preset = isinstance(manager, StagedPassManager) and set(manager.stages) >= _REQUIRED_STAGES
    return is_preset and layouts == [None]


def make_fixed_layout_manager(
    manager: BasePassManager, target: Target, qubits: list[int], *, needs_routing: bool = False
) -> BasePassManager:
    """Return a copy of a pass manager that ``accepts_layout``, which puts wire k on qubits[k]."""
    manager = copy.copy(manager)
    manager.init = None  # this stage would remove a swap network's swaps
    manager.layout = PassManager(SetLayout(qubits)) + generate_embed_passmanager(target)
    if not needs_routing:
        manager.routing = None  # this stage would move the circuit to other qubits
        if manager.optimization:  # and so would this pass, at level 3
            tasks = manager.optimization.to_flow_controller().tasks
            manager.optimization = PassManager([task for task in tasks if not _moves_qubits(task)])
    return manager


def _moves_qubits(task: object) -> bool:
    return isinstance(task, VF2PostLayout) or any(map(_moves_qubits, getattr(task, "tasks", ())))
