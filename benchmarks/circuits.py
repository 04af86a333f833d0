"""QAOA and SamplingVQE beside qiskit-optimization and Aer, and the quantum anneal beside SciPy.

Run: python benchmarks/circuits.py [SECTION ...] [--quick]. Everything here is a simulation, on one
thread unless --threads is given. With PYTHONPATH set to a checkout of another release, the
sections "layer" and "growth" time that release.
"""

import argparse
import os
import time
import warnings
from functools import partial

import numpy as np
from common import geometric_mean, measure_best_time, print_table
from qiskit import QuantumCircuit, generate_preset_pass_manager
from qiskit.circuit.library import qaoa_ansatz, real_amplitudes
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.primitives import SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeTorino
from qiskit_optimization.algorithms import MinimumEigenOptimizer
from qiskit_optimization.minimum_eigensolvers import QAOA, SamplingVQE
from qiskit_optimization.optimizers import COBYLA
from qiskit_optimization.utils import algorithm_globals
from scipy import sparse
from scipy.integrate import DOP853
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from qopt_vq.converters import Qubo, ToQubo
from qopt_vq.solvers import QAOAOptimizer, SamplingVQEOptimizer

SCALES = (1e-3, 1.0, 1e3)
AER_OPTIONS = {"precision": "single"}  # ours is in single precision too
TOLERANCE = 1e-5  # the loosest power of ten at which DOP853 keeps to our 1e-4 in a probability


def make_random_qubo(size, seed, scale=1.0, family="Gaussian"):
    rng = np.random.default_rng(seed)
    if family == "code search":
        basis = rng.normal(size=(size, size))
        vector = basis @ rng.integers(0, 2, size) + 0.3 * rng.normal(size=size)
        matrix = basis.T @ basis - 2 * np.diag(vector @ basis)
    elif family == "spin glass, no fields":
        couplings = np.triu(rng.normal(size=(size, size)), 1)
        matrix = 2 * couplings - np.diag(couplings.sum(0) + couplings.sum(1))
    elif family == "uniform":
        matrix = np.triu(rng.uniform(-1, 1, (size, size)))
    else:
        matrix = np.triu(rng.normal(size=(size, size)))
    return Qubo.from_matrix(scale * matrix, np.zeros(size))


def enumerate_bit_strings(size):
    return np.arange(2**size)[:, None] >> np.arange(size) & 1


def compute_score(mean, energies):
    """Return 0 for the mean energy of uniform samples, and 1 for that of the ground state."""
    return float((energies.mean() - mean) / (energies.mean() - energies.min()))


def sample_mean_energy(solver, qubo):
    samples = solver.solve(qubo.to_quadratic_program()).samples
    return sum(sample.fval * sample.probability for sample in samples)


def make_aer_sampler(seed):
    return SamplerV2(seed=seed, options={"backend_options": AER_OPTIONS})


def build_qiskit_ansatz(kind, qubo):
    if kind == "VQE":
        return real_amplitudes(qubo.num_variables, reps=1)
    return qaoa_ansatz(qubo.to_quadratic_program().to_ising()[0], reps=2)


def make_aer_probability_function(circuit):
    """Return a function from a circuit's parameters to its exact probabilities, on Aer."""
    simulator = AerSimulator(method="statevector", **AER_OPTIONS)
    circuit = generate_preset_pass_manager(1, simulator).run(circuit)
    circuit.save_probabilities()

    def run(angles):
        return simulator.run(circuit.assign_parameters(angles)).result().data()["probabilities"]

    return run


def train_qiskit_on_shots(kind, evaluations, qubo, seed):
    algorithm_globals.random_seed = seed
    options = {
        "optimizer": COBYLA(maxiter=evaluations),
        "pass_manager": generate_preset_pass_manager(1, AerSimulator(), seed_transpiler=0),
    }
    if kind == "QAOA":
        algorithm = QAOA(make_aer_sampler(seed), reps=2, **options)
    else:
        algorithm = SamplingVQE(make_aer_sampler(seed), build_qiskit_ansatz(kind, qubo), **options)
    return sample_mean_energy(MinimumEigenOptimizer(algorithm), qubo)


def train_qiskit_exactly(kind, evaluations, qubo, seed):
    """qiskit-optimization has no exact training, so this is the loop that its user would write.

    It uses normalised energies and a good initial point, as an experienced user would.
    """
    size, rng = qubo.num_variables, np.random.default_rng(seed)
    energies = qubo.energies(enumerate_bit_strings(size))
    energy_scale = energies.std() * np.sqrt(1.5 / size)
    run = make_aer_probability_function(
        build_qiskit_ansatz(kind, Qubo(qubo.quadratic / energy_scale, qubo.linear / energy_scale))
    )
    if kind == "QAOA":
        start, step = [-0.67, -0.33, 0.32, 0.63], 0.2
    else:
        start, step = np.repeat([0, np.pi / 2], size) + 0.05 * rng.normal(size=2 * size), 1.0
    options = {"maxiter": evaluations, "rhobeg": step, "tol": 0.01}
    result = minimize(
        lambda x: run(x) @ energies / energy_scale, start, method="COBYLA", options=options
    )
    probabilities = run(result.x)
    return rng.choice(energies, 1024, p=probabilities / probabilities.sum()).mean()


def solve_with_aer(kind, program):
    """The peer of a default solve by "QAOA" or "VQE": exact training, and then 1,024 shots."""
    return train_qiskit_exactly(kind, 100, ToQubo().prepare(program).qubo, 0)


def anneal_with_scipy(program, tolerance=TOLERANCE):
    """The peer of a default quantum anneal. Return the final probabilities."""
    ising, size, end = program.to_ising()[0], program.get_num_vars(), 10.0
    energies = ising.to_matrix(sparse=True).diagonal().real / np.abs(ising.coeffs).max()
    flips = (np.arange(2**size)[:, None] ^ 1 << np.arange(size)).ravel()
    driver = sparse.csr_array((np.ones(len(flips)), flips, size * np.arange(2**size + 1)))

    def compute_derivative(t, state):
        flipped = driver @ state.real + 1j * (driver @ state.imag)
        return 1j * (1 - t / end) * flipped - 1j * t / end * energies * state

    start = np.full(2**size, 2 ** (-size / 2), complex)
    solver = DOP853(
        compute_derivative, 0, start, end, rtol=tolerance, atol=tolerance * abs(start[0])
    )
    while solver.status == "running":
        solver.step()
    return np.abs(solver.y) ** 2


def train_qopt_vq(kind, evaluations, training, qubo, seed):
    optimizer = QAOAOptimizer if kind == "QAOA" else SamplingVQEOptimizer
    options = {"seed": seed, "max_evaluations": evaluations, "training": training}
    if training == "sampler":
        manager = generate_preset_pass_manager(1, AerSimulator(), seed_transpiler=0)
        options |= {"sampler": make_aer_sampler(seed), "pass_manager": manager}
    return sample_mean_energy(optimizer(**options), qubo)


def run_training_comparison(kind, quick):
    """Compare qopt_vq with Qiskit, under exact training and under training on Aer's shots."""
    size, evaluations = (6, 15) if quick else (16, 100)
    print(f"## {kind} on dense Gaussian QUBOs of {size} variables, up to {evaluations} evaluations")
    qubos = [make_random_qubo(size, seed, scale) for seed, scale in enumerate(SCALES)]
    rows = []
    for training, train_qiskit in (
        ("sampler", train_qiskit_on_shots),
        ("exact", train_qiskit_exactly),
    ):
        times = []
        for name, run in [
            ("Qiskit on Aer", partial(train_qiskit, kind, evaluations)),
            ("qopt_vq", partial(train_qopt_vq, kind, evaluations, training)),
        ]:
            run(make_random_qubo(4, 0), 0)  # both sides load their code first
            seconds, scores = [], []
            for seed, qubo in enumerate(qubos):
                start = time.perf_counter()
                mean = run(qubo, seed)
                seconds.append(time.perf_counter() - start)
                scores.append(compute_score(mean, qubo.energies(enumerate_bit_strings(size))))
            times.append(geometric_mean(seconds))
            rows.append([training, name, times[-1], times[0] / times[-1], *scores])
    scales = [f"score at {scale:g}" for scale in SCALES]
    print_table(["training", "solver", "seconds", "× Qiskit's speed", *scales], rows)


def run_layer_timing(quick):
    """A layer's time is the difference between two depths, so that set-up counts for neither."""
    size = 14 if quick else 24
    print(f"## One QAOA layer on {size} dense qubits")
    qubo = make_random_qubo(size, 0)
    program, ising = qubo.to_quadratic_program(), qubo.to_quadratic_program().to_ising()[0]

    def time_qopt_vq(reps):
        # On shots, one evaluation and the final sampling run the circuit twice, with no gradient.
        solver = QAOAOptimizer(reps=reps, training="sampler", max_evaluations=1, shots=10)
        return measure_best_time(lambda: solver.solve(program), 2) / 2

    def time_aer(reps):
        run = make_aer_probability_function(qaoa_ansatz(ising, reps=reps))
        return measure_best_time(lambda: run(np.full(2 * reps, 0.3)), 1)

    make_aer_probability_function(qaoa_ansatz(SparsePauliOp("ZZ")))([0.3, 0.3])
    QAOAOptimizer(training="sampler", max_evaluations=1).solve(
        make_random_qubo(14, 0).to_quadratic_program()
    )
    rows = [["Aer", time_aer(2) - time_aer(1)]]
    rows.append(["qopt_vq", (time_qopt_vq(3) - time_qopt_vq(1)) / 2])
    print_table(["simulator", "seconds", "× Aer's speed"], [[*r, rows[0][1] / r[1]] for r in rows])


def run_qubit_scaling(quick):
    print("## A whole default solve, by the number of qubits")
    rows = []
    for name, solver in ("VQE", SamplingVQEOptimizer()), ("QAOA", QAOAOptimizer()):
        solver.solve(make_random_qubo(14, 0).to_quadratic_program())
        for size in (12, 14) if quick else (16, 20, 22, 24):
            program, start = make_random_qubo(size, 0).to_quadratic_program(), time.perf_counter()
            count = len(solver.solve(program).details.history)
            seconds = time.perf_counter() - start
            rows.append([name, size, count, seconds, 1e9 * seconds / 2**size])
    print_table(["solver", "qubits", "evaluations", "seconds", "ns per amplitude"], rows)


def run_quantum_anneal(quick):
    from qopt_vq.solvers import QuantumAnnealingOptimizer

    print("## A default quantum anneal, beside SciPy's DOP853")
    solver, rows = QuantumAnnealingOptimizer(), []
    for size in (6,) if quick else (8, 14, 17):
        program = make_random_qubo(size, 0).to_quadratic_program()
        runs = (
            lambda p=program: solver.solve(p).details.probabilities,
            partial(anneal_with_scipy, program),
        )
        reference = anneal_with_scipy(program, 1e-9)
        errors = [np.abs(run() - reference).max() for run in runs]
        our_seconds, scipy_seconds = (measure_best_time(run, 1) for run in runs)
        rows.append([size, our_seconds, scipy_seconds, scipy_seconds / our_seconds, *errors])
    times = ["seconds", "SciPy's", "× SciPy's speed"]
    print_table(["qubits", *times, "largest error in a probability", "SciPy's"], rows)


def run_qubo_families(quick):
    size, count = (6, 2) if quick else (16, 10)
    print(f"## QAOA's score by kind of QUBO: {count} of each, {size} variables, depth 2")
    options = {}, {"field_angles": False}, {"reps": 3}, {"reps": 20, "max_evaluations": 0}
    rows = []
    for family in "Gaussian", "uniform", "code search", "spin glass, no fields":
        qubos = [make_random_qubo(size, seed, family=family) for seed in range(count)]
        spectra = [qubo.energies(enumerate_bit_strings(size)) for qubo in qubos]
        scores = [
            [
                compute_score(sample_mean_energy(QAOAOptimizer(**solver_options), qubo), energies)
                for qubo, energies in zip(qubos, spectra, strict=True)
            ]
            for solver_options in options
        ]
        rows.append([family, min(scores[0]), *np.mean(scores, axis=1)])
    others = ["field_angles=False", "reps=3", "reps=20, untrained"]
    print_table(["coefficients", "worst", "mean", *others], rows)


def run_random_starts(quick):
    """Show whether training or the depth limits QAOA's score where there are no fields."""
    size, count, start_count = (6, 1, 3) if quick else (16, 3, 20)
    print(f"## QAOA's exact score on spin glasses of {size} variables, at depth 2")
    rng, rows = np.random.default_rng(0), []
    for seed in range(count):
        qubo = make_random_qubo(size, seed, family="spin glass, no fields")
        program, energies = qubo.to_quadratic_program(), qubo.energies(enumerate_bit_strings(size))
        initial_points = rng.uniform(-1, 1, (start_count, 4)) * [1.5, 1.5, np.pi / 4, np.pi / 4]
        solvers = (
            QAOAOptimizer(field_angles=False, initial_point=x) for x in [None, *initial_points]
        )
        default, *others = (
            compute_score(s.solve(program).details.history.min(), energies) for s in solvers
        )
        rows.append([seed, default, max(others)])
    print_table(["instance", "from the ramp", f"best of {start_count} random starts"], rows)


def run_xy_mixer(quick):
    """Qiskit's ansatz starts from the same uniform superposition; its best of three runs counts."""
    count = 1 if quick else 5
    print(f"## The chance of the optimum under counting constraints: means of {count} programs")
    rows = []
    for name, size, groups, ones_per_group in (
        ("4 of 10", 10, 1, 4),
        ("3 one-hot groups of 4", 12, 3, 1),
    ):
        members, bits = np.arange(size).reshape(groups, -1), enumerate_bit_strings(size)
        feasible = (bits[:, members].sum(axis=2) == ones_per_group).all(axis=1)
        ring = np.c_[members.ravel(), np.roll(members, 1, axis=1).ravel()].tolist()
        terms = [(pauli, pair, 0.5) for pair in ring for pauli in ("XX", "YY")]
        mixer, start = SparsePauliOp.from_sparse_list(terms, size), QuantumCircuit(size)
        start.initialize(Statevector(feasible / np.sqrt(feasible.sum())))
        for reps in (1,) if quick else (1, 2, 4):
            optimum_probabilities, lower_energy_count = [], 0
            for seed in range(count):
                qubo = make_random_qubo(size, seed)
                program, energies = qubo.to_quadratic_program(), qubo.energies(bits)
                optimum_index = np.where(feasible, energies, np.inf).argmin()
                run = make_aer_probability_function(
                    qaoa_ansatz(program.to_ising()[0], reps, start, mixer)
                )
                ramp = np.arange(1, reps + 1) / (reps + 1)
                trained = [
                    minimize(
                        lambda x, run=run, energies=energies: run(x) @ energies,
                        np.r_[ramp - 1, slope * ramp],
                        method="COBYLA",
                        options={"rhobeg": 0.2, "maxiter": 100, "tol": 0.01},
                    )
                    for slope in (0.25, 0.5, 1)
                ]
                qiskit_result = min(trained, key=lambda result: result.fun)
                for group in members.tolist():
                    program.linear_constraint(dict.fromkeys(group, 1), "==", ones_per_group)
                row = [run(qiskit_result.x)[optimum_index]]
                for kind in "xy", "x":
                    arrays = (
                        QAOAOptimizer(reps=reps, mixer=kind, shots=20_000)
                        .solve(program)
                        .sample_arrays
                    )
                    row.append(
                        arrays.probability[(arrays.x == bits[optimum_index]).all(axis=1)].sum()
                    )
                    if kind == "xy":
                        lower_energy_count += arrays.probability @ arrays.fval <= qiskit_result.fun
                optimum_probabilities.append(row)
            wins = sum(row[1] >= row[0] for row in optimum_probabilities)
            rows.append(
                [
                    name,
                    reps,
                    1 / feasible.sum(),
                    *np.mean(optimum_probabilities, axis=0),
                    wins,
                    lower_energy_count,
                ]
            )
    methods = ["random feasible point", "Qiskit, ring mixer", 'mixer="xy"', "tuned penalties"]
    counts = ["xy at least as likely as the ring", "xy's mean energy at most the ring's"]
    print_table(["constraints", "reps", *methods, *counts], rows)


def run_routing(quick):
    from qopt_vq.solvers.variational.hardware.device import compute_circuit_cost

    print("## Dense QAOA at depth 2 on FakeTorino, at optimization level 2")
    backend, rows = FakeTorino(), []
    manager = generate_preset_pass_manager(2, backend, seed_transpiler=0)
    solver = QAOAOptimizer(pass_manager=manager)
    for size in (6,) if quick else (8, 16, 24, 32):
        program = make_random_qubo(size, 0).to_quadratic_program()
        qiskit_circuit = qaoa_ansatz(program.to_ising()[0], reps=2).measure_all(inplace=False)
        our_cost, uses_swap_network = solver.estimate_circuit_cost(
            solver.converter.prepare(program)
        )
        for name, cost in [
            (
                "qaoa_ansatz, Qiskit's routing",
                compute_circuit_cost(manager.run(qiskit_circuit), backend.target),
            ),
            ("qopt_vq, " + ("swap network" if uses_swap_network else "Qiskit's routing"), our_cost),
        ]:
            metrics = cost.depth, cost.two_qubit_gates, 1e6 * cost.duration, cost.fidelity
            rows.append([size, name, *metrics])
    print_table(
        ["variables", "circuit", "depth", "two-qubit gates", "µs", "estimated fidelity"], rows
    )


SECTIONS = {
    "qaoa": partial(run_training_comparison, "QAOA"),
    "vqe": partial(run_training_comparison, "VQE"),
    "layer": run_layer_timing,
    "growth": run_qubit_scaling,
    "anneal": run_quantum_anneal,
    "families": run_qubo_families,
    "starts": run_random_starts,
    "xy": run_xy_mixer,
    "routing": run_routing,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check the script")
    parser.add_argument("--threads", type=int, default=1, help="for both sides")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", category=DeprecationWarning)  # from Qiskit's QAOA ansatz
    os.environ["NUMBA_NUM_THREADS"], AER_OPTIONS["max_parallel_threads"] = (
        str(args.threads),
        args.threads,
    )
    with threadpool_limits(args.threads):
        for name in args.sections or SECTIONS:
            SECTIONS[name](args.quick)
