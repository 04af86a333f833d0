"""Encodes the rows of one part, and finds the cells and rows that must be stored exactly."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray
from qopt_vq.compression.archive.chunk import resolve_repeat_lags
from qopt_vq.compression.archive.part import PartDecoder
from qopt_vq.compression.codebook.encoder import Encoder
from qopt_vq.compression.metrics.distortion import PreprocessedRows
from qopt_vq.compression.metrics.tails import ErrorLimit
from qopt_vq.compression.preprocessing.preprocessor import RowPreprocessor
from qopt_vq.compression.preprocessing.range_constraint import RangeConstraint
from qopt_vq.compression.preprocessing.transforms import ResolvedTail
from qopt_vq.compression.structure.repeats import compute_repeat_lags
from qopt_vq.compression.structure.row_structure import RowStructure
from qopt_vq.solvers.traits import get_traits

MAX_CODE_RETRIES = 10  # for a row that violates a constraint. Afterwards it is stored exactly
ERROR_FEEDBACK = 0.5  # the fraction of a row's error that is subtracted from its next target


@dataclass(frozen=True)
class EncodedRows:
    """Rows with their codes, before outlier rows are stored exactly."""

    preprocessed: PreprocessedRows
    codes: Array  # one per row, also for a repeated row
    decoded: Array
    patch_mask: BoolArray | None  # the cells stored exactly
    errors: FloatArray  # in the coordinates whose error the code minimizes
    squared_errors: FloatArray  # each row's squared norm of errors; inf if it must be exact
    repeat_lags: IntArray | None = None  # as in ``Chunk``

    def restore_exact_rows(self, exact_row_mask: BoolArray) -> Array:
        """Return what a reader decodes if the rows in ``exact_row_mask`` are stored exactly."""
        if self.repeat_lags is not None:
            first_indices = resolve_repeat_lags(self.repeat_lags)
            exact_row_mask = np.isin(first_indices, first_indices[exact_row_mask])
        decoded = self.decoded.copy()
        decoded[exact_row_mask] = self.preprocessed.rows[exact_row_mask]
        return decoded


def compute_encoder_input(
    part: PartDecoder,
    preprocessor: RowPreprocessor,
    preprocessed: PreprocessedRows,
    range_constraint: RangeConstraint | None = None,
) -> Array:
    """Return the values to encode. Outlier rows, whose codes are unused, get the mean."""
    rows = preprocessed.imputed
    if not preprocessed.inlier_mask.all():
        rows = np.where(
            preprocessed.inlier_mask[:, None],
            rows,
            preprocessor.metric.directions.scaler.mean.astype(rows.dtype),
        )
    with np.errstate(over="ignore", invalid="ignore"):
        values = (
            np.nan_to_num(part.preprocess(rows))
            if part.has_preprocessing
            else part.preprocess(rows)
        )
        return range_constraint.shift_inwards(preprocessed, values) if range_constraint else values


@dataclass(frozen=True)
class PartEncoder:
    """Rows whose squared error exceeds ``escape_threshold`` are exact (Yoon et al., Section 4).

    With a ``range_constraint`` it enforces the default guarantee, and measures errors in whitened
    coordinates. A cell in ``rank_checked_columns`` is stored exactly if the squared change of its
    normal score exceeds ``max_score_change``. With a ``structure``, repeated rows share one code,
    and a row that violates a constraint or one of ``error_limits`` is encoded again, or else
    stored exactly.
    """

    preprocessor: RowPreprocessor
    part: PartDecoder
    vector_encoder: Encoder
    range_constraint: RangeConstraint | None
    escape_threshold: float = np.inf
    rank_checked_columns: Sequence[int] = ()
    max_score_change: float = np.inf
    structure: RowStructure | None = None
    error_limits: Sequence[ErrorLimit] = ()
    resolved_tails: Sequence[ResolvedTail] = ()

    def find_codes(self, preprocessed: PreprocessedRows, values: Array) -> Array:
        """Return one code per row, for the encoder input ``values``."""
        if (lags := self._find_repeats(preprocessed)) is None:
            return self._find_distinct_codes(preprocessed, values)
        codes = self._find_distinct_codes(preprocessed[lags == 0], values[lags == 0])
        return codes[_get_code_indices(lags)]

    def encode_rows(
        self, preprocessed: PreprocessedRows, codes: Array | None = None
    ) -> EncodedRows:
        """Encode the rows, unless ``codes`` is given, and decode them as a reader will."""
        if codes is None:
            values = compute_encoder_input(
                self.part, self.preprocessor, preprocessed, self.range_constraint
            )
            codes = self.find_codes(preprocessed, values)
        if (lags := self._find_repeats(preprocessed)) is None:
            encoded_rows = self._decode_distinct_rows(preprocessed, codes)
        else:
            distinct = self._decode_distinct_rows(preprocessed[lags == 0], codes[lags == 0])
            indices = _get_code_indices(lags)
            encoded_rows = EncodedRows(
                preprocessed,
                codes,
                np.where(self.part.coded_mask, distinct.decoded[indices], preprocessed.rows),
                None if distinct.patch_mask is None else distinct.patch_mask[indices],
                distinct.errors[indices],
                distinct.squared_errors[indices],
                lags,
            )
        unusable_mask = ~preprocessed.inlier_mask | self._find_constraint_violations(encoded_rows)
        encoded_rows.errors[unusable_mask], encoded_rows.squared_errors[unusable_mask] = 0, np.inf
        return encoded_rows

    def _find_repeats(self, preprocessed: PreprocessedRows) -> IntArray | None:
        if self.structure is None:
            return None
        return compute_repeat_lags(preprocessed.rows, self.structure.compared_mask)

    def _find_constraint_violations(self, encoded_rows: EncodedRows) -> BoolArray:
        rows, decoded = encoded_rows.preprocessed.rows, encoded_rows.decoded
        if self.structure is None:
            return np.zeros(len(rows), bool)
        violations = self.structure.constraints.find_violations(rows, decoded)
        for limit in self.error_limits:
            violations |= limit.find_violations(rows, decoded)
        return violations

    def _find_distinct_codes(self, preprocessed: PreprocessedRows, values: Array) -> Array:
        """Encode ``values``. A row that violates a constraint is aimed against its last error."""
        codes, decoder = self.vector_encoder.encode(values), self.vector_encoder.decoder
        can_retry = decoder.is_row_independent and not get_traits(self.vector_encoder.solver).paid
        has_constraints = self.structure and (self.structure.constraints or self.error_limits)
        if not (can_retry and has_constraints):
            return codes
        indices, targets = np.arange(len(codes)), values
        for _ in range(MAX_CODE_RETRIES):
            encoded_rows = self._decode_distinct_rows(preprocessed, codes[indices])
            retry_mask = self._find_constraint_violations(encoded_rows) & preprocessed.inlier_mask
            if not retry_mask.any():
                break
            indices, preprocessed = indices[retry_mask], preprocessed[retry_mask]
            errors = decoder.decode(codes[indices]) - values[indices]
            targets = targets[retry_mask] - ERROR_FEEDBACK * errors
            codes[indices] = self.vector_encoder.encode(targets)
        return codes

    def _decode_distinct_rows(self, preprocessed: PreprocessedRows, codes: Array) -> EncodedRows:
        rows, part, directions = preprocessed.rows, self.part, self.preprocessor.metric.directions
        decoded = part.decode(codes, np.empty_like(rows) if part.coded_mask.all() else rows.copy())
        patch_mask, unusable_mask = preprocessed.exact_mask, ~preprocessed.inlier_mask
        if (
            self.range_constraint
            and (
                violations := self._find_violations(
                    self.range_constraint, preprocessed.imputed, decoded
                )
            ).any()
        ):
            if patch_mask is not None:
                violations &= ~patch_mask
            np.copyto(decoded, rows, where=violations)
            patch_mask = violations if patch_mask is None else patch_mask | violations

        errors = directions.compute_errors(preprocessed.imputed, decoded)
        errors[:, ~part.coded_mask] = 0
        with np.errstate(over="ignore", invalid="ignore"):
            if self.range_constraint:
                errors = directions.whiten(errors)
            squared_errors = np.einsum("ki,ki->k", errors, errors)
        unusable_mask |= ~(squared_errors < 1e100)
        if preprocessed.exact_mask is not None:
            np.copyto(decoded, rows, where=preprocessed.exact_mask)
        if self.range_constraint:
            if part.has_constraints:
                part.restore_constraints(decoded, patch_mask)
                violations = self.range_constraint.find_violations(rows, decoded)
                unusable_mask |= (
                    violations if patch_mask is None else violations & ~patch_mask
                ).any(axis=1)
            unusable_mask |= self.preprocessor.metric.find_sum_violations(preprocessed, decoded)
        errors[unusable_mask], squared_errors[unusable_mask] = 0, np.inf
        return EncodedRows(preprocessed, codes, decoded, patch_mask, errors, squared_errors)

    def _find_violations(
        self, range_constraint: RangeConstraint, rows: Array, decoded: Array
    ) -> BoolArray:
        violations = range_constraint.find_violations(rows, decoded)
        for column, table in product(
            self.rank_checked_columns, self.preprocessor.metric.score_tables
        ):
            old_scores, new_scores = (
                table.compute_scores(column, array[:, column]) for array in (rows, decoded)
            )
            violations[:, column] |= (new_scores - old_scores) ** 2 > self.max_score_change
        for resolved in self.resolved_tails:
            tail, values = resolved.tail, rows[:, resolved.tail.column].astype(float)
            large_mask = np.abs(decoded[:, tail.column] - values) > resolved.max_error
            violations[:, tail.column] |= large_mask & (tail.sign * values >= tail.threshold)
        return violations

    def find_outliers(self, encoded_rows: EncodedRows) -> BoolArray:
        """Return a mask of the rows whose error is too large, which are stored exactly."""
        return encoded_rows.squared_errors > min(self.escape_threshold, 1e300)


def _get_code_indices(repeat_lags: IntArray) -> IntArray:
    """Return each row's index among the distinct rows."""
    return np.asarray((np.cumsum(repeat_lags == 0) - 1)[resolve_repeat_lags(repeat_lags)])
