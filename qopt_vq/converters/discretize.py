"""Binary encoding of continuous variables. Unlike the other stages, this one is inexact."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from qiskit_optimization.converters import QuadraticProgramConverter
from scipy import sparse

from qopt_vq._utils.typing import Array, FloatArray, IntArray
from qopt_vq._utils.validation import check_count
from qopt_vq.model.builder import round_cancellation_error
from qopt_vq.model.model import Model, to_name_array
from qopt_vq.model.program import Program, as_model, as_program
from qopt_vq.model.qiskit_adapter import build_program
from qopt_vq.model.sparse_rows import expand_counts, replace_data

from .errors import make_not_converted_error
from .presolve.activity import OneSidedConstraints
from .substitution import AffineMap, read_points, substitute

#: A penalty squares a sum of bits, and float64 must resolve both its smallest and largest term.
MAX_BITS = 26
_MAX_PROPAGATION_ROUNDS = 8  # the longest chain of rows along which a bound is propagated


@dataclass(frozen=True)
class Grid:
    """A uniform grid for each continuous variable. ``bit_counts`` is 0 for an integer variable."""

    names: Array
    lower: FloatArray
    upper: FloatArray
    bit_counts: IntArray

    def build_step_matrix(self) -> sparse.csr_array:
        """Return the matrix that maps the new variables to grid steps from the lower bounds."""
        variable_index, bit_position = expand_counts(np.maximum(self.bit_counts, 1))
        return sparse.csr_array(
            (2.0**bit_position, (variable_index, np.arange(len(variable_index))))
        )

    def __call__(self, points: Array) -> FloatArray:
        """Return the original variables for one point of the new ones, or for one per row."""
        steps = self.build_step_matrix()
        x, is_continuous = (steps @ points[..., : steps.shape[1]].T).T, self.bit_counts > 0
        last_step = 2.0 ** self.bit_counts[is_continuous] - 1
        lower = self.lower[is_continuous]
        upper = self.upper[is_continuous]
        # Dividing last gives 0.3 for 3 tenths, and the top step is the bound itself.
        interior_values = np.minimum(
            lower + (upper - lower) * x[..., is_continuous] / last_step, upper
        )
        x[..., is_continuous] = np.where(x[..., is_continuous] == last_step, upper, interior_values)
        return x


class Discretize(QuadraticProgramConverter):
    """Write each continuous variable in bits, as 2^bits even steps from one bound to the other.

    A bound that a variable lacks is taken from the constraints.

    It is inexact: the best point of the grid may be worse than the program's optimum, and the
    grid may miss every feasible point, especially those of an equality.

    Args:
        bits: the number of bits per continuous variable, as one number or a mapping by variable
            name.
    """

    exact = False

    def __init__(self, bits: int | Mapping[str, int] = 8) -> None:
        for count in bits.values() if isinstance(bits, Mapping) else [bits]:
            check_count("bits", count)
            if count > MAX_BITS:
                raise ValueError(
                    f"bits={count} exceeds the precision of a float64 QUBO. Use at most {MAX_BITS}."
                )
        self.bits = dict(bits) if isinstance(bits, Mapping) else bits
        self._last_conversion: tuple[Grid, Model] | None = None

    def convert(self, problem: Program) -> QuadraticProgram:
        """Return the program on the grid. Variable x becomes the binaries x@0, x@1 …"""
        self._last_conversion = None
        program = as_program(problem)
        original = as_model(program)
        source = _add_implied_bounds(original)
        grid = Grid(source.names, source.lower, source.upper, self._get_bit_counts(source))
        model = _substitute_grid(source, grid) if grid.bit_counts.any() else source
        # The grid's output omits the auxiliary variables of a higher-order program.
        columns = grid.names, grid.lower, grid.upper, grid.bit_counts
        self._last_conversion = Grid(*map(original.drop_auxiliaries, columns)), model
        return build_program(model, program.name)

    def interpret(self, x: Any) -> FloatArray:
        """Return the last program's variables for samples, of the kinds that ``ToQubo`` takes."""
        grid, model = self._get_last_conversion()
        points = read_points(x, model)
        return grid(points) if grid.bit_counts.any() else points[..., : len(grid.names)]

    def explain(self) -> str:
        """Return one sentence on the discretization error of the last conversion."""
        grid = self.grid
        if not (is_continuous := grid.bit_counts > 0).any():
            return "No variable is continuous, so nothing changed."
        steps = (grid.upper - grid.lower)[is_continuous] / (
            2.0 ** grid.bit_counts[is_continuous] - 1
        )
        return (
            f"Inexact: {is_continuous.sum():,} continuous variables are held to a grid, "
            f"in {grid.bit_counts.sum():,} bits. Its widest step is {steps.max():.6g}, for "
            f"{grid.names[is_continuous][steps.argmax()]!r}."
        )

    @property
    def grid(self) -> Grid:
        """The grid of the last conversion."""
        return self._get_last_conversion()[0]

    def _get_last_conversion(self) -> tuple[Grid, Model]:
        if self._last_conversion is None:
            raise make_not_converted_error()
        return self._last_conversion

    def _get_bit_counts(self, model: Model) -> IntArray:
        is_continuous = ~model.integer_mask
        if (is_unbounded := is_continuous & np.isinf(model.upper - model.lower)).any():
            raise QiskitOptimizationError(
                f"Continuous variable {model.names[is_unbounded][0]!r} needs two finite bounds "
                "to be written in bits, and none follow from the constraints. Set its bounds, or "
                "use PulpOptimizer."
            )
        bit_counts = np.zeros(model.num_variables, dtype=np.int64)
        if not isinstance(self.bits, Mapping):
            bit_counts[is_continuous] = self.bits
        elif mismatched_names := sorted(
            self.bits.keys() ^ set(model.names[is_continuous]), key=str
        ):
            raise QiskitOptimizationError(
                f"bits must name exactly the continuous variables: see {mismatched_names[0]!r}."
            )
        else:
            bit_counts[is_continuous] = [self.bits[name] for name in model.names[is_continuous]]
        return np.where(is_continuous & (model.lower == model.upper), 1, bit_counts)


def _substitute_grid(source: Model, grid: Grid) -> Model:
    is_continuous, step_matrix = grid.bit_counts > 0, grid.build_step_matrix()
    variable_index, bit_position = expand_counts(np.maximum(grid.bit_counts, 1))
    ranges = np.ones(len(is_continuous))
    ranges[is_continuous] = _round_differences(
        (source.upper - source.lower)[is_continuous], source.upper[is_continuous]
    )
    weights = (
        step_matrix.data
        * ranges[variable_index]
        / np.maximum(2.0**grid.bit_counts - 1, 1)[variable_index]
    )
    variable_map = AffineMap(
        replace_data(step_matrix, weights), np.where(is_continuous, source.lower, 0)
    )
    is_new_bit = is_continuous[variable_index]
    names = source.names[variable_index]
    names[is_new_bit] += to_name_array(f"@{k}" for k in bit_position[is_new_bit].tolist())
    # The one bit of a variable whose bounds are equal is fixed, and so costs no qubit.
    bounds = (
        np.where(is_new_bit, 0, source.lower[variable_index]),
        np.where(is_new_bit, weights > 0, source.upper[variable_index]),
    )
    model = substitute(
        source, variable_map, names, *bounds, np.ones(len(variable_index), dtype=bool)
    )
    return replace(
        model,
        row_lower=_round_differences(model.row_lower, source.row_lower),
        row_upper=_round_differences(model.row_upper, source.row_upper),
    )


def _round_differences(differences: FloatArray, minuends: FloatArray) -> FloatArray:
    """Remove the cancellation error of subtractions from ``minuends``.

    That error could otherwise exclude a feasible grid point.
    """
    result, is_changed = differences.copy(), differences != minuends
    magnitudes = np.abs(minuends[is_changed]) + np.abs(differences[is_changed])
    result[is_changed] = [
        *map(round_cancellation_error, differences[is_changed], magnitudes, strict=False)
    ]
    return result


def _add_implied_bounds(model: Model) -> Model:
    """Replace infinite bounds of continuous variables by those that the rows imply."""
    bounded_model = model
    for _ in range(_MAX_PROPAGATION_ROUNDS):
        if np.isfinite(bounded_model.upper - bounded_model.lower)[~model.integer_mask].all():
            break
        sides = OneSidedConstraints.from_model(bounded_model)
        implied_lower, implied_upper = sides.reduce_to_bounds(
            sides.compute_required_values(sides.max_activity, round_to_integer=False),
            bounded_model.num_variables,
        )
        # Bounds cross only if the program is infeasible, and then so is the discretized one.
        lower = np.where(
            np.isinf(bounded_model.lower),
            np.minimum(implied_lower, bounded_model.upper),
            bounded_model.lower,
        )
        upper = np.where(
            np.isinf(bounded_model.upper), np.maximum(implied_upper, lower), bounded_model.upper
        )
        bounded_model = replace(bounded_model, lower=lower, upper=upper)
    lower, upper = np.where(
        model.integer_mask, [model.lower, model.upper], [bounded_model.lower, bounded_model.upper]
    )
    return replace(model, lower=lower, upper=upper)
