"""``qopt-vq convert``."""

import argparse
from typing import Any

from .options import add_force_option, check_output, escape_control_characters


def add_parser(commands: Any) -> None:
    summary = "write the QUBO of an LP or MPS file, and a decoder for its samples"
    parser = commands.add_parser("convert", help=summary, description=summary)
    add_program_options(parser)
    parser.add_argument(
        "output", metavar="OUT", help=".lp, .mps or .qubo; the decoder is OUT.decoder.npz"
    )
    parser.add_argument(
        "--tune",
        action="store_true",
        help="fit the penalties for a sampler, such as an annealer or QAOA; not exact",
    )
    parser.add_argument("--penalty", type=float, metavar="WEIGHT", help="for every constraint")
    parser.add_argument(
        "--encoding",
        choices=["binary", "unary", "one-hot", "domain-wall"],
        default="binary",
        help="of integers (default: %(default)s)",
    )
    parser.set_defaults(run=run)


def add_program_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that ``convert`` and ``solve`` share."""
    parser.add_argument("input", metavar="FILE", help=".lp or .mps, also in .gz, .xz or .bz2")
    parser.add_argument(
        "--discretize",
        type=int,
        metavar="BITS",
        help="write each continuous variable in this many bits; not exact",
    )
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    add_force_option(parser, "the output")


def run(args: argparse.Namespace) -> None:
    from qopt_vq import read_program
    from qopt_vq.converters import ToQubo, write_qubo
    from qopt_vq.converters.io.qubo_file import get_decoder_path

    decoder_path = get_decoder_path(args.output)
    for path in (args.output, decoder_path):
        check_output(path, force=args.force, source=args.input)
    converter = ToQubo(args.penalty, encoding=args.encoding, tune=args.tune, seed=args.seed)
    program = read_program(args.input)
    explanation = write_qubo(program, args.output, converter, discretize=args.discretize)
    print(*map(escape_control_characters, str(explanation).split("\n")), sep="\n")
    print(f"\nWrote {args.output}, and {decoder_path} for qopt_vq.converters.read_decoder.")
    if not args.tune and explanation.has_penalties:
        print("For a sampler, --tune usually gives far better answers.")
