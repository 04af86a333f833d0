"""Numeric kernels: arrays in, arrays out, importing only numpy, scipy and numba."""
