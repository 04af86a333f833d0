"""The details of a run on a dimod sampler."""

from dataclasses import dataclass
from typing import Any

import dimod
from qiskit_optimization import QiskitOptimizationError


@dataclass(frozen=True)
class AnnealingDetails:
    """The ``details`` of a result from a dimod sampler.

    Attributes:
        sampleset: all reads, over the QUBO's variables 0 to n − 1, before any is discarded.
        timing: each job's own timing record.
        reads: the reads taken.
        discarded: the reads left out of the probabilities, because a chain broke or a composite
            kept only the best.
        submissions: the jobs that reached the device.
        chain_break_share: the fraction of all chains read that were broken, or None without chains.
        embedding, longest_chain: None unless this solver embedded the problem.
        physical_qubits: the qubit count of the largest job, or None without an embedding.
        chain_multiple: the chain strength of most reads, divided by the largest ``abs(J)``. It is
            None without chains, and if several strengths had equal read counts.
        embedding_time: seconds spent on finding the embedding, which are part of ``sampling_time``.
        device_time: seconds of QPU access that a real device reports, or None for a simulator.
        estimated_device_time: seconds of access that a ``SimulatedQPU`` estimates for the real QPU.
        annealing_time: microseconds of one anneal, or None if the sampler has no such time.
        descended: a composite improved the reads classically, so they are not the device's own.
        job_ids: the problem IDs that the device gave its jobs. ``job_id`` is that of the last one.
    """

    sampleset: dimod.SampleSet
    timing: list[dict[str, float]]
    reads: int
    discarded: int
    submissions: int
    chain_break_share: float | None
    embedding: dict[int, list[Any]] | None
    physical_qubits: int | None
    longest_chain: int | None
    chain_multiple: float | None
    embedding_time: float
    device_time: float | None
    estimated_device_time: float | None
    annealing_time: float | None
    descended: bool
    job_ids: tuple[str, ...] = ()

    @property
    def job_id(self) -> str | None:
        return self.job_ids[-1] if self.job_ids else None

    def columns(self) -> dict[str, Any]:
        """Return this run's columns of a study table."""
        chains = "physical_qubits", "longest_chain", "chain_multiple", "chain_break_share"
        times = "embedding_time", "device_time", "estimated_device_time", "annealing_time"
        return {name: getattr(self, name) for name in chains + times} | {
            "descended": self.descended,
            "logical_qubits": len(self.sampleset.variables),
            "samples": self.reads,
            "kept_share": 1 - self.discarded / self.reads,
        }


class BrokenChainsError(QiskitOptimizationError):
    """Every read was discarded for a broken chain. ``details`` is the record of those reads."""

    def __init__(self, message: str, details: AnnealingDetails | None = None) -> None:
        super().__init__(message)
        self.details = details
