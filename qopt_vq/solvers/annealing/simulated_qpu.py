"""A classical simulation of a D-Wave annealer: its graph, its limits and its control errors."""

import copy
from collections.abc import Mapping, Sequence
from functools import cache, partial
from numbers import Real
from typing import Any, Literal, Self

import dimod
import numpy as np
from dwave.cloud.testing.mocks import qpu_problem_timing_data
from dwave.system import DWaveSampler, qpu_graph

from qopt_vq._utils.typing import Array, FloatArray
from qopt_vq._utils.validation import check_choice, check_count
from qopt_vq.converters.decoder import merge_duplicate_rows
from qopt_vq.kernels.annealing import CPU_KERNEL, AnnealingKernel, SpinSystem, anneal

from .device import Device, estimate_access_time
from .sampler import extract_ising_arrays

Topology = Literal["chimera", "pegasus", "zephyr"]
AnswerMode = Literal["histogram", "raw"]

# The shapes of the 2000Q, the Advantage and the Advantage2, with every qubit working.
TOPOLOGY_SHAPES = {"chimera": [16, 16, 4], "pegasus": [16], "zephyr": [12, 4]}

# A read is thermal annealing between two inverse temperatures, in units of the largest J. They are
# fixed, as a device's temperature is, so downscaled terms are resolved less well. The sweeps are
# fitted to an Advantage's residual energies: see "benchmarks/annealers.py fit".
_BETA_RANGE = 0.3, 6.0
_CALIBRATION_MICROSECONDS = 0.5, 2.5, 12.5, 62.5, 312.5
_CALIBRATION_SWEEPS = 240, 1000, 2100, 4900, 6900
_DEFAULT_ANNEALING_TIME = 20.0  # µs, the default of D-Wave's machines

# The properties that from_qpu_sampler copies, in addition to the graph.
_COPIED_PROPERTIES = (
    *("topology", "h_range", "j_range", "extended_j_range", "num_reads_range"),
    *("annealing_time_range", "default_annealing_time", "max_anneal_schedule_points"),
    *("problem_timing_data", "problem_run_duration_range"),
)


@cache
def _build_full_graph(
    topology: str,
) -> tuple[list[int], list[tuple[int, int]], dict[int, set[int]]]:
    """Return the qubits, couplers and neighbours, which all simulations of a topology share."""
    graph = qpu_graph(topology, TOPOLOGY_SHAPES[topology], None, None)
    couplers = sorted((min(edge), max(edge)) for edge in graph.edges)
    return (
        sorted(graph),
        couplers,
        {qubit: set(neighbors) for qubit, neighbors in graph.adjacency()},
    )


def interpolate_sweep_count(microseconds: float) -> float:
    """Interpolate on logarithmic axes. Extrapolate with the end segments' slopes."""
    x, y = np.log(_CALIBRATION_MICROSECONDS), np.log(_CALIBRATION_SWEEPS)
    k = np.clip(np.searchsorted(x, np.log(microseconds)), 1, len(x) - 1)
    slope = (y[k] - y[k - 1]) / (x[k] - x[k - 1])
    return float(np.exp(y[k] + slope * (np.log(microseconds) - x[k])))


def _distribute_sweeps(times: FloatArray, fractions: FloatArray) -> FloatArray:
    """Return the number of sweeps in each segment of an anneal schedule.

    A ramp gets its part of a standard anneal at the same slope, so a pause takes no sweep from it.
    Any further sweeps that the total duration would give are spread evenly over time.
    """
    durations, changes = np.diff(times), np.abs(np.diff(fractions))
    ramp_counts = np.array(
        [
            change and change * interpolate_sweep_count(duration / change)
            for duration, change in zip(durations, changes, strict=True)
        ]
    )
    remaining_count = max(0.0, interpolate_sweep_count(times[-1]) - ramp_counts.sum())
    return ramp_counts + remaining_count * durations / times[-1]


class SimulatedQPU(dimod.Sampler, dimod.Structured):
    """A structured dimod sampler that substitutes for a ``DWaveSampler``. It is a classical model.

    A job is scaled into the ranges of h and J, perturbed, and annealed thermally, for as many
    sweeps as match an Advantage's energies at that annealing time. Nothing in it is quantum.
    Custom schedules and reverse anneals are uncalibrated: no measurement stands behind them.

    Args:
        topology: the qubit graph: "chimera" (2000Q, 2,048 qubits), "pegasus" (Advantage, 5,640
            qubits) or "zephyr" (Advantage2, 4,800 qubits). Only "pegasus" is calibrated.
        h_noise, j_noise: standard deviations of the Gaussian errors that are added to each h and
            J after scaling, redrawn per job. The defaults are typical of the older D-Wave 2X.
        num_sweeps: the number of Metropolis sweeps per read at the default annealing time of 20 µs.
            The counts at other times change in proportion. None uses the calibrated count.
        seed: the random seed of the errors and the reads. It is combined with a job's own ``seed``.
        kernel: the backend that runs the sweeps, by default on the CPU.
    """

    def __init__(
        self,
        topology: Topology = "pegasus",
        *,
        h_noise: float = 0.02,
        j_noise: float = 0.01,
        num_sweeps: int | None = None,
        seed: int | None = 0,
        kernel: AnnealingKernel | None = None,
    ) -> None:
        for name, noise in (("h_noise", h_noise), ("j_noise", j_noise)):
            if not (isinstance(noise, Real) and 0 <= noise < np.inf):
                raise ValueError(f"{name}={noise!r} is not valid. Use a number of at least 0.")
        self.topology = check_choice("topology", topology, Topology)
        self.h_noise, self.j_noise = h_noise, j_noise
        for name, value, minimum in ("num_sweeps", num_sweeps, 1), ("seed", seed, 0):
            if value is not None:
                check_count(name, value, minimum)
        self.num_sweeps, self.seed, self.kernel = num_sweeps, seed, kernel
        self._rng = np.random.default_rng(seed)
        self._working_graph: tuple[list[Any], list[Any]] | None = None
        self._properties: dict[str, Any] = {
            "category": "simulation",
            "chip_id": f"Simulated {topology} QPU",
            "topology": {"type": topology, "shape": list(TOPOLOGY_SHAPES[topology])},
            "h_range": [-4.0, 4.0],
            "j_range": [-1.0, 1.0],
            "extended_j_range": [-2.0, 1.0],
            "num_reads_range": [1, 10_000],
            "annealing_time_range": [0.5, 2000.0],
            "default_annealing_time": _DEFAULT_ANNEALING_TIME,
            "max_anneal_schedule_points": 12,
            # Ocean records the timing of a 2000Q and of an Advantage, but of no Advantage2.
            "problem_timing_data": qpu_problem_timing_data(
                "2000q" if topology == "chimera" else "advantage"
            ),
        }

    @classmethod
    def from_qpu_sampler(cls, sampler: dimod.Sampler, **options: Any) -> Self:
        """Return a simulation with a real sampler's working graph, limits and timing model.

        No job is sent, and no reference to the sampler is kept. ``options`` are the constructor's.
        """
        device = Device(sampler) if isinstance(sampler, dimod.Sampler) else None
        if (
            device is None
            or device.properties.get("topology", {}).get("type") not in TOPOLOGY_SHAPES
        ):
            raise ValueError(
                f"sampler={sampler!r} has no Chimera, Pegasus or Zephyr graph to copy. "
                "Pass a QPU's sampler, such as DWaveSampler()."
            )
        qpu, qpu_properties = Device(device.sampler), device.properties
        simulated = cls(qpu_properties["topology"]["type"], **options)
        qubits, couplers = qpu.get_graph()
        simulated._working_graph = list(qubits), list(map(tuple, couplers))
        simulated._properties |= copy.deepcopy(
            {key: qpu_properties[key] for key in _COPIED_PROPERTIES if qpu_properties.get(key)}
        )
        # The name identifies the working graph, so that a study separates their runs.
        graph_hash = qpu.compute_graph_hash() % 16**8
        name = f"Simulated {qpu_properties.get('chip_id', 'QPU')}, graph {graph_hash:08x}"
        simulated._properties["chip_id"] = name
        return simulated

    @property
    def properties(self) -> dict[str, Any]:
        return self._properties

    @property
    def parameters(self) -> dict[str, list[str]]:
        limited = {name: [f"{name}_range"] for name in ("num_reads", "annealing_time")}
        limited["anneal_schedule"] = ["annealing_time_range", "max_anneal_schedule_points"]
        others = "auto_scale", "answer_mode", "seed", "initial_state", "reinitialize_state"
        return limited | {name: [] for name in others}

    @property
    def nodelist(self) -> list[Any]:
        return (self._working_graph or _build_full_graph(self.topology))[0]

    @property
    def edgelist(self) -> list[Any]:
        return (self._working_graph or _build_full_graph(self.topology))[1]

    @property
    def adjacency(self) -> dict[Any, set[Any]]:
        return super().adjacency if self._working_graph else _build_full_graph(self.topology)[2]

    @dimod.bqm_structured
    def sample(
        self,
        bqm: dimod.BQM,
        num_reads: int = 1,
        auto_scale: bool = True,
        seed: int | None = None,
        annealing_time: float | None = None,
        answer_mode: AnswerMode = "histogram",
        anneal_schedule: Sequence[Sequence[float]] | None = None,
        initial_state: Mapping[Any, int] | None = None,
        reinitialize_state: bool = True,
    ) -> dimod.SampleSet:
        """Simulate one job, and return its reads with their energies under ``bqm`` itself.

        In the result, ``info["estimated_access_time"]`` is the time in microseconds that the real
        QPU would report. ``info["uncalibrated"]`` lists the job's settings that no measurement
        supports, which always include a custom schedule or a reverse anneal.

        Args:
            bqm: a model whose variables are qubits and whose couplings are couplers of this QPU.
            num_reads: the number of anneals.
            auto_scale: whether to scale the model so that it fills the ranges of h and J.
            seed: the job's random seed, which is combined with the sampler's.
            annealing_time: the duration of one anneal in microseconds. None means 20.
            answer_mode: "histogram" merges equal reads, and "raw" returns one row per read.
            anneal_schedule: points (microseconds, s) in place of ``annealing_time``. The value of s
                sets the inverse temperature. A reverse anneal starts at s = 1.
            initial_state: the state from which a reverse anneal starts, by qubit.
            reinitialize_state: whether each read of a reverse anneal starts from ``initial_state``.
                If False, it starts from the final state of the previous read.
        """
        read_limit = self.properties["num_reads_range"][1]
        check_count("num_reads", num_reads)
        if num_reads > read_limit:
            raise ValueError(
                f"num_reads={num_reads} is too many. A job takes at most {read_limit}."
            )
        check_choice("answer_mode", answer_mode, AnswerMode)
        points = self._parse_schedule(annealing_time, anneal_schedule)
        initial_spins = _parse_initial_state(initial_state, bqm, is_reverse=points[0, 1] == 1)
        betas = self._build_beta_schedule(*points.T)
        h, pairs, _ = extract_ising_arrays(bqm)
        scale = self._compute_scale(h, pairs.data, auto_scale)

        rng = self._rng if seed is None else np.random.default_rng([self.seed or 0, seed])
        h = rng.normal(h / scale, self.h_noise)
        pairs.data = rng.normal(pairs.data / scale, self.j_noise)
        system = SpinSystem.from_ising(h, pairs)
        run_reads = partial(anneal, self.kernel or CPU_KERNEL, system, betas)
        if initial_spins is None:
            reads = run_reads(num_reads, rng)
        elif reinitialize_state:
            reads = run_reads(num_reads, rng, initial_spins=initial_spins.repeat(num_reads, axis=0))
        else:
            reads = np.empty((num_reads, len(h)), np.int8)
            for index in range(num_reads):
                initial_spins = run_reads(1, rng, initial_spins=initial_spins)
                reads[index] = initial_spins[0]
        counts: FloatArray = np.ones(len(reads))
        if answer_mode != "raw":  # dimod's aggregate would loop over the rows
            reads, counts = merge_duplicate_rows(reads, counts)
        timing: dict[str, Any] = {"anneal_schedule": points.tolist()}
        if initial_spins is not None:
            timing |= {"initial_state": initial_state, "reinitialize_state": reinitialize_state}
        settings = {
            "num_sweeps": self.num_sweeps,
            "anneal_schedule": anneal_schedule,
            "initial_state": initial_state,
        }
        info = {
            "simulation": True,
            "uncalibrated": [name for name, value in settings.items() if value is not None],
            "scale": scale,
            "estimated_access_time": estimate_access_time(
                self.properties, max(1, len(h)), num_reads, **timing
            ),
        }
        return dimod.SampleSet.from_samples_bqm(
            (reads if bqm.vartype is dimod.SPIN else (reads + 1) // 2, list(bqm.variables)),
            bqm,
            info=info,
            num_occurrences=counts.astype(int),
        )

    def _parse_schedule(self, annealing_time: Any, anneal_schedule: Any) -> FloatArray:
        """Return the points (microseconds, s) of a job's anneal, under a real QPU's rules."""
        if anneal_schedule is None:
            low, high = self.properties["annealing_time_range"]
            if annealing_time is None:
                annealing_time = self.properties["default_annealing_time"]
            if not (isinstance(annealing_time, Real) and low <= annealing_time <= high):
                raise ValueError(
                    f"annealing_time={annealing_time!r} is not valid. Use {low:g} to {high:g} "
                    "microseconds."
                )
            return np.array([[0, 0], [annealing_time, 1]], float)
        if annealing_time is not None:
            raise ValueError("annealing_time and anneal_schedule exclude each other. Pass one.")
        try:
            points = np.array(anneal_schedule, float)
            # Ocean's method reads only ``parameters`` and ``properties``.
            DWaveSampler.validate_anneal_schedule(self, points.tolist())
            if points[0, 0] != 0 or not ((points[:, 1] >= 0) & (points[:, 1] <= 1)).all():
                raise ValueError("Time must start at 0, and s must be from 0 to 1")
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"anneal_schedule={anneal_schedule!r} is not valid: {str(error).rstrip('.')}. "
                "Use points (microseconds, s), as in [(0, 0), (20, 1)]."
            ) from None
        return points

    def _build_beta_schedule(self, times: FloatArray, fractions: FloatArray) -> FloatArray:
        """Return each sweep's inverse temperature, which is geometric in the anneal fraction s."""
        boundaries = np.r_[0, _distribute_sweeps(times, fractions).cumsum()]
        sweep_count = boundaries[-1]
        if self.num_sweeps:
            sweep_count *= self.num_sweeps / interpolate_sweep_count(_DEFAULT_ANNEALING_TIME)
        # Counting backwards puts a single sweep at the end of the schedule.
        positions = np.linspace(boundaries[-1], 0, max(1, round(sweep_count)))[::-1]
        hot, cold = _BETA_RANGE
        return hot * (cold / hot) ** np.interp(positions, boundaries, fractions)

    def _compute_scale(self, h: FloatArray, couplings: FloatArray, auto_scale: bool) -> float:
        """Return the divisor that the device applies to h and J."""
        range_ratio = max(
            _compute_range_ratio(h, self.properties["h_range"]),
            _compute_range_ratio(couplings, self.properties["extended_j_range"]),
        )
        if not auto_scale and range_ratio > 1 + 1e-9:
            raise ValueError(
                f"h or J is {range_ratio:.3g} times its allowed range. "
                "Scale it, or use auto_scale=True."
            )
        return range_ratio if auto_scale and range_ratio else 1.0


def _parse_initial_state(
    initial_state: Mapping[Any, int] | None, bqm: dimod.BQM, *, is_reverse: bool
) -> Array | None:
    """Return the spins from which a reverse anneal starts, of shape (1, variables)."""
    if is_reverse == (initial_state is None):
        raise ValueError(
            "initial_state needs an anneal_schedule that starts at s = 1, and such a schedule "
            "needs initial_state (initial_solution in DimodOptimizer.solve). Pass both or neither."
        )
    if initial_state is None:
        return None
    for qubit in bqm.variables:
        if (value := initial_state.get(qubit)) not in (-1, 0, 1):
            raise ValueError(f"initial_state gives qubit {qubit!r} {value!r}. Use a spin or a bit.")
    return np.array([[1 if initial_state[qubit] > 0 else -1 for qubit in bqm.variables]], np.int8)


def _compute_range_ratio(values: FloatArray, limits: list[float]) -> float:
    """Return the factor by which ``values`` exceed ``limits``, an interval that contains 0."""
    return float(max(values.min(initial=0) / limits[0], values.max(initial=0) / limits[1]))
