import h5py
import numpy as np
import pytest
import xarray

from qopt_vq import append, compress
from qopt_vq.compression import verify


def make_rows(seed, dtype="f8"):
    """Return normal rows in which 30 cells, under 1% of each column, are -9999."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(0, 3000, (1500, 6)).astype(dtype)
    rows.flat[rng.choice(rows.size, 30, replace=False)] = -9999
    return rows


@pytest.mark.parametrize("declaration", ["_FillValue", "missing_value", "fillvalue"])
@pytest.mark.parametrize("is_entire_file", [True, False])
def test_read_fill_values_hdf5_declaration_keeps_cells(tmp_path, declaration, is_entire_file):
    rows = make_rows(0, "f4")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["a"] = make_rows(1, "f4") + 1
        fill_value = -9999 if declaration == "fillvalue" else None
        dataset = file.create_dataset("x", data=rows, fillvalue=fill_value)
        dataset.attrs[declaration] = -9999.0
        archive = compress(file)["x"] if is_entire_file else compress(dataset)
    decoded = archive.decode()
    assert np.array_equal(decoded == -9999, rows == -9999) and np.mean(decoded == rows) < 0.1


def test_read_fill_values_xarray_attribute_applies_to_appended_rows(tmp_path):
    old, new = make_rows(0), make_rows(1)
    variable = xarray.DataArray(old, attrs={"_FillValue": -9999})
    compress(xarray.Dataset({"x": variable}), path=tmp_path / "a.qvq")
    append(tmp_path / "a.qvq", {"x": new[:100]})
    bundle, rows = append(tmp_path / "a.qvq", {"x": new[100:]}), np.vstack([old, new])
    assert np.array_equal(bundle["x"].decode() == -9999, rows == -9999)
    assert all(finding.holds for finding in verify(bundle, {"x": rows}))
