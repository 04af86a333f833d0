"""The conversion of one program to a QUBO, and the inverse mapping of its samples."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.typing import Array, BitArray, BoolArray, FloatArray
from qopt_vq.model.model import Model
from qopt_vq.model.polynomial import Polynomial
from qopt_vq.model.qiskit_adapter import deduplicate_names
from qopt_vq.model.qubo import Qubo
from qopt_vq.model.sparse_rows import count_row_entries

from .decoder import Decoder
from .encoding import (
    MAX_COUPLERS,
    Encoding,
    append_product_bits,
    encode,
    encode_points,
    find_used_pairs,
    linearize,
)
from .errors import PrecisionError
from .penalties.exact import Penalties, Penalty, choose_penalties, get_dominant_offset
from .penalties.quadratic_residuals import find_dense_rows
from .penalties.slack import Slack, add_slack
from .presolve.definitions import Definitions, describe_definitions
from .presolve.elimination import eliminate_variables
from .presolve.float_fallback import presolve_in_floats
from .presolve.integer_scaling import scale_to_integers
from .presolve.reductions import presolve as run_presolve
from .reformulations.base import Reformulation
from .substitution import AffineMap

if TYPE_CHECKING:
    from .penalties.pilot_runs import ReadScores

_ENCODING_WEIGHT_FACTOR = 2
_BIT_STAGES = "Encoding", "Slack"
_REFORMULATED_CAVEAT = "reformulated for samplers and not exact: every optimum may be excluded"


class Conversion:
    """A program's encoding and penalty weights. The QUBO is built on first use.

    ``interpret`` accepts the same samples as ``ToQubo.interpret``. ``evaluate``, ``compute_costs``
    and ``is_feasible`` take an array with one program point per row.

    Attributes:
        source: the program as arrays.
        presolved: the same variables, with the bounds and rows that presolve left. A continuous one
            is fixed at 0 or counts steps. ``to_presolved`` and ``restore`` map points both ways.
        stages: what each stage did, by the stage's name.
        penalties: the rows and their weights, or None for a program that was a QUBO already.
        polynomial: for a solver that takes polynomials, the higher-order energy that it samples in
            place of ``qubo``, and otherwise None. ``interpret`` then takes samples of it.
        inexact_reason: why an earlier stage, such as ``Discretize``, was inexact, or "".
        classical_help: what a classical search decided before the QUBO was built, or "".
    """

    def __init__(
        self,
        source: Model,
        *,
        presolve: bool,
        encoding: Encoding,
        slack: Slack,
        penalty: Penalty,
        tune: bool,
        seed: int | None,
        tunes_briefly: bool = False,
    ) -> None:
        self.source = self._scaled_model = self.presolved = self._final_model = source
        self.stages: dict[str, str] = {}
        self.inexact_reason = self.classical_help = ""
        self.penalties: Penalties | None = None
        self.polynomial: Polynomial | None = None
        self._variable_map: AffineMap | None = None
        self._continuous_definitions: Definitions | None = None
        #: In the order in which the decoder applies them.
        self._integer_definitions: list[Definitions] = []
        self._tuned, self._tunes_briefly = tune, tunes_briefly
        #: Each maps points of one stage's input, one per row, to points of its output.
        self._point_encoders: list[Callable[[FloatArray], FloatArray]] = []
        if not len(source.row_names) and source.binary_mask.all():
            self.stages["Input"] = "already a QUBO, so it is passed through"
            return

        if presolve and not source.integer_mask.all():
            source, self._continuous_definitions = eliminate_variables(
                source, ~source.integer_mask, rescale=True
            )
        try:
            model = self._scaled_model = self.presolved = scale_to_integers(source)
            if presolve:
                self.presolved = self._presolve(self._scaled_model, "Presolve")
                model = self._eliminate_integers(self.presolved)
            integer_model: Model | None = model
            model, dense_model = self._encode_as_bits(model, encoding, penalty, presolve)
        except PrecisionError:
            if not tune:
                raise
            self._scaled_model, self.presolved = presolve_in_floats(source, presolve)
            self.stages = {
                "Presolve": "only bounds, as the coefficients cannot be scaled to integers"
            }
            self._point_encoders, self._integer_definitions, integer_model = [], [], None
            model, dense_model = self._encode_as_bits(self.presolved, encoding, penalty, False)
        self.stages |= describe_definitions(self._get_definitions(), source.names)
        has_default_options = presolve and penalty is None and encoding == "binary"
        has_default_options &= not tunes_briefly
        is_linear = not len(source.product_pairs)
        if tune and seed is not None and has_default_options and is_linear and integer_model:
            from .reformulations.selection import select_formulation  # which imports numba

            selected = select_formulation(
                integer_model,
                self._scaled_model,
                partial(self._copy_with_penalties, model, slack, seed),
                lambda reformulation, is_tuned: self._apply_reformulation(
                    reformulation, slack, seed if is_tuned else None
                ),
                lambda conversion: conversion._score_pilot_reads(seed),
            )
            vars(self).update(vars(selected))
        else:
            self._add_penalties(model, dense_model, slack, penalty, seed)

    def _copy_with_penalties(
        self, model: Model, slack: Slack, seed: int, tunes_briefly: bool
    ) -> Conversion:
        """Return a copy with tuned penalties for ``model``, which is linear and binary."""
        result = copy.copy(self)
        result.stages, result._point_encoders = dict(self.stages), list(self._point_encoders)
        result._tunes_briefly = tunes_briefly
        result._add_penalties(model, None, slack, None, seed)
        return result

    def _apply_reformulation(
        self, reformulation: Reformulation, slack: Slack, seed: int | None
    ) -> Conversion:
        """Return a copy in which the stages after elimination start from ``reformulation``."""
        result = copy.copy(self)
        vars(result).pop("decoder", None)
        result.classical_help = reformulation.classical_help
        stages = self.stages | {
            "Classical help": reformulation.classical_help,
            "Reformulation": reformulation.description,
        }
        result.stages = {k: text for k, text in stages.items() if text and k not in _BIT_STAGES}
        result._point_encoders = [reformulation.encode_points]
        if reformulation.precedes_presolve:
            result.presolved, result._integer_definitions = self._scaled_model, []
            descriptions = describe_definitions(result._get_definitions(), self.source.names)
            result.stages = descriptions | {"Reformulation": reformulation.description}
        result._integer_definitions = [*reformulation.definitions, *result._integer_definitions]
        model = result._presolve(reformulation.model, "Presolve again")
        result._point_encoders.append(partial(encode_points, model, "binary"))
        model, variable_map = encode(model)
        result._variable_map = reformulation.variable_map.compose(variable_map)
        result.stages["Encoding"] = f"{model.num_variables} bits"
        penalties = result._add_penalties(model, None, slack, None, seed)
        weights = penalties.weights
        if seed is None:
            row_names = penalties.form.with_slack.row_names
            is_encoding_row = [name in reformulation.encoding_row_names for name in row_names]
            weights = weights * np.where(is_encoding_row, _ENCODING_WEIGHT_FACTOR, 1)
        caveat = penalties.caveat or _REFORMULATED_CAVEAT
        result.penalties = replace(penalties, weights=weights, caveat=caveat)
        result.check_size()
        return result

    def _score_pilot_reads(self, seed: int) -> ReadScores:
        from .penalties.pilot_runs import ReadScores
        from .penalties.tuning import sample_penalties

        assert self.penalties is not None
        x = self.interpret(sample_penalties(self.penalties, seed))
        # The decoder's costs have an origin that differs between formulations.
        costs = self.source.compute_costs(self.source.append_auxiliaries(x))
        return ReadScores(costs, self.find_violations(x).sum(axis=1, dtype=float))

    def _add_penalties(
        self,
        model: Model,
        dense_model: Model | None,
        slack: Slack,
        penalty: Penalty,
        seed: int | None,
    ) -> Penalties:
        if not self._tuned:
            self.penalties = choose_penalties(add_slack(model, slack), penalty, self._scaled_model)
        else:
            from .penalties.tuning import tune_penalties  # which imports numba

            self.penalties = tune_penalties(
                model, dense_model, slack, penalty, self._scaled_model, seed, self._tunes_briefly
            )
        self._point_encoders.append(self.penalties.form.append_slack_bits)
        slack_bit_counts = self.penalties.form.bit_counts
        self._final_model = self.penalties.form.with_slack
        self.stages["Slack"] = (
            f"{slack_bit_counts.sum()} bits in the {slack} form, "
            f"for {np.count_nonzero(slack_bit_counts)} of {len(slack_bit_counts)} penalties"
        )
        return self.penalties

    def _eliminate_integers(self, model: Model) -> Model:
        """Eliminate integers, with auxiliary bits where the objective would become quartic."""
        reduced_model, definitions = eliminate_variables(model)
        is_factor = model.compute_factor_mask()
        if model.quadratic.nnz and is_factor.any() and model.binary_mask[is_factor].all():
            linear_model = linearize(model)
            is_candidate = np.pad(~is_factor, (0, linear_model.num_variables - len(is_factor)))
            lifted_model, lifted_definitions = eliminate_variables(linear_model, is_candidate)
            if len(lifted_definitions) > len(definitions):
                self._point_encoders.append(partial(append_product_bits, model))
                reduced_model = lifted_model
                definitions = replace(lifted_definitions, product_pairs=find_used_pairs(model))
        if not definitions:
            return model
        self._integer_definitions = [definitions]
        return self._presolve(reduced_model, "Presolve after elimination")

    def _get_definitions(self) -> tuple[Definitions, ...]:
        return tuple(filter(None, [*self._integer_definitions, self._continuous_definitions]))

    def _encode_as_bits(
        self, model: Model, encoding: Encoding, penalty: Penalty, presolve: bool
    ) -> tuple[Model, Model | None]:
        """Return a linear binary model, and any dense quadratic rows that are left to tuning."""
        self._point_encoders.append(partial(encode_points, model, encoding))
        integer_count = np.count_nonzero(model.upper - model.lower > 1)
        has_products, source_count = len(model.product_pairs) > 0, self.source.num_variables
        model, self._variable_map = encode(model, encoding)
        if len(self._variable_map.shift) > source_count:
            matrix, shift = self._variable_map.matrix, self._variable_map.shift
            self._variable_map = AffineMap(matrix[:source_count], shift[:source_count])
        self.stages["Encoding"] = f"{model.num_variables} bits" + (
            f", with {integer_count} integers in the {encoding} encoding" if integer_count else ""
        )
        dense_model = None
        if has_products:
            if self._tuned and (is_dense := find_dense_rows(model, penalty)).any():
                model, dense_model = model.select_rows(~is_dense), model.select_rows(is_dense)
            self._point_encoders.append(partial(append_product_bits, model))
            bit_count, model = model.num_variables, linearize(model)
            self.stages["Products"] = f"{model.num_variables - bit_count} auxiliary bits"
            if presolve and not dense_model:  # presolve would ignore the dense rows
                model = self._presolve(model, "Presolve again")
                self._point_encoders.append(partial(encode_points, model, "binary"))
                model, presolve_map = encode(model)
                self._variable_map = self._variable_map.compose(presolve_map)
        return model, dense_model

    def _presolve(self, model: Model, stage: str) -> Model:
        model, reduction_counts = run_presolve(model)
        self.stages[stage] = (
            ", ".join(f"{what}: {n}" for what, n in reduction_counts.items()) or "no change"
        )
        return model

    @property
    def exact(self) -> bool:
        """Whether every ground state is proved to interpret to an optimum."""
        return not self.caveat

    @property
    def caveat(self) -> str:
        """Why the conversion is not exact, or ""."""
        reasons = self.inexact_reason, self.penalties.caveat if self.penalties else ""
        return "; ".join(filter(None, reasons))

    @property
    def kind(self) -> str:
        """One of "exact", "tuned" and "inexact"."""
        return (
            "exact"
            if self.exact
            else "tuned"
            if self._tuned and not self.inexact_reason
            else "inexact"
        )

    @property
    def num_qubits(self) -> int:
        return self._final_model.num_variables

    @property
    def needs_dummy_bit(self) -> bool:
        """Whether presolve fixed all variables. Qiskit's optimizers need at least one."""
        return self.num_qubits == 0 < self.source.num_variables

    @property
    def names(self) -> list[str]:
        """The names of the QUBO's variables."""
        return deduplicate_names(self._final_model.names)

    @property
    def max_couplers(self) -> int:
        """An upper bound on the QUBO's couplers, found without building it."""
        if self.penalties is None:
            return int(self.source.quadratic.nnz)
        form = self.penalties.form
        variable_count, lengths = (
            form.without_slack.num_variables,
            count_row_entries(form.without_slack.constraint_matrix),
        )
        shared_couplers = int(lengths @ (lengths - 1)) // 2 + form.without_slack.quadratic.nnz
        return (
            min(shared_couplers, variable_count * (variable_count - 1) // 2)
            + int(form.bit_counts @ (2 * lengths + form.bit_counts - 1)) // 2
        )

    @cached_property
    def offset(self) -> float:
        """What to add to a feasible state's energy to get the objective, negated if maximised.

        It is 0, unless the constant is so large that float64 would round away the other terms.
        """
        model = self._final_model
        if self.penalties:
            return float(abs(model.objective_scale)) * self.penalties.offset
        return get_dominant_offset(model)

    @cached_property
    def qubo(self) -> Qubo:
        """The QUBO as arrays. It always minimises."""
        model = self._final_model
        if self.penalties is None:
            return Qubo.from_matrix(model.quadratic, model.linear, model.constant - self.offset)
        self.check_size()
        return self.penalties.build_qubo()

    def check_size(self) -> None:
        """Raise QiskitOptimizationError if the QUBO could have over ``MAX_COUPLERS`` couplers."""
        if self.penalties and self.max_couplers > MAX_COUPLERS:
            lengths, cause = count_row_entries(self._final_model.constraint_matrix), "the objective"
            if len(lengths):
                cause = f"constraint {self._final_model.row_names[lengths.argmax()]!r}"
            raise QiskitOptimizationError(
                f"The QUBO would have {self.num_qubits:,} qubits and up to {self.max_couplers:,} "
                f"couplers, past the limit of {MAX_COUPLERS:,}. The longest sum is in {cause}. "
                "Split the program, or use PulpOptimizer."
            )

    @property
    def padded_qubo(self) -> Qubo:
        """The QUBO, with one dummy bit if it would otherwise have no variables."""
        if self.needs_dummy_bit:
            return Qubo.from_matrix(np.zeros((1, 1)), np.ones(1), self.qubo.constant)
        return self.qubo

    @cached_property
    def decoder(self) -> Decoder:
        """The decoder for samples of ``padded_qubo``."""
        names, bounds = ["unused"] if self.needs_dummy_bit else self.names, self.presolved
        model = self._scaled_model
        if self._continuous_definitions:
            model = self._continuous_definitions.restore_domains(model)
        return Decoder(
            bit_names=names,
            kind=self.kind,
            model=model.attach_reduction(self.source.reduction),
            variable_map=self._variable_map,
            lower=bounds.lower,
            upper=bounds.upper,
            definitions=self._get_definitions(),
        )

    def interpret(self, bits: Any) -> FloatArray:
        """Return the program's variables, always within their bounds, for samples of the QUBO."""
        if self.needs_dummy_bit and np.shape(bits)[-1:] == (0,):
            bits = np.zeros((*np.shape(bits)[:-1], 1))
        return self.decoder.interpret(bits)

    def encode(self, x: Array) -> BitArray:
        """Return the bits of ``qubo`` for one point of the program, or for one per row.

        Slack and auxiliary bits get their best values. A value that presolve excluded becomes the
        nearest remaining one. ``x`` is not validated.
        """
        points = self.to_presolved(np.atleast_2d(np.asarray(x, float)))
        for encode_stage in self._point_encoders:
            points = encode_stage(points)
        bits = points.astype(np.uint8)
        return bits if np.ndim(x) > 1 else bits[0]

    def to_presolved(self, x: Array) -> Array:
        """Return points of the program with the variables and the units of ``presolved``."""
        x = self.source.append_auxiliaries(x)
        return self._continuous_definitions.to_steps(x) if self._continuous_definitions else x

    def restore(self, x: FloatArray) -> FloatArray:
        """Return points of ``presolved`` with the values of their continuous variables."""
        return self._continuous_definitions.restore(x) if self._continuous_definitions else x

    def evaluate(self, x: Array) -> FloatArray:
        """Return the program's objective at each point."""
        return self.source.evaluate(x)

    def compute_costs(self, x: Array) -> FloatArray:
        """Return ranking costs, lowest best, free of rounding error from a large constant."""
        return self.decoder.compute_costs(x)

    def find_violations(self, x: Array) -> BoolArray:
        """Return a mask of the constraints that each point violates, with no rounding error."""
        return self._scaled_model.find_violations(self.to_presolved(x))

    def is_feasible(self, x: Array) -> BoolArray:
        """Return whether each point satisfies the bounds and constraints."""
        return self.decoder.is_feasible(x)
