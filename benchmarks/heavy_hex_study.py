"""QAOA, annealers and random bits on 127-qubit cubic spin glasses, against their published optima.

    python benchmarks/heavy_hex_study.py DIRECTORY [PLOT]

DIRECTORY holds the instances that higher_order.py describes. No real device takes part.
"""

import json
import sys
import time
from pathlib import Path

import dimod

from qopt_vq.converters import ToQubo
from qopt_vq.solvers import DimodOptimizer, QAOAOptimizer, RandomOptimizer, SimulatedQPU
from qopt_vq.study import compare, plot_comparison

if len(sys.argv) < 2:
    raise SystemExit(__doc__)
start_time, problems, references = time.perf_counter(), {}, {}
for path in sorted(Path(sys.argv[1]).glob("ibm_sherbrooke_*.json")):
    data = json.loads(path.read_text())
    problems[path.stem] = dimod.BinaryPolynomial({tuple(k): v for k, v in data["terms"]}, "SPIN")
    references[path.stem] = data["minimum"], data["maximum"]

# QAOA has the textbook's two angles per layer, and presolve fixes none of the random bits.
solvers = {f"QAOA, depth {p}": QAOAOptimizer(reps=p, field_angles=False) for p in (1, 2, 3)} | {
    "simulated Pegasus": DimodOptimizer(SimulatedQPU("pegasus")),
    "simulated annealing": DimodOptimizer(),
    "random bits": RandomOptimizer(converter=ToQubo(presolve=False)),
}
table = compare(problems, solvers, references=references)

columns = ["outcome", "expectation", "mean_objective", "approximation_ratio", "gap", "p_optimal"]
print(table.set_index(["problem", "reference", "solver"])[columns].to_string())
plot_path = sys.argv[2] if len(sys.argv) > 2 else "heavy_hex_study.png"
plot_comparison(table, "approximation_ratio").figure.savefig(plot_path)
print(f"Wrote {plot_path} after {time.perf_counter() - start_time:.0f} s. The goal is 300 s.")
