"""The compressor as a scikit-learn transformer."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from qopt_vq._utils.threads import single_threaded_blas
from qopt_vq._utils.typing import Array, BitArray, FloatArray, IntArray
from qopt_vq.solvers.task import open_task

from .codebook.centroids import fit_centroids
from .codebook.out_of_range import MIN_MARKER_BITS, OutOfRangeCoder, TrainingRegion
from .codebook.recipe import Recipe
from .encoding.options import CompressionOptions, Target
from .encoding.writer import fit_encoder

if TYPE_CHECKING:
    from qopt_vq.problems import CodeSearch

PROBE_ROW_COUNT = 128  # training rows that are encoded to measure the ordinary error
# A row is clipped if its error exceeds this multiple of that, and this fraction of its deviation.
CLIPPING_ERROR_RATIO, MAX_RELATIVE_ERROR = 3, 0.1
MAX_CLIPPED_FRACTION = 0.05  # more clipped rows show another distribution, not the tail of this one


class BinaryCompressor(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A scikit-learn transformer that encodes rows of real numbers as fixed-length binary codes.

    ``fit`` learns a basis, ``transform`` returns the packed codes, and ``inverse_transform``
    decodes them. No row is stored exactly, so use ``compress`` for data with missing values or
    outliers. Set at most one of ``bits``, ``q2`` and ``max_loss``. The default is
    ``max_loss=2e-3``. A loss is the variance of the decoding error divided by the variance of the
    data, and a loss target holds only for the training rows.

    Args:
        bits: the length of one row's code, at most 8 per column.
        q2: the maximum mean loss of the columns.
        max_loss: the maximum loss of any linear combination of columns.
        solver: any ``OptimizationAlgorithm`` for the code search. None uses a classical beam
            search.
        stage_bits, bound, train_rows, epochs, recipe: the training options of ``compress``.
        random_state: the seed or generator for training. None uses NumPy's global generator.
        clip: whether ``transform`` accepts rows that lie so far from the training rows that their
            codes lose most of their deviation. If False, such rows raise ``ValueError``.

    Attributes:
        bits_: the code length of one row.
        bases_: the basis φ of each group of components, in standard deviations. If ``bits`` is at
            most 192, there is one, of shape (non-constant columns, bits without the gain and
            centroid bits).
        gains_: for each group, the scale factors among which a code selects.
        centres_: None, or the centroids that a code's last bits index. The other bits then encode
            the difference from that centroid.
    """

    def __init__(
        self,
        bits: int | None = None,
        *,
        q2: float | None = None,
        max_loss: float | None = None,
        solver: Any = None,
        stage_bits: int | None = None,
        bound: float | None = None,
        train_rows: int | None = None,
        epochs: int | None = None,
        recipe: Recipe | str | None = None,
        random_state: int | np.random.RandomState | None = 0,
        clip: bool = False,
    ) -> None:
        self.bits = bits
        self.q2 = q2
        self.max_loss = max_loss
        self.solver = solver
        self.stage_bits = stage_bits
        self.bound = bound
        self.train_rows = train_rows
        self.epochs = epochs
        self.recipe = recipe
        self.random_state = random_state
        self.clip = clip

    def fit(self, X: ArrayLike, y: object = None) -> BinaryCompressor:
        """Learn the basis from ``X``, of shape (rows, columns). Any target is checked on it."""
        rows = validate_data(self, X, dtype=[np.float64, np.float32], ensure_min_samples=2)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        options = CompressionOptions.from_arguments(
            seed=seed,
            escape=False,
            max_loss=self.max_loss,
            bits=self.bits,
            q2=self.q2,
            solver=self.solver,
            recipe=self.recipe,
            epochs=self.epochs,
            stage_bits=self.stage_bits,
            bound=self.bound,
            train_rows=self.train_rows,
        )
        options.target.check_bit_limit(rows.shape[1])
        uses_defaults = options.settings.has_default_recipe and self.bound is None
        self._centroids, residuals = None, rows
        if self.bits and uses_defaults and self.solver is None and self.train_rows is None:
            with single_threaded_blas():
                self._centroids, residuals = fit_centroids(rows, int(self.bits), seed) or (
                    None,
                    rows,
                )
            options = replace(options, target=Target("bits", int(self.bits) - self._centroid_bits))
        fitted = fit_encoder(residuals, options)
        if fitted is None:
            raise ValueError("Every column of X is constant, so there is nothing to learn.")
        (self._coded_mask, self._encoder), self._constant_values = (
            fitted,
            residuals[0].astype(rows.dtype),
        )

        # With a loss target, out-of-range rows get an extra marker bit, so that no training row's
        # code changes.
        used_bits = self._encoder.decoder.bits + self._centroid_bits
        self.bits_ = self.bits or used_bits + uses_defaults
        marker_start = (
            used_bits
            if self.bits_ > used_bits
            else min(used_bits - MIN_MARKER_BITS, self._least_significant_bit)
        )
        with single_threaded_blas():
            self._region = TrainingRegion.fit(rows)
        self._out_of_range_coder = (
            OutOfRangeCoder.fit(self._region, marker_start, self.bits_) if uses_defaults else None
        )
        self._n_features_out = -(-self.bits_ // 8)
        self.centres_ = self._centroids.rows if self._centroids else None
        self.bases_ = [2 * searcher.codebook.basis for searcher in self._encoder.searchers]
        self.gains_ = [searcher.codebook.gains for searcher in self._encoder.searchers]
        probe_rows = rows[:: -(-len(rows) // PROBE_ROW_COUNT)]
        errors = self._region.compute_distances(probe_rows, self._decode(self._encode(probe_rows)))
        self._rms_error = float(np.sqrt(np.mean(errors**2)))
        # An unseen row leaves each column's range with probability 2 / (rows + 1).
        self._max_clipped_fraction = MAX_CLIPPED_FRACTION + min(2 * rows.shape[1] / len(rows), 0.4)
        return self

    def transform(self, X: ArrayLike) -> BitArray:
        """Return uint8 codes of shape (rows, ceil(bits / 8)).

        Rows that no code of this length represents raise ``ValueError``, unless ``clip`` is set. A
        few that are only slightly clipped, as any unseen sample has, get a warning.
        """
        rows = self._validate_rows(X)
        codes = self._encode(rows)
        with single_threaded_blas():
            outside = self._region.find_outside_rows(rows)
        if not len(outside):
            return codes
        errors = self._region.compute_distances(rows[outside], self._decode(codes[outside]))
        if coder := self._out_of_range_coder:
            escape_codes = coder.encode(rows[outside])
            escape_errors = self._region.compute_distances(
                rows[outside], self._decode(escape_codes)
            )
            codes[outside[escape_errors < errors]] = escape_codes[escape_errors < errors]
            errors = np.minimum(errors, escape_errors)
        if not self.clip:
            self._check_clipping(rows, outside, errors)
        return codes

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Decode the codes ``X`` to rows, in the data type of the training rows."""
        check_is_fitted(self)
        codes, byte_count = np.asarray(X), self._n_features_out
        if (
            codes.dtype.kind not in "iuf"
            or codes.shape[1:] != (byte_count,)
            or not (codes.dtype == np.uint8 or np.isin(codes, np.arange(256)).all())
        ):
            raise ValueError(
                f"The codes must be bytes of shape (rows, {byte_count}), as transform returns "
                f"them, and not {codes.dtype} of shape {codes.shape}."
            )
        return self._decode(codes.astype(np.uint8, copy=False))

    def code_searches(self, X: ArrayLike) -> list[CodeSearch]:
        """Return each row's entire code search as a problem, at the gain nearest to its radius."""
        from qopt_vq.problems import CodeSearch

        rows, encoder = self._validate_rows(X), self._encoder
        if encoder.component_transform.analysis_matrix is not None:
            raise ValueError("This code is split among groups. Fit with bits <= 192.")
        components, searcher = (
            encoder.compute_components(self._compute_residuals(rows)[0]),
            encoder.searchers[0],
        )
        gains = searcher.codebook.gains[
            searcher.find_nearest_gains(searcher.compute_radii(components), 1)[0]
        ]
        vectors = components / gains[:, None] + searcher.codebook.basis.sum(axis=1)
        return [CodeSearch(self.bases_[0], vector) for vector in vectors]

    def _encode(self, rows: Array) -> BitArray:
        """Return the codes of the trained basis and the centroids."""
        codes = np.zeros((len(rows), self._n_features_out), np.uint8)
        with single_threaded_blas(), open_task(self.solver):
            residuals, centroid_indices = self._compute_residuals(rows)
            residual_codes = self._encoder.encode(residuals)
        codes[:, : residual_codes.shape[1]] = residual_codes
        for bit_index in range(self._centroid_bits):
            byte, bit = divmod(self._encoder.decoder.bits + bit_index, 8)
            codes[:, byte] |= (centroid_indices >> bit_index & 1).astype(np.uint8) << 7 - bit
        if coder := self._out_of_range_coder:
            # A code that has the marker by chance flips the sign of its shortest basis vector.
            codes[coder.has_marker(codes), self._least_significant_bit // 8] ^= (
                128 >> self._least_significant_bit % 8
            )
        return codes

    def _check_clipping(self, rows: Array, outside: IntArray, errors: FloatArray) -> None:
        """Report the rows among ``outside`` whose ``errors`` are far above the ordinary ones."""
        deviations = self._region.compute_distances(rows[outside], self._region.scaler.mean)
        limits = np.maximum(CLIPPING_ERROR_RATIO * self._rms_error, MAX_RELATIVE_ERROR * deviations)
        clipped_mask = (errors > limits) | ~np.isfinite(errors)
        if not clipped_mask.any():
            return
        worst = np.argmax(np.where(clipped_mask, errors, 0))
        message = (
            f"{clipped_mask.sum():,} of {len(rows):,} rows of X lie too far outside the training "
            f"rows for a code of {self.bits_} bits, and are clipped. Row {outside[worst]} decodes "
            f"{errors[worst]:.3g} standard deviations away, and a training row "
            f"{self._rms_error:.3g}. Fit on rows like these, use compress, or set clip=True."
        )
        is_lost = errors[worst] >= max(self._region.max_deviation, deviations[worst] / 2)
        if is_lost or clipped_mask.sum() > self._max_clipped_fraction * len(rows):
            raise ValueError(message)
        warnings.warn(message, stacklevel=4)

    def _validate_rows(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, dtype=[np.float64, np.float32], reset=False))

    @property
    def _centroid_bits(self) -> int:
        return self._centroids.bits if self._centroids else 0

    @property
    def _least_significant_bit(self) -> int:
        decoder = self._encoder.decoder
        return decoder.bits - decoder.groups[-1].gain_bits - 1

    def _compute_residuals(self, rows: Array) -> tuple[Array, IntArray]:
        """Return the residuals that the basis encodes, and the rows' centroid indices."""
        centroid_indices = np.zeros(0, int)
        if self._centroids:
            centroid_indices = self._centroids.find_nearest(rows)
            rows = rows - self._centroids.rows[centroid_indices]
        return rows if self._coded_mask.all() else rows.compress(
            self._coded_mask, axis=1
        ), centroid_indices

    def _decode(self, codes: BitArray) -> Array:
        decoder = self._encoder.decoder
        rows = decoder.decode(
            codes, np.empty((len(codes), len(decoder.mean)), self._constant_values.dtype)
        )
        if not self._coded_mask.all():
            values, rows = rows, np.tile(self._constant_values, (len(codes), 1))
            rows[:, self._coded_mask] = values
        if self._centroids:
            bits = np.unpackbits(codes, axis=1)[:, decoder.bits :][:, : self._centroid_bits]
            rows += self._centroids.rows[bits @ (1 << np.arange(self._centroid_bits))]
        if self._out_of_range_coder:
            marked_rows = np.flatnonzero(self._out_of_range_coder.has_marker(codes))
            rows[marked_rows] = self._out_of_range_coder.decode(codes[marked_rows])
        return rows

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags
