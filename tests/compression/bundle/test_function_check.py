import re

import numpy as np
import pandas as pd
import pytest
from samples import make_correlated_rows

from qopt_vq import compress
from qopt_vq.compression import verify

X = make_correlated_rows(800, 4)


def measure_shift(archive, original, function, **options):
    finding = verify(archive, original, function=function, **options)[-1]
    assert finding.name == "function"
    return finding.holds, float(re.search(r"moves by (\S+)", finding.text)[1])


@pytest.fixture(scope="module")
def coarse_archive():
    return compress(X, bits=3, epochs=2)


def test_verify_function_with_own_error_reports_shift(coarse_archive):
    expected = abs(coarse_archive.decode().var() - X.var()) / 1e-3
    holds, shift = measure_shift(coarse_archive, X, lambda rows: (rows.var(), 1e-3))
    assert not holds and shift == pytest.approx(expected, rel=0.05)
    assert measure_shift(coarse_archive, X, lambda rows: (rows.var(), 1e-3), max_shift=1e9)[0]


@pytest.mark.parametrize("is_per_row", [True, False])
def test_verify_function_without_error_uses_standard_error(coarse_archive, is_per_row):
    def square_difference(rows):
        return (rows[:, 0] - rows[:, 1]) ** 2

    function = square_difference if is_per_row else lambda rows: square_difference(rows).mean()
    original, decoded = map(square_difference, (X, coarse_archive.decode()))
    expected = abs(decoded.mean() - original.mean()) / (original.std() / np.sqrt(len(X)))
    holds, shift = measure_shift(coarse_archive, X, function)
    assert not holds and shift == pytest.approx(expected, rel=0.4)


@pytest.mark.parametrize(
    ("original", "options", "function"),
    [
        (X, {}, lambda rows: np.cov(rows.T)),
        (X.view(complex), {}, lambda rows: rows.mean(axis=0)),
        (X.reshape(4, 200, 4), {"sample_axes": 2}, np.square),
        (pd.DataFrame(X, columns=list("abcd")), {}, lambda frame: frame["a"].corr(frame["b"])),
        (
            {"x": X, "weight": np.exp(X[::-1, 0] / 9), "beta": 6.0},
            {},
            lambda data: data["beta"] * np.average(data["x"], 0, data["weight"]),
        ),
    ],
)
def test_verify_function_on_default_archive_holds(original, options, function):
    holds, shift = measure_shift(compress(original, **options), original, function)
    assert holds and 0 < shift < 0.4


def test_verify_function_with_invalid_result_raises(coarse_archive):
    with pytest.raises(ValueError, match="must return numbers"):
        verify(coarse_archive, X, function=lambda rows: "text")


def test_verify_function_without_finite_result_raises(coarse_archive):
    with pytest.raises(ValueError, match="no finite number for the original"):
        verify(coarse_archive, X, function=lambda rows: np.nan)
