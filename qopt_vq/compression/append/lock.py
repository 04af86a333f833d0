"""The lock that serializes appends to one archive."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from qopt_vq._utils.atomic_write import FilePath


@contextmanager
def lock_archive(path: FilePath) -> Iterator[None]:
    """Wait for an exclusive lock on the archive. It ends with the block, or with the process."""
    target = Path(path).resolve(strict=True)
    lock_path = target.with_name(f".{target.name}.lock")
    with FileLock(lock_path):
        try:
            yield
        finally:
            # A waiting process sees that its file was unlinked, and locks a new one. Windows
            # does not unlink an open file.
            with suppress(OSError):
                lock_path.unlink()
