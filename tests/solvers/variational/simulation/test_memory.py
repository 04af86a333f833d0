import psutil
import pytest
from qiskit_optimization import QiskitOptimizationError

from qopt_vq.solvers.variational.simulation.memory import check_state_size


def test_check_state_size_over_free_memory_or_qubit_limit_raises(monkeypatch):
    memory = psutil.virtual_memory()._replace(available=7e9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    check_state_size(28, 24)
    with pytest.raises(QiskitOptimizationError, match=r"28 qubits takes 10\.7 GB.* 7\.0 GB"):
        check_state_size(28, 40)
    with pytest.raises(QiskitOptimizationError, match="29 qubits, and at most 28"):
        check_state_size(29, 1)
