"""The timer for the durations that results report. It pauses while a kernel is compiled or loaded.

Otherwise a process's first run would appear seconds slower than the same run after it.
"""

import threading
from time import perf_counter


class PausableTimer:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pause_count = 0
        self._paused_at = self._paused_seconds = 0.0

    def __call__(self) -> float:
        with self._lock:
            return (self._paused_at if self._pause_count else perf_counter()) - self._paused_seconds

    @property
    def is_paused(self) -> bool:
        return self._pause_count > 0

    def stop(self) -> None:
        """Pause until every ``stop`` call, from any thread, has a matching ``resume``."""
        with self._lock:
            if not self._pause_count:
                self._paused_at = perf_counter()
            self._pause_count += 1

    def resume(self) -> None:
        with self._lock:
            if self._pause_count == 1:
                self._paused_seconds += perf_counter() - self._paused_at
            self._pause_count = max(self._pause_count - 1, 0)


timer = PausableTimer()
#: For wall-clock limits. It pauses only for compilation, and not while a cached kernel is loaded.
deadline_timer = PausableTimer()
