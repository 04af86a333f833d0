"""``qopt-vq info``."""

import argparse
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from .options import escape_control_characters

if TYPE_CHECKING:
    from qopt_vq import Archive


def add_parser(commands: Any) -> None:
    summary = "check an archive, and show its size and what was lost"
    parser = commands.add_parser("info", help=summary, description=summary)
    parser.add_argument("input", metavar="IN.qvq")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from qopt_vq import load

    archive = load(args.input)
    archive.container.verify()
    print(format_report(archive))


def format_report(archive: Any) -> str:
    """Return an archive's statistics, one per line. A bundle has a section per array group."""
    if not isinstance(archive, Mapping):
        return _format_array_report(archive)
    bundle: Any = archive
    sections = [
        f"{'coded':<17}{_join_names(group.column_slices)}\n{_format_array_report(group_archive)}"
        for group, group_archive in bundle.groups
    ]
    lossless_names = (
        _join_names([name for name in bundle if name not in bundle.coded]) or "no array"
    )
    sizes = f"{bundle.ratio:.2f} ({bundle.raw_bytes:,} bytes in all, {bundle.nbytes:,} of file)"
    return "\n\n".join(
        [*sections, f"{'stored exactly':<17}{lossless_names}\n{'whole ratio':<17}{sizes}"]
    )


def _join_names(names: Iterable[str]) -> str:
    return escape_control_characters(", ".join(names))


def _format_array_report(archive: Archive) -> str:
    quality, layout = archive.error_statistics, archive.layout
    lines = {"shape": f"{archive.shape}, {archive.dtype}"}
    if archive.dataset:
        lines["dataset"] = repr(archive.dataset)
    if not archive.coded.any():
        lines["bits"] = "0: every value is stored exactly"
    else:
        lines["bits"] = (
            f"{archive.bits} per row, {archive.bits / archive.coded.sum():.2f} per value"
        )
    average_increase, worst_increase = map(
        archive.error_increase, (archive.q2, archive.worst_direction)
    )
    lines |= {
        "Q²": f"{archive.q2:.3g}",
        "worst column": f"{archive.worst_column:.3g} ({_describe_worst_column(archive)})",
        "worst direction": f"{archive.worst_direction:.3g}",
        "exact rows": f"{quality.exact_row_count:,} "
        f"({quality.kept_row_count:,} kept for bias correction, "
        f"{quality.outlier_row_count:,} outliers, "
        f"{quality.non_finite_row_count:,} with NaN or infinity)",
        "exact columns": f"{layout.column_count - archive.coded.sum()} of {layout.column_count}",
        "error increase": "bias cannot be corrected, as no rows are kept"
        if worst_increase == float("inf")
        else f"at most {average_increase:.1%} for the average column, "
        f"{worst_increase:.1%} for the worst direction",
        "ratio": f"{archive.ratio:.2f} ({layout.nbytes:,} bytes of numbers, "
        f"{archive.nbytes:,} of file)",
    }
    lines |= {finding.name: str(finding) for finding in archive.findings()}
    return "\n".join(f"{name:<17}{value}" for name, value in lines.items())


def _describe_worst_column(archive: Archive) -> str:
    index, table = archive.error_statistics.worst_column_index, archive.table
    if archive.dtype.kind == "c":
        return f"column {index // 2}, {'imaginary' if index % 2 else 'real'} part"
    if table:
        numeric_names = [
            name for k, name in enumerate(table["names"]) if str(k) not in table["text"]
        ]
        return f"column {numeric_names[index]!r}"
    return f"column {index}"
