"""``compress``: encoding an array, a table or a mapping as an archive."""

import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, cast

from qopt_vq._utils.atomic_write import FilePath, atomic_path
from qopt_vq._utils.validation import check_count

from .archive.container import ContainerReader, ContainerWriter, open_container_writer
from .arrays.layout import MAX_COLUMNS
from .arrays.row_source import flatten_sample_axes, get_table_labels, looks_like_chains
from .bundle.reader import load, read_container
from .bundle.writer import write_bundle
from .codebook.recipe import Recipe
from .encoding.options import CompressionOptions
from .encoding.writer import write_array
from .formats.contents import map_fill_values, parse_arviz_dimensions, read_fill_values
from .formats.table import is_dataframe


def compress(
    X: Any,
    *,
    max_loss: float | None = None,
    bits: int | None = None,
    q2: float | None = None,
    keep: float = 0.02,
    solver: Any = None,
    seed: int = 0,
    keep_rule: str = "separated",
    exact_columns: Sequence[int | str] = (),
    escape: bool = True,
    stage_bits: int | None = None,
    bound: float | None = None,
    train_rows: int | None = None,
    epochs: int | None = None,
    recipe: Recipe | str | None = None,
    path: FilePath | None = None,
    dataset: str | None = None,
    sample_axes: int | None = None,
    samples: Sequence[str] = (),
    progress: bool = False,
) -> Any:
    """Compress the rows of ``X`` lossily, by encoding each row as a short binary code.

    The method is that of Yoon et al., "Lossy compression of statistical data using quantum
    annealer", to which the equation and section numbers refer. The *loss* of a quantity is the
    variance of its decoding error divided by its own variance. Set at most one of the targets
    ``max_loss``, ``bits`` and ``q2``. The default is ``max_loss=2e-3``.

    Args:
        X: real or complex samples along the first axis, as an array, memory map, HDF5 dataset, Dask
            array or DataFrame. A DataFrame's names, text and integer columns are stored exactly.
            ``X`` may also be a mapping from names to arrays, or an open HDF5 file.
        max_loss: the maximum loss of any linear combination of columns, checked on the decoded
            rows. This target also protects each column's range, quantiles, tails and frequent
            values, and constraints between columns. Whatever no code can protect is stored exactly.
        bits: the length of one row's code, at most 8 per real value. The code minimises Q², so
            combinations of columns with a low variance may be lost entirely.
        q2: the maximum Q², which is the mean loss of the columns (Eq. 8). As with ``bits``,
            combinations of columns are not protected.
        keep: the fraction of the rows that are stored exactly, so that ``Archive.estimate`` can
            correct the bias. At least 20 rows are kept, unless ``keep`` is 0.
        solver: any ``OptimizationAlgorithm``, which receives one QUBO per row and stage. None uses
            a classical beam search.
        seed: the random seed for training and for choosing rows.
        keep_rule: which rows are kept. "separated" draws one from each of a set of equally long
            blocks, "random" draws them from all rows, and "first" takes the first rows.
        exact_columns: the columns to store exactly, by index in the flattened row or by name. For a
            mapping or a file, the names, groups or glob patterns of such arrays.
        escape: whether to store a row exactly if no code approximates it (Section 4).
            ``Archive.outliers`` lists these rows.
        stage_bits: the maximum number of bits per QUBO. A longer code is found in stages (Section
            2.4). None means no limit for beam search, 32 for exact tree search, and 16 for other
            solvers. Lower it for a device with few qubits.
        bound: the maximum magnitude of an entry of the basis, in standard deviations (Section 3.3).
            Set it for a device with low precision. None means no limit.
        train_rows: the number of rows from which the basis is learnt. None means 8,192 for tree
            search, and 512 for other solvers.
        epochs: the number of training passes over those rows. None means 20 to 80 for tree search,
            and 4 for other solvers.
        recipe: how the basis is trained: a ``Recipe``, or "paper" for the settings of Yoon et al.
            None uses the default ``Recipe``, or a pretrained basis where one applies.
        path: a file to which the archive is written chunk by chunk. None keeps it in memory.
        dataset: a name for the array, which is recorded as ``Archive.dataset``.
        sample_axes: the number of leading axes that index the samples, such as 2 for chain and
            draw. None means 1, unless the metadata of an ArviZ or emcee file says otherwise.
        samples: the names, groups or glob patterns of the arrays to encode lossily. All other
            arrays are stored exactly. A file needs this if its floating-point arrays differ in
            shape.
        progress: whether to show a progress bar, if standard error is a terminal.

    Returns:
        An ``Archive`` for one array, or a ``Bundle`` for a mapping or a file.

    Raises:
        ValueError: if ``X`` or an option is invalid, or if 8 bits per value do not reach ``q2``.
    """
    options = CompressionOptions.from_arguments(
        max_loss=max_loss,
        bits=bits,
        q2=q2,
        seed=seed,
        keep=keep,
        keep_rule=keep_rule,
        solver=solver,
        escape=escape,
        stage_bits=stage_bits,
        bound=bound,
        train_rows=train_rows,
        epochs=epochs,
        recipe=recipe,
        progress=progress,
    )
    if sample_axes is not None:
        check_count("sample_axes", sample_axes)
    if isinstance(X, Mapping):
        return create_archive(
            path,
            lambda writer: write_bundle(
                writer,
                X,
                options,
                sample_axes=sample_axes,
                exact_names=exact_columns,
                sample_patterns=[samples] if isinstance(samples, str) else samples,
            ),
        )
    if samples:
        raise ValueError("samples names arrays of a mapping or an entire file, but X is neither.")
    metadata: dict[str, Any] = {"dataset": dataset} if dataset else {}
    if is_dataframe(X):
        from qopt_vq.tables.dataframes import split_frame

        X, metadata["table"], exact_columns = split_frame(X, exact_columns)
    elif hasattr(X, "read_direct"):
        from .formats.hdf5.datasets import prepare_dataset

        X, sample_axes, dataset_metadata = prepare_dataset(X, sample_axes)
        metadata |= dataset_metadata
    elif sample_axes is None and parse_arviz_dimensions(getattr(X, "dims", ())):
        sample_axes = 2
    if (
        sample_axes is None
        and "table" not in metadata
        and looks_like_chains(getattr(X, "shape", ()))
    ):
        warnings.warn(
            f"Shape {X.shape} is taken as {X.shape[0]} samples. If it is chains of draws, pass "
            "sample_axes=2. Pass sample_axes=1 to silence this.",
            stacklevel=2,
        )
    fill_values = None
    if declared_values := read_fill_values(X):
        is_complex = X.dtype.kind == "c"
        column_count = min(math.prod(X.shape[sample_axes or 1 :]), MAX_COLUMNS) * (1 + is_complex)
        fill_values = map_fill_values(declared_values, range(column_count), is_complex)
    rows, sample_shape = flatten_sample_axes(X, sample_axes or 1)
    column_indices = cast(Sequence[int], exact_columns)  # split_frame has resolved any names
    labels = get_table_labels(metadata)
    return create_archive(
        path,
        lambda writer: write_array(
            writer,
            "",
            rows,
            options,
            exact_columns=column_indices,
            group_labels=labels,
            sample_shape=sample_shape,
            metadata=metadata,
            fill_values=fill_values,
        ),
    )


def create_archive(path: FilePath | None, write: Callable[[ContainerWriter], None]) -> Any:
    """Write an archive in memory, or atomically to ``path``, and return it opened."""
    buffer = io.BytesIO()
    with (
        nullcontext(None) if path is None else atomic_path(path) as temporary_path,
        nullcontext(buffer) if temporary_path is None else open(temporary_path, "wb") as file,
        open_container_writer(file) as writer,
    ):
        write(writer)
    return read_container(ContainerReader(buffer, "The archive")) if path is None else load(path)
