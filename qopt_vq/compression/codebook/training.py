"""The training loop, which alternates code search and basis fit (Yoon et al., Section 2.1)."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from qopt_vq._utils.rate_distortion import compute_water_level, count_active_components
from qopt_vq._utils.typing import FloatArray
from qopt_vq.solvers.traits import get_traits

from .codebook import Codebook, CodeSearcher, CodeSearchResult, split_into_stages
from .gains import compute_winsorized_mean, normalize_gains, refit_gains
from .recipe import MAX_GAIN_BITS, SearchBudget, TrainingSettings

# Relative to the largest variance; the search's float32 cannot resolve less.
MIN_NOISE_VARIANCE = 1e-11
OUTLIER_ERROR_RATIO = 100  # times the winsorized mean squared error, so ten times the distance
# Above this multiple of the best loss, training rolls back and halves its step.
ROLLBACK_LOSS_RATIO = 1.15
MIN_ROWS_PER_VECTOR = 8  # with fewer, the final update is validated too
MIN_RELATIVE_RADIUS = 0.5  # relative to the mean radius; few rows of Gaussian data are smaller
TRAINED_LOSS_FACTOR = 1.5  # ratio of a trained code's error to the Gaussian limit
TRIAL_EPOCHS, TRIAL_ROWS = 5, 2048  # enough to rank the numbers of gain bits


@dataclass
class CodebookTrainer:
    """Trains codebooks, and reuses the best number of gain bits from one to the next."""

    settings: TrainingSettings
    on_epoch: Callable[[], object]
    extrapolate_tail: bool = False  # unseen rows will be encoded too
    gain_bits: int | None = None
    # Only an entire row can be stored as an outlier, so no subvector is excluded.
    encodes_entire_rows: bool = True

    def train(
        self,
        rows: FloatArray,
        bits: int,
        budget: SearchBudget,
        seed: int,
        initial_codebook: Codebook | None = None,
    ) -> Codebook:
        """Return a codebook for centred ``rows``, with ``bits`` per code including the gain.

        ``initial_codebook``, of a similar length and for the same rows, is a warm start.
        """
        recipe = self.settings.recipe
        if recipe.joint:
            gain_bits = self._choose_gain_bits(rows, bits, budget, seed)
            vector_count = bits - gain_bits
            if initial_codebook:  # momentum needs at least three epochs
                short_budget = replace(
                    budget, epochs=min(budget.epochs, max(3, budget.epochs // 6))
                )
                return self._run_epochs(
                    rows, vector_count, gain_bits, short_budget, seed, initial_codebook
                )[0]
            return self._run_epochs(rows, vector_count, gain_bits, budget, seed)[0]
        codebooks = []
        for stage in split_into_stages(bits, budget.stage_bits):
            vector_count = stage.stop - stage.start
            codebook, rows, _ = self._run_epochs(rows, vector_count, 0, budget, seed + stage.start)
            codebooks.append(codebook)
        return replace(
            codebook,
            basis=np.hstack([stage_codebook.basis for stage_codebook in codebooks]),
            offset=np.sum([stage_codebook.offset for stage_codebook in codebooks], axis=0),
            mean_spins=np.concatenate([stage_codebook.mean_spins for stage_codebook in codebooks]),
        )

    def _choose_gain_bits(
        self, rows: FloatArray, bits: int, budget: SearchBudget, seed: int
    ) -> int:
        """Hill-climb from two gain bits to the number with the lowest loss in a short training."""
        if self.settings.recipe.gain_bits is not None:
            return min(self.settings.recipe.gain_bits, bits - 1)
        # Two bits suit most data. They may take 1/8 of a code untested, or 1/3 if tested.
        if not get_traits(budget.training_solver).cheap:
            return min(2, bits // 8)
        max_gain_bits = min(MAX_GAIN_BITS, bits // 3)
        if self.gain_bits is None:
            short_budget = replace(
                budget,
                epochs=TRIAL_EPOCHS,
                encoding_solver=budget.training_solver,
                encoding_gain_candidates=2,
            )
            losses: dict[int, float] = {}
            best = min(2, max_gain_bits)
            while untried := {max(best - 1, 0), best, min(best + 1, max_gain_bits)} - losses.keys():
                for candidate in sorted(untried):
                    loss = self._run_epochs(
                        rows[:TRIAL_ROWS], bits - candidate, candidate, short_budget, seed
                    )[2]
                    # Gains also compensate for an unconverged basis, which overstates each bit's
                    # benefit by about 2%.
                    losses[candidate] = loss * 1.02**candidate
                best = min(losses, key=losses.__getitem__)
            self.gain_bits = best
        return min(self.gain_bits, max_gain_bits)

    def _run_epochs(
        self,
        rows: FloatArray,
        vector_count: int,
        gain_bits: int,
        budget: SearchBudget,
        seed: int,
        initial_codebook: Codebook | None = None,
    ) -> tuple[Codebook, FloatArray, float]:
        """Return the codebook, each row's final residual, and the minimum loss of any step."""
        recipe, rng = self.settings.recipe, np.random.default_rng(seed)
        codebook, min_noise_variance = self._initialize_codebook(
            rows, vector_count, gain_bits, rng, initial_codebook
        )
        residual, fitted_basis = np.empty_like(rows), codebook.basis
        batch_count = -(-len(rows) // (recipe.batch_size or len(rows)))
        best_codebook, best_loss, damping = codebook, np.inf, 1.0
        can_refit_gains = (
            get_traits(budget.training_solver).cheap and self.settings.has_default_recipe
        )
        for epoch in range(budget.epochs):
            is_last_epoch = epoch == budget.epochs - 1
            solver = budget.encoding_solver if is_last_epoch else budget.training_solver
            gain_candidates = (
                budget.encoding_gain_candidates
                if is_last_epoch
                else budget.training_gain_candidates
            )
            learning_rate = damping * recipe.learning_rate * recipe.decay**epoch
            batches = (
                np.array_split(rng.permutation(len(rows)), batch_count)
                if batch_count > 1
                else [...]
            )
            for batch in batches:
                searcher = CodeSearcher(codebook, budget.stage_bits, recipe.joint)
                result = searcher.find_codes(rows[batch], solver, gain_candidates)
                loss = self._compute_loss(result.squared_errors)
                if loss < best_loss:
                    best_codebook, best_loss = codebook, loss
                codebook, residual[batch] = self._update_codebook(
                    codebook, rows[batch], result, learning_rate
                )
                codebook = replace(
                    codebook,
                    noise_variance=max(
                        compute_winsorized_mean(result.noise_variances), min_noise_variance
                    ),
                )
                # Alternating minimization moves slowly in one direction for many epochs, so use
                # momentum.
                step, fitted_basis = codebook.basis - fitted_basis, codebook.basis
                if batch_count == 1 and loss > ROLLBACK_LOSS_RATIO * best_loss:
                    # With few rows per bit, the basis overfits to codes that the search does not
                    # find again.
                    codebook, fitted_basis, damping = (
                        best_codebook,
                        best_codebook.basis,
                        damping / 2,
                    )
                elif 0 < epoch < budget.epochs - 2:
                    codebook = replace(
                        codebook, basis=self._clip_basis(fitted_basis + recipe.momentum * step)
                    )
            if epoch == budget.epochs // 2 > TRIAL_EPOCHS and gain_bits and can_refit_gains:
                codebook = best_codebook = refit_gains(
                    codebook, rows, budget, self._compute_outlier_threshold, self.extrapolate_tail
                )
                best_loss = np.inf
            self.on_epoch()
        if (
            batch_count == 1
            and len(rows) < MIN_ROWS_PER_VECTOR * vector_count
            and get_traits(solver).cheap
        ):
            result = CodeSearcher(codebook, budget.stage_bits, recipe.joint).find_codes(
                rows, solver, gain_candidates
            )
            if self._compute_loss(result.squared_errors) > best_loss:
                codebook = best_codebook
        return codebook, residual, best_loss

    def _initialize_codebook(
        self,
        rows: FloatArray,
        vector_count: int,
        gain_bits: int,
        rng: np.random.Generator,
        initial_codebook: Codebook | None,
    ) -> tuple[Codebook, float]:
        variances, eigenvectors = np.linalg.eigh(rows.T @ rows / len(rows))
        min_noise_variance = MIN_NOISE_VARIANCE * (variances[-1] or 1.0)
        variances = np.maximum(variances, min_noise_variance / 100)
        noise_variance = max(
            TRAINED_LOSS_FACTOR * compute_water_level(variances, vector_count), min_noise_variance
        )
        if initial_codebook:
            codebook = _resize_codebook(
                initial_codebook, vector_count, variances, eigenvectors, rng
            )
            return replace(codebook, basis=self._clip_basis(codebook.basis)), min_noise_variance
        if self.settings.recipe.start == "random":
            basis = rng.normal(size=(len(eigenvectors), vector_count)) * np.sqrt(
                variances.mean() / vector_count
            )
        else:
            basis = eigenvectors[:, -vector_count:] @ sample_basis_vectors(
                variances[-vector_count:], vector_count, rng
            )
        basis = self._clip_basis(basis)
        offset = np.zeros(len(eigenvectors)) if self.settings.recipe.offset else basis.sum(axis=1)
        codebook = Codebook(
            basis=basis,
            offset=offset,
            gains=np.ones(1),
            noise_variance=noise_variance,
            mean_spins=np.zeros(vector_count),
        )
        if gain_bits:  # each gain starts with an equal fraction of the variance
            radii = np.sort(
                CodeSearcher(codebook, stage_bits=None, look_ahead=False).compute_radii(rows)
            )
            cumulative_squares = np.cumsum(radii**2)
            midpoints = (
                (np.arange(1 << gain_bits) + 0.5) / (1 << gain_bits) * cumulative_squares[-1]
            )
            codebook = replace(
                codebook,
                gains=normalize_gains(radii[np.searchsorted(cumulative_squares, midpoints)]),
            )
        return codebook, min_noise_variance

    def _update_codebook(
        self, codebook: Codebook, rows: FloatArray, result: CodeSearchResult, learning_rate: float
    ) -> tuple[Codebook, FloatArray]:
        """Move the basis, offset and gains towards their least-squares values for these codes."""
        spins, row_gains = 2.0 * result.bits - 1, codebook.gains[result.gain_indices]
        vector_count, has_offset = spins.shape[1], self.settings.recipe.offset
        if has_offset:
            design = np.column_stack([spins * row_gains[:, None], np.ones(len(rows))])
            terms = np.column_stack([codebook.basis, codebook.offset])
        else:
            design, terms = spins + 1, codebook.basis
        residual = rows - design @ terms.T
        # Outliers must not affect the fit.
        weights = 1.0 * (
            result.squared_errors <= self._compute_outlier_threshold(result.squared_errors)
        )
        weighted_design = design * weights[:, None]
        gram = weighted_design.T @ weighted_design
        # Keeps underdetermined terms unchanged.
        gram += np.diag(1e-9 * (gram.diagonal() + 1))
        gradient = residual.T @ weighted_design
        target = terms + np.linalg.solve(gram, gradient.T).T
        if self.settings.bound is not None:
            target = _solve_bounded_least_squares(
                target, gram, vector_count, self.settings.bound / 2
            )
        terms = terms + learning_rate * (target - terms)
        basis = terms[:, :vector_count]
        offset = terms[:, vector_count] if has_offset else basis.sum(axis=1)
        codebook = replace(codebook, basis=basis, offset=offset, mean_spins=spins.mean(axis=0))

        unscaled, centred = spins @ basis.T, rows - offset
        if len(codebook.gains) > 1:
            overlap, norm = (
                np.bincount(
                    result.gain_indices,
                    np.einsum("ki,ki,k->k", unscaled, other, weights),
                    len(codebook.gains),
                )
                for other in (centred, unscaled)
            )
            optimal_gains = np.divide(overlap, norm, out=codebook.gains.copy(), where=norm > 0)
            gains = codebook.gains + learning_rate * (optimal_gains - codebook.gains)
            row_gains = gains[result.gain_indices]
            log_ratios = np.log(np.maximum(row_gains, 1e-6) / np.maximum(result.radii, 1e-6))
            # Rows near the mean, such as the zeros of sparse data, get far too large a gain.
            is_large_enough = result.radii >= MIN_RELATIVE_RADIUS * result.radii.mean()
            ratio = float(np.exp(np.median(log_ratios[is_large_enough])))
            codebook = replace(codebook, gains=normalize_gains(gains), gain_per_radius=ratio)
        return codebook, centred - unscaled * row_gains[:, None]

    def _compute_outlier_threshold(self, errors: FloatArray) -> float:
        return (
            OUTLIER_ERROR_RATIO * compute_winsorized_mean(errors)
            if self.settings.escape and self.encodes_entire_rows
            else np.inf
        )

    def _compute_loss(self, errors: FloatArray) -> float:
        """Return the sum of squared errors, each capped at the outlier threshold."""
        return float(np.minimum(errors, self._compute_outlier_threshold(errors)).sum())

    def _clip_basis(self, basis: FloatArray) -> FloatArray:
        bound = self.settings.bound
        return basis if bound is None else np.clip(basis, -bound / 2, bound / 2)


def sample_basis_vectors(
    variances: FloatArray, vector_count: int, rng: np.random.Generator
) -> FloatArray:
    """Draw basis vectors that each remove about one bit of the residual variance.

    They favour high-variance directions, but are random enough to cover the space evenly.
    """
    # An ideal sign bit removes 2/π = 0.64 of a Gaussian's variance. Training converges to less at a
    # low rate, and stays near its initial value at a high rate. The values are empirical.
    rate = vector_count / count_active_components(variances, vector_count)
    variance_fraction = np.interp(rate, [2, 6], [0.5, 0.62])
    residual_covariance = np.diag(variances)
    basis = np.empty((len(variances), vector_count))
    for column in basis.T:
        eigenvalues, eigenvectors = np.linalg.eigh(residual_covariance)
        eigenvalues = np.maximum(eigenvalues, 1e-15 * variances[-1])
        # The small exponent is empirical: a larger one aligns the vectors with the axes.
        direction = (eigenvalues / eigenvalues[-1]) ** 0.1 * rng.normal(size=len(eigenvalues))
        column[:] = (
            eigenvectors
            @ (np.sqrt(variance_fraction * eigenvalues) * direction)
            / np.linalg.norm(direction)
        )
        residual_covariance -= np.outer(column, column)
    return basis


def _resize_codebook(
    codebook: Codebook,
    vector_count: int,
    variances: FloatArray,
    eigenvectors: FloatArray,
    rng: np.random.Generator,
) -> Codebook:
    """Drop the last vectors, which are the shortest, or append vectors for the residual."""
    old_count, variances, eigenvectors = (
        codebook.basis.shape[1],
        variances[-vector_count:],
        eigenvectors[:, -vector_count:],
    )
    basis = codebook.basis[:, :vector_count]
    if vector_count > old_count:
        residual_variances = np.minimum(variances, codebook.noise_variance)
        basis = np.hstack(
            [
                basis,
                eigenvectors
                @ sample_basis_vectors(residual_variances, vector_count - old_count, rng),
            ]
        )
    noise_variance = (
        codebook.noise_variance
        * compute_water_level(variances, vector_count)
        / compute_water_level(variances, old_count)
    )
    return replace(
        codebook, basis=basis, noise_variance=noise_variance, mean_spins=np.zeros(vector_count)
    )


def _solve_bounded_least_squares(
    unconstrained: FloatArray, gram: FloatArray, vector_count: int, bound: float
) -> FloatArray:
    """Return the least-squares terms with the first ``vector_count`` columns within ±bound."""
    terms = unconstrained.copy()
    for _ in range(20):  # sweeps of coordinate descent; the next epoch continues from the result
        for j in range(len(gram)):
            best = terms[:, j] - (terms - unconstrained) @ gram[j] / gram[j, j]
            terms[:, j] = np.clip(best, -bound, bound) if j < vector_count else best
    return terms
