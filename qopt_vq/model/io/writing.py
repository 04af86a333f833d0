"""A QUBO as an LP, MPS or qbsolv file. Numbers keep every digit, which HiGHS's writer cuts."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from qopt_vq.model.model import to_name_array
from qopt_vq.model.qubo import Qubo

_BLOCK_SIZE = 2**16


def generate_variable_names(n: int) -> list[str]:
    """Return ``n`` names that are valid in every format, and in lexicographic order."""
    return list(map(_get_name_format(n).format, range(n)))


def _get_name_format(n: int) -> str:
    return f"q{{:0{len(str(n - 1))}}}"


def drop_negligible_couplers(qubo: Qubo) -> Qubo:
    """Drop the rounding residue of cancelled couplers, which other parsers may reject."""
    quadratic = qubo.quadratic.copy()
    largest = np.abs(np.r_[qubo.linear, quadratic.data]).max(initial=0)
    quadratic.data[np.abs(quadratic.data) <= min(1e-12, 2.0**-50 * largest)] = 0
    quadratic.eliminate_zeros()
    return replace(qubo, quadratic=quadratic)


def _format_couplers(
    qubo: Qubo,
    first_format: str,
    second_format: str,
    format_value: Callable[[float], str],
    order: str = "ijv",
) -> Iterator[str]:
    """Yield blocks of lines, one per coupler, with variables i, j and value v in ``order``.

    Penalties repeat their values, so a block formats each distinct value once.
    """
    pairs, indices = qubo.quadratic.tocoo(), range(qubo.num_variables)
    left, right = (
        to_name_array(map(template.format, indices)) for template in (first_format, second_format)
    )
    for start in range(0, pairs.nnz, _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        values, value_indices = np.unique(pairs.data[block], return_inverse=True)
        texts = to_name_array(map(format_value, values.tolist()))[value_indices]
        cells = {"i": left[pairs.row[block]], "j": right[pairs.col[block]], "v": texts}
        yield "".join(np.column_stack([cells[key] for key in order]).ravel().tolist())


def _format_lp(qubo: Qubo) -> Iterator[str]:
    names = generate_variable_names(qubo.num_variables)
    yield "Minimize\n energy:\n"
    yield from map(" {:+} {}\n".format, qubo.linear.tolist(), names, strict=False)
    if qubo.quadratic.nnz:
        yield " + [\n"
        name = _get_name_format(len(names))
        yield from _format_couplers(
            qubo, f"{name} * ", f"{name}\n", lambda v: f" {2 * v:+} ", "vij"
        )
        yield " ] / 2\n"
    if qubo.constant:
        yield f" {float(qubo.constant):+}\n"
    yield "Subject To\nBinaries\n"
    yield from map(" {}\n".format, names)
    yield "End\n"


def _format_mps(qubo: Qubo) -> Iterator[str]:
    names = generate_variable_names(qubo.num_variables)
    yield "NAME qubo\nROWS\n N  energy\nCOLUMNS\n    MARKER  'MARKER'  'INTORG'\n"
    yield from map("    {}  energy  {}\n".format, names, qubo.linear.tolist(), strict=False)
    yield "    MARKER  'MARKER'  'INTEND'\n"
    yield f"RHS\n    RHS  energy  {0.0 - float(qubo.constant)}\nBOUNDS\n"
    yield from map(" BV BOUND  {}\n".format, names)
    if qubo.quadratic.nnz:
        yield "QUADOBJ\n"
        name = _get_name_format(len(names))
        yield from _format_couplers(qubo, f"    {name}", f"  {name}", "  {}\n".format)
    yield "ENDATA\n"


def _format_qbsolv(qubo: Qubo) -> Iterator[str]:
    n = qubo.num_variables
    yield f"c The format has no constant. Add {float(qubo.constant)} to each energy.\n"
    yield f"p qubo 0 {n} {n} {qubo.quadratic.nnz}\n"
    yield from (
        f"{k} {k} {_format_positional(value)}\n" for k, value in enumerate(qubo.linear.tolist())
    )
    yield from _format_couplers(qubo, "{} ", "{} ", lambda value: _format_positional(value) + "\n")


def _format_positional(value: float) -> str:
    """dimod's reader of this format skips a line whose number has an exponent."""
    return np.format_float_positional(value, trim="0")


#: The text of a file, by its suffix.
WRITERS: dict[str, Callable[[Qubo], Iterator[str]]] = {
    ".lp": _format_lp,
    ".mps": _format_mps,
    ".qubo": _format_qbsolv,
}
