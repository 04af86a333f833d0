"""HDF5 and NetCDF-4 files. Only ``handler`` and ``attributes`` can be imported without h5py."""
