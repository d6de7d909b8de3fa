"""Indexing HDF5 and NetCDF-4 files where they lie."""
