"""The validated options of a compression."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from qopt_vq._utils.typing import IntArray
from qopt_vq._utils.validation import check_count, check_fraction
from qopt_vq.compression.archive.error_statistics import DEFAULT_MAX_LOSS
from qopt_vq.compression.codebook.encoder_factory import MAX_BITS_PER_VALUE
from qopt_vq.compression.codebook.recipe import Recipe, TrainingSettings

MIN_KEPT_ROWS = 20  # with fewer, the error of the bias correction is too uncertain
KEEP_RULES = ("separated", "first", "random")


@dataclass(frozen=True)
class Target:
    """What sets the code length: ``name`` is "bits", "q2" or "max_loss"."""

    name: str
    value: float

    @classmethod
    def from_arguments(cls, **arguments: float | None) -> Target:
        """Validate the one argument that is not None, or return the default ``max_loss``."""
        specified = {name: value for name, value in arguments.items() if value is not None}
        if len(specified) > 1:
            raise ValueError(
                f"Give only one of {' and '.join(specified)}: each sets the code length."
            )
        name, value = specified.popitem() if specified else ("max_loss", DEFAULT_MAX_LOSS)
        if name == "bits":
            check_count(name, value)
            return cls(name, int(value))
        check_fraction(name, value)
        return cls(name, float(value))

    @property
    def enforces_guarantee(self) -> bool:
        """Whether the entire guarantee is enforced, and not only the target."""
        return self.name == "max_loss"

    def check_bit_limit(self, column_count: int) -> None:
        """Raise ``ValueError`` if ``bits`` exceeds the limit for ``column_count`` values."""
        if self.name == "bits" and self.value > MAX_BITS_PER_VALUE * column_count:
            raise ValueError(
                f"bits={self.value} is too many for {column_count} feature(s) per row: the limit "
                f"is {MAX_BITS_PER_VALUE} bits per value. "
                f"Use bits <= {MAX_BITS_PER_VALUE * column_count}."
            )


@dataclass(frozen=True)
class CompressionOptions:
    """The arguments of ``compress`` that apply to every array."""

    target: Target
    settings: TrainingSettings
    keep: float = 0.02
    keep_rule: str = "separated"
    seed: int = 0
    progress: bool = False

    @classmethod
    def from_arguments(
        cls,
        *,
        max_loss: float | None = None,
        bits: int | None = None,
        q2: float | None = None,
        keep: float = 0.02,
        keep_rule: str = "separated",
        seed: int = 0,
        progress: bool = False,
        recipe: Recipe | str | None = None,
        epochs: int | None = None,
        **training_options: Any,
    ) -> CompressionOptions:
        """Validate the arguments of ``compress``."""
        target = Target.from_arguments(max_loss=max_loss, bits=bits, q2=q2)
        settings = TrainingSettings.from_arguments(recipe, epochs, **training_options)
        check_count("seed", seed, minimum=0)
        check_fraction("keep", keep, closed=True)
        if keep_rule not in KEEP_RULES:
            raise ValueError(f"keep_rule={keep_rule!r} must be 'separated', 'first' or 'random'.")
        return cls(target, settings, float(keep), keep_rule, int(seed), progress)

    def count_kept_rows(self, row_count: int) -> int:
        """Return how many of ``row_count`` rows to store exactly for the bias correction."""
        return min(row_count, max(round(self.keep * row_count), MIN_KEPT_ROWS)) if self.keep else 0

    def select_kept_rows(
        self, row_count: int, count: int | None = None, start: int = 0
    ) -> IntArray:
        """Return the indices of the rows for the bias correction, independently of the data.

        ``start``, the index of the first row, seeds a different selection for each append.
        """
        count = self.count_kept_rows(row_count) if count is None else count
        rng = np.random.default_rng([self.seed, 1, start])
        if self.keep_rule == "first" or not count:
            return np.arange(count)
        if self.keep_rule == "random":
            return np.sort(rng.choice(row_count, count, replace=False))
        # One random row per stratum: evenly spread, but not aliased with any period.
        stratum_lengths = rng.permutation(np.diff(np.arange(count + 1) * row_count // count))
        return stratum_lengths.cumsum() - 1 - rng.integers(stratum_lengths)

    def create_progress_bar(self, title: str, **tqdm_options: Any) -> tqdm:
        return tqdm(
            desc=title, disable=None if self.progress else True, leave=False, **tqdm_options
        )
