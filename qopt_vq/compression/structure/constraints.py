"""The constraints that hold in every row of a sample, and must hold in every decoded row."""

from dataclasses import dataclass, replace

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray
from qopt_vq.compression.archive.part import PartDecoder

from .matrices import DefiniteMatrices
from .pair_bounds import PairBounds

MAX_COMPONENT_STRIDE = 32  # columns between the components of a unit vector
NORM_TOLERANCE = 2e-5  # of a squared norm, for values that were written with six digits
FIXED_DECIMALS = (3, 4, 5)  # values that were rounded to these get a wider tolerance
MAX_NORM_TOLERANCE = 4e-3
NORM_ROUNDING_ULPS = 4
PROBE_ROWS = 8


@dataclass(frozen=True)
class RowConstraints:
    """Orders, bounded sums, positive definite matrices, unit vectors and identical columns.

    The decoder restores the last two. The encoder must avoid violating the others.
    """

    pair_bounds: PairBounds
    matrices: DefiniteMatrices
    unit_vectors: list[list[int]]
    identical_columns: list[list[int]]

    @classmethod
    def find(
        cls,
        rows: Array,
        paired_mask: BoolArray,
        identical_columns: list[list[int]],
        is_complex: bool,
    ) -> RowConstraints:
        """Find the constraints of distinct ``rows``. Pairs are searched within ``paired_mask``."""
        return cls(
            PairBounds.find(np.ascontiguousarray(rows.T[paired_mask]), np.flatnonzero(paired_mask)),
            DefiniteMatrices.find(rows, is_complex),
            _find_unit_vectors(rows),
            identical_columns,
        )

    def __len__(self) -> int:
        column_sets = self.unit_vectors + self.identical_columns
        return len(self.pair_bounds.bounds) + len(self.matrices) + len(column_sets)

    def add_to_decoder(self, part: PartDecoder) -> PartDecoder:
        """Return ``part`` with the constraints that it must restore in its coded columns."""
        coded_mask = part.coded_mask
        return replace(
            part,
            unit_vectors=[columns for columns in self.unit_vectors if coded_mask[columns].any()],
            identical_columns=[
                sorted(columns, key=coded_mask.tolist().__getitem__)  # an exact source, if any
                for columns in self.identical_columns
                if coded_mask[columns].any()
            ],
        )

    def find_violations(self, rows: Array, decoded: Array) -> BoolArray:
        """Return a mask of the ``decoded`` rows that violate a constraint that ``rows`` satisfy."""
        violations = self.pair_bounds.find_violations(rows, decoded)
        violations |= self.matrices.find_violations(rows, decoded)
        for columns in self.unit_vectors:
            before, after = (_compute_norm_errors(array[:, columns]) for array in (rows, decoded))
            rounding = (NORM_ROUNDING_ULPS * np.finfo(rows.dtype).eps) + 2e-16 * len(columns)
            violations |= (before <= MAX_NORM_TOLERANCE) & (after > before + rounding)
        for source, *targets in self.identical_columns:
            before, after = (
                array[:, targets] == array[:, source, None] for array in (rows, decoded)
            )
            violations |= np.any(before & ~after, axis=1)
        return violations


def _get_norm_tolerance(rows: Array) -> float:
    return max(NORM_TOLERANCE, NORM_ROUNDING_ULPS * float(np.finfo(rows.dtype).eps))


def _has_unit_norm(vectors: Array) -> bool:
    """Return whether each norm is 1, up to the rounding of the data type or of the decimals."""
    tolerance = _get_norm_tolerance(vectors)
    values = vectors[np.isfinite(vectors)].astype(float).clip(-2, 2)
    for decimals in FIXED_DECIMALS:
        if np.all(np.abs(values - values.round(decimals)) <= np.finfo(np.float32).eps):
            tolerance = max(tolerance, 10.0**-decimals * vectors.shape[1] ** 0.5)
            break
    return not np.any(_compute_norm_errors(vectors) > min(tolerance, MAX_NORM_TOLERANCE))


def _compute_norm_errors(vectors: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.abs(np.square(vectors, dtype=float).sum(axis=1) - 1))


def _find_unit_vectors(rows: Array) -> list[list[int]]:
    """Return disjoint sets of evenly spaced columns whose squares add up to 1."""
    tolerance, column_count = _get_norm_tolerance(rows), rows.shape[1]
    probe = rows[np.argsort(np.sum(~np.isfinite(rows), axis=1), kind="stable")[:PROBE_ROWS]]
    # A column that exceeds 1, or is always ±1, belongs to no vector.
    squares = np.square(np.fmin(np.abs(probe), 2), dtype=float)
    squares[:, np.all(squares == 1, axis=0)] = 4
    candidates = []
    for stride in range(1, min(MAX_COMPONENT_STRIDE, column_count - 1) + 1):
        for offset in range(min(stride, column_count - stride)):
            sums = np.zeros((len(probe), len(range(offset, column_count, stride)) + 1))
            np.cumsum(squares[:, offset::stride], axis=1, out=sums[:, 1:])
            starts, totals = np.arange(sums.shape[1]), sums.mean(axis=0)
            # The last component may be too small to matter at the wider tolerance.
            for margin in (1e-12, tolerance, MAX_NORM_TOLERANCE / 16, MAX_NORM_TOLERANCE):
                stops = np.searchsorted(totals, totals + 1 - margin).clip(max=len(totals) - 1)
                errors = np.abs(sums[:, stops] - sums - 1).max(axis=0)
                is_candidate = (errors <= max(margin, tolerance)) & (stops > starts + 1)
                for start in np.flatnonzero(is_candidate).tolist():
                    columns = range(offset, column_count, stride)[start : stops[start]]
                    candidates.append((round(errors[start], 12), len(columns), stride, columns[0]))
    free_mask, vectors = np.ones(column_count, bool), []
    for _, length, stride, first in sorted(set(candidates)):
        indices = list(range(first, first + length * stride, stride))
        if free_mask[indices].all() and _has_unit_norm(rows[:, indices]):
            free_mask[indices] = False
            vectors.append(indices)
    return vectors
