"""Imputation, outlier detection and whitening of one group of rows, fitted to a sample."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray
from qopt_vq.compression.arrays.protected_directions import ProtectedDirections
from qopt_vq.compression.metrics.directions import DirectionMetric, select_mostly_finite_columns
from qopt_vq.compression.metrics.distortion import DistortionMetric, PreprocessedRows
from qopt_vq.compression.metrics.normal_scores import NormalScoreTable

from .imputation import FrequentValues, Imputer, find_varying_columns
from .outliers import OUTLIER_FACTOR, OutlierBounds

MIN_ROWS_PER_COLUMN = 3  # for a minority of complete rows to be measured separately


@dataclass(frozen=True)
class RowPreprocessor:
    """Prepares rows for encoding, and for measurement by ``metric``.

    Attributes:
        column_bounds, whitened_bounds: outlier bounds on the imputed columns and on the whitened
            components, or None if they are not checked.
    """

    frequent_values: FrequentValues
    imputer: Imputer
    column_bounds: OutlierBounds | None
    whitened_bounds: OutlierBounds | None
    metric: DistortionMetric

    @classmethod
    def fit(
        cls,
        sample: Array,
        coded_mask: BoolArray,
        frequent_values: FrequentValues,
        score_tables: Sequence[NormalScoreTable],
        bound: ProtectedDirections | None,
        *,
        protect_directions: bool = True,
        exclude_outliers: bool = True,
    ) -> RowPreprocessor:
        """Fit to ``sample``, without its outlier rows if ``exclude_outliers``.

        If ``protect_directions``, outliers are detected in the whitened components too.
        """
        frequent_values = frequent_values.select_columns(coded_mask)
        exact_mask = frequent_values.compute_exact_mask(sample)
        # A linear combination may include exact columns, to cancel what they predict.
        exact_columns = find_varying_columns(sample) & ~coded_mask
        used_mask = coded_mask | select_mostly_finite_columns(sample, exact_columns)
        exact_mask &= used_mask
        has_exact_cells = bool(exact_mask.any())
        if has_exact_cells:
            imputer = Imputer.from_medians(sample, exact_mask)
            imputed = imputer(sample, exact_mask)
        else:
            imputer, imputed = Imputer(sample[0].astype(float)), sample
        outlier_fraction = 0.05 if protect_directions else 0.02  # Q² is less sensitive to outliers
        column_bounds, inlier_mask = None, np.ones(len(sample), bool)
        if exclude_outliers:
            column_bounds = OutlierBounds.fit(imputed, outlier_fraction, coded_mask)
            inlier_mask = ~column_bounds.find_outliers(imputed)
        if has_exact_cells and bound is None:
            imputer = imputer.fit_regression(
                sample[inlier_mask], exact_mask[inlier_mask], np.flatnonzero(used_mask)
            )
            imputed = imputer(sample, exact_mask)
        directions = DirectionMetric.fit(imputed[inlier_mask], used_mask, bound)

        # A row may be typical in every column and still be an outlier in a low-variance direction.
        whitened_bounds = None
        if exclude_outliers and protect_directions and bound is None:
            for is_last_pass in (False, True):
                assert directions.whitening is not None
                components = directions.standardize(imputed[inlier_mask]) @ directions.whitening
                all_components = np.ones(components.shape[1], bool)
                whitened_bounds = OutlierBounds.fit(
                    components, outlier_fraction, all_components, min_radius=OUTLIER_FACTOR
                )
                outlier_mask = whitened_bounds.find_outliers(components)
                if is_last_pass or not outlier_mask.any():
                    break
                inlier_mask[inlier_mask] = ~outlier_mask
                directions = DirectionMetric.fit(imputed[inlier_mask], used_mask, bound)

        min_row_count = min(inlier_mask.sum() / 2, MIN_ROWS_PER_COLUMN * used_mask.sum())
        finite_mask = inlier_mask
        if has_exact_cells:
            finite_mask = inlier_mask & np.isfinite(sample[:, used_mask]).all(axis=1)
        unimputed_directions = None
        if len(frequent_values.columns) and finite_mask.sum() >= min_row_count:
            unimputed_directions = DirectionMetric.fit(sample[finite_mask], used_mask, bound)
        complete_row_count = np.sum(inlier_mask & ~exact_mask.any(axis=1))
        metric = DistortionMetric(
            coded_mask=coded_mask,
            directions=directions,
            unimputed_directions=unimputed_directions,
            score_tables=score_tables,
            has_enough_complete_rows=bool(complete_row_count >= min_row_count),
        )
        return cls(frequent_values, imputer, column_bounds, whitened_bounds, metric)

    def transform(self, rows: Array) -> PreprocessedRows:
        """Impute, standardize and whiten ``rows``, and detect the outliers among them."""
        directions = self.metric.directions
        exact_mask = self.frequent_values.compute_exact_mask(rows) & directions.used_mask
        has_exact_cells = exact_mask.any()
        imputed = self.imputer(rows, exact_mask) if has_exact_cells else rows
        standardized = directions.standardize(imputed)
        components = whitened = standardized
        if directions.whitening is not None:
            components = standardized @ directions.whitening
            whitened = components[:, : directions.numerical_rank]
        outlier_mask = np.zeros(len(rows), bool)
        for bounds, values in ((self.column_bounds, imputed), (self.whitened_bounds, components)):
            if bounds:
                outlier_mask |= bounds.find_outliers(values)
        return PreprocessedRows(
            rows=rows,
            exact_mask=exact_mask if has_exact_cells else None,
            imputed=imputed,
            standardized=standardized,
            whitened=whitened,
            inlier_mask=~outlier_mask,
        )
