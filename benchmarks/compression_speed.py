"""The code search beside FAISS and the paper's annealer, on one thread each.

Usage: python benchmarks/compression_speed.py DIRECTORY [SECTION ...] [--quick]

The sections are faiss, paper and small. Every side runs once before it is timed. To compare `small`
with another release, run it again with that release on PYTHONPATH.
"""

import os

os.environ.update(NUMBA_NUM_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import argparse

import faiss
import numpy as np
from baselines import compute_q2, load_datasets
from common import measure_best_time, print_table
from dwave.samplers import SimulatedAnnealingSampler

from qopt_vq import BinaryCompressor, compress
from qopt_vq.compression import make_correlators
from qopt_vq.solvers import to_bqm

TIMED_ROWS = 4096
FAISS_FACTORIES = ["RQ4x8", "LSQ4x8", "OPQ4_{0},PQ4x8np"]  # its quantizers of 32 bits


def time_after_warmup(function, repeats=3):
    function()
    return measure_best_time(function, repeats)


def measure_annealing_seconds(model, X):
    """Return the mean time of the paper's sampler alone, on these rows' searches."""
    models = [to_bqm(search.to_quadratic_program()) for search in model.code_searches(X)]
    sampler = SimulatedAnnealingSampler()
    sampler.sample(models[0], num_reads=150)
    return measure_best_time(
        lambda: [sampler.sample(bqm, num_reads=150) for bqm in models], 1
    ) / len(X)


def disable_centroid_warning(index):
    """Lower min_points_per_centroid from 39, below which each k-means run prints a warning."""
    if isinstance(index, faiss.IndexResidualQuantizer):
        index.rq.cp.min_points_per_centroid = 1
    elif isinstance(index, faiss.IndexPreTransform):
        rotation = faiss.downcast_VectorTransform(index.chain.at(0))
        product_quantizer = faiss.ProductQuantizer(
            rotation.d_out, rotation.M, 8
        )  # same as FAISS's default
        product_quantizer.thisown, rotation.pq = False, product_quantizer
        for quantizer in (product_quantizer, faiss.downcast_index(index.index).pq):
            quantizer.cp.min_points_per_centroid = 1


def measure_faiss(factory, train, test):
    """Return the Q² on ``test`` and the seconds per row of one of FAISS's quantizers."""
    mean, scale = train.mean(axis=0), train.std(axis=0)
    train32, test32 = (((rows - mean) / scale).astype("f4") for rows in (train, test))
    timed_rows = np.resize(test32, (TIMED_ROWS, test.shape[1]))
    index = faiss.index_factory(test.shape[1], factory.format(-(-test.shape[1] // 4) * 4))
    disable_centroid_warning(index)
    index.train(train32)
    loss = compute_q2(test, index.sa_decode(index.sa_encode(test32)) * scale + mean)
    return (
        loss,
        time_after_warmup(lambda: index.sa_encode(timed_rows)) / len(timed_rows),
        factory.split("_")[0],
    )


def measure_unseen_rows(name, X, split):
    """Hold out a fifth. In a Markov chain, a random fifth has near copies in the training rows."""
    order = (
        np.random.default_rng(0).permutation(len(X)) if split == "random" else np.r_[: len(X)][::-1]
    )
    train, test = X[order[len(X) // 5 :]], X[order[: len(X) // 5]]
    timed_rows = np.resize(test, (TIMED_ROWS, X.shape[1]))
    model = BinaryCompressor(bits=32, clip=True).fit(train)
    our_seconds = time_after_warmup(lambda: model.transform(timed_rows)) / len(timed_rows)
    our_q2 = compute_q2(test, model.inverse_transform(model.transform(test)))
    peers = [measure_faiss(factory, train, test) for factory in FAISS_FACTORIES]
    row = [name, split, our_q2, 1e6 * our_seconds]
    for loss, seconds, factory in (min(peers), min(peers, key=lambda peer: peer[1])):
        row += [factory, loss, seconds / our_seconds]
    return row


def run_faiss_comparison(datasets, splits):
    print("## Encoding unseen rows at 32 bits, beside FAISS's most exact and its fastest quantizer")
    header = ["set", "held out", "our Q²", "µs per row"]
    header += ["most exact", "its Q²", "its time ÷ ours", "fastest", "its Q²", "its time ÷ ours"]
    print_table(
        header,
        (measure_unseen_rows(*dataset, split) for dataset in datasets.items() for split in splits),
    )


def run_paper_comparison(X, solve_count):
    print(
        f"## The proton set at 32 bits. The sampler's time is scaled up from {solve_count} solves"
    )
    our_seconds, our_q2 = (
        time_after_warmup(lambda: compress(X, bits=32, keep=0)),
        compress(X, bits=32, keep=0).q2,
    )
    paper = BinaryCompressor(32, recipe="paper").fit(X)
    paper_q2 = compute_q2(X, paper.inverse_transform(paper.transform(X)))
    paper_seconds = 31 * len(X) * measure_annealing_seconds(paper, X[:solve_count])
    print_table(
        ["ours, s", "paper's recipe, s", "ratio", "our Q²", "its Q² (by tree search)"],
        [[our_seconds, paper_seconds, paper_seconds / our_seconds, our_q2, paper_q2]],
    )


def run_small_data(datasets):
    print("## Default settings on 1,000 rows of 25 columns")
    cases = {"synthetic": make_correlators(1000, 25)}
    cases |= {name: X[-1000:, :25] for name, X in datasets.items() if X.shape[1] >= 25}
    print_table(
        ["set", "s", "bytes"],
        (
            [name, time_after_warmup(lambda X=X: compress(X)), compress(X).nbytes]
            for name, X in cases.items()
        ),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("sections", nargs="*")
    parser.add_argument("--quick", action="store_true", help="one set, and fewer annealing solves")
    args = parser.parse_args()
    datasets = load_datasets(args.directory)
    proton = {name: X for name, X in datasets.items() if "proton" in name}
    sections = {
        "faiss": lambda: run_faiss_comparison(
            proton if args.quick else datasets, ["random", "last"]
        ),
        "paper": lambda: [
            run_paper_comparison(X, 3 if args.quick else 50) for X in proton.values()
        ],
        "small": lambda: run_small_data(datasets),
    }
    for name in args.sections or sections:
        sections[name]()


if __name__ == "__main__":
    main()
