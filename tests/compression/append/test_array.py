import os
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from distributions import (
    APPEND_CASES,
    DISRUPTIVE_APPEND_CASES,
    find_guarantee_violations,
    generate_samples,
)
from samples import compute_worst_direction_loss, make_correlated_rows

from qopt_vq import append, compress, load
from qopt_vq.cli import main
from qopt_vq.compression import verify


def compress_then_append(path, X, initial_size, batch_count):
    archive = compress(X[:initial_size], path=path)
    for batch in np.array_split(X[initial_size:], batch_count):
        before, archive = archive.decode(), append(path, batch)
        assert archive.decode()[: len(before)].tobytes() == before.tobytes()
    return archive


def test_append_ten_times_meets_guarantee_and_size(tmp_path):
    X = make_correlated_rows(4400, 12)
    archive = compress_then_append(tmp_path / "a", X, 400, 10)
    assert find_guarantee_violations(X, archive.decode()) == []
    assert compute_worst_direction_loss(X, archive.decode()) <= archive.worst_direction <= 2e-3
    assert find_failures(archive, X) == []
    assert archive.nbytes < 1.15 * compress(X).nbytes
    assert archive.error_statistics.kept_row_count == len(archive.kept)
    assert np.ptp(np.bincount(archive.kept // 1100)) <= 3
    estimate = archive.estimate(lambda rows: rows[:, 0] ** 2)
    assert abs(estimate.value - np.mean(X[:, 0] ** 2)) < estimate.error


@pytest.mark.parametrize("name", ["tags", "half zeros", "skewed", "burn-in"])
def test_append_difficult_distributions_meets_guarantee(name, tmp_path):
    X = generate_samples([name], 0, 1500)
    decoded = compress_then_append(tmp_path / "a", X, 900, 3).decode()
    assert find_guarantee_violations(X, decoded, X[:, 0] if name == "tags" else None) == []


def find_failures(archive, original):
    findings = [*archive.findings(), *verify(archive, original)]
    return [f"{finding.name}: {finding.text}" for finding in findings if not finding.holds]


def append_in_steps(path, X, ends):
    """Append up to each of ``ends``, checking that earlier rows keep their decoded values."""
    archive = compress(X[: ends[0]], path=path)
    for start, end in pairwise(ends):
        before, archive = archive.decode(), append(path, X[start:end])
        assert archive.decode()[:start].tobytes() == before.tobytes()
    assert find_failures(archive, X[: ends[-1]]) == []
    return archive


@pytest.mark.parametrize(("seed", "name"), list(enumerate(APPEND_CASES | DISRUPTIVE_APPEND_CASES)))
def test_append_changing_distribution_meets_guarantee(seed, name, tmp_path):
    rng = np.random.default_rng(seed)
    X = (APPEND_CASES | DISRUPTIVE_APPEND_CASES)[name](rng, 1600)
    ends = [600, *np.sort(rng.integers(801, 1600, 3)), 1600]
    decoded = append_in_steps(tmp_path / "a", X, ends).decode()
    assert compute_worst_direction_loss(X, decoded) <= 2e-3
    if name in APPEND_CASES:
        assert find_guarantee_violations(X, decoded, X[:, 0] if "label" in name else None) == []


def test_append_short_time_slices_succeeds(tmp_path):
    times = np.tile(np.arange(12), 100)
    noise = np.random.default_rng(0).normal(size=(len(times), 2))
    X = np.column_stack([times, np.exp(-0.5 * times)[:, None] * (1 + 0.1 * noise)])
    decoded = append_in_steps(tmp_path / "a", X, [600, 840, 1200]).decode()
    assert find_guarantee_violations(X, decoded, times) == []


def test_append_few_wide_independent_rows_are_coded(tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 64))
    archive = append_in_steps(tmp_path / "a", X, [100, 125, 150, 175, 200])
    assert archive.shape == X.shape and archive.ratio > 2
    assert compute_worst_direction_loss(X, archive.decode()) <= 2e-3


def test_append_concurrent_calls_keep_all_rows(tmp_path):
    X, path = make_correlated_rows(1600, 4), tmp_path / "a"
    compress(X[:1000], path=path)
    with ThreadPoolExecutor(2) as pool:
        lengths = pool.map(lambda rows: len(append(path, rows)), np.split(X[1000:], 2))
        assert sorted(lengths) == [1300, 1600]
    np.testing.assert_allclose(np.sort(load(path).decode()[:, 0]), np.sort(X[:, 0]), atol=0.2)
    assert list(tmp_path.iterdir()) == [path]


def test_verify_changed_row_of_any_write_fails(tmp_path):
    X = make_correlated_rows(700, 3)
    archive = append_in_steps(tmp_path / "a", X, [500, 600, 700])
    for write, row in enumerate([7, 507, 607], 1):
        changed = X + (np.arange(700) == row)[:, None] * X.std(axis=0)
        assert f"(write {write} of 3)" in find_failures(archive, changed)[0]


@pytest.mark.parametrize("is_complete", [True, False])
def test_append_longer_chains_keeps_array_order(tmp_path, is_complete):
    X, path = make_correlated_rows(1200, 3).reshape(4, 300, 3), tmp_path / "a"
    before = compress(X[:3, :100], sample_axes=2, path=path).decode()
    if is_complete:
        append(path, X[:3, :200])
        archive = append(path, X)
    else:
        append(path, X[:3, 100:200], axis=1)
        append(path, X[3:, :200])
        archive = append(path, X[:, 200:])
    decoded, rows = archive.decode(), X.reshape(-1, 3)
    assert np.array_equal(decoded[:3, :100], before) and find_failures(archive, X) == []
    decoded = decoded.reshape(-1, 3)
    assert 0 < compute_worst_direction_loss(rows, decoded) <= 2e-3
    assert np.array_equal(np.concatenate(list(archive.batches())), decoded)
    assert np.array_equal(archive.decode([299, 5, -1]), decoded[[299, 5, -1]])
    assert np.array_equal(decoded[archive.kept], rows[archive.kept])
    assert np.array_equal(archive.decode_range(0, 1200).kept_indices, archive.kept)
    estimate = archive.estimate(np.square, start=150)
    assert np.all(abs(estimate.value - np.mean(X[:, 150:] ** 2, axis=(0, 1))) < estimate.error / 2)
    with pytest.raises(ValueError, match="only along the axis"):
        append(path, X[:2, :50] + 1)


@pytest.mark.parametrize("name", ["skewed", "fill value", "simplex", "nested scales"])
def test_append_small_batches_adds_little_size(name, tmp_path):
    X = generate_samples([name], 0, 2000)
    archive = compress_then_append(tmp_path / "a", X, 1000, 10)
    # A simplex has narrow tails. One write gives them parts, and a small append exact rows.
    max_ratio = 1.5 if name == "simplex" else 1.15
    assert archive.layout.chunk_count == 2 and archive.nbytes < max_ratio * compress(X).nbytes


def test_append_after_long_burn_in_protects_last_half(tmp_path):
    X = generate_samples(["burn-in"], 0)
    assert (
        find_guarantee_violations(
            X[:1400], compress_then_append(tmp_path / "a", X[:1400], 900, 2).decode()
        )
        == []
    )


def test_append_single_rows_and_other_scale_meets_max_loss(tmp_path):
    X = make_correlated_rows(405, 3)
    compress_then_append(tmp_path / "a", X, 400, 5)
    narrow = 30 + 1e-4 * make_correlated_rows(600, 3, seed=1)
    decoded = append(tmp_path / "a", narrow).decode()
    assert compute_worst_direction_loss(X, decoded[:405]) <= 2e-3
    assert compute_worst_direction_loss(narrow, decoded[405:]) <= 2e-3


def test_append_command_table_extends_archive(tmp_path, capsys):
    frame = pd.DataFrame(make_correlated_rows(600, 2), columns=["a", "b"]).assign(
        label=["x", "y"] * 300
    )
    frame[:400].to_csv(tmp_path / "old.csv", index=False)
    frame[400:].to_csv(tmp_path / "new.csv", index=False)
    frame[400:].rename(columns={"a": "c"}).to_csv(tmp_path / "other.csv", index=False)
    path = str(tmp_path / "a.qvq")
    assert main(["compress", str(tmp_path / "old.csv"), path]) == 0
    assert main(["append", path, str(tmp_path / "other.csv")]) == 1
    assert "columns" in capsys.readouterr().err
    assert main(["append", path, str(tmp_path / "new.csv")]) == 0
    restored = load(path).to_frame()
    assert restored["label"].tolist() == frame["label"].tolist()
    assert np.abs(restored["a"] - frame["a"]).max() < 0.2


def test_append_invalid_rows_or_crash_leaves_archive_unchanged(tmp_path, monkeypatch):
    X, path = make_correlated_rows(300, 3), tmp_path / "a"
    compress(X, path=path)
    before = path.read_bytes()
    for rows, message in [(X[:, :2], "shape"), (X * 1j, "astype"), (X[:0], "empty")]:
        with pytest.raises(ValueError, match=message):
            append(path, rows)
    monkeypatch.setattr(os, "fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        append(path, X[::-1])
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_append_bits_target_with_chains_keeps_bits_and_shape(tmp_path):
    X = make_correlated_rows(900, 3).reshape(3, 300, 3)
    compress(X[:2], bits=12, epochs=2, sample_axes=2, path=tmp_path / "a")
    archive = append(tmp_path / "a", X[2:])
    assert (archive.shape, archive.bits) == (X.shape, 12)
    assert np.abs(archive.decode() - X).mean() < 0.05


def test_append_normal_rows_checks_range_of_all_rows(tmp_path):
    X = np.random.default_rng(0).normal(size=(1200, 4))
    archive = compress_then_append(tmp_path / "a", X, 1000, 4)
    assert find_guarantee_violations(X, archive.decode()) == []
    assert [str(finding) for finding in archive.findings() if not finding.holds] == []


def test_append_fewer_rows_than_columns_stores_one_transform(tmp_path):
    X = make_correlated_rows(1200, 48)
    initial_size = compress(X[:1000]).model_bytes
    archive = compress_then_append(tmp_path / "a", X, 1000, 5)
    assert len(archive.header.parts) > 1 and archive.model_bytes < 1.8 * initial_size
    assert compute_worst_direction_loss(X, archive.decode()) <= 2e-3
    assert archive.nbytes < 1.15 * compress(X).nbytes


def test_append_narrower_type_is_converted(tmp_path):
    X = make_correlated_rows(400, 3).astype("f4")
    compress(X[:300].astype(float), path=tmp_path / "a")
    assert find_failures(append(tmp_path / "a", X[300:]), X.astype(float)) == []


def test_append_funnel_in_small_batches_keeps_standardized_effects(tmp_path):
    rng = np.random.default_rng(0)
    mu, tau = rng.normal(size=(1600, 1)), abs(rng.normal(size=(1600, 1)))
    X = np.hstack([mu, tau, mu + tau * rng.normal(size=(1600, 4))])
    decoded = append_in_steps(tmp_path / "a", X, range(1000, 1601, 100)).decode()[1000:]
    expected, actual = (np.std((x[:, 2:] - x[:, :1]) / x[:, 1:2]) for x in (X[1000:], decoded))
    assert actual == pytest.approx(expected, rel=0.05)


def test_append_constrained_chain_keeps_order_repeats_and_times(tmp_path):
    rng = np.random.default_rng(0)
    states = np.sort(rng.normal(size=(1000, 4)))[np.cumsum(rng.random(1000) < 0.3)]
    X = np.column_stack([states, np.cumsum(rng.random(1000))])
    decoded = append_in_steps(tmp_path / "a", X, [600, 601, 640, 800, 1000]).decode()
    assert np.all(np.diff(decoded[:, :4]) >= 0) and np.array_equal(decoded[:, 4], X[:, 4])
    assert np.array_equal(*(np.diff(x[:, :4], axis=0).any(axis=1) for x in (X, decoded)))
    assert np.mean(decoded[800:, :4] == X[800:, :4]) < 0.3


def test_append_skewed_rows_refines_the_code_instead_of_storing_tails_exactly(tmp_path):
    X = make_correlated_rows(2000, 25, decay=0.8)
    X, path = np.exp(X / X.std(axis=0) / 2), tmp_path / "skewed.qvq"
    initial_bytes = compress(X[:1000], path=path).nbytes
    archive = append(path, X[1000:])
    assert archive.nbytes - initial_bytes < 1.35 * compress(X[1000:]).nbytes
    assert all(finding.holds for finding in verify(archive, X))
