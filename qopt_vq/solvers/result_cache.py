"""The solved rows of batches whose task has not yet succeeded."""

from hashlib import sha256

from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.typing import BitArray

from .batch import QuboBatch


class BatchError(QiskitOptimizationError):
    """A batch failed partway. ``bits`` holds the solutions of its first ``len(bits)`` problems."""

    def __init__(self, message: str, bits: BitArray | None = None) -> None:
        super().__init__(message)
        self.bits = bits


class ResultCache:
    """Solutions by batch content, so that a retried task resubmits no solved row.

    A retried task reaches the batch that failed only if the earlier batches return the same
    solutions, which a device does not guarantee. So completed batches also stay cached until
    their task has succeeded.
    """

    def __init__(self) -> None:
        self._solutions: dict[bytes, list[BitArray]] = {}
        self._task_keys: set[bytes] = set()

    def get_solutions(self, batch: QuboBatch) -> list[BitArray]:
        """Return the solutions of the leading rows of ``batch``, for the caller to append to."""
        key = sha256(batch.quadratic.tobytes() + batch.linear.tobytes()).digest()
        self._task_keys.add(key)
        return self._solutions.setdefault(key, [])

    def end_task(self, *, succeeded: bool) -> None:
        """Evict the batches that the task used, unless it failed."""
        if succeeded:
            for key in self._task_keys:
                del self._solutions[key]
        self._task_keys = set()
