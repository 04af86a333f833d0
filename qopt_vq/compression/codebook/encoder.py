"""Encoding of rows into the codes of a given decoder."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from qopt_vq._utils.rate_distortion import compute_water_level
from qopt_vq._utils.threads import thread_map
from qopt_vq._utils.typing import Array, BitArray, FloatArray, IntArray
from qopt_vq.compression.archive.decoder import AUTOREGRESSIVE_PERIOD, Decoder
from qopt_vq.compression.archive.predictor import SparsePredictor
from qopt_vq.compression.archive.pretrained import BASIS_FRACTION_BITS
from qopt_vq.compression.arrays.scaler import Scaler, round_mantissa

from .codebook import Codebook, CodeSearcher
from .gains import GAIN_DENOMINATOR, make_pretrained_codebook
from .prediction import build_analysis_matrix
from .recipe import TrainingSettings, get_solver_thread_count
from .training import MIN_NOISE_VARIANCE, TRAINED_LOSS_FACTOR
from .whitening import ComponentTransform

SOLVER_BATCH_SIZE = 2048  # codes per solver call
# Rows of a Markov chain that are searched sequentially. A trained basis justifies more calls.
PRETRAINED_SEQUENCE_ROWS, TRAINED_SEQUENCE_ROWS = 64, 256
MAX_COMPONENT_MAGNITUDE = (
    1e6  # in standard deviations; larger values overflow float32 in the search
)


@dataclass(frozen=True)
class Encoder:
    """Encodes finite rows for ``decoder``, with one searcher per component group."""

    decoder: Decoder
    scaler: Scaler
    component_transform: ComponentTransform
    searchers: list[CodeSearcher]
    solver: Any
    gain_candidate_count: int

    @property
    def _sequence_rows(self) -> int:
        return (
            TRAINED_SEQUENCE_ROWS
            if self.decoder.groups[0].pretrained_shift is None
            else PRETRAINED_SEQUENCE_ROWS
        )

    def compute_components(self, values: Array) -> FloatArray:
        standardized = np.clip(self.scaler(values), -1e100, 1e100)
        return np.clip(
            self.component_transform.project(standardized),
            -MAX_COMPONENT_MAGNITUDE,
            MAX_COMPONENT_MAGNITUDE,
        )

    def encode(self, values: Array) -> BitArray:
        """Return packed codes, of shape (rows, bytes)."""
        batch_size = -(
            -SOLVER_BATCH_SIZE // max(group.subvector_count for group in self.decoder.groups)
        )
        # A search takes one row of each sequence, so a batch needs many sequences.
        if self.decoder.autoregressive_coefficient:
            batch_size = self._sequence_rows * -(-batch_size // 8)

        def encode_batch(start: int) -> BitArray:
            if self.decoder.autoregressive_coefficient:
                return self._encode_autoregressive(
                    values[max(start - 1, 0) : start + batch_size], start > 0
                )
            return np.packbits(
                self._search(self.compute_components(values[start : start + batch_size])), axis=1
            )

        starts = range(0, len(values), batch_size)
        threads = max(1, min(get_solver_thread_count(self.solver), len(starts)))
        empty_codes = np.zeros((0, -(-self.decoder.bits // 8)), np.uint8)
        return np.concatenate([empty_codes, *thread_map(encode_batch, starts, threads)])

    def _encode_autoregressive(self, values: Array, has_previous_row: bool) -> BitArray:
        """Encode a chain's rows. With ``has_previous_row``, the first only predicts the second.

        A row is predicted from the previous decoded row, so errors do not accumulate. Sequences are
        searched in parallel, so each starts from an original row, whose error then decays.
        """
        components, sequence_rows = self.compute_components(values), self._sequence_rows
        components = components if has_previous_row else np.vstack([0 * components[:1], components])
        decoded, components = components[::sequence_rows], components[1:]
        bits = np.empty((len(components), self.decoder.bits), np.uint8)
        for offset in range(min(sequence_rows, len(components))):
            rows = components[offset::sequence_rows]
            residual = (
                rows
                - self.decoder.autoregressive_coefficient
                / AUTOREGRESSIVE_PERIOD
                * decoded[: len(rows)]
            )
            bits[offset::sequence_rows] = self._search(residual)
            decoded = rows - residual
        return np.packbits(bits, axis=1)

    def _search(self, components: FloatArray) -> BitArray:
        """Return the rows' bits. With autoregression, ``components`` becomes the residual."""
        start, group_codes = 0, []
        for group, searcher in zip(self.decoder.groups, self.searchers, strict=True):
            group_components = components[
                :, start : start + len(group.basis) * group.subvector_count
            ]
            result = searcher.find_codes(
                group_components.reshape(-1, len(group.basis)),
                self.solver,
                self.gain_candidate_count,
            )
            gain_bits = np.unpackbits(result.gain_indices.astype(np.uint8)[:, None], axis=1)
            codes = np.hstack([result.bits, gain_bits[:, 8 - group.gain_bits :]])
            group_codes.append(codes.reshape(len(components), -1))
            if self.decoder.autoregressive_coefficient:
                codebook = searcher.codebook
                unscaled = (2.0 * result.bits - 1) @ codebook.basis.T
                group_components -= (codebook.gains[result.gain_indices, None] * unscaled).reshape(
                    group_components.shape
                )
            start += group_components.shape[1]
        return np.hstack(group_codes)


def build_encoder(decoder: Decoder, values: Array, settings: TrainingSettings) -> Encoder:
    """Return an encoder for a stored ``decoder`` and new rows like ``values``."""
    pretrained_shift = decoder.groups[0].pretrained_shift
    # Any unit gives the same codes. This one scales the components to about 1.
    unit = max(float(np.linalg.norm(group.basis, 2)) for group in decoder.groups) or 1.0
    gain_unit = 1
    if pretrained_shift is not None:
        unit, gain_unit = 2.0 ** (BASIS_FRACTION_BITS - pretrained_shift), GAIN_DENOMINATOR
    max_vector_count = max(group.basis.shape[1] for group in decoder.groups)
    budget = settings.choose_search_budget(
        len(values), decoder.bits, max_vector_count, 1, is_trained=pretrained_shift is None
    )
    searchers = []
    for group in decoder.groups:
        basis, gains = group.basis / unit, group.gains.astype(float) / gain_unit
        subvector_size, vector_count = basis.shape
        if pretrained_shift is None:
            variances = np.maximum(linalg.svdvals(basis) ** 2, MIN_NOISE_VARIANCE)
            noise_variance = max(
                TRAINED_LOSS_FACTOR * compute_water_level(variances, vector_count),
                MIN_NOISE_VARIANCE,
            )
            codebook = Codebook(
                basis=basis,
                offset=np.zeros(subvector_size),
                gains=gains,
                noise_variance=noise_variance,
                mean_spins=np.zeros(vector_count),
            )
        else:
            codebook = make_pretrained_codebook(basis, gains)
        searchers.append(CodeSearcher(codebook, budget.stage_bits, settings.recipe.joint))
    analysis_matrix = None
    if isinstance(decoder.transform, SparsePredictor):
        analysis_matrix = build_analysis_matrix(decoder.transform)
    elif decoder.transform is not None:
        analysis_matrix = _compute_left_inverse(decoder.transform).T
    scaler = Scaler(decoder.mean, decoder.scale * (unit * gain_unit))
    component_transform = ComponentTransform(analysis_matrix)
    return Encoder(
        decoder,
        scaler,
        component_transform,
        searchers,
        solver=budget.encoding_solver,
        gain_candidate_count=budget.encoding_gain_candidates,
    )


def extract_coordinates(decoder: Decoder, values: Array) -> tuple[Scaler, ComponentTransform]:
    """Return the scaler and transform of a dense ``decoder``, normalized to ``values``."""
    assert isinstance(decoder.transform, np.ndarray)
    scaler, inverse = (
        Scaler(decoder.mean, decoder.scale),
        _compute_left_inverse(decoder.transform).T,
    )
    rms = float(round_mantissa(np.sqrt(np.mean((scaler(values) @ inverse) ** 2)), 10))
    return scaler, ComponentTransform(inverse / rms, decoder.transform, steps=rms, resolution=1.0)


def _compute_left_inverse(transform: IntArray) -> FloatArray:
    """Return the pseudo-inverse. Sorting the rows keeps QR accurate for any row scales."""
    order, nonzero_columns = (
        np.argsort(-np.abs(transform).max(axis=1)),
        np.flatnonzero(transform.any(axis=0)),
    )
    q, r, pivots = linalg.qr(
        1.0 * transform[np.ix_(order, nonzero_columns)], mode="economic", pivoting=True
    )
    inverse = np.zeros(transform.T.shape)
    inverse[np.ix_(nonzero_columns[pivots], order)] = linalg.solve_triangular(r, q.T)
    return inverse
