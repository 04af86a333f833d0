"""The ``qopt-vq`` command. Each subcommand imports what it needs only when it runs."""

import argparse
import gc
import io
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from qopt_vq._utils.background import exit_if_unfinished

from . import append, compress, convert, decompress, demo, info, select, solve, verify


class _OneLineErrorParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. A failure prints one line and gives a non-zero status."""
    parser = _OneLineErrorParser(
        prog="qopt-vq",
        description="Solve binary programs, compress Monte Carlo data and select prototypes.",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (demo, solve, convert, compress, append, verify, decompress, info, select):
        command.add_parser(commands)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack a label's letters, or ²
        sys.stdout.reconfigure(errors="backslashreplace")
    status = _run_command(parser.parse_args(argv))
    if argv is None:  # the process is ours, and not that of a caller
        exit_if_unfinished(status)
        gc.freeze()  # collecting the libraries at exit would take a fifth of a short command
    return status


def _run_command(args: argparse.Namespace) -> int:
    # A batch system's kill then unwinds as Ctrl-C does, which removes temporary files.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_: print("Warning:", text, file=sys.stderr)  # type: ignore[assignment]
            args.run(args)
    except KeyboardInterrupt:
        print("qopt-vq: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        return 1
    except Exception as error:
        print("qopt-vq:", " ".join(_describe_error(error).split()), file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return 0


def _describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, ValueError | OSError) or hasattr(error, "message"):  # as Qiskit's have
        return str(getattr(error, "message", error))
    return f"{type(error).__name__}: {error}"
