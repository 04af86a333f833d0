"""``qopt-vq verify``."""

import argparse
from typing import Any

from .options import add_table_options, escape_control_characters


def add_parser(commands: Any) -> None:
    summary = "check that an archive holds all of its original, before you delete that"
    parser = commands.add_parser("verify", help=summary, description=summary)
    parser.add_argument("archive", metavar="ARCHIVE.qvq")
    parser.add_argument("original", metavar="ORIGINAL")
    add_table_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from qopt_vq import load
    from qopt_vq.compression import open_data, verify

    archive = load(args.archive)
    table = getattr(archive, "table", None) or {}  # has the options that compress read with
    header = table.get("header") if args.header is None else args.header
    separator = args.separator or table.get("separator")
    kind = getattr(archive, "kind", None)
    with open_data(
        args.original, entire_file=not table, kind=kind, header=header, separator=separator
    ) as (data, _):
        findings = verify(archive, data)
    for finding in sorted(findings, key=lambda finding: not finding.holds):  # failures last
        print(
            escape_control_characters(
                f"{'holds' if finding.holds else 'FAILS'}  {finding.name}: {finding.text}"
            )
        )
    if not all(finding.holds for finding in findings):
        raise ValueError(f"{args.archive} does not hold all of {args.original}. Keep the original.")
    print(f"{args.archive} holds all of {args.original}.")
