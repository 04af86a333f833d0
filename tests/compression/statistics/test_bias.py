import numpy as np
import pytest
from samples import make_correlated_rows
from scipy.signal import lfilter

from qopt_vq import compress
from qopt_vq.compression import Recipe, make_correlators
from qopt_vq.compression.bundle.lossless import LosslessArray
from qopt_vq.solvers import TreeSearchOptimizer

COARSE_OPTIONS = {"bits": 4, "keep": 0.1, "solver": TreeSearchOptimizer(4), "train_rows": 300}
COARSE_OPTIONS["recipe"] = Recipe(epochs=2, gain_bits=0)


def sample_rows(kind, rng, row_count=2003):
    """Return three columns of mean 0 and variance 1."""
    if kind == "heavy":
        return rng.standard_t(7, (row_count, 3)) * np.sqrt(5 / 7)
    rho = 0.85 if kind == "autocorrelated" else 0
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(row_count + 100, 3)), axis=0)[
        100:
    ]


@pytest.mark.parametrize("kind", ["independent", "autocorrelated", "heavy"])
def test_estimate_coarse_archive_is_unbiased_with_correct_coverage(kind):
    rng, trials = np.random.default_rng(1), []
    for seed in range(200):
        archive = compress(sample_rows(kind, rng), seed=seed, **COARSE_OPTIONS)
        result = archive.estimate(lambda x: np.mean(x**2, axis=1))
        trials.append([result.value - 1, result.error, np.mean(archive.decode() ** 2) - 1])
    corrected, errors, uncorrected = np.transpose(trials)
    assert abs(corrected.mean()) < 3 * corrected.std() / np.sqrt(200)
    assert abs(uncorrected.mean()) > 10 * uncorrected.std() / np.sqrt(200)
    assert 0.60 <= np.mean(np.abs(corrected) < errors) <= 0.76


def test_error_increase_gaussian_rows_matches_equation_11():
    X = np.random.default_rng(0).normal(size=(60_000, 8))
    archive = compress(X, bits=24, epochs=4)
    growth = archive.estimate(lambda x: x).error / (X.std(axis=0) / np.sqrt(len(X)))
    assert archive.error_increase() > 0.3
    assert growth.mean() - 1 == pytest.approx(archive.error_increase(), rel=0.1)


def test_estimate_explicit_bins_match_equation_6():
    X = make_correlated_rows(600, 4)
    archive = compress(X, bits=8, keep=0.1, epochs=3, escape=False)
    lossy_squares = compress(X, bits=8, keep=0, epochs=3, escape=False).decode() ** 2
    differences = (X**2 - lossy_squares)[archive.kept]
    bins = lossy_squares.reshape(20, 30, 4).mean(axis=1) + differences.reshape(20, 3, 4).mean(
        axis=1
    )
    result = archive.estimate(np.square, bins=20)
    assert result.bins == pytest.approx(bins)
    assert result.value == pytest.approx(bins.mean(axis=0))
    assert result.covariance == pytest.approx(np.cov(bins.T) / 20)
    assert result.error == pytest.approx(np.sqrt(np.diag(result.covariance)))


def test_estimate_bins_agree_with_gvar_and_pyerrors():
    import gvar
    import pyerrors

    result = compress(make_correlators(1001)).estimate(lambda x: x[:, 8:10])
    value, error = result.jackknife(lambda correlator: np.log(correlator[0] / correlator[1]))
    correlator = gvar.gvar(result.value, result.covariance)
    assert gvar.log(correlator[0] / correlator[1]).sdev == pytest.approx(error, rel=0.01)
    first, second = (pyerrors.Obs([column], ["a"]) for column in result.bins.T)
    mass = np.log(first / second)
    mass.gamma_method(S=0)
    assert (mass.value, mass.dvalue) == pytest.approx((value, error), rel=0.01)


@pytest.mark.parametrize("rule", ["separated", "first", "random"])
@pytest.mark.parametrize("factor", [1e-200, 1 + 1j])
def test_estimate_any_scale_and_keep_rule_matches_original(rule, factor):
    X = make_correlated_rows(997, 4).reshape(-1, 2, 2)
    result = compress(X * factor, keep_rule=rule).estimate(lambda x: x)
    assert result.error.real / np.real(factor) == pytest.approx(
        X.std(axis=0) / np.sqrt(997), rel=0.15
    )
    assert np.all(np.abs(result.value / factor - X.mean(axis=0)) < X.std(axis=0) / np.sqrt(997))


def test_estimate_without_kept_rows_rejects_correction():
    archive = compress(make_correlated_rows(), bits=8, keep=0, epochs=2)
    with pytest.raises(ValueError, match="keeps no rows"):
        archive.estimate(np.square)
    uncorrected = archive.estimate(np.square, correct=False)
    assert not uncorrected.corrected
    assert uncorrected.value == pytest.approx(np.mean(archive.decode() ** 2, axis=0))
    assert archive.error_increase() == np.inf


def test_estimate_function_without_row_axis_raises_value_error():
    with pytest.raises(ValueError, match="first axis"):
        compress(make_correlated_rows(), bits=8, epochs=2).estimate(np.sum)


def test_estimate_short_chain_warns():
    walk = np.random.default_rng(0).normal(size=(1000, 2)).cumsum(axis=0)
    with pytest.warns(UserWarning, match="too small"):
        compress(walk, epochs=2).estimate(lambda x: x)


@pytest.mark.parametrize("target", [{"bits": 6}, {"bits": 30}, {}, {"keep": 1}])
@pytest.mark.parametrize("kind", ["real", "complex", "exact column"])
def test_compute_archive_moments_any_target_matches_numpy(target, kind):
    X = make_correlated_rows(34_000 if target == {"bits": 6} else 500, 8) + 1e5
    X[17] += 500
    X = X.view(complex) if kind == "complex" else X
    archive = compress(X, exact_columns=[2] if kind == "exact column" else [], epochs=2, **target)
    decoded = archive.decode()
    assert archive.mean() == pytest.approx(decoded.mean(axis=0), rel=1e-12)
    assert archive.sum() == pytest.approx(decoded.sum(axis=0), rel=1e-12)
    assert archive.squared_norm() == pytest.approx(np.sum(np.abs(decoded) ** 2), rel=1e-12)
    assert archive.covariance() == pytest.approx(np.cov(decoded.T), rel=1e-9)


def test_estimate_start_excludes_burn_in():
    X = np.random.default_rng(0).normal(size=(40_000, 2))
    X[:33_000] += 10
    archive = compress(X, bits=8, keep=0.1, epochs=2)
    result = archive.estimate(np.square, start=33_000)
    assert np.all(np.abs(result.value - np.mean(X[33_000:] ** 2, axis=0)) < 3 * result.error)
    uncorrected = archive.estimate(np.square, start=33_000, correct=False)
    assert uncorrected.value == pytest.approx(np.mean(archive.decode()[33_000:] ** 2, axis=0))


def test_estimate_logarithm_of_positive_column_is_accurate():
    X = make_correlated_rows(3000, 6)
    X[:, 0], X[:, 1] = np.abs(X[:, 0] - 3), -np.abs(X[:, 1] - 2.5)
    archive = compress(X)
    assert np.array_equal(np.sign(archive.decode()[:, :2]), np.sign(X[:, :2]))
    result = archive.estimate(lambda x: np.log(x[:, 0]))
    assert abs(result.value - np.log(X[:, 0]).mean()) < 3 * result.error


def test_estimate_covariance_too_few_bins_raises_value_error():
    noise = np.random.default_rng(0).normal(size=(1000, 25))
    archive = compress(lfilter([1], [1, -0.9], noise, axis=0))
    with pytest.raises(ValueError, match=r"too few for the covariance of 25 .* bins=79"):
        _ = archive.estimate(lambda x: x).covariance
    with pytest.raises(ValueError, match="too few"):
        _ = archive.estimate(lambda x: x, bins=25).covariance
    assert np.linalg.matrix_rank(archive.estimate(lambda x: x, bins=26).covariance) == 25
    assert archive.estimate(lambda x: x[:, :2]).covariance.shape == (2, 2)


@pytest.mark.parametrize(
    ("rho", "shape"), [(0.5, (3000, 12)), (0.5, (1000, 25)), (0, (80, 25)), (0.7, (1000, 10))]
)
def test_estimate_covariance_automatic_bins_gives_unbiased_chi_squared(rho, shape):
    rng, values = np.random.default_rng(0), []
    for _ in range(100):
        X = lfilter([1], [1, -rho], rng.normal(size=shape), axis=0)
        result = LosslessArray(X, None).estimate(lambda x: x)
        if len(result.bins) >= 3 * shape[1] + 4:
            values.append(
                result.value @ np.linalg.solve(result.covariance, result.value) / shape[1]
            )
    assert len(values) > 90
    assert np.mean(values) == pytest.approx(1, abs=0.17)


def test_estimate_few_kept_rows_add_no_noise():
    X = make_correlators(1000)
    result = compress(X).estimate(lambda x: x)
    cholesky_factor = np.linalg.cholesky(np.cov(X.T) / len(X))
    assert np.abs(np.linalg.solve(cholesky_factor, result.value - X.mean(axis=0))).max() < 0.15
    variances = np.linalg.eigvalsh(
        np.linalg.solve(cholesky_factor, np.linalg.solve(cholesky_factor, result.covariance).T)
    )
    assert variances == pytest.approx(1, abs=0.08)


def test_estimate_bias_summed_over_columns_is_fully_corrected():
    X = np.random.default_rng(0).normal(size=(1000, 48))
    archive = compress(X, max_loss=0.01)
    assert 2 * archive.worst_direction * len(archive.kept) < 0.5
    automatic, fully_corrected = (
        archive.estimate(lambda x: (x**2).sum(axis=1), bins=bin_count) for bin_count in (None, 20)
    )
    assert automatic.value == pytest.approx(fully_corrected.value, rel=1e-12)


def test_estimate_lost_direction_reports_large_error():
    X = make_correlated_rows(1000, 3, decay=0.02)
    narrow_direction = np.linalg.eigh(np.cov(X.T))[1][:, 0]
    archive, original_error = compress(X, bits=10), (X @ narrow_direction).std() / np.sqrt(1000)
    assert archive.estimate(lambda x: x @ narrow_direction).error > 3 * original_error
    assert (
        archive.estimate(lambda x: x).jackknife(lambda mean: mean @ narrow_direction)[1]
        > 3 * original_error
    )


def test_estimate_tail_probabilities_are_no_worse_than_uncorrected():
    X = make_correlated_rows(10_000, 8, decay=0.9)
    archive, deviations = compress(X), []
    for level in (0.5, 0.9, 0.99, 0.999):
        quantiles = np.quantile(X, level, axis=0)
        for correct in (True, False):
            result = archive.estimate(lambda x, quantiles=quantiles: x > quantiles, correct=correct)
            deviations.append([np.abs(result.value - (1 - level)).max(), result.error.max()])
    assert np.all(np.array(deviations[::2]) <= 1.15 * np.array(deviations[1::2]))


def test_estimate_probability_from_coarse_archive_is_corrected():
    X = np.random.default_rng(0).normal(size=(20_000, 3))
    archive, expected = compress(X, **COARSE_OPTIONS), np.mean(X > 1.8)
    result, uncorrected = (
        archive.estimate(lambda x: (x > 1.8).mean(axis=1), correct=correct)
        for correct in (True, False)
    )
    assert abs(result.value - expected) < 3 * result.error < abs(uncorrected.value - expected)


def test_estimate_in_place_function_gives_same_bins():
    def square_in_place(rows):
        rows -= 1
        return np.square(rows, out=rows)

    data = sample_rows("independent", np.random.default_rng(0), 400)
    archive, bundle = compress(data), compress({"draws": data, "n": np.arange(400)})
    for estimate in (
        archive.estimate,
        bundle["draws"].estimate,
        lambda f: bundle.estimate(lambda arrays: f(arrays["draws"])),
        lambda f: bundle.estimate(lambda arrays: f(arrays["n"]), bins=10),
    ):
        expected = estimate(lambda rows: (rows - 1) ** 2)
        np.testing.assert_array_equal(estimate(square_in_place).bins, expected.bins)
