"""Fitting of an encoder to a sample of rows: training its bases, and quantizing them."""

from dataclasses import replace

import numpy as np

from qopt_vq._utils.rate_distortion import compute_water_level, count_active_components
from qopt_vq._utils.threads import thread_map
from qopt_vq._utils.typing import FloatArray, IntArray
from qopt_vq.compression.archive.decoder import AUTOREGRESSIVE_PERIOD, Decoder
from qopt_vq.compression.archive.lookup_table import ComponentGroup
from qopt_vq.compression.archive.pretrained import (
    BASIS_FRACTION_BITS,
    MAX_BITS_PER_COMPONENT,
    MAX_SUBVECTOR_SIZE,
    load_pretrained_basis,
)
from qopt_vq.compression.arrays.protected_directions import MAX_DENSE_COLUMNS
from qopt_vq.compression.arrays.scaler import Scaler, round_mantissa

from .codebook import Codebook, CodeSearcher
from .encoder import Encoder
from .gains import GAIN_DENOMINATOR, fit_pretrained_codebook
from .grouping import (
    MAX_GROUP_BITS,
    MAX_ROUNDING_LOSS,
    Grouping,
    allocate_proportionally,
    group_principal_components,
    group_whitened_components,
)
from .recipe import SearchBudget, get_solver_thread_count
from .training import MIN_NOISE_VARIANCE, TRAINED_LOSS_FACTOR, CodebookTrainer
from .whitening import ComponentTransform

# Bits per component, below which a trained basis is clearly better.
MIN_PRETRAINED_RATE = 2.5
# In 64ths; with more, the error at the start of a sequence decays too slowly.
MAX_AUTOREGRESSIVE_COEFFICIENT = 60
# Of the variance; below it, prediction saves at least 0.25 bits per value.
MAX_INNOVATION_FRACTION = 0.7


class EncoderFitter:
    """Fits encoders of any code length to one sample of standardized rows in original order.

    Args:
        whitening: the transform to whitened components, or None to minimize Q².
        row_count: the number of rows that will be encoded, or None if unknown.
    """

    def __init__(
        self,
        scaler: Scaler,
        standardized: FloatArray,
        whitening: ComponentTransform | None,
        row_count: int | None,
        trainer: CodebookTrainer,
        seed: int,
    ) -> None:
        self._scaler, self._whitening, self._row_count = scaler, whitening, row_count
        self._trainer, self._seed = trainer, seed
        # The last grouping that was trained without a warm start.
        self._initial_grouping: Grouping | None = None
        self._codebooks: list[Codebook] = []
        components = whitening.project(standardized) if whitening else standardized
        self.autoregressive_coefficient = (
            _estimate_autoregressive_coefficient(components)
            if row_count and trainer.settings.has_default_recipe
            else 0
        )
        if self.autoregressive_coefficient:
            components = np.vstack(
                [
                    components[:1],
                    components[1:]
                    - self.autoregressive_coefficient / AUTOREGRESSIVE_PERIOD * components[:-1],
                ]
            )
        self._shuffled_rows = components[np.random.default_rng(seed).permutation(len(components))]
        self.subvector_count = -(-components.shape[1] // MAX_SUBVECTOR_SIZE) if whitening else 1
        if whitening:
            self.variances = np.full(
                components.shape[1], np.einsum("ki,ki->", components, components) / components.size
            )
            return
        self._principal_axes: FloatArray
        if components.shape[1] <= MAX_DENSE_COLUMNS:
            variances, axes = np.linalg.eigh(components.T @ components / len(components))
            variances, self._principal_axes = variances[::-1], axes[:, ::-1]
        else:
            self._principal_axes, singular_values, _ = np.linalg.svd(
                self._shuffled_rows[:MAX_DENSE_COLUMNS].T, full_matrices=False
            )
            variances = singular_values**2 / min(len(components), MAX_DENSE_COLUMNS)
        self.variances = np.maximum(variances, MIN_NOISE_VARIANCE**2 * (variances[0] or 1.0))

    def count_active_components(self, code_bits: int) -> int:
        """Return the number of components that are allocated any of ``code_bits``."""
        return count_active_components(self.variances, code_bits)

    def uses_pretrained_basis(self, code_bits: int) -> bool:
        rate = code_bits / len(self.variances)
        is_suitable = self._whitening is not None and rate >= MIN_PRETRAINED_RATE
        return is_suitable and self._trainer.settings.allows_pretrained_basis

    def choose_search_budget(self, code_bits: int) -> SearchBudget:
        settings, is_trained = self._trainer.settings, not self.uses_pretrained_basis(code_bits)
        return settings.choose_search_budget(
            self._row_count,
            code_bits,
            max(1, code_bits // self.subvector_count),
            self.subvector_count,
            is_trained,
        )

    def fit(self, code_bits: int) -> Encoder:
        budget = self.choose_search_budget(code_bits)
        if self.uses_pretrained_basis(code_bits):
            grouping = self._group_components(code_bits)
            group_rows = self._split_into_subvectors(grouping, len(self._shuffled_rows))
            codebooks = [
                fit_pretrained_codebook(subvectors, bits, self._trainer.extrapolate_tail)
                for subvectors, bits in zip(group_rows, grouping.subvector_bits, strict=True)
            ]
            # A basis that continues the pretrained one is stored, like a trained basis.
            is_pretrained = all(
                codebook.basis.shape[1] <= MAX_BITS_PER_COMPONENT * len(codebook.basis)
                for codebook in codebooks
            )
            return self._quantize_encoder(codebooks, grouping, budget, is_pretrained)
        warm_grouping = self._get_warm_start_grouping(code_bits)
        grouping = warm_grouping or self._group_components(code_bits)
        if not warm_grouping:
            self._initial_grouping, self._codebooks = grouping, []
        group_rows = self._split_into_subvectors(grouping, budget.training_row_count)
        self._trainer.encodes_entire_rows = (
            len(group_rows) == 1 and not self.autoregressive_coefficient
        )

        def train_group(group_index: int) -> Codebook:
            initial_codebook = self._codebooks[group_index] if self._codebooks else None
            return self._trainer.train(
                group_rows[group_index],
                grouping.subvector_bits[group_index],
                budget,
                self._seed + group_index,
                initial_codebook,
            )

        first_codebook = train_group(0)  # first, as it sets the gain bits for the others
        threads = get_solver_thread_count(budget.training_solver) if len(group_rows) > 2 else 1
        self._codebooks = [
            first_codebook,
            *thread_map(train_group, range(1, len(group_rows)), threads),
        ]
        return self._quantize_encoder(self._codebooks, grouping, budget, is_pretrained=False)

    def _group_components(self, code_bits: int) -> Grouping:
        if self._whitening:
            return group_whitened_components(
                self._whitening, len(self.variances), self.subvector_count, code_bits
            )
        return group_principal_components(self.variances, self._principal_axes, code_bits)

    def _split_into_subvectors(self, grouping: Grouping, row_count: int) -> list[FloatArray]:
        """Return each group's subvectors from the first ``row_count`` rows of the sample."""
        components = self._shuffled_rows[:row_count]
        # The prediction includes the previous row's error.
        if self.autoregressive_coefficient and not self._whitening:
            water_variance = TRAINED_LOSS_FACTOR * compute_water_level(
                self.variances, grouping.total_bits
            )
            stationary_variances = self.variances / (
                1 - (self.autoregressive_coefficient / AUTOREGRESSIVE_PERIOD) ** 2
            )
            noise = np.random.default_rng(self._seed).normal(
                size=(len(components), len(stationary_variances))
            )
            components = (
                components
                + noise
                * np.sqrt(np.minimum(water_variance, stationary_variances - self.variances))
                @ self._principal_axes.T
            )
        if not self._whitening:
            components = grouping.component_transform.project(components)
        group_rows = np.split(
            components,
            np.cumsum(np.multiply(grouping.subvector_sizes, grouping.subvector_counts))[:-1],
            axis=1,
        )
        return [
            np.ascontiguousarray(subvectors).reshape(-1, size)
            for subvectors, size in zip(group_rows, grouping.subvector_sizes, strict=True)
        ]

    def _get_warm_start_grouping(self, code_bits: int) -> Grouping | None:
        """Return the last grouping with ``code_bits``, or None if it is a poor warm start."""
        if self._initial_grouping is None:
            return None
        bits = np.array(self._initial_grouping.subvector_bits)
        total = bits @ self._initial_grouping.subvector_counts
        # A short code is fast to retrain, and a length change above 1/8 needs different vectors.
        if bits.min() < MAX_GROUP_BITS / 4 or abs(code_bits - total) > total / 8:
            return None
        if self._whitening:
            return self._group_components(code_bits)
        return replace(
            self._initial_grouping,
            subvector_bits=allocate_proportionally(code_bits, bits).tolist(),
        )

    def _quantize_encoder(
        self,
        codebooks: list[Codebook],
        grouping: Grouping,
        budget: SearchBudget,
        is_pretrained: bool,
    ) -> Encoder:
        """Round the bases to integers before the final search, which compensates for it."""
        settings, scaler, component_transform = (
            self._trainer.settings,
            self._scaler,
            grouping.component_transform,
        )
        active_component_count = self.count_active_components(grouping.total_bits)
        # Rounding n vectors to a step adds n·step²/12 to the error variance of each component.
        step = min(
            np.sqrt(12 * MAX_ROUNDING_LOSS * codebook.noise_variance / codebook.basis.shape[1])
            for codebook in codebooks
        )
        step *= np.sqrt(
            min(
                1,
                active_component_count
                / np.dot(grouping.subvector_sizes, grouping.subvector_counts),
            )
        )
        step, shift = float(round_mantissa(np.array(step), 3)), None
        if is_pretrained:  # a pretrained basis is not stored, so its step can be finer
            shift = int(np.clip(np.log2(step) + BASIS_FRACTION_BITS - 0.5, 0, BASIS_FRACTION_BITS))
            step = 2.0 ** (shift - BASIS_FRACTION_BITS)
        max_entry = np.inf if settings.bound is None else settings.bound / 2 // step
        groups, searchers = [], []
        for codebook, subvector_count in zip(codebooks, grouping.subvector_counts, strict=True):
            basis: IntArray
            if shift is None:
                basis = np.clip(np.rint(codebook.basis / step), -max_entry, max_entry).astype(
                    np.int64
                )
            else:
                basis = load_pretrained_basis(len(codebook.basis), codebook.basis.shape[1], shift)
            gains = np.maximum(np.rint(codebook.gains * GAIN_DENOMINATOR), 1)
            groups.append(ComponentGroup(basis, gains.astype(np.float32), subvector_count, shift))
            rounded = replace(
                codebook,
                basis=basis * step,
                gains=gains / GAIN_DENOMINATOR,
                offset=0 * codebook.offset,
            )
            searchers.append(CodeSearcher(rounded, budget.stage_bits, settings.recipe.joint))

        scale = scaler.scale * component_transform.steps * (step / GAIN_DENOMINATOR)
        # A product of short mantissas may round to just below the exact value.
        if self._whitening:
            scale = round_mantissa(scale * (1 + 1e-12), 16)
        decoder = Decoder(
            scaler.mean,
            scale,
            groups,
            component_transform.transform,
            self.autoregressive_coefficient,
        )
        mean = scaler.mean
        if not (is_pretrained or self.autoregressive_coefficient):
            offsets = [
                np.tile(codebook.offset, subvector_count)
                for codebook, subvector_count in zip(
                    codebooks, grouping.subvector_counts, strict=True
                )
            ]
            mean = (
                mean
                + GAIN_DENOMINATOR
                * scale
                * decoder.apply_transform(np.concatenate(offsets)[None] / step)[0]
            )
        # The codes compensate for a rounded mean, if its error is small relative to the data's
        # spread.
        mean_tolerance = (
            scaler.scale * component_transform.resolution / 16
            if self._whitening
            else GAIN_DENOMINATOR * scale
        )
        if self._whitening or component_transform.transform is None:
            mean_step = np.ldexp(0.25, np.frexp(mean_tolerance)[1])
            mean = np.rint(mean / mean_step) * mean_step
        decoder, scaler = replace(decoder, mean=mean), replace(scaler, mean=mean)
        return Encoder(
            decoder,
            scaler,
            component_transform,
            searchers,
            solver=budget.encoding_solver,
            gain_candidate_count=budget.encoding_gain_candidates,
        )


def _estimate_autoregressive_coefficient(components: FloatArray) -> int:
    """Return the AR(1) coefficient in 64ths, or 0 if prediction would save few bits."""
    if len(components) < 2 * AUTOREGRESSIVE_PERIOD:
        return 0
    coefficient = np.einsum("ki,ki->", components[1:], components[:-1]) / np.einsum(
        "ki,ki->", components, components
    )
    return (
        min(round(coefficient * AUTOREGRESSIVE_PERIOD), MAX_AUTOREGRESSIVE_COEFFICIENT)
        if coefficient > np.sqrt(1 - MAX_INNOVATION_FRACTION)
        else 0
    )
