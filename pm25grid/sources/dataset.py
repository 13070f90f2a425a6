"""A product as a lazy xarray Dataset."""

import warnings
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from pm25grid import tasks
from pm25grid.sources import aeronet
from pm25grid.sources.catalog import AERONET, Source, product
from pm25grid.sources.field import Field
from pm25grid.sources.find import Patterns, find
from pm25grid.sources.projection import to_degrees
from pm25grid.variables import describe


def _window(source: tasks.Sealed[Field], block_info: dict) -> np.ndarray:
    steps, rows, cols = (slice(*span) for span in block_info[None]["array-location"])
    return source.content.read(source.content.times[steps], rows, cols)


def _lazy(source: Field, dims: tuple[str, str]) -> xr.DataArray:
    shape = len(source.times), len(source.y), len(source.x)
    steps = int(np.clip(2**22 // (shape[1] * shape[2]), 1, 24))
    chunks = da.core.normalize_chunks((steps, 1200, 1200), shape)
    values = da.map_blocks(
        _window, tasks.shared(source), chunks=chunks, meta=np.empty((0,) * 3, "f4")
    )
    array = xr.DataArray(values, {"time": source.times}, ("time", *dims), source.name)
    array.attrs = describe(source.name).attrs
    return array.squeeze("time", drop=True) if source.static else array


def open_source(name: str, files: Patterns, **options: Any) -> xr.Dataset:
    """A product's files as one lazy Dataset on the provider's grid, with `lon` and `lat`.

    Scale, fill values and quality flags are applied, tiles are joined, and `time` is UTC as the
    provider stamps it. With `variable=`, any NetCDF, Zarr or GeoTIFF is read as the predictor
    `name`. A damaged file among good ones is left out, with a warning.
    """
    if name == AERONET:
        return aeronet.read(find(files))
    source = Source(name, product(name, **options), find(files)).scan()
    for error in source.damaged:
        warnings.warn(str(error), stacklevel=2)
    fields = source.fields
    grid = fields[0]
    dims = ("y", "x") if grid.crs or grid.mesh is not None else ("lat", "lon")
    dataset = xr.merge([_lazy(one, dims) for one in fields], join="outer", combine_attrs="override")
    dataset.attrs = {"crs": grid.crs} if grid.crs else {}
    if grid.mesh is not None:
        return dataset.assign_coords(lon=(dims, grid.mesh[0]), lat=(dims, grid.mesh[1]))
    dataset = dataset.assign_coords({dims[0]: grid.y, dims[1]: grid.x})
    if grid.crs:
        x, y = da.meshgrid(da.from_array(grid.x, 1200), da.from_array(grid.y, 1200))
        lon, lat = da.apply_gufunc(
            partial(to_degrees, grid.crs), "(),()->(),()", x, y, output_dtypes=[float] * 2
        )
        return dataset.assign_coords(lon=(dims, lon), lat=(dims, lat))
    return dataset
