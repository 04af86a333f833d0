import numpy as np

from qopt_vq import compress
from qopt_vq.compression import verify
from qopt_vq.compression.encoding.group_planning import MAX_ROUNDS, GroupPlanner


def test_plan_groups_tail_of_repeated_rows_converges_before_the_round_limit(monkeypatch):
    rng = np.random.default_rng(1)
    mixing_matrix = rng.normal(size=(19, 19)) / np.arange(1, 20)[:, None]
    states = rng.gamma(3, size=(1000, 19)) @ mixing_matrix
    rng = np.random.default_rng(1)
    X = np.c_[states[np.cumsum(rng.random(1000) < 0.3)], np.cumsum(rng.random(1000))]
    failure_counts, find_failures = [], GroupPlanner._find_failures

    def record_failures(*arguments):
        failures = find_failures(*arguments)
        failure_counts.append(len(failures))
        return failures

    monkeypatch.setattr(GroupPlanner, "_find_failures", record_failures)
    archive = compress(X)
    assert failure_counts[0] > 0 == failure_counts[-1]
    assert len(failure_counts) < MAX_ROUNDS
    assert all(finding.holds for finding in verify(archive, X))


def test_compress_short_wide_funnel_keeps_sparse_directions_in_its_strata():
    rng = np.random.default_rng(0)
    scales = np.exp(2 * rng.normal(size=(160, 1)))
    effects = 5 * rng.normal(size=(160, 1)) + scales.clip(0, 5) * rng.normal(size=(160, 8))
    X = np.c_[np.log(scales), effects, rng.normal(size=(160, 70))]
    archive = compress(X)
    assert archive.header.guarantee.protected_directions
    assert len(archive.header.parts) > 1
    assert archive.ratio > 2
    assert all(finding.holds for finding in verify(archive, X))
