"""Thread pools and BLAS limits that keep results independent of the thread count."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

MAX_DEFAULT_THREADS = 8  # by default, since each holds a chunk of rows in memory

_thread_state = threading.local()
_lock = threading.Lock()
_blas_limit_stack: list[Any] = []


def get_thread_count() -> int:
    """Return ``NUMBA_NUM_THREADS`` if it is set, or else the cores. Inside a worker it is 1."""
    if getattr(_thread_state, "worker", False):
        return 1
    core_count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    )
    return max(
        1, int(os.environ.get("NUMBA_NUM_THREADS") or min(core_count or 1, MAX_DEFAULT_THREADS))
    )


def raise_if_cancelled() -> None:
    """Raise ``CancelledError`` if this thread's caller has stopped waiting, as after SIGINT.

    Python delivers signals only to the main thread, so a long loop in a worker must call this.
    """
    if any(event.is_set() for event in _get_cancel_events()):
        raise CancelledError


@contextmanager
def open_cancellable_pool(thread_count: int, *, is_map: bool) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool, and cancel its unfinished tasks on exit. Only a map waits for them to end."""
    cancel_event = threading.Event()
    state = {
        "worker": is_map or getattr(_thread_state, "worker", False),
        "cancel_events": (*_get_cancel_events(), cancel_event),
    }
    pool = ThreadPoolExecutor(thread_count, initializer=lambda: vars(_thread_state).update(state))
    try:
        yield pool
    finally:
        cancel_event.set()
        pool.shutdown(wait=is_map, cancel_futures=True)


def _get_cancel_events() -> tuple[threading.Event, ...]:
    return getattr(_thread_state, "cancel_events", ())


def thread_map[T, U](
    function: Callable[[T], U], items: Iterable[T], thread_count: int
) -> Iterator[U]:
    """Map in order, never running further ahead of the consumer than there are threads."""
    if thread_count == 1:
        yield from map(function, items)
        return
    with open_cancellable_pool(thread_count, is_map=True) as pool:
        pending: deque[Future[U]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS to one thread, since its rounding depends on the thread count.

    The setting belongs to the process, so the last of several threads to leave restores it.
    """
    libraries = _get_blas_controller("scipy.linalg" in sys.modules)
    with _lock:
        is_limited = _blas_limit_stack and _blas_limit_stack[-1][0] is libraries
        _blas_limit_stack.append((libraries, None if is_limited else libraries.limit(limits=1)))
    try:
        yield
    finally:
        with _lock:
            if limit := _blas_limit_stack.pop()[1]:
                limit.restore_original_limits()


@cache
def _get_blas_controller(with_scipy: bool) -> Any:
    """List the loaded libraries, cached separately before and after scipy loads its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
