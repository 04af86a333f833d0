"""Submitting one problem's jobs, and recording them at the innermost sampler.

A composite's result hides the number of jobs, their timing and the occurrence count of each read.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from threading import Lock
from typing import Any

import dimod
import numpy as np
from dimod.exceptions import BinaryQuadraticModelStructureError
from qiskit_optimization import QiskitOptimizationError

from qopt_vq.model.polynomial import Polynomial
from qopt_vq.model.qubo import Qubo

from .device import Device
from .interception import intercept_jobs

_SEED_LIMIT = 2**31  # Ocean's samplers take seeds below this
# A golden-ratio stride, so that runs with nearby seeds have no job seed in common.
_SEED_STRIDE = int(_SEED_LIMIT * (5**0.5 - 1) / 2) | 1


class JobSubmitter:
    """Submits and records the jobs of one problem.

    Args:
        before_job: called before each job. It may raise to prevent the job.
        seed: the seed of job 0, or None. Each later job gets another, to avoid identical reads.
        first_job_index: the index of this problem's first job.

    Attributes:
        job_results: the sample set that the innermost sampler returned for each job.
        extra_job_count: the further jobs that went to a sampler passed as a parameter.
    """

    def __init__(
        self,
        device: Device,
        *,
        before_job: Callable[[], None],
        seed: int | None,
        first_job_index: int,
    ) -> None:
        self._device, self._before_job = device, before_job
        self._seed, self._first_job_index = seed, first_job_index
        self.job_results: list[dimod.SampleSet] = []
        self.extra_job_count = 0

    def sample(self, bqm: dimod.BQM | Qubo | Polynomial, **parameters: Any) -> dimod.SampleSet:
        """Call the outermost sampler and wait for its result. This counts as one job or more."""
        previous_job_count = len(self.job_results)
        if self._seed is not None and "seed" in self._device.list_parameter_names():
            parameters["seed"] = self._compute_job_seed()
        self._before_job()
        try:
            with self._record_jobs() as sampler, ExitStack() as exit_stack:
                for name, value in list(parameters.items()):
                    if isinstance(value, dimod.Sampler) and (device := Device(value)).paid:
                        parameters[name] = exit_stack.enter_context(self._charge_jobs(device))
                sampleset = sampler.sample(bqm, **parameters)
                sampleset.resolve()  # a remote sampler raises only here
        except QiskitOptimizationError:
            raise
        except Exception as error:
            sampler_name = type(self._device.stack[0]).__name__
            cause = f"{type(error).__name__}: {error}".rstrip(".")
            raise QiskitOptimizationError(f"{sampler_name} failed with {cause}.") from error
        if len(self.job_results) == previous_job_count:
            self.job_results.append(sampleset)
        return sampleset

    def _compute_job_seed(self) -> int:
        job_index = self._first_job_index + len(self.job_results)
        return (int(self._seed or 0) + job_index * _SEED_STRIDE) % _SEED_LIMIT

    def _charge_jobs(self, device: Device) -> AbstractContextManager[dimod.Sampler]:
        """Return a context that yields a counting proxy, as for Kerberos's ``qpu_sampler``."""
        lock, is_first_job = Lock(), True

        def submit_job(bqm: dimod.BQM, **parameters: Any) -> dimod.SampleSet:
            nonlocal is_first_job
            if isinstance(device.sampler, dimod.Structured) and not device.sampler.valid_bqm_graph(
                bqm
            ):
                # AutoEmbeddingComposite tries this first, and embeds if it fails. It is no job.
                raise BinaryQuadraticModelStructureError("The model is not on the sampler's graph.")
            with lock:  # dwave-hybrid samples in threads
                if not is_first_job:  # sample() handled the first job
                    self._before_job()
                    self.extra_job_count += 1
                is_first_job = False
            return device.sampler.sample(bqm, **parameters)

        return intercept_jobs(device.stack, submit_job)

    def _record_jobs(self) -> AbstractContextManager[dimod.Sampler]:
        """Return a context that yields the sampler to call, and records its composites' jobs."""
        stack, previous_job_count = self._device.stack, len(self.job_results)
        if len(stack) == 1:
            return nullcontext(stack[0])
        # TruncateComposite keeps a number of rows, by which its user means distinct samples.
        is_truncated = any(isinstance(layer, dimod.TruncateComposite) for layer in stack)

        def submit_job(bqm: dimod.BQM, **parameters: Any) -> dimod.SampleSet:
            if len(self.job_results) > previous_job_count:  # sample() handled the first job
                self._before_job()
                if self._seed is not None and "seed" in parameters:
                    parameters["seed"] = self._compute_job_seed()
            result = self._device.sampler.sample(bqm, **parameters)
            if not is_truncated:
                deferred = dimod.SampleSet.from_future(result, _expand_histogram)
                result = _expand_histogram(result) if result.done() else deferred
            self.job_results.append(result)
            return result

        return intercept_jobs(stack, submit_job)


def count_reads(samplesets: list[dimod.SampleSet]) -> int:
    return sum(int(sampleset.record.num_occurrences.sum()) for sampleset in samplesets)


def _expand_histogram(sampleset: dimod.SampleSet) -> dimod.SampleSet:
    """Return one row per read, since composites such as steepest descent drop the counts."""
    record = np.repeat(sampleset.record, sampleset.record.num_occurrences).view(np.recarray)
    record["num_occurrences"] = 1
    return dimod.SampleSet(record, sampleset.variables, sampleset.info, sampleset.vartype)
