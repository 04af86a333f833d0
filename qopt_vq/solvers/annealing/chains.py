"""Sampling through an embedding, as in Sections 3.3 and 3.4 of the compression paper."""

from collections.abc import Callable
from typing import Any

import dimod
import numpy as np
from dwave.embedding import EmbeddedStructure, broken_chains, majority_vote

from qopt_vq.converters import Qubo
from qopt_vq.model.ising import compute_mean_fields

from .device import Device
from .embedding import Embedding, compute_max_chain_length, list_couplers
from .strengths import estimate_bit_density


class ChainEmbedder:
    """Embeds QUBOs on variables 0 to n − 1 on one device, and unembeds the reads."""

    def __init__(self, embedding: Embedding, device: Device) -> None:
        self.embedding = embedding
        self.longest_chain = compute_max_chain_length(embedding)
        self._variable_by_qubit = {
            qubit: variable for variable, chain in embedding.items() for qubit in chain
        }
        self._structure = EmbeddedStructure(
            list_couplers(device, self._variable_by_qubit), embedding
        )
        self._bias_limits = [
            np.abs(device.properties.get(name, 1.0)).min() for name in ("h_range", "j_range")
        ]

    def sample(
        self,
        submit: Callable[..., dimod.SampleSet],
        qubo: Qubo,
        chain_multiple: float,
        parameters: dict[str, Any],
    ) -> dimod.SampleSet:
        """Call ``submit`` on the embedded model, and resolve broken chains by majority vote.

        The reads have the vectors ``chain_break_fraction`` and ``chain_strength``.
        """
        max_coupling = np.abs(qubo.quadratic.data).max(initial=0) / 4
        strength = chain_multiple * max_coupling or np.abs(qubo.linear).max() / 2
        reads = submit(
            self._build_physical_bqm(qubo, strength),
            **parameters | self._embed_initial_states(parameters),
        )
        chains = list(self.embedding.values())
        physical_samples = (
            np.where(reads.record.sample > 0, np.int8(1), np.int8(-1)),
            reads.variables,
        )
        bits = (majority_vote(physical_samples, chains)[0] > 0).astype(np.int8)
        return dimod.SampleSet.from_samples(
            bits,
            dimod.BINARY,
            qubo.energies(bits),
            info=reads.info,
            num_occurrences=reads.record.num_occurrences,
            chain_break_fraction=broken_chains(physical_samples, chains).mean(axis=1),
            chain_strength=np.full(len(reads), strength),
        )

    def _build_physical_bqm(self, qubo: Qubo, strength: float) -> dimod.BQM:
        """Return the model on the physical qubits, scaled into the device's ranges.

        A penalty's field is large, and cancels the mean field of its couplings. Divided evenly, it
        would break chains whose qubits have unequal numbers of couplers. So each qubit gets the
        part that cancels the mean field of its own couplers, and only the remainder is divided
        evenly. The energy of every state with unbroken chains is unchanged.
        """
        bit_density, pairs = estimate_bit_density(qubo), qubo.quadratic.tocoo()
        fields, couplings = (
            compute_mean_fields(qubo, bit_density) / 2,
            (pairs.row, pairs.col, pairs.data / 4),
        )
        logical_bqm = dimod.BQM.from_numpy_vectors(fields, couplings, 0, dimod.SPIN)
        physical_bqm = self._structure.embed_bqm(logical_bqm, float(strength))
        qubits = list(physical_bqm.variables)
        h, (p, q, J), _ = physical_bqm.to_numpy_vectors(qubits)
        variable_indices = np.array([self._variable_by_qubit[qubit] for qubit in qubits])
        mean_coupling_fields = (
            (2 * bit_density - 1) * J * (variable_indices[p] != variable_indices[q])
        )
        h = h - np.bincount(np.r_[p, q], np.r_[mean_coupling_fields, mean_coupling_fields], len(h))
        # Within these ranges, the job is valid with auto_scale on or off. Only the extended J
        # range can exceed the limit on a qubit's total coupling, which auto_scale enforces.
        h_limit, j_limit = self._bias_limits
        scale = max(np.abs(h).max() / h_limit, np.abs(J).max(initial=0) / j_limit) * (1 + 1e-12)
        return dimod.BQM.from_numpy_vectors(
            h / scale, (p, q, J / scale), 0, dimod.SPIN, variable_order=qubits
        )

    def _embed_initial_states(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return the initial-state parameters, converted from variables to physical spins."""
        embedded_states: dict[str, Any] = {}
        for name in "initial_state", "initial_states":
            if parameters.get(name) is not None:
                states, labels = dimod.as_samples(parameters[name])
                variable_indices = [
                    labels.index(variable) for variable in self._variable_by_qubit.values()
                ]
                spins = np.where(states[:, variable_indices] > 0, 1, -1).tolist()
                rows = [dict(zip(self._variable_by_qubit, row, strict=True)) for row in spins]
                embedded_states[name] = rows[0] if name == "initial_state" else rows
        return embedded_states
