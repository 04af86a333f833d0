"""Simulated annealing of a polynomial's own bits, 64 reads at once."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from qopt_vq._utils.typing import Array, FloatArray

from .annealing import TERMS_PER_SPIN, THRESHOLD_COUNT, CpuAnnealingKernel, SweepFunction
from .jit import inline_kernel, kernel
from .simd import (
    LANES,
    add_lanes,
    allocate_aligned_zeros,
    and_lanes,
    convert_lanes,
    load_lanes,
    multiply_add,
    select_where_below,
    store_lanes,
    xor_lanes,
)

_CHUNK_SIZE = 3  # factors that are combined without a loop
_MAX_GROUP_SIZE = 127  # a group's terms are counted in int8


@dataclass(frozen=True)
class PolynomialSystem:
    """A polynomial of bits, arranged by variable.

    Setting bit i changes the energy by 2·(h[i] + Σ weight·count), summed over its groups. A group
    has terms of one weight, and counts those whose other bits are all 1, or in the spin form have
    odd parity. Counting in bytes is several times faster than multiplying floats.

    Attributes:
        group_starts: the first group of each variable, followed by the group count.
        term_widths: the entries of ``factors`` per term of each group.
        factor_ends: the end of each group's entries in ``factors``.
        factors: bit indices, padded to whole chunks with the index of a neutral extra bit.
        max_rms_field: the largest root mean square of half a flip's energy change, for random bits.
    """

    h: FloatArray
    weights: FloatArray
    group_starts: Array
    term_widths: Array
    factor_ends: Array
    factors: Array
    is_spin: bool
    max_rms_field: float

    @classmethod
    def from_terms(
        cls, variable_count: int, terms: Array, coefficients: FloatArray, *, is_spin: bool
    ) -> Self:
        """Arrange terms, given as rows of indices padded with −1, in bits a or spins 1 − 2a."""
        term, position = np.nonzero(terms >= 0)
        variable, values = terms[term, position], coefficients[term]
        other_counts = np.bincount(term)[term] - 1
        is_linear = other_counts == 0
        if is_spin:
            h, weights = -np.bincount(variable, values, variable_count), 2 * values
            squared_fields = np.bincount(variable, values**2, variable_count)
        else:
            h, weights = np.bincount(variable, values * is_linear, variable_count) / 2, values / 2
            probabilities = 0.5**other_counts
            squared_fields = np.bincount(variable, weights * probabilities, variable_count) ** 2
            variances = weights**2 * probabilities * (1 - probabilities)
            squared_fields += np.bincount(variable, variances, variable_count)

        widths = -(-other_counts // _CHUNK_SIZE) * _CHUNK_SIZE
        order = np.lexsort((weights, widths, variable))
        order = order[~is_linear[order]]
        term, position, variable, weights, widths = (
            array[order] for array in (term, position, variable, weights, widths)
        )
        entry, ends = np.arange(len(order)), widths.cumsum()
        owner = entry.repeat(widths)
        column = np.arange(len(owner)) - (ends - widths)[owner]
        column += column >= position[owner]
        factors = np.pad(terms, ((0, 0), (0, _CHUNK_SIZE)), constant_values=-1)[term[owner], column]

        is_new_key = np.diff([variable, widths, weights], prepend=np.nan).any(axis=0)
        ranks = entry - np.maximum.accumulate(entry * is_new_key)
        first_entries = np.flatnonzero(ranks % _MAX_GROUP_SIZE == 0)
        group_starts = variable[first_entries].searchsorted(np.arange(variable_count + 1))
        return cls(
            h=h,
            weights=weights[first_entries],
            # Unsigned indices avoid numba's check for negative indices.
            group_starts=group_starts.astype(np.uint64),
            term_widths=widths[first_entries].astype(np.uint64),
            factor_ends=np.append((ends - widths)[first_entries], len(owner))[1:].astype(np.uint64),
            factors=np.where(factors < 0, variable_count, factors).astype(np.uint32),
            is_spin=is_spin,
            max_rms_field=float(np.sqrt(squared_fields.max(initial=0))),
        )

    @property
    def sweep_cost(self) -> int:
        """The work of one sweep, in units of a quadratic model's terms."""
        return (
            len(self.factors) // _CHUNK_SIZE + 2 * len(self.weights) + TERMS_PER_SPIN * len(self.h)
        )

    @property
    def expanded_sweep_cost(self) -> int:
        """Equal to ``sweep_cost``, since a polynomial has no unexpanded squares."""
        return self.sweep_cost

    def estimate_initial_temperature(self) -> float:
        """Return a temperature at which all bits flip."""
        return self.max_rms_field or 1.0


class CpuPolynomialKernel(CpuAnnealingKernel):
    """Anneals a ``PolynomialSystem``. In its initial and final spins, +1 is the bit 1."""

    def _compute_scale(self, system: Any) -> float:
        return float(np.abs(np.r_[system.h, system.weights]).max(initial=0)) or 1.0

    def _bind_sweeps(self, system: Any, scale: float, float_type: Any) -> tuple[SweepFunction, int]:
        arrays = (
            (system.h / scale).astype(float_type),
            (system.weights / scale).astype(float_type),
            system.group_starts,
            system.term_widths,
            system.factor_ends,
            system.factors * np.uint32(LANES),
            system.is_spin,
        )

        def run_sweeps(state: FloatArray, *arguments: Any) -> None:
            size = len(system.h) * LANES
            bits = allocate_aligned_zeros(len(system.h) + 1, np.int8)
            bits[:size], bits[size:] = state[:size] > 0, not system.is_spin
            _run_sweeps(state, bits, *arrays, *arguments)

        return run_sweeps, 0


CPU_POLYNOMIAL_KERNEL = CpuPolynomialKernel()


@inline_kernel
def _combine(first: Any, second: Any, is_spin: bool) -> Any:
    return xor_lanes(first, second) if is_spin else and_lanes(first, second)


@inline_kernel
def _combine_chunk(bits: Array, offsets: Array, entry: Any, is_spin: bool) -> Any:
    """Return the product of the three factors from ``entry`` on, as a bit in each lane."""
    pair = _combine(
        load_lanes(bits, offsets[entry]), load_lanes(bits, offsets[entry + np.uint64(1)]), is_spin
    )
    return _combine(pair, load_lanes(bits, offsets[entry + np.uint64(2)]), is_spin)


@kernel
def _run_sweeps(
    state: FloatArray,
    bits: Array,
    h: FloatArray,
    weights: FloatArray,
    group_starts: Array,
    term_widths: Array,
    factor_ends: Array,
    offsets: Array,
    is_spin: bool,
    temperatures: FloatArray,
    thresholds: FloatArray,
    shuffle: bool,
    rng: np.random.Generator,
) -> None:
    """Run one sweep at each temperature.

    ``state`` holds lanes for each spin, and then for half the energy change of each spin's last
    proposed flip. ``bits`` holds the same spins as bytes, which ``offsets`` index.
    """
    n, one, chunk_size = len(h), np.uint64(1), np.uint64(_CHUNK_SIZE)
    zeros = xor_lanes(load_lanes(bits, 0), load_lanes(bits, 0))
    for sweep, temperature in enumerate(temperatures):
        # The largest threshold represents the entire tail, so it is redrawn.
        thresholds[LANES] = np.log(THRESHOLD_COUNT / (1 - rng.random()))
        for visit in range(n):
            i = np.uint32(np.int64(rng.random() * n) if shuffle else visit)
            threshold = load_lanes(thresholds, np.int64(rng.random() * THRESHOLD_COUNT))
            field = multiply_add(0, convert_lanes(zeros, state), h[i])
            for group in range(group_starts[i], group_starts[i + one]):
                entry = factor_ends[group - one] if group else np.uint64(0)
                count, end, width = zeros, factor_ends[group], term_widths[group]
                while entry < end:
                    product, term_end = _combine_chunk(bits, offsets, entry, is_spin), entry + width
                    entry += chunk_size
                    while entry < term_end:
                        chunk = _combine_chunk(bits, offsets, entry, is_spin)
                        product = _combine(product, chunk, is_spin)
                        entry += chunk_size
                    count = add_lanes(count, product)
                field = multiply_add(weights[group], convert_lanes(count, state), field)

            spin = load_lanes(state, i * LANES)
            flipped = multiply_add(-1, spin, 0)
            half_delta = multiply_add(field, flipped, 0)
            change = select_where_below(
                multiply_add(-temperature / 2, threshold, half_delta), 0, flipped
            )
            spin = multiply_add(2, change, spin)
            store_lanes(state, i * LANES, spin)
            store_lanes(bits, i * LANES, convert_lanes(multiply_add(0.5, spin, 0.5), bits))
            if sweep == len(temperatures) - 1:
                store_lanes(state, (n + np.int64(i)) * LANES, half_delta)
