"""Statistics from an archive, streaming, and decoding beside SZ3.

Usage: python benchmarks/archives.py DIRECTORY [SECTION ...] [--quick]

DIRECTORY holds the CalLat HDF5 file, and any other files to take through the command line. The
streaming test needs 5 GB in the temporary directory, and Linux. The sections are masses, files,
coverage, decoding, wide and streaming.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
from baselines import SZ3_VARIANTS, make_both_layouts, make_smooth_fields, standardise
from common import format_verdict, measure_best_time, measure_process, print_table
from scipy.signal import lfilter
from threadpoolctl import threadpool_limits

from qopt_vq import compress, load
from qopt_vq.compression import make_correlators, open_data

COMMAND = [Path(sys.executable).with_name("qopt-vq")]


def list_dataset_names(path):
    names = []
    with h5py.File(path) as file:
        file.visit(lambda name: names.append(name) if hasattr(file[name], "shape") else None)
    return names


def run_effective_masses(path):
    print("## Effective masses with default settings (goals: within 1 error, growth under 5%)")
    rows = []
    for name in list_dataset_names(path):
        with open_data(path, name) as (data, _):
            X = data[...]
        times = np.arange(8, 24) if "pi" in name.split("/")[-1] else np.arange(6, 13)

        def compute_effective_mass(c, t=times):
            return np.log(np.abs(c[t] / c[t + 1]))

        for sink in range(X.shape[2]):
            (exact, error), (value, decoded_error) = (
                archive.estimate(lambda x, s=sink: x[:, :, s, 0].real).jackknife(
                    compute_effective_mass
                )
                for archive in (compress(X, keep=1), compress(X))
            )
            shift, growth = (
                np.max(np.abs(value - exact) / error),
                np.mean(decoded_error / error) - 1,
            )
            goal_status = format_verdict(shift < 1 and growth < 0.05)
            rows.append(
                [name, sink, f"{times[0]} to {times[-1]}", shift, f"{growth:.1%}", goal_status]
            )
    print_table(
        ["dataset", "sink", "t", "largest shift ÷ error", "mean error growth", "goals"], rows
    )


def run_coverage(trials):
    print(
        f"## The mean of x² over {trials} trials, at 2 bits per value (goal: 60 to 76% within 1σ)"
    )
    rng, rows = np.random.default_rng(0), []
    generators = {
        "independent": lambda: rng.normal(size=(4000, 2)),
        "lag-1 correlation 0.8": lambda: lfilter([0.6], [1, -0.8], rng.normal(size=(2, 4100))).T[
            100:
        ],
        "Student's t, 6 degrees": lambda: rng.standard_t(6, (4000, 2)) / np.sqrt(1.5),
    }
    for name, draw_samples in generators.items():
        runs = []
        for seed in range(trials):
            archive = compress(draw_samples(), bits=4, epochs=2, train_rows=256, seed=seed)
            estimate = archive.estimate(lambda x: x[:, 0] ** 2)
            runs.append(
                [estimate.value - 1, np.mean(archive.decode()[:, 0] ** 2) - 1, estimate.error]
            )
        corrected, uncorrected, errors = np.transpose(runs)
        biases = [
            f"{x.mean():.4f} ± {x.std() / np.sqrt(trials):.4f}" for x in (uncorrected, corrected)
        ]
        covered_fraction = np.mean(np.abs(corrected) < errors)
        rows.append(
            [
                name,
                *biases,
                f"{covered_fraction:.1%}",
                format_verdict(0.6 <= covered_fraction <= 0.76),
            ]
        )
    print_table(["data", "plain bias", "corrected bias", "within 1σ", "goal"], rows)


def run_round_trips(directory, work_directory):
    print("## Files through the command line, as they are")
    rows = []
    for path in sorted(directory.iterdir()):
        if path.suffix not in (".npy", ".h5") and "chain" not in path.name:
            continue
        for name in list_dataset_names(path) if path.suffix == ".h5" else [None]:
            archive, restored_path = work_directory / "a.qvq", work_directory / f"back{path.suffix}"
            dataset_arguments = ["--dataset", name] if name else []
            seconds, _ = measure_process(
                [*COMMAND, "compress", path, archive, "--force", *dataset_arguments]
            )
            measure_process([*COMMAND, "decompress", archive, restored_path, "--force"])
            with open_data(path, name) as (X, _), open_data(restored_path, name) as (Y, _):
                X, Y = np.asarray(X), np.asarray(Y)
                assert (X.shape, X.dtype) == (Y.shape, Y.dtype)
                loss = np.max(np.var(X - Y, axis=0) / np.var(X, axis=0))
            rows.append([f"{path.name} {name or ''}", seconds, load(archive).ratio, float(loss)])
    print_table(["file", "compress, s", "ratio", "worst column's loss"], rows)


def run_streaming(work_directory, sizes):
    print("## Streaming 16 columns with default settings, through the command line")
    rows = []
    for megabytes, threads in sizes:
        source, archive, row_count = (
            work_directory / "x.npy",
            work_directory / "x.qvq",
            megabytes * 10**6 // 128,
        )
        X = np.lib.format.open_memmap(source, "w+", float, (row_count, 16))
        for start in range(0, row_count, 2**18):
            X[start : start + 2**18] = make_correlators(min(2**18, row_count - start), seed=start)
        X.flush()
        del X
        env = os.environ | {"NUMBA_NUM_THREADS": str(threads)}
        compression_usage = measure_process([*COMMAND, "compress", source, archive, "--force"], env)
        source.unlink()
        decompression_usage = measure_process([*COMMAND, "decompress", archive, source], env)
        source.unlink()
        per_row = [
            x
            for seconds, peak in (compression_usage, decompression_usage)
            for x in (1e6 * seconds / row_count, peak)
        ]
        rows.append([megabytes, threads, *per_row])
    print_table(
        ["MB", "threads", "compress, µs per row", "peak MB", "decompress, µs", "peak MB"], rows
    )
    _, small_two_threads, large_one_thread, large_two_threads = rows
    speedup, growth = (
        large_one_thread[2] / large_two_threads[2],
        max(
            large_two_threads[2] / small_two_threads[2], large_two_threads[4] / small_two_threads[4]
        ),
    )
    print(
        f"Two threads, large size: {speedup:.2f}×, at least 1.7, {format_verdict(speedup >= 1.7)}"
    )
    print(
        f"Time per row at ten times the size: {growth:.2f}×, at most 1.3, "
        f"{format_verdict(growth <= 1.3)}"
    )
    print(
        f"Memory under 1 GB: "
        f"{format_verdict(max(large_two_threads[3], large_two_threads[5]) < 1000)}\n"
    )


def run_decoding(work_directory, row_count):
    print(f"## {row_count:,} rows, one thread (goals: 2× the fastest SZ3 at our Q², statistics 5×)")
    rows, path = [], work_directory / "a.qvq"
    for columns, target in [(16, {}), (16, {"bits": 32}), (64, {}), (64, {"bits": 32})]:
        X = make_correlators(row_count, columns, mass=0.1)
        archive = compress(X, path=path, **target)
        tolerance = np.sqrt(3 * archive.q2)  # a uniform error has a third of its bound's square
        peers = [
            peer(Z, tolerance)[1]
            for peer in SZ3_VARIANTS
            for Z in make_both_layouts(standardise(X))
        ]
        threaded_seconds = measure_best_time(lambda: load(path).decode())
        with threadpool_limits(1), mock.patch.dict(os.environ, NUMBA_NUM_THREADS="1"):
            our_seconds, sz3_seconds = (
                measure_best_time(lambda: load(path).decode()),
                min(map(measure_best_time, peers)),
            )
            numpy_seconds, moment_seconds = (
                measure_best_time(lambda f=f: f(load(path)))
                for f in (compute_moments_by_decoding, compute_moments_from_codes)
            )
        relative_difference = (
            np.abs(
                compute_moments_from_codes(archive)[1] / compute_moments_by_decoding(archive)[1] - 1
            )
            .diagonal()
            .max()
        )
        goals_met = sz3_seconds >= 2 * our_seconds and (
            numpy_seconds >= 5 * moment_seconds or (columns, archive.bits) != (64, 32)
        )
        decoding_cells = [our_seconds, sz3_seconds / our_seconds, sz3_seconds / threaded_seconds]
        rows.append(
            [
                columns,
                archive.bits,
                *decoding_cells,
                moment_seconds,
                numpy_seconds / moment_seconds,
                relative_difference,
                format_verdict(goals_met),
            ]
        )
    header = ["columns", "bits", "decode, s", "× SZ3", "× SZ3, we on all cores"]
    print_table(
        [*header, "mean and covariance, s", "× numpy", "relative difference", "goals"], rows
    )


def run_wide_rows(work_directory, side):
    print("## Wide rows with default settings, through the command line")
    source, archive, rows = work_directory / "wide.npy", work_directory / "wide.qvq", []
    np.save(source, make_smooth_fields(100, 12))
    measure_process([*COMMAND, "compress", source, archive, "--force"])  # compiles the kernels
    for row_count, field_side in ((500, side), (256, 4 * side)):
        np.save(source, make_smooth_fields(row_count, field_side))
        compression_usage = measure_process([*COMMAND, "compress", source, archive, "--force"])
        decompression_usage = measure_process([*COMMAND, "decompress", archive, source, "--force"])
        rows.append(
            [
                (row_count, field_side**2),
                load(archive).ratio,
                *compression_usage,
                *decompression_usage,
            ]
        )
    print_table(["shape", "ratio", "compress, s", "peak MB", "decompress, s", "peak MB"], rows)


def compute_moments_by_decoding(archive):
    X = archive.decode()
    return X.mean(axis=0), np.cov(X, rowvar=False)


def compute_moments_from_codes(archive):
    return archive.mean(), archive.covariance()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("sections", nargs="*")
    parser.add_argument("--quick", action="store_true", help="a fiftieth of the sizes")
    args = parser.parse_args()
    size_divisor = 50 if args.quick else 1
    with tempfile.TemporaryDirectory() as name:
        work_directory = Path(name)
        sizes = [(mb // size_divisor, threads) for mb in (200, 2000) for threads in (1, 2)]
        sections = {
            "masses": lambda: [
                run_effective_masses(path) for path in args.directory.glob("callat*.h5")
            ],
            "files": lambda: run_round_trips(args.directory, work_directory),
            "coverage": lambda: run_coverage(1000 // size_divisor),
            "decoding": lambda: run_decoding(work_directory, 10**6 // size_divisor),
            "wide": lambda: run_wide_rows(work_directory, 10 if args.quick else 64),
            "streaming": lambda: run_streaming(work_directory, sizes),
        }
        for section in args.sections or sections:
            sections[section]()


if __name__ == "__main__":
    main()
