import numpy as np
import pytest
from samples import compute_q2, compute_worst_direction_loss, make_correlated_rows
from sklearn.utils.estimator_checks import parametrize_with_checks

from qopt_vq import BinaryCompressor
from qopt_vq._utils.rate_distortion import compute_gaussian_limit
from qopt_vq.compression import Recipe
from qopt_vq.solvers import TreeSearchOptimizer

X = make_correlated_rows(1500, 8)


@parametrize_with_checks([BinaryCompressor(bits=8, epochs=2)])
def test_binary_compressor_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_transform_unseen_rows_returns_packed_accurate_codes():
    model = BinaryCompressor(bits=27, epochs=10).fit(X[:1000])
    codes = model.transform(X[1000:])
    assert (codes.dtype, codes.shape) == (np.uint8, (500, 4))
    assert not np.unpackbits(codes, axis=1)[:, 27:].any()
    assert compute_q2(X[1000:], model.inverse_transform(codes)) < 0.004
    with pytest.raises(ValueError, match=r"\(rows, 4\)"):
        model.inverse_transform(codes[:, :3])


def test_fit_default_target_holds_on_training_rows():
    data = np.column_stack([X, np.full(len(X), 0.1)])
    model = BinaryCompressor(epochs=4)
    decoded = model.inverse_transform(model.fit_transform(data))
    assert compute_worst_direction_loss(data, decoded) <= 2e-3
    assert np.all(decoded[:, -1] == 0.1)


@pytest.mark.parametrize("recipe", [None, "paper"])
def test_fit_with_bound_limits_basis_entries(recipe):
    unbounded, bounded = (
        BinaryCompressor(bits=24, bound=bound, recipe=recipe, epochs=8, clip=True).fit(X[:400])
        for bound in (None, 0.6)
    )
    assert np.abs(bounded.bases_[0]).max() <= 0.6 < np.abs(unbounded.bases_[0]).max()
    assert compute_q2(X, bounded.inverse_transform(bounded.transform(X))) < 0.1


def test_code_searches_exact_solutions_match_transform():
    solver = TreeSearchOptimizer(exact=True)
    model = BinaryCompressor(bits=10, solver=solver, recipe=Recipe(epochs=2, gain_bits=0)).fit(X)
    solutions = [
        solver.solve(problem.to_quadratic_program()).x for problem in model.code_searches(X[:5])
    ]
    assert np.array_equal(solutions, np.unpackbits(model.transform(X[:5]), axis=1, count=10))


def test_fit_paper_recipe_beam_search_nearly_matches_exact_search():
    X = make_correlated_rows(400, 8, decay=0.8)
    model = BinaryCompressor(32, recipe="paper", stage_bits=16, epochs=4).fit(X)
    exact = BinaryCompressor(**model.get_params() | {"solver": TreeSearchOptimizer(exact=True)})
    beam_q2, exact_q2 = (
        compute_q2(X, compressor.inverse_transform(compressor.transform(X)))
        for compressor in (model, exact.fit(X))
    )
    assert beam_q2 < 1.2 * exact_q2


@pytest.mark.parametrize("target", [{"bits": 40}, {}])
def test_transform_heavy_tail_rows_keep_relative_error(target):
    rows = (X - 3) * np.exp(0.6 * np.random.default_rng(1).normal(size=(len(X), 1)))
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    large_rows = rows[:200] * (2.5 * norms.max() / norms[:200])
    model = BinaryCompressor(**target, clip=True).fit(rows)
    decoded = model.inverse_transform(model.transform(large_rows))
    assert np.mean((decoded - large_rows) ** 2) < 0.03 * np.mean(large_rows**2)


def round_trip(model, rows):
    return model.inverse_transform(model.transform(rows))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_fit_clustered_rows_uses_centroids_and_beats_gaussian_limit(dtype):
    rng = np.random.default_rng(0)
    rows = 10 * rng.normal(size=(16, 8))[rng.integers(16, size=1000)] + rng.normal(size=(1000, 8))
    limit = compute_gaussian_limit(np.linalg.eigvalsh(np.corrcoef(rows.T)), 21)
    rows = np.column_stack([rows, np.full(1000, 0.1)]).astype(dtype)
    model = BinaryCompressor(21, epochs=8).fit(rows[:800])
    decoded = round_trip(model, rows[800:])
    assert len(model.centres_) >= 16 and decoded.dtype == dtype
    assert compute_q2(rows[800:, :8], decoded[:, :8]) < limit / 2
    assert np.array_equal(decoded[:, 8], rows[800:, 8])


def test_fit_repeated_chain_rows_uses_no_centroids():
    chain = X[:200].repeat(4, axis=0)
    assert BinaryCompressor(24, epochs=2).fit(chain).centres_ is None


def test_fit_with_burn_in_keeps_later_rows_accurate():
    rows = X.copy()
    rows[:80, 0] += 400 * X[:, 0].std() * 0.95 ** np.arange(80)
    model = BinaryCompressor(21, epochs=8).fit(rows[:1200])
    without_centroids = BinaryCompressor(21, epochs=8, train_rows=1200).fit(rows[:1200])
    centroid_q2, baseline_q2 = (
        compute_q2(X[1200:], round_trip(compressor, X[1200:]))
        for compressor in (model, without_centroids)
    )
    assert centroid_q2 < baseline_q2 / 3


@pytest.mark.parametrize("target", [{"bits": 40}, {}])
def test_transform_out_of_range_value_is_not_clipped(target):
    model, rows = BinaryCompressor(**target, epochs=4).fit(X), X[:40].copy()
    cells, offsets = (np.arange(40), np.arange(40) % 8), np.geomspace(100, 1e6, 40) * ([1, -1] * 20)
    rows[cells] += offsets * X.std(axis=0)[cells[1]]
    errors = np.linalg.norm((round_trip(model, rows) - rows) / X.std(axis=0), axis=1)
    assert np.all(errors < 6 + 0.005 * np.abs(offsets))


def test_transform_in_range_rows_never_have_marker():
    model = BinaryCompressor(24, epochs=4).fit(X)
    codes = model.transform(X[:50])
    codes[:, 1:] |= np.array([15, 255], np.uint8)
    rows = model._encoder.decoder.decode(codes)
    in_range = np.all((rows > X.min(axis=0)) & (rows < X.max(axis=0)), axis=1)
    assert model._out_of_range_coder.has_marker(model._encoder.encode(rows[in_range])).any()
    assert not model._out_of_range_coder.has_marker(model.transform(rows[in_range])).any()


NORMAL_ROWS = np.random.default_rng(0).normal(size=(1200, 8))


def test_transform_shifted_rows_are_represented():
    model = BinaryCompressor(epochs=4).fit(NORMAL_ROWS[:1000])
    for shift in (2, 3, 5, 100):
        rows = NORMAL_ROWS[1000:] + shift
        errors = round_trip(model, rows) - rows
        assert abs(errors.mean()) < 0.02 * shift and errors.std() < 0.06 * shift


@pytest.mark.parametrize("options", [{"bits": 16}, {"bits": 32}, {"bits": 32, "recipe": "paper"}])
def test_transform_shifted_rows_with_short_code_raises(options):
    model = BinaryCompressor(**options, epochs=2).fit(NORMAL_ROWS[:400])
    for shift in (2, 3, 5):
        with pytest.raises(ValueError, match="clip=True"):
            model.transform(NORMAL_ROWS[1000:] + shift)
    assert len(model.set_params(clip=True).transform(NORMAL_ROWS[1000:] + 5)) == 200


def test_transform_single_clipped_row_warns_with_its_index():
    model, rows = BinaryCompressor(32, epochs=4).fit(NORMAL_ROWS), NORMAL_ROWS[:200].copy()
    rows[7] = 2.5
    with pytest.warns(UserWarning, match="1 of 200 rows .* Row 7 "):
        model.transform(rows)
