"""The limit on the jobs that one task submits to a paid sampler."""

from typing import Literal

from qiskit_optimization import QiskitOptimizationError


class SubmissionBudget:
    """Counts the jobs of one task. The limit is an argument, since a user may change it.

    Attributes:
        submitted_count: the jobs submitted so far, failed ones included.
        is_task_open: whether a task is running. Shallow copies of a solver share it with the count.
    """

    def __init__(self) -> None:
        self.submitted_count = 0
        self.is_task_open = False

    def check_jobs(
        self,
        job_count: int,
        *,
        max_submissions: int,
        sampler_name: str,
        qualifier: Literal["up to", "at least"] = "up to",
        hint: str = "",
    ) -> None:
        """Raise ``QiskitOptimizationError`` if ``job_count`` more jobs would exceed the limit."""
        total = self.submitted_count + job_count
        if total > max_submissions:
            raise QiskitOptimizationError(
                f"This task would make {qualifier} {total} submissions to {sampler_name}, and "
                f"max_submissions is {max_submissions}. They may cost money. To allow them, use "
                f"max_submissions={total}. {hint}".rstrip()
            )
