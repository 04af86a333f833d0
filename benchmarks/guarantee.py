"""The cost of the default guarantee: on awkward columns, on real data, in time, and in appends.

Name sections to run only those: awkward, structured, real, growth, speed, small, wide, tight and
append. The sections real, growth and small need --data, and growth needs --before.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
from common import geometric_mean, measure_best_time, print_table
from scipy import signal

from qopt_vq import append, compress
from qopt_vq.compression import verify

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from distributions import DISTRIBUTIONS, find_guarantee_violations, generate_samples
from samples import make_correlated_rows
from structured_samples import STRUCTURED_SAMPLES, compute_conditional_loss

SECTIONS_REQUIRING_DATA = "real", "growth", "small"
TIMING_SCRIPT = """
import resource, sys, time, numpy as np
from qopt_vq import compress
X = np.load(sys.argv[1])
compress(X[:20_000, :100] if X.size > 10**6 else X)
before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
size = compress(X).nbytes
added = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
print(time.perf_counter() - start, added / 1024, size)
"""


def run_awkward_columns(args: argparse.Namespace) -> None:
    rows = []
    for name in DISTRIBUTIONS:
        X = generate_samples([name], seed=1)
        archive = compress(X)
        violations = ", ".join(find_guarantee_violations(X, archive.decode())) or "none"
        rows.append(
            (name, X.shape[1], archive.ratio, archive.header.guarantee.rank_loss, violations)
        )
    print_table(["family", "columns", "ratio", "rank loss", "violated parts"], rows)
    print(f"Geometric mean of the ratios: {geometric_mean(row[2] for row in rows):.2f}")


def run_structured_samples(args: argparse.Namespace) -> None:
    rows = []
    for name, generate in STRUCTURED_SAMPLES.items():
        X = generate(np.random.default_rng(1), 4000)
        archive = compress(X)
        failures = ", ".join(finding.name for finding in verify(archive, X) if not finding.holds)
        loss = compute_conditional_loss(X, archive.decode())
        rows.append((name, X[0].size, archive.ratio, loss, failures or "none"))
    print_table(["4,000 rows of", "columns", "ratio", "conditional loss", "violated parts"], rows)
    print(f"Geometric mean of the ratios: {geometric_mean(row[2] for row in rows):.2f}")


def run_command(tree: Path, *arguments: object) -> bool:
    """Run ``qopt-vq`` from the source ``tree``, and return whether it succeeded in full.

    ``verify`` only warns if an old archive misses a newer part of the guarantee.
    """
    command = [sys.executable, "-P", "-m", "qopt_vq", *map(str, arguments)]
    env = os.environ | {"PYTHONPATH": str(tree.resolve())}
    result = subprocess.run(command, env=env, capture_output=True, check=False)
    return not result.returncode and b"before the guarantee covered" not in result.stderr


def run_size_growth(args: argparse.Namespace) -> None:
    """Compress each file with both trees, and verify both archives with this one."""
    if not args.before:
        return
    tree, rows = Path(__file__).parents[1], []
    for path in sorted(
        set(args.data.iterdir()) - {args.data / "README.md", args.data / "LICENSES.txt"}
    ):
        with tempfile.TemporaryDirectory() as directory:
            archives = [Path(directory, name) for name in ("before.qvq", "now.qvq")]
            for source_tree, archive in zip((args.before, tree), archives, strict=True):
                if not run_command(source_tree, "compress", path, archive):
                    raise RuntimeError(f"{source_tree} could not compress {path}.")
            before, now = (archive.stat().st_size for archive in archives)
            verdicts = [str(run_command(tree, "verify", archive, path)) for archive in archives]
        rows.append((path.name, before, now, f"{now / before - 1:+.1%}", *verdicts))
    print_table(["file", "bytes before", "bytes now", "growth", "held before", "holds now"], rows)


def run_tight_target(args: argparse.Namespace) -> None:
    X, rows = make_correlated_rows(17_000, 11, decay=0.8), []
    compress(X[:2000])
    for max_loss in (2e-3, 1e-4, 1e-5, 1e-6):
        start = time.perf_counter()
        archive = compress(X, max_loss=max_loss)
        rows.append((max_loss, time.perf_counter() - start, archive.bits, archive.ratio))
    print_table(["max_loss on 17,000 × 11", "seconds", "bits", "ratio"], rows)


def run_real_data(args: argparse.Namespace) -> None:
    names = ["callat_proton_2pt.npy", "callat_pion_2pt.npy", "stan_gp_pois.npy"]
    datasets = {name: np.load(args.data / name) for name in names}
    datasets |= {
        name: np.loadtxt(args.data / name) for name in ("planck_chain.txt", "corr_pure.dat")
    }
    archives = {name: compress(X) for name, X in datasets.items()}
    print_table(
        ["data", "bytes", "ratio"], [(name, a.nbytes, a.ratio) for name, a in archives.items()]
    )
    X, decoded = datasets["corr_pure.dat"], archives["corr_pure.dat"].decode()
    slices = [np.ix_(X[:, 0] == t, [1, 3]) for t in np.unique(X[:, 0])]
    mean_shifts = [
        (decoded - X)[s].mean(axis=0) / X[s].std(axis=0) * len(X[s]) ** 0.5 for s in slices
    ]
    print(f"A time slice's mean moves by at most {np.abs(mean_shifts).max():.2f} standard errors.")


def time_compression(arrays: dict[str, np.ndarray], baseline_tree: Path | None) -> None:
    """Compress each array in a warm process, in this source tree and in ``baseline_tree``."""
    trees, rows = (
        {"now": Path(__file__).parents[1]} | ({"before": baseline_tree} if baseline_tree else {}),
        [],
    )
    with tempfile.TemporaryDirectory() as directory:
        for data, X in arrays.items():
            np.save(Path(directory, "X.npy"), X)
            command, measurements = [sys.executable, "-c", TIMING_SCRIPT, "X.npy"], {}
            for name, tree in trees.items():
                env = os.environ | {"PYTHONPATH": str(tree.resolve())}
                output = subprocess.check_output(command, cwd=directory, env=env)
                seconds, added_mebibytes, size = measurements[name] = list(
                    map(float, output.split())
                )
                rows.append(
                    (
                        data,
                        name,
                        seconds,
                        seconds / measurements["now"][0],
                        added_mebibytes,
                        int(size),
                    )
                )
    print_table(["data", "source", "seconds", "over now", "MiB added", "bytes"], rows)


def run_large_array(args: argparse.Namespace) -> None:
    time_compression(
        {f"{args.rows} × 16": make_correlated_rows(args.rows, 16, decay=0.8)}, args.before
    )


def run_small_arrays(args: argparse.Namespace) -> None:
    planck = np.loadtxt(args.data / "planck_chain.txt")[:1000, -25:]
    time_compression(
        {"Planck": planck, "correlated": make_correlated_rows(1000, 25, decay=0.8)}, args.before
    )


def run_wide_array(args: argparse.Namespace) -> None:
    X = np.random.default_rng(1).gamma(3, size=(200, args.columns)).cumsum(axis=1)
    time_compression({f"200 × {args.columns}": X}, args.before)


def run_appends(args: argparse.Namespace) -> None:
    X = make_correlated_rows(args.rows, 25, decay=0.8)
    with tempfile.TemporaryDirectory() as directory:
        path, sizes, times = Path(directory, "a.qvq"), [], []
        samples = {
            "Gaussian": X,
            "skewed": np.exp(X[:11_000] / X.std(axis=0) / 2),
            "slow chain": signal.lfilter([1], [1, -0.99], X[:11_000], axis=0),
        }
        writes = [(1000, 1000, 10), (1000, 100, 10), (200, 50, 26)]
        for (name, rows), (initial_count, step, append_count) in product(samples.items(), writes):
            compress(rows[:initial_count], path=path)
            for start in range(initial_count, initial_count + append_count * step, step):
                archive = append(path, rows[start : start + step])
            all_rows = rows[: len(archive)]
            violations = ", ".join(find_guarantee_violations(all_rows, archive.decode())) or "none"
            size_ratio = archive.nbytes / compress(all_rows).nbytes
            sizes.append((name, initial_count, f"{append_count} × {step}", size_ratio, violations))
        for rows in (args.rows // 20, args.rows):
            compress(X[:rows], path=path)
            times.append((rows, measure_best_time(lambda: append(path, X[-1000:]))))
    print_table(["rows", "first write", "appends", "size over one write", "violated parts"], sizes)
    print_table(["rows in the archive", "seconds to append 1,000"], times)


if __name__ == "__main__":
    sections = {
        "awkward": run_awkward_columns,
        "structured": run_structured_samples,
        "real": run_real_data,
        "growth": run_size_growth,
        "speed": run_large_array,
        "small": run_small_arrays,
        "wide": run_wide_array,
        "tight": run_tight_target,
    }
    sections["append"] = run_appends
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="|".join(sections))
    parser.add_argument("--data", type=Path, help="the directory of the real data")
    parser.add_argument("--before", type=Path, help="an earlier source tree, to time beside this")
    parser.add_argument("--rows", type=int, default=400_000, help="of the large array")
    parser.add_argument("--columns", type=int, default=20_000, help="of the wide array")
    args = parser.parse_args()
    for name in args.sections or [
        k for k in sections if args.data or k not in SECTIONS_REQUIRING_DATA
    ]:
        sections[name](args)
