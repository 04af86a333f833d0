"""Options and rules that several commands share."""

import argparse
import os

_SEPARATORS = {"tab": "\t", r"\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def add_table_options(parser: argparse.ArgumentParser) -> None:
    """Add ``header`` and ``separator``, as ``read_table`` takes them."""
    parser.add_argument(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether a table names its columns, where that is ambiguous",
    )
    parser.add_argument(
        "--separator",
        type=lambda name: _SEPARATORS.get(name, name),
        metavar="CHARACTER",
        help="what separates a table's cells: one character, 'tab' or 'space'",
    )


def add_force_option(parser: argparse.ArgumentParser, description: str) -> None:
    """Add ``force``, as ``check_output`` takes it."""
    parser.add_argument("-f", "--force", action="store_true", help=f"overwrite {description}")


def check_output(path: str, *, force: bool, source: str) -> None:
    """Raise ValueError if ``path`` is the input, or if it exists and ``force`` is false."""
    if os.path.exists(path) and os.path.exists(source) and os.path.samefile(path, source):
        raise ValueError(f"{path} is the input, which is never overwritten. Name another output.")
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise ValueError(f"Cannot write {path}: its directory does not exist.")
    if os.path.lexists(path) and not force:
        raise ValueError(f"{path} exists. Use --force to overwrite it.")


def escape_control_characters(value: object) -> str:
    """Return ``value`` as text, with terminal control characters escaped."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))
