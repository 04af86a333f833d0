"""Repair points of a program and descend from them."""

import numpy as np

from qopt_vq._utils.threads import get_thread_count, thread_map
from qopt_vq._utils.typing import Array, FloatArray
from qopt_vq.model.model import Model

from .methods.base import RunLimits
from .methods.chains import iterate_chain_slices
from .move_tables import build_move_tables

#: Descent on wide integers can converge very slowly in a narrow valley, so it ends after the work
#: of moving every variable this many times.
_MAX_PASSES = 20_000
_POINTS_PER_BLOCK = 64  # points that share a thread and a generator


def polish(model: Model, x: Array, seed: int | None) -> FloatArray:
    """Return each row of ``x`` repaired, if that succeeds, and then improved while a move can.

    The variables must be integers with finite bounds, into which the points are first clipped. A
    feasible point stays feasible and gets no worse. The threads do not change the result.
    """
    tables, points = build_move_tables(model), np.clip(x, model.lower, model.upper).astype(float)
    starts = range(0, len(points), _POINTS_PER_BLOCK)
    generators = np.random.default_rng(seed).spawn(len(starts))
    limits = RunLimits(_MAX_PASSES * tables.pass_work)

    def polish_block(start: int) -> None:
        rng = generators[start // _POINTS_PER_BLOCK]
        for point in points[start : start + _POINTS_PER_BLOCK]:
            *_, result = iterate_chain_slices(tables, point, rng, 0.0, limits)
            point[:] = result.x

    list(thread_map(polish_block, starts, min(get_thread_count(), max(len(starts), 1))))
    return points
