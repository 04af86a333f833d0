"""The inner loop of simulated annealing on the CPU, with one read in each SIMD lane.

While many spins flip, each local field is summed when it is needed. Once few do, a dense system
stores its fields and updates them after each flip, which takes far fewer operations.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from qopt_vq._utils.typing import Array, FloatArray

from .jit import kernel
from .simd import (
    LANES,
    find_nonzero_lanes,
    load_lanes,
    multiply_add,
    select_where_below,
    store_lanes,
)

THRESHOLD_COUNT = 2**13  # fits in the L1 cache
#: The mean number of neighbors from which stored fields can be faster.
MIN_STORED_FIELD_DEGREE = 16
#: Fields are stored while a sweep flips at most this fraction of the spins in any lane.
_MAX_FLIPPED_FRACTION = 0.6
_MAX_SCALAR_LANES = 3  # up to this many lanes are updated one by one
_SWEEPS_PER_REFRESH = 256  # after which stored fields are summed again, to discard rounding error


@kernel
def _update_fields(
    fields: FloatArray, neighbors: Array, J: FloatArray, changes: FloatArray, lane_mask: np.uint64
) -> None:
    """Add J · changes to the neighbors' fields. ``lane_mask`` marks the non-zero changes."""
    one, remaining_mask = np.uint64(1), lane_mask
    for _ in range(_MAX_SCALAR_LANES):
        remaining_mask &= remaining_mask - one
    if remaining_mask:
        change_lanes = load_lanes(changes, 0)
        for entry in range(len(J)):
            offset = neighbors[entry] * LANES
            store_lanes(
                fields, offset, multiply_add(J[entry], change_lanes, load_lanes(fields, offset))
            )
        return
    while lane_mask:
        lane = np.uint64(trailing_zeros(lane_mask))  # type: ignore[call-arg]
        change = changes[lane]
        for entry in range(len(J)):
            fields[np.uint64(neighbors[entry]) * np.uint64(LANES) + lane] += J[entry] * change
        lane_mask &= lane_mask - one


@kernel
def run_sweeps(
    state: FloatArray,
    h: FloatArray,
    neighbor_starts: Array,
    neighbors: Array,
    J: FloatArray,
    constraint_starts: Array,
    constraint_indices: Array,
    A: FloatArray,
    curvature: FloatArray,
    targets: FloatArray,
    temperatures: FloatArray,
    thresholds: FloatArray,
    shuffle: bool,
    rng: np.random.Generator,
) -> None:
    """Run one sweep at each temperature.

    ``state`` holds lanes for each spin, then for half the energy change of each spin's last
    proposed flip, for the gradient of each penalty, for each spin's stored field, and for one flip.
    Flipping s changes the energy by 2·(Σ curvature·a² − s·field).
    """
    n, one, two = len(h), np.uint64(1), np.uint64(2)
    delta_offset, gradient_offset = n * LANES, 2 * n * LANES
    for k in range(len(targets)):
        store_lanes(
            state,
            gradient_offset + k * LANES,
            multiply_add(0, load_lanes(state, 0), -curvature[k] * targets[k]),
        )
    self_energy = np.zeros_like(h)
    for j in range(n):
        for entry in range(constraint_starts[j], constraint_starts[j + 1]):
            offset, gradient_step = (
                gradient_offset + constraint_indices[entry] * LANES,
                curvature[constraint_indices[entry]] * A[entry],
            )
            store_lanes(
                state,
                offset,
                multiply_add(
                    gradient_step, load_lanes(state, j * LANES), load_lanes(state, offset)
                ),
            )
            self_energy[j] += gradient_step * A[entry]

    fields = state[gradient_offset + len(targets) * LANES :]
    changes = fields[n * LANES :]
    is_dense, stores_fields, flipped_count = len(J) >= MIN_STORED_FIELD_DEGREE * n, False, n
    for sweep, temperature in enumerate(temperatures):
        is_refresh_due = not stores_fields or sweep % _SWEEPS_PER_REFRESH == 0
        stores_fields = is_dense and flipped_count <= _MAX_FLIPPED_FRACTION * n
        if stores_fields and is_refresh_due:
            for j in range(n):
                field = multiply_add(0, load_lanes(state, 0), h[j])
                for entry in range(neighbor_starts[j], neighbor_starts[j + 1]):
                    field = multiply_add(
                        J[entry], load_lanes(state, neighbors[entry] * LANES), field
                    )
                store_lanes(fields, j * LANES, field)
        flipped_count = 0
        # The largest threshold represents the entire tail, so it is redrawn.
        thresholds[LANES] = np.log(THRESHOLD_COUNT / (1 - rng.random()))
        for visit in range(n):
            i = np.uint32(np.int64(rng.random() * n) if shuffle else visit)
            threshold = load_lanes(thresholds, np.int64(rng.random() * THRESHOLD_COUNT))
            spin = load_lanes(state, i * LANES)
            # Two accumulators, since each addition depends on the previous one.
            even_sum, odd_sum = multiply_add(0, spin, h[i]), multiply_add(0, spin, 0)
            entry, end = neighbor_starts[i], neighbor_starts[i + one]
            if stores_fields:
                even_sum, entry = load_lanes(fields, i * LANES), end
            while entry + one < end:
                even_sum = multiply_add(
                    J[entry], load_lanes(state, neighbors[entry] * LANES), even_sum
                )
                odd_sum = multiply_add(
                    J[entry + one], load_lanes(state, neighbors[entry + one] * LANES), odd_sum
                )
                entry += two
            if entry < end:
                even_sum = multiply_add(
                    J[entry], load_lanes(state, neighbors[entry] * LANES), even_sum
                )
            for entry in range(constraint_starts[i], constraint_starts[i + one]):
                odd_sum = multiply_add(
                    A[entry],
                    load_lanes(state, gradient_offset + constraint_indices[entry] * LANES),
                    odd_sum,
                )

            flipped = multiply_add(-1, spin, 0)
            half_delta = multiply_add(multiply_add(1, even_sum, odd_sum), flipped, self_energy[i])
            change = select_where_below(
                multiply_add(-temperature / 2, threshold, half_delta), 0, flipped
            )
            if sweep == len(temperatures) - 1:
                store_lanes(state, delta_offset + np.int64(i) * LANES, half_delta)
            store_lanes(state, i * LANES, multiply_add(2, change, spin))
            lane_mask = find_nonzero_lanes(change) if is_dense else np.uint64(0)
            if lane_mask != 0:
                flipped_count += 1
                if stores_fields:
                    start = neighbor_starts[i]
                    store_lanes(changes, 0, multiply_add(2, change, 0))
                    _update_fields(fields, neighbors[start:end], J[start:end], changes, lane_mask)
            for entry in range(constraint_starts[i], constraint_starts[i + one]):
                offset, gradient_step = (
                    gradient_offset + constraint_indices[entry] * LANES,
                    curvature[constraint_indices[entry]] * A[entry],
                )
                store_lanes(
                    state,
                    offset,
                    multiply_add(gradient_step + gradient_step, change, load_lanes(state, offset)),
                )
