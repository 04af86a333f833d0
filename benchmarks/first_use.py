"""Each command on a small input, in a new process: after a new install, and from then on.

Usage: python benchmarks/first_use.py [WORD ...]

Each WORD selects the commands that contain it. A command's first run has an empty cache of
compiled kernels, so it compiles all that it needs. The floor is the import time of the
library that the command requires.
"""

import contextlib
import os
import sys
import tempfile

import numpy as np
import pandas as pd
from common import measure_process, print_table
from qiskit_optimization.applications import Knapsack
from scaling_cases.archives import make_samples
from scaling_cases.classifiers import make_clusters
from scaling_cases.searches import make_independent_set

from qopt_vq import compress
from qopt_vq.solvers import to_pulp

SOLVERS = "local", "tree-exact", "annealing", "simulated-pegasus", "qaoa", "vqe"
COMMANDS = {
    "numpy": ["--help", "info old.qvq", "decompress old.qvq out.npy --force"],
    "numba, scipy.linalg": [
        "compress data.npy out.qvq --force",
        "compress data.npy out.qvq --force --bits 32",
        "append grown.qvq data.npy",
        "verify old.qvq data.npy",
    ],
    "qiskit_optimization.algorithms": [
        "convert pack.lp qubo.lp --force",
        "convert pack.lp qubo.lp --force --tune",
        "solve pack.lp",
        "solve hard.lp --time-limit 1",
        "solve hard.lp --solver annealing --max-qubits 20 --max-iterations 5",
        *(f"solve pack.lp --solver {name}" for name in (*SOLVERS, "quantum-annealing")),
        "select points.csv --label y",
        "select points.csv --label y --prototypes 3",
        "demo",
    ],
}


def write_inputs():
    data, other = np.split(make_samples(2000, 20), 2)
    np.save("data.npy", data)
    compress(data, path="old.qvq")
    compress(other, path="grown.qvq")
    values, weights = np.random.default_rng(0).integers(10, 30, (2, 8)).tolist()
    to_pulp(Knapsack(values, weights, sum(weights) // 2).to_quadratic_program()).writeLP("pack.lp")
    # HiGHS proves pack.lp before any search is compiled, but cannot prove this one in a second.
    to_pulp(make_independent_set(300)).writeLP("hard.lp")
    X, y = make_clusters(150, 3)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv("points.csv", index=False)


def measure_commands(name_filters):
    for library, commands in COMMANDS.items():
        import_command = [sys.executable, "-c", f"import {library}"]
        import_seconds = min(measure_process(import_command)[0] for _ in range(3))
        for command in commands:
            if any(name_filter in command for name_filter in name_filters):
                env = os.environ | {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=".")}
                command_line = [sys.executable, "-m", "qopt_vq", *command.split()]
                first, *later = (measure_process(command_line, env)[0] for _ in range(3))
                name = command.replace(" --force", "")
                yield [f"`{name}`", first, min(later), library, min(later) / import_seconds]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_inputs()
        header = ["command", "first run, s", "later, s", "floor: importing", "later ÷ floor"]
        print_table(header, measure_commands(sys.argv[1:] or [""]))
