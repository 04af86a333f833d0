"""The interface through which a caller observes and steers a running MILP solver."""

from qopt_vq._utils.typing import FloatArray


class Monitor:
    """Exchanges solutions and bounds with a run. This base class ignores it.

    Every method is called from the thread that called ``solve``, about a hundred times per second.
    Points and bounds are in the variables and the objective of the problem passed to ``solve``.
    """

    def should_stop(self) -> bool:
        """Return whether the run should end now, as at its time limit."""
        return False

    def wait_while_paused(self) -> None:
        """Block to pause HiGHS. Unlike the other methods, this is called on HiGHS's thread."""

    def report_solution(self, x: FloatArray) -> None:
        """Receive a new incumbent."""

    def report_bound(self, value: float) -> None:
        """Receive a new bound on the optimal objective."""

    def get_incumbent(self) -> FloatArray | None:
        """Return the best solution known outside the run, as the same object until it changes."""
        return None
