"""Compression loss versus PCA, SZ3, ZFP and the Gaussian limit. Nothing is timed.

Usage: python benchmarks/compression_quality.py DIRECTORY [SECTION ...] [--quick]

DIRECTORY holds .npy arrays of shape (rows, columns), MontePython chains named *chain*.txt, and the
CalLat HDF5 file. The sections are bits, defaults, wild and unseen.
"""

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np
from baselines import (
    SZ3_VARIANTS,
    compress_zfp,
    compute_entropy_coded_pca_q2,
    compute_q2,
    compute_worst_direction_loss,
    find_best_q2_at_size,
    load_callat_rows,
    load_datasets,
    make_smooth_fields,
)
from common import geometric_mean, print_table

from qopt_vq import BinaryCompressor, compress, load
from qopt_vq._utils.rate_distortion import (
    compute_gaussian_limit,
    compute_water_level,
    count_active_components,
)


def compress_and_reload(X, **options):
    """Return the archive after a save and a load."""
    with tempfile.TemporaryDirectory() as directory:
        compress(X, **options).save(Path(directory, "a.qvq"))
        return load(Path(directory, "a.qvq"))


def estimate_short_code_bound(eigenvalues, bits):
    """Return about the least Q² of any code of one size for single Gaussian rows, over the limit.

    This is Zador's formula with spherical cells, for the directions that get any bits. It is a
    bound at high rates, and an estimate at these.
    """
    k = count_active_components(eigenvalues, bits)
    excess = 2 * math.exp(2 / k * math.lgamma(k / 2 + 1)) / k * (1 + 2 / k) ** (k / 2) - 1
    coded = k * compute_water_level(eigenvalues, bits) / len(eigenvalues)
    return 1 + excess * coded / compute_gaussian_limit(eigenvalues, bits)


def run_fixed_rates(datasets, rates):
    print("## Q² at given bits, with no rows kept")
    rows = []
    for name, X in datasets.items():
        eigenvalues = np.linalg.eigvalsh(np.corrcoef(X.T))
        for bits in (bits for bits in rates if bits <= 8 * X.shape[1]):
            archive = compress_and_reload(X, bits=bits, keep=0)
            our_q2, escaped_count = compute_q2(X, archive.decode()), len(archive.outliers)
            effective_bits = bits + escaped_count * 8 * X[0].nbytes / len(X)
            sz3_column_q2, sz3_q2 = find_best_q2_at_size(SZ3_VARIANTS, X, archive.nbytes, bits)
            zfp_q2 = find_best_q2_at_size([compress_zfp], X, archive.nbytes, bits)[1]
            ratios = [
                our_q2 / compute_entropy_coded_pca_q2(X, effective_bits),
                our_q2 / compute_gaussian_limit(eigenvalues, bits),
                estimate_short_code_bound(eigenvalues, bits),
            ]
            ratios += [peer_q2 / our_q2 for peer_q2 in (sz3_column_q2, sz3_q2, zfp_q2)]
            rows.append([name, bits, our_q2, escaped_count, *ratios])
    means = [geometric_mean(values) for values in np.array([row[4:] for row in rows]).T]
    header = ["set", "bits", "Q²", "escaped rows", "÷ PCA", "÷ limit", "floor ÷ limit"]
    header += ["SZ3 on columns ÷ ours", "best SZ3 ÷ ours", "best ZFP ÷ ours"]
    print_table(header, [*rows, ["geometric mean", "", "", "", *means]])


def run_default_settings(datasets, directory, quick):
    print("## Default settings. A loss marked * is the archive's own, of pairs and runs")
    cases = dict(datasets)
    for name, X in datasets.items():
        cases |= {f"{name}, float32": X.astype("f4"), f"{name}, short": X[:200]}
    for path in directory.glob("callat*.h5"):
        cases["CalLat file, short and wide"] = load_callat_rows(path)[:300]
    cases["synthetic fields"] = make_smooth_fields(500, 16 if quick else 64)
    rows = []
    for name, X in cases.items():
        archive = compress_and_reload(X)
        worst = f"{archive.worst_direction:.3g}*"
        if not archive.header.guarantee.protected_directions:
            worst = compute_worst_direction_loss(X.astype(float), archive.decode())
        rows.append([name, X.shape, X.dtype, archive.bits / X.shape[1], worst, archive.ratio])
    print_table(["set", "shape", "type", "bits per value", "worst loss", "ratio"], rows)


def run_outlier_rows(datasets):
    print("## Two rows 300 deviations out, at 32 bits: the growth of the others' Q²")
    rows = []
    for name, X in datasets.items():
        with_outliers, inlier_indices = X.copy(), np.arange(2, len(X))
        with_outliers[:2] += (
            300 * X.std(axis=0) * np.random.default_rng(0).choice([-1, 1], (2, X.shape[1]))
        )
        before, after = (
            compute_q2(
                X[inlier_indices],
                compress_and_reload(values, bits=32, keep=0).decode(inlier_indices),
            )
            for values in (X, with_outliers)
        )
        rows.append([name, after / before])
    print_table(["set", "growth"], rows)


def run_unseen_rows(datasets, rates):
    print("## BinaryCompressor: the error on each unseen fifth over that on the training rows")
    rows = []
    for name, X in datasets.items():
        for bits in rates:
            error_ratios = []
            for fold in range(5):
                unseen = np.arange(len(X)) * 5 // len(X) == fold
                model = BinaryCompressor(bits, clip=True).fit(X[~unseen])
                errors = (model.inverse_transform(model.transform(X)) - X) / X[~unseen].std(axis=0)
                error_ratios.append(np.mean(errors[unseen] ** 2) / np.mean(errors[~unseen] ** 2))
            rows.append([name, bits, np.median(error_ratios), max(error_ratios)])
    print_table(["set", "bits", "median", "worst"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("sections", nargs="*")
    parser.add_argument("--quick", action="store_true", help="16 bits only")
    args = parser.parse_args()
    datasets = load_datasets(args.directory)
    sections = {
        "bits": lambda: run_fixed_rates(datasets, [16] if args.quick else [16, 32, 64]),
        "defaults": lambda: run_default_settings(datasets, args.directory, args.quick),
        "wild": lambda: run_outlier_rows(datasets),
        "unseen": lambda: run_unseen_rows(datasets, [16] if args.quick else [64]),
    }
    for name in args.sections or sections:
        sections[name]()


if __name__ == "__main__":
    main()
