"""The size limits of a simulated state."""

import psutil
from qiskit_optimization import QiskitOptimizationError

from qopt_vq.kernels.statevector.cpu import MAX_QUBITS

_MAX_UNCHECKED_AMPLITUDES = 2**18  # a state this small is not compared with the free memory


class StateSizeError(QiskitOptimizationError):
    """A state is too large for the simulator, or for the free memory."""


def check_state_size(
    qubit_count: int, bytes_per_amplitude: float, amplitude_count: int | None = None
) -> None:
    """Raise if a state has over 2^MAX_QUBITS amplitudes, or does not fit in the free memory."""
    amplitude_count = amplitude_count or 2**qubit_count
    hint = (
        "Wrap the solver in DecomposingOptimizer (on the command line, --max-qubits), pass the "
        "sampler of a device, or use DimodOptimizer. "
        "QAOAOptimizer.train gives QAOA's expected objective without a state."
    )
    if amplitude_count > 2**MAX_QUBITS:
        raise StateSizeError(
            f"The problem needs {qubit_count} qubits, and at most {MAX_QUBITS} can be simulated. "
            + hint
        )
    if amplitude_count <= _MAX_UNCHECKED_AMPLITUDES:
        return
    required_bytes = amplitude_count * bytes_per_amplitude
    if required_bytes > (free_bytes := psutil.virtual_memory().available):
        raise StateSizeError(
            f"Simulating {qubit_count} qubits takes {required_bytes / 1e9:.1f} GB of memory, and "
            f"{free_bytes / 1e9:.1f} GB are free. {hint}"
        )
