"""The batch form of the solver interface: many QUBOs that share one quadratic term."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

from qopt_vq._utils.typing import BitArray, FloatArray

if TYPE_CHECKING:
    from qiskit_optimization.algorithms import OptimizationAlgorithm

    from qopt_vq.model.qubo import Qubo


@dataclass(frozen=True)
class QuboBatch:
    """For each row h of ``linear``, minimise ``a @ quadratic @ a + h @ a`` over a in {0, 1}ⁿ.

    ``quadratic`` is symmetric, of shape (n, n), and ``linear`` has shape (problems, n). ``ridge``
    is a hint that a solver may ignore: 4 times the expected residual energy per dimension of the
    optimal solutions of a least-squares problem.
    """

    quadratic: FloatArray
    linear: FloatArray
    ridge: float | None = None

    def __post_init__(self) -> None:
        shapes = np.shape(self.quadratic), np.shape(self.linear)
        if len(shapes[1]) != 2 or shapes[0] != (shapes[1][1],) * 2:
            raise ValueError(
                f"quadratic has shape {shapes[0]} and linear has {shapes[1]}, "
                "but they must be (n, n) and (problems, n)."
            )

    def __len__(self) -> int:
        return len(self.linear)

    def compute_energies(self, bits: BitArray) -> FloatArray:
        """Return each problem's energy at its own row of ``bits``."""
        return np.einsum("ki,ki->k", bits @ self.quadratic + self.linear, bits)

    def run_steepest_descent(self, bits: BitArray) -> BitArray:
        """Flip each problem's best bit in place, until no single flip lowers its energy."""
        active_rows = np.arange(len(self))
        for _ in range(4 * bits.shape[1]):
            states = bits[active_rows].astype(float)
            gradients = 2 * states @ self.quadratic + self.linear[active_rows]
            delta_energies = (1 - 2 * states) * gradients + self.quadratic.diagonal()
            improves = delta_energies.min(axis=1) < 0
            active_rows = active_rows[improves]
            if not len(active_rows):
                break
            bits[active_rows, delta_energies[improves].argmin(axis=1)] ^= 1
        return bits

    def build_qubo(self, index: int) -> Qubo:
        """Return one problem of the batch."""
        from qopt_vq.model.qubo import Qubo

        return Qubo.from_matrix(self.quadratic, self.linear[index])


@runtime_checkable
class BatchOptimizer(Protocol):
    """A solver that solves an entire batch in one call."""

    def solve_batch(self, batch: QuboBatch) -> BitArray:
        """Return the best bits found for each problem, of shape (problems, n)."""


def solve_batch(solver: OptimizationAlgorithm, batch: QuboBatch) -> BitArray:
    """Solve every QUBO of ``batch`` with ``solver``, and return the bits, of shape (problems, n).

    A solver that has a ``solve_batch`` method receives the entire batch in one call. If its
    ``polish`` is set, bits are then flipped for as long as that lowers the energy. Any other solver
    receives one program per row.

    Raises:
        QiskitOptimizationError: if the solver returns no solution for a row.
    """
    if hasattr(solver, "solve_batch"):
        solutions = solver.solve_batch(batch)
        return (
            batch.run_steepest_descent(solutions)
            if getattr(solver, "polish", False) and solutions.size
            else solutions
        )

    from qiskit_optimization import QiskitOptimizationError

    bits = np.empty(batch.linear.shape, np.uint8)
    for row in range(len(batch)):
        result = solver.solve(batch.build_qubo(row).to_quadratic_program())
        if result.x is None:
            raise QiskitOptimizationError(
                f"{type(solver).__name__} returned no solution for problem {row} of the batch "
                f"(status {result.status.name})."
            )
        bits[row] = np.rint(result.x)
    return bits
