"""Regridding, safe Zarr writing, and means over time."""
