"""The base class of solvers that submit jobs to a sampler: annealers and circuits."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self

import numpy as np

from qopt_vq._utils.typing import BitArray

from .base import QuboOptimizer
from .batch import QuboBatch
from .budget import SubmissionBudget
from .result_cache import BatchError, ResultCache


class SubmittingOptimizer(QuboOptimizer):
    """A solver with a submission budget and a result cache, both scoped to a task.

    A subclass calls ``_reset_job_state`` in its constructor.

    Attributes:
        submissions: the jobs that have reached the sampler so far.
    """

    sampler: Any
    max_submissions: int
    #: The attributes that a deep copy shares, because they may hold a live connection.
    _shared_attributes: tuple[str, ...] = ("sampler",)

    def _reset_job_state(self) -> None:
        self.submissions = 0
        self._budget, self._result_cache = SubmissionBudget(), ResultCache()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy the settings, but no job count or cached result. ``sklearn.clone`` calls this."""
        clone = memo[id(self)] = copy.copy(self)
        clone._reset_job_state()
        for name in self._shared_attributes:
            memo[id(getattr(self, name))] = getattr(self, name)
        vars(clone).update(copy.deepcopy(vars(clone), memo))
        return clone

    @contextmanager
    def task(self) -> Iterator[None]:
        """Return a context in which all calls share ``max_submissions``, and resume as one.

        A nested task is part of the outer one.
        """
        if self._budget.is_task_open:
            yield
            return
        self._budget.is_task_open, succeeded = True, False
        try:
            yield
            succeeded = True
        finally:
            self._result_cache.end_task(succeeded=succeeded)
            self._budget.submitted_count, self._budget.is_task_open = 0, False

    def _check_submissions(
        self,
        job_count: int,
        *,
        is_task_total: bool = False,
        qualifier: Literal["up to", "at least"] = "up to",
        hint: str = "",
    ) -> None:
        """Raise if the sampler is paid and ``job_count`` jobs would exceed ``max_submissions``.

        They are added to the jobs that the open task has submitted, unless ``is_task_total``.
        """
        if self.traits.paid:
            (SubmissionBudget() if is_task_total else self._budget).check_jobs(
                job_count,
                max_submissions=self.max_submissions,
                sampler_name=type(self.sampler).__name__,
                qualifier=qualifier,
                hint=hint,
            )

    def _record_submissions(self, job_count: int) -> None:
        self._budget.submitted_count += job_count
        self.submissions += job_count


def collect_solutions(
    batch: QuboBatch, solutions: list[BitArray], remaining: Iterator[BitArray]
) -> BitArray:
    """Append ``remaining`` to the cached ``solutions`` one by one, and return all rows.

    Raises:
        BatchError: if ``remaining`` raises. It holds the rows solved until then.
    """
    try:
        for bits in remaining:
            solutions.append(bits.copy())  # a view would keep all of a job's samples in memory
    except Exception as error:
        raise BatchError(
            f"The batch stopped after {len(solutions)} of {len(batch)} problems: "
            f"{getattr(error, 'message', error)} Solved rows are cached: to resume, "
            "repeat the call with the same solver object.",
            np.array(solutions, np.uint8).reshape(-1, batch.linear.shape[1]),
        ) from error
    return np.array(solutions)
