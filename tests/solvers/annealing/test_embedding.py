"""Embedding searches stop on SIGINT."""

import os
import signal
import subprocess
import sys

import networkx as nx
import pytest

from qopt_vq.solvers import SimulatedQPU
from qopt_vq.solvers.annealing import embedding
from qopt_vq.solvers.annealing.device import Device


@pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX")
def test_search_subgraph_sigint_raises():
    edges = list(nx.random_regular_graph(6, 400, seed=0).edges)
    device = Device(SimulatedQPU("pegasus"))
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    # The signal comes from a process, since a native search may hold the GIL.
    sender = subprocess.Popen(["sh", "-c", f"sleep 1; kill -INT {os.getpid()}"])
    try:
        with pytest.raises(KeyboardInterrupt):
            while sender.poll() is None:
                embedding._search_subgraph(400, edges, device, seed=0)
    finally:
        sender.kill()
        sender.wait()
        signal.signal(signal.SIGINT, previous_handler)


def test_find_embedding_large_subgraph_is_found_in_subprocess(monkeypatch):
    call, functions = embedding.call_in_subprocess, []

    def record_call(function):
        functions.append(function)
        return call(function)

    monkeypatch.setattr(embedding, "call_in_subprocess", record_call)
    qpu, edges = SimulatedQPU("chimera"), list(nx.path_graph(101).edges)
    chains = embedding.find_embedding(101, edges, qpu, seed=0)
    assert len(functions) == 1
    assert embedding.count_physical_qubits(chains) == 101
    assert all(chains[v][0] in qpu.adjacency[chains[u][0]] for u, v in edges)
