"""Measures the losses of one group of rows, in coordinates fitted to its inlier rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray

from .accumulators import ErrorAccumulator, add_optional, compute_column_losses, compute_column_sums
from .directions import DirectionMetric
from .normal_scores import NormalScoreTable

BLOCK_VALUES, MIN_BLOCK_ROWS = 2**20, 2048  # measured at a time, to keep temporary arrays small
RANK_RUN_LENGTH = 61  # consecutive rows that are ranked or skipped together


@dataclass(frozen=True)
class PreprocessedRows:
    """Rows in the forms that ``DistortionMetric`` measures.

    Attributes:
        exact_mask: the frequent and non-finite values in the used columns, or None if none occur.
        imputed: ``rows`` with those cells predicted from the other columns.
        standardized, whitened: ``imputed`` in the coordinates of ``DirectionMetric``.
        inlier_mask: the rows inside the outlier bounds. The others must be stored exactly.
    """

    rows: Array
    exact_mask: BoolArray | None
    imputed: Array
    standardized: FloatArray
    whitened: FloatArray
    inlier_mask: BoolArray

    def __getitem__(self, selection: slice | Array) -> PreprocessedRows:
        arrays: list[Any] = [
            None if array is None else array[selection] for array in vars(self).values()
        ]
        return PreprocessedRows(*arrays)


@dataclass(frozen=True)
class Losses:
    """The losses of one group of rows.

    Attributes:
        direction, last_half: the loss of the worst direction, in all rows and in their last half.
        rank_losses: each column's mean squared change of normal score.
        column_contributions: each column's weight in the worst direction, or None if unknown.
    """

    direction: float
    last_half: float
    q2: float
    rank_losses: FloatArray
    column_contributions: FloatArray | None


@dataclass(frozen=True)
class DistortionMetric:
    """Measures decoded rows against their originals.

    Outlier rows are excluded, since their variance would hide the loss in the other rows.

    Attributes:
        directions: measures the rows that have no frequent or non-finite value.
        unimputed_directions: measures all finite rows, with frequent values as ordinary values.
        score_tables: the table of the group, followed by those of its ancestors.
        has_enough_complete_rows: whether there are enough rows for ``directions`` to measure.
    """

    coded_mask: BoolArray
    directions: DirectionMetric
    unimputed_directions: DirectionMetric | None
    score_tables: Sequence[NormalScoreTable]
    has_enough_complete_rows: bool

    def find_sum_violations(self, preprocessed: PreprocessedRows, decoded: Array) -> BoolArray:
        """Return a mask of the rows in which a constant linear combination has changed."""
        rows = preprocessed.rows
        violations = ~self.directions.check_sum_constraints(rows, decoded)
        if preprocessed.exact_mask is not None:
            violations &= ~preprocessed.exact_mask.any(axis=1)
        if unimputed := self.unimputed_directions:
            finite_mask = np.isfinite(rows[:, self.directions.used_mask]).all(axis=1)
            violations |= finite_mask & ~unimputed.check_sum_constraints(rows, decoded)
        return violations

    def accumulate_errors(
        self,
        preprocessed: PreprocessedRows,
        decoded: Array,
        last_half_mask: BoolArray,
        rank_stride: int = 1,
    ) -> ErrorAccumulator:
        """Sum the errors of ``decoded``. Only one run of rows in ``rank_stride`` is ranked."""
        step = max(BLOCK_VALUES // len(self.coded_mask), MIN_BLOCK_ROWS)
        starts = range(0, max(len(last_half_mask), 1), step)
        accumulators = (
            self._accumulate_block(
                preprocessed[block], decoded[block], last_half_mask[block], rank_stride
            )
            for block in (slice(start, start + step) for start in starts)
        )
        return reduce(add, accumulators)

    def _accumulate_block(
        self,
        preprocessed: PreprocessedRows,
        decoded: Array,
        last_half_mask: BoolArray,
        rank_stride: int,
    ) -> ErrorAccumulator:
        rows, exact_mask = preprocessed.rows, preprocessed.exact_mask
        inlier_mask, directions = preprocessed.inlier_mask, self.directions
        errors = directions.compute_errors(rows, decoded)
        errors[:, ~self.coded_mask] = 0
        complete_mask = inlier_mask if exact_mask is None else inlier_mask & ~exact_mask.any(axis=1)
        measured_mask = complete_mask & self.has_enough_complete_rows
        halves = _sum_halves(
            directions, preprocessed.whitened, errors, measured_mask, last_half_mask
        )
        unimputed_halves: list[Any] = [None, None]
        if unimputed := self.unimputed_directions:
            finite_mask = inlier_mask & np.isfinite(errors).all(axis=1)
            finite_mask &= np.isfinite(rows[:, directions.used_mask]).all(axis=1)
            whitened = unimputed.whiten(unimputed.standardize(rows))
            scale_ratios = directions.scaler.scale / unimputed.scaler.scale
            unimputed_halves = _sum_halves(
                unimputed, whitened, errors * scale_ratios, finite_mask, last_half_mask
            )
        inliers: Any = slice(None) if inlier_mask.all() else inlier_mask
        column_sums = compute_column_sums(
            preprocessed.standardized[inliers],
            errors[inliers],
            None if exact_mask is None else exact_mask[inliers],
        )

        ranked: Any = slice(None)
        if rank_stride != 1:
            ranked = np.arange(len(rows)) // RANK_RUN_LENGTH % rank_stride == 0
        rank_loss_sums = [
            table.compute_losses(rows[ranked], decoded[ranked], self.coded_mask)
            for table in self.score_tables
        ]
        ranked_counts = np.full(len(self.coded_mask), len(rows[ranked]))
        if exact_mask is not None:
            ranked_counts -= exact_mask[ranked].sum(axis=0)
        return ErrorAccumulator(
            first_half=halves[0],
            last_half=halves[1],
            unimputed_first_half=unimputed_halves[0],
            unimputed_last_half=unimputed_halves[1],
            last_half_row_count=int(np.sum(last_half_mask & complete_mask)),
            column_sums=column_sums,
            rank_loss_sums=np.array(rank_loss_sums).reshape(-1, len(ranked_counts)),
            ranked_counts=ranked_counts,
        )

    def compute_losses(self, errors: ErrorAccumulator) -> Losses:
        """Convert accumulated error sums to losses."""
        candidates: list[tuple[float, FloatArray | None]] = [(0.0, None)]
        last_half_loss = 0.0
        # With no more rows than columns, some direction has zero variance.
        check_last_half = errors.last_half_row_count > self.directions.numerical_rank + 1
        for directions, first_half, last_half in (
            (self.directions, errors.first_half, errors.last_half),
            (self.unimputed_directions, errors.unimputed_first_half, errors.unimputed_last_half),
        ):
            if directions and (sums := add_optional(first_half, last_half)) is not None:
                candidates.append(directions.find_worst_direction(sums))
                if last_half is not None and check_last_half:
                    loss, _ = directions.find_worst_direction(last_half)
                    last_half_loss = max(last_half_loss, loss)
        column_losses = compute_column_losses(errors.column_sums, centred=False)
        candidates.append((float(column_losses.max()), column_losses))
        centred_losses = compute_column_losses(errors.column_sums, centred=True)
        rank_loss_sums = errors.rank_loss_sums.max(axis=0, initial=0)
        direction_loss, contributions = max(candidates, key=lambda candidate: candidate[0])
        return Losses(
            direction=direction_loss,
            last_half=last_half_loss,
            q2=float(centred_losses.sum() / self.directions.used_mask.sum()),
            rank_losses=rank_loss_sums / np.maximum(errors.ranked_counts, 1),
            column_contributions=contributions,
        )


def _sum_halves(
    directions: DirectionMetric,
    whitened: FloatArray,
    errors: FloatArray,
    row_mask: BoolArray,
    last_half_mask: BoolArray,
) -> list[Any]:
    """Return the sums over ``row_mask`` in the first and the last half, or None if it is empty."""
    halves = []
    for half_mask in (row_mask & ~last_half_mask, row_mask & last_half_mask):
        selection: Any = slice(None) if half_mask.all() else np.flatnonzero(half_mask)
        sums = None
        if half_mask.any():
            whitened_errors = directions.whiten(errors[selection])
            sums = directions.compute_sums(whitened[selection], whitened_errors)
        halves.append(sums)
    return halves
