"""The decorators that compile every kernel, and the listeners that observe compilation."""

import logging
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

from qopt_vq._utils.timer import PausableTimer, deadline_timer, timer

_inline_kernels: set[Callable[..., Any]] = set()


def kernel(function: Callable[..., Any]) -> Any:
    """Compile with numba on first use. The result runs without the GIL and is cached on disk.

    If the installation is read-only, numba uses the user's cache directory.
    """
    compiled: Any = numba.njit(nogil=True, error_model="numpy")(function)
    try:
        compiled._cache = _OptionalCache(function)  # as enable_caching() does with the base class
    except RuntimeError:  # no cache directory is writable
        _compilation_logger.cache_enabled = False
        return compiled
    # numba invalidates its cache only when the kernel's own file changes.
    if imported_paths := sorted(_find_inlined_files(function) - {function.__code__.co_filename}):
        with suppress(AttributeError, OSError):  # a private attribute, or a zipped package
            cache_file = compiled._cache._cache_file
            checksums = [zlib.crc32(Path(path).read_bytes()) for path in imported_paths]
            cache_file._source_stamp = (cache_file._source_stamp, *checksums)
    return compiled


def _find_inlined_files(function: Callable[..., Any]) -> set[str]:
    """Return the file of ``function``, and those from which it imports inline kernels."""
    imported = {
        value.__module__: value
        for value in function.__globals__.values()
        if isinstance(value, FunctionType) and value in _inline_kernels
    }
    imported.pop(function.__module__, None)
    return {function.__code__.co_filename}.union(*map(_find_inlined_files, imported.values()))


def inline_kernel(function: Callable[..., Any]) -> Any:
    """Inline ``function`` into the kernels that call it. Called from Python, it is interpreted.

    It is compiled without numba's runtime, so passing a tuple of arrays updates no reference
    counts. It therefore cannot allocate or return an array.
    """
    _inline_kernels.add(function)
    return register_jitable(_nrt=False, forceinline=True, error_model="numpy")(function)


class _OptionalCache(FunctionCache):
    """A disk cache whose failures cost only a compilation. Unpickling may raise any exception."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:
            with suppress(OSError):
                self.flush()  # replaces a corrupt index, which would also prevent saving
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:
            # The index is written first, and may now refer to the data file of older source code.
            with suppress(OSError):
                self.flush()


class _CompilationLogger(event.Listener):
    """Log one warning, the first time that a kernel of this package is not in the cache."""

    cache_enabled = True
    has_logged = False

    def on_start(self, event: Any) -> None:
        module = event.data["dispatcher"].py_func.__module__
        if not self.has_logged and module.startswith("qopt_vq."):
            self.has_logged = True
            logging.getLogger("qopt_vq").warning(
                "Compiling the search for this machine, which takes some seconds. %s",
                "Later runs skip this."
                if self.cache_enabled
                else "Set NUMBA_CACHE_DIR to a writable directory to compile only once.",
            )

    def on_end(self, event: Any) -> None:
        pass


class _TimerPauser(event.Listener):
    """Exclude compilation from time limits and reported durations."""

    def __init__(self, paused_timer: PausableTimer) -> None:
        self._timer = paused_timer

    def on_start(self, event: Any) -> None:
        self._timer.stop()

    def on_end(self, event: Any) -> None:
        self._timer.resume()


event.register("numba:compiler_lock", _TimerPauser(timer))
event.register("numba:compile", _TimerPauser(deadline_timer))
_compilation_logger = _CompilationLogger()
event.register("numba:compile", _compilation_logger)
