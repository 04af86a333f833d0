"""Write a QUBO in a standard file format, together with its decoder file."""

import os
from collections.abc import Mapping
from dataclasses import replace

from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.atomic_write import FilePath, atomic_path
from qopt_vq.converters.decoder import Decoder
from qopt_vq.converters.discretize import Discretize
from qopt_vq.converters.errors import InfeasibleError
from qopt_vq.converters.explanation import Explanation
from qopt_vq.converters.to_qubo import ToQubo
from qopt_vq.model.io.reading import detect_file_format
from qopt_vq.model.io.writing import WRITERS, drop_negligible_couplers, generate_variable_names
from qopt_vq.model.program import Program

from .decoder_file import read_decoder_file, write_decoder_file

_DECODER_SUFFIX = ".decoder.npz"


def get_decoder_path(path: FilePath) -> str:
    """Return the path of the decoder file for the QUBO file at ``path``."""
    return os.fspath(path).removesuffix(_DECODER_SUFFIX) + _DECODER_SUFFIX


def write_qubo(
    program: Program,
    path: FilePath,
    converter: ToQubo | None = None,
    *,
    discretize: int | Mapping[str, int] | None = None,
) -> Explanation:
    """Convert a program, write its QUBO to ``path`` and its decoder to ``path + ".decoder.npz"``.

    Args:
        program: any model that ``as_program`` accepts.
        path: ends in .lp, .mps or .qubo, and then in .gz, .xz or .bz2 if it is to be compressed.
        converter: by default ``ToQubo()``, which is exact. Use ``ToQubo(tune=True)`` for a sampler.
        discretize: the number of bits for each continuous variable, as for ``Discretize``. With
            None, a continuous variable is rejected unless ``ToQubo`` can convert it exactly.

    Returns:
        The explanation of the conversion.
    """
    format_name, opener = detect_file_format(path)
    if format_name not in WRITERS:
        raise ValueError(f"Cannot write {path}: its name must end in .lp, .mps or .qubo.")
    grid = None
    if discretize is not None:
        stage = Discretize(discretize)
        discretized = stage.convert(program)
        grid = stage.grid if stage.grid.bit_counts.any() else None
        program = discretized if grid else program
    try:
        conversion = (converter or ToQubo()).prepare(program)
    except InfeasibleError as error:
        if grid is None:
            raise
        raise QiskitOptimizationError(
            "No point of the grid is feasible, though the program may be. Use other bits or "
            f"bounds. On the grid: {error.message}"
        ) from error
    if grid:
        conversion.inexact_reason = stage.explain().removeprefix("Inexact: ").removesuffix(".")
    qubo = drop_negligible_couplers(conversion.padded_qubo)
    decoder = replace(
        conversion.decoder, bit_names=generate_variable_names(qubo.num_variables), grid=grid
    )
    with (
        atomic_path(path) as temporary_qubo_path,
        atomic_path(get_decoder_path(path)) as temporary_decoder_path,
    ):
        with opener(temporary_qubo_path, "wt", encoding="ascii") as file:
            file.writelines(WRITERS[format_name](qubo))
        with open(temporary_decoder_path, "wb") as decoder_file:
            write_decoder_file(decoder, decoder_file)
    return Explanation(conversion)


def read_decoder(path: FilePath) -> Decoder:
    """Read the decoder that ``write_qubo`` wrote. ``path`` is the QUBO's file or the decoder's.

    The decoder's ``decode`` and ``interpret`` map samples of that QUBO to the program's variables,
    including those that presolve eliminated.
    """
    return read_decoder_file(path if os.fspath(path).endswith(".npz") else get_decoder_path(path))
