"""Compression, archives and tables."""

import shutil
import zlib

import h5py
import numpy as np
import pandas as pd

from qopt_vq import BinaryCompressor, append, compress, load
from qopt_vq.compression import read_table, verify

from .registry import register_case, run_command

ROWS = (1000, 30_000, 300_000)
WIDE_ROWS = (300, 3000, 30_000)
CHAIN_ROWS = (1000, 10_000, 100_000)


def make_samples(row_count, columns):
    """Return skewed, heavy-tailed rows with a power-law spectrum."""
    rng = np.random.default_rng(1)
    mixing_matrix = rng.normal(size=(columns, columns)) / np.arange(1, columns + 1)[:, None]
    return rng.gamma(3, size=(row_count, columns)) @ mixing_matrix


def get_archive_path(directory, row_count, columns=20, **options):
    """Return the path of an archive of ``make_samples``, which the cases of one run share."""
    return directory.parent / f"{'-'.join(map(str, [row_count, columns, *options.values()]))}.qvq"


def ensure_archive(directory, row_count, columns=20, **options):
    """Write that archive unless an earlier case has, and return its path."""
    if not (path := get_archive_path(directory, row_count, columns, **options)).exists():
        compress(make_samples(row_count, columns), path=path, **options)
    return path


@register_case("compress, 512 columns, default", WIDE_ROWS, "zlib", columns=512)
@register_case("compress, 128 columns, q2=1e-2", WIDE_ROWS, "zlib", columns=128, q2=1e-2)
@register_case("compress, 128 columns, 128 bits", WIDE_ROWS, "zlib", columns=128, bits=128)
@register_case("compress, 48 columns, 256 bits", ROWS, "zlib", columns=48, bits=256)
@register_case("compress, 20 columns, default", ROWS, "zlib")
@register_case("compress, 20 columns, max_loss=1e-5", CHAIN_ROWS, "zlib", max_loss=1e-5)
@register_case("compress, 20 columns, q2=1e-3", ROWS, "zlib", q2=1e-3)
@register_case("compress, 20 columns, 32 bits", ROWS, "zlib", bits=32)
def _(row_count, directory, columns=20, **target):
    X = make_samples(row_count, columns)
    path = get_archive_path(directory, row_count, columns, **target)
    return lambda: compress(X, path=path, **target), lambda: zlib.compress(X)


def make_constrained_samples(row_count):
    """Return ordered columns, a unit vector and a positive definite matrix, 20 columns in all."""
    rng = np.random.default_rng(1)
    vectors, factors = rng.normal(size=(row_count, 4)), rng.normal(size=(row_count, 3, 4))
    return np.column_stack(
        [
            np.sort(rng.normal(size=(row_count, 7))),
            vectors / np.linalg.norm(vectors, axis=1, keepdims=True),
            (factors @ factors.mT).reshape(row_count, 9),
        ]
    )


def make_repeated_samples(row_count):
    """Return a chain that rejects 70% of its steps, with a monotonic column."""
    rng = np.random.default_rng(1)
    states = make_samples(row_count, 19)[np.cumsum(rng.random(row_count) < 0.3)]
    return np.column_stack([states, np.cumsum(rng.random(row_count))])


def make_funnel_samples(row_count):
    rng = np.random.default_rng(1)
    log_scales = rng.normal(size=(row_count, 1))
    return np.hstack([log_scales, np.exp(log_scales) * rng.normal(size=(row_count, 19))])


@register_case("compress, 20 columns, a funnel", CHAIN_ROWS, "zlib", generate=make_funnel_samples)
@register_case(
    "compress, 20 columns, repeated rows", CHAIN_ROWS, "zlib", generate=make_repeated_samples
)
@register_case(
    "compress, 20 columns, constraints", CHAIN_ROWS, "zlib", generate=make_constrained_samples
)
def _(row_count, directory, generate):
    X = generate(row_count)
    return lambda: compress(X), lambda: zlib.compress(X)


@register_case("verify, constraints", CHAIN_ROWS, "zlib")
def _(row_count, directory):
    archive = compress(X := make_constrained_samples(row_count))
    return lambda: verify(archive, X), lambda: zlib.compress(X)


@register_case("load and decode, 512 columns", WIDE_ROWS, "zlib", columns=512)
@register_case("load and decode, 20 columns", ROWS, "zlib")
def _(row_count, directory, columns=20):
    path = ensure_archive(directory, row_count, columns)
    compressed = zlib.compress(make_samples(row_count, columns), 1)
    return lambda: load(path).decode(), lambda: zlib.decompress(compressed)


@register_case("decode 100 rows, one by one", ROWS, "decoding 100,000 rows")
def _(row_count, directory):
    archive = load(ensure_archive(directory, row_count, bits=32))
    random_indices, bulk_indices = (
        np.random.default_rng(0).integers(row_count, size=100),
        np.arange(10**5) % row_count,
    )
    return lambda: [archive.decode(row) for row in random_indices], lambda: archive.decode(
        bulk_indices
    )


@register_case("compress, 200 rows, columns", (100, 2000, 20_000), "zlib")
def _(columns, directory):
    X = np.random.default_rng(1).gamma(3, size=(200, columns)).cumsum(axis=1)
    return lambda: compress(X), lambda: zlib.compress(X)


@register_case("compress, arrays of 500 × 12", (2, 10, 100), "zlib")
def _(count, directory):
    X = np.random.default_rng(1).gamma(3, size=(count, 500, 12)).cumsum(axis=2)
    return lambda: compress({f"a{k}": x for k, x in enumerate(X)}), lambda: zlib.compress(X)


@register_case("append to 10,000 rows", (100, 10_000, 100_000), "compressing the new rows")
def _(row_count, directory):
    old, new = np.split(make_samples(10_000 + row_count, 20), [10_000])
    compress(old, path=directory / "old.qvq")
    return (
        lambda: append(shutil.copy(directory / "old.qvq", directory / "a.qvq"), new),
        lambda: compress(new),
    )


@register_case("append 10% more draws to 4 chains, rows", CHAIN_ROWS, "compressing the new rows")
def _(row_count, directory):
    chains = make_samples(row_count * 11 // 10, 20).reshape(4, -1, 20)
    old, new = np.split(chains, [row_count // 4], axis=1)
    compress(old, sample_axes=2, path=directory / "old.qvq")
    return (
        lambda: append(shutil.copy(directory / "old.qvq", directory / "a.qvq"), new, axis=1),
        lambda: compress(new, sample_axes=2),
    )


@register_case("qopt-vq verify", ROWS, "zlib")
def _(row_count, directory):
    np.save(directory / "a.npy", X := make_samples(row_count, 20))
    path = ensure_archive(directory, row_count)
    return lambda: run_command("verify", path, directory / "a.npy"), lambda: zlib.compress(X)


@register_case("verify with a function", ROWS, "verify without one")
def _(row_count, directory):
    archive, X = load(ensure_archive(directory, row_count)), make_samples(row_count, 20)
    return lambda: verify(archive, X, function=np.square), lambda: verify(archive, X)


def write_hdf5_file(count, directory):
    with h5py.File(directory / "a.h5", "w") as file:
        for k, X in enumerate(np.split(make_samples(1000 * count, 20), count)):
            file[f"group{k % 3}/set{k}"] = X
    return directory / "a.h5"


@register_case("qopt-vq compress, HDF5 datasets of 1,000 × 20", (1, 10, 100), "zlib")
def _(count, directory):
    path = write_hdf5_file(count, directory)
    arguments = "compress", path, directory / "a.qvq", "--force"
    return lambda: run_command(*arguments), lambda: zlib.compress(path.read_bytes())


@register_case("qopt-vq decompress, HDF5 datasets", (1, 10, 100), "zlib")
def _(count, directory):
    path, output_path = write_hdf5_file(count, directory), directory / "b.h5"
    run_command("compress", path, directory / "a.qvq", "--force")
    compressed = zlib.compress(path.read_bytes())
    return (
        lambda: run_command("decompress", directory / "a.qvq", output_path, "--force"),
        lambda: output_path.write_bytes(zlib.decompress(compressed)),
    )


@register_case("covariance, 20 columns", ROWS, "decode and numpy.cov")
def _(row_count, directory):
    path = ensure_archive(directory, row_count)
    return lambda: load(path).covariance(), lambda: np.cov(load(path).decode().T)


@register_case("estimate", ROWS, "decode, f, mean and deviation")
def _(row_count, directory):
    archive = load(ensure_archive(directory, row_count, bits=32))
    return lambda: archive.estimate(np.square), lambda: np.square(archive.decode()).std(axis=0)


@register_case("BinaryCompressor.transform", (1, 10_000, 100_000), "FAISS RQ4x8")
def _(row_count, directory):
    import faiss

    X = make_samples(max(row_count, 10_000), 20).astype("f4")
    model, index = BinaryCompressor(32, epochs=3).fit(X[:10_000]), faiss.index_factory(20, "RQ4x8")
    index.train(X[:10_000])
    return lambda: model.transform(X[:row_count]), lambda: index.sa_encode(X[:row_count])


@register_case("read_table, 20 columns", ROWS, "numpy.loadtxt")
def _(row_count, directory):
    pd.DataFrame(make_samples(row_count, 20)).add_prefix("x").to_csv(
        directory / "a.csv", index=False
    )
    path = directory / "a.csv"
    return lambda: read_table(path), lambda: np.loadtxt(path, delimiter=",", skiprows=1)


@register_case("qopt-vq decompress to CSV", ROWS, "pandas' to_csv")
def _(row_count, directory):
    frame = pd.DataFrame(make_samples(row_count, 20))
    path = ensure_archive(directory, row_count, bits=32)
    arguments = "decompress", path, directory / "a.csv", "--force"
    return lambda: run_command(*arguments), lambda: frame.to_csv(directory / "b.csv")
