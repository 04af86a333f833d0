"""The linear combinations of columns that an archive protects, if all would cost too much."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, FloatArray

# The keys "columns", "pairs_within" and "blocks" are stored in the archive's header.
type ProtectedDirections = dict[str, Any]

WINDOW_SIZE = 32  # every linear combination of this many adjacent columns is protected
MAX_DENSE_COLUMNS = 2048  # dense whitening of more columns takes minutes
# With fewer, a dense whitening matrix costs more than the sparse one's extra bits.
MIN_ROWS_PER_COLUMN = 3
# For wider rows, the same number of pairs is checked: the nearest ones.
MAX_ALL_PAIRS_COLUMNS = 4096
MAX_BLOCK_COLUMNS = 512
MIN_RESOLVED_DEVIATION = 1e-6  # in standard deviations; float64 sums of squares cannot resolve less
PANEL_COLUMNS = 128  # columns processed at a time, enough for a fast matrix product


def choose_protected_directions(values: Array, settings: Any) -> ProtectedDirections | None:
    """Return the protected directions for rows like ``values``, or None for all directions."""
    row_count, column_count = values.shape
    if column_count <= 2 * WINDOW_SIZE or (
        column_count <= MAX_DENSE_COLUMNS and row_count >= MIN_ROWS_PER_COLUMN * column_count
    ):
        return None
    return make_sparse_directions(column_count, settings.blocks)


def make_sparse_directions(column_count: int, blocks: Any = ()) -> ProtectedDirections:
    """Return the directions within pairs, windows and those ``blocks`` that are small enough."""
    max_pair_distance = min(column_count, MAX_ALL_PAIRS_COLUMNS**2 // column_count)
    max_block_size = min(max_pair_distance, MAX_BLOCK_COLUMNS)
    spans = [
        [int(start), int(stop)]
        for start, stop in blocks
        if WINDOW_SIZE < stop - start <= max_block_size
    ]
    return {"columns": column_count, "pairs_within": max_pair_distance, "blocks": spans}


def restrict_directions(
    directions: ProtectedDirections, coded_mask: BoolArray
) -> ProtectedDirections:
    """Return ``directions`` with column indices that count only the columns in ``coded_mask``."""
    new_indices = np.append(0, np.cumsum(coded_mask))
    spans = [new_indices[span].tolist() for span in directions["blocks"]]
    return directions | {"columns": int(new_indices[-1]), "blocks": spans}


def describe_directions(directions: ProtectedDirections) -> str:
    """Return a description of ``directions`` for the user."""
    pairs = "every pair of columns"
    if directions["pairs_within"] < directions["columns"]:
        pairs += f" at most {directions['pairs_within']:,} apart"
    blocks = f", {len(directions['blocks'])} whole array(s)" if directions["blocks"] else ""
    return (
        f"{pairs}{blocks} and every run of {WINDOW_SIZE} neighbours, "
        f"down to {MIN_RESOLVED_DEVIATION:g} deviations"
    )


def compute_banded_scatter(
    directions: ProtectedDirections, standardized: FloatArray, errors: FloatArray
) -> BandedScatter:
    """Return the additive scatter of ``standardized`` rows and of their ``errors``."""
    return BandedScatter(
        directions, len(standardized), standardized.sum(axis=0), [(standardized, errors)], []
    )


@dataclass(frozen=True)
class BandedScatter:
    """Sums of products of nearby columns, for the data and for the errors.

    Rows are buffered while they need less memory than their products, which then accumulate in
    ``panels``. A panel has shape (2, paired columns, panel columns), and its own columns are the
    last of the paired columns.
    """

    directions: ProtectedDirections
    row_count: int
    column_sums: FloatArray
    buffered_rows: list[tuple[FloatArray, FloatArray]]
    panels: list[FloatArray]

    def __add__(self, other: BandedScatter) -> BandedScatter:
        panels = self.panels or other.panels
        if self.panels and other.panels:
            panels = [left + right for left, right in zip(self.panels, other.panels, strict=True)]
        row_count, column_sums = (
            self.row_count + other.row_count,
            self.column_sums + other.column_sums,
        )
        combined = BandedScatter(
            self.directions,
            row_count,
            column_sums,
            self.buffered_rows + other.buffered_rows,
            panels,
        )
        if (
            sum(len(standardized) for standardized, _ in combined.buffered_rows)
            <= self.directions["pairs_within"]
        ):
            return combined
        return replace(
            combined,
            buffered_rows=[],
            panels=[
                combined._compute_products(*panel_bounds)
                for panel_bounds in combined._iter_panel_bounds()
            ],
        )

    def compute_worst_loss(self, rounding_steps: FloatArray) -> float:
        """Return the maximum fraction of variance lost in directions above ``rounding_steps``."""
        variance_floors, worst_loss = (
            self.row_count * np.maximum(rounding_steps, MIN_RESOLVED_DEVIATION) ** 2,
            0.0,
        )
        spans = [(start, stop, stop - start) for start, stop in self.directions["blocks"]]
        spans += [
            (max(0, panel_start - WINDOW_SIZE + 1), stop, WINDOW_SIZE)
            for _, panel_start, stop in self._iter_panel_bounds()
        ]
        diagonals = np.empty((2, len(variance_floors)))
        for start, stop, window_size in spans:
            square = self._compute_square_block(start, stop)
            diagonals[:, start:stop] = square.diagonal(0, 1, 2)
            worst_loss = _compute_worst_window_loss(
                square, variance_floors[start:stop], window_size, worst_loss
            )
        return self._compute_worst_pair_loss(diagonals, variance_floors, worst_loss)

    def _iter_panel_bounds(self) -> Iterator[tuple[int, int, int]]:
        """Yield each panel's first paired column, and the start and stop of its own columns."""
        column_count = len(self.column_sums)
        for start in range(0, column_count, PANEL_COLUMNS):
            yield (
                max(0, start - self.directions["pairs_within"]),
                start,
                min(start + PANEL_COLUMNS, column_count),
            )

    def _compute_products(self, low: int, start: int, stop: int) -> FloatArray:
        """Return the products of columns ``low:stop`` with columns ``start:stop`` of one panel."""
        products = np.zeros((2, stop - low, stop - start))
        if self.panels:
            panel_start = start - start % PANEL_COLUMNS
            panel_low = max(0, panel_start - self.directions["pairs_within"])
            products += self.panels[panel_start // PANEL_COLUMNS][
                :, low - panel_low : stop - panel_low, start - panel_start : stop - panel_start
            ]
        for pair in self.buffered_rows:
            for product, matrix in zip(products, pair, strict=True):
                product += matrix[:, low:stop].T @ matrix[:, start:stop]
        return products

    def _compute_scatter(self, low: int, start: int, stop: int) -> FloatArray:
        """Return the products, with those of the data centred on its mean."""
        products = self._compute_products(low, start, stop)
        products[0] -= np.outer(
            self.column_sums[low:stop], self.column_sums[start:stop] / max(self.row_count, 1)
        )
        return products

    def _compute_square_block(self, start: int, stop: int) -> FloatArray:
        """Return the full scatter matrices of data and errors for columns ``start:stop``."""
        square = np.empty((2, stop - start, stop - start))
        for panel_start in range(start - start % PANEL_COLUMNS, stop, PANEL_COLUMNS):
            begin, end = (
                max(panel_start, start) - start,
                min(panel_start + PANEL_COLUMNS, stop) - start,
            )
            square[:, :end, begin:end] = scatter = self._compute_scatter(
                start, start + begin, start + end
            )
            square[:, begin:end, :end] = scatter.transpose(0, 2, 1)
        return square

    def _compute_worst_pair_loss(
        self, diagonals: FloatArray, variance_floors: FloatArray, worst_loss: float
    ) -> float:
        """Solve each pair's 2 × 2 generalized eigenproblem in the basis of sum and difference."""
        inverse_variances = np.divide(
            1,
            diagonals[0],
            out=np.zeros(len(variance_floors)),
            where=diagonals[0] > variance_floors,
        )
        losses, variance_floors, scales = (
            diagonals[1] * inverse_variances,
            variance_floors * inverse_variances / 2,
            np.sqrt(inverse_variances),
        )
        worst_loss = float(losses.max(initial=worst_loss))
        for low, start, stop in self._iter_panel_bounds():
            # A pair exceeds worst_loss only if worst_loss × data − errors has a negative
            # determinant.
            panel = self._compute_scatter(low, start, stop)
            cross_terms = worst_loss * panel[0] - panel[1]
            margins = [
                np.maximum(worst_loss * diagonals[0, begin:stop] - diagonals[1, begin:stop], 0)
                for begin in (low, start)
            ]
            i, j = np.divmod(
                np.flatnonzero(cross_terms * cross_terms > np.outer(*margins)), stop - start
            )
            correlation, error_covariance = panel[:, i, j] * scales[i + low] * scales[j + start]
            i, j = i + low, j + start
            mean = (losses[i] + losses[j]) / 2
            variances = np.array([1 + correlation, 1 - correlation])
            variances[variances <= variance_floors[i] + variance_floors[j]] = np.inf
            sum_loss, difference_loss = (
                np.array([mean + error_covariance, mean - error_covariance]) / variances
            )
            cross_terms = (losses[i] - losses[j]) ** 2 / variances.prod(axis=0)
            pair_losses = (
                sum_loss
                + difference_loss
                + np.sqrt((sum_loss - difference_loss) ** 2 + cross_terms)
            ) / 2
            worst_loss = float(pair_losses.max(initial=worst_loss))
        return worst_loss


def _compute_worst_window_loss(
    square: FloatArray, variance_floors: FloatArray, window_size: int, worst_loss: float
) -> float:
    """Return the maximum of ``worst_loss`` and the loss in any ``window_size`` adjacent columns.

    One Cholesky factorization rules out all windows of a block, much faster than their eigenvalues.
    """
    data, errors = square
    with suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(worst_loss * data - errors + np.diag(1e-9 * variance_floors))
        return worst_loss
    if len(variance_floors) > window_size:
        middle = (len(variance_floors) - window_size + 1) // 2
        for half in slice(middle + window_size - 1), slice(middle, None):
            worst_loss = _compute_worst_window_loss(
                square[:, half, half], variance_floors[half], window_size, worst_loss
            )
        return worst_loss
    scales = np.outer(variance_floors, variance_floors) ** -0.5
    variances, eigenvectors = np.linalg.eigh(data * scales)
    eigenvectors = eigenvectors[:, variances > 1] / np.sqrt(variances[variances > 1])
    return float(
        np.linalg.eigvalsh(eigenvectors.T @ (errors * scales) @ eigenvectors).max(
            initial=worst_loss
        )
    )
