"""A model prepared for the searches: reduced, bounded, and with maps to and from its points."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.typing import BoolArray, FloatArray, IntArray
from qopt_vq.converters.errors import InfeasibleError, PrecisionError
from qopt_vq.converters.presolve.activity import OneSidedConstraints
from qopt_vq.converters.presolve.elimination import eliminate_variables
from qopt_vq.converters.presolve.float_fallback import presolve_in_floats
from qopt_vq.converters.presolve.integer_scaling import round_bounds, scale_to_integers
from qopt_vq.converters.presolve.reductions import normalize_rows, presolve
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import sum_rows

from .move_tables import MoveTables, build_move_tables, compute_row_tolerances
from .structure import select_disjoint_groups

#: Presolve takes about a tenth of a second for this many coefficients.
_PRESOLVE_SIZE_PER_SECOND = 30_000
_BOUND_PROPAGATION_ROUNDS = 8
_ARTIFICIAL_BOUND_FACTOR = 4.0


class SearchProblem:
    """The presolved ``model`` of ``source``, with the same variable indices.

    Every feasible point of ``model`` gives one of ``source``. Presolve is skipped if it could take
    more than about a tenth of ``time_limit``, or could restrict the auxiliary variables of
    ``reduction``.
    """

    def __init__(self, source: Model, time_limit: float = math.inf) -> None:
        size = source.constraint_matrix.nnz + source.quadratic.nnz / 4
        is_bounded = (
            source.integer_mask.all() and (np.abs([source.lower, source.upper]) < 2**52).all()
        )
        #: Set if the methods can compute a higher-order program's auxiliary variables themselves.
        self.reduction = source.reduction if is_bounded else None
        self.source = source
        is_small = not self.reduction and size <= _PRESOLVE_SIZE_PER_SECOND * max(time_limit, 1)
        try:
            self._reduce(~source.integer_mask & is_small, is_small)
        except InfeasibleError:
            if source.integer_mask.all():
                raise
            # Elimination is exact, so it may reject a point that misses a row only by rounding.
            self._reduce(np.zeros(source.num_variables, bool), is_small)
        # Beyond 2⁵², float64 no longer holds every difference of two values.
        is_too_large = np.abs([self.model.lower, self.model.upper]).max(axis=0) >= 2**52
        if is_too_large.any():
            raise QiskitOptimizationError(
                f"Variable {source.names[is_too_large][0]!r} needs bounds within ±4e15, and "
                "none were found from the constraints. Set its bounds, or use PulpOptimizer."
            )
        #: Costs are relative to this point, so they lose no precision to large bounds.
        self.origin = np.clip(0.0, self.model.lower, self.model.upper)

    def _reduce(self, candidate_mask: BoolArray, is_small: bool) -> None:
        """Eliminate the candidates that an equality defines, and presolve or bound the rest."""
        reduced, self._definitions = eliminate_variables(self.source, candidate_mask)
        if reduced.integer_mask.all():
            self._reference, self.model = _presolve_integers(reduced, is_small)
        else:
            self._reference = round_bounds(reduced)
            self.model = _bound_continuous_variables(self._reference)

    @cached_property
    def tables(self) -> MoveTables:
        return build_move_tables(self.model)

    @cached_property
    def group_rows(self) -> IntArray:
        """The indices of disjoint exactly-one rows."""
        return select_disjoint_groups(self.model)

    @cached_property
    def _shifted_model(self) -> Model:
        model, origin = self.model, self.origin
        return replace(
            model, linear=model.linear + model.quadratic @ origin + origin @ model.quadratic
        )

    def compute_costs(self, x: FloatArray) -> FloatArray:
        """Return the cost of each row of ``x``, relative to the origin."""
        return self._shifted_model.compute_costs(x - self.origin)

    def compute_cost(self, x: FloatArray) -> float:
        return float(self.compute_costs(x[None])[0])

    def find_violations(self, x: FloatArray) -> BoolArray:
        """Return a mask of the source's rows that each row of ``x`` violates."""
        reference = self._reference
        if reference.integer_mask.all():
            return reference.find_violations(x)
        # The running sums of a search may drift by a fraction of its own tolerance.
        return reference.find_violations(x, 2 * compute_row_tolerances(reference))

    def is_feasible(self, x: FloatArray) -> BoolArray:
        return ~self.find_violations(x).any(axis=1)

    def to_source(self, x: FloatArray) -> FloatArray:
        """Return the source's points, with the eliminated variables computed."""
        return self._definitions.restore(x.clip(self._reference.lower, self._reference.upper))

    def from_source(self, x: FloatArray) -> FloatArray:
        """Return the point with the eliminated variables at 0. Presolve may exclude it."""
        return x.clip(self._reference.lower, self._reference.upper)

    def clip(self, x: FloatArray) -> FloatArray:
        """Return the nearest point within the model's bounds."""
        x = x.clip(self.model.lower, self.model.upper)
        return np.where(self.model.integer_mask, np.rint(x), x)


def _presolve_integers(source: Model, is_small: bool) -> tuple[Model, Model]:
    """Return the model whose rows decide feasibility, and the presolved one to search."""
    try:
        scaled = scale_to_integers(source)
        if not len(source.row_lower) and source.binary_mask.all():
            return scaled, scaled
        if is_small or not np.isfinite([source.lower, source.upper]).all():
            return scaled, presolve(scaled)[0]
        return scaled, normalize_rows(scaled)
    except PrecisionError:
        return presolve_in_floats(source)


def _bound_continuous_variables(model: Model) -> Model:
    """Replace infinite bounds by implied ones, and those of continuous variables by large ones."""
    for _ in range(_BOUND_PROPAGATION_ROUNDS):
        sides = OneSidedConstraints.from_model(model)
        required = sides.compute_required_values(sides.max_activity, round_to_integer=False)
        lower, upper = sides.reduce_to_bounds(required, model.num_variables)
        lower = np.where(model.integer_mask, np.floor(lower), lower).clip(max=model.upper)
        lower = np.where(np.isinf(model.lower), lower, model.lower)
        upper = np.where(model.integer_mask, np.ceil(upper), upper).clip(min=lower)
        upper = np.where(np.isinf(model.upper), upper, model.upper)
        if not (bounded := model.replace_bounds(lower, upper)):
            break
        model = bounded
    # The limit exceeds every value that a single row, or a square in the objective, can ask for.
    bounds, row_bounds = (
        np.abs(model.compute_term_bounds()),
        np.abs([model.row_lower, model.row_upper]),
    )
    magnitudes = bounds.max(axis=0, where=bounds < np.inf, initial=0)
    rows = model.constraint_matrix
    row_sizes = sum_rows(rows, np.abs(rows.data) * magnitudes[rows.indices])
    row_sizes += row_bounds.max(axis=0, where=row_bounds < np.inf, initial=0)
    curvatures = np.abs(model.quadratic.diagonal())
    demands = np.r_[
        row_sizes.repeat(np.diff(rows.indptr)) / np.abs(rows.data).clip(1e-9),
        np.abs(model.linear[curvatures > 0]) / curvatures[curvatures > 0],
        magnitudes,
    ]
    limit = min(_ARTIFICIAL_BOUND_FACTOR * demands.max(initial=1), 2.0**51)
    is_continuous = ~model.integer_mask
    return replace(
        model,
        lower=np.where(is_continuous, model.lower.clip(min=-limit), model.lower),
        upper=np.where(is_continuous, model.upper.clip(max=limit), model.upper),
    )
