import tracemalloc

import h5py
import numpy as np
import pytest

from qopt_vq import compress


@pytest.mark.parametrize("kind", ["C", "F", "hdf5"])
def test_lossless_array_decode_rows_does_not_load_entire_array(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("qopt_vq.compression.bundle.lossless.BUFFER_BYTES", 2**16)
    table = np.arange(6_000_000).reshape(-1, 500) // 700
    table = np.asfortranarray(table[:, :3]) if kind == "F" else table
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.update(arrays := {"table": table, "beta": 6})
        exact = compress(file if kind == "hdf5" else arrays)["table"]
    tracemalloc.start()
    for rows in (-1, slice(40, 3, -7), slice(0), [[9000, 3], [-5, 3]], table[:, 0] % 999 == 0):
        np.testing.assert_array_equal(exact.decode(rows), table[rows], strict=True)
    total = sum(batch.sum() for batch in exact.batches())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == table.sum()
    assert kind == "F" or peak < table.nbytes
