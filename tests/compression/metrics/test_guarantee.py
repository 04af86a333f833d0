import io

import numpy as np
import pandas as pd
import pytest
from distributions import (
    DISTRIBUTIONS,
    compute_rank_loss,
    find_guarantee_violations,
    generate_normal,
    generate_samples,
)
from samples import compute_worst_direction_loss

from qopt_vq import compress
from qopt_vq.cli.info import format_report
from qopt_vq.compression.archive.container import ContainerReader, open_container_writer
from qopt_vq.compression.archive.reader import ArrayReader
from qopt_vq.compression.encoding.audit import audit_archive
from qopt_vq.compression.encoding.options import CompressionOptions
from qopt_vq.compression.encoding.writer import write_array
from qopt_vq.compression.preprocessing import partitioning

LABELLED_DISTRIBUTIONS = ("tags", "nested scales")


def get_failed_names(findings):
    return [finding.name for finding in findings if not finding.holds]


def compress_and_check(X, labels=None):
    archive = compress(X)
    assert find_guarantee_violations(X, archive.decode(), labels) == []
    assert get_failed_names(archive.findings()) == get_failed_names(audit_archive(archive, X)) == []
    return archive


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_compress_each_distribution_meets_guarantee_and_ratio(name):
    X = generate_samples([name], 0)
    archive = compress_and_check(X, X[:, 0] if name in LABELLED_DISTRIBUTIONS else None)
    assert archive.ratio > (4.5 if name == "steps" else 6)  # its monotonic column is exact


@pytest.mark.parametrize("seed", range(10))
def test_compress_mixed_distributions_meets_guarantee(seed):
    names = np.random.default_rng(seed).choice(list(DISTRIBUTIONS), 3, replace=False)
    X = generate_samples(names, seed, 1500, ["f4", "f8"][seed % 2])
    compress_and_check(X, X[:, 0] if names[0] in LABELLED_DISTRIBUTIONS else None)


def test_findings_q2_target_reports_same_violations_as_independent_check():
    X = generate_samples(["skewed", "fill value"], 0, 1000)
    archive = compress(X, q2=1e-3, epochs=4)
    assert {"range", "quantiles", "exact"} <= {
        part.split()[0] for part in find_guarantee_violations(X, archive.decode())
    }
    assert {"range", "quantiles", "exact values"} <= set(get_failed_names(archive.findings()))
    assert {"range", "quantiles", "exact values"} <= set(
        get_failed_names(audit_archive(archive, X))
    )
    assert "quantiles        DOES NOT HOLD" in format_report(archive)


def test_findings_bits_target_reports_merged_groups():
    assert "groups" in get_failed_names(
        compress(generate_samples(["tags"], 0, 600), bits=24, epochs=2).findings()
    )


def test_audit_archive_different_array_fails_original_check():
    X = generate_samples([], 0, 500)
    other = X.copy()
    other[123, 1] += 1
    assert "original" in get_failed_names(audit_archive(compress(X), other))
    assert get_failed_names(audit_archive(compress(X), X[1:])) == ["original"]


def test_compress_simplex_preserves_sum():
    X = np.random.default_rng(0).dirichlet([5, 2, 0.5, 0.3, 0.3], 4000)
    archive = compress_and_check(X)
    assert np.abs(archive.decode().sum(axis=1) - 1).max() < 1e-9
    assert np.allclose(archive.estimate(np.log).value, np.log(X).mean(axis=0), atol=0.05)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("threshold", [0, 0.01])
def test_compress_transformed_or_zero_terms_preserves_sum(threshold, dtype):
    X = np.random.default_rng(0).dirichlet([0.3] * 5, 4000)
    X[threshold > X] = 0
    X = (X / X.sum(axis=1, keepdims=True)).astype(dtype)
    archive = compress_and_check(X)
    assert np.abs(archive.decode().sum(axis=1) - 1).max() < max(4 * np.finfo(dtype).eps, 1e-9)
    assert 8 * X.size / archive.nbytes > 5


def test_compress_few_complete_rows_meets_guarantee():
    compress_and_check(
        generate_samples(
            ["nested scales", "half zeros", "clusters", "heavy tails"], 128, 1000, "f4"
        )
    )


@pytest.mark.parametrize("missing_fraction", [0.05, 0.3])
def test_compress_integers_with_missing_values_protects_difference(missing_fraction):
    rng = np.random.default_rng(0)
    counts = rng.integers(1000, size=1500)
    counts_with_missing = np.where(rng.random(1500) < missing_fraction, np.nan, counts)
    compress_and_check(
        np.column_stack(
            [counts_with_missing, counts + 0.01 * rng.normal(size=1500), generate_normal(rng, 1500)]
        )
    )


def test_compress_columns_near_rounding_noise_meets_guarantee():
    rng = np.random.default_rng(1500)
    nearly_constant = (
        generate_normal(rng, 1500) * np.where(np.arange(1500)[:, None] >= 750, 1e-7, 1) + 1
    )
    compress_and_check(
        np.column_stack([nearly_constant, generate_normal(rng, 1500, 2)]).astype("f4")
    )


def test_compress_overflowing_range_stores_columns_exactly():
    rng = np.random.default_rng(300)
    X = np.column_stack([rng.uniform(-1, 1, (300, 2)) * 1.7e308, generate_normal(rng, 300)])
    decoded = compress(X).decode()
    assert np.array_equal(decoded[:, :2], X[:, :2])
    assert find_guarantee_violations(X[:, 2:], decoded[:, 2:]) == []


def test_compress_rounded_column_stores_it_exactly():
    X = generate_samples([], 0, 1000)
    X[:, 0] = X[:, 0].round(1)
    assert compress_and_check(X).coded.tolist() == [False, True, True]


def test_compress_time_slices_preserves_means():
    rng = np.random.default_rng(0)
    times = np.tile(np.arange(24), 300)
    X = np.column_stack(
        [times, np.exp(-0.5 * times)[:, None] * (1 + 0.1 * generate_normal(rng, len(times), 2))]
    )
    errors = (compress_and_check(X, times).decode() - X).reshape(300, 24, 3)[..., 1:]
    standard_errors = X.reshape(300, 24, 3)[..., 1:].std(axis=0) / np.sqrt(300)
    assert np.abs(errors.mean(axis=0) / standard_errors).max() < 0.5


def test_compress_text_labels_protects_each_group():
    rng = np.random.default_rng(0)
    X = np.vstack([np.ones((300, 6)), np.tile(np.logspace(-3, -18, 6), (300, 1))])
    X *= 1 + 0.05 * rng.normal(size=X.shape)
    frame = pd.DataFrame(X).add_prefix("t").assign(label=["a"] * 300 + ["b"] * 300)
    decoded = compress(frame).decode()
    assert find_guarantee_violations(X, decoded, np.repeat([0, 1], 300)) == []
    assert not np.array_equal(decoded[300:], X[300:])


def test_compress_insignificant_label_keeps_one_group():
    rng = np.random.default_rng(0)
    X = np.column_stack(
        [rng.integers(2, size=3000), rng.poisson(3, 3000), generate_normal(rng, 3000)]
    )
    assert compress(X).header.guarantee.group_count == 1


@pytest.mark.parametrize("seed", range(12))
def test_compress_rare_values_stores_them_exactly(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3000, 5))
    X[:, 0] = X[:, 0] * (rng.random(3000) < 0.005) if seed % 2 else rng.random(3000) < 0.01
    archive = compress(X)
    assert archive.ratio > 6
    assert np.array_equal(archive.decode()[:, 0], X[:, 0])


def test_compress_burn_in_protects_converged_rows():
    X = generate_samples(["burn-in"], 1)
    assert compute_worst_direction_loss(X[700:], compress(X).decode()[700:]) <= 2.2e-3


def test_compress_several_chains_detects_each_burn_in():
    X = np.stack([generate_samples(["burn-in"], 0, 1000)[:, :3]] * 3)
    X += np.random.default_rng(1).normal(size=X.shape)
    decoded = compress(X, sample_axes=2).decode()
    assert (
        compute_worst_direction_loss(*(array[:, 500:].reshape(-1, 3) for array in (X, decoded)))
        <= 1e-2
    )


def test_write_array_time_axis_detects_burn_in_along_it():
    X = np.random.default_rng(0).normal(size=(40, 100, 2))
    X[:6] += 100 * np.linspace(1, 0.2, 6)[:, None, None]
    rows, file = X.reshape(-1, 2), io.BytesIO()
    with open_container_writer(file) as writer:
        write_array(
            writer,
            "",
            rows,
            CompressionOptions.from_arguments(),
            sample_shape=(40, 100),
            metadata={"time_axis": 0},
        )
    archive = ArrayReader(ContainerReader(file, "memory"))
    assert compute_worst_direction_loss(rows[2000:], archive.decode(slice(2000, None))) <= 1e-2
    assert get_failed_names(audit_archive(archive, rows)) == []


def test_compress_difference_of_few_ulps_protects_it():
    rng = np.random.default_rng(0)
    X = (
        120
        + rng.normal(size=(4000, 1))
        + 18 * np.spacing(np.float32(120)) * rng.normal(size=(4000, 3))
    )
    X = X.astype("f4")
    archive = compress(X)
    assert (
        compute_worst_direction_loss(X, archive.decode())
        <= archive.worst_direction * 1.001
        <= 2.002e-3
    )


def test_compress_rows_outside_sample_meets_guarantee(monkeypatch):
    monkeypatch.setattr(
        partitioning, "select_sample_indices", lambda rows, *_: np.arange(0, rows, 8)
    )
    X = generate_samples(["tags", "skewed", "fill value"], 0, 12_000)
    decoded = compress(X).decode()
    assert find_guarantee_violations(X, decoded, X[:, 0]) == []
    assert compute_rank_loss(X[:, 5], decoded[:, 5]) > 0


def test_compress_label_absent_from_sample_protects_it():
    labels = np.isin(np.arange(40_000), np.arange(20_000, 20_060))
    X = np.column_stack([labels, generate_normal(np.random.default_rng(0), len(labels), 2)])
    X[labels, 1:] /= 1000
    for seed in range(2):
        assert find_guarantee_violations(X[labels], compress(X, seed=seed).decode()[labels]) == []


def test_compress_unattainable_max_loss_stores_exactly():
    X = generate_samples([], 0, 300)
    assert compute_worst_direction_loss(X, compress(X, max_loss=1e-20, epochs=2).decode()) == 0


def test_select_kept_rows_periodic_data_has_no_aliasing():
    X = np.random.default_rng(0).normal(size=(200_000, 1))
    X[::2] /= 50
    archive = compress(X, bits=3, epochs=2)
    for period in (2, 5, 50):
        counts = np.bincount(archive.kept % period, minlength=period)
        assert np.abs(counts - counts.mean()).max() < 4.5 * np.sqrt(counts.mean())
    estimate = archive.estimate(lambda rows: rows[:, 0] > 0)
    assert abs(estimate.value - np.mean(X > 0)) < 3 * estimate.error


@pytest.mark.parametrize("rows", [30, 70])
def test_compress_short_array_with_two_labels_protects_each_group(rows):
    rng = np.random.default_rng(0)
    shifted, widened = rng.integers(0, 3, rows), rng.integers(0, 2, rows)
    X = rng.normal(size=(rows, 4))
    X[:, :2] += 50 * shifted[:, None]
    X[:, 2:] *= 1 + 99 * widened[:, None]
    errors = compress(np.column_stack([X, shifted, widened])).decode()[:, :4] - X
    for group_mask in [shifted == label for label in range(3)] + [
        widened == label for label in range(2)
    ]:
        assert np.all(np.mean(errors[group_mask] ** 2, axis=0) <= 2e-3 * X[group_mask].var(axis=0))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_compress_wide_low_rank_rows_costs_only_rank(dtype):
    rng = np.random.default_rng(0)
    factors, loadings = rng.normal(size=(100, 4)), rng.normal(size=(4, 150))
    archive = compress((factors @ loadings).astype(dtype), keep=0)
    assert archive.bits < 40 and archive.ratio > 8
    recovered_factors = np.linalg.lstsq(loadings.T, archive.decode().T.astype(float), rcond=None)[
        0
    ].T
    assert np.abs(recovered_factors @ loadings - archive.decode()).max() < 1e-4
    assert np.all(np.mean((recovered_factors - factors) ** 2, axis=0) <= 2e-3 * factors.var(axis=0))
