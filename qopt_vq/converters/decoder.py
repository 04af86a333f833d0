"""Map QUBO samples to program solutions, without needing the original program."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray
from qopt_vq.model.io.samples import read_samples, round_to_bits
from qopt_vq.model.model import Model, to_name_array

from .discretize import Grid
from .presolve.definitions import Definitions
from .substitution import AffineMap, compute_shifted_linear


class PointEvaluator(Protocol):
    """Evaluates an array with one point per row, as ``Decoder`` and ``Conversion`` do."""

    def compute_costs(self, x: Array) -> FloatArray: ...

    def is_feasible(self, x: Array) -> BoolArray: ...


@dataclass(frozen=True, repr=False, eq=False)
class Answer:
    """One distinct solution of the program, as ``decode`` returns it.

    Attributes:
        x: the values of the program's variables. ``variables_dict`` has them by name.
        fval: the program's objective value at ``x``, without penalties.
        feasible: whether ``x`` satisfies all bounds and constraints.
        count: the number of samples that decode to ``x``, or their total probability if the samples
            were a distribution.
        names: the names of the program's variables.
    """

    x: FloatArray
    fval: float
    feasible: bool
    count: float
    names: Array

    @property
    def variables_dict(self) -> dict[str, float]:
        return dict(zip(self.names, self.x.tolist(), strict=True))

    def __repr__(self) -> str:
        values = ", ".join(f"{k}={v:.15g}" for k, v in self.variables_dict.items() if v)
        state = "feasible" if self.feasible else "infeasible"
        return f"<fval={self.fval:.15g}, {state}, count={self.count:g}: {values or 'all zero'}>"


@dataclass(frozen=True, repr=False, eq=False)
class Decoder:
    """Map samples of a QUBO to solutions of its program. Get one from ``read_decoder``.

    Attributes:
        bit_names: the names of the QUBO's variables.
        kind: the kind of conversion that made the QUBO: "exact", "tuned" or "inexact".
    """

    bit_names: list[str]
    kind: str
    #: The program, with rows scaled so that feasibility checks need no tolerance.
    model: Model
    #: Maps bits to the model's variables, which are then clipped to ``lower`` and ``upper``. None
    #: for the identity.
    variable_map: AffineMap | None
    lower: FloatArray
    upper: FloatArray
    #: From the model's variables to those of the program before it was discretized.
    grid: Grid | None = None
    #: Compute the variables that presolve eliminated, in this order, after the clipping.
    definitions: tuple[Definitions, ...] = ()

    @property
    def names(self) -> list[str]:
        """The names of the program's variables."""
        return list(self.grid.names if self.grid else self.model.original_names)

    def interpret(self, samples: Any) -> FloatArray:
        """Return the program's variables for each sample, as ``ToQubo.interpret`` does."""
        x = self._map_bits(read_samples(samples, self.bit_names)[0])
        return self.grid(x) if self.grid else x

    def decode(self, samples: Any) -> list[Answer]:
        """Return the distinct answers in ``samples``, feasible first, then by objective."""
        bits, counts = read_samples(samples, self.bit_names)
        x = self._map_bits(round_to_bits(np.atleast_2d(bits)))
        x, counts, feasible = rank_points(self, x, np.ones(len(x)) if counts is None else counts)
        columns = (a.tolist() for a in (self.model.evaluate(self._to_steps(x)), feasible, counts))
        points, names = self.grid(x) if self.grid else x, to_name_array(self.names)
        return [
            Answer(p, f, is_feasible, n, names)
            for p, f, is_feasible, n in zip(points, *columns, strict=True)
        ]

    def compute_costs(self, x: Array) -> FloatArray:
        """Return ranking costs of the model's points, free of rounding from a large constant."""
        if self.variable_map is None:
            return self.model.compute_costs(x)
        x, shift = self._to_steps(x), self.variable_map.shift
        return replace(self.model, linear=compute_shifted_linear(self.model, shift)).compute_costs(
            x - shift
        )

    def is_feasible(self, x: Array) -> BoolArray:
        """Return whether each of the model's points satisfies its bounds and constraints."""
        x = self._to_steps(x)
        in_domain = self.model.compute_domain_mask(x).all(axis=1)
        return np.logical_and(in_domain, ~self.model.find_violations(x).any(axis=1))

    def _to_steps(self, x: Array) -> Array:
        """Return the points with their auxiliary variables, in the units of ``model``."""
        x = self.model.append_auxiliaries(x)
        for definitions in self.definitions:
            x = definitions.to_steps(x)
        return x

    def _map_bits(self, bits: Array) -> FloatArray:
        if self.variable_map is None:
            return bits.astype(float, copy=False)
        x = self.variable_map(bits)
        np.clip(x, self.lower, self.upper, out=x)
        for definitions in self.definitions:
            x = definitions.restore(x)
        return self.model.drop_auxiliaries(x)

    def __repr__(self) -> str:
        return f"<Decoder: {len(self.bit_names)} bits to {len(self.names)} variables, {self.kind}>"


def rank_points(
    evaluator: PointEvaluator, x: FloatArray, weights: Array
) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Return the distinct rows of ``x``, best first, their summed weights and feasibility."""
    x, weights = merge_duplicate_rows(x, weights)
    feasible = evaluator.is_feasible(x)
    order = np.lexsort((-weights, evaluator.compute_costs(x), ~feasible))
    return x[order], weights[order], feasible[order]


def merge_duplicate_rows(x: Array, weights: Array) -> tuple[Array, FloatArray]:
    """Return the distinct rows of x, and the sum of the weights of each."""
    # Rows compared as single blocks of bytes sort far faster than with unique(axis=0).
    with np.errstate(invalid="ignore"):
        int8_values = x.astype(np.int8)
    values = int8_values if (int8_values == x).all() else x + 0.0
    blocks = np.zeros((len(x), x.shape[1] + 1), values.dtype)
    blocks[:, 1:] = values
    keys = blocks.view(f"V{blocks.itemsize * blocks.shape[1]}").ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return x[first], np.bincount(inverse, weights, len(first)).astype(float)
