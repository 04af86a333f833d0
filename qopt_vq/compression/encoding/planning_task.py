"""The input and the output of planning an encoder for one group of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from qopt_vq._utils.typing import Array, BoolArray
from qopt_vq.compression.archive.part import PartDecoder
from qopt_vq.compression.codebook.whitening import Refinement
from qopt_vq.compression.metrics.distortion import Losses
from qopt_vq.compression.metrics.guarantee import SECONDARY_LOSS_FACTOR
from qopt_vq.compression.metrics.tails import ErrorLimit
from qopt_vq.compression.preprocessing.row_group import RowGroup
from qopt_vq.compression.preprocessing.transforms import ResolvedTail
from qopt_vq.compression.structure.row_structure import RowStructure

from .options import CompressionOptions
from .part_encoder import PartEncoder

RANK_MARGIN = 0.9  # of the limit, since the sample's ranks approximate those of all rows
STABLE_RANK_ROWS = 200  # with fewer, appends change the rank loss randomly, so it needs a margin
LAST_HALF_MARGIN = 0.6  # of the limit, since appends move the last half
CHAIN_MARGIN = 0.3  # the same for autocorrelated rows, whose variance changes far more


@dataclass(frozen=True)
class EncodingPlan:
    """An encoder for a code length, with its results on the sample.

    ``total_bits`` estimates the size of the entire group.
    """

    code_length: int
    encoder: PartEncoder
    codes: Array | None = None
    loss: float = 0.0
    losses: Losses | None = None
    total_bits: float = 0.0
    escape_fraction: float = 0.0  # of the rows, which are stored exactly as outliers


@dataclass(frozen=True)
class PlanningTask:
    """A group of rows to plan an encoder for.

    Attributes:
        kept_mask: the sample's rows that are stored exactly for the bias correction.
        last_half_mask: the sample's rows in the last half of the group.
        reusable: whether the encoder will also encode unknown rows, so that the training effort
            cannot depend on the row count.
        on_epoch: called after each training epoch.
        refinements: the combinations of columns that need less error than the target implies.
        resolved_tails: the tails in which their own column needs a small error.
        error_limits: limits on single rows, for tails whose loss comes from a few of them.
        allows_transforms: False if a transform would distort the directions of ``refinements``.
    """

    group: RowGroup
    kept_mask: BoolArray
    last_half_mask: BoolArray
    options: CompressionOptions
    reusable: bool = False
    on_epoch: Callable[[], object] = lambda: None
    refinements: Sequence[Refinement] = ()
    resolved_tails: Sequence[ResolvedTail] = ()
    error_limits: Sequence[ErrorLimit] = ()
    allows_transforms: bool = True

    @property
    def enforces_guarantee(self) -> bool:
        """Whether the entire guarantee is enforced. Reusable codes protect only the directions."""
        return self.options.target.enforces_guarantee and not self.reusable

    @property
    def structure(self) -> RowStructure | None:
        """The constraints and equalities to preserve, or None if they are not enforced."""
        return self.group.structure if self.enforces_guarantee else None

    def compute_loss(self, losses: Losses, part: PartDecoder) -> float:
        """Return the loss that must not exceed the target's value."""
        if self.enforces_guarantee:
            small_group_factor = min(1, (self.group.row_count / STABLE_RANK_ROWS) ** 0.5)
            rank_loss = float(losses.rank_losses.max()) / RANK_MARGIN / small_group_factor
            margin = (
                CHAIN_MARGIN
                if part.decoder and part.decoder.autoregressive_coefficient
                else LAST_HALF_MARGIN
            )
            return max(
                losses.direction, max(losses.last_half / margin, rank_loss) / SECONDARY_LOSS_FACTOR
            )
        return {"max_loss": losses.direction, "q2": losses.q2, "bits": 0.0}[
            self.options.target.name
        ]
