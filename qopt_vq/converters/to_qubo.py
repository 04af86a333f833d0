"""The converter that chains all stages."""

import copy
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal

import numpy as np
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from qiskit_optimization.converters import QuadraticProgramConverter

from qopt_vq._utils.typing import BitArray, FloatArray
from qopt_vq._utils.validation import check_choice, check_count
from qopt_vq.model.deferred import DeferredProgram
from qopt_vq.model.io.samples import check_column_order, read_samples, validate_points
from qopt_vq.model.model import Model
from qopt_vq.model.program import Program, as_model, as_program

from .conversion import Conversion
from .decoder import Answer
from .encoding import Encoding
from .errors import get_incompatibility_message, make_not_converted_error
from .explanation import Explanation
from .penalties.exact import Penalty
from .penalties.slack import Slack


class ToQubo(QuadraticProgramConverter):
    """Convert a program of binaries and bounded integers to a QUBO.

    ``convert`` returns the QUBO, ``interpret`` and ``decode`` map its samples back to the program's
    variables, and ``explain`` reports what was done. With the default options the conversion is
    exact: every ground state of the QUBO decodes to an optimum of the program.

    Args:
        penalty: one penalty weight for all constraints, or a mapping from constraint names to
            weights. A weight is the cost of a violation by 1, after the constraint has been scaled
            to integers without a common factor. A constraint without one gets a weight that is
            proved to be sufficient, or a tuned weight if ``tune`` is set.
        encoding: how an integer from 0 to R becomes bits. "binary" uses ⌈log₂(R + 1)⌉ bits with the
            values 1, 2, 4 …, of which the last is reduced so that they add up to R. "unary" counts
            the ones among R bits. "one-hot" uses R + 1 bits, of which exactly one must be 1.
            "domain-wall" uses R bits, in which no 1 may follow a 0.
        slack: the penalty of an inequality r ≥ 0, with a slack s. "textbook" is (r − s)². "tight"
            is (r − 2s)(r − 2s − 1)/2, which needs one bit fewer. "unbalanced" is u(u − 1)/2, where
            u is r divided by the largest coefficient. It needs no slack bits, but it is inexact,
            because it also changes the energy of feasible states.
        presolve: whether to tighten bounds, and remove variables and constraints, before encoding.
            False keeps the variables and constraints as written.
        tune: whether to give up exactness for a QUBO that is easier to sample. Each constraint
            without a ``penalty`` gets the form and weights that did best in short runs of simulated
            annealing. The ground state may then be infeasible, so keep the best feasible sample.
        seed: the random seed of those runs.
    """

    _tunes_briefly = False

    def __init__(
        self,
        penalty: Penalty = None,
        *,
        encoding: Encoding = "binary",
        slack: Slack = "tight",
        presolve: bool = True,
        tune: bool = False,
        seed: int = 0,
    ) -> None:
        self.penalty = penalty
        self.encoding = check_choice("encoding", encoding, Encoding)
        self.slack = check_choice("slack", slack, Slack)
        self.presolve = check_choice("presolve", presolve, Literal[True, False])
        self.tune = check_choice("tune", tune, Literal[True, False])
        if tune and slack == "unbalanced":
            raise ValueError('tune=True fits its own slack-free forms. Drop slack="unbalanced".')
        check_count("seed", seed, 0)
        self.seed = seed
        self._last_conversion: Conversion | None = None

    @property
    def penalty(self) -> Penalty:
        return self._penalty

    @penalty.setter
    def penalty(self, penalty: Penalty) -> None:
        if penalty is not None:
            for weight in penalty.values() if isinstance(penalty, Mapping) else [penalty]:
                if not (isinstance(weight, Real) and 0 < float(weight) < math.inf):
                    raise ValueError(
                        f"penalty has the weight {weight!r}. Use a positive number, "
                        "or None for weights that are proved to suffice."
                    )
        self._penalty = dict(penalty) if isinstance(penalty, Mapping) else penalty

    def prepare(self, problem: Program | Model) -> Conversion:
        """Convert to arrays, without building a program and without changing this converter."""
        return self._prepare(problem, self.seed)

    def copy_with_brief_tuning(self) -> ToQubo:
        """Return a copy for one of many subproblems, whose tuning takes a few pilot runs."""
        converter = copy.copy(self)
        converter._tunes_briefly = True
        return converter

    def estimate(self, problem: Program | Model) -> Conversion:
        """Return ``prepare`` without the pilot runs of tuning, which can only add qubits."""
        return self._prepare(problem, None)

    def _prepare(self, problem: Program | Model, seed: int | None) -> Conversion:
        """With ``seed=None``, tuning skips its pilot runs, which never reject a program."""
        source = problem if isinstance(problem, Model) else as_model(problem)
        conversion = Conversion(
            source,
            presolve=self.presolve,
            encoding=self.encoding,
            slack=self.slack,
            penalty=self.penalty,
            tune=self.tune,
            seed=seed,
            tunes_briefly=self._tunes_briefly,
        )
        if isinstance(self.penalty, Mapping):
            known_names = Explanation(conversion).constraints
            if unknown_names := [name for name in self.penalty if name not in known_names]:
                raise QiskitOptimizationError(
                    f"penalty names {unknown_names[0]!r}, but the program has no such constraint. "
                    f"Its constraints begin with {list(known_names)[:5]}."
                )
        return conversion

    def convert(self, problem: Program) -> QuadraticProgram:
        """Return the QUBO of ``problem``, as a program of binaries that always minimises.

        Args:
            problem: a ``QuadraticProgram``, or any other model that ``as_program`` accepts.

        Raises:
            InfeasibleError: if the conversion proves that the program is infeasible.
            PrecisionError: if float64 cannot represent the QUBO's energies precisely enough.
            QiskitOptimizationError: if a variable is unbounded, if a continuous variable can
                neither be eliminated nor restricted to a grid without loss, or if the QUBO would be
                too large.
        """
        self._last_conversion = None
        program = as_program(problem)
        conversion = self.prepare(program)
        qubo, self._last_conversion = conversion.padded_qubo, conversion
        return DeferredProgram(qubo.to_model(conversion.decoder.bit_names), program.name)

    def interpret(self, x: Any) -> FloatArray:
        """Return the last program's variables for one sample of its QUBO, or a row for each.

        Samples with labels may have them in any order, as names or as the numbers 0 to n − 1:
        a mapping, a list of mappings, or a dimod ``SampleSet``, which gives a row for each row of
        its record. Qiskit's counts give a row for each key, and a ``BitArray`` one for each shot;
        qubit k is variable k. An array, or text such as "0110", is in the order of the variables.
        """
        conversion = self._get_last_conversion()
        check_column_order(x, conversion.decoder.bit_names)
        return conversion.interpret(x)

    def encode(self, x: Any) -> BitArray:
        """Return the last QUBO's bits for a point of its program: the inverse of ``interpret``.

        ``x`` is a mapping by variable name, a solver's result, or an array in the order of the
        variables, which may have one point per row. Slack and auxiliary bits get their best values.
        A value that presolve excluded becomes the nearest remaining one, and ``ValueError`` is
        raised if that would make a feasible point infeasible or worse.
        """
        conversion = self._get_last_conversion()
        points = _read_program_points(x, conversion.source)
        bits = conversion.encode(points)
        _check_encoded_points(conversion, np.atleast_2d(points), np.atleast_2d(bits))
        return np.zeros((*bits.shape[:-1], 1), np.uint8) if conversion.needs_dummy_bit else bits

    def decode(self, samples: Any) -> list[Answer]:
        """Return the distinct solutions in ``samples``, feasible ones first and then best first.

        ``samples`` are samples of the last QUBO, in any form that ``interpret`` accepts.
        """
        decoder = self._get_last_conversion().decoder
        check_column_order(samples, decoder.bit_names)
        return decoder.decode(samples)

    def explain(self, problem: Program | None = None) -> Explanation:
        """Explain the conversion of a program, or by default of the last one converted."""
        return Explanation(
            self._get_last_conversion() if problem is None else self.prepare(problem)
        )

    def get_compatibility_msg(self, problem: Program) -> str:
        """Return the reason why ``problem`` cannot be converted, or "" if it can."""
        return get_incompatibility_message(lambda: self._prepare(problem, None).check_size())

    def is_compatible(self, problem: Program) -> bool:
        return not self.get_compatibility_msg(problem)

    def _get_last_conversion(self) -> Conversion:
        if self._last_conversion is None:
            raise make_not_converted_error()
        return self._last_conversion


def _read_program_points(x: Any, model: Model) -> FloatArray:
    """Return the points in ``x``, with the rounding error of a numerical solver removed."""
    x = getattr(x, "variables_dict", x)
    check_column_order(x, list(model.original_names))
    points = read_samples(x, list(model.original_names), -np.inf, np.inf)[0].astype(float)
    return validate_points("x", points, model)


def _check_encoded_points(conversion: Conversion, points: FloatArray, bits: BitArray) -> None:
    """Raise ValueError if ``bits`` decode to something worse than a feasible row of ``points``."""
    decoded = conversion.source.append_auxiliaries(conversion.interpret(bits))
    is_changed = (decoded != points) & conversion.source.integer_mask
    is_worse = ~conversion.is_feasible(decoded) | (
        conversion.compute_costs(decoded) > conversion.compute_costs(points)
    )
    is_lost = is_changed & (conversion.is_feasible(points) & is_worse)[:, None]
    if is_lost.any():
        name = conversion.source.names[np.nonzero(is_lost)[1][0]]
        cause = "presolve excluded because an optimum exists without it"
        if conversion.stages.keys() & {"Reformulation", "Classical help"}:
            cause = "the tuned formulation cannot represent, even if x is optimal"
        raise ValueError(
            f"x gives {name!r} the value {points[is_lost][0]:g}, which {cause}. "
            "Use ToQubo(presolve=False) to encode this point."
        )
