"""Tree search over batches. It imports no Qiskit, so the compressor starts without it."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.linalg import lapack

from qopt_vq._utils.threads import (
    get_thread_count,
    raise_if_cancelled,
    single_threaded_blas,
    thread_map,
)
from qopt_vq._utils.typing import Array, BitArray, BoolArray, FloatArray, IntArray
from qopt_vq._utils.validation import check_count
from qopt_vq.solvers.batch import QuboBatch
from qopt_vq.solvers.traits import Traits

from .kernels import (
    LANES,
    build_sorting_network,
    compute_reliability_order,
    run_beam_search,
    run_depth_first_search,
)

MAX_WIDTH = 1024
MIN_NODES_PER_THREAD = 2**18  # below this, starting a thread costs more than it saves
_MAX_NODES_PER_CALL = 2**24  # about 0.1 s, after which Python can handle SIGINT
#: The compressor reuses a few dozen small matrices, whose factors occupy at most 25 MB.
_CACHE_CAPACITY = 64
_MAX_CACHED_VARIABLES = 128


@dataclass(frozen=True)
class TriangularSystem:
    """A batch as least squares over spins, |R s - t|², with R lower triangular.

    |s|² is constant, so adding a ridge to the diagonal changes no minimiser. The ridge makes the
    matrix positive definite, and determines how well the first levels of the tree predict the total
    cost.
    """

    R: FloatArray
    targets: FloatArray  # (n, problems)
    order: IntArray  # the variable at each level

    @classmethod
    def from_batch(cls, batch: QuboBatch, ridge: float) -> TriangularSystem:
        raise_if_cancelled()
        variable_count = len(batch.quadratic)
        factorize = (
            _factorize_matrix
            if variable_count <= _MAX_CACHED_VARIABLES
            else _factorize_matrix.__wrapped__
        )
        R, order, target_matrix, target_offset = factorize(
            batch.quadratic.astype(float).tobytes(), variable_count, ridge
        )
        targets = target_matrix @ batch.linear.T
        targets += target_offset
        return cls(R, targets, order)


@lru_cache(_CACHE_CAPACITY)
def _factorize_matrix(matrix_bytes: bytes, variable_count: int, ridge: float) -> tuple[Array, ...]:
    """Return R, the order, and the matrix and shift that turn linear terms into targets."""
    quadratic = np.frombuffer(matrix_bytes).reshape(variable_count, variable_count)
    matrix = quadratic / ridge + np.eye(variable_count)
    order = compute_reliability_order(np.linalg.inv(matrix))
    reversed_order = order[::-1]
    R = np.linalg.cholesky(matrix[np.ix_(reversed_order, reversed_order)]).T[::-1, ::-1].copy()
    target_matrix = np.empty_like(R)
    target_matrix[:, order] = lapack.dtrtri(R, lower=True)[0].T / -ridge
    return R, order, target_matrix, (target_matrix @ quadratic.sum(axis=1))[:, None]


class TreeSearch:
    """The batch interface of ``TreeSearchOptimizer``, which documents the arguments."""

    def __init__(self, width: int = 16, *, exact: bool = False, max_nodes: int = 10**8) -> None:
        check_count("width", width)
        check_count("max_nodes", max_nodes)
        if width > MAX_WIDTH or width & (width - 1):
            raise ValueError(f"width={width} must be a power of two from 1 to {MAX_WIDTH}.")
        self.width = int(width)
        self.exact = exact
        self.max_nodes = int(max_nodes)

    @property
    def traits(self) -> Traits:
        return Traits(proves=self.exact, cheap=True, threadsafe=True)

    def solve_batch(self, batch: QuboBatch) -> BitArray:
        """Return the best bits found for each problem, of shape (problems, n)."""
        return self.search_batch(batch)[0]

    def search_batch(
        self, batch: QuboBatch, initial_bits: BitArray | None = None
    ) -> tuple[BitArray, BoolArray]:
        """Return the best bits found for each problem, and whether each is proved optimal.

        The result is no worse than ``initial_bits``, whose energy also prunes the exact search.
        """
        if not batch.linear.size:
            return np.zeros(batch.linear.shape, np.uint8), np.ones(len(batch), bool)
        if not np.isfinite(batch.quadratic.sum() + batch.linear.sum()):
            raise ValueError("The batch has a coefficient that is NaN, infinite or too large.")
        batch = QuboBatch((batch.quadratic + batch.quadratic.T) / 2, batch.linear, batch.ridge)
        with single_threaded_blas():
            if batch.ridge and not self.exact and initial_bits is None:
                return self._run_beam_search(
                    TriangularSystem.from_batch(batch, batch.ridge)
                ), np.zeros(len(batch), bool)
            ridges = _list_trial_ridges(batch)
            trial_bits = np.array(
                [
                    self._run_beam_search(TriangularSystem.from_batch(batch, ridge))
                    for ridge in ridges
                ]
            )
            energies = np.array([batch.compute_energies(bits) for bits in trial_bits])
            bits = trial_bits[energies.argmin(axis=0), np.arange(len(batch))]
            if not self.exact:
                bits = batch.run_steepest_descent(bits)
            if initial_bits is not None:
                improved_bits = batch.run_steepest_descent(initial_bits.copy())
                is_better = batch.compute_energies(improved_bits) < batch.compute_energies(bits)
                bits = np.where(is_better[:, None], improved_bits, bits)
            if not self.exact:
                return bits, np.zeros(len(batch), bool)
            ridge = ridges[energies.sum(axis=1).argmin()]
            return self._run_exact_search(batch, TriangularSystem.from_batch(batch, ridge), bits)

    def _run_beam_search(self, system: TriangularSystem) -> BitArray:
        R, network = system.R.astype(np.float32), build_sorting_network(self.width)

        def search_chunk(targets: FloatArray) -> BitArray:
            return run_beam_search(R, targets.astype(np.float32, order="C"), self.width, network)

        worker_count = min(
            get_thread_count(), 1 + system.targets.size * self.width // MIN_NODES_PER_THREAD
        )
        problem_count = system.targets.shape[1]
        max_chunk_size = LANES * (1 + _MAX_NODES_PER_CALL // (LANES * len(R) * self.width))
        chunk_size = min(-(-problem_count // worker_count), max_chunk_size)
        chunks = (
            system.targets[:, start : start + chunk_size]
            for start in range(0, problem_count, chunk_size)
        )
        bits = np.concatenate(list(thread_map(search_chunk, chunks, worker_count)))
        return bits.take(np.argsort(system.order), axis=1)

    def _run_exact_search(
        self, batch: QuboBatch, system: TriangularSystem, initial_bits: BitArray
    ) -> tuple[BitArray, BoolArray]:
        order = system.order
        quadratic = np.ascontiguousarray(batch.quadratic[np.ix_(order, order)], float)
        linear = batch.linear.take(order, axis=1).astype(float)
        targets, bits = system.targets.T.copy(), initial_bits.take(order, axis=1)

        def search_row(row: int) -> bool:
            return run_depth_first_search(
                R=system.R,
                target=targets[row],
                quadratic=quadratic,
                linear=linear[row],
                best_bits=bits[row],
                max_nodes=self.max_nodes,
            )

        chunks = np.array_split(np.arange(len(batch)), min(len(batch), 8 * get_thread_count()))
        proved_chunks = thread_map(
            lambda rows: [search_row(int(row)) for row in rows], chunks, get_thread_count()
        )
        proved_mask = np.concatenate(list(proved_chunks))
        return bits.take(np.argsort(order), axis=1), proved_mask


def _list_trial_ridges(batch: QuboBatch) -> FloatArray:
    """Return ridges to try, from one that barely makes the matrix definite to a dominant one."""
    eigenvalues = np.linalg.eigvalsh(batch.quadratic)
    scale = max(np.abs(eigenvalues).max(), 1e-3 * np.abs(batch.linear).max()) or 1.0
    return max(0.0, -eigenvalues[0]) + scale * 10.0 ** np.arange(-7, 1)
