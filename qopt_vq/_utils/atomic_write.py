"""Atomic file writes: the target is either replaced completely or left unchanged."""

import errno
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

FilePath = str | os.PathLike[str]

_WRITE_ERRORS = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)


@contextmanager
def atomic_path(path: FilePath) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces ``path`` only on success."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its directory does not exist.")
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot write {path}: it is not a regular file.")
    temporary_path = target.with_name(f".partial-{os.urandom(6).hex()}{Path(path).suffix}")
    try:
        with _remove_on_signal(temporary_path):
            temporary_path.touch(exist_ok=False)
            if target.exists():
                temporary_path.chmod(target.stat().st_mode | 0o600)
            yield temporary_path
            with open(temporary_path, "rb+") as file:
                os.fsync(file.fileno())
            os.replace(temporary_path, target)
    except OSError as error:
        if error.errno in _WRITE_ERRORS or error.filename in (temporary_path, str(temporary_path)):
            error.filename = os.fspath(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def _remove_on_signal(path: Path) -> Iterator[None]:
    """Remove the file before SIGHUP or SIGTERM terminates the process.

    Signals that the program handles or ignores, as under nohup, are left alone.
    """
    owner_pid = os.getpid()

    def handle_signal(signal_number: int, _: object) -> None:
        if os.getpid() == owner_pid:  # a forked worker inherits the handler
            path.unlink(missing_ok=True)
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    fatal_signals = [
        signal_number
        for signal_number in signal.Signals
        if is_main_thread and signal_number.name in ("SIGHUP", "SIGTERM")
    ]
    fatal_signals = [
        signal_number
        for signal_number in fatal_signals
        if signal.getsignal(signal_number) == signal.SIG_DFL
    ]
    for signal_number in fatal_signals:
        signal.signal(signal_number, handle_signal)
    try:
        yield
    finally:
        for signal_number in fatal_signals:
            signal.signal(signal_number, signal.SIG_DFL)
