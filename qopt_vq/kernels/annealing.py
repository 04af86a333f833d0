"""Simulated annealing of spins: the backend interface, its CPU implementation and schedules."""

from bisect import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from scipy import sparse

from qopt_vq._utils.threads import get_thread_count, raise_if_cancelled, thread_map
from qopt_vq._utils.typing import Array, FloatArray

from .simd import LANES, allocate_aligned_zeros
from .sweeps import THRESHOLD_COUNT, run_sweeps

_TERMS_PER_CALL = 10**8  # about 0.1 s, after which Python can handle SIGINT
_MIN_TERMS_PER_THREAD = 10**6  # less work takes less time than starting a thread
TERMS_PER_SPIN = 8  # the cost of an acceptance test, in field terms
#: float32 rounds a field to about 1e-7 of its terms, which must be far below the temperature.
_MIN_FLOAT32_TEMPERATURE = 1e-5
_FLOAT32_NOISE = 2e-6  # an energy change below this fraction of a field may be a rounded 0
#: A system is frozen when a sweep flips this fraction of the spins out of a local minimum.
_FROZEN_ACCEPTANCE_RATE = 0.002
_MIN_COLDER_SPINS = 400  # from which an anneal with fields continues below that temperature
_DELTA_SAMPLE_SIZE = 4096  # energy changes returned per block, to estimate that fraction
_QUENCH_FRACTION = 1 / 32  # the final sweeps at zero temperature, as a fraction of all
#: The temperature steps of the probe anneal that measures where a large system freezes.
_PROBE_STEP_RATIO, _SWEEPS_PER_PROBE_STEP, _MAX_OBSERVED_SPINS = 1.42, 3, 4096
_PROBE_EXTENSION = 2  # the probe ends this far below the temperature at which few spins flip
#: A long anneal freezes this many steps below the probe, by weight: one to three.
_FREEZING_DELAY_WEIGHTS = 0, 0.4, 0.4, 0.2
_UNIFORM_DENSITY = 0.08  # of sweeps over the entire range, relative to those where spins freeze
_MELTED_FRACTION = 1 / 16  # the sweeps above the melting temperature, as a fraction of all
#: The sweep cost above which a system gets more sweeps, most of them where it freezes.
_LARGE_SWEEP_COST = 50_000
_LARGE_SPIN_COUNT = 500  # with fewer spins, a system gets no more sweeps however dense it is
BASE_SWEEP_COUNT, _MAX_SWEEP_GROWTH = 1000, 20
_MAX_TERMS_PER_ANNEAL = 15 * 10**8

#: Takes the lanes, temperatures, thresholds, whether to shuffle, and the generator.
type SweepFunction = Callable[..., None]


class ReadBlock(NamedTuple):
    """The result of some reads."""

    #: The final spins, of shape (reads, n).
    spins: Array
    #: The energy change of each spin's last proposed flip, for a subset of those reads.
    delta_energies: FloatArray


@dataclass(frozen=True)
class SpinSystem:
    """Spins s = ±1 with the energy h·s + ½ s·J·s + Σₖ wₖ (aₖ·s − bₖ)².

    ``couplings`` is J, symmetric with a zero diagonal. Column k of ``constraint_matrix`` is aₖ,
    ``penalty_weights`` is w and ``penalty_targets`` is b. The squares are never expanded, so a
    constraint's cost is linear in its length.
    """

    h: FloatArray
    couplings: sparse.csr_array
    constraint_matrix: sparse.csr_array
    penalty_weights: FloatArray
    penalty_targets: FloatArray

    @classmethod
    def from_ising(cls, h: Array, pairs: sparse.sparray) -> Self:
        """Return the system with the energy h·s + s·pairs·s."""
        couplings, empty = sparse.csr_array(pairs + pairs.T, dtype=float), np.zeros(0)
        return cls(
            h=np.asarray(h, float),
            couplings=_reverse_odd_rows(couplings),
            constraint_matrix=sparse.csr_array((len(h), 0)),
            penalty_weights=empty,
            penalty_targets=empty,
        )

    @cached_property
    def sweep_cost(self) -> int:
        """The work of one sweep, in terms summed."""
        return int(
            self.couplings.nnz + 3 * self.constraint_matrix.nnz + TERMS_PER_SPIN * len(self.h)
        )

    @cached_property
    def expanded_sweep_cost(self) -> int:
        """An upper bound on ``sweep_cost`` if the squares were expanded into couplings."""
        lengths = np.bincount(self.constraint_matrix.indices)
        return int(self.couplings.nnz + lengths @ (lengths - 1) + TERMS_PER_SPIN * len(self.h))

    def estimate_initial_temperature(self) -> float:
        """Return a temperature at which all spins flip: the largest RMS field of random spins."""
        A, J = self.constraint_matrix, self.couplings
        squared_fields = self.h**2 + np.bincount(J.indices, J.data**2, len(self.h))
        squared_norms = np.bincount(A.indices, A.data**2, A.shape[1])
        penalty_gains = 4 * self.penalty_weights**2 * squared_norms
        squared_fields += np.bincount(
            _compute_entry_rows(A), A.data**2 * penalty_gains[A.indices], len(self.h)
        )
        return float(np.sqrt(squared_fields.max(initial=0))) or 1.0


class AnnealingKernel(Protocol):
    """A backend that runs sweeps. Schedules and decoding are shared by all backends."""

    def anneal_blocks(
        self,
        system: SpinSystem,
        betas: FloatArray,
        num_reads: int,
        rng: np.random.Generator,
        *,
        initial_spins: Array | None = None,
        gibbs: bool = False,
        shuffle: bool = False,
    ) -> Iterator[ReadBlock]:
        """Yield ``num_reads`` reads in blocks, whose size the backend chooses.

        Args:
            betas: the inverse temperature of each sweep. Infinity accepts only downhill flips.
            initial_spins: shape (num_reads, n). By default the initial spins are random.
            gibbs: use the heat-bath acceptance rule instead of the Metropolis rule.
            shuffle: visit the spins in random instead of sequential order.
        """


class CpuAnnealingKernel:
    """Anneals 64 reads per thread in SIMD lanes."""

    def anneal_blocks(
        self,
        system: SpinSystem,
        betas: FloatArray,
        num_reads: int,
        rng: np.random.Generator,
        *,
        initial_spins: Array | None = None,
        gibbs: bool = False,
        shuffle: bool = False,
    ) -> Iterator[ReadBlock]:
        """Yield blocks of 64 reads. Each has its own generator, so threads change no result."""
        n, scale = len(system.h), self._compute_scale(system)
        with np.errstate(divide="ignore", over="ignore"):
            temperatures = np.minimum(1 / (np.asarray(betas, float) * scale), 1e30)
        min_temperature = temperatures[temperatures > 0].min(initial=1)
        float_type: Any = np.float32 if min_temperature > _MIN_FLOAT32_TEMPERATURE else np.float64
        sweep_function, extra_row_count = self._bind_sweeps(system, scale, float_type)
        sweeps_per_call = max(1, _TERMS_PER_CALL // max(system.sweep_cost, 1))

        def anneal_block(job: tuple[int, np.random.Generator]) -> ReadBlock:
            first_read, block_rng = job
            read_count = min(LANES, num_reads - first_read)
            state = allocate_aligned_zeros(2 * n + extra_row_count, float_type)
            spins, delta_energies = state[: 2 * n * LANES].reshape(2, n, LANES)
            spins[:] = 2 * block_rng.integers(2, size=spins.shape, dtype=np.int8) - 1
            if initial_spins is not None:
                spins[:, :read_count] = initial_spins[first_read : first_read + read_count].T
            thresholds = _build_threshold_table(gibbs).astype(float_type)
            for start in range(0, len(temperatures), sweeps_per_call):
                raise_if_cancelled()
                call_temperatures = temperatures[start : start + sweeps_per_call]
                sweep_function(state, call_temperatures, thresholds, shuffle, block_rng)
            read_stride = 1 + n * read_count // _DELTA_SAMPLE_SIZE
            sampled_deltas = delta_energies[:, :read_count:read_stride]
            return ReadBlock(
                spins[:, :read_count].T.astype(np.int8), 2 * scale * sampled_deltas.T.astype(float)
            )

        block_starts = range(0, num_reads, LANES)
        useful_thread_count = (
            1 + len(block_starts) * len(temperatures) * system.sweep_cost // _MIN_TERMS_PER_THREAD
        )
        worker_count = (
            min(len(block_starts), useful_thread_count, get_thread_count())
            if len(block_starts) > 1
            else 1
        )
        return thread_map(
            anneal_block, zip(block_starts, rng.spawn(len(block_starts)), strict=True), worker_count
        )

    def _compute_scale(self, system: SpinSystem) -> float:
        """Return the unit of energy in which the sweeps work."""
        terms = system.h, system.couplings.data, system.penalty_weights
        return float(max(max(a.max(initial=0), -a.min(initial=0)) for a in terms)) or 1.0

    def _bind_sweeps(
        self, system: SpinSystem, scale: float, float_type: Any
    ) -> tuple[SweepFunction, int]:
        """Return the sweep function, and the rows of lanes that it needs beyond two per spin."""
        J, A = system.couplings, system.constraint_matrix
        arrays = (
            (system.h / scale).astype(float_type),
            *_to_kernel_arrays(J, scale, float_type),
            *_to_kernel_arrays(A, 1.0, float_type),
            (2 * system.penalty_weights / scale).astype(float_type),
            system.penalty_targets.astype(float_type),
        )
        extra_row_count = A.shape[1] + len(system.h) + 1
        return lambda state, *arguments: run_sweeps(state, *arrays, *arguments), extra_row_count


CPU_KERNEL: AnnealingKernel = CpuAnnealingKernel()


def fit_beta_schedule(
    backend: AnnealingKernel, system: SpinSystem, num_sweeps: int, rng: np.random.Generator
) -> FloatArray:
    """Return inverse temperatures that span the range between melting and freezing.

    The coefficients do not determine the freezing point, since a penalty's terms cancel and
    dominate the objective's. So a short anneal first finds local minima and measures their depth.
    A large system freezes within a small part of that range, which then gets most of the sweeps.
    """
    if system.expanded_sweep_cost > _LARGE_SWEEP_COST:
        return _build_focused_schedule(*measure_freezing(backend, system, rng), num_sweeps)
    initial_temperature = system.estimate_initial_temperature()
    probe_betas = np.r_[2.0 ** np.arange(6) / initial_temperature, [np.inf] * 4]
    blocks = backend.anneal_blocks(system, probe_betas, LANES, rng)
    delta_energies = np.concatenate([block.delta_energies for block in blocks])
    final_temperature = estimate_final_temperature(delta_energies, initial_temperature)
    # One excitation among many spins may be a violated penalty. Penalties come with fields.
    if len(system.h) >= _MIN_COLDER_SPINS and system.h.any():
        final_temperature /= 2
    return build_geometric_schedule(initial_temperature, final_temperature, num_sweeps)


def choose_sweep_count(system: SpinSystem) -> int:
    """Return a default number of sweeps, which grows with the system up to a limit on the work."""
    growth = min(
        (system.expanded_sweep_cost / _LARGE_SWEEP_COST) ** 2,
        (len(system.h) / _LARGE_SPIN_COUNT) ** 3,
        _MAX_SWEEP_GROWTH,
    )
    max_growth = _MAX_TERMS_PER_ANNEAL / (BASE_SWEEP_COUNT * max(system.sweep_cost, 1))
    return BASE_SWEEP_COUNT * max(1, int(min(growth, max_growth)))


def measure_freezing(
    backend: AnnealingKernel, system: SpinSystem, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Cool 64 reads until they freeze. Return the temperatures, and the fraction decided at each.

    That is the increase in the covariance, over the reads, of the spins with their final values.
    """
    temperatures, snapshots, spins = [system.estimate_initial_temperature()], [], None
    stride, is_frozen = 1 + len(system.h) // _MAX_OBSERVED_SPINS, False
    while True:
        betas = np.full(_SWEEPS_PER_PROBE_STEP, 1 / temperatures[-1])
        blocks = backend.anneal_blocks(system, betas, LANES, rng, initial_spins=spins)
        spins, delta_energies = map(np.concatenate, zip(*blocks, strict=True))
        snapshots.append(spins[:, ::stride].copy())
        # One more step gives the final values, so that spins that never freeze count for nothing.
        if is_frozen:
            break
        final_temperature = estimate_final_temperature(delta_energies, temperatures[0])
        is_frozen = temperatures[-1] <= final_temperature / _PROBE_EXTENSION
        if not is_frozen:
            temperatures.append(temperatures[-1] / _PROBE_STEP_RATIO)
    final_spins = snapshots.pop()
    deviations = final_spins - final_spins.mean(axis=0)
    covariances = np.array([0, *(np.sum(snapshot * deviations) for snapshot in snapshots)])
    frozen_fractions = np.diff(np.maximum.accumulate(covariances)) / (covariances.max() or 1)
    return np.array(temperatures), frozen_fractions


def _build_focused_schedule(
    temperatures: FloatArray, frozen_fractions: FloatArray, num_sweeps: int
) -> FloatArray:
    """Return inverse temperatures that are dense where spins freeze, followed by a quench."""
    densities = np.convolve(frozen_fractions, _FREEZING_DELAY_WEIGHTS)[1 : len(temperatures)]
    positions = np.r_[0, np.cumsum(densities + _UNIFORM_DENSITY / len(densities))]
    quench_count = _count_quench_sweeps(num_sweeps)
    sweep_positions = np.linspace(0, positions[-1], num_sweeps - quench_count)
    cooling_betas = np.exp(-np.interp(sweep_positions, positions, np.log(temperatures)))
    return np.r_[cooling_betas, np.full(quench_count, np.inf)]


def _count_quench_sweeps(num_sweeps: int) -> int:
    return min(num_sweeps, 1 + int(_QUENCH_FRACTION * num_sweeps))


def estimate_final_temperature(delta_energies: FloatArray, initial_temperature: float) -> float:
    """Return the temperature at which few flips with these ``delta_energies`` are accepted."""
    uphill_deltas = delta_energies[delta_energies > _FLOAT32_NOISE * initial_temperature]
    if not len(uphill_deltas):
        return initial_temperature / 8
    temperatures = initial_temperature / 8 * 0.7 ** np.arange(40)

    def is_frozen(temperature: float) -> bool:
        return bool(
            np.exp(np.maximum(uphill_deltas / -temperature, -30)).sum()
            <= _FROZEN_ACCEPTANCE_RATE * len(uphill_deltas)
        )

    return float(temperatures[bisect(temperatures, False, hi=39, key=is_frozen)])


def build_geometric_schedule(
    initial_temperature: float,
    final_temperature: float,
    num_sweeps: int,
    melting_temperature: float = 0.0,
) -> FloatArray:
    """Return inverse temperatures that rise geometrically, followed by a quench.

    Only the first few sweeps are above ``melting_temperature``, if it is given.
    """
    if 0 < melting_temperature < initial_temperature:
        melted_count = int(_MELTED_FRACTION * num_sweeps)
        return np.r_[
            1 / np.geomspace(initial_temperature, melting_temperature, melted_count),
            build_geometric_schedule(
                melting_temperature,
                min(final_temperature, melting_temperature / 4),
                num_sweeps - melted_count,
            ),
        ]
    quench_count = _count_quench_sweeps(num_sweeps)
    cooling_betas = (initial_temperature / final_temperature) ** (
        np.arange(num_sweeps - quench_count) / max(num_sweeps - quench_count - 1, 1)
    ) / initial_temperature
    return np.concatenate([cooling_betas, np.full(quench_count, np.inf)])


def anneal(
    backend: AnnealingKernel,
    system: SpinSystem,
    betas: FloatArray,
    num_reads: int,
    rng: np.random.Generator,
    *,
    initial_spins: Array | None = None,
) -> Array:
    """Return spins of shape (num_reads, n), after one sweep per entry of ``betas``."""
    blocks = backend.anneal_blocks(system, betas, num_reads, rng, initial_spins=initial_spins)
    return np.concatenate([block.spins for block in blocks])


def _compute_entry_rows(matrix: sparse.csr_array) -> Array:
    """Return the row index of each stored entry."""
    return np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))


def _reverse_odd_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    """Store every other row backwards, so that its sum begins with the spins last read.

    The lanes of 200 spins exceed the L1 cache. If every row were read in the same direction, each
    spin would be evicted just before its next use.
    """
    row, entry = _compute_entry_rows(matrix), np.arange(matrix.nnz)
    order = np.where(row & 1, matrix.indptr[row] - entry + matrix.indptr[row + 1] - 1, entry)
    return sparse.csr_array(
        (matrix.data[order], matrix.indices[order], matrix.indptr), matrix.shape
    )


def _to_kernel_arrays(
    matrix: sparse.csr_array, scale: float, float_type: Any
) -> tuple[Array, Array, Array]:
    # Unsigned indices avoid numba's check for negative indices.
    return (
        matrix.indptr.astype(np.uint64),
        np.ascontiguousarray(matrix.indices, np.int32).view(np.uint32),
        np.divide(matrix.data, scale, out=np.empty(matrix.nnz, float_type)),
    )


@cache
def _build_threshold_table(gibbs: bool) -> FloatArray:
    """Return evenly spaced quantiles of the ΔE / T below which a flip is accepted, shuffled.

    The first 64 entries are repeated at the end, so that 64 lanes can be loaded at any index.
    """
    quantiles = (np.random.default_rng(0).permutation(THRESHOLD_COUNT) + 0.5) / THRESHOLD_COUNT
    thresholds = np.roll(np.log(1 / quantiles - gibbs), LANES - quantiles.argmin())
    return np.concatenate([thresholds, thresholds[:LANES]])
