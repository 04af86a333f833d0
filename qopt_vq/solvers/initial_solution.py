"""The ``initial_solution`` argument of ``solve``."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from qiskit_optimization.algorithms import OptimizationResult

from qopt_vq._utils.typing import FloatArray
from qopt_vq.model.io.samples import check_column_order, validate_points
from qopt_vq.model.model import Model

#: Values in the program's variable order, a mapping by name, a result or a ``SampleSet``.
type InitialSolution = Any


def parse_initial_solution(initial_solution: InitialSolution, model: Model) -> FloatArray | None:
    """Return the point in the model's variable order, or None if there is none.

    The point must respect the variables' bounds and integrality, but may violate constraints. The
    auxiliary variables of a higher-order program are computed from the others.
    """
    values = initial_solution
    if isinstance(values, OptimizationResult):
        values = None if values.x is None else values.variables_dict
    if values is None:
        return None
    check_column_order(values, list(model.original_names))
    if hasattr(values, "record"):  # dimod's SampleSet
        values = values.first
    if isinstance(values, tuple):  # possibly a row of a SampleSet
        values = getattr(values, "sample", values)
    if hasattr(values, "items"):  # a mapping or a pandas Series
        values = _order_by_name({str(name): value for name, value in values.items()}, model)
    try:
        x = np.array(values, float)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"initial_solution is a {type(initial_solution).__name__} that is no array of numbers. "
            "Pass an array, a mapping from variable names to values, or an earlier result."
        ) from error
    if x.shape not in {(len(model.original_names),), (model.num_variables,)}:
        raise ValueError(
            f"initial_solution has shape {x.shape}, but the program has "
            f"{len(model.original_names)} variables. Pass one value per variable."
        )
    return validate_points("initial_solution", x, model)


def _order_by_name(values: Mapping[str, Any], model: Model) -> list[Any]:
    if missing := [name for name in model.original_names if name not in values]:
        raise ValueError(
            f"initial_solution has no value for {missing[0]!r}. Give every variable a value."
        )
    if unknown := sorted(values.keys() - set(model.names)):
        raise ValueError(f"initial_solution names {unknown[0]!r}, which is not in the program.")
    return [values[name] for name in model.original_names]
