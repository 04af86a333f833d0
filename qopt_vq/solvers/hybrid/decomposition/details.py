"""The record of a decomposition."""

from dataclasses import dataclass
from typing import Any, NamedTuple


class SubproblemRecord(NamedTuple):
    """One subproblem. With 0 ``qubits``, presolve solved it and the subsolver was not called.

    ``objective`` and ``violated_rows`` describe the best point so far, and ``improvement`` is
    the objective's gain, which may be negative while constraints are being repaired. ``seconds``
    includes ``subsolver_seconds``. Independent subproblems that were solved together have the same
    ``batch_index``, and the first of them has the time of their job.
    """

    variables: int
    qubits: int
    seconds: float
    subsolver_seconds: float
    improvement: float
    objective: float
    violated_rows: int
    batch_index: int = 0


@dataclass(frozen=True)
class DecompositionDetails:
    """The ``details`` of a result from ``DecomposingOptimizer``.

    Attributes:
        subproblems: a record of each one. ``pandas.DataFrame`` turns the list into a table.
        device_times: the subsolver's measured and estimated device seconds, where it reports any.
    """

    subproblems: list[SubproblemRecord]
    device_times: dict[str, float]

    @property
    def call_count(self) -> int:
        """The number of subproblems that reached the subsolver."""
        return sum(record.qubits > 0 for record in self.subproblems)

    @property
    def batch_count(self) -> int:
        """The number of batches in which those subproblems were sent."""
        return len({record.batch_index for record in self.subproblems if record.qubits})

    def columns(self) -> dict[str, Any]:
        """Return this run's columns of a study table."""
        return {"samples": 1, **self.device_times}
