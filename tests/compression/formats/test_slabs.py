import numpy as np

from qopt_vq.compression.formats.slabs import read_rows


def test_read_rows_any_range_matches_flattened_array():
    array = np.arange(48).reshape(2, 3, 4, 2)
    for start, stop in zip(*np.triu_indices(25, 1), strict=True):
        rows = read_rows(array, (2, 3, 4), start, stop)
        assert np.array_equal(rows, array.reshape(24, 2)[start:stop])
