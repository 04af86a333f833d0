"""Row constraints on two columns: their order, and a bound on their sum."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from qopt_vq._utils.typing import Array, BoolArray, IntArray

MAX_PAIR_COUNT = 8192  # all pairs of up to 90 columns. Wider rows are searched in nearby pairs
MIN_PAIR_DISTANCE = 2
# A sum has a sharp edge if this many rows lie within this many deviations of its extreme.
MIN_EDGE_ROWS, EDGE_WIDTH = 5, 0.1
ROUND_BOUND_DISTANCE = 1  # in deviations. A bound that is further from the data is never crossed
SPREAD_ROWS = 128  # rows from which the deviation of a sum is estimated
MIN_SPREAD_ULPS = 64  # a sum that varies less is constant, and is restored by the decoder
BLOCK_VALUES = 2**18


@dataclass(frozen=True)
class PairBounds:
    """Constraints ``signs[0] * row[columns[0]] + signs[1] * row[columns[1]] <= bounds``.

    ``columns`` and ``signs`` have shape (2, constraint_count).
    """

    columns: IntArray
    signs: IntArray
    bounds: Array

    @classmethod
    def find(cls, columns: Array, column_indices: IntArray) -> PairBounds:
        """Find the bounds that hold in ``columns``, of shape (column_count, row_count)."""
        columns = np.where(np.isfinite(columns), columns, np.nan)
        max_distance = max(MAX_PAIR_COUNT // max(len(columns), 1), MIN_PAIR_DISTANCE)
        distances = range(1, min(max_distance + 1, len(columns)))
        smaller, larger = _find_orders(columns, distances)
        pieces = [(smaller, larger, np.ones_like(smaller), -np.ones_like(smaller), 0.0 * smaller)]
        with np.errstate(all="ignore"):
            for sign in (1, -1):
                signed = sign * columns
                maxima = np.fmax.reduce(signed, axis=1)
                for distance in distances:
                    first, bounds = _find_sum_bounds(signed, maxima, distance)
                    signs = np.full(len(first), sign)
                    pieces.append((first, first + distance, signs, signs, bounds))
            *pairs, first_signs, second_signs, bounds = map(
                np.concatenate, zip(*pieces, strict=True)
            )
            return cls(
                column_indices[np.array(pairs)],
                np.array([first_signs, second_signs]),
                bounds.astype(columns.dtype),
            )

    def __add__(self, other: PairBounds) -> PairBounds:
        return PairBounds(
            np.hstack([self.columns, other.columns]),
            np.hstack([self.signs, other.signs]),
            np.append(self.bounds, other.bounds),
        )

    def find_violations(self, rows: Array, decoded: Array) -> BoolArray:
        """Return a mask of the rows that reach a bound and lie further out than the original."""
        violations = np.zeros(len(rows), bool)
        if not len(self.bounds):
            return violations
        signs, step = self.signs.astype(rows.dtype), max(BLOCK_VALUES // len(self.bounds), 1)
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, len(rows), step):
                block = decoded[start : start + step]
                sums = block.take(self.columns[0], axis=1) * signs[0]
                sums += block.take(self.columns[1], axis=1) * signs[1]
                offsets, pairs = np.divmod(np.flatnonzero(sums >= self.bounds), len(self.bounds))
                terms = rows[start + offsets, self.columns[:, pairs]] * signs[:, pairs]
                violations[start + offsets[sums[offsets, pairs] > terms[0] + terms[1]]] = True
        return violations


def _find_orders(columns: Array, distances: range) -> tuple[IntArray, IntArray]:
    """Return the pairs (smaller, larger), without those that two other pairs imply."""
    pairs = [np.zeros((2, 0), int)]
    for distance in distances:
        first = np.arange(len(columns) - distance)
        for candidates in (
            np.array([first, first + distance]),
            np.array([first + distance, first]),
        ):
            for probe in (columns[:, :32], columns):
                candidates = candidates[
                    :, ~np.any(probe[candidates[0]] > probe[candidates[1]], axis=1)
                ]
            pairs.append(candidates)
    smaller, larger = np.hstack(pairs)
    if not len(smaller):
        return smaller, larger
    graph = sparse.csr_array((np.ones(len(smaller)), (smaller, larger)), (len(columns),) * 2)
    # A missing value in the middle column would break the implication.
    paths = sparse.csr_array(graph.multiply(~np.isnan(columns).any(axis=1)) @ graph)
    is_implied = paths[smaller, larger] > 0
    return smaller[~is_implied], larger[~is_implied]


def _find_sum_bounds(columns: Array, maxima: Array, distance: int) -> tuple[IntArray, Array]:
    """Return the first columns and the upper bounds of the sums that have one.

    A bound is a sharp edge of the sum's distribution, or else 0 or a power of ten close to it.
    """
    sums = columns[:-distance] + columns[distance:]
    highest = np.fmax.reduce(sums, axis=1)
    probe = np.sort(sums[:, :: -(-sums.shape[1] // SPREAD_ROWS)])
    quantile_indices = np.count_nonzero(~np.isnan(probe), axis=1)[:, None] * [0.16, 0.84]
    spreads = np.diff(np.take_along_axis(probe, quantile_indices.astype(int), axis=1))[:, 0] / 2
    edge_mask = sums >= (highest - EDGE_WIDTH * spreads)[:, None]
    # Consecutive rows of a Markov chain are close anyway, so each visit counts once.
    edge_counts = np.count_nonzero(edge_mask[:, 1:] > edge_mask[:, :-1], axis=1)
    exponents = np.log10(np.abs(highest), dtype=float)
    powers = np.where(highest > 0, 10 ** np.ceil(exponents), -(10 ** np.floor(exponents)))
    # An edge at the sum of the maxima is only that of the columns' own ranges.
    range_bounds = maxima[:-distance] + maxima[distance:]
    is_edge = (edge_counts >= MIN_EDGE_ROWS) & (highest < range_bounds - 2 * EDGE_WIDTH * spreads)
    bounds = np.where(is_edge, highest, powers)
    is_bounded = bounds - highest <= ROUND_BOUND_DISTANCE * spreads
    is_bounded &= bounds < range_bounds  # otherwise the preserved ranges imply it
    magnitudes = np.abs(maxima[:-distance]) + np.abs(maxima[distance:])
    is_bounded &= spreads > MIN_SPREAD_ULPS * np.finfo(columns.dtype).eps * magnitudes
    return np.flatnonzero(is_bounded), bounds[is_bounded]
