"""QAOA at device scale: the quality and speed of training without a state, and native circuits.

    python benchmarks/qaoa_training.py [SECTION ...] [--instances DIRECTORY]

DIRECTORY holds the cubic instances ibm_sherbrooke_*.json of Pelofske, Bärtschi and Eidenbenz.
Everything runs on one thread, and times are CPU times.
"""

import argparse
import json
import os
import time
import timeit
from pathlib import Path

import dimod
import networkx as nx
import numpy as np
from common import format_verdict, print_table
from qiskit import QuantumCircuit, generate_preset_pass_manager
from qiskit.circuit.library import qaoa_ansatz
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeSherbrooke
from threadpoolctl import threadpool_limits

from qopt_vq.model.program import as_model, as_program
from qopt_vq.solvers import QAOAOptimizer
from qopt_vq.solvers.variational.qaoa_ansatz import QAOAAnsatz
from qopt_vq.solvers.variational.simulation.hamiltonian import rescale_hamiltonian

ACCURACY = 1e-6  # relative, at which a matrix-product state counts as equally accurate
MAX_AER_SECONDS = 5  # no larger bond dimension is tried after a run this long


def measure_cpu_time(function, repeats):
    return min(timeit.repeat(function, timer=time.process_time, repeat=repeats, number=1))


def make_couplings(graph, *, is_weighted=True):
    rng = np.random.default_rng(0)
    edges = sorted(tuple(sorted(edge)) for edge in graph.edges)
    return {edge: float(rng.choice([-1, 1])) if is_weighted else 1.0 for edge in edges}


def make_ising_model(couplings):
    fields = dict.fromkeys(sorted(set().union(*couplings)), 0.0)
    model = dimod.BinaryQuadraticModel(fields, {}, 0.0, "SPIN")
    model.add_quadratic_from(couplings)
    return model


def make_operator(terms):
    qubit_count = 1 + max(map(max, terms))
    strings = [("Z" * len(qubits), qubits, value) for qubits, value in terms.items()]
    return SparsePauliOp.from_sparse_list(strings, qubit_count)


def make_fez_couplings():
    return make_couplings(nx.Graph(list(FakeFez().coupling_map)))


def run_quality(args):
    size = 8 if args.quick else 20
    print(f"## The true energy of belief propagation's angles over exact training's, {size} qubits")
    graphs = {
        "3-regular": nx.random_regular_graph(3, size, seed=0),
        "grid": nx.convert_node_labels_to_integers(nx.grid_2d_graph(4, size // 4)),
        "complete": nx.complete_graph(size),
    }
    rows = []
    for name, graph in graphs.items():
        for is_weighted in True, False:
            model = make_ising_model(make_couplings(graph, is_weighted=is_weighted))
            for reps in 2, 3:
                rows.append(
                    [name, "±1" if is_weighted else "1", reps, *compare_angles(model, reps)]
                )
    columns = ["ramp", "before the cycle correction", "trained", "estimate / true", "within 3%"]
    print_table(["graph", "couplings", "reps", *columns], rows)


def compare_angles(model, reps):
    def simulate(**options):
        return QAOAOptimizer(reps=reps, shots=1, **options).solve(model).details.history.min()

    evaluations = []
    training = QAOAOptimizer(
        reps=reps,
        training="belief_propagation",
        callback=lambda _, angles, cost, __: evaluations.append((cost, angles)),
    ).train(model)
    uncorrected_angles = min(evaluations, key=lambda pair: pair[0])[1]
    ramp, uncorrected, trained = (
        simulate(initial_point=angles, max_evaluations=0)
        for angles in (None, uncorrected_angles, training.angles)
    )
    best = min(simulate(), simulate(initial_point=training.angles))
    ratios = ramp / best, uncorrected / best, trained / best, training.expected_objective / trained
    return *map(float, ratios), format_verdict(trained / best >= 0.97)


def make_aer_energy_function(couplings, gammas, betas, bond_dimension):
    """Return a function that computes the energy of a matrix-product state.

    Among the qubit orders and swap directions tried, the device's row order with swaps to the right
    was the most accurate by far. ``mps_lapack=True`` saves under half, and crashes at depth 1.
    """
    operator = make_operator(couplings)
    circuit = QuantumCircuit(operator.num_qubits)
    circuit.h(circuit.qubits)
    for gamma, beta in zip(gammas, betas, strict=True):
        for (a, b), coupling in couplings.items():
            circuit.rzz(2 * gamma * coupling, a, b)
        circuit.rx(-2 * beta, circuit.qubits)
    for (a, b), coupling in couplings.items():
        circuit.save_expectation_value(SparsePauliOp("ZZ", coupling), [a, b], label=f"{a} {b}")
    simulator = AerSimulator(
        method="matrix_product_state",
        matrix_product_state_max_bond_dimension=bond_dimension,
        mps_swap_direction="mps_swap_right",
        max_parallel_threads=1,
    )
    return lambda: sum(simulator.run(circuit, shots=1).result().data().values())


def run_speed(args):
    print("## Training and one energy on FakeFez's 156 qubits, beside Aer's matrix-product states")
    couplings, rows = make_fez_couplings(), []
    model = make_ising_model(couplings)
    qubo = QAOAOptimizer().convert(as_model(as_program(model))).qubo
    for reps in (1,) if args.quick else (1, 2, 3):
        solver = QAOAOptimizer(reps=reps)
        training = solver.train(model)
        training_seconds = measure_cpu_time(lambda solver=solver: solver.train(model), 1)
        estimator = QAOAAnsatz(qubo, reps).make_estimator(
            rescale_hamiltonian(qubo, training.scale)[0]
        )
        seconds = measure_cpu_time(
            lambda e=estimator, angles=training.angles: e.compute_expectation(angles), 20
        )
        gammas, _, betas = training.angles.reshape(3, -1)
        for bond_dimension in 2 ** np.arange(3, 4 if args.quick else 10):
            compute_energy = make_aer_energy_function(
                couplings, gammas / training.scale, betas, int(bond_dimension)
            )
            start = time.process_time()
            energy = compute_energy()
            aer_seconds = time.process_time() - start
            error = abs(energy / training.expected_objective - 1)
            if error < ACCURACY or aer_seconds > MAX_AER_SECONDS:
                break
        speedup = aer_seconds / seconds
        verdicts = format_verdict(training_seconds <= 5), format_verdict(speedup >= 1000)
        aer_columns = [bond_dimension, aer_seconds, float(error), speedup]
        rows.append(
            [reps, training.is_exact, training_seconds, 1e3 * seconds, *aer_columns, *verdicts]
        )
    aer_header = ["Aer's bond", "Aer's s", "Aer's relative error", "× Aer's speed"]
    print_table(
        ["reps", "exact", "training s", "energy ms", *aer_header, "≤ 5 s", "≥ 1,000×"], rows
    )
    print(f"Where Aer's error is above {ACCURACY:g}, the speedup is a lower bound.\n")


def run_depth(args):
    print("## One layer's two-qubit depth and gates, beside Qiskit's qaoa_ansatz at level 2")
    fez, fez_couplings = FakeFez(), make_fez_couplings()
    cases = [("heavy-hex, 156 qubits", fez, fez_couplings, 6)]
    for size in (10,) if args.quick else (20, 40, 80):
        couplings = make_couplings(nx.random_regular_graph(3, size, seed=0))
        cases.append((f"3-regular, {size} qubits", fez, couplings, None))
    for path in sorted(args.instances.glob("ibm_sherbrooke_*.json")) if args.instances else ():
        terms = {tuple(qubits): value for qubits, value in json.loads(path.read_text())["terms"]}
        cases.append((path.stem, FakeSherbrooke(), terms, 8))
    rows = []
    for name, backend, terms, max_depth in cases:
        manager = generate_preset_pass_manager(2, backend, seed_transpiler=0)
        operator, solver = make_operator(terms), QAOAOptimizer(None, manager, 1, max_evaluations=0)
        row = [name, backend.name]
        for circuit in (
            solver.build_circuit(operator),
            manager.run(qaoa_ansatz(operator).measure_all(inplace=False)),
        ):
            row.append(circuit.depth(lambda gate: len(gate.qubits) == 2))
            row.append(sum(len(gate.qubits) == 2 for gate in circuit.data))
        rows.append(
            [*row, f"≤ {max_depth}: {format_verdict(row[2] <= max_depth)}" if max_depth else ""]
        )
    print_table(["model", "backend", "depth", "gates", "Qiskit's depth", "gates", "goal"], rows)


SECTIONS = {"quality": run_quality, "speed": run_speed, "depth": run_depth}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--instances", type=Path, help="the directory of the cubic instances")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check the script")
    arguments = parser.parse_args()
    os.environ["NUMBA_NUM_THREADS"] = "1"
    with threadpool_limits(1):
        for section in arguments.sections or SECTIONS:
            SECTIONS[section](arguments)
