"""QAOA's expected energy after one layer, in a closed form that is exact on any quadratic model.

The formula of Ozaeta, van Dam and McMahon, "Expectation values from the single-layer quantum
approximate optimization algorithm on Ising problems", is extended to any product state and any
one-qubit gates. A coupling's angle is x = 2γJ. Where a qubit's ket and bra differ, each neighbour
with the mean spin m contributes the factor cos x − i·m·sin x.
"""

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import Array, FloatArray, IntArray

from .belief_propagation import LayeredCircuit
from .jit import kernel

_MAX_STEPS_PER_CALL = 2**23  # about 0.1 s, after which Python can handle a signal


def compute_depth_one_energy(
    fields: FloatArray, couplings: sparse.csr_array, circuit: LayeredCircuit
) -> float:
    """Return ⟨Σ hᵢZᵢ + Σ JᵢⱼZᵢZⱼ⟩. ``couplings`` is symmetric, with sorted indices."""
    states, gates = circuit.initial_states, circuit.gates[0]
    observables = gates.conj().mT @ (gates * [[1], [-1]])  # Z, before the gate
    probabilities = np.square(np.abs(states))
    diagonals = probabilities * observables[:, (0, 1), (0, 1)].real
    coherences = (states[:, 0] * states[:, 1].conj() * observables[:, 1, 0]).astype(complex)
    qubit_terms = fields, probabilities[:, 0] - probabilities[:, 1], diagonals, coherences
    indptr, indices = couplings.indptr.astype(np.int64), couplings.indices.astype(np.int64)
    angles = 2 * circuit.gammas[0] * couplings.data
    graph = indptr, indices, couplings.data, np.cos(angles), np.sin(angles)
    step = max(1, _MAX_STEPS_PER_CALL // (1 + int(np.diff(indptr).max()) ** 2))
    return sum(
        _sum_terms(*graph, *qubit_terms, start, min(start + step, len(fields)))
        for start in range(0, len(fields), step)
    )


@kernel
def _sum_terms(
    indptr: IntArray,
    indices: IntArray,
    couplings: FloatArray,
    cos: FloatArray,
    sin: FloatArray,
    fields: FloatArray,
    mean_spins: FloatArray,
    diagonals: FloatArray,
    coherences: Array,
    start: int,
    stop: int,
) -> float:
    """Sum the fields of qubits ``start`` to ``stop``, and their couplings to later qubits."""
    energy, qubit_count = 0.0, len(fields)
    for a in range(start, stop):
        coherence, mean_a = coherences[a], diagonals[a, 0] + diagonals[a, 1]
        for edge in range(indptr[a], indptr[a + 1]):
            b = indices[edge]
            coherence *= complex(cos[edge], -mean_spins[b] * sin[edge])
            if b < a:
                continue
            # The coherence of a alone, of b alone, and of both in the same and in opposite senses.
            only_a, only_b = coherences[a], coherences[b]
            same, opposite = only_a * only_b, only_a * only_b.conjugate()
            i, j = indptr[a], indptr[b]
            while i < indptr[a + 1] or j < indptr[b + 1]:  # merge the two lists of neighbours
                next_a = indices[i] if i < indptr[a + 1] else qubit_count
                next_b = indices[j] if j < indptr[b + 1] else qubit_count
                cos_a, sin_a = (cos[i], sin[i]) if next_a <= next_b else (1.0, 0.0)
                cos_b, sin_b = (cos[j], sin[j]) if next_b <= next_a else (1.0, 0.0)
                i, j, c = i + (next_a <= next_b), j + (next_b <= next_a), min(next_a, next_b)
                if c not in (a, b):
                    m, cosines, sines = mean_spins[c], cos_a * cos_b, sin_a * sin_b
                    only_a *= complex(cos_a, -m * sin_a)
                    only_b *= complex(cos_b, -m * sin_b)
                    same *= complex(cosines - sines, -m * (sin_a * cos_b + cos_a * sin_b))
                    opposite *= complex(cosines + sines, -m * (sin_a * cos_b - cos_a * sin_b))
            mean_b = diagonals[b, 0] + diagonals[b, 1]
            only_a *= complex(mean_b * cos[edge], (diagonals[b, 1] - diagonals[b, 0]) * sin[edge])
            only_b *= complex(mean_a * cos[edge], (diagonals[a, 1] - diagonals[a, 0]) * sin[edge])
            interference = 2 * (only_a + only_b + same + opposite).real
            energy += couplings[edge] * (mean_a * mean_b + interference)
        energy += fields[a] * (mean_a + 2 * coherence.real)
    return energy
