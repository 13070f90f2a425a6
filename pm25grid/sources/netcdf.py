"""Variables in NetCDF files and Zarr stores, as pieces of a field."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial

import numpy as np
import pandas as pd
import xarray as xr

from pm25grid.errors import InputError
from pm25grid.sources.field import TIMELESS, Piece, Reader
from pm25grid.sources.find import File

Decoder = Callable[[xr.Dataset], xr.DataArray]

# The HDF and GRIB libraries crash when two threads are inside them at once.
LIBRARY_LOCK = threading.RLock()
_LON = ("lon", "longitude", "xlong", "long", "nav_lon", "x")
_LAT = ("lat", "latitude", "xlat", "nav_lat", "y")
_TIME = ("valid_time", "time", "times", "xtime")


def is_zarr(file: File) -> bool:
    return ".zarr" in file.name.lower()


@lru_cache(4)
def _store(file: File) -> xr.Dataset:
    public = {"token": "anon"} if file.url.startswith("gs://gcp-public-data") else None
    return xr.open_zarr(file.url, chunks=None, storage_options=public, decode_timedelta=False)


@contextmanager
def opened(file: File) -> Iterator[xr.Dataset]:
    if is_zarr(file):
        yield _store(file)
        return
    # netCDF-C reads the lost end of a truncated classic file as zeros. SciPy raises.
    classic = file.head()[:4] in (b"CDF\x01", b"CDF\x02")
    engine = xr.backends.ScipyBackendEntrypoint if classic else xr.backends.NetCDF4BackendEntrypoint
    path = file.local()
    options = {"cache": False, "decode_timedelta": False, "create_default_indexes": False}
    with LIBRARY_LOCK, xr.open_dataset(path, engine=engine, **options) as dataset:  # type: ignore[arg-type]
        yield dataset


def named(dataset: xr.Dataset, names: tuple[str, ...]) -> str | None:
    """The first of some lower-case names that a dataset has, in its own spelling."""
    own = {str(name).lower(): str(name) for name in dataset.variables}
    return next((own[name] for name in names if name in own), None)


def degrees(axis: np.ndarray) -> np.ndarray:
    """Coordinates without float32's noise: 116.1, not 116.0999985."""
    return axis.astype(str).astype(float) if axis.dtype.itemsize == 4 else axis.astype(float)


def times_of(file: File, dataset: xr.Dataset) -> tuple[np.ndarray, str | None]:
    """A dataset's UTC times and their dimension."""
    if not (name := named(dataset, _TIME)):
        return TIMELESS, None
    values = np.atleast_1d(dataset[name].values)
    if values.dtype.kind in "SU":  # WRF
        values = pd.to_datetime(values.astype(str), format="%Y-%m-%d_%H:%M:%S").to_numpy()
    if values.dtype.kind != "M" or values.ndim > 1:
        raise InputError(f"{file}: '{name}' is not a time axis in the standard calendar")
    seconds = pd.DatetimeIndex(values).round("s").to_numpy("M8[ns]")
    return seconds, next(map(str, dataset[name].dims), None)


def _read(
    file: File,
    decode: Decoder,
    dims: tuple[str | None, str, str],
    levels: dict[str, int],
    steps: np.ndarray,
    rows: slice,
    cols: slice,
) -> np.ndarray:
    time, y, x = dims
    unbroken = steps[-1] - steps[0] + 1 == len(steps)
    window = {y: rows, x: cols, time: slice(steps[0], steps[-1] + 1) if unbroken else steps}
    with opened(file) as dataset:
        values = decode(dataset.isel(window | levels, missing_dims="ignore"))
        values = values.squeeze([dim for dim in values.dims if dim not in dims])
        array = values.transpose(..., y, x).values
    return array.reshape(len(steps), *array.shape[-2:])


def reader(
    file: File, decode: Decoder, dims: tuple[str | None, str, str], levels: dict[str, int]
) -> Reader:
    """Reads windows along `dims` (time, y, x), at fixed `levels` of other dimensions."""
    return partial(_read, file, decode, dims, levels)


def _plain(variable: str, scale: float, offset: float, dataset: xr.Dataset) -> xr.DataArray:
    values = dataset[variable]
    return values if (scale, offset) == (1, 0) else values.astype(float) * scale + offset


def plain(variable: str, scale: float = 1, offset: float = 0) -> Decoder:
    return partial(_plain, variable, scale, offset)


def axes_of(file: File, dataset: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
    """Longitude and latitude, of one dimension or more."""
    lon_name, lat_name = named(dataset, _LON), named(dataset, _LAT)
    if not lon_name or not lat_name:
        raise InputError(f"{file}: has no longitude and latitude coordinates")
    lon, lat = dataset[lon_name], dataset[lat_name]
    if np.abs(lat).max() > 90.001 or np.abs(lon).max() > 360.001:
        raise InputError(f"{file}: '{lon_name}' and '{lat_name}' are not degrees east and north")
    return lon, lat


def piece(
    name: str,
    file: File,
    dataset: xr.Dataset,
    variable: str,
    decode: Decoder | None = None,
    times: np.ndarray | None = None,
    level: float | None = None,
) -> Piece:
    """`variable`, or what `decode` makes of a window of the dataset. `times` replace the file's."""
    (lon, lat), data = axes_of(file, dataset), dataset[variable]
    if lon.ndim > 1:
        mesh = np.stack([axis[(0,) * (axis.ndim - 2)].values for axis in (lon, lat)]).astype(float)
        y_dim, x_dim = map(str, lon.dims[-2:])
        y, x = -np.arange(mesh.shape[1], dtype=float), np.arange(mesh.shape[2], dtype=float)
    else:
        mesh, y_dim, x_dim = None, str(lat.dims[0]), str(lon.dims[0])
        y, x = degrees(lat.values), degrees(lon.values)
    if not {y_dim, x_dim} <= set(data.dims):
        raise InputError(
            f"{file}: '{variable}' is not on the grid of '{lon.name}' and '{lat.name}'"
        )

    time_dim = None
    if times is None:
        times, time_dim = times_of(file, dataset)
        if time_dim and time_dim not in data.dims:
            times, time_dim = TIMELESS, None
    levels: dict[str, int] = {}
    for dim, size in data.sizes.items():
        if size > 1 and dim not in (time_dim, y_dim, x_dim, "expver"):
            choices = list(dataset[dim].values)
            if levels or level not in choices:
                raise InputError(
                    f"{file}: '{variable}' has {size} steps of '{dim}'; choose one as "
                    f"`level`, such as {choices[0]}"
                )
            levels[str(dim)] = choices.index(level)
    read = reader(file, decode or plain(variable), (time_dim, y_dim, x_dim), levels)
    return Piece(name, file, times, y, x, read, mesh=mesh)
