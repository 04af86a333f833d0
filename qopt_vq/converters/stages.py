"""The stages of ``ToQubo`` as converters of their own.

Each takes any program of integers and binaries. One that needs bits, or linear constraints,
first applies the earlier stages that are missing.
"""

from abc import abstractmethod
from typing import Any, Literal

import numpy as np
from qiskit_optimization import QuadraticProgram
from qiskit_optimization.converters import QuadraticProgramConverter
from scipy import sparse

from qopt_vq._utils.typing import FloatArray
from qopt_vq._utils.validation import check_choice
from qopt_vq.model.model import Model, to_name_array
from qopt_vq.model.program import Program, as_model, as_program
from qopt_vq.model.qiskit_adapter import build_program

from .encoding import Encoding, encode, linearize
from .errors import make_not_converted_error, make_precision_error
from .penalties.exact import Penalty
from .penalties.slack import Slack, add_slack
from .presolve.definitions import Definitions
from .presolve.elimination import eliminate_variables
from .presolve.integer_scaling import scale_to_integers
from .presolve.reductions import presolve
from .substitution import AffineMap, drop_fixed_variables, read_points
from .to_qubo import ToQubo

ExactSlack = Literal["tight", "textbook"]


class _Stage(QuadraticProgramConverter):
    _last_conversion: tuple[Model, AffineMap, Model, Definitions, int] | None = None
    _eliminates_variables = False

    @abstractmethod
    def _apply(self, model: Model) -> tuple[Model, AffineMap]:
        """Return the new model, and the map from its variables to those of ``model``."""

    def convert(self, problem: Program) -> QuadraticProgram:
        """Return an equivalent program, with the same sense and objective values."""
        self._last_conversion = None
        program = as_program(problem)
        source = as_model(program)
        variable_count = len(source.original_names)
        source, definitions = eliminate_variables(
            source, np.full(source.num_variables, self._eliminates_variables), rescale=True
        )
        source = scale_to_integers(source)
        model, variable_map = self._apply(source)
        if model.objective_error >= model.objective_step > 0:
            raise make_precision_error(
                "the objective's terms in", model.names[np.abs(model.linear).argmax()]
            )
        if model.num_variables == 0 < source.num_variables:
            # Qiskit's optimizers fail on a program without variables.
            model = model.add_binary_variables(
                to_name_array(["unused"]), sparse.csr_array((len(model.row_lower), 1))
            )
        self._last_conversion = source, variable_map, model, definitions, variable_count
        return build_program(model, program.name)

    def interpret(self, x: Any) -> FloatArray:
        """Return the last program's variables for samples, of the kinds that ``ToQubo`` takes."""
        if self._last_conversion is None:
            raise make_not_converted_error()
        source, variable_map, model, definitions, variable_count = self._last_conversion
        points = variable_map(read_points(x, model))
        return definitions.restore(np.clip(points, source.lower, source.upper))[
            ..., :variable_count
        ]


class Presolve(_Stage):
    """Tighten bounds, remove variables and constraints, and scale the rest to small integers."""

    _eliminates_variables = True

    def _apply(self, model: Model) -> tuple[Model, AffineMap]:
        return drop_fixed_variables(presolve(model)[0])


class EncodeIntegers(_Stage):
    """Replace each bounded integer variable with binary variables.

    Args:
        encoding: "binary", "unary", "one-hot" or "domain-wall", as described for ``ToQubo``. The
            last two add constraints.
    """

    def __init__(self, encoding: Encoding = "binary") -> None:
        self.encoding = check_choice("encoding", encoding, Encoding)

    def _apply(self, model: Model) -> tuple[Model, AffineMap]:
        return encode(model, self.encoding)


class LinearizeConstraints(_Stage):
    """Make quadratic constraints linear, with an auxiliary bit for each product of two bits."""

    def _apply(self, model: Model) -> tuple[Model, AffineMap]:
        model, variable_map = encode(model)
        return linearize(model), variable_map


class AddSlack(_Stage):
    """Add slack bits to the inequalities, after encoding integers and linearising constraints.

    Args:
        slack: "textbook" turns each inequality into an equality. "tight" needs one bit fewer, and
            gives a pair of inequalities whose bounds differ by 1, which ``Penalize`` turns into one
            penalty.
    """

    def __init__(self, slack: ExactSlack = "tight") -> None:
        self.slack = check_choice("slack", slack, ExactSlack)

    def _apply(self, model: Model) -> tuple[Model, AffineMap]:
        model, variable_map = encode(model)
        return add_slack(linearize(model), self.slack).with_slack, variable_map


class Penalize(ToQubo):
    """Replace every constraint with a penalty. This is ``ToQubo`` with ``presolve=False``.

    Args:
        penalty: one weight for all constraints, or a mapping from constraint names to weights. A
            constraint without one gets a weight that is proved to be sufficient.
        slack: the penalty of an inequality: "tight", "textbook" or "unbalanced", as for ``ToQubo``.
    """

    def __init__(self, penalty: Penalty = None, *, slack: Slack = "tight") -> None:
        super().__init__(penalty, slack=slack, presolve=False)
