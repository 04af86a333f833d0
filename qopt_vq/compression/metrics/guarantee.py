"""The checks of the default guarantee."""

from dataclasses import dataclass

from qopt_vq.compression.archive.error_statistics import Guarantee
from qopt_vq.compression.arrays.protected_directions import describe_directions

SECONDARY_LOSS_FACTOR = 5  # times max_loss: the limit on the rank loss and the last half
CONDITIONAL_LOSS_FACTOR = 25  # times max_loss: the limit in the rows of a column's tail


@dataclass(frozen=True)
class Finding:
    """The result of one check: its ``name``, whether it ``holds``, and a description."""

    name: str
    holds: bool
    text: str

    def __str__(self) -> str:
        return f"{'holds' if self.holds else 'DOES NOT HOLD'}: {self.text}"


def check_guarantee(guarantee: Guarantee, worst_direction: float) -> list[Finding]:
    """Return one finding for each part of the guarantee."""
    max_loss = guarantee.max_loss
    combinations = (
        describe_directions(guarantee.protected_directions)
        if guarantee.protected_directions
        else "any combination of columns"
    )

    def check_loss(name: str, loss: float, loss_limit: float, description: str) -> Finding:
        return Finding(
            name, loss <= loss_limit, f"{loss:.3g} of {loss_limit:g} allowed, {description}"
        )

    def check_column_count(
        name: str, column_count: int, pass_text: str, failure_text: str
    ) -> Finding:
        return Finding(
            name,
            not column_count,
            f"{column_count:,} column(s) {failure_text}" if column_count else pass_text,
        )

    groups_text = f"{guarantee.group_count:,} groups of rows are each protected separately"
    if guarantee.groups_merged:
        groups_text = "rows with different labels differ in centre or spread but share one code"
    elif guarantee.group_count == 1:
        groups_text = "no label separates rows that differ in centre or spread"
    findings = [
        check_loss("directions", worst_direction, max_loss, f"in {combinations}"),
        check_column_count(
            "range",
            guarantee.out_of_range_column_count,
            "no value leaves its column's range",
            "have values beyond the original's range",
        ),
        check_loss(
            "quantiles",
            guarantee.rank_loss,
            SECONDARY_LOSS_FACTOR * max_loss,
            "as the worst column's rank loss",
        ),
        check_column_count(
            "exact values",
            guarantee.inexact_column_count,
            "integer columns, frequent values and missing values are exact",
            "have integers or frequent values that are not exact",
        ),
        Finding("groups", not guarantee.groups_merged, groups_text),
        check_loss(
            "burn-in",
            guarantee.last_half_loss,
            SECONDARY_LOSS_FACTOR * max_loss,
            "in the last half of the rows",
        ),
    ]
    if guarantee.conditional_loss is None:
        return findings
    constraint_text = (
        f"all rows satisfy the {guarantee.constraint_count:,} row constraint(s) found"
        if guarantee.constraint_count
        else "no order, bounded sum, unit norm or positive definite matrix was found"
    )
    if guarantee.constraint_violation_count:
        constraint_text = (
            f"{guarantee.constraint_violation_count:,} row(s) violate an order, a bounded sum, "
            "a unit norm or positive definiteness"
        )
    equality_text = (
        f"{guarantee.equality_violation_count:,} row(s) lost a repeat, a fill value, or a value of "
        "a monotonic, grid or copied column"
        if guarantee.equality_violation_count
        else f"{guarantee.repeated_row_count:,} repeated row(s) stay repeated; fill values and "
        "monotonic, grid and copied columns are exact"
    )
    return [
        *findings,
        check_loss(
            "tails",
            guarantee.conditional_loss,
            CONDITIONAL_LOSS_FACTOR * max_loss,
            "in the other columns of the rows in any column's tail",
        ),
        Finding("constraints", not guarantee.constraint_violation_count, constraint_text),
        Finding("equalities", not guarantee.equality_violation_count, equality_text),
    ]
