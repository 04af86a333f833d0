"""Solvers stop on a signal, and work in a forked process."""

import multiprocessing
import signal
import threading
from time import perf_counter

import numpy as np
import pulp
import pytest
from qiskit_optimization import QuadraticProgram

from qopt_vq.model.program import as_program
from qopt_vq.solvers import DimodOptimizer, PulpOptimizer, TreeSearchOptimizer

pytestmark = pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="requires POSIX")


def build_spin_glass(size):
    couplings = np.triu(np.random.default_rng(0).choice([-1.0, 1.0], (size, size)), 1)
    return as_program(2 * couplings - np.diag((couplings + couplings.T).sum(axis=1)))


def build_market_split(row_count):
    matrix = np.random.default_rng(0).integers(100, size=(row_count, 10 * row_count))
    program = QuadraticProgram()
    program.binary_var_list(matrix.shape[1])
    for row in matrix:
        program.linear_constraint(row, "==", row.sum() // 2)
    return program


@pytest.mark.parametrize(
    ("solver", "program"),
    [
        (PulpOptimizer(), build_market_split(7)),
        (PulpOptimizer(pulp.HiGHS(msg=False)), build_market_split(7)),
        (TreeSearchOptimizer(exact=True, max_nodes=10**15), build_spin_glass(150)),
        (DimodOptimizer(num_reads=1000, num_sweeps=10**6), build_spin_glass(150)),
    ],
    ids=["highs", "pulp_highs", "tree_search", "annealing"],
)
def test_solve_sigint_raises_and_ends_worker_threads(solver, program, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    for warm_up_solver in TreeSearchOptimizer(exact=True), DimodOptimizer():
        warm_up_solver.solve(build_spin_glass(4))  # compiles the kernels
    old_threads = set(threading.enumerate())
    timer = threading.Timer(0.4, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    start = perf_counter()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            solver.solve(program)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous_handler)
    for thread in set(threading.enumerate()) - old_threads:
        thread.join(10)
    assert perf_counter() - start < 10  # an uninterrupted run takes minutes at least


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "solver",
    [
        PulpOptimizer(),
        PulpOptimizer(pulp.HiGHS(msg=False, threads=4)),
        TreeSearchOptimizer(exact=True),
        DimodOptimizer(num_reads=500),
    ],
    ids=["highs", "pulp_highs", "tree_search", "annealing"],
)
def test_solve_forked_after_parent_solved_gives_same_result(solver):
    program = build_spin_glass(10)
    expected = solver.solve(program).fval
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe()
    worker = context.Process(target=lambda: sender.send(solver.solve(program).fval))
    worker.start()
    try:
        assert receiver.poll(30)
        assert receiver.recv() == expected
    finally:
        worker.kill()
        worker.join()
