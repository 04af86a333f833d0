"""Archives of entire files: sizes, fit results compared with rounding and zstd, and timings.

Usage: python benchmarks/whole_files.py [DATA] [--only SECTION ...] [--quick]

DATA holds CalLat's callat_a12m220XL_test.h5 and ArviZ's centered_eight.nc. Without it, only the
sections "many" and "tables" run.
"""

import argparse
import contextlib
import io
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from common import measure_best_time, measure_process, print_table
from scipy.optimize import least_squares

from qopt_vq import compress, load
from qopt_vq.cli import main as run_cli
from qopt_vq.compression import make_correlators, read_table, write_data

CALLAT_FILE, SCHOOLS_FILE = "callat_a12m220XL_test.h5", "centered_eight.nc"
PERIOD = 64
TAIL_COLUMNS = {"eti94_lb": "quantile 0.03", "eti94_ub": "quantile 0.97"}
# A dataset, its first and last time slice, and initial values of its two energies.
FITS = [
    (name, first, last, start)
    for name, firsts, last, start in [
        ("spec/piplus", (4, 5, 6), 20, (0.134, 0.8)),
        ("spec/proton", (4, 5, 6), 14, (0.62, 1.2)),
        ("spec/proton_np", (4, 5, 6), 14, (0.62, 1.2)),
    ]
    for first in firsts
]


def run_round_trip(path, work_directory):
    archive, restored = work_directory / f"{path.stem}.qvq", work_directory / path.name
    if not restored.exists():
        with contextlib.redirect_stdout(io.StringIO()):
            assert run_cli(["compress", str(path), str(archive)]) == 0
            assert run_cli(["decompress", str(archive), str(restored)]) == 0
            run_cli(["verify", str(archive), str(path)])  # which reports a failure itself
    return archive, restored


def summarize_posterior(tree):
    """Return ArviZ's summary with the 94% HDI, and the 3% and 97% quantiles as TAIL_COLUMNS."""
    import arviz

    hdi, tails = (
        arviz.summary(tree, round_to="none", ci_prob=0.94, ci_kind=kind) for kind in ("hdi", "eti")
    )
    return hdi.join(tails[list(TAIL_COLUMNS)].rename(columns=TAIL_COLUMNS))


def benchmark_files(data_directory, work_directory, quick):
    import arviz

    rows = []
    for path in (data_directory / CALLAT_FILE, data_directory / SCHOOLS_FILE):
        archive, restored = run_round_trip(path, work_directory)
        sizes = [item.stat().st_size for item in (path, archive, restored)]
        rows.append([path.name, *sizes, sizes[0] / sizes[1]])
    print_table(["file", "bytes", "archive", "rebuilt", "ratio"], rows)
    original, restored = (
        arviz.from_netcdf(item / SCHOOLS_FILE) for item in (data_directory, work_directory)
    )
    before, after = map(summarize_posterior, (original, restored))
    shifts = (after - before).abs()
    columns = ["mean", "sd", "hdi94_lb", "hdi94_ub", "mcse_mean", "mcse_sd"]
    columns += TAIL_COLUMNS.values()
    rows = [[name, (shifts[name] / before["sd"]).max()] for name in columns]
    print_table(["ArviZ's summary", "largest change ÷ posterior deviation"], rows)
    draws = original.posterior.to_dataset()
    hdi = arviz.hdi(restored, prob=0.94).to_dataset()
    inside = (hdi.sel(ci_bound="lower") <= draws) & (draws <= hdi.sel(ci_bound="upper"))
    mass = abs(inside.mean(["chain", "draw"]) - 0.94).max().to_dataarray().max().item()
    widths = (after - before).eval("hdi94_ub - hdi94_lb").abs() / before["sd"]
    print(f"The HDI's width changes by at most {widths.max():.2g} deviations, and ", end="")
    print(f"it holds 94% ± {mass:.1%} of the original's draws.")
    print(f"R-hat changes by at most {shifts['r_hat'].max():.2g}, and the bulk ESS by ", end="")
    print(f"{(shifts['ess_bulk'] / before['ess_bulk']).max():.1%}.")


def fit_two_states(mean, covariance, name, first, last, start):
    """Fit both sinks with two shared energies. Return the six parameters and their errors."""
    t = np.arange(first, last + 1)[:, None]
    scale = np.sqrt(np.diag(covariance))
    cholesky_factor = np.linalg.cholesky(covariance / np.outer(scale, scale))

    def build_design_matrix(energies):
        states = np.exp(-energies * t) + ("pi" in name) * np.exp(-energies * (PERIOD - t))
        return np.linalg.solve(cholesky_factor, np.kron(states, np.eye(2)) / scale[:, None])

    target = np.linalg.solve(cholesky_factor, mean / scale)
    unit = np.linalg.lstsq(build_design_matrix(np.array(start)), target)[0]
    fit = least_squares(
        lambda p: build_design_matrix(p[:2]) @ (p[2:] * unit) - target, [*start, 1, 1, 1, 1]
    )
    units = np.concatenate([[1, 1], unit])
    return fit.x * units, np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac))) * np.abs(units)


def compute_results(estimate):
    """Return the fits' parameters, and ratios of two datasets, each with their errors."""
    fits = []
    for name, first, last, start in FITS:
        e = estimate(lambda a, n=name, t=slice(first, last + 1): a[n][:, t, :, 0].real)
        fits.append(fit_two_states(e.value.ravel(), e.covariance, name, first, last, start))
    ratios = []
    for other in ("spec/piplus", "spec/proton_np"):
        pair = ("spec/proton", other)
        e = estimate(lambda a, p=pair: np.stack([a[n][:, 3:15, :, 0].real for n in p], axis=1))
        ratios.append(e.jackknife(lambda c: (c[0] / c[1]).ravel()))
    return np.hstack(fits), np.hstack(ratios)


def make_uncorrected_estimator(arrays):
    """Return an ``estimate`` function over uncompressed arrays, with one bin per row."""
    from qopt_vq.compression import Estimate

    def estimate(f):
        rows = f(arrays).astype(float)
        return Estimate(rows.mean(axis=0), rows, corrected=False, automatic=True)

    return estimate


def compare_results(actual, expected):
    """Return the fits' rms shift, and for each kind of result its worst shift and error."""
    shifts = [np.abs(a[0] - b[0]) / b[1] for a, b in zip(actual, expected, strict=True)]
    errors = [np.abs(a[1] / b[1] - 1) for a, b in zip(actual, expected, strict=True)]
    ground_state_mask = np.resize([True, False, True, True, False, False], len(shifts[0]))
    kinds = [(0, ground_state_mask), (0, ~ground_state_mask), (1, slice(None))]
    worst = [item[k][selection].max() for k, selection in kinds for item in (shifts, errors)]
    return [np.sqrt(np.mean(shifts[0] ** 2)), *worst]


def round_columns(arrays, step, rng):
    """Round each column to ``step`` deviations. Return the arrays and the integer codes."""
    restored, codes = {}, []
    for name, array in arrays.items():
        rows = array.reshape(len(array), -1).view(np.float32).astype(float)
        size = step * np.where(rows.std(axis=0) > 0, rows.std(axis=0), 1)
        origin = rows.mean(axis=0) + size * rng.random(len(size))
        codes.append(np.rint((rows - origin) / size).astype(int))
        values = (codes[-1] * size + origin).astype(np.float32)
        restored[name] = values.view(array.dtype).reshape(array.shape)
    return restored, np.hstack(codes)


def measure_zstd_size(codes):
    """Return the minimum size over two orders, with and without differences between time slices."""
    import zstandard

    stride = 4  # two sinks, each complex
    steps = np.hstack([codes[:, :stride], codes[:, stride:] - codes[:, :-stride]])
    sizes = []
    for matrix in (codes, codes.T, steps, steps.T):
        zigzag = np.where(matrix < 0, -2 * matrix - 1, 2 * matrix).ravel()
        planes = [(zigzag >> shift).astype(np.uint8).tobytes() for shift in (0, 8, 16)]
        packed = ([len(zstandard.compress(plane, level)) for level in (1, 19)] for plane in planes)
        sizes.append(sum(map(min, packed)))
    return min(sizes) + 8 * codes.shape[1]  # and each column's origin and step


def benchmark_fits(data_directory, work_directory, quick):
    with h5py.File(data_directory / CALLAT_FILE) as file:
        arrays = {name: file[name][...] for name, *_ in FITS[::3]}
    raw_bytes, expected = (
        sum(array.nbytes for array in arrays.values()),
        compute_results(make_uncorrected_estimator(arrays)),
    )
    rows = []

    def add_row(label, size, trials):
        rows.append(
            [
                label,
                raw_bytes / size,
                *np.mean([compare_results(t, expected) for t in trials], axis=0),
            ]
        )

    default = load(run_round_trip(data_directory / CALLAT_FILE, work_directory)[0])
    add_row("default, estimate", default.nbytes, [compute_results(default.estimate)])
    add_row(
        "default, decoded",
        default.nbytes,
        [compute_results(make_uncorrected_estimator(default.decode()))],
    )
    if not quick:
        coarse = compress(arrays, max_loss=0.02)
        add_row(
            "max_loss=0.02, decoded",
            coarse.nbytes,
            [compute_results(make_uncorrected_estimator(coarse.decode()))],
        )
    rng = np.random.default_rng(0)
    for step in (0.02,) if quick else (0.04, 0.02, 0.01, 0.005, 0.002, 0.001, 0.0005):
        trials = [round_columns(arrays, step, rng) for _ in range(5)]
        size = measure_zstd_size(trials[0][1])
        add_row(
            f"rounding to {step}σ, zstd",
            size,
            [compute_results(make_uncorrected_estimator(restored)) for restored, _ in trials],
        )
    kinds = ["ground state", "excited state", "ratios"]
    header = [f"{kind}: {figure}" for kind in kinds for figure in ("shift", "error")]
    print("Largest shifts in errors, and largest relative changes of an error:")
    print_table(["method", "ratio", "rms shift of the fits", *header], rows)
    baseline = np.array([row[1:3] for row in rows if "zstd" in row[0]])[::-1]
    for label, ratio, shift, *_ in rows[: -len(baseline)]:
        log_shifts = np.log(np.minimum.accumulate(baseline[::-1, 1])[::-1])
        equivalent_ratio = np.interp(np.log(shift), log_shifts, baseline[:, 0], np.nan, np.nan)
        print(f"{label}: {ratio:.2f}, and rounding at the same rms shift: {equivalent_ratio:.2f}")


def benchmark_many_datasets(data_directory, work_directory, quick):
    count, rng = 4 if quick else 32, np.random.default_rng(0)
    shared = make_correlators(1000, 25, seed=count)
    with h5py.File(work_directory / "many.h5", "w") as file:
        for k in range(count):
            file[f"run/c{k}"] = make_correlators(1000, 25, seed=k) + rng.random() * shared
    command = [
        sys.executable,
        "-m",
        "qopt_vq",
        "compress",
        work_directory / "many.h5",
        work_directory / "m.qvq",
    ]
    seconds, memory = min(measure_process([*command, "--force"]) for _ in range(2))
    row = [count, seconds, memory, load(work_directory / "m.qvq").ratio]
    print_table(["datasets of 1,000 × 25", "compress, s", "MB", "ratio"], [row])


def benchmark_tables(data_directory, work_directory, quick):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1000 if quick else 50_000, 20)))
    frame.add_prefix("x").to_csv(work_directory / "full.csv", index=False)
    frame.iloc[-5, 3] = np.nan
    frame.add_prefix("x").to_csv(work_directory / "gap.csv", index=False)
    loadtxt_seconds = measure_best_time(
        lambda: np.loadtxt(work_directory / "full.csv", delimiter=",", skiprows=1)
    )
    times = [
        measure_best_time(lambda n=name: read_table(work_directory / n))
        for name in ("full.csv", "gap.csv")
    ]
    header = ["read_table, s", "with an empty cell, s", "numpy.loadtxt, s"]
    print_table(["rows", *header], [[len(frame), *times, loadtxt_seconds]])
    archive = compress(frame.fillna(0), bits=80)
    write_data_seconds = measure_best_time(lambda: write_data(archive, work_directory / "ours.csv"))
    pandas_seconds = measure_best_time(
        lambda: archive.to_frame().to_csv(work_directory / "theirs.csv", index=False)
    )
    print_table(
        ["decoding to CSV, s", "through pandas' to_csv, s"], [[write_data_seconds, pandas_seconds]]
    )


def main():
    sections = {
        "files": benchmark_files,
        "fits": benchmark_fits,
        "many": benchmark_many_datasets,
        "tables": benchmark_tables,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", nargs="?", type=Path)
    parser.add_argument("--only", nargs="+", choices=sections)
    parser.add_argument("--quick", action="store_true", help="smaller sizes")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work_directory:
        for name in args.only or list(sections)[0 if args.data_directory else 2 :]:
            print(f"## {name}")
            sections[name](args.data_directory, Path(work_directory), args.quick)


if __name__ == "__main__":
    main()
