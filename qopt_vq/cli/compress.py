"""``qopt-vq compress``."""

import argparse
import os
import shlex
from typing import Any

from .info import format_report
from .options import add_force_option, add_table_options, check_output
from .solvers import add_solver_options, make_solver


def add_parser(commands: Any) -> None:
    summary = "compress an array, a table or an entire file into an archive"
    parser = commands.add_parser("compress", help=summary, description=summary)
    add_argument = parser.add_argument
    add_argument(
        "input", metavar="IN", help=".npy, .npz, HDF5, NetCDF-4, or a CSV, TSV or whitespace table"
    )
    add_argument("output", metavar="OUT.qvq")
    add_target_argument = parser.add_mutually_exclusive_group().add_argument
    add_target_argument(
        "--max-loss",
        type=float,
        metavar="L",
        help="largest fraction of variance lost in any combination of columns (default: 0.002)",
    )
    add_target_argument("--bits", type=int, metavar="N", help="size of one row's code")
    add_target_argument(
        "--q2", type=float, metavar="Q", help="fraction of variance lost, averaged over columns"
    )
    add_argument(
        "--keep",
        type=float,
        default=0.02,
        metavar="FRACTION",
        help="fraction of rows stored exactly, for bias correction (default: %(default)s)",
    )
    add_argument(
        "--keep-rule",
        choices=["separated", "first", "random"],
        default="separated",
        help="which rows those are (default: %(default)s)",
    )
    add_argument("--dataset", metavar="NAME", help="take only this array of an HDF5 or .npz file")
    add_argument(
        "--samples",
        action="append",
        default=[],
        metavar="PATTERN",
        help="encode these arrays of an entire file, and store the others exactly: a name, a group "
        "or a glob pattern such as 'run*/theta' (may be repeated)",
    )
    add_argument(
        "--sample-axes",
        type=int,
        metavar="N",
        help="how many leading axes count the samples, such as 2 for chain and draw",
    )
    add_argument(
        "--exact-column",
        "--exact",
        action="append",
        default=[],
        metavar="NAME",
        help="store exactly a column, by name or by number from 0, or arrays of an entire file, as "
        "in --samples (may be repeated)",
    )
    add_table_options(parser)
    add_solver_options(parser)
    add_argument("--stage-bits", type=int, metavar="N", help="maximum variables per QUBO")
    add_argument("--epochs", type=int, metavar="N", help="passes of training")
    add_argument("--train-rows", type=int, metavar="N", help="rows to train on")
    add_argument("--seed", type=int, default=0, help="(default: %(default)s)")
    add_force_option(parser, "OUT.qvq")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    check_output(args.output, force=args.force, source=args.input)
    from qopt_vq.compression.formats.input import open_data

    option_names = ["max_loss", "bits", "q2", "keep", "keep_rule", "sample_axes", "seed"]
    option_names += ["samples", "stage_bits", "epochs", "train_rows"]
    table_options = {"header": args.header, "separator": args.separator}
    with open_data(args.input, args.dataset, entire_file=True, **table_options) as (data, name):
        from qopt_vq import Archive, compress
        from qopt_vq.compression.bundle.sample_detection import AmbiguousSamplesError

        names = list(data.keys()) if hasattr(data, "keys") else []
        exact_columns = [
            c if c in names or not c.isdecimal() else int(c) for c in args.exact_column
        ]
        try:
            archive = compress(
                data,
                solver=make_solver(args),
                exact_columns=exact_columns,
                path=args.output,
                dataset=name,
                progress=True,
                **{option: getattr(args, option) for option in option_names},
            )
        except AmbiguousSamplesError as error:
            command = shlex.join(["qopt-vq", "compress", args.input, args.output])
            raise ValueError(f"{error} For example: {command} {error.example}") from error
    print(format_report(archive))
    if not isinstance(archive, Archive):
        return
    input_bytes = min(os.path.getsize(args.input), archive.layout.nbytes)
    if archive.nbytes >= input_bytes:
        code_bytes = len(archive) * archive.bits // 8
        print(
            f"The archive is no smaller than the input ({archive.nbytes:,} bytes to "
            f"{input_bytes:,}), because the codes take {code_bytes:,} bytes, the basis "
            f"{archive.model_bytes:,}, and the header and what is stored exactly "
            f"{archive.nbytes - code_bytes - archive.model_bytes:,}. "
            "Compression pays with many more rows than columns."
        )
