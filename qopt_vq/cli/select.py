"""``qopt-vq select``: choose prototypes from a labelled table."""

import argparse
import re
import sys
import unicodedata
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .options import add_force_option, add_table_options, check_output, escape_control_characters
from .solvers import add_solver_options, make_solver

if TYPE_CHECKING:
    import pandas as pd

_PLOT_SUFFIXES = (".png", ".pdf", ".svg")
_IDENTIFIER_PATTERN = re.compile(r"(.*[ _.-])?id|index|row|rownames|no\.?|nr\.?", re.IGNORECASE)
# The name under which pandas and R save an index, or pandas reads it back.
_UNNAMED_PATTERN = re.compile(r"(Unnamed: \d+)?")
_BOOLEAN_VALUES = {"true": 1, "false": 0}


def add_parser(commands: Any) -> None:
    """Add the command to argparse's subparsers."""
    parser = commands.add_parser(
        "select",
        help="choose prototypes from a labelled table",
        description="Choose rows of a labelled table as the prototypes of a nearest-prototype "
        "classifier. By default this is set cover, with the radius chosen by cross-validation.",
    )
    parser.add_argument("table", metavar="TABLE", help="a table with one point per row")
    parser.add_argument(
        "--label",
        required=True,
        metavar="COLUMN",
        help="the column of classes: its name, or its number from 0 if there is no header",
    )
    method = parser.add_mutually_exclusive_group()
    method.add_argument(
        "--prototypes", type=int, metavar="P", help="choose exactly P prototypes by p-PNN"
    )
    method.add_argument(
        "--radius", type=float, metavar="R", help="cover each class with balls of radius R"
    )
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="COLUMN",
        help="exclude a column, such as an identifier (can be repeated)",
    )
    parser.add_argument(
        "--metric",
        default="euclidean",
        metavar="NAME",
        help="a scikit-learn metric; seuclidean suits columns in different units "
        "(default: %(default)s)",
    )
    parser.add_argument("--plot", metavar="FILE", help="save a plot: .png, .pdf or .svg")
    add_force_option(parser, "the plot if it exists")
    add_table_options(parser)
    add_solver_options(parser)
    parser.set_defaults(run=run_select)


def run_select(args: argparse.Namespace) -> None:
    """Fit a classifier, print its prototypes and accuracy, and save the plot."""
    from qopt_vq.tables.reading import read_table

    if args.plot is not None:
        if Path(args.plot).suffix.lower() not in _PLOT_SUFFIXES:
            raise ValueError(f"--plot {args.plot} must end in one of {', '.join(_PLOT_SUFFIXES)}.")
        if args.metric == "precomputed":
            raise ValueError("--metric precomputed gives no coordinates to draw. Drop --plot.")
        check_output(args.plot, force=args.force, source=args.table)
    table = read_table(args.table, header=args.header, separator=args.separator)
    X, y = _split_features_and_labels(table, args.label, args.ignore)

    from qopt_vq.prototypes import PPNNClassifier, SetCoverClassifier

    options = {"solver": make_solver(args), "metric": args.metric}
    if args.prototypes is None:
        model = SetCoverClassifier("auto" if args.radius is None else args.radius, **options)
    else:
        model = PPNNClassifier(args.prototypes, **options)
    with warnings.catch_warnings(record=True) as caught_warnings:
        model.fit(X, y)
    for warning in caught_warnings:
        _print_warning(str(warning.message))
    _print_report(model, X, y)
    if args.plot is not None:
        _save_plot(model, X, y, args.plot)


def _split_features_and_labels(
    table: pd.DataFrame, label: str, ignore: list[str]
) -> tuple[pd.DataFrame, pd.Series]:
    """Return the features and the labels."""
    blank_mask = (table.isna() | table.eq("")).all(axis=1)
    table = table[~blank_mask].rename(columns=_normalize_text)
    label = _find_column(table, "--label", label)
    if list(table.columns).count(label) > 1:
        raise ValueError(f"Several columns are named {label!r}. Rename all but the classes.")
    y = _parse_labels(table[label])
    X = table.drop(columns=[label, *(_find_column(table, "--ignore", name) for name in ignore)])
    X = X.loc[:, [not _detect_identifier_column(column) for _, column in X.items()]]
    if not X.size:
        raise ValueError(f"The table needs at least one row, and a feature besides {label!r}.")
    return X.apply(_parse_feature), y


def _normalize_text(text: str) -> str:
    """Return ``text`` stripped and in Unicode normal form C."""
    return unicodedata.normalize("NFC", text.strip())


def _find_column(table: pd.DataFrame, option: str, name: str) -> str:
    """Return the column of this name, or else the only one that differs from it in case."""
    name = _normalize_text(name)
    matches = [column for column in table.columns if column.casefold() == name.casefold()]
    if name not in matches and len(matches) != 1:
        raise ValueError(
            f"{option} {name!r} is not a column. The table has {list(table.columns[:30])}."
        )
    return name if name in matches else matches[0]


def _parse_labels(column: pd.Series) -> pd.Series:
    from qopt_vq.tables.cells import MISSING_VALUE_MARKERS

    if column.dtype.kind == "f" and (column.dropna() % 1 != 0).any():
        raise ValueError(
            f"--label {column.name!r} contains fractions, not classes. Name another column."
        )
    if column.dtype.kind == "O":
        column = column.map(_normalize_text)
        classes = column.drop_duplicates()
        if (case_variant_mask := classes.str.casefold().duplicated(keep=False)).any():
            _print_warning(
                f"The labels {list(classes[case_variant_mask][:6])} differ only in case, "
                "and are separate classes."
            )
    missing_tokens = MISSING_VALUE_MARKERS - {"None"}  # which is a common name for a class
    if (missing_mask := column.isna() | column.isin(missing_tokens)).any():
        raise ValueError(
            f"Row {missing_mask.idxmax()} (from 0) has no label, "
            f"only {str(column[missing_mask].iloc[0])!r}. "
            "Label or remove it. If that is a class, rename it."
        )
    return column.astype(int) if column.dtype.kind == "f" else column


def _detect_identifier_column(column: pd.Series) -> bool:
    """Return whether ``column`` is a row identifier, and warn if it is or may be one.

    In a table sorted by class, an identifier would leak the labels.
    """
    name = str(column.name)
    if column.dtype.kind == "f":
        return False
    if _UNNAMED_PATTERN.fullmatch(name) or (
        _IDENTIFIER_PATTERN.fullmatch(name) and column.is_unique
    ):
        _print_warning(
            f"Column {name!r} is excluded as an identifier. If it is a feature, rename it."
        )
        return True
    if column.dtype.kind == "i" and len(column) > 9 and (column.diff()[1:] == 1).all():
        _print_warning(
            f"Column {name!r} counts the rows. If it is not a feature, exclude it with --ignore."
        )
    return False


def _parse_feature(column: pd.Series) -> pd.Series:
    import numpy as np

    if column.dtype.kind not in "biuf":
        column = column.str.strip().str.lower().map(_BOOLEAN_VALUES)
        if column.isna().any():
            raise ValueError(f"Column {column.name!r} is not numeric. Exclude it with --ignore.")
    if not (finite_mask := np.isfinite(column.to_numpy(float))).all():
        raise ValueError(
            f"Column {column.name!r} is NaN, empty or infinite in row "
            f"{column.index[finite_mask.argmin()]} (from 0). Fill it in, or "
            "exclude the column with --ignore."
        )
    return column


def _print_warning(message: str) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def _print_report(model: Any, X: pd.DataFrame, y: pd.Series) -> None:
    rows = X.iloc[model.prototype_indices_].reset_index(drop=True)
    rows.insert(0, y.name, list(map(escape_control_characters, model.prototype_labels_)))
    rows.insert(0, "row", X.index[model.prototype_indices_], allow_duplicates=True)
    if len(rows):
        print(rows.rename(columns=escape_control_characters).to_string(index=False), end="\n\n")

    if hasattr(model, "radius_"):
        radius_note = "" if model.cv_results_ is None else ", chosen by cross-validation"
        method = f"set cover, radius {model.radius_:.10g}{radius_note}"
    else:
        method = "p-PNN"
    optimality = (
        "proved optimal" if model.optimal_ else f"best found, with bound {model.bound_:.8g}"
    )
    correct_count = int((model.predict(X) == y.to_numpy()).sum())
    print(
        f"Method      {method}",
        f"Prototypes  {len(rows)} of {len(X)} rows (counted from 0)",
        f"Accuracy    {correct_count / len(X):.1%} on this table ({correct_count} of {len(X)})",
        f"Objective   {model.objective_:.8g}, {optimality}",
        f"Presolve    made {model.n_presolved_} of {model.n_candidates_} choices, "
        f"and chose {model.n_presolved_prototypes_} of the prototypes",
        f"Solver      got {model.n_solver_variables_} variables, "
        f"at most {max(model.solver_sizes_, default=0)} at once",
        sep="\n",
    )


def _save_plot(model: Any, X: pd.DataFrame, y: pd.Series, path: str) -> None:
    from matplotlib.figure import Figure

    from qopt_vq._utils.atomic_write import atomic_path
    from qopt_vq.study import plot_prototypes

    figure = Figure(figsize=(8, 5), layout="constrained")
    plot_prototypes(model, X, y, figure.subplots())
    with atomic_path(path) as temporary_path:
        figure.savefig(temporary_path, dpi=150, bbox_inches="tight")
    print(f"Picture     {path}")
