import hashlib
from pathlib import Path

import numpy as np
import pytest
from samples import compute_q2, compute_worst_direction_loss, make_correlated_rows
from scipy.signal import lfilter

from qopt_vq import compress
from qopt_vq.compression import make_correlators
from qopt_vq.compression.archive import pretrained
from qopt_vq.compression.archive.decoder import unpack_decoder
from qopt_vq.compression.arrays.protected_directions import choose_protected_directions
from qopt_vq.compression.codebook.encoder import build_encoder
from qopt_vq.compression.codebook.encoder_factory import EncoderFactory
from qopt_vq.compression.codebook.recipe import Recipe, TrainingSettings
from qopt_vq.solvers.tree_search.beam import TreeSearch

rng = np.random.default_rng(0)
BASE_ROWS = make_correlated_rows(400, 6)
CHAIN_ROWS = lfilter([1], [1, -0.92], make_correlated_rows(1000, 10, decay=0.9) - 3, axis=0)
# Each half of a row nearly repeats the other, at a distance greater than the window size.
WIDE_ROWS = np.tile(make_correlators(150, 100, mass=0.01), 2) + 1e-3 * rng.normal(size=(150, 200))
TRAINED_SETTINGS = TrainingSettings(recipe=Recipe(epochs=3))
CASES = {
    "pretrained": (make_correlated_rows(400, 25, decay=0.9), True, TrainingSettings(), 125),
    "narrow": (
        np.column_stack([BASE_ROWS, BASE_ROWS[:, 0] + 1e-9 * BASE_ROWS[::-1, 0]]),
        True,
        TrainingSettings(),
        36,
    ),
    "repeated": (BASE_ROWS[:, [0, 1, 0, 2, 1]], True, TrainingSettings(), 16),
    "trained": (make_correlated_rows(400, 25, decay=0.9), True, TRAINED_SETTINGS, 125),
    "plain": (BASE_ROWS, False, TRAINED_SETTINGS, 20),
    "groups": (make_correlated_rows(400, 60, decay=0.97), False, TRAINED_SETTINGS, 200),
    "chain": (CHAIN_ROWS, True, TrainingSettings(), 40),
    "sparse": (WIDE_ROWS, True, TrainingSettings(), 1100),
    "trained sparse": (WIDE_ROWS, True, TRAINED_SETTINGS, 1100),
    "wide for few bits": (np.tile(WIDE_ROWS, 11), False, TRAINED_SETTINGS, 64),
}


def fit_encoder(X, whitened, settings, bits):
    directions = choose_protected_directions(X, settings)
    return EncoderFactory(
        X,
        whitened,
        directions,
        settings,
        row_count=len(X),
        max_bits=8 * X.shape[1],
        multiple_trials=False,
        seed=0,
    ).fit_encoder(bits)


class NodeCountingSearch(TreeSearch):
    node_count = 0

    def solve_batch(self, batch):
        self.node_count += batch.linear.size * self.width
        return super().solve_batch(batch)


def test_pretrained_bases_file_checksum_is_unchanged():
    data = Path(pretrained.__file__).with_name("stock.bin").read_bytes()
    assert hashlib.sha256(data).hexdigest()[:32] == "7665030a6dbf314f973cad6770d5653e"


@pytest.mark.parametrize("size", [5, 12, 17, 24])
@pytest.mark.parametrize("rate", [3, 5, 7])
def test_fit_encoder_pretrained_basis_is_within_0_6_bits_of_gaussian_limit(size, rate):
    X = np.random.default_rng(size).normal(size=(400, size))
    encoder = fit_encoder(X, True, TrainingSettings(), rate * size)
    assert encoder.decoder.groups[0].pretrained_shift is not None
    assert compute_q2(X, encoder.decoder.decode(encoder.encode(X))) < 4.0 ** (0.6 - rate)


@pytest.mark.parametrize("case", CASES)
def test_unpack_decoder_round_trip_decodes_identically_and_reencodes(case):
    X, whitened, settings, bits = CASES[case]
    encoder = fit_encoder(X, whitened, settings, bits)
    decoder, codes = encoder.decoder, encoder.encode(X)
    stored = unpack_decoder(decoder.pack(), X.shape[1], decoder.to_description())
    decoded = stored.decode(stored.unpack_codes(decoder.pack_codes(codes), len(X)))
    assert decoded.tobytes() == decoder.decode(codes).tobytes()
    for row_count in (1, 70):
        assert stored.decode(codes[:row_count]).tobytes() == decoded[:row_count].tobytes()
    reencoded = stored.decode(build_encoder(stored, X, settings).encode(X))
    loss = compute_worst_direction_loss if whitened and decoder.is_linear else compute_q2
    options = {"min_singular_ratio": 1e-11} if loss is compute_worst_direction_loss else {}
    assert loss(X, reencoded, **options) < 1.4 * loss(X, decoded, **options) < 0.1


def test_decoder_pack_smooth_rows_delta_encodes_basis():
    X = rng.normal(size=(400, 60)).cumsum(axis=1) + 30 * rng.normal(size=(400, 1))
    encoder = fit_encoder(X, False, TRAINED_SETTINGS, 24)
    decoder, codes = encoder.decoder, encoder.encode(X)
    assert decoder.to_description()["transform"] == "sparse"
    assert len(decoder.pack()) < 0.8 * len(decoder._serialize())
    assert decoder._compact_form.decode(codes).tobytes() == decoder.decode(codes).tobytes()
    stored = unpack_decoder(decoder.pack(), 60, decoder.to_description())
    assert stored.is_linear and np.array_equal(stored.groups[0].basis, decoder.groups[0].basis)


@pytest.mark.parametrize("seed", [0, 1])
def test_fit_encoder_zero_rows_do_not_inflate_gains(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(800, 12)) * (rng.random((800, 12)) < 0.02)
    encoder = fit_encoder(X, False, TrainingSettings(recipe=Recipe(epochs=16), escape=False), 32)
    assert compute_q2(X, encoder.decoder.decode(encoder.encode(X))) < 4 ** (-32 / 12) * 1.3


def test_compress_small_data_uses_given_solver_without_training():
    X, solver = make_correlators(1000, 25), NodeCountingSearch(16)
    archive = compress(X, solver=solver)
    assert compute_worst_direction_loss(X, archive.decode()) <= 2e-3
    assert 0.9 < solver.node_count / (len(X) * archive.bits * 16 * 2) < 4


def test_compress_markov_chain_saves_one_bit_per_value():
    archive = compress(CHAIN_ROWS)
    assert compute_worst_direction_loss(CHAIN_ROWS, archive.decode()) <= 2e-3
    assert archive.bits <= compress(rng.permutation(CHAIN_ROWS)).bits - 10
    assert np.array_equal(archive.decode([999, 70]), archive.decode()[[999, 70]])


def test_compress_short_wide_rows_protects_pairs_and_windows():
    archive = compress(WIDE_ROWS, keep=0)
    decoded = archive.decode()
    spans = [np.arange(start, start + 32) for start in range(169)] + [
        [start, start + 100] for start in range(100)
    ]
    assert (
        max(compute_worst_direction_loss(WIDE_ROWS[:, span], decoded[:, span]) for span in spans)
        <= 2e-3
    )
    assert archive.ratio > 7


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_fit_encoder_small_pretrained_basis_covers_zero(size):
    X = np.random.default_rng(size).normal(size=(2000, size))
    encoder = fit_encoder(X, True, TrainingSettings(), 8 * size)
    assert compute_q2(X, encoder.decoder.decode(encoder.encode(X))) < 6 * 4.0**-8
