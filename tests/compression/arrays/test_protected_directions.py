from itertools import combinations

import numpy as np
import pytest
from scipy import linalg

from qopt_vq.compression.arrays import protected_directions


def compute_brute_force_loss(standardized, errors, spans):
    data_scatter, error_scatter = (
        np.cov(standardized.T, ddof=0) * len(standardized),
        errors.T @ errors,
    )
    return max(
        linalg.eigvalsh(*(matrix[np.ix_(span, span)] for matrix in (error_scatter, data_scatter)))[
            -1
        ]
        for span in spans
    )


def make_rows_and_errors(column_count=140, row_count=200):
    standardized, errors = np.random.default_rng(0).normal(size=(2, row_count, column_count))
    return standardized + np.linspace(0, 1, row_count)[:, None], errors / 100


@pytest.mark.parametrize(
    "dependent_columns", [[], [3, 131], [50, 63, 81], [109, 120, 139], [10, 60, 99]]
)
def test_compute_worst_loss_hidden_dependency_matches_brute_force(dependent_columns):
    standardized, errors = make_rows_and_errors()
    if dependent_columns:
        standardized[:, dependent_columns[-1]] = (
            standardized[:, dependent_columns[:-1]].sum(axis=1)
            + standardized[:, dependent_columns[-1]] / 50
        )
    directions = protected_directions.make_sparse_directions(140, [(10, 100)])
    spans = [
        *combinations(range(140), 2),
        *(range(start, start + 32) for start in range(109)),
        range(10, 100),
    ]
    total = protected_directions.compute_banded_scatter(
        directions, standardized[:70], errors[:70]
    ) + protected_directions.compute_banded_scatter(directions, standardized[70:], errors[70:])
    assert total.compute_worst_loss(np.zeros(140)) == pytest.approx(
        compute_brute_force_loss(standardized, errors, spans)
    )


def test_banded_scatter_buffered_and_accumulated_rows_match_brute_force():
    standardized, errors = make_rows_and_errors(row_count=500)
    directions, pieces = (
        protected_directions.make_sparse_directions(140),
        np.split(np.arange(500), [100, 200, 300, 450]),
    )
    scatters = [
        protected_directions.compute_banded_scatter(directions, standardized[rows], errors[rows])
        for rows in pieces
    ]
    total = (scatters[0] + scatters[1]) + (scatters[2] + scatters[3]) + scatters[4]
    assert total.panels and total.buffered_rows
    spans = [*combinations(range(140), 2), *(range(start, start + 32) for start in range(109))]
    assert total.compute_worst_loss(np.zeros(140)) == pytest.approx(
        compute_brute_force_loss(standardized, errors, spans)
    )


@pytest.mark.parametrize(("paired_column", "is_detected"), [(130, True), (299, False)])
def test_make_sparse_directions_wide_rows_limits_pair_distance(
    monkeypatch, paired_column, is_detected
):
    monkeypatch.setattr(protected_directions, "MAX_ALL_PAIRS_COLUMNS", 180)
    standardized, errors = make_rows_and_errors(300)
    standardized[:, paired_column] = standardized[:, 22] + standardized[:, paired_column] / 100
    directions = protected_directions.make_sparse_directions(300)
    assert "at most 108 apart" in protected_directions.describe_directions(directions)
    assert (
        protected_directions.compute_banded_scatter(
            directions, standardized, errors
        ).compute_worst_loss(np.zeros(300))
        > 1
    ) == is_detected


def test_compute_worst_loss_constant_and_duplicate_columns_are_ignored():
    standardized, errors = make_rows_and_errors(70)
    standardized[:, 5], errors[:, 5] = 0, 0
    standardized[:, 9], errors[:, 9] = standardized[:, 8], errors[:, 8] + 1e-9
    assert (
        protected_directions.compute_banded_scatter(
            protected_directions.make_sparse_directions(70), standardized, errors
        ).compute_worst_loss(np.zeros(70))
        < 1e-3
    )
