"""Compiled loops: arrays in, arrays out. Serial and without the GIL: Dask owns the cores."""
