"""The vectorised annealer on the program's tuned QUBO, in anneals of growing length."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from qopt_vq._utils.timer import timer
from qopt_vq._utils.typing import Array, FloatArray
from qopt_vq.converters import ToQubo
from qopt_vq.converters.penalties.spin_systems import build_spin_system
from qopt_vq.kernels.annealing import CPU_KERNEL, SpinSystem, anneal, fit_beta_schedule
from qopt_vq.kernels.simd import LANES
from qopt_vq.model.model import Model

_FIRST_SWEEP_COUNT = 64
_SWEEP_GROWTH = 8
_TERMS_PER_SEGMENT = 10**7  # the work between two readings of the timer
#: Above this mean degree, two reads differ in one connected set, and recombining gains nothing.
_MAX_RECOMBINATION_DEGREE = 12


class AnnealingMember:
    """Anneals 64 reads at a time, and recombines them where the QUBO is sparse.

    Args:
        get_remaining_seconds: the portfolio's remaining time, within which each anneal ends.
    """

    name = "annealing"
    is_finished = False

    def __init__(self, model: Model, seed: int, get_remaining_seconds: Callable[[], float]) -> None:
        self._conversion = ToQubo(tune=True, seed=seed).prepare(model)
        self._system = build_spin_system(self._conversion.qubo)
        self._rng, self._get_remaining_seconds = np.random.default_rng(seed), get_remaining_seconds
        self._best_x: FloatArray | None = None
        self._segments = self._iter_segments()
        # Without constraints the QUBO is the program itself, and this is the strongest member.
        self.base_weight = 1.0 if len(model.row_lower) else 12.0

    def run(
        self, deadline: float, incumbent: FloatArray | None, should_stop: Callable[[], bool]
    ) -> FloatArray | None:
        while timer() < deadline and not should_stop():
            next(self._segments)
        return self._best_x

    def _iter_segments(self) -> Iterator[None]:
        system, rng, sweep_count = self._system, self._rng, _FIRST_SWEEP_COUNT
        segment = np.arange(1, 5 + _TERMS_PER_SEGMENT // max(system.sweep_cost, 1))
        while True:
            betas = fit_beta_schedule(CPU_KERNEL, system, sweep_count, rng)
            spins, position, completed_count, stride = None, 0, 0, 1.0
            initial_seconds = self._get_remaining_seconds()
            while position < sweep_count:
                indices = np.minimum(position + stride * segment, sweep_count).astype(int)
                indices = np.unique(indices) - 1
                spins = anneal(CPU_KERNEL, system, betas[indices], LANES, rng, initial_spins=spins)
                position, completed_count = int(indices[-1]) + 1, completed_count + len(indices)
                if position == sweep_count:
                    self._record_best(spins)
                yield
                # Where the remaining time is too short for the schedule, skip temperatures.
                seconds = self._get_remaining_seconds()
                sweep_rate = completed_count / max(initial_seconds - seconds, 1e-9)
                affordable_count = max(sweep_rate * (seconds - 0.12 * initial_seconds), 1)
                stride = max(1.0, (sweep_count - position) / affordable_count)
            sweep_count = completed_count * _SWEEP_GROWTH

    def _record_best(self, spins: Array) -> None:
        conversion, system = self._conversion, self._system
        if 0 < system.couplings.nnz <= _MAX_RECOMBINATION_DEGREE * len(system.h):
            spins = np.vstack([spins, recombine_reads(system, spins)])
        points = conversion.interpret((spins > 0).astype(np.uint8))
        if self._best_x is not None:
            points = np.vstack([self._best_x, points])
        if len(points := points[conversion.is_feasible(points)]):
            self._best_x = points[conversion.compute_costs(points).argmin()]


def recombine_reads(system: SpinSystem, spins: Array) -> Array:
    """Return a state whose energy is at most that of the best read.

    Where two reads differ, each connected set of spins changes the energy independently of the
    others, so the better version of each is taken. See Tinós, Whitley and Chicano, "Partition
    Crossover for Pseudo-Boolean Optimization".
    """
    couplings, reads = system.couplings, spins.astype(float)
    energies = reads @ system.h + np.einsum("ri,ir->r", reads, couplings @ reads.T) / 2
    best, *others = reads[energies.argsort()]
    for other in others:
        for candidate in other, -other:  # a read may be close to the mirror image of another
            differing = np.flatnonzero(candidate != best)
            rows = couplings[differing]
            _, labels = connected_components(sparse.csr_array(rows[:, differing]), directed=False)
            fields = system.h[differing] + rows @ (best * (candidate == best))
            energy_changes = np.bincount(labels, -2 * best[differing] * fields)
            best[differing[energy_changes[labels] <= 0]] *= -1
    return best
