"""The settings of the training loop, and the search budget."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from qopt_vq._utils.threads import get_thread_count
from qopt_vq._utils.validation import check_count, check_fraction
from qopt_vq.solvers.traits import get_traits
from qopt_vq.solvers.tree_search.beam import TreeSearch

MAX_GAIN_BITS = 4
TRAINING_CODE_COUNT = 8192  # about 64 per vector of the largest basis, which overfits by 1/64
TRAINING_BIT_BUDGET = 2**22  # code bits searched over all epochs, which takes under a second
# The loss falls quickly before this range, and very little after it.
MIN_EPOCHS, MAX_EPOCHS = 32, 80
# Other solvers take milliseconds per QUBO, and most are accurate up to about 16 variables.
SLOW_SOLVER_CODE_COUNT, SLOW_SOLVER_EPOCHS, SLOW_SOLVER_STAGE_BITS = 512, 4, 16
EXACT_SOLVER_STAGE_BITS = 32  # exact tree search solves this many variables in about a millisecond


@dataclass(frozen=True)
class Recipe:
    """How the basis is learnt. ``PAPER`` holds the values of Yoon et al., Section 3.2.

    Attributes:
        start: "covariance" draws each vector from the previous vectors' residual covariance.
            "random" draws all vectors from one isotropic distribution.
        epochs: passes over the training rows. None selects them by data size and solver.
        batch_size: rows per step, or None for all of them.
        learning_rate, decay: a step goes ``learning_rate * decay**epoch`` of the way to the
            least-squares basis (Eq. 14).
        momentum: the fraction of each step that is repeated before the next search.
        gain_bits: bits of each code that select a gain. None tries a few values.
        offset: learn an offset. Without one, the code of all zeros is the mean row.
        joint: train a code's stages together, and not one after the other (Section 2.4).
    """

    start: Literal["covariance", "random"] = "covariance"
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float = 1.0
    decay: float = 1.0
    momentum: float = 0.9
    gain_bits: int | None = None
    offset: bool = True
    joint: bool = True

    def __post_init__(self) -> None:
        if self.start not in ("covariance", "random"):
            raise ValueError(f"start={self.start!r} must be 'covariance' or 'random'.")
        for name in ("epochs", "batch_size"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        for name in ("learning_rate", "decay", "momentum"):
            check_fraction(name, getattr(self, name), closed=True)
        if self.gain_bits not in (None, *range(MAX_GAIN_BITS + 1)):
            raise ValueError(f"gain_bits={self.gain_bits!r} must be None or 0 to {MAX_GAIN_BITS}.")
        if self.gain_bits != 0 and not (self.offset and self.joint):
            raise ValueError("Gains need offset=True and joint=True. Set gain_bits=0.")


PAPER = Recipe(
    start="random",
    epochs=30,
    batch_size=50,
    learning_rate=0.9,
    decay=0.8,
    momentum=0,
    gain_bits=0,
    offset=False,
    joint=False,
)


@dataclass(frozen=True)
class SearchBudget:
    """The solvers and the amount of search for one code length."""

    training_solver: Any
    encoding_solver: Any
    training_gain_candidates: int  # per row
    encoding_gain_candidates: int
    epochs: int
    training_row_count: int
    stage_bits: int | None


def get_solver_thread_count(solver: Any) -> int:
    """Return how many threads may call a solver."""
    return get_thread_count() if get_traits(solver).threadsafe else 1


@dataclass(frozen=True)
class TrainingSettings:
    """The user's arguments that affect training."""

    solver: Any = None
    recipe: Recipe = Recipe()
    stage_bits: int | None = None
    bound: float | None = None
    train_rows: int | None = None
    escape: bool = True
    # Column ranges, each protected in every direction.
    blocks: tuple[tuple[int, int], ...] = ()

    @classmethod
    def from_arguments(
        cls, recipe: Recipe | str | None, epochs: int | None, **arguments: Any
    ) -> TrainingSettings:
        """Validate the arguments of ``compress`` or ``BinaryCompressor``."""
        if not isinstance(recipe, Recipe):
            if recipe not in (None, "paper"):
                raise ValueError(f"recipe={recipe!r} must be None, 'paper' or a Recipe.")
            recipe = PAPER if recipe else Recipe()
        settings = cls(
            recipe=recipe if epochs is None else replace(recipe, epochs=epochs), **arguments
        )
        if settings.stage_bits is not None:
            check_count("stage_bits", settings.stage_bits)
        if settings.train_rows is not None:
            check_count("train_rows", settings.train_rows)
        if settings.bound is not None and not 0 < settings.bound < np.inf:
            raise ValueError(f"bound={settings.bound!r} must be a positive number, or None.")
        solver = settings.solver
        if not (solver is None or hasattr(solver, "solve") or hasattr(solver, "solve_batch")):
            raise ValueError(
                f"solver={solver!r} must be an OptimizationAlgorithm, such as "
                "TreeSearchOptimizer() or DimodOptimizer(sampler)."
            )
        return settings

    @property
    def has_default_recipe(self) -> bool:
        """Whether the recipe is the default one, at any number of epochs."""
        return replace(self.recipe, epochs=None) == Recipe()

    @property
    def allows_pretrained_basis(self) -> bool:
        """Whether no training option is set, so that a pretrained basis may be used."""
        return self.recipe == Recipe() and self.bound is None and self.train_rows is None

    def choose_search_budget(
        self,
        row_count: int | None,
        bits: int,
        trained_bits: int,
        subvector_count: int,
        is_trained: bool = True,
    ) -> SearchBudget:
        """Return a budget that spends more per row on small data, which then takes about a second.

        Args:
            row_count: the number of rows that will be encoded, or None if unknown.
            bits: the code length of one row.
            trained_bits: the number of vectors in all the distinct bases.
            subvector_count: the number of subvectors per row that share each basis.
            is_trained: whether the basis is trained instead of pretrained.
        """
        solver, epochs = self.solver, self.recipe.epochs
        if not (solver is None or get_traits(solver).cheap):
            sample_size = self.train_rows or SLOW_SOLVER_CODE_COUNT
            stage_bits: int | None = self.stage_bits or SLOW_SOLVER_STAGE_BITS
            return SearchBudget(
                training_solver=solver,
                encoding_solver=solver,
                training_gain_candidates=1,
                encoding_gain_candidates=1,
                epochs=epochs or SLOW_SOLVER_EPOCHS,
                training_row_count=sample_size,
                stage_bits=stage_bits,
            )

        sample_size = self.train_rows or -(-TRAINING_CODE_COUNT // subvector_count)
        bits_per_epoch = min(sample_size, row_count or sample_size) * subvector_count * trained_bits
        min_epochs = MIN_EPOCHS if bits <= 128 else 20  # a long code's epochs cost more
        epochs = epochs or int(
            np.clip(TRAINING_BIT_BUDGET // bits_per_epoch, min_epochs, MAX_EPOCHS)
        )
        if solver is not None:
            stage_bits = self.stage_bits or (
                EXACT_SOLVER_STAGE_BITS if get_traits(solver).proves else None
            )
            return SearchBudget(
                training_solver=solver,
                encoding_solver=solver,
                training_gain_candidates=2,
                encoding_gain_candidates=2,
                epochs=epochs,
                training_row_count=sample_size,
                stage_bits=stage_bits,
            )
        beam_width, gain_candidates = 16, 2
        if row_count is not None:
            schedule = _TRAINED_BEAM_SCHEDULE if is_trained else _PRETRAINED_BEAM_SCHEDULE
            beam_width, gain_candidates = next(
                entry[1:] for entry in schedule if row_count * bits <= entry[0]
            )
        # A wider beam for small workloads.
        training_solver = TreeSearch(16 if bits_per_epoch <= TRAINING_BIT_BUDGET // 64 else 8)
        return SearchBudget(
            training_solver=training_solver,
            encoding_solver=TreeSearch(beam_width),
            training_gain_candidates=2,
            encoding_gain_candidates=gain_candidates,
            epochs=epochs,
            training_row_count=sample_size,
            stage_bits=self.stage_bits,
        )


# (maximum total code bits, beam width, gain candidates). Their product, the number of nodes
# searched, stays near 2²⁸ until the beam reaches its minimum useful width.
_TRAINED_BEAM_SCHEDULE = [
    (2**17, 128, 4),
    (2**20, 64, 4),
    (2**21, 32, 3),
    (2**23, 16, 2),
    (2**25, 8, 2),
]
_TRAINED_BEAM_SCHEDULE += [(2**63, 8, 1)]
# With a pretrained basis the search is the only cost, and halving it adds 1% to the size.
_PRETRAINED_BEAM_SCHEDULE = [
    (2**16, 64, 3),
    (2**21, 32, 2),
    (2**23, 16, 2),
    (2**25, 16, 1),
    (2**63, 8, 1),
]
