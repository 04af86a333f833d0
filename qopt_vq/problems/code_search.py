"""The search for the binary code of one row, as a QUBO."""

import numpy as np
from numpy.typing import ArrayLike
from qiskit_optimization import QuadraticProgram
from qiskit_optimization.algorithms import OptimizationResult
from qiskit_optimization.applications import OptimizationApplication

from qopt_vq._utils.typing import Array, BitArray, FloatArray
from qopt_vq.converters import Qubo


class CodeSearch(OptimizationApplication):
    """Minimise |vector - basis @ a|² over bits a.

    This is Eq. 2 to 4 of Yoon et al., "Lossy compression of statistical data using quantum
    annealer". The program's objective is the squared error itself, constant included.

    Args:
        basis: a real matrix of shape (D, bits), with one column for each bit of the code.
        vector: the real vector to approximate, of shape (D,).
    """

    def __init__(self, basis: ArrayLike, vector: ArrayLike) -> None:
        self.basis, self.vector = _to_real_array("basis", basis), _to_real_array("vector", vector)
        if self.basis.ndim != 2 or self.vector.shape != self.basis.shape[:1]:
            raise ValueError(
                f"basis has shape {self.basis.shape} and vector has {self.vector.shape}, "
                "but they must be (D, bits) and (D,)."
            )

    def to_quadratic_program(self) -> QuadraticProgram:
        """Return the search as a QUBO in the variables a0, a1, …"""
        basis, vector = self.basis, self.vector
        qubo = Qubo.from_matrix(basis.T @ basis, -2 * vector @ basis, float(vector @ vector))
        program = qubo.to_quadratic_program([f"a{k}" for k in range(qubo.num_variables)])
        program.name = "Code search"
        return program

    def interpret(self, result: OptimizationResult | Array) -> BitArray:
        """Return the code a, so that ``basis @ a`` is the decoded vector."""
        x = result.x if isinstance(result, OptimizationResult) else result
        if x is None or np.shape(x) != self.basis.shape[1:]:
            raise ValueError(f"The result must contain {self.basis.shape[1]} bits, not {x!r}.")
        return np.rint(x).astype(np.uint8)


def _to_real_array(name: str, values: ArrayLike) -> FloatArray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError(f"{name} must contain real, finite numbers.")
    return array.astype(float)
