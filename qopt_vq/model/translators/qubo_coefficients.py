"""Translation of a QUBO that is given by its coefficients: a dict or a square matrix."""

from collections.abc import Hashable
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from qopt_vq.model.builder import build_model
from qopt_vq.model.model import Model


def translate_qubo_dict(coefficients: dict[Any, Any]) -> tuple[Model, str]:
    """Return the model of ``{(u, v): coefficient}``, and an empty program name.

    Integer labels are sorted. Other labels are in the order of their first occurrence.
    """
    for key, value in coefficients.items():
        if not (isinstance(key, tuple) and len(key) == 2 and isinstance(value, Real)):
            raise TypeError(
                f"A QUBO dict maps pairs of labels to real numbers, but has the item {key!r}: "
                f"{value!r}. Write the linear term of u under the key (u, u)."
            )
    occurrences: list[Hashable] = [label for key in coefficients for label in key]
    labels: list[Any] = list(dict.fromkeys(occurrences))
    if all(isinstance(label, Integral) for label in labels):
        labels.sort()
    indices = {label: index for index, label in enumerate(labels)}
    rows, columns = np.fromiter(map(indices.__getitem__, occurrences), np.int64).reshape(-1, 2).T
    values = np.fromiter(coefficients.values(), float)
    matrix = sparse.coo_array((values, (rows, columns)), shape=(len(labels), len(labels)))
    return _build_qubo_model(matrix, list(map(str, labels))), ""


def translate_qubo_matrix(matrix: Any) -> tuple[Model, str]:
    """Return the model that minimises ``x @ matrix @ x`` over bits, and an empty program name."""
    if not sparse.issparse(matrix):
        matrix = np.asarray(matrix)
    if matrix.dtype.kind not in "biuf":
        raise TypeError(
            f"A QUBO matrix holds real numbers, not dtype {matrix.dtype}. Give one "
            "QuadraticProgram or one square matrix."
        )
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"A QUBO matrix must be square, but its shape is {matrix.shape}.")
    names = [f"x{index}" for index in range(matrix.shape[0])]
    return _build_qubo_model(sparse.coo_array(matrix.astype(float)), names), ""


def _build_qubo_model(matrix: sparse.coo_array, names: list[str]) -> Model:
    n, is_coupler = len(names), matrix.row != matrix.col
    couplers = matrix.data[is_coupler], (matrix.row[is_coupler], matrix.col[is_coupler])
    return build_model(
        names=names,
        lower=np.zeros(n),
        upper=np.ones(n),
        integer_mask=np.ones(n, dtype=bool),
        constant=0.0,
        linear=np.bincount(matrix.row[~is_coupler], matrix.data[~is_coupler], n),
        quadratic=sparse.coo_array(couplers, shape=(n, n)),
    )
