"""Choose among a model's formulations by the decoded reads of pilot anneals."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
from qiskit_optimization import QiskitOptimizationError

from qopt_vq.converters.encoding import compute_bit_lengths
from qopt_vq.converters.penalties.pilot_runs import ReadScores, compute_rank_scores
from qopt_vq.model.model import Model

from .base import Reformulation
from .coarse_grid import restrict_to_grid
from .conflicts import expand_disjunctions
from .core import restrict_to_core
from .flow_paths import split_flows_into_paths
from .objective_bound import bound_objective, find_objective_variable

#: A bound is accepted at this fraction of feasible reads, so that 100 more almost surely have one.
_MIN_FEASIBLE_FRACTION = 0.1
_MAX_BISECTION_STEPS = 8
#: From this size, a formulation is tuned in full only if it may still be the best.
_MIN_LARGE_BITS = 4000


def select_formulation[Candidate](
    model: Model,
    unpresolved_model: Model,
    convert_original: Callable[[bool], Candidate],
    convert: Callable[[Reformulation, bool], Candidate],
    sample: Callable[[Candidate], ReadScores],
) -> Candidate:
    """Return the conversion of ``model``, or that of a reformulation that samples better.

    ``convert_original`` takes whether to tune only briefly. ``convert`` takes a reformulation, and
    whether to tune its penalties. A reformulation that is infeasible or too large says nothing
    about the program, so its error is ignored.
    """
    is_large = compute_bit_lengths(model.upper - model.lower).sum() >= _MIN_LARGE_BITS
    alternatives, expansion = [], expand_disjunctions(model)
    if expansion and (variable := find_objective_variable(model)) is not None:
        alternatives = _bisect_objective_bound(model, variable, convert, sample)
    reformulators: list[Callable[[], Reformulation | None]] = [
        lambda: None if alternatives else expansion,
        partial(split_flows_into_paths, unpresolved_model),
        partial(restrict_to_grid, model),
        partial(restrict_to_core, model),
    ]
    for reformulate in reformulators:
        if is_large and any(reads.best_cost < np.inf for _, reads in alternatives):
            break
        with suppress(QiskitOptimizationError):
            if reformulation := reformulate():
                candidate = convert(reformulation, True)
                alternatives.append((candidate, sample(candidate)))
    if not alternatives:
        return convert_original(False)
    if is_large and (winner := _find_better(convert_original(True), alternatives, sample)):
        return winner
    original = convert_original(False)
    return _find_better(original, alternatives, sample) or original


def _find_better[Candidate](
    original: Candidate,
    alternatives: list[tuple[Candidate, ReadScores]],
    sample: Callable[[Candidate], ReadScores],
) -> Candidate | None:
    """Return the best alternative, or None unless it finds something better than ``original``."""
    candidates, reads = zip((None, sample(original)), *alternatives, strict=True)
    if reads[0].best_cost <= min(scores.best_cost for scores in reads) < np.inf:
        return None
    return candidates[compute_rank_scores(reads).argmin()]


def _bisect_objective_bound[Candidate](
    model: Model,
    variable: int,
    convert: Callable[[Reformulation, bool], Candidate],
    sample: Callable[[Candidate], ReadScores],
) -> list[tuple[Candidate, ReadScores]]:
    """Return the conversion of the tightest bound that pilot reads often meet, if there is one."""
    sign, accepted = np.sign(model.linear[variable]), []
    low, high = sorted(sign * np.array([model.lower[variable], model.upper[variable]]))
    for _ in range(_MAX_BISECTION_STEPS):
        if low > high:
            break
        bound, previous_low = (low + high) // 2, low
        low = bound + 1
        with suppress(QiskitOptimizationError):
            candidate = convert(bound_objective(model, variable, sign * bound), False)
            reads = sample(candidate)
            if np.mean(reads.violations == 0) >= _MIN_FEASIBLE_FRACTION:
                accepted, low, high = [(candidate, reads)], previous_low, bound - 1
    return accepted
