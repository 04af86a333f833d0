"""A readable report of a conversion, for a terminal or a notebook."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from typing import Any

import numpy as np

from qopt_vq.model.io.samples import check_column_order

from .conversion import Conversion
from .encoding import MAX_COUPLERS

_MAX_TABLE_ROWS = 40
_REASON_DESCRIPTIONS = {
    "repair": "above the cost of a flip that repairs it",
    "range": "above all that the objective could gain",
    "given": "set by you",
    "tuned": "tuned",
    "slack-free": "tuned, without slack",
    "priced": "tuned, without slack or bits for its products",
    "removed": "no penalty needed",
}


@dataclass(frozen=True)
class ConstraintReport:
    """The slack bits and penalty weight of one constraint.

    ``reason`` is "repair", "range", "given", "tuned", "slack-free", "priced" or "removed". Only
    tuning sets a ``slope``. The penalty is then weight·v² + slope·v, where v is the amount by which
    the scaled constraint exceeds its upper bound or, if it has none, is below its lower bound.
    For "priced", the squared term uses a linear estimate of v.
    """

    name: str
    slack_bits: int
    weight: float
    reason: str
    slope: float = 0.0


def _describe_reason(report: ConstraintReport) -> str:
    return _REASON_DESCRIPTIONS[report.reason] + (
        f", with slope {report.slope:.3g}" if report.slope else ""
    )


class Explanation:
    """The report of a conversion, as ``ToQubo.explain`` returns it. Print it for a summary.

    Only ``num_couplers``, ``coefficient_range`` and printing build the QUBO.

    Attributes:
        stages: what each stage of the conversion did, by the stage's name.
        exact: whether every ground state of the QUBO is guaranteed to decode to an optimum.
        num_qubits: the number of bits of the QUBO.
        max_couplers: an upper bound on ``num_couplers``.
    """

    def __init__(self, conversion: Conversion) -> None:
        self._conversion = conversion
        self.stages = conversion.stages
        self.exact = conversion.exact
        self.num_qubits = conversion.num_qubits
        self.max_couplers = conversion.max_couplers
        #: Whether presolve left any constraint to be a penalty.
        self.has_penalties = bool(conversion.penalties and len(conversion.penalties.weights))

    @cached_property
    def constraints(self) -> dict[str, ConstraintReport]:
        """A report for each constraint by name, including those that the conversion added.

        A report has the number of ``slack_bits``, the penalty ``weight``, the ``reason`` for that
        weight, and the ``slope`` of a tuned penalty's linear term.
        """
        return self._build_reports(self._constraint_names)

    @cached_property
    def _penalized_names(self) -> list[str]:
        """The constraint name of each penalty row."""
        penalties = self._conversion.penalties
        return penalties.form.with_slack.row_names.tolist() if penalties else []

    @cached_property
    def _constraint_names(self) -> list[str]:
        return list(dict.fromkeys([*self._conversion.source.row_names, *self._penalized_names]))

    def _build_reports(self, names: list[str]) -> dict[str, ConstraintReport]:
        reports = {name: ConstraintReport(name, 0, 0.0, "removed") for name in names}
        if (penalties := self._conversion.penalties) is None:
            return reports
        without_slack, with_slack = penalties.form.without_slack, penalties.form.with_slack
        weights = np.abs(with_slack.to_original_objective(penalties.weights))
        has_slope = np.isin(penalties.reasons, ["slack-free", "priced"])
        has_slope |= (penalties.reasons == "tuned") & (
            without_slack.row_lower == without_slack.row_upper
        )
        slopes = (
            has_slope
            * weights
            * (with_slack.row_lower - with_slack.row_upper)
            * np.where(without_slack.row_upper < np.inf, 1, -1)
        )
        rows = [k for k, name in enumerate(self._penalized_names) if name in reports]
        columns = (
            with_slack.row_names,
            penalties.form.bit_counts,
            weights,
            penalties.reasons,
            slopes,
        )
        for report in map(
            ConstraintReport, *(column[rows].tolist() for column in columns), strict=False
        ):
            # A constraint that was split into several rows shows their largest weight.
            previous_report = reports[report.name]
            slack_bit_count = report.slack_bits + previous_report.slack_bits
            max_weight_report = max(report, previous_report, key=lambda r: r.weight)
            reports[report.name] = replace(max_weight_report, slack_bits=slack_bit_count)
        return reports

    @property
    def num_couplers(self) -> int:
        """The number of non-zero quadratic terms of the QUBO."""
        return int(self._conversion.qubo.quadratic.nnz)

    @property
    def coefficient_range(self) -> tuple[float, float]:
        """The smallest and the largest magnitude of the QUBO's non-zero coefficients."""
        qubo = self._conversion.qubo
        magnitudes = np.abs(np.concatenate([qubo.linear[qubo.linear != 0], qubo.quadratic.data]))
        return (float(magnitudes.min()), float(magnitudes.max())) if len(magnitudes) else (0.0, 0.0)

    def broken(self, bits: Any) -> list[str]:
        """Return the names of the program's constraints that one bit string violates.

        ``bits`` is a mapping, or a sequence or string such as "0110" in the QUBO's variable order.
        """
        conversion = self._conversion
        check_column_order(bits, conversion.decoder.bit_names)
        (violated,) = conversion.find_violations(conversion.interpret(bits).reshape(1, -1))
        return list(conversion.source.row_names[violated])

    def _build_summary(self) -> list[tuple[str, str]]:
        conversion = self._conversion
        source = conversion.source
        if self.max_couplers > MAX_COUPLERS:
            size = f"up to {self.max_couplers:,} couplers: too large to build"
        else:
            smallest, largest = self.coefficient_range
            size = f"{self.num_couplers:,} couplers, coefficients {smallest:.6g} to {largest:.6g}"
        variable_count = len(source.original_names)
        auxiliary_count = source.num_variables - variable_count  # each has one defining row
        constraint_count = len(source.row_lower) - auxiliary_count
        lines = [("Program", f"variables: {variable_count:,}, constraints: {constraint_count:,}")]
        if source.reduction:
            degree = source.reduction.degree
            lines.append(("Degree", f"{degree} to 2, with {auxiliary_count:,} auxiliary variables"))
        lines += [
            *self.stages.items(),
            ("QUBO", f"{self.num_qubits:,} qubits, {size}"),
        ]
        if conversion.offset:
            lines.append(("Offset", f"{conversion.offset:.17g} is left out of the energies"))
        if conversion.caveat:
            return [*lines, ("Inexact", conversion.caveat)]
        return [*lines, ("Exact", "every ground state is an optimum, if the program has one")]

    def _build_table(self) -> list[tuple[str, ...]]:
        names, penalized = self._constraint_names, set(self._penalized_names)
        if len(names) > _MAX_TABLE_ROWS:
            names = sorted(names, key=lambda name: name not in penalized)
        rows: list[tuple[str, ...]] = [
            (r.name, str(r.slack_bits), f"{r.weight:.6g}", _describe_reason(r))
            for r in self._build_reports(names[:_MAX_TABLE_ROWS]).values()
        ]
        if len(names) > _MAX_TABLE_ROWS:
            rows.append((f"… {len(names) - _MAX_TABLE_ROWS:,} more", "", "", "see .constraints"))
        return [("Constraint", "Slack bits", "Weight", "Why"), *rows] if rows else []

    def __repr__(self) -> str:
        blocks = []
        tables: list[Sequence[tuple[str, ...]]] = [self._build_summary(), self._build_table()]
        for rows in filter(len, tables):
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            blocks.append(
                "\n".join(
                    "  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in rows
                )
            )
        return "\n\n".join(blocks)

    def _repr_html_(self) -> str:
        def format_cell(text: str, is_heading: bool) -> str:
            tag = "th" if is_heading else "td"
            return f'<{tag} style="text-align: left">{escape(text)}</{tag}>'

        summary = [
            format_cell(stage, True) + format_cell(text, False)
            for stage, text in self._build_summary()
        ]
        table = [
            "".join(format_cell(text, k == 0) for text in row)
            for k, row in enumerate(self._build_table())
        ]
        return "".join(
            "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"
            for rows in (summary, table)
            if rows
        )
