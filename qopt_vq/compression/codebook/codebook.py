"""A basis with its gains, and the search for rows' codes through the solver interface."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qopt_vq._utils.typing import BitArray, FloatArray, IntArray
from qopt_vq.solvers.batch import QuboBatch, solve_batch
from qopt_vq.solvers.traits import get_traits

# Times the noise variance; a row within its gain's range rarely exceeds this.
OVERLOAD_RATIO = 4


@dataclass(frozen=True)
class Codebook:
    """Rows are offset + gain × basis @ s, with spins s = 2a − 1. The paper's φ is 2 × basis."""

    basis: FloatArray  # (components, basis vectors)
    offset: FloatArray
    gains: FloatArray  # ascending
    noise_variance: float  # in an encoded direction, at a gain of 1
    mean_spins: FloatArray
    gain_per_radius: float = 1.0
    # The threshold between adjacent gains, as a fraction of their logarithmic interval.
    gain_threshold_fraction: float = 0.5


@dataclass(frozen=True)
class CodeSearchResult:
    """Each row's code, with the statistics that training needs."""

    bits: BitArray
    gain_indices: IntArray
    radii: FloatArray  # the norm of each row in the basis's metric
    noise_variances: FloatArray
    squared_errors: FloatArray


@dataclass(frozen=True)
class _Stage:
    bit_slice: slice
    basis: FloatArray
    quadratic: FloatArray
    linear_map: FloatArray
    shift: FloatArray
    ridge: float


def split_into_stages(bit_count: int, stage_bits: int | None) -> list[slice]:
    """Split a code evenly into the minimum number of stages of at most ``stage_bits``."""
    stage_count = -(-bit_count // (stage_bits or bit_count))
    return [
        slice(index * bit_count // stage_count, (index + 1) * bit_count // stage_count)
        for index in range(stage_count)
    ]


class CodeSearcher:
    """Finds codes stage by stage, each on the previous stages' residual (Yoon et al., Eq. 13).

    With ``look_ahead``, a stage discounts the errors that later stages can correct.
    """

    def __init__(self, codebook: Codebook, stage_bits: int | None, look_ahead: bool) -> None:
        self.codebook = codebook
        # Only the projection of a row onto the basis's span affects its code.
        self._span_basis, singular_values, directions = np.linalg.svd(
            codebook.basis, full_matrices=False
        )
        basis, noise_variance = singular_values[:, None] * directions, codebook.noise_variance
        signal_fractions = singular_values**2 / (singular_values**2 + noise_variance)
        self._noise_weights = signal_fractions / max(signal_fractions.sum(), 1e-300)
        self._radius_weights = self._noise_weights / (singular_values**2 + noise_variance)
        self._stages = []
        for bit_slice in split_into_stages(basis.shape[1], stage_bits):
            stage_basis, later_basis = basis[:, bit_slice], basis[:, bit_slice.stop :]
            weighted, residual_variance = (
                stage_basis,
                noise_variance + float(np.sum(later_basis**2)) / len(stage_basis),
            )
            if look_ahead and later_basis.size:
                weighted = np.linalg.solve(
                    np.eye(len(stage_basis)) + later_basis @ later_basis.T / noise_variance,
                    stage_basis,
                )
                residual_variance = noise_variance
            quadratic = 2 * (stage_basis.T @ weighted + weighted.T @ stage_basis)
            shift = stage_basis.sum(axis=1) - later_basis @ codebook.mean_spins[bit_slice.stop :]
            self._stages.append(
                _Stage(
                    bit_slice=bit_slice,
                    basis=stage_basis,
                    quadratic=quadratic,
                    linear_map=-4 * weighted,
                    shift=shift,
                    ridge=4 * residual_variance,
                )
            )

    def compute_radii(self, rows: FloatArray) -> FloatArray:
        return self._project(rows)[1]

    def find_nearest_gains(self, radii: FloatArray, candidate_count: int) -> IntArray:
        """Return gain indices of shape (candidate_count, row_count)."""
        gains, ideal_gains = self.codebook.gains, radii * self.codebook.gain_per_radius
        steps = (
            gains[candidate_count:] / gains[:-candidate_count]
        ) ** self.codebook.gain_threshold_fraction
        first_indices = np.searchsorted(gains[:-candidate_count] * steps, ideal_gains)
        return first_indices + np.arange(candidate_count)[:, None]

    def find_codes(self, rows: FloatArray, solver: Any, candidate_count: int) -> CodeSearchResult:
        """Return each row's best code among its ``candidate_count`` nearest gains."""
        codebook = self.codebook
        projected, radii = self._project(rows)
        candidates = self.find_nearest_gains(radii, min(candidate_count, len(codebook.gains)))
        bits, gain_indices, noise_variance, errors = self._search(projected, candidates, solver)
        # A row with a typical radius may still exceed its gain's range in one direction.
        highest_indices, overloaded = (
            candidates[-1],
            np.arange(len(rows) if get_traits(solver).cheap else 0),
        )
        while len(
            overloaded := overloaded[
                noise_variance[overloaded] > OVERLOAD_RATIO * codebook.noise_variance
            ]
        ):
            overloaded = overloaded[highest_indices[overloaded] + 1 < len(codebook.gains)]
            if not len(overloaded):
                break
            highest_indices[overloaded] += 1
            retried = self._search(projected[overloaded], highest_indices[None, overloaded], solver)
            improved = retried[-1] < errors[overloaded]
            overloaded = overloaded[improved]
            for old, new in zip((bits, gain_indices, noise_variance, errors), retried, strict=True):
                old[overloaded] = new[improved]
        if projected.shape[1] < rows.shape[1]:
            orthogonal = rows - codebook.offset - projected @ self._span_basis.T
            errors += np.einsum("ki,ki->k", orthogonal, orthogonal)
        return CodeSearchResult(bits, gain_indices, radii, noise_variance, errors)

    def compute_squared_errors(
        self, rows: FloatArray, gain_indices: IntArray, solver: Any
    ) -> FloatArray:
        """Return each row's squared error within the basis's span, for the given gains."""
        return self._search(self._project(rows)[0], gain_indices[None], solver)[-1]

    def _search(
        self, projected: FloatArray, gain_indices: IntArray, solver: Any
    ) -> tuple[BitArray, IntArray, FloatArray, FloatArray]:
        """Return the bits, gain index, noise variance and error of each row's best candidate."""
        (candidate_count, row_count), gains = gain_indices.shape, self.codebook.gains[gain_indices]
        residual = (projected / gains[:, :, None]).reshape(candidate_count * row_count, -1)
        stage_codes = []
        for stage in self._stages:
            linear = (residual + stage.shift) @ stage.linear_map
            bits = solve_batch(solver, QuboBatch(stage.quadratic, linear, stage.ridge))
            residual -= bits.astype(float) @ (2 * stage.basis.T)
            residual += stage.basis.sum(axis=1)
            stage_codes.append(bits)
        residual *= residual
        errors = (residual @ np.ones(residual.shape[1])).reshape(
            candidate_count, row_count
        ) * gains**2
        best = errors.argmin(axis=0) * row_count + np.arange(row_count)
        noise_variance = (residual @ self._noise_weights)[best]
        return (
            np.hstack(stage_codes).take(best, axis=0),
            gain_indices.ravel()[best],
            noise_variance,
            errors.ravel()[best],
        )

    def _project(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        projected = rows @ self._span_basis
        projected -= self.codebook.offset @ self._span_basis
        return projected, np.sqrt((projected * projected) @ self._radius_weights)
