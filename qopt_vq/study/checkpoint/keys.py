"""The keys of a study's problems and solvers."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any

import numpy as np
from scipy import sparse

from qopt_vq.model.model import Model
from qopt_vq.problems import PPNN, SetCoverVQ

from . import version1
from .description import Describer
from .store import Key


def compute_settings_key(value: Any) -> Key:
    """Return the key of a solver, a converter or a sweep's settings."""
    describer = Describer()
    description = describer.describe(value)
    return Key(description, (version1.Version1Describer().describe(value),), describer.defaults)


def compute_problem_key(problem: Model | PPNN | SetCoverVQ) -> Key:
    """Return a key that depends on the problem's values, and not on their layout in memory."""
    digest = sha256()
    values = (
        _iter_model_values(problem)
        if isinstance(problem, Model)
        else problem.iter_defining_values()
    )
    for value in values:
        array = np.asarray(value)
        if array.dtype.kind in "iuf":
            array = np.ascontiguousarray(array, "<f8")
        digest.update(repr(array.shape).encode())
        digest.update(
            array.tobytes() if array.dtype.kind in "bf" else repr(array.tolist()).encode()
        )
    if isinstance(problem, Model) and problem.reduction:  # which release 0.2.0 rejected
        return Key(digest.hexdigest(), ())
    return Key(digest.hexdigest(), version1.compute_problem_hashes(problem))


def _iter_model_values(model: Model) -> Iterator[Any]:
    if reduction := model.reduction:
        yield from (model.original_names, str(model.objective_scale))
        if objective := reduction.objective:  # independent of the choice of auxiliary variables
            yield from (
                objective.terms,
                objective.coefficients,
                objective.constant,
                objective.is_spin,
            )
            return
    yield from (model.names, model.lower, model.upper, model.integer_mask)
    yield from (str(model.objective_scale), model.constant, model.linear)
    yield from (model.row_names, model.row_lower, model.row_upper, model.product_pairs)
    for matrix in model.quadratic, model.constraint_matrix:
        yield from sparse.find(matrix)
