"""QAOA's expected energy without a state vector, for a product initial state."""

from functools import cached_property

import numpy as np
from scipy import sparse

from qopt_vq._utils.threads import raise_if_cancelled
from qopt_vq._utils.typing import FloatArray
from qopt_vq.kernels.belief_propagation import FactorGraph, LayeredCircuit
from qopt_vq.kernels.depth_one import compute_depth_one_energy
from qopt_vq.model.ising import compute_ising_fields
from qopt_vq.model.qubo import Qubo

from .hamiltonian import get_higher_terms, list_spin_terms

MAX_MESSAGE_VALUES = 2**23  # over all messages: under 1 GB in all, and seconds per energy
MAX_HIGHER_ORDER_REPS = 5  # at a few angles, a cubic factor takes 16^reps values
MESSAGE_LIMIT_TEXT = (
    f"It takes 4^reps values for each qubit of each term, up to {MAX_MESSAGE_VALUES:,} in all, and "
    f"up to reps={MAX_HIGHER_ORDER_REPS} for a polynomial. Train fewer layers, and pass their "
    "angles as rows of initial_point, with max_evaluations=0."
)
_DIFFERENCE_STEP = 1e-7  # for the gradient; the energy has about 14 digits


def is_within_message_limit(reps: int, message_count: int, *, is_higher_order: bool) -> bool:
    """Return whether ``message_count`` messages, of 4^reps values each, are affordable."""
    return message_count * 4**reps <= MAX_MESSAGE_VALUES and not (
        is_higher_order and reps > MAX_HIGHER_ORDER_REPS
    )


class PropagationEstimator:
    """Implements ``Estimator`` by belief propagation, or at depth 1 by the closed form.

    ``hamiltonian`` has a mean of 0. ``fields`` and ``angle_map`` are those of ``QAOASimulator``.
    Qubit k starts as 1 with ``bit_probabilities[k]``, and the mixer rotates it about that state.
    """

    def __init__(
        self,
        hamiltonian: Qubo,
        fields: FloatArray,
        angle_map: FloatArray,
        bit_probabilities: FloatArray,
        reps: int,
        *,
        allows_closed_form: bool = True,
    ) -> None:
        self._hamiltonian, self._angle_map, self._reps = hamiltonian, angle_map, reps
        self._ising_fields, self._delta_fields = compute_ising_fields(hamiltonian), -fields / 2
        self._states = np.sqrt(np.c_[1 - bit_probabilities, bit_probabilities])
        self._mixer_axes = 2 * self._states[:, :, None] * self._states[:, None] - np.eye(2)
        self._has_closed_form = (
            allows_closed_form and reps == 1 and not get_higher_terms(hamiltonian)
        )
        self._last_energy = 0.0

    @cached_property
    def is_exact(self) -> bool:
        """Whether the energies are exact, at all angles."""
        return self._has_closed_form or self._graph.has_tree_light_cones(self._reps)

    def compute_expectation(self, angles: FloatArray) -> float:
        self._last_energy = self._compute_energy(angles)
        return self._last_energy

    def compute_gradient(self, angles: FloatArray) -> FloatArray:
        energies = [
            self._compute_energy(point) for point in angles + _DIFFERENCE_STEP * np.eye(len(angles))
        ]
        return (np.array(energies) - self._last_energy) / _DIFFERENCE_STEP

    @cached_property
    def _graph(self) -> FactorGraph:
        return FactorGraph(self._hamiltonian.num_variables, list_spin_terms(self._hamiltonian))

    @cached_property
    def _couplings(self) -> sparse.csr_array:
        upper = self._hamiltonian.quadratic / 4
        return (upper + upper.T).tocsr().sorted_indices()

    def _compute_energy(self, angles: FloatArray) -> float:
        raise_if_cancelled()
        gamma, delta, beta = self._angle_map @ angles.reshape(-1, self._reps)
        phases = np.outer(gamma, self._ising_fields) + np.outer(delta - gamma, self._delta_fields)
        beta = beta[:, None, None, None]
        mixers = np.cos(beta) * np.eye(2) + 1j * np.sin(beta) * self._mixer_axes
        gates = mixers * np.exp(phases[..., None, None] * np.array([-1j, 1j]))
        circuit = LayeredCircuit(self._states, gamma, gates)
        if self._has_closed_form:
            return compute_depth_one_energy(self._ising_fields, self._couplings, circuit)
        return self._graph.compute_energy(self._ising_fields, circuit)
