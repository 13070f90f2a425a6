"""Daily means of an hourly cube."""

import dask.array as da
import numpy as np
import xarray as xr

from pm25grid.variables import Basis

NAMES = ("pm25", "basis", "station_distance", "filled_hours")
ATTRS = {name: {"cell_methods": "time: mean"} for name in ("pm25", "station_distance")}


def _mean_where_known(values: np.ndarray) -> np.ndarray:
    count = np.count_nonzero(~np.isnan(values), axis=0, keepdims=True)
    return np.nansum(values, axis=0, keepdims=True) / np.where(count, count, np.nan)


def day_mean(day: xr.Dataset) -> list[da.Array]:
    """The daily variables (1, lat, lon) of one day's 24 hours, in the order of NAMES."""
    pm25, basis, distance = (day[name].data.rechunk({0: -1}) for name in NAMES[:3])
    one = {"chunks": ((1,), *pm25.chunks[1:])}
    return [
        pm25.map_blocks(np.mean, axis=0, keepdims=True, **one),
        basis.map_blocks(np.bitwise_or.reduce, axis=0, keepdims=True, **one),
        distance.map_blocks(_mean_where_known, dtype=float, **one),
        ((basis & int(Basis.READINGS) == 0) & (basis > 0)).map_blocks(
            np.sum, axis=0, keepdims=True, **one
        ),
    ]
