"""QAOA's expected energy at any width, by belief propagation over trajectories.

A qubit's trajectory holds, for each layer, its spin in the ket and in the bra: one of 4 values.
One-qubit gates weight the trajectories, and a term of the Hamiltonian is a factor that joins those
of its qubits. The result is exact if every light cone is a tree. Compare Basso, Farhi, Marwaha,
Villalonga and Zhou, "The Quantum Approximate Optimization Algorithm at High Depth for MaxCut on
Large-Girth Regular Graphs and the Sherrington-Kirkpatrick Model".

In each layer a factor is a short sum of products, Σᵣ Πⱼ Uⱼ(spinⱼ, r). So a message is a Kronecker
transform to the indices r, a product, and a transform back. By unitarity, the messages of round k
need only the first k layers, so the last round dominates: O(p·4ᵖ) per term at depth p.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray

#: The coefficient of each product of Z operators, keyed by its qubits in ascending order.
type SpinTerms = Mapping[tuple[int, ...], float]

_BATCH_VALUES = 2**14  # complex numbers per array operation, which then stays in the L2 cache
_EQUAL_SPINS = slice(None, None, 3)  # the values of a layer at which ket and bra agree
_HADAMARD = np.array([[1, 1], [1, -1]], complex)
# The qubits of a three-qubit factor that its cubic term and each of its couplings act on.
_TRIPLE_MASKS = np.array([[1, 1, 1], [0, 1, 1], [1, 0, 1], [1, 1, 0]])
_TRIPLE_SIGNS = (-1.0) ** (_TRIPLE_MASKS @ np.array(list(product((0, 1), repeat=3))).T)
# A rank-2 form is used within these bounds on its error and on the cancellation between its terms.
_MAX_RESIDUAL, _MAX_CANCELLATION = 1e-12, 6.0
_MIN_MESSAGE = 1e-40  # replaces an exact zero, so that a message can be divided out of a product


class LayeredCircuit(NamedTuple):
    """A product state, and then per layer exp(−iγ·terms) followed by a gate on each qubit.

    The shapes are (qubit_count, 2), (depth,) and (depth, qubit_count, 2, 2).
    """

    initial_states: Array
    gammas: FloatArray
    gates: Array


class _Factors(NamedTuple):
    """Factors of one form, a row each. ``masks`` marks the qubits of each column's term."""

    qubits: IntArray
    message_rows: IntArray
    coefficients: FloatArray
    masks: IntArray

    def select_rows(self, rows: IntArray) -> "_Factors":
        return _Factors(
            self.qubits[rows], self.message_rows[rows], self.coefficients[rows], self.masks
        )


class FactorGraph:
    """The terms of degree 2 and above. A cubic term and the couplings within it are one factor."""

    def __init__(self, qubit_count: int, terms: SpinTerms) -> None:
        remaining = dict(terms)
        forms: dict[tuple[int, int], dict[tuple[int, ...], list[float]]] = defaultdict(dict)
        for qubits in sorted(terms, key=len, reverse=True):
            if qubits in remaining:
                row = [remaining.pop(qubits)]
                if len(qubits) == 3:
                    inner = [remaining.pop(qubits[:k] + qubits[k + 1 :], 0.0) for k in range(3)]
                    row += inner if any(inner) else []
                forms[len(qubits), len(row)][qubits] = row
        self._supports = [qubits for form in forms.values() for qubits in form]
        # The messages are sorted by qubit. Each qubit has one more, which is always 1.
        owners = np.array([*range(qubit_count), *(q for qubits in self._supports for q in qubits)])
        message_rows = np.argsort(np.argsort(owners, kind="stable"))
        self._first_rows, self._message_count = message_rows[:qubit_count], len(owners)
        self._groups, start = [], qubit_count
        for (degree, term_count), form in forms.items():
            span = slice(start, start := start + degree * len(form))
            self._groups.append(
                _Factors(
                    qubits=owners[span].reshape(-1, degree),
                    message_rows=message_rows[span].reshape(-1, degree),
                    coefficients=np.array(list(form.values())),
                    masks=_TRIPLE_MASKS if term_count > 1 else np.ones((1, degree), int),
                )
            )

    def has_tree_light_cones(self, depth: int) -> bool:
        """Return whether ``compute_energy`` is exact: no cycle has under 2·depth + 2 factors."""
        qubit_count = len(self._first_rows)
        neighbors: list[list[int]] = [[] for _ in range(qubit_count)]
        for node, qubits in enumerate(self._supports, qubit_count):
            neighbors.append(list(qubits))
            for qubit in qubits:
                neighbors[qubit].append(node)
        is_removed = [False] * len(neighbors)  # no short cycle passes through a finished root
        for root in sorted(range(qubit_count), key=lambda qubit: -len(neighbors[qubit])):
            frontier, visited = [(root, root)], {root}
            for _ in range(2 * depth + 1):
                frontier = [
                    (child, node)
                    for node, parent in frontier
                    for child in neighbors[node]
                    if child != parent and not is_removed[child]
                ]
                expected_count = len(visited) + len(frontier)
                visited.update(node for node, _ in frontier)
                if len(visited) < expected_count:
                    return False
            is_removed[root] = True
        return True

    def compute_energy(self, fields: FloatArray, circuit: LayeredCircuit) -> float:
        """Return the expectation of the terms plus Σ fields[k]·Zₖ at the end of ``circuit``."""
        batches = [batch for group in self._groups for batch in _decompose(group, circuit.gammas)]
        qubit_count = len(self._first_rows)
        # The axes of weights are the qubit, its earlier layers and its current layer.
        weights = _pair_with_conjugate(circuit.initial_states[:, None])
        messages = np.ones((self._message_count, 1), complex)
        products = np.ones((qubit_count, 1), complex)
        for layer, gates in enumerate(circuit.gates):
            beliefs = weights[..., _EQUAL_SPINS] * products[..., None]
            updated = np.ones((self._message_count, 4 ** (layer + 1)), complex)
            for factors, matrices in batches:
                cavities = beliefs[factors.qubits] / messages[factors.message_rows][..., None]
                updated[factors.message_rows] = _compute_messages(cavities, matrices[: layer + 1])
            messages, products = updated, np.multiply.reduceat(updated, self._first_rows)
            transitions = _pair_with_conjugate(gates).mT[:, None]
            weights = (weights[..., None] * transitions).reshape(qubit_count, -1, 4)
        up, down = weights[..., 0] * products, weights[..., 3] * products
        beliefs = np.stack([up + down, up - down])  # weighted by the identity, and by Z
        energy = fields @ beliefs[1].sum(axis=1)
        for factors, matrices in batches:
            # A factor of one term needs only the beliefs that are weighted by Z.
            cavities = beliefs[factors.masks.min() :, factors.qubits]
            transformed = _transform(cavities / messages[factors.message_rows], matrices)
            for mask, coefficients in zip(factors.masks, factors.coefficients.T, strict=True):
                terms = prod(transformed[-1 if has_z else 0, :, k] for k, has_z in enumerate(mask))
                energy += coefficients @ np.sum(terms, axis=1)
        return float(energy.real)


def _compute_messages(cavities: Array, matrices: list[Array]) -> Array:
    """Return each factor's message to each of its qubits, from their beliefs without it."""
    inputs = [*matrices[:-1], matrices[-1][..., _EQUAL_SPINS, :]]
    transformed = _transform(cavities.reshape(*cavities.shape[:2], -1), inputs)
    others = np.roll(transformed, 1, axis=1)
    for shift in range(2, cavities.shape[1]):
        others *= np.roll(transformed, shift, axis=1)
    messages = _transform(others, [matrix.mT for matrix in matrices])
    messages[messages == 0] = _MIN_MESSAGE
    return messages


def _transform(vectors: Array, matrices: list[Array]) -> Array:
    """Multiply by a Kronecker product. Each step maps the leading index and makes it the last."""
    shape = vectors.shape[:-1]
    for matrix in matrices:
        vectors = vectors.reshape(*shape, matrix.shape[-2], -1).mT @ matrix
    return vectors.reshape(*shape, -1)


def _pair_with_conjugate(matrices: Array) -> Array:
    """Return the Kronecker product of each matrix, for the ket, and its conjugate, for the bra."""
    pairs = matrices[..., :, None, :, None] * matrices.conj()[..., None, :, None, :]
    return pairs.reshape(*matrices.shape[:-2], matrices.shape[-2] ** 2, -1)


def _decompose(factors: _Factors, gammas: FloatArray) -> Iterator[tuple[_Factors, list[Array]]]:
    """Yield batches of factors, with matrices of shape (factors, qubits, 4, rank²) per layer."""
    angles = gammas[:, None, None] * factors.coefficients
    if len(factors.masks) == 1:  # exp(−iθ ΠZ) = cos θ − i sin θ ΠZ
        components = np.tile(_HADAMARD, (len(gammas), *factors.qubits.shape, 1, 1))
        components[:, :, 0] *= np.stack([np.cos(angles), -1j * np.sin(angles)], axis=-1)
        yield from _split_into_batches(factors, list(components))
        return
    tensors = np.exp(-1j * angles @ _TRIPLE_SIGNS).reshape(len(gammas), -1, 2, 2, 2)
    components, is_accurate = _decompose_to_rank_two(tensors)
    patterns, pattern_indices = np.unique(is_accurate.T, axis=0, return_inverse=True)
    for index, pattern in enumerate(patterns):
        rows = np.flatnonzero(pattern_indices == index)
        layers = [
            components[layer, rows] if has_rank_two else _expand_to_rank_four(tensors[layer, rows])
            for layer, has_rank_two in enumerate(pattern)
        ]
        yield from _split_into_batches(factors.select_rows(rows), layers)


def _split_into_batches(
    factors: _Factors, layers: list[Array]
) -> Iterator[tuple[_Factors, list[Array]]]:
    matrices = [_pair_with_conjugate(components) for components in layers]
    factor_count, degree = factors.qubits.shape
    step = max(1, _BATCH_VALUES // (degree * prod(matrix.shape[-1] for matrix in matrices)))
    for start in range(0, factor_count, step):
        rows = np.arange(start, min(start + step, factor_count))
        yield factors.select_rows(rows), [matrix[start : start + step] for matrix in matrices]


def _decompose_to_rank_two(tensors: Array) -> tuple[Array, BoolArray]:
    """Return components (..., qubit, spin, r) of 2 × 2 × 2 tensors, and which are accurate.

    Two combinations of a tensor's two slices are singular, and so are outer products. At isolated
    angles the two coincide, and the tensor has rank 3.
    """
    first, second = tensors[..., 0, :, :], tensors[..., 1, :, :]
    with np.errstate(all="ignore"):
        a, c = np.linalg.det(first), np.linalg.det(second)
        b = np.linalg.det(first + second) - a - c
        root = np.sqrt(b * b - 4 * a * c)
        q = -(b + np.where((b.conj() * root).real < 0, -root, root)) / 2
        combinations = np.stack([q, a, c, q], axis=-1).reshape(*q.shape, 2, 2)
        inverses = np.stack([q, -a, -c, q], axis=-1) / (q * q - a * c)[..., None]
        singular = np.einsum("...ri,...ijk->...rjk", combinations, tensors)
        # The row of larger norm is the right vector, and the projections on it are the left one.
        norms = np.square(np.abs(singular)).sum(axis=-1, keepdims=True)
        right = np.take_along_axis(singular, norms.argmax(axis=-2, keepdims=True), axis=-2)
        left = (singular * right.conj()).sum(axis=-1) / norms.max(axis=-2)
        vectors = inverses.reshape(combinations.shape), left.mT, right[..., 0, :].mT
        terms = np.einsum("...ir,...jr,...kr->...ijkr", *vectors)
        is_accurate = (np.abs(terms.sum(axis=-1) - tensors) < _MAX_RESIDUAL) & (
            np.abs(terms).sum(axis=-1) < _MAX_CANCELLATION
        )
    return np.stack(vectors, axis=-3), is_accurate.all(axis=(-3, -2, -1))


def _expand_to_rank_four(tensors: Array) -> Array:
    """Return components whose index r is the pair of the first two spins."""
    selectors = np.repeat(np.eye(2), 2, axis=1), np.tile(np.eye(2), 2)
    return np.stack(np.broadcast_arrays(*selectors, tensors.reshape(-1, 4, 2).mT), axis=1)
