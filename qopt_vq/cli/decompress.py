"""``qopt-vq decompress``."""

import argparse
from collections.abc import Iterable
from typing import Any

from .options import add_force_option, check_output

MIN_PROGRESS_BYTES = (
    2**20
)  # a smaller archive is decoded in the time that importing tqdm would take


def add_parser(commands: Any) -> None:
    summary = "decode an archive into an array, a table or the file that it came from"
    parser = commands.add_parser("decompress", help=summary, description=summary)
    parser.add_argument("input", metavar="IN.qvq")
    parser.add_argument(
        "output", metavar="OUT", help=".npy, .npz, .h5, .nc, .csv, .tsv, .txt or .dat"
    )
    add_force_option(parser, "OUT")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    check_output(args.output, force=args.force, source=args.input)
    from qopt_vq import Archive, load
    from qopt_vq.compression import write_data

    archive = load(args.input)

    def show_progress(batches: Iterable[Any]) -> Iterable[Any]:
        if archive.nbytes < MIN_PROGRESS_BYTES:
            return batches
        from tqdm import tqdm

        total = archive.layout.chunk_count if isinstance(archive, Archive) else None
        return tqdm(batches, "Decoding", total, leave=False, disable=None, unit=" chunks")

    write_data(archive, args.output, show_progress)
