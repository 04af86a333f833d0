"""Find exactly-one groups and permutation matrices in a model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray, IntArray
from qopt_vq.model.model import Model
from qopt_vq.model.sparse_rows import count_row_entries, reduce_rows, take_rows

_PIVOT_SAMPLE_COUNT = 2000  # quadratic terms among which the factorisation picks its pivots
_VERIFICATION_COUNT = 6  # random permutations on which a reformulated objective must agree


def find_exactly_one_rows(model: Model) -> BoolArray:
    """Return a mask of the rows that set exactly one of their binaries to 1."""
    rows = model.constraint_matrix
    is_binary = np.r_[model.binary_mask, np.zeros(len(model.product_pairs), bool)]
    matches_side = rows.data == model.row_lower.repeat(count_row_entries(rows))
    return (model.row_lower == model.row_upper) & reduce_rows(
        np.logical_and, rows, is_binary[rows.indices] & matches_side, False
    )


def select_disjoint_groups(model: Model) -> IntArray:
    """Return the indices of exactly-one rows that share no variable, chosen greedily."""
    rows, is_covered, selected = model.constraint_matrix, np.zeros(model.num_variables, bool), []
    for row in np.flatnonzero(find_exactly_one_rows(model)):
        members = rows.indices[rows.indptr[row] : rows.indptr[row + 1]]
        if not is_covered[members].any():
            is_covered[members] = True
            selected.append(row)
    return np.array(selected, np.int64)


def choose_members(starts: Array, members: Array, priorities: FloatArray) -> Array:
    """Return the member of each group with the highest value in ``priorities``."""
    groups = np.arange(len(starts) - 1).repeat(np.diff(starts))
    return members[np.lexsort((-priorities[members], groups))[starts[:-1]]]


@dataclass(frozen=True)
class Assignment:
    """A program over permutations p, in which ``variables[i, p[i]]`` is 1 for each i.

    Up to a constant, its cost is the sum of ``linear[i, p[i]]`` and of
    ``flows[t, i, j] * distances[t, p[i], p[j]]``. Term t = 0 is symmetric, and t = 1, if there is
    one, is antisymmetric. The diagonals are zero.
    """

    variables: IntArray
    linear: FloatArray
    flows: FloatArray
    distances: FloatArray

    def compute_cost(self, permutation: IntArray) -> float:
        quadratic = self.flows * self.distances[:, permutation[:, None], permutation]
        return float(quadratic.sum() + self.linear[np.arange(len(permutation)), permutation].sum())

    def transpose(self) -> Assignment:
        """Return the same program over the inverse permutations."""
        return Assignment(self.variables.T, self.linear.T, self.distances, self.flows)

    def to_point(self, permutation: IntArray, lower: FloatArray) -> FloatArray:
        """Return the model's point. Variables outside the matrix take their values in ``lower``."""
        x = lower.copy()
        x[self.variables[np.arange(len(permutation)), permutation]] = 1
        return x

    def choose_permutation(self, x: FloatArray | None, rng: np.random.Generator) -> IntArray:
        """Return the permutation of ``x`` if it has one, and otherwise a random one."""
        if x is not None:
            permutation = x[self.variables].argmax(axis=1)
            if len(np.unique(permutation)) == len(permutation):
                return permutation
        return rng.permutation(len(self.variables))


def find_assignment(model: Model) -> Assignment | None:
    """Return the model as a quadratic assignment (Koopmans and Beckmann), or None if it is none."""
    if (variables := _find_permutation_matrix(model)) is None:
        return None
    quadratic = model.quadratic
    slopes = model.linear + quadratic @ model.lower + model.lower @ quadratic
    assignment = Assignment(
        variables, (slopes + quadratic.diagonal())[variables], *_factorize(model, variables)
    )

    def compute_model_cost(permutation: IntArray) -> float:
        return float(model.compute_costs(assignment.to_point(permutation, model.lower)[None])[0])

    is_valid = differ_by_constant(assignment.compute_cost, compute_model_cost, len(variables))
    return assignment if is_valid else None


def differ_by_constant(
    first: Callable[[IntArray], float], second: Callable[[IntArray], float], size: int
) -> bool:
    """Return whether two cost functions differ by a constant on random permutations."""
    rng = np.random.default_rng(0)
    permutations = [rng.permutation(size) for _ in range(_VERIFICATION_COUNT)]
    costs = np.array([(first(permutation), second(permutation)) for permutation in permutations])
    return bool(np.ptp(costs[:, 0] - costs[:, 1]) <= 1e-12 * np.abs(costs).max())


def _find_permutation_matrix(model: Model) -> IntArray | None:
    """Return the free variables as a square matrix, if its line sums are the only constraints."""
    rows, size = model.constraint_matrix, len(model.row_lower) // 2
    if (
        size < 4
        or np.count_nonzero(model.lower < model.upper) != size * size
        or rows.shape[0] != 2 * size
        or (count_row_entries(rows) != size).any()
        or not find_exactly_one_rows(model).all()
    ):
        return None
    lines = rows.indices.reshape(2 * size, size)
    is_column = np.isin(lines, lines[0]).sum(axis=1) == 1
    if is_column.sum() != size:
        return None
    column_indices = np.full(model.num_variables, -1)
    column_indices[lines[is_column]] = np.arange(size)[:, None]
    matrix = lines[~is_column].astype(np.int64)
    matrix = np.take_along_axis(matrix, column_indices[matrix].argsort(axis=1), axis=1)
    is_valid = (column_indices[matrix] == np.arange(size)).all()
    return matrix if is_valid and len(np.unique(matrix)) == size * size else None


def _factorize(model: Model, variables: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return the flows and distances that give the quadratic terms, if any such matrices do.

    The coupling of (i, k) with (j, l) is 2 Σₜ flows[t, i, j] distances[t, k, l]. Exchanging k and l
    separates the two terms. Each then has rank one, so the slices through one pivot determine it.
    """
    size, quadratic = len(variables), model.quadratic
    flows, distances = np.zeros((2, 2, size, size))
    if not quadratic.nnz:
        return flows[:1], distances[:1]

    def get_term(sign: int, i: Array, j: Array, k: Array, m: Array) -> FloatArray:
        i, j, k, m = (index.ravel() for index in np.broadcast_arrays(i, j, k, m))
        direct, exchanged = (
            quadratic[np.minimum(first, second), np.maximum(first, second)]
            for first, second in [
                (variables[i, k], variables[j, m]),
                (variables[i, m], variables[j, k]),
            ]
        )
        return (direct + sign * exchanged) / 4 * ((i != j) & (k != m))

    cells = np.zeros(model.num_variables, np.int64)
    cells[variables.ravel()] = np.arange(size * size)
    entries = np.random.default_rng(0).integers(quadratic.nnz, size=_PIVOT_SAMPLE_COUNT)
    entries = np.unique(entries)
    i, k = np.divmod(cells[quadratic.indptr.searchsorted(entries, "right") - 1], size)
    j, m = np.divmod(cells[quadratic.indices[entries]], size)
    first, second = np.indices((size, size))
    for term, sign in enumerate([1, -1]):
        samples = get_term(sign, i, j, k, m)
        if pivot_value := samples[pivot := np.abs(samples).argmax()]:
            flows[term].flat = get_term(sign, first, second, k[pivot], m[pivot]) / pivot_value
            distances[term].flat = get_term(sign, i[pivot], j[pivot], first, second)
    term_count = 1 + int(flows[1].any())
    return flows[:term_count], distances[:term_count]


def get_group_members(model: Model, group_rows: IntArray) -> tuple[IntArray, IntArray]:
    """Return the start of each group's segment, and the variables of all segments."""
    groups = take_rows(model.constraint_matrix, group_rows)[0]
    return groups.indptr.astype(np.int64), groups.indices.astype(np.int64)


def index_groups(starts: IntArray, members: IntArray, variable_count: int) -> IntArray:
    """Return the group of each variable, or -1."""
    groups = np.full(variable_count, -1)
    groups[members] = np.arange(len(starts) - 1).repeat(np.diff(starts))
    return groups
