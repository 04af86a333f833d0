"""The error statistics and the guarantee that an archive's header stores."""

from dataclasses import dataclass
from typing import Any

DEFAULT_MAX_LOSS = 2e-3


@dataclass(frozen=True)
class ErrorStatistics:
    """Fractions of variance lost, measured on the decoded rows, and row counts.

    Attributes:
        worst_direction: the maximum over the groups of rows, which bounds that of all rows.
        kept_row_count: the number of rows stored losslessly for the bias correction.
        outlier_row_count: the number of rows stored losslessly because of a large error.
        non_finite_row_count: the number of rows that contain NaN or infinity.
        exact_row_count: the number of rows stored losslessly for any reason.
    """

    q2: float
    worst_column: float
    worst_column_index: int
    worst_direction: float
    kept_row_count: int
    outlier_row_count: int
    non_finite_row_count: int
    exact_row_count: int


@dataclass(frozen=True)
class Guarantee:
    """The requested target, and the measurements that complement ``ErrorStatistics``.

    Attributes:
        target_type: "max_loss", "q2" or "bits".
        protected_directions: the linear combinations of columns that were checked, or None for all
            of them.
        out_of_range_column_count: the number of columns with a value outside the original's range.
        rank_loss: the maximum mean squared change of a column's normal scores.
        inexact_column_count: the number of columns whose integers or frequent values changed.
        group_count: the number of groups of rows, each of which was checked separately.
        groups_merged: whether rows with different group labels were encoded and checked as one
            group.
        last_half_loss: the maximum fraction of variance lost in the last half of a group's rows.
        conditional_loss: the maximum fraction of variance lost in the rows of a column's tail. None
            before format version 3, which did not measure it or the following counts.
        constraint_count: the number of row constraints found in the original.
        constraint_violation_count: the number of decoded rows that violate one of them.
        repeated_row_count: the number of rows that repeat an earlier row.
        equality_violation_count: the number of rows that lost a repeat, or a value of a monotonic,
            grid or copied column, or a declared fill value.
    """

    target_type: str
    target_value: float
    protected_directions: dict[str, Any] | None = None
    out_of_range_column_count: int = 0
    rank_loss: float = 0.0
    inexact_column_count: int = 0
    group_count: int = 1
    groups_merged: bool = False
    last_half_loss: float = 0.0
    conditional_loss: float | None = None
    constraint_count: int = 0
    constraint_violation_count: int = 0
    repeated_row_count: int = 0
    equality_violation_count: int = 0

    @property
    def max_loss(self) -> float:
        """The loss limit of the guarantee's checks: the requested one, or else the default."""
        return self.target_value if self.target_type == "max_loss" else DEFAULT_MAX_LOSS
