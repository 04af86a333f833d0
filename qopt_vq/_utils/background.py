"""Background threads, which a command may abandon when it exits."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from .threads import open_cancellable_pool, raise_if_cancelled

_POLL_INTERVAL = 0.01  # in seconds

_background_futures: WeakSet[Future[Any]] = WeakSet()


def run_in_background[T](function: Callable[[], T]) -> Future[T]:
    """Call ``function`` in a new thread, for which Python waits before it exits."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function)
    pool.shutdown(wait=False)
    _background_futures.add(future)
    return future


def wait_until_done(future: Future[Any], should_stop: Callable[[], bool]) -> bool:
    """Wait until ``future`` is done or ``should_stop()``, and return whether it is done.

    Unlike a call into native code, the wait lets Python run signal handlers.
    """
    while not wait([future], _POLL_INTERVAL).done and not should_stop():
        raise_if_cancelled()
    return future.done()


def call_interruptibly[T](
    function: Callable[[], T], should_stop: Callable[[], bool] = lambda: False
) -> T:
    """Return ``function()``, called in a new thread so that a signal ends the wait at once.

    Raise ``CancelledError`` if ``should_stop()`` comes first. An abandoned call continues until its
    next ``raise_if_cancelled``.
    """
    with open_cancellable_pool(1, is_map=False) as pool:
        future = pool.submit(function)
        _background_futures.add(future)
        if not wait_until_done(future, should_stop):
            raise CancelledError
        return future.result()


def exit_if_unfinished(status: int) -> None:
    """Exit at once if a background thread is running: a normal exit during HiGHS aborts."""
    if not all(future.done() for future in _background_futures):
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)
