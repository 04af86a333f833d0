"""Constraints and equalities in the column layouts that samplers and simulations write."""

import numpy as np
import pytest
from scipy import stats

from qopt_vq import compress
from qopt_vq.compression import verify


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compress_and_decode(X, min_ratio=6):
    archive = compress(X)
    assert all(finding.holds for finding in verify(archive, X))
    assert archive.ratio > min_ratio
    return archive.decode()


def test_compress_interleaved_matrices_stay_positive_definite(rng):
    matrices = stats.wishart.rvs(4, np.eye(3), (600, 2), random_state=rng)
    decoded = compress_and_decode(np.moveaxis(matrices, 1, -1))
    assert np.linalg.eigvalsh(np.moveaxis(decoded, -1, 1)).min() > 0


@pytest.mark.parametrize("entries", [np.tril_indices(4, -1), np.triu_indices(4, 1)])
def test_compress_correlations_without_diagonal_stay_positive_definite(rng, entries):
    correlations = np.array([np.corrcoef(rng.normal(size=(4, 6))) for _ in range(600)])
    X = np.column_stack([rng.normal(size=600), correlations[:, *entries], rng.random(600)])
    correlations[:, *entries] = correlations[:, *entries[::-1]] = compress_and_decode(X)[:, 1:-1]
    assert np.linalg.eigvalsh(correlations).min() > 0


@pytest.mark.parametrize("decimals", [3, 4, 5])
def test_compress_unit_vectors_with_few_decimals_keep_norm(rng, decimals):
    X = stats.uniform_direction.rvs(3, 600, random_state=rng).round(decimals)
    norms = np.linalg.norm(compress_and_decode(X, min_ratio=4), axis=1)
    assert np.abs(norms - 1).max() < 10.0**-decimals


def test_compress_event_times_of_short_runs_are_exact(rng):
    times = rng.exponential(size=(20, 40)).cumsum(axis=1).ravel()
    X = np.column_stack([times, rng.normal(size=(800, 3))])
    assert np.array_equal(compress_and_decode(X, min_ratio=2)[:, 0], times)


def test_compress_hierarchy_with_many_effects_preserves_standardized_effects(rng):
    means, scales = rng.normal(4, 3, (1000, 1)), 2 * np.abs(rng.normal(size=(1000, 1)))
    effects = rng.normal(size=(1000, 30))
    decoded = compress_and_decode(np.hstack([means, scales, means + scales * effects]))
    decoded_effects = (decoded[:, 2:] - decoded[:, :1]) / decoded[:, 1:2]
    assert decoded_effects.std() == pytest.approx(effects.std(), rel=0.05)


def test_verify_archive_path_is_loaded_and_original_path_is_rejected(rng, tmp_path):
    X, path = rng.normal(size=(200, 2)), tmp_path / "rows.qvq"
    compress(X).save(path)
    assert all(finding.holds for finding in verify(path, X))
    assert not all(finding.holds for finding in verify(str(path), X + 1))
    with pytest.raises(TypeError, match=r"original='rows\.npy' is a path"):
        verify(path, "rows.npy")
