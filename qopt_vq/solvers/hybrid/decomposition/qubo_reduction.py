"""Exact reductions of an unconstrained subproblem, so that more variables fit in the qubits.

A bit is fixed if its field dominates its couplings. A bit with at most two neighbours is minimised
out, which leaves a quadratic function of those neighbours.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import FloatArray, IntArray
from qopt_vq.model.model import Model

#: A removed variable, with its linear coefficient and its couplings at the time of removal.
type _Removal = tuple[int, float, dict[int, float]]


@dataclass(frozen=True)
class QuboReduction:
    """A ``model`` over the ``kept`` variables, whose optima extend to optima of the original."""

    model: Model
    kept: IntArray
    removals: list[_Removal]

    def restore(self, points: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return rows of all variables. A tie is broken at random, to move along plateaus."""
        x = np.zeros((len(self.kept) + len(self.removals), len(points)))
        x[self.kept] = points.T
        tie_values = rng.random(len(self.removals)) < 0.5
        for (variable, linear, couplings), tie_value in zip(
            reversed(self.removals), tie_values, strict=True
        ):
            field = linear + sum(coupling * x[other] for other, coupling in couplings.items())
            x[variable] = field <= 0 if tie_value else field < 0
        return x.T


def attach_trees(
    couplings: sparse.csr_array,
    variables: IntArray,
    size: int,
    excluded: IntArray,
    rng: np.random.Generator,
) -> IntArray:
    """Extend ``variables`` to at most ``size``, by trees that ``reduce_qubo`` removes entirely.

    Each added variable is coupled to exactly one that precedes it, so it needs no qubit. See Hamze
    and de Freitas, "From fields to trees".
    """
    neighbors, counts = np.unique(couplings[variables].indices, return_counts=True)
    selected = variables.tolist()
    # The number of selected neighbours, or 2 for a variable that cannot be added.
    neighbor_counts = dict(zip(neighbors.tolist(), counts.tolist(), strict=True))
    neighbor_counts |= dict.fromkeys([*selected, *excluded.tolist()], 2)
    frontier = [variable for variable, count in neighbor_counts.items() if count == 1]
    while frontier and len(selected) < size:
        index = int(rng.random() * len(frontier))
        frontier[index], frontier[-1] = frontier[-1], frontier[index]
        if neighbor_counts[variable := frontier.pop()] != 1:
            continue
        selected.append(variable)
        neighbor_counts[variable] = 2
        start, stop = couplings.indptr[variable : variable + 2]
        for neighbor in couplings.indices[start:stop].tolist():
            neighbor_counts[neighbor] = count = neighbor_counts.get(neighbor, 0) + 1
            if count == 1:
                frontier.append(neighbor)
    return np.array(selected)


def reduce_qubo(model: Model) -> QuboReduction:
    """Reduce a model that has only binary variables and no rows."""
    size = model.num_variables
    linear = (model.linear + model.quadratic.diagonal()).tolist()
    neighbors: dict[int, dict[int, float]] = {variable: {} for variable in range(size)}
    pairs = sparse.triu(model.quadratic, 1, "coo")
    for i, j, coupling in zip(
        pairs.row.tolist(), pairs.col.tolist(), pairs.data.tolist(), strict=True
    ):
        _add_coupling(neighbors, i, j, coupling)
    removals: list[_Removal] = []
    pending = dict.fromkeys(range(size))
    while pending:
        variable, _ = pending.popitem()
        field, couplings = linear[variable], neighbors[variable]
        is_zero = field + sum(c for c in couplings.values() if c < 0) >= 0
        is_one = field + sum(c for c in couplings.values() if c > 0) <= 0
        if not (is_zero or is_one or len(couplings) <= 2):
            continue
        removals.append((variable, field, neighbors.pop(variable)))
        if is_zero:
            gains = [0.0] * len(couplings)
        elif is_one:
            gains = list(couplings.values())
        else:
            gains = [min(field + c, 0) - min(field, 0) for c in couplings.values()]
            if len(couplings) == 2:
                joint_gain = min(field + sum(couplings.values()), 0) - min(field, 0)
                first, second = couplings
                _add_coupling(neighbors, first, second, joint_gain - sum(gains))
        for other, gain in zip(couplings, gains, strict=True):
            linear[other] += gain
            del neighbors[other][variable]
            pending[other] = None
    kept = np.array(list(neighbors), int)
    return QuboReduction(_build_model(model, kept, linear, neighbors), kept, removals)


def _add_coupling(neighbors: dict[int, dict[int, float]], i: int, j: int, value: float) -> None:
    total = neighbors[i].pop(j, 0.0) + value
    neighbors[j].pop(i, None)
    if total:
        neighbors[i][j] = neighbors[j][i] = total


def _build_model(
    source: Model, kept: IntArray, linear: list[float], neighbors: dict[int, dict[int, float]]
) -> Model:
    entries = [(i, j, c) for i, row in neighbors.items() for j, c in row.items() if i < j]
    first, second, values = np.array(entries, float).reshape(-1, 3).T
    indices = np.searchsorted(kept, first), np.searchsorted(kept, second)
    return replace(
        source,
        names=source.names[kept],
        lower=source.lower[kept],
        upper=source.upper[kept],
        integer_mask=source.integer_mask[kept],
        linear=np.array(linear)[kept],
        quadratic=sparse.csr_array((values, indices), (len(kept), len(kept))),
        constraint_matrix=sparse.csr_array((0, len(kept))),
    )
