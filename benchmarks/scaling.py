"""Every interface at a small, a usual and a tenfold size, beside a peer or a floor.

Usage: python benchmarks/scaling.py [WORD ...] [--quick] [--half {1,2}]

Each WORD selects the cases whose names contain it. Each case runs in its own process, which is
forked after the imports and warms up at the small size. Memory is the call's increase in peak
RSS, on Linux. The data comes from generators that nothing was tuned to.
"""

import argparse
import ctypes
import gc
import multiprocessing
import pkgutil
import re
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from common import measure_best_time, print_table
from scaling_cases import CASES, archives

import qopt_vq


def read_memory_megabytes(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024 / 1e6


def measure_call(function):
    """Return the seconds of a call, and its increase in peak RSS in MB."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse memory that earlier calls freed
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, seconds = read_memory_megabytes("VmRSS"), measure_best_time(function, 1)
    memory = round(read_memory_megabytes("VmHWM") - before)
    return min(seconds, measure_best_time(function)) if seconds < 0.5 else seconds, memory


def measure_case(name, size_count, root_directory):
    """Return the table row of a case."""
    make_calls, sizes, peer_name = CASES[name]
    sizes, runs = sizes[:size_count], []
    warnings.filterwarnings("ignore", "At radius")
    with tempfile.TemporaryDirectory(dir=root_directory) as directory:
        for size in sizes:
            our_call, peer_call = make_calls(size, Path(directory))
            if size == sizes[0]:  # warm-up
                our_call()
                peer_call()
            runs.append(measure_call(our_call))
            if size == sizes[1]:
                peer_seconds = measure_call(peer_call)[0]
    seconds, memory = zip(*runs, strict=True)
    series = (
        " / ".join(f"{value:{spec}}" for value in values)
        for values, spec in [(sizes, ","), (seconds, ".3g"), (memory, ",")]
    )
    return [name, *series, peer_name, seconds[1] / peer_seconds]


def get_half(name):
    """Return 1 for a compression case and 2 for any other. The two take similar times."""
    return 1 if CASES[name][0].func.__module__ == archives.__name__ else 2


def create_pool():
    """Return a pool that forks one process per task, from a server that has done the imports."""
    modules = [module.name for module in pkgutil.walk_packages(qopt_vq.__path__, "qopt_vq.")]
    modules.remove("qopt_vq.__main__")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__", *modules])
    return ProcessPoolExecutor(1, context, max_tasks_per_child=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name_filters", metavar="WORD", nargs="*", default=[""])
    parser.add_argument("--quick", action="store_true", help="leave out the tenfold size")
    parser.add_argument("--half", type=int, choices=(1, 2), help="1: compression, 2: the rest")
    args = parser.parse_args()

    names = [name for name in CASES if any(word in name for word in args.name_filters)]
    if args.half:
        names = [name for name in names if get_half(name) == args.half]
    with tempfile.TemporaryDirectory() as directory, create_pool() as pool:
        size_count = 2 if args.quick else 3
        print_table(
            ["case", "sizes", "seconds", "MB", "peer or floor", "ours ÷ it, usual"],
            (pool.submit(measure_case, name, size_count, directory).result() for name in names),
        )


if __name__ == "__main__":
    main()
