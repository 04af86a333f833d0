"""Beam search and exact depth-first search, as a Qiskit optimization algorithm."""

from dataclasses import replace

import numpy as np
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.background import call_interruptibly
from qopt_vq._utils.typing import BitArray, FloatArray
from qopt_vq.converters import Conversion, Qubo, ToQubo
from qopt_vq.solvers.base import QuboOptimizer, Samples
from qopt_vq.solvers.batch import QuboBatch
from qopt_vq.solvers.traits import Traits

from .beam import TreeSearch
from .kernels import align_vectors

MAX_VARIABLES = 2048


class TreeSearchOptimizer(TreeSearch, QuboOptimizer):
    """Search a dense QUBO one variable at a time, down a triangular factor of its matrix.

    It accepts any program, and is most effective on least-squares problems such as ``CodeSearch``.

    Args:
        width: the number of partial solutions that the beam search keeps. It must be a power of
            two.
        exact: whether to continue from the beam's solution with a depth-first search that proves
            the optimum.
        max_nodes: the node limit of that search. If it is reached, the best solution so far is
            returned without a claim of optimality.
        converter: the ``ToQubo`` that builds the QUBO, which may have up to 2,048 bits. None means
            an exact conversion.
        polish: whether to repair and improve the solution by classical local search.
    """

    _keeps_initial_solution = True

    def __init__(
        self,
        width: int = 16,
        *,
        exact: bool = False,
        max_nodes: int = 10**8,
        converter: ToQubo | None = None,
        polish: bool = False,
    ) -> None:
        TreeSearch.__init__(self, width, exact=exact, max_nodes=max_nodes)
        QuboOptimizer.__init__(self, converter, polish)

    @property
    def traits(self) -> Traits:
        return replace(super().traits, takes_initial_solution=True)

    def _sample_from(self, conversion: Conversion, initial_bits: BitArray) -> Samples:
        return self._sample(conversion.qubo, initial_bits[None])

    def _sample(self, qubo: Qubo, initial_bits: BitArray | None = None) -> Samples:
        if qubo.num_variables > MAX_VARIABLES:
            raise QiskitOptimizationError(
                f"The QUBO has {qubo.num_variables} variables, and tree search takes at most "
                f"{MAX_VARIABLES}. Use DimodOptimizer or PulpOptimizer, or wrap the solver in "
                "DecomposingOptimizer (on the command line, --max-qubits)."
            )
        # Factorizing may take seconds.
        return call_interruptibly(lambda: self._search_qubo(qubo, initial_bits))

    def _search_qubo(self, qubo: Qubo, initial_bits: BitArray | None) -> Samples:
        # A Qubo stores its diagonal in the linear term. Restoring the diagonal that brings the
        # matrix nearest to low rank recovers a least-squares problem's original matrix, which the
        # search needs.
        couplings = (qubo.quadratic + qubo.quadratic.T).toarray() / 2
        diagonal = _compute_min_trace_diagonal(couplings)
        batch = QuboBatch(couplings + np.diag(diagonal), (qubo.linear - diagonal)[None])
        bits, proved = self.search_batch(batch, initial_bits)
        return Samples(bits, np.ones(1), optimal=bool(proved[0]))


def _compute_min_trace_diagonal(couplings: FloatArray) -> FloatArray:
    """Return a diagonal of nearly the least trace that makes the matrix semidefinite.

    This is the dual of minimising tr(C V Vᵀ) over unit rows of V, which is done row by row.
    """
    variable_count = len(couplings)
    scale = np.abs(couplings).max() or 1.0
    matrix = couplings / scale
    vectors = np.random.default_rng(0).normal(
        size=(variable_count, int(np.sqrt(2 * variable_count)) + 1)
    )
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return scale * align_vectors(
        matrix, vectors, 1 + min(2000, 10**9 // vectors.size // variable_count)
    )
