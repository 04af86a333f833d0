import json
import multiprocessing
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from samples import make_correlated_rows

from qopt_vq import compress, load
from qopt_vq.compression.archive import container
from qopt_vq.compression.archive.container import ContainerReader
from qopt_vq.compression.archive.part import PartDecoder
from qopt_vq.compression.archive.reader import ArrayReader
from qopt_vq.compression.bundle import array_archive as archive_module
from qopt_vq.compression.encoding.job import EncodingJob

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "archive_version1"


@pytest.fixture(scope="module", params=[{"bits": 11}, {}], ids=["bits", "default"])
def large_archive(request):
    X = np.column_stack([make_correlated_rows(70_000, 4), np.arange(70_000)])
    X[40_000, 1] = 1e4
    return compress(X, exact_columns=[4], epochs=2, **request.param)


@pytest.fixture
def archive_path(tmp_path):
    compress(make_correlated_rows(60, 3), bits=9, epochs=2).save(tmp_path / "a.qvq")
    return tmp_path / "a.qvq"


def rewrite_header(path, **changes):
    with zipfile.ZipFile(path) as file:
        members = {name: file.read(name) for name in file.namelist()}
    members["header.json"] = json.dumps(json.loads(members["header.json"]) | changes)
    with zipfile.ZipFile(path, "w") as file:
        for name, data in members.items():
            file.writestr(name, data)


def test_decode_row_selection_matches_full_array(large_archive):
    decoded = large_archive.decode()
    row_indices = np.random.default_rng(0).integers(-70_000, 70_000, (20, 5))
    for rows in (5, -1, slice(32_000, 41_000), slice(None, None, -977), slice(0), [], row_indices):
        assert np.array_equal(large_archive.decode(rows), decoded[rows])
    assert np.array_equal(large_archive.decode(decoded[:, 0] > 4), decoded[decoded[:, 0] > 4])
    for rows in (70_000, [0.5], (1, 2)):
        with pytest.raises(IndexError):
            large_archive.decode(rows)


def test_load_large_file_reads_chunks_lazily(large_archive, tmp_path, monkeypatch):
    path = tmp_path / "a.qvq"
    large_archive.save(path)
    assert large_archive.nbytes == path.stat().st_size
    data = bytearray(path.read_bytes())
    data[1000] ^= 1
    path.write_bytes(data)
    monkeypatch.setattr(archive_module, "EAGER_BYTES", 0)
    archive = load(path)
    assert np.array_equal(archive.decode(slice(-9, None)), large_archive.decode()[-9:])
    for action in (archive.decode, archive.verify, lambda: archive.save(tmp_path / "b.qvq")):
        with pytest.raises(ValueError, match="damaged"):
            action()


def test_archive_pickle_round_trip_decodes_equal_rows(large_archive):
    assert np.array_equal(
        pickle.loads(pickle.dumps(large_archive)).decode(7), large_archive.decode(7)
    )


def test_load_corrupt_file_raises_or_decodes_correctly(archive_path):
    original_bytes, expected = archive_path.read_bytes(), load(archive_path).decode()
    rejected_count = 0
    for position in range(len(original_bytes)):
        archive_path.write_bytes(
            original_bytes[:position]
            + bytes([original_bytes[position] ^ 0x41])
            + original_bytes[position + 1 :]
        )
        try:
            assert np.array_equal(load(archive_path).decode(), expected)
        except ValueError:
            rejected_count += 1
    assert rejected_count > 0.8 * len(original_bytes)
    for length in range(0, len(original_bytes), 7):
        archive_path.write_bytes(original_bytes[:length])
        with pytest.raises(ValueError, match="damaged"):
            load(archive_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 4}, "version 4.*Upgrade"),
        ({"shape": [2**34, 3], "segments": [[2**34, 64]], "part_rows": [2**34]}, "cannot hold"),
        ({"shape": [60, 10**9]}, "limit"),
        ({"dtype": "O"}, "damaged"),
        ({"parts": [[5, 0, 0, 0, 0, {"groups": [[3, 10**12, 0, 1]]}]]}, "damaged"),
    ],
)
def test_load_invalid_header_raises_value_error(archive_path, changes, message):
    rewrite_header(archive_path, **changes)
    with pytest.raises(ValueError, match=message):
        load(archive_path)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_save_failed_write_preserves_existing_file(archive_path, monkeypatch, failure):
    def raise_failure(*_):
        raise failure

    original_bytes = archive_path.read_bytes()
    monkeypatch.setattr(EncodingJob, "_encode", raise_failure)
    with pytest.raises(type(failure)):
        compress(make_correlated_rows(), bits=8, epochs=1, path=archive_path)
    monkeypatch.setattr(os, "fsync", raise_failure)
    with pytest.raises(type(failure)):
        load(archive_path).save(archive_path)
    assert archive_path.read_bytes() == original_bytes
    assert list(archive_path.parent.iterdir()) == [archive_path]


@pytest.mark.parametrize("name", ["plain", "white", "groups", "table", "exact"])
def test_load_version_1_fixture_decodes_to_expected_bytes(name):
    archive, expected = (
        load(FIXTURE_DIRECTORY / f"{name}.qvq"),
        np.load(FIXTURE_DIRECTORY / "decoded.npz")[name],
    )
    assert archive.decode().dtype == expected.dtype
    assert archive.decode().tobytes() == expected.tobytes()
    if name == "table":
        assert archive.to_frame()["tag"].tolist() == ["π", "=N"] * 50


def read_chunks_repeatedly(archive, expected):
    for index in list(range(archive.layout.chunk_count)) * 40:
        archive.read_chunk(index)
    assert np.array_equal(archive.decode(-1), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_container_reader_forked_workers_read_correctly(large_archive, tmp_path):
    large_archive.save(tmp_path / "a.qvq")
    archive = ArrayReader(ContainerReader((tmp_path / "a.qvq").open("rb"), "a.qvq"))
    context, worker_arguments = (
        multiprocessing.get_context("fork"),
        (archive, large_archive.decode(-1)),
    )
    workers = [
        context.Process(target=read_chunks_repeatedly, args=worker_arguments) for _ in range(3)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]


def test_read_header_oversized_header_raises_before_reading(archive_path, monkeypatch):
    monkeypatch.setattr(container, "MAX_HEADER_BYTES", 100)
    monkeypatch.setattr(ContainerReader, "read", None)
    with pytest.raises(ValueError, match="beyond the limit"):
        load(archive_path)


def test_decode_internal_error_is_not_reported_as_corruption(archive_path, monkeypatch):
    archive = load(archive_path)
    monkeypatch.setattr(PartDecoder, "decode", lambda *_: [][0])
    with pytest.raises(IndexError):
        archive.decode()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_compress_exact_columns_round_trip_bitwise(dtype):
    rng = np.random.default_rng(0)
    special_values = rng.choice([0.0, -0.0, np.nan, np.inf, -np.inf, 1.5, 6e4], 500)
    X = np.column_stack(
        [np.arange(500), rng.integers(-999, 999, 500), special_values, rng.normal(size=500)]
    )
    X = np.column_stack([X, -0.0 * X[:, 0]]).astype(dtype)
    assert compress(X, exact_columns=range(5)).decode().tobytes() == X.tobytes()


@pytest.mark.parametrize("name", ["part.unpack_decoder", "chunk.unpack_columns"])
def test_load_unpacking_bug_is_not_reported_as_corruption(name, tmp_path, monkeypatch):
    compress(np.random.default_rng(0).normal(size=(100, 2)), path=tmp_path / "a")
    monkeypatch.setattr(f"qopt_vq.compression.archive.{name}", None)
    with pytest.raises(TypeError, match="not callable"):
        load(tmp_path / "a").decode()


@pytest.mark.parametrize("exact", [[], [3]])
def test_chunk_patches_apply_to_row_selection_and_moments(exact):
    X = make_correlated_rows(5000, 4)
    X[::7, 1], X[::11, 2], X[:, 3] = 0, 0, X[:, 3] + 1e7
    archive = compress(X, exact_columns=exact)
    assert archive.header.has_patches and archive.linear_decoder
    decoded, rows = archive.decode(), [77, 3, 14, 77, 4999, 0]
    assert archive.decode(rows).tobytes() == decoded[rows].tobytes()
    np.testing.assert_allclose(archive.mean(), decoded.mean(axis=0), rtol=1e-12)
    np.testing.assert_allclose(archive.covariance(), np.cov(decoded.T), atol=1e-8)
