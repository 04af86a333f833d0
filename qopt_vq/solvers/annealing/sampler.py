"""Simulated annealing as a dimod sampler."""

from collections.abc import Callable
from time import perf_counter_ns
from typing import Any, Literal

import dimod
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from qopt_vq._utils.typing import Array, FloatArray
from qopt_vq._utils.validation import check_choice, check_count
from qopt_vq.converters.penalties.spin_systems import build_spin_system
from qopt_vq.kernels.annealing import (
    BASE_SWEEP_COUNT,
    CPU_KERNEL,
    AnnealingKernel,
    SpinSystem,
    choose_sweep_count,
    fit_beta_schedule,
)
from qopt_vq.kernels.polynomial_annealing import CPU_POLYNOMIAL_KERNEL, PolynomialSystem
from qopt_vq.model.polynomial import Polynomial
from qopt_vq.model.qubo import Qubo

Schedule = Literal["linear", "geometric", "custom"]
Criterion = Literal["Metropolis", "Gibbs"]
_KEYWORDS = (
    *("num_reads", "num_sweeps", "seed", "beta_range", "beta_schedule_type", "beta_schedule"),
    *("num_sweeps_per_beta", "initial_states", "initial_states_generator", "randomize_order"),
    *("proposal_acceptance_criteria", "interrupt_function"),
)


class AnnealingSampler(dimod.Sampler, dimod.Initialized):
    """Simulated annealing, with the keywords of Ocean's ``SimulatedAnnealingSampler``.

    It makes 64 reads at once on each thread, so fewer take no less time. A seed gives the same
    reads on any number of threads.

    Args:
        kernel: the backend that runs the sweeps, by default on the CPU.
    """

    def __init__(self, *, kernel: AnnealingKernel | None = None) -> None:
        self.kernel = kernel

    @property
    def parameters(self) -> dict[str, list[str]]:
        return {name: [] for name in _KEYWORDS}

    @property
    def properties(self) -> dict[str, Any]:
        return {}

    def sample(
        self,
        bqm: dimod.BQM | Qubo | Polynomial,
        *,
        num_reads: int | None = None,
        num_sweeps: int | None = None,
        seed: int | None = None,
        beta_range: ArrayLike | None = None,
        beta_schedule_type: Schedule = "geometric",
        beta_schedule: ArrayLike | None = None,
        num_sweeps_per_beta: int = 1,
        initial_states: Any = None,
        initial_states_generator: Literal["none", "tile", "random"] = "random",
        randomize_order: bool = False,
        proposal_acceptance_criteria: Criterion = "Metropolis",
        interrupt_function: Callable[[], bool] | None = None,
    ) -> dimod.SampleSet:
        """Anneal a model, and return a row for each read.

        Args:
            bqm: the model. ``DimodOptimizer`` passes a ``Qubo`` or a ``Polynomial``, whose
                variables are the bits 0 to n − 1.
            num_reads: the number of independent anneals. None means one per initial state, or 1.
            seed: the random seed. None gives new reads on each call.
            num_sweeps: the number of sweeps per read. A sweep proposes to flip each variable once.
                None means 1,000, or more for a large model.
            beta_range: the first and the last inverse temperature. By default they are fitted to
                the model, and the last few sweeps only descend.
            beta_schedule_type: how the inverse temperature rises, or "custom" for the values in
                ``beta_schedule``. Each is held for ``num_sweeps_per_beta`` sweeps.
            initial_states: samples to start from. ``initial_states_generator`` makes the rest.
            randomize_order: visit the variables in random instead of sequential order.
            proposal_acceptance_criteria: the rule for accepting a flip, "Metropolis" or "Gibbs".
            interrupt_function: is called after each read, and ends the run by returning True.
        """
        start = perf_counter_ns()
        for name, value, minimum in ("num_reads", num_reads, 1), ("seed", seed, 0):
            if value is not None:
                check_count(name, value, minimum)
        criterion = str(proposal_acceptance_criteria).capitalize()
        check_choice("proposal_acceptance_criteria", criterion, Criterion)
        kernel, system, compute_energies = self._prepare_system(bqm)
        if isinstance(bqm, Qubo | Polynomial):
            bqm = dimod.BQM(bqm.num_variables, dimod.BINARY)  # which supplies only the labels
        labels, rng = list(bqm.variables), np.random.default_rng(seed)
        initial_spins = None
        if initial_states is not None or initial_states_generator != "random":
            parsed = self.parse_initial_states(
                bqm, initial_states, initial_states_generator, num_reads, int(rng.integers(2**31))
            )
            order = [parsed.initial_states.variables.index(label) for label in labels]
            initial_spins = np.where(parsed.initial_states.record.sample[:, order] > 0, 1, -1)
            num_reads = parsed.num_reads
        betas = _build_beta_schedule(
            kernel,
            system,
            rng,
            schedule_type=beta_schedule_type,
            beta_range=beta_range,
            beta_schedule=beta_schedule,
            num_sweeps=num_sweeps,
            sweeps_per_beta=num_sweeps_per_beta,
        )

        preprocessing_end, reads = perf_counter_ns(), []
        blocks = kernel.anneal_blocks(
            system,
            betas,
            num_reads or 1,
            rng,
            initial_spins=initial_spins,
            gibbs=criterion == "Gibbs",
            shuffle=bool(randomize_order),
        )
        for spins, _ in blocks:
            interrupted_indices = (
                k for k in range(len(spins)) if interrupt_function and interrupt_function()
            )
            last_index = next(interrupted_indices, None)
            reads.append(spins if last_index is None else spins[: last_index + 1])
            if last_index is not None:
                break

        sampling_end = perf_counter_ns()
        energies = np.concatenate([compute_energies(spins) for spins in reads])
        values = np.concatenate(reads)
        finite_betas = betas[np.isfinite(betas)].tolist()
        result = dimod.SampleSet.from_samples(
            (values if bqm.vartype is dimod.SPIN else (values + 1) >> 1, labels),
            bqm.vartype,
            energies,
            {
                "beta_range": finite_betas[:1] + finite_betas[-1:],
                "beta_schedule_type": beta_schedule_type,
            },
        )
        result.info["timing"] = {
            "preprocessing_ns": preprocessing_end - start,
            "sampling_ns": sampling_end - preprocessing_end,
            "postprocessing_ns": perf_counter_ns() - sampling_end,
        }
        return result

    def fit_warm_schedule(
        self, model: dimod.BQM | Qubo | Polynomial, num_sweeps: int | None, seed: int | None
    ) -> FloatArray:
        """Return the last third of the default schedule, which preserves most of a good state."""
        kernel, system, _ = self._prepare_system(model)
        sweep_count = choose_sweep_count(system) if num_sweeps is None else num_sweeps
        check_count("num_sweeps", sweep_count, 0)
        betas = fit_beta_schedule(kernel, system, 3 * sweep_count, np.random.default_rng(seed))
        return betas[2 * sweep_count :]

    def _prepare_system(
        self, model: dimod.BQM | Qubo | Polynomial
    ) -> tuple[AnnealingKernel, Any, Callable[[Array], FloatArray]]:
        """Return the kernel, its system, and the function that gives the energies of spins."""
        if isinstance(model, Polynomial):
            polynomial_system = PolynomialSystem.from_terms(
                model.num_variables, model.terms, model.coefficients, is_spin=model.is_spin
            )
            return CPU_POLYNOMIAL_KERNEL, polynomial_system, lambda spins: model.energies(spins > 0)
        kernel = self.kernel or CPU_KERNEL
        if isinstance(model, Qubo):
            return kernel, build_spin_system(model), lambda spins: model.energies(spins > 0)
        h, pairs, offset = extract_ising_arrays(model)
        system = SpinSystem.from_ising(h, pairs)
        return kernel, system, lambda spins: offset + _compute_energies(system, spins)


def extract_ising_arrays(bqm: dimod.BQM) -> tuple[FloatArray, sparse.coo_array, float]:
    """Return h, J and c of the energy h·s + s·J·s + c, in the order of the model's variables."""
    spins = bqm if bqm.vartype is dimod.SPIN else bqm.change_vartype(dimod.SPIN, inplace=False)
    fields, (rows, columns, biases), offset, *_ = spins.to_numpy_vectors(list(bqm.variables))
    h, J = fields.astype(float), biases.astype(float)
    if not (np.isfinite(h).all() and np.isfinite(J).all()):
        raise ValueError("The model has a bias that is not a finite number.")
    return h, sparse.coo_array((J, (rows, columns)), shape=(len(h),) * 2), float(offset)


def _compute_energies(system: SpinSystem, spins: Array) -> FloatArray:
    columns = np.ascontiguousarray(spins.T, float)
    return np.einsum("is,is->s", system.h[:, None] + system.couplings @ columns / 2, columns)


def _build_beta_schedule(
    kernel: AnnealingKernel,
    system: SpinSystem,
    rng: np.random.Generator,
    *,
    schedule_type: Schedule,
    beta_range: ArrayLike | None,
    beta_schedule: ArrayLike | None,
    num_sweeps: int | None,
    sweeps_per_beta: int,
) -> FloatArray:
    """Return the inverse temperature of each sweep."""
    check_choice("beta_schedule_type", schedule_type, Schedule)
    check_count("num_sweeps_per_beta", sweeps_per_beta)
    if (schedule_type == "custom") != (beta_schedule is not None):
        raise ValueError('Give beta_schedule and beta_schedule_type="custom" together, or neither.')
    if beta_schedule is not None:
        betas = np.asarray(beta_schedule, float).ravel().repeat(sweeps_per_beta)
        if not (betas >= 0).all() or num_sweeps not in (None, len(betas)):
            raise ValueError(
                "beta_schedule must hold non-negative numbers. It sets the number of sweeps, so "
                "omit num_sweeps."
            )
        return betas

    num_sweeps = choose_sweep_count(system) if num_sweeps is None else num_sweeps
    check_count("num_sweeps", num_sweeps, 0)
    beta_count, remainder = divmod(num_sweeps, sweeps_per_beta)
    if remainder:
        raise ValueError(f"num_sweeps={num_sweeps} must be a multiple of num_sweeps_per_beta.")
    if beta_range is None and schedule_type == "geometric":
        return fit_beta_schedule(kernel, system, beta_count, rng).repeat(sweeps_per_beta)
    if beta_range is None:
        fitted_betas = fit_beta_schedule(kernel, system, BASE_SWEEP_COUNT, rng)
        beta_range = fitted_betas[np.isfinite(fitted_betas)][[0, -1]]
    endpoints = np.asarray(beta_range, float)
    is_valid = (endpoints > 0 if schedule_type == "geometric" else endpoints >= 0) & np.isfinite(
        endpoints
    )
    if endpoints.shape != (2,) or not is_valid.all():
        raise ValueError(
            f"beta_range={beta_range!r} must be two positive numbers: the first and last."
        )
    # Built in reverse, so that a single sweep uses the final inverse temperature.
    reversed_betas = (np.geomspace if schedule_type == "geometric" else np.linspace)(
        endpoints[1], endpoints[0], beta_count
    )
    return reversed_betas[::-1].repeat(sweeps_per_beta)
