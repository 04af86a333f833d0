"""Splitting one problem's reads into sampler calls and chain strengths."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import dimod
import numpy as np

from qopt_vq._utils.typing import BitArray, BoolArray
from qopt_vq.converters import Qubo
from qopt_vq.model.io.bqm import qubo_to_bqm
from qopt_vq.model.polynomial import Polynomial

from .device import Device
from .jobs import JobSubmitter
from .sampler import AnnealingSampler
from .strengths import estimate_chain_multiple

if TYPE_CHECKING:
    from .chains import ChainEmbedder

#: The chain strengths of the "auto" sweep, relative to the default one.
SWEEP_FACTORS = 3.0 ** np.linspace(-1, 1, 5)
#: Each trial gets num_reads divided by this, which leaves half of the reads to the best strength.
SWEEP_READ_DIVISOR = 2 * len(SWEEP_FACTORS)
_REVERSAL_POINT = 0.4  # the anneal fraction s at which the default reverse anneal pauses


@dataclass(frozen=True)
class ReadPlan:
    """The sampler calls that a solver's settings imply."""

    device: Device
    num_reads: int
    multiples: list[float | None] | Literal["auto"]
    discard_broken: bool
    parameters: dict[str, Any]
    #: The labels under which the sampler sees the variables, or None for their indices.
    labels: Sequence[Hashable] | None = None

    def count_jobs(self) -> int:
        """Estimate the job count of one problem."""
        calls = [
            call
            for read_count in self._split_reads_by_strength()
            for call in self._split_into_calls(read_count)
        ]
        return sum(map(self.device.estimate_jobs_per_call, calls))

    def start_from(self, bits: BitArray, model: Qubo | Polynomial, seed: int | None) -> ReadPlan:
        """Return the plan in which every read starts from ``bits``."""
        names, sampler = self.device.list_parameter_names(), self.device.stack[0]
        parameters, labels = dict(self.parameters), list(self.labels or range(len(bits)))
        # A QPU uses an initial state only in a reverse anneal.
        needs_schedule = "anneal_schedule" in names and not any(
            parameters.get(name) is not None for name in ("anneal_schedule", "anneal_schedules")
        )
        if needs_schedule and "anneal_schedules" not in names:
            duration = parameters.pop("annealing_time", None)
            parameters["anneal_schedule"] = _build_reverse_schedule(self.device, duration)
        if "initial_states" in names:
            parameters["initial_states"] = bits[None].astype(np.int8), labels
            if "initial_states_generator" in names:
                parameters["initial_states_generator"] = "tile"
        else:
            parameters["initial_state"] = dict(zip(labels, bits.tolist(), strict=True))
        if isinstance(sampler, AnnealingSampler) and not any("beta" in key for key in parameters):
            betas = sampler.fit_warm_schedule(model, parameters.get("num_sweeps"), seed)
            parameters |= {"beta_schedule_type": "custom", "beta_schedule": betas}
        return replace(self, parameters=parameters)

    def sample_reads(
        self, qubo: Qubo | Polynomial, embedder: ChainEmbedder | None, submitter: JobSubmitter
    ) -> tuple[dimod.SampleSet, float | None]:
        """Return all the reads, and the chain multiple of most of them if there is one."""
        if embedder is None or isinstance(qubo, Polynomial):
            takes_arrays = type(self.device.stack[0]) is AnnealingSampler
            bqm = qubo if takes_arrays or isinstance(qubo, Polynomial) else qubo_to_bqm(qubo)
            label_by_index = dict(enumerate(self.labels or ()))
            if label_by_index and isinstance(bqm, dimod.BQM):
                bqm = bqm.relabel_variables(label_by_index, inplace=False)
            samplesets = [
                submitter.sample(bqm, **call) for call in self._split_into_calls(self.num_reads)
            ]
            sampleset = _concatenate_samplesets(samplesets)
            if label_by_index:
                index_by_label = {label: index for index, label in label_by_index.items()}
                sampleset = sampleset.relabel_variables(index_by_label, inplace=False)
            return sampleset, None

        def sample_at_multiple(multiple: float, read_count: int) -> dimod.SampleSet:
            return _concatenate_samplesets(
                [
                    embedder.sample(submitter.sample, qubo, multiple, call)
                    for call in self._split_into_calls(read_count)
                ]
            )

        if self.multiples != "auto":
            multiples = [multiple or estimate_chain_multiple(qubo) for multiple in self.multiples]
            single_multiple = multiples[0] if len(multiples) == 1 else None
            samplesets = [sample_at_multiple(multiple, self.num_reads) for multiple in multiples]
            return _concatenate_samplesets(samplesets), single_multiple
        *trial_read_counts, remaining_read_count = self._split_reads_by_strength()
        trial_multiples = (SWEEP_FACTORS * estimate_chain_multiple(qubo)).tolist()
        trials = list(map(sample_at_multiple, trial_multiples, trial_read_counts, strict=False))
        best_multiple = trial_multiples[self._select_best_trial(trials)]
        samplesets = [*trials, sample_at_multiple(best_multiple, remaining_read_count)]
        return _concatenate_samplesets(samplesets), best_multiple

    def compute_kept_mask(self, sampleset: dimod.SampleSet) -> BoolArray:
        """Return the mask of the rows that are not discarded for a broken chain."""
        if self.discard_broken and "chain_break_fraction" in sampleset.record.dtype.names:
            return sampleset.record.chain_break_fraction == 0
        return np.ones(len(sampleset), bool)

    def _select_best_trial(self, trials: list[dimod.SampleSet]) -> int:
        """Return the index of the trial with the most low-energy reads. Ties go to the last."""
        records = [trial.record[self.compute_kept_mask(trial)] for trial in trials]
        energies = [record.energy.repeat(record.num_occurrences) for record in records]
        # The low-energy set has the size of one trial, so a single trial can fill it.
        lowest = np.sort(np.concatenate(energies))[: self.num_reads // SWEEP_READ_DIVISOR]
        scores = [
            np.sum(trial_energies <= lowest.max(initial=-np.inf)) for trial_energies in energies
        ]
        return max(range(len(trials)), key=lambda k: (scores[k], k))

    def _split_reads_by_strength(self) -> list[int]:
        """Return the read count of each chain strength, in order."""
        if self.multiples != "auto":
            return [self.num_reads] * len(self.multiples)
        trial_read_counts = [max(1, self.num_reads // SWEEP_READ_DIVISOR)] * len(SWEEP_FACTORS)
        return [*trial_read_counts, self.num_reads - sum(trial_read_counts)]

    def _split_into_calls(self, read_count: int) -> list[dict[str, Any]]:
        """Return the parameters of calls that take ``read_count`` reads within device limits."""
        if "num_reads" not in self.device.list_parameter_names():
            return [self.parameters]
        read_limit = self.device.compute_max_reads(self.parameters) or read_count
        sizes = [min(read_limit, read_count - start) for start in range(0, read_count, read_limit)]
        return [self.parameters | {"num_reads": size} for size in sizes]


def _build_reverse_schedule(device: Device, microseconds: float | None) -> list[list[float]]:
    """Return a reverse anneal that pauses for half its time, unless the slope limit forbids it."""
    if microseconds is None:
        microseconds = device.properties.get("default_annealing_time", 20.0)
    min_microseconds = device.properties.get("annealing_time_range", [1.0])[0]
    if not microseconds >= min_microseconds:
        raise ValueError(
            f"annealing_time={microseconds!r} is too short. Use at least {min_microseconds:g} "
            "microseconds."
        )
    ramp_time = max(microseconds / 4, (1 - _REVERSAL_POINT) * min_microseconds)
    pause_times = sorted({ramp_time, max(ramp_time, microseconds - ramp_time)})
    pause = [[time, _REVERSAL_POINT] for time in pause_times]
    return [[0.0, 1.0], *pause, [pause_times[-1] + ramp_time, 1.0]]


def _concatenate_samplesets(samplesets: list[dimod.SampleSet]) -> dimod.SampleSet:
    """Return one sample set that can be pickled, which a remote job's or an embedding's cannot."""
    joined = samplesets[0] if len(samplesets) == 1 else dimod.concatenate(samplesets)
    info = dict(joined.info)
    if "embedding" in (context := info.get("embedding_context", {})):
        info["embedding_context"] = context | {"embedding": dict(context["embedding"])}
    return dimod.SampleSet(joined.record, joined.variables, info, joined.vartype)
