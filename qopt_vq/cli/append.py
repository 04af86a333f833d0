"""``qopt-vq append``."""

import argparse
from typing import Any

from .info import format_report
from .options import add_table_options


def add_parser(commands: Any) -> None:
    summary = "add rows to an archive, whose earlier rows keep their values"
    parser = commands.add_parser("append", help=summary, description=summary)
    parser.add_argument("archive", metavar="ARCHIVE.qvq")
    parser.add_argument("input", metavar="NEW", help="a file like the one that was compressed")
    parser.add_argument("--dataset", metavar="NAME", help="which array of an HDF5 or .npz file")
    parser.add_argument(
        "--axis",
        type=int,
        metavar="N",
        help="the sample axis to extend, such as 1 for more draws of the same chains (default: "
        "the one whose length differs, or else 0)",
    )
    add_table_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from qopt_vq import Archive, append, load
    from qopt_vq.compression import open_data
    from qopt_vq.compression.bundle.reader import find_bundle
    from qopt_vq.compression.formats.registry import find_suffix_handler

    archive = load(args.archive)
    bundle = find_bundle(archive)
    dataset = args.dataset
    if not dataset and bundle is None:
        assert isinstance(archive, Archive)
        # By default, append the dataset that was compressed, if the new file can have datasets.
        handler = find_suffix_handler(args.input)
        dataset = archive.dataset if handler and handler.has_datasets else None
    table = getattr(archive, "table", None) or {}
    with open_data(
        args.input,
        dataset or None,
        entire_file=bundle is not None,
        kind=bundle.kind if bundle else None,
        header=args.header,
        separator=args.separator,
        text_columns=[int(key) for key in table.get("text", ())],
    ) as (data, _):
        print(format_report(append(args.archive, data, axis=args.axis)))
