"""The tails, row constraints and equalities of the guarantee, against independent checks."""

import io

import numpy as np
import pandas as pd
import pytest
from distributions import find_guarantee_violations
from scipy import special, stats
from structured_samples import (
    STRUCTURED_SAMPLES,
    compute_conditional_loss,
    find_rejected_steps,
    generate_hierarchy,
    generate_log_weights,
    generate_metropolis,
    generate_nested_sampling,
    generate_unit_vectors,
    generate_wishart,
)

from qopt_vq import compress
from qopt_vq.cli.info import format_report
from qopt_vq.compression import verify
from qopt_vq.compression.archive.container import ContainerReader, open_container_writer
from qopt_vq.compression.archive.reader import ArrayReader
from qopt_vq.compression.arrays import layout
from qopt_vq.compression.encoding import group_planning
from qopt_vq.compression.encoding.audit import audit_archive
from qopt_vq.compression.encoding.options import CompressionOptions
from qopt_vq.compression.encoding.writer import write_array

MAX_CONDITIONAL_LOSS = 25 * 2e-3


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def get_failed_names(findings):
    return [finding.name for finding in findings if not finding.holds]


def compress_and_decode(X, min_ratio=6, **options):
    archive = compress(X, **options)
    assert get_failed_names(archive.findings()) == get_failed_names(verify(archive, X)) == []
    assert archive.ratio > min_ratio
    return archive.decode()


def count_indefinite_matrices(matrices):
    return np.count_nonzero(np.linalg.eigvalsh(matrices)[:, 0] <= 0)


def test_compress_wishart_matrices_stay_positive_definite(rng):
    decoded = compress_and_decode(generate_wishart(rng, 4000), min_ratio=12)
    assert count_indefinite_matrices(decoded) == 0
    assert np.array_equal(decoded, decoded.transpose(0, 2, 1))


@pytest.mark.parametrize("entries", [np.indices((4, 4)), np.tril_indices(4), np.triu_indices(4)])
def test_compress_matrix_in_named_columns_stays_positive_definite(rng, entries):
    rows, columns = (indices.ravel() for indices in entries)
    names = [f"Sigma.{row}.{column}" for row, column in zip(rows, columns, strict=True)]
    frame = pd.DataFrame(generate_wishart(rng, 600)[:, rows, columns], columns=names)
    frame.insert(0, "lp__", rng.normal(size=600))
    matrices = np.empty((600, 4, 4))
    matrices[:, rows, columns] = matrices[:, columns, rows] = compress_and_decode(frame)[:, 1:]
    assert count_indefinite_matrices(matrices) == 0


def test_compress_hermitian_matrices_stay_positive_definite(rng):
    factors = rng.normal(size=(600, 3, 3)) + 1j * rng.normal(size=(600, 3, 3))
    decoded = compress_and_decode(factors @ factors.conj().transpose(0, 2, 1), min_ratio=4)
    assert count_indefinite_matrices(decoded) == 0


def test_compress_autocorrelated_matrices_stay_positive_definite(rng):
    factors = np.lib.stride_tricks.sliding_window_view(rng.normal(size=(1020, 3, 3)), 20, 0).sum(-1)
    decoded = compress_and_decode(factors @ factors.transpose(0, 2, 1))
    assert count_indefinite_matrices(decoded) == 0


@pytest.mark.parametrize(("dtype", "min_ratio"), [("f8", 8), ("f4", 4)])
def test_compress_sorted_rows_stay_sorted(rng, dtype, min_ratio):
    decoded = compress_and_decode(np.sort(rng.normal(size=(4000, 5))).astype(dtype), min_ratio)
    assert np.all(np.diff(decoded) >= 0)


@pytest.mark.parametrize(
    ("concentrations", "total"), [([1, 1, 1], 1), ([2, 3, 2], 1), ([1] * 3, 2.7)]
)
def test_compress_bounded_sum_stays_below_bound(rng, concentrations, total):
    decoded = compress_and_decode(total * rng.dirichlet(concentrations, 4000)[:, :2])
    assert decoded.sum(axis=1).max() < total


@pytest.mark.parametrize("columns", [[1, 2, 3], [0, 2, 4]])
def test_compress_unit_vectors_keep_norm(rng, columns):
    X = rng.normal(size=(1500, 5))
    X[:, columns] = generate_unit_vectors(rng, 1500)
    assert np.abs(np.linalg.norm(compress_and_decode(X)[:, columns], axis=1) - 1).max() < 1e-15


def test_compress_hierarchy_preserves_standardized_effects(rng):
    X = generate_hierarchy(rng, 4000)
    decoded = compress_and_decode(X, min_ratio=8)
    before, after = (np.std((rows[:, 2:] - rows[:, :1]) / rows[:, 1:2]) for rows in (X, decoded))
    assert after == pytest.approx(before, rel=0.05)
    assert compute_conditional_loss(X, decoded) <= MAX_CONDITIONAL_LOSS


def test_compress_log_weights_preserves_weighted_deviation(rng):
    X = generate_log_weights(rng, 50_000)
    decoded = compress_and_decode(X)
    before, after = (np.cov(rows[:, 0], aweights=np.exp(rows[:, 1])) for rows in (X, decoded))
    assert np.sqrt(after) == pytest.approx(np.sqrt(before), rel=0.03)
    assert compute_conditional_loss(X, decoded) <= MAX_CONDITIONAL_LOSS


def test_compress_funnel_among_many_columns_protects_its_tail(rng):
    X = np.hstack([rng.normal(size=(1500, 60)), generate_hierarchy(rng, 1500)[:, :4]])
    X[:, -2:] = X[:, -4, None] + (X[:, -2:] - X[:, -4, None]) * X[:, -3, None] ** 2
    decoded, tail = compress_and_decode(X), np.argsort(X[:, -3])[:375]
    effects = [rows[tail, -1] - rows[tail, -4] for rows in (X, decoded)]
    assert np.var(effects[1] - effects[0]) <= MAX_CONDITIONAL_LOSS * np.var(effects[0])


def test_compress_without_planning_rounds_stores_failing_tail_rows_exactly(rng, monkeypatch):
    monkeypatch.setattr(group_planning, "MAX_ROUNDS", 0)
    X = generate_hierarchy(rng, 1000)[:, :4]
    assert compute_conditional_loss(X, compress_and_decode(X, 2)) <= MAX_CONDITIONAL_LOSS


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_compress_nested_sampling_preserves_likelihoods(rng, is_shuffled):
    X = generate_nested_sampling(rng, 2000)
    X = rng.permutation(X) if is_shuffled else X
    decoded = compress_and_decode(X, min_ratio=4)
    assert np.array_equal(decoded[:, -2:], X[:, -2:])
    assert compute_conditional_loss(X, decoded) <= MAX_CONDITIONAL_LOSS


@pytest.mark.parametrize(
    "generate",
    [
        lambda rng: np.tile(np.arange(500) * 0.02, 4),
        lambda rng: np.tile(np.geomspace(0.1, 7, 500), 4),
        lambda rng: rng.permutation(np.tile(np.geomspace(0.1, 7, 500), 4)),
        lambda rng: rng.permutation(np.linspace(0, 1, 2000)),
        lambda rng: np.concatenate([np.arange(count) * 0.1 for count in (900, 700, 400)]),
        lambda rng: rng.exponential(size=2000).cumsum(),
        lambda rng: -rng.exponential(size=(4, 500)).cumsum(axis=1).ravel(),
    ],
)
def test_compress_grid_or_monotonic_column_stores_it_exactly(rng, generate):
    frame = pd.DataFrame({"t": generate(rng), "x": rng.normal(size=2000)})
    decoded = compress_and_decode(frame, min_ratio=1.7)
    assert np.array_equal(decoded[:, 0], frame["t"])
    assert not np.array_equal(decoded[:, 1], frame["x"])


def test_compress_rounded_independent_columns_encodes_them(rng):
    assert compress(rng.normal(size=(4000, 4)).round(3)).coded.all()


@pytest.mark.parametrize("dimension", [1, 5])
def test_compress_metropolis_chain_preserves_acceptance_rate(rng, dimension):
    X = generate_metropolis(rng, 4000, dimension)
    decoded = compress_and_decode(X)
    assert np.array_equal(find_rejected_steps(decoded), find_rejected_steps(X))


def test_compress_chain_with_diagnostic_columns_preserves_repeats(rng):
    X = np.column_stack([np.arange(1000), rng.random(1000), generate_metropolis(rng, 1000)])
    decoded = compress_and_decode(X, min_ratio=4)
    assert np.array_equal(find_rejected_steps(decoded[:, 2:]), find_rejected_steps(X[:, 2:]))


def test_compress_slowly_updated_block_stores_it_exactly(rng):
    X = np.hstack([np.repeat(rng.normal(size=(100, 2)), 10, axis=0), rng.normal(size=(1000, 3))])
    decoded = compress_and_decode(X)
    assert np.array_equal(decoded[:, :2], X[:, :2]) and not np.array_equal(decoded, X)


def test_compress_walkers_in_several_chunks_preserves_repeats(rng, monkeypatch):
    monkeypatch.setattr(layout, "MAX_CHUNK_ROWS", 1024)
    X = generate_metropolis(rng, 300, walker_shape=(8,))
    archive = compress(X, sample_axes=2)
    decoded = archive.decode()
    assert archive.layout.chunk_count == 3 and archive.ratio > 9
    assert np.array_equal(find_rejected_steps(decoded), find_rejected_steps(X))
    assert np.array_equal(archive.decode([2000, 3]), decoded.reshape(-1, 5)[[2000, 3]])
    assert np.allclose(archive.mean(), decoded.mean(axis=(0, 1)), rtol=0, atol=1e-12)


def test_compress_resampled_rows_preserves_repeats(rng, monkeypatch):
    monkeypatch.setattr(layout, "MAX_CHUNK_ROWS", 1024)
    indices = rng.integers(1500, size=2000)
    decoded = compress_and_decode(rng.normal(size=(1500, 6))[indices], min_ratio=5)
    assert len(np.unique(decoded, axis=0)) == len(np.unique(indices))


@pytest.mark.parametrize("target", [{}, {"bits": 20, "epochs": 2}])
@pytest.mark.parametrize(("dtype", "fill_value"), [("f8", -9999.0), ("f4", 9.96921e36)])
def test_write_array_rare_fill_value_stores_it_exactly(rng, dtype, fill_value, target):
    X = rng.normal(0, 3000, (2000, 4)).astype(dtype)
    X.flat[rng.choice(X.size, 30, replace=False)] = fill_value
    with open_container_writer(file := io.BytesIO()) as writer:
        options = CompressionOptions.from_arguments(**target)
        write_array(writer, "", X, options, fill_values=dict.fromkeys(range(4), (fill_value,)))
    archive = ArrayReader(ContainerReader(file, "memory"))
    decoded, fill_mask = archive.decode(), fill_value == X
    assert np.array_equal(decoded == fill_value, fill_mask)
    assert np.std((decoded - X)[~fill_mask]) < 0.07 * 3000
    failed_names = get_failed_names(audit_archive(archive, X))
    assert "equalities" not in failed_names and (target or not failed_names)


@pytest.mark.parametrize("row_count", [300, 500])
def test_findings_smooth_rounded_columns_agree_with_verify(row_count):
    grid = np.linspace(0, 1, row_count)[:, None]
    X = np.sin(grid * np.linspace(1, 3, 8) + np.arange(8))
    compress_and_decode(X.round(12), min_ratio=1)


@pytest.mark.parametrize(
    ("name", "finding_name"),
    [("hierarchy", "tails"), ("sorted", "constraints"), ("event times", "equalities")],
)
def test_findings_q2_target_reports_violations_as_verify_does(rng, name, finding_name):
    X = STRUCTURED_SAMPLES[name](rng, 1000)
    archive = compress(X, q2=1e-2, epochs=2)
    assert f"{finding_name:<17}DOES NOT HOLD" in format_report(archive)
    assert finding_name in get_failed_names(verify(archive, X))


@pytest.mark.parametrize("seed", range(4))
def test_compress_mixed_structures_meets_every_part(seed):
    rng, row_count = np.random.default_rng(seed), 1200
    x = rng.normal(size=row_count)
    X = np.column_stack(
        [
            np.sort(rng.normal(size=(row_count, 2))),
            generate_unit_vectors(rng, row_count, 2 + seed % 2),
            generate_hierarchy(rng, row_count)[:, :3],
            stats.norm.logpdf(x, 1, 0.1) if seed < 2 else special.expit(x),
            x,
        ]
    )
    X = np.repeat(X, rng.geometric(0.6, row_count), axis=0)
    decoded = compress_and_decode(X, min_ratio=4)
    assert find_guarantee_violations(X, decoded) == []
    assert compute_conditional_loss(X, decoded) <= MAX_CONDITIONAL_LOSS
    assert np.all(decoded[:, 0] <= decoded[:, 1])
    assert np.allclose(np.linalg.norm(decoded[:, 2 : 4 + seed % 2], axis=1), 1, rtol=0, atol=1e-15)
    assert np.array_equal(find_rejected_steps(decoded), find_rejected_steps(X))
