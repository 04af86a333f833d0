"""The result of a reformulation."""

from collections.abc import Callable
from dataclasses import dataclass

from qopt_vq._utils.typing import FloatArray
from qopt_vq.converters.presolve.definitions import Definitions
from qopt_vq.converters.substitution import AffineMap
from qopt_vq.model.model import Model


@dataclass(frozen=True)
class Reformulation:
    """A model whose feasible points map to some or all of those of the original."""

    model: Model
    #: Gives the original variables, except those that ``definitions`` then computes.
    variable_map: AffineMap
    #: Maps points of the original model, one per row, to the nearest ones of ``model``.
    encode_points: Callable[[FloatArray], FloatArray]
    #: What was done, for the explanation.
    description: str
    definitions: tuple[Definitions, ...] = ()
    #: Rows that keep the encoding valid, and so need larger weights than the others.
    encoding_row_names: frozenset[str] = frozenset()
    #: What a classical search decided for the model, or "".
    classical_help: str = ""
    #: Whether the original is the model before presolve, and not the one after elimination.
    precedes_presolve: bool = False
