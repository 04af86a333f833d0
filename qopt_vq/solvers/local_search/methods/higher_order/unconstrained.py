"""Annealing and descent on a polynomial of bits, with the sampler's kernel."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from qopt_vq._utils.typing import Array, FloatArray
from qopt_vq.kernels.annealing import anneal, build_geometric_schedule, fit_beta_schedule
from qopt_vq.kernels.polynomial_annealing import CPU_POLYNOMIAL_KERNEL, PolynomialSystem
from qopt_vq.kernels.simd import LANES
from qopt_vq.model.polynomial import DegreeReduction, Polynomial
from qopt_vq.solvers.local_search.methods.base import SLICE_WORK, Method, Progress, RunLimits
from qopt_vq.solvers.local_search.problem import SearchProblem

#: A run from a given point skips this fraction of the schedule, so that it stays near that point.
_WARM_START_PROGRESS = 0.6
_MIN_SLICE_SWEEPS = 16  # evaluating the reads after a slice takes as long as a few sweeps
_DESCENT_SWEEPS, _MAX_DESCENT_ROUNDS = 4, 1000


class PolynomialAnnealing(Method):
    """Anneal 64 reads at once, and keep the best point that any has after a slice."""

    name = "polynomial annealing"

    def __init__(self, problem: SearchProblem, reduction: DegreeReduction) -> None:
        assert reduction.objective is not None
        self._problem, self._reduction, self._polynomial = problem, reduction, reduction.objective
        self._system = _build_system(self._polynomial)
        self.pass_work = self._system.sweep_cost
        betas = fit_beta_schedule(CPU_POLYNOMIAL_KERNEL, self._system, 64, np.random.default_rng(0))
        self._temperature_range = 1 / betas[np.isfinite(betas)][[0, -1]]

    def iterate_run(
        self, x: FloatArray | None, rng: np.random.Generator, limits: RunLimits
    ) -> Iterator[Progress]:
        (first, last), spins = self._temperature_range, None
        if x is not None:
            first *= (last / first) ** _WARM_START_PROGRESS
            spins = np.tile(2 * x[: self._polynomial.num_variables] - 1, (LANES, 1))
        betas = build_geometric_schedule(first, last, max(limits.work // self.pass_work, 1))
        slice_sweeps = max(SLICE_WORK // self.pass_work, _MIN_SLICE_SWEEPS)
        best = Progress(0, np.inf, self._problem.origin)
        for slice_betas in np.array_split(betas, -(-len(betas) // slice_sweeps)):
            if is_expired := limits.is_expired():
                slice_betas = np.full(_DESCENT_SWEEPS, np.inf)
            spins = anneal(
                CPU_POLYNOMIAL_KERNEL, self._system, slice_betas, LANES, rng, initial_spins=spins
            )
            bits = spins[self._polynomial.energies(spins > 0).argmin()] > 0
            point = self._reduction.append_auxiliaries(bits)
            if (cost := self._problem.compute_cost(point)) < best.cost:
                best = Progress(0, cost, point)
            yield best._replace(work=len(slice_betas) * self.pass_work)
            if is_expired or best.cost <= limits.target_cost:
                return


def descend_polynomial(polynomial: Polynomial, bits: Array, rng: np.random.Generator) -> FloatArray:
    """Return each row of ``bits`` after single flips, until none lowers its energy."""
    system, betas = _build_system(polynomial), np.full(_DESCENT_SWEEPS, np.inf)
    spins, energies = 2.0 * bits - 1, polynomial.energies(bits)
    active = np.arange(len(bits))
    for _ in range(_MAX_DESCENT_ROUNDS):
        if not len(active):
            break
        moved = anneal(
            CPU_POLYNOMIAL_KERNEL, system, betas, len(active), rng, initial_spins=spins[active]
        )
        moved_energies = polynomial.energies(moved > 0)
        is_better = moved_energies < energies[active]
        active = active[is_better]
        spins[active], energies[active] = moved[is_better], moved_energies[is_better]
    return (spins + 1) / 2


def _build_system(polynomial: Polynomial) -> Any:
    """Return a ``PolynomialSystem``, which the schedule functions take as they do a spin system."""
    arrays = polynomial.num_variables, polynomial.terms, polynomial.coefficients
    return PolynomialSystem.from_terms(*arrays, is_spin=polynomial.is_spin)
