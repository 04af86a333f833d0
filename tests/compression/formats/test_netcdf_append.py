"""Appending to a NetCDF file whose sample dimension has no coordinates."""

import gc
import warnings

import h5py
import numpy as np
import pytest
import xarray

from qopt_vq import append, compress
from qopt_vq.compression import write_data
from qopt_vq.compression.append.batch import create_temporary_array


def test_append_netcdf_without_coordinates_keeps_fill_values_and_does_not_warn(tmp_path):
    values = np.random.default_rng(0).normal(0, 1000, (300, 3))
    values[[3, 250], [1, 2]] = np.nan
    for name, rows in (("first.nc", values[:200]), ("second.nc", values[200:])):
        xarray.Dataset({"T": (("draw", "x"), rows)}).to_netcdf(
            tmp_path / name, engine="h5netcdf", encoding={"T": {"_FillValue": -999.9}}
        )
    with h5py.File(tmp_path / "first.nc") as file:
        compress(file).save(tmp_path / "all.qvq")
    with h5py.File(tmp_path / "second.nc") as file, warnings.catch_warnings(action="error"):
        archive = append(tmp_path / "all.qvq", file)
    write_data(archive, tmp_path / "restored.nc")
    restored = xarray.load_dataset(tmp_path / "restored.nc", engine="h5netcdf")
    assert np.array_equal(np.isnan(restored["T"]), np.isnan(values))


def test_append_hdf5_file_closes_temporary_files(tmp_path):
    rows = np.random.default_rng(0).normal(size=(300, 2))
    for name, row_count in ("old.h5", 200), ("new.h5", 300):
        with h5py.File(tmp_path / name, "w") as file:
            file["samples"], file["grid"] = rows[:row_count], np.arange(5)
    gc.collect()
    with warnings.catch_warnings(record=True, action="always") as caught:
        with h5py.File(tmp_path / "old.h5") as old, h5py.File(tmp_path / "new.h5") as new:
            compress(old, path=tmp_path / "archive")
            grid = append(tmp_path / "archive", new)["grid"]
        with pytest.raises(ZeroDivisionError):
            create_temporary_array(None, lambda writer: 1 / 0)
        gc.collect()
        assert grid.decode().tolist() == [0, 1, 2, 3, 4]
        del grid
        gc.collect()
    assert [warning for warning in caught if warning.category is ResourceWarning] == []
