"""The device behind a dimod sampler: its graph, its limits and whether its jobs are billed."""

from functools import cache
from inspect import signature
from types import SimpleNamespace
from typing import Any

import dimod

# Fallbacks for a device without a timing model: Advantage and 2000Q values, rounded up.
_PROGRAMMING_MICROSECONDS = 20_000.0  # per job
_READ_OVERHEAD_MICROSECONDS = 300.0  # readout and delay, per read
_REINITIALIZATION_MICROSECONDS = 600.0  # restoring a reverse anneal's initial state, per read

_DEFAULT_REVERSE_SCHEDULE = [
    [0, 1],
    [10, 1],
]  # the endpoints of ReverseAdvanceComposite's default


#: The packages whose samplers run on this computer.
_LOCAL_PACKAGES = ("dimod.reference.", "dwave.samplers.", "openjij.", "qopt_vq.")


class Device:
    """The innermost sampler of a stack of composites, and the properties of that stack.

    Attributes:
        stack: the composites from the outermost inward, and then the sampler.
        structured: the outermost of them that has a fixed graph, or None.
        needs_embedding: it has a fixed graph, and no composite above it embeds.
        embeds: a composite above it embeds.
        descends: a composite improves its reads classically.
        simulated: it is known to run on this computer.
        paid: its jobs may cost money. That is assumed unless it is known to be free.
    """

    def __init__(self, sampler: dimod.Sampler) -> None:
        stack: list[Any] = [sampler]
        while hasattr(stack[-1], "child"):
            stack.append(stack[-1].child)
        self.stack, self.sampler = stack, stack[-1]
        self.properties: dict[str, Any] = self.sampler.properties
        category = self.properties.get("category")
        self.structured: Any = next((s for s in stack if isinstance(s, dimod.Structured)), None)
        structured = self.structured is not None
        self.embeds = structured and any(
            map(_is_embedding_layer, stack[: stack.index(self.structured) + 1])
        )
        self.needs_embedding = structured and not self.embeds
        # Comparing the class name avoids importing Ocean's samplers.
        self.descends = any(type(layer).__name__ == "SteepestDescentComposite" for layer in stack)
        is_local = category == "simulation" or (
            category is None and not structured and _is_known_local_sampler(self.sampler)
        )
        has_other_children = any(len(getattr(layer, "children", ())) > 1 for layer in stack)
        self.paid = has_other_children or not is_local
        is_mock = self.properties.get("chip_id") == "MockDWaveSampler"
        self.simulated = is_mock or category not in ("qpu", "hybrid")

    def list_parameter_names(self) -> set[str]:
        """Return the keywords that a call takes. Many samplers list only some in ``parameters``."""
        signature_names = (_inspect_keywords(layer.__class__)[0] for layer in self.stack)
        return set(self.stack[0].parameters).union(*signature_names)

    def accepts_any_keyword(self) -> bool:
        """Return whether the sampler is unknown, and takes keywords that it does not name."""
        is_known = "category" in self.properties or _is_known_local_sampler(self.sampler)
        return not is_known and all(_inspect_keywords(layer.__class__)[1] for layer in self.stack)

    def get_fixed_labels(self) -> list[Any]:
        """Return the variables of a ``FixedEmbeddingComposite`` in the stack, if there is one."""
        is_fixed = type(self.structured).__name__ == "FixedEmbeddingComposite"
        return list(self.structured.embedding) if is_fixed else []

    def get_graph(self) -> tuple[list[Any], list[Any]]:
        """Return the current qubits and couplers of the working graph."""
        return self.structured.nodelist, self.structured.edgelist

    def compute_graph_hash(self) -> int:
        """Return a number that changes with the working graph, as D-Wave's ``graph_id`` does."""
        qubits, couplers = self.get_graph()
        return hash((tuple(qubits), tuple(map(tuple, couplers))))

    def get_topology(self, couplers: list[Any]) -> dict[str, Any] | None:
        """Return the device's topology if these couplers are its own, and not a composite's."""
        native_couplers = getattr(self.sampler, "edgelist", [])
        is_native = couplers is native_couplers or {*map(frozenset, couplers)} <= {
            *map(frozenset, native_couplers)
        }
        return self.properties.get("topology") if is_native else None

    def estimate_jobs_per_call(self, parameters: dict[str, Any]) -> int:
        """Estimate a call's jobs: Ocean submits one per gauge, schedule and initial state."""
        gauge_count = parameters.get("num_spin_reversal_transforms") or len(
            parameters.get("srts", [0])
        )
        is_batched = any(isinstance(layer, dimod.Initialized) for layer in self.stack[:-1])
        state_count = parameters.get("num_reads", 1) if is_batched else 1
        return gauge_count * len(parameters.get("anneal_schedules") or [None]) * state_count

    def compute_max_reads(self, parameters: dict[str, Any]) -> int | None:
        """Return the maximum ``num_reads`` of one job, or None if there is no limit."""
        if type(self.sampler).__module__.startswith(
            ("openjij.sampler.sqa", "openjij.sampler.csqa")
        ):
            return 1  # with a seed, all reads of a call are identical
        read_limit = self.properties.get("num_reads_range", [1, None])[1]
        if "problem_run_duration_range" not in self.properties:
            return read_limit
        slowest_job = self._get_slowest_job(parameters)
        one_read_duration, two_read_duration = (
            self._estimate_job_duration(1, slowest_job),
            self._estimate_job_duration(2, slowest_job),
        )
        max_duration = self.properties["problem_run_duration_range"][1]
        duration_read_limit = max(
            1,
            1 + int((max_duration - one_read_duration) // (two_read_duration - one_read_duration)),
        )
        return min(duration_read_limit, read_limit or duration_read_limit)

    def get_annealing_time(self, parameters: dict[str, Any]) -> float | None:
        """Return the microseconds of a call's longest anneal, or None if the device has none."""
        return self._get_anneal_duration(self._get_slowest_job(parameters))

    def _get_anneal_duration(self, job: dict[str, Any]) -> float | None:
        if job.get("anneal_schedule") is not None:
            return job["anneal_schedule"][-1][0]
        return job.get("annealing_time") or self.properties.get("default_annealing_time")

    def _get_slowest_job(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters of a call's slowest job, as far as they affect its duration."""
        job = dict(parameters)
        if "anneal_schedules" in self.list_parameter_names():
            schedules = job.pop("anneal_schedules", None) or [_DEFAULT_REVERSE_SCHEDULE]
            job["anneal_schedule"] = max(schedules, key=lambda schedule: schedule[-1][0])
        if job.get("anneal_schedule") is not None and job["anneal_schedule"][0][1] == 1:
            # A composite may supply the state. The device reinitialises by default.
            job = {"reinitialize_state": True} | job | {"initial_state": {0: 1}}
        return job

    def _estimate_job_duration(self, read_count: int, job: dict[str, Any]) -> float:
        """Estimate a job's microseconds, as if it used every qubit."""
        if self.properties.get("problem_timing_data"):
            return estimate_access_time(
                self.properties, len(self.sampler.nodelist), read_count, **job
            )

        def get_setting(name: str) -> float:
            return job.get(name, self.properties.get(f"default_{name}", 0.0))

        read_duration = (self._get_anneal_duration(job) or 0.0) + get_setting(
            "readout_thermalization"
        )
        read_duration += _READ_OVERHEAD_MICROSECONDS + _REINITIALIZATION_MICROSECONDS * get_setting(
            "reinitialize_state"
        )
        return (
            _PROGRAMMING_MICROSECONDS
            + get_setting("programming_thermalization")
            + read_count * read_duration
        )

    def sum_device_times(self, jobs: list[dimod.SampleSet]) -> float | None:
        """Return the total seconds that the jobs report, or None if no real device ran them."""
        if self.simulated:
            return None
        # A hybrid solver spends most of its time off the QPU.
        name = "run_time" if self.properties["category"] == "hybrid" else "qpu_access_time"
        return _sum_as_seconds([job.info.get("timing", job.info).get(name) for job in jobs])

    def sum_estimated_times(self, jobs: list[dimod.SampleSet]) -> float | None:
        """Return the total seconds that a simulator estimates for the real QPU, or None."""
        return _sum_as_seconds([job.info.get("estimated_access_time") for job in jobs])


def _is_known_local_sampler(sampler: dimod.Sampler) -> bool:
    return any(base.__module__.startswith(_LOCAL_PACKAGES) for base in type(sampler).__mro__)


def _is_embedding_layer(layer: Any) -> bool:
    """Return whether a layer takes a chain strength, or has an embedding composite's attributes."""
    attributes = "embedding", "find_embedding", "largest_clique"
    return (
        "chain_strength" in layer.parameters
        or "chain_strength" in _inspect_keywords(layer.__class__)[0]
        or any(name in dir(layer) for name in attributes)
    )


@cache
def _inspect_keywords(sampler_type: Any) -> tuple[frozenset[str], bool]:
    """Return the optional arguments of a class's sampling method, and whether it takes others."""
    # dimod derives the other two methods from whichever one a class implements.
    methods = (getattr(sampler_type, name) for name in ("sample", "sample_ising", "sample_qubo"))
    method = next((m for m in methods if m.__module__ != "dimod.core.sampler"), sampler_type.sample)
    arguments = signature(method).parameters.values()
    names = frozenset(arg.name for arg in arguments if arg.default is not arg.empty)
    return names, any(arg.kind is arg.VAR_KEYWORD for arg in arguments)


def estimate_access_time(
    properties: dict[str, Any], qubit_count: int, read_count: int, **job: Any
) -> float:
    """Return a job's microseconds by D-Wave's timing model, from ``problem_timing_data``."""
    from dwave.cloud.solver import StructuredSolver

    # The method reads only the properties, and a real StructuredSolver would need a cloud client.
    solver: Any = SimpleNamespace(properties=properties)
    return float(StructuredSolver.estimate_qpu_access_time(solver, qubit_count, read_count, **job))


def _sum_as_seconds(microseconds: list[Any]) -> float | None:
    return None if None in microseconds else sum(microseconds) * 1e-6
