"""The solver for dimod samplers, from simulated annealing to a D-Wave QPU."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import dimod
import numpy as np
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.timer import timer
from qopt_vq._utils.typing import BitArray
from qopt_vq._utils.validation import check_choice, check_count
from qopt_vq.converters import Conversion, Qubo, ToQubo
from qopt_vq.converters.penalties.spin_systems import factor_qubo
from qopt_vq.model.model import Model
from qopt_vq.model.polynomial import Polynomial
from qopt_vq.solvers.base import Samples, is_constant_qubo
from qopt_vq.solvers.batch import QuboBatch
from qopt_vq.solvers.submission import SubmittingOptimizer, collect_solutions
from qopt_vq.solvers.traits import Traits

from .details import AnnealingDetails, BrokenChainsError
from .device import Device
from .jobs import JobSubmitter, count_reads
from .labels import match_labels, relabel_parameters
from .read_plan import SWEEP_READ_DIVISOR, ReadPlan
from .sampler import AnnealingSampler
from .strengths import raise_equality_weights

if TYPE_CHECKING:
    from .chains import ChainEmbedder

BrokenChains = Literal["majority", "discard"]
ChainMultiples = float | Sequence[float] | Literal["auto"] | None

_MAX_ENUMERATED_VARIABLES = 24  # dimod.ExactSolver enumerates every state
_CLIQUE_SIZE_STEP = 12  # on Pegasus, the chains gain one qubit per step
_BUDGET_HINT = "On the command line, the option is --max-submissions."


class DimodOptimizer(SubmittingOptimizer):
    """Solve a program on any dimod sampler. The result's ``details`` is an ``AnnealingDetails``.

    A structured sampler, such as ``DWaveSampler`` or ``SimulatedQPU``, gets an embedded problem.

    Args:
        sampler: any dimod sampler. None means classical simulated annealing with
            ``AnnealingSampler``. Copies of the solver share the sampler.
        num_reads: the number of samples per problem and per listed chain strength, if the sampler
            takes that option. They are split into as many jobs as the device's limits require.
        seed: the random seed of the embedding search, and of the sampler if it takes one. Each
            further job of a call gets a seed that is derived from it. None gives new samples on
            each call.
        embedding: the chain of qubits for each of the QUBO's variables, by label or by index. None
            searches for an embedding. It needs a structured sampler.
        chain_multiples: one chain strength or a list of them, as multiples of the largest Ising
            coupling. Each gets ``num_reads`` reads. None uses one strength, based on Ocean's
            uniform torque compensation. "auto" tries five strengths from a third to three times
            that value, with a tenth of ``num_reads`` each, and spends the other half on the
            strength that gave the most low-energy reads, which takes six jobs.
        broken_chains: "majority" resolves a broken chain by majority vote. "discard" drops the
            read, and raises ``QiskitOptimizationError`` if no read remains.
        max_submissions: the maximum number of jobs that one solve, batch, compression or study may
            send to a sampler that is not known to be free. A task that needs more is rejected.
        converter: the ``ToQubo`` that builds the QUBO. None means ``ToQubo(tune=True)``, or an
            exact conversion if the sampler enumerates every state.
        polish: whether to repair and improve each sample by classical local search. The result's
            ``raw_sample_arrays`` keeps the unmodified samples.
        **parameters: passed to the sampler. Those that refer to variables, such as
            ``initial_states``, take labels or indices. An unknown one raises ``ValueError``.

    Attributes:
        submissions: the jobs that have reached the device so far.
    """

    _keeps_initial_solution = True
    _initial_solution_hint = "Use a sampler that takes initial_states or initial_state, or omit it."

    def __init__(
        self,
        sampler: dimod.Sampler | None = None,
        num_reads: int = 100,
        *,
        seed: int | None = 0,
        embedding: Mapping[Any, Iterable[Hashable]] | None = None,
        chain_multiples: ChainMultiples = None,
        broken_chains: BrokenChains = "majority",
        max_submissions: int = 1000,
        converter: ToQubo | None = None,
        polish: bool = False,
        **parameters: Any,
    ) -> None:
        self.sampler = AnnealingSampler() if sampler is None else sampler
        if not isinstance(self.sampler, dimod.Sampler):
            raise TypeError(
                f"sampler={sampler!r} is not a dimod sampler. "
                "Pass an instance, such as AnnealingSampler()."
            )
        super().__init__(converter, polish)
        device = Device(self.sampler)
        known_names = device.list_parameter_names()
        unknown_names = sorted(set(parameters) - known_names)
        if unknown_names and not device.accepts_any_keyword():
            needs_hint = device.needs_embedding and "chain_strength" in unknown_names
            hint = " Set chain strengths with chain_multiples." if needs_hint else ""
            raise ValueError(
                f"{type(self.sampler).__name__} has no parameter {', '.join(unknown_names)}. "
                f"It takes: {', '.join(sorted(known_names)) or 'none'}.{hint}"
            )
        for name, value in ("embedding", embedding), ("chain_multiples", chain_multiples):
            if value is not None and not device.needs_embedding:
                raise ValueError(
                    f"{name} needs a structured sampler with no embedding composite around it, "
                    f"such as DWaveSampler() or SimulatedQPU(). Pass one, or leave {name} out."
                )
        check_count("num_reads", num_reads)
        check_count("max_submissions", max_submissions, 0)
        if seed is not None:
            check_count("seed", seed, 0)
        self.num_reads, self.seed, self.parameters = num_reads, seed, parameters
        self.embedding = None if embedding is None else _parse_embedding(embedding)
        self.chain_multiples = _parse_chain_multiples(chain_multiples, num_reads)
        self.broken_chains = check_choice("broken_chains", broken_chains, BrokenChains)
        self.max_submissions = max_submissions
        self._embedder_cache: dict[tuple[Any, ...], ChainEmbedder] = {}
        self._clique_cache: dict[tuple[Any, ...], dict[int, list[Hashable]] | None] = {}
        self._reset_job_state()

    def __getstate__(self) -> dict[str, Any]:
        """Ocean's embeddings cannot be pickled, so a copy starts with an empty cache."""
        return self.__dict__ | {"_embedder_cache": {}}

    @property
    def traits(self) -> Traits:
        is_exact, device = type(self.sampler) is dimod.ExactSolver, Device(self.sampler)
        return Traits(
            takes_polynomials=type(self.sampler) is AnnealingSampler,
            takes_initial_solution=bool(
                device.list_parameter_names() & {"initial_state", "initial_states"}
            ),
            proves=is_exact,
            samples=not is_exact,
            paid=device.paid,
        )

    def count_submissions(self, num_problems: int = 1) -> int:
        """Return the number of jobs that ``num_problems`` QUBOs would take, without submitting."""
        return num_problems * self._build_read_plan().count_jobs()

    def check_budget(self, num_problems: int, num_variables: int) -> None:
        """Raise if so many QUBOs would take more than ``max_submissions`` paid jobs."""
        job_count = self.count_submissions(num_problems)
        self._check_submissions(job_count, is_task_total=True, hint=_BUDGET_HINT)

    def _charge_job(self) -> None:
        """Check and count one job, since a composite may submit more than were estimated."""
        self._check_submissions(1, qualifier="at least", hint=_BUDGET_HINT)
        self._record_submissions(1)

    def solve_batch(self, batch: QuboBatch) -> BitArray:
        """Return the best bits found for each problem. All batches of one size share an embedding.

        If the sampler fails, a ``BatchError`` holds the solved rows. Repeat the call, or the entire
        compression, on this same object: no solved row is resubmitted.
        """
        size = batch.linear.shape[1]
        if not batch.linear.size:
            return np.zeros(batch.linear.shape, np.uint8)
        with self.task():
            solutions = self._result_cache.get_solutions(batch)
            rows, jobs_per_row = range(len(solutions), len(batch)), self.count_submissions()
            self._check_submissions(len(rows) * jobs_per_row, hint=_BUDGET_HINT)
            embedder, plan = self._get_embedder(size, None), self._build_read_plan()

            def solve_row(row: int) -> BitArray:
                qubo = batch.build_qubo(row)
                if is_constant_qubo(qubo):
                    return np.zeros(size, np.uint8)
                bits = self._anneal(qubo, embedder, plan, first_job_index=row * jobs_per_row).bits
                return bits[qubo.energies(bits).argmin()]

            return collect_solutions(batch, solutions, map(solve_row, rows))

    def _prepare_conversion(self, model: Model) -> Conversion:
        conversion = super()._prepare_conversion(model)
        is_structured = Device(self.sampler).structured is not None
        return raise_equality_weights(conversion) if is_structured else conversion

    def _sample_from(self, conversion: Conversion, initial_bits: BitArray) -> Samples:
        return self._sample_conversion(conversion, initial_bits)

    def _sample_conversion(
        self, conversion: Conversion, initial_bits: BitArray | None = None
    ) -> Samples:
        if conversion.polynomial is None and is_constant_qubo(conversion.qubo):
            return super()._sample_conversion(conversion)
        model = conversion.polynomial or factor_qubo(conversion.qubo, conversion.penalties)
        plan = self._build_read_plan()
        names = list(conversion.names)
        if fixed_labels := plan.device.get_fixed_labels():
            plan = replace(plan, labels=match_labels(fixed_labels, names, len(names)))
        parameters = relabel_parameters(self.parameters, names, plan.labels or range(len(names)))
        plan = replace(plan, parameters=parameters)
        if initial_bits is not None:
            plan = plan.start_from(initial_bits, model, self.seed)
        return self._sample(model, names, plan)

    def _sample(
        self,
        qubo: Qubo | Polynomial,
        names: Sequence[str] | None = None,
        read_plan: ReadPlan | None = None,
    ) -> Samples:
        read_plan = read_plan or self._build_read_plan()
        self._check_submissions(read_plan.count_jobs(), hint=_BUDGET_HINT)
        start, embedder = timer(), None
        if isinstance(qubo, Qubo):
            embedder = self._get_embedder(qubo.num_variables, qubo, names)
        embedding_time = timer() - start if embedder else 0.0
        with self.task():
            return self._anneal(qubo, embedder, read_plan, embedding_time=embedding_time)

    def _build_read_plan(self) -> ReadPlan:
        device, discard_broken = Device(self.sampler), self.broken_chains == "discard"
        return ReadPlan(
            device=device,
            num_reads=self.num_reads,
            multiples=self.chain_multiples,
            discard_broken=discard_broken,
            parameters=self.parameters,
        )

    def _get_embedder(
        self, size: int, qubo: Qubo | None, names: Sequence[str] | None = None
    ) -> ChainEmbedder | None:
        """Return the embedder of ``qubo`` (None: any of ``size`` variables), if one is needed."""
        device = Device(self.sampler)
        if not device.needs_embedding:
            return None
        from .chains import ChainEmbedder
        from .embedding import (
            adapt_clique_embedding,
            find_embedding,
            find_native_embedding,
            list_qubo_edges,
            validate_embedding,
        )

        edges = None if qubo is None else list_qubo_edges(qubo)
        if self.embedding is not None:
            return ChainEmbedder(
                validate_embedding(self.embedding, names, size, edges, self.sampler), device
            )
        if self._is_solving_subproblems and (clique := self._get_clique(size, device)):
            return ChainEmbedder(
                adapt_clique_embedding(clique, size, edges, device, self.seed), device
            )
        if names and (native_embedding := find_native_embedding(names, edges, device)):
            return ChainEmbedder(native_embedding, device)
        # The working graph changes when a sampler fails over or a QPU is recalibrated.
        key = size, None if edges is None else tuple(edges), self.seed, device.compute_graph_hash()
        if key not in self._embedder_cache:
            self._embedder_cache[key] = ChainEmbedder(
                find_embedding(size, edges, self.sampler, self.seed), device
            )
        return self._embedder_cache[key]

    def _get_clique(self, size: int, device: Device) -> dict[int, list[Hashable]] | None:
        """Return the cached chains of a clique of at least ``size``, or None if there is none."""
        from .embedding import EmbeddingError, find_embedding

        if not device.properties.get("topology"):
            return None
        clique_size = _CLIQUE_SIZE_STEP * math.ceil(size / _CLIQUE_SIZE_STEP)
        key = clique_size, self.seed, device.compute_graph_hash()
        if key not in self._clique_cache:
            self._clique_cache[key] = None
            with suppress(EmbeddingError):
                self._clique_cache[key] = find_embedding(clique_size, None, self.sampler, self.seed)
        return self._clique_cache[key]

    def _anneal(
        self,
        qubo: Qubo | Polynomial,
        embedder: ChainEmbedder | None,
        read_plan: ReadPlan,
        *,
        first_job_index: int = 0,
        embedding_time: float = 0.0,
    ) -> Samples:
        is_exact = self.traits.proves
        if is_exact and qubo.num_variables > _MAX_ENUMERATED_VARIABLES:
            raise QiskitOptimizationError(
                f"ExactSolver cannot enumerate the states of {qubo.num_variables} variables. "
                f"Use at most {_MAX_ENUMERATED_VARIABLES}, DecomposingOptimizer or PulpOptimizer."
            )
        submitter = JobSubmitter(
            read_plan.device,
            before_job=self._charge_job,
            seed=self.seed,
            first_job_index=first_job_index,
        )
        sampleset, multiple = read_plan.sample_reads(qubo, embedder, submitter)
        record, kept_mask = sampleset.record, read_plan.compute_kept_mask(sampleset)
        counts = record.num_occurrences
        if not counts.any():
            raise QiskitOptimizationError(f"{type(self.sampler).__name__} returned no samples.")
        # A composite may keep only the best reads, or make several from one by tiling the QPU.
        read_count = max(count_reads(submitter.job_results), count_reads([sampleset]))
        breaks = sampleset.data_vectors.get("chain_break_fraction")
        mean_break_fraction = None if breaks is None else float(np.average(breaks, weights=counts))
        max_job_size = max(len(job.variables) for job in submitter.job_results)
        is_embedded = embedder or read_plan.device.embeds
        details = AnnealingDetails(
            sampleset=sampleset,
            timing=[job.info.get("timing", {}) for job in submitter.job_results],
            reads=read_count,
            discarded=read_count - int(counts[kept_mask].sum()),
            submissions=len(submitter.job_results) + submitter.extra_job_count,
            chain_break_share=mean_break_fraction,
            embedding=embedder.embedding if embedder else None,
            physical_qubits=max_job_size if is_embedded else None,
            longest_chain=embedder.longest_chain if embedder else None,
            chain_multiple=multiple,
            embedding_time=embedding_time,
            device_time=read_plan.device.sum_device_times(submitter.job_results),
            estimated_device_time=read_plan.device.sum_estimated_times(submitter.job_results),
            annealing_time=read_plan.device.get_annealing_time(read_plan.parameters),
            descended=read_plan.device.descends,
            job_ids=tuple(
                filter(None, (job.info.get("problem_id") for job in submitter.job_results))
            ),
        )
        if not kept_mask.any():
            option_name = "chain_multiples" if embedder else "chain_strength"
            raise BrokenChainsError(
                f"All {read_count} reads had a broken chain. "
                f'Raise {option_name} or num_reads, or use broken_chains="majority".',
                details,
            )
        columns = [sampleset.variables.index(variable) for variable in range(qubo.num_variables)]
        bits = (record.sample[kept_mask][:, columns] > 0).astype(np.uint8)
        return Samples(bits, counts[kept_mask] / counts[kept_mask].sum(), is_exact, details)


def _parse_embedding(embedding: Mapping[Any, Iterable[Hashable]]) -> dict[Any, list[Hashable]]:
    try:
        return {variable: list(chain) for variable, chain in embedding.items()}
    except AttributeError, TypeError:
        raise ValueError(
            "embedding must map each variable to a list of qubits, as {0: [4, 12], 1: [5]} does."
        ) from None


def _parse_chain_multiples(
    value: ChainMultiples, num_reads: int
) -> list[float | None] | Literal["auto"]:
    if value is None:
        return [None]
    if isinstance(value, str) and value == "auto":
        if num_reads < SWEEP_READ_DIVISOR:
            raise ValueError(
                f'num_reads={num_reads} is too few for the sweep of chain_multiples="auto". '
                f"Use at least {SWEEP_READ_DIVISOR}."
            )
        return "auto"
    multiples = np.asarray([] if isinstance(value, str) else value, float).ravel()
    if not (len(multiples) and np.all((multiples > 0) & np.isfinite(multiples))):
        raise ValueError(f'chain_multiples={value!r} is not valid. Use positive numbers or "auto".')
    return multiples.tolist()
