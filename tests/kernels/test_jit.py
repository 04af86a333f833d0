import errno

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from qopt_vq.kernels.jit import kernel


def increment(value):
    return value + 1


@pytest.fixture(autouse=True)
def use_temporary_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("content", [b"", b"\x80\x05corrupt"])
def test_kernel_corrupt_cache_file_is_rebuilt(tmp_path, pattern, content):
    kernel(increment)(1)
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(content)
    assert kernel(increment)(1) == 2
    reloaded = kernel(increment)
    assert (reloaded(1), reloaded.stats.cache_hits.total()) == (2, 1)


def test_kernel_full_disk_compiles_without_cache(monkeypatch):
    def open_for_write(self, path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", open_for_write)
    assert kernel(increment)(1) == 2
