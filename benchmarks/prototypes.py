"""Prototype selection beside PuLP with HiGHS, Qiskit's converter, k-medoids and the greedy method.

Usage: python benchmarks/prototypes.py [DIRECTORY] [--only SECTION ...] [--quick]

DIRECTORY holds cases/prototypes.json, the known optima. Without it, that table is left out.
"""

import argparse
import json
import multiprocessing
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
from common import format_verdict, measure_best_time, print_table
from scipy.spatial.distance import cdist
from sklearn import datasets
from sklearn.metrics import balanced_accuracy_score, recall_score
from sklearn.model_selection import train_test_split

from qopt_vq import PPNNClassifier, SetCoverClassifier
from qopt_vq.converters import ToQubo
from qopt_vq.problems import PPNN, SetCoverVQ
from qopt_vq.solvers import DimodOptimizer, RandomOptimizer, SimulatedQPU


def load_dataset(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return (X if name in ("iris", "digits") else (X - X.mean(0)) / X.std(0)), y


def run_known_optima(directory):
    cases = json.loads((directory / "cases" / "prototypes.json").read_text())
    rows = []
    for case in cases["set_cover"] + cases["p_pnn"]:
        X, y = load_dataset(case["dataset"])
        if "p" in case:
            model, expected, scale = PPNNClassifier(case["p"]), case["n_correct"], 1
        else:
            model, expected, scale = (
                SetCoverClassifier(case["radius"]),
                case["objective_times_n"],
                len(y),
            )
        seconds = measure_best_time(lambda model=model, X=X, y=y: model.fit(X, y), 2)
        actual = round(model.objective_ * scale)
        goal_met = model.optimal_ and actual == expected
        rows.append(
            [
                case["dataset"],
                model,
                expected,
                actual,
                model.optimal_,
                seconds,
                format_verdict(goal_met),
            ]
        )
    print("## Known optima (set cover's times N)")
    print_table(["data", "model", "known", "ours", "proved", "seconds", "goal"], rows)


def generate_paper_constraints(distances, y):
    """Yield i, t and the candidates of i's class that are nearer to i than t."""
    for i, row in enumerate(distances):
        for t in np.flatnonzero(y != y[i]).tolist():
            yield i, t, np.flatnonzero((y == y[i]) & (row < row[t] * (1 - 1e-9))).tolist()


def measure_pulp_seconds(distances, y, p, time_limit):
    """Return the seconds that PuLP with HiGHS spends solving the paper's form, once it is built."""
    import pulp

    model = pulp.LpProblem("ppnn", pulp.LpMaximize)
    x, z = ([model.add_variable(f"{v}{i}", 0, 1, "Integer") for i in range(len(y))] for v in "xz")
    model += pulp.lpSum(z)
    model += pulp.lpSum(x) == p
    for c in np.unique(y):
        model += pulp.lpSum(x[s] for s in np.flatnonzero(y == c)) >= 1
    for i, t, nearer in generate_paper_constraints(distances, y):
        model += z[i] + x[t] - pulp.lpSum(x[s] for s in nearer) <= 1
    return measure_best_time(lambda: model.solve(pulp.HiGHS(msg=False, timeLimit=time_limit)), 1)


def build_ppnn_with_loop(distances, y, p):
    from qiskit_optimization import QuadraticProgram

    size = len(y)
    program = QuadraticProgram()
    program.binary_var_list(2 * size)
    program.maximize(linear={size + i: 1 for i in range(size)})
    program.linear_constraint(dict.fromkeys(range(size), 1), "==", p)
    for c in np.unique(y):
        program.linear_constraint(dict.fromkeys(np.flatnonzero(y == c).tolist(), 1), ">=", 1)
    for i, t, nearer in generate_paper_constraints(distances, y):
        program.linear_constraint({size + i: 1, t: 1} | dict.fromkeys(nearer, -1), "<=", 1)
    return program


def run_ppnn_speed(quick):
    time_limit, step = (2, 5) if quick else (10, 1)
    rows = []
    for name in "iris", "wine":
        X, y = (array[::step] for array in load_dataset(name))
        model = PPNNClassifier(3)
        our_seconds = measure_best_time(lambda model=model, X=X, y=y: model.fit(X, y))
        peer_seconds = measure_pulp_seconds(cdist(X, X), y, 3, time_limit)
        task = f"prove {name}, PuLP with HiGHS" + (
            " (stopped)" if peer_seconds >= time_limit else ""
        )
        goal_met = model.optimal_ and peer_seconds >= 100 * our_seconds
        rows.append(
            [
                task,
                our_seconds,
                peer_seconds,
                peer_seconds / our_seconds,
                f"100x: {format_verdict(goal_met)}",
            ]
        )
    X, y = (array[::step] for array in load_dataset("iris"))
    distances = cdist(X, X)
    our_seconds = measure_best_time(lambda: PPNN(distances, y, 3).to_quadratic_program(), 2)
    peer_seconds = measure_best_time(lambda: build_ppnn_with_loop(distances, y, 3), 1)
    rows.append(
        [
            "build iris, plain loop",
            our_seconds,
            peer_seconds,
            peer_seconds / our_seconds,
            f"4x: {format_verdict(peer_seconds >= 4 * our_seconds)}",
        ]
    )
    print(
        f"## p-PNN at p = 3\n\nHiGHS is stopped at {time_limit} s, "
        "and the ratio is then a lower bound."
    )
    print_table(["task and peer", "ours (s)", "peer (s)", "ratio", "goal"], rows)


def run_qubits(quick):
    from qiskit_optimization.converters import InequalityToEquality, IntegerToBinary

    X, y = load_dataset("iris")
    rows = []
    for k, radius in enumerate(np.linspace(0.3, 1.5, 20)):
        problems = SetCoverVQ.for_each_class(cdist(X, X), y, radius)
        our_qubits = [problem.to_qubo().get_num_vars() for problem in problems]
        qiskit_qubits = "-"
        if k in ((0,) if quick else (0, 4, 19)):
            # The stock converter's last stage, the penalties, is slow and adds no variable.
            programs = (InequalityToEquality().convert(p.to_quadratic_program()) for p in problems)
            qiskit_qubits = [
                IntegerToBinary().convert(program).get_num_vars() for program in programs
            ]
        rows.append(
            [
                float(radius),
                our_qubits,
                qiskit_qubits,
                f"24: {format_verdict(max(our_qubits) <= 24)}",
            ]
        )
    print("## Qubits of set cover on iris, by class\n\n0 means that presolve decided everything.")
    print_table(["radius", "ours", "stock converter", "goal"], rows)


def select_medoids(X, y, medoids_per_class):
    import kmedoids

    chosen = []
    for c in np.unique(y):
        class_indices = np.flatnonzero(y == c)
        fit = kmedoids.fasterpam(
            cdist(X[class_indices], X[class_indices]), medoids_per_class, random_state=0, n_cpu=1
        )
        chosen += class_indices[fit.medoids].tolist()
    return np.array(chosen)


def compute_greedy_objective(distances, y, radius):
    """Bien and Tibshirani's method: add the ball that lowers the objective most, while one does."""
    balls, total = distances <= radius * (1 + 1e-9), 0.0
    for c in np.unique(y):
        inside, costs = balls[y == c], 1 / len(y) + balls[y != c].sum(0)
        while (gains := inside.sum(0) - costs).max() > 0:
            total += costs[gains.argmax()]
            inside = inside[~inside[:, gains.argmax()]]
        total += len(inside)
    return total


def run_digits(quick):
    X, y = load_dataset("digits")
    splits = [
        train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)
        for seed in range(1 if quick else 5)
    ]
    rows = []
    for p, goal in (10, 0.88), (20, 0.925):
        scores = []
        for train, test, y_train, y_test in splits:
            model = PPNNClassifier(p, **{"work_limit": 10**8} if quick else {})
            seconds = measure_best_time(lambda m=model, a=train, b=y_train: m.fit(a, b), 1)
            peer = select_medoids(train, y_train, p // 10)
            predicted = y_train[peer][cdist(test, train[peer]).argmin(1)]
            accuracies = model.score(test, y_test), np.mean(predicted == y_test)
            scores.append([*accuracies, model.objective_, model.bound_, seconds])
        ours, peer, *rest = np.mean(scores, axis=0)
        rows.append(
            [p, ours, peer, *rest, f"{goal}: {format_verdict(ours >= goal and ours > peer)}"]
        )
    print(f"## p-PNN's mean test accuracy on digits, over {len(splits)} stratified 70/30 splits")
    print_table(
        ["p", "ours", "k-medoids by class", "objective", "bound", "seconds a fit", "goal"], rows
    )

    rows = []
    for radius in (25,) if quick else (15, 20, 25, 30, 35):
        values = []
        for train, _, y_train, _ in splits:
            model = SetCoverClassifier(radius).fit(train, y_train)
            greedy = compute_greedy_objective(cdist(train, train), y_train, radius)
            values.append([model.objective_, greedy, model.optimal_])
        ours, greedy, proved = np.transpose(values)
        goal_met = (ours <= greedy + 1e-9).all()
        rows.append(
            [radius, ours.mean(), greedy.mean(), int(proved.sum()), format_verdict(goal_met)]
        )
    print("## Set cover's mean objective on the same splits")
    print_table(["radius", "ours", "greedy", "splits proved", "never worse"], rows)


def run_annealing(quick):
    X, y = load_dataset("breast_cancer")
    solvers = {
        "exact QUBO": DimodOptimizer(converter=ToQubo()),
        "annealing": DimodOptimizer(),
        "polished": DimodOptimizer(polish=True),
        "random samples": RandomOptimizer(100),
        "polished random samples": RandomOptimizer(100, polish=True),
    }
    rows = []
    for radius in (3.5,) if quick else (3.0, 3.5, 4.0, 5.0, 6.0):
        exact = SetCoverClassifier(radius).fit(X, y)
        undecided_count = exact.n_candidates_ - exact.n_presolved_
        assert exact.optimal_ and undecided_count
        fits = [SetCoverClassifier(radius, solver).fit(X, y) for solver in solvers.values()]
        excess = [round((fit.objective_ - exact.objective_) * len(y)) for fit in fits]
        rows.append(
            [
                radius,
                undecided_count,
                round(exact.objective_ * len(y)),
                *excess,
                format_verdict(not excess[1]),
            ]
        )
    print(
        "## Set cover on breast cancer: the excess over the proved optimum, times N, in 100 reads"
    )
    print_table(["radius", "choices left", "optimum", *solvers, "goal"], rows)

    X, y = load_dataset("iris")
    rows = []
    for name, make_solver in [
        ("annealing", lambda seed: DimodOptimizer(seed=seed)),
        ("simulated Pegasus", lambda seed: DimodOptimizer(SimulatedQPU(seed=seed), seed=seed)),
        ("the same, polished", lambda s: DimodOptimizer(SimulatedQPU(seed=s), seed=s, polish=True)),
    ]:
        fits = [PPNNClassifier(3, make_solver(seed)).fit(X, y) for seed in range(1 if quick else 3)]
        rows.append([name, [fit.objective_ for fit in fits], len(fits[0].solver_sizes_)])
    print("## p-PNN on iris at p = 3, where the optimum is 148")
    print_table(["solver", "correct points, by seed", "calls"], rows)


def make_imbalanced_data(kind, seed):
    if kind == "clusters":
        return datasets.make_classification(
            6000, 10, n_informative=5, weights=[0.98], flip_y=0, random_state=seed
        )
    # For two equal Gaussians the class means are the best prototypes, which suits k-medoids.
    y = (np.arange(6000) % 50 == 0) * 1
    return np.random.default_rng(seed).normal(size=(6000, 5)) + np.outer(y, [2.7, 0, 0, 0, 0]), y


def run_imbalance(quick):
    rows = []
    for kind, p in product(["clusters", "Gaussians"], (2,) if quick else (2, 4, 10)):
        scores = []
        for seed in range(1 if quick else 5):
            X, y = make_imbalanced_data(kind, seed)
            train, test, y_train, y_test = train_test_split(
                X, y, train_size=2000, stratify=y, random_state=seed
            )
            predictions = [
                PPNNClassifier(p, class_weight=w, refine=refine, work_limit=10**9)
                .fit(train, y_train)
                .predict(test)
                for w, refine in ((None, False), ("balanced", False), ("balanced", True))
            ]
            peer = select_medoids(train, y_train, p // 2)
            predictions.append(y_train[peer][cdist(test, train[peer]).argmin(1)])
            scores.append(
                [
                    [f(y_test, v) for v in predictions]
                    for f in (balanced_accuracy_score, recall_score)
                ]
            )
        accuracy, recall = np.mean(scores, axis=0)
        cells = [f"{a:.3f} ({r:.2f})" for a, r in zip(accuracy, recall, strict=True)]
        rows.append([kind, p, *cells, *(format_verdict(a >= accuracy[3]) for a in accuracy[1:3])])
    print("## Balanced test accuracy, and recall, with 2% positives among 2,000 training points")
    models = "p-PNN", "balanced", "balanced, refined", "k-medoids by class"
    print_table(["data", "p", *models, "goal, balanced", "goal, refined"], rows)


def measure_fit(model, size):
    X, y = datasets.make_classification(size, 16, n_informative=8, n_classes=4, random_state=0)
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    # getrusage would report the parent's peak, which a new process inherits.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    result_cells = len(model.prototype_indices_), model.objective_, model.bound_
    return [size, str(model), *result_cells, seconds, peak, f"2 GB: {format_verdict(peak < 2000)}"]


def run_scale(quick):
    models = SetCoverClassifier(), SetCoverClassifier(5.0), PPNNClassifier(20)
    tasks = [(model, size) for size in ((300,) if quick else (1000, 10_000)) for model in models]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = pool.starmap(measure_fit, tasks, chunksize=1)
    print("## Time and peak memory, each in a new process (16 features, 4 overlapping classes)")
    print_table(
        ["points", "model", "prototypes", "objective", "bound", "seconds", "MB", "goal"], rows
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path)
    parser.add_argument("--quick", action="store_true", help="a smoke test on small inputs")
    sections = {
        f.__name__.removeprefix("run_"): f
        for f in (run_ppnn_speed, run_qubits, run_digits, run_annealing, run_imbalance, run_scale)
    }
    parser.add_argument("--only", nargs="+", choices=list(sections), help="some sections")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "At radius|No sample of all")
    if args.quick:
        print("Quick run on small inputs: the goals do not apply.\n")
    if args.directory:
        run_known_optima(args.directory)
    for name in args.only or sections:
        sections[name](args.quick)


if __name__ == "__main__":
    main()
