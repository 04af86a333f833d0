import numpy as np
import pytest

from qopt_vq.solvers.tree_search.kernels import build_sorting_network, run_beam_search


@pytest.mark.parametrize("size", [1, 2, 4, 8, 16, 128])
def test_build_sorting_network_sorts_columns(size):
    keys = np.random.default_rng(0).integers(0, 50, (size, 500))
    expected = np.sort(keys, axis=0)
    for i, j in build_sorting_network(size):
        keys[[i, j]] = np.sort(keys[[i, j]], axis=0)
    assert np.array_equal(keys, expected)


@pytest.mark.parametrize(("n", "width"), [(5, 1), (33, 4), (70, 8)])
def test_run_beam_search_matches_reference(n, width):
    rng = np.random.default_rng(n)
    R, targets = np.tril(rng.normal(size=(n, n))) / 3 + np.eye(n), rng.normal(size=(n, 150))
    actual_bits = run_beam_search(
        R.astype("f4"), targets.astype("f4"), width, build_sorting_network(width)
    )
    match_count = 0
    for target, bits in zip(targets.T, actual_bits, strict=True):
        beam = np.zeros((1, 0))
        for k in range(1, n + 1):
            beam = np.vstack([np.column_stack([beam, np.full(len(beam), s)]) for s in (-1, 1)])
            beam = beam[np.argsort(np.sum((beam @ R[:k, :k].T - target[:k]) ** 2, axis=1))[:width]]
        match_count += np.array_equal(beam[0] > 0, bits)
    assert match_count >= 147  # float32 may break a near tie the other way
