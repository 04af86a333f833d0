"""The studies that wrote ``fixtures/checkpoint_version1``. They must stay as they are."""

import dimod
import numpy as np
import pandas as pd
from dwave.samplers import SimulatedAnnealingSampler
from qiskit.primitives import StatevectorSampler
from qiskit_optimization import QuadraticProgram
from qiskit_optimization.applications import Knapsack

from qopt_vq import read_program, solvers
from qopt_vq.converters import ToQubo
from qopt_vq.problems import PPNN, SetCoverVQ
from qopt_vq.study import compare, families, sweep

LP_TEXT = """Maximize
 obj: 2 x + 3 y + z + [ 2 x * y ] / 2
Subject To
 c1: x + 2 y + z <= 4
 c2: x - z >= -1
Bounds
 y <= 3
Binaries
 x z
Generals
 y
End
"""
MPS_TEXT = """NAME cover
ROWS
 N cost
 G first
 E second
COLUMNS
 MARKER 'MARKER' 'INTORG'
 a cost 2 first 1
 b cost 3 first 1
 b second 1
 c cost 1 second 1
 MARKER 'MARKER' 'INTEND'
RHS
 rhs first 1 second 1
BOUNDS
 UP bound a 1
 UP bound b 1
 UP bound c 1
ENDATA
"""


def build_problems(directory):
    (directory / "model.lp").write_text(LP_TEXT)
    (directory / "model.mps").write_text(MPS_TEXT)
    quadratic = QuadraticProgram("quadratic")
    quadratic.integer_var_list(2, 0, 3)
    quadratic.minimize(constant=1, linear=[1, -2], quadratic=[[0, 1], [0, 0]])
    quadratic.quadratic_constraint([1, 0], [[0, 1], [0, 0]], ">=", 2)
    points = np.array([0.0, 1.1, 2.3, 5.2, 3.0, 4.5, 9.1, 13.0])
    distances, labels = np.abs(points[:, None] - points), np.repeat([0, 1], 4)
    constrained = dimod.ConstrainedQuadraticModel()
    x, y = dimod.Binaries("xy")
    constrained.set_objective(2 * x - y + x * y)
    constrained.add_constraint(x + y >= 1, label="cover")
    return {
        "quadratic": quadratic,
        "lp": read_program(directory / "model.lp"),
        "mps": read_program(directory / "model.mps"),
        "bqm": dimod.BQM({"a": 1, "b": -1}, {("a", "b"): 2, ("b", "c"): -1}, 0, "SPIN"),
        "cqm": constrained,
        "maxcut": families.maxcut([6], instances=1)[0],
        "portfolio": families.portfolio([6], instances=1)[0],
        "ppnn": PPNN(distances, labels, 2),
        "cover": SetCoverVQ(distances, labels, 2.0, 0),
    }


def build_solvers():
    return {
        "annealer": solvers.DimodOptimizer(),
        "ocean": solvers.DimodOptimizer(SimulatedAnnealingSampler(), 20, converter=ToQubo()),
        "qpu": solvers.DimodOptimizer(solvers.SimulatedQPU("chimera"), 20, annealing_time=5),
        "qaoa": sweep(solvers.QAOAOptimizer, reps=[1, 2]),
        "shots": solvers.QAOAOptimizer(StatevectorSampler(seed=1), reps=1, shots=50),
        "vqe": solvers.SamplingVQEOptimizer(),
        "evolution": solvers.QuantumAnnealingOptimizer(),
        "random": solvers.RandomOptimizer(polish=True),
        "local": solvers.LocalSearchOptimizer(),
        "pulp": solvers.PulpOptimizer(),
        "combined": solvers.CombinedOptimizer(time_limit=1),
        "tree": solvers.TreeSearchOptimizer(exact=True),
    }


def run_studies(directory):
    """Run every problem on one solver and every solver on one problem."""
    options = {"checkpoint": directory / "runs", "keep_samples": True}
    knapsack = Knapsack([3, 4, 5, 6], [0.2, 0.3, 0.4, 0.5], 0.9)
    tables = [
        compare(build_problems(directory), solvers.DimodOptimizer(num_reads=10), **options),
        compare(knapsack, build_solvers(), **options),
    ]
    return pd.concat(tables, ignore_index=True)
