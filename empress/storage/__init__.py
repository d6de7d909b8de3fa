"""The only code that knows a store's files: the log, the shards and the HDF5 data."""
