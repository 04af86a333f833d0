import os
import subprocess
import sys

import numpy as np
import pytest
from samples import compute_q2, compute_worst_direction_loss, make_correlated_rows

from qopt_vq import compress
from qopt_vq._utils.rate_distortion import compute_gaussian_limit
from qopt_vq.compression import Recipe, make_correlators
from qopt_vq.compression.preprocessing import partitioning
from qopt_vq.solvers import TreeSearchOptimizer

#: A narrow beam, for tests that do not depend on the quality of the code search.
FAST_OPTIONS = {"epochs": 4, "solver": TreeSearchOptimizer(8)}
rng = np.random.default_rng(0)
BASE_ROWS = make_correlated_rows(400, 6)

EDGE_CASES = {
    "plain": BASE_ROWS,
    "duplicate columns": BASE_ROWS[:, [0, 1, 0, 2, 1]],
    "a sum of columns": np.column_stack([BASE_ROWS, BASE_ROWS[:, 0] + BASE_ROWS[:, 1]]),
    "a narrow direction": np.column_stack(
        [BASE_ROWS, BASE_ROWS[:, 0] + 1e-8 * rng.normal(size=400)]
    ),
    "one column": BASE_ROWS[:, :1],
    "nine rows": BASE_ROWS[:9],
    "two rows": BASE_ROWS[:2],
    "more columns than rows": make_correlated_rows(30, 50, decay=0.95),
    "tiny": BASE_ROWS * 1e-200,
    "huge": BASE_ROWS * 1e300,
    "mixed scales": BASE_ROWS * np.logspace(-100, 100, 6),
    "offset": BASE_ROWS + 1e7,
    "offset in float32": (BASE_ROWS * 8 + 1e7).astype("f4"),
    "constant columns": np.column_stack([BASE_ROWS, np.full(400, 0.1), np.zeros(400)]),
    "two values": np.sign(BASE_ROWS - 3),
    "mostly zeros": (BASE_ROWS - 3) * (rng.random((400, 1)) < 0.05),
    "Cauchy": rng.standard_cauchy((400, 4)),
    "lognormal": np.exp(2 * rng.normal(size=(400, 1))),
    "repeated rows": np.repeat(BASE_ROWS[:20], 20, axis=0),
    "wide": make_correlated_rows(300, 70, decay=0.95),
}


@pytest.mark.parametrize("options", [{}, FAST_OPTIONS | {"keep": 0}], ids=["default", "trained"])
@pytest.mark.parametrize("name", EDGE_CASES)
def test_compress_default_protects_every_direction(name, options):
    X = EDGE_CASES[name]
    archive = compress(X, **options)
    decoded = archive.decode()
    assert (decoded.shape, decoded.dtype) == (X.shape, X.dtype)
    assert compute_worst_direction_loss(X, decoded) <= 2e-3
    assert archive.worst_direction <= 2e-3
    assert archive.q2 == pytest.approx(compute_q2(X.astype(float), decoded), rel=1e-5, abs=1e-15)
    constant = np.ptp(X, axis=0) == 0
    assert np.array_equal(decoded[:, constant], X[:, constant])


@pytest.mark.parametrize("name", EDGE_CASES)
def test_compress_bits_target_reports_true_q2(name):
    X = EDGE_CASES[name]
    bits = 6 * X.shape[1] + 1
    archive = compress(X, bits=bits, keep=0, **FAST_OPTIONS)
    assert archive.bits == bits
    assert archive.q2 == pytest.approx(
        compute_q2(X.astype(float), archive.decode()), rel=1e-5, abs=1e-15
    )
    assert archive.q2 < 0.02


@pytest.mark.parametrize("dtype", ["f2", "<f4", ">f4", ">f8", "c8", ">c16"])
@pytest.mark.parametrize("order", "CF")
def test_compress_any_layout_preserves_shape_dtype_and_order(dtype, order):
    X = BASE_ROWS.reshape(400, 3, 2, 1)
    X = np.array(X + 1j * X[::-1] if "c" in dtype else X, dtype, order=order)
    before = X.copy()
    decoded = compress(X, q2=2e-3, **FAST_OPTIONS).decode()
    assert (decoded.shape, decoded.dtype, np.isfortran(decoded)) == (X.shape, X.dtype, order == "F")
    assert np.abs(decoded - X).max() < 0.2
    assert np.array_equal(X, before)


def test_compress_vector_preserves_shape():
    assert compress(BASE_ROWS[:, 0], **FAST_OPTIONS).decode().shape == (400,)


@pytest.mark.parametrize("target", [{}, {"bits": 16}, {"bits": 16, "escape": False}])
def test_compress_non_finite_values_stores_them_exactly(target):
    X = np.column_stack([BASE_ROWS, np.full(400, np.nan), BASE_ROWS[:, 0] ** 2])
    X[3, 1], X[5, 0], X[7] = np.inf, -np.inf, np.nan
    X[::2, -1] = np.nan
    archive = compress(X, **target, **FAST_OPTIONS)
    decoded, non_finite_mask = archive.decode(), ~np.isfinite(X)
    assert decoded[non_finite_mask].tobytes() == X[non_finite_mask].tobytes()
    assert np.isfinite(decoded[~non_finite_mask]).all()
    assert 0 < archive.q2 < 0.05
    assert archive.ratio > 2


@pytest.mark.parametrize("X", [np.ones((50, 3)), np.full((50, 2), np.nan), BASE_ROWS[:1]])
def test_compress_constant_data_stores_it_exactly(X):
    assert compress(X, bits=8).decode().tobytes() == X.tobytes()


def test_compress_gaussian_data_approaches_gaussian_limit():
    X = make_correlated_rows(3000, 12, decay=0.8)
    limit = compute_gaussian_limit(np.linalg.eigvalsh(np.corrcoef(X.T)), 32)
    assert limit < compress(X, bits=32, keep=0).q2 < 1.4 * limit


def test_compress_long_code_splits_into_groups_near_limit():
    X = make_correlated_rows(1500, 120, decay=0.95)
    archive = compress(X, bits=301, keep=0, epochs=8)
    assert (archive.bits, len(archive.linear_decoder.groups)) == (301, 3)
    limit = compute_gaussian_limit(np.linalg.eigvalsh(np.corrcoef(X.T)), 301)
    assert compute_q2(X, archive.decode()) < 1.5 * limit


def test_gaussian_limit_known_variances_matches_formula():
    assert compute_gaussian_limit(np.ones(8), 24) == pytest.approx(2.0**-6)
    assert compute_gaussian_limit(np.array([1.9, 0.1, 0]), 1) == pytest.approx((1.9 / 4 + 0.1) / 3)


def test_compress_q2_target_uses_minimum_bits():
    archive = compress(BASE_ROWS, q2=1e-3, keep=0)
    assert (
        compute_q2(BASE_ROWS, archive.decode())
        <= 1e-3
        < compress(BASE_ROWS, bits=archive.bits - 1, keep=0).q2
    )


def test_compress_unattainable_q2_raises():
    with pytest.raises(ValueError, match=r"cannot be met.* 48 bits"):
        compress(BASE_ROWS, q2=1e-12, **FAST_OPTIONS)


def test_compress_rows_outside_sample_meets_max_loss(monkeypatch):
    X = make_correlated_rows(4000, 4)
    X[1000:] = (X[1000:] - 3) * [1, 1, 1, 1.6] + 3
    monkeypatch.setattr(partitioning, "select_sample_indices", lambda *_: np.arange(1000))
    assert compute_worst_direction_loss(X, compress(X, **FAST_OPTIONS).decode()) <= 2e-3


def test_compress_column_constant_in_sample_stores_it_exactly(monkeypatch):
    monkeypatch.setattr(partitioning, "select_sample_indices", lambda *_: np.arange(100, 5000))
    X = np.column_stack([make_correlated_rows(70_000, 2), np.zeros(70_000)])
    X[[11, 60_001], 2] = 1e-30, 5
    archive = compress(X, bits=8, **FAST_OPTIONS)
    assert np.array_equal(archive.decode()[:, 2], X[:, 2])
    assert archive.q2 == pytest.approx(compute_q2(X, archive.decode()))


@pytest.mark.parametrize("target", [{"bits": 32}, {"q2": 3e-3}, {}])
def test_compress_outlier_rows_stores_them_without_degrading_others(target):
    X, inlier_indices = make_correlators(1000), np.delete(np.arange(1000), [100, 700])
    options = FAST_OPTIONS | {"keep": 0, "epochs": 10} | target
    clean_q2 = compress(X, **options).q2
    for size in (300, 1e250):
        with_outliers = X.copy()
        with_outliers[100] += size * X.std(axis=0)
        with_outliers[700, 3] -= size * X[:, 3].std()
        archive = compress(with_outliers, **options)
        assert {100, 700} <= set(archive.outliers)
        assert np.array_equal(archive.decode([100, 700]), with_outliers[[100, 700]])
        assert compute_q2(X[inlier_indices], archive.decode(inlier_indices)) < 1.5 * clean_q2


def test_compress_outlier_in_narrow_direction_protects_direction():
    X = EDGE_CASES["a narrow direction"].copy()
    X[50, -1] += 0.1
    inlier_indices = np.delete(np.arange(400), 50)
    assert (
        compute_worst_direction_loss(
            X[inlier_indices], compress(X, **FAST_OPTIONS).decode(inlier_indices)
        )
        <= 2e-3
    )


def test_compress_exact_columns_protects_combinations_with_them():
    steps = np.arange(400.0)
    X = np.column_stack(
        [steps, steps / 10 + 1e-3 * BASE_ROWS[::-1, 0], BASE_ROWS + steps[:, None] / 2000]
    )
    archive = compress(X, exact_columns=[0], **FAST_OPTIONS)
    assert archive.bits > 0
    assert compute_worst_direction_loss(X, archive.decode()) <= 2e-3


def test_compress_forwarding_solver_wrapper_gives_same_archive(tmp_path):
    class Wrapper:
        def __getattr__(self, name):
            return getattr(solver, name)

    solver = TreeSearchOptimizer()
    compress(BASE_ROWS, bits=20, solver=solver, path=tmp_path / "a")
    compress(BASE_ROWS, bits=20, solver=Wrapper(), path=tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


class RecordingSolver(TreeSearchOptimizer):
    sizes = frozenset()

    def solve_batch(self, batch):
        self.sizes |= {len(batch.quadratic)}
        return super().solve_batch(batch)


@pytest.mark.parametrize("recipe", [None, "paper"])
def test_compress_stage_bits_limits_qubo_size(recipe):
    solver = RecordingSolver()
    archive = compress(BASE_ROWS, bits=24, solver=solver, stage_bits=8, recipe=recipe, epochs=10)
    assert max(solver.sizes) == 8
    assert archive.q2 < 0.01


def test_compress_qiskit_optimizer_matches_exact_search():
    from qiskit_optimization.algorithms import MinimumEigenOptimizer
    from qiskit_optimization.minimum_eigensolvers import NumPyMinimumEigensolver

    solver = MinimumEigenOptimizer(NumPyMinimumEigensolver())
    options = {"bits": 4, "keep": 0, "epochs": 2, "recipe": "paper"}
    qiskit_archive = compress(BASE_ROWS[:25], solver=solver, **options)
    exact_archive = compress(BASE_ROWS[:25], solver=TreeSearchOptimizer(exact=True), **options)
    assert np.array_equal(qiskit_archive.decode(), exact_archive.decode())


@pytest.mark.parametrize(("rule", "stratum_size"), [("separated", 20), ("first", 1)])
def test_compress_keep_rule_selects_expected_rows(rule, stratum_size):
    archive = compress(BASE_ROWS, bits=8, keep=0.001, keep_rule=rule, **FAST_OPTIONS)
    assert np.array_equal(archive.kept // stratum_size, np.arange(20))
    assert np.array_equal(archive.decode(archive.kept), BASE_ROWS[archive.kept])


def test_compress_same_seed_is_independent_of_thread_count(tmp_path):
    script = (
        "import sys, numpy as np, qopt_vq\n"
        "from qopt_vq.solvers.tree_search.beam import TreeSearch\n"
        "X = np.random.default_rng(0).normal(size=(34_000, 12)).cumsum(axis=1)  # two chunks\n"
        "qopt_vq.compress(X, epochs=3, solver=TreeSearch(4), keep_rule='random', path=sys.argv[1])"
    )
    for threads in "13":
        names = ["NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"]
        environment = os.environ | dict.fromkeys(names, threads)
        subprocess.run(
            [sys.executable, "-c", script, tmp_path / threads], env=environment, check=True
        )
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()


def test_compress_dask_array_gives_same_archive():
    import dask.array as da
    from distributed import Client

    X = make_correlated_rows(70_000, 3)
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None):
        archive = compress(da.from_array(X, chunks=(9000, 2)), bits=8, **FAST_OPTIONS)
    assert np.array_equal(archive.decode(), compress(X, bits=8, **FAST_OPTIONS).decode())


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([], {}, "empty"),
        (np.zeros((5, 0)), {}, "empty"),
        (3.0, {}, "empty"),
        ([[1.0, 2.0], [3.0]], {}, "ragged"),
        ([["a", "b"]], {}, "numeric"),
        (np.ones((4, 2), int), {}, "astype"),
        (np.ma.masked_less(BASE_ROWS, 3), {}, "masked"),
        (np.zeros((3, 2**16 + 1)), {"sample_axes": 1}, "65,536"),
        (BASE_ROWS, {"bits": 49}, "bits <= 48"),
        (BASE_ROWS, {"bits": 0}, "bits=0"),
        (BASE_ROWS, {"bits": 2.5}, "must be an integer"),
        (BASE_ROWS, {"bits": 8, "q2": 0.1}, "only one"),
        (BASE_ROWS, {"q2": float("nan")}, "q2=nan"),
        (BASE_ROWS, {"keep": 2}, "keep=2"),
        (BASE_ROWS, {"keep_rule": "best"}, "keep_rule"),
        (BASE_ROWS, {"solver": "tree"}, "OptimizationAlgorithm"),
        (BASE_ROWS, {"exact_columns": [6]}, "exact_columns"),
        (BASE_ROWS, {"recipe": "mine"}, "recipe"),
    ],
)
def test_compress_invalid_input_raises(X, options, message):
    with pytest.raises(ValueError, match=message):
        compress(X, **options)


@pytest.mark.parametrize(("rows", "bits"), [(40, 64), (80, 150), (80, 203)])
def test_compress_many_epochs_on_few_rows_does_not_diverge(rows, bits):
    X = make_correlated_rows(rows, bits // 5, decay=0.9)
    limit = compute_gaussian_limit(np.linalg.eigvalsh(np.corrcoef(X.T)), bits)
    assert compress(X, bits=bits, keep=0, epochs=40).q2 < 1.5 * limit


def test_compress_many_code_groups_low_rank_reaches_small_q2():
    rng = np.random.default_rng(63)
    X = rng.normal(size=(113, 20)) @ rng.normal(size=(20, 78))
    assert compress(X, bits=580, keep=0, epochs=30, recipe=Recipe(gain_bits=0)).q2 < 1e-7
