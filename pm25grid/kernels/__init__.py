"""Compiled loops: arrays in, arrays out. All are serial and release the GIL; Dask owns the cores."""
